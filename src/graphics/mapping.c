#pragma once
#include "gl.c"

/* ---- Graphics resources: mapping ----
 *
 * What is mapped is a buffer of a stream-ordered resource whose free is the unmap. So it comes
 * after the work on other streams, and stays out of captures, as every such free does. */

/* The unmaps that one cucore_graphics_unmap has gathered. */
typedef struct cucorei_unmapping {
    cucore_stream *stream; /* held, as are the resources */
    unsigned count;
    cucore_graphics *resources[CUCORE_MAX_MAPPED];
} cucorei_unmapping;

static CUCOREI_THREAD_LOCAL cucorei_unmapping *cucorei_my_unmapping;

static cucore_status cucorei_unmap_now(cucore_stream *stream, cucore_graphics *const *resources,
                                       unsigned count) {
    cucorei_CUgraphicsResource handles[CUCORE_MAX_MAPPED];
    for (unsigned i = 0; i < count; i++) handles[i] = resources[i]->handle;
    cucorei_CUresult result =
        cucorei_cu.GraphicsUnmapResources(count, handles, cucorei_stream_handle(stream));
    for (unsigned i = 0; i < count; i++) cucorei_store(&resources[i]->mapped, 0);
    return cucorei_checked_gl(result, "unmapping");
}

static void cucorei_unmap_block(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucore_graphics *graphics = (cucore_graphics *)mr->self;
    cucorei_unmapping *batch = cucorei_my_unmapping;
    (void)block;
    if (batch && batch->stream == stream && batch->count < CUCORE_MAX_MAPPED)
        cucorei_hold(batch->resources[batch->count++] = graphics);
    else
        (void)cucorei_unmap_now(stream, &graphics, 1);
}

static cucore_status cucorei_refuse_allocation(cucore_mr *mr, size_t size, bool exact,
                                               cucore_stream *stream, cucorei_block *block) {
    (void)mr, (void)size, (void)exact, (void)stream, (void)block;
    return CUCOREI_UNSUPPORTED("the resource of a mapped buffer only unmaps");
}

static bool cucorei_can_unmap_here(const cucore_mr *mr) {
    const cucorei_unmapping *batch = cucorei_my_unmapping;
    /* The driver has answered for the first of a batch. */
    if (batch && batch->count && cucorei_load(&batch->resources[0]->is_gl)) return true;
    return cucorei_can_reach((const cucore_graphics *)mr->self);
}

/* For a resource that this thread has claimed. */
static void cucorei_ready_for_mapping(cucore_graphics *graphics) {
    static const cucorei_mr_methods methods = {cucorei_refuse_allocation, cucorei_unmap_block, NULL,
                                               NULL};
    cucore_mr *mr = graphics->mr;
    cucorei_guess_api(graphics);
    if (mr->methods) return;
    mr->methods = &methods;
    mr->can_free_here = cucorei_can_unmap_here;
    mr->allocates_in_order = mr->stream_ordered = true;
}

static void cucorei_unclaim(cucore_graphics *const *resources, size_t count) {
    while (count--) cucorei_store(&resources[count]->mapped, 0);
}

static cucore_status cucorei_claim_one(cucore_graphics *graphics, const cucore_stream *stream) {
    CUCOREI_EXPECT(graphics, cucorei_graphics_class);
    if (cucorei_graphics_state(graphics) != stream->state)
        return CUCOREI_INVALID("the stream is of another context than the graphics resource");
    if (cucorei_load(&graphics->mapped))
        cucorei_catch_up(CUCOREI_NEVER_WAITS); /* its unmap may be queued */
    if (cucorei_swap(&graphics->mapped, 1))
        return CUCOREI_INVALID(
            "the graphics resource is mapped already; release the buffer or array that it gave, "
            "and every texture, surface or graph that holds that");
    cucorei_ready_for_mapping(graphics);
    return CUCORE_OK;
}

