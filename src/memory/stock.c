#include "internal.h"

/* ---- A context's stock of pinned blocks, for staging ----
 *
 * Pinning memory is slow, and unpinning waits for all kernels. So blocks are cut from slabs that
 * stay until the context is trimmed. A block's size is a power of two, and a slab has blocks of one
 * size.
 *
 * A block is out, idle or crossing. One that is crossing has been given back while the GPU has yet
 * to read it, and its event says when that has happened. The stock looks at those only when it has
 * no idle block of a size. It never waits for another stream's block, but pins more instead. */

enum { CUCOREI_LOG_OF_LEAST_BLOCK = 12, CUCOREI_BLOCK_SIZES = 64 };
#define CUCOREI_LEAST_SLAB CUCOREI_MIB

/* Its blocks follow it in memory. */
typedef struct cucorei_slab {
    struct cucorei_slab *next;
    char *memory;
    unsigned log; /* The logarithm of each block's size. */
    size_t count, idle_count;
} cucorei_slab;

typedef struct cucorei_stock {
    cucorei_object object;
    unsigned long long context_id;
    cucorei_atomic bytes_offered; /* The total size of the large copies since it was trimmed. */
    cucorei_lock lock;            /* It guards the rest, and each slab's idle count. */
    cucorei_slab *slabs;
    cucorei_pinned_block **idle;                    /* A list for each logarithm of a size. */
    cucorei_pinned_block *crossing, **crossing_end; /* A list, with the oldest first. */
    size_t crossing_bytes;
    cucorei_table lent; /* The blocks that buffers have, by their memory. */
} cucorei_stock;

static cucorei_pinned_block *cucorei_slab_blocks(cucorei_slab *slab) {
    return (cucorei_pinned_block *)(void *)(slab + 1);
}

static size_t cucorei_pinned_block_size(const cucorei_pinned_block *block) {
    return (size_t)1 << block->slab->log;
}

/* Unpins a slab, and destroys its events, in their context. The GPU may still be reading it. */
static cucore_status cucorei_slab_unpin(cucorei_slab *slab) {
    for (size_t i = 0; i < slab->count; i++) {
        cucorei_pinned_block *block = &cucorei_slab_blocks(slab)[i];
        if (!block->event) continue;
        (void)cucorei_cu.EventSynchronize(block->event);
        CUCOREI_TRY(CUCOREI_CU(EventDestroy, (block->event)));
        block->event = NULL;
    }
    return CUCOREI_CU(MemFreeHost, (slab->memory));
}

/* Does that, unless the context has been destroyed meanwhile, which took all of it along. */
static cucore_status cucorei_slab_unpin_if_live(const cucorei_stock *stock, cucorei_slab *slab) {
    cucorei_CUcontext context = NULL;
    unsigned long long id = 0;
    CUCOREI_TRY(cucorei_pointer_get_attribute(slab->memory, CUCOREI_CU_POINTER_ATTRIBUTE_CONTEXT,
                                              &context));
    if (context) CUCOREI_TRY(CUCOREI_CU(CtxGetId, (context, &id)));
    if (!context || id != stock->context_id) return CUCORE_OK;
    CUCOREI_RETURN_IN(context, cucorei_slab_unpin(slab));
}

