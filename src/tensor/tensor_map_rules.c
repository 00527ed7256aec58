#pragma once
#include "tensor_map.h"
#include "view.c"

/* ---- What the hardware asks of a tensor map ----
 *
 * The driver answers every breach with "invalid value", so each rule is checked here by name. */

/* The arguments of the driver's encoders, whose first axis is the view's last. */
typedef struct cucorei_map_layout {
    int type, interleave, swizzle, promotion, fill;
    unsigned rank, bits, alignment; /* of an element; of the address and the strides, in bytes */
    cucorei_cuuint64_t extents[CUCORE_TENSOR_MAP_MAX_DIMS];
    cucorei_cuuint64_t strides[CUCORE_TENSOR_MAP_MAX_DIMS]; /* in bytes, from the second axis on */
    cucorei_cuuint32_t steps[CUCORE_TENSOR_MAP_MAX_DIMS], box[CUCORE_TENSOR_MAP_MAX_DIMS];
    int lower[CUCORE_TENSOR_MAP_MAX_DIMS - 2], upper[CUCORE_TENSOR_MAP_MAX_DIMS - 2];
} cucorei_map_layout;

/* Whether shared memory gives each of its elements a whole byte. */
static bool cucorei_map_is_padded(const cucorei_map_layout *layout) {
    return layout->type >= CUCOREI_CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
}

static bool cucorei_map_is_of_floats(cucore_dtype dtype) {
    return dtype.lanes == 1 && dtype.bits <= 64 &&
           (dtype.code == CUCORE_DTYPE_FLOAT || dtype.code == CUCORE_DTYPE_BFLOAT);
}

/* What the hardware does not know, it moves as unsigned integers. -1 if there is no such size. */
static int cucorei_map_type(cucore_dtype dtype, int64_t bits,
                            const cucore_tensor_map_options *options) {
    bool floats = cucorei_map_is_of_floats(dtype);
    bool is_signed = dtype.code == CUCORE_DTYPE_INT && dtype.lanes == 1;
    switch (bits) {
    case 4:
        return options->pad_4_bit ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B
                                  : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B;
    case 6: return CUCOREI_CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
    case 8: return CUCOREI_CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 16:
        if (!floats) return CUCOREI_CU_TENSOR_MAP_DATA_TYPE_UINT16;
        return dtype.code == CUCORE_DTYPE_FLOAT ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case 32:
        if (!floats)
            return is_signed ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_INT32
                             : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_UINT32;
        if (options->tf32)
            return options->flush_denormals ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ
                                            : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
        return options->flush_denormals ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ
                                        : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case 64:
        if (floats) return CUCOREI_CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
        return is_signed ? CUCOREI_CU_TENSOR_MAP_DATA_TYPE_INT64
                         : CUCOREI_CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default: return -1;
    }
}

static cucore_status cucorei_map_elements(const cucore_view *view,
                                          const cucore_tensor_map_options *options,
                                          cucorei_map_layout *layout) {
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucore_dtype_name(view->dtype, name);
    layout->bits = (unsigned)cucorei_item_bits(view);
    layout->type = cucorei_map_type(view->dtype, layout->bits, options);
    layout->fill = options->nan_fill;
    if (layout->type < 0)
        return CUCOREI_UNSUPPORTED("a tensor map cannot have elements of %s, which take %u bits",
                                   name, layout->bits);
    if ((options->tf32 || options->flush_denormals) &&
        !cucore_dtype_equal(view->dtype, CUCORE_FLOAT32))
        return CUCOREI_INVALID("tf32 and flush_denormals are for float32, not %s", name);
    if (options->pad_4_bit && layout->bits != 4)
        return CUCOREI_INVALID("pad_4_bit is for packed elements of 4 bits, not %s", name);
    if (options->nan_fill && !cucorei_map_is_of_floats(view->dtype))
        return CUCOREI_INVALID("nan_fill is for floats of 16 bits or more, not %s", name);
    return CUCORE_OK;
}

