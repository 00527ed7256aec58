#include "checks.h"

/* ---- Guards and poison ----
 *
 * A buffer from one of the library's own pools gets a guard before and after its bytes, inside its
 * block. The whole block is filled with one word, which is a NaN as a float of any width. So a read
 * of what was never written shows in the results, and a write past either end changes a guard.
 * Neighbouring buffers get different words, or a copy that ran past both ends would go unnoticed.
 *
 * The guards are read when the host has waited for a kernel that could write to the buffer, and for
 * the last time before it is freed, when its block is filled again. That must come after all its
 * work, and means a short wait, which a release must not make. So a released buffer stays in the
 * deferred queue until a call that waits anyway. */

/* A texture wants this alignment. A program whose sizes are multiples of it keeps it. */
enum { CUCOREI_GUARD = 512 };

/* Each half is from 0x7FF1 to 0x7FFE, which keeps clear of the NaNs that arithmetic gives. */
static uint32_t cucorei_pattern_next(void) {
    enum { CHOICES = 14 };
    uint32_t number = (uint32_t)(cucorei_serial_next() % ((uint64_t)CHOICES * CHOICES));
    return UINT32_C(0x7FF17FF1) + (number / CHOICES << 16) + number % CHOICES;
}

/* Guards would count against a budget, and be seen by whoever else has the pool. With no_cache,
 * the program has asked for exact allocations. A context that may vanish cannot wait for a free. */
static bool cucorei_buffer_suits_guards(const cucore_buffer *buffer, const cucore_mr *mr) {
    const cucorei_pool *pool = cucorei_mr_pool(mr);
    cucore_stream *home = buffer->tracked.home;
    cucorei_venue venue;
    if (!pool || !cucorei_heap_is_wanted() || pool->shared || pool->foreign) return false;
    if (pool->max_size || cucorei_atomic_load(&pool->budget)) return false;
    if (!buffer->size || buffer->size > pool->state->memory) return false;
    if (pool->kind == CUCORE_MEMORY_MANAGED) return false;
    if (!home) return true;
    return home->state == pool->state &&
           !cucorei_context_may_vanish(cucorei_stream_context(home)) &&
           cucorei_venue_find(home, &venue) == CUCORE_OK && !venue.is_captured;
}

static size_t cucorei_guarded_words(const cucore_buffer *buffer) {
    return (buffer->size + 2 * (size_t)CUCOREI_GUARD) / sizeof(uint32_t);
}

static void cucorei_guarded_fill_on_host(const cucore_buffer *buffer, uint32_t pattern) {
    uint32_t *words = (uint32_t *)cucorei_buffer_block(buffer).pointer;
    for (size_t i = 0; i < cucorei_guarded_words(buffer); i++) words[i] = pattern;
}

static cucore_status cucorei_guarded_queue_fill(const cucore_buffer *buffer, uint32_t pattern,
                                                cucorei_CUstream stream) {
    return CUCOREI_CU(MemsetD32Async, (cucorei_to_deviceptr(cucorei_buffer_block(buffer).pointer),
                                       pattern, cucorei_guarded_words(buffer), stream));
}

/* The fill is a part of the allocation, so other streams must wait for it too. */
static cucore_status cucorei_guarded_fill_at_birth(cucore_buffer *buffer, uint32_t pattern,
                                                   cucorei_marker **filled) {
    cucorei_tracked *tracked = &buffer->tracked;
    cucorei_marker *former = tracked->birth_marker;
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, tracked->home));
    cucore_status status = work.capture ? CUCORE_ERROR_UNSUPPORTED
                                        : cucorei_guarded_queue_fill(buffer, pattern, work.handle);
    bool is_queued = status == CUCORE_OK;
    if (is_queued) status = cucorei_tracked_note_birth(tracked);
    if (status == CUCORE_OK) status = cucorei_stream_mark(tracked->home, filled);
    if (is_queued && status != CUCORE_OK) status = cucorei_work_sync_stream(&work);
    if (tracked->birth_marker != former) cucorei_object_drop(former);
    return cucorei_work_end(&work, status);
}

