/* Launches a Triton kernel with no Python in the process. triton/generate.py has compiled
 * triton/softmax.py ahead of time, into the PTX and the constants of triton/softmax_ptx.h.
 * Build it with -lm. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"
#include "triton/softmax_ptx.h"

#include <math.h>

enum { ROWS = 37, COLUMNS = 200 };
_Static_assert(COLUMNS <= (int)SOFTMAX_MAX_COLUMNS, "a row must fit in one Triton program");

static cucore_kernel *load_softmax(void) {
    cucore_code *code;
    cucore_kernel *kernel;
    CUCORE_CHECK(cucore_code_from_image(softmax_ptx, strlen(softmax_ptx), NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "softmax", &kernel));
    cucore_release(code);
    return kernel;
}

static void launch_softmax(cucore_context *gpu, cucore_stream *stream, cucore_kernel *softmax,
                           cucore_buffer *x, cucore_buffer *y) {
    /* A Triton program is one block, whose size is fixed in the PTX. cucore_cover chooses that
     * size, and counts in threads, so this asks for one program for each row. */
    cucore_kernel_info info;
    REQUIRE(cucore_kernel_get_info(softmax, gpu, &info));
    printf("the kernel requires blocks of %u threads\n", info.required_block[0]);
    cucore_launch_config config = cucore_cover((size_t)ROWS * info.required_block[0]);

    /* Triton's shared memory is dynamic, and the PTX does not say how much it uses. With less than
     * the compiler has reported, the kernel would run past the end. */
    config.shared_bytes = SOFTMAX_SHARED_BYTES;

    /* A tl.constexpr is compiled in, and is no parameter. After the others, Triton adds two hidden
     * pointers, to scratch memory for the kernel and for its profiler. This kernel uses neither. */
    int rows = ROWS, columns = COLUMNS;
    cucore_arg no_scratch = cucore_arg_pointer(NULL);
    REQUIRE(cucore_launch(stream, softmax, config,
                          CUCORE_ARGS(x, y, rows, columns, no_scratch, no_scratch)));
}

/* The comparison is written so that a NaN counts as wrong. */
static bool is_softmax_of(const float *input, const float *output) {
    double sum = 0;
    for (int column = 0; column < COLUMNS; column++) sum += exp((double)input[column]);
    for (int column = 0; column < COLUMNS; column++) {
        double wanted = exp((double)input[column]) / sum;
        if (!(fabs(output[column] - wanted) <= 1e-4 * wanted)) return false;
    }
    return true;
}

int main(void) {
    static float input[ROWS][COLUMNS], output[ROWS][COLUMNS];
    cucore_device_info device;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *x, *y;
    REQUIRE(cucore_device_get_info(0, &device));
    if (device.major * 10 + device.minor < SOFTMAX_ARCH) {
        printf("the PTX needs sm_%d or later, and this device is %s\n", SOFTMAX_ARCH, device.arch);
        return EXIT_SKIPPED;
    }
    REQUIRE(cucore_context_create(NULL, &gpu));
    cucore_kernel *softmax = load_softmax();

    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++)
            input[row][column] = (float)((row + 1) * column % 41) / 4 - 5;
    }
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof input, stream, &x));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof output, stream, &y));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(x), cucore_span_raw(input, sizeof input)));
    launch_softmax(gpu, stream, softmax, x, y);
    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(output, sizeof output), cucore_span_of(y)));

    int wrong = 0;
    for (int row = 0; row < ROWS; row++) wrong += !is_softmax_of(input[row], output[row]);
    expect(wrong == 0, "each row is the softmax of its input");

    CUCORE_RELEASE(x, y, stream, softmax, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
