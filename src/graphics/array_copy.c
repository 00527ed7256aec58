#include "internal.h"

/* ---- Copies to, from and between arrays ----
 *
 * The driver copies a box of an array to or from memory that has dense rows at a constant pitch. A
 * span is always laid out so. A view with any other layout goes through a dense scratch buffer on
 * the device. */

typedef enum cucorei_array_direction {
    CUCOREI_ARRAY_COPY_IN,
    CUCOREI_ARRAY_COPY_OUT
} cucorei_array_direction;

/* A region that has been checked to lie inside its array. */
typedef struct cucorei_array_box {
    /* The array and the region's first element, as the driver takes them. */
    cucorei_memcpy3d_operand origin;
    size_t extents[3]; /* Its size along x, y and z, in elements. */
    cucore_dtype dtype;
    cucorei_storage *storage; /* Work on the array is tracked on this. */
} cucorei_array_box;

/* Checks a region against its array, and works out the extents that were left as 0. */
static cucore_status cucorei_array_box_init(const cucore_array *array, const cucore_region *region,
                                            cucorei_array_box *box) {
    static const cucore_region whole = {0, 0, 0, 0, 0, 0, 0};
    static const char axis_names[] = "xyz";
    cucore_array_shape shape;
    if (!region) region = &whole;
    memset(box, 0, sizeof *box);
    CUCOREI_TRY(cucorei_array_find_level(array, region->level, &box->origin.array, &shape));
    if (!shape.dtype.bits)
        return CUCOREI_UNSUPPORTED("the array's format has no dtype, so it cannot be copied");
    const size_t starts[3] = {region->x, region->y, region->z};
    const size_t asked[3] = {region->width, region->height, region->depth};
    const size_t limits[3] = {shape.width, CUCOREI_MAX(shape.height, 1),
                              CUCOREI_MAX(shape.depth | shape.layers, 1)};
    for (int axis = 0; axis < 3; axis++) {
        if (starts[axis] >= limits[axis] || asked[axis] > limits[axis] - starts[axis])
            return CUCOREI_INVALID(
                "the region takes %zu from %zu along %c, where level %u of the array has %zu",
                asked[axis], starts[axis], axis_names[axis], region->level, limits[axis]);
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

static size_t cucorei_array_box_row_bytes(const cucorei_array_box *box) {
    return box->extents[0] * cucore_dtype_size(box->dtype);
}

static cucore_status cucorei_array_box_check_writable(const cucorei_array_box *box) {
    return box->storage->read_only ? CUCOREI_INVALID("target is read-only") : CUCORE_OK;
}

/* An array has no address, so as an operand its span is empty. */
static cucorei_operand cucorei_box_operand(const cucorei_array_box *box) {
    return cucorei_operand_on_device(cucorei_span(NULL, 0, NULL),
                                     cucorei_storage_tracked(box->storage));
}

/* Queues a copy between a box and another operand. That operand is given twice: `other` is for
 * recording its use, and `other_origin` describes it to the driver. */
static cucore_status cucorei_array_box_copy(cucore_stream *stream, const cucorei_array_box *box,
                                            const cucorei_operand *other,
                                            cucorei_memcpy3d_operand other_origin,
                                            cucorei_array_direction direction) {
    bool to_array = direction == CUCOREI_ARRAY_COPY_IN;
    cucorei_CUDA_MEMCPY3D copy = {
        to_array ? other_origin : box->origin, to_array ? box->origin : other_origin,
        cucorei_array_box_row_bytes(box), box->extents[1], box->extents[2]};
    cucorei_operand array = cucorei_box_operand(box);
    if (to_array) CUCOREI_TRY(cucorei_array_box_check_writable(box));
    return cucorei_copy_queue_3d(stream, &array, other, &copy);
}

static cucore_status cucorei_array_box_copy_span(cucore_stream *stream,
                                                 const cucorei_array_box *box, cucore_span span,
                                                 cucorei_array_direction direction) {
    size_t size = cucorei_array_box_row_bytes(box) * box->extents[1] * box->extents[2];
    cucorei_operand operand;
    CUCOREI_TRY(direction == CUCOREI_ARRAY_COPY_IN ? cucorei_span_check(&span, "source")
                                                   : cucorei_span_check_target(&span));
    if (span.size != size)
        return CUCOREI_INVALID("the region of %zu x %zu x %zu has %zu bytes, but the span has %zu",
                               box->extents[0], box->extents[1], box->extents[2], size, span.size);
    CUCOREI_TRY(cucorei_operand_init(&span, &operand));
    cucorei_memcpy3d_operand origin = cucorei_pitched_operand(
        span.data, operand.kind, (long long)cucorei_array_box_row_bytes(box),
        (long long)box->extents[1]);
    return cucorei_array_box_copy(stream, box, &operand, origin, direction);
}

CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source) {
    cucorei_array_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_array_box_init(target, region, &box));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES, stream, NULL, &source,
                        cucorei_array_box_copy_span(stream, &box, source, CUCOREI_ARRAY_COPY_IN));
}

CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region) {
    cucorei_array_box box;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_array_box_init(source, region, &box));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES, stream, &target, NULL,
                        cucorei_array_box_copy_span(stream, &box, target, CUCOREI_ARRAY_COPY_OUT));
}

/* Checks that a view has a box's dtype and shape, and gives the view's strides in bytes along the
 * channels, x, y and z. Axes are matched from the view's last one backwards, skipping those of
 * extent 1. An axis of the box that has extent 1 gets the stride that a dense layout would have. */
static cucore_status cucorei_array_box_match_view(const cucore_view *view,
                                                  const cucorei_array_box *box,
                                                  long long strides[4]) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_dims_text shape;
    bool same_dtype = cucore_dtype_equal(view->dtype, box->dtype);
    bool fits = true;
    if (!same_dtype &&
        !cucore_dtype_equal(view->dtype, cucore_dtype_of(box->dtype.code, box->dtype.bits, 1)))
        return CUCOREI_INVALID(
            "the view has dtype %s but the array has %s; a copy does not convert",
            cucore_dtype_name(view->dtype, names[0]), cucore_dtype_name(box->dtype, names[1]));
    const size_t extents[4] = {same_dtype ? 1u : box->dtype.lanes, box->extents[0], box->extents[1],
                               box->extents[2]};
    long long item_size = (long long)cucore_dtype_size(view->dtype);
    int axis = view->ndim - 1;
    for (int i = 0; i < 4; i++) {
        while (axis >= 0 && view->shape[axis] == 1) axis--;
        strides[i] = i ? strides[i - 1] * (long long)extents[i - 1] : item_size;
        if (extents[i] == 1) continue;
        fits = axis >= 0 && (size_t)view->shape[axis] == extents[i];
        if (!fits) break;
        strides[i] = view->strides[axis] * item_size;
        axis--;
    }
    while (axis >= 0 && view->shape[axis] == 1) axis--;
    if (fits && axis < 0) return CUCORE_OK;
    return CUCOREI_INVALID(
        "the view has shape [%s], but the region is [%zu, %zu, %zu] with %zu channels",
        cucorei_dims_format(&shape, view->shape, view->ndim), extents[3], extents[2], extents[1],
        extents[0]);
}

/* Copies between a box and a view whose layout the driver cannot copy, through a dense scratch
 * buffer on the device. */
static cucore_status cucorei_array_box_copy_via_scratch(cucore_stream *stream,
                                                        const cucorei_array_box *box,
                                                        const cucore_view *view,
                                                        cucorei_array_direction direction) {
    cucorei_view_bounds bounds;
    cucore_view dense;
    CUCOREI_TRY(cucorei_view_init(view->dtype, view->ndim, view->shape, NULL, &dense, &bounds));
    CUCOREI_TRY(cucorei_view_allocate_internal(&dense, bounds.count, stream));
    cucore_status status = CUCORE_OK;
    if (direction == CUCOREI_ARRAY_COPY_IN) status = cucorei_view_copy(stream, &dense, view);
    if (status == CUCORE_OK)
        status = cucorei_array_box_copy_span(stream, box, cucore_view_span(&dense), direction);
    if (status == CUCORE_OK && direction == CUCOREI_ARRAY_COPY_OUT)
        status = cucorei_view_copy(stream, view, &dense);
    cucorei_object_release(&dense.buffer->tracked.object);
    return status;
}

