#include "timing.h"

/* ---- CUPTI's records of kernels and copies ----
 *
 * CUPTI fills buffers with a record for each kernel, copy and fill in the process, and hands them
 * over on a thread of its own, or in a flush. A record has no labels, only the number of the driver
 * call that queued the work. CUPTI also calls back on the thread that makes such a call. So a deed
 * collects the numbers of its calls, and leaves its words under those.
 *
 * A process can have only one user of CUPTI, and subscribing to the callbacks is how they agree. */

enum {
    CUCOREI_ACTIVITY_BUFFER_SIZE = 128 << 10,
    CUCOREI_WORDS_KEPT = 1 << 14, /* Those of so many deeds are kept until their records come. */
    CUCOREI_CALLS_KEPT = 1 << 18,
    CUCOREI_MOST_BRANCHES = 16
};

typedef struct cucorei_kept_deed {
    cucorei_timing words;
    /* For the launch of a graph, these are the driver's streams that its records have had. */
    uint32_t branches[CUCOREI_MOST_BRANCHES];
    unsigned branch_count;
} cucorei_kept_deed;

/* Two rings: of the words of deeds, and of the deed that made each call. */
typedef struct cucorei_kept_words {
    uint32_t deeds; /* It numbers them, from 1. */
    struct {
        uint32_t call, deed;
    } calls[CUCOREI_CALLS_KEPT];
    cucorei_kept_deed latest[CUCOREI_WORDS_KEPT];
} cucorei_kept_words;

static struct {
    /* The first two are under the lock of tracing, and the rest under that of recordings. */
    size_t users;
    void *subscriber;
    uint64_t clock_offset; /* Adding this turns CUPTI's time into ours. */
    cucorei_kept_words *kept;
} cucorei_activity;

static const unsigned cucorei_activity_kinds[] = {
    CUCOREI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUCOREI_CUPTI_ACTIVITY_KIND_MEMCPY,
    CUCOREI_CUPTI_ACTIVITY_KIND_MEMCPY2, CUCOREI_CUPTI_ACTIVITY_KIND_MEMSET};

static void cucorei_activity_on_call(void *user, unsigned domain, uint32_t id, const void *data) {
    const cucorei_CUpti_CallbackData *call = (const cucorei_CUpti_CallbackData *)data;
    cucorei_traced_deed *deed = (cucorei_traced_deed *)cucorei_me.traced_deed;
    (void)user;
    (void)id;
    if (!deed || domain != CUCOREI_CUPTI_CB_DOMAIN_DRIVER_API) return;
    if (call->callbackSite == CUCOREI_CUPTI_API_ENTER &&
        deed->call_count < CUCOREI_COUNT(deed->calls))
        deed->calls[deed->call_count++] = call->correlationId;
}

CUCOREI_SHARED uint64_t cucorei_activity_get_stream_id(const cucore_stream *stream) {
    uint32_t id = 0;
    (void)cucorei_cupti.GetStreamIdEx(stream->state->handle, cucorei_stream_handle(stream), 0, &id);
    return id;
}

CUCOREI_SHARED void cucorei_activity_note_deed(const cucorei_traced_deed *deed) {
    cucorei_recordings_lock();
    cucorei_kept_words *kept = cucorei_activity.kept;
    if (kept) {
        cucorei_kept_deed *entry = &kept->latest[++kept->deeds % CUCOREI_WORDS_KEPT];
        entry->words = deed->words;
        entry->branch_count = 0;
    }
    for (size_t i = 0; kept && i < deed->call_count; i++) {
        kept->calls[deed->calls[i] % CUCOREI_CALLS_KEPT].call = deed->calls[i];
        kept->calls[deed->calls[i] % CUCOREI_CALLS_KEPT].deed = kept->deeds;
    }
    cucorei_recordings_unlock();
}

/* Gives the deed that made a call, or NULL if none did or it has been overwritten. */
static cucorei_kept_deed *cucorei_activity_find_deed(uint32_t call) {
    cucorei_kept_words *kept = cucorei_activity.kept;
    if (!kept || !call || kept->calls[call % CUCOREI_CALLS_KEPT].call != call) return NULL;
    uint32_t deed = kept->calls[call % CUCOREI_CALLS_KEPT].deed;
    return kept->deeds - deed < CUCOREI_WORDS_KEPT ? &kept->latest[deed % CUCOREI_WORDS_KEPT]
                                                   : NULL;
}

/* The branches of a graph run on streams of the driver's own, which are new for each graph. So that
 * a timeline does not fill with those, each launch numbers them from 1. This gives 0 for the stream
 * of the deed itself, and for one that gets no number. */
static unsigned cucorei_deed_number_branch(cucorei_kept_deed *deed, uint32_t stream) {
    if (deed->words.kind != CUCOREI_SPAN_GRAPH || deed->words.stream_id == stream) return 0;
    for (unsigned i = 0; i < deed->branch_count; i++)
        if (deed->branches[i] == stream) return i + 1;
    if (deed->branch_count == CUCOREI_MOST_BRANCHES) return 0;
    deed->branches[deed->branch_count++] = stream;
    return deed->branch_count;
}

