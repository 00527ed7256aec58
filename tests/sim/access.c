/* Which device may reach which memory. The host has one NUMA node. */
#include "internal.h"

int location_check(drv_location location, enum memory_kind *kind, int *device) {
    bool on_device = location.type == DRV_MEM_LOCATION_TYPE_DEVICE;
    *kind = on_device ? MEMORY_DEVICE : MEMORY_PINNED;
    *device = on_device ? location.id : 0;
    if (on_device) return device_check(location.id) ? DRV_ERROR_INVALID_VALUE : DRV_SUCCESS;
    bool exists = location.type == DRV_MEM_LOCATION_TYPE_HOST ||
                  (location.type == DRV_MEM_LOCATION_TYPE_HOST_NUMA && location.id == 0);
    return exists && process.driver_version >= 12020 ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int access_check(const drv_access *access, enum memory_kind kind, int owner) {
    enum memory_kind accessor;
    int device, flags = access->flags;
    TRY(location_check(access->location, &accessor, &device));
    if (flags != DRV_MEM_ACCESS_NONE && flags != DRV_MEM_ACCESS_READ &&
        flags != DRV_MEM_ACCESS_READ_WRITE)
        return DRV_ERROR_INVALID_VALUE;
    if (kind != MEMORY_DEVICE) return DRV_SUCCESS;
    if (accessor != MEMORY_DEVICE) return DRV_ERROR_NOT_SUPPORTED;
    return flags && device != owner && process.no_peers ? DRV_ERROR_INVALID_DEVICE : DRV_SUCCESS;
}

bool context_reaches(const struct context *context, const struct allocation *allocation,
                     drv_address start, size_t size) {
    if (allocation->kind == MEMORY_MANAGED) return true;
    if (allocation->backing == BACKING_VIRTUAL)
        return virtual_is_open_to(context->device, start, size);
    if (allocation->state == MEMORY_FREED) return true; /* reported when the work runs */
    if (allocation->pool) return allocation->pool->access[context->device] != DRV_MEM_ACCESS_NONE;
    return allocation->kind != MEMORY_DEVICE || allocation->device == context->device ||
           context->reaches[allocation->device];
}

int sim_cuDeviceCanAccessPeer(int *can, int device, int peer) {
    TRY(device_check(device));
    TRY(device_check(peer));
    *can = device != peer && !process.no_peers;
    return DRV_SUCCESS;
}

static int switch_peer(drv_context handle, bool enabled) {
    struct context *context = context_current(), *peer = handle_find(handle, HANDLE_CONTEXT);
    if (!peer) return DRV_ERROR_INVALID_CONTEXT;
    if (enabled && (peer->device == context->device || process.no_peers))
        return DRV_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->reaches[peer->device] == enabled)
        return enabled ? DRV_ERROR_PEER_ACCESS_ALREADY_ENABLED : DRV_ERROR_PEER_ACCESS_NOT_ENABLED;
    context->reaches[peer->device] = enabled;
    return DRV_SUCCESS;
}

int sim_cuCtxEnablePeerAccess(drv_context peer, unsigned flags) {
    return flags ? DRV_ERROR_INVALID_VALUE : switch_peer(peer, true);
}

int sim_cuCtxDisablePeerAccess(drv_context peer) {
    return switch_peer(peer, false);
}

int sim_cuMemPoolSetAccess(drv_pool handle, const drv_access *list, size_t count) {
    struct pool *pool = handle_find(handle, HANDLE_POOL);
    if (!pool) return DRV_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++) {
        if (list[i].location.type != DRV_MEM_LOCATION_TYPE_DEVICE) return DRV_ERROR_INVALID_VALUE;
        TRY(access_check(&list[i], pool->kind, pool->device));
        bool is_owner = pool->kind == MEMORY_DEVICE && list[i].location.id == pool->device;
        if (is_owner && list[i].flags != DRV_MEM_ACCESS_READ_WRITE) return DRV_ERROR_INVALID_DEVICE;
    }
    for (size_t i = 0; i < count; i++) pool->access[list[i].location.id] = list[i].flags;
    return DRV_SUCCESS;
}

int sim_cuMemPoolGetAccess(int *flags, drv_pool handle, drv_location *location) {
    struct pool *pool = handle_find(handle, HANDLE_POOL);
    if (!pool || location->type != DRV_MEM_LOCATION_TYPE_DEVICE) return DRV_ERROR_INVALID_VALUE;
    TRY(device_check(location->id));
    *flags = pool->access[location->id];
    return DRV_SUCCESS;
}
