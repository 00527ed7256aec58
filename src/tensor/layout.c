#pragma once
#include "view.c"

/* ---- Views: other layouts of the same memory ----
 *
 * Each of these changes a copy of a view that is known to be flawless. */

/* The body of a public function: `change` works on `changed`, which has `extent`. */
#define CUCOREI_RETURN_CHANGED_VIEW(change)                                      \
    do {                                                                         \
        CUCOREI_ENTER();                                                         \
        CUCOREI_NEED(result);                                                    \
        cucorei_extent extent;                                                   \
        cucore_status status = cucorei_check_view(view, "view", &extent);        \
        if (status != CUCORE_OK) return cucorei_zero_on_failure(result, status); \
        cucore_view changed = *view;                                             \
        return cucorei_deliver_view(&changed, change, result);                   \
    } while (0)

static cucore_status cucorei_deliver_view(const cucore_view *changed, cucore_status status,
                                          cucore_view *result) {
    cucorei_extent extent;
    if (status == CUCORE_OK) status = cucorei_check_view(changed, "the result", &extent);
    *result = *changed;
    return cucorei_zero_on_failure(result, status);
}

/* Makes a negative axis count from the end. */
static cucore_status cucorei_check_axis(int *axis, int ndim) {
    if (*axis < -ndim || *axis >= ndim)
        return CUCOREI_INVALID("axis %d is out of range for rank %d", *axis, ndim);
    if (*axis < 0) *axis += ndim;
    return CUCORE_OK;
}

static int64_t cucorei_clamp_index(int64_t index, int64_t extent, int64_t step) {
    if (index < 0) index += extent;
    return step > 0 ? CUCOREI_MAX(0, CUCOREI_MIN(index, extent))
                    : CUCOREI_MAX(-1, CUCOREI_MIN(index, extent - 1));
}

static cucore_status cucorei_slice(cucore_view *view, bool empty, int axis, int64_t start,
                                   int64_t stop, int64_t step) {
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
    if (!step) return CUCOREI_INVALID("step is 0");
    start = cucorei_clamp_index(start, view->shape[axis], step);
    stop = cucorei_clamp_index(stop, view->shape[axis], step);
    bool some = step > 0 ? start < stop : start > stop;
    view->shape[axis] = some ? (stop - start + (step > 0 ? -1 : 1)) / step + 1 : 0;
    if (empty || !some) return CUCORE_OK;
    int64_t bits = start * view->strides[axis] * cucorei_item_bits(view);
    if (bits % 8)
        return CUCOREI_UNSUPPORTED("the slice would start inside a byte, at packed element %lld",
                                   (long long)start);
    view->data = cucorei_offset(view->data, bits / 8);
    if (view->shape[axis] > 1) view->strides[axis] *= step;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_slice(const cucore_view *view, int axis, int64_t start,
                                              int64_t stop, int64_t step, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_slice(&changed, !extent.count, axis, start, stop, step));
}

static cucore_status cucorei_permute(cucore_view *permuted, const cucore_view *view,
                                     const int *axes) {
    uint64_t seen = 0;
    for (int i = 0; i < view->ndim; i++) {
        int axis = axes ? axes[i] : view->ndim - 1 - i;
        CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
        if (seen >> axis & 1) return CUCOREI_INVALID("axes names axis %d twice", axis);
        seen |= UINT64_C(1) << axis;
        permuted->shape[i] = view->shape[axis];
        permuted->strides[i] = view->strides[axis];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_permute(const cucore_view *view, const int *axes,
                                                cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_permute(&changed, view, axes));
}

/* Gives the view a row-major shape of `count` elements, working out an extent of -1. */
static cucore_status cucorei_take_shape(cucore_view *view, int64_t count, int ndim,
                                        const int64_t *shape) {
    cucorei_list_text list;
    int64_t known = 0;
    int open = 0;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_lay_out(view, ndim, shape, NULL), view, "the result"));
    while (open < ndim && shape[open] != -1) open++;
    if (open < ndim) view->shape[open] = 1;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_count_elements(view, &known), view, "the result"));
    if (open < ndim ? !known || count % known : known != count)
        return CUCOREI_INVALID("%lld elements cannot have the shape [%s]", (long long)count,
                               cucorei_list(&list, shape, ndim));
    if (open < ndim) view->shape[open] = count / known;
    (void)cucorei_lay_out(view, ndim, view->shape, NULL);
    return CUCORE_OK;
}

