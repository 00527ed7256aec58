#include "internal.h"

/* ---- Counting ----
 *
 * One word of each object has two counts. References are the program's: a constructor gives one,
 * cucore_retain adds one and cucore_release drops one. Holds are the library's, and every link from
 * one of its objects to another is a hold. The object is destroyed when the word reaches zero.
 *
 * Only this file touches the word. Once others can see the object, it changes only by an atomic
 * read-modify-write, and never again after it has been zero.
 *
 * A weak list is one that does not hold its members, and the rule above makes it safe. A look-up
 * uses cucorei_object_try_hold under the list's lock, and the object's destroy step takes it out of
 * the list under the same lock.
 *
 * An object can be a part of another, as the built-in resource is of its context. Then it has no
 * counts of its own, and whatever is done to it counts on the whole. */

#define CUCOREI_REFERENCE UINT64_C(1)
#define CUCOREI_HOLD (UINT64_C(1) << 32)

CUCOREI_SHARED CUCOREI_INLINE cucorei_object *cucorei_object_counter(const void *object) {
    return object ? ((const cucorei_object *)object)->counter : NULL;
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_counts_start(cucorei_object *object) {
    object->counts = object->hidden ? CUCOREI_HOLD : CUCOREI_REFERENCE;
    object->counter = object;
}

CUCOREI_SHARED void cucorei_counts_start_immortal(cucorei_object *object) {
    object->counts = CUCOREI_HOLD;
    object->counter = NULL;
}

CUCOREI_SHARED void cucorei_object_make_part(cucorei_object *part, cucorei_object *whole) {
    part->counter = whole;
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_object_hold(void *held) {
    cucorei_object *object = cucorei_object_counter(held);
    if (!object) return;
    CUCOREI_ASSERT(object->type && cucorei_atomic_load(&object->counts) != 0);
    cucorei_atomic_add(&object->counts, CUCOREI_HOLD);
}

CUCOREI_SHARED void cucorei_object_hold_times(cucorei_object *object, size_t times) {
    cucorei_atomic_add(&object->counter->counts, times * CUCOREI_HOLD);
}

static bool cucorei_counts_add_unless_zero(cucorei_object *object, uint64_t amount) {
    for (;;) {
        uint64_t counts = cucorei_atomic_load(&object->counts);
        if (!counts) return false;
        if (cucorei_atomic_compare_swap(&object->counts, counts, counts + amount)) return true;
    }
}

CUCOREI_SHARED bool cucorei_object_try_hold(cucorei_object *object) {
    CUCOREI_ASSERT(cucorei_me.locks > 0);
    return cucorei_counts_add_unless_zero(object, CUCOREI_HOLD);
}

/* Takes a hold off, and gives the object if that was the last that counted on it. */
static CUCOREI_INLINE cucorei_object *cucorei_counts_remove_hold(void *held) {
    cucorei_object *object = cucorei_object_counter(held);
    if (!object) return NULL;
    uint64_t before = cucorei_atomic_sub(&object->counts, CUCOREI_HOLD);
    CUCOREI_ASSERT(before >= CUCOREI_HOLD);
    return before == CUCOREI_HOLD ? object : NULL;
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_object_drop(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_object_destroy(last);
}

CUCOREI_SHARED void cucorei_object_drop_times(cucorei_object *object, size_t times) {
    if (!object || !times) return;
    if (times > 1) cucorei_atomic_sub(&object->counter->counts, (times - 1) * CUCOREI_HOLD);
    cucorei_object_drop(object);
}

CUCOREI_SHARED void cucorei_object_drop_now(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_object_destroy_now(last);
}

CUCOREI_SHARED void cucorei_object_drop_later(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_queue_put(last, CUCOREI_UNFINISHED);
}

CUCOREI_SHARED void cucorei_object_keep_private(void *created) {
    cucorei_object *object = (cucorei_object *)created;
    CUCOREI_ASSERT(cucorei_atomic_load(&object->counts) % CUCOREI_HOLD > 0);
    cucorei_atomic_add(&object->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

CUCOREI_SHARED void cucorei_object_hide(void *created) {
    /* A list of memory may have found the object already. */
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    ((cucorei_object *)created)->hidden = true;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    cucorei_object_keep_private(created);
}

CUCOREI_SHARED void cucorei_object_hand_out(void *held) {
    cucorei_object *object = (cucorei_object *)held;
    CUCOREI_ASSERT(cucorei_atomic_load(&object->counts) >= CUCOREI_HOLD);
    cucorei_atomic_sub(&object->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

CUCOREI_SHARED cucore_status cucorei_object_discard(void *created, cucore_status status) {
    cucorei_object *object = (cucorei_object *)created;
    uint64_t before = cucorei_atomic_swap(&object->counts, 0);
    CUCOREI_ASSERT(before == CUCOREI_REFERENCE || before == CUCOREI_HOLD);
    (void)before;
    cucorei_object_destroy(object);
    return status;
}

CUCOREI_SHARED unsigned cucorei_object_references(const cucorei_object *object) {
    return (unsigned)(cucorei_atomic_load(&object->counts) % CUCOREI_HOLD);
}

CUCOREI_SHARED bool cucorei_object_has_only_holds(const cucorei_object *object, uint64_t most) {
    uint64_t counts = cucorei_atomic_load(&object->counts);
    return counts % CUCOREI_HOLD == 0 && counts / CUCOREI_HOLD <= most;
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_object_is_dying(const cucorei_object *object) {
    return cucorei_atomic_load(&object->counts) == 0;
}

CUCOREI_SHARED bool cucorei_object_is_unshared(const cucorei_object *object) {
    uint64_t counts = cucorei_atomic_load(&object->counts);
    return counts == CUCOREI_REFERENCE || counts == CUCOREI_HOLD;
}

static CUCOREI_COLD void cucorei_counts_complain(const cucorei_object *object, const char *function,
                                                 const char *mistake) {
    cucorei_me.function = function;
    cucorei_log_complain(CUCORE_LOG_ERROR, "%s \"%s\" %s; ignored", object->type->name,
                         object->label ? object->label : "", mistake);
}

CUCOREI_SHARED void cucorei_object_retain(cucorei_object *retained) {
    cucorei_object *object = retained->counter;
    if (object && !cucorei_counts_add_unless_zero(object, CUCOREI_REFERENCE))
        cucorei_counts_complain(object, "cucore_retain", "was retained after its last release");
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_object_release(cucorei_object *released) {
    cucorei_object *object = released->counter;
    if (!object) return;
    if (CUCOREI_RARELY(cucorei_watch_is_open())) cucorei_hook_keep_for_captures(object);
    /* If its class wants to hear of this, the reference becomes a hold until it has been told. */
    uint64_t hold = object->type->abandon ? CUCOREI_HOLD : 0;
    uint64_t before = 0;
    do {
        before = cucorei_atomic_load(&object->counts);
        if (CUCOREI_RARELY(before % CUCOREI_HOLD == 0)) {
            cucorei_counts_complain(object, "cucore_release",
                                    "was released more often than it was retained");
            return;
        }
    } while (
        !cucorei_atomic_compare_swap(&object->counts, before, before - CUCOREI_REFERENCE + hold));

    if (CUCOREI_RARELY(hold)) {
        if (before % CUCOREI_HOLD == 1) object->type->abandon(object);
        cucorei_object_drop(object);
    } else if (before == CUCOREI_REFERENCE) {
        cucorei_object_destroy(object);
    }
}
