#pragma once
#include "shape.c"
#include "../memory/span.c"

/* ---- Launching ---- */

enum {
    CUCOREI_INLINE_PARAMETERS = 64,
    CUCOREI_MAX_PARAMETERS = 32764 /* the driver's limit in bytes, so no kernel has more */
};

/* A kernel that reads ordinary memory faults, and a fault ends CUDA for the whole process. */
static CUCOREI_COLD cucore_status cucorei_check_reachable(const cucore_kernel *kernel,
                                                          size_t position,
                                                          const cucorei_state *state,
                                                          const void *data) {
    cucore_location location;
    if (state->reads_host_memory || !data) return CUCORE_OK;
    CUCOREI_TRY(cucorei_locate(data, &location));
    if (location.kind != CUCORE_MEMORY_HOST) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s: argument %zu is ordinary host memory, which this device cannot "
        "reach; copy it to a device buffer",
        kernel->name, position);
}

static CUCOREI_COLD cucore_status cucorei_bad_argument(const cucore_kernel *kernel, size_t position,
                                                       const char *problem) {
    return CUCOREI_INVALID("kernel %s: argument %zu %s", kernel->name, position, problem);
}

static inline bool cucorei_names_good_memory(const cucore_arg *arg) {
    if (arg->kind == CUCORE_ARG_BUFFER) return cucorei_is(arg->buffer, &cucorei_buffer_class);
    if (arg->size == CUCOREI_REFUSED_SIZE || (arg->size && !arg->as.pointer)) return false;
    return !arg->buffer || (cucorei_is(arg->buffer, &cucorei_buffer_class) &&
                            cucorei_buffer_contains(
                                arg->buffer, (const void *)(uintptr_t)arg->as.pointer, arg->size));
}

/* Finds where the driver can read an argument, and how long it is. position counts from 1. */
static cucore_status cucorei_read_argument(const cucore_kernel *kernel, const cucorei_state *state,
                                           const cucore_arg *arg, size_t position, void **value,
                                           size_t *size) {
    *size = arg->size;
    *value = (void *)(uintptr_t)&arg->as;
    if (arg->kind == CUCORE_ARG_SCALAR) return CUCORE_OK;
    if (arg->kind == CUCORE_ARG_BYTES) {
        *value = (void *)(uintptr_t)arg->as.pointer;
        return *value ? CUCORE_OK : cucorei_bad_argument(kernel, position, "has its value at NULL");
    }
    if (arg->kind == CUCORE_ARG_DEAD)
        return cucorei_bad_argument(kernel, position, "is a NULL or released object");
    if (arg->kind < CUCORE_ARG_BUFFER || arg->kind > CUCORE_ARG_HOST_SPAN)
        return cucorei_bad_argument(kernel, position, "was not made by a cucore_arg constructor");
    if (!cucorei_names_good_memory(arg))
        return cucorei_bad_argument(
            kernel, position,
            "is a NULL or released buffer, or a span or view that is out of range");
    *size = sizeof(void *);
    if (arg->kind == CUCORE_ARG_BUFFER) *value = (void *)(uintptr_t)&arg->buffer->pointer;
    bool on_host = arg->kind == CUCORE_ARG_HOST_SPAN ||
                   (arg->buffer && arg->buffer->location.kind == CUCORE_MEMORY_HOST);
    return on_host ? cucorei_check_reachable(kernel, position, state, *(void *const *)*value)
                   : CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_check_argument(const cucore_kernel *kernel,
                                                          const cucorei_binding *binding,
                                                          const cucorei_state *state,
                                                          cucore_args args, size_t i,
                                                          void **value) {
    size_t size;
    CUCOREI_TRY(cucorei_read_argument(kernel, state, &args.items[i], i + 1, value, &size));
    if (!binding->parameters_known || size == binding->parameter_sizes[i]) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s: argument %zu of %zu has %zu bytes, but the kernel takes %zu there%s",
        kernel->name, i + 1, args.count, size, binding->parameter_sizes[i],
        size == 8 && binding->parameter_sizes[i] == 4
            ? "; is it a double for a float, or a size_t for an int?"
            : "");
}

/* Takes numbers and device buffers of the right size from i on, and gives where it met anything
 * else. Sets *away for a buffer that work on `home` would have to be noted on. It calls nothing, so
 * that all stays in registers. */
static CUCOREI_APART CUCOREI_QUICK size_t cucorei_take_usual_arguments(cucore_args args, size_t i,
                                                                       const size_t *sizes,
                                                                       void **values,
                                                                       const cucore_stream *home,
                                                                       bool *away) {
    for (; i < args.count; i++) {
        const cucore_arg *arg = &args.items[i];
        const cucore_buffer *buffer = arg->buffer;
        values[i] = (void *)(uintptr_t)&arg->as;
        if (!buffer && arg->kind == CUCORE_ARG_SCALAR && arg->size == sizes[i]) continue;
        if (arg->kind != CUCORE_ARG_BUFFER || sizes[i] != sizeof(void *) ||
            !cucorei_is(buffer, &cucorei_buffer_class) ||
            buffer->location.kind == CUCORE_MEMORY_HOST)
            break;
        *away |= buffer->root->tracked.home != home;
        values[i] = (void *)(uintptr_t)&buffer->pointer;
    }
    return i;
}

