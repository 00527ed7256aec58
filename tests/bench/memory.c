/* Pinned memory: allocating it, copying it, and batches of small copies. */
#include <stdio.h>

#include "bench.h"

enum { OUR_ALLOCATIONS = 1000, DRIVER_ALLOCATIONS = 4, BATCH = 256, PIECE = 4096 };

typedef struct job {
    cucore_mr *pool;
    cucore_stream *stream;
    cucore_copy_item items[BATCH];
    size_t count;
} job;

static double our_allocation(void *argument) {
    const job *self = argument;
    double start = now();
    for (int i = 0; i < OUR_ALLOCATIONS; i++) {
        cucore_buffer *buffer;
        CUCORE_CHECK(cucore_buffer_create(self->pool, MIB, self->stream, &buffer));
        cucore_release(buffer);
    }
    return (now() - start) / OUR_ALLOCATIONS;
}

static double driver_allocation(void *argument) {
    double start = now();
    (void)argument;
    for (int i = 0; i < DRIVER_ALLOCATIONS; i++) {
        void *pointer;
        DRIVER(cuMemAllocHost_v2(&pointer, MIB));
        DRIVER(cuMemFreeHost(pointer));
    }
    return (now() - start) / DRIVER_ALLOCATIONS;
}

static double our_copies(void *argument) {
    const job *self = argument;
    drv_stream handle = cucore_stream_handle(self->stream);
    double start = now();
    CUCORE_CHECK(self->count == 1
                     ? cucore_copy(self->stream, self->items->target, self->items->source)
                     : cucore_copy_batch(self->stream, self->items, self->count));
    DRIVER(cuStreamSynchronize(handle));
    return (now() - start) / (double)self->count;
}

static double driver_copies(void *argument) {
    const job *self = argument;
    drv_stream handle = cucore_stream_handle(self->stream);
    double start = now();
    for (const cucore_copy_item *item = self->items; item < self->items + self->count; item++)
        DRIVER(cuMemcpyAsync(drv_address_of(item->target.data), drv_address_of(item->source.data),
                             item->source.size, handle));
    DRIVER(cuStreamSynchronize(handle));
    return (now() - start) / (double)self->count;
}

/* The pieces have gaps between them, so that the driver cannot join them. */
static pairing time_copies(job *self, cucore_buffer *target, cucore_buffer *source, size_t size,
                           size_t count) {
    self->count = count;
    for (size_t i = 0; i < count; i++) {
        self->items[i].target = cucore_span_slice(cucore_span_of(target), 2 * i * size, size);
        self->items[i].source = cucore_span_slice(cucore_span_of(source), 2 * i * size, size);
    }
    return run_pairs(our_copies, driver_copies, self, count > 1 || size > MIB ? 41 : 1001);
}

static void report_copies(job *self, const char *direction, cucore_buffer *target,
                          cucore_buffer *source) {
    for (size_t mib = 1; mib <= 64; mib *= 64) {
        pairing result = time_copies(self, target, source, mib * MIB, 1);
        char work[64];
        snprintf(work, sizeof work, "Pinned %s, %zu MiB: %.1f GB/s", direction, mib,
                 (double)(mib * MIB) / result.ours);
        report_cost(work, result, 1.02);
    }
}

void bench_memory(void) {
    cucore_mr_pool_options options = {.kind = CUCORE_MEMORY_PINNED};
    cucore_buffer *pinned, *device;
    job self = {0};
    void *small;
    if (cucore_mr_create_pool(context, &options, &self.pool) != CUCORE_OK) {
        printf("Pinned memory is left out: %s\n", cucore_last_error()->message);
        return;
    }
    CUCORE_CHECK(cucore_context_sync(context)); /* frees pinned memory from earlier benchmarks */
    report("Pinned 1 MiB, allocate + release, no stream",
           run_pairs(our_allocation, driver_allocation, &self, 21), 100);
    DRIVER(cuMemAllocHost_v2(&small, 4));
    report("  while the driver has a pinned block with room",
           run_pairs(our_allocation, driver_allocation, &self, 21), 0);
    DRIVER(cuMemFreeHost(small));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    report("Pinned 1 MiB, allocate + release, with a home stream",
           run_pairs(our_allocation, driver_allocation, &self, 21), 100);

    CUCORE_CHECK(cucore_buffer_create(self.pool, 64 * MIB, self.stream, &pinned));
    CUCORE_CHECK(cucore_buffer_create(NULL, 64 * MIB, self.stream, &device));
    memset(cucore_buffer_handle(pinned), 1, 64 * MIB);
    report_copies(&self, "upload", device, pinned);
    report_copies(&self, "download", pinned, device);
    report("Batch of 256 uploads of 4 KiB, against single copies",
           time_copies(&self, device, pinned, PIECE, BATCH), 0);
    cucore_release(device);
    cucore_release(pinned);
    cucore_release(self.stream);
    cucore_release(self.pool);
}
