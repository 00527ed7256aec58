/* Arguments that change between launches of a graph. */
#include "core_support.h"

static cucore_input *kept_input(scene *s, cucore_arg value) {
    cucore_input *input;
    CHECK_OK(cucore_input_create(value, &input));
    return rig_keep(&s->rig, input);
}

static void fill_with(const scene *s, cucore_stream *stream, cucore_input *value) {
    CHECK_OK(cucore_launch(stream, s->fill, cucore_cover(WORDS),
                           CUCORE_ARGS(s->result, value, (int)WORDS)));
}

static cucore_graph *captured_fill(const scene *s, cucore_input *value) {
    begin_capture(s->home);
    fill_with(s, s->home, value);
    return end_capture(s->home);
}

/* Checks that several launches in a row each get the value that the input has then. */
static void check_follows(const scene *s, cucore_graph *graph, cucore_input *value) {
    static unsigned next = 100;
    for (int i = 0; i < 4; i++) {
        next++;
        CHECK_OK(cucore_input_set(value, CUCORE_ARG(next)));
        CHECK_EQ(result_of(s, graph), next);
    }
    CHECK_EQ(result_of(s, graph), next);
}

TEST(an_eager_launch_reads_an_input_at_the_call) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    cucore_input *value = kept_input(&s, CUCORE_ARG(7u)),
                 *source = kept_input(&s, CUCORE_ARG(buffer));
    cucore_release(buffer);
    gate_close(s.gate, cucore_stream_handle(s.home));
    CHECK_OK(
        cucore_launch(s.home, s.fill, cucore_cover(WORDS), CUCORE_ARGS(source, value, (int)WORDS)));
    CHECK_OK(cucore_launch(s.home, s.copy, cucore_cover(WORDS),
                           CUCORE_ARGS(s.result, source, (int)WORDS)));
    CHECK_OK(cucore_input_set(value, CUCORE_ARG(8u)));
    CHECK_OK(cucore_input_set(source, CUCORE_ARG(s.result)));
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    CHECK(holds_words(s.home, s.result, 7));
    CHECK_EQ(atomic_load(&owner.releases), 1);
    scene_close(&s);
}

TEST(captured_and_added_nodes_follow_an_input_whatever_their_attributes) {
    scene s = scene_open();
    cucore_input *value = kept_input(&s, CUCORE_ARG(1u));
    const cucore_launch_config configs[] = {{.threads = WORDS},
                                            {.threads = WORDS, .cooperative = true},
                                            {.threads = WORDS, .priority = -1},
                                            {.threads = WORDS, .programmatic = true}};
    for (size_t i = 0; i < LENGTH(configs); i++) {
        cucore_node_options node = *NODE(KERNEL, OVER_WORDS(s.fill, s.result, value));
        node.config = configs[i];
        begin_capture(s.home);
        CHECK_OK(
            cucore_launch(s.home, rig_kernel(&s.rig, "empty"), cucore_cover(1), CUCORE_NO_ARGS));
        CHECK_OK(cucore_launch(s.home, s.fill, node.config, node.args));
        CHECK_OK(cucore_input_set(value, CUCORE_ARG(2u)));
        cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
        CHECK_EQ(result_of(&s, graph), 2);
        check_follows(&s, graph, value);
        if (configs[i].programmatic) continue;
        graph = kept_graph(&s);
        add_node(graph, &node);
        check_follows(&s, graph, value);
    }
    scene_close(&s);
}

TEST(pending_launches_keep_the_values_that_they_were_given) {
    enum { LAUNCHES = 20 };
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_input *value = kept_input(&s, CUCORE_ARG(0u)), *count = kept_input(&s, CUCORE_ARG(0));
    begin_capture(s.home);
    for (int i = 0; i < 3; i++)
        CHECK_OK(
            cucore_launch(s.home, add, cucore_cover(WORDS), CUCORE_ARGS(s.result, value, count)));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_upload(s.home, graph));
    gate_close(s.gate, cucore_stream_handle(s.home));
    for (unsigned i = 1; i <= LAUNCHES; i++) {
        CHECK_OK(cucore_input_set(value, CUCORE_ARG(i)));
        CHECK_OK(cucore_input_set(count, CUCORE_ARG(i % 2 ? (int)WORDS : 0)));
        CHECK_OK(cucore_graph_launch(s.home, graph));
    }
    gate_open(s.gate);
    CHECK(holds_words(s.home, s.result, 3 * (LAUNCHES / 2) * (LAUNCHES / 2)));
    scene_close(&s);
}

