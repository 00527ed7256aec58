#include "internal.h"

/* ---- The caches in front of a pool ----
 *
 * A stream has at most one cache. That is for its context's built-in pool, unless the stream is the
 * own_stream of another pool, in which case it is for that pool. Half of a pool's idle limit is
 * shared out among its caches, and the driver's pool may keep the rest. */

/* Moves a cache's share of the idle limit to `wanted`, or as near to that as there is room. */
static void cucorei_cache_set_share(cucorei_pool *pool, cucorei_cache *cache, size_t wanted) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    for (;;) {
        uint64_t total = cucorei_atomic_load(&pool->granted);
        uint64_t others = total - cache->granted;
        uint64_t budget = cucorei_atomic_load(&pool->idle_limit) / 2;
        size_t share = CUCOREI_MIN(wanted, budget - CUCOREI_MIN(others, budget));
        if (!cucorei_atomic_compare_swap(&pool->granted, total, others + share)) continue;
        cache->granted = share;
        return;
    }
}

/* Whether work that is queued on a cache's stream may still use its idle blocks. */
typedef enum cucorei_cache_use { CUCOREI_MAYBE_IN_USE, CUCOREI_UNUSED } cucorei_cache_use;

/* Frees blocks until `room` bytes more would fit, but no more than `most` of them. It lets go of
 * the cache's lock around each driver call. */
static void cucorei_cache_shrink(cucorei_cache *cache, size_t room, size_t most,
                                 cucorei_cache_use use) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    for (; most && cache->idle && cache->idle + room > cucorei_cache_limit(cache); most--) {
        cucorei_block block = cucorei_cache_evict(cache);
        cucorei_lock_release(&cache->lock);
        if (use == CUCOREI_UNUSED)
            cucorei_pool_free_unused(cache->pool, block);
        else
            cucorei_pool_free(cache->pool, block, cache->stream);
        cucorei_cache_lock(cache);
    }
}

CUCOREI_SHARED bool cucorei_cache_make_room(cucorei_cache *cache, cucorei_block block) {
    enum { MOST_EVICTED = 64 };
    CUCOREI_ASSERT_CLAIMED(cache->stream);
    cucorei_cache_lock(cache);
    cucorei_cache_note_free(cache, block.size);
    size_t wanted = CUCOREI_MIN(2 * (cache->idle + block.size), cucorei_cache_wants(cache));
    /* The share must go on covering the blocks that this call will not get round to freeing. */
    wanted = CUCOREI_MAX(wanted, cache->idle);
    if (cucorei_atomic_load(&cache->stream->abandoned)) wanted = 0;
    if (wanted > cache->granted || wanted < cache->granted / 2)
        cucorei_cache_set_share(cache->pool, cache, wanted);
    size_t room = block.size <= cucorei_cache_limit(cache) ? block.size : 0;
    cucorei_cache_shrink(cache, room, MOST_EVICTED, CUCOREI_MAYBE_IN_USE);
    if (!cache->spare_node) cucorei_cache_add_nodes(cache);
    bool kept = cucorei_cache_put(cache, block);
    cucorei_lock_release(&cache->lock);
    return kept;
}

/* Gives up the cache's share, frees up to `most` of its blocks, and says whether it is empty. */
static bool cucorei_cache_flush(cucorei_cache *cache, size_t most, cucorei_cache_use use) {
    cucorei_cache_lock(cache);
    cucorei_cache_set_share(cache->pool, cache, 0);
    cucorei_cache_shrink(cache, 0, most, use);
    bool empty = !cache->idle;
    cucorei_lock_release(&cache->lock);
    return empty;
}

/* This is for the cache of a released stream, which takes no more blocks. A program often destroys
 * a borrowed context right after that release, when the built-in pool can no longer wait for frees.
 */
static cucorei_cache_use cucorei_cache_final_use(const cucorei_cache *cache) {
    bool idle = false;
    if (cache->pool == cucorei_pool_built_in(cache->stream->state))
        (void)cucorei_stream_is_idle(cache->stream, &idle);
    return idle ? CUCOREI_UNUSED : CUCOREI_MAYBE_IN_USE;
}

CUCOREI_SHARED cucorei_flush_result cucorei_hook_flush_cache(cucore_stream *stream, size_t most) {
    cucorei_cache *cache = cucorei_cache_of_stream(stream);
    cucorei_flush_result result = CUCOREI_FLUSH_REFUSED;
    cucorei_visit visit;
    /* An empty cache does not touch its stream, since a borrowed handle may be dead by now. */
    if (cucorei_cache_flush(cache, 0, CUCOREI_MAYBE_IN_USE)) return CUCOREI_FLUSH_EMPTIED;
    cucore_status status = cucorei_visit_begin(&visit, stream);
    if (cucorei_visit_can_release(&visit, status)) {
        bool emptied = cucorei_cache_flush(cache, most, cucorei_cache_final_use(cache));
        result = emptied ? CUCOREI_FLUSH_EMPTIED : CUCOREI_FLUSH_HAS_MORE;
    }
    cucorei_visit_end(&visit, status);
    return result;
}

