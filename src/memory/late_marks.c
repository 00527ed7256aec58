#include "internal.h"

/* ---- Noticing marks that come too late ----
 *
 * A new buffer may get a block that its former owner's work still uses, since both are in order on
 * the home stream. Work on another stream is safe only if that stream has waited for the home. A
 * mark makes it wait, but cannot do so for work that was queued before the mark.
 *
 * So a buffer's first mark on a stream is suspect if its home is still busy. If the stream is busy
 * too, the warning comes at once. If it is idle, this may be the first of two marks around the
 * work. The stream then notes the buffer in `marked_once`, and its next sync warns unless a second
 * mark has come. A stream that the program has made wait for the home since the allocation is not
 * suspected.
 *
 * A check asks the driver about both streams, which costs more than the mark. A program that marks
 * too late does so from the start, so each stream gets only a few checks, and one warning. */

enum { CUCOREI_MOST_MARKS_CHECKED = 64 };

CUCOREI_SHARED CUCOREI_COLD void cucorei_hook_warn_of_late_mark(cucore_stream *stream) {
    cucorei_atomic_store(&stream->marked_once, 0);
    cucorei_atomic_store(&stream->marks_checked, CUCOREI_MOST_MARKS_CHECKED);
    cucorei_log_complain(
        CUCORE_LOG_WARNING,
        "a buffer was marked as used on stream \"%s\" while its allocation was pending on its "
        "home; unless the stream has waited for that, work that was queued before the mark can "
        "race with the memory's former owner; get the address from cucore_use, which orders it",
        stream->object.label ? stream->object.label : "");
}

/* Whether the object has had a mark, a lease or other work on the stream. If that cannot be found
 * out, the answer is yes. */
static bool cucorei_tracked_knows_stream(cucorei_tracked *tracked, cucore_stream *stream) {
    uint64_t lane = 0;
    if (cucorei_stream_lane(stream, &lane) != CUCORE_OK) return true;
    cucorei_marker *marker = cucorei_tracked_hold_marker(tracked, lane);
    cucorei_object_drop(marker);
    /* The first lease is only compared, so it need not be held. */
    return marker ||
           cucorei_tracked_has_lease(
               tracked, (const cucorei_lease *)cucorei_atomic_load_pointer(&stream->leases));
}

static bool cucorei_tracked_birth_is_pending(const cucorei_tracked *tracked) {
    cucorei_marker *fence = NULL;
    cucorei_visit visit;
    bool idle = true;
    if (tracked->birth_marker) return !cucorei_marker_is_reached(tracked->birth_marker);
    if (cucorei_fence_find(tracked->home, tracked->birth_epoch, &fence)) {
        idle = cucorei_marker_is_reached(fence);
        cucorei_object_drop(fence);
        return !idle;
    }
    cucore_status status = cucorei_visit_begin(&visit, tracked->home);
    if (status == CUCORE_OK && visit.mode == CUCOREI_EAGER)
        status = cucorei_stream_settle_if_idle(tracked->home, &idle);
    return cucorei_visit_end(&visit, status) == CUCORE_OK && !idle;
}

CUCOREI_SHARED void cucorei_late_mark_check(cucorei_tracked *tracked, cucore_stream *stream) {
    bool idle = false;
    if (cucorei_atomic_load_pointer(&stream->marked_once) == tracked) {
        cucorei_atomic_store(&stream->marked_once, 0);
        return;
    }
    bool has_waited = cucorei_atomic_load_pointer(&stream->waited_for) == tracked->home &&
                      cucorei_atomic_load(&stream->waited_epoch) >= tracked->birth_epoch;
    if (!tracked->home || has_waited) return;
    if (cucorei_atomic_load(&stream->marks_checked) >= CUCOREI_MOST_MARKS_CHECKED) return;
    bool is_settled = tracked->birth_epoch <= cucorei_atomic_load(&tracked->home->settled);
    if (is_settled && !tracked->birth_marker) return;
    if (cucorei_tracked_knows_stream(tracked, stream)) return;
    cucorei_atomic_add(&stream->marks_checked, 1);
    if (cucorei_atomic_load(&stream->marked_once) || !cucorei_tracked_birth_is_pending(tracked))
        return;
    int mode = cucorei_capture_mode_relax();
    cucore_status status = cucorei_stream_is_idle(stream, &idle);
    cucorei_capture_mode_restore(mode);
    if (status == CUCORE_OK && idle) cucorei_atomic_store_pointer(&stream->marked_once, tracked);
    if (status == CUCORE_OK && !idle) cucorei_hook_warn_of_late_mark(stream);
}
