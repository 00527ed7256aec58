/* Validation and the process: turning it on and off, host memory, threads and forks. */
#include "validation_support.h"

/* ---- On and off ---- */

static bool is_validating(void) {
    scene s = scene_open();
    size_t before = cucore_validation_count();
    bool refuses = TRY_LAUNCH(&s, s.fill, s.result, 1.0F, 0) != CUCORE_OK;
    WRITE(&s, s.home, s.result);
    WRITE(&s, s.other, s.result);
    CHECK_EQ(cucore_validation_count() - before, refuses);
    scene_close(&s);
    return refuses;
}

TEST_ISOLATED_BARE(the_variable_turns_validation_on_in_a_program_with_no_setup,
                   "CUDA_CORE_VALIDATE=1") {
    CHECK_EQ(cucore_validation_count(), 0);
    CHECK(is_validating());
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK(is_validating());
    CHECK_EQ(cucore_shutdown(), 0);
}

TEST_ISOLATED(a_restart_forgets_all_of_validation_but_its_count, "CUDA_CORE_VALIDATE=0") {
    CHECK(!is_validating());
    for (int i = 0; i < 2; i++) {
        restart_validating();
        CHECK(is_validating());
    }
    harness_restart(NULL);
    CHECK(!is_validating());
    CHECK_EQ(cucore_validation_count(), 2);
}

TEST(shutting_down_under_validation_frees_what_was_released_with_work_pending) {
    NEEDS_DEVICE();
    kit k;
    restart_validating();
    kit_create(&k, NULL);
    kit_use(&k);
    kit_release(&k);
    harness_restart(NULL);
    kit_await_callbacks(&k);
    CHECK_QUIET();
}

TEST(validation_stops_warning_after_65536_places) {
    enum { MOST = 1 << 16 };
    scene s = validated_scene_open();
    cucore_buffer *pinned = pinned_buffer(&s, "");
    size_t before = cucore_validation_count();
    char label[16];
    WRITE(&s, s.home, pinned);
    for (int i = 0; i < MOST + 10; i++) {
        if (i == MOST - 1) harness_log_clear();
        snprintf(label, sizeof label, "%d", i);
        CHECK_OK(cucore_read(NULL, label, labelled(pinned, label), 1));
    }
    CHECK_EQ(cucore_validation_count() - before, MOST);
    CHECK_EQ(harness_log_count(), 2);
    CHECK_EQ(harness_log_matches("the last warning"), 1);
    forget_warnings();
    validated_scene_close(&s);
}

/* ---- Host memory ---- */

static atomic_size_t bytes_held, blocks_held;

static void *allocate_with_size(void *user, size_t size) {
    max_align_t *block = malloc(sizeof *block + size);
    (void)user;
    if (!block) return NULL;
    memcpy(block, &size, sizeof size);
    bytes_held += size;
    blocks_held++;
    return block + 1;
}

static void free_with_size(void *user, void *pointer) {
    size_t size;
    (void)user;
    if (!pointer) return;
    memcpy(&size, (max_align_t *)pointer - 1, sizeof size);
    bytes_held -= size;
    blocks_held--;
    free((max_align_t *)pointer - 1);
}

/* The library is never told of a wait, so it cannot forget work for being over. */
static void work_in_turns(scene *s, cucore_event *event, cucore_graph *graph, int turns) {
    for (int i = 0; i < turns; i++) {
        size_t at = (size_t)i % SMALL;
        WRITE(s, s->home, bytes_of(s->result, at, at + 1));
        CHECK_OK(cucore_stream_record(s->home, event));
        CHECK_OK(cucore_stream_wait_event(s->other, event));
        CHECK_OK(cucore_graph_launch(s->other, graph));
        CHECK_OK(cucore_stream_wait_stream(s->home, s->other));
        if (i % 100 == 99) finish_unnoticed(s, s->home);
    }
}

static void work_on_new_streams(scene *s, int count) {
    for (int i = 0; i < count; i++) {
        cucore_stream *stream;
        cucore_event *event;
        CHECK_OK(cucore_stream_create(s->context, NULL, &stream));
        CHECK_OK(cucore_event_create(s->context, NULL, &event));
        WRITE(s, stream, s->result);
        CHECK_OK(cucore_stream_record(stream, event));
        CHECK_OK(cucore_stream_wait_event(s->home, event));
        cucore_release(event);
        cucore_release(stream);
        CHECK_OK(cucore_stream_sync(s->home));
    }
}

