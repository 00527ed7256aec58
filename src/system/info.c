#include "internal.h"

/* ---- System information, from NVML ----
 *
 * A function that asks about a device begins a survey, which finds NVML's handles for it. It then
 * asks for each figure separately. A figure that NVML does not report is marked as unknown, and is
 * not an error. */

/* NVML's handles for one CUDA device, and the outcome of the queries made with them in one public
 * call. */
typedef struct cucorei_nvml_survey {
    cucorei_nvmlDevice_t own;   /* the device itself, which may be a MIG instance */
    cucorei_nvmlDevice_t whole; /* the physical GPU; the same as `own` except under MIG */
    cucore_status status;       /* CUCORE_OK until a query finds that the GPU is lost */
} cucorei_nvml_survey;

/* Finds NVML's handles for a CUDA device by its UUID. Nothing else identifies it: NVML has its own
 * order and ignores CUDA_VISIBLE_DEVICES, and MIG instances share a PCI address. CUDA does not say
 * whether the UUID takes the prefix "GPU-" or "MIG-", so both are tried. */
static cucore_status cucorei_survey_begin(int device, cucorei_nvml_survey *survey) {
    cucorei_CUuuid uuid;
    char text[48];
    memset(survey, 0, sizeof *survey);
    CUCOREI_TRY(cucorei_device_check(device));
    CUCOREI_TRY(cucorei_nvml_need());
    CUCOREI_TRY(CUCOREI_CU(DeviceGetUuid, (&uuid, device)));
    cucorei_device_format_uuid((const unsigned char *)uuid.bytes, text, sizeof text);
    cucorei_nvmlReturn_t result = cucorei_nvml.DeviceGetHandleByUUID(text, &survey->own);
    survey->whole = survey->own;
    if (result == CUCOREI_NVML_SUCCESS) return CUCORE_OK;
    static const char mig_prefix[] = {'M', 'I', 'G'};
    memcpy(text, mig_prefix, sizeof mig_prefix);
    if (cucorei_nvml.DeviceGetHandleByUUID(text, &survey->own) == CUCOREI_NVML_SUCCESS)
        return CUCOREI_NVML(DeviceGetDeviceHandleFromMigDeviceHandle,
                            (survey->own, &survey->whole));
    if (result != CUCOREI_NVML_ERROR_NOT_FOUND)
        return cucorei_nvml_checked(result, "nvmlDeviceGetHandleByUUID");
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "NVML knows no GPU or MIG instance with the UUID of device %d, %s; compare "
                        "nvidia-smi -L",
                        device, text + strlen("MIG-"));
}

/* Returns whether an NVML query succeeded. Virtual machines and sandboxes withhold figures with
 * many different error codes, so only a lost GPU is recorded as a failure of the survey. */
static bool cucorei_survey_check_result(cucorei_nvml_survey *survey, cucorei_nvmlReturn_t result,
                                        const char *what) {
    if (result == CUCOREI_NVML_ERROR_GPU_IS_LOST && survey->status == CUCORE_OK)
        survey->status = cucorei_nvml_checked(result, what);
    return result == CUCOREI_NVML_SUCCESS;
}

