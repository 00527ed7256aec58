/* Graphs built node by node. */
#include <stdio.h>

#include "compile_support.h"
#include "graph_support.h"
#include "launch_support.h"

TEST(graph_fill_copy_kernel_and_empty_nodes_run_in_the_order_of_their_edges) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_span middle = cucore_span_of(rig_buffer(&s.rig, SMALL));
    const unsigned pattern = 0x04030201, expected[] = {0x01010101, 0x02010201, 0x04030201};
    for (size_t i = 0; i < LENGTH(expected); i++) {
        cucore_graph *g = kept_graph(&s);
        cucore_node *fill =
            add_node(g, NODE(FILL, .target = middle, .pattern = &pattern, .pattern_size = 1u << i));
        cucore_node *copy = add_node(
            g, NODE(COPY, .target = cucore_span_of(s.result), .source = middle, AFTER(fill)));
        cucore_node *join = add_node(g, NODE(EMPTY, AFTER(fill, copy)));
        add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 5u), AFTER(join)));
        CHECK_EQ(result_of(&s, g), expected[i] + 5);
    }
    scene_close(&s);
}

TEST(graph_call_nodes_run_at_each_launch_and_release_their_argument_once) {
    scene s = scene_open();
    counting_owner first = {0}, second = {0};
    cucore_graph *g = new_graph(&s);
    cucore_node_options call =
        *NODE(CALL, .function = count_retain, .argument = &first, .release = count_release);
    cucore_node *node = add_node(g, &call);
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_graph_launch(s.home, g));
    call.argument = &second;
    CHECK_INVALID(cucore_graph_set_node(g, NULL, &call), "NULL"); /* takes nothing */
    CHECK_OK(cucore_graph_set_node(g, node, &call));
    CHECK_OK(cucore_graph_launch(s.home, g));
    CHECK_OK(cucore_stream_sync(s.home));
    await_count(&first.releases, 1);
    CHECK(first.retains == 2 && second.retains == 1 && second.releases == 0);
    cucore_release(g);
    await_count(&second.releases, 1);
    scene_close(&s);
}

TEST(graph_event_nodes_order_one_graph_after_another) {
    scene s = scene_open();
    cucore_buffer *middle = rig_keep(&s.rig, finished_buffer(&s, s.home, 1));
    cucore_graph *writer = kept_graph(&s), *reader = kept_graph(&s);
    cucore_event *event;
    CHECK_OK(cucore_event_create(s.context, NULL, &event));
    cucore_node *fill = add_node(writer, NODE(KERNEL, OVER_WORDS(s.fill, middle, 9u)));
    add_node(writer, NODE(RECORD, .event = event, AFTER(fill)));
    cucore_node *wait = add_node(reader, NODE(WAIT, .event = event));
    add_node(reader, NODE(KERNEL, OVER_WORDS(s.copy, s.result, middle), AFTER(wait)));
    cucore_release(event);
    hold_up(&s, cucore_stream_handle(s.other));
    CHECK_OK(cucore_graph_launch(s.other, writer));
    CHECK_EQ(result_of(&s, reader), 9);
    scene_close(&s);
}

TEST(graph_record_nodes_count_as_records_of_their_events) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    cucore_event *events[2];
    float milliseconds = -1;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(
            cucore_event_create(s.context, &(cucore_event_options){.timing = true}, &events[i]));
        rig_keep(&s.rig, events[i]);
    }
    cucore_node *start = add_node(g, NODE(RECORD, .event = events[0]));
    cucore_node *fill = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 4u), AFTER(start)));
    add_node(g, NODE(RECORD, .event = events[1], AFTER(fill)));
    CHECK_EQ(result_of(&s, g), 4);
    CHECK_OK(cucore_event_elapsed(events[0], events[1], &milliseconds));
    CHECK(milliseconds >= 0);
    begin_capture(s.other);
    CHECK_OK(cucore_stream_wait_event(s.other, events[1]));
    CHECK_EQ(node_count(rig_keep(&s.rig, end_capture(s.other))), 1);
    scene_close(&s);
}

