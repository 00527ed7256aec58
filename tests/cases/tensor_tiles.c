/* Large copies, conversions and fills of random layouts, against a model that walks the elements.
 */
#include <math.h>
#include <stdlib.h>

#include "core_support.h"
#include "tensor_numbers.h"

enum { AREA = 12 * MIB, MARGIN = 64, MOST_AXES = 14 };

/* An area of memory, and the host's picture of what it held before and after. */
typedef struct area {
    cucore_buffer *buffer;
    unsigned char *before, *after;
    cucore_view view;
    size_t offset, end; /* Those of the view's first element, and of the part in use. */
} area;

typedef struct trial {
    rig rig;
    cucore_stream *stream;
    area target, source;
    uint64_t seed;
    int ndim;
    int64_t shape[MOST_AXES];
    bool misaligns;
} trial;

static area area_open(rig *r, cucore_memory_kind kind, uint64_t seed) {
    area self = {buffer_of_kind(r, kind, AREA), malloc(AREA), malloc(AREA), {0}, 0, 0};
    CHECK(self.before && self.after);
    fill_random(self.before, AREA, seed);
    return self;
}

static void trial_open(trial *t, cucore_memory_kind target, cucore_memory_kind source,
                       uint64_t seed) {
    *t = (trial){rig_open(), .seed = seed};
    t->stream = t->rig.stream;
    t->target = area_open(&t->rig, target, seed + 1);
    t->source = area_open(&t->rig, source, seed + 2);
}

static void trial_close(trial *t) {
    free(t->target.before);
    free(t->target.after);
    free(t->source.before);
    free(t->source.after);
    rig_close(&t->rig);
}

/* Draws a shape of at least `count` elements, and less than twice as many. */
static void draw_shape(trial *t, int64_t count) {
    t->ndim = 1 + (int)random_below(&t->seed, 6);
    int64_t so_far = 1;
    for (int axis = 1; axis < t->ndim; axis++) {
        double even = pow((double)count / (double)so_far, 1.0 / (t->ndim - axis + 1));
        int64_t extent =
            1 + random_below(&t->seed, random_below(&t->seed, 4) ? (int64_t)(2 * even) : 5);
        if (!random_below(&t->seed, 3)) extent = (extent + 7) / 8 * 8;
        t->shape[axis] = so_far * extent > count ? 1 : extent;
        so_far *= t->shape[axis];
    }
    t->shape[0] = (count - 1) / so_far + 1;
}

/* Lays a view out with its axes in any order, some stepped, spaced, reversed or repeated. */
static void draw_layout(trial *t, area *where, cucore_dtype dtype) {
    int64_t size = (int64_t)cucore_dtype_size(dtype), strides[MOST_AXES], next = 1, dense = 1;
    int64_t below = 0;
    int axes[MOST_AXES];
    bool is_plain = !random_below(&t->seed, 3);
    for (int i = 0; i < t->ndim; i++) axes[i] = i;
    shuffle_axes(&t->seed, axes, t->ndim);
    for (int i = 0; i < t->ndim; i++) {
        int64_t twist = is_plain ? -1 : random_below(&t->seed, 10), extent = t->shape[axes[i]];
        int64_t spaced = twist == 0   ? 2 * next
                         : twist == 1 ? next + 1
                         : twist == 2 ? next + 9
                                      : next;
        if (spaced <= 4 * dense) next = spaced;
        strides[axes[i]] = twist == 3 && where == &t->source ? 0 : twist == 4 ? -next : next;
        if (twist == 4) below += next * (extent - 1);
        next *= extent;
        dense *= extent;
    }
    int64_t skew = is_plain ? 0 : random_below(&t->seed, 16) * (t->misaligns ? 1 : size);
    where->offset = (size_t)(MARGIN + skew + below * size);
    where->end = (size_t)(2 * MARGIN + skew + next * size);
    CHECK(where->end <= AREA);
    CHECK_OK(cucore_view_from_buffer(where->buffer, where->offset, dtype, t->ndim, t->shape,
                                     strides, &where->view));
    where->view.read_only = false;
    CHECK_OK(cucore_copy(t->rig.stream,
                         cucore_span_slice(cucore_span_of(where->buffer), 0, where->end),
                         cucore_span_raw(where->before, where->end)));
    CHECK_OK(cucore_stream_sync(t->rig.stream));
}