TEST(an_input_takes_a_struct) {
    scene s = scene_open();
    struct by_value value = {0};
    struct every_type_result seen;
    cucore_input *input = kept_input(&s, CUCORE_BY_VALUE(value));
    cucore_graph *graph = kept_graph(&s);
    add_node(graph,
             NODE(KERNEL, .kernel = rig_kernel(&s.rig, "every_type"), .config = cucore_cover(1),
                  .args = CUCORE_ARGS((char)1, (short)2, 3, 4ll, 5.0f, 6.0, (bool)true, input,
                                      s.result)));
    for (int i = 1; i <= 2; i++) {
        value.wide = i;
        CHECK_OK(cucore_input_set(input, CUCORE_BY_VALUE(value)));
        CHECK_OK(cucore_graph_launch(s.home, graph));
        read_back(s.home, s.result, &seen, sizeof seen);
        CHECK(seen.v.wide == i && seen.ll == 4);
    }
    scene_close(&s);
}

TEST(copies_parents_and_updates_of_a_graph_follow_its_inputs) {
    scene s = scene_open();
    cucore_input *value = kept_input(&s, CUCORE_ARG(1u));
    cucore_graph *graph = captured_fill(&s, value), *copy, *grandparent_copy;
    cucore_graph *parent = kept_graph(&s), *grandparent = kept_graph(&s);
    bool in_place;
    check_follows(&s, graph, value);
    CHECK_OK(cucore_graph_from_graph(graph, NULL, &copy));
    add_node(parent, NODE(CHILD, .child = graph));
    add_node(grandparent, NODE(CHILD, .child = parent));
    CHECK_OK(cucore_graph_from_graph(grandparent, NULL, &grandparent_copy));
    cucore_release(graph);
    cucore_graph *followers[] = {copy, parent, grandparent, grandparent_copy};
    CHECK_OK(cucore_input_set(value, CUCORE_ARG(5u)));
    for (size_t i = 0; i < LENGTH(followers); i++) CHECK_EQ(result_of(&s, followers[i]), 5);
    for (size_t i = 0; i < LENGTH(followers); i++) check_follows(&s, followers[i], value);

    begin_capture(s.home);
    fill_with(&s, s.home, value);
    CHECK_OK(cucore_input_set(value, CUCORE_ARG(6u)));
    CHECK_OK(cucore_graph_update_from_capture(copy, s.home, &in_place));
    CHECK(in_place);
    CHECK_EQ(result_of(&s, copy), 6);
    check_follows(&s, copy, value);
    CHECK_OK(cucore_graph_update(parent, grandparent, NULL));
    check_follows(&s, parent, value);
    CUCORE_RELEASE(copy, grandparent_copy);
    scene_close(&s);
}

TEST(a_graph_keeps_following_through_its_other_changes) {
    scene s = scene_open();
    cucore_input *first = kept_input(&s, CUCORE_ARG(1u)), *second = kept_input(&s, CUCORE_ARG(2u));
    cucore_graph *graph = kept_graph(&s);
    cucore_node *node = add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, first)));
    check_follows(&s, graph, first);
    CHECK_OK(cucore_input_set(first, CUCORE_ARG(3u)));
    CHECK_EQ(result_of(&s, graph), 3);
    /* The new executable is made from the definition, which the launches have not changed. */
    cucore_node *extra = add_node(graph, NODE(EMPTY));
    CHECK_EQ(result_of(&s, graph), 3);
    CHECK_OK(cucore_graph_remove_node(graph, extra));
    CHECK_OK(
        cucore_graph_set_node(graph, node, NODE(KERNEL, OVER_WORDS(s.fill, s.result, second))));
    CHECK_OK(cucore_input_set(first, CUCORE_ARG(4u)));
    CHECK_EQ(result_of(&s, graph), 2);
    check_follows(&s, graph, second);
    CHECK_OK(cucore_graph_enable_node(graph, node, false));
    CHECK_OK(cucore_input_set(second, CUCORE_ARG(5u)));
    CHECK_EQ(result_of(&s, graph), 0);
    CHECK_OK(cucore_graph_enable_node(graph, node, true));
    CHECK_EQ(result_of(&s, graph), 5);
    CHECK_OK(cucore_graph_set_node(graph, node, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 9u))));
    CHECK_OK(cucore_input_set(second, CUCORE_ARG(6u)));
    CHECK_EQ(result_of(&s, graph), 9);
    scene_close(&s);
}

