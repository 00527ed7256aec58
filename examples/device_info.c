/* All that NVML tells of each CUDA device. A figure that a device does not report is -1. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

enum { MIB = 1 << 20, MOST = 64 };

static void show(const char *name, int64_t figure, int divisor, const char *unit) {
    if (figure < 0)
        printf("  %-20s not reported\n", name);
    else
        printf("  %-20s %lld %s\n", name, (long long)(figure / divisor), unit);
}

static void show_readings(int device, const cucore_device_info *info) {
    cucore_system_readings now;
    REQUIRE(cucore_system_get_readings(device, &now));
    show("memory", now.memory_total, MIB, "MiB");
    show("  reserved", now.memory_reserved, MIB, "MiB");
    show("  used", now.memory_used, MIB, "MiB");
    show("  free", now.memory_free, MIB, "MiB");
    show("kernels busy", now.compute_percent, 1, "%");
    show("memory busy", now.memory_percent, 1, "%");
    show("temperature", now.celsius, 1, "C");
    show("power", now.milliwatts, 1000, "W");
    show("  at most", now.max_milliwatts, 1000, "W");
    show("SM clock", now.sm_mhz, 1, "MHz");
    show("  at most", now.max_sm_mhz, 1, "MHz");
    show("memory clock", now.memory_mhz, 1, "MHz");
    show("  at most", now.max_memory_mhz, 1, "MHz");
    if (now.memory_total >= 0)
        expect((int64_t)info->memory <= now.memory_total, "CUDA's memory is part of NVML's");
}

static void show_processes(int device) {
    cucore_system_process processes[MOST];
    size_t count;
    if (cucore_system_list_processes(device, processes, MOST, &count) != CUCORE_OK)
        printf("  no list of processes: %s\n", cucore_last_error()->message);
    for (size_t i = 0; i < count && i < MOST; i++) {
        char name[32];
        snprintf(name, sizeof name, "process %lld", (long long)processes[i].pid);
        show(name, processes[i].memory, MIB, "MiB");
    }
}

static void show_affinity(int device) {
    cucore_system_affinity nearest;
    REQUIRE(cucore_system_get_affinity(device, &nearest));
    show("NUMA node", nearest.numa_node, 1, "");
    printf("  %-20s%s", "CPUs", nearest.cpu_count ? "" : " not reported");
    for (size_t cpu = 0; cpu < 8 * sizeof nearest.cpus; cpu++)
        if (nearest.cpus[cpu / 64] >> cpu % 64 & 1) printf(" %zu", cpu);
    putchar('\n');
}

static void show_connections(int device, int devices) {
    static const char *const paths[] = {"not reported",    "the same GPU",      "the same board",
                                        "one PCIe switch", "PCIe switches",     "a host bridge",
                                        "one NUMA node",   "between NUMA nodes"};
    cucore_system_nvlink links[MOST];
    size_t count;
    REQUIRE(cucore_system_list_nvlinks(device, links, MOST, &count));
    for (size_t i = 0; i < count && i < MOST; i++)
        printf("  NVLink %-13d to a %s %s\n", links[i].index,
               links[i].to_switch ? "switch" : "device", links[i].remote_pci_id);
    for (int other = 0; other < devices; other++) {
        cucore_system_topology way;
        REQUIRE(cucore_system_get_topology(device, other, &way));
        printf("  to device %-10d %s%s\n", other, paths[way.path], way.nvlink ? ", NVLink" : "");
    }
}

int main(void) {
    cucore_system_versions versions;
    int devices, cuda;
    REQUIRE(cucore_system_get_versions(&versions));
    printf("driver %s, NVML %s, CUDA %d.%d\n", versions.driver, versions.nvml, versions.cuda / 1000,
           versions.cuda % 1000 / 10);
    REQUIRE(cucore_driver_version(&cuda));
    expect(versions.cuda == cuda, "NVML and CUDA agree on the version");

    REQUIRE(cucore_device_count(&devices));
    for (int device = 0; device < devices; device++) {
        cucore_device_info info;
        REQUIRE(cucore_device_get_info(device, &info));
        printf("device %d: %s, %s, %s, %s\n", device, info.name, info.arch, info.pci_id,
               info.uuid_text);
        show_readings(device, &info);
        show_processes(device);
        show_affinity(device);
        show_connections(device, devices);
    }
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
