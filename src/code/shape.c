#include "internal.h"

/* ---- From a launch config to a shape that the kernel and the device accept ----
 *
 * A config gives either a grid or a number of threads to cover, and may leave dimensions at 0. A
 * shape is the result of filling those in, and checking them against the limits in the kernel's
 * binding. Checking here, rather than in the driver, lets a message say which limit was passed.
 *
 * This runs on every launch. cucorei_shape_choose therefore settles a one-dimensional launch
 * inline, and leaves all other shapes and all errors to a slower function. Launch attributes and
 * raising the limit of shared memory are kept out of line for the same reason. */

typedef struct cucorei_launch_shape {
    unsigned grid[3]; /* It is in the unit that the driver takes for this kernel. */
    unsigned block[3];
    unsigned cluster[3]; /* It is all zeros if the launch has no clusters. */
} cucorei_launch_shape;

/* Sets and returns the error for dimensions that cucorei_dimensions_complete does not accept. */
static CUCOREI_COLD cucore_status cucorei_dimensions_refuse(const cucore_kernel *kernel,
                                                            const char *what,
                                                            const unsigned given[3],
                                                            const unsigned limit[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2])
        return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u is past the limit of %u x %u x %u",
                               kernel->name, what, given[0], given[1], given[2], limit[0], limit[1],
                               limit[2]);
    return CUCOREI_INVALID("kernel %s: a %s of %u x %u x %u has a 0 that is not trailing",
                           kernel->name, what, given[0], given[1], given[2]);
}

/* Checks the dimensions of a grid, a block or a cluster, and copies them to `result` with each
 * trailing 0 replaced by 1. `what` says which of those it is, for the message. */
static cucore_status cucorei_dimensions_complete(const cucore_kernel *kernel, const char *what,
                                                 const unsigned given[3], const unsigned limit[3],
                                                 unsigned result[3]) {
    if (given[0] > limit[0] || given[1] > limit[1] || given[2] > limit[2] ||
        (!given[0] && given[1]) || (!given[1] && given[2]))
        return cucorei_dimensions_refuse(kernel, what, given, limit);
    for (int axis = 0; axis < 3; axis++) result[axis] = given[axis] ? given[axis] : 1;
    return CUCORE_OK;
}

/* Chooses a block for a config that gives only the threads to cover. A one-dimensional launch has
 * all its threads along x. Any other has one warp along x, and the rest of its threads spread over
 * the other axes that are in use. */
static void cucorei_shape_choose_block_size(const cucorei_kernel_binding *binding,
                                            const cucore_launch_config *config, unsigned block[3]) {
    bool flat = config->rows <= 1 && config->layers <= 1;
    block[0] = flat ? binding->good_threads : CUCOREI_MIN(binding->good_threads, 32u);
    unsigned rest = binding->good_threads / block[0];
    if (config->layers <= 1)
        block[2] = 1;
    else if (config->rows <= 1)
        block[2] = rest;
    else
        block[2] = CUCOREI_MIN(rest, 2u);
    block[1] = rest / block[2];
    /* A grid can be far longer along x than along y or z, so a tall extent may need a tall block.
     */
    const size_t wanted[3] = {config->threads, config->rows, config->layers};
    for (int axis = 1; axis < 3; axis++)
        while (wanted[axis] > (size_t)block[axis] * binding->max_grid[axis] && block[0] > 1 &&
               2 * block[axis] <= binding->max_block[axis]) {
            block[0] /= 2;
            block[axis] *= 2;
        }
}

/* Replaces a block with the one that the kernel requires. A block of one thread is how CUDA says
 * that the kernel's own is meant, and any other must be that one. */
static cucore_status cucorei_shape_take_own_block(const cucore_kernel *kernel,
                                                  const unsigned own[3], unsigned block[3]) {
    bool is_left_open = block[0] == 1 && block[1] == 1 && block[2] == 1;
    if (!is_left_open && memcmp(block, own, 3 * sizeof *own) != 0)
        return CUCOREI_INVALID("kernel %s requires blocks of %u x %u x %u threads, but the config "
                               "has %u x %u x %u; leave block at 0",
                               kernel->name, own[0], own[1], own[2], block[0], block[1], block[2]);
    memcpy(block, own, 3 * sizeof *own);
    return CUCORE_OK;
}

