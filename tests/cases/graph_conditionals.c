/* Conditional nodes and their bodies. */
#include "graph_support.h"

/* count_down(condition, unsigned *count) sets the condition to --*count. */
static const char count_down_ptx[] =
    ".version 8.3\n.target sm_75\n.address_size 64\n"
    ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"
    ".visible .entry count_down(.param .u64 condition, .param .u64 count) {\n"
    "    .reg .b64 %handle, %address;\n"
    "    .reg .b32 %left;\n"
    "    ld.param.u64 %handle, [condition];\n"
    "    ld.param.u64 %address, [count];\n"
    "    ld.u32 %left, [%address];\n"
    "    sub.u32 %left, %left, 1;\n"
    "    st.u32 [%address], %left;\n"
    "    {\n"
    "    .param .b64 first;\n"
    "    .param .b32 second;\n"
    "    st.param.b64 [first], %handle;\n"
    "    st.param.b32 [second], %left;\n"
    "    call.uni cudaGraphSetConditional, (first, second);\n"
    "    }\n"
    "    ret;\n"
    "}\n";

#define COUNT_DOWN(which, condition, count) \
    .kernel = (which), .config = {.grid = {1}, .block = {1}}, .args = CUCORE_ARGS(condition, count)

static cucore_kernel *count_down(scene *s) {
    cucore_code *code;
    cucore_kernel *kernel;
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, count_down_ptx, sizeof count_down_ptx - 1,
                                    NULL, &code));
    CHECK_OK(cucore_kernel_from_code(rig_keep(&s->rig, code), "count_down", &kernel));
    return rig_keep(&s->rig, kernel);
}

static uint64_t new_condition(cucore_graph *graph, unsigned initial) {
    uint64_t condition;
    CHECK_OK(cucore_graph_add_condition(graph, initial, &condition));
    return condition;
}

static cucore_graph *body_of(scene *s, cucore_graph *graph, cucore_node *node, unsigned index) {
    cucore_graph *body;
    CHECK_OK(cucore_graph_from_body(graph, node, index, &body));
    CHECK_EQ(cucore_graph_context(body), s->context);
    CHECK_EQ(cucore_graph_context(NULL), NULL);
    return rig_keep(&s->rig, body);
}

static void begin_body(cucore_stream *stream, cucore_graph *body) {
    CHECK_OK(cucore_stream_begin_capture(stream, &(cucore_capture_options){.graph = body}));
}

/* Body i writes 10 + i: the even ones by a node, the odd ones by capture. */
static void check_choices(cucore_node_kind kind, unsigned bodies, const unsigned expected[4]) {
    scene s = scene_open();
    cucore_buffer *count = rig_buffer(&s.rig, SMALL);
    cucore_graph *g = kept_graph(&s);
    uint64_t condition = new_condition(g, 0);
    cucore_node *set = add_node(g, NODE(KERNEL, COUNT_DOWN(count_down(&s), condition, count)));
    cucore_node *node = add_node(
        g,
        &(cucore_node_options){.kind = kind, .condition = condition, .bodies = bodies, AFTER(set)});
    cucore_node_kind seen;
    CHECK_OK(cucore_graph_get_node_kind(g, node, &seen));
    CHECK_EQ(seen, kind);
    for (unsigned i = 0; i < bodies; i += 2)
        add_node(body_of(&s, g, node, i), NODE(KERNEL, OVER_WORDS(s.fill, s.result, 10 + i)));
    for (unsigned i = 1; i < bodies; i += 2) {
        begin_body(s.other, body_of(&s, g, node, i));
        queue_fill(&s, s.other, s.result, 10 + i);
        cucore_release(end_capture(s.other));
    }
    for (unsigned value = 0; value < 4; value++) {
        queue_fill(&s, s.home, count, value + 1);
        CHECK_EQ(result_of(&s, g), expected[value]);
    }
    scene_close(&s);
}

TEST(graph_if_runs_its_body_unless_the_condition_is_zero) {
    check_choices(CUCORE_NODE_IF, 1, (const unsigned[]){0, 10, 10, 10});
}

TEST(graph_if_with_two_bodies_has_an_else) {
    check_choices(CUCORE_NODE_IF, 2, (const unsigned[]){11, 10, 10, 10});
}

