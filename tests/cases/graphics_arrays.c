/* Arrays: their shapes, their handles, and copies of their regions. */
#include "graphics_support.h"

#define LANES(kind, bits, lanes) \
    { CUCORE_DTYPE_##kind, bits, lanes }

static const cucore_array_shape shapes[] = {
    {LANES(UINT, 8, 1), .width = 37},
    {LANES(INT, 16, 2), .width = 19, .levels = 5},
    {LANES(FLOAT, 16, 4), .width = 13, .layers = 3},
    {LANES(UINT, 8, 4), .width = 11, .height = 7, .surface = true},
    {LANES(FLOAT, 32, 1), .width = 9, .height = 1, .gather = true},
    {LANES(INT, 8, 2), .width = 16, .height = 5, .levels = 5},
    {LANES(UINT, 16, 1), .width = 6, .height = 5, .layers = 4, .levels = 2},
    {LANES(INT, 32, 4), .width = 5, .height = 4, .layers = 1},
    {LANES(UINT, 32, 2), .width = 7, .height = 3, .depth = 5, .surface = true},
    {LANES(FLOAT, 32, 2), .width = 3, .height = 4, .depth = 9, .levels = 4},
    {LANES(FLOAT, 32, 4), .width = 4, .height = 4, .layers = 6, .cubemap = true},
    {LANES(UINT, 8, 4), .width = 4, .height = 4, .layers = 12, .levels = 3, .cubemap = true},
};

static void check_shape(const cucore_array *array, cucore_array_shape expected) {
    cucore_array_shape seen = cucore_array_shape_of(array);
    CHECK(cucore_dtype_equal(seen.dtype, expected.dtype));
    CHECK_EQ(seen.width, expected.width);
    CHECK_EQ(seen.height, expected.height);
    CHECK_EQ(seen.depth, expected.depth);
    CHECK_EQ(seen.layers, expected.layers);
    CHECK_EQ(seen.levels, expected.levels);
    CHECK_EQ(seen.cubemap, expected.cubemap);
    CHECK_EQ(seen.surface, expected.surface);
    CHECK_EQ(seen.gather, expected.gather);
}

static cucore_array_shape at_level(cucore_array_shape shape, unsigned level) {
    while (level--) {
        if (shape.width > 1) shape.width /= 2;
        if (shape.height > 1) shape.height /= 2;
        if (shape.depth > 1) shape.depth /= 2;
    }
    shape.levels = 0;
    return shape;
}

TEST(arrays_and_their_levels_have_the_shapes_asked_for) {
    rig r = rig_open();
    for (const cucore_array_shape *shape = shapes; shape < shapes + LENGTH(shapes); shape++) {
        cucore_array *array, *level;
        unsigned levels = shape->levels ? shape->levels : 1;
        CHECK_OK(cucore_array_create(r.context, shape, &(cucore_array_options){"albedo"}, &array));
        check_shape(array, *shape);
        CHECK_CONTAINS(cucore_label(array), "albedo");
        CHECK_EQ(cucore_array_context(array), r.context);
        CHECK_EQ(cucore_ownership_of(array).kind, CUCORE_OWNED);
        CHECK_EQ(cucore_array_mipmapped_handle(array) != NULL, shape->levels > 0);
        for (unsigned i = 0; i < levels; i++) {
            CHECK_OK(cucore_array_from_level(array, i, &level));
            check_shape(level, at_level(*shape, i));
            CHECK_EQ(cucore_array_handle(level) == cucore_array_handle(array), i == 0);
            CHECK(!cucore_array_mipmapped_handle(level));
            cucore_release(level);
        }
        CHECK_INVALID(cucore_array_from_level(array, levels, &level), "there is no level");
        CHECK(!level);
        cucore_release(array);
    }
    rig_close(&r);
}

TEST(an_impossible_array_is_refused_with_the_reason) {
    rig r = rig_open();
    cucore_array *array = STALE;
#define CREATE(...) cucore_array_create(r.context, IMAGE(__VA_ARGS__), NULL, &array)
    CHECK_INVALID(CREATE(CUCORE_UINT8, .height = 4), "not trailing");
    CHECK(!array);
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4, .depth = 4), "not trailing");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4, 4, 4, .layers = 4), "depth or layers");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4, 2, .layers = 6, .cubemap = true), "square faces");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4, 4, .layers = 7, .cubemap = true), "multiple of 6");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4, .gather = true), "gather is for");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 7, 4, .levels = 4), "limit of 3");
    CHECK_INVALID(CREATE(CUCORE_UINT8, 4 * MIB, .height = 2), "past the device's limits");
    CHECK_UNSUPPORTED(CREATE(CUCORE_FLOAT64, .width = 4), "float64 is no image format");
    CHECK_UNSUPPORTED(CREATE(LANES(UINT, 8, 3), .width = 4), "1, 2 or 4 lanes");
    CHECK_INVALID(cucore_array_create(r.context, NULL, NULL, &array), "shape is NULL");
    CHECK_INVALID(cucore_array_create(NULL, ROW_SHAPE, NULL, &array), "context is NULL");
    CHECK_INVALID(cucore_array_mark_used(NULL, r.stream), "array is NULL");
    CHECK(!cucore_array_handle(NULL) && !cucore_array_mipmapped_handle(NULL));
    CHECK(!cucore_array_context(NULL) && !cucore_array_shape_of(NULL).width);
    rig_close(&r);
}

