#include "internal.h"

/* ---- Launching ----
 *
 * The driver takes a kernel's arguments in one of two forms: an array with the address of each, or
 * one block in which they are packed as the kernel receives them. It is quicker with the packed
 * form, so that is the usual path. A launch goes by address if the layout of the parameters is
 * unknown or too large, if the number of arguments is wrong, or if it is being captured.
 *
 * A launch must also keep alive the memory that it uses. Work on a buffer's home stream needs no
 * record, because the free is ordered after it there. Packing therefore notes whether any argument
 * is something other than a number or a buffer that is at home, and only then are the uses
 * recorded.
 *
 * This path is tuned to the nanosecond, which decides what is inline and what is not. Measure any
 * change with `make bench`. */

enum {
    /* The addresses of this many arguments fit on the stack. More than that are allocated. */
    CUCOREI_LAUNCH_INLINE_ARGS = 64,
    /* Arguments are packed on the stack, and only if they take no more than this many bytes. */
    CUCOREI_LAUNCH_MAX_PACKED_SIZE = 1024
};

/* Packs the arguments from index i on, for as long as they are numbers or buffers that the GPU can
 * reach, and have the size of their parameters. Returns the index of the first argument that is
 * anything else, or args.count. Sets *must_track if the home of a buffer is not `stream`.
 *
 * Each value is stored as a whole 8-byte word, whose excess the next argument overwrites. So
 * `packed` needs a spare word at its end. This function makes no calls, so that all its variables
 * stay in registers. */
static CUCOREI_NOINLINE size_t cucorei_args_pack_fast(cucore_args args, size_t i,
                                                      const cucorei_kernel_parameter *parameters,
                                                      char *packed, const cucore_stream *stream,
                                                      bool *must_track) {
    for (; i < args.count; i++) {
        const cucore_arg *arg = &args.items[i];
        const cucore_buffer *buffer = arg->buffer;
        cucorei_kernel_parameter parameter = parameters[i];
        uint64_t word = arg->as.scalar;
        if (buffer || arg->kind != CUCORE_ARG_SCALAR || arg->size != parameter.size) {
            if (arg->kind != CUCORE_ARG_BUFFER || parameter.size != sizeof(void *) ||
                !cucorei_object_is(buffer, &cucorei_buffer_class) ||
                cucorei_memory_kind_is_host(buffer->location.kind))
                break;
            if (buffer->root->tracked.home != stream) *must_track = true;
            word = (uintptr_t)buffer->pointer;
        }
        memcpy(packed + parameter.offset, &word, sizeof word);
    }
    return i;
}

/* Checks all the arguments, and lays them out in `packed` as the kernel receives them. Sets
 * *must_track unless each one is a number, or a buffer whose home is this stream. It never clears
 * that flag. */
static CUCOREI_INLINE cucore_status cucorei_args_pack(const cucore_kernel *kernel,
                                                      const cucorei_kernel_binding *binding,
                                                      const cucore_stream *stream, cucore_args args,
                                                      char *packed, bool *must_track) {
    const cucorei_kernel_parameter *parameters = binding->parameters;
    for (size_t i = 0; i < args.count; i++) {
        void *value;
        i = cucorei_args_pack_fast(args, i, parameters, packed, stream, must_track);
        if (!CUCOREI_RARELY(i < args.count)) break;
        CUCOREI_TRY(cucorei_arg_check(kernel, binding, stream->state, args, i, &value));
        memcpy(packed + parameters[i].offset, value, parameters[i].size);
        *must_track = true;
    }
    return CUCORE_OK;
}

/* Records that the work uses the memory behind each argument. The kernel's use is recorded if it
 * tracks its launches. Otherwise only a capture needs to hold it. */
