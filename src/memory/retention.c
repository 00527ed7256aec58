#include "internal.h"

/* ---- Giving idle segments back to the pool ----
 *
 * An idle segment is settled once its stream's work on it is known to be over, and can then be
 * freed from any thread. Any other must be freed in order on its stream, which takes a visit. A
 * visit that cannot be made without waiting becomes an errand. Segments go back, the oldest first:
 *
 *   - at a release, if the arena is closed, or all heaps together would hide more than an eighth of
 *     the device, or the program's own idle limit is passed;
 *   - at the stream's next call, if the arena has more than the whole allowance and than it uses;
 *   - before an arena takes a new segment, if they are of no use where they are (levy.c);
 *   - after a synchronisation, until all arenas together are within the allowance (settle.c).
 *
 * An arena reports to the heap only when it has more idle than ever since its last exact report. So
 * the heap's sums are upper bounds, and a stream that reuses its segments touches nothing shared.
 *
 * An idle segment is hidden: the program has released its memory, but other allocators cannot
 * have that. Its cost is its size plus one chunk of the pool, which it may keep mapped. To pay
 * is to give segments back. An arena is closed once its stream has been released, and is an
 * orphan once that stream has gone. */

static bool cucorei_pool_is_on_device(const cucorei_pool *pool) {
    return pool->kind == CUCORE_MEMORY_DEVICE;
}

static void cucorei_heap_report(cucorei_arena *arena, cucorei_idle idle) {
    cucorei_pool *pool = arena->pool;
    /* These differences may be negative, and then wrap around. */
    size_t more_bytes = idle.bytes - arena->reported.bytes;
    size_t more_segments = idle.segments - arena->reported.segments;
    CUCOREI_ASSERT_HELD(&arena->lock);
    if (!more_bytes && !more_segments) return;
    arena->reported = idle;
    cucorei_atomic_add(&pool->heap->idle_bytes, more_bytes);
    cucorei_atomic_add(&pool->heap->idle_segments, more_segments);
    if (cucorei_pool_is_on_device(pool))
        cucorei_atomic_add(cucorei_hidden_bytes(pool->device), more_bytes);
}

CUCOREI_SHARED void cucorei_heap_report_exactly(cucorei_arena *arena) {
    cucorei_heap_report(arena, arena->idle);
}

/* Takes idle segments that were released up to an epoch out of a locked arena, until they cost at
 * least `cost`, and adds them to a list. It gives what they did cost. */
static size_t cucorei_arena_give_up(cucorei_arena *arena, size_t cost, uint64_t epoch,
                                    cucorei_segment **list) {
    size_t before = cucorei_idle_cost(arena->idle);
    cucorei_segment *segment = arena->oldest_idle;
    while (segment && before - cucorei_idle_cost(arena->idle) < cost) {
        cucorei_segment *newer = segment->newer;
        if (segment->released_in <= epoch) cucorei_arena_remove_segment(arena, segment, list);
        segment = newer;
    }
    size_t paid = before - cucorei_idle_cost(arena->idle);
    if (paid) arena->has_given_up = true;
    cucorei_heap_report_exactly(arena);
    return paid;
}

CUCOREI_SHARED size_t cucorei_arena_give_up_settled(cucorei_arena *arena, size_t cost,
                                                    cucorei_segment **list) {
    uint64_t settled = arena->stream ? cucorei_stream_settled_epoch(arena->stream) : UINT64_MAX;
    return cucorei_arena_give_up(arena, cost, settled, list);
}

CUCOREI_SHARED size_t cucorei_arena_cost_of_oldest(const cucorei_arena *arena, size_t bytes) {
    cucorei_idle oldest = {0, 0};
    for (const cucorei_segment *each = arena->oldest_idle; each && oldest.bytes < bytes;
         each = each->newer) {
        oldest.bytes += each->size;
        oldest.segments++;
    }
    return cucorei_idle_cost(oldest);
}