TEST(a_foreign_array_is_borrowed_held_or_owned) {
    studio s = studio_open();
    const drv_array_shape shape = RAW_ROW_SHAPE;
    counting_owner owner = {0};
    cucore_array *array;
    drv_array plain;
    drv_mipmap mipmap;
    push_context(&s.scene);
    CHECK_RAW(raw()->cuArray3DCreate_v2(&plain, &shape));
    CHECK_RAW(raw()->cuMipmappedArrayCreate(&mipmap, &shape, 3));
    CHECK_OK(cucore_array_from_handle(NULL, plain, cucore_borrowed(), &array));
    pop_context();
    check_shape(array, *ROW_SHAPE);
    CHECK_EQ(cucore_array_handle(array), plain);
    cucore_release(array);

    CHECK_OK(cucore_array_from_handle(s.context, plain, counted_by(&owner), &array));
    CHECK_EQ(cucore_ownership_of(array).as.owner.object, &owner);
    gate_close(s.scene.gate, cucore_stream_handle(s.other));
    CHECK_OK(cucore_array_mark_used(array, s.other));
    cucore_release(array);
    let_work_run();
    int early = owner.releases;
    gate_open(s.scene.gate);
    CHECK_EQ(early, 0);
    await_count(&owner.releases, 1);
    CHECK_EQ(owner.retains, 1);

#define WRAP(levels, ownership) \
    cucore_array_from_mipmapped_handle(s.context, mipmap, levels, ownership, &array)
    CHECK_INVALID(WRAP(0, cucore_owned()), "at least 1 level");
    CHECK_INVALID(WRAP(12, cucore_owned()), "limit of 11");
    CHECK_INVALID(WRAP(3, cucore_mr_deallocates(NULL, NULL)), "does not fit an array");
    CHECK_INVALID(cucore_array_from_handle(s.context, NULL, cucore_owned(), &array), "is NULL");
    CHECK_OK(WRAP(3, cucore_owned()));
    CHECK_EQ(cucore_array_mipmapped_handle(array), mipmap);
    cucore_release(array);
    CHECK_OK(cucore_array_from_handle(s.context, plain, cucore_owned(), &array));
    cucore_release(array);
    studio_close(&s);
}

TEST(a_copy_that_does_not_fit_its_array_is_refused) {
    studio s = studio_open();
    cucore_array *row = new_row(&s), *bytes;
    unsigned words[SMALL_WORDS] = {0};
    cucore_span all = BYTES_AT(words, SMALL);
    CHECK_OK(cucore_array_create(s.context, IMAGE(CUCORE_UINT8, SMALL_WORDS, .height = 1), NULL,
                                 &bytes));
    CHECK_INVALID(cucore_copy_to_array(s.home, row, REGION(.x = 1), all), "the span has 4096");
    CHECK_INVALID(cucore_copy_to_array(s.home, row, REGION(.x = 2, .width = SIZE_MAX), all),
                  "along x");
    CHECK_INVALID(cucore_copy_from_array(s.home, all, row, REGION(.y = 1)), "along y");
    CHECK_INVALID(cucore_copy_from_array(s.home, all, row, REGION(.depth = 2)), "along z");
    CHECK_INVALID(cucore_copy_from_array(s.home, all, row, REGION(.level = 1)), "no level 1");
    CHECK_INVALID(cucore_copy_from_array(NULL, all, row, NULL), "stream is NULL");
    CHECK_INVALID(cucore_copy_to_array(s.home, NULL, NULL, all), "is NULL");
    cucore_view view = host_view(words, CUCORE_UINT32, SHAPE(2, SMALL_WORDS / 2), NULL);
    CHECK_INVALID(cucore_view_copy_to_array(s.home, row, NULL, &view), "shape [2, 512]");
    CHECK_INVALID(cucore_view_copy_to_array(s.home, bytes, NULL, &view), "does not convert");
    view = host_view(words, CUCORE_UINT32, SHAPE(SMALL_WORDS), LIST(0));
    CHECK_INVALID(cucore_view_copy_from_array(s.home, &view, row, NULL), "stride of 0");
    view.strides[0] = 1, view.read_only = true;
    CHECK_INVALID(cucore_view_copy_from_array(s.home, &view, row, NULL), "read-only");
    CHECK_INVALID(cucore_array_copy(s.home, row, NULL, bytes, NULL), "dtypes differ");
    CHECK_INVALID(cucore_array_copy(s.home, row, REGION(.x = 1), row, NULL), "1023 x 1 x 1");
    CHECK_INVALID(cucore_array_copy(s.home, row, REGION(.width = 4), row, REGION(3, .width = 4)),
                  "overlap");
    CHECK_OK(cucore_array_copy(s.home, row, REGION(.width = 4), row, REGION(4, .width = 4)));
    cucore_release(row);
    cucore_release(bytes);
    studio_close(&s);
}

