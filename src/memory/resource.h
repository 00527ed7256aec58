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

typedef struct cucore_pointer_info {
    cucore_location location;
    /* The driver's allocation around it. Ordinary memory has neither, and a pinned pool no base. */
    void *base;
    size_t size;
} cucore_pointer_info;

/* Says what any pointer is. Loads the driver if there is one; with none, all memory is ordinary. */
CUDA_CORE_API cucore_status cucore_pointer_get_info(const void *pointer, cucore_pointer_info *info);

/* What a device may do with some memory. */
typedef enum cucore_access {
    CUCORE_ACCESS_NONE = 0,
    CUCORE_ACCESS_READ = 1,
    CUCORE_ACCESS_READ_WRITE = 3
} cucore_access;

/* For pinned memory. Zero leaves the node to the library. */
typedef struct cucore_numa {
    bool chosen;
    int node;
} cucore_numa;

/* allocate and deallocate run with the stream's context current, and in relaxed capture mode.
 * During a capture, a stream-ordered allocate gets a stream of the library's own, and any other
 * must leave its stream alone. While a stream-ordered deallocate runs,
 * cucore_stream_begin_capture and cucore_stream_detach on its stream wait for it. */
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

/* Lends the context's default resource. Unless it was replaced, that is device memory from a cache
 * for each stream over a private pool, and retaining it retains the context. NULL, with the error
 * set, if it could not be made. */
CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context);

/* Replaces the default for this context object and its streams, and holds mr; NULL brings the
 * built-in one back. Buffers keep the resource that they came from. Not while another thread uses
 * the default. A custom resource that retains the context must be replaced before either can go. */
CUDA_CORE_API cucore_status cucore_context_set_mr(cucore_context *context, cucore_mr *mr);

/* The device's free and total bytes, as the driver counts them. Either output may be NULL. */
CUDA_CORE_API cucore_status cucore_context_get_memory(cucore_context *context, size_t *available,
                                                      size_t *total);

/* Takes over options->self, if it succeeds. Does not touch the driver. */
CUDA_CORE_API cucore_status cucore_mr_create_custom(const cucore_mr_custom_options *options,
                                                    cucore_mr **mr);

typedef struct cucore_mr_plain_options {
    const char *label;
    cucore_memory_kind kind; /* device, pinned or managed; zero: device */
    cucore_numa numa;        /* from driver 12.2 on; each buffer then takes whole pages of 2 MiB */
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

/* Waits as cucore_context_sync does, then gives its built-in resource's idle memory, and the
 * staging memory of large copies, back to the driver. */
CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context);
