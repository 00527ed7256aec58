#pragma once
#include "pool.c"

/* ---- The default device resource ---- */

static inline bool cucorei_is_cacheable(const cucorei_pool *pool, size_t size) {
    return pool->caching && size <= CUCOREI_LARGEST_CACHED;
}

static size_t cucorei_default_block_size(const cucore_mr *mr, size_t size) {
    bool rounded = size && cucorei_is_cacheable((const cucorei_pool *)mr->self, size);
    return rounded ? cucorei_class_size(cucorei_size_class(size)) : size;
}

/* The cache that a block of this size could be in, if the stream has one yet. */
static inline cucorei_cache *cucorei_cache_for(const cucore_mr *mr, size_t size,
                                               const cucore_stream *stream) {
    const cucorei_pool *pool = (const cucorei_pool *)mr->self;
    return cucorei_is_cacheable(pool, size) && stream->state == pool->state
               ? cucorei_cache_of(stream)
               : NULL;
}

static cucorei_CUresult cucorei_ask_driver_for(const cucorei_pool *pool,
                                               const cucore_stream *stream, cucorei_block *block) {
    cucorei_CUdeviceptr address = 0;
    cucorei_CUresult result =
        pool->handle ? cucorei_cu.MemAllocFromPoolAsync(&address, block->size, pool->handle,
                                                        cucorei_stream_handle(stream))
                     : cucorei_cu.MemAlloc(&address, block->size);
    block->pointer = (void *)(uintptr_t)address;
    return result;
}

static CUCOREI_COLD cucore_status cucorei_out_of_device_memory(cucorei_pool *pool, size_t size) {
    size_t available = 0, total = 0;
    cucorei_cu.MemGetInfo(&available, &total);
    cucorei_set_error(
        CUCORE_ERROR_OUT_OF_MEMORY, CUCOREI_CUDA_ERROR_OUT_OF_MEMORY,
        "out of memory on device %d: %zu bytes asked for, %zu of %zu free, %zu cached",
        pool->state->device, size, available, pool->device_memory, cucorei_cached_bytes(pool));
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

/* Needs the context's scope. */
static cucore_status cucorei_allocate_from_driver(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                  cucorei_block *block) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    if (size > pool->device_memory) return cucorei_out_of_device_memory(pool, size);
    if (!pool->handle) cucorei_catch_up(CUCOREI_MAY_BLOCK);
    block->size = cucorei_default_block_size(mr, size);
    cucorei_CUresult result = cucorei_ask_driver_for(pool, stream, block);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        cucorei_catch_up(CUCOREI_WAITS_FOR_WORK);
        if (!cucorei_cache_of(stream)) CUCOREI_TRY(cucorei_drain_stream(stream));
        CUCOREI_TRY(cucorei_trim_pool(pool));
        result = cucorei_ask_driver_for(pool, stream, block);
    }
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) return cucorei_out_of_device_memory(pool, size);
    CUCOREI_TRY(cucorei_checked(result, "allocating device memory"));
    cucorei_note_taken(pool, block->size);
    cucorei_cache *cache = pool->handle ? cucorei_need_cache(pool, stream) : NULL;
    if (cache && cucorei_is_cacheable(pool, size)) {
        cucorei_acquire(&cache->lock);
        cache->live += block->size;
        cucorei_unlock(&cache->lock);
    }
    return CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_allocate_afresh(cucore_mr *mr, size_t size,
                                                           cucore_stream *stream,
                                                           cucorei_block *block) {
    const cucorei_state *state = ((cucorei_pool *)mr->self)->state;
    /* A default stream's handle needs its own context current; plain memory needs the pool's. */
    if (stream->state != state && (stream->is_default || !mr->stream_ordered))
        return CUCOREI_UNSUPPORTED("this stream cannot allocate from another context's resource");
    CUCOREI_RETURN_IN(state->handle, cucorei_allocate_from_driver(mr, size, stream, block));
}

static cucore_status cucorei_default_allocate(cucore_mr *mr, size_t size, bool exact,
                                              cucore_stream *stream, cucorei_block *block) {
    cucorei_cache *cache = cucorei_cache_for(mr, size, stream);
    if (cache) {
        cucorei_acquire(&cache->lock);
        bool hit = cucorei_cache_take(cache, size, exact, block);
        cucorei_unlock(&cache->lock);
        if (hit) return CUCORE_OK;
    }
    return cucorei_allocate_afresh(mr, size, stream, block);
}

