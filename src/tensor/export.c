#pragma once
#include "handover.c"
#include "import.c"

/* ---- Giving DLPack tensors ---- */

static void cucorei_end_export(void *block, void *buffer) {
    cucorei_free(block);
    cucorei_drop(buffer);
    cucorei_collect_some();
}

static void cucorei_versioned_deleter(struct DLManagedTensorVersioned *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    if (!tensor) return;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, deleter));
    cucorei_end_export(tensor, managed.manager_ctx);
}

static void cucorei_legacy_deleter(struct DLManagedTensor *tensor) {
    cucorei_DLManagedTensor managed;
    if (!tensor) return;
    memcpy(&managed, tensor, sizeof managed);
    cucorei_end_export(tensor, managed.manager_ctx);
}

/* What a request comes to for one view. */
typedef struct cucorei_terms {
    bool legacy, copy;
    cucore_location location;
    intptr_t stream;
} cucorei_terms;

/* Copies one field of a mirror. Copying all of one that was only just filled stalls the processor.
 */
#define CUCOREI_PUT(block, mirror, field)                                            \
    memcpy((block) + ((char *)&(mirror).field - (char *)&(mirror)), &(mirror).field, \
           sizeof(mirror).field)

static inline void cucorei_put_dltensor(char *place, const cucore_view *view, bool empty,
                                        cucore_location location, int64_t *lists) {
    cucorei_DLTensor tensor = {empty ? NULL : view->data, location, view->ndim, view->dtype, lists,
                               lists + view->ndim,        0};
    for (int axis = 0; axis < tensor.ndim; axis++) {
        tensor.shape[axis] = view->shape[axis];
        tensor.strides[axis] = view->strides[axis];
    }
    CUCOREI_PUT(place, tensor, data);
    CUCOREI_PUT(place, tensor, device);
    CUCOREI_PUT(place, tensor, ndim);
    CUCOREI_PUT(place, tensor, dtype);
    CUCOREI_PUT(place, tensor, shape);
    CUCOREI_PUT(place, tensor, strides);
    CUCOREI_PUT(place, tensor, byte_offset);
}

static inline void cucorei_put_legacy(char *block, const cucore_view *view) {
    cucorei_DLManagedTensor managed;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_legacy_deleter;
    CUCOREI_PUT(block, managed, manager_ctx);
    CUCOREI_PUT(block, managed, deleter);
}

static inline void cucorei_put_versioned(char *block, const cucore_view *view, bool copied) {
    cucorei_DLManagedTensorVersioned managed;
    managed.version.major = CUCOREI_DLPACK_MAJOR_VERSION;
    managed.version.minor = CUCOREI_DLPACK_MINOR_VERSION;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_versioned_deleter;
    managed.flags = 0;
    if (cucorei_is_read_only(view)) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    if (copied) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    if (cucorei_is_padded(view))
        managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    CUCOREI_PUT(block, managed, version);
    CUCOREI_PUT(block, managed, manager_ctx);
    CUCOREI_PUT(block, managed, deleter);
    CUCOREI_PUT(block, managed, flags);
}

/* One block: the managed tensor of either kind, then its shape, then its strides. */
static CUCOREI_INLINE cucore_status cucorei_make_tensor(const cucore_view *view, bool empty,
                                                     const cucorei_terms *terms,
                                                     cucore_dlpack *tensor) {
    const size_t head = sizeof(cucorei_DLManagedTensorVersioned);
    char *block =
        (char *)cucorei_allocate_aligned(head + 2 * (size_t)view->ndim * sizeof(int64_t), 8);
    CUCOREI_GOT(block);
    cucorei_put_dltensor(
        block + (terms->legacy ? 0 : offsetof(cucorei_DLManagedTensorVersioned, dl_tensor)), view,
        empty, terms->location, (int64_t *)(void *)(block + head));
    cucorei_hold(view->buffer);
    if (terms->legacy) {
        cucorei_put_legacy(block, view);
        tensor->legacy = (struct DLManagedTensor *)(void *)block;
    } else {
        cucorei_put_versioned(block, view, terms->copy);
        tensor->versioned = (struct DLManagedTensorVersioned *)(void *)block;
    }
    return CUCORE_OK;
}

