/* Memory that graphs allocate. */
#include "graph_support.h"

static cucore_mr *graph_mr(const scene *s) {
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_graph(s->context, NULL, &mr));
    return mr;
}

/* Passes the value to the result through a new buffer. */
static cucore_buffer *pass_through(const scene *s, cucore_mr *mr, unsigned value) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(mr, SMALL, s->home, &buffer));
    queue_fill(s, s->home, buffer, value);
    queue_read(s, s->home, buffer);
    return buffer;
}

static void check_all_given_back(const scene *s) {
    cucore_mr_stats stats;
    CHECK_OK(cucore_context_sync(s->context));
    CHECK_OK(cucore_device_trim_graph_memory(0));
    CHECK_OK(cucore_device_get_graph_memory(0, &stats));
    CHECK_EQ(stats.in_use, 0);
    CHECK_EQ(stats.reserved, 0);
}

TEST(graph_allocation_nodes_give_memory_with_or_without_a_free_node) {
    NEEDS_POOLS();
    scene s = scene_open();
    for (unsigned frees = 0; frees < 2; frees++) {
        cucore_graph *g = new_graph(&s), *copy;
        cucore_node *allocation = add_node(g, NODE(ALLOCATE, .size = SMALL));
        cucore_span span;
        unsigned value = 5 + frees;
        CHECK_OK(cucore_graph_get_allocation(g, allocation, &span));
        CHECK_EQ(span.size, SMALL);
        cucore_node *fill = add_node(
            g, NODE(FILL, .target = span, .pattern = &value, .pattern_size = 4, AFTER(allocation)));
        cucore_node *read = add_node(
            g, NODE(COPY, .target = cucore_span_of(s.result), .source = span, AFTER(fill)));
        if (frees) add_node(g, NODE(FREE, .allocation = allocation, AFTER(read)));
        for (int i = 0; i < 2; i++) CHECK_EQ(result_of(&s, g), value);
        CHECK_UNSUPPORTED(cucore_graph_from_graph(g, NULL, &copy), "cannot copy");
        CHECK_UNSUPPORTED(cucore_graph_remove_node(g, read), "allocates");
        CHECK_OK(cucore_graph_launch(s.home, g));
        cucore_release(g);
        check_all_given_back(&s);
    }
    scene_close(&s);
}

TEST(graph_memory_released_during_the_capture_is_freed_by_a_node) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_keep(&s.rig, graph_mr(&s));
    cucore_buffer *buffer;
    CHECK_UNSUPPORTED(cucore_buffer_create(mr, SMALL, s.home, &buffer), "only during a capture");
    begin_capture(s.home);
    CHECK_FAILS(cucore_buffer_create(mr, MIB * MIB, s.home, &buffer), CUCORE_ERROR_OUT_OF_MEMORY,
                "more than");
    cucore_release(pass_through(&s, mr, 6));
    cucore_release(pass_through(&s, mr, 7));
    cucore_graph *g = end_capture(s.home);
    CHECK_EQ(node_count(g), 8);
    for (int i = 0; i < 2; i++) CHECK_EQ(result_of(&s, g), 7);
    cucore_release(g);
    check_all_given_back(&s);
    scene_close(&s);
}

TEST(graph_memory_released_after_its_stream_was_joined_leaves_the_capture_valid) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_keep(&s.rig, graph_mr(&s));
    begin_capture(s.other);
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    cucore_buffer *buffer = pass_through(&s, mr, 6);
    CHECK_OK(cucore_stream_wait_stream(s.other, s.home));
    cucore_release(buffer);
    cucore_graph *g = end_capture(s.other);
    for (int i = 0; i < 2; i++) CHECK_EQ(result_of(&s, g), 6);
    cucore_release(g);
    check_all_given_back(&s);
    scene_close(&s);
}

static void check_release_order(const scene *s, const char *order, int launches) {
    cucore_mr *mr = graph_mr(s);
    begin_capture(s->home);
    cucore_buffer *buffer = pass_through(s, mr, 7);
    cucore_graph *g = end_capture(s->home);
    queue_fill(s, s->other, s->result, 0);
    for (int i = 0; i < launches; i++) CHECK_OK(cucore_graph_launch(s->other, g));
    for (; *order; order++) {
        if (*order == 'b' && !g && launches) CHECK(holds_words(s->other, buffer, 7));
        cucore_release(*order == 'm' ? (void *)mr : *order == 'b' ? (void *)buffer : (void *)g);
        if (*order == 'g') g = NULL;
    }
    CHECK(holds_words(s->other, s->result, launches ? 7 : 0));
    check_all_given_back(s);
}

TEST(graph_memory_goes_with_its_graph_buffer_and_resource_in_any_order) {
    NEEDS_POOLS();
    scene s = scene_open();
    const char *const orders[] = {"mbg", "mgb", "bmg", "bgm", "gmb", "gbm"};
    for (size_t i = 0; i < LENGTH(orders); i++) {
        for (int launches = 0; launches < 3; launches++)
            check_release_order(&s, orders[i], launches);
    }
    scene_close(&s);
}

TEST(graph_memory_that_an_update_replaced_lasts_as_long_as_its_buffer) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_keep(&s.rig, graph_mr(&s));
    cucore_graph *g = new_graph(&s);
    cucore_buffer *buffers[3];
    cucore_mr_stats stats;
    for (unsigned i = 0; i < LENGTH(buffers); i++) {
        begin_capture(s.home);
        buffers[i] = pass_through(&s, mr, i + 1);
        CHECK_OK(cucore_graph_update_from_capture(g, s.home, NULL));
        CHECK_EQ(result_of(&s, g), i + 1);
    }
    CHECK_OK(cucore_device_get_graph_memory(0, &stats));
    CHECK(stats.in_use >= LENGTH(buffers) * SMALL && stats.reserved >= stats.in_use);
    for (unsigned i = 0; i < LENGTH(buffers); i++) {
        CHECK(holds_words(s.home, buffers[i], i + 1));
        cucore_release(buffers[i]);
    }
    cucore_release(g);
    check_all_given_back(&s);
    scene_close(&s);
}

TEST(graph_memory_may_get_the_address_of_a_buffer_whose_graph_never_ran) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_keep(&s.rig, graph_mr(&s));
    begin_capture(s.home);
    cucore_buffer *stale = pass_through(&s, mr, 1);
    cucore_release(end_capture(s.home));
    CHECK_OK(cucore_context_sync(s.context));
    begin_capture(s.home);
    cucore_buffer *buffer = pass_through(&s, mr, 2);
    if (sim()) CHECK_EQ(cucore_buffer_handle(buffer), cucore_buffer_handle(stale));
    cucore_release(stale);
    cucore_graph *g = end_capture(s.home);
    CHECK_EQ(result_of(&s, g), 2);
    cucore_release(g);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK(holds_words(s.home, buffer, 2));
    cucore_release(buffer);
    check_all_given_back(&s);
    scene_close(&s);
}

TEST(graph_memory_of_a_broken_capture_is_not_freed) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_keep(&s.rig, graph_mr(&s));
    cucore_graph *g;
    begin_capture(s.home);
    cucore_buffer *buffer = pass_through(&s, mr, 1);
    break_capture(&s, s.home);
    CHECK(cucore_stream_end_capture(s.home, &g) != CUCORE_OK);
    harness_log_clear();
    cucore_release(buffer);
    check_all_given_back(&s);
    CHECK_EQ(harness_log_count(), 0);
    scene_close(&s);
}
