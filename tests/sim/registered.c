/* The two addresses of registered memory. cuda.h lets a device use the host's address only where
 * CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM is set. Elsewhere the memory gets a second address, at
 * which the host has nothing, and which work translates back before it touches the bytes. */
#include "internal.h"

#define DEVICE_WINDOW ((drv_address)1 << 48)

void registered_choose_device_address(struct allocation *allocation) {
    int attribute = DRV_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
    if (!device_has(allocation->device, attribute)) allocation->device_start += DEVICE_WINDOW;
}

static const struct allocation *with_two_addresses(drv_address host_address) {
    const struct allocation *found = allocation_overlapping(host_address, 1);
    return found && found->device_start != found->start ? found : NULL;
}

drv_address registered_host_address(drv_address address) {
    if (address < DEVICE_WINDOW) return address;
    return with_two_addresses(address - DEVICE_WINDOW) ? address - DEVICE_WINDOW : address;
}

int registered_check_device_use(drv_address address, const char *user) {
    if (!with_two_addresses(address)) return DRV_SUCCESS;
    return violation(DRV_ERROR_INVALID_VALUE,
                     "%s is given %#llx, the host's address of registered memory, which this "
                     "device knows by another",
                     user, address);
}

int sim_cuMemHostGetDevicePointer_v2(drv_address *address, void *pointer, unsigned flags) {
    const struct allocation *found = allocation_overlapping(drv_address_of(pointer), 1);
    bool is_on_host = found && (found->kind == MEMORY_PINNED || found->kind == MEMORY_REGISTERED);
    if (flags || !is_on_host || !found->context) return DRV_ERROR_INVALID_VALUE;
    *address = drv_address_of(pointer) - found->start + found->device_start;
    return DRV_SUCCESS;
}
