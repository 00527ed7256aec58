#include "internal.h"

/* ---- Running the deferred queue ----
 *
 * The library has no thread of its own, so its callers run what is due, in one of two ways.
 *
 * A quick call, such as an allocation, a release or a query, takes a look. It visits the lane that
 * its thread last added to, so that no thread adds faster than it takes out. It then visits a few
 * more, going on from where the last look stopped. However much is waiting, that takes a bounded
 * time.
 *
 * A call that waits anyway is a collector: it passes over all lanes until nothing that it answers
 * for moves any more. If it may wait for other threads, it lets each lane's flights end before it
 * looks there, and so it also sees to what they had taken. It does not wait for the user's code.
 * The sync of one stream or event passes over only so many lanes, or syncing each of N streams
 * would ask the driver N * N questions. */

/* A look goes no further than this. A step that ends as CUCOREI_UNFINISHED also ends the look. */
enum { CUCOREI_LANES_PER_LOOK = 16, CUCOREI_STEPS_PER_LOOK = 64, CUCOREI_LANES_PER_SYNC = 64 };

/* Callbacks can keep queueing new work, so the retry after out-of-memory waits for work only in its
 * first so many passes. */
enum { CUCOREI_WAITING_PASSES = 64 };

/* One look, or one collector's work. */
typedef struct cucorei_sweep {
    cucorei_collector *collector; /* It is NULL in a look. */
    uint64_t last_step;           /* The sweep ends when this thread's count of steps gets here. */
    uint64_t grace_ends;          /* It waits for callbacks until this time, if it is not 0. */
} cucorei_sweep;

/* Takes the first object of a lane for a sweep that does not wait for other threads. */
static cucorei_object *cucorei_sweep_take(cucorei_flight *flight, uint64_t lane,
                                          uint64_t *last_order) {
    cucorei_object *object = NULL;
    cucorei_global_lock_acquire(CUCOREI_RANK_QUEUE);
    if (!cucorei_queue_lane_is_wanted(lane, NULL))
        object = cucorei_flight_begin(flight, lane, last_order);
    cucorei_global_lock_release(CUCOREI_RANK_QUEUE);
    return object;
}

/* Takes the first object of a lane, once no other thread has one of that lane in hand. */
static cucorei_object *cucorei_sweep_take_in_turn(const cucorei_sweep *sweep,
                                                  cucorei_flight *flight, uint64_t lane,
                                                  uint64_t *last_order) {
    cucorei_collector *collector = sweep->collector;
    for (uint64_t attempt = 0;; attempt++) {
        bool in_grace = sweep->grace_ends && cucorei_os_time() < sweep->grace_ends;
        cucorei_global_lock_acquire(CUCOREI_RANK_QUEUE);
        bool waits = cucorei_queue_lane_has_flight(lane, collector, in_grace) ||
                     cucorei_queue_lane_is_wanted(lane, collector);
        collector->wants_lane = waits;
        collector->wanted_lane = lane;
        cucorei_object *object = waits ? NULL : cucorei_flight_begin(flight, lane, last_order);
        cucorei_global_lock_release(CUCOREI_RANK_QUEUE);
        if (!waits) return object;
        cucorei_thread_back_off(attempt);
    }
}

static bool cucorei_object_calls_user(const cucorei_object *object) {
    const cucore_ownership *record = &object->ownership;
    if (record->kind == CUCORE_MR_DEALLOCATES)
        return cucorei_hook_frees_by_callback(record->as.mr.mr);
    return record->kind == CUCORE_OWNER_REF && !object->holds_owner && record->as.owner.release;
}

/* Runs an object's step, unless this sweep must leave callbacks alone and the object has one. Such
 * objects go to a lane of their own, so that they hold up no others. Those in the blocking lane run
 * regardless, since cucore_collect never gets to them. */
