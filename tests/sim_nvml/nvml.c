/* A test double that is loaded as libnvidia-ml.so.1. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "controls.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { GPUS = 3, LINKS = 18, WORD_BITS = 8 * sizeof(long) };

typedef struct device {
    unsigned number; /* instances come after the GPUs */
} device;

typedef struct memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
} memory;

typedef struct process {
    unsigned pid;
    unsigned long long memory;
    unsigned instances[2];
} process;

typedef struct pci_address {
    char old_text[16];
    unsigned domain, bus, device, ids[2];
    char text[32];
} pci_address;

sim_nvml_controls simulated_nvml_controls;
static sim_nvml_controls *const controls = &simulated_nvml_controls;
static device devices[GPUS + 2] = {{0}, {1}, {2}, {3}, {4}};
static pid_t starter;

static void require(bool holds, const char *function, const char *what) {
    if (holds) return;
    fprintf(stderr, "simulated NVML: %s %s\n", function, what);
    abort();
}

#define FAIL_IF_TOLD() \
    if (controls->failing && strcmp(controls->failing, __func__) == 0) return controls->failure

#define ENTER()                                                                        \
    require(controls->starts > 0 && starter == getpid(), __func__, "before nvmlInit"); \
    FAIL_IF_TOLD()

#define ENTER_ON_GPU(gpu) \
    ENTER();              \
    if ((gpu)->number >= GPUS) return INVALID_ARGUMENT

#define ENTER_ON_LINK(gpu, link)                   \
    ENTER_ON_GPU(gpu);                             \
    if (controls->no_nvlink) return NOT_SUPPORTED; \
    if ((link) >= LINKS) return INVALID_ARGUMENT

static unsigned give(unsigned *output, unsigned value) {
    *output = value;
    return 0;
}

static unsigned give_text(char *text, unsigned size, const char *value) {
    return snprintf(text, size, "%s", value) < (int)size ? 0 : INSUFFICIENT_SIZE;
}

static unsigned give_bits(unsigned long *words, unsigned size, unsigned first, unsigned count) {
    memset(words, 0, size * sizeof *words);
    for (unsigned i = first; i < first + count; i++) words[i / WORD_BITS] |= 1UL << i % WORD_BITS;
    return 0;
}

const char *nvmlErrorString(unsigned result) {
    return result == NOT_SUPPORTED ? "Not Supported" : "Simulated Error";
}

unsigned nvmlInit_v2(void) {
    FAIL_IF_TOLD();
    require(!controls->starts || starter == getpid(), __func__, "in a forked child");
    starter = getpid();
    controls->starts++;
    return 0;
}

unsigned nvmlShutdown(void) {
    ENTER();
    controls->starts--;
    return 0;
}

unsigned nvmlSystemGetDriverVersion(char *text, unsigned size) {
    ENTER();
    return give_text(text, size, "580.0.1");
}

unsigned nvmlSystemGetNVMLVersion(char *text, unsigned size) {
    ENTER();
    return give_text(text, size, "13.580.0.1");
}

unsigned nvmlSystemGetCudaDriverVersion_v2(int *version) {
    const char *posed = getenv("SIM_DRIVER_VERSION");
    ENTER();
    *version = posed ? (int)strtol(posed, NULL, 10) : 13000;
    return 0;
}

unsigned nvmlDeviceGetHandleByUUID(const char *uuid, device **found) {
    static const char *const uuids[] = {"00112233-4455-6677-8899-aabbccddeeff",
                                        "01122334-4556-6778-899a-abbccddeef00"};
    ENTER();
    if (controls->strangers || strncmp(uuid, controls->mig ? "MIG-" : "GPU-", 4) != 0)
        return NOT_FOUND;
    for (int i = 0; i < 2; i++) {
        if (strcmp(uuid + 4, uuids[i]) != 0) continue;
        *found = &devices[controls->mig ? GPUS + i : GPUS - 1 - i];
        return 0;
    }
    return NOT_FOUND;
}

unsigned nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device *instance, device **gpu) {
    ENTER();
    if (instance->number < GPUS) return INVALID_ARGUMENT;
    *gpu = &devices[0];
    return 0;
}

unsigned nvmlDeviceGetMemoryInfo_v2(device *any, memory *info) {
    ENTER();
    require(info->version == (sizeof *info | 2 << 24), __func__, "with a wrong version");
    info->reserved = 1 << 20;
    info->used = (unsigned long long)any->number << 20;
    info->total = ((any->number < GPUS ? 80ULL : 10ULL) << 30) + info->reserved;
    info->free = info->total - info->reserved - info->used;
    return 0;
}

