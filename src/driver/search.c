#include "internal.h"

/* ---- Finding and loading the toolkit's libraries ----
 *
 * A tool may come from a CUDA toolkit, a conda environment or a Python wheel, and each puts it in a
 * different folder. The search builds paths in one buffer. Each step appends a part to the path,
 * runs the step for the next level down, and takes the part off again. So the steps combine freely:
 * a Python installation has folders of packages, a wheel in one of those is a prefix, and a prefix
 * has folders of libraries. Every step returns whether the tool has been loaded.
 *
 * The whole search is made for the preferred major version of CUDA, and then for the other.
 * cucorei_tool_search_everywhere has the order of the places. */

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

/* The state of a search for one tool. */
typedef struct cucorei_tool_search {
    const cucorei_tool_description *description;
    cucorei_tool *tool;           /* It receives the file that is found. */
    const char *file;             /* The file's name in the major version that is being tried. */
    char path[CUCOREI_PATH_SIZE]; /* The place being looked at. Each level appends to it. */
    char rejected[512]; /* Why the latest file that existed would not do, for the message. */
} cucorei_tool_search;

/* Looks for the tool at or below search->path, and returns whether it has been loaded. */
typedef bool (*cucorei_search_step)(cucorei_tool_search *search);

/* Notes why a file would not do, and returns false. */
static bool cucorei_search_reject(cucorei_tool_search *search, const char *path, const char *why) {
    search->rejected[0] = '\0';
    cucorei_message_append(search->rejected, sizeof search->rejected, " (%s would not do: %s)",
                           path, why);
    return false;
}

/* Loads one file, and keeps it if it is a usable version of the tool. If `path` is a bare name, the
 * system's loader looks for it. */
static bool cucorei_search_try_file(cucorei_tool_search *search, const char *path) {
    const char *symbol = NULL;
    char why[64];
    void *library = cucorei_os_library_open(path);
    if (!library) {
        const char *failure = cucorei_os_library_failure();
        if (!cucorei_file_exists(path)) return false;
        return cucorei_search_reject(search, path, failure);
    }
    if (search->description->accept(library, &symbol)) {
        cucorei_os_library_path(cucorei_os_library_symbol(library, symbol), search->tool->path,
                                sizeof search->tool->path);
        cucorei_file_info facts = {0, 0, 0, 0, false};
        cucorei_file_get_info(search->tool->path, &facts);
        search->tool->stamp.low = facts.size;
        search->tool->stamp.high = facts.changed;
        return true;
    }
    cucorei_os_library_close(library);
    snprintf(why, sizeof why, "it is not %s 12 or later", search->description->name);
    return cucorei_search_reject(search, path, why);
}

