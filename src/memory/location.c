#pragma once
#include "resource.h"
#include "../driver/driver.c"

/* ---- Where memory is ---- */

static inline cucore_location cucorei_location(int32_t kind, int32_t device) {
    cucore_location location = {kind, device};
    return location;
}

/* NULL for anything that is not one of the four kinds. */
static const char *cucorei_kind_name(int32_t kind) {
    switch (kind) {
    case CUCORE_MEMORY_HOST: return "host";
    case CUCORE_MEMORY_DEVICE: return "device";
    case CUCORE_MEMORY_PINNED: return "pinned";
    case CUCORE_MEMORY_MANAGED: return "managed";
    default: return NULL;
    }
}

static inline bool cucorei_is_host_memory(int32_t kind) {
    return kind == CUCORE_MEMORY_HOST || kind == CUCORE_MEMORY_PINNED;
}

/* Accepts zero too, which leaves it open. */
static cucore_status cucorei_check_location(cucore_location location) {
    if (location.kind && !cucorei_kind_name(location.kind))
        return CUCOREI_INVALID("%d is no cucore_memory_kind", (int)location.kind);
    if (location.device < 0) return CUCOREI_INVALID("device %d is negative", (int)location.device);
    return CUCORE_OK;
}

/* Asks the driver, if it is running. If it is not, all memory is ordinary. */
static inline cucore_status cucorei_locate(const void *pointer, cucore_location *location) {
    cucorei_CUpointer_attribute questions[] = {CUCOREI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CUCOREI_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                               CUCOREI_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type = 0, managed = 0, device = 0;
    void *answers[] = {&type, &managed, &device};
    if (pointer && cucorei_driver_is_running())
        CUCOREI_TRY(
            CUCOREI_CU(PointerGetAttributes, (3, questions, answers, cucorei_address(pointer))));
    if (managed)
        *location = cucorei_location(CUCORE_MEMORY_MANAGED, 0);
    else if (type == CUCOREI_CU_MEMORYTYPE_DEVICE)
        *location = cucorei_location(CUCORE_MEMORY_DEVICE, device);
    else
        *location = cucorei_location(type ? CUCORE_MEMORY_PINNED : CUCORE_MEMORY_HOST, 0);
    return CUCORE_OK;
}

/* Fills in a location that was left open, loading the driver if there is one. */
static inline cucore_status cucorei_settle_location(const void *pointer,
                                                    cucore_location *location) {
    if (location->kind) return CUCORE_OK;
    if (pointer && !cucorei_driver_is_running()) {
        if (!cucorei_driver_in_reach()) return cucorei_driver_out_of_reach();
        (void)cucorei_load_driver(true);
    }
    return cucorei_locate(pointer, location);
}
