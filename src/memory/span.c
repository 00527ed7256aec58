#include "internal.h"

/* ---- Spans, and the operands of copies and fills ----
 *
 * A span is a range of bytes as the program gives it. An operand is a span together with what is
 * known about its memory, which decides how a copy or fill is done.
 *
 * The main distinction is whether the GPU can use the memory in stream order. If it can, the work
 * is queued, and the span's buffer is kept alive until the work has run. The program expects to
 * reuse ordinary host memory as soon as a call returns, so the call must be finished with such
 * memory by then, and therefore cannot be captured. */

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer) {
    if (!cucorei_object_is_usable(buffer, &cucorei_buffer_class))
        return cucorei_span(NULL, CUCOREI_SPAN_INVALID_SIZE, buffer);
    return cucorei_span(buffer->pointer, buffer->size, buffer);
}

CUDA_CORE_API cucore_span cucore_span_raw(const void *data, size_t size) {
    cucore_span span = {(void *)(uintptr_t)data, size, NULL};
    return span;
}

/* A span has no room for the numbers of a slice that is out of range. So the thread remembers those
 * of its latest few, and the span's size is a ticket for them. Tickets count up from here, far from
 * any real size and from any small negative number. */
#define CUCOREI_FIRST_SLICE_TICKET (SIZE_MAX / 2 + 1)

static bool cucorei_size_is_slice_ticket(size_t size) {
    return size - CUCOREI_FIRST_SLICE_TICKET < CUCOREI_FIRST_SLICE_TICKET / 2;
}

static CUCOREI_COLD cucore_span cucorei_slice_refuse(size_t offset, size_t size,
                                                     size_t whole_size) {
    cucorei_refused_slice *latest = cucorei_me.refused_slices;
    memmove(latest + 1, latest, sizeof cucorei_me.refused_slices - sizeof *latest);
    latest->ticket = CUCOREI_FIRST_SLICE_TICKET + (size_t)cucorei_serial_next();
    latest->offset = offset;
    latest->size = size;
    latest->whole_size = whole_size;
    return cucorei_span(NULL, latest->ticket, NULL);
}

/* The numbers are printed as signed ones, since a huge one was most likely negative. */
static void cucorei_slice_describe_flaw(size_t ticket, char *text, size_t capacity) {
    cucorei_message_append(text, capacity, "is a slice that is out of range");
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_me.refused_slices); i++) {
        const cucorei_refused_slice *slice = &cucorei_me.refused_slices[i];
        if (slice->ticket != ticket) continue;
        cucorei_message_append(text, capacity, ": %td bytes at offset %td of a span of %zu bytes",
                               (ptrdiff_t)slice->size, (ptrdiff_t)slice->offset, slice->whole_size);
    }
}

CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size) {
    /* A span that is refused already stays as it is, so that the message is about the first
     * mistake. */
    if (span.size == CUCOREI_SPAN_INVALID_SIZE || (span.size && !span.data)) return span;
    if (offset > span.size || size > span.size - offset)
        return cucorei_slice_refuse(offset, size, span.size);
    /* An offset could lead out of the object, and so hide the mistake. */
    if (!span.buffer && cucorei_address_is_in_object(span.data)) return span;
    return cucorei_span(cucorei_pointer_offset(span.data, (int64_t)offset), size, span.buffer);
}

CUCOREI_SHARED inline bool cucorei_span_is_valid(const cucore_span *span) {
    if (span->buffer)
        return cucorei_object_is_usable(span->buffer, &cucorei_buffer_class) &&
               cucorei_buffer_contains(span->buffer, span->data, span->size);
    if (!span->data) return !span->size;
    return !cucorei_size_is_negative(span->size) &&
           (uintptr_t)span->data + span->size >= span->size &&
           !cucorei_address_is_in_object(span->data);
}

