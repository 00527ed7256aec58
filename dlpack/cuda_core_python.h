/* cuda_core_python.h - Python objects for cuda_core.h.  MIT licence, as for cuda_core.h.
 *
 * Optional and header-only, for CPython 3.10 and later. Include it where Python.h would go: first.
 *
 * Call everything here with the GIL held and no exception set. A function that returns a PyObject
 * gives a new reference, or NULL with an exception. One that returns a status leaves an exception
 * only if Python raised one, and cucore_python_raise serves both cases. */
#ifndef CUDA_CORE_PYTHON_H
#define CUDA_CORE_PYTHON_H

#include <Python.h>
#include "dlpack.h"
#include "cuda_core.h"

/* ---- Errors and ownership ---- */

/* Returns NULL with an exception for a failed call. One that is set already stays as it is.
 *
 * An invalid argument or a consumed tensor is a ValueError, CUCORE_ERROR_UNSUPPORTED is a
 * BufferError, running out of memory is a MemoryError, and any other status is a RuntimeError.
 * The refusal of a capsule is both a ValueError and a BufferError. */
static inline PyObject *cucore_python_raise(cucore_status status);

/* For any _from_handle, which then holds the object. The release takes the GIL, on any thread; once
 * the interpreter is shutting down it does nothing. */
static inline cucore_ownership cucore_python_owner(PyObject *object);

/* ---- Taking what others offer ---- */

/* Fills the table whose self is this object. It runs no method of a protocol, and no property that
 * has a protocol's name. DLPack is looked up on the type. An object that lacks it may also have an
 * array interface or __cuda_stream__ on the instance. The table's methods need the GIL too.
 *
 * A bare capsule offers dlpack, but has no producer to ask. So it is refused, and left untaken, if
 * the options ask for a copy or a move that the library does not make itself, or for a GPU's memory
 * without `unordered`. */
static inline cucore_status cucore_python_get_protocols(PyObject *object,
                                                        cucore_protocols *protocols);

/* These are cucore_view_from_object and cucore_stream_from_object for a Python object. Prefer them
 * to the object's table, which cannot do the following. The first refuses a PyTorch tensor whose
 * conjugation or negation is pending, or that has no storage. To learn that, it calls the tensor's
 * methods, which a __torch_function__ sees. It trusts a storage to be as large as the tensor. It
 * calls __dlpack__ instead of the exchange table if a subclass overrides that method. It takes an
 * array interface whose data is a buffer object. The second finds __cuda_stream__ wherever getattr
 * does.
 *
 * An import uses the first of __dlpack_c_exchange_api__, __dlpack__, __cuda_array_interface__
 * and __array_interface__ that the object offers, and never tries a second. A __dlpack__ that
 * does not take a keyword is called again with fewer, and the import makes up for each. Any
 * other TypeError is final. The keywords go in this order:
 *   - copy and dl_device. The library moves the data. A copy that was demanded is made on the
 *     legacy stream, so it cannot be captured.
 *   - max_version. The tensor is a legacy one. Setting legacy in the options saves the failed
 *     call.
 *   - stream. The data is taken to be ready on the legacy stream, and yours follows that.
 *
 * With CUCORE_COPY_ALWAYS, a negated PyTorch tensor is taken. A buffer object is held for as
 * long as the import is, and an array that reaches outside it is refused. A DLPack tensor goes
 * back through its producer's deleter, which must take the GIL itself. */
static inline cucore_status cucore_python_view_from_object(PyObject *object,
                                                           const cucore_import_options *options,
                                                           cucore_view *view,
                                                           cucore_buffer **buffer);
static inline cucore_status
cucore_python_stream_from_object(cucore_context *context, PyObject *object, cucore_stream **stream);

/* Takes a tensor as the framework's own operators do. The view has no buffer, and nothing is
 * ordered or held. So use it only until you return to Python, and only for work on the framework's
 * current stream. In return, the framework can reuse the memory as soon as it drops the tensor.
 *
 * Unless stream is NULL, it gets that current stream on the tensor's device, which you release, or
 * NULL for a tensor that is not on a GPU. The stream has a context object of its own, so a resource
 * that you gave to cucore_context_set_mr is not its default.
 *
 * This needs an exchange table that can lend, as PyTorch's can, and is CUCORE_ERROR_UNSUPPORTED
 * otherwise. So is a subclass that overrides __dlpack__. What an import refuses of PyTorch's
 * tensors is refused here too. It does not block, and is allowed during a capture. */
static inline cucore_status cucore_python_borrow_view(PyObject *object, cucore_view *view,
                                                      cucore_stream **stream);

/* ---- Capsules ---- */

/* Takes the tensor and renames the capsule "used_...". A second time: CUCORE_ERROR_CONSUMED. */
static inline cucore_status cucore_python_capsule_to_dlpack(PyObject *capsule,
                                                            cucore_dlpack *tensor);
/* Takes the tensor, if it succeeds. A capsule that no one takes runs the deleter when it goes. */
static inline PyObject *cucore_python_capsule_from_dlpack(cucore_dlpack *tensor);

/* ---- Offering your own ----
 *
 * Each is the body of the special method or property of its name. stream is where the data is being
 * produced, or NULL. They block as the cucore_view_to_* functions do, with the GIL released. */

/* For METH_VARARGS | METH_KEYWORDS.
 *
 * It accepts a stream for host memory too, since a consumer that does not know the device may
 * send one. */
static inline PyObject *cucore_python_dlpack(const cucore_view *view, cucore_stream *stream,
                                             PyObject *args, PyObject *keywords);
static inline PyObject *cucore_python_dlpack_device(const cucore_view *view);
/* AttributeError if the interface cannot describe the view, so that hasattr tells. */
static inline PyObject *cucore_python_cuda_array_interface(const cucore_view *view,
                                                           cucore_stream *stream);
static inline PyObject *cucore_python_array_interface(const cucore_view *view,
                                                      cucore_stream *stream);
static inline PyObject *cucore_python_cuda_stream(cucore_stream *stream);

/* What DLPack's exchange table needs to know about an extension's tensor type. */
typedef struct cucore_python_exchange {
    /* Returns the view inside an object, and sets *stream to where the data is being produced, or
     * to NULL. Neither gets a new reference. It fails by returning NULL with an exception. */
    cucore_view *(*get_view)(PyObject *object, cucore_stream **stream);
    /* Returns a new object, which must retain view->buffer and the stream. stream may be NULL. */
    PyObject *(*create)(const cucore_view *view, cucore_stream *stream);
    /* Returns the stream on which consumers are to work, without a new reference. It may be called
     * without the GIL. If it is NULL or returns NULL, they work on the legacy default stream. */
    cucore_stream *(*current_stream)(int device);
} cucore_python_exchange;

/* Readies a type and gives it __dlpack_c_exchange_api__. Returns 0, or -1 with an exception. The
 * table's functions have no argument that could tell types apart, so all calls in one source file
 * must pass the same functions.
 *
 * The table makes the current stream follow a tensor's own, without blocking. For host and pinned
 * memory it waits instead. It allocates host and device memory.
 *
 * Call this when the module starts. The legacy stream cannot join a capture, so set
 * current_stream if your tensors are used in one. */
static inline int cucore_python_offer_exchange(PyTypeObject *type,
                                               const cucore_python_exchange *exchange);

/* ==== Implementation ==== */

#ifdef _MSC_VER
#define CUCOREI_PY_THREAD_LOCAL __declspec(thread)
#else
#define CUCOREI_PY_THREAD_LOCAL __thread
#endif

#define CUCOREI_PY_LEGACY "dltensor"
#define CUCOREI_PY_VERSIONED "dltensor_versioned"
#define CUCOREI_PY_EXCHANGE "dlpack_exchange_api"

/* ---- Errors and ownership ---- */

static inline PyObject *cucorei_py_exception_for(cucore_status status) {
    switch (status) {
    case CUCORE_ERROR_INVALID_ARGUMENT:
    case CUCORE_ERROR_CONSUMED: return PyExc_ValueError;
    case CUCORE_ERROR_OUT_OF_MEMORY: return PyExc_MemoryError;
    case CUCORE_ERROR_UNSUPPORTED: return PyExc_BufferError; /* as DLPack prescribes */
    default: return PyExc_RuntimeError;
    }
}