/* Calls the NVML function `name`, and evaluates to whether it reported its figure. */
#define CUCOREI_SURVEY_CALL(survey, name, arguments) \
    cucorei_survey_check_result(survey, cucorei_nvml.name arguments, "nvml" #name)

/* Calls an NVML function that writes to `value`. Evaluates to that value, or to -1 if it is not
 * reported. */
#define CUCOREI_SURVEY_READ(survey, value, name, arguments) \
    (CUCOREI_SURVEY_CALL(survey, name, arguments) ? (int)(value) : -1)

/* Returns the survey's status, and zeroes the public call's output if that is a failure. */
static cucore_status cucorei_survey_end(const cucorei_nvml_survey *survey, void *output,
                                        size_t size) {
    if (survey->status != CUCORE_OK) memset(output, 0, size);
    return survey->status;
}

CUDA_CORE_API cucore_status cucore_system_get_versions(cucore_system_versions *versions) {
    cucore_system_versions found = {"", "", 0};
    CUCOREI_ENTER_WITH(versions);
    CUCOREI_TRY(cucorei_nvml_need());
    CUCOREI_TRY(CUCOREI_NVML(SystemGetDriverVersion, (found.driver, sizeof found.driver)));
    CUCOREI_TRY(CUCOREI_NVML(SystemGetNVMLVersion, (found.nvml, sizeof found.nvml)));
    if (cucorei_nvml.SystemGetCudaDriverVersion(&found.cuda)) found.cuda = -1;
    *versions = found;
    return CUCORE_OK;
}

static void cucorei_survey_read_usage(cucorei_nvml_survey *survey,
                                      cucore_system_readings *readings) {
    cucorei_nvmlMemory_v2_t memory = {CUCOREI_nvmlMemory_v2, 0, 0, 0, 0};
    cucorei_nvmlUtilization_t busy = {0, 0};
    bool known = CUCOREI_SURVEY_CALL(survey, DeviceGetMemoryInfo, (survey->own, &memory));
    readings->memory_total = known ? (int64_t)memory.total : -1;
    readings->memory_reserved = known ? (int64_t)memory.reserved : -1;
    readings->memory_used = known ? (int64_t)memory.used : -1;
    readings->memory_free = known ? (int64_t)memory.free : -1;
    known = CUCOREI_SURVEY_CALL(survey, DeviceGetUtilizationRates, (survey->whole, &busy));
    readings->compute_percent = known ? (int)busy.gpu : -1;
    readings->memory_percent = known ? (int)busy.memory : -1;
}

static void cucorei_survey_read_sensors(cucorei_nvml_survey *survey,
                                        cucore_system_readings *readings) {
    cucorei_nvmlDevice_t gpu = survey->whole;
    unsigned value = 0;
    readings->celsius = -1;
    if (cucorei_nvml.DeviceGetTemperature)
        readings->celsius = CUCOREI_SURVEY_READ(survey, value, DeviceGetTemperature,
                                                (gpu, CUCOREI_NVML_TEMPERATURE_GPU, &value));
    readings->milliwatts = CUCOREI_SURVEY_READ(survey, value, DeviceGetPowerUsage, (gpu, &value));
    readings->max_milliwatts =
        CUCOREI_SURVEY_READ(survey, value, DeviceGetEnforcedPowerLimit, (gpu, &value));
    readings->sm_mhz = CUCOREI_SURVEY_READ(survey, value, DeviceGetClockInfo,
                                           (gpu, CUCOREI_NVML_CLOCK_SM, &value));
    readings->max_sm_mhz = CUCOREI_SURVEY_READ(survey, value, DeviceGetMaxClockInfo,
                                               (gpu, CUCOREI_NVML_CLOCK_SM, &value));
    readings->memory_mhz = CUCOREI_SURVEY_READ(survey, value, DeviceGetClockInfo,
                                               (gpu, CUCOREI_NVML_CLOCK_MEM, &value));
    readings->max_memory_mhz = CUCOREI_SURVEY_READ(survey, value, DeviceGetMaxClockInfo,
                                                   (gpu, CUCOREI_NVML_CLOCK_MEM, &value));
}

CUDA_CORE_API cucore_status cucore_system_get_readings(int device,
                                                       cucore_system_readings *readings) {
    cucorei_nvml_survey survey;
    CUCOREI_ENTER_WITH(readings);
    CUCOREI_TRY(cucorei_survey_begin(device, &survey));
    cucorei_survey_read_usage(&survey, readings);
    cucorei_survey_read_sensors(&survey, readings);
    return cucorei_survey_end(&survey, readings, sizeof *readings);
}

/* Gets the list of all processes on a device. NVML returns the whole list or nothing, and more
 * processes may start between two calls, so this retries with a larger array. The caller frees
 * *all, even after a failure. */
static cucore_status cucorei_nvml_list_processes(cucorei_nvmlDevice_t device,
                                                 cucorei_nvmlProcessInfo_t **all, unsigned *count) {
    enum { MAX_TRIES = 8, SPARE_ENTRIES = 16 };
    cucorei_nvmlReturn_t result = CUCOREI_NVML_ERROR_INSUFFICIENT_SIZE;
    for (int tries = 0; tries < MAX_TRIES && result == CUCOREI_NVML_ERROR_INSUFFICIENT_SIZE;
         tries++) {
        *count = 2 * *count + SPARE_ENTRIES;
        cucorei_alloc_free(*all);
        *all = (cucorei_nvmlProcessInfo_t *)cucorei_alloc_zeroed(*count * sizeof **all);
        CUCOREI_GOT(*all);
        result = cucorei_nvml.DeviceGetComputeRunningProcesses(device, count, *all);
    }
    return cucorei_nvml_checked(result, "nvmlDeviceGetComputeRunningProcesses");
}

CUDA_CORE_API cucore_status cucore_system_list_processes(int device,
                                                         cucore_system_process *processes,
                                                         size_t capacity, size_t *count) {
    cucorei_nvml_survey survey;
    cucorei_nvmlProcessInfo_t *all = NULL;
    unsigned found = 0;
    CUCOREI_ENTER_WITH(count);
    if (capacity) CUCOREI_NEED(processes);
    CUCOREI_TRY(cucorei_survey_begin(device, &survey));
    cucore_status status = cucorei_nvml_list_processes(survey.own, &all, &found);
    if (status == CUCORE_OK) *count = found;
    for (size_t i = 0; i < CUCOREI_MIN(*count, capacity); i++) {
        processes[i].pid = all[i].pid;
        processes[i].memory = all[i].usedGpuMemory > INT64_MAX ? -1 : (int64_t)all[i].usedGpuMemory;
    }
    cucorei_alloc_free(all);
    return status;
}

/* NVML gives its masks as arrays of unsigned long, which has only 32 bits on Windows. Windows is
 * little-endian, so copying the bytes still puts each bit in the right place. */
CUDA_CORE_API cucore_status cucore_system_get_affinity(int device,
                                                       cucore_system_affinity *affinity) {
    enum { WORDS = sizeof affinity->cpus / (sizeof(unsigned long)), NODE_WORDS = 16 };
    unsigned long cpus[WORDS] = {0}, nodes[NODE_WORDS] = {0};
    cucorei_nvml_survey survey;
    CUCOREI_ENTER_WITH(affinity);
    CUCOREI_TRY(cucorei_survey_begin(device, &survey));
    if (CUCOREI_SURVEY_CALL(&survey, DeviceGetCpuAffinity, (survey.whole, WORDS, cpus)))
        memcpy(affinity->cpus, cpus, sizeof cpus);
    for (size_t i = 0; i < CUCOREI_COUNT(affinity->cpus); i++)
        for (uint64_t bits = affinity->cpus[i]; bits; bits &= bits - 1) affinity->cpu_count++;
    affinity->numa_node = -1;
    if (CUCOREI_SURVEY_CALL(&survey, DeviceGetMemoryAffinity,
                            (survey.whole, NODE_WORDS, nodes, CUCOREI_NVML_AFFINITY_SCOPE_NODE)))
        for (size_t i = 0; i < NODE_WORDS && affinity->numa_node < 0; i++)
            if (nodes[i])
                affinity->numa_node =
                    (int)(i * sizeof *nodes * CHAR_BIT + cucorei_lowest_bit(nodes[i]));
    return cucorei_survey_end(&survey, affinity, sizeof *affinity);
}

static cucore_system_path cucorei_nvml_level_to_path(cucorei_nvmlGpuTopologyLevel_t level) {
    switch (level) {
    case CUCOREI_NVML_TOPOLOGY_INTERNAL: return CUCORE_PATH_SAME_BOARD;
    case CUCOREI_NVML_TOPOLOGY_SINGLE: return CUCORE_PATH_ONE_SWITCH;
    case CUCOREI_NVML_TOPOLOGY_MULTIPLE: return CUCORE_PATH_SWITCHES;
    case CUCOREI_NVML_TOPOLOGY_HOSTBRIDGE: return CUCORE_PATH_HOST_BRIDGE;
    case CUCOREI_NVML_TOPOLOGY_NODE: return CUCORE_PATH_NUMA_NODE;
    case CUCOREI_NVML_TOPOLOGY_SYSTEM: return CUCORE_PATH_SYSTEM;
    default: return CUCORE_PATH_UNKNOWN;
    }
}

CUDA_CORE_API cucore_status cucore_system_get_topology(int device, int other,
                                                       cucore_system_topology *topology) {
    cucorei_nvml_survey survey, peer;
    unsigned level = 0, state = 0;
    CUCOREI_ENTER_WITH(topology);
    CUCOREI_TRY(cucorei_survey_begin(device, &survey));
    CUCOREI_TRY(cucorei_survey_begin(other, &peer));
    if (survey.whole == peer.whole) {
        topology->path = CUCORE_PATH_SAME_GPU;
        return CUCORE_OK;
    }
    if (CUCOREI_SURVEY_CALL(&survey, DeviceGetTopologyCommonAncestor,
                            (survey.whole, peer.whole, &level)))
        topology->path = cucorei_nvml_level_to_path(level);
    if (CUCOREI_SURVEY_CALL(&survey, DeviceGetP2PStatus,
                            (survey.whole, peer.whole, CUCOREI_NVML_P2P_CAPS_INDEX_NVLINK, &state)))
        topology->nvlink = state == CUCOREI_NVML_P2P_STATUS_OK;
    return cucorei_survey_end(&survey, topology, sizeof *topology);
}

static void cucorei_survey_read_nvlink(cucorei_nvml_survey *survey, unsigned index,
                                       cucore_system_nvlink *link) {
    enum { PCI_DEVICES_PER_BUS = 32 };
    cucorei_nvmlDevice_t gpu = survey->whole;
    cucorei_nvmlPciInfo_t pci;
    unsigned value = 0;
    memset(link, 0, sizeof *link);
    memset(&pci, 0, sizeof pci);
    link->index = (int)index;
    link->version =
        CUCOREI_SURVEY_READ(survey, value, DeviceGetNvLinkVersion, (gpu, index, &value));
    if (CUCOREI_SURVEY_CALL(survey, DeviceGetNvLinkRemoteDeviceType, (gpu, index, &value)))
        link->to_switch = value == CUCOREI_NVML_NVLINK_DEVICE_TYPE_SWITCH;
    /* A switch that a virtual machine cannot see has an address of all ones, which is not valid. */
    if (CUCOREI_SURVEY_CALL(survey, DeviceGetNvLinkRemotePciInfo, (gpu, index, &pci)) &&
        pci.device < PCI_DEVICES_PER_BUS)
        snprintf(link->remote_pci_id, sizeof link->remote_pci_id, "%04X:%02X:%02X.0", pci.domain,
                 pci.bus, pci.device);
}

CUDA_CORE_API cucore_status cucore_system_list_nvlinks(int device, cucore_system_nvlink *links,
                                                       size_t capacity, size_t *count) {
    cucorei_nvml_survey survey;
    CUCOREI_ENTER_WITH(count);
    if (capacity) CUCOREI_NEED(links);
    CUCOREI_TRY(cucorei_survey_begin(device, &survey));
    for (unsigned index = 0; index < CUCOREI_MAX_NVLINKS; index++) {
        cucorei_nvmlEnableState_t up = 0;
        if (!CUCOREI_SURVEY_CALL(&survey, DeviceGetNvLinkState, (survey.whole, index, &up)) || !up)
            continue;
        if (*count < capacity) cucorei_survey_read_nvlink(&survey, index, &links[*count]);
        ++*count;
    }
    return cucorei_survey_end(&survey, count, sizeof *count);
}
