/* Damage, races, lack of room and of memory. PTX to PTX makes entries with no compiler. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

#include "compile_support.h"

/* Whether it was a hit. Either way the code must be right. */
static bool fetch(const char *folder, unsigned number, size_t limit) {
    cucore_compile_options options = {.arch = "sm_90", .cache_dir = folder, .cache_limit = limit};
    cucore_code *code;
    char source[1024];
    options.language = CUCORE_LANGUAGE_PTX;
    options.target = CUCORE_CODE_PTX;
    snprintf(source, sizeof source, "%s// %04u\n", small_ptx, number);
    CHECK_OK(cucore_code_compile(NULL, source, &options, &code));
    CHECK(strcmp(cucore_code_bytes(code, NULL), source) == 0);
    bool hit = cucore_code_was_cached(code);
    cucore_release(code);
    return hit;
}

/* bytes has room for 16 more. Gives the new size. */
static size_t damage(char *bytes, size_t size, uint64_t *seed) {
    size_t at = next_random(seed) % size;
    switch (next_random(seed) % 4) {
    case 0: return at;
    case 1: return size + 1 + at % 16;
    case 2: memset(bytes + at, ~bytes[at], size - at); return size;
    default: bytes[at] = (char)(bytes[at] ^ 1 << next_random(seed) % 8); return size;
    }
}

TEST(disk_cache_entry_that_is_damaged_is_a_miss_and_is_repaired) {
    uint64_t seed = 6;
    size_t size;
    scratch_enter();
    CHECK(!fetch("cache", 0, 0));
    folder_facts entry = files_in("cache", "");
    char *whole = get_bytes(entry.path, &size);
    for (int round = 0; round < 400; round++) {
        char bytes[1024] = "";
        put_bytes(entry.path, bytes, damage(memcpy(bytes, whole, size), size, &seed));
        if (fetch("cache", 0, 0) || !fetch("cache", 0, 0)) FAIL("in round %d", round);
    }
    CHECK(!fetch("other", 1, 0));
    put_bytes(files_in("other", "").path, whole, size); /* sound, but of another key */
    CHECK(!fetch("other", 1, 0));
    CHECK_EQ(files_in("cache", "").count, 1);
    free(whole);
    scratch_leave();
}

static void race(void *limit) {
    for (unsigned i = 0; i < 200; i++) fetch("new/cache", i / 2 % 20, *(size_t *)limit);
}

HELPER_BARE(a_racer_for_the_disk_cache) {
    int limit = 0;
    harness_parent_send(0);
    CHECK(harness_parent_receive(&limit));
    race(&(size_t){(size_t)limit});
    CHECK_EQ(cucore_shutdown(), 0);
}

static void race_in_processes(int limit) {
    enum { RACERS = 8, PATIENCE_SECONDS = 60 };
    harness_child racers[RACERS];
    for (int i = 0; i < RACERS; i++)
        racers[i] = harness_start_helper("a_racer_for_the_disk_cache", "");
    for (int i = 0; i < RACERS; i++)
        CHECK_EQ(harness_child_receive(&racers[i], PATIENCE_SECONDS), 0);
    for (int i = 0; i < RACERS; i++) harness_child_send(&racers[i], limit);
    for (int i = 0; i < RACERS; i++)
        CHECK_EQ(harness_child_finish(&racers[i], PATIENCE_SECONDS), 0);
    CHECK_EQ(files_in("new/cache", "").count, files_in("new/cache", ".cucore").count);
}

TEST_ISOLATED_BARE(disk_cache_is_shared_by_eight_racing_processes, "") {
    scratch_enter();
    race_in_processes(0);
    CHECK_EQ(files_in("new/cache", "").count, 20);
    for (unsigned i = 0; i < 20; i++) CHECK(fetch("new/cache", i, 0));
    scratch_leave();
    scratch_enter();
    race_in_processes(2000);
    CHECK(!fetch("new/cache", 99, 2000));
    CHECK(files_in("new/cache", "").bytes <= 2000);
    scratch_leave();
    CHECK_EQ(cucore_shutdown(), 0);
}

