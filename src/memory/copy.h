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
/* Returns a span of borrowed memory, which may be on the host or a device. Every call refuses one
 * that points to an object of this library, such as a cucore_buffer, rather than to data. */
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
 * driver also blocks on a copy from pinned to pinned memory. No other copy blocks.
 *
 * Ordinary memory is staged through pinned blocks by the library's threads. Copies under 512 KiB
 * are left to the driver, and so are a context's first 8 to 128 MiB, since pinning costs as
 * much. cucore_context_warm_up pins 53 MiB at once. A copy goes without the threads while
 * another has them, and for up to a second after the system has kept one from running. They
 * never call CUDA, block the program's signals, and inherit the affinity of the thread that
 * first needs them. Setting copy_threads, to 16 at most, stages from the first copy on. */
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

/* The bytes of pinned memory that a context's uploads may have on their way before one waits. Each
 * takes 4 KiB at least, and up to twice its size. */
#define CUCORE_MAX_BYTES_IN_FLIGHT ((size_t)256 << 20)

/* Copies `size` bytes of host memory to the start of target, in order on stream, through pinned
 * memory that is reused. It is finished with source on return, and yet does not wait for the GPU.
 * Beyond the limit above it waits for its own stream's earlier uploads. Like any call that queues
 * work, it also waits while the driver's queue is full. */
CUDA_CORE_API cucore_status cucore_upload(cucore_stream *stream, cucore_span target,
                                          const void *source, size_t size);

/* Gives a new buffer of such pinned memory, and copies source into it, in order on stream. It does
 * not wait for the GPU either, though pinning more memory takes time. Read the bytes once
 * cucore_buffer_query or cucore_buffer_sync says so, and then release the buffer. The span of
 * either call must be device or managed memory, and neither can be captured.
 *
 * The pinned memory goes back for reuse at the release, and its size is rounded up to a power of
 * two. Both calls wait while any thread is blocked on a full queue. */
CUDA_CORE_API cucore_status cucore_download(cucore_stream *stream, cucore_span source,
                                            cucore_buffer **bytes);

/* These say whether all the work that has named a buffer is done, and block until it is. They are
 * for a buffer with no home stream, such as a download's. They refuse any other, a borrowed one,
 * one that a graph holds, and one that cucore_use has given to a stream that is still there. */
CUDA_CORE_API cucore_status cucore_buffer_query(cucore_buffer *buffer, bool *done);
CUDA_CORE_API cucore_status cucore_buffer_sync(cucore_buffer *buffer);

/* These copy between a span and the bytes of a file from `offset` on, in order on stream, which may
 * be NULL for host memory. The path is UTF-8. They block, are finished with the file on return, and
 * cannot be captured. A file that is too short to read is refused before anything is copied. A file
 * to write is created or lengthened if need be, and keeps its other bytes.
 *
 * A missing file is CUCORE_ERROR_NOT_FOUND, and any other trouble is
 * CUCORE_ERROR_INVALID_ARGUMENT, with the system's reason. After a failure half way, any parts
 * of the target may have been written. Pipes are refused, and writing does not flush the
 * system's cache. */
CUDA_CORE_API cucore_status cucore_copy_from_file(cucore_stream *stream, cucore_span target,
                                                  const char *path, uint64_t offset);
CUDA_CORE_API cucore_status cucore_copy_to_file(cucore_stream *stream, const char *path,
                                                uint64_t offset, cucore_span source);

typedef struct cucore_copy_item {
    cucore_span target, source;
} cucore_copy_item;

/* Does many copies, each as cucore_copy would. They run in no particular order, so none may write
 * memory that another uses. From driver 13.0 on they go to the GPU together. Small ones of
 * ordinary memory are packed. If one item is bad, none is copied.
 *
 * Copies between devices go one by one, as do all during a capture or on the legacy stream.
 * Copies of ordinary memory are packed if eight or more have up to 64 KiB each, and a buffer
 * from one of the context's own resources on the other side. After cucore_context_warm_up, one
 * kernel then does them all. Before that, only evenly spaced ones are as fast. */
CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count);

#define CUCORE_MAX_PATTERN 1024

/* Fills target with a pattern of 1 to CUCORE_MAX_PATTERN bytes, whose size must divide the
 * target's. The pattern is read before the call returns. The rules for blocking and capture are
 * those of cucore_copy.
 *
 * The driver repeats patterns of 1, 2 and 4 bytes. Those of 8 and 16 are as fast once
 * cucore_context_warm_up, or a cucore_view_fill of such a value, has loaded a kernel. Others
 * take several driver calls. */
CUDA_CORE_API cucore_status cucore_fill(cucore_stream *stream, cucore_span target,
                                        const void *pattern, size_t pattern_size);
