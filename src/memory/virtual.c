#include "internal.h"

/* ---- Virtual memory ----
 *
 * Each block has a range of addresses to itself, and only the start of that range is mapped. So a
 * buffer can grow without moving, by mapping more. The range has `reserve` bytes, or the block's
 * size if that is more.
 *
 * The handle of the physical pages is released as soon as they are mapped, and one driver call
 * unmaps any run of mappings. So a block's pointer and size are all that is needed to free it. */

/* This is a virtual resource's own data. */
typedef struct cucorei_virtual {
    cucorei_CUmemAllocationProp properties;
    size_t page;    /* The driver maps memory in multiples of this many bytes. */
    size_t reserve; /* The least size of a block's range, rounded up to whole pages. */
} cucorei_virtual;

/* Rounds a size up to whole pages. An absurd size is capped first, so that it cannot wrap
 * around. */
static size_t cucorei_virtual_block_size(const cucore_mr *mr, size_t size) {
    size_t page = ((const cucorei_virtual *)mr->self)->page;
    return cucorei_round_up(CUCOREI_MIN(size, (size_t)PTRDIFF_MAX), page);
}

static size_t cucorei_virtual_range_size(const cucore_mr *mr, size_t mapped) {
    return CUCOREI_MAX(((const cucorei_virtual *)mr->self)->reserve, mapped);
}

static cucorei_CUresult cucorei_virtual_create_pages(const cucore_mr *mr, size_t size,
                                                     void *pages) {
    return cucorei_cu.MemCreate((cucorei_CUmemGenericAllocationHandle *)pages, size,
                                &((const cucorei_virtual *)mr->self)->properties, 0);
}

/* Sets grant->flags to the access that grant->location has to an address. */
static cucore_status cucorei_virtual_get_access(cucorei_CUdeviceptr address,
                                                cucorei_CUmemAccessDesc *grant) {
    unsigned long long flags = 0;
    CUCOREI_TRY(CUCOREI_CU(MemGetAccess, (&flags, &grant->location, address)));
    grant->flags = (int)flags;
    return CUCORE_OK;
}

/* Gives access to pages that have just been mapped. The first pages of a block are open to the
 * resource's device alone, and later ones to each device as the start of the block is. Pinned pages
 * are open to the host and, at first, to every device. */
static cucore_status cucorei_virtual_open_pages(const cucore_mr *mr, cucorei_CUdeviceptr base,
                                                size_t offset, size_t size) {
    cucorei_CUmemAccessDesc host = {((const cucorei_virtual *)mr->self)->properties.location,
                                    CUCORE_ACCESS_READ_WRITE};
    int count = 0;
    if (mr->location.kind == CUCORE_MEMORY_PINNED)
        CUCOREI_TRY(CUCOREI_CU(MemSetAccess, (base + offset, size, &host, 1)));
    CUCOREI_TRY(cucorei_device_count(&count));
    for (int device = 0; device < count; device++) {
        bool own = device == cucorei_mr_state(mr)->device;
        cucorei_CUmemAccessDesc grant =
            cucorei_access_describe(device, own ? CUCORE_ACCESS_READ_WRITE : CUCORE_ACCESS_NONE);
        if (offset) CUCOREI_TRY(cucorei_virtual_get_access(base, &grant));
        if (grant.flags) CUCOREI_TRY(CUCOREI_CU(MemSetAccess, (base + offset, size, &grant, 1)));
        if (offset || own || mr->location.kind != CUCORE_MEMORY_PINNED) continue;
        /* A device that refuses is left out, since the program may never use it. */
        grant.flags = CUCORE_ACCESS_READ_WRITE;
        (void)cucorei_cu.MemSetAccess(base, size, &grant, 1);
    }
    return CUCORE_OK;
}

