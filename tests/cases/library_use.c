/* Work that another library queues with a buffer's address, on an eager stream. */
#include "core_support.h"

/* Gives a new buffer whose block the pending work of its former owner fills with ones. */
static cucore_buffer *buffer_with_busy_past(const scene *s) {
    cucore_buffer *former = finished_buffer(s, s->home, 0);
    void *block = cucore_buffer_handle(former);
    hold_up(s, cucore_stream_handle(s->home));
    queue_fill(s, s->home, former, 1);
    cucore_release(former);
    cucore_buffer *fresh = new_buffer(s->home, SMALL);
    CHECK_EQ(cucore_buffer_handle(fresh), block);
    return fresh;
}

TEST(work_with_a_used_address_comes_after_the_blocks_former_owner) {
    scene s = scene_open();
    cucore_buffer *buffer = buffer_with_busy_past(&s);
    library_fill(&s, s.other, cucore_use(s.other, buffer), 7);
    sync_context(s.context);
    CHECK(holds_words(s.home, buffer, 7));
    CHECK_EQ(harness_log_count(), 0);
    cucore_release(buffer);
    scene_close(&s);
}

/* Has the library use a counted buffer behind the gate, and releases the buffer. */
static void use_behind_the_gate(scene *s, cucore_stream *stream, counting_owner *owner) {
    cucore_buffer *buffer = counted_buffer(s, owner, NULL);
    void *address = cucore_use(stream, buffer);
    CHECK_EQ(address, cucore_buffer_handle(buffer));
    /* A workspace is given once, and used by calls long after. */
    CHECK_OK(cucore_stream_sync(stream));
    gate_close(s->gate, cucore_stream_handle(stream));
    library_fill(s, stream, address, 3);
    cucore_release(buffer);
}

TEST(a_used_buffer_outlives_all_that_is_queued_before_its_release) {
    scene s = scene_open();
    cucore_stream *streams[] = {s.other, rig_keep(&s.rig, borrow_stream(&s, CUCORE_STREAM_LEGACY)),
                                rig_keep(&s.rig, borrow_stream(&s, CUCORE_STREAM_PER_THREAD))};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        counting_owner owner = {0};
        use_behind_the_gate(&s, streams[i], &owner);
        let_work_run();
        CHECK_EQ(atomic_load(&owner.releases), 0);
        gate_open(s.gate);
        CHECK_OK(cucore_stream_sync(streams[i]));
        CHECK_EQ(atomic_load(&owner.releases), 1);
    }
    scene_close(&s);
}

TEST(a_used_piece_is_not_handed_out_again_while_the_library_works_on_it) {
    scene s = scene_open();
    cucore_buffer *buffer = finished_buffer(&s, s.home, 5);
    gate_close(s.gate, cucore_stream_handle(s.other));
    library_copy(&s, s.other, cucore_use(s.other, s.result), cucore_use(s.other, buffer));
    cucore_release(buffer);
    reuse_memory(&s, s.home);
    gate_open(s.gate);
    CHECK(holds_words(s.other, s.result, 5));
    scene_close(&s);
}

TEST(a_use_does_not_wait_for_work_that_follows_the_streams_next_call) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    library_fill(&s, s.other, cucore_use(s.other, buffer), 3);
    cucore_release(buffer);
    cucore_use(s.other, s.result);
    gate_close(s.gate, cucore_stream_handle(s.other));
    await_count(&owner.releases, 1);
    gate_open(s.gate);
    scene_close(&s);
}

TEST(a_borrowed_handle_may_go_after_its_release_or_a_detach_while_its_buffers_live) {
    scene s = scene_open();
    for (int detaches = 0; detaches < 2; detaches++) {
        counting_owner owner = {0};
        drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
        cucore_stream *stream = borrow_stream(&s, handle);
        cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
        hold_up(&s, handle);
        library_fill(&s, stream, cucore_use(stream, buffer), 3);
        if (detaches) CHECK_OK(cucore_stream_detach(stream));
        if (!detaches) cucore_release(stream);
        CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
        cucore_release(buffer);
        CHECK_EQ(atomic_load(&owner.releases), 0);
        await_count(&owner.releases, 1);
        if (detaches) cucore_release(stream);
    }
    scene_close(&s);
}