TEST(disk_cache_is_shared_by_racing_threads) {
    size_t limit = 0;
    scratch_enter();
    run_on_threads(8, race, &limit);
    CHECK_EQ(files_in("new/cache", "").count, 20);
    scratch_leave();
}

TEST(disk_cache_entry_that_is_huge_and_damaged_is_not_read) {
    scratch_enter();
    CHECK(!fetch("cache", 0, 0));
    CHECK(harness_os_resize_file(files_in("cache", "").path, 1536 * MIB));
    size_t before = harness_allocation_count();
    CHECK(!fetch("cache", 0, 0));
    size_t for_damaged = harness_allocation_count() - before;
    CHECK(fetch("cache", 0, 0));
    before = harness_allocation_count();
    CHECK(!fetch("cache", 1, 0));
    CHECK_EQ(for_damaged, harness_allocation_count() - before);
    scratch_leave();
}

static void date_in_future(void *unused, const char *name, size_t size) {
    const time_t next_year = time(NULL) + (time_t)365 * 24 * 3600;
    char path[512];
    (void)unused;
    (void)size;
    snprintf(path, sizeof path, "cache/%s", name);
    if (name[0] != '.') CHECK_EQ(utime(path, &(struct utimbuf){next_year, next_year}), 0);
}

TEST(disk_cache_entries_from_the_future_make_way) {
    const size_t limit = 4000;
    scratch_enter();
    for (unsigned i = 0; i < 20; i++) CHECK(!fetch("cache", i, limit));
    harness_os_list_folder("cache", date_in_future, NULL);
    for (int round = 0; round < 2; round++)
        for (unsigned i = 100; i < 105; i++) CHECK_EQ(fetch("cache", i, limit), round);
    scratch_leave();
}

TEST(disk_cache_says_in_the_compile_log_why_it_has_no_entry) {
    char log[LOG_SIZE] = "";
    scratch_enter();
    compiled(small_ptx, OPTIONS(.language = CUCORE_LANGUAGE_PTX, .target = CUCORE_CODE_PTX,
                                .cache_dir = "cache", .cache_limit = 10, .label = "mine",
                                .log = copy_log, .user = log));
    CHECK_CONTAINS(log, "mine is not cached: it takes");
    CHECK_EQ(harness_log_count(), 0);
    scratch_leave();
}

TEST(disk_cache_that_cannot_be_written_costs_only_the_caching) {
    char endless[5000] = "";
    const char *folders[] = {"file", "file/below", memset(endless, 'x', sizeof endless - 1)};
    scratch_enter();
    put_text("file", "mine");
    for (size_t i = 0; i < 2 * LENGTH(folders); i++) CHECK(!fetch(folders[i / 2], 0, 0));
    CHECK_EQ(files_in(".", "").bytes, 4);
    CHECK(!fetch("cache", 0, 0));
    folder_facts entry = files_in("cache", "");
    CHECK(remove(entry.path) == 0 && harness_os_make_folder(entry.path)); /* so the rename fails */
    CHECK(!fetch("cache", 0, 0));
    CHECK_EQ(files_in("cache", "").count, 1);
    CHECK_EQ(harness_log_count(), 2 * LENGTH(folders) + 1);
    CHECK_EQ(harness_log_matches("is not cached: no entry can be written in \"cache\""), 1);
    scratch_leave();
}

TEST_ISOLATED_BARE(disk_cache_that_is_full_costs_only_the_caching, "") {
    NEEDS_POSIX("limit on the size of files");
    scratch_enter();
    CHECK(harness_os_limit_file_size(100));
    bool hit = fetch("cache", 0, 0);
    CHECK(harness_os_limit_file_size(SIZE_MAX));
    CHECK(!hit && files_in("cache", "").count == 0);
    CHECK(!fetch("cache", 0, 0));
    CHECK(fetch("cache", 0, 0));
    scratch_leave();
    CHECK_EQ(cucore_shutdown(), 0);
}

