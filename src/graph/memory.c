#include "internal.h"

/* ---- Memory that graphs allocate ----
 *
 * A graph can allocate memory each time it runs. The driver fixes the address when the node is
 * added, but the memory exists only from a launch on. If no later node frees it, it stays allocated
 * after the launch, and we must free it when the graph goes. A cucorei_allocation_node keeps track
 * of that for each block.
 *
 * Such a node comes from cucore_graph_add_node, or from allocating with a graph resource during a
 * capture. The resource keeps a table of the blocks whose buffers still exist. If a buffer is
 * released while its capture is open, the resource tries to capture a free node. Otherwise it only
 * drops its hold on the allocation, and the memory is freed once the graph has gone too. */

CUCOREI_SHARED cucorei_verdict cucorei_allocation_node_destroy(cucorei_object *object) {
    const cucorei_allocation_node *allocation = (const cucorei_allocation_node *)object;
    if (cucorei_atomic_load(&allocation->outstanding)) {
        cucorei_CUcontext context = cucorei_parent_state(object)->handle;
        cucorei_scope scope;
        cucorei_verdict verdict = cucorei_step_enter_scope(object, context, &scope);
        if (verdict != CUCOREI_DONE) return verdict;
        /* For memory that a graph allocated, cuMemFree does not wait for the GPU. */
        cucorei_scope_leave(&scope,
                            CUCOREI_CU(MemFree, (cucorei_to_deviceptr(allocation->block.pointer))));
    }
    cucorei_object_drop(allocation->buffer);
    return CUCOREI_DONE;
}

CUCOREI_SHARED cucore_status cucorei_allocation_node_add(cucorei_holdings *holdings,
                                                         cucore_context *context,
                                                         cucorei_allocation_node **allocation) {
    CUCOREI_TRY(cucorei_device_require_feature(context->state->device,
                                               CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                               "allocating in graphs"));
    *allocation =
        CUCOREI_NEW(cucorei_allocation_node, cucorei_allocation_node_class, context, NULL);
    CUCOREI_GOT(*allocation);
    (*allocation)->capture_id = holdings->first_id;
    cucore_status status = cucorei_holdings_add(holdings, *allocation);
    cucorei_object_drop(*allocation);
    return status;
}

/* This is the state of a graph resource. */
typedef struct cucorei_graph_memory {
    cucorei_lock lock;
    /* A held cucorei_allocation_node for each address at which the program still has a buffer. */
    cucorei_table allocations;
} cucorei_graph_memory;

/* Adds an allocation node to the stream's capture, and enters it in the resource's table, which
 * must have room for it. */
static cucore_status cucorei_graph_memory_capture_allocation(cucorei_graph_memory *memory,
                                                             cucorei_allocation_node *allocation,
                                                             const cucore_stream *stream,
                                                             size_t size) {
    cucorei_CUdeviceptr address = 0;
    CUCOREI_ASSERT_HELD(&memory->lock);
    CUCOREI_TRY(CUCOREI_CU(MemAllocAsync, (&address, size, cucorei_stream_handle(stream))));
    allocation->block.pointer = (void *)(uintptr_t)address;
    allocation->block.size = size;
    cucorei_table_entry *entry = cucorei_table_insert(&memory->allocations, (uintptr_t)address);
    cucorei_allocation_node *stale = (cucorei_allocation_node *)entry->value;
    if (stale) {
        allocation->stale_buffers = stale->stale_buffers + 1;
        allocation->address_reused = true;
    }
    entry->value = allocation;
    cucorei_object_hold(allocation);
    cucorei_object_drop(stale);
    return CUCORE_OK;
}

/* Allocates a block in the capture that has these holdings. They are NULL if the stream is not
 * being captured, or if the library does not know the capture. */