static cucorei_verdict cucorei_sweep_run(cucorei_object *object) {
    bool is_blocking = cucorei_me.flight->lane == CUCOREI_BLOCKING_LANE;
    if (cucorei_me.only_queues && !is_blocking && cucorei_object_calls_user(object))
        return cucorei_defer_behind(object, &cucorei_globals.config);
    return cucorei_step_run(object);
}

/* Runs the step of this thread's flight, and ends that. It is false if the object has not moved. */
static bool cucorei_sweep_step(cucorei_sweep *sweep, cucorei_object *object) {
    const cucorei_flight *flight = cucorei_me.flight;
    cucorei_diversion diversion;
    cucorei_cascade_begin(&diversion);
    cucorei_verdict verdict = cucorei_sweep_run(object);
    bool unmoved =
        verdict == CUCOREI_LATER && object->place.lane == flight->lane &&
        (object->place.order == flight->order || object->place.order == CUCOREI_ORDER_OF_ARRIVAL);
    if (verdict != CUCOREI_DONE && !unmoved) cucorei_queue_put(object, verdict);
    if (verdict == CUCOREI_UNFINISHED && !sweep->collector) sweep->last_step = 0;
    cucorei_cascade_end(&diversion);
    cucorei_flight_end(unmoved ? object : NULL);
    return !unmoved;
}

/* Waits for the marker that a step asked for, if any, and says whether it has been reached. The
 * object is back in the queue by now, so no other thread has to share this wait. */
static bool cucorei_sweep_await(cucorei_object *marker) {
    cucorei_diversion diversion;
    if (!marker) return false;
    cucorei_diversion_begin(&diversion, "cucore_release");
    bool reached = cucorei_hook_wait_for_marker(marker);
    cucorei_diversion_end(&diversion);
    cucorei_object_drop(marker);
    return reached;
}

/* Runs a lane's steps in order, up to the first that must still wait. It is true if any moved. */
static bool cucorei_sweep_lane(cucorei_sweep *sweep, uint64_t lane) {
    bool in_turn = sweep->collector && cucorei_me.patience >= CUCOREI_AWAITS_THREADS;
    uint64_t last_order = 0;
    bool any_moved = false;
    cucorei_flight on_stack;
    cucorei_flight *flight = (cucorei_flight *)cucorei_cell_take(&on_stack);
    while (cucorei_me.steps < sweep->last_step) {
        cucorei_object *object = in_turn
                                     ? cucorei_sweep_take_in_turn(sweep, flight, lane, &last_order)
                                     : cucorei_sweep_take(flight, lane, &last_order);
        if (!object) break;
        bool moved = cucorei_sweep_step(sweep, object);
        bool waited = cucorei_sweep_await(flight->awaited);
        if (!moved && !waited) break;
        any_moved = true;
    }
    cucorei_cell_give_back(flight, &on_stack);
    return any_moved;
}

CUCOREI_SHARED bool cucorei_collect_is_allowed(void) {
    CUCOREI_ASSERT_NO_LOCKS();
    return !cucorei_me.callback_depth && !cucorei_me.only_queues && !cucorei_me.diversions;
}

static cucorei_sweep cucorei_sweep_for_look(void) {
    cucorei_sweep sweep = {NULL, cucorei_me.steps + CUCOREI_STEPS_PER_LOOK, 0};
    return sweep;
}

/* Visits the lanes of one stream, and then up to `most` of the others that wait for something. The
 * result says whether anything moved. */
