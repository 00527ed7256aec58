#include "internal.h"

/* ---- Which devices can reach which memory ----
 *
 * The driver has two separate switches. Peer access between contexts covers plain allocations, and
 * each pool has its own setting for each device. cucore_context_set_peer_access sets the first, and
 * the second for the peer's built-in pool. */

CUCOREI_SHARED cucore_status cucorei_peers_need(int device, int peer) {
    int can = 0;
    CUCOREI_TRY(CUCOREI_CU(DeviceCanAccessPeer, (&can, device, peer)));
    return can ? CUCORE_OK
               : CUCOREI_UNSUPPORTED("device %d cannot reach the memory of device %d; copies "
                                     "between them still work",
                                     device, peer);
}

CUCOREI_SHARED void cucorei_pool_note_peer(cucorei_pool *pool, int device) {
    if (device >= 64) return;
    uint64_t bit = UINT64_C(1) << device;
    for (;;) {
        uint64_t peers = cucorei_atomic_load(&pool->peers);
        if (peers & bit) return;
        cucorei_atomic_compare_swap(&pool->peers, peers, peers | bit);
    }
}

CUCOREI_SHARED cucore_status cucorei_pool_set_access(cucorei_pool *pool, int device,
                                                     cucore_access access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, access);
    bool own = device == pool->device;
    if (pool->kind == CUCORE_MEMORY_DEVICE && own) {
        if (access == CUCORE_ACCESS_READ_WRITE) return CUCORE_OK;
        return CUCOREI_INVALID("device %d is the pool's own, and always has full access", device);
    }
    if (pool->kind == CUCORE_MEMORY_DEVICE && access)
        CUCOREI_TRY(cucorei_peers_need(device, pool->device));
    if (access && !own) cucorei_pool_note_peer(pool, device);
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(MemPoolSetAccess, (pool->handle, &grant, 1)));
}

/* Checks the resource and the device of a call that sets or gets access, and lends the pool. */
static cucore_status cucorei_pool_expect_access_control(const cucore_mr *mr, int device,
                                                        cucorei_pool **pool) {
    CUCOREI_TRY(cucorei_pool_expect(mr, pool));
    CUCOREI_TRY(cucorei_device_check(device));
    if ((*pool)->kind == CUCORE_MEMORY_MANAGED)
        return CUCOREI_UNSUPPORTED("every device reaches managed memory");
    if ((*pool)->handle) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("this device has no pools; use cucore_context_set_peer_access");
}

CUDA_CORE_API cucore_status cucore_mr_set_access(cucore_mr *mr, int device, cucore_access access) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_access_check(access));
    CUCOREI_TRY(cucorei_pool_expect_access_control(mr, device, &pool));
    return cucorei_pool_set_access(pool, device, access);
}

CUDA_CORE_API cucore_status cucore_mr_get_access(cucore_mr *mr, int device, cucore_access *access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, CUCORE_ACCESS_NONE);
    cucorei_pool *pool = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(access);
    CUCOREI_TRY(cucorei_pool_expect_access_control(mr, device, &pool));
    CUCOREI_TRY(cucorei_scope_enter(NULL, &scope));
    CUCOREI_TRY(cucorei_scope_leave(
        &scope, CUCOREI_CU(MemPoolGetAccess, (&grant.flags, pool->handle, &grant.location))));
    *access = (cucore_access)grant.flags;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_can_access_peer(int device, int peer, bool *can) {
    int answer = 1;
    CUCOREI_ENTER_WITH(can);
    CUCOREI_TRY(cucorei_device_check(device));
    CUCOREI_TRY(cucorei_device_check(peer));
    if (device != peer) CUCOREI_TRY(CUCOREI_CU(DeviceCanAccessPeer, (&answer, device, peer)));
    *can = answer != 0;
    return CUCORE_OK;
}

/* Turns the current context's access to a peer on or off. It is no failure if the access is that
 * way already, but *changed is then false. */
static cucore_status cucorei_peers_switch(const cucorei_context_state *peer, bool enabled,
                                          bool *changed) {
    CUCOREI_ASSERT_CURRENT(NULL);
    cucorei_CUresult result = enabled ? cucorei_cu.CtxEnablePeerAccess(peer->handle, 0)
                                      : cucorei_cu.CtxDisablePeerAccess(peer->handle);
    *changed = result == CUCOREI_CUDA_SUCCESS;
    if (result == CUCOREI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
        result == CUCOREI_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
        return CUCORE_OK;
    return cucorei_result_check(result, "changing peer access");
}

/* Sets the access of the current context, which is on `device`, to a peer's plain memory and to its
 * built-in pool. If the second step fails, the first is undone. */
static cucore_status cucorei_peers_set_access(int device, cucorei_context_state *peer,
                                              bool enabled) {
    cucorei_pool *pool = cucorei_pool_built_in(peer);
    bool changed = false;
    CUCOREI_TRY(cucorei_peers_switch(peer, enabled, &changed));
    if (!pool->handle) return CUCORE_OK;
    cucore_access access = enabled ? CUCORE_ACCESS_READ_WRITE : CUCORE_ACCESS_NONE;
    cucore_status status = cucorei_pool_set_access(pool, device, access);
    if (status != CUCORE_OK && changed) (void)cucorei_peers_switch(peer, !enabled, &changed);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_set_peer_access(cucore_context *context,
                                                           cucore_context *peer, bool enabled) {
    cucorei_scope scope;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_EXPECT(peer, cucorei_context_class);
    int device = context->state->device;
    if (device == peer->state->device)
        return CUCOREI_INVALID("both contexts are on device %d", device);
    CUCOREI_TRY(cucorei_driver_need());
    if (enabled) CUCOREI_TRY(cucorei_peers_need(device, peer->state->device));
    CUCOREI_TRY(cucorei_scope_enter(peer->state->handle, &scope));
    CUCOREI_TRY(cucorei_scope_leave(&scope, cucorei_pool_need_built_in(peer->state)));
    CUCOREI_RETURN_IN(context->state->handle,
                      cucorei_peers_set_access(device, peer->state, enabled));
}
