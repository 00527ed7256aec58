#pragma once
#include "build.c"

/* ---- The disk cache: keys and entries ---- */

#define CUCOREI_ENTRY_MAGIC "cucoreCC"
enum { CUCOREI_ENTRY_VERSION = 1 };
enum {
    CUCOREI_IMAGE_SECTION,
    CUCOREI_NAMES_SECTION,
    CUCOREI_LOG_SECTION,
    CUCOREI_PROBES_SECTION,
    CUCOREI_SECTIONS
};

/* The format, which docs/code.md gives too: this, the sections, and a hash of all before it. */
typedef struct cucorei_entry_head {
    char magic[8];
    uint32_t version, kind;
    cucorei_hash key;
    uint64_t sizes[CUCOREI_SECTIONS];
} cucorei_entry_head;

static void cucorei_hash_list(cucorei_hash *key, const char *const *list) {
    for (; list && *list; list++) cucorei_hash_text(key, *list);
    cucorei_hash_text(key, NULL);
}

/* All that went in, but for files: those are the entry's probes. */
static cucorei_hash cucorei_cache_key(const cucorei_build *build) {
    const cucore_compile_options *options = &build->options;
    const uint64_t words[] = {CUCOREI_ENTRY_VERSION,
                              (uint64_t)build->target.kind,
                              build->target.named,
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
    for (size_t i = 0; i < CUCOREI_COUNT(lists); i++) cucorei_hash_list(&key, lists[i]);
    for (size_t i = 0; i < build->input_count; i++) {
        cucorei_hash_word(&key, (uint64_t)build->inputs[i]->kind);
        cucorei_hash_bytes(&key, build->inputs[i]->bytes, build->inputs[i]->size);
        cucorei_hash_bytes(&key, build->inputs[i]->names.data, build->inputs[i]->names.size);
    }
    cucorei_hash_search(&key);
    cucorei_hash_headers(&key, options->headers);
    return key;
}

/* Whether a flag makes a tool read or write files of which we know nothing. */
static bool cucorei_flag_names_files(const char *flag) {
    static const char *const harmless[] = {"-I", "-D", "--include-path", "--define-macro",
                                           "--dlink-time-opt"};
    static const char *const parts[] = {"-pch", "-time", "-optf", "-options-file"};
    for (size_t i = 0; i < CUCOREI_COUNT(harmless); i++)
        if (strncmp(flag, harmless[i], strlen(harmless[i])) == 0) return false;
    for (size_t i = 0; i < CUCOREI_COUNT(parts); i++)
        if (strstr(flag, parts[i])) return true;
    return *flag == '@';
}

static bool cucorei_flags_name_files(const char *const *flags) {
    while (flags && *flags && !cucorei_flag_names_files(*flags)) flags++;
    return flags && *flags;
}

static void cucorei_pack_entry(const cucorei_build *build, const cucore_code *code,
                               cucorei_hash key, cucorei_blob *entry) {
    const void *sections[CUCOREI_SECTIONS] = {code->bytes, code->names.data, build->log.data,
                                              build->probes.data};
    cucorei_entry_head head = {{0},
                               CUCOREI_ENTRY_VERSION,
                               (uint32_t)code->kind,
                               key,
                               {code->size, code->names.size, build->log.size, build->probes.size}};
    cucorei_hash seal = {0, 0};
    memcpy(head.magic, CUCOREI_ENTRY_MAGIC, sizeof head.magic);
    cucorei_add_bytes(entry, &head, sizeof head);
    for (int i = 0; i < CUCOREI_SECTIONS; i++)
        if (sections[i]) cucorei_add_bytes(entry, sections[i], head.sizes[i]);
    cucorei_hash_bytes(&seal, entry->data, entry->size);
    cucorei_add_bytes(entry, &seal, sizeof seal);
}

static bool cucorei_holds_pairs(cucorei_bytes names) {
    size_t strings = 0;
    for (size_t i = 0; i < names.size; i++) strings += !names.data[i];
    return strings % 2 == 0 && (!names.size || !names.data[names.size - 1]);
}

/* False for anything but a whole entry with this key. */
static bool cucorei_unpack_entry(cucorei_bytes entry, cucorei_hash key, cucore_code_kind *kind,
                                 cucorei_bytes sections[CUCOREI_SECTIONS]) {
    cucorei_entry_head head;
    cucorei_hash seal = {0, 0};
    size_t offset = sizeof head;
    if (entry.size < sizeof head + sizeof seal) return false;
    memcpy(&head, entry.data, sizeof head);
    cucorei_hash_bytes(&seal, entry.data, entry.size -= sizeof seal);
    if (memcmp(&seal, entry.data + entry.size, sizeof seal) != 0 ||
        !cucorei_starts_with(entry, CUCOREI_ENTRY_MAGIC) || head.version != CUCOREI_ENTRY_VERSION ||
        head.kind > CUCORE_CODE_LTOIR || memcmp(&head.key, &key, sizeof key) != 0)
        return false;
    for (int i = 0; i < CUCOREI_SECTIONS; offset += head.sizes[i++]) {
        if (!cucorei_has_range(entry, offset, head.sizes[i])) return false;
        sections[i] = cucorei_bytes_at(entry.data + offset, head.sizes[i]);
    }
    *kind = (cucore_code_kind)head.kind;
    return offset == entry.size && sections[CUCOREI_IMAGE_SECTION].size &&
           cucorei_holds_pairs(sections[CUCOREI_NAMES_SECTION]);
}

/* A tool that is loaded already would be the one to compile, whichever file it is. */
static bool cucorei_probe_holds(cucorei_probe then, const char *path, cucorei_blob *scratch) {
    if (then.kind < CUCOREI_TOOLS && cucorei_load(&cucorei_tools[then.kind].loaded))
        return memcmp(&then.value, &cucorei_tools[then.kind].stamp, sizeof then.value) == 0;
    cucorei_probe now = cucorei_take_probe(path, then.kind, scratch);
    return !scratch->failed && memcmp(&now, &then, sizeof now) == 0;
}

/* Whether every file is still what it was, or still absent. */
static cucore_status cucorei_check_probes(cucorei_bytes probes, bool *hold) {
    cucorei_blob scratch = {NULL, 0, 0, false};
    cucorei_probe probe;
    *hold = !probes.size || !probes.data[probes.size - 1];
    for (size_t at = 0; *hold && at < probes.size;) {
        if (!(*hold = probes.size - at > sizeof probe)) break;
        const char *path = (const char *)probes.data + at + sizeof probe;
        memcpy(&probe, probes.data + at, sizeof probe);
        *hold = cucorei_probe_holds(probe, path, &scratch);
        at += sizeof probe + strlen(path) + 1;
    }
    cucorei_free(scratch.data);
    return scratch.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
