/* Who waits for whom on a stream: frees, trims, the start of a capture, and detaching. */
#include "core_support.h"

/* ---- A stream-ordered deallocate that stays in progress until it is told to end ---- */

typedef struct slow_free {
    task releaser;
    atomic_bool entered, may_end;
    atomic_int calls;
    void (*last_act)(void *); /* may be NULL; the deallocate calls it before it returns */
    void *argument;
} slow_free;

static void deallocate_slowly(void *user, void *pointer, size_t size, cucore_stream *stream) {
    slow_free *self = user;
    (void)pointer;
    (void)size;
    (void)stream;
    self->entered = true;
    await_flag(&self->may_end);
    if (self->last_act) self->last_act(self->argument);
    self->calls++;
}

static cucore_mr *freeing_with(void (*deallocate)(void *, void *, size_t, cucore_stream *),
                               void *self) {
    cucore_mr *mr;
    cucore_mr_custom_options options = {.location = {CUCORE_MEMORY_DEVICE, 0},
                                        .stream_ordered = true,
                                        .self = self,
                                        .deallocate = deallocate};
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    return mr;
}

/* The memory is the scene's, so the resource has nothing to give back. */
static cucore_buffer *buffer_freed_by(const scene *s, cucore_mr *mr, cucore_stream *home) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_handle(cucore_buffer_handle(s->result), SMALL,
                                       cucore_mr_deallocates(mr, home), NULL, &buffer));
    return buffer;
}

static void slow_free_start(slow_free *self, const scene *s, cucore_stream *home) {
    cucore_mr *mr = freeing_with(deallocate_slowly, self);
    cucore_buffer *buffer = buffer_freed_by(s, mr, home);
    cucore_release(mr);
    task_start(&self->releaser, cucore_release, buffer);
    await_flag(&self->entered);
}

static void slow_free_finish(slow_free *self) {
    self->may_end = true;
    task_finish(&self->releaser);
    CHECK_EQ(atomic_load(&self->calls), 1);
}

static cucore_stream *another_wrapper(scene *s, cucore_stream *stream) {
    return rig_keep(&s->rig, borrow_stream(s, cucore_stream_handle(stream)));
}

static void detach(void *stream) {
    CHECK_OK(cucore_stream_detach(stream));
}

/* ---- What a free in progress delays ---- */

/* There are so many that some would share the free's place in any table of a likely size. */
TEST(a_free_in_progress_delays_nothing_on_other_streams) {
    enum { STREAMS = 512 };
    scene s = watched_scene_open();
    slow_free freeing = {0};
    cucore_stream *others[STREAMS];
    for (int i = 0; i < STREAMS; i++) others[i] = rig_stream(&s.rig);
    slow_free_start(&freeing, &s, s.home);
    for (int i = 0; i < STREAMS; i++) {
        watchdog_expect("capturing or detaching a stream that has no free in progress");
        capture_nothing(others[i]);
        if (sim() || i % 16 == 0) detach(another_wrapper(&s, others[i]));
    }
    slow_free_finish(&freeing);
    watched_scene_close(&s);
}

static void check_waits_for_a_free(scene *s, cucore_stream *home, void (*action)(void *),
                                   cucore_stream *stream) {
    slow_free freeing = {0};
    task waiter;
    slow_free_start(&freeing, s, home);
    task_start(&waiter, action, stream);
    CHECK(!task_ends_soon(&waiter));
    slow_free_finish(&freeing);
    task_finish(&waiter);
}

TEST(a_free_in_progress_delays_a_capture_through_any_wrapper_of_its_stream) {
    scene s = watched_scene_open();
    cucore_stream *wrapper = another_wrapper(&s, s.home);
    check_waits_for_a_free(&s, s.home, capture_nothing, s.home);
    check_waits_for_a_free(&s, s.home, capture_nothing, wrapper);
    check_waits_for_a_free(&s, wrapper, capture_nothing, s.home);
    watched_scene_close(&s);
}

TEST(a_free_in_progress_delays_detaching_any_wrapper_of_its_stream) {
    scene s = watched_scene_open();
    cucore_stream *wrapper = another_wrapper(&s, s.home);
    check_waits_for_a_free(&s, wrapper, detach, wrapper);
    check_waits_for_a_free(&s, s.home, detach, another_wrapper(&s, s.home));
    watched_scene_close(&s);
}

