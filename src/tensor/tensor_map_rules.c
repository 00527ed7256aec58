#include "internal.h"

/* ---- What the hardware asks of a tensor map ----
 *
 * The driver answers every broken rule with "invalid value", so each rule is checked here and has a
 * message of its own. The same functions translate a view and its options into the driver's
 * arguments. The driver numbers axes the other way round: its first axis is the view's last. */

enum {
    CUCOREI_TMA_MAX_STEP = 8,
    CUCOREI_TMA_MAX_BOX = 256, /* elements along an axis of a box, or channels of a pixel */
    CUCOREI_TMA_MAX_PIXELS = 1024,
    CUCOREI_TMA_PADDED_ROW = 128, /* the elements in a row, if shared memory pads them */
    CUCOREI_TMA_CORNER_BITS = 16  /* the lower corners of all axes share these, as do the upper */
};

/* Returns whether the elements are packed in the view, but take a whole byte each in shared
 * memory. */
static bool cucorei_tma_is_padded(const cucorei_tma_layout *layout) {
    return layout->type >= CUCOREI_CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
}

static bool cucorei_tma_dtype_is_float(cucore_dtype dtype) {
    return dtype.lanes == 1 && dtype.bits <= 64 &&
           (dtype.code == CUCORE_DTYPE_FLOAT || dtype.code == CUCORE_DTYPE_BFLOAT);
}

/* Returns the driver's data type for a dtype whose elements take `bits` bits, or -1 if the hardware
 * has no type of that size. A dtype that the hardware does not know is moved as unsigned
 * integers. */
