/* Guards, poison, and the launch that faulted. Only the simulator is made to overrun or to fault.
 */
#include <math.h>

#include "validation_support.h"

enum { GUARD = 512 };

static scene simulated_scene_open(void) {
    NEEDS_SIM();
    return validated_scene_open();
}

static void poke(scene *s, cucore_stream *stream, cucore_buffer *buffer, int offset) {
    CHECK_OK(
        cucore_launch(stream, ptx_kernel(s, "poke"), cucore_cover(1), CUCORE_ARGS(buffer, offset)));
}

/* ---- Overruns ---- */

TEST(an_overrun_is_reported_once_when_the_host_waits_for_its_kernel) {
    scene s = simulated_scene_open();
    cucore_buffer *buffer = named_buffer(&s, "cells");
    for (int i = 0; i < 2; i++) {
        CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(WORDS + 3),
                               CUCORE_ARGS(buffer, 0U, WORDS + 3)));
        CHECK_OK(cucore_stream_sync(s.other));
        CHECK_QUIET();
        CHECK_OK(cucore_stream_sync(s.home));
        if (i == 0)
            CHECK_WARNED("a write past the end of buffer \"cells\", which has 4096 bytes, and as "
                         "far as 12 bytes after it",
                         "kernel fill_u32 (argument 1) on stream \"home\"", "Check the bounds");
    }
    validated_scene_close(&s);
}

static void check_poke_is_measured(scene *s, cucore_mr *mr, int size, int offset) {
    char label[64], words[64];
    snprintf(label, sizeof label, "%s %d %d", mr ? cucore_label(mr) : "", size, offset);
    snprintf(words, sizeof words, "as far as %d bytes %s it",
             offset < 0 ? -offset : offset - size + 1, offset < 0 ? "before" : "after");
    cucore_buffer *buffer = labelled(buffer_from(mr, (size_t)size, s->home), label);
    poke(s, s->home, buffer, 0);
    poke(s, s->home, buffer, size - 1);
    CHECK_OK(cucore_stream_sync(s->home));
    CHECK_QUIET();
    poke(s, s->home, buffer, offset);
    CHECK_OK(cucore_stream_sync(s->home));
    CHECK_WARNED(offset < 0 ? "past the start" : "past the end", label, words);
    cucore_release(buffer);
}

TEST(a_write_of_one_byte_is_found_at_both_ends_of_both_guards_for_any_size) {
    static const int sizes[] = {1, 2, 3, 4, 511, 513, 1000, 4096, 1048577};
    scene s = simulated_scene_open();
    cucore_mr *mrs[] = {NULL, labelled(rig_mr(&s.rig, DEVICE_POOL), "device"),
                        labelled(rig_mr(&s.rig, PINNED_POOL), "pinned")};
    for (size_t m = 0; m < LENGTH(mrs); m++) {
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            int last = sizes[i] / 4 * 4 + GUARD - 1; /* A guard ends with a whole word. */
            int offsets[] = {-GUARD, -1, sizes[i], last};
            for (size_t k = 0; k < LENGTH(offsets); k++)
                check_poke_is_measured(&s, mrs[m], sizes[i], offsets[k]);
        }
    }
    validated_scene_close(&s);
}

TEST(an_overrun_is_found_by_each_kind_of_wait_and_in_a_graph) {
    scene s = simulated_scene_open();
    cucore_event *event = kept_event(&s);
    unsigned word;
    poke(&s, s.home, named_buffer(&s, "a"), SMALL);
    CHECK_OK(cucore_stream_record(s.home, event));
    CHECK_OK(cucore_event_sync(event));
    CHECK_WARNED("past the end of buffer \"a\"");
    poke(&s, s.home, named_buffer(&s, "b"), SMALL);
    CHECK_OK(cucore_read(s.home, &word, s.result, sizeof word));
    CHECK_WARNED("past the end of buffer \"b\"");
    poke(&s, s.other, rig_slice(&s.rig, named_buffer(&s, "c"), 8, 8), -9);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_WARNED("past the start of buffer \"c\"");

    cucore_buffer *buffer = named_buffer(&s, "d");
    begin_capture(s.home);
    poke(&s, s.home, buffer, SMALL);
    CHECK_OK(cucore_graph_launch(s.home, rig_keep(&s.rig, end_capture(s.home))));
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_WARNED("past the end of buffer \"d\"", "kernel poke (argument 1) in a graph");
    validated_scene_close(&s);
}

