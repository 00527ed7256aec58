#include "internal.h"

/* ---- Strided copies between the host and the GPU ----
 *
 * Long rows are the driver's job, since it needs no kernel for those. For ordinary memory, though,
 * it uses one thread. So a large view of that is staged: the crew gathers or scatters its elements
 * in the order in which they lie in memory, and they cross the bus without the gaps. Any
 * rearranging is left to the GPU, which is far faster at it. */

/* Returns whether the driver can take this distance between slices. It must be a whole number of
 * rows, and no fewer than are copied. */
static bool cucorei_pitched_slice_fits(long long slice, long long pitch, long long rows) {
    return slice % pitch == 0 && slice / pitch >= rows && slice / pitch <= INT32_MAX;
}

CUCOREI_SHARED bool cucorei_plan_suits_pitched_copy(const cucorei_plan *plan) {
    const long long shortest_row = 256;
    const cucorei_axis *rows = &plan->axes[1], *slices = &plan->axes[2];
    if (!plan->word || plan->axis_count < 2 || plan->axis_count > 3 ||
        plan->axes[0].extent < shortest_row ||
        CUCOREI_MIN(rows->target, rows->source) < plan->axes[0].extent ||
        CUCOREI_MAX(rows->target, rows->source) > INT32_MAX)
        return false;
    return plan->axis_count == 2 ||
           (cucorei_pitched_slice_fits(slices->target, rows->target, rows->extent) &&
            cucorei_pitched_slice_fits(slices->source, rows->source, rows->extent));
}

CUCOREI_SHARED cucore_status cucorei_copy_queue_3d(cucore_stream *stream,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source,
                                                   const cucorei_CUDA_MEMCPY3D *copy) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    cucore_status status = cucorei_work_enter(&work);
    if (status == CUCORE_OK) status = CUCOREI_CU(Memcpy3DAsync, (copy, work.handle));
    bool pending = status == CUCORE_OK;
    if (pending && (target->ordinary || source->ordinary)) {
        status = cucorei_work_sync_stream(&work);
        pending = status != CUCORE_OK;
    }
    return cucorei_work_finish(&work, status, pending);
}

CUCOREI_SHARED cucore_status cucorei_view_copy_pitched(cucore_stream *stream,
                                                       const cucorei_view_operand *target,
                                                       const cucorei_view_operand *source,
                                                       const cucorei_route *route) {
    const cucorei_axis *axes = route->plan.axes;
    bool has_slices = route->plan.axis_count == 3;
    cucorei_CUDA_MEMCPY3D copy;
    copy.src =
        cucorei_pitched_operand(route->source, source->memory.kind, axes[1].source,
                                has_slices ? axes[2].source / axes[1].source : axes[1].extent);
    copy.dst =
        cucorei_pitched_operand(route->target, target->memory.kind, axes[1].target,
                                has_slices ? axes[2].target / axes[1].target : axes[1].extent);
    copy.WidthInBytes = (size_t)axes[0].extent;
    copy.Height = (size_t)axes[1].extent;
    copy.Depth = has_slices ? (size_t)axes[2].extent : 1;
    return cucorei_copy_queue_3d(stream, &target->memory, &source->memory, &copy);
}

/* Gathers or scatters a part of a view's bytes. The copy's host is a route from the view to a dense
 * layout, which has more than one run. */
static void cucorei_route_move(cucorei_staged_copy *copy, size_t offset, char *staged,
                               size_t size) {
    const cucorei_route *route = (const cucorei_route *)copy->host;
    const cucorei_axis *axes = route->plan.axes;
    size_t run = (size_t)axes[0].extent, within = offset % run;
    long long positions[CUCOREI_PLAN_AXES] = {0}, index = (long long)(offset / run);
    char *host = (char *)(uintptr_t)route->source;
    for (int a = 1; a < route->plan.axis_count; a++) {
        positions[a] = index % axes[a].extent;
        index /= axes[a].extent;
        host += positions[a] * axes[a].source;
    }
    for (;;) {
        /* This is either some whole runs along the next axis, or a part of one. */
        size_t length = CUCOREI_MIN(run - within, size);
        long long count = length < run ? 1 : axes[1].extent - positions[1];
        if ((size_t)count * length > size) count = (long long)(size / length);
        cucorei_axis gather = {count, (long long)run, axes[1].source};
        cucorei_axis scatter = {count, axes[1].source, (long long)run};
        if (copy->is_upload)
            cucorei_host_copy_row(staged, host + within, gather, length);
        else
            cucorei_host_copy_row(host + within, staged, scatter, length);
        staged += (size_t)count * length;
        size -= (size_t)count * length;
        if (!size) return;
        within = 0;
        int a = 1;
        for (; positions[a] + count == axes[a].extent; a++, count = 1) {
            host -= positions[a] * axes[a].source;
            positions[a] = 0;
        }
        positions[a] += count;
        host += count * axes[a].source;
    }
}

/* Copies between a host view and dense device memory that has its order of axes. `route` is
 * overwritten. This clears *is_done if no memory can be pinned. */