/* Libraries disagree on whether a bad capsule is a ValueError or a BufferError, so this lends a
 * class that is both. It returns NULL with an exception if the class cannot be made. */
static inline PyObject *cucorei_py_capsule_error(void) {
    static PyObject *error;
    if (error) return error;
    PyObject *bases = PyTuple_Pack(2, PyExc_ValueError, PyExc_BufferError);
    if (bases) error = PyErr_NewException("cuda_core.CapsuleError", bases, NULL);
    Py_XDECREF(bases);
    return error;
}

static inline PyObject *cucore_python_raise(cucore_status status) {
    const cucore_error *error = cucore_last_error();
    const char *message = error->status == status ? error->message : cucore_status_name(status);
    if (PyErr_Occurred()) return NULL;
    PyObject *kind = cucorei_py_exception_for(status);
    bool refused = kind == PyExc_ValueError || kind == PyExc_BufferError;
    /* A status does not say what was refused, but each refusal of a capsule names it. */
    if (refused && strstr(message, "capsule")) kind = cucorei_py_capsule_error();
    if (kind) PyErr_Format(kind, "%s", message);
    return NULL;
}

/* The status for the exception that is set, which stays set. */
static inline cucore_status cucorei_py_raised(void) {
    bool no_memory = PyErr_ExceptionMatches(PyExc_MemoryError);
    return cucore_fail(no_memory ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_ERROR_UNSUPPORTED,
                       "Python raised an exception");
}

static inline void cucorei_py_retain(void *object) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_INCREF((PyObject *)object);
    PyGILState_Release(state);
}

static inline void cucorei_py_release(void *object) {
    /* False from the point in shutdown where asking for the GIL would end or hang this thread. */
    if (!Py_IsInitialized()) return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}

static inline cucore_ownership cucore_python_owner(PyObject *object) {
    return cucore_owner_ref(object, cucorei_py_retain, cucorei_py_release);
}

/* ---- Capsules ---- */

static inline void *cucorei_py_pointer_named(PyObject *capsule, const char *name) {
    return PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
}

/* Lends the tensor of an untaken capsule. */
static inline bool cucorei_py_peek(PyObject *capsule, cucore_dlpack *tensor) {
    tensor->versioned =
        (struct DLManagedTensorVersioned *)cucorei_py_pointer_named(capsule, CUCOREI_PY_VERSIONED);
    tensor->legacy = (struct DLManagedTensor *)cucorei_py_pointer_named(capsule, CUCOREI_PY_LEGACY);
    return tensor->versioned || tensor->legacy;
}

static inline cucore_status cucorei_py_refuse_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "used_" CUCOREI_PY_VERSIONED) ||
        PyCapsule_IsValid(capsule, "used_" CUCOREI_PY_LEGACY))
        return cucore_fail(CUCORE_ERROR_CONSUMED,
                           "the capsule was consumed already: each can be taken once");
    return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT,
                       "expected a capsule named " CUCOREI_PY_VERSIONED " or " CUCOREI_PY_LEGACY);
}

static inline cucore_status cucore_python_capsule_to_dlpack(PyObject *capsule,
                                                            cucore_dlpack *tensor) {
    if (!tensor) return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT, "tensor is NULL");
    if (!cucorei_py_peek(capsule, tensor)) return cucorei_py_refuse_capsule(capsule);
    PyCapsule_SetName(capsule,
                      tensor->versioned ? "used_" CUCOREI_PY_VERSIONED : "used_" CUCOREI_PY_LEGACY);
    return CUCORE_OK;
}

/* A deleter may run Python code, which must neither see nor clear an exception on its way up. */
static inline void cucorei_py_discard(cucore_dlpack *tensor) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    cucore_dlpack_discard(tensor);
    PyErr_Restore(type, value, traceback);
}

static inline void cucorei_py_destroy_capsule(PyObject *capsule) {
    cucore_dlpack tensor;
    if (cucorei_py_peek(capsule, &tensor)) cucorei_py_discard(&tensor);
}

static inline PyObject *cucore_python_capsule_from_dlpack(cucore_dlpack *tensor) {
    if (!tensor || !tensor->versioned == !tensor->legacy)
        return cucore_python_raise(cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT,
                                               "a capsule needs exactly one untaken tensor"));
    PyObject *capsule =
        tensor->versioned
            ? PyCapsule_New(tensor->versioned, CUCOREI_PY_VERSIONED, cucorei_py_destroy_capsule)
            : PyCapsule_New(tensor->legacy, CUCOREI_PY_LEGACY, cucorei_py_destroy_capsule);
    if (capsule) memset(tensor, 0, sizeof *tensor);
    return capsule;
}

/* Lends the description in an untaken capsule, or returns NULL with the reason in *status. */
static inline const DLTensor *cucorei_py_describe(PyObject *capsule, cucore_status *status) {
    cucore_dlpack tensor;
    if (!cucorei_py_peek(capsule, &tensor)) {
        *status = cucorei_py_refuse_capsule(capsule);
        return NULL;
    }
    if (!tensor.versioned) return &tensor.legacy->dl_tensor;
    if (tensor.versioned->version.major == DLPACK_MAJOR_VERSION)
        return &tensor.versioned->dl_tensor;
    *status = cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                          "the capsule's tensor is of another major version of DLPack");
    return NULL;
}

static inline cucore_status cucorei_py_capsule_device(void *self, cucore_location *location) {
    cucore_status status = CUCORE_OK;
    const DLTensor *described = cucorei_py_describe((PyObject *)self, &status);
    if (described) memcpy(location, &described->device, sizeof *location);
    return status;
}

static inline cucore_status
cucorei_py_capsule_dlpack(void *self, const cucore_dlpack_request *request, cucore_dlpack *tensor) {
    cucore_location own = {0, 0}, wanted = request->location;
    cucore_status status = cucorei_py_capsule_device(self, &own);
    if (status != CUCORE_OK) return status;
    bool moves = wanted.kind && (wanted.kind != own.kind || wanted.device != own.device);
    if (moves || request->copy == CUCORE_COPY_ALWAYS)
        return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                           "a bare capsule cannot negotiate a copy: pass the array itself");
    if (request->stream > 0)
        return cucore_fail(CUCORE_ERROR_UNSUPPORTED, "a bare capsule cannot negotiate a stream: "
                                                     "pass the array itself, or set unordered");
    return cucore_python_capsule_to_dlpack((PyObject *)self, tensor);
}

/* ---- Reading Python values: each gives false with an exception ---- */

static inline bool cucorei_py_malformed(const char *name, const char *expected) {
    PyErr_Format(PyExc_TypeError, "%s must be %s", name, expected);
    return false;
}

static inline bool cucorei_py_is_given(PyObject *value) {
    return value && value != Py_None;
}

static inline bool cucorei_py_read_integer(PyObject *value, const char *name, int64_t *integer) {
    if (!value || !PyIndex_Check(value)) return cucorei_py_malformed(name, "an integer");
    *integer = PyLong_AsLongLong(value);
    return *integer != -1 || !PyErr_Occurred();
}

/* Gives the length, or -1. */
static inline int cucorei_py_read_tuple(PyObject *tuple, const char *name, int least, int most,
                                        int64_t *integers) {
    Py_ssize_t length = tuple && PyTuple_Check(tuple) ? PyTuple_Size(tuple) : -1;
    if (length < least || length > most) {
        PyErr_Format(PyExc_TypeError, "%s must be a tuple of %s%d integers", name,
                     least < most ? "at most " : "", most);
        return -1;
    }
    for (Py_ssize_t i = 0; i < length; i++)
        if (!cucorei_py_read_integer(PyTuple_GetItem(tuple, i), name, &integers[i])) return -1;
    return (int)length;
}

/* Clamped, so that a value that is too large is still refused, and never wraps to a good one. */
static inline int32_t cucorei_py_narrow(int64_t value) {
    return (int32_t)(value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value);
}

