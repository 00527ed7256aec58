/* The simulator enforces the rules of machines other than an H100. */
#include <stdio.h>

#include "engine.h"

#define ON(machine, name) TEST_ISOLATED(name, "SIM_MACHINE=" machine)

static void take_away(int attribute) {
    sim()->set_attribute(0, attribute, 0);
}

ON("pascal", sim_gives_a_profile_its_driver_and_keeps_it_when_defaults_are_restored) {
    int value;
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 7);
    sim()->restore_defaults();
    CHECK_EQ(raw_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 6);
    CHECK_EQ(raw_driver_version(), 12000);
    CHECK(!sim()->find_symbol(NULL, "cuGraphAddNode"));
    CHECK_RAW(raw()->cuDeviceGetAttribute(&value, 129, 0));
    CHECK_EQ(raw()->cuDeviceGetAttribute(&value, 130, 0), DRV_ERROR_INVALID_VALUE);
}

ON("two-gpus-no-peers", sim_keeps_a_profiles_devices_apart_when_defaults_are_restored) {
    int can = 1;
    NEEDS_SIM();
    sim()->restore_defaults();
    CHECK_RAW(raw()->cuInit(0));
    CHECK_RAW(raw()->cuDeviceCanAccessPeer(&can, 0, 1));
    CHECK_EQ(can, 0);
}

ON("two-gpus", sim_looks_a_copys_pointers_up_in_the_current_context) {
    engine e = engine_start_simulated();
    drv_address memory;
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 8));
    raw_enter_primary(1);
    CHECK_EQ(raw()->cuMemcpyAsync(memory, memory + 4, 4, e.a), DRV_ERROR_INVALID_VALUE);
    CHECK_RAW(raw()->cuCtxEnablePeerAccess(e.context, 0));
    CHECK_RAW(raw()->cuMemcpyAsync(memory, memory + 4, 4, e.a));
    raw_leave_primary(1);
    CHECK_RAW(raw()->cuCtxSetCurrent(NULL));
    CHECK_RAW(raw()->cuMemcpyAsync(memory, memory + 4, 4, e.a));
    CHECK_RAW(raw()->cuCtxSetCurrent(e.context));
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}

