#include "internal.h"

/* ---- Sharing virtual memory ----
 *
 * A file descriptor stands for the physical pages of one mapping, and keeps them alive. The
 * importer maps them into a range of its own. Its buffer's owner is that mapping, and so is
 * destroyed only once the work that uses the buffer has finished. */

static cucore_status cucorei_virtual_export_fd(const cucore_buffer *root, int *fd) {
    cucorei_CUmemGenericAllocationHandle pages = 0;
    CUCOREI_TRY(CUCOREI_CU(MemRetainAllocationHandle, (&pages, root->pointer)));
    cucore_status status =
        CUCOREI_CU(MemExportToShareableHandle,
                   (fd, pages, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    CUCOREI_CLEAN_UP(MemRelease, (pages));
    if (status == CUCORE_OK) cucorei_fd_close_on_exec(*fd);
    return status;
}

CUDA_CORE_API cucore_status cucore_buffer_to_ipc_fd(cucore_buffer *buffer,
                                                    cucore_ipc_descriptor *descriptor, int *fd) {
    cucorei_ipc_fields ipc;
    cucorei_scope scope;
    int exported = -1;
    if (fd) *fd = -1;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_NEED(fd);
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    cucore_buffer *root = buffer->root;
    const cucore_mr *mr = cucorei_buffer_mr(root);
    if (!cucorei_mr_shares_virtual_memory(mr))
        return CUCOREI_UNSUPPORTED("this is for a buffer from a virtual resource with ipc");
    if (!buffer->size) return CUCOREI_INVALID("the buffer is empty");
    if (root->has_grown)
        return CUCOREI_UNSUPPORTED("a buffer that has grown is in several parts, and cannot be "
                                   "exported; create it with its whole size");
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_scope_enter(cucorei_mr_state(mr)->handle, &scope));
    CUCOREI_TRY(cucorei_scope_leave(&scope, cucorei_virtual_export_fd(root, &exported)));
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    root->is_exported = true;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    memset(&ipc, 0, sizeof ipc);
    ipc.memory_kind = CUCORE_MEMORY_DEVICE;
    ipc.read_only = buffer->read_only;
    ipc.offset = (uintptr_t)buffer->pointer - (uintptr_t)root->pointer;
    ipc.size = buffer->size;
    ipc.mapped = root->block_size;
    cucorei_ipc_encode(&ipc, CUCOREI_IPC_VIRTUAL_BUFFER, descriptor);
    *fd = exported;
    return CUCORE_OK;
}

/* The owner of an imported buffer. Its parent is the context. */
typedef struct cucorei_virtual_import {
    cucorei_object object;
    cucorei_CUdeviceptr base; /* It is 0 until a range has been reserved. */
    size_t size;
    bool is_mapped;
} cucorei_virtual_import;

static cucorei_verdict cucorei_virtual_import_destroy(cucorei_object *object) {
    const cucorei_virtual_import *import = (const cucorei_virtual_import *)object;
    int mode = cucorei_capture_mode_relax();
    bool is_free =
        !import->is_mapped || CUCOREI_CU(MemUnmap, (import->base, import->size)) == CUCORE_OK;
    if (import->base && is_free) (void)CUCOREI_CU(MemAddressFree, (import->base, import->size));
    cucorei_capture_mode_restore(mode);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_virtual_import_class = {
    "virtual import", cucorei_virtual_import_destroy, NULL, CUCOREI_INTERNAL, NULL};

static cucore_status cucorei_virtual_import_map_pages(cucorei_virtual_import *import,
                                                      cucorei_CUmemGenericAllocationHandle pages) {
    cucorei_CUdeviceptr base = 0;
    cucorei_CUresult result = cucorei_cu.MemAddressReserve(&base, import->size, 0, 0, 0);
    if (result == CUCOREI_CUDA_SUCCESS) {
        import->base = base;
        result = cucorei_cu.MemMap(base, import->size, 0, pages, 0);
    }
    import->is_mapped = result == CUCOREI_CUDA_SUCCESS;
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE && result != CUCOREI_CUDA_ERROR_NOT_SUPPORTED)
        return cucorei_result_check(result, "mapping the exporter's memory");
    return CUCOREI_INVALID("the file descriptor's memory does not have the descriptor's %zu bytes; "
                           "are they of the same buffer?",
                           import->size);
}

static cucore_status cucorei_virtual_import_map(cucorei_virtual_import *import, int fd,
                                                int device) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, CUCORE_ACCESS_READ_WRITE);
    cucorei_CUmemGenericAllocationHandle pages = 0;
    cucorei_CUresult result = cucorei_cu.MemImportFromShareableHandle(
        &pages, (void *)(intptr_t)fd, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE || result == CUCOREI_CUDA_ERROR_UNKNOWN ||
        result == CUCOREI_CUDA_ERROR_OPERATING_SYSTEM)
        return CUCOREI_INVALID("file descriptor %d is not one of exported virtual memory", fd);
    CUCOREI_TRY(cucorei_result_check(result, "cuMemImportFromShareableHandle"));
    cucore_status status = cucorei_virtual_import_map_pages(import, pages);
    CUCOREI_CLEAN_UP(MemRelease, (pages));
    CUCOREI_TRY(status);
    return CUCOREI_CU_OR(MemSetAccess, (import->base, import->size, &grant, 1), INVALID_DEVICE,
                         UNSUPPORTED, "the memory is on a device that this context's cannot reach");
}

static cucore_status cucorei_virtual_import_wrap(cucorei_virtual_import *import,
                                                 const cucorei_ipc_fields *ipc,
                                                 cucore_buffer **buffer) {
    cucore_buffer_options options = {
        NULL, (cucore_context *)import->object.parent, NULL, {0, 0}, ipc->read_only != 0};
    CUCOREI_TRY(cucorei_buffer_wrap((char *)(uintptr_t)import->base + ipc->offset, ipc->size,
                                    cucore_borrowed(), options, buffer));
    cucorei_object_set_owner(*buffer, import);
    (*buffer)->is_import = true;
    cucorei_buffer_enlist(*buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_from_ipc_fd(cucore_context *context,
                                                      const void *descriptor, size_t size, int fd,
                                                      cucore_buffer **buffer) {
    cucorei_ipc_fields ipc;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_ipc_decode(descriptor, size, CUCOREI_IPC_PLAIN_BUFFER, &ipc));
    if (ipc.kind != CUCOREI_IPC_VIRTUAL_BUFFER)
        return CUCOREI_INVALID(
            "the descriptor is not of virtual memory; use cucore_buffer_from_ipc");
    if (!ipc.size || ipc.offset > ipc.mapped || ipc.size > ipc.mapped - ipc.offset)
        return CUCOREI_INVALID("the descriptor's range is empty, or reaches beyond its allocation");
    if (fd < 0) return CUCOREI_INVALID("fd is %d; it comes with the descriptor", fd);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_virtual_need_sharing(context->state->device));
    cucorei_virtual_import *import =
        CUCOREI_NEW(cucorei_virtual_import, cucorei_virtual_import_class, context, NULL);
    CUCOREI_GOT(import);
    import->size = (size_t)ipc.mapped;
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(
            &scope, cucorei_virtual_import_map(import, fd, context->state->device));
    if (status == CUCORE_OK) status = cucorei_virtual_import_wrap(import, &ipc, buffer);
    cucorei_object_drop(import);
    return status;
}
