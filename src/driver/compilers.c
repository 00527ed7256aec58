#include "internal.h"

/* ---- NVRTC, nvJitLink and libNVVM, each loaded on first use ---- */

#if defined(_WIN32)
#define CUCOREI_NVRTC_FILES \
    { "nvrtc64_130_0.dll", "nvrtc64_120_0.dll" }
#define CUCOREI_NVJITLINK_FILES \
    { "nvJitLink_130_0.dll", "nvJitLink_120_0.dll" }
#define CUCOREI_NVVM_FILES \
    { "nvvm64_40_0.dll", "nvvm64.dll" }
#define CUCOREI_NVRTC_BUILTINS_FILE "nvrtc-builtins64_%d%d.dll"
#else
#define CUCOREI_NVRTC_FILES \
    { "libnvrtc.so.13", "libnvrtc.so.12" }
#define CUCOREI_NVJITLINK_FILES \
    { "libnvJitLink.so.13", "libnvJitLink.so.12" }
#define CUCOREI_NVVM_FILES \
    { "libnvvm.so.4", "libnvvm.so" }
#define CUCOREI_NVRTC_BUILTINS_FILE "libnvrtc-builtins.so.%d.%d"
#endif

CUCOREI_SHARED bool cucorei_nvrtc_is_at_least(int major, int minor) {
    return cucorei_nvrtc_version.major > major ||
           (cucorei_nvrtc_version.major == major && cucorei_nvrtc_version.minor >= minor);
}

/* Loads the library of builtins that lies beside NVRTC. NVRTC opens it later by its bare name,
 * which fails in a folder that is not on the search path, unless the library is loaded already. */
static void cucorei_nvrtc_preload_builtins(void *library) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_os_library_path(cucorei_os_library_symbol(library, "nvrtcVersion"), path, sizeof path);
    path[cucorei_path_folder_length(path)] = '\0';
    cucorei_message_append(path, sizeof path, CUCOREI_NVRTC_BUILTINS_FILE,
                           cucorei_nvrtc_version.major, cucorei_nvrtc_version.minor);
    cucorei_os_library_open(path);
}

