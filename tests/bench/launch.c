/* A launch with all checks, against cuLaunchKernel on the same stream. */
#include "../kernels/kernels.h"
#include "bench.h"

enum { LAUNCHES = 100, ROUNDS = 2001, ELEMENTS = 256 };

typedef struct launches {
    cucore_stream *stream;
    drv_stream handle;
    cucore_kernel *kernel;
    drv_function function;
    cucore_buffer *x, *y;
} launches;

static double our_launches(void *argument) {
    const launches *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++)
        CUCORE_CHECK(cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS),
                                   CUCORE_ARGS(2.0f, self->x, self->y, (int)ELEMENTS)));
    return finish_launches(self->handle, start, LAUNCHES);
}

static double driver_launches(void *argument) {
    const launches *self = argument;
    void *x = cucore_buffer_handle(self->x), *y = cucore_buffer_handle(self->y);
    float a = 2.0f;
    int n = ELEMENTS;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        void *values[] = {&a, &x, &y, &n};
        DRIVER(
            cuLaunchKernel(self->function, 1, 1, 1, ELEMENTS, 1, 1, 0, self->handle, values, NULL));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

/* ---- Few and many arguments, in groups of a buffer, two ints and a float ---- */

/* clang-format off */
#define PARAMETERS(group) \
    ".param .u64 p" #group ", .param .u32 i" #group ", .param .u32 j" #group ", .param .f32 f" #group
#define SIXTEEN_PARAMETERS(half) \
    PARAMETERS(half##0) ", " PARAMETERS(half##1) ", " PARAMETERS(half##2) ", " PARAMETERS(half##3)

static const char idle_ptx[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry take_0() { ret; }\n"
    ".visible .entry take_16(" SIXTEEN_PARAMETERS(a) ") { ret; }\n"
    ".visible .entry take_32(" SIXTEEN_PARAMETERS(a) ", " SIXTEEN_PARAMETERS(b) ") { ret; }\n";
/* clang-format on */

#define SIXTEEN(x, y, i, f) x, i, i, f, y, i, i, f, x, i, i, f, y, i, i, f
#define OUR_SIXTEEN SIXTEEN(self->x, self->y, i, 2.0f)
#define DRIVER_SIXTEEN SIXTEEN(&x, &y, &i, &f)

/* Both sides build their list of arguments for each launch, as a caller would. */
#define DEFINE_ROUNDS(count, our_arguments, driver_arguments)                                      \
    static double our_launches_##count(void *argument) {                                           \
        const launches *self = argument;                                                           \
        double start = now();                                                                      \
        for (int i = 0; i < LAUNCHES; i++)                                                         \
            CUCORE_CHECK(                                                                          \
                cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS), our_arguments)); \
        return finish_launches(self->handle, start, LAUNCHES);                                     \
    }                                                                                              \
    static double driver_launches_##count(void *argument) {                                        \
        const launches *self = argument;                                                           \
        void *x = cucore_buffer_handle(self->x), *y = cucore_buffer_handle(self->y);               \
        float f = 2.0f;                                                                            \
        (void)x, (void)y, (void)f;                                                                 \
        double start = now();                                                                      \
        for (int i = 0; i < LAUNCHES; i++)                                                         \
            DRIVER(cuLaunchKernel(self->function, 1, 1, 1, ELEMENTS, 1, 1, 0, self->handle,        \
                                  driver_arguments, NULL));                                        \
        return finish_launches(self->handle, start, LAUNCHES);                                     \
    }

DEFINE_ROUNDS(0, CUCORE_NO_ARGS, NULL)
DEFINE_ROUNDS(16, CUCORE_ARGS(OUR_SIXTEEN), ((void *[]){DRIVER_SIXTEEN}))
DEFINE_ROUNDS(32, CUCORE_ARGS(OUR_SIXTEEN, OUR_SIXTEEN),
              ((void *[]){DRIVER_SIXTEEN, DRIVER_SIXTEEN}))

static void bench_argument_counts(launches self) {
    static const struct {
        const char *work, *kernel;
        timed_round ours, driver;
    } rows[] = {
        {"Launch, no arguments", "take_0", our_launches_0, driver_launches_0},
        {"Launch, 16 arguments, 4 of them buffers", "take_16", our_launches_16, driver_launches_16},
        {"Launch, 32 arguments, 8 of them buffers", "take_32", our_launches_32,
         driver_launches_32}};
    cucore_code *code;
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, idle_ptx, sizeof idle_ptx, NULL, &code));
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        CUCORE_CHECK(cucore_kernel_from_code(code, rows[i].kernel, &self.kernel));
        CUCORE_CHECK(cucore_kernel_get_function(self.kernel, context, &self.function));
        report_cost(rows[i].work, run_pairs(rows[i].ours, rows[i].driver, &self, ROUNDS / 2), 1.03);
        cucore_release(self.kernel);
    }
    cucore_release(code);
}

void bench_launch(void) {
    launches self;
    cucore_stream *home;
    cucore_code *code;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &home));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &self.kernel));
    CUCORE_CHECK(cucore_kernel_get_function(self.kernel, context, &self.function));
    CUCORE_CHECK(cucore_buffer_create(NULL, ELEMENTS * sizeof(float), home, &self.x));
    CUCORE_CHECK(cucore_buffer_create(NULL, ELEMENTS * sizeof(float), home, &self.y));
    self.handle = cucore_stream_handle(self.stream = home);
    report_cost("Launch, 4 arguments, 2 of them buffers",
                run_pairs(our_launches, driver_launches, &self, ROUNDS), 1.01);
    bench_argument_counts(self);

    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    self.handle = cucore_stream_handle(self.stream);
    report_cost("Launch away from the buffers' home stream",
                run_pairs(our_launches, driver_launches, &self, ROUNDS), 0);
    CUCORE_RELEASE(home, self.stream, code, self.kernel, self.x, self.y);
}
