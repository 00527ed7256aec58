#include "internal.h"

/* ---- The operating system: Linux ---- */

#if !defined(_WIN32)
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

/* A strict -std= option hides the system's declarations of these functions, and a header is
 * included too late to define _GNU_SOURCE. So they are declared here under private names, which are
 * bound to the real symbols. The struct is Dl_info. */
typedef struct cucorei_dl_info {
    const char *file;
    void *base;
    const char *symbol;
    void *address;
} cucorei_dl_info;
extern int cucorei_dladdr(const void *, cucorei_dl_info *) __asm__("dladdr");
extern int cucorei_sched_getaffinity(int, size_t, void *) __asm__("sched_getaffinity");
extern int cucorei_clock_gettime(int, int64_t *) __asm__("clock_gettime");
extern int cucorei_usleep(unsigned) __asm__("usleep");
extern int cucorei_pthread_sigmask(int, const uint64_t *, uint64_t *) __asm__("pthread_sigmask");
/* So are these, since <unistd.h> would take names such as pause and link from the program. */
extern int cucorei_open(const char *, int, ...) __asm__("open");
extern int cucorei_close_file(int) __asm__("close");
extern int64_t cucorei_lseek(int, int64_t, int) __asm__("lseek");
extern int64_t cucorei_pread(int, void *, size_t, int64_t) __asm__("pread");
extern int64_t cucorei_pwrite(int, const void *, size_t, int64_t) __asm__("pwrite");

