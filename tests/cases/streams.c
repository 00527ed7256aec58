/* Streams: priorities, queries, waits, the default streams, and detaching. */
#include "support.h"

static bool is_done(cucore_stream *stream) {
    bool done;
    CHECK_OK(cucore_stream_query(stream, &done));
    return done;
}

static cucore_stream *borrow(rig *r, drv_stream handle) {
    cucore_stream *stream;
    CHECK_OK(cucore_stream_from_handle(r->context, handle, cucore_borrowed(), &stream));
    return rig_keep(r, stream);
}

TEST(a_new_stream_is_idle_and_independent_of_the_legacy_one) {
    rig r = rig_open();
    unsigned flags;
    CHECK_RAW(raw()->cuStreamGetFlags(cucore_stream_handle(r.stream), &flags));
    CHECK_EQ(flags, DRV_STREAM_NON_BLOCKING);
    CHECK_EQ(cucore_stream_context(r.stream), r.context);
    CHECK(is_done(r.stream));
    rig_close(&r);
}

TEST(stream_priority_is_kept_and_clamped_to_the_devices_range) {
    rig r = rig_open();
    int least, greatest, priority;
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuCtxGetStreamPriorityRange(&least, &greatest));
    raw_leave_primary(0);
    const int asked[] = {0, -1, -1000, 1000}, given[] = {0, -1, greatest, least};
    for (size_t i = 0; i < LENGTH(asked); i++) {
        cucore_stream *stream;
        CHECK_OK(cucore_stream_create(r.context, &(cucore_stream_options){.priority = asked[i]},
                                      &stream));
        CHECK_OK(cucore_stream_get_priority(stream, &priority));
        CHECK_EQ(priority, given[i]);
        cucore_release(stream);
    }
    rig_close(&r);
}

TEST(stream_query_reports_pending_work_without_waiting) {
    rig r = rig_open();
    gate *g = rig_gate(&r);
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK(!is_done(r.stream));
    gate_open(g);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK(is_done(r.stream));
    CHECK_EQ(harness_log_count(), 0);
    rig_close(&r);
}

/* The producer writes from behind a gate, so the consumer reads the word only if it waited. */
static void check_waits(rig *consumer, cucore_stream *waiting, rig *producer,
                        cucore_stream *awaited) {
    cucore_kernel *fill = rig_kernel(producer, "fill_u32");
    cucore_kernel *copy = rig_kernel(consumer, "copy_u32");
    unsigned *words = rig_memory(consumer, CUCORE_MEMORY_PINNED, 2 * sizeof *words);
    gate *g = rig_gate(producer);
    words[0] = words[1] = 0;
    gate_close(g, cucore_stream_handle(awaited));
    CHECK_OK(cucore_launch(awaited, fill, cucore_cover(1), CUCORE_ARGS(&words[0], 7, 1)));
    CHECK_OK(cucore_stream_wait_stream(waiting, awaited));
    CHECK_OK(cucore_launch(waiting, copy, cucore_cover(1), CUCORE_ARGS(&words[1], &words[0], 1)));
    CHECK(!is_done(waiting));
    gate_open(g);
    CHECK_OK(cucore_stream_sync(waiting));
    CHECK_EQ(words[1], 7);
}

TEST(a_stream_waits_for_another_without_blocking_the_host) {
    rig r = rig_open();
    check_waits(&r, r.stream, &r, rig_stream(&r));
    rig_close(&r);
}

TEST(a_stream_waits_for_one_of_another_context) {
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    check_waits(&r, r.stream, &other, other.stream);
    rig_close(&other);
    rig_close(&r);
}

TEST(default_streams_wait_and_are_waited_for_with_no_context_current) {
    const drv_stream handles[] = {NULL, CUCORE_STREAM_LEGACY, CUCORE_STREAM_PER_THREAD};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(handles); i++) {
        cucore_stream *stream = borrow(&r, handles[i]);
        CHECK_EQ(cucore_stream_handle(stream), handles[i]);
        check_waits(&r, stream, &r, r.stream);
        check_waits(&r, r.stream, &r, stream);
        CHECK_EQ(current_context(), NULL);
    }
    rig_close(&r);
}

TEST(a_wait_covers_only_the_work_queued_before_it) {
    rig r = rig_open();
    cucore_stream *other = rig_stream(&r), *third = rig_stream(&r);
    gate *g = rig_gate(&r);
    CHECK_OK(cucore_stream_wait_stream(r.stream, other));
    CHECK_OK(cucore_stream_wait_stream(r.stream, r.stream));
    gate_close(g, cucore_stream_handle(other));
    CHECK_OK(cucore_stream_wait_stream(third, other));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK(!is_done(third));
    gate_open(g);
    rig_close(&r);
}

TEST(repeated_waits_create_no_event_and_allocate_nothing) {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_stream *other = rig_stream(&r);
    CHECK_OK(cucore_stream_wait_stream(r.stream, other));
    size_t events = sim()->call_count("cuEventCreate"), allocations = harness_allocation_count();
    for (int i = 0; i < 100; i++) CHECK_OK(cucore_stream_wait_stream(r.stream, other));
    CHECK_EQ(sim()->call_count("cuEventCreate"), events);
    CHECK_EQ(harness_allocation_count(), allocations);
    rig_close(&r);
}