static cucore_status cucorei_view_cross(cucore_stream *stream, const cucorei_view_operand *host,
                                        const cucore_view *dense, cucorei_route *route,
                                        bool is_upload, bool *is_done) {
    cucorei_view_operand device;
    CUCOREI_TRY(cucorei_view_operand_init(dense, &device));
    cucorei_route_init(dense, host->view, route);
    if (cucorei_plan_is_one_run(&route->plan))
        return is_upload ? cucorei_copy_operands(stream, &device.memory, &host->memory)
                         : cucorei_copy_operands(stream, &host->memory, &device.memory);
    cucorei_staged_copy copy =
        cucorei_staged_copy_of(route, route->target, (size_t)route->plan.count, is_upload);
    copy.move = cucorei_route_move;
    return cucorei_stage_if_possible(stream, &device.memory, &copy, is_done);
}

/* Copies between two views that the GPU can reach, with no kernel if their rows are long. */
static cucore_status cucorei_view_rearrange(cucore_stream *stream, const cucore_view *target,
                                            const cucore_view *source, cucorei_route *route) {
    cucorei_view_operand to, from;
    CUCOREI_TRY(cucorei_view_operand_init(target, &to));
    CUCOREI_TRY(cucorei_view_operand_init(source, &from));
    cucorei_route_init(target, source, route);
    if (cucorei_plan_suits_pitched_copy(&route->plan))
        return cucorei_view_copy_pitched(stream, &to, &from, route);
    return cucorei_route_copy_on_device(stream, route, target->buffer, source->buffer);
}

/* Gets the memory for a scratch array. The copy can do without, so it leaves a program alone that
 * manages its memory itself. */
static bool cucorei_view_try_allocate(cucore_view *dense, cucore_stream *stream) {
    cucorei_diversion diversion;
    size_t count = cucore_view_count(dense);
    const cucorei_pool *pool = cucorei_pool_built_in(stream->state);
    const cucore_context *context = cucorei_stream_context(stream);
    if (cucorei_atomic_load(&context->attachments[CUCOREI_CONTEXT_CHOSEN_MR]) ||
        (pool && (!pool->handle || cucorei_atomic_load(&pool->budget))) ||
        count * cucore_dtype_size(dense->dtype) > stream->state->memory / 16)
        return false;
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    cucore_status status = cucorei_view_allocate_internal(dense, (int64_t)count, stream);
    cucorei_diversion_end(&diversion);
    return status == CUCORE_OK;
}

/* `dense` is the host view's layout without its gaps. It gets memory here, if it needs any. */
static cucore_status cucorei_view_copy_staged(cucore_stream *stream,
                                              const cucorei_view_operand *host,
                                              const cucore_view *other, cucore_view *dense,
                                              cucorei_route *route, bool is_upload, bool *is_done) {
    cucorei_route_init(dense, other, route);
    if (cucorei_plan_is_one_run(&route->plan))
        return cucorei_view_cross(stream, host, other, route, is_upload, is_done);
    *is_done = cucorei_view_try_allocate(dense, stream);
    if (!*is_done) return CUCORE_OK;
    cucore_status status =
        is_upload ? CUCORE_OK : cucorei_view_rearrange(stream, dense, other, route);
    if (status == CUCORE_OK)
        status = cucorei_view_cross(stream, host, dense, route, is_upload, is_done);
    if (status == CUCORE_OK && *is_done && is_upload)
        status = cucorei_view_rearrange(stream, other, dense, route);
    cucorei_object_release(&dense->buffer->tracked.object);
    return status;
}

/* Stages a copy if that pays, and says whether it did. This changes the route. */
static CUCOREI_NOINLINE cucore_status cucorei_view_try_staging(cucore_stream *stream,
                                                               const cucorei_view_operand *target,
                                                               const cucorei_view_operand *source,
                                                               cucorei_route *route,
                                                               bool *is_done) {
    bool is_upload = source->memory.ordinary;
    const cucorei_view_operand *host = is_upload ? source : target;
    const cucore_view *other = (is_upload ? target : source)->view;
    cucore_view dense;
    /* Memory that only passes for ordinary must be read in stream order, and the crew would not. */
    *is_done = host->memory.kind == CUCORE_MEMORY_HOST && route->plan.word &&
               (size_t)route->plan.count >= CUCOREI_SMALLEST_STAGED &&
               cucorei_view_item_bits(other) % 8 == 0 &&
               cucorei_view_item_bits(host->view) % 8 == 0;
    if (!*is_done) return CUCORE_OK;
    cucorei_view_dense_like(host->view, &dense);
    return cucorei_view_copy_staged(stream, host, other, &dense, route, is_upload, is_done);
}

CUCOREI_SHARED cucore_status cucorei_view_copy_across_bus(cucore_stream *stream,
                                                          const cucorei_view_operand *target,
                                                          const cucorei_view_operand *source,
                                                          cucorei_route *route) {
    const cucore_view *host = (source->memory.ordinary ? source : target)->view;
    const cucore_view *other = (source->memory.ordinary ? target : source)->view;
    bool is_done = false;
    CUCOREI_TRY(cucorei_view_refuse_capture(stream));
    CUCOREI_TRY(cucorei_view_try_staging(stream, target, source, route, &is_done));
    if (is_done) return CUCORE_OK;
    cucorei_route_init(target->view, source->view, route);
    if (cucorei_plan_suits_pitched_copy(&route->plan))
        return cucorei_view_copy_pitched(stream, target, source, route);
    /* A small dense view crosses as it is, for a kernel to rearrange. The host does the rest. */
    bool is_dense = cucorei_view_is_one_run(host, route);
    cucorei_detour detour = {is_dense ? host : other, host->dtype, !is_dense};
    return cucorei_view_take_detour(stream, target->view, source->view, detour);
}
