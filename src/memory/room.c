#include "internal.h"

/* ---- Waiting for room under a budget or a max_size ----
 *
 * Room can come from any of the pool's pending frees, or from a release on another thread. The
 * driver cannot wait for the first of those, so the allocation polls. It goes on only while the
 * frees that are under way would be enough. Those are the pool's buffers in the deferred queue,
 * unless a capture holds them up, and whatever the released graphs in that queue hold. */

/* One allocation's searches of the deferred queue. */
typedef struct cucorei_room_search {
    const cucorei_pool *pool;
    /* Graphs with later tickets do not count, or other threads could keep it waiting for ever. */
    uint64_t horizon;
    size_t stuck_bytes; /* The pool's buffers whose leases cannot be ended from here. */
    size_t graph_bytes; /* What is held by the graphs that wait only for their launches. */
    /* The first stream after `lane` that objects wait to visit, which is held, and how many of the
     * pool's bytes those are. */
    uint64_t lane;
    cucore_stream *home;
    size_t home_bytes;
} cucorei_room_search;

static void cucorei_room_search_sees(cucorei_object *object, void *argument) {
    cucorei_room_search *search = (cucorei_room_search *)argument;
    cucorei_tracked *tracked = (cucorei_tracked *)object;
    bool is_graph = cucorei_object_keeps_holdings(object) &&
                    object->place.ticket <= search->horizon && cucorei_object_bytes(object);
    bool is_buffer = object->type == &cucorei_buffer_class &&
                     cucorei_mr_pool(cucorei_buffer_mr((cucore_buffer *)object)) == search->pool;
    if (!is_graph && !is_buffer) return;
    if (is_graph && cucorei_tracked_awaited_marker(tracked))
        search->graph_bytes += cucorei_object_bytes(object);
    if (is_buffer && tracked->lease_is_stuck) search->stuck_bytes += cucorei_object_bytes(object);
    if (!tracked->home || object->place.lane != cucorei_lane_behind(tracked->home)) return;
    if (!search->home && object->place.lane > search->lane) {
        search->home = tracked->home;
        search->lane = object->place.lane;
        cucorei_object_hold(search->home);
    }
    if (is_buffer && tracked->home == search->home)
        search->home_bytes += cucorei_object_bytes(object);
}

/* Runs what waits to visit a stream, even if that means waiting for room in its queue. The result
 * is false if the stream cannot be visited, as during a capture. */
static bool cucorei_room_attend(cucore_stream *home) {
    const void *outer = cucorei_me.attended;
    cucorei_visit visit;
    if (!cucorei_visit_try(&visit, home, CUCOREI_INSISTING, 0)) return false;
    cucorei_visit_end(&visit, CUCORE_OK);
    cucorei_me.attended = home;
    cucorei_collect_due(CUCOREI_AWAITS_THREADS);
    cucorei_me.attended = outer;
    return true;
}

/* Gives how many bytes fewer the pool would have in use if all frees that are under way came. If
 * its pending buffers are too few anyway, the search is only for graphs. */
static size_t cucorei_room_in_sight(const cucorei_pool *pool, bool only_for_graphs,
                                    uint64_t horizon) {
    cucorei_room_search search = {pool, horizon, 0, 0, 0, NULL, 0};
    size_t held_up = 0, in_flight = 0;
    do {
        search.stuck_bytes = 0;
        search.graph_bytes = 0;
        search.home = NULL;
        search.home_bytes = 0;
        in_flight =
            cucorei_queue_search(cucorei_room_search_sees, &search, only_for_graphs, horizon);
        if (search.home && !cucorei_room_attend(search.home)) held_up += search.home_bytes;
        cucorei_object_drop(search.home);
    } while (search.home);
    size_t pending = cucorei_atomic_load(&pool->accounts.pending);
    return cucorei_excess(pending, held_up + search.stuck_bytes) + search.graph_bytes + in_flight;
}

CUCOREI_SHARED size_t cucorei_pool_get_limit(const cucorei_pool *pool, cucorei_limit limit) {
    size_t bytes = limit == CUCOREI_BUDGET ? cucorei_atomic_load(&pool->budget) : pool->max_size;
    return bytes ? bytes : SIZE_MAX;
}

