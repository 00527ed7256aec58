#include "internal.h"

/* ---- Views: other layouts of the same memory ----
 *
 * Each public function here checks its view, changes a copy of it, and checks the result. So the
 * helpers start from a valid view, and the program may pass the same view as input and output. */

/* This is the whole body of a public function with the parameters `view` and `result`. `change` is
 * an expression that gives a status. It edits `changed`, a copy of the view, and may read `extent`,
 * the view's measurements. */
#define CUCOREI_VIEW_RETURN_CHANGED(change)                                           \
    do {                                                                              \
        CUCOREI_ENTER();                                                              \
        CUCOREI_NEED(result);                                                         \
        cucorei_view_bounds extent;                                                   \
        cucore_status status = cucorei_view_check(view, "view", &extent);             \
        if (status != CUCORE_OK) return cucorei_view_zero_on_failure(result, status); \
        cucore_view changed = *view;                                                  \
        return cucorei_view_store_result(&changed, change, result);                   \
    } while (0)

/* Checks the changed view and stores it in *result, which is zeroed if anything has failed. */
static cucore_status cucorei_view_store_result(const cucore_view *changed, cucore_status status,
                                               cucore_view *result) {
    cucorei_view_bounds extent;
    if (status == CUCORE_OK) status = cucorei_view_check(changed, "the result", &extent);
    *result = *changed;
    return cucorei_view_zero_on_failure(result, status);
}

/* Checks an axis against a rank. A negative axis counts from the end, and is replaced by its
 * index. */
static cucore_status cucorei_axis_normalize(int *axis, int ndim) {
    if (*axis < -ndim || *axis >= ndim)
        return CUCOREI_INVALID("axis %d is out of range for rank %d", *axis, ndim);
    if (*axis < 0) *axis += ndim;
    return CUCORE_OK;
}

/* Clamps the start or stop of a slice as Python does. A backward slice can stop at -1, which is
 * just before the first element. */
static int64_t cucorei_slice_clamp_index(int64_t index, int64_t extent, int64_t step) {
    if (index < 0) index += extent;
    return step > 0 ? CUCOREI_MAX(0, CUCOREI_MIN(index, extent))
                    : CUCOREI_MAX(-1, CUCOREI_MIN(index, extent - 1));
}

/* Narrows one axis to start:stop:step. `empty` says that the view has no elements, in which case
 * its data and strides are left alone, since they were never checked. */
static cucore_status cucorei_view_slice(cucore_view *view, bool empty, int axis, int64_t start,
                                        int64_t stop, int64_t step) {
    CUCOREI_TRY(cucorei_axis_normalize(&axis, view->ndim));
    if (!step) return CUCOREI_INVALID("step is 0");
    start = cucorei_slice_clamp_index(start, view->shape[axis], step);
    stop = cucorei_slice_clamp_index(stop, view->shape[axis], step);
    bool selects_any = step > 0 ? start < stop : start > stop;
    int64_t last = step > 0 ? stop - 1 : stop + 1; /* the farthest index that may be selected */
    view->shape[axis] = selects_any ? (last - start) / step + 1 : 0;
    if (empty || !selects_any) return CUCORE_OK;
    int64_t bits = start * view->strides[axis] * cucorei_view_item_bits(view);
    if (bits % 8)
        return CUCOREI_UNSUPPORTED("the slice would start inside a byte, at packed element %lld",
                                   (long long)start);
    view->data = cucorei_pointer_offset(view->data, bits / 8);
    if (view->shape[axis] > 1) view->strides[axis] *= step;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(
        cucorei_view_slice(&changed, !extent.count, axis, start, stop, step));
}

static cucore_status cucorei_view_permute(cucore_view *permuted, const cucore_view *view,
                                          const int *axes) {
    uint64_t seen = 0; /* a bit for each axis */
    for (int i = 0; i < view->ndim; i++) {
        int axis = axes ? axes[i] : view->ndim - 1 - i;
        CUCOREI_TRY(cucorei_axis_normalize(&axis, view->ndim));
        if (seen >> axis & 1) return CUCOREI_INVALID("axes names axis %d twice", axis);
        seen |= UINT64_C(1) << axis;
        permuted->shape[i] = view->shape[axis];
        permuted->strides[i] = view->strides[axis];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_permute(&changed, view, axes));
}