/* Allocates `size` bytes of physical memory, and maps them at an offset in a reserved range. */
static cucore_status cucorei_virtual_map_pages(cucore_mr *mr, cucorei_CUdeviceptr base,
                                               size_t offset, size_t size) {
    CUCOREI_ASSERT_CURRENT(cucorei_mr_state(mr)->handle);
    cucorei_CUmemGenericAllocationHandle pages = 0;
    CUCOREI_TRY(cucorei_shortage_allocate_or_retry(mr, cucorei_virtual_create_pages, size, &pages));
    cucore_status status = CUCOREI_CU(MemMap, (base + offset, size, 0, pages, 0));
    cucorei_CUresult dropped = cucorei_cu.MemRelease(pages);
    CUCOREI_TRY(status);
    status = cucorei_result_check(dropped, "cuMemRelease");
    if (status == CUCORE_OK) status = cucorei_virtual_open_pages(mr, base, offset, size);
    if (status != CUCORE_OK) cucorei_cu.MemUnmap(base + offset, size);
    return status;
}

/* Reserves a range for a block whose size is set, maps the block, and sets its pointer. */
static cucore_status cucorei_virtual_reserve_and_map(cucore_mr *mr, cucorei_block *block) {
    size_t range = cucorei_virtual_range_size(mr, block->size);
    cucorei_CUdeviceptr base = 0;
    if (mr->location.kind == CUCORE_MEMORY_DEVICE && block->size > cucorei_mr_state(mr)->memory)
        return cucorei_shortage_refuse_size(mr, cucorei_mr_state(mr), block->size);
    cucorei_CUresult result = cucorei_cu.MemAddressReserve(&base, range, 0, 0, 0);
    if (result == CUCOREI_CUDA_ERROR_OUT_OF_MEMORY || result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_FAIL(
            CUCORE_ERROR_OUT_OF_MEMORY,
            "out of addresses for a range of %zu bytes; is the resource's reserve too large?",
            range);
    CUCOREI_TRY(cucorei_result_check(result, "cuMemAddressReserve"));
    cucore_status status = cucorei_virtual_map_pages(mr, base, 0, block->size);
    if (status != CUCORE_OK) cucorei_cu.MemAddressFree(base, range);
    block->pointer = (void *)(uintptr_t)base;
    return status;
}

static cucore_status cucorei_virtual_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                              cucorei_block *block) {
    (void)stream;
    block->size = cucorei_virtual_block_size(mr, size);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(cucorei_mr_state(mr)->handle, cucorei_virtual_reserve_and_map(mr, block));
}

static void cucorei_virtual_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    cucorei_CUdeviceptr base = cucorei_to_deviceptr(block.pointer);
    (void)stream;
    if (CUCOREI_CU(MemUnmap, (base, block.size)) == CUCORE_OK)
        (void)CUCOREI_CU(MemAddressFree, (base, cucorei_virtual_range_size(mr, block.size)));
}

static const cucorei_mr_methods cucorei_virtual_methods = {CUCOREI_READY_ON_RETURN,
                                                           CUCOREI_FREES_WHEN_IDLE,
                                                           cucorei_virtual_allocate,
                                                           cucorei_virtual_deallocate,
                                                           NULL,
                                                           cucorei_virtual_block_size,
                                                           NULL};

static void cucorei_virtual_mr_close(cucore_mr *mr) {
    cucorei_alloc_free(mr->self);
}

