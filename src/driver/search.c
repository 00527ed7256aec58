#include "internal.h"

/* ---- Finding and loading the toolkit's libraries ---- */

#if defined(_WIN32)
#define CUCOREI_PATH_LIST_SEPARATOR ";"
#define CUCOREI_LOADER_PATH_VARIABLE "PATH"
#define CUCOREI_SEARCH_PLACES_TEXT                                                            \
    "beside the program, on PATH, under CUDA_HOME, CUDA_PATH or CONDA_PREFIX, or in a wheel " \
    "under VIRTUAL_ENV, PYTHONPATH, APPDATA or a Python on PATH"
#else
#define CUCOREI_PATH_LIST_SEPARATOR ":"
#define CUCOREI_LOADER_PATH_VARIABLE "LD_LIBRARY_PATH"
#define CUCOREI_SEARCH_PLACES_TEXT                                                                 \
    "on the library search path, under CUDA_HOME, CUDA_PATH, CONDA_PREFIX or /usr/local/cuda, or " \
    "in a wheel under VIRTUAL_ENV, PYTHONPATH, ~/.local or a Python on PATH"
#endif

/* A walk over the places where one major version of a tool may be. */
typedef struct cucorei_tool_search {
    const cucorei_tool_description *kind;
    cucorei_tool *tool;
    const char *file;
    char path[CUCOREI_PATH_SIZE]; /* the folder being looked at; each level appends to it */
    char rejected[512];           /* the latest file that was there but would not do */
} cucorei_tool_search;

typedef bool (*cucorei_search_step)(cucorei_tool_search *search);

static bool cucorei_search_reject(cucorei_tool_search *search, const char *path, const char *why) {
    search->rejected[0] = '\0';
    cucorei_message_append(search->rejected, sizeof search->rejected, " (%s would not do: %s)",
                           path, why);
    return false;
}

static bool cucorei_search_try_file(cucorei_tool_search *search, const char *path) {
    const char *symbol = NULL;
    char why[64];
    void *library = cucorei_os_library_open(path);
    if (!library) {
        const char *failure = cucorei_os_library_failure();
        return cucorei_file_exists(path) && cucorei_search_reject(search, path, failure);
    }
    if (search->kind->accept(library, &symbol)) {
        cucorei_os_library_path(cucorei_os_library_symbol(library, symbol), search->tool->path,
                                sizeof search->tool->path);
        cucorei_file_info facts = {0, 0, 0, false};
        cucorei_file_get_info(search->tool->path, &facts);
        search->tool->stamp.low = facts.size;
        search->tool->stamp.high = facts.changed;
        return true;
    }
    cucorei_os_library_close(library);
    snprintf(why, sizeof why, "it is not %s 12 or later", search->kind->name);
    return cucorei_search_reject(search, path, why);
}

/* Runs a finder one level further down. */
static bool cucorei_search_descend(cucorei_tool_search *search, const char *part,
                                   cucorei_search_step finder) {
    size_t length = strlen(search->path);
    cucorei_message_append(search->path, sizeof search->path, "%s", part);
    bool found = finder(search);
    search->path[length] = '\0';
    return found;
}

static bool cucorei_search_at_path(cucorei_tool_search *search) {
    return cucorei_search_try_file(search, search->path);
}

static bool cucorei_search_in_folder(cucorei_tool_search *search) {
    char name[64] = "/";
    cucorei_message_append(name, sizeof name, "%s", search->file);
    return cucorei_search_descend(search, name, cucorei_search_at_path);
}

/* A toolkit, a conda prefix, or the folder of one wheel. */
static bool cucorei_search_in_prefix(cucorei_tool_search *search) {
#if defined(_WIN32)
    static const char *const folders[] = {"/bin",
                                          "/bin/x64",
                                          "/bin/x86_64",
                                          "/nvvm/bin",
                                          "/nvvm/bin/x64",
                                          "/Library/bin",
                                          "/Library/bin/x64",
                                          "/Library/nvvm/bin",
                                          "/Library/nvvm/bin/x64"};
#else
    static const char *const folders[] = {"/lib64", "/lib", "/nvvm/lib64"};
#endif
    for (size_t i = 0; i < CUCOREI_COUNT(folders); i++)
        if (cucorei_search_descend(search, folders[i], cucorei_search_in_folder)) return true;
    return false;
}

