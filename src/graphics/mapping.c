#include "internal.h"

/* ---- Graphics resources: mapping and unmapping ----
 *
 * Mapping a resource gives the program a buffer or an array whose release unmaps it. A call first
 * reserves each resource, so that no other thread maps it too, and then maps them all with one
 * driver call. The buffers and arrays start out borrowed. Only when all of them have been made do
 * they take on the duty to unmap, so a failure can discard them and unmap everything at once.
 *
 * Each release would make a driver call of its own. cucore_graphics_unmap saves those: it finds the
 * mappings that its releases are about to end, unmaps them with one call, and makes them borrowed
 * again before it releases them. */

static void cucorei_graphics_unreserve_all(cucore_graphics *const *resources, size_t count) {
    for (size_t i = count; i > 0; i--) cucorei_atomic_store(&resources[i - 1]->mapped, 0);
}

/* Checks a resource from the program, and marks it as mapped. Fails if it is mapped already. */
static cucore_status cucorei_graphics_reserve(cucore_graphics *graphics,
                                              const cucore_stream *stream) {
    CUCOREI_EXPECT(graphics, cucorei_graphics_class);
    if (cucorei_graphics_state(graphics) != stream->state)
        return CUCOREI_INVALID("the stream is of another context than the graphics resource");
    /* Its unmap may be in the deferred queue, or another thread may have taken it from there. */
    if (cucorei_atomic_load(&graphics->mapped)) cucorei_collect_due(CUCOREI_AWAITS_THREADS);
    if (cucorei_atomic_swap(&graphics->mapped, 1))
        return CUCOREI_INVALID(
            "the graphics resource is mapped already; release the buffer or array that it gave, "
            "and every texture, surface or graph that holds that");
    cucorei_graphics_guess_api(graphics);
    return CUCORE_OK;
}

/* Reserves all the resources or, on failure, none of them. */
static cucore_status cucorei_graphics_reserve_all(cucore_graphics *const *resources, size_t count,
                                                  const cucore_stream *stream) {
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_graphics_reserve(resources[i], stream);
        if (status == CUCORE_OK) continue;
        cucorei_graphics_unreserve_all(resources, i);
        return count > 1 ? cucorei_error_blame("resource", i, status) : status;
    }
    return CUCORE_OK;
}

/* Makes the array of an image that has just been mapped on the stream. *array may be set even after
 * a failure, and the caller then discards it. */
static cucore_status cucorei_mapped_describe_image(cucore_graphics *graphics, cucore_stream *stream,
                                                   cucore_array **array) {
    CUCOREI_TRY(cucorei_array_new((cucore_context *)graphics->object.parent, NULL, NULL, array));
    cucorei_storage *storage = (*array)->storage;
    storage->read_only = graphics->read_only;
    storage->tracked.home = stream;
    cucorei_object_hold(stream);
    CUCOREI_TRY(cucorei_tracked_note_birth(&storage->tracked));
    CUCOREI_TRY(CUCOREI_CU(GraphicsResourceGetMappedMipmappedArray,
                           (&(*array)->mipmapped, graphics->handle)));
    return cucorei_array_complete(*array, graphics->levels);
}

/* Gives the buffer or the array of a resource that has just been mapped, borrowed so far. The
 * address differs from one map to the next. After a failure, the caller discards whatever this has
 * made. */
static cucore_status cucorei_mapped_describe(cucore_graphics *graphics, cucore_stream *stream,
                                             cucore_mapped *mapped) {
    cucorei_CUdeviceptr address = 0;
    size_t size = 0;
    cucorei_CUresult result = CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER;
    CUCOREI_ASSERT_CURRENT(stream->state->handle);
    if (!graphics->is_image)
        result = cucorei_cu.GraphicsResourceGetMappedPointer(&address, &size, graphics->handle);
    graphics->is_image = result == CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER;
    if (graphics->is_image) return cucorei_mapped_describe_image(graphics, stream, &mapped->array);
    CUCOREI_TRY(cucorei_result_check(result, "cuGraphicsResourceGetMappedPointer"));
    mapped->buffer = cucorei_buffer_new(size, stream, NULL);
    CUCOREI_GOT(mapped->buffer);
    cucorei_buffer_set_memory(mapped->buffer, (void *)(uintptr_t)address, graphics->mr->location,
                              graphics->read_only);
    return cucorei_tracked_note_birth(&mapped->buffer->tracked);
}

/* Gives a mapped buffer or array its ownership record, so that releasing it unmaps the resource. */
static void cucorei_mapped_own(cucore_graphics *graphics, const cucore_mapped *mapped) {
    if (mapped->buffer) {
        cucorei_block block = {mapped->buffer->pointer, mapped->buffer->size, NULL};
        cucorei_accounts_add(&graphics->mr->accounts, block.size);
        cucorei_buffer_own_block(mapped->buffer, graphics->mr, block);
    } else if (mapped->array) {
        cucorei_storage *storage = mapped->array->storage;
        cucore_ownership record = cucore_mr_deallocates(graphics->mr, storage->tracked.home);
        cucorei_object_hold(graphics->mr);
        cucorei_object_adopt(storage, record);
        cucorei_object_adopt(mapped->array, record);
    }
}

