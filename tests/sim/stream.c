/* Streams, the default streams' implicit order, and host functions. */
#include "internal.h"

enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

static struct stream *stream_create(struct context *context) {
    struct stream *stream = new_zeroed(sizeof *stream);
    stream->references = 1;
    stream->context = context;
    stream->id = new_id();
    return stream;
}

static void stream_release(struct stream *stream) {
    if (--stream->references > 0) return;
    op_assign(&stream->tail, NULL);
    free(stream);
}

static void stream_destroy(void *object) {
    struct stream *stream = object;
    capture_leave(stream);
    if (stream->handle) handle_close(stream->handle);
    stream_release(stream);
}

/* A thread of 0 names the legacy stream. */
static struct stream *default_stream(struct context *context, unsigned long long thread) {
    struct stream **link = &context->default_streams;
    while (*link && (*link)->thread != thread) link = &(*link)->next_default;
    if (!*link) {
        *link = stream_create(context);
        (*link)->thread = thread;
        (*link)->legacy = thread == 0;
    }
    return *link;
}

static bool is_default(drv_stream handle) {
    return !handle || handle == DRV_STREAM_LEGACY || handle == DRV_STREAM_PER_THREAD;
}

int stream_find(drv_stream handle, struct stream **stream) {
    if (!is_default(handle)) {
        *stream = handle_find(handle, HANDLE_STREAM);
        return *stream ? DRV_SUCCESS : DRV_ERROR_INVALID_HANDLE;
    }
    TRY(context_require());
    *stream =
        default_stream(context_current(), handle == DRV_STREAM_PER_THREAD ? this_thread.id : 0);
    return DRV_SUCCESS;
}

int stream_find_for_work(drv_stream handle, struct stream **stream) {
    TRY(stream_find(handle, stream));
    if ((*stream)->legacy) return capture_check_legacy_use((*stream)->context);
    return capture_check_intact(*stream);
}

/* Empties the list of streams that are ahead of the legacy stream; op, if given, follows them. */
static void catch_up_legacy(struct context *context, struct op *op) {
    while (context->ahead_of_legacy) {
        struct stream *stream = context->ahead_of_legacy;
        context->ahead_of_legacy = stream->next_ahead_of_legacy;
        stream->is_ahead_of_legacy = false;
        if (op) op_add_dependency(op, stream->tail);
        stream_release(stream);
    }
}

static void follow_legacy(struct stream *stream, struct op *op) {
    struct context *context = stream->context;
    op_add_dependency(op, default_stream(context, 0)->tail);
    if (stream->is_ahead_of_legacy) return;
    stream->is_ahead_of_legacy = true;
    stream->references++;
    stream->next_ahead_of_legacy = context->ahead_of_legacy;
    context->ahead_of_legacy = stream;
}

struct op *stream_append(struct stream *stream, struct work *work, struct op *also_after) {
    *(work && work->frees_memory ? &stream->has_had_frees : &stream->has_had_other_work) = true;
    struct op *op = op_create(stream->context, work);
    op_add_dependency(op, stream->tail);
    op_add_dependency(op, also_after);
    if (stream->legacy) {
        catch_up_legacy(stream->context, op);
    } else if (!(stream->flags & DRV_STREAM_NON_BLOCKING)) {
        follow_legacy(stream, op);
    }
    op_assign(&stream->tail, op);
    op_submit(op);
    return stream->tail;
}

void stream_submit(struct stream *stream, struct work *work) {
    if (stream->capture) {
        capture_add(stream, work, NULL, false);
    } else {
        stream_append(stream, work, NULL);
    }
}

size_t streams_destroy_all(struct context *context) {
    catch_up_legacy(context, NULL);
    while (context->default_streams) {
        struct stream *stream = context->default_streams;
        context->default_streams = stream->next_default;
        stream_destroy(stream);
    }
    return handles_destroy_owned(context, HANDLE_STREAM, stream_destroy);
}

int sim_cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = LEAST_PRIORITY;
    if (greatest) *greatest = GREATEST_PRIORITY;
    return DRV_SUCCESS;
}