CUCOREI_SHARED void cucorei_segments_free(cucorei_pool *pool, cucorei_segment *list,
                                          cucore_stream *stream, cucorei_return how) {
    cucorei_swing_amount dropped = cucorei_no_swing;
    cucorei_scope scope;
    if (!list) return;
    (void)cucorei_scope_enter_anyway(pool->state->handle, &scope);
    while (list) {
        cucorei_segment *next = list->newer;
        cucorei_block block = {(void *)list->address, list->size, NULL};
        cucorei_pool_free(pool, block, stream);
        if (how == CUCOREI_DROPPED) cucorei_swing_amount_add(&dropped, list->size);
        cucorei_alloc_free(list);
        list = next;
    }
    cucorei_swing_note(pool, cucorei_no_swing, dropped);
    cucorei_atomic_store(&pool->heap->has_freed, 1);
    cucorei_scope_leave(&scope, CUCORE_OK);
}

CUCOREI_SHARED void cucorei_arena_pay(cucore_stream *stream, size_t cost, cucorei_return how) {
    cucorei_segment *settled = NULL, *pending = NULL;
    cucorei_arena *arena = cucorei_arena_of(stream);
    bool idle = false;
    CUCOREI_ASSERT_CLAIMED(stream);
    if (!cost) return;
    /* A settled segment is free for all at once, while a free on the stream has yet to be seen by a
     * synchronisation, and keeps the pool from being destroyed until then. */
    (void)cucorei_stream_settle_if_idle(stream, &idle);
    cucorei_arena_lock(arena);
    size_t paid = cucorei_arena_give_up_settled(arena, cost, &settled);
    cucorei_arena_give_up(arena, cucorei_excess(cost, paid), UINT64_MAX, &pending);
    cucorei_lock_release(&arena->lock);
    cucorei_segments_free(arena->pool, settled, NULL, how);
    cucorei_segments_free(arena->pool, pending, stream, how);
}

/* Gives by how many bytes a locked arena must shrink for the library not to hide too much. Streams
 * that fall silent must leave room for busy ones, so two things stop one arena from using it all.
 * Its own idle bytes weigh nine eighths of what they are. And the last quarter of the room is only
 * for arenas that have had to take back what they gave up. */
static size_t cucorei_arena_hides_too_much(const cucorei_arena *arena) {
    const cucorei_pool *pool = arena->pool;
    if (!cucorei_pool_is_on_device(pool)) return 0;
    size_t hidden = cucorei_atomic_load(cucorei_hidden_bytes(pool->device)) +
                    cucorei_atomic_load(&pool->accounts.pending) + arena->idle.bytes / 8;
    size_t room = cucorei_most_hidden(pool->state);
    return cucorei_excess(hidden, cucorei_arena_has_proved_its_need(arena) ? room : room / 4 * 3);
}

/* Gives how many bytes of a locked arena should go without waiting for the stream's next call. */
static size_t cucorei_arena_due_now(const cucorei_arena *arena) {
    const cucorei_pool *pool = arena->pool;
    size_t due = arena->is_closed ? SIZE_MAX : cucorei_arena_hides_too_much(arena);
    if (cucorei_atomic_load(&pool->heap->is_strict)) {
        size_t idle = cucorei_heap_idle(pool->heap).bytes;
        due = CUCOREI_MAX(due, cucorei_excess(idle, cucorei_heap_share_of_limit(pool)));
    }
    return CUCOREI_MIN(due, arena->idle.bytes);
}

/* Gives the cost that a locked arena should pay at its stream's next call. */
static size_t cucorei_arena_due(const cucorei_arena *arena) {
    const cucorei_heap *heap = arena->pool->heap;
    size_t cost = cucorei_idle_cost(arena->idle);
    if (arena->is_asked) return cost;
    size_t due = cucorei_arena_cost_of_oldest(arena, cucorei_arena_due_now(arena));
    if (cucorei_atomic_load(&heap->is_strict)) return due;
    size_t kept = CUCOREI_MAX(cucorei_atomic_load(&heap->allowance), arena->in_use);
    return CUCOREI_MAX(due, cucorei_excess(cost, kept));
}

