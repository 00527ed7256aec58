/* Races inside captures and graphs, and between a graph's launch and other work. */
#include "validation_support.h"

#define WRITER(s, target, ...)                                   \
    NODE(KERNEL, .kernel = (s)->fill, .config = cucore_cover(1), \
         .args = CUCORE_ARGS(target, 0U, 0), __VA_ARGS__)
#define READER(s, source, ...)                                   \
    NODE(KERNEL, .kernel = (s)->copy, .config = cucore_cover(1), \
         .args = CUCORE_ARGS(NULL, source, 0), __VA_ARGS__)
#define FIRST .after_count = 0

static void follow(cucore_stream *stream, cucore_stream *other) {
    CHECK_OK(cucore_stream_wait_stream(stream, other));
}

static void run(const scene *s, cucore_graph *graph) {
    CHECK_OK(cucore_graph_launch(s->home, graph));
    CHECK_OK(cucore_stream_sync(s->home));
}

static cucore_graph *captured_write(scene *s, cucore_arg target) {
    begin_capture(s->home);
    kernel_writes(s, s->home, target);
    return rig_keep(&s->rig, end_capture(s->home));
}

/* Says whether a launch at home races with a read of the buffer on the other stream. */
static bool graph_writes(const scene *s, cucore_graph *graph, cucore_buffer *buffer) {
    start_afresh(s);
    CHECK_OK(cucore_graph_launch(s->home, graph));
    CHECK_QUIET();
    READ(s, s->other, buffer);
    if (!warning_count()) return false;
    CHECK_WARNED("in a graph on stream \"home", "may still be writing");
    return true;
}

/* ---- Captures ---- */

static void fork_and_race_on_one_of_two(scene *s, cucore_buffer *ordered) {
    WRITE(s, s->home, ordered);
    follow(s->other, s->home);
    WRITE(s, s->home, s->result);
    READ(s, s->other, ordered);
    CHECK_QUIET();
    READ(s, s->other, s->result);
    CHECK_WARNED("buffer \"result\"", "in a graph, captured on stream \"other\", reads what",
                 "cucore_stream_wait_stream for stream \"other\" to follow stream \"home\"");
    follow(s->home, s->other);
    WRITE(s, s->home, ordered);
}

TEST(a_race_in_a_capture_is_reported_as_it_is_made_and_not_again) {
    scene s = validated_scene_open();
    cucore_buffer *ordered = named_buffer(&s, "ordered");
    begin_capture(s.home);
    fork_and_race_on_one_of_two(&s, ordered);
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    run(&s, graph);
    run(&s, graph);
    validated_scene_close(&s);
}