static bool cucorei_search_in_packages(cucorei_tool_search *search) {
    return cucorei_search_descend(search, "/nvidia/cu13", cucorei_search_in_prefix) ||
           cucorei_search_descend(search, search->kind->wheel, cucorei_search_in_prefix);
}

/* Looks below each folder that a variable lists. */
static bool cucorei_search_under_variable(cucorei_tool_search *search, const char *variable,
                                          const char *below, cucorei_search_step finder) {
    for (const char *list = cucorei_environment_get(variable); list && *list;) {
        size_t length = strcspn(list, CUCOREI_PATH_LIST_SEPARATOR);
        snprintf(search->path, sizeof search->path, "%.*s", (int)length, list);
        if (length && cucorei_search_descend(search, below, finder)) return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

enum { CUCOREI_SEARCH_OLDEST_PYTHON = 8, CUCOREI_SEARCH_NEWEST_PYTHON = 24 }; /* minor versions */

#if defined(_WIN32)
/* The loader itself does not use PATH: see cucorei_os_library_open. */
static bool cucorei_search_on_loader_path(cucorei_tool_search *search) {
    return cucorei_search_try_file(search, search->file) ||
           cucorei_search_under_variable(search, "PATH", "", cucorei_search_in_folder);
}

/* The wheels of a Python installation or environment. */
static bool cucorei_search_in_python(cucorei_tool_search *search) {
    return cucorei_search_descend(search, "/Lib/site-packages", cucorei_search_in_packages);
}

/* The user's own wheels, then those of a python.exe on PATH, which may be in Scripts or not. */
static bool cucorei_search_in_other_pythons(cucorei_tool_search *search) {
    for (int minor = CUCOREI_SEARCH_NEWEST_PYTHON; minor >= CUCOREI_SEARCH_OLDEST_PYTHON; minor--) {
        char packages[48];
        snprintf(packages, sizeof packages, "/Python/Python3%d/site-packages", minor);
        if (cucorei_search_under_variable(search, "APPDATA", packages, cucorei_search_in_packages))
            return true;
    }
    return cucorei_search_under_variable(search, "PATH", "", cucorei_search_in_python) ||
           cucorei_search_under_variable(search, "PATH", "/..", cucorei_search_in_python);
}

#else
static bool cucorei_search_on_loader_path(cucorei_tool_search *search) {
    return cucorei_search_try_file(search, search->file);
}

static bool cucorei_search_in_python(cucorei_tool_search *search) {
    for (int minor = CUCOREI_SEARCH_NEWEST_PYTHON; minor >= CUCOREI_SEARCH_OLDEST_PYTHON; minor--)
        for (int debian = 0; debian < 2; debian++) {
            char packages[48];
            snprintf(packages, sizeof packages, "/lib/python3.%d/%s-packages", minor,
                     debian ? "dist" : "site");
            if (cucorei_search_descend(search, packages, cucorei_search_in_packages)) return true;
        }
    return false;
}

static bool cucorei_search_in_other_pythons(cucorei_tool_search *search) {
    return cucorei_search_under_variable(search, "HOME", "/.local", cucorei_search_in_python) ||
           cucorei_search_under_variable(search, "PATH", "/..", cucorei_search_in_python);
}
#endif

static bool cucorei_tool_search_everywhere(cucorei_tool_search *search) {
    const char *usual = CUCOREI_TOOLKIT_DEFAULT_PREFIX;
    if (cucorei_search_on_loader_path(search) ||
        cucorei_search_under_variable(search, "CUDA_HOME", "", cucorei_search_in_prefix) ||
        cucorei_search_under_variable(search, "CUDA_PATH", "", cucorei_search_in_prefix) ||
        cucorei_search_under_variable(search, "CONDA_PREFIX", "", cucorei_search_in_prefix) ||
        cucorei_search_under_variable(search, "VIRTUAL_ENV", "", cucorei_search_in_python) ||
        cucorei_search_under_variable(search, "CONDA_PREFIX", "", cucorei_search_in_python) ||
        cucorei_search_under_variable(search, "PYTHONPATH", "", cucorei_search_in_packages) ||
        cucorei_search_in_other_pythons(search))
        return true;
    search->path[0] = '\0';
    return usual && cucorei_search_descend(search, usual, cucorei_search_in_prefix);
}

static bool cucorei_search_at_given_path(cucorei_tool_search *search) {
    if (cucorei_file_exists(search->path)) return cucorei_search_at_path(search);
    return cucorei_search_in_folder(search) || cucorei_search_in_prefix(search);
}

/* Beside a file, or in the folder or prefix of that name. */
static bool cucorei_search_near_path(cucorei_tool_search *search) {
    if (cucorei_file_exists(search->path))
        search->path[cucorei_path_folder_length(search->path)] = '\0';
    return cucorei_search_in_folder(search) || cucorei_search_in_prefix(search) ||
           cucorei_search_descend(search, "/..", cucorei_search_in_prefix);
}

/* A CUDA 12 driver cannot load what the tools of CUDA 13 make. */
static bool cucorei_search_prefers_cuda_12(void) {
    return cucorei_driver_is_running() && cucorei_driver.version < 13000;
}

/* named is the only place tried; near_by, if there is none, is the first. Either may be NULL. */
static bool cucorei_search_run(cucorei_tool_search *search, const char *named,
                               const char *near_by) {
    for (int i = named || near_by ? 0 : 2; i < (named ? 2 : 4); i++) {
        search->file = search->kind->files[(i + cucorei_search_prefers_cuda_12()) % 2];
        search->path[0] = '\0';
        if (named   ? cucorei_search_descend(search, named, cucorei_search_at_given_path)
            : i < 2 ? cucorei_search_descend(search, near_by, cucorei_search_near_path)
                    : cucorei_tool_search_everywhere(search))
            return true;
    }
    return false;
}

static CUCOREI_COLD cucore_status cucorei_search_failed(const cucorei_tool_search *search,
                                                        const char *named) {
    const cucorei_tool_description *kind = search->kind;
    if (named)
        return CUCOREI_FAIL(
            CUCORE_ERROR_NO_COMPILER,
            "no %s at \"%s\"%s; correct %s, or unset it to have %s searched for", kind->name, named,
            search->rejected,
            named == cucorei_globals.config.nvrtc_path ? "nvrtc_path" : kind->variable, kind->name);
    return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                        "no %s: neither %s nor %s is " CUCOREI_SEARCH_PLACES_TEXT
                        "%s; install the CUDA toolkit, or `pip install %s`, or name the file in %s",
                        kind->name, kind->files[0], kind->files[1], search->rejected, kind->package,
                        kind->variable);
}

CUCOREI_SHARED cucore_status cucorei_tool_load(cucorei_library library,
                                               const cucorei_tool_description *kind,
                                               cucorei_tool *tool, const char *named,
                                               const char *near_by, bool quietly) {
    cucorei_tool_search search;
    if (cucorei_library_is_loaded(library)) return CUCORE_OK;
    cucorei_config_note_use();
    cucorei_fork_watch();
    search.kind = kind;
    search.tool = tool;
    search.rejected[0] = '\0';
    cucorei_global_lock_acquire(CUCOREI_RANK_COMPILERS);
    bool found = cucorei_library_is_loaded(library) || cucorei_search_run(&search, named, near_by);
    if (found) cucorei_library_set_state(library, CUCOREI_LIBRARY_LOADED);
    cucorei_global_lock_release(CUCOREI_RANK_COMPILERS);
    if (found) return CUCORE_OK;
    return quietly ? CUCORE_ERROR_NO_COMPILER : cucorei_search_failed(&search, named);
}

CUCOREI_SHARED void cucorei_search_hash_settings(cucorei_hash *hash) {
    static const char *const variables[] = {
        "CUDA_CORE_NVRTC", "CUDA_CORE_NVJITLINK", "CUDA_CORE_NVVM", CUCOREI_LOADER_PATH_VARIABLE,
        "CUDA_HOME",       "CUDA_PATH",           "CONDA_PREFIX",   "VIRTUAL_ENV",
        "PYTHONPATH"};
    for (size_t i = 0; i < CUCOREI_COUNT(variables); i++)
        cucorei_hash_text(hash, cucorei_environment_get(variables[i]));
    cucorei_hash_text(hash, cucorei_globals.config.nvrtc_path);
    cucorei_hash_word(hash, cucorei_search_prefers_cuda_12());
}
