#include "internal.h"

/* ---- Copies ----
 *
 * A copy between two spans goes one of these ways:
 * - With no stream, both operands are host memory, and memmove copies them at once.
 * - If neither operand is ordinary host memory, one driver call queues the copy.
 * - Between ordinary and other host memory, the call waits for the stream, then uses memmove.
 * - Between ordinary memory and the GPU, a large copy is staged: several threads move it through
 *   pinned blocks. The driver does any other. Either way, the call is finished with the ordinary
 *   memory on return. */

CUCOREI_SHARED cucore_status cucorei_operand_hold_context(const cucorei_operand *operand,
                                                          cucore_context **context) {
    if (operand->span.buffer) CUCOREI_TRY(cucorei_buffer_context(operand->span.buffer, context));
    if (!*context || (*context)->state->device != operand->device) {
        *context = NULL;
        return cucorei_context_hold_for_device(operand->device, context);
    }
    cucorei_object_hold(*context);
    return CUCORE_OK;
}

/* Queues a copy between two devices. Without peer access, the driver can copy between their pools
 * only if it is told both contexts. */
static CUCOREI_NOINLINE cucore_status cucorei_copy_queue_peer(const cucorei_work *work,
                                                              const cucorei_operand *target,
                                                              const cucorei_operand *source) {
    cucore_context *to = NULL, *from = NULL;
    CUCOREI_TRY(cucorei_operand_hold_context(target, &to));
    cucore_status status = cucorei_operand_hold_context(source, &from);
    if (status == CUCORE_OK) {
        status =
            CUCOREI_CU(MemcpyPeerAsync, (cucorei_to_deviceptr(target->span.data), to->state->handle,
                                         cucorei_to_deviceptr(source->span.data),
                                         from->state->handle, source->span.size, work->handle));
        cucorei_object_drop(from);
    }
    cucorei_object_drop(to);
    return status;
}

/* Handles a copy that the driver refused. If the operands were not looked up, the raw pointer may
 * be from another device's pool, so this looks them up and tries a peer copy. Otherwise it reports
 * the driver's error. */
static CUCOREI_COLD cucore_status cucorei_copy_handle_refusal(const cucorei_work *work,
                                                              const cucorei_operand *target,
                                                              const cucorei_operand *source,
                                                              cucorei_CUresult result) {
    cucorei_operand to, from;
    bool looked_up = source->device >= 0;
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && !looked_up && !work->capture) {
        CUCOREI_TRY(cucorei_operand_init(&target->span, &to));
        CUCOREI_TRY(cucorei_operand_init(&source->span, &from));
        if (cucorei_operands_are_peers(&to, &from))
            return cucorei_copy_queue_peer(work, &to, &from);
    }
    return cucorei_result_check(result, "cuMemcpyAsync");
}

CUCOREI_SHARED inline cucore_status cucorei_copy_queue_direct(const cucorei_work *work,
                                                              const cucorei_operand *target,
                                                              const cucorei_operand *source) {
    if (cucorei_operands_are_peers(target, source) && !work->capture)
        return cucorei_copy_queue_peer(work, target, source);
    cucorei_CUresult result = cucorei_cu.MemcpyAsync(cucorei_to_deviceptr(target->span.data),
                                                     cucorei_to_deviceptr(source->span.data),
                                                     source->span.size, work->handle);
    return result == CUCOREI_CUDA_SUCCESS
               ? CUCORE_OK
               : cucorei_copy_handle_refusal(work, target, source, result);
}

