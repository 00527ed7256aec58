/* Events: each names a marker in a stream, or a point in a capture. */
#include "internal.h"

struct event {
    size_t references;
    drv_event handle; /* NULL once destroyed; graphs may still name it */
    struct context *context;
    unsigned flags;
    bool shared, imported;
    struct op *marker;
    struct capture_point *captured;
    size_t polls;
    /* The latest thread to query it since it was recorded, or 0, and that thread's news then. */
    unsigned long long poller, news_of_poller;
};

static void forget_record(struct event *event) {
    op_assign(&event->marker, NULL);
    capture_point_free(event->captured);
    event->captured = NULL;
    event->poller = 0;
}

void event_retain(struct event *event) {
    event->references++;
}

void event_release(struct event *event) {
    if (--event->references == 0) free(event);
}

static void event_destroy(void *object) {
    struct event *event = object;
    forget_record(event);
    handle_close(event->handle);
    event->handle = NULL;
    event_release(event);
}

size_t events_destroy_all(struct context *context) {
    return handles_destroy_owned(context, HANDLE_EVENT, event_destroy);
}

static void record(struct event *event, struct stream *stream) {
    forget_record(event);
    if (stream->capture) {
        event->captured = capture_point_copy(stream->capture);
    } else {
        op_assign(&event->marker, stream_append(stream, NULL, NULL));
    }
}

void event_replay(struct event *event, struct stream *stream, bool is_record) {
    if (!event->handle) {
        violation(0, "the graph names a destroyed event");
    } else if (is_record) {
        record(event, stream);
    } else {
        stream_append(stream, NULL, event->marker);
    }
}

int sim_cuEventCreate(drv_event *handle, unsigned flags) {
    congestion_pass_all();
    bool timed_ipc = (flags & DRV_EVENT_INTERPROCESS) && !(flags & DRV_EVENT_DISABLE_TIMING);
    if (flags > 7 || timed_ipc) return DRV_ERROR_INVALID_VALUE;
    if (flags & DRV_EVENT_INTERPROCESS)
        TRY(support_require(context_current()->device, DRV_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED));
    struct event *event = new_zeroed(sizeof *event);
    event->references = 1;
    event->context = context_current();
    event->flags = flags;
    *handle = event->handle = handle_open(HANDLE_EVENT, event, event->context);
    return DRV_SUCCESS;
}

unsigned event_flags_of(drv_event handle) {
    const struct event *event = handle_find(handle, HANDLE_EVENT);
    return event ? event->flags : 0;
}

int sim_cuEventDestroy_v2(drv_event handle) {
    congestion_pass_all();
    struct event *event = handle_find(handle, HANDLE_EVENT);
    if (!event) return DRV_ERROR_INVALID_HANDLE;
    event_destroy(event);
    return DRV_SUCCESS;
}

int sim_cuEventRecordWithFlags(drv_event handle, drv_stream on, unsigned flags) {
    congestion_pass_stream(on);
    struct stream *stream;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    if (!event) return DRV_ERROR_INVALID_HANDLE;
    TRY(stream_find_for_work(on, &stream));
    if (context_family(event->context) != context_family(stream->context))
        return violation(DRV_ERROR_INVALID_HANDLE, "the event belongs to another context");
    if (flags > DRV_EVENT_RECORD_EXTERNAL) return DRV_ERROR_INVALID_VALUE;
    if (flags && !stream->capture) return DRV_ERROR_ILLEGAL_STATE;
    if (flags) {
        capture_add(stream, NULL, event, true);
    } else {
        record(event, stream);
    }
    return event->shared ? op_wait(event->marker) : DRV_SUCCESS;
}

/* Another process cannot make this one's work run. So a shared event is complete as soon as it is
 * recorded, and the two have nothing left to tell each other. */
