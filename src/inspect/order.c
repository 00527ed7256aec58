#include "checks.h"

/* ---- The order of eager work ----
 *
 * Each of the driver's streams is an actor, however many wrappers it has. Its point moves on with
 * each deed, and follows another when the stream waits. Only the order that the program has asked
 * for counts. The library's own waits, such as that for an allocation, are no promise, and whether
 * some work has happened to finish is mere timing.
 *
 * All of this is noted after its call. If threads race on one stream, a wait may so be taken to
 * cover more than it did. That can hide a race, but never makes one up. */

/* Past so many streams with work that the host has not waited for, validation starts afresh. */
enum { CUCOREI_MOST_LANES = 4096 };

typedef struct cucorei_lane {
    cucorei_point point;
    unsigned long long context_id;
    int device;
    bool is_legacy, is_blocking, is_green;
    /* Its waits for values that may not be over lie between these ticks. With none, both are 0. */
    uint64_t first_wait, last_wait;
} cucorei_lane;

#define CUCOREI_EACH_LANE(lane) CUCOREI_TABLE_EACH(cucorei_lane, lane, &cucorei_validation.lanes)

CUCOREI_SHARED void cucorei_order_forget_all(void) {
    CUCOREI_EACH_LANE(lane) {
        cucorei_point_finish(&lane->point);
        cucorei_point_clear(&lane->point);
    }
    cucorei_table_free_values(&cucorei_validation.lanes);
}

static bool cucorei_lane_forget_if_finished(void *user, cucorei_table_entry entry) {
    cucorei_point *point = &((cucorei_lane *)entry.value)->point;
    (void)user;
    if (!cucorei_point_is_finished(point)) return false;
    cucorei_point_clear(point);
    return true;
}

/* Nothing tells when a foreign stream has been destroyed. So now and then all streams are
 * forgotten whose work is over. One that comes back is as good as new. */
static void cucorei_order_sweep(void) {
    cucorei_table *lanes = &cucorei_validation.lanes;
    cucorei_table_sweep(lanes, cucorei_lane_forget_if_finished, NULL);
    if (lanes->count >= CUCOREI_MOST_LANES) cucorei_order_forget_all();
    cucorei_validation.lanes_to_sweep = 2 * lanes->count + 64;
}

/* The legacy stream and the blocking streams of its context wait for each other. */
static void cucorei_lane_follow_implicitly(cucorei_lane *lane) {
    CUCOREI_EACH_LANE(other) {
        if (other->context_id != lane->context_id || !other->is_blocking) continue;
        if (other->is_legacy != lane->is_legacy) cucorei_point_follow(&lane->point, &other->point);
    }
}

static cucorei_lane *cucorei_lane_need(const cucorei_venue *venue) {
    cucorei_table *lanes = &cucorei_validation.lanes;
    const cucorei_context_state *state = venue->stream->state;
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    cucorei_lane *lane = (cucorei_lane *)cucorei_table_need_value(lanes, venue->lane, sizeof *lane);
    if (!lane || (!lane->point.actor && !cucorei_point_start(&lane->point))) {
        cucorei_validation_go_blind();
        return NULL;
    }
    lane->context_id = state->id;
    lane->device = state->device;
    lane->is_green = cucorei_atomic_load(&state->green) != 0;
    lane->is_legacy = cucorei_stream_is_legacy(venue->stream);
    lane->is_blocking = venue->is_blocking || cucorei_stream_is_default(venue->stream);
    return lane;
}

CUCOREI_SHARED cucorei_point *cucorei_order_reach(const cucorei_venue *venue) {
    cucorei_lane *lane = cucorei_lane_need(venue);
    if (lane && lane->is_blocking) cucorei_lane_follow_implicitly(lane);
    return lane ? &lane->point : NULL;
}

/* Anything may end a wait for a value: a kernel, a graph, the host, or work that is yet to be
 * queued. So the work behind such a wait is compared with nothing. */
static bool cucorei_point_is_behind_value(const cucorei_point *point) {
    if (!cucorei_validation.has_value_waits) return false;
    CUCOREI_EACH_LANE(lane) {
        cucorei_point wait = {lane->point.actor, lane->first_wait, NULL};
        if (lane->first_wait && cucorei_point_precedes(&wait, point)) return true;
    }
    return false;
}