TEST(a_released_stream_finishes_its_work) {
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    unsigned *word = rig_memory(&r, CUCORE_MEMORY_PINNED, sizeof *word);
    cucore_stream *stream;
    *word = 0;
    CHECK_OK(cucore_stream_create(r.context, NULL, &stream));
    CHECK_OK(cucore_launch(stream, fill, cucore_cover(1), CUCORE_ARGS(word, 9, 1)));
    cucore_release(stream);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(*word, 9);
    rig_close(&r);
}

TEST(a_default_stream_stays_with_the_context_it_was_wrapped_in) {
    rig r = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_stream *given = borrow(&r, CUCORE_STREAM_LEGACY), *implied;
    cucore_buffer *buffer;
    CHECK_INVALID(cucore_stream_from_handle(NULL, NULL, cucore_borrowed(), &implied),
                  "none is current");
    drv_context primary = raw_enter_primary(0);
    CHECK_OK(cucore_stream_from_handle(NULL, CUCORE_STREAM_LEGACY, cucore_borrowed(), &implied));
    CHECK_OK(cucore_buffer_create(NULL, 64, given, &buffer));
    CHECK_OK(cucore_launch(given, rig_kernel(&r, "fill_u32"), cucore_cover(16),
                           CUCORE_ARGS(buffer, 3, 16)));
    CHECK(holds_words(given, buffer, 3));
    raw_leave_primary(0);
    CHECK_EQ(cucore_buffer_context(buffer), r.context);
    CHECK_EQ(cucore_context_handle(cucore_stream_context(implied)), primary);
    cucore_release(buffer);
    cucore_release(implied);
    rig_close(&r);
}

TEST(a_detached_handle_can_be_destroyed_while_its_memory_lives_on) {
    rig r = rig_open();
    drv_stream handle;
    cucore_buffer *buffer;
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuStreamCreate(&handle, DRV_STREAM_NON_BLOCKING));
    raw_leave_primary(0);
    cucore_stream *stream = borrow(&r, handle);
    CHECK_OK(cucore_buffer_create(NULL, 64, stream, &buffer));
    fill_words(stream, buffer, 11);
    CHECK_OK(cucore_stream_detach(stream));
    CHECK_OK(cucore_stream_detach(stream));
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(holds_words(r.stream, buffer, 11));
    cucore_release(buffer);
    CHECK_OK(cucore_context_trim(r.context));
    rig_close(&r);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(a_detached_stream_takes_no_work_and_an_owned_one_cannot_be_detached) {
    rig r = rig_open();
    const drv_stream handles[] = {cucore_stream_handle(r.stream), CUCORE_STREAM_LEGACY};
    for (size_t i = 0; i < LENGTH(handles); i++) {
        cucore_stream *stream = borrow(&r, handles[i]);
        cucore_buffer *buffer;
        CHECK_OK(cucore_stream_detach(stream));
        CHECK_INVALID(cucore_stream_sync(stream), "detached");
        CHECK_INVALID(cucore_stream_wait_stream(r.stream, stream), "detached");
        CHECK_INVALID(cucore_stream_wait_stream(stream, r.stream), "detached");
        CHECK_INVALID(cucore_buffer_create(NULL, 8, stream, &buffer), "detached");
    }
    CHECK_INVALID(cucore_stream_detach(r.stream), "the library owns this stream");
    CHECK_OK(cucore_stream_sync(r.stream));
    rig_close(&r);
}

TEST(stream_calls_refuse_null) {
    rig r = rig_open();
    cucore_stream *stream = STALE;
    bool done = true;
    int priority = 1;
    CHECK_INVALID(cucore_stream_create(NULL, NULL, &stream), "context is NULL");
    CHECK_INVALID(cucore_stream_query(NULL, &done), "stream is NULL");
    CHECK_INVALID(cucore_stream_get_priority(NULL, &priority), "stream is NULL");
    CHECK(!stream && !done && !priority);
    CHECK_INVALID(cucore_stream_create(r.context, NULL, NULL), "stream is NULL");
    CHECK_INVALID(cucore_stream_query(r.stream, NULL), "done is NULL");
    CHECK_INVALID(cucore_stream_get_priority(r.stream, NULL), "priority is NULL");
    CHECK_INVALID(cucore_stream_sync(NULL), "stream is NULL");
    CHECK_INVALID(cucore_stream_detach(NULL), "stream is NULL");
    CHECK_INVALID(cucore_stream_wait_stream(NULL, r.stream), "stream is NULL");
    CHECK_INVALID(cucore_stream_wait_stream(r.stream, NULL), "other is NULL");
    rig_close(&r);
}

TEST(a_stream_synchronises_with_the_legacy_one_only_on_request) {
    rig r = rig_open();
    cucore_stream *blocking;
    unsigned flags;
    CHECK_OK(
        cucore_stream_create(r.context, &(cucore_stream_options){.blocking = true}, &blocking));
    CHECK_RAW(raw()->cuStreamGetFlags(cucore_stream_handle(rig_keep(&r, blocking)), &flags));
    CHECK_EQ(flags, 0);
    CHECK_RAW(raw()->cuStreamGetFlags(cucore_stream_handle(r.stream), &flags));
    CHECK_EQ(flags, DRV_STREAM_NON_BLOCKING);
    rig_close(&r);
}