static inline bool cucorei_py_read_location(PyObject *pair, const char *name,
                                            cucore_location *location) {
    int64_t values[2] = {0, 0};
    if (cucorei_py_read_tuple(pair, name, 2, 2, values) < 0) return false;
    location->kind = cucorei_py_narrow(values[0]);
    location->device = cucorei_py_narrow(values[1]);
    /* To the library, a kind of zero would mean that none was given. */
    return location->kind || cucorei_py_malformed(name, "a DLPack device type and an ordinal");
}

/* ---- Names of attributes ---- */

typedef enum cucorei_py_name {
    CUCOREI_PY_NAME_CUDA_STREAM,
    CUCOREI_PY_NAME_DLPACK,
    CUCOREI_PY_NAME_DLPACK_DEVICE,
    CUCOREI_PY_NAME_EXCHANGE,
    CUCOREI_PY_NAME_CUDA_ARRAY,
    CUCOREI_PY_NAME_ARRAY,
    CUCOREI_PY_NAME_IS_CONJ,
    CUCOREI_PY_NAME_IS_NEG,
    CUCOREI_PY_NAME_STORAGE_OFFSET,
    CUCOREI_PY_NAME_ELEMENT_SIZE,
    CUCOREI_PY_NAME_DATA_PTR,
    CUCOREI_PY_NAME_COUNT
} cucorei_py_name;

/* Lends a name as a string, or returns NULL if an exception is set. Each string is made once, as
 * that costs more than a lookup does. It is not interned, since finalising the interpreter frees
 * interned strings, and a program may start the interpreter again. */
static inline PyObject *cucorei_py_key(cucorei_py_name name) {
    static const char *const texts[CUCOREI_PY_NAME_COUNT] = {"__cuda_stream__",
                                                             "__dlpack__",
                                                             "__dlpack_device__",
                                                             "__dlpack_c_exchange_api__",
                                                             "__cuda_array_interface__",
                                                             "__array_interface__",
                                                             "is_conj",
                                                             "is_neg",
                                                             "storage_offset",
                                                             "element_size",
                                                             "data_ptr"};
    static PyObject *keys[CUCOREI_PY_NAME_COUNT];
    if (PyErr_Occurred()) return NULL;
    if (!keys[name]) keys[name] = PyUnicode_FromString(texts[name]);
    return keys[name];
}

static inline PyObject *cucorei_py_get(PyObject *object, cucorei_py_name name) {
    PyObject *key = cucorei_py_key(name);
    return key ? PyObject_GetAttr(object, key) : NULL;
}

static inline PyObject *cucorei_py_call(PyObject *object, cucorei_py_name name) {
    PyObject *key = cucorei_py_key(name);
    return key ? PyObject_CallMethodNoArgs(object, key) : NULL;
}

/* Lends the type's attribute without running it, and without the cost of an AttributeError. */
static inline PyObject *cucorei_py_find_on_type(PyTypeObject *type, cucorei_py_name name) {
    PyObject *key = cucorei_py_key(name);
    return key ? _PyType_Lookup(type, key) : NULL;
}

/* A classmethod or a partialmethod cannot be called until it is bound. Unlike a property, it is a
 * descriptor that cannot be set. */
static inline bool cucorei_py_has_method(PyObject *object, cucorei_py_name name) {
    PyObject *found = cucorei_py_find_on_type(Py_TYPE(object), name);
    if (!found) return false;
    return PyCallable_Check(found) ||
           (Py_TYPE(found)->tp_descr_get && !Py_TYPE(found)->tp_descr_set);
}

/* ---- Tensors without storage ----
 *
 * A PyTorch tensor may have no storage: it wraps another, as a DTensor does, or its storage has
 * been freed. It is handed over all the same, at its offset from NULL. The library refuses NULL,
 * but the address of a slice would pass for a real one. */

/* Returns the integer that a method answers, or 0 if there is none or an exception is set. */
static inline uint64_t cucorei_py_ask_number(PyObject *object, cucorei_py_name name) {
    PyObject *answer = cucorei_py_has_method(object, name) ? cucorei_py_call(object, name) : NULL;
    uint64_t number = answer && PyLong_Check(answer) ? PyLong_AsUnsignedLongLongMask(answer) : 0;
    Py_XDECREF(answer);
    return number;
}

/* Returns how many bytes into its storage a tensor begins, or 0 if it does not say. */
static inline uint64_t cucorei_py_ask_offset(PyObject *object) {
    uint64_t elements = cucorei_py_ask_number(object, CUCOREI_PY_NAME_STORAGE_OFFSET);
    return elements ? elements * cucorei_py_ask_number(object, CUCOREI_PY_NAME_ELEMENT_SIZE) : 0;
}

static inline cucore_status cucorei_py_refuse_no_storage(void) {
    return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT,
                       "the tensor has no storage: it wraps another, or its memory has been freed");
}

/* Checks the address that the exchange table would give, before anything reads from it. */
static inline cucore_status cucorei_py_check_own_storage(PyObject *object) {
    uint64_t offset = cucorei_py_ask_offset(object);
    uint64_t address = offset ? cucorei_py_ask_number(object, CUCOREI_PY_NAME_DATA_PTR) : 0;
    if (PyErr_Occurred()) return cucorei_py_raised();
    return offset && address == offset ? cucorei_py_refuse_no_storage() : CUCORE_OK;
}

/* Checks the address that __dlpack__ gave, since a wrapper may give that of the tensor inside. */
static inline cucore_status cucorei_py_check_given_storage(PyObject *object, PyObject *capsule) {
    cucore_status status = CUCORE_OK;
    uint64_t offset = cucorei_py_ask_offset(object);
    if (PyErr_Occurred()) return cucorei_py_raised();
    const DLTensor *given = offset ? cucorei_py_describe(capsule, &status) : NULL;
    return given && (uintptr_t)given->data == offset ? cucorei_py_refuse_no_storage() : status;
}

/* ---- Calling __cuda_stream__, __dlpack_device__ and __dlpack__ ---- */

static inline cucore_status cucorei_py_ask_stream(void *self, int *version,
                                                  struct CUstream_st **stream) {
    int64_t values[2] = {0, 0};
    PyObject *pair = cucorei_py_call((PyObject *)self, CUCOREI_PY_NAME_CUDA_STREAM);
    bool ok = pair && cucorei_py_read_tuple(pair, "__cuda_stream__()", 2, 2, values) >= 0;
    Py_XDECREF(pair);
    *version = cucorei_py_narrow(values[0]);
    *stream = (struct CUstream_st *)(intptr_t)values[1];
    return ok ? CUCORE_OK : cucorei_py_raised();
}

static inline cucore_status cucorei_py_ask_device(void *self, cucore_location *location) {
    PyObject *pair = cucorei_py_call((PyObject *)self, CUCOREI_PY_NAME_DLPACK_DEVICE);
    bool ok = pair && cucorei_py_read_location(pair, "__dlpack_device__()", location);
    Py_XDECREF(pair);
    return ok ? CUCORE_OK : cucorei_py_raised();
}

/* Takes the value, which may be the NULL of a failed call. */
static inline bool cucorei_py_put(PyObject *dict, const char *key, PyObject *value) {
    bool ok = value && PyDict_SetItemString(dict, key, value) == 0;
    Py_XDECREF(value);
    return ok;
}

static inline PyObject *cucorei_py_pair(long long first, long long second) {
    return Py_BuildValue("(LL)", first, second);
}

/* Defaults are left out, since an old producer knows no keyword but stream. */
static inline bool cucorei_py_write_request(const cucore_dlpack_request *request, PyObject *dict) {
    cucore_location location = request->location;
    bool ours = !request->max_major && !request->max_minor, ok = true;
    if (request->stream) ok = cucorei_py_put(dict, "stream", PyLong_FromLongLong(request->stream));
    if (ok && !request->legacy)
        ok = cucorei_py_put(dict, "max_version",
                            ours ? cucorei_py_pair(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)
                                 : cucorei_py_pair(request->max_major, request->max_minor));
    if (ok && location.kind)
        ok = cucorei_py_put(dict, "dl_device", cucorei_py_pair(location.kind, location.device));
    if (ok && request->copy != CUCORE_COPY_IF_NEEDED)
        ok = cucorei_py_put(dict, "copy", PyBool_FromLong(request->copy == CUCORE_COPY_ALWAYS));
    return ok;
}

