/* Release is safe on any thread, and at any moment. */
#include "safety_support.h"

static void release_without_waiting(void *k) {
    forbid_waiting(true);
    kit_release(k);
    cucore_collect();
    forbid_waiting(false);
}

static void release_with_no_context(void *k) {
    release_without_waiting(k);
    CHECK_EQ(current_context(), NULL);
}

TEST(everything_can_be_released_on_a_bare_thread) {
    NEEDS_DEVICE();
    for (int separate = 0; separate < 2; separate++) {
        kit k;
        kit_create(&k, &(cucore_context_options){.separate = separate});
        kit_use(&k);
        run_on_threads(1, release_with_no_context, &k);
        kit_await_callbacks(&k);
    }
    CHECK_EQ(harness_log_count(), 0);
}

static void release_in_host_call(void *user) {
    kit *k = user;
    kit_release(k);
    cucore_collect();
    CHECK_EQ(k->memory_owner.releases + k->host_calls.deallocations, 0); /* not on this thread */
}

TEST(everything_can_be_released_in_a_host_call) {
    rig r = rig_open();
    kit k;
    kit_create(&k, NULL);
    CHECK_OK(cucore_stream_call(r.stream, release_in_host_call, &k, NULL));
    CHECK_OK(cucore_stream_sync(r.stream));
    kit_await_callbacks(&k);
    CHECK_EQ(harness_log_count(), 0);
    rig_close(&r);
}

static void try_to_allocate(void *stream) {
    cucore_buffer *buffer;
    CHECK_UNSUPPORTED(cucore_buffer_create(NULL, SMALL, stream, &buffer), "cucore_stream_call");
}

TEST(a_host_call_is_refused_the_gpu_and_may_hold_its_streams_last_reference) {
    rig r = rig_open();
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(r.context, NULL, &stream));
    CHECK_OK(cucore_stream_call(stream, try_to_allocate, stream, cucore_release));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(harness_log_matches("inside a cucore_stream_call"), 1);
    rig_close(&r);
}

static void release_on_another_thread(void *k) {
    run_on_threads(1, release_without_waiting, k);
}

static void check_capture_survives(void (*release)(void *)) {
    scene s = scene_open();
    drv_stream handle = cucore_stream_handle(s.other);
    for (int mode = 0; mode <= DRV_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        kit k;
        kit_create(&k, NULL);
        kit_use(&k);
        engine_begin_capture(&s, handle, mode);
        queue_fill(&s, s.other, s.result, 1 + (unsigned)mode);
        watch_foreign_graph(&s, s.other);
        release(&k);
        kit_await_callbacks(&k);
        drv_graph_exec executable = engine_instantiate(&s, engine_end_capture(&s, handle));
        CHECK_OK(cucore_context_sync(s.context));
        engine_launch(&s, executable, handle);
        CHECK(holds_words(s.other, s.result, 1 + (unsigned)mode));
        engine_destroy(&s, executable);
    }
    CHECK_EQ(harness_log_count(), 0);
    scene_close(&s);
}

TEST(releasing_everything_breaks_no_capture_on_this_thread) {
    check_capture_survives(release_without_waiting);
}

TEST(releasing_everything_breaks_no_capture_on_another_thread) {
    check_capture_survives(release_on_another_thread);
}

