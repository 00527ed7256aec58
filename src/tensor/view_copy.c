#include "internal.h"

/* ---- Copies between views: choosing the way ----
 *
 * cucorei_view_copy plans a copy, and then picks the first of these that can do it: a plain copy
 * of one run of bytes, a loop on the host, the driver's pitched copy, or a kernel. A copy that none
 * of them can do is split into two that they can, by way of a dense scratch array. That is so if
 * the views overlap, or if a kernel is needed but one view is in ordinary host memory. */

CUCOREI_SHARED cucore_status cucorei_view_operand_init(const cucore_view *view,
                                                       cucorei_view_operand *operand) {
    cucore_span span = cucore_view_span(view);
    operand->view = view;
    return cucorei_operand_init_at(&span, view->location, &operand->memory);
}

/* Makes a dense layout whose axes lie in memory in the same order as the view's. Packed elements
 * are padded, so that the layout has only whole bytes. The caller must give it memory. */
static void cucorei_view_dense_like(const cucore_view *view, cucore_view *dense) {
    *dense = *view;
    dense->padded = true;
    for (int axis = 0; axis < view->ndim; axis++) {
        dense->strides[axis] = 1;
        if (view->shape[axis] == 1) continue;
        for (int other = 0; other < view->ndim; other++) {
            if (view->shape[other] == 1) continue;
            long long stride = cucorei_stride_abs(view->strides[axis]);
            long long other_stride = cucorei_stride_abs(view->strides[other]);
            if (other_stride < stride || (other_stride == stride && other > axis))
                dense->strides[axis] *= view->shape[other];
        }
    }
}

/* Copies the source to a scratch array, and that to the target. The scratch array is dense, has the
 * order of axes of `model`, and is in ordinary host memory or else on the device. */
static cucore_status cucorei_view_copy_via_scratch(cucore_stream *stream, const cucore_view *target,
                                                   const cucore_view *source,
                                                   const cucore_view *model, bool on_host) {
    cucore_view scratch;
    cucorei_view_dense_like(model, &scratch);
    int64_t count = (int64_t)cucore_view_count(model);
    CUCOREI_TRY(on_host ? cucorei_view_allocate(&scratch, count, cucore_mr_host(), NULL)
                        : cucorei_view_allocate_internal(&scratch, count, stream));
    cucore_status status = cucorei_view_copy(stream, &scratch, source);
    if (status == CUCORE_OK) status = cucorei_view_copy(stream, target, &scratch);
    cucorei_object_release(&scratch.buffer->tracked.object);
    return status;
}

/* Copies between two views in host memory, after waiting for the stream if there is one. */
static cucore_status cucorei_view_copy_on_host(cucore_stream *stream,
                                               const cucorei_view_operand *target,
                                               const cucorei_view_operand *source,
                                               cucorei_route *route) {
    cucorei_work work;
    if (stream) {
        CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->memory, &source->memory));
        CUCOREI_TRY(cucorei_work_finish(&work, cucorei_work_sync_stream(&work), false));
    }
    cucorei_route_copy_on_host(route);
    return CUCORE_OK;
}

CUCOREI_SHARED cucorei_memcpy3d_operand cucorei_pitched_operand(const void *data, int32_t kind,
                                                                long long pitch, long long height) {
    cucorei_memcpy3d_operand pitched;
    memset(&pitched, 0, sizeof pitched);
    pitched.type =
        kind == CUCORE_MEMORY_HOST ? CUCOREI_CU_MEMORYTYPE_HOST : CUCOREI_CU_MEMORYTYPE_UNIFIED;
    pitched.host = data;
    pitched.device = cucorei_to_deviceptr(data);
    pitched.pitch = (size_t)pitch;
    pitched.height = (size_t)height;
    return pitched;
}

/* Returns whether the driver can take this distance between slices. It must be a whole number of
 * rows, and no fewer than are copied. */
static bool cucorei_pitched_slice_fits(long long slice, long long pitch, long long rows) {
    return slice % pitch == 0 && slice / pitch >= rows && slice / pitch <= INT32_MAX;
}

/* Returns whether the driver's pitched copy can do the plan, and is worth using. Long rows cross
 * the bus at full speed by DMA, and need no scratch array. */
static bool cucorei_plan_suits_pitched_copy(const cucorei_plan *plan) {
    const long long shortest_row = 1024;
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

static cucore_status cucorei_view_copy_pitched(cucore_stream *stream,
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

/* Does a strided copy between ordinary host memory and the GPU, by way of a scratch array. The GPU
 * rearranges data far faster than the host. So if the host's view is dense, it crosses the bus as
 * it is, and a kernel does the rearranging. Otherwise the host has to do it. *spare is overwritten:
 * it only saves putting a second route on the stack. */
static cucore_status cucorei_view_copy_across_bus(cucore_stream *stream,
                                                  const cucorei_view_operand *target,
                                                  const cucorei_view_operand *source,
                                                  cucorei_route *spare) {
    const cucore_view *host = (source->memory.ordinary ? source : target)->view;
    const cucore_view *other = (source->memory.ordinary ? target : source)->view;
    cucore_view dense;
    cucorei_work work;
    /* This empty work refuses a capture before anything is allocated or queued. */
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, &target->memory, &source->memory));
    CUCOREI_TRY(cucorei_work_finish(&work, CUCORE_OK, false));
    cucorei_view_dense_like(host, &dense);
    cucorei_route_init(&dense, host, spare);
    bool host_is_dense = cucorei_plan_is_one_run(&spare->plan);
    return cucorei_view_copy_via_scratch(stream, target->view, source->view,
                                         host_is_dense ? host : other, !host_is_dense);
}

