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
    /* This call came with version 12.3. */
    int (*get_version)(unsigned *, unsigned *) = NULL;
    unsigned major = 12, minor = 0;
    void *address = cucorei_os_library_symbol(library, "nvJitLinkVersion");
    memcpy(&get_version, &address, sizeof address);
    if (get_version) get_version(&major, &minor);
    cucorei_nvjitlink.major = major;
    cucorei_nvjitlink.can_skip_cache = major > 12 || minor >= 5;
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
        {"NVRTC",
         "CUDA_CORE_NVRTC",
         CUCOREI_NVRTC_FILES,
         "/nvidia/cuda_nvrtc",
         {CUCOREI_PIP_NVRTC_13, CUCOREI_PIP_NVRTC_12},
         cucorei_nvrtc_accept_library},
        {"nvJitLink",
         "CUDA_CORE_NVJITLINK",
         CUCOREI_NVJITLINK_FILES,
         "/nvidia/nvjitlink",
         {"pip install nvidia-nvjitlink", "pip install nvidia-nvjitlink-cu12"},
         cucorei_nvjitlink_accept_library},
        {"libNVVM",
         "CUDA_CORE_NVVM",
         CUCOREI_NVVM_FILES,
         "/nvidia/cuda_nvcc",
         {"pip install nvidia-nvvm", "pip install nvidia-cuda-nvcc-cu12"},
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

/* ---- Running a tool ----
 *
 * The tools are recursive, and crash when the stack runs out: 256 KiB is too little for a sort from
 * CUB. A thread with a small stack therefore has another thread make the call. Any other makes it
 * itself, because waiting for a thread would deadlock in the constructor of a plug-in, where the
 * tool's own dlopen needs a lock that the caller holds. */

typedef struct cucorei_tool_call {
    int (*function)(void *argument);
    void *argument;
    int result;
} cucorei_tool_call;

static cucorei_os_thread_result cucorei_tool_call_run(void *argument) {
    cucorei_tool_call *call = (cucorei_tool_call *)argument;
    cucorei_locale_enter();
    call->result = cucorei_locale_leave(call->function(call->argument));
    return (cucorei_os_thread_result)0;
}

CUCOREI_SHARED cucore_status cucorei_tool_run(int (*function)(void *), void *argument,
                                              int *result) {
    const size_t enough_stack = (size_t)4 << 20, own_stack = (size_t)64 << 20;
    cucorei_tool_call call = {function, argument, 0};
    cucorei_os_thread thread;
    if (cucorei_stack_room() >= enough_stack)
        cucorei_tool_call_run(&call);
    else if (cucorei_os_thread_start(&thread, own_stack, cucorei_tool_call_run, &call))
        cucorei_os_thread_join(thread);
    else
        return CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY,
                            "this thread's stack is too small for the compiler, and no thread "
                            "with a larger one could be started");
    *result = call.result;
    return CUCORE_OK;
}
