#include "internal.h"

/* ---- Copies between views: choosing the way ----
 *
 * cucorei_view_copy plans a copy, and then picks the first of these that can do it: a plain copy
 * of one run of bytes, a loop on the host, one of the ways of peer_copy.c or bus_copy.c, or a
 * kernel. A copy that none of them can do, such as one between views that overlap, takes a detour:
 * it is split into two that they can, by way of a dense scratch array. */

CUCOREI_SHARED cucore_status cucorei_view_operand_init(const cucore_view *view,
                                                       cucorei_view_operand *operand) {
    cucore_span span = cucore_view_span(view);
    operand->view = view;
    return cucorei_operand_init_at(&span, view->location, &operand->memory);
}

CUCOREI_SHARED cucore_status cucorei_view_operands_init(const cucore_stream *stream,
                                                        const cucore_view *target,
                                                        const cucore_view *source,
                                                        cucorei_view_operand *to,
                                                        cucorei_view_operand *from) {
    CUCOREI_TRY(cucorei_view_operand_init(target, to));
    CUCOREI_TRY(cucorei_view_operand_init(source, from));
    if (stream) return CUCORE_OK;
    CUCOREI_TRY(cucorei_operand_check_without_stream(&to->memory));
    return cucorei_operand_check_without_stream(&from->memory);
}

CUCOREI_SHARED bool cucorei_view_copy_is_on_host(const cucore_stream *stream,
                                                 const cucorei_view_operand *target,
                                                 const cucorei_view_operand *source) {
    return cucorei_memory_kind_is_host(target->memory.kind) &&
           cucorei_memory_kind_is_host(source->memory.kind) &&
           (target->memory.ordinary || source->memory.ordinary || !stream);
}

CUCOREI_SHARED void cucorei_view_dense_like(const cucore_view *view, cucore_view *dense) {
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

CUCOREI_SHARED CUCOREI_NOINLINE bool cucorei_view_is_one_run(const cucore_view *view,
                                                             cucorei_route *spare) {
    cucore_view dense;
    cucorei_view_dense_like(view, &dense);
    cucorei_route_init(&dense, view, spare);
    return cucorei_plan_is_one_run(&spare->plan);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_view_take_detour(cucore_stream *stream,
                                                                       const cucore_view *target,
                                                                       const cucore_view *source,
                                                                       cucorei_detour detour) {
    cucore_view scratch;
    cucorei_view_dense_like(detour.model, &scratch);
    scratch.dtype = detour.dtype;
    int64_t count = (int64_t)cucore_view_count(detour.model);
    CUCOREI_TRY(detour.is_on_host ? cucorei_view_allocate(&scratch, count, cucore_mr_host(), NULL)
                                  : cucorei_view_allocate_internal(&scratch, count, stream));
    cucore_status status = cucorei_view_convert(stream, &scratch, source);
    if (status == CUCORE_OK) status = cucorei_view_convert(stream, target, &scratch);
    cucorei_object_release(&scratch.buffer->tracked.object);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_view_refuse_capture(cucore_stream *stream) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    return cucorei_work_end(&work,
                            work.capture ? cucorei_capture_refuse_ordinary_memory() : CUCORE_OK);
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

CUCOREI_SHARED int cucorei_view_get_kernel_device(const cucore_view *view) {
    const cucore_buffer *root = view->buffer ? view->buffer->root : NULL;
    if (!root || !root->is_import) return view->location.device;
    return ((const cucore_context *)cucorei_atomic_load_pointer(&root->context))->state->device;
}

CUCOREI_SHARED bool cucorei_view_is_on_other_device(const cucore_view *view,
                                                    const cucore_stream *stream) {
    return view->location.kind == CUCORE_MEMORY_DEVICE &&
           cucorei_view_get_kernel_device(view) != stream->state->device;
}

CUCOREI_SHARED cucore_status cucorei_view_need_own_device(const cucore_stream *stream,
                                                          const cucore_view *target,
                                                          const cucore_view *source) {
    if (!cucorei_view_is_on_other_device(source, stream) &&
        !cucorei_view_is_on_other_device(target, stream))
        return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("converting or filling a view needs a stream of the device that its "
                               "memory is on; only cucore_view_copy goes between devices");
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
    CUCOREI_TRY(cucorei_view_operands_init(stream, target, source, &to, &from));
    cucorei_detour detour = {target, target->dtype,
                             cucorei_view_copy_is_on_host(stream, &to, &from)};
    if (cucorei_spans_overlap(&to.memory.span, &from.memory.span))
        return cucorei_view_take_detour(stream, target, source, detour);
    cucorei_route_init(target, source, &route);
    if (cucorei_plan_is_one_run(&route.plan))
        return cucorei_copy_operands(stream, &to.memory, &from.memory);
    if (cucorei_plan_is_long_packed_run(&route.plan))
        return cucorei_view_copy_packed_run(stream, target, source, &route);
    if (detour.is_on_host) {
        CUCOREI_TRY(cucorei_operands_await_stream(stream, &to.memory, &from.memory));
        cucorei_route_copy_on_host(&route);
        return CUCORE_OK;
    }
    bool crosses_bus = cucorei_memory_kind_is_host(to.memory.kind) !=
                       cucorei_memory_kind_is_host(from.memory.kind);
    bool is_pitched = crosses_bus && cucorei_plan_suits_pitched_copy(&route.plan);
    bool is_remote = cucorei_view_is_on_other_device(source, stream) ||
                     cucorei_view_is_on_other_device(target, stream);
    if (is_remote && !is_pitched)
        return cucorei_view_copy_between_devices(stream, target, source, &route);
    if (!is_remote && (to.memory.ordinary || from.memory.ordinary))
        return cucorei_view_copy_across_bus(stream, &to, &from, &route);
    if (is_pitched) return cucorei_view_copy_pitched(stream, &to, &from, &route);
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

/* This is kept out of its callers, or their frames would have its texts while they copy. */
CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_view_check_same_shape(const cucore_view *a,
                                                                            const char *a_name,
                                                                            const cucore_view *b,
                                                                            const char *b_name) {
    cucorei_dims_text shapes[2];
    if (a->ndim == b->ndim && memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof(int64_t)) == 0)
        return CUCORE_OK;
    return CUCOREI_INVALID(
        "%s has shape [%s] but %s has [%s]; permute, reshape or broadcast one first", a_name,
        cucorei_dims_format(&shapes[0], a->shape, a->ndim), b_name,
        cucorei_dims_format(&shapes[1], b->shape, b->ndim));
}

CUCOREI_SHARED cucore_status cucorei_view_check_pair(const cucore_view *target,
                                                     const cucore_view *source) {
    if (cucorei_view_is_read_only(target)) return CUCOREI_INVALID("target is read-only");
    return cucorei_view_check_same_shape(target, "target", source, "source");
}

CUDA_CORE_API cucore_status cucore_view_copy(cucore_stream *stream, const cucore_view *target,
                                             const cucore_view *source) {
    char names[2][CUCORE_DTYPE_NAME_SIZE];
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_check(target, "target", &extent));
    CUCOREI_TRY(cucorei_view_check(source, "source", &extent));
    if (!cucore_dtype_equal(target->dtype, source->dtype))
        return CUCOREI_INVALID(
            "target has dtype %s but source has %s; a copy does not convert, but "
            "cucore_view_convert does",
            cucore_dtype_name(target->dtype, names[0]), cucore_dtype_name(source->dtype, names[1]));
    CUCOREI_TRY(cucorei_view_check_pair(target, source));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_view_check_target(target));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES_VIEW, stream, target, source,
                        cucorei_view_copy(stream, target, source));
}
