/* The extension module through which the tests and the benchmark reach the library. */
#define CUDA_CORE_IMPLEMENTATION
#define CUDA_CORE_STATIC
#include "examples/python/tensor_type.h"
#include <pthread.h>
#include <time.h>

#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

static PyObject *none_or_raise(cucore_status status) {
    if (status != CUCORE_OK) return cucore_python_raise(status);
    Py_RETURN_NONE;
}

static cucore_status need_gpu(cucore_context **context) {
    static cucore_context *gpu;
    cucore_status status = gpu ? CUCORE_OK : cucore_context_create(NULL, &gpu);
    *context = gpu;
    return status;
}

/* ---- Streams ---- */

typedef struct stream_object {
    PyObject base;
    cucore_stream *stream;
} stream_object;

static cucore_stream *stream_of(PyObject *self) {
    return ((stream_object *)self)->stream;
}

static void stream_dealloc(PyObject *self) {
    cucore_release(stream_of(self));
    PyObject_Free(self);
}

static PyObject *stream_protocol(PyObject *self, PyObject *Py_UNUSED(args)) {
    return cucore_python_cuda_stream(stream_of(self));
}

static PyObject *stream_sync(PyObject *self, PyObject *Py_UNUSED(args)) {
    return none_or_raise(cucore_stream_sync(stream_of(self)));
}

static PyObject *stream_done(PyObject *self, PyObject *Py_UNUSED(args)) {
    bool done;
    cucore_status status = cucore_stream_query(stream_of(self), &done);
    return status ? cucore_python_raise(status) : PyBool_FromLong(done);
}

static void doze(void *Py_UNUSED(argument)) {
    nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
}

static PyObject *stream_stall(PyObject *self, PyObject *Py_UNUSED(args)) {
    return none_or_raise(cucore_stream_call(stream_of(self), doze, NULL, NULL));
}

static PyMethodDef stream_methods[] = {
    {"__cuda_stream__", stream_protocol, METH_NOARGS, NULL},
    {"sync", stream_sync, METH_NOARGS, NULL},
    {"done", stream_done, METH_NOARGS, NULL},
    {"stall", stream_stall, METH_NOARGS, "Holds later work back for 0.3 s."},
    {0},
};

static PyTypeObject stream_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "Stream",
    .tp_basicsize = sizeof(stream_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = stream_dealloc,
    .tp_methods = stream_methods,
};

static PyObject *give_stream(cucore_status status, cucore_stream *stream) {
    stream_object *self = status ? NULL : PyObject_New(stream_object, &stream_type);
    if (!self) return cucore_release(stream), cucore_python_raise(status);
    self->stream = stream;
    return &self->base;
}

/* An "O&" converter, which lends: a Stream or None. */
static int optional_stream(PyObject *object, cucore_stream **stream) {
    bool is_stream = Py_IS_TYPE(object, &stream_type);
    *stream = is_stream ? stream_of(object) : NULL;
    return is_stream || object == Py_None || PyErr_BadArgument();
}

FUNCTION(make_stream) {
    PyObject *foreign = NULL;
    cucore_context *gpu;
    cucore_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "|O", &foreign)) return NULL;
    cucore_status status = need_gpu(&gpu);
    if (!status)
        status = foreign ? cucore_python_stream_from_object(gpu, foreign, &stream)
                         : cucore_stream_create(gpu, NULL, &stream);
    return give_stream(status, stream);
}

static PyObject *current_stream(PyObject *Py_UNUSED(module), PyObject *array) {
    cucore_protocols offered;
    cucore_stream *stream = NULL;
    cucore_status status = cucore_python_get_protocols(array, &offered);
    if (!status) status = cucore_stream_from_exchange(offered.dlpack_exchange, 0, &stream);
    return give_stream(status, stream);
}

/* ---- Tensors ---- */

/* Takes a capsule's tensor, and gives it in a new one. */
static PyObject *repack(PyObject *module, PyObject *capsule) {
    cucore_dlpack taken;
    (void)module;
    cucore_status status = cucore_python_capsule_to_dlpack(capsule, &taken);
    return status ? cucore_python_raise(status) : cucore_python_capsule_from_dlpack(&taken);
}

