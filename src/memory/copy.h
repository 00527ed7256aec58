#pragma once
#include "buffer.h"

/* ---- Spans, copies and fills ---- */

/* A range of bytes, passed by value. If it has a buffer, that is kept alive while work uses the
 * span. Otherwise the memory is borrowed, and you must keep it alive. A span itself is not a
 * reference to its buffer. */
typedef struct cucore_span {
    void *data;
    size_t size;
    cucore_buffer *buffer;
} cucore_span;

/* Returns a span of a whole buffer. */
CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer);
/* Returns a span of borrowed memory, which may be on the host or a device. */
CUDA_CORE_API CUCOREI_ADDRESS_ONLY cucore_span cucore_span_raw(const void *data, size_t size);
/* Returns a part of a span. If the part is out of range, the result is a span that every call
 * refuses. */
CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size);

/* Copies source to target, in order on stream. The sizes must be equal, and only host spans may
 * overlap. stream may be NULL if both are host memory, which is checked once the library has loaded
 * the driver.
 *
 * If either span is ordinary host memory, the call can block, is finished with that span on return,
 * and cannot be captured. It may read that span before earlier work on the stream has run. The
 * driver also blocks on a copy from pinned to pinned memory. No other copy blocks. */
CUDA_CORE_API cucore_status cucore_copy(cucore_stream *stream, cucore_span target,
                                        cucore_span source);

/* Allocates a buffer as cucore_buffer_create does, and copies `size` bytes of host memory into it,
 * in order on stream. The call is finished with `bytes` on return, even if they are pinned. So it
 * can block, and cannot be captured. */
CUDA_CORE_API cucore_status cucore_buffer_from_bytes(cucore_mr *mr, const void *bytes, size_t size,
                                                     cucore_stream *stream, cucore_buffer **buffer);

/* Waits for the stream, and copies the first `size` bytes of source to host memory, where they are
 * on return. It cannot be captured. stream may be NULL for a buffer of host or pinned memory. */
CUDA_CORE_API cucore_status cucore_read(cucore_stream *stream, void *target, cucore_buffer *source,
                                        size_t size);

typedef struct cucore_copy_item {
    cucore_span target, source;
} cucore_copy_item;

/* Does many copies, each as cucore_copy would. They run in no particular order, so none may write
 * memory that another uses. From driver 13.0 on they go to the GPU together. If one item is bad,
 * none is copied. */
CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count);

#define CUCORE_MAX_PATTERN 1024

/* Fills target with a pattern of 1 to CUCORE_MAX_PATTERN bytes, whose size must divide the
 * target's. The pattern is read before the call returns. The rules for blocking and capture are
 * those of cucore_copy. */
CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size);