/* Copies a dense run of packed elements in two parts. Any eight elements make whole bytes, so all
 * the groups of eight are one plain copy, and only the remainder is copied bit by bit. */
static cucore_status cucorei_view_copy_packed_run(cucore_stream *stream, const cucore_view *target,
                                                  const cucore_view *source,
                                                  const cucorei_route *route) {
    cucore_view to = *target, from = *source;
    int64_t grouped = route->plan.count / 8 * 8, left_over = route->plan.count % 8;
    int64_t grouped_bytes = grouped / 8 * cucorei_view_item_bits(target);
    to.data = route->target;
    from.data = (void *)(uintptr_t)route->source;
    (void)cucorei_view_set_layout(&to, 1, &grouped, NULL);
    (void)cucorei_view_set_layout(&from, 1, &grouped, NULL);
    CUCOREI_TRY(cucorei_view_copy(stream, &to, &from));
    to.data = cucorei_pointer_offset(to.data, grouped_bytes);
    from.data = cucorei_pointer_offset(from.data, grouped_bytes);
    to.shape[0] = left_over;
    from.shape[0] = left_over;
    return cucorei_view_copy(stream, &to, &from);
}

/* Returns whether the view is in the memory of another device than the stream's. */
static bool cucorei_view_is_on_other_device(const cucore_view *view, const cucore_stream *stream) {
    return view->location.kind == CUCORE_MEMORY_DEVICE &&
           view->location.device != stream->state->device;
}

/* Returns whether the plan is one dense run of more than eight packed elements, which does not end
 * at the end of a byte. */
static bool cucorei_plan_is_long_packed_run(const cucorei_plan *plan) {
    return !plan->word && plan->axis_count == 1 && plan->count > 8 &&
           plan->target_bits == plan->source_bits &&
           cucorei_plan_starts_with_run(plan, plan->target_bits, plan->source_bits);
}

CUCOREI_SHARED cucore_status cucorei_view_copy(cucore_stream *stream, const cucore_view *target,
                                               const cucore_view *source) {
    cucorei_view_operand to, from;
    cucorei_route route;
    CUCOREI_TRY(cucorei_view_operand_init(target, &to));
    CUCOREI_TRY(cucorei_view_operand_init(source, &from));
    if (!stream) {
        CUCOREI_TRY(cucorei_operand_check_without_stream(&to.memory));
        CUCOREI_TRY(cucorei_operand_check_without_stream(&from.memory));
    }
    bool ordinary = to.memory.ordinary || from.memory.ordinary;
    int hosts =
        cucorei_memory_kind_is_host(to.memory.kind) + cucorei_memory_kind_is_host(from.memory.kind);
    bool on_host = hosts == 2 && (ordinary || !stream);
    if (cucorei_spans_overlap(&to.memory.span, &from.memory.span))
        return cucorei_view_copy_via_scratch(stream, target, source, target, on_host);
    cucorei_route_init(target, source, &route);
    if (cucorei_plan_is_one_run(&route.plan))
        return cucorei_copy_operands(stream, &to.memory, &from.memory);
    if (cucorei_plan_is_long_packed_run(&route.plan))
        return cucorei_view_copy_packed_run(stream, target, source, &route);
    if (on_host) return cucorei_view_copy_on_host(stream, &to, &from, &route);
    if (hosts == 1 && cucorei_plan_suits_pitched_copy(&route.plan))
        return cucorei_view_copy_pitched(stream, &to, &from, &route);
    if (ordinary) return cucorei_view_copy_across_bus(stream, &to, &from, &route);
    /* A kernel that reached for another device's memory would fault. */
    if (cucorei_view_is_on_other_device(source, stream) ||
        cucorei_view_is_on_other_device(target, stream))
        return CUCOREI_UNSUPPORTED(
            "a strided copy needs a stream of the device that its memory is on; "
            "between devices, copy a contiguous view");
    return cucorei_route_copy_on_device(stream, &route, target->buffer, source->buffer);
}

CUCOREI_SHARED cucore_status cucorei_view_check_target(const cucore_view *target) {
    if (cucorei_view_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    for (int axis = 0; axis < target->ndim; axis++)
        if (target->shape[axis] > 1 && !target->strides[axis])
            return CUCOREI_INVALID("target has a stride of 0 on axis %d, so its elements overlap",
                                   axis);
    return CUCORE_OK;
}

/* Checks that the target is not read-only, and has the source's dtype and shape. */
static cucore_status cucorei_view_copy_check(const cucore_view *target, const cucore_view *source) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_dims_text shapes[2];
    if (cucorei_view_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    if (!cucore_dtype_equal(target->dtype, source->dtype))
        return CUCOREI_INVALID("target has dtype %s but source has %s; a copy does not convert",
                               cucore_dtype_name(target->dtype, names[0]),
                               cucore_dtype_name(source->dtype, names[1]));
    if (target->ndim != source->ndim ||
        memcmp(target->shape, source->shape, (size_t)target->ndim * sizeof(int64_t)) != 0)
        return CUCOREI_INVALID(
            "target has shape [%s] but source has [%s]; permute, reshape or broadcast one first",
            cucorei_dims_format(&shapes[0], target->shape, target->ndim),
            cucorei_dims_format(&shapes[1], source->shape, source->ndim));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source) {
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_check(target, "target", &extent));
    CUCOREI_TRY(cucorei_view_check(source, "source", &extent));
    CUCOREI_TRY(cucorei_view_copy_check(target, source));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_view_check_target(target));
    return cucorei_view_copy(stream, target, source);
}
