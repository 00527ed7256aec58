/* Pools and stream-ordered allocation. A pool only keeps accounts: it never hands the same memory
 * out twice, and what it holds idle is free for any other use. */
#include "internal.h"

enum { RESERVE_STEP = 2 << 20, LIMIT_STEP = 32 << 20 };

static struct pool default_pools[MAX_DEVICES];
static struct pool *created_pools;

/* The next pool on a device starts with the access that the last one ended with. */
static int left_behind[MAX_DEVICES][MAX_DEVICES];

void pools_forget_access(void) {
    memset(left_behind, 0, sizeof left_behind);
}

static void trim(struct pool *pool, uint64_t keep) {
    if (keep < pool->used) keep = pool->used;
    if (keep < pool->reserved)
        pool->reserved = (keep + RESERVE_STEP - 1) / RESERVE_STEP * RESERVE_STEP;
}

void pools_trim_to_threshold(void) {
    for (struct pool *pool = created_pools; pool; pool = pool->next) trim(pool, pool->threshold);
}

size_t pools_imported_pinned(void) {
    size_t count = 0;
    for (const struct pool *pool = created_pools; pool; pool = pool->next)
        count += pool->imported && pool->kind == MEMORY_PINNED;
    return count;
}

/* A destroyed pool lasts as long as its allocations. */
static void free_if_finished(struct pool *pool) {
    if (!pool->destroyed || pool->used > 0) return;
    struct pool **link = &created_pools;
    while (*link != pool) link = &(*link)->next;
    *link = pool->next;
    if (pool->file) os_close(pool->file);
    free(pool);
}

void pool_miscount(const struct allocation *allocation) {
    allocation->pool->miscounted += allocation->size;
}

void pool_take_back(const struct allocation *allocation) {
    struct pool *pool = allocation->pool;
    pool->used -= allocation->size;
    free_if_finished(pool);
}

static int check_support(int device) {
    return support_require(device, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
}

static struct pool *default_pool(int device) {
    default_pools[device].device = device;
    default_pools[device].access[device] = DRV_MEM_ACCESS_READ_WRITE;
    return &default_pools[device];
}

/* A default pool is never closed, so its address serves as its handle. */
int sim_cuDeviceGetMemPool(drv_pool *handle, int device) {
    TRY(device_check(device));
    TRY(check_support(device));
    *handle = (drv_pool)default_pool(device);
    return DRV_SUCCESS;
}

static struct pool *find_pool(drv_pool handle) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (handle == (drv_pool)&default_pools[device]) return &default_pools[device];
    return handle_find(handle, HANDLE_POOL);
}

struct pool *pool_create(enum memory_kind kind, int device, drv_pool *handle) {
    struct pool *pool = new_zeroed(sizeof *pool);
    *pool = (struct pool){.kind = kind, .device = device, .next = created_pools};
    if (kind == MEMORY_DEVICE) {
        memcpy(pool->access, left_behind[device], sizeof pool->access);
        memset(left_behind[device], 0, sizeof pool->access);
        pool->access[device] = DRV_MEM_ACCESS_READ_WRITE;
    }
    created_pools = pool;
    *handle = handle_open(HANDLE_POOL, pool, NULL);
    return pool;
}

int sim_cuMemPoolCreate(drv_pool *handle, const drv_pool_properties *properties) {
    drv_location location = {properties->location_type, properties->location_id};
    enum memory_kind kind;
    int device;
    TRY(location_check(location, &kind, &device));
    TRY(support_check_pool(device, properties));
    if (properties->allocation_type == DRV_MEM_ALLOCATION_TYPE_MANAGED) {
        if (process.driver_version < 13000 || properties->handle_types || properties->max_size)
            return DRV_ERROR_INVALID_VALUE;
        kind = MEMORY_MANAGED;
    } else if (properties->allocation_type != DRV_MEM_ALLOCATION_TYPE_PINNED) {
        return DRV_ERROR_INVALID_VALUE;
    }
    if (properties->handle_types && location.type == DRV_MEM_LOCATION_TYPE_HOST)
        return DRV_ERROR_INVALID_VALUE;
    struct pool *pool = pool_create(kind, device, handle);
    pool->max_size = (properties->max_size + LIMIT_STEP - 1) / LIMIT_STEP * LIMIT_STEP;
    if (properties->handle_types) ipc_open_pool_file(pool);
    return DRV_SUCCESS;
}

int sim_cuMemPoolDestroy(drv_pool handle) {
    struct pool *pool = handle_find(handle, HANDLE_POOL);
    if (!pool || (pool->imported && pool->used)) return DRV_ERROR_INVALID_VALUE;
    if (!pool->imported && pool->pending_frees)
        violation(0, "a pool is destroyed while its frees are pending");
    if (pool->leaves_mapping)
        violation(0, "an imported pinned pool is destroyed, which spoils its addresses");
    if (pool->kind == MEMORY_DEVICE)
        memcpy(left_behind[pool->device], pool->access, sizeof pool->access);
    handle_close(handle);
    pool->destroyed = true;
    free_if_finished(pool);
    return DRV_SUCCESS;
}

