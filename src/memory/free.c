#include "internal.h"

/* ---- Giving memory back to its resource, after the work that uses it ----
 *
 * A release must make no stream wait for another. So memory that other streams still use is not
 * freed at once, but waits in the deferred queue. A release must not wait itself either, so what
 * needs the home stream only tries to visit it. */

CUCOREI_SHARED bool cucorei_hook_frees_by_callback(const cucore_mr *mr) {
    return cucorei_mr_is_custom(mr);
}

/* A first attempt is pressing if a callback may be due, or if too much memory would stay hidden. */
static cucorei_urgency cucorei_free_urgency(const cucorei_tracked *tracked, cucore_mr *mr,
                                            size_t size) {
    if (!tracked->home || tracked->has_left_home) return CUCOREI_IF_SAFE;
    const cucorei_context_state *state = tracked->home->state;
    size_t hidden = cucorei_atomic_load(&cucorei_mr_accounts(mr)->pending) + size;
    if (mr->location.kind == CUCORE_MEMORY_DEVICE)
        hidden += cucorei_atomic_load(cucorei_hidden_bytes(state->device));
    bool is_pressing = cucorei_mr_is_custom(mr) || hidden > cucorei_most_hidden(state);
    return is_pressing ? CUCOREI_PRESSING : CUCOREI_IF_SAFE;
}

/* Gives CUCOREI_DONE once a free at home would come after all the object's work. */
static cucorei_verdict cucorei_free_outlive_others(cucorei_tracked *tracked) {
    return cucorei_tracked_outlive_markers(tracked, cucorei_atomic_load(&tracked->home->lane));
}

static cucorei_verdict cucorei_free_when_idle(cucorei_tracked *tracked, cucore_mr *mr,
                                              cucorei_block block, const cucore_context *context) {
    cucorei_scope scope = cucorei_scope_none();
    cucorei_mr_freeing freeing = mr->methods->freeing;
    if (tracked->home) context = cucorei_stream_context(tracked->home);
    cucorei_CUcontext handle = context ? context->state->handle : NULL;
    cucorei_verdict verdict =
        cucorei_tracked_outlive_all_work(tracked, cucorei_free_urgency(tracked, mr, block.size));
    if (verdict != CUCOREI_DONE) return verdict;
    if (freeing == CUCOREI_FREES_BLOCKING)
        verdict = cucorei_step_enter_blocking_scope(&tracked->object, handle, &scope);
    else if (freeing != CUCOREI_FREES_ON_HOST && !cucorei_mr_pool(mr))
        verdict = cucorei_step_enter_scope(&tracked->object, handle, &scope);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_mr_take_back(mr, block, freeing == CUCOREI_FREES_TO_POOL ? NULL : tracked->home);
    cucorei_scope_leave(&scope, CUCORE_OK);
    return CUCOREI_DONE;
}

/* Gives a piece back to the arena of its home, which needs no visit. */
static cucorei_verdict cucorei_free_piece_at_home(cucorei_tracked *tracked, cucorei_piece *piece) {
    cucore_stream *home = tracked->home;
    cucorei_verdict verdict = cucorei_free_outlive_others(tracked);
    if (verdict != CUCOREI_DONE) {
        cucorei_tracked_leave_home(tracked);
        return verdict;
    }
    cucorei_heap_put(piece, tracked->has_left_home ? tracked->end_epoch
                                                   : cucorei_atomic_load(&home->epoch));
    if (!tracked->has_left_home && cucorei_stream_has_parted(home)) cucorei_stream_wind_up(home);
    return CUCOREI_DONE;
}

CUCOREI_SHARED bool cucorei_free_try_visit(cucorei_visit *visit, cucorei_tracked *tracked,
                                           cucorei_urgency urgency) {
    cucore_stream *home = tracked->home;
    if (!home->per_thread && !cucorei_stream_has_parted(home))
        return cucorei_visit_try(visit, home, urgency, CUCOREI_ERRAND_FREES);
    if (tracked->has_left_home) return false;
    cucore_status status = cucorei_visit_begin(visit, home);
    bool can = cucorei_visit_can_release(visit, status);
    if (!can) cucorei_visit_end(visit, status);
    return can;
}

