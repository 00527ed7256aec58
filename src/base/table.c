#pragma once
#include "allocate.c"

/* ---- A hash table from addresses to pointers ----
 *
 * The table uses open addressing with linear probing: a key is stored in its home entry or in the
 * first vacant entry after it. At most half of the entries are in use, so every search ends at a
 * vacant one. */

/* One key of a table and its value. */
typedef struct cucorei_entry {
    uintptr_t key; /* 0 if the entry is vacant */
    void *value;
} cucorei_entry;

/* A map from non-zero keys to pointers. A zeroed table is empty. The table has no lock of its own
 * and does not own its values. Its user frees `entries` with cucorei_free. */
typedef struct cucorei_table {
    cucorei_entry *entries;
    size_t count;    /* the number of entries in use, at most half of the capacity */
    size_t capacity; /* 0 or a power of two */
} cucorei_table;

/* Returns the index at which the search for a key starts. */
static size_t cucorei_home_entry(const cucorei_table *table, uintptr_t key) {
    return (size_t)(cucorei_scramble(key) >> 32) & (table->capacity - 1);
}

/* Returns the entry that has the key or, if there is none, the vacant entry where it would go. */
static cucorei_entry *cucorei_table_place(const cucorei_table *table, uintptr_t key) {
    size_t i = cucorei_home_entry(table, key);
    while (table->entries[i].key && table->entries[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->entries[i];
}

static bool cucorei_table_grow(cucorei_table *table) {
    const size_t first_capacity = 8;
    cucorei_table larger = {NULL, table->count,
                            table->capacity ? 2 * table->capacity : first_capacity};
    larger.entries = (cucorei_entry *)cucorei_allocate(larger.capacity * sizeof(cucorei_entry));
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *cucorei_table_place(&larger, table->entries[i].key) = table->entries[i];
    cucorei_free(table->entries);
    *table = larger;
    return true;
}

/* Makes room for one more key, so that the next insertion cannot fail. Returns false, with the
 * error set, if memory runs out. */
static bool cucorei_table_reserve(cucorei_table *table) {
    return 2 * table->count < table->capacity || cucorei_table_grow(table);
}

/* Returns the value of a key, or NULL if the table does not have the key. */
static void *cucorei_table_find(const cucorei_table *table, uintptr_t key) {
    return table->count && key ? cucorei_table_place(table, key)->value : NULL;
}

/* Returns the entry of a non-zero key, adding one with a NULL value if the key is new. The entry is
 * valid until the table next changes. Returns NULL, with the error set, if memory runs out. */
static cucorei_entry *cucorei_table_insert(cucorei_table *table, uintptr_t key) {
    if (!cucorei_table_reserve(table)) return NULL;
    cucorei_entry *entry = cucorei_table_place(table, key);
    if (!entry->key) table->count++;
    entry->key = key;
    return entry;
}

/* Removes a key and returns the value that it had, or NULL if the table does not have the key.
 * Other entries may move. */
static void *cucorei_table_remove(cucorei_table *table, uintptr_t key) {
    cucorei_entry *entry = table->count ? cucorei_table_place(table, key) : NULL;
    if (!entry || !entry->key) return NULL;
    void *value = entry->value;
    size_t mask = table->capacity - 1;
    size_t gap = (size_t)(entry - table->entries);
    /* A search stops at a vacant entry, so any later key whose search crosses the gap must move
     * into it. That leaves a new gap where the key was. */
    for (size_t i = (gap + 1) & mask; table->entries[i].key; i = (i + 1) & mask) {
        size_t distance_from_home = (i - cucorei_home_entry(table, table->entries[i].key)) & mask;
        size_t distance_from_gap = (i - gap) & mask;
        if (distance_from_home < distance_from_gap) continue;
        table->entries[gap] = table->entries[i];
        gap = i;
    }
    memset(&table->entries[gap], 0, sizeof *entry);
    table->count--;
    return value;
}
