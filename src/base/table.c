#include "internal.h"

/* ---- A hash table from addresses to pointers ----
 *
 * The table uses open addressing with linear probing: a key is stored in its home entry or in the
 * first vacant entry after it. At most half of the entries are in use, so every search ends at a
 * vacant one.
 *
 * A table has no lock of its own and does not own its values. Its user frees its entries with
 * cucorei_alloc_free. */

/* Returns the index at which the search for a key starts. */
static size_t cucorei_table_home_index(const cucorei_table *table, uintptr_t key) {
    return (size_t)(cucorei_scramble(key) >> 32) & (table->capacity - 1);
}

/* Returns the entry that has the key or, if there is none, the vacant entry where it would go. */
static inline cucorei_table_entry *cucorei_table_find_entry(const cucorei_table *table,
                                                            uintptr_t key) {
    size_t i = cucorei_table_home_index(table, key);
    while (table->entries[i].key && table->entries[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->entries[i];
}

CUCOREI_SHARED bool cucorei_table_has_room(const cucorei_table *table) {
    return 2 * table->count < table->capacity;
}

/* Gives an empty table for one of this capacity to move to. It has no entries if memory ran out. */
static cucorei_table cucorei_table_successor(size_t capacity) {
    const size_t first_capacity = 8;
    cucorei_table larger = {NULL, 0, capacity ? 2 * capacity : first_capacity};
    larger.entries =
        (cucorei_table_entry *)cucorei_alloc_zeroed(larger.capacity * sizeof(cucorei_table_entry));
    return larger;
}

/* Moves a table into its successor, and gives the old entries for the caller to free. */
static cucorei_table_entry *cucorei_table_move(cucorei_table *table, cucorei_table larger) {
    cucorei_table_entry *old = table->entries;
    for (size_t i = 0; i < table->capacity; i++)
        if (old[i].key) *cucorei_table_find_entry(&larger, old[i].key) = old[i];
    larger.count = table->count;
    *table = larger;
    return old;
}

CUCOREI_SHARED bool cucorei_table_reserve(cucorei_table *table) {
    if (cucorei_table_has_room(table)) return true;
    cucorei_table larger = cucorei_table_successor(table->capacity);
    if (!larger.entries) return false;
    cucorei_alloc_free(cucorei_table_move(table, larger));
    return true;
}

CUCOREI_SHARED bool cucorei_table_lock_with_room(cucorei_table *table, cucorei_lock *lock,
                                                 cucorei_rank rank) {
    for (;;) {
        cucorei_lock_acquire(lock, rank);
        if (cucorei_table_has_room(table)) return true;
        size_t capacity = table->capacity;
        cucorei_lock_release(lock);

        cucorei_table larger = cucorei_table_successor(capacity);
        if (!larger.entries) return false;
        cucorei_table_entry *unused = larger.entries;
        cucorei_lock_acquire(lock, rank);
        if (table->capacity < larger.capacity) unused = cucorei_table_move(table, larger);
        cucorei_lock_release(lock);
        cucorei_alloc_free(unused);
    }
}

CUCOREI_SHARED CUCOREI_INLINE cucorei_table_entry *cucorei_table_look_up(const cucorei_table *table,
                                                                         uintptr_t key) {
    cucorei_table_entry *entry = table->count ? cucorei_table_find_entry(table, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

CUCOREI_SHARED void *cucorei_table_find(const cucorei_table *table, uintptr_t key) {
    return table->count && key ? cucorei_table_find_entry(table, key)->value : NULL;
}

CUCOREI_SHARED cucorei_table_entry *cucorei_table_insert(cucorei_table *table, uintptr_t key) {
    CUCOREI_ASSERT(key && cucorei_table_has_room(table));
    cucorei_table_entry *entry = cucorei_table_find_entry(table, key);
    if (!entry->key) table->count++;
    entry->key = key;
    return entry;
}

CUCOREI_SHARED void *cucorei_table_remove(cucorei_table *table, uintptr_t key) {
    cucorei_table_entry *entry = table->count ? cucorei_table_find_entry(table, key) : NULL;
    if (!entry || !entry->key) return NULL;
    void *value = entry->value;
    size_t mask = table->capacity - 1;
    size_t gap = (size_t)(entry - table->entries);
    /* A search stops at a vacant entry, so any later key whose search crosses the gap must move
     * into it. That leaves a new gap where the key was. */
    for (size_t i = (gap + 1) & mask; table->entries[i].key; i = (i + 1) & mask) {
        size_t distance_from_home =
            (i - cucorei_table_home_index(table, table->entries[i].key)) & mask;
        size_t distance_from_gap = (i - gap) & mask;
        if (distance_from_home < distance_from_gap) continue;
        table->entries[gap] = table->entries[i];
        gap = i;
    }
    memset(&table->entries[gap], 0, sizeof *entry);
    table->count--;
    return value;
}
