/* Uses two streams, so that one frame's upload overlaps another's download. With the argument
 * "forget", it leaves out the wait between them, for validation to find. */
#define CUDA_CORE_IMPLEMENTATION
#include "pipeline.h"

#include <string.h>

int main(int argc, char **argv) {
    const bool forgets = argc > 1 && strcmp(argv[1], "forget") == 0;
    cucore_context *gpu;
    cucore_stream *even, *odd;
    cucore_code *code;
    cucore_kernel *stamp;
    cucore_buffer *mark;
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_code_compile_file(gpu, "stamp.cu", NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "stamp", &stamp));

    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "even"}, &even));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "odd"}, &odd));
    CUCORE_CHECK(cucore_buffer_create(NULL, FRAME_BYTES, even, &mark));
    CUCORE_CHECK(cucore_set_label(mark, "watermark"));
    CUCORE_CHECK(cucore_upload(even, cucore_span_of(mark), watermark(), FRAME_BYTES));
    if (!forgets) CUCORE_CHECK(cucore_stream_wait_stream(odd, even));
    play((cucore_stream *[]){even, odd}, 2, stamp, mark);

    CUCORE_RELEASE(gpu, even, odd, code, stamp, mark);
}
