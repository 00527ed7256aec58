#include "internal.h"

/* ---- Strided copies, conversions and fills on the GPU: choosing the kernel ----
 *
 * Tiles are the fastest for most layouts, and are the only kernel that converts. Words are better
 * for a small job, and where there is nothing to rearrange. What has packed elements or too many
 * axes for those two is left to the general kernel. */

CUCOREI_SHARED cucorei_divisor cucorei_divisor_of(long long value) {
    cucorei_divisor divisor = {(unsigned)value, 0, 0};
    if (!value) return divisor;
    divisor.shift = cucorei_highest_bit((uint64_t)(2 * value - 1));
    divisor.magic = (unsigned)(((UINT64_C(1) << (31 + divisor.shift)) - 1) / (uint64_t)value + 1);
    return divisor;
}

CUCOREI_SHARED cucore_status cucorei_job_launch(const cucorei_job *job, int which,
                                                cucorei_carried_grid grid, const char *source,
                                                cucore_arg plan) {
    cucore_arg args[3] = {cucore_arg_span(cucorei_span(job->target, 0, job->target_buffer)),
                          cucore_arg_span(cucorei_span(source, 0, job->source_buffer)), plan};
    return cucorei_carried_launch(job->stream, which, grid, cucore_args_of(3, args));
}

enum { CUCOREI_WORDS_PER_BLOCK = CUCOREI_COPY_BLOCK * CUCOREI_WORDS_EACH };

static CUCOREI_NOINLINE cucore_status cucorei_job_launch_words(const cucorei_job *job) {
    cucorei_word_plan plan;
    memset(&plan, 0, sizeof plan);
    plan.value = job->value;
    plan.count = (unsigned)job->count;
    plan.axis_count = job->axis_count;
    plan.word = job->target_size;
    for (int a = 0; a < job->axis_count; a++) {
        plan.axes[a].target = job->axes[a].target;
        plan.axes[a].source = job->axes[a].source;
        plan.axes[a].extent = cucorei_divisor_of(job->axes[a].extent);
    }
    cucorei_carried_grid grid = {(plan.count - 1) / CUCOREI_WORDS_PER_BLOCK + 1, CUCOREI_COPY_BLOCK,
                                 0};
    return cucorei_job_launch(job, CUCOREI_COPY_WORDS, grid, job->source, CUCORE_BY_VALUE(plan));
}

/* The kernel counts in 31 bits, so a larger job is halved along its slowest axis that can be. */
static cucore_status cucorei_job_run_words(cucorei_job *job) {
    if (job->count <= INT32_MAX - CUCOREI_WORDS_PER_BLOCK) return cucorei_job_launch_words(job);
    cucorei_axis *axis = &job->axes[job->axis_count - 1];
    while (axis->extent == 1) axis--;
    char *target = job->target;
    const char *source = job->source;
    long long extent = axis->extent, others = job->count / extent;
    cucore_status status = CUCORE_OK;
    for (long long done = 0; done < extent && status == CUCORE_OK; done += (extent + 1) / 2) {
        axis->extent = CUCOREI_MIN((extent + 1) / 2, extent - done);
        job->count = others * axis->extent;
        job->target = target + done * axis->target;
        job->source = source ? source + done * axis->source : NULL;
        status = cucorei_job_run_words(job);
    }
    axis->extent = extent;
    return status;
}

/* Tiles gain nothing if both sides have the same fastest axis, and either its elements are wide
 * already, or the target has no vectors to write. */
static bool cucorei_job_suits_words(const cucorei_job *job) {
    const long long least_tiled = 512LL * 1024;
    const cucorei_axis *first = &job->axes[0];
    long long row = first->extent * job->target_size;
    bool row_goes_on = job->axis_count > 1 && job->axes[1].target == row;
    bool is_scattered = first->target != job->target_size || (row < CUCOREI_VECTOR && !row_goes_on);
    bool is_wide = (job->target_size >= 8 && row >= 512) ||
                   (job->target_size == 4 && job->axis_count == 1 && first->source);
    if (job->count * job->target_size < least_tiled) return true;
    return job->by_source[0] == 0 && (is_scattered || is_wide);
}

static void cucorei_job_order_by_source(cucorei_job *job) {
    for (int a = 0; a < job->axis_count; a++) {
        long long stride = cucorei_stride_abs(job->axes[a].source);
        int i = a;
        for (; i && cucorei_stride_abs(job->axes[job->by_source[i - 1]].source) > stride; i--)
            job->by_source[i] = job->by_source[i - 1];
        job->by_source[i] = a;
    }
}

/* Gives a job the route's addresses, as its device knows them. */
static cucore_status cucorei_job_set_addresses(cucorei_job *job, const cucorei_route *route) {
    void *target = NULL, *source = NULL;
    CUCOREI_TRY(cucorei_address_for_device(job->stream->state, route->target, &target));
    CUCOREI_TRY(cucorei_address_for_device(job->stream->state, route->source, &source));
    job->target = (char *)target;
    job->source = (const char *)source;
    return CUCORE_OK;
}

