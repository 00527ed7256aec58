#pragma once
#include "../base/error.h"

/* ---- System information ----
 *
 * These functions use NVML, which comes with the driver and is loaded on first use. Without it they
 * fail with CUCORE_ERROR_NO_DRIVER. A device is identified by its CUDA ordinal, whatever number
 * nvidia-smi gives it. For a MIG instance, the memory and the processes are the instance's own, and
 * all other figures are those of the whole GPU.
 *
 * So CUDA_VISIBLE_DEVICES applies, and a GPU that CUDA does not see cannot be asked about. One
 * that has fallen off the bus gives CUCORE_ERROR_DEVICE_LOST, with the nvmlReturn_t as the
 * native code.
 *
 * CUDA_CORE_NVML in the environment names another file for NVML. A container has it with the
 * "utility" driver capability. cucore_shutdown undoes the library's own nvmlInit, and your use
 * of NVML goes on. A child that was forked while NVML was running, or after CUDA started, gets
 * CUCORE_ERROR_NO_DRIVER, so call cucore_shutdown before such a fork. */

typedef struct cucore_system_versions {
    char driver[80]; /* "580.65.06" */
    char nvml[80];   /* "13.580.65.06" */
    int cuda;        /* as cucore_driver_version gives it, or -1 if NVML cannot tell */
} cucore_system_versions;

/* Gives the versions of the driver, NVML and CUDA. This needs no device, and does not start
 * CUDA. */
CUDA_CORE_API cucore_status cucore_system_get_versions(cucore_system_versions *versions);

/* A device's present readings. A field is -1 if the device does not report it. */
typedef struct cucore_system_readings {
    /* These count bytes over all processes. The total is the sum of the other three. */
    int64_t memory_total, memory_reserved, memory_used, memory_free;
    /* These say for how much of the latest sample period, which is a second at most, the
     * multiprocessors and the memory were busy. */
    int compute_percent, memory_percent;
    int celsius;
    int milliwatts, max_milliwatts;
    int sm_mhz, max_sm_mhz;
    int memory_mhz, max_memory_mhz;
} cucore_system_readings;

CUDA_CORE_API cucore_status cucore_system_get_readings(int device,
                                                       cucore_system_readings *readings);

typedef struct cucore_system_process {
    int64_t pid;    /* in a container, it may be the host's number for the process */
    int64_t memory; /* the device memory that it uses, in bytes; -1 if not reported */
} cucore_system_process;

/* Lists the processes that have a CUDA context on the device. *count receives the number of all of
 * them, and the first `capacity` are filled in. With a capacity of 0, the array may be NULL.
 *
 * In a container, NVML may hide processes. If it withholds the list, the result is
 * CUCORE_ERROR_UNSUPPORTED. */
CUDA_CORE_API cucore_status cucore_system_list_processes(int device,
                                                         cucore_system_process *processes,
                                                         size_t capacity, size_t *count);

/* The part of the host that is nearest to a device. */
typedef struct cucore_system_affinity {
    uint64_t cpus[64]; /* CPU n is bit n % 64 of word n / 64, as sched_setaffinity takes them */
    int cpu_count;     /* the number of bits set in cpus; 0 if they are not reported */
    int numa_node;     /* the lowest if there are several; -1 if it is not reported */
} cucore_system_affinity;

CUDA_CORE_API cucore_status cucore_system_get_affinity(int device,
                                                       cucore_system_affinity *affinity);

/* What PCIe traffic between two devices has to cross, from near to far. */
typedef enum cucore_system_path {
    CUCORE_PATH_UNKNOWN = 0,
    CUCORE_PATH_SAME_GPU,
    CUCORE_PATH_SAME_BOARD,
    CUCORE_PATH_ONE_SWITCH,
    CUCORE_PATH_SWITCHES,
    CUCORE_PATH_HOST_BRIDGE,
    CUCORE_PATH_NUMA_NODE, /* several host bridges of one node */
    CUCORE_PATH_SYSTEM     /* the link between nodes */
} cucore_system_path;

typedef struct cucore_system_topology {
    cucore_system_path path;
    bool nvlink; /* NVLink is reported to join the two GPUs, directly or through switches */
} cucore_system_topology;

CUDA_CORE_API cucore_status cucore_system_get_topology(int device, int other,
                                                       cucore_system_topology *topology);

typedef struct cucore_system_nvlink {
    int index;              /* among the device's links */
    int version;            /* an nvmlNvlinkVersion_t, or -1 if it is not reported */
    bool to_switch;         /* the far end is reported to be an NVSwitch */
    char remote_pci_id[32]; /* for cucore_device_find_by_pci_id; "" if it is not reported */
} cucore_system_nvlink;

/* Lists the device's NVLink links that are up. The array and the count work as in
 * cucore_system_list_processes. A device without NVLink has no links. */
CUDA_CORE_API cucore_status cucore_system_list_nvlinks(int device, cucore_system_nvlink *links,
                                                       size_t capacity, size_t *count);
