#pragma once
#include "resource.h"

/* ---- Buffers ----
 *
 * A buffer outlives the work that uses it. Its free is ordered on its home stream. Work on any
 * other stream comes after the allocation and before the free, and a graph holds the buffers that
 * it captured. The order of reads and writes between streams is still the caller's job. */

/* Allocates a buffer in order on stream, which becomes its home. If mr is NULL, the default
 * resource of the stream's context is used. Only device memory needs a stream. The buffer holds the
 * resource and the stream. With the built-in resource, on a device that has pools, the call blocks
 * only after running out of memory or of budget. A context's first allocation creates a stream, and
 * so does its first during a capture. There, the memory is allocated at once, outside the graph,
 * and the graph holds it. A size of 0 gives a buffer with a NULL handle. */
CUDA_CORE_API cucore_status cucore_buffer_create(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                 cucore_buffer **buffer);

typedef struct cucore_buffer_options {
    const char *label;
    /* If this is NULL, it is the stream's context, or else the primary context of the memory's
     * device. */
    cucore_context *context;
    /* The owner frees in order on this stream, so work there need not delay its release. */
    cucore_stream *stream;
    /* If this is zero, it is the resource's location, or else the driver is asked. On a machine
     * with no driver it is ordinary host memory. */
    cucore_location location;
    bool read_only;
} cucore_buffer_options;

/* Wraps memory that exists already. The ownership is borrowed, owner_ref or mr_deallocates. An
 * owner is released once the work that uses the buffer has finished. A resource gets back this very
 * pointer, size and stream. The buffer holds the context, stream and resource that it is given. The
 * call does not block. */
CUDA_CORE_API cucore_status cucore_buffer_from_handle(void *pointer, size_t size,
                                                      cucore_ownership ownership,
                                                      const cucore_buffer_options *options,
                                                      cucore_buffer **buffer);

/* Makes a sub-buffer, whose owner is the parent. Work that uses it counts as using the parent. */
CUDA_CORE_API cucore_status cucore_buffer_from_buffer(cucore_buffer *parent, size_t offset,
                                                      size_t size, cucore_buffer **buffer);

CUDA_CORE_API void *cucore_buffer_handle(const cucore_buffer *buffer);
CUDA_CORE_API size_t cucore_buffer_size(const cucore_buffer *buffer);
CUDA_CORE_API cucore_location cucore_buffer_location(const cucore_buffer *buffer);
CUDA_CORE_API bool cucore_buffer_is_read_only(const cucore_buffer *buffer);
/* These three do not add a reference, and give NULL if the buffer has no such object. A sub-buffer
 * answers as its parent does. */
CUDA_CORE_API cucore_stream *cucore_buffer_stream(const cucore_buffer *buffer);
CUDA_CORE_API cucore_mr *cucore_buffer_mr(const cucore_buffer *buffer);
CUDA_CORE_API cucore_context *cucore_buffer_context(cucore_buffer *buffer);

/* Lends the context of any object. For a resource, that is a wrapper of the resource's own. The
 * result is NULL for an object that has no context: code, a kernel that works in every context, and
 * a host or custom resource. */
CUDA_CORE_API cucore_context *cucore_context_of(void *object);

/* Makes stream the buffer's home, and has it wait for the work queued on the old home. The call
 * does not block. It is refused for a sub-buffer, and during a capture. Do not call it while
 * another thread uses the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_set_stream(cucore_buffer *buffer, cucore_stream *stream);

/* Gives the buffer's address, for work that someone else is about to queue on the stream:
 *
 *     cublasDdot(blas, n, cucore_use(stream, x), 1, cucore_use(stream, y), 1, result);
 *
 * That work comes after the allocation, and the buffer outlives all that is queued there before its
 * release. During a capture, the graph holds the buffer instead. The call does not block, and costs
 * next to nothing on the buffer's home stream.
 *
 * It gives the address even if it fails, since a NULL would fault the GPU. The failure is logged,
 * and the stream's next cucore_stream_sync returns it.
 *
 * On another stream than the home, the released buffer may wait for the next call on that stream
 * (on the per-thread stream, that of the same thread), for its last release or for
 * cucore_context_sync. A borrowed handle must last until that release or cucore_stream_detach.
 *
 * Only something that is no buffer gives NULL. */
CUDA_CORE_API void *cucore_use(cucore_stream *stream, cucore_buffer *buffer);

/* Says that work queued on stream so far, by other means than this library, uses the buffer. That
 * cannot order the work after the buffer's allocation, so prefer cucore_use. Later work there does
 * come after the allocation. The call does not block. During a capture, the graph holds the buffer.
 *
 * Unless the stream is the buffer's home or has waited for that, the memory's former owner can
 * overwrite what the marked work wrote. So if a buffer's first mark on a stream comes while its
 * allocation is pending, the log gets a warning, even if you have made the stream wait. It comes
 * at once if the stream is busy, and otherwise at its next sync unless a second mark has
 * followed. Only a stream's first 64 such marks are checked, and it gets one warning. */
CUDA_CORE_API cucore_status cucore_buffer_mark_used(cucore_buffer *buffer, cucore_stream *stream);

/* Does the same for any object that work can name: a buffer, an array, a texture, a surface, a
 * tensor map, code, a kernel, an event or a semaphore. */
CUDA_CORE_API cucore_status cucore_object_mark_used(void *object, cucore_stream *stream);
