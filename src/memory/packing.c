#include "internal.h"

/* ---- Many small copies of ordinary memory, as one ----
 *
 * The driver takes microseconds for each such copy. So a batch's are packed into a pinned block,
 * after a table that says where each belongs, and one carried kernel does them all. */

#if !defined(CUDA_CORE_NO_TENSOR)

/* Each item starts at a multiple of this, so that the kernel can move it by vectors. */
enum { CUCOREI_PACKED_ALIGNMENT = 16 };

static size_t cucorei_packed_size(size_t size) {
    return (size + CUCOREI_PACKED_ALIGNMENT - 1) / CUCOREI_PACKED_ALIGNMENT *
           CUCOREI_PACKED_ALIGNMENT;
}

/* The items that share one block, which are those from `first` to before `end` that go this way. */
typedef struct cucorei_pack {
    const cucore_copy_item *items;
    const unsigned char *ways;
    cucorei_batch_way way;
    size_t first, end, count, bytes;
} cucorei_pack;

static size_t cucorei_pack_table_size(size_t count) {
    return cucorei_packed_size(count * sizeof(cucorei_batch_entry));
}

/* Moves on to the next items that fit in a block, and says whether there are any. */
static bool cucorei_pack_next(cucorei_pack *pack, size_t total) {
    pack->first = pack->end;
    pack->count = pack->bytes = 0;
    for (; pack->end < total; pack->end++) {
        if (pack->ways[pack->end] != pack->way) continue;
        size_t bytes = pack->bytes + cucorei_packed_size(pack->items[pack->end].source.size);
        if (cucorei_pack_table_size(pack->count + 1) + bytes > CUCOREI_MIB) break;
        pack->count++;
        pack->bytes = bytes;
    }
    return pack->count != 0;
}

/* Writes the table and, for an upload, the bytes. */
static void cucorei_pack_fill(const cucorei_pack *pack, char *memory) {
    cucorei_batch_entry *entry = (cucorei_batch_entry *)(void *)memory;
    char *packed = memory + cucorei_pack_table_size(pack->count);
    bool is_upload = pack->way == CUCOREI_PACKED_UPLOAD;
    for (size_t i = pack->first; i < pack->end; i++) {
        const cucore_copy_item *item = &pack->items[i];
        if (pack->ways[i] != pack->way) continue;
        entry->target = (uintptr_t)(is_upload ? item->target.data : packed);
        entry->source = (uintptr_t)(is_upload ? packed : item->source.data);
        entry->size = item->source.size;
        if (is_upload) memcpy(packed, item->source.data, item->source.size);
        packed += cucorei_packed_size(item->source.size);
        entry++;
    }
}

static void cucorei_pack_empty(const cucorei_pack *pack, const char *memory) {
    const char *packed = memory + cucorei_pack_table_size(pack->count);
    for (size_t i = pack->first; i < pack->end; i++) {
        if (pack->ways[i] != pack->way) continue;
        memcpy(pack->items[i].target.data, packed, pack->items[i].source.size);
        packed += cucorei_packed_size(pack->items[i].source.size);
    }
}

static cucore_status cucorei_pack_send(const cucorei_work *work, const cucorei_pack *pack,
                                       const cucorei_pinned_block *block) {
    cucorei_pack_fill(pack, block->memory);
    CUCOREI_TRY(cucorei_hook_copy_batch(work->stream, block->memory, pack->count));
    CUCOREI_TRY(cucorei_work_mark_block(work, block));
    if (pack->way == CUCOREI_PACKED_UPLOAD) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(EventSynchronize, (block->event)));
    cucorei_pack_empty(pack, block->memory);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_batch_pack(const cucorei_work *work,
                                                const cucore_copy_item *items, size_t count,
                                                unsigned char *ways, cucorei_batch_way way) {
    enum { FEWEST = 8 };
    cucorei_pack pack = {items, ways, way, 0, 0, 0, 0};
    cucorei_throttle throttle = {CUCOREI_USUAL_IN_FLIGHT, 0};
    CUCOREI_TRY(cucorei_stream_lane(work->stream, &throttle.lane));
    while (cucorei_pack_next(&pack, count) && pack.count >= FEWEST) {
        cucorei_pinned_block *block = NULL;
        size_t size = cucorei_pack_table_size(pack.count) + pack.bytes;
        CUCOREI_TRY(cucorei_work_take_block(work, size, throttle, &block));
        if (!block) break;
        cucore_status status = cucorei_pack_send(work, &pack, block);
        cucorei_stock_put_crossing(work->stream->state, block);
        CUCOREI_TRY(status);
        for (size_t i = pack.first; i < pack.end; i++)
            if (ways[i] == way) ways[i] = CUCOREI_ALREADY_COPIED;
    }
    return CUCORE_OK;
}
#endif
