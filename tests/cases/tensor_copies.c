/* cucore_view_copy, against a model that moves one bit at a time. */
#include "tensor_support.h"

enum { AREA = 512 * KIB, MARGIN = 32 };

/* ---- The model ---- */

/* A layout somewhere in an area. */
typedef struct placed {
    cucore_view view; /* with no memory yet */
    size_t offset, end;
} placed;

static placed place(cucore_dtype dtype, bool padded, int ndim, const int64_t *shape,
                    const int64_t *strides, size_t misalignment) {
    static char anchor;
    placed self = {host_view(&anchor, dtype, ndim, shape, NULL), 0, 0};
    self.view.padded = padded;
    if (strides) memcpy(self.view.strides, strides, (size_t)ndim * sizeof *strides);
    /* An address that no negative stride can take below zero. */
    self.view.data = (void *)(uintptr_t)AREA;
    size_t below = AREA - (uintptr_t)cucore_view_span(&self.view).data;
    self.offset = MARGIN + misalignment + below;
    self.end = self.offset - below + cucore_view_extent(&self.view) + MARGIN;
    CHECK(self.end <= AREA);
    return self;
}

static void move_element(unsigned char *target, int64_t to, const unsigned char *source,
                         int64_t from, int64_t bits) {
    for (int64_t i = 0; i < bits; i++, to++, from++) {
        unsigned bit = (unsigned)source[from / 8] >> from % 8 & 1u;
        target[to / 8] = (unsigned char)((target[to / 8] & ~(1u << to % 8)) | bit << to % 8);
    }
}

static void model_copy(unsigned char *target, const placed *to, const unsigned char *source,
                       const placed *from) {
    size_t bits = cucore_dtype_bits(to->view.dtype), count = cucore_view_count(&to->view);
    for (size_t i = 0; i < count; i++) {
        int64_t t = 8 * (int64_t)to->offset + bit_offset_of(&to->view, i);
        int64_t s = 8 * (int64_t)from->offset + bit_offset_of(&from->view, i);
        if (bits % 8)
            move_element(target, t, source, s, (int64_t)bits);
        else
            memcpy(target + t / 8, source + s / 8, bits / 8);
    }
}

/* What the padding of a target's elements holds afterwards is not promised. */
static void clear_padding(unsigned char *area, const placed *to) {
    const unsigned char zero = 0;
    int64_t bits = (int64_t)cucore_dtype_bits(to->view.dtype);
    for (size_t i = 0; to->view.padded && i < cucore_view_count(&to->view); i++)
        move_element(area, 8 * (int64_t)to->offset + bit_offset_of(&to->view, i) + bits, &zero, 0,
                     (8 - bits % 8) % 8);
}

/* Two areas, which may be one, and the stream for copies between them. */
typedef struct route {
    cucore_stream *stream;
    cucore_buffer *target, *source;
} route;

static cucore_view view_in(cucore_buffer *buffer, const placed *where) {
    cucore_view view = where->view;
    view.data = (char *)cucore_buffer_handle(buffer) + where->offset;
    view.buffer = buffer;
    view.location = cucore_buffer_location(buffer);
    return view;
}

static void load(const route *way, cucore_buffer *buffer, const void *bytes, size_t size) {
    CHECK_OK(cucore_copy(way->stream, cucore_span_slice(cucore_span_of(buffer), 0, size),
                         cucore_span_raw(bytes, size)));
}

/* Every byte around and between the target's elements must stay as it was. */
static void check_copy(const route *way, const placed *to, const placed *from) {
    static unsigned char source[AREA], expected[AREA], found[AREA];
    size_t size = to->end > from->end ? to->end : from->end;
    cucore_view target_view = view_in(way->target, to), source_view = view_in(way->source, from);
    char texts[2][200];
    fill_random(source, size, size);
    fill_random(expected, size, way->target == way->source ? size : size + 1);
    load(way, way->source, source, size);
    load(way, way->target, expected, size);
    CHECK_OK(cucore_view_copy(way->stream, &target_view, &source_view));
    CHECK_OK(cucore_copy(way->stream, cucore_span_raw(found, size),
                         cucore_span_slice(cucore_span_of(way->target), 0, size)));
    model_copy(expected, to, source, from);
    clear_padding(expected, to);
    clear_padding(found, to);
    if (memcmp(found, expected, size) != 0)
        FAIL("wrong copy to %s at %zu from %s at %zu",
             cucore_view_describe(&target_view, texts[0], sizeof *texts), to->offset,
             cucore_view_describe(&source_view, texts[1], sizeof *texts), from->offset);
}

