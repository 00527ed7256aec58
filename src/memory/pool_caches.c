#pragma once
#include "pool.c"

/* ---- The caches in front of a pool ----
 *
 * A stream has one cache: for its context's built-in pool or, if it is the private stream of
 * another pool, for that. Half of the idle limit is shared out among the caches; the driver's pool
 * may keep the rest. */

/* Moves a cache's share of the idle limit to `wanted`, or as near as there is room.
 * Needs its lock. */
static void cucorei_regrant(cucorei_pool *pool, cucorei_cache *cache, size_t wanted) {
    for (;;) {
        uint64_t total = cucorei_load(&pool->granted), others = total - cache->granted;
        uint64_t budget = cucorei_load(&pool->idle_limit) / 2;
        size_t share = CUCOREI_MIN(wanted, budget - CUCOREI_MIN(others, budget));
        if (!cucorei_replace(&pool->granted, total, others + share)) continue;
        cache->granted = share;
        return;
    }
}

static inline cucorei_cache *cucorei_cache_of(const cucore_stream *stream) {
    return (cucorei_cache *)cucorei_load_pointer(&stream->cache);
}

/* Frees blocks until `room` bytes more would fit. Needs the stream pinned, and the cache's lock,
 * which it lets go of around each driver call. */
static void cucorei_shrink_cache(cucorei_pool *pool, cucorei_cache *cache, size_t room) {
    while (cache->idle && cache->idle + room > cucorei_cache_limit(cache)) {
        cucorei_block block = cucorei_cache_evict(cache);
        cucorei_unlock(cache->lock);
        cucorei_free_to_pool(pool, block, cache->stream);
        cucorei_acquire(cache->lock);
    }
}

/* Keeps a block that did not fit at first sight, if room can be made. Needs the stream pinned. */
static bool cucorei_make_room_for(cucorei_pool *pool, cucorei_cache *cache, cucorei_block block) {
    cucorei_acquire(cache->lock);
    cucorei_cache_note_free(cache, block.size);
    size_t wanted = CUCOREI_MIN(2 * (cache->idle + block.size), cucorei_cache_wants(cache));
    if (cucorei_load(&cache->stream->abandoned)) wanted = 0;
    if (wanted > cache->granted || wanted < cache->granted / 2)
        cucorei_regrant(pool, cache, wanted);
    cucorei_shrink_cache(pool, cache, block.size <= cucorei_cache_limit(cache) ? block.size : 0);
    if (!cache->spare_node) cucorei_cache_add_nodes(cache);
    bool kept = cucorei_cache_put(cache, block);
    cucorei_unlock(cache->lock);
    return kept;
}

/* For cucorei_visit_stream. With `drain`, also waits until the frees have happened. */
static cucore_status cucorei_flush_cache(cucore_stream *stream, void *drain) {
    cucorei_cache *cache = cucorei_cache_of(stream);
    cucorei_pool *pool = cache->pool;
    cucorei_acquire(cache->lock);
    cucorei_regrant(pool, cache, 0);
    cucorei_shrink_cache(pool, cache, 0);
    cucorei_unlock(cache->lock);
    return drain ? cucorei_drain_stream(stream) : CUCORE_OK;
}

/* An empty cache does not touch its stream: a borrowed handle may be dead by now. */
static bool cucorei_empty_cache(cucore_stream *stream, bool and_free) {
    cucorei_cache *cache = cucorei_cache_of(stream);
    cucorei_pool *pool = cache->pool;
    cucorei_acquire(cache->lock);
    cucorei_regrant(pool, cache, 0);
    bool empty = !cache->idle;
    cucorei_unlock(cache->lock);
    if (!empty && !cucorei_visit_stream(stream, cucorei_flush_cache, NULL)) return false;
    if (!and_free) return true;
    cucorei_acquire(&pool->lock);
    *cache->link = cache->next;
    if (cache->next) cache->next->link = cache->link;
    cucorei_unlock(&pool->lock);
    cucorei_store(&stream->cache, 0);
    cucorei_free(cache->nodes);
    cucorei_free(cache);
    cucorei_drop(pool);
    return true;
}

/* The stream's cache, made if need be; NULL if it cannot have one. */
static cucorei_cache *cucorei_need_cache(cucorei_pool *pool, cucore_stream *stream) {
    if (stream != pool->own_stream &&
        (pool != cucorei_pool_of(stream->state) || stream->per_thread || stream->fleeting))
        return NULL;
    if (cucorei_cache_of(stream)) return cucorei_cache_of(stream);
    cucorei_cache *cache = (cucorei_cache *)cucorei_try_allocate(sizeof *cache, CUCOREI_CACHE_LINE);
    if (!cache) return NULL;
    memset(cache, 0, sizeof *cache);
    cache->stream = stream;
    cache->lock = &stream->cache_lock;
    cucorei_acquire(&pool->lock);
    bool first = !cucorei_cache_of(stream);
    if (first) {
        cucorei_hold(cache->pool = pool);
        cache->link = &pool->caches;
        if ((cache->next = pool->caches) != NULL) cache->next->link = &cache->next;
        pool->caches = cache;
        stream->empty_cache = cucorei_empty_cache;
        cucorei_store_pointer(&stream->cache, cache);
    }
    cucorei_unlock(&pool->lock);
    if (!first) cucorei_free(cache);
    return cucorei_cache_of(stream);
}

/* Holds the stream of the next cache in the list whose stream may still be touched. */
static cucore_stream *cucorei_next_caching_stream(cucorei_pool *pool, const cucore_stream *after) {
    cucorei_acquire(&pool->lock);
    cucorei_cache *cache = after ? cucorei_cache_of(after)->next : pool->caches;
    while (cache &&
           (cucorei_load(&cache->stream->abandoned) || !cucorei_try_hold(&cache->stream->object)))
        cache = cache->next;
    cucorei_unlock(&pool->lock);
    return cache ? cache->stream : NULL;
}

/* Stream by stream, since waiting for the whole context would break others' captures. */
static void cucorei_flush_caches(cucorei_pool *pool, bool drain) {
    for (cucore_stream *stream = cucorei_next_caching_stream(pool, NULL), *next; stream;
         stream = next) {
        cucorei_visit_stream(stream, cucorei_flush_cache, drain ? pool : NULL);
        next = cucorei_next_caching_stream(pool, stream);
        cucorei_drop(stream);
    }
}

static size_t cucorei_cached_bytes(cucorei_pool *pool) {
    size_t cached = 0;
    cucorei_acquire(&pool->lock);
    for (cucorei_cache *cache = pool->caches; cache; cache = cache->next) {
        cucorei_acquire(cache->lock);
        cached += cache->idle;
        cucorei_unlock(cache->lock);
    }
    cucorei_unlock(&pool->lock);
    return cached;
}

/* Waits for the streams that have allocated here. Needs relaxed mode. */
static cucore_status cucorei_trim_pool(cucorei_pool *pool) {
    cucorei_flush_caches(pool, true);
    return pool->handle ? CUCOREI_CU(MemPoolTrimTo, (pool->handle, 0)) : CUCORE_OK;
}
