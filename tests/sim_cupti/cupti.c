/* A test double for CUPTI's callbacks and activity records. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "controls.h"
#include "records.h"

enum { INVALID_PARAMETER = 1, INVALID_CONTEXT = 3, INVALID_OPERATION = 7, MAX_LIMIT_REACHED = 12 };
enum { MULTIPLE_SUBSCRIBERS = 39, UNKNOWN = 999 };
enum { DRIVER_DOMAIN = 1, ON_ENTRY = 0, ON_EXIT = 1, FORCED = 1 };
enum { CALLBACK_IDS = 807, KINDS = 64, MOST_CONTEXTS = 64, UNSET = 0xEE };

typedef void (*callback_function)(void *, unsigned, uint32_t, const void *);
typedef void (*request_function)(uint8_t **, size_t *, size_t *);
typedef void (*completion_function)(void *, uint32_t, uint8_t *, size_t, size_t);

typedef struct traced_work {
    sim_cupti_work work;
    uint32_t context, call;
    uint64_t start;
    bool is_held;
} traced_work;

/* The client's memory gets its records when it is handed over. */
typedef struct buffer {
    struct buffer *next;
    uint8_t *memory;
    size_t size, filled, count;
    traced_work works[];
} buffer;

static const char *const call_names[CALLBACK_IDS] = {
    [126] = "cuStreamSynchronize", [216] = "cuMemsetD8Async",   [306] = "cuMemcpyAsync",
    [307] = "cuLaunchKernel",      [319] = "cuMemcpyPeerAsync", [514] = "cuGraphLaunch",
    [652] = "cuLaunchKernelEx"};

/* The first is held while buffers are handed over, so that a flush waits for that. */
static pthread_mutex_t handing_over = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    callback_function callback;
    void *user;
    bool listens[CALLBACK_IDS], records[KINDS], holds_work;
    request_function request;
    completion_function complete;
    buffer *oldest, *newest;
    const void *contexts[MOST_CONTEXTS];
    uint32_t calls;
    size_t to_drop, dropped;
} state;

extern sim_cupti_controls simulated_cupti_controls;

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "simulated CUPTI: %s\n", what);
    abort();
}

static bool must_fail(const char *function) {
    const char *failing = simulated_cupti_controls.failing;
    return failing && strcmp(failing, function) == 0;
}

#define ENTER()                              \
    if (must_fail(__func__)) return UNKNOWN; \
    pthread_mutex_lock(&lock)

static int leave(int result) {
    pthread_mutex_unlock(&lock);
    return result;
}

/* As in CUPTI, this is not the clock that counts from the machine's start. */
static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec + (UINT64_C(3) << 59);
}

static uint32_t id_of_context(const void *context) {
    uint32_t i = 0;
    while (i < MOST_CONTEXTS && state.contexts[i] && state.contexts[i] != context) i++;
    require(i < MOST_CONTEXTS, "there are too many contexts");
    state.contexts[i] = context;
    return i + 1;
}

/* ---- Records ---- */

static size_t record_size(unsigned kind) {
    if (kind == WORK_KERNEL) return sizeof(sim_kernel_record);
    return kind == WORK_PEER_COPY ? sizeof(sim_peer_record) : sizeof(sim_copy_record);
}

#define SET_COMMON_FIELDS(record, traced)                                                  \
    do {                                                                                   \
        (record)->kind = (traced)->work.kind;                                              \
        (record)->start = (traced)->is_held ? 0 : (traced)->start;                         \
        (record)->end = (traced)->is_held ? 0 : (traced)->start + (traced)->work.duration; \
        (record)->deviceId = 0;                                                            \
        (record)->contextId = (traced)->context;                                           \
        (record)->streamId = (traced)->work.stream;                                        \
        (record)->correlationId = (traced)->call;                                          \
    } while (0)

static void write_record(void *place, const traced_work *traced) {
    const sim_cupti_work *work = &traced->work;
    sim_kernel_record *kernel = place;
    sim_copy_record *copy = place;
    sim_peer_record *peer = place;
    memset(place, UNSET, record_size(work->kind));
    if (work->kind == WORK_KERNEL) {
        SET_COMMON_FIELDS(kernel, traced);
        kernel->name = work->symbol;
    } else if (work->kind == WORK_PEER_COPY) {
        SET_COMMON_FIELDS(peer, traced);
        peer->copyKind = PTOP;
        peer->bytes = work->bytes;
    } else {
        SET_COMMON_FIELDS(copy, traced);
        copy->copyKind = work->direction;
        copy->bytes = work->bytes;
    }
}