static cucore_dtype bytes_of(int64_t size) {
    return cucore_dtype_of(CUCORE_DTYPE_UINT, 8, (uint16_t)size);
}

/* ---- Random layouts ---- */

/* Axes in any order, some stepped, spaced or reversed; in a source, some repeated. */
static placed random_layout(uint64_t *seed, cucore_dtype dtype, int ndim, const int64_t *shape,
                            bool is_source) {
    int order[4] = {3, 2, 1, 0}, *axes = order + 4 - ndim;
    int64_t strides[4], next = 1;
    if (random_below(seed, 2)) shuffle_axes(seed, axes, ndim);
    for (int i = 0; i < ndim; i++) {
        int64_t twist = random_below(seed, 12);
        next = twist == 0 ? 2 * next : twist == 1 ? next + 1 : next;
        strides[axes[i]] = twist == 2 && is_source ? 0 : random_below(seed, 4) ? next : -next;
        next *= shape[axes[i]];
    }
    bool padded = cucore_dtype_bits(dtype) % 8 && !random_below(seed, 3);
    size_t misalignment = random_below(seed, 2) ? 0 : (size_t)random_below(seed, 16);
    return place(dtype, padded, ndim, shape, strides, misalignment);
}

static cucore_dtype random_dtype(uint64_t *seed) {
    const cucore_dtype narrow[] = {{kDLFloat4_e2m1fn, 4, 1}, {kDLFloat6_e3m2fn, 6, 1},
                                   {kDLFloat4_e2m1fn, 4, 3}, {kDLUInt, 1, 1},
                                   {kDLInt, 2, 1},           {kDLFloat6_e2m3fn, 6, 2}};
    switch (random_below(seed, 3)) {
    case 0: return narrow[random_below(seed, LENGTH(narrow))];
    case 1: return bytes_of(INT64_C(1) << random_below(seed, 5));
    default: return bytes_of(1 + random_below(seed, 19));
    }
}

static void check_random_copies(const route *way, uint64_t seed, int rounds) {
    while (rounds--) {
        int ndim = (int)random_below(&seed, 5);
        int64_t shape[4] = {0};
        for (int axis = 0; axis < ndim; axis++)
            shape[axis] = 1 + random_below(&seed, ndim > 2 ? 5 : 24);
        cucore_dtype dtype = random_dtype(&seed);
        placed to = random_layout(&seed, dtype, ndim, shape, false);
        placed from = random_layout(&seed, dtype, ndim, shape, true);
        check_copy(way, &to, &from);
    }
}

static const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_HOST,
                                           CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};

static route route_between(rig *r, cucore_memory_kind target, cucore_memory_kind source) {
    return (route){r->stream, buffer_of_kind(r, target, AREA), buffer_of_kind(r, source, AREA)};
}

TEST(random_layouts_are_copied_on_the_host_without_a_stream) {
    route way = {0};
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), AREA, NULL, &way.target));
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), AREA, NULL, &way.source));
    check_random_copies(&way, 1, 3000);
    check_random_copies(&(route){NULL, way.target, way.target}, 2, 500);
    cucore_release(way.target);
    cucore_release(way.source);
}

TEST(random_layouts_are_copied_on_the_device) {
    rig r = rig_open();
    check_random_copies(&(route){r.stream, rig_buffer(&r, AREA), rig_buffer(&r, AREA)}, 3, 1500);
    rig_close(&r);
}

TEST(random_layouts_are_copied_between_all_kinds_of_memory) {
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++)
        for (size_t j = 0; j < LENGTH(kinds); j++) {
            route way = route_between(&r, kinds[i], kinds[j]);
            check_random_copies(&way, 4 * i + j, 150);
        }
    rig_close(&r);
}

TEST(overlapping_layouts_are_copied_as_if_the_source_was_read_first) {
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_buffer *both = buffer_of_kind(&r, kinds[i], AREA);
        check_random_copies(&(route){r.stream, both, both}, 20 + i, 150);
    }
    rig_close(&r);
}

/* ---- Layouts that reach a path of their own ---- */

static void check_strides(const route *way, cucore_dtype dtype, int ndim, const int64_t *shape,
                          const int64_t *target, const int64_t *source, size_t misalignment) {
    placed to = place(dtype, false, ndim, shape, target, 0);
    placed from = place(dtype, false, ndim, shape, source, misalignment);
    check_copy(way, &to, &from);
}

