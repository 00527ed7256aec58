/* Profiles that the simulated CUPTI feeds. A case says what each driver call queues, so the times
 * are exact. */
#include "profile_support.h"

#define TEST_WITH_CUPTI(name) TEST_ISOLATED(name, "")
#define WORKS(...) (sim_cupti_work[]){__VA_ARGS__}, LENGTH(((sim_cupti_work[]){__VA_ARGS__}))

static sim_cupti_controls *cupti;

/* ---- Between the library and the driver ---- */

static _Thread_local struct {
    sim_cupti_work works[32];
    size_t count;
} expected;

/* Says what this thread's next driver call queues. */
static void expect(const sim_cupti_work *works, size_t count) {
    memcpy(expected.works, works, count * sizeof *works);
    expected.count = count;
}

static int traced(const char *entry_point, int result) {
    cupti->trace_call(entry_point, expected.works, expected.count);
    expected.count = 0;
    return result;
}

static int launch(const drv_launch_config *config, drv_function function, void **arguments,
                  void **extra) {
    return traced("cuLaunchKernelEx", raw()->cuLaunchKernelEx(config, function, arguments, extra));
}

static int launch_graph(drv_graph_exec graph, drv_stream on) {
    return traced("cuGraphLaunch", raw()->cuGraphLaunch(graph, on));
}

static int copy(drv_address target, drv_address source, size_t size, drv_stream on) {
    return traced("cuMemcpyAsync", raw()->cuMemcpyAsync(target, source, size, on));
}

static int fill(drv_address target, unsigned char value, size_t count, drv_stream on) {
    return traced("cuMemsetD8Async", raw()->cuMemsetD8Async(target, value, count, on));
}

static void *find_traced_symbol(void *user, const char *name) {
    if (strcmp(name, "cuLaunchKernelEx") == 0) return (void *)(uintptr_t)launch;
    if (strcmp(name, "cuGraphLaunch") == 0) return (void *)(uintptr_t)launch_graph;
    if (strcmp(name, "cuMemcpyAsync") == 0) return (void *)(uintptr_t)copy;
    if (strcmp(name, "cuMemsetD8Async") == 0) return (void *)(uintptr_t)fill;
    return sim()->find_symbol(user, name);
}

static scene traced_scene_open(void) {
    cupti = choose_simulated_cupti();
    cucore_config config = harness_config();
    config.find_driver_symbol = find_traced_symbol;
    harness_restart(&config);
    scene s = scene_open();
    CHECK_OK(cucore_set_label(s.home, "home"));
    CHECK_OK(cucore_set_label(s.result, "result"));
    return s;
}

static void traced_scene_close(scene *s, cucore_profile *profile) {
    cucore_release(profile);
    CHECK(!cupti->is_in_use());
    scene_close(s);
}

static sim_cupti_work work_on(cucore_stream *stream, unsigned kind) {
    return (sim_cupti_work){.kind = kind,
                            .context = cucore_context_handle(cucore_stream_context(stream)),
                            .stream = sim_cupti_stream_id(cucore_stream_handle(stream)),
                            .duration = 1000};
}

static sim_cupti_work kernel_on(cucore_stream *stream, const char *symbol, uint64_t duration) {
    sim_cupti_work work = work_on(stream, WORK_KERNEL);
    work.symbol = symbol;
    work.duration = duration;
    return work;
}

static sim_cupti_work copy_on(cucore_stream *stream, unsigned kind, uint8_t direction,
                              size_t bytes) {
    sim_cupti_work work = work_on(stream, kind);
    work.direction = direction;
    work.bytes = bytes;
    return work;
}

static void launch_fill(const scene *s, cucore_stream *stream, cucore_buffer *buffer,
                        uint64_t duration) {
    expect(WORKS(kernel_on(stream, "fill_u32", duration)));
    queue_fill(s, stream, buffer, 1);
}

/* This stands for another library's launch. */
static void launch_foreign(cucore_stream *stream, const char *symbol, uint64_t duration) {
    cupti->trace_call("cuLaunchKernel", WORKS(kernel_on(stream, symbol, duration)));
}

/* ---- Records ---- */