/* Leaves *away alone only if all memory that they name is at home on `home`. */
static CUCOREI_HOT cucore_status cucorei_read_arguments(const cucore_kernel *kernel,
                                                        const cucorei_binding *binding,
                                                        const cucorei_state *state,
                                                        cucore_args args, void **values,
                                                        const cucore_stream *home, bool *away) {
    const size_t *sizes = binding->parameter_sizes;
    bool known = binding->parameters_known;
    if (known && args.count != binding->parameter_count)
        return CUCOREI_INVALID("kernel %s takes %zu arguments, but %zu were given", kernel->name,
                               binding->parameter_count, args.count);
    for (size_t i = 0; i < args.count; i++) {
        if (known &&
            (i = cucorei_take_usual_arguments(args, i, sizes, values, home, away)) == args.count)
            break;
        CUCOREI_TRY(cucorei_check_argument(kernel, binding, state, args, i, &values[i]));
        *away = true;
    }
    return CUCORE_OK;
}

static CUCOREI_APART cucore_status cucorei_work_launches(cucorei_work *work, cucore_kernel *kernel,
                                                         cucore_args args) {
    CUCOREI_TRY(kernel->guarded ? cucorei_work_uses(work, &kernel->tracked)
                                : cucorei_work_needs(work, kernel));
    for (size_t i = 0; i < args.count; i++)
        CUCOREI_TRY(cucorei_work_uses(work, cucorei_tracking(args.items[i].buffer)));
    return CUCORE_OK;
}

/* All of its blocks must be running at once. Needs the context's scope. */
static cucore_status cucorei_too_large_to_cooperate(const cucore_kernel *kernel,
                                                    const cucorei_binding *binding,
                                                    const cucorei_state *state,
                                                    const cucorei_CUlaunchConfig *launch) {
    int each = 0, multiprocessors = 0;
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                           (&each, binding->function,
                            (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ),
                            launch->sharedMemBytes)));
    CUCOREI_TRY(cucorei_device_attribute(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors));
    cucorei_set_error(
        CUCORE_ERROR_INVALID_ARGUMENT, CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        "kernel %s: a cooperative grid of %llu blocks is past the limit of %d, which is %d on each "
        "of %d multiprocessors",
        kernel->name, (unsigned long long)launch->gridDimX * launch->gridDimY * launch->gridDimZ,
        each * multiprocessors, each, multiprocessors);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

static CUCOREI_COLD cucore_status cucorei_launch_failed(const cucore_kernel *kernel,
                                                        const cucorei_binding *binding,
                                                        const cucorei_state *state,
                                                        const cucorei_CUlaunchConfig *launch,
                                                        cucorei_CUresult result) {
    char text[512];
    if (result == CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        CUCOREI_RETURN_IN(state->handle,
                          cucorei_too_large_to_cooperate(kernel, binding, state, launch));
    const cucorei_CUlaunchAttribute *cluster =
        cucorei_find_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    if (result == CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE && cluster)
        return cucorei_cluster_refused(kernel, cluster->value.clusterDim);
    snprintf(text, sizeof text, "launching kernel %s", kernel->name);
    return cucorei_checked(result, text);
}

static inline cucore_status cucorei_queue_launch(cucorei_work *work, cucore_kernel *kernel,
                                                 const cucore_launch_config *config,
                                                 cucore_args args, void **values) {
    const cucorei_state *state = work->stream->state;
    cucorei_binding *binding = NULL;
    cucorei_described_launch launch;
    bool away = work->capture || work->stream->per_thread || kernel->guarded;
    CUCOREI_TRY(cucorei_bind(kernel, state, &binding));
    CUCOREI_TRY(cucorei_read_arguments(kernel, binding, state, args, values, work->stream, &away));
    CUCOREI_TRY(cucorei_describe_launch(kernel, binding, state, config, &launch));
    if (cucorei_launches_nothing(config)) return CUCORE_OK;
    if (away) CUCOREI_TRY(cucorei_work_launches(work, kernel, args));
    launch.config.hStream = work->handle;
    /* Even with no attributes, this is a little quicker than cuLaunchKernel. */
    cucorei_CUresult result =
        cucorei_cu.LaunchKernelEx(&launch.config, binding->function, values, NULL);
    return result == CUCOREI_CUDA_SUCCESS
               ? CUCORE_OK
               : cucorei_launch_failed(kernel, binding, state, &launch.config, result);
}

static inline cucore_status cucorei_check_argument_count(cucore_args args) {
    if (args.count) CUCOREI_NEED(args.items);
    if (args.count <= CUCOREI_MAX_PARAMETERS) return CUCORE_OK;
    return CUCOREI_INVALID("%zu arguments are past the limit of %d", args.count,
                           CUCOREI_MAX_PARAMETERS);
}

static inline cucore_status cucorei_launch(cucore_stream *stream, cucore_kernel *kernel,
                                           const cucore_launch_config *config, cucore_args args) {
    void *inline_values[CUCOREI_INLINE_PARAMETERS], **values = inline_values;
    cucorei_work work;
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_TRY(cucorei_check_argument_count(args));
    if (args.count > CUCOREI_INLINE_PARAMETERS)
        CUCOREI_GOT(values = (void **)cucorei_allocate(args.count * sizeof(void *)));
    cucore_status status = cucorei_work_begin(&work, stream);
    if (status == CUCORE_OK)
        status = cucorei_work_end(&work, cucorei_queue_launch(&work, kernel, config, args, values));
    if (values != inline_values) cucorei_free(values);
    return status;
}

CUDA_CORE_API CUCOREI_QUICK cucore_status cucore_launch(cucore_stream *stream,
                                                        cucore_kernel *kernel,
                                                        cucore_launch_config config,
                                                        cucore_args args) {
    CUCOREI_ENTER();
    return cucorei_launch(stream, kernel, &config, args);
}
