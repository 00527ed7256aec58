#pragma once
#include "array.c"
#include "../tensor/view_copy.c"

/* ---- Copies to, from and between arrays ----
 *
 * The driver copies a box of an array to or from memory that has dense rows at a constant pitch. A
 * span is always laid out so. A view with any other layout goes through a dense scratch buffer on
 * the device. */

typedef enum cucorei_array_direction {
    CUCOREI_TO_ARRAY,
    CUCOREI_FROM_ARRAY
} cucorei_array_direction;

/* A region that has been checked to lie inside its array. */
typedef struct cucorei_box {
    cucorei_box_side
        origin;        /* the array and the region's first element, as the driver takes them */
    size_t extents[3]; /* along x, y and z, in elements */
    cucore_dtype dtype;
    cucorei_storage *storage; /* what work on the array uses */
} cucorei_box;

/* Checks a region against its array, and works out the extents that were left as 0. */
static cucore_status cucorei_find_box(const cucore_array *array, const cucore_region *region,
                                      cucorei_box *box) {
    static const cucore_region whole = {0, 0, 0, 0, 0, 0, 0};
    cucore_array_shape shape;
    if (!region) region = &whole;
    memset(box, 0, sizeof *box);
    CUCOREI_TRY(cucorei_find_level(array, region->level, &box->origin.array, &shape));
    if (!shape.dtype.bits)
        return CUCOREI_UNSUPPORTED("the array's format has no dtype, so it cannot be copied");
    const size_t starts[3] = {region->x, region->y, region->z},
                 asked[3] = {region->width, region->height, region->depth};
    const size_t limits[3] = {shape.width, CUCOREI_MAX(shape.height, 1),
                              CUCOREI_MAX(shape.depth | shape.layers, 1)};
    for (int axis = 0; axis < 3; axis++) {
        if (starts[axis] >= limits[axis] || asked[axis] > limits[axis] - starts[axis])
            return CUCOREI_INVALID(
                "the region takes %zu from %zu along %c, where level %u of the array has %zu",
                asked[axis], starts[axis], "xyz"[axis], region -> level, limits[axis]);
        box->extents[axis] = asked[axis] ? asked[axis] : limits[axis] - starts[axis];
    }
    box->dtype = shape.dtype;
    box->storage = array->storage;
    box->origin.type = CUCOREI_CU_MEMORYTYPE_ARRAY;
    box->origin.x = region->x * cucore_dtype_size(shape.dtype);
    box->origin.y = region->y;
    box->origin.z = region->z;
    return CUCORE_OK;
}

static size_t cucorei_row_bytes(const cucorei_box *box) {
    return box->extents[0] * cucore_dtype_size(box->dtype);
}

static cucore_status cucorei_check_writable(const cucorei_box *box) {
    return box->storage->read_only ? CUCOREI_INVALID("target is read-only") : CUCORE_OK;
}

/* An array has no address, so as an operand its span is empty. */
static cucorei_side cucorei_box_operand(const cucorei_box *box) {
    return cucorei_operand_on_device(cucorei_span(NULL, 0, NULL), cucorei_storage_tracked(box->storage));
}

/* Queues a copy between a box and another operand. That operand is given twice: `other` is for
 * recording its use, and `other_origin` describes it to the driver. */
static cucore_status cucorei_copy_box(cucore_stream *stream, const cucorei_box *box,
                                      const cucorei_side *other, cucorei_box_side other_origin,
                                      cucorei_array_direction direction) {
    bool to_array = direction == CUCOREI_TO_ARRAY;
    cucorei_CUDA_MEMCPY3D copy = {to_array ? other_origin : box->origin,
                                  to_array ? box->origin : other_origin, cucorei_row_bytes(box),
                                  box->extents[1], box->extents[2]};
    cucorei_side array = cucorei_box_operand(box);
    if (to_array) CUCOREI_TRY(cucorei_check_writable(box));
    return cucorei_queue_box(stream, &array, other, &copy);
}