/* Why the view cannot be handed over as it is, or NULL. */
static inline const char *cucorei_reason_to_copy(const cucore_view *view,
                                                 const cucorei_terms *terms) {
    if (!cucorei_serves_as(view->location, terms->location))
        return "the data is not at the location asked for";
    if (terms->legacy && cucorei_is_read_only(view)) return "a legacy tensor cannot say read-only";
    return terms->legacy && cucorei_is_padded(view) ? "a legacy tensor cannot say padded" : NULL;
}

static inline cucore_status cucorei_agree_terms(const cucore_view *view,
                                                const cucore_dlpack_request *request,
                                                cucorei_terms *terms) {
    static const cucore_dlpack_request defaults = {false, 0, 0, 0, CUCORE_COPY_IF_NEEDED, {0, 0}};
    if (!request) request = &defaults;
    CUCOREI_TRY(cucorei_check_copy_mode(request->copy));
    CUCOREI_TRY(cucorei_check_stream_number(request->stream));
    CUCOREI_TRY(cucorei_check_destination(request->location));
    terms->legacy = request->legacy || (!request->max_major && request->max_minor);
    terms->stream = request->stream;
    terms->location = request->location.kind ? request->location : view->location;
    if (terms->location.kind != CUCORE_MEMORY_DEVICE) terms->location.device = 0;
    const char *reason = cucorei_reason_to_copy(view, terms);
    if (reason && request->copy == CUCORE_COPY_NEVER)
        return CUCOREI_UNSUPPORTED("%s, and the request forbids a copy", reason);
    terms->copy = reason || request->copy == CUCORE_COPY_ALWAYS;
    return CUCORE_OK;
}

/* Makes the data ready for the consumer. */
static inline cucore_status cucorei_order_consumer(cucore_stream *producer,
                                                   const cucorei_terms *terms) {
    int32_t kind = terms->location.kind;
    if (!producer || terms->stream == CUCOREI_NO_ORDERING) return CUCORE_OK;
    if (kind == CUCORE_MEMORY_HOST ||
        (kind == CUCORE_MEMORY_PINNED && terms->stream == CUCOREI_NO_STREAM))
        return cucorei_sync_stream(producer);
    return cucorei_order_with(producer, cucorei_number_of((cucorei_CUstream)terms->stream), true);
}

static CUCOREI_NOINLINE cucore_status cucorei_export_copy(const cucore_view *view, bool empty,
                                                       cucore_stream *given,
                                                       const cucorei_terms *terms,
                                                       cucore_dlpack *tensor) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_hold_copying_stream(given, view->location, terms->location, &stream));
    cucore_status status = cucorei_copy_to(view, terms->location, stream, &copy);
    if (status == CUCORE_OK) {
        /* A consumer that orders for itself cannot know of a stream that we chose. */
        bool unknown = stream && !given && terms->stream == CUCOREI_NO_ORDERING;
        status =
            unknown ? cucorei_sync_stream(stream) : cucorei_order_consumer(stream, terms);
        if (status == CUCORE_OK) status = cucorei_make_tensor(&copy, empty, terms, tensor);
        cucorei_unreference(&copy.buffer->tracked.object);
    }
    cucorei_drop(stream);
    return status;
}

static inline cucore_status cucorei_export(const cucore_view *view, cucore_stream *stream,
                                           const cucore_dlpack_request *request,
                                           cucore_dlpack *tensor) {
    cucorei_extent extent;
    cucorei_terms terms;
    CUCOREI_TRY(cucorei_check_view(view, "view", &extent));
    CUCOREI_TRY(cucorei_agree_terms(view, request, &terms));
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (terms.copy) return cucorei_export_copy(view, !extent.count, stream, &terms, tensor);
    CUCOREI_TRY(cucorei_order_consumer(stream, &terms));
    return cucorei_make_tensor(view, !extent.count, &terms, tensor);
}

CUDA_CORE_API cucore_status
cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                      const cucore_dlpack_request *request, cucore_dlpack *tensor) {
    CUCOREI_ENTER_WITH(tensor);
    return cucorei_export(view, stream, request, tensor);
}