CUCOREI_SHARED void cucorei_guards_note_allocation(const cucorei_notice *notice) {
    cucore_buffer *buffer = (cucore_buffer *)(uintptr_t)notice->subject;
    if (!notice->is_over && cucorei_buffer_suits_guards(buffer, (const cucore_mr *)notice->detail))
        buffer->guard = CUCOREI_GUARD;
    if (!notice->is_over || notice->status != CUCORE_OK || !buffer->guard) return;
    uint32_t pattern = cucorei_pattern_next();
    cucorei_marker *filled = NULL;
    if (buffer->location.kind == CUCORE_MEMORY_PINNED)
        cucorei_guarded_fill_on_host(buffer, pattern);
    else if (cucorei_guarded_fill_at_birth(buffer, pattern, &filled) != CUCORE_OK)
        pattern = 0;
    cucorei_validation_lock();
    cucorei_buffer_facts *facts = cucorei_buffer_facts_need(buffer);
    if (facts) facts->pattern = pattern;
    if (facts) facts->filled = filled;
    cucorei_validation_unlock();
    if (!facts) cucorei_object_drop(filled);
}

CUCOREI_SHARED void cucorei_guards_note_write(cucorei_buffer_facts *facts,
                                              const cucorei_access *access,
                                              const cucorei_author *author,
                                              const cucorei_point *point) {
    if (!facts->pattern || !access->writes) return;
    cucorei_point_assign(&facts->last_write.point, point);
    facts->last_write.author = *author;
    facts->last_write.argument = access->argument;
    (void)cucorei_table_put(&cucorei_validation.written, (uintptr_t)access->memory, facts);
}

/* The two guards of a buffer, as they are now. */
typedef struct cucorei_guard_bytes {
    unsigned char before[CUCOREI_GUARD], after[CUCOREI_GUARD];
} cucorei_guard_bytes;

/* Reads the guards of device memory, and then fills the block unless `poison` is 0. */
static cucore_status cucorei_guards_fetch(const cucore_buffer *buffer, cucorei_context_state *state,
                                          uint32_t poison, cucorei_guard_bytes *bytes) {
    cucorei_CUdeviceptr start = cucorei_to_deviceptr(buffer->pointer);
    cucorei_CUstream stream = NULL;
    CUCOREI_TRY(cucorei_state_need_stream(state, CUCOREI_OBSERVER_STREAM, &stream));
    cucore_status status = CUCOREI_CU(MemcpyAsync, (cucorei_to_deviceptr(bytes->before),
                                                    start - CUCOREI_GUARD, CUCOREI_GUARD, stream));
    if (status == CUCORE_OK)
        status = CUCOREI_CU(MemcpyAsync, (cucorei_to_deviceptr(bytes->after), start + buffer->size,
                                          CUCOREI_GUARD, stream));
    if (status == CUCORE_OK && poison) status = cucorei_guarded_queue_fill(buffer, poison, stream);
    /* The fill must not outlast the memory, so a wait that fails gets a second try. */
    if (cucorei_cu.StreamSynchronize(stream)) CUCOREI_TRY(CUCOREI_CU(StreamSynchronize, (stream)));
    return status;
}

static cucore_status cucorei_guards_read(const cucore_buffer *buffer, uint32_t poison,
                                         cucorei_guard_bytes *bytes) {
    cucorei_context_state *state = cucorei_mr_pool(cucorei_buffer_mr(buffer))->state;
    if (buffer->location.kind == CUCORE_MEMORY_DEVICE)
        CUCOREI_RETURN_IN(state->handle, cucorei_guards_fetch(buffer, state, poison, bytes));
    memcpy(bytes->before, (const char *)buffer->pointer - CUCOREI_GUARD, CUCOREI_GUARD);
    memcpy(bytes->after, (const char *)buffer->pointer + buffer->size, CUCOREI_GUARD);
    if (poison) cucorei_guarded_fill_on_host(buffer, poison);
    return CUCORE_OK;
}

