#include <stdatomic.h>
#include <stdlib.h>

#include "harness.h"

enum { MAX_CLOSINGS = 16384 };

struct gate {
    drv_context context;
    drv_module module;
    drv_function kernel;
    /* Pinned. Each closing has its own, since a kernel may look at it long after it was opened. */
    atomic_int *flags;
    atomic_size_t current;
};

static void enter(const gate *self) {
    CHECK_RAW(raw()->cuCtxPushCurrent_v2(self->context));
}

static void leave(void) {
    drv_context popped;
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
}

/* The driver may put part of the loading off until the first launch. */
static void warm_up(gate *self) {
    drv_stream stream = NULL;
    CHECK_RAW(raw()->cuStreamCreate(&stream, DRV_STREAM_NON_BLOCKING));
    gate_close(self, stream);
    gate_open(self);
    CHECK_RAW(raw()->cuStreamSynchronize(stream));
    CHECK_RAW(raw()->cuStreamDestroy_v2(stream));
}

gate *gate_create(drv_context context) {
    gate *self = calloc(1, sizeof *self);
    void *flags = NULL;
    if (!self) abort();
    self->context = context;
    enter(self);
    CHECK_RAW(raw()->cuModuleLoadData(&self->module, test_kernels_ptx));
    CHECK_RAW(raw()->cuModuleGetFunction(&self->kernel, self->module, "gate"));
    CHECK_RAW(raw()->cuMemAllocHost_v2(&flags, MAX_CLOSINGS * sizeof *self->flags));
    self->flags = flags;
    for (size_t i = 0; i < MAX_CLOSINGS; i++) atomic_init(&self->flags[i], i == 0);
    warm_up(self);
    leave();
    return self;
}

void gate_close(gate *self, drv_stream stream) {
    atomic_int *flag = &self->flags[self->current];
    enter(self);
    CHECK_RAW(
        raw()->cuLaunchKernel(self->kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&flag}, NULL));
    leave();
}

void gate_open(gate *self) {
    size_t closing = self->current++;
    CHECK(closing + 1 < MAX_CLOSINGS);
    if (atomic_exchange(&self->flags[closing], 1) == GATE_TIMED_OUT)
        FAIL("the gate timed out: something waited for the GPU while it was closed");
}

void gate_destroy(gate *self) {
    gate_open(self);
    enter(self);
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_RAW(raw()->cuModuleUnload(self->module));
    CHECK_RAW(raw()->cuMemFreeHost(self->flags));
    leave();
    free(self);
}

void gate_forget(gate *self) {
    free(self);
}
