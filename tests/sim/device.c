/* Start-up, error texts, and questions about devices. */
#include "internal.h"

struct device devices[MAX_DEVICES];

void devices_restore_defaults(void) {
    for (int i = 0; i < MAX_DEVICES; i++) {
        machine_describe_device(process.machine, &devices[i]);
        devices[i].attributes[DRV_DEVICE_ATTRIBUTE_PCI_BUS_ID] = 0x1A + i;
    }
    process.no_peers = machine_has(NO_PEERS);
}

int device_check(int device) {
    return device >= 0 && device < process.device_count ? DRV_SUCCESS : DRV_ERROR_INVALID_DEVICE;
}

int device_arch(int device) {
    const int *attributes = devices[device].attributes;
    return 10 * attributes[DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] +
           attributes[DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR];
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
    if (!driver_knows_attribute(attribute)) return DRV_ERROR_INVALID_VALUE;
    if (devices[device].attributes[attribute] == SIM_ATTRIBUTE_UNKNOWN)
        return DRV_ERROR_INVALID_VALUE;
    *value = devices[device].attributes[attribute];
    return DRV_SUCCESS;
}