CUCOREI_SHARED cucore_status cucorei_virtual_need_sharing(int device) {
    if (!CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED("virtual memory is shared only on Linux");
    return cucorei_device_require_feature(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
        "sharing virtual memory by a file descriptor");
}

CUCOREI_SHARED bool cucorei_mr_shares_virtual_memory(const cucore_mr *mr) {
    return mr && mr->methods == &cucorei_virtual_methods &&
           ((const cucorei_virtual *)mr->self)->properties.requestedHandleTypes;
}

/* Checks that the device supports this kind of virtual memory, and fills in the properties and the
 * page size. */
static cucore_status cucorei_virtual_describe(const cucorei_context_state *state, int32_t kind,
                                              const cucore_mr_virtual_options *options,
                                              cucorei_virtual *self) {
    cucore_numa numa = options->numa;
    cucorei_CUmemAllocationProp *properties = &self->properties;
    cucorei_CUmemGenericAllocationHandle trial = 0;
    CUCOREI_TRY(cucorei_device_require_feature(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        "virtual memory"));
    CUCOREI_TRY(cucorei_placement_choose(kind, state->device, numa, &properties->location));
    if (kind == CUCORE_MEMORY_PINNED)
        CUCOREI_TRY(cucorei_device_require_feature(
            state->device,
            CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            "pinned memory that is virtual or on a chosen NUMA node"));
    if (options->ipc) {
        CUCOREI_TRY(cucorei_virtual_need_sharing(state->device));
        properties->requestedHandleTypes = CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    properties->type = CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    CUCOREI_TRY(cucorei_placement_check_result(
        cucorei_cu.MemGetAllocationGranularity(&self->page, properties, 0), properties->location,
        "cuMemGetAllocationGranularity"));
    if (!numa.chosen) return CUCORE_OK;
    /* Only an allocation shows whether the node exists. */
    CUCOREI_TRY(
        cucorei_placement_check_result(cucorei_cu.MemCreate(&trial, self->page, properties, 0),
                                       properties->location, "cuMemCreate"));
    return CUCOREI_CU(MemRelease, (trial));
}

CUCOREI_SHARED cucore_status cucorei_virtual_mr_create(cucore_context *context, int32_t kind,
                                                       const cucore_mr_virtual_options *options,
                                                       cucore_mr **created) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_driver_need());
    cucore_mr *mr =
        cucorei_mr_new_in_context(context, kind, &cucorei_virtual_methods, options->label);
    CUCOREI_GOT(mr);
    cucorei_virtual *self = (cucorei_virtual *)cucorei_alloc_zeroed(sizeof *self);
    mr->self = self;
    mr->close = cucorei_virtual_mr_close;
    if (!self) return cucorei_object_discard(mr, CUCORE_ERROR_OUT_OF_MEMORY);
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope,
                                     cucorei_virtual_describe(context->state, kind, options, self));
    if (status != CUCORE_OK) return cucorei_object_discard(mr, status);
    size_t reserve = options->reserve ? options->reserve : context->state->memory;
    self->reserve = cucorei_virtual_block_size(mr, reserve);
    cucorei_object_adopt(mr, cucore_owned());
    *created = mr;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_virtual(cucore_context *context,
                                                     const cucore_mr_virtual_options *options,
                                                     cucore_mr **mr) {
    cucore_mr_virtual_options defaults;
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    memset(&defaults, 0, sizeof defaults);
    if (!options) options = &defaults;
    CUCOREI_TRY(cucorei_memory_kind_choose((int)options->kind, &kind));
    CUCOREI_TRY(cucorei_numa_check(kind, options->numa));
    if (kind == CUCORE_MEMORY_MANAGED)
        return CUCOREI_INVALID("virtual memory is device or pinned memory, not managed");
    if (options->ipc && kind != CUCORE_MEMORY_DEVICE)
        return CUCOREI_UNSUPPORTED("only virtual memory on a device can have ipc");
    return cucorei_virtual_mr_create(context, kind, options, mr);
}

/* Checks that an argument is a whole buffer from a virtual resource, and lends that resource. */
static cucore_status cucorei_virtual_expect(const cucore_buffer *buffer, cucore_mr **mr) {
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    *mr = cucorei_buffer_mr(buffer);
    if (*mr && (*mr)->methods == &cucorei_virtual_methods) return cucorei_driver_need();
    return CUCOREI_UNSUPPORTED("this is for a whole buffer from cucore_mr_create_virtual");
}

/* Grows a block to hold `size` bytes. An empty block gets its range only now. After a failure,
 * *block must not be used. */
static cucore_status cucorei_virtual_extend_block(cucore_mr *mr, size_t size,
                                                  cucorei_block *block) {
    size_t mapped = block->size;
    size_t range = cucorei_virtual_range_size(mr, mapped);
    block->size = cucorei_virtual_block_size(mr, size);
    if (!block->pointer) return size ? cucorei_virtual_reserve_and_map(mr, block) : CUCORE_OK;
    if (size > range)
        return CUCOREI_INVALID("%zu bytes are past the %zu that were reserved for the buffer", size,
                               range);
    if (block->size <= mapped) return CUCORE_OK;
    return cucorei_virtual_map_pages(mr, cucorei_to_deviceptr(block->pointer), mapped,
                                     block->size - mapped);
}