static bool cucorei_default_recycle(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_cache *cache = cucorei_cache_for(mr, block.size, stream);
    if (!cache) return false;
    cucorei_acquire(&cache->lock);
    bool kept = cucorei_cache_put(cache, block);
    if (kept) cucorei_cache_note_free(cache, block.size);
    cucorei_unlock(&cache->lock);
    return kept;
}

static void cucorei_default_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucorei_cache *cache = cucorei_need_cache(pool, stream);
    if (!cache || !cucorei_is_cacheable(pool, block.size) ||
        !cucorei_make_room_for(pool, cache, block))
        cucorei_free_to_pool(pool, block, stream);
}

static void cucorei_unpooled_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    (void)stream;
    (void)CUCOREI_CU(MemFree, (cucorei_address(block.pointer)));
    cucorei_note_taken((cucorei_pool *)mr->self, 0 - (uint64_t)block.size);
}

static const cucorei_mr_methods cucorei_pooled_methods = {
    cucorei_default_allocate, cucorei_default_deallocate, cucorei_default_recycle,
    cucorei_default_block_size};

/* For a device without pools. */
static const cucorei_mr_methods cucorei_unpooled_methods = {
    cucorei_default_allocate, cucorei_unpooled_deallocate, NULL, NULL};

static CUCOREI_COLD cucore_status cucorei_create_default_mr(cucore_context *context) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(&scope, cucorei_need_pool(context->state)));
    cucorei_pool *pool = cucorei_pool_of(context->state);
    cucore_mr *mr = CUCOREI_NEW(cucore_mr, cucorei_mr_class, NULL, NULL);
    CUCOREI_GOT(mr);
    mr->object.counter = &context->object;
    mr->object.ownership = cucore_owned();
    mr->methods = pool->handle ? &cucorei_pooled_methods : &cucorei_unpooled_methods;
    mr->location = cucorei_location(CUCORE_MEMORY_DEVICE, context->state->device);
    mr->allocates_in_order = mr->stream_ordered = pool->handle != NULL;
    mr->frees_block = !pool->handle;
    mr->self = pool;
    if (!cucorei_replace(&context->mr, 0, (uintptr_t)mr)) cucorei_free_slot(&mr->object);
    return CUCORE_OK;
}

static inline cucore_status cucorei_default_mr(cucore_context *context, cucore_mr **mr) {
    if (!cucorei_load(&context->mr)) CUCOREI_TRY(cucorei_create_default_mr(context));
    *mr = (cucore_mr *)cucorei_load_pointer(&context->mr);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_mr *cucore_context_mr(cucore_context *context) {
    cucore_mr *mr = NULL;
    CUCOREI_ENTER();
    if (cucorei_is(context, &cucorei_context_class))
        (void)cucorei_default_mr(context, &mr);
    else
        cucorei_wrong_object(context, &cucorei_context_class, "context");
    return mr;
}

static cucore_status cucorei_pool_behind(const cucore_mr *mr, cucorei_pool **pool) {
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    if (mr->methods->allocate != cucorei_default_allocate)
        return CUCOREI_UNSUPPORTED(
            "this is for a context's default resource, not a host or custom one");
    *pool = (cucorei_pool *)mr->self;
    return cucorei_need_driver();
}

CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats) {
    cucorei_pool *pool = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_pool_behind(mr, &pool));
    cucorei_cuuint64_t taken = cucorei_load(&pool->taken), reserved = taken;
    if (pool->handle) {
        CUCOREI_TRY(cucorei_enter(NULL, &scope));
        CUCOREI_TRY(cucorei_leave(
            &scope,
            CUCOREI_CU(MemPoolGetAttribute,
                       (pool->handle, CUCOREI_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved))));
    }
    stats->cached = cucorei_cached_bytes(pool);
    stats->in_use = taken - CUCOREI_MIN(stats->cached, taken);
    stats->reserved = reserved;
    stats->idle_limit = cucorei_load(&pool->idle_limit);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes) {
    cucorei_pool *pool = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_pool_behind(mr, &pool));
    if (!pool->handle) return CUCORE_OK; /* plain memory is never kept */
    if (bytes < cucorei_swap(&pool->idle_limit, bytes)) cucorei_flush_caches(pool, false);
    CUCOREI_RETURN_IN(NULL, cucorei_tune_pool(pool));
}
