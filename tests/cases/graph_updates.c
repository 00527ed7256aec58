/* Updates, and how long a graph holds what its nodes name. */
#include <stdlib.h>

#include "graph_support.h"

TEST(graph_is_updated_in_place_unless_its_shape_changed) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_graph *g = kept_graph(&s);
    const unsigned lengths[] = {1, 1, 2, 2, 1};
    for (unsigned i = 0; i < LENGTH(lengths); i++) {
        bool in_place;
        begin_capture(s.home);
        for (unsigned j = 0; j < lengths[i]; j++) queue_add(s.home, add, s.result, i + 1);
        CHECK_OK(cucore_graph_update_from_capture(g, s.home, &in_place));
        CHECK_EQ(in_place, i > 0 && lengths[i] == lengths[i - 1]);
        CHECK_EQ(result_of(&s, g), lengths[i] * (i + 1));
    }
    begin_capture(s.home);
    break_capture(&s, s.home);
    CHECK(cucore_graph_update_from_capture(g, s.home, NULL) != CUCORE_OK);
    CHECK_CONTAINS(cucore_last_error()->message, "the capture was broken");
    CHECK_INVALID(cucore_graph_update(g, NULL, NULL), "graph");
    CHECK_EQ(result_of(&s, g), 5);
    scene_close(&s);
}

typedef enum parting { RELEASED, CHANGED, REMOVED, UPDATED, RESHAPED, PARTINGS } parting;
typedef enum route { DIRECT, COPIED, AS_CHILD, BY_UPDATE, ROUTES } route;

/* A graph that alone holds the buffer, and whose one node copies it to the result. */
static cucore_graph *reader_of(scene *s, cucore_buffer *buffer, route by) {
    cucore_graph *source = new_graph(s), *g = NULL;
    add_node(source, NODE(KERNEL, OVER_WORDS(s->copy, s->result, buffer)));
    cucore_release(buffer);
    if (by == DIRECT) return source;
    if (by == COPIED) CHECK_OK(cucore_graph_from_graph(source, NULL, &g));
    if (by == AS_CHILD) add_node(g = new_graph(s), NODE(CHILD, .child = source));
    if (by == BY_UPDATE) CHECK_OK(cucore_graph_update(g = new_graph(s), source, NULL));
    cucore_release(source);
    return g;
}

static void part_from_buffer(scene *s, cucore_graph *g, route by, parting how) {
    cucore_graph *source = new_graph(s);
    cucore_node *node;
    size_t count;
    add_node(source, NODE(KERNEL, OVER_WORDS(s->copy, s->result, s->result)));
    CHECK_OK(cucore_graph_list_nodes(g, &node, 1, &count));
    if (how == RELEASED) cucore_release(g);
    if (how == CHANGED)
        CHECK_OK(cucore_graph_set_node(
            g, node,
            by == AS_CHILD ? NODE(CHILD, .child = source)
                           : NODE(KERNEL, OVER_WORDS(s->copy, s->result, s->result))));
    if (how == REMOVED) CHECK_OK(cucore_graph_remove_node(g, node));
    if (how == RESHAPED) add_node(source, NODE(EMPTY, .size = 0));
    if (how >= UPDATED) CHECK_OK(cucore_graph_update(g, source, NULL));
    cucore_release(source);
}

static void check_holding(scene *s, cucore_stream *stream, route by, parting how) {
    counting_owner owner = {0};
    unsigned value = 1 + by * PARTINGS + how;
    cucore_buffer *buffer = counted_buffer(s, &owner, s->home);
    queue_fill(s, s->home, buffer, value);
    cucore_graph *g = reader_of(s, buffer, by);
    CHECK_OK(cucore_graph_upload(s->home, g));
    CHECK_OK(cucore_stream_sync(s->home));
    gate_close(s->gate, cucore_stream_handle(stream));
    CHECK_OK(cucore_graph_launch(stream, g));
    part_from_buffer(s, g, by, how);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s->gate);
    CHECK(holds_words(stream, s->result, value));
    await_count(&owner.releases, 1);
    if (how != RELEASED) cucore_release(g);
}

