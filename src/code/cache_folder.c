#pragma once
#include "cache_entry.c"
#include "../base/neighbours.c"

/* ---- The disk cache: its folder ----
 *
 * Processes share it with no lock. Trouble with a file costs only the caching. A ledger, to which
 * each writer appends its entry's size, spares them from listing the folder until it is full. */

#define CUCOREI_ENTRY_SUFFIX ".cucore"
#define CUCOREI_LEDGER "ledger" CUCOREI_ENTRY_SUFFIX
#define CUCOREI_DEFAULT_CACHE_LIMIT (1024 * CUCOREI_MIB)
/* Marks the record of a whole count. A ledger that has none was cut, and is not believed. */
#define CUCOREI_LEDGER_COUNTED (UINT64_C(1) << 63)
enum { CUCOREI_KEY_DIGITS = 32 };

typedef struct cucorei_cached_file {
    cucorei_file_facts facts;
    char name[64];
} cucorei_cached_file;

static bool cucorei_entry_path(const char *folder, cucorei_hash key, const char *ending,
                               char path[CUCOREI_PATH_SIZE]) {
    cucorei_cached_file file;
    snprintf(file.name, sizeof file.name, "%016llx%016llx" CUCOREI_ENTRY_SUFFIX "%s",
             (unsigned long long)key.high, (unsigned long long)key.low, ending);
    return cucorei_join_path(path, folder, strlen(folder), file.name);
}

typedef struct cucorei_listing {
    const char *folder;
    cucorei_blob files;
    uint64_t total;
} cucorei_listing;

/* Only entries, and what a writer left when it was killed: the folder may hold other things. */
static void cucorei_list_entry(void *argument, const char *name) {
    cucorei_listing *listing = (cucorei_listing *)argument;
    cucorei_cached_file file;
    char path[CUCOREI_PATH_SIZE];
    if (strspn(name, "0123456789abcdef") != CUCOREI_KEY_DIGITS ||
        strlen(name) >= sizeof file.name ||
        strncmp(name + CUCOREI_KEY_DIGITS, CUCOREI_ENTRY_SUFFIX, strlen(CUCOREI_ENTRY_SUFFIX)) != 0)
        return;
    if (!cucorei_join_path(path, listing->folder, strlen(listing->folder), name) ||
        !cucorei_examine_file(path, &file.facts))
        return;
    memcpy(file.name, name, strlen(name) + 1);
    cucorei_add_bytes(&listing->files, &file, sizeof file);
    listing->total += file.facts.size;
}

static int cucorei_compare_ages(const void *a, const void *b) {
    uint64_t first = ((const cucorei_cached_file *)a)->facts.changed,
             second = ((const cucorei_cached_file *)b)->facts.changed;
    return (first > second) - (first < second);
}

