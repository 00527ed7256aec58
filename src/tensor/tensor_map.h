#pragma once
#include "view.h"

/* ---- Tensor maps ----
 *
 * A tensor map describes a view to the tensor memory accelerator (TMA) of sm_90 and later. A map
 * goes into CUCORE_ARGS as it is, and arrives as a `const __grid_constant__ CUtensorMap`. It holds
 * its context and the view's buffer, which outlives that launch. None of these functions blocks.
 *
 * Every array here is in the view's order of axes, and the last axis must be dense. In a kernel,
 * coordinates go the other way round.
 *
 * The memory must not be ordinary host memory. Extents are 1 to 2^32, and strides are not
 * negative and below 2^40 bytes. A dtype that TMA lacks moves as unsigned integers. A box must
 * fit in a block's shared memory. Further rules come with the options:
 *   - With no interleave, the last axis has no step, and a row of the box, or an im2col pixel,
 *     is no wider than the swizzle.
 *   - An interleave needs rank 3 or more. One of 32 needs CUCORE_SWIZZLE_32, and multiples of 32
 *     bytes for the address and the strides.
 *   - Padded elements, which are those of 6 bits or with pad_4_bit, need those multiples too,
 *     rows of 128, a last extent that is a multiple of 128, and no swizzle below 128.
 *   - nan_fill needs floats of 16 bits or more.
 *   - The corners of im2col have 16, 8 or 5 signed bits, for rank 3, 4 or 5.
 *
 * What needs sm_100 also needs driver 12.8. */

#define CUCORE_TENSOR_MAP_MAX_DIMS 5
#define CUCORE_TENSOR_MAP_SIZE 128

/* How a box is shuffled across the banks of shared memory. The numbers are bytes. */
typedef enum cucore_swizzle {
    CUCORE_SWIZZLE_NONE = 0,
    CUCORE_SWIZZLE_32,
    CUCORE_SWIZZLE_64,
    CUCORE_SWIZZLE_128,
    CUCORE_SWIZZLE_128_ATOM_32, /* these three need sm_100 */
    CUCORE_SWIZZLE_128_ATOM_32_FLIP_8,
    CUCORE_SWIZZLE_128_ATOM_64
} cucore_swizzle;

typedef struct cucore_tensor_map_options {
    const char *label;
    unsigned steps[CUCORE_TENSOR_MAP_MAX_DIMS]; /* takes every nth element, up to 8; 0 is 1 */
    cucore_swizzle swizzle;
    unsigned interleave_bytes;   /* 0, 16 or 32: for layouts such as NC/8HWC8 */
    unsigned l2_promotion_bytes; /* 0, 64, 128 or 256: how much L2 fetches at a time */
    bool nan_fill;               /* floats outside the view are read as NaN rather than zero */
    bool tf32, flush_denormals;  /* for float32 */
    bool pad_4_bit; /* 16 elements take 16 bytes of shared memory, as those of 6 bits always do */
} cucore_tensor_map_options;

/* Creates a map for moving boxes of box[0] by box[1] ... elements, with each extent up to 256. The
 * view has rank 1 to 5, and elements of 1, 2, 4 or 8 bytes, or from sm_100 on, packed ones of 4 or
 * 6 bits. Its address, its strides other than the last, and a row of the box must be multiples of
 * 16 bytes. */
CUDA_CORE_API cucore_status cucore_tensor_map_create_tiled(cucore_context *context,
                                                           const cucore_view *view,
                                                           const unsigned *box,
                                                           const cucore_tensor_map_options *options,
                                                           cucore_tensor_map **map);

typedef enum cucore_im2col_mode {
    CUCORE_IM2COL_PLAIN = 0,
    CUCORE_IM2COL_WIDE, /* these two need sm_100, and take corners only for the width */
    CUCORE_IM2COL_WIDE_128
} cucore_im2col_mode;

typedef struct cucore_im2col {
    /* For each axis between the first and the last: how far the corners of the region that is
     * walked lie from those of the image. A filter of 3 with a padding of 1 has -1 for both. */
    int lower[CUCORE_TENSOR_MAP_MAX_DIMS - 2], upper[CUCORE_TENSOR_MAP_MAX_DIMS - 2];
    unsigned channels, pixels; /* how many one load moves: up to 256, and up to 1024 */
    cucore_im2col_mode mode;
} cucore_im2col;

/* Creates a map for gathering the columns of a convolution, from a view that is NWC, NHWC or
 * NDHWC. */
CUDA_CORE_API cucore_status cucore_tensor_map_create_im2col(
    cucore_context *context, const cucore_view *view, const cucore_im2col *im2col,
    const cucore_tensor_map_options *options, cucore_tensor_map **map);

/* Points a map at another view of the same dtype, shape and strides. Work that is already queued or
 * captured keeps the old view. Do not call this while another thread uses the map. */
CUDA_CORE_API cucore_status cucore_tensor_map_replace_address(cucore_tensor_map *map,
                                                              const cucore_view *view);

/* Lends the CUtensorMap, to copy into a struct or to the device. A copy keeps nothing alive. */
CUDA_CORE_API const void *cucore_tensor_map_data(const cucore_tensor_map *map);