/* Says whether one element is right. `source` is NULL for a fill. */
typedef bool (*element_check)(const void *context, const void *target, const void *source);

/* Checks each element, and that every byte around and between them is as it was. */
static void check_target(trial *t, bool has_source, element_check is_right, const void *context) {
    area *to = &t->target, *from = &t->source;
    int64_t to_size = (int64_t)cucore_dtype_size(to->view.dtype);
    int64_t from_size = (int64_t)cucore_dtype_size(from->view.dtype);
    int64_t positions[MOST_AXES] = {0}, at = (int64_t)to->offset, source = (int64_t)from->offset;
    bool all_right = true;
    char texts[2][300];
    CHECK_OK(cucore_read(t->rig.stream, to->after, to->buffer, to->end));
    for (int axis = 0; axis < t->ndim && all_right;) {
        all_right = is_right(context, to->after + at, has_source ? from->before + source : NULL);
        memcpy(to->after + at, to->before + at, (size_t)to_size);
        for (axis = 0; axis < t->ndim; axis++) {
            int64_t step = positions[axis] + 1 < t->shape[axis] ? 1 : -positions[axis];
            positions[axis] += step;
            at += step * to->view.strides[axis] * to_size;
            source += step * from->view.strides[axis] * from_size;
            if (step == 1) break;
        }
    }
    if (!all_right || memcmp(to->after, to->before, to->end) != 0)
        FAIL("%s in %s at %zu, from %s at %zu", all_right ? "a stray write" : "a wrong element",
             cucore_view_describe(&to->view, texts[0], sizeof *texts), to->offset,
             has_source ? cucore_view_describe(&from->view, texts[1], sizeof *texts) : "a value",
             from->offset);
}

static bool is_copy(const void *size, const void *target, const void *source) {
    return memcmp(target, source, *(const size_t *)size) == 0;
}

static void check_copy(trial *t, size_t size) {
    cucore_dtype dtype = cucore_dtype_of(CUCORE_DTYPE_UINT, 8, (uint16_t)size);
    draw_layout(t, &t->target, dtype);
    draw_layout(t, &t->source, dtype);
    CHECK_OK(cucore_view_copy(t->stream, &t->target.view, &t->source.view));
    check_target(t, true, is_copy, &size);
}

/* Each is large enough for tiles, and for staging. */
static void check_large_copies(cucore_memory_kind target, cucore_memory_kind source, int rounds) {
    static const size_t sizes[] = {1, 2, 3, 4, 8, 16};
    trial t;
    trial_open(&t, target, source, 16u * target + source);
    for (int round = 0; round < rounds; round++) {
        size_t size = sizes[(size_t)round % LENGTH(sizes)];
        t.misaligns = round % 7 == 6;
        draw_shape(&t, (int64_t)(520 * KIB / size));
        check_copy(&t, size);
    }
    trial_close(&t);
}

TEST(large_random_layouts_are_copied_on_the_device) {
    check_large_copies(CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_DEVICE, 42);
}

TEST(large_random_layouts_are_uploaded) {
    check_large_copies(CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_HOST, 14);
    check_large_copies(CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_PINNED, 3);
    check_large_copies(CUCORE_MEMORY_MANAGED, CUCORE_MEMORY_HOST, 3);
}

TEST(large_random_layouts_are_downloaded) {
    check_large_copies(CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE, 14);
    check_large_copies(CUCORE_MEMORY_PINNED, CUCORE_MEMORY_DEVICE, 3);
    check_large_copies(CUCORE_MEMORY_HOST, CUCORE_MEMORY_MANAGED, 3);
}

static bool is_conversion(const void *types, const void *target, const void *source) {
    const number_type *const *pair = types;
    long double value = number_decode(pair[1], source);
    bool wraps =
        !pair[0]->mantissa_bits && !pair[1]->mantissa_bits && pair[0]->dtype.code != kDLBool;
    uint64_t bits = !wraps ? 0 : value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    if (pair[0] == pair[1]) return memcmp(target, source, pair[0]->dtype.bits / 8u) == 0;
    return wraps ? memcmp(target, &bits, pair[0]->dtype.bits / 8u) == 0
                 : number_is_right(pair[0], target, value);
}

