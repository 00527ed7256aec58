/* Zones, and the profile that has nothing else. */
#include "profile_support.h"

/* Half a nanosecond, for the rounding of a sum. */
#define ROUNDING 0.0005

static bool contains(slice outer, slice inner) {
    return outer.thread == inner.thread && outer.start <= inner.start &&
           inner.end <= outer.end + ROUNDING;
}

TEST_WITH_EACH_TIMER(zones_nest_in_a_profile) {
    scene s = scene_open();
    CHECK_OK(cucore_set_label(s.home, "render"));
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "frame");
    for (int i = 0; i < 2; i++) {
        cucore_stream_push_zone(s.home, "pass");
        queue_fill(&s, s.home, s.result, 1);
        cucore_stream_pop_zone(s.home);
    }
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "pass").calls, 2);
    CHECK_EQ(row_of(profile, "frame").calls, 0);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK(row_of(profile, "frame").total_seconds >= row_of(profile, "pass").total_seconds);
    CHECK_EQ(row_of(profile, "frame").bytes, 0);

    const char *trace = TRACE_OF(profile);
    slice frame = slice_of(trace, "frame", 0);
    slice first = slice_of(trace, "pass", 0), second = slice_of(trace, "pass", 1);
    CHECK(contains(frame, first) && contains(frame, second));
    CHECK(first.end <= second.start + ROUNDING);
    CHECK(slice_of(trace, "fill_u32", 0).thread != frame.thread);
    CHECK_CONTAINS(trace, "\"name\":\"render zones\"");
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_zone_may_share_its_name_with_a_kernel_in_a_profile) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "fill_u32");
    queue_fill(&s, s.home, s.result, 1);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_CONTAINS(TABLE_OF(profile), "zone    fill_u32\n");
    CHECK_CONTAINS(TABLE_OF(profile), "kernel  fill_u32\n");
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(no_zone_is_counted_in_the_row_of_other_work_in_a_profile) {
    char name[] = "?ill_u32";
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    queue_fill(&s, s.home, s.result, 1);
    for (name[0] = 'a'; name[0] <= 'z'; name[0]++) empty_zone(s.home, name);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_count(profile), 1 + 26);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(each_stream_has_its_own_zones_in_a_profile) {
    scene s = scene_open();
    cucore_stream *wrapper = borrow_stream(&s, cucore_stream_handle(s.home));
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "home");
    cucore_stream_push_zone(s.other, "other");
    cucore_stream_pop_zone(wrapper);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(row_of(profile, "home").calls, 1);
    CHECK_EQ(row_count(profile), 1);
    cucore_release(wrapper);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EACH_TIMER(a_profile_has_zones_on_the_default_streams) {
    const drv_stream handles[] = {CUCORE_STREAM_LEGACY, CUCORE_STREAM_PER_THREAD};
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    for (size_t i = 0; i < LENGTH(handles); i++) {
        cucore_stream *stream = borrow_stream(&s, handles[i]);
        cucore_stream_push_zone(stream, "step");
        queue_fill(&s, stream, s.result, 1);
        cucore_stream_pop_zone(stream);
        CHECK_OK(cucore_stream_sync(stream));
        cucore_release(stream);
    }
    CHECK_EQ(row_of(profile, "step").calls, 2);
    CHECK_EQ(row_of(profile, "fill_u32").calls, 2);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_ignores_the_end_of_a_zone_that_it_did_not_see_begin) {
    scene s = scene_open();
    cucore_stream_push_zone(s.home, "earlier");
    cucore_profile *profile = new_profile(s.context);
    for (int i = 0; i < 3; i++) cucore_stream_pop_zone(s.home);
    empty_zone(s.home, "later");
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "later").calls, 1);
    CHECK_EQ(row_count(profile), 1);
    CHECK_EQ(harness_log_count(), 0);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(zones_nest_64_deep_in_a_profile) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "outermost");
    for (int depth = 2; depth <= 70; depth++)
        cucore_stream_push_zone(s.home, depth <= 64 ? "inner" : "too deep");
    for (int depth = 70; depth >= 2; depth--) cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "inner").calls, 63);
    CHECK_EQ(row_count(profile), 1);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "outermost").calls, 1);
    check_each_format_says(profile, "Dropped 6 that could not be timed");
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_copies_the_name_of_a_zone_and_cuts_it_to_63_bytes) {
    char name[100] = "";
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    memset(name, 'a', sizeof name - 1);
    cucore_stream_push_zone(s.home, name);
    memcpy(name + 62, "\xC3\xA9", 3); /* The cut would fall inside this letter. */
    cucore_stream_pop_zone(s.home);
    empty_zone(s.home, name);
    empty_zone(s.home, NULL);
    CHECK_OK(cucore_stream_sync(s.home));
    memcpy(name + 62, "a", 2);
    CHECK_EQ(row_of(profile, name).calls, 1);
    name[62] = '\0';
    CHECK_EQ(row_of(profile, name).calls, 1);
    CHECK_EQ(row_of(profile, "").calls, 1);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_long_name_that_is_not_utf8_loses_at_most_three_more_bytes) {
    char name[100] = "";
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    memset(name, 0xB0, sizeof name - 1); /* No character begins with this byte. */
    empty_zone(s.home, name);
    CHECK_OK(cucore_stream_sync(s.home));
    name[60] = '\0';
    CHECK_EQ(row_of(profile, name).calls, 1);
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_zone_on_no_stream_is_logged_while_there_is_a_profile) {
    rig r = rig_open();
    cucore_profile *profile = new_profile(r.context);
    CHECK_INVALID(cucore_device_count(NULL), "count is NULL");
    cucore_stream_push_zone(NULL, "step");
    cucore_stream_pop_zone((cucore_stream *)r.context);
    CHECK_EQ(harness_log_matches("cucore_stream_push_zone: stream is NULL"), 1);
    CHECK_EQ(harness_log_matches("cucore_stream_pop_zone: "), 1);
    CHECK_CONTAINS(cucore_last_error()->message, "count is NULL");
    CHECK_EQ(row_count(profile), 0);
    cucore_release(profile);
    rig_close(&r);
}

