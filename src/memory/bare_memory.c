#include "internal.h"

/* ---- Memory without a buffer ---- */

CUDA_CORE_API cucore_status cucore_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                               void **pointer) {
    cucorei_block block = {NULL, 0};
    cucorei_work work;
    CUCOREI_ENTER_WITH(pointer);
    CUCOREI_TRY(cucorei_mr_choose(&mr, stream));
    cucorei_collect_in_passing();
    if (size && stream) {
        CUCOREI_TRY(cucorei_work_begin(&work, stream));
        cucore_status status = cucorei_mr_allocate_for_work(&work, mr, size, true, &block);
        CUCOREI_TRY(cucorei_work_end(&work, status));
    } else if (size) {
        CUCOREI_TRY(mr->methods->allocate(mr, size, true, NULL, &block));
    }
    *pointer = block.pointer;
    return CUCORE_OK;
}

/* If the stream is being captured, makes the graph hold the buffer, since captured work may use the
 * memory by its address. */
static cucore_status cucorei_buffer_leave_to_capture(cucore_buffer *buffer, cucore_stream *stream) {
    cucorei_holdings *holdings = NULL;
    cucorei_stream_mode mode = CUCOREI_EAGER;
    cucorei_scope scope;
    if (!stream || !cucorei_driver_in_reach() || cucorei_atomic_load(&stream->detached))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    cucore_status status = CUCORE_OK;
    /* If the question fails it is asked once more, since there is no later chance. */
    if (cucorei_stream_get_mode(stream, &mode) != CUCORE_OK)
        (void)cucorei_stream_get_mode(stream, &mode);
    if (mode == CUCOREI_CAPTURING) status = cucorei_holdings_hold_for_stream(stream, &holdings);
    if (holdings) status = cucorei_holdings_add(holdings, buffer);
    cucorei_object_drop(holdings);
    /* Any other failure means that the capture is broken. It will make no graph, so the free need
     * only wait for the capture to end. */
    return cucorei_scope_leave(&scope, status == CUCORE_ERROR_OUT_OF_MEMORY ? status : CUCORE_OK);
}

/* The memory becomes a buffer for a moment, so that it is freed as every buffer is. */
static cucore_status cucorei_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                           cucore_stream *stream) {
    if (stream) CUCOREI_EXPECT(stream, cucorei_stream_class);
    if (!mr && stream) CUCOREI_TRY(cucorei_context_default_mr(cucorei_stream_context(stream), &mr));
    CUCOREI_EXPECT(mr, cucorei_mr_class);
    CUCOREI_TRY(cucorei_location_check_home(mr->location, stream));
    if (!size) return CUCOREI_INVALID("size is 0, but nothing of that size is ever allocated");
    cucore_buffer *buffer = cucorei_buffer_new(size, stream, NULL);
    CUCOREI_GOT(buffer);
    cucorei_buffer_own_block(buffer, mr, cucorei_mr_block_at(mr, pointer, size));
    /* If this fails the buffer leaks, which is better than a graph with a dangling pointer. */
    if (mr->methods->readiness != CUCOREI_READY_IN_GRAPH)
        CUCOREI_TRY(cucorei_buffer_leave_to_capture(buffer, stream));
    cucorei_object_release(&buffer->tracked.object);
    return CUCORE_OK;
}

CUDA_CORE_API void cucore_mr_deallocate(cucore_mr *mr, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_diversion diversion;
    cucorei_diversion_begin(&diversion, __func__);
    if (pointer) (void)cucorei_mr_deallocate(mr, pointer, size, stream);
    cucorei_diversion_end(&diversion);
    cucorei_collect_in_passing();
}