static void check_all_holding(scene *s, cucore_stream *stream) {
    for (route by = DIRECT; by < ROUTES; by++) {
        for (parting how = RELEASED; how < PARTINGS; how++) check_holding(s, stream, by, how);
    }
}

TEST(graph_holds_what_was_replaced_just_until_its_launch_on_an_owned_stream_ends) {
    scene s = scene_open();
    check_all_holding(&s, s.other);
    scene_close(&s);
}

TEST(graph_holds_what_was_replaced_just_until_its_launch_on_a_borrowed_stream_ends) {
    scene s = scene_open();
    check_all_holding(&s, rig_keep(&s.rig, borrow_stream(&s, cucore_stream_handle(s.other))));
    scene_close(&s);
}

TEST(graph_launches_stay_in_order_when_it_is_instantiated_anew) {
    scene s = scene_open();
    cucore_kernel *add = rig_kernel(&s.rig, "add_u32");
    cucore_stream *firsts[] = {s.other,
                               rig_keep(&s.rig, borrow_stream(&s, cucore_stream_handle(s.other)))};
    for (size_t i = 0; i < LENGTH(firsts); i++) {
        cucore_graph *g = kept_graph(&s);
        cucore_node *fill = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
        hold_up(&s, cucore_stream_handle(s.other));
        CHECK_OK(cucore_graph_launch(firsts[i], g));
        add_node(g, NODE(KERNEL, OVER_WORDS(add, s.result, 1u), AFTER(fill)));
        CHECK_OK(cucore_graph_launch(s.home, g));
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_OK(cucore_stream_sync(s.other));
        CHECK(holds_words(s.home, s.result, 2));
    }
    scene_close(&s);
}

/* The buffer gets memory that its former owner has yet to write to. */
static cucore_buffer *buffer_with_a_late_write(scene *s) {
    cucore_buffer *former = new_buffer(s->home, SMALL);
    hold_up(s, cucore_stream_handle(s->home));
    queue_fill(s, s->home, former, 99);
    cucore_release(former);
    return rig_keep(&s->rig, new_buffer(s->home, SMALL));
}

TEST(graph_that_has_run_waits_for_the_allocations_of_its_changed_nodes) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s);
    cucore_node *nodes[3];
    for (size_t i = 0; i < LENGTH(nodes); i++)
        nodes[i] = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
    CHECK_OK(cucore_graph_launch(s.other, g));
    /* The node with the new buffer is changed first, in between and last, and each time twice. */
    for (size_t late = 0; late < LENGTH(nodes); late++) {
        cucore_buffer *buffer = buffer_with_a_late_write(&s);
        for (size_t i = 0; i < 2 * LENGTH(nodes); i++) {
            size_t which = i % LENGTH(nodes);
            cucore_buffer *target = which == late ? buffer : s.result;
            CHECK_OK(cucore_graph_set_node(g, nodes[which],
                                           NODE(KERNEL, OVER_WORDS(s.fill, target, 7u))));
        }
        CHECK_OK(cucore_graph_launch(s.other, g));
        CHECK_OK(cucore_stream_sync(s.other));
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK(holds_words(s.other, buffer, 7));
    }
    scene_close(&s);
}

TEST(graph_nodes_can_be_removed_or_replaced_between_a_change_and_a_launch) {
    scene s = scene_open();
    cucore_graph *g = kept_graph(&s), *source = kept_graph(&s);
    add_node(source, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 5u)));
    cucore_node *gone = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u)));
    cucore_node *kept = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 2u), AFTER(gone)));
    CHECK_EQ(result_of(&s, g), 2);
    CHECK_OK(cucore_graph_set_node(g, gone, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 3u))));
    CHECK_OK(cucore_graph_remove_node(g, gone));
    CHECK_EQ(result_of(&s, g), 2);
    CHECK_OK(cucore_graph_set_node(g, kept, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 4u))));
    CHECK_OK(cucore_graph_update(g, source, NULL));
    CHECK_EQ(result_of(&s, g), 5);
    scene_close(&s);
}