/* One allocation's wait. */
typedef struct cucorei_room_wait {
    cucorei_pool *pool;
    size_t size;
    cucorei_limit limit;
    uint64_t began;       /* The time at which the wait began. */
    uint64_t rests_until; /* It takes no precedence before this time. */
    uint64_t charges;     /* The pool's count of charges at the last search. */
    uint64_t horizon;     /* The queue's last ticket when the count of charges last changed. */
} cucorei_room_wait;

/* Gives by how many bytes the pool's use must fall. The limit is read each time, since another
 * thread may change a budget meanwhile. */
static size_t cucorei_room_lacking(const cucorei_room_wait *wait) {
    size_t limit = cucorei_pool_get_limit(wait->pool, wait->limit);
    return cucorei_excess(cucorei_budget_in_use(wait->pool) + wait->size, limit);
}

/* Takes precedence for as long as the wait has lasted, so that in the end one precedence outlasts
 * the slowest free. It then rests for as long again, since that free may depend on a thread that
 * yields. */
static void cucorei_room_take_precedence(cucorei_room_wait *wait) {
    uint64_t now = cucorei_os_time();
    if (now < wait->rests_until) return;
    uint64_t age = now - wait->began;
    size_t limit = cucorei_pool_get_limit(wait->pool, wait->limit);
    cucorei_precedence_take(wait->pool, cucorei_excess(limit, wait->size), now + age);
    wait->rests_until = now + 2 * age;
}

/* Deals with other threads having got memory since the last search. That may by now be in graphs
 * which they have released. They can starve this wait only if they keep adding to the queue. */
static void cucorei_room_note_overtaking(cucorei_room_wait *wait) {
    uint64_t charges = cucorei_atomic_load(&wait->pool->charges);
    if (charges == wait->charges) return;
    uint64_t ticket = cucorei_queue_last_ticket();
    if (ticket != wait->horizon) cucorei_room_take_precedence(wait);
    wait->charges = charges;
    wait->horizon = ticket;
}

static bool cucorei_room_poll(cucorei_room_wait *wait) {
    /* A search takes as long as the queue is, so it is not made in each round. It can miss a free
     * that is just being finished, so only several in a row end the wait. */
    enum { NANOSECONDS_BETWEEN_SEARCHES = 25000000, MOST_FRUITLESS = 4 };
    cucorei_pool *pool = wait->pool;
    uint64_t next_search = 0, fruitless_since = 0;
    for (unsigned fruitless = 0; fruitless < MOST_FRUITLESS;) {
        cucorei_hook_give_up_unlikely();
        /* A buffer stops being pending only after its free, so this is read first. */
        size_t pending = cucorei_atomic_load(&pool->accounts.pending);
        bool is_enough = pending >= cucorei_room_lacking(wait);
        /* On a device without pools, each free waits in the blocking lane. */
        cucorei_collect_due(!pool->handle && is_enough ? CUCOREI_MAY_BLOCK
                                                       : CUCOREI_AWAITS_THREADS);
        if (!cucorei_room_lacking(wait)) return true;
        if (!fruitless && cucorei_os_time() < next_search) {
            cucorei_os_nap();
            continue;
        }
        cucorei_room_note_overtaking(wait);
        size_t in_sight = cucorei_room_in_sight(pool, !is_enough, wait->horizon);
        fruitless = in_sight >= cucorei_room_lacking(wait) ? 0 : fruitless + 1;
        if (fruitless == 1) fruitless_since = cucorei_os_time();
        if (fruitless) cucorei_watch_await_leaving(fruitless_since);
        next_search = cucorei_os_time() + NANOSECONDS_BETWEEN_SEARCHES;
    }
    return !cucorei_room_lacking(wait);
}

CUCOREI_SHARED bool cucorei_pool_await_room(cucorei_pool *pool, size_t size, cucorei_limit limit) {
    cucorei_room_wait wait = {pool, size, limit, 0, 0, 0, 0};
    size_t bytes = cucorei_pool_get_limit(pool, limit);
    if (bytes == SIZE_MAX || !cucorei_room_lacking(&wait)) return true;
    if (size > bytes || !cucorei_collect_is_allowed()) return false;
    wait.began = cucorei_os_time();
    wait.charges = cucorei_atomic_load(&pool->charges);
    wait.horizon = cucorei_queue_last_ticket();
    bool has_room = cucorei_room_poll(&wait);
    if (!has_room) cucorei_precedence_end(pool);
    return has_room;
}
