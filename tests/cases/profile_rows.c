/* What a profile's table has, and how a profile begins and ends. */
#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "profile_support.h"

static void check_row(cucore_profile *profile, const char *name, size_t calls, size_t bytes) {
    cucore_profile_row row = row_of(profile, name);
    if (row.calls != calls || row.bytes != bytes)
        FAIL("\"%s\" has %zu calls and %zu bytes, not %zu and %zu: %s", name, row.calls, row.bytes,
             calls, bytes, TABLE_OF(profile));
}

/* ---- Rows ---- */

TEST_WITH_EACH_TIMER(a_profile_has_each_kernel_since_it_began) {
    scene s = scene_open();
    cucore_buffer *source = rig_buffer(&s.rig, 2 * SMALL);
    cucore_profile *profile = new_profile(s.context);
    CHECK_EQ(row_count(profile), 0);

    for (int i = 0; i < 3; i++) queue_fill(&s, s.home, source, 7);
    queue_read(&s, s.home, source);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_count(profile), 2);
    check_row(profile, "fill_u32", 3, 3 * 2 * SMALL);
    check_row(profile, "copy_u32", 1, 3 * SMALL);

    cucore_profile_row row = row_of(profile, "fill_u32");
    CHECK(0 < row.min_seconds && row.min_seconds <= row.latest_seconds);
    CHECK(row.latest_seconds <= row.max_seconds && row.max_seconds < row.total_seconds);
    CHECK(holds_words(s.home, s.result, 7));
    cucore_release(profile);
    scene_close(&s);
}

static void sleep_for_20_ms(void *unused) {
    (void)unused;
    for (double start = seconds_now(); seconds_now() - start < 0.02;) nap();
}

static void time_zone(const scene *s, const char *name, int sleeps) {
    cucore_stream_push_zone(s->home, name);
    for (int i = 0; i < sleeps; i++)
        CHECK_OK(cucore_stream_call(s->home, sleep_for_20_ms, NULL, NULL));
    cucore_stream_pop_zone(s->home);
    CHECK_OK(cucore_stream_sync(s->home));
}

/* Each time is read as it comes, so a slow machine changes nothing. */
TEST_WITH_EVENTS(a_row_of_a_profile_sums_its_times_up) {
    static const int sleeps[] = {2, 3, 0, 2};
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    double total = 0, least = 1e9, most = 0;
    for (size_t i = 0; i < LENGTH(sleeps); i++) {
        double start = seconds_now();
        time_zone(&s, "step", sleeps[i]);
        cucore_profile_row row = row_of(profile, "step");
        CHECK(row.latest_seconds >= 0.01 * sleeps[i]);
        CHECK(row.latest_seconds <= seconds_now() - start + 0.001);
        total += row.latest_seconds;
        least = row.latest_seconds < least ? row.latest_seconds : least;
        most = row.latest_seconds > most ? row.latest_seconds : most;
        CHECK_EQ(row.calls, i + 1);
        CHECK_EQ(row.total_seconds, total);
        CHECK_EQ(row.min_seconds, least);
        CHECK_EQ(row.max_seconds, most);
    }
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_lists_the_longest_rows_that_fit) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_profile_row rows[3], first[2] = {{0}, {.calls = 99}};
    size_t count;
    time_zone(&s, "short", 0);
    time_zone(&s, "long", 2);
    time_zone(&s, "middle", 1);
    CHECK_OK(cucore_profile_list_rows(profile, rows, 3, &count));
    CHECK_EQ(count, 3);
    CHECK(rows[0].total_seconds >= rows[1].total_seconds);
    CHECK(rows[1].total_seconds >= rows[2].total_seconds);

    CHECK_OK(cucore_profile_list_rows(profile, first, 1, &count));
    CHECK_EQ(count, 3);
    CHECK_EQ(first[0].name, rows[0].name);
    CHECK_EQ(first[1].calls, 99);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(the_name_of_a_row_lasts_as_long_as_its_profile) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    char name[16] = "first";
    time_zone(&s, name, 0);
    const char *lent = row_of(profile, "first").name;
    for (int i = 0; i < 200; i++) {
        snprintf(name, sizeof name, "zone %d", i);
        time_zone(&s, name, 0);
    }
    CHECK_EQ(row_count(profile), 201);
    scene_close(&s);
    CHECK(strcmp(lent, "first") == 0);
    cucore_release(profile);
}

