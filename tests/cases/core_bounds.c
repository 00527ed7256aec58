/* A quick call does a bounded amount of work, however much is waiting. The work is counted in
 * driver calls and callbacks, never in time. */
#include "core_support.h"

enum { MANY_STREAMS = 3000, MANY_RELEASES = 20000 };
enum { MOST_PER_CALL = 200, MOST_PER_LAUNCH = 20 };

/* ---- The quick calls ---- */

typedef struct caller {
    scene scene;
    cucore_event *event;
    cucore_buffer *buffer;
    counting_owner owner; /* of the buffers whose releases are waiting */
} caller;

static void query_stream(caller *self) {
    bool done;
    CHECK_OK(cucore_stream_query(self->scene.home, &done));
    CHECK(done);
}

static void query_event(caller *self) {
    bool done;
    CHECK_OK(cucore_event_query(self->event, &done));
    CHECK(done);
}

static void create_buffer(caller *self) {
    self->buffer = new_buffer(self->scene.home, SMALL);
}

static void release_buffer(caller *self) {
    cucore_release(self->buffer);
}

static const struct {
    const char *name;
    void (*make)(caller *);
} quick_calls[] = {{"cucore_buffer_create", create_buffer},
                   {"cucore_release", release_buffer},
                   {"cucore_stream_query", query_stream},
                   {"cucore_event_query", query_event}};

static void caller_open(caller *self) {
    *self = (caller){.scene = scene_open()};
    CHECK_OK(cucore_event_create(self->scene.context, NULL, &self->event));
    CHECK_OK(cucore_stream_record(self->scene.home, rig_keep(&self->scene.rig, self->event)));
    create_buffer(self);
    release_buffer(self);
    CHECK_OK(cucore_stream_sync(self->scene.home));
}

/* Makes each call so many times, and fails if one moves the counter too far. */
static void check_quick_calls(caller *self, int rounds, size_t (*counter)(const caller *),
                              const char *unit) {
    for (int round = 0; round < rounds; round++) {
        for (size_t i = 0; i < LENGTH(quick_calls); i++) {
            size_t before = counter(self);
            quick_calls[i].make(self);
            size_t cost = counter(self) - before;
            if (cost > MOST_PER_CALL) FAIL("one %s took %zu %s", quick_calls[i].name, cost, unit);
        }
    }
}

static size_t driver_calls(const caller *unused) {
    (void)unused;
    return sim()->call_count(NULL);
}

static size_t releases_run(const caller *self) {
    return (size_t)self->owner.releases;
}

/* ---- Many streams ---- */

TEST(a_quick_call_asks_the_driver_little_however_many_streams_have_a_release_pending) {
    static cucore_buffer *buffers[MANY_STREAMS];
    caller self;
    NEEDS_SIM();
    caller_open(&self);
    for (int i = 0; i < MANY_STREAMS; i++) {
        cucore_stream *stream = rig_stream(&self.scene.rig);
        CHECK_OK(cucore_stream_call(stream, do_nothing, NULL, NULL));
        buffers[i] = buffer_owned_by(&self.owner, count_release);
        CHECK_OK(cucore_buffer_mark_used(buffers[i], stream));
    }
    for (int i = 0; i < MANY_STREAMS; i++) cucore_release(buffers[i]);
    check_quick_calls(&self, 300, driver_calls, "driver calls");
    CHECK_EQ(releases_run(&self), 0);
    sync_context(self.scene.context);
    CHECK_EQ(releases_run(&self), MANY_STREAMS);
    scene_close(&self.scene);
}