static int copy_as_a_batch(drv_address target, drv_address source, drv_stream on) {
    drv_copy_attributes attributes = {.source_order = DRV_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    return raw()->cuMemcpyBatchAsync_v2(&target, &source, &(size_t){4}, 1, &attributes,
                                        &(size_t){0}, 1, on);
}

ON("wsl2", sim_gives_registered_memory_another_address_on_the_device) {
    static unsigned words[5];
    engine e = engine_start_simulated();
    drv_address on_host = drv_address_of(words), on_device, back;
    CHECK_RAW(raw()->cuMemHostRegister_v2(words, sizeof words, 0));
    CHECK_RAW(
        raw()->cuPointerGetAttribute(&on_device, DRV_POINTER_ATTRIBUTE_DEVICE_POINTER, on_host));
    CHECK_RAW(raw()->cuPointerGetAttribute(&back, DRV_POINTER_ATTRIBUTE_HOST_POINTER, on_device));
    CHECK(on_device != on_host && back == on_host);

    CHECK_RAW(engine_launch(e, e.a, "fill_u32", (void *[]){&on_host, &(int){9}, &(int){1}}));
    CHECK_VIOLATION("fill_u32 is given");
    CHECK_EQ(raw()->cuStreamWriteValue32_v2(e.a, on_host, 9, 0), DRV_ERROR_INVALID_VALUE);
    CHECK_VIOLATION("a stream value is given");
    CHECK_EQ(raw()->cuMemsetD32Async(on_host, 9, 1, e.a), DRV_ERROR_INVALID_VALUE);
    CHECK_VIOLATION("a fill is given");
    CHECK_EQ(copy_as_a_batch(on_device + 4, on_host, e.a), DRV_ERROR_INVALID_VALUE);
    CHECK_VIOLATION("a batch is given");

    CHECK_RAW(engine_launch(e, e.a, "fill_u32", (void *[]){&on_device, &(int){1}, &(int){1}}));
    CHECK_RAW(raw()->cuStreamWriteValue32_v2(e.a, on_device + 4, 2, 0));
    CHECK_RAW(raw()->cuMemsetD32Async(on_device + 8, 3, 1, e.a));
    CHECK_RAW(copy_as_a_batch(on_device + 12, on_device, e.a));
    CHECK_RAW(raw()->cuMemcpyAsync(on_host + 16, on_host + 4, 4, e.a));
    CHECK_RAW(raw()->cuMemHostUnregister(words));
    CHECK(memcmp(words, (unsigned[]){1, 2, 3, 1, 2}, sizeof words) == 0);
    engine_stop(e);
}

ON("wddm", sim_moves_no_managed_memory_without_concurrent_access) {
    engine e = engine_start_simulated();
    drv_address memory;
    size_t size = 4096;
    const int refusal = DRV_ERROR_INVALID_DEVICE;
    CHECK_RAW(raw()->cuMemAllocManaged(&memory, size, DRV_MEM_ATTACH_GLOBAL));
    CHECK_EQ(raw()->cuMemPrefetchAsync(memory, size, 0, e.a), refusal);
    CHECK_EQ(raw()->cuMemPrefetchAsync(memory, size, DRV_DEVICE_CPU, e.a), refusal);
    CHECK_EQ(raw()->cuMemDiscardBatchAsync(&memory, &size, 1, 0, e.a), refusal);
    CHECK_EQ(raw()->cuMemAdvise(memory, size, DRV_MEM_ADVISE_SET_PREFERRED_LOCATION, 0), refusal);
    CHECK_EQ(raw()->cuMemAdvise(memory, size, DRV_MEM_ADVISE_SET_ACCESSED_BY, 0), refusal);
    CHECK_RAW(raw()->cuMemAdvise(memory, size, DRV_MEM_ADVISE_SET_READ_MOSTLY, 0));
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}

static int try_pool(int allocation_type, int location_type, int handle_types) {
    drv_pool pool;
    drv_pool_properties properties = {allocation_type, handle_types,
                                      .location_type = location_type};
    int result = raw()->cuMemPoolCreate(&pool, &properties);
    if (result == DRV_SUCCESS) CHECK_RAW(raw()->cuMemPoolDestroy(pool));
    return result;
}

static int try_physical(int location_type, int handle_types) {
    drv_physical memory;
    drv_physical_properties properties = {DRV_MEM_ALLOCATION_TYPE_PINNED, handle_types,
                                          .location = {location_type, 0}};
    int result = raw()->cuMemCreate(&memory, 2 << 20, &properties, 0);
    if (result == DRV_SUCCESS) CHECK_RAW(raw()->cuMemRelease(memory));
    return result;
}

/* The call must work until the attribute is taken away, and then give the error. */
#define CHECK_NEEDS(attribute, error, call)          \
    do {                                             \
        CHECK_RAW(call);                             \
        take_away(DRV_DEVICE_ATTRIBUTE_##attribute); \
        CHECK_EQ(call, DRV_ERROR_##error);           \
    } while (0)

enum {
    PINNED = DRV_MEM_ALLOCATION_TYPE_PINNED,
    MANAGED = DRV_MEM_ALLOCATION_TYPE_MANAGED,
    ON_DEVICE = DRV_MEM_LOCATION_TYPE_DEVICE,
    ON_HOST = DRV_MEM_LOCATION_TYPE_HOST,
    ON_NODE = DRV_MEM_LOCATION_TYPE_HOST_NUMA,
    SHAREABLE = DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
};

ON("h100", sim_makes_only_the_pools_and_pages_that_the_attributes_offer) {
    NEEDS_DESCRIPTORS();
    engine e = engine_start_simulated();
    CHECK_NEEDS(MEMPOOL_SUPPORTED_HANDLE_TYPES, INVALID_VALUE,
                try_pool(PINNED, ON_DEVICE, SHAREABLE));
    CHECK_NEEDS(HOST_NUMA_MEMORY_POOLS_SUPPORTED, NOT_SUPPORTED, try_pool(PINNED, ON_NODE, 0));
    CHECK_NEEDS(HOST_MEMORY_POOLS_SUPPORTED, NOT_SUPPORTED, try_pool(PINNED, ON_HOST, 0));
    CHECK_NEEDS(CONCURRENT_MANAGED_ACCESS, NOT_SUPPORTED, try_pool(MANAGED, ON_DEVICE, 0));
    CHECK_NEEDS(MEMORY_POOLS_SUPPORTED, NOT_SUPPORTED, try_pool(PINNED, ON_DEVICE, 0));
    CHECK_NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, INVALID_VALUE,
                try_physical(ON_DEVICE, SHAREABLE));
    CHECK_NEEDS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, INVALID_VALUE,
                try_physical(ON_NODE, 0));
    CHECK_NEEDS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, INVALID_VALUE, try_physical(ON_HOST, 0));
    CHECK_NEEDS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, NOT_SUPPORTED, try_physical(ON_DEVICE, 0));
    engine_stop(e);
}