/* Takes the view's buffer. */
static PyObject *give_tensor(cucore_status status, const cucore_view *view, cucore_stream *stream) {
    if (status != CUCORE_OK) return cucore_python_raise(status);
    PyObject *result = tensor_new(view, stream);
    cucore_release(view->buffer);
    return result;
}

/* An import with no stream is ready on the legacy one, whereas to an export none means "ready". */
static PyObject *give_import(cucore_status status, const cucore_view *view, cucore_stream *stream) {
    cucore_context *gpu;
    if (status || stream || view->location.kind == CUCORE_MEMORY_HOST)
        return give_tensor(status, view, stream);
    status = need_gpu(&gpu);
    if (!status)
        status = cucore_stream_from_handle(gpu, CUCORE_STREAM_LEGACY, cucore_borrowed(), &stream);
    if (status) cucore_release(view->buffer);
    PyObject *result = give_tensor(status, view, stream);
    cucore_release(stream);
    return result;
}

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    static char *names[] = {"object", "stream", "copy", "legacy", "unordered", "device", NULL};
    cucore_import_options options = {0};
    PyObject *object, *copy = Py_None;
    int legacy = 0, unordered = 0;
    cucore_buffer *buffer;
    cucore_view view;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O&$Opp(ii)", names, &object,
                                     optional_stream, &options.stream, &copy, &legacy, &unordered,
                                     &options.location.kind, &options.location.device))
        return NULL;
    if (copy != Py_None) options.copy = copy == Py_True ? CUCORE_COPY_ALWAYS : CUCORE_COPY_NEVER;
    options.legacy = legacy;
    options.unordered = unordered;
    return give_import(cucore_python_view_from_object(object, &options, &view, &buffer), &view,
                       options.stream);
}

/* The view has no buffer: the caller keeps the array alive. */
static PyObject *borrow(PyObject *Py_UNUSED(module), PyObject *array) {
    cucore_view view;
    cucore_stream *stream;
    cucore_status status = cucore_python_borrow_view(array, &view, &stream);
    PyObject *result = give_tensor(status, &view, stream);
    cucore_release(stream);
    return result;
}

/* Borrows without asking for the stream, and gives the address. */
static PyObject *borrow_address(PyObject *Py_UNUSED(module), PyObject *array) {
    cucore_view view;
    cucore_status status = cucore_python_borrow_view(array, &view, NULL);
    return status ? cucore_python_raise(status) : PyLong_FromVoidPtr(view.data);
}

/* Bytes that an object owns, by way of cucore_python_owner. */
FUNCTION(wrap) {
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    PyObject *owner;
    Py_ssize_t address, size;
    cucore_buffer *buffer;
    cucore_view view;
    if (!PyArg_ParseTuple(args, "nnO", &address, &size, &owner)) return NULL;
    cucore_status status = cucore_buffer_from_handle((void *)address, (size_t)size,
                                                     cucore_python_owner(owner), &options, &buffer);
    if (!status)
        status = cucore_view_from_buffer(buffer, 0, CUCORE_UINT8, 1, &(int64_t){size}, NULL, &view);
    if (status) cucore_release(buffer);
    return give_tensor(status, &view, NULL);
}

/* A tensor like the given one, on the GPU: from the default resource, or from a framework's. */
FUNCTION(empty_like) {
    PyObject *model, *framework = NULL;
    cucore_protocols offered;
    cucore_stream *stream;
    cucore_mr *mr = NULL;
    cucore_buffer *buffer;
    cucore_view view;
    if (!PyArg_ParseTuple(args, "O!O&|O", &tensor_type, &model, optional_stream, &stream,
                          &framework))
        return NULL;
    const cucore_view *like = &as_tensor(model)->view;
    cucore_status status = framework ? cucore_python_get_protocols(framework, &offered) : CUCORE_OK;
    if (!status && framework)
        status = cucore_mr_from_exchange(offered.dlpack_exchange, like->location, &mr);
    if (!status)
        status =
            cucore_view_create(mr, like->dtype, like->ndim, like->shape, stream, &view, &buffer);
    cucore_release(mr);
    return give_tensor(status, &view, stream);
}