TEST_WITH_CUPTI(a_profile_takes_its_times_from_cupti) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    size_t records = calls_to("cuEventRecord");
    launch_fill(&s, s.home, s.result, 2000);
    launch_fill(&s, s.home, s.result, 9000);
    launch_fill(&s, s.home, s.result, 1000);
    launch_fill(&s, s.home, s.result, 4000);
    launch_foreign(s.home, "longer", 17000);
    CHECK_EQ(calls_to("cuEventRecord"), records);

    cucore_profile_row row = row_of(profile, "fill_u32");
    CHECK_EQ(row.calls, 4);
    CHECK_EQ(row.bytes, 4 * SMALL);
    CHECK_EQ(row.min_seconds, 1e-6);
    CHECK_EQ(row.max_seconds, 9e-6);
    CHECK_EQ(row.latest_seconds, 4e-6);
    CHECK_CONTAINS(
        TABLE_OF(profile),
        "    total ms     calls     mean us      min us      max us         MiB  kind    name\n"
        "       0.017         1       17.00       17.00       17.00              kernel  longer\n"
        "       0.016         4        4.00        1.00        9.00        0.02  kernel  "
        "fill_u32\n");
    check_each_format_says(profile, "Timed by CUPTI, and zones by events.");
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_has_the_work_of_cupti_and_its_zones_on_one_clock) {
    scene s = traced_scene_open();
    double began = seconds_now();
    cucore_profile *profile = new_profile(s.context);
    while (seconds_now() - began < 0.3)
        nap(); /* After so long, a wait compares the clocks again. */
    CHECK_OK(cucore_stream_sync(s.home));
    cucore_stream_push_zone(s.home, "step");
    launch_fill(&s, s.home, s.result, 1000);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    double most = (seconds_now() - began) * 1e6;

    const char *trace = TRACE_OF(profile);
    slice zone = slice_of(trace, "step", 0), kernel = slice_of(trace, "fill_u32", 0);
    CHECK(zone.start > 0 && zone.start < most);
    CHECK(kernel.start > 0 && kernel.start < most);
    CHECK(kernel.start - zone.start < 1e5 + most - 3e5 && zone.start - kernel.start < 1e5);
    CHECK_EQ(kernel.thread, zone.thread + 1);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(each_record_of_cupti_gets_the_labels_of_its_own_call_in_a_profile) {
    scene s = traced_scene_open();
    cucore_buffer *source = rig_buffer(&s.rig, SMALL);
    CHECK_OK(cucore_set_label(source, "source"));
    cucore_profile *profile = new_profile(s.context);
    launch_fill(&s, s.home, source, 1000);
    launch_foreign(s.home, "foreign", 1000);
    expect(WORKS(copy_on(s.home, WORK_FILL, 1, SMALL)));
    CHECK_OK(cucore_fill(s.home, cucore_span_of(s.result), "\1", 1));
    expect(WORKS(copy_on(s.home, WORK_COPY, DTOD, SMALL)));
    CHECK_OK(cucore_copy(s.home, cucore_span_of(s.result), cucore_span_of(source)));
    expect(WORKS(copy_on(s.home, WORK_PEER_COPY, PTOP, 77)));
    CHECK_OK(cucore_copy(s.home, cucore_span_of(source), cucore_span_of(s.result)));

    const char *trace = TRACE_OF(profile);
    CHECK_CONTAINS(slice_of(trace, "fill_u32", 0).text,
                   ":4096,\"label\":\"source\",\"stream\":\"home\"");
    CHECK_CONTAINS(slice_of(trace, "foreign", 0).text, ":0,\"label\":\"\",\"stream\":\"home\"");
    CHECK_CONTAINS(slice_of(trace, "fill", 0).text, ":4096,\"label\":\"result\"");
    CHECK_CONTAINS(slice_of(trace, "copy on device", 0).text, ":4096,\"label\":\"source, result\"");
    CHECK_CONTAINS(slice_of(trace, "copy on device", 1).text, ":77,\"label\":\"result, source\"");
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_names_each_direction_of_a_copy_that_cupti_reports) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    for (int way = HTOD; way <= HTOH; way++)
        cupti->trace_call("cuMemcpyAsync",
                          WORKS(copy_on(s.home, WORK_COPY, (uint8_t)way, (size_t)1 << way)));
    cupti->trace_call("cuMemcpyPeerAsync", WORKS(copy_on(s.home, WORK_PEER_COPY, PTOP, 1 << PTOP)));
    CHECK_EQ(row_of(profile, "copy to device").bytes, 1 << HTOD | 1 << HTOA);
    CHECK_EQ(row_of(profile, "copy to host").bytes, 1 << DTOH | 1 << ATOH);
    CHECK_EQ(row_of(profile, "copy on host").bytes, 1 << HTOH);
    CHECK_EQ(row_of(profile, "copy on device").bytes,
             1 << ATOA | 1 << ATOD | 1 << DTOA | 1 << DTOD | 1 << PTOP);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_names_the_kernels_of_other_libraries_by_their_symbols) {
    static char endless[1000];
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    launch_foreign(s.home, "_ZN4blas4gemmEPf", 1000);
    launch_foreign(s.home, "_ZN4blas4gemmEPd", 1000);
    launch_foreign(s.home, NULL, 1000);
    launch_foreign(s.home, memset(endless, 'k', sizeof endless - 1), 1000);
    CHECK_EQ(occurrences(TABLE_OF(profile), "kernel  blas::gemm\n"), 2);
    CHECK_EQ(row_of(profile, "(unnamed)").calls, 1);
    CHECK_EQ(row_of(profile, endless + strlen(endless) - 160).calls, 1);
    traced_scene_close(&s, profile);
}

