#pragma once
#include "abi_types.h"

/* ---- The driver's structs for green contexts and checkpoints ---- */

/* Each row is X(NVIDIA's name for a constant, its value). These have a list of their own because
 * NVIDIA's headers lack them before CUDA 13.1. */
#define CUCOREI_ABI_CONSTANTS_13_1(X)              \
    X(CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG, 1000) \
    X(CU_WORKQUEUE_SCOPE_DEVICE_CTX, 0)            \
    X(CU_WORKQUEUE_SCOPE_GREEN_CTX_BALANCED, 1)
enum { CUCOREI_ABI_CONSTANTS_13_1(CUCOREI_ABI_DEFINE_CONSTANT) CUCOREI_ABI_CONSTANTS_13_1_END };

typedef struct cucorei_CUdevResource {
    int type;
    unsigned char internal[92];
    union {
        struct {
            unsigned smCount, minSmPartitionSize, smCoscheduledAlignment;
        } sm;
        struct {
            cucorei_CUdevice device;
            unsigned wqConcurrencyLimit;
            int sharingScope;
        } wqConfig;
        uint64_t reserved[6];
    } as;
} cucorei_CUdevResource;

typedef struct cucorei_CUcheckpointLockArgs {
    unsigned timeoutMs, reserved0;
    uint64_t reserved1[7];
} cucorei_CUcheckpointLockArgs;

typedef struct cucorei_CUcheckpointRestoreArgs {
    const void *gpuPairs;
    unsigned gpuPairsCount;
    char reserved[52];
} cucorei_CUcheckpointRestoreArgs;
