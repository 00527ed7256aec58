#include "internal.h"

/* ---- Making a buffer from host data, and reading one back ----
 *
 * Both calls are finished with the host's side on return. So they treat it as ordinary memory,
 * even if it happens to be pinned or managed. */

CUCOREI_SHARED cucore_status cucorei_host_operand_init(const void *data, size_t size,
                                                       const char *name, cucorei_operand *operand) {
    cucore_span span = cucore_span_raw(data, size);
    if (size && !data) return CUCOREI_INVALID("%s is NULL, but size is %zu", name, size);
    CUCOREI_TRY(cucorei_range_check(data, size));
    CUCOREI_TRY(cucorei_data_check(data, name));
    CUCOREI_TRY(cucorei_operand_init_at(&span, cucorei_location(CUCORE_MEMORY_HOST, 0), operand));
    if (operand->ordinary) return CUCORE_OK;
    return CUCOREI_INVALID("%s points to device memory; cucore_copy takes that", name);
}

CUCOREI_SHARED cucore_status cucorei_host_data_check_stream(cucore_stream *stream,
                                                            const char *what) {
    cucorei_scope scope;
    if (!stream) return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_check(stream));
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    return cucorei_scope_leave(&scope, cucorei_stream_need_eager(stream, what));
}

CUDA_CORE_API cucore_status cucore_buffer_from_bytes(cucore_mr *mr, const void *bytes, size_t size,
                                                     cucore_stream *stream,
                                                     cucore_buffer **buffer) {
    cucorei_operand target, source;
    cucore_buffer *fresh = NULL;
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "making a buffer from host memory"));
    CUCOREI_TRY(cucorei_host_operand_init(bytes, size, "bytes", &source));
    CUCOREI_TRY(cucorei_buffer_create(mr, size, stream, &fresh));
    cucore_span whole = cucore_span_of(fresh);
    cucore_status status = size ? cucorei_operand_init(&whole, &target) : CUCORE_OK;
    if (size && status == CUCORE_OK) status = cucorei_copy_as_deed(stream, &target, &source);
    /* To be finished with pinned or managed bytes, the copy has waited for the stream. */
    if (size && stream && source.kind != CUCORE_MEMORY_HOST)
        cucorei_notify_success(status, CUCOREI_HOST_HAS_ASKED, NULL, stream);
    if (status == CUCORE_OK)
        *buffer = fresh;
    else
        cucorei_object_release(&fresh->tracked.object);
    return status;
}

CUDA_CORE_API cucore_status cucore_read(cucore_stream *stream, void *target, cucore_buffer *source,
                                        size_t size) {
    cucorei_operand to, from;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(source, cucorei_buffer_class);
    if (size > source->size)
        return CUCOREI_INVALID("size is %zu, but source has only %zu bytes", size, source->size);
    CUCOREI_TRY(cucorei_host_data_check_stream(stream, "reading a buffer"));
    CUCOREI_TRY(cucorei_host_operand_init(target, size, "target", &to));
    if (size) {
        cucore_span start = cucorei_span(source->pointer, size, source);
        CUCOREI_TRY(cucorei_operand_init(&start, &from));
        CUCOREI_TRY(cucorei_copy_as_deed(stream, &to, &from));
    }
    /* The bytes have arrived, but a sync also runs the releases that waited for the stream. */
    return stream ? cucorei_stream_sync(stream) : CUCORE_OK;
}
