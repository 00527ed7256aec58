#include "internal.h"

/* ---- NVML, loaded on first use ---- */

#if defined(_WIN32)
#define CUCOREI_NVML_FILE "nvml.dll"
#else
#define CUCOREI_NVML_FILE "libnvidia-ml.so.1"
#endif

/* All are required but the temperature, whose call NVIDIA has deprecated. */
#define CUCOREI_NVML_SYMBOL(name, suffix, parameters)          \
    {"nvml" #name #suffix, offsetof(cucorei_nvml_calls, name), \
     offsetof(cucorei_nvml_calls, name) != offsetof(cucorei_nvml_calls, DeviceGetTemperature)},
static const cucorei_entry_point cucorei_nvml_symbols[] = {
    {"nvmlErrorString", offsetof(cucorei_nvml_calls, ErrorString), true},
    CUCOREI_NVML_CALLS(CUCOREI_NVML_SYMBOL, CUCOREI_ABI_TYPE)};

static cucore_status cucorei_nvml_status_of(cucorei_nvmlReturn_t result) {
    switch (result) {
    case CUCOREI_NVML_ERROR_NOT_SUPPORTED:
    case CUCOREI_NVML_ERROR_NO_PERMISSION: return CUCORE_ERROR_UNSUPPORTED;
    case CUCOREI_NVML_ERROR_GPU_IS_LOST: return CUCORE_ERROR_DEVICE_LOST;
    case CUCOREI_NVML_ERROR_MEMORY: return CUCORE_ERROR_OUT_OF_MEMORY;
    default: return CUCORE_ERROR_DRIVER;
    }
}

CUCOREI_SHARED cucore_status cucorei_nvml_checked(cucorei_nvmlReturn_t result, const char *what) {
    if (result == CUCOREI_NVML_SUCCESS) return CUCORE_OK;
    cucore_status status = cucorei_nvml_status_of(result);
    cucorei_error_set(status, (int)result, "%s failed (%u): %s", what, result,
                      cucorei_nvml.ErrorString(result));
    return status;
}

/* Opens NVML, fills cucorei_nvml, and starts it. Like the driver's library, NVML's is never
 * closed. */
static cucore_status cucorei_nvml_open(cucorei_driver_attempt *attempt) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_NVML);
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

/* Loads and starts NVML, unless another thread has done so. After a failure, the next call tries
 * again. */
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

CUCOREI_SHARED cucore_status cucorei_nvml_need(void) {
    if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
    return cucorei_library_is_loaded(CUCOREI_LIBRARY_NVML) ? CUCORE_OK : cucorei_nvml_load();
}

CUCOREI_SHARED void cucorei_nvml_stop(void) {
    if (!cucorei_driver_in_reach() || !cucorei_library_is_loaded(CUCOREI_LIBRARY_NVML)) return;
    if (cucorei_nvml.Shutdown() != CUCOREI_NVML_SUCCESS)
        cucorei_log_complain(CUCORE_LOG_WARNING, "NVML could not be shut down");
}
