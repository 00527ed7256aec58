#include "internal.h"

/* ---- The list of shared pools ----
 *
 * Each pool that was created with ipc, or imported, has a UUID that is the same in every process.
 * The descriptor of a buffer gives its pool by that UUID, and this list finds the resource.
 *
 * The list holds nothing. An entry stays until its resource's destroy step, so a look-up may find a
 * resource that is on its way out, and a newer entry may have the same UUID.
 *
 * An imported pinned pool is never destroyed, but parked. Driver 580 would leave the GPU's mapping
 * of its memory behind, and whichever pool or context next got those addresses would fail.
 * Importing the same pool again takes the parked handle, so that doing so in a loop uses up
 * nothing. */

CUCOREI_SHARED void cucorei_shared_pool_park(const cucorei_pool *pool) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_SHARED_POOLS);
    const size_t count = CUCOREI_COUNT(cucorei_globals.parked_pools);
    size_t index = 0;
    while (index < count && cucorei_globals.parked_pools[index].handle) index++;
    /* If all are taken, most belong to exporters that have ended, so any one can be forgotten. */
    if (index == count) index = cucorei_serial_next() % count;
    cucorei_parked_pool *place = &cucorei_globals.parked_pools[index];
    memcpy(place->uuid, pool->shared->uuid, sizeof place->uuid);
    place->handle = pool->handle;
}

CUCOREI_SHARED cucorei_CUmemoryPool cucorei_shared_pool_unpark(const void *uuid) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_SHARED_POOLS);
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_globals.parked_pools); i++) {
        cucorei_parked_pool *place = &cucorei_globals.parked_pools[i];
        cucorei_CUmemoryPool handle = (cucorei_CUmemoryPool)place->handle;
        if (!handle || memcmp(place->uuid, uuid, sizeof place->uuid) != 0) continue;
        place->handle = NULL;
        return handle;
    }
    return NULL;
}

CUCOREI_SHARED void cucorei_shared_pool_unlist(cucorei_pool *pool) {
    cucorei_global_lock_acquire(CUCOREI_RANK_SHARED_POOLS);
    cucorei_shared_pool **link = &cucorei_globals.shared_pools;
    while (*link && *link != pool->shared) link = &(*link)->next;
    if (*link) *link = pool->shared->next;
    /* A process must never have two imports of one pool, so this one is closed before the unlock
     * lets another thread import it anew. */
    if (pool->imported) cucorei_pool_close(pool);
    cucorei_global_lock_release(CUCOREI_RANK_SHARED_POOLS);
    cucorei_alloc_free(pool->shared);
}

CUCOREI_SHARED cucorei_shared_pool *cucorei_shared_pool_find(const void *uuid) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_SHARED_POOLS);
    cucorei_shared_pool *entry = cucorei_globals.shared_pools;
    while (entry && memcmp(entry->uuid, uuid, sizeof entry->uuid) != 0) entry = entry->next;
    return entry;
}

CUCOREI_SHARED void cucorei_shared_pool_list(cucorei_shared_pool *entry) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_SHARED_POOLS);
    entry->next = cucorei_globals.shared_pools;
    cucorei_globals.shared_pools = entry;
}

CUCOREI_SHARED cucore_mr *cucorei_shared_pool_try_hold(const void *uuid) {
    cucorei_global_lock_acquire(CUCOREI_RANK_SHARED_POOLS);
    const cucorei_shared_pool *entry = cucorei_shared_pool_find(uuid);
    cucore_mr *mr = entry && cucorei_object_try_hold(&entry->mr->object) ? entry->mr : NULL;
    cucorei_global_lock_release(CUCOREI_RANK_SHARED_POOLS);
    return mr;
}

CUCOREI_SHARED cucore_status cucorei_shared_pool_create(cucore_mr *mr, const void *uuid) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    pool->shared = (cucorei_shared_pool *)cucorei_alloc_zeroed(sizeof *pool->shared);
    CUCOREI_GOT(pool->shared);
    memcpy(pool->shared->uuid, uuid, sizeof pool->shared->uuid);
    pool->shared->mr = mr;
    return CUCORE_OK;
}