TEST(graph_holds_the_context_of_a_child) {
    NEEDS_SIM(); /* to count contexts */
    scene s = scene_open();
    cucore_graph *parent = new_graph(&s), *child;
    cucore_context *separate;
    const unsigned value = 3;
    size_t before = sim()->live(SIM_CONTEXTS);
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &separate));
    CHECK_OK(cucore_graph_create(separate, NULL, &child));
    add_node(child,
             NODE(FILL, .target = cucore_span_of(s.result), .pattern = &value, .pattern_size = 4));
    add_node(parent, NODE(CHILD, .child = child));
    cucore_release(child);
    cucore_release(separate);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(sim()->live(SIM_CONTEXTS), before + 1);
    cucore_release(parent);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(sim()->live(SIM_CONTEXTS), before);
    scene_close(&s);
}

TEST(graph_finds_the_copy_of_a_node_only_while_that_lives) {
    scene s = scene_open();
    cucore_graph *updated = kept_graph(&s), *copy;
    cucore_node *nodes[2], *twin;
    size_t count;
    begin_capture(s.home);
    for (unsigned i = 0; i < 2; i++) queue_fill(&s, s.home, s.result, i);
    cucore_graph *source = end_capture(s.home);
    CHECK_OK(cucore_graph_list_nodes(source, nodes, 2, &count));
    CHECK_OK(cucore_graph_from_graph(source, NULL, &copy));
    CHECK_OK(cucore_graph_update(updated, source, NULL));
    CHECK_OK(cucore_graph_find_copied_node(updated, nodes[0], &twin));
    CHECK_OK(cucore_graph_remove_node(updated, twin));
#define CHECK_NO_COPY(graph, original)                                                         \
    CHECK_FAILS(cucore_graph_find_copied_node(graph, original, &twin), CUCORE_ERROR_NOT_FOUND, \
                "no copy")
    CHECK_NO_COPY(copy, STALE);
    CHECK(!twin);
    CHECK_NO_COPY(source, nodes[0]);
    CHECK_OK(cucore_graph_remove_node(source, nodes[1]));
    CHECK_NO_COPY(copy, nodes[1]);
    hold_up(&s, cucore_stream_handle(s.home));
    CHECK_OK(cucore_graph_launch(s.home, source));
    cucore_release(source);
    CHECK_NO_COPY(copy, nodes[0]);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_NO_COPY(copy, nodes[0]);
    cucore_release(copy);
    scene_close(&s);
}

TEST(graph_children_and_copies_are_taken_as_they_are_now) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_graph *child = kept_graph(&s), *parent = kept_graph(&s), *copy;
    cucore_node *node = add_node(child, NODE(KERNEL, OVER_WORDS(add, s.result, 1u))), *twin;
    cucore_node *first = add_node(parent, NODE(CHILD, .child = child));
    add_node(parent, NODE(CHILD, .child = child, AFTER(first)));
    CHECK_OK(cucore_graph_from_graph(child, &(cucore_graph_options){.label = "twin"}, &copy));
    CHECK_CONTAINS(cucore_label(rig_keep(&s.rig, copy)), "twin");
    CHECK_OK(cucore_graph_set_node(child, node, NODE(KERNEL, OVER_WORDS(add, s.result, 10u))));
    CHECK_EQ(result_of(&s, parent), 2);
    CHECK_EQ(result_of(&s, copy), 1);
    CHECK_OK(cucore_graph_set_node(parent, first, NODE(CHILD, .child = child)));
    CHECK_EQ(result_of(&s, parent), 11);
    CHECK_OK(cucore_graph_find_copied_node(copy, node, &twin));
    CHECK_OK(cucore_graph_set_node(copy, twin, NODE(KERNEL, OVER_WORDS(add, s.result, 7u))));
    CHECK_EQ(result_of(&s, copy), 7);
    CHECK_EQ(result_of(&s, child), 10);
    CHECK_FAILS(cucore_graph_find_copied_node(copy, first, &twin), CUCORE_ERROR_NOT_FOUND,
                "no copy");
    scene_close(&s);
}

