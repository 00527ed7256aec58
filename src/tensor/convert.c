#include "internal.h"

/* ---- Conversions between types, and typed fills ----
 *
 * The converting kernel needs views that it can reach, whose elements are aligned, and which merge
 * into few enough axes. A view that falls short is replaced by a scratch array, and a copy. */

CUCOREI_SHARED int cucorei_element_type_of(cucore_dtype dtype) {
    if (dtype.lanes != 1 || dtype.bits < 8 || dtype.bits > 64) return -1;
    int log = (int)cucorei_lowest_bit(dtype.bits / 8u);
    switch (dtype.code) {
    case CUCORE_DTYPE_UINT: return CUCOREI_UINT8 + log;
    case CUCORE_DTYPE_INT: return CUCOREI_INT8 + log;
    case CUCORE_DTYPE_FLOAT: return CUCOREI_FLOAT16 + log - 1;
    case CUCORE_DTYPE_BFLOAT: return CUCOREI_BFLOAT16;
    case CUCORE_DTYPE_BOOL: return CUCOREI_BOOL;
    case CUCORE_DTYPE_FLOAT8_E4M3FN: return CUCOREI_FLOAT8_E4M3;
    case CUCORE_DTYPE_FLOAT8_E5M2: return CUCOREI_FLOAT8_E5M2;
    default: return -1;
    }
}

static cucore_status cucorei_view_need_number(const cucore_view *view, const char *name) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    if (cucorei_element_type_of(view->dtype) >= 0) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("%s has dtype %s; numbers convert only between bool, integers of 8 "
                               "to 64 bits, float16 to float64, bfloat16, float8_e4m3fn and "
                               "float8_e5m2%s",
                               name, cucore_dtype_name(view->dtype, dtype),
                               cucorei_dtype_advice(view->dtype));
}

static bool cucorei_view_is_aligned(const cucore_view *view) {
    return (uintptr_t)view->data % cucore_dtype_size(view->dtype) == 0;
}

/* Converts, unless that needs a detour. Then it gives that detour's model, which is NULL before. */
static CUCOREI_NOINLINE cucore_status cucorei_view_try_convert(cucore_stream *stream,
                                                               const cucore_view *target,
                                                               const cucore_view *source,
                                                               cucorei_detour *detour) {
    cucorei_view_operand to, from;
    cucorei_route route;
    CUCOREI_TRY(cucorei_view_operands_init(stream, target, source, &to, &from));
    detour->is_on_host = cucorei_view_copy_is_on_host(stream, &to, &from);
    bool on_device = !detour->is_on_host;
    if (on_device && (to.memory.ordinary || from.memory.ordinary))
        CUCOREI_TRY(cucorei_view_refuse_capture(stream));
    if (cucorei_spans_overlap(&to.memory.span, &from.memory.span) ||
        (on_device && (from.memory.ordinary || !cucorei_view_is_aligned(source))))
        detour->model = source;
    else if (on_device && (to.memory.ordinary || !cucorei_view_is_aligned(target)))
        detour->model = target;
    if (detour->model) {
        detour->dtype = detour->model->dtype;
        return CUCORE_OK;
    }
    cucorei_route_init_in_bits(target, source, &route);
    if (detour->is_on_host) {
        CUCOREI_TRY(cucorei_operands_await_stream(stream, &to.memory, &from.memory));
        cucorei_route_convert_on_host(&route, cucorei_element_type_of(source->dtype),
                                      cucorei_element_type_of(target->dtype));
        return CUCORE_OK;
    }
    CUCOREI_TRY(cucorei_view_need_own_device(stream, target, source));
    if (route.plan.axis_count <= CUCOREI_KERNEL_AXES)
        return cucorei_route_convert_on_device(stream, &route, target, source);
    /* A dense source and a scratch array of its layout merge into one axis. */
    detour->model = source;
    detour->dtype = cucorei_view_is_one_run(source, &route) ? target->dtype : source->dtype;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_view_convert(cucore_stream *stream, const cucore_view *target,
                                                  const cucore_view *source) {
    cucorei_detour detour = {NULL, source->dtype, false};
    if (cucore_dtype_equal(target->dtype, source->dtype))
        return cucorei_view_copy(stream, target, source);
    CUCOREI_TRY(cucorei_view_try_convert(stream, target, source, &detour));
    return detour.model ? cucorei_view_take_detour(stream, target, source, detour) : CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_convert(cucore_stream *stream, const cucore_view *target,
                                                const cucore_view *source) {
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_check(target, "target", &extent));
    CUCOREI_TRY(cucorei_view_check(source, "source", &extent));
    if (!cucore_dtype_equal(target->dtype, source->dtype)) {
        CUCOREI_TRY(cucorei_view_need_number(target, "target"));
        CUCOREI_TRY(cucorei_view_need_number(source, "source"));
    }
    CUCOREI_TRY(cucorei_view_check_pair(target, source));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_view_check_target(target));
    CUCOREI_RETURN_DEED(CUCOREI_COPIES_VIEW, stream, target, source,
                        cucorei_view_convert(stream, target, source));
}

