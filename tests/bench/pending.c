/* What a release costs while many are waiting for the GPU. */
#include <stdlib.h>

#include "../kernels/kernels.h"
#include "bench.h"

typedef struct backlog {
    cucore_stream *stream;
    cucore_kernel *gate;
    cucore_buffer *open; /* pinned: the gate runs until this is not 0 */
    int released;
} backlog;

static void count_release(void *argument) {
    ((backlog *)argument)->released++;
}

/* The time for each: its release behind the gate, and its collection afterwards. */
static double release_behind_gate(backlog *self, int count) {
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_PINNED, 0}};
    cucore_buffer **buffers = calloc((size_t)count, sizeof(void *));
    volatile int *open = cucore_buffer_handle(self->open);
    if (!buffers) abort();
    *open = self->released = 0;
    CUCORE_CHECK(cucore_launch(self->stream, self->gate, (cucore_launch_config){.grid = {1}},
                               CUCORE_ARGS(self->open)));
    for (int i = 0; i < count; i++) {
        CUCORE_CHECK(cucore_buffer_from_handle(cucore_buffer_handle(self->open), 1,
                                               cucore_owner_ref(self, NULL, count_release),
                                               &options, &buffers[i]));
        CUCORE_CHECK(cucore_buffer_mark_used(buffers[i], self->stream));
    }
    double start = now();
    for (int i = 0; i < count; i++) cucore_release(buffers[i]);
    check_driver(self->released, "releasing behind the gate");
    *open = 1;
    CUCORE_CHECK(cucore_stream_sync(self->stream));
    check_driver(count - self->released, "collecting");
    free(buffers);
    return (now() - start) / count;
}

static double many(void *self) {
    return release_behind_gate(self, 100000);
}

static double fewer(void *self) {
    return release_behind_gate(self, 10000);
}

void bench_pending_releases(void) {
    backlog self;
    cucore_code *code;
    cucore_mr *pinned;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "gate", &self.gate));
    CUCORE_CHECK(cucore_mr_create_plain(
        context, &(cucore_mr_plain_options){.kind = CUCORE_MEMORY_PINNED}, &pinned));
    CUCORE_CHECK(cucore_buffer_create(pinned, sizeof(int), self.stream, &self.open));
    report_cost("Each of 100,000 pending releases, against 10,000",
                run_pairs(many, fewer, &self, 5), 0);
    CUCORE_RELEASE(self.stream, code, self.gate, pinned, self.open);
}