static inline PyObject *cucorei_py_call_dlpack(PyObject *self,
                                               const cucore_dlpack_request *request) {
    PyObject *method = cucorei_py_get(self, CUCOREI_PY_NAME_DLPACK);
    PyObject *keywords = method ? PyDict_New() : NULL;
    bool ready = keywords && cucorei_py_write_request(request, keywords);
    PyObject *capsule = ready ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(method);
    return capsule;
}

/* Returns whether the exception that is set says that a function does not take the keywords it was
 * given. That is so for a TypeError from before any Python code ran. A wrapper that forwards its
 * keywords has run, so there the message must tell. Any other TypeError is the producer's own. */
static inline bool cucorei_py_keywords_were_refused(void) {
    PyObject *type, *value, *traceback;
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *message = value ? PyObject_Str(value) : NULL;
    const char *text = message ? PyUnicode_AsUTF8(message) : NULL;
    bool says_so =
        text && (strstr(text, "keyword") || strstr(text, "incompatible function arguments"));
    bool refused = !traceback || says_so;
    Py_XDECREF(message);
    PyErr_Restore(type, value, traceback);
    return refused;
}

/* Takes the newest keywords out of a request. Returns false if it had none left. */
static inline bool cucorei_py_simplify_request(cucore_dlpack_request *request) {
    if (request->copy != CUCORE_COPY_IF_NEEDED || request->location.kind) {
        /* The copy will now be made here, on the legacy stream, so the data is needed there. */
        if (request->copy == CUCORE_COPY_ALWAYS && request->stream)
            request->stream = (intptr_t)CUCORE_STREAM_LEGACY;
        request->copy = CUCORE_COPY_IF_NEEDED;
        memset(&request->location, 0, sizeof request->location);
    } else if (!request->legacy) {
        request->legacy = true;
    } else if (request->stream) {
        request->stream = 0;
    } else {
        return false;
    }
    return true;
}

/* Wraps a stream's handle. A default stream is taken to be that of the device's primary context. */
static inline cucore_status cucorei_py_wrap_stream(int device, struct CUstream_st *handle,
                                                   cucore_stream **stream) {
    cucore_context_options options;
    cucore_context *context = NULL;
    memset(&options, 0, sizeof options);
    options.device = device;
    bool is_default = handle == CUCORE_STREAM_LEGACY || handle == CUCORE_STREAM_PER_THREAD;
    cucore_status status = is_default ? cucore_context_create(&options, &context) : CUCORE_OK;
    if (status == CUCORE_OK)
        status = cucore_stream_from_handle(context, handle, cucore_borrowed(), stream);
    cucore_release(context);
    return status;
}

/* Returns whether streams order the use of this memory, as opposed to the host waiting for it. */
static inline bool cucorei_py_is_on_gpu(cucore_location location) {
    return location.kind == CUCORE_MEMORY_DEVICE || location.kind == CUCORE_MEMORY_MANAGED;
}

static inline int cucorei_py_device_of(cucore_location location) {
    return location.kind == CUCORE_MEMORY_DEVICE ? location.device : 0;
}

/* A producer that is given no stream makes its data ready on the legacy one. This makes the
 * consumer's stream follow that. */
static inline cucore_status cucorei_py_follow_legacy_stream(PyObject *capsule, intptr_t number) {
    cucore_location location = {0, 0};
    cucore_stream *legacy = NULL, *consumer = NULL;
    if (number <= (intptr_t)CUCORE_STREAM_LEGACY) return CUCORE_OK;
    cucore_status status = cucorei_py_capsule_device(capsule, &location);
    if (status != CUCORE_OK || !cucorei_py_is_on_gpu(location)) return status;
    int device = cucorei_py_device_of(location);
    status = cucorei_py_wrap_stream(device, CUCORE_STREAM_LEGACY, &legacy);
    if (status == CUCORE_OK)
        status = cucorei_py_wrap_stream(device, (struct CUstream_st *)number, &consumer);
    if (status == CUCORE_OK) status = cucore_stream_wait_stream(consumer, legacy);
    cucore_release(consumer);
    cucore_release(legacy);
    return status;
}

/* Gives a copy of a capsule's tensor, as the request asks. With no stream, an export makes its copy
 * on the legacy stream, and then orders the consumer's. */
static inline cucore_status cucorei_py_copy_capsule(PyObject *capsule,
                                                    const cucore_dlpack_request *request,
                                                    cucore_dlpack *copy) {
    cucore_dlpack original;
    cucore_buffer *buffer = NULL;
    cucore_view view;
    cucore_status status = cucore_python_capsule_to_dlpack(capsule, &original);
    if (status == CUCORE_OK) status = cucore_view_from_dlpack(&original, NULL, &view, &buffer);
    if (status == CUCORE_OK) status = cucore_view_to_dlpack(&view, NULL, request, copy);
    cucore_release(buffer);
    return status;
}

/* Takes the tensor of a producer that accepted only the request `sent`, and makes the copy or the
 * ordering that it was not asked for. A location is left to the import, which checks it anyway. */
static inline cucore_status cucorei_py_complete_request(PyObject *capsule,
                                                        const cucore_dlpack_request *wanted,
                                                        const cucore_dlpack_request *sent,
                                                        cucore_dlpack *tensor) {
    cucore_status status = CUCORE_OK;
    if (wanted->copy == CUCORE_COPY_ALWAYS && sent->copy != CUCORE_COPY_ALWAYS)
        return cucorei_py_copy_capsule(capsule, wanted, tensor);
    if (sent->stream != wanted->stream)
        status = cucorei_py_follow_legacy_stream(capsule, wanted->stream);
    return status == CUCORE_OK ? cucore_python_capsule_to_dlpack(capsule, tensor) : status;
}

static inline cucore_status cucorei_py_ask_dlpack(void *self, const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor) {
    cucore_dlpack_request sent = *request;
    PyObject *capsule = cucorei_py_call_dlpack((PyObject *)self, &sent);
    while (!capsule && cucorei_py_keywords_were_refused() && cucorei_py_simplify_request(&sent)) {
        PyErr_Clear();
        capsule = cucorei_py_call_dlpack((PyObject *)self, &sent);
    }
    if (!capsule) return cucorei_py_raised();
    cucore_status status = cucorei_py_check_given_storage((PyObject *)self, capsule);
    if (status == CUCORE_OK) status = cucorei_py_complete_request(capsule, request, &sent, tensor);
    Py_DECREF(capsule);
    return status;
}

/* ---- Reading the array interfaces ---- */

static inline bool cucorei_py_read_layout(PyObject *dict, cucore_array_interface_export *into) {
    int ndim = cucorei_py_read_tuple(PyDict_GetItemString(dict, "shape"), "shape", 0,
                                     CUCORE_MAX_DIMS, into->shape);
    if (ndim < 0) return false;
    into->array.ndim = ndim;
    PyObject *strides = PyDict_GetItemString(dict, "strides");
    if (!cucorei_py_is_given(strides)) return true;
    into->array.strides = into->strides;
    return cucorei_py_read_tuple(strides, "strides", ndim, ndim, into->strides) >= 0;
}

static inline bool cucorei_py_read_typestr(PyObject *dict, cucore_array_interface_export *into) {
    PyObject *typestr = PyDict_GetItemString(dict, "typestr");
    Py_ssize_t length = 0;
    if (!typestr || !PyUnicode_Check(typestr)) return cucorei_py_malformed("typestr", "a string");
    const char *text = PyUnicode_AsUTF8AndSize(typestr, &length);
    if (!text) return false;
    if ((size_t)length >= sizeof into->typestr || strlen(text) != (size_t)length) {
        PyErr_Format(PyExc_BufferError, "typestr %R names no DLPack type", typestr);
        return false;
    }
    memcpy(into->typestr, text, (size_t)length + 1);
    return true;
}

