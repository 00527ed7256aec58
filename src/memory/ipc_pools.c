#include "internal.h"

/* ---- Sharing pools ----
 *
 * A pool travels as a descriptor, which has its UUID, together with a file descriptor from the
 * driver. A process must never have two imports of one pool, or the driver destroys neither. So an
 * import first looks in the list of shared pools, and gives the resource that is there already. If
 * that one is on its way out, the new resource takes over its handle. The list's lock is held from
 * the last look until the new resource is listed. */

CUCOREI_SHARED cucorei_pool *cucorei_mr_shared_pool(const cucore_mr *mr) {
    cucorei_pool *pool = cucorei_mr_pool(mr);
    return pool && pool->shared ? pool : NULL;
}

CUDA_CORE_API const unsigned char *cucore_mr_uuid(const cucore_mr *mr) {
    const cucorei_pool *pool =
        cucorei_object_is(mr, &cucorei_mr_class) ? cucorei_mr_shared_pool(mr) : NULL;
    return pool ? pool->shared->uuid : NULL;
}

CUCOREI_SHARED cucore_status cucorei_shared_pool_hold(const void *uuid, cucore_mr **mr) {
    char text[48];
    *mr = cucorei_shared_pool_try_hold(uuid);
    if (*mr) return CUCORE_OK;
    cucorei_device_format_uuid((const unsigned char *)uuid, text, sizeof text);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "this process holds no pool with the UUID %s; import it with "
                        "cucore_mr_from_ipc, and keep it",
                        text + strlen("GPU-"));
}

CUDA_CORE_API cucore_status cucore_mr_from_uuid(const void *uuid, cucore_mr **mr) {
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_NEED(uuid);
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    CUCOREI_TRY(cucorei_shared_pool_hold(uuid, mr));
    cucorei_object_hand_out(*mr);
    return CUCORE_OK;
}

static cucore_status cucorei_ipc_export_pool(const cucorei_pool *pool,
                                             cucore_ipc_descriptor *descriptor, int *fd) {
    cucorei_CUuuid device;
    cucorei_ipc_fields ipc;
    int exported = -1;
    CUCOREI_TRY(CUCOREI_CU(DeviceGetUuid, (&device, pool->state->device)));
    CUCOREI_TRY(cucorei_pool_export_fd(pool, &exported));
    *fd = exported;
    memset(&ipc, 0, sizeof ipc);
    ipc.memory_kind = (uint32_t)pool->kind;
    memcpy(ipc.pool, pool->shared->uuid, sizeof ipc.pool);
    memcpy(ipc.handle, &device, sizeof device);
    cucorei_ipc_encode(&ipc, CUCOREI_IPC_POOL, descriptor);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_to_ipc(cucore_mr *mr, cucore_ipc_descriptor *descriptor,
                                             int *fd) {
    if (fd) *fd = -1;
    CUCOREI_ENTER_WITH(descriptor);
    CUCOREI_NEED(fd);
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    const cucorei_pool *pool = cucorei_mr_shared_pool(mr);
    if (!pool || pool->imported)
        return CUCOREI_UNSUPPORTED(
            "only a pool that this process created with ipc can be exported");
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(pool->state->handle, cucorei_ipc_export_pool(pool, descriptor, fd));
}

/* Gives a device full access to an imported pool. The access that the exporter has set does not
 * carry over, so each device in this process must be given its own. */
static cucore_status cucorei_ipc_pool_admit_device(cucorei_pool *pool, int device) {
    return device == pool->device ? cucorei_pool_admit_device(pool, device)
                                  : cucorei_pool_set_access(pool, device, CUCORE_ACCESS_READ_WRITE);
}

/* Fills in a new resource from a descriptor. Only the pool's handle is left to be imported. */
static cucore_status cucorei_ipc_pool_describe(cucore_mr *mr, const cucorei_ipc_fields *ipc) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    char device[48];
    CUCOREI_ASSERT(pool->kind == (int32_t)ipc->memory_kind);
    cucorei_device_format_uuid(ipc->handle, device, sizeof device);
    if (pool->kind == CUCORE_MEMORY_DEVICE) {
        /* The device is found by its UUID, since the two processes may number it differently. */
        CUCOREI_TRY(cucorei_device_find(ipc->handle, device, &pool->device));
        mr->location.device = pool->device;
    }
    pool->imported = true;
    pool->owns_handle = true;
    return cucorei_shared_pool_create(mr, ipc->pool);
}

/* Gives an imported pool its handle. `dying` is NULL, or the entry of a resource with the same UUID
 * that is on its way out. If that still has an imported handle, or the pool is parked, this takes
 * the handle over and does not import the pool again. */
