#pragma once
#include "device_copy.c"
#include "host_copy.c"
#include "../memory/copy.c"

/* ---- Copies between views: choosing the way ----
 *
 * What no one step can do goes through a dense scratch array, in two steps that can. */

/* A flawless view that is not empty, and its memory. */
typedef struct cucorei_operand {
    const cucore_view *view;
    cucorei_side side;
} cucorei_operand;

static cucore_status cucorei_operand_of(const cucore_view *view, cucorei_operand *operand) {
    cucore_span span = cucore_view_span(view);
    operand->view = view;
    return cucorei_side_at(&span, view->location, &operand->side);
}

static cucore_status cucorei_copy_views(cucore_stream *stream, const cucore_view *target,
                                        const cucore_view *source);

/* A dense layout with the view's order of axes. Packed elements are padded, so that it is all
 * bytes. */
static void cucorei_dense_like(const cucore_view *view, cucore_view *dense) {
    *dense = *view;
    dense->padded = true;
    for (int axis = 0; axis < view->ndim; axis++) {
        dense->strides[axis] = 1;
        if (view->shape[axis] == 1) continue;
        for (int other = 0; other < view->ndim; other++) {
            if (view->shape[other] == 1) continue;
            long long mine = cucorei_magnitude(view->strides[axis]),
                      theirs = cucorei_magnitude(view->strides[other]);
            if (theirs < mine || (theirs == mine && other > axis))
                dense->strides[axis] *= view->shape[other];
        }
    }
}

static cucore_status cucorei_copy_by_way_of(cucore_stream *stream, const cucore_view *target,
                                            const cucore_view *source, const cucore_view *model,
                                            bool on_host) {
    cucore_view scratch;
    cucorei_dense_like(model, &scratch);
    int64_t count = (int64_t)cucore_view_count(model);
    CUCOREI_TRY(on_host ? cucorei_allocate_view(&scratch, count, cucore_mr_host(), NULL)
                        : cucorei_allocate_unseen(&scratch, count, stream));
    cucore_status status = cucorei_copy_views(stream, &scratch, source);
    if (status == CUCORE_OK) status = cucorei_copy_views(stream, target, &scratch);
    cucorei_unreference(&scratch.buffer->tracked.object);
    return status;
}

static cucore_status cucorei_copy_host_route(cucore_stream *stream, const cucorei_operand *target,
                                             const cucorei_operand *source, cucorei_route *route) {
    cucorei_work work;
    if (stream) {
        CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->side, &source->side));
        CUCOREI_TRY(cucorei_work_finish(&work, cucorei_work_drain(&work), false));
    }
    cucorei_copy_on_host(route);
    return CUCORE_OK;
}

static cucorei_box_side cucorei_pitched_side(const void *data, int32_t kind, long long pitch,
                                             long long height) {
    cucorei_box_side side;
    memset(&side, 0, sizeof side);
    side.type =
        kind == CUCORE_MEMORY_HOST ? CUCOREI_CU_MEMORYTYPE_HOST : CUCOREI_CU_MEMORYTYPE_UNIFIED;
    side.device = cucorei_address(side.host = data);
    side.pitch = (size_t)pitch;
    side.height = (size_t)height;
    return side;
}

/* The driver takes a slice's pitch as a whole number of rows. */
static bool cucorei_holds_rows(long long slice, long long pitch, long long rows) {
    return slice % pitch == 0 && slice / pitch >= rows && slice / pitch <= INT32_MAX;
}

/* Long rows cross the bus at full speed by DMA, and need no scratch array. */
static bool cucorei_suits_pitched_copy(const cucorei_plan *plan) {
    const long long shortest_row = 1024;
    const cucorei_axis *rows = &plan->axes[1], *slices = &plan->axes[2];
    if (!plan->word || plan->axis_count < 2 || plan->axis_count > 3 ||
        plan->axes[0].extent < shortest_row ||
        CUCOREI_MIN(rows->target, rows->source) < plan->axes[0].extent ||
        CUCOREI_MAX(rows->target, rows->source) > INT32_MAX)
        return false;
    return plan->axis_count == 2 ||
           (cucorei_holds_rows(slices->target, rows->target, rows->extent) &&
            cucorei_holds_rows(slices->source, rows->source, rows->extent));
}

static cucore_status cucorei_queue_box(cucore_stream *stream, const cucorei_side *target,
                                       const cucorei_side *source,
                                       const cucorei_CUDA_MEMCPY3D *copy) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    cucore_status status = cucorei_work_enter(&work);
    if (status == CUCORE_OK) status = CUCOREI_CU(Memcpy3DAsync, (copy, work.handle));
    bool pending = status == CUCORE_OK;
    if (pending && (target->ordinary || source->ordinary))
        pending = (status = cucorei_work_drain(&work)) != CUCORE_OK;
    return cucorei_work_finish(&work, status, pending);
}

static cucore_status cucorei_copy_pitched(cucore_stream *stream, const cucorei_operand *target,
                                          const cucorei_operand *source,
                                          const cucorei_route *route) {
    const cucorei_axis *axes = route->plan.axes;
    bool deep = route->plan.axis_count == 3;
    cucorei_CUDA_MEMCPY3D copy;
    copy.src = cucorei_pitched_side(route->source, source->side.kind, axes[1].source,
                                    deep ? axes[2].source / axes[1].source : axes[1].extent);
    copy.dst = cucorei_pitched_side(route->target, target->side.kind, axes[1].target,
                                    deep ? axes[2].target / axes[1].target : axes[1].extent);
    copy.WidthInBytes = (size_t)axes[0].extent;
    copy.Height = (size_t)axes[1].extent;
    copy.Depth = deep ? (size_t)axes[2].extent : 1;
    return cucorei_queue_box(stream, &target->side, &source->side, &copy);
}

