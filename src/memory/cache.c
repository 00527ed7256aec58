#pragma once
#include "resource.c"

/* ---- One stream's idle blocks, by size class ----
 *
 * A block freed on a stream can be handed out again on that stream at once, with no driver call.
 * This file is only the bookkeeping, which is done under the cache's lock. */

enum {
    CUCOREI_SIZE_CLASSES = 120, /* 8 to a doubling, so rounding wastes an eighth at most */
    /* A request also takes a block from this many classes above its own. Classes then lend to each
     * other, which halves the idle memory needed for the same hit rate. */
    CUCOREI_CLASS_REACH = 4,
    CUCOREI_IDLE_EIGHTHS = 3 /* a cache keeps this many eighths of what its stream has in use ... */
};
#define CUCOREI_CACHE_FLOOR (32 * CUCOREI_MIB) /* ... or this much, if that is more */
/* The driver's pool grows in steps of this size, so rounding up to it costs no request its room. */
#define CUCOREI_LARGEST_CACHED (32 * CUCOREI_MIB)

typedef struct cucorei_cache_node {
    void *pointer;
    uint32_t next; /* an index; 0 ends a list */
} cucorei_cache_node;

typedef struct cucorei_cache_bin {
    uint32_t first, count;
    uint64_t last_taken;
} cucorei_cache_bin;

typedef struct cucorei_cache {
    cucorei_lock lock;
    size_t idle, live;
    size_t granted; /* its share of the pool's idle limit */
    uint64_t clock;
    cucorei_cache_node *nodes;
    uint32_t node_capacity, spare_node;
    cucorei_cache_bin bins[CUCOREI_SIZE_CLASSES];
    struct cucorei_pool *pool; /* held */
    cucore_stream *stream;     /* weak, as is the list of a pool's caches */
    struct cucorei_cache *next, **link;
} cucorei_cache;

static CUCOREI_INLINE void cucorei_cache_lock(cucorei_cache *cache) {
    cucorei_lock_acquire(&cache->lock, CUCOREI_RANK_CACHE);
}

/* For sizes from 1 to CUCOREI_LARGEST_CACHED. */
static inline unsigned cucorei_cache_size_class(size_t size) {
    size_t units = (size - 1) / CUCOREI_ALIGNMENT;
    unsigned shift = cucorei_highest_bit(units | 8) - 3;
    return 8 * shift + (unsigned)(units >> shift);
}

static inline size_t cucorei_cache_class_size(unsigned size_class) {
    unsigned shift = size_class < 16 ? 0 : size_class / 8 - 1;
    return ((size_t)(size_class - 8 * shift + 1) << shift) * CUCOREI_ALIGNMENT;
}

static CUCOREI_INLINE cucorei_block cucorei_cache_pop(cucorei_cache *cache, unsigned size_class) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    cucorei_cache_bin *bin = &cache->bins[size_class];
    uint32_t index = bin->first;
    cucorei_block block = {cache->nodes[index].pointer, cucorei_cache_class_size(size_class)};
    bin->first = cache->nodes[index].next;
    bin->count--;
    cache->nodes[index].next = cache->spare_node;
    cache->spare_node = index;
    cache->idle -= block.size;
    return block;
}

static CUCOREI_INLINE bool cucorei_cache_take(cucorei_cache *cache, size_t size, bool exact,
                                              cucorei_block *block) {
    unsigned size_class = cucorei_cache_size_class(size);
    unsigned last = CUCOREI_MIN(size_class + (exact ? 0u : (unsigned)CUCOREI_CLASS_REACH),
                                CUCOREI_SIZE_CLASSES - 1u);
    while (!cache->bins[size_class].first)
        if (size_class++ == last) return false;
    *block = cucorei_cache_pop(cache, size_class);
    cache->bins[size_class].last_taken = ++cache->clock;
    cache->live += block->size;
    return true;
}

static CUCOREI_INLINE size_t cucorei_cache_wants(const cucorei_cache *cache) {
    return CUCOREI_MAX(cache->live / 8 * CUCOREI_IDLE_EIGHTHS, CUCOREI_CACHE_FLOOR);
}

static inline size_t cucorei_cache_limit(const cucorei_cache *cache) {
    return CUCOREI_MIN(cache->granted, cucorei_cache_wants(cache));
}

/* A block may come back on another stream than it left on, so this is an estimate. */
static inline void cucorei_cache_note_free(cucorei_cache *cache, size_t size) {
    cache->live -= CUCOREI_MIN(size, cache->live);
}

static CUCOREI_INLINE bool cucorei_cache_put(cucorei_cache *cache, cucorei_block block) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    uint32_t index = cache->spare_node;
    if (!index || cache->idle + block.size > cucorei_cache_limit(cache)) return false;
    cucorei_cache_bin *bin = &cache->bins[cucorei_cache_size_class(block.size)];
    cache->spare_node = cache->nodes[index].next;
    cache->nodes[index].pointer = block.pointer;
    cache->nodes[index].next = bin->first;
    bin->first = index;
    bin->count++;
    cache->idle += block.size;
    return true;
}

/* Gives the cache more nodes, and lets go of its lock while the allocator runs. If there is no
 * memory for them, the next block is simply not cached. */
static void cucorei_cache_add_nodes(cucorei_cache *cache) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    uint32_t old = cache->node_capacity, capacity = old ? 2 * old : 32;
    if (capacity < old) return;
    cucorei_lock_release(&cache->lock);
    cucorei_cache_node *nodes =
        (cucorei_cache_node *)cucorei_alloc_quietly(capacity * sizeof *nodes, 16);
    cucorei_cache_node *unused = nodes;
    cucorei_cache_lock(cache);
    if (nodes && cache->node_capacity == old) {
        if (old) memcpy(nodes, cache->nodes, old * sizeof *nodes);
        unused = cache->nodes;
        cache->nodes = nodes;
        cache->node_capacity = capacity;
        for (uint32_t i = CUCOREI_MAX(old, 1); i < capacity; i++) {
            nodes[i].next = cache->spare_node;
            cache->spare_node = i;
        }
    }
    cucorei_lock_release(&cache->lock);
    cucorei_alloc_free(unused);
    cucorei_cache_lock(cache);
}

/* Gives up a block of the class that has kept most bytes idle for longest. There must be one. */
static cucorei_block cucorei_cache_evict(cucorei_cache *cache) {
    unsigned worst = 0;
    double worst_waste = 0;
    for (unsigned i = 0; i < CUCOREI_SIZE_CLASSES; i++) {
        const cucorei_cache_bin *bin = &cache->bins[i];
        if (!bin->count) continue;
        double waste = (double)(bin->count * cucorei_cache_class_size(i)) *
                       (double)(cache->clock - bin->last_taken + 1);
        if (waste > worst_waste) worst = i, worst_waste = waste;
    }
    return cucorei_cache_pop(cache, worst);
}