CUCOREI_SHARED void *cucorei_os_library_open(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

CUCOREI_SHARED void cucorei_os_library_close(void *library) {
    dlclose(library);
}

CUCOREI_SHARED const char *cucorei_os_library_failure(void) {
    const char *reason = dlerror();
    return reason ? reason : "no reason given";
}

CUCOREI_SHARED void *cucorei_os_library_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

CUCOREI_SHARED void cucorei_os_library_path(const void *symbol, char *path, size_t capacity) {
    cucorei_dl_info info;
    snprintf(path, capacity, "%s", cucorei_dladdr(symbol, &info) && info.file ? info.file : "");
}

CUCOREI_SHARED FILE *cucorei_file_open(const char *path) {
    return fopen(path, "rbe"); /* The "e" closes the file on exec. */
}

CUCOREI_SHARED const char *cucorei_os_variable(const char *name) {
    return getenv(name);
}

CUCOREI_SHARED void cucorei_os_yield(void) {
    sched_yield();
}

static uint64_t cucorei_clock_read(int clock) {
    int64_t now[2] = {0, 0}; /* This is a struct timespec: seconds, and then nanoseconds. */
    cucorei_clock_gettime(clock, now);
    return (uint64_t)now[0] * CUCOREI_NANOSECONDS_PER_SECOND + (uint64_t)now[1];
}

CUCOREI_SHARED uint64_t cucorei_os_time(void) {
    enum { MONOTONIC_COARSE = 6 };
    return cucorei_clock_read(MONOTONIC_COARSE);
}

CUCOREI_SHARED uint64_t cucorei_os_fine_time(void) {
    enum { MONOTONIC = 1 };
    return cucorei_clock_read(MONOTONIC);
}

CUCOREI_SHARED void cucorei_os_nap(void) {
    cucorei_usleep(50);
}

CUCOREI_SHARED char *cucorei_file_read_small(const char *path, char *text, size_t capacity) {
    FILE *file = cucorei_file_open(path);
    size_t length = 0;
    if (file) {
        length = fread(text, 1, capacity - 1, file);
        fclose(file);
    }
    text[length] = '\0';
    return text;
}

/* Returns how many cores' worth of time a container's quota allows, which may be far fewer than the
 * cores that it can see. Returns UINT_MAX if there is no quota. */
static unsigned cucorei_os_quota_cores(void) {
    char text[64];
    char *rest = text;
    /* The file has the quota, or the word "max", and then the period that the quota is for. */
    cucorei_file_read_small("/sys/fs/cgroup/cpu.max", text, sizeof text);
    unsigned long quota = strtoul(text, &rest, 10);
    unsigned long period = strtoul(rest, NULL, 10);
    return quota && period ? (unsigned)CUCOREI_MAX(quota / period, 1) : UINT_MAX;
}

CUCOREI_SHARED unsigned cucorei_os_usable_cores(void) {
    cucorei_atomic *quota = &cucorei_globals.quota_cores;
    uint64_t mask[64] = {0};
    unsigned cores = 0;
    if (cucorei_sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    for (size_t i = 0; i < CUCOREI_COUNT(mask); i++)
        for (uint64_t bits = mask[i]; bits; bits &= bits - 1) cores++;
    if (!cucorei_atomic_load(quota)) cucorei_atomic_store(quota, cucorei_os_quota_cores());
    return (unsigned)CUCOREI_MIN(cores, cucorei_atomic_load(quota));
}

CUCOREI_SHARED bool cucorei_os_thread_start(cucorei_os_thread *thread, size_t stack_size,
                                            cucorei_os_thread_result (*run)(void *),
                                            void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    if (stack_size) pthread_attr_setstacksize(&attributes, stack_size);
    /* The program's signals are for its own threads. Those of a fault cannot be put off: they are
     * SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS. Bit n of a mask is signal n + 1. */
    enum { BLOCK = 0, SET = 2 };
    const uint64_t faults = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30;
    uint64_t blocked[16] = {~faults}, before[16] = {0};
    cucorei_pthread_sigmask(BLOCK, blocked, before);
    bool has_started = pthread_create(thread, &attributes, run, argument) == 0;
    cucorei_pthread_sigmask(SET, before, NULL);
    pthread_attr_destroy(&attributes);
    return has_started;
}

CUCOREI_SHARED unsigned long long cucorei_os_thread_number(void) {
    return (uintptr_t)pthread_self();
}

CUCOREI_SHARED void cucorei_os_thread_join(cucorei_os_thread thread) {
    pthread_join(thread, NULL);
}

CUCOREI_SHARED bool cucorei_os_semaphore_create(cucorei_os_semaphore *semaphore) {
    semaphore->count = 0;
    return pthread_mutex_init(&semaphore->lock, NULL) == 0 &&
           pthread_cond_init(&semaphore->posted, NULL) == 0;
}

CUCOREI_SHARED void cucorei_os_semaphore_post(cucorei_os_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    semaphore->count++;
    pthread_mutex_unlock(&semaphore->lock);
    pthread_cond_signal(&semaphore->posted);
}

CUCOREI_SHARED void cucorei_os_semaphore_wait(cucorei_os_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    while (!semaphore->count) pthread_cond_wait(&semaphore->posted, &semaphore->lock);
    semaphore->count--;
    pthread_mutex_unlock(&semaphore->lock);
}

CUCOREI_SHARED void cucorei_os_semaphore_destroy(cucorei_os_semaphore *semaphore) {
    pthread_cond_destroy(&semaphore->posted);
    pthread_mutex_destroy(&semaphore->lock);
}

CUCOREI_SHARED int cucorei_os_file_open(const char *path, bool writes) {
    enum { WRITE_ONLY = 01, CREATE = 0100, NON_BLOCKING = 04000, CLOSE_ON_EXEC = 02000000 };
    enum { FOR_ANYONE = 0666 };
    /* Opening a pipe would otherwise wait for its other end, only to fail at the first offset. */
    return cucorei_open(path, NON_BLOCKING | CLOSE_ON_EXEC | (writes ? WRITE_ONLY | CREATE : 0),
                        FOR_ANYONE);
}

CUCOREI_SHARED int64_t cucorei_os_file_length(int file) {
    char none;
    /* A folder can be opened and has a length, and only a read says what it is. */
    return cucorei_pread(file, &none, 0, 0) < 0 ? -1 : cucorei_lseek(file, 0, SEEK_END);
}

CUCOREI_SHARED int64_t cucorei_os_file_move(int file, uint64_t offset, void *bytes, size_t size,
                                            bool writes) {
    return writes ? cucorei_pwrite(file, bytes, size, (int64_t)offset)
                  : cucorei_pread(file, bytes, size, (int64_t)offset);
}

CUCOREI_SHARED bool cucorei_os_file_close(int file) {
    return cucorei_close_file(file) == 0;
}

CUCOREI_SHARED void cucorei_os_on_fork(void (*before)(void), void (*in_parent)(void),
                                       void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
#endif
