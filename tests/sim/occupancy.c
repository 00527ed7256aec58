/* How many blocks run at once. Threads and shared memory set the limit; registers never do. */
#include "code.h"

static int limit(const struct function *function, int attribute) {
    return devices[function->context->device].attributes[attribute];
}

static int least(int a, int b) {
    return a < b ? a : b;
}

static int shared_overhead(const struct function *function) {
    return function->attributes[DRV_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] +
           limit(function, DRV_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
}

int blocks_per_multiprocessor(const struct function *function, int threads, size_t shared) {
    const int *own = function->attributes;
    if (threads > own[DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] ||
        shared > (size_t)own[DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES])
        return 0;
    int whole_warps = (threads + 31) / 32 * 32;
    int by_threads =
        limit(function, DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / whole_warps;
    int blocks =
        least(by_threads, limit(function, DRV_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR));
    int shared_each = (int)shared + shared_overhead(function);
    if (shared_each == 0) return blocks;
    int shared_in_all = limit(function, DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    return least(blocks, shared_in_all / shared_each);
}

unsigned largest_cluster(const struct function *function) {
    return function->attributes[DRV_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] ? 16 : 8;
}

int sim_cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, drv_function handle, int threads,
                                                    size_t shared) {
    struct function *function = function_find_in(context_current(), handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (threads <= 0) return DRV_ERROR_INVALID_VALUE;
    *blocks = blocks_per_multiprocessor(function, threads, shared);
    return DRV_SUCCESS;
}

int sim_cuOccupancyMaxPotentialBlockSize(int *grid, int *block, drv_function handle,
                                         drv_shared_size_function shared_for_block, size_t shared,
                                         int block_limit) {
    struct function *function = function_find_in(context_current(), handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (block_limit < 0) return DRV_ERROR_INVALID_VALUE;
    int most = function->attributes[DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK], best = 0;
    if (block_limit > 0) most = least(most, block_limit);
    *grid = *block = 0;
    for (int threads = most; threads > 0; threads = (threads - 1) / 32 * 32) {
        int each = blocks_per_multiprocessor(function, threads,
                                             shared_for_block ? shared_for_block(threads) : shared);
        if (each * threads <= best) continue;
        best = each * threads;
        *block = threads;
        *grid = each * limit(function, DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    }
    return DRV_SUCCESS;
}

int sim_cuOccupancyAvailableDynamicSMemPerBlock(size_t *shared, drv_function handle, int blocks,
                                                int threads) {
    struct function *function = function_find_in(context_current(), handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    if (threads <= 0 || blocks <= 0 || blocks > blocks_per_multiprocessor(function, threads, 0))
        return DRV_ERROR_INVALID_VALUE;
    int share = limit(function, DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / blocks;
    /* Like the toolkit's calculator, it overlooks what is reserved for each block. */
    *shared = (size_t)least(share - function->attributes[DRV_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES],
                            function->attributes[DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES]);
    return DRV_SUCCESS;
}

static int find_for_clusters(drv_function handle, struct function **function) {
    *function = function_find_in(context_current(), handle);
    if (!*function) return DRV_ERROR_INVALID_HANDLE;
    return limit(*function, DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) ? DRV_SUCCESS
                                                                 : DRV_ERROR_NOT_SUPPORTED;
}

static int own_cluster_size(const struct function *function) {
    const int *own = &function->attributes[DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    return own[0] * own[1] * own[2];
}

int sim_cuOccupancyMaxPotentialClusterSize(int *blocks, drv_function handle,
                                           const drv_launch_config *config) {
    struct function *function;
    TRY(find_for_clusters(handle, &function));
    if (!config) return DRV_ERROR_INVALID_VALUE;
    *blocks = own_cluster_size(function);
    if (!*blocks) *blocks = (int)largest_cluster(function);
    return DRV_SUCCESS;
}

int sim_cuOccupancyMaxActiveClusters(int *clusters, drv_function handle,
                                     const drv_launch_config *config) {
    struct function *function;
    TRY(find_for_clusters(handle, &function));
    int size = own_cluster_size(function);
    for (unsigned i = 0; i < config->attribute_count; i++) {
        const unsigned *given = config->attributes[i].value.cluster;
        if (config->attributes[i].id == DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            size = (int)(given[0] * given[1] * given[2]);
    }
    if (size <= 0 || (unsigned)size > largest_cluster(function))
        return DRV_ERROR_INVALID_CLUSTER_SIZE;
    if (!function->counts_clusters &&
        config->grid[0] * config->grid[1] * config->grid[2] % (unsigned)size)
        return DRV_ERROR_INVALID_CLUSTER_SIZE;
    int threads = (int)(config->block[0] * config->block[1] * config->block[2]);
    if (threads <= 0) return DRV_ERROR_INVALID_VALUE;
    *clusters = blocks_per_multiprocessor(function, threads, config->shared_bytes) *
                limit(function, DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) / size;
    return DRV_SUCCESS;
}
