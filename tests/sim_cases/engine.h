/* A small program on the raw driver, for the cases that test the simulator itself. */
#ifndef SIM_CASES_ENGINE_H
#define SIM_CASES_ENGINE_H

#include "../harness/harness.h"

typedef struct engine {
    drv_context context;
    drv_stream a, b;
    drv_event event;
    drv_module module;
} engine;

static inline engine engine_start(void) {
    NEEDS_DEVICE();
    engine e = {.context = raw_enter_primary(0)};
    CHECK_RAW(raw()->cuStreamCreate(&e.a, DRV_STREAM_NON_BLOCKING));
    CHECK_RAW(raw()->cuStreamCreate(&e.b, DRV_STREAM_NON_BLOCKING));
    CHECK_RAW(raw()->cuEventCreate(&e.event, DRV_EVENT_DISABLE_TIMING));
    CHECK_RAW(raw()->cuModuleLoadData(&e.module, test_kernels_ptx));
    return e;
}

static inline engine engine_start_simulated(void) {
    NEEDS_SIM();
    return engine_start();
}

static inline void engine_stop(engine e) {
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_RAW(raw()->cuModuleUnload(e.module));
    CHECK_RAW(raw()->cuEventDestroy_v2(e.event));
    CHECK_RAW(raw()->cuStreamDestroy_v2(e.a));
    CHECK_RAW(raw()->cuStreamDestroy_v2(e.b));
    raw_leave_primary(0);
}

static inline drv_function engine_function(engine e, const char *name) {
    drv_function function = NULL;
    CHECK_RAW(raw()->cuModuleGetFunction(&function, e.module, name));
    return function;
}

/* One block of 32 threads. */
static inline int engine_launch(engine e, drv_stream on, const char *name, void **arguments) {
    return raw()->cuLaunchKernel(engine_function(e, name), 1, 1, 1, 32, 1, 1, 0, on, arguments,
                                 NULL);
}

static inline void engine_order(engine e, drv_stream first, drv_stream second) {
    CHECK_RAW(raw()->cuEventRecord(e.event, first));
    CHECK_RAW(raw()->cuStreamWaitEvent(second, e.event, 0));
}

static inline unsigned engine_read(drv_address address, drv_stream on) {
    unsigned value = 0;
    CHECK_RAW(raw()->cuMemcpyAsync(drv_address_of(&value), address, sizeof value, on));
    CHECK_RAW(raw()->cuStreamSynchronize(on));
    return value;
}

static inline void count_call(void *counter) {
    ++*(int *)counter;
}

#endif
