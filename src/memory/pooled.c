#include "internal.h"

/* ---- Allocating from a pool ----
 *
 * A block is a piece of the pool's heap where the stream has an arena, and otherwise one allocation
 * from the driver. Either way it can fail for two reasons. At the pool's own limit, which is its
 * budget or its max_size, only the pool's pending frees can help. When the device is full, anything
 * may. */

/* One call's request. */
typedef struct cucorei_pool_request {
    cucorei_pool *pool;
    cucore_stream *stream;
    cucorei_arena *arena; /* It is NULL if the block comes straight from the driver. */
    size_t size;          /* The size that the block will have. */
    cucorei_shortage shortage;
    unsigned reclaims; /* How often it has reclaimed memory. */
    uint64_t charges;  /* The pool's count of charges when it last began to. */
} cucorei_pool_request;

CUCOREI_SHARED cucorei_pool *cucorei_mr_pool(const cucore_mr *mr) {
    bool pooled = mr && (mr->methods->allocate == cucorei_pooled_allocate ||
                         mr->methods == &cucorei_host_pool_methods);
    return pooled ? (cucorei_pool *)mr->self : NULL;
}

/* Runs the releases that are due, so that the pool does not grow for memory that is about to come
 * back. With manual_collect there are no looks, so it runs all that has no callback. */
static void cucorei_pool_collect_pending(const cucorei_pool *pool) {
    if (!pool->handle)
        cucorei_collect_before_creating();
    else if (!cucorei_atomic_load(&pool->accounts.pending))
        return;
    else if (cucorei_globals.config.manual_collect)
        cucorei_collect_due(CUCOREI_AWAITS_THREADS);
    else
        cucorei_collect_after_query(cucorei_no_stream_lanes);
}

/* Makes one attempt to get a block, which is not charged yet. A failure of the driver is left in
 * *result, with no error set. */
static cucore_status cucorei_request_try(const cucorei_pool_request *request, cucorei_block *block,
                                         cucorei_CUresult *result) {
    cucorei_pool *pool = request->pool;
    cucorei_piece *piece = NULL;
    if (request->arena) {
        CUCOREI_TRY(cucorei_heap_find_piece(request->arena, request->size, &piece, result));
        if (piece) *block = cucorei_piece_block(piece);
        return CUCORE_OK;
    }
    block->size = request->size;
    block->piece = NULL;
    *result = cucorei_pool_take(pool, request->stream, block);
    if (*result != CUCOREI_CUDA_SUCCESS || !pool->own_stream) return CUCORE_OK;
    /* Pinned and managed memory must be ready on return. Nothing on that stream ever waits. */
    cucore_status status = cucorei_stream_drain(request->stream);
    if (status != CUCORE_OK) cucorei_pool_undo_take(pool, *block, request->stream);
    return status;
}

/* Waits until the request fits under the pool's budget or its max_size, or else refuses it. */
static cucore_status cucorei_request_fit_under(cucorei_pool_request *request, cucorei_limit limit) {
    cucorei_pool *pool = request->pool;
    cucorei_shortage *shortage = &request->shortage;
    shortage->is_at_limit = true;
    for (bool has_asked = false; !cucorei_pool_await_room(pool, request->size, limit);
         has_asked = true) {
        /* No release makes room for more than the whole limit, but the hook may raise a budget. */
        bool is_too_large = request->size > cucorei_pool_get_limit(pool, limit);
        bool tries_again = is_too_large ? !has_asked && cucorei_shortage_call_hook(shortage)
                                        : cucorei_shortage_ask_program(shortage);
        if (!tries_again) return cucorei_shortage_refuse(shortage);
    }
    shortage->is_at_limit = false;
    return CUCORE_OK;
}

/* Whether a request would fit beside the pool's live memory, and has only lost what it reclaimed to
 * other threads. It then gets a limited number of further tries. */
static bool cucorei_request_was_overtaken(const cucorei_pool_request *request) {
    enum { MOST_RECLAIMS = 64 };
    cucorei_pool *pool = request->pool;
    size_t available = 0, total = 0;
    if (!request->reclaims || request->reclaims >= MOST_RECLAIMS) return false;
    if (!pool->handle || pool->kind != CUCORE_MEMORY_DEVICE) return false;
    /* Whoever took the memory is either still in its request, or has been charged for it. */
    if (cucorei_atomic_load(&pool->requests) == 1 &&
        cucorei_atomic_load(&pool->charges) == request->charges)
        return false;
    if (pool->max_size) return true;
    /* Other threads change these figures meanwhile, so the pending bytes are read before a free can
     * lower them, and the reserved bytes on both sides of the question to the driver. */
    size_t pending = cucorei_atomic_load(&pool->accounts.pending);
    size_t live = cucorei_excess(cucorei_budget_in_use(pool), pending);
    size_t reserved_before = cucorei_pool_reserved(pool);
    cucorei_cu.MemGetInfo(&available, &total);
    size_t reserved_after = cucorei_pool_reserved(pool);
    return live + request->size <= CUCOREI_MAX(reserved_before, reserved_after) + available;
}

/* Does what may help after the driver has found no memory, or else refuses the request. */
static cucore_status cucorei_request_relieve(cucorei_pool_request *request) {
    cucorei_pool *pool = request->pool;
    if (pool->max_size && cucorei_budget_in_use(pool) + request->size > pool->max_size)
        return cucorei_request_fit_under(request, CUCOREI_MAX_SIZE);
    if (!cucorei_request_was_overtaken(request) && !cucorei_shortage_goes_on(&request->shortage))
        return cucorei_shortage_refuse(&request->shortage);
    request->reclaims++;
    request->charges = cucorei_atomic_load(&pool->charges);
    CUCOREI_TRY(cucorei_shortage_reclaim(&request->shortage));
    /* Only without pools can this be a capturing stream, and then no free is pending on it. */
    cucorei_stream_mode mode = CUCOREI_EAGER;
    if (!pool->handle) CUCOREI_TRY(cucorei_stream_get_mode(request->stream, &mode));
    if (mode == CUCOREI_EAGER) CUCOREI_TRY(cucorei_stream_drain(request->stream));
    /* A released pool may have been waiting for that stream. */
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    return pool->foreign ? CUCORE_OK : cucorei_pool_trim(pool);
}

