#pragma once
#include "array.h"

/* ---- OpenGL ----
 *
 * The driver does all of this only on a thread whose current GL context has the object. A release
 * on any other thread is queued, and is finished by a later call on such a thread. */

typedef struct cucore_graphics_options {
    const char *label;
    bool read_only;       /* CUDA will not write to it */
    bool discard;         /* CUDA will write all of it, and needs nothing that it held */
    bool surface, gather; /* for an image, as in cucore_array_shape */
    /* How many of an image's levels to map, since the driver does not report how many it has. 0
     * maps only the first. */
    unsigned levels;
} cucore_graphics_options;

/* Finds the CUDA device that runs the current GL context. */
CUDA_CORE_API cucore_status cucore_device_find_by_gl_context(int *device);

/* These register a GL buffer or image with CUDA. The result owns the registration, and holds the
 * context. target is GL_TEXTURE_2D, GL_RENDERBUFFER or the like.
 *
 * Registering waits for the kernels that are running in the context, and so does unregistering.
 * After the release, call cucore_context_sync on the GL thread before you delete the GL object or
 * its context.
 *
 * The driver may accept a target that is not the texture's. */
CUDA_CORE_API cucore_status cucore_graphics_from_gl_buffer(cucore_context *context, unsigned name,
                                                           const cucore_graphics_options *options,
                                                           cucore_graphics **graphics);
CUDA_CORE_API cucore_status cucore_graphics_from_gl_image(cucore_context *context, unsigned name,
                                                          unsigned target,
                                                          const cucore_graphics_options *options,
                                                          cucore_graphics **graphics);

/* Wraps a resource that is registered already, with any API, and is not mapped. The ownership is
 * borrowed, owner_ref or owned. context is the handle's, and NULL means the current one. Does not
 * block. */
CUDA_CORE_API cucore_status cucore_graphics_from_handle(cucore_context *context,
                                                        struct CUgraphicsResource_st *handle,
                                                        cucore_ownership ownership,
                                                        const cucore_graphics_options *options,
                                                        cucore_graphics **graphics);
CUDA_CORE_API struct CUgraphicsResource_st *cucore_graphics_handle(const cucore_graphics *graphics);

/* These map a resource, in order after the GL work so far, as a buffer or an array that holds it.
 * Releasing that unmaps the resource in order on stream, after the work that uses it, and later GL
 * work follows the unmapping. Neither blocks. Cannot be captured. */
CUDA_CORE_API cucore_status cucore_buffer_from_graphics(cucore_graphics *graphics,
                                                        cucore_stream *stream,
                                                        cucore_buffer **buffer);
CUDA_CORE_API cucore_status cucore_array_from_graphics(cucore_graphics *graphics,
                                                       cucore_stream *stream, cucore_array **array);

#define CUCORE_MAX_MAPPED 256

typedef struct cucore_mapped { /* one of the two is set */
    cucore_buffer *buffer;
    cucore_array *array;
} cucore_mapped;

/* Maps up to CUCORE_MAX_MAPPED resources in the same way at once, which costs little more than
 * mapping one. */
CUDA_CORE_API cucore_status cucore_graphics_map(cucore_stream *stream,
                                                cucore_graphics *const *graphics, size_t count,
                                                cucore_mapped *mapped);

/* Releases and clears every entry. The resources that this unmaps are unmapped in one driver
 * call. */
CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count);
