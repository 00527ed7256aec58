#include "internal.h"

/* ---- A kernel's attributes, parameters and occupancy ---- */

static cucore_status cucorei_kernel_read_info(const cucorei_kernel_binding *binding,
                                              cucore_kernel_info *info) {
    size_t registers = 0, local = 0, constant = 0;
    CUCOREI_TRY(cucorei_function_get_attribute(binding->function,
                                               CUCOREI_CU_FUNC_ATTRIBUTE_NUM_REGS, &registers));
    CUCOREI_TRY(cucorei_function_get_attribute(binding->function,
                                               CUCOREI_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &local));
    CUCOREI_TRY(cucorei_function_get_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, &constant));
    cucore_kernel_info found = {binding->max_threads,
                                (unsigned)registers,
                                local,
                                constant,
                                binding->static_shared,
                                binding->shared_ceiling,
                                binding->parameters_known ? (int)binding->parameter_count : -1,
                                {0}};
    memcpy(found.required_block, binding->own_block, sizeof found.required_block);
    *info = found;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info) {
    cucorei_kernel_binding *binding = NULL;
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_kernel_read_info(binding, info));
}

CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter) {
    cucorei_kernel_binding *binding = NULL;
    CUCOREI_ENTER_WITH(parameter);
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    CUCOREI_NEED_CALL(FuncGetParamInfo, "a kernel's parameter");
    if (index >= binding->parameter_count)
        return CUCOREI_INVALID("kernel %s has %zu parameters, so none of index %zu", kernel->name,
                               binding->parameter_count, index);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(FuncGetParamInfo,
                                 (binding->function, index, &parameter->offset, &parameter->size)));
}

CUDA_CORE_API cucore_status cucore_kernel_get_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int *value) {
    cucorei_kernel_binding *binding = NULL;
    char problem[64];
    CUCOREI_ENTER_WITH(value);
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    snprintf(problem, sizeof problem, "this driver knows no kernel attribute %d", attribute);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU_OR(FuncGetAttribute, (value, attribute, binding->function),
                                    INVALID_VALUE, INVALID_ARGUMENT, problem));
}

CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value) {
    cucorei_kernel_binding *binding = NULL;
    cucorei_scope scope;
    char problem[128];
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    if (attribute == CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0)
        return cucorei_kernel_allow_shared(kernel, binding, context->state, (size_t)value);
    snprintf(problem, sizeof problem,
             "kernel attribute %d is unknown or read-only, or cannot be %d", attribute, value);
    CUCOREI_TRY(cucorei_scope_enter(context->state->handle, &scope));
    cucore_status status = CUCOREI_CU_OR(FuncSetAttribute, (binding->function, attribute, value),
                                         INVALID_VALUE, INVALID_ARGUMENT, problem);
    unsigned axis = (unsigned)attribute - CUCOREI_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
    bool sets_cluster_size = axis < 3; /* the width, height and depth have consecutive numbers */
    /* Launches read a binding's cluster size without a lock, so it cannot be changed in place. A
     * new binding is added instead, which launches find before the old one. */
    if (status == CUCORE_OK && sets_cluster_size)
        status = cucorei_kernel_add_binding(kernel, context->state, &binding);
    return cucorei_scope_leave(&scope, status);
}

/* A kernel and a launch config, in the form that the driver's occupancy functions take. */
typedef struct cucorei_occupancy_query {
    cucorei_kernel_binding *binding;
    cucorei_launch_description launch;
    int block_threads; /* the number of threads in one block of the launch */
} cucorei_occupancy_query;

/* Checks the arguments of an occupancy function, and fills in its query. The grid does not affect
 * occupancy, so the config may leave it out. */
