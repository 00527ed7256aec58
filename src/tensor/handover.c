#include "internal.h"

/* ---- What exports and imports share: stream numbers, and moving a view elsewhere ----
 *
 * DLPack and the CUDA array interface pass a stream as an integer. That is the stream's handle, or
 * 1 for the legacy default stream, or 2 for the per-thread default stream. 0 means that no stream
 * was given, and -1 asks for no ordering at all. */

CUCOREI_SHARED inline cucore_status cucorei_stream_number_check(intptr_t number) {
    if (number == CUCOREI_STREAM_NUMBER_UNORDERED || cucorei_stream_number_is_plausible(number))
        return CUCORE_OK;
    return CUCOREI_INVALID(
        "stream %lld is neither a handle nor -1, 0, 1 (legacy) or 2 (per-thread)",
        (long long)number);
}

static inline bool cucorei_stream_has_number(const cucore_stream *stream, intptr_t number) {
    return cucorei_stream_number_of(cucorei_stream_handle(stream)) == number;
}

/* Wraps a numbered stream as a borrowed one, and gives the caller a hold on it. `context` is used
 * only for a default stream, whose number does not say which context is meant. */
static cucore_status cucorei_stream_hold_numbered(cucore_context *context, intptr_t number,
                                                  cucore_stream **stream) {
    cucorei_CUstream handle = (cucorei_CUstream)number;
    CUCOREI_TRY(cucorei_stream_wrap(cucorei_stream_handle_is_default(handle) ? context : NULL,
                                    handle, stream));
    cucorei_object_keep_private(*stream);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_stream_hold_or_legacy(cucore_stream *given,
                                                           cucore_location location,
                                                           cucore_stream **stream) {
    cucore_context *context = NULL;
    *stream = given;
    cucorei_object_hold(given);
    if (given) return CUCORE_OK;
    CUCOREI_TRY(cucorei_context_hold_for_device(
        location.kind == CUCORE_MEMORY_DEVICE ? location.device : -1, &context));
    cucore_status status =
        cucorei_stream_hold_numbered(context, CUCOREI_STREAM_NUMBER_LEGACY, stream);
    cucorei_object_drop(context);
    return status;
}

/* Makes one of our streams, and a numbered one, follow one another. */
static cucore_status cucorei_stream_order_with(cucore_stream *ours, cucore_context *context,
                                               intptr_t number, bool ours_first) {
    cucore_stream *theirs = NULL;
    if (context->state == ours->state && cucorei_stream_has_number(ours, number)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_stream_hold_numbered(context, number, &theirs));
    cucore_status status = ours_first ? cucorei_stream_wait_stream(theirs, ours)
                                      : cucorei_stream_wait_stream(ours, theirs);
    cucorei_object_drop(theirs);
    return status;
}

/* Whether the other party's default stream may be the primary context's, though ours is in another
 * context of that device. It is not if that has never been started. A per-thread stream is the
 * calling thread's, and so is not while that thread has our context current. */
static cucore_status cucorei_number_may_mean_primary(const cucorei_context_state *ours,
                                                     intptr_t number, bool *may) {
    cucorei_CUcontext current = NULL;
    unsigned flags = 0;
    int is_started = 0;
    CUCOREI_TRY(CUCOREI_CU(DevicePrimaryCtxGetState, (ours->device, &flags, &is_started)));
    CUCOREI_TRY(CUCOREI_CU(CtxGetCurrent, (&current)));
    *may = is_started && (number == CUCOREI_STREAM_NUMBER_LEGACY || current != ours->handle);
    return CUCORE_OK;
}

/* Frameworks run in the primary context of their memory's device, so that is whose default stream
 * they mean. A party that was handed memory of a context of ours on that device may mean that one's
 * too. */
CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_stream_order_with_number(
    cucore_stream *ours, intptr_t number, cucore_location location, bool ours_first) {
    const cucorei_context_state *state = ours->state;
    int device = location.kind == CUCORE_MEMORY_DEVICE ? location.device : state->device;
    bool is_default = cucorei_stream_handle_is_default((cucorei_CUstream)number);
    cucore_context *primary = NULL;
    bool means_primary = true;
    if (!is_default || device == state->device) {
        CUCOREI_TRY(
            cucorei_stream_order_with(ours, cucorei_stream_context(ours), number, ours_first));
        if (!is_default || state->primary) return CUCORE_OK;
        CUCOREI_TRY(cucorei_number_may_mean_primary(state, number, &means_primary));
    }
    if (!means_primary) return CUCORE_OK;
    CUCOREI_TRY(cucorei_device_check(device));
    CUCOREI_TRY(cucorei_context_create_primary(device, NULL, &primary));
    cucorei_object_keep_private(primary);
    cucore_status status = cucorei_stream_order_with(ours, primary, number, ours_first);
    cucorei_object_drop(primary);
    return status;
}

/* Without concurrent access, the host may touch managed memory only while no kernel runs at all. */
CUCOREI_SHARED cucore_status cucorei_stream_hand_to_host(cucore_stream *stream,
                                                         cucore_location location) {
    int is_concurrent = 1;
    CUCOREI_TRY(cucorei_stream_sync(stream));
    if (location.kind == CUCORE_MEMORY_MANAGED)
        CUCOREI_TRY(cucorei_device_get_attribute(
            stream->state->device, CUCOREI_CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            &is_concurrent));
    /* That wait would break an open capture, so the rule is then left to the program. */
    if (is_concurrent || cucorei_atomic_load(&stream->state->open_captures)) return CUCORE_OK;
    return cucorei_context_sync(cucorei_stream_context(stream));
}

CUCOREI_SHARED inline bool cucorei_location_serves_as(cucore_location actual,
                                                      cucore_location wanted) {
    if (actual.kind == wanted.kind)
        return actual.kind != CUCORE_MEMORY_DEVICE || actual.device == wanted.device;
    if (actual.kind == CUCORE_MEMORY_MANAGED) return wanted.kind != CUCORE_MEMORY_PINNED;
    return actual.kind == CUCORE_MEMORY_PINNED && wanted.kind == CUCORE_MEMORY_HOST;
}

/* Allocates memory at a location for a dense view of `count` elements. Device memory must be on the
 * stream's device. */
static cucore_status cucorei_view_allocate_at(cucore_view *view, int64_t count,
                                              cucore_location location, cucore_stream *stream) {
    cucore_mr *plain = NULL;
    if (location.kind == CUCORE_MEMORY_HOST)
        return cucorei_view_allocate(view, count, cucore_mr_host(), NULL);
    if (location.kind == CUCORE_MEMORY_DEVICE) {
        if (location.device == stream->state->device)
            return cucorei_view_allocate_internal(view, count, stream);
        return CUCOREI_UNSUPPORTED(
            "a copy to device %d needs a stream there, and this one is on device %d",
            (int)location.device, stream->state->device);
    }
    CUCOREI_TRY(
        cucorei_plain_mr_create(cucorei_stream_context(stream), location.kind, NULL, &plain));
    cucore_status status = cucorei_view_allocate(view, count, plain, NULL);
    cucorei_object_release(&plain->object);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_view_clone_at(const cucore_view *view,
                                                   cucore_location location, cucore_stream *stream,
                                                   cucore_view *copy) {
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_view_init(view->dtype, view->ndim, view->shape, NULL, copy, &extent));
    CUCOREI_TRY(cucorei_view_allocate_at(copy, extent.count, location, stream));
    copy->copied = true;
    cucore_status status = extent.count ? cucorei_view_copy(stream, copy, view) : CUCORE_OK;
    if (status != CUCORE_OK) cucorei_object_release(&copy->buffer->tracked.object);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_view_hold_clone_stream(cucore_stream *given,
                                                            cucore_location from,
                                                            cucore_location to,
                                                            cucore_stream **stream) {
    *stream = NULL;
    if (!given && cucorei_memory_kind_is_host(from.kind) && to.kind == CUCORE_MEMORY_HOST)
        return CUCORE_OK;
    return cucorei_stream_hold_or_legacy(given, to.kind == CUCORE_MEMORY_DEVICE ? to : from,
                                         stream);
}
