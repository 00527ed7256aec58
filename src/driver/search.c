#pragma once
#include "driver.c"

/* ---- Finding and loading the toolkit's libraries ---- */

#if defined(_WIN32)
#define CUCOREI_LIST_SEPARATOR ";"
#define CUCOREI_LOADER_PATH "PATH"
#define CUCOREI_USUAL_TOOLKIT NULL /* any user may create \usr\local\cuda */
#define CUCOREI_PLACES_SEARCHED                                                               \
    "beside the program, on PATH, under CUDA_HOME, CUDA_PATH or CONDA_PREFIX, or in a wheel " \
    "under VIRTUAL_ENV, PYTHONPATH, APPDATA or a Python on PATH"
#else
#define CUCOREI_LIST_SEPARATOR ":"
#define CUCOREI_LOADER_PATH "LD_LIBRARY_PATH"
#define CUCOREI_USUAL_TOOLKIT "/usr/local/cuda"
#define CUCOREI_PLACES_SEARCHED                                                                    \
    "on the library search path, under CUDA_HOME, CUDA_PATH, CONDA_PREFIX or /usr/local/cuda, or " \
    "in a wheel under VIRTUAL_ENV, PYTHONPATH, ~/.local or a Python on PATH"
#endif

typedef struct cucorei_tool_kind {
    const char *name, *variable; /* that names its place */
    const char *files[2];        /* of CUDA 13, then of 12 */
    const char *wheel, *package; /* the folder of its CUDA 12 wheel; what pip calls it now */
    bool (*accept)(void *library,
                   const char **symbol); /* fills its table, and names a symbol in it */
} cucorei_tool_kind;

typedef struct cucorei_tool {
    char path[CUCOREI_PATH_SIZE]; /* of the file, once loaded */
    cucorei_hash stamp;           /* its size and time then */
} cucorei_tool;

/* A walk over the places where one major version of a tool may be. */
typedef struct cucorei_search {
    const cucorei_tool_kind *kind;
    cucorei_tool *tool;
    const char *file;
    char path[CUCOREI_PATH_SIZE]; /* the folder being looked at; each level appends to it */
    char rejected[512];           /* the latest file that was there but would not do */
} cucorei_search;

typedef bool (*cucorei_finder)(cucorei_search *search);

static bool cucorei_reject_tool(cucorei_search *search, const char *path, const char *why) {
    search->rejected[0] = '\0';
    cucorei_append(search->rejected, sizeof search->rejected, " (%s would not do: %s)", path, why);
    return false;
}

static bool cucorei_open_tool(cucorei_search *search, const char *path) {
    const char *symbol = NULL;
    char why[64];
    void *library = cucorei_library_open(path);
    if (!library) {
        const char *failure = cucorei_library_failure();
        return cucorei_file_exists(path) && cucorei_reject_tool(search, path, failure);
    }
    if (search->kind->accept(library, &symbol)) {
        cucorei_library_path(cucorei_library_symbol(library, symbol), search->tool->path,
                             sizeof search->tool->path);
        cucorei_file_facts facts = {0, 0, 0, false};
        cucorei_examine_file(search->tool->path, &facts);
        search->tool->stamp.low = facts.size;
        search->tool->stamp.high = facts.changed;
        return true;
    }
    cucorei_library_close(library);
    snprintf(why, sizeof why, "it is not %s 12 or later", search->kind->name);
    return cucorei_reject_tool(search, path, why);
}

/* Runs a finder one level further down. */
static bool cucorei_look_in(cucorei_search *search, const char *part, cucorei_finder finder) {
    size_t length = strlen(search->path);
    cucorei_append(search->path, sizeof search->path, "%s", part);
    bool found = finder(search);
    search->path[length] = '\0';
    return found;
}

static bool cucorei_tool_at(cucorei_search *search) {
    return cucorei_open_tool(search, search->path);
}

static bool cucorei_tool_in_folder(cucorei_search *search) {
    char name[64] = "/";
    cucorei_append(name, sizeof name, "%s", search->file);
    return cucorei_look_in(search, name, cucorei_tool_at);
}