static int try_registration(unsigned flags) {
    static char memory[64];
    int result = raw()->cuMemHostRegister_v2(memory, sizeof memory, flags);
    if (result == DRV_SUCCESS) CHECK_RAW(raw()->cuMemHostUnregister(memory));
    return result;
}

static int try_shared_event(void) {
    drv_event event;
    int result = raw()->cuEventCreate(&event, DRV_EVENT_INTERPROCESS | DRV_EVENT_DISABLE_TIMING);
    if (result == DRV_SUCCESS) CHECK_RAW(raw()->cuEventDestroy_v2(event));
    return result;
}

static int try_tensor_map(drv_address memory) {
    _Alignas(64) char map[128];
    return raw()->cuTensorMapEncodeTiled(map, 0, 1, drv_pointer_to(memory), (uint64_t[]){16}, NULL,
                                         (uint32_t[]){16}, (uint32_t[]){1}, 0, 0, 0, 0);
}

ON("h100", sim_refuses_each_other_call_whose_attribute_is_missing) {
    engine e = engine_start_simulated();
    drv_address memory;
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 16));
    CHECK_NEEDS(READ_ONLY_HOST_REGISTER_SUPPORTED, NOT_SUPPORTED,
                try_registration(DRV_MEMHOSTREGISTER_READ_ONLY));
    CHECK_NEEDS(HOST_REGISTER_SUPPORTED, NOT_SUPPORTED, try_registration(0));
    CHECK_NEEDS(IPC_EVENT_SUPPORTED, NOT_SUPPORTED, try_shared_event());
    CHECK_NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, NOT_SUPPORTED, try_tensor_map(memory));
    CHECK_NEEDS(CAN_USE_64_BIT_STREAM_MEM_OPS, NOT_SUPPORTED,
                raw()->cuStreamWriteValue64_v2(e.a, memory, 0, 0));
    CHECK_NEEDS(CAN_USE_STREAM_WAIT_VALUE_NOR, NOT_SUPPORTED,
                raw()->cuStreamWaitValue32_v2(e.a, memory, 0, DRV_WAIT_VALUE_NOR));
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}

ON("jetson", sim_shares_events_but_no_plain_memory_on_a_jetson) {
    engine e = engine_start_simulated();
    drv_address memory;
    drv_ipc_handle handle;
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 16));
    CHECK_EQ(raw()->cuIpcGetMemHandle(&handle, memory), DRV_ERROR_NOT_SUPPORTED);
    CHECK_RAW(try_shared_event());
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}

ON("wddm", sim_takes_no_checkpoints_on_windows) {
    int state;
    NEEDS_SIM();
    CHECK_RAW(raw()->cuInit(0));
    CHECK_EQ(raw()->cuCheckpointProcessGetState(1, &state), DRV_ERROR_NOT_SUPPORTED);
}

static int try_module(const void *image) {
    drv_module module;
    int result = raw()->cuModuleLoadData(&module, image);
    if (result == DRV_SUCCESS) CHECK_RAW(raw()->cuModuleUnload(module));
    return result;
}

static const char *ptx_for(const char *target) {
    static char ptx[128];
    snprintf(ptx, sizeof ptx, ".version 8.0\n.target %s\n.entry empty() { ret; }\n", target);
    return ptx;
}

/* Only the header of a cubin in the format of CUDA 12, which says that it is 64 bytes long. */
static int try_cubin(unsigned char arch, bool has_suffix_a) {
    unsigned char header[64] = {0x7F, 'E', 'L', 'F', [8] = 7, [40] = sizeof header};
    header[48] = arch;
    header[49] = has_suffix_a ? 8 : 0;
    return try_module(header);
}

