/* os.h on POSIX. */
#define _GNU_SOURCE
#include "internal.h"

#if !defined(_WIN32)
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>

enum { LARGEST_HEAP_BLOCK = 64 << 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t signals[] = {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

void os_lock(void) {
    pthread_mutex_lock(&lock);
}

void os_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void os_await(enum signal_kind kind) {
    pthread_cond_wait(&signals[kind], &lock);
}

void os_sleep_briefly(void) {
    os_unlock();
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    os_lock();
}

void os_yield(void) {
    os_unlock();
    sched_yield();
    os_lock();
}

void os_signal(enum signal_kind kind) {
    pthread_cond_broadcast(&signals[kind]);
}

void os_start_thread(void *(*function)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, NULL) != 0) fatal("cannot start a thread");
    pthread_detach(thread);
}

double os_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *os_allocate(size_t size) {
    void *block = NULL;
    if (size <= LARGEST_HEAP_BLOCK) return posix_memalign(&block, 512, size) == 0 ? block : NULL;
    return os_allocate_pages(size);
}

void os_discard(void *block, size_t size) {
    if (size > LARGEST_HEAP_BLOCK) madvise(block, size, MADV_DONTNEED);
}

void os_free(void *block, size_t size) {
    if (size > LARGEST_HEAP_BLOCK) {
        os_free_pages(block, size);
    } else {
        free(block);
    }
}

static void after_fork_in_child(void) {
    process_on_fork_child();
    os_unlock();
}

/* The driver thread and the count of violations must outlive a dlclose. */
static void stay_loaded(void) {
    Dl_info self;
    if (dladdr(signals, &self)) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
}

__attribute__((constructor)) static void at_load(void) {
    stay_loaded();
    pthread_atfork(os_lock, os_unlock, after_fork_in_child);
    process_on_load();
}

/* Runs after the program's atexit handlers, so their calls are judged too. */
__attribute__((destructor)) static void at_unload(void) {
    process_on_exit();
}
#endif
