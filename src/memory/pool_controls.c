#include "internal.h"

/* ---- A pool's figures, idle memory and peers ---- */

static cucore_status cucorei_pool_expect(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    if ((*pool = cucorei_mr_pool(mr)) != NULL) return cucorei_driver_need();
    return CUCOREI_UNSUPPORTED("this is for a pool or a context's built-in resource, not a host, "
                               "plain, virtual or custom one");
}

static cucore_status cucorei_pool_expect_local(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_TRY(cucorei_pool_expect(mr, pool));
    return (*pool)->imported
               ? CUCOREI_UNSUPPORTED("an imported pool's memory is managed by its exporter")
               : CUCORE_OK;
}

static cucore_status cucorei_pool_get_figure(const cucorei_pool *pool, int attribute,
                                             cucorei_cuuint64_t *bytes) {
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(MemPoolGetAttribute, (pool->handle, attribute, bytes)));
}

CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_pool_expect_local(mr, &pool));
    cucorei_cuuint64_t taken = cucorei_atomic_load(&pool->taken), reserved = taken, peak = 0;
    if (pool->handle) {
        CUCOREI_TRY(
            cucorei_pool_get_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
        CUCOREI_TRY(
            cucorei_pool_get_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &peak));
    }
    if (pool->foreign)
        CUCOREI_TRY(
            cucorei_pool_get_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &taken));
    stats->cached = cucorei_pool_cached_bytes(pool);
    stats->in_use = taken - CUCOREI_MIN(stats->cached, taken);
    stats->reserved = reserved;
    stats->peak_reserved = peak;
    stats->idle_limit = cucorei_atomic_load(&pool->idle_limit);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_pool_expect_local(mr, &pool));
    if (!pool->handle) return CUCORE_OK; /* plain memory is never kept */
    if (bytes < cucorei_atomic_swap(&pool->idle_limit, bytes))
        cucorei_pool_flush_caches(pool, false);
    CUCOREI_RETURN_IN(NULL, cucorei_pool_tune(pool));
}

CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_pool_expect_local(mr, &pool));
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    CUCOREI_RETURN_IN(pool->state->handle, cucorei_pool_trim(pool));
}

CUCOREI_SHARED cucore_status cucorei_peers_need(int device, int peer) {
    int can = 0;
    CUCOREI_TRY(CUCOREI_CU(DeviceCanAccessPeer, (&can, device, peer)));
    return can ? CUCORE_OK
               : CUCOREI_UNSUPPORTED("device %d cannot reach the memory of device %d; copies "
                                     "between them still work",
                                     device, peer);
}

CUCOREI_SHARED cucore_status cucorei_pool_set_access(cucorei_pool *pool, int device,
                                                     cucore_access access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, access);
    bool own = device == pool->device;
    if (pool->kind == CUCORE_MEMORY_DEVICE && own)
        return access == CUCORE_ACCESS_READ_WRITE
                   ? CUCORE_OK
                   : CUCOREI_INVALID("device %d is the pool's own, and always has full access",
                                     device);
    if (pool->kind == CUCORE_MEMORY_DEVICE && access)
        CUCOREI_TRY(cucorei_peers_need(device, pool->device));
    for (uint64_t peers; access && !own && device < 64 &&
                         !((peers = cucorei_atomic_load(&pool->peers)) >> device & 1);)
        cucorei_atomic_compare_swap(&pool->peers, peers, peers | UINT64_C(1) << device);
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(MemPoolSetAccess, (pool->handle, &grant, 1)));
}

static cucore_status cucorei_pool_expect_access_control(const cucore_mr *mr, int device,
                                                        cucorei_pool **pool) {
    CUCOREI_TRY(cucorei_pool_expect(mr, pool));
    CUCOREI_TRY(cucorei_device_check(device));
    if ((*pool)->kind == CUCORE_MEMORY_MANAGED)
        return CUCOREI_UNSUPPORTED("every device reaches managed memory");
    return (*pool)->handle ? CUCORE_OK
                           : CUCOREI_UNSUPPORTED(
                                 "this device has no pools; use cucore_context_set_peer_access");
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

/* Needs the scope of the context that is to have the access. */
static cucore_status cucorei_peers_switch(const cucorei_context_state *peer, bool enabled,
                                          bool *changed) {
    cucorei_CUresult result = enabled ? cucorei_cu.CtxEnablePeerAccess(peer->handle, 0)
                                      : cucorei_cu.CtxDisablePeerAccess(peer->handle);
    *changed = result == CUCOREI_CUDA_SUCCESS;
    if (result == CUCOREI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
        result == CUCOREI_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
        return CUCORE_OK;
    return cucorei_result_check(result, "changing peer access");
}

/* The driver's peer access leaves pools out. */
static cucore_status cucorei_peers_set_access(int device, cucorei_context_state *peer,
                                              bool enabled) {
    cucorei_pool *pool = cucorei_pool_built_in(peer);
    bool changed = false;
    CUCOREI_TRY(cucorei_peers_switch(peer, enabled, &changed));
    cucore_status status =
        pool->handle ? cucorei_pool_set_access(
                           pool, device, enabled ? CUCORE_ACCESS_READ_WRITE : CUCORE_ACCESS_NONE)
                     : CUCORE_OK;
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