TEST(a_race_in_someone_elses_capture_is_reported) {
    scene s = validated_scene_open();
    cucore_buffer *ordered = named_buffer(&s, "ordered");
    drv_stream handle = cucore_stream_handle(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    engine_begin_capture(&s, handle, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    watch_foreign_graph(&s, s.home);
    fork_and_race_on_one_of_two(&s, ordered);
    engine_destroy(&s, engine_instantiate(&s, engine_end_capture(&s, handle)));
    validated_scene_close(&s);
}

TEST(raw_events_make_an_order_in_a_capture) {
    scene s = validated_scene_open();
    drv_event event = cucore_event_handle(kept_event(&s));
    begin_capture(s.home);
    follow(s.other, s.home);
    WRITE(&s, s.home, s.result);
    push_context(&s);
    CHECK_RAW(raw()->cuEventRecord(event, cucore_stream_handle(s.home)));
    CHECK_RAW(raw()->cuStreamWaitEvent(cucore_stream_handle(s.other), event, 0));
    pop_context();
    READ(&s, s.other, s.result);
    follow(s.home, s.other);
    run(&s, rig_keep(&s.rig, end_capture(s.home)));
    validated_scene_close(&s);
}

TEST(captured_work_does_not_race_with_eager_work_or_with_another_capture) {
    scene s = validated_scene_open();
    WRITE(&s, s.other, s.result);
    captured_write(&s, CUCORE_ARG(s.result));
    captured_write(&s, CUCORE_ARG(s.result));
    WRITE(&s, s.other, s.result);
    validated_scene_close(&s);
}

static cucore_status race_and_end_the_loop(cucore_stream *stream, void *user) {
    scene *s = user;
    follow(s->other, stream);
    READ(s, s->other, bytes_of(s->result, 8, 16));
    WRITE(s, stream, bytes_of(s->result, 8, 16));
    follow(stream, s->other);
    return cucore_fill(stream, bytes_of(s->result, 0, 4), "", 1);
}

TEST(the_nodes_of_a_loop_are_compared_with_each_other) {
    NEEDS_DEVICE();
    if (driver_version() < 12030) SKIP("needs conditional nodes");
    scene s = validated_scene_open();
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 1);
    CHECK_OK(cucore_stream_while(s.home, bytes_of(s.result, 0, 4), race_and_end_the_loop, &s));
    WRITE(&s, s.home, s.result);
    CHECK_WARNED("bytes 8 to 16");
    run(&s, rig_keep(&s.rig, end_capture(s.home)));
    validated_scene_close(&s);
}

/* ---- Nodes ---- */

TEST(a_race_between_nodes_is_reported_at_the_first_launch) {
    scene s = validated_scene_open();
    cucore_buffer *spare = named_buffer(&s, "spare");
    cucore_graph *graph = kept_graph(&s);
    cucore_node *writer = add_node(graph, WRITER(&s, s.result, FIRST));
    cucore_node *between = add_node(graph, NODE(EMPTY, AFTER(writer)));
    add_node(graph, READER(&s, s.result, AFTER(between)));
    add_node(graph, NODE(COPY, AFTER(writer), .target = cucore_span_of(spare),
                         .source = cucore_span_of(s.result)));
    run(&s, graph);
    CHECK_QUIET();

    add_node(graph, NODE(FILL, AFTER(between), .target = bytes_of(spare, 8, 16), .pattern = "a",
                         .pattern_size = 1));
    CHECK_QUIET();
    run(&s, graph);
    CHECK_WARNED("cucore_graph_launch: race on bytes 8 to 16 of buffer \"spare\"",
                 "a fill in a graph", "a copy in a graph", "cucore_graph_add_dependency");
    validated_scene_close(&s);
}

TEST(a_graph_is_checked_by_its_edges_as_they_are_at_the_launch) {
    scene s = validated_scene_open();
    cucore_graph *graph = kept_graph(&s);
    cucore_node *reader = add_node(graph, READER(&s, s.result, FIRST));
    cucore_node *writer = add_node(graph, WRITER(&s, s.result, FIRST));
    CHECK_OK(cucore_graph_add_dependency(graph, writer, reader));
    run(&s, graph);
    CHECK_QUIET();
    CHECK_OK(cucore_graph_remove_dependency(graph, writer, reader));
    CHECK_OK(cucore_graph_upload(s.home, graph));
    run(&s, graph);
    CHECK_WARNED("buffer \"result\"");
    validated_scene_close(&s);
}

static void check_edits_are_followed(scene *s, cucore_graph *graph) {
    cucore_buffer *spare = named_buffer(s, "spare");
    cucore_node *node;
    size_t count;
    CHECK_OK(cucore_graph_list_nodes(graph, &node, 1, &count));
    CHECK(graph_writes(s, graph, s->result));
    CHECK_OK(cucore_graph_enable_node(graph, node, false));
    CHECK(!graph_writes(s, graph, s->result));
    CHECK_OK(cucore_graph_enable_node(graph, node, true));
    CHECK(graph_writes(s, graph, s->result));
    CHECK_OK(cucore_graph_set_node(graph, node, WRITER(s, spare, FIRST)));
    CHECK(!graph_writes(s, graph, s->result) && graph_writes(s, graph, spare));
    CHECK_OK(cucore_graph_remove_node(graph, node));
    CHECK(!graph_writes(s, graph, spare) && !graph_writes(s, graph, s->result));
    CHECK_OK(cucore_graph_update(graph, captured_write(s, CUCORE_ARG(spare)), NULL));
    CHECK(graph_writes(s, graph, spare) && !graph_writes(s, graph, s->result));
}

TEST(validation_follows_the_edits_of_an_added_node) {
    scene s = validated_scene_open();
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, WRITER(&s, s.result, FIRST));
    check_edits_are_followed(&s, graph);
    validated_scene_close(&s);
}

TEST(validation_follows_the_edits_of_a_captured_node) {
    scene s = validated_scene_open();
    check_edits_are_followed(&s, captured_write(&s, CUCORE_ARG(s.result)));
    validated_scene_close(&s);
}

static cucore_graph *copy_of(scene *s, cucore_graph *graph) {
    cucore_graph *copy;
    CHECK_OK(cucore_graph_from_graph(graph, NULL, &copy));
    return rig_keep(&s->rig, copy);
}

