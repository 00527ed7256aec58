#pragma once
#include "pool_caches.c"
#include "staging.c"

/* ---- Giving idle memory back ---- */

CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_sync_context(context));
    cucorei_trim_staging(context->state);
    cucorei_pool *pool = cucorei_pool_of(context->state);
    if (!pool) return CUCORE_OK;
    cucorei_flush_caches(pool, false);
    CUCOREI_TRY(cucorei_sync_context(context)); /* for those frees, and the deferred ones */
    CUCOREI_RETURN_IN(context->state->handle, cucorei_trim_pool(pool));
}
