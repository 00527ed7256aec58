#include "internal.h"

/* ---- A kernel in one context ----
 *
 * A kernel's first use in a context creates a binding, which holds the CUfunction for that context,
 * the layout of the parameters and every limit that a launch checks. Bindings are found by the
 * context's id, which is never reused, and are freed only with the kernel. */

CUCOREI_SHARED cucore_status cucorei_function_get_attribute(cucorei_CUfunction function,
                                                            int attribute, size_t *value) {
    int answer = 0;
    CUCOREI_TRY(CUCOREI_CU(FuncGetAttribute, (&answer, attribute, function)));
    *value = (size_t)answer;
    return CUCORE_OK;
}

static cucore_status cucorei_binding_read_launch_limits(cucorei_kernel_binding *binding,
                                                        int device) {
    /* A block of this size is large enough to hide latency, and small enough to spread a short grid
     * over the device. */
    const int largest_good_block = 256;
    size_t max_threads = 0;
    int grid = 0, block = 0;
    CUCOREI_TRY(cucorei_function_get_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &max_threads));
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxPotentialBlockSize,
                           (&grid, &block, binding->function, NULL, 0, largest_good_block)));
    binding->max_threads = (unsigned)max_threads;
    binding->good_threads = (unsigned)CUCOREI_MAX(block, 1);
    for (int axis = 0; axis < 3; axis++) {
        CUCOREI_TRY(cucorei_device_get_attribute(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis, &block));
        CUCOREI_TRY(cucorei_device_get_attribute(
            device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis, &grid));
        binding->max_block[axis] = (unsigned)block;
        binding->max_grid[axis] = (unsigned)grid;
    }
    return CUCORE_OK;
}

static cucore_status cucorei_binding_read_shared_limits(cucorei_kernel_binding *binding,
                                                        int device) {
    size_t allowed = 0;
    int most = 0;
    CUCOREI_TRY(cucorei_function_get_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, &binding->static_shared));
    CUCOREI_TRY(cucorei_function_get_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, &allowed));
    CUCOREI_TRY(cucorei_device_get_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &most));
    binding->shared_allowed = allowed;
    binding->shared_ceiling = (size_t)most - CUCOREI_MIN(binding->static_shared, (size_t)most);
    return CUCORE_OK;
}

static cucore_status cucorei_binding_read_cluster_limits(cucorei_kernel_binding *binding,
                                                         int device) {
    int supported = 0;
    size_t blocks = 0;
    CUCOREI_TRY(cucorei_device_get_attribute_or(device, CUCOREI_CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
                                                0, &supported));
    binding->has_clusters = supported != 0;
    for (int axis = 0; supported && axis < 3; axis++) {
        CUCOREI_TRY(cucorei_function_get_attribute(
            binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis, &blocks));
        if (axis == 0 && blocks == 0) break; /* The kernel requires no size of cluster. */
        /* Each axis is a separate attribute, so the height or the depth may still be unset. */
        binding->own_cluster[axis] = (unsigned)CUCOREI_MAX(blocks, 1);
    }
    return CUCORE_OK;
}

/* Finds out whether a kernel with no signature counts its grid in clusters. Such a kernel has a
 * size of cluster that launches need not give, and only for it does the driver accept a grid of
 * one. */
static cucore_status cucorei_binding_ask_about_grid(cucorei_kernel_binding *binding) {
    cucorei_CUlaunchConfig one = {1, 1, 1, 1, 1, 1, 0, NULL, NULL, 0};
    const unsigned *cluster = binding->own_cluster;
    size_t must_be_given = 0;
    int clusters = 0;
    if (cluster[0] * cluster[1] * cluster[2] <= 1) return CUCORE_OK;
    CUCOREI_TRY(cucorei_function_get_attribute(
        binding->function, CUCOREI_CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET, &must_be_given));
    if (must_be_given) return CUCORE_OK;
    cucorei_CUresult result =
        cucorei_cu.OccupancyMaxActiveClusters(&clusters, binding->function, &one);
    if (result == CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE) return CUCORE_OK;
    binding->counts_clusters = true;
    return cucorei_result_check(result, "cuOccupancyMaxActiveClusters");
}

/* Notes what the kernel itself demands of a launch. `signature` may be NULL. */
static cucore_status cucorei_binding_read_demands(cucorei_kernel_binding *binding,
                                                  const cucorei_signature *signature) {
    if (!signature) return cucorei_binding_ask_about_grid(binding);
    const unsigned *block = signature->block;
    binding->has_signature = true;
    binding->counts_clusters = signature->counts_clusters && binding->own_cluster[0];
    if (!block[0] || !block[1] || !block[2]) return CUCORE_OK;
    memcpy(binding->own_block, block, sizeof binding->own_block);
    binding->max_threads = CUCOREI_MIN(binding->max_threads, block[0] * block[1] * block[2]);
    return CUCORE_OK;
}

/* Gives the kernel's function in the current context, and its signature if it has one. The driver
 * may put off assembling PTX until now, so a failure can be the fault of the code's image. */
static cucore_status cucorei_kernel_load(const cucore_kernel *kernel, cucorei_CUfunction *function,
                                         const cucorei_signature **signature) {
    CUCOREI_ASSERT_CURRENT(NULL);
    cucore_code *code = cucorei_kernel_owning_code(&kernel->tracked.object.ownership);
    cucorei_CUresult result = CUCOREI_CUDA_SUCCESS;
    *function = kernel->function;
    if (!*function) result = CUCOREI_ASSEMBLING(KernelGetFunction, (function, kernel->handle));
    if (!code) return cucorei_result_check(result, "loading the kernel");
    CUCOREI_TRY(cucorei_code_load_checked(code, result));
    return cucorei_code_find_signature(code, kernel->symbol, *function, signature);
}

