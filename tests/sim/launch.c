/* Kernel launches: the checks at the call, and the work that is queued. */
#include "code.h"
#include "graph.h"
#include "graphics.h"

/* The arguments of a captured launch. As on a GPU, its node gives them in the form they came in. */
struct given_arguments {
    drv_function function;
    bool were_packed;
    size_t size;
    void *extra[5], *addresses[MAX_PARAMETERS];
    char packed[];
};

struct launch {
    struct work work;
    struct library *library;
    const struct host_kernel *kernel;
    drv_launch_config config;
    size_t threads;                /* those that have something to do */
    struct given_arguments *given; /* NULL unless it was captured */
    union argument arguments[];
};

static uint64_t volume(const unsigned dimensions[3]) {
    return (uint64_t)dimensions[0] * dimensions[1] * dimensions[2];
}

static const int *device_limits(const struct function *function) {
    return devices[function->context->device].attributes;
}

static int check_shape(const drv_launch_config *config, const struct function *function) {
    const int *limits = device_limits(function);
    for (int axis = 0; axis < 3; axis++) {
        unsigned grid = config->grid[axis], block = config->block[axis];
        if (grid == 0 || grid > (unsigned)limits[DRV_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis] ||
            block == 0 || block > (unsigned)limits[DRV_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis])
            return DRV_ERROR_INVALID_VALUE;
    }
    const int *own = function->attributes;
    if (volume(config->block) > (unsigned)own[DRV_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] ||
        config->shared_bytes > (unsigned)own[DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES])
        return DRV_ERROR_INVALID_VALUE;
    return DRV_SUCCESS;
}

