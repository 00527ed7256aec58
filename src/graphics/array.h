#pragma once
#include "../tensor/view.h"

/* ---- Arrays: images in the GPU's own layout ----
 *
 * Like a buffer, an array outlives the work that uses it, directly or through a texture or surface.
 * Destroying one waits for unrelated kernels, so it is left to a later call that may block. */

typedef struct cucore_array_shape {
    /* An integer type of 8, 16 or 32 bits, float16 or float32, with 1, 2 or 4 lanes as its
     * channels. It is zero for a foreign array of any other format, which can be sampled but not
     * copied. */
    cucore_dtype dtype;
    size_t width, height, depth; /* 0: the array does not have that axis */
    size_t layers;               /* how many 1-D or 2-D images it has; 0: not layered */
    unsigned levels;             /* 0: not mipmapped */
    bool cubemap;                /* layers is then the number of faces: 6, or a multiple */
    bool surface;                /* kernels can write to it */
    bool gather;                 /* kernels can use tex2Dgather on it */
    bool color_attachment;       /* it is external memory that the other API renders to */
} cucore_array_shape;

typedef struct cucore_array_options {
    const char *label;
} cucore_array_options;

/* Creates an owned array that holds its context. Can block. */
CUDA_CORE_API cucore_status cucore_array_create(cucore_context *context,
                                                const cucore_array_shape *shape,
                                                const cucore_array_options *options,
                                                cucore_array **array);

/* These wrap a driver's handle, with borrowed, owner_ref or owned ownership. context is the
 * handle's, and NULL means the current one. You must give a mipmapped array's number of levels,
 * because the driver does not report it. Neither blocks. */
CUDA_CORE_API cucore_status cucore_array_from_handle(cucore_context *context,
                                                     struct CUarray_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_array **array);
CUDA_CORE_API cucore_status cucore_array_from_mipmapped_handle(cucore_context *context,
                                                               struct CUmipmappedArray_st *handle,
                                                               unsigned levels,
                                                               cucore_ownership ownership,
                                                               cucore_array **array);

/* Gives one level as an array that is not mipmapped, and that keeps the parent's memory alive. */
CUDA_CORE_API cucore_status cucore_array_from_level(cucore_array *parent, unsigned level,
                                                    cucore_array **array);

/* For a mipmapped array, this returns the handle of level 0. */
CUDA_CORE_API struct CUarray_st *cucore_array_handle(const cucore_array *array);
/* Returns NULL for an array that is not mipmapped. */
CUDA_CORE_API struct CUmipmappedArray_st *cucore_array_mipmapped_handle(const cucore_array *array);
CUDA_CORE_API cucore_array_shape cucore_array_shape_of(const cucore_array *array);
CUDA_CORE_API cucore_context *cucore_array_context(const cucore_array *array);

/* Does for an array what cucore_buffer_mark_used does for a buffer. */
CUDA_CORE_API cucore_status cucore_array_mark_used(cucore_array *array, cucore_stream *stream);

/* A box of elements in one level of an array. A NULL region means all of level 0. */
typedef struct cucore_region {
    size_t x, y, z;              /* z counts layers too */
    size_t width, height, depth; /* 0: to the end */
    unsigned level;
} cucore_region;

/* These copy between a region and a span that holds its elements densely, with x varying fastest.
 * The rules for blocking and capture are those of cucore_copy. */
CUDA_CORE_API cucore_status cucore_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                 const cucore_region *region, cucore_span source);
CUDA_CORE_API cucore_status cucore_copy_from_array(cucore_stream *stream, cucore_span target,
                                                   cucore_array *source,
                                                   const cucore_region *region);

/* These copy between a region and a view with any strides. The view has the region's shape, in the
 * order depth, height, width, where axes of extent 1 may be left out. Its dtype is either the
 * array's, or that of one channel, with the channels as a last axis. */
CUDA_CORE_API cucore_status cucore_view_copy_to_array(cucore_stream *stream, cucore_array *target,
                                                      const cucore_region *region,
                                                      const cucore_view *source);
CUDA_CORE_API cucore_status cucore_view_copy_from_array(cucore_stream *stream,
                                                        const cucore_view *target,
                                                        cucore_array *source,
                                                        const cucore_region *region);

/* Copies between two regions of the same size and dtype, which must not overlap. Does not block.
 * Can be captured. */
CUDA_CORE_API cucore_status cucore_array_copy(cucore_stream *stream, cucore_array *target,
                                              const cucore_region *target_region,
                                              cucore_array *source,
                                              const cucore_region *source_region);
