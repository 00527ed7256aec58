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
    int32_t kind; /* A cucore_memory_kind. */
    int32_t device;
} cucore_location;

typedef struct cucore_pointer_info {
    cucore_location location;
    /* These give the driver's allocation that contains the pointer. Both are zero for ordinary
     * memory, and the base is NULL for memory from a pinned pool. */
    void *base;
    size_t size;
} cucore_pointer_info;

/* Says what kind of memory any pointer points to. This loads the driver. On a machine that has
 * none, all memory is ordinary host memory. */
CUDA_CORE_API cucore_status cucore_pointer_get_info(const void *pointer, cucore_pointer_info *info);

/* What a device may do with some memory. */
typedef enum cucore_access {
    CUCORE_ACCESS_NONE = 0,
    CUCORE_ACCESS_READ = 1,
    CUCORE_ACCESS_READ_WRITE = 3
} cucore_access;

/* The NUMA node for pinned memory. If this is left zero, the library chooses the node. */
typedef struct cucore_numa {
    bool chosen;
    int node;
} cucore_numa;

/* allocate and deallocate run with the stream's context current, and in relaxed capture mode.
 * During a capture, the allocate of a stream-ordered resource is given a stream of the library's
 * own, and that of any other resource must not use the stream that it is given. While the
 * deallocate of a stream-ordered resource runs, cucore_stream_begin_capture and
 * cucore_stream_detach on its stream wait for it.
 *
 * allocate may run out while the deallocate of a released buffer is still to come. To wait for that
 * and try again, return true from on_shortage. The wait runs no deallocate inside a callback, nor
 * with manual_collect, where the hook must call cucore_collect before and after a stream's sync. */
typedef struct cucore_mr_custom_options {
    const char *label;
    cucore_location location; /* If it is zero, the driver is asked about each allocation. */
    /* If this is false, deallocate is called only once the GPU is done with the memory. */
    bool stream_ordered;
    void *self;
    /* This may be NULL, for a resource that only frees. It is never asked for 0 bytes. */
    cucore_status (*allocate)(void *self, size_t size, cucore_stream *stream, void **pointer);
    void (*deallocate)(void *self, void *pointer, size_t size, cucore_stream *stream);
    void (*destroy)(void *self); /* This may be NULL. It runs after the last deallocate. */
} cucore_mr_custom_options;

/* Lends the resource for ordinary memory, which needs no driver and no stream. */
CUDA_CORE_API cucore_mr *cucore_mr_host(void);

/* Lends the context's default resource, or gives NULL with the error set if that could not be made.
 * Unless it was replaced, the default is the built-in resource. That gives device memory from a
 * private pool, through a heap, and retaining it retains the context.
 *
 * The heap rounds sizes up to 256 bytes. A buffer of 1 MiB or more is cut only from a segment of
 * up to 128 MiB, or of under eight times its size. All streams share about 32 idle segments, and
 * more once a peak recurs. Beyond that they take segments from each other, which costs up to 1
 * ms a call with 4,000 streams that have allocated.
 *
 * Blocks come straight from the pool, at the driver's speed, during a capture, on the per-thread
 * stream, and in a context that is neither a primary one nor owned by the library. The process's
 * default pool is left alone. */
CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context);

/* Replaces the default resource of this context object and its streams, and holds mr. NULL brings
 * the built-in one back. Buffers keep the resource that they came from. Do not call this while
 * another thread uses the default. A custom resource that retains the context must be replaced
 * before either of them can be destroyed. */
CUDA_CORE_API cucore_status cucore_context_set_mr(cucore_context *context, cucore_mr *mr);

/* Gives the device's free and total bytes, as the driver counts them. Either output may be NULL. */
CUDA_CORE_API cucore_status cucore_context_get_memory(cucore_context *context, size_t *available,
                                                      size_t *total);

/* Creates a resource from the program's own callbacks. If it succeeds, it takes over options->self.
 * It does not touch the driver.
 *
 * After its allocate has run out of memory, it is called again only for on_shortage, or once a
 * capture has let go of a released buffer. */
CUDA_CORE_API cucore_status cucore_mr_create_custom(const cucore_mr_custom_options *options,
                                                    cucore_mr **mr);

typedef struct cucore_mr_plain_options {
    const char *label;
    cucore_memory_kind kind; /* Device, pinned or managed memory. Zero means device memory. */
    /* Choosing a node needs driver 12.2, and each buffer then takes whole pages of 2 MiB. */
    cucore_numa numa;
} cucore_mr_plain_options;

/* Creates a resource that makes one driver allocation for each buffer, which is ready on return. It
 * holds the context. Allocating from it can block. A free is put off until the work that uses the
 * memory has finished, and then until the program makes a call that may block. */
CUDA_CORE_API cucore_status cucore_mr_create_plain(cucore_context *context,
                                                   const cucore_mr_plain_options *options,
                                                   cucore_mr **mr);

CUDA_CORE_API cucore_location cucore_mr_location(const cucore_mr *mr);

/* Allocates as cucore_buffer_create does, but gives a bare pointer. With no buffer, the library
 * does not track the work that uses the memory. */
CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer);
/* Frees what cucore_mr_allocate gave for this size, after the work queued on stream. It can be
 * called wherever cucore_release can. During a capture, the graph holds the memory. */
CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream);

/* Waits as cucore_context_sync does. Then it gives the idle memory of the context's built-in
 * resource, and the staging memory of large copies, back to the driver. */
CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context);

/* Does now what first uses would otherwise do in the middle of a frame. It loads the library's own
 * kernels but for conversions, pins staging memory, starts the threads for copies, creates spare
 * events, and maps `bytes` for the built-in resource. Those stay mapped until the context's next
 * sync or trim, as far as an idle limit that you set allows. The call can block. */
CUDA_CORE_API cucore_status cucore_context_warm_up(cucore_context *context, size_t bytes);