int sim_cuMemPoolSetAttribute(drv_pool handle, int attribute, void *value) {
    struct pool *pool = find_pool(handle);
    if (!pool || pool->imported) return DRV_ERROR_INVALID_VALUE;
    if (attribute == DRV_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) {
        pool->forbids_waits = !*(const int *)value;
        return DRV_SUCCESS;
    }
    if (attribute != DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return not_simulated("this pool attribute");
    memcpy(&pool->threshold, value, sizeof pool->threshold);
    return DRV_SUCCESS;
}

int sim_cuMemPoolGetAttribute(drv_pool handle, int attribute, void *value) {
    struct pool *pool = find_pool(handle);
    if (!pool || pool->imported) return DRV_ERROR_INVALID_VALUE;
    uint64_t bytes;
    switch (attribute) {
    case DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD: bytes = pool->threshold; break;
    case DRV_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: bytes = pool->reserved; break;
    case DRV_MEMPOOL_ATTR_RESERVED_MEM_HIGH: bytes = pool->peak_reserved; break;
    case DRV_MEMPOOL_ATTR_USED_MEM_CURRENT: bytes = pool->used + pool->miscounted; break;
    default: return not_simulated("this pool attribute");
    }
    memcpy(value, &bytes, sizeof bytes);
    return DRV_SUCCESS;
}

int sim_cuMemPoolTrimTo(drv_pool handle, size_t keep) {
    struct pool *pool = find_pool(handle);
    if (!pool || pool->imported) return DRV_ERROR_INVALID_VALUE;
    trim(pool, keep);
    return DRV_SUCCESS;
}

/* An allocation or a free, taking effect in its stream's order. */
struct change {
    struct work work;
    struct allocation *allocation;
};

static void run_allocation(struct work *work) {
    struct allocation *allocation = ((struct change *)work)->allocation;
    if (allocation->state == MEMORY_PROMISED) allocation->state = MEMORY_LIVE;
}

static void run_free(struct work *work) {
    struct allocation *allocation = ((struct change *)work)->allocation;
    if (allocation->state == MEMORY_PROMISED)
        violation(0, "the free of %#llx is not ordered after its allocation", allocation->start);
    if (allocation->pool) allocation->pool->pending_frees--;
    allocation_free(allocation);
}

static void dispose_change(struct work *work) {
    allocation_release(((struct change *)work)->allocation);
}

static void append_change(struct stream *stream, struct allocation *allocation,
                          void (*run)(struct work *)) {
    struct change *change = work_create(sizeof *change, "an allocation or free", run);
    change->work.dispose = dispose_change;
    change->work.frees_memory = run == run_free;
    change->allocation = allocation;
    allocation->references++;
    stream_append(stream, &change->work, NULL);
}

static int allocate(struct pool *pool, size_t size, struct stream *stream, drv_address *address) {
    if (stream->capture) return capture_allocate(stream, pool->device, size, address);
    TRY(capture_check_unsafe_call());
    *address = 0;
    if (size == 0) return DRV_SUCCESS;
    if (pool->max_size && size > pool->max_size - pool->used) return DRV_ERROR_OUT_OF_MEMORY;
    struct allocation *allocation =
        allocation_create(pool->kind, pool->device, size, pool->file ? BACKING_PAGES : BACKING_ANY);
    if (!allocation) return DRV_ERROR_OUT_OF_MEMORY;
    allocation->state = MEMORY_PROMISED;
    allocation->pool = pool;
    if (pool->file) ipc_place_in_pool(allocation);
    pool->used += size;
    while (pool->reserved < pool->used) pool->reserved += RESERVE_STEP;
    if (pool->peak_reserved < pool->reserved) pool->peak_reserved = pool->reserved;
    append_change(stream, allocation, run_allocation);
    *address = allocation->start;
    return DRV_SUCCESS;
}

int sim_cuMemAllocAsync(drv_address *address, size_t size, drv_stream on) {
    struct stream *stream;
    TRY(stream_find_for_work(on, &stream));
    int device = stream->context->device;
    TRY(check_support(device));
    return allocate(default_pool(device), size, stream, address);
}

int sim_cuMemAllocFromPoolAsync(drv_address *address, size_t size, drv_pool handle, drv_stream on) {
    struct stream *stream;
    starvation_pass_through(on);
    struct pool *pool = find_pool(handle);
    if (!pool || pool->imported) return DRV_ERROR_INVALID_VALUE;
    TRY(stream_find_for_work(on, &stream));
    if (on == DRV_STREAM_PER_THREAD && !stream->context->has_callback_thread)
        return violation(DRV_ERROR_INVALID_VALUE,
                         "the real driver deadlocks if this thread ends with the allocation "
                         "pending, unless a host function has been launched before");
    int result = allocate(pool, size, stream, address);
    if (result != DRV_ERROR_OUT_OF_MEMORY || pool->forbids_waits || !pool->pending_frees)
        return result;
    /* The real driver makes the stream wait for another's free. Here that free runs first. */
    queue_run_unblocked();
    TRY(stream_find_for_work(on, &stream));
    return allocate(pool, size, stream, address);
}

int sim_cuMemFreeAsync(drv_address address, drv_stream on) {
    congestion_pass_stream(on);
    struct stream *stream;
    struct allocation *allocation;
    starvation_pass_through(on);
    TRY(stream_find_for_work(on, &stream));
    TRY(check_support(stream->context->device));
    if (!address) return DRV_SUCCESS;
    if (stream->capture) return capture_free(stream, address);
    TRY(capture_check_unsafe_call());
    TRY(allocation_find_for_free(address, &allocation));
    if (allocation->kind == MEMORY_MANAGED && !allocation->pool) return DRV_ERROR_NOT_SUPPORTED;
    if (allocation->kind != MEMORY_DEVICE && !allocation->pool) return DRV_ERROR_INVALID_VALUE;
    allocation->free_requested = true;
    if (allocation->pool) allocation->pool->pending_frees++;
    append_change(stream, allocation, run_free);
    return DRV_SUCCESS;
}
