#pragma once
#include "driver.c"

/* ---- Finding and loading NVRTC ---- */

#if defined(_WIN32)
#define CUCOREI_NVRTC_FILE "nvrtc64_%d0_0.dll"
#define CUCOREI_BUILTINS_FILE "nvrtc-builtins64_%d%d.dll"
#define CUCOREI_LIST_SEPARATOR ";"
#else
#define CUCOREI_NVRTC_FILE "libnvrtc.so.%d"
#define CUCOREI_BUILTINS_FILE "libnvrtc-builtins.so.%d.%d"
#define CUCOREI_LIST_SEPARATOR ":"
#endif

#define CUCOREI_NVRTC_MEMBER(name, parameters) cucorei_nvrtcResult(*name) parameters;
typedef struct cucorei_nvrtc_calls {
    CUCOREI_NVRTC_CALLS(CUCOREI_NVRTC_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvrtc_calls;

#define CUCOREI_NVRTC_SYMBOL(name, parameters) \
    {"nvrtc" #name, offsetof(cucorei_nvrtc_calls, name), true},
static const cucorei_symbol cucorei_nvrtc_symbols[] = {
    CUCOREI_NVRTC_CALLS(CUCOREI_NVRTC_SYMBOL, CUCOREI_ABI_TYPE)};

static cucorei_nvrtc_calls cucorei_nvrtc;

static struct {
    cucorei_atomic loaded;
    cucorei_lock lock;
    int major, minor;
} cucorei_compiler;

/* A walk over the places where one major version of NVRTC may be. */
typedef struct cucorei_nvrtc_search {
    char file[32];                /* the library's name */
    char path[CUCOREI_PATH_SIZE]; /* the folder being looked at; each level appends to it */
    char rejected[512];           /* the latest file that was there but would not do */
} cucorei_nvrtc_search;

typedef bool (*cucorei_nvrtc_finder)(cucorei_nvrtc_search *search);

/* NVRTC opens its builtins by bare name, which finds a library that is loaded already. */
static void cucorei_preload_builtins(void *library) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_library_path(cucorei_library_symbol(library, "nvrtcVersion"), path, sizeof path);
    size_t folder = strlen(path);
    while (folder && path[folder - 1] != '/' && path[folder - 1] != '\\') folder--;
    path[folder] = '\0';
    cucorei_append(path, sizeof path, CUCOREI_BUILTINS_FILE, cucorei_compiler.major,
                   cucorei_compiler.minor);
    cucorei_library_open(path);
}

static bool cucorei_file_exists(const char *path) {
    FILE *file = cucorei_file_open(path);
    bool readable = file && fgetc(file) != EOF; /* a folder opens, but cannot be read */
    if (file) fclose(file);
    return readable;
}

static bool cucorei_reject_nvrtc(cucorei_nvrtc_search *search, const char *path, const char *why) {
    search->rejected[0] = '\0';
    cucorei_append(search->rejected, sizeof search->rejected, " (%s would not do: %s)", path, why);
    return false;
}

static bool cucorei_open_nvrtc(cucorei_nvrtc_search *search, const char *path) {
    void *library = cucorei_library_open(path);
    if (!library) {
        const char *why = cucorei_library_failure();
        return cucorei_file_exists(path) && cucorei_reject_nvrtc(search, path, why);
    }
    if (cucorei_resolve(&cucorei_nvrtc, cucorei_nvrtc_symbols, CUCOREI_COUNT(cucorei_nvrtc_symbols),
                        cucorei_library_symbol, library) ||
        cucorei_nvrtc.Version(&cucorei_compiler.major, &cucorei_compiler.minor) != 0 ||
        cucorei_compiler.major < 12) {
        cucorei_library_close(library);
        return cucorei_reject_nvrtc(search, path, "it is not NVRTC 12 or later");
    }
    cucorei_preload_builtins(library);
    return true;
}

/* Runs a finder one level further down. */
static bool cucorei_look_in(cucorei_nvrtc_search *search, const char *part,
                            cucorei_nvrtc_finder finder) {
    size_t length = strlen(search->path);
    cucorei_append(search->path, sizeof search->path, "%s", part);
    bool found = finder(search);
    search->path[length] = '\0';
    return found;
}

static bool cucorei_nvrtc_at(cucorei_nvrtc_search *search) {
    return cucorei_open_nvrtc(search, search->path);
}

static bool cucorei_nvrtc_in_folder(cucorei_nvrtc_search *search) {
    char name[sizeof search->file + 1] = "/";
    cucorei_append(name, sizeof name, "%s", search->file);
    return cucorei_look_in(search, name, cucorei_nvrtc_at);
}

/* A toolkit, a conda prefix, or the folder of one wheel. */
static bool cucorei_nvrtc_in_prefix(cucorei_nvrtc_search *search) {
#if defined(_WIN32)
    static const char *const folders[] = {"/bin", "/bin/x64", "/bin/x86_64", "/Library/bin"};
#else
    static const char *const folders[] = {"/lib64", "/lib"};
#endif
    for (size_t i = 0; i < CUCOREI_COUNT(folders); i++)
        if (cucorei_look_in(search, folders[i], cucorei_nvrtc_in_folder)) return true;
    return false;
}

static bool cucorei_nvrtc_in_packages(cucorei_nvrtc_search *search) {
    return cucorei_look_in(search, "/nvidia/cu13", cucorei_nvrtc_in_prefix) ||
           cucorei_look_in(search, "/nvidia/cuda_nvrtc", cucorei_nvrtc_in_prefix);
}

/* The wheels of a Python installation or environment. */
static bool cucorei_nvrtc_in_python(cucorei_nvrtc_search *search) {
    for (int minor = 24; minor >= 8; minor--)
        for (int debian = 0; debian < 2; debian++) {
            char packages[48];
            snprintf(packages, sizeof packages, "/lib/python3.%d/%s-packages", minor,
                     debian ? "dist" : "site");
            if (cucorei_look_in(search, packages, cucorei_nvrtc_in_packages)) return true;
        }
    return cucorei_look_in(search, "/Lib/site-packages", cucorei_nvrtc_in_packages);
}

/* Looks below each folder that a variable lists. */
static bool cucorei_look_under(cucorei_nvrtc_search *search, const char *variable,
                               const char *below, cucorei_nvrtc_finder finder) {
    for (const char *list = cucorei_environment(variable); list && *list;) {
        size_t length = strcspn(list, CUCOREI_LIST_SEPARATOR);
        snprintf(search->path, sizeof search->path, "%.*s", (int)length, list);
        if (length && cucorei_look_in(search, below, finder)) return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

static bool cucorei_search_for_nvrtc(cucorei_nvrtc_search *search) {
    if (cucorei_open_nvrtc(search, search->file) ||
        cucorei_look_under(search, "CUDA_HOME", "", cucorei_nvrtc_in_prefix) ||
        cucorei_look_under(search, "CUDA_PATH", "", cucorei_nvrtc_in_prefix) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_nvrtc_in_prefix) ||
        cucorei_look_under(search, "VIRTUAL_ENV", "", cucorei_nvrtc_in_python) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_nvrtc_in_python) ||
        cucorei_look_under(search, "PYTHONPATH", "", cucorei_nvrtc_in_packages) ||
        cucorei_look_under(search, "HOME", "/.local", cucorei_nvrtc_in_python) ||
        cucorei_look_under(search, "PATH", "/..", cucorei_nvrtc_in_python))
        return true;
    search->path[0] = '\0';
    return cucorei_look_in(search, "/usr/local/cuda", cucorei_nvrtc_in_prefix);
}

static bool cucorei_nvrtc_as_named(cucorei_nvrtc_search *search) {
    if (cucorei_file_exists(search->path)) return cucorei_nvrtc_at(search);
    return cucorei_nvrtc_in_folder(search) || cucorei_nvrtc_in_prefix(search);
}

static CUCOREI_COLD cucore_status cucorei_load_nvrtc(void) {
    const char *named = cucorei_config.nvrtc_path;
    if (!named) named = cucorei_environment("CUDA_CORE_NVRTC");
    /* A CUDA 12 driver cannot load what NVRTC 13 makes. */
    bool older_first = cucorei_driver_is_running() && cucorei_driver.version < 13000;
    cucorei_nvrtc_search search;
    search.rejected[0] = '\0';
    for (int i = 0; i < 2; i++) {
        snprintf(search.file, sizeof search.file, CUCOREI_NVRTC_FILE,
                 older_first ? 12 + i : 13 - i);
        search.path[0] = '\0';
        if (named ? cucorei_look_in(&search, named, cucorei_nvrtc_as_named)
                  : cucorei_search_for_nvrtc(&search))
            return CUCORE_OK;
    }
    if (named)
        return CUCOREI_FAIL(
            CUCORE_ERROR_NO_COMPILER,
            "no NVRTC at \"%s\"%s; correct %s, or unset it to have NVRTC searched for", named,
            search.rejected, cucorei_config.nvrtc_path ? "nvrtc_path" : "CUDA_CORE_NVRTC");
    return CUCOREI_FAIL(
        CUCORE_ERROR_NO_COMPILER,
        "no NVRTC: neither " CUCOREI_NVRTC_FILE " nor " CUCOREI_NVRTC_FILE
        " is on the library search path, under CUDA_HOME, CUDA_PATH, CONDA_PREFIX or "
        "/usr/local/cuda, or in a wheel under VIRTUAL_ENV, PYTHONPATH, ~/.local or a "
        "Python on PATH%s; install the CUDA toolkit, or `pip install "
        "nvidia-cuda-nvrtc`, or name the file in CUDA_CORE_NVRTC",
        13, 12, search.rejected);
}

static cucore_status cucorei_need_nvrtc(void) {
    cucore_status status = CUCORE_OK;
    if (cucorei_load(&cucorei_compiler.loaded)) return status;
    cucorei_note_use();
    cucorei_acquire(&cucorei_compiler.lock);
    if (!cucorei_load(&cucorei_compiler.loaded)) status = cucorei_load_nvrtc();
    cucorei_store(&cucorei_compiler.loaded, status == CUCORE_OK);
    cucorei_unlock(&cucorei_compiler.lock);
    return status;
}
