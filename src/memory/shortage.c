#include "internal.h"

/* ---- Running out of memory ----
 *
 * When the driver has no memory left, some may only be waiting in the deferred queue or lying idle
 * in the built-in pool. So an allocator reclaims that and tries once more before it reports the
 * shortage. */

CUCOREI_SHARED cucore_status cucorei_shortage_reclaim(const cucorei_context_state *state) {
    CUCOREI_ASSERT_CURRENT(state->handle);
    cucorei_pool *pool = cucorei_pool_built_in(state);
    cucorei_collect_due(CUCOREI_WAITS_FOR_WORK);
    if (pool) CUCOREI_TRY(cucorei_pool_trim(pool));
    /* A released pool may have been waiting for the streams that the trim waited for. */
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_shortage_refuse(
    const cucorei_context_state *state, int32_t kind, cucorei_pool *pool, size_t size) {
    CUCOREI_ASSERT_CURRENT(state->handle);
    char text[256] = "";
    size_t available = 0, total = 0;
    if (kind == CUCORE_MEMORY_DEVICE) {
        cucorei_cu.MemGetInfo(&available, &total);
        cucorei_message_append(text, sizeof text,
                               "memory on device %d: %zu bytes asked for, %zu of %zu free",
                               state->device, size, available, state->memory);
    } else {
        cucorei_message_append(text, sizeof text, "%s memory: %zu bytes asked for",
                               cucorei_memory_kind_name(kind), size);
    }
    cucorei_pool *caching_pool = kind == CUCORE_MEMORY_DEVICE ? cucorei_pool_built_in(state) : pool;
    cucorei_message_append(text, sizeof text, ", %zu cached",
                           caching_pool ? cucorei_pool_cached_bytes(caching_pool) : 0);
    if (pool && pool->max_size)
        cucorei_message_append(text, sizeof text,
                               "; the pool has %zu in use, and its max_size is %zu",
                               (size_t)cucorei_atomic_load(&pool->taken), pool->max_size);
    cucorei_error_set(CUCORE_ERROR_OUT_OF_MEMORY, CUCOREI_CUDA_ERROR_OUT_OF_MEMORY, "out of %s",
                      text);
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

CUCOREI_SHARED cucore_status cucorei_shortage_allocate_or_retry(
    const cucore_mr *mr, cucorei_CUresult (*attempt)(const cucore_mr *, size_t, void *),
    size_t size, void *result) {
    const cucorei_context_state *state = cucorei_mr_state(mr);
    CUCOREI_ASSERT_CURRENT(state->handle);
    char what[96];
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    cucorei_CUresult outcome = attempt(mr, size, result);
    if (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) {
        CUCOREI_TRY(cucorei_shortage_reclaim(state));
        outcome = attempt(mr, size, result);
    }
    if (outcome == CUCOREI_CUDA_SUCCESS) return CUCORE_OK;
    if (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY)
        return cucorei_shortage_refuse(state, mr->location.kind, NULL, size);
    snprintf(what, sizeof what, "allocating %zu bytes of %s memory", size,
             cucorei_memory_kind_name(mr->location.kind));
    return cucorei_result_check(outcome, what);
}

/* Sets bytes[0] to the device's free memory, and bytes[1] to its total memory. */
static cucore_status cucorei_state_get_memory(const cucorei_context_state *state, size_t bytes[2]) {
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(state->handle, CUCOREI_CU(MemGetInfo, (&bytes[0], &bytes[1])));
}

CUDA_CORE_API cucore_status cucore_context_get_memory(cucore_context *context, size_t *available,
                                                      size_t *total) {
    size_t bytes[2] = {0, 0};
    CUCOREI_ENTER();
    if (available) *available = 0;
    if (total) *total = 0;
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_state_get_memory(context->state, bytes));
    if (available) *available = bytes[0];
    if (total) *total = bytes[1];
    return CUCORE_OK;
}
