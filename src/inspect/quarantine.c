#include "checks.h"

/* ---- Released objects ----
 *
 * A stale pointer is recognised only while its slot is free. So validation keeps the slots of the
 * program's objects from being reused, until very many more have been released. Such a slot has no
 * type, like any free one, but keeps its label, and has its former class where its parent was. */

enum { CUCOREI_MOST_QUARANTINED = 1 << 20 };

CUCOREI_SHARED void cucorei_freed_buffer_remember(const cucore_buffer *buffer, bool is_waiting) {
    cucorei_validation_state *all = &cucorei_validation;
    if (!buffer->was_listed) return;
    if (!all->freed)
        all->freed = (cucorei_freed_buffer *)cucorei_alloc_zeroed(CUCOREI_FREED_BUFFERS_KEPT *
                                                                  sizeof *all->freed);
    if (!all->freed) return;
    cucorei_freed_buffer *entry = NULL;
    for (size_t i = 0; buffer->guard && i < CUCOREI_FREED_BUFFERS_KEPT; i++)
        if (all->freed[i].waiting == buffer) entry = &all->freed[i];
    if (!entry) entry = &all->freed[all->freed_count++ % CUCOREI_FREED_BUFFERS_KEPT];
    entry->waiting = is_waiting ? buffer : NULL;
    entry->start = (uintptr_t)buffer->pointer;
    entry->size = buffer->size;
    cucorei_name_set(&entry->label, buffer->tracked.object.label);
}

CUCOREI_SHARED const cucorei_freed_buffer *cucorei_freed_buffer_find(uintptr_t address) {
    const cucorei_validation_state *all = &cucorei_validation;
    size_t count = CUCOREI_MIN(all->freed_count, (size_t)CUCOREI_FREED_BUFFERS_KEPT);
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    for (size_t age = 1; age <= count; age++) {
        const cucorei_freed_buffer *entry =
            &all->freed[(all->freed_count - age) % CUCOREI_FREED_BUFFERS_KEPT];
        if (address - entry->start < entry->size) return entry;
    }
    return NULL;
}

static void cucorei_quarantine_free_oldest(void) {
    cucorei_object *oldest = cucorei_validation.first_dead;
    cucorei_validation.first_dead = oldest->next;
    cucorei_validation.dead_count--;
    cucorei_slot_recycle(oldest);
}

static void cucorei_quarantine_add(cucorei_object *object) {
    cucorei_validation_state *all = &cucorei_validation;
    if (object->type == &cucorei_buffer_class)
        cucorei_freed_buffer_remember((cucore_buffer *)object, false);
    object->parent = (cucorei_object *)(uintptr_t)object->type;
    object->next = NULL;
    if (all->first_dead)
        all->last_dead->next = object;
    else
        all->first_dead = object;
    all->last_dead = object;
    if (++all->dead_count > CUCOREI_MOST_QUARANTINED) cucorei_quarantine_free_oldest();
}

CUCOREI_SHARED bool cucorei_quarantine_admit(cucorei_object *object) {
    if (!object->type) return false;
    bool is_internal = object->type->traits & CUCOREI_INTERNAL;
    if (is_internal && object->type != &cucorei_holdings_class) return false;
    cucorei_validation_lock();
    cucorei_record *record =
        (cucorei_record *)cucorei_table_remove(&cucorei_validation.records, (uintptr_t)object);
    if (record) record->empty(record);
    cucorei_alloc_free(record);
    cucorei_table_remove(&cucorei_validation.written, (uintptr_t)object);
    bool is_kept = !object->hidden;
    if (is_kept) cucorei_quarantine_add(object);
    /* Whoever holds the lock next can so tell that the object must get no new record. */
    object->type = NULL;
    cucorei_validation_unlock();
    return is_kept;
}

/* A slot that was freed in the ordinary way may be in use again at any moment, so it must not be
 * read. Only a search of the quarantine tells the two apart. */
static bool cucorei_quarantine_has(const void *pointer) {
    const cucorei_object *slot = cucorei_validation.first_dead;
    while (slot && slot != pointer) slot = slot->next;
    return slot != NULL;
}

CUCOREI_SHARED void cucorei_quarantine_explain(const void *pointer, char *text, size_t capacity) {
    const cucorei_object *slot = cucorei_slot_around(pointer);
    const cucorei_class *type = NULL;
    if (!slot || slot != pointer) return;
    cucorei_validation_lock();
    if (slot->type && !slot->hidden && cucorei_object_is_dying(slot))
        type = slot->type;
    else if (!slot->type && cucorei_quarantine_has(slot))
        type = (const cucorei_class *)(const void *)slot->parent;
    if (type) {
        cucorei_message_append(text, capacity, ": it was ");
        cucorei_message_append_object(text, capacity, type->name, slot->label);
        cucorei_message_append(text, capacity, ", which has been released");
    }
    cucorei_validation_unlock();
}

CUCOREI_SHARED void cucorei_quarantine_empty(void) {
    while (cucorei_validation.first_dead) cucorei_quarantine_free_oldest();
}
