/* The counting allocator and the recording log that the library is given. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os.h"
#include "runner.h"

enum { KEPT_ENTRIES = 1024, PRINTED_ENTRIES = 10, LEVEL_COUNT = CUCORE_LOG_INFO + 1 };

static atomic_size_t allocation_count, live_blocks, doomed_allocation;
static atomic_bool allocation_failed;

static struct {
    size_t count, count_at[LEVEL_COUNT];
    char entries[KEPT_ENTRIES][1024];
    cucore_log_level levels[KEPT_ENTRIES];
} record;

/* Relaxed, so that the counters do not order threads and hide the library's races. */
static void *allocate(void *user, size_t size) {
    (void)user;
    size_t number = atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed) + 1;
    if (number == atomic_load_explicit(&doomed_allocation, memory_order_relaxed)) {
        allocation_failed = true;
        return NULL;
    }
    void *block = malloc(size);
    if (!block) return NULL;
    atomic_fetch_add_explicit(&live_blocks, 1, memory_order_relaxed);
    return memset(block, SIM_UNINITIALISED, size < 4096 ? size : 4096);
}

static void deallocate(void *user, void *block) {
    (void)user;
    if (block) atomic_fetch_sub_explicit(&live_blocks, 1, memory_order_relaxed);
    free(block);
}

void harness_fail_allocation(size_t nth) {
    if (nth > 0) allocation_failed = false;
    doomed_allocation = nth > 0 ? allocation_count + nth : 0;
}

bool harness_allocation_failed(void) {
    return allocation_failed;
}

size_t harness_allocation_count(void) {
    return allocation_count;
}

size_t harness_live_blocks(void) {
    return live_blocks;
}

static void write_log(void *user, cucore_log_level level, const cucore_error *error) {
    (void)user;
    harness_os_lock();
    if (record.count < KEPT_ENTRIES)
        snprintf(record.entries[record.count], sizeof *record.entries, "%s: %s",
                 error->function ? error->function : "", error->message ? error->message : "");
    if (record.count < KEPT_ENTRIES) record.levels[record.count] = level;
    record.count++;
    if ((size_t)level < LEVEL_COUNT) record.count_at[level]++;
    harness_os_unlock();
}

static size_t read_locked(const size_t *counter) {
    harness_os_lock();
    size_t value = *counter;
    harness_os_unlock();
    return value;
}

size_t harness_log_count(void) {
    return read_locked(&record.count);
}

size_t harness_log_count_at(cucore_log_level level) {
    return read_locked(&record.count_at[level]);
}

size_t harness_log_matches(const char *part) {
    size_t matches = 0;
    harness_os_lock();
    for (size_t i = 0; i < record.count && i < KEPT_ENTRIES; i++)
        matches += strstr(record.entries[i], part) != NULL;
    harness_os_unlock();
    return matches;
}

void harness_log_clear(void) {
    harness_os_lock();
    record.count = 0;
    memset(record.count_at, 0, sizeof record.count_at);
    harness_os_unlock();
}

void hooks_print_log(void) {
    harness_os_lock();
    size_t end = record.count < KEPT_ENTRIES ? record.count : KEPT_ENTRIES;
    for (size_t i = end > PRINTED_ENTRIES ? end - PRINTED_ENTRIES : 0; i < end; i++)
        printf("    log: %s\n", record.entries[i]);
    harness_os_unlock();
}

void hooks_print_warnings(void) {
    harness_os_lock();
    for (size_t i = 0, left = PRINTED_ENTRIES; left && i < record.count && i < KEPT_ENTRIES; i++) {
        if (record.levels[i] != CUCORE_LOG_WARNING) continue;
        printf("    warning: %s\n", record.entries[i]);
        left--;
    }
    harness_os_unlock();
}

void hooks_install(cucore_config *config) {
    config->allocate = allocate;
    config->deallocate = deallocate;
    config->log = write_log;
}