/* Sets shape->grid to the fewest blocks that cover the config's threads, rounded up to whole
 * clusters. The shape's block and cluster must be set already. */
static cucore_status cucorei_shape_cover_threads(const cucore_kernel *kernel,
                                                 const cucorei_kernel_binding *binding,
                                                 const cucore_launch_config *config,
                                                 cucorei_launch_shape *shape) {
    const size_t wanted[3] = {config->threads, CUCOREI_MAX(config->rows, 1),
                              CUCOREI_MAX(config->layers, 1)};
    if (cucorei_dimensions_are_set(config->grid))
        return CUCOREI_INVALID("kernel %s: the config has both a grid and threads; give one",
                               kernel->name);
    for (int axis = 0; axis < 3; axis++) {
        size_t block = shape->block[axis];
        size_t cluster = shape->cluster[0] ? shape->cluster[axis] : 1;
        size_t blocks = (wanted[axis] - 1) / block + 1;
        /* A number that is already too large is not rounded up, since that could overflow. */
        if (blocks <= binding->max_grid[axis]) blocks += (cluster - blocks % cluster) % cluster;
        if (blocks > binding->max_grid[axis])
            return CUCOREI_INVALID(
                "kernel %s: %zu threads take %zu blocks of %zu, and the limit is %u along %c",
                kernel->name, wanted[axis], blocks, block, binding->max_grid[axis], "xyz"[axis]);
        shape->grid[axis] = (unsigned)blocks;
    }
    return CUCORE_OK;
}

/* Sets `cluster` to the size that the config gives, or else to the one that the kernel requires. If
 * there is neither, it is all zeros. If there are both, they must agree. */
static cucore_status cucorei_shape_choose_cluster(const cucore_kernel *kernel,
                                                  const cucorei_kernel_binding *binding,
                                                  const unsigned given[3], unsigned cluster[3]) {
    const unsigned *own = binding->own_cluster;
    memcpy(cluster, own, sizeof binding->own_cluster);
    if (!cucorei_dimensions_are_set(given)) return CUCORE_OK;
    if (!binding->has_clusters)
        return CUCOREI_UNSUPPORTED("kernel %s: clusters need a device of sm_90 or later",
                                   kernel->name);
    CUCOREI_TRY(cucorei_dimensions_complete(kernel, "cluster", given, binding->max_grid, cluster));
    if (!own[0] || memcmp(cluster, own, sizeof binding->own_cluster) == 0) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s was compiled for clusters of %u x %u x %u, and takes no others", kernel->name,
        own[0], own[1], own[2]);
}

/* Works out and checks the shape of any config. */
static CUCOREI_NOINLINE cucore_status
cucorei_shape_choose_slow(const cucore_kernel *kernel, const cucorei_kernel_binding *binding,
                          const cucore_launch_config *config, cucorei_launch_shape *shape) {
    if (config->grid[0] && (config->rows || config->layers))
        return CUCOREI_INVALID("kernel %s: rows and layers go with threads, not with a grid",
                               kernel->name);
    CUCOREI_TRY(cucorei_dimensions_complete(kernel, "block", config->block, binding->max_block,
                                            shape->block));
    if (binding->own_block[0])
        CUCOREI_TRY(cucorei_shape_take_own_block(kernel, binding->own_block, shape->block));
    else if (config->threads && !config->block[0])
        cucorei_shape_choose_block_size(binding, config, shape->block);
    size_t block_threads = (size_t)shape->block[0] * shape->block[1] * shape->block[2];
    if (block_threads > binding->max_threads)
        return CUCOREI_INVALID("kernel %s: a block of %zu threads is past its limit of %u",
                               kernel->name, block_threads, binding->max_threads);
    CUCOREI_TRY(cucorei_shape_choose_cluster(kernel, binding, config->cluster, shape->cluster));
    CUCOREI_TRY(config->threads ? cucorei_shape_cover_threads(kernel, binding, config, shape)
                                : cucorei_dimensions_complete(kernel, "grid", config->grid,
                                                              binding->max_grid, shape->grid));
    if (!shape->cluster[0] || cucorei_launch_is_empty(config)) return CUCORE_OK;
    for (int axis = 0; axis < 3; axis++) {
        if (shape->grid[axis] % shape->cluster[axis])
            return CUCOREI_INVALID(
                "kernel %s: clusters of %u blocks do not divide a grid of %u along %c",
                kernel->name, shape->cluster[axis], shape->grid[axis], "xyz"[axis]);
        if (binding->counts_clusters) shape->grid[axis] /= shape->cluster[axis];
    }
    return CUCORE_OK;
}

