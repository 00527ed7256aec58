#pragma once
#include "abi_types.h"

/* ---- The driver's structs for arrays, textures and other APIs' objects ---- */

typedef struct cucorei_CUDA_ARRAY3D_DESCRIPTOR {
    size_t Width, Height, Depth;
    int Format;
    unsigned NumChannels, Flags;
} cucorei_CUDA_ARRAY3D_DESCRIPTOR;

typedef struct cucorei_CUDA_RESOURCE_DESC {
    int resType;
    union {
        void *array; /* a CUarray or a CUmipmappedArray */
        struct {
            cucorei_CUdeviceptr devPtr;
            int format;
            unsigned numChannels;
            size_t width; /* for linear memory, this is its size in bytes */
            size_t height, pitchInBytes;
        } memory;
        int reserved[32];
    } res;
    unsigned flags;
} cucorei_CUDA_RESOURCE_DESC;

typedef struct cucorei_CUDA_TEXTURE_DESC {
    int addressMode[3], filterMode;
    unsigned flags, maxAnisotropy;
    int mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp, borderColor[4];
    int reserved[12];
} cucorei_CUDA_TEXTURE_DESC;

/* The operating system's handle to memory or a semaphore that another API has exported. */
typedef union cucorei_external_handle {
    int fd;
    struct {
        void *handle;
        const void *name;
    } win32;
} cucorei_external_handle;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
    int type;
    cucorei_external_handle handle;
    unsigned long long size;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_HANDLE_DESC;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC {
    unsigned long long offset, size;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_BUFFER_DESC;

typedef struct cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
    unsigned long long offset;
    cucorei_CUDA_ARRAY3D_DESCRIPTOR arrayDesc;
    unsigned numLevels, reserved[16];
} cucorei_CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
    int type;
    cucorei_external_handle handle;
    unsigned flags, reserved[16];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS {
    unsigned long long value, reserved[17];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS;

typedef struct cucorei_CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS {
    unsigned long long value, reserved[17];
} cucorei_CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS;
