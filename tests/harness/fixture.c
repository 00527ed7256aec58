/* Starts the library before a case, and afterwards requires that nothing is left. */
#include <stdlib.h>

#include "runner.h"

static bool leaks_allowed, driver_spent;

void harness_allow_leaks(void) {
    leaks_allowed = true;
}

bool fixture_may_have_leaked(void) {
    return leaks_allowed;
}

bool fixture_spoilt_driver(void) {
    return driver_spent;
}

cucore_config harness_config(void) {
    cucore_config config = {0};
    hooks_install(&config);
    /* Only where it matters, so that the library's own loader is what most cases use. */
    bool may_hide = getenv("SIM_MACHINE") || getenv("SIM_DRIVER_VERSION") || getenv("SIM_HIDE");
    if (may_hide && sim()) config.find_driver_symbol = sim()->find_symbol;
    return config;
}

static void start_library(const cucore_config *config) {
    cucore_config usual = harness_config();
    CHECK_OK(cucore_init(config ? config : &usual));
}

static void stop_library(void) {
    size_t held = cucore_shutdown();
    if (leaks_allowed) return;
    if (held > 0) FAIL("%zu object(s) are still held at shutdown", held);
    if (harness_live_blocks() > 0) FAIL("%zu host block(s) are left", harness_live_blocks());
}

void harness_restart(const cucore_config *config) {
    stop_library();
    start_library(config);
}

void harness_restart_with_manual_collect(void) {
    cucore_config config = harness_config();
    config.manual_collect = true;
    harness_restart(&config);
}

void fixture_set_up(void) {
    harness_log_clear();
    start_library(NULL);
}

static void check_simulator_is_empty(void) {
    for (sim_resource resource = 0; resource < SIM_RESOURCE_COUNT; resource++) {
        size_t count = sim()->live(resource);
        if (count > 0) FAIL("left in the driver: %zu %s", count, sim()->resource_name(resource));
    }
}

static void check_simulator(void) {
    sim()->run_pending();
    size_t count = sim()->violation_count();
    if (count > 0) FAIL("%zu violation(s), the last in %s", count, sim()->last_violation());
    if (sim()->has_faulted()) {
        driver_spent = true; /* it takes nothing back, and is of no use to another case */
    } else if (!leaks_allowed) {
        check_simulator_is_empty();
    }
}

void fixture_tear_down(void) {
    harness_fail_allocation(0);
    if (sim()) sim()->restore_defaults();
    stop_library();
    if (sim()) check_simulator();
    raw_clear_current_context();
}