/* From the last axis on, the new axes are carved out of runs of old ones that have no gaps. */
static cucore_status cucorei_reshape(cucore_view *reshaped, const cucore_view *view, int64_t count,
                                     int ndim, const int64_t *shape) {
    cucorei_list_text list;
    int64_t left = 1, stride = 1; /* of the run being carved */
    CUCOREI_TRY(cucorei_take_shape(reshaped, count, ndim, shape));
    for (int axis = ndim - 1, old = view->ndim - 1; axis >= 0 && count; axis--) {
        int64_t extent = reshaped->shape[axis], end = 0;
        for (; left % extent && old >= 0; left *= view->shape[old--]) {
            if (left == 1)
                stride = view->strides[old];
            else if (view->shape[old] != 1 &&
                     (!cucorei_multiply(left, stride, &end) || view->strides[old] != end))
                return CUCOREI_UNSUPPORTED(
                    "strides (%s) cannot be reshaped so without a copy; cucore_view_copy makes one",
                    cucorei_list(&list, view->strides, view->ndim));
        }
        reshaped->strides[axis] = stride;
        left /= extent;
        if (!cucorei_multiply(stride, extent, &stride)) stride = 1; /* the run is used up */
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_reshape(const cucore_view *view, int ndim,
                                                const int64_t *shape, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_reshape(&changed, view, extent.count, ndim, shape));
}

static cucore_status cucorei_broadcast(cucore_view *wide, const cucore_view *view, int ndim,
                                       const int64_t *shape) {
    cucorei_list_text from, to;
    CUCOREI_TRY(cucorei_refuse_flaw(cucorei_lay_out(wide, ndim, shape, NULL), wide, "the result"));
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
                           cucorei_list(&from, view->shape, view->ndim),
                           cucorei_list(&to, shape, ndim));
}

CUDA_CORE_API cucore_status cucore_view_broadcast(const cucore_view *view, int ndim,
                                                  const int64_t *shape, cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_broadcast(&changed, view, ndim, shape));
}

static cucore_status cucorei_squeeze(cucore_view *view, int axis) {
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim));
    if (view->shape[axis] != 1)
        return CUCOREI_INVALID("axis %d has extent %lld, not 1", axis,
                               (long long)view->shape[axis]);
    for (view->ndim--; axis < view->ndim; axis++) {
        view->shape[axis] = view->shape[axis + 1];
        view->strides[axis] = view->strides[axis + 1];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_squeeze(const cucore_view *view, int axis,
                                                cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_squeeze(&changed, axis));
}

static cucore_status cucorei_unsqueeze(cucore_view *view, int axis) {
    if (view->ndim == CUCORE_MAX_DIMS)
        return CUCOREI_INVALID("the view has rank %d already, the limit", CUCORE_MAX_DIMS);
    CUCOREI_TRY(cucorei_check_axis(&axis, view->ndim + 1));
    for (int i = view->ndim++; i > axis; i--) {
        view->shape[i] = view->shape[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->shape[axis] = 1;
    /* Any stride would do; this one keeps a contiguous view so for consumers that
     * compare them all. */
    if (axis + 1 == view->ndim ||
        !cucorei_multiply(view->shape[axis + 1], view->strides[axis + 1], &view->strides[axis]))
        view->strides[axis] = 1;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_unsqueeze(const cucore_view *view, int axis,
                                                  cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_unsqueeze(&changed, axis));
}

/* Counts the same bits in items of another width, if that comes out even. */
static bool cucorei_rescale(int64_t *items, int64_t from_bits, int64_t to_bits) {
    int64_t bits = 0;
    if (!cucorei_multiply(*items, from_bits, &bits) || bits % to_bits) return false;
    *items = bits / to_bits;
    return true;
}

static cucore_status cucorei_reinterpret(cucore_view *view, cucore_dtype dtype) {
    int64_t from = cucorei_item_bits(view), to = (int64_t)cucore_dtype_bits(dtype);
    int last = view->ndim - 1;
    view->padded = cucorei_is_padded(view); /* on whole bytes the flag meant nothing */
    view->dtype = dtype;
    if (!cucore_dtype_is_known(dtype))
        return cucorei_refuse_flaw(CUCOREI_UNKNOWN_DTYPE, view, "the result");
    view->padded = cucorei_is_padded(view) && cucorei_item_bits(view) == from;
    if (view->padded || from == to) return CUCORE_OK;
    if (last < 0 || (view->shape[last] > 1 && view->strides[last] != 1))
        return CUCOREI_INVALID(
            "to go from items of %d bits to %d, the view needs a last axis of stride 1", (int)from,
            (int)to);
    view->strides[last] = 1;
    bool even = cucorei_rescale(&view->shape[last], from, to);
    for (int axis = 0; even && axis < last; axis++)
        even = cucorei_rescale(&view->strides[axis], from, to) || view->shape[axis] <= 1;
    if (even) return CUCORE_OK;
    return CUCOREI_INVALID(
        "in items of %d bits, the last extent or a stride is no whole number of items of %d",
        (int)from, (int)to);
}

CUDA_CORE_API cucore_status cucore_view_reinterpret(const cucore_view *view, cucore_dtype dtype,
                                                    cucore_view *result) {
    CUCOREI_RETURN_CHANGED_VIEW(cucorei_reinterpret(&changed, dtype));
}