/* What every kind of record has. */
typedef struct cucorei_activity_record {
    uint32_t context, stream, call;
    uint64_t start, end;
} cucorei_activity_record;

static void cucorei_activity_count_lost(const cucorei_timer *timer, size_t count) {
    for (size_t i = 0; i < CUCOREI_OWNERS; i++)
        if (timer->recordings[i] && !timer->recordings[i]->zones_only)
            timer->recordings[i]->lost += count;
}

static void cucorei_activity_report(cucorei_activity_record record, cucorei_report *report) {
    cucorei_kept_deed *deed = cucorei_activity_find_deed(record.call);
    const cucorei_timing *words = deed ? &deed->words : NULL;
    const cucorei_timer *timer = cucorei_profiling.timers;
    while (timer && (timer->cupti_id != record.context ||
                     cucorei_atomic_load(&timer->wants) != CUCOREI_WANTS_CUPTI))
        timer = timer->next;
    if (!timer) return;
    /* The last flush also gives the records of work that has not finished. */
    if (!record.start || record.end < record.start) {
        cucorei_activity_count_lost(timer, 1);
        return;
    }
    report->label = words ? words->label.text : "";
    report->branch = deed ? cucorei_deed_number_branch(deed, record.stream) : 0;
    report->stream_id = report->branch ? words->stream_id : record.stream;
    bool is_on_own_stream = words && words->stream_id == report->stream_id;
    report->stream_label = is_on_own_stream ? words->stream_label.text : "";
    if (words && words->kind == CUCOREI_SPAN_KERNEL) report->name = words->name.text;
    if (report->kind == CUCOREI_SPAN_KERNEL) {
        report->lacks_bytes = !words || words->kind == CUCOREI_SPAN_GRAPH;
        if (!report->lacks_bytes) report->bytes = words->bytes;
    }
    report->start = record.start + cucorei_activity.clock_offset;
    report->duration = record.end - record.start;
    cucorei_timer_report(timer, report);
}

static void cucorei_activity_read_kernel(const cucorei_CUpti_ActivityKernel *kernel) {
    cucorei_activity_record record = {kernel->contextId, kernel->streamId, kernel->correlationId,
                                      kernel->start, kernel->end};
    cucorei_report report;
    char name[192] = "";
    memset(&report, 0, sizeof report);
    report.kind = CUCOREI_SPAN_KERNEL;
    report.symbol = kernel->name ? kernel->name : "(unnamed)";
    report.name = name;
    cucorei_message_append_kernel(name, sizeof name, report.symbol);
    cucorei_activity_report(record, &report);
}

static const char *cucorei_activity_name_copy(const cucorei_CUpti_ActivityMemcpy *copy) {
    if (copy->kind == CUCOREI_CUPTI_ACTIVITY_KIND_MEMSET) return "fill";
    switch (copy->copyKind) {
    case CUCOREI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUCOREI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOA: return "copy to device";
    case CUCOREI_CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUCOREI_CUPTI_ACTIVITY_MEMCPY_KIND_ATOH: return "copy to host";
    case CUCOREI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOH: return "copy on host";
    default: return "copy on device";
    }
}

static void cucorei_activity_read_copy(const cucorei_CUpti_ActivityMemcpy *copy) {
    cucorei_activity_record record = {copy->contextId, copy->streamId, copy->correlationId,
                                      copy->start, copy->end};
    cucorei_report report;
    if (copy->kind == CUCOREI_CUPTI_ACTIVITY_KIND_MEMCPY2) record.call = copy->peerCorrelationId;
    memset(&report, 0, sizeof report);
    report.kind = CUCOREI_SPAN_COPY;
    report.name = cucorei_activity_name_copy(copy);
    report.bytes = (size_t)copy->bytes;
    cucorei_activity_report(record, &report);
}

/* CUPTI asks from inside driver calls, under whichever locks, where the program's allocator must
 * not run. */
static void cucorei_activity_on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = (uint8_t *)malloc(CUCOREI_ACTIVITY_BUFFER_SIZE);
    *size = *buffer ? CUCOREI_ACTIVITY_BUFFER_SIZE : 0;
    *most_records = 0;
}

