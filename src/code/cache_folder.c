#include "internal.h"

/* ---- The disk cache: its folder ----
 *
 * Each entry is one file, named after its key. Processes share the folder without a lock: a writer
 * fills a temporary file and then renames it. Trouble with a file never fails a build, and costs
 * only the caching.
 *
 * The folder has a size limit, and the entries that were used longest ago are evicted first. So
 * that writers need not list the folder to learn its size, each appends the size of its entry to a
 * ledger file, as an 8-byte record. Only when the records add up to more than the limit, or the
 * ledger cannot be trusted, does a writer list the folder. It then starts the ledger again with the
 * true total. */

#define CUCOREI_DISK_CACHE_SUFFIX ".cucore"
#define CUCOREI_LEDGER_FILE "ledger" CUCOREI_DISK_CACHE_SUFFIX
#define CUCOREI_DISK_CACHE_DEFAULT_LIMIT (1024 * CUCOREI_MIB)
/* This bit marks the ledger's record that came from listing the whole folder. A ledger without such
 * a record has been truncated, and is not trusted. */
#define CUCOREI_LEDGER_FULL_COUNT (UINT64_C(1) << 63)
enum {
    CUCOREI_DISK_CACHE_KEY_DIGITS = 32
}; /* the hexadecimal digits that start an entry's file name */

typedef struct cucorei_disk_cache_file {
    cucorei_file_info facts;
    bool is_from_future; /* Its time cannot be that of a use, as after the clock was set back. */
    char name[64];
} cucorei_disk_cache_file;

/* Writes the path of a key's entry, followed by `ending`, into path. Returns false if it does not
 * fit. */
static bool cucorei_disk_cache_entry_path(const char *folder, cucorei_hash key, const char *ending,
                                          char path[CUCOREI_PATH_SIZE]) {
    cucorei_disk_cache_file file;
    snprintf(file.name, sizeof file.name, "%016llx%016llx" CUCOREI_DISK_CACHE_SUFFIX "%s",
             (unsigned long long)key.high, (unsigned long long)key.low, ending);
    return cucorei_path_join(path, folder, strlen(folder), file.name);
}

/* The files that a walk over the folder has found. */
typedef struct cucorei_disk_cache_listing {
    const char *folder;
    cucorei_blob files; /* an array of cucorei_disk_cache_file */
    uint64_t total;     /* the sum of their sizes */
    uint64_t now;       /* the time of the entry that has just been written */
} cucorei_disk_cache_listing;

/* Adds a file to the listing if it is an entry, or a temporary file such as a killed writer leaves
 * behind. The folder may hold other files, which must never be counted or evicted. */
static void cucorei_disk_cache_list_file(void *argument, const char *name) {
    cucorei_disk_cache_listing *listing = (cucorei_disk_cache_listing *)argument;
    cucorei_disk_cache_file file;
    char path[CUCOREI_PATH_SIZE];
    if (strspn(name, "0123456789abcdef") != CUCOREI_DISK_CACHE_KEY_DIGITS ||
        strlen(name) >= sizeof file.name ||
        strncmp(name + CUCOREI_DISK_CACHE_KEY_DIGITS, CUCOREI_DISK_CACHE_SUFFIX,
                strlen(CUCOREI_DISK_CACHE_SUFFIX)) != 0)
        return;
    if (!cucorei_path_join(path, listing->folder, strlen(listing->folder), name) ||
        !cucorei_file_get_info(path, &file.facts))
        return;
    /* Other processes go on using entries while the folder is being listed. */
    const uint64_t grace = 60 * (uint64_t)CUCOREI_NANOSECONDS_PER_SECOND;
    file.is_from_future = file.facts.changed > grace && file.facts.changed - grace > listing->now;
    memcpy(file.name, name, strlen(name) + 1);
    cucorei_blob_append(&listing->files, &file, sizeof file);
    listing->total += file.facts.size;
}

/* Orders files for qsort, oldest first. Those from the future count as older than all others, since
 * they would otherwise crowd out every new entry. */
static int cucorei_disk_cache_compare_ages(const void *a, const void *b) {
    const cucorei_disk_cache_file *first = (const cucorei_disk_cache_file *)a;
    const cucorei_disk_cache_file *second = (const cucorei_disk_cache_file *)b;
    if (first->is_from_future != second->is_from_future) return first->is_from_future ? -1 : 1;
    return (first->facts.changed > second->facts.changed) -
           (first->facts.changed < second->facts.changed);
}