unsigned nvmlDeviceGetUtilizationRates(device *gpu, unsigned rates[2]) {
    ENTER_ON_GPU(gpu);
    if (controls->mig) return NOT_SUPPORTED;
    rates[0] = 70 + gpu->number;
    return give(&rates[1], 20 + gpu->number);
}

unsigned nvmlDeviceGetTemperature(device *gpu, unsigned sensor, unsigned *celsius) {
    ENTER_ON_GPU(gpu);
    return sensor ? INVALID_ARGUMENT : give(celsius, 40 + gpu->number);
}

unsigned nvmlDeviceGetPowerUsage(device *gpu, unsigned *milliwatts) {
    ENTER_ON_GPU(gpu);
    return give(milliwatts, 90000 + gpu->number);
}

unsigned nvmlDeviceGetEnforcedPowerLimit(device *gpu, unsigned *milliwatts) {
    ENTER_ON_GPU(gpu);
    return give(milliwatts, 700000);
}

unsigned nvmlDeviceGetClockInfo(device *gpu, unsigned clock, unsigned *mhz) {
    ENTER_ON_GPU(gpu);
    return give(mhz, clock == 1 ? 345 : clock == 2 ? 1593 : 1);
}

unsigned nvmlDeviceGetMaxClockInfo(device *gpu, unsigned clock, unsigned *mhz) {
    ENTER_ON_GPU(gpu);
    return give(mhz, clock == 1 ? 1980 : clock == 2 ? 2619 : 1);
}

static unsigned list_processes(const device *any, unsigned *count, process *all) {
    if (controls->arrivals) {
        controls->arrivals--;
        controls->processes *= 4;
    }
    unsigned room = *count;
    *count = 1 + controls->processes;
    if (room < *count) return INSUFFICIENT_SIZE;
    all[0] = (process){(unsigned)getpid(), (unsigned long long)any->number << 20, {0}};
    for (unsigned i = 1; i < *count; i++) all[i] = (process){i, ~0ULL, {0}};
    return 0;
}

unsigned nvmlDeviceGetComputeRunningProcesses_v2(device *any, unsigned *count, process *all) {
    ENTER();
    return list_processes(any, count, all);
}

unsigned nvmlDeviceGetComputeRunningProcesses_v3(device *any, unsigned *count, process *all) {
    ENTER();
    return list_processes(any, count, all);
}

unsigned nvmlDeviceGetCpuAffinity(device *gpu, unsigned size, unsigned long *cpus) {
    ENTER_ON_GPU(gpu);
    return give_bits(cpus, size, 24 * gpu->number, 24);
}

unsigned nvmlDeviceGetMemoryAffinity(device *gpu, unsigned size, unsigned long *nodes,
                                     unsigned scope) {
    ENTER_ON_GPU(gpu);
    return scope ? INVALID_ARGUMENT : give_bits(nodes, size, 63 * gpu->number, 2);
}

unsigned nvmlDeviceGetTopologyCommonAncestor(device *gpu, device *other, unsigned *level) {
    ENTER_ON_GPU(gpu);
    return gpu == other ? INVALID_ARGUMENT : give(level, controls->level);
}

unsigned nvmlDeviceGetP2PStatus(device *gpu, device *other, unsigned kind, unsigned *status) {
    ENTER_ON_GPU(gpu);
    return gpu == other ? INVALID_ARGUMENT : give(status, kind == 2 && controls->no_nvlink ? 5 : 0);
}

/* Link 0 leads to the other device, and the last to a switch whose address is hidden. */
unsigned nvmlDeviceGetNvLinkState(device *gpu, unsigned link, unsigned *up) {
    ENTER_ON_LINK(gpu, link);
    return give(up, link == 0 || link == LINKS - 1);
}

unsigned nvmlDeviceGetNvLinkVersion(device *gpu, unsigned link, unsigned *version) {
    ENTER_ON_LINK(gpu, link);
    return give(version, 6);
}

unsigned nvmlDeviceGetNvLinkRemoteDeviceType(device *gpu, unsigned link, unsigned *type) {
    ENTER_ON_LINK(gpu, link);
    return give(type, link ? 2 : 0);
}

unsigned nvmlDeviceGetNvLinkRemotePciInfo_v2(device *gpu, unsigned link, pci_address *address) {
    ENTER_ON_LINK(gpu, link);
    *address = link ? (pci_address){.domain = ~0U, .bus = 0xFF, .device = 0xFF}
                    : (pci_address){.bus = 0x19 + gpu->number};
    return 0;
}