static CUCOREI_NOINLINE cucore_status cucorei_launch_track_uses(cucorei_work *work,
                                                                cucore_kernel *kernel,
                                                                cucore_args args) {
    CUCOREI_TRY(kernel->tracks_launches ? cucorei_work_uses(work, &kernel->tracked)
                                        : cucorei_work_needs(work, kernel));
    for (size_t i = 0; i < args.count; i++) {
        /* A graph holds the value of an input only when it is launched with that. */
        if (CUCOREI_RARELY(work->capture) && cucorei_arg_input(&args.items[i])) continue;
        cucorei_tracked *tracked = cucorei_arg_tracked(&args.items[i]);
        if (!cucorei_work_uses_again(work, tracked)) CUCOREI_TRY(cucorei_work_uses(work, tracked));
    }
    return CUCORE_OK;
}

/* Sets and returns the error for a cooperative launch whose blocks cannot all run at once, as they
 * must. The message says how many would fit. */
static cucore_status cucorei_launch_cooperative_too_large(const cucore_kernel *kernel,
                                                          const cucorei_kernel_binding *binding,
                                                          const cucorei_context_state *state,
                                                          const cucorei_CUlaunchConfig *launch) {
    int blocks_each = 0, multiprocessors = 0;
    CUCOREI_ASSERT_CURRENT(state->handle);
    CUCOREI_TRY(CUCOREI_CU(OccupancyMaxActiveBlocksPerMultiprocessor,
                           (&blocks_each, binding->function,
                            (int)(launch->blockDimX * launch->blockDimY * launch->blockDimZ),
                            launch->sharedMemBytes)));
    CUCOREI_TRY(cucorei_device_get_attribute(
        state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors));
    cucorei_error_set(
        CUCORE_ERROR_INVALID_ARGUMENT, CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        "kernel %s: a cooperative grid of %llu blocks is past the limit of %d, which is %d on each "
        "of %d multiprocessors",
        kernel->name, (unsigned long long)launch->gridDimX * launch->gridDimY * launch->gridDimZ,
        blocks_each * multiprocessors, blocks_each, multiprocessors);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

/* Sets and returns the error for a launch that the driver refused. */
static CUCOREI_COLD cucore_status cucorei_launch_failed(const cucore_kernel *kernel,
                                                        const cucorei_kernel_binding *binding,
                                                        const cucorei_context_state *state,
                                                        const cucorei_CUlaunchConfig *launch,
                                                        cucorei_CUresult result) {
    char text[512];
    if (result == CUCOREI_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        CUCOREI_RETURN_IN(state->handle,
                          cucorei_launch_cooperative_too_large(kernel, binding, state, launch));
    const cucorei_CUlaunchAttribute *cluster =
        cucorei_launch_find_attribute(launch, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    if (result == CUCOREI_CUDA_ERROR_INVALID_CLUSTER_SIZE && cluster)
        return cucorei_launch_cluster_refused(kernel, cluster->value.clusterDim);
    snprintf(text, sizeof text, "launching kernel %s", kernel->name);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && !binding->has_signature)
        cucorei_message_append(
            text, sizeof text,
            " with blocks of %u x %u x %u (if it requires another size, give that "
            "in the config, since its image cannot be read here)",
            launch->blockDimX, launch->blockDimY, launch->blockDimZ);
    return cucorei_result_check(result, text);
}

/* Hands a checked launch to the driver. */
static CUCOREI_INLINE cucore_status cucorei_launch_submit(const cucorei_work *work,
                                                          const cucore_kernel *kernel,
                                                          const cucorei_kernel_binding *binding,
                                                          cucorei_CUlaunchConfig *launch,
                                                          void **values, void **extra) {
    launch->hStream = work->handle;
    /* Even with no attributes, this is a little quicker than cuLaunchKernel. */
    cucorei_CUresult result = cucorei_cu.LaunchKernelEx(launch, binding->function, values, extra);
    return result == CUCOREI_CUDA_SUCCESS
               ? CUCORE_OK
               : cucorei_launch_failed(kernel, binding, work->stream->state, launch, result);
}

/* Checks the config and, unless it is empty, calls the driver. The arguments have been checked, and
 * are either addresses in `values` or a packed block in `extra`, as cuLaunchKernelEx takes them.
 * `to_track` is the arguments whose uses must be recorded, or NULL if the launch needs no
 * record. */
static CUCOREI_INLINE cucore_status cucorei_launch_enqueue(
    cucorei_work *work, cucore_kernel *kernel, cucorei_kernel_binding *binding,
    const cucore_launch_config *config, const cucore_args *to_track, void **values, void **extra) {
    const cucorei_context_state *state = work->stream->state;
    cucorei_launch_description launch;
    CUCOREI_TRY(cucorei_launch_describe(kernel, binding, state, config, &launch));
    if (CUCOREI_RARELY(cucorei_launch_is_empty(config))) return CUCORE_OK;
    if (CUCOREI_RARELY(to_track)) CUCOREI_TRY(cucorei_launch_track_uses(work, kernel, *to_track));
    return cucorei_launch_submit(work, kernel, binding, &launch.config, values, extra);
}

/* Notes the site of the node that a captured launch has just made. */
static cucore_status cucorei_launch_note_site(const cucorei_work *work, cucorei_site *site) {
    cucorei_CUDA_KERNEL_NODE_PARAMS params;
    cucorei_capture_info info;
    CUCOREI_TRY(CUCOREI_CU(StreamGetCaptureInfo,
                           (work->handle, &info.status, NULL, NULL, &info.last, &info.last_count)));
    bool is_one = info.status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE && info.last_count == 1;
    if (is_one) CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeGetParams, (info.last[0], &params)));
    if (!is_one || params.func != site->kernel.func)
        return CUCOREI_INVALID("another thread used the stream during a launch with an input");
    return cucorei_holdings_note(work->capture, info.last[0], site);
}

