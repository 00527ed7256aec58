/* What the harness's own files share. */
#ifndef HARNESS_RUNNER_H
#define HARNESS_RUNNER_H

#include "harness.h"

/* The values are also the exit statuses of an isolated case. */
enum outcome { PASSED = 0, FAILED = 1, SKIPPED = 77 };

/* case.c */
enum outcome case_run(const harness_case *test);

/* fixture.c */
void fixture_set_up(void);
void fixture_tear_down(void);
bool fixture_may_have_leaked(void);
bool fixture_spoilt_driver(void);

/* hooks.c */
void hooks_install(cucore_config *config);
void hooks_print_log(void);
void hooks_print_warnings(void);

#endif