static void check_conversion(trial *t, const number_type *to, const number_type *from) {
    const number_type *pair[] = {to, from};
    draw_layout(t, &t->target, to->dtype);
    draw_layout(t, &t->source, from->dtype);
    CHECK_OK(cucore_view_convert(t->stream, &t->target.view, &t->source.view));
    check_target(t, true, is_conversion, pair);
}

/* The kinds of memory go through the pairs of sizes, since a GPU compiles each pair of types. */
static void check_random_conversions(trial *t, int rounds, int64_t most) {
    const number_type *of_size[] = {&number_types[1], &number_types[11], &number_types[13],
                                    &number_types[8]};
    for (int round = 0; round < rounds; round++) {
        t->misaligns = round % 9 == 8;
        draw_shape(t, 1 + random_below(&t->seed, most));
        check_conversion(t, of_size[round % 4], of_size[round / 4 % 4]);
    }
}

TEST(random_layouts_are_converted_on_the_device) {
    trial t;
    trial_open(&t, CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_DEVICE, 5);
    check_random_conversions(&t, 400, 300);
    check_random_conversions(&t, 64, 30000);
    /* These are more axes than the kernel takes. */
    t.ndim = MOST_AXES;
    for (int axis = 0; axis < MOST_AXES; axis++) t.shape[axis] = 2;
    for (int round = 0; round < 6; round++)
        check_conversion(&t, &number_types[11], &number_types[13]);
    trial_close(&t);
}

TEST(random_layouts_are_converted_between_all_kinds_of_memory) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_HOST,
                                        CUCORE_MEMORY_PINNED};
    for (size_t i = 0; i < LENGTH(kinds) * LENGTH(kinds); i++) {
        trial t;
        trial_open(&t, kinds[i % LENGTH(kinds)], kinds[i / LENGTH(kinds)], i);
        check_random_conversions(&t, 32, 2000);
        trial_close(&t);
    }
}

/* Converts awkward values of some types to every type, with a stream or on the host without one. */
static void check_pairs(int first, int end, bool on_host) {
    enum { COUNT = 3000 };
    cucore_memory_kind kind = on_host ? CUCORE_MEMORY_HOST : CUCORE_MEMORY_DEVICE;
    trial t;
    trial_open(&t, kind, kind, 6);
    if (on_host) t.stream = NULL;
    t.ndim = 1;
    t.shape[0] = COUNT;
    for (int from = first; from < end; from++) {
        size_t size = number_types[from].dtype.bits / 8u;
        for (size_t i = 0; i < 4 * COUNT + 2 * MARGIN; i++)
            number_make_awkward(&number_types[from], t.source.before + i * size, &t.seed);
        for (int to = 0; to < NUMBER_TYPES; to++)
            check_conversion(&t, &number_types[to], &number_types[from]);
    }
    trial_close(&t);
}

TEST(every_pair_of_types_is_converted_exactly_on_the_host) {
    check_pairs(0, NUMBER_TYPES, true);
}

TEST(unsigned_types_are_converted_exactly_on_the_device) {
    check_pairs(0, 5, false);
}

TEST(signed_types_are_converted_exactly_on_the_device) {
    check_pairs(5, 9, false);
}

TEST(narrow_floats_are_converted_exactly_on_the_device) {
    check_pairs(9, 13, false);
}

TEST(wide_floats_are_converted_exactly_on_the_device) {
    check_pairs(13, NUMBER_TYPES, false);
}

typedef struct typed_value {
    const number_type *type;
    double value;
} typed_value;

static bool is_fill(const void *context, const void *target, const void *source) {
    const typed_value *wanted = context;
    (void)source;
    return number_is_right(wanted->type, target, wanted->value);
}