TEST(graph_switch_runs_the_numbered_body_or_none) {
    check_choices(CUCORE_NODE_SWITCH, 3, (const unsigned[]){10, 11, 12, 0});
}

TEST(graph_while_inside_a_capture_starts_anew_at_each_launch) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32"), *step = count_down(&s);
    cucore_buffer *count = rig_buffer(&s.rig, SMALL);
    begin_capture(s.home);
    cucore_graph *g = cucore_stream_graph(s.home);
    queue_fill(&s, s.home, count, 5);
    uint64_t condition = new_condition(g, 1);
    cucore_graph *body =
        body_of(&s, g, add_node(g, NODE(WHILE, .condition = condition, .stream = s.home)), 0);
    begin_body(s.other, body);
    queue_add(s.other, add, s.result, 2);
    add_node(body, NODE(KERNEL, COUNT_DOWN(step, condition, count), .stream = s.other));
    cucore_release(end_capture(s.other));
    queue_add(s.home, add, s.result, 100);
    rig_keep(&s.rig, end_capture(s.home));
    for (int i = 0; i < 2; i++) CHECK_EQ(result_of(&s, g), 110);
    scene_close(&s);
}

TEST(graph_bodies_nest_change_and_belong_to_their_whole_graph) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s), *copy;
    cucore_node *outer = add_node(g, NODE(IF, .condition = new_condition(g, 1)));
    cucore_graph *body = body_of(&s, g, outer, 0);
    cucore_graph *inner =
        body_of(&s, body, add_node(body, NODE(IF, .condition = new_condition(body, 1))), 0);
    cucore_node *fill = add_node(inner, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
    CHECK_EQ(result_of(&s, g), 1);
    CHECK_OK(cucore_graph_set_node(inner, fill, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 2u))));
    CHECK_EQ(result_of(&s, g), 2);
    CHECK_INVALID(cucore_graph_launch(s.home, body), "not a body");
    CHECK_INVALID(cucore_graph_remove_node(g, fill), "no node of this graph");
    CHECK_UNSUPPORTED(cucore_graph_enable_node(inner, fill, false), "outside bodies");
    CHECK_UNSUPPORTED(cucore_graph_remove_node(g, outer), "conditional");
    CHECK_UNSUPPORTED(cucore_graph_from_graph(g, NULL, &copy), "cannot copy");
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 3);
    CHECK_OK(cucore_graph_update_from_capture(g, s.home, NULL));
    CHECK_INVALID(cucore_graph_add_node(body, NODE(EMPTY, .size = 0), NULL),
                  "before its graph was updated");
    CHECK(!cucore_graph_handle(body));
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}

static void do_nothing(void *unused) {
    (void)unused;
}

TEST(graph_bodies_refuse_the_nodes_that_they_may_not_have_at_once) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    cucore_graph *body = body_of(&s, g, add_node(g, NODE(IF, .condition = new_condition(g, 1))), 0);
    cucore_event *event;
    CHECK_OK(cucore_event_create(s.context, NULL, &event));
    rig_keep(&s.rig, event);
    CHECK_INVALID(cucore_graph_add_node(body, NODE(CALL, .function = do_nothing), NULL),
                  "a body may not have a call node");
    CHECK_INVALID(cucore_graph_add_node(body, NODE(RECORD, .event = event), NULL),
                  "records an event");
    CHECK_INVALID(cucore_graph_add_node(body, NODE(WAIT, .event = event), NULL),
                  "waits for an event");
    CHECK_INVALID(cucore_graph_add_node(body, NODE(ALLOCATE, .size = SMALL), NULL),
                  "allocates memory");
    CHECK_INVALID(cucore_graph_add_node(body, NODE(FREE, .allocation = NULL), NULL),
                  "frees memory");
    CHECK_EQ(node_count(body), 0);
    add_node(body, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
    CHECK_EQ(result_of(&s, g), 1);
    scene_close(&s);
}

