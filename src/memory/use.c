#include "internal.h"

/* ---- Work that other libraries queue ----
 *
 * The library cannot see such work, so the program tells it. cucore_use comes before the work, and
 * puts the buffer under the stream's lease (see device/lease.c). A mark comes after the work, and
 * counts as a use there and then, as if the library had queued that work itself. */

/* Puts a buffer under the lease of an eager stream, in whose scope the thread is. */
static cucore_status cucorei_tracked_lease_to(cucorei_tracked *tracked, cucore_stream *stream) {
    cucorei_lease *lease = NULL;
    if (cucorei_stream_has_parted(stream))
        return CUCOREI_INVALID("the stream has been released, and its handle may go at any time");
    CUCOREI_TRY(cucorei_lease_hold(stream, &lease));
    cucore_status status = CUCORE_OK;
    if (!cucorei_tracked_has_lease(tracked, lease)) {
        /* Another thread that finds the lease counts on the wait having been queued. */
        status = cucorei_tracked_await_birth(tracked, stream);
        if (status == CUCORE_OK) status = cucorei_tracked_add_lease(tracked, lease);
    }
    cucorei_object_drop(lease);
    return status;
}

static CUCOREI_INLINE void cucorei_buffer_note_use_at_home(cucore_buffer *root) {
    if (!cucorei_atomic_load(&root->is_used_at_home))
        cucorei_atomic_store(&root->is_used_at_home, 1);
}

CUCOREI_SHARED cucore_status cucorei_buffer_lease_to_home(cucore_buffer *buffer) {
    cucore_stream *home = buffer->tracked.home;
    cucorei_visit visit;
    if (!cucorei_atomic_load(&buffer->is_used_at_home) || cucorei_stream_has_parted(home))
        return CUCORE_OK;
    cucore_status status = cucorei_visit_begin(&visit, home);
    if (status == CUCORE_OK && visit.mode != CUCOREI_EAGER)
        status = cucorei_stream_refuse_in_capture(visit.mode, "leaving a home stream");
    if (status == CUCORE_OK) status = cucorei_tracked_lease_to(&buffer->tracked, home);
    if (status == CUCORE_OK) cucorei_atomic_store(&buffer->is_used_at_home, 0);
    return cucorei_visit_end(&visit, status);
}

static cucore_status cucorei_buffer_use(cucore_stream *stream, cucore_buffer *buffer) {
    cucorei_work work;
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    cucorei_tracked *tracked = cucorei_buffer_tracked(buffer);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = CUCORE_OK;
    if (work.capture)
        status = cucorei_work_uses(&work, tracked);
    else if (tracked && cucorei_tracked_is_at_home(tracked, stream))
        cucorei_buffer_note_use_at_home(buffer->root);
    else if (tracked)
        status = cucorei_tracked_lease_to(tracked, stream);
    return cucorei_work_end(&work, status);
}

/* This is the general path of cucore_use. Its failure goes to the log, and to the next sync. */
static CUCOREI_NOINLINE void *cucorei_use_any(cucore_stream *stream, cucore_buffer *buffer) {
    cucorei_diversion diversion;
    cucorei_diversion_begin(&diversion, "cucore_use");
    cucore_status status = cucorei_buffer_use(stream, buffer);
    cucorei_diversion_end(&diversion);
    if (status != CUCORE_OK && cucorei_object_is(stream, &cucorei_stream_class))
        cucorei_atomic_compare_swap(&stream->failed_use, 0, (uint64_t)status);
    return cucorei_object_is(buffer, &cucorei_buffer_class) ? buffer->pointer : NULL;
}

CUDA_CORE_API void *cucore_use(cucore_stream *stream, cucore_buffer *buffer) {
    /* At home, the stream itself keeps the order, so only a capture would have anything to do. */
    bool is_at_home = stream && cucorei_object_is(buffer, &cucorei_buffer_class) &&
                      cucorei_tracked_is_at_home(&buffer->root->tracked, stream);
    if (!is_at_home || cucorei_stream_has_errands(stream) || !cucorei_driver_in_reach() ||
        cucorei_atomic_load(&stream->detached) || !cucorei_stream_is_surely_eager(stream))
        return cucorei_use_any(stream, buffer);
    cucorei_buffer_note_use_at_home(buffer->root);
    return buffer->pointer;
}

/* A fresh event need not be complete at once, which would put off a callback for nothing. So an
 * idle stream gets no marker. Asking costs more than a marker does, so a piece, whose release calls
 * nothing, does not ask. */
static cucore_status cucorei_work_marks_away(cucorei_work *work, cucorei_tracked *tracked) {
    bool is_buffer = cucorei_object_is(tracked, &cucorei_buffer_class);
    bool idle = false;
    if (is_buffer) cucorei_late_mark_check(tracked, work->stream);
    if (!is_buffer || !tracked->home || !((const cucore_buffer *)tracked)->piece) {
        int mode = cucorei_capture_mode_relax();
        cucore_status status = cucorei_stream_is_idle(work->stream, &idle);
        cucorei_capture_mode_restore(mode);
        CUCOREI_TRY(status);
    }
    if (!idle) return cucorei_work_uses(work, tracked);
    /* The work that is yet to come there must still follow the allocation. */
    for (; tracked; tracked = tracked->also)
        CUCOREI_TRY(cucorei_tracked_await_birth(tracked, work->stream));
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_tracked_mark_used(cucorei_tracked *tracked,
                                                       cucore_stream *stream) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    bool is_away = tracked && !work.capture && tracked->home != stream;
    return cucorei_work_end(&work, is_away ? cucorei_work_marks_away(&work, tracked)
                                           : cucorei_work_uses(&work, tracked));
}

CUDA_CORE_API cucore_status cucore_buffer_mark_used(cucore_buffer *buffer, cucore_stream *stream) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(buffer, cucorei_buffer_class);
    return cucorei_tracked_mark_used(cucorei_buffer_tracked(buffer), stream);
}