static size_t footprint(const scene *s) {
    CHECK_OK(cucore_context_sync(s->context));
    size_t total = harness_live_blocks();
    for (sim_resource kind = 0; sim() && kind < SIM_DEVICE_BYTES; kind++)
        total += sim()->live(kind);
    return total;
}

static void check_flat(bool by_capture) {
    scene s = scene_open();
    counting_owner owner = {0};
    const char *wanted = getenv("GRAPH_UPDATES");
    int rounds = sim() || wanted ? 100000 : 2000;
    void *memory = cucore_buffer_handle(s.result);
    cucore_graph *g = kept_graph(&s);
    cucore_node *node = add_node(g, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 0u)));
    size_t early = 0;
    unsigned last;
    for (int i = 1; i <= rounds; i++) {
        cucore_buffer *buffer;
        CHECK_OK(cucore_buffer_from_handle(memory, SMALL, counted_by(&owner), NULL, &buffer));
        cucore_args args = CUCORE_ARGS(buffer, i, 1);
        if (by_capture) {
            begin_capture(s.home);
            CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(1), args));
            CHECK_OK(cucore_graph_update_from_capture(g, s.home, NULL));
        } else {
            CHECK_OK(cucore_graph_set_node(
                g, node, NODE(KERNEL, .kernel = s.fill, .config = cucore_cover(1), .args = args)));
        }
        cucore_release(buffer);
        CHECK_OK(cucore_graph_launch(s.home, g));
        if (i % 100 == 0) CHECK_OK(cucore_stream_sync(s.home));
        if (i == 1000) early = footprint(&s);
        CHECK(i - owner.releases < 500);
    }
    CHECK(footprint(&s) <= early + 250); /* the pool of events may reach its peak late */
    await_count(&owner.releases, rounds - 1);
    read_back(s.home, s.result, &last, sizeof last);
    CHECK_EQ(last, rounds);
    scene_close(&s);
}

TEST(graph_updates_leave_memory_flat) {
    check_flat(true);
}

TEST(graph_node_changes_leave_memory_flat) {
    check_flat(false);
}

enum { THREADS = 4, ROUNDS = 50 };

typedef struct shared_graph {
    scene *s;
    cucore_kernel *add;
    cucore_graph *graph;
    cucore_node *node;
} shared_graph;

static void change_and_launch(void *argument) {
    shared_graph *shared = argument;
    cucore_graph *g = shared->graph, *copy;
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(shared->s->context, NULL, &stream));
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_OK(cucore_graph_set_node(
            g, shared->node, NODE(KERNEL, OVER_WORDS(shared->add, shared->s->result, 1u))));
        cucore_node *extra = add_node(g, NODE(EMPTY, AFTER(shared->node)));
        CHECK_OK(cucore_graph_launch(stream, g));
        CHECK_OK(cucore_graph_from_graph(g, NULL, &copy));
        CHECK_OK(cucore_graph_remove_node(g, extra));
        cucore_release(copy);
    }
    CHECK_OK(cucore_stream_sync(stream));
    cucore_release(stream);
}

TEST(graph_is_changed_copied_and_launched_by_threads_at_once) {
    scene s = scene_open();
    shared_graph shared = {&s, rig_kernel(&s.rig, "add_u32"), kept_graph(&s), NULL};
    shared.node = add_node(shared.graph, NODE(KERNEL, OVER_WORDS(shared.add, s.result, 1u)));
    run_on_threads(THREADS, change_and_launch, &shared);
    CHECK(holds_words(s.home, s.result, THREADS * ROUNDS));
    scene_close(&s);
}
