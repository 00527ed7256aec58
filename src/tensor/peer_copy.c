#include "internal.h"

/* ---- Strided copies between devices ----
 *
 * Only a run of bytes can cross from one device to another, since the two need not be peers. So a
 * view on another device, which is called remote here, goes one of two ways. If it has no gaps, it
 * crosses as it is, and is rearranged on the stream's own device. If it has some, it is packed or
 * unpacked where it is, on a stream that lasts for this call. */

/* One copy to or from a remote view that has gaps. */
typedef struct cucorei_remote_copy {
    cucore_stream *stream, *remote_stream;
    cucore_view packed; /* It has the remote view's elements, on that device, with no gaps. */
} cucorei_remote_copy;

/* Queues a copy on the remote stream, in the order of the program's. */
static cucore_status cucorei_remote_copy_there(const cucorei_remote_copy *copy,
                                               const cucore_view *target,
                                               const cucore_view *source) {
    CUCOREI_TRY(cucorei_stream_wait_stream(copy->remote_stream, copy->stream));
    CUCOREI_TRY(cucorei_view_copy(copy->remote_stream, target, source));
    return cucorei_stream_wait_stream(copy->stream, copy->remote_stream);
}

static cucore_status cucorei_remote_copy_run(const cucorei_remote_copy *copy,
                                             const cucore_view *target, const cucore_view *source,
                                             bool packs_source) {
    if (packs_source) {
        CUCOREI_TRY(cucorei_remote_copy_there(copy, &copy->packed, source));
        return cucorei_view_copy(copy->stream, target, &copy->packed);
    }
    CUCOREI_TRY(cucorei_view_copy(copy->stream, &copy->packed, source));
    return cucorei_remote_copy_there(copy, target, &copy->packed);
}

/* Creates a hidden stream in a context that has the view's memory. */
static cucore_status cucorei_view_create_remote_stream(const cucore_view *view,
                                                       cucore_stream **stream) {
    cucorei_view_operand operand;
    cucore_context *context = NULL;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_view_operand_init(view, &operand));
    operand.memory.device = cucorei_view_get_kernel_device(view);
    CUCOREI_TRY(cucorei_operand_hold_context(&operand.memory, &context));
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, cucorei_stream_create(context, NULL, stream));
    cucorei_object_drop(context);
    if (status == CUCORE_OK) cucorei_object_hide(*stream);
    return status;
}

static cucore_status cucorei_view_copy_remote_gaps(cucore_stream *stream, const cucore_view *target,
                                                   const cucore_view *source, bool packs_source) {
    const cucore_view *remote = packs_source ? source : target;
    cucorei_remote_copy copy;
    copy.stream = stream;
    CUCOREI_TRY(cucorei_view_create_remote_stream(remote, &copy.remote_stream));
    cucorei_view_dense_like(remote, &copy.packed);
    cucore_status status = cucorei_view_allocate_internal(
        &copy.packed, (int64_t)cucore_view_count(remote), copy.remote_stream);
    if (status == CUCORE_OK) {
        status = cucorei_remote_copy_run(&copy, target, source, packs_source);
        cucorei_object_release(&copy.packed.buffer->tracked.object);
    }
    cucorei_object_drop(copy.remote_stream);
    return status;
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status
cucorei_view_copy_between_devices(cucore_stream *stream, const cucore_view *target,
                                  const cucore_view *source, cucorei_route *spare) {
    bool is_source_remote = cucorei_view_is_on_other_device(source, stream);
    const cucore_view *remote = is_source_remote ? source : target;
    cucorei_detour detour = {remote, remote->dtype, false};
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "a strided copy between devices"));
    if (cucorei_view_is_one_run(remote, spare))
        return cucorei_view_take_detour(stream, target, source, detour);
    return cucorei_view_copy_remote_gaps(stream, target, source, is_source_remote);
}
