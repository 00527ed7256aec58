/* Events: records, waits, queries and elapsed time. */
#include "support.h"

static cucore_event *new_event(rig *r, cucore_event_options options) {
    cucore_event *event;
    CHECK_OK(cucore_event_create(r->context, &options, &event));
    return rig_keep(r, event);
}

static bool is_done(cucore_event *event) {
    bool done;
    CHECK_OK(cucore_event_query(event, &done));
    return done;
}

TEST(an_event_that_was_never_recorded_holds_nothing_up) {
    rig r = rig_open();
    cucore_event *event = new_event(&r, (cucore_event_options){.label = "ready"});
    CHECK_CONTAINS(cucore_label(event), "ready");
    CHECK_EQ(cucore_event_context(event), r.context);
    CHECK_EQ(cucore_ownership_of(event).kind, CUCORE_OWNED);
    CHECK(is_done(event));
    CHECK_OK(cucore_event_sync(event));
    CHECK_OK(cucore_stream_wait_event(r.stream, event));
    CHECK_OK(cucore_stream_sync(r.stream));
    rig_close(&r);
}

TEST(an_event_follows_its_latest_record) {
    rig r = rig_open();
    gate *g = rig_gate(&r);
    cucore_event *events[] = {new_event(&r, (cucore_event_options){0}),
                              new_event(&r, (cucore_event_options){.timing = true})};
    for (size_t i = 0; i < 2 * LENGTH(events); i++) {
        cucore_event *event = events[i / 2];
        gate_close(g, cucore_stream_handle(r.stream));
        CHECK_OK(cucore_stream_record(r.stream, event));
        CHECK(!is_done(event));
        gate_open(g);
        CHECK_OK(cucore_event_sync(event));
        CHECK(is_done(event));
    }
    rig_close(&r);
}

TEST(event_sync_does_not_wait_for_later_work) {
    rig r = rig_open();
    gate *g = rig_gate(&r);
    cucore_event *event = new_event(&r, (cucore_event_options){0});
    unsigned *word = rig_memory(&r, CUCORE_MEMORY_PINNED, sizeof *word);
    *word = 0;
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "fill_u32"), cucore_cover(1),
                           CUCORE_ARGS(word, 5, 1)));
    CHECK_OK(cucore_stream_record(r.stream, event));
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_event_sync(event));
    CHECK_EQ(*word, 5);
    gate_open(g);
    rig_close(&r);
}

TEST(a_stream_waits_for_an_event_even_once_that_is_released) {
    rig r = rig_open();
    cucore_stream *consumer = rig_stream(&r);
    cucore_kernel *fill = rig_kernel(&r, "fill_u32"), *add = rig_kernel(&r, "add_u32");
    unsigned *word = rig_memory(&r, CUCORE_MEMORY_PINNED, sizeof *word);
    gate *g = rig_gate(&r);
    cucore_event *event;
    bool done;
    *word = 0;
    CHECK_OK(cucore_event_create(r.context, NULL, &event));
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_launch(r.stream, fill, cucore_cover(1), CUCORE_ARGS(word, 40, 1)));
    CHECK_OK(cucore_stream_record(r.stream, event));
    CHECK_OK(cucore_stream_wait_event(consumer, event));
    cucore_release(event);
    CHECK_OK(cucore_launch(consumer, add, cucore_cover(1), CUCORE_ARGS(word, 2, 1)));
    CHECK_OK(cucore_stream_query(consumer, &done));
    CHECK(!done);
    gate_open(g);
    CHECK_OK(cucore_stream_sync(consumer));
    CHECK_EQ(*word, 42);
    rig_close(&r);
}

TEST(elapsed_waits_for_both_events_and_gives_the_drivers_time) {
    rig r = rig_open();
    cucore_event *start = new_event(&r, (cucore_event_options){.timing = true});
    cucore_event *end = new_event(&r, (cucore_event_options){.timing = true});
    cucore_buffer *buffer = rig_buffer(&r, MIB);
    float ours, theirs;
    CHECK_OK(cucore_stream_record(r.stream, start));
    fill_words(r.stream, buffer, 1);
    CHECK_OK(cucore_stream_record(r.stream, end));
    CHECK_OK(cucore_event_elapsed(start, end, &ours));
    raw_enter_primary(0);
    CHECK_RAW(
        raw()->cuEventElapsedTime(&theirs, cucore_event_handle(start), cucore_event_handle(end)));
    raw_leave_primary(0);
    CHECK_EQ(ours, theirs);
    rig_close(&r);
}