TEST(graph_dependencies_are_added_listed_and_removed) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_graph *g = kept_graph(&s);
    cucore_node *fill = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u)));
    cucore_node *plus = add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 1u))), *seen[2] = {0};
    size_t count;
    CHECK_OK(cucore_graph_add_dependency(g, fill, plus));
    CHECK_INVALID(cucore_graph_add_dependency(g, fill, plus), "already");
    CHECK_INVALID(cucore_graph_add_dependency(g, fill, fill), "itself");
    CHECK_OK(cucore_graph_list_nodes(g, seen, 1, &count));
    CHECK(count == 2 && seen[0] && !seen[1]);
    CHECK_OK(cucore_graph_list_dependencies(g, plus, seen, 2, &count));
    CHECK(count == 1 && seen[0] == fill);
    CHECK_OK(cucore_graph_list_dependents(g, fill, seen, 2, &count));
    CHECK(count == 1 && seen[0] == plus);
    CHECK_EQ(result_of(&s, g), 4);
    CHECK_OK(cucore_graph_remove_dependency(g, fill, plus));
    CHECK_INVALID(cucore_graph_remove_dependency(g, fill, plus), "no such dependency");
    CHECK_OK(cucore_graph_add_dependency(g, plus, fill));
    CHECK_EQ(result_of(&s, g), 3);
    CHECK_OK(cucore_graph_remove_node(g, fill));
    CHECK_EQ(result_of(&s, g), 1);
    CHECK_INVALID(cucore_graph_list_dependents(g, fill, seen, 2, &count), "no node of this graph");
    CHECK_INVALID(cucore_graph_list_nodes(g, NULL, 1, &count), "nodes");
    scene_close(&s);
}

TEST(graph_edges_of_programmatic_launches_are_listed_and_removed) {
    scene s = scene_open();
    cucore_launch_config early = cucore_cover(WORDS);
    early.programmatic = true;
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 3);
    CHECK_OK(cucore_launch(s.home, s.fill, early, CUCORE_ARGS(s.result, 4u, (int)WORDS)));
    cucore_graph *g = rig_keep(&s.rig, end_capture(s.home));
    cucore_node *nodes[2], *seen[2] = {0};
    size_t count;
    CHECK_OK(cucore_graph_list_nodes(g, nodes, 2, &count));
    cucore_node *first = nodes[0], *second = nodes[1];
    CHECK_OK(cucore_graph_list_dependents(g, first, seen, 2, &count));
    CHECK(count == 1 && seen[0] == second);
    CHECK_INVALID(cucore_graph_add_dependency(g, first, second), "already");

    /* One node now has edges of both kinds. */
    cucore_node *plain = add_node(g, NODE(EMPTY, .size = 0));
    CHECK_INVALID(cucore_graph_remove_dependency(g, plain, second), "no such dependency");
    CHECK_OK(cucore_graph_add_dependency(g, plain, second));
    CHECK_OK(cucore_graph_list_dependencies(g, second, seen, 1, &count));
    CHECK(count == 2 && seen[0] && !seen[1]);
    CHECK_OK(cucore_graph_remove_dependency(g, first, second));
    CHECK_INVALID(cucore_graph_remove_dependency(g, first, second), "no such dependency");
    CHECK_OK(cucore_graph_list_dependencies(g, second, seen, 2, &count));
    CHECK(count == 1 && seen[0] == plain);
    CHECK_OK(cucore_graph_add_dependency(g, second, first));
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}

