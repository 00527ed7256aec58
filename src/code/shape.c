#pragma once
#include "launch.h"
#include "kernel.c"

/* ---- From a launch config to a shape that the kernel and the device accept ---- */

typedef struct cucorei_shape {
    unsigned grid[3], block[3], cluster[3];
} cucorei_shape;

static inline bool cucorei_is_set(const unsigned dimensions[3]) {
    return (dimensions[0] | dimensions[1] | dimensions[2]) != 0;
}

static inline bool cucorei_launches_nothing(const cucore_launch_config *config) {
    return !config->threads && !config->grid[0];
}

static CUCOREI_COLD cucore_status cucorei_bad_dimensions(const cucore_kernel *kernel,
                                                         const char *what, const unsigned given[3],
                                                         const unsigned limit[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2])
        return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u is past the limit of %u x %u x %u",
                               kernel->name, what, given[0], given[1], given[2], limit[0], limit[1],
                               limit[2]);
    return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u has a 0 that is not trailing",
                           kernel->name, what, given[0], given[1], given[2]);
}

static cucore_status cucorei_complete(const cucore_kernel *kernel, const char *what,
                                      const unsigned given[3], const unsigned limit[3],
                                      unsigned result[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2] ||
        (!given[0] && given[1]) || (!given[1] && given[2]))
        return cucorei_bad_dimensions(kernel, what, given, limit);
    for (int axis = 0; axis < 3; axis++) result[axis] = given[axis] + !given[axis];
    return CUCORE_OK;
}

static cucore_status cucorei_cover_with(const cucore_kernel *kernel, const cucorei_binding *binding,
                                        const cucore_launch_config *config, size_t block_threads,
                                        unsigned grid[3]) {
    size_t blocks = (config->threads - 1) / block_threads + 1;
    if (cucorei_is_set(config->grid))
        return CUCOREI_INVALID("kernel %s: the config has both a grid and threads; give one",
                               kernel->name);
    if (config->cluster[0] > 1 && blocks <= binding->max_grid[0])
        blocks += (config->cluster[0] - blocks % config->cluster[0]) % config->cluster[0];
    if (blocks > binding->max_grid[0])
        return CUCOREI_INVALID("kernel %s: %zu threads take %zu blocks of %zu, and the limit is %u",
                               kernel->name, config->threads, blocks, block_threads,
                               binding->max_grid[0]);
    grid[0] = (unsigned)blocks;
    grid[1] = grid[2] = 1;
    return CUCORE_OK;
}

static cucore_status cucorei_shape_clusters(const cucore_kernel *kernel,
                                            const cucorei_binding *binding, const unsigned given[3],
                                            cucorei_shape *shape) {
    CUCOREI_TRY(cucorei_complete(kernel, "cluster", given, binding->max_grid, shape->cluster));
    for (int axis = 0; axis < 3; axis++)
        if (shape->grid[axis] % shape->cluster[axis])
            return CUCOREI_INVALID(
                "kernel %s: clusters of %u blocks do not divide a grid of %u along %c",
                kernel->name, shape->cluster[axis], shape->grid[axis], "xyz"[axis]);
    return CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_shape_any_launch(const cucore_kernel *kernel,
                                                            const cucorei_binding *binding,
                                                            const cucore_launch_config *config,
                                                            cucorei_shape *shape) {
    CUCOREI_TRY(cucorei_complete(kernel, "block", config->block, binding->max_block, shape->block));
    if (config->threads && !config->block[0]) shape->block[0] = binding->good_threads;
    size_t block_threads = (size_t)shape->block[0] * shape->block[1] * shape->block[2];
    if (block_threads > binding->max_threads)
        return CUCOREI_INVALID("kernel %s: a block of %zu threads is past its limit of %u",
                               kernel->name, block_threads, binding->max_threads);
    CUCOREI_TRY(
        config->threads
            ? cucorei_cover_with(kernel, binding, config, block_threads, shape->grid)
            : cucorei_complete(kernel, "grid", config->grid, binding->max_grid, shape->grid));
    shape->cluster[0] = 0;
    return cucorei_is_set(config->cluster) && !cucorei_launches_nothing(config)
               ? cucorei_shape_clusters(kernel, binding, config->cluster, shape)
               : CUCORE_OK;
}

/* A row of blocks within the limits, the shape of most launches, is settled in a few steps. */
static inline cucore_status cucorei_shape_launch(const cucore_kernel *kernel,
                                                 const cucorei_binding *binding,
                                                 const cucore_launch_config *config,
                                                 cucorei_shape *shape) {
    unsigned threads = (unsigned)config->threads, grid = config->grid[0], block = config->block[0];
    bool is_row = (config->grid[1] | config->grid[2] | config->block[1] | config->block[2]) == 0 &&
                  !cucorei_is_set(config->cluster) && threads == config->threads &&
                  !threads != !grid;
    if (threads && !block) block = binding->good_threads;
    if (threads) grid = (threads - 1) / block + 1;
    if (!is_row || block - 1 >= binding->max_threads || grid > binding->max_grid[0])
        return cucorei_shape_any_launch(kernel, binding, config, shape);
    cucorei_shape row = {{grid, 1, 1}, {block, 1, 1}, {0, 0, 0}};
    *shape = row;
    return CUCORE_OK;
}

/* Only ever raises the limit, and asks the driver first: several kernel objects may stand for one
 * function, and none may lower it under another's launch. Needs the context's scope. */
static cucore_status cucorei_raise_shared_limit(cucorei_binding *binding, size_t bytes) {
    static cucorei_lock lock;
    const int attribute = CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    size_t allowed = 0;
    cucorei_acquire(&lock);
    cucore_status status = cucorei_function_attribute(binding->function, attribute, &allowed);
    if (status == CUCORE_OK && allowed < bytes)
        status = CUCOREI_CU(FuncSetAttribute, (binding->function, attribute, (int)bytes));
    if (status == CUCORE_OK) cucorei_raise_to(&binding->shared_allowed, bytes);
    cucorei_unlock(&lock);
    return status;
}

static CUCOREI_COLD cucore_status cucorei_opt_into_shared(const cucore_kernel *kernel,
                                                          cucorei_binding *binding,
                                                          const cucorei_state *state,
                                                          size_t bytes) {
    if (bytes > binding->shared_ceiling)
        return CUCOREI_INVALID(
            "kernel %s: %zu bytes of dynamic shared memory are past the limit of "
            "%zu, which is the device's less %zu static bytes",
            kernel->name, bytes, binding->shared_ceiling, binding->static_shared);
    CUCOREI_RETURN_IN(state->handle, cucorei_raise_shared_limit(binding, bytes));
}
