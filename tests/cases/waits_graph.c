/* Captures and graphs do not wait for the GPU, unless they instantiate. */
#include "waits_support.h"

/* A graph that fills the scene's result, and that has an executable. */
static cucore_graph *filling_graph(scene *s, unsigned value) {
    begin_capture(s->home);
    queue_fill(s, s->home, s->result, value);
    cucore_graph *graph = rig_keep(&s->rig, end_capture(s->home));
    CHECK_OK(cucore_graph_instantiate(graph, NULL));
    return graph;
}

TEST_BEHIND_GATES(capturing_does_not_wait) {
    scene s = scene_open();
    cucore_buffer *outside, *inside;
    cucore_graph *graph;
    cucore_mr_stats stats;
    cucore_mr *graph_memory;
    bool capturing;
    /* This creates the stream on which a capture allocates. */
    CHECK_OK(cucore_context_warm_up(s.context, 0));

    watch_start(&s);
    NO_WAIT(cucore_mr_create_graph(s.context, NULL, &graph_memory));
    NO_WAIT(cucore_stream_begin_capture(s.home, NULL));
    NO_WAIT(cucore_stream_query_capture(s.home, &capturing));
    NO_WAIT_CHECK(cucore_stream_graph(s.home) != NULL);
    NO_WAIT_BUT_FOR_PRIVATE_STREAM(cucore_buffer_create(NULL, SMALL, s.home, &outside));
    NO_WAIT(cucore_buffer_create(graph_memory, SMALL, s.home, &inside));
    if (inside)
        NO_WAIT(cucore_launch(s.home, s.fill, cucore_cover(WORDS),
                              CUCORE_ARGS(inside, 6u, (int)WORDS)));
    NO_WAIT(cucore_copy(s.home, cucore_span_of(outside), cucore_span_of(inside)));
    NO_WAIT(cucore_copy(s.home, cucore_span_of(s.result), cucore_span_of(outside)));
    NO_WAIT_VOID(cucore_release(inside));
    NO_WAIT_VOID(cucore_release(outside));
    NO_WAIT(cucore_stream_end_capture(s.home, &graph));
    watch_stop();

    CHECK(capturing);
    CHECK_EQ(result_of(&s, graph), 6);
    cucore_release(graph);
    cucore_release(graph_memory);
    CHECK_OK(cucore_context_sync(s.context));

    /* The launch has left idle memory for the trim to give back. */
    watch_start(&s);
    NO_WAIT(cucore_device_trim_graph_memory(0));
    NO_WAIT(cucore_device_get_graph_memory(0, &stats));
    NO_WAIT_CHECK(stats.in_use == 0);
    watch_stop();

    scene_close(&s);
}

TEST_BEHIND_GATES(launching_and_updating_an_instantiated_graph_do_not_wait) {
    scene s = scene_open();
    cucore_graph *graph = filling_graph(&s, 1), *source = filling_graph(&s, 2);
    bool updated_in_place, recaptured_in_place;
    drv_graph_exec executable;

    watch_start(&s);
    NO_WAIT(cucore_graph_get_executable(source, &executable));
    NO_WAIT(cucore_graph_upload(s.home, source));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_graph_update(graph, source, &updated_in_place));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_stream_begin_capture(s.home, NULL));
    NO_WAIT(
        cucore_launch(s.home, s.fill, cucore_cover(WORDS), CUCORE_ARGS(s.result, 3u, (int)WORDS)));
    NO_WAIT(cucore_graph_update_from_capture(graph, s.home, &recaptured_in_place));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    watch_stop();

    CHECK(executable && updated_in_place && recaptured_in_place);
    CHECK(holds_words(s.home, s.result, 3));
    scene_close(&s);
}

static void needs_driver(int version, const char *why) {
    NEEDS_DEVICE();
    if (driver_version() < version) SKIP(why);
}

TEST_BEHIND_GATES(changing_an_instantiated_graph_does_not_wait) {
    needs_driver(12020, "needs driver 12.2");
    scene s = scene_open();
    cucore_graph *graph = kept_graph(&s);
    cucore_node *first = add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
    cucore_node *last =
        add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 2u), AFTER(first)));
    CHECK_EQ(result_of(&s, graph), 2);
    size_t instantiations = calls_to("cuGraphInstantiateWithFlags");

    watch_start(&s);
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_graph_set_node(graph, first, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u))));
    NO_WAIT(cucore_graph_enable_node(graph, last, false));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    watch_stop();

    CHECK_EQ(calls_to("cuGraphInstantiateWithFlags"), instantiations);
    CHECK(holds_words(s.home, s.result, 3));
    scene_close(&s);
}

