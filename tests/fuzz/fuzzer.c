/* The library's parsers under libFuzzer. FUZZ_TARGET names one; they share a program, since the
 * library takes longer to compile than they do to run. Each also checks what it is promised. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every file that is opened reads as the input, so that the fuzzer reads none of the machine's. */
static const void *file_bytes;
static size_t file_size;

static FILE *open_input(const char *path, const char *mode) {
    (void)path, (void)mode;
    return file_size ? fmemopen((void *)file_bytes, file_size, "r") : NULL;
}

#include <sys/stat.h>

/* A name that ends in ".h" is that file, and all of them are in one folder. */
static int examine_input(const char *path, struct stat *facts) {
    const char *ending = strrchr(path, '.');
    memset(facts, 0, sizeof *facts);
    facts->st_ino = 1;
    facts->st_size = (off_t)file_size;
    facts->st_mode = ending && ending[1] ? S_IFREG : S_IFDIR;
    return ending && (!ending[1] || strcmp(ending, ".h") == 0) ? 0 : -1;
}

#define fopen open_input
#define stat(path, facts) examine_input(path, facts)
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#define HOLDS(...) ((__VA_ARGS__) ? (void)0 : broken(#__VA_ARGS__))

static _Noreturn void broken(const char *promise) {
    fprintf(stderr, "does not hold: %s\n", promise);
    abort();
}

/* In a block of exactly that size, with zeros around the input. */
static unsigned char *padded(cucorei_bytes input, size_t before, size_t after) {
    unsigned char *copy = calloc(CUCOREI_MAX(before + input.size + after, 1), 1);
    HOLDS(copy != NULL);
    memcpy(copy + before, input.data, input.size);
    return copy;
}

static void fuzz_images(cucorei_bytes input) {
    for (unsigned kind = 0; kind <= CUCORE_CODE_LIBRARY; kind++) {
        cucore_code *code;
        cucore_status status = cucore_code_from_bytes(kind, input.data, input.size, NULL, &code);
        HOLDS(status == (code ? CUCORE_OK : CUCORE_ERROR_INVALID_ARGUMENT));
        if (!code) continue;
        HOLDS(code->size <= input.size && !code->bytes[code->size]);
        cucore_code *twice[] = {code, code};
        status = cucorei_link_check_input(code);
        if (status == CUCORE_OK) status = cucorei_link_check_definitions(twice, 2);
        HOLDS(status != CUCORE_ERROR_OUT_OF_MEMORY);
        const char *const *archs;
        HOLDS(cucore_code_list_archs(code, &archs, NULL) != CUCORE_ERROR_OUT_OF_MEMORY);
        if (cucorei_code_kind_loads(kind)) HOLDS(cucorei_code_read_signatures(code) == CUCORE_OK);
        cucore_release(code);
    }
}

/* What is accepted must pack to the same bytes again. */
static void open_entry(cucorei_bytes entry, cucorei_hash key, bool sound_head) {
    cucorei_build build = {0};
    cucorei_blob again = {0};
    cucorei_bytes sections[CUCOREI_DISK_CACHE_SECTIONS];
    cucore_code_kind kind;
    cucore_code *code = NULL;
    HOLDS(cucorei_disk_cache_open_entry(&build, entry, key, &code) == CUCORE_OK);
    if (!code) return;
    HOLDS(sound_head && cucorei_disk_cache_unpack_entry(entry, key, &kind, sections));
    const char *lowered = cucore_code_lowered_name(code, "k");
    HOLDS(!lowered || strlen(lowered) < code->names.size);
    cucorei_blob_append(&build.probes, sections[CUCOREI_DISK_CACHE_PROBES_SECTION].data,
                        sections[CUCOREI_DISK_CACHE_PROBES_SECTION].size);
    cucorei_disk_cache_pack_entry(&build, code, key, &again);
    HOLDS(again.size == entry.size && memcmp(again.data, entry.data, entry.size) == 0);
    cucorei_alloc_free(again.data);
    cucorei_alloc_free(build.probes.data);
    cucorei_alloc_free(build.log.data);
    cucore_release(code);
}