/* Measures the folder, and starts the ledger again with its size. If the folder is over the limit,
 * the oldest entries are removed until it is a tenth below, so that the next writers need not evict
 * again. The newest entry is removed only if it is over the limit by itself. */
static cucore_status cucorei_disk_cache_evict(const char *folder, const char *ledger, uint64_t now,
                                              uint64_t limit) {
    cucorei_disk_cache_listing listing = {folder, {NULL, 0, 0, false}, 0, now};
    char path[CUCOREI_PATH_SIZE];
    /* The ledger is emptied before the listing, so that an entry which another process adds
     * meanwhile may be counted twice but is never missed. One that this user cannot write is
     * replaced. */
    if (!cucorei_file_write(ledger, "", 0, false)) cucorei_file_remove(ledger);
    cucorei_folder_list(folder, cucorei_disk_cache_list_file, &listing);
    cucorei_disk_cache_file *files = (cucorei_disk_cache_file *)(void *)listing.files.data;
    size_t count = listing.total > limit ? listing.files.size / sizeof *files : 0;
    if (count) qsort(files, count, sizeof *files, cucorei_disk_cache_compare_ages);
    for (size_t i = 0; i < count; i++) {
        bool is_newest = i + 1 == count;
        uint64_t goal = is_newest ? limit : limit - limit / 10;
        if (listing.total <= goal) break;
        if (cucorei_path_join(path, folder, strlen(folder), files[i].name))
            cucorei_file_remove(path);
        listing.total -= files[i].facts.size;
    }
    uint64_t record = listing.total | CUCOREI_LEDGER_FULL_COUNT;
    if (!listing.files.failed) cucorei_file_write(ledger, &record, sizeof record, true);
    cucorei_alloc_free(files);
    return listing.files.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

/* Adds the size of a new entry to the ledger. If the ledger then exceeds the limit, or is missing,
 * damaged or too long, the folder is measured again and old entries are evicted. */
static cucore_status cucorei_disk_cache_add_to_ledger(const char *folder, cucorei_file_info entry,
                                                      uint64_t limit) {
    const size_t longest_ledger = (size_t)64 << 10;
    cucorei_blob records = {NULL, 0, 0, false};
    char ledger[CUCOREI_PATH_SIZE];
    uint64_t record = entry.size, total = 0;
    bool has_full_count = false;
    if (!cucorei_path_join(ledger, folder, strlen(folder), CUCOREI_LEDGER_FILE)) return CUCORE_OK;
    bool fits = cucorei_file_exists(ledger) &&
                cucorei_file_write(ledger, &record, sizeof record, true) &&
                cucorei_blob_try_read_file(ledger, longest_ledger, &records) &&
                records.size % sizeof record == 0;
    for (size_t at = 0; fits && at < records.size; at += sizeof record) {
        memcpy(&record, records.data + at, sizeof record);
        if (record & CUCOREI_LEDGER_FULL_COUNT) has_full_count = true;
        record &= ~CUCOREI_LEDGER_FULL_COUNT;
        fits = record <= limit - total;
        total += record;
    }
    cucorei_alloc_free(records.data);
    if (records.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return fits && has_full_count ? CUCORE_OK
                                  : cucorei_disk_cache_evict(folder, ledger, entry.changed, limit);
}

/* Writes an entry to a temporary file and renames it, so that readers see the old entry or the new
 * one but never a part. Returns whether it succeeded, and if so describes the file in *facts. */
static bool cucorei_disk_cache_write_entry(const char *folder, cucorei_hash key,
                                           const cucorei_blob *entry, cucorei_file_info *facts) {
    char path[CUCOREI_PATH_SIZE], temporary[CUCOREI_PATH_SIZE], ending[24];
    /* The temporary name must differ between processes, between calls, and between copies of the
     * library in one process. A serial number and the address of the globals provide the last two.
     */
    cucorei_identity me = cucorei_identity_find();
    me.started += cucorei_scramble(cucorei_serial_next() + (uintptr_t)&cucorei_globals);
    snprintf(ending, sizeof ending, ".%016llx",
             (unsigned long long)cucorei_checksum(&me, sizeof me));
    if (!cucorei_disk_cache_entry_path(folder, key, "", path) ||
        !cucorei_disk_cache_entry_path(folder, key, ending, temporary))
        return false;
    cucorei_folder_create_with_parents(folder);
    if (cucorei_file_write(temporary, entry->data, entry->size, false) &&
        cucorei_file_get_info(temporary, facts) && cucorei_file_rename(temporary, path))
        return true;
    cucorei_file_remove(temporary);
    return false;
}

CUCOREI_SHARED cucore_status cucorei_disk_cache_store(cucorei_build *build, cucorei_hash key,
                                                      const cucore_code *code) {
    const char *folder = build->options.cache_dir;
    size_t limit =
        build->options.cache_limit ? build->options.cache_limit : CUCOREI_DISK_CACHE_DEFAULT_LIMIT;
    cucorei_blob entry = {NULL, 0, 0, false};
    cucorei_file_info written = {0, 0, 0, 0, false};
    bool unchanged = false;
    CUCOREI_TRY(
        cucorei_probes_check(cucorei_bytes_at(build->probes.data, build->probes.size), &unchanged));
    if (!unchanged) {
        cucorei_build_forgo_cache(build, "a header or a tool changed while it was being made");
        return CUCORE_OK;
    }
    cucorei_disk_cache_pack_entry(build, code, key, &entry);
    if (entry.size > limit)
        cucorei_build_forgo_cache(build, "it takes %zu bytes, and the cache's limit is %zu",
                                  entry.size, limit);
    else if (!entry.failed && !cucorei_disk_cache_write_entry(folder, key, &entry, &written))
        cucorei_build_forgo_cache(build, "no entry can be written in \"%s\"", folder);
    cucorei_alloc_free(entry.data);
    if (entry.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    return build->cacheable ? cucorei_disk_cache_add_to_ledger(folder, written, limit) : CUCORE_OK;
}

/* Creates code from the bytes of an entry, and appends the stored log to the build's. If the entry
 * is damaged or out of date, this succeeds and leaves *code NULL. */
static cucore_status cucorei_disk_cache_open_entry(cucorei_build *build, cucorei_bytes entry,
                                                   cucorei_hash key, cucore_code **code) {
    cucorei_bytes sections[CUCOREI_DISK_CACHE_SECTIONS];
    cucore_code_kind kind;
    bool current = false;
    if (!cucorei_disk_cache_unpack_entry(entry, key, &kind, sections)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_probes_check(sections[CUCOREI_DISK_CACHE_PROBES_SECTION], &current));
    if (!current) return CUCORE_OK;
    CUCOREI_TRY(cucorei_code_new(kind, sections[CUCOREI_DISK_CACHE_IMAGE_SECTION].size,
                                 build->options.label, code));
    memcpy((*code)->bytes, sections[CUCOREI_DISK_CACHE_IMAGE_SECTION].data, (*code)->size);
    cucorei_blob_append(&(*code)->names, sections[CUCOREI_DISK_CACHE_NAMES_SECTION].data,
                        sections[CUCOREI_DISK_CACHE_NAMES_SECTION].size);
    cucorei_blob_append(&build->log, sections[CUCOREI_DISK_CACHE_LOG_SECTION].data,
                        sections[CUCOREI_DISK_CACHE_LOG_SECTION].size);
    (*code)->was_cached = true;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_disk_cache_fetch(cucorei_build *build, cucorei_hash key,
                                                      cucore_code **code) {
    cucorei_blob entry = {NULL, 0, 0, false};
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_disk_cache_entry_path(build->options.cache_dir, key, "", path)) return CUCORE_OK;
    cucorei_file_info facts;
    if (!cucorei_file_get_info(path, &facts) || !facts.regular) return CUCORE_OK;
    /* Reading a huge damaged file could run out of memory, and it would then never be replaced. */
    if (facts.size > CUCOREI_MIB && !cucorei_disk_cache_entry_has_size(path, facts.size))
        return CUCORE_OK;
    cucore_status status = CUCORE_OK;
    if (cucorei_blob_try_read_file(path, CUCORE_MAX_CODE_SIZE, &entry))
        status = cucorei_disk_cache_open_entry(build, cucorei_bytes_at(entry.data, entry.size), key,
                                               code);
    cucorei_alloc_free(entry.data);
    if (*code) cucorei_file_touch(path);
    return entry.failed ? CUCORE_ERROR_OUT_OF_MEMORY : status;
}
