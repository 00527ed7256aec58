/* An extension module: saxpy(a, x, y) on any framework's GPU tensors, giving a tensor of ours. */
#define CUDA_CORE_IMPLEMENTATION
#define CUDA_CORE_STATIC /* other modules in the process may have their own copy */
#include "tensor_type.h"
#include "../saxpy_kernel.h"

#define TRY(call)                                 \
    do {                                          \
        cucore_status failure = (call);           \
        if (failure != CUCORE_OK) return failure; \
    } while (0)

/* What one call holds. */
typedef struct job {
    cucore_context *context;
    cucore_stream *stream;
    cucore_view x, y, result;
    cucore_buffer *x_memory, *y_memory, *result_memory;
} job;

static cucore_kernel *kernel; /* loaded by the first call, so that importing needs no GPU */

static cucore_status load_kernel(void) {
    cucore_code *code;
    if (kernel) return CUCORE_OK;
    TRY(cucore_code_from_bytes(CUCORE_CODE_PTX, SAXPY_PTX, sizeof SAXPY_PTX - 1, NULL, &code));
    cucore_status status = cucore_kernel_from_code(code, "saxpy", &kernel);
    cucore_release(code);
    return status;
}

/* The stream that was given, else the framework's current one, else the legacy one. */
static cucore_status choose_stream(job *work, PyObject *x, PyObject *given) {
    cucore_location location = {CUCORE_MEMORY_DEVICE, 0};
    cucore_protocols offered;
    TRY(cucore_python_get_protocols(x, &offered));
    if (offered.dlpack_device) TRY(offered.dlpack_device(x, &location));
    if (location.kind != CUCORE_MEMORY_DEVICE)
        return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT, "x must be in a GPU's memory");
    TRY(cucore_context_create(&(cucore_context_options){.device = location.device},
                              &work->context));
    if (given != Py_None)
        return cucore_python_stream_from_object(work->context, given, &work->stream);
    if (offered.dlpack_exchange)
        return cucore_stream_from_exchange(offered.dlpack_exchange, location.device, &work->stream);
    return cucore_stream_from_handle(work->context, CUCORE_STREAM_LEGACY, cucore_borrowed(),
                                     &work->stream);
}

static cucore_status take_inputs(job *work, PyObject *x, PyObject *y) {
    cucore_import_options options = {.stream = work->stream};
    cucore_view_requirements needs = {
        .name = "x",
        .dtype = CUCORE_FLOAT32,
        .contiguous = true,
        .location = {CUCORE_MEMORY_DEVICE, cucore_context_device(work->context)},
    };
    TRY(cucore_python_view_from_object(x, &options, &work->x, &work->x_memory));
    TRY(cucore_view_check(&work->x, &needs));
    if (cucore_view_count(&work->x) > INT_MAX)
        return cucore_fail(CUCORE_ERROR_INVALID_ARGUMENT, "x has more than INT_MAX elements");
    needs.name = "y";
    needs.contiguous = false; /* it is copied into the result */
    needs.ndim = work->x.ndim;
    needs.shape = work->x.shape;
    TRY(cucore_python_view_from_object(y, &options, &work->y, &work->y_memory));
    return cucore_view_check(&work->y, &needs);
}

static cucore_status compute(job *work, float a) {
    size_t count = cucore_view_count(&work->x);
    TRY(load_kernel());
    TRY(cucore_view_create(NULL, CUCORE_FLOAT32, work->x.ndim, work->x.shape, work->stream,
                           &work->result, &work->result_memory));
    TRY(cucore_view_copy(work->stream, &work->result, &work->y));
    return cucore_launch(work->stream, kernel, cucore_cover(count),
                         CUCORE_ARGS(a, &work->x, &work->result, (int)count));
}

static PyObject *saxpy(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    static char *names[] = {"a", "x", "y", "stream", NULL};
    PyObject *x, *y, *stream = Py_None;
    float a;
    job work = {0};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "fOO|$O:saxpy", names, &a, &x, &y, &stream))
        return NULL;
    cucore_status status = choose_stream(&work, x, stream);
    if (status == CUCORE_OK) status = take_inputs(&work, x, y);
    if (status == CUCORE_OK) status = compute(&work, a);
    PyObject *result =
        status == CUCORE_OK ? tensor_new(&work.result, work.stream) : cucore_python_raise(status);
    /* The kernel may not have run yet. The inputs go back to their framework once it has. */
    void *held[] = {work.x_memory, work.y_memory, work.result_memory, work.stream, work.context};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) cucore_release(held[i]);
    return result;
}

static PyMethodDef functions[] = {
    {"saxpy", WITH_KEYWORDS(saxpy), "saxpy(a, x, y, *, stream=None): a * x + y, as a new Tensor."},
    {0},
};

PyMODINIT_FUNC PyInit_saxpy(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "saxpy", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &tensor_type) < 0) Py_CLEAR(module);
    return module;
}
