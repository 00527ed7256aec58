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
    bool is_legacy, is_blocking;
    uint64_t waits_for_value; /* The tick of its latest such wait. */
} cucorei_lane;

#define CUCOREI_EACH_LANE(lane) CUCOREI_TABLE_EACH(cucorei_lane, lane, &cucorei_validation.lanes)

CUCOREI_SHARED void cucorei_order_forget_all(void) {
    CUCOREI_EACH_LANE(lane) {
        cucorei_point_finish(&lane->point);
        cucorei_point_clear(&lane->point);
    }
    cucorei_table_free_values(&cucorei_validation.lanes);
    cucorei_point_clear(&cucorei_validation.values_written);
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

CUCOREI_SHARED cucorei_point *cucorei_order_reach(const cucorei_venue *venue) {
    cucorei_table *lanes = &cucorei_validation.lanes;
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    cucorei_lane *lane = (cucorei_lane *)cucorei_table_need_value(lanes, venue->lane, sizeof *lane);
    if (!lane || (!lane->point.actor && !cucorei_point_start(&lane->point))) {
        cucorei_validation_go_blind();
        return NULL;
    }
    lane->context_id = venue->stream->state->id;
    lane->is_legacy = cucorei_stream_is_legacy(venue->stream);
    lane->is_blocking = venue->is_blocking || cucorei_stream_is_default(venue->stream);
    if (lane->is_blocking) cucorei_lane_follow_implicitly(lane);
    return &lane->point;
}

/* No point is in anyone's hands yet, so that is the time for a sweep. */
CUCOREI_SHARED void cucorei_order_lock(void) {
    cucorei_validation_lock();
    if (cucorei_validation.lanes.count >= cucorei_validation.lanes_to_sweep) cucorei_order_sweep();
}

static void cucorei_buffer_facts_empty(cucorei_record *record) {
    cucorei_buffer_facts *facts = (cucorei_buffer_facts *)record;
    cucorei_history_free(&facts->history);
    cucorei_point_clear(&facts->last_write.point);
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
    if (!facts) return;
    cucorei_history_add(&facts->history, access, author, point);
    if (author->is_kernel && point) cucorei_guards_note_write(facts, access, author, point);
}

CUCOREI_SHARED void cucorei_order_note_deed(const cucorei_deed *deed) {
    cucorei_author author = cucorei_author_of(deed);
    cucorei_order_lock();
    cucorei_point *point = deed->venue.stream ? cucorei_order_reach(&deed->venue) : NULL;
    if (point) cucorei_point_advance(point);
    CUCOREI_BLOB_EACH(const cucorei_access, access, &deed->accesses)
        cucorei_order_access(access, &author, access->is_by_host ? NULL : point);
    bool has_waited = point && deed->ends_on_return;
    if (has_waited) cucorei_point_finish(point);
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

/* Makes one eager stream follow another. With no stream, it is the host that has waited. */
static void cucorei_order_join(cucore_stream *stream, cucore_stream *other) {
    cucorei_venue ours = {NULL, false, false, 0}, theirs;
    if (stream && (cucorei_venue_find(stream, &ours) != CUCORE_OK || ours.is_captured)) return;
    if (cucorei_venue_find(other, &theirs) != CUCORE_OK || theirs.is_captured) return;
    cucorei_order_lock();
    cucorei_point *earlier = cucorei_order_reach(&theirs);
    cucorei_point *later = stream ? cucorei_order_reach(&ours) : NULL;
    if (earlier && later) cucorei_point_follow(later, earlier);
    if (earlier && !stream) cucorei_point_finish(earlier);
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

/* Which write ends a wait for a value is not known. So a wait is taken to follow every write, be
 * that queued before it, or while it may still be waiting. */
static void cucorei_order_note_value(const cucorei_notice *notice) {
    cucorei_point *written = &cucorei_validation.values_written;
    cucorei_venue venue;
    if (cucorei_venue_find(notice->stream, &venue) != CUCORE_OK || venue.is_captured) return;
    cucorei_order_lock();
    cucorei_point *point = cucorei_order_reach(&venue);
    if (point && notice->kind == CUCOREI_HAS_WRITTEN_VALUE) {
        if (written->actor || cucorei_point_start(written)) cucorei_point_follow(written, point);
        CUCOREI_EACH_LANE(lane) {
            if (lane->point.actor && lane->waits_for_value > lane->point.actor->finished)
                cucorei_point_follow(&lane->point, point);
        }
    } else if (point) {
        cucorei_point_follow(point, written);
        cucorei_point_advance(point);
        ((cucorei_lane *)point)->waits_for_value = point->tick;
    }
    cucorei_validation_unlock();
}

/* Notes that the host has waited for an event, a buffer or a context. */
static void cucorei_order_finish_object(const cucorei_object *object) {
    cucorei_validation_lock();
    if (object->type == &cucorei_context_class) {
        unsigned long long id = ((const cucore_context *)object)->state->id;
        CUCOREI_EACH_LANE(lane)
            if (lane->context_id == id) cucorei_point_finish(&lane->point);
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
    else if (notice->kind == CUCOREI_HAS_WRITTEN_VALUE || notice->kind == CUCOREI_WAITS_FOR_VALUE)
        cucorei_order_note_value(notice);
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