static void check_transposes(const route *way, int64_t rows, int64_t columns, int64_t size) {
    cucore_dtype dtype = bytes_of(size);
    check_strides(way, dtype, SHAPE(rows, columns), NULL, LIST(1, rows), 0);
    check_strides(way, dtype, SHAPE(rows, columns), LIST(-1, rows + 3), LIST(-columns, 1), 0);
    check_strides(way, dtype, SHAPE(rows, columns), NULL, LIST(-1, -rows - 1), 1);
}

TEST(transposes_with_ragged_tiles_are_exact) {
    const int64_t sizes[] = {1, 2, 3, 4, 8, 16};
    const int64_t sides[][2] = {{16, 16}, {64, 64}, {63, 65}, {129, 17}, {33, 193}, {130, 127}};
    rig r = rig_open();
    route way = {r.stream, rig_buffer(&r, AREA), rig_buffer(&r, AREA)};
    for (size_t i = 0; i < LENGTH(sizes); i++)
        for (size_t j = 0; j < LENGTH(sides); j++)
            check_transposes(&way, sides[j][0], sides[j][1], sizes[i]);
    rig_close(&r);
}

static void check_special_layouts(const route *way) {
    cucore_dtype f32 = CUCORE_FLOAT32, fp6 = CUCORE_FLOAT6_E2M3FN;
    check_transposes(way, 70, 131, 4);
    /* Channels first to channels last, with many channels and with three. */
    check_strides(way, f32, SHAPE(3, 9, 11, 67), NULL, LIST(6633, 11, 1, 99), 0);
    check_strides(way, f32, SHAPE(2, 31, 33, 3), NULL, LIST(3069, 33, 1, 1023), 0);
    /* Rows long enough for the driver's pitched copy, and such rows that it cannot take. */
    check_strides(way, f32, SHAPE(5, 257), LIST(300, 1), LIST(259, 1), 3);
    check_strides(way, f32, SHAPE(3, 4, 257), LIST(1800, 300, 1), LIST(1295, 259, 1), 3);
    check_strides(way, f32, SHAPE(3, 4, 257), LIST(1801, 300, 1), NULL, 0);
    check_strides(way, f32, SHAPE(5, 256), LIST(-300, -1), LIST(-259, -1), 0);
    check_strides(way, f32, SHAPE(5, 256), NULL, LIST(-256, 1), 0);
    check_strides(way, f32, SHAPE(5, 256), NULL, LIST(0, 1), 0);
    check_strides(way, f32, SHAPE(5, 256), NULL, LIST(1, 1), 0);
    check_strides(way, f32, SHAPE(20001), NULL, LIST(3), 0);
    /* More axes than the quick kernels take. */
    check_strides(way, f32, SHAPE(2, 3, 2, 3, 2, 3, 2, 3), NULL,
                  LIST(1, 2, 6, 12, 36, 72, 216, 432), 0);
    /* A packed run that ends inside a byte. */
    check_strides(way, fp6, SHAPE(1001), NULL, NULL, 1);
    check_strides(way, fp6, SHAPE(7, 9), NULL, NULL, 0);
}

TEST(large_and_special_layouts_are_copied_between_all_kinds_of_memory) {
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++)
        for (size_t j = 0; j < LENGTH(kinds); j++) {
            route way = route_between(&r, kinds[i], kinds[j]);
            check_special_layouts(&way);
        }
    rig_close(&r);
}

TEST(a_view_of_the_highest_rank_is_copied) {
    int64_t shape[CUCORE_MAX_DIMS], reversed[CUCORE_MAX_DIMS], next = 1;
    rig r = rig_open();
    for (int axis = 0; axis < CUCORE_MAX_DIMS; axis++) {
        shape[axis] = axis % 6 ? 1 : 2;
        reversed[axis] = next;
        next *= shape[axis];
    }
    for (size_t i = 0; i < 2; i++) {
        route way = route_between(&r, CUCORE_MEMORY_HOST, kinds[i]);
        check_strides(&way, bytes_of(3), CUCORE_MAX_DIMS, shape, NULL, reversed, 0);
    }
    rig_close(&r);
}

/* ---- Refusals, order and capture ---- */

