/* What a call gives on a machine that lacks what it needs. The conditions are those that cuda.h
 * states for each call. Where it names no error, the call gives one that does not say "not
 * supported", so that only a program that asks for the attribute can tell the reason. */
#include "internal.h"

bool machine_has(enum machine_trait trait) {
    return (process.machine->traits & trait) != 0;
}

bool device_has(int device, int attribute) {
    return devices[device].attributes[attribute] != 0;
}

int support_require(int device, int attribute) {
    return device_has(device, attribute) ? DRV_SUCCESS : DRV_ERROR_NOT_SUPPORTED;
}

/* Attributes are numbered in the order in which drivers gained them. */
bool driver_knows_attribute(int attribute) {
    static const struct {
        int first_attribute, driver_version;
    } additions[] = {{144, 13000}, {141, 12090}, {136, 12080}, {135, 12050}, {130, 12020}};
    for (size_t i = 0; i < COUNT_OF(additions); i++) {
        if (attribute >= additions[i].first_attribute)
            return process.driver_version >= additions[i].driver_version;
    }
    return true;
}

int support_check_migration(int device) {
    bool can_migrate = device_has(device, DRV_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    return can_migrate ? DRV_SUCCESS : DRV_ERROR_INVALID_DEVICE;
}

int support_check_registration(int device, unsigned flags) {
    TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED));
    if (!(flags & DRV_MEMHOSTREGISTER_READ_ONLY)) return DRV_SUCCESS;
    return support_require(device, DRV_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
}

int support_check_pool(int device, const drv_pool_properties *properties) {
    TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED));
    if (properties->location_type == DRV_MEM_LOCATION_TYPE_HOST)
        TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED));
    if (properties->location_type == DRV_MEM_LOCATION_TYPE_HOST_NUMA)
        TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED));
    if (properties->allocation_type == DRV_MEM_ALLOCATION_TYPE_MANAGED)
        TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS));
    int offered = devices[device].attributes[DRV_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES];
    return properties->handle_types & ~offered ? DRV_ERROR_INVALID_VALUE : DRV_SUCCESS;
}

int support_check_physical(int device, const drv_physical_properties *properties) {
    TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
    if (properties->location.type == DRV_MEM_LOCATION_TYPE_HOST &&
        !device_has(device, DRV_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return DRV_ERROR_INVALID_VALUE;
    if (properties->location.type == DRV_MEM_LOCATION_TYPE_HOST_NUMA &&
        !device_has(device, DRV_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return DRV_ERROR_INVALID_VALUE;
    if (properties->handle_types & DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
        !device_has(device, DRV_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return DRV_ERROR_INVALID_VALUE;
    return DRV_SUCCESS;
}

int support_check_plain_memory_ipc(int device) {
    if (machine_has(NO_PLAIN_MEMORY_IPC)) return DRV_ERROR_NOT_SUPPORTED;
    return support_require(device, DRV_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED);
}
