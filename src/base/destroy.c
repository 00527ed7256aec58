#include "internal.h"

/* ---- Destroying objects ----
 *
 * When the last count of an object goes, its class's destroy step runs. If that is done, the owner
 * is released, the slot is freed and the parent is dropped. If not, the object goes to the deferred
 * queue.
 *
 * A step drops what its object held, which may destroy further objects. Those are not destroyed by
 * recursion. They join this thread's cascade, a list that the outermost call works through before
 * it returns, so a chain of any length takes the same stack. An object whose last count goes under
 * a lock joins the cascade too, and is destroyed after the last unlock. */

CUCOREI_SHARED inline void cucorei_object_release_owner(cucorei_object *object) {
    cucore_ownership *record = &object->ownership;
    if (record->kind != CUCORE_OWNER_REF) return;
    record->kind = CUCORE_BORROWED;
    if (object->holds_owner)
        cucorei_object_drop(record->as.owner.object);
    else
        cucorei_callback_run(record->as.owner.release, record->as.owner.object);
}

/* Once the driver has gone, an object that needs it stays where it is. An owner that is one of our
 * own objects is still let go, or the leak report would blame the program for it. */
static CUCOREI_COLD void cucorei_object_leave_behind(cucorei_object *object) {
    if (object->ownership.kind == CUCORE_OWNER_REF &&
        object->ownership.as.owner.release == cucore_release)
        cucorei_object_release_owner(object);
}

CUCOREI_SHARED CUCOREI_INLINE cucorei_verdict cucorei_step_run(cucorei_object *object) {
    CUCOREI_ASSERT_NO_LOCKS();
    CUCOREI_ASSERT(cucorei_me.cascade.running && cucorei_object_is_dying(object));
    cucorei_me.steps++;
    if (CUCOREI_RARELY(!object->host_only && cucorei_driver_is_gone())) {
        cucorei_object_leave_behind(object);
        return CUCOREI_DONE;
    }
    cucorei_verdict verdict = object->type->destroy(object);
    if (CUCOREI_RARELY(verdict != CUCOREI_DONE)) return verdict;
    cucorei_object *parent = object->parent;
    cucorei_object_release_owner(object);
    cucorei_slot_free(object);
    cucorei_object_drop(parent);
    return CUCOREI_DONE;
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_cascade_begin(cucorei_diversion *diversion) {
    CUCOREI_ASSERT(!cucorei_me.cascade.running);
    cucorei_me.cascade.running = true;
    cucorei_me.cascade.entries_dropped = 0;
    cucorei_diversion_begin(diversion, "cucore_release");
}

static CUCOREI_NOINLINE void cucorei_cascade_drain(void) {
    while (cucorei_me.cascade.first) {
        cucorei_object *object = cucorei_me.cascade.first;
        cucorei_me.cascade.first = object->next;
        cucorei_verdict verdict = cucorei_step_run(object);
        if (verdict != CUCOREI_DONE) cucorei_queue_put(object, verdict);
    }
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_cascade_end(const cucorei_diversion *diversion) {
    if (cucorei_me.cascade.first) cucorei_cascade_drain();
    cucorei_me.cascade.running = false;
    cucorei_diversion_end(diversion);
}

CUCOREI_SHARED void cucorei_cascade_resume(void) {
    cucorei_diversion diversion;
    if (cucorei_me.cascade.running) return;
    cucorei_cascade_begin(&diversion);
    cucorei_cascade_end(&diversion);
}

static CUCOREI_NOINLINE void cucorei_object_destroy_later(cucorei_object *object) {
    cucorei_cascade *cascade = &cucorei_me.cascade;
    if (cucorei_me.only_queues) {
        cucorei_queue_put(object, CUCOREI_UNFINISHED);
        return;
    }
    object->next = NULL;
    if (cascade->first)
        cascade->last->next = object;
    else
        cascade->first = object;
    cascade->last = object;
    if (!cascade->running) cucorei_me.put_off_by_lock = true;
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_object_destroy(cucorei_object *object) {
    cucorei_diversion diversion;
    if (CUCOREI_RARELY(cucorei_me.locks || cucorei_me.cascade.running || cucorei_me.only_queues)) {
        cucorei_object_destroy_later(object);
        return;
    }
    cucorei_cascade_begin(&diversion);
    cucorei_verdict verdict = cucorei_step_run(object);
    if (CUCOREI_RARELY(verdict != CUCOREI_DONE)) cucorei_queue_put(object, verdict);
    cucorei_cascade_end(&diversion);
}

CUCOREI_SHARED void cucorei_object_destroy_now(cucorei_object *object) {
    cucorei_cascade outer = cucorei_me.cascade;
    memset(&cucorei_me.cascade, 0, sizeof cucorei_me.cascade);
    cucorei_object_destroy(object);
    cucorei_me.cascade = outer;
}

CUCOREI_SHARED bool cucorei_status_is_worth_retrying(cucore_status status) {
    return status != CUCORE_OK && status != CUCORE_ERROR_DEVICE_LOST &&
           status != CUCORE_ERROR_NO_DRIVER;
}

CUCOREI_SHARED cucorei_verdict cucorei_step_judge(cucorei_object *object, cucore_status status) {
    enum { MOST_RETRIES = 3 };
    if (!cucorei_status_is_worth_retrying(status) || object->failed_attempts == MOST_RETRIES)
        return CUCOREI_DONE;
    object->failed_attempts++;
    return CUCOREI_UNFINISHED;
}
