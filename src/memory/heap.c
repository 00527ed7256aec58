#include "internal.h"

/* ---- A pool's heap ----
 *
 * Asking the driver's pool for a block takes a microsecond, and freeing one needs the stream, which
 * another thread may be blocked in. So the library takes large segments from the pool, and hands
 * out pieces of them itself.
 *
 *     heap       one for a pool: the sums, the swing, and the list of arenas
 *       arena      one for a stream, with its own lock
 *         segment    one allocation from the pool, made in order on that stream
 *           piece      what a buffer gets; free ones are split to fit, and merge
 *
 * A piece that is released can be handed out again on its own stream at once, even if work on it is
 * still pending there, because the next user's work comes after that. This needs no driver call. A
 * buffer that other streams have used waits in the deferred queue until their work is over, and
 * only then gives its piece back. So a release makes no stream wait for another.
 *
 * Memory moves from one stream to another only as idle segments, through the pool. retention.c
 * says when a segment goes back there, and swing.c how much the pool keeps mapped. The driver
 * lets other allocators in the process have what is idle in a pool, but not what is idle in a heap.
 *
 * A pinned or managed pool has a single arena, on a stream of its own. Its pieces come back only
 * once no work uses them. Some blocks are no pieces, but come straight from the pool: those of a
 * capture, of the per-thread stream, of a stream that has been released, of a stream of another
 * context, and all those of a separate context that is not the library's. */

CUCOREI_SHARED bool cucorei_heap_is_wanted(void) {
    return !cucorei_globals.config.no_cache && !cucorei_environment_is_on("CUDA_CORE_NO_CACHE");
}

