#pragma once
#include "queue.c"

/* ---- Counting ----
 *
 * One word of each object has two counts. References are the program's: a constructor gives one,
 * cucore_retain adds one and cucore_release drops one. Holds are the library's, and every link from
 * one of its objects to another is a hold. The object is destroyed when the word reaches zero.
 *
 * Only this file touches the word. Once others can see the object, it changes only by an atomic
 * read-modify-write, and never again after it has been zero. That is what makes a weak list safe: a
 * look-up uses cucorei_object_try_hold under the list's lock, and the object's destroy step takes
 * it out of the list under the same lock.
 *
 * An object can be a part of another, as the built-in resource is of its context. Then it has no
 * counts of its own, and whatever is done to it counts on the whole. */

#define CUCOREI_REFERENCE UINT64_C(1)
#define CUCOREI_HOLD (UINT64_C(1) << 32)

static void cucorei_object_destroy(cucorei_object *object);
static void cucorei_object_destroy_now(cucorei_object *object);

/* Gives the object whose word counts for this one. It is NULL for NULL, and for the host resource.
 */
static CUCOREI_INLINE cucorei_object *cucorei_object_counter(const void *object) {
    return object ? ((const cucorei_object *)object)->counter : NULL;
}

/* Starts a new object off with one reference, or with one hold if it is hidden. */
static CUCOREI_INLINE void cucorei_counts_start(cucorei_object *object) {
    object->counts = object->hidden ? CUCOREI_HOLD : CUCOREI_REFERENCE;
    object->counter = object;
}

/* Makes a new object a part of another, whose destroy step must free the part's slot. */
static void cucorei_object_make_part(cucorei_object *part, cucorei_object *whole) {
    part->counter = whole;
}

/* Adds a hold to an object that the caller knows to be alive. NULL is fine. */
static CUCOREI_INLINE void cucorei_object_hold(void *held) {
    cucorei_object *object = cucorei_object_counter(held);
    if (!object) return;
    CUCOREI_ASSERT(object->type && cucorei_atomic_load(&object->counts) != 0);
    cucorei_atomic_add(&object->counts, CUCOREI_HOLD);
}

static bool cucorei_counts_add_unless_zero(cucorei_object *object, uint64_t amount) {
    for (;;) {
        uint64_t counts = cucorei_atomic_load(&object->counts);
        if (!counts) return false;
        if (cucorei_atomic_compare_swap(&object->counts, counts, counts + amount)) return true;
    }
}

/* Holds an object that was found in a weak list, unless it is already on its way out. */
static bool cucorei_object_try_hold(cucorei_object *object) {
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

/* Drops a hold. NULL is fine, and so is doing it under a lock or in a destroy step: the object is
 * then destroyed once that is over. */
static CUCOREI_INLINE void cucorei_object_drop(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_object_destroy(last);
}

/* Drops a hold in a destroy step whose next lines depend on the object having gone. This takes more
 * stack, so it is not for links that can form a chain. */
static void cucorei_object_drop_now(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_object_destroy_now(last);
}

/* Drops a hold on a thread where CUDA may be forbidden. The destruction is left to the queue. */
static void cucorei_object_drop_later(void *held) {
    cucorei_object *last = cucorei_counts_remove_hold(held);
    if (last) cucorei_queue_put(last, CUCOREI_UNFINISHED);
}

/* Turns the reference that a new object starts with into a hold, for the library's own use. */
static void cucorei_object_keep_private(void *created) {
    cucorei_object *object = (cucorei_object *)created;
    CUCOREI_ASSERT(cucorei_atomic_load(&object->counts) % CUCOREI_HOLD > 0);
    cucorei_atomic_add(&object->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

/* Does the same for an object that the program will never be lent, and so cannot leak. */
static void cucorei_object_hide(void *created) {
    ((cucorei_object *)created)->hidden = true;
    cucorei_object_keep_private(created);
}

/* Turns the caller's hold into a reference for the program. */
static void cucorei_object_hand_out(void *held) {
    cucorei_object *object = (cucorei_object *)held;
    CUCOREI_ASSERT(cucorei_atomic_load(&object->counts) >= CUCOREI_HOLD);
    cucorei_atomic_sub(&object->counts, CUCOREI_HOLD - CUCOREI_REFERENCE);
}

/* Destroys a new object that no one else has seen, and passes the reason on. */
static cucore_status cucorei_object_discard(void *created, cucore_status status) {
    cucorei_object *object = (cucorei_object *)created;
    uint64_t before = cucorei_atomic_swap(&object->counts, 0);
    CUCOREI_ASSERT(before == CUCOREI_REFERENCE || before == CUCOREI_HOLD);
    (void)before;
    cucorei_object_destroy(object);
    return status;
}

/* Gives the number of references that the program has. */
static unsigned cucorei_object_references(const cucorei_object *object) {
    return (unsigned)(cucorei_atomic_load(&object->counts) % CUCOREI_HOLD);
}

/* Whether nothing counts on the object any more, so that it only waits to be destroyed. */
static bool cucorei_object_is_dying(const cucorei_object *object) {
    return cucorei_atomic_load(&object->counts) == 0;
}

/* Whether the caller's reference or hold is the only one. The object must be in no weak list. */
static bool cucorei_object_is_unshared(const cucorei_object *object) {
    uint64_t counts = cucorei_atomic_load(&object->counts);
    return counts == CUCOREI_REFERENCE || counts == CUCOREI_HOLD;
}

static CUCOREI_COLD void cucorei_counts_complain(const cucorei_object *object, const char *function,
                                                 const char *mistake) {
    cucorei_me.function = function;
    cucorei_log_complain(CUCORE_LOG_ERROR, "%s \"%s\" %s; ignored", object->type->name,
                         object->label ? object->label : "", mistake);
}

/* Adds a reference for the program. */
static void cucorei_object_retain(cucorei_object *retained) {
    cucorei_object *object = retained->counter;
    if (object && !cucorei_counts_add_unless_zero(object, CUCOREI_REFERENCE))
        cucorei_counts_complain(object, "cucore_retain", "was retained after its last release");
}

/* Drops a reference of the program's, or one that the library got as the program would. */
static CUCOREI_INLINE void cucorei_object_release(cucorei_object *released) {
    cucorei_object *object = released->counter;
    if (!object) return;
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
