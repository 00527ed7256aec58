/* Each host allocation and each driver call is failed in turn, while there is a profile. */
#include "profile_support.h"
#include "safety_trial.h"

static struct {
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_profile *profile;
} made;

static void start(void) {
    memset(&made, 0, sizeof made);
    MAKE(made.context, cucore_context_create(NULL, &made.context));
    MAKE(made.stream, cucore_stream_create(made.context, NULL, &made.stream));
}

/* Whatever goes wrong in the profile, the work is done. */
static void work(void) {
    unsigned value = 21, seen = 0;
    MAKE(made.buffer, cucore_buffer_create(NULL, SMALL, made.stream, &made.buffer));
    STEP(cucore_set_label(made.buffer, "words"));
    cucore_stream_push_zone(made.stream, "step");
    STEP(cucore_fill(made.stream, cucore_span_of(made.buffer), &value, sizeof value));
    cucore_stream_pop_zone(made.stream);
    STEP(cucore_read(made.stream, &seen, made.buffer, sizeof seen));
    STEP(cucore_stream_sync(made.stream));
    CHECK_EQ(seen, value);
}

static void finish(void) {
    cucore_release(made.context);
    cucore_release(made.stream);
    cucore_release(made.buffer);
    cucore_release(made.profile);
}

static void write_whole_file(const char *path, const char *end) {
    STEP(cucore_profile_write(made.profile, path));
    const char *text = text_in(path);
    CHECK(strlen(text) > strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0);
}

static void use_profile(void) {
    cucore_profile_options options = {.label = "run"};
    cucore_profile_row rows[4];
    size_t count = 0;
    start();
    MAKE(made.profile, cucore_profile_create(made.context, &options, &made.profile));
    work();
    STEP(cucore_profile_list_rows(made.profile, rows, LENGTH(rows), &count));
    CHECK(count <= LENGTH(rows));
    for (size_t i = 0; i < count; i++) CHECK(rows[i].name && rows[i].calls);
    write_whole_file("run.txt", "of device memory.\n");
    write_whole_file("run.json", "\n]}\n");
    write_whole_file("run.svg", "</svg>\n");
    finish();
}

static void use_profile_of_process(void) {
    start();
    work();
    finish();
}

static void fail_in_turn(void (*run)(void)) {
    const scenario subject = {.run = run};
    NEEDS_SIM();
    scratch_enter();
    fail_each_allocation(&subject);
    fail_each_new_object(&subject);
    fail_each_driver_call(&subject, DRV_ERROR_UNKNOWN);
    fail_each_driver_call(&subject, DRV_ERROR_OUT_OF_MEMORY);
    scratch_leave();
}

TEST_WITH_EVENTS(a_profile_survives_each_failure) {
    fail_in_turn(use_profile);
}

TEST_ISOLATED(a_profile_with_cupti_survives_each_failure, "") {
    const sim_cupti_controls *cupti = choose_simulated_cupti();
    fail_in_turn(use_profile);
    CHECK(!cupti->is_in_use());
}

TEST_ISOLATED(the_profile_of_a_process_survives_each_failure,
              WITHOUT_CUPTI " CUDA_CORE_PROFILE=run.json") {
    fail_in_turn(use_profile_of_process);
}

TEST_WITH_EVENTS(a_profile_says_what_a_failing_driver_kept_it_from_timing) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    for (size_t nth = 1; nth <= 2; nth++) {
        sim()->fail_call("cuEventRecord", nth, DRV_ERROR_UNKNOWN);
        queue_fill(&s, s.home, s.result, 1);
        sim()->fail_call("cuEventRecord", nth, DRV_ERROR_UNKNOWN);
        empty_zone(s.home, "step");
    }
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_count(profile), 0);
    check_each_format_says(profile, "Dropped 4 that could not be timed");
    CHECK_EQ(harness_log_count(), 0);
    CHECK(holds_words(s.home, s.result, 1));
    cucore_release(profile);
    scene_close(&s);
}

/* One allocation fails, anywhere from the zone's start to its row. */
TEST_WITH_EVENTS(a_zone_is_in_a_profile_or_is_said_to_be_dropped) {
    NEEDS_SIM();
    for (size_t nth = 1; nth == 1 || harness_allocation_failed(); nth++) {
        harness_restart(NULL);
        rig r = rig_open();
        cucore_profile *profile = new_zone_profile(r.context);
        size_t count;
        harness_fail_allocation(nth);
        cucore_stream_push_zone(r.stream, "outer");
        empty_zone(r.stream, "inner");
        cucore_stream_pop_zone(r.stream);
        cucore_profile_list_rows(profile, NULL, 0, &count);
        harness_fail_allocation(0);
        if (!row_of(profile, "outer").calls || !row_of(profile, "inner").calls)
            CHECK_CONTAINS(TABLE_OF(profile), "Dropped");
        cucore_release(profile);
        rig_close(&r);
    }
}

TEST_WITH_EVENTS(a_profile_can_be_read_after_a_kernel_fault) {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_kernel *fault = rig_kernel(&r, "fault");
    cucore_profile *profile = new_profile(r.context);
    empty_zone(r.stream, "before");
    CHECK_EQ(row_count(profile), 1);
    CHECK_OK(cucore_launch(r.stream, fault, cucore_cover(1), (cucore_args){0}));
    CHECK_FAILS(cucore_stream_sync(r.stream), CUCORE_ERROR_DEVICE_LOST, "");
    empty_zone(r.stream, "after");
    CHECK_CONTAINS(TABLE_OF(profile), "before");
    CHECK_EQ(row_count(profile), 1);
    cucore_release(profile);
    harness_allow_leaks();
}
