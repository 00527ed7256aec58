#pragma once
#include "inspect.h"
#include "shape.c"

/* ---- A kernel's attributes, parameters and occupancy ---- */

static cucore_status cucorei_read_kernel_info(const cucorei_binding *binding,
                                              cucore_kernel_info *info) {
    size_t registers = 0, local = 0, constant = 0;
    CUCOREI_TRY(cucorei_function_attribute(binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_NUM_REGS,
                                           &registers));
    CUCOREI_TRY(cucorei_function_attribute(binding->function,
                                           CUCOREI_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &local));
    CUCOREI_TRY(cucorei_function_attribute(binding->function,
                                           CUCOREI_CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, &constant));
    cucore_kernel_info found = {binding->max_threads,
                                (unsigned)registers,
                                local,
                                constant,
                                binding->static_shared,
                                binding->shared_ceiling,
                                binding->parameters_known ? (int)binding->parameter_count : -1};
    *info = found;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info) {
    cucorei_binding *binding = NULL;
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_read_kernel_info(binding, info));
}

CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter) {
    cucorei_binding *binding = NULL;
    CUCOREI_ENTER_WITH(parameter);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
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
    cucorei_binding *binding = NULL;
    char problem[64];
    CUCOREI_ENTER_WITH(value);
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    snprintf(problem, sizeof problem, "this driver knows no kernel attribute %d", attribute);
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU_OR(FuncGetAttribute, (value, attribute, binding->function),
                                    INVALID_VALUE, INVALID_ARGUMENT, problem));
}

CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value) {
    cucorei_binding *binding = NULL;
    cucorei_scope scope;
    char problem[128];
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    if (attribute == CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0)
        return cucorei_allow_shared(kernel, binding, context->state, (size_t)value);
    snprintf(problem, sizeof problem,
             "kernel attribute %d is unknown or read-only, or cannot be %d", attribute, value);
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    cucore_status status = CUCOREI_CU_OR(FuncSetAttribute, (binding->function, attribute, value),
                                         INVALID_VALUE, INVALID_ARGUMENT, problem);
    unsigned axis = (unsigned)attribute - CUCOREI_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
    /* Launches read the cluster size with no lock, so a newer binding hides the old one. */
    if (status == CUCORE_OK && axis < 3)
        status = cucorei_add_binding(kernel, context->state, &binding);
    return cucorei_leave(&scope, status);
}

typedef struct cucorei_question {
    cucorei_binding *binding;
    cucorei_described_launch launch;
    int block_threads;
} cucorei_question;

/* The grid does not matter to occupancy, so a config may leave it out. */
static cucore_status cucorei_pose(cucore_kernel *kernel, cucore_context *context,
                                  cucore_launch_config config, cucorei_question *question) {
    const cucorei_CUlaunchConfig *launch = &question->launch.config;
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &question->binding));
    if (cucorei_launches_nothing(&config)) config.threads = 1;
    CUCOREI_TRY(cucorei_describe_launch(kernel, question->binding, context->state, &config,
                                        &question->launch));
    question->block_threads = (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_pose(kernel, context, config, &question));
    CUCOREI_RETURN_IN(context->state->handle,
                      CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                                 ((int *)blocks, question.binding->function, question.block_threads,
                                  config.shared_bytes)));
}

static cucore_status cucorei_count_blocks(const cucorei_question *question, size_t shared_bytes,
                                          int *blocks) {
    return CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                      (blocks, question->binding->function, question->block_threads, shared_bytes));
}

/* The driver's own answer can overlook what it reserves for each block, and then one block fewer
 * fits, so it is only where the search starts. Needs the context's scope. */
