/* System information: on either NVML against the CUDA driver, then on the simulated
 * one in detail. */
#include <stdlib.h>

#include "../sim_nvml/controls.h"
#include "support.h"

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, GPU_IS_LOST = 15, NO_MEMORY = 20, UNKNOWN = 999 };

/* The controls at their defaults. A case that sets them calls this again at its end. */
static sim_nvml_controls *fresh_nvml(void) {
    NEEDS_SIM();
    void *library = harness_os_open_library(HARNESS_NVML_FILE);
    CHECK(library);
    sim_nvml_controls *nvml = harness_os_symbol(library, SIM_NVML_SYMBOL);
    CHECK(nvml);
    *nvml = (sim_nvml_controls){.starts = nvml->starts};
    return nvml;
}

static void fail_nvml(const char *function, unsigned result) {
    sim_nvml_controls *nvml = fresh_nvml();
    nvml->failing = function;
    nvml->failure = result;
}

static void needs_nvml(void) {
    NEEDS_DEVICE();
    if (!sim() && !harness_os_open_library(HARNESS_NVML_FILE)) SKIP("needs NVML");
}

static cucore_system_readings readings_of(int device) {
    cucore_system_readings readings;
    CHECK_OK(cucore_system_get_readings(device, &readings));
    return readings;
}

static int attribute(int which) {
    int value = 0;
    CHECK_OK(cucore_device_get_attribute(0, which, &value));
    return value;
}

#define CHECK_NEAR(a, b, margin) check_near(#a, a, b, margin)
static void check_near(const char *what, int64_t a, int64_t b, int64_t margin) {
    if (llabs(a - b) > margin) FAIL("%s is %lld, not %lld", what, (long long)a, (long long)b);
}

/* ---- Against the CUDA driver ---- */

TEST(system_versions_agree_with_the_driver) {
    cucore_system_versions versions;
    int cuda;
    needs_nvml();
    CHECK_OK(cucore_system_get_versions(&versions));
    CHECK_OK(cucore_driver_version(&cuda));
    CHECK_EQ(versions.cuda, cuda);
    CHECK(strtol(versions.driver, NULL, 10) >= 525);
    CHECK_CONTAINS(versions.nvml, versions.driver);
}

TEST(system_readings_agree_with_the_driver) {
    enum { SM_KHZ = 13, MEMORY_KHZ = 36 };
    cucore_device_info info;
    needs_nvml();
    CHECK_OK(cucore_device_get_info(0, &info));
    cucore_system_readings now = readings_of(0);
    CHECK_NEAR(now.memory_total - now.memory_reserved, (int64_t)info.memory, now.memory_total / 50);
    CHECK_NEAR(now.memory_reserved + now.memory_used + now.memory_free, now.memory_total, 4 << 20);
    /* CUDA gives the boost clock, which some boards exceed. */
    CHECK_NEAR(now.max_sm_mhz, attribute(SM_KHZ) / 1000, now.max_sm_mhz / 2);
    CHECK_NEAR(now.max_memory_mhz, attribute(MEMORY_KHZ) / 1000, now.max_memory_mhz / 20);
    CHECK(now.sm_mhz <= now.max_sm_mhz && now.memory_mhz <= now.max_memory_mhz);
    CHECK(now.compute_percent <= 100 && now.memory_percent <= 100 && now.celsius < 120);
}

TEST_ALONE(system_sees_memory_that_the_driver_hands_out) {
    const size_t size = 1024 * MIB;
    cucore_system_process processes[256];
    size_t count, available, total;
    needs_nvml();
    NEEDS_REAL_GPU();
    rig r = rig_open();
    rig_memory(&r, CUCORE_MEMORY_DEVICE, size);
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuMemGetInfo_v2(&available, &total));
    raw_leave_primary(0);
    cucore_system_readings now = readings_of(0);
    CHECK(now.memory_used >= (int64_t)size);
    CHECK_NEAR(now.memory_free, (int64_t)available, (int64_t)size / 2);
    CHECK_OK(cucore_system_list_processes(0, processes, LENGTH(processes), &count));
    bool found = count == 0; /* a container may hide them all, or renumber them */
    for (size_t i = 0; i < count && i < LENGTH(processes); i++)
        found |= processes[i].memory < 0 || processes[i].memory >= (int64_t)size;
    CHECK(found);
    rig_close(&r);
}

