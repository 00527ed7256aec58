#include "safety_trial.h"

#include <stdio.h>

typedef struct plan {
    size_t nth;          /* which allocation or call fails */
    int code;            /* what the driver call returns; 0 to fail an allocation */
    size_t crowded_step; /* 0, or the step before which the table is filled and nth counts from */
    size_t free_slots;   /* what is then left of the table */
} plan;

static struct {
    plan plan;
    size_t steps, calls_left, calls_at_resume;
    bool armed, blamed;
    cucore_buffer *fillers[1024];
    size_t filler_count;
} trial;

static bool has_fired(void) {
    return trial.armed && (trial.plan.code ? !!sim()->failed_call() : harness_allocation_failed());
}

static bool fired_in(const char *name) {
    return trial.plan.code && has_fired() && strcmp(sim()->failed_call(), name) == 0;
}

static const char *describe_trial(void) {
    static char text[128];
    const plan *p = &trial.plan;
    if (p->code)
        snprintf(text, sizeof text, "with driver call %zu (%s) failed", p->nth,
                 has_fired() ? sim()->failed_call() : "not reached");
    else
        snprintf(text, sizeof text, "with allocation %zu failed, from step %zu, %zu free slots",
                 p->nth, p->crowded_step, p->free_slots);
    return text;
}

void trial_pause(void) {
    if (!trial.plan.code || has_fired()) return;
    trial.calls_left -= sim()->call_count(NULL) - trial.calls_at_resume;
    sim()->fail_call(NULL, 0, 0);
}

void trial_resume(void) {
    if (!trial.plan.code || has_fired()) return;
    trial.calls_at_resume = sim()->call_count(NULL);
    sim()->fail_call(NULL, trial.calls_left, trial.plan.code);
}

static void arm(void) {
    trial.calls_left = trial.plan.nth;
    if (trial.plan.code)
        trial_resume();
    else
        harness_fail_allocation(trial.plan.nth);
    trial.armed = true;
}

static void fill_the_table(void) {
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    cucore_buffer *filler;
    harness_fail_allocation(1);
    while (cucore_buffer_from_handle(NULL, 0, cucore_borrowed(), &options, &filler) == CUCORE_OK) {
        CHECK(trial.filler_count < LENGTH(trial.fillers));
        trial.fillers[trial.filler_count++] = filler;
        /* A deferred release may have used the failure up. */
        harness_fail_allocation(1);
    }
    for (size_t i = 0; i < trial.plan.free_slots && trial.filler_count; i++)
        cucore_release(trial.fillers[--trial.filler_count]);
}

void trial_begin_step(void) {
    if (++trial.steps != trial.plan.crowded_step) return;
    fill_the_table();
    arm();
}

static cucore_status expected_status(void) {
    if (fired_in("cuInit") || fired_in("cuDriverGetVersion")) return CUCORE_ERROR_NO_DRIVER;
    if (fired_in("cuMemAllocAsync")) return CUCORE_ERROR_DRIVER; /* the recorder's own answer */
    if ((fired_in("cuMemPoolImportFromShareableHandle") || fired_in("cuImportExternalMemory") ||
         fired_in("cuImportExternalSemaphore")) &&
        trial.plan.code == DRV_ERROR_UNKNOWN)
        return CUCORE_ERROR_INVALID_ARGUMENT; /* the driver's answer to a wrong fd */
    return trial.plan.code == DRV_ERROR_UNKNOWN ? CUCORE_ERROR_DRIVER : CUCORE_ERROR_OUT_OF_MEMORY;
}

bool trial_failed(harness_place place, cucore_status status, const void *output) {
    const void *const zero = NULL;
    if (status == CUCORE_OK) return false;
    const cucore_error *error = cucore_last_error();
    if (!has_fired() || trial.blamed || status != expected_status() || error->status != status)
        harness_fail(place, "%s %s: %s", cucore_status_name(status), describe_trial(),
                     error->message);
    if (output && memcmp(output, &zero, sizeof zero) != 0)
        harness_fail(place, "the output is not zeroed %s", describe_trial());
    trial.blamed = true;
    return true;
}

/* What goes with a piece of memory that the driver would not take back. */
static bool is_stranded(sim_resource resource) {
    bool bytes = resource == SIM_DEVICE_BYTES || resource == SIM_PINNED_BYTES ||
                 resource == SIM_MANAGED_BYTES;
    if (fired_in("cuMemUnmap"))
        return bytes || resource == SIM_MAPPINGS || resource == SIM_RESERVATIONS;
    if (fired_in("cuArrayDestroy")) return bytes || resource == SIM_ARRAYS;
    if (fired_in("cuMipmappedArrayDestroy")) return bytes || resource == SIM_MIPMAPS;
    if (fired_in("cuGreenCtxDestroy")) return resource == SIM_CONTEXTS;
    if (fired_in("cuTexObjectDestroy")) return resource == SIM_TEXTURES;
    if (fired_in("cuSurfObjectDestroy")) return resource == SIM_SURFACES;
    if (fired_in("cuGraphicsUnregisterResource")) return resource == SIM_REGISTRATIONS;
    if (fired_in("cuDestroyExternalMemory")) return resource == SIM_EXTERNAL_MEMORIES;
    if (fired_in("cuDestroyExternalSemaphore")) return resource == SIM_SEMAPHORES;
    if (fired_in("cuGraphDestroy")) return resource == SIM_GRAPHS; /* with its bodies */
    if (fired_in("cuMemAddressFree")) return resource == SIM_RESERVATIONS;
    if (fired_in("cuMemRelease")) return bytes || resource == SIM_PHYSICAL_HANDLES;
    if (fired_in("cuMemFree_v2")) return bytes || resource == SIM_IMPORTS || resource == SIM_POOLS;
    if (fired_in("cuIpcCloseMemHandle")) return resource == SIM_IMPORTS;
    return bytes && fired_in("cuMemFreeAsync");
}