TEST(graph_nodes_of_programmatic_launches_can_be_changed_but_not_added) {
    scene s = scene_open();
    cucore_buffer *spare = rig_buffer(&s.rig, SMALL);
    cucore_node_options node = *NODE(KERNEL, OVER_WORDS(s.fill, s.result, 5u));
    node.config.programmatic = true;
    /* The kernels do not wait for each other, so they write to different buffers. */
    begin_capture(s.home);
    queue_fill(&s, s.home, spare, 3);
    CHECK_OK(cucore_launch(s.home, s.fill, node.config, CUCORE_ARGS(s.result, 4u, (int)WORDS)));
    cucore_graph *g = rig_keep(&s.rig, end_capture(s.home));
    cucore_node *nodes[2], *seen;
    size_t count;
    CHECK_OK(cucore_graph_list_nodes(g, nodes, 2, &count));
    CHECK_EQ(result_of(&s, g), 4);
    CHECK_OK(cucore_graph_set_node(g, nodes[1], &node));
    CHECK_EQ(result_of(&s, g), 5);
    node.args = CUCORE_ARGS(s.result, 6u, (int)WORDS);
    CHECK_OK(cucore_graph_set_node(g, nodes[1], &node));
    CHECK_EQ(result_of(&s, g), 6);
    CHECK_OK(cucore_graph_list_dependencies(g, nodes[1], &seen, 1, &count));
    CHECK(count == 1 && seen == nodes[0]);
    CHECK_UNSUPPORTED(cucore_graph_add_node(g, &node, NULL), "only by capture");
    scene_close(&s);
}

/* The kernels do not wait for each other, so they write to different buffers. */
static cucore_graph *capture_three_fills(scene *s, cucore_buffer *spares[2], bool programmatic) {
    cucore_launch_config config = cucore_cover(WORDS);
    config.programmatic = programmatic;
    begin_capture(s->home);
    queue_fill(s, s->home, spares[0], 3);
    CHECK_OK(cucore_launch(s->home, s->fill, config, CUCORE_ARGS(s->result, 4u, (int)WORDS)));
    CHECK_OK(cucore_launch(s->home, s->fill, config, CUCORE_ARGS(spares[1], 5u, (int)WORDS)));
    return rig_keep(&s->rig, end_capture(s->home));
}

/* The driver updates in place only between graphs whose edges are of the same kinds. */
TEST(graph_edges_become_ordinary_at_a_node_that_is_disabled_or_made_cooperative) {
    enum { LEFT_ALONE, DISABLED, MADE_COOPERATIVE, WAYS };
    scene s = scene_open();
    cucore_buffer *spares[2] = {rig_buffer(&s.rig, SMALL), rig_buffer(&s.rig, SMALL)};
    cucore_graph *ordinary = capture_three_fills(&s, spares, false);
    cucore_node_options node = *NODE(KERNEL, OVER_WORDS(s.fill, s.result, 4u));
    node.args = CUCORE_ARGS(s.result, 4u, (int)WORDS);
    for (int way = LEFT_ALONE; way < WAYS; way++) {
        cucore_graph *g = capture_three_fills(&s, spares, true);
        cucore_node *nodes[3];
        size_t count;
        bool in_place;
        CHECK_OK(cucore_graph_list_nodes(g, nodes, 3, &count));
        for (int turn = 0; turn < 2; turn++) {
            node.config.cooperative = turn == 0;
            if (way == DISABLED) CHECK_OK(cucore_graph_enable_node(g, nodes[1], turn == 1));
            if (way == MADE_COOPERATIVE) CHECK_OK(cucore_graph_set_node(g, nodes[1], &node));
        }
        CHECK_EQ(result_of(&s, g), 4);
        CHECK_OK(cucore_graph_update(g, ordinary, &in_place));
        CHECK_EQ(in_place, way != LEFT_ALONE);
    }
    scene_close(&s);
}

TEST(graph_with_a_cycle_is_not_instantiated) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    cucore_node *first = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u)));
    cucore_node *second = add_node(g, NODE(EMPTY, AFTER(first)));
    CHECK_OK(cucore_graph_add_dependency(g, second, first));
    CHECK_INVALID(cucore_graph_launch(s.home, g), "cycle");
    CHECK_OK(cucore_graph_remove_dependency(g, second, first));
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}