static int cucorei_tma_data_type(cucore_dtype dtype, int64_t bits,
                                 const cucore_tensor_map_options *options) {
    bool floats = cucorei_tma_dtype_is_float(dtype);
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

/* Checks the dtype and the options that depend on it, and sets the layout's bits, type and fill. */
static cucore_status cucorei_tma_set_elements(const cucore_view *view,
                                              const cucore_tensor_map_options *options,
                                              cucorei_tma_layout *layout) {
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucore_dtype_name(view->dtype, name);
    layout->bits = (unsigned)cucorei_view_item_bits(view);
    layout->type = cucorei_tma_data_type(view->dtype, layout->bits, options);
    layout->fill = options->nan_fill;
    if (layout->type < 0)
        return CUCOREI_UNSUPPORTED("a tensor map cannot have elements of %s, which take %u bits",
                                   name, layout->bits);
    if ((options->tf32 || options->flush_denormals) &&
        !cucore_dtype_equal(view->dtype, CUCORE_FLOAT32))
        return CUCOREI_INVALID("tf32 and flush_denormals are for float32, not %s", name);
    if (options->pad_4_bit && layout->bits != 4)
        return CUCOREI_INVALID("pad_4_bit is for packed elements of 4 bits, not %s", name);
    if (options->nan_fill && !cucorei_tma_dtype_is_float(view->dtype))
        return CUCOREI_INVALID("nan_fill is for floats of 16 bits or more, not %s", name);
    return CUCORE_OK;
}

/* Checks the swizzle, interleave and L2 promotion, and sets them and the alignment in the
 * layout. */
static cucore_status cucorei_tma_set_modes(const cucore_tensor_map_options *options,
                                           cucorei_tma_layout *layout) {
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
    if (cucorei_tma_is_padded(layout) && swizzle && swizzle != CUCORE_SWIZZLE_128 &&
        swizzle != CUCORE_SWIZZLE_128_ATOM_32 &&
        !(swizzle == CUCORE_SWIZZLE_128_ATOM_64 && layout->bits == 6))
        return CUCOREI_INVALID("padded elements take no swizzle but CUCORE_SWIZZLE_128, its "
                               "ATOM_32 and, with 6 bits, its ATOM_64");
    layout->swizzle = (int)swizzle;
    /* The driver numbers the interleaves 0, 16 and 32 from 0, and likewise the promotions 0, 64,
     * 128 and 256. */
    layout->interleave = (int)interleave / 16;
    layout->promotion = promotion == 256 ? 3 : (int)promotion / 64;
    layout->alignment = interleave == 32 || cucorei_tma_is_padded(layout) ? 32 : 16;
    return CUCORE_OK;
}

/* Checks the view's last axis, along which the elements must be adjacent. */
static cucore_status cucorei_tma_check_last_axis(const cucorei_tma_layout *layout, long long extent,
                                                 long long stride, unsigned step) {
    unsigned unit = layout->bits == 4 ? 2 : 1;
    if (cucorei_tma_is_padded(layout)) unit = CUCOREI_TMA_PADDED_ROW;
    if (extent > 1 && stride != 1)
        return CUCOREI_INVALID("the last axis must be dense, and has a stride of %lld", stride);
    if (step > 1 && !layout->interleave)
        return CUCOREI_INVALID("the last axis can have a step only if it is interleaved");
    if (extent % unit == 0) return CUCORE_OK;
    return CUCOREI_INVALID("the last axis has %lld packed elements, and must have a multiple of %u",
                           extent, unit);
}

/* Checks one axis of the view, and sets its extent, step and stride in the layout. An axis of
 * extent 1 is never stepped along, so whatever stride it has becomes 0. */
static cucore_status cucorei_tma_set_axis(const cucore_view *view, int axis, unsigned step,
                                          cucorei_tma_layout *layout) {
    const long long stride_limit_in_bits = 8LL << 40;
    int driver_axis = view->ndim - 1 - axis;
    long long extent = view->shape[axis], stride = extent > 1 ? view->strides[axis] : 0;
    if (extent < 1 || extent > 1LL << 32)
        return CUCOREI_INVALID("axis %d has an extent of %lld, and must have 1 to 2^32", axis,
                               extent);
    if (step > CUCOREI_TMA_MAX_STEP)
        return CUCOREI_INVALID("axis %d has a step of %u, past the limit of 8", axis, step);
    layout->extents[driver_axis] = (cucorei_cuuint64_t)extent;
    layout->steps[driver_axis] = step ? step : 1;
    if (driver_axis == 0) return cucorei_tma_check_last_axis(layout, extent, stride, step);
    if (stride < 0 || stride > (stride_limit_in_bits - 1) / layout->bits)
        return CUCOREI_INVALID("the stride of axis %d must not be negative or reach 2^40 bytes",
                               axis);
    long long bits = stride * layout->bits;
    layout->strides[driver_axis - 1] = (cucorei_cuuint64_t)bits / 8;
    if (bits % (8LL * layout->alignment) == 0) return CUCORE_OK;
    return CUCOREI_INVALID("the stride of axis %d is %lld bytes, and must be a multiple of %u",
                           axis, bits / 8, layout->alignment);
}

CUCOREI_SHARED cucore_status cucorei_tma_layout_init(const cucore_view *view,
                                                     const cucore_tensor_map_options *options,
                                                     cucorei_tma_layout *layout) {
    cucorei_view_bounds extent;
    memset(layout, 0, sizeof *layout);
    CUCOREI_TRY(cucorei_view_check(view, "view", &extent));
    if (view->ndim < 1 || view->ndim > CUCORE_TENSOR_MAP_MAX_DIMS)
        return CUCOREI_INVALID("a tensor map needs a rank of 1 to 5, not %d", view->ndim);
    if (view->location.kind == CUCORE_MEMORY_HOST)
        return CUCOREI_INVALID("a tensor map cannot be over ordinary host memory");
    layout->rank = (unsigned)view->ndim;
    CUCOREI_TRY(cucorei_tma_set_elements(view, options, layout));
    CUCOREI_TRY(cucorei_tma_set_modes(options, layout));
    for (int axis = view->ndim - 1; axis >= 0; axis--)
        CUCOREI_TRY(cucorei_tma_set_axis(view, axis, options->steps[axis], layout));
    unsigned past = (unsigned)((uintptr_t)view->data % layout->alignment);
    if (!past) return CUCORE_OK;
    return CUCOREI_INVALID("the view's address must be a multiple of %u bytes, and is %u past one",
                           layout->alignment, past);
}

/* Checks the innermost row of elements that one load moves. Messages call the row `what`. */
static cucore_status cucorei_tma_check_row(const cucorei_tma_layout *layout, unsigned elements,
                                           const char *what) {
    unsigned bits = elements * layout->bits;
    /* The swizzles 1, 2 and 3 span 32, 64 and 128 bytes, and all later ones span 128. */
    unsigned widest = layout->swizzle < CUCORE_SWIZZLE_128 ? 16u << layout->swizzle : 128;
    if (cucorei_tma_is_padded(layout) && elements != CUCOREI_TMA_PADDED_ROW)
        return CUCOREI_INVALID("%s must have 128 padded elements, not %u", what, elements);
    if (layout->interleave) return CUCORE_OK;
    if (bits % 128)
        return CUCOREI_INVALID("%s has %u bytes, and must have a multiple of 16", what, bits / 8);
    if (!layout->swizzle || bits / 8 <= widest) return CUCORE_OK;
    return CUCOREI_INVALID("%s has %u bytes, past the swizzle's %u", what, bits / 8, widest);
}

CUCOREI_SHARED cucore_status cucorei_tma_set_box(const unsigned *box, cucorei_tma_layout *layout) {
    CUCOREI_NEED(box);
    for (unsigned axis = 0; axis < layout->rank; axis++) {
        if (box[axis] < 1 || box[axis] > CUCOREI_TMA_MAX_BOX)
            return CUCOREI_INVALID("box[%u] is %u, and must be 1 to 256", axis, box[axis]);
        layout->box[layout->rank - 1 - axis] = box[axis];
    }
    return cucorei_tma_check_row(layout, layout->box[0], "a row of the box");
}

/* Checks the corners of an im2col map, and adds them to the layout. The hardware keeps them as
 * signed numbers, and divides its bits among the axes. In a wide mode only the width has corners,
 * and gets all the bits. */
static cucore_status cucorei_tma_set_corners(const cucore_im2col *im2col,
                                             cucorei_tma_layout *layout) {
    unsigned axes = layout->rank - 2;
    unsigned bits_per_axis = CUCOREI_TMA_CORNER_BITS / (im2col->mode ? 1 : axes);
    int limit = 1 << (bits_per_axis - 1);
    for (unsigned i = 0; i < axes; i++) {
        unsigned driver_axis = axes - 1 - i;
        int lower = im2col->lower[i], upper = im2col->upper[i];
        layout->lower[driver_axis] = lower;
        layout->upper[driver_axis] = upper;
        if (im2col->mode && driver_axis && (lower || upper))
            return CUCOREI_INVALID("a wide mode takes corners only for the width");
        if (lower < -limit || lower >= limit || upper < -limit || upper >= limit)
            return CUCOREI_INVALID("lower[%u] and upper[%u] are %d and %d, and must be %d to %d", i,
                                   i, lower, upper, -limit, limit - 1);
        if ((long long)layout->extents[driver_axis + 1] + upper - lower < 1)
            return CUCOREI_INVALID("lower[%u] and upper[%u] leave nothing between them", i, i);
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_tma_set_im2col(const cucore_im2col *im2col,
                                                    cucorei_tma_layout *layout) {
    if ((unsigned)im2col->mode > CUCORE_IM2COL_WIDE_128)
        return CUCOREI_INVALID("%d is no cucore_im2col_mode", (int)im2col->mode);
    if (layout->rank < 3)
        return CUCOREI_INVALID("im2col needs a rank of 3 to 5, not %u", layout->rank);
    if (im2col->channels < 1 || im2col->channels > CUCOREI_TMA_MAX_BOX)
        return CUCOREI_INVALID("channels is %u, and must be 1 to 256", im2col->channels);
    if (im2col->mode != CUCORE_IM2COL_WIDE_128 &&
        (im2col->pixels < 1 || im2col->pixels > CUCOREI_TMA_MAX_PIXELS))
        return CUCOREI_INVALID("pixels is %u, and must be 1 to 1024", im2col->pixels);
    if (im2col->mode &&
        (layout->swizzle < CUCORE_SWIZZLE_64 || layout->swizzle > CUCORE_SWIZZLE_128_ATOM_32))
        return CUCOREI_INVALID("a wide mode needs CUCORE_SWIZZLE_64, _128 or _128_ATOM_32");
    layout->box[0] = im2col->channels;
    layout->box[1] = im2col->mode == CUCORE_IM2COL_WIDE_128 ? 128 : im2col->pixels;
    CUCOREI_TRY(cucorei_tma_set_corners(im2col, layout));
    return cucorei_tma_check_row(layout, im2col->channels, "a pixel");
}

/* Returns the words for a feature of the map that needs sm_100, or NULL if it uses none. */
static const char *cucorei_tma_sm100_feature(const cucorei_tma_layout *layout,
                                             const cucore_im2col *im2col) {
    if (layout->bits < 8) return "a tensor map of packed elements";
    if (layout->swizzle > CUCORE_SWIZZLE_128) return "a swizzle with an atom";
    if (im2col && im2col->mode) return "a wide im2col mode";
    return NULL;
}

CUCOREI_SHARED cucore_status cucorei_tma_check_device(int device, const cucorei_tma_layout *layout,
                                                      const cucore_im2col *im2col) {
    const char *newer = cucorei_tma_sm100_feature(layout, im2col);
    int major = 0, minor = 0, shared = 0, needed = newer ? 10 : 9;
    unsigned long long bits = layout->bits;
    /* All of those features arrived in the driver together with this entry point. */
    if (newer) CUCOREI_NEED_CALL(TensorMapEncodeIm2colWide, newer);
    CUCOREI_TRY(cucorei_device_get_capability(device, &major, &minor));
    if (major < needed)
        return CUCOREI_UNSUPPORTED("%s needs sm_%d0 or later, and device %d is sm_%d",
                                   newer ? newer : "a tensor map", needed, device,
                                   10 * major + minor);
    CUCOREI_TRY(cucorei_device_get_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared));
    for (unsigned i = 0; i < layout->rank && layout->box[i]; i++)
        bits *= im2col ? layout->box[i] : (layout->box[i] - 1) / layout->steps[i] + 1;
    if (bits / 8 <= (unsigned)shared) return CUCORE_OK;
    return CUCOREI_INVALID("one load would move %llu bytes, past a block's %d of shared memory",
                           bits / 8, shared);
}