static cucore_status cucorei_copy_span_box(cucore_stream *stream, const cucorei_box *box,
                                           cucore_span span, cucorei_array_direction direction) {
    size_t size = cucorei_row_bytes(box) * box->extents[1] * box->extents[2];
    cucorei_side operand;
    CUCOREI_TRY(direction == CUCOREI_TO_ARRAY ? cucorei_check_span(&span, "source")
                                              : cucorei_check_target(&span));
    if (span.size != size)
        return CUCOREI_INVALID("the region of %zu x %zu x %zu has %zu bytes, but the span has %zu",
                               box->extents[0], box->extents[1], box->extents[2], size, span.size);
    CUCOREI_TRY(cucorei_side_of(&span, &operand));
    cucorei_box_side origin = cucorei_pitched_side(
        span.data, operand.kind, (long long)cucorei_row_bytes(box), (long long)box->extents[1]);
    return cucorei_copy_box(stream, box, &operand, origin, direction);
}

CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source) {
    cucorei_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(target, region, &box));
    return cucorei_copy_span_box(stream, &box, source, CUCOREI_TO_ARRAY);
}

CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region) {
    cucorei_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(source, region, &box));
    return cucorei_copy_span_box(stream, &box, target, CUCOREI_FROM_ARRAY);
}

/* Checks that a view has a box's dtype and shape, and gives the view's strides in bytes along the
 * channels, x, y and z. Axes are matched from the view's last one backwards, skipping those of
 * extent 1. An axis of the box that has extent 1 gets the stride that a dense layout would have. */
static cucore_status cucorei_match_view(const cucore_view *view, const cucorei_box *box,
                                        long long strides[4]) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_list_text shape;
    bool same_dtype = cucore_dtype_equal(view->dtype, box->dtype), fits = true;
    if (!same_dtype &&
        !cucore_dtype_equal(view->dtype, cucore_dtype_of(box->dtype.code, box->dtype.bits, 1)))
        return CUCOREI_INVALID(
            "the view has dtype %s but the array has %s; a copy does not convert",
            cucore_dtype_name(view->dtype, names[0]), cucore_dtype_name(box->dtype, names[1]));
    const size_t extents[4] = {same_dtype ? 1u : box->dtype.lanes, box->extents[0], box->extents[1],
                               box->extents[2]};
    long long item = (long long)cucore_dtype_size(view->dtype);
    int axis = view->ndim - 1;
    for (int i = 0; i < 4; i++) {
        while (axis >= 0 && view->shape[axis] == 1) axis--;
        strides[i] = i ? strides[i - 1] * (long long)extents[i - 1] : item;
        if (extents[i] == 1) continue;
        fits = axis >= 0 && (size_t)view->shape[axis] == extents[i];
        if (!fits) break;
        strides[i] = view->strides[axis] * item;
        axis--;
    }
    while (axis >= 0 && view->shape[axis] == 1) axis--;
    if (fits && axis < 0) return CUCORE_OK;
    return CUCOREI_INVALID(
        "the view has shape [%s], but the region is [%zu, %zu, %zu] with %zu channels",
        cucorei_list(&shape, view->shape, view->ndim), extents[3], extents[2], extents[1],
        extents[0]);
}

/* Copies between a box and a view whose layout the driver cannot copy, through a dense scratch
 * buffer on the device. */
static cucore_status cucorei_copy_box_by_way_of(cucore_stream *stream, const cucorei_box *box,
                                                const cucore_view *view,
                                                cucorei_array_direction direction) {
    cucorei_extent extent;
    cucore_view dense;
    CUCOREI_TRY(cucorei_shape_view(view->dtype, view->ndim, view->shape, NULL, &dense, &extent));
    CUCOREI_TRY(cucorei_allocate_unseen(&dense, extent.count, stream));
    cucore_status status = CUCORE_OK;
    if (direction == CUCOREI_TO_ARRAY) status = cucorei_copy_views(stream, &dense, view);
    if (status == CUCORE_OK)
        status = cucorei_copy_span_box(stream, box, cucore_view_span(&dense), direction);
    if (status == CUCORE_OK && direction == CUCOREI_FROM_ARRAY)
        status = cucorei_copy_views(stream, view, &dense);
    cucorei_unreference(&dense.buffer->tracked.object);
    return status;
}

