#pragma once
#include "../base/error.h"

/* ---- Devices ----
 *
 * A device is its ordinal. These load the driver, create no context and never wait for the GPU. */

typedef struct cucore_device_info {
    char name[256];
    unsigned char uuid[16];
    /* "GPU-" and 36 characters, as nvidia-smi prints it. For a MIG instance, that prints "MIG-". */
    char uuid_text[48];
    char pci_id[32];  /* "0000:3B:00.0" */
    char arch[16];    /* "sm_90" */
    int major, minor; /* the compute capability */
    int multiprocessors;
    size_t memory; /* in bytes, used or not */
} cucore_device_info;

/* With a driver but no device: CUCORE_ERROR_NO_DEVICE, and a count of 0. */
CUDA_CORE_API cucore_status cucore_device_count(int *count);
CUDA_CORE_API cucore_status cucore_device_get_info(int device, cucore_device_info *info);
/* attribute is any CUdevice_attribute. */
CUDA_CORE_API cucore_status cucore_device_get_attribute(int device, int attribute, int *value);
/* uuid is 16 bytes, as Vulkan, OpenGL and cucore_device_info give them. */
CUDA_CORE_API cucore_status cucore_device_find_by_uuid(const void *uuid, int *device);
/* luid is 8 bytes, as Direct3D gives them. Only devices under Windows have one. */
CUDA_CORE_API cucore_status cucore_device_find_by_luid(const void *luid, int *device);
/* pci_id is "domain:bus:device.function" in hexadecimal; domain and function may be left out. */
CUDA_CORE_API cucore_status cucore_device_find_by_pci_id(const char *pci_id, int *device);
/* The newest CUDA version that the driver supports, as 1000 * major + 10 * minor. */
CUDA_CORE_API cucore_status cucore_driver_version(int *version);

/* Any entry point of the driver, for what this library does not wrap. With a version of 0, name is
 * the exact exported one, such as "cuMemAlloc_v2". Otherwise it has no suffix, and the function is
 * the one that this CUDA version declared, such as 12040. CUCORE_ERROR_NOT_FOUND if
 * there is none. */
CUDA_CORE_API cucore_status cucore_driver_get_symbol(const char *name, int version, void **address);
