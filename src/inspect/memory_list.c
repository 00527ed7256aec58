#include "internal.h"
#if !defined(CUDA_CORE_NO_GRAPHICS)
#include "../graphics/internal.h"
#endif

/* ---- What has a context's memory ----
 *
 * Allocation and release keep no record for this. An inventory finds the objects where they are
 * anyway:
 *
 *   - A buffer whose destroy step has begun, and must wait, is in the deferred queue.
 *   - Any other buffer is in the directory, either itself or as a piece of a segment.
 *   - The storage of an owned array is in a weak list.
 *
 * Each is read under the lock that keeps it from being destroyed. None is held, so an inventory
 * never runs a destroy step. A buffer moves only from the directory to the queue, and the queue is
 * searched first, so none is counted twice.
 *
 * Nothing may be allocated under those locks. An inventory that runs out of room therefore starts
 * again with several times as much. */

/* The place of a segment, by which it can be found again. */
typedef struct cucorei_segment_place {
    uintptr_t start;
    size_t size;
} cucorei_segment_place;

typedef struct cucorei_inventory {
    const cucorei_context_state *state;
    bool wants_rows;
    size_t device_bytes; /* The sum of what the observer has been told of. */

    cucore_memory_row *rows;
    size_t row_count, row_capacity; /* The capacity is a power of two. */
    /* This is a hash table of the rows, with twice their capacity. A vacant entry is NULL. */
    cucore_memory_row **index;
    bool lacks_rows;

    cucorei_segment_place *segments;
    size_t segment_count, segment_capacity; /* The count goes on past the capacity. */
    const cucorei_segment_place *wanted;    /* The segment whose buffers are to be counted next. */
} cucorei_inventory;

/* ---- Rows ---- */

/* Gives the row that has the key's label and state, which is added if it is new. The result is NULL
 * if there is no room for that. */
static cucore_memory_row *cucorei_inventory_find_row(cucorei_inventory *inventory,
                                                     const cucore_memory_row *key) {
    size_t mask = 2 * inventory->row_capacity - 1;
    size_t i = (size_t)cucorei_checksum(key->label, strlen(key->label)) & mask;
    for (; inventory->index[i]; i = (i + 1) & mask) {
        cucore_memory_row *row = inventory->index[i];
        if (row->released == key->released && strcmp(row->label, key->label) == 0) return row;
    }
    if (inventory->row_count == inventory->row_capacity) return NULL;
    inventory->index[i] = &inventory->rows[inventory->row_count];
    inventory->row_count++;
    memcpy(inventory->index[i], key, sizeof *key);
    return inventory->index[i];
}

static void cucorei_inventory_add_to_row(cucorei_inventory *inventory, const char *label,
                                         size_t bytes, bool is_released) {
    cucore_memory_row key;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_PUBLISH);
    if (!inventory->wants_rows || inventory->lacks_rows) return;
    memset(&key, 0, sizeof key);
    if (label) memcpy(key.label, label, cucorei_text_fit(label, sizeof key.label - 1));
    key.released = is_released;
    cucore_memory_row *row = cucorei_inventory_find_row(inventory, &key);
    if (!row) {
        inventory->lacks_rows = true;
        return;
    }
    row->objects++;
    row->bytes += bytes;
}

/* Ties are broken by the label, so that the order does not depend on addresses. */
static int cucorei_memory_row_compare(const void *first, const void *second) {
    const cucore_memory_row *a = (const cucore_memory_row *)first;
    const cucore_memory_row *b = (const cucore_memory_row *)second;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    int order = strcmp(a->label, b->label);
    return order ? order : (int)a->released - (int)b->released;
}

/* ---- Buffers ---- */

/* Whether only work and graphs keep an object. Any hold beyond theirs is that of something which
 * the program still has, such as a sub-buffer, a texture or an exported tensor. */
static bool cucorei_tracked_is_released(const cucorei_tracked *tracked, bool is_kept_for_capture) {
    uint64_t graph_holds = cucorei_atomic_load(&tracked->graph_holds);
    return cucorei_object_has_only_holds(&tracked->object, graph_holds + is_kept_for_capture);
}

static bool cucorei_buffer_is_released(const cucore_buffer *buffer) {
    if (cucorei_object_references(&buffer->tracked.object)) return false;
    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    bool is_released = cucorei_tracked_is_released(&buffer->tracked, buffer->is_kept);
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
    return is_released;
}

/* Gives the answer that cucore_buffer_context would lead to, without starting a context. */
static bool cucorei_buffer_belongs_to(const cucore_buffer *buffer,
                                      const cucorei_context_state *state) {
    const cucorei_context_state *known = cucorei_buffer_known_state(buffer);
    if (known || !state) return known == state;
    return state->primary && buffer->location.kind != CUCORE_MEMORY_HOST &&
           buffer->location.device == state->device;
}

/* Whether another buffer stands for the same memory. That is so for the hidden one behind
 * registered memory, and for one that the program has given another buffer as its owner. */