static cucore_status cucorei_graph_memory_add(cucorei_graph_memory *memory,
                                              cucorei_holdings *holdings,
                                              const cucore_stream *stream, size_t size,
                                              cucorei_block *block) {
    cucorei_allocation_node *allocation = NULL;
    if (!holdings || holdings->foreign)
        return CUCOREI_UNSUPPORTED("a graph resource allocates only during a capture that "
                                   "cucore_stream_begin_capture began");
    CUCOREI_TRY(cucorei_allocation_node_add(holdings, cucorei_stream_context(stream), &allocation));
    CUCOREI_GOT(cucorei_table_lock_with_room(&memory->allocations, &memory->lock,
                                             CUCOREI_RANK_GRAPH_MEMORY));
    cucore_status status =
        cucorei_graph_memory_capture_allocation(memory, allocation, stream, size);
    cucorei_lock_release(&memory->lock);
    *block = allocation->block;
    return status;
}

static cucore_status cucorei_graph_memory_allocate_in_scope(cucore_mr *mr, size_t size,
                                                            cucore_stream *stream,
                                                            cucorei_block *block) {
    cucorei_capture_info info;
    CUCOREI_ASSERT_CURRENT(stream->state->handle);
    CUCOREI_TRY(cucorei_stream_get_capture_info(stream, &info));
    cucorei_holdings *holdings = info.status ? cucorei_holdings_hold_listed(info.id) : NULL;
    cucore_status status =
        cucorei_graph_memory_add((cucorei_graph_memory *)mr->self, holdings, stream, size, block);
    cucorei_object_drop(holdings);
    return status;
}

static cucore_status cucorei_graph_memory_allocate(cucore_mr *mr, size_t size,
                                                   cucore_stream *stream, cucorei_block *block) {
    if (stream->state->device != mr->location.device)
        return CUCOREI_INVALID("the stream is on another device than the graph resource");
    /* The driver would refuse this size too, but would break the capture in doing so. */
    if (size > stream->state->memory)
        return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "%zu bytes are more than the device's %zu",
                            size, stream->state->memory);
    CUCOREI_RETURN_IN(stream->state->handle,
                      cucorei_graph_memory_allocate_in_scope(mr, size, stream, block));
}

/* Notes that a buffer has gone. This frees no memory itself: the allocation does that when its last
 * hold is dropped. */
static void cucorei_graph_memory_deallocate(cucore_mr *mr, cucorei_block block,
                                            cucore_stream *stream) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    (void)stream;
    cucorei_lock_acquire(&memory->lock, CUCOREI_RANK_GRAPH_MEMORY);
    cucorei_allocation_node *allocation = (cucorei_allocation_node *)cucorei_table_find(
        &memory->allocations, (uintptr_t)block.pointer);
    void *unused = NULL;
    if (allocation && allocation->stale_buffers)
        allocation->stale_buffers--;
    else
        unused = cucorei_table_remove(&memory->allocations, (uintptr_t)block.pointer);
    cucorei_lock_release(&memory->lock);
    cucorei_object_drop(unused);
}

/* Captures a free node for the block at `pointer`, and gives its allocation with the hold that the
 * table had. Gives NULL if the block cannot be freed in the stream's current capture. The next
 * allocation may get the same address, so the lock must be held from the free until the entry has
 * left the table. */
static cucorei_allocation_node *cucorei_graph_memory_capture_free(cucorei_graph_memory *memory,
                                                                  void *pointer,
                                                                  const cucore_stream *stream) {
    CUCOREI_ASSERT_HELD(&memory->lock);
    CUCOREI_ASSERT_CLAIMED(stream);
    cucorei_allocation_node *allocation =
        (cucorei_allocation_node *)cucorei_table_find(&memory->allocations, (uintptr_t)pointer);
    cucorei_capture_info info;
    /* At a reused address, the buffer that is going may belong to an earlier allocation. */
    if (!allocation || allocation->address_reused) return NULL;
    if (cucorei_stream_get_capture_info(stream, &info) != CUCORE_OK) return NULL;
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE) return NULL;
    /* The body of a loop or a branch may have no free node. */
    cucorei_holdings *open = cucorei_holdings_hold_listed(info.id);
    bool can_free =
        open && open->first_id == allocation->capture_id && !cucorei_atomic_load(&open->depth);
    cucorei_object_drop(open);
    if (!can_free) return NULL;
    cucore_status status =
        CUCOREI_CU(MemFreeAsync, (cucorei_to_deviceptr(pointer), cucorei_stream_handle(stream)));
    if (status != CUCORE_OK) return NULL;
    cucorei_atomic_store(&allocation->freed_in_graph, 1);
    return (cucorei_allocation_node *)cucorei_table_remove(&memory->allocations,
                                                           (uintptr_t)pointer);
}