static cucore_status cucorei_copy_view_box(cucore_stream *stream, const cucore_array *array,
                                           const cucore_region *region, const cucore_view *view,
                                           cucorei_array_direction direction) {
    bool to_array = direction == CUCOREI_TO_ARRAY;
    cucorei_operand operand;
    cucorei_extent extent;
    cucorei_box box;
    long long strides[4];
    CUCOREI_TRY(cucorei_find_box(array, region, &box));
    CUCOREI_TRY(cucorei_check_view(view, to_array ? "source" : "target", &extent));
    CUCOREI_TRY(to_array ? cucorei_check_writable(&box) : cucorei_check_view_target(view));
    CUCOREI_TRY(cucorei_match_view(view, &box, strides));
    CUCOREI_TRY(cucorei_check_stream(stream));
    /* Between an array and device memory, the driver ignores a gap between slices, so each slice
     * must start where the last one ends. If a slice has only one row, the distance between slices
     * can serve as the pitch of the rows. */
    if (box.extents[1] == 1) strides[2] = strides[3];
    bool pitched = strides[0] == (long long)cucore_dtype_size(view->dtype) &&
                   strides[1] == (long long)cucore_dtype_size(box.dtype) &&
                   strides[2] >= (long long)cucorei_row_bytes(&box) && strides[2] <= INT32_MAX &&
                   strides[3] == strides[2] * (long long)box.extents[1];
    if (!pitched) return cucorei_copy_box_by_way_of(stream, &box, view, direction);
    CUCOREI_TRY(cucorei_operand_of(view, &operand));
    cucorei_box_side origin = cucorei_pitched_side(view->data, operand.memory.kind, strides[2],
                                                   (long long)box.extents[1]);
    return cucorei_copy_box(stream, &box, &operand.memory, origin, direction);
}

CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source) {
    CUCOREI_ENTER();
    return cucorei_copy_view_box(stream, target, region, source, CUCOREI_TO_ARRAY);
}

CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region) {
    CUCOREI_ENTER();
    return cucorei_copy_view_box(stream, source, region, target, CUCOREI_FROM_ARRAY);
}

/* Returns whether two ranges of the same length, which start at a and b, overlap. */
static bool cucorei_ranges_meet(size_t a, size_t b, size_t length) {
    return a < b + length && b < a + length;
}

CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region) {
    cucorei_box to, from;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_find_box(target, target_region, &to));
    CUCOREI_TRY(cucorei_find_box(source, source_region, &from));
    if (!cucore_dtype_equal(to.dtype, from.dtype))
        return CUCOREI_INVALID("the arrays' dtypes differ; a copy does not convert");
    if (memcmp(to.extents, from.extents, sizeof to.extents) != 0)
        return CUCOREI_INVALID(
            "the target's region is %zu x %zu x %zu but the source's is %zu x %zu x %zu",
            to.extents[0], to.extents[1], to.extents[2], from.extents[0], from.extents[1],
            from.extents[2]);
    if (to.origin.array == from.origin.array &&
        cucorei_ranges_meet(to.origin.x, from.origin.x, cucorei_row_bytes(&to)) &&
        cucorei_ranges_meet(to.origin.y, from.origin.y, to.extents[1]) &&
        cucorei_ranges_meet(to.origin.z, from.origin.z, to.extents[2]))
        return CUCOREI_INVALID("target and source overlap, which the GPU cannot copy");
    cucorei_side other = cucorei_box_operand(&from);
    return cucorei_copy_box(stream, &to, &other, from.origin, CUCOREI_TO_ARRAY);
}