/* Gives how far from its buffer a guard has been changed, or 0 if it is whole. */
static size_t cucorei_guard_measure_damage(const cucore_buffer *buffer, const unsigned char *guard,
                                           uint32_t pattern, bool is_after) {
    size_t phase = is_after ? buffer->size % sizeof pattern : 0, reach = 0;
    unsigned char expected[sizeof pattern];
    memcpy(expected, &pattern, sizeof pattern);
    for (size_t i = 0; i < CUCOREI_GUARD - phase; i++)
        if (guard[i] != expected[(phase + i) % sizeof pattern])
            reach = CUCOREI_MAX(reach, is_after ? i + 1 : CUCOREI_GUARD - i);
    return reach;
}

static CUCOREI_COLD void cucorei_overrun_report(const cucore_buffer *buffer,
                                                const cucorei_buffer_facts *facts, size_t reach,
                                                bool is_after) {
    const cucorei_past_access *write = &facts->last_write;
    cucorei_hash place = {0, 0};
    cucorei_name label;
    char text[512] = "";
    cucorei_name_set_label(&label, buffer);
    cucorei_hash_word(&place, 2 * (uint64_t)write->argument + is_after);
    cucorei_hash_text(&place, label.text);
    cucorei_hash_text(&place, write->author.work.text);
    cucorei_message_append_object(text, sizeof text, "buffer", label.text);
    cucorei_message_append(text, sizeof text,
                           ", which has %zu bytes, and as far as %zu bytes %s it. ", buffer->size,
                           reach, is_after ? "after" : "before");
    if (write->point.actor) {
        cucorei_message_append(text, sizeof text, "The last to be given it for writing was ");
        cucorei_author_append(&write->author, write->argument, text, sizeof text);
        cucorei_message_append(text, sizeof text, ". ");
    }
    cucorei_warn_once(place,
                      "a write past the %s of %sCheck the bounds of the kernels that write to it",
                      is_after ? "end" : "start", text);
}

/* Checks the guards of a buffer that is held or dying. Damage is reported only once. */
static void cucorei_guards_check(const cucore_buffer *buffer, uint32_t pattern, bool poisons) {
    cucorei_guard_bytes bytes;
    if (cucorei_guards_read(buffer, poisons ? pattern : 0, &bytes) != CUCORE_OK) return;
    size_t before = cucorei_guard_measure_damage(buffer, bytes.before, pattern, false);
    size_t after = cucorei_guard_measure_damage(buffer, bytes.after, pattern, true);
    if (!before && !after) return;
    cucorei_validation_lock();
    cucorei_buffer_facts *facts = (cucorei_buffer_facts *)cucorei_record_find(buffer);
    if (before && !facts->is_damaged) cucorei_overrun_report(buffer, facts, before, false);
    if (after && !facts->is_damaged) cucorei_overrun_report(buffer, facts, after, true);
    facts->is_damaged = true;
    cucorei_validation_unlock();
}

typedef struct cucorei_due_buffer {
    cucore_buffer *buffer; /* It is held, and its facts hold the marker. */
    cucorei_marker *filled;
    uint32_t pattern;
} cucorei_due_buffer;