/* Each look is bounded, but together they must get round to every stream. */
TEST(quick_calls_reach_a_finished_stream_among_many_that_are_busy) {
    enum { STREAMS = 500 };
    caller self;
    counting_owner still_busy = {0};
    cucore_stream *finished = NULL;
    NEEDS_SIM();
    caller_open(&self);
    for (int i = 0; i < STREAMS; i++) {
        cucore_stream *stream = rig_stream(&self.scene.rig);
        if (i == STREAMS / 2) finished = stream;
        cucore_buffer *buffer =
            buffer_owned_by(stream == finished ? &self.owner : &still_busy, count_release);
        queue_fill(&self.scene, stream, self.scene.result, 1);
        CHECK_OK(cucore_buffer_mark_used(buffer, stream));
        cucore_release(buffer);
    }
    finish_unnoticed(&self.scene, finished);
    for (int i = 0; i < 200 * STREAMS && releases_run(&self) == 0; i++) query_stream(&self);
    CHECK_EQ(releases_run(&self), 1);
    CHECK_EQ(atomic_load(&still_busy.releases), 0);
    scene_close(&self.scene);
}

static void defer_on(cucore_stream *stream, counting_owner *owner) {
    cucore_buffer *buffer = buffer_owned_by(owner, count_release);
    CHECK_OK(cucore_stream_call(stream, do_nothing, NULL, NULL));
    CHECK_OK(cucore_buffer_mark_used(buffer, stream));
    cucore_release(buffer);
}

TEST(a_threads_finished_releases_do_not_pile_up_beside_many_busy_streams) {
    counting_owner busy = {0}, finished = {0};
    NEEDS_SIM();
    scene s = scene_open();
    for (int i = 0; i < MANY_STREAMS / 3; i++) defer_on(rig_stream(&s.rig), &busy);
    for (int released = 1; released <= MANY_RELEASES / 4; released++) {
        defer_on(s.other, &finished);
        finish_unnoticed(&s, s.other);
        CHECK(released - finished.releases < MOST_PER_CALL);
    }
    CHECK_EQ(atomic_load(&busy.releases), 0);
    scene_close(&s);
}

TEST(syncing_each_of_many_streams_asks_the_driver_little_about_the_others) {
    static cucore_stream *streams[MANY_STREAMS / 3];
    counting_owner owner = {0};
    NEEDS_SIM();
    scene s = scene_open();
    for (size_t i = 0; i < LENGTH(streams); i++) streams[i] = rig_stream(&s.rig);
    for (size_t i = 0; i < LENGTH(streams); i++) defer_on(streams[i], &owner);
    for (size_t i = 0; i < LENGTH(streams); i++) {
        size_t before = sim()->call_count("cuEventQuery");
        CHECK_OK(cucore_stream_sync(streams[i]));
        CHECK(sim()->call_count("cuEventQuery") - before < MOST_PER_CALL);
        CHECK_EQ(atomic_load(&owner.releases), i + 1);
    }
    scene_close(&s);
}

TEST(a_launch_asks_the_driver_little_however_many_streams_have_used_its_buffer) {
    static cucore_stream *streams[MANY_STREAMS];
    NEEDS_SIM();
    scene s = scene_open();
    cucore_buffer *buffer = new_buffer(s.home, sizeof(unsigned));
    for (int i = 0; i < MANY_STREAMS; i++) streams[i] = rig_stream(&s.rig);
    queue_fill(&s, s.other, buffer, 1);
    for (int i = 0; i < 3 * MANY_STREAMS; i++) {
        /* The last pass finds the work of the others finished. */
        if (i == 2 * MANY_STREAMS) sim()->run_pending();
        size_t before = sim()->call_count(NULL);
        queue_fill(&s, streams[i % MANY_STREAMS], buffer, 1);
        size_t cost = sim()->call_count(NULL) - before;
        if (cost > MOST_PER_LAUNCH) FAIL("launch %d took %zu driver calls", i, cost);
    }
    cucore_release(buffer);
    scene_close(&s);
}

/* ---- Large graphs ---- */

static cucore_graph *graph_that_holds(const scene *s, counting_owner *owner, int buffers) {
    begin_capture(s->home);
    queue_fill(s, s->home, s->result, 1);
    for (int i = 0; i < buffers; i++) {
        cucore_buffer *buffer = buffer_owned_by(owner, count_release);
        CHECK_OK(cucore_buffer_mark_used(buffer, s->home));
        cucore_release(buffer);
    }
    return end_capture(s->home);
}

