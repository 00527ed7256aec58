#pragma once
#include "copy.h"

/* ---- Virtual memory: buffers that grow in place ---- */

typedef struct cucore_mr_virtual_options {
    const char *label;
    cucore_memory_kind kind; /* device, or pinned (driver 12.2); zero: device */
    /* Addresses set aside for each buffer, so how far it can grow; 0: the device's memory. */
    size_t reserve;
    cucore_numa numa;
} cucore_mr_virtual_options;

/* Its buffers take whole pages, of 2 MiB as a rule, and are ready on return. Holds the context.
 * Allocating can block; a free comes once the work that named the memory has finished. */
CUDA_CORE_API cucore_status cucore_mr_create_virtual(cucore_context *context,
                                                     const cucore_mr_virtual_options *options,
                                                     cucore_mr **mr);

/* These are for a buffer from such a resource. They can block, and are not in stream order. */

/* Keeps address, contents and access, so pending work is not disturbed; only a buffer of size 0
 * gets a new address. A failure changes nothing. Not while another thread uses the buffer. */
CUDA_CORE_API cucore_status cucore_buffer_grow(cucore_buffer *buffer, size_t size);
CUDA_CORE_API cucore_status cucore_buffer_set_access(cucore_buffer *buffer, int device,
                                                     cucore_access access);
CUDA_CORE_API cucore_status cucore_buffer_get_access(cucore_buffer *buffer, int device,
                                                     cucore_access *access);

/* ---- Pinning memory that you have ---- */

/* A pinned buffer over ordinary memory. ownership and options are as for cucore_buffer_from_handle.
 * After the release and the work that named it, the memory is unpinned by a call that may block,
 * such as cucore_context_sync. Only then is its owner released, or may borrowed memory be freed.
 * Can block. */
CUDA_CORE_API cucore_status cucore_buffer_register(cucore_context *context, void *pointer,
                                                   size_t size, cucore_ownership ownership,
                                                   const cucore_buffer_options *options,
                                                   cucore_buffer **buffer);

/* ---- Managed memory ----
 *
 * A place is a location of kind host or device. The driver rounds spans out to whole pages. */

/* The values are the driver's. */
typedef enum cucore_advice {
    CUCORE_ADVICE_READ_MOSTLY = 1,
    CUCORE_ADVICE_NOT_READ_MOSTLY,
    CUCORE_ADVICE_PREFER, /* keep it at the place */
    CUCORE_ADVICE_PREFER_NONE,
    CUCORE_ADVICE_ACCESSED_BY, /* keep it mapped for the place */
    CUCORE_ADVICE_NOT_ACCESSED_BY
} cucore_advice;

/* place may be zero for advice that names none. Does not block. */
CUDA_CORE_API cucore_status cucore_managed_advise(cucore_span span, cucore_advice advice,
                                                  cucore_location place);

/* These two are in stream order, and cannot be captured. */
CUDA_CORE_API cucore_status cucore_managed_prefetch(cucore_stream *stream, cucore_span span,
                                                    cucore_location place);
/* Says that the contents need not be kept. From driver 13.0 on, and not on the legacy stream. */
CUDA_CORE_API cucore_status cucore_managed_discard(cucore_stream *stream, cucore_span span);

/* What holds for the whole of a span; a place is zero where there is none, or several. */
typedef struct cucore_managed_info {
    bool read_mostly;
    cucore_location preferred, last_prefetched;
    bool accessed_by_host;
    uint64_t accessed_by_devices; /* a bit for each ordinal */
} cucore_managed_info;

CUDA_CORE_API cucore_status cucore_managed_get_info(cucore_span span, cucore_managed_info *info);

/* ---- Values that streams write and wait for ----
 *
 * word is 4 or 8 aligned bytes of plain device, plain pinned, registered or virtual memory: the
 * driver refuses pools, so the default resource too, and managed memory. Neither call blocks, and
 * both can be captured. The driver's scheduler does not see the order that they make. */

/* The values are the driver's. */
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
