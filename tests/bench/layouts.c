/* Copies between layouts, conversions and typed fills, each against what the hardware allows. That
 * is the driver's dense copy of as many bytes, from or to pinned memory if they cross the bus, or
 * its memset. With BENCH_EACH_LAYOUT set in the environment, every layout gets a row.
 *
 * Each piece of work is checked before it is timed. Its target is first covered with a marker. One
 * kernel then compares each element with the source's, and puts the marker back over it. Whatever a
 * second kernel finds that is not the marker was written outside the target. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "layouts.h"

enum { MARKER = 0xA5, GUARD = 4096, ROUNDS = 5 };

#define DEVICE_BYTES (2056 * MIB) /* enough for the layout of over 2^31 bytes */
#define HOST_BYTES (129 * MIB)
#define ROUND_NANOSECONDS 2e6 /* long enough to hide the wait at the round's end */

/* The kernels tell the three conversions apart by the size of the source's elements. */
static const char kernels[] =
    "struct layout_side { long long strides[12], first; int size, place; };\n"
    "struct layout { char name[48]; int rank; long long shape[12]; layout_side source, target; };\n"
    "typedef unsigned char byte;\n"
    "\n"
    "__device__ size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }\n"
    "\n"
    "__device__ unsigned to_float16(float value) {\n"
    "    unsigned short bits;\n"
    "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(value));\n"
    "    return bits;\n"
    "}\n"
    "\n"
    "__device__ unsigned convert(const byte *from, int size) {\n"
    "    if (size == 1) return __float_as_uint((float)*from);\n"
    "    if (size == 2) return (unsigned)*(const unsigned short *)from << 16;\n"
    "    return to_float16(*(const float *)from);\n"
    "}\n"
    "\n"
    "// Odd bytes hold the exponents of floats, which `as_floats` keeps moderate.\n"
    "extern \"C\" __global__ void make_noise(byte *bytes, size_t count, bool as_floats) {\n"
    "    size_t i = thread_index();\n"
    "    if (i >= count) return;\n"
    "    unsigned long long bits = (i + 1) * 0x9E3779B97F4A7C15ull;\n"
    "    byte noise = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9ull >> 56;\n"
    "    bytes[i] = as_floats && i % 2 ? (noise & 0x87) + 0x3C : noise;\n"
    "}\n"
    "\n"
    "extern \"C\" __global__ void check_elements(byte *target, const byte *source, layout self,\n"
    "                                          size_t count, int marker, int *wrong) {\n"
    "    if (thread_index() >= count) return;\n"
    "    unsigned rest = thread_index();\n"
    "    long long from = self.source.first, to = self.target.first;\n"
    "#pragma unroll\n"
    "    for (int axis = 11; axis >= 0; axis--) {\n"
    "        if (axis >= self.rank) continue;\n"
    "        unsigned extent = self.shape[axis];\n"
    "        from += rest % extent * self.source.strides[axis];\n"
    "        to += rest % extent * self.target.strides[axis];\n"
    "        rest /= extent;\n"
    "    }\n"
    "    source += from * self.source.size;\n"
    "    target += to * self.target.size;\n"
    "    bool converts = self.source.size != self.target.size;\n"
    "    unsigned converted = converts ? convert(source, self.source.size) : 0;\n"
    "    for (int i = 0; i < self.target.size; i++) {\n"
    "        byte wanted = converts ? converted >> 8 * i : source[i];\n"
    "        if (target[i] != wanted) *wrong = 1;\n"
    "        target[i] = marker;\n"
    "    }\n"
    "}\n"
    "\n"
    "extern \"C\" __global__ void check_marker(const byte *bytes, size_t count, int marker,\n"
    "                                        int *wrong) {\n"
    "    if (thread_index() < count && bytes[thread_index()] != marker) *wrong = 1;\n"
    "}\n";
_Static_assert(MOST_AXES == 12 && sizeof(place) == sizeof(int), "the kernels count on these");

/* The sources of all places hold the same noise, so the device's serves to check any result. */
typedef struct workshop {
    cucore_stream *stream;
    cucore_kernel *make_noise, *check_elements, *check_marker;
    cucore_buffer *sources[PLACE_COUNT], *targets[PLACE_COUNT], *verdict;
} workshop;

typedef enum operation { VIEW_COPY, VIEW_CONVERT, VIEW_FILL, SPAN_FILL } operation;

typedef struct job {
    const workshop *shop;
    const layout *layout;
    operation operation;
    cucore_view source, target;
    double value;                           /* what a fill writes */
    cucore_span dense_source, dense_target; /* the driver's work; a fill has no source */
    int repeats;                            /* in one round */
} job;