/* The last resort is to ask about each index until one is refused. */
CUCOREI_SHARED cucore_status cucorei_function_count_parameters(cucorei_CUfunction function,
                                                               const cucorei_signature *signature,
                                                               size_t *count) {
    size_t offset = 0, size = 0;
    if (!cucorei_cu.FuncGetParamInfo) return CUCORE_OK;
    if (cucorei_cu.FuncGetParamCount) return CUCOREI_CU(FuncGetParamCount, (function, count));
    if (signature) {
        *count = signature->parameter_count;
        return CUCORE_OK;
    }
    for (;;) {
        cucorei_CUresult result = cucorei_cu.FuncGetParamInfo(function, *count, &offset, &size);
        if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE) return CUCORE_OK;
        CUCOREI_TRY(cucorei_result_check(result, "cuFuncGetParamInfo"));
        ++*count;
    }
}

static cucore_status cucorei_binding_read_parameters(cucorei_kernel_binding *binding) {
    binding->packed_size = binding->parameters_known ? 0 : SIZE_MAX;
    if (!binding->parameters_known) return CUCORE_OK;
    for (size_t i = 0; i < binding->parameter_count; i++) {
        size_t offset = 0, size = 0;
        CUCOREI_TRY(CUCOREI_CU(FuncGetParamInfo, (binding->function, i, &offset, &size)));
        binding->parameters[i].offset = (uint32_t)offset;
        binding->parameters[i].size = (uint32_t)size;
        /* Packing relies on ascending offsets. Once the size is SIZE_MAX, it stays so. */
        binding->packed_size = offset < binding->packed_size ? SIZE_MAX : offset + size;
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_kernel_add_binding(cucore_kernel *kernel,
                                                        const cucorei_context_state *state,
                                                        cucorei_kernel_binding **added) {
    const cucorei_signature *signature = NULL;
    cucorei_CUfunction function = NULL;
    size_t count = 0;
    CUCOREI_ASSERT_CURRENT(state->handle);
    CUCOREI_TRY(cucorei_kernel_load(kernel, &function, &signature));
    CUCOREI_TRY(cucorei_function_count_parameters(function, signature, &count));
    cucorei_kernel_binding *binding = (cucorei_kernel_binding *)cucorei_alloc_zeroed(
        sizeof *binding + count * sizeof(cucorei_kernel_parameter));
    CUCOREI_GOT(binding);
    binding->context_id = state->id;
    binding->function = function;
    binding->parameters_known = cucorei_cu.FuncGetParamInfo != NULL;
    binding->parameter_count = count;
    binding->parameters = (cucorei_kernel_parameter *)(binding + 1);
    cucore_status status = cucorei_binding_read_parameters(binding);
    if (status == CUCORE_OK) status = cucorei_binding_read_launch_limits(binding, state->device);
    if (status == CUCORE_OK) status = cucorei_binding_read_shared_limits(binding, state->device);
    if (status == CUCORE_OK) status = cucorei_binding_read_cluster_limits(binding, state->device);
    if (status == CUCORE_OK) status = cucorei_binding_read_demands(binding, signature);
    if (status != CUCORE_OK) {
        cucorei_alloc_free(binding);
        return status;
    }
    do {
        binding->next = (cucorei_kernel_binding *)cucorei_atomic_load_pointer(&kernel->bindings);
    } while (!cucorei_atomic_compare_swap(&kernel->bindings, (uintptr_t)binding->next,
                                          (uintptr_t)binding));
    *added = binding;
    return CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_kernel_bind_slow(cucore_kernel *kernel,
                                                           const cucorei_context_state *state,
                                                           cucorei_kernel_binding **binding) {
    if (kernel->function && cucorei_parent_state(&kernel->tracked.object) != state)
        return CUCOREI_INVALID("kernel %s is a CUfunction of another context", kernel->name);
    CUCOREI_RETURN_IN(state->handle, cucorei_kernel_add_binding(kernel, state, binding));
}

CUCOREI_SHARED inline cucore_status cucorei_kernel_bind(cucore_kernel *kernel,
                                                        const cucorei_context_state *state,
                                                        cucorei_kernel_binding **binding) {
    cucorei_kernel_binding *found =
        (cucorei_kernel_binding *)cucorei_atomic_load_pointer(&kernel->bindings);
    while (found && found->context_id != state->id) found = found->next;
    *binding = found;
    return found ? CUCORE_OK : cucorei_kernel_bind_slow(kernel, state, binding);
}

CUCOREI_SHARED const cucorei_kernel_binding *
cucorei_kernel_find_binding(const cucore_kernel *kernel, cucorei_CUfunction function) {
    const cucorei_kernel_binding *found =
        (const cucorei_kernel_binding *)cucorei_atomic_load_pointer(&kernel->bindings);
    while (found && found->function != function) found = found->next;
    return found;
}

CUCOREI_SHARED cucore_status cucorei_kernel_bind_checked(cucore_kernel *kernel,
                                                         const cucore_context *context,
                                                         cucorei_kernel_binding **binding) {
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    return cucorei_kernel_bind(kernel, context->state, binding);
}

CUDA_CORE_API cucore_status cucore_kernel_get_function(cucore_kernel *kernel,
                                                       cucore_context *context,
                                                       struct CUfunc_st **function) {
    cucorei_kernel_binding *binding = NULL;
    CUCOREI_ENTER_WITH(function);
    CUCOREI_TRY(cucorei_kernel_bind_checked(kernel, context, &binding));
    *function = binding->function;
    return CUCORE_OK;
}