/* Runs a job along a route, of whose strides `per_byte` make a byte. The caller has set the job's
 * stream, buffers, sizes and types, and for a fill its value. */
static cucore_status cucorei_job_run(cucorei_job *job, const cucorei_route *route, int per_byte) {
    const cucorei_plan *plan = &route->plan;
    const cucorei_axis only_element = {1, job->target_size, 0};
    CUCOREI_TRY(cucorei_job_set_addresses(job, route));
    job->count = plan->count;
    job->axis_count = CUCOREI_MAX(plan->axis_count, 1);
    job->axes[0] = only_element;
    for (int a = 0; a < plan->axis_count; a++) {
        job->axes[a].extent = plan->axes[a].extent;
        job->axes[a].target = plan->axes[a].target / per_byte;
        job->axes[a].source = route->source ? plan->axes[a].source / per_byte : 0;
    }
    cucorei_job_order_by_source(job);
    bool converts = job->source_type != job->target_type;
    bool is_done = false;
    if (converts || !cucorei_job_suits_words(job))
        CUCOREI_TRY(cucorei_job_try_tiles(job, &is_done));
    if (is_done) return CUCORE_OK;
    if (!converts) return cucorei_job_run_words(job);
    return CUCOREI_UNSUPPORTED("the views need more than 2^31 tiles; convert them in parts");
}

static void cucorei_job_init(cucorei_job *job, cucore_stream *stream, cucore_buffer *target,
                             cucore_buffer *source) {
    memset(job, 0, sizeof *job);
    job->stream = stream;
    job->target_buffer = target;
    job->source_buffer = source;
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_route_copy_on_device(cucore_stream *stream,
                                                                           cucorei_route *route,
                                                                           cucore_buffer *target,
                                                                           cucore_buffer *source) {
    const cucorei_plan *plan = &route->plan;
    cucorei_job job;
    cucorei_job_init(&job, stream, target, source);
    if (plan->word) cucorei_route_widen_words(route);
    job.target_size = plan->word;
    job.source_size = plan->word;
    if (plan->word && plan->axis_count <= CUCOREI_KERNEL_AXES)
        return cucorei_job_run(&job, route, 1);
    /* If there are more items than this, each thread of the general kernel copies several. */
    long long threads = CUCOREI_MIN(plan->count, INT32_MAX);
    cucorei_carried_grid grid = {(unsigned)((threads - 1) / CUCOREI_COPY_BLOCK + 1),
                                 CUCOREI_COPY_BLOCK, 0};
    CUCOREI_TRY(cucorei_job_set_addresses(&job, route));
    return cucorei_job_launch(&job, CUCOREI_COPY_ANYTHING, grid, job.source,
                              CUCORE_BY_VALUE(*plan));
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status
cucorei_route_convert_on_device(cucore_stream *stream, const cucorei_route *route,
                                const cucore_view *target, const cucore_view *source) {
    cucorei_job job;
    cucorei_job_init(&job, stream, target->buffer, source->buffer);
    job.target_type = cucorei_element_type_of(target->dtype);
    job.source_type = cucorei_element_type_of(source->dtype);
    job.target_size = 1 << cucorei_element_log(job.target_type);
    job.source_size = 1 << cucorei_element_log(job.source_type);
    return cucorei_job_run(&job, route, CHAR_BIT);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_route_fill_on_device(cucore_stream *stream,
                                                                           cucorei_route *route,
                                                                           cucore_buffer *target,
                                                                           const void *pattern,
                                                                           size_t size) {
    cucorei_job job;
    cucorei_job_init(&job, stream, target, NULL);
    for (size_t at = 0; at < sizeof job.value; at += size)
        memcpy((char *)&job.value + at, pattern, size);
    cucorei_route_widen_words(route);
    route->source = NULL;
    job.target_size = route->plan.word;
    job.source_size = route->plan.word;
    return cucorei_job_run(&job, route, 1);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_hook_try_fill(cucore_stream *stream,
                                                                    const cucore_span *target,
                                                                    const void *pattern,
                                                                    size_t size, bool *is_done) {
    const cucorei_axis run = {(long long)target->size, 1, 1};
    bool is_a_word = CUCOREI_VECTOR % size == 0 && (uintptr_t)target->data % size == 0;
    cucorei_route route;
    /* cucore_fill does not block, so it must not load a kernel. These fills never take tiles. */
    *is_done =
        is_a_word && size >= 8 && cucorei_carried_is_loaded(stream->state, CUCOREI_COPY_WORDS);
    if (!*is_done) return CUCORE_OK;
    route.target = (char *)target->data;
    route.source = route.target;
    route.plan.count = run.extent;
    route.plan.axis_count = 1;
    route.plan.word = 1;
    route.plan.axes[0] = run;
    return cucorei_route_fill_on_device(stream, &route, target->buffer, pattern, size);
}