CUCOREI_SHARED cucore_status cucorei_heap_create(cucorei_pool *pool) {
    pool->heap = (cucorei_heap *)cucorei_alloc_aligned(sizeof *pool->heap, CUCOREI_CACHE_LINE);
    CUCOREI_GOT(pool->heap);
    memset(pool->heap, 0, sizeof *pool->heap);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_heap_remove_arena(cucorei_arena *arena) {
    cucorei_pool *pool = arena->pool;
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    cucorei_budget_recall(pool);
    *arena->link = arena->next;
    if (arena->next) arena->next->link = arena->link;
    cucorei_lock_release(&pool->lock);
    cucorei_arena_free(arena);
}

/* Forgets a bare pointer that the program has never freed. Its memory is left alone, as the driver
 * leaves what is still allocated from a pool that is destroyed. */
static void cucorei_heap_forget_piece(cucorei_piece *piece) {
    cucorei_segment *segment = piece->segment;
    cucorei_arena *arena = segment->arena;
    cucorei_segment *removed = NULL;
    cucorei_arena_lock(arena);
    arena->in_use -= piece->size;
    arena->granted -= piece->size;
    if (cucorei_arena_merge(arena, piece, 0))
        cucorei_arena_remove_segment(arena, segment, &removed);
    cucorei_lock_release(&arena->lock);
    cucorei_alloc_free(removed);
}

CUCOREI_SHARED void cucorei_heap_destroy(cucorei_pool *pool) {
    cucorei_heap *heap = pool->heap;
    if (!heap) return;
    for (size_t shard = 0; shard < CUCOREI_SHARDS; shard++) {
        const cucorei_table *table = &heap->bare[shard].by_address;
        CUCOREI_TABLE_EACH(cucorei_piece, piece, table) cucorei_heap_forget_piece(piece);
        cucorei_alloc_free(table->entries);
    }
    /* Only orphans are left, since any other arena holds the pool. */
    while (heap->arenas) cucorei_heap_remove_arena(heap->arenas);
    cucorei_alloc_free(heap);
    pool->heap = NULL;
}

static cucore_status cucorei_heap_add_arena(cucorei_pool *pool, cucore_stream *stream) {
    cucorei_heap *heap = pool->heap;
    /* A borrowed stream may need a fence when it is released, and then should not wait for one. */
    if (stream->is_foreign) CUCOREI_TRY(cucorei_spare_event_reserve(stream->state));
    cucorei_arena *arena =
        (cucorei_arena *)cucorei_alloc_aligned(sizeof *arena, CUCOREI_CACHE_LINE);
    CUCOREI_GOT(arena);
    memset(arena, 0, sizeof *arena);
    arena->stream = stream;
    arena->pool = pool;
    cucorei_lock_acquire(&pool->lock, CUCOREI_RANK_POOL);
    bool is_first = !cucorei_arena_of(stream);
    if (is_first) {
        cucorei_object_hold(pool);
        arena->link = &heap->arenas;
        arena->next = heap->arenas;
        if (arena->next) arena->next->link = &arena->next;
        heap->arenas = arena;
        cucorei_atomic_store_pointer(&stream->attachments[CUCOREI_STREAM_ARENA], arena);
    }
    cucorei_lock_release(&pool->lock);
    if (!is_first) cucorei_alloc_free(arena);
    return CUCORE_OK;
}

/* Someone else's context gets no arenas. Segments may have to be freed after the last release, when
 * such a context may be gone. And a bare pointer may outlive its last wrapper, and so the heap. */
static bool cucorei_heap_serves(const cucorei_pool *pool, const cucore_stream *stream) {
    if (stream == pool->own_stream) return true;
    return pool == cucorei_pool_built_in(stream->state) && !stream->per_thread &&
           cucorei_object_references(&stream->object) && !cucorei_stream_has_parted(stream) &&
           cucorei_state_is_ours(stream->state);
}

CUCOREI_SHARED cucore_status cucorei_heap_need_arena(cucorei_pool *pool, cucore_stream *stream,
                                                     size_t size, cucorei_arena **arena) {
    *arena = NULL;
    if (!pool->heap || size > CUCOREI_LARGEST_PIECE || !cucorei_heap_serves(pool, stream))
        return CUCORE_OK;
    if (!cucorei_arena_of(stream)) CUCOREI_TRY(cucorei_heap_add_arena(pool, stream));
    *arena = cucorei_arena_of(stream);
    return CUCORE_OK;
}

/* Gives back a piece that was cut but could not be charged. No work has used it since, so it needs
 * no epoch. */
CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_heap_put_uncharged(cucorei_piece *piece) {
    cucorei_arena *arena = piece->segment->arena;
    cucorei_arena_lock(arena);
    cucorei_arena_merge(arena, piece, 0);
    cucorei_heap_shed_and_unlock(arena);
}

CUCOREI_SHARED CUCOREI_INLINE cucorei_piece *cucorei_heap_take(cucorei_arena *arena, size_t size) {
    if (CUCOREI_RARELY(size > CUCOREI_LARGEST_PIECE)) return NULL;
    size = cucorei_piece_size_for(size);
    cucorei_arena_lock(arena);
    cucorei_piece *piece = cucorei_arena_cut(arena, size, CUCOREI_SUITABLE_SEGMENTS);
    bool is_granted = piece && size <= arena->granted - arena->in_use;
    if (is_granted) arena->in_use += size;
    cucorei_lock_release(&arena->lock);
    if (is_granted || !piece || cucorei_budget_charge(arena->pool, arena, size)) return piece;
    cucorei_heap_put_uncharged(piece);
    return NULL;
}

CUCOREI_SHARED void cucorei_heap_put(cucorei_piece *piece, uint64_t epoch) {
    cucorei_arena_lock(piece->segment->arena);
    cucorei_heap_put_and_unlock(piece, epoch);
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_heap_put_and_unlock(cucorei_piece *piece,
                                                               uint64_t epoch) {
    cucorei_arena *arena = piece->segment->arena;
    arena->in_use -= piece->size;
    if (CUCOREI_RARELY(!arena->is_lender)) cucorei_budget_list_lender(arena);
    bool has_news = cucorei_arena_merge(arena, piece, epoch) &&
                    (arena->idle.bytes > arena->reported.bytes ||
                     arena->idle.segments > arena->reported.segments || arena->is_closed);
    if (CUCOREI_RARELY(has_news))
        cucorei_heap_shed_and_unlock(arena);
    else
        cucorei_lock_release(&arena->lock);
}

/* Chooses the size of a new segment for a piece. A stream that has little gets little, since there
 * may be thousands such. One that has much gets more at a time, to save driver calls. */
static size_t cucorei_segment_size_for(const cucorei_arena *arena, size_t size) {
    const size_t least = (size_t)64 << 10, page = 2 * CUCOREI_MIB;
    bool is_small = size < CUCOREI_SMALL_PIECE;
    size_t has = is_small ? arena->small_bytes : arena->large_bytes;
    size_t wanted = CUCOREI_MIN(CUCOREI_MAX(3 * has, least), CUCOREI_POOL_CHUNK);
    if (!is_small) wanted = CUCOREI_MIN(CUCOREI_MAX(wanted, has / 32), 4 * CUCOREI_POOL_CHUNK);
    /* What is free beside a live piece cannot be given back, so a low idle limit allows little. */
    if (cucorei_atomic_load(&arena->pool->heap->is_strict)) {
        size_t most = cucorei_atomic_load(&arena->pool->idle_limit) / 8;
        if (most < size) return size;
        wanted = CUCOREI_MIN(wanted, most / CUCOREI_ALIGNMENT * CUCOREI_ALIGNMENT);
    }
    if (!has) return size;
    if (is_small) return CUCOREI_MAX(wanted, size);
    /* Room for a whole number of such pieces wastes nothing if all are alike. */
    size_t whole = CUCOREI_MAX(wanted / size, 1) * size;
    return cucorei_round_up(whole, page);
}

static cucore_status cucorei_heap_cut(cucorei_arena *arena, size_t size, cucorei_reach reach,
                                      cucorei_piece **piece) {
    CUCOREI_GOT(cucorei_arena_lock_with_room(
        arena, size < CUCOREI_SMALL_PIECE ? 0 : cucorei_tier_of(size)));
    *piece = cucorei_arena_cut(arena, size, reach);
    cucorei_lock_release(&arena->lock);
    return CUCORE_OK;
}

/* Adds a segment that has just been allocated to its arena, and cuts a piece from it. */
static cucore_status cucorei_heap_add_segment(cucorei_arena *arena, cucorei_segment *segment,
                                              size_t size, cucorei_piece **piece) {
    cucorei_swing_amount taken = cucorei_no_swing;
    cucorei_swing_amount_add(&taken, segment->size);
    /* Pinned and managed memory must be ready on return. Nothing on that stream ever waits. */
    if (arena->pool->own_stream)
        CUCOREI_TRY(cucorei_stream_drain(arena->stream));
    else
        segment->released_in = cucorei_atomic_load(&arena->stream->epoch);
    CUCOREI_GOT(cucorei_arena_lock_with_room(arena, cucorei_segment_tier(segment)));
    *piece = cucorei_arena_add_segment(arena, segment, size);
    if (arena->has_given_up) arena->proved_until = cucorei_os_time() + CUCOREI_SWING_WINDOW;
    arena->has_given_up = false;
    cucorei_lock_release(&arena->lock);
    cucorei_directory_add(&segment->listing, segment->address, segment->size);
    cucorei_swing_note(arena->pool, taken, cucorei_no_swing);
    return CUCORE_OK;
}

/* Cuts a piece from a new segment of `bytes`. A failure of the driver is left in *result. */
static cucore_status cucorei_heap_grow(cucorei_arena *arena, size_t size, size_t bytes,
                                       cucorei_piece **piece, cucorei_CUresult *result) {
    cucorei_block block = {NULL, bytes, NULL};
    cucorei_segment *segment = cucorei_segment_new(bytes);
    cucore_status status = CUCORE_OK;
    CUCOREI_GOT(segment);
    *result = cucorei_pool_take(arena->pool, arena->stream, &block);
    if (*result == CUCOREI_CUDA_SUCCESS) {
        segment->address = (uintptr_t)block.pointer;
        segment->is_small = size < CUCOREI_SMALL_PIECE;
        status = cucorei_heap_add_segment(arena, segment, size, piece);
        if (status == CUCORE_OK) return status;
        cucorei_pool_undo_take(arena->pool, block, arena->stream);
    }
    cucorei_alloc_free(segment);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_heap_find_piece(cucorei_arena *arena, size_t size,
                                                     cucorei_piece **piece,
                                                     cucorei_CUresult *result) {
    *result = CUCOREI_CUDA_SUCCESS;
    size = cucorei_piece_size_for(size);
    CUCOREI_TRY(cucorei_heap_cut(arena, size, CUCOREI_SUITABLE_SEGMENTS, piece));
    if (*piece) return CUCORE_OK;
    cucorei_arena_lock(arena);
    size_t bytes = cucorei_segment_size_for(arena, size);
    size_t idle_bytes = arena->idle.bytes;
    cucorei_lock_release(&arena->lock);
    cucorei_heap_make_way(arena, bytes, size < CUCOREI_SMALL_PIECE);
    CUCOREI_TRY(cucorei_heap_grow(arena, size, bytes, piece, result));
    if (*result != CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) return CUCORE_OK;

    /* A request that fits must not be lost to the heap's own preferences. Idle segments go back
     * first, so that a small piece does not come to keep a large one. */
    cucorei_arena_trade_in(arena, idle_bytes);
    if (idle_bytes || bytes != size)
        CUCOREI_TRY(cucorei_heap_grow(arena, size, size, piece, result));
    if (*result != CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) return CUCORE_OK;
    CUCOREI_TRY(cucorei_heap_cut(arena, size, CUCOREI_ANY_SEGMENT, piece));
    if (*piece) *result = CUCOREI_CUDA_SUCCESS;
    return CUCORE_OK;
}
