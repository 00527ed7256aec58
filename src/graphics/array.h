#pragma once
#include "../tensor/view.h"

/* ---- Arrays: images in the GPU's own layout ----
 *
 * An array outlives the work that names it, directly or through a texture or surface, as a buffer
 * does. Destroying one waits for unrelated kernels, so it is left to a call that may block. */

typedef struct cucore_array_shape {
    /* Integers of 8, 16 or 32 bits, float16 or float32, with 1, 2 or 4 lanes as its channels. Zero
     * for a foreign array of any other format, which can be sampled but not copied. */
    cucore_dtype dtype;
    size_t width, height, depth; /* 0: the array does not have that axis */
    size_t layers;               /* of 1-D or 2-D images; 0: not layered */
    unsigned levels;             /* 0: not mipmapped */
    bool cubemap;                /* layers is then the number of faces: 6, or a multiple */
    bool surface;                /* kernels can write to it */
    bool gather;                 /* for tex2Dgather */
    bool color_attachment;       /* of external memory that the other API renders to */
} cucore_array_shape;

typedef struct cucore_array_options {
    const char *label;
} cucore_array_options;

/* An owned array that holds its context. Can block. */
CUDA_CORE_API cucore_status cucore_array_create(cucore_context *context,
                                                const cucore_array_shape *shape,
                                                const cucore_array_options *options,
                                                cucore_array **array);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. The driver does not
 * tell a mipmapped array's levels. These do not block. */
CUDA_CORE_API cucore_status cucore_array_from_handle(cucore_context *context,
                                                     struct CUarray_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_array **array);
CUDA_CORE_API cucore_status cucore_array_from_mipmapped_handle(cucore_context *context,
                                                               struct CUmipmappedArray_st *handle,
                                                               unsigned levels,
                                                               cucore_ownership ownership,
                                                               cucore_array **array);

/* One level, as an array that is not mipmapped and keeps the parent's memory. */
CUDA_CORE_API cucore_status cucore_array_from_level(cucore_array *parent, unsigned level,
                                                    cucore_array **array);

/* Of a mipmapped array, the first gives level 0. The second gives NULL for any other. */
CUDA_CORE_API struct CUarray_st *cucore_array_handle(const cucore_array *array);
CUDA_CORE_API struct CUmipmappedArray_st *cucore_array_mipmapped_handle(const cucore_array *array);
CUDA_CORE_API cucore_array_shape cucore_array_shape_of(const cucore_array *array);
CUDA_CORE_API cucore_context *cucore_array_context(const cucore_array *array);

/* As cucore_buffer_mark_used. */
CUDA_CORE_API cucore_status cucore_array_mark_used(cucore_array *array, cucore_stream *stream);

/* A box of elements in one level. NULL is all of level 0. */
typedef struct cucore_region {
    size_t x, y, z;              /* z counts layers too */
    size_t width, height, depth; /* 0: to the end */
    unsigned level;
} cucore_region;

/* A span holds the region's elements densely, x first. These block, and can be captured, as
 * cucore_copy. */
CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source);
CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region);

/* A view has any strides, and the region's shape: depth, height, width, where axes of 1 may be left
 * out. Its dtype is the array's, or that of one channel with the channels as a last axis. */
CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source);
CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region);

/* Between regions of one size and dtype that do not overlap. Does not block. Can be captured. */
CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region);
