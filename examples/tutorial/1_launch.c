#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include <stdio.h>

static const char source[] = "extern \"C\" __global__ void square(float *x, int n) {\n"
                             "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                             "    if (i < n) x[i] *= x[i];\n"
                             "}\n";

int main(void) {
    float numbers[4] = {1, 2, 3, 4};
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_kernel *square;
    cucore_buffer *x;
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_kernel_from_source(gpu, source, "square", NULL, &square));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, numbers, sizeof numbers, stream, &x));
    CUCORE_CHECK(cucore_launch(stream, square, cucore_cover(4), CUCORE_ARGS(x, 4)));
    CUCORE_CHECK(cucore_read(stream, numbers, x, sizeof numbers)); /* This waits for the GPU. */
    printf("%g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);
    CUCORE_RELEASE(gpu, stream, square, x); /* Any order will do. */
}
