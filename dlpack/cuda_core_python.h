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

/* Returns NULL with an exception for a failed call. One that is set already stays as it is. */
static inline PyObject *cucore_python_raise(cucore_status status);

/* For any _from_handle, which then holds the object. The release takes the GIL, on any thread; once
 * the interpreter is shutting down it does nothing. */
static inline cucore_ownership cucore_python_owner(PyObject *object);

/* ---- Taking what others offer ---- */

/* Fills the table whose self is this object. It runs no property and no method of a protocol: those
 * are looked up on the type, and only an array interface may belong to the instance. The table's
 * methods need the GIL too.
 *
 * A bare capsule offers dlpack, but has no producer to ask. So it is refused, and left untaken, if
 * the options ask for a copy or another location, or for a GPU's memory without `unordered`. */
static inline cucore_status cucore_python_get_protocols(PyObject *object,
                                                        cucore_protocols *protocols);

/* cucore_view_from_object and cucore_stream_from_object, with the object's table. The first also
 * refuses a PyTorch tensor whose conjugation is pending, which the table alone would misread. */
static inline cucore_status cucore_python_view_from_object(PyObject *object,
                                                           const cucore_import_options *options,
                                                           cucore_view *view,
                                                           cucore_buffer **buffer);
static inline cucore_status
cucore_python_stream_from_object(cucore_context *context, PyObject *object, cucore_stream **stream);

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

/* For METH_VARARGS | METH_KEYWORDS. */
static inline PyObject *cucore_python_dlpack(const cucore_view *view, cucore_stream *stream,
                                             PyObject *args, PyObject *keywords);
static inline PyObject *cucore_python_dlpack_device(const cucore_view *view);
/* AttributeError if the interface cannot describe the view, so that hasattr tells. */
static inline PyObject *cucore_python_cuda_array_interface(const cucore_view *view,
                                                           cucore_stream *stream);
static inline PyObject *cucore_python_array_interface(const cucore_view *view,
                                                      cucore_stream *stream);
static inline PyObject *cucore_python_cuda_stream(cucore_stream *stream);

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

static inline PyObject *cucore_python_raise(cucore_status status) {
    const cucore_error *error = cucore_last_error();
    const char *message = error->status == status ? error->message : cucore_status_name(status);
    if (!PyErr_Occurred()) PyErr_Format(cucorei_py_exception_for(status), "%s", message);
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
        return PyErr_Format(PyExc_ValueError, "a capsule needs exactly one untaken tensor");
    PyObject *capsule =
        tensor->versioned
            ? PyCapsule_New(tensor->versioned, CUCOREI_PY_VERSIONED, cucorei_py_destroy_capsule)
            : PyCapsule_New(tensor->legacy, CUCOREI_PY_LEGACY, cucorei_py_destroy_capsule);
    if (capsule) memset(tensor, 0, sizeof *tensor);
    return capsule;
}

static inline cucore_status cucorei_py_capsule_device(void *self, cucore_location *location) {
    cucore_dlpack tensor;
    if (!cucorei_py_peek((PyObject *)self, &tensor))
        return cucorei_py_refuse_capsule((PyObject *)self);
    if (tensor.versioned && tensor.versioned->version.major != DLPACK_MAJOR_VERSION)
        return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                           "the capsule's tensor is of another major version of DLPack");
    const DLTensor *described =
        tensor.versioned ? &tensor.versioned->dl_tensor : &tensor.legacy->dl_tensor;
    memcpy(location, &described->device, sizeof *location);
    return CUCORE_OK;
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

/* ---- Calling __cuda_stream__, __dlpack_device__ and __dlpack__ ---- */

static inline cucore_status cucorei_py_ask_stream(void *self, int *version,
                                                  struct CUstream_st **stream) {
    int64_t values[2] = {0, 0};
    PyObject *pair = PyObject_CallMethod((PyObject *)self, "__cuda_stream__", NULL);
    bool ok = pair && cucorei_py_read_tuple(pair, "__cuda_stream__()", 2, 2, values) >= 0;
    Py_XDECREF(pair);
    *version = cucorei_py_narrow(values[0]);
    *stream = (struct CUstream_st *)(intptr_t)values[1];
    return ok ? CUCORE_OK : cucorei_py_raised();
}