/* Does what cucorei_launch_enqueue does, and tells the capture what its end will need to know. */
static cucore_status cucorei_launch_capture(cucorei_work *work, cucore_kernel *kernel,
                                            cucorei_kernel_binding *binding,
                                            const cucore_launch_config *config, cucore_args args,
                                            void **values) {
    cucorei_launch_description launch;
    cucorei_site *site = NULL;
    CUCOREI_TRY(cucorei_launch_describe(kernel, binding, work->stream->state, config, &launch));
    if (cucorei_launch_is_empty(config)) return CUCORE_OK;
    CUCOREI_TRY(
        cucorei_site_add_for_launch(work->capture, binding, &launch.config, args, values, &site));
    CUCOREI_TRY(cucorei_launch_track_uses(work, kernel, args));
    CUCOREI_TRY(cucorei_holdings_note(work->capture, binding->function, kernel));
    CUCOREI_TRY(cucorei_launch_submit(work, kernel, binding, &launch.config, values, NULL));
    cucorei_atomic_store_pointer(&work->capture->latest_kernel, kernel);
    cucore_status status = site ? cucorei_launch_note_site(work, site) : CUCORE_OK;
    if (status != CUCORE_OK) cucorei_atomic_store(&work->capture->is_spoilt, 1);
    return status;
}

/* Launches with an array that has the address of each argument. This works for any kernel, and
 * always records the uses. */
static CUCOREI_NOINLINE cucore_status cucorei_launch_by_address(cucorei_work *work,
                                                                cucore_kernel *kernel,
                                                                cucorei_kernel_binding *binding,
                                                                const cucore_launch_config *config,
                                                                cucore_args args) {
    void *inline_values[CUCOREI_LAUNCH_INLINE_ARGS];
    void **values = inline_values;
    if (args.count > CUCOREI_LAUNCH_INLINE_ARGS) {
        values = (void **)cucorei_alloc_zeroed(args.count * sizeof(void *));
        CUCOREI_GOT(values);
    }
    cucore_status status = cucorei_args_read(kernel, binding, work->stream->state, args, values);
    if (status == CUCORE_OK && work->capture)
        status = cucorei_launch_capture(work, kernel, binding, config, args, values);
    else if (status == CUCORE_OK)
        status = cucorei_launch_enqueue(work, kernel, binding, config, &args, values, NULL);
    if (values != inline_values) cucorei_alloc_free(values);
    return status;
}

