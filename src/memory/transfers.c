#include "internal.h"

/* ---- Uploads and downloads that do not wait, and asking a buffer about its work ---- */

static cucore_status cucorei_transfer_operand_init(const cucore_span *span, const char *name,
                                                   cucorei_operand *operand) {
    CUCOREI_TRY(cucorei_operand_init(span, operand));
    if (!cucorei_memory_kind_is_host(operand->kind)) return CUCORE_OK;
    return CUCOREI_INVALID("%s is %s memory, not the GPU's; cucore_copy takes that", name,
                           cucorei_memory_kind_name(operand->kind));
}

CUDA_CORE_API cucore_status cucore_upload(cucore_stream *stream, cucore_span target,
                                          const void *source, size_t size) {
    cucorei_operand to, from;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_TRY(cucorei_span_check_target(&target));
    if (size > target.size)
        return CUCOREI_INVALID("size is %zu, but target has %zu bytes", size, target.size);
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "an upload"));
    CUCOREI_TRY(cucorei_host_operand_init(source, size, "source", &from));
    if (!size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_transfer_operand_init(&target, "target", &to));
    cucorei_staged_copy copy = cucorei_staged_copy_of(source, target.data, size, true);
    copy.avoids_waiting = true;
    to.span.size = size;
    CUCOREI_RETURN_DEED(CUCOREI_UPLOADS, stream, &to.span, &from.span,
                        cucorei_stage(stream, &to, &copy));
}

/* A download's buffer comes from a resource that hands out the blocks of the context's stock. */
static cucore_status cucorei_stocked_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                              cucorei_block *block) {
    cucorei_context_state *state = cucorei_mr_state(mr);
    cucorei_pinned_block *pinned = NULL;
    cucorei_scope scope;
    (void)stream;
    if (size > (size_t)PTRDIFF_MAX / 2) return cucorei_shortage_refuse_size(mr, state, size);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_scope_enter(state->handle, &scope));
    cucore_status status = cucorei_stock_take(state, size, cucorei_no_throttle, &pinned);
    cucorei_scope_leave(&scope, status);
    CUCOREI_TRY(status);
    if (!pinned) return cucorei_refuse_unpinned();
    block->pointer = pinned->memory;
    block->size = size;
    status = cucorei_stock_lend(state, pinned);
    if (status != CUCORE_OK) cucorei_stock_put(state, pinned);
    return status;
}

static void cucorei_stocked_deallocate(cucore_mr *mr, cucorei_block block, cucore_stream *stream) {
    (void)stream;
    cucorei_stock_put_lent(cucorei_mr_state(mr), block.pointer);
}

static cucore_status cucorei_stocked_buffer_create(cucore_context *context, size_t size,
                                                   cucore_buffer **buffer) {
    static const cucorei_mr_methods methods = {CUCOREI_READY_ON_RETURN,
                                               CUCOREI_FREES_WHEN_IDLE,
                                               cucorei_stocked_allocate,
                                               cucorei_stocked_deallocate,
                                               NULL,
                                               NULL,
                                               NULL};
    cucore_mr *mr = cucorei_mr_new_in_context(context, CUCORE_MEMORY_PINNED, &methods, NULL);
    CUCOREI_GOT(mr);
    cucorei_object_adopt(mr, cucore_owned());
    cucore_status status = cucorei_buffer_create(mr, size, NULL, buffer);
    cucorei_object_release(&mr->object);
    return status;
}

CUDA_CORE_API cucore_status cucore_download(cucore_stream *stream, cucore_span source,
                                            cucore_buffer **bytes) {
    cucore_buffer *fresh = NULL;
    cucorei_operand from;
    CUCOREI_ENTER_WITH(bytes);
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_TRY(cucorei_span_check(&source, "source"));
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "a download"));
    if (source.size) CUCOREI_TRY(cucorei_transfer_operand_init(&source, "source", &from));
    CUCOREI_TRY(cucorei_stocked_buffer_create(cucorei_stream_context(stream), source.size, &fresh));
    cucore_status status = cucorei_copy_spans(stream, cucore_span_of(fresh), source);
    if (status == CUCORE_OK)
        *bytes = fresh;
    else
        cucorei_object_release(&fresh->tracked.object);
    return status;
}

/* Refuses a buffer whose markers do not stand for all its work. */
static cucore_status cucorei_buffer_need_markers(cucore_buffer *buffer, cucorei_tracked **tracked) {
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    *tracked = cucorei_buffer_tracked(buffer);
    if (!*tracked)
        return CUCOREI_INVALID("the buffer is borrowed, so its work is not recorded; use an event");
    if ((*tracked)->home)
        return CUCOREI_INVALID("the buffer has a home stream, where its work is not recorded; ask "
                               "that stream, or use an event");
    if (cucorei_atomic_load(&(*tracked)->graph_holds))
        return CUCOREI_INVALID("a graph holds the buffer, and its launches are not recorded; ask "
                               "their stream, or use an event");
    return CUCORE_OK;
}

static cucore_status cucorei_buffer_check_work(cucore_buffer *buffer, bool waits, bool *done) {
    cucorei_tracked *tracked = NULL;
    bool is_reached = true;
    CUCOREI_TRY(cucorei_buffer_need_markers(buffer, &tracked));
    for (uint64_t lane = 0; is_reached; lane++) {
        cucorei_marker *marker = NULL;
        CUCOREI_TRY(cucorei_tracked_hold_next_marker(tracked, &lane, &marker));
        if (!marker) break;
        cucore_status status = cucorei_driver_need();
        if (status == CUCORE_OK) status = cucorei_marker_check(marker, waits, &is_reached);
        cucorei_object_drop(marker);
        CUCOREI_TRY(status);
    }
    *done = is_reached;
    cucorei_notice_kind kind = waits ? CUCOREI_HOST_AWAITED : CUCOREI_HOST_HAS_ASKED;
    if (is_reached) cucorei_notify_success(CUCORE_OK, kind, NULL, buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_buffer_query(cucore_buffer *buffer, bool *done) {
    CUCOREI_ENTER_WITH(done);
    return cucorei_buffer_check_work(buffer, false, done);
}

CUDA_CORE_API cucore_status cucore_buffer_sync(cucore_buffer *buffer) {
    bool done = false;
    CUCOREI_ENTER();
    return cucorei_buffer_check_work(buffer, true, &done);
}