static cucore_status cucorei_claim(cucore_graphics *const *resources, size_t count,
                                   const cucore_stream *stream) {
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_claim_one(resources[i], stream);
        if (status == CUCORE_OK) continue;
        cucorei_unclaim(resources, i);
        return count > 1 ? cucorei_blame("resource", i, status) : status;
    }
    return CUCORE_OK;
}

/* Gives objects that are borrowed so far. The address differs from one map to the next. */
static cucore_status cucorei_describe_mapped(cucore_graphics *graphics, cucore_stream *stream,
                                             cucore_mapped *mapped) {
    cucorei_CUdeviceptr address = 0;
    size_t size = 0;
    cucorei_CUresult result =
        graphics->is_image
            ? (int)CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER
            : cucorei_cu.GraphicsResourceGetMappedPointer(&address, &size, graphics->handle);
    bool image = graphics->is_image = result == CUCOREI_CUDA_ERROR_NOT_MAPPED_AS_POINTER;
    if (!image) CUCOREI_TRY(cucorei_checked(result, "cuGraphicsResourceGetMappedPointer"));
    cucore_buffer *buffer = mapped->buffer = cucorei_new_buffer(image ? 0 : size, stream, NULL);
    CUCOREI_GOT(buffer);
    /* A buffer with no pointer has nothing to free, so an image's gets one that no one sees. */
    cucorei_set_memory(buffer, image ? (void *)graphics : (void *)(uintptr_t)address,
                       graphics->mr->location, graphics->read_only);
    CUCOREI_TRY(cucorei_note_birth(&buffer->tracked));
    if (!image) return CUCORE_OK;
    CUCOREI_GOT(mapped->array =
                    CUCOREI_NEW(cucore_array, cucorei_array_class, graphics->object.parent, NULL));
    cucorei_hide(mapped->array->backing = buffer);
    mapped->buffer = NULL;
    CUCOREI_TRY(CUCOREI_CU(GraphicsResourceGetMappedMipmappedArray,
                           (&mapped->array->mipmapped, graphics->handle)));
    return cucorei_complete_array(mapped->array, graphics->levels);
}

static void cucorei_own_mapped(cucore_graphics *graphics, const cucore_mapped *mapped) {
    cucore_buffer *buffer = mapped->array ? mapped->array->backing : mapped->buffer;
    cucorei_block block = {buffer->pointer, buffer->size};
    cucorei_own_block(buffer, graphics->mr, block);
    if (mapped->array) mapped->array->object.ownership = buffer->tracked.object.ownership;
}

static void cucorei_discard_mapped(cucore_mapped *mapped, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (mapped[i].array) (void)cucorei_discard(mapped[i].array, CUCORE_OK);
        if (mapped[i].buffer) (void)cucorei_discard(mapped[i].buffer, CUCORE_OK);
    }
    memset(mapped, 0, count * sizeof *mapped);
}

static cucore_status cucorei_map_claimed(cucorei_work *work, cucore_graphics *const *resources,
                                         unsigned count, cucore_mapped *mapped,
                                         const cucorei_class *wanted) {
    cucorei_CUgraphicsResource handles[CUCORE_MAX_MAPPED];
    if (work->capture)
        return cucorei_refuse_in_capture(CUCOREI_CAPTURING, "mapping a graphics resource");
    CUCOREI_TRY(cucorei_work_enter(work));
    for (unsigned i = 0; i < count; i++) handles[i] = resources[i]->handle;
    cucorei_CUresult result = cucorei_cu.GraphicsMapResources(count, handles, work->handle);
    if (result == CUCOREI_CUDA_ERROR_ALREADY_MAPPED)
        return CUCOREI_INVALID("the graphics resource is mapped already, through its handle");
    CUCOREI_TRY(cucorei_checked_gl(result, "mapping"));
    cucore_status status = CUCORE_OK;
    for (unsigned i = 0; i < count && status == CUCORE_OK; i++)
        status = cucorei_describe_mapped(resources[i], work->stream, &mapped[i]);
    if (status == CUCORE_OK && wanted &&
        (wanted == &cucorei_array_class) != (mapped->array != NULL))
        status = CUCOREI_INVALID("the graphics resource is %s",
                                 mapped->array ? "an image, which maps as an array"
                                               : "a buffer, not an image");
    if (status != CUCORE_OK) {
        cucorei_discard_mapped(mapped, count);
        cucorei_cu.GraphicsUnmapResources(count, handles, work->handle);
        return status;
    }
    for (unsigned i = 0; i < count; i++) cucorei_own_mapped(resources[i], &mapped[i]);
    return CUCORE_OK;
}