TEST(an_overrun_by_another_library_is_found_at_the_first_sync_after_the_release) {
    scene s = simulated_scene_open();
    cucore_mr *mrs[] = {NULL, rig_mr(&s.rig, PINNED_POOL)};
    for (size_t i = 0; i < LENGTH(mrs); i++) {
        cucore_buffer *buffer = labelled(buffer_from(mrs[i], SMALL - 4, s.home), i ? "b" : "a");
        library_fill(&s, s.home, cucore_use(s.home, buffer), 0);
        cucore_release(buffer);
        CHECK_QUIET();
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_WARNED("as far as 4 bytes after it. Check the bounds");
    }
    validated_scene_close(&s);
}

TEST(an_overrun_is_found_though_its_buffer_was_released_while_it_was_pending) {
    scene s = simulated_scene_open();
    cucore_buffer *buffer = labelled(new_buffer(s.home, SMALL), "gone");
    poke(&s, s.other, buffer, -1);
    cucore_release(buffer);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_OK(cucore_stream_sync(s.other));
    CHECK_WARNED("past the start of buffer \"gone\"", "kernel poke");
    validated_scene_close(&s);
}

TEST(a_copy_that_overruns_both_its_buffers_is_found) {
    scene s = simulated_scene_open();
    cucore_buffer *source = named_buffer(&s, "source"), *target = named_buffer(&s, "target");
    CHECK_OK(cucore_launch(s.home, s.copy, cucore_cover(WORDS + 1),
                           CUCORE_ARGS(target, source, WORDS + 1)));
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_WARNED("past the end of buffer \"target\"");
    validated_scene_close(&s);
}

/* So it is too with a sync, if another thread queues work on the stream while that returns. */
TEST(no_overrun_is_reported_of_work_that_is_only_taken_to_have_finished) {
    scene s = simulated_scene_open();
    gate_close(s.gate, cucore_stream_handle(s.home));
    WRITE(&s, s.home, named_buffer(&s, "new"));
    cucore_stream_assume_after(NULL, s.home);
    CHECK_OK(cucore_stream_sync(s.other));
    gate_open(s.gate);
    validated_scene_close(&s);
}

/* ---- Which buffers have guards ---- */

static size_t bytes_in_use(cucore_mr *mr) {
    cucore_mr_stats stats;
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    return stats.in_use;
}

static size_t guard_bytes_from(scene *s, cucore_mr *mr) {
    size_t before = bytes_in_use(mr);
    rig_keep(&s->rig, buffer_from(mr, SMALL, s->home));
    return bytes_in_use(mr) - before - SMALL;
}

static cucore_mr *pool_with(scene *s, cucore_mr_pool_options options) {
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_pool(s->context, &options, &mr));
    return rig_keep(&s->rig, mr);
}

TEST(statistics_show_which_buffers_have_guards) {
    scene s = simulated_scene_open();
    cucore_mr *built_in = cucore_context_mr(s.context), *pool = rig_mr(&s.rig, DEVICE_POOL);
    CHECK_EQ(guard_bytes_from(&s, built_in), 2 * GUARD);
    CHECK_EQ(guard_bytes_from(&s, pool), 2 * GUARD);
    CHECK_EQ(guard_bytes_from(&s, rig_mr(&s.rig, PINNED_POOL)), 2 * GUARD);
    CHECK_EQ((uintptr_t)cucore_buffer_handle(s.result) % 512, 0);

    CHECK_OK(cucore_mr_set_budget(pool, MIB));
    CHECK_EQ(guard_bytes_from(&s, pool), 0);
    CHECK_EQ(guard_bytes_from(&s, pool_with(&s, (cucore_mr_pool_options){.max_size = 64 * MIB})),
             0);
    if (driver_has(SHARED_DEVICE_POOL))
        CHECK_EQ(guard_bytes_from(&s, rig_mr(&s.rig, SHARED_DEVICE_POOL)), 0);
    CHECK_EQ(guard_bytes_from(&s, rig_mr(&s.rig, PLAIN_DEVICE)), 0);
    begin_capture(s.home);
    CHECK_EQ(guard_bytes_from(&s, built_in), 0);
    WRITE(&s, s.home, s.result);
    cucore_release(end_capture(s.home));
    validated_scene_close(&s);
}

