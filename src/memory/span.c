#pragma once
#include "copy.h"
#include "wrap.c"

/* ---- Spans ---- */

static inline cucore_span cucorei_span(const void *data, size_t size, cucore_buffer *buffer) {
    cucore_span span = {(void *)(uintptr_t)data, size, buffer};
    return span;
}

#define CUCOREI_REFUSED_SIZE SIZE_MAX

CUDA_CORE_API cucore_span cucore_span_of(cucore_buffer *buffer) {
    if (!cucorei_is(buffer, &cucorei_buffer_class))
        return cucorei_span(NULL, CUCOREI_REFUSED_SIZE, NULL);
    return cucorei_span(buffer->pointer, buffer->size, buffer);
}

CUDA_CORE_API cucore_span cucore_span_raw(const void *data, size_t size) {
    cucore_span span = {(void *)(uintptr_t)data, size, NULL};
    return span;
}

CUDA_CORE_API cucore_span cucore_span_slice(cucore_span span, size_t offset, size_t size) {
    bool refused = span.size == CUCOREI_REFUSED_SIZE || (span.size && !span.data);
    if (refused || offset > span.size || size > span.size - offset)
        return cucorei_span(NULL, CUCOREI_REFUSED_SIZE, NULL);
    return cucorei_span(cucorei_offset(span.data, (int64_t)offset), size, span.buffer);
}

static inline bool cucorei_buffer_contains(const cucore_buffer *buffer, const void *data,
                                           size_t size) {
    size_t offset = (uintptr_t)data - (uintptr_t)buffer->pointer;
    return !size || (offset <= buffer->size && size <= buffer->size - offset);
}

static inline cucore_status cucorei_check_span(const cucore_span *span, const char *name) {
    if (span->size == CUCOREI_REFUSED_SIZE)
        return CUCOREI_INVALID("%s is a span of no buffer, or a slice that is out of range", name);
    if (!span->buffer) return cucorei_check_range(span->data, span->size);
    if (!cucorei_is(span->buffer, &cucorei_buffer_class))
        return CUCOREI_INVALID("the buffer of %s is not a live buffer; was it released?", name);
    if (cucorei_buffer_contains(span->buffer, span->data, span->size)) return CUCORE_OK;
    return CUCOREI_INVALID("%s reaches outside its buffer of %zu bytes", name, span->buffer->size);
}

static inline cucore_status cucorei_check_target(const cucore_span *target) {
    CUCOREI_TRY(cucorei_check_span(target, "target"));
    if (!target->buffer || !target->buffer->read_only) return CUCORE_OK;
    return CUCOREI_INVALID("target is read-only");
}

/* One side of a copy or fill. */
typedef struct cucorei_side {
    cucore_span span;
    int32_t kind;   /* what the memory is */
    int32_t device; /* -1: not looked up */
    bool ordinary;  /* what the caller takes it for: a "CPU" tensor may in fact be pinned */
} cucorei_side;

/* location is what the caller says, or zero. */
static inline cucore_status cucorei_side_at(const cucore_span *span, cucore_location location,
                                            cucorei_side *side) {
    bool said_host = location.kind == CUCORE_MEMORY_HOST;
    if (!location.kind || said_host) CUCOREI_TRY(cucorei_locate(span->data, &location));
    side->span = *span;
    side->device = location.device;
    side->kind = said_host && location.kind == CUCORE_MEMORY_MANAGED ? (int32_t)CUCORE_MEMORY_PINNED
                                                                     : location.kind;
    side->ordinary =
        said_host ? side->kind != CUCORE_MEMORY_DEVICE : side->kind == CUCORE_MEMORY_HOST;
    return CUCORE_OK;
}

static inline cucore_status cucorei_side_of(const cucore_span *span, cucorei_side *side) {
    return cucorei_side_at(span, span->buffer ? span->buffer->location : cucorei_location(0, 0),
                           side);
}

static cucore_status cucorei_refuse_ordinary_in_capture(void) {
    return cucorei_refuse_in_capture(CUCOREI_CAPTURING,
                                     "using ordinary host memory, rather than pinned,");
}

/* Ordinary memory is not tracked, since the call is finished with it on return. */
static inline cucore_status cucorei_work_uses_side(cucorei_work *work, const cucorei_side *side) {
    if (!side->ordinary) return cucorei_work_uses(work, cucorei_tracking(side->span.buffer));
    return work->capture ? cucorei_refuse_ordinary_in_capture() : CUCORE_OK;
}

/* Begins work that names both sides. If this fails there is nothing to end. */
static inline cucore_status cucorei_work_begin_copy(cucorei_work *work, cucore_stream *stream,
                                                    const cucorei_side *target,
                                                    const cucorei_side *source) {
    CUCOREI_TRY(cucorei_work_begin(work, stream));
    cucore_status status = cucorei_work_uses_side(work, source);
    if (status == CUCORE_OK) status = cucorei_work_uses_side(work, target);
    if (status != CUCORE_OK) cucorei_work_finish(work, status, false);
    return status;
}

static cucore_status cucorei_check_streamless(const cucorei_side *side) {
    if (cucorei_is_host_memory(side->kind)) return CUCORE_OK;
    return CUCOREI_INVALID("stream is NULL, but %s memory needs one",
                           cucorei_kind_name(side->kind));
}

/* Waits for the stream of some work that is not being captured. */
static cucore_status cucorei_work_drain(const cucorei_work *work) {
    CUCOREI_RETURN_IN(NULL, cucorei_drain_stream(work->stream));
}