static cucore_status cucorei_map_modes(const cucore_tensor_map_options *options,
                                       cucorei_map_layout *layout) {
    unsigned interleave = options->interleave_bytes, promotion = options->l2_promotion_bytes;
    cucore_swizzle swizzle = options->swizzle;
    if ((unsigned)swizzle > CUCORE_SWIZZLE_128_ATOM_64)
        return CUCOREI_INVALID("%d is no cucore_swizzle", (int)swizzle);
    if (interleave && interleave != 16 && interleave != 32)
        return CUCOREI_INVALID("interleave_bytes is %u, and must be 0, 16 or 32", interleave);
    if (promotion && promotion != 64 && promotion != 128 && promotion != 256)
        return CUCOREI_INVALID("l2_promotion_bytes is %u, and must be 0, 64, 128 or 256",
                               promotion);
    if (interleave && (layout->rank < 3 || layout->bits == 6))
        return CUCOREI_INVALID("interleaving needs a rank of 3 or more, and no 6-bit elements");
    if (interleave == 32 && swizzle != CUCORE_SWIZZLE_32)
        return CUCOREI_INVALID("an interleave of 32 bytes needs CUCORE_SWIZZLE_32");
    if (cucorei_map_is_padded(layout) && swizzle && swizzle != CUCORE_SWIZZLE_128 &&
        swizzle != CUCORE_SWIZZLE_128_ATOM_32 &&
        !(swizzle == CUCORE_SWIZZLE_128_ATOM_64 && layout->bits == 6))
        return CUCOREI_INVALID("padded elements take no swizzle but CUCORE_SWIZZLE_128, its "
                               "ATOM_32 and, with 6 bits, its ATOM_64");
    layout->swizzle = (int)swizzle;
    layout->interleave = (int)interleave / 16;
    layout->promotion = promotion == 256 ? 3 : (int)promotion / 64;
    layout->alignment = interleave == 32 || cucorei_map_is_padded(layout) ? 32 : 16;
    return CUCORE_OK;
}

/* An axis of extent 1 is never stepped along, so whatever stride it has becomes 0. */
static cucore_status cucorei_map_axis(const cucore_view *view, int axis, unsigned step,
                                      cucorei_map_layout *layout) {
    int theirs = view->ndim - 1 - axis;
    long long extent = view->shape[axis], stride = extent > 1 ? view->strides[axis] : 0;
    if (extent < 1 || extent > 1LL << 32)
        return CUCOREI_INVALID("axis %d has an extent of %lld, and must have 1 to 2^32", axis,
                               extent);
    if (step > 8)
        return CUCOREI_INVALID("axis %d has a step of %u, past the limit of 8", axis, step);
    layout->extents[theirs] = (cucorei_cuuint64_t)extent;
    layout->steps[theirs] = step ? step : 1;
    if (!theirs) {
        unsigned unit = cucorei_map_is_padded(layout) ? 128 : layout->bits == 4 ? 2 : 1;
        if (extent > 1 && stride != 1)
            return CUCOREI_INVALID("the last axis must be dense, and has a stride of %lld", stride);
        if (step > 1 && !layout->interleave)
            return CUCOREI_INVALID("the last axis can have a step only if it is interleaved");
        if (extent % unit == 0) return CUCORE_OK;
        return CUCOREI_INVALID("the last axis has %lld packed elements, and must have a multiple "
                               "of %u",
                               extent, unit);
    }
    if (stride < 0 || stride > ((8LL << 40) - 1) / layout->bits)
        return CUCOREI_INVALID("the stride of axis %d must not be negative or reach 2^40 bytes",
                               axis);
    long long bits = stride * layout->bits;
    layout->strides[theirs - 1] = (cucorei_cuuint64_t)bits / 8;
    if (bits % (8LL * layout->alignment) == 0) return CUCORE_OK;
    return CUCOREI_INVALID("the stride of axis %d is %lld bytes, and must be a multiple of %u",
                           axis, bits / 8, layout->alignment);
}

static cucore_status cucorei_map_view(const cucore_view *view,
                                      const cucore_tensor_map_options *options,
                                      cucorei_map_layout *layout) {
    cucorei_extent extent;
    memset(layout, 0, sizeof *layout);
    CUCOREI_TRY(cucorei_check_view(view, "view", &extent));
    if (view->ndim < 1 || view->ndim > CUCORE_TENSOR_MAP_MAX_DIMS)
        return CUCOREI_INVALID("a tensor map needs a rank of 1 to 5, not %d", view->ndim);
    if (view->location.kind == CUCORE_MEMORY_HOST)
        return CUCOREI_INVALID("a tensor map cannot be over ordinary host memory");
    layout->rank = (unsigned)view->ndim;
    CUCOREI_TRY(cucorei_map_elements(view, options, layout));
    CUCOREI_TRY(cucorei_map_modes(options, layout));
    for (int axis = view->ndim - 1; axis >= 0; axis--)
        CUCOREI_TRY(cucorei_map_axis(view, axis, options->steps[axis], layout));
    unsigned past = (unsigned)((uintptr_t)view->data % layout->alignment);
    if (!past) return CUCORE_OK;
    return CUCOREI_INVALID("the view's address must be a multiple of %u bytes, and is %u past one",
                           layout->alignment, past);
}

/* The innermost stretch that one load moves. */
static cucore_status cucorei_map_row(const cucorei_map_layout *layout, unsigned elements,
                                     const char *what) {
    unsigned bits = elements * layout->bits;
    unsigned widest = layout->swizzle < CUCORE_SWIZZLE_128 ? 16u << layout->swizzle : 128;
    if (cucorei_map_is_padded(layout) && elements != 128)
        return CUCOREI_INVALID("%s must have 128 padded elements, not %u", what, elements);
    if (layout->interleave) return CUCORE_OK;
    if (bits % 128)
        return CUCOREI_INVALID("%s has %u bytes, and must have a multiple of 16", what, bits / 8);
    if (!layout->swizzle || bits / 8 <= widest) return CUCORE_OK;
    return CUCOREI_INVALID("%s has %u bytes, past the swizzle's %u", what, bits / 8, widest);
}

