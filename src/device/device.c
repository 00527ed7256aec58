#include "internal.h"

/* ---- Devices ---- */

enum {
    CUCOREI_UUID_SIZE = 16,
    CUCOREI_UUID_TEXT_SIZE = 48 /* room for what cucorei_device_format_uuid writes */
};

CUCOREI_SHARED cucore_status cucorei_device_count(int *count) {
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(CUCOREI_CU(DeviceGetCount, (count)));
    if (*count) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NO_DEVICE, "the driver finds no CUDA device; check nvidia-smi "
                                                "and CUDA_VISIBLE_DEVICES");
}

CUCOREI_SHARED cucore_status cucorei_device_check(int device) {
    int count = 0;
    if (device < 0) return CUCOREI_INVALID("device %d is negative", device);
    CUCOREI_TRY(cucorei_device_count(&count));
    if (device < count) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NO_DEVICE, "there is no device %d: the devices are 0 to %d",
                        device, count - 1);
}

CUCOREI_SHARED cucore_status cucorei_device_get_attribute(int device, int attribute, int *value) {
    return CUCOREI_CU(DeviceGetAttribute, (value, attribute, device));
}

CUCOREI_SHARED cucore_status cucorei_device_get_attribute_or(int device, int attribute,
                                                             int otherwise, int *value) {
    cucorei_CUresult result = cucorei_cu.DeviceGetAttribute(value, attribute, device);
    if (result != CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return cucorei_result_check(result, "cuDeviceGetAttribute");
    *value = otherwise;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_device_require_feature(int device, int attribute,
                                                            const char *what) {
    int has = 0;
    CUCOREI_TRY(cucorei_device_get_attribute_or(device, attribute, 1, &has));
    return has ? CUCORE_OK : CUCOREI_UNSUPPORTED("device %d does not support %s", device, what);
}

CUCOREI_SHARED cucore_status cucorei_device_get_capability(int device, int *major, int *minor) {
    CUCOREI_TRY(cucorei_device_get_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major));
    return cucorei_device_get_attribute(
        device, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, minor);
}

CUCOREI_SHARED void cucorei_device_format_uuid(const unsigned char *uuid, char *text,
                                               size_t capacity) {
    snprintf(text, capacity, "GPU");
    for (int i = 0; i < CUCOREI_UUID_SIZE; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        cucorei_message_append(text, capacity, "%s%02x", starts_group ? "-" : "", uuid[i]);
    }
}

static cucore_status cucorei_device_get_info(int device, cucore_device_info *info) {
    cucorei_CUuuid uuid;
    memset(info, 0, sizeof *info);
    CUCOREI_TRY(CUCOREI_CU(DeviceGetName, (info->name, sizeof info->name, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetUuid, (&uuid, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceGetPCIBusId, (info->pci_id, sizeof info->pci_id, device)));
    CUCOREI_TRY(CUCOREI_CU(DeviceTotalMem, (&info->memory, device)));
    CUCOREI_TRY(cucorei_device_get_capability(device, &info->major, &info->minor));
    memcpy(info->uuid, uuid.bytes, sizeof info->uuid);
    cucorei_device_format_uuid(info->uuid, info->uuid_text, sizeof info->uuid_text);
    snprintf(info->arch, sizeof info->arch, "sm_%d", 10 * info->major + info->minor);
    return cucorei_device_get_attribute(device, CUCOREI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                        &info->multiprocessors);
}

CUDA_CORE_API cucore_status cucore_device_count(int *count) {
    CUCOREI_ENTER_WITH(count);
    return cucorei_device_count(count);
}

CUDA_CORE_API cucore_status cucore_device_get_info(int device, cucore_device_info *info) {
    cucore_device_info found;
    CUCOREI_ENTER_WITH(info);
    CUCOREI_TRY(cucorei_device_check(device));
    CUCOREI_TRY(cucorei_device_get_info(device, &found));
    *info = found;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_device_get_attribute(int device, int attribute, int *value) {
    CUCOREI_ENTER_WITH(value);
    CUCOREI_TRY(cucorei_device_check(device));
    cucorei_CUresult result = cucorei_cu.DeviceGetAttribute(value, attribute, device);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE)
        return CUCOREI_INVALID("this driver knows no device attribute %d", attribute);
    return cucorei_result_check(result, "cuDeviceGetAttribute");
}

#define CUCOREI_PCI_ID_INVALID UINT64_MAX

/* Turns a PCI id of the form [domain:]bus:device[.function] into one number, so that ids can be
 * compared whatever their case and leading zeros. A missing domain or function counts as 0. Returns
 * CUCOREI_PCI_ID_INVALID if the text has another form. */
static uint64_t cucorei_pci_id_parse(const char *text) {
    uint64_t address = 0;
    int fields = 0;           /* how many have been read, not counting the function */
    bool is_function = false; /* the field being read came after the dot */
    for (;; text++) {
        size_t digits = strspn(text, "0123456789abcdefABCDEF");
        unsigned long field = strtoul(text, NULL, 16);
        if (!digits || digits > 8 || (fields && field > 0xFF)) return CUCOREI_PCI_ID_INVALID;
        address = address << 8 | field;
        text += digits;
        if (!is_function) fields++;
        if (!*text) break;
        bool is_separator = *text == '.' || (*text == ':' && fields < 3);
        if (is_function || !is_separator) return CUCOREI_PCI_ID_INVALID;
        is_function = *text == '.';
    }
    if (fields < 2) return CUCOREI_PCI_ID_INVALID;
    return is_function ? address : address << 8;
}

CUCOREI_SHARED cucore_status cucorei_device_find(const void *uuid, const char *wanted,
                                                 int *device) {
    char seen[CUCOREI_MESSAGE_SIZE / 2] = "";
    int count = 0;
    CUCOREI_TRY(cucorei_device_count(&count));
    for (int i = 0; i < count; i++) {
        cucore_device_info info;
        CUCOREI_TRY(cucorei_device_get_info(i, &info));
        if (uuid ? memcmp(uuid, info.uuid, sizeof info.uuid) == 0
                 : cucorei_pci_id_parse(wanted) == cucorei_pci_id_parse(info.pci_id)) {
            *device = i;
            return CUCORE_OK;
        }
        cucorei_message_append(seen, sizeof seen, " %s", uuid ? info.uuid_text : info.pci_id);
    }
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "no device is %s; there is:%s", wanted, seen);
}

CUDA_CORE_API cucore_status cucore_device_find_by_uuid(const void *uuid, int *device) {
    char text[CUCOREI_UUID_TEXT_SIZE];
    CUCOREI_ENTER_WITH(device);
    CUCOREI_NEED(uuid);
    cucorei_device_format_uuid((const unsigned char *)uuid, text, sizeof text);
    return cucorei_device_find(uuid, text, device);
}

CUDA_CORE_API cucore_status cucore_device_find_by_pci_id(const char *pci_id, int *device) {
    CUCOREI_ENTER_WITH(device);
    CUCOREI_NEED(pci_id);
    if (cucorei_pci_id_parse(pci_id) == CUCOREI_PCI_ID_INVALID)
        return CUCOREI_INVALID("\"%.64s\" is not a PCI id such as 0000:3B:00.0", pci_id);
    return cucorei_device_find(NULL, pci_id, device);
}

CUDA_CORE_API cucore_status cucore_device_find_by_luid(const void *luid, int *device) {
    bool has_any = false;
    int count = 0;
    CUCOREI_ENTER_WITH(device);
    CUCOREI_NEED(luid);
    CUCOREI_TRY(cucorei_device_count(&count));
    for (int i = 0; i < count; i++) {
        char own[8];
        unsigned nodes = 0;
        cucorei_CUresult result = cucorei_cu.DeviceGetLuid(own, &nodes, i);
        if (result == CUCOREI_CUDA_ERROR_NOT_SUPPORTED) continue;
        CUCOREI_TRY(cucorei_result_check(result, "cuDeviceGetLuid"));
        has_any = true;
        if (memcmp(own, luid, sizeof own) != 0) continue;
        *device = i;
        return CUCORE_OK;
    }
    if (!has_any)
        return CUCOREI_UNSUPPORTED("no device has an LUID, which only Windows gives; use the UUID");
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "no CUDA device has this LUID; is the adapter NVIDIA's?");
}

CUDA_CORE_API cucore_status cucore_driver_version(int *version) {
    CUCOREI_ENTER_WITH(version);
    CUCOREI_TRY(cucorei_driver_need());
    *version = cucorei_driver.version;
    return CUCORE_OK;
}

/* Looks up the form that an entry point had in a given CUDA version. Some drivers report an unknown
 * name as a failure, and others as a success with no address, so both are handled. */
static cucore_status cucorei_driver_get_versioned_symbol(const char *name, int version,
                                                         void **address) {
    void *found = NULL;
    int reason = 0;
    CUCOREI_NEED_VERSION(version, name);
    cucorei_CUresult result = cucorei_cu.GetProcAddress(name, &found, version, 0, &reason);
    if (result != CUCOREI_CUDA_ERROR_NOT_FOUND)
        CUCOREI_TRY(cucorei_result_check(result, "cuGetProcAddress"));
    *address = found;
    if (found) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "the driver has no %s for CUDA %d.%d; with a version, the name takes no "
                        "suffix such as _v2",
                        name, version / 1000, version % 1000 / 10);
}

CUDA_CORE_API cucore_status cucore_driver_get_symbol(const char *name, int version,
                                                     void **address) {
    CUCOREI_ENTER_WITH(address);
    CUCOREI_NEED(name);
    if (version && version < 1000)
        return CUCOREI_INVALID("%d is no CUDA version: 12.4 is 12040", version);
    CUCOREI_TRY(cucorei_driver_need());
    if (version) return cucorei_driver_get_versioned_symbol(name, version, address);
    *address = cucorei_driver.find(cucorei_driver.source, name);
    if (*address) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "the driver exports no %s; it supports CUDA %d.%d",
                        name, cucorei_driver.version / 1000, cucorei_driver.version % 1000 / 10);
}