TEST(a_used_buffer_keeps_no_stream_alive_and_forgets_those_that_have_gone) {
    scene s = scene_open();
    counting_owner streams = {0};
    size_t early = 0;
    for (int i = 1; i <= 300; i++) {
        cucore_stream *stream;
        CHECK_OK(cucore_stream_from_handle(s.context, cucore_stream_handle(s.other),
                                           counted_by(&streams), &stream));
        cucore_use(stream, s.result);
        cucore_release(stream);
        CHECK_EQ(atomic_load(&streams.releases), i);
        CHECK_OK(cucore_stream_sync(s.other));
        if (i == 100) early = harness_allocation_count();
    }
    CHECK_EQ(harness_allocation_count(), early);
    scene_close(&s);
}

typedef struct foreign_thread {
    scene *scene;
    cucore_stream *stream;
    cucore_buffer *buffer;
    atomic_bool has_used, may_call;
} foreign_thread;

static void use_and_call_again(void *user) {
    foreign_thread *self = user;
    library_fill(self->scene, self->stream, cucore_use(self->stream, self->buffer), 3);
    self->has_used = true;
    await_flag(&self->may_call);
    CHECK_OK(cucore_stream_sync(self->stream));
}

TEST(a_use_of_the_per_thread_stream_is_closed_by_that_thread_or_by_the_context) {
    scene s = watched_scene_open();
    cucore_stream *stream = rig_keep(&s.rig, borrow_stream(&s, CUCORE_STREAM_PER_THREAD));
    for (int thread_ends_first = 0; thread_ends_first < 2; thread_ends_first++) {
        counting_owner owner = {0};
        foreign_thread job = {&s, stream, counted_buffer(&s, &owner, NULL), false,
                              thread_ends_first};
        task user;
        task_start(&user, use_and_call_again, &job);
        await_flag(&job.has_used);
        if (thread_ends_first) task_finish(&user);
        cucore_release(job.buffer);
        CHECK_OK(cucore_stream_sync(stream));
        CHECK_EQ(atomic_load(&owner.releases), 0);
        job.may_call = true;
        if (thread_ends_first) sync_context(s.context);
        if (!thread_ends_first) task_finish(&user);
        CHECK_EQ(atomic_load(&owner.releases), 1);
    }
    watched_scene_close(&s);
}

TEST(a_use_at_home_still_counts_after_the_buffer_has_moved) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, s.home);
    void *address = cucore_use(s.home, buffer);
    CHECK_OK(cucore_buffer_set_stream(buffer, s.other));
    gate_close(s.gate, cucore_stream_handle(s.home));
    library_fill(&s, s.home, address, 3);
    cucore_release(buffer);
    CHECK_OK(cucore_stream_sync(s.other));
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(atomic_load(&owner.releases), 1);
    scene_close(&s);
}

TEST(someone_elses_capture_holds_a_buffer_that_is_used_at_home) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, s.home);
    drv_stream handle = cucore_stream_handle(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    engine_begin_capture(&s, handle, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    library_fill(&s, s.home, cucore_use(s.home, buffer), 3);
    watch_foreign_graph(&s, s.home);
    drv_graph_exec executable = engine_instantiate(&s, engine_end_capture(&s, handle));
    cucore_release(buffer);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    engine_destroy(&s, executable);
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_budget_waits_for_a_used_buffer_unless_a_capture_holds_its_stream_up) {
    scene s = watched_scene_open();
    cucore_mr *mr = cucore_context_mr(s.context);
    cucore_buffer *buffer = new_buffer(s.home, LARGE), *next;
    CHECK_OK(cucore_mr_set_budget(mr, LARGE + LARGE / 2));
    hold_up(&s, cucore_stream_handle(s.other));
    library_fill(&s, s.other, cucore_use(s.other, buffer), 3);
    cucore_release(buffer);
    buffer = new_buffer(s.home, LARGE);
    cucore_use(s.other, buffer);
    engine_begin_capture(&s, cucore_stream_handle(s.other), DRV_STREAM_CAPTURE_MODE_RELAXED);
    cucore_release(buffer);
    CHECK_FAILS(cucore_buffer_create(mr, LARGE, s.home, &next), CUCORE_ERROR_OUT_OF_MEMORY,
                "budget");
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&s, cucore_stream_handle(s.other))));
    cucore_release(new_buffer(s.home, LARGE));
    watched_scene_close(&s);
}

