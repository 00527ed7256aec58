#pragma once
#include "allocate.c"

/* ---- A hash table from addresses to pointers. The caller locks, and frees the entries. ---- */

typedef struct cucorei_entry {
    uintptr_t key; /* 0: vacant */
    void *value;
} cucorei_entry;

typedef struct cucorei_table {
    cucorei_entry *entries;
    size_t count, capacity; /* a power of two, and at most half used */
} cucorei_table;

static size_t cucorei_home_entry(const cucorei_table *table, uintptr_t key) {
    return (size_t)(cucorei_scramble(key) >> 32) & (table->capacity - 1);
}

/* Where the key is, or would go. */
static cucorei_entry *cucorei_table_place(const cucorei_table *table, uintptr_t key) {
    size_t i = cucorei_home_entry(table, key);
    while (table->entries[i].key && table->entries[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->entries[i];
}

static bool cucorei_table_grow(cucorei_table *table) {
    cucorei_table larger = {NULL, table->count, table->capacity ? 2 * table->capacity : 8};
    larger.entries = (cucorei_entry *)cucorei_allocate(larger.capacity * sizeof(cucorei_entry));
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *cucorei_table_place(&larger, table->entries[i].key) = table->entries[i];
    cucorei_free(table->entries);
    *table = larger;
    return true;
}

/* Makes sure that the next insertion cannot fail. False with the error set. */
static bool cucorei_table_reserve(cucorei_table *table) {
    return 2 * table->count < table->capacity || cucorei_table_grow(table);
}

static void *cucorei_table_find(const cucorei_table *table, uintptr_t key) {
    return table->count && key ? cucorei_table_place(table, key)->value : NULL;
}

/* The key's entry, whose value is NULL if it is new; or NULL with the error set. */
static cucorei_entry *cucorei_table_insert(cucorei_table *table, uintptr_t key) {
    if (!cucorei_table_reserve(table)) return NULL;
    cucorei_entry *entry = cucorei_table_place(table, key);
    table->count += !entry->key;
    entry->key = key;
    return entry;
}

/* The value that it had, or NULL. Later entries move up, so that no search stops short. */
static void *cucorei_table_remove(cucorei_table *table, uintptr_t key) {
    cucorei_entry *entry = table->count ? cucorei_table_place(table, key) : NULL;
    if (!entry || !entry->key) return NULL;
    void *value = entry->value;
    size_t mask = table->capacity - 1, gap = (size_t)(entry - table->entries);
    for (size_t i = (gap + 1) & mask; table->entries[i].key; i = (i + 1) & mask) {
        if (((i - cucorei_home_entry(table, table->entries[i].key)) & mask) < ((i - gap) & mask))
            continue;
        table->entries[gap] = table->entries[i];
        gap = i;
    }
    memset(&table->entries[gap], 0, sizeof *entry);
    table->count--;
    return value;
}
