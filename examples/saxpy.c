/* y = a * x + y, from source text to a checked result. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

static const char source[] =
    "extern \"C\" __global__ void saxpy(float a, const float *x, float *y, int n) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < n) y[i] = a * x[i] + y[i];\n"
    "}\n";

int main(void) {
    float host[4] = {1, 2, 3, 4}, ten = 10;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *saxpy;
    cucore_buffer *x, *y;
    cucore_status status = cucore_context_create(NULL, &gpu); /* 77: no GPU, or no NVRTC */
    if (!status) status = cucore_code_compile(gpu, source, NULL, &code);
    if (status) return puts(cucore_last_error()->message), status == CUCORE_ERROR_COMPILE ? 1 : 77;
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &saxpy));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, host, sizeof host, stream, &x));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host, stream, &y));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(y), &ten, sizeof ten));
    CUCORE_CHECK(cucore_launch(stream, saxpy, cucore_cover(4), CUCORE_ARGS(2.0f, x, y, 4)));
    CUCORE_CHECK(cucore_read(stream, host, y, sizeof host));
    CUCORE_RELEASE(gpu, stream, code, saxpy, x, y); /* any order will do */
    printf("%g %g %g %g\n", host[0], host[1], host[2], host[3]);
    return !(host[0] == 12 && host[1] == 14 && host[2] == 16 && host[3] == 18);
}