/* ---- Captures ---- */

TEST_WITH_EACH_TIMER(a_profile_ignores_zones_in_a_capture) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "around");
    begin_capture(s.home);
    cucore_stream_push_zone(s.home, "inside");
    queue_fill(&s, s.home, s.result, 5);
    cucore_stream_pop_zone(s.home);
    CHECK_EQ(row_count(profile), 0);
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_EQ(node_count(graph), 1);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    cucore_stream_pop_zone(s.home);
    CHECK(holds_words(s.home, s.result, 5));
    CHECK_EQ(row_of(profile, "around").calls, 1);
    CHECK_EQ(row_of(profile, "inside").calls, 0);
    CHECK(!strstr(TABLE_OF(profile), "Dropped"));
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_zone_that_crosses_the_edge_of_a_capture_spoils_no_other_in_a_profile) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_stream_push_zone(s.home, "around");
    cucore_stream_push_zone(s.home, "ends inside");
    begin_capture(s.home);
    cucore_stream_pop_zone(s.home);
    cucore_stream_push_zone(s.home, "begins inside");
    CHECK_EQ(node_count(rig_keep(&s.rig, end_capture(s.home))), 0);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_count(profile), 0);
    cucore_stream_pop_zone(s.home);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "around").calls, 1);
    CHECK_CONTAINS(TABLE_OF(profile), "Dropped 1 that could not be timed");
    cucore_release(profile);
    scene_close(&s);
}

/* In the global mode, a careless call on any stream would break the capture. */
TEST_WITH_EVENTS(a_profile_does_not_break_a_foreign_capture) {
    scene s = scene_open();
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *captured = borrow_stream(&s, handle);
    engine_begin_capture(&s, handle, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    cucore_profile *profile = new_profile(s.context);
    empty_zone(captured, "inside");
    for (int i = 0; i < 100; i++) empty_zone(s.home, "outside");
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_EQ(row_of(profile, "outside").calls, 100);
    CHECK_EQ(row_count(profile), 1);
    cucore_release(profile);
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&s, handle)));
    cucore_release(captured);
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    scene_close(&s);
}

/* ---- What they cost ---- */

TEST_WITH_EVENTS(zones_call_no_driver_while_there_is_no_profile) {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_release(new_profile(r.context));
    size_t calls = sim()->call_count(NULL), allocations = harness_allocation_count();
    empty_zone(r.stream, "step");
    CHECK_EQ(sim()->call_count(NULL), calls);
    CHECK_EQ(harness_allocation_count(), allocations);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_of_zones_has_nothing_else) {
    scene s = scene_open();
    cucore_profile *profile = new_zone_profile(s.context);
    for (size_t frame = 1; frame <= 3; frame++) {
        cucore_stream_push_zone(s.home, "frame");
        cucore_release(finished_buffer(&s, s.home, 1));
        cucore_stream_pop_zone(s.home);
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_EQ(row_of(profile, "frame").calls, frame);
        CHECK(row_of(profile, "frame").latest_seconds > 0);
    }
    CHECK_EQ(row_count(profile), 1);
    CHECK_EQ(memory_samples(TRACE_OF(profile), NULL, 0), 0);
    CHECK(!strstr(TABLE_OF(profile), "device memory"));
    check_each_format_says(profile, "Zones only, timed by events.");
    cucore_release(profile);
    scene_close(&s);
}

static size_t cost_of_a_launch(const scene *s) {
    size_t before = sim()->call_count(NULL) + harness_allocation_count();
    queue_fill(s, s->home, s->result, 1);
    return sim()->call_count(NULL) + harness_allocation_count() - before;
}

TEST_WITH_EVENTS(a_profile_of_zones_costs_a_launch_nothing) {
    NEEDS_SIM();
    scene s = scene_open();
    size_t usual = cost_of_a_launch(&s);
    cucore_profile *profile = new_profile(s.context);
    CHECK(cost_of_a_launch(&s) > usual);
    cucore_release(profile);
    CHECK_EQ(cost_of_a_launch(&s), usual);
    profile = new_zone_profile(s.context);
    CHECK_EQ(cost_of_a_launch(&s), usual);
    cucore_release(profile);
    scene_close(&s);
}
