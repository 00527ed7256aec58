/* The real driver begins a capture only at an instant when no thread is allocating or freeing on
 * the legacy stream, and it does not hold later such calls back. Eight busy threads have been seen
 * to deny it that instant for as long as they ran.
 *
 * The simulator's lock would keep those calls apart. Each therefore spends a moment without it. */
#include "internal.h"

static size_t legacy_callers;

void starvation_pass_through(drv_stream handle) {
    static struct turns turns;
    if (handle != NULL && handle != DRV_STREAM_LEGACY) return;
    if (!threads_take_turns(&turns)) return;
    legacy_callers++;
    os_yield();
    legacy_callers--;
}

void starvation_await_gap(void) {
    while (legacy_callers) os_yield();
}
