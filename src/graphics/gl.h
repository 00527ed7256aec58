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
    /* How many of an image's levels to map, which the driver does not tell; 0: the first. */
    unsigned levels;
} cucore_graphics_options;

/* The CUDA device that runs the current GL context. */
CUDA_CORE_API cucore_status cucore_device_find_by_gl_context(int *device);

/* These own the registration, hold the context, and wait for the kernels running there. So does
 * unregistering: after the release, call cucore_context_sync on the GL thread before you delete the
 * GL object or its context. target is GL_TEXTURE_2D, GL_RENDERBUFFER or the like. */
CUDA_CORE_API cucore_status cucore_graphics_from_gl_buffer(cucore_context *context, unsigned name,
                                                           const cucore_graphics_options *options,
                                                           cucore_graphics **graphics);
CUDA_CORE_API cucore_status cucore_graphics_from_gl_image(cucore_context *context, unsigned name,
                                                          unsigned target,
                                                          const cucore_graphics_options *options,
                                                          cucore_graphics **graphics);

/* One that is registered already, with any API, and not mapped. Borrowed, owner_ref or owned.
 * context is the handle's; NULL: the current one. Does not block. */
CUDA_CORE_API cucore_status cucore_graphics_from_handle(cucore_context *context,
                                                        struct CUgraphicsResource_st *handle,
                                                        cucore_ownership ownership,
                                                        const cucore_graphics_options *options,
                                                        cucore_graphics **graphics);
CUDA_CORE_API struct CUgraphicsResource_st *cucore_graphics_handle(const cucore_graphics *graphics);

/* Maps it after the GL work so far. The result holds it, and its release unmaps in order on stream,
 * after the work that named it; later GL work follows that. Neither blocks. Cannot be captured. */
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

/* The same for up to CUCORE_MAX_MAPPED at once, which costs little more than one. */
CUDA_CORE_API cucore_status cucore_graphics_map(cucore_stream *stream,
                                                cucore_graphics *const *graphics, size_t count,
                                                cucore_mapped *mapped);

/* Releases and clears them all, with one driver call for those that this unmaps. */
CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count);