TEST(releasing_a_graph_runs_a_few_of_the_releases_that_its_children_hold) {
    enum { CHILDREN = 100, BUFFERS = 100 };
    counting_owner owner = {0};
    cucore_graph *parent;
    scene s = scene_open();
    CHECK_OK(cucore_graph_create(s.context, NULL, &parent));
    for (int i = 0; i < CHILDREN; i++) {
        cucore_graph *child = graph_that_holds(&s, &owner, BUFFERS);
        add_node(parent, NODE(CHILD, .child = child));
        cucore_release(child);
    }
    sync_context(s.context);
    cucore_release(parent);
    CHECK(owner.releases < CHILDREN * BUFFERS / 10);
    cucore_collect();
    CHECK_EQ(atomic_load(&owner.releases), CHILDREN * BUFFERS);
    scene_close(&s);
}

TEST(a_graph_of_many_nodes_is_released_in_parts) {
    cucore_graph *graph;
    NEEDS_SIM();
    scene s = scene_open();
    CHECK_OK(cucore_graph_create(s.context, NULL, &graph));
    size_t before = harness_live_blocks();
    for (int i = 0; i < MANY_RELEASES; i++) add_node(graph, NODE(EMPTY, .size = 0));
    cucore_release(graph);
    CHECK(harness_live_blocks() > before + MANY_RELEASES / 2);
    cucore_collect();
    CHECK(harness_live_blocks() < before + 10); /* The table of slots may have grown. */
    scene_close(&s);
}

TEST(copies_that_were_released_during_a_capture_are_destroyed_a_few_at_a_time) {
    static cucore_graph *copies[MANY_STREAMS / 3];
    NEEDS_SIM();
    scene s = scene_open();
    cucore_graph *source = kept_graph(&s);
    for (size_t i = 0; i < LENGTH(copies); i++)
        CHECK_OK(cucore_graph_from_graph(source, NULL, &copies[i]));
    CHECK_OK(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = source}));
    for (size_t i = 0; i < LENGTH(copies); i++) cucore_release(copies[i]);
    cucore_release(end_capture(s.home));
    cucore_release(new_buffer(s.home, SMALL));
    CHECK(sim()->live(SIM_GRAPHS) > LENGTH(copies) / 2);
    cucore_collect();
    CHECK_EQ(sim()->live(SIM_GRAPHS), 1);
    scene_close(&s);
}

/* ---- Many releases that are due ---- */

static cucore_buffer **many_buffers(caller *self) {
    static cucore_buffer *buffers[MANY_RELEASES];
    self->owner.releases = 0;
    for (int i = 0; i < MANY_RELEASES; i++)
        buffers[i] = buffer_owned_by(&self->owner, count_release);
    return buffers;
}

static void defer_behind_finished_work(caller *self) {
    scene *s = &self->scene;
    cucore_buffer **buffers = many_buffers(self);
    gate_close(s->gate, cucore_stream_handle(s->other));
    for (int i = 0; i < MANY_RELEASES; i++) CHECK_OK(cucore_buffer_mark_used(buffers[i], s->other));
    for (int i = 0; i < MANY_RELEASES; i++) cucore_release(buffers[i]);
    gate_open(s->gate);
    finish_unnoticed(s, s->other);
    CHECK_EQ(releases_run(self), 0);
}

static void defer_by_request(caller *self) {
    cucore_buffer **buffers = many_buffers(self);
    for (int i = 0; i < MANY_RELEASES; i++) cucore_release_later(buffers[i]);
    CHECK_EQ(releases_run(self), 0);
}

static void check_quick_calls_run_a_few(void (*defer)(caller *)) {
    caller self;
    caller_open(&self);
    defer(&self);
    check_quick_calls(&self, 20, releases_run, "deferred releases");
    CHECK(releases_run(&self) > 0);
    cucore_collect();
    CHECK_EQ(releases_run(&self), MANY_RELEASES);
    scene_close(&self.scene);
}

