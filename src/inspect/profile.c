#include "timing.h"

/* ---- Starting and stopping profiles ----
 *
 * A context keeps its timer from its first profile to its own end, so a call that has found the
 * timer needs no hold on anything else. A profile only attaches its recording there. */

CUCOREI_SHARED cucorei_timer *cucorei_timer_find(const cucorei_context_state *state) {
    const cucorei_post *post = cucorei_post_find(state);
    return post ? (cucorei_timer *)cucorei_atomic_load_pointer(&post->timer) : NULL;
}

CUCOREI_SHARED cucore_status cucorei_timer_need(cucorei_context_state *state,
                                                cucorei_timer **timer) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_TRACING);
    *timer = cucorei_timer_find(state);
    if (*timer) return CUCORE_OK;
    cucorei_post *post = cucorei_post_need(state);
    CUCOREI_GOT(post);
    cucorei_timer *fresh = NULL;
    CUCOREI_TRY(cucorei_timer_new(state, &fresh));
    cucorei_recordings_lock();
    fresh->next = cucorei_profiling.timers;
    cucorei_profiling.timers = fresh;
    cucorei_recordings_unlock();
    cucorei_atomic_store_pointer(&post->timer, fresh);
    *timer = fresh;
    return CUCORE_OK;
}

static cucorei_recording *cucorei_timer_get_other(const cucorei_timer *timer, cucorei_owner owner) {
    return timer->recordings[owner == CUCOREI_BY_PROGRAM ? CUCOREI_BY_PROCESS : CUCOREI_BY_PROGRAM];
}

/* Reports all the work that has finished. */
static void cucorei_timer_catch_up(cucorei_timer *timer) {
    if (cucorei_atomic_load(&timer->wants) == CUCOREI_WANTS_CUPTI) cucorei_activity_flush();
    cucorei_timer_collect(timer);
}

/* The first recording to want more than zones decides whether the timer uses CUPTI. */
CUCOREI_SHARED cucore_status cucorei_timer_attach(cucorei_timer *timer, cucorei_owner owner,
                                                  cucorei_recording *recording) {
    uint64_t wants = cucorei_atomic_load(&timer->wants);
    size_t memory = 0;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_TRACING);
    cucorei_timer_catch_up(timer);
    CUCOREI_TRY(cucorei_timer_set_anchor(timer, true));
    CUCOREI_TRY(recording->zones_only ? cucorei_timer_stock(timer)
                                      : cucorei_memory_count_on_device(timer->state, &memory));
    if (!recording->zones_only && wants < CUCOREI_WANTS_EVENTS) {
        timer->without_cupti = cucorei_activity_start(timer);
        wants = timer->without_cupti ? CUCOREI_WANTS_EVENTS : CUCOREI_WANTS_CUPTI;
    }
    cucorei_recordings_lock();
    if (!recording->began) recording->began = cucorei_os_fine_time();
    if (!recording->without_cupti) recording->without_cupti = timer->without_cupti;
    if (!recording->zones_only) cucorei_recording_add_memory(recording, memory, true);
    timer->recordings[owner] = recording;
    cucorei_atomic_store(&timer->wants, CUCOREI_MAX(wants, (uint64_t)CUCOREI_WANTS_ZONES));
    cucorei_recordings_unlock();
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_timer_detach(cucorei_timer *timer, cucorei_owner owner) {
    const cucorei_recording *other = cucorei_timer_get_other(timer, owner);
    uint64_t wants = cucorei_atomic_load(&timer->wants);
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_TRACING);
    if (!timer->recordings[owner]) return;
    bool stops_work = !other || other->zones_only;
    if (wants == CUCOREI_WANTS_CUPTI && stops_work)
        cucorei_activity_stop();
    else if (wants == CUCOREI_WANTS_CUPTI)
        cucorei_activity_flush();
    if (!cucorei_state_was_reset(timer->state)) cucorei_timer_collect(timer);
    size_t unfinished = other ? 0 : cucorei_timer_abandon(timer);
    if (stops_work) wants = other ? CUCOREI_WANTS_ZONES : CUCOREI_WANTS_NOTHING;
    cucorei_recordings_lock();
    timer->recordings[owner]->lost += unfinished;
    timer->recordings[owner] = NULL;
    cucorei_atomic_store(&timer->wants, wants);
    cucorei_recordings_unlock();
}

CUCOREI_SHARED void cucorei_timer_destroy(cucorei_timer *timer) {
    cucorei_hush hush;
    cucorei_hush_begin(&hush);
    cucorei_global_lock_acquire(CUCOREI_RANK_TRACING);
    cucorei_timer_detach(timer, CUCOREI_BY_PROCESS);
    cucorei_recordings_lock();
    cucorei_timer **link = &cucorei_profiling.timers;
    while (*link != timer) link = &(*link)->next;
    *link = timer->next;
    cucorei_recordings_unlock();
    cucorei_global_lock_release(CUCOREI_RANK_TRACING);
    cucorei_hush_end(&hush);
    cucorei_timer_free(timer);
}

/* CUPTI hands over no buffer that has unfinished work in it, so this is the best time to ask. Its
 * clock follows the host's, from which that of the events drifts by microseconds each second. */