static void cucorei_mapped_discard(cucore_mapped *mapped, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (mapped[i].array) (void)cucorei_object_discard(mapped[i].array, CUCORE_OK);
        if (mapped[i].buffer) (void)cucorei_object_discard(mapped[i].buffer, CUCORE_OK);
    }
    memset(mapped, 0, count * sizeof *mapped);
}

/* Maps resources that the caller has reserved, and fills in `mapped`. After a failure, nothing is
 * left mapped, but the reservations are still the caller's to undo. */
static cucore_status cucorei_graphics_map_reserved(cucorei_work *work,
                                                   cucore_graphics *const *resources,
                                                   unsigned count, cucore_mapped *mapped,
                                                   const cucorei_class *wanted) {
    cucorei_CUgraphicsResource handles[CUCORE_MAX_MAPPED];
    if (work->capture)
        return cucorei_stream_refuse_in_capture(CUCOREI_CAPTURING, "mapping a graphics resource");
    CUCOREI_TRY(cucorei_work_enter(work));
    for (unsigned i = 0; i < count; i++) handles[i] = resources[i]->handle;
    cucorei_CUresult result = cucorei_cu.GraphicsMapResources(count, handles, work->handle);
    if (result == CUCOREI_CUDA_ERROR_ALREADY_MAPPED)
        return CUCOREI_INVALID("the graphics resource is mapped already, through its handle");
    CUCOREI_TRY(cucorei_gl_check_result(result, "mapping"));
    cucore_status status = CUCORE_OK;
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = cucorei_mapped_describe(resources[i], work->stream, &mapped[i]);
    bool wants_array = wanted == &cucorei_array_class;
    bool got_array = mapped->array != NULL;
    if (status == CUCORE_OK && wanted && wants_array != got_array)
        status = CUCOREI_INVALID("the graphics resource is %s",
                                 got_array ? "an image, which maps as an array"
                                           : "a buffer, not an image");
    if (status != CUCORE_OK) {
        cucorei_mapped_discard(mapped, count);
        cucorei_cu.GraphicsUnmapResources(count, handles, work->handle);
        return status;
    }
    for (unsigned i = 0; i < count; i++) cucorei_mapped_own(resources[i], &mapped[i]);
    return CUCORE_OK;
}

/* Maps resources in order on a stream, and fills in `mapped`, which the caller has zeroed. For a
 * single resource, `wanted` may be the class that the result must have. Otherwise it is NULL. */
static cucore_status cucorei_graphics_map(cucore_stream *stream, cucore_graphics *const *resources,
                                          size_t count, cucore_mapped *mapped,
                                          const cucorei_class *wanted) {
    cucorei_work work;
    CUCOREI_ASSERT(count <= CUCORE_MAX_MAPPED);
    CUCOREI_ASSERT(!wanted || count == 1);
    CUCOREI_TRY(cucorei_stream_check(stream));
    cucorei_collect_in_passing();
    CUCOREI_TRY(cucorei_graphics_reserve_all(resources, count, stream));
    cucore_status status = cucorei_work_begin(&work, stream);
    if (status == CUCORE_OK)
        status = cucorei_work_end(&work, cucorei_graphics_map_reserved(
                                             &work, resources, (unsigned)count, mapped, wanted));
    if (status != CUCORE_OK) cucorei_graphics_unreserve_all(resources, count);
    return status;
}

CUDA_CORE_API cucore_status cucore_graphics_map(cucore_stream *stream,
                                                cucore_graphics *const *graphics, size_t count,
                                                cucore_mapped *mapped) {
    CUCOREI_ENTER();
    if (count > CUCORE_MAX_MAPPED)
        return CUCOREI_INVALID("%zu resources are past the limit of %d for one call", count,
                               CUCORE_MAX_MAPPED);
    if (!count) return CUCORE_OK;
    CUCOREI_NEED(mapped);
    memset(mapped, 0, count * sizeof *mapped);
    CUCOREI_NEED(graphics);
    return cucorei_graphics_map(stream, graphics, count, mapped, NULL);
}

CUDA_CORE_API cucore_status cucore_buffer_from_graphics(cucore_graphics *graphics,
                                                        cucore_stream *stream,
                                                        cucore_buffer **buffer) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_graphics_map(stream, &graphics, 1, &mapped, &cucorei_buffer_class));
    *buffer = mapped.buffer;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_array_from_graphics(cucore_graphics *graphics,
                                                       cucore_stream *stream,
                                                       cucore_array **array) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(array);
    CUCOREI_TRY(cucorei_graphics_map(stream, &graphics, 1, &mapped, &cucorei_array_class));
    *array = mapped.array;
    return CUCORE_OK;
}

