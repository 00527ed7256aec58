/* Copies of ordinary host memory, against cuMemcpyAsync, by size and by the cores allowed. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

#define LARGEST (512 * MIB)

typedef struct copy {
    cucore_stream *stream;
    drv_stream handle;
    cucore_span target, source;
    void *pinned;
} copy;

static double our_copy(void *argument) {
    const copy *self = argument;
    double start = now();
    CUCORE_CHECK(cucore_copy(self->stream, self->target, self->source));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

static double driver_copy(void *argument) {
    const copy *self = argument;
    double start = now();
    DRIVER(cuMemcpyAsync(drv_address_of(self->target.data), drv_address_of(self->source.data),
                         self->source.size, self->handle));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

static double pinned_copy(void *argument) {
    copy self = *(const copy *)argument;
    (self.source.buffer ? &self.target : &self.source)->data = self.pinned;
    return driver_copy(&self);
}

static pairing time_copy(copy whole, size_t size) {
    size_t rounds = 256 * MIB / size;
    whole.target = cucore_span_slice(whole.target, 0, size);
    whole.source = cucore_span_slice(whole.source, 0, size);
    return run_pairs(our_copy, driver_copy, &whole,
                     rounds > 2001 ? 2001
                     : rounds < 15 ? 15
                                   : (int)rounds | 1);
}

/* Prints the speedup at each size on one line, and reports the worst. */
static void sweep_sizes(const char *direction, copy whole, int cores) {
    static const size_t kib[] = {4, 64, 1024, 4096, 8192, 16384, 32768, 131072};
    pairing worst = {0, 0, 1e9};
    char work[64];
    printf("  ");
    for (size_t i = 0; i < sizeof kib / sizeof *kib; i++) {
        pairing result = time_copy(whole, kib[i] << 10);
        printf("%zu%s: %.2f  ", kib[i] < 1024 ? kib[i] : kib[i] >> 10, kib[i] < 1024 ? "K" : "M",
               result.speedup);
        if (result.speedup < worst.speedup) worst = result;
    }
    snprintf(work, sizeof work, "%s on %d cores, the worst of those sizes", direction, cores);
    putchar('\n');
    report(work, worst, 0.95);
}

static void allow_cores(const cpu_set_t *all, int cores) {
    cpu_set_t some = *all;
    for (size_t cpu = 0; CPU_COUNT(&some) > cores; cpu++) CPU_CLR(cpu, &some);
    if (sched_setaffinity(0, sizeof some, &some) != 0) abort();
}

static void report_largest(const char *direction, copy whole, double target) {
    pairing result = time_copy(whole, LARGEST);
    char work[64];
    snprintf(work, sizeof work, "%s 512 MiB: %.1f against %.1f GB/s", direction,
             LARGEST / result.ours, LARGEST / result.driver);
    report(work, result, target);
}

static void report_against_pinned(copy up, copy down) {
    DRIVER(cuMemHostAlloc(&up.pinned, LARGEST, 0));
    down.pinned = up.pinned;
    report("Upload, against the driver's of pinned memory",
           run_pairs(our_copy, pinned_copy, &up, 15), 0.85);
    report("Download, against the driver's to pinned memory",
           run_pairs(our_copy, pinned_copy, &down, 15), 0.85);
    DRIVER(cuMemFreeHost(up.pinned));
}

/* Pinned memory that the library adds counts towards the resident set. */
static double resident_mib(void) {
    char line[128] = "", *resident = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && fgets(line, sizeof line, file)) (void)strtol(line, &resident, 10);
    if (file) fclose(file);
    return strtod(resident, NULL) * 4096 / MIB;
}

void bench_copies(void) {
    static const int core_counts[] = {1, 2, 3, 4, 8};
    uint32_t *host = malloc(LARGEST);
    uint64_t random = 1;
    cucore_stream *stream;
    cucore_buffer *device;
    cpu_set_t all;
    if (!host || sched_getaffinity(0, sizeof all, &all) != 0) abort();
    for (size_t i = 0; i < LARGEST / sizeof *host; i++) host[i] = next_random(&random);
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, LARGEST, stream, &device));
    copy up = {stream, cucore_stream_handle(stream), cucore_span_of(device),
               cucore_span_raw(host, LARGEST), NULL};
    copy down = {stream, up.handle, up.source, up.target, NULL};

    driver_copy(&up);
    driver_copy(&down);
    double before = resident_mib();
    report_largest("Upload", up, 4);
    report_largest("Download", down, 2.5);
    report_amount("  growth of resident memory, for staging", resident_mib() - before, "MiB", 64);
    report_against_pinned(up, down);
    for (size_t i = 0; i <= sizeof core_counts / sizeof *core_counts; i++) {
        bool last = i == sizeof core_counts / sizeof *core_counts;
        int cores = last ? CPU_COUNT(&all) : core_counts[i];
        if (!last && cores >= CPU_COUNT(&all)) continue;
        allow_cores(&all, cores);
        sweep_sizes("Upload", up, cores);
        sweep_sizes("Download", down, cores);
    }
    cucore_release(device);
    cucore_release(stream);
    free(host);
}
