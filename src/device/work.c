#include "internal.h"

/* ---- One call's work on a stream ----
 *
 * Every call that queues work goes through four steps: cucorei_work_begin, cucorei_work_uses for
 * each object that the work touches, the driver call, and cucorei_work_end. That is all it takes
 * for those objects to outlive the work.
 *
 * If the stream is being captured, the capture's holdings hold them. If not, an object that is at
 * home on the stream needs nothing, and all the others share one marker after the work. */

static cucore_status cucorei_work_join_capture(cucorei_work *work) {
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_stream_get_mode(work->stream, &mode));
    if (mode == CUCOREI_EAGER) return CUCORE_OK;
    if (mode == CUCOREI_SHUT_OUT) return cucorei_stream_refuse_in_capture(mode, "");
    return cucorei_holdings_hold_for_stream(work->stream, &work->capture);
}

/* Begins work on a default stream, or on one that may be being captured. */
static CUCOREI_NOINLINE cucore_status cucorei_work_begin_any(cucorei_work *work) {
    CUCOREI_TRY(cucorei_stream_scope(work->stream, &work->scope));
    cucore_status status = cucorei_work_join_capture(work);
    return status == CUCORE_OK ? status : cucorei_scope_leave(&work->scope, status);
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status cucorei_work_begin_inline(cucorei_work *work,
                                                                      cucore_stream *stream) {
    CUCOREI_TRY(cucorei_stream_check(stream));
    work->stream = stream;
    work->handle = cucorei_stream_handle(stream);
    work->scope = cucorei_scope_none();
    work->capture = NULL;
    work->marker = NULL;
    if (CUCOREI_RARELY(!cucorei_stream_is_surely_eager(stream)))
        CUCOREI_TRY(cucorei_work_begin_any(work));
    if (CUCOREI_RARELY(cucorei_stream_enter_call(stream)) && !work->capture)
        cucorei_stream_run_errands(stream, false);
    return CUCORE_OK;
}

/* The driver checks a copy's pointers against the current context, if there is one, and not against
 * the stream's. So the context of another device must not be current. */
static CUCOREI_NOINLINE cucore_status cucorei_work_displace_context(cucorei_work *work) {
    cucorei_CUcontext own = work->stream->state->handle, current = NULL;
    cucore_status status = CUCOREI_CU(CtxGetCurrent, (&current));
    if (status == CUCORE_OK && current && current != own)
        status = cucorei_scope_make_current(own, &work->scope);
    return status == CUCORE_OK ? status : cucorei_work_end(work, status);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_work_begin(cucorei_work *work,
                                                                 cucore_stream *stream) {
    CUCOREI_TRY(cucorei_work_begin_inline(work, stream));
    return stream->state->has_other_devices ? cucorei_work_displace_context(work) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_work_enter(cucorei_work *work) {
    cucorei_scope_leave(&work->scope, CUCORE_OK);
    return cucorei_scope_enter(work->stream->state->handle, &work->scope);
}

static CUCOREI_NOINLINE cucore_status cucorei_work_make_room(cucorei_work *work) {
    if (!work->marker) {
        work->used = work->inline_used;
        work->count = 0;
        work->capacity = CUCOREI_INLINE_USED;
        CUCOREI_TRY(cucorei_stream_lane(work->stream, &work->lane));
        return cucorei_marker_create(cucorei_stream_context(work->stream), &work->marker);
    }
    cucorei_tracked **larger =
        (cucorei_tracked **)cucorei_alloc_zeroed(2 * work->count * sizeof(void *));
    CUCOREI_GOT(larger);
    memcpy(larger, work->used, work->count * sizeof(void *));
    if (work->used != work->inline_used) cucorei_alloc_free(work->used);
    work->used = larger;
    work->capacity *= 2;
    return CUCORE_OK;
}

/* Prepares the use of an object to which the work's stream may be new. */
static CUCOREI_NOINLINE cucore_status cucorei_work_meet(const cucorei_work *work,
                                                        cucorei_tracked *tracked) {
    bool already_ordered = false;
    CUCOREI_TRY(cucorei_tracked_prepare_use(tracked, work->lane, &already_ordered));
    return already_ordered ? CUCORE_OK : cucorei_tracked_await_birth(tracked, work->stream);
}

static inline cucore_status cucorei_work_uses_away(cucorei_work *work, cucorei_tracked *tracked) {
    if (!work->marker || work->count == work->capacity) CUCOREI_TRY(cucorei_work_make_room(work));
    if (!cucorei_tracked_is_familiar(tracked, work->lane))
        CUCOREI_TRY(cucorei_work_meet(work, tracked));
    work->used[work->count++] = tracked;
    return CUCORE_OK;
}

/* Adds a node that waits for a marker. The graph holds the marker, so that its event is not
 * recorded again. Many buffers share one fence, and one such node on a stream is enough for them
 * all. */
static cucore_status cucorei_work_capture_wait(const cucorei_work *work, cucorei_marker *marker) {
    cucore_stream *stream = work->stream;
    if (cucorei_atomic_load(&stream->awaited_in) == work->capture->capture_id &&
        cucorei_atomic_load_pointer(&stream->awaited) == marker)
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_needs(work, marker));
    CUCOREI_TRY(
        CUCOREI_CU(StreamWaitEvent, (work->handle, marker->event, CUCOREI_CU_EVENT_WAIT_EXTERNAL)));
    cucorei_atomic_store_pointer(&stream->awaited, stream->per_thread ? NULL : marker);
    cucorei_atomic_store(&stream->awaited_in, work->capture->capture_id);
    return CUCORE_OK;
}

/* Our own graphs wait for the births of what they hold at their first launch. We never see a
 * foreign graph being launched, so that gets a node which waits, unless the birth has happened
 * already or cannot be marked. */
static CUCOREI_COLD cucore_status cucorei_work_captures(const cucorei_work *work,
                                                        cucorei_tracked *tracked) {
    cucorei_marker *birth = NULL;
    bool unknown = false;
    /* Memory that this very graph allocates and frees on this stream needs no hold. */
    if (tracked->born_in == work->capture->first_id + 1 && tracked->home == work->stream)
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_needs(work, tracked));
    if (!work->capture->foreign) return CUCORE_OK;
    CUCOREI_TRY(cucorei_tracked_hold_birth(tracked, NULL, &birth, &unknown));
    cucore_status status =
        cucorei_marker_is_reached(birth) ? CUCORE_OK : cucorei_work_capture_wait(work, birth);
    cucorei_object_drop(birth);
    return status;
}

static inline bool cucorei_work_is_at_home(const cucorei_work *work,
                                           const cucorei_tracked *tracked) {
    return !work->capture && cucorei_tracked_is_at_home(tracked, work->stream);
}

static CUCOREI_NOINLINE cucore_status cucorei_work_tracks(cucorei_work *work,
                                                          cucorei_tracked *tracked) {
    for (; tracked && !cucorei_work_is_at_home(work, tracked); tracked = tracked->also)
        CUCOREI_TRY(work->capture ? cucorei_work_captures(work, tracked)
                                  : cucorei_work_uses_away(work, tracked));
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status cucorei_work_uses(cucorei_work *work,
                                                              cucorei_tracked *tracked) {
    if (!tracked) return CUCORE_OK;
    return cucorei_work_is_at_home(work, tracked) ? CUCORE_OK : cucorei_work_tracks(work, tracked);
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_work_uses_again(cucorei_work *work,
                                                           cucorei_tracked *tracked) {
    if (!work->marker || work->count == work->capacity || !tracked || tracked->also) return false;
    if (tracked->home == work->stream || !cucorei_tracked_is_familiar(tracked, work->lane))
        return false;
    work->used[work->count++] = tracked;
    return true;
}

/* Deals with work that is queued, but whose marker could not be recorded. Waiting for the work
 * makes a marker needless. Under a graph's lock nothing may wait, so there it is recorded a second
 * time. If that fails too, the objects leak, which at least is safe. */
static CUCOREI_COLD cucore_status cucorei_work_unmarked(const cucorei_work *work, bool *pending) {
    cucore_status status = CUCORE_OK;
    if (cucorei_me.locks) {
        status = cucorei_marker_record(work->marker, work->handle, work->lane);
        *pending = status == CUCORE_OK;
    } else {
        int mode = cucorei_capture_mode_relax();
        status = cucorei_stream_drain(work->stream);
        cucorei_capture_mode_restore(mode);
        *pending = false;
    }
    for (size_t i = 0; cucorei_status_is_worth_retrying(status) && i < work->count; i++)
        cucorei_object_hold(work->used[i]);
    return status;
}

/* Deals likewise with one object that has no room for its use. */
static CUCOREI_COLD void cucorei_work_unnoted(const cucorei_work *work, cucorei_tracked *tracked) {
    if (cucorei_me.locks || !cucorei_marker_sync(work->marker)) cucorei_object_hold(tracked);
}

/* The objects of one call were often last used together too. So the holds on the markers that they
 * give up are dropped in runs, and not one by one. */
typedef struct cucorei_marker_run {
    cucorei_marker *marker;
    size_t length;
} cucorei_marker_run;

static inline void cucorei_run_add(cucorei_marker_run *run, cucorei_marker *spare) {
    if (CUCOREI_RARELY(spare != run->marker)) {
        cucorei_object_drop_times((cucorei_object *)run->marker, run->length);
        run->marker = spare;
        run->length = 0;
    }
    run->length++;
}

/* Gives the work's marker to those of its objects that are in the stream's ledger, and leaves only
 * the others in its list. */
static void cucorei_work_write_ledger(cucorei_work *work, cucorei_ledger *ledger,
                                      cucorei_marker_run *spares) {
    size_t left = 0;
    cucorei_lock_acquire(&ledger->lock, CUCOREI_RANK_DEPUTY);
    for (size_t i = 0; i < work->count; i++) {
        cucorei_table_entry *entry =
            cucorei_table_look_up(&ledger->markers, (uintptr_t)work->used[i]);
        if (!entry) {
            work->used[left++] = work->used[i];
            continue;
        }
        cucorei_marker *latest = (cucorei_marker *)entry->value;
        cucorei_run_add(spares, cucorei_marker_keep_later(&latest, work->marker));
        entry->value = latest;
    }
    cucorei_lock_release(&ledger->lock);
    work->count = left;
}

/* Gives the work's marker to all that it used. */
static void cucorei_work_hand_out_marker(cucorei_work *work) {
    cucorei_ledger *ledger = cucorei_ledger_of(work->stream);
    cucorei_marker_run spares = {NULL, 0};
    cucorei_object_hold_times(&work->marker->object, work->count);
    if (ledger) cucorei_work_write_ledger(work, ledger, &spares);
    for (size_t i = 0; i < work->count; i++) {
        cucorei_marker *spare = NULL;
        if (cucorei_tracked_note_use(work->used[i], work->stream, work->marker, &spare) !=
            CUCORE_OK)
            cucorei_work_unnoted(work, work->used[i]);
        cucorei_run_add(&spares, spare);
    }
    cucorei_object_drop_times((cucorei_object *)spares.marker, spares.length);
}

static CUCOREI_NOINLINE cucore_status cucorei_work_note_uses(cucorei_work *work,
                                                             cucore_status status, bool pending) {
    if (pending && cucorei_marker_record(work->marker, work->handle, work->lane) != CUCORE_OK)
        status = cucorei_work_unmarked(work, &pending);
    if (pending) cucorei_work_hand_out_marker(work);
    if (work->used != work->inline_used) cucorei_alloc_free(work->used);
    cucorei_object_drop(work->marker);
    return status;
}

static CUCOREI_INLINE cucore_status cucorei_work_finish_inline(cucorei_work *work,
                                                               cucore_status status, bool pending) {
    if (CUCOREI_RARELY(work->marker)) status = cucorei_work_note_uses(work, status, pending);
    /* A release on another thread may have left errands while this call was blocked. */
    if (CUCOREI_RARELY(cucorei_stream_leave_call(work->stream)) && !work->capture)
        cucorei_stream_run_errands(work->stream, false);
    if (CUCOREI_RARELY(work->capture)) cucorei_object_drop(work->capture);
    return cucorei_scope_leave_inline(&work->scope, status);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_work_finish(cucorei_work *work,
                                                                  cucore_status status,
                                                                  bool pending) {
    return cucorei_work_finish_inline(work, status, pending);
}

CUCOREI_SHARED cucore_status cucorei_work_end(cucorei_work *work, cucore_status status) {
    return cucorei_work_finish(work, status, status == CUCORE_OK);
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status cucorei_work_end_inline(cucorei_work *work,
                                                                    cucore_status status) {
    return cucorei_work_finish_inline(work, status, status == CUCORE_OK);
}
