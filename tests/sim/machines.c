/* The kinds of machine that the simulator can pose as. SIM_MACHINE chooses one by name.
 *
 * Each is an H100 under Linux, changed first by its chip and then by its system. A profile only
 * says what the machine has; support.c says what follows from lacking it.
 *
 * Only the H100 has been compared with hardware. A chip's limits are those of its compute
 * capability in the CUDA Programming Guide. Where the documents only say to ask for an attribute,
 * the profile gives the answer that is harder on a program, and its comment calls that a choice. */
#include "internal.h"

#define HAS(name, value) \
    { DRV_DEVICE_ATTRIBUTE_##name, value }
#define LACKS(name) HAS(name, 0)
#define END \
    { 0, 0 }
#define GIB(count) ((size_t)(count) << 30)

static const struct setting h100[] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 9),
    HAS(MULTIPROCESSOR_COUNT, 132),
    HAS(MAX_THREADS_PER_BLOCK, 1024),
    HAS(MAX_BLOCK_DIM_X, 1024),
    HAS(MAX_BLOCK_DIM_X + 1, 1024),
    HAS(MAX_BLOCK_DIM_X + 2, 64),
    HAS(MAX_GRID_DIM_X, INT32_MAX),
    HAS(MAX_GRID_DIM_X + 1, 65535),
    HAS(MAX_GRID_DIM_X + 2, 65535),
    HAS(MAX_THREADS_PER_MULTIPROCESSOR, 2048),
    HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 32),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 << 10),
    HAS(RESERVED_SHARED_MEMORY_PER_BLOCK, 1024),
    HAS(MAX_PITCH, INT32_MAX),
    HAS(TEXTURE_ALIGNMENT, 512),
    HAS(PITCH_ALIGNMENT, 32),
    HAS(COOPERATIVE_LAUNCH, 1),
    HAS(CLUSTER_LAUNCH, 1),
    HAS(TENSOR_MAP_ACCESS_SUPPORTED, 1),
    HAS(CAN_USE_64_BIT_STREAM_MEM_OPS, 1),
    HAS(CAN_USE_STREAM_WAIT_VALUE_NOR, 1),
    HAS(MANAGED_MEMORY, 1),
    HAS(CONCURRENT_MANAGED_ACCESS, 1),
    HAS(HOST_REGISTER_SUPPORTED, 1),
    HAS(READ_ONLY_HOST_REGISTER_SUPPORTED, 1),
    HAS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1),
    HAS(MEMORY_POOLS_SUPPORTED, 1),
    HAS(HOST_NUMA_MEMORY_POOLS_SUPPORTED, 1),
    HAS(HOST_MEMORY_POOLS_SUPPORTED, 1),
    HAS(MEMPOOL_SUPPORTED_HANDLE_TYPES, DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
    HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    HAS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    HAS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    HAS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1),
    HAS(IPC_EVENT_SUPPORTED, 1),
    /* These are only reported. */
    {9, 64 << 10},  /* constant memory */
    {10, 32},       /* warp size */
    {12, 65536},    /* registers a block */
    {13, 1980000},  /* clock rate */
    {19, 1},        /* can map host memory */
    {31, 1},        /* concurrent kernels */
    {36, 2619000},  /* memory clock rate */
    {37, 5120},     /* memory bus width */
    {38, 50 << 20}, /* L2 cache */
    {40, 3},        /* copy engines */
    {41, 1},        /* unified addressing */
    {78, 1},        /* stream priorities */
    {82, 65536},    /* registers a multiprocessor */
    END,
};

/* ---- Chips. Clusters and tensor maps came with compute capability 9.0. ---- */

static const struct setting gtx_1080[] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 6),
    HAS(COMPUTE_CAPABILITY_MINOR, 1),
    HAS(MULTIPROCESSOR_COUNT, 20),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 48 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 96 << 10),
    LACKS(RESERVED_SHARED_MEMORY_PER_BLOCK),
    LACKS(CLUSTER_LAUNCH),
    LACKS(TENSOR_MAP_ACCESS_SUPPORTED),
    /* These two are a choice. */
    LACKS(CAN_USE_64_BIT_STREAM_MEM_OPS),
    LACKS(CAN_USE_STREAM_WAIT_VALUE_NOR),
    END,
};

static const struct setting orin[] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 8),
    HAS(COMPUTE_CAPABILITY_MINOR, 7),
    HAS(INTEGRATED, 1),
    HAS(MULTIPROCESSOR_COUNT, 16),
    HAS(MAX_THREADS_PER_MULTIPROCESSOR, 1536),
    HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 16),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 164 << 10),
    LACKS(CLUSTER_LAUNCH),
    LACKS(TENSOR_MAP_ACCESS_SUPPORTED),
    END,
};