/* As it is, then with a valid seal, then as the sections of an entry that is valid all round. */
static void fuzz_entries(cucorei_bytes input) {
    cucorei_disk_cache_header head = {
        CUCOREI_DISK_CACHE_MAGIC, CUCOREI_DISK_CACHE_VERSION, 0, {0, 0}, {0}};
    open_entry(input, head.key, false);
    for (int whole = 0; whole < 2 && input.size > CUCOREI_DISK_CACHE_SECTIONS; whole++) {
        size_t before = whole ? sizeof head : offsetof(cucorei_disk_cache_header, sizes);
        size_t left = input.size, size = before + input.size;
        cucorei_hash seal = {0, 0};
        for (int i = 0; i < CUCOREI_DISK_CACHE_SECTIONS; left -= head.sizes[i++])
            head.sizes[i] = i + 1 < CUCOREI_DISK_CACHE_SECTIONS ? input.data[i] % (left + 1) : left;
        unsigned char *entry = padded(input, before, sizeof seal);
        memcpy(entry, &head, before);
        cucorei_hash_bytes(&seal, entry, size);
        memcpy(entry + size, &seal, sizeof seal);
        open_entry(cucorei_bytes_at(entry, size + sizeof seal), head.key, true);
        free(entry);
    }
}

/* The input is the source, every header, a flag, a symbol, and a compiler's log. */
static void fuzz_includes(cucorei_bytes input) {
    char *text = (char *)padded(input, 0, 1);
    const char *flags[] = {"-Ia", text, NULL};
    cucorei_build build = {.name = "b/c.cu", .cacheable = true};
    cucorei_toolkit_headers toolkit = {0};
    cucorei_blob source = {0}, headers = {0};
    cucorei_include_scan *scan = cucorei_alloc_zeroed(sizeof *scan);
    char name[CUCOREI_QUALIFIED_NAME_SIZE];
    bool hold = false;
    int length = 0;
    build.source = cucorei_bytes_at(text, input.size);
    cucorei_blob_append_string(&toolkit.folders, "", "toolkit");
    HOLDS(scan != NULL);
    scan->build = &build;
    scan->toolkit = &toolkit;
    scan->takes_probes = true;
    HOLDS(cucorei_scan_run(scan, flags) == CUCORE_OK);
    HOLDS(cucorei_supply_texts(scan, true, &source, &headers) == CUCORE_OK);
    cucorei_scan_free(scan);
    cucorei_alloc_free(toolkit.folders.data);
    cucorei_alloc_free(source.data);
    cucorei_alloc_free(headers.data);
    cucorei_symbol_get_name(text, name);
    HOLDS(!name[0] || cucorei_symbol_fit(text, name) == CUCOREI_NAME_IS_WHOLE ||
          strchr(text, ':') || strlen(name) >= sizeof name - 1);
    cucorei_probes_check(cucorei_bytes_at(build.probes.data, build.probes.size), &hold);
    HOLDS(hold);
    const char *error = cucorei_diagnostic_find_first_error(text, &length);
    HOLDS(error >= text && error + length <= text + input.size);
    cucorei_nvrtc_check_header_bom(text, 1);
    cucorei_alloc_free(build.probes.data);
    free(text);
}

static void fuzz_types(cucorei_bytes input) {
    char *text = (char *)padded(input, 0, 1), name[CUCORE_DTYPE_NAME_SIZE];
    cucore_dtype dtype = {0}, again = {0};
    if (cucore_dtype_from_name(text, &dtype) == CUCORE_OK)
        HOLDS(strcmp(cucore_dtype_name(dtype, name), text) == 0);
    if (cucorei_dtype_parse_typestr(text, &dtype) == CUCORE_OK) {
        HOLDS(cucore_dtype_size(dtype) == strtoul(text + 2, NULL, 10));
        if (cucorei_dtype_format_typestr(dtype, name, sizeof name) == CUCORE_OK)
            HOLDS(!cucorei_dtype_parse_typestr(name, &again) && cucore_dtype_equal(dtype, again));
    }
    memcpy(&dtype, input.data, CUCOREI_MIN(input.size, sizeof dtype));
    cucore_status status = cucore_dtype_from_name(cucore_dtype_name(dtype, name), &again);
    HOLDS(cucore_dtype_is_known(dtype) ? cucore_dtype_equal(dtype, again) : status != CUCORE_OK);
    free(text);
}

