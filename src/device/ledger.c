#include "internal.h"

/* ---- Ledgers: the latest uses of one stream's regular visitors ----
 *
 * To note a use is to take the object's lock and write to it. Threads that launch with the same
 * buffers, as they do with a model's weights, would all meet at those locks. So once a buffer has
 * been used on a stream a few times, its marker moves into a table of that stream's, the ledger. A
 * call then takes one lock for all its buffers, and writes nothing that another stream's calls
 * read.
 *
 * The buffer's use names the ledger as its deputy. It takes the marker back at the buffer's
 * release, or when the buffer needs the room for another stream. */

static cucorei_verdict cucorei_ledger_destroy(cucorei_object *object) {
    const cucorei_ledger *ledger = (const cucorei_ledger *)object;
    CUCOREI_ASSERT(!ledger->markers.count);
    cucorei_alloc_free(ledger->markers.entries);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_ledger_class = {"ledger", cucorei_ledger_destroy, NULL,
                                                   CUCOREI_INTERNAL, NULL};

CUCOREI_SHARED CUCOREI_COLD cucorei_ledger *cucorei_ledger_prepare(cucore_stream *stream) {
    cucorei_diversion diversion;
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    cucorei_ledger *ledger = cucorei_ledger_of(stream);
    if (!ledger) {
        ledger = CUCOREI_NEW(cucorei_ledger, cucorei_ledger_class, NULL, NULL);
        if (ledger) ledger = (cucorei_ledger *)cucorei_object_publish(&stream->ledger, ledger);
    }
    bool has_room = ledger && cucorei_table_lock_with_room(&ledger->markers, &ledger->lock,
                                                           CUCOREI_RANK_DEPUTY);
    if (has_room) cucorei_lock_release(&ledger->lock);
    cucorei_diversion_end(&diversion);
    return has_room ? ledger : NULL;
}

CUCOREI_SHARED void cucorei_use_enter_ledger(cucorei_use *use, const cucorei_tracked *tracked,
                                             cucorei_ledger *ledger) {
    CUCOREI_ASSERT_HELD(&tracked->lock);
    cucorei_lock_acquire(&ledger->lock, CUCOREI_RANK_DEPUTY);
    if (cucorei_table_has_room(&ledger->markers)) {
        cucorei_table_insert(&ledger->markers, (uintptr_t)tracked)->value = use->marker;
        cucorei_object_hold(use->marker);
        use->deputy = &ledger->object;
        cucorei_object_hold(ledger);
    }
    cucorei_lock_release(&ledger->lock);
}

CUCOREI_SHARED void cucorei_use_leave_ledger(cucorei_use *use, const cucorei_tracked *tracked) {
    if (!use->deputy || cucorei_use_lease(use)) return;
    cucorei_ledger *ledger = (cucorei_ledger *)use->deputy;
    cucorei_lock_acquire(&ledger->lock, CUCOREI_RANK_DEPUTY);
    cucorei_marker *latest =
        (cucorei_marker *)cucorei_table_remove(&ledger->markers, (uintptr_t)tracked);
    cucorei_lock_release(&ledger->lock);
    use->deputy = NULL;
    cucorei_object_drop(cucorei_marker_keep_later(&use->marker, latest));
    cucorei_object_drop(ledger);
}
