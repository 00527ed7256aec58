/* Copies of ordinary host memory against the driver's: by size, by the cores that are free, in
 * batches and from a file. Each copy takes the next stretch of 1 GiB, so that the host's side is
 * not in the processor's cache. Each kind of copy is checked before it is timed. */
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"
#include "cores.h"

#define KIB ((size_t)1 << 10)
#define LARGEST (1024 * MIB)
#define TENSOR (12 * MIB)
#define GUARD (4 * KIB) /* the bytes after a copy, which it must leave alone */
#define PIECE ((size_t)256)

enum { MARKER = 0xA5, BATCH = 1000 };

/* Each of the three memories has LARGEST + GUARD bytes. */
typedef struct copy {
    cucore_stream *stream;
    drv_stream handle;
    cucore_span device;
    unsigned char *host;
    unsigned char *pinned; /* holds noise, which results are compared with */
    size_t next;           /* where the next stretch of `host` starts */
    size_t size;
    bool host_is_busy;
    bool uploads;
    bool scatters; /* A batch's items come in no order. */
} copy;

static const char *direction_of(const copy *self) {
    return self->uploads ? "Upload" : "Download";
}

static unsigned char *take_stretch(copy *self, size_t size) {
    if (self->next + size > LARGEST) self->next = 0;
    unsigned char *stretch = self->host + self->next;
    self->next += size;
    return stretch;
}

static cucore_copy_item item_of(const copy *self, void *host, size_t device_offset, size_t size) {
    cucore_span here = cucore_span_raw(host, size);
    cucore_span there = cucore_span_slice(self->device, device_offset, size);
    return self->uploads ? (cucore_copy_item){.target = there, .source = here}
                         : (cucore_copy_item){.target = here, .source = there};
}

static void queue_with_driver(const copy *self, void *target, const void *source, size_t size) {
    DRIVER(cuMemcpyAsync(drv_address_of(target), drv_address_of(source), size, self->handle));
}