CUCOREI_SHARED size_t cucorei_buffer_reach(const cucore_buffer *buffer) {
    const cucore_mr *mr = cucorei_buffer_mr(buffer);
    bool can_grow = mr && mr->methods == &cucorei_virtual_methods;
    return can_grow ? cucorei_virtual_range_size(mr, buffer->block_size) : buffer->size;
}

CUDA_CORE_API cucore_status cucore_buffer_grow(cucore_buffer *buffer, size_t size) {
    cucore_mr *mr = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_virtual_expect(buffer, &mr));
    if (size < buffer->size)
        return CUCOREI_INVALID("a buffer of %zu bytes cannot shrink to %zu", buffer->size, size);
    if (buffer->is_exported && size > buffer->size)
        return CUCOREI_UNSUPPORTED("a buffer that has been exported cannot grow");
    cucorei_block block = cucorei_buffer_block(buffer);
    CUCOREI_TRY(cucorei_scope_enter(cucorei_mr_state(mr)->handle, &scope));
    CUCOREI_TRY(cucorei_scope_leave(&scope, cucorei_virtual_extend_block(mr, size, &block)));
    cucorei_accounts_add(&mr->accounts, block.size - buffer->block_size);
    /* The observer hears of an empty buffer's first memory when that is listed. */
    if (cucorei_is_observed() && buffer->is_listed)
        cucorei_buffer_notify(buffer, CUCOREI_TAKES_MEMORY, block.size - buffer->block_size);
    if (buffer->pointer && block.size > buffer->block_size) buffer->has_grown = true;
    buffer->pointer = block.pointer;
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    buffer->block_size = block.size;
    buffer->size = size;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    if (!buffer->is_listed) cucorei_buffer_enlist(buffer);
    return CUCORE_OK;
}

/* Checks the buffer and the device of a call that sets or gets access, and lends the resource. */
static cucore_status cucorei_virtual_expect_mapped(const cucore_buffer *buffer, int device,
                                                   cucore_mr **mr) {
    CUCOREI_TRY(cucorei_virtual_expect(buffer, mr));
    if (!buffer->pointer) return CUCOREI_INVALID("the buffer is empty");
    return cucorei_device_check(device);
}

CUDA_CORE_API cucore_status cucore_buffer_set_access(cucore_buffer *buffer, int device,
                                                     cucore_access access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, access);
    cucore_mr *mr = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_access_check(access));
    CUCOREI_TRY(cucorei_virtual_expect_mapped(buffer, device, &mr));
    if (access && mr->location.kind == CUCORE_MEMORY_DEVICE && device != mr->location.device)
        CUCOREI_TRY(cucorei_peers_need(device, mr->location.device));
    CUCOREI_RETURN_IN(cucorei_mr_state(mr)->handle,
                      CUCOREI_CU(MemSetAccess, (cucorei_to_deviceptr(buffer->pointer),
                                                buffer->block_size, &grant, 1)));
}

CUDA_CORE_API cucore_status cucore_buffer_get_access(cucore_buffer *buffer, int device,
                                                     cucore_access *access) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, CUCORE_ACCESS_NONE);
    cucore_mr *mr = NULL;
    cucorei_scope scope;
    CUCOREI_ENTER_WITH(access);
    CUCOREI_TRY(cucorei_virtual_expect_mapped(buffer, device, &mr));
    CUCOREI_TRY(cucorei_scope_enter(cucorei_mr_state(mr)->handle, &scope));
    CUCOREI_TRY(cucorei_scope_leave(
        &scope, cucorei_virtual_get_access(cucorei_to_deviceptr(buffer->pointer), &grant)));
    *access = (cucore_access)grant.flags;
    return CUCORE_OK;
}
