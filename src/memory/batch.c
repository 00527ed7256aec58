#include "internal.h"

/* ---- Batches of copies ----
 *
 * Every item is checked before any is queued. The items that the driver can batch are then
 * collected, and passed to it many at a time. Small ones of ordinary memory go to packing.c, and
 * the others are queued one by one. */

static cucore_status cucorei_batch_get_operands(const cucore_copy_item *item, cucorei_operand *to,
                                                cucorei_operand *from) {
    CUCOREI_TRY(cucorei_operand_init(&item->target, to));
    return cucorei_operand_init(&item->source, from);
}

static cucorei_batch_way cucorei_batch_choose_way(const cucorei_operand *target,
                                                  const cucorei_operand *source,
                                                  const cucore_stream *stream) {
    if (source->span.size > CUCOREI_LARGEST_PACKED) return CUCOREI_NOT_PACKED;
    if (source->kind == CUCORE_MEMORY_HOST && cucorei_operand_is_local(target, stream))
        return CUCOREI_PACKED_UPLOAD;
    if (target->kind == CUCORE_MEMORY_HOST && cucorei_operand_is_local(source, stream))
        return CUCOREI_PACKED_DOWNLOAD;
    return CUCOREI_NOT_PACKED;
}

/* Refuses every item that cucorei_copy_spans would refuse, so that no part of a bad batch is
 * queued. work is NULL if the batch has no stream, and so is way. */
static cucore_status cucorei_batch_check_item(const cucore_copy_item *item,
                                              const cucorei_work *work, unsigned char *way) {
    cucorei_operand to, from;
    CUCOREI_TRY(cucorei_copy_check(&item->target, &item->source));
    if (!item->source.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_batch_get_operands(item, &to, &from));
    if (!work) {
        CUCOREI_TRY(cucorei_operand_check_without_stream(&to));
        return cucorei_operand_check_without_stream(&from);
    }
    *way = (unsigned char)cucorei_batch_choose_way(&to, &from, work->stream);
    if (to.ordinary || from.ordinary)
        return work->capture ? cucorei_capture_refuse_ordinary_memory() : CUCORE_OK;
    return cucorei_copy_check_overlap(&to, &from);
}