/* Gives the view a row-major layout with a new shape, which must have `count` elements. One extent
 * may be -1, and is then worked out from the others. */
static cucore_status cucorei_view_infer_shape(cucore_view *view, int64_t count, int ndim,
                                              const int64_t *shape) {
    cucorei_dims_text list;
    int64_t known = 0; /* the product of the extents that were given */
    int inferred = 0;  /* the axis whose extent is -1 */
    CUCOREI_TRY(
        cucorei_flaw_report(cucorei_view_set_layout(view, ndim, shape, NULL), view, "the result"));
    while (inferred < ndim && shape[inferred] != -1) inferred++;
    bool infers = inferred < ndim;
    if (infers) view->shape[inferred] = 1;
    CUCOREI_TRY(cucorei_flaw_report(cucorei_view_count_elements(view, &known), view, "the result"));
    bool fits = infers ? known && count % known == 0 : known == count;
    if (!fits)
        return CUCOREI_INVALID("%lld elements cannot have the shape [%s]", (long long)count,
                               cucorei_dims_format(&list, shape, ndim));
    if (infers) view->shape[inferred] = count / known;
    (void)cucorei_view_set_layout(view, ndim, view->shape, NULL);
    return CUCORE_OK;
}

/* Finds the strides with which a new shape visits the view's elements in the same order.
 *
 * It works from the last axis to the first, and keeps a run of evenly spaced elements. Old axes are
 * joined to the run until the next new extent divides its length, and the new axis is then split
 * off. An old axis that does not continue the run's spacing cannot be joined, so the reshape would
 * need a copy. */
static cucore_status cucorei_view_reshape(cucore_view *reshaped, const cucore_view *view,
                                          int64_t count, int ndim, const int64_t *shape) {
    cucorei_dims_text list;
    int64_t run_length = 1, run_stride = 1;
    int old = view->ndim - 1; /* the next old axis to join to the run */
    CUCOREI_TRY(cucorei_view_infer_shape(reshaped, count, ndim, shape));
    if (!count) return CUCORE_OK;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        int64_t extent = reshaped->shape[axis], end = 0;
        for (; run_length % extent && old >= 0; old--) {
            if (run_length == 1)
                run_stride = view->strides[old];
            else if (view->shape[old] != 1 &&
                     (!cucorei_checked_multiply(run_length, run_stride, &end) ||
                      view->strides[old] != end))
                return CUCOREI_UNSUPPORTED(
                    "strides (%s) cannot be reshaped so without a copy; cucore_view_copy makes one",
                    cucorei_dims_format(&list, view->strides, view->ndim));
            run_length *= view->shape[old];
        }
        reshaped->strides[axis] = run_stride;
        run_length /= extent;
        /* This can overflow only when the run is used up, and then any stride will do. */
        if (!cucorei_checked_multiply(run_stride, extent, &run_stride)) run_stride = 1;
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_reshape(&changed, view, extent.count, ndim, shape));
}

/* Lines the old axes up with the last of the new ones. An axis that is added or stretched gets a
 * stride of 0. */
static cucore_status cucorei_view_broadcast(cucore_view *wide, const cucore_view *view, int ndim,
                                            const int64_t *shape) {
    cucorei_dims_text from, to;
    CUCOREI_TRY(
        cucorei_flaw_report(cucorei_view_set_layout(wide, ndim, shape, NULL), wide, "the result"));
    bool fits = ndim >= view->ndim;
    for (int axis = 0; fits && axis < ndim; axis++) {
        int old = axis - (ndim - view->ndim);
        bool kept = old >= 0 && view->shape[old] == shape[axis];
        fits = kept || old < 0 || view->shape[old] == 1;
        wide->strides[axis] = kept ? view->strides[old] : 0;
        if (!kept && shape[axis] > 1) wide->read_only = true;
    }
    if (fits) return CUCORE_OK;
    return CUCOREI_INVALID("the shape [%s] cannot be broadcast to [%s]",
                           cucorei_dims_format(&from, view->shape, view->ndim),
                           cucorei_dims_format(&to, shape, ndim));
}

CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_broadcast(&changed, view, ndim, shape));
}

static cucore_status cucorei_view_squeeze(cucore_view *view, int axis) {
    CUCOREI_TRY(cucorei_axis_normalize(&axis, view->ndim));
    if (view->shape[axis] != 1)
        return CUCOREI_INVALID("axis %d has extent %lld, not 1", axis,
                               (long long)view->shape[axis]);
    view->ndim--;
    for (; axis < view->ndim; axis++) {
        view->shape[axis] = view->shape[axis + 1];
        view->strides[axis] = view->strides[axis + 1];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_squeeze(&changed, axis));
}

static cucore_status cucorei_view_unsqueeze(cucore_view *view, int axis) {
    if (view->ndim == CUCORE_MAX_DIMS)
        return CUCOREI_INVALID("the view has rank %d already, the limit", CUCORE_MAX_DIMS);
    CUCOREI_TRY(cucorei_axis_normalize(&axis, view->ndim + 1));
    for (int i = view->ndim; i > axis; i--) {
        view->shape[i] = view->shape[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->ndim++;
    view->shape[axis] = 1;
    /* Any stride would do for an extent of 1. This one keeps a contiguous view contiguous for
     * consumers that compare every stride. */
    if (axis + 1 == view->ndim ||
        !cucorei_checked_multiply(view->shape[axis + 1], view->strides[axis + 1],
                                  &view->strides[axis]))
        view->strides[axis] = 1;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_unsqueeze(&changed, axis));
}

/* Converts a number of items of one width into the number of items of another width that take as
 * many bits. Returns false if that is not a whole number, or overflows. */
static bool cucorei_items_rescale(int64_t *items, int64_t from_bits, int64_t to_bits) {
    int64_t bits = 0;
    if (!cucorei_checked_multiply(*items, from_bits, &bits) || bits % to_bits) return false;
    *items = bits / to_bits;
    return true;
}

static cucore_status cucorei_view_reinterpret(cucore_view *view, cucore_dtype dtype) {
    int64_t from = cucorei_view_item_bits(view), to = (int64_t)cucore_dtype_bits(dtype);
    int last = view->ndim - 1;
    /* The padded flag means nothing for a dtype of whole bytes, so it must not carry over from one.
     * It stays set only if the new dtype, once padded, is as wide as the old one. */
    view->padded = cucorei_view_is_padded(view);
    view->dtype = dtype;
    if (!cucore_dtype_is_known(dtype))
        return cucorei_flaw_report(CUCOREI_FLAW_UNKNOWN_DTYPE, view, "the result");
    view->padded = cucorei_view_is_padded(view) && cucorei_view_item_bits(view) == from;
    if (view->padded || from == to) return CUCORE_OK;
    if (last < 0 || (view->shape[last] > 1 && view->strides[last] != 1))
        return CUCOREI_INVALID(
            "to go from items of %d bits to %d, the view needs a last axis of stride 1", (int)from,
            (int)to);
    view->strides[last] = 1;
    bool even = cucorei_items_rescale(&view->shape[last], from, to);
    for (int axis = 0; even && axis < last; axis++)
        even = cucorei_items_rescale(&view->strides[axis], from, to) || view->shape[axis] <= 1;
    if (even) return CUCORE_OK;
    return CUCOREI_INVALID(
        "in items of %d bits, the last extent or a stride is no whole number of items of %d",
        (int)from, (int)to);
}

CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result) {
    CUCOREI_VIEW_RETURN_CHANGED(cucorei_view_reinterpret(&changed, dtype));
}
