#pragma once
#include "../base/compiler.h"

/* ---- NVTX's constants and tables ---- */

#define CUCOREI_NVTX_CONSTANTS(X) \
    X(NVTX_VERSION, 3)            \
    X(NVTX_ETID_CALLBACKS, 1) X(NVTX_ETID_VERSIONINFO, 3) X(NVTX_CB_MODULE_SIZE, 7)

/* Each entry is X(module, its number, the length of its table). The list includes modules that the
 * library never calls, because profilers fill in their tables too. */
#define CUCOREI_NVTX_MODULES(X) \
    X(CORE, 1, 16) X(CUDA, 2, 9) X(OPENCL, 3, 15) X(CUDART, 4, 7) X(CORE2, 5, 16) X(SYNC, 6, 7)
enum { CUCOREI_NVTX_MAX_TABLE_LENGTH = 16 };

/* Each entry is X(module, name without "nvtx", index in the module's table, result, parameters). */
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

/* The type of a profiler's InitializeInjectionNvtx2. It is given a function that looks up the
 * export tables by their ids, and returns nonzero if the profiler has attached. */
typedef int (*cucorei_nvtx_initializer)(const void *(*)(uint32_t));