/* A toolkit, a conda prefix, or the folder of one wheel. */
static bool cucorei_tool_in_prefix(cucorei_search *search) {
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
        if (cucorei_look_in(search, folders[i], cucorei_tool_in_folder)) return true;
    return false;
}

static bool cucorei_tool_in_packages(cucorei_search *search) {
    return cucorei_look_in(search, "/nvidia/cu13", cucorei_tool_in_prefix) ||
           cucorei_look_in(search, search->kind->wheel, cucorei_tool_in_prefix);
}

/* Looks below each folder that a variable lists. */
static bool cucorei_look_under(cucorei_search *search, const char *variable, const char *below,
                               cucorei_finder finder) {
    for (const char *list = cucorei_environment(variable); list && *list;) {
        size_t length = strcspn(list, CUCOREI_LIST_SEPARATOR);
        snprintf(search->path, sizeof search->path, "%.*s", (int)length, list);
        if (length && cucorei_look_in(search, below, finder)) return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

enum { CUCOREI_OLDEST_PYTHON = 8, CUCOREI_NEWEST_PYTHON = 24 }; /* minor versions */

#if defined(_WIN32)
/* The loader itself does not use PATH: see cucorei_library_open. */
static bool cucorei_tool_on_loader_path(cucorei_search *search) {
    return cucorei_open_tool(search, search->file) ||
           cucorei_look_under(search, "PATH", "", cucorei_tool_in_folder);
}

/* The wheels of a Python installation or environment. */
static bool cucorei_tool_in_python(cucorei_search *search) {
    return cucorei_look_in(search, "/Lib/site-packages", cucorei_tool_in_packages);
}

/* The user's own wheels, then those of a python.exe on PATH, which may be in Scripts or not. */
static bool cucorei_tool_in_other_pythons(cucorei_search *search) {
    for (int minor = CUCOREI_NEWEST_PYTHON; minor >= CUCOREI_OLDEST_PYTHON; minor--) {
        char packages[48];
        snprintf(packages, sizeof packages, "/Python/Python3%d/site-packages", minor);
        if (cucorei_look_under(search, "APPDATA", packages, cucorei_tool_in_packages)) return true;
    }
    return cucorei_look_under(search, "PATH", "", cucorei_tool_in_python) ||
           cucorei_look_under(search, "PATH", "/..", cucorei_tool_in_python);
}

#else
static bool cucorei_tool_on_loader_path(cucorei_search *search) {
    return cucorei_open_tool(search, search->file);
}

static bool cucorei_tool_in_python(cucorei_search *search) {
    for (int minor = CUCOREI_NEWEST_PYTHON; minor >= CUCOREI_OLDEST_PYTHON; minor--)
        for (int debian = 0; debian < 2; debian++) {
            char packages[48];
            snprintf(packages, sizeof packages, "/lib/python3.%d/%s-packages", minor,
                     debian ? "dist" : "site");
            if (cucorei_look_in(search, packages, cucorei_tool_in_packages)) return true;
        }
    return false;
}

static bool cucorei_tool_in_other_pythons(cucorei_search *search) {
    return cucorei_look_under(search, "HOME", "/.local", cucorei_tool_in_python) ||
           cucorei_look_under(search, "PATH", "/..", cucorei_tool_in_python);
}
#endif

static bool cucorei_search_everywhere(cucorei_search *search) {
    const char *usual = CUCOREI_USUAL_TOOLKIT;
    if (cucorei_tool_on_loader_path(search) ||
        cucorei_look_under(search, "CUDA_HOME", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "CUDA_PATH", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_tool_in_prefix) ||
        cucorei_look_under(search, "VIRTUAL_ENV", "", cucorei_tool_in_python) ||
        cucorei_look_under(search, "CONDA_PREFIX", "", cucorei_tool_in_python) ||
        cucorei_look_under(search, "PYTHONPATH", "", cucorei_tool_in_packages) ||
        cucorei_tool_in_other_pythons(search))
        return true;
    search->path[0] = '\0';
    return usual && cucorei_look_in(search, usual, cucorei_tool_in_prefix);
}

static bool cucorei_tool_as_named(cucorei_search *search) {
    if (cucorei_file_exists(search->path)) return cucorei_tool_at(search);
    return cucorei_tool_in_folder(search) || cucorei_tool_in_prefix(search);
}

/* Beside a file, or in the folder or prefix of that name. */
static bool cucorei_tool_near(cucorei_search *search) {
    if (cucorei_file_exists(search->path)) search->path[cucorei_folder_length(search->path)] = '\0';
    return cucorei_tool_in_folder(search) || cucorei_tool_in_prefix(search) ||
           cucorei_look_in(search, "/..", cucorei_tool_in_prefix);
}

/* A CUDA 12 driver cannot load what the tools of CUDA 13 make. */
static bool cucorei_prefers_older_tools(void) {
    return cucorei_driver_is_running() && cucorei_driver.version < 13000;
}

/* named is the only place tried; near_by, if there is none, is the first. Either may be NULL. */
static bool cucorei_find_tool(cucorei_search *search, const char *named, const char *near_by) {
    for (int i = named || near_by ? 0 : 2; i < (named ? 2 : 4); i++) {
        search->file = search->kind->files[(i + cucorei_prefers_older_tools()) % 2];
        search->path[0] = '\0';
        if (named   ? cucorei_look_in(search, named, cucorei_tool_as_named)
            : i < 2 ? cucorei_look_in(search, near_by, cucorei_tool_near)
                    : cucorei_search_everywhere(search))
            return true;
    }
    return false;
}

static CUCOREI_COLD cucore_status cucorei_no_tool(const cucorei_search *search, const char *named) {
    const cucorei_tool_kind *kind = search->kind;
    if (named)
        return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                            "no %s at \"%s\"%s; correct %s, or unset it to have %s searched for",
                            kind->name, named, search->rejected,
                            named == cucorei_globals.config.nvrtc_path ? "nvrtc_path" : kind->variable,
                            kind->name);
    return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                        "no %s: neither %s nor %s is " CUCOREI_PLACES_SEARCHED
                        "%s; install the CUDA toolkit, or `pip install %s`, or name the file in %s",
                        kind->name, kind->files[0], kind->files[1], search->rejected, kind->package,
                        kind->variable);
}

