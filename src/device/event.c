#include "internal.h"

/* ---- Events, and streams that wait ---- */

CUCOREI_SHARED cucorei_context_state *cucorei_event_state(const cucore_event *event) {
    return cucorei_parent_state(&event->object);
}

CUCOREI_SHARED cucorei_verdict cucorei_event_destroy(cucorei_object *object) {
    const cucore_event *event = (const cucore_event *)object;
    if (object->ownership.kind != CUCORE_OWNED) return CUCOREI_DONE;
    /* The exporter may destroy its event as soon as this release has returned. */
    if (event->imported)
        CUCOREI_CLEAN_UP(EventDestroy, (event->handle));
    else
        cucorei_scrap_event(cucorei_event_state(event), event->handle);
    return CUCOREI_DONE;
}

CUCOREI_SHARED void cucorei_event_tell_profiler(const cucore_event *event) {
    cucorei_profiler_label_handle(cucorei_nvtx_NameCuEventA(), cucorei_event_state(event),
                                  event->handle, event->object.label);
}

static cucore_status cucorei_event_create(cucore_context *context,
                                          const cucore_event_options *options,
                                          cucore_event **event) {
    cucorei_scope scope;
    unsigned flags =
        CUCOREI_OPTION(options, timing) ? 0u : (unsigned)CUCOREI_CU_EVENT_DISABLE_TIMING;
    if (CUCOREI_OPTION(options, ipc)) flags |= CUCOREI_CU_EVENT_INTERPROCESS;
    if (CUCOREI_OPTION(options, blocking_sync)) flags |= CUCOREI_CU_EVENT_BLOCKING_SYNC;
    if (CUCOREI_OPTION(options, ipc))
        CUCOREI_TRY(cucorei_device_require_feature(context->state->device,
                                                   CUCOREI_CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
                                                   "sharing events between processes"));
    cucore_event *fresh =
        CUCOREI_NEW(cucore_event, cucorei_event_class, context, CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    fresh->untimed = !CUCOREI_OPTION(options, timing);
    cucorei_scrap_destroy_some(context->state, CUCOREI_SCRAP_EVENT);
    cucore_status status = cucorei_scope_enter(context->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_scope_leave(&scope, CUCOREI_CU(EventCreate, (&fresh->handle, flags)));
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    cucorei_object_adopt(fresh, cucore_owned());
    *event = fresh;
    if (fresh->object.label) cucorei_event_tell_profiler(fresh);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_event_create(cucore_context *context,
                                                const cucore_event_options *options,
                                                cucore_event **event) {
    CUCOREI_ENTER_WITH(event);
    CUCOREI_EXPECT(context, cucorei_context_class);
    if (options && options->ipc && options->timing)
        return CUCOREI_INVALID("an event cannot have both ipc and timing");
    CUCOREI_TRY(cucorei_driver_need());
    return cucorei_event_create(context, options, event);
}

CUDA_CORE_API cucore_status cucore_event_from_handle(cucore_context *context,
                                                     struct CUevent_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_event **event) {
    CUCOREI_ENTER_WITH(event);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "event", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_context_hold_or_current(&context, "an event"));
    *event = CUCOREI_NEW(cucore_event, cucorei_event_class, context, NULL);
    cucorei_object_drop(context);
    CUCOREI_GOT(*event);
    (*event)->handle = handle;
    (*event)->exposed = 1;
    cucorei_object_adopt(*event, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUevent_st *cucore_event_handle(const cucore_event *event) {
    if (!cucorei_object_is(event, &cucorei_event_class)) return NULL;
    cucorei_atomic_store(&((cucore_event *)(uintptr_t)event)->exposed, 1);
    return event->handle;
}

CUDA_CORE_API cucore_context *cucore_event_context(const cucore_event *event) {
    return cucorei_object_is(event, &cucorei_event_class) ? (cucore_context *)event->object.parent
                                                          : NULL;
}

CUCOREI_SHARED cucore_status cucorei_event_record(cucore_stream *stream, cucore_event *event) {
    cucorei_work work;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucore_status status = CUCORE_OK;
    if (cucorei_event_state(event) != stream->state)
        status = CUCOREI_INVALID("an event can only be recorded on a stream of its own context");
    if (status == CUCORE_OK) status = cucorei_work_needs(&work, event);
    if (status == CUCORE_OK && work.capture && cucorei_object_references(&event->object))
        status = cucorei_holdings_add_participant(work.capture, event);
    if (status == CUCORE_OK) status = CUCOREI_CU(EventRecord, (event->handle, work.handle));
    if (status == CUCORE_OK) {
        cucorei_atomic_store(&event->recorded,
                             work.capture ? CUCOREI_RECORDED_IN_CAPTURE : CUCOREI_RECORDED_EAGERLY);
        cucorei_atomic_store_pointer(&event->recorded_on, stream);
        cucorei_atomic_store(&event->recorded_epoch, cucorei_atomic_add(&stream->epoch, 1));
    }
    if (!work.capture) cucorei_notify_success(status, CUCOREI_HAS_RECORDED, stream, event);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_record(cucore_stream *stream, cucore_event *event) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(event, cucorei_event_class);
    return cucorei_event_record(stream, event);
}

/* Notes that a stream has just joined a capture. */
static cucore_status cucorei_stream_take_part(cucore_stream *stream) {
    cucorei_capture_info info;
    CUCOREI_TRY(cucorei_stream_get_capture_info(stream, &info));
    cucorei_holdings *holdings = info.status ? cucorei_holdings_hold_listed(info.id) : NULL;
    cucore_status status =
        holdings ? cucorei_holdings_add_participant(holdings, stream) : CUCORE_OK;
    cucorei_object_drop(holdings);
    return status;
}

/* An eager stream that waits for an event of a capture becomes part of that capture. */
static cucore_status cucorei_stream_join_capture(cucorei_work *work, const cucore_event *event) {
    cucorei_change change;
    CUCOREI_TRY(cucorei_work_enter(work));
    CUCOREI_TRY(cucorei_change_announce_capture(&change, work->stream));
    cucorei_change_close(&change);
    cucore_status status = cucorei_stream_check(work->stream);
    if (status == CUCORE_OK) status = cucorei_fence_before_capture(&change, work->stream);
    if (status == CUCORE_OK) status = CUCOREI_CU(StreamWaitEvent, (work->handle, event->handle, 0));
    if (status == CUCORE_OK) status = cucorei_stream_take_part(work->stream);
    return cucorei_change_end(&change, status);
}

/* Whether an event is known not to have been recorded in a capture. A captured wait must say so to
 * the driver, or it breaks the capture. But if it says so wrongly, the wait is silently lost. So
 * the answer is no where others in this process may have recorded the event since we did. */
static bool cucorei_event_is_outside_captures(const cucore_event *event, uint64_t recorded) {
    if (cucorei_atomic_load(&event->shared)) return recorded != CUCOREI_RECORDED_IN_CAPTURE;
    return recorded == CUCOREI_RECORDED_EAGERLY && !cucorei_atomic_load(&event->exposed);
}

static cucore_status cucorei_stream_wait_event(cucore_stream *stream, cucore_event *event) {
    cucorei_work work;
    uint64_t recorded = cucorei_atomic_load(&event->recorded);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucorei_atomic_store(&stream->waited_for, cucorei_atomic_load(&event->recorded_on));
    cucorei_atomic_store(&stream->waited_epoch, cucorei_atomic_load(&event->recorded_epoch));
    if (recorded == CUCOREI_RECORDED_IN_CAPTURE && !work.capture)
        return cucorei_work_end(&work, cucorei_stream_join_capture(&work, event));
    if (cucorei_atomic_load(&event->exposed)) cucorei_stream_expect_captures(stream);
    bool external = work.capture && cucorei_event_is_outside_captures(event, recorded);
    unsigned flags = external ? (unsigned)CUCOREI_CU_EVENT_WAIT_EXTERNAL : 0u;
    cucore_status status = cucorei_work_needs(&work, event);
    if (status == CUCORE_OK)
        status = CUCOREI_CU(StreamWaitEvent, (work.handle, event->handle, flags));
    if (!work.capture) cucorei_notify_success(status, CUCOREI_WAITS_FOR_EVENT, stream, event);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_wait_event(cucore_stream *stream, cucore_event *event) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(event, cucorei_event_class);
    return cucorei_stream_wait_event(stream, event);
}

/* Makes a stream wait for another when either is being captured. The graph may go on waiting for
 * the event, so it gets a new one, which no later call records again. */
static CUCOREI_COLD cucore_status cucorei_stream_wait_in_capture(cucore_stream *stream,
                                                                 cucore_stream *other) {
    cucore_event *event = NULL;
    CUCOREI_TRY(cucorei_event_create(cucorei_stream_context(other), NULL, &event));
    cucorei_object_keep_private(event);
    cucore_status status = cucorei_event_record(other, event);
    if (status == CUCORE_OK) status = cucorei_stream_wait_event(stream, event);
    cucorei_object_drop(event);
    return status;
}

/* Finds out the mode of a stream, and records the event there only if it is eager. */
static CUCOREI_INLINE cucore_status cucorei_stream_record_if_eager(cucore_stream *stream,
                                                                   cucorei_CUevent event,
                                                                   cucorei_stream_mode *mode) {
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_stream_scope(stream, &scope));
    cucore_status status = cucorei_stream_get_mode(stream, mode);
    if (status == CUCORE_OK && *mode == CUCOREI_EAGER) {
        if (CUCOREI_RARELY(cucorei_stream_enter_call(stream)))
            cucorei_stream_run_errands(stream, false);
        status = CUCOREI_CU(EventRecord, (event, cucorei_stream_handle(stream)));
        if (CUCOREI_RARELY(cucorei_stream_leave_call(stream)))
            cucorei_stream_run_errands(stream, false);
    }
    return cucorei_scope_leave(&scope, status);
}

/* Makes eager work wait for another stream. It does nothing if that turns out not to be eager. */
static CUCOREI_INLINE cucore_status cucorei_stream_wait_eagerly(const cucorei_work *work,
                                                                cucore_stream *other,
                                                                cucorei_stream_mode *mode) {
    unsigned shard = cucorei_thread_shard();
    cucorei_CUevent event = NULL;
    CUCOREI_TRY(cucorei_spare_event_take(other->state, shard, &event));
    cucore_status status = cucorei_stream_record_if_eager(other, event, mode);
    if (status == CUCORE_OK && *mode == CUCOREI_EAGER)
        status = CUCOREI_CU(StreamWaitEvent, (work->handle, event, 0));
    cucorei_spare_event_give_back(other->state, shard, event);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_stream_wait_stream(cucore_stream *stream,
                                                        cucore_stream *other) {
    cucorei_stream_mode mode = CUCOREI_CAPTURING;
    cucorei_work work;
    CUCOREI_TRY(cucorei_stream_check(other));
    if (stream == other) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    cucorei_atomic_store_pointer(&stream->waited_for, other);
    cucorei_atomic_store(&stream->waited_epoch, cucorei_atomic_add(&other->epoch, 1));
    cucore_status status =
        work.capture ? CUCORE_OK : cucorei_stream_wait_eagerly(&work, other, &mode);
    if (status == CUCORE_OK && mode != CUCOREI_EAGER)
        status = cucorei_stream_wait_in_capture(stream, other);
    else
        cucorei_notify_success(status, CUCOREI_WAITS_FOR_STREAM, stream, other);
    return cucorei_work_end(&work, status);
}

CUDA_CORE_API cucore_status cucore_stream_wait_stream(cucore_stream *stream, cucore_stream *other) {
    CUCOREI_ENTER();
    CUCOREI_EXPECT(other, cucorei_stream_class);
    return cucorei_stream_wait_stream(stream, other);
}

/* Checks that an argument is an event which can be waited for or queried. */
static cucore_status cucorei_event_check_eager(const cucore_event *event) {
    CUCOREI_EXPECT(event, cucorei_event_class);
    CUCOREI_TRY(cucorei_driver_need());
    if (cucorei_atomic_load(&event->recorded) != CUCOREI_RECORDED_IN_CAPTURE) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("the event was last recorded in a capture, where it marks no "
                               "point in time; record it on a stream that is not capturing or, to "
                               "time a graph's work, add a CUCORE_NODE_RECORD with .stream");
}

static cucore_status cucorei_event_sync(const cucore_event *event) {
    CUCOREI_TRY(cucorei_event_check_eager(event));
    CUCOREI_ASSERT_NO_LOCKS();
    int mode = cucorei_capture_mode_relax();
    cucore_status status = CUCOREI_CU(EventSynchronize, (event->handle));
    cucorei_capture_mode_restore(mode);
    cucorei_notify_success(status, CUCOREI_HOST_AWAITED, NULL, event);
    cucorei_collect_after_sync(cucorei_no_stream_lanes);
    if (status == CUCORE_OK)
        cucorei_hook_settle_heaps(cucorei_event_state(event),
                                  cucorei_atomic_load_pointer(&event->recorded_on));
    return status;
}

CUDA_CORE_API cucore_status cucore_event_query(cucore_event *event, bool *done) {
    CUCOREI_ENTER_WITH(done);
    CUCOREI_TRY(cucorei_event_check_eager(event));
    int mode = cucorei_capture_mode_relax();
    cucorei_CUresult result = cucorei_cu.EventQuery(event->handle);
    cucorei_capture_mode_restore(mode);
    cucore_status status = cucorei_result_check_query(result, "cuEventQuery", done);
    if (*done) cucorei_notify_success(status, CUCOREI_HOST_HAS_ASKED, NULL, event);
    cucorei_collect_after_query(cucorei_no_stream_lanes);
    return status;
}

CUDA_CORE_API cucore_status cucore_event_sync(cucore_event *event) {
    CUCOREI_ENTER();
    return cucorei_event_sync(event);
}

static cucore_status cucorei_event_sync_timed(const cucore_event *event, const char *name) {
    if (event->untimed) return CUCOREI_INVALID("%s was created without timing", name);
    if (!cucorei_atomic_load(&event->recorded) && !cucorei_atomic_load(&event->exposed))
        return CUCOREI_INVALID("%s was never recorded", name);
    return cucorei_event_sync(event);
}

CUDA_CORE_API cucore_status cucore_event_elapsed(cucore_event *start, cucore_event *end,
                                                 float *milliseconds) {
    CUCOREI_ENTER_WITH(milliseconds);
    CUCOREI_EXPECT(start, cucorei_event_class);
    CUCOREI_EXPECT(end, cucorei_event_class);
    CUCOREI_TRY(cucorei_event_sync_timed(start, "start"));
    CUCOREI_TRY(cucorei_event_sync_timed(end, "end"));
    CUCOREI_RETURN_IN(cucorei_event_state(start)->handle,
                      CUCOREI_CU(EventElapsedTime, (milliseconds, start->handle, end->handle)));
}