/* Only the very thing whose destruction was failed may be left, and the log must say so. */
static bool may_leak(sim_resource resource, size_t amount) {
    static const char *const destroyers[SIM_RESOURCE_COUNT] = {
        [SIM_CONTEXTS] = "cuCtxDestroy_v2",    [SIM_STREAMS] = "cuStreamDestroy_v2",
        [SIM_EVENTS] = "cuEventDestroy_v2",    [SIM_POOLS] = "cuMemPoolDestroy",
        [SIM_LIBRARIES] = "cuLibraryUnload",   [SIM_GRAPHS] = "cuGraphDestroy",
        [SIM_DEVICE_BYTES] = "cuMemFreeAsync", [SIM_GRAPH_EXECS] = "cuGraphExecDestroy",
        [SIM_PINNED_BYTES] = "cuMemFreeHost",  [SIM_LINKERS] = "cuLinkDestroy"};
    if (resource == SIM_DEVICE_BYTES && harness_log_matches("cucore_mr_deallocate: out of host"))
        return amount == SMALL;
    if (resource == SIM_DEVICE_BYTES && fired_in("cuLibraryUnload")) return true; /* variables */
    if (resource == SIM_USER_OBJECTS) return false;
    if (is_stranded(resource) && (harness_log_count() > 0 || trial.blamed)) return true;
    if (!destroyers[resource] || !fired_in(destroyers[resource])) return false;
    if (resource == SIM_DEVICE_BYTES) return true; /* the recorder's free tells no one */
    return (amount == 1 || resource == SIM_PINNED_BYTES) && harness_log_count() > 0;
}

typedef struct census {
    size_t live[SIM_RESOURCE_COUNT], primary_retains;
} census;

static census take_census(void) {
    census now = {{0}, 0};
    if (!sim()) return now;
    sim()->run_pending();
    for (sim_resource resource = 0; resource < SIM_RESOURCE_COUNT; resource++)
        now.live[resource] = sim()->live(resource);
    now.primary_retains = sim()->call_count("cuDevicePrimaryCtxRetain") -
                          sim()->call_count("cuDevicePrimaryCtxRelease_v2");
    return now;
}

static void check_nothing_leaked(const census *before) {
    census after = take_census();
    if (harness_live_blocks()) FAIL("host memory is left %s", describe_trial());
    if (after.primary_retains - fired_in("cuDevicePrimaryCtxRetain") != before->primary_retains)
        FAIL("the primary context's count has changed %s", describe_trial());
    for (sim_resource resource = 0; resource < SIM_RESOURCE_COUNT; resource++) {
        size_t left = after.live[resource] - before->live[resource];
        if (left && !may_leak(resource, left))
            FAIL("%zu %s left %s", left, sim()->resource_name(resource), describe_trial());
        if (left) harness_allow_leaks();
    }
    if (fired_in("cuDevicePrimaryCtxRelease_v2")) harness_allow_leaks();
    if (sim() && sim()->violation_count()) FAIL("a violation %s", describe_trial());
}

/* False once the plan lies past the scenario's end. */
static bool run_trial(const scenario *subject, plan next) {
    cucore_config config = harness_config();
    config.copy_threads = subject->copy_threads;
    harness_restart(&config);
    harness_log_clear();
    census before = take_census();
    memset(&trial, 0, sizeof trial);
    trial.plan = next;
    if (!next.crowded_step) arm();
    subject->run();
    while (trial.filler_count) cucore_release(trial.fillers[--trial.filler_count]);
    bool fired_earlier = has_fired();
    size_t held = cucore_shutdown();
    if (!fired_earlier && has_fired()) held = cucore_shutdown(); /* its own wait was failed */
    if (held) FAIL("%zu object(s) are still held %s", held, describe_trial());
    harness_fail_allocation(0);
    if (sim()) sim()->fail_call(NULL, 0, 0);
    if (current_context() && !fired_in("cuCtxPopCurrent_v2"))
        FAIL("a context is left current %s", describe_trial());
    if (sim()) sim()->restore_defaults();
    check_nothing_leaked(&before);
    if (subject->check) subject->check();
    return has_fired();
}

/* The test keeps the primary context, or its last release would sweep the leaks away. */
static void keep_primary_context(void) {
    drv_context context;
    NEEDS_DEVICE();
    CHECK_RAW(raw()->cuDevicePrimaryCtxRetain(&context, 0));
}

static void fail_each(const scenario *subject, int code) {
    plan next = {.nth = 1, .code = code};
    keep_primary_context();
    while (run_trial(subject, next)) next.nth++;
    CHECK(next.nth > 1);
    CHECK_RAW(raw()->cuDevicePrimaryCtxRelease_v2(0));
}

void fail_each_allocation(const scenario *subject) {
    fail_each(subject, 0);
}

void fail_each_driver_call(const scenario *subject, int code) {
    NEEDS_SIM();
    fail_each(subject, code);
}

void fail_each_new_object(const scenario *subject) {
    NEEDS_SIM(); /* for its speed and its counts */
    keep_primary_context();
    size_t step = 0;
    do {
        step++;
        for (size_t free_slots = 0; free_slots < 4; free_slots++)
            for (size_t nth = 1; nth <= 2; nth++)
                run_trial(subject, (plan){nth, 0, step, free_slots});
    } while (step < trial.steps);
    CHECK_RAW(raw()->cuDevicePrimaryCtxRelease_v2(0));
}