static cucore_graph *labelled_graph(scene *s) {
    begin_capture(s->home);
    queue_fill(s, s->home, s->result, 1);
    cucore_graph *graph = rig_keep(&s->rig, end_capture(s->home));
    CHECK_OK(cucore_set_label(graph, "step"));
    return graph;
}

static sim_cupti_work branch_on(const scene *s, const char *symbol, uint32_t drivers_stream) {
    sim_cupti_work work = kernel_on(s->home, symbol, 1000);
    work.stream = drivers_stream;
    return work;
}

TEST_WITH_CUPTI(a_profile_has_the_branches_of_a_graph_beside_its_stream) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_graph *graph = labelled_graph(&s);
    expect(WORKS(kernel_on(s.home, "trunk", 1000), branch_on(&s, "branch", 4321),
                 copy_on(s.home, WORK_COPY, DTOH, 8)));
    CHECK_OK(cucore_graph_launch(s.home, graph));

    CHECK_EQ(row_count(profile), 3);
    const char *trace = TRACE_OF(profile);
    CHECK_CONTAINS(slice_of(trace, "trunk", 0).text, ":0,\"label\":\"step\",\"stream\":\"home\"");
    CHECK_CONTAINS(slice_of(trace, "branch", 0).text,
                   "\"label\":\"step\",\"stream\":\"branch 1 of home\"");
    CHECK_CONTAINS(slice_of(trace, "copy to host", 0).text, ":8,\"label\":\"step\"");
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(the_branches_of_one_streams_graphs_share_their_rows_in_a_profile) {
    enum { GRAPHS = 40 };
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_graph *graph = labelled_graph(&s);
    for (uint32_t first = 4000; first < 4000 + 2 * GRAPHS; first += 2) {
        expect(WORKS(branch_on(&s, "left", first), branch_on(&s, "right", first + 1),
                     branch_on(&s, "left", first)));
        CHECK_OK(cucore_graph_launch(s.home, graph));
    }
    const char *trace = TRACE_OF(profile);
    CHECK_EQ(occurrences(trace, "\"stream\":\"branch 1 of home\""), 2 * GRAPHS);
    CHECK_EQ(occurrences(trace, "\"stream\":\"branch 2 of home\""), GRAPHS);
    CHECK_EQ(occurrences(trace, "thread_name"), 2);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_has_branches_past_the_sixteenth_on_the_drivers_streams) {
    enum { BRANCHES = 17 };
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_graph *graph = labelled_graph(&s);
    sim_cupti_work branches[BRANCHES];
    for (uint32_t i = 0; i < BRANCHES; i++) branches[i] = branch_on(&s, "branch", 4001 + i);
    expect(branches, BRANCHES);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    const char *trace = TRACE_OF(profile);
    CHECK_EQ(occurrences(trace, "\"stream\":\"branch 16 of home\""), 1);
    CHECK_EQ(occurrences(trace, "\"stream\":\"stream 4017\""), 1);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_kernel_that_has_also_run_in_a_graph_has_no_bytes_in_a_profile) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 1);
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    expect(WORKS(kernel_on(s.home, "fill_u32", 1000)));
    queue_fill(&s, s.home, s.result, 1);
    CHECK_EQ(row_of(profile, "fill_u32").bytes, cucore_buffer_size(s.result));

    expect(WORKS(kernel_on(s.home, "fill_u32", 1000)));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    expect(WORKS(kernel_on(s.home, "fill_u32", 1000)));
    queue_fill(&s, s.home, s.result, 1);
    CHECK_EQ(row_of(profile, "fill_u32").calls, 3);
    CHECK_EQ(row_of(profile, "fill_u32").bytes, 0);
    traced_scene_close(&s, profile);
}