static cucore_status cucorei_ipc_pool_open(cucorei_pool *pool, cucorei_shared_pool *dying, int fd) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_SHARED_POOLS);
    cucorei_pool *old = dying ? (cucorei_pool *)dying->mr->self : NULL;
    cucorei_CUmemoryPool handle = NULL;
    if (old && old->imported && old->handle) {
        pool->handle = old->handle;
        pool->peers = cucorei_atomic_load(&old->peers);
        old->handle = NULL;
    } else {
        pool->handle = cucorei_shared_pool_unpark(pool->shared->uuid);
    }
    if (pool->handle) return cucorei_ipc_pool_admit_device(pool, pool->state->device);
    cucorei_CUresult result = cucorei_cu.MemPoolImportFromShareableHandle(
        &handle, (void *)(intptr_t)fd, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE || result == CUCOREI_CUDA_ERROR_UNKNOWN)
        return CUCOREI_INVALID("fd %d is no pool's; it must come from cucore_mr_to_ipc, over a "
                               "Unix socket or by inheritance",
                               fd);
    CUCOREI_TRY(cucorei_result_check(result, "cuMemPoolImportFromShareableHandle"));
    pool->handle = handle;
    if (pool->kind == CUCORE_MEMORY_PINNED) cucorei_pool_admit_others(pool);
    return cucorei_ipc_pool_admit_device(pool, pool->state->device);
}

/* Opens and lists a new resource's pool, and sets *held to that resource, with a hold. If another
 * thread has imported the pool meanwhile, *held is that thread's resource instead. */
static cucore_status cucorei_ipc_pool_list(cucore_mr *mr, int fd, cucore_mr **held) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucore_status status = CUCORE_OK;
    cucorei_global_lock_acquire(CUCOREI_RANK_SHARED_POOLS);
    cucorei_shared_pool *entry = cucorei_shared_pool_find(pool->shared->uuid);
    if (entry && cucorei_object_try_hold(&entry->mr->object)) {
        *held = entry->mr;
    } else {
        status = cucorei_ipc_pool_open(pool, entry, fd);
        if (status == CUCORE_OK) {
            cucorei_shared_pool_list(pool->shared);
            cucorei_object_hold(mr);
            *held = mr;
        } else {
            cucorei_pool_close(pool);
        }
    }
    cucorei_global_lock_release(CUCOREI_RANK_SHARED_POOLS);
    return status;
}

/* Holds the resource for the pool in a descriptor, and imports the pool if this process does not
 * have it yet. */
static cucore_status cucorei_ipc_import_pool(cucore_context *context, const cucorei_ipc_fields *ipc,
                                             int fd, cucore_mr **held) {
    CUCOREI_ASSERT_CURRENT(context->state->handle);
    cucore_mr *mr = NULL;
    *held = cucorei_shared_pool_try_hold(ipc->pool);
    if (*held) return CUCORE_OK;
    CUCOREI_TRY(cucorei_ipc_check_exporter(ipc));
    CUCOREI_TRY(cucorei_pool_mr_new(context, (int32_t)ipc->memory_kind, NULL, &mr));
    cucorei_object_adopt(mr, cucore_owned());
    cucorei_object_keep_private(mr);
    cucore_status status = cucorei_ipc_pool_describe(mr, ipc);
    if (status == CUCORE_OK) status = cucorei_ipc_pool_list(mr, fd, held);
    cucorei_object_drop(mr);
    return status;
}

CUDA_CORE_API cucore_status cucore_mr_from_ipc(cucore_context *context, const void *descriptor,
                                               size_t size, int fd, cucore_mr **mr) {
    cucore_mr *held = NULL;
    cucorei_scope scope;
    cucorei_ipc_fields ipc;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_ipc_decode(descriptor, size, CUCOREI_IPC_POOL, &ipc));
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (fd < 0) return CUCOREI_INVALID("fd is %d; a pool needs its file descriptor too", fd);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_scope_enter(context->state->handle, &scope));
    cucore_status status = cucorei_ipc_import_pool(context, &ipc, fd, &held);
    cucorei_pool *pool = cucorei_mr_pool(held);
    /* The pool may have been imported earlier, for a context on another device. */
    if (pool && pool->imported && pool->state->device != context->state->device)
        status = cucorei_ipc_pool_admit_device(pool, context->state->device);
    if (cucorei_scope_leave(&scope, status) != CUCORE_OK) {
        cucorei_object_drop(held);
        return status;
    }
    cucorei_object_hand_out(held);
    *mr = held;
    return CUCORE_OK;
}
