/* Compiles only if src/driver/abi_nvtx.h declares what NVIDIA's headers do. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include <nvtx3/nvToolsExt.h>

#include "mirror.h"

#define SAME(a, b) __builtin_types_compatible_p(a, b)

/* NVIDIA adds modules and functions at the end, and tools go by the lengths that they are given. */
#define CONSTANT(name, value)                                                        \
    _Static_assert((name) == (value) ||                                              \
                       ((value) == CUCOREI_NVTX_CB_MODULE_SIZE && (name) > (value)), \
                   "value of " #name);
CUCOREI_NVTX_CONSTANTS(CONSTANT)

#define MODULE(name, number, length)                                                           \
    _Static_assert(NVTX_CB_MODULE_##name == (number) && NVTX_CBID_##name##_SIZE >= (length) && \
                       (length) <= CUCOREI_NVTX_MAX_TABLE_LENGTH,                              \
                   "module " #name);
CUCOREI_NVTX_MODULES(MODULE)

#define CORE_TYPE(name) nvtx##name##_impl_fntype
#define CUDA_TYPE(name) nvtx##name##_fakeimpl_fntype
#define CALL(module, name, index, result, parameters)                         \
    _Static_assert(NVTX_CBID_##module##_##name == (index) &&                  \
                       SAME(module##_TYPE(name), cucorei_nvtx_##name##_type), \
                   "nvtx" #name);
CUCOREI_NVTX_CALLS(CALL)

_Static_assert(SAME(NvtxInitializeInjectionNvtxFunc_t, cucorei_nvtx_initializer), "initializer");
_Static_assert(SAME(NvtxFunctionTable, cucorei_nvtx_function **), "function table");
_Static_assert(SAME(__typeof__(((NvtxExportTableCallbacks *)0)->GetModuleFunctionTable),
                    __typeof__(&cucorei_nvtx_get_function_table)),
               "GetModuleFunctionTable");

MIRROR(NvtxExportTableCallbacks);
MEMBER(NvtxExportTableCallbacks, struct_size);
MEMBER(NvtxExportTableCallbacks, GetModuleFunctionTable);

MIRROR(NvtxExportTableVersionInfo);
MEMBER(NvtxExportTableVersionInfo, struct_size);
MEMBER(NvtxExportTableVersionInfo, version);
MEMBER(NvtxExportTableVersionInfo, SetInjectionNvtxVersion);