TEST_WITH_EACH_TIMER(a_profile_tells_the_kinds_of_copy_apart) {
    scene s = scene_open();
    cucore_span device = cucore_span_of(rig_buffer(&s.rig, SMALL));
    cucore_span pinned = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL));
    cucore_profile *profile = new_profile(s.context);
    CHECK_OK(cucore_fill(s.home, device, "\1", 1));
    CHECK_OK(cucore_copy(s.home, cucore_span_of(s.result), device));
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_copy(s.home, pinned, device));
    for (int i = 0; i < 3; i++) CHECK_OK(cucore_copy(s.home, device, pinned));
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "fill", 1, SMALL);
    check_row(profile, "copy on device", 1, SMALL);
    check_row(profile, "copy to host", 2, 2 * SMALL);
    check_row(profile, "copy to device", 3, 3 * SMALL);
    CHECK_EQ(row_count(profile), 4);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_counts_each_call_that_copies_once) {
    static char ordinary[SMALL];
    scene s = scene_open();
    cucore_span device = cucore_span_of(s.result),
                spare = cucore_span_of(rig_buffer(&s.rig, SMALL));
    cucore_span pinned = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_PINNED, 2 * SMALL));
    cucore_span halves[] = {cucore_span_slice(pinned, 0, SMALL),
                            cucore_span_slice(pinned, SMALL, SMALL)};
    cucore_copy_item items[] = {{halves[0], device}, {spare, device}};
    cucore_buffer *downloaded;
    cucore_profile *profile = new_profile(s.context);
    scratch_enter();
    CHECK_OK(cucore_upload(s.home, device, ordinary, 100));
    CHECK_OK(cucore_copy(s.home, device, cucore_span_raw(ordinary, SMALL)));
    CHECK_OK(cucore_read(s.home, ordinary, s.result, 8));
    CHECK_OK(cucore_download(s.home, device, &downloaded));
    CHECK_OK(cucore_copy_batch(s.home, items, 2));
    CHECK_OK(cucore_copy(s.home, halves[1], halves[0]));
    CHECK_OK(cucore_copy_to_file(s.home, "bytes", 0, device));
    CHECK_OK(cucore_copy_from_file(s.home, cucore_span_slice(device, 0, 64), "bytes", 0));
    CHECK_OK(cucore_stream_sync(s.home));
    scratch_leave();
    check_row(profile, "copy to device", 2, 100 + SMALL);
    check_row(profile, "copy to host", 2, 8 + SMALL);
    check_row(profile, "batch of copies", 1, 2 * SMALL);
    check_row(profile, "copy on host", 1, SMALL);
    check_row(profile, "copy to file", 1, SMALL);
    check_row(profile, "copy from file", 1, 64);
    CHECK_EQ(row_count(profile), 6);
    cucore_release(downloaded);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_has_copies_of_views_and_arrays) {
    const int64_t shape[] = {32, 32};
    scene s = scene_open();
    cucore_span pinned = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL));
    cucore_view source, target, turned;
    cucore_array *array;
    CHECK_OK(cucore_view_from_buffer(s.result, 0, CUCORE_UINT32, 2, shape, NULL, &source));
    CHECK_OK(cucore_view_from_buffer(rig_buffer(&s.rig, SMALL), 0, CUCORE_UINT32, 2, shape, NULL,
                                     &target));
    CHECK_OK(cucore_view_permute(&source, (int[]){1, 0}, &turned));
    CHECK_OK(cucore_array_create(
        s.context, &(cucore_array_shape){.dtype = CUCORE_UINT32, .width = 32, .height = 32}, NULL,
        &array));
    cucore_profile *profile = new_profile(s.context);
    CHECK_OK(cucore_view_fill(s.home, &source, 3));
    CHECK_OK(cucore_view_copy(s.home, &target, &turned));
    CHECK_OK(cucore_copy_to_array(s.home, array, NULL, pinned));
    CHECK_OK(cucore_copy_from_array(s.home, pinned, array, NULL));
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "fill", 1, SMALL);
    check_row(profile, "copy on device", 1, SMALL);
    check_row(profile, "copy to device", 1, SMALL);
    check_row(profile, "copy to host", 1, SMALL);
    CHECK_EQ(row_count(profile), 4);
    cucore_release(array);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_profile_leaves_out_calls_that_queue_nothing) {
    scene s = scene_open();
    cucore_span all = cucore_span_of(s.result), none = cucore_span_slice(all, 0, 0);
    cucore_profile *profile = new_profile(s.context);
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(0), CUCORE_ARGS(s.result, 1u, 0)));
    CHECK_OK(cucore_copy(s.home, none, none));
    CHECK_OK(cucore_fill(s.home, none, "\1", 1));
    CHECK_OK(cucore_copy_batch(s.home, NULL, 0));
    CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(s.result)),
                  "fill_u32");
    CHECK_INVALID(cucore_fill(s.home, all, NULL, 1), "pattern");
    CHECK_OK(cucore_stream_sync(s.home));
    if (row_count(profile)) FAIL("%s", TABLE_OF(profile));
    CHECK(!strstr(TABLE_OF(profile), "Dropped"));
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_trace_has_the_stream_and_the_buffers_of_each_launch) {
    scene s = scene_open();
    cucore_buffer *source = finished_buffer(&s, s.other, 5);
    CHECK_OK(cucore_set_label(s.home, "physics"));
    CHECK_OK(cucore_set_label(s.result, "result"));
    CHECK_OK(cucore_set_label(source, "source"));
    cucore_profile *profile = new_profile(s.context);
    queue_fill(&s, s.other, source, 6);
    CHECK_OK(cucore_stream_sync(s.other));
    queue_read(&s, s.home, source);
    cucore_release(source);
    CHECK_OK(cucore_set_label(s.result, "renamed"));
    CHECK_OK(cucore_stream_sync(s.home));

    const char *trace = TRACE_OF(profile);
    slice fill = slice_of(trace, "fill_u32", 0), copy = slice_of(trace, "copy_u32", 0);
    CHECK_CONTAINS(fill.text, "\"bytes\":4096,\"label\":\"source\",\"stream\":\"stream ");
    CHECK_CONTAINS(copy.text, "\"bytes\":8192,\"label\":\"result, source\",\"stream\":\"physics\"");
    CHECK_CONTAINS(copy.text, "\"cat\":\"kernel\"");
    CHECK(fill.thread != copy.thread && fill.start < copy.start);
    CHECK_CONTAINS(PICTURE_OF(profile), ">physics</text>");
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_profile_has_only_finished_work) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    gate_close(s.gate, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, s.result, 1);
    size_t before = row_of(profile, "fill_u32").calls;
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(before, 0);
    CHECK_EQ(row_of(profile, "fill_u32").calls, 1);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_held_stream_hides_no_other_from_a_profile) {
    scene s = scene_open();
    cucore_buffer *other = rig_keep(&s.rig, finished_buffer(&s, s.other, 0));
    cucore_profile *profile = new_profile(s.context);
    gate_close(s.gate, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, s.result, 1);
    queue_fill(&s, s.other, other, 1);
    CHECK_OK(cucore_stream_sync(s.other));
    size_t calls = row_of(profile, "fill_u32").calls;
    gate_open(s.gate);
    CHECK_EQ(calls, 1);
    cucore_release(profile);
    scene_close(&s);
}