/* Gives the tracked object whose destruction would unmap this item, if releasing the item would
 * lead straight to that. Otherwise something else still holds it, or it is no mapping, and this
 * gives NULL. */
static cucorei_tracked *cucorei_mapped_last_hold(const cucore_mapped *item) {
    cucorei_object *object =
        cucorei_object_find(item->array ? (void *)item->array : (void *)item->buffer);
    if (!object || !cucorei_object_counter(object) || !cucorei_object_references(object) ||
        !cucorei_object_is_unshared(object))
        return NULL;
    if (object->type == &cucorei_array_class)
        object = &((cucore_array *)object)->storage->tracked.object;
    else if (object->type != &cucorei_buffer_class)
        return NULL;
    const cucore_ownership *record = &object->ownership;
    bool is_mapping = record->kind == CUCORE_MR_DEALLOCATES &&
                      record->as.mr.mr->methods == &cucorei_graphics_methods;
    if (!is_mapping || !cucorei_object_is_unshared(object)) return NULL;
    /* Only its destroy step asks the deputies of its uses. */
    return cucorei_tracked_has_deputies((cucorei_tracked *)object) ? NULL
                                                                   : (cucorei_tracked *)object;
}

/* These are the mappings that one driver call will unmap. They all have the same home. */
typedef struct cucorei_unmapping {
    unsigned count;
    cucorei_tracked *mappings[CUCORE_MAX_MAPPED];
    cucore_graphics *resources[CUCORE_MAX_MAPPED];
} cucorei_unmapping;

/* Adds a mapping, which may be NULL, to the batch. It is left out if the batch is full or has it
 * already, if it has another home, or if this thread cannot unmap it. Its own release then unmaps
 * it. */
static void cucorei_unmapping_add(cucorei_unmapping *batch, cucorei_tracked *mapping) {
    if (!mapping || batch->count == CUCORE_MAX_MAPPED) return;
    if (batch->count && mapping->home != batch->mappings[0]->home) return;
    for (unsigned i = 0; i < batch->count; i++)
        if (batch->mappings[i] == mapping) return;
    cucore_graphics *graphics = (cucore_graphics *)mapping->object.ownership.as.mr.mr->self;
    /* If the first is OpenGL's, the driver has said already that this thread has a GL context. */
    bool reachable = batch->count && cucorei_atomic_load(&batch->resources[0]->is_gl);
    if (!reachable && !cucorei_graphics_is_reachable(graphics)) return;
    batch->mappings[batch->count] = mapping;
    batch->resources[batch->count] = graphics;
    batch->count++;
}

/* Leaves a mapping that has been unmapped with nothing to free, and with no work to outlive, since
 * the unmap comes after all of that. */
static void cucorei_mapped_disown(cucorei_tracked *mapping) {
    cucorei_object *object = &mapping->object;
    /* A buffer always drops its hold on the memory resource when it goes. Storage finds the
     * resource through the record that is about to be replaced, so its hold is dropped here. */
    if (object->type == &cucorei_storage_class) cucorei_object_drop(object->ownership.as.mr.mr);
    if (object->type == &cucorei_buffer_class)
        cucorei_atomic_sub(&object->ownership.as.mr.mr->accounts.in_use,
                           cucorei_object_bytes(object));
    object->ownership = cucore_borrowed();
    cucorei_tracked_forget_uses(mapping);
}

/* Unmaps the whole batch now, after all work that uses it. If the home stream cannot be used, this
 * leaves each mapping to its own release. */
static void cucorei_unmapping_run(const cucorei_unmapping *batch) {
    cucore_stream *home = batch->mappings[0]->home;
    cucorei_visit visit;
    cucore_status status = cucorei_visit_begin(&visit, home);
    bool unmaps = cucorei_visit_can_release(&visit, status);
    for (unsigned i = 0; i < batch->count && unmaps; i++)
        unmaps = !cucorei_status_is_worth_retrying(
            cucorei_tracked_gather_uses(batch->mappings[i], batch->mappings[i]->home));
    if (unmaps) cucorei_graphics_unmap_now(home, batch->resources, batch->count);
    cucorei_visit_end(&visit, status);
    for (unsigned i = 0; i < batch->count && unmaps; i++) cucorei_mapped_disown(batch->mappings[i]);
}

CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count) {
    cucorei_unmapping batch;
    cucorei_diversion diversion;
    if (!mapped) count = 0;
    batch.count = 0;
    cucorei_diversion_begin(&diversion, __func__);
    if (count > 1 && !cucorei_me.only_queues && cucorei_driver_in_reach())
        for (size_t i = 0; i < count; i++)
            cucorei_unmapping_add(&batch, cucorei_mapped_last_hold(&mapped[i]));
    if (batch.count) cucorei_unmapping_run(&batch);
    for (size_t i = 0; i < count; i++) {
        cucore_mapped item = mapped[i];
        memset(&mapped[i], 0, sizeof item);
        cucore_release(item.buffer);
        cucore_release(item.array);
    }
    cucorei_diversion_end(&diversion);
    cucorei_collect_in_passing();
}
