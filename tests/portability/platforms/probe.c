/* usage: probe driver|compile|cache [NAME=VALUE...]
 * For Windows. Sets the variables, which need not fit the ANSI code page, and prints the outcome of
 * starting the driver, or of compiling, with or without a cache. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#if defined(_WIN32)
#include <windows.h>

static void print_log(void *user, const char *text) {
    (void)user;
    printf("%s", text);
}

static cucore_status compile(bool cached) {
    const char *const folders[] = {"en-têtes 見出し", NULL};
    cucore_compile_options options = {.arch = "sm_90", .log = print_log, .include_dirs = folders};
    cucore_code *code = NULL;
    if (cached) options.cache_dir = "cache/тайник";
    cucore_status status = cucore_code_compile(NULL, "#include <ядро.h>", &options, &code);
    if (cached) printf("it was a %s\n", cucore_code_was_cached(code) ? "hit" : "miss");
    cucore_release(code);
    return status;
}

int wmain(int count, wchar_t **words) {
    int devices;
    if (count < 2) return 2;
    for (int i = 2; i < count; i++)
        if (_wputenv(words[i]) != 0) return 2;
    cucore_status status = wcscmp(words[1], L"driver") == 0
                               ? cucore_device_count(&devices)
                               : compile(wcscmp(words[1], L"cache") == 0);
    if (status != CUCORE_OK)
        printf("%s: %s\n", cucore_status_name(status), cucore_last_error()->message);
    cucore_shutdown();
    return status != CUCORE_OK;
}
#endif