TEST(a_replaced_buffer_goes_once_the_launches_that_used_it_have_finished) {
    scene s = scene_open();
    counting_owner captured = {0}, launched = {0}, latest = {0};
    cucore_buffer *buffers[] = {counted_buffer(&s, &captured, NULL),
                                counted_buffer(&s, &launched, NULL),
                                counted_buffer(&s, &latest, NULL)};
    cucore_input *target;
    cucore_graph *copy;
    CHECK_OK(cucore_input_create(CUCORE_ARG(buffers[0]), &target));
    begin_capture(s.home);
    CHECK_OK(
        cucore_launch(s.home, s.fill, cucore_cover(WORDS), CUCORE_ARGS(target, 1u, (int)WORDS)));
    cucore_graph *graph = end_capture(s.home);
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(buffers[1])));
    CUCORE_RELEASE(buffers[0], buffers[1]);
    CHECK_EQ(atomic_load(&captured.releases), 1);

    CHECK_OK(cucore_graph_upload(s.other, graph));
    gate_close(s.gate, cucore_stream_handle(s.other));
    CHECK_OK(cucore_graph_launch(s.other, graph));
    CHECK_OK(cucore_graph_from_graph(graph, NULL, &copy));
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(buffers[2])));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    let_work_run();
    CHECK_EQ(atomic_load(&launched.releases), 0);
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.other));
    await_count(&launched.releases, 1);

    CHECK_OK(cucore_input_set(target, CUCORE_ARG(s.result)));
    CUCORE_RELEASE(buffers[2], target);
    sync_context(s.context);
    CHECK_EQ(atomic_load(&latest.releases), 0);
    CUCORE_RELEASE(graph, copy);
    await_count(&latest.releases, 1);
    scene_close(&s);
}

TEST(a_removed_node_lets_go_of_its_inputs_value_at_the_next_launch) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    cucore_graph *graph = kept_graph(&s);
    cucore_input *target;
    CHECK_OK(cucore_input_create(CUCORE_ARG(buffer), &target));
    add_node(graph, NODE(EMPTY));
    cucore_node *node = add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, target, 1u)));
    CUCORE_RELEASE(buffer, target);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_graph_remove_node(graph, node));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_stream_sync(s.home));
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_launch_waits_for_the_allocation_of_an_inputs_new_buffer) {
    scene s = scene_open();
    cucore_input *target = kept_input(&s, CUCORE_ARG(s.result));
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, target, 7u)));
    CHECK_OK(cucore_graph_launch(s.other, graph));
    cucore_buffer *former = finished_buffer(&s, s.home, 0);
    hold_up(&s, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, former, 1);
    cucore_release(former);
    cucore_buffer *buffer = rig_keep(&s.rig, new_buffer(s.home, SMALL));
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(buffer)));
    CHECK_OK(cucore_graph_launch(s.other, graph));
    sync_context(s.context);
    CHECK(holds_words(s.home, buffer, 7));
    scene_close(&s);
}

TEST(a_replaced_piece_is_not_reused_before_its_launch_wherever_that_is) {
    scene s = scene_open();
    cucore_input *source = kept_input(&s, CUCORE_ARG(s.result));
    cucore_buffer *scratch = rig_buffer(&s.rig, SMALL);
    cucore_input *target = kept_input(&s, CUCORE_ARG(s.result));
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, NODE(KERNEL, OVER_WORDS(s.copy, target, source)));
    for (unsigned away = 0; away < 2; away++) {
        cucore_stream *stream = away ? s.other : s.home;
        cucore_buffer *buffer = finished_buffer(&s, s.home, 5 + away);
        CHECK_OK(cucore_input_set(source, CUCORE_ARG(buffer)));
        CHECK_OK(cucore_input_set(target, CUCORE_ARG(s.result)));
        cucore_release(buffer);
        hold_up(&s, cucore_stream_handle(stream));
        CHECK_OK(cucore_graph_launch(stream, graph));
        CHECK_OK(cucore_input_set(source, CUCORE_ARG(scratch)));
        CHECK_OK(cucore_input_set(target, CUCORE_ARG(scratch)));
        CHECK_OK(cucore_graph_launch(stream, graph));
        reuse_memory(&s, s.home);
        CHECK(holds_words(stream, s.result, 5 + away));
    }
    scene_close(&s);
}