/* Frees a pool's block in order on its home, and says whether it did. */
static bool cucorei_free_to_pool_at_home(cucorei_tracked *tracked, cucore_mr *mr,
                                         cucorei_block block) {
    cucore_stream *home = tracked->home;
    cucorei_visit visit;
    uint64_t lane = 0;
    if (!cucorei_free_try_visit(&visit, tracked, cucorei_free_urgency(tracked, mr, block.size)))
        return false;
    /* Work on the per-thread stream counts as a use, and only now can its lane be asked for. */
    bool frees =
        !home->per_thread || (cucorei_stream_lane(home, &lane) == CUCORE_OK &&
                              cucorei_tracked_outlive_markers(tracked, lane) == CUCOREI_DONE);
    if (frees) cucorei_mr_take_back(mr, block, home);
    cucorei_visit_end(&visit, CUCORE_OK);
    return frees;
}

/* Frees a pool's block that is no piece. In order on its home, the driver can reuse it soonest.
 * Where that cannot be done any more, it is freed once its work is over. */
static cucorei_verdict cucorei_free_to_pool(cucorei_tracked *tracked, cucore_mr *mr,
                                            cucorei_block block) {
    cucore_stream *home = tracked->home;
    /* An allocation at the pool's max_size may be waiting for this block, and could not wait for a
     * free that is queued on some other stream. */
    bool must_finish =
        cucorei_mr_pool(mr)->max_size && cucorei_me.patience >= CUCOREI_AWAITS_THREADS;
    cucorei_verdict verdict =
        home->per_thread ? CUCOREI_DONE : cucorei_free_outlive_others(tracked);
    if (verdict == CUCOREI_DONE && !must_finish && cucorei_free_to_pool_at_home(tracked, mr, block))
        return CUCOREI_DONE;
    if (home->per_thread) return cucorei_free_when_idle(tracked, mr, block, NULL);
    cucorei_tracked_leave_home(tracked);
    if (verdict != CUCOREI_DONE) return verdict;
    bool is_over = tracked->end_epoch <= cucorei_stream_settled_epoch(home);
    if (is_over || cucorei_stream_has_parted(home) || must_finish)
        return cucorei_free_when_idle(tracked, mr, block, NULL);
    return cucorei_defer_behind(&tracked->object, home);
}

/* Frees a pool's block or piece that has a home. */
static cucorei_verdict cucorei_free_pooled(cucorei_tracked *tracked, cucore_mr *mr,
                                           cucorei_block block) {
    cucore_stream *home = tracked->home;
    bool has_strayed = cucorei_block_has_strayed(block, home);
    if (cucorei_free_must_gather(tracked, mr, block)) {
        if (cucorei_free_after_gathering(tracked, mr, block)) return CUCOREI_DONE;
        /* A call that kept this release out of the home tries it again as it leaves, provided that
         * the release has reached the queue by then. */
        bool has_errand = !has_strayed && !home->per_thread && !cucorei_stream_has_parted(home);
        if (has_errand && cucorei_free_outlive_others(tracked) != CUCOREI_DONE)
            return cucorei_defer_behind(&tracked->object, home);
    }
    /* A piece that has strayed to another home goes back to its arena once it is unused. */
    if (has_strayed) return cucorei_free_when_idle(tracked, mr, block, NULL);
    return block.piece ? cucorei_free_piece_at_home(tracked, block.piece)
                       : cucorei_free_to_pool(tracked, mr, block);
}

