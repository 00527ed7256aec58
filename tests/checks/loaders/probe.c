/* usage: probe driver | probe ARCH | probe device
 * Starts the driver, or compiles for an architecture or for device 0, and prints the outcome.
 * With ONLY_UNDER set the library sees no file outside that folder, whatever is installed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int is_visible(const char *path) {
    const char *folder = getenv("ONLY_UNDER");
    return !folder || strncmp(path, folder, strlen(folder)) == 0;
}

static void *confined_dlopen(const char *name, int flags) {
    struct link_map *found = NULL;
    void *library = dlopen(name, flags);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &found) || is_visible(found->l_name))
        return library;
    dlclose(library);
    return NULL;
}

static FILE *confined_fopen(const char *path, const char *mode) {
    return is_visible(path) ? fopen(path, mode) : NULL;
}

static int confined_stat(const char *path, struct stat *facts) {
    return is_visible(path) ? stat(path, facts) : -1;
}

#define stat(path, facts) confined_stat(path, facts)
#define dlopen confined_dlopen
#define fopen confined_fopen
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

static void print_log(void *user, const char *text) {
    (void)user;
    printf("%s", text);
}

static cucore_status compile_for(const char *target) {
    cucore_compile_options options = {.log = print_log};
    cucore_context *context = NULL;
    cucore_code *code = NULL;
    if (strcmp(target, "device") == 0)
        CUCORE_CHECK(cucore_context_create(NULL, &context));
    else
        options.arch = target;
    cucore_status status = cucore_code_compile(context, "__global__ void f() {}", &options, &code);
    cucore_release(code);
    cucore_release(context);
    return status;
}

int main(int count, char **words) {
    cucore_config config = {.nvrtc_path = getenv("CONFIG_NVRTC_PATH")};
    int devices;
    if (count != 2) return 2;
    CUCORE_CHECK(cucore_init(&config));
    cucore_status status =
        strcmp(words[1], "driver") == 0 ? cucore_device_count(&devices) : compile_for(words[1]);
    if (status != CUCORE_OK)
        printf("%s: %s\n", cucore_status_name(status), cucore_last_error()->message);
    cucore_shutdown();
    return status != CUCORE_OK;
}