static scene measured_scene_open(void) {
    cucore_config config = validating_config();
    config.allocate = allocate_with_size;
    config.deallocate = free_with_size;
    bytes_held = 0;
    harness_restart(&config);
    return scene_open();
}

static void measured_scene_close(scene *s) {
    validated_scene_close(s);
    harness_restart(NULL);
    CHECK_EQ(atomic_load(&bytes_held), 0);
}

TEST(launches_under_validation_take_no_host_memory_for_good) {
    scene s = measured_scene_open();
    cucore_event *event = kept_event(&s);
    begin_capture(s.home);
    READ(&s, s.home, s.result);
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    work_in_turns(&s, event, graph, 1000);
    size_t before = bytes_held;
    work_in_turns(&s, event, graph, 5000);
    CHECK(bytes_held < before + 16 * KIB);
    measured_scene_close(&s);
}

TEST(streams_and_events_under_validation_leave_only_their_slots) {
    enum { COUNT = 4000, SLOT = 450 };
    scene s = measured_scene_open();
    work_on_new_streams(&s, 200);
    size_t before = bytes_held, blocks = blocks_held;
    work_on_new_streams(&s, COUNT);
    CHECK(blocks_held < blocks + 200);
    /* The table of slots grows by doubling. */
    CHECK(bytes_held < before + (size_t)2 * (2 * COUNT) * SLOT);
    measured_scene_close(&s);
}

/* Repeats a call that has failed for want of host memory. */
#define PERSIST(call)                                           \
    do {                                                        \
        cucore_status first = call;                             \
        if (first != CUCORE_OK) {                               \
            CHECK_FAILS(first, CUCORE_ERROR_OUT_OF_MEMORY, ""); \
            CHECK_OK(call);                                     \
        }                                                       \
    } while (0)

#define FILL_ARGS(buffer, value) cucore_cover(WORDS), CUCORE_ARGS(buffer, value, (int)WORDS)

static void build_correct_graph(scene *s, cucore_graph *graph, cucore_buffer *buffer,
                                cucore_input *input, cucore_event *done) {
    cucore_node *fill, *copy;
    PERSIST(cucore_graph_add_node(graph, NODE(KERNEL, OVER_WORDS(s->fill, buffer, 2U)), &fill));
    PERSIST(cucore_graph_add_node(
        graph, NODE(KERNEL, AFTER(fill), OVER_WORDS(s->copy, input, buffer)), &copy));
    PERSIST(cucore_graph_add_node(graph, NODE(RECORD, AFTER(copy), .event = done), NULL));
}

static void capture_correctly(scene *s, cucore_buffer *buffer, cucore_graph **graph) {
    PERSIST(cucore_stream_begin_capture(s->home, NULL));
    PERSIST(cucore_launch(s->home, s->fill, FILL_ARGS(buffer, 3U)));
    PERSIST(cucore_stream_wait_stream(s->other, s->home));
    PERSIST(cucore_launch(s->other, s->copy, FILL_ARGS(s->result, buffer)));
    PERSIST(cucore_launch(s->home, s->copy, cucore_cover(1), CUCORE_ARGS(NULL, buffer, 0)));
    PERSIST(cucore_stream_wait_stream(s->home, s->other));
    PERSIST(cucore_launch(s->home, s->fill, FILL_ARGS(buffer, 4U)));
    cucore_status status = cucore_stream_end_capture(s->home, graph);
    if (status != CUCORE_OK) CHECK_FAILS(status, CUCORE_ERROR_OUT_OF_MEMORY, "");
}

