#pragma once
#include "abi_types.h"

/* ---- The driver's structs for graphs ---- */

typedef struct cucorei_CUgraphExecUpdateResultInfo {
    int result;
    cucorei_CUgraphNode errorNode, errorFromNode;
} cucorei_CUgraphExecUpdateResultInfo;

/* We only hand these back to the driver, and never look inside. */
typedef struct cucorei_CUgraphEdgeData {
    unsigned char bytes[8];
} cucorei_CUgraphEdgeData;

typedef struct cucorei_CUDA_KERNEL_NODE_PARAMS {
    cucorei_CUfunction func;
    unsigned grid[3], block[3], sharedMemBytes;
    void **kernelParams, **extra;
    cucorei_CUkernel kern;
    cucorei_CUcontext ctx;
} cucorei_CUDA_KERNEL_NODE_PARAMS;

typedef struct cucorei_CUDA_MEMSET_NODE_PARAMS {
    cucorei_CUdeviceptr dst;
    size_t pitch;
    unsigned value, elementSize;
    size_t width, height;
} cucorei_CUDA_MEMSET_NODE_PARAMS;

typedef struct cucorei_CUgraphNodeParams {
    int type, reserved0[3];
    union {
        long long reserved1[29];
        cucorei_CUDA_KERNEL_NODE_PARAMS kernel;
        struct {
            int flags, reserved;
            cucorei_CUcontext copyCtx;
            cucorei_CUDA_MEMCPY3D copyParams;
        } copy;
        struct {
            cucorei_CUdeviceptr dst;
            size_t pitch;
            unsigned value, elementSize;
            size_t width, height;
            cucorei_CUcontext ctx;
        } fill;
        struct {
            cucorei_CUhostFn fn;
            void *userData;
        } host;
        cucorei_CUgraph graph;
        cucorei_CUevent event;
        struct {
            cucorei_CUmemPoolProps poolProps;
            const cucorei_CUmemAccessDesc *accessDescs;
            size_t accessDescCount, bytesize;
            cucorei_CUdeviceptr dptr;
        } alloc;
        cucorei_CUdeviceptr freed;
        struct {
            cucorei_CUgraphConditionalHandle handle;
            int type;
            unsigned size;
            cucorei_CUgraph *phGraph_out;
            cucorei_CUcontext ctx;
        } conditional;
    } as;
    long long reserved2;
} cucorei_CUgraphNodeParams;