static inline bool cucorei_py_read_address(PyObject *data, cucore_array_interface *array) {
    int64_t address = 0;
    if (!data || !PyTuple_Check(data) || PyTuple_Size(data) != 2)
        return cucorei_py_malformed("data", "a tuple of an address and a read-only flag");
    if (!cucorei_py_read_integer(PyTuple_GetItem(data, 0), "the address", &address)) return false;
    int read_only = PyObject_IsTrue(PyTuple_GetItem(data, 1));
    array->data = (void *)(intptr_t)address;
    array->read_only = read_only > 0;
    return read_only >= 0;
}

/* Returns whether every element of an array lies in a buffer, given that the first is at `offset`.
 * An array that is malformed passes, since the import will refuse it and say why. */
static inline bool cucorei_py_array_fits(const cucore_array_interface_export *parsed,
                                         int64_t offset, int64_t length) {
    cucore_array_interface array = parsed->array;
    cucore_view view;
    array.typestr = parsed->typestr;
    array.shape = parsed->shape;
    if (cucore_view_from_array_interface(&array, &view) != CUCORE_OK) return true;
    if (!cucore_view_count(&view)) return true;
    int64_t lowest = offset;
    for (int axis = 0; axis < view.ndim; axis++)
        if (view.strides[axis] < 0)
            lowest += (view.shape[axis] - 1) * view.strides[axis] *
                      (int64_t)cucore_dtype_size(view.dtype);
    return lowest >= 0 && (int64_t)cucore_view_extent(&view) <= length - lowest;
}

/* Finds an array's data in a buffer object. A memoryview of it is appended to the list `held`,
 * which keeps the object from being freed, resized or closed. */
static inline bool cucorei_py_read_buffer(PyObject *dict, PyObject *exporter, PyObject *held,
                                          cucore_array_interface_export *into) {
    PyObject *given = PyDict_GetItemString(dict, "offset");
    int64_t offset = 0;
    if (cucorei_py_is_given(given) && !cucorei_py_read_integer(given, "offset", &offset))
        return false;
    if (!PyObject_CheckBuffer(exporter))
        return cucorei_py_malformed("data",
                                    "a tuple, a buffer object, or None if the array is one");
    PyObject *memory = PyMemoryView_FromObject(exporter);
    bool is_held = memory && PyList_Append(held, memory) == 0;
    Py_XDECREF(memory);
    if (!is_held) return false;
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(memory);
    if (!PyBuffer_IsContiguous(buffer, 'A')) return cucorei_py_malformed("data", "contiguous");
    if (offset >= 0 && offset <= buffer->len) {
        into->array.data = (char *)buffer->buf + offset;
        into->array.read_only = buffer->readonly != 0;
        if (cucorei_py_array_fits(into, offset, buffer->len)) return true;
    }
    PyErr_Format(PyExc_ValueError, "the array reaches outside its buffer of %zd bytes",
                 buffer->len);
    return false;
}

/* `held` is a list whose first item is the array's object. If it is NULL, nothing could keep a
 * buffer object alive, so the data must be an address. */
static inline bool cucorei_py_read_data(PyObject *dict, PyObject *held,
                                        cucore_array_interface_export *into) {
    /* A NumPy scalar describes a temporary array, which only the dictionary keeps alive. */
    if (PyDict_GetItemString(dict, "__ref"))
        return cucorei_py_malformed("the object", "an array, and not a scalar");
    PyObject *data = PyDict_GetItemString(dict, "data");
    if (!held || (data && PyTuple_Check(data))) return cucorei_py_read_address(data, &into->array);
    PyObject *exporter = cucorei_py_is_given(data) ? data : PyList_GET_ITEM(held, 0);
    return cucorei_py_read_buffer(dict, exporter, held, into);
}

static inline bool cucorei_py_read_stream(PyObject *value, intptr_t *stream) {
    int64_t number = 0;
    if (!cucorei_py_is_given(value)) return true;
    if (!cucorei_py_read_integer(value, "stream", &number)) return false;
    /* Both protocols forbid 0. Those who send it mean the legacy stream, and not "none". */
    *stream = number ? (intptr_t)number : (intptr_t)CUCORE_STREAM_LEGACY;
    return true;
}

static inline bool cucorei_py_read_array(PyObject *dict, const char *name, PyObject *held,
                                         cucore_array_interface_export *into) {
    int64_t version = 0;
    if (!PyDict_Check(dict)) return cucorei_py_malformed(name, "a dictionary");
    if (!cucorei_py_read_integer(PyDict_GetItemString(dict, "version"), "version", &version))
        return false;
    into->array.version = cucorei_py_narrow(version);
    if (cucorei_py_is_given(PyDict_GetItemString(dict, "mask"))) into->array.mask = name;
    return cucorei_py_read_layout(dict, into) && cucorei_py_read_typestr(dict, into) &&
           cucorei_py_read_data(dict, held, into) &&
           cucorei_py_read_stream(PyDict_GetItemString(dict, "stream"), &into->array.stream);
}

static inline cucore_status cucorei_py_ask_interface(void *self, const char *name, PyObject *held,
                                                     cucore_array_interface *array) {
    /* Written last, since the Python code that runs before may import an array too. */
    static CUCOREI_PY_THREAD_LOCAL cucore_array_interface_export kept;
    cucore_array_interface_export parsed;
    memset(&parsed, 0, sizeof parsed);
    PyObject *dict = PyObject_GetAttrString((PyObject *)self, name);
    bool ok = dict && cucorei_py_read_array(dict, name, held, &parsed);
    Py_XDECREF(dict);
    if (!ok) return cucorei_py_raised();
    kept = parsed;
    kept.array.typestr = kept.typestr;
    kept.array.shape = kept.shape;
    if (kept.array.strides) kept.array.strides = kept.strides;
    *array = kept.array;
    return CUCORE_OK;
}

static inline cucore_status cucorei_py_ask_cuda_array(void *self, cucore_array_interface *array) {
    return cucorei_py_ask_interface(self, "__cuda_array_interface__", NULL, array);
}

static inline cucore_status cucorei_py_ask_array(void *self, cucore_array_interface *array) {
    return cucorei_py_ask_interface(self, "__array_interface__", NULL, array);
}

/* Here self is the list that holds the object, as for cucorei_py_read_data. */
static inline cucore_status cucorei_py_ask_held_array(void *self, cucore_array_interface *array) {
    PyObject *held = (PyObject *)self;
    return cucorei_py_ask_interface(PyList_GET_ITEM(held, 0), "__array_interface__", held, array);
}

/* ---- Finding what an object offers: after an exception, nothing more is looked up ---- */

/* Returns a new reference to what getattr finds. Finding nothing leaves no exception. */
static inline PyObject *cucorei_py_find_on_instance(PyObject *object, cucorei_py_name name) {
    if (PyErr_Occurred()) return NULL;
    PyObject *found = cucorei_py_get(object, name);
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
    return found;
}

static inline bool cucorei_py_instance_has_stream(PyObject *object) {
    PyObject *found = cucorei_py_find_on_instance(object, CUCOREI_PY_NAME_CUDA_STREAM);
    bool callable = found && PyCallable_Check(found);
    Py_XDECREF(found);
    return callable;
}

/* The instance is slow to ask, so it is not asked where DLPack will be chosen anyway. */
static inline bool cucorei_py_has_interface(PyObject *object, cucorei_py_name name,
                                            bool has_dlpack) {
    PyObject *found = cucorei_py_find_on_type(Py_TYPE(object), name);
    if (found || has_dlpack) return cucorei_py_is_given(found);
    found = cucorei_py_find_on_instance(object, name);
    bool given = cucorei_py_is_given(found);
    Py_XDECREF(found);
    return given;
}

