#pragma once
#include "mirrors.c"
#include "view.c"

/* ---- Taking DLPack tensors ---- */

static void cucorei_delete_versioned(void *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, flags));
    if (managed.deleter) managed.deleter((struct DLManagedTensorVersioned *)tensor);
}

static void cucorei_delete_legacy(void *tensor) {
    cucorei_DLManagedTensor managed;
    memcpy(&managed, tensor, sizeof managed);
    if (managed.deleter) managed.deleter((struct DLManagedTensor *)tensor);
}

static inline cucore_dlpack cucorei_take_tensor(cucore_dlpack *tensor) {
    cucore_dlpack taken = {NULL, NULL};
    if (!tensor) return taken;
    taken.versioned = tensor->versioned;
    CUCOREI_FORGET(taken.versioned); /* one load of both would stall behind the producer's store */
    taken.legacy = tensor->legacy;
    memset(tensor, 0, sizeof *tensor);
    return taken;
}

/* Whatever the deleter does, the caller's error stays the last one. */
static CUCOREI_NOINLINE void cucorei_discard_tensor(cucore_dlpack taken) {
    cucorei_diversion diversion;
    cucorei_divert_errors(&diversion, "cucore_dlpack_discard");
    if (taken.versioned) cucorei_call_back(cucorei_delete_versioned, taken.versioned);
    if (taken.legacy) cucorei_call_back(cucorei_delete_legacy, taken.legacy);
    cucorei_end_diversion(&diversion);
}

CUDA_CORE_API void cucore_dlpack_discard(cucore_dlpack *tensor) {
    cucorei_discard_tensor(cucorei_take_tensor(tensor));
}

/* Fills a zeroed view. */
static CUCOREI_INLINE cucore_status cucorei_read_dltensor(const cucorei_DLTensor *tensor,
                                                       uint64_t flags, cucore_view *view,
                                                       cucorei_extent *extent) {
    view->data = tensor->data;
    view->location = tensor->device;
    view->dtype = tensor->dtype;
    view->read_only = flags & CUCOREI_DLPACK_FLAG_BITMASK_READ_ONLY;
    view->copied = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_COPIED;
    view->padded = flags & CUCOREI_DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    cucorei_flaw flaw = cucorei_lay_out_tensor(view, tensor->byte_offset, tensor->ndim,
                                               tensor->shape, tensor->strides, extent);
    return cucorei_refuse_flaw(flaw, view, "the tensor");
}

static inline cucore_status cucorei_read_versioned(const struct DLManagedTensorVersioned *tensor,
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

static CUCOREI_INLINE cucore_status cucorei_read_tensor(cucore_dlpack taken, cucore_view *view,
                                                     cucorei_extent *extent) {
    cucorei_DLManagedTensorVersioned managed;
    if (taken.versioned && taken.legacy)
        return CUCOREI_INVALID("the tensor is both versioned and legacy");
    if (taken.legacy) {
        memcpy(&managed.dl_tensor, taken.legacy, sizeof managed.dl_tensor);
        managed.flags = 0;
    } else {
        CUCOREI_TRY(cucorei_read_versioned(taken.versioned, &managed));
    }
    return cucorei_read_dltensor(&managed.dl_tensor, managed.flags, view, extent);
}

/* Gives a flawless view a buffer over all that it reaches. */
static inline cucore_status cucorei_wrap_view(cucore_view *view, const cucorei_extent *extent,
                                              cucore_ownership ownership,
                                              cucore_buffer_options options) {
    cucore_span span = cucorei_span_reached(view, extent);
    if (!options.location.kind) options.location = view->location;
    view->read_only = options.read_only = options.read_only || view->read_only;
    view->location = options.location;
    return cucorei_wrap_memory(span.data, span.size, ownership, options, &view->buffer);
}

static inline cucore_ownership cucorei_tensor_owner(cucore_dlpack taken) {
    return taken.versioned ? cucore_owner_ref(taken.versioned, NULL, cucorei_delete_versioned)
                           : cucore_owner_ref(taken.legacy, NULL, cucorei_delete_legacy);
}

/* Fills a zeroed view, whose buffer is then the caller's. Takes the tensor, on failure too. */
static CUCOREI_NOINLINE cucore_status cucorei_import_tensor(cucore_dlpack taken,
                                                         cucore_buffer_options options,
                                                         cucore_view *view) {
    cucorei_extent extent;
    cucore_status status = cucorei_read_tensor(taken, view, &extent);
    if (status == CUCORE_OK)
        status = cucorei_wrap_view(view, &extent, cucorei_tensor_owner(taken), options);
    if (status != CUCORE_OK) cucorei_discard_tensor(taken);
    return status;
}

/* The same with no options, where all that wrapping would check is known already. */
static inline cucore_status cucorei_import_plainly(cucore_dlpack taken, cucore_view *view) {
    cucorei_extent extent;
    CUCOREI_TRY(cucorei_read_tensor(taken, view, &extent));
    cucorei_collect_some();
    CUCOREI_GOT(view->buffer = cucorei_new_buffer((size_t)(extent.high - extent.low), NULL, NULL));
    cucorei_object *object = &view->buffer->tracked.object;
    cucorei_set_memory(view->buffer, cucorei_offset(view->data, extent.low), view->location,
                       view->read_only);
    object->ownership.kind = CUCORE_OWNER_REF;
    object->ownership.as.owner.object =
        taken.versioned ? (void *)taken.versioned : (void *)taken.legacy;
    object->ownership.as.owner.release =
        taken.versioned ? cucorei_delete_versioned : cucorei_delete_legacy;
    return CUCORE_OK;
}

/* For functions that give a view and the buffer behind it. */
static inline cucore_status cucorei_clear_outputs(cucore_view *view, cucore_buffer **buffer) {
    if (view) cucorei_zero(view, sizeof *view);
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    CUCOREI_NEED(buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status
cucore_view_from_dlpack(cucore_dlpack *tensor, const cucore_buffer_options *options,
                        cucore_view *view, cucore_buffer **buffer) {
    cucore_dlpack taken = cucorei_take_tensor(tensor);
    CUCOREI_ENTER();
    if (!view || !buffer || !tensor) {
        cucore_status status = cucorei_clear_outputs(view, buffer);
        cucorei_discard_tensor(taken);
        CUCOREI_TRY(status);
        return CUCOREI_INVALID("tensor is NULL");
    }
    *buffer = NULL;
    memset(view, 0, offsetof(cucore_view, shape)); /* the axes past its rank need not be touched */
    cucore_status status = options ? cucorei_import_tensor(taken, *options, view)
                                   : cucorei_import_plainly(taken, view);
    if (status != CUCORE_OK && !options) cucorei_discard_tensor(taken);
    CUCOREI_TRY(cucorei_zero_on_failure(view, status));
    *buffer = view->buffer;
    return CUCORE_OK;
}
