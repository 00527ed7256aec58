/* A library ships a kernel as LTO-IR with one function left out. Its user writes that function at
 * run time, and the linker inlines it: the kernel's source is not needed, and no call is left. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { COUNT = 4 };

static const char kernel_source[] = "__device__ float operation(float x);\n"
                                    "extern \"C\" __global__ void transform(float *x, int n) {\n"
                                    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                                    "    if (i < n) x[i] = operation(x[i]);\n"
                                    "}\n";

static cucore_context *gpu;
static cucore_stream *stream;

static cucore_code *compile_to_ltoir(const char *label, const char *source) {
    cucore_compile_options options = {.label = label, .target = CUCORE_CODE_LTOIR};
    cucore_code *code;
    REQUIRE(cucore_code_compile(gpu, source, &options, &code));
    return code;
}

static cucore_kernel *specialize(cucore_code *prebuilt, const char *operation) {
    cucore_code *inputs[] = {prebuilt, compile_to_ltoir("operation.cu", operation)}, *linked;
    cucore_kernel *kernel;
    REQUIRE(cucore_code_link(gpu, inputs, 2, NULL, &linked));
    REQUIRE(cucore_kernel_from_code(linked, "transform", &kernel));
    cucore_release(inputs[1]);
    cucore_release(linked); /* the kernel holds it */
    return kernel;
}

static void transform(cucore_code *prebuilt, const char *operation, float values[COUNT]) {
    cucore_kernel *kernel = specialize(prebuilt, operation);
    cucore_span host = cucore_span_raw(values, COUNT * sizeof *values);
    cucore_buffer *x;
    CUCORE_CHECK(cucore_buffer_create(NULL, host.size, stream, &x));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(x), host));
    CUCORE_CHECK(cucore_launch(stream, kernel, cucore_cover(COUNT), CUCORE_ARGS(x, (int)COUNT)));
    CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(x)));
    cucore_release(x);
    cucore_release(kernel);
}

int main(void) {
    float x[COUNT] = {1, 2, 3, 4};
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    /* A real library would keep these bytes, and pass them to cucore_code_from_bytes. */
    cucore_code *prebuilt = compile_to_ltoir("transform.cu", kernel_source);

    transform(prebuilt, "__device__ float operation(float x) { return x * x; }", x);
    expect(x[0] == 1 && x[1] == 4 && x[2] == 9 && x[3] == 16, "one function squares");
    transform(prebuilt, "__device__ float operation(float x) { return fminf(x, 5); }", x);
    expect(x[0] == 1 && x[1] == 4 && x[2] == 5 && x[3] == 5, "another, in the same kernel, clamps");

    cucore_release(prebuilt);
    cucore_release(stream);
    cucore_release(gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
