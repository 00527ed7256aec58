/* Start-up, error texts, and devices with the limits of an H100. */
#include "internal.h"

struct device devices[MAX_DEVICES];

static const int default_attributes[DRV_DEVICE_ATTRIBUTE_MAX] = {
    [DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [DRV_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [DRV_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + 1] = 1024,
    [DRV_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + 2] = 64,
    [DRV_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
    [DRV_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + 1] = 65535,
    [DRV_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + 2] = 65535,
    [DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
    [DRV_DEVICE_ATTRIBUTE_MAX_PITCH] = INT32_MAX,
    [DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
    [DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
    [DRV_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
    [DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
    [DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 227 << 10,
    [DRV_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    [DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH] = 1,
    [DRV_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
    [DRV_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED] = 1,
    [DRV_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED] = 1,
    [DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 228 << 10,
    [DRV_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK] = 1024,
    [DRV_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] = 512,
    [DRV_DEVICE_ATTRIBUTE_PITCH_ALIGNMENT] = 32,
    /* These are only reported. */
    [9] = 64 << 10,  /* constant memory */
    [10] = 32,       /* warp size */
    [12] = 65536,    /* registers a block */
    [13] = 1980000,  /* clock rate */
    [19] = 1,        /* can map host memory */
    [31] = 1,        /* concurrent kernels */
    [36] = 2619000,  /* memory clock rate */
    [37] = 5120,     /* memory bus width */
    [38] = 50 << 20, /* L2 cache */
    [40] = 3,        /* copy engines */
    [41] = 1,        /* unified addressing */
    [78] = 1,        /* stream priorities */
    [82] = 65536,    /* registers a multiprocessor */
    [89] = 1,        /* concurrent managed access */
    [91] = 1,        /* registered memory keeps its address */
    [99] = 1,        /* host memory can be registered */
};

void devices_restore_defaults(void) {
    for (int i = 0; i < MAX_DEVICES; i++) {
        devices[i].memory_size = (size_t)80 << 30;
        memcpy(devices[i].attributes, default_attributes, sizeof default_attributes);
        devices[i].attributes[DRV_DEVICE_ATTRIBUTE_PCI_BUS_ID] = 0x1A + i;
    }
}

int device_check(int device) {
    return device >= 0 && device < process.device_count ? DRV_SUCCESS : DRV_ERROR_INVALID_DEVICE;
}

int sim_cuInit(unsigned flags) {
    if (flags != 0) return DRV_ERROR_INVALID_VALUE;
    TRY(process.init_result);
    if (process.device_count == 0) return DRV_ERROR_NO_DEVICE;
    process.initialised = true;
    return DRV_SUCCESS;
}

int sim_cuDriverGetVersion(int *version) {
    *version = process.driver_version;
    return DRV_SUCCESS;
}

#define ERROR_ROW(name, value, text) {value, "CUDA_ERROR_" #name, text},
static const struct error {
    int code;
    const char *name, *text;
} errors[] = {{DRV_SUCCESS, "CUDA_SUCCESS", "no error"}, DRV_ERRORS(ERROR_ROW)};

static struct error error_with_code(int code) {
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        if (errors[i].code == code) return errors[i];
    }
    return (struct error){0};
}

int sim_cuGetErrorName(int code, const char **name) {
    *name = error_with_code(code).name;
    return *name ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int sim_cuGetErrorString(int code, const char **text) {
    *text = error_with_code(code).text;
    return *text ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

/* NVRTC opens the driver for its own cache. It crashes if this symbol is missing, but does without
 * the cache if the call fails. */
int sim_cuGetExportTable(const void **table, const drv_uuid *id) {
    (void)id;
    *table = NULL;
    return DRV_ERROR_NOT_SUPPORTED;
}

int sim_cuDeviceGetCount(int *count) {
    *count = process.device_count;
    return DRV_SUCCESS;
}

int sim_cuDeviceGet(int *device, int ordinal) {
    TRY(device_check(ordinal));
    *device = ordinal;
    return DRV_SUCCESS;
}

int sim_cuDeviceGetName(char *name, int size, int device) {
    TRY(device_check(device));
    if (size <= 0) return DRV_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)size, "Simulated device (not a GPU)");
    return DRV_SUCCESS;
}

int sim_cuDeviceGetUuid_v2(drv_uuid *uuid, int device) {
    TRY(device_check(device));
    for (int i = 0; i < 16; i++) uuid->bytes[i] = (char)(0x11 * i + device);
    return DRV_SUCCESS;
}

int sim_cuDeviceGetPCIBusId(char *id, int size, int device) {
    TRY(device_check(device));
    if (size <= 0) return DRV_ERROR_INVALID_VALUE;
    unsigned bus = (unsigned)devices[device].attributes[DRV_DEVICE_ATTRIBUTE_PCI_BUS_ID];
    snprintf(id, (size_t)size, "0000:%02X:00.0", bus);
    return DRV_SUCCESS;
}

int sim_cuDeviceTotalMem_v2(size_t *bytes, int device) {
    TRY(device_check(device));
    *bytes = devices[device].memory_size;
    return DRV_SUCCESS;
}

int sim_cuDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(device_check(device));
    if (attribute < 1 || attribute >= DRV_DEVICE_ATTRIBUTE_MAX) return DRV_ERROR_INVALID_VALUE;
    if (devices[device].attributes[attribute] == SIM_ATTRIBUTE_UNKNOWN)
        return DRV_ERROR_INVALID_VALUE;
    *value = devices[device].attributes[attribute];
    return DRV_SUCCESS;
}
