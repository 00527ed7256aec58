#include "internal.h"

/* ---- External memory ----
 *
 * External memory is an allocation of Vulkan or Direct3D that has been imported through a handle of
 * the operating system. The program uses it by mapping a range as a buffer, or an image as an
 * array. Each mapping has storage that holds the external memory, so the import is destroyed only
 * after all its mappings. */

CUCOREI_SHARED cucore_status cucorei_external_lend_os_handle(const cucore_external_handle *given,
                                                             cucorei_external_handle *lent) {
    if (given->kind != CUCORE_EXTERNAL_FD) {
        if (CUCOREI_HAS_DESCRIPTORS)
            return CUCOREI_UNSUPPORTED("Win32 and Direct3D handles are for Windows");
        lent->win32.handle = given->win32;
        lent->win32.name = given->name;
        if ((given->win32 != NULL) != (given->name != NULL)) return CUCORE_OK;
        return CUCOREI_INVALID("give the handle's win32 or its name, and not both");
    }
    if (!CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED("file descriptors are for Linux; set the handle's kind");
    lent->fd = cucorei_fd_duplicate(given->fd);
    if (lent->fd >= 0) return CUCORE_OK;
    return CUCOREI_INVALID("fd %d cannot be used: %s", given->fd, strerror(errno));
}

CUCOREI_SHARED cucore_status cucorei_external_check_import(cucorei_CUresult result,
                                                           const cucore_external_handle *given,
                                                           const cucorei_external_handle *lent,
                                                           const char *likely) {
    /* Some of the driver's failures close the copy, and some do not. */
    if (result && given->kind == CUCORE_EXTERNAL_FD && cucorei_fd_is_open(lent->fd))
        cucorei_fd_close(lent->fd);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE && result != CUCOREI_CUDA_ERROR_UNKNOWN)
        return cucorei_result_check(result, "importing the handle");
    cucorei_error_set(
        CUCORE_ERROR_INVALID_ARGUMENT, result,
        "the driver refuses the handle: it must have been exported on this context's device, %s",
        likely);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

struct cucore_external_memory {
    cucorei_object object; /* The parent is its context. */
    cucorei_CUexternalMemory handle;
    size_t size; /* In bytes. For a wrapped handle it is unknown, and is SIZE_MAX. */
};

static cucore_context *cucorei_external_context(const cucore_external_memory *memory) {
    return (cucore_context *)memory->object.parent;
}

static cucorei_verdict cucorei_external_memory_destroy(cucorei_object *object) {
    const cucore_external_memory *memory = (const cucore_external_memory *)object;
    cucorei_scope scope;
    if (object->ownership.kind != CUCORE_OWNED) return CUCOREI_DONE;
    cucorei_verdict verdict = cucorei_step_enter_blocking_scope(
        object, cucorei_external_context(memory)->state->handle, &scope);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_scope_leave(&scope, CUCOREI_CU(DestroyExternalMemory, (memory->handle)));
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_external_memory_class = {
    "external memory", cucorei_external_memory_destroy, NULL, 0, NULL};

static cucore_status cucorei_external_memory_import(cucore_external_memory *memory,
                                                    const cucore_external_handle *handle,
                                                    bool dedicated) {
    cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC described;
    CUCOREI_ASSERT_CURRENT(cucorei_external_context(memory)->state->handle);
    memset(&described, 0, sizeof described);
    described.type = CUCOREI_CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD + (int)handle->kind;
    described.size = memory->size;
    if (dedicated || described.type == CUCOREI_CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE)
        described.flags = CUCOREI_CUDA_EXTERNAL_MEMORY_DEDICATED;
    cucorei_collect_before_creating();
    CUCOREI_TRY(cucorei_external_lend_os_handle(handle, &described.handle));
    return cucorei_external_check_import(
        cucorei_cu.ImportExternalMemory(&memory->handle, &described), handle, &described.handle,
        "from memory of this size, and dedicated if that is");
}

CUDA_CORE_API cucore_status cucore_external_memory_from_os_handle(
    cucore_context *context, cucore_external_handle handle, size_t size,
    const cucore_external_memory_options *options, cucore_external_memory **memory) {
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(memory);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if ((unsigned)handle.kind > CUCORE_EXTERNAL_D3D12_RESOURCE)
        return CUCOREI_INVALID("%d is no cucore_external_kind of memory", (int)handle.kind);
    if (!size) return CUCOREI_INVALID("size is 0");
    CUCOREI_TRY(cucorei_driver_need());
    cucore_external_memory *fresh =
        CUCOREI_NEW(cucore_external_memory, cucorei_external_memory_class, context,
                    CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    fresh->size = size;
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(
            &scope, cucorei_external_memory_import(fresh, &handle, options && options->dedicated));
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    *memory = fresh;
    cucorei_object_adopt(fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_external_memory_from_handle(cucore_context *context,
                                                               struct CUextMemory_st *handle,
                                                               cucore_ownership ownership,
                                                               cucore_external_memory **memory) {
    CUCOREI_ENTER_WITH(memory);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "external memory", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_context_hold_or_current(&context, "external memory"));
    *memory = CUCOREI_NEW(cucore_external_memory, cucorei_external_memory_class, context, NULL);
    cucorei_object_drop(context);
    CUCOREI_GOT(*memory);
    (*memory)->handle = handle;
    (*memory)->size = SIZE_MAX;
    cucorei_object_adopt(*memory, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUextMemory_st *
cucore_external_memory_handle(const cucore_external_memory *memory) {
    return cucorei_object_is(memory, &cucorei_external_memory_class) ? memory->handle : NULL;
}

/* Checks external memory from the program and a range in it, and that the driver is usable. */
static cucore_status cucorei_external_check_range(const cucore_external_memory *memory,
                                                  size_t offset, size_t size) {
    CUCOREI_EXPECT(memory, cucorei_external_memory_class);
    if (offset <= memory->size && size <= memory->size - offset) return cucorei_driver_need();
    return CUCOREI_INVALID("%zu bytes at offset %zu reach outside external memory of %zu bytes",
                           size, offset, memory->size);
}

/* Maps a range of the memory, and points an empty buffer at it. The buffer's owner becomes new
 * storage, which will free the mapping. */
static cucore_status cucorei_external_map_range(cucore_external_memory *memory, size_t offset,
                                                size_t size, cucore_buffer *buffer) {
    cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC described = {offset, size, 0, {0}};
    cucorei_CUdeviceptr address = 0;
    CUCOREI_ASSERT_CURRENT(cucorei_external_context(memory)->state->handle);
    cucorei_storage *storage = cucorei_storage_create(cucorei_external_context(memory), memory);
    CUCOREI_GOT(storage);
    cucorei_object_set_owner(buffer, storage);
    cucorei_object_drop(storage);
    cucorei_collect_before_creating();
    if (!size) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU_OR(ExternalMemoryGetMappedBuffer, (&address, memory->handle, &described),
                              INVALID_VALUE, INVALID_ARGUMENT,
                              "the driver refuses the range: it must not reach outside the "
                              "external memory, and may need aligning"));
    buffer->pointer = (void *)(uintptr_t)address;
    buffer->size = size;
    cucorei_storage_own(storage, CUCOREI_MAPPED_RANGE, buffer->pointer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_from_external(cucore_external_memory *memory,
                                                        size_t offset, size_t size,
                                                        cucore_buffer **buffer) {
    cucore_buffer *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_external_check_range(memory, offset, size));
    cucore_context *context = cucorei_external_context(memory);
    cucore_buffer_options options = {
        NULL, context, NULL, {CUCORE_MEMORY_DEVICE, context->state->device}, false};
    CUCOREI_TRY(cucorei_buffer_wrap(NULL, 0, cucore_borrowed(), options, &fresh));
    cucore_status status =
        cucorei_scope_enter(cucorei_external_context(memory)->state->handle, &scope);
    if (status == CUCORE_OK)
        status =
            cucorei_scope_leave(&scope, cucorei_external_map_range(memory, offset, size, fresh));
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    cucorei_buffer_enlist(fresh);
    *buffer = fresh;
    return CUCORE_OK;
}

static cucore_status
cucorei_external_map_image(cucore_external_memory *memory,
                           const cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *described,
                           cucore_array *array) {
    CUCOREI_ASSERT_CURRENT(cucorei_external_context(memory)->state->handle);
    cucorei_collect_before_creating();
    CUCOREI_TRY(CUCOREI_CU_OR(
        ExternalMemoryGetMappedMipmappedArray, (&array->mipmapped, memory->handle, described),
        INVALID_VALUE, INVALID_ARGUMENT,
        "an image of this shape does not fit the external memory at this offset"));
    cucorei_array_own_handle(array, described->numLevels);
    return cucorei_array_complete(array, described->numLevels);
}

CUDA_CORE_API cucore_status cucore_array_from_external(cucore_external_memory *memory,
                                                       size_t offset,
                                                       const cucore_array_shape *shape,
                                                       cucore_array **array) {
    cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC described;
    cucore_array *fresh = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(array);
    memset(&described, 0, sizeof described);
    CUCOREI_TRY(cucorei_array_describe(shape, &described.arrayDesc));
    CUCOREI_TRY(cucorei_external_check_range(memory, offset, 1));
    described.offset = offset;
    described.numLevels = CUCOREI_MAX(shape->levels, 1u);
    CUCOREI_TRY(cucorei_array_new(cucorei_external_context(memory), memory, NULL, &fresh));
    cucore_status status = cucorei_scope_enter(cucorei_array_state(fresh)->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, cucorei_external_map_image(memory, &described, fresh));
    return cucorei_array_finish(fresh, status, cucore_owned(), array);
}
