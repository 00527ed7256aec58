/* The functions behind sim.h. They are called without the lock. */
#include "graphics.h"

#define LOCKED(statement) \
    do {                  \
        os_lock();        \
        statement;        \
        os_unlock();      \
    } while (0)

static const struct {
    const char *name;
    enum handle_kind handles; /* HANDLE_DEAD: it is not a count of handles */
} resources[SIM_RESOURCE_COUNT] = {
    [SIM_CONTEXTS] = {"contexts", HANDLE_CONTEXT},
    [SIM_STREAMS] = {"streams", HANDLE_STREAM},
    [SIM_EVENTS] = {"events", HANDLE_EVENT},
    [SIM_POOLS] = {"pools", HANDLE_POOL},
    [SIM_LIBRARIES] = {"libraries", HANDLE_LIBRARY},
    [SIM_MODULES] = {"modules", HANDLE_MODULE},
    [SIM_LINKERS] = {"linkers", HANDLE_LINKER},
    [SIM_GRAPHS] = {"graphs", HANDLE_GRAPH},
    [SIM_GRAPH_EXECS] = {"executable graphs", HANDLE_GRAPH_EXEC},
    [SIM_USER_OBJECTS] = {"user objects", HANDLE_USER_OBJECT},
    [SIM_DEVICE_BYTES] = {"bytes of device memory", HANDLE_DEAD},
    [SIM_PINNED_BYTES] = {"bytes of pinned memory", HANDLE_DEAD},
    [SIM_MANAGED_BYTES] = {"bytes of managed memory", HANDLE_DEAD},
    [SIM_ARRAYS] = {"arrays", HANDLE_ARRAY},
    [SIM_MIPMAPS] = {"mipmapped arrays", HANDLE_MIPMAP},
    [SIM_TEXTURES] = {"textures", HANDLE_TEXTURE},
    [SIM_SURFACES] = {"surfaces", HANDLE_SURFACE},
    [SIM_REGISTRATIONS] = {"graphics resources", HANDLE_GRAPHICS},
    [SIM_EXTERNAL_MEMORIES] = {"external memories", HANDLE_EXTERNAL},
    [SIM_SEMAPHORES] = {"semaphores", HANDLE_SEMAPHORE},
    [SIM_GL_OBJECTS] = {"GL objects", HANDLE_DEAD},
    [SIM_RESERVATIONS] = {"reserved ranges", HANDLE_DEAD},
    [SIM_MAPPINGS] = {"mappings", HANDLE_DEAD},
    [SIM_PHYSICAL_HANDLES] = {"physical handles", HANDLE_PHYSICAL},
    [SIM_IMPORTS] = {"imports", HANDLE_DEAD},
    [SIM_ABANDONED] = {"handles or allocations in a released primary context", HANDLE_DEAD},
};

static size_t violation_count(void) {
    size_t count;
    LOCKED(count = process.violation_count);
    return count;
}

static const char *last_violation(void) {
    static _Thread_local char text[sizeof process.last_violation];
    LOCKED(memcpy(text, process.last_violation, sizeof text));
    return text;
}

static void clear_violations(void) {
    os_lock();
    process.violation_count = 0;
    process.last_violation[0] = '\0';
    os_unlock();
}

static void fail_call(const char *name, size_t nth, int code) {
    LOCKED(dispatch_fail_call(name, nth, code));
}

static const char *failed_call(void) {
    const char *name;
    LOCKED(name = dispatch_failed_call());
    return name;
}

static size_t call_count(const char *name) {
    size_t count;
    LOCKED(count = dispatch_call_count(name));
    return count;
}

static size_t failure_count(void) {
    size_t count;
    LOCKED(count = dispatch_failure_count());
    return count;
}

static void pause_call(const char *name, size_t nth) {
    LOCKED(dispatch_pause_call(name, nth));
}

static size_t paused_count(void) {
    size_t count;
    LOCKED(count = dispatch_paused_count());
    return count;
}

static void resume_calls(void) {
    LOCKED(dispatch_resume_calls());
}

static void limit_queues(size_t launches) {
    LOCKED(congestion_set_limit(launches));
}

static size_t blocked_count(void) {
    size_t count;
    LOCKED(count = congestion_blocked_count());
    return count;
}

static void run_when_polled(void) {
    LOCKED(process.runs_when_polled = true);
}

static void must_not_wait(bool forbidden) {
    this_thread.must_not_wait = forbidden;
}

static size_t count_live(sim_resource resource) {
    enum handle_kind kind = resources[resource].handles;
    if (kind == HANDLE_CONTEXT) return context_count();
    /* Those cannot be destroyed without harm, so they are no leak. */
    if (kind == HANDLE_POOL) return handle_count(kind) - pools_imported_pinned();
    return kind == HANDLE_DEAD ? process.live[resource] : handle_count(kind);
}