FUNCTION(copy_into) {
    PyObject *target, *source;
    cucore_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "O!O!|O&", &tensor_type, &target, &tensor_type, &source,
                          optional_stream, &stream))
        return NULL;
    return none_or_raise(
        cucore_view_copy(stream, &as_tensor(target)->view, &as_tensor(source)->view));
}

/* ---- A tensor type that offers the exchange table ----
 *
 * It is a subtype, so that plain tensors go on testing __dlpack__. */

static PyTypeObject table_tensor_type;
static cucore_stream *table_stream;

static cucore_view *table_tensor_get_view(PyObject *object, cucore_stream **stream) {
    if (!PyObject_TypeCheck(object, &tensor_type)) {
        PyErr_SetString(PyExc_TypeError, "expected a Tensor");
        return NULL;
    }
    *stream = as_tensor(object)->stream;
    return &as_tensor(object)->view;
}

static PyObject *table_tensor_of_type(PyTypeObject *type, const cucore_view *view,
                                      cucore_stream *stream) {
    PyObject *self = type->tp_alloc(type, 0);
    if (!self) return NULL;
    as_tensor(self)->view = *view;
    as_tensor(self)->stream = stream;
    cucore_retain(view->buffer);
    cucore_retain(stream);
    return self;
}

static PyObject *table_tensor_create(const cucore_view *view, cucore_stream *stream) {
    return table_tensor_of_type(&table_tensor_type, view, stream);
}

static PyObject *table_tensor_new(PyTypeObject *type, PyObject *args,
                                  PyObject *Py_UNUSED(keywords)) {
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O!", &tensor_type, &source)) return NULL;
    return table_tensor_of_type(type, &as_tensor(source)->view, as_tensor(source)->stream);
}

/* A subclass that is written in Python must be freed by its own tp_free. */
static void table_tensor_dealloc(PyObject *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    cucore_release(as_tensor(self)->view.buffer);
    cucore_release(as_tensor(self)->stream);
    PyErr_Restore(type, value, traceback);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject table_tensor_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "probe.TableTensor",
    .tp_basicsize = sizeof(tensor),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_base = &tensor_type,
    .tp_new = table_tensor_new,
    .tp_dealloc = table_tensor_dealloc,
};

static cucore_stream *get_table_stream(int Py_UNUSED(device)) {
    return table_stream;
}

static const cucore_python_exchange table_functions = {table_tensor_get_view, table_tensor_create,
                                                       get_table_stream};

FUNCTION(set_table_stream) {
    cucore_stream *stream;
    if (!PyArg_ParseTuple(args, "O&", optional_stream, &stream)) return NULL;
    cucore_retain(stream);
    cucore_release(table_stream);
    table_stream = stream;
    Py_RETURN_NONE;
}

/* Offers the table on a type, with the named function left out. */
FUNCTION(offer_exchange) {
    cucore_python_exchange exchange = table_functions;
    PyTypeObject *type;
    const char *without = "";
    if (!PyArg_ParseTuple(args, "O!|s", &PyType_Type, &type, &without)) return NULL;
    if (strcmp(without, "get_view") == 0) exchange.get_view = NULL;
    if (strcmp(without, "create") == 0) exchange.create = NULL;
    if (strcmp(without, "current_stream") == 0) exchange.current_stream = NULL;
    if (cucore_python_offer_exchange(type, &exchange) < 0) return NULL;
    Py_RETURN_NONE;
}

/* Gives a capsule's versioned tensor to the table of an object, and returns what that makes. */
FUNCTION(give_to_table) {
    PyObject *capsule, *owner;
    cucore_protocols offered;
    cucore_dlpack taken;
    void *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &table_tensor_type, &owner)) return NULL;
    cucore_status status = cucore_python_get_protocols(owner, &offered);
    if (!status) status = cucore_python_capsule_to_dlpack(capsule, &taken);
    if (status) return cucore_python_raise(status);
    if (!offered.dlpack_exchange) return PyErr_Format(PyExc_TypeError, "it has no table");
    if (offered.dlpack_exchange->managed_tensor_to_py_object_no_sync(taken.versioned, &result))
        return NULL;
    return result;
}