int sim_cuStreamCreateWithPriority(drv_stream *handle, unsigned flags, int priority) {
    congestion_pass_all();
    if (flags > DRV_STREAM_NON_BLOCKING) return DRV_ERROR_INVALID_VALUE;
    if (priority > LEAST_PRIORITY) priority = LEAST_PRIORITY;
    if (priority < GREATEST_PRIORITY) priority = GREATEST_PRIORITY;
    struct stream *stream = stream_create(context_current());
    stream->flags = flags;
    stream->priority = priority;
    *handle = stream->handle = handle_open(HANDLE_STREAM, stream, stream->context);
    return DRV_SUCCESS;
}

int sim_cuStreamCreate(drv_stream *handle, unsigned flags) {
    return sim_cuStreamCreateWithPriority(handle, flags, 0);
}

int sim_cuStreamDestroy_v2(drv_stream handle) {
    congestion_pass_all();
    struct stream *stream = handle_find(handle, HANDLE_STREAM);
    if (!stream) return DRV_ERROR_INVALID_HANDLE;
    stream_destroy(stream);
    return DRV_SUCCESS;
}

static int find_context(drv_stream handle, const struct context **context) {
    struct stream *stream;
    /* A fair question, so no violation. */
    if (is_default(handle) && !context_current()) return DRV_ERROR_INVALID_CONTEXT;
    TRY(stream_find(handle, &stream));
    *context = stream->context;
    return DRV_SUCCESS;
}

/* From 12.5 to 12.9, cuda.h sends the streams of cuGreenCtxStreamCreate to the second form. Any
 * stream that was created in a green context stands for one of those here. */
int sim_cuStreamGetCtx(drv_stream handle, drv_context *context) {
    const struct context *found;
    TRY(find_context(handle, &found));
    bool refuses_green = process.driver_version >= 12050 && process.driver_version < 13000;
    if (refuses_green && found->green && !is_default(handle)) return DRV_ERROR_NOT_SUPPORTED;
    *context = found->handle;
    return DRV_SUCCESS;
}

int sim_cuStreamGetCtx_v2(drv_stream handle, drv_context *context, drv_green *green) {
    const struct context *found;
    TRY(find_context(handle, &found));
    if (context) *context = context_family(found)->handle;
    if (green) *green = found->green ? green_handle(found->green) : NULL;
    return DRV_SUCCESS;
}

int sim_cuStreamGetId(drv_stream handle, unsigned long long *id) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(capture_refuse(stream));
    *id = stream->id;
    return DRV_SUCCESS;
}

int sim_cuStreamGetFlags(drv_stream handle, unsigned *flags) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(capture_refuse(stream));
    *flags = stream->flags;
    return DRV_SUCCESS;
}

int sim_cuStreamGetPriority(drv_stream handle, int *priority) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    *priority = stream->priority;
    return DRV_SUCCESS;
}

static bool is_busy(const struct stream *stream) {
    const struct stream *other = stream->legacy ? stream->context->ahead_of_legacy : NULL;
    while (other && !op_is_pending(other->tail)) other = other->next_ahead_of_legacy;
    return other || op_is_pending(stream->tail);
}

int sim_cuStreamQuery(drv_stream handle) {
    congestion_pass_stream(handle);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    TRY(capture_refuse(stream));
    return is_busy(stream) ? DRV_ERROR_NOT_READY : DRV_SUCCESS;
}

int sim_cuStreamSynchronize(drv_stream handle) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    TRY(capture_refuse(stream));
    /* Frees alone take the GPU no time. */
    if (!stream->has_had_frees || stream->has_had_other_work || stream->legacy)
        note_wait("the call");
    TRY(op_wait(stream->legacy ? stream_append(stream, NULL, NULL) : stream->tail));
    pools_trim_to_threshold();
    return DRV_SUCCESS;
}

struct host_call {
    struct work work;
    drv_host_function function;
    void *argument;
};

static void run_host_call(struct work *work) {
    struct host_call *call = (struct host_call *)work;
    callback_run_on_driver_thread(call->function, call->argument);
}

int sim_cuLaunchHostFunc(drv_stream handle, drv_host_function function, void *argument) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (!function) return DRV_ERROR_INVALID_VALUE;
    stream->context->has_callback_thread = true;
    struct host_call *call = work_create(sizeof *call, "a host function", run_host_call);
    call->function = function;
    call->argument = argument;
    stream_submit(stream, &call->work);
    return DRV_SUCCESS;
}
