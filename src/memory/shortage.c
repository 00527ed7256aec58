#include "internal.h"

/* ---- Running out of memory ----
 *
 * When the driver has no memory left, some may only be waiting in the deferred queue or lying idle
 * in the built-in pool. So an allocator reclaims that and tries once more. If that fails too, the
 * program's on_shortage gets a chance to release something, for as long as it does so. */

/* Gives the free bytes of the shortage's device, or 0 if those do not matter. Asking can take
 * milliseconds. */
static size_t cucorei_shortage_available(const cucorei_shortage *shortage) {
    size_t available = 0, total = 0;
    if (shortage->state && !shortage->is_at_limit) cucorei_cu.MemGetInfo(&available, &total);
    return available;
}

static int32_t cucorei_shortage_kind(const cucorei_shortage *shortage) {
    return shortage->mr ? shortage->mr->location.kind : CUCORE_MEMORY_DEVICE;
}

CUCOREI_SHARED bool cucorei_shortage_may_ask(const cucorei_shortage *shortage) {
    return cucorei_globals.config.on_shortage && !cucorei_me.in_shortage_hook &&
           !shortage->hook_is_spent;
}

CUCOREI_SHARED CUCOREI_COLD bool cucorei_shortage_call_hook(cucorei_shortage *shortage) {
    const cucore_config *config = &cucorei_globals.config;
    if (!cucorei_shortage_may_ask(shortage)) return false;
    CUCOREI_ASSERT_NO_LOCKS();
    const char *function = cucorei_me.function;
    unsigned releases = cucorei_me.releases;
    size_t available = cucorei_shortage_available(shortage);
    /* Unlike other callbacks it may run the deferred queue, so it does not count as one. */
    cucorei_me.in_shortage_hook = true;
    bool tries_again = config->on_shortage(config->user, shortage->mr, shortage->size);
    cucorei_me.in_shortage_hook = false;
    cucorei_me.function = function;
    /* It may also have freed memory of another library's. */
    shortage->hook_is_spent =
        cucorei_me.releases == releases && cucorei_shortage_available(shortage) <= available;
    return tries_again;
}

/* Makes captures give up what they keep, and says whether any kept buffer has gone since the last
 * look. One that went when its capture ended has made room too. */
static bool cucorei_shortage_take_kept(cucorei_shortage *shortage) {
    uint64_t before = shortage->dropped;
    cucorei_hook_give_up_unlikely();
    cucorei_watch_await_leaving(cucorei_os_time());
    shortage->dropped = cucorei_watch_count_dropped();
    return shortage->dropped != before;
}

CUCOREI_SHARED CUCOREI_COLD bool cucorei_shortage_ask_program(cucorei_shortage *shortage) {
    /* Other threads' captures may go on for ever, and must not put off the hook or a refusal. */
    enum { MOST_KEPT_RETRIES = 16 };
    if (cucorei_shortage_take_kept(shortage) && shortage->kept_retries < MOST_KEPT_RETRIES) {
        shortage->kept_retries++;
        return true;
    }
    /* What the hook releases may be kept too, so the count starts again. */
    shortage->kept_retries = 0;
    return cucorei_shortage_call_hook(shortage);
}

CUCOREI_SHARED cucore_status cucorei_shortage_reclaim(cucorei_shortage *shortage) {
    CUCOREI_ASSERT_CURRENT(shortage->state->handle);
    cucorei_pool *pool = cucorei_pool_built_in(shortage->state);
    shortage->has_reclaimed = true;
    cucorei_watch_await_leaving(cucorei_os_time());
    shortage->dropped = cucorei_watch_count_dropped();
    cucorei_collect_due(CUCOREI_WAITS_FOR_WORK);
    cucorei_scrap_destroy_everywhere();
    if (pool) CUCOREI_TRY(cucorei_pool_trim(pool));
    cucorei_heaps_trim_others(shortage->state, cucorei_shortage_kind(shortage));
    /* A released pool may have been waiting for the streams that the trim waited for. */
    cucorei_collect_due(CUCOREI_MAY_BLOCK);
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status
cucorei_shortage_refuse(const cucorei_shortage *shortage) {
    const cucorei_context_state *state = shortage->state;
    cucorei_pool *pool = cucorei_mr_pool(shortage->mr);
    int32_t kind = cucorei_shortage_kind(shortage);
    const char *kind_name = cucorei_memory_kind_name(kind);
    CUCOREI_ASSERT_CURRENT(state->handle);
    char text[768] = "";
    if (kind == CUCORE_MEMORY_DEVICE && !shortage->is_at_limit)
        cucorei_message_append(
            text, sizeof text, "memory on device %d: %zu bytes asked for, %zu of %zu free",
            state->device, shortage->size, cucorei_shortage_available(shortage), state->memory);
    else
        cucorei_message_append(text, sizeof text, "%s memory: %zu bytes asked for",
                               kind_name ? kind_name : "unknown", shortage->size);
    cucorei_pool *holder = kind == CUCORE_MEMORY_DEVICE ? cucorei_pool_built_in(state) : pool;
    size_t cached = 0;
    if (holder)
        cached = cucorei_excess(cucorei_atomic_load(&holder->taken), cucorei_budget_in_use(holder));
    cucorei_message_append(text, sizeof text, ", %zu cached", cached);
    size_t budget = pool ? cucorei_atomic_load(&pool->budget) : 0;
    if (budget || (pool && pool->max_size))
        cucorei_message_append(text, sizeof text, "; the pool has %zu in use",
                               cucorei_budget_in_use(pool));
    if (budget) cucorei_message_append(text, sizeof text, ", and its budget is %zu", budget);
    if (pool && pool->max_size)
        cucorei_message_append(text, sizeof text, ", and its max_size is %zu", pool->max_size);
    if (cucorei_watch_is_open())
        cucorei_message_append(text, sizeof text,
                               "; a capture is open, which keeps released memory until it ends");
    if (!cucorei_size_is_negative(shortage->size))
        cucorei_observer_explain(CUCOREI_EXPLAINS_SHORTAGE, state, text, sizeof text);
    cucorei_error_set(CUCORE_ERROR_OUT_OF_MEMORY, CUCOREI_CUDA_ERROR_OUT_OF_MEMORY, "out of %s",
                      text);
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_shortage_refuse_size(cucore_mr *mr,
                                                                       cucorei_context_state *state,
                                                                       size_t size) {
    cucorei_shortage shortage = cucorei_shortage_of(mr, state, size);
    (void)cucorei_shortage_call_hook(&shortage);
    return cucorei_shortage_refuse(&shortage);
}

CUCOREI_SHARED cucore_status cucorei_shortage_allocate_or_retry(
    cucore_mr *mr, cucorei_CUresult (*attempt)(const cucore_mr *, size_t, void *), size_t size,
    void *result) {
    cucorei_shortage shortage = cucorei_shortage_of(mr, cucorei_mr_state(mr), size);
    CUCOREI_ASSERT_CURRENT(shortage.state->handle);
    char what[96];
    cucorei_collect_before_creating();
    cucorei_CUresult outcome = attempt(mr, size, result);
    while (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY && cucorei_shortage_goes_on(&shortage)) {
        CUCOREI_TRY(cucorei_shortage_reclaim(&shortage));
        outcome = attempt(mr, size, result);
    }
    if (outcome == CUCOREI_CUDA_SUCCESS) return CUCORE_OK;
    if (outcome == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY) return cucorei_shortage_refuse(&shortage);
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
