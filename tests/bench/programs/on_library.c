#include "on_library.h"

/* packaging/cuda_core_embed_kernels defines these. */
extern const unsigned char *const kernels_fatbin;
extern const size_t kernels_fatbin_size;

cucore_stream *stream;

void start_device(void) {
    cucore_context *context;
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_context_make_current(context)); /* for cuBLAS and cuSPARSE */
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    cucore_release(context);
}

void wait_for_stream(void) {
    CUCORE_CHECK(cucore_stream_sync(stream));
}

cucore_code *open_kernels(void) {
    cucore_code *code;
    CUCORE_CHECK(cucore_code_from_image(kernels_fatbin, kernels_fatbin_size, NULL, &code));
    return code;
}

cucore_kernel *find_kernel(cucore_code *code, const char *name) {
    cucore_kernel *kernel;
    CUCORE_CHECK(cucore_kernel_from_code(code, name, &kernel));
    return kernel;
}

cucore_buffer *create_buffer(size_t size) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &buffer));
    return buffer;
}
