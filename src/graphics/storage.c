#pragma once
#include "../memory/home.c"
#include "../memory/wrap.c"

/* ---- Storage: the memory behind an array, or behind a buffer of external memory ----
 *
 * Work on an array, on any of its levels, or on a texture or surface over it, uses its storage. The
 * storage's ownership record says what happens once that work has finished. If it is owned, the
 * handle is destroyed. If it is a mapped image of a graphics API, the record's resource unmaps it.
 */

typedef enum cucorei_storage_kind {
    CUCOREI_PLAIN_ARRAY,
    CUCOREI_MIPMAPPED_ARRAY,
    CUCOREI_MAPPED_RANGE /* A range of external memory. */
} cucorei_storage_kind;

typedef struct cucorei_storage {
    cucorei_tracked tracked; /* The parent is its context, or something that holds that. */
    const cucore_context *context;
    cucorei_storage_kind kind; /* This and the handle are set if it is owned. */
    void *handle;
    bool read_only;
} cucorei_storage;

/* All of these calls wait for unrelated kernels. */
static cucore_status cucorei_storage_free(const cucorei_storage *storage) {
    if (storage->kind == CUCOREI_PLAIN_ARRAY)
        return CUCOREI_CU(ArrayDestroy, ((cucorei_CUarray)storage->handle));
    if (storage->kind == CUCOREI_MIPMAPPED_ARRAY)
        return CUCOREI_CU(MipmappedArrayDestroy, ((cucorei_CUmipmappedArray)storage->handle));
    return CUCOREI_CU(MemFree, (cucorei_to_deviceptr(storage->handle)));
}

static cucorei_verdict cucorei_storage_destroy_handle(cucorei_storage *storage) {
    cucorei_object *object = &storage->tracked.object;
    cucorei_scope scope;
    cucorei_verdict verdict = cucorei_tracked_outlive_uses(&storage->tracked);
    if (verdict != CUCOREI_DONE || object->ownership.kind != CUCORE_OWNED) return verdict;
    verdict = cucorei_step_enter_blocking_scope(object, storage->context->state->handle, &scope);
    if (verdict == CUCOREI_DONE) cucorei_scope_leave(&scope, cucorei_storage_free(storage));
    return verdict;
}

static cucorei_verdict cucorei_storage_destroy(cucorei_object *object) {
    const cucorei_block no_address = {NULL, 0};
    cucorei_storage *storage = (cucorei_storage *)object;
    cucore_mr *mr =
        object->ownership.kind == CUCORE_MR_DEALLOCATES ? object->ownership.as.mr.mr : NULL;
    cucorei_verdict verdict =
        mr ? cucorei_mr_free(&storage->tracked, mr, no_address, storage->context)
           : cucorei_storage_destroy_handle(storage);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_object_drop(mr);
    cucorei_tracked_finish(&storage->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_storage_class = {"storage", cucorei_storage_destroy, NULL,
                                                    CUCOREI_INTERNAL | CUCOREI_TRACKED};

/* Gives held storage that is borrowed so far, or NULL with the error set. It holds `within`, which
 * must hold the context, or the context itself if that is NULL. */
static cucorei_storage *cucorei_storage_create(cucore_context *context, void *within) {
    cucorei_storage *storage = CUCOREI_NEW(cucorei_storage, cucorei_storage_class,
                                           within ? within : (void *)context, NULL);
    if (storage) storage->context = context;
    return storage;
}

/* From here on, the storage destroys this handle. */
static void cucorei_storage_own(cucorei_storage *storage, cucorei_storage_kind kind, void *handle) {
    storage->kind = kind;
    storage->handle = handle;
    cucorei_object_adopt(storage, cucore_owned());
}

/* Gives what work on the storage must be noted on. If it is borrowed, nothing has to outlive that.
 */
static cucorei_tracked *cucorei_storage_tracked(cucorei_storage *storage) {
    return storage->tracked.object.ownership.kind == CUCORE_BORROWED ? NULL : &storage->tracked;
}