TEST(graph_launches_name_a_captured_node_that_a_body_may_not_have) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    cucore_graph *body = body_of(&s, g, add_node(g, NODE(IF, .condition = new_condition(g, 1))), 0);
    begin_body(s.other, body);
    queue_fill(&s, s.other, s.result, 2);
    CHECK_OK(cucore_stream_call(s.other, do_nothing, NULL, NULL));
    cucore_release(end_capture(s.other));
    CHECK_INVALID(cucore_graph_launch(s.home, g), "a body may not have a call node");
    cucore_node *nodes[2];
    size_t count;
    CHECK_OK(cucore_graph_list_nodes(body, nodes, 2, &count));
    CHECK_OK(cucore_graph_remove_node(body, nodes[1]));
    CHECK_EQ(result_of(&s, g), 2);
    CHECK_OK(cucore_stream_sync(s.other));
    scene_close(&s);
}

static void break_body(scene *s, cucore_graph *body) {
    cucore_graph *ended = STALE;
    begin_body(s->other, body);
    queue_fill(s, s->other, s->result, 1);
    break_capture(s, s->other);
    CHECK(cucore_stream_end_capture(s->other, &ended) != CUCORE_OK && !ended);
    CHECK_CONTAINS(cucore_last_error()->message, "the capture was broken");
}

static void check_lost(scene *s, cucore_graph *g) {
    CHECK_INVALID(cucore_graph_launch(s->home, g), "lost to a broken capture");
    CHECK_INVALID(cucore_graph_add_node(g, NODE(EMPTY, .size = 0), NULL), "lost");
    CHECK(!cucore_graph_handle(g));
    queue_fill(s, s->other, s->result, 4);
    CHECK(holds_words(s->other, s->result, 4));
}

TEST_ISOLATED(graph_is_lost_with_a_broken_capture_into_it_or_its_body, "") {
    scene s = scene_open();
    cucore_graph *plain = kept_graph(&s), *g = kept_graph(&s);
    break_body(&s, plain);
    check_lost(&s, plain);
    cucore_graph *body = body_of(&s, g, add_node(g, NODE(IF, .condition = new_condition(g, 1))), 0);
    CHECK(cucore_graph_handle(body));
    break_body(&s, body);
    check_lost(&s, g);
    CHECK(!cucore_graph_handle(body));
    scene_close(&s);
}

TEST_ISOLATED(graph_is_not_updated_from_a_capture_whose_body_broke_or_is_open, "") {
    NEEDS_SIM(); /* the real driver may crash in ending the outer capture */
    scene s = scene_open();
    cucore_graph *target = kept_graph(&s);
    add_node(target, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 8u)));
    for (int breaks = 0; breaks < 2; breaks++) {
        begin_capture(s.home);
        cucore_graph *g = cucore_stream_graph(s.home);
        cucore_node *node =
            add_node(g, NODE(IF, .condition = new_condition(g, 1), .stream = s.home));
        if (breaks) break_body(&s, body_of(&s, g, node, 0));
        if (!breaks) begin_body(s.other, body_of(&s, g, node, 0));
        CHECK_INVALID(cucore_graph_update_from_capture(target, s.home, NULL),
                      breaks ? "lost" : "still open");
        if (!breaks) cucore_release(end_capture(s.other));
        CHECK_EQ(result_of(&s, target), 8);
    }
    scene_close(&s);
}

TEST_ISOLATED(graph_features_name_the_version_that_a_12_0_driver_lacks,
              "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    uint64_t condition;
    CHECK_UNSUPPORTED(cucore_graph_add_node(g, NODE(EMPTY, .size = 0), NULL), "12.2");
    CHECK_UNSUPPORTED(cucore_graph_set_node(g, NULL, NODE(EMPTY, .size = 0)), "12.2");
    CHECK_UNSUPPORTED(cucore_graph_add_condition(g, 0, &condition), "12.3");
    CHECK_UNSUPPORTED(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = g}),
                      "12.3");
    CHECK_UNSUPPORTED(cucore_graph_add_node(g, NODE(WHILE, .size = 0), NULL), "12.3");
    CHECK_UNSUPPORTED(cucore_graph_add_node(g, NODE(SWITCH, .bodies = 3), NULL), "12.8");
    CHECK_UNSUPPORTED(cucore_graph_add_node(g, NODE(IF, .bodies = 2), NULL), "12.8");
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 3);
    CHECK_OK(cucore_graph_update_from_capture(g, s.home, NULL));
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}