static int check_cluster(const drv_launch_config *config, const struct function *function,
                         const unsigned cluster[3]) {
    if (!device_limits(function)[DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH])
        return DRV_ERROR_NOT_SUPPORTED;
    const int *own = &function->attributes[DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    for (int axis = 0; axis < 3; axis++) {
        if (cluster[axis] == 0 || config->grid[axis] % cluster[axis] != 0 ||
            (own[0] && cluster[axis] != (unsigned)own[axis]))
            return DRV_ERROR_INVALID_CLUSTER_SIZE;
    }
    return volume(cluster) > largest_cluster(function) ? DRV_ERROR_INVALID_CLUSTER_SIZE
                                                       : DRV_SUCCESS;
}

static int check_own_cluster(const drv_launch_config *config, const struct function *function) {
    unsigned own[3];
    memcpy(own, &function->attributes[DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH], sizeof own);
    return own[0] ? check_cluster(config, function, own) : DRV_SUCCESS;
}

static int check_cooperative(const drv_launch_config *config, const struct function *function) {
    const int *limits = device_limits(function);
    if (!limits[DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH]) return DRV_ERROR_NOT_SUPPORTED;
    int resident =
        blocks_per_multiprocessor(function, (int)volume(config->block), config->shared_bytes) *
        limits[DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT];
    return volume(config->grid) > (unsigned)resident ? DRV_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
                                                     : DRV_SUCCESS;
}

static int check_attribute(const drv_launch_config *config, const struct function *function,
                           const drv_launch_attribute *attribute) {
    switch (attribute->id) {
    case DRV_LAUNCH_ATTRIBUTE_IGNORE:
    case DRV_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: /* it need not start early */
    case DRV_LAUNCH_ATTRIBUTE_PRIORITY: return DRV_SUCCESS;
    case DRV_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        return (unsigned)attribute->value.integer <= 2 ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
    case DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
        return (unsigned)attribute->value.integer <= 1 ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
    case DRV_LAUNCH_ATTRIBUTE_COOPERATIVE:
        return attribute->value.cooperative ? check_cooperative(config, function) : DRV_SUCCESS;
    case DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        return check_cluster(config, function, attribute->value.cluster);
    default: return not_simulated("this launch attribute");
    }
}

static struct latest_attribute {
    bool given;
    int value;
} latest[DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN + 1]; /* by id */

static int check_attributes(const drv_launch_config *config, const struct function *function) {
    struct latest_attribute seen[COUNT_OF(latest)] = {{0}};
    for (unsigned i = 0; i < config->attribute_count; i++) {
        const drv_launch_attribute *attribute = &config->attributes[i];
        TRY(check_attribute(config, function, attribute));
        if (attribute->id != DRV_LAUNCH_ATTRIBUTE_IGNORE && seen[attribute->id].given)
            return violation(DRV_ERROR_INVALID_VALUE, "attribute %d is given twice", attribute->id);
        seen[attribute->id] = (struct latest_attribute){true, attribute->value.integer};
    }
    memcpy(latest, seen, sizeof latest);
    return DRV_SUCCESS;
}

bool latest_launch_attribute(int id, int *value) {
    if (id < 0 || (size_t)id >= COUNT_OF(latest)) return false;
    *value = latest[id].value;
    return latest[id].given;
}

static void run_launch(struct work *work) {
    struct launch *launch = (struct launch *)work;
    if (launch->library->handle) {
        host_kernel_run(launch->kernel, &launch->config, launch->arguments, launch->threads);
    } else {
        violation(0, "%s runs after its code was unloaded", work->name);
    }
}

static void dispose_launch(struct work *work) {
    free(((struct launch *)work)->given);
    library_release(((struct launch *)work)->library);
}

static size_t acting_threads(const struct launch *launch, size_t argument_count) {
    if (!launch->kernel->per_element) return 1;
    int elements = launch->arguments[argument_count - 1].i;
    size_t launched = (size_t)launch->config.grid[0] * launch->config.block[0];
    if (elements <= 0) return 0;
    return (size_t)elements < launched ? (size_t)elements : launched;
}

static struct launch *launch_create(const drv_launch_config *config, const struct kernel *kernel,
                                    void **arguments, size_t count) {
    const struct host_kernel *host = kernel->host;
    size_t size = sizeof(struct launch) + count * sizeof(union argument);
    size_t largest = 0; /* only one may be large */
    for (size_t i = 0; i < count; i++)
        if (host->parameters[i].size > largest) largest = host->parameters[i].size;
    struct launch *launch = work_create(size + largest, host->name, run_launch);
    launch->work.dispose = dispose_launch;
    launch->library = kernel->library;
    launch->library->references++;
    launch->kernel = host;
    launch->config = *config;
    for (size_t i = 0; arguments && i < count; i++) {
        void *place = launch->arguments[i].bytes;
        if (host->parameters[i].size > sizeof(union argument))
            place = launch->arguments[i].pointer = (char *)launch + size;
        memcpy(place, arguments[i], host->parameters[i].size);
    }
    launch->threads = acting_threads(launch, count);
    return launch;
}

static struct given_arguments *keep_arguments(const struct function *function, void **arguments,
                                              size_t count, bool were_packed) {
    const struct host_kernel *kernel = function->kernel->host;
    size_t size = 0;
    if (count)
        size = host_kernel_parameter_offset(kernel, count - 1) + kernel->parameters[count - 1].size;
    struct given_arguments *given = new_zeroed(sizeof *given + size);
    *given = (struct given_arguments){function->handle, were_packed, size,
                                      .extra = {(void *)1, given->packed, (void *)2, &given->size}};
    for (size_t i = 0; i < count; i++) {
        given->addresses[i] = given->packed + host_kernel_parameter_offset(kernel, i);
        memcpy(given->addresses[i], arguments[i], kernel->parameters[i].size);
    }
    return given;
}

void launch_describe(struct work *work, drv_kernel_node *params) {
    const struct launch *launch = (struct launch *)work;
    struct given_arguments *given = launch->given;
    *params = (drv_kernel_node){.function = given->function,
                                .shared_bytes = launch->config.shared_bytes,
                                .arguments = given->were_packed ? NULL : given->addresses,
                                .extra = given->were_packed ? given->extra : NULL};
    memcpy(params->grid, launch->config.grid, sizeof params->grid);
    memcpy(params->block, launch->config.block, sizeof params->block);
}

/* Notes the memory behind each pointer, to be checked when the kernel runs. */
static bool resolve_pointers(struct launch *launch, const struct context *context) {
    const struct parameter *parameters = launch->kernel->parameters;
    for (size_t i = 0; parameters[i].size > 0; i++) {
        int reach = parameters[i].reach;
        if (reach == BYTE_OR_NULL) reach = launch->arguments[i].pointer != NULL;
        size_t size = reach < 0 ? 4 * launch->threads : (size_t)reach;
        if (size == 0) continue;
        drv_address address = drv_address_of(launch->arguments[i].pointer);
        if (reach == TEXTURE_ROW || reach == SURFACE_ROW) {
            void *row = texture_resolve(&launch->work, address, reach == SURFACE_ROW, size);
            if (!row) return false;
            launch->arguments[i].pointer = row;
            continue;
        }
        if (registered_check_device_use(address, launch->work.name) != DRV_SUCCESS) return false;
        address = registered_host_address(address);
        launch->arguments[i].pointer = drv_pointer_to(address);
        struct allocation *allocation = allocation_overlapping(address, 1);
        if (!allocation || !allocation_covers(allocation, address, size)) {
            violation(0, "%s would touch %zu bytes at %#llx, outside any one allocation",
                      launch->work.name, size, address);
            return false;
        }
        if (!context_reaches(context, allocation, address, size)) {
            violation(0, "%s would touch %#llx, to which its device has no access",
                      launch->work.name, address);
            return false;
        }
        work_use(&launch->work, allocation);
    }
    return true;
}

static int unpack(const struct host_kernel *kernel, size_t count, void **extra, void **arguments) {
    enum { BUFFER_POINTER = 1, BUFFER_SIZE = 2 };
    if ((uintptr_t)extra[0] != BUFFER_POINTER || (uintptr_t)extra[2] != BUFFER_SIZE || extra[4]) {
        (void)not_simulated("extra launch options but a buffer and then its size");
        return DRV_ERROR_NOT_SUPPORTED;
    }
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        size_t offset = host_kernel_parameter_offset(kernel, i);
        arguments[i] = (char *)extra[1] + offset;
        end = offset + kernel->parameters[i].size;
    }
    if (*(size_t *)extra[3] == end) return DRV_SUCCESS;
    return violation(DRV_ERROR_INVALID_VALUE, "%s takes %zu bytes of arguments", kernel->name, end);
}