static cucorei_verdict cucorei_stock_destroy(cucorei_object *object) {
    cucorei_stock *stock = (cucorei_stock *)object;
    if (stock->slabs && !cucorei_step_may_block()) return CUCOREI_BLOCKING;
    while (stock->slabs) {
        cucorei_slab *slab = stock->slabs;
        cucorei_verdict verdict =
            cucorei_step_judge(object, cucorei_slab_unpin_if_live(stock, slab));
        if (verdict != CUCOREI_DONE) return verdict;
        stock->slabs = slab->next;
        cucorei_alloc_free(slab);
    }
    cucorei_alloc_free((void *)stock->idle);
    cucorei_alloc_free(stock->lent.entries);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_stock_class = {"staging memory", cucorei_stock_destroy, NULL,
                                                  CUCOREI_INTERNAL, NULL};

static cucorei_stock *cucorei_stock_of(const cucorei_context_state *state) {
    return (cucorei_stock *)cucorei_atomic_load_pointer(&state->attachments[CUCOREI_STATE_STAGING]);
}

static cucore_status cucorei_stock_need(cucorei_context_state *state) {
    if (cucorei_stock_of(state)) return CUCORE_OK;
    cucorei_stock *stock = CUCOREI_NEW(cucorei_stock, cucorei_stock_class, NULL, NULL);
    CUCOREI_GOT(stock);
    stock->context_id = state->id;
    stock->crossing_end = &stock->crossing;
    stock->idle =
        (cucorei_pinned_block **)cucorei_alloc_zeroed(CUCOREI_BLOCK_SIZES * sizeof(void *));
    if (!stock->idle) return cucorei_object_discard(stock, CUCORE_ERROR_OUT_OF_MEMORY);
    cucorei_object_publish(&state->attachments[CUCOREI_STATE_STAGING], stock);
    return CUCORE_OK;
}

static void cucorei_stock_push_idle(cucorei_stock *stock, cucorei_pinned_block *block) {
    CUCOREI_ASSERT_HELD(&stock->lock);
    block->next = stock->idle[block->slab->log];
    stock->idle[block->slab->log] = block;
    block->slab->idle_count++;
}

static cucorei_pinned_block *cucorei_stock_pop_idle(cucorei_stock *stock, unsigned log) {
    CUCOREI_ASSERT_HELD(&stock->lock);
    cucorei_pinned_block *block = stock->idle[log];
    if (!block) return NULL;
    stock->idle[log] = block->next;
    block->slab->idle_count--;
    return block;
}

static cucorei_pinned_block *cucorei_stock_unlink_crossing(cucorei_stock *stock,
                                                           cucorei_pinned_block **link) {
    cucorei_pinned_block *block = *link;
    *link = block->next;
    if (!*link) stock->crossing_end = link;
    stock->crossing_bytes -= cucorei_pinned_block_size(block);
    return block;
}

/* Makes the blocks that have crossed idle. A stream's later blocks are behind its earlier ones, so
 * they are passed over once one is found waiting. */
static void cucorei_stock_harvest(cucorei_stock *stock) {
    uint64_t waiting_lane = 0;
    CUCOREI_ASSERT_HELD(&stock->lock);
    if (!stock->crossing) return;
    int mode = cucorei_capture_mode_relax();
    for (cucorei_pinned_block **link = &stock->crossing; *link;) {
        if ((*link)->lane != waiting_lane && !cucorei_cu.EventQuery((*link)->event)) {
            cucorei_stock_push_idle(stock, cucorei_stock_unlink_crossing(stock, link));
            continue;
        }
        waiting_lane = (*link)->lane;
        link = &(*link)->next;
    }
    cucorei_capture_mode_restore(mode);
}

/* Takes a lane's oldest crossing block out of the list, or gives NULL if it has none. */
static cucorei_pinned_block *cucorei_stock_take_oldest(cucorei_stock *stock, uint64_t lane) {
    cucorei_pinned_block **link = &stock->crossing;
    while (*link && (*link)->lane != lane) link = &(*link)->next;
    return *link ? cucorei_stock_unlink_crossing(stock, link) : NULL;
}

/* Pins a slab, and gives its first block. That is NULL, with no error set, if there is no memory
 * to pin. */
static CUCOREI_NOINLINE cucore_status cucorei_stock_grow(cucorei_stock *stock, unsigned log,
                                                         cucorei_pinned_block **first) {
    size_t size = CUCOREI_MAX((size_t)1 << log, CUCOREI_LEAST_SLAB), count = size >> log;
    cucorei_slab *slab =
        (cucorei_slab *)cucorei_alloc_zeroed(sizeof *slab + count * sizeof(cucorei_pinned_block));
    void *memory = NULL;
    CUCOREI_GOT(slab);
    cucorei_CUresult result =
        cucorei_cu.MemHostAlloc(&memory, size, CUCOREI_CU_MEMHOSTALLOC_PORTABLE);
    if (result != CUCOREI_CUDA_SUCCESS) {
        cucorei_alloc_free(slab);
        if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) return CUCORE_OK;
        return cucorei_result_check(result, "cuMemHostAlloc");
    }
    slab->memory = (char *)memory;
    slab->log = log;
    slab->count = count;
    *first = cucorei_slab_blocks(slab);
    cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
    slab->next = stock->slabs;
    stock->slabs = slab;
    for (size_t i = count; i-- > 0;) {
        (*first)[i].slab = slab;
        (*first)[i].memory = slab->memory + (i << log);
        if (i) cucorei_stock_push_idle(stock, *first + i);
    }
    cucorei_lock_release(&stock->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_stock_put(cucorei_context_state *state, cucorei_pinned_block *block) {
    cucorei_stock *stock = cucorei_stock_of(state);
    cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
    cucorei_stock_push_idle(stock, block);
    cucorei_lock_release(&stock->lock);
}

CUCOREI_SHARED void cucorei_stock_put_crossing(cucorei_context_state *state,
                                               cucorei_pinned_block *block) {
    cucorei_stock *stock = cucorei_stock_of(state);
    cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
    block->next = NULL;
    *stock->crossing_end = block;
    stock->crossing_end = &block->next;
    stock->crossing_bytes += cucorei_pinned_block_size(block);
    cucorei_lock_release(&stock->lock);
}

CUCOREI_SHARED cucore_status cucorei_stock_lend(cucorei_context_state *state,
                                                cucorei_pinned_block *block) {
    cucorei_stock *stock = cucorei_stock_of(state);
    CUCOREI_GOT(cucorei_table_lock_with_room(&stock->lent, &stock->lock, CUCOREI_RANK_STOCK));
    cucorei_table_insert(&stock->lent, (uintptr_t)block->memory)->value = block;
    cucorei_lock_release(&stock->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_stock_put_lent(cucorei_context_state *state, const void *memory) {
    cucorei_stock *stock = cucorei_stock_of(state);
    cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
    void *block = cucorei_table_remove(&stock->lent, (uintptr_t)memory);
    cucorei_stock_push_idle(stock, (cucorei_pinned_block *)block);
    cucorei_lock_release(&stock->lock);
}

CUCOREI_SHARED cucore_status cucorei_stock_take(cucorei_context_state *state, size_t size,
                                                cucorei_throttle throttle,
                                                cucorei_pinned_block **block) {
    unsigned log = cucorei_highest_bit((size - 1) | 1) + 1;
    log = CUCOREI_MAX(log, (unsigned)CUCOREI_LOG_OF_LEAST_BLOCK);
    CUCOREI_ASSERT_CURRENT(state->handle);
    CUCOREI_TRY(cucorei_stock_need(state));
    cucorei_stock *stock = cucorei_stock_of(state);
    for (;;) {
        cucorei_pinned_block *awaited = NULL;
        cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
        if (!stock->idle[log]) cucorei_stock_harvest(stock);
        *block = cucorei_stock_pop_idle(stock, log);
        if (!*block && stock->crossing_bytes >= throttle.bytes)
            awaited = cucorei_stock_take_oldest(stock, throttle.lane);
        cucorei_lock_release(&stock->lock);
        if (!awaited) return *block ? CUCORE_OK : cucorei_stock_grow(stock, log, block);
        cucore_status status = CUCOREI_CU(EventSynchronize, (awaited->event));
        if (status != CUCORE_OK) {
            cucorei_stock_put_crossing(state, awaited);
            return status;
        }
        cucorei_stock_put(state, awaited);
    }
}

CUCOREI_SHARED cucore_status cucorei_stock_count_offer(cucorei_context_state *state, size_t size,
                                                       size_t *total) {
    CUCOREI_TRY(cucorei_stock_need(state));
    *total = cucorei_atomic_add(&cucorei_stock_of(state)->bytes_offered, size) + size;
    return CUCORE_OK;
}

/* Takes the slabs whose blocks are all idle out of the stock, and gives them as a list. */
static cucorei_slab *cucorei_stock_take_idle_slabs(cucorei_stock *stock) {
    cucorei_slab *taken = NULL;
    CUCOREI_ASSERT_HELD(&stock->lock);
    for (int log = 0; log < CUCOREI_BLOCK_SIZES; log++) {
        for (cucorei_pinned_block **link = &stock->idle[log]; *link;) {
            if ((*link)->slab->idle_count == (*link)->slab->count)
                *link = (*link)->next;
            else
                link = &(*link)->next;
        }
    }
    for (cucorei_slab **link = &stock->slabs; *link;) {
        cucorei_slab *slab = *link;
        if (slab->idle_count < slab->count) {
            link = &slab->next;
            continue;
        }
        *link = slab->next;
        slab->next = taken;
        taken = slab;
    }
    return taken;
}

CUCOREI_SHARED cucore_status cucorei_stock_trim(const cucorei_context_state *state) {
    cucorei_stock *stock = cucorei_stock_of(state);
    cucore_status status = CUCORE_OK;
    CUCOREI_ASSERT_CURRENT(state->handle);
    if (!stock) return CUCORE_OK;
    cucorei_atomic_store(&stock->bytes_offered, 0);
    cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
    cucorei_stock_harvest(stock);
    cucorei_slab *next = cucorei_stock_take_idle_slabs(stock);
    cucorei_lock_release(&stock->lock);
    while (next) {
        cucorei_slab *slab = next;
        next = slab->next;
        if (status == CUCORE_OK) status = cucorei_slab_unpin(slab);
        if (status == CUCORE_OK) {
            cucorei_alloc_free(slab);
            continue;
        }
        /* It goes back with none of its blocks on offer, and the next trim tries again. */
        cucorei_lock_acquire(&stock->lock, CUCOREI_RANK_STOCK);
        slab->next = stock->slabs;
        stock->slabs = slab;
        cucorei_lock_release(&stock->lock);
    }
    return status;
}