ON("blackwell", sim_checks_the_architecture_of_code_and_its_suffix) {
    engine e = engine_start_simulated();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 1);
    CHECK_RAW(try_module(ptx_for("sm_90")));
    CHECK_RAW(try_module(ptx_for("sm_120f")));
    CHECK_RAW(try_module(ptx_for("sm_121a")));
    CHECK_EQ(try_module(ptx_for("sm_130")), DRV_ERROR_INVALID_PTX);
    CHECK_EQ(try_module(ptx_for("sm_100f")), DRV_ERROR_INVALID_PTX);
    CHECK_EQ(try_module(ptx_for("sm_120a")), DRV_ERROR_INVALID_PTX);
    CHECK_RAW(try_cubin(120, false));
    CHECK_EQ(try_cubin(120, true), DRV_ERROR_NO_BINARY_FOR_GPU);
    CHECK_EQ(try_cubin(100, false), DRV_ERROR_NO_BINARY_FOR_GPU);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_INTEGRATED, 1);
    CHECK_EQ(try_cubin(120, false), DRV_ERROR_NO_BINARY_FOR_GPU);
    engine_stop(e);
}

ON("two-gpus", sim_checks_a_kernel_against_the_device_of_its_context) {
    drv_library library;
    drv_kernel kernel;
    drv_function function;
    engine e = engine_start_simulated();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8);
    CHECK_RAW(raw()->cuLibraryLoadData(&library, ptx_for("sm_90"), NULL, NULL, 0, NULL, NULL, 0));
    CHECK_RAW(raw()->cuLibraryGetKernel(&kernel, library, "empty"));
    CHECK_EQ(raw()->cuKernelGetFunction(&function, kernel), DRV_ERROR_INVALID_PTX);
    CHECK_EQ(raw()->cuLaunchKernel((drv_function)kernel, 1, 1, 1, 1, 1, 1, 0, e.a, NULL, NULL),
             DRV_ERROR_INVALID_PTX);
    raw_enter_primary(1);
    CHECK_RAW(raw()->cuKernelGetFunction(&function, kernel));
    CHECK_RAW(raw()->cuLibraryUnload(library));
    raw_leave_primary(1);
    engine_stop(e);
}

static void check_context_of_a_green_stream(int result_of_first_form) {
    drv_device_resource sms;
    drv_descriptor descriptor;
    drv_green green, found_green;
    drv_context context, found;
    drv_stream stream;
    engine e = engine_start_simulated();
    CHECK_RAW(raw()->cuDeviceGetDevResource(0, &sms, DRV_RESOURCE_SM));
    CHECK_RAW(raw()->cuDevResourceGenerateDesc(&descriptor, &sms, 1));
    CHECK_RAW(raw()->cuGreenCtxCreate(&green, descriptor, 0, DRV_GREEN_DEFAULT_STREAM));
    CHECK_RAW(raw()->cuCtxFromGreenCtx(&context, green));
    CHECK_RAW(raw()->cuCtxSetCurrent(context));
    CHECK_RAW(raw()->cuStreamCreate(&stream, DRV_STREAM_NON_BLOCKING));
    CHECK_RAW(raw()->cuCtxSetCurrent(e.context));
    CHECK_EQ(raw()->cuStreamGetCtx(stream, &found), result_of_first_form);
    CHECK_RAW(raw()->cuStreamGetCtx_v2(stream, &found, &found_green));
    CHECK(found == e.context && found_green == green);
    CHECK_RAW(raw()->cuStreamDestroy_v2(stream));
    CHECK_RAW(raw()->cuGreenCtxDestroy(green));
    engine_stop(e);
}

TEST_ISOLATED(sim_refuses_to_name_a_green_streams_context_in_12_5, "SIM_DRIVER_VERSION=12050") {
    check_context_of_a_green_stream(DRV_ERROR_NOT_SUPPORTED);
}

TEST_ISOLATED(sim_names_a_green_streams_context_in_13_0, "SIM_DRIVER_VERSION=13000") {
    check_context_of_a_green_stream(DRV_SUCCESS);
}

TEST_ISOLATED(sim_fails_for_good_and_runs_nothing_more, "") {
    engine e = engine_start_simulated();
    int calls = 0;
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, count_call, &calls));
    sim()->fail_for_good(DRV_ERROR_CONTAINED);
    CHECK_EQ(raw()->cuStreamSynchronize(e.a), DRV_ERROR_CONTAINED);
    sim()->restore_defaults();
    sim()->run_pending();
    CHECK_EQ(raw()->cuStreamQuery(e.b), DRV_ERROR_CONTAINED);
    CHECK(sim()->has_faulted() && calls == 0);
}
