#include "internal.h"

/* ---- Many small copies of ordinary memory, as one ----
 *
 * The driver takes microseconds for each such copy. So a batch's are packed into a pinned block,
 * after a table that says where each belongs, and one carried kernel does them all. A batch must
 * not wait for that to load, though. Until it has been, the driver copies from the block, which it
 * does far faster than from ordinary memory, and evenly spaced items as the rows of one copy. */

/* Each item starts at a multiple of this, so that the kernel can move it by vectors. */
enum { CUCOREI_PACKED_ALIGNMENT = 16 };

static size_t cucorei_packed_size(size_t size) {
    return cucorei_round_up(size, CUCOREI_PACKED_ALIGNMENT);
}

/* The items that share one block, which are those from `first` to before `end` that go this way. */
typedef struct cucorei_bundle {
    const cucore_copy_item *items;
    const unsigned char *ways;
    cucorei_batch_way way;
    size_t first, end, count, bytes;
} cucorei_bundle;

static size_t cucorei_bundle_table_size(size_t count) {
    return cucorei_packed_size(count * sizeof(cucorei_batch_entry));
}

/* Moves on to the next items that fit in a block, and says whether there are any. */
static bool cucorei_bundle_next(cucorei_bundle *bundle, size_t total) {
    bundle->first = bundle->end;
    bundle->count = bundle->bytes = 0;
    for (; bundle->end < total; bundle->end++) {
        if (bundle->ways[bundle->end] != bundle->way) continue;
        size_t bytes = bundle->bytes + cucorei_packed_size(bundle->items[bundle->end].source.size);
        if (cucorei_bundle_table_size(bundle->count + 1) + bytes > CUCOREI_MIB) break;
        bundle->count++;
        bundle->bytes = bytes;
    }
    return bundle->count != 0;
}

/* Writes the table and, for an upload, the bytes. */
static void cucorei_bundle_fill(const cucorei_bundle *bundle, char *memory) {
    cucorei_batch_entry *entry = (cucorei_batch_entry *)(void *)memory;
    char *packed = memory + cucorei_bundle_table_size(bundle->count);
    bool is_upload = bundle->way == CUCOREI_PACKED_UPLOAD;
    for (size_t i = bundle->first; i < bundle->end; i++) {
        const cucore_copy_item *item = &bundle->items[i];
        if (bundle->ways[i] != bundle->way) continue;
        entry->target = (uintptr_t)(is_upload ? item->target.data : packed);
        entry->source = (uintptr_t)(is_upload ? packed : item->source.data);
        entry->size = item->source.size;
        entry->buffer = (uintptr_t)(is_upload ? item->target : item->source).buffer;
        if (is_upload) memcpy(packed, item->source.data, item->source.size);
        packed += cucorei_packed_size(item->source.size);
        entry++;
    }
}

static void cucorei_bundle_empty(const cucorei_bundle *bundle, const char *memory) {
    const char *packed = memory + cucorei_bundle_table_size(bundle->count);
    for (size_t i = bundle->first; i < bundle->end; i++) {
        if (bundle->ways[i] != bundle->way) continue;
        memcpy(bundle->items[i].target.data, packed, bundle->items[i].source.size);
        packed += cucorei_packed_size(bundle->items[i].source.size);
    }
}

/* Counts the entries, from the first on, that could be the rows of one pitched copy. */
static size_t cucorei_entries_count_rows(const cucorei_batch_entry *first, size_t most) {
    size_t rows = 1;
    if (most < 2) return rows;
    uint64_t to = first[1].target - first->target, from = first[1].source - first->source;
    if (CUCOREI_MIN(to, from) < first->size || CUCOREI_MAX(to, from) > INT32_MAX) return rows;
    for (const cucorei_batch_entry *next = first + 1; rows < most; rows++, next++)
        if (next->size != first->size || next->buffer != first->buffer ||
            next->target - next[-1].target != to || next->source - next[-1].source != from)
            break;
    return rows;
}

