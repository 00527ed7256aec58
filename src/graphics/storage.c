#include "internal.h"

/* ---- Storage: the memory behind an array, or behind a buffer of external memory ----
 *
 * Work on an array, on any of its levels, or on a texture or surface over it, uses its storage. The
 * storage's ownership record says what happens once that work has finished. If it is owned, the
 * handle is destroyed. If it is a mapped image of a graphics API, the record's resource unmaps it.
 */

static void cucorei_storage_notify(const cucorei_storage *storage, cucorei_notice_kind kind) {
    if (cucorei_is_observed()) cucorei_notify(kind, NULL, storage->context->state, &storage->bytes);
}

CUCOREI_SHARED void cucorei_storage_enlist(cucorei_storage *storage, cucorei_object *array) {
    cucorei_storage_notify(storage, CUCOREI_TAKES_MEMORY);
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    storage->array = array;
    storage->link = &cucorei_globals.array_storage;
    storage->next = *storage->link;
    if (storage->next) storage->next->link = &storage->next;
    *storage->link = storage;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
}

/* Takes storage out of the list, if it is there. */
static void cucorei_storage_unlist(const cucorei_storage *storage) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    bool is_listed = storage->link != NULL;
    if (is_listed) *storage->link = storage->next;
    if (storage->next) storage->next->link = storage->link;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    if (is_listed) cucorei_storage_notify(storage, CUCOREI_FREES_MEMORY);
}

CUCOREI_SHARED void cucorei_storage_forget_array(cucorei_storage *storage, cucorei_object *array) {
    char *label = array->label;
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    bool is_first_array = storage->array == array;
    if (is_first_array) {
        storage->tracked.object.label = label;
        storage->array = NULL;
    }
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    if (!is_first_array || !label) return;
    /* Only the observer still needs the array's label, to name it if it is used again. */
    array->label = cucorei_is_observed() ? cucorei_alloc_copy(label, strlen(label)) : NULL;
}

/* Destroys the handle of owned storage. Each of these driver calls waits for unrelated kernels. */
static cucore_status cucorei_storage_free(const cucorei_storage *storage) {
    CUCOREI_ASSERT_NO_LOCKS();
    CUCOREI_ASSERT_CURRENT(storage->context->state->handle);
    /* NVIDIA does not say that a texture may be destroyed after its array. */
    cucorei_scrap_destroy_all(storage->context->state);
    if (storage->kind == CUCOREI_PLAIN_ARRAY)
        return CUCOREI_CU(ArrayDestroy, ((cucorei_CUarray)storage->handle));
    if (storage->kind == CUCOREI_MIPMAPPED_ARRAY)
        return CUCOREI_CU(MipmappedArrayDestroy, ((cucorei_CUmipmappedArray)storage->handle));
    return CUCOREI_CU(MemFree, (cucorei_to_deviceptr(storage->handle)));
}

/* Does the destroy step of storage that is not a mapping: once its work has finished, the handle is
 * destroyed if it is owned. */
static cucorei_verdict cucorei_storage_destroy_handle(cucorei_storage *storage) {
    cucorei_object *object = &storage->tracked.object;
    cucorei_scope scope;
    cucorei_verdict verdict = cucorei_tracked_outlive_uses(&storage->tracked);
    if (verdict != CUCOREI_DONE || object->ownership.kind != CUCORE_OWNED) return verdict;
    verdict = cucorei_step_enter_blocking_scope(object, storage->context->state->handle, &scope);
    if (verdict == CUCOREI_DONE) cucorei_scope_leave(&scope, cucorei_storage_free(storage));
    return verdict;
}

CUCOREI_SHARED cucorei_verdict cucorei_storage_destroy(cucorei_object *object) {
    const cucorei_block no_address = {NULL, 0, NULL};
    cucorei_storage *storage = (cucorei_storage *)object;
    cucore_mr *mr = NULL;
    if (object->ownership.kind == CUCORE_MR_DEALLOCATES) mr = object->ownership.as.mr.mr;
    cucorei_verdict verdict =
        mr ? cucorei_mr_free(&storage->tracked, mr, no_address, storage->context)
           : cucorei_storage_destroy_handle(storage);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_storage_unlist(storage);
    cucorei_object_drop(mr);
    cucorei_tracked_finish(&storage->tracked);
    return CUCOREI_DONE;
}

CUCOREI_SHARED size_t cucorei_storage_bytes(const cucorei_object *object) {
    return ((const cucorei_storage *)object)->bytes;
}

CUCOREI_SHARED cucorei_storage *cucorei_storage_create(cucore_context *context, void *within) {
    cucorei_storage *storage = CUCOREI_NEW(cucorei_storage, cucorei_storage_class,
                                           within ? within : (void *)context, NULL);
    if (storage) storage->context = context;
    return storage;
}

CUCOREI_SHARED void cucorei_storage_own(cucorei_storage *storage, cucorei_storage_kind kind,
                                        void *handle) {
    storage->kind = kind;
    storage->handle = handle;
    cucorei_object_adopt(storage, cucore_owned());
}

CUCOREI_SHARED cucorei_tracked *cucorei_storage_tracked(cucorei_storage *storage) {
    return storage->tracked.object.ownership.kind == CUCORE_BORROWED ? NULL : &storage->tracked;
}
