#include "internal.h"

/* ---- Records that other threads can see while their thread is in the user's code ----
 *
 * A flight, a collector and a claim are each linked into a global list for a time, and the natural
 * place for them is their thread's stack. But a callback need not return. Python, for one, ends a
 * daemon thread that asks for its lock during finalisation, and the list would then run through a
 * stack that is gone. So a record that stays listed over a callback lies in a global cell.
 *
 * There are more cells than threads are ever likely to need at once. If they do run out, the stack
 * serves after all, since deferring and collecting must not be able to fail. */

CUCOREI_STATIC_ASSERT(flight_fits, sizeof(cucorei_flight) <= CUCOREI_RECORD_SIZE);
CUCOREI_STATIC_ASSERT(collector_fits, sizeof(cucorei_collector) <= CUCOREI_RECORD_SIZE);

CUCOREI_SHARED void *cucorei_record_take(void *on_stack) {
    /* Each thread starts at cells of its own, so that threads seldom share a cache line. */
    unsigned start = 4 * cucorei_thread_number();
    for (unsigned i = 0; i < CUCOREI_RECORD_CELLS; i++) {
        cucorei_record_cell *cell = &cucorei_globals.records[(start + i) % CUCOREI_RECORD_CELLS];
        if (!cucorei_atomic_load(&cell->taken) && !cucorei_atomic_swap(&cell->taken, 1))
            return cell->record;
    }
    return on_stack;
}

CUCOREI_SHARED void cucorei_record_give_back(void *record, const void *on_stack) {
    if (record != on_stack) cucorei_atomic_store(&((cucorei_record_cell *)record)->taken, 0);
}
