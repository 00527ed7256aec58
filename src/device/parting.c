#include "internal.h"

/* ---- The last uses of a released stream's handle ----
 *
 * The program may destroy a borrowed handle as soon as it has released the stream and all memory
 * that is at home there. Deferred objects can hold the wrapper for longer than that. So when the
 * program lets go, such a stream parts from its handle: from then on, only the release of
 * memory at home there uses it.
 *
 * Each of those releases winds the stream up. That ends its leases, gives back the arena's idle
 * segments, and records a fence for all that must still know when the stream's work is over.
 *
 * A stream's leave is all that is done when the program lets go of it: its capture, its errands
 * and its arena are seen to, and it parts if it has to. The wind-up is the part of that which
 * needs the handle. */

static bool cucorei_stream_has_segments(cucore_stream *stream) {
    return cucorei_atomic_load(&stream->attachments[CUCOREI_STREAM_ARENA]) &&
           cucorei_hook_close_arena(stream);
}

static bool cucorei_stream_has_dependants(cucore_stream *stream) {
    bool owes_fence = (cucorei_atomic_load(&stream->traffic) & CUCOREI_OWES_FENCE) != 0;
    return cucorei_stream_has_segments(stream) || owes_fence ||
           cucorei_atomic_load(&stream->leases);
}

/* The result is false if the stream cannot be used now, as during a capture. */
static bool cucorei_stream_try_wind_up(cucore_stream *stream) {
    cucorei_visit visit;
    bool idle = false;
    if (!cucorei_stream_has_dependants(stream)) return true;
    cucore_status status = cucorei_visit_begin(&visit, stream);
    bool can = cucorei_visit_can_release(&visit, status);
    if (can) can = cucorei_leases_give_up(stream);
    if (can) {
        /* A failure here only means that the stream is not known to be idle. */
        (void)cucorei_stream_settle_if_idle(stream, &idle);
        if (cucorei_stream_has_segments(stream)) cucorei_hook_tend_arena(stream);
        if (!idle && cucorei_stream_has_dependants(stream))
            can = !cucorei_status_is_worth_retrying(cucorei_fence_renew(stream));
    }
    cucorei_visit_end(&visit, status);
    return can;
}

/* Closing the stream for a moment waits for the visits that came in before it parted. */
static void cucorei_stream_await_visits(const cucore_stream *stream) {
    cucorei_change change;
    cucorei_change_init(&change, stream);
    cucorei_change_close(&change);
    cucorei_change_end(&change, CUCORE_OK);
}

/* A wind-up that had to be put off is an object in the deferred queue. Its parent is the stream. */
static cucorei_verdict cucorei_wind_up_destroy(cucorei_object *object) {
    cucore_stream *stream = (cucore_stream *)object->parent;
    cucorei_stream_await_visits(stream);
    return cucorei_stream_try_wind_up(stream) ? CUCOREI_DONE : cucorei_defer_behind(object, object);
}

static const cucorei_class cucorei_wind_up_class = {"wind-up", cucorei_wind_up_destroy, NULL,
                                                    CUCOREI_INTERNAL, NULL};

CUCOREI_SHARED void cucorei_stream_wind_up(cucore_stream *stream) {
    if (cucorei_stream_try_wind_up(stream)) return;
    cucorei_object *wind_up = CUCOREI_NEW(cucorei_object, cucorei_wind_up_class, stream, NULL);
    if (wind_up)
        cucorei_object_drop_later(wind_up);
    else /* What waits for the stream must then use its handle, or it would wait for ever. */
        cucorei_stream_clear_flags(stream, CUCOREI_PARTED);
}

static void cucorei_stream_part(cucore_stream *stream) {
    cucorei_stream_set_flags(stream, CUCOREI_PARTED);
    if (!cucorei_stream_has_dependants(stream)) return;
    cucorei_stream_await_visits(stream);
    cucorei_stream_wind_up(stream);
}

