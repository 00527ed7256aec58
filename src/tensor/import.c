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
    taken = *tensor;
    memset(tensor, 0, sizeof *tensor);
    return taken;
}

/* Whatever the deleter does, the caller's error stays the last one. */
static void cucorei_discard_tensor(cucore_dlpack taken) {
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
static inline cucore_status cucorei_read_dltensor(const cucorei_DLTensor *tensor, uint64_t flags,
                                                  cucore_view *view, cucorei_extent *extent) {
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

static inline cucore_status cucorei_read_tensor(cucore_dlpack taken, cucore_view *view,
                                                cucorei_extent *extent) {
    cucorei_DLManagedTensorVersioned managed;
    if (taken.versioned && taken.legacy)
        return CUCOREI_INVALID("the tensor is both versioned and legacy");
    if (taken.legacy) {
        memcpy(&managed.dl_tensor, taken.legacy, sizeof managed.dl_tensor);
        return cucorei_read_dltensor(&managed.dl_tensor, 0, view, extent);
    }
    if (!taken.versioned)
        return CUCOREI_FAIL(CUCORE_ERROR_CONSUMED,
                            "the tensor was consumed already: each can be taken once");
    memcpy(&managed.version, taken.versioned, sizeof managed.version);
    if (managed.version.major != CUCOREI_DLPACK_MAJOR_VERSION)
        return CUCOREI_UNSUPPORTED(
            "the tensor is of DLPack %u.%u, and this library reads major version %d",
            (unsigned)managed.version.major, (unsigned)managed.version.minor,
            CUCOREI_DLPACK_MAJOR_VERSION);
    memcpy(&managed, taken.versioned, sizeof managed);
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
static inline cucore_status
cucorei_import_tensor(cucore_dlpack taken, cucore_buffer_options options, cucore_view *view) {
    cucorei_extent extent;
    cucore_status status = cucorei_read_tensor(taken, view, &extent);
    if (status == CUCORE_OK)
        status = cucorei_wrap_view(view, &extent, cucorei_tensor_owner(taken), options);
    if (status != CUCORE_OK) cucorei_discard_tensor(taken);
    return status;
}

/* For functions that give a view and the buffer behind it. */
static inline cucore_status cucorei_clear_outputs(cucore_view *view, cucore_buffer **buffer) {
    if (view) cucorei_zero(view, sizeof *view);
    if (buffer) *buffer = NULL;
    CUCOREI_NEED(view);
    CUCOREI_NEED(buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_dlpack(cucore_dlpack *tensor,
                                                    const cucore_buffer_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    cucore_dlpack taken = cucorei_take_tensor(tensor);
    CUCOREI_ENTER();
    cucore_status status = cucorei_clear_outputs(view, buffer);
    if (status != CUCORE_OK) {
        cucorei_discard_tensor(taken);
        return status;
    }
    CUCOREI_NEED(tensor);
    CUCOREI_TRY(cucorei_zero_on_failure(
        view, cucorei_import_tensor(taken, cucorei_buffer_options(options), view)));
    *buffer = view->buffer;
    return CUCORE_OK;
}
