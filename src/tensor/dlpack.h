#pragma once
#include "view.h"

/* ---- DLPack ---- */

struct DLManagedTensor;
struct DLManagedTensorVersioned;
struct DLPackExchangeAPI;

/* What Python carries in a capsule: one of the two is set, and taking it clears it. */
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
    uint32_t max_major, max_minor; /* 0, 0: ours; below 1.0: legacy too */
    /* The consumer's: 0 not given (legacy, on a GPU), -1 no ordering, 1 legacy, 2 per-thread, else
     * a handle. */
    intptr_t stream;
    cucore_copy_mode copy;
    cucore_location location; /* zero: where it is */
} cucore_dlpack_request;

/* stream is where the data is being produced; NULL says that it is ready. The consumer's stream is
 * ordered after it without blocking; a consumer that reads on the host has none, so for it this
 * waits. The tensor holds the view's buffer until its deleter runs, which is as safe as
 * cucore_release. A copy is made, on stream, to reach another location, and where a legacy tensor
 * could not say read-only or padded. Can be captured if the consumer's stream is in the capture. */
CUDA_CORE_API cucore_status cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor);

/* Always takes the tensor, on failure too. *buffer holds it and spans the lowest to the highest
 * byte that the view reaches; view->buffer is *buffer. The deleter runs once that is released and
 * the work that named it has finished. Orders no stream, does not block, and loads no driver. */
CUDA_CORE_API cucore_status cucore_view_from_dlpack(cucore_dlpack *tensor,
                                                    const cucore_buffer_options *options,
                                                    cucore_view *view, cucore_buffer **buffer);

/* Runs the deleter of a tensor that no one has taken. NULL, or a taken one, is fine. */
CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor);
