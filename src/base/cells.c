#include "internal.h"

/* ---- Cells: room for list entries that must outlast their thread ----
 *
 * A flight, a collector and a claim are each linked into a global list for a time, and the natural
 * place for them is their thread's stack. But a callback need not return. Python, for one, ends a
 * daemon thread that asks for its lock during finalisation, and the list would then run through a
 * stack that is gone. So an entry that stays listed over a callback lies in a global cell.
 *
 * There are more cells than threads are ever likely to need at once. If they do run out, the stack
 * serves after all, since deferring and collecting must not be able to fail. */

CUCOREI_STATIC_ASSERT(flight_fits, sizeof(cucorei_flight) <= CUCOREI_CELL_SIZE);
CUCOREI_STATIC_ASSERT(collector_fits, sizeof(cucorei_collector) <= CUCOREI_CELL_SIZE);

CUCOREI_SHARED void *cucorei_cell_take(void *on_stack) {
    /* Each thread starts at cells of its own, so that threads seldom share a cache line. */
    unsigned start = 4 * cucorei_thread_number();
    for (unsigned i = 0; i < CUCOREI_CELLS; i++) {
        cucorei_cell *cell = &cucorei_globals.cells[(start + i) % CUCOREI_CELLS];
        if (!cucorei_atomic_load(&cell->taken) && !cucorei_atomic_swap(&cell->taken, 1))
            return cell->room;
    }
    return on_stack;
}

CUCOREI_SHARED void cucorei_cell_give_back(void *room, const void *on_stack) {
    if (room != on_stack) cucorei_atomic_store(&((cucorei_cell *)room)->taken, 0);
}
