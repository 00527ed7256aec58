#pragma once
#include "hooks.h"
#include "lock.c"

/* ---- Calling the user's code ----
 *
 * A callback may call the library, take locks of its own and wait for other threads. So each runs
 * between cucorei_callback_begin and cucorei_callback_end, which set aside whatever this thread was
 * in the middle of. */

static void cucorei_flight_pause(void);
static void cucorei_flight_resume(void);

/* These are what cucorei_capture_mode_relax gives when it has no mode of the driver's to give, and
 * the driver's own value for relaxed mode. */
enum { CUCOREI_MODE_UNCHANGED = -1, CUCOREI_MODE_UNKNOWN = -2, CUCOREI_MODE_RELAXED = 2 };

/* Puts this thread in relaxed capture mode, and gives what cucorei_capture_mode_restore needs. In
 * any other mode, a free or a query breaks a global capture that anyone has open, on any thread. */
static int cucorei_capture_mode_relax(void) {
    int mode = CUCOREI_MODE_RELAXED;
    CUCOREI_IN_DEBUG(cucorei_me.relaxed++);
    return cucorei_hook_exchange_capture_mode(&mode) ? mode : CUCOREI_MODE_UNKNOWN;
}

static void cucorei_capture_mode_restore(int mode) {
    CUCOREI_ASSERT(mode != CUCOREI_MODE_UNCHANGED && cucorei_me.relaxed);
    CUCOREI_IN_DEBUG(cucorei_me.relaxed--);
    if (mode != CUCOREI_MODE_UNKNOWN) cucorei_hook_exchange_capture_mode(&mode);
}

#define CUCOREI_ASSERT_RELAXED() CUCOREI_ASSERT(cucorei_me.relaxed)

/* Owners can form a chain of any length, each releasing the next. A release in a callback that is
 * nested deeper than this is finished once that callback has returned, which bounds the stack. */
enum { CUCOREI_MAX_CALLBACK_DEPTH = 4 };

/* This is what a callback would disturb by calling the library. */
typedef struct cucorei_callback {
    const char *function;
    unsigned failures;
    cucorei_patience patience;
    cucorei_cascade cascade;
} cucorei_callback;

static inline cucorei_callback cucorei_callback_begin(void) {
    CUCOREI_ASSERT_NO_LOCKS();
    if (cucorei_me.flight && !cucorei_me.callback_depth) cucorei_flight_pause();
    cucorei_callback saved = {cucorei_me.function, cucorei_me.failures, cucorei_me.patience,
                              cucorei_me.cascade};
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
    cucorei_me.callback_depth++;
    if (cucorei_me.callback_depth <= CUCOREI_MAX_CALLBACK_DEPTH)
        memset(&cucorei_me.cascade, 0, sizeof cucorei_me.cascade);
    return saved;
}

static inline void cucorei_callback_end(cucorei_callback saved) {
    if (cucorei_me.callback_depth <= CUCOREI_MAX_CALLBACK_DEPTH) cucorei_me.cascade = saved.cascade;
    cucorei_me.callback_depth--;
    cucorei_me.function = saved.function;
    cucorei_me.patience = saved.patience;
    if (cucorei_me.flight && !cucorei_me.callback_depth) cucorei_flight_resume();
}

/* Calls an owner's retain or release, or a deleter, unless that is NULL. These often free memory,
 * so they run in relaxed mode. */
static CUCOREI_NOINLINE void cucorei_callback_run(void (*function)(void *), void *argument) {
    if (!function) return;
    int mode = cucorei_capture_mode_relax();
    cucorei_callback saved = cucorei_callback_begin();
    function(argument);
    cucorei_callback_end(saved);
    cucorei_capture_mode_restore(mode);
}