/* Works out and checks the shape of a config. Most launches are a single row of blocks with no
 * clusters, and within the limits. Those are settled here in a few steps. */
static inline cucore_status cucorei_shape_choose(const cucore_kernel *kernel,
                                                 const cucorei_kernel_binding *binding,
                                                 const cucore_launch_config *config,
                                                 cucorei_launch_shape *shape) {
    unsigned threads = (unsigned)config->threads;
    unsigned grid = config->grid[0];
    unsigned block = config->block[0];
    /* The last two tests say that the threads fit in 32 bits, and that the config has either
     * threads or a grid but not both. */
    bool is_row =
        (config->grid[1] | config->grid[2] | config->block[1] | config->block[2] | config->rows |
         config->layers | binding->own_cluster[0] | binding->own_block[0]) == 0 &&
        !cucorei_dimensions_are_set(config->cluster) && threads == config->threads &&
        !threads != !grid;
    if (threads && !block) block = binding->good_threads;
    if (threads) grid = (threads - 1) / block + 1;
    /* A block of 0 wraps round in the subtraction, and so takes the slow path too. */
    if (CUCOREI_RARELY(!is_row || block - 1 >= binding->max_threads ||
                       grid > binding->max_grid[0])) {
        /* If the address of the caller's shape escaped, that could not stay in registers. */
        cucorei_launch_shape any;
        CUCOREI_TRY(cucorei_shape_choose_slow(kernel, binding, config, &any));
        *shape = any;
        return CUCORE_OK;
    }
    cucorei_launch_shape row = {{grid, 1, 1}, {block, 1, 1}, {0, 0, 0}};
    *shape = row;
    return CUCORE_OK;
}

/* Raises the function's limit of dynamic shared memory to at least `bytes`. Several kernel objects
 * may stand for one function, and none of them may lower the limit while another is launching. So
 * this asks the driver for the present limit first, and does both steps under a global lock. */
static cucore_status cucorei_binding_raise_shared_limit(cucorei_kernel_binding *binding,
                                                        size_t bytes) {
    const int attribute = CUCOREI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    size_t allowed = 0;
    CUCOREI_ASSERT_CURRENT(NULL);
    cucorei_global_lock_acquire(CUCOREI_RANK_SHARED_LIMIT);
    cucore_status status = cucorei_function_get_attribute(binding->function, attribute, &allowed);
    if (status == CUCORE_OK && allowed < bytes)
        status = CUCOREI_CU(FuncSetAttribute, (binding->function, attribute, (int)bytes));
    if (status == CUCORE_OK) cucorei_atomic_raise_to(&binding->shared_allowed, bytes);
    cucorei_global_lock_release(CUCOREI_RANK_SHARED_LIMIT);
    return status;
}

static CUCOREI_COLD cucore_status
cucorei_kernel_allow_shared_slow(const cucore_kernel *kernel, cucorei_kernel_binding *binding,
                                 const cucorei_context_state *state, size_t bytes) {
    if (bytes > binding->shared_ceiling)
        return CUCOREI_INVALID(
            "kernel %s: %zu bytes of dynamic shared memory are past the limit of "
            "%zu, which is the device's less %zu static bytes",
            kernel->name, bytes, binding->shared_ceiling, binding->static_shared);
    CUCOREI_RETURN_IN(state->handle, cucorei_binding_raise_shared_limit(binding, bytes));
}

/* Appends an attribute whose value is an integer. Returns it, so that the caller can store a value
 * of another type instead. */
static cucorei_CUlaunchAttribute *cucorei_launch_add_attribute(cucorei_CUlaunchConfig *launch,
                                                               int id, int value) {
    cucorei_CUlaunchAttribute *attribute = &launch->attrs[launch->numAttrs++];
    memset(attribute, 0, sizeof *attribute);
    attribute->id = id;
    attribute->value.integer = value;
    return attribute;
}

