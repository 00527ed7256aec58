#include "internal.h"

/* ---- Finding buffers by their addresses ----
 *
 * A capture finds the buffers that other libraries have put in its nodes by their addresses alone.
 * Most buffers are pieces of a heap, whose allocation must stay quick. So only their segments are
 * in the directory, and a piece points to its buffer. Any other buffer is in the directory itself.
 *
 * Either way, one lock guards the path to a buffer: its arena's, or its shard's. A search holds the
 * buffer under that lock, and the buffer's destroy step begins by cutting the path under it. */

CUCOREI_SHARED CUCOREI_INLINE void cucorei_buffer_enlist(cucore_buffer *buffer) {
    if (!buffer->size) return;
    buffer->is_listed = true;
    buffer->was_listed = true;
    if (cucorei_is_observed())
        cucorei_buffer_notify(buffer, CUCOREI_TAKES_MEMORY,
                              cucorei_buffer_bytes(&buffer->tracked.object));
    cucorei_atomic_store(&buffer->watches_begun,
                         cucorei_atomic_load(&cucorei_globals.watches.begun));
    if (buffer->piece)
        cucorei_atomic_store_pointer(&buffer->piece->buffer, buffer);
    else
        cucorei_directory_add(&buffer->listing, (uintptr_t)buffer->pointer,
                              cucorei_buffer_reach(buffer));
}

CUCOREI_SHARED void cucorei_buffer_unlist(cucore_buffer *buffer) {
    buffer->is_listed = false;
    if (buffer->piece) {
        cucorei_arena *arena = buffer->piece->segment->arena;
        cucorei_arena_lock(arena);
        cucorei_atomic_store(&buffer->piece->buffer, 0);
        cucorei_lock_release(&arena->lock);
        return;
    }
    cucorei_directory_remove(&buffer->listing);
}

/* One search for the buffers at an address. Each one that it has found is held. */
typedef struct cucorei_buffer_search {
    uintptr_t address;
    cucore_buffer **found;
    size_t count, capacity;
    bool is_free; /* It has met a piece that is free, or whose buffer is on its way out. */
} cucorei_buffer_search;

static void cucorei_buffer_search_take(cucorei_buffer_search *search, cucore_buffer *buffer) {
    if (buffer && cucorei_object_try_hold(&buffer->tracked.object))
        search->found[search->count++] = buffer;
}

/* This ends the search if there is no room for more, or if a segment's arena is busy. That lock
 * comes first in the lock order, so it cannot be waited for here. */
static bool cucorei_buffer_search_sees(cucorei_listing *listing, void *argument) {
    cucorei_buffer_search *search = (cucorei_buffer_search *)argument;
    if (search->count == search->capacity) return false;
    if (!listing->is_segment) {
        cucorei_buffer_search_take(search, cucorei_listing_buffer(listing));
        return true;
    }
    cucorei_segment *segment = (cucorei_segment *)listing;
    if (!cucorei_lock_try_acquire(&segment->arena->lock, CUCOREI_RANK_ARENA)) return false;
    const cucorei_piece *piece = cucorei_segment_find_piece(segment, search->address);
    cucore_buffer *buffer = (cucore_buffer *)cucorei_atomic_load_pointer(&piece->buffer);
    search->is_free = piece->link || (buffer && cucorei_object_is_dying(&buffer->tracked.object));
    cucorei_buffer_search_take(search, buffer);
    cucorei_lock_release(&segment->arena->lock);
    return true;
}

/* The program may not know that the graph holds this buffer, and may destroy the handle of its home
 * once it has released the two. So such a home is detached at its release. */
static cucore_status cucorei_holdings_add_found(cucorei_holdings *holdings, cucore_buffer *buffer) {
    cucore_stream *home = buffer->tracked.home;
    if (home && cucorei_stream_may_lose_handle(home) && !cucorei_holdings_have(holdings, buffer))
        cucorei_atomic_store(&home->detaches_at_release, 1);
    return cucorei_holdings_add(holdings, buffer);
}

/* Adds what a complete search has found. A program may wrap the same memory anew for each capture,
 * and the last graph then still holds the former wrapper. If each graph took over all of those,
 * none would ever go. Any one owner keeps the memory alive, so of the released ones the newest will
 * do. */
static cucore_status cucorei_buffer_search_add(const cucorei_buffer_search *search,
                                               cucorei_holdings *holdings) {
    uint64_t newest = 0;
    for (size_t i = 0; i < search->count; i++)
        newest = CUCOREI_MAX(newest, cucorei_atomic_load(&search->found[i]->watches_begun));
    for (size_t i = 0; i < search->count; i++) {
        cucore_buffer *buffer = search->found[i];
        if (cucorei_buffer_mr(buffer) || cucorei_object_references(&buffer->tracked.object) ||
            cucorei_atomic_load(&buffer->watches_begun) >= newest)
            CUCOREI_TRY(cucorei_holdings_add_found(holdings, buffer));
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_holdings_add_buffers_at(cucorei_holdings *holdings,
                                                             uintptr_t address) {
    cucore_buffer *few[8];
    cucorei_buffer_search search = {address, few, 0, CUCOREI_COUNT(few), false};
    for (uint64_t attempt = 0;; attempt++) {
        bool is_complete = cucorei_directory_search(address, cucorei_buffer_search_sees, &search);
        cucore_status status =
            is_complete ? cucorei_buffer_search_add(&search, holdings) : CUCORE_OK;
        for (size_t i = 0; i < search.count; i++) cucorei_object_drop(search.found[i]);
        if (search.found != few) cucorei_alloc_free((void *)search.found);
        if (is_complete) return status;
        if (search.count == search.capacity) search.capacity *= 4;
        search.count = 0;
        cucorei_thread_back_off(attempt);
        if (search.capacity > CUCOREI_COUNT(few))
            search.found = (cucore_buffer **)cucorei_alloc_zeroed(search.capacity * sizeof(void *));
        CUCOREI_GOT(search.found);
    }
}

CUCOREI_SHARED cucore_buffer *cucorei_buffer_hold_at(uintptr_t address, bool *is_free) {
    cucore_buffer *found = NULL;
    cucorei_buffer_search search = {address, &found, 0, 1, false};
    uint64_t attempt = 0;
    while (!cucorei_directory_search(address, cucorei_buffer_search_sees, &search) && !found)
        cucorei_thread_back_off(attempt++);
    *is_free = search.is_free;
    return found;
}