static void raise_allocators_error(void *Py_UNUSED(context), const char *kind,
                                   const char *message) {
    PyErr_Format(PyExc_RuntimeError, "%s: %s", kind, message);
}

/* Has the table of an object allocate a vector of bytes, and returns it in a capsule. */
FUNCTION(allocate_by_table) {
    DLTensor prototype = {.ndim = 1, .dtype = {kDLUInt, 8, 1}};
    cucore_dlpack made = {NULL, NULL};
    cucore_protocols offered;
    PyObject *owner;
    long long length;
    int kind;
    if (!PyArg_ParseTuple(args, "O!(ii)L", &table_tensor_type, &owner, &kind,
                          &prototype.device.device_id, &length))
        return NULL;
    prototype.device.device_type = (DLDeviceType)kind;
    prototype.shape = &(int64_t){length};
    cucore_status status = cucore_python_get_protocols(owner, &offered);
    if (status) return cucore_python_raise(status);
    if (!offered.dlpack_exchange) return PyErr_Format(PyExc_TypeError, "it has no table");
    if (offered.dlpack_exchange->managed_tensor_allocator(&prototype, &made.versioned, NULL,
                                                          raise_allocators_error))
        return NULL;
    return cucore_python_capsule_from_dlpack(&made);
}

static PyObject *empty_capsule(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return cucore_python_capsule_from_dlpack(&(cucore_dlpack){NULL, NULL});
}

/* ---- Looking ---- */

static PyObject *tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, PyLong_FromLongLong(values[i]));
    return tuple;
}

FUNCTION(info) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O!", &tensor_type, &object)) return NULL;
    const cucore_view *view = &as_tensor(object)->view;
    return Py_BuildValue("{sNsssNsNsNsN}", "data", PyLong_FromVoidPtr(view->data), "dtype",
                         cucore_dtype_name(view->dtype, dtype), "shape",
                         tuple_of(view->shape, view->ndim), "strides",
                         tuple_of(view->strides, view->ndim), "read_only",
                         PyBool_FromLong(view->read_only), "copied", PyBool_FromLong(view->copied));
}

static PyObject *offers(PyObject *Py_UNUSED(module), PyObject *object) {
    cucore_protocols table;
    cucore_status status = cucore_python_get_protocols(object, &table);
    if (status) return cucore_python_raise(status);
    return Py_BuildValue("{sisisisisisi}", "cuda_stream", !!table.cuda_stream, "dlpack_device",
                         !!table.dlpack_device, "dlpack", !!table.dlpack, "dlpack_exchange",
                         !!table.dlpack_exchange, "cuda_array_interface",
                         !!table.cuda_array_interface, "array_interface", !!table.array_interface);
}

/* Finishes all work and deferred releases, and gives the bytes of device memory still in use. */
static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    cucore_context *gpu;
    cucore_mr_stats stats;
    cucore_status status = need_gpu(&gpu);
    if (!status) status = cucore_context_sync(gpu);
    if (!status) status = cucore_mr_get_stats(cucore_context_mr(gpu), &stats);
    return status ? cucore_python_raise(status) : PyLong_FromSize_t(stats.in_use);
}

/* ---- Sharing the device with a framework ---- */

/* Gives a tensor of so many bytes from the default resource, with a fill queued on it. */
FUNCTION(filled_bytes) {
    const unsigned char pattern = 1;
    PyObject *object;
    long long size;
    cucore_buffer *buffer;
    cucore_view view;
    if (!PyArg_ParseTuple(args, "LO!", &size, &stream_type, &object)) return NULL;
    cucore_stream *stream = stream_of(object);
    cucore_status status =
        cucore_view_create(NULL, CUCORE_UINT8, 1, &(int64_t){size}, stream, &view, &buffer);
    if (!status) status = cucore_fill(stream, cucore_span_of(buffer), &pattern, sizeof pattern);
    if (status) cucore_release(buffer);
    return give_tensor(status, &view, stream);
}

