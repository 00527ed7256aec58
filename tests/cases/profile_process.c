/* CUDA_CORE_PROFILE. A case shuts the library down to have it written, in a scratch folder. */
#include "profile_support.h"

#define PROFILED_TO(path) WITHOUT_CUPTI " CUDA_CORE_PROFILE=" path

/* The scene's own set-up launches each of its two kernels once. */
static void work_a_little(void) {
    scene s = scene_open();
    cucore_stream_push_zone(s.home, "step");
    queue_fill(&s, s.home, s.result, 1);
    cucore_stream_pop_zone(s.home);
    scene_close(&s);
}

static size_t slices_in(const char *path, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "\"name\":\"%s\"", name);
    return occurrences(text_in(path), key);
}

static void shut_down_and_leave(void) {
    CHECK_EQ(cucore_shutdown(), 0);
    scratch_leave();
}

static void check_written_at_shutdown(const char *words) {
    scratch_enter();
    work_a_little();
    CHECK_EQ(files_in(".", "").count, 0);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(slices_in("run.json", "fill_u32"), 2);
    CHECK_EQ(slices_in("run.json", "copy_u32"), 1);
    CHECK_EQ(slices_in("run.json", "step"), 1);
    CHECK_CONTAINS(text_in("run.json"), words);
    CHECK_EQ(harness_log_count(), 0);
    scratch_leave();
}

TEST_ISOLATED(the_profile_of_a_process_is_written_at_shutdown, PROFILED_TO("run.json")) {
    NEEDS_DEVICE();
    check_written_at_shutdown("Timed by events");
}

TEST_ISOLATED(the_profile_of_a_process_is_written_with_real_cupti, "") {
    NEEDS_REAL_CUPTI();
    harness_os_set_environment("CUDA_CORE_PROFILE=run.json");
    harness_restart(NULL);
    check_written_at_shutdown("Timed by CUPTI");
}

HELPER_BARE(work_and_exit_with_everything_held) {
    static scene s;
    s = scene_open();
    empty_zone(s.home, "finished");
    CHECK_OK(cucore_stream_sync(s.home));
    cucore_stream_push_zone(s.home, "left open");
    exit(0);
}

static void check_written_at_exit(const char *environment) {
    scratch_enter();
    harness_child child = harness_start_helper("work_and_exit_with_everything_held", environment);
    CHECK_EQ(harness_child_finish(&child, 60), 0);
    CHECK_EQ(slices_in("run.json", "fill_u32"), 1);
    CHECK_EQ(slices_in("run.json", "finished"), 1);
    CHECK_CONTAINS(text_in("run.json"), "Dropped 1 that could not be timed or had not finished.");
    scratch_leave();
}

TEST_WITH_EVENTS(the_profile_of_a_process_is_written_at_exit) {
    NEEDS_DEVICE();
    check_written_at_exit(PROFILED_TO("run.json"));
}

TEST_ISOLATED(the_profile_of_a_process_is_written_at_exit_with_real_cupti, "") {
    NEEDS_REAL_CUPTI();
    check_written_at_exit("CUDA_CORE_PROFILE=run.json");
}

TEST_ISOLATED(only_the_process_id_is_put_in_the_path_of_a_profile,
              PROFILED_TO("%p-%s%n%d%%-%p%.svg")) {
    char path[64];
    NEEDS_DEVICE();
    scratch_enter();
    work_a_little();
    CHECK_EQ(cucore_shutdown(), 0);
    long id = harness_os_process_id();
    snprintf(path, sizeof path, "%ld-%%s%%n%%d%%%%-%ld%%.svg", id, id);
    CHECK_CONTAINS(text_in(path), "fill_u32");
    CHECK_EQ(files_in(".", "").count, 1);
    scratch_leave();
}

TEST_ISOLATED(a_profile_with_a_wrong_ending_is_refused_at_the_start, PROFILED_TO("run.png")) {
    NEEDS_DEVICE();
    scratch_enter();
    work_a_little();
    CHECK_EQ(harness_log_matches("CUDA_CORE_PROFILE is ignored: the path of a profile must end"),
             1);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(harness_log_count(), 1);
    CHECK_EQ(files_in(".", "").count, 0);
    scratch_leave();
}

TEST_ISOLATED(a_profile_that_cannot_be_written_is_logged, PROFILED_TO("absent/run.txt")) {
    NEEDS_DEVICE();
    scratch_enter();
    work_a_little();
    shut_down_and_leave();
    CHECK_EQ(harness_log_matches("the profile is lost: "), 1);
    CHECK_EQ(harness_log_matches("absent/run.txt"), 1);
}

TEST_ISOLATED(a_process_that_uses_no_context_writes_no_profile, PROFILED_TO("run.txt")) {
    scratch_enter();
    cucore_release(buffer_from(cucore_mr_host(), SMALL, NULL));
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(files_in(".", "").count, 0);
    scratch_leave();
}

TEST_ISOLATED(each_start_of_the_library_has_its_own_profile, PROFILED_TO("run.json")) {
    NEEDS_DEVICE();
    scratch_enter();
    work_a_little();
    harness_restart(NULL);
    rig r = rig_open();
    empty_zone(r.stream, "again");
    rig_close(&r);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(slices_in("run.json", "again"), 1);
    CHECK_EQ(slices_in("run.json", "step"), 0);
    scratch_leave();
}

