/* Runs one case, and ends it early on a failure or a skip. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "os.h"
#include "runner.h"

static const harness_case *_Atomic running;
static atomic_long running_process;
static atomic_bool failed;
static bool skipped;
static _Thread_local jmp_buf *way_out; /* only the case's own thread has one */

void harness_fail(harness_place place, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const harness_case *test = running;
    printf("%s:%d: %s: %s\n", place.file, place.line, test ? test->name : "after the case", text);
    failed = true;
    if (!test || harness_os_process_id() != running_process) _Exit(FAILED);
    if (way_out) longjmp(*way_out, 1);
}

_Noreturn void harness_skip(const char *why) {
    if (!way_out) {
        FAIL("SKIP is only for the case's own thread");
        _Exit(FAILED);
    }
    printf("skip %s: %s\n", running->name, why);
    skipped = true;
    longjmp(*way_out, 1);
}

static void run_step(void (*step)(void)) {
    jmp_buf here;
    way_out = &here;
    if (setjmp(here) == 0) step();
    way_out = NULL;
}

/* A case that calls exit never comes back to be judged. */
static void judge_at_exit(void) {
    if (failed) _Exit(FAILED);
}

/* This is for tests/checks/validation.sh. */
static void name_if_warned(const harness_case *test, size_t warnings_before) {
    if (!getenv("HARNESS_NAME_WARNED") || cucore_validation_count() == warnings_before) return;
    printf("warned %s\n", test->name);
    hooks_print_warnings();
}

enum outcome case_run(const harness_case *test) {
    size_t warnings_before = cucore_validation_count();
    if (test->environment) atexit(judge_at_exit);
    failed = skipped = false;
    running_process = harness_os_process_id();
    running = test;
    if (test->wrapped) run_step(fixture_set_up);
    if (!failed) run_step(test->run);
    if (!failed && test->wrapped) run_step(fixture_tear_down);
    if (failed) hooks_print_log();
    name_if_warned(test, warnings_before);
    running = NULL;
    return failed ? FAILED : skipped ? SKIPPED : PASSED;
}
