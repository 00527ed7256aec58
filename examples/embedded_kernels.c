/* A program that needs no compiler where it runs. It gets prebuilt kernels in two ways:
 * embedded/kernels.cu is built into a fatbin and embedded by cuda_core_embed_kernels, and
 * embedded/linked.cu is compiled by nvcc and linked in. Only the second needs the CUDA runtime.
 * examples.mk has the rules, and docs/shipping.md explains them. */
#define CUDA_CORE_NO_COMPILE
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "embedded/linked.h"
#include "example.h"

#include <cuda_runtime_api.h>
#include <kernels_fatbin.h> /* The build generates this header. */

enum { COUNT = 1000 };

/* Neither call here needs a driver, so a program can say what it supports on any machine. */
static cucore_code *open_embedded_code(void) {
    cucore_code_options options = {.label = "kernels.cu"};
    cucore_code *code;
    const char *const *archs;
    size_t arch_count;
    CUCORE_CHECK(cucore_code_from_image(kernels_fatbin, kernels_fatbin_size, &options, &code));
    CUCORE_CHECK(cucore_code_list_archs(code, &archs, &arch_count));
    printf("%zu bytes are embedded, for", kernels_fatbin_size);
    for (size_t i = 0; i < arch_count; i++) printf(" %s", archs[i]);
    printf("\n");
    return code;
}

/* A C++ kernel is found by its plain or its qualified name, if no other kernel has that name. */
static void launch_scale(cucore_stream *stream, cucore_code *code, cucore_buffer *x, float factor) {
    cucore_kernel *scale;
    int count = COUNT;
    REQUIRE(cucore_kernel_from_code(code, "scale", &scale));
    REQUIRE(cucore_launch(stream, scale, cucore_cover(COUNT), CUCORE_ARGS(x, factor, count)));
    cucore_release(scale);
}

/* Code that was written for cuLaunchKernel can keep its array of parameters. The library sees only
 * addresses there, so the buffers that must outlive the launch are listed apart. */
static void launch_shift(cucore_stream *stream, cucore_code *code, cucore_buffer *x, float amount) {
    cucore_kernel *shift;
    cucore_launch_config config = cucore_cover(COUNT);
    void *address = cucore_span_of(x).data;
    int count = COUNT;
    void *parameters[] = {&address, &amount, &count};
    REQUIRE(cucore_kernel_from_code(code, "arithmetic::shift", &shift));
    REQUIRE(cucore_launch_raw(stream, shift, &config, parameters, &x, 1));
    cucore_release(shift);
}

/* The runtime owns the code of a linked kernel until the program ends, so the handle is borrowed.
 */
static void launch_negate(cucore_stream *stream, cucore_buffer *x) {
    cudaKernel_t handle;
    cudaError_t error = cudaGetKernel(&handle, negate_address);
    if (error != cudaSuccess) {
        printf("cudaGetKernel: %s\n", cudaGetErrorString(error));
        exit(error == cudaErrorInsufficientDriver ? EXIT_SKIPPED : EXIT_FAILURE);
    }
    cucore_kernel *negate;
    int count = COUNT;
    CUCORE_CHECK(cucore_kernel_from_handle(handle, cucore_borrowed(), &negate));
    CUCORE_CHECK(cucore_launch(stream, negate, cucore_cover(COUNT), CUCORE_ARGS(x, count)));
    cucore_release(negate);
}

int main(void) {
    static float values[COUNT];
    cucore_span host = cucore_span_raw(values, sizeof values);
    cucore_code *code = open_embedded_code();
    cucore_device_info device;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *x;
    REQUIRE(cucore_device_get_info(0, &device));
    if (device.major < 8) {
        printf("the kernels are built for sm_80 and later, and this device is %s\n", device.arch);
        return EXIT_SKIPPED;
    }
    REQUIRE(cucore_context_create(NULL, &gpu));

    for (int i = 0; i < COUNT; i++) values[i] = (float)i;
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, host.size, stream, &x));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(x), host));
    launch_scale(stream, code, x, 3.0f);
    launch_shift(stream, code, x, 2.0f);
    launch_negate(stream, x);
    CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(x)));

    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += values[i] != (float)-(3 * i + 2);
    expect(wrong == 0, "two embedded kernels and a linked one have made -(3x + 2)");

    CUCORE_RELEASE(x, stream, code, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
