#include "internal.h"

/* ---- NVTX ----
 *
 * NVTX has no library of its own. A profiler puts the path of its library in the variable
 * NVTX_INJECTION64_PATH, and the program loads that and calls its initialiser. The initialiser
 * calls back to ask for a table for each of NVTX's modules, and stores its own functions there.
 * This file plays the program's part, as NVIDIA's headers would. */

/* The profiler calls this to get one module's table, in which each entry points to the place for
 * one function. Modules and functions are both numbered from 1. Returns 0 for an unknown module. */
static int cucorei_nvtx_get_function_table(unsigned module, cucorei_nvtx_function ***table,
                                           unsigned *length) {
    static const unsigned lengths[] = {0, CUCOREI_NVTX_MODULES(CUCOREI_NVTX_LENGTH)};
    if (!module || module >= CUCOREI_COUNT(lengths)) return 0;
    for (unsigned i = 1; i < lengths[module]; i++)
        cucorei_nvtx.tables[module][i] = &cucorei_nvtx.functions[module][i];
    if (table) *table = cucorei_nvtx.tables[module];
    if (length) *length = lengths[module];
    return 1;
}

static void cucorei_nvtx_ignore_version(uint32_t version) {
    (void)version;
}

/* The profiler's initialiser calls this to get the structs through which it reaches everything
 * else. Returns NULL for a struct that this library does not offer. */
static const void *cucorei_nvtx_get_export_table(uint32_t id) {
    static const cucorei_NvtxExportTableCallbacks callbacks = {sizeof callbacks,
                                                               cucorei_nvtx_get_function_table};
    static const cucorei_NvtxExportTableVersionInfo version = {sizeof version, CUCOREI_NVTX_VERSION,
                                                               0, cucorei_nvtx_ignore_version};
    if (id == CUCOREI_NVTX_ETID_CALLBACKS) return &callbacks;
    if (id == CUCOREI_NVTX_ETID_VERSIONINFO) return &version;
    return NULL;
}

/* Loads a profiler's library, runs its initialiser, and returns whether it attached. Once the
 * initialiser has run, the library stays loaded even if it declines, since it may have left threads
 * or handlers behind. */
static bool cucorei_nvtx_attach(const char *path) {
    void *library = cucorei_os_library_open(path);
    if (!library) return false;
    void *entry = cucorei_os_library_symbol(library, "InitializeInjectionNvtx2");
    if (!entry) {
        cucorei_os_library_close(library);
        return false;
    }
    cucorei_nvtx_initializer initialize = (cucorei_nvtx_initializer)(uintptr_t)entry;
    return initialize(cucorei_nvtx_get_export_table) != 0;
}

/* Attaches the profiler that the environment names, or waits for the thread that is doing so. This
 * holds no lock, because the tool may itself be built on this header, and call back into it. */
static CUCOREI_COLD void cucorei_nvtx_start(void) {
    cucorei_atomic *state = &cucorei_globals.libraries[CUCOREI_LIBRARY_PROFILER];
    const char *path = cucorei_environment_get("NVTX_INJECTION64_PATH");
    if (cucorei_me.attaching_profiler) return;
    if (!path || cucorei_driver_is_gone()) {
        cucorei_atomic_compare_swap(state, CUCOREI_LIBRARY_UNLOADED, CUCOREI_LIBRARY_UNUSABLE);
    } else {
        /* The fork handlers must be in place before the state says "loading". Otherwise a forked
         * child could wait for ever for a thread that it does not have. */
        cucorei_fork_watch();
        if (cucorei_atomic_compare_swap(state, CUCOREI_LIBRARY_UNLOADED, CUCOREI_LIBRARY_LOADING)) {
            cucorei_me.attaching_profiler = true;
            bool attached = cucorei_nvtx_attach(path);
            cucorei_me.attaching_profiler = false;
            cucorei_atomic_store(state,
                                 attached ? CUCOREI_LIBRARY_LOADED : CUCOREI_LIBRARY_UNUSABLE);
        }
    }
    while (cucorei_atomic_load(state) == CUCOREI_LIBRARY_LOADING) cucorei_os_nap();
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_nvtx_is_attached(void) {
    uint64_t state = cucorei_atomic_load(&cucorei_globals.libraries[CUCOREI_LIBRARY_PROFILER]);
    if (state == CUCOREI_LIBRARY_UNUSABLE) return false;
    if (state != CUCOREI_LIBRARY_LOADED) cucorei_nvtx_start();
    return cucorei_library_is_loaded(CUCOREI_LIBRARY_PROFILER);
}