TEST(validation_follows_the_edits_of_a_copy_of_added_nodes) {
    scene s = validated_scene_open();
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, WRITER(&s, s.result, FIRST));
    check_edits_are_followed(&s, copy_of(&s, graph));
    CHECK(graph_writes(&s, graph, s.result));
    validated_scene_close(&s);
}

TEST(validation_follows_the_edits_of_a_copy_of_a_capture) {
    scene s = validated_scene_open();
    cucore_graph *graph = captured_write(&s, CUCORE_ARG(s.result));
    check_edits_are_followed(&s, copy_of(&s, graph));
    CHECK(graph_writes(&s, graph, s.result));
    validated_scene_close(&s);
}

TEST(a_child_is_one_node_with_all_its_accesses) {
    scene s = validated_scene_open();
    cucore_graph *child = captured_write(&s, CUCORE_ARG(s.result)), *parent = kept_graph(&s);
    cucore_node *first = add_node(parent, NODE(CHILD, .child = child));
    add_node(parent, NODE(CHILD, AFTER(first), .child = child));
    CHECK(graph_writes(&s, parent, s.result));
    start_afresh(&s);
    add_node(parent, READER(&s, s.result, AFTER(first)));
    run(&s, parent);
    CHECK_WARNED("buffer \"result\"", "cucore_graph_add_dependency");
    validated_scene_close(&s);
}

/* ---- Inputs ---- */

TEST(a_graph_accesses_the_buffer_that_its_input_has_at_the_launch) {
    scene s = validated_scene_open();
    cucore_buffer *spare = named_buffer(&s, "spare");
    cucore_input *input = kept_input(&s, CUCORE_ARG(s.result));
    cucore_graph *graph = captured_write(&s, CUCORE_ARG(input));
    CHECK(graph_writes(&s, graph, s.result) && !graph_writes(&s, graph, spare));
    CHECK_OK(cucore_input_set(input, CUCORE_ARG(spare)));
    CHECK(!graph_writes(&s, graph, s.result) && graph_writes(&s, graph, spare));
    validated_scene_close(&s);
}

TEST(nodes_race_on_one_input_but_not_on_two) {
    scene s = validated_scene_open();
    cucore_input *input = labelled(kept_input(&s, CUCORE_ARG(s.result)), "frame");
    cucore_input *second = kept_input(&s, CUCORE_ARG(s.result));
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, WRITER(&s, input, FIRST));
    add_node(graph, WRITER(&s, second, FIRST));
    CHECK_OK(cucore_input_set(second, CUCORE_ARG(named_buffer(&s, "spare"))));
    run(&s, graph);
    CHECK_QUIET();
    add_node(graph, READER(&s, input, FIRST));
    run(&s, graph);
    CHECK_WARNED("race on input \"frame\"");
    validated_scene_close(&s);
}

/* ---- A launch among other work ---- */

TEST(the_launch_of_a_graph_races_with_other_streams) {
    scene s = validated_scene_open();
    cucore_graph *graph = captured_write(&s, CUCORE_ARG(bytes_of(s.result, 8, 16)));
    READ(&s, s.other, s.result);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_WARNED("cucore_graph_launch: race on bytes 8 to 16 of buffer \"result\": kernel fill_u32 "
                 "(argument 1) in a graph on stream \"home\" writes what kernel copy_u32");

    start_afresh(&s);
    READ(&s, s.other, s.result);
    follow(s.home, s.other);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_graph_launch(s.other, graph)); /* The driver runs it after the first. */
    CHECK_QUIET();
    CHECK_OK(cucore_graph_launch(s.home, copy_of(&s, graph)));
    CHECK_WARNED("bytes 8 to 16");
    validated_scene_close(&s);
}

TEST(the_event_nodes_of_a_graph_make_an_order) {
    scene s = validated_scene_open();
    cucore_event *ready = kept_event(&s), *done = kept_event(&s);
    cucore_graph *graph = kept_graph(&s);
    cucore_node *wait = add_node(graph, NODE(WAIT, .event = ready));
    cucore_node *writer = add_node(graph, WRITER(&s, s.result, AFTER(wait)));
    add_node(graph, NODE(RECORD, AFTER(writer), .event = done));
    for (int i = 0; i < 2; i++) {
        READ(&s, s.other, s.result);
        CHECK_OK(cucore_stream_record(s.other, ready));
        CHECK_OK(cucore_graph_launch(s.home, graph));
        CHECK_OK(cucore_stream_wait_event(s.other, done));
    }
    CHECK_QUIET();
    READ(&s, s.other, s.result);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_WARNED("buffer \"result\"");
    validated_scene_close(&s);
}