/* The GPU rearranges far faster than the host, so dense host memory crosses the bus as it is. */
static cucore_status cucorei_copy_across(cucore_stream *stream, const cucorei_operand *target,
                                         const cucorei_operand *source, cucorei_route *spare) {
    const cucore_view *host = (source->side.ordinary ? source : target)->view;
    const cucore_view *other = (source->side.ordinary ? target : source)->view;
    cucore_view dense;
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->side,
                                        &source->side)); /* refuses a capture up front */
    CUCOREI_TRY(cucorei_work_finish(&work, CUCORE_OK, false));
    cucorei_dense_like(host, &dense);
    cucorei_find_route(&dense, host, spare);
    bool as_it_is = cucorei_is_one_run(&spare->plan);
    return cucorei_copy_by_way_of(stream, target->view, source->view, as_it_is ? host : other,
                                  !as_it_is);
}

/* Dense packed elements are whole bytes and a few bits more, and only those need the slow way. */
static cucore_status cucorei_copy_packed_run(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source,
                                             const cucorei_route *route) {
    cucore_view parts[2] = {*target, *source};
    int64_t count = route->plan.count;
    int64_t lengths[2] = {count / 8 * 8, count % 8};
    parts[0].data = route->target;
    parts[1].data = (void *)(uintptr_t)route->source;
    for (int piece = 0; piece < 2; piece++) {
        for (int i = 0; i < 2; i++) {
            (void)cucorei_lay_out(&parts[i], 1, &lengths[piece], NULL);
            if (piece)
                parts[i].data =
                    cucorei_offset(parts[i].data, lengths[0] / 8 * cucorei_item_bits(target));
        }
        CUCOREI_TRY(cucorei_copy_views(stream, &parts[0], &parts[1]));
    }
    return CUCORE_OK;
}

static bool cucorei_is_elsewhere(const cucore_view *view, const cucore_stream *stream) {
    return view->location.kind == CUCORE_MEMORY_DEVICE &&
           view->location.device != stream->state->device;
}

static bool cucorei_is_long_packed_run(const cucorei_plan *plan) {
    return !plan->word && plan->axis_count == 1 && plan->count > 8 &&
           plan->target_bits == plan->source_bits &&
           cucorei_starts_with_run(plan, plan->target_bits, plan->source_bits);
}

static cucore_status cucorei_copy_views(cucore_stream *stream, const cucore_view *target,
                                        const cucore_view *source) {
    cucorei_operand to, from;
    cucorei_route route;
    CUCOREI_TRY(cucorei_operand_of(target, &to));
    CUCOREI_TRY(cucorei_operand_of(source, &from));
    if (!stream) CUCOREI_TRY(cucorei_check_streamless(&to.side));
    if (!stream) CUCOREI_TRY(cucorei_check_streamless(&from.side));
    bool ordinary = to.side.ordinary || from.side.ordinary;
    int hosts = cucorei_is_host_memory(to.side.kind) + cucorei_is_host_memory(from.side.kind);
    bool on_host = hosts == 2 && (ordinary || !stream);
    if (cucorei_spans_overlap(&to.side.span, &from.side.span))
        return cucorei_copy_by_way_of(stream, target, source, target, on_host);
    cucorei_find_route(target, source, &route);
    if (cucorei_is_one_run(&route.plan)) return cucorei_copy_sides(stream, &to.side, &from.side);
    if (cucorei_is_long_packed_run(&route.plan))
        return cucorei_copy_packed_run(stream, target, source, &route);
    if (on_host) return cucorei_copy_host_route(stream, &to, &from, &route);
    if (hosts == 1 && cucorei_suits_pitched_copy(&route.plan))
        return cucorei_copy_pitched(stream, &to, &from, &route);
    if (ordinary) return cucorei_copy_across(stream, &to, &from, &route);
    /* A kernel that reached for another device's memory would fault. */
    if (cucorei_is_elsewhere(source, stream) || cucorei_is_elsewhere(target, stream))
        return CUCOREI_UNSUPPORTED(
            "a strided copy needs a stream of the device that its memory is on; "
            "between devices, copy a contiguous view");
    return cucorei_copy_on_device(stream, &route, target->buffer, source->buffer);
}

static cucore_status cucorei_check_view_target(const cucore_view *target) {
    if (cucorei_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    for (int axis = 0; axis < target->ndim; axis++)
        if (target->shape[axis] > 1 && !target->strides[axis])
            return CUCOREI_INVALID("target has a stride of 0 on axis %d, so its elements overlap",
                                   axis);
    return CUCORE_OK;
}

static cucore_status cucorei_check_pair(const cucore_view *target, const cucore_view *source) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_list_text shapes[2];
    if (cucorei_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    if (!cucore_dtype_equal(target->dtype, source->dtype))
        return CUCOREI_INVALID("target has dtype %s but source has %s; a copy does not convert",
                               cucore_dtype_name(target->dtype, names[0]),
                               cucore_dtype_name(source->dtype, names[1]));
    if (target->ndim != source->ndim ||
        memcmp(target->shape, source->shape, (size_t)target->ndim * sizeof(int64_t)) != 0)
        return CUCOREI_INVALID(
            "target has shape [%s] but source has [%s]; permute, reshape or broadcast one first",
            cucorei_list(&shapes[0], target->shape, target->ndim),
            cucorei_list(&shapes[1], source->shape, source->ndim));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source) {
    cucorei_extent extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_check_view(target, "target", &extent));
    CUCOREI_TRY(cucorei_check_view(source, "source", &extent));
    CUCOREI_TRY(cucorei_check_pair(target, source));
    if (stream) CUCOREI_TRY(cucorei_check_stream(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_check_view_target(target));
    return cucorei_copy_views(stream, target, source);
}