static cucore_status cucorei_occupancy_prepare(cucore_kernel *kernel, cucore_context *context,
                                               cucore_launch_config config,
                                               cucorei_occupancy_query *query) {
    const cucorei_CUlaunchConfig *launch = &query->launch.config;
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &query->binding));
    if (cucorei_launch_is_empty(&config)) config.threads = 1;
    CUCOREI_TRY(
        cucorei_launch_describe(kernel, query->binding, context->state, &config, &query->launch));
    query->block_threads = (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks) {
    cucorei_occupancy_query query;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_occupancy_prepare(kernel, context, config, &query));
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                                 ((int *)blocks, query.binding->function, query.block_threads,
                                  config.shared_bytes)));
}

/* Asks how many blocks fit on one multiprocessor if each has this much dynamic shared memory. */
static cucore_status cucorei_occupancy_count_blocks(const cucorei_occupancy_query *query,
                                                    size_t shared_bytes, int *blocks) {
    return CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                      (blocks, query->binding->function, query->block_threads, shared_bytes));
}

/* Finds the most dynamic shared memory that each block can have while `blocks` of them fit on one
 * multiprocessor. The driver's own answer can overlook the memory that it reserves for each block,
 * in which case one block fewer fits. The search therefore starts from that answer and goes
 * down. */
static cucore_status cucorei_occupancy_find_shared_bytes(const cucorei_occupancy_query *query,
                                                         int blocks, size_t *bytes) {
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_ASSERT_RELAXED();
    const size_t step = 128; /* the finest unit in which shared memory is allotted */
    size_t share = 0;
    int fit = 0;
    CUCOREI_TRY(cucorei_occupancy_count_blocks(query, 0, &fit));
    if (fit < blocks)
        return CUCOREI_INVALID("%d blocks of %d threads are past a multiprocessor's limit of %d",
                               blocks, query->block_threads, fit);
    CUCOREI_TRY(CUCOREI_CU(OccupancyAvailableDynamicSMemPerBlock,
                           (&share, query->binding->function, blocks, query->block_threads)));
    share = CUCOREI_MIN(share, query->binding->shared_ceiling);
    while (share) {
        CUCOREI_TRY(cucorei_occupancy_count_blocks(query, share, &fit));
        if (fit >= blocks) break;
        share -= CUCOREI_MIN(share, step);
    }
    *bytes = share;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes) {
    cucorei_occupancy_query query;
    CUCOREI_ENTER_WITH(bytes);
    if (!blocks || blocks > INT_MAX)
        return CUCOREI_INVALID("blocks is %u, and must be from 1 to %d", blocks, INT_MAX);
    CUCOREI_TRY(cucorei_occupancy_prepare(kernel, context, config, &query));
    /* The driver never answers with more than the kernel's present limit, so that limit is raised
     * as far as it goes first. */
    CUCOREI_TRY(cucorei_kernel_allow_shared(kernel, query.binding, context->state,
                                            query.binding->shared_ceiling));
    CUCOREI_RETURN_IN(context->state->handle,
                      cucorei_occupancy_find_shared_bytes(&query, (int)blocks, bytes));
}

/* Fills in an occupancy query as cucorei_occupancy_prepare does, and fails if the device has no
 * clusters. */
static cucore_status cucorei_occupancy_prepare_clusters(cucore_kernel *kernel,
                                                        cucore_context *context,
                                                        cucore_launch_config config,
                                                        cucorei_occupancy_query *query) {
    CUCOREI_TRY(cucorei_occupancy_prepare(kernel, context, config, query));
    if (query->binding->has_clusters) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("clusters need a device of sm_90 or later");
}

CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks) {
    cucorei_occupancy_query query;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_occupancy_prepare_clusters(kernel, context, config, &query));
    /* A kernel with a fixed cluster size takes no other, which the driver's answer overlooks. */
    const unsigned *fixed = query.binding->own_cluster;
    *blocks = fixed[0] * fixed[1] * fixed[2];
    if (*blocks) return CUCORE_OK;
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(OccupancyMaxPotentialClusterSize,
                                 ((int *)blocks, query.binding->function, &query.launch.config)));
}

CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters) {
    cucorei_occupancy_query query;
    CUCOREI_ENTER_WITH(clusters);
    CUCOREI_TRY(cucorei_occupancy_prepare_clusters(kernel, context, config, &query));
    if (!cucorei_dimensions_are_set(config.cluster) && !query.binding->own_cluster[0])
        return CUCOREI_INVALID("neither the config nor kernel %s has a cluster size", kernel->name);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(OccupancyMaxActiveClusters,
                                 ((int *)clusters, query.binding->function, &query.launch.config)));
}

/* Suggests a block and a number of blocks for a kernel that takes any size of block. */
static cucore_status cucorei_occupancy_suggest_any(const cucorei_kernel_binding *binding,
                                                   const cucore_occupancy_options *asked,
                                                   unsigned block[3], int *blocks) {
    int max_threads = (int)CUCOREI_MIN(asked->max_threads, binding->max_threads);
    return CUCOREI_CU(OccupancyMaxPotentialBlockSize,
                      (blocks, (int *)&block[0], binding->function, asked->shared_for_block,
                       asked->shared_bytes, max_threads));
}

/* Does the same for a kernel that requires its own size, which the driver's answer overlooks. */
static cucore_status cucorei_occupancy_suggest_own(const cucorei_kernel_binding *binding,
                                                   int device,
                                                   const cucore_occupancy_options *asked,
                                                   unsigned block[3], int *blocks) {
    const unsigned *own = binding->own_block;
    int threads = (int)(own[0] * own[1] * own[2]), multiprocessors = 0;
    if (asked->max_threads && asked->max_threads < (unsigned)threads)
        return CUCOREI_INVALID("the kernel requires blocks of %d threads, but max_threads is %u",
                               threads, asked->max_threads);
    size_t shared =
        asked->shared_for_block ? asked->shared_for_block(threads) : asked->shared_bytes;
    if (shared > binding->shared_ceiling) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                           (blocks, binding->function, threads, shared)));
    CUCOREI_TRY(cucorei_device_get_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors));
    *blocks *= multiprocessors;
    memcpy(block, own, sizeof binding->own_block);
    return CUCORE_OK;
}

/* Lays out about so many blocks as a grid of whole clusters. `cluster` may be all zeros. */
static void cucorei_occupancy_lay_out_grid(const unsigned cluster[3], unsigned blocks,
                                           unsigned grid[3]) {
    grid[0] = blocks;
    if (!cluster[0]) return;
    memcpy(grid, cluster, 3 * sizeof *cluster);
    grid[0] *= CUCOREI_MAX(blocks / (cluster[0] * cluster[1] * cluster[2]), 1);
}

CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config) {
    cucore_occupancy_options asked = {0, NULL, 0};
    cucorei_kernel_binding *binding = NULL;
    cucorei_scope scope;
    unsigned block[3] = {0, 0, 0};
    int blocks = 0;
    CUCOREI_ENTER_WITH(config);
    if (options) asked = *options;
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    size_t most_shared = asked.shared_for_block ? binding->shared_ceiling : asked.shared_bytes;
    CUCOREI_TRY(cucorei_kernel_allow_shared(kernel, binding, context->state, most_shared));
    CUCOREI_TRY(cucorei_scope_enter(context->state->handle, &scope));
    cucore_status status =
        binding->own_block[0]
            ? cucorei_occupancy_suggest_own(binding, context->state->device, &asked, block, &blocks)
            : cucorei_occupancy_suggest_any(binding, &asked, block, &blocks);
    CUCOREI_TRY(cucorei_scope_leave(&scope, status));
    if (!block[0] || !blocks)
        return CUCOREI_INVALID("kernel %s: no block size leaves room for that much shared memory",
                               kernel->name);
    int threads = (int)(block[0] * CUCOREI_MAX(block[1] * block[2], 1));
    cucorei_occupancy_lay_out_grid(binding->own_cluster, (unsigned)blocks, config->grid);
    memcpy(config->block, block, sizeof block);
    config->shared_bytes =
        asked.shared_for_block ? asked.shared_for_block(threads) : asked.shared_bytes;
    return CUCORE_OK;
}