static void cucorei_span_describe_buffer_flaw(const cucore_span *span, char *text,
                                              size_t capacity) {
    /* A newer buffer may have taken the place of one that was dead when the span was made. */
    bool was_dead = !span->data && span->size == CUCOREI_SPAN_INVALID_SIZE;
    if (!was_dead && cucorei_object_is_usable(span->buffer, &cucorei_buffer_class)) {
        cucorei_message_append(text, capacity, "reaches outside its buffer of %zu bytes",
                               span->buffer->size);
        return;
    }
    cucorei_message_append(text, capacity, "is a span of what is ");
    cucorei_object_describe_stranger(span->buffer, &cucorei_buffer_class, text, capacity);
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_span_describe_flaw(const cucore_span *span, char *text,
                                                            size_t capacity) {
    if (span->buffer)
        cucorei_span_describe_buffer_flaw(span, text, capacity);
    else if (cucorei_address_is_in_object(span->data))
        cucorei_object_describe_as_data(span->data, text, capacity);
    else if (!span->data && span->size == CUCOREI_SPAN_INVALID_SIZE)
        cucorei_message_append(text, capacity,
                               "is a span of no buffer, or of a view that is not valid");
    else if (!span->data && cucorei_size_is_slice_ticket(span->size))
        cucorei_slice_describe_flaw(span->size, text, capacity);
    else if (cucorei_size_is_negative(span->size))
        cucorei_message_append(text, capacity, "has a negative size (%td)", (ptrdiff_t)span->size);
    else if (!span->data)
        cucorei_message_append(text, capacity, "is a NULL pointer, but its size is %zu",
                               span->size);
    else
        cucorei_message_append(text, capacity,
                               "has %zu bytes from %p, which reach past the end of memory",
                               span->size, span->data);
}

static CUCOREI_COLD void cucorei_span_refuse(const cucore_span *span, const char *name) {
    char flaw[CUCOREI_FLAW_SIZE] = "";
    cucorei_span_describe_flaw(span, flaw, sizeof flaw);
    (void)CUCOREI_INVALID("%s %s", name, flaw);
}

CUCOREI_SHARED cucore_status cucorei_span_check(const cucore_span *span, const char *name) {
    if (cucorei_span_is_valid(span)) return CUCORE_OK;
    cucorei_span_refuse(span, name);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}

enum { CUCOREI_DEVICE_NOT_LOOKED_UP = -1 };

CUCOREI_SHARED cucore_status cucorei_operand_init_at(const cucore_span *span,
                                                     cucore_location location,
                                                     cucorei_operand *operand) {
    bool said_host = location.kind == CUCORE_MEMORY_HOST;
    if (!location.kind || said_host) CUCOREI_TRY(cucorei_location_query(span->data, &location));
    if (said_host && location.kind == CUCORE_MEMORY_MANAGED) location.kind = CUCORE_MEMORY_PINNED;
    operand->span = *span;
    operand->tracked = cucorei_buffer_tracked(span->buffer);
    operand->device = location.device;
    operand->kind = location.kind;
    operand->ordinary =
        said_host ? location.kind != CUCORE_MEMORY_DEVICE : location.kind == CUCORE_MEMORY_HOST;
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucorei_operand cucorei_operand_on_device(cucore_span span,
                                                                cucorei_tracked *tracked) {
    cucorei_operand operand = {span, CUCORE_MEMORY_DEVICE, CUCOREI_DEVICE_NOT_LOOKED_UP, false,
                               tracked};
    return operand;
}

CUCOREI_SHARED cucore_status cucorei_capture_refuse_ordinary_memory(void) {
    return cucorei_stream_refuse_in_capture(CUCOREI_CAPTURING,
                                            "using ordinary host memory, rather than pinned,");
}

CUCOREI_SHARED inline cucore_status cucorei_work_begin_copy(cucorei_work *work,
                                                            cucore_stream *stream,
                                                            const cucorei_operand *target,
                                                            const cucorei_operand *source) {
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = cucorei_work_uses_operand(work, source);
    if (status == CUCORE_OK) status = cucorei_work_uses_operand(work, target);
    if (status != CUCORE_OK) cucorei_work_finish(work, status, false);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_operand_check_without_stream(const cucorei_operand *operand) {
    if (cucorei_memory_kind_is_host(operand->kind)) return CUCORE_OK;
    return CUCOREI_INVALID(
        "stream is NULL, but %s memory needs one; " CUCOREI_DEFAULT_STREAM_ADVICE,
        cucorei_memory_kind_name(operand->kind));
}

CUCOREI_SHARED cucore_status cucorei_work_sync_stream(const cucorei_work *work) {
    CUCOREI_ASSERT(!work->capture);
    CUCOREI_RETURN_IN(NULL, cucorei_stream_drain(work->stream));
}

CUCOREI_SHARED cucore_status cucorei_operands_await_stream(cucore_stream *stream,
                                                           const cucorei_operand *target,
                                                           const cucorei_operand *source) {
    cucorei_work work;
    if (!stream) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin_copy(&work, stream, target, source));
    return cucorei_work_finish(&work, cucorei_work_sync_stream(&work), false);
}

CUCOREI_SHARED bool cucorei_operand_is_local(const cucorei_operand *operand,
                                             const cucore_stream *stream) {
    const cucore_buffer *root = operand->span.buffer ? operand->span.buffer->root : NULL;
    const cucore_mr *mr = root ? cucorei_buffer_mr(root) : NULL;
    if (!mr || operand->kind != CUCORE_MEMORY_DEVICE) return false;
    if (cucorei_mr_pool(mr)) return operand->device == stream->state->device;
    return cucorei_object_is(mr->object.parent, &cucorei_context_class) &&
           cucorei_mr_state(mr) == stream->state && operand->device == stream->state->device;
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
