#include "internal.h"

/* ---- Giving DLPack tensors ----
 *
 * An export has three steps. The consumer's request is resolved into terms, which say among other
 * things whether the view must be copied. The consumer's stream is then made to wait for the data.
 * Last, the tensor is built in a single allocation, and holds the view's buffer until the consumer
 * calls its deleter.
 *
 * An export that needs no copy is tuned to the nanosecond. Measure any change with `make bench`. */

/* Does the work of both deleters: frees the tensor's block, and drops its hold on the buffer. */
static void cucorei_dlpack_free_export(void *block, void *buffer) {
    cucorei_alloc_free(block);
    if (CUCOREI_RARELY(cucorei_watch_is_open()) && buffer)
        cucorei_hook_keep_for_captures((cucorei_object *)buffer);
    cucorei_object_drop(buffer);
    cucorei_collect_in_passing();
}

static void cucorei_dlpack_versioned_deleter(struct DLManagedTensorVersioned *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    if (!tensor) return;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, deleter));
    cucorei_dlpack_free_export(tensor, managed.manager_ctx);
}

static void cucorei_dlpack_legacy_deleter(struct DLManagedTensor *tensor) {
    cucorei_DLManagedTensor managed;
    if (!tensor) return;
    memcpy(&managed, tensor, sizeof managed);
    cucorei_dlpack_free_export(tensor, managed.manager_ctx);
}

/* How one view is to be exported, once the consumer's request has been checked and its defaults
 * filled in. */
typedef struct cucorei_dlpack_terms {
    bool legacy; /* The tensor is a DLManagedTensor, which has no version and no flags. */
    bool copy;   /* The tensor is of a copy of the view. */
    cucore_location location; /* Where the tensor says that its memory is. */
    intptr_t stream;          /* The consumer's stream number. */
} cucorei_dlpack_terms;

/* Copies one field of a mirror struct to the same offset in `block`. Copying the whole struct at
 * once would be slower: a wide load of fields that were only just stored stalls the processor. */
#define CUCOREI_DLPACK_WRITE_FIELD(block, mirror, field)                             \
    memcpy((block) + ((char *)&(mirror).field - (char *)&(mirror)), &(mirror).field, \
           sizeof(mirror).field)

/* Writes the DLTensor for a view at `place`. `lists` has room for the shape and then the
 * strides. */
static inline void cucorei_dlpack_write_dltensor(char *place, const cucore_view *view, bool empty,
                                                 cucore_location location, int64_t *lists) {
    cucorei_DLTensor tensor = {empty ? NULL : view->data, location, view->ndim, view->dtype, lists,
                               lists + view->ndim,        0};
    for (int axis = 0; axis < tensor.ndim; axis++) {
        tensor.shape[axis] = view->shape[axis];
        tensor.strides[axis] = view->strides[axis];
    }
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, data);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, device);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, ndim);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, dtype);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, shape);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, strides);
    CUCOREI_DLPACK_WRITE_FIELD(place, tensor, byte_offset);
}

/* Writes all the fields of a DLManagedTensor except its DLTensor. */
static inline void cucorei_dlpack_write_legacy(char *block, const cucore_view *view) {
    cucorei_DLManagedTensor managed;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_dlpack_legacy_deleter;
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, manager_ctx);
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, deleter);
}

/* Writes all the fields of a DLManagedTensorVersioned except its DLTensor. */
static inline void cucorei_dlpack_write_versioned(char *block, const cucore_view *view,
                                                  bool copied) {
    cucorei_DLManagedTensorVersioned managed;
    managed.version.major = CUCOREI_DLPACK_MAJOR_VERSION;
    managed.version.minor = CUCOREI_DLPACK_MINOR_VERSION;
    managed.manager_ctx = view->buffer;
    managed.deleter = cucorei_dlpack_versioned_deleter;
    managed.flags = 0;
    if (cucorei_view_is_read_only(view)) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    if (copied) managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    if (cucorei_view_is_padded(view))
        managed.flags |= CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, version);
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, manager_ctx);
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, deleter);
    CUCOREI_DLPACK_WRITE_FIELD(block, managed, flags);
}

/* Builds the tensor for a view, and gives it a hold on the view's buffer. One allocation has the
 * managed tensor of either kind, then its shape, and then its strides. `empty` says that the view
 * has no elements, in which case the tensor's data is NULL. */
static CUCOREI_INLINE cucore_status cucorei_dlpack_create_tensor(const cucore_view *view,
                                                                 bool empty,
                                                                 const cucorei_dlpack_terms *terms,
                                                                 cucore_dlpack *tensor) {
    const size_t head = sizeof(cucorei_DLManagedTensorVersioned);
    char *block = (char *)cucorei_alloc_aligned(head + 2 * (size_t)view->ndim * sizeof(int64_t), 8);
    CUCOREI_GOT(block);
    cucorei_dlpack_write_dltensor(
        block + (terms->legacy ? 0 : offsetof(cucorei_DLManagedTensorVersioned, dl_tensor)), view,
        empty, terms->location, (int64_t *)(void *)(block + head));
    cucorei_object_hold(view->buffer);
    if (terms->legacy) {
        cucorei_dlpack_write_legacy(block, view);
        tensor->legacy = (struct DLManagedTensor *)(void *)block;
    } else {
        cucorei_dlpack_write_versioned(block, view, terms->copy);
        tensor->versioned = (struct DLManagedTensorVersioned *)(void *)block;
    }
    return CUCORE_OK;
}

