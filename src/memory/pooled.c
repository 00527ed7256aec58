#include "internal.h"

/* ---- Allocating from a pool ---- */

static CUCOREI_INLINE bool cucorei_pool_is_cacheable(const cucorei_pool *pool, size_t size) {
    return pool->caching && size <= CUCOREI_LARGEST_CACHED;
}

CUCOREI_SHARED size_t cucorei_pooled_block_size(const cucore_mr *mr, size_t size) {
    bool rounded = size && cucorei_pool_is_cacheable((const cucorei_pool *)mr->self, size);
    return rounded ? cucorei_cache_class_size(cucorei_cache_size_class(size)) : size;
}

CUCOREI_SHARED inline cucorei_cache *cucorei_cache_for_block(const cucore_mr *mr, size_t size,
                                                             const cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_of_stream(stream);
    bool suits = cache && cache->pool == mr->self && cucorei_pool_is_cacheable(cache->pool, size);
    return suits ? cache : NULL;
}

static cucorei_CUresult cucorei_pool_ask_driver(const cucorei_pool *pool,
                                                const cucore_stream *stream, cucorei_block *block) {
    cucorei_CUdeviceptr address = 0;
    cucorei_CUresult result =
        pool->handle ? cucorei_cu.MemAllocFromPoolAsync(&address, block->size, pool->handle,
                                                        cucorei_stream_handle(stream))
                     : cucorei_cu.MemAlloc(&address, block->size);
    block->pointer = (void *)(uintptr_t)address;
    return result;
}

/* Allocates a new block. If memory runs out, it reclaims all that it can and tries once more. */
static cucore_status cucorei_pooled_allocate_from_driver(cucore_mr *mr, size_t size,
                                                         cucore_stream *stream,
                                                         cucorei_block *block) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    CUCOREI_ASSERT_CURRENT(pool->state->handle);
    if (pool->imported)
        return CUCOREI_UNSUPPORTED("only the process that made a pool allocates from it");
    if (size > (pool->kind == CUCORE_MEMORY_DEVICE ? pool->state->memory : (size_t)PTRDIFF_MAX))
        return cucorei_shortage_refuse(pool->state, pool->kind, pool, size);
    if (!pool->handle) cucorei_collect_due(CUCOREI_MAY_BLOCK);
    block->size = cucorei_pooled_block_size(mr, size);
    cucorei_CUresult result = cucorei_pool_ask_driver(pool, stream, block);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        CUCOREI_TRY(cucorei_shortage_reclaim(pool->state));
        CUCOREI_TRY(cucorei_stream_drain(stream));
        /* A released pool may have been waiting for that stream. */
        cucorei_collect_due(CUCOREI_MAY_BLOCK);
        if (!pool->foreign) CUCOREI_TRY(cucorei_pool_trim(pool));
        result = cucorei_pool_ask_driver(pool, stream, block);
    }
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY)
        return cucorei_shortage_refuse(pool->state, pool->kind, pool, size);
    CUCOREI_TRY(
        cucorei_result_check(result, pool->handle ? "allocating from a pool" : "cuMemAlloc"));
    cucorei_pool_note_taken(pool, block->size);
    cucorei_cache *cache = pool->handle ? cucorei_cache_need(pool, stream) : NULL;
    if (cache && cucorei_pool_is_cacheable(pool, size)) {
        cucorei_cache_lock(cache);
        cache->live += block->size;
        cucorei_lock_release(&cache->lock);
    }
    return CUCORE_OK;
}

static CUCOREI_NOINLINE cucore_status cucorei_pooled_allocate_afresh(cucore_mr *mr, size_t size,
                                                                     cucore_stream *stream,
                                                                     cucorei_block *block) {
    const cucorei_context_state *state = ((cucorei_pool *)mr->self)->state;
    /* The allocation runs with the pool's context current. There, a default stream's handle would
     * mean another stream. A device without pools refuses every stream of another context. */
    if (stream->state != state &&
        (cucorei_stream_is_default(stream) || !cucorei_mr_is_stream_ordered(mr)))
        return CUCOREI_UNSUPPORTED("this stream cannot allocate from another context's resource");
    CUCOREI_RETURN_IN(state->handle, cucorei_pooled_allocate_from_driver(mr, size, stream, block));
}