static cucore_status cucorei_array_copy_view(cucore_stream *stream, const cucore_array *array,
                                             const cucore_region *region, const cucore_view *view,
                                             cucorei_array_direction direction) {
    bool to_array = direction == CUCOREI_ARRAY_COPY_IN;
    cucorei_view_operand operand;
    cucorei_view_bounds bounds;
    cucorei_array_box box;
    long long strides[4];
    CUCOREI_TRY(cucorei_array_box_init(array, region, &box));
    CUCOREI_TRY(cucorei_view_check(view, to_array ? "source" : "target", &bounds));
    CUCOREI_TRY(to_array ? cucorei_array_box_check_writable(&box)
                         : cucorei_view_check_target(view));
    CUCOREI_TRY(cucorei_array_box_match_view(view, &box, strides));
    CUCOREI_TRY(cucorei_stream_check(stream));
    /* Between an array and device memory, the driver ignores a gap between slices, so each slice
     * must start where the last one ends. If a slice has only one row, the distance between slices
     * can serve as the pitch of the rows. */
    if (box.extents[1] == 1) strides[2] = strides[3];
    bool pitched = strides[0] == (long long)cucore_dtype_size(view->dtype) &&
                   strides[1] == (long long)cucore_dtype_size(box.dtype) &&
                   strides[2] >= (long long)cucorei_array_box_row_bytes(&box) &&
                   strides[2] <= INT32_MAX && strides[3] == strides[2] * (long long)box.extents[1];
    if (!pitched) return cucorei_array_box_copy_via_scratch(stream, &box, view, direction);
    CUCOREI_TRY(cucorei_view_operand_init(view, &operand));
    cucorei_memcpy3d_operand origin = cucorei_pitched_operand(
        view->data, operand.memory.kind, strides[2], (long long)box.extents[1]);
    return cucorei_array_box_copy(stream, &box, &operand.memory, origin, direction);
}

CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_DEED(
        CUCOREI_COPIES_VIEW, stream, NULL, source,
        cucorei_array_copy_view(stream, target, region, source, CUCOREI_ARRAY_COPY_IN));
}

CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_DEED(
        CUCOREI_COPIES_VIEW, stream, target, NULL,
        cucorei_array_copy_view(stream, source, region, target, CUCOREI_ARRAY_COPY_OUT));
}

/* Returns whether two ranges of the same length, which start at a and b, overlap. */
static bool cucorei_ranges_overlap(size_t a, size_t b, size_t length) {
    return a < b + length && b < a + length;
}

CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region) {
    cucorei_array_box to, from;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_array_box_init(target, target_region, &to));
    CUCOREI_TRY(cucorei_array_box_init(source, source_region, &from));
    if (!cucore_dtype_equal(to.dtype, from.dtype))
        return CUCOREI_INVALID("the arrays' dtypes differ; a copy does not convert");
    if (memcmp(to.extents, from.extents, sizeof to.extents) != 0)
        return CUCOREI_INVALID(
            "the target's region is %zu x %zu x %zu but the source's is %zu x %zu x %zu",
            to.extents[0], to.extents[1], to.extents[2], from.extents[0], from.extents[1],
            from.extents[2]);
    if (to.origin.array == from.origin.array &&
        cucorei_ranges_overlap(to.origin.x, from.origin.x, cucorei_array_box_row_bytes(&to)) &&
        cucorei_ranges_overlap(to.origin.y, from.origin.y, to.extents[1]) &&
        cucorei_ranges_overlap(to.origin.z, from.origin.z, to.extents[2]))
        return CUCOREI_INVALID("target and source overlap, which the GPU cannot copy");
    cucorei_operand other = cucorei_box_operand(&from);
    CUCOREI_RETURN_DEED(
        CUCOREI_COPIES, stream, NULL, NULL,
        cucorei_array_box_copy(stream, &to, &other, from.origin, CUCOREI_ARRAY_COPY_IN));
}
