#pragma once
#include "view.h"

/* ---- Private: the arithmetic of layouts, inline for the sake of the DLTensor converters ---- */

typedef enum cucorei_flaw {
    CUCOREI_FLAWLESS = 0,
    CUCOREI_UNKNOWN_DEVICE, /* these two are well-formed, but unsupported */
    CUCOREI_UNKNOWN_DTYPE,
    CUCOREI_BAD_RANK,
    CUCOREI_NO_SHAPE,
    CUCOREI_NEGATIVE_DEVICE,
    CUCOREI_NEGATIVE_EXTENT,
    CUCOREI_SHAPE_OVERFLOWS,
    CUCOREI_STRIDES_OVERFLOW,
    CUCOREI_NO_DATA
} cucorei_flaw;

typedef struct cucorei_extent {
    int64_t count;
    int64_t low, high; /* the first byte reached, and the one after the last, counted from data */
} cucorei_extent;

/* False on overflow. INT64_MIN counts as one, so that every product can be negated. */
static inline bool cucorei_multiply(int64_t a, int64_t b, int64_t *product) {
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

/* How far apart neighbouring elements are. */
static inline int64_t cucorei_item_bits(const cucore_view *view) {
    return (int64_t)(view->padded ? 8 * cucore_dtype_size(view->dtype)
                                  : cucore_dtype_bits(view->dtype));
}

static inline cucorei_flaw cucorei_count_elements(const cucore_view *view, int64_t *count) {
    int64_t product = 1, bits;
    bool empty = false;
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t extent = view->shape[axis];
        if (extent > 0 && cucorei_multiply(product, extent, &product)) continue;
        if (extent) return extent < 0 ? CUCOREI_NEGATIVE_EXTENT : CUCOREI_SHAPE_OVERFLOWS;
        empty = true;
    }
    if (!cucorei_multiply(product, 8 * (int64_t)cucore_dtype_size(view->dtype), &bits))
        return CUCOREI_SHAPE_OVERFLOWS;
    *count = empty ? 0 : product;
    return CUCOREI_FLAWLESS;
}

static inline cucorei_flaw cucorei_find_reach(const cucore_view *view, cucorei_extent *extent) {
    int64_t item = cucorei_item_bits(view), below = 0, step, bits;
    uint64_t width = 0; /* in elements, as are below and step */
    for (int axis = 0; axis < view->ndim; axis++) {
        if (!cucorei_multiply(view->strides[axis], view->shape[axis] - 1, &step))
            return CUCOREI_STRIDES_OVERFLOW;
        if ((width += (uint64_t)(step < 0 ? -step : step)) > INT64_MAX)
            return CUCOREI_STRIDES_OVERFLOW;
        if (step < 0) below -= step;
    }
    if (!cucorei_multiply((int64_t)width, item, &bits) || bits > INT64_MAX - item - 7)
        return CUCOREI_STRIDES_OVERFLOW;
    extent->low = -(int64_t)((uint64_t)(below * item + 7) / 8);
    extent->high = (int64_t)((uint64_t)(bits - below * item + item + 7) / 8);
    uintptr_t address = (uintptr_t)view->data;
    bool wraps = address < (uint64_t)-extent->low || address > UINTPTR_MAX - (uint64_t)extent->high;
    return wraps ? CUCOREI_STRIDES_OVERFLOW : CUCOREI_FLAWLESS;
}

/* Its location, dtype and rank. */
static inline cucorei_flaw cucorei_check_nature(const cucore_view *view) {
    int32_t kind = view->location.kind;

    if (kind != CUCORE_MEMORY_HOST && kind != CUCORE_MEMORY_DEVICE &&
        kind != CUCORE_MEMORY_PINNED && kind != CUCORE_MEMORY_MANAGED)
        return CUCOREI_UNKNOWN_DEVICE;
    if (kind == CUCORE_MEMORY_DEVICE && view->location.device < 0) return CUCOREI_NEGATIVE_DEVICE;
    if (!cucore_dtype_is_known(view->dtype)) return CUCOREI_UNKNOWN_DTYPE;
    return view->ndim < 0 || view->ndim > CUCORE_MAX_DIMS ? CUCOREI_BAD_RANK : CUCOREI_FLAWLESS;
}