static cucore_status cucorei_request_run(cucorei_pool_request *request, cucorei_block *block) {
    cucorei_pool *pool = request->pool;
    cucorei_pool_collect_pending(pool);
    for (;;) {
        cucorei_CUresult result = CUCOREI_CUDA_SUCCESS;
        CUCOREI_TRY(cucorei_request_fit_under(request, CUCOREI_BUDGET));
        /* Frees may be pending on streams that have gone, which no trim can wait for. */
        bool is_retry = request->shortage.has_reclaimed;
        if (is_retry) cucorei_pool_allow_waits(pool, true);
        cucore_status status = cucorei_request_try(request, block, &result);
        if (is_retry) cucorei_pool_allow_waits(pool, false);
        CUCOREI_TRY(status);
        if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
            CUCOREI_TRY(cucorei_request_relieve(request));
            continue;
        }
        CUCOREI_TRY(
            cucorei_result_check(result, pool->handle ? "allocating from a pool" : "cuMemAlloc"));
        if (cucorei_budget_charge(pool, request->arena, request->size)) return CUCORE_OK;
        /* Another thread has taken the room meanwhile, or has precedence for it. */
        if (block->piece)
            cucorei_heap_put_uncharged(block->piece);
        else
            cucorei_pool_undo_take(pool, *block, request->stream);
        cucorei_precedence_yield(pool, request->size);
    }
}

static cucore_status cucorei_pooled_allocate_in_scope(cucore_mr *mr, size_t size,
                                                      cucore_stream *stream, cucorei_block *block) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucorei_pool_request request = {
        pool, stream, NULL, size, cucorei_shortage_of(mr, pool->state, size), 0, 0};
    CUCOREI_ASSERT_CURRENT(pool->state->handle);
    if (pool->imported)
        return CUCOREI_UNSUPPORTED("only the process that made a pool allocates from it");
    if (size > (pool->kind == CUCORE_MEMORY_DEVICE ? pool->state->memory : (size_t)PTRDIFF_MAX))
        return cucorei_shortage_refuse_size(mr, pool->state, size);
    CUCOREI_TRY(cucorei_heap_need_arena(pool, stream, size, &request.arena));
    if (request.arena) request.size = cucorei_piece_size_for(size);
    cucorei_atomic_add(&pool->requests, 1);
    cucore_status status = cucorei_request_run(&request, block);
    cucorei_precedence_end(pool);
    cucorei_atomic_sub(&pool->requests, 1);
    return status;
}

/* Hands out a piece, if the stream has an arena of this pool with one that fits. */
static bool cucorei_pooled_take_piece(const cucore_mr *mr, size_t size, const cucore_stream *stream,
                                      cucorei_block *block) {
    cucorei_arena *arena = cucorei_arena_of(stream);
    cucorei_piece *piece = arena && arena->pool == mr->self ? cucorei_heap_take(arena, size) : NULL;
    if (piece) *block = cucorei_piece_block(piece);
    return piece != NULL;
}

CUCOREI_SHARED cucore_status cucorei_pooled_allocate(cucore_mr *mr, size_t size,
                                                     cucore_stream *stream, cucorei_block *block) {
    const cucorei_context_state *state = ((cucorei_pool *)mr->self)->state;
    if (cucorei_pooled_take_piece(mr, size, stream, block)) return CUCORE_OK;
    /* The allocation runs with the pool's context current. There, a default stream's handle would
     * mean another stream. A device without pools refuses every stream of another context. */
    if (stream->state != state &&
        (cucorei_stream_is_default(stream) || !cucorei_mr_is_stream_ordered(mr)))
        return CUCOREI_UNSUPPORTED("this stream cannot allocate from another context's resource");
    CUCOREI_RETURN_IN(state->handle, cucorei_pooled_allocate_in_scope(mr, size, stream, block));
}

CUCOREI_SHARED cucore_status cucorei_host_pool_allocate(cucore_mr *mr, size_t size,
                                                        cucore_stream *stream,
                                                        cucorei_block *block) {
    stream = ((cucorei_pool *)mr->self)->own_stream;
    CUCOREI_TRY(cucorei_driver_need());
    return cucorei_pooled_allocate(mr, size, stream, block);
}

CUCOREI_SHARED void cucorei_pooled_deallocate(cucore_mr *mr, cucorei_block block,
                                              cucore_stream *stream) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    cucorei_scope scope = cucorei_scope_none();
    if (block.piece) {
        cucorei_heap_put(block.piece, stream ? cucorei_atomic_load(&stream->epoch) : 0);
        return;
    }
    if (!stream) (void)cucorei_scope_enter_anyway(pool->state->handle, &scope);
    cucorei_pool_free(pool, block, stream);
    cucorei_atomic_sub(&pool->accounts.in_use, block.size);
    cucorei_scope_leave(&scope, cucorei_pool_tune(pool, CUCOREI_ROUGHLY));
}

CUCOREI_SHARED void cucorei_pooled_deallocate_unused(cucore_mr *mr, cucorei_block block,
                                                     cucore_stream *stream) {
    (void)stream;
    cucorei_pooled_deallocate(mr, block, NULL);
}
