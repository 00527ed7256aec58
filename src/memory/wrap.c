#include "internal.h"

/* ---- Buffers over memory that exists already ---- */

CUCOREI_SHARED cucore_status cucorei_range_check(const void *data, size_t size) {
    if (!data && size) return CUCOREI_INVALID("the pointer is NULL, but the size is %zu", size);
    if (cucorei_size_is_negative(size))
        return CUCOREI_INVALID("the size is negative (%td), and so reaches past the end of memory",
                               (ptrdiff_t)size);
    if ((uintptr_t)data + size < size)
        return CUCOREI_INVALID("%zu bytes from %p reach past the end of memory", size, data);
    return CUCORE_OK;
}

/* Checks the options, and completes them from the ownership record and the driver. */
static inline cucore_status cucorei_buffer_complete_options(const void *pointer,
                                                            const cucore_ownership *ownership,
                                                            cucore_buffer_options *options) {
    if (options->context) CUCOREI_EXPECT(options->context, cucorei_context_class);
    CUCOREI_TRY(cucorei_location_check(options->location));
    const cucore_mr *mr = NULL;
    if (ownership->kind == CUCORE_MR_DEALLOCATES) {
        cucore_stream *recorded = ownership->as.mr.stream;
        CUCOREI_EXPECT(ownership->as.mr.mr, cucorei_mr_class);
        if (options->stream && recorded && options->stream != recorded)
            return CUCOREI_INVALID("options name another stream than mr_deallocates does");
        mr = ownership->as.mr.mr;
        if (recorded) options->stream = recorded;
        if (!options->location.kind) options->location = mr->location;
        CUCOREI_TRY(cucorei_location_check_home(mr->location, options->stream));
    }
    if (options->stream) CUCOREI_TRY(cucorei_stream_check(options->stream));
    CUCOREI_TRY(cucorei_location_resolve(pointer, &options->location));
    return mr ? cucorei_location_check_home(options->location, options->stream) : CUCORE_OK;
}

/* Notes the birth of wrapped memory, which is assumed to have been allocated in order on its home.
 * A per-thread home needs a marker for that, which cannot be recorded during a capture. */
static cucore_status cucorei_tracked_note_foreign_birth(cucorei_tracked *tracked) {
    cucorei_work work;
    if (!tracked->home->per_thread) return cucorei_tracked_note_birth(tracked);
    CUCOREI_TRY(cucorei_work_begin(&work, tracked->home));
    cucore_status status = work.capture ? CUCORE_OK : cucorei_tracked_note_birth(tracked);
    return cucorei_work_end(&work, status);
}

CUCOREI_SHARED inline void cucorei_buffer_set_memory(cucore_buffer *buffer, void *pointer,
                                                     cucore_location location, bool read_only) {
    buffer->pointer = pointer;
    buffer->location = location;
    buffer->read_only = read_only;
    if (location.kind != CUCORE_MEMORY_HOST) buffer->tracked.object.host_only = false;
}

CUCOREI_SHARED inline cucore_status cucorei_buffer_wrap(void *pointer, size_t size,
                                                        cucore_ownership ownership,
                                                        cucore_buffer_options options,
                                                        cucore_buffer **buffer) {
    CUCOREI_TRY(cucorei_buffer_complete_options(pointer, &ownership, &options));
    cucorei_collect_in_passing();
    cucore_mr *mr = ownership.kind == CUCORE_MR_DEALLOCATES ? ownership.as.mr.mr : NULL;
    /* Such a buffer's release needs a fence if the home is busy, and should not wait for an event.
     */
    if (mr && options.stream && !cucorei_mr_is_stream_ordered(mr))
        CUCOREI_TRY(cucorei_spare_event_reserve(options.stream->state));
    cucore_buffer *fresh = cucorei_buffer_new(size, options.stream, options.label);
    CUCOREI_GOT(fresh);
    bool born_in_stream_order = mr ? mr->methods->readiness == CUCOREI_READY_IN_STREAM_ORDER
                                   : ownership.kind == CUCORE_OWNER_REF;
    if (options.stream && born_in_stream_order) {
        cucore_status status = cucorei_tracked_note_foreign_birth(&fresh->tracked);
        if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    }
    cucorei_buffer_set_memory(fresh, pointer, options.location, options.read_only);
    fresh->context = (uintptr_t)options.context;
    cucorei_object_hold(options.context);
    if (options.context) fresh->tracked.object.host_only = false;
    if (mr)
        cucorei_buffer_own_block(fresh, mr, cucorei_mr_adopt(mr, pointer, size));
    else
        cucorei_object_adopt(fresh, ownership);
    if (ownership.kind != CUCORE_BORROWED) cucorei_buffer_enlist(fresh);
    *buffer = fresh;
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucore_buffer_options
cucorei_buffer_options(const cucore_buffer_options *given) {
    static const cucore_buffer_options defaults = {NULL, NULL, NULL, {0, 0}, false};
    return given ? *given : defaults;
}

CUDA_CORE_API cucore_status cucore_buffer_from_handle(void *pointer, size_t size,
                                                      cucore_ownership ownership,
                                                      const cucore_buffer_options *options,
                                                      cucore_buffer **buffer) {
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "buffer", CUCORE_MR_DEALLOCATES));
    CUCOREI_TRY(cucorei_range_check(pointer, size));
    CUCOREI_TRY(cucorei_data_check(pointer, "pointer"));
    if (pointer && !size && ownership.kind == CUCORE_MR_DEALLOCATES)
        return CUCOREI_INVALID("size is 0, but nothing of that size is ever allocated");
    return cucorei_buffer_wrap(pointer, size, ownership, cucorei_buffer_options(options), buffer);
}

CUDA_CORE_API cucore_status cucore_buffer_from_buffer(cucore_buffer *parent, size_t offset,
                                                      size_t size, cucore_buffer **buffer) {
    CUCOREI_ENTER_WITH(buffer);
    CUCOREI_EXPECT(parent, cucorei_buffer_class);
    if (offset > parent->size || size > parent->size - offset)
        return CUCOREI_INVALID("%zu bytes at offset %zu reach outside a buffer of %zu bytes", size,
                               offset, parent->size);
    cucore_buffer *fresh = cucorei_buffer_new(size, NULL, NULL);
    CUCOREI_GOT(fresh);
    fresh->pointer = cucorei_pointer_offset(parent->pointer, (int64_t)offset);
    fresh->root = parent->root;
    fresh->location = parent->location;
    fresh->read_only = parent->read_only;
    cucorei_object_set_owner(fresh, parent);
    *buffer = fresh;
    return CUCORE_OK;
}
