#include "timing.h"

/* ---- Timing deeds and zones ---- */

enum { CUCOREI_DEEPEST_ZONE = 64 };

/* Streams are numbered as by whatever times the kernels, so that zones share their rows. */
static void cucorei_timing_set_stream(cucorei_timing *timing, const cucorei_timer *timer,
                                      const cucorei_venue *venue) {
    bool by_cupti = cucorei_atomic_load(&timer->wants) == CUCOREI_WANTS_CUPTI;
    timing->stream_id = by_cupti ? cucorei_activity_get_stream_id(venue->stream)
                                 : cucorei_lane_get_stream_id(venue->lane);
    cucorei_name_set_label(&timing->stream_label, venue->stream);
}

/* A kernel's or a copy's label is made of those of its buffers. */
static void cucorei_timing_describe(cucorei_timing *timing, const cucorei_deed *deed,
                                    const cucorei_notice *notice) {
    char text[2 * sizeof timing->label.text] = "";
    timing->kind = deed->kernel ? CUCOREI_SPAN_KERNEL : CUCOREI_SPAN_COPY;
    timing->depth = 0;
    timing->bytes = deed->bytes;
    cucorei_name_set(&timing->name, deed->name);
    CUCOREI_BLOB_EACH(const cucorei_access, access, &deed->accesses)
        if (access->label.text[0] && strlen(text) < sizeof timing->label.text)
            cucorei_message_append(text, sizeof text, "%s%s", text[0] ? ", " : "",
                                   access->label.text);
    cucorei_name_set(&timing->label, text);
    if (deed->kind != CUCOREI_LAUNCHES_GRAPH) return;
    timing->kind = CUCOREI_SPAN_GRAPH;
    cucorei_name_set_label(&timing->label, notice->subject);
    if (timing->label.text[0]) timing->name = timing->label;
}

/* Records an event on a stream, unless that is being captured. */
static bool cucorei_stream_try_record(cucore_stream *stream, cucorei_CUevent event) {
    cucorei_work work;
    if (cucorei_work_begin(&work, stream) != CUCORE_OK) return false;
    bool is_recorded = !work.capture && !cucorei_cu.EventRecord(event, work.handle);
    cucorei_work_end(&work, CUCORE_OK);
    return is_recorded;
}

/* Takes a timing and records its start. If it cannot, it counts the loss and gives NULL. */
static cucorei_timing *cucorei_timing_begin(cucorei_timer *timer, cucore_stream *stream,
                                            cucorei_span_kind kind) {
    cucorei_timing *timing = NULL;
    (void)cucorei_timing_try_take(timer, &timing);
    if (timing && cucorei_stream_try_record(stream, timing->start)) return timing;
    if (timing) cucorei_timing_discard(timer, timing);
    cucorei_timer_note_loss(timer, kind);
    return NULL;
}

static void cucorei_timing_end(cucorei_timer *timer, cucore_stream *stream, uint64_t lane,
                               cucorei_timing *timing) {
    cucorei_span_kind kind = timing->kind;
    if (cucorei_stream_try_record(stream, timing->end)) {
        cucorei_timing_submit(timer, lane, timing);
        return;
    }
    cucorei_timing_discard(timer, timing);
    cucorei_timer_note_loss(timer, kind);
}

CUCOREI_SHARED void cucorei_profiles_begin_deed(cucorei_deed *deed, const cucorei_notice *notice) {
    cucorei_kernel_binding *binding = NULL;
    if (!deed->venue.stream || deed->venue.is_captured || deed->is_empty) return;
    cucorei_timer *timer = cucorei_timer_meet(deed->state);
    uint64_t wants = timer ? cucorei_atomic_load(&timer->wants) : 0;
    if (wants == CUCOREI_WANTS_EVENTS) {
        /* The time that a kernel takes to load is not its own. */
        if (deed->kernel)
            (void)cucorei_kernel_bind((cucore_kernel *)(uintptr_t)deed->kernel, deed->state,
                                      &binding);
        deed->timing = cucorei_timing_begin(timer, deed->venue.stream, CUCOREI_SPAN_KERNEL);
    } else if (wants == CUCOREI_WANTS_CUPTI && !cucorei_me.traced_deed) {
        cucorei_traced_deed *traced =
            (cucorei_traced_deed *)cucorei_alloc_aligned(sizeof *traced, sizeof(uint64_t));
        if (!traced) return;
        traced->words.start = NULL;
        traced->call_count = 0;
        cucorei_me.traced_deed = traced;
        deed->timing = &traced->words;
    }
    if (!deed->timing) return;
    cucorei_timing_describe(deed->timing, deed, notice);
    cucorei_timing_set_stream(deed->timing, timer, &deed->venue);
}