TEST(system_places_a_device) {
    enum { HOST_NUMA_ID = 134 };
    cucore_system_affinity affinity;
    cucore_system_topology topology;
    cucore_system_nvlink links[64];
    size_t count, counted;
    int node;
    needs_nvml();
    CHECK_OK(cucore_system_get_affinity(0, &affinity));
    CHECK(affinity.cpu_count >= 0 && affinity.numa_node >= -1);
    if (!sim() && !cucore_device_get_attribute(0, HOST_NUMA_ID, &node) && node >= 0 &&
        affinity.numa_node >= 0)
        CHECK_EQ(affinity.numa_node, node);
    CHECK_OK(cucore_system_get_topology(0, 0, &topology));
    CHECK(topology.path == CUCORE_PATH_SAME_GPU && !topology.nvlink);
    CHECK_OK(cucore_system_list_nvlinks(0, NULL, 0, &counted));
    CHECK_OK(cucore_system_list_nvlinks(0, links, LENGTH(links), &count));
    CHECK_EQ(count, counted);
    for (size_t i = 1; i < count; i++) CHECK(links[i].index > links[i - 1].index);
}

TEST(system_starts_again_after_shutdown) {
    needs_nvml();
    int64_t total = readings_of(0).memory_total;
    harness_restart(NULL);
    CHECK_EQ(readings_of(0).memory_total, total);
}

TEST(system_refuses_bad_arguments) {
    cucore_system_readings readings = {.celsius = 1};
    cucore_system_affinity affinity;
    cucore_system_topology topology;
    size_t count = 1;
    needs_nvml();
    CHECK_INVALID(cucore_system_get_versions(NULL), "versions is NULL");
    CHECK_INVALID(cucore_system_get_readings(0, NULL), "readings is NULL");
    CHECK_INVALID(cucore_system_get_affinity(0, NULL), "affinity is NULL");
    CHECK_INVALID(cucore_system_get_topology(0, 0, NULL), "topology is NULL");
    CHECK_INVALID(cucore_system_list_processes(0, NULL, 0, NULL), "count is NULL");
    CHECK_INVALID(cucore_system_list_nvlinks(0, NULL, 0, NULL), "count is NULL");
    CHECK_INVALID(cucore_system_list_processes(0, NULL, 1, &count), "processes is NULL");
    CHECK_INVALID(cucore_system_list_nvlinks(0, NULL, 1, &count), "links is NULL");
    CHECK_INVALID(cucore_system_get_readings(-1, &readings), "negative");
    CHECK_INVALID(cucore_system_get_affinity(-1, &affinity), "negative");
    CHECK_FAILS(cucore_system_get_topology(0, 99, &topology), CUCORE_ERROR_NO_DEVICE, "device 99");
    CHECK(count == 0 && readings.celsius == 0);
}

/* ---- Figures ---- */

TEST_ISOLATED(system_matches_devices_by_uuid, "SIM_DEVICES=2") {
    cucore_system_affinity affinity;
    fresh_nvml();
    cucore_system_readings first = readings_of(0);
    CHECK(first.memory_used == 2 << 20 && first.memory_reserved == 1 << 20);
    CHECK(first.compute_percent == 72 && first.memory_percent == 22 && first.celsius == 42);
    CHECK(first.milliwatts == 90002 && first.max_milliwatts == 700000);
    CHECK(first.sm_mhz == 345 && first.memory_mhz == 1593);
    CHECK_EQ(readings_of(1).celsius, 41);
    CHECK_OK(cucore_system_get_affinity(0, &affinity));
    CHECK(affinity.cpus[0] == 0xFFFFULL << 48 && affinity.cpus[1] == 0xFF);
    CHECK(affinity.cpu_count == 24 && affinity.numa_node == 126);
    CHECK_OK(cucore_system_get_affinity(1, &affinity));
    CHECK_EQ(affinity.numa_node, 63);
}