/* Runs a step with `part` appended to the path, and then takes that off again. */
static bool cucorei_search_descend(cucorei_tool_search *search, const char *part,
                                   cucorei_search_step step) {
    size_t length = strlen(search->path);
    cucorei_message_append(search->path, sizeof search->path, "%s", part);
    bool found = step(search);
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

/* Looks in the library folders of a prefix, which is a toolkit, a conda environment or the folder
 * of one wheel. */
static bool cucorei_search_in_prefix(cucorei_tool_search *search) {
#if defined(_WIN32)
    static const char *const folders[] = {"/bin",
                                          "/bin/x64",
                                          "/bin/x86_64",
                                          "/bin/arm64",
                                          "/nvvm/bin",
                                          "/nvvm/bin/x64",
                                          "/Library/bin",
                                          "/Library/bin/x64",
                                          "/Library/nvvm/bin",
                                          "/Library/nvvm/bin/x64"};
#else
    static const char *const folders[] = {"/lib64", "/lib", "/nvvm/lib64", "/extras/CUPTI/lib64"};
#endif
    for (size_t i = 0; i < CUCOREI_COUNT(folders); i++)
        if (cucorei_search_descend(search, folders[i], cucorei_search_in_folder)) return true;
    return false;
}

/* Looks in the tool's wheel for CUDA 12, from a folder of Python packages. */
static bool cucorei_search_in_own_wheel(cucorei_tool_search *search) {
    return cucorei_search_descend(search, search->description->wheel, cucorei_search_in_prefix);
}

/* Looks in a folder of Python packages. The wheels of CUDA 13 share one prefix there, and those of
 * CUDA 12 have one each. */
static bool cucorei_search_in_packages(cucorei_tool_search *search) {
    return cucorei_search_descend(search, "/nvidia/cu13", cucorei_search_in_prefix) ||
           cucorei_search_in_own_wheel(search);
}

/* Runs a step in each folder that an environment variable lists, with `below` appended to that
 * folder. */
static bool cucorei_search_under_variable(cucorei_tool_search *search, const char *variable,
                                          const char *below, cucorei_search_step step) {
    const char *list = cucorei_environment_get(variable);
    while (list && *list) {
        size_t length = strcspn(list, CUCOREI_PATH_LIST_SEPARATOR);
        snprintf(search->path, sizeof search->path, "%.*s", (int)length, list);
        if (length && cucorei_search_descend(search, below, step)) return true;
        list += length;
        if (*list) list++; /* This skips the separator. */
    }
    return false;
}

/* The range of minor versions of Python 3 whose folders are tried. */
enum { CUCOREI_SEARCH_OLDEST_PYTHON = 8, CUCOREI_SEARCH_NEWEST_PYTHON = 24 };

#if defined(_WIN32)
/* Lets the loader look for the file, and then looks along PATH. cucorei_os_library_open restricts
 * the loader to safe folders, which do not include those of PATH. */
static bool cucorei_search_on_loader_path(cucorei_tool_search *search) {
    return cucorei_search_try_file(search, search->file) ||
           cucorei_search_under_variable(search, "PATH", "", cucorei_search_in_folder);
}

/* Looks among the wheels of the Python installation or environment at the path. */
static bool cucorei_search_in_python(cucorei_tool_search *search) {
    return cucorei_search_descend(search, "/Lib/site-packages", cucorei_search_in_packages);
}

/* Looks among the user's own wheels, and then those of each Python on PATH. A folder on PATH may be
 * the installation itself, or its Scripts folder. */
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

/* Looks among the wheels of the Python installation or environment at the path. Debian keeps them
 * in dist-packages, and others in site-packages. */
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

/* Looks among the user's own wheels, and then those of each Python whose bin folder is on PATH. */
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

/* Looks at a path that the user gave, which may be the file itself, its folder, a prefix, or a
 * Python environment. */
static bool cucorei_search_at_given_path(cucorei_tool_search *search) {
    if (cucorei_file_exists(search->path)) return cucorei_search_at_path(search);
    return cucorei_search_in_folder(search) || cucorei_search_in_prefix(search) ||
           cucorei_search_in_python(search);
}

/* Looks near a path, which may be another tool's file, a folder or a prefix. For a file, its folder
 * is used. The folder above is also tried as a prefix, and as a wheel beside the tool's own. */
static bool cucorei_search_near_path(cucorei_tool_search *search) {
    if (cucorei_file_exists(search->path))
        search->path[cucorei_path_folder_length(search->path)] = '\0';
    return cucorei_search_in_folder(search) || cucorei_search_in_prefix(search) ||
           cucorei_search_descend(search, "/..", cucorei_search_in_prefix) ||
           cucorei_search_descend(search, "/../../..", cucorei_search_in_own_wheel);
}

/* Whether some device is older than Turing, or sm_75. */
static bool cucorei_machine_has_old_device(void) {
    int count = 0, major = 0, minor = 0;
    (void)cucorei_cu.DeviceGetCount(&count);
    for (int device = 0; device < count; device++) {
        if (cucorei_cu.DeviceGetAttribute(
                &major, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) ||
            cucorei_cu.DeviceGetAttribute(
                &minor, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
            return false;
        if (10 * major + minor < 75) return true;
    }
    return false;
}

/* Returns whether to try the tools of CUDA 12 before those of CUDA 13. A CUDA 12 driver cannot load
 * what the tools of CUDA 13 make, and they make nothing for old devices. */
static bool cucorei_search_prefers_cuda_12(void) {
    return cucorei_driver_is_running() &&
           (cucorei_driver.version < 13000 || cucorei_machine_has_old_device());
}

/* Runs a step from the path `start` for each major version of the tool, the preferred one first. */
static bool cucorei_search_both_versions(cucorei_tool_search *search, const char *start,
                                         cucorei_search_step step) {
    int preferred = cucorei_search_prefers_cuda_12() ? 1 : 0;
    for (int i = 0; i < 2; i++) {
        search->file = search->description->files[(preferred + i) % 2];
        search->path[0] = '\0';
        if (cucorei_search_descend(search, start, step)) return true;
    }
    return false;
}

/* Runs a whole search, with only_at and first_near as for cucorei_tool_load. */
static bool cucorei_search_run(cucorei_tool_search *search, const char *only_at,
                               const char *first_near) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_COMPILERS);
    if (only_at) return cucorei_search_both_versions(search, only_at, cucorei_search_at_given_path);
    if (first_near && cucorei_search_both_versions(search, first_near, cucorei_search_near_path))
        return true;
    return cucorei_search_both_versions(search, "", cucorei_tool_search_everywhere);
}

/* Sets and returns the error for a tool that was not found, with advice on how to supply it. */
static CUCOREI_COLD cucore_status cucorei_search_failed(const cucorei_tool_search *search,
                                                        const char *only_at) {
    const cucorei_tool_description *description = search->description;
    if (only_at)
        return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                            "no %s at \"%s\"%s; correct %s, or unset it to have %s searched for",
                            description->name, only_at, search->rejected,
                            only_at == cucorei_globals.config.nvrtc_path ? "nvrtc_path"
                                                                         : description->variable,
                            description->name);
    char advice[512] = "";
    cucorei_message_append(advice, sizeof advice, "`%s`",
                           description->pip_commands[cucorei_search_prefers_cuda_12()]);
    if (!cucorei_driver_is_running())
        cucorei_message_append(advice, sizeof advice, " (for a driver of CUDA 12, `%s`)",
                               description->pip_commands[1]);
    return CUCOREI_FAIL(CUCORE_ERROR_NO_COMPILER,
                        "no %s: neither %s nor %s is " CUCOREI_SEARCH_PLACES_TEXT
                        "%s; install the CUDA toolkit, or %s, or name the file in %s",
                        description->name, description->files[0], description->files[1],
                        search->rejected, advice, description->variable);
}

CUCOREI_SHARED cucore_status cucorei_tool_load(cucorei_library library,
                                               const cucorei_tool_description *description,
                                               cucorei_tool *tool, const char *only_at,
                                               const char *first_near, bool quietly) {
    cucorei_tool_search search;
    if (cucorei_library_is_loaded(library)) return CUCORE_OK;
    cucorei_config_note_use();
    cucorei_fork_watch();
    search.description = description;
    search.tool = tool;
    search.rejected[0] = '\0';
    cucorei_global_lock_acquire(CUCOREI_RANK_COMPILERS);
    bool found =
        cucorei_library_is_loaded(library) || cucorei_search_run(&search, only_at, first_near);
    if (found) cucorei_library_set_state(library, CUCOREI_LIBRARY_LOADED);
    cucorei_global_lock_release(CUCOREI_RANK_COMPILERS);
    if (found) return CUCORE_OK;
    return quietly ? CUCORE_ERROR_NO_COMPILER : cucorei_search_failed(&search, only_at);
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
