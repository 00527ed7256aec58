#include "checks.h"

/* ---- What a deed is, in this layer's terms ----
 *
 * Validation and profiles both want a deed's name, its stream, and the bytes that it reads and
 * writes. This works those out from the call's arguments, some of which are not checked yet. */

static cucore_status cucorei_venue_ask_driver(cucorei_venue *venue) {
    cucore_stream *stream = venue->stream;
    cucorei_stream_mode mode;
    CUCOREI_TRY(cucorei_stream_get_mode(stream, &mode));
    if (mode == CUCOREI_SHUT_OUT) return CUCORE_ERROR_UNSUPPORTED;
    venue->is_captured = mode == CUCOREI_CAPTURING;
    if (venue->is_captured) return CUCORE_OK;
    if (!cucorei_atomic_load(&stream->blocking)) CUCOREI_TRY(cucorei_stream_learn_blocking(stream));
    venue->is_blocking = cucorei_atomic_load(&stream->blocking) == CUCOREI_STREAM_BLOCKING;
    return cucorei_stream_lane(stream, &venue->lane);
}

CUCOREI_SHARED cucore_status cucorei_venue_find(cucore_stream *stream, cucorei_venue *venue) {
    cucorei_scope scope;
    memset(venue, 0, sizeof *venue);
    CUCOREI_TRY(cucorei_stream_check(stream));
    venue->stream = stream;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    return cucorei_scope_leave(&scope, cucorei_venue_ask_driver(venue));
}

CUCOREI_SHARED cucorei_access cucorei_access_of(const cucore_buffer *buffer, const void *start,
                                                size_t size, bool writes) {
    cucorei_access access;
    memset(&access, 0, sizeof access);
    access.memory = buffer->root;
    access.base = (uintptr_t)buffer->root->pointer;
    access.range.start = (uintptr_t)start;
    access.range.size = size;
    access.writes = writes;
    cucorei_name_set_label(&access.label, buffer);
    if (!access.label.text[0] && buffer->root != buffer)
        cucorei_name_set_label(&access.label, buffer->root);
    return access;
}

CUCOREI_SHARED bool cucorei_access_find(const void *start, size_t size, bool writes,
                                        cucorei_access *access) {
    bool is_free = false;
    cucore_buffer *buffer = cucorei_buffer_hold_at((uintptr_t)start, &is_free);
    bool is_inside = buffer && cucorei_buffer_contains(buffer, start, 1);
    if (is_inside) *access = cucorei_access_of(buffer, start, size, writes);
    cucorei_object_drop(buffer);
    return is_inside;
}

CUCOREI_SHARED void cucorei_deed_add(cucorei_deed *deed, const cucorei_access *access) {
    cucorei_blob_append(&deed->accesses, access, sizeof *access);
}

/* One side of a copy. Its kind is 0 if it is an array or a file, or if there is no such side. */
typedef struct cucorei_side {
    cucorei_operand memory;
    cucorei_comb combs[2];
} cucorei_side;

static void cucorei_deed_add_side(cucorei_deed *deed, const cucorei_side *side, bool writes,
                                  bool ends_on_return) {
    const cucore_span *span = &side->memory.span;
    cucorei_access access;
    if (!side->memory.kind) return;
    if (span->buffer)
        access = cucorei_access_of(span->buffer, span->data, span->size, writes);
    else if (!cucorei_access_find(span->data, span->size, writes, &access))
        return;
    memcpy(access.range.combs, side->combs, sizeof side->combs);
    access.is_by_host = side->memory.ordinary && !ends_on_return;
    access.ends_on_return = ends_on_return;
    cucorei_deed_add(deed, &access);
}

static const char *cucorei_copy_get_name(cucorei_notice_kind kind, int32_t target, int32_t source) {
    if (kind == CUCOREI_FILLS || kind == CUCOREI_FILLS_VIEW) return "fill";
    if (kind == CUCOREI_COPIES_FILE) return target ? "copy from file" : "copy to file";
    bool to_host = cucorei_memory_kind_is_host(target);
    if (cucorei_memory_kind_is_host(source)) return to_host ? "copy on host" : "copy to device";
    return to_host ? "copy to host" : "copy on device";
}

/* A call is finished with ordinary memory and files on return. Only when it sends those to the
 * device does that not mean waiting for the stream. The driver also waits for a single copy from
 * pinned memory to pinned memory. */
static bool cucorei_copy_ends_on_return(cucorei_notice_kind kind, const cucorei_operand *target,
                                        const cucorei_operand *source) {
    bool to_device = !cucorei_memory_kind_is_host(target->kind);
    if (kind == CUCOREI_COPIES_FILE) return !target->kind || !to_device;
    if (kind == CUCOREI_UPLOADS) return false;
    if (kind == CUCOREI_COPIES && !to_device && cucorei_memory_kind_is_host(source->kind))
        return true;
    return target->ordinary ||
           (source->ordinary && !(to_device && source->kind == CUCORE_MEMORY_HOST));
}

static void cucorei_deed_add_sides(cucorei_deed *deed, const cucorei_side *target,
                                   const cucorei_side *source) {
    bool ends = !cucorei_deed_is_in_graph(deed) &&
                cucorei_copy_ends_on_return(deed->kind, &target->memory, &source->memory);
    deed->name = cucorei_copy_get_name(deed->kind, target->memory.kind, source->memory.kind);
    deed->waits_for_stream |= ends;
    deed->leaves_work |= !ends;
    cucorei_deed_add_side(deed, source, false, ends);
    cucorei_deed_add_side(deed, target, true, ends);
}