static CUCOREI_NOINLINE cucore_status cucorei_entries_queue_rows(const cucorei_work *work,
                                                                 const cucorei_batch_entry *first,
                                                                 size_t rows) {
    cucorei_CUDA_MEMCPY3D copy;
    copy.src =
        cucorei_pitched_operand((const void *)(uintptr_t)first->source, CUCORE_MEMORY_DEVICE,
                                (long long)(first[1].source - first->source), (long long)rows);
    copy.dst =
        cucorei_pitched_operand((const void *)(uintptr_t)first->target, CUCORE_MEMORY_DEVICE,
                                (long long)(first[1].target - first->target), (long long)rows);
    copy.WidthInBytes = (size_t)first->size;
    copy.Height = rows;
    copy.Depth = 1;
    return CUCOREI_CU(Memcpy3DAsync, (&copy, work->handle));
}

static cucore_status cucorei_entries_queue(cucorei_batch *batch, const cucorei_batch_entry *entries,
                                           size_t count) {
    enum { FEWEST_ROWS = 8 };
#if !defined(CUDA_CORE_NO_TENSOR)
    bool is_done = false;
    CUCOREI_TRY(cucorei_hook_try_batch(batch->work->stream, entries, count, &is_done));
    if (is_done) return CUCORE_OK;
#endif
    for (size_t done = 0, rows = 0; done < count; done += rows) {
        const cucorei_batch_entry *entry = &entries[done];
        rows = cucorei_entries_count_rows(entry, count - done);
        if (rows < FEWEST_ROWS) rows = 1;
        CUCOREI_TRY(
            rows > 1 ? cucorei_entries_queue_rows(batch->work, entry, rows)
                     : cucorei_batch_add(batch, entry->target, entry->source, (size_t)entry->size));
    }
    return cucorei_batch_flush(batch);
}

static cucore_status cucorei_bundle_send(cucorei_batch *batch, const cucorei_bundle *bundle,
                                         const cucorei_pinned_block *block) {
    const cucorei_work *work = batch->work;
    cucorei_bundle_fill(bundle, block->memory);
    cucore_status status = cucorei_entries_queue(
        batch, (const cucorei_batch_entry *)(void *)block->memory, bundle->count);
    /* Some copies may have been queued even after a failure. */
    CUCOREI_TRY(cucorei_work_mark_block(work, block));
    if (status != CUCORE_OK || bundle->way == CUCOREI_PACKED_UPLOAD) return status;
    CUCOREI_TRY(CUCOREI_CU(EventSynchronize, (block->event)));
    cucorei_bundle_empty(bundle, block->memory);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_batch_pack(cucorei_batch *batch, const cucore_copy_item *items,
                                                size_t count, unsigned char *ways,
                                                cucorei_batch_way way) {
    enum { FEWEST = 8 };
    const cucorei_work *work = batch->work;
    cucorei_bundle bundle = {items, ways, way, 0, 0, 0, 0};
    cucorei_throttle throttle = {CUCOREI_USUAL_IN_FLIGHT, 0};
    CUCOREI_TRY(cucorei_stream_lane(work->stream, &throttle.lane));
    while (cucorei_bundle_next(&bundle, count) && bundle.count >= FEWEST) {
        cucorei_pinned_block *block = NULL;
        size_t size = cucorei_bundle_table_size(bundle.count) + bundle.bytes;
        CUCOREI_TRY(cucorei_work_take_block(work, size, throttle, &block));
        if (!block) break;
        cucore_status status = cucorei_bundle_send(batch, &bundle, block);
        cucorei_stock_put_crossing(work->stream->state, block);
        CUCOREI_TRY(status);
        for (size_t i = bundle.first; i < bundle.end; i++)
            if (ways[i] == way) ways[i] = CUCOREI_ALREADY_COPIED;
    }
    return CUCORE_OK;
}