static cucore_status cucorei_share_out(const cucorei_question *question, int blocks,
                                       size_t *bytes) {
    const size_t step = 128; /* the finest unit in which shared memory is allotted */
    size_t share = 0;
    int fit = 0;
    CUCOREI_TRY(cucorei_count_blocks(question, 0, &fit));
    if (fit < blocks)
        return CUCOREI_INVALID("%d blocks of %d threads are past a multiprocessor's limit of %d",
                               blocks, question->block_threads, fit);
    CUCOREI_TRY(CUCOREI_CU(OccupancyAvailableDynamicSMemPerBlock,
                           (&share, question->binding->function, blocks, question->block_threads)));
    for (share = CUCOREI_MIN(share, question->binding->shared_ceiling); share;
         share -= CUCOREI_MIN(share, step)) {
        CUCOREI_TRY(cucorei_count_blocks(question, share, &fit));
        if (fit >= blocks) break;
    }
    *bytes = share;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(bytes);
    if (!blocks || blocks > INT_MAX)
        return CUCOREI_INVALID("blocks is %u, and must be from 1 to %d", blocks, INT_MAX);
    CUCOREI_TRY(cucorei_pose(kernel, context, config, &question));
    /* The driver answers within what has been opted into. */
    CUCOREI_TRY(cucorei_allow_shared(kernel, question.binding, context->state,
                                     question.binding->shared_ceiling));
    CUCOREI_RETURN_IN(context->state->handle, cucorei_share_out(&question, (int)blocks, bytes));
}

static cucore_status cucorei_pose_for_clusters(cucore_kernel *kernel, cucore_context *context,
                                               cucore_launch_config config,
                                               cucorei_question *question) {
    CUCOREI_TRY(cucorei_pose(kernel, context, config, question));
    return question->binding->has_clusters
               ? CUCORE_OK
               : CUCOREI_UNSUPPORTED("clusters need a device of sm_90 or later");
}

CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(blocks);
    CUCOREI_TRY(cucorei_pose_for_clusters(kernel, context, config, &question));
    const unsigned *own = question.binding->own_cluster; /* which the driver overlooks here */
    if ((*blocks = own[0] * own[1] * own[2]) != 0) return CUCORE_OK;
    CUCOREI_RETURN_IN(context->state->handle, CUCOREI_CU(OccupancyMaxPotentialClusterSize,
                                                         ((int *)blocks, question.binding->function,
                                                          &question.launch.config)));
}

CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters) {
    cucorei_question question;
    CUCOREI_ENTER_WITH(clusters);
    CUCOREI_TRY(cucorei_pose_for_clusters(kernel, context, config, &question));
    if (!cucorei_is_set(config.cluster) && !question.binding->own_cluster[0])
        return CUCOREI_INVALID("neither the config nor kernel %s has a cluster size", kernel->name);
    CUCOREI_RETURN_IN(
        context->state->handle,
        CUCOREI_CU(OccupancyMaxActiveClusters,
                   ((int *)clusters, question.binding->function, &question.launch.config)));
}

CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config) {
    cucore_occupancy_options asked = {0, NULL, 0};
    cucorei_binding *binding = NULL;
    cucorei_scope scope;
    int grid = 0, block = 0;
    CUCOREI_ENTER_WITH(config);
    if (options) asked = *options;
    CUCOREI_TRY(cucorei_bind_checked(kernel, context, &binding));
    CUCOREI_TRY(cucorei_allow_shared(kernel, binding, context->state,
                                     asked.shared_for_block ? binding->shared_ceiling
                                                            : asked.shared_bytes));
    CUCOREI_TRY(cucorei_enter(context->state->handle, &scope));
    CUCOREI_TRY(cucorei_leave(
        &scope,
        CUCOREI_CU(OccupancyMaxPotentialBlockSize,
                   (&grid, &block, binding->function, asked.shared_for_block, asked.shared_bytes,
                    (int)CUCOREI_MIN(asked.max_threads, binding->max_threads)))));
    if (!block)
        return CUCOREI_INVALID("kernel %s: no block size leaves room for that much shared memory",
                               kernel->name);
    config->grid[0] = (unsigned)grid;
    config->block[0] = (unsigned)block;
    config->shared_bytes =
        asked.shared_for_block ? asked.shared_for_block(block) : asked.shared_bytes;
    return CUCORE_OK;
}
