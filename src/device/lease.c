#include "internal.h"

/* ---- Leases: work that the library does not see being queued ----
 *
 * cucore_use comes before another library's work, and nothing comes after it. So no marker can be
 * recorded until the buffer is released. Until then the buffer is under the stream's lease, which
 * stands for all work that is yet to come there. The buffers and the stream hold the lease, and the
 * lease only points to the stream, so that a long-lived buffer keeps no stream alive.
 *
 * A release draws a moment, which is a number from a counter that only goes up. The buffer can go
 * after any of these that has a later moment:
 *
 *   - A marker of the lease. The release records one if it can visit the stream, and otherwise
 *     leaves an errand. One marker serves all the releases before it.
 *   - The lease's last marker, which the stream records when it gives up its handle.
 *   - A wait for the whole context.
 *
 * The per-thread stream has a lease for each thread, and only that thread can record its markers.
 */

static cucorei_verdict cucorei_lease_destroy(cucorei_object *object) {
    cucorei_object_drop(((cucorei_lease *)object)->marker);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_lease_class = {"lease", cucorei_lease_destroy, NULL,
                                                  CUCOREI_INTERNAL, NULL};

static cucorei_lease *cucorei_leases_first(const cucore_stream *stream) {
    return (cucorei_lease *)cucorei_atomic_load_pointer(&stream->leases);
}

/* Holds the lease that this thread's work on the stream comes under, or gives NULL if there is none
 * yet. Other threads' leases that no buffer is under are dropped, since threads come and go. */
static cucorei_lease *cucorei_leases_hold_mine(cucore_stream *stream, uint64_t lane) {
    cucorei_lease *mine = NULL, *kept = NULL, *next = NULL;
    CUCOREI_ASSERT_HELD(&stream->lock);
    for (cucorei_lease *lease = cucorei_leases_first(stream); lease; lease = next) {
        next = lease->next;
        if (!stream->per_thread || lease->lane == lane) mine = lease;
        if (lease != mine && cucorei_object_is_unshared(&lease->object)) {
            cucorei_object_drop(lease);
            continue;
        }
        lease->next = kept;
        kept = lease;
    }
    cucorei_atomic_store_pointer(&stream->leases, kept);
    cucorei_object_hold(mine);
    return mine;
}

/* Does the same without the stream's lock. *lane is this thread's lane there. */
static cucore_status cucorei_lease_find(cucore_stream *stream, uint64_t *lane,
                                        cucorei_lease **lease) {
    CUCOREI_TRY(cucorei_stream_lane(stream, lane));
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    *lease = cucorei_leases_hold_mine(stream, *lane);
    cucorei_lock_release(&stream->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_lease_hold(cucore_stream *stream, cucorei_lease **lease) {
    cucore_context *context = stream->state->primary ? NULL : cucorei_stream_context(stream);
    uint64_t lane = 0;
    CUCOREI_TRY(cucorei_lease_find(stream, &lane, lease));
    if (*lease) return CUCORE_OK;
    /* The stream's release will want a marker, and should not wait for an event. */
    CUCOREI_TRY(cucorei_spare_event_reserve(stream->state));
    cucorei_lease *fresh = CUCOREI_NEW(cucorei_lease, cucorei_lease_class, context, NULL);
    CUCOREI_GOT(fresh);
    fresh->state = stream->state;
    fresh->per_thread = stream->per_thread;
    fresh->lane = lane;
    fresh->stream = stream;
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    *lease = cucorei_leases_hold_mine(stream, lane);
    if (!*lease) {
        fresh->next = cucorei_leases_first(stream);
        cucorei_atomic_store_pointer(&stream->leases, fresh);
        cucorei_object_hold(fresh);
        *lease = fresh;
    }
    cucorei_lock_release(&stream->lock);
    if (*lease != fresh) cucorei_object_drop(fresh);
    return CUCORE_OK;
}

CUCOREI_SHARED bool cucorei_lease_hold_last_marker(cucorei_lease *lease, cucorei_marker **marker) {
    cucorei_lock_acquire(&lease->lock, CUCOREI_RANK_DEPUTY);
    bool is_closed = cucorei_atomic_load(&lease->marked_at) == UINT64_MAX;
    *marker = is_closed ? lease->marker : NULL;
    cucorei_object_hold(*marker);
    cucorei_lock_release(&lease->lock);
    return is_closed;
}

CUCOREI_SHARED bool cucorei_lease_is_over(cucorei_lease *lease) {
    cucorei_marker *last = NULL;
    bool is_over = cucorei_lease_hold_last_marker(lease, &last) && cucorei_marker_is_reached(last);
    cucorei_object_drop(last);
    return is_over;
}

/* Gives a lease a marker for a moment that was drawn before this call, and says whether it could.
 * A fresh event need not be complete at once, even on an idle stream, so this asks first. */
static bool cucorei_lease_mark(cucorei_lease *lease, cucore_stream *stream, uint64_t moment) {
    cucorei_marker *marker = NULL;
    bool idle = false;
    CUCOREI_ASSERT_CLAIMED(stream);
    cucore_status status = cucorei_stream_is_idle(stream, &idle);
    if (status == CUCORE_OK && !idle) status = cucorei_stream_mark(stream, &marker);
    if (cucorei_status_is_worth_retrying(status)) return false;
    cucorei_marker *unwanted = marker;
    cucorei_lock_acquire(&lease->lock, CUCOREI_RANK_DEPUTY);
    if (moment > cucorei_atomic_load(&lease->marked_at)) {
        unwanted = lease->marker;
        lease->marker = marker;
        cucorei_atomic_store(&lease->marked_at, moment);
    }
    cucorei_lock_release(&lease->lock);
    cucorei_object_drop(unwanted);
    return true;
}

static bool cucorei_lease_is_wanted(const cucorei_lease *lease) {
    uint64_t wanted_at = cucorei_atomic_load(&lease->wanted_at);
    return wanted_at > cucorei_atomic_load(&lease->marked_at) &&
           wanted_at > cucorei_atomic_load(&lease->state->synced_at);
}

/* Marks this thread's lease on a stream, if that is wanted or this is its last marker. The result
 * is false if that has failed. */
static bool cucorei_leases_mark_mine(cucore_stream *stream, bool is_last) {
    cucorei_lease *lease = NULL;
    uint64_t lane = 0;
    if (!cucorei_leases_first(stream)) return true;
    bool went_well = !cucorei_status_is_worth_retrying(cucorei_lease_find(stream, &lane, &lease));
    if (lease && (is_last || cucorei_lease_is_wanted(lease)))
        went_well = cucorei_lease_mark(lease, stream, is_last ? UINT64_MAX : cucorei_moment_next());
    cucorei_object_drop(lease);
    return went_well;
}

CUCOREI_SHARED void cucorei_leases_serve(cucore_stream *stream) {
    bool errand_stays = !cucorei_leases_mark_mine(stream, false);
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    for (const cucorei_lease *lease = cucorei_leases_first(stream); lease; lease = lease->next)
        if (cucorei_lease_is_wanted(lease)) errand_stays = true;
    cucorei_lock_release(&stream->lock);
    if (errand_stays) cucorei_stream_set_flags(stream, CUCOREI_ERRAND_LEASES);
}

CUCOREI_SHARED bool cucorei_leases_give_up(cucore_stream *stream) {
    if (!cucorei_leases_mark_mine(stream, true)) return false;
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    cucorei_lease *lease = (cucorei_lease *)cucorei_atomic_swap_pointer(&stream->leases, NULL);
    cucorei_lock_release(&stream->lock);
    while (lease) {
        cucorei_lease *next = lease->next;
        cucorei_lock_acquire(&lease->lock, CUCOREI_RANK_DEPUTY);
        lease->stream = NULL;
        cucorei_lock_release(&lease->lock);
        cucorei_object_drop(lease);
        lease = next;
    }
    return true;
}

/* Gives a use the marker of its lease, if that will do for a release at this moment, and says
 * whether it did. Otherwise it holds the lease's stream in *stream, or gives NULL there if that has
 * gone. */
static bool cucorei_use_take_marker(cucorei_use *use, uint64_t released_at,
                                    cucore_stream **stream) {
    cucorei_lease *lease = cucorei_use_lease(use);
    bool is_over = cucorei_atomic_load(&lease->state->synced_at) > released_at;
    cucorei_lock_acquire(&lease->lock, CUCOREI_RANK_DEPUTY);
    bool ends = is_over || cucorei_atomic_load(&lease->marked_at) > released_at;
    if (ends && !is_over) use->marker = lease->marker;
    cucorei_object_hold(use->marker);
    bool holds = !ends && lease->stream && cucorei_object_try_hold(&lease->stream->object);
    *stream = holds ? lease->stream : NULL;
    cucorei_lock_release(&lease->lock);
    if (!ends) return false;
    use->deputy = NULL;
    cucorei_object_drop(lease);
    return true;
}

/* Has a marker recorded on a lease's stream, now if that can be done, or else by its next call. */
static void cucorei_lease_ask_for_marker(cucore_stream *stream, cucorei_urgency urgency) {
    cucorei_visit visit;
    /* No other thread can be blocked in this one's per-thread stream. */
    if (stream->per_thread) urgency = CUCOREI_INSISTING;
    if (cucorei_context_may_vanish(cucorei_stream_context(stream)))
        urgency = CUCOREI_MAX(urgency, CUCOREI_PRESSING);
    bool may_record = urgency != CUCOREI_IF_SAFE ||
                      cucorei_stream_urgency(stream) != CUCOREI_IF_SAFE ||
                      cucorei_spare_event_is_at_hand(stream->state);
    if (!may_record) {
        cucorei_stream_set_flags(stream, CUCOREI_ERRAND_LEASES);
    } else if (cucorei_visit_try(&visit, stream, urgency, CUCOREI_ERRAND_LEASES)) {
        cucorei_leases_serve(stream);
        cucorei_visit_end(&visit, CUCORE_OK);
    }
}

/* Turns one lease into a marker, or else gives the cause that the object waits for. */
static const void *cucorei_use_end_lease(cucorei_use *use, uint64_t released_at,
                                         cucorei_urgency urgency) {
    cucorei_lease *lease = cucorei_use_lease(use);
    const void *cause = lease;
    cucore_stream *stream = NULL;
    /* A thread that has ended will never record its marker, and a shutdown cannot leave the object.
     */
    if (lease->per_thread && cucorei_me.patience == CUCOREI_LAST_CHANCE)
        (void)cucorei_state_sync(lease->state);
    if (cucorei_use_take_marker(use, released_at, &stream)) return NULL;
    if (!stream) return cause;
    cucorei_atomic_raise_to(&lease->wanted_at, released_at);
    /* On the per-thread stream, each lease waits for another thread. */
    if (!stream->per_thread) cause = stream;
    cucorei_lease_ask_for_marker(stream, urgency);
    cucorei_object_drop(stream);
    if (cucorei_use_take_marker(use, released_at, &stream)) return NULL;
    cucorei_object_drop(stream);
    return cause;
}

CUCOREI_SHARED bool cucorei_tracked_has_deputies(cucorei_tracked *tracked) {
    for (uint32_t i = 0; i < tracked->use_count; i++)
        if (cucorei_tracked_uses(tracked)[i].deputy) return true;
    return false;
}

CUCOREI_SHARED cucorei_verdict cucorei_tracked_recall_deputies(cucorei_tracked *tracked,
                                                               cucorei_urgency urgency) {
    const void *cause = NULL;
    if (tracked->released_at) urgency = CUCOREI_IF_SAFE;
    bool insists = cucorei_me.patience >= CUCOREI_AWAITS_THREADS;
    for (uint32_t i = 0; i < tracked->use_count; i++) {
        cucorei_use *use = cucorei_tracked_uses(tracked) + i;
        cucorei_use_leave_ledger(use, tracked);
        if (!use->deputy) continue;
        if (!tracked->released_at) tracked->released_at = cucorei_moment_next();
        const void *awaited =
            cucorei_use_end_lease(use, tracked->released_at, insists ? CUCOREI_INSISTING : urgency);
        if (awaited) cause = awaited;
    }
    tracked->lease_is_stuck = cause && (insists || tracked->lease_is_stuck);
    return cause ? cucorei_defer_behind(&tracked->object, cause) : CUCOREI_DONE;
}