CUCOREI_SHARED cucore_status cucorei_copy_ordinary(const cucorei_work *work,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source, bool *pending) {
    const cucorei_operand *host = source->ordinary ? source : target;
    const cucorei_operand *other = source->ordinary ? target : source;
    size_t size = source->span.size;
    if (cucorei_memory_kind_is_host(other->kind)) {
        CUCOREI_TRY(cucorei_work_sync_stream(work));
        memmove(target->span.data, source->span.data, size);
        return CUCORE_OK;
    }
    bool pageable = host->kind == CUCORE_MEMORY_HOST && other->kind == CUCORE_MEMORY_DEVICE;
    cucorei_staged_copy copy =
        cucorei_staged_copy_of(host->span.data, other->span.data, size, host == source);
    bool is_staged = false;
    *pending = true;
    if (pageable) CUCOREI_TRY(cucorei_stage_if_faster(work, &copy, &is_staged));
    if (!is_staged)
        CUCOREI_TRY(cucorei_copy_queue_raw(work, target->span.data, source->span.data, size));
    /* If the device cannot reach the host memory, the driver has read or written it before it
     * returns, though an upload may still be on its way to the device. In all other cases the copy
     * was only queued, and must be waited for. */
    bool host_is_done = is_staged || (pageable && !work->stream->state->reads_host_memory);
    if (!host_is_done) CUCOREI_TRY(cucorei_work_sync_stream(work));
    *pending = host_is_done && host == source;
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucore_status cucorei_copy_check_overlap(const cucorei_operand *target,
                                                               const cucorei_operand *source) {
    if (target->span.data == source->span.data ||
        !cucorei_spans_overlap(&target->span, &source->span))
        return CUCORE_OK;
    return CUCOREI_INVALID("target and source overlap, which the GPU cannot copy");
}

CUCOREI_SHARED cucore_status cucorei_copy_operands(cucore_stream *stream,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source) {
    cucorei_work work;
    bool ordinary = target->ordinary || source->ordinary, pending = false;
    if (!stream) {
        CUCOREI_TRY(cucorei_operand_check_without_stream(target));
        CUCOREI_TRY(cucorei_operand_check_without_stream(source));
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): both spans were checked */
        memmove(target->span.data, source->span.data, source->span.size);
        return CUCORE_OK;
    }
    if (!ordinary && target->span.data == source->span.data) return CUCORE_OK;
    if (!ordinary) CUCOREI_TRY(cucorei_copy_check_overlap(target, source));
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    if (!ordinary) return cucorei_work_end(&work, cucorei_copy_queue_direct(&work, target, source));
    cucore_status status = cucorei_copy_ordinary(&work, target, source, &pending);
    return cucorei_work_finish(&work, status, pending);
}

CUCOREI_SHARED inline cucore_status cucorei_copy_as_deed(cucore_stream *stream,
                                                         const cucorei_operand *target,
                                                         const cucorei_operand *source) {
    CUCOREI_RETURN_DEED(CUCOREI_COPIES, stream, &target->span, &source->span,
                        cucorei_copy_operands(stream, target, source));
}

static inline bool cucorei_span_has_device_buffer(const cucore_span *span) {
    return span->buffer && span->buffer->location.kind == CUCORE_MEMORY_DEVICE;
}

/* Decides whether a copy must ask the driver where its memory is, which makes a small copy 5%
 * slower. Between a device buffer and a raw pointer, the driver does the right thing wherever the
 * pointer is. So the question can be skipped for such a copy, unless it is captured or is large
 * enough to be staged. */
static inline cucore_status cucorei_copy_needs_lookup(cucore_stream *stream,
                                                      const cucore_span *target,
                                                      const cucore_span *source, bool *matters) {
    cucorei_stream_mode mode = CUCOREI_CAPTURING;
    bool device_and_raw = target->buffer ? cucorei_span_has_device_buffer(target) && !source->buffer
                                         : cucorei_span_has_device_buffer(source);
    if (device_and_raw && stream && !cucorei_stream_is_default(stream) &&
        !stream->state->reads_host_memory && source->size < CUCOREI_SMALLEST_STAGED)
        CUCOREI_TRY(cucorei_stream_get_mode(stream, &mode));
    *matters = mode != CUCOREI_EAGER;
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucore_status cucorei_copy_check(const cucore_span *target,
                                                       const cucore_span *source) {
    CUCOREI_TRY(cucorei_span_check_target(target));
    CUCOREI_TRY(cucorei_span_check(source, "source"));
    if (target->size == source->size) return CUCORE_OK;
    return CUCOREI_INVALID(
        "target has %zu bytes but source has %zu; cucore_span_slice takes a part", target->size,
        source->size);
}

CUCOREI_SHARED cucore_status cucorei_copy_spans(cucore_stream *stream, cucore_span target,
                                                cucore_span source) {
    cucorei_operand to, from;
    bool look_up = true;
    CUCOREI_TRY(cucorei_copy_check(&target, &source));
    if (stream) CUCOREI_TRY(cucorei_stream_check(stream));
    if (!source.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_copy_needs_lookup(stream, &target, &source, &look_up));
    if (look_up) {
        CUCOREI_TRY(cucorei_operand_init(&target, &to));
        CUCOREI_TRY(cucorei_operand_init(&source, &from));
    } else {
        to = cucorei_operand_on_device(target, cucorei_buffer_tracked(target.buffer));
        from = cucorei_operand_on_device(source, cucorei_buffer_tracked(source.buffer));
    }
    return cucorei_copy_as_deed(stream, &to, &from);
}

CUDA_CORE_API cucore_status cucore_copy(cucore_stream *stream, cucore_span target,
                                        cucore_span source) {
    CUCOREI_ENTER();
    return cucorei_copy_spans(stream, target, source);
}
