#pragma once
#include "callback.c"
#include "queue.c"

/* ---- Destroying objects, now or later ---- */

#define CUCOREI_REFERENCE UINT64_C(1)    /* in counts: one of the program's */
#define CUCOREI_HOLD (UINT64_C(1) << 32) /* in counts: one of the library's */

static void cucorei_destroy(cucorei_object *object);

static inline void cucorei_hold(void *held) {
    cucorei_object *object = held ? ((cucorei_object *)held)->counter : NULL;
    if (object) cucorei_fetch_add(&object->counts, CUCOREI_HOLD);
}

/* For weak lists: holds the object unless it is already on its way out. */
static bool cucorei_try_hold(cucorei_object *object) {
    for (uint64_t counts; (counts = cucorei_load(&object->counts)) != 0;)
        if (cucorei_replace(&object->counts, counts, counts + CUCOREI_HOLD)) return true;
    return false;
}

static inline void cucorei_drop(void *held) {
    cucorei_object *object = held ? ((cucorei_object *)held)->counter : NULL;
    if (object && cucorei_fetch_sub(&object->counts, CUCOREI_HOLD) == CUCOREI_HOLD)
        cucorei_destroy(object);
}

static void cucorei_drop_later(void *held) {
    bool outer = cucorei_me.only_queues;
    cucorei_me.only_queues = true;
    cucorei_drop(held);
    cucorei_me.only_queues = outer;
}

/* Happens after the destroy step, unless that has more to drop afterwards and calls it itself. */
static inline void cucorei_release_owner(cucorei_object *object) {
    if (object->ownership.kind != CUCORE_OWNER_REF) return;
    object->ownership.kind = CUCORE_BORROWED;
    cucorei_call_back(object->ownership.as.owner.release, object->ownership.as.owner.object);
}

static CUCOREI_HOT void cucorei_finish(cucorei_object *object) {
    cucorei_object *parent = object->parent;
    cucorei_release_owner(object);
    cucorei_free_slot(object);
    cucorei_drop(parent);
}

/* With the driver gone, what needs it stays where it is. An owner that is one of our own objects is
 * still let go, or the leak report would blame the program for that reference. */
static CUCOREI_COLD cucorei_verdict cucorei_leave_behind(cucorei_object *object) {
    if (object->ownership.kind == CUCORE_OWNER_REF &&
        object->ownership.as.owner.release == cucore_release)
        cucorei_release_owner(object);
    return CUCOREI_DONE;
}

/* Runs the destroy step once. */
static CUCOREI_HOT cucorei_verdict cucorei_step(cucorei_object *object) {
    if (!object->host_only && cucorei_load(&cucorei_driver_gone))
        return cucorei_leave_behind(object);
    cucorei_diversion diversion;
    cucorei_divert_errors(&diversion, "cucore_release");
    cucorei_verdict verdict = object->type->destroy(object);
    if (verdict == CUCOREI_DONE) cucorei_finish(object);
    cucorei_end_diversion(&diversion);
    return verdict;
}

static inline void cucorei_requeue(cucorei_object *object, cucorei_verdict verdict) {
    if (verdict == CUCOREI_LATER)
        cucorei_enqueue(object);
    else if (verdict == CUCOREI_BLOCKING)
        cucorei_enqueue_blocking(object);
}

static CUCOREI_APART CUCOREI_QUICK void cucorei_destroy(cucorei_object *object) {
    cucorei_requeue(object, cucorei_me.only_queues ? cucorei_later(object, CUCOREI_READY_LANE, 0)
                                                   : cucorei_step(object));
}

/* Destroys a lane's objects in order, up to the first that still waits there. True if any moved. */
static bool cucorei_collect_lane(cucorei_object *heap) {
    uint64_t lane = heap->lane;
    bool moved = false;
    while (heap) {
        cucorei_object *first = heap;
        heap = cucorei_without_root(first);
        cucorei_verdict verdict = cucorei_step(first);
        if (verdict == CUCOREI_LATER && first->lane == lane) {
            heap = cucorei_meld(first, heap);
            if (heap != first) continue; /* it now waits for something later than the others */
            cucorei_enqueue(heap);
            break;
        }
        cucorei_requeue(first, verdict);
        moved = true;
    }
    return moved;
}