TEST_ISOLATED(system_tells_a_mig_instance_from_its_gpu, "SIM_DEVICES=2") {
    cucore_system_process process;
    cucore_system_affinity affinity;
    cucore_system_topology topology;
    size_t count;
    fresh_nvml()->mig = true;
    cucore_system_readings second = readings_of(1);
    CHECK(second.memory_used == 4 << 20 && second.celsius == 40 && second.compute_percent == -1);
    CHECK_OK(cucore_system_list_processes(1, &process, 1, &count));
    CHECK_EQ(process.memory, second.memory_used);
    CHECK_OK(cucore_system_get_affinity(1, &affinity));
    CHECK(affinity.cpu_count == 24 && affinity.numa_node == 0);
    CHECK_OK(cucore_system_get_topology(0, 1, &topology));
    CHECK_EQ(topology.path, CUCORE_PATH_SAME_GPU);
    CHECK_OK(cucore_system_list_nvlinks(1, NULL, 0, &count));
    CHECK_EQ(count, 2);
}

static int count_unreported(cucore_system_readings r) {
    int64_t figures[] = {r.memory_total,    r.memory_reserved, r.memory_used, r.memory_free,
                         r.compute_percent, r.memory_percent,  r.celsius,     r.milliwatts,
                         r.max_milliwatts,  r.sm_mhz,          r.max_sm_mhz,  r.memory_mhz,
                         r.max_memory_mhz};
    int count = 0;
    for (size_t i = 0; i < LENGTH(figures); i++) count += figures[i] == -1;
    return count;
}

TEST(system_readings_fail_only_for_a_lost_gpu) {
    static const struct {
        const char *function;
        int figures;
    } sources[] = {{"nvmlDeviceGetMemoryInfo_v2", 4},      {"nvmlDeviceGetUtilizationRates", 2},
                   {"nvmlDeviceGetTemperature", 1},        {"nvmlDeviceGetPowerUsage", 1},
                   {"nvmlDeviceGetEnforcedPowerLimit", 1}, {"nvmlDeviceGetClockInfo", 2},
                   {"nvmlDeviceGetMaxClockInfo", 2}};
    for (size_t i = 0; i < LENGTH(sources); i++) {
        cucore_system_readings readings;
        fail_nvml(sources[i].function, i % 2 ? NOT_SUPPORTED : UNKNOWN);
        CHECK_EQ(count_unreported(readings_of(0)), sources[i].figures);
        CHECK_EQ(harness_log_count(), i);
        fail_nvml(sources[i].function, GPU_IS_LOST);
        CHECK_FAILS(cucore_system_get_readings(0, &readings), CUCORE_ERROR_DEVICE_LOST, "(15)");
        CHECK_EQ(cucore_last_error()->native, GPU_IS_LOST);
        CHECK(readings.memory_total == 0 && readings.celsius == 0);
    }
    fresh_nvml();
}

TEST(system_affinity_comes_in_two_halves) {
    cucore_system_affinity affinity;
    fail_nvml("nvmlDeviceGetCpuAffinity", NOT_SUPPORTED);
    CHECK_OK(cucore_system_get_affinity(0, &affinity));
    CHECK(affinity.cpu_count == 0 && affinity.numa_node == 126);
    fail_nvml("nvmlDeviceGetMemoryAffinity", NOT_SUPPORTED);
    CHECK_OK(cucore_system_get_affinity(0, &affinity));
    CHECK(affinity.cpu_count == 24 && affinity.numa_node == -1);
    fail_nvml("nvmlDeviceGetMemoryAffinity", GPU_IS_LOST);
    CHECK_FAILS(cucore_system_get_affinity(0, &affinity), CUCORE_ERROR_DEVICE_LOST, "Affinity");
    CHECK(affinity.cpu_count == 0 && affinity.numa_node == 0);
    fresh_nvml();
}

