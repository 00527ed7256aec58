/* User objects. A destructor runs with the lock dropped, so it is put off until the simulator's own
 * state is consistent again. */
#include "internal.h"

struct user_object {
    drv_user_object handle;
    size_t caller_references, holder_count;
    drv_host_function destructor;
    void *argument;
    struct user_object *next_unused;
};

static _Thread_local struct user_object *released_by_this_call;
static struct user_object *released_by_launches;

static void retire_if_unused(struct user_object *object, bool by_launch) {
    if (object->caller_references > 0 || object->holder_count > 0) return;
    struct user_object **list = by_launch ? &released_by_launches : &released_by_this_call;
    object->next_unused = *list;
    *list = object;
}

static void destroy_all(struct user_object **list, void (*run)(drv_host_function, void *)) {
    while (*list && !process.fatal_error) {
        struct user_object *object = *list;
        *list = object->next_unused;
        run(object->destructor, object->argument);
        handle_close(object->handle);
        free(object);
    }
}

void user_objects_destroy_released(void) {
    destroy_all(&released_by_this_call, callback_run_here);
}

void user_objects_destroy_finished(void) {
    destroy_all(&released_by_launches, callback_run_on_driver_thread);
}

static void hold(struct holds *holds, struct user_object *object) {
    holds->objects = grow_array(holds->objects, holds->count, sizeof *holds->objects);
    holds->objects[holds->count++] = object;
    object->holder_count++;
}

static int give_up_references(struct user_object *object, unsigned count) {
    if (count > object->caller_references)
        return violation(DRV_ERROR_INVALID_VALUE, "the caller does not own %u reference(s)", count);
    object->caller_references -= count;
    return DRV_SUCCESS;
}

int holds_add(struct holds *holds, drv_user_object handle, unsigned count, bool move) {
    struct user_object *object = handle_find(handle, HANDLE_USER_OBJECT);
    if (!object || count == 0) return DRV_ERROR_INVALID_VALUE;
    if (object->caller_references == 0 && object->holder_count == 0)
        return violation(DRV_ERROR_INVALID_VALUE, "the user object is being destroyed");
    if (move) TRY(give_up_references(object, count));
    hold(holds, object);
    return DRV_SUCCESS;
}

struct holds holds_copy(const struct holds *holds) {
    struct holds copy = {0};
    for (size_t i = 0; i < holds->count; i++) hold(&copy, holds->objects[i]);
    return copy;
}

void holds_drop(struct holds *holds, bool by_launch) {
    for (size_t i = 0; i < holds->count; i++) {
        holds->objects[i]->holder_count--;
        retire_if_unused(holds->objects[i], by_launch);
    }
    free(holds->objects);
    *holds = (struct holds){0};
}

int sim_cuUserObjectCreate(drv_user_object *handle, void *argument, drv_host_function destructor,
                           unsigned count, unsigned flags) {
    if (!destructor || count == 0 || flags != DRV_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return DRV_ERROR_INVALID_VALUE;
    struct user_object *object = new_zeroed(sizeof *object);
    object->caller_references = count;
    object->destructor = destructor;
    object->argument = argument;
    *handle = object->handle = handle_open(HANDLE_USER_OBJECT, object, NULL);
    return DRV_SUCCESS;
}

int sim_cuUserObjectRelease(drv_user_object handle, unsigned count) {
    struct user_object *object = handle_find(handle, HANDLE_USER_OBJECT);
    if (!object || count == 0) return DRV_ERROR_INVALID_VALUE;
    TRY(give_up_references(object, count));
    retire_if_unused(object, false);
    return DRV_SUCCESS;
}
