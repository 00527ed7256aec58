#include "internal.h"

/* ---- Giving memory back to its resource, after the work that uses it ---- */

CUCOREI_SHARED bool cucorei_hook_frees_by_callback(const cucore_mr *mr) {
    return cucorei_mr_is_custom(mr);
}

/* Frees in order on the home stream. The result is false if that cannot be used now. */
static bool cucorei_mr_free_on_home(cucorei_tracked *tracked, cucore_mr *mr, cucorei_block block) {
    cucore_stream *home = tracked->home;
    bool custom = cucorei_mr_is_custom(mr);
    cucorei_visit visit;
    cucore_status status = CUCORE_OK;
    if (cucorei_visit_claim(&visit, home,
                            custom ? CUCOREI_CLAIM_DEALLOCATION : CUCOREI_CLAIM_VISIT))
        status = cucorei_visit_enter(&visit, home);
    bool frees = cucorei_visit_can_release(&visit, status) &&
                 !cucorei_status_is_worth_retrying(cucorei_tracked_gather_uses(tracked));
    if (frees) {
        if (custom) cucorei_claim_suspend();
        mr->methods->deallocate(mr, block, home);
        if (custom) cucorei_claim_resume();
    }
    cucorei_visit_end(&visit, status);
    return frees;
}

static cucorei_verdict cucorei_mr_free_in_stream_order(cucorei_tracked *tracked, cucore_mr *mr,
                                                       cucorei_block block) {
    const cucore_stream *home = tracked->home;
    cucorei_verdict verdict = CUCOREI_DONE;
    /* The private stream must never wait for other work. And a custom resource cannot know that the
     * per-thread stream is another one by now, if this is another thread. */
    if (home->is_private)
        verdict = cucorei_tracked_outlive_uses(tracked);
    else if (home->per_thread && cucorei_mr_is_custom(mr))
        verdict = cucorei_tracked_outlive_all_work(tracked);
    if (verdict != CUCOREI_DONE) return verdict;
    if (cucorei_mr_free_on_home(tracked, mr, block)) return CUCOREI_DONE;
    return cucorei_defer_behind(&tracked->object, home);
}

static cucorei_verdict cucorei_mr_free_when_idle(cucorei_tracked *tracked, cucore_mr *mr,
                                                 cucorei_block block,
                                                 const cucore_context *context) {
    cucorei_scope scope = cucorei_scope_none();
    if (tracked->home) context = cucorei_stream_context(tracked->home);
    cucorei_CUcontext handle = context ? context->state->handle : NULL;
    cucorei_verdict verdict = cucorei_tracked_outlive_all_work(tracked);
    if (verdict != CUCOREI_DONE) return verdict;
    if (mr->methods->freeing == CUCOREI_FREES_BLOCKING)
        verdict = cucorei_step_enter_blocking_scope(&tracked->object, handle, &scope);
    else if (mr->methods->freeing != CUCOREI_FREES_ON_HOST)
        verdict = cucorei_step_enter_scope(&tracked->object, handle, &scope);
    if (verdict != CUCOREI_DONE) return verdict;
    mr->methods->deallocate(mr, block, tracked->home);
    cucorei_scope_leave(&scope, CUCORE_OK);
    return CUCOREI_DONE;
}

CUCOREI_SHARED cucorei_verdict cucorei_mr_free(cucorei_tracked *tracked, cucore_mr *mr,
                                               cucorei_block block, const cucore_context *context) {
    const cucorei_mr_methods *methods = mr->methods;
    if (methods->recycle && !cucorei_tracked_has_markers(tracked) &&
        methods->recycle(mr, block, tracked->home))
        return CUCOREI_DONE;
    if (methods->can_free_here && !methods->can_free_here(mr))
        return cucorei_defer_behind(&tracked->object, mr);
    if (tracked->home && cucorei_mr_is_stream_ordered(mr))
        return cucorei_mr_free_in_stream_order(tracked, mr, block);
    return cucorei_mr_free_when_idle(tracked, mr, block, context);
}
