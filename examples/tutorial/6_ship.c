/* Carries its kernel prebuilt, so it needs nothing but the driver where it runs. */
#define CUDA_CORE_NO_COMPILE
#define CUDA_CORE_IMPLEMENTATION
#include "pipeline.h"

#include <stamp_fatbin.h> /* cuda_core_embed_kernels writes this header. */

int main(void) {
    cucore_context *gpu;
    cucore_stream *streams[2];
    cucore_code *code;
    cucore_kernel *stamp;
    cucore_buffer *mark;
    if (cucore_context_create(NULL, &gpu)) {
        fprintf(stderr, "Cannot use the GPU: %s\n", cucore_last_error()->message);
        return EXIT_FAILURE;
    }
    CUCORE_CHECK(cucore_code_from_image(stamp_fatbin, stamp_fatbin_size, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "stamp", &stamp));

    for (int i = 0; i < 2; i++) CUCORE_CHECK(cucore_stream_create(gpu, NULL, &streams[i]));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, watermark(), FRAME_BYTES, streams[0], &mark));
    CUCORE_CHECK(cucore_stream_wait_stream(streams[1], streams[0]));
    play(streams, 2, stamp, mark);
    CUCORE_RELEASE(gpu, streams[0], streams[1], code, stamp, mark);
}
