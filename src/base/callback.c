#include "internal.h"

/* ---- Calling the user's code ----
 *
 * A callback may call the library, take locks of its own and wait for other threads. So each runs
 * between cucorei_callback_begin and cucorei_callback_end, which set aside whatever this thread was
 * in the middle of. */

CUCOREI_SHARED int cucorei_capture_mode_relax(void) {
    int mode = CUCOREI_MODE_RELAXED;
    CUCOREI_IN_DEBUG(cucorei_me.relaxed++);
    return cucorei_hook_exchange_capture_mode(&mode) ? mode : CUCOREI_MODE_UNKNOWN;
}

CUCOREI_SHARED void cucorei_capture_mode_restore(int mode) {
    CUCOREI_ASSERT(mode != CUCOREI_MODE_UNCHANGED && cucorei_me.relaxed);
    CUCOREI_IN_DEBUG(cucorei_me.relaxed--);
    if (mode != CUCOREI_MODE_UNKNOWN) cucorei_hook_exchange_capture_mode(&mode);
}

/* Owners can form a chain of any length, each releasing the next. A release in a callback that is
 * nested deeper than this is finished once that callback has returned, which bounds the stack. */
enum { CUCOREI_MAX_CALLBACK_DEPTH = 4 };

CUCOREI_SHARED inline cucorei_callback cucorei_callback_begin(void) {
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

CUCOREI_SHARED inline void cucorei_callback_end(cucorei_callback saved) {
    if (cucorei_me.callback_depth <= CUCOREI_MAX_CALLBACK_DEPTH) cucorei_me.cascade = saved.cascade;
    cucorei_me.callback_depth--;
    cucorei_me.function = saved.function;
    cucorei_me.patience = saved.patience;
    if (cucorei_me.flight && !cucorei_me.callback_depth) cucorei_flight_resume();
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_callback_run(void (*function)(void *),
                                                          void *argument) {
    if (!function) return;
    int mode = cucorei_capture_mode_relax();
    cucorei_callback saved = cucorei_callback_begin();
    function(argument);
    cucorei_callback_end(saved);
    cucorei_capture_mode_restore(mode);
}