/* The instance is not asked if it is a DLPack tensor, or if asking would run a property. */
static inline bool cucorei_py_has_stream(PyObject *object, bool has_dlpack) {
    if (cucorei_py_has_method(object, CUCOREI_PY_NAME_CUDA_STREAM)) return true;
    if (has_dlpack) return false;
    PyObject *found = cucorei_py_find_on_type(Py_TYPE(object), CUCOREI_PY_NAME_CUDA_STREAM);
    bool is_slot = found && Py_IS_TYPE(found, &PyMemberDescr_Type);
    if (found && !is_slot && Py_TYPE(found)->tp_descr_get) return false;
    return cucorei_py_instance_has_stream(object);
}

static inline void cucorei_py_find_tensor_protocols(PyObject *object, cucore_protocols *table) {
    bool has_dlpack = cucorei_py_has_method(object, CUCOREI_PY_NAME_DLPACK);
    if (has_dlpack) table->dlpack = cucorei_py_ask_dlpack;
    if (cucorei_py_has_method(object, CUCOREI_PY_NAME_DLPACK_DEVICE))
        table->dlpack_device = cucorei_py_ask_device;
    table->dlpack_exchange = (const struct DLPackExchangeAPI *)cucorei_py_pointer_named(
        cucorei_py_find_on_type(Py_TYPE(object), CUCOREI_PY_NAME_EXCHANGE), CUCOREI_PY_EXCHANGE);
    if (cucorei_py_has_interface(object, CUCOREI_PY_NAME_CUDA_ARRAY, has_dlpack))
        table->cuda_array_interface = cucorei_py_ask_cuda_array;
    if (cucorei_py_has_interface(object, CUCOREI_PY_NAME_ARRAY, has_dlpack))
        table->array_interface = cucorei_py_ask_array;
}

static inline void cucorei_py_find_protocols(PyObject *object, cucore_protocols *table) {
    table->retain = cucorei_py_retain;
    table->release = cucorei_py_release;
    if (PyCapsule_CheckExact(object)) {
        table->dlpack_device = cucorei_py_capsule_device;
        table->dlpack = cucorei_py_capsule_dlpack;
        return;
    }
    cucorei_py_find_tensor_protocols(object, table);
    if (cucorei_py_has_stream(object, table->dlpack != NULL))
        table->cuda_stream = cucorei_py_ask_stream;
}

static inline cucore_status cucore_python_get_protocols(PyObject *object,
                                                        cucore_protocols *protocols) {
    if (protocols) memset(protocols, 0, sizeof *protocols);
    if (!object || !protocols)
        return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT, "object or protocols is NULL");
    cucorei_py_find_protocols(object, protocols);
    if (!PyErr_Occurred()) return CUCORE_OK;
    memset(protocols, 0, sizeof *protocols);
    return cucorei_py_raised();
}

/* ---- Taking what others offer ---- */

/* Takes the answer, which may be the NULL of a failed call. */
static inline bool cucorei_py_is_true(PyObject *answer) {
    bool is_true = answer == Py_True;
    Py_XDECREF(answer);
    return is_true;
}

/* Returns whether the object has this method, and the method returns True. */
static inline bool cucorei_py_answers_yes(PyObject *object, cucorei_py_name name) {
    return cucorei_py_has_method(object, name) && cucorei_py_is_true(cucorei_py_call(object, name));
}

/* Returns whether __dlpack__ is overridden below the class that published the exchange table. */
static inline bool cucorei_py_overrides_dlpack(PyTypeObject *type) {
    PyObject *table_key = cucorei_py_key(CUCOREI_PY_NAME_EXCHANGE);
    PyObject *method_key = cucorei_py_key(CUCOREI_PY_NAME_DLPACK);
    if (!table_key || !method_key) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyObject *dict = ((PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i))->tp_dict;
        if (!dict) continue; /* Python's own types keep theirs elsewhere. */
        if (PyDict_GetItem(dict, table_key)) return false;
        if (PyDict_GetItem(dict, method_key)) return true;
    }
    return false;
}

/* PyTorch conjugates lazily. Its __dlpack__ refuses such a tensor, but its exchange table hands
 * over the values from before. */
static inline cucore_status cucorei_py_check_conjugate(PyObject *object, const cucore_view *view) {
    if (view->dtype.code != CUCORE_DTYPE_COMPLEX && view->dtype.code != CUCORE_DTYPE_BCOMPLEX)
        return CUCORE_OK;
    bool pending = cucorei_py_answers_yes(object, CUCOREI_PY_NAME_IS_CONJ);
    if (PyErr_Occurred()) return cucorei_py_raised();
    if (!pending) return CUCORE_OK;
    return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                       "DLPack cannot say that a tensor is conjugated: call resolve_conj() first");
}

static inline cucore_status cucorei_py_refuse_negated(void) {
    return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                       "DLPack cannot say that a tensor is negated: call resolve_neg() first");
}

/* The library's own messages cannot name a Python type. */
static inline cucore_status cucorei_py_refuse_type(PyObject *object, const char *reason) {
    char message[256];
    PyOS_snprintf(message, sizeof message, "an object of type %s %s", Py_TYPE(object)->tp_name,
                  reason);
    return cucore_fail(CUCORE_ERROR_UNSUPPORTED, message);
}

/* Fills the table for taking an object's data. A subclass's own __dlpack__ must not be bypassed. */
static inline cucore_status cucorei_py_get_data_protocols(PyObject *object,
                                                          cucore_protocols *protocols) {
    cucore_status status = cucore_python_get_protocols(object, protocols);
    if (status != CUCORE_OK) return status;
    if (protocols->dlpack_exchange && protocols->dlpack &&
        cucorei_py_overrides_dlpack(Py_TYPE(object)))
        protocols->dlpack_exchange = NULL;
    return protocols->dlpack_exchange ? cucorei_py_check_own_storage(object) : CUCORE_OK;
}

/* PyTorch negates lazily too, and then every protocol hands over the values from before. Only a
 * copy can be right, and making one unasked would lose what the caller writes to it. */
static inline cucore_status cucorei_py_import_negated(PyObject *object,
                                                      const cucore_protocols *protocols,
                                                      const cucore_import_options *options,
                                                      cucore_view *view, cucore_buffer **buffer) {
    if (!options || options->copy != CUCORE_COPY_ALWAYS) return cucorei_py_refuse_negated();
    PyObject *resolved = PyObject_CallMethod(object, "resolve_neg", NULL);
    if (!resolved) return cucorei_py_raised();
    /* The result may be of another type, so the table must be one that only calls methods. */
    cucore_protocols methods = *protocols;
    methods.dlpack_exchange = NULL;
    /* It is a copy already. */
    cucore_import_options as_it_is = *options;
    as_it_is.copy = CUCORE_COPY_IF_NEEDED;
    cucore_status status = cucore_view_from_object(resolved, &methods, &as_it_is, view, buffer);
    if (status == CUCORE_OK) view->copied = true;
    Py_DECREF(resolved);
    return status;
}

/* Imports through __array_interface__. The buffer holds a list, with the object and whatever else
 * its data needs. */
static inline cucore_status cucorei_py_import_array(PyObject *object, cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    PyObject *held = Py_BuildValue("[O]", object);
    if (!held) return cucorei_py_raised();
    protocols->array_interface = cucorei_py_ask_held_array;
    cucore_status status = cucore_view_from_object(held, protocols, options, view, buffer);
    Py_DECREF(held);
    return status;
}

static inline cucore_status cucorei_py_import(PyObject *object,
                                              const cucore_import_options *options,
                                              cucore_view *view, cucore_buffer **buffer) {
    cucore_protocols protocols;
    cucore_status status = cucorei_py_get_data_protocols(object, &protocols);
    if (status != CUCORE_OK) return status;
    bool negated = cucorei_py_answers_yes(object, CUCOREI_PY_NAME_IS_NEG);
    if (PyErr_Occurred()) return cucorei_py_raised();
    if (negated) return cucorei_py_import_negated(object, &protocols, options, view, buffer);
    bool offers_better =
        protocols.dlpack_exchange || protocols.dlpack || protocols.cuda_array_interface;
    if (protocols.array_interface && !offers_better)
        return cucorei_py_import_array(object, &protocols, options, view, buffer);
    if (!offers_better)
        return cucorei_py_refuse_type(object, "offers neither DLPack nor an array interface");
    status = cucore_view_from_object(object, &protocols, options, view, buffer);
    if (status != CUCORE_OK || !protocols.dlpack_exchange) return status;
    status = cucorei_py_check_conjugate(object, view);
    if (status != CUCORE_OK) cucore_release(*buffer);
    return status;
}

