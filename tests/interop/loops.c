/* The library's side of the comparisons in peers.py and compiled_layouts.py, which call these
 * through ctypes. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "examples/saxpy_kernel.h"

static cucore_stream *stream;
static cucore_kernel *saxpy;
static cucore_buffer *memory;

/* This is all that copy_layout needs. */
void start_stream(void) {
    cucore_context *context;
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    cucore_release(context);
}

void start(size_t size) {
    cucore_code *code;
    start_stream();
    CUCORE_CHECK(cucore_code_compile(cucore_stream_context(stream), SAXPY_SOURCE, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &saxpy));
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &memory));
    cucore_release(code);
}

void finish(void) {
    CUCORE_CHECK(cucore_stream_sync(stream));
}

void launch(int count) {
    for (int i = 0; i < count; i++)
        CUCORE_CHECK(cucore_launch(stream, saxpy, cucore_cover(256),
                                   CUCORE_ARGS(2.0f, memory, memory, 256)));
}

void allocate(int count, size_t size) {
    for (int i = 0; i < count; i++) {
        cucore_buffer *buffer;
        CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &buffer));
        cucore_release(buffer);
    }
}

void upload(const void *host, size_t size) {
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(memory), cucore_span_raw(host, size)));
    finish();
}

void copy_layout(int count, int size, int rank, const int64_t *shape, void *target,
                 const int64_t *target_strides, void *source, const int64_t *source_strides) {
    cucore_dtype dtype = cucore_dtype_of(CUCORE_DTYPE_UINT, (uint8_t)(8 * size), 1);
    cucore_location device = {CUCORE_MEMORY_DEVICE, 0};
    cucore_view to, from;
    CUCORE_CHECK(cucore_view_from_pointer(target, device, dtype, rank, shape, target_strides, &to));
    CUCORE_CHECK(
        cucore_view_from_pointer(source, device, dtype, rank, shape, source_strides, &from));
    for (int i = 0; i < count; i++) CUCORE_CHECK(cucore_view_copy(stream, &to, &from));
    finish();
}
