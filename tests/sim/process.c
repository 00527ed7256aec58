/* Global and per-thread state, the environment, and violations. */
#include <stdarg.h>

#include "internal.h"

struct process process;
_Thread_local struct thread this_thread;

_Noreturn void fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("simulated driver: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

int violation(int result, const char *format, ...) {
    char text[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(process.last_violation, sizeof process.last_violation, "%s: %s",
             this_thread.entry_point ? this_thread.entry_point : "pending work", text);
    fprintf(stderr, "simulated driver: violation in %s\n", process.last_violation);
    process.violation_count++;
    return result;
}

/* A violation, so that a gap in the simulator never passes for the driver's behaviour. */
int not_simulated(const char *what) {
    return violation(DRV_ERROR_NOT_SUPPORTED, "%s is not simulated", what);
}

void note_wait(const char *what) {
    if (this_thread.must_not_wait) violation(0, "%s can wait, and this thread must not wait", what);
}

unsigned long long new_id(void) {
    static unsigned long long latest;
    return ++latest;
}

void *new_zeroed(size_t size) {
    void *block = calloc(1, size ? size : 1);
    if (!block) fatal("out of host memory");
    return block;
}

/* The capacity is implied: the least power of two that holds count. */
void *grow_array(void *items, size_t count, size_t item_size) {
    if (count & (count - 1)) return items;
    items = realloc(items, (count ? 2 * count : 1) * item_size);
    if (!items) fatal("out of host memory");
    return items;
}

static int environment_number(const char *name, int fallback) {
    const char *text = getenv(name);
    return text && *text ? atoi(text) : fallback;
}

void process_on_load(void) {
    const char *hidden = getenv("SIM_HIDE");
    snprintf(process.hidden_symbols, sizeof process.hidden_symbols, ",%s,", hidden ? hidden : "");
    process.machine = machine_named(getenv("SIM_MACHINE"));
    process.device_count = environment_number("SIM_DEVICES", process.machine->device_count);
    process.driver_version =
        environment_number("SIM_DRIVER_VERSION", process.machine->driver_version);
    process.init_result = environment_number("SIM_INIT_RESULT", DRV_SUCCESS);
    if (process.device_count < 0 || process.device_count > MAX_DEVICES)
        fatal("SIM_DEVICES must be 0, 1 or 2");
    devices_restore_defaults();
}

void process_on_fork_child(void) {
    process.forked = process.initialised;
    process.violation_count = 0;
}

void process_on_exit(void) {
    os_lock();
    size_t count = process.violation_count;
    os_unlock();
    if (count == 0) return;
    fprintf(stderr, "simulated driver: %zu violation(s) at exit\n", count);
    fflush(NULL);
    _Exit(SIM_EXIT_VIOLATIONS);
}