/* Loads a compiler, unless it is loaded. With `quietly`, one that is missing sets no error. */
static cucore_status cucorei_need_tool(cucorei_library library, const cucorei_tool_kind *kind,
                                       cucorei_tool *tool, const char *named, const char *near_by,
                                       bool quietly) {
    cucorei_search search;
    if (cucorei_library_is_loaded(library)) return CUCORE_OK;
    cucorei_note_use();
    cucorei_watch_for_fork();
    search.kind = kind;
    search.tool = tool;
    search.rejected[0] = '\0';
    cucorei_global_acquire(CUCOREI_RANK_COMPILERS);
    bool found = cucorei_library_is_loaded(library) || cucorei_find_tool(&search, named, near_by);
    if (found) cucorei_library_set_state(library, CUCOREI_LIBRARY_LOADED);
    cucorei_global_release(CUCOREI_RANK_COMPILERS);
    if (found) return CUCORE_OK;
    return quietly ? CUCORE_ERROR_NO_COMPILER : cucorei_no_tool(&search, named);
}

/* All that a user sets to steer the search, so that a cache can tell without searching. */
static void cucorei_hash_search(cucorei_hash *hash) {
    static const char *const variables[] = {
        "CUDA_CORE_NVRTC",   "CUDA_CORE_NVJITLINK", "CUDA_CORE_NVVM",
        CUCOREI_LOADER_PATH, "CUDA_HOME",           "CUDA_PATH",
        "CONDA_PREFIX",      "VIRTUAL_ENV",         "PYTHONPATH"};
    for (size_t i = 0; i < CUCOREI_COUNT(variables); i++)
        cucorei_hash_text(hash, cucorei_environment(variables[i]));
    cucorei_hash_text(hash, cucorei_globals.config.nvrtc_path);
    cucorei_hash_word(hash, cucorei_prefers_older_tools());
}
