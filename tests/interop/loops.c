/* The library's side of the comparisons in peers.py, which calls these through ctypes. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "examples/saxpy_kernel.h"

static cucore_stream *stream;
static cucore_kernel *saxpy;
static cucore_buffer *memory;

void start(size_t size) {
    cucore_context *context;
    cucore_code *code;
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_code_compile(context, SAXPY_SOURCE, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &saxpy));
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &memory));
    cucore_release(code);
    cucore_release(context);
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