TEST(graph_nodes_stay_disabled_through_changes_but_not_in_a_copy) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_graph *g = kept_graph(&s), *copy;
    cucore_node *one = add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 1u)));
    CHECK_OK(cucore_graph_enable_node(g, one, false));
    CHECK_EQ(result_of(&s, g), 0);
    cucore_node *ten = add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 10u), AFTER(one)));
    CHECK_EQ(result_of(&s, g), 10);
    CHECK_OK(cucore_graph_set_node(g, one, NODE(KERNEL, OVER_WORDS(add, s.result, 2u))));
    CHECK_EQ(result_of(&s, g), 10);
    CHECK_OK(cucore_graph_from_graph(g, NULL, &copy));
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, copy)), 12);
    CHECK_OK(cucore_graph_enable_node(g, one, true));
    CHECK_OK(cucore_graph_enable_node(g, ten, false));
    CHECK_EQ(result_of(&s, g), 2);
    CHECK_OK(cucore_graph_update(g, copy, NULL));
    CHECK_EQ(result_of(&s, g), 12);
    CHECK_UNSUPPORTED(cucore_graph_enable_node(g, add_node(g, NODE(EMPTY, .size = 0)), false),
                      "only kernel");
    scene_close(&s);
}

static unsigned attribute_of(cucore_node *node, int id) {
    drv_launch_attribute attribute = {0};
    CHECK_RAW(raw()->cuGraphKernelNodeGetAttribute(node, id, &attribute.value));
    return attribute.value.cluster[0];
}

/* The node has a cluster of 2. */
static void check_changes_of_shape(scene *s, cucore_graph *g, cucore_node *node,
                                   cucore_kernel *report) {
    const cucore_launch_config configs[] = {{.grid = {3}, .block = {32}},
                                            {.grid = {8}, .block = {32}, .cluster = {4}},
                                            {.grid = {5}, .block = {32}, .cooperative = true},
                                            {.grid = {7}, .block = {32}}};
    CHECK_EQ(attribute_of(node, DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION), 2);
    CHECK_OK(cucore_graph_launch(s->home, g));
    for (size_t i = 0; i < LENGTH(configs); i++) {
        unsigned blocks;
        CHECK_OK(cucore_graph_set_node(
            g, node,
            NODE(KERNEL, .kernel = report, .config = configs[i], .args = CUCORE_ARGS(s->result))));
        CHECK_EQ(attribute_of(node, DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION), configs[i].cluster[0]);
        CHECK_EQ(attribute_of(node, DRV_LAUNCH_ATTRIBUTE_COOPERATIVE), configs[i].cooperative);
        CHECK_OK(cucore_graph_launch(s->home, g));
        read_back(s->home, s->result, &blocks, sizeof blocks);
        CHECK_EQ(blocks, configs[i].grid[0]);
    }
}

TEST(graph_kernel_nodes_change_between_clusters_cooperative_and_plain) {
    NEEDS_CLUSTERS();
    scene s = scene_open();
    cucore_kernel *report = rig_kernel(&s.rig, "report_dims");
    cucore_launch_config pairs = {.grid = {4}, .block = {32}, .cluster = {2}};
    cucore_graph *g = kept_graph(&s);
    cucore_node *node =
        add_node(g, NODE(KERNEL, .kernel = report, .config = pairs, .args = CUCORE_ARGS(s.result)));
    size_t count;
    check_changes_of_shape(&s, g, node, report);
    begin_capture(s.home);
    CHECK_OK(cucore_launch(s.home, report, pairs, CUCORE_ARGS(s.result)));
    g = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_list_nodes(g, &node, 1, &count));
    check_changes_of_shape(&s, g, node, report);
    scene_close(&s);
}