CUCOREI_SHARED void cucorei_hook_destroy_cache(cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_of_stream(stream);
    cucorei_pool *pool = cache->pool;
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    *cache->link = cache->next;
    if (cache->next) cache->next->link = cache->link;
    cucorei_lock_release(&pool->lock);
    cucorei_atomic_store(&stream->attachments[CUCOREI_STREAM_CACHE], 0);
    cucorei_alloc_free(cache->nodes);
    cucorei_alloc_free(cache);
    cucorei_object_drop(pool);
}

CUCOREI_SHARED cucorei_cache *cucorei_cache_need(cucorei_pool *pool, cucore_stream *stream) {
    if (stream != pool->own_stream &&
        (pool != cucorei_pool_built_in(stream->state) || stream->per_thread || stream->is_private))
        return NULL;
    if (cucorei_cache_of_stream(stream)) return cucorei_cache_of_stream(stream);
    cucorei_cache *cache =
        (cucorei_cache *)cucorei_alloc_quietly(sizeof *cache, CUCOREI_CACHE_LINE);
    if (!cache) return NULL;
    memset(cache, 0, sizeof *cache);
    cache->stream = stream;
    cache->pool = pool;
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    bool first = !cucorei_cache_of_stream(stream);
    if (first) {
        cucorei_object_hold(pool);
        cache->link = &pool->caches;
        cache->next = pool->caches;
        if (cache->next) cache->next->link = &cache->next;
        pool->caches = cache;
        cucorei_atomic_store_pointer(&stream->attachments[CUCOREI_STREAM_CACHE], cache);
    }
    cucorei_lock_release(&pool->lock);
    if (!first) cucorei_alloc_free(cache);
    return cucorei_cache_of_stream(stream);
}

/* Holds the stream of the next cache in the pool's list. `after` is held, or NULL to start. */
static cucore_stream *cucorei_pool_hold_next_stream(cucorei_pool *pool,
                                                    const cucore_stream *after) {
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    cucorei_cache *cache = after ? cucorei_cache_of_stream(after)->next : pool->caches;
    while (cache && !cucorei_object_try_hold(&cache->stream->object)) cache = cache->next;
    cucorei_lock_release(&pool->lock);
    return cache ? cache->stream : NULL;
}

/* Empties a stream's cache, unless the stream cannot be used. With `waits`, it also waits until the
 * frees have happened. It waits for a marker once the visit is over, so that it does not hold up a
 * thread that wants to begin a capture there. */
static void cucorei_cache_trim(cucore_stream *stream, bool waits) {
    cucorei_marker *freed = NULL;
    cucorei_visit visit;
    cucore_status status = CUCORE_OK;
    cucorei_visit_claim(&visit, stream, CUCOREI_CLAIM_VISIT);
    /* Only under the claim is it sure that a stream which is not abandoned still has its handle. */
    if (!cucorei_atomic_load(&stream->abandoned)) status = cucorei_visit_enter(&visit, stream);
    if (cucorei_visit_can_release(&visit, status)) {
        cucorei_cache_flush(cucorei_cache_of_stream(stream), SIZE_MAX, CUCOREI_MAYBE_IN_USE);
        if (waits) status = cucorei_stream_mark(stream, &freed);
    }
    cucorei_visit_end(&visit, status);
    if (freed) cucorei_marker_sync(freed);
    cucorei_object_drop(freed);
}

CUCOREI_SHARED void cucorei_pool_flush_caches(cucorei_pool *pool, bool waits) {
    cucore_stream *stream = cucorei_pool_hold_next_stream(pool, NULL);
    while (stream) {
        cucorei_cache_trim(stream, waits);
        cucore_stream *next = cucorei_pool_hold_next_stream(pool, stream);
        cucorei_object_drop(stream);
        stream = next;
    }
}

CUCOREI_SHARED size_t cucorei_pool_cached_bytes(cucorei_pool *pool) {
    size_t cached = 0;
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    for (cucorei_cache *cache = pool->caches; cache; cache = cache->next) {
        cucorei_cache_lock(cache);
        cached += cache->idle;
        cucorei_lock_release(&cache->lock);
    }
    cucorei_lock_release(&pool->lock);
    return cached;
}

CUCOREI_SHARED cucore_status cucorei_pool_trim(cucorei_pool *pool) {
    CUCOREI_ASSERT_RELAXED();
    cucorei_pool_flush_caches(pool, true);
    return pool->handle ? CUCOREI_CU(MemPoolTrimTo, (pool->handle, 0)) : CUCORE_OK;
}
