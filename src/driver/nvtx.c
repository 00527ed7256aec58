#pragma once
#include "../base/process.c"

/* ---- NVTX: a profiler names a library, which fills in tables of functions that we lend it ---- */

#define CUCOREI_NVTX_CONSTANTS(X) \
    X(NVTX_VERSION, 3)            \
    X(NVTX_ETID_CALLBACKS, 1) X(NVTX_ETID_VERSIONINFO, 3) X(NVTX_CB_MODULE_SIZE, 7)

/* Each module's number, and the length of its table. Tools fill in those we never call, too. */
#define CUCOREI_NVTX_MODULES(X) \
    X(CORE, 1, 16) X(CUDA, 2, 9) X(OPENCL, 3, 15) X(CUDART, 4, 7) X(CORE2, 5, 16) X(SYNC, 6, 7)
enum { CUCOREI_NVTX_MAX_TABLE_LENGTH = 16 };

/* clang-format off */
#define CUCOREI_NVTX_CALLS(X)                                \
    X(CORE, MarkA, 2, void, (const char *))                  \
    X(CORE, RangeStartA, 5, uint64_t, (const char *))        \
    X(CORE, RangeEnd, 7, void, (uint64_t))                   \
    X(CORE, RangePushA, 9, int, (const char *))              \
    X(CORE, RangePop, 11, int, (void))                       \
    X(CUDA, NameCuContextA, 3, void, (void *, const char *)) \
    X(CUDA, NameCuStreamA, 5, void, (void *, const char *))  \
    X(CUDA, NameCuEventA, 7, void, (void *, const char *))
/* clang-format on */

#define CUCOREI_NVTX_CONSTANT(name, value) CUCOREI_##name = (value),
#define CUCOREI_NVTX_MODULE(name, number, length) CUCOREI_NVTX_##name = (number),
#define CUCOREI_NVTX_LENGTH(name, number, length) length,
enum { CUCOREI_NVTX_CONSTANTS(CUCOREI_NVTX_CONSTANT) CUCOREI_NVTX_MODULES(CUCOREI_NVTX_MODULE) };

typedef void (*cucorei_nvtx_function)(void);

typedef struct cucorei_NvtxExportTableCallbacks {
    size_t struct_size;
    int (*GetModuleFunctionTable)(unsigned, cucorei_nvtx_function ***, unsigned *);
} cucorei_NvtxExportTableCallbacks;

typedef struct cucorei_NvtxExportTableVersionInfo {
    size_t struct_size;
    uint32_t version, reserved0;
    void (*SetInjectionNvtxVersion)(uint32_t);
} cucorei_NvtxExportTableVersionInfo;

typedef int (*cucorei_nvtx_initializer)(const void *(*)(uint32_t));

/* Each copy of this header has its own, as each module that uses NVIDIA's headers does. */
static struct {
    cucorei_nvtx_function functions[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH];
    cucorei_nvtx_function *tables[CUCOREI_NVTX_CB_MODULE_SIZE][CUCOREI_NVTX_MAX_TABLE_LENGTH + 1];
} cucorei_nvtx;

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

static const void *cucorei_nvtx_get_export_table(uint32_t id) {
    static const cucorei_NvtxExportTableCallbacks callbacks = {sizeof callbacks,
                                                               cucorei_nvtx_get_function_table};
    static const cucorei_NvtxExportTableVersionInfo version = {sizeof version, CUCOREI_NVTX_VERSION,
                                                               0, cucorei_nvtx_ignore_version};
    if (id == CUCOREI_NVTX_ETID_CALLBACKS) return &callbacks;
    return id == CUCOREI_NVTX_ETID_VERSIONINFO ? &version : NULL;
}

/* A tool that has run stays loaded even if it declines: it may have left threads or handlers. */
static bool cucorei_nvtx_attach(const char *path) {
    void *library = cucorei_os_library_open(path);
    void *entry = library ? cucorei_os_library_symbol(library, "InitializeInjectionNvtx2") : NULL;
    if (library && !entry) cucorei_os_library_close(library);
    return entry && ((cucorei_nvtx_initializer)(uintptr_t)entry)(cucorei_nvtx_get_export_table);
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
        /* This comes first, or a child could wait for ever for a thread that it does not have. */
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

/* Whether a profiler is attached. The first call decides that. */
static CUCOREI_INLINE bool cucorei_nvtx_is_attached(void) {
    uint64_t state = cucorei_atomic_load(&cucorei_globals.libraries[CUCOREI_LIBRARY_PROFILER]);
    if (state == CUCOREI_LIBRARY_UNUSABLE) return false;
    if (state != CUCOREI_LIBRARY_LOADED) cucorei_nvtx_start();
    return cucorei_library_is_loaded(CUCOREI_LIBRARY_PROFILER);
}

/* cucorei_nvtx_NAME() gives the tool's function, or NULL if no tool wants that call. */
#define CUCOREI_NVTX_GETTER(module, name, index, result, parameters)                             \
    typedef result(*cucorei_nvtx_##name##_type) parameters;                                      \
    static CUCOREI_INLINE cucorei_nvtx_##name##_type cucorei_nvtx_##name(void) {                 \
        if (!cucorei_nvtx_is_attached()) return NULL;                                            \
        return (cucorei_nvtx_##name##_type)cucorei_nvtx.functions[CUCOREI_NVTX_##module][index]; \
    }
CUCOREI_NVTX_CALLS(CUCOREI_NVTX_GETTER)