TEST_ISOLATED(a_profile_works_under_validation, WITHOUT_CUPTI " CUDA_CORE_VALIDATE=1") {
    static unsigned ordinary[WORDS];
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    queue_fill(&s, s.home, s.result, 1);
    CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(&ordinary[0], 1u, 0)),
                  "host");
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "fill_u32", 1, SMALL);
    CHECK_EQ(row_count(profile), 1);
    CHECK_EQ(cucore_validation_count(), 0);
    cucore_release(profile);
    scene_close(&s);
}

/* ---- Graphs, and other libraries ---- */

static cucore_graph *capture_fill_and_read(scene *s) {
    cucore_buffer *source = rig_buffer(&s->rig, SMALL);
    begin_capture(s->home);
    queue_fill(s, s->home, source, 9);
    queue_read(s, s->home, source);
    return rig_keep(&s->rig, end_capture(s->home));
}

TEST_WITH_EVENTS(events_give_a_profile_whole_graphs) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_graph *graph = capture_fill_and_read(&s);
    CHECK_EQ(node_count(graph), 2);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_set_label(graph, "step"));
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_graph_launch(s.home, graph));
    library_fill(&s, s.home, cucore_buffer_handle(s.result), 1);
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "graph", 1, 0);
    check_row(profile, "step", 2, 0);
    CHECK_EQ(row_count(profile), 2);
    CHECK_CONTAINS(TABLE_OF(profile), "graph   step\n");
    cucore_release(profile);
    scene_close(&s);
}