TEST(elapsed_names_the_event_that_cannot_be_timed) {
    rig r = rig_open();
    cucore_event *timed = new_event(&r, (cucore_event_options){.timing = true});
    cucore_event *unrecorded = new_event(&r, (cucore_event_options){.timing = true});
    cucore_event *untimed = new_event(&r, (cucore_event_options){0});
    float time = 1;
    CHECK_OK(cucore_stream_record(r.stream, timed));
    CHECK_OK(cucore_stream_record(r.stream, untimed));
    CHECK_INVALID(cucore_event_elapsed(untimed, timed, &time), "start was created without timing");
    CHECK_INVALID(cucore_event_elapsed(timed, untimed, &time), "end was created without timing");
    CHECK_INVALID(cucore_event_elapsed(unrecorded, timed, &time), "start was never recorded");
    CHECK_INVALID(cucore_event_elapsed(timed, unrecorded, &time), "end was never recorded");
    CHECK_EQ(time, 0);
    rig_close(&r);
}

TEST(an_ipc_event_works_as_any_other_but_excludes_timing) {
    rig r = rig_open();
    cucore_event *event = new_event(&r, (cucore_event_options){.ipc = true});
    CHECK_OK(cucore_stream_record(r.stream, event));
    CHECK_OK(cucore_event_sync(event));
    CHECK(is_done(event));
    CHECK_INVALID(cucore_event_create(r.context,
                                      &(cucore_event_options){.ipc = true, .timing = true}, &event),
                  "both ipc and timing");
    CHECK_EQ(event, NULL);
    rig_close(&r);
}

TEST(another_context_can_wait_for_an_event_but_not_record_it) {
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_event *event = new_event(&r, (cucore_event_options){0});
    CHECK_INVALID(cucore_stream_record(other.stream, event), "a stream of its own context");
    CHECK_OK(cucore_stream_record(r.stream, event));
    CHECK_OK(cucore_stream_wait_event(other.stream, event));
    CHECK_OK(cucore_stream_sync(other.stream));
    CHECK(is_done(event));
    rig_close(&other);
    rig_close(&r);
}

TEST(event_calls_refuse_null) {
    rig r = rig_open();
    cucore_event *event = new_event(&r, (cucore_event_options){.timing = true}), *made = STALE;
    bool done = true;
    float time;
    CHECK_INVALID(cucore_event_create(NULL, NULL, &made), "context is NULL");
    CHECK_INVALID(cucore_event_query(NULL, &done), "event is NULL");
    CHECK(!made && !done);
    CHECK_INVALID(cucore_event_create(r.context, NULL, NULL), "event is NULL");
    CHECK_INVALID(cucore_event_query(event, NULL), "done is NULL");
    CHECK_INVALID(cucore_event_sync(NULL), "event is NULL");
    CHECK_INVALID(cucore_stream_record(NULL, event), "stream is NULL");
    CHECK_INVALID(cucore_stream_record(r.stream, NULL), "event is NULL");
    CHECK_INVALID(cucore_stream_wait_event(NULL, event), "stream is NULL");
    CHECK_INVALID(cucore_stream_wait_event(r.stream, NULL), "event is NULL");
    CHECK_INVALID(cucore_event_elapsed(NULL, event, &time), "start is NULL");
    CHECK_INVALID(cucore_event_elapsed(event, NULL, &time), "end is NULL");
    CHECK_INVALID(cucore_event_elapsed(event, event, NULL), "milliseconds is NULL");
    rig_close(&r);
}

TEST(an_event_can_put_its_waiter_to_sleep) {
    rig r = rig_open();
    cucore_event *event;
    CHECK_OK(
        cucore_event_create(r.context, &(cucore_event_options){.blocking_sync = true}, &event));
    if (sim()) CHECK(sim()->event_flags(cucore_event_handle(event)) & DRV_EVENT_BLOCKING_SYNC);
    CHECK_OK(cucore_stream_record(r.stream, rig_keep(&r, event)));
    CHECK_OK(cucore_event_sync(event));
    rig_close(&r);
}