TEST(a_legacy_free_in_progress_delays_captures_of_blocking_streams) {
    scene s = watched_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig), *blocking = kept_blocking_stream(&s);
    cucore_stream *per_thread = rig_keep(&s.rig, borrow_stream(&s, CUCORE_STREAM_PER_THREAD));
    check_waits_for_a_free(&s, legacy, capture_nothing, blocking);
    check_waits_for_a_free(&s, legacy, capture_nothing, another_wrapper(&s, blocking));
    check_waits_for_a_free(&s, legacy, capture_nothing, per_thread);
    watched_scene_close(&s);
}

TEST(a_legacy_free_in_progress_delays_nothing_on_non_blocking_streams) {
    scene s = watched_scene_open();
    slow_free freeing = {0};
    cucore_stream *wrapper = another_wrapper(&s, s.other);
    slow_free_start(&freeing, &s, rig_legacy_stream(&s.rig));
    watchdog_expect("capturing a non-blocking stream during a legacy free");
    capture_nothing(s.home);
    capture_nothing(wrapper);
    watchdog_expect("detaching a non-blocking stream during a legacy free");
    detach(wrapper);
    slow_free_finish(&freeing);
    watched_scene_close(&s);
}

TEST(a_legacy_free_in_progress_delays_no_capture_in_another_context) {
    rig elsewhere = rig_open_with(&(cucore_context_options){.separate = true});
    scene s = watched_scene_open();
    slow_free freeing = {0};
    cucore_stream *blocking;
    cucore_stream_options options = {.blocking = true};
    CHECK_OK(cucore_stream_create(elsewhere.context, &options, &blocking));
    slow_free_start(&freeing, &s, rig_legacy_stream(&s.rig));
    watchdog_expect("capturing in another context during a legacy free");
    capture_nothing(blocking);
    slow_free_finish(&freeing);
    cucore_release(blocking);
    watched_scene_close(&s);
    rig_close(&elsewhere);
}

TEST(a_capture_that_waits_for_a_free_delays_nothing_on_other_streams) {
    scene s = watched_scene_open();
    slow_free freeing = {0};
    recorder calls = {0};
    task capturer;
    cucore_mr *mr = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    cucore_stream *legacy = rig_legacy_stream(&s.rig);
    slow_free_start(&freeing, &s, s.home);
    task_start(&capturer, capture_nothing, s.home);
    CHECK(!task_ends_soon(&capturer));
    watchdog_expect("using other streams while a capture waits");
    cucore_release(buffer_from(mr, SMALL, s.other));
    cucore_release(buffer_from(mr, SMALL, legacy));
    CHECK_EQ(atomic_load(&calls.deallocations), 2);
    capture_nothing(s.other);
    slow_free_finish(&freeing);
    task_finish(&capturer);
    watched_scene_close(&s);
}

/* ---- Starvation ---- */

enum { RUNNERS = 2, LAPS = 2000 };

/* Each free lasts until the next has begun, so the stream is never without one unless the library
 * holds new ones back. */
typedef struct relay {
    cucore_buffer *buffers[RUNNERS * LAPS];
    atomic_int released, begun;
    atomic_bool over;
} relay;

static _Thread_local bool is_runner;

static void deallocate_in_relay(void *user, void *pointer, size_t size, cucore_stream *stream) {
    relay *self = user;
    (void)pointer;
    (void)size;
    (void)stream;
    int turn = ++self->begun;
    double deadline = seconds_now() + 0.1;
    while (is_runner && !self->over && self->begun == turn && seconds_now() < deadline) nap();
}

static void run_laps(void *user) {
    relay *self = user;
    is_runner = true;
    for (int lap = 0; lap < LAPS && !self->over; lap++) {
        cucore_release(self->buffers[self->released++]);
        /* The pace makes the buffers last for seconds, however late the capture is asked for. */
        double next_lap = seconds_now() + 0.001;
        while (seconds_now() < next_lap) nap();
    }
}