TEST(a_copy_between_views_that_differ_is_refused) {
    int32_t a[6] = {0}, b[6] = {1, 2, 3, 4, 5, 6};
    cucore_view target = host_view(a, CUCORE_INT32, SHAPE(2, 3), NULL);
    cucore_view floats = host_view(b, CUCORE_FLOAT32, SHAPE(2, 3), NULL);
    cucore_view turned = host_view(b, CUCORE_INT32, SHAPE(3, 2), NULL);
    cucore_view shorter = host_view(b, CUCORE_INT32, SHAPE(2), NULL);
    cucore_view repeated = host_view(b, CUCORE_INT32, SHAPE(2, 3), LIST(0, 1));
    CHECK_INVALID(cucore_view_copy(NULL, &target, &floats), "dtype int32 but source has float32");
    CHECK_INVALID(cucore_view_copy(NULL, &target, &turned), "shape [2, 3] but source has [3, 2]");
    CHECK_INVALID(cucore_view_copy(NULL, &shorter, &target), "shape [2] but source has [2, 3]");
    CHECK_INVALID(cucore_view_copy(NULL, &repeated, &target), "stride of 0 on axis 0");
    CHECK_INVALID(cucore_view_copy(NULL, NULL, &target), "target is NULL");
    CHECK_INVALID(cucore_view_copy(NULL, &target, NULL), "source is NULL");
    target.read_only = true;
    CHECK_INVALID(cucore_view_copy(NULL, &target, &repeated), "target is read-only");
    CHECK(is_zeroed(a, sizeof a) && b[0] == 1);
}

TEST(only_an_empty_copy_of_device_views_needs_no_stream) {
    rig r = rig_open();
    cucore_view a = words_of(rig_buffer(&r, 16)), b = words_of(rig_buffer(&r, 16));
    CHECK_INVALID(cucore_view_copy(NULL, &a, &b), "device memory needs one");
    CHECK_INVALID(cucore_view_copy((cucore_stream *)a.buffer, &a, &b), "stream");
    a.shape[0] = b.shape[0] = 0;
    CHECK_OK(cucore_view_copy(NULL, &a, &b));
    rig_close(&r);
}

static cucore_view backwards(cucore_buffer *buffer) {
    cucore_view view = words_of(buffer);
    CHECK_OK(cucore_view_slice(&view, 0, INT64_MAX, INT64_MIN, -1, &view));
    return view;
}

TEST(a_strided_copy_does_not_block_and_keeps_its_source) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_view target = words_of(s.result), source = backwards(counted_buffer(&s, &owner, NULL));
    CHECK_OK(cucore_view_copy(s.other, &target, &source)); /* loads the kernels */
    CHECK_OK(cucore_stream_sync(s.other));
    produce_slowly(&s, s.other, source.buffer, 5);
    CHECK_OK(cucore_view_copy(s.other, &target, &source));
    cucore_release(source.buffer);
    forbid_waiting(false);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    CHECK(holds_words(s.other, s.result, 5));
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(strided_and_overlapping_copies_are_captured_but_not_from_ordinary_memory) {
    static unsigned words[SMALL_WORDS];
    scene s = scene_open();
    cucore_view target = words_of(s.result), reversed = backwards(s.result);
    cucore_view source = backwards(finished_buffer(&s, s.home, 6));
    cucore_view host = host_view(words, CUCORE_UINT32, SHAPE(SMALL_WORDS), NULL);
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    CHECK_OK(cucore_view_copy(s.home, &target, &source));
    CHECK_OK(cucore_view_copy(s.home, &target, &reversed));
    CHECK_UNSUPPORTED(cucore_view_copy(s.home, &reversed, &host), "ordinary host memory");
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    cucore_release(source.buffer);
    reuse_memory(&s, s.home);
    CHECK(holds_words(s.home, s.result, 0));
    CHECK_OK(cucore_graph_launch(s.home, rig_keep(&s.rig, graph)));
    CHECK(holds_words(s.home, s.result, 6));
    scene_close(&s);
}

TEST_ISOLATED(filling_or_moving_a_view_needs_a_stream_of_its_device, "SIM_DEVICES=2") {
    NEEDS_SIM();
    rig first = rig_open(), second = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_view here = words_of(rig_buffer(&first, 64)), there = words_of(rig_buffer(&second, 64));
    cucore_view reversed = backwards(there.buffer);
    cucore_dlpack_request request = {.location = there.location};
    cucore_dlpack tensor;
    fill_words(first.stream, here.buffer, 3);
    CHECK_OK(cucore_view_slice(&reversed, 0, 0, 16, 2, &reversed));
    CHECK_UNSUPPORTED(cucore_view_fill(first.stream, &reversed, 1), "stream of the device");
    CHECK_UNSUPPORTED(cucore_view_to_dlpack(&here, first.stream, &request, &tensor),
                      "needs a stream there");
    CHECK_OK(cucore_view_copy(first.stream, &there, &here));
    CHECK(holds_words(first.stream, there.buffer, 3));
    rig_close(&second);
    rig_close(&first);
}