static PyObject *trim(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    cucore_context *gpu;
    cucore_status status = need_gpu(&gpu);
    if (!status) status = cucore_context_trim(gpu);
    return none_or_raise(status);
}

static PyObject *shortage_handler;

static bool call_shortage_handler(void *Py_UNUSED(user), cucore_mr *Py_UNUSED(mr),
                                  size_t Py_UNUSED(bytes)) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = shortage_handler ? PyObject_CallNoArgs(shortage_handler) : NULL;
    bool tries_again = result != NULL;
    if (shortage_handler && !result) PyErr_WriteUnraisable(shortage_handler);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return tries_again;
}

static PyObject *on_shortage(PyObject *Py_UNUSED(module), PyObject *handler) {
    Py_CLEAR(shortage_handler);
    if (handler != Py_None) shortage_handler = Py_NewRef(handler);
    Py_RETURN_NONE;
}

/* ---- Releases in awkward places ---- */

static cucore_buffer *kept;

static void release_kept(void) {
    cucore_release(kept);
    kept = NULL;
}

static void *release_kept_on_thread(void *Py_UNUSED(argument)) {
    release_kept();
    return NULL;
}

static void release_kept_at_exit(void) {
    release_kept();
    puts("released at exit");
}

FUNCTION(keep) {
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O!", &tensor_type, &object)) return NULL;
    release_kept();
    cucore_retain(kept = as_tensor(object)->view.buffer);
    Py_RETURN_NONE;
}

static PyObject *release_on_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    pthread_t thread;
    PyThreadState *state = PyEval_SaveThread();
    errno = pthread_create(&thread, NULL, release_kept_on_thread, NULL);
    bool started = errno == 0;
    if (started) pthread_join(thread, NULL);
    PyEval_RestoreThread(state);
    return started ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *release_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyBool_FromLong(atexit(release_kept_at_exit) == 0);
}

/* ---- For the benchmark ---- */

/* Exports, imports and releases a tensor many times, and gives the last address seen. */
FUNCTION(exchange_repeatedly) {
    cucore_dlpack_request request = {.stream = -1};
    cucore_view view = {0};
    PyObject *object;
    int count;
    if (!PyArg_ParseTuple(args, "O!i", &tensor_type, &object, &count)) return NULL;
    const tensor *source = as_tensor(object);
    for (int i = 0; i < count; i++) {
        cucore_dlpack exported;
        cucore_buffer *buffer = NULL;
        cucore_status status =
            cucore_view_to_dlpack(&source->view, source->stream, &request, &exported);
        if (!status) status = cucore_view_from_dlpack(&exported, NULL, &view, &buffer);
        if (status) return cucore_python_raise(status);
        cucore_release(buffer);
    }
    return PyLong_FromVoidPtr(view.data);
}

/* Compiles source for an architecture through a disk cache, and gives whether that was a hit. */
FUNCTION(compile_cached) {
    cucore_compile_options options = {0};
    cucore_code *code;
    const char *source;
    if (!PyArg_ParseTuple(args, "sss", &source, &options.arch, &options.cache_dir)) return NULL;
    cucore_status status = cucore_code_compile(NULL, source, &options, &code);
    if (status) return cucore_python_raise(status);
    bool hit = cucore_code_was_cached(code);
    cucore_release(code);
    return PyBool_FromLong(hit);
}

/* ---- Looking at values ---- */

/* Converts an argument for PyArg_ParseTuple's "O&". It is a tuple of a NumPy array and the name of
 * a dtype, which need not be one of NumPy's. The view borrows the array's memory. */
static int to_typed_view(PyObject *pair, void *result) {
    cucore_view *view = result;
    cucore_buffer *buffer = NULL;
    PyObject *array;
    const char *name;
    if (!PyArg_ParseTuple(pair, "Os", &array, &name)) return 0;
    cucore_status status = cucore_python_view_from_object(array, NULL, view, &buffer);
    if (!status) status = cucore_dtype_from_name(name, &view->dtype);
    view->buffer = NULL;
    cucore_release(buffer);
    if (status) cucore_python_raise(status);
    return !status;
}