TEST(a_lent_executable_has_the_values_of_when_it_was_asked_for) {
    scene s = scene_open();
    cucore_input *value = kept_input(&s, CUCORE_ARG(1u));
    cucore_graph *graph = rig_keep(&s.rig, captured_fill(&s, value));
    drv_graph_exec executable;
    CHECK_EQ(result_of(&s, graph), 1);
    CHECK_OK(cucore_input_set(value, CUCORE_ARG(2u)));
    CHECK_OK(cucore_graph_get_executable(graph, &executable));
    CHECK_OK(cucore_input_set(value, CUCORE_ARG(3u)));
    engine_launch(&s, executable, cucore_stream_handle(s.home));
    CHECK(holds_words(s.home, s.result, 2));
    scene_close(&s);
}

TEST(an_input_is_refused_in_someone_elses_capture) {
    scene s = scene_open();
    cucore_input *value = kept_input(&s, CUCORE_ARG(1u));
    engine_begin_capture(&s, cucore_stream_handle(s.home), DRV_STREAM_CAPTURE_MODE_GLOBAL);
    watch_foreign_graph(&s, s.home);
    CHECK_UNSUPPORTED(cucore_launch(s.home, s.fill, cucore_cover(WORDS),
                                    CUCORE_ARGS(s.result, value, (int)WORDS)),
                      "someone else's capture");
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&s, cucore_stream_handle(s.home))));
    scene_close(&s);
}

TEST(an_input_refuses_what_is_no_value_and_keeps_its_own) {
    static const char huge[32765];
    scene s = scene_open();
    cucore_input *input = STALE, *value = kept_input(&s, CUCORE_ARG(4u));
    CHECK_INVALID(cucore_input_create((cucore_arg){0}, &input),
                  "not made by a cucore_arg constructor");
    CHECK_EQ(input, NULL);
    CHECK_INVALID(cucore_input_create(CUCORE_ARG(1), NULL), "input is NULL");
    CHECK_INVALID(cucore_input_create(CUCORE_ARG(value), &input), "an input itself");
    CHECK_INVALID(cucore_input_create(cucore_arg_buffer(NULL), &input), "value is a NULL buffer");
    CHECK_INVALID(cucore_input_create(cucore_arg_bytes(huge, 0), &input), "from 1 to 32764");
    CHECK_INVALID(cucore_input_create(CUCORE_BY_VALUE(huge), &input), "from 1 to 32764");
    CHECK_INVALID(cucore_input_set(value, CUCORE_ARG(1.0)),
                  "8 bytes, but the input was created with 4");
    CHECK_INVALID(cucore_input_set(NULL, CUCORE_ARG(1)), "input is NULL");
    CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1),
                                CUCORE_ARGS(s.result, cucore_arg_input(NULL), 1)),
                  "argument 2 is a NULL or released object");
    CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(value, 1u, 1)),
                  "has 4 bytes");
    fill_with(&s, s.home, value);
    CHECK(holds_words(s.home, s.result, 4));
    scene_close(&s);
}

TEST(a_launch_refuses_an_input_that_has_come_to_be_ordinary_host_memory) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_buffer *on_host;
    cucore_input *target = kept_input(&s, CUCORE_ARG(s.result));
    cucore_graph *graph = kept_graph(&s);
    add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, target, 7u)));
    CHECK_OK(cucore_graph_instantiate(graph, NULL));
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), SMALL, NULL, &on_host));
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(on_host)));
    CHECK_INVALID(cucore_graph_launch(s.home, graph), "ordinary host memory");
    CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(target, 1u, 1)),
                  "ordinary host memory");
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(s.result)));
    CHECK_EQ(result_of(&s, graph), 7);
    cucore_release(on_host);
    scene_close(&s);
}
