/* Zones, and reading a profile, never wait. */
#include "profile_support.h"
#include "waits_support.h"

static void time_and_read(void) {
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    cucore_profile_row rows[8];
    size_t count;
    scratch_enter();

    watch_start(&s);
    /* So many make the profile look for finished work by itself. */
    for (int i = 0; i < 40; i++) {
        NO_WAIT_VOID(cucore_stream_push_zone(s.home, "step"));
        NO_WAIT(cucore_fill(s.home, cucore_span_of(s.result), "\1", 1));
        NO_WAIT_VOID(cucore_stream_pop_zone(s.home));
    }
    NO_WAIT(cucore_profile_list_rows(profile, rows, LENGTH(rows), &count));
    NO_WAIT(cucore_profile_write(profile, "run.json"));
    watch_stop();

    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(row_of(profile, "step").calls, 40);
    scratch_leave();
    cucore_release(profile);
    scene_close(&s);
}

TEST_ISOLATED_ALONE(a_profile_does_not_wait_with_events, WITHOUT_CUPTI) {
    run_behind_each_gate(time_and_read);
}

TEST_ISOLATED_ALONE(a_profile_does_not_wait_with_real_cupti, "") {
    NEEDS_REAL_CUPTI();
    run_behind_each_gate(time_and_read);
}