static void add_one(cucore_stream *stream, cucore_stream *side, const scene *s, cucore_kernel *add,
                    cucore_buffer *middle) {
    queue_fill(s, stream, middle, 5);
    CHECK_OK(cucore_stream_wait_stream(side, stream));
    queue_add(side, add, middle, 1);
    queue_fill(s, stream, s->result, 99);
    CHECK_OK(cucore_stream_wait_stream(stream, side));
    queue_read(s, stream, middle);
}

TEST(graph_of_a_fork_and_join_is_a_diamond_that_does_what_the_streams_did) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_buffer *middle = rig_buffer(&s.rig, SMALL);
    cucore_node *nodes[4];
    cucore_node_kind kind;
    size_t count, edges = 0;
    add_one(s.home, s.other, &s, add, middle);
    CHECK(holds_words(s.home, s.result, 6));
    CHECK(!cucore_stream_graph(s.home));
    begin_capture(s.home);
    cucore_graph *g = cucore_stream_graph(s.home);
    add_one(s.home, s.other, &s, add, middle);
    CHECK_EQ(rig_keep(&s.rig, end_capture(s.home)), g);
    CHECK_OK(cucore_graph_list_nodes(g, nodes, LENGTH(nodes), &count));
    CHECK_EQ(count, LENGTH(nodes));
    for (size_t i = 0; i < LENGTH(nodes); i++, edges += count) {
        CHECK_OK(cucore_graph_get_node_kind(g, nodes[i], &kind));
        CHECK_EQ(kind, CUCORE_NODE_KERNEL);
        CHECK_OK(cucore_graph_list_dependencies(g, nodes[i], NULL, 0, &count));
    }
    CHECK_EQ(edges, 4);
    CHECK_EQ(result_of(&s, g), 6);
    scene_close(&s);
}

TEST(graph_takes_a_capture_after_its_nodes_and_a_node_inside_that) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_graph *g = kept_graph(&s);
    cucore_node *fill = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 100u)));
    CHECK_EQ(result_of(&s, g), 100);
    CHECK_INVALID(cucore_stream_begin_capture(s.home, &(cucore_capture_options){AFTER(fill)}),
                  "need their graph");
    CHECK_OK(
        cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = g, AFTER(fill)}));
    queue_add(s.home, add, s.result, 10);
    add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 2u), .stream = s.home));
    queue_add(s.home, add, s.result, 1);
    CHECK_INVALID(cucore_graph_launch(s.other, g), "still open");
    CHECK_INVALID(cucore_graph_remove_node(g, fill), "still open");
    CHECK_INVALID(cucore_graph_update_from_capture(g, s.home, NULL), "still open");
    CHECK_INVALID(cucore_graph_add_node(g, NODE(EMPTY, .stream = s.other), NULL), "not capturing");
    CHECK_INVALID(cucore_graph_add_node(g, NODE(EMPTY, .stream = s.home, AFTER(fill)), NULL),
                  "both");
    CHECK_EQ(rig_keep(&s.rig, end_capture(s.home)), g);
    CHECK_EQ(result_of(&s, g), 113);
    scene_close(&s);
}

TEST(graph_is_instantiated_with_options_uploaded_and_lent_as_an_executable) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    drv_graph_exec executable, again;
    add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u)));
    CHECK_OK(cucore_graph_upload(s.home, g));
    CHECK(holds_words(s.home, s.result, 0));
    CHECK_OK(cucore_graph_get_executable(g, &executable));
    engine_launch(&s, executable, cucore_stream_handle(s.home));
    CHECK(holds_words(s.home, s.result, 3));
    CHECK_OK(cucore_graph_instantiate(g, NULL));
    CHECK_OK(cucore_graph_get_executable(g, &again));
    CHECK_EQ(again, executable);
    CHECK_OK(cucore_graph_instantiate(g, &(cucore_instantiate_options){.node_priorities = true}));
    CHECK_EQ(result_of(&s, g), 3);
    CHECK_OK(cucore_graph_instantiate(g, &(cucore_instantiate_options){.device_launch = true}));
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}