static cucore_span part_of(cucore_buffer *buffer, size_t offset, size_t size) {
    /* The driver is given some of these, and would not check them. */
    if (offset + size > cucore_span_of(buffer).size) abort();
    return cucore_span_slice(cucore_span_of(buffer), offset, size);
}

/* ---- Timing ---- */

static void queue_ours(const job *self) {
    cucore_stream *stream = self->shop->stream;
    switch (self->operation) {
    case VIEW_COPY: CUCORE_CHECK(cucore_view_copy(stream, &self->target, &self->source)); break;
    case VIEW_CONVERT:
        CUCORE_CHECK(cucore_view_convert(stream, &self->target, &self->source));
        break;
    case VIEW_FILL: CUCORE_CHECK(cucore_view_fill(stream, &self->target, self->value)); break;
    case SPAN_FILL:
        CUCORE_CHECK(cucore_fill(stream, self->dense_target, &self->value, sizeof self->value));
        break;
    }
}

static void queue_dense(const job *self) {
    drv_stream handle = cucore_stream_handle(self->shop->stream);
    cucore_span to = self->dense_target, from = self->dense_source;
    if (from.size)
        DRIVER(cuMemcpyAsync(drv_address_of(to.data), drv_address_of(from.data), to.size, handle));
    else
        DRIVER(cuMemsetD32Async(drv_address_of(to.data), 0x01020304, to.size / 4, handle));
}

static double time_repeats(const job *self, void (*queue)(const job *)) {
    drv_stream handle = cucore_stream_handle(self->shop->stream);
    double start = now();
    for (int i = 0; i < self->repeats; i++) queue(self);
    DRIVER(cuStreamSynchronize(handle));
    return (now() - start) / self->repeats;
}

static double our_round(void *argument) {
    return time_repeats(argument, queue_ours);
}

static double dense_round(void *argument) {
    return time_repeats(argument, queue_dense);
}

/* ---- Checking ---- */

static void clear_verdict(const workshop *shop) {
    int wrong = 0;
    CUCORE_CHECK(cucore_fill(shop->stream, cucore_span_of(shop->verdict), &wrong, sizeof wrong));
}

static void expect_clear_verdict(const job *self, const char *otherwise) {
    int wrong = 0;
    CUCORE_CHECK(cucore_read(self->shop->stream, &wrong, self->shop->verdict, sizeof wrong));
    expect_result(!wrong, self->layout->name, otherwise);
}

static void check_job(const job *self) {
    const workshop *shop = self->shop;
    const layout *subject = self->layout;
    const unsigned char marker = MARKER;
    size_t count = count_elements(subject), reach = bytes_reached(subject, &subject->target);
    size_t guarded = GUARD + reach + GUARD;
    cucore_span written = part_of(shop->targets[subject->target.place], 0, guarded);
    cucore_span on_device = part_of(shop->targets[ON_DEVICE], 0, guarded);
    CUCORE_CHECK(cucore_fill(shop->stream, written, &marker, sizeof marker));
    queue_ours(self);
    if (subject->target.place != ON_DEVICE)
        CUCORE_CHECK(cucore_copy(shop->stream, on_device, written));

    clear_verdict(shop);
    CUCORE_CHECK(cucore_launch(shop->stream, shop->check_elements, cucore_cover(count),
                               CUCORE_ARGS(cucore_span_slice(on_device, GUARD, reach),
                                           shop->sources[ON_DEVICE], CUCORE_BY_VALUE(*subject),
                                           count, (int)MARKER, shop->verdict)));
    expect_clear_verdict(self, "an element is wrong");
    CUCORE_CHECK(cucore_launch(shop->stream, shop->check_marker, cucore_cover(guarded),
                               CUCORE_ARGS(on_device, guarded, (int)MARKER, shop->verdict)));
    expect_clear_verdict(self, "a byte outside the target has changed");
}

/* ---- Jobs ---- */

static void choose_dense_copy(job *self) {
    const layout *subject = self->layout;
    place from = subject->source.place == ON_DEVICE ? ON_DEVICE : IN_PINNED;
    place to = subject->target.place == ON_DEVICE ? ON_DEVICE : IN_PINNED;
    size_t bytes = count_elements(subject) * (size_t)subject->source.size;
    if (from == to) {
        /* A dense copy touches twice its size. An odd size could slow the driver down. */
        size_t touched =
            bytes_touched(subject, &subject->source) + bytes_touched(subject, &subject->target);
        bytes = touched / 2 / 256 * 256;
    }
    self->dense_source = part_of(self->shop->sources[from], 0, bytes);
    self->dense_target = part_of(self->shop->targets[to], GUARD, bytes);
}