/* ---- Against a naive model ---- */

enum { LEVEL_BYTES = 2048, ARENA_BYTES = 64 * LEVEL_BYTES };

typedef struct modelled {
    cucore_array *array;
    cucore_array_shape shape;
    unsigned char levels[5][LEVEL_BYTES];
} modelled;

typedef struct box {
    size_t start[3], extent[3], limit[3];
    unsigned level;
} box;

static box whole_level(const modelled *m, unsigned level) {
    cucore_array_shape shape = at_level(m->shape, level);
    size_t slices = shape.depth + shape.layers;
    box b = {.limit = {shape.width, shape.height ? shape.height : 1, slices ? slices : 1},
             .level = level};
    memcpy(b.extent, b.limit, sizeof b.limit);
    return b;
}

static size_t size_below(uint64_t *seed, size_t limit) {
    return (size_t)random_below(seed, (int64_t)limit);
}

static box moved_box(uint64_t *seed, box b) {
    for (int i = 0; i < 3; i++) b.start[i] = size_below(seed, b.limit[i] - b.extent[i] + 1);
    return b;
}

static box random_box(uint64_t *seed, const modelled *m) {
    box b = whole_level(m, (unsigned)size_below(seed, m->shape.levels ? m->shape.levels : 1));
    for (int i = 0; i < 3; i++) b.extent[i] = 1 + size_below(seed, b.limit[i]);
    return moved_box(seed, b);
}

static cucore_region region_of(box b) {
    for (int i = 0; i < 3; i++)
        if (b.start[i] + b.extent[i] == b.limit[i]) b.extent[i] = 0;
    return (cucore_region){b.start[0],  b.start[1],  b.start[2], b.extent[0],
                           b.extent[1], b.extent[2], b.level};
}

static size_t box_bytes(const modelled *m, const box *b) {
    return b->extent[0] * b->extent[1] * b->extent[2] * cucore_dtype_size(m->shape.dtype);
}

static unsigned char *nth_byte(modelled *m, const box *b, size_t nth) {
    size_t size = cucore_dtype_size(m->shape.dtype), element = nth / size;
    size_t x = b->start[0] + element % b->extent[0],
           y = b->start[1] + element / b->extent[0] % b->extent[1],
           z = b->start[2] + element / b->extent[0] / b->extent[1];
    return &m->levels[b->level][((z * b->limit[1] + y) * b->limit[0] + x) * size + nth % size];
}

/* Dense, padded, or with its axes shuffled, spaced and reversed. */
static cucore_view random_view(uint64_t *seed, const modelled *m, const box *b, cucore_buffer *in,
                               size_t disorder) {
    cucore_dtype dtype = m->shape.dtype;
    int64_t shape[4], strides[4], step = 1, first = 0;
    int axes[4] = {0, 1, 2, 3}, rank = 0;
    cucore_view view;
    for (int i = 2; i >= 0; i--)
        if (b->extent[i] > 1 || size_below(seed, 2)) shape[rank++] = (int64_t)b->extent[i];
    if (size_below(seed, 2)) shape[rank++] = dtype.lanes, dtype.lanes = 1;
    if (disorder == 2) shuffle_axes(seed, axes, rank);
    for (int i = rank - 1; i >= 0; i--) {
        int axis = axes[i];
        bool reversed = disorder == 2 && !size_below(seed, 3);
        strides[axis] = reversed ? -step : step;
        if (reversed) first += (shape[axis] - 1) * step;
        step *= shape[axis] + (disorder ? random_below(seed, 2) : 0);
    }
    CHECK_OK(cucore_view_from_buffer(in, (size_t)first * cucore_dtype_size(dtype), dtype, rank,
                                     shape, strides, &view));
    return view;
}