/* mapped is zeroed already. wanted is NULL, or the class that a single result must have. */
static cucore_status cucorei_map(cucore_stream *stream, cucore_graphics *const *resources,
                                 size_t count, cucore_mapped *mapped, const cucorei_class *wanted) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_check_stream(stream));
    cucorei_collect_some();
    CUCOREI_TRY(cucorei_claim(resources, count, stream));
    cucore_status status = cucorei_work_begin(&work, stream);
    if (status == CUCORE_OK)
        status = cucorei_work_end(
            &work, cucorei_map_claimed(&work, resources, (unsigned)count, mapped, wanted));
    if (status != CUCORE_OK) cucorei_unclaim(resources, count);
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
    return cucorei_map(stream, graphics, count, mapped, NULL);
}

CUDA_CORE_API cucore_status cucore_buffer_from_graphics(cucore_graphics *graphics,
                                                        cucore_stream *stream,
                                                        cucore_buffer **buffer) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_map(stream, &graphics, 1, &mapped, &cucorei_buffer_class));
    *buffer = mapped.buffer;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_array_from_graphics(cucore_graphics *graphics,
                                                       cucore_stream *stream,
                                                       cucore_array **array) {
    cucore_mapped mapped = {NULL, NULL};
    CUCOREI_ENTER_WITH(array);
    CUCOREI_TRY(cucorei_map(stream, &graphics, 1, &mapped, &cucorei_array_class));
    *array = mapped.array;
    return CUCORE_OK;
}

typedef struct cucorei_mapped_list {
    cucore_mapped *items;
    size_t count;
    cucorei_unmapping *batch;
} cucorei_mapped_list;

static void cucorei_release_mapped(const cucorei_mapped_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        cucore_mapped item = list->items[i];
        memset(&list->items[i], 0, sizeof item);
        cucore_release(item.buffer);
        cucore_release(item.array);
    }
}

/* For cucorei_visit_stream: the pin lasts from the first release to the one unmap. */
static cucore_status cucorei_unmap_together(cucore_stream *stream, void *argument) {
    const cucorei_mapped_list *list = (const cucorei_mapped_list *)argument;
    cucorei_my_unmapping = list->batch;
    cucorei_release_mapped(list);
    cucorei_my_unmapping = NULL;
    if (list->batch->count)
        (void)cucorei_unmap_now(stream, list->batch->resources, list->batch->count);
    return CUCORE_OK;
}

static cucore_stream *cucorei_mapped_on(const cucore_mapped *mapped) {
    return cucore_buffer_stream(
        cucorei_is(mapped->array, &cucorei_array_class) ? mapped->array->backing : mapped->buffer);
}

CUDA_CORE_API void cucore_graphics_unmap(cucore_mapped *mapped, size_t count) {
    cucorei_unmapping batch;
    cucorei_mapped_list list = {mapped, mapped ? count : 0, &batch};
    cucorei_diversion diversion;
    batch.count = 0;
    batch.stream = list.count > 1 && !cucorei_my_unmapping && !cucorei_me.only_queues &&
                           cucorei_driver_in_reach()
                       ? cucorei_mapped_on(mapped)
                       : NULL;
    cucorei_hold(batch.stream);
    cucorei_divert_errors(&diversion, __func__);
    if (!batch.stream || !cucorei_visit_stream(batch.stream, cucorei_unmap_together, &list))
        cucorei_release_mapped(&list);
    cucorei_end_diversion(&diversion);
    while (batch.count) cucorei_drop(batch.resources[--batch.count]);
    cucorei_drop(batch.stream);
    cucorei_collect_some();
}