static size_t dot_size(cucore_graph *g, bool verbose) {
    char text[8192] = "";
    CHECK_OK(cucore_graph_write_dot(g, "graph.dot", verbose));
    FILE *file = fopen("graph.dot", "r");
    CHECK(file);
    size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    CHECK_CONTAINS(text, "digraph");
    CHECK_CONTAINS(text, "fill_u32");
    return size;
}

TEST(graph_is_written_for_graphviz) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u)));
    scratch_enter();
    CHECK(dot_size(g, true) > dot_size(g, false));
    CHECK_INVALID(cucore_graph_write_dot(g, "missing/graph.dot", false), "cannot be written");
    scratch_leave();
    scene_close(&s);
}

TEST(graph_refuses_bad_nodes_and_stays_as_it_was) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s), *made = STALE;
    cucore_span all = cucore_span_of(s.result);
    cucore_node *node = STALE, *foreign = add_node(kept_graph(&s), NODE(EMPTY, .size = 0));
    unsigned words[WORDS] = {0};
#define ADD(...) cucore_graph_add_node(g, NODE(__VA_ARGS__), &node)
    CHECK_INVALID(ADD(OTHER, .size = 0), "no cucore_node_kind");
    CHECK(!node);
    CHECK_INVALID(ADD(EMPTY, AFTER(foreign)), "no node of this graph");
    CHECK_INVALID(ADD(KERNEL, .kernel = s.fill, .args = CUCORE_ARGS(s.result, 1u, 1)),
                  "launches nothing");
    CHECK_INVALID(ADD(KERNEL, OVER_WORDS(s.fill, s.result)), "argument");
    CHECK_UNSUPPORTED(ADD(COPY, .target = all, .source = cucore_span_raw(words, SMALL)),
                      "ordinary host");
    CHECK_INVALID(ADD(FILL, .target = all, .pattern = words, .pattern_size = 8), "1, 2 or 4");
    CHECK_INVALID(
        ADD(FILL, .target = cucore_span_slice(all, 2, 8), .pattern = words, .pattern_size = 4),
        "divide");
    CHECK_INVALID(ADD(CALL, .function = NULL), "function");
    CHECK_INVALID(ADD(WAIT, .event = NULL), "event");
    CHECK_INVALID(ADD(CHILD, .child = NULL), "graph");
    CHECK_INVALID(ADD(ALLOCATE, .size = 0), "0 bytes");
    CHECK_INVALID(ADD(WHILE, .bodies = 2), "limit of 1");
    CHECK_EQ(node_count(g), 0);
    CHECK_OK(ADD(FILL, .target = all, .pattern = words, .pattern_size = 4));
    CHECK_INVALID(cucore_graph_set_node(g, node, NODE(CALL, .function = count_retain)),
                  "cannot become");
    CHECK_UNSUPPORTED(cucore_graph_set_node(g, node, NODE(EMPTY, .size = 0)), "can be changed");
    CHECK_INVALID(cucore_graph_get_allocation(g, node, &all), "not added as an allocation");
    CHECK_INVALID(cucore_graph_from_body(g, node, 0, &made), "0 bodies");
    CHECK(!made);
    CHECK_INVALID(cucore_graph_create(NULL, NULL, &made), "context");
    scene_close(&s);
}

TEST(graph_nodes_that_forget_their_kind_are_refused) {
    rig r = rig_open();
    cucore_graph *graph;
    cucore_node_options options = {.kernel = rig_kernel(&r, "saxpy"), .config = cucore_cover(1)};
    CHECK_OK(cucore_graph_create(r.context, NULL, &graph));
    CHECK_INVALID(cucore_graph_add_node(rig_keep(&r, graph), &options, NULL),
                  "kind is CUCORE_NODE_EMPTY");
    rig_close(&r);
}