static job prepare_job(const workshop *shop, const layout *subject, operation what,
                       cucore_dtype from, cucore_dtype to) {
    const layout_side *source = &subject->source, *target = &subject->target;
    job self = {.shop = shop, .layout = subject, .operation = what, .repeats = 1};
    CUCORE_CHECK(cucore_view_from_buffer(
        shop->sources[source->place], (size_t)(source->first * source->size), from, subject->rank,
        subject->shape, source->strides, &self.source));
    CUCORE_CHECK(cucore_view_from_buffer(
        shop->targets[target->place], GUARD + (size_t)(target->first * target->size), to,
        subject->rank, subject->shape, target->strides, &self.target));
    if (what == VIEW_FILL || what == SPAN_FILL)
        self.dense_target =
            part_of(shop->targets[ON_DEVICE], GUARD, bytes_reached(subject, target));
    else
        choose_dense_copy(&self);
    return self;
}

static pairing run_job(job *self) {
    check_job(self);
    /* Another process can hold up any one call, so this goes by the quicker of two. */
    double once = our_round(self);
    once = fmin(once, our_round(self));
    self->repeats = 1 + (int)(ROUND_NANOSECONDS / once);
    return run_pairs(our_round, dense_round, self, ROUNDS);
}

static pairing time_copy(const workshop *shop, const layout *subject) {
    int size = subject->source.size;
    cucore_dtype dtype =
        size == 16 ? CUCORE_COMPLEX128 : cucore_dtype_of(CUCORE_DTYPE_UINT, (uint8_t)(8 * size), 1);
    job self = prepare_job(shop, subject, VIEW_COPY, dtype, dtype);
    return run_job(&self);
}

/* ---- Rows ---- */

static layout_list *empty_list(void) {
    static layout_list list;
    list.count = 0;
    return &list;
}

static void report_family(const workshop *shop, const char *title, void (*add)(layout_list *),
                          double mean_target, double worst_target) {
    layout_list *list = empty_list();
    pairing mean = {1, 1, 1}, worst = {0, 0, INFINITY};
    const char *worst_name = "";
    char work[96];
    add(list);
    for (const layout *each = list->items; each < list->items + list->count; each++) {
        pairing result = time_copy(shop, each);
        snprintf(work, sizeof work, "    %s", each->name);
        if (getenv("BENCH_EACH_LAYOUT")) report(work, result, 0);
        mean.ours *= pow(result.ours, 1.0 / list->count);
        mean.driver *= pow(result.driver, 1.0 / list->count);
        mean.speedup *= pow(result.speedup, 1.0 / list->count);
        if (result.speedup < worst.speedup) {
            worst = result;
            worst_name = each->name;
        }
    }
    snprintf(work, sizeof work, "%s: mean of %d", title, list->count);
    report(work, mean, mean_target);
    snprintf(work, sizeof work, "  the worst (%s)", worst_name);
    report(work, worst, worst_target);
}

/* These take about as long as a launch does, so a ratio would say little. */
static void report_small_layouts(const workshop *shop) {
    layout_list *list = empty_list();
    char work[96];
    add_small_layouts(list);
    for (const layout *each = list->items; each < list->items + list->count; each++) {
        snprintf(work, sizeof work, "One copy of %s", each->name);
        report_amount(work, time_copy(shop, each).ours / 1e3, "us", 0);
    }
}

static void report_conversion(const workshop *shop, const char *work, layout *subject,
                              cucore_dtype from, cucore_dtype to) {
    subject->target.size = to.bits / 8;
    job self = prepare_job(shop, subject, VIEW_CONVERT, from, to);
    report(work, run_job(&self), 0.9);
}

static void report_conversions(const workshop *shop) {
    layout_list *list = empty_list();
    report_conversion(shop, "Convert float32 to float16, against a plain copy",
                      add_permuted(list, "convert/float32", 4, "67108864", "0"), CUCORE_FLOAT32,
                      CUCORE_FLOAT16);
    report_conversion(shop, "Convert bfloat16 to float32, against a plain copy",
                      add_permuted(list, "convert/bfloat16", 2, "67108864", "0"), CUCORE_BFLOAT16,
                      CUCORE_FLOAT32);
    report_conversion(shop, "Convert uint8 HWC to float32 CHW, against the same",
                      add_permuted(list, "convert/hwc_chw", 1, "10 1080 1920 3", "0 3 1 2"),
                      CUCORE_UINT8, CUCORE_FLOAT32);
}

/* A fill is checked as a broadcast of the source's first element, so that is its value. The halves
 * of that value differ, which rules out a plain memset. */
