/* Compiles only if src/driver/abi_nvml.h declares what nvml.h does. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#define NVML_NO_UNVERSIONED_FUNC_DEFS /* so that a missing suffix shows */
#include <nvml.h>

#include "../abi/mirror.h"

#define SAME(a, b) __builtin_types_compatible_p(a, b)
#define THEIRS(name) name

#define CONSTANT(name, value) _Static_assert((name) == (value), "value of " #name);
CUCOREI_NVML_CONSTANTS(CONSTANT)
_Static_assert(NVML_NVLINK_MAX_LINKS <= CUCOREI_MAX_NVLINKS, "number of links");

#define CALL(name, suffix, parameters) \
    _Static_assert(SAME(__typeof__(nvml##name##suffix), nvmlReturn_t parameters), "nvml" #name);
CUCOREI_NVML_CALLS(CALL, THEIRS)
_Static_assert(SAME(__typeof__(nvmlErrorString), const char *(nvmlReturn_t)), "nvmlErrorString");

#define TYPE(name) _Static_assert(SAME(name, cucorei_##name), #name)
TYPE(nvmlDevice_t);
TYPE(nvmlReturn_t);
TYPE(nvmlTemperatureSensors_t);
TYPE(nvmlClockType_t);
TYPE(nvmlGpuTopologyLevel_t);
TYPE(nvmlGpuP2PCapsIndex_t);
TYPE(nvmlGpuP2PStatus_t);
TYPE(nvmlEnableState_t);
TYPE(nvmlIntNvLinkDeviceType_t);

MIRROR(nvmlMemory_v2_t);
MEMBER(nvmlMemory_v2_t, version);
MEMBER(nvmlMemory_v2_t, total);
MEMBER(nvmlMemory_v2_t, reserved);
MEMBER(nvmlMemory_v2_t, free);
MEMBER(nvmlMemory_v2_t, used);

MIRROR(nvmlUtilization_t);
MEMBER(nvmlUtilization_t, gpu);
MEMBER(nvmlUtilization_t, memory);

MIRROR(nvmlProcessInfo_t);
MEMBER(nvmlProcessInfo_t, pid);
MEMBER(nvmlProcessInfo_t, usedGpuMemory);

MIRROR(nvmlPciInfo_t);
MEMBER(nvmlPciInfo_t, domain);
MEMBER(nvmlPciInfo_t, bus);
MEMBER(nvmlPciInfo_t, device);
