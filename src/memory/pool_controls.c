#include "internal.h"

/* ---- A pool's statistics and idle memory ---- */

CUCOREI_SHARED cucore_status cucorei_pool_expect(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    *pool = cucorei_mr_pool(mr);
    if (*pool) return cucorei_driver_need();
    return CUCOREI_UNSUPPORTED("this is for a pool or a context's built-in resource, not a host, "
                               "plain, virtual or custom one");
}

/* Checks that an argument is a resource with a pool that was not imported, and lends the pool. */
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
    cucorei_cuuint64_t taken = cucorei_atomic_load(&pool->taken);
    cucorei_cuuint64_t reserved = taken;
    cucorei_cuuint64_t peak = 0;
    if (pool->handle) {
        CUCOREI_TRY(
            cucorei_pool_get_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
        CUCOREI_TRY(
            cucorei_pool_get_figure(pool, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &peak));
    }
    /* Our own count would miss what others have allocated. */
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
    if (!pool->handle) return CUCORE_OK; /* A device without pools keeps nothing idle. */
    uint64_t old_limit = cucorei_atomic_swap(&pool->idle_limit, bytes);
    if (bytes < old_limit) cucorei_pool_flush_caches(pool, false);
    CUCOREI_RETURN_IN(NULL, cucorei_pool_tune(pool));
}

CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_pool_expect_local(mr, &pool));
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    CUCOREI_RETURN_IN(pool->state->handle, cucorei_pool_trim(pool));
}