static void check_capture_gets_its_turn(scene *s, cucore_stream *home, cucore_stream *captured) {
    static relay race;
    task runners[RUNNERS];
    const int total = RUNNERS * LAPS;
    memset(&race, 0, sizeof race);
    cucore_mr *mr = freeing_with(deallocate_in_relay, &race);
    for (int i = 0; i < total; i++) race.buffers[i] = buffer_freed_by(s, mr, home);
    cucore_release(mr);
    for (int i = 0; i < RUNNERS; i++) task_start(&runners[i], run_laps, &race);
    while (race.begun < 4) nap();
    watchdog_expect("beginning a capture while other threads keep freeing");
    begin_capture(captured);
    int frees_before_capture = race.begun;
    race.over = true;
    cucore_release(end_capture(captured));
    for (int i = 0; i < RUNNERS; i++) task_finish(&runners[i]);
    CHECK(frees_before_capture < total / 2);
    for (int i = race.released; i < total; i++) cucore_release(race.buffers[i]);
    await_count(&race.begun, total);
}

TEST(a_capture_is_not_starved_by_frees_on_its_stream) {
    scene s = watched_scene_open();
    check_capture_gets_its_turn(&s, s.home, s.home);
    watched_scene_close(&s);
}

TEST(a_capture_is_not_starved_by_frees_on_the_legacy_stream) {
    scene s = watched_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig);
    check_capture_gets_its_turn(&s, legacy, kept_blocking_stream(&s));
    check_capture_gets_its_turn(&s, legacy, s.home);
    watched_scene_close(&s);
}

typedef struct churn {
    cucore_stream *stream;
    atomic_int turns;
    atomic_bool over;
} churn;

enum { CHURNERS = 8, SPINNERS = 4, CAPTURES = 10, MOST_TURNS_PER_CAPTURE = 5000 };

/* Buffers of this size are not cached, so each turn is two calls of the driver's. */
static void allocate_and_free_until_over(void *argument) {
    churn *self = argument;
    while (!self->over) {
        cucore_release(uncached_buffer(self->stream));
        self->turns++;
    }
}

/* On a machine with few processors, this keeps the churners waiting for one inside the driver. */
static void spin_until_over(void *argument) {
    const churn *self = argument;
    while (!self->over) continue;
}

TEST_ALONE(a_capture_is_not_starved_inside_the_driver) {
    scene s = watched_scene_open();
    churn legacy = {.stream = rig_legacy_stream(&s.rig)};
    task churners[CHURNERS], spinners[SPINNERS];
    int prompt = 0;
    for (int i = 0; i < SPINNERS; i++) task_start(&spinners[i], spin_until_over, &legacy);
    for (int i = 0; i < CHURNERS; i++)
        task_start(&churners[i], allocate_and_free_until_over, &legacy);
    for (int i = 0; i < CAPTURES; i++) {
        int before = legacy.turns;
        while (legacy.turns < before + 10 * CHURNERS) nap();
        watchdog_expect("beginning a capture while other threads use the legacy stream");
        before = legacy.turns;
        begin_capture(s.home);
        if (legacy.turns - before < MOST_TURNS_PER_CAPTURE) prompt++;
        cucore_release(end_capture(s.home));
    }
    legacy.over = true;
    for (int i = 0; i < CHURNERS; i++) task_finish(&churners[i]);
    for (int i = 0; i < SPINNERS; i++) task_finish(&spinners[i]);
    /* Turns also go by while this thread has no processor, and the simulator often has only two. */
    CHECK(prompt >= (sim() ? 1 : CAPTURES - 2));
    watched_scene_close(&s);
}

/* The capture stays stuck, so the free gives way for as long as it ever does, and then goes on. */
TEST(a_free_on_the_legacy_stream_gives_way_to_a_capture_but_does_not_wait_for_it) {
    NEEDS_SIM();
    /* The buffer is too large a part of this device for its free to be left to a later call. */
    sim()->set_device_memory(0, 4 * MIB);
    scene s = watched_scene_open();
    cucore_buffer *buffer = uncached_buffer(rig_legacy_stream(&s.rig));
    task capturer;
    task_start_paused(&capturer, "cuStreamBeginCapture_v2", capture_nothing, s.home);
    size_t frees = calls_to("cuMemFreeAsync");
    double start = seconds_now();
    cucore_release(buffer);
    CHECK(seconds_now() - start >= 0.001);
    CHECK_EQ(calls_to("cuMemFreeAsync"), frees + 1);
    sim()->resume_calls();
    task_finish(&capturer);
    watched_scene_close(&s);
}

