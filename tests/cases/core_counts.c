/* The numbers by which the library tells earlier from later, and knows what is still open. */
#include "core_support.h"

TEST(an_owner_outlives_the_latest_of_its_uses_on_a_stream) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    queue_fill(&s, s.other, buffer, 1);
    CHECK_OK(cucore_stream_sync(s.other));
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 2);
    cucore_release(buffer);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_pool_waits_for_a_free_that_came_after_the_latest_sync) {
    NEEDS_SIM();
    NEEDS_DESCRIPTORS();
    scene s = scene_open();
    cucore_mr *mr = new_mr(s.context, SHARED_DEVICE_POOL);
    cucore_buffer *buffer = buffer_from(mr, MIB, s.home);
    sync_context(s.context);
    size_t pools = sim()->live(SIM_POOLS);
    gate_close(s.gate, cucore_stream_handle(s.home));
    cucore_release(buffer);
    cucore_release(mr);
    CHECK_EQ(sim()->live(SIM_POOLS), pools);
    gate_open(s.gate);
    sync_context(s.context);
    CHECK_EQ(sim()->live(SIM_POOLS), pools - 1);
    scene_close(&s);
}

/* ---- Captured work changes a graph with no lock, so its relatives must be left alone ---- */

static void check_relative_outlives_the_capture(const scene *s, cucore_graph *relative) {
    size_t destroyed = calls_to("cuGraphDestroy");
    cucore_release(relative);
    cucore_collect();
    CHECK_EQ(calls_to("cuGraphDestroy"), destroyed);
    cucore_release(end_capture(s->home));
    sync_context(s->context);
    CHECK(calls_to("cuGraphDestroy") > destroyed);
}

TEST(a_released_copy_is_not_destroyed_while_its_source_is_captured_into) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_graph *source = kept_graph(&s), *copy;
    CHECK_OK(cucore_graph_from_graph(source, NULL, &copy));
    CHECK_OK(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = source}));
    check_relative_outlives_the_capture(&s, copy);
    scene_close(&s);
}

TEST(a_graph_that_became_a_child_during_a_capture_is_not_destroyed_until_that_ends) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_graph *parent = kept_graph(&s), *child = new_graph(&s);
    CHECK_OK(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = parent}));
    add_node(parent, NODE(CHILD, .child = child, .stream = s.home));
    check_relative_outlives_the_capture(&s, child);
    scene_close(&s);
}

/* ---- What a collection answers for ---- */

/* Each deleter defers the next release, until there have been so many. */
enum { RELAY_LENGTH = 20 };

typedef struct relay {
    bool changes_threads;
    int deletions;
} relay;

static void hand_on(void *user);

static void defer_the_next(void *self) {
    cucore_release_later(buffer_owned_by(self, hand_on));
}

static void hand_on(void *user) {
    relay *self = user;
    if (++self->deletions == RELAY_LENGTH) return;
    if (self->changes_threads)
        run_on_threads(1, defer_the_next, self);
    else
        defer_the_next(self);
}

/* Runs the whole relay, and says how far the first collection got. */
static int deletions_in_one_collection(bool changes_threads) {
    relay self = {changes_threads, 0};
    harness_restart_with_manual_collect();
    defer_the_next(&self);
    cucore_collect();
    int deletions = self.deletions;
    for (int i = 0; i < RELAY_LENGTH; i++) cucore_collect();
    CHECK_EQ(self.deletions, RELAY_LENGTH);
    return deletions;
}

TEST(a_collection_runs_what_its_deleters_defer) {
    CHECK_EQ(deletions_in_one_collection(false), RELAY_LENGTH);
}

TEST(a_collection_ends_while_other_threads_go_on_deferring) {
    CHECK(deletions_in_one_collection(true) < RELAY_LENGTH);
}