static inline cucore_status cucore_python_view_from_object(PyObject *object,
                                                           const cucore_import_options *options,
                                                           cucore_view *view,
                                                           cucore_buffer **buffer) {
    cucore_status status = cucorei_py_import(object, options, view, buffer);
    if (status == CUCORE_OK) return status;
    if (view) memset(view, 0, sizeof *view);
    if (buffer) *buffer = NULL;
    return status;
}

static inline cucore_status cucore_python_stream_from_object(cucore_context *context,
                                                             PyObject *object,
                                                             cucore_stream **stream) {
    cucore_protocols protocols;
    if (stream) *stream = NULL;
    if (!object) return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT, "object is NULL");
    memset(&protocols, 0, sizeof protocols);
    protocols.retain = cucorei_py_retain;
    protocols.release = cucorei_py_release;
    if (cucorei_py_has_method(object, CUCOREI_PY_NAME_CUDA_STREAM) ||
        cucorei_py_instance_has_stream(object))
        protocols.cuda_stream = cucorei_py_ask_stream;
    if (PyErr_Occurred()) return cucorei_py_raised();
    if (!protocols.cuda_stream)
        return cucorei_py_refuse_type(object, "has no __cuda_stream__ method");
    return cucore_stream_from_object(context, object, &protocols, stream);
}

static inline cucore_status cucorei_py_borrow(PyObject *object, cucore_view *view,
                                              cucore_stream **stream) {
    cucore_protocols protocols;
    cucore_status status = cucorei_py_get_data_protocols(object, &protocols);
    if (status != CUCORE_OK) return status;
    if (!protocols.dlpack_exchange)
        return cucorei_py_refuse_type(object,
                                      "cannot lend a tensor through DLPack's exchange table: "
                                      "cucore_python_view_from_object takes other tensors");
    bool negated = cucorei_py_answers_yes(object, CUCOREI_PY_NAME_IS_NEG);
    if (PyErr_Occurred()) return cucorei_py_raised();
    if (negated) return cucorei_py_refuse_negated();
    status = cucore_view_from_exchange(object, protocols.dlpack_exchange, view);
    if (status == CUCORE_OK) status = cucorei_py_check_conjugate(object, view);
    if (status != CUCORE_OK || !stream || !cucorei_py_is_on_gpu(view->location)) return status;
    return cucore_stream_from_exchange(protocols.dlpack_exchange, view->location.device, stream);
}

static inline cucore_status cucore_python_borrow_view(PyObject *object, cucore_view *view,
                                                      cucore_stream **stream) {
    if (stream) *stream = NULL;
    cucore_status status = cucorei_py_borrow(object, view, stream);
    if (status != CUCORE_OK && view) memset(view, 0, sizeof *view);
    return status;
}

/* ---- Offering your own ---- */

static inline bool cucorei_py_read_max_version(PyObject *value, cucore_dlpack_request *request) {
    int64_t version[2] = {0, 0};
    if (cucorei_py_is_given(value) &&
        cucorei_py_read_tuple(value, "max_version", 2, 2, version) < 0)
        return false;
    /* A minor version only adds, so the major one alone decides which struct is given. */
    request->legacy = version[0] < 1;
    return true;
}

static inline bool cucorei_py_read_copy(PyObject *value, cucore_copy_mode *mode) {
    if (!cucorei_py_is_given(value)) return true;
    *mode = value == Py_True ? CUCORE_COPY_ALWAYS : CUCORE_COPY_NEVER;
    return PyBool_Check(value) || cucorei_py_malformed("copy", "True, False or None");
}

static inline bool cucorei_py_read_request(PyObject *args, PyObject *keywords,
                                           cucore_dlpack_request *request) {
    static const char *const names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    PyObject *stream = NULL, *version = NULL, *device = NULL, *copy = NULL;
    memset(request, 0, sizeof *request);
    return PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOO:__dlpack__", (char **)names, &stream,
                                       &version, &device, &copy) &&
           cucorei_py_read_stream(stream, &request->stream) &&
           cucorei_py_read_max_version(version, request) &&
           cucorei_py_read_copy(copy, &request->copy) &&
           (!cucorei_py_is_given(device) ||
            cucorei_py_read_location(device, "dl_device", &request->location));
}

