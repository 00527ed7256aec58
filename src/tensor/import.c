#include "internal.h"

/* ---- Taking DLPack tensors ---- */

CUCOREI_SHARED void cucorei_dlpack_delete_versioned(void *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, flags));
    if (managed.deleter) managed.deleter((struct DLManagedTensorVersioned *)tensor);
}

static void cucorei_dlpack_delete_legacy(void *tensor) {
    cucorei_DLManagedTensor managed;
    memcpy(&managed, tensor, sizeof managed);
    if (managed.deleter) managed.deleter((struct DLManagedTensor *)tensor);
}

static inline cucore_dlpack cucorei_dlpack_take(cucore_dlpack *tensor) {
    cucore_dlpack taken = {NULL, NULL};
    if (!tensor) return taken;
    taken.versioned = tensor->versioned;
    CUCOREI_FORGET(taken.versioned); /* one load of both would stall behind the producer's store */
    taken.legacy = tensor->legacy;
    memset(tensor, 0, sizeof *tensor);
    return taken;
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_dlpack_discard(cucore_dlpack taken) {
    cucorei_diversion diversion;
    cucorei_diversion_begin(&diversion, "cucore_dlpack_discard");
    if (taken.versioned) cucorei_callback_run(cucorei_dlpack_delete_versioned, taken.versioned);
    if (taken.legacy) cucorei_callback_run(cucorei_dlpack_delete_legacy, taken.legacy);
    cucorei_diversion_end(&diversion);
}

CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor) {
    cucorei_dlpack_discard(cucorei_dlpack_take(tensor));
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status
cucorei_dlpack_read_dltensor(const cucorei_DLTensor *tensor, uint64_t flags, cucore_view *view,
                             cucorei_view_bounds *extent) {
    view->data = tensor->data;
    view->location = tensor->device;
    view->dtype = tensor->dtype;
    view->read_only = flags & CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    view->copied = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    view->padded = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    cucorei_flaw flaw = cucorei_view_set_tensor_layout(view, tensor->byte_offset, tensor->ndim,
                                                       tensor->shape, tensor->strides, extent);
    return cucorei_flaw_report(flaw, view, "the tensor");
}

static inline cucore_status
cucorei_dlpack_read_versioned(const struct DLManagedTensorVersioned *tensor,
                              cucorei_DLManagedTensorVersioned *managed) {
    if (!tensor)
        return CUCOREI_FAIL(
            CUCORE_ERROR_CONSUMED,
            "the tensor was consumed already, or never set: each can be taken once");
    memcpy(&managed->version, tensor, sizeof managed->version);
    if (managed->version.major != CUCOREI_DLPACK_MAJOR_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the tensor is of DLPack %u.%u, and this library reads major version %d",
            (unsigned)managed->version.major, (unsigned)managed->version.minor,
            CUCOREI_DLPACK_MAJOR_VERSION);
    memcpy(managed, tensor, sizeof *managed);
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status cucorei_dlpack_read(cucore_dlpack taken,
                                                                cucore_view *view,
                                                                cucorei_view_bounds *extent) {
    cucorei_DLManagedTensorVersioned managed;
    if (taken.versioned && taken.legacy)
        return CUCOREI_INVALID("the tensor is both versioned and legacy");
    if (taken.legacy) {
        memcpy(&managed.dl_tensor, taken.legacy, sizeof managed.dl_tensor);
        managed.flags = 0;
    } else {
        CUCOREI_TRY(cucorei_dlpack_read_versioned(taken.versioned, &managed));
    }
    return cucorei_dlpack_read_dltensor(&managed.dl_tensor, managed.flags, view, extent);
}

CUCOREI_SHARED inline cucore_status cucorei_view_wrap_memory(cucore_view *view,
                                                             const cucorei_view_bounds *extent,
                                                             cucore_ownership ownership,
                                                             cucore_buffer_options options) {
    cucore_span span = cucorei_view_span(view, extent);
    if (!options.location.kind) options.location = view->location;
    view->read_only = options.read_only = options.read_only || view->read_only;
    view->location = options.location;
    return cucorei_buffer_wrap(span.data, span.size, ownership, options, &view->buffer);
}

static inline cucore_ownership cucorei_dlpack_ownership(cucore_dlpack taken) {
    return taken.versioned
               ? cucore_owner_ref(taken.versioned, NULL, cucorei_dlpack_delete_versioned)
               : cucore_owner_ref(taken.legacy, NULL, cucorei_dlpack_delete_legacy);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_dlpack_import(cucore_dlpack taken,
                                                                    cucore_buffer_options options,
                                                                    cucore_view *view) {
    cucorei_view_bounds extent;
    cucore_status status = cucorei_dlpack_read(taken, view, &extent);
    if (status == CUCORE_OK)
        status = cucorei_view_wrap_memory(view, &extent, cucorei_dlpack_ownership(taken), options);
    if (status != CUCORE_OK) cucorei_dlpack_discard(taken);
    return status;
}

/* The same with no options, where all that wrapping would check is known already. */
static inline cucore_status cucorei_dlpack_import_fast(cucore_dlpack taken, cucore_view *view) {
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_dlpack_read(taken, view, &extent));
    cucorei_collect_in_passing();
    CUCOREI_GOT(view->buffer = cucorei_buffer_new((size_t)(extent.high - extent.low), NULL, NULL));
    cucorei_object *object = &view->buffer->tracked.object;
    cucorei_buffer_set_memory(view->buffer, cucorei_pointer_offset(view->data, extent.low),
                              view->location, view->read_only);
    object->ownership.kind = CUCORE_OWNER_REF;
    object->ownership.as.owner.object =
        taken.versioned ? (void *)taken.versioned : (void *)taken.legacy;
    object->ownership.as.owner.release =
        taken.versioned ? cucorei_dlpack_delete_versioned : cucorei_dlpack_delete_legacy;
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucore_status cucorei_view_clear_outputs(cucore_view *view,
                                                               cucore_buffer **buffer) {
    if (view) cucorei_zero(view, sizeof *view);
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    CUCOREI_NEED(buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_dlpack(cucore_dlpack *tensor,
                                                    const cucore_buffer_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    cucore_dlpack taken = cucorei_dlpack_take(tensor);
    CUCOREI_ENTER();
    if (!view || !buffer || !tensor) {
        cucore_status status = cucorei_view_clear_outputs(view, buffer);
        cucorei_dlpack_discard(taken);
        CUCOREI_TRY(status);
        return CUCOREI_INVALID("tensor is NULL");
    }
    *buffer = NULL;
    memset(view, 0, offsetof(cucore_view, shape)); /* the axes past its rank need not be touched */
    cucore_status status = options ? cucorei_dlpack_import(taken, *options, view)
                                   : cucorei_dlpack_import_fast(taken, view);
    if (status != CUCORE_OK && !options) cucorei_dlpack_discard(taken);
    CUCOREI_TRY(cucorei_view_zero_on_failure(view, status));
    *buffer = view->buffer;
    return CUCORE_OK;
}