CUCOREI_SHARED const cucorei_CUlaunchAttribute *
cucorei_launch_find_attribute(const cucorei_CUlaunchConfig *launch, int id) {
    for (unsigned i = 0; i < launch->numAttrs; i++)
        if ((int)launch->attrs[i].id == id) return &launch->attrs[i];
    return NULL;
}

/* Refuses a launch that has the same attribute twice, since the driver does not say which of the
 * two would win. An id of 0 may be repeated, because the driver ignores it. */
static cucore_status cucorei_launch_check_attributes_differ(const cucorei_CUlaunchConfig *launch) {
    for (unsigned i = 1; i < launch->numAttrs; i++) {
        int id = (int)launch->attrs[i].id;
        if (id && cucorei_launch_find_attribute(launch, id) != &launch->attrs[i])
            return CUCOREI_INVALID("launch attribute %d is given twice, or by a field too", id);
    }
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status
cucorei_launch_cluster_refused(const cucore_kernel *kernel, const unsigned cluster[3]) {
    cucorei_error_set(CUCORE_ERROR_INVALID_ARGUMENT, CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE,
                      "kernel %s: the device refuses clusters of %u x %u x %u; the limit is 8 "
                      "blocks, unless CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED is set",
                      kernel->name, cluster[0], cluster[1], cluster[2]);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

/* Gives a launch the program's own attributes, followed by those that the shape and the fields of
 * the config call for. */
static CUCOREI_NOINLINE cucore_status
cucorei_launch_add_attributes(cucorei_launch_shape shape, const cucore_launch_config *config,
                              cucorei_CUlaunchConfig *launch) {
    if (config->attribute_count > CUCORE_MAX_LAUNCH_ATTRIBUTES)
        return CUCOREI_INVALID("%u launch attributes are past the limit of %d",
                               config->attribute_count, CUCORE_MAX_LAUNCH_ATTRIBUTES);
    if (config->attribute_count) {
        CUCOREI_NEED(config->attributes);
        launch->numAttrs = config->attribute_count;
        memcpy(launch->attrs, config->attributes, launch->numAttrs * sizeof *launch->attrs);
    }
    if (shape.cluster[0]) {
        cucorei_CUlaunchAttribute *cluster =
            cucorei_launch_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 0);
        memcpy(cluster->value.clusterDim, shape.cluster, sizeof shape.cluster);
    }
    if (config->cooperative)
        cucorei_launch_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1);
    if (config->programmatic)
        cucorei_launch_add_attribute(
            launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1);
    if (config->priority)
        cucorei_launch_add_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_PRIORITY,
                                     config->priority);
    return config->attribute_count ? cucorei_launch_check_attributes_differ(launch) : CUCORE_OK;
}

CUCOREI_SHARED inline cucore_status cucorei_kernel_allow_shared(const cucore_kernel *kernel,
                                                                cucorei_kernel_binding *binding,
                                                                const cucorei_context_state *state,
                                                                size_t bytes) {
    return bytes > cucorei_atomic_load(&binding->shared_allowed)
               ? cucorei_kernel_allow_shared_slow(kernel, binding, state, bytes)
               : CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_INLINE cucore_status
cucorei_launch_describe(const cucore_kernel *kernel, cucorei_kernel_binding *binding,
                        const cucorei_context_state *state, const cucore_launch_config *config,
                        cucorei_launch_description *launch) {
    cucorei_launch_shape shape;
    CUCOREI_TRY(cucorei_shape_choose(kernel, binding, config, &shape));
    CUCOREI_TRY(cucorei_kernel_allow_shared(kernel, binding, state, config->shared_bytes));
    cucorei_CUlaunchConfig described = {shape.grid[0],
                                        shape.grid[1],
                                        shape.grid[2],
                                        shape.block[0],
                                        shape.block[1],
                                        shape.block[2],
                                        (unsigned)config->shared_bytes,
                                        NULL,
                                        launch->attributes,
                                        0};
    launch->config = described;
    bool plain = !(shape.cluster[0] | config->cooperative | config->programmatic |
                   config->attribute_count | (unsigned)config->priority);
    return CUCOREI_RARELY(!plain) ? cucorei_launch_add_attributes(shape, config, &launch->config)
                                  : CUCORE_OK;
}
