#include "internal.h"

/* ---- Memory without a buffer ----
 *
 * A bare pointer comes back as a mere address. If it is a piece of a heap, a table finds its
 * record. For any other, the accounts only keep the sum, to tell it from memory that the library
 * never saw. */

static cucorei_bare_pieces *cucorei_bare_pieces_of(cucorei_heap *heap, const void *pointer) {
    return &heap->bare[cucorei_bucket_of((uintptr_t)pointer) % CUCOREI_SHARDS];
}

/* Notes that a block leaves the library with no buffer. If that fails, the block is freed. */
static cucore_status cucorei_mr_let_go(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    if (!block.piece) {
        cucorei_atomic_add(&cucorei_mr_accounts(mr)->bare, block.size);
        return CUCORE_OK;
    }
    cucorei_bare_pieces *shard = cucorei_bare_pieces_of(cucorei_mr_pool(mr)->heap, block.pointer);
    if (!cucorei_table_lock_with_room(&shard->by_address, &shard->lock, CUCOREI_RANK_BARE_PIECES)) {
        cucorei_mr_take_back(mr, block, stream);
        return CUCORE_ERROR_OUT_OF_MEMORY;
    }
    cucorei_table_insert(&shard->by_address, (uintptr_t)block.pointer)->value = block.piece;
    cucorei_lock_release(&shard->lock);
    return CUCORE_OK;
}

static cucorei_piece *cucorei_heap_adopt(cucorei_heap *heap, const void *pointer) {
    cucorei_bare_pieces *shard = cucorei_bare_pieces_of(heap, pointer);
    cucorei_lock_acquire(&shard->lock, CUCOREI_RANK_BARE_PIECES);
    void *piece = cucorei_table_remove(&shard->by_address, (uintptr_t)pointer);
    cucorei_lock_release(&shard->lock);
    return (cucorei_piece *)piece;
}

/* Takes up to `size` off the bytes that are bare, and gives how many of them were not. */
static size_t cucorei_accounts_adopt(cucorei_accounts *accounts, size_t size) {
    for (;;) {
        uint64_t bare = cucorei_atomic_load(&accounts->bare);
        if (cucorei_atomic_compare_swap(&accounts->bare, bare, cucorei_excess(bare, size)))
            return cucorei_excess(size, bare);
    }
}

CUCOREI_SHARED cucorei_block cucorei_mr_adopt(cucore_mr *mr, void *pointer, size_t size) {
    cucorei_pool *pool = cucorei_mr_pool(mr);
    cucorei_block block = {pointer, 0, NULL};
    if (!pointer) return block;
    if (pool && pool->heap) block.piece = cucorei_heap_adopt(pool->heap, pointer);
    if (block.piece) return cucorei_piece_block(block.piece);
    block.size = mr->methods->block_size ? mr->methods->block_size(mr, size) : size;
    /* What the library never saw counts from now on, since its free will be counted. */
    size_t unseen = cucorei_accounts_adopt(cucorei_mr_accounts(mr), block.size);
    if (pool) cucorei_atomic_add(&pool->taken, unseen);
    if (unseen) cucorei_accounts_add(cucorei_mr_accounts(mr), unseen);
    return block;
}

CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer) {
    cucorei_block block = {NULL, 0, NULL};
    cucorei_work work;
    CUCOREI_ENTER_WITH(pointer);
    CUCOREI_TRY(cucorei_mr_choose(&mr, stream));
    cucorei_collect_in_passing();
    if (!size) return CUCORE_OK;
    if (stream) {
        CUCOREI_TRY(cucorei_work_begin(&work, stream));
        CUCOREI_TRY(cucorei_work_end(&work, cucorei_mr_allocate_for_work(&work, mr, size, &block)));
    } else {
        CUCOREI_TRY(cucorei_mr_allocate(mr, size, NULL, &block));
    }
    CUCOREI_TRY(cucorei_mr_let_go(mr, block, stream));
    *pointer = block.pointer;
    return CUCORE_OK;
}

/* If the stream is being captured, makes the graph hold the buffer, since captured work may use the
 * memory by its address. */
static cucore_status cucorei_buffer_leave_to_capture(cucore_buffer *buffer, cucore_stream *stream) {
    cucorei_holdings *holdings = NULL;
    cucorei_stream_mode mode = CUCOREI_EAGER;
    cucorei_scope scope;
    if (!stream || !cucorei_driver_in_reach() || cucorei_atomic_load(&stream->detached))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    cucore_status status = CUCORE_OK;
    /* If the question fails it is asked once more, since there is no later chance. */
    if (cucorei_stream_get_mode(stream, &mode) != CUCORE_OK)
        (void)cucorei_stream_get_mode(stream, &mode);
    if (mode == CUCOREI_CAPTURING) status = cucorei_holdings_hold_for_stream(stream, &holdings);
    if (holdings) status = cucorei_holdings_add(holdings, buffer);
    cucorei_object_drop(holdings);
    /* Any other failure means that the capture is broken. It will make no graph, so the free need
     * only wait for the capture to end. */
    return cucorei_scope_leave(&scope, status == CUCORE_ERROR_OUT_OF_MEMORY ? status : CUCORE_OK);
}

/* The memory becomes a buffer for a moment, so that it is freed as every buffer is. */
static cucore_status cucorei_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                           cucore_stream *stream) {
    if (stream) CUCOREI_EXPECT(stream, cucorei_stream_class);
    if (!mr && stream) CUCOREI_TRY(cucorei_context_default_mr(cucorei_stream_context(stream), &mr));
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    CUCOREI_TRY(cucorei_location_check_home(mr->location, stream));
    if (!size) return CUCOREI_INVALID("size is 0, but nothing of that size is ever allocated");
    CUCOREI_TRY(cucorei_data_check(pointer, "pointer"));
    cucore_buffer *buffer = cucorei_buffer_new(size, stream, NULL);
    CUCOREI_GOT(buffer);
    cucorei_buffer_own_block(buffer, mr, cucorei_mr_adopt(mr, pointer, size));
    /* If this fails the buffer leaks, which is better than a graph with a dangling pointer. */
    if (mr->methods->readiness != CUCOREI_READY_IN_GRAPH)
        CUCOREI_TRY(cucorei_buffer_leave_to_capture(buffer, stream));
    cucorei_object_release(&buffer->tracked.object);
    return CUCORE_OK;
}

CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_diversion diversion;
    cucorei_diversion_begin(&diversion, __func__);
    cucorei_me.releases++;
    if (pointer) (void)cucorei_mr_deallocate(mr, pointer, size, stream);
    cucorei_diversion_end(&diversion);
    cucorei_collect_in_passing();
}