static size_t live(sim_resource resource) {
    size_t count;
    LOCKED(count = count_live(resource));
    return count;
}

static const char *resource_name(sim_resource resource) {
    return resources[resource].name;
}

static size_t pending_count(void) {
    size_t count;
    LOCKED(count = queue_pending_count());
    return count;
}

static bool launch_attribute(int id, int *value) {
    os_lock();
    bool found = latest_launch_attribute(id, value);
    os_unlock();
    return found;
}

static unsigned event_flags(drv_event event) {
    unsigned flags;
    LOCKED(flags = event_flags_of(event));
    return flags;
}

static bool has_faulted(void) {
    bool faulted;
    LOCKED(faulted = process.fatal_error != 0);
    return faulted;
}

static bool is_fatal(int code) {
    static const int fatal_errors[] = {DRV_FATAL_ERRORS};
    for (size_t i = 0; i < COUNT_OF(fatal_errors); i++) {
        if (fatal_errors[i] == code) return true;
    }
    return false;
}

static void fail_for_good(int code) {
    if (!is_fatal(code)) fatal("%d is not a fatal error", code);
    LOCKED(process.fatal_error = code);
}

static struct device *device_required(int device) {
    if (device_check(device) != DRV_SUCCESS) fatal("there is no device %d", device);
    return &devices[device];
}

static void set_device_memory(int device, size_t bytes) {
    LOCKED(device_required(device)->memory_size = bytes);
}

static void set_attribute(int device, int attribute, int value) {
    if (attribute < 1 || attribute >= DRV_DEVICE_ATTRIBUTE_MAX) fatal("no attribute %d", attribute);
    LOCKED(device_required(device)->attributes[attribute] = value);
}

static void set_peers(bool possible) {
    LOCKED(process.no_peers = !possible);
}

static void make_gl_current(sim_gl_context context) {
    this_thread.gl_context = context;
}

static unsigned create_gl_object(const sim_gl_object *object) {
    unsigned name;
    LOCKED(name = gl_create(object));
    return name;
}

static void delete_gl_object(unsigned name) {
    LOCKED(gl_delete(name));
}

static void read_gl_object(unsigned name, void *bytes, size_t size) {
    LOCKED(gl_transfer(name, bytes, size, false));
}

static void write_gl_object(unsigned name, const void *bytes, size_t size) {
    LOCKED(gl_transfer(name, (void *)bytes, size, true));
}

static unsigned register_flags(unsigned name) {
    unsigned flags;
    LOCKED(flags = gl_register_flags(name));
    return flags;
}

static void delay_destructors(bool delayed) {
    LOCKED(process.delay_destructors = delayed);
}

static void run_pending(void) {
    os_lock();
    if (!process.forked) { /* the child has no driver thread */
        queue_run_unblocked();
        user_objects_destroy_finished();
    }
    os_unlock();
}

static void restore_defaults(void) {
    os_lock();
    dispatch_fail_call(NULL, 0, 0);
    dispatch_resume_calls();
    congestion_set_limit(0);
    process.runs_when_polled = false;
    devices_restore_defaults();
    pools_forget_access();
    process.delay_destructors = process.call_was_failed = false;
    this_thread = (struct thread){.id = this_thread.id};
    os_unlock();
}

OS_EXPORT const sim_controls simulated_driver_controls = {
    .violation_count = violation_count,
    .last_violation = last_violation,
    .clear_violations = clear_violations,
    .fail_call = fail_call,
    .failed_call = failed_call,
    .call_count = call_count,
    .pause_call = pause_call,
    .paused_count = paused_count,
    .resume_calls = resume_calls,
    .limit_queues = limit_queues,
    .blocked_count = blocked_count,
    .failure_count = failure_count,
    .run_when_polled = run_when_polled,
    .must_not_wait = must_not_wait,
    .live = live,
    .resource_name = resource_name,
    .pending_count = pending_count,
    .launch_attribute = launch_attribute,
    .event_flags = event_flags,
    .has_faulted = has_faulted,
    .fail_for_good = fail_for_good,
    .set_device_memory = set_device_memory,
    .set_attribute = set_attribute,
    .set_peers = set_peers,
    .gl_make_current = make_gl_current,
    .gl_create = create_gl_object,
    .gl_delete = delete_gl_object,
    .gl_read = read_gl_object,
    .gl_write = write_gl_object,
    .gl_register_flags = register_flags,
    .export_memory = external_export_memory,
    .export_semaphore = external_export_semaphore,
    .delay_destructors = delay_destructors,
    .run_pending = run_pending,
    .restore_defaults = restore_defaults,
    .find_symbol = dispatch_find_symbol,
};
