#pragma once
#include "copy.h"

/* ---- Virtual memory: buffers that grow in place ---- */

typedef struct cucore_mr_virtual_options {
    const char *label;
    cucore_memory_kind kind; /* device, or pinned (driver 12.2); zero: device */
    /* The address space that is set aside for each buffer, which limits how far it can grow. 0
     * means the size of the device's memory. */
    size_t reserve;
    cucore_numa numa;
    bool ipc; /* other processes can have its buffers: see cucore_buffer_to_ipc_fd */
} cucore_mr_virtual_options;

/* Creates a resource whose buffers can grow. It holds the context. Its buffers take whole pages,
 * which are usually 2 MiB, and are ready for use on return. Allocating can block. Memory is freed
 * once the work that uses it has finished. */
CUDA_CORE_API cucore_status cucore_mr_create_virtual(cucore_context *context,
                                                     const cucore_mr_virtual_options *options,
                                                     cucore_mr **mr);

/* The next three are for a buffer from such a resource. They are not in stream order, and
 * growing can block. */

/* Grows a buffer, keeping its address, contents and access, so that pending work is not disturbed.
 * Only a buffer of size 0 gets a new address. A smaller size is refused, and a failure changes
 * nothing. Do not call this while another thread uses the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_grow(cucore_buffer *buffer, size_t size);
CUDA_CORE_API cucore_status cucore_buffer_set_access(cucore_buffer *buffer, int device,
                                                     cucore_access access);
CUDA_CORE_API cucore_status cucore_buffer_get_access(cucore_buffer *buffer, int device,
                                                     cucore_access *access);

/* ---- Pinning memory that you have ---- */

/* Pins ordinary host memory, and gives a buffer over it. ownership and options are as for
 * cucore_buffer_from_handle. Can block.
 *
 * Once the buffer is released and the work that uses it has finished, the memory is unpinned by a
 * later call that may block, such as cucore_context_sync. Only then is its owner released, and only
 * then may you free borrowed memory.
 *
 * Under Windows and WSL2, and on some old or integrated devices, the GPU has such memory at another
 * address. Copies and fills work there too, but your own kernels cannot take the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_register(cucore_context *context, void *pointer,
                                                   size_t size, cucore_ownership ownership,
                                                   const cucore_buffer_options *options,
                                                   cucore_buffer **buffer);

/* ---- Managed memory ----
 *
 * A place is a location of kind host or device. The driver rounds spans out to whole pages.
 *
 * Windows, WSL2 and Jetson have no concurrent access. There the host must not touch any managed
 * memory while any kernel runs, and prefetching, discarding and advice about a device are refused.
 */

/* The values are the same as the driver's. */
typedef enum cucore_advice {
    CUCORE_ADVICE_READ_MOSTLY = 1,
    CUCORE_ADVICE_NOT_READ_MOSTLY,
    CUCORE_ADVICE_PREFER, /* keep it at the place */
    CUCORE_ADVICE_PREFER_NONE,
    CUCORE_ADVICE_ACCESSED_BY, /* keep it mapped for the place */
    CUCORE_ADVICE_NOT_ACCESSED_BY
} cucore_advice;

/* Tells the driver how a span will be used. place may be zero for advice that is not about a place.
 * Does not block. */
CUDA_CORE_API cucore_status cucore_managed_advise(cucore_span span, cucore_advice advice,
                                                  cucore_location place);

/* Moves a span to a place, in stream order. Cannot be captured. */
CUDA_CORE_API cucore_status cucore_managed_prefetch(cucore_stream *stream, cucore_span span,
                                                    cucore_location place);
/* Tells the driver, in stream order, that a span's contents need not be kept. Cannot be captured.
 * It needs driver 13.0, and does not work on the legacy default stream. */
CUDA_CORE_API cucore_status cucore_managed_discard(cucore_stream *stream, cucore_span span);

/* What is true of the whole of a span. A place is zero if the span has none, or if its pages have
 * different ones. */
typedef struct cucore_managed_info {
    bool read_mostly;
    cucore_location preferred, last_prefetched;
    bool accessed_by_host;
    uint64_t accessed_by_devices; /* a bit for each ordinal */
} cucore_managed_info;

CUDA_CORE_API cucore_status cucore_managed_get_info(cucore_span span, cucore_managed_info *info);

/* ---- Values that streams write and wait for ----
 *
 * word is 4 or 8 aligned bytes of plain device, plain pinned, registered or virtual memory. The
 * driver refuses managed memory and memory from pools, which includes the default resource. Neither
 * call blocks, and both can be captured. The driver's scheduler does not know of the order that
 * they make between streams. */

/* The values are the same as the driver's. */
typedef enum cucore_comparison {
    CUCORE_WAIT_AT_LEAST = 0, /* word - value, as a signed number, is not negative */
    CUCORE_WAIT_EQUAL,
    CUCORE_WAIT_ANY_BIT, /* word & value is not 0 */
    CUCORE_WAIT_NOR      /* ~(word | value) is not 0 */
} cucore_comparison;

CUDA_CORE_API cucore_status cucore_stream_write_value(cucore_stream *stream, cucore_span word,
                                                      uint64_t value);
CUDA_CORE_API cucore_status cucore_stream_wait_value(cucore_stream *stream, cucore_span word,
                                                     cucore_comparison comparison, uint64_t value);