static CUCOREI_INLINE bool cucorei_pooled_take_cached(const cucore_mr *mr, size_t size, bool exact,
                                                      const cucore_stream *stream,
                                                      cucorei_block *block) {
    cucorei_cache *cache = cucorei_cache_for_block(mr, size, stream);
    if (!cache) return false;
    cucorei_cache_lock(cache);
    bool hit = cucorei_cache_take(cache, size, exact, block);
    cucorei_lock_release(&cache->lock);
    return hit;
}

CUCOREI_SHARED cucore_status cucorei_pooled_allocate(cucore_mr *mr, size_t size, bool exact,
                                                     cucore_stream *stream, cucorei_block *block) {
    return cucorei_pooled_take_cached(mr, size, exact, stream, block)
               ? CUCORE_OK
               : cucorei_pooled_allocate_afresh(mr, size, stream, block);
}

CUCOREI_SHARED CUCOREI_NOINLINE bool cucorei_pooled_recycle(cucore_mr *mr, cucorei_block block,
                                                            cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_for_block(mr, block.size, stream);
    if (!cache) return false;
    cucorei_cache_lock(cache);
    bool kept = cucorei_cache_keep(cache, block);
    cucorei_lock_release(&cache->lock);
    return kept;
}

CUCOREI_SHARED void cucorei_pooled_deallocate(cucore_mr *mr, cucorei_block block,
                                              cucore_stream *stream) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucorei_cache *cache = cucorei_cache_need(pool, stream);
    if (!cache || !cucorei_pool_is_cacheable(pool, block.size) ||
        !cucorei_cache_make_room(cache, block))
        cucorei_pool_free(pool, block, stream);
}

CUCOREI_SHARED void cucorei_unpooled_deallocate(cucore_mr *mr, cucorei_block block,
                                                cucore_stream *stream) {
    (void)stream;
    (void)CUCOREI_CU(MemFree, (cucorei_to_deviceptr(block.pointer)));
    cucorei_pool_note_taken((cucorei_pool *)mr->self, 0 - (uint64_t)block.size);
}

/* Allocates on the pool's own stream, and waits for the allocation. That is quick, because nothing
 * on that stream ever waits: a block is freed there only once no work uses it. */
static CUCOREI_NOINLINE cucore_status cucorei_host_pool_allocate_and_wait(cucore_mr *mr,
                                                                          size_t size,
                                                                          cucore_stream *stream,
                                                                          cucorei_block *block) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_scope_enter(stream->state->handle, &scope));
    cucore_status status = cucorei_pooled_allocate_from_driver(mr, size, stream, block);
    if (status == CUCORE_OK) {
        status = cucorei_stream_drain(stream);
        if (status != CUCORE_OK) cucorei_pool_free((cucorei_pool *)mr->self, *block, stream);
    }
    return cucorei_scope_leave(&scope, status);
}

CUCOREI_SHARED cucore_status cucorei_host_pool_allocate(cucore_mr *mr, size_t size, bool exact,
                                                        cucore_stream *stream,
                                                        cucorei_block *block) {
    stream = ((cucorei_pool *)mr->self)->own_stream;
    CUCOREI_TRY(cucorei_driver_need());
    return cucorei_pooled_take_cached(mr, size, exact, stream, block)
               ? CUCORE_OK
               : cucorei_host_pool_allocate_and_wait(mr, size, stream, block);
}

CUCOREI_SHARED void cucorei_host_pool_deallocate(cucore_mr *mr, cucorei_block block,
                                                 cucore_stream *stream) {
    stream = ((cucorei_pool *)mr->self)->own_stream;
    if (!cucorei_pooled_recycle(mr, block, stream)) cucorei_pooled_deallocate(mr, block, stream);
}

CUCOREI_SHARED cucorei_pool *cucorei_mr_pool(const cucore_mr *mr) {
    bool pooled = mr && (mr->methods->allocate == cucorei_pooled_allocate ||
                         mr->methods == &cucorei_host_pool_methods);
    return pooled ? (cucorei_pool *)mr->self : NULL;
}
