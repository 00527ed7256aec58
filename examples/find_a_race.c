/* Makes three mistakes that CUDA would let pass, and shows what validation says about each. It
 * turns validation on itself. CUDA_CORE_VALIDATE=1 does that for a program that does not. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { COUNT = 1 << 16 };

static const char source[] =
    "extern \"C\" __global__ void scale(float factor, const float *in, float *out, int count) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < count) out[i] = factor * in[i];\n"
    "}\n";

static void print_report(void *user, cucore_log_level level, const cucore_error *error) {
    (void)user;
    printf("  %s: %s\n", level == CUCORE_LOG_WARNING ? "warning" : "refused", error->message);
}

static cucore_buffer *create_floats(cucore_mr *mr, cucore_stream *stream, const char *label) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(mr, COUNT * sizeof(float), stream, &buffer));
    CUCORE_CHECK(cucore_set_label(buffer, label));
    return buffer;
}

int main(void) {
    const cucore_launch_config all = cucore_cover(COUNT);
    const float one = 1;
    cucore_context *gpu;
    cucore_stream *physics, *render;
    cucore_kernel *scale;
    cucore_mr *pinned;
    float first = 0;
    CUCORE_CHECK(cucore_init(&(cucore_config){.validate = true, .log = print_report}));
    REQUIRE(cucore_context_create(NULL, &gpu));
    REQUIRE(cucore_kernel_from_source(gpu, source, "scale", NULL, &scale));
    REQUIRE(cucore_mr_create_pool(gpu, &(cucore_mr_pool_options){.kind = CUCORE_MEMORY_PINNED},
                                  &pinned));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "physics"}, &physics));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "render"}, &render));
    cucore_buffer *forces = create_floats(NULL, physics, "forces");
    cucore_buffer *positions = create_floats(NULL, physics, "positions");
    cucore_buffer *pixels = create_floats(NULL, render, "pixels");
    cucore_buffer *frame = create_floats(pinned, NULL, "frame");
    CUCORE_CHECK(cucore_fill(physics, cucore_span_of(forces), &one, sizeof one));

    puts("1. An int for a float:");
    cucore_status status =
        cucore_launch(physics, scale, all, CUCORE_ARGS(2, forces, positions, (int)COUNT));
    expect(status == CUCORE_ERROR_INVALID_ARGUMENT, "the launch is refused");

    puts("2. One stream reads what another writes:");
    REQUIRE(cucore_launch(physics, scale, all, CUCORE_ARGS(2.0f, forces, positions, (int)COUNT)));
    CUCORE_CHECK(
        cucore_launch(render, scale, all, CUCORE_ARGS(3.0f, positions, pixels, (int)COUNT)));
    expect(cucore_validation_count() == 1, "the race is reported, whichever kernel ran first");

    puts("3. The host reads a copy that may not have arrived:");
    CUCORE_CHECK(cucore_copy(render, cucore_span_of(frame), cucore_span_of(pixels)));
    CUCORE_CHECK(cucore_read(NULL, &first, frame, sizeof first));
    expect(cucore_validation_count() == 2, "that is reported too");

    puts("The same with the two cures:");
    CUCORE_CHECK(cucore_context_sync(gpu));
    CUCORE_CHECK(cucore_set_label(positions, "positions, in order")); /* This makes a new place. */
    CUCORE_CHECK(cucore_set_label(frame, "frame, in order"));
    CUCORE_CHECK(
        cucore_launch(physics, scale, all, CUCORE_ARGS(2.0f, forces, positions, (int)COUNT)));
    CUCORE_CHECK(cucore_stream_wait_stream(render, physics));
    CUCORE_CHECK(
        cucore_launch(render, scale, all, CUCORE_ARGS(3.0f, positions, pixels, (int)COUNT)));
    CUCORE_CHECK(cucore_copy(render, cucore_span_of(frame), cucore_span_of(pixels)));
    CUCORE_CHECK(cucore_stream_sync(render));
    CUCORE_CHECK(cucore_read(NULL, &first, frame, sizeof first));
    expect(cucore_validation_count() == 2 && first == 6, "no report, and the right result");

    CUCORE_RELEASE(forces, positions, pixels, frame, pinned, scale, physics, render, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