/* Launches with packed arguments where that is possible, and otherwise by address. A captured
 * launch always goes by address, because code that reads the node's parameters expects that
 * form. */
static inline cucore_status cucorei_launch_in_work(cucorei_work *work, cucore_kernel *kernel,
                                                   const cucore_launch_config *config,
                                                   cucore_args args) {
    cucorei_kernel_binding *binding = NULL;
    CUCOREI_TRY(cucorei_kernel_bind(kernel, work->stream->state, &binding));
    size_t size = binding->packed_size;
    if (CUCOREI_RARELY(size > CUCOREI_LAUNCH_MAX_PACKED_SIZE ||
                       args.count != binding->parameter_count || work->capture))
        return cucorei_launch_by_address(work, kernel, binding, config, args);
    uint64_t packed[CUCOREI_LAUNCH_MAX_PACKED_SIZE / sizeof(uint64_t) + 1];
    void *extra[] = {CUCOREI_CU_LAUNCH_PARAM_BUFFER_POINTER, packed,
                     CUCOREI_CU_LAUNCH_PARAM_BUFFER_SIZE, &size, NULL};
    /* The per-thread stream is a different stream on each thread, so having it as a home does not
     * order a buffer's free after this launch. */
    bool must_track = work->stream->per_thread || kernel->tracks_launches;
    CUCOREI_TRY(
        cucorei_args_pack(kernel, binding, work->stream, args, (char *)packed, &must_track));
    return cucorei_launch_enqueue(work, kernel, binding, config, must_track ? &args : NULL, NULL,
                                  size ? extra : NULL);
}

CUCOREI_SHARED inline cucore_status cucorei_kernel_launch(cucore_stream *stream,
                                                          cucore_kernel *kernel,
                                                          const cucore_launch_config *config,
                                                          cucore_args args) {
    cucorei_work work;
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_TRY(cucorei_args_check_count(args));
    CUCOREI_TRY(cucorei_work_begin_inline(&work, stream));
    return cucorei_work_end_inline(&work, cucorei_launch_in_work(&work, kernel, config, args));
}

static CUCOREI_NOINLINE cucore_status cucorei_launch_as_deed(cucore_stream *stream,
                                                             cucore_kernel *kernel,
                                                             const cucore_launch_config *config,
                                                             cucore_args args) {
    cucorei_launch_request request = {kernel, config, args, NULL, NULL, 0};
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_TRY(cucorei_args_check_count(args));
    CUCOREI_RETURN_DEED(CUCOREI_LAUNCHES, stream, &request, NULL,
                        cucorei_kernel_launch(stream, kernel, config, args));
}

CUDA_CORE_API cucore_status cucore_launch(cucore_stream *stream, cucore_kernel *kernel,
                                          cucore_launch_config config, cucore_args args) {
    CUCOREI_ENTER();
    if (cucorei_is_observed()) return cucorei_launch_as_deed(stream, kernel, &config, args);
    return cucorei_kernel_launch(stream, kernel, &config, args);
}

/* ---- Launching with the driver's own array of parameters ---- */

static CUCOREI_COLD cucore_status cucorei_launch_refuse_buffer(const cucore_kernel *kernel,
                                                               size_t index,
                                                               const cucore_buffer *buffer) {
    char history[CUCOREI_HISTORY_SIZE] = "";
    cucorei_observer_explain(CUCOREI_EXPLAINS_STRANGER, buffer, history, sizeof history);
    return CUCOREI_INVALID("kernel %s: buffers[%zu] is NULL or released%s", kernel->name, index,
                           history);
}

