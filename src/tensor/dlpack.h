#pragma once
#include "view.h"

/* ---- DLPack ---- */

struct DLManagedTensor;
struct DLManagedTensorVersioned;
struct DLPackExchangeAPI;

/* What Python carries in a capsule. One of the two pointers is set, and a function that takes the
 * tensor clears it. */
typedef struct cucore_dlpack {
    struct DLManagedTensorVersioned *versioned;
    struct DLManagedTensor *legacy;
} cucore_dlpack;

typedef enum cucore_copy_mode {
    CUCORE_COPY_IF_NEEDED = 0,
    CUCORE_COPY_NEVER,
    CUCORE_COPY_ALWAYS
} cucore_copy_mode;

/* The arguments of __dlpack__. */
typedef struct cucore_dlpack_request {
    bool legacy; /* no max_version was given: the consumer knows no versioned tensors */
    /* The newest version that the consumer knows. 0.0 means this library's, and any other version
     * below 1.0 has the effect of `legacy`. */
    uint32_t max_major, max_minor;
    /* The consumer's stream: a handle, or 1 for the legacy default stream, 2 for the per-thread
     * one, or -1 for no ordering. 0 means that none was given, which on a GPU is the legacy one. */
    intptr_t stream;
    cucore_copy_mode copy;
    cucore_location location; /* where the data is wanted; zero leaves it where it is */
} cucore_dlpack_request;

/* Exports a view as a tensor, which holds the view's buffer until its deleter runs. The deleter is
 * as safe to call as cucore_release.
 *
 * stream is where the data is being produced, and NULL says that it is ready. The consumer's stream
 * is ordered after it without blocking. A consumer that reads on the host has no stream, so for it
 * this call waits. Can be captured if the consumer's stream is in the capture.
 *
 * The data is copied, on stream, if it is wanted at another location, or if a legacy tensor is
 * wanted of a read-only or padded view, which such a tensor cannot express.
 *
 * With CUCORE_COPY_NEVER, those cases are CUCORE_ERROR_UNSUPPORTED. Pinned memory serves as host
 * memory with no copy, and managed memory as host or device memory. A copy is row-major, packed
 * and writable, and has the flag that says so.
 *
 * The tensor says version 1.4, has strides, has its offset folded into data, and has NULL data
 * if it is empty. In a capture, the consumer's stream joins that. The legacy stream and the host
 * cannot, so those requests are refused, and the capture stays valid. The numbers of the default
 * streams mean those of the primary context of the memory's device, and also those of stream's
 * context if that is another one there. */
CUDA_CORE_API cucore_status cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor);

/* Imports a tensor, and always takes it over, on failure too. *buffer holds the tensor, and covers
 * the bytes from the lowest to the highest that the view reaches. view->buffer is the same buffer.
 * The deleter runs once the buffer is released and the work that uses it has finished. This orders
 * no stream, does not block, and loads no driver.
 *
 * Other device types and major versions are CUCORE_ERROR_UNSUPPORTED. What frameworks really
 * send is taken: any data for an empty tensor, NULL shape and strides at rank 0, and CuPy's
 * negative strides, which it divides as if they were unsigned. PyTorch's fp4 is
 * float4_e2m1fn_x2. */
CUDA_CORE_API cucore_status cucore_view_from_dlpack(cucore_dlpack *tensor,
                                                    const cucore_buffer_options *options,
                                                    cucore_view *view, cucore_buffer **buffer);

/* Runs the deleter of a tensor that no one has taken. Does nothing for NULL or a taken tensor. */
CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor);
