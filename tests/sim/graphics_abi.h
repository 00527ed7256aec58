/* The part of driver_abi.h about arrays, textures and other APIs' objects. */
#ifndef SIM_GRAPHICS_ABI_H
#define SIM_GRAPHICS_ABI_H

#include "driver_abi.h"

typedef struct CUarray_st *drv_array;
typedef struct CUmipmappedArray_st *drv_mipmap;
typedef struct CUgraphicsResource_st *drv_graphics;
typedef struct CUextMemory_st *drv_external;
typedef struct CUextSemaphore_st *drv_semaphore;
typedef unsigned long long drv_texture; /* or a surface */

enum { DRV_MEMORYTYPE_ARRAY = 3 };
enum {
    DRV_FORMAT_U8 = 1,
    DRV_FORMAT_U16,
    DRV_FORMAT_U32,
    DRV_FORMAT_I8 = 8,
    DRV_FORMAT_I16,
    DRV_FORMAT_I32,
    DRV_FORMAT_HALF = 0x10,
    DRV_FORMAT_FLOAT = 0x20,
    DRV_FORMAT_UNORM_8X4 = 0xC2
};
enum {
    DRV_ARRAY_LAYERED = 1,
    DRV_ARRAY_SURFACE = 2,
    DRV_ARRAY_CUBEMAP = 4,
    DRV_ARRAY_GATHER = 8,
    DRV_ARRAY_COLOR_ATTACHMENT = 0x20
};
enum { DRV_RESOURCE_ARRAY, DRV_RESOURCE_MIPMAP, DRV_RESOURCE_LINEAR, DRV_RESOURCE_PITCHED };
enum { DRV_ADDRESS_WRAP, DRV_ADDRESS_CLAMP, DRV_ADDRESS_MIRROR, DRV_ADDRESS_BORDER };
enum {
    DRV_SAMPLE_AS_INTEGER = 1,
    DRV_SAMPLE_NORMALIZED_COORDINATES = 2,
    DRV_SAMPLE_SRGB = 0x10,
    DRV_SAMPLE_EXACT_TRILINEAR = 0x20,
    DRV_SAMPLE_SEAMLESS_CUBEMAP = 0x40
};
enum {
    DRV_REGISTER_READ_ONLY = 1,
    DRV_REGISTER_DISCARD = 2,
    DRV_REGISTER_SURFACE = 4,
    DRV_REGISTER_GATHER = 8
};
enum { DRV_EXTERNAL_FD = 1, DRV_EXTERNAL_TIMELINE_FD = 9, DRV_EXTERNAL_DEDICATED = 1 };
enum { DRV_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT = 14, DRV_DEVICE_ATTRIBUTE_PITCH_ALIGNMENT = 51 };

typedef struct drv_array_shape {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
} drv_array_shape;

typedef struct drv_texels {
    int type;
    union {
        drv_array array;
        drv_mipmap mipmap;
        struct {
            drv_address start;
            int format;
            unsigned channels;
            size_t width, height, pitch; /* linear memory has only a width, in bytes */
        } memory;
        int reserved[32];
    } in;
    unsigned flags;
} drv_texels;

typedef struct drv_sampler {
    int address[3], filter;
    unsigned flags, anisotropy;
    int level_filter;
    float level_bias, min_level, max_level, border[4];
    int reserved[12];
} drv_sampler;

typedef union drv_os_handle {
    int fd;
    void *win32[2];
} drv_os_handle;

typedef struct drv_memory_import {
    int type;
    drv_os_handle handle;
    unsigned long long size;
    unsigned flags, reserved[16];
} drv_memory_import;

typedef struct drv_external_range {
    unsigned long long offset, size;
    unsigned flags, reserved[16];
} drv_external_range;

typedef struct drv_external_image {
    unsigned long long offset;
    drv_array_shape shape;
    unsigned levels, reserved[16];
} drv_external_image;

typedef struct drv_semaphore_import {
    int type;
    drv_os_handle handle;
    unsigned flags, reserved[16];
} drv_semaphore_import;

typedef struct drv_semaphore_value { /* for a signal or a wait */
    unsigned long long value;
    unsigned reserved[34];
} drv_semaphore_value;

#endif
