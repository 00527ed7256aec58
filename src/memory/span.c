#pragma once
#include "copy.h"
#include "wrap.c"

/* ---- Spans, and the operands of copies and fills ----
 *
 * A span is a range of bytes as the program gives it. An operand is a span together with what is
 * known about its memory, which decides how a copy or fill is done.
 *
 * The main distinction is whether the GPU can use the memory in stream order. If it can, the work
 * is queued, and the span's buffer is kept alive until the work has run. The program expects to
 * reuse ordinary host memory as soon as a call returns, so the call must be finished with such
 * memory by then, and therefore cannot be captured. */

/* Makes a span without checking it. buffer is NULL for borrowed memory. */
static inline cucore_span cucorei_span(const void *data, size_t size, cucore_buffer *buffer) {
    cucore_span span = {(void *)(uintptr_t)data, size, buffer};
    return span;
}

/* The functions that make spans return no status. They report a bad argument by giving the span
 * this size, which cucorei_span_check then refuses. */
#define CUCOREI_SPAN_INVALID_SIZE SIZE_MAX

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer) {
    if (!cucorei_object_is(buffer, &cucorei_buffer_class))
        return cucorei_span(NULL, CUCOREI_SPAN_INVALID_SIZE, NULL);
    return cucorei_span(buffer->pointer, buffer->size, buffer);
}

CUDA_CORE_API cucore_span cucore_span_raw(const void *data, size_t size) {
    cucore_span span = {(void *)(uintptr_t)data, size, NULL};
    return span;
}

CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size) {
    bool refused = span.size == CUCOREI_SPAN_INVALID_SIZE || (span.size && !span.data);
    if (refused || offset > span.size || size > span.size - offset)
        return cucorei_span(NULL, CUCOREI_SPAN_INVALID_SIZE, NULL);
    return cucorei_span(cucorei_pointer_offset(span.data, (int64_t)offset), size, span.buffer);
}

/* Returns whether a range of bytes lies inside a buffer. An empty range always does. */
static inline bool cucorei_buffer_contains(const cucore_buffer *buffer, const void *data,
                                           size_t size) {
    size_t offset = (uintptr_t)data - (uintptr_t)buffer->pointer;
    return !size || (offset <= buffer->size && size <= buffer->size - offset);
}

/* Checks a span from the program: it must be a valid range of addresses and, if it has a buffer,
 * that must be alive and contain it. Messages call the span `name`. */
static inline cucore_status cucorei_span_check(const cucore_span *span, const char *name) {
    if (span->size == CUCOREI_SPAN_INVALID_SIZE)
        return CUCOREI_INVALID("%s is a span of no buffer, or a slice that is out of range", name);
    if (!span->buffer) return cucorei_range_check(span->data, span->size);
    if (!cucorei_object_is(span->buffer, &cucorei_buffer_class))
        return CUCOREI_INVALID("the buffer of %s is not a live buffer; was it released?", name);
    if (cucorei_buffer_contains(span->buffer, span->data, span->size)) return CUCORE_OK;
    return CUCOREI_INVALID("%s reaches outside its buffer of %zu bytes", name, span->buffer->size);
}

/* Checks a span that is about to be written, which must be valid and not in a read-only buffer. */
static inline cucore_status cucorei_span_check_target(const cucore_span *target) {
    CUCOREI_TRY(cucorei_span_check(target, "target"));
    if (!target->buffer || !target->buffer->read_only) return CUCORE_OK;
    return CUCOREI_INVALID("target is read-only");
}

enum { CUCOREI_DEVICE_NOT_LOOKED_UP = -1 };

/* The target or the source of a copy, or the target of a fill. */
typedef struct cucorei_operand {
    cucore_span span;
    int32_t kind;   /* the cucore_memory_kind that the memory really has */
    int32_t device; /* CUCOREI_DEVICE_NOT_LOOKED_UP if the driver was not asked */
    /* The caller takes this for ordinary host memory, so the call must be finished with it on
     * return. This can disagree with `kind`, since a "CPU" tensor may in fact be pinned. */
    bool ordinary;
    cucorei_tracked *tracked; /* What must outlive work on this operand, or NULL if nothing need. */
} cucorei_operand;

/* Makes an operand of a checked span. `location` is where the caller says that the memory is. The
 * driver is asked if that is zero, and also if it is ordinary host memory, which may turn out to be
 * pinned. Managed memory that the caller calls host memory is treated as pinned. */
static inline cucore_status cucorei_operand_init_at(const cucore_span *span,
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

/* Makes an operand that is treated as device memory, without asking the driver where it is. */
static inline cucorei_operand cucorei_operand_on_device(cucore_span span,
                                                        cucorei_tracked *tracked) {
    cucorei_operand operand = {span, CUCORE_MEMORY_DEVICE, CUCOREI_DEVICE_NOT_LOOKED_UP, false,
                               tracked};
    return operand;
}

/* Makes an operand of a checked span, taking the location from its buffer if it has one. */
static inline cucore_status cucorei_operand_init(const cucore_span *span,
                                                 cucorei_operand *operand) {
    cucore_location location = span->buffer ? span->buffer->location : cucorei_location(0, 0);
    return cucorei_operand_init_at(span, location, operand);
}

/* Sets and returns the error for using ordinary host memory on a stream that is being captured. */
static cucore_status cucorei_capture_refuse_ordinary_memory(void) {
    return cucorei_stream_refuse_in_capture(CUCOREI_CAPTURING,
                                            "using ordinary host memory, rather than pinned,");
}

/* Records that the work uses an operand's buffer, so that the buffer outlives the work. Ordinary
 * host memory needs no record, since the call is finished with it on return, but it is refused if
 * the work is being captured. */
static inline cucore_status cucorei_work_uses_operand(cucorei_work *work,
                                                      const cucorei_operand *operand) {
    if (!operand->ordinary) return cucorei_work_uses(work, operand->tracked);
    return work->capture ? cucorei_capture_refuse_ordinary_memory() : CUCORE_OK;
}

/* Begins work on a stream, and records that it uses both operands. After a success the caller must
 * end the work. After a failure there is nothing to end. */
static inline cucore_status cucorei_work_begin_copy(cucorei_work *work, cucore_stream *stream,
                                                    const cucorei_operand *target,
                                                    const cucorei_operand *source) {
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = cucorei_work_uses_operand(work, source);
    if (status == CUCORE_OK) status = cucorei_work_uses_operand(work, target);
    if (status != CUCORE_OK) cucorei_work_finish(work, status, false);
    return status;
}

/* Checks an operand of a call whose stream is NULL, which is allowed only for host memory. */
static cucore_status cucorei_operand_check_without_stream(const cucorei_operand *operand) {
    if (cucorei_memory_kind_is_host(operand->kind)) return CUCORE_OK;
    return CUCOREI_INVALID("stream is NULL, but %s memory needs one",
                           cucorei_memory_kind_name(operand->kind));
}

/* Blocks until everything queued on the work's stream has run. The work must not be in a
 * capture. */
static cucore_status cucorei_work_sync_stream(const cucorei_work *work) {
    CUCOREI_ASSERT(!work->capture);
    CUCOREI_RETURN_IN(NULL, cucorei_stream_drain(work->stream));
}
