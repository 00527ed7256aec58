/* Decodes the next frames while the GPU works on the earlier ones. */
#define CUDA_CORE_IMPLEMENTATION
#include "pipeline.h"

int main(void) {
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *stamp;
    cucore_buffer *mark;
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_code_compile_file(gpu, "stamp.cu", NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "stamp", &stamp));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, watermark(), FRAME_BYTES, stream, &mark));
    play(&stream, 1, stamp, mark);
    CUCORE_RELEASE(gpu, stream, code, stamp, mark);
}