TEST(a_failed_use_gives_the_address_and_fails_the_next_sync_once) {
    scene s = scene_open();
    void *address = cucore_buffer_handle(s.result);
    CHECK_EQ(cucore_use(NULL, s.result), address);
    CHECK_EQ(harness_log_matches("cucore_use: stream is NULL"), 1);
    CHECK_EQ(cucore_use(s.other, (cucore_buffer *)s.home), NULL);
    CHECK_EQ(harness_log_matches("cucore_use: buffer is a stream"), 1);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_INVALID(cucore_stream_sync(s.other), "a cucore_use for it failed");
    CHECK_OK(cucore_stream_sync(s.other));
    /* Two streams fill the room that a buffer has for its uses. */
    cucore_use(rig_stream(&s.rig), s.result);
    cucore_use(rig_stream(&s.rig), s.result);
    harness_fail_allocation(1);
    CHECK_EQ(cucore_use(s.other, s.result), address);
    CHECK(harness_allocation_failed());
    CHECK_FAILS(cucore_stream_sync(s.other), CUCORE_ERROR_OUT_OF_MEMORY, "cucore_use");
    scene_close(&s);
}

typedef struct users {
    scene *scene;
    counting_owner owner;
} users;

static void use_and_release_on_a_shared_stream(void *user) {
    users *self = user;
    cucore_stream *stream = self->scene->other;
    void *memory = cucore_buffer_handle(self->scene->result);
    cucore_buffer_options options = {.location = cucore_buffer_location(self->scene->result)};
    for (int i = 0; i < 200; i++) {
        cucore_buffer *buffer;
        bool done;
        CHECK_OK(
            cucore_buffer_from_handle(memory, SMALL, counted_by(&self->owner), &options, &buffer));
        library_fill(self->scene, stream, cucore_use(stream, buffer), 3);
        cucore_release(buffer);
        CHECK_OK(cucore_stream_query(stream, &done));
    }
}

TEST(threads_use_and_release_buffers_on_one_stream) {
    scene s = watched_scene_open();
    users crowd = {&s, {0}};
    run_on_threads(4, use_and_release_on_a_shared_stream, &crowd);
    CHECK_OK(cucore_stream_sync(s.other));
    CHECK_EQ(atomic_load(&crowd.owner.releases), 800);
    watched_scene_close(&s);
}

/* ---- Marks ---- */

TEST(a_mark_that_may_have_come_too_late_is_warned_of_once) {
    scene s = scene_open();
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        cucore_stream *stream = rig_stream(&s.rig);
        for (int i = 0; i < 2; i++) {
            /* A wait from before the allocation does not excuse it. */
            CHECK_OK(cucore_stream_wait_stream(stream, s.home));
            CHECK_OK(cucore_stream_sync(stream));
            cucore_buffer *buffer = new_buffer(s.home, SMALL);
            gate_close(s.gate, cucore_stream_handle(s.home));
            if (is_busy) gate_close(s.gate, cucore_stream_handle(stream));
            CHECK_OK(cucore_buffer_mark_used(buffer, stream));
            if (is_busy) CHECK_EQ(harness_log_matches("get the address from cucore_use"), 1);
            gate_open(s.gate);
            CHECK_OK(cucore_stream_sync(stream));
            CHECK_EQ(harness_log_matches("get the address from cucore_use"), 1);
            cucore_release(buffer);
        }
        CHECK_EQ(harness_log_count_at(CUCORE_LOG_WARNING), 1);
        harness_log_clear();
    }
    scene_close(&s);
}

TEST(a_mark_whose_work_is_in_order_gets_no_warning) {
    enum { MARKED_BEFORE, USED_BEFORE, WAITED_BEFORE, HOME_IS_IDLE, WAYS };
    scene s = scene_open();
    for (int way = 0; way < WAYS; way++) {
        cucore_stream *stream = rig_stream(&s.rig);
        cucore_buffer *buffer = buffer_with_busy_past(&s);
        if (way == MARKED_BEFORE) CHECK_OK(cucore_buffer_mark_used(buffer, stream));
        if (way == USED_BEFORE) cucore_use(stream, buffer);
        if (way == WAITED_BEFORE) CHECK_OK(cucore_stream_wait_stream(stream, s.home));
        if (way == HOME_IS_IDLE) finish_unnoticed(&s, s.home);
        library_fill(&s, stream, cucore_buffer_handle(buffer), 7);
        CHECK_OK(cucore_buffer_mark_used(buffer, stream));
        CHECK(holds_words(stream, buffer, 7));
        CHECK_EQ(harness_log_count(), 0);
        cucore_release(buffer);
    }
    scene_close(&s);
}

