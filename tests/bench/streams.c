/* One stream waits for another, against doing so with a fresh event. */
#include "bench.h"

enum { WAITS = 200 };

typedef struct stream_pairs {
    cucore_stream *ours[2];
    drv_stream driver[2];
} stream_pairs;

static double our_waits(void *argument) {
    const stream_pairs *self = argument;
    double start = now();
    for (int i = 0; i < WAITS; i++)
        CUCORE_CHECK(cucore_stream_wait_stream(self->ours[0], self->ours[1]));
    return (now() - start) / WAITS;
}

static double driver_waits(void *argument) {
    const stream_pairs *self = argument;
    double start = now();
    for (int i = 0; i < WAITS; i++) {
        drv_event event;
        DRIVER(cuEventCreate(&event, DRV_EVENT_DISABLE_TIMING));
        DRIVER(cuEventRecord(event, self->driver[1]));
        DRIVER(cuStreamWaitEvent(self->driver[0], event, 0));
        DRIVER(cuEventDestroy_v2(event));
    }
    return (now() - start) / WAITS;
}

void bench_streams(void) {
    stream_pairs self;
    for (int i = 0; i < 2; i++) {
        CUCORE_CHECK(cucore_stream_create(context, NULL, &self.ours[i]));
        DRIVER(cuStreamCreate(&self.driver[i], DRV_STREAM_NON_BLOCKING));
    }
    report("Stream waits for stream", run_pairs(our_waits, driver_waits, &self, 501), 1.5);
    for (int i = 0; i < 2; i++) (void)cucore_stream_handle(self.ours[i]);
    report("  on streams whose handles others have", run_pairs(our_waits, driver_waits, &self, 501),
           1.5);
    for (int i = 0; i < 2; i++) {
        cucore_release(self.ours[i]);
        DRIVER(cuStreamDestroy_v2(self.driver[i]));
    }
}
