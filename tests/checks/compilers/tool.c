/* usage: tool FILE... | tool --entry FILE
 * Compiles one .cu file, or links files of the kinds that their endings name, with CACHE as the
 * cache. Prints the log, the outcome, and whether NVRTC is in the process. Or reads
 * a cache entry. */
#define _GNU_SOURCE
#include <dlfcn.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

static void print_log(void *user, const char *text) {
    (void)user;
    printf("%s", text);
}

static bool has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ending) == 0;
}

static cucore_status link_files(char **paths, size_t count, cucore_code **code) {
    static const char *const endings[] = {".cubin", ".ptx", ".ltoir", ".fatbin", ".o", ".a"};
    cucore_link_options options = {.arch = "sm_90", .log = print_log, .cache_dir = getenv("CACHE")};
    cucore_code *inputs[8] = {0};
    cucore_status status = CUCORE_OK;
    for (size_t i = 0; i < count && status == CUCORE_OK; i++) {
        unsigned kind = 0;
        while (kind < CUCORE_CODE_LIBRARY && !has_ending(paths[i], endings[kind])) kind++;
        status = cucore_code_from_file(kind, paths[i], NULL, &inputs[i]);
    }
    options.lto = getenv("LTO") != NULL;
    if (status == CUCORE_OK) status = cucore_code_link(NULL, inputs, count, &options, code);
    for (size_t i = 0; i < count; i++) cucore_release(inputs[i]);
    return status;
}

/* Prints what the entry holds, if packing that gives the entry again. */
static int read_entry(const char *path) {
    cucorei_blob entry = {0}, again = {0};
    cucorei_build build = {0};
    cucorei_hash key = {1, 2};
    cucorei_bytes sections[CUCOREI_DISK_CACHE_SECTIONS];
    cucore_code_kind kind;
    cucore_code *code = NULL;
    if (!cucorei_blob_try_read_file(path, 4096, &entry)) return 2;
    cucorei_bytes bytes = cucorei_bytes_at(entry.data, entry.size);
    if (cucorei_disk_cache_open_entry(&build, bytes, key, &code) || !code ||
        !cucorei_disk_cache_unpack_entry(bytes, key, &kind, sections))
        return 1;
    cucorei_blob_append(&build.probes, sections[CUCOREI_DISK_CACHE_PROBES_SECTION].data,
                        sections[CUCOREI_DISK_CACHE_PROBES_SECTION].size);
    cucorei_disk_cache_pack_entry(&build, code, key, &again);
    printf("kind %d, %s, %s, %s\n", (int)kind, code->bytes, cucore_code_lowered_name(code, "k<1>"),
           build.log.data);
    return again.size != entry.size || memcmp(again.data, entry.data, entry.size) != 0;
}

int main(int count, char **words) {
    cucore_compile_options options = {.arch = "sm_90", .log = print_log};
    cucore_code *code = NULL;
    if (count < 2 || count > 9) return 2;
    if (count == 3 && strcmp(words[1], "--entry") == 0) return read_entry(words[2]);
    options.cache_dir = getenv("CACHE");
    cucore_status status = has_ending(words[1], ".cu")
                               ? cucore_code_compile_file(NULL, words[1], &options, &code)
                               : link_files(words + 1, (size_t)count - 1, &code);
    if (status != CUCORE_OK) {
        printf("%s: %s\n", cucore_status_name(status), cucore_last_error()->message);
        return 1;
    }
    size_t size;
    const void *bytes = cucore_code_bytes(code, &size);
    bool loaded = dlopen("libnvrtc.so.13", RTLD_NOW | RTLD_NOLOAD) ||
                  dlopen("libnvrtc.so.12", RTLD_NOW | RTLD_NOLOAD);
    printf("%s, %s NVRTC%s\n", cucore_code_was_cached(code) ? "hit" : "miss",
           loaded ? "with" : "without", memmem(bytes, size, ".text.put", 9) ? ", has put" : "");
    cucore_release(code);
    return 0;
}
