#include "timing.h"

/* ---- The profile of the whole process ----
 *
 * It has one recording, which is attached to each context when that is first used. It holds no
 * context, so the program's objects live just as long as they would without it. It is written at
 * cucore_shutdown or at exit, whichever comes first. */

static const char *cucorei_process_profile_get_setting(void) {
    return cucorei_environment_get("CUDA_CORE_PROFILE");
}

CUCOREI_SHARED void cucorei_process_profile_start(void) {
    cucorei_format format;
    const char *setting = cucorei_process_profile_get_setting();
    if (!setting) return;
    if (cucorei_format_choose(setting, &format) != CUCORE_OK) {
        cucorei_log_complain(CUCORE_LOG_ERROR, "CUDA_CORE_PROFILE is ignored: %s",
                             cucore_last_error()->message);
        return;
    }
    /* Several threads may be here, and each must find the profile running when it returns. So each
     * counts it before setting the flag, and all but the first take that back. */
    cucorei_profiling_count(1, false);
    if (cucorei_atomic_swap(&cucorei_profiling.process_is_profiled, 1))
        cucorei_profiling_count(-1, false);
}

/* The setting is the user's text, and no format: only %p has a meaning in it. */
static void cucorei_process_profile_write(const cucorei_recording *recording, const char *setting) {
    cucorei_blob path = {NULL, 0, 0, false};
    for (const char *mark = strstr(setting, "%p"); mark; mark = strstr(setting, "%p")) {
        cucorei_blob_append(&path, setting, (size_t)(mark - setting));
        cucorei_blob_print(&path, "%llu", (unsigned long long)cucorei_identity_get().pid);
        setting = mark + strlen("%p");
    }
    cucorei_blob_append_text(&path, setting);
    if (path.failed || cucorei_recording_write(recording, path.data) != CUCORE_OK)
        cucorei_log_complain(CUCORE_LOG_ERROR, "the profile is lost: %s",
                             cucore_last_error()->message);
    cucorei_alloc_free(path.data);
}

/* A forked child has its parent's recording, which is not the child's to write. */
CUCOREI_SHARED void cucorei_process_profile_finish(void) {
    const char *setting = cucorei_process_profile_get_setting();
    if (!cucorei_atomic_swap(&cucorei_profiling.process_is_profiled, 0)) return;
    cucorei_profiling_count(-1, false);
    if (!cucorei_driver_in_reach()) return;
    cucorei_global_lock_acquire(CUCOREI_RANK_TRACING);
    cucorei_recording *recording = cucorei_profiling.of_process;
    cucorei_profiling.of_process = NULL;
    for (cucorei_timer *timer = cucorei_profiling.timers; timer; timer = timer->next) {
        cucorei_timer_detach(timer, CUCOREI_BY_PROCESS);
        cucorei_atomic_store(&timer->has_met_process_profile, 0);
    }
    cucorei_global_lock_release(CUCOREI_RANK_TRACING);
    if (recording && setting) cucorei_process_profile_write(recording, setting);
    cucorei_recording_free(recording);
}

static void cucorei_process_profile_finish_at_exit(void) {
    cucorei_hush hush;
    cucorei_me.function = "exit";
    cucorei_hush_begin(&hush);
    cucorei_process_profile_finish();
    cucorei_hush_end(&hush);
}

static void cucorei_process_profile_attach(cucorei_context_state *state) {
    cucorei_profiling_state *all = &cucorei_profiling;
    cucorei_timer *timer = NULL;
    if (!cucorei_atomic_load(&all->process_is_profiled)) return;
    if (cucorei_timer_need(state, &timer) != CUCORE_OK) return;
    if (cucorei_atomic_load(&timer->has_met_process_profile)) return;
    if (!all->of_process) all->of_process = cucorei_recording_new(NULL, false);
    if (!all->of_process ||
        cucorei_timer_attach(timer, CUCOREI_BY_PROCESS, all->of_process) != CUCORE_OK)
        cucorei_log_complain(CUCORE_LOG_ERROR, "the profile leaves out a context: %s",
                             cucore_last_error()->message);
    cucorei_atomic_store(&timer->has_met_process_profile, 1);
    /* Exit handlers run last first, so this one runs while the driver and CUPTI still work. */
    if (!all->writes_at_exit)
        all->writes_at_exit = atexit(cucorei_process_profile_finish_at_exit) == 0;
}

CUCOREI_SHARED cucorei_timer *cucorei_timer_meet(cucorei_context_state *state) {
    cucorei_timer *timer = cucorei_timer_find(state);
    if (timer && cucorei_atomic_load(&timer->has_met_process_profile)) return timer;
    if (!cucorei_atomic_load(&cucorei_profiling.process_is_profiled)) return timer;
    if (cucorei_me.locks || !cucorei_driver_in_reach()) return timer;
    cucorei_global_lock_acquire(CUCOREI_RANK_TRACING);
    cucorei_process_profile_attach(state);
    cucorei_global_lock_release(CUCOREI_RANK_TRACING);
    return cucorei_timer_find(state);
}