static bool cucorei_collect_bucket(unsigned bucket) {
    bool moved = false;
    if (!(cucorei_load(&cucorei_queue.occupied) >> bucket & 1)) return false;
    for (cucorei_object *lane = cucorei_take_lanes(bucket), *next; lane; lane = next) {
        next = lane->next;
        moved |= cucorei_collect_lane(lane);
    }
    return moved;
}

/* Looks at up to `limit` occupied buckets, going on from where this thread last stopped. */
static bool cucorei_collect_buckets(unsigned limit) {
    uint64_t left = cucorei_load(&cucorei_queue.occupied);
    bool moved = false;
    for (; left && limit; limit--) {
        uint64_t ahead = left & (UINT64_MAX << cucorei_me.next_bucket);
        unsigned bucket = cucorei_lowest_bit(ahead ? ahead : left);
        left &= ~(UINT64_C(1) << bucket);
        cucorei_me.next_bucket = (bucket + 1) % CUCOREI_LANE_BUCKETS;
        moved |= cucorei_collect_bucket(bucket);
    }
    return moved;
}

/* Deferred work runs in the outermost call only: a callback may hold its owner's locks. */
static bool cucorei_is_outermost(void) {
    return !cucorei_me.callback_depth && !cucorei_me.only_queues && !cucorei_me.diverted;
}

/* A look costs several allocations. While the same work stays pending, a busy thread looks only now
 * and then; one that has paused looks at once. */
static bool cucorei_is_time_to_look(void) {
    enum { EAGER_LOOKS = 16, CALLS_PER_LOOK = 128 };
    if (++cucorei_me.fruitless < EAGER_LOOKS) return true;
    uint64_t now = cucorei_tick();
    bool due = now != cucorei_me.last_look || cucorei_me.fruitless % CALLS_PER_LOOK == 0;
    cucorei_me.last_look = now;
    return due;
}

static CUCOREI_APART void cucorei_look_at_queue(void) {
    if (cucorei_config.manual_collect || !cucorei_is_outermost()) return;
    if (cucorei_is_time_to_look() && cucorei_collect_buckets(8)) cucorei_me.fruitless = 0;
    while (cucorei_collect_bucket(cucorei_lane_bucket(CUCOREI_READY_LANE))) continue;
}

/* What allocation, import and release do in passing: a bounded look at the cheap queue. */
static inline void cucorei_collect_some(void) {
    if (cucorei_load(&cucorei_queue.occupied)) cucorei_look_at_queue();
}

static bool cucorei_collect_blocking(bool callbacks) {
    bool moved = false;
    cucorei_me.only_queues = !callbacks; /* what these objects held then waits its turn */
    for (cucorei_object *object; (object = cucorei_take_blocking()) != NULL; moved = true)
        cucorei_requeue(object, cucorei_step(object));
    cucorei_me.only_queues = false;
    return moved;
}

/* Empties the queues as far as patience allows. Without callbacks, only the blocking one. */
static void cucorei_collect_all(cucorei_patience patience, bool callbacks) {
    if (!cucorei_is_outermost()) return;
    cucorei_me.fruitless = 0;
    cucorei_me.patience = patience;
    for (bool moved = true; moved;) {
        moved = callbacks && cucorei_collect_buckets(CUCOREI_LANE_BUCKETS);
        if (patience != CUCOREI_NEVER_WAITS) moved |= cucorei_collect_blocking(callbacks);
    }
    cucorei_me.patience = CUCOREI_NEVER_WAITS;
}

/* What calls that wait anyway do in passing. */
static void cucorei_catch_up(cucorei_patience patience) {
    cucorei_collect_all(patience, !cucorei_config.manual_collect);
}

CUDA_CORE_API void cucore_collect(void) {
    cucorei_collect_all(CUCOREI_NEVER_WAITS, true);
}