/* Each kind of order is the only one between some two pieces of its work. */
static void run_correct_program(scene *s, size_t nth_to_fail) {
    cucore_event *event = kept_event(s);
    cucore_graph *built = kept_graph(s), *captured;
    cucore_input *input = kept_input(s, CUCORE_ARG(s->result));
    cucore_buffer *buffer, *bytes;
    unsigned word;
    harness_fail_allocation(nth_to_fail);
    PERSIST(cucore_buffer_create(NULL, SMALL, s->home, &buffer));
    PERSIST(cucore_launch(s->home, s->fill, FILL_ARGS(buffer, 1U)));
    PERSIST(cucore_stream_record(s->home, event));
    PERSIST(cucore_stream_wait_event(s->other, event));
    PERSIST(cucore_copy(s->other, cucore_span_of(s->result), cucore_span_of(buffer)));
    PERSIST(cucore_read(s->other, &word, s->result, sizeof word));
    PERSIST(cucore_fill(s->home, cucore_span_of(s->result), "", 1));
    PERSIST(cucore_download(s->home, cucore_span_of(buffer), &bytes));
    PERSIST(cucore_buffer_sync(bytes));
    PERSIST(cucore_fill(s->other, cucore_span_of(buffer), "", 1));
    PERSIST(cucore_stream_wait_stream(s->home, s->other));

    build_correct_graph(s, built, buffer, input, event);
    PERSIST(cucore_graph_launch(s->home, built));
    PERSIST(cucore_stream_wait_event(s->other, event));
    PERSIST(cucore_fill(s->other, cucore_span_of(buffer), "", 1));
    capture_correctly(s, buffer, &captured);
    if (captured) PERSIST(cucore_graph_launch(s->other, captured));
    cucore_release(captured);
    cucore_release(bytes);
    cucore_release(buffer);
    PERSIST(cucore_read(s->other, &word, s->result, sizeof word));
    harness_fail_allocation(0);
    CHECK_EQ(word, captured ? 3 : 2);
}

TEST(validation_survives_each_failed_allocation_with_no_false_report) {
    NEEDS_SIM();
    size_t before = cucore_validation_count(), nth = 0, times_blind = 0;
    do {
        scene s = validated_scene_open();
        harness_log_clear();
        run_correct_program(&s, ++nth);
        scene_close(&s);
        if (cucore_validation_count() != before) FAIL("allocation %zu made for a report", nth);
        times_blind += harness_log_matches("reports no more races");
    } while (harness_allocation_failed());
    CHECK(nth > 50 && times_blind > 0);
}

/* ---- Threads ---- */

typedef struct crowd {
    scene *scene;
    cucore_buffer *contested;
    atomic_bool stop;
} crowd;

static void work_beside_others(void *user) {
    crowd *all = user;
    scene *s = all->scene;
    cucore_stream *streams[2];
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_stream_create(s->context, NULL, &streams[i]));
    WRITE(s, labelled(streams[0], "worker"), all->contested);
    for (int i = 0; i < 100; i++) {
        cucore_buffer *own = new_buffer(streams[0], SMALL);
        queue_fill(s, streams[0], own, 1);
        CHECK_OK(cucore_stream_wait_stream(streams[1], streams[0]));
        CHECK_OK(cucore_copy(streams[1], cucore_span_of(own), cucore_span_of(s->result)));
        if (i % 10 == 0) CHECK(holds_words(streams[1], own, 0));
        cucore_release(own);
    }
    for (int i = 0; i < 2; i++) cucore_release(streams[i]);
}

TEST(threads_work_under_validation_and_only_their_race_is_reported) {
    scene s = validated_scene_open();
    crowd all = {&s, named_buffer(&s, "contested"), false};
    READ(&s, labelled(s.other, "worker"), all.contested);
    run_on_threads(4, work_beside_others, &all);
    size_t count = warning_count();
    /* A write meets the read, or another write. */
    CHECK(count == 1 || count == 2);
    for (size_t i = 0; i < count; i++) CHECK_CONTAINS(warning_text(i), "buffer \"contested\"");
    CHECK_WARNINGS(count, NULL);
    validated_scene_close(&s);
}

static void release_and_be_refused(void) {
    cucore_buffer *buffer = labelled(buffer_from(cucore_mr_host(), 8, NULL), "old"), *part;
    CHECK_OK(cucore_fill(NULL, cucore_span_of(buffer), "", 1));
    cucore_release(buffer);
    /* If the fork has interrupted validation, the child has none, and cannot say what it was. */
    CHECK_REFUSED(cucore_buffer_from_buffer(buffer, 0, 1, &part), "not a live buffer");
}

static void keep_validation_busy(void *user) {
    crowd *all = user;
    while (!all->stop) {
        WRITE(all->scene, all->scene->home, all->scene->result);
        CHECK_OK(cucore_stream_sync(all->scene->home));
    }
}

TEST_ISOLATED(a_child_forked_while_another_thread_validates_can_use_host_objects, "") {
    NEEDS_FORK();
    NEEDS_SIM();
    scene s = validated_scene_open();
    crowd all = {&s, NULL, false};
    task worker;
    task_start(&worker, keep_validation_busy, &all);
    for (int i = 0; i < 30; i++) {
        watchdog_expect("a fork");
        CHECK_EQ(harness_os_run_forked(release_and_be_refused), 0);
    }
    all.stop = true;
    task_finish(&worker);
    watchdog_stop();
    validated_scene_close(&s);
}
