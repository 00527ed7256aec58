#pragma once
#include "error.c"

/* ---- Calling users' code ---- */

/* Sets this thread's capture mode and gives back the old one. Unset until the driver is loaded. */
typedef int (*cucorei_mode_exchange)(int *mode);
static cucorei_atomic cucorei_exchange_capture_mode;

/* Set in a forked child and once exit has begun. Never cleared. */
static cucorei_atomic cucorei_driver_gone;

enum { CUCOREI_MODE_UNCHANGED = -1, CUCOREI_MODE_RELAXED = 2 };

static bool cucorei_swap_capture_mode(int *mode) {
    cucorei_mode_exchange exchange =
        (cucorei_mode_exchange)(uintptr_t)cucorei_load(&cucorei_exchange_capture_mode);
    if (!exchange || cucorei_load(&cucorei_driver_gone) || cucorei_me.in_stream_call) return false;
    return exchange(mode) == 0;
}

/* Under anyone's global capture, on any thread, a free or a query breaks that capture unless the
 * calling thread is in relaxed mode. Returns the mode to restore. */
static int cucorei_relax(void) {
    int mode = CUCOREI_MODE_RELAXED;
    return cucorei_swap_capture_mode(&mode) ? mode : CUCOREI_MODE_UNCHANGED;
}

static CUCOREI_APART void cucorei_restore_mode(int mode) {
    if (mode != CUCOREI_MODE_UNCHANGED) cucorei_swap_capture_mode(&mode);
}

/* What a callback would disturb by calling the library. */
typedef struct cucorei_callback {
    const char *function;
    unsigned failures;
    cucorei_patience patience;
} cucorei_callback;

static cucorei_callback cucorei_callback_begin(void) {
    cucorei_callback saved = {cucorei_me.function, cucorei_me.failures, cucorei_me.patience};
    cucorei_me.callback_depth++;
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
    return saved;
}

static CUCOREI_TINY void cucorei_callback_end(cucorei_callback saved) {
    cucorei_me.callback_depth--;
    cucorei_me.function = saved.function;
    cucorei_me.patience = saved.patience;
}

/* Ends a callback that returned a status, which is passed on with its own message if it set one. */
static cucore_status cucorei_callback_result(cucorei_callback saved, cucore_status status,
                                             const char *name) {
    cucorei_callback_end(saved);
    if (status == CUCORE_OK) return status;
    cucore_error *error = &cucorei_my_failure()->error;
    if (cucorei_me.failures != saved.failures && error->status == status)
        error->function = saved.function;
    else
        cucorei_set_error(status, 0, "%s returned %s", name, cucore_status_name(status));
    return status;
}

/* Calls an owner's retain or release, or a deleter: they often free, so in relaxed mode. */
static CUCOREI_APART CUCOREI_QUICK void cucorei_call_back(void (*function)(void *),
                                                          void *argument) {
    if (!function) return;
    int mode = cucorei_relax();
    cucorei_callback saved = cucorei_callback_begin();
    function(argument);
    cucorei_callback_end(saved);
    if (mode != CUCOREI_MODE_UNCHANGED) cucorei_swap_capture_mode(&mode);
}
