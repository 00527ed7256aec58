/* The driver's types for green contexts, tensor maps and checkpoints, as in driver_abi.h. */
#ifndef SIM_SYSTEM_ABI_H
#define SIM_SYSTEM_ABI_H

#include "driver_abi.h"

typedef struct CUgreenCtx_st *drv_green;
typedef struct CUdevResourceDesc_st *drv_descriptor;

enum { DRV_RESOURCE_SM = 1, DRV_RESOURCE_WORK_QUEUES = 1000 };
enum { DRV_SPLIT_IGNORE_COSCHEDULING = 1, DRV_GREEN_DEFAULT_STREAM = 1 };
enum { DRV_PROCESS_RUNNING, DRV_PROCESS_LOCKED, DRV_PROCESS_CHECKPOINTED };

typedef struct drv_device_resource {
    int type;
    int device;           /* these three are the driver's own, and only the simulator's are known */
    unsigned split, part; /* 0 unless it is a part */
    unsigned char padding[80];
    union {
        struct {
            unsigned count, min_part, alignment;
        } sm;
        struct {
            int device;
            unsigned concurrency;
            int scope;
        } queues;
        uint64_t reserved[6];
    };
} drv_device_resource;

/* What a descriptor holds in the simulator. The real one's is opaque. */
typedef struct sim_tensor_map {
    char *data;
    uint64_t extents[5], strides[4];
    uint16_t box[5];
    int16_t lower[3], upper[3];
    uint8_t steps[5], type, rank, interleave, swizzle, promotion, fill;
    uint8_t kind; /* 1 tiled, 2 im2col, 3 and 4 wide */
} sim_tensor_map;

typedef struct drv_lock_arguments {
    unsigned timeout_ms;
    unsigned char reserved[60];
} drv_lock_arguments;

typedef struct drv_restore_arguments {
    const drv_uuid *pairs;
    unsigned pair_count;
    unsigned char reserved[52];
} drv_restore_arguments;

#endif