static cucore_status cucorei_map_box(const unsigned *box, cucorei_map_layout *layout) {
    CUCOREI_NEED(box);
    for (unsigned axis = 0; axis < layout->rank; axis++) {
        if (box[axis] < 1 || box[axis] > 256)
            return CUCOREI_INVALID("box[%u] is %u, and must be 1 to 256", axis, box[axis]);
        layout->box[layout->rank - 1 - axis] = box[axis];
    }
    return cucorei_map_row(layout, layout->box[0], "a row of the box");
}

/* The corners of all axes share 16 bits. */
static cucore_status cucorei_map_corners(const cucore_im2col *im2col, cucorei_map_layout *layout) {
    unsigned axes = layout->rank - 2;
    int limit = 1 << (16 / (im2col->mode ? 1 : axes) - 1);
    for (unsigned i = 0; i < axes; i++) {
        unsigned theirs = axes - 1 - i;
        int lower = layout->lower[theirs] = im2col->lower[i];
        int upper = layout->upper[theirs] = im2col->upper[i];
        if (im2col->mode && theirs && (lower || upper))
            return CUCOREI_INVALID("a wide mode takes corners only for the width");
        if (lower < -limit || lower >= limit || upper < -limit || upper >= limit)
            return CUCOREI_INVALID("lower[%u] and upper[%u] are %d and %d, and must be %d to %d", i,
                                   i, lower, upper, -limit, limit - 1);
        if ((long long)layout->extents[theirs + 1] + upper - lower < 1)
            return CUCOREI_INVALID("lower[%u] and upper[%u] leave nothing between them", i, i);
    }
    return CUCORE_OK;
}

static cucore_status cucorei_map_columns(const cucore_im2col *im2col, cucorei_map_layout *layout) {
    if ((unsigned)im2col->mode > CUCORE_IM2COL_WIDE_128)
        return CUCOREI_INVALID("%d is no cucore_im2col_mode", (int)im2col->mode);
    if (layout->rank < 3)
        return CUCOREI_INVALID("im2col needs a rank of 3 to 5, not %u", layout->rank);
    if (im2col->channels < 1 || im2col->channels > 256)
        return CUCOREI_INVALID("channels is %u, and must be 1 to 256", im2col->channels);
    if (im2col->mode != CUCORE_IM2COL_WIDE_128 && (im2col->pixels < 1 || im2col->pixels > 1024))
        return CUCOREI_INVALID("pixels is %u, and must be 1 to 1024", im2col->pixels);
    if (im2col->mode &&
        (layout->swizzle < CUCORE_SWIZZLE_64 || layout->swizzle > CUCORE_SWIZZLE_128_ATOM_32))
        return CUCOREI_INVALID("a wide mode needs CUCORE_SWIZZLE_64, _128 or _128_ATOM_32");
    layout->box[0] = im2col->channels;
    layout->box[1] = im2col->mode == CUCORE_IM2COL_WIDE_128 ? 128 : im2col->pixels;
    CUCOREI_TRY(cucorei_map_corners(im2col, layout));
    return cucorei_map_row(layout, im2col->channels, "a pixel");
}

/* im2col is NULL for a tiled map. */
static cucore_status cucorei_map_suits_device(int device, const cucorei_map_layout *layout,
                                              const cucore_im2col *im2col) {
    const char *newer = layout->bits < 8                       ? "a tensor map of packed elements"
                        : layout->swizzle > CUCORE_SWIZZLE_128 ? "a swizzle with an atom"
                        : im2col && im2col->mode               ? "a wide im2col mode"
                                                               : NULL;
    int major = 0, minor = 0, shared = 0, needed = newer ? 10 : 9;
    unsigned long long bits = layout->bits;
    if (newer) CUCOREI_NEED_CALL(TensorMapEncodeIm2colWide, newer); /* they all came with it */
    CUCOREI_TRY(cucorei_compute_capability(device, &major, &minor));
    if (major < needed)
        return CUCOREI_UNSUPPORTED("%s needs sm_%d0 or later, and device %d is sm_%d",
                                   newer ? newer : "a tensor map", needed, device,
                                   10 * major + minor);
    CUCOREI_TRY(cucorei_device_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared));
    for (unsigned i = 0; i < layout->rank && layout->box[i]; i++)
        bits *= im2col ? layout->box[i] : (layout->box[i] - 1) / layout->steps[i] + 1;
    if (bits / 8 <= (unsigned)shared) return CUCORE_OK;
    return CUCOREI_INVALID("one load would move %llu bytes, past a block's %d of shared memory",
                           bits / 8, shared);
}
