#pragma once
#include "../device/stream.h"

/* ---- Memory resources ---- */

/* The values are DLPack's device types. */
typedef enum cucore_memory_kind {
    CUCORE_MEMORY_HOST = 1,
    CUCORE_MEMORY_DEVICE = 2,
    CUCORE_MEMORY_PINNED = 3,
    CUCORE_MEMORY_MANAGED = 13
} cucore_memory_kind;

typedef struct cucore_location {
    int32_t kind; /* a cucore_memory_kind */
    int32_t device;
} cucore_location;

/* allocate and deallocate run with the stream's context current, and in relaxed capture mode.
 * During a capture, allocate gets a stream of the library's own. While a stream-ordered deallocate
 * runs, cucore_stream_begin_capture and cucore_stream_detach on its stream wait for it. */
typedef struct cucore_mr_custom_options {
    const char *label;
    cucore_location location; /* zero: ask the driver about each allocation */
    bool stream_ordered; /* false: deallocate is called only once the GPU is done with the memory */
    void *self;
    /* May be NULL, for a resource that only frees. Never asked for 0 bytes. */
    cucore_status (*allocate)(void *self, size_t size, cucore_stream *stream, void **pointer);
    void (*deallocate)(void *self, void *pointer, size_t size, cucore_stream *stream);
    void (*destroy)(void *self); /* may be NULL; runs after the last deallocate */
} cucore_mr_custom_options;

/* Lends the resource for ordinary memory, which needs no driver and no stream. */
CUDA_CORE_API cucore_mr *cucore_mr_host(void);

/* Lends the context's default device memory: a cache for each stream, over a private pool.
 * Retaining it retains the context. NULL, with the error set, if it could not be made. */
CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context);

/* Takes over options->self, if it succeeds. Does not touch the driver. */
CUDA_CORE_API cucore_status cucore_mr_create_custom(const cucore_mr_custom_options *options,
                                                    cucore_mr **mr);

typedef struct cucore_mr_plain_options {
    const char *label;
    cucore_memory_kind kind; /* device, pinned or managed; zero: device */
} cucore_mr_plain_options;

/* One driver allocation for each buffer, ready on return. Holds the context. Allocating from it can
 * block; a free waits for the work that named the memory, and then for a call that may block. */
CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr);

CUDA_CORE_API cucore_location cucore_mr_location(const cucore_mr *mr);

/* Memory without a buffer, so without use tracking; otherwise as cucore_buffer_create. */
CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer);
/* Frees what cucore_mr_allocate gave for this size, after the work queued on stream. As safe as
 * cucore_release; during a capture the graph holds the memory. */
CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream);

typedef struct cucore_mr_stats { /* in bytes */
    size_t in_use;               /* handed out, with rounding */
    size_t cached;               /* idle in the streams' caches */
    size_t reserved;             /* taken from the device: both, and what is idle in the pool */
    size_t idle_limit;
} cucore_mr_stats;

/* These two are for a context's default resource. Neither blocks. */
CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats);
/* How much freed memory is kept for reuse past a synchronisation. By default a sixteenth of the
 * device's memory, and 2 GiB at most. */
CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes);

/* Waits as cucore_context_sync does, then gives idle memory back to the driver. */
CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context);
