#include "internal.h"

/* ---- Taking DLPack tensors ----
 *
 * An import takes the tensor out of the program's cucore_dlpack first of all, and from then on must
 * see that its deleter is called exactly once. On success the tensor becomes the owner of a new
 * buffer, which calls the deleter when it is destroyed. On any failure the deleter is called at
 * once.
 *
 * An import with no options is tuned to the nanosecond. Measure any change with `make bench`. */

CUCOREI_SHARED void cucorei_dlpack_delete_versioned(void *tensor) {
    cucorei_DLManagedTensorVersioned managed;
    /* Only the fields up to the deleter are sure to be the same in every major version. */
    memcpy(&managed, tensor, offsetof(cucorei_DLManagedTensorVersioned, flags));
    if (managed.deleter) managed.deleter((struct DLManagedTensorVersioned *)tensor);
}

static void cucorei_dlpack_delete_legacy(void *tensor) {
    cucorei_DLManagedTensor managed;
    memcpy(&managed, tensor, sizeof managed);
    if (managed.deleter) managed.deleter((struct DLManagedTensor *)tensor);
}

/* Returns the program's tensor and zeroes *tensor, so that it cannot be consumed twice. If tensor
 * is NULL, the result is empty. */
static inline cucore_dlpack cucorei_dlpack_take(cucore_dlpack *tensor) {
    cucore_dlpack taken = {NULL, NULL};
    if (!tensor) return taken;
    taken.versioned = tensor->versioned;
    /* This keeps the compiler from reading both pointers with one wide load, which would stall
     * behind the producer's recent store to one of them. */
    CUCOREI_FORGET(taken.versioned);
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

/* Copies a versioned tensor into its mirror. The version is checked first, since the size of the
 * struct depends on it. */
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
    options.read_only = options.read_only || view->read_only;
    view->read_only = options.read_only;
    view->location = options.location;
    return cucorei_buffer_wrap(span.data, span.size, ownership, options, &view->buffer);
}

/* Returns the ownership record that calls the tensor's deleter when its object is destroyed. */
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

/* Imports a tensor as cucorei_dlpack_import does, for a call that has no options. Reading the
 * tensor has then checked all that cucorei_buffer_wrap would, so this makes the buffer directly.
 * After a failure, the caller must discard the tensor. */
static inline cucore_status cucorei_dlpack_import_fast(cucore_dlpack taken, cucore_view *view) {
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_dlpack_read(taken, view, &extent));
    cucorei_collect_in_passing();
    view->buffer = cucorei_buffer_new((size_t)(extent.high - extent.low), NULL, NULL);
    CUCOREI_GOT(view->buffer);
    cucorei_object *object = &view->buffer->tracked.object;
    cucorei_buffer_set_memory(view->buffer, cucorei_pointer_offset(view->data, extent.low),
                              view->location, view->read_only);
    object->ownership.kind = CUCORE_OWNER_REF;
    object->ownership.as.owner.object =
        taken.versioned ? (void *)taken.versioned : (void *)taken.legacy;
    object->ownership.as.owner.release =
        taken.versioned ? cucorei_dlpack_delete_versioned : cucorei_dlpack_delete_legacy;
    cucorei_buffer_enlist(view->buffer);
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
    /* The shape and the strides are long, and need no zeroing: the import sets them up to the
     * tensor's rank, and nothing reads past that. */
    memset(view, 0, offsetof(cucore_view, shape));
    cucore_status status = options ? cucorei_dlpack_import(taken, *options, view)
                                   : cucorei_dlpack_import_fast(taken, view);
    if (status != CUCORE_OK && !options) cucorei_dlpack_discard(taken);
    CUCOREI_TRY(cucorei_view_zero_on_failure(view, status));
    *buffer = view->buffer;
    return CUCORE_OK;
}