static inline PyObject *cucore_python_dlpack(const cucore_view *view, cucore_stream *stream,
                                             PyObject *args, PyObject *keywords) {
    cucore_dlpack_request request;
    cucore_dlpack tensor;
    if (!cucorei_py_read_request(args, keywords, &request)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    cucore_status status = cucore_view_to_dlpack(view, stream, &request, &tensor);
    PyEval_RestoreThread(thread);
    if (status != CUCORE_OK) return cucore_python_raise(status);
    PyObject *capsule = cucore_python_capsule_from_dlpack(&tensor);
    if (!capsule) cucorei_py_discard(&tensor);
    return capsule;
}

static inline PyObject *cucore_python_dlpack_device(const cucore_view *view) {
    if (!view) return PyErr_Format(PyExc_ValueError, "view is NULL");
    bool numbered = view->location.kind == CUCORE_MEMORY_DEVICE;
    return cucorei_py_pair(view->location.kind, numbered ? view->location.device : 0);
}

/* None for NULL. */
static inline PyObject *cucorei_py_tuple(const int64_t *integers, int length) {
    if (!integers) Py_RETURN_NONE;
    PyObject *tuple = PyTuple_New(length);
    for (int i = 0; tuple && i < length; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static inline PyObject *cucorei_py_write_array(cucore_status status,
                                               const cucore_array_interface *array) {
    if (status == CUCORE_ERROR_UNSUPPORTED)
        return PyErr_Format(PyExc_AttributeError, "%s", cucore_last_error()->message);
    if (status != CUCORE_OK) return cucore_python_raise(status);
    PyObject *dict = Py_BuildValue(
        "{sisss(KO)}", "version", array->version, "typestr", array->typestr, "data",
        (unsigned long long)(uintptr_t)array->data, array->read_only ? Py_True : Py_False);
    bool ok =
        dict && cucorei_py_put(dict, "shape", cucorei_py_tuple(array->shape, array->ndim)) &&
        cucorei_py_put(dict, "strides", cucorei_py_tuple(array->strides, array->ndim)) &&
        (!array->stream || cucorei_py_put(dict, "stream", PyLong_FromLongLong(array->stream)));
    if (!ok) Py_CLEAR(dict);
    return dict;
}

static inline PyObject *cucore_python_cuda_array_interface(const cucore_view *view,
                                                           cucore_stream *stream) {
    cucore_array_interface_export exported;
    cucore_status status = cucore_view_to_cuda_array_interface(view, stream, &exported);
    return cucorei_py_write_array(status, &exported.array);
}

static inline PyObject *cucore_python_array_interface(const cucore_view *view,
                                                      cucore_stream *stream) {
    cucore_array_interface_export exported;
    PyThreadState *thread = PyEval_SaveThread();
    cucore_status status = cucore_view_to_array_interface(view, stream, &exported);
    PyEval_RestoreThread(thread);
    return cucorei_py_write_array(status, &exported.array);
}

static inline PyObject *cucore_python_cuda_stream(cucore_stream *stream) {
    struct CUstream_st *handle = NULL;
    int version = 0;
    cucore_status status = cucore_stream_protocols()->cuda_stream(stream, &version, &handle);
    if (status != CUCORE_OK) return cucore_python_raise(status);
    return cucorei_py_pair(version, (intptr_t)handle);
}

/* ---- Offering the exchange table ----
 *
 * The table knows one current stream for each device, whereas each of our tensors has a stream of
 * its own. So handing a tensor over makes the current stream follow the tensor's. */

/* An older dlpack.h, if it was included first, does not declare the table. */
#if DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3

/* Returns the functions that this source file's table calls. */
static inline cucore_python_exchange *cucorei_py_exchange(void) {
    static cucore_python_exchange exchange;
    return &exchange;
}

/* Lends the extension's current stream. NULL stands for the legacy one, or for none on the host. */
static inline cucore_stream *cucorei_py_current_stream(cucore_location location) {
    const cucore_python_exchange *exchange = cucorei_py_exchange();
    if (!exchange->current_stream || !cucorei_py_is_on_gpu(location)) return NULL;
    return exchange->current_stream(cucorei_py_device_of(location));
}

/* Gives a reference to the current stream, or NULL for memory that is not on a GPU. */
static inline cucore_status cucorei_py_retain_current_stream(cucore_location location,
                                                             cucore_stream **stream) {
    *stream = cucorei_py_current_stream(location);
    cucore_retain(*stream);
    if (*stream || !cucorei_py_is_on_gpu(location)) return CUCORE_OK;
    return cucorei_py_wrap_stream(cucorei_py_device_of(location), CUCORE_STREAM_LEGACY, stream);
}

/* Returns a status as the table's functions do: 0, or -1 with an exception. */
static inline int cucorei_py_table_result(cucore_status status) {
    if (status == CUCORE_OK) return 0;
    cucore_python_raise(status);
    return -1;
}

/* Exports a view for use on the current stream. */
static inline cucore_status cucorei_py_export_to_current(const cucore_view *view,
                                                         cucore_stream *producer,
                                                         cucore_dlpack *tensor) {
    cucore_dlpack_request request;
    if (!producer) return cucore_view_to_dlpack(view, NULL, NULL, tensor);
    memset(&request, 0, sizeof request);
    cucore_stream *current = cucorei_py_current_stream(view->location);
    if (current) request.stream = (intptr_t)cucore_stream_handle(current);
    PyThreadState *thread = PyEval_SaveThread();
    cucore_status status = cucore_view_to_dlpack(view, producer, &request, tensor);
    PyEval_RestoreThread(thread);
    return status;
}

static inline int cucorei_py_table_export(void *object, DLManagedTensorVersioned **result) {
    cucore_dlpack tensor = {NULL, NULL};
    cucore_stream *producer = NULL;
    const cucore_view *view = cucorei_py_exchange()->get_view((PyObject *)object, &producer);
    if (!view) return -1;
    cucore_status status = cucorei_py_export_to_current(view, producer, &tensor);
    *result = tensor.versioned;
    return cucorei_py_table_result(status);
}

static inline int cucorei_py_table_describe(void *object, DLTensor *result) {
    cucore_dlpack tensor = {NULL, NULL};
    cucore_stream *producer = NULL;
    cucore_view *view = cucorei_py_exchange()->get_view((PyObject *)object, &producer);
    if (!view) return -1;
    cucore_status status = cucore_view_to_dltensor(view, result);
    if (status != CUCORE_OK)
        return cucorei_py_table_result(cucore_fail(
            status, "a plain DLTensor cannot describe a read-only, padded or malformed view"));
    if (!producer) return 0;
    /* Only the ordering of this export is wanted. */
    status = cucorei_py_export_to_current(view, producer, &tensor);
    cucore_dlpack_discard(&tensor);
    return cucorei_py_table_result(status);
}

static inline int cucorei_py_table_import(DLManagedTensorVersioned *given, void **result) {
    cucore_dlpack tensor = {given, NULL};
    cucore_buffer *buffer = NULL;
    cucore_stream *stream = NULL;
    cucore_view view;
    PyObject *type, *value, *traceback;
    cucore_status status = cucore_view_from_dlpack(&tensor, NULL, &view, &buffer);
    if (status == CUCORE_OK) status = cucorei_py_retain_current_stream(view.location, &stream);
    *result = status == CUCORE_OK ? cucorei_py_exchange()->create(&view, stream)
                                  : cucore_python_raise(status);
    /* After a failure this runs the tensor's deleter, which must not meet the exception. */
    PyErr_Fetch(&type, &value, &traceback);
    cucore_release(buffer);
    cucore_release(stream);
    PyErr_Restore(type, value, traceback);
    return *result ? 0 : -1;
}

static inline cucore_status cucorei_py_allocate_like(const DLTensor *prototype,
                                                     cucore_dlpack *tensor) {
    cucore_location location = {(int32_t)prototype->device.device_type,
                                prototype->device.device_id};
    cucore_dtype dtype = {prototype->dtype.code, prototype->dtype.bits, prototype->dtype.lanes};
    cucore_buffer *buffer = NULL;
    cucore_stream *stream = NULL;
    cucore_view view;
    bool on_host = location.kind == CUCORE_MEMORY_HOST;
    if (!on_host && location.kind != CUCORE_MEMORY_DEVICE)
        return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                           "the exchange table allocates only host and device memory");
    cucore_status status = cucorei_py_retain_current_stream(location, &stream);
    if (status == CUCORE_OK)
        status = cucore_view_create(on_host ? cucore_mr_host() : NULL, dtype, prototype->ndim,
                                    prototype->shape, stream, &view, &buffer);
    if (status == CUCORE_OK) status = cucore_view_to_dlpack(&view, NULL, NULL, tensor);
    cucore_release(buffer);
    cucore_release(stream);
    return status;
}

/* This may be called without the GIL, so it reports a failure by the name of an exception. */
static inline int cucorei_py_table_allocate(DLTensor *prototype, DLManagedTensorVersioned **result,
                                            void *context,
                                            void (*set_error)(void *, const char *, const char *)) {
    cucore_dlpack tensor = {NULL, NULL};
    cucore_status status = cucorei_py_allocate_like(prototype, &tensor);
    *result = tensor.versioned;
    if (status == CUCORE_OK) return 0;
    const PyTypeObject *kind = (const PyTypeObject *)cucorei_py_exception_for(status);
    set_error(context, kind->tp_name, cucore_last_error()->message);
    return -1;
}

static inline int cucorei_py_table_stream(DLDeviceType type, int32_t device, void **result) {
    cucore_location location = {(int32_t)type, device};
    cucore_stream *current = cucorei_py_current_stream(location);
    *result = current ? cucore_stream_handle(current) : NULL;
    return 0;
}

/* Remembers the functions for this source file's table. Returns false with an exception. */
static inline bool cucorei_py_set_exchange(const cucore_python_exchange *exchange) {
    cucore_python_exchange *kept = cucorei_py_exchange();
    if (!kept->get_view) *kept = *exchange;
    if (memcmp(kept, exchange, sizeof *kept) == 0) return true;
    PyErr_SetString(PyExc_ValueError,
                    "this source file offers an exchange table with other functions already");
    return false;
}

static inline int cucore_python_offer_exchange(PyTypeObject *type,
                                               const cucore_python_exchange *exchange) {
    static DLPackExchangeAPI table = {{{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, NULL},
                                      cucorei_py_table_allocate,
                                      cucorei_py_table_export,
                                      cucorei_py_table_import,
                                      cucorei_py_table_describe,
                                      cucorei_py_table_stream};
    if (!type || !exchange || !exchange->get_view || !exchange->create) {
        PyErr_SetString(PyExc_ValueError, "type, exchange, get_view or create is NULL");
        return -1;
    }
    if (PyType_Ready(type) < 0 || !cucorei_py_set_exchange(exchange)) return -1;
    /* The dictionary is written directly, since setattr refuses a static type. */
    bool ok = cucorei_py_put(type->tp_dict, "__dlpack_c_exchange_api__",
                             PyCapsule_New(&table, CUCOREI_PY_EXCHANGE, NULL));
    PyType_Modified(type);
    return ok ? 0 : -1;
}

#else

static inline int cucore_python_offer_exchange(PyTypeObject *type,
                                               const cucore_python_exchange *exchange) {
    (void)type;
    (void)exchange;
    PyErr_SetString(PyExc_BufferError, "the exchange table needs a dlpack.h of 1.3 or later");
    return -1;
}

#endif

#endif