TEST(system_lists_processes_while_more_arrive) {
    cucore_system_process processes[3] = {[2] = {.pid = -7}};
    size_t count;
    sim_nvml_controls *nvml = fresh_nvml();
    nvml->processes = 10;
    nvml->arrivals = 2;
    CHECK_OK(cucore_system_list_processes(0, processes, 2, &count));
    CHECK_EQ(count, 161);
    CHECK(processes[0].pid == harness_os_process_id() && processes[0].memory == 2 << 20);
    CHECK(processes[1].pid == 1 && processes[1].memory == -1 && processes[2].pid == -7);
    for (size_t nth = 1; nth <= 2; nth++) {
        harness_fail_allocation(nth);
        CHECK_FAILS(cucore_system_list_processes(0, NULL, 0, &count), CUCORE_ERROR_OUT_OF_MEMORY,
                    "host memory");
        CHECK_EQ(count, 0);
    }
    fail_nvml("nvmlDeviceGetComputeRunningProcesses_v2", NO_PERMISSION);
    CHECK_UNSUPPORTED(cucore_system_list_processes(0, NULL, 0, &count), "RunningProcesses");
    fresh_nvml();
}

TEST_ISOLATED(system_gives_the_path_between_two_devices, "SIM_DEVICES=2") {
    static const cucore_system_path paths[] = {CUCORE_PATH_SAME_BOARD, CUCORE_PATH_ONE_SWITCH,
                                               CUCORE_PATH_SWITCHES,   CUCORE_PATH_HOST_BRIDGE,
                                               CUCORE_PATH_NUMA_NODE,  CUCORE_PATH_SYSTEM,
                                               CUCORE_PATH_UNKNOWN};
    cucore_system_topology topology;
    sim_nvml_controls *nvml = fresh_nvml();
    for (unsigned i = 0; i < LENGTH(paths); i++) {
        nvml->level = 10 * i;
        nvml->no_nvlink = i % 2;
        CHECK_OK(cucore_system_get_topology(0, 1, &topology));
        CHECK_EQ(topology.path, paths[i]);
        CHECK_EQ(topology.nvlink, !nvml->no_nvlink);
    }
    fail_nvml("nvmlDeviceGetTopologyCommonAncestor", NOT_SUPPORTED);
    CHECK_OK(cucore_system_get_topology(0, 1, &topology));
    CHECK(topology.path == CUCORE_PATH_UNKNOWN && topology.nvlink);
    fail_nvml("nvmlDeviceGetP2PStatus", GPU_IS_LOST);
    CHECK_FAILS(cucore_system_get_topology(0, 1, &topology), CUCORE_ERROR_DEVICE_LOST, "P2P");
    CHECK_EQ(topology.path, CUCORE_PATH_UNKNOWN);
}

TEST_ISOLATED(system_lists_the_nvlinks_that_are_up, "SIM_DEVICES=2") {
    cucore_system_nvlink links[2] = {[1] = {.index = -7}};
    size_t count;
    int peer;
    fresh_nvml();
    CHECK_OK(cucore_system_list_nvlinks(0, links, 1, &count));
    CHECK(count == 2 && links[1].index == -7);
    CHECK(links[0].index == 0 && links[0].version == 6 && !links[0].to_switch);
    CHECK_OK(cucore_device_find_by_pci_id(links[0].remote_pci_id, &peer));
    CHECK_EQ(peer, 1);
    fail_nvml("nvmlDeviceGetNvLinkVersion", NOT_SUPPORTED);
    CHECK_OK(cucore_system_list_nvlinks(0, links, 2, &count));
    CHECK(links[1].index == 17 && links[1].version == -1 && links[1].to_switch);
    CHECK_EQ(links[1].remote_pci_id[0], '\0');
    fail_nvml("nvmlDeviceGetNvLinkVersion", GPU_IS_LOST);
    CHECK_FAILS(cucore_system_list_nvlinks(0, links, 2, &count), CUCORE_ERROR_DEVICE_LOST, "Link");
    CHECK_EQ(count, 0);
    fresh_nvml()->no_nvlink = true;
    CHECK_OK(cucore_system_list_nvlinks(0, links, 2, &count));
    CHECK_EQ(count, 0);
}

