#pragma once
#include "holdings.c"
#include "tracked.c"

/* ---- One call's work on a stream ----
 *
 * Every call that queues work goes: begin, name what the work needs, call the driver, end. That is
 * all it takes for those objects to outlive the work, eager or captured. */

enum { CUCOREI_INLINE_NAMES = 32 };

typedef struct cucorei_work {
    cucore_stream *stream;
    cucorei_CUstream handle;
    cucorei_scope scope;
    cucorei_holdings *capture; /* held, if the stream is being captured */
    cucorei_marker *marker;    /* taken once something away from its home is named */
    uint64_t lane;
    size_t count, capacity;
    cucorei_tracked **named; /* each with an open use */
    cucorei_tracked *inline_names[CUCOREI_INLINE_NAMES];
} cucorei_work;

static CUCOREI_COLD cucore_status cucorei_work_join_capture(cucorei_work *work,
                                                            cucorei_stream_mode mode) {
    if (mode == CUCOREI_SHUT_OUT) return cucorei_refuse_in_capture(mode, "");
    return cucorei_holdings_of(work->stream, &work->capture);
}

/* If this fails there is nothing to end. */
static CUCOREI_HOT cucore_status cucorei_work_begin(cucorei_work *work, cucore_stream *stream) {
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_check_stream(stream));
    work->stream = stream;
    work->handle = cucorei_stream_handle(stream);
    work->capture = NULL;
    work->marker = NULL;
    CUCOREI_TRY(cucorei_stream_scope(stream, &work->scope));
    cucore_status status = cucorei_get_stream_mode(stream, &mode);
    if (status == CUCORE_OK && mode != CUCOREI_EAGER)
        status = cucorei_work_join_capture(work, mode);
    return status == CUCORE_OK ? status : cucorei_leave(&work->scope, status);
}

/* For the few driver calls that need the stream's context current and relaxed mode,
 * until the end. */
static cucore_status cucorei_work_enter(cucorei_work *work) {
    cucorei_leave(&work->scope, CUCORE_OK);
    return cucorei_enter(work->stream->state->handle, &work->scope);
}

/* For what the driver itself keeps alive for eager work, but a graph must hold. */
static inline cucore_status cucorei_work_needs(const cucorei_work *work, void *object) {
    return work->capture ? cucorei_add_to_holdings(work->capture, object) : CUCORE_OK;
}

static cucore_status cucorei_work_make_room(cucorei_work *work) {
    if (!work->marker) {
        work->named = work->inline_names;
        work->count = 0;
        work->capacity = CUCOREI_INLINE_NAMES;
        CUCOREI_TRY(cucorei_stream_lane(work->stream, &work->lane));
        return cucorei_take_marker(cucorei_stream_context(work->stream), &work->marker);
    }
    if (work->count < work->capacity) return CUCORE_OK;
    cucorei_tracked **larger =
        (cucorei_tracked **)cucorei_allocate(2 * work->count * sizeof(void *));
    CUCOREI_GOT(larger);
    memcpy(larger, work->named, work->count * sizeof(void *));
    if (work->named != work->inline_names) cucorei_free(work->named);
    work->named = larger;
    work->capacity *= 2;
    return CUCORE_OK;
}

static cucore_status cucorei_work_uses_away(cucorei_work *work, cucorei_tracked *tracked) {
    bool known = false;
    CUCOREI_TRY(cucorei_work_make_room(work));
    CUCOREI_TRY(cucorei_open_use(tracked, work->lane, &known));
    work->named[work->count++] = tracked;
    return known ? CUCORE_OK : cucorei_await_birth(tracked, work->stream);
}