static bool cucorei_buffer_is_duplicate(const cucore_buffer *buffer) {
    const cucore_ownership *record = &buffer->tracked.object.ownership;
    if (buffer->tracked.object.hidden) return true;
    if (record->kind != CUCORE_OWNER_REF || record->as.owner.release != cucore_release)
        return false;
    return cucorei_object_is(cucorei_object_find(record->as.owner.object), &cucorei_buffer_class);
}

static void cucorei_inventory_add_buffer(cucorei_inventory *inventory, const cucore_buffer *buffer,
                                         bool is_released) {
    const cucorei_object *object = &buffer->tracked.object;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_PUBLISH);
    if (buffer->location.kind == CUCORE_MEMORY_DEVICE &&
        cucorei_buffer_known_state(buffer) == inventory->state)
        inventory->device_bytes += cucorei_buffer_bytes(object);
    if (cucorei_buffer_belongs_to(buffer, inventory->state) && !cucorei_buffer_is_duplicate(buffer))
        cucorei_inventory_add_to_row(inventory, object->label, buffer->size, is_released);
}

static void cucorei_inventory_add_listed_buffer(cucorei_inventory *inventory,
                                                const cucore_buffer *buffer) {
    bool is_released = cucorei_buffer_is_released(buffer);
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    cucorei_inventory_add_buffer(inventory, buffer, is_released);
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}

/* A queued buffer whose destroy step has yet to begin is left to the search of the directory. */
static void cucorei_inventory_sees_queued(cucorei_object *object, void *inventory) {
    if (object->type != &cucorei_buffer_class) return;
    const cucore_buffer *buffer = (const cucore_buffer *)object;
    if (buffer->was_listed && !buffer->is_listed)
        cucorei_inventory_add_buffer((cucorei_inventory *)inventory, buffer, true);
}

static void cucorei_inventory_add_queued_buffers(cucorei_inventory *inventory) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    (void)cucorei_queue_search(cucorei_inventory_sees_queued, inventory, false, 0);
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}

/* A segment is only noted, since its arena's lock comes first in the lock order. Waiting for that
 * means giving up the directory's lock, and with it the place in this search. */
static bool cucorei_inventory_sees_listing(cucorei_listing *listing, void *argument) {
    cucorei_inventory *inventory = (cucorei_inventory *)argument;
    if (listing->is_segment) {
        cucorei_segment_place place = {listing->start, listing->size};
        if (inventory->segment_count < inventory->segment_capacity)
            inventory->segments[inventory->segment_count] = place;
        inventory->segment_count++;
    } else {
        cucorei_inventory_add_listed_buffer(inventory, cucorei_listing_buffer(listing));
    }
    return !inventory->lacks_rows;
}

/* This ends the search with `wanted` set to NULL once it has counted that segment's buffers, and
 * with `wanted` unchanged if the arena is busy. */
static bool cucorei_inventory_sees_segment(cucorei_listing *listing, void *argument) {
    cucorei_inventory *inventory = (cucorei_inventory *)argument;
    const cucorei_segment_place *wanted = inventory->wanted;
    if (!listing->is_segment || listing->start != wanted->start || listing->size != wanted->size)
        return true;
    cucorei_segment *segment = (cucorei_segment *)listing;
    if (!cucorei_lock_try_acquire(&segment->arena->lock, CUCOREI_RANK_ARENA)) return false;
    const cucorei_piece *piece = cucorei_segment_find_piece(segment, segment->address);
    for (; piece; piece = piece->above) {
        const void *buffer = cucorei_atomic_load_pointer(&piece->buffer);
        if (buffer) cucorei_inventory_add_listed_buffer(inventory, (const cucore_buffer *)buffer);
    }
    cucorei_lock_release(&segment->arena->lock);
    inventory->wanted = NULL;
    return false;
}

/* Counts the buffers of a segment, unless that has gone by now. */
static void cucorei_inventory_add_segment(cucorei_inventory *inventory,
                                          const cucorei_segment_place *place) {
    inventory->wanted = place;
    for (uint64_t attempt = 0; inventory->wanted; attempt++) {
        cucorei_thread_back_off(attempt);
        if (cucorei_directory_search(place->start, cucorei_inventory_sees_segment, inventory))
            return;
    }
}

/* ---- Arrays ---- */

#if defined(CUDA_CORE_NO_GRAPHICS)
static void cucorei_inventory_add_arrays(cucorei_inventory *inventory) {
    (void)inventory;
}
#else
static void cucorei_inventory_add_arrays(cucorei_inventory *inventory) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    for (const cucorei_storage *each = cucorei_globals.array_storage; each; each = each->next) {
        if (each->context->state != inventory->state) continue;
        const cucorei_object *labelled = each->array ? each->array : &each->tracked.object;
        bool is_released = !each->array && cucorei_tracked_is_released(&each->tracked, false);
        inventory->device_bytes += each->bytes;
        cucorei_inventory_add_to_row(inventory, labelled->label, each->bytes, is_released);
    }
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}
#endif