/* All but its data and strides. */
static inline cucorei_flaw cucorei_measure_shape(const cucore_view *view, cucorei_extent *extent) {
    cucorei_flaw flaw = cucorei_check_nature(view);
    extent->count = extent->low = extent->high = 0;
    return flaw ? flaw : cucorei_count_elements(view, &extent->count);
}

/* Most views are so far from every limit that one pass with no checks measures them. */
static inline bool cucorei_measure_modest(const cucore_view *view, cucorei_extent *extent) {
    uint64_t count = 1, above = 0, all = 0, item = cucore_dtype_bits(view->dtype);
    if (cucorei_check_nature(view)) return false;
    for (int axis = 0; axis < view->ndim; axis++) {
        uint64_t last = (uint64_t)view->shape[axis] - 1, stride = (uint64_t)view->strides[axis];
        count *= last + 1;
        above += last * stride;
        all |=
            last | stride | count | above; /* a negative stride, or an extent of 0, is huge here */
    }
    if (all >> 32 || item % 8 || (uintptr_t)view->data - 1 >= INT64_MAX) return false;
    extent->count = (int64_t)count;
    extent->low = 0;
    extent->high = (int64_t)((above + 1) * (item / 8));
    return true;
}

/* In a flawless view, every offset and size fits an int64_t even when counted in bits. */
static inline cucorei_flaw cucorei_measure(const cucore_view *view, cucorei_extent *extent) {
    if (cucorei_measure_modest(view, extent)) return CUCOREI_FLAWLESS;
    cucorei_flaw flaw = cucorei_measure_shape(view, extent);
    if (flaw || !extent->count) return flaw;
    return view->data ? cucorei_find_reach(view, extent) : CUCOREI_NO_DATA;
}

/* Sets the layout, for cucorei_measure to judge. strides NULL: row-major. */
static inline cucorei_flaw cucorei_lay_out(cucore_view *view, int ndim, const int64_t *shape,
                                           const int64_t *strides) {
    uint64_t dense = 1; /* wraps around for a shape that will be refused */
    view->ndim = ndim;
    if (ndim < 0 || ndim > CUCORE_MAX_DIMS) return CUCOREI_BAD_RANK;
    if (ndim && !shape) return CUCOREI_NO_SHAPE;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides ? strides[axis] : (int64_t)dense;
        if (shape[axis]) dense *= (uint64_t)shape[axis];
    }
    return CUCOREI_FLAWLESS;
}

/* Some producers divide a negative byte stride by the item size as if it were unsigned. */
static inline void cucorei_repair_strides(cucore_view *view) {
    int64_t size = cucorei_item_bits(view) % 8 ? 0 : cucorei_item_bits(view) / 8;
    for (int axis = 0; axis < view->ndim && size > 1; axis++) {
        int64_t stride = view->strides[axis], bytes;
        if (stride > INT32_MAX && !cucorei_multiply(stride, size, &bytes) &&
            (uint64_t)stride <= UINT64_MAX / (uint64_t)size)
            view->strides[axis] = (int64_t)((uint64_t)stride * (uint64_t)size) / size;
    }
}

/* Completes a view whose data, location, dtype and flags come from a DLTensor. */
static inline cucorei_flaw cucorei_lay_out_tensor(cucore_view *view, uint64_t byte_offset, int ndim,
                                                  const int64_t *shape, const int64_t *strides,
                                                  cucorei_extent *extent) {
    cucorei_flaw flaw = cucorei_lay_out(view, ndim, shape, strides);
    if (flaw) return flaw;
    if (byte_offset > UINTPTR_MAX - (uintptr_t)view->data) return CUCOREI_STRIDES_OVERFLOW;
    if (view->data) view->data = (void *)((uintptr_t)view->data + byte_offset);
    if (view->location.kind != CUCORE_MEMORY_DEVICE) view->location.device = 0;
    if (cucorei_measure_modest(view, extent)) return CUCOREI_FLAWLESS;
    cucorei_repair_strides(view);
    return cucorei_measure(view, extent);
}

static inline cucore_status cucorei_status_of_flaw(cucorei_flaw flaw) {
    if (!flaw) return CUCORE_OK;
    return flaw <= CUCOREI_UNKNOWN_DTYPE ? CUCORE_ERROR_UNSUPPORTED : CUCORE_ERROR_INVALID_ARGUMENT;
}

static inline bool cucorei_is_padded(const cucore_view *view) {
    return view->padded && cucore_dtype_bits(view->dtype) % 8;
}