static void cucorei_activity_on_completion(cucorei_CUcontext context, uint32_t stream,
                                           uint8_t *buffer, size_t size, size_t filled) {
    size_t dropped = 0;
    cucorei_hush hush;
    (void)size;
    /* In a forked child, or once the process has ended its profile, the lock may never be free. */
    if (cucorei_driver_is_gone()) return;
    (void)cucorei_cupti.ActivityGetNumDroppedRecords(context, stream, &dropped);
    cucorei_hush_begin(&hush);
    for (void *record = NULL; filled;) {
        int result = cucorei_cupti.ActivityGetNextRecord(buffer, filled, &record);
        /* Any other failure is an incomplete record, past which nothing can be read. */
        if (result && result != CUCOREI_CUPTI_ERROR_MAX_LIMIT_REACHED) dropped++;
        if (result) break;
        uint32_t kind = *(const uint32_t *)record;
        cucorei_recordings_lock();
        if (kind == CUCOREI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            cucorei_activity_read_kernel((const cucorei_CUpti_ActivityKernel *)record);
        else if (kind == CUCOREI_CUPTI_ACTIVITY_KIND_MEMCPY ||
                 kind == CUCOREI_CUPTI_ACTIVITY_KIND_MEMCPY2 ||
                 kind == CUCOREI_CUPTI_ACTIVITY_KIND_MEMSET)
            cucorei_activity_read_copy((const cucorei_CUpti_ActivityMemcpy *)record);
        cucorei_recordings_unlock();
    }
    cucorei_recordings_lock();
    for (const cucorei_timer *timer = cucorei_profiling.timers; timer; timer = timer->next)
        cucorei_activity_count_lost(timer, dropped);
    cucorei_recordings_unlock();
    cucorei_hush_end(&hush);
    free(buffer);
}

/* Asks to hear of the calls that queue work. Their numbers differ between versions. */
static void cucorei_activity_listen(void) {
    enum { MOST_CALLS = 2048 };
    static const char *const starts[] = {"cuLaunchKernel", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
    for (uint32_t id = 1; id < MOST_CALLS; id++) {
        const char *name = NULL;
        if (cucorei_cupti.GetCallbackName(CUCOREI_CUPTI_CB_DOMAIN_DRIVER_API, id, &name) || !name)
            continue;
        for (size_t i = 0; i < CUCOREI_COUNT(starts); i++)
            if (strncmp(name, starts[i], strlen(starts[i])) == 0)
                (void)cucorei_cupti.EnableCallback(1, cucorei_activity.subscriber,
                                                   CUCOREI_CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
}

static void cucorei_activity_set_kept(cucorei_kept_words *kept, uint64_t clock_offset) {
    cucorei_recordings_lock();
    cucorei_kept_words *former = cucorei_activity.kept;
    cucorei_activity.kept = kept;
    cucorei_activity.clock_offset = clock_offset;
    cucorei_recordings_unlock();
    cucorei_alloc_free(former);
}

static void cucorei_activity_leave(void) {
    for (size_t i = 0; i < CUCOREI_COUNT(cucorei_activity_kinds); i++)
        (void)cucorei_cupti.ActivityDisable(cucorei_activity_kinds[i]);
    (void)cucorei_cupti.ActivityFlushAll(CUCOREI_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    (void)cucorei_cupti.Unsubscribe(cucorei_activity.subscriber);
    cucorei_activity_set_kept(NULL, 0);
}

static const char *cucorei_activity_join(void) {
    const char *is_taken = "another tool has CUPTI",
               *fails = "CUPTI does not work with this driver";
    uint64_t now = 0;
    /* A tool that is injected need not have subscribed. */
    if (cucorei_environment_get("CUDA_INJECTION64_PATH")) return is_taken;
    if (!cucorei_cupti_load()) return "CUPTI was not found";
    int result =
        cucorei_cupti.Subscribe(&cucorei_activity.subscriber, cucorei_activity_on_call, NULL);
    if (result)
        return result == CUCOREI_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ? is_taken : fails;
    cucorei_activity_listen();
    result = cucorei_cupti.ActivityRegisterCallbacks(cucorei_activity_on_request,
                                                     cucorei_activity_on_completion);
    for (size_t i = 0; !result && i < CUCOREI_COUNT(cucorei_activity_kinds); i++)
        result = cucorei_cupti.ActivityEnable(cucorei_activity_kinds[i]);
    cucorei_kept_words *kept = (cucorei_kept_words *)cucorei_alloc_zeroed(sizeof *kept);
    if (!result) result = cucorei_cupti.GetTimestamp(&now);
    cucorei_activity_set_kept(kept, cucorei_os_fine_time() - now);
    if (result) cucorei_activity_leave();
    return result ? fails : NULL;
}

CUCOREI_SHARED const char *cucorei_activity_start(cucorei_timer *timer) {
    uint32_t id = 0;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_TRACING);
    const char *problem = cucorei_activity.users ? NULL : cucorei_activity_join();
    if (problem) return problem;
    cucorei_activity.users++;
    if (cucorei_cupti.GetContextId(timer->state->handle, &id)) {
        cucorei_activity_stop();
        return "CUPTI does not know the context";
    }
    /* The records of earlier work are not for the new user. */
    cucorei_activity_flush();
    cucorei_recordings_lock();
    timer->cupti_id = id;
    cucorei_recordings_unlock();
    return NULL;
}

CUCOREI_SHARED void cucorei_activity_stop(void) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_TRACING);
    if (--cucorei_activity.users)
        cucorei_activity_flush();
    else
        cucorei_activity_leave();
}

CUCOREI_SHARED void cucorei_activity_flush(void) {
    int mode = cucorei_capture_mode_relax();
    (void)cucorei_cupti.ActivityFlushAll(0);
    cucorei_capture_mode_restore(mode);
}
