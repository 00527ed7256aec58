#include "timing.h"

/* ---- Timing one context's work with events ----
 *
 * A timing has an event for its start and one for its end. Once both are recorded it waits in its
 * stream's list, and a later call reads those that have finished. Events are recorded and created
 * without the timer's lock, since either can wait for a full queue.
 *
 * The driver gives only the time between two events, as a float of milliseconds. So a start is
 * measured from an anchor, which moves on before that float gets too coarse. */

enum {
    CUCOREI_MOST_TIMINGS = 16384,
    CUCOREI_STOCKED_TIMINGS = 512,
    CUCOREI_TIMINGS_BETWEEN_COLLECTIONS = 64,
    CUCOREI_MILLISECONDS_TO_ANCHOR = 500
};

CUCOREI_SHARED void cucorei_timer_lock(cucorei_timer *timer) {
    cucorei_lock_acquire(&timer->lock, CUCOREI_RANK_TIMER);
}

static cucore_status cucorei_timed_event_create(const cucorei_timer *timer,
                                                cucorei_CUevent *event) {
    CUCOREI_RETURN_IN(timer->state->handle, CUCOREI_CU(EventCreate, (event, 0)));
}

static void cucorei_timing_free(cucorei_timing *timing, bool with_events) {
    if (with_events && timing->start) CUCOREI_CLEAN_UP(EventDestroy, (timing->start));
    if (with_events && timing->end) CUCOREI_CLEAN_UP(EventDestroy, (timing->end));
    cucorei_alloc_free(timing);
}