static void copy_at_random(uint64_t *seed, rig *r, modelled *m, cucore_buffer *arena) {
    static unsigned char expected[ARENA_BYTES], seen[ARENA_BYTES];
    box b = random_box(seed, m);
    cucore_region region = region_of(b);
    size_t disorder = size_below(seed, 3);
    bool inwards = size_below(seed, 2), as_span = !disorder && size_below(seed, 2);
    cucore_view view = random_view(seed, m, &b, arena, disorder);
    size_t used = cucore_view_extent(&view) + 16, item = cucore_dtype_size(view.dtype);
    cucore_span all = cucore_span_slice(cucore_span_of(arena), 0, used),
                span = cucore_view_span(&view);
    fill_random(expected, used, next_random(seed));
    CHECK_OK(cucore_copy(r->stream, all, BYTES_AT(expected, used)));
    if (as_span)
        CHECK_OK(inwards ? cucore_copy_to_array(r->stream, m->array, &region, span)
                         : cucore_copy_from_array(r->stream, span, m->array, &region));
    else
        CHECK_OK(inwards ? cucore_view_copy_to_array(r->stream, m->array, &region, &view)
                         : cucore_view_copy_from_array(r->stream, &view, m->array, &region));
    unsigned char *first = expected + ((char *)view.data - (char *)all.data);
    for (size_t i = 0; i < box_bytes(m, &b); i++) {
        unsigned char *outer = first + bit_offset_of(&view, i / item) / 8 + i % item;
        unsigned char *inner = nth_byte(m, &b, i);
        *(inwards ? inner : outer) = *(inwards ? outer : inner);
    }
    read_back(r->stream, arena, seen, used);
    if (memcmp(seen, expected, used) == 0) return;
    char text[200];
    harness_fail(HARNESS_HERE,
                 "wrong bytes from %zu x %zu x %zu at %zu, %zu, %zu of level %u into %s",
                 b.extent[0], b.extent[1], b.extent[2], b.start[0], b.start[1], b.start[2], b.level,
                 cucore_view_describe(&view, text, sizeof text));
}

static void copy_between(uint64_t *seed, rig *r, modelled *target, modelled *source) {
    box from = random_box(seed, source), to = moved_box(seed, from);
    cucore_region regions[] = {region_of(to), region_of(from)};
    CHECK_OK(cucore_array_copy(r->stream, target->array, regions, source->array, regions + 1));
    for (size_t i = 0; i < box_bytes(source, &from); i++)
        *nth_byte(target, &to, i) = *nth_byte(source, &from, i);
}

static void open_model(uint64_t *seed, rig *r, modelled *m, const cucore_array_shape *shape) {
    m->shape = *shape;
    fill_random(m->levels, sizeof m->levels, next_random(seed));
    CHECK_OK(cucore_array_create(r->context, shape, NULL, &m->array));
    for (unsigned i = 0; !i || i < shape->levels; i++) {
        box b = whole_level(m, i);
        CHECK_OK(cucore_copy_to_array(r->stream, m->array, REGION(.level = i),
                                      BYTES_AT(m->levels[i], box_bytes(m, &b))));
    }
}

static void check_and_close_model(rig *r, modelled *m) {
    for (unsigned i = 0; !i || i < m->shape.levels; i++) {
        unsigned char seen[LEVEL_BYTES];
        box b = whole_level(m, i);
        cucore_array *level;
        CHECK_OK(cucore_array_from_level(m->array, i, &level));
        CHECK_OK(cucore_copy_from_array(r->stream, BYTES_AT(seen, box_bytes(m, &b)), level, NULL));
        CHECK(memcmp(seen, m->levels[i], box_bytes(m, &b)) == 0);
        cucore_release(level);
    }
    cucore_release(m->array);
}

TEST(copies_of_random_regions_agree_with_a_naive_model) {
    static modelled models[2];
    rig r = rig_open();
    cucore_buffer *arenas[] = {buffer_of_kind(&r, CUCORE_MEMORY_HOST, ARENA_BYTES),
                               buffer_of_kind(&r, CUCORE_MEMORY_PINNED, ARENA_BYTES),
                               rig_buffer(&r, ARENA_BYTES)};
    uint64_t seed = 7;
    for (size_t i = 0; i < LENGTH(shapes); i++) {
        for (int k = 0; k < 2; k++) open_model(&seed, &r, &models[k], &shapes[i]);
        for (size_t round = 0; round < 90; round++) {
            copy_at_random(&seed, &r, &models[0], arenas[round % LENGTH(arenas)]);
            if (round % 9 == 0) copy_between(&seed, &r, &models[1], &models[0]);
        }
        for (int k = 0; k < 2; k++) check_and_close_model(&r, &models[k]);
    }
    rig_close(&r);
}