static void report_fill(const workshop *shop, operation what, size_t mib, const char *when) {
    char count[32], work[96];
    snprintf(count, sizeof count, "%zu", mib * MIB / sizeof(double));
    const layout *subject = add_strided(empty_list(), "fill", 8, count, "0", 0, NULL);
    job self = prepare_job(shop, subject, what, CUCORE_FLOAT64, CUCORE_FLOAT64);
    CUCORE_CHECK(
        cucore_read(shop->stream, &self.value, shop->sources[ON_DEVICE], sizeof self.value));
    snprintf(work, sizeof work, "Fill a %s with doubles, %zu MiB%s",
             what == VIEW_FILL ? "view" : "span", mib, when);
    report(work, run_job(&self), 0.9);
}

/* ---- Setting up ---- */

static void make_noise(const workshop *shop, bool as_floats) {
    cucore_buffer *device = shop->sources[ON_DEVICE];
    CUCORE_CHECK(cucore_launch(shop->stream, shop->make_noise, cucore_cover(DEVICE_BYTES),
                               CUCORE_ARGS(device, DEVICE_BYTES, as_floats)));
    for (int where = IN_PINNED; where < PLACE_COUNT; where++)
        CUCORE_CHECK(cucore_copy(shop->stream, cucore_span_of(shop->sources[where]),
                                 part_of(device, 0, HOST_BYTES)));
}

static void create_buffers(cucore_stream *stream, cucore_mr *pinned, cucore_buffer **buffers) {
    CUCORE_CHECK(cucore_buffer_create(NULL, DEVICE_BYTES, stream, &buffers[ON_DEVICE]));
    CUCORE_CHECK(cucore_buffer_create(pinned, HOST_BYTES, stream, &buffers[IN_PINNED]));
    CUCORE_CHECK(cucore_buffer_create(cucore_mr_host(), HOST_BYTES, NULL, &buffers[IN_PAGEABLE]));
}

static void open_workshop(workshop *shop, cucore_code *code) {
    cucore_mr_plain_options options = {.kind = CUCORE_MEMORY_PINNED};
    cucore_mr *pinned;
    CUCORE_CHECK(cucore_kernel_from_code(code, "make_noise", &shop->make_noise));
    CUCORE_CHECK(cucore_kernel_from_code(code, "check_elements", &shop->check_elements));
    CUCORE_CHECK(cucore_kernel_from_code(code, "check_marker", &shop->check_marker));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &shop->stream));
    CUCORE_CHECK(cucore_mr_create_plain(context, &options, &pinned));
    create_buffers(shop->stream, pinned, shop->sources);
    create_buffers(shop->stream, pinned, shop->targets);
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(int), shop->stream, &shop->verdict));
    cucore_release(pinned);
}

static void close_workshop(workshop *shop) {
    for (int where = 0; where < PLACE_COUNT; where++)
        CUCORE_RELEASE(shop->sources[where], shop->targets[where]);
    CUCORE_RELEASE(shop->verdict, shop->stream);
    CUCORE_RELEASE(shop->make_noise, shop->check_elements, shop->check_marker);
    CUCORE_CHECK(cucore_context_trim(context)); /* so that no later part pays for the frees */
}

void bench_layouts(void) {
    workshop shop;
    cucore_code *code;
    if (!has_free_memory("Layouts are", 6)) return;
    if (cucore_code_compile(context, kernels, NULL, &code) != CUCORE_OK) {
        printf("Layouts are left out: %s\n", cucore_last_error()->message);
        return;
    }
    open_workshop(&shop, code);
    cucore_release(code);

    /* These come first, since cucore_fill uses a kernel once something else has loaded that. */
    make_noise(&shop, true);
    report_fill(&shop, SPAN_FILL, 16, ", with no kernel");
    report_fill(&shop, SPAN_FILL, 1024, ", with no kernel");

    make_noise(&shop, false);
    report_family(&shop, "Layouts, against a plain copy", add_everyday_layouts, 0.87, 0.4);
    report_family(&shop, "Permutations, against a plain copy", add_fresh_permutations, 0.82, 0.4);
    report_family(&shop, "Strided pinned, against the link", add_pinned_layouts, 0, 0.9);
    report_family(&shop, "Strided pageable, against the link", add_pageable_layouts, 0, 0.25);
    report_small_layouts(&shop);

    make_noise(&shop, true);
    report_conversions(&shop);
    report_fill(&shop, SPAN_FILL, 16, ", against memset");
    report_fill(&shop, SPAN_FILL, 1024, ", against memset");
    report_fill(&shop, VIEW_FILL, 16, ", against memset");
    report_fill(&shop, VIEW_FILL, 1024, ", against memset");
    close_workshop(&shop);
}