/* ---- The inventory ---- */

/* Counts everything once, and says whether there was room for that. */
static bool cucorei_inventory_try(cucorei_inventory *inventory) {
    cucorei_inventory_add_queued_buffers(inventory);
    cucorei_inventory_add_arrays(inventory);
    (void)cucorei_directory_search_all(cucorei_inventory_sees_listing, inventory);
    if (inventory->segment_count > inventory->segment_capacity) return false;
    for (size_t i = 0; i < inventory->segment_count && !inventory->lacks_rows; i++)
        cucorei_inventory_add_segment(inventory, &inventory->segments[i]);
    return !inventory->lacks_rows;
}

/* Gives a zeroed inventory its room, in one block that begins with the rows. */
static bool cucorei_inventory_allocate(cucorei_inventory *inventory, size_t rows, size_t segments) {
    size_t index_size = 2 * rows * sizeof(void *);
    size_t size =
        rows * sizeof *inventory->rows + index_size + segments * sizeof *inventory->segments;
    inventory->rows = (cucore_memory_row *)cucorei_alloc_quietly(size, sizeof(void *));
    if (!inventory->rows) return false;
    inventory->row_capacity = rows;
    inventory->index = (cucore_memory_row **)(void *)(inventory->rows + rows);
    memset((void *)inventory->index, 0, index_size);
    inventory->segment_capacity = segments;
    inventory->segments = (cucorei_segment_place *)(void *)(inventory->index + 2 * rows);
    return true;
}

/* Takes an inventory, whose rows are sorted and are the caller's to free. If host memory runs out,
 * the result is false and no error is set. */
static bool cucorei_inventory_take(const cucorei_context_state *state, bool wants_rows,
                                   cucorei_inventory *inventory) {
    enum { FIRST_ROWS = 256, FIRST_SEGMENTS = 256, GROWTH = 4 };
    size_t rows = FIRST_ROWS;
    size_t segments = FIRST_SEGMENTS;
    for (;;) {
        memset(inventory, 0, sizeof *inventory);
        inventory->state = state;
        inventory->wants_rows = wants_rows;
        if (!cucorei_inventory_allocate(inventory, rows, segments)) return false;
        if (cucorei_inventory_try(inventory)) break;
        cucorei_alloc_free(inventory->rows);
        if (inventory->lacks_rows) rows *= GROWTH;
        segments = CUCOREI_MAX(segments, 2 * inventory->segment_count);
    }
    qsort(inventory->rows, inventory->row_count, sizeof *inventory->rows,
          cucorei_memory_row_compare);
    return true;
}

static cucore_status cucorei_inventory_refuse(void) {
    return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "out of host memory for the list of memory");
}

CUDA_CORE_API cucore_status cucore_context_list_memory(cucore_context *context,
                                                       cucore_memory_row *rows, size_t capacity,
                                                       size_t *count) {
    cucorei_inventory inventory;
    CUCOREI_ENTER_WITH(count);
    if (capacity) CUCOREI_NEED(rows);
    CUCOREI_EXPECT(context, cucorei_context_class);
    /* Neither a forked child nor a host callback may wait for an arena's lock. */
    CUCOREI_TRY(cucorei_driver_need());
    if (!cucorei_inventory_take(context->state, true, &inventory))
        return cucorei_inventory_refuse();
    *count = inventory.row_count;
    if (capacity) memcpy(rows, inventory.rows, CUCOREI_MIN(*count, capacity) * sizeof *rows);
    cucorei_alloc_free(inventory.rows);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_memory_name_largest(const cucorei_context_state *state,
                                                const cucorei_message *message) {
    enum { MOST_NAMED = 3 };
    cucorei_inventory inventory;
    if (!cucorei_inventory_take(state, true, &inventory)) return;
    for (size_t i = 0; i < CUCOREI_MIN(inventory.row_count, (size_t)MOST_NAMED); i++) {
        const cucore_memory_row *row = &inventory.rows[i];
        const char *quote = row->label[0] ? "\"" : "";
        cucorei_message_append(message->text, message->capacity, "%s%s%s%s (%zu bytes%s)",
                               i ? ", " : "; the context's largest by label: ", quote,
                               row->label[0] ? row->label : "unlabelled", quote, row->bytes,
                               row->released ? ", released" : "");
    }
    cucorei_alloc_free(inventory.rows);
}

CUCOREI_SHARED cucore_status cucorei_memory_count_on_device(const cucorei_context_state *state,
                                                            size_t *bytes) {
    cucorei_inventory inventory;
    *bytes = 0;
    if (!cucorei_inventory_take(state, false, &inventory)) return cucorei_inventory_refuse();
    *bytes = inventory.device_bytes;
    cucorei_alloc_free(inventory.rows);
    return CUCORE_OK;
}
