#include "checks.h"

/* ---- What validation knows ----
 *
 * Objects have no room for it, and their layers know nothing of it. So it is kept in a table, by
 * the object's address. */

CUCOREI_SHARED void cucorei_validation_lock(void) {
    cucorei_global_lock_acquire(CUCOREI_RANK_VALIDATION);
}

/* Under another lock, the log has room for only a few messages. The rest would be lost. */
CUCOREI_SHARED void cucorei_validation_unlock(void) {
    cucorei_blob outbox = {NULL, 0, 0, false};
    if (cucorei_validation.outbox.data && cucorei_me.locks == 1) {
        outbox = cucorei_validation.outbox;
        memset(&cucorei_validation.outbox, 0, sizeof outbox);
    }
    cucorei_global_lock_release(CUCOREI_RANK_VALIDATION);
    CUCOREI_BLOB_EACH_STRING(warning, &outbox)
        cucorei_log_complain(CUCORE_LOG_WARNING, "%s", warning);
    cucorei_alloc_free(outbox.data);
}

CUCOREI_SHARED void *cucorei_record_find(const void *object) {
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    return cucorei_table_find(&cucorei_validation.records, (uintptr_t)object);
}

CUCOREI_SHARED void *cucorei_record_need(const void *object, size_t size,
                                         void (*empty)(cucorei_record *record)) {
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    cucorei_record *record = (cucorei_record *)cucorei_table_need_value(&cucorei_validation.records,
                                                                        (uintptr_t)object, size);
    if (record) record->empty = empty;
    return record;
}

/* Threads may race to start. */
CUCOREI_SHARED void cucorei_validation_start(void) {
    for (;;) {
        uint64_t observers = cucorei_atomic_load(&cucorei_globals.observers);
        if (observers & CUCOREI_VALIDATION_OBSERVES) return;
        if (cucorei_atomic_compare_swap(&cucorei_globals.observers, observers,
                                        observers | CUCOREI_VALIDATION_OBSERVES))
            return;
    }
}

CUCOREI_SHARED void cucorei_validation_stop(void) {
    cucorei_validation_state *all = &cucorei_validation;
    cucorei_atomic_sub(&cucorei_globals.observers, CUCOREI_VALIDATION_OBSERVES);
    cucorei_validation_lock();
    CUCOREI_TABLE_EACH(cucorei_record, record, &all->records) record->empty(record);
    cucorei_table_free_values(&all->records);
    cucorei_order_forget_all();
    cucorei_quarantine_empty();
    cucorei_alloc_free(all->places.entries);
    cucorei_alloc_free(all->freed);
    cucorei_alloc_free(all->written.entries);
    cucorei_alloc_free(all->launches);
    cucorei_blob outbox = all->outbox;
    memset(all, 0, sizeof *all);
    all->outbox = outbox;
    cucorei_validation_unlock();
}