int event_share(drv_event handle) {
    struct event *event = handle_find(handle, HANDLE_EVENT);
    if (!event || event->imported || !(event->flags & DRV_EVENT_INTERPROCESS))
        return DRV_ERROR_INVALID_HANDLE;
    event->shared = true;
    return op_wait(event->marker);
}

void event_open_imported(drv_event *handle) {
    sim_cuEventCreate(handle, DRV_EVENT_INTERPROCESS | DRV_EVENT_DISABLE_TIMING);
    struct event *event = handle_find(*handle, HANDLE_EVENT);
    event->shared = event->imported = true;
}

int sim_cuEventRecord(drv_event handle, drv_stream on) {
    return sim_cuEventRecordWithFlags(handle, on, 0);
}

int sim_cuStreamWaitEvent(drv_stream on, drv_event handle, unsigned flags) {
    congestion_pass_stream(on);
    struct stream *stream;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    if (!event) return DRV_ERROR_INVALID_HANDLE;
    TRY(stream_find_for_work(on, &stream));
    if (flags > DRV_EVENT_WAIT_EXTERNAL) return DRV_ERROR_INVALID_VALUE;
    if (flags && !stream->capture) return DRV_ERROR_ILLEGAL_STATE;
    if (flags) {
        capture_add(stream, NULL, event, false);
        return DRV_SUCCESS;
    }
    if (event->captured) return capture_wait(stream, event->captured);
    if (!event->marker) return DRV_SUCCESS;
    if (stream->capture) return capture_wait_outside(stream);
    stream_append(stream, NULL, event->marker);
    return DRV_SUCCESS;
}

static int find_for_host(drv_event handle, struct event **event) {
    *event = handle_find(handle, HANDLE_EVENT);
    if (!*event) return DRV_ERROR_INVALID_HANDLE;
    return (*event)->captured ? capture_refuse_event((*event)->captured) : DRV_SUCCESS;
}

/* A thread that only queries the same events is waiting for them, so work must run. */
static bool is_waited_for_by_polling(struct event *event) {
    if (!event->poller) this_thread.news++;
    if (event->poller == this_thread.id && event->news_of_poller != this_thread.news)
        event->polls = 0;
    event->poller = this_thread.id;
    event->news_of_poller = this_thread.news;
    return ++event->polls % (process.runs_when_polled ? 20 : 1000) == 0;
}

int sim_cuEventQuery(drv_event handle) {
    struct event *event;
    TRY(find_for_host(handle, &event));
    if (op_is_pending(event->marker) && is_waited_for_by_polling(event)) {
        queue_run_unblocked();
        TRY(find_for_host(handle, &event));
    }
    return op_is_pending(event->marker) ? DRV_ERROR_NOT_READY : DRV_SUCCESS;
}

int sim_cuEventSynchronize(drv_event handle) {
    struct event *event;
    TRY(find_for_host(handle, &event));
    TRY(op_wait(event->marker));
    pools_trim_to_threshold();
    return DRV_SUCCESS;
}

static bool has_time(const struct event *event) {
    return event->marker && !(event->flags & DRV_EVENT_DISABLE_TIMING);
}

int sim_cuEventElapsedTime(float *milliseconds, drv_event start, drv_event end) {
    struct event *first, *last;
    TRY(find_for_host(start, &first));
    TRY(find_for_host(end, &last));
    if (!has_time(first) || !has_time(last) || first->context != last->context)
        return DRV_ERROR_INVALID_HANDLE;
    if (!first->marker->done || !last->marker->done) return DRV_ERROR_NOT_READY;
    *milliseconds = (float)(1e3 * (last->marker->done_at - first->marker->done_at));
    return DRV_SUCCESS;
}

/* It counts as a query, so that work which is only ever asked about in this way gets done. */
int sim_cuEventElapsedTime_v2(float *milliseconds, drv_event start, drv_event end) {
    TRY(sim_cuEventQuery(end));
    return sim_cuEventElapsedTime(milliseconds, start, end);
}