CUCOREI_SHARED void cucorei_hook_tend_arena(cucore_stream *stream) {
    cucorei_arena *arena = cucorei_arena_of(stream);
    cucorei_arena_lock(arena);
    cucorei_heap_report_exactly(arena);
    size_t due = cucorei_arena_due(arena);
    arena->is_asked = false;
    cucorei_lock_release(&arena->lock);
    cucorei_arena_pay(stream, due, CUCOREI_DROPPED);
}

/* Frees all the idle segments of a locked orphan, and unlocks it. It goes with its last segment. */
static void cucorei_orphan_shed_and_unlock(cucorei_arena *arena) {
    cucorei_segment *segments = NULL;
    cucorei_pool *pool = arena->pool;
    cucorei_arena_give_up_settled(arena, SIZE_MAX, &segments);
    bool is_empty = !cucorei_arena_has_segments(arena);
    cucorei_lock_release(&arena->lock);
    cucorei_segments_free(pool, segments, NULL, CUCOREI_DROPPED);
    if (is_empty) cucorei_heap_remove_arena(arena);
}

/* Under a limit that the program has set, the pool must keep less when the arenas keep more. */
static void cucorei_heap_lower_threshold(cucorei_pool *pool) {
    int mode = cucorei_capture_mode_relax();
    (void)cucorei_pool_tune(pool, CUCOREI_ROUGHLY);
    cucorei_capture_mode_restore(mode);
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_heap_shed_and_unlock(cucorei_arena *arena) {
    cucorei_pool *pool = arena->pool;
    cucore_stream *stream = arena->stream;
    cucorei_segment *settled = NULL;
    cucorei_visit visit;
    if (!stream) {
        cucorei_orphan_shed_and_unlock(arena);
        return;
    }
    cucorei_idle most = {CUCOREI_MAX(arena->idle.bytes, arena->reported.bytes),
                         CUCOREI_MAX(arena->idle.segments, arena->reported.segments)};
    cucorei_heap_report(arena, most);
    size_t due = cucorei_arena_due(arena);
    /* No call of the program's names a pool's own stream, so nothing can be left for one. */
    if (due && (pool->own_stream || cucorei_arena_due_now(arena)))
        due = cucorei_excess(due, cucorei_arena_give_up_settled(arena, due, &settled));
    bool is_due_now = due && cucorei_arena_due_now(arena);
    bool is_pressing = is_due_now && cucorei_arena_hides_too_much(arena);
    /* The piece may have strayed from this stream, which nothing else need hold then. */
    bool tends = due && cucorei_object_try_hold(&stream->object);
    cucorei_lock_release(&arena->lock);
    cucorei_segments_free(pool, settled, NULL, CUCOREI_DROPPED);
    if (cucorei_atomic_load(&pool->heap->is_strict)) cucorei_heap_lower_threshold(pool);
    if (!tends) return;
    if (!is_due_now) {
        cucorei_stream_set_flags(stream, CUCOREI_ERRAND_ARENA);
    } else if (cucorei_visit_try(&visit, stream, is_pressing ? CUCOREI_PRESSING : CUCOREI_IF_SAFE,
                                 CUCOREI_ERRAND_ARENA)) {
        cucorei_hook_tend_arena(stream);
        cucorei_visit_end(&visit, CUCORE_OK);
    }
    cucorei_object_drop(stream);
}

CUCOREI_SHARED bool cucorei_hook_close_arena(cucore_stream *stream) {
    cucorei_arena *arena = cucorei_arena_of(stream);
    cucorei_arena_lock(arena);
    arena->is_closed = true;
    bool has_segments = cucorei_arena_has_segments(arena);
    cucorei_lock_release(&arena->lock);
    return has_segments;
}

CUCOREI_SHARED void cucorei_hook_orphan_arena(cucore_stream *stream) {
    cucorei_arena *arena = cucorei_arena_of(stream);
    cucorei_pool *pool = arena->pool;
    cucorei_atomic_store(&stream->attachments[CUCOREI_STREAM_ARENA], 0);
    cucorei_arena_lock(arena);
    arena->stream = NULL;
    cucorei_orphan_shed_and_unlock(arena);
    cucorei_object_drop(pool);
}