TEST_BEHIND_GATES(building_a_graph_does_not_wait) {
    needs_driver(12020, "needs driver 12.2");
    scene s = scene_open();
    cucore_node *fill, *empty, *twin, *before, *after;
    cucore_graph *graph, *copy, *wrapper;
    cucore_node_kind kind;
    drv_graph handle;
    size_t count;
    CHECK_RAW(raw()->cuGraphCreate(&handle, 0));
    CHECK(harness_os_enter_new_folder("graph "));

    watch_start(&s);
    NO_WAIT(cucore_graph_from_handle(s.context, handle, cucore_owned(), &wrapper));
    NO_WAIT_CHECK(cucore_graph_handle(wrapper) == handle);
    NO_WAIT(cucore_graph_create(s.context, NULL, &graph));
    NO_WAIT_CHECK(cucore_graph_context(graph) == s.context);
    NO_WAIT(cucore_graph_add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 4u)), &fill));
    NO_WAIT(cucore_graph_add_node(graph, NODE(EMPTY, .after_count = 0), &empty));
    NO_WAIT(cucore_graph_add_dependency(graph, fill, empty));
    NO_WAIT(cucore_graph_list_dependencies(graph, empty, &before, 1, &count));
    NO_WAIT(cucore_graph_list_dependents(graph, fill, &after, 1, &count));
    NO_WAIT_CHECK(before == fill && after == empty);
    NO_WAIT(cucore_graph_remove_dependency(graph, fill, empty));
    NO_WAIT(cucore_graph_remove_node(graph, empty));
    NO_WAIT(cucore_graph_from_graph(graph, NULL, &copy));
    NO_WAIT(cucore_graph_find_copied_node(copy, fill, &twin));
    NO_WAIT(cucore_graph_get_node_kind(copy, twin, &kind));
    NO_WAIT(cucore_graph_list_nodes(copy, NULL, 0, &count));
    NO_WAIT(cucore_graph_write_dot(copy, "graph.dot", 0));
    NO_WAIT_VOID(cucore_release(wrapper));
    NO_WAIT_VOID(cucore_release(graph));
    watch_stop();

    CHECK(harness_os_leave_folder());
    CHECK(kind == CUCORE_NODE_KERNEL && count == 1);
    CHECK_EQ(result_of(&s, copy), 4);
    cucore_release(copy);
    scene_close(&s);
}

TEST_BEHIND_GATES(allocation_and_conditional_nodes_do_not_wait) {
    needs_driver(12030, "needs driver 12.3");
    scene s = scene_open();
    cucore_graph *allocating = kept_graph(&s), *branching = kept_graph(&s), *body;
    cucore_node *allocation, *branch;
    uint64_t condition;
    cucore_span span;

    watch_start(&s);
    NO_WAIT(cucore_graph_add_node(allocating, NODE(ALLOCATE, .size = SMALL), &allocation));
    NO_WAIT(cucore_graph_get_allocation(allocating, allocation, &span));
    NO_WAIT(cucore_graph_add_condition(branching, 1, &condition));
    NO_WAIT(cucore_graph_add_node(branching, NODE(IF, .condition = condition), &branch));
    NO_WAIT(cucore_graph_from_body(branching, branch, 0, &body));
    NO_WAIT(cucore_graph_add_node(body, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 8u)), NULL));
    watch_stop();

    CHECK_EQ(span.size, SMALL);
    CHECK_EQ(result_of(&s, branching), 8);
    cucore_release(body);
    scene_close(&s);
}

TEST_BEHIND_GATES(inputs_uses_and_questions_about_nodes_do_not_wait) {
    scene s = scene_open();
    cucore_graph *graph = kept_graph(&s);
    cucore_input *value, *spare;
    cucore_kernel *kernel;
    const char *name;
    CHECK_OK(cucore_input_create(CUCORE_ARG(1u), &value));
    cucore_node *node = add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, value)));
    CHECK_OK(cucore_graph_instantiate(graph, NULL));

    watch_start(&s);
    NO_WAIT(cucore_input_create(CUCORE_ARG(s.result), &spare));
    NO_WAIT_CHECK(cucore_arg_input(value).size == sizeof(unsigned));
    NO_WAIT(cucore_input_set(value, CUCORE_ARG(2u)));
    NO_WAIT(cucore_graph_launch(s.home, graph));
    NO_WAIT(cucore_graph_get_node_kernel(graph, node, &kernel));
    NO_WAIT(cucore_graph_get_node_name(graph, node, &name));
    NO_WAIT_CHECK(cucore_use(s.home, s.result) == cucore_use(s.other, s.result));
    NO_WAIT(cucore_object_mark_used(s.fill, s.home));
    watch_stop();

    CHECK(holds_words(s.home, s.result, 2));
    CUCORE_RELEASE(value, spare);
    scene_close(&s);
}
