#pragma once
#include "view.h"

/* ---- Private: the arithmetic of layouts ----
 *
 * These are inline, and set no error, so that the DLTensor converters work without the
 * implementation. */

/* What is wrong with a view. The order matters: the flaws up to CUCOREI_FLAW_UNKNOWN_DTYPE are of
 * views that are well-formed but unsupported, and from CUCOREI_FLAW_NEGATIVE_EXTENT on the shape is
 * safe to read. */
typedef enum cucorei_flaw {
    CUCOREI_FLAW_NONE = 0,
    CUCOREI_FLAW_UNKNOWN_DEVICE,
    CUCOREI_FLAW_UNKNOWN_DTYPE,
    CUCOREI_FLAW_BAD_RANK,
    CUCOREI_FLAW_NO_SHAPE,
    CUCOREI_FLAW_NEGATIVE_DEVICE,
    CUCOREI_FLAW_NEGATIVE_EXTENT,
    CUCOREI_FLAW_SHAPE_OVERFLOWS,
    CUCOREI_FLAW_STRIDES_OVERFLOW,
    CUCOREI_FLAW_NO_DATA
} cucorei_flaw;

/* The measurements of a valid view. All are zero if it is empty. */
typedef struct cucorei_view_bounds {
    int64_t count;     /* the number of elements */
    int64_t low, high; /* the offsets from data of its lowest byte, and just past its highest */
} cucorei_view_bounds;

/* Multiplies two numbers, and returns false on overflow. A product of INT64_MIN counts as an
 * overflow, so that every product can be negated. */
static inline bool cucorei_checked_multiply(int64_t a, int64_t b, int64_t *product) {
#if defined(__GNUC__)
    return !__builtin_mul_overflow(a, b, product) && *product != INT64_MIN;
#else
    *product = 0;
    if (!a || !b) return true;
    if (a == INT64_MIN || b == INT64_MIN || (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b))
        return false;
    *product = a * b;
    return true;
#endif
}

/* Returns how many bits one element takes in memory, including its padding if the view is
 * padded. */
static inline int64_t cucorei_view_item_bits(const cucore_view *view) {
    return (int64_t)(view->padded ? 8 * cucore_dtype_size(view->dtype)
                                  : cucore_dtype_bits(view->dtype));
}

/* Counts the elements of a view whose rank is valid. The product of the extents other than 0 must
 * fit an int64_t even when it is counted in bits. */
static inline cucorei_flaw cucorei_view_count_elements(const cucore_view *view, int64_t *count) {
    int64_t product = 1, bits;
    bool empty = false;
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t extent = view->shape[axis];
        if (extent > 0 && cucorei_checked_multiply(product, extent, &product)) continue;
        if (extent) return extent < 0 ? CUCOREI_FLAW_NEGATIVE_EXTENT : CUCOREI_FLAW_SHAPE_OVERFLOWS;
        empty = true;
    }
    if (!cucorei_checked_multiply(product, 8 * (int64_t)cucore_dtype_size(view->dtype), &bits))
        return CUCOREI_FLAW_SHAPE_OVERFLOWS;
    *count = empty ? 0 : product;
    return CUCOREI_FLAW_NONE;
}

/* Sets extent->low and extent->high for a view whose shape is valid and not empty. */
static inline cucorei_flaw cucorei_view_find_bounds(const cucore_view *view,
                                                    cucorei_view_bounds *extent) {
    int64_t item = cucorei_view_item_bits(view), step, bits;
    int64_t below = 0;  /* how many elements the lowest one lies before data */
    uint64_t width = 0; /* how many elements the highest one lies after the lowest */
    for (int axis = 0; axis < view->ndim; axis++) {
        if (!cucorei_checked_multiply(view->strides[axis], view->shape[axis] - 1, &step))
            return CUCOREI_FLAW_STRIDES_OVERFLOW;
        width += (uint64_t)(step < 0 ? -step : step);
        if (width > INT64_MAX) return CUCOREI_FLAW_STRIDES_OVERFLOW;
        if (step < 0) below -= step;
    }
    if (!cucorei_checked_multiply((int64_t)width, item, &bits) || bits > INT64_MAX - item - 7)
        return CUCOREI_FLAW_STRIDES_OVERFLOW;
    extent->low = -(int64_t)((uint64_t)(below * item + 7) / 8);
    extent->high = (int64_t)((uint64_t)(bits - below * item + item + 7) / 8);
    uintptr_t address = (uintptr_t)view->data;
    bool wraps = address < (uint64_t)-extent->low || address > UINTPTR_MAX - (uint64_t)extent->high;
    return wraps ? CUCOREI_FLAW_STRIDES_OVERFLOW : CUCOREI_FLAW_NONE;
}

/* Checks a view's location, dtype and rank. */
static inline cucorei_flaw cucorei_view_check_basics(const cucore_view *view) {
    int32_t kind = view->location.kind;
    if (kind != CUCORE_MEMORY_HOST && kind != CUCORE_MEMORY_DEVICE &&
        kind != CUCORE_MEMORY_PINNED && kind != CUCORE_MEMORY_MANAGED)
        return CUCOREI_FLAW_UNKNOWN_DEVICE;
    if (kind == CUCORE_MEMORY_DEVICE && view->location.device < 0)
        return CUCOREI_FLAW_NEGATIVE_DEVICE;
    if (!cucore_dtype_is_known(view->dtype)) return CUCOREI_FLAW_UNKNOWN_DTYPE;
    return view->ndim < 0 || view->ndim > CUCORE_MAX_DIMS ? CUCOREI_FLAW_BAD_RANK
                                                          : CUCOREI_FLAW_NONE;
}