/* Keeps a marker that a graph waits for from being recorded again. */
static cucorei_verdict cucorei_destroy_awaited(cucorei_object *object) {
    cucorei_stop_tracking((cucorei_tracked *)object);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_awaited_class = {"awaited allocation", cucorei_destroy_awaited,
                                                    NULL, CUCOREI_INTERNAL};

static cucore_status cucorei_capture_wait(const cucorei_work *work, cucorei_marker *marker) {
    cucore_stream *stream = work->stream;
    if (cucorei_load(&stream->awaited_in) == work->capture->capture_id &&
        cucorei_load_pointer(&stream->awaited) == marker)
        return CUCORE_OK;
    cucorei_tracked *keeper = CUCOREI_NEW(cucorei_tracked, cucorei_awaited_class, NULL, NULL);
    CUCOREI_GOT(keeper);
    keeper->point = cucorei_share_marker(marker);
    cucore_status status = cucorei_work_needs(work, keeper);
    cucorei_drop(keeper);
    CUCOREI_TRY(status);
    CUCOREI_TRY(
        CUCOREI_CU(StreamWaitEvent, (work->handle, marker->event, CUCOREI_CU_EVENT_WAIT_EXTERNAL)));
    cucorei_store_pointer(&stream->awaited, stream->per_thread ? NULL : marker);
    cucorei_store(&stream->awaited_in, work->capture->capture_id);
    return CUCORE_OK;
}

/* Our own graphs follow an allocation at their first launch. We never see a foreign one launched,
 * so it gets a node that waits, unless the allocation has happened or its stream is
 * out of reach. */
static CUCOREI_COLD cucore_status cucorei_work_captures(const cucorei_work *work,
                                                        cucorei_tracked *tracked) {
    cucorei_marker *birth = NULL;
    bool unknown = false;
    if (tracked->born_in == work->capture->capture_id + 1 && tracked->home == work->stream)
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_needs(work, tracked));
    if (!work->capture->foreign) return CUCORE_OK;
    CUCOREI_TRY(cucorei_find_birth(tracked, NULL, &birth, &unknown));
    cucore_status status =
        cucorei_marker_reached(birth) ? CUCORE_OK : cucorei_capture_wait(work, birth);
    cucorei_drop_marker(birth);
    return status;
}

static inline bool cucorei_is_at_home(const cucorei_work *work, const cucorei_tracked *tracked) {
    return !work->capture && tracked->home == work->stream && !work->stream->per_thread;
}

static CUCOREI_APART cucore_status cucorei_work_tracks(cucorei_work *work,
                                                       cucorei_tracked *tracked) {
    for (; tracked && !cucorei_is_at_home(work, tracked); tracked = tracked->also)
        CUCOREI_TRY(work->capture ? cucorei_work_captures(work, tracked)
                                  : cucorei_work_uses_away(work, tracked));
    return CUCORE_OK;
}

/* For memory and the like. NULL is fine. */
static CUCOREI_HOT cucore_status cucorei_work_uses(cucorei_work *work, cucorei_tracked *tracked) {
    if (!tracked) return CUCORE_OK;
    return cucorei_is_at_home(work, tracked) ? CUCORE_OK : cucorei_work_tracks(work, tracked);
}

/* The work is queued but has no marker. Waiting for it is safe, and failing that so is a leak. */
static CUCOREI_COLD cucore_status cucorei_work_unmarked(const cucorei_work *work) {
    int mode = cucorei_relax();
    cucore_status status = cucorei_drain_stream(work->stream);
    cucorei_restore_mode(mode);
    for (size_t i = 0; cucorei_worth_retrying(status) && i < work->count; i++)
        cucorei_hold(work->named[i]);
    return status;
}

static CUCOREI_APART cucore_status cucorei_work_note_uses(cucorei_work *work, cucore_status status,
                                                          bool pending) {
    if (pending && cucorei_record_marker(work->marker, work->handle, work->lane) != CUCORE_OK) {
        status = cucorei_work_unmarked(work);
        pending = false;
    }
    for (size_t i = 0; i < work->count; i++)
        cucorei_close_use(work->named[i], work->lane, pending ? work->marker : NULL);
    if (work->named != work->inline_names) cucorei_free(work->named);
    cucorei_drop_marker(work->marker);
    return status;
}

/* pending: whether any of the work may still be running. Passes status on. */
static CUCOREI_HOT cucore_status cucorei_work_finish(cucorei_work *work, cucore_status status,
                                                     bool pending) {
    if (CUCOREI_RARELY(work->marker)) status = cucorei_work_note_uses(work, status, pending);
    if (CUCOREI_RARELY(work->capture)) cucorei_drop(work->capture);
    return cucorei_leave(&work->scope, status);
}

/* For work of one driver call, which is queued exactly if that succeeded. */
static CUCOREI_HOT cucore_status cucorei_work_end(cucorei_work *work, cucore_status status) {
    return cucorei_work_finish(work, status, status == CUCORE_OK);
}