/* Counts afresh. If the folder is too full, it goes a tenth under the limit, to stay so a while. */
static cucore_status cucorei_evict_entries(const char *folder, const char *ledger, uint64_t limit) {
    cucorei_listing listing = {folder, {NULL, 0, 0, false}, 0};
    char path[CUCOREI_PATH_SIZE];
    /* First, so that a racing entry counts twice at worst. */
    cucorei_write_file(ledger, "", 0, false);
    cucorei_list_folder(folder, cucorei_list_entry, &listing);
    cucorei_cached_file *files = (cucorei_cached_file *)(void *)listing.files.data;
    size_t count = listing.total > limit ? listing.files.size / sizeof *files : 0;
    if (count) qsort(files, count, sizeof *files, cucorei_compare_ages);
    for (size_t i = 0; i < count && listing.total > (i + 1 < count ? limit - limit / 10 : limit);
         i++) {
        if (cucorei_join_path(path, folder, strlen(folder), files[i].name))
            cucorei_remove_file(path);
        listing.total -= files[i].facts.size;
    }
    uint64_t record = listing.total | CUCOREI_LEDGER_COUNTED;
    if (!listing.files.failed) cucorei_write_file(ledger, &record, sizeof record, true);
    cucorei_free(files);
    return listing.files.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

static cucore_status cucorei_account_for(const char *folder, uint64_t size, uint64_t limit) {
    cucorei_blob sizes = {NULL, 0, 0, false};
    char ledger[CUCOREI_PATH_SIZE];
    uint64_t total = 0, counted = 0;
    if (!cucorei_join_path(ledger, folder, strlen(folder), CUCOREI_LEDGER)) return CUCORE_OK;
    bool trusted =
        cucorei_file_exists(ledger) && cucorei_write_file(ledger, &size, sizeof size, true) &&
        cucorei_read_file(ledger, (size_t)64 << 10, &sizes) && sizes.size % sizeof size == 0;
    for (size_t at = 0; trusted && at < sizes.size; at += sizeof size) {
        memcpy(&size, sizes.data + at, sizeof size);
        counted |= size & CUCOREI_LEDGER_COUNTED;
        size &= ~CUCOREI_LEDGER_COUNTED;
        trusted = size <= limit - total;
        total += size;
    }
    cucorei_free(sizes.data);
    if (sizes.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return trusted && counted ? CUCORE_OK : cucorei_evict_entries(folder, ledger, limit);
}

/* Readers see the old entry or the new one, and never a part. */
static bool cucorei_write_entry(const char *folder, cucorei_hash key, const cucorei_blob *entry) {
    static cucorei_atomic count;
    char path[CUCOREI_PATH_SIZE], temporary[CUCOREI_PATH_SIZE], ending[24];
    cucorei_identity me = cucorei_find_my_identity();
    me.started += cucorei_scramble(cucorei_fetch_add(&count, 1) + (uintptr_t)&count);
    snprintf(ending, sizeof ending, ".%016llx",
             (unsigned long long)cucorei_checksum(&me, sizeof me));
    if (!cucorei_entry_path(folder, key, "", path) ||
        !cucorei_entry_path(folder, key, ending, temporary))
        return false;
    cucorei_make_folders(folder);
    if (cucorei_write_file(temporary, entry->data, entry->size, false) &&
        cucorei_replace_file(temporary, path))
        return true;
    cucorei_remove_file(temporary);
    return false;
}

static cucore_status cucorei_cache_store(const cucorei_build *build, cucorei_hash key,
                                         const cucore_code *code) {
    const char *folder = build->options.cache_dir;
    size_t limit =
        build->options.cache_limit ? build->options.cache_limit : CUCOREI_DEFAULT_CACHE_LIMIT;
    cucorei_blob entry = {NULL, 0, 0, false};
    bool unchanged = false; /* while the compiler ran */
    CUCOREI_TRY(
        cucorei_check_probes(cucorei_bytes_at(build->probes.data, build->probes.size), &unchanged));
    if (!unchanged) return CUCORE_OK;
    cucorei_pack_entry(build, code, key, &entry);
    bool written = !entry.failed && entry.size <= limit && cucorei_write_entry(folder, key, &entry);
    cucorei_free(entry.data);
    if (entry.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return written ? cucorei_account_for(folder, entry.size, limit) : CUCORE_OK;
}

/* Leaves *code NULL if the entry will not do. */
static cucore_status cucorei_open_entry(cucorei_build *build, cucorei_bytes entry, cucorei_hash key,
                                        cucore_code **code) {
    cucorei_bytes sections[CUCOREI_SECTIONS];
    cucore_code_kind kind;
    bool current = false;
    if (!cucorei_unpack_entry(entry, key, &kind, sections)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_check_probes(sections[CUCOREI_PROBES_SECTION], &current));
    if (!current) return CUCORE_OK;
    CUCOREI_TRY(
        cucorei_new_code(kind, sections[CUCOREI_IMAGE_SECTION].size, build->options.label, code));
    memcpy((*code)->bytes, sections[CUCOREI_IMAGE_SECTION].data, (*code)->size);
    cucorei_add_bytes(&(*code)->names, sections[CUCOREI_NAMES_SECTION].data,
                      sections[CUCOREI_NAMES_SECTION].size);
    cucorei_add_bytes(&build->log, sections[CUCOREI_LOG_SECTION].data,
                      sections[CUCOREI_LOG_SECTION].size);
    (*code)->was_cached = true;
    return CUCORE_OK;
}

static cucore_status cucorei_cache_fetch(cucorei_build *build, cucorei_hash key,
                                         cucore_code **code) {
    cucorei_blob entry = {NULL, 0, 0, false};
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_entry_path(build->options.cache_dir, key, "", path)) return CUCORE_OK;
    cucore_status status =
        cucorei_read_file(path, CUCORE_MAX_CODE_SIZE, &entry)
            ? cucorei_open_entry(build, cucorei_bytes_at(entry.data, entry.size), key, code)
            : CUCORE_OK;
    cucorei_free(entry.data);
    if (*code) cucorei_touch_file(path);
    return entry.failed ? CUCORE_ERROR_OUT_OF_MEMORY : status;
}