/* Checks all of a view but its data and strides. Sets extent->count, and zeroes the rest of
 * *extent. */
static inline cucorei_flaw cucorei_view_measure_shape(const cucore_view *view,
                                                      cucorei_view_bounds *extent) {
    cucorei_flaw flaw = cucorei_view_check_basics(view);
    extent->count = extent->low = extent->high = 0;
    return flaw ? flaw : cucorei_view_count_elements(view, &extent->count);
}

/* Measures the usual view in one pass, without checking each step for overflow. This serves a view
 * of whole bytes whose numbers all fit 32 bits. For any other view, valid or not, it returns
 * false. */
static inline bool cucorei_view_measure_fast(const cucore_view *view, cucorei_view_bounds *extent) {
    uint64_t count = 1, above = 0, all = 0, item = cucore_dtype_bits(view->dtype);
    if (cucorei_view_check_basics(view)) return false;
    for (int axis = 0; axis < view->ndim; axis++) {
        uint64_t last = (uint64_t)view->shape[axis] - 1, stride = (uint64_t)view->strides[axis];
        count *= last + 1;
        above += last * stride;
        /* A negative stride, or an extent of 0, is a huge number here, and fails the test below. */
        all |= last | stride | count | above;
    }
    if (all >> 32 || item % 8 || (uintptr_t)view->data - 1 >= INT64_MAX) return false;
    extent->count = (int64_t)count;
    extent->low = 0;
    extent->high = (int64_t)((above + 1) * (item / 8));
    return true;
}

/* Checks and measures a view, without looking at its buffer. If there is no flaw, every offset and
 * size in the view fits an int64_t even when it is counted in bits. */
static inline cucorei_flaw cucorei_view_measure(const cucore_view *view,
                                                cucorei_view_bounds *extent) {
    if (cucorei_view_measure_fast(view, extent)) return CUCOREI_FLAW_NONE;
    cucorei_flaw flaw = cucorei_view_measure_shape(view, extent);
    if (flaw || !extent->count) return flaw;
    return view->data ? cucorei_view_find_bounds(view, extent) : CUCOREI_FLAW_NO_DATA;
}

/* Sets a view's rank, shape and strides, which are row-major if strides is NULL. This checks only
 * what it needs to copy them, and leaves the rest to cucorei_view_measure. */
static inline cucorei_flaw cucorei_view_set_layout(cucore_view *view, int ndim,
                                                   const int64_t *shape, const int64_t *strides) {
    uint64_t dense = 1; /* this wraps around only for a shape that will be refused */
    view->ndim = ndim;
    if (ndim < 0 || ndim > CUCORE_MAX_DIMS) return CUCOREI_FLAW_BAD_RANK;
    if (ndim && !shape) return CUCOREI_FLAW_NO_SHAPE;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides ? strides[axis] : (int64_t)dense;
        if (shape[axis]) dense *= (uint64_t)shape[axis];
    }
    return CUCOREI_FLAW_NONE;
}

/* Restores negative strides that a producer has mangled. Some producers divide a negative stride in
 * bytes by the item size as if it were unsigned, which gives a huge positive number. */
static inline void cucorei_view_repair_strides(cucore_view *view) {
    int64_t size = cucorei_view_item_bits(view) % 8 ? 0 : cucorei_view_item_bits(view) / 8;
    for (int axis = 0; axis < view->ndim && size > 1; axis++) {
        int64_t stride = view->strides[axis], bytes;
        if (stride > INT32_MAX && !cucorei_checked_multiply(stride, size, &bytes) &&
            (uint64_t)stride <= UINT64_MAX / (uint64_t)size)
            view->strides[axis] = (int64_t)((uint64_t)stride * (uint64_t)size) / size;
    }
}

/* Completes, checks and measures a view whose data, location, dtype and flags have been copied from
 * a DLTensor. The other arguments are the tensor's remaining fields. */
static inline cucorei_flaw cucorei_view_set_tensor_layout(cucore_view *view, uint64_t byte_offset,
                                                          int ndim, const int64_t *shape,
                                                          const int64_t *strides,
                                                          cucorei_view_bounds *extent) {
    cucorei_flaw flaw = cucorei_view_set_layout(view, ndim, shape, strides);
    if (flaw) return flaw;
    if (byte_offset > UINTPTR_MAX - (uintptr_t)view->data) return CUCOREI_FLAW_STRIDES_OVERFLOW;
    if (view->data) view->data = (void *)((uintptr_t)view->data + byte_offset);
    if (view->location.kind != CUCORE_MEMORY_DEVICE) view->location.device = 0;
    if (cucorei_view_measure_fast(view, extent)) return CUCOREI_FLAW_NONE;
    cucorei_view_repair_strides(view);
    return cucorei_view_measure(view, extent);
}

/* Returns the status that reports a flaw, or CUCORE_OK if there is none. */
static inline cucore_status cucorei_flaw_status(cucorei_flaw flaw) {
    if (!flaw) return CUCORE_OK;
    return flaw <= CUCOREI_FLAW_UNKNOWN_DTYPE ? CUCORE_ERROR_UNSUPPORTED
                                              : CUCORE_ERROR_INVALID_ARGUMENT;
}

/* Returns whether the elements really have padding. The flag means nothing for a dtype of whole
 * bytes. */
static inline bool cucorei_view_is_padded(const cucore_view *view) {
    return view->padded && cucore_dtype_bits(view->dtype) % 8;
}