TEST_ISOLATED(real_cupti_gives_a_profile_the_kernels_inside_a_graph, "") {
    NEEDS_REAL_CUPTI();
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_graph *graph = capture_fill_and_read(&s);
    CHECK_OK(cucore_set_label(graph, "step"));
    for (int i = 0; i < 3; i++) CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "fill_u32", 3, 0);
    check_row(profile, "copy_u32", 3, 0);
    CHECK_CONTAINS(slice_of(TRACE_OF(profile), "copy_u32", 2).text, "\"label\":\"step\"");
    cucore_release(profile);
    scene_close(&s);
}

TEST_ISOLATED(real_cupti_gives_a_profile_the_work_of_other_libraries, "") {
    NEEDS_REAL_CUPTI();
    scene s = scene_open();
    void *source = cucore_buffer_handle(rig_buffer(&s.rig, SMALL));
    cucore_profile *profile = new_profile(s.context);
    library_fill(&s, s.home, source, 1);
    library_copy(&s, s.home, cucore_buffer_handle(s.result), source);
    CHECK_OK(cucore_stream_sync(s.home));
    check_row(profile, "fill_u32", 1, 0);
    check_row(profile, "copy on device", 1, SMALL);
    cucore_release(profile);
    scene_close(&s);
}

/* ---- Contexts ---- */

TEST_WITH_EACH_TIMER(a_context_has_one_profile_at_a_time) {
    scene s = scene_open();
    cucore_context *same;
    cucore_profile *profile = new_zone_profile(s.context), *second = STALE;
    CHECK_OK(cucore_context_create(NULL, &same));
    CHECK_INVALID(cucore_profile_create(s.context, NULL, &second), "has a profile already");
    CHECK_EQ(second, NULL);
    CHECK_INVALID(cucore_profile_create(same, NULL, &second), "has a profile already");
    cucore_release(profile);

    for (int round = 0; round < 2; round++) {
        profile = new_profile(same);
        queue_fill(&s, s.home, s.result, 1);
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_EQ(row_of(profile, "fill_u32").calls, 1);
        queue_fill(&s, s.home, s.result, 2);
        cucore_release(profile);
        queue_fill(&s, s.home, s.result, 3);
        CHECK_OK(cucore_stream_sync(s.home));
    }
    cucore_release(same);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(the_profiles_of_two_contexts_are_apart) {
    scene s = scene_open();
    rig apart = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_buffer *buffer = rig_buffer(&apart, SMALL);
    cucore_profile *first = new_profile(s.context), *second = new_profile(apart.context);
    queue_fill(&s, s.home, s.result, 1);
    CHECK_OK(cucore_fill(apart.stream, cucore_span_of(buffer), "\1", 1));
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_OK(cucore_stream_sync(apart.stream));
    check_row(first, "fill_u32", 1, SMALL);
    CHECK_EQ(row_count(first), 1);
    cucore_release(first);

    CHECK_OK(cucore_fill(apart.stream, cucore_span_of(buffer), "\1", 1));
    queue_fill(&s, s.home, s.result, 1);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_OK(cucore_stream_sync(apart.stream));
    check_row(second, "fill", 2, 2 * SMALL);
    CHECK_EQ(row_count(second), 1);
    cucore_release(second);
    rig_close(&apart);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_profile_holds_its_context) {
    rig r = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_profile *profile = new_profile(r.context);
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(rig_buffer(&r, SMALL)), "\1", 1));
    rig_close(&r);
    cucore_collect_blocking();
    if (sim()) CHECK_EQ(sim()->live(SIM_CONTEXTS), 1);
    check_row(profile, "fill", 1, SMALL);
    cucore_release(profile);
    cucore_collect_blocking();
    if (sim()) CHECK_EQ(sim()->live(SIM_CONTEXTS), 0);
}

TEST_WITH_EACH_TIMER(work_in_flight_outlives_its_profile) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    hold_up(&s, cucore_stream_handle(s.home));
    cucore_stream_push_zone(s.home, "left open");
    queue_fill(&s, s.home, s.result, 4);
    cucore_release(profile);
    CHECK(holds_words(s.home, s.result, 4));

    profile = new_profile(s.context);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_count(profile), 0);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_profile_has_the_work_of_a_released_stream) {
    scene s = scene_open();
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(s.context, &(cucore_stream_options){.label = "brief"}, &stream));
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(stream, "left open");
    queue_fill(&s, stream, s.result, 1);
    cucore_release(stream);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_CONTAINS(slice_of(TRACE_OF(profile), "fill_u32", 0).text, "\"stream\":\"brief\"");
    cucore_release(profile);
    scene_close(&s);
}