/* An open capture holds buffers, which hold their home stream. Unless the capture ends when the
 * program lets go, the stream's last hold never goes. */
static void cucorei_stream_drop_capture(cucore_stream *stream) {
    if (!cucorei_atomic_load(&stream->attachments[CUCOREI_STREAM_CAPTURE])) return;
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    cucorei_object_drop(
        cucorei_atomic_swap_pointer(&stream->attachments[CUCOREI_STREAM_CAPTURE], NULL));
    cucorei_lock_release(&stream->lock);
}

CUCOREI_SHARED void cucorei_stream_take_leave(cucore_stream *stream) {
    cucorei_diversion diversion;
    cucorei_stream_drop_capture(stream);
    if (cucorei_atomic_load(&stream->detaches_at_release) &&
        cucorei_stream_may_lose_handle(stream)) {
        cucorei_diversion_begin(&diversion, "cucore_release");
        (void)cucorei_stream_replace_handle(stream);
        cucorei_diversion_end(&diversion);
    }
    bool may_lose_handle = cucorei_stream_may_lose_handle(stream);
    /* No later call will name the stream, so all that waits for one gets its turn now. */
    if (cucorei_atomic_load(&stream->traffic) & CUCOREI_OWES_FENCE)
        cucorei_stream_set_flags(stream, CUCOREI_ERRAND_FREES);
    if (cucorei_stream_has_segments(stream) && !may_lose_handle)
        cucorei_stream_set_flags(stream, CUCOREI_ERRAND_ARENA);
    cucorei_stream_clear_flags(stream, CUCOREI_ERRAND_FENCE);
    cucorei_stream_run_errands(stream, true);
    if (!may_lose_handle) return;
    cucorei_diversion_begin(&diversion, "cucore_release");
    cucorei_stream_part(stream);
    cucorei_diversion_end(&diversion);
}

/* A leave that had to be put off is an object in the deferred queue. Its parent is the stream. */
static cucorei_verdict cucorei_leave_destroy(cucorei_object *object) {
    cucorei_stream_take_leave((cucore_stream *)object->parent);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_leave_class = {"stream's leave", cucorei_leave_destroy, NULL,
                                                  CUCOREI_INTERNAL, NULL};

CUCOREI_SHARED void cucorei_stream_take_leave_later(cucore_stream *stream) {
    cucorei_object *leave = CUCOREI_NEW(cucorei_object, cucorei_leave_class, stream, NULL);
    if (leave)
        cucorei_object_drop_later(leave);
    else /* The stream's destroy step sees to the rest. */
        cucorei_stream_drop_capture(stream);
}

/* Segments that are still in use, by buffers that have moved or by bare pointers, outlive the
 * stream. They are given back without it later, so its work on the rest of them must be over by
 * then. */
CUCOREI_SHARED cucorei_verdict cucorei_stream_give_up_dependants(cucore_stream *stream) {
    bool has_arena = cucorei_atomic_load(&stream->attachments[CUCOREI_STREAM_ARENA]) != 0;
    if (!has_arena && !cucorei_atomic_load(&stream->leases)) return CUCOREI_DONE;
    if (!cucorei_stream_has_parted(stream)) {
        cucorei_stream_clear_flags(stream, CUCOREI_OWES_FENCE);
        if (!cucorei_stream_try_wind_up(stream))
            return cucorei_defer_behind(&stream->object, stream);
        cucorei_stream_set_flags(stream, CUCOREI_PARTED);
    }
    if (!has_arena) return CUCOREI_DONE;
    if (cucorei_stream_has_segments(stream) && !cucorei_marker_is_reached(stream->fence)) {
        /* The owner need not wait for that, since the handle is not used again. */
        cucorei_object_release_owner(&stream->object);
        return cucorei_marker_defer(stream->fence, &stream->object);
    }
    cucorei_hook_orphan_arena(stream);
    return CUCOREI_DONE;
}
