#include "internal.h"

/* ---- Managed memory ---- */

/* Checks that a span is empty or is managed memory. In the second case this loads the driver. */
static cucore_status cucorei_managed_check_span(const cucore_span *span) {
    cucore_location location = span->buffer ? span->buffer->location : cucorei_location(0, 0);
    if (!span->size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_location_resolve(span->data, &location));
    if (location.kind == CUCORE_MEMORY_MANAGED) return cucorei_driver_need();
    return CUCOREI_INVALID("span is %s memory, not managed",
                           cucorei_memory_kind_name(location.kind));
}

static cucore_status cucorei_managed_need_concurrency(int device) {
    return cucorei_device_require_feature(device,
                                          CUCOREI_CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                                          "concurrent access to managed memory, which this needs; "
                                          "the driver moves such memory itself");
}

/* Turns a place into the number that the driver uses: a device's ordinal, or CU_DEVICE_CPU. */
static cucore_status cucorei_managed_place_to_ordinal(cucore_location place, int *ordinal) {
    *ordinal = place.kind == CUCORE_MEMORY_DEVICE ? place.device : CUCOREI_CU_DEVICE_CPU;
    if (place.kind == CUCORE_MEMORY_HOST) return CUCORE_OK;
    if (place.kind != CUCORE_MEMORY_DEVICE)
        return CUCOREI_INVALID("place must be of kind host or device, not %d", (int)place.kind);
    CUCOREI_TRY(cucorei_device_check(place.device));
    return cucorei_managed_need_concurrency(place.device);
}

/* Turns the driver's number back into a place, which is zero if the driver gave none. */
static cucore_location cucorei_managed_ordinal_to_place(int ordinal) {
    if (ordinal >= 0) return cucorei_location(CUCORE_MEMORY_DEVICE, ordinal);
    return cucorei_location(ordinal == CUCOREI_CU_DEVICE_CPU ? CUCORE_MEMORY_HOST : 0, 0);
}

/* Runs `action` with a context current and in relaxed capture mode. Managed memory is the same in
 * all contexts, so any will do. The context of the span's resource is used if there is one. */
static cucore_status cucorei_managed_run_in_context(cucore_span span,
                                                    cucore_status (*action)(cucore_span, void *),
                                                    void *argument) {
    cucore_context *context = NULL;
    cucorei_scope scope;
    const cucore_mr *mr = cucore_buffer_mr(span.buffer);
    if (mr && mr->object.parent) {
        context = (cucore_context *)mr->object.parent;
        cucorei_object_hold(context);
    } else {
        CUCOREI_TRY(cucorei_context_hold_for_device(-1, &context));
    }
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK) status = cucorei_scope_leave(&scope, action(span, argument));
    cucorei_object_drop(context);
    return status;
}

/* The arguments of cuMemAdvise that follow the span. */
typedef struct cucorei_managed_advice {
    int advice, ordinal;
} cucorei_managed_advice;

static cucore_status cucorei_managed_advise(cucore_span span, void *argument) {
    const cucorei_managed_advice *request = (const cucorei_managed_advice *)argument;
    CUCOREI_ASSERT_CURRENT(NULL);
    return CUCOREI_CU(
        MemAdvise, (cucorei_to_deviceptr(span.data), span.size, request->advice, request->ordinal));
}

CUDA_CORE_API cucore_status cucore_managed_advise(cucore_span span, cucore_advice advice,
                                                  cucore_location place) {
    cucorei_managed_advice request = {(int)advice, CUCOREI_CU_DEVICE_CPU};
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check(&span, "span"));
    if (advice < CUCORE_ADVICE_READ_MOSTLY || advice > CUCORE_ADVICE_NOT_ACCESSED_BY)
        return CUCOREI_INVALID("%d is no cucore_advice", (int)advice);
    if (advice == CUCORE_ADVICE_PREFER || advice >= CUCORE_ADVICE_ACCESSED_BY)
        CUCOREI_TRY(cucorei_managed_place_to_ordinal(place, &request.ordinal));
    CUCOREI_TRY(cucorei_managed_check_span(&span));
    return span.size ? cucorei_managed_run_in_context(span, cucorei_managed_advise, &request)
                     : CUCORE_OK;
}