static inline cucore_status cucorei_py_ask_device(void *self, cucore_location *location) {
    PyObject *pair = PyObject_CallMethod((PyObject *)self, "__dlpack_device__", NULL);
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

static inline cucore_status cucorei_py_ask_dlpack(void *self, const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor) {
    PyObject *method = PyObject_GetAttrString((PyObject *)self, "__dlpack__");
    PyObject *args = method ? PyTuple_New(0) : NULL, *keywords = args ? PyDict_New() : NULL;
    bool ready = keywords && cucorei_py_write_request(request, keywords);
    PyObject *capsule = ready ? PyObject_Call(method, args, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(args);
    Py_XDECREF(method);
    if (!capsule) return cucorei_py_raised();
    cucore_status status = cucore_python_capsule_to_dlpack(capsule, tensor);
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

static inline bool cucorei_py_read_data(PyObject *dict, cucore_array_interface *array) {
    PyObject *data = PyDict_GetItemString(dict, "data");
    int64_t address = 0;
    /* A NumPy scalar describes a temporary array, which only the dictionary keeps alive. */
    if (PyDict_GetItemString(dict, "__ref"))
        return cucorei_py_malformed("the object", "an array, and not a scalar");
    if (!data || !PyTuple_Check(data) || PyTuple_Size(data) != 2)
        return cucorei_py_malformed("data", "a tuple of an address and a read-only flag");
    if (!cucorei_py_read_integer(PyTuple_GetItem(data, 0), "the address", &address)) return false;
    int read_only = PyObject_IsTrue(PyTuple_GetItem(data, 1));
    array->data = (void *)(intptr_t)address;
    array->read_only = read_only > 0;
    return read_only >= 0;
}

static inline bool cucorei_py_read_stream(PyObject *value, intptr_t *stream) {
    int64_t number = 0;
    if (!cucorei_py_is_given(value)) return true;
    if (!cucorei_py_read_integer(value, "stream", &number)) return false;
    /* Both protocols forbid 0. Those who send it mean the legacy stream, and not "none". */
    *stream = number ? (intptr_t)number : (intptr_t)CUCORE_STREAM_LEGACY;
    return true;
}

static inline bool cucorei_py_read_array(PyObject *dict, const char *name,
                                         cucore_array_interface_export *into) {
    int64_t version = 0;
    if (!PyDict_Check(dict)) return cucorei_py_malformed(name, "a dictionary");
    if (!cucorei_py_read_integer(PyDict_GetItemString(dict, "version"), "version", &version))
        return false;
    into->array.version = cucorei_py_narrow(version);
    if (cucorei_py_is_given(PyDict_GetItemString(dict, "mask"))) into->array.mask = name;
    return cucorei_py_read_layout(dict, into) && cucorei_py_read_typestr(dict, into) &&
           cucorei_py_read_data(dict, &into->array) &&
           cucorei_py_read_stream(PyDict_GetItemString(dict, "stream"), &into->array.stream);
}

static inline cucore_status cucorei_py_ask_interface(void *self, const char *name,
                                                     cucore_array_interface *array) {
    /* Written last, since the Python code that runs before may import an array too. */
    static CUCOREI_PY_THREAD_LOCAL cucore_array_interface_export kept;
    cucore_array_interface_export parsed;
    memset(&parsed, 0, sizeof parsed);
    PyObject *dict = PyObject_GetAttrString((PyObject *)self, name);
    bool ok = dict && cucorei_py_read_array(dict, name, &parsed);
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
    return cucorei_py_ask_interface(self, "__cuda_array_interface__", array);
}

static inline cucore_status cucorei_py_ask_array(void *self, cucore_array_interface *array) {
    return cucorei_py_ask_interface(self, "__array_interface__", array);
}

/* ---- Finding what an object offers: after an exception, nothing more is looked up ---- */

/* Lends the type's attribute without running it, and without the cost of an AttributeError. */
static inline PyObject *cucorei_py_find_on_type(PyObject *object, const char *name) {
    PyObject *key = PyErr_Occurred() ? NULL : PyUnicode_InternFromString(name);
    PyObject *found = key ? _PyType_Lookup(Py_TYPE(object), key) : NULL;
    Py_XDECREF(key);
    return found;
}

static inline bool cucorei_py_has_method(PyObject *object, const char *name) {
    PyObject *found = cucorei_py_find_on_type(object, name);
    return found && PyCallable_Check(found);
}

/* The instance is slow to ask, so it is not asked where DLPack will be chosen anyway. */
static inline bool cucorei_py_has_interface(PyObject *object, const char *name, bool has_dlpack) {
    PyObject *found = cucorei_py_find_on_type(object, name);
    if (found || has_dlpack || PyErr_Occurred()) return cucorei_py_is_given(found);
    found = PyObject_GetAttrString(object, name);
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
    bool given = cucorei_py_is_given(found);
    Py_XDECREF(found);
    return given;
}

static inline void cucorei_py_find_tensor_protocols(PyObject *object, cucore_protocols *table) {
    bool has_dlpack = cucorei_py_has_method(object, "__dlpack__");
    if (has_dlpack) table->dlpack = cucorei_py_ask_dlpack;
    if (cucorei_py_has_method(object, "__dlpack_device__"))
        table->dlpack_device = cucorei_py_ask_device;
    table->dlpack_exchange = (const struct DLPackExchangeAPI *)cucorei_py_pointer_named(
        cucorei_py_find_on_type(object, "__dlpack_c_exchange_api__"), CUCOREI_PY_EXCHANGE);
    if (cucorei_py_has_interface(object, "__cuda_array_interface__", has_dlpack))
        table->cuda_array_interface = cucorei_py_ask_cuda_array;
    if (cucorei_py_has_interface(object, "__array_interface__", has_dlpack))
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
    if (cucorei_py_has_method(object, "__cuda_stream__"))
        table->cuda_stream = cucorei_py_ask_stream;
    cucorei_py_find_tensor_protocols(object, table);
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

/* PyTorch conjugates lazily. Its __dlpack__ refuses such a tensor, but its exchange table hands
 * over the values from before. */
static inline cucore_status cucorei_py_check_conjugate(PyObject *object, const cucore_view *view) {
    if (view->dtype.code != CUCORE_DTYPE_COMPLEX) return CUCORE_OK;
    PyObject *answer = cucorei_py_has_method(object, "is_conj")
                           ? PyObject_CallMethod(object, "is_conj", NULL)
                           : NULL;
    bool pending = answer == Py_True;
    Py_XDECREF(answer);
    if (PyErr_Occurred()) return cucorei_py_raised();
    if (!pending) return CUCORE_OK;
    return cucore_fail(CUCORE_ERROR_UNSUPPORTED,
                       "DLPack cannot say that a tensor is conjugated: call resolve_conj() first");
}

static inline cucore_status cucore_python_view_from_object(PyObject *object,
                                                           const cucore_import_options *options,
                                                           cucore_view *view,
                                                           cucore_buffer **buffer) {
    cucore_protocols protocols;
    cucore_status status = cucore_python_get_protocols(object, &protocols);
    if (status == CUCORE_OK) {
        status = cucore_view_from_object(object, &protocols, options, view, buffer);
        if (status != CUCORE_OK || !protocols.dlpack_exchange) return status;
        status = cucorei_py_check_conjugate(object, view);
        if (status == CUCORE_OK) return status;
        cucore_release(*buffer);
    }
    if (view) memset(view, 0, sizeof *view);
    if (buffer) *buffer = NULL;
    return status;
}

static inline cucore_status cucore_python_stream_from_object(cucore_context *context,
                                                             PyObject *object,
                                                             cucore_stream **stream) {
    cucore_protocols protocols;
    cucore_status status = cucore_python_get_protocols(object, &protocols);
    if (status == CUCORE_OK) return cucore_stream_from_object(context, object, &protocols, stream);
    if (stream) *stream = NULL;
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

#endif