static bool cucorei_sweep_some_lanes(cucorei_sweep *sweep, cucorei_stream_lanes own, int most) {
    cucorei_atomic *last_visited = &cucorei_globals.queue.last_visited;
    uint64_t lane = cucorei_atomic_load(last_visited);
    uint64_t first = CUCOREI_READY_LANE;
    bool moved = own.errands && cucorei_sweep_lane(sweep, own.errands);
    if (own.markers) moved |= cucorei_sweep_lane(sweep, own.markers);
    for (int i = 0; i < most && cucorei_me.steps < sweep->last_step; i++) {
        /* The search gives the blocking lane if it finds none, and then starts from the front. */
        cucorei_queue_find_lane(lane + 1, &lane);
        if (lane == CUCOREI_BLOCKING_LANE) cucorei_queue_find_lane(CUCOREI_READY_LANE + 1, &lane);
        if (lane == CUCOREI_BLOCKING_LANE || lane == first) break;
        if (i == 0) first = lane;
        cucorei_atomic_store(last_visited, lane);
        if (lane != own.markers && lane != own.errands) moved |= cucorei_sweep_lane(sweep, lane);
    }
    return moved;
}

/* The ready lane has steps of its own in each look, since running it asks the driver nothing. */
static void cucorei_look_at_ready_lane(void) {
    cucorei_sweep sweep = cucorei_sweep_for_look();
    while (cucorei_atomic_load(&cucorei_globals.queue.ready_count) &&
           cucorei_sweep_lane(&sweep, CUCOREI_READY_LANE))
        continue;
}

/* A look costs as much as several allocations. So while the same work stays pending, a busy thread
 * looks only now and then. One that has paused looks at once. */
static bool cucorei_look_is_due(void) {
    enum { EAGER_LOOKS = 16, CALLS_PER_LOOK = 128 };
    cucorei_me.fruitless++;
    if (cucorei_me.fruitless < EAGER_LOOKS) return true;
    uint64_t now = cucorei_os_time();
    bool due = now != cucorei_me.last_look || cucorei_me.fruitless % CALLS_PER_LOOK == 0;
    cucorei_me.last_look = now;
    return due;
}

