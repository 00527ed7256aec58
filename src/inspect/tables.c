#include "internal.h"

/* ---- Tables that own their values ---- */

CUCOREI_SHARED void *cucorei_table_need_value(cucorei_table *table, uintptr_t key, size_t size) {
    void *value = cucorei_table_find(table, key);
    if (value || !cucorei_table_reserve(table)) return value;
    value = cucorei_alloc_zeroed(size);
    if (value) cucorei_table_insert(table, key)->value = value;
    return value;
}

CUCOREI_SHARED void cucorei_table_sweep(cucorei_table *table,
                                        bool (*is_done)(void *user, cucorei_table_entry entry),
                                        void *user) {
    for (size_t i = 0; i < table->capacity; i++) {
        /* A removal may move another entry into this place. */
        const cucorei_table_entry *entry = &table->entries[i];
        while (entry->value && is_done(user, *entry))
            cucorei_alloc_free(cucorei_table_remove(table, entry->key));
    }
}

CUCOREI_SHARED void cucorei_table_free_values(cucorei_table *table) {
    CUCOREI_TABLE_EACH(void, value, table) cucorei_alloc_free(value);
    cucorei_alloc_free(table->entries);
    memset(table, 0, sizeof *table);
}
