/* The exported functions: each takes the lock, makes the checks that all calls share, and hands
 * over to its sim_ function. */
#include "internal.h"

enum { ANY_TIME = 1, CONTEXT = 2, WAITS = 4, UNSAFE = 8, GRAPH = 16 };
enum { PAUSE_PATIENCE_SECONDS = 30 };

#define ENTRY_INDEX(name, since, traits, parameters, arguments) INDEX_##name,
enum { DRV_ENTRY_POINTS(ENTRY_INDEX) ENTRY_COUNT };

#define ENTRY_PROTOTYPE(name, since, traits, parameters, arguments) OS_EXPORT int name parameters;
DRV_ENTRY_POINTS(ENTRY_PROTOTYPE)

#define ENTRY_ROW(name, since, traits, parameters, arguments) \
    {#name, since, traits, (void (*)(void))name, 0},
static struct entry {
    const char *name;
    int since, traits;
    void (*address)(void);
    size_t calls;
} entries[ENTRY_COUNT] = {DRV_ENTRY_POINTS(ENTRY_ROW)};

static size_t total_calls, failed_calls;

static struct {
    const struct entry *only; /* NULL: any */
    const struct entry *fired;
    size_t countdown;
    int code;
} injection;

static int injected_result(const struct entry *entry) {
    if (injection.countdown == 0 || (injection.only && injection.only != entry)) return DRV_SUCCESS;
    if (--injection.countdown > 0) return DRV_SUCCESS;
    injection.fired = entry;
    process.call_was_failed = true;
    return injection.code;
}

static struct {
    const struct entry *entry;
    size_t countdown;
    size_t paused;  /* threads that have stopped since the latest resumption */
    size_t resumed; /* how many resumptions there have been */
} pausing;

static bool is_chosen_to_pause(const struct entry *entry) {
    if (pausing.countdown == 0 || pausing.entry != entry) return false;
    pausing.countdown--;
    return pausing.countdown == 0;
}

/* It polls, because a forked child could not use a condition variable that had a waiter. */
void dispatch_pause_if_chosen(void) {
    if (!this_thread.must_pause) return;
    this_thread.must_pause = false;
    size_t resumed = pausing.resumed;
    double deadline = os_seconds() + PAUSE_PATIENCE_SECONDS;
    pausing.paused++;
    while (pausing.resumed == resumed && os_seconds() < deadline) os_sleep_briefly();
    if (pausing.resumed != resumed) return;
    pausing.paused--;
    violation(0, "the call was paused for %d s and never resumed", PAUSE_PATIENCE_SECONDS);
}

bool threads_take_turns(struct turns *turns) {
    enum { REMEMBERED_CALLS = 64 };
    if (turns->latest_thread && turns->latest_thread != this_thread.id)
        turns->calls_left = REMEMBERED_CALLS;
    turns->latest_thread = this_thread.id;
    if (turns->calls_left == 0) return false;
    turns->calls_left--;
    return true;
}

static int check_call(const struct entry *entry) {
    if (process.forked) return violation(DRV_ERROR_NOT_INITIALIZED, "called in a forked child");
    if (this_thread.in_callback)
        return violation(DRV_ERROR_NOT_PERMITTED, "called inside a host callback or a destructor");
    if (entry->traits & WAITS) note_wait("the call");
    TRY(injected_result(entry));
    if (process.init_result == DRV_ERROR_STUB_LIBRARY) return DRV_ERROR_STUB_LIBRARY;
    if (entry->traits & ANY_TIME) return DRV_SUCCESS;
    if (!process.initialised) return DRV_ERROR_NOT_INITIALIZED;
    TRY(process.fatal_error);
    if (entry->traits & CONTEXT) TRY(context_require());
    return entry->traits & UNSAFE ? capture_check_unsafe_call() : DRV_SUCCESS;
}

static int enter(struct entry *entry) {
    os_lock();
    if (!this_thread.id) this_thread.id = new_id();
    this_thread.entry_point = entry->name;
    entry->calls++;
    total_calls++;
    this_thread.must_pause = is_chosen_to_pause(entry);
    /* A call on a graph stops a little later, where other calls on its family can see it. */
    if (!(entry->traits & GRAPH)) dispatch_pause_if_chosen();
    return check_call(entry);
}

static int leave(int result) {
    if (result != DRV_SUCCESS && result != DRV_ERROR_NOT_READY) {
        failed_calls++;
        log_failure(result);
    }
    if (!this_thread.in_callback) user_objects_destroy_released();
    this_thread.entry_point = NULL;
    os_unlock();
    return result;
}

#define ENTRY_DEFINITION(name, since, traits, parameters, arguments) \
    int name parameters {                                            \
        int refusal = enter(&entries[INDEX_##name]);                 \
        return leave(refusal ? refusal : sim_##name arguments);      \
    }
DRV_ENTRY_POINTS(ENTRY_DEFINITION)

static const struct entry *entry_named(const char *name) {
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        if (strcmp(entries[i].name, name) == 0) return &entries[i];
    }
    return NULL;
}

static const struct entry *entry_required(const char *name) {
    const struct entry *entry = entry_named(name);
    if (!entry) fatal("there is no entry point named %s", name);
    return entry;
}

void dispatch_fail_call(const char *name, size_t nth, int code) {
    injection.only = name ? entry_required(name) : NULL;
    injection.countdown = nth;
    injection.code = code;
    if (nth > 0) injection.fired = NULL;
}

const char *dispatch_failed_call(void) {
    return injection.fired ? injection.fired->name : NULL;
}

size_t dispatch_call_count(const char *name) {
    return name ? entry_required(name)->calls : total_calls;
}

size_t dispatch_failure_count(void) {
    return failed_calls;
}

void dispatch_pause_call(const char *name, size_t nth) {
    pausing.entry = entry_required(name);
    pausing.countdown = nth;
}

size_t dispatch_paused_count(void) {
    return pausing.paused;
}

void dispatch_resume_calls(void) {
    pausing.countdown = 0;
    pausing.paused = 0;
    pausing.resumed++;
}

static bool is_hidden(const struct entry *entry) {
    char item[80];
    snprintf(item, sizeof item, ",%s,", entry->name);
    /* The table says 12000 for all that is older, which an older driver still has. */
    bool too_new = entry->since > 12000 && entry->since > process.driver_version;
    return too_new || strstr(process.hidden_symbols, item);
}

void *dispatch_find_symbol(void *user, const char *name) {
    (void)user;
    const struct entry *entry = entry_named(name);
    void *address = NULL;
    if (entry && !is_hidden(entry)) memcpy(&address, &entry->address, sizeof address);
    return address;
}

/* Gives the newest form that the version has. Forms that are older than 12.0 are not simulated. */
int sim_cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags,
                            int *reason) {
    static const char *const suffixes[] = {"_v3", "_v2", ""};
    if (version > process.driver_version || flags) return DRV_ERROR_INVALID_VALUE;
    *address = NULL;
    for (size_t i = 0; i < COUNT_OF(suffixes) && !*address && !strchr(name, '_'); i++) {
        char exported[128];
        snprintf(exported, sizeof exported, "%s%s", name, suffixes[i]);
        const struct entry *entry = entry_named(exported);
        if (entry && entry->since <= version) *address = dispatch_find_symbol(NULL, exported);
    }
    if (reason) *reason = !*address;
    return DRV_SUCCESS;
}