/* Returns why the view cannot be handed over without a copy, for use in a message, or NULL if it
 * can be. */
static inline const char *cucorei_dlpack_reason_to_copy(const cucore_view *view,
                                                        const cucorei_dlpack_terms *terms) {
    if (!cucorei_location_serves_as(view->location, terms->location))
        return "the data is not at the location asked for";
    if (terms->legacy && cucorei_view_is_read_only(view))
        return "a legacy tensor cannot say read-only";
    if (terms->legacy && cucorei_view_is_padded(view)) return "a legacy tensor cannot say padded";
    return NULL;
}

/* Checks a request, which may be NULL, and works out the terms for this view. */
static inline cucore_status cucorei_dlpack_resolve_request(const cucore_view *view,
                                                           const cucore_dlpack_request *request,
                                                           cucorei_dlpack_terms *terms) {
    static const cucore_dlpack_request defaults = {false, 0, 0, 0, CUCORE_COPY_IF_NEEDED, {0, 0}};
    if (!request) request = &defaults;
    CUCOREI_TRY(cucorei_copy_mode_check(request->copy));
    CUCOREI_TRY(cucorei_stream_number_check(request->stream));
    CUCOREI_TRY(cucorei_location_check_requested(request->location));
    /* A consumer that reads no version later than 0.x knows only the legacy tensor. */
    terms->legacy = request->legacy || (!request->max_major && request->max_minor);
    terms->stream = request->stream;
    terms->location = request->location.kind ? request->location : view->location;
    if (terms->location.kind != CUCORE_MEMORY_DEVICE) terms->location.device = 0;
    const char *reason = cucorei_dlpack_reason_to_copy(view, terms);
    if (reason && request->copy == CUCORE_COPY_NEVER)
        return CUCOREI_UNSUPPORTED("%s, and the request forbids a copy", reason);
    terms->copy = reason || request->copy == CUCORE_COPY_ALWAYS;
    return CUCORE_OK;
}

/* Makes sure that the consumer sees the work queued on `producer` so far. A consumer that will read
 * on the host has no stream that could wait, so this blocks for it. For any other, its stream is
 * made to wait. Does nothing if producer is NULL, or if the consumer asked for no ordering. */
static inline cucore_status cucorei_dlpack_order_consumer(cucore_stream *producer,
                                                          const cucore_view *view,
                                                          const cucorei_dlpack_terms *terms) {
    int32_t kind = terms->location.kind;
    if (!producer || terms->stream == CUCOREI_STREAM_NUMBER_UNORDERED) return CUCORE_OK;
    if (kind == CUCORE_MEMORY_HOST ||
        (kind == CUCORE_MEMORY_PINNED && terms->stream == CUCOREI_STREAM_NUMBER_NONE))
        return cucorei_stream_hand_to_host(producer, view->location);
    return cucorei_stream_order_with_number(
        producer, cucorei_stream_number_of((cucorei_CUstream)terms->stream), terms->location, true);
}

/* Copies the view to the location in the terms, and exports the copy. `given` is the program's
 * stream, which may be NULL. */
static CUCOREI_NOINLINE cucore_status cucorei_dlpack_export_copy(const cucore_view *view,
                                                                 bool empty, cucore_stream *given,
                                                                 const cucorei_dlpack_terms *terms,
                                                                 cucore_dlpack *tensor) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_view_hold_clone_stream(given, view->location, terms->location, &stream));
    cucore_status status = cucorei_view_clone_at(view, terms->location, stream, &copy);
    if (status == CUCORE_OK) {
        /* A consumer that does its own ordering cannot know about a stream that the library chose,
         * so the copy must have finished before it gets the tensor. */
        bool must_sync = stream && !given && terms->stream == CUCOREI_STREAM_NUMBER_UNORDERED;
        status = must_sync ? cucorei_stream_sync(stream)
                           : cucorei_dlpack_order_consumer(stream, &copy, terms);
        if (status == CUCORE_OK) status = cucorei_dlpack_create_tensor(&copy, empty, terms, tensor);
        cucorei_object_release(&copy.buffer->tracked.object);
    }
    cucorei_object_drop(stream);
    return status;
}

static inline cucore_status cucorei_dlpack_export(const cucore_view *view, cucore_stream *stream,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor) {
    cucorei_view_bounds extent;
    cucorei_dlpack_terms terms;
    CUCOREI_TRY(cucorei_view_check(view, "view", &extent));
    CUCOREI_TRY(cucorei_dlpack_resolve_request(view, request, &terms));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (terms.copy) return cucorei_dlpack_export_copy(view, !extent.count, stream, &terms, tensor);
    CUCOREI_TRY(cucorei_dlpack_order_consumer(stream, view, &terms));
    return cucorei_dlpack_create_tensor(view, !extent.count, &terms, tensor);
}

CUDA_CORE_API cucore_status cucore_view_to_dlpack(const cucore_view *view, cucore_stream *stream,
                                                  const cucore_dlpack_request *request,
                                                  cucore_dlpack *tensor) {
    CUCOREI_ENTER_WITH(tensor);
    return cucorei_dlpack_export(view, stream, request, tensor);
}