TEST(system_says_why_a_device_has_no_match) {
    cucore_system_readings readings;
    fresh_nvml()->strangers = true;
    CHECK_FAILS(cucore_system_get_readings(0, &readings), CUCORE_ERROR_NOT_FOUND,
                "device 0, 00112233-");
    fail_nvml("nvmlDeviceGetHandleByUUID", NO_MEMORY);
    CHECK_FAILS(cucore_system_get_readings(0, &readings), CUCORE_ERROR_OUT_OF_MEMORY, "ByUUID");
    fresh_nvml();
}

/* ---- Loading, shutdown and fork ---- */

TEST_ISOLATED(system_versions_need_no_device, "SIM_DEVICES=0") {
    cucore_system_versions versions;
    cucore_system_readings readings;
    fail_nvml("nvmlSystemGetCudaDriverVersion_v2", UNKNOWN);
    CHECK_OK(cucore_system_get_versions(&versions));
    CHECK(strcmp(versions.driver, "580.0.1") == 0 && versions.cuda == -1);
    CHECK_EQ(sim()->call_count("cuInit"), 0);
    fail_nvml("nvmlSystemGetNVMLVersion", UNKNOWN);
    CHECK_FAILS(cucore_system_get_versions(&versions), CUCORE_ERROR_DRIVER, "Simulated Error");
    CHECK_EQ(versions.driver[0], '\0');
    CHECK_FAILS(cucore_system_get_readings(0, &readings), CUCORE_ERROR_NO_DEVICE, "no CUDA device");
}

TEST_ISOLATED(system_says_that_there_is_no_nvml, "CUDA_CORE_NVML=/nonexistent") {
    cucore_system_versions versions;
    CHECK_FAILS(cucore_system_get_versions(&versions), CUCORE_ERROR_NO_DRIVER,
                "no NVML: /nonexistent cannot be loaded");
    harness_os_set_environment("CUDA_CORE_NVML=" HARNESS_OTHER_LIBRARY);
    CHECK_FAILS(cucore_system_get_versions(&versions), CUCORE_ERROR_NO_DRIVER, "has no nvmlError");
}

static void ask_versions(void *unused) {
    cucore_system_versions versions;
    (void)unused;
    CHECK_OK(cucore_system_get_versions(&versions));
}

TEST_ISOLATED(system_starts_nvml_once_and_stops_it, "") {
    cucore_system_versions versions;
    fail_nvml("nvmlInit_v2", UNKNOWN);
    CHECK_FAILS(cucore_system_get_versions(&versions), CUCORE_ERROR_NO_DRIVER,
                "NVML did not start (999)");
    sim_nvml_controls *nvml = fresh_nvml();
    run_on_threads(8, ask_versions, NULL);
    CHECK_EQ(nvml->starts, 1);
    CHECK_INVALID(cucore_init(NULL), "in use");
    harness_restart(NULL);
    CHECK_EQ(nvml->starts, 0);
    ask_versions(NULL);
    fail_nvml("nvmlShutdown", UNKNOWN);
    harness_restart(NULL);
    CHECK_EQ(harness_log_matches("NVML could not be shut down"), 1);
}

static struct {
    cucore_status status;
    const char *part;
} expected;

static void ask_and_shut_down(void) {
    cucore_system_versions versions;
    CHECK_FAILS(cucore_system_get_versions(&versions), expected.status, expected.part);
    cucore_shutdown();
}

static void ask_in_child(cucore_status status, const char *part) {
    expected.status = status;
    expected.part = part;
    CHECK_EQ(harness_os_run_forked(ask_and_shut_down), 0);
}

TEST_ISOLATED(system_keeps_a_child_from_its_parents_nvml, "") {
    NEEDS_FORK();
    fresh_nvml();
    ask_versions(NULL);
    ask_in_child(CUCORE_ERROR_NO_DRIVER, "NVML cannot be used in a child");
    harness_restart(NULL);
    ask_in_child(CUCORE_OK, "");
    readings_of(0);
    ask_in_child(CUCORE_ERROR_NO_DRIVER, "forked");
}