/* Gives NULL if the client declines. */
static buffer *buffer_with_room(size_t room) {
    uint8_t *memory = NULL;
    size_t size = 0, most_records = 1;
    if (state.newest && state.newest->filled + room <= state.newest->size) return state.newest;
    state.request(&memory, &size, &most_records);
    if (!memory) return NULL;
    require((uintptr_t)memory % 8 == 0, "a buffer is not aligned");
    require(size >= room && !most_records, "a buffer is too small, or limits its records");
    buffer *fresh = calloc(1, sizeof *fresh + size / sizeof(sim_copy_record) * sizeof(traced_work));
    require(fresh != NULL, "out of memory");
    fresh->memory = memory;
    fresh->size = size;
    *(state.newest ? &state.newest->next : &state.oldest) = fresh;
    return state.newest = fresh;
}

static void add_record(const sim_cupti_work *work, uint32_t call, uint64_t time) {
    if (!state.records[work->kind]) return;
    buffer *target = state.to_drop ? NULL : buffer_with_room(record_size(work->kind));
    if (state.to_drop) state.to_drop--;
    if (!target) {
        state.dropped++;
        return;
    }
    target->filled += record_size(work->kind);
    target->works[target->count++] = (traced_work){*work, id_of_context(work->context), call,
                                                   time + work->delay, state.holds_work};
}

static bool is_complete(const buffer *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->works[i].is_held) return false;
    return true;
}

typedef enum choice { FULL_BUFFERS, COMPLETE_BUFFERS, ALL_BUFFERS } choice;

static buffer *take_buffer(choice which) {
    buffer *before = NULL, *found = state.oldest;
    for (; found && which != ALL_BUFFERS && !is_complete(found); found = found->next)
        before = found;
    if (!found || (which == FULL_BUFFERS && !found->next)) return NULL;
    *(before ? &before->next : &state.oldest) = found->next;
    if (found == state.newest) state.newest = before;
    return found;
}

static void hand_over_buffers(choice which) {
    pthread_mutex_lock(&handing_over);
    for (;;) {
        pthread_mutex_lock(&lock);
        buffer *taken = take_buffer(which);
        completion_function complete = state.complete;
        pthread_mutex_unlock(&lock);
        if (!taken) break;
        for (size_t i = 0, at = 0; i < taken->count; at += record_size(taken->works[i++].work.kind))
            write_record(taken->memory + at, &taken->works[i]);
        complete(NULL, 0, taken->memory, taken->size, taken->filled);
        free(taken);
    }
    pthread_mutex_unlock(&handing_over);
}

/* ---- The entry points ---- */

int cuptiSubscribe(void **subscriber, callback_function callback, void *user) {
    ENTER();
    if (!subscriber) return leave(INVALID_PARAMETER);
    if (state.callback || simulated_cupti_controls.has_other_subscriber)
        return leave(MULTIPLE_SUBSCRIBERS);
    state.callback = callback;
    state.user = user;
    *subscriber = &state;
    return leave(0);
}

int cuptiUnsubscribe(void *subscriber) {
    ENTER();
    require(subscriber == &state && state.callback, "cuptiUnsubscribe has no subscriber");
    state.callback = NULL;
    memset(state.listens, 0, sizeof state.listens);
    return leave(0);
}

int cuptiGetCallbackName(unsigned domain, uint32_t id, const char **name) {
    *name = domain == DRIVER_DOMAIN && id < CALLBACK_IDS ? call_names[id] : NULL;
    return *name ? 0 : INVALID_PARAMETER;
}

int cuptiEnableCallback(uint32_t enable, void *subscriber, unsigned domain, uint32_t id) {
    ENTER();
    require(subscriber == &state && state.callback, "cuptiEnableCallback has no subscriber");
    if (domain != DRIVER_DOMAIN || id >= CALLBACK_IDS) return leave(INVALID_PARAMETER);
    state.listens[id] = enable != 0;
    return leave(0);
}

int cuptiGetTimestamp(uint64_t *time) {
    ENTER();
    *time = now();
    return leave(0);
}

int cuptiGetContextId(const void *context, uint32_t *id) {
    ENTER();
    if (!context) return leave(INVALID_CONTEXT);
    *id = id_of_context(context);
    return leave(0);
}

int cuptiGetStreamIdEx(const void *context, const void *stream, uint8_t per_thread, uint32_t *id) {
    ENTER();
    if (!context || per_thread) return leave(INVALID_PARAMETER);
    *id = sim_cupti_stream_id(stream);
    return leave(0);
}