static const struct setting rtx_4090[] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 8),
    HAS(COMPUTE_CAPABILITY_MINOR, 9),
    HAS(MULTIPROCESSOR_COUNT, 128),
    HAS(MAX_THREADS_PER_MULTIPROCESSOR, 1536),
    HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 24),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 99 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 100 << 10),
    LACKS(CLUSTER_LAUNCH),
    LACKS(TENSOR_MAP_ACCESS_SUPPORTED),
    END,
};

static const struct setting rtx_5090[] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 12),
    HAS(MULTIPROCESSOR_COUNT, 170),
    HAS(MAX_THREADS_PER_MULTIPROCESSOR, 1536),
    HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 24),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 99 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 100 << 10),
    END,
};

/* ---- Systems ---- */

/* Having no pools is a choice. Pools of host memory came after this system's driver. */
static const struct setting linux_without_pools[] = {
    LACKS(MEMORY_POOLS_SUPPORTED),
    LACKS(MEMPOOL_SUPPORTED_HANDLE_TYPES),
    LACKS(HOST_NUMA_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    LACKS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    END,
};

static const struct setting windows[] = {
    HAS(KERNEL_EXEC_TIMEOUT, 1),
    /* The Programming Guide gives Windows only the limited kind of unified memory. */
    LACKS(CONCURRENT_MANAGED_ACCESS),
    /* Users report that the two addresses differ (lupinemachines/lupine#574). */
    LACKS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    /* cuda.h gives file descriptors to POSIX systems alone, and Win32 handles to Windows. */
    LACKS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
    HAS(HANDLE_TYPE_WIN32_HANDLE_SUPPORTED, 1),
    /* The rest are a choice. */
    LACKS(MEMPOOL_SUPPORTED_HANDLE_TYPES),
    LACKS(HOST_NUMA_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    LACKS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    HAS(HOST_NUMA_ID, -1),
    END,
};

/* A Linux program, whose GPU is run by the Windows driver. */
static const struct setting wsl2[] = {
    HAS(KERNEL_EXEC_TIMEOUT, 1),
    /* The Programming Guide counts WSL with Windows for unified memory. */
    LACKS(CONCURRENT_MANAGED_ACCESS),
    /* Users report that this is 0 (sgl-project/sglang#40232). */
    LACKS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    /* The rest are a choice. */
    LACKS(MEMPOOL_SUPPORTED_HANDLE_TYPES),
    LACKS(HOST_NUMA_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    LACKS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    HAS(HOST_NUMA_ID, -1),
    END,
};

static const struct setting tegra[] = {
    /* The Programming Guide gives Tegra up to Orin only the limited kind of unified memory. */
    LACKS(CONCURRENT_MANAGED_ACCESS),
    /* The rest are a choice. */
    LACKS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    LACKS(READ_ONLY_HOST_REGISTER_SUPPORTED),
    LACKS(MEMPOOL_SUPPORTED_HANDLE_TYPES),
    LACKS(HOST_NUMA_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_MEMORY_POOLS_SUPPORTED),
    LACKS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    LACKS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    HAS(HOST_NUMA_ID, -1),
    END,
};

/* ---- Machines. The first is the default. ----
 *
 * The driver's version decides which entry points and attributes exist. cuda.h restricts
 * checkpoints to Linux, and leaving WSL out as well is a choice. Users report that Orin shares
 * events between processes, but not plain memory (wheelos/core#62). */

/* clang-format off */
static const struct machine machines[] = {
    /* name               GPUs driver memory   chip      system */
    {"h100",              1,   13000, GIB(80), NULL,     NULL, 0},
    {"two-gpus",          2,   13000, GIB(80), NULL,     NULL, 0},
    {"two-gpus-no-peers", 2,   13000, GIB(80), NULL,     NULL, NO_PEERS},
    {"wsl2",              1,   13000, GIB(24), rtx_4090, wsl2, NO_CHECKPOINTS},
    {"wddm",              1,   13000, GIB(24), rtx_4090, windows, NO_CHECKPOINTS | HAS_LUID},
    {"pascal",            1,   12000, GIB(8),  gtx_1080, linux_without_pools, 0},
    {"jetson",            1,   12090, GIB(32), orin,     tegra, NO_PLAIN_MEMORY_IPC},
    {"blackwell",         1,   13050, GIB(32), rtx_5090, NULL, 0},
};
/* clang-format on */

const struct machine *machine_named(const char *name) {
    if (!name || !*name) return &machines[0];
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        if (strcmp(machines[i].name, name) == 0) return &machines[i];
    }
    fatal("no machine is named %s", name);
}

static void apply(const struct setting *settings, struct device *device) {
    for (; settings && settings->attribute; settings++)
        device->attributes[settings->attribute] = settings->value;
}

void machine_describe_device(const struct machine *machine, struct device *device) {
    device->memory_size = machine->memory_size;
    memset(device->attributes, 0, sizeof device->attributes);
    apply(h100, device);
    apply(machine->chip, device);
    apply(machine->system, device);
}