TEST(marked_code_and_kernels_outlive_the_work_and_a_capture_holds_them) {
    scene s = scene_open();
    for (int way = 0; way < 4; way++) {
        counting_owner owner = {0};
        cucore_code *code = NULL;
        cucore_kernel *kernel = NULL;
        cucore_graph *graph = NULL;
        struct CUlib_st *library;
        CHECK_OK(cucore_code_handle(s.rig.code, &library));
        if (way % 2)
            CHECK_OK(cucore_code_from_handle(library, counted_by(&owner), &code));
        else
            CHECK_OK(cucore_kernel_from_handle(cucore_kernel_handle(s.fill), counted_by(&owner),
                                               &kernel));
        if (way < 2) gate_close(s.gate, cucore_stream_handle(s.other));
        if (way >= 2) begin_capture(s.other);
        library_fill(&s, s.other, cucore_buffer_handle(s.result), 3);
        CHECK_OK(cucore_object_mark_used(code ? (void *)code : kernel, s.other));
        if (way >= 2) graph = end_capture(s.other);
        CUCORE_RELEASE(code, kernel);
        let_work_run();
        CHECK_EQ(atomic_load(&owner.releases), 0);
        if (way < 2) gate_open(s.gate);
        cucore_release(graph);
        await_count(&owner.releases, 1);
    }
    scene_close(&s);
}

TEST(marking_a_texture_an_array_a_tensor_map_or_a_part_keeps_the_memory_behind_it) {
    enum { TEXTURE, ARRAY, TENSOR_MAP, PART, KINDS };
    scene s = scene_open();
    cucore_array *whole;
    cucore_array_shape shape = {.dtype = CUCORE_FLOAT32, .width = 64, .height = 16};
    CHECK_OK(cucore_array_create(s.context, &shape, NULL, &whole));
    for (int kind = 0; kind < KINDS; kind++) {
        counting_owner owner = {0};
        cucore_buffer *buffer = kind == ARRAY ? NULL : counted_buffer(&s, &owner, NULL);
        const unsigned box[] = {8, 8};
        cucore_texture *texture = NULL;
        cucore_array *array = NULL;
        cucore_tensor_map *map = NULL;
        cucore_buffer *part = NULL;
        cucore_view view;
        if (buffer)
            CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_FLOAT32, 2, (int64_t[]){8, 128},
                                             NULL, &view));
        if (kind == TEXTURE) CHECK_OK(cucore_texture_from_view(s.context, &view, NULL, &texture));
        if (kind == ARRAY)
            CHECK_OK(cucore_array_from_handle(s.context, cucore_array_handle(whole),
                                              counted_by(&owner), &array));
        if (kind == TENSOR_MAP)
            CHECK_OK(cucore_tensor_map_create_tiled(s.context, &view, box, NULL, &map));
        if (kind == PART) CHECK_OK(cucore_buffer_from_buffer(buffer, 4, 4, &part));
        void *objects[KINDS] = {texture, array, map, part};
        gate_close(s.gate, cucore_stream_handle(s.other));
        CHECK_OK(cucore_object_mark_used(objects[kind], s.other));
        CUCORE_RELEASE(objects[kind], buffer);
        let_work_run();
        CHECK_EQ(atomic_load(&owner.releases), 0);
        gate_open(s.gate);
        await_count(&owner.releases, 1);
    }
    cucore_release(whole);
    scene_close(&s);
}

TEST(only_what_work_can_name_can_be_marked) {
    scene s = scene_open();
    CHECK_INVALID(cucore_object_mark_used(NULL, s.home), "object is NULL");
    CHECK_INVALID(cucore_object_mark_used(&s, s.home), "not a live object");
    CHECK_INVALID(cucore_object_mark_used(s.other, s.home), "object is a stream");
    CHECK_INVALID(cucore_object_mark_used(kept_graph(&s), s.home), "object is a graph");
    CHECK_INVALID(cucore_object_mark_used(s.fill, NULL), "stream is NULL");
    scene_close(&s);
}

/* A buffer that forgot an idle stream to make room would ask the driver about it first. */
TEST(a_buffer_that_many_streams_use_in_turn_stays_known_to_them_all) {
    enum { STREAMS = 8, TURNS = 3, LAUNCHES = 6 };
    scene s = scene_open();
    cucore_stream *streams[STREAMS];
    size_t queries = 0;
    for (int i = 0; i < STREAMS; i++) streams[i] = rig_stream(&s.rig);
    for (int turn = 0; turn < TURNS; turn++) {
        for (unsigned i = 0; i < STREAMS; i++) {
            size_t before = calls_to("cuEventQuery");
            for (int launch = 0; launch < LAUNCHES; launch++)
                queue_fill(&s, streams[i], s.result, i);
            if (turn > 0) queries += calls_to("cuEventQuery") - before;
            CHECK_OK(cucore_stream_sync(streams[i]));
        }
    }
    CHECK_EQ(queries, 0);
    CHECK(holds_words(s.home, s.result, STREAMS - 1));
    scene_close(&s);
}
