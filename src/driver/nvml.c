#pragma once
#include "driver.c"

/* ---- NVML, loaded on first use ---- */

#if defined(_WIN32)
#define CUCOREI_NVML_FILE "nvml.dll"
#else
#define CUCOREI_NVML_FILE "libnvidia-ml.so.1"
#endif

typedef struct nvmlDevice_st *cucorei_nvmlDevice_t;

/* Every enumeration of theirs is an unsigned to us. */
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

/* X(name without "nvml", suffix of the exported symbol, parameters). The NVML of every CUDA 12
 * driver has them all. */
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
    X(DeviceGetComputeRunningProcesses, _v3, \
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
/* NVML refuses a link beyond its own limit, which grows, so ours leaves room. */
enum { CUCOREI_NVML_CONSTANTS(CUCOREI_NVML_CONSTANT) CUCOREI_MAX_NVLINKS = 64 };

#define CUCOREI_NVML_MEMBER(name, suffix, parameters) cucorei_nvmlReturn_t(*name) parameters;
typedef struct cucorei_nvml_calls {
    const char *(*ErrorString)(cucorei_nvmlReturn_t);
    CUCOREI_NVML_CALLS(CUCOREI_NVML_MEMBER, CUCOREI_ABI_TYPE)
} cucorei_nvml_calls;

#define CUCOREI_NVML_SYMBOL(name, suffix, parameters) \
    {"nvml" #name #suffix, offsetof(cucorei_nvml_calls, name), true},
static const cucorei_entry_point cucorei_nvml_symbols[] = {
    {"nvmlErrorString", offsetof(cucorei_nvml_calls, ErrorString), true},
    CUCOREI_NVML_CALLS(CUCOREI_NVML_SYMBOL, CUCOREI_ABI_TYPE)};

static cucorei_nvml_calls cucorei_nvml;

static cucore_status cucorei_nvml_status_of(cucorei_nvmlReturn_t result) {
    switch (result) {
    case CUCOREI_NVML_ERROR_NOT_SUPPORTED:
    case CUCOREI_NVML_ERROR_NO_PERMISSION: return CUCORE_ERROR_UNSUPPORTED;
    case CUCOREI_NVML_ERROR_GPU_IS_LOST: return CUCORE_ERROR_DEVICE_LOST;
    case CUCOREI_NVML_ERROR_MEMORY: return CUCORE_ERROR_OUT_OF_MEMORY;
    default: return CUCORE_ERROR_DRIVER;
    }
}

static cucore_status cucorei_nvml_checked(cucorei_nvmlReturn_t result, const char *what) {
    if (result == CUCOREI_NVML_SUCCESS) return CUCORE_OK;
    cucore_status status = cucorei_nvml_status_of(result);
    cucorei_error_set(status, (int)result, "%s failed (%u): %s", what, result,
                      cucorei_nvml.ErrorString(result));
    return status;
}

/* Calls NVML, and turns its result into a status with the error set. */
#define CUCOREI_NVML(name, arguments) \
    cucorei_nvml_checked(cucorei_nvml.name arguments, "nvml" #name)

/* The library is never closed, like the driver. */
static cucore_status cucorei_nvml_open(cucorei_driver_attempt *attempt) {
    const char *named = cucorei_environment_get("CUDA_CORE_NVML");
    const char *file = named ? named : CUCOREI_NVML_FILE;
    void *library = cucorei_os_library_open(file);
    if (!library)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                               "no NVML: %s cannot be loaded (%s); install the NVIDIA driver, give "
                               "the container the \"utility\" driver capability, or name the right "
                               "file in CUDA_CORE_NVML",
                               file, cucorei_os_library_failure());
    const char *missing = cucorei_entry_points_resolve(&cucorei_nvml, cucorei_nvml_symbols,
                                                       CUCOREI_COUNT(cucorei_nvml_symbols),
                                                       cucorei_os_library_symbol, library);
    if (missing)
        return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                               "%s is not the NVML of NVIDIA driver 525 or later: it has no %s",
                               file, missing);
    cucorei_nvmlReturn_t result = cucorei_nvml.Init();
    attempt->result = (int)result;
    if (result == CUCOREI_NVML_SUCCESS) return CUCORE_OK;
    return CUCOREI_GIVE_UP(attempt, CUCORE_ERROR_NO_DRIVER,
                           "NVML did not start (%u): %s; check nvidia-smi, and reboot if the "
                           "driver was just updated",
                           result, cucorei_nvml.ErrorString(result));
}

static CUCOREI_COLD cucore_status cucorei_nvml_load(void) {
    cucorei_driver_attempt attempt;
    cucore_status status = CUCORE_OK;
    attempt.result = 0;
    attempt.reason[0] = '\0';
    if (cucorei_atomic_load(&cucorei_globals.libraries[CUCOREI_LIBRARY_NVML]) ==
        CUCOREI_LIBRARY_UNUSABLE)
        return CUCOREI_FAIL(CUCORE_ERROR_NO_DRIVER,
                            "NVML cannot be used in a child that was forked while it was running; "
                            "exec, or call cucore_shutdown before the fork");
    cucorei_config_note_use();
    cucorei_fork_watch();
    cucorei_global_lock_acquire(CUCOREI_RANK_NVML);
    if (!cucorei_library_is_loaded(CUCOREI_LIBRARY_NVML)) {
        cucorei_library_set_state(CUCOREI_LIBRARY_NVML, CUCOREI_LIBRARY_LOADING);
        status = cucorei_nvml_open(&attempt);
        cucorei_library_set_state(CUCOREI_LIBRARY_NVML, status == CUCORE_OK
                                                            ? CUCOREI_LIBRARY_LOADED
                                                            : CUCOREI_LIBRARY_UNLOADED);
    }
    cucorei_global_lock_release(CUCOREI_RANK_NVML);
    if (status != CUCORE_OK) cucorei_error_set(status, attempt.result, "%s", attempt.reason);
    return status;
}

/* Comes before the first NVML call of every public function. */
static cucore_status cucorei_nvml_need(void) {
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    return cucorei_library_is_loaded(CUCOREI_LIBRARY_NVML) ? CUCORE_OK : cucorei_nvml_load();
}

/* NVML counts its starts, so the rest of the process can go on using it. */
static void cucorei_nvml_stop(void) {
    if (!cucorei_driver_in_reach() || !cucorei_library_is_loaded(CUCOREI_LIBRARY_NVML)) return;
    if (cucorei_nvml.Shutdown() != CUCOREI_NVML_SUCCESS)
        cucorei_log_complain(CUCORE_LOG_WARNING, "NVML could not be shut down");
}
