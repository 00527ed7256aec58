#pragma once
#include "../base/error.h"

/* ---- Process checkpoints ----
 *
 * These move a process's GPU state into its host memory and back: lock, checkpoint, restore,
 * unlock. They need Linux, a driver for CUDA 12.8 and the right to control that process. All block.
 * A step out of turn is CUCORE_ERROR_INVALID_ARGUMENT, and changes nothing. */

typedef enum cucore_process_state {
    CUCORE_PROCESS_RUNNING = 0,
    CUCORE_PROCESS_LOCKED,       /* its CUDA calls wait */
    CUCORE_PROCESS_CHECKPOINTED, /* and it has nothing left on any GPU */
    CUCORE_PROCESS_FAILED        /* a checkpoint or restore went wrong, for good */
} cucore_process_state;

CUDA_CORE_API cucore_status cucore_process_get_state(int pid, cucore_process_state *state);

/* From running to locked, once its queued work has finished. A timeout_ms of 0 has no limit. Past
 * the limit the process runs on, and the status is CUCORE_ERROR_DRIVER with a native of 600. */
CUDA_CORE_API cucore_status cucore_process_lock(int pid, unsigned timeout_ms);

/* From locked to checkpointed. */
CUDA_CORE_API cucore_status cucore_process_checkpoint(int pid);

/* UUIDs as in cucore_device_info, of two devices of the same kind. */
typedef struct cucore_device_remap {
    unsigned char from[16], to[16];
} cucore_device_remap;

typedef struct cucore_restore_options {
    const cucore_device_remap *remaps;
    size_t remap_count; /* 0, or with a driver for CUDA 13.0 one for each device that it saw */
} cucore_restore_options;

/* From checkpointed to locked. */
CUDA_CORE_API cucore_status cucore_process_restore(int pid, const cucore_restore_options *options);

/* From locked to running. */
CUDA_CORE_API cucore_status cucore_process_unlock(int pid);

/* The id of its thread that serves these calls, which a tool that freezes it must leave running. */
CUDA_CORE_API cucore_status cucore_process_get_restore_thread(int pid, int *thread);
