#include "internal.h"

/* ---- The disk cache: keys and entries ----
 *
 * An entry is the stored result of one build. It is found by its key, a hash of everything that the
 * caller passed in. The files that the build read cannot be part of the key, since finding them
 * takes the compiler and a scan. The entry lists them as probes instead, and is used only if every
 * probe still matches.
 *
 * An entry consists of a header, four sections without padding, and a hash of all that comes before
 * the hash. docs/formats.md describes the same format. */

#define CUCOREI_DISK_CACHE_MAGIC "cucoreCC"
enum { CUCOREI_DISK_CACHE_VERSION = 1 };

/* The start of a disk cache entry, which is stored byte for byte. */
typedef struct cucorei_disk_cache_header {
    char magic[8];
    uint32_t version;
    uint32_t kind; /* the image's cucore_code_kind */
    cucorei_hash key;
    uint64_t sizes[CUCOREI_DISK_CACHE_SECTIONS];
} cucorei_disk_cache_header;

/* Mixes a list of strings, which may be NULL, into the key. Its end is mixed in too, so that moving
 * a string to the next list changes the key. */
static void cucorei_disk_cache_hash_list(cucorei_hash *key, const char *const *list) {
    for (; list && *list; list++) cucorei_hash_text(key, *list);
    cucorei_hash_text(key, NULL);
}

CUCOREI_SHARED cucorei_hash cucorei_disk_cache_key(const cucorei_build *build) {
    const cucore_compile_options *options = &build->options;
    const uint64_t words[] = {CUCOREI_DISK_CACHE_VERSION,
                              (uint64_t)build->target.kind,
                              build->target.is_explicit,
                              (uint64_t)options->language,
                              (uint64_t)options->standard,
                              options->max_registers,
                              options->fast_math,
                              options->debug,
                              options->line_info,
                              options->relocatable,
                              build->lto,
                              build->use_driver,
                              build->input_count};
    const char *const *lists[] = {options->defines, options->include_dirs,
                                  options->name_expressions, options->flags};
    cucorei_hash key = {0, 0};
    cucorei_hash_bytes(&key, words, sizeof words);
    cucorei_hash_text(&key, build->target.arch);
    cucorei_hash_text(&key, build->name);
    cucorei_hash_bytes(&key, build->source.data, build->source.size);
    for (size_t i = 0; i < CUCOREI_COUNT(lists); i++) cucorei_disk_cache_hash_list(&key, lists[i]);
    for (size_t i = 0; i < build->input_count; i++) {
        cucorei_hash_word(&key, (uint64_t)build->inputs[i]->kind);
        cucorei_hash_bytes(&key, build->inputs[i]->bytes, build->inputs[i]->size);
        cucorei_hash_bytes(&key, build->inputs[i]->names.data, build->inputs[i]->names.size);
    }
    cucorei_search_hash_settings(&key);
    cucorei_headers_hash(&key, options->headers);
    return key;
}

/* Returns whether a flag may make a tool read or write files that the probes do not cover. */
static bool cucorei_flag_is_uncacheable(const char *flag) {
    static const char *const harmless[] = {"-I", "-D", "--include-path", "--define-macro",
                                           "--dlink-time-opt"};
    static const char *const parts[] = {"-pch", "-time", "-optf", "-options-file"};
    for (size_t i = 0; i < CUCOREI_COUNT(harmless); i++)
        if (strncmp(flag, harmless[i], strlen(harmless[i])) == 0) return false;
    for (size_t i = 0; i < CUCOREI_COUNT(parts); i++)
        if (strstr(flag, parts[i])) return true;
    return *flag == '@';
}

CUCOREI_SHARED const char *cucorei_flags_find_uncacheable(const char *const *flags) {
    for (; flags && *flags; flags++)
        if (cucorei_flag_is_uncacheable(*flags)) return *flags;
    return NULL;
}

CUCOREI_SHARED void cucorei_disk_cache_pack_entry(const cucorei_build *build,
                                                  const cucore_code *code, cucorei_hash key,
                                                  cucorei_blob *entry) {
    const void *sections[CUCOREI_DISK_CACHE_SECTIONS] = {code->bytes, code->names.data,
                                                         build->log.data, build->probes.data};
    cucorei_disk_cache_header head = {
        {0},
        CUCOREI_DISK_CACHE_VERSION,
        (uint32_t)code->kind,
        key,
        {code->size, code->names.size, build->log.size, build->probes.size}};
    cucorei_hash checksum = {0, 0};
    memcpy(head.magic, CUCOREI_DISK_CACHE_MAGIC, sizeof head.magic);
    cucorei_blob_append(entry, &head, sizeof head);
    for (int i = 0; i < CUCOREI_DISK_CACHE_SECTIONS; i++)
        if (sections[i]) cucorei_blob_append(entry, sections[i], head.sizes[i]);
    cucorei_hash_bytes(&checksum, entry->data, entry->size);
    cucorei_blob_append(entry, &checksum, sizeof checksum);
}

CUCOREI_SHARED bool cucorei_disk_cache_entry_has_size(const char *path, uint64_t size) {
    cucorei_disk_cache_header head;
    uint64_t total = sizeof head + sizeof(cucorei_hash);
    FILE *file = cucorei_file_open(path);
    if (!file) return false;
    bool has_head = fread(&head, sizeof head, 1, file) == 1;
    fclose(file);
    for (int i = 0; has_head && i < CUCOREI_DISK_CACHE_SECTIONS; i++) total += head.sizes[i];
    return has_head && total == size;
}

/* Returns whether the bytes are an even number of NUL-terminated strings. */
static bool cucorei_bytes_are_string_pairs(cucorei_bytes names) {
    size_t strings = 0;
    for (size_t i = 0; i < names.size; i++) strings += !names.data[i];
    return strings % 2 == 0 && (!names.size || !names.data[names.size - 1]);
}

CUCOREI_SHARED bool
cucorei_disk_cache_unpack_entry(cucorei_bytes entry, cucorei_hash key, cucore_code_kind *kind,
                                cucorei_bytes sections[CUCOREI_DISK_CACHE_SECTIONS]) {
    cucorei_disk_cache_header head;
    cucorei_hash checksum = {0, 0};
    size_t offset = sizeof head;
    if (entry.size < sizeof head + sizeof checksum) return false;
    memcpy(&head, entry.data, sizeof head);
    entry.size -= sizeof checksum;
    cucorei_hash_bytes(&checksum, entry.data, entry.size);
    if (memcmp(&checksum, entry.data + entry.size, sizeof checksum) != 0 ||
        !cucorei_bytes_start_with(entry, CUCOREI_DISK_CACHE_MAGIC) ||
        head.version != CUCOREI_DISK_CACHE_VERSION || head.kind > CUCORE_CODE_LTOIR ||
        memcmp(&head.key, &key, sizeof key) != 0)
        return false;
    for (int i = 0; i < CUCOREI_DISK_CACHE_SECTIONS; i++) {
        if (!cucorei_bytes_have_range(entry, offset, head.sizes[i])) return false;
        sections[i] = cucorei_bytes_at(entry.data + offset, head.sizes[i]);
        offset += head.sizes[i];
    }
    *kind = (cucore_code_kind)head.kind;
    return offset == entry.size && sections[CUCOREI_DISK_CACHE_IMAGE_SECTION].size &&
           cucorei_bytes_are_string_pairs(sections[CUCOREI_DISK_CACHE_NAMES_SECTION]);
}
