#include "internal.h"

/* ---- Resources over pools that the program creates or wraps ---- */

static void cucorei_pool_mr_close(cucore_mr *mr) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    if (pool->shared) cucorei_shared_pool_unlist(pool);
    if (pool->heap) cucorei_heap_unlist(pool->heap);
    /* We do not see the frees that others queue, so we assume that one is pending. */
    if (pool->foreign) cucorei_pool_note_free(pool, pool->state);
    cucorei_object_drop(pool->own_stream);
    cucorei_object_drop(pool);
}

CUCOREI_SHARED cucore_status cucorei_pool_mr_new(cucore_context *context, int32_t kind,
                                                 const char *label, cucore_mr **created) {
    CUCOREI_ASSERT_CURRENT(context->state->handle);
    bool ordered = kind == CUCORE_MEMORY_DEVICE;
    cucore_mr *mr = cucorei_mr_new_in_context(
        context, kind, ordered ? &cucorei_pooled_methods : &cucorei_host_pool_methods, label);
    CUCOREI_GOT(mr);
    cucorei_pool *pool = cucorei_pool_new(context->state, kind);
    if (!pool) return cucorei_object_discard(mr, CUCORE_ERROR_OUT_OF_MEMORY);
    /* The pool can outlast its resource, so it keeps the context alive too. That is no use with a
     * borrowed context, which may be destroyed right after the resource is released. */
    if (context->object.ownership.kind != CUCORE_BORROWED) {
        pool->object.parent = mr->object.parent;
        cucorei_object_hold(pool->object.parent);
    }
    mr->self = pool;
    mr->close = cucorei_pool_mr_close;

    if (!ordered) {
        cucore_context *anchor = (cucore_context *)mr->object.parent;
        cucore_status status = cucorei_stream_create(anchor, NULL, &pool->own_stream);
        if (status != CUCORE_OK) return cucorei_object_discard(mr, status);
        cucorei_object_hide(pool->own_stream);
    }
    *created = mr;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_pool_admit_device(const cucorei_pool *pool, int device) {
    CUCOREI_ASSERT_RELAXED();
    cucorei_CUmemAccessDesc all = cucorei_access_describe(device, CUCORE_ACCESS_READ_WRITE);
    return CUCOREI_CU(MemPoolSetAccess, (pool->handle, &all, 1));
}

CUCOREI_SHARED void cucorei_pool_admit_others(cucorei_pool *pool) {
    int count = 0;
    CUCOREI_ASSERT_RELAXED();
    if (pool->state->has_other_devices) (void)cucorei_cu.DeviceGetCount(&count);
    for (int device = 0; device < count; device++) {
        cucorei_CUmemAccessDesc all = cucorei_access_describe(device, CUCORE_ACCESS_READ_WRITE);
        if (device != pool->device && !cucorei_cu.MemPoolSetAccess(pool->handle, &all, 1))
            cucorei_pool_note_peer(pool, device);
    }
}

/* Checks that a device supports the pinned pool that the options ask for. Some systems have pinned
 * pools but no NUMA nodes, and there *place is changed to the host as a whole. */
static cucore_status cucorei_pool_place_pinned(int device, const cucore_mr_pool_options *options,
                                               cucorei_CUmemLocation *place) {
    int on_node = 0, anywhere = 0;
    CUCOREI_TRY(cucorei_device_get_attribute_or(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 1, &on_node));
    if (on_node) return CUCORE_OK;
    CUCOREI_TRY(cucorei_device_get_attribute_or(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, 0, &anywhere));
    place->type = CUCOREI_CU_MEM_LOCATION_TYPE_HOST;
    if (anywhere && !options->ipc && !options->numa.chosen) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED(
        "device %d does not support %spinned pools; cucore_mr_create_plain gives pinned memory",
        device, anywhere ? "IPC or NUMA nodes for " : "");
}

/* Checks that the device and the driver support the options, and turns them into the driver's
 * properties. */
static cucore_status cucorei_pool_describe(int device, int32_t kind,
                                           const cucore_mr_pool_options *options,
                                           cucorei_CUmemPoolProps *properties) {
    int handle_types = 0;
    memset(properties, 0, sizeof *properties);
    CUCOREI_TRY(cucorei_device_require_feature(device,
                                               CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                               "pools; use cucore_mr_create_plain"));
    if (options->ipc)
        CUCOREI_TRY(cucorei_device_get_attribute(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, &handle_types));
    if (options->ipc && !(handle_types & CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return CUCOREI_UNSUPPORTED("device %d cannot share a pool by a file descriptor", device);
    if (options->max_size) CUCOREI_NEED_VERSION(12020, "a pool's max_size");
    if (kind == CUCORE_MEMORY_MANAGED) CUCOREI_NEED_VERSION(13000, "a managed pool");
    if (kind == CUCORE_MEMORY_MANAGED)
        CUCOREI_TRY(cucorei_device_require_feature(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            "managed pools; cucore_mr_create_plain gives managed memory"));
    CUCOREI_TRY(cucorei_placement_choose(kind, device, options->numa, &properties->location));
    properties->allocType = kind == CUCORE_MEMORY_MANAGED ? CUCOREI_CU_MEM_ALLOCATION_TYPE_MANAGED
                                                          : CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->handleTypes = options->ipc ? CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    properties->maxSize = options->max_size;
    return kind == CUCORE_MEMORY_PINNED
               ? cucorei_pool_place_pinned(device, options, &properties->location)
               : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_pool_export_fd(const cucorei_pool *pool, int *fd) {
    CUCOREI_TRY(
        CUCOREI_CU(MemPoolExportToShareableHandle,
                   (fd, pool->handle, CUCOREI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
    cucorei_fd_close_on_exec(*fd);
    return CUCORE_OK;
}

/* Gives a new pool a UUID, and lists it. The UUID is a hash of the process's identity, the time and
 * a serial number, so that no other pool on any machine has it. */
static cucore_status cucorei_pool_mr_share(cucore_mr *mr) {
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    int fd = -1;
    /* The driver refuses to export a buffer until its pool has been exported once. */
    CUCOREI_TRY(cucorei_pool_export_fd(pool, &fd));
    cucorei_fd_close(fd);

    cucorei_identity me = cucorei_identity_get();
    cucorei_hash uuid = {(uintptr_t)&cucorei_globals, cucorei_serial_next()};
    cucorei_hash_word(&uuid, (uint64_t)time(NULL));
    cucorei_hash_bytes(&uuid, &me, sizeof me);
    CUCOREI_TRY(cucorei_shared_pool_create(mr, &uuid));
    cucorei_global_lock_acquire(CUCOREI_RANK_SHARED_POOLS);
    cucorei_shared_pool_list(pool->shared);
    cucorei_global_lock_release(CUCOREI_RANK_SHARED_POOLS);
    return CUCORE_OK;
}

static cucore_status cucorei_pool_mr_create(cucore_context *context, int32_t kind,
                                            const cucore_mr_pool_options *options,
                                            cucore_mr **created) {
    cucorei_CUmemPoolProps properties;
    cucore_mr *mr = NULL;
    CUCOREI_TRY(cucorei_pool_describe(context->state->device, kind, options, &properties));
    CUCOREI_TRY(cucorei_pool_mr_new(context, kind, options->label, &mr));
    cucorei_pool *pool = (cucorei_pool *)mr->self;
    /* A stream has only one arena, so a pool needs its own stream to have a heap. Idle segments
     * would count against max_size, and the driver exports only whole allocations. */
    bool has_heap =
        pool->own_stream && !options->max_size && !options->ipc && cucorei_heap_is_wanted();
    cucore_status status = has_heap ? cucorei_heap_create(pool) : CUCORE_OK;
    if (status == CUCORE_OK) status = cucorei_pool_open(pool, &properties, options->idle_limit);
    if (status == CUCORE_OK && kind == CUCORE_MEMORY_PINNED)
        status = cucorei_pool_admit_device(pool, pool->device);
    if (status == CUCORE_OK && kind == CUCORE_MEMORY_PINNED) cucorei_pool_admit_others(pool);
    if (status == CUCORE_OK && options->ipc) status = cucorei_pool_mr_share(mr);
    if (status != CUCORE_OK) return cucorei_object_discard(mr, status);
    cucorei_object_adopt(mr, cucore_owned());
    if (pool->heap) cucorei_heap_list(pool->heap, mr);
    *created = mr;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_create_pool(cucore_context *context,
                                                  const cucore_mr_pool_options *options,
                                                  cucore_mr **mr) {
    cucore_mr_pool_options defaults;
    int32_t kind;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    memset(&defaults, 0, sizeof defaults);
    if (!options) options = &defaults;
    CUCOREI_TRY(cucorei_memory_kind_choose((int)options->kind, &kind));
    CUCOREI_TRY(cucorei_numa_check(kind, options->numa));
    if (kind == CUCORE_MEMORY_MANAGED && (options->ipc || options->max_size))
        return CUCOREI_UNSUPPORTED("a managed pool can have neither ipc nor a max_size");
    if (options->ipc && !CUCOREI_HAS_DESCRIPTORS)
        return CUCOREI_UNSUPPORTED(
            "pools are shared only on Linux; plain device memory is everywhere");
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_RETURN_IN(context->state->handle, cucorei_pool_mr_create(context, kind, options, mr));
}

/* Does the work of cucore_mr_from_handle. */
static cucore_status cucorei_pool_mr_wrap(cucore_context *context,
                                          struct CUmemPoolHandle_st *handle,
                                          cucore_ownership ownership,
                                          const cucore_mr_handle_options *options, cucore_mr **mr) {
    cucorei_scope scope;
    int32_t kind;
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "pool", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_memory_kind_choose(options ? (int)options->kind : 0, &kind));
    CUCOREI_TRY(cucorei_context_hold_or_current(&context, "a pool"));
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(
            &scope, cucorei_pool_mr_new(context, kind, CUCOREI_OPTION(options, label), mr));
    cucorei_object_drop(context);
    CUCOREI_TRY(status);
    cucorei_pool *pool = (cucorei_pool *)(*mr)->self;
    pool->handle = handle;
    pool->foreign = true;
    pool->owns_handle = ownership.kind == CUCORE_OWNED;
    cucorei_object_adopt(*mr, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_mr_from_handle(cucore_context *context,
                                                  struct CUmemPoolHandle_st *handle,
                                                  cucore_ownership ownership,
                                                  const cucore_mr_handle_options *options,
                                                  cucore_mr **mr) {
    CUCOREI_ENTER_WITH(mr);
    return cucorei_pool_mr_wrap(context, handle, ownership, options, mr);
}

CUDA_CORE_API cucore_status cucore_mr_from_current_pool(cucore_context *context, cucore_mr **mr) {
    cucorei_CUmemoryPool handle = NULL;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_device_require_feature(
        context->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "pools"));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetMemPool, (&handle, context->state->device)));
    return cucorei_pool_mr_wrap(context, handle, cucore_borrowed(), NULL, mr);
}

CUDA_CORE_API struct CUmemPoolHandle_st *cucore_mr_handle(const cucore_mr *mr) {
    const cucorei_pool *pool =
        cucorei_object_is(mr, &cucorei_mr_class) ? cucorei_mr_pool(mr) : NULL;
    return pool ? pool->handle : NULL;
}
