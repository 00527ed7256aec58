/* Stamps one frame after another, and ends with a message if anything fails. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "video.h"

static cucore_status stamp_frame(cucore_stream *stream, cucore_kernel *stamp, cucore_buffer *mark,
                                 int number) {
    float *pixels = decode(number);
    cucore_buffer *frame;
    cucore_status status = cucore_buffer_from_bytes(NULL, pixels, FRAME_BYTES, stream, &frame);
    if (!status)
        status = cucore_launch(stream, stamp, cucore_cover(PIXELS),
                               CUCORE_ARGS(0.5f, mark, frame, PIXELS));
    if (!status) status = cucore_read(stream, pixels, frame, FRAME_BYTES);
    if (!status) show(number, pixels);
    cucore_release(frame);
    return status;
}

int main(void) {
    cucore_context *gpu = NULL;
    cucore_stream *stream = NULL;
    cucore_code *code = NULL;
    cucore_kernel *stamp = NULL;
    cucore_buffer *mark = NULL;
    cucore_status status = cucore_context_create(NULL, &gpu);
    if (!status) status = cucore_stream_create(gpu, NULL, &stream);
    if (!status) status = cucore_code_compile_file(gpu, "stamp.cu", NULL, &code);
    if (!status) status = cucore_kernel_from_code(code, "stamp", &stamp);
    if (!status) status = cucore_buffer_from_bytes(NULL, watermark(), FRAME_BYTES, stream, &mark);
    for (int i = 0; !status && i < FRAMES; i++) status = stamp_frame(stream, stamp, mark, i);
    if (status) fprintf(stderr, "Cannot use the GPU: %s\n", cucore_last_error()->message);
    CUCORE_RELEASE(gpu, stream, code, stamp, mark);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
