#include "internal.h"

/* ---- Giving idle memory back ---- */

CUDA_CORE_API cucore_status cucore_context_trim(cucore_context *context) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_context_sync(context));
    cucorei_staging_trim(context->state);
    cucorei_pool *pool = cucorei_pool_built_in(context->state);
    if (!pool) return CUCORE_OK;
    cucorei_pool_flush_caches(pool, false);
    /* The pool can give memory back only once those frees, and the deferred ones, have happened. */
    CUCOREI_TRY(cucorei_context_sync(context));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_pool_trim(pool));
}