/* These would take the records from whoever has subscribed. */
static void require_subscription(void) {
    require(state.callback != NULL, "records are being set up with no subscription");
}

int cuptiActivityRegisterCallbacks(request_function request, completion_function complete) {
    ENTER();
    require_subscription();
    if (!request || !complete) return leave(INVALID_PARAMETER);
    state.request = request;
    state.complete = complete;
    return leave(0);
}

int cuptiActivityEnable(unsigned kind) {
    ENTER();
    require_subscription();
    require(kind < KINDS && state.request, "cuptiActivityEnable has no kind, or no callbacks");
    state.records[kind] = true;
    return leave(0);
}

int cuptiActivityDisable(unsigned kind) {
    ENTER();
    require_subscription();
    require(kind < KINDS, "cuptiActivityDisable has no kind");
    state.records[kind] = false;
    return leave(0);
}

int cuptiActivityFlushAll(uint32_t flag) {
    ENTER();
    if (!state.complete) return leave(INVALID_OPERATION);
    leave(0);
    hand_over_buffers(flag == FORCED ? ALL_BUFFERS : COMPLETE_BUFFERS);
    return 0;
}

int cuptiActivityGetNextRecord(uint8_t *memory, size_t filled, void **record) {
    if (!memory) return INVALID_PARAMETER;
    uint8_t *next = *record ? (uint8_t *)*record + record_size(*(uint32_t *)*record) : memory;
    if (next >= memory + filled) return MAX_LIMIT_REACHED;
    *record = next;
    return 0;
}

int cuptiActivityGetNumDroppedRecords(const void *context, uint32_t stream, size_t *dropped) {
    ENTER();
    *dropped = context || stream ? 0 : state.dropped;
    state.dropped -= *dropped;
    return leave(0);
}

/* ---- The controls ---- */

static void choose(void) {
#if defined(_WIN32)
    wchar_t path[4096];
    require(GetModuleFileNameW(GetModuleHandleA(SIM_CUPTI_FILE), path, 4096) &&
                _wputenv_s(L"CUDA_CORE_CUPTI", path) == 0,
            "it cannot name its own file");
#else
    Dl_info info;
    require(dladdr(&state, &info) && setenv("CUDA_CORE_CUPTI", info.dli_fname, 1) == 0,
            "it cannot name its own file");
#endif
}

static void trace_call(const char *entry_point, const sim_cupti_work *work, size_t count) {
    sim_callback_data data = {.callbackSite = ON_ENTRY, .functionName = entry_point};
    uint32_t id = 0;
    while (id < CALLBACK_IDS && (!call_names[id] || strcmp(call_names[id], entry_point) != 0)) id++;
    if (id == CALLBACK_IDS) abort();
    pthread_mutex_lock(&lock);
    callback_function callback = state.listens[id] ? state.callback : NULL;
    void *user = state.user;
    data.correlationId = ++state.calls;
    pthread_mutex_unlock(&lock);

    if (callback) callback(user, DRIVER_DOMAIN, id, &data);
    pthread_mutex_lock(&lock);
    uint64_t time = now();
    for (size_t i = 0; i < count; i++) add_record(&work[i], data.correlationId, time);
    pthread_mutex_unlock(&lock);
    data.callbackSite = ON_EXIT;
    if (callback) callback(user, DRIVER_DOMAIN, id, &data);
}

static void hand_over(void) {
    hand_over_buffers(FULL_BUFFERS);
}

static void hold_work(bool held) {
    pthread_mutex_lock(&lock);
    state.holds_work = held;
    for (buffer *each = state.oldest; each && !held; each = each->next)
        for (size_t i = 0; i < each->count; i++) each->works[i].is_held = false;
    pthread_mutex_unlock(&lock);
}

static void drop_records(size_t count) {
    pthread_mutex_lock(&lock);
    state.to_drop = count;
    pthread_mutex_unlock(&lock);
}

static bool is_in_use(void) {
    pthread_mutex_lock(&lock);
    bool in_use = state.callback || state.oldest;
    for (size_t kind = 0; kind < KINDS; kind++) in_use |= state.records[kind];
    pthread_mutex_unlock(&lock);
    return in_use;
}

sim_cupti_controls simulated_cupti_controls = {.choose = choose,
                                               .trace_call = trace_call,
                                               .hand_over = hand_over,
                                               .hold_work = hold_work,
                                               .drop_records = drop_records,
                                               .is_in_use = is_in_use};