#define CUCOREI_NVRTC_SYMBOL(name, parameters) \
    {"nvrtc" #name, offsetof(cucorei_nvrtc_calls, name), true},
#define CUCOREI_NVJITLINK_SYMBOL(name, parameters) \
    {"nvJitLink" #name, offsetof(cucorei_nvjitlink_calls, name), true},
#define CUCOREI_NVVM_SYMBOL(name, parameters) \
    {"nvvm" #name, offsetof(cucorei_nvvm_calls, name), true},

static bool cucorei_nvrtc_accept_library(void *library, const char **symbol) {
    static const cucorei_entry_point symbols[] = {
        CUCOREI_NVRTC_CALLS(CUCOREI_NVRTC_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = symbols[0].name;
    const char *missing = cucorei_entry_points_resolve(
        &cucorei_nvrtc, symbols, CUCOREI_COUNT(symbols), cucorei_os_library_symbol, library);
    if (missing) return false;
    if (cucorei_nvrtc.Version(&cucorei_nvrtc_version.major, &cucorei_nvrtc_version.minor) != 0)
        return false;
    if (cucorei_nvrtc_version.major < 12) return false;
    cucorei_nvrtc_preload_builtins(library);
    return true;
}

/* Looks up one of nvJitLink's entry points. Before CUDA 12.3, it exports them only under names with
 * a version suffix, such as __nvJitLinkCreate_12_0. */
static void *cucorei_nvjitlink_find_symbol(void *library, const char *name) {
    char suffixed[64];
    void *address = cucorei_os_library_symbol(library, name);
    snprintf(suffixed, sizeof suffixed, "__%s_12_0", name);
    return address ? address : cucorei_os_library_symbol(library, suffixed);
}

static bool cucorei_nvjitlink_accept_library(void *library, const char **symbol) {
    static const cucorei_entry_point symbols[] = {
        CUCOREI_NVJITLINK_CALLS(CUCOREI_NVJITLINK_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = cucorei_os_library_symbol(library, symbols[0].name) ? symbols[0].name
                                                                  : "__nvJitLinkCreate_12_0";
    return !cucorei_entry_points_resolve(&cucorei_nvjitlink, symbols, CUCOREI_COUNT(symbols),
                                         cucorei_nvjitlink_find_symbol, library);
}

static bool cucorei_nvvm_accept_library(void *library, const char **symbol) {
    static const cucorei_entry_point symbols[] = {
        CUCOREI_NVVM_CALLS(CUCOREI_NVVM_SYMBOL, CUCOREI_ABI_TYPE)};
    *symbol = symbols[0].name;
    return !cucorei_entry_points_resolve(&cucorei_nvvm, symbols, CUCOREI_COUNT(symbols),
                                         cucorei_os_library_symbol, library);
}

CUCOREI_SHARED cucore_status cucorei_tool_need(cucorei_library name, bool quietly) {
    static const cucorei_tool_description descriptions[CUCOREI_TOOL_COUNT] = {
        {"NVRTC", "CUDA_CORE_NVRTC", CUCOREI_NVRTC_FILES, "/nvidia/cuda_nvrtc", "nvidia-cuda-nvrtc",
         cucorei_nvrtc_accept_library},
        {"nvJitLink", "CUDA_CORE_NVJITLINK", CUCOREI_NVJITLINK_FILES, "/nvidia/nvjitlink",
         "nvidia-nvjitlink", cucorei_nvjitlink_accept_library},
        {"libNVVM", "CUDA_CORE_NVVM", CUCOREI_NVVM_FILES, "/nvidia/cuda_nvcc", "nvidia-nvvm",
         cucorei_nvvm_accept_library}};
    const char *nvrtc_place = cucorei_globals.config.nvrtc_path;
    if (!nvrtc_place)
        nvrtc_place = cucorei_environment_get(descriptions[CUCOREI_LIBRARY_NVRTC].variable);
    if (name == CUCOREI_LIBRARY_NVRTC)
        return cucorei_tool_load(name, &descriptions[name], &cucorei_tools[name], nvrtc_place, NULL,
                                 quietly);
    if (cucorei_library_is_loaded(CUCOREI_LIBRARY_NVRTC))
        nvrtc_place = cucorei_tools[CUCOREI_LIBRARY_NVRTC].path;
    const char *only_at = cucorei_environment_get(descriptions[name].variable);
    return cucorei_tool_load(name, &descriptions[name], &cucorei_tools[name], only_at, nvrtc_place,
                             quietly);
}

/* Finds one of the toolkit's files, and returns whether it did. It first tries each path in
 * `beside`, a list that ends with NULL, from the folder of a loaded tool. It then tries the path
 * in_prefix below each place where a toolkit may be installed. */
static bool cucorei_toolkit_find_file(cucorei_library name, const char *const *beside,
                                      const char *in_prefix, char path[CUCOREI_PATH_SIZE]) {
    CUCOREI_ASSERT(cucorei_library_is_loaded(name));
    const char *tool = cucorei_tools[name].path;
    const char *prefixes[] = {cucorei_environment_get("CUDA_HOME"),
                              cucorei_environment_get("CUDA_PATH"), CUCOREI_TOOLKIT_DEFAULT_PREFIX};
    for (; *beside; beside++)
        if (cucorei_path_join(path, tool, cucorei_path_folder_length(tool), *beside) &&
            cucorei_file_exists(path))
            return true;
    for (size_t i = 0; i < CUCOREI_COUNT(prefixes); i++)
        if (prefixes[i] && cucorei_path_join(path, prefixes[i], strlen(prefixes[i]), in_prefix) &&
            cucorei_file_exists(path))
            return true;
    return false;
}

CUCOREI_SHARED bool cucorei_toolkit_find_headers(bool libcudacxx, char folder[CUCOREI_PATH_SIZE]) {
    static const char *const runtime[] = {"../include/cuda_fp16.h",
                                          "../../include/cuda_fp16.h",
                                          "../../cuda_runtime/include/cuda_fp16.h",
                                          "../targets/x86_64-linux/include/cuda_fp16.h",
                                          "../targets/sbsa-linux/include/cuda_fp16.h",
                                          NULL};
    /* Among the wheels of CUDA 12, libcu++ has one of its own. */
    static const char *const wheel[] = {"../../cuda_cccl/include/cuda/atomic", NULL};
    if (libcudacxx && cucorei_toolkit_find_file(CUCOREI_LIBRARY_NVRTC, wheel, "", folder)) {
        folder[strlen(folder) - strlen("/cuda/atomic")] = '\0';
        return true;
    }
    if (!cucorei_toolkit_find_file(CUCOREI_LIBRARY_NVRTC, runtime, "include/cuda_fp16.h", folder))
        return false;
    folder[cucorei_path_folder_length(folder) - 1] = '\0';
    /* From CUDA 13 on, libcu++ is in this subfolder. Before that it is among the other headers, and
     * is found through their folder. */
    if (libcudacxx) cucorei_message_append(folder, CUCOREI_PATH_SIZE, "/cccl");
    return true;
}

CUCOREI_SHARED bool cucorei_toolkit_find_libdevice(char path[CUCOREI_PATH_SIZE]) {
    static const char *const places[] = {"../libdevice/libdevice.10.bc",
                                         "../../libdevice/libdevice.10.bc",
                                         "../nvvm/libdevice/libdevice.10.bc", NULL};
    return cucorei_toolkit_find_file(CUCOREI_LIBRARY_NVVM, places, "nvvm/libdevice/libdevice.10.bc",
                                     path);
}