static cucorei_side cucorei_side_of_span(const cucore_span *span) {
    cucorei_side side;
    memset(&side, 0, sizeof side);
    if (span && span->size && cucorei_span_check(span, "") == CUCORE_OK)
        (void)cucorei_operand_init(span, &side.memory);
    return side;
}

CUCOREI_SHARED void cucorei_deed_describe_copy(cucorei_deed *deed, const cucore_span *target,
                                               const cucore_span *source) {
    cucorei_side to = cucorei_side_of_span(target), from = cucorei_side_of_span(source);
    if (deed->kind == CUCOREI_UPLOADS) from.memory.ordinary = true;
    deed->bytes += CUCOREI_MAX(to.memory.span.size, from.memory.span.size);
    cucorei_deed_add_sides(deed, &to, &from);
}

static void cucorei_deed_describe_batch(cucorei_deed *deed, const cucore_copy_item *items,
                                        size_t count) {
    for (size_t i = 0; i < count; i++)
        cucorei_deed_describe_copy(deed, &items[i].target, &items[i].source);
    deed->name = "batch of copies";
    deed->is_empty = !deed->bytes;
}

#if !defined(CUDA_CORE_NO_TENSOR)
/* Finds where a view has gaps, going outward through its axes by the size of their strides. */
static void cucorei_view_find_combs(const cucore_view *view, cucorei_comb combs[2]) {
    size_t item = cucore_dtype_size(view->dtype), width = item, last = 0;
    while (item) {
        size_t next = SIZE_MAX, period = 0, reach = 0;
        for (int axis = 0; axis < view->ndim; axis++) {
            size_t stride = (size_t)cucorei_stride_abs(view->strides[axis]) * item;
            if (view->shape[axis] < 2 || stride <= last) continue;
            period = cucorei_greatest_common_divisor(period, stride);
            if (stride < next) reach = 0;
            next = CUCOREI_MIN(next, stride);
            if (stride == next) reach += stride * (size_t)(view->shape[axis] - 1);
        }
        if (!period) return;
        cucorei_comb comb = {period, width};
        if (period > width) combs[combs[0].period ? 1 : 0] = comb;
        width += reach;
        last = next;
    }
}

static cucorei_side cucorei_side_of_view(cucorei_deed *deed, const cucore_view *view) {
    cucorei_view_operand operand;
    cucorei_view_bounds bounds;
    cucorei_side side;
    memset(&side, 0, sizeof side);
    if (!view || cucorei_view_check(view, "", &bounds) != CUCORE_OK || !bounds.count) return side;
    if (cucorei_view_operand_init(view, &operand) != CUCORE_OK) return side;
    side.memory = operand.memory;
    size_t bits = (size_t)cucorei_view_item_bits(view);
    if (bits % 8 == 0) cucorei_view_find_combs(view, side.combs);
    if (!deed->bytes) deed->bytes = (size_t)bounds.count * bits / 8;
    return side;
}

static void cucorei_deed_describe_views(cucorei_deed *deed, const cucore_view *target,
                                        const cucore_view *source) {
    cucorei_side to = cucorei_side_of_view(deed, target);
    cucorei_side from = cucorei_side_of_view(deed, source);
    cucorei_deed_add_sides(deed, &to, &from);
}
#endif

/* Gives a profile the buffers that a launch names, without the cost of checking them. */
static void cucorei_deed_list_arguments(cucorei_deed *deed, cucore_args args) {
    for (size_t i = 0; i < args.count; i++) {
        cucorei_pointer pointer;
        memset(&pointer, 0, sizeof pointer);
        cucorei_pointer_describe(&pointer, &args.items[i]);
        if (!pointer.buffer) continue;
        cucorei_access access = cucorei_access_of(pointer.buffer, NULL, pointer.size, false);
        cucorei_deed_add(deed, &access);
    }
}

static void cucorei_deed_describe_launch(cucorei_deed *deed,
                                         const cucorei_launch_request *request) {
    if (cucorei_is_validating())
        cucorei_launch_validate(deed, request);
    else
        cucorei_deed_list_arguments(deed, request->args);
    deed->kernel = request->kernel;
    deed->name = request->kernel->name;
    deed->is_empty = cucorei_launch_is_empty(request->config);
    CUCOREI_BLOB_EACH(const cucorei_access, access, &deed->accesses)
        if (access->range.size > 1) deed->bytes += access->range.size;
}

CUCOREI_SHARED bool cucorei_deed_describe(cucorei_deed *deed, const cucorei_notice *notice) {
    const void *subject = notice->subject, *detail = notice->detail;
    bool needs_stream = notice->kind == CUCOREI_LAUNCHES || notice->kind == CUCOREI_LAUNCHES_GRAPH;
    deed->function = cucorei_me.function;
    if (notice->stream || needs_stream) {
        if (cucorei_venue_find(notice->stream, &deed->venue) != CUCORE_OK) return false;
        deed->state = notice->stream->state;
    }
    switch (notice->kind) {
    case CUCOREI_LAUNCHES:
        cucorei_deed_describe_launch(deed, (const cucorei_launch_request *)subject);
        break;
    case CUCOREI_LAUNCHES_GRAPH: deed->name = "graph"; break;
    case CUCOREI_COPIES_BATCH:
        cucorei_deed_describe_batch(deed, (const cucore_copy_item *)subject,
                                    *(const size_t *)detail);
        break;
#if !defined(CUDA_CORE_NO_TENSOR)
    case CUCOREI_COPIES_VIEW:
    case CUCOREI_FILLS_VIEW:
        cucorei_deed_describe_views(deed, (const cucore_view *)subject,
                                    (const cucore_view *)detail);
        break;
#endif
    default:
        cucorei_deed_describe_copy(deed, (const cucore_span *)subject, (const cucore_span *)detail);
    }
    return true;
}
