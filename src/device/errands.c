#include "internal.h"

/* ---- Errands: what a release leaves for a stream's next call ----
 *
 * While one thread is blocked on a stream's full queue, the driver makes every other thread wait
 * that records, queries or frees there. A release must not wait. So it uses a stream only if it
 * knows that no thread is blocked in it. Otherwise it leaves an errand, and the next call that
 * names the stream runs that. Such a call would have had to wait for room anyway.
 *
 * One word of the stream, its traffic, has the errands and two counts.
 *
 *   - A call is one of the library's that may be blocked in the stream just now.
 *   - A guest is a visit that came in while there was no call. A new call waits for the guests to
 *     leave, so that it cannot block in front of them.
 *
 * The word changes as a whole. So either a release gets in as a guest, or the call that kept it out
 * finds the errand as it leaves.
 *
 * The library cannot see who uses a handle that others have. A release stays out of such an exposed
 * stream, unless it is pressing: a callback is due if the stream is idle, or too much memory would
 * stay hidden from a program that makes no further call. */

CUCOREI_SHARED uint64_t cucorei_stream_set_flags(cucore_stream *stream, unsigned flags) {
    for (;;) {
        uint64_t traffic = cucorei_atomic_load(&stream->traffic);
        if (cucorei_atomic_compare_swap(&stream->traffic, traffic, traffic | flags)) return traffic;
    }
}

CUCOREI_SHARED unsigned cucorei_stream_clear_flags(cucore_stream *stream, unsigned flags) {
    for (;;) {
        uint64_t traffic = cucorei_atomic_load(&stream->traffic);
        uint64_t set = traffic & flags;
        if (!set || cucorei_atomic_compare_swap(&stream->traffic, traffic, traffic - set))
            return (unsigned)set;
    }
}

static CUCOREI_COLD void cucorei_stream_await_guests(const cucore_stream *stream) {
    for (uint64_t attempt = 0; cucorei_atomic_load(&stream->traffic) >= CUCOREI_GUEST; attempt++)
        cucorei_thread_back_off(attempt);
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_stream_enter_call(cucore_stream *stream) {
    uint64_t traffic = cucorei_atomic_add(&stream->traffic, CUCOREI_CALL);
    if (CUCOREI_RARELY(traffic >= CUCOREI_GUEST)) cucorei_stream_await_guests(stream);
    return (traffic & CUCOREI_ERRANDS) != 0;
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_stream_leave_call(cucore_stream *stream) {
    return (cucorei_atomic_sub(&stream->traffic, CUCOREI_CALL) & CUCOREI_ERRANDS) != 0;
}

/* Gets in as a guest if no call is in the stream, and otherwise leaves the errands. */
static bool cucorei_stream_admit_guest(cucore_stream *stream, unsigned errands) {
    for (;;) {
        uint64_t traffic = cucorei_atomic_load(&stream->traffic);
        bool admitted = traffic % CUCOREI_GUEST < CUCOREI_CALL;
        uint64_t changed = admitted ? traffic + CUCOREI_GUEST : traffic | errands;
        if (cucorei_atomic_compare_swap(&stream->traffic, traffic, changed)) return admitted;
    }
}

CUCOREI_SHARED cucorei_urgency cucorei_stream_urgency(const cucore_stream *stream) {
    bool is_attended = cucorei_me.attended == stream;
    if (is_attended || cucorei_step_may_block()) return CUCOREI_INSISTING;
    return cucorei_me.patience >= CUCOREI_WAITS_FOR_ROOM ? CUCOREI_PRESSING : CUCOREI_IF_SAFE;
}

/* Whether a claimed stream may be entered. One that the program has let go of gets no more calls
 * that could run its errands, so all visits there are pressing. */
static bool cucorei_visit_get_in(cucorei_visit *visit, cucorei_urgency urgency, unsigned errands) {
    cucore_stream *stream = visit->stream;
    if (cucorei_stream_has_parted(stream)) return false;
    if (urgency == CUCOREI_INSISTING) return true;
    if (urgency == CUCOREI_IF_SAFE && cucorei_atomic_load(&stream->exposed) &&
        cucorei_object_references(&stream->object)) {
        cucorei_stream_set_flags(stream, errands);
        return false;
    }
    if (!cucorei_stream_admit_guest(stream, errands)) return false;
    visit->traffic = CUCOREI_GUEST;
    return true;
}

CUCOREI_SHARED bool cucorei_visit_try(cucorei_visit *visit, cucore_stream *stream,
                                      cucorei_urgency urgency, unsigned errands) {
    cucorei_visit_claim(visit, stream, CUCOREI_CLAIM_VISIT);
    urgency = CUCOREI_MAX(urgency, cucorei_stream_urgency(stream));
    if (cucorei_visit_get_in(visit, urgency, errands)) {
        cucore_status status = cucorei_visit_enter(visit);
        if (cucorei_visit_can_release(visit, status)) return true;
        cucorei_stream_set_flags(stream, errands);
    }
    cucorei_visit_end(visit, CUCORE_OK);
    return false;
}

/* Runs the errands that are only driver calls. */
static void cucorei_stream_tend(cucore_stream *stream, unsigned errands) {
    cucorei_diversion diversion;
    cucorei_visit visit;
    cucorei_diversion_begin(&diversion, "cucore_release");
    if (cucorei_visit_try(&visit, stream, CUCOREI_INSISTING, errands)) {
        if (errands & CUCOREI_ERRAND_ARENA) cucorei_hook_tend_arena(stream);
        if (errands & CUCOREI_ERRAND_LEASES) cucorei_leases_serve(stream);
        if ((errands & CUCOREI_ERRAND_FENCE) &&
            cucorei_status_is_worth_retrying(cucorei_fence_renew(stream)))
            cucorei_stream_set_flags(stream, CUCOREI_ERRAND_FENCE);
        cucorei_visit_end(&visit, CUCORE_OK);
    }
    cucorei_diversion_end(&diversion);
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_stream_run_errands(cucore_stream *stream, bool thorough) {
    if (cucorei_me.locks || cucorei_me.claim || cucorei_me.only_queues) return;
    unsigned errands = cucorei_stream_clear_flags(stream, CUCOREI_ERRANDS);
    if (errands & CUCOREI_ERRAND_FREES) {
        const void *outer = cucorei_me.attended;
        cucorei_me.attended = stream;
        if (!cucorei_collect_lane(cucorei_lane_behind(stream), thorough))
            cucorei_stream_set_flags(stream, CUCOREI_ERRAND_FREES);
        cucorei_me.attended = outer;
    }
    errands &= ~(unsigned)CUCOREI_ERRAND_FREES;
    if (errands) cucorei_stream_tend(stream, errands);
}