/* As it is, and with a valid checksum. */
static void fuzz_descriptors(cucorei_bytes input) {
    cucorei_ipc_fields sealed = {0}, parsed;
    memcpy(&sealed, input.data, CUCOREI_MIN(input.size, sizeof sealed));
    sealed.checksum = cucorei_checksum(&sealed, offsetof(cucorei_ipc_fields, checksum));
    for (unsigned kind = CUCOREI_IPC_POOL; kind <= CUCOREI_IPC_PLAIN_BUFFER; kind++) {
        if (cucorei_ipc_decode(input.data, input.size, kind, &parsed) == CUCORE_OK)
            HOLDS(memcmp(&parsed, &sealed, sizeof sealed) == 0);
        if (cucorei_ipc_decode(&sealed, sizeof sealed, kind, &parsed) != CUCORE_OK) continue;
        HOLDS(parsed.version >= 1 && parsed.version <= CUCOREI_IPC_VERSION);
        HOLDS(parsed.kind <=
              (parsed.version == 1 ? CUCOREI_IPC_EMPTY_BUFFER : CUCOREI_IPC_VIRTUAL_BUFFER));
        HOLDS(strcmp(cucorei_ipc_kind_name(parsed.kind), cucorei_ipc_kind_name(kind)) == 0);
    }
}

static void check_types(const cucorei_blob *types, size_t most) {
    HOLDS(types->size % sizeof(cucorei_type) == 0 && types->size / sizeof(cucorei_type) <= most);
    CUCOREI_BLOB_EACH(const cucorei_type, type, types) {
        HOLDS(type->form <= CUCOREI_FORM_POINTER && type->pointee_form <= CUCOREI_FORM_POINTER);
        HOLDS(type->form != CUCOREI_FORM_POINTER || type->size == sizeof(void *));
    }
}

/* Gives the input after some text, as a string in a block of exactly that size. */
static char *prefixed(const char *prefix, cucorei_bytes input) {
    char *text = (char *)padded(input, strlen(prefix), 1);
    for (size_t i = 0; prefix[i]; i++) text[i] = prefix[i];
    return text;
}

/* The input is a whole symbol, or the rest of one. It must not spoil a parameter before it. */
static void fuzz_symbols(cucorei_bytes input) {
    static const char *const starts[] = {"_Z1kPKf", "_Z1kIPKfiEvT_", "_Z1sIPFvPKf", "_Z", ""};
    for (size_t i = 0; i < CUCOREI_COUNT(starts); i++) {
        char *symbol = prefixed(starts[i], input);
        cucorei_blob types = {0};
        cucorei_symbol_read_types(symbol, i == 2, &types);
        check_types(&types, strlen(symbol));
        const cucorei_type *first = (const cucorei_type *)(const void *)types.data;
        if (i == 0 || i == 2) HOLDS(first && first->points_to_const && first->pointee_size == 4);
        cucorei_alloc_free(types.data);
        free(symbol);
    }
}

/* The input is a kernel in PTX from its name on, or the rest of one's body. */
static void fuzz_kernels(cucorei_bytes input) {
    static const char *const starts[] = {
        "k(.param .u64 p, .param .b8 s[16]) { ld.param.u64 a, [s+8]; st.u32 [a], 0; ", ""};
    for (size_t i = 0; i < CUCOREI_COUNT(starts); i++) {
        char *entry = prefixed(starts[i], input);
        cucorei_blob types = {0}, places = {0};
        cucorei_ptx_read_pointers(entry, &types, &places);
        check_types(&types, strlen(entry));
        CUCOREI_BLOB_EACH(const cucorei_pointer_place, place, &places)
            HOLDS(place->parameter < types.size / sizeof(cucorei_type) && !place->is_declared);
        const cucorei_pointer_place *first =
            (const cucorei_pointer_place *)(const void *)places.data;
        if (i == 0)
            HOLDS(first && first->parameter == 1 && first->offset == 8 && first->is_written);
        cucorei_alloc_free(types.data);
        cucorei_alloc_free(places.data);
        free(entry);
    }
}

static void (*chosen_target(void))(cucorei_bytes) {
    static const struct {
        const char *name;
        void (*run)(cucorei_bytes);
    } targets[] = {{"images", fuzz_images},           {"entries", fuzz_entries},
                   {"includes", fuzz_includes},       {"types", fuzz_types},
                   {"descriptors", fuzz_descriptors}, {"symbols", fuzz_symbols},
                   {"kernels", fuzz_kernels}};
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < CUCOREI_COUNT(targets); i++)
        if (strcmp(name, targets[i].name) == 0) return targets[i].run;
    broken("FUZZ_TARGET names a target");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*target)(cucorei_bytes);
    if (!target) target = chosen_target();
    file_bytes = data;
    file_size = size;
    target(cucorei_bytes_at(data, size));
    return 0;
}