/* ---- Trimming ---- */

static void trim_default_resource(void *context) {
    CHECK_OK(cucore_mr_trim(cucore_context_mr(context)));
}

static size_t synchronisations(void) {
    return calls_to("cuStreamSynchronize") + calls_to("cuEventSynchronize");
}

/* A capture that waited for the trim would wait for the gate, which then times out. */
static void capture_during_a_trim(scene *s, cucore_stream *busy, cucore_stream *captured) {
    task trimmer;
    cucore_release(new_buffer(busy, SMALL));
    CHECK(default_stats(s->context).cached > 0);
    gate_close(s->gate, cucore_stream_handle(busy));
    size_t before = synchronisations();
    task_start(&trimmer, trim_default_resource, s->context);
    while (sim() && synchronisations() == before && !trimmer.ended) nap();
    task_ends_soon(&trimmer);
    capture_nothing(captured);
    gate_open(s->gate);
    task_finish(&trimmer);
    CHECK_EQ(default_stats(s->context).cached, 0);
    CHECK_EQ(harness_log_count(), harness_log_matches("the capture is empty"));
}

TEST(a_trim_that_waits_for_a_stream_delays_no_capture_of_it) {
    scene s = watched_scene_open();
    capture_during_a_trim(&s, s.home, s.other);
    capture_during_a_trim(&s, s.home, s.home);
    watched_scene_close(&s);
}

TEST(a_trim_that_waits_for_the_legacy_stream_delays_no_capture) {
    scene s = watched_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig), *blocking = kept_blocking_stream(&s);
    capture_during_a_trim(&s, legacy, s.home);
    capture_during_a_trim(&s, legacy, blocking);
    watched_scene_close(&s);
}

/* ---- A deallocate that calls the library ---- */

/* Memory for a deallocate to free in turn, in both ways. */
typedef struct inner_memory {
    cucore_stream *home;
    cucore_buffer *buffer;
    void *pointer;
} inner_memory;

static inner_memory inner_memory_on(cucore_stream *home) {
    inner_memory self = {.home = home, .buffer = uncached_buffer(home)};
    cucore_mr *mr = cucore_context_mr(cucore_stream_context(home));
    CHECK_OK(cucore_mr_allocate(mr, LARGE, home, &self.pointer));
    return self;
}

static void free_inner_memory(void *user) {
    inner_memory *self = user;
    cucore_mr *mr = cucore_context_mr(cucore_stream_context(self->home));
    cucore_mr_deallocate(mr, self->pointer, LARGE, self->home);
    cucore_release(self->buffer);
}

typedef struct nesting {
    cucore_stream *outer, *inner; /* a deallocate on the first frees memory on the second */
    cucore_stream *captured;      /* its capture waits for that deallocate */
} nesting;

static void check_nested_frees(scene *s, const nesting *nestings, size_t count) {
    slow_free frees[2] = {0};
    inner_memory memory[2];
    task capturers[2];
    size_t in_use = default_stats(s->context).in_use;
    for (size_t i = 0; i < count; i++) {
        memory[i] = inner_memory_on(nestings[i].inner);
        frees[i].last_act = free_inner_memory;
        frees[i].argument = &memory[i];
    }
    for (size_t i = 0; i < count; i++) slow_free_start(&frees[i], s, nestings[i].outer);
    for (size_t i = 0; i < count; i++) {
        task_start(&capturers[i], capture_nothing, nestings[i].captured);
        CHECK(!task_ends_soon(&capturers[i]));
    }
    watchdog_expect("freeing inside a deallocate while captures wait to begin");
    for (size_t i = 0; i < count; i++) frees[i].may_end = true;
    for (size_t i = 0; i < count; i++) slow_free_finish(&frees[i]);
    for (size_t i = 0; i < count; i++) task_finish(&capturers[i]);
    sync_context(s->context);
    CHECK_EQ(default_stats(s->context).in_use, in_use);
    CHECK_EQ(harness_log_count(), harness_log_matches("the capture is empty"));
}