TEST(in_a_borrowed_context_buffers_have_no_guards) {
    scene s = simulated_scene_open();
    drv_context handle;
    cucore_context *context;
    cucore_stream *stream;
    CHECK_RAW(raw()->cuCtxCreate_v2(&handle, 0, 0));
    CHECK_OK(cucore_context_from_handle(handle, cucore_borrowed(), &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    cucore_buffer *buffer = new_buffer(stream, SMALL);
    CHECK_EQ(bytes_in_use(cucore_context_mr(context)), SMALL);
    CUCORE_RELEASE(buffer, stream, context);
    cucore_collect_blocking();
    CHECK_RAW(raw()->cuCtxDestroy_v2(handle));
    validated_scene_close(&s);
}

TEST(without_the_cache_buffers_have_no_guards) {
    NEEDS_SIM();
    cucore_config config = validating_config();
    config.no_cache = true;
    harness_restart(&config);
    scene s = scene_open();
    CHECK_EQ(guard_bytes_from(&s, cucore_context_mr(s.context)), 0);
    validated_scene_close(&s);
}

TEST(released_buffers_wait_for_a_sync_only_up_to_an_eighth_of_the_device) {
    NEEDS_SIM();
    sim()->set_device_memory(0, 64 * MIB);
    scene s = validated_scene_open();
    for (int i = 0; i < 40; i++) cucore_release(new_buffer(s.home, MIB));
    size_t waiting = cucore_get_pending().objects;
    CHECK(waiting > 0 && waiting <= 8);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(cucore_get_pending().objects, 0);
    validated_scene_close(&s);
}

/* ---- Poison ---- */

static void check_is_nan_at_every_width(const unsigned char *bytes) {
    for (size_t at = 0; at < SMALL; at += sizeof(double)) {
        double wide;
        float narrow[2];
        uint16_t halves[4];
        memcpy(&wide, bytes + at, sizeof wide);
        memcpy(narrow, bytes + at, sizeof narrow);
        memcpy(halves, bytes + at, sizeof halves);
        CHECK(wide != wide && isnan(narrow[0]) && isnan(narrow[1]));
        /* That is above the infinity of both float16 and bfloat16. */
        for (size_t i = 0; i < LENGTH(halves); i++) CHECK((halves[i] & 0x7FFF) > 0x7F80);
    }
}

TEST(fresh_memory_is_full_of_nans_on_any_stream) {
    scene s = validated_scene_open();
    unsigned char bytes[SMALL];
    for (int i = 0; i < 200; i++) {
        cucore_buffer *buffer = new_buffer(s.home, SMALL);
        read_back(i % 2 ? s.home : s.other, buffer, bytes, SMALL);
        check_is_nan_at_every_width(bytes);
        fill_words(s.home, buffer, 0);
        cucore_release(buffer);
    }
    if (driver_has(PINNED_POOL))
        check_is_nan_at_every_width(
            cucore_buffer_handle(rig_buffer_of(&s.rig, PINNED_POOL, SMALL)));
    validated_scene_close(&s);
}

TEST(freed_memory_is_full_of_nans) {
    scene s = simulated_scene_open();
    unsigned char bytes[SMALL];
    cucore_buffer *buffer = finished_buffer(&s, s.home, 0);
    void *stale = cucore_buffer_handle(buffer);
    cucore_release(buffer);
    CHECK_OK(cucore_stream_sync(s.home));
    library_copy(&s, s.home, cucore_buffer_handle(s.result), stale);
    read_back(s.home, s.result, bytes, SMALL);
    check_is_nan_at_every_width(bytes);
    validated_scene_close(&s);
}

/* ---- Faults ---- */

static rig rig_to_fault(void) {
    NEEDS_SIM();
    restart_validating();
    rig r = rig_open();
    labelled(r.stream, "main");
    harness_allow_leaks();
    return r;
}

static const char *fault_message(cucore_stream *stream) {
    CHECK_FAILS(cucore_stream_sync(stream), CUCORE_ERROR_DEVICE_LOST, "has faulted");
    return cucore_last_error()->message;
}

static void launch_plain(cucore_stream *stream, cucore_kernel *kernel) {
    cucore_launch_config config = {.grid = {2, 3}, .block = {32}};
    CHECK_OK(cucore_launch(stream, kernel, config, CUCORE_NO_ARGS));
}

TEST_ISOLATED(after_a_fault_the_message_names_the_running_launch_of_each_stream, "") {
    rig r = rig_to_fault();
    cucore_stream *side = labelled(rig_stream(&r), "side"),
                  *idle = labelled(rig_stream(&r), "idle");
    cucore_kernel *empty = rig_kernel(&r, "empty"), *copy = rig_kernel(&r, "copy_u32");
    cucore_kernel *fault = rig_kernel(&r, "fault");
    cucore_buffer *cells = labelled(rig_buffer(&r, SMALL), "cells");
    launch_plain(idle, empty);
    CHECK_OK(cucore_context_sync(r.context));
    launch_plain(r.stream, empty);
    launch_plain(r.stream, fault);
    launch_plain(r.stream, empty);
    CHECK_OK(cucore_stream_wait_stream(side, r.stream));
    CHECK_OK(cucore_launch(side, copy, cucore_cover(100),
                           CUCORE_ARGS(cells, cucore_buffer_handle(cells), 0)));

    const char *message = fault_message(r.stream);
    CHECK_CONTAINS(message, "kernel fault on stream \"main\", a grid of 2 x 3 x 1 in blocks of 32");
    CHECK_CONTAINS(message, "kernel copy_u32 on stream \"side\", covering 100 x 1 x 1 threads, "
                            "argument 1 4096 bytes of buffer \"cells\", argument 2 a pointer into "
                            "buffer \"cells\"");
    CHECK(!strstr(message, "empty") && !strstr(message, "idle"));
}

TEST_ISOLATED(after_a_fault_in_a_graph_the_message_names_the_graph, "") {
    rig r = rig_to_fault();
    cucore_kernel *fault = rig_kernel(&r, "fault");
    begin_capture(r.stream);
    launch_plain(r.stream, fault);
    CHECK_OK(cucore_graph_launch(r.stream, rig_keep(&r, labelled(end_capture(r.stream), "frame"))));
    CHECK_CONTAINS(fault_message(r.stream), "graph \"frame\" on stream \"main\"");
}

TEST_ISOLATED(after_another_librarys_fault_the_message_blames_no_finished_launch, "") {
    rig r = rig_to_fault();
    drv_function fault;
    CHECK_OK(cucore_kernel_get_function(rig_kernel(&r, "fault"), r.context, &fault));
    launch_plain(r.stream, rig_kernel(&r, "empty"));
    CHECK_OK(cucore_context_make_current(r.context));
    CHECK_RAW(raw()->cuLaunchKernel(fault, 1, 1, 1, 1, 1, 1, 0, cucore_stream_handle(r.stream),
                                    NULL, NULL));
    CHECK_CONTAINS(fault_message(r.stream), "All of this library's launches had ended");
}

TEST_ISOLATED(after_a_fault_without_validation_the_message_suggests_it, "CUDA_CORE_VALIDATE=0") {
    NEEDS_SIM();
    rig r = rig_open();
    harness_allow_leaks();
    launch_plain(r.stream, rig_kernel(&r, "fault"));
    CHECK_CONTAINS(fault_message(r.stream), "CUDA_CORE_VALIDATE=1 names the launch");
}