/* Calls a deallocate that needs the home stream. The result is false if that cannot be used now. */
static bool cucorei_free_on_home(cucorei_tracked *tracked, cucore_mr *mr, cucorei_block block) {
    bool custom = cucorei_mr_is_custom(mr);
    cucorei_visit visit;
    cucore_status status = CUCORE_OK;
    if (cucorei_visit_claim(&visit, tracked->home,
                            custom ? CUCOREI_CLAIM_DEALLOCATION : CUCOREI_CLAIM_VISIT))
        status = cucorei_visit_enter(&visit);
    bool frees =
        cucorei_visit_can_release(&visit, status) &&
        !cucorei_status_is_worth_retrying(cucorei_tracked_gather_uses(tracked, tracked->home));
    if (frees) {
        if (custom) cucorei_claim_suspend();
        cucorei_mr_take_back(mr, block, tracked->home);
        if (custom) cucorei_claim_resume();
        cucorei_me.queued_frees++;
    }
    cucorei_visit_end(&visit, status);
    return frees;
}

/* Two frees cannot be put off, and so make their home wait for the other streams after all. A
 * graphics API may use its resource as soon as the release has unmapped it. And the user's
 * deallocate needs the handle of a borrowed stream, which may be gone later. */
static cucorei_verdict cucorei_free_in_stream_order(cucorei_tracked *tracked, cucore_mr *mr,
                                                    cucorei_block block) {
    const cucore_stream *home = tracked->home;
    cucorei_verdict verdict = CUCOREI_DONE;
    /* A custom resource cannot know that the per-thread stream is another one by now, if this is
     * another thread. */
    if (cucorei_mr_is_custom(mr) && home->per_thread)
        verdict = cucorei_tracked_outlive_all_work(tracked, CUCOREI_PRESSING);
    else if (cucorei_mr_is_custom(mr) && !cucorei_stream_may_lose_handle(home))
        verdict = cucorei_free_outlive_others(tracked);
    if (verdict != CUCOREI_DONE) return verdict;
    if (cucorei_free_on_home(tracked, mr, block)) return CUCOREI_DONE;
    return cucorei_defer_behind(&tracked->object, home);
}

/* A lease's stream is as a rule exposed, so a release stays out of it unless the free cannot be put
 * off, or too much memory would stay hidden. */
static CUCOREI_NOINLINE cucorei_verdict cucorei_free_recall_deputies(cucorei_tracked *tracked,
                                                                     cucore_mr *mr, size_t size) {
    const cucore_stream *home = tracked->home;
    cucorei_urgency urgency = cucorei_free_urgency(tracked, mr, size);
    if (cucorei_mr_is_custom(mr))
        urgency = home && cucorei_stream_may_lose_handle(home) ? CUCOREI_PRESSING : CUCOREI_IF_SAFE;
    else if (mr->methods->freeing == CUCOREI_FREES_IN_STREAM_ORDER)
        urgency = CUCOREI_PRESSING;
    cucorei_verdict verdict = cucorei_tracked_recall_deputies(tracked, urgency);
    if (verdict != CUCOREI_DONE && home) cucorei_tracked_leave_home(tracked);
    return verdict;
}

CUCOREI_SHARED cucorei_verdict cucorei_mr_free(cucorei_tracked *tracked, cucore_mr *mr,
                                               cucorei_block block, const cucore_context *context) {
    const cucorei_mr_methods *methods = mr->methods;
    cucore_stream *home = tracked->home;
    if (CUCOREI_RARELY(cucorei_tracked_has_deputies(tracked))) {
        cucorei_verdict verdict = cucorei_free_recall_deputies(tracked, mr, block.size);
        if (verdict != CUCOREI_DONE) return verdict;
    }
    if (methods->recycle && !cucorei_tracked_has_markers(tracked) &&
        methods->recycle(mr, block, home)) {
        cucorei_atomic_sub(&mr->accounts.in_use, block.size);
        return CUCOREI_DONE;
    }
    if (methods->can_free_here && !methods->can_free_here(mr))
        return cucorei_defer_behind(&tracked->object, mr);
    if (home && methods->freeing == CUCOREI_FREES_IN_STREAM_ORDER)
        return cucorei_free_in_stream_order(tracked, mr, block);
    if (home && methods->freeing == CUCOREI_FREES_TO_POOL)
        return cucorei_free_pooled(tracked, mr, block);
    return cucorei_free_when_idle(tracked, mr, block, context);
}