CUCOREI_SHARED void cucorei_profiles_end_deed(cucorei_deed *deed, bool is_done) {
    cucorei_timer *timer = cucorei_timer_find(deed->state);
    if (!deed->timing->start) {
        cucorei_me.traced_deed = NULL;
        cucorei_activity_note_deed((const cucorei_traced_deed *)deed->timing);
        cucorei_alloc_free(deed->timing);
    } else if (is_done) {
        cucorei_timing_end(timer, deed->venue.stream, deed->venue.lane, deed->timing);
    } else {
        cucorei_timing_discard(timer, deed->timing);
    }
}

/* Gives the timer of a zone's stream, or NULL if the zone is to be ignored. The stream's lane is
 * not known in a capture, unless earlier work has asked for it. */
static cucorei_timer *cucorei_zone_find_timer(cucore_stream *stream, cucorei_venue *venue) {
    if (cucorei_venue_find(stream, venue) != CUCORE_OK) return NULL;
    if (venue->is_captured) venue->lane = cucorei_atomic_load(&stream->lane);
    cucorei_timer *timer = venue->lane ? cucorei_timer_meet(stream->state) : NULL;
    return timer && cucorei_atomic_load(&timer->wants) ? timer : NULL;
}

/* A zone that is not timed is still counted, so that the right one ends. */
static void cucorei_zone_push(cucore_stream *stream, const char *name) {
    cucorei_venue venue;
    cucorei_timer *timer = cucorei_zone_find_timer(stream, &venue);
    if (!timer) return;
    cucorei_timing *timing =
        venue.is_captured ? NULL : cucorei_timing_begin(timer, stream, CUCOREI_SPAN_ZONE);
    if (timing) {
        timing->kind = CUCOREI_SPAN_ZONE;
        timing->bytes = 0;
        timing->label.text[0] = '\0';
        cucorei_name_set(&timing->name, name);
        cucorei_timing_set_stream(timing, timer, &venue);
    }
    cucorei_timer_lock(timer);
    cucorei_timed_lane *lane = cucorei_timer_need_lane(timer, venue.lane);
    unsigned depth = lane && lane->zone ? lane->zone->depth + 1 : 0;
    bool is_timed = timing && lane && !lane->untimed_zones && depth < CUCOREI_DEEPEST_ZONE;
    if (is_timed) {
        timing->depth = depth;
        timing->next = lane->zone;
        lane->zone = timing;
    } else {
        if (lane) lane->untimed_zones++;
        if (timing) cucorei_timing_give_back(timer, timing);
    }
    cucorei_lock_release(&timer->lock);
    if (timing && !is_timed) cucorei_timer_note_loss(timer, CUCOREI_SPAN_ZONE);
}

static void cucorei_zone_pop(cucore_stream *stream) {
    cucorei_timing *timing = NULL;
    cucorei_venue venue;
    cucorei_timer *timer = cucorei_zone_find_timer(stream, &venue);
    if (!timer) return;
    cucorei_timer_lock(timer);
    cucorei_timed_lane *lane = (cucorei_timed_lane *)cucorei_table_find(&timer->lanes, venue.lane);
    if (lane && lane->untimed_zones) {
        lane->untimed_zones--;
    } else if (lane && lane->zone) {
        timing = lane->zone;
        lane->zone = timing->next;
    }
    cucorei_lock_release(&timer->lock);
    if (timing) cucorei_timing_end(timer, stream, venue.lane, timing);
}

/* Begins a zone, or with no name ends one. A bad stream is logged, and nothing else is. */
static CUCOREI_NOINLINE void cucorei_zone_change(cucore_stream *stream, const char *name,
                                                 const char *function) {
    cucorei_diversion diversion;
    cucorei_hush hush;
    cucorei_diversion_begin(&diversion, function);
    bool is_valid = cucorei_stream_check(stream) == CUCORE_OK;
    cucorei_hush_begin(&hush);
    if (is_valid && name) cucorei_zone_push(stream, name);
    if (is_valid && !name) cucorei_zone_pop(stream);
    cucorei_hush_end(&hush);
    cucorei_diversion_end(&diversion);
}

CUDA_CORE_API void cucore_stream_push_zone(cucore_stream *stream, const char *name) {
    if (CUCOREI_RARELY(cucorei_atomic_load(&cucorei_profiling.recordings)))
        cucorei_zone_change(stream, name ? name : "", __func__);
}

CUDA_CORE_API void cucore_stream_pop_zone(cucore_stream *stream) {
    if (CUCOREI_RARELY(cucorei_atomic_load(&cucorei_profiling.recordings)))
        cucorei_zone_change(stream, NULL, __func__);
}