TEST(release_leaves_the_threads_capture_mode_as_it_was) {
    NEEDS_DEVICE();
    kit k;
    int mode = DRV_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CHECK_RAW(raw()->cuThreadExchangeStreamCaptureMode(&mode));
    kit_create(&k, NULL);
    kit_release(&k);
    kit_await_callbacks(&k);
    CHECK_RAW(raw()->cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(mode, DRV_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

TEST(release_does_not_wait_for_an_unrelated_kernel) {
    scene s = scene_open();
    for (int separate = 0; separate < 2; separate++) {
        kit k;
        kit_create(&k, &(cucore_context_options){.separate = separate});
        gate_close(s.gate, cucore_stream_handle(s.other));
        release_without_waiting(&k);
        int releases = k.memory_owner.releases;
        gate_open(s.gate);
        CHECK_EQ(releases, 1);
        kit_await_callbacks(&k);
    }
    scene_close(&s);
}

TEST(release_does_not_wait_for_the_work_that_uses_the_objects) {
    scene s = scene_open();
    kit k;
    kit_create(&k, NULL);
    gate_close(s.gate, cucore_stream_handle(k.other));
    kit_use(&k);
    release_without_waiting(&k);
    int early = k.memory_owner.releases + k.graph_call.releases + k.host_calls.deallocations;
    gate_open(s.gate);
    CHECK_EQ(early, 0);
    kit_await_callbacks(&k);
    scene_close(&s);
}

TEST(without_pools_the_free_is_left_to_a_call_that_may_wait) {
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    scene s = scene_open();
    size_t before = sim()->live(SIM_DEVICE_BYTES);
    cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
    queue_read(&s, s.other, buffer);
    forbid_waiting(true);
    cucore_release(buffer);
    let_work_run();
    forbid_waiting(false);
    CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), before + SMALL);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), before);
    CHECK(holds_words(s.other, s.result, 7));
    scene_close(&s);
}

/* Behind the gate, if there is one. */
static void queue_bad_kernel(const kit *k, gate *to_close) {
    cucore_kernel *kernel;
    drv_function loaded;
    CHECK_OK(cucore_kernel_from_code(k->code, "fault", &kernel));
    CHECK_OK(cucore_kernel_get_function(kernel, k->context, &loaded));
    if (to_close) gate_close(to_close, cucore_stream_handle(k->other));
    CHECK_OK(cucore_launch(k->other, kernel, cucore_cover(1), CUCORE_NO_ARGS));
    cucore_release(kernel);
}

TEST_ISOLATED(every_callback_runs_once_after_a_kernel_fault, "") {
    NEEDS_LEAVE_TO_FAULT();
    kit k;
    kit_create(&k, NULL);
    kit_use(&k);
    queue_bad_kernel(&k, NULL);
    CHECK_FAILS(cucore_stream_sync(k.other), CUCORE_ERROR_DEVICE_LOST, "has faulted");
    harness_log_clear();
    kit_release(&k);
    kit_await_callbacks(&k);
    CHECK(harness_log_matches("cucore_release") > 0);
}

TEST_ISOLATED(releases_that_wait_behind_a_kernel_fault_still_happen, "") {
    NEEDS_LEAVE_TO_FAULT();
    kit k;
    counting_owner call = {0};
    kit_create(&k, NULL);
    gate *closed = gate_create(cucore_context_handle(k.context));
    queue_bad_kernel(&k, closed);
    kit_use(&k);
    CHECK_OK(cucore_stream_call(k.other, count_retain, &call, count_release));
    kit_release(&k);
    gate_open(closed);
    kit_await_callbacks(&k);
    await_count(&call.releases, 1);
    gate_forget(closed);
}

TEST_ISOLATED(an_open_capture_and_a_separate_context_go_after_a_kernel_fault, "") {
    NEEDS_LEAVE_TO_FAULT();
    kit k;
    cucore_graph *graph;
    kit_create(&k, &(cucore_context_options){.separate = true});
    CHECK_OK(cucore_stream_begin_capture(k.home, NULL));
    CHECK_OK(cucore_buffer_mark_used(k.wrapped, k.home));
    queue_bad_kernel(&k, NULL);
    CHECK_FAILS(cucore_stream_sync(k.other), CUCORE_ERROR_DEVICE_LOST, "has faulted");
    CHECK_FAILS(cucore_stream_end_capture(k.home, &graph), CUCORE_ERROR_DEVICE_LOST, "has faulted");
    kit_release(&k);
    kit_await_callbacks(&k);
}
