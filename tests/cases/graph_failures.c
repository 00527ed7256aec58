/* Graphs, with each allocation and driver call failed in turn. */
#include "graph_support.h"
#include "safety_trial.h"

static counting_owner calls;

static void build_change_and_update(void) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_graph *g, *copy;
    cucore_node *fill, *call, *call_twin;
    unsigned value = 1;
    size_t count;
    calls.retains = calls.releases = 0;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(buffer, cucore_buffer_create(NULL, SMALL, stream, &buffer));
    cucore_node_options filling =
        *NODE(FILL, .target = cucore_span_of(buffer), .pattern = &value, .pattern_size = 4);
    MAKE(g, cucore_graph_create(context, NULL, &g));
    MAKE(fill, cucore_graph_add_node(g, &filling, &fill));
    MAKE(call,
         cucore_graph_add_node(
             g, NODE(CALL, .function = count_retain, .argument = &calls, .release = count_release),
             &call));
    STEP(cucore_graph_add_dependency(g, fill, call)) continue;
    STEP(cucore_graph_instantiate(g, NULL)) continue;
    STEP(cucore_graph_enable_node(g, fill, false)) continue;
    STEP(cucore_graph_enable_node(g, fill, true)) continue;
    value = 2;
    STEP(cucore_graph_set_node(g, fill, &filling)) continue;
    STEP(cucore_graph_launch(stream, g)) continue;
    MAKE(copy, cucore_graph_from_graph(g, NULL, &copy));
    MAKE(call_twin, cucore_graph_find_copied_node(copy, call, &call_twin));
    STEP(cucore_graph_update(g, copy, NULL)) continue;
    STEP(cucore_graph_launch(stream, g)) continue;
    STEP(cucore_graph_add_node(copy, NODE(CHILD, .child = g), NULL)) continue;
    STEP(cucore_graph_remove_node(copy, call_twin)) continue;
    STEP(cucore_graph_update(g, copy, NULL)) continue;
    STEP(cucore_graph_list_nodes(g, NULL, 0, &count)) continue;
    CHECK_EQ(count, 2);
    STEP(cucore_stream_sync(stream)) continue;
    value = 0;
    STEP(cucore_copy(stream, cucore_span_raw(&value, 4), cucore_span_slice(filling.target, 0, 4)))
    continue;
    STEP(cucore_stream_sync(stream)) continue;
    CHECK_EQ(value, 2);
    cucore_release(copy);
    cucore_release(g);
    cucore_release(buffer);
    cucore_release(stream);
    cucore_release(context);
}

static void check_calls(void) {
    CHECK_EQ(atomic_load(&calls.retains), 2);
    CHECK_EQ(atomic_load(&calls.releases), 1);
}

FAIL_IN_TURN(graph_editing, .run = build_change_and_update, .check = check_calls)

static void allocate_and_branch(void) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_graph *g, *body;
    cucore_node *allocation, *branch;
    cucore_span span;
    uint64_t condition;
    const unsigned value = 7;
    unsigned seen = 0;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(g, cucore_graph_create(context, NULL, &g));
    MAKE(allocation, cucore_graph_add_node(g, NODE(ALLOCATE, .size = sizeof value), &allocation));
    STEP(cucore_graph_get_allocation(g, allocation, &span)) continue;
    STEP(cucore_graph_add_condition(g, 1, &condition)) continue;
    MAKE(branch,
         cucore_graph_add_node(g, NODE(IF, .condition = condition, AFTER(allocation)), &branch));
    MAKE(body, cucore_graph_from_body(g, branch, 0, &body));
    STEP(cucore_graph_add_node(
        body, NODE(FILL, .target = span, .pattern = &value, .pattern_size = 4), NULL))
    continue;
    STEP(cucore_graph_launch(stream, g)) continue;
    STEP(cucore_copy(stream, cucore_span_raw(&seen, sizeof seen), span)) continue;
    STEP(cucore_stream_sync(stream)) continue;
    CHECK_EQ(seen, value);
    cucore_release(g);
    /* A failed destruction would leave two graphs, and the trial allows one. */
    UNFAILING(cucore_release(body), CHECK_OK(cucore_context_sync(context)));
    cucore_release(stream);
    cucore_release(context);
}

FAIL_IN_TURN(graph_branching, .run = allocate_and_branch)

TEST(graph_that_a_failed_change_spoiled_is_still_destroyed) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_graph *g = new_graph(&s);
    cucore_node_options options = *NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u));
    cucore_node *node = add_node(g, &options);
    options.config.cooperative = true;
    sim()->fail_call("cuGraphKernelNodeSetAttribute", 1, DRV_ERROR_UNKNOWN);
    CHECK_FAILS(cucore_graph_set_node(g, node, &options), CUCORE_ERROR_DRIVER, "SetAttribute");
    CHECK_INVALID(cucore_graph_launch(s.home, g), "failed change");
    cucore_release(g);
    CHECK_EQ(sim()->live(SIM_GRAPHS), 0);
    scene_close(&s);
}