/* Begins work on a managed span that is not empty, with the stream's context current. A capture is
 * refused, with `what` in the message. After a failure there is nothing to end. */
static cucore_status cucorei_managed_begin_work(cucorei_work *work, cucore_stream *stream,
                                                const cucore_span *span, const char *what) {
    CUCOREI_TRY(cucorei_managed_check_span(span));
    CUCOREI_TRY(cucorei_managed_need_concurrency(stream->state->device));
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = work->capture
                               ? cucorei_stream_refuse_in_capture(CUCOREI_CAPTURING, what)
                               : cucorei_work_uses(work, cucorei_buffer_tracked(span->buffer));
    if (status == CUCORE_OK) status = cucorei_work_enter(work);
    return status == CUCORE_OK ? status : cucorei_work_end(work, status);
}

CUDA_CORE_API cucore_status cucore_managed_prefetch(cucore_stream *stream, cucore_span span,
                                                    cucore_location place) {
    cucorei_work work;
    int ordinal = 0;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check(&span, "span"));
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_TRY(cucorei_managed_place_to_ordinal(place, &ordinal));
    if (!span.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_managed_begin_work(&work, stream, &span, "prefetching"));
    cucore_status status = CUCOREI_CU(
        MemPrefetchAsync, (cucorei_to_deviceptr(span.data), span.size, ordinal, work.handle));
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_managed_discard(cucore_stream *stream, cucore_span span) {
    cucorei_CUdeviceptr address = cucorei_to_deviceptr(span.data);
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_span_check_target(&span));
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_NEED_CALL(MemDiscardBatchAsync, "discarding managed memory");
    if (cucorei_stream_is_legacy(stream))
        return CUCOREI_UNSUPPORTED("the driver discards nothing on the legacy default stream");
    if (!span.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_managed_begin_work(&work, stream, &span, "discarding"));
    cucore_status status =
        CUCOREI_CU(MemDiscardBatchAsync, (&address, &span.size, 1, 0, work.handle));
    return cucorei_work_end(&work, status);
}

static cucore_status cucorei_managed_get_attribute(cucore_span span, int attribute, int *answers,
                                                   size_t count) {
    return CUCOREI_CU(MemRangeGetAttribute, (answers, count * sizeof *answers, attribute,
                                             cucorei_to_deviceptr(span.data), span.size));
}

static cucore_status cucorei_managed_read_info(cucore_span span, void *argument) {
    cucore_managed_info *info = (cucore_managed_info *)argument;
    enum { most_devices = 64 }; /* the bits of accessed_by_devices */
    int read_mostly = 0, preferred = 0, prefetched = 0;
    int accessors[most_devices + 1]; /* the host may be among them too */
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_TRY(cucorei_managed_get_attribute(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY,
                                              &read_mostly, 1));
    CUCOREI_TRY(cucorei_managed_get_attribute(
        span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, &preferred, 1));
    CUCOREI_TRY(cucorei_managed_get_attribute(
        span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, &prefetched, 1));
    CUCOREI_TRY(cucorei_managed_get_attribute(span, CUCOREI_CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
                                              accessors, CUCOREI_COUNT(accessors)));
    info->read_mostly = read_mostly != 0;
    info->preferred = cucorei_managed_ordinal_to_place(preferred);
    info->last_prefetched = cucorei_managed_ordinal_to_place(prefetched);
    for (size_t i = 0; i < CUCOREI_COUNT(accessors); i++) {
        if (accessors[i] == CUCOREI_CU_DEVICE_CPU) info->accessed_by_host = true;
        if (accessors[i] >= 0 && accessors[i] < most_devices)
            info->accessed_by_devices |= UINT64_C(1) << accessors[i];
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_managed_get_info(cucore_span span, cucore_managed_info *info) {
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_span_check(&span, "span"));
    CUCOREI_TRY(cucorei_managed_check_span(&span));
    return span.size ? cucorei_managed_run_in_context(span, cucorei_managed_read_info, info)
                     : CUCORE_OK;
}