static void check_fill(trial *t, const number_type *type) {
    static const double values[] = {0, -0.0, 1.0 / 3, -77.5, 1e30, 300, NAN, -INFINITY};
    typed_value wanted = {type, values[random_below(&t->seed, LENGTH(values))]};
    draw_layout(t, &t->target, type->dtype);
    CHECK_OK(cucore_view_fill(t->stream, &t->target.view, wanted.value));
    check_target(t, false, is_fill, &wanted);
}

TEST(random_layouts_are_filled_in_all_kinds_of_memory) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_HOST,
                                        CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        trial t;
        trial_open(&t, kinds[i], kinds[i], 7 + i);
        for (int round = 0; round < 150; round++) {
            t.misaligns = round % 7 == 6;
            t.stream = kinds[i] == CUCORE_MEMORY_PINNED && round % 2 ? NULL : t.rig.stream;
            draw_shape(&t, 1 + random_below(&t.seed, 500));
            check_fill(&t, &number_types[round % NUMBER_TYPES]);
        }
        trial_close(&t);
    }
}

TEST(large_random_layouts_are_filled) {
    trial t;
    trial_open(&t, CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_DEVICE, 8);
    for (int round = 0; round < 12; round++) {
        const number_type *type = &number_types[1 + round % 4];
        draw_shape(&t, (int64_t)(520 * KIB) * 8 / type->dtype.bits);
        check_fill(&t, type);
    }
    trial_close(&t);
}

static cucore_view vector_of(cucore_buffer *buffer, cucore_dtype dtype, int64_t count) {
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, dtype, SHAPE(count), NULL, &view));
    return view;
}

TEST(a_conversion_in_place_reads_its_source_first) {
    const int16_t numbers[4] = {1, -2, 3, -4};
    for (int on_host = 0; on_host < 2; on_host++) {
        rig r = rig_open();
        cucore_buffer *both =
            buffer_of_kind(&r, on_host ? CUCORE_MEMORY_HOST : CUCORE_MEMORY_DEVICE, 16);
        cucore_view narrow = vector_of(both, CUCORE_INT16, 4),
                    wide = vector_of(both, CUCORE_FLOAT32, 4);
        float found[4];
        CHECK_OK(cucore_copy(r.stream, cucore_view_span(&narrow), cucore_span_raw(numbers, 8)));
        CHECK_OK(cucore_view_convert(r.stream, &wide, &narrow));
        CHECK_OK(cucore_read(r.stream, found, both, sizeof found));
        CHECK(found[0] == 1 && found[1] == -2 && found[2] == 3 && found[3] == -4);
        rig_close(&r);
    }
}

TEST(conversions_and_fills_are_captured_but_not_with_ordinary_memory) {
    scene s = scene_open();
    float on_host[WORDS] = {0};
    cucore_view ordinary = host_view(on_host, CUCORE_FLOAT32, SHAPE(WORDS), NULL);
    cucore_view doubles = vector_of(rig_buffer(&s.rig, 2 * SMALL), CUCORE_FLOAT64, WORDS);
    cucore_view words = vector_of(s.result, CUCORE_UINT32, WORDS);
    begin_capture(s.home);
    CHECK_OK(cucore_view_fill(s.home, &doubles, 41.7));
    CHECK_UNSUPPORTED(cucore_view_convert(s.home, &words, &ordinary), "ordinary host memory");
    CHECK_UNSUPPORTED(cucore_view_convert(s.home, &ordinary, &words), "ordinary host memory");
    CHECK_UNSUPPORTED(cucore_view_fill(s.home, &ordinary, 1), "ordinary host memory");
    CHECK_OK(cucore_view_convert(s.home, &words, &doubles));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK(holds_words(s.home, s.result, 41));
    scene_close(&s);
}

