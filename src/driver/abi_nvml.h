#pragma once
#include "abi_calls.h"

/* ---- NVML's types, constants and entry points ---- */

typedef struct nvmlDevice_st *cucorei_nvmlDevice_t;

/* The library treats each of NVML's enums as an unsigned int. */
typedef unsigned cucorei_nvmlReturn_t, cucorei_nvmlTemperatureSensors_t, cucorei_nvmlClockType_t,
    cucorei_nvmlGpuTopologyLevel_t, cucorei_nvmlGpuP2PCapsIndex_t, cucorei_nvmlGpuP2PStatus_t,
    cucorei_nvmlEnableState_t, cucorei_nvmlIntNvLinkDeviceType_t;

typedef struct cucorei_nvmlMemory_v2_t {
    unsigned version;
    unsigned long long total, reserved, free, used;
} cucorei_nvmlMemory_v2_t;

typedef struct cucorei_nvmlUtilization_t {
    unsigned gpu, memory;
} cucorei_nvmlUtilization_t;

typedef struct cucorei_nvmlProcessInfo_t {
    unsigned pid;
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId, computeInstanceId;
} cucorei_nvmlProcessInfo_t;

typedef struct cucorei_nvmlPciInfo_t {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} cucorei_nvmlPciInfo_t;

/* clang-format off */
#define CUCOREI_NVML_CONSTANTS(X) \
    X(NVML_SUCCESS, 0) \
    X(NVML_ERROR_NOT_SUPPORTED, 3) \
    X(NVML_ERROR_NO_PERMISSION, 4) \
    X(NVML_ERROR_NOT_FOUND, 6) \
    X(NVML_ERROR_INSUFFICIENT_SIZE, 7) \
    X(NVML_ERROR_GPU_IS_LOST, 15) \
    X(NVML_ERROR_MEMORY, 20) \
    X(NVML_TEMPERATURE_GPU, 0) \
    X(NVML_CLOCK_SM, 1) \
    X(NVML_CLOCK_MEM, 2) \
    X(NVML_AFFINITY_SCOPE_NODE, 0) \
    X(NVML_TOPOLOGY_INTERNAL, 0) \
    X(NVML_TOPOLOGY_SINGLE, 10) \
    X(NVML_TOPOLOGY_MULTIPLE, 20) \
    X(NVML_TOPOLOGY_HOSTBRIDGE, 30) \
    X(NVML_TOPOLOGY_NODE, 40) \
    X(NVML_TOPOLOGY_SYSTEM, 50) \
    X(NVML_P2P_CAPS_INDEX_NVLINK, 2) \
    X(NVML_P2P_STATUS_OK, 0) \
    X(NVML_NVLINK_DEVICE_TYPE_SWITCH, 2) \
    X(nvmlMemory_v2, 0x2000028)

/* Each entry is X(name without "nvml", suffix of the exported symbol, parameters), and T gives the
 * name of one of NVML's types. The NVML of every CUDA 12 driver has all these entry points.
 * The list of processes is asked for by _v2, since early 535 drivers give _v3 larger entries. */
#define CUCOREI_NVML_CALLS(X, T) \
    X(Init, _v2, (void)) \
    X(Shutdown, , (void)) \
    X(SystemGetDriverVersion, , (char *, unsigned)) \
    X(SystemGetNVMLVersion, , (char *, unsigned)) \
    X(SystemGetCudaDriverVersion, _v2, (int *)) \
    X(DeviceGetHandleByUUID, , (const char *, T(nvmlDevice_t) *)) \
    X(DeviceGetDeviceHandleFromMigDeviceHandle, , (T(nvmlDevice_t), T(nvmlDevice_t) *)) \
    X(DeviceGetMemoryInfo, _v2, (T(nvmlDevice_t), T(nvmlMemory_v2_t) *)) \
    X(DeviceGetUtilizationRates, , (T(nvmlDevice_t), T(nvmlUtilization_t) *)) \
    X(DeviceGetTemperature, , (T(nvmlDevice_t), T(nvmlTemperatureSensors_t), unsigned *)) \
    X(DeviceGetPowerUsage, , (T(nvmlDevice_t), unsigned *)) \
    X(DeviceGetEnforcedPowerLimit, , (T(nvmlDevice_t), unsigned *)) \
    X(DeviceGetClockInfo, , (T(nvmlDevice_t), T(nvmlClockType_t), unsigned *)) \
    X(DeviceGetMaxClockInfo, , (T(nvmlDevice_t), T(nvmlClockType_t), unsigned *)) \
    X(DeviceGetComputeRunningProcesses, _v2, \
      (T(nvmlDevice_t), unsigned *, T(nvmlProcessInfo_t) *)) \
    X(DeviceGetCpuAffinity, , (T(nvmlDevice_t), unsigned, unsigned long *)) \
    X(DeviceGetMemoryAffinity, , (T(nvmlDevice_t), unsigned, unsigned long *, unsigned)) \
    X(DeviceGetTopologyCommonAncestor, , \
      (T(nvmlDevice_t), T(nvmlDevice_t), T(nvmlGpuTopologyLevel_t) *)) \
    X(DeviceGetP2PStatus, , \
      (T(nvmlDevice_t), T(nvmlDevice_t), T(nvmlGpuP2PCapsIndex_t), T(nvmlGpuP2PStatus_t) *)) \
    X(DeviceGetNvLinkState, , (T(nvmlDevice_t), unsigned, T(nvmlEnableState_t) *)) \
    X(DeviceGetNvLinkVersion, , (T(nvmlDevice_t), unsigned, unsigned *)) \
    X(DeviceGetNvLinkRemoteDeviceType, , \
      (T(nvmlDevice_t), unsigned, T(nvmlIntNvLinkDeviceType_t) *)) \
    X(DeviceGetNvLinkRemotePciInfo, _v2, (T(nvmlDevice_t), unsigned, T(nvmlPciInfo_t) *))
/* clang-format on */

#define CUCOREI_NVML_CONSTANT(name, value) CUCOREI_##name = (value),
/* CUCOREI_MAX_NVLINKS is how many of a device's links the library asks about. NVML's own limit
 * grows with new devices, and it refuses any link beyond that, so this one leaves room. */
enum { CUCOREI_NVML_CONSTANTS(CUCOREI_NVML_CONSTANT) CUCOREI_MAX_NVLINKS = 64 };

#define CUCOREI_NVML_MEMBER(name, suffix, parameters) cucorei_nvmlReturn_t(*name) parameters;
typedef struct cucorei_nvml_calls {
    const char *(*ErrorString)(cucorei_nvmlReturn_t);
    CUCOREI_NVML_CALLS(CUCOREI_NVML_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvml_calls;
