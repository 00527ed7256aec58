#include "internal.h"

/* ---- Pinning the caller's memory ----
 *
 * Three objects form a chain. The program gets a pinned buffer, whose owner is a registration. The
 * registration's parent is a hidden host buffer, which has the ownership record that the caller
 * gave.
 *
 * They are destroyed in that order. So first the work that uses the memory finishes, then the
 * memory is unpinned, and only then is it given back to its owner. */

static cucore_status cucorei_address_ask_driver(void **address) {
    cucorei_CUdeviceptr mapped = 0;
    cucorei_CUresult result = cucorei_cu.MemHostGetDevicePointer(&mapped, *address, 0);
    /* The driver does not answer for pinned memory from a pool, which has only one address. */
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE) return CUCORE_OK;
    CUCOREI_TRY(cucorei_result_check(result, "cuMemHostGetDevicePointer"));
    *address = (void *)(uintptr_t)mapped;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_address_for_device(const cucorei_context_state *state,
                                                        const void *pointer, void **address) {
    cucore_location location;
    *address = (void *)(uintptr_t)pointer;
    if (state->keeps_host_addresses) return CUCORE_OK;
    CUCOREI_TRY(cucorei_location_query(pointer, &location));
    if (location.kind != CUCORE_MEMORY_PINNED) return CUCORE_OK;
    CUCOREI_RETURN_IN(state->handle, cucorei_address_ask_driver(address));
}

CUCOREI_SHARED cucore_status cucorei_address_need_same_on_device(const cucorei_context_state *state,
                                                                 const void *pointer,
                                                                 const char *user) {
    void *on_device = NULL;
    CUCOREI_TRY(cucorei_address_for_device(state, pointer, &on_device));
    if (on_device == pointer) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED(
        "%s cannot take registered memory on device %d, which has another address for it; copy it, "
        "or use pinned memory from cucore_mr_create_plain",
        user, state->device);
}

typedef struct cucorei_registration {
    cucorei_object object;
    cucore_context *context; /* It is held. */
    void *pointer;           /* It is NULL unless there is memory to unpin. */
    size_t size;
} cucorei_registration;

static cucore_status cucorei_registration_unpin(const cucorei_registration *registration) {
    CUCOREI_RETURN_IN(registration->context->state->handle,
                      CUCOREI_CU(MemHostUnregister, (registration->pointer)));
}

static cucorei_verdict cucorei_registration_destroy(cucorei_object *object) {
    cucorei_registration *registration = (cucorei_registration *)object;
    if (registration->pointer) {
        if (!cucorei_step_may_block()) return CUCOREI_BLOCKING;
        cucorei_verdict verdict =
            cucorei_step_judge(object, cucorei_registration_unpin(registration));
        if (verdict != CUCOREI_DONE) return verdict;
    }
    cucorei_object_drop(registration->context);
    return CUCOREI_DONE;
}

static size_t cucorei_registration_bytes(const cucorei_object *object) {
    return ((const cucorei_registration *)object)->size;
}

static const cucorei_class cucorei_registration_class = {
    "registration", cucorei_registration_destroy, NULL, CUCOREI_INTERNAL,
    cucorei_registration_bytes};

/* Pins memory for all contexts. If the driver refuses and `read_only` is set, it tries again with
 * the flag for memory that cannot be written. */
static cucore_status cucorei_registration_pin(void *pointer, size_t size, bool read_only) {
    unsigned flags = CUCOREI_CU_MEMHOSTREGISTER_PORTABLE | CUCOREI_CU_MEMHOSTREGISTER_DEVICEMAP;
    /* The same memory may be waiting in the deferred queue to be unpinned. */
    cucorei_collect_before_creating();
    cucorei_CUresult result = cucorei_cu.MemHostRegister(pointer, size, flags);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && read_only)
        result =
            cucorei_cu.MemHostRegister(pointer, size, flags | CUCOREI_CU_MEMHOSTREGISTER_READ_ONLY);
    if (result == CUCOREI_CUDA_ERROR_NOT_SUPPORTED && read_only)
        return CUCOREI_UNSUPPORTED("this device cannot pin pages that are not writable");
    if (result == CUCOREI_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        return CUCOREI_INVALID(
            "some of the %zu bytes at %p are registered already%s", size, pointer,
            cucorei_globals.config.never_stall
                ? "; with never_stall, a released buffer is unpinned by cucore_collect_blocking"
                : "");
    return cucorei_result_explain(
        result, "cuMemHostRegister", CUCOREI_CUDA_ERROR_INVALID_VALUE,
        CUCORE_ERROR_INVALID_ARGUMENT,
        "the driver cannot pin this memory: it must be ordinary, mapped, and "
        "writable unless options say read_only");
}

/* Pins a new buffer's memory, and builds the rest of the chain behind the buffer. After a failure
 * the memory is not pinned and is still the caller's, who must discard the buffer. */
static cucore_status cucorei_registration_create(cucore_buffer *pinned, cucore_context *context,
                                                 cucore_ownership ownership,
                                                 cucore_buffer_options options) {
    CUCOREI_ASSERT_CURRENT(context->state->handle);
    cucorei_registration *registration =
        CUCOREI_NEW(cucorei_registration, cucorei_registration_class, NULL, NULL);
    cucore_buffer *memory = NULL;
    CUCOREI_GOT(registration);
    registration->context = context;
    cucorei_object_hold(context);
    cucorei_object_set_owner(pinned, registration);
    cucorei_object_drop(registration);
    if (pinned->size)
        CUCOREI_TRY(cucorei_registration_pin(pinned->pointer, pinned->size, options.read_only));
    options.location = cucorei_location(CUCORE_MEMORY_HOST, 0);
    cucore_status status =
        cucorei_buffer_wrap(pinned->pointer, pinned->size, ownership, options, &memory);
    if (status != CUCORE_OK && pinned->size) cucorei_cu.MemHostUnregister(pinned->pointer);
    CUCOREI_TRY(status);
    cucorei_object_hide(memory);
    registration->object.parent = &memory->tracked.object;
    if (pinned->size) registration->pointer = pinned->pointer;
    registration->size = pinned->size;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_register(cucore_context *context, void *pointer,
                                                   size_t size, cucore_ownership ownership,
                                                   const cucore_buffer_options *options,
                                                   cucore_buffer **buffer) {
    cucore_buffer_options pinned_options = {CUCOREI_OPTION(options, label),
                                            context,
                                            NULL,
                                            {CUCORE_MEMORY_PINNED, 0},
                                            options && options->read_only};
    cucore_buffer *pinned = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "buffer", CUCORE_MR_DEALLOCATES));
    CUCOREI_TRY(cucorei_range_check(pointer, size));
    CUCOREI_TRY(cucorei_data_check(pointer, "pointer"));
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_device_require_feature(
        context->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
        "pinning the program's own memory; cucore_mr_create_plain gives pinned memory"));
    CUCOREI_TRY(cucorei_buffer_wrap(pointer, size, cucore_borrowed(), pinned_options, &pinned));
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope,
                                     cucorei_registration_create(pinned, context, ownership,
                                                                 cucorei_buffer_options(options)));
    if (status != CUCORE_OK) return cucorei_object_discard(pinned, status);
    if (ownership.kind != CUCORE_BORROWED) cucorei_buffer_enlist(pinned);
    *buffer = pinned;
    return CUCORE_OK;
}