static CUCOREI_NOINLINE cucore_status cucorei_timing_create(cucorei_timer *timer,
                                                            cucorei_timing **created) {
    cucorei_timing *timing = (cucorei_timing *)cucorei_alloc_zeroed(sizeof *timing);
    cucore_status status =
        timing ? cucorei_timed_event_create(timer, &timing->start) : CUCORE_ERROR_OUT_OF_MEMORY;
    if (status == CUCORE_OK) status = cucorei_timed_event_create(timer, &timing->end);
    if (status == CUCORE_OK) {
        *created = timing;
        return CUCORE_OK;
    }
    if (timing) cucorei_timing_free(timing, true);
    cucorei_timer_lock(timer);
    timer->timings--;
    cucorei_lock_release(&timer->lock);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_timing_try_take(cucorei_timer *timer,
                                                     cucorei_timing **timing) {
    cucorei_timer_lock(timer);
    *timing = timer->spares;
    bool creates = !*timing && timer->timings < CUCOREI_MOST_TIMINGS;
    if (*timing) timer->spares = (*timing)->next;
    if (creates) timer->timings++;
    cucorei_lock_release(&timer->lock);
    return creates ? cucorei_timing_create(timer, timing) : CUCORE_OK;
}

CUCOREI_SHARED void cucorei_timing_discard(cucorei_timer *timer, cucorei_timing *timing) {
    cucorei_timer_lock(timer);
    cucorei_timing_give_back(timer, timing);
    cucorei_lock_release(&timer->lock);
}

CUCOREI_SHARED void cucorei_timing_give_back(cucorei_timer *timer, cucorei_timing *timing) {
    CUCOREI_ASSERT_HELD(&timer->lock);
    timing->next = timer->spares;
    timer->spares = timing;
}

CUCOREI_SHARED cucorei_timed_lane *cucorei_timer_need_lane(cucorei_timer *timer, uint64_t lane) {
    CUCOREI_ASSERT_HELD(&timer->lock);
    return (cucorei_timed_lane *)cucorei_table_need_value(&timer->lanes, lane,
                                                          sizeof(cucorei_timed_lane));
}

static bool cucorei_recording_wants(const cucorei_recording *recording, cucorei_span_kind kind) {
    return recording && (!recording->zones_only || kind == CUCOREI_SPAN_ZONE);
}

/* Counts a call, and says whether it is time to collect. The timer is locked. */
static bool cucorei_timer_is_due(cucorei_timer *timer) {
    return ++timer->uncollected >= CUCOREI_TIMINGS_BETWEEN_COLLECTIONS;
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_timer_note_loss(cucorei_timer *timer,
                                                         cucorei_span_kind kind) {
    cucorei_timer_lock(timer);
    bool is_due = cucorei_timer_is_due(timer);
    cucorei_recordings_lock();
    for (size_t i = 0; i < CUCOREI_OWNERS; i++)
        if (cucorei_recording_wants(timer->recordings[i], kind)) timer->recordings[i]->lost++;
    cucorei_recordings_unlock();
    cucorei_lock_release(&timer->lock);
    if (is_due) cucorei_timer_collect(timer);
}

CUCOREI_SHARED void cucorei_timing_submit(cucorei_timer *timer, uint64_t number,
                                          cucorei_timing *timing) {
    cucorei_span_kind kind = timing->kind;
    timing->next = NULL;
    cucorei_timer_lock(timer);
    cucorei_timed_lane *lane = cucorei_timer_need_lane(timer, number);
    if (lane) {
        *(lane->first ? &lane->last->next : &lane->first) = timing;
        lane->last = timing;
    } else {
        cucorei_timing_give_back(timer, timing);
    }
    bool is_due = cucorei_timer_is_due(timer);
    cucorei_lock_release(&timer->lock);
    if (!lane) cucorei_timer_note_loss(timer, kind);
    if (is_due) cucorei_timer_collect(timer);
}

CUCOREI_SHARED void cucorei_timer_report(const cucorei_timer *timer, cucorei_report *report) {
    report->context_id = timer->state->id;
    report->device = timer->state->device;
    for (size_t i = 0; i < CUCOREI_OWNERS; i++)
        if (cucorei_recording_wants(timer->recordings[i], report->kind))
            cucorei_recording_add(timer->recordings[i], report);
}

static int64_t cucorei_milliseconds_to_time(float milliseconds) {
    return (int64_t)((double)milliseconds * 1e6);
}

/* Gives the time between two events, if both have been reached. The call of CUDA 12.8 only reads
 * them. The older one also looks after the stream, which takes microseconds while that is busy. */
static bool cucorei_events_measure(cucorei_CUevent start, cucorei_CUevent end, float *result) {
    if (cucorei_cu.EventElapsedTime_v2) return !cucorei_cu.EventElapsedTime_v2(result, start, end);
    return !cucorei_cu.EventElapsedTime(result, start, end);
}

/* Reports a timing, unless its work is still to finish. The result says which. */
static bool cucorei_timing_read(cucorei_timer *timer, cucorei_timing *timing) {
    float duration = 0, offset = 0;
    if (!cucorei_events_measure(timing->start, timing->end, &duration) ||
        !cucorei_events_measure(timer->anchor, timing->start, &offset))
        return false;
    cucorei_report report;
    memset(&report, 0, sizeof report);
    report.kind = timing->kind;
    report.name = timing->name.text;
    report.label = timing->label.text;
    report.stream_label = timing->stream_label.text;
    report.stream_id = timing->stream_id;
    report.depth = timing->depth;
    report.bytes = timing->bytes;
    report.start = timer->anchor_time + (uint64_t)cucorei_milliseconds_to_time(offset);
    report.duration = duration > 0 ? (uint64_t)cucorei_milliseconds_to_time(duration) : 0;
    cucorei_recordings_lock();
    cucorei_timer_report(timer, &report);
    cucorei_recordings_unlock();
    if (offset < (float)CUCOREI_MILLISECONDS_TO_ANCHOR) return true;
    cucorei_CUevent former = timer->anchor;
    timer->anchor = timing->start;
    timer->anchor_time = report.start;
    timing->start = former;
    return true;
}

/* Collects one stream's timings, and says whether it has nothing left, so that it can be forgotten.
 */
static bool cucorei_timed_lane_collect(void *user, cucorei_table_entry entry) {
    cucorei_timer *timer = (cucorei_timer *)user;
    cucorei_timed_lane *lane = (cucorei_timed_lane *)entry.value;
    while (lane->first && cucorei_timing_read(timer, lane->first)) {
        cucorei_timing *timing = lane->first;
        lane->first = timing->next;
        cucorei_timing_give_back(timer, timing);
    }
    return !lane->first && !lane->zone && !lane->untimed_zones;
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_timer_collect(cucorei_timer *timer) {
    cucorei_scope scope;
    if (cucorei_scope_enter(timer->state->handle, &scope) != CUCORE_OK) return;
    cucorei_timer_lock(timer);
    timer->uncollected = 0;
    cucorei_table_sweep(&timer->lanes, cucorei_timed_lane_collect, timer);
    cucorei_lock_release(&timer->lock);
    cucorei_scope_leave(&scope, CUCORE_OK);
}

/* Waits for an event on an idle stream. That can still share a queue of the hardware's with a busy
 * one, so unless the caller is patient this soon gives up. */
static cucore_status cucorei_event_reach(cucorei_CUevent event, cucorei_CUstream stream,
                                         bool is_patient) {
    const uint64_t give_up_at = cucorei_os_fine_time() + 200 * UINT64_C(1000);
    CUCOREI_TRY(CUCOREI_CU(EventRecord, (event, stream)));
    if (is_patient) return CUCOREI_CU(EventSynchronize, (event));
    while (cucorei_os_fine_time() < give_up_at)
        if (cucorei_cu.EventQuery(event) == CUCOREI_CUDA_SUCCESS) return CUCORE_OK;
    return CUCORE_ERROR_DRIVER;
}

/* The first round wakes the stream up, so that the second is short. */
static cucore_status cucorei_timer_take_anchor(cucorei_timer *timer, cucorei_timing *spare,
                                               bool is_patient) {
    cucorei_CUevent event = spare->start;
    cucorei_CUstream stream = NULL;
    CUCOREI_TRY(cucorei_state_need_stream(timer->state, CUCOREI_FREEING_STREAM, &stream));
    for (int round = 0; round < 2; round++)
        CUCOREI_TRY(cucorei_event_reach(event, stream, is_patient));
    uint64_t now = cucorei_os_fine_time();
    cucorei_timer_lock(timer);
    spare->start = timer->anchor;
    timer->anchor = event;
    timer->anchor_time = now;
    cucorei_lock_release(&timer->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_timer_set_anchor(cucorei_timer *timer, bool is_patient) {
    cucorei_scope scope;
    cucorei_timing *spare = NULL;
    cucorei_atomic_store(&timer->anchored_at, cucorei_os_fine_time());
    CUCOREI_TRY(cucorei_timing_try_take(timer, &spare));
    if (!spare) return CUCORE_OK; /* All are in use, so there is an anchor already. */
    cucore_status status = cucorei_scope_enter(timer->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, cucorei_timer_take_anchor(timer, spare, is_patient));
    cucorei_timing_discard(timer, spare);
    return status;
}

static size_t cucorei_timings_give_back(cucorei_timer *timer, cucorei_timing *list) {
    size_t count = 0;
    for (; list; count++) {
        cucorei_timing *timing = list;
        list = timing->next;
        cucorei_timing_give_back(timer, timing);
    }
    return count;
}

CUCOREI_SHARED size_t cucorei_timer_abandon(cucorei_timer *timer) {
    size_t count = 0;
    cucorei_timer_lock(timer);
    CUCOREI_TABLE_EACH(const cucorei_timed_lane, lane, &timer->lanes)
        count += cucorei_timings_give_back(timer, lane->first) +
                 cucorei_timings_give_back(timer, lane->zone);
    cucorei_table_free_values(&timer->lanes);
    cucorei_lock_release(&timer->lock);
    return count;
}

CUCOREI_SHARED cucore_status cucorei_timer_stock(cucorei_timer *timer) {
    cucorei_timing *taken = NULL, *timing = NULL;
    cucore_status status = CUCORE_OK;
    for (int i = 0; i < CUCOREI_STOCKED_TIMINGS && status == CUCORE_OK; i++) {
        status = cucorei_timing_try_take(timer, &timing);
        if (!timing) break;
        timing->next = taken;
        taken = timing;
    }
    cucorei_timer_lock(timer);
    cucorei_timings_give_back(timer, taken);
    cucorei_lock_release(&timer->lock);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_timer_new(cucorei_context_state *state,
                                               cucorei_timer **timer) {
    cucorei_timer *fresh = (cucorei_timer *)cucorei_alloc_zeroed(sizeof *fresh);
    CUCOREI_GOT(fresh);
    fresh->state = state;
    cucore_status status = cucorei_timed_event_create(fresh, &fresh->anchor);
    if (status == CUCORE_OK)
        *timer = fresh;
    else
        cucorei_alloc_free(fresh);
    return status;
}

CUCOREI_SHARED void cucorei_timer_free(cucorei_timer *timer) {
    bool has_events = !cucorei_state_was_reset(timer->state);
    cucorei_timer_abandon(timer);
    while (timer->spares) {
        cucorei_timing *timing = timer->spares;
        timer->spares = timing->next;
        cucorei_timing_free(timing, has_events);
    }
    if (has_events) CUCOREI_CLEAN_UP(EventDestroy, (timer->anchor));
    cucorei_alloc_free(timer);
}