/* Fills a view by copying one element to all of it. That is in host memory, or on the device. */
static CUCOREI_NOINLINE cucore_status cucorei_view_fill_by_copy(cucore_stream *stream,
                                                                const cucore_view *target,
                                                                uint64_t element, bool on_host) {
    cucore_view repeated = *target;
    memset(repeated.strides, 0, sizeof repeated.strides);
    if (on_host) {
        repeated.data = &element;
        repeated.buffer = NULL;
        repeated.location = cucorei_location(CUCORE_MEMORY_HOST, 0);
        return cucorei_view_copy(stream, target, &repeated);
    }
    CUCOREI_TRY(cucorei_view_allocate_internal(&repeated, 1, stream));
    cucore_span span = cucore_span_of(repeated.buffer);
    cucore_status status = cucorei_fill_span(stream, span, &element, span.size);
    if (status == CUCORE_OK) status = cucorei_view_copy(stream, target, &repeated);
    cucorei_object_release(&repeated.buffer->tracked.object);
    return status;
}

/* Fills a view that the GPU can reach, if that needs no scratch element, and says whether it did.
 */
static CUCOREI_NOINLINE cucore_status cucorei_view_try_fill(cucore_stream *stream,
                                                            const cucore_view *target,
                                                            uint64_t element, bool *is_done) {
    size_t size = cucore_dtype_size(target->dtype);
    bool suits_kernel =
        cucorei_view_is_aligned(target) && !cucorei_view_is_on_other_device(target, stream);
    bool suits_driver = size <= 4 || element >> 32 == (element & UINT32_MAX);
    cucorei_route route;
    *is_done = true;
    cucorei_route_init(target, target, &route);
    if (cucorei_plan_is_one_run(&route.plan) && (suits_driver || !suits_kernel))
        return cucorei_fill_span(stream, cucore_view_span(target), &element, size);
    /* The plan has an axis for the bytes of a run, which may become a word and go. */
    if (suits_kernel && route.plan.axis_count <= CUCOREI_KERNEL_AXES)
        return cucorei_route_fill_on_device(stream, &route, target->buffer, &element, size);
    *is_done = false;
    return cucorei_view_need_own_device(stream, target, target);
}

static cucore_status cucorei_view_fill(cucore_stream *stream, const cucore_view *target,
                                       double value) {
    cucorei_view_operand operand;
    bool is_done = false;
    CUCOREI_TRY(cucorei_view_operand_init(target, &operand));
    /* CUDA's hosts are little-endian, so the element is the first bytes of this. */
    uint64_t element = cucorei_element_convert(cucorei_bits_of_double(value), CUCOREI_FLOAT64,
                                               cucorei_element_type_of(target->dtype));
    bool on_host = !stream || operand.memory.ordinary;
    if (!on_host) CUCOREI_TRY(cucorei_view_try_fill(stream, target, element, &is_done));
    return is_done ? CUCORE_OK : cucorei_view_fill_by_copy(stream, target, element, on_host);
}

CUDA_CORE_API cucore_status cucore_view_fill(cucore_stream *stream, const cucore_view *target,
                                             double value) {
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_check(target, "target", &extent));
    CUCOREI_TRY(cucorei_view_need_number(target, "target"));
    CUCOREI_TRY(cucorei_view_check_pair(target, target));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!extent.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_view_check_target(target));
    CUCOREI_RETURN_DEED(CUCOREI_FILLS_VIEW, stream, target, NULL,
                        cucorei_view_fill(stream, target, value));
}