/* A programmatic launch starts before the kernel ahead of it has ended. */
TEST_WITH_CUPTI(kernels_that_overlap_on_a_stream_still_nest_in_the_trace_of_a_profile) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    sim_cupti_work early = kernel_on(s.home, "early", 5000);
    early.delay = 4000;
    cupti->trace_call("cuGraphLaunch", WORKS(kernel_on(s.home, "first", 5000), early));
    const char *trace = TRACE_OF(profile);
    slice first = slice_of(trace, "first", 0), second = slice_of(trace, "early", 0);
    CHECK(first.end < second.start + 0.0005);
    CHECK(second.end - first.start > 8.9995 && second.end - first.start < 9.0005);
    CHECK_EQ(row_of(profile, "early").total_seconds, 5e-6);
    traced_scene_close(&s, profile);
}

/* ---- What is late, and what is lost ---- */

TEST_WITH_CUPTI(the_rows_of_a_profile_lag_while_cupti_has_work_in_flight) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    launch_fill(&s, s.home, s.result, 1000);
    cupti->hold_work(true);
    launch_fill(&s, s.home, s.result, 1000);
    CHECK_EQ(row_count(profile), 0);
    cupti->hold_work(false);
    CHECK_EQ(row_of(profile, "fill_u32").calls, 2);
    CHECK(!strstr(TABLE_OF(profile), "Dropped"));
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_says_how_many_records_cupti_dropped) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    cupti->drop_records(3);
    for (int i = 0; i < 5; i++) launch_fill(&s, s.home, s.result, 1000);
    CHECK_EQ(row_of(profile, "fill_u32").calls, 2);
    check_each_format_says(profile, "Dropped 3 that could not be timed");
    traced_scene_close(&s, profile);
}

TEST_ISOLATED(the_profile_of_a_process_takes_the_last_records_from_cupti,
              "CUDA_CORE_PROFILE=run.txt") {
    scene s = traced_scene_open();
    scratch_enter();
    cucore_profile *own = new_profile(s.context);
    launch_foreign(s.home, "for_both", 1000);
    CHECK_EQ(row_count(own), 1);
    cucore_release(own);
    launch_foreign(s.home, "finished", 1000);
    cupti->hold_work(true);
    launch_foreign(s.home, "running", 1000);
    scene_close(&s);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK(!cupti->is_in_use());
    const char *table = text_in("run.txt");
    CHECK_CONTAINS(table, "for_both");
    CHECK_CONTAINS(table, "finished\n");
    CHECK(!strstr(table, "running"));
    CHECK_CONTAINS(table, "Dropped 1 that could not be timed or had not finished.");
    scratch_leave();
}

