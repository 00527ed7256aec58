#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "cores.h"

static pthread_t busy_threads[CPU_SETSIZE];
static atomic_bool keep_busy;

static const cpu_set_t *all_cores(void) {
    static cpu_set_t all;
    if (CPU_COUNT(&all) == 0 && sched_getaffinity(0, sizeof all, &all) != 0) abort();
    return &all;
}

int count_cores(void) {
    return CPU_COUNT(all_cores());
}

/* Even numbers come first, since neighbours are often the two halves of one physical core. */
static cpu_set_t choose_cores(int count) {
    cpu_set_t some;
    CPU_ZERO(&some);
    for (size_t parity = 0; parity < 2; parity++)
        for (size_t cpu = parity; cpu < CPU_SETSIZE && CPU_COUNT(&some) < count; cpu += 2)
            if (CPU_ISSET(cpu, all_cores())) CPU_SET(cpu, &some);
    return some;
}

/* Affinity belongs to each thread, so those that the library already has would keep all cores. */
void allow_cores(int count) {
    cpu_set_t some = choose_cores(count);
    DIR *threads = opendir("/proc/self/task");
    if (!threads) abort();
    for (struct dirent *entry = readdir(threads); entry; entry = readdir(threads)) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread > 0 && sched_setaffinity(thread, sizeof some, &some) != 0 && errno != ESRCH)
            abort();
    }
    closedir(threads);
}

static void *spin(void *unused) {
    while (atomic_load(&keep_busy)) continue;
    return unused;
}

void start_busy_threads(void) {
    atomic_store(&keep_busy, true);
    for (int i = 0; i < count_cores() - 1; i++)
        if (pthread_create(&busy_threads[i], NULL, spin, NULL) != 0) abort();
}

void stop_busy_threads(void) {
    atomic_store(&keep_busy, false);
    for (int i = 0; i < count_cores() - 1; i++) pthread_join(busy_threads[i], NULL);
}
