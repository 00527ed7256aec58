#include "internal.h"

/* ---- One stream's idle blocks, by size class ----
 *
 * A block freed on a stream can be handed out again on that stream at once, with no driver call.
 * This file is only the bookkeeping, which is done under the cache's lock. */

/* A cache wants to keep this much idle, however little its stream has in use. */
#define CUCOREI_CACHE_FLOOR (32 * CUCOREI_MIB)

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

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_cache_take(cucorei_cache *cache, size_t size, bool exact,
                                                      cucorei_block *block) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    unsigned size_class = cucorei_cache_size_class(size);
    unsigned last = CUCOREI_MIN(size_class + (exact ? 0u : (unsigned)CUCOREI_CLASS_REACH),
                                CUCOREI_SIZE_CLASSES - 1u);
    while (!cache->bins[size_class].first) {
        if (size_class == last) return false;
        size_class++;
    }
    *block = cucorei_cache_pop(cache, size_class);
    cache->clock++;
    cache->bins[size_class].last_taken = cache->clock;
    cache->live += block->size;
    return true;
}

CUCOREI_SHARED CUCOREI_INLINE size_t cucorei_cache_wants(const cucorei_cache *cache) {
    return CUCOREI_MAX(cache->live / 8 * CUCOREI_IDLE_EIGHTHS, CUCOREI_CACHE_FLOOR);
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_cache_put(cucorei_cache *cache, cucorei_block block) {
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

CUCOREI_SHARED void cucorei_cache_add_nodes(cucorei_cache *cache) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    uint32_t old = cache->node_capacity;
    uint32_t capacity = old ? 2 * old : 32;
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

CUCOREI_SHARED cucorei_block cucorei_cache_evict(cucorei_cache *cache) {
    CUCOREI_ASSERT_HELD(&cache->lock);
    unsigned worst = 0;
    double worst_waste = 0;
    for (unsigned i = 0; i < CUCOREI_SIZE_CLASSES; i++) {
        const cucorei_cache_bin *bin = &cache->bins[i];
        if (!bin->count) continue;
        double waste = (double)(bin->count * cucorei_cache_class_size(i)) *
                       (double)(cache->clock - bin->last_taken + 1);
        if (waste > worst_waste) {
            worst = i;
            worst_waste = waste;
        }
    }
    return cucorei_cache_pop(cache, worst);
}