/* Once the host knows such a wait to be over, any other work may have come before its end. */
static void cucorei_order_settle_value_waits(void) {
    bool has_ended = false;
    cucorei_validation.has_value_waits = false;
    CUCOREI_EACH_LANE(lane) {
        if (!lane->first_wait) continue;
        uint64_t finished = lane->point.actor->finished;
        has_ended |= lane->first_wait <= finished;
        lane->first_wait = CUCOREI_MAX(lane->first_wait, finished + 1);
        if (lane->first_wait > lane->last_wait) lane->first_wait = lane->last_wait = 0;
        if (lane->first_wait) cucorei_validation.has_value_waits = true;
    }
    if (!has_ended) return;
    CUCOREI_EACH_LANE(lane)
        if (!cucorei_point_is_behind_value(&lane->point)) cucorei_point_finish(&lane->point);
}

/* No point is in anyone's hands yet, so that is the time for a sweep. */
CUCOREI_SHARED void cucorei_order_lock(void) {
    cucorei_validation_lock();
    if (cucorei_validation.has_value_waits) cucorei_order_settle_value_waits();
    if (cucorei_validation.lanes.count >= cucorei_validation.lanes_to_sweep) cucorei_order_sweep();
}

static void cucorei_buffer_facts_empty(cucorei_record *record) {
    cucorei_buffer_facts *facts = (cucorei_buffer_facts *)record;
    cucorei_history_free(&facts->history);
    cucorei_point_clear(&facts->last_write.point);
    cucorei_object_drop(facts->filled);
}

CUCOREI_SHARED cucorei_buffer_facts *cucorei_buffer_facts_need(const void *buffer) {
    return (cucorei_buffer_facts *)cucorei_record_need(buffer, sizeof(cucorei_buffer_facts),
                                                       cucorei_buffer_facts_empty);
}

CUCOREI_SHARED void cucorei_order_access(const cucorei_access *access, const cucorei_author *author,
                                         const cucorei_point *point) {
    /* A graph may name a borrowed buffer that has gone, and a deed one that it found by address. */
    if (!cucorei_object_is(access->memory, &cucorei_buffer_class)) return;
    cucorei_buffer_facts *facts = cucorei_buffer_facts_need(access->memory);
    if (!facts) {
        cucorei_validation_go_blind();
        return;
    }
    if (!point || !cucorei_point_is_behind_value(point))
        cucorei_history_add(&facts->history, access, author, point);
    if (author->is_kernel && point) cucorei_guards_note_write(facts, access, author, point);
}

CUCOREI_SHARED void cucorei_order_note_deed(const cucorei_deed *deed) {
    cucorei_author author = cucorei_author_of(deed);
    cucorei_order_lock();
    cucorei_point *point = deed->venue.stream ? cucorei_order_reach(&deed->venue) : NULL;
    bool has_waited = point && deed->waits_for_stream;
    if (has_waited) cucorei_point_finish(point);
    if (point) cucorei_point_advance(point);
    CUCOREI_BLOB_EACH(const cucorei_access, access, &deed->accesses)
        cucorei_order_access(access, &author, access->is_by_host ? NULL : point);
    if (has_waited && !deed->leaves_work) cucorei_point_finish(point);
    cucorei_validation_unlock();
    if (has_waited) cucorei_guards_check_finished();
}

static void cucorei_event_facts_empty(cucorei_record *record) {
    cucorei_point_clear(&((cucorei_point_record *)record)->point);
}

CUCOREI_SHARED void cucorei_order_record(const void *event, const cucorei_point *point) {
    cucorei_point_record *facts = (cucorei_point_record *)cucorei_record_need(
        event, sizeof *facts, cucorei_event_facts_empty);
    if (facts)
        cucorei_point_assign(&facts->point, point);
    else
        cucorei_validation_go_blind();
}

/* Notes that the host has waited for a stream. That queues nothing, so a blocking stream does not
 * wait for the legacy one. The legacy stream does wait for the others. */
static void cucorei_order_finish_stream(const cucorei_venue *venue) {
    cucorei_lane *lane = cucorei_lane_need(venue);
    if (lane && lane->is_legacy) cucorei_lane_follow_implicitly(lane);
    if (lane) cucorei_point_finish(&lane->point);
}