/* Checks all that can be known about the parameters and the buffers of cucore_launch_raw. */
static cucore_status cucorei_launch_check_raw(const cucore_kernel *kernel,
                                              const cucorei_kernel_binding *binding,
                                              void *const *parameters,
                                              cucore_buffer *const *buffers, size_t buffer_count) {
    if (!parameters && binding->parameter_count)
        return CUCOREI_INVALID("kernel %s takes %zu arguments, but parameters is NULL",
                               kernel->name, binding->parameter_count);
    for (size_t i = 0; i < binding->parameter_count; i++)
        if (!parameters[i]) return cucorei_arg_refuse(kernel, i + 1, "has its value at NULL");
    if (buffer_count) CUCOREI_NEED(buffers);
    for (size_t i = 0; i < buffer_count; i++)
        if (!cucorei_object_is_usable(buffers[i], &cucorei_buffer_class))
            return cucorei_launch_refuse_buffer(kernel, i, buffers[i]);
    return CUCORE_OK;
}

static cucore_status cucorei_launch_raw_in_work(cucorei_work *work,
                                                const cucorei_launch_request *request) {
    const cucorei_context_state *state = work->stream->state;
    cucore_kernel *kernel = request->kernel;
    cucorei_kernel_binding *binding = NULL;
    cucorei_launch_description launch;
    CUCOREI_TRY(cucorei_kernel_bind(kernel, state, &binding));
    CUCOREI_TRY(cucorei_launch_check_raw(kernel, binding, request->parameters, request->buffers,
                                         request->buffer_count));
    CUCOREI_TRY(cucorei_launch_describe(kernel, binding, state, request->config, &launch));
    if (cucorei_launch_is_empty(request->config)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_launch_track_uses(work, kernel, request->args));
    for (size_t i = 0; i < request->buffer_count; i++)
        CUCOREI_TRY(cucorei_work_uses(work, cucorei_buffer_tracked(request->buffers[i])));
    return cucorei_launch_submit(work, kernel, binding, &launch.config,
                                 (void **)(uintptr_t)request->parameters, NULL);
}

static cucore_status cucorei_launch_raw(cucore_stream *stream,
                                        const cucorei_launch_request *request) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    return cucorei_work_end(&work, cucorei_launch_raw_in_work(&work, request));
}

CUDA_CORE_API cucore_status cucore_launch_raw(cucore_stream *stream, cucore_kernel *kernel,
                                              const cucore_launch_config *config,
                                              void *const *parameters,
                                              cucore_buffer *const *buffers, size_t buffer_count) {
    cucorei_launch_request request = {kernel, config, {0, NULL}, parameters, buffers, buffer_count};
    CUCOREI_ENTER();
    CUCOREI_EXPECT(kernel, cucorei_kernel_class);
    CUCOREI_NEED(config);
    CUCOREI_RETURN_DEED(CUCOREI_LAUNCHES, stream, &request, NULL,
                        cucorei_launch_raw(stream, &request));
}

static cucore_status cucorei_stream_set_attribute(cucore_stream *stream,
                                                  const cucore_launch_attribute *attribute) {
    cucorei_CUkernelNodeAttrValue value;
    memcpy(&value, &attribute->value, sizeof value);
    CUCOREI_TRY(cucorei_stream_need_eager(stream, "setting a stream's attribute"));
    cucorei_CUresult result =
        cucorei_cu.StreamSetAttribute(cucorei_stream_handle(stream), attribute->id, &value);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return cucorei_result_check(result, "cuStreamSetAttribute");
    return CUCOREI_INVALID("the driver refuses attribute %d for a stream, or its value",
                           attribute->id);
}

CUDA_CORE_API cucore_status cucore_stream_set_attribute(cucore_stream *stream,
                                                        const cucore_launch_attribute *attribute) {
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_NEED(attribute);
    CUCOREI_RETURN_IN(stream->state->handle, cucorei_stream_set_attribute(stream, attribute));
}
