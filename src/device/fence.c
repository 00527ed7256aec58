#include "internal.h"

/* ---- Epochs and fences: knowing that an allocation has happened ----
 *
 * Memory that is allocated in order on one stream must not be used on another before that point.
 * Recording an event for each allocation would cost more than the allocation does. So a stream has
 * an epoch, a number that each allocation is stamped with, and events come only when they are
 * needed.
 *
 * Synchronising the stream ends an epoch and settles it: all that it stamped has happened. For an
 * allocation that is not settled, another stream waits for a fence. That is a marker which also
 * ends an epoch, and serves for every allocation up to there. */

CUCOREI_SHARED cucore_status cucorei_fence_renew(cucore_stream *stream) {
    cucorei_marker *marker = NULL;
    uint64_t epoch = cucorei_atomic_add(&stream->epoch, 1);
    CUCOREI_TRY(cucorei_stream_mark(stream, &marker));
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    cucorei_marker *unwanted = marker;
    if (epoch > stream->fence_epoch) {
        unwanted = stream->fence;
        stream->fence = marker;
        stream->fence_epoch = epoch;
    }
    cucorei_lock_release(&stream->lock);
    cucorei_object_drop(unwanted);
    return CUCORE_OK;
}

/* Holds the stream's fence if that comes after this epoch, or else gives NULL. */
static cucorei_marker *cucorei_fence_hold_after(cucore_stream *stream, uint64_t epoch) {
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    cucorei_marker *fence = stream->fence_epoch >= epoch ? stream->fence : NULL;
    cucorei_object_hold(fence);
    cucorei_lock_release(&stream->lock);
    return fence;
}

CUCOREI_SHARED cucore_status cucorei_fence_need(cucore_stream *stream, uint64_t epoch,
                                                cucorei_marker **fence, bool *unknown) {
    cucorei_visit visit;
    *fence = NULL;
    *unknown = false;
    if (epoch <= cucorei_atomic_load(&stream->settled)) return CUCORE_OK;
    *fence = cucorei_fence_hold_after(stream, epoch);
    if (*fence) return CUCORE_OK;

    cucore_status status = cucorei_visit_begin(&visit, stream);
    if (status == CUCORE_OK && visit.mode == CUCOREI_EAGER) status = cucorei_fence_renew(stream);
    CUCOREI_TRY(cucorei_visit_end(&visit, status));
    *fence = cucorei_fence_hold_after(stream, epoch);
    *unknown = !*fence;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_stream_drain(cucore_stream *stream) {
    CUCOREI_ASSERT_NO_LOCKS();
    CUCOREI_ASSERT_STREAM_SCOPE(stream);
    CUCOREI_ASSERT_RELAXED();
    uint64_t epoch = cucorei_atomic_add(&stream->epoch, 1);
    CUCOREI_TRY(CUCOREI_CU(StreamSynchronize, (cucorei_stream_handle(stream))));
    cucorei_atomic_raise_to(&stream->settled, epoch);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_fence_before_capture(const cucorei_change *change,
                                                          cucore_stream *stream) {
    (void)change;
    CUCOREI_ASSERT_CLOSED(change);
    cucorei_stream_expect_captures(stream);
    return stream->per_thread ? CUCORE_OK : cucorei_fence_renew(stream);
}
