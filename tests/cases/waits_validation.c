/* Validation makes no call wait that otherwise does not. */
#include "validation_support.h"
#include "waits_support.h"

TEST_BEHIND_GATES(asking_validation_and_listing_memory_do_not_wait) {
    scene s = validated_scene_open();
    size_t before = cucore_validation_count(), count = 0;
    cucore_memory_row row;

    watch_start(&s);
    NO_WAIT_CHECK(cucore_validation_count() == before);
    NO_WAIT_VOID(cucore_stream_assume_after(s.other, s.home));
    NO_WAIT_VOID(cucore_stream_assume_after(NULL, watch_held_stream()));
    NO_WAIT(cucore_context_list_memory(s.context, &row, 1, &count));
    watch_stop();

    CHECK(count > 0);
    validated_scene_close(&s);
}

TEST_BEHIND_GATES(under_validation_a_launch_a_query_and_a_release_do_not_wait) {
    scene s = validated_scene_open();
    cucore_stream *idle = named_stream(&s, "idle");
    cucore_buffer *finished = new_buffer(idle, SMALL), *fresh = NULL;
    cucore_event *event = kept_event(&s);
    bool done = false;
    begin_capture(s.home);
    WRITE(&s, s.home, s.result);
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_upload(s.home, graph));
    queue_fill(&s, idle, finished, 1);
    CHECK_OK(cucore_stream_record(idle, event));
    finish_unnoticed(&s, idle);

    watch_start(&s);
    NO_WAIT(cucore_event_query(event, &done));
    NO_WAIT(cucore_stream_query(idle, &done));
    NO_WAIT_VOID(cucore_release(finished));
    NO_WAIT(cucore_buffer_create(NULL, SMALL, s.home, &fresh));
    NO_WAIT(TRY_LAUNCH(&s, s.fill, fresh, 0U, 0));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_fill(s.other, cucore_span_of(s.result), "", 1));
    NO_WAIT_VOID(cucore_release(fresh));
    NO_WAIT_VOID(cucore_collect());
    watch_stop();

    CHECK(done);
    CHECK_WARNED("race on bytes 0 to 4096 of buffer \"result\"");
    validated_scene_close(&s);
}

TEST(validation_makes_no_stream_wait_for_the_one_that_it_races_with) {
    scene s = validated_scene_open();
    gate_close(s.gate, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, s.result, 1);
    queue_fill(&s, s.other, s.result, 2);
    CHECK_OK(cucore_stream_sync(s.other));
    gate_open(s.gate);
    CHECK(holds_words(s.home, s.result, 1));
    CHECK_WARNED("race on");
    validated_scene_close(&s);
}