TEST(a_conversion_or_a_fill_that_makes_no_sense_is_refused) {
    rig r = rig_open();
    cucore_buffer *a = rig_buffer(&r, 64), *b = rig_buffer(&r, 64);
    cucore_view floats = vector_of(a, CUCORE_FLOAT32, 4), ints = vector_of(b, CUCORE_INT32, 4);
    cucore_view complex = vector_of(b, CUCORE_COMPLEX64, 4), longer = vector_of(b, CUCORE_INT32, 5);
    cucore_view empty = vector_of(a, CUCORE_FLOAT32, 0), also_empty = vector_of(b, CUCORE_INT8, 0);
    CHECK_UNSUPPORTED(cucore_view_convert(r.stream, &floats, &complex),
                      "source has dtype complex64");
    CHECK_UNSUPPORTED(cucore_view_convert(r.stream, &complex, &floats),
                      "target has dtype complex64");
    CHECK_UNSUPPORTED(cucore_view_fill(r.stream, &complex, 0), "complex64");
    CHECK_INVALID(cucore_view_convert(r.stream, &floats, &longer), "shape [4] but source has [5]");
    CHECK_INVALID(cucore_view_convert(r.stream, NULL, &ints), "target");
    CHECK_INVALID(cucore_view_convert(NULL, &floats, &ints), "stream is NULL");
    CHECK_INVALID(cucore_view_fill(NULL, &floats, 0), "stream is NULL");
    CHECK_INVALID(cucore_view_fill(r.stream, NULL, 0), "target");
    CHECK_OK(cucore_view_convert(NULL, &empty, &also_empty));
    CHECK_OK(cucore_view_fill(NULL, &empty, 0));
    floats.strides[0] = 0;
    CHECK_INVALID(cucore_view_convert(r.stream, &floats, &ints), "stride of 0");
    CHECK_INVALID(cucore_view_fill(r.stream, &floats, 0), "stride of 0");
    ints.read_only = true;
    CHECK_INVALID(cucore_view_convert(r.stream, &ints, &floats), "read-only");
    CHECK_INVALID(cucore_view_fill(r.stream, &ints, 0), "read-only");
    rig_close(&r);
}

/* Makes two pitched views that are large enough for staging. The host has 300 rows of SMALL. */
static void make_large_rows(scene *s, void *host, cucore_view *on_host, cucore_view *on_device) {
    cucore_buffer *buffer;
    *on_host = host_view(host, CUCORE_UINT32, SHAPE(300, 500), LIST(WORDS, 1));
    CHECK_OK(cucore_view_create_pitched(NULL, CUCORE_UINT32, SHAPE(300, 500), s->home, on_device,
                                        &buffer));
    rig_keep(&s->rig, buffer);
}

static unsigned first_word_of(const scene *s, const cucore_view *view) {
    unsigned word = 0;
    CHECK_OK(cucore_copy(s->home, cucore_span_raw(&word, sizeof word),
                         cucore_span_slice(cucore_view_span(view), 0, sizeof word)));
    return word;
}

TEST(pinned_memory_that_a_view_calls_ordinary_is_still_read_in_stream_order) {
    scene s = scene_open();
    cucore_buffer *pinned = rig_buffer_of(&s.rig, PLAIN_PINNED, 300 * SMALL);
    cucore_view on_host, on_device;
    make_large_rows(&s, cucore_buffer_handle(pinned), &on_host, &on_device);
    hold_up(&s, cucore_stream_handle(s.home));
    fill_words(s.home, pinned, 7);
    CHECK_OK(cucore_view_copy(s.home, &on_device, &on_host));
    CHECK_EQ(first_word_of(&s, &on_device), 7);
    scene_close(&s);
}

TEST(a_large_strided_upload_needs_no_room_in_a_budget_and_no_pinned_memory) {
    static unsigned words[300 * WORDS];
    for (unsigned has_budget = 0; has_budget < 2; has_budget++) {
        scene s = scene_open();
        cucore_mr *mr = cucore_context_mr(s.context);
        cucore_view on_host, on_device;
        make_large_rows(&s, words, &on_host, &on_device);
        words[0] = 5 + has_budget;
        CHECK_OK(cucore_mr_set_budget(mr, has_budget ? default_stats(s.context).in_use : 0));
        if (sim() && !has_budget) sim()->fail_call("cuMemHostAlloc", 1, DRV_ERROR_OUT_OF_MEMORY);
        CHECK_OK(cucore_view_copy(s.home, &on_device, &on_host));
        CHECK_EQ(first_word_of(&s, &on_device), words[0]);
        CHECK_EQ(harness_log_count(), 0);
        CHECK_OK(cucore_mr_set_budget(mr, 0));
        scene_close(&s);
    }
}