/* Waits for the stream, and returns the time since start. */
static double finish(const copy *self, double start) {
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

/* ---- Checking ---- */

/* Puts the noise in the source's first bytes, and the marker in the target's. */
static void prepare_check(copy *self, size_t size) {
    if (self->uploads) {
        memcpy(self->host, self->pinned, size + GUARD);
        DRIVER(
            cuMemsetD8Async(drv_address_of(self->device.data), MARKER, size + GUARD, self->handle));
    } else {
        queue_with_driver(self, self->device.data, self->pinned, size + GUARD);
        memset(self->host, MARKER, size + GUARD);
    }
    DRIVER(cuStreamSynchronize(self->handle));
    self->next = 0;
}

/* Leaves the target's bytes at the start of `host`, whichever way the copy went. */
static void fetch_result(const copy *self, size_t size) {
    if (self->uploads) queue_with_driver(self, self->host, self->device.data, size + GUARD);
    DRIVER(cuStreamSynchronize(self->handle));
}

static void expect_noise_then_marker(const copy *self, size_t offset, size_t noise, size_t marker) {
    const unsigned char *result = self->host + offset;
    expect_result(memcmp(result, self->pinned + offset, noise) == 0, direction_of(self),
                  "a byte is wrong");
    for (size_t i = noise; i < noise + marker; i++)
        expect_result(result[i] == MARKER, direction_of(self),
                      "a byte outside the target has changed");
}

static void check_copy(copy *self, timed_round round) {
    prepare_check(self, self->size);
    round(self);
    fetch_result(self, self->size);
    expect_noise_then_marker(self, 0, self->size, GUARD);
}

/* ---- Single copies ---- */

static double our_copy(void *argument) {
    copy *self = argument;
    cucore_copy_item item = item_of(self, take_stretch(self, self->size), 0, self->size);
    double start = now();
    CUCORE_CHECK(cucore_copy(self->stream, item.target, item.source));
    return finish(self, start);
}

static double time_driver(const copy *self, void *host) {
    cucore_copy_item item = item_of(self, host, 0, self->size);
    double start = now();
    queue_with_driver(self, item.target.data, item.source.data, self->size);
    return finish(self, start);
}

static double driver_copy(void *argument) {
    copy *self = argument;
    return time_driver(self, take_stretch(self, self->size));
}

static double pinned_copy(void *argument) {
    const copy *self = argument;
    return time_driver(self, self->pinned);
}

/* On a busy host a few copies stall for long, which a median would hide. So this compares the mean
 * times of all copies. They take turns in series, since a stall can spill into the next copy. */
static pairing compare_means(copy *self) {
    const double duration = 1.5e9;
    double ours = 0, driver = 0, copies = 0;
    size_t in_series = 256 * MIB / self->size;
    while (ours + driver < duration) {
        for (size_t i = 0; i < in_series; i++) ours += our_copy(self);
        for (size_t i = 0; i < in_series; i++) driver += driver_copy(self);
        copies += (double)in_series;
    }
    return (pairing){ours / copies, driver / copies, driver / ours};
}

/* A check leaves the start of `host` in the cache, so the timed copies go on from where the
 * previous ones ended. */
static pairing time_size(copy *self, size_t size) {
    size_t next = self->next, rounds = 128 * MIB / size;
    size_t fewest = size > 128 * MIB ? 3 : 7;
    if (rounds < fewest) rounds = fewest;
    if (rounds > 501) rounds = 501;
    self->size = size;
    check_copy(self, our_copy);
    self->next = next;
    if (self->host_is_busy) return compare_means(self);
    return run_pairs(our_copy, driver_copy, self, (int)rounds | 1);
}

/* Prints the speedup at each size in a range on one line, and reports the worst. */
static void sweep_sizes(copy *self, size_t least, size_t most, const char *setting, double target) {
    static const size_t sizes[] = {4 * KIB,  64 * KIB, 256 * KIB, MIB,    4 * MIB,
                                   12 * MIB, 32 * MIB, 128 * MIB, LARGEST};
    pairing worst = {0, 0, INFINITY};
    char work[96];
    printf("  ");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        size_t size = sizes[i];
        if (size < least || size > most) continue;
        pairing result = time_size(self, size);
        printf("%zu%s: %.2f  ", size / (size < MIB ? KIB : MIB), size < MIB ? "K" : "M",
               result.speedup);
        if (result.speedup < worst.speedup) worst = result;
    }
    putchar('\n');
    snprintf(work, sizeof work, "%s %s, the worst size", direction_of(self), setting);
    report(work, worst, target);
}

static void sweep_both_ways(copy *self, size_t least, size_t most, const char *setting,
                            double up_target, double down_target) {
    self->uploads = true;
    sweep_sizes(self, least, most, setting, up_target);
    self->uploads = false;
    sweep_sizes(self, least, most, setting, down_target);
}

/* With few cores there may be nothing to gain, but nothing should be lost either. */
static void report_few_cores(copy *self) {
    static const int counts[] = {1, 2, 3, 4, 8};
    for (size_t i = 0; i < sizeof counts / sizeof *counts && counts[i] <= count_cores(); i++) {
        char setting[32];
        snprintf(setting, sizeof setting, "on %d cores", counts[i]);
        allow_cores(counts[i]);
        if (counts[i] == 2)
            sweep_both_ways(self, MIB, 128 * MIB, setting, 2, 0.95);
        else
            sweep_both_ways(self, 0, 128 * MIB, setting, 0.95, 0.95);
    }
    allow_cores(count_cores());
}

/* The check leaves the noise on the device, so a download to pinned memory does not change it. */
static void report_against_pinned(copy *self, bool uploads, double target) {
    char work[96];
    self->uploads = uploads;
    self->size = LARGEST;
    check_copy(self, our_copy);
    pairing result = run_pairs(our_copy, pinned_copy, self, 9);
    snprintf(work, sizeof work, "%s 1 GiB at %.1f GB/s, against pinned memory", direction_of(self),
             LARGEST / result.ours);
    report(work, result, target);
}

/* ---- Batches ---- */