/* Frees a block with a node of the graph, if the capture that allocated it is still open, and says
 * whether it did. This is done only on the stream that began the capture. A forked stream may have
 * been joined already, and more work there would break the capture. The visit keeps other threads
 * from ending the capture meanwhile. */
static bool cucorei_graph_memory_recycle(cucore_mr *mr, cucorei_block block,
                                         cucore_stream *stream) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    cucorei_allocation_node *freed = NULL;
    cucorei_visit visit;
    if (!cucorei_atomic_load(&stream->attachments[CUCOREI_STREAM_CAPTURE])) return false;
    cucore_status status = cucorei_visit_begin(&visit, stream);
    if (status == CUCORE_OK && visit.mode == CUCOREI_CAPTURING) {
        cucorei_lock_acquire(&memory->lock, CUCOREI_RANK_GRAPH_MEMORY);
        freed = cucorei_graph_memory_capture_free(memory, block.pointer, stream);
        cucorei_lock_release(&memory->lock);
    }
    cucorei_visit_end(&visit, status);
    cucorei_object_drop(freed);
    return freed != NULL;
}

static void cucorei_graph_memory_close(cucore_mr *mr) {
    cucorei_graph_memory *memory = (cucorei_graph_memory *)mr->self;
    CUCOREI_TABLE_EACH(void, allocation, &memory->allocations) cucorei_object_drop(allocation);
    cucorei_alloc_free(memory->allocations.entries);
    cucorei_alloc_free(memory);
}

CUDA_CORE_API cucore_status cucore_mr_create_graph(cucore_context *context,
                                                   const cucore_mr_graph_options *options,
                                                   cucore_mr **mr) {
    static const cucorei_mr_methods methods = {CUCOREI_READY_IN_GRAPH,
                                               CUCOREI_FREES_WHEN_IDLE,
                                               cucorei_graph_memory_allocate,
                                               cucorei_graph_memory_deallocate,
                                               cucorei_graph_memory_recycle,
                                               NULL,
                                               NULL};
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_device_require_feature(context->state->device,
                                               CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                               "allocating in graphs"));
    cucore_mr *fresh = cucorei_mr_new_in_context(context, CUCORE_MEMORY_DEVICE, &methods,
                                                 CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    fresh->self = cucorei_alloc_zeroed(sizeof(cucorei_graph_memory));
    if (!fresh->self) return cucorei_object_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->close = cucorei_graph_memory_close;
    *mr = fresh;
    cucorei_object_adopt(fresh, cucore_owned());
    return CUCORE_OK;
}

static cucore_status cucorei_graph_memory_read_stats(int device, cucore_mr_stats *stats) {
    cucorei_cuuint64_t used = 0, reserved = 0, peak = 0;
    CUCOREI_ASSERT_RELAXED();
    CUCOREI_TRY(CUCOREI_CU(DeviceGetGraphMemAttribute,
                           (device, CUCOREI_CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetGraphMemAttribute,
                           (device, CUCOREI_CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetGraphMemAttribute,
                           (device, CUCOREI_CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, &peak)));
    stats->peak_reserved = peak;
    stats->in_use = used;
    stats->reserved = reserved;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_get_graph_memory(int device, cucore_mr_stats *stats) {
    CUCOREI_ENTER_WITH(stats);
    CUCOREI_TRY(cucorei_device_check(device));
    CUCOREI_RETURN_IN(NULL, cucorei_graph_memory_read_stats(device, stats));
}

CUDA_CORE_API cucore_status cucore_device_trim_graph_memory(int device) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_device_check(device));
    cucorei_collect_due(CUCOREI_WAITS_FOR_ROOM);
    cucorei_scrap_destroy_everywhere();
    CUCOREI_RETURN_IN(NULL, CUCOREI_CU(DeviceGraphMemTrim, (device)));
}