CUCOREI_SHARED void cucorei_guards_check_finished(void) {
    cucorei_table *written = &cucorei_validation.written;
    cucorei_blob due = {NULL, 0, 0, false};
    cucorei_validation_lock();
    for (size_t i = 0; i < written->capacity; i++) {
        const cucorei_buffer_facts *facts = (const cucorei_buffer_facts *)written->entries[i].value;
        if (!facts || !cucorei_point_is_finished(&facts->last_write.point)) continue;
        cucorei_due_buffer entry = {(cucore_buffer *)written->entries[i].key, facts->filled,
                                    facts->pattern};
        if (!cucorei_object_try_hold(&entry.buffer->tracked.object)) continue;
        cucorei_blob_append(&due, &entry, sizeof entry);
        if (due.failed) cucorei_object_drop(entry.buffer);
    }
    CUCOREI_BLOB_EACH(const cucorei_due_buffer, entry, &due)
        cucorei_table_remove(written, (uintptr_t)entry->buffer);
    /* Otherwise each later wait would search a table that has once been large. */
    if (!written->count) {
        cucorei_alloc_free(written->entries);
        memset(written, 0, sizeof *written);
    }
    cucorei_validation_unlock();
    CUCOREI_BLOB_EACH(const cucorei_due_buffer, entry, &due) {
        /* A wait is taken to cover what other threads queued meanwhile, which may not have run. */
        if (cucorei_marker_is_reached(entry->filled))
            cucorei_guards_check(entry->buffer, entry->pattern, false);
        cucorei_object_drop(entry->buffer);
    }
    cucorei_alloc_free(due.data);
}

/* Gives a dying buffer's pattern, or 0 if it needs no check. With `is_last`, it will need none. */
static uint32_t cucorei_guards_get_pattern(const cucore_buffer *buffer, bool is_last) {
    cucorei_validation_lock();
    cucorei_buffer_facts *facts = (cucorei_buffer_facts *)cucorei_record_find(buffer);
    uint32_t pattern = facts ? facts->pattern : 0;
    if (facts && is_last) facts->pattern = 0;
    if (pattern && !is_last && !buffer->tracked.object.hidden)
        cucorei_freed_buffer_remember(buffer, true);
    cucorei_table_remove(&cucorei_validation.written, (uintptr_t)buffer);
    cucorei_validation_unlock();
    return pattern;
}

/* Whether a buffer can be left to wait for its work. It cannot if too much waits already. */
static bool cucorei_guarded_may_wait(cucore_buffer *buffer) {
    enum { MOST_WAITING = 1 << 14 };
    const cucorei_pool *pool = cucorei_mr_pool(cucorei_buffer_mr(buffer));
    cucorei_tracked *tracked = &buffer->tracked;
    if (buffer->is_pending) return true;
    if (cucorei_atomic_load(&cucorei_globals.queue.cheap_count) >= MOST_WAITING) return false;
    if (tracked->home && cucorei_tracked_may_lose_context(tracked)) return false;
    return cucorei_atomic_load(&pool->accounts.pending) + buffer->block_size <=
           cucorei_most_hidden(pool->state);
}

CUCOREI_SHARED cucorei_verdict cucorei_guards_release(cucore_buffer *buffer) {
    cucorei_tracked *tracked = &buffer->tracked;
    bool may_wait = cucorei_guarded_may_wait(buffer);
    if (!cucorei_guards_get_pattern(buffer, !may_wait) || !may_wait) return CUCOREI_DONE;
    cucorei_verdict verdict = cucorei_tracked_recall_deputies(tracked, CUCOREI_IF_SAFE);
    if (verdict != CUCOREI_DONE && tracked->home) cucorei_tracked_leave_home(tracked);
    if (verdict == CUCOREI_DONE)
        verdict = cucorei_tracked_outlive_all_work(tracked, CUCOREI_IF_SAFE);
    if (verdict != CUCOREI_DONE) return verdict;
    bool waits_anyway = cucorei_me.has_synced || cucorei_me.patience >= CUCOREI_AWAITS_THREADS;
    if (buffer->location.kind == CUCORE_MEMORY_DEVICE && !waits_anyway)
        return cucorei_defer_behind(&tracked->object, &cucorei_validation);
    cucorei_guards_check(buffer, cucorei_guards_get_pattern(buffer, true), true);
    return CUCOREI_DONE;
}