TEST_WITH_CUPTI(a_record_that_cupti_is_very_late_with_gets_no_wrong_label_in_a_profile) {
    scene s = traced_scene_open();
    cucore_buffer *later = rig_buffer(&s.rig, 4);
    CHECK_OK(cucore_set_label(later, "later"));
    cucore_profile *profile = new_profile(s.context);
    launch_fill(&s, s.home, s.result, 1000);
    for (int i = 0; i < 16384; i++) CHECK_OK(cucore_fill(s.home, cucore_span_of(later), "\1", 1));
    CHECK_CONTAINS(slice_of(TRACE_OF(profile), "fill_u32", 0).text, "\"label\":\"\"");
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profiles_picture_marks_short_work_that_shares_a_pixel_with_longer_work) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    /* The longest kernel makes a pixel last minutes, so they all start in the first. */
    launch_foreign(s.home, "shortest", 100);
    launch_foreign(s.home, "middling", 2000);
    launch_foreign(s.home, "short", 1000);
    launch_foreign(s.home, "longest", 200000000000000);
    launch_foreign(s.home, "middling", 3000);
    const char *picture = PICTURE_OF(profile);
    CHECK_EQ(occurrences(picture, "height=\"6\""), 2);
    CHECK_EQ(occurrences(picture, "<title>longest"), 1);
    CHECK_EQ(occurrences(picture, "<title>middling"), 1);
    CHECK_EQ(occurrences(picture, "<title>middling, 3.0"), 1);
    CHECK_EQ(occurrences(picture, "<title>short,"), 1);
    CHECK_EQ(occurrences(picture, "<title>shortest"), 0);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(a_profile_keeps_the_latest_250000_pieces_of_work) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    sim_cupti_work work = kernel_on(s.home, "latest", 100);
    for (int i = 0; i < 7; i++) launch_foreign(s.home, "oldest", 100);
    for (int i = 0; i < 250000; i++) {
        cupti->trace_call("cuLaunchKernel", &work, 1);
        if (i % 1000 == 0) cupti->hand_over();
    }
    CHECK_EQ(row_of(profile, "oldest").calls, 7);
    CHECK_EQ(row_of(profile, "latest").calls, 250000);
    CHECK_CONTAINS(TABLE_OF(profile), "Dropped the first 7 of 250007 from the timeline");
    const char *picture = PICTURE_OF(profile);
    CHECK(!strstr(picture, "<title>oldest"));
    CHECK_CONTAINS(picture, "The end of the run");
    CHECK_CONTAINS(picture, "Dropped the first 7 of 250007 from the timeline");

    size_t allocations = harness_allocation_count();
    for (int i = 0; i < 2000; i++) cupti->trace_call("cuLaunchKernel", &work, 1);
    cupti->hand_over();
    CHECK_EQ(harness_allocation_count(), allocations);
    traced_scene_close(&s, profile);
}

/* ---- Sharing CUPTI ---- */

static void check_timed_by_events(const scene *s, const char *why) {
    cucore_profile *profile = new_profile(s->context);
    CHECK(!cupti->is_in_use());
    launch_fill(s, s->home, s->result, 1000);
    CHECK_OK(cucore_stream_sync(s->home));
    CHECK_EQ(row_of(profile, "fill_u32").calls, 1);
    check_each_format_says(profile, why);
    CHECK_EQ(harness_log_count(), 0);
    cucore_release(profile);
}

TEST_WITH_CUPTI(a_profile_leaves_cupti_to_another_subscriber) {
    scene s = traced_scene_open();
    cupti->has_other_subscriber = true;
    check_timed_by_events(&s, "Timed by events, since another tool has CUPTI");
    cupti->has_other_subscriber = false;
    cucore_profile *profile = new_profile(s.context);
    CHECK_CONTAINS(TABLE_OF(profile), "Timed by CUPTI");
    traced_scene_close(&s, profile);
}

TEST_ISOLATED(a_profile_leaves_cupti_to_an_injected_tool, "CUDA_INJECTION64_PATH=/nonexistent") {
    scene s = traced_scene_open();
    check_timed_by_events(&s, "Timed by events, since another tool has CUPTI");
    scene_close(&s);
}

TEST_WITH_CUPTI(a_profile_falls_back_on_events_if_cupti_fails) {
    static const char *const calls[] = {"cuptiSubscribe", "cuptiActivityRegisterCallbacks",
                                        "cuptiActivityEnable", "cuptiGetTimestamp"};
    scene s = traced_scene_open();
    for (size_t i = 0; i < LENGTH(calls); i++) {
        cupti->failing = calls[i];
        check_timed_by_events(&s, "since CUPTI does not work with this driver");
    }
    cupti->failing = "cuptiGetContextId";
    check_timed_by_events(&s, "since CUPTI does not know the context");
    scene_close(&s);
}