CUCOREI_SHARED void cucorei_profiles_note_wait(const cucorei_object *awaited) {
    const uint64_t time_between_anchors = CUCOREI_NANOSECONDS_PER_SECOND / 4;
    if (awaited->type == &cucorei_buffer_class) return;
    const cucorei_object *context =
        awaited->type == &cucorei_context_class ? awaited : awaited->parent;
    cucorei_timer *timer = cucorei_timer_find(((const cucore_context *)context)->state);
    if (!timer || cucorei_atomic_load(&timer->wants) != CUCOREI_WANTS_CUPTI) return;
    cucorei_timer_catch_up(timer);
    if (cucorei_os_fine_time() - cucorei_atomic_load(&timer->anchored_at) > time_between_anchors)
        (void)cucorei_timer_set_anchor(timer, false);
}

CUCOREI_SHARED void cucorei_profiles_note_memory(cucorei_context_state *state, size_t bytes,
                                                 bool is_taken) {
    const cucorei_timer *timer = is_taken ? cucorei_timer_meet(state) : cucorei_timer_find(state);
    if (!timer) return;
    cucorei_recordings_lock();
    for (size_t i = 0; i < CUCOREI_OWNERS; i++)
        if (timer->recordings[i] && !timer->recordings[i]->zones_only)
            cucorei_recording_add_memory(timer->recordings[i], bytes, is_taken);
    cucorei_recordings_unlock();
}

struct cucore_profile {
    cucorei_object object; /* The parent is its context. */
    cucorei_recording *recording;
    cucorei_timer *timer; /* It is NULL until the recording is attached. */
};

CUCOREI_SHARED void cucorei_profiling_count(int change, bool zones_only) {
    cucorei_atomic_add(&cucorei_profiling.recordings, (uint64_t)change);
    if (zones_only) return;
    cucorei_atomic_add(&cucorei_globals.observers, (uint64_t)change * CUCOREI_ONE_PROFILE_OBSERVES);
}

static cucorei_verdict cucorei_profile_destroy(cucorei_object *object) {
    const cucore_profile *profile = (const cucore_profile *)object;
    if (profile->timer) {
        cucorei_global_lock_acquire(CUCOREI_RANK_TRACING);
        cucorei_timer_detach(profile->timer, CUCOREI_BY_PROGRAM);
        cucorei_global_lock_release(CUCOREI_RANK_TRACING);
        cucorei_profiling_count(-1, profile->recording->zones_only);
    }
    cucorei_recording_free(profile->recording);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_profile_class = {"profile", cucorei_profile_destroy, NULL, 0,
                                                    NULL};

static cucore_status cucorei_profile_attach(cucore_profile *profile, cucorei_context_state *state) {
    cucorei_timer *timer = NULL;
    CUCOREI_TRY(cucorei_timer_need(state, &timer));
    if (timer->recordings[CUCOREI_BY_PROGRAM])
        return CUCOREI_INVALID("the context has a profile already; release that first");
    CUCOREI_TRY(cucorei_timer_attach(timer, CUCOREI_BY_PROGRAM, profile->recording));
    profile->timer = timer;
    cucorei_profiling_count(1, profile->recording->zones_only);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_profile_create(cucore_context *context,
                                                  const cucore_profile_options *options,
                                                  cucore_profile **profile) {
    const char *label = CUCOREI_OPTION(options, label);
    CUCOREI_ENTER_WITH(profile);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    cucore_profile *fresh = CUCOREI_NEW(cucore_profile, cucorei_profile_class, context, label);
    CUCOREI_GOT(fresh);
    fresh->recording = cucorei_recording_new(label, CUCOREI_OPTION(options, zones_only));
    if (!fresh->recording) return cucorei_object_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    cucorei_global_lock_acquire(CUCOREI_RANK_TRACING);
    cucore_status status = cucorei_profile_attach(fresh, context->state);
    cucorei_global_lock_release(CUCOREI_RANK_TRACING);
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    cucorei_object_adopt(fresh, cucore_owned());
    *profile = fresh;
    return CUCORE_OK;
}

/* Checks a profile, and brings it up to date. After a fault, it still has what had finished. */
static cucore_status cucorei_profile_refresh(const cucore_profile *profile) {
    cucorei_hush hush;
    CUCOREI_EXPECT(profile, cucorei_profile_class);
    CUCOREI_TRY(cucorei_driver_need());
    cucorei_hush_begin(&hush);
    cucorei_timer_catch_up(profile->timer);
    cucorei_hush_end(&hush);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_profile_list_rows(cucore_profile *profile,
                                                     cucore_profile_row *rows, size_t capacity,
                                                     size_t *count) {
    cucorei_snapshot snapshot;
    CUCOREI_ENTER_WITH(count);
    if (capacity) CUCOREI_NEED(rows);
    CUCOREI_TRY(cucorei_profile_refresh(profile));
    cucore_status status = cucorei_snapshot_take(profile->recording, false, &snapshot);
    if (status == CUCORE_OK) *count = snapshot.tally_count;
    for (size_t i = 0; i < *count && i < capacity; i++) rows[i] = snapshot.tallies[i].row;
    cucorei_snapshot_free(&snapshot);
    return status;
}

CUDA_CORE_API cucore_status cucore_profile_write(cucore_profile *profile, const char *path) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_profile_refresh(profile));
    return cucorei_recording_write(profile->recording, path);
}