/* ---- Arguments and files ---- */

TEST_WITH_EVENTS(the_calls_on_a_profile_check_their_arguments) {
    rig r = rig_open();
    cucore_profile *profile = STALE;
    cucore_profile_row row;
    size_t count = 9;
    CHECK_INVALID(cucore_profile_create(NULL, NULL, &profile), "context is NULL");
    CHECK_EQ(profile, NULL);
    CHECK_INVALID(cucore_profile_create((cucore_context *)r.stream, NULL, &profile), "stream");
    CHECK_INVALID(cucore_profile_create(r.context, NULL, NULL), "profile is NULL");
    CHECK_INVALID(cucore_profile_list_rows(NULL, &row, 1, &count), "profile is NULL");
    CHECK_EQ(count, 0);
    CHECK_INVALID(cucore_profile_list_rows((cucore_profile *)r.stream, &row, 1, &count), "stream");
    CHECK_INVALID(cucore_profile_write(NULL, NULL), "profile is NULL");
    CHECK_INVALID(cucore_profile_write((cucore_profile *)r.context, NULL), "context");

    profile = new_profile(r.context);
    CHECK_INVALID(cucore_profile_list_rows(profile, NULL, 1, &count), "rows is NULL");
    CHECK_INVALID(cucore_profile_list_rows(profile, &row, 1, NULL), "count is NULL");
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(the_ending_of_a_path_chooses_the_format_of_a_profile) {
    static const char *const wrong[] = {"", "run", "json", "run.png", "run.json.gz", "a.svg/run"};
    rig r = rig_open();
    cucore_profile *profile = new_profile(r.context);
    CHECK_CONTAINS(written(profile, "RUN.JSON"), "\"traceEvents\":[");
    CHECK_CONTAINS(written(profile, "run.json.svg"), "<svg ");
    CHECK_CONTAINS(written(profile, "d\xC3\xA9j\xC3\xA0 %p%s%n.txt"), "total ms");

    scratch_enter();
    for (size_t i = 0; i < LENGTH(wrong); i++)
        CHECK_INVALID(cucore_profile_write(profile, wrong[i]), "must end in .json, .svg or .txt");
    CHECK(cucore_profile_write(profile, "absent/run.txt") != CUCORE_OK);
    CHECK_CONTAINS(cucore_last_error()->message, "absent/run.txt");
    CHECK_EQ(files_in(".", "").count, 0);
    put_text("run.txt", "what was there before");
    CHECK_OK(cucore_profile_write(profile, "run.txt"));
    CHECK(!strstr(text_in("run.txt"), "before"));
    scratch_leave();
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(each_format_has_the_label_of_a_profile_and_says_how_it_was_timed) {
    rig r = rig_open();
    cucore_profile *profile;
    CHECK_OK(
        cucore_profile_create(r.context, &(cucore_profile_options){.label = "warm-up"}, &profile));
    CHECK(strcmp(cucore_label(profile), "warm-up") == 0);
    check_each_format_says(profile, "warm-up");
    check_each_format_says(profile, "Timed by events, since CUPTI was not found");
    CHECK(!harness_os_library_is_loaded("libcupti.so.13"));
    CHECK(!harness_os_library_is_loaded("libcupti.so.12"));
    CHECK_EQ(harness_log_count(), 0);
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(with_no_path_the_table_of_a_profile_goes_to_stderr) {
    char text[1024];
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    time_zone(&s, "step", 0);
    FILE *output = harness_os_temporary_file();
    int own = dup(STDERR_FILENO);
    CHECK(output && own >= 0 && dup2(fileno(output), STDERR_FILENO) >= 0);
    cucore_status status = cucore_profile_write(profile, NULL);
    fflush(stderr);
    CHECK(dup2(own, STDERR_FILENO) >= 0 && close(own) == 0);
    CHECK_OK(status);
    rewind(output);
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    fclose(output);
    CHECK_CONTAINS(text, "zone    step\n");
    CHECK(strcmp(text, TABLE_OF(profile)) == 0);
    cucore_release(profile);
    scene_close(&s);
}
