/* Prints where the GPU's time goes, and draws it in timeline.svg. */
#define CUDA_CORE_IMPLEMENTATION
#include "pipeline.h"

int main(void) {
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *stamp;
    cucore_buffer *mark;
    cucore_profile *profile;
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_code_compile_file(gpu, "stamp.cu", NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "stamp", &stamp));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "video"}, &stream));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, watermark(), FRAME_BYTES, stream, &mark));

    CUCORE_CHECK(cucore_profile_create(gpu, NULL, &profile));
    cucore_stream_push_zone(stream, "play");
    play(&stream, 1, stamp, mark);
    cucore_stream_pop_zone(stream);
    CUCORE_CHECK(cucore_stream_sync(stream));
    CUCORE_CHECK(cucore_profile_write(profile, NULL));
    CUCORE_CHECK(cucore_profile_write(profile, "timeline.svg"));

    CUCORE_RELEASE(gpu, stream, code, stamp, mark, profile);
}