/* Files that are written within a clock tick would have one age. */
static void fetch_at(unsigned number, time_t when) {
    char folder[32], path[600];
    snprintf(folder, sizeof folder, "alone%u", number);
    CHECK(!fetch(folder, number, 0) && !fetch("cache", number, 0));
    snprintf(path, sizeof path, "cache%s", files_in(folder, "").path + strlen(folder));
    CHECK_EQ(utime(path, &(struct utimbuf){when, when}), 0);
}

TEST(disk_cache_evicts_the_least_recently_used_and_nothing_foreign) {
    const char *orphan = "cache/0123456789abcdef0123456789abcdef.cucore.0123456789abcdef";
    scratch_enter();
    for (unsigned i = 0; i < 4; i++) fetch_at(i, 1000 + i);
    size_t limit = files_in("cache", "").bytes * 9 / 8; /* four and a half entries */
    put_text("cache/notes.txt", "");
    put_text(orphan, "");
    CHECK(!utime("cache/notes.txt", &(struct utimbuf){1, 1}));
    CHECK(!utime(orphan, &(struct utimbuf){1, 1}));
    CHECK(fetch("cache", 0, limit));
    CHECK(!fetch("cache", 4, limit));
    CHECK(access("cache/notes.txt", F_OK) == 0 && access(orphan, F_OK) != 0);
    for (unsigned i = 0; i < 5; i++) CHECK_EQ(fetch("cache", i, 0), i != 1);
    scratch_leave();
}

TEST(disk_cache_stays_bounded_whatever_happens_to_its_ledger) {
    const char *ledger = "cache/ledger.cucore";
    scratch_enter();
    CHECK(!fetch("cache", 0, 10) && files_in("cache", "").count == 0);
    for (unsigned i = 0; i < 100; i++) {
        if (i % 20 == 7) CHECK_EQ(remove(ledger), 0);
        if (i % 20 == 12) put_text(ledger, "odd");
        if (i % 20 == 17) put_text(ledger, "");
        CHECK(!fetch("cache", i, 2000));
        CHECK(files_in("cache", "").count > 0 && files_in("cache", "").bytes <= 2000);
    }
    scratch_leave();
}

/* Each round has a new cache, for a miss and then a hit. */
static void fail_allocations(const char *source, cucore_compile_options options) {
    char folder[32];
    options.arch = "sm_90";
    scratch_enter();
    put_text("v.h", "\xEF\xBB\xBF#pragma once\n");
    cucore_code *whole = compiled(source, options);
    options.cache_dir = folder;
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        snprintf(folder, sizeof folder, "cache%zu", nth);
        harness_fail_allocation(nth);
        for (int i = 0; i < 2 && !harness_allocation_failed(); i++) {
            cucore_code *code = STALE;
            cucore_status status = cucore_code_compile(NULL, source, &options, &code);
            if (harness_allocation_failed()) {
                CHECK_FAILS(status, CUCORE_ERROR_OUT_OF_MEMORY, "");
                CHECK_EQ(code, NULL);
            } else {
                CHECK_OK(status);
                CHECK(cucore_code_was_cached(code) == i && same_code(code, whole));
            }
            cucore_release(code);
        }
        failed = harness_allocation_failed();
        harness_fail_allocation(0);
    }
    scratch_leave();
}

TEST(disk_cache_and_compilers_survive_each_failed_allocation) {
    needs_nvvm();
    fail_allocations(
        "#warning w\n#include <cuda_stdint.h>\n#define H \"v.h\"\n#include H\n#include \"v.h\"\n"
        "#include <stdbool.h>\n__global__ void k() {}",
        OPTIONS(.name_expressions = LIST("k"), .target = CUCORE_CODE_PTX,
                .headers = (cucore_header[]){{"cuda_stdint.h", ""}, {0}}));
    fail_allocations(small_ptx, OPTIONS(.language = CUCORE_LANGUAGE_PTX));
    fail_allocations(small_nvvm, OPTIONS(.language = CUCORE_LANGUAGE_NVVM));
}