static cucore_status cucorei_batch_check_items(const cucore_copy_item *items, size_t count,
                                               const cucorei_work *work, unsigned char *ways) {
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_batch_check_item(&items[i], work, work ? &ways[i] : NULL);
        if (status != CUCORE_OK) return cucorei_error_blame("item", i, status);
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_batch_flush(cucorei_batch *batch) {
    cucorei_CUmemcpyAttributes in_order = {
        CUCOREI_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, {0, 0}, {0, 0}, 0};
    size_t count = batch->count, first = 0;
    batch->count = 0;
    if (!count) return CUCORE_OK;
    return CUCOREI_CU(MemcpyBatchAsync, (batch->targets, batch->sources, batch->sizes, count,
                                         &in_order, &first, 1, batch->work->handle));
}

CUCOREI_SHARED cucore_status cucorei_batch_add(cucorei_batch *batch, cucorei_CUdeviceptr target,
                                               cucorei_CUdeviceptr source, size_t size) {
    if (!cucorei_cu.MemcpyBatchAsync || cucorei_stream_is_legacy(batch->work->stream))
        return CUCOREI_CU(MemcpyAsync, (target, source, size, batch->work->handle));
    batch->targets[batch->count] = target;
    batch->sources[batch->count] = source;
    batch->sizes[batch->count] = size;
    batch->count++;
    return batch->count == CUCOREI_BATCH_CAPACITY ? cucorei_batch_flush(batch) : CUCORE_OK;
}

/* Adds an item to the batch, or copies it by itself if the driver cannot batch it. */
static cucore_status cucorei_batch_queue_item(cucorei_batch *batch, const cucore_copy_item *item) {
    cucorei_work *work = batch->work;
    cucorei_operand to, from;
    bool pending = false;
    if (!item->source.size || item->target.data == item->source.data) return CUCORE_OK;
    CUCOREI_TRY(cucorei_batch_get_operands(item, &to, &from));
    CUCOREI_TRY(cucorei_work_uses_operand(work, &from));
    CUCOREI_TRY(cucorei_work_uses_operand(work, &to));
    if (to.ordinary || from.ordinary) return cucorei_copy_ordinary(work, &to, &from, &pending);
    /* Only a single copy takes the host's address of memory that the device has another for. */
    bool may_be_registered = to.kind == CUCORE_MEMORY_PINNED || from.kind == CUCORE_MEMORY_PINNED;
    if (work->capture || cucorei_operands_are_peers(&to, &from) ||
        (may_be_registered && !work->stream->state->keeps_host_addresses))
        return cucorei_copy_queue_direct(work, &to, &from);
    return cucorei_batch_add(batch, cucorei_to_deviceptr(to.span.data),
                             cucorei_to_deviceptr(from.span.data), from.span.size);
}

static cucore_status cucorei_batch_pack_items(cucorei_batch *batch, const cucore_copy_item *items,
                                              size_t count, unsigned char *ways) {
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        if (ways[i] == CUCOREI_NOT_PACKED) continue;
        bool is_upload = ways[i] == CUCOREI_PACKED_UPLOAD;
        const cucore_span *device = is_upload ? &items[i].target : &items[i].source;
        CUCOREI_TRY(cucorei_work_uses(batch->work, cucorei_buffer_tracked(device->buffer)));
        has_any = true;
    }
    if (!has_any) return CUCORE_OK;
    CUCOREI_TRY(cucorei_batch_pack(batch, items, count, ways, CUCOREI_PACKED_UPLOAD));
    return cucorei_batch_pack(batch, items, count, ways, CUCOREI_PACKED_DOWNLOAD);
}

/* `ways` has room for a cucorei_batch_way for each item, and is zeroed. */
static cucore_status cucorei_batch_queue_items(cucorei_work *work, const cucore_copy_item *items,
                                               size_t count, unsigned char *ways) {
    cucorei_batch batch;
    batch.work = work;
    batch.count = 0;
    CUCOREI_TRY(cucorei_batch_check_items(items, count, work, ways));
    CUCOREI_TRY(cucorei_work_enter(work));
    CUCOREI_TRY(cucorei_batch_pack_items(&batch, items, count, ways));
    for (size_t i = 0; i < count; i++)
        if (ways[i] != CUCOREI_ALREADY_COPIED)
            CUCOREI_TRY(cucorei_batch_queue_item(&batch, &items[i]));
    return cucorei_batch_flush(&batch);
}

static cucore_status cucorei_batch_copy(cucore_stream *stream, const cucore_copy_item *items,
                                        size_t count) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    unsigned char *ways = (unsigned char *)cucorei_alloc_zeroed(count + 1);
    cucore_status status =
        ways ? cucorei_batch_queue_items(&work, items, count, ways) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_alloc_free(ways);
    /* The work counts as pending even after a failure, since some items may be queued. */
    return cucorei_work_finish(&work, status, true);
}

CUDA_CORE_API cucore_status cucore_copy_batch(cucore_stream *stream, const cucore_copy_item *items,
                                              size_t count) {
    CUCOREI_ENTER();
    if (count) CUCOREI_NEED(items);
    if (stream)
        CUCOREI_RETURN_DEED(CUCOREI_COPIES_BATCH, stream, items, &count,
                            cucorei_batch_copy(stream, items, count));
    CUCOREI_TRY(cucorei_batch_check_items(items, count, NULL, NULL));
    for (size_t i = 0; i < count; i++)
        CUCOREI_TRY(cucorei_copy_spans(NULL, items[i].target, items[i].source));
    return CUCORE_OK;
}