TEST(a_deallocate_may_free_on_its_own_stream_while_a_capture_waits) {
    scene s = watched_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig), *blocking = kept_blocking_stream(&s);
    check_nested_frees(&s, &(nesting){s.home, s.home, s.home}, 1);
    check_nested_frees(&s, &(nesting){s.home, another_wrapper(&s, s.home), s.home}, 1);
    check_nested_frees(&s, &(nesting){legacy, legacy, blocking}, 1);
    watched_scene_close(&s);
}

TEST(deallocates_may_free_on_each_others_streams_while_captures_wait) {
    scene s = watched_scene_open();
    const nesting crossed[] = {{s.home, s.other, s.home}, {s.other, s.home, s.other}};
    check_nested_frees(&s, crossed, LENGTH(crossed));
    watched_scene_close(&s);
}

/* The capture of a blocking stream waits for frees on that stream and on the legacy one. */
TEST(a_deallocate_may_free_on_the_other_stream_that_a_blocking_capture_needs) {
    scene s = watched_scene_open();
    cucore_stream *legacy = rig_legacy_stream(&s.rig), *blocking = kept_blocking_stream(&s);
    check_nested_frees(&s, &(nesting){legacy, blocking, blocking}, 1);
    check_nested_frees(&s, &(nesting){blocking, legacy, blocking}, 1);
    watched_scene_close(&s);
}

typedef struct addition {
    cucore_stream *stream;
    cucore_graph *graph;
} addition;

static void capture_into_graph(void *user) {
    addition *self = user;
    cucore_capture_options options = {.graph = self->graph};
    CHECK_OK(cucore_stream_begin_capture(self->stream, &options));
    cucore_release(end_capture(self->stream));
}

static void add_empty_node(void *graph) {
    add_node(graph, &(cucore_node_options){.kind = CUCORE_NODE_EMPTY});
}

TEST(a_deallocate_may_use_the_graph_that_a_waiting_capture_will_add_to) {
    NEEDS_DEVICE();
    if (driver_version() < 12030) SKIP("needs driver 12.3");
    scene s = watched_scene_open();
    addition adding = {s.home, kept_graph(&s)};
    slow_free freeing = {.last_act = add_empty_node, .argument = adding.graph};
    task capturer;
    slow_free_start(&freeing, &s, s.home);
    task_start(&capturer, capture_into_graph, &adding);
    CHECK(!task_ends_soon(&capturer));
    watchdog_expect("using a graph inside a deallocate while a capture into it waits");
    slow_free_finish(&freeing);
    task_finish(&capturer);
    CHECK_EQ(node_count(adding.graph), 1);
    watched_scene_close(&s);
}

/* ---- A lost device ---- */

static void detach_from_a_lost_device(void *stream) {
    CHECK_FAILS(cucore_stream_detach(stream), CUCORE_ERROR_DEVICE_LOST, "");
}

/* The loss is only a result code. Detaching then changes what the wrapper stands for. */
TEST_ISOLATED(frees_go_on_after_a_stream_was_detached_from_a_lost_device_during_one, "") {
    NEEDS_SIM();
    scene s = watched_scene_open();
    slow_free freeing = {0}, later = {.may_end = true};
    task detacher;
    cucore_stream *wrapper = another_wrapper(&s, s.other);
    cucore_mr *mr = rig_keep(&s.rig, freeing_with(deallocate_slowly, &later));
    cucore_buffer *buffer = buffer_freed_by(&s, mr, wrapper);
    slow_free_start(&freeing, &s, wrapper);
    sim()->fail_call("cuStreamCreateWithPriority", 1, DRV_ERROR_ILLEGAL_ADDRESS);
    task_start(&detacher, detach_from_a_lost_device, wrapper);
    task_ends_soon(&detacher);
    slow_free_finish(&freeing);
    task_finish(&detacher);
    watchdog_expect("a release on the detached stream");
    cucore_release(buffer);
    await_count(&later.calls, 1);
    watchdog_expect("capturing the stream that the wrapper had");
    capture_nothing(s.other);
    watched_scene_close(&s);
}
