/* Buffers from the default resource, against a pool of the driver's that keeps its memory. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

enum { LIVE = 1000, STEPS = 8192, THREADS = 8 };

/* One step of the churn replaces the buffer at a place with one of a new size. */
typedef struct step {
    unsigned place, size;
} step;

/* What one thread works on. Both sides take the same steps, drawn afresh for each
 * pair of rounds. */
typedef struct worker {
    cucore_stream *stream;
    drv_stream handle;
    bool churns, uniform;
    uint64_t random;
    int count, sides_done;
    step steps[STEPS];
    cucore_buffer *buffers[LIVE];
    drv_address addresses[LIVE];
    pthread_t thread;
    timed_round round;
    double time;
} worker;

static drv_pool pool;
static pthread_barrier_t start_line;

static unsigned draw_size(worker *self) {
    double fraction = next_random(&self->random) / 4294967296.0;
    return (unsigned)(self->uniform ? 256 + fraction * (2 * MIB - 256) : 256 * pow(8192, fraction));
}

static void begin_round(worker *self, bool together) {
    if (self->churns && self->sides_done++ % 2 == 0)
        for (int i = 0; i < self->count; i++)
            self->steps[i] = (step){next_random(&self->random) % LIVE, draw_size(self)};
    if (together) pthread_barrier_wait(&start_line);
}

static void our_step(worker *self, step next) {
    cucore_release(self->buffers[next.place]);
    CUCORE_CHECK(cucore_buffer_create(NULL, next.size, self->stream, &self->buffers[next.place]));
}

static void driver_step(worker *self, step next) {
    drv_address *address = &self->addresses[next.place];
    if (*address) DRIVER(cuMemFreeAsync(*address, self->handle));
    DRIVER(cuMemAllocFromPoolAsync(address, next.size, pool, self->handle));
}

static double our_steps(void *argument) {
    worker *self = argument;
    begin_round(self, self->round != NULL);
    double start = now();
    for (int i = 0; i < self->count; i++) our_step(self, self->steps[i]);
    return (now() - start) / self->count;
}

static double driver_steps(void *argument) {
    worker *self = argument;
    begin_round(self, self->round != NULL);
    double start = now();
    for (int i = 0; i < self->count; i++) driver_step(self, self->steps[i]);
    return (now() - start) / self->count;
}

static worker *hire(int number, int count, bool churns, bool uniform) {
    worker *self = calloc(1, sizeof *self);
    if (!self) abort();
    self->random = (uint64_t)number + 1;
    self->count = count;
    self->churns = churns;
    self->uniform = uniform;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self->stream));
    DRIVER(cuStreamCreate(&self->handle, DRV_STREAM_NON_BLOCKING));
    for (int i = 0; i < STEPS; i++) self->steps[i].size = MIB;
    for (unsigned place = 0; churns && place < LIVE; place++) {
        step first = {place, draw_size(self)};
        our_step(self, first);
        driver_step(self, first);
    }
    return self;
}

static void dismiss(worker *self) {
    for (int place = 0; place < LIVE; place++) {
        cucore_release(self->buffers[place]);
        if (self->addresses[place]) DRIVER(cuMemFreeAsync(self->addresses[place], self->handle));
    }
    cucore_release(self->stream);
    DRIVER(cuStreamDestroy_v2(self->handle));
    free(self);
    CUCORE_CHECK(cucore_context_trim(context));
    DRIVER(cuMemPoolTrimTo(pool, 0));
}

/* Live memory is what was asked for, so rounding counts against us in the second figure. */
static void report_idle_memory(worker *self) {
    enum { SAMPLES = 200 };
    double worst = 0, mean_reserved = 0, mean_in_pool = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        cucore_mr_stats stats;
        double live = 0;
        uint64_t in_pool = 0;
        our_steps(self);
        driver_steps(self);
        DRIVER(cuMemPoolGetAttribute(pool, DRV_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &in_pool));
        CUCORE_CHECK(cucore_mr_get_stats(cucore_context_mr(context), &stats));
        for (int place = 0; place < LIVE; place++)
            live += (double)cucore_buffer_size(self->buffers[place]);
        worst = fmax(worst, (double)stats.cached / live);
        mean_reserved += ((double)stats.reserved / live - 1) / SAMPLES;
        mean_in_pool += ((double)in_pool / live - 1) / SAMPLES;
    }
    report_amount("  idle in the cache, at its worst", worst, "of live", 0.5);
    report_amount("  all taken from the device beyond what is live, on average", mean_reserved,
                  "of live", 0);
    report_amount("  the same for the driver's pool", mean_in_pool, "of live", 0);
}

static void bench_one_thread(const char *work, bool churns, bool uniform) {
    worker *self = hire(0, 2000, churns, uniform);
    report(work, run_pairs(our_steps, driver_steps, self, 201), churns ? 8 : 15);
    if (churns) report_idle_memory(self);
    (void)cucore_stream_handle(self->stream);
    if (!churns)
        report("  on a stream whose handle others have",
               run_pairs(our_steps, driver_steps, self, 201), 8);
    dismiss(self);
}

static void *work_on_thread(void *argument) {
    worker *self = argument;
    DRIVER(cuCtxSetCurrent(cucore_context_handle(context)));
    self->time = self->round(self);
    return NULL;
}

static double on_all_threads(worker **team, timed_round round) {
    double total = 0;
    for (int i = 0; i < THREADS; i++) {
        team[i]->round = round;
        if (pthread_create(&team[i]->thread, NULL, work_on_thread, team[i]) != 0) abort();
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(team[i]->thread, NULL);
        total += team[i]->time;
    }
    return total / THREADS;
}

static double our_team(void *team) {
    return on_all_threads(team, our_steps);
}

static double driver_team(void *team) {
    return on_all_threads(team, driver_steps);
}

static void bench_threads(const char *work, bool churns) {
    worker *team[THREADS];
    for (int i = 0; i < THREADS; i++) team[i] = hire(i, STEPS, churns, false);
    pthread_barrier_init(&start_line, NULL, THREADS);
    report(work, run_pairs(our_team, driver_team, team, 11), 100);
    pthread_barrier_destroy(&start_line);
    for (int i = 0; i < THREADS; i++) dismiss(team[i]);
}

void bench_allocation(void) {
    drv_pool_properties properties = {.allocation_type = 1, .location_type = 1};
    uint64_t keep_all = UINT64_MAX;
    DRIVER(cuMemPoolCreate(&pool, &properties));
    DRIVER(cuMemPoolSetAttribute(pool, DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    bench_one_thread("Allocate and release 1 MiB", false, false);
    bench_one_thread("Churn of 1,000 buffers, sizes log-uniform", true, false);
    bench_one_thread("Churn of 1,000 buffers, sizes uniform", true, true);
    bench_threads("Allocate and release 1 MiB, 8 threads", false);
    bench_threads("Churn, sizes log-uniform, 8 threads", true);
    DRIVER(cuMemPoolDestroy(pool));
}
