/* A launch with all checks, against cuLaunchKernel on the same stream; and a graph's. */
#include "../kernels/kernels.h"
#include "bench.h"

enum { LAUNCHES = 100, ROUNDS = 2001, ELEMENTS = 256, GRAPH_LAUNCHES = 8 };

typedef struct launches {
    cucore_stream *stream;
    drv_stream handle;
    cucore_kernel *kernel;
    drv_function function;
    cucore_buffer *x, *y;
    cucore_graph *graph;
    drv_graph_exec executable;
} launches;

/* The wait is not timed: it is there to keep the driver's queue from filling. */
static double finish(const launches *self, double start, int count) {
    double each = (now() - start) / count;
    DRIVER(cuStreamSynchronize(self->handle));
    return each;
}

static void launch_all(const launches *self) {
    for (int i = 0; i < LAUNCHES; i++)
        CUCORE_CHECK(cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS),
                                   CUCORE_ARGS(2.0f, self->x, self->y, (int)ELEMENTS)));
}

static double our_launches(void *argument) {
    double start = now();
    launch_all(argument);
    return finish(argument, start, LAUNCHES);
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
    return finish(self, start, LAUNCHES);
}

static double our_graph_launches(void *argument) {
    const launches *self = argument;
    double start = now();
    for (int i = 0; i < GRAPH_LAUNCHES; i++)
        CUCORE_CHECK(cucore_graph_launch(self->stream, self->graph));
    return finish(self, start, GRAPH_LAUNCHES);
}

static double driver_graph_launches(void *argument) {
    const launches *self = argument;
    double start = now();
    for (int i = 0; i < GRAPH_LAUNCHES; i++) DRIVER(cuGraphLaunch(self->executable, self->handle));
    return finish(self, start, GRAPH_LAUNCHES);
}

static void bench_graph(launches *self) {
    CUCORE_CHECK(cucore_stream_begin_capture(self->stream, NULL));
    launch_all(self);
    CUCORE_CHECK(cucore_stream_end_capture(self->stream, &self->graph));
    DRIVER(cuGraphInstantiateWithFlags(&self->executable, cucore_graph_handle(self->graph), 0));
    report_cost("Launch a graph of 100 kernels",
                run_pairs(our_graph_launches, driver_graph_launches, self, 301), 0);
    DRIVER(cuGraphExecDestroy(self->executable));
    cucore_release(self->graph);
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
                run_pairs(our_launches, driver_launches, &self, ROUNDS), 1.02);
    bench_graph(&self);

    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    self.handle = cucore_stream_handle(self.stream);
    report_cost("Launch away from the buffers' home stream",
                run_pairs(our_launches, driver_launches, &self, ROUNDS), 0);
    void *objects[] = {home, self.stream, code, self.kernel, self.x, self.y};
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) cucore_release(objects[i]);
}
