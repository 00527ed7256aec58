#pragma once
#include "buffer.h"

/* ---- Spans, copies and fills ---- */

/* A range of bytes, by value. With a buffer it is kept alive while work uses it; without, it is
 * borrowed. A span itself holds nothing. */
typedef struct cucore_span {
    void *data;
    size_t size;
    cucore_buffer *buffer;
} cucore_span;

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer);
CUDA_CORE_API CUCOREI_ADDRESS_ONLY cucore_span cucore_span_raw(const void *data, size_t size);
/* Out of range: a span that every call refuses. */
CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size);

/* Ordered on stream, which may be NULL where all is host memory (that is checked once the library
 * has loaded the driver). Sizes must be equal, and only host spans may overlap. Where one side is
 * ordinary host memory the call can block, is finished with that side on return, and cannot be
 * captured; it may read that side before earlier work on the stream has run. The driver also blocks
 * from pinned to pinned memory. All else does not block. */
CUDA_CORE_API cucore_status cucore_copy(cucore_stream *stream, cucore_span target,
                                        cucore_span source);

typedef struct cucore_copy_item {
    cucore_span target, source;
} cucore_copy_item;

/* Many copies, each as cucore_copy, in no order among themselves: none may write what another
 * names. From driver 13.0 on they go to the GPU together. A bad item refuses them all. */
CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count);

#define CUCORE_MAX_PATTERN 1024

/* Repeats a pattern of 1 to CUCORE_MAX_PATTERN bytes, which must divide the target's size and is
 * read before the call returns. Blocks, and can be captured, as cucore_copy. */
CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size);