static CUCOREI_NOINLINE void cucorei_look_at_queue(void) {
    if (cucorei_globals.config.manual_collect || !cucorei_collect_is_allowed()) return;
    if (cucorei_look_is_due()) {
        cucorei_sweep sweep = cucorei_sweep_for_look();
        cucorei_stream_lanes own = {cucorei_me.own_lane, 0};
        if (cucorei_sweep_some_lanes(&sweep, own, CUCOREI_LANES_PER_LOOK)) cucorei_me.fruitless = 0;
    }
    cucorei_look_at_ready_lane();
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_collect_in_passing(void) {
    if (CUCOREI_RARELY(cucorei_atomic_load(&cucorei_globals.queue.cheap_count)))
        cucorei_look_at_queue();
}

/* Whether a query or a sync has anything to run, and may run it. */
static bool cucorei_collect_is_called_for(void) {
    if (!cucorei_atomic_load(&cucorei_globals.queue.cheap_count)) return false;
    return !cucorei_globals.config.manual_collect && cucorei_collect_is_allowed();
}

CUCOREI_SHARED void cucorei_collect_after_query(cucorei_stream_lanes lanes) {
    if (!cucorei_collect_is_called_for()) return;
    cucorei_sweep sweep = cucorei_sweep_for_look();
    cucorei_sweep_some_lanes(&sweep, lanes, CUCOREI_LANES_PER_LOOK);
    cucorei_look_at_ready_lane();
    cucorei_me.fruitless = 0;
}

CUCOREI_SHARED bool cucorei_collect_lane(uint64_t lane, bool thorough) {
    if (!cucorei_collect_is_allowed()) return false;
    cucorei_sweep sweep = cucorei_sweep_for_look();
    if (thorough) sweep.last_step = UINT64_MAX;
    cucorei_me.only_queues = true;
    bool moved = cucorei_sweep_lane(&sweep, lane);
    /* What those steps dropped has gone to the ready lane. */
    while (moved && cucorei_atomic_load(&cucorei_globals.queue.ready_count))
        moved = cucorei_sweep_lane(&sweep, CUCOREI_READY_LANE);
    cucorei_me.only_queues = false;
    return cucorei_me.steps < sweep.last_step;
}

/* Runs the ready lane until nothing that the collector answers for is left there. */
static void cucorei_collect_ready_lane(cucorei_sweep *sweep) {
    do cucorei_sweep_lane(sweep, CUCOREI_READY_LANE);
    while (cucorei_atomic_swap(&sweep->collector->again, 0));
}

static void cucorei_collect_cheap_lanes(cucorei_sweep *sweep) {
    uint64_t lane = CUCOREI_READY_LANE;
    cucorei_collect_ready_lane(sweep);
    while (cucorei_queue_find_lane(lane + 1, &lane) && lane != CUCOREI_BLOCKING_LANE)
        cucorei_sweep_lane(sweep, lane);
}

/* Begins a collector's sweep. `on_stack` is room for the collector, as for cucorei_cell_take. */
static cucorei_sweep cucorei_collection_begin(cucorei_collector *on_stack) {
    cucorei_sweep sweep = {(cucorei_collector *)cucorei_cell_take(on_stack), UINT64_MAX, 0};
    cucorei_me.fruitless = 0;
    cucorei_collector_begin(sweep.collector);
    return sweep;
}

static void cucorei_collection_end(const cucorei_sweep *sweep, const cucorei_collector *on_stack) {
    cucorei_collector_end(sweep->collector);
    cucorei_cell_give_back(sweep->collector, on_stack);
}

CUCOREI_SHARED void cucorei_collect_after_sync(cucorei_stream_lanes lanes) {
    cucorei_collector on_stack;
    if (!cucorei_collect_is_called_for()) return;
    cucorei_sweep sweep = cucorei_collection_begin(&on_stack);
    cucorei_me.has_synced = true;
    do {
        cucorei_collect_ready_lane(&sweep);
        cucorei_sweep_some_lanes(&sweep, lanes, CUCOREI_LANES_PER_SYNC);
    } while (cucorei_atomic_swap(&sweep.collector->again, 0));
    cucorei_me.has_synced = false;
    cucorei_collection_end(&sweep, &on_stack);
}

CUCOREI_SHARED void cucorei_collect_all(cucorei_patience patience, bool callbacks) {
    cucorei_collector on_stack;
    unsigned passes = 0;
    if (!cucorei_collect_is_allowed()) return;
    if (patience < CUCOREI_AWAITS_THREADS &&
        (!callbacks || !cucorei_atomic_load(&cucorei_globals.queue.cheap_count)))
        return;
    cucorei_sweep sweep = cucorei_collection_begin(&on_stack);
    if (patience >= CUCOREI_WAITS_FOR_WORK)
        sweep.grace_ends = cucorei_os_time() + CUCOREI_CALLBACK_GRACE;
    cucorei_me.patience = patience;
    cucorei_me.only_queues = !callbacks;
    do {
        cucorei_collect_cheap_lanes(&sweep);
        if (patience >= CUCOREI_MAY_BLOCK) cucorei_sweep_lane(&sweep, CUCOREI_BLOCKING_LANE);
        passes++;
        if (patience == CUCOREI_WAITS_FOR_WORK && passes == CUCOREI_WAITING_PASSES)
            cucorei_me.patience = CUCOREI_MAY_BLOCK;
    } while (cucorei_atomic_swap(&sweep.collector->again, 0));
    cucorei_collection_end(&sweep, &on_stack);
    cucorei_me.only_queues = false;
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
}

CUCOREI_SHARED void cucorei_collect_due(cucorei_patience patience) {
    cucorei_collect_all(patience, !cucorei_globals.config.manual_collect);
}

CUCOREI_SHARED void cucorei_collect_before_creating(void) {
    cucorei_collect_due(cucorei_globals.config.never_stall ? CUCOREI_NEVER_WAITS
                                                           : CUCOREI_MAY_BLOCK);
}

CUDA_CORE_API void cucore_collect(void) {
    cucorei_collect_all(CUCOREI_WAITS_FOR_ROOM, true);
    if (cucorei_collect_is_allowed()) cucorei_hook_tend_heaps();
}
