#include "internal.h"

/* ---- Giving idle memory back, and getting it ready beforehand ---- */

static cucore_status cucorei_context_trim_stock(const cucore_context *context) {
    CUCOREI_RETURN_IN(context->state->handle, cucorei_stock_trim(context->state));
}

CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_context_sync(context));
    CUCOREI_TRY(cucorei_context_trim_stock(context));
    cucorei_pool *pool = cucorei_pool_built_in(context->state);
    if (!pool) return CUCORE_OK;
    /* The pool can give memory back only once the deferred frees have happened too. */
    CUCOREI_TRY(cucorei_context_sync(context));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_pool_trim(pool));
}

/* Has the driver map memory for a heap, by taking one block of that size and giving it back. */
static cucore_status cucorei_heap_warm_up(cucore_mr *mr, cucore_stream *private_stream,
                                          size_t bytes) {
    cucorei_pool *pool = cucorei_mr_pool(mr);
    cucorei_shortage shortage = cucorei_shortage_of(mr, pool->state, bytes);
    cucorei_block block = {NULL, bytes, NULL};
    if (bytes > pool->state->memory) return cucorei_shortage_refuse_size(mr, pool->state, bytes);
    cucorei_CUresult result = cucorei_pool_take(pool, private_stream, &block);
    while (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        if (!cucorei_shortage_goes_on(&shortage)) return cucorei_shortage_refuse(&shortage);
        CUCOREI_TRY(cucorei_shortage_reclaim(&shortage));
        result = cucorei_pool_take(pool, private_stream, &block);
    }
    CUCOREI_TRY(cucorei_result_check(result, "allocating from a pool"));
    cucorei_swing_warm_up(pool, bytes);
    cucorei_pool_free(pool, block, private_stream);
    CUCOREI_TRY(cucorei_pool_tune(pool, CUCOREI_EXACTLY));
    return cucorei_stream_drain(private_stream);
}

static cucore_status cucorei_context_warm_up(cucore_context *context, size_t bytes) {
    enum { SPARE_EVENTS = 64 };
    cucore_stream *private_stream = NULL;
    cucorei_CUstream freeing = NULL;
    cucore_mr *mr = NULL;
#if !defined(CUDA_CORE_NO_TENSOR)
    CUCOREI_TRY(cucorei_hook_load_kernels(context));
#endif
    CUCOREI_TRY(cucorei_staging_warm_up(context->state));
    CUCOREI_TRY(cucorei_spare_events_stock(context->state, SPARE_EVENTS));
    CUCOREI_TRY(cucorei_state_need_stream(context->state, CUCOREI_FREEING_STREAM, &freeing));
    CUCOREI_TRY(cucorei_context_built_in_mr(context, &mr));
    CUCOREI_TRY(cucorei_context_hold_private_stream(context, &private_stream));
    bool maps = bytes && cucorei_mr_pool(mr)->heap;
    cucore_status status = maps ? cucorei_heap_warm_up(mr, private_stream, bytes) : CUCORE_OK;
    cucorei_object_drop(private_stream);
    return status;
}

CUDA_CORE_API cucore_status cucore_context_warm_up(cucore_context *context, size_t bytes) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(context->state->handle, cucorei_context_warm_up(context, bytes));
}