/* Makes one eager stream follow another. With no stream, it is the host that has waited. */
static void cucorei_order_join(cucore_stream *stream, cucore_stream *other) {
    cucorei_venue ours = {NULL, false, false, 0}, theirs;
    if (stream && (cucorei_venue_find(stream, &ours) != CUCORE_OK || ours.is_captured)) return;
    if (cucorei_venue_find(other, &theirs) != CUCORE_OK || theirs.is_captured) return;
    cucorei_order_lock();
    if (stream) {
        cucorei_point *earlier = cucorei_order_reach(&theirs);
        cucorei_point *later = cucorei_order_reach(&ours);
        if (earlier && later) cucorei_point_follow(later, earlier);
    } else {
        cucorei_order_finish_stream(&theirs);
    }
    cucorei_validation_unlock();
}

static void cucorei_order_note_event(const cucorei_notice *notice) {
    cucorei_venue venue;
    if (cucorei_venue_find(notice->stream, &venue) != CUCORE_OK || venue.is_captured) return;
    cucorei_order_lock();
    cucorei_point *point = cucorei_order_reach(&venue);
    cucorei_point_record *event = (cucorei_point_record *)cucorei_record_find(notice->subject);
    if (point && notice->kind == CUCOREI_HAS_RECORDED)
        cucorei_order_record(notice->subject, point);
    else if (point && event)
        cucorei_point_follow(point, &event->point);
    cucorei_validation_unlock();
}

static void cucorei_order_note_value_wait(cucore_stream *stream) {
    cucorei_venue venue;
    if (cucorei_venue_find(stream, &venue) != CUCORE_OK || venue.is_captured) return;
    cucorei_order_lock();
    cucorei_lane *lane = cucorei_lane_need(&venue);
    if (lane) {
        cucorei_point_advance(&lane->point);
        lane->last_wait = lane->point.tick;
        if (!lane->first_wait) lane->first_wait = lane->last_wait;
        cucorei_validation.has_value_waits = true;
    }
    cucorei_validation_unlock();
}

/* A wait for a primary context is one for the green contexts of its device too. */
static void cucorei_order_finish_context(const cucorei_context_state *state) {
    CUCOREI_EACH_LANE(lane) {
        bool is_green_part = state->primary && lane->is_green && lane->device == state->device;
        if (lane->context_id == state->id || is_green_part) cucorei_point_finish(&lane->point);
    }
}

/* Notes that the host has waited for an event, a buffer or a context. */
static void cucorei_order_finish_object(const cucorei_object *object) {
    cucorei_validation_lock();
    if (object->type == &cucorei_context_class) {
        cucorei_order_finish_context(((const cucore_context *)object)->state);
    } else if (object->type == &cucorei_event_class) {
        const cucorei_point_record *event = (cucorei_point_record *)cucorei_record_find(object);
        if (event) cucorei_point_finish(&event->point);
    } else {
        const cucorei_buffer_facts *facts =
            cucorei_buffer_facts_need(((const cucore_buffer *)object)->root);
        if (facts)
            CUCOREI_BLOB_EACH(const cucorei_past_access, past, &facts->history)
                cucorei_point_finish(&past->point);
    }
    cucorei_validation_unlock();
}

CUCOREI_SHARED void cucorei_order_note(const cucorei_notice *notice) {
    cucore_stream *other = (cucore_stream *)(uintptr_t)notice->subject;
    if (notice->kind == CUCOREI_HAS_RECORDED || notice->kind == CUCOREI_WAITS_FOR_EVENT)
        cucorei_order_note_event(notice);
    else if (notice->kind == CUCOREI_WAITS_FOR_VALUE)
        cucorei_order_note_value_wait(notice->stream);
    else if (cucorei_object_is(notice->subject, &cucorei_stream_class))
        cucorei_order_join(notice->stream, other);
    else
        cucorei_order_finish_object((const cucorei_object *)notice->subject);
    if (notice->kind == CUCOREI_HOST_AWAITED) cucorei_guards_check_finished();
}

CUDA_CORE_API void cucore_stream_assume_after(cucore_stream *stream, cucore_stream *other) {
    cucorei_diversion diversion;
    if (!cucorei_is_validating()) return;
    cucorei_diversion_begin(&diversion, __func__);
    if (cucorei_stream_check(other) == CUCORE_OK) cucorei_order_join(stream, other);
    cucorei_diversion_end(&diversion);
}