TEST_ISOLATED(the_profile_of_a_process_has_all_contexts_and_holds_none, PROFILED_TO("run.json")) {
    size_t samples[8];
    rig r = rig_open(), apart = rig_open_with(&(cucore_context_options){.separate = true});
    scratch_enter();
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(rig_buffer(&r, MIB)), "\1", 1));
    CHECK_OK(cucore_fill(apart.stream, cucore_span_of(rig_buffer(&apart, 2 * MIB)), "\1", 1));
    rig_close(&apart);
    cucore_collect_blocking();
    if (sim()) CHECK_EQ(sim()->live(SIM_CONTEXTS), 0);
    rig_close(&r);
    CHECK_EQ(cucore_shutdown(), 0);

    const char *trace = text_in("run.json");
    CHECK(slice_of(trace, "fill", 0).thread != slice_of(trace, "fill", 1).thread);
    size_t count = memory_samples(trace, samples, LENGTH(samples));
    CHECK(count >= 4 && count <= LENGTH(samples));
    CHECK_EQ(samples[count - 3], 3 * MIB);
    CHECK_EQ(samples[count - 2], MIB);
    CHECK_EQ(samples[count - 1], 0);
    scratch_leave();
}

TEST_ISOLATED(the_profile_of_a_process_counts_its_first_array_once, PROFILED_TO("run.txt")) {
    cucore_array_shape shape = {.dtype = CUCORE_UINT32, .width = 512, .height = 512};
    cucore_array *array;
    rig r = rig_open();
    scratch_enter();
    CHECK_OK(cucore_array_create(r.context, &shape, NULL, &array));
    cucore_release(array);
    rig_close(&r);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_CONTAINS(text_in("run.txt"), "at most 1.00 MiB");
    scratch_leave();
}

TEST_ISOLATED(each_device_is_a_process_in_the_trace_of_a_profile,
              PROFILED_TO("run.json") " SIM_DEVICES=2") {
    NEEDS_SIM();
    scratch_enter();
    for (int device = 0; device < 2; device++) {
        rig r = rig_open_with(&(cucore_context_options){.device = device});
        empty_zone(r.stream, "step");
        rig_close(&r);
    }
    CHECK_EQ(cucore_shutdown(), 0);
    const char *trace = text_in("run.json");
    CHECK(slice_of(trace, "step", 0).process != slice_of(trace, "step", 1).process);
    CHECK_CONTAINS(trace, "\"GPU 0\"");
    CHECK_CONTAINS(trace, "\"GPU 1\"");
    scratch_leave();
}

TEST_ISOLATED(a_program_can_have_a_profile_beside_that_of_the_process, PROFILED_TO("run.json")) {
    scene s = scene_open();
    scratch_enter();
    cucore_stream_push_zone(s.home, "around");
    for (int zones_only = 0; zones_only < 2; zones_only++) {
        cucore_profile *own = zones_only ? new_zone_profile(s.context) : new_profile(s.context);
        cucore_stream_push_zone(s.home, "step");
        queue_fill(&s, s.home, s.result, 1);
        cucore_stream_pop_zone(s.home);
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_EQ(row_of(own, "step").calls, 1);
        CHECK_EQ(row_of(own, "fill_u32").calls, !zones_only);
        cucore_release(own);
    }
    queue_fill(&s, s.home, s.result, 1);
    cucore_stream_pop_zone(s.home);
    scene_close(&s);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(slices_in("run.json", "fill_u32"), 4);
    CHECK_EQ(slices_in("run.json", "step"), 2);
    CHECK_EQ(slices_in("run.json", "around"), 1);
    scratch_leave();
}

/* ---- Forks ---- */

static struct {
    scene scene;
    cucore_profile *profile;
} inherited;

static void use_what_was_inherited(void) {
    size_t count;
    empty_zone(inherited.scene.home, "in the child");
    CHECK(cucore_profile_list_rows(inherited.profile, NULL, 0, &count) != CUCORE_OK);
    CHECK_CONTAINS(cucore_last_error()->message, "fork");
    CHECK(cucore_profile_write(inherited.profile, "child.txt") != CUCORE_OK);
    cucore_release(inherited.profile);
    if (sim()) CHECK_EQ(sim()->violation_count(), 0);
}

static void shut_down_in_child(void) {
    use_what_was_inherited();
    cucore_shutdown();
    if (sim()) CHECK_EQ(sim()->violation_count(), 0);
}

static void exit_in_child(void) {
    use_what_was_inherited();
    exit(0);
}

TEST_ISOLATED(a_forked_child_writes_no_profile_of_its_parent, PROFILED_TO("run-%p.json")) {
    NEEDS_FORK();
    inherited.scene = scene_open();
    inherited.profile = new_profile(inherited.scene.context);
    scratch_enter();
    empty_zone(inherited.scene.home, "in the parent");
    CHECK_EQ(harness_os_run_forked(shut_down_in_child), 0);
    if (sim()) CHECK_EQ(harness_os_run_forked(exit_in_child), 0);
    CHECK_EQ(files_in(".", "").count, 0);

    cucore_release(inherited.profile);
    scene_close(&inherited.scene);
    CHECK_EQ(cucore_shutdown(), 0);
    folder_facts files = files_in(".", ".json");
    CHECK_EQ(files.count, 1);
    CHECK_EQ(slices_in(files.path, "in the parent"), 1);
    scratch_leave();
}