TEST_WITH_CUPTI(a_profile_of_zones_leaves_cupti_alone) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_zone_profile(s.context);
    CHECK(!cupti->is_in_use());
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(the_profiles_of_two_contexts_share_cupti) {
    scene s = traced_scene_open();
    rig apart = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_profile *first = new_profile(s.context);
    launch_foreign(apart.stream, "too_early", 1000);
    cucore_profile *second = new_profile(apart.context);
    launch_foreign(s.home, "here", 1000);
    launch_foreign(apart.stream, "there", 1000);
    CHECK_EQ(row_of(first, "here").calls, 1);
    CHECK_EQ(row_count(first), 1);
    cucore_release(first);
    launch_foreign(s.home, "here", 1000);
    launch_foreign(apart.stream, "there", 1000);
    CHECK_EQ(row_of(second, "there").calls, 2);
    CHECK_EQ(row_count(second), 1);
    traced_scene_close(&s, second);
    rig_close(&apart);
}

/* ---- Threads ---- */

enum { THREADS = 3, LAUNCHES = 700 };

typedef struct crowd {
    scene *scene;
    atomic_int numbers;
    atomic_bool is_over;
    cucore_stream *streams[THREADS]; /* They are kept, since their numbers follow their handles. */
} crowd;

static void hand_over_until_the_end(void *user) {
    const crowd *self = user;
    for (; !self->is_over; nap()) cupti->hand_over();
}

/* The stream and the buffer have one label, so that a record with another thread's would show. */
static void launch_many(void *user) {
    crowd *self = user;
    int number = self->numbers++;
    const char label[] = {(char)('a' + number), '\0'};
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(self->scene->context, &(cucore_stream_options){.label = label},
                                  &stream));
    cucore_buffer *buffer = new_buffer(stream, 4);
    CHECK_OK(cucore_set_label(buffer, label));
    for (int i = 0; i < LAUNCHES; i++) launch_fill(self->scene, stream, buffer, 10);
    cucore_release(buffer);
    self->streams[number] = stream;
}

/* A record can come before its call has returned, and then has no label. */
TEST_WITH_CUPTI(cupti_hands_records_to_a_profile_on_a_thread_of_its_own) {
    scene s = traced_scene_open();
    cucore_profile *profile = new_profile(s.context);
    crowd all = {.scene = &s};
    task courier;
    task_start(&courier, hand_over_until_the_end, &all);
    run_on_threads(THREADS, launch_many, &all);
    all.is_over = true;
    task_finish(&courier);
    const char *trace = TRACE_OF(profile);
    size_t labelled = occurrences(trace, "\"label\":\"a\",\"stream\":\"a\"") +
                      occurrences(trace, "\"label\":\"b\",\"stream\":\"b\"") +
                      occurrences(trace, "\"label\":\"c\",\"stream\":\"c\"");
    CHECK_EQ(labelled + occurrences(trace, "\"label\":\"\",\"stream\""), THREADS * LAUNCHES);
    CHECK(labelled >= THREADS * (LAUNCHES - 4));
    for (int i = 0; i < THREADS; i++) cucore_release(all.streams[i]);
    traced_scene_close(&s, profile);
}

TEST_WITH_CUPTI(profiles_come_and_go_while_cupti_hands_records_over) {
    scene s = traced_scene_open();
    crowd all = {.scene = &s};
    task courier, launcher;
    task_start(&courier, hand_over_until_the_end, &all);
    task_start(&launcher, launch_many, &all);
    for (int round = 0; round < 3 || !launcher.ended; round++) {
        cucore_profile *profile = new_profile(s.context);
        for (int i = 0; i < 1000; i++) launch_foreign(s.home, "foreign", 10);
        CHECK_EQ(row_of(profile, "foreign").calls, 1000);
        cucore_release(profile);
    }
    task_finish(&launcher);
    all.is_over = true;
    task_finish(&courier);
    cucore_release(all.streams[0]);
    traced_scene_close(&s, NULL);
}
