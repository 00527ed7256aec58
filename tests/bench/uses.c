/* What it costs to keep buffers alive: for launches away from home, for other libraries, and for a
 * capture of their calls. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdlib.h>

#include "bench.h"

enum { BUFFERS = 32, LAUNCHES = 100, THREADS = 8, USES = 10000, BYSTANDERS = 100000 };

/* clang-format off */
#define FOUR(p) ".param .u64 " #p "0, .param .u64 " #p "1, .param .u64 " #p "2, .param .u64 " #p "3"
#define SIXTEEN(p) FOUR(p##a) ", " FOUR(p##b) ", " FOUR(p##c) ", " FOUR(p##d)
static const char idle_ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                               ".visible .entry take_32(" SIXTEEN(x) ", " SIXTEEN(y) ") { ret; }\n";
/* clang-format on */

static cucore_kernel *kernel;
static drv_function function;
static cucore_buffer *buffers[BUFFERS];
static void *addresses[BUFFERS];
static pthread_barrier_t start_line;

typedef struct worker {
    cucore_stream *stream;
    drv_stream handle;
    pthread_t thread;
    timed_round round;
    double time;
} worker;

static worker hire(void) {
    worker self = {0};
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    self.handle = cucore_stream_handle(self.stream);
    return self;
}

/* Both sides build their list of arguments for each launch, as a caller would. */
static double our_launches(void *argument) {
    const worker *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        cucore_arg args[BUFFERS];
        for (int b = 0; b < BUFFERS; b++) args[b] = cucore_arg_buffer(buffers[b]);
        CUCORE_CHECK(
            cucore_launch(self->stream, kernel, cucore_cover(32), cucore_args_of(BUFFERS, args)));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

static void launch_raw(const worker *self) {
    for (int i = 0; i < LAUNCHES; i++) {
        void *values[BUFFERS];
        for (int b = 0; b < BUFFERS; b++) values[b] = &addresses[b];
        DRIVER(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, self->handle, values, NULL));
    }
}

static double driver_launches(void *argument) {
    const worker *self = argument;
    double start = now();
    launch_raw(self);
    return finish_launches(self->handle, start, LAUNCHES);
}

static void *work_on_thread(void *argument) {
    worker *self = argument;
    DRIVER(cuCtxSetCurrent(cucore_context_handle(context)));
    pthread_barrier_wait(&start_line);
    self->time = self->round(self);
    return NULL;
}

static double on_all_threads(worker *team, timed_round round) {
    double total = 0;
    for (int i = 0; i < THREADS; i++) {
        team[i].round = round;
        if (pthread_create(&team[i].thread, NULL, work_on_thread, &team[i]) != 0) abort();
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(team[i].thread, NULL);
        total += team[i].time;
    }
    return total / THREADS;
}

static double our_team(void *team) {
    return on_all_threads(team, our_launches);
}

static double driver_team(void *team) {
    return on_all_threads(team, driver_launches);
}

static void bench_away(void) {
    worker team[THREADS];
    for (int i = 0; i < THREADS; i++) team[i] = hire();
    report_cost("Launch with 32 buffers away from their home",
                run_pairs(our_launches, driver_launches, team, 1001), 1.2);
    pthread_barrier_init(&start_line, NULL, THREADS);
    report_cost("  from 8 threads that share them", run_pairs(our_team, driver_team, team, 101),
                1.5);
    pthread_barrier_destroy(&start_line);
    for (int i = 0; i < THREADS; i++) cucore_release(team[i].stream);
}

static double time_uses(cucore_stream *stream) {
    double times[51];
    for (size_t round = 0; round < sizeof times / sizeof *times; round++) {
        double start = now();
        for (int i = 0; i < USES; i++)
            if (cucore_use(stream, buffers[i % BUFFERS]) != addresses[i % BUFFERS]) abort();
        times[round] = (now() - start) / USES;
    }
    return median(times, sizeof times / sizeof *times);
}

static double our_capture(void *argument) {
    const worker *self = argument;
    cucore_graph *graph;
    double start = now();
    CUCORE_CHECK(cucore_stream_begin_capture(self->stream, NULL));
    launch_raw(self);
    CUCORE_CHECK(cucore_stream_end_capture(self->stream, &graph));
    double each = (now() - start) / LAUNCHES;
    cucore_release(graph);
    return each;
}

static double driver_capture(void *argument) {
    const worker *self = argument;
    drv_graph graph;
    double start = now();
    DRIVER(cuStreamBeginCapture_v2(self->handle, DRV_STREAM_CAPTURE_MODE_RELAXED));
    launch_raw(self);
    DRIVER(cuStreamEndCapture(self->handle, &graph));
    double each = (now() - start) / LAUNCHES;
    DRIVER(cuGraphDestroy(graph));
    return each;
}

/* The second time, the buffers that the scan must find lie among very many others. */
static void bench_scan(worker *home) {
    static cucore_buffer *bystanders[BYSTANDERS];
    pairing few = run_pairs(our_capture, driver_capture, home, 101);
    report_cost("Capture and scan a library's kernel with 32 buffers", few, 0);
    for (int i = 0; i < BYSTANDERS; i++)
        CUCORE_CHECK(cucore_buffer_create(NULL, 256, home->stream, &bystanders[i]));
    for (int b = 0; b < BUFFERS; b++)
        addresses[b] = cucore_buffer_handle(bystanders[b * (BYSTANDERS / BUFFERS)]);
    report_cost("  among 100,000 live buffers", run_pairs(our_capture, driver_capture, home, 101),
                0);
    for (int i = 0; i < BYSTANDERS; i++) cucore_release(bystanders[i]);
}

void bench_uses(void) {
    worker home = hire(), other = hire();
    cucore_code *code;
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, idle_ptx, sizeof idle_ptx, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "take_32", &kernel));
    CUCORE_CHECK(cucore_kernel_get_function(kernel, context, &function));
    for (int b = 0; b < BUFFERS; b++) {
        CUCORE_CHECK(cucore_buffer_create(NULL, 256, home.stream, &buffers[b]));
        addresses[b] = cucore_buffer_handle(buffers[b]);
    }
    bench_away();
    report_amount("cucore_use on the home stream, whose handle others have", time_uses(home.stream),
                  "ns", 30);
    report_amount("  on another stream", time_uses(other.stream), "ns", 0);
    bench_scan(&home);
    for (int b = 0; b < BUFFERS; b++) cucore_release(buffers[b]);
    CUCORE_RELEASE(home.stream, other.stream, kernel, code);
}