/* Pieces lie apart on both sides, so that neither we nor the driver can join them. On the host each
 * has a page of its own. */
#define PIECE_STRIDE (4 * KIB + PIECE)
#define BATCH_BYTES (BATCH * PIECE_STRIDE)

static const cucore_copy_item *take_batch(copy *self) {
    static cucore_copy_item items[BATCH];
    unsigned char *host = take_stretch(self, BATCH_BYTES);
    for (size_t i = 0; i < BATCH; i++) {
        /* The factor has no divisor in common with the count, so each place comes once. */
        size_t place = self->scatters ? i * 377 % BATCH : i;
        items[i] = item_of(self, host + place * PIECE_STRIDE, place * PIECE_STRIDE, PIECE);
    }
    return items;
}

static double our_batch(void *argument) {
    copy *self = argument;
    const cucore_copy_item *items = take_batch(self);
    double start = now();
    CUCORE_CHECK(cucore_copy_batch(self->stream, items, BATCH));
    return finish(self, start);
}

/* Returns a negative time if the driver refuses. Like ours, an upload has read its sources by the
 * time the call returns. */
static double driver_batch(void *argument) {
    enum { SOURCE_READ_DURING_CALL = 2 };
    static drv_address targets[BATCH], sources[BATCH];
    static size_t sizes[BATCH];
    copy *self = argument;
    const cucore_copy_item *items = take_batch(self);
    drv_copy_attributes attributes = {.source_order = DRV_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t first = 0;
    if (self->uploads) attributes.source_order = SOURCE_READ_DURING_CALL;
    for (size_t i = 0; i < BATCH; i++) {
        targets[i] = drv_address_of(items[i].target.data);
        sources[i] = drv_address_of(items[i].source.data);
        sizes[i] = PIECE;
    }
    double start = now();
    int result = cu.cuMemcpyBatchAsync_v2(targets, sources, sizes, BATCH, &attributes, &first, 1,
                                          self->handle);
    double time = finish(self, start);
    return result == 0 ? time : -1;
}

static double driver_loop(void *argument) {
    copy *self = argument;
    const cucore_copy_item *items = take_batch(self);
    double start = now();
    for (size_t i = 0; i < BATCH; i++)
        queue_with_driver(self, items[i].target.data, items[i].source.data, PIECE);
    return finish(self, start);
}

static void report_batch(copy *self, bool uploads, const char *kind) {
    char work[96];
    self->uploads = uploads;
    prepare_check(self, BATCH_BYTES);
    our_batch(self);
    fetch_result(self, BATCH_BYTES);
    for (size_t i = 0; i < BATCH; i++)
        expect_noise_then_marker(self, i * PIECE_STRIDE, PIECE, PIECE_STRIDE - PIECE);

    bool has_batch = cu.cuMemcpyBatchAsync_v2 && driver_batch(self) >= 0;
    snprintf(work, sizeof work, "%s 1,000 x 256 B, %s%s", direction_of(self), kind,
             has_batch ? "" : ", against a loop");
    report(work, run_pairs(our_batch, has_batch ? driver_batch : driver_loop, self, 21), 5);
}

/* ---- A file of tensors ---- */

static char file_path[4096];
static FILE *file;

static void remove_file(void) {
    if (!file) return;
    fclose(file);
    remove(file_path);
    file = NULL;
}

/* The file is flushed to the disk, or the system would do that during the timed rounds. */
static bool write_file(const void *bytes) {
    const char *folder = getenv("TMPDIR");
    snprintf(file_path, sizeof file_path, "%s/cuda_core_bench_XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(file_path);
    if (descriptor < 0) return false;
    file = fdopen(descriptor, "w+");
    if (!file || atexit(remove_file) != 0) abort(); /* a failed check exits */
    return fwrite(bytes, 1, LARGEST, file) == LARGEST && fflush(file) == 0 &&
           fsync(descriptor) == 0;
}

static cucore_span tensor_at(const copy *self, size_t offset) {
    size_t left = LARGEST - offset;
    return cucore_span_slice(self->device, offset, left < TENSOR ? left : TENSOR);
}

static double our_load(void *argument) {
    const copy *self = argument;
    double start = now();
    for (size_t offset = 0; offset < LARGEST; offset += TENSOR)
        CUCORE_CHECK(
            cucore_copy_from_file(self->stream, tensor_at(self, offset), file_path, offset));
    return finish(self, start);
}

/* The mapping is new in each round, as a loader's is. Undoing it is not timed. */
static double driver_load(void *argument) {
    const copy *self = argument;
    double start = now();
    unsigned char *mapping = mmap(NULL, LARGEST, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    if (mapping == MAP_FAILED) abort();
    for (size_t offset = 0; offset < LARGEST; offset += TENSOR) {
        cucore_span tensor = tensor_at(self, offset);
        queue_with_driver(self, tensor.data, mapping + offset, tensor.size);
    }
    double time = finish(self, start);
    munmap(mapping, LARGEST);
    return time;
}

static void report_file(copy *self) {
    const double target = 3.5;
    self->uploads = true;
    self->size = LARGEST;
    if (write_file(self->pinned)) {
        check_copy(self, our_load);
        report("Warm 1 GiB file by 12 MiB tensors, against a mapping",
               run_pairs(our_load, driver_load, self, 3), target);
    } else {
        report_unmeasured("The file is left out: 1 GiB cannot be written in TMPDIR", target);
    }
    remove_file();
}

/* ---- Setting up ---- */

/* Pinned memory that the library adds counts towards the resident set. */
static unsigned char *create_pinned_noise(void) {
    uint64_t random = 1;
    void *pinned;
    DRIVER(cuMemHostAlloc(&pinned, LARGEST + GUARD, 0));
    uint32_t *words = pinned;
    for (size_t i = 0; i < (LARGEST + GUARD) / sizeof *words; i++) words[i] = next_random(&random);
    return pinned;
}

/* This touches every page, and has the driver set up its own staging, before memory is measured. */
static void warm_up_driver(copy *self) {
    memcpy(self->host, self->pinned, LARGEST + GUARD);
    queue_with_driver(self, self->device.data, self->host, LARGEST);
    queue_with_driver(self, self->host, self->device.data, LARGEST);
    DRIVER(cuStreamSynchronize(self->handle));
}

void bench_copies(void) {
    cucore_buffer *device;
    if (!has_free_memory("Copies are", 2)) return;
    copy self = {.host = malloc(LARGEST + GUARD), .pinned = create_pinned_noise()};
    if (!self.host) abort();
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, LARGEST + GUARD, self.stream, &device));
    self.handle = cucore_stream_handle(self.stream);
    self.device = cucore_span_of(device);
    warm_up_driver(&self);

    double before = resident_mib();
    sweep_both_ways(&self, MIB, LARGEST, "of 1 MiB to 1 GiB", 3, 1.8);
    report_amount("  growth of resident memory, for staging", resident_mib() - before, "MiB", 64);
    sweep_both_ways(&self, 0, MIB - 1, "of under 1 MiB", 0.95, 0.95);
    report_against_pinned(&self, true, 0.8);
    report_against_pinned(&self, false, 1);
    puts("Batches, against the driver's batch:");
    report_batch(&self, true, "evenly spaced");
    report_batch(&self, false, "evenly spaced");
    self.scatters = true;
    report_batch(&self, true, "scattered");
    report_batch(&self, false, "scattered");
    CUCORE_CHECK(cucore_context_warm_up(context, 0));
    report_batch(&self, true, "scattered, after a warm-up");
    report_file(&self);
    report_few_cores(&self);

    /* This comes last, since the library may stay wary of a busy host for a while. */
    start_busy_threads();
    self.host_is_busy = true;
    sweep_both_ways(&self, MIB, 128 * MIB, "with every core busy", 0.9, 0.9);
    stop_busy_threads();

    CUCORE_RELEASE(device, self.stream);
    DRIVER(cuMemFreeHost(self.pinned));
    free(self.host);
}
