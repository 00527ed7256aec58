#pragma once
#include "resource.h"

/* ---- Buffers ----
 *
 * A buffer outlives the work that names it. Its free is ordered on its home stream; work on any
 * other stream comes after the allocation and before the free; a graph holds what it captured.
 * The order of reads and writes between streams is still the caller's job. */

/* Allocates in order on stream, which becomes its home. mr NULL: the default of the stream's
 * context. Only device memory needs a stream. The buffer holds both. With the default resource it
 * blocks only to retry after out-of-memory. During a capture it gives ordinary memory, which the
 * graph holds. A size of 0 gives a buffer with a NULL handle. */
CUDA_CORE_API cucore_status cucore_buffer_create(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                 cucore_buffer **buffer);

typedef struct cucore_buffer_options {
    const char *label;
    /* NULL: the stream's, else the primary context of the memory's device. */
    cucore_context *context;
    /* The owner frees in order on this stream, so work there need not delay its release. */
    cucore_stream *stream;
    /* Zero: the resource's, else ask the driver; with no driver, host. */
    cucore_location location;
    bool read_only;
} cucore_buffer_options;

/* Borrowed, owner_ref or mr_deallocates. An owner is released once the work that named the buffer
 * has finished; a resource gets back this very pointer, size and stream. Holds the context, stream
 * and resource that it is given. Does not block. */
CUDA_CORE_API cucore_status cucore_buffer_from_handle(void *pointer, size_t size,
                                                      cucore_ownership ownership,
                                                      const cucore_buffer_options *options,
                                                      cucore_buffer **buffer);

/* A sub-buffer, whose owner is the parent. Work that names it counts as naming the parent. */
CUDA_CORE_API cucore_status cucore_buffer_from_buffer(cucore_buffer *parent, size_t offset,
                                                      size_t size, cucore_buffer **buffer);

CUDA_CORE_API void *cucore_buffer_handle(const cucore_buffer *buffer);
CUDA_CORE_API size_t cucore_buffer_size(const cucore_buffer *buffer);
CUDA_CORE_API cucore_location cucore_buffer_location(const cucore_buffer *buffer);
CUDA_CORE_API bool cucore_buffer_is_read_only(const cucore_buffer *buffer);
/* These lend, and give NULL where there is none. A sub-buffer answers as its parent does. */
CUDA_CORE_API cucore_stream *cucore_buffer_stream(const cucore_buffer *buffer);
CUDA_CORE_API cucore_mr *cucore_buffer_mr(const cucore_buffer *buffer);
CUDA_CORE_API cucore_context *cucore_buffer_context(cucore_buffer *buffer);

/* Lends the context of any object, for a resource as a wrapper of its own. NULL for what has none:
 * code, a kernel that works in every context, and a host or custom resource. */
CUDA_CORE_API cucore_context *cucore_context_of(void *object);

/* Makes stream the home, and has it wait for the work queued on the old one. Not for a sub-buffer,
 * nor while another thread uses the buffer. Does not block. Refused during a capture. */
CUDA_CORE_API cucore_status cucore_buffer_set_stream(cucore_buffer *buffer, cucore_stream *stream);

/* Says that work queued on stream so far, by other means than this library, uses the buffer.
 * Does not block. During a capture, the graph holds the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_mark_used(cucore_buffer *buffer, cucore_stream *stream);