TEST(a_quick_call_runs_a_few_of_the_releases_behind_finished_work) {
    check_quick_calls_run_a_few(defer_behind_finished_work);
}

TEST(a_quick_call_runs_a_few_of_the_releases_that_were_left_for_later) {
    check_quick_calls_run_a_few(defer_by_request);
}

TEST(a_contexts_sync_runs_all_the_releases_that_are_due) {
    caller self;
    caller_open(&self);
    defer_behind_finished_work(&self);
    sync_context(self.scene.context);
    CHECK_EQ(releases_run(&self), MANY_RELEASES);
    defer_by_request(&self);
    sync_context(self.scene.context);
    CHECK_EQ(releases_run(&self), MANY_RELEASES);
    scene_close(&self.scene);
}

TEST(a_streams_sync_runs_all_the_releases_that_waited_for_it) {
    caller self;
    caller_open(&self);
    defer_behind_finished_work(&self);
    CHECK_OK(cucore_stream_sync(self.scene.other));
    CHECK_EQ(releases_run(&self), MANY_RELEASES);
    scene_close(&self.scene);
}

/* ---- Host memory ---- */

static atomic_size_t host_bytes;

/* The size goes in front of the block, with room to keep malloc's alignment. */
enum { SIZE_FIELD = 16 };

static void *allocate_counted(void *user, size_t size) {
    char *block = malloc(SIZE_FIELD + size);
    (void)user;
    if (!block) return NULL;
    memcpy(block, &size, sizeof size);
    host_bytes += size;
    return block + SIZE_FIELD;
}

static void deallocate_counted(void *user, void *pointer) {
    size_t size;
    (void)user;
    if (!pointer) return;
    char *block = (char *)pointer - SIZE_FIELD;
    memcpy(&size, block, sizeof size);
    host_bytes -= size;
    free(block);
}

enum { BATCH = 2000, BATCHES = 100, WARM_UP_BATCHES = 20 };

typedef struct conveyor {
    cucore_buffer *buffers[BATCH];
    atomic_int made, released; /* batches */
} conveyor;

static void release_a_batch(void *user) {
    conveyor *self = user;
    for (int i = 0; i < BATCH; i++) cucore_release(self->buffers[i]);
    self->released++;
}

static void release_every_batch(void *user) {
    conveyor *self = user;
    while (self->released < BATCHES) {
        while (self->made == self->released) nap();
        release_a_batch(self);
    }
}

/* No more than one batch is ever alive, so the warm-up has all the room that is needed. */
static void check_memory_stays_flat(bool one_consumer) {
    static conveyor belt;
    task consumer;
    size_t warm = 0;
    cucore_config config = harness_config();
    config.allocate = allocate_counted;
    config.deallocate = deallocate_counted;
    harness_restart(&config);
    belt.made = belt.released = 0;
    if (one_consumer) task_start(&consumer, release_every_batch, &belt);
    for (int batch = 0; batch < BATCHES; batch++) {
        watchdog_expect("passing a batch on");
        if (batch == WARM_UP_BATCHES) warm = host_bytes;
        for (int i = 0; i < BATCH; i++) belt.buffers[i] = buffer_owned_by(NULL, do_nothing);
        belt.made++;
        if (!one_consumer) run_on_threads(1, release_a_batch, &belt);
        while (belt.released < belt.made) nap();
    }
    if (one_consumer) task_finish(&consumer);
    watchdog_stop();
    size_t end = host_bytes;
    if (end > 2 * warm + MIB) FAIL("host memory grew from %zu to %zu bytes", warm, end);
    harness_restart(NULL);
    CHECK_EQ(atomic_load(&host_bytes), 0);
}

TEST(host_memory_stays_flat_when_one_thread_creates_and_another_releases) {
    check_memory_stays_flat(true);
}

TEST(host_memory_stays_flat_when_short_lived_threads_release) {
    check_memory_stays_flat(false);
}