FUNCTION(print_values) {
    cucore_view view;
    if (!PyArg_ParseTuple(args, "O&", to_typed_view, &view)) return NULL;
    return none_or_raise(cucore_view_print(NULL, &view));
}

FUNCTION(get_stats) {
    cucore_view view;
    cucore_view_stats stats;
    if (!PyArg_ParseTuple(args, "O&", to_typed_view, &view)) return NULL;
    cucore_status status = cucore_view_get_stats(NULL, &view, &stats);
    if (status) return cucore_python_raise(status);
    return Py_BuildValue("dddnn", stats.min, stats.max, stats.mean, (Py_ssize_t)stats.nans,
                         (Py_ssize_t)stats.infinities);
}

FUNCTION(compare) {
    cucore_view got, wanted;
    double relative, absolute;
    size_t differing, worst;
    if (!PyArg_ParseTuple(args, "O&O&dd", to_typed_view, &got, to_typed_view, &wanted, &relative,
                          &absolute))
        return NULL;
    cucore_status status =
        cucore_view_compare(NULL, &got, &wanted, relative, absolute, &differing, &worst);
    if (status) return cucore_python_raise(status);
    return Py_BuildValue("nn", (Py_ssize_t)differing, (Py_ssize_t)worst);
}

FUNCTION(save_npy) {
    cucore_view view;
    const char *path;
    if (!PyArg_ParseTuple(args, "O&s", to_typed_view, &view, &path)) return NULL;
    return none_or_raise(cucore_view_save_npy(NULL, &view, path));
}

static PyMethodDef functions[] = {
    {"stream", make_stream, METH_VARARGS, "A new stream, or a wrapper of a foreign one."},
    {"current_stream", current_stream, METH_O, NULL},
    {"take", WITH_KEYWORDS(take), NULL},
    {"repack", repack, METH_O, NULL},
    {"borrow", borrow, METH_O, NULL},
    {"borrow_address", borrow_address, METH_O, NULL},
    {"wrap", wrap, METH_VARARGS, NULL},
    {"empty_like", empty_like, METH_VARARGS, NULL},
    {"copy", copy_into, METH_VARARGS, NULL},
    {"set_table_stream", set_table_stream, METH_VARARGS, "Sets TableTensor's current stream."},
    {"offer_exchange", offer_exchange, METH_VARARGS, NULL},
    {"give_to_table", give_to_table, METH_VARARGS, NULL},
    {"allocate_by_table", allocate_by_table, METH_VARARGS, NULL},
    {"empty_capsule", empty_capsule, METH_NOARGS, "Tries to make a capsule of no tensor."},
    {"info", info, METH_VARARGS, NULL},
    {"offers", offers, METH_O, NULL},
    {"settle", settle, METH_NOARGS, NULL},
    {"filled_bytes", filled_bytes, METH_VARARGS, NULL},
    {"trim", trim, METH_NOARGS, NULL},
    {"on_shortage", on_shortage, METH_O, "Sets what is called when memory runs out, or None."},
    {"keep", keep, METH_VARARGS, "Holds a tensor's buffer, for one of the next two to release."},
    {"release_on_thread", release_on_thread, METH_NOARGS, NULL},
    {"release_at_exit", release_at_exit, METH_NOARGS, NULL},
    {"exchange_repeatedly", exchange_repeatedly, METH_VARARGS, NULL},
    {"compile_cached", compile_cached, METH_VARARGS, NULL},
    {"print_values", print_values, METH_VARARGS, NULL},
    {"get_stats", get_stats, METH_VARARGS, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"save_npy", save_npy, METH_VARARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit_probe(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "probe", .m_size = -1,
                                     .m_methods = functions};
    if (PyType_Ready(&tensor_type) < 0 || PyType_Ready(&stream_type) < 0) return NULL;
    cucore_status status = cucore_init(&(cucore_config){.on_shortage = call_shortage_handler});
    if (status) return cucore_python_raise(status);
    if (cucore_python_offer_exchange(&table_tensor_type, &table_functions) < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &table_tensor_type) < 0) Py_CLEAR(module);
    return module;
}