/* Turns a config into the blocks and threads that really run. */
static int apply_demands(drv_launch_config *config, const struct function *function) {
    const int *cluster = &function->attributes[DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    for (int axis = 0; axis < 3 && function->counts_clusters; axis++)
        config->grid[axis] *= (unsigned)cluster[axis];
    if (!function->required_block[0]) return DRV_SUCCESS;
    if (volume(config->block) == 1)
        memcpy(config->block, function->required_block, sizeof config->block);
    bool fits = memcmp(config->block, function->required_block, sizeof config->block) == 0;
    return fits ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int sim_cuLaunchKernelEx(const drv_launch_config *given, drv_function handle, void **arguments,
                         void **extra) {
    drv_launch_config whole = *given, *config = &whole;
    struct stream *stream;
    void *unpacked[MAX_PARAMETERS];
    if (arguments && extra) return DRV_ERROR_INVALID_VALUE;
    TRY(congestion_await_room(config->stream));
    TRY(stream_find(config->stream, &stream));
    TRY(kernel_check_arch(handle, stream->context));
    struct function *function = function_find_in(stream->context, handle);
    if (!function) return DRV_ERROR_INVALID_HANDLE;
    TRY(stream_find_for_work(config->stream, &stream)); /* loading may have dropped the lock */
    TRY(apply_demands(config, function));
    TRY(check_shape(config, function));
    if (function->kernel->stand_in.name) return DRV_ERROR_NOT_SUPPORTED;
    TRY(check_own_cluster(config, function));
    TRY(check_attributes(config, function));
    size_t count = host_kernel_parameter_count(function->kernel->host);
    if (extra) TRY(unpack(function->kernel->host, count, extra, arguments = unpacked));
    if (!arguments && count > 0) return DRV_ERROR_INVALID_VALUE;

    struct launch *launch = launch_create(config, function->kernel, arguments, count);
    if (stream->capture) launch->given = keep_arguments(function, arguments, count, extra != NULL);
    if (!resolve_pointers(launch, stream->context)) {
        launch->threads = 0;
    } else if (launch->kernel->is_gate) {
        launch->work.gate = launch->arguments[0].pointer;
    }
    stream_submit(stream, &launch->work);
    return DRV_SUCCESS;
}

int sim_cuLaunchKernel(drv_function handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                       drv_stream on, void **arguments, void **extra) {
    drv_launch_config config = {.grid = {grid_x, grid_y, grid_z},
                                .block = {block_x, block_y, block_z},
                                .shared_bytes = shared,
                                .stream = on};
    return sim_cuLaunchKernelEx(&config, handle, arguments, extra);
}
