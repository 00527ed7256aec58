#pragma once
#include "../base/error.h"

/* ---- Process checkpoints ----
 *
 * These functions move a process's GPU state into its host memory and back. The steps are lock,
 * checkpoint, restore and unlock, in that order. A step out of order fails with
 * CUCORE_ERROR_INVALID_ARGUMENT, and changes nothing. All of them block. They need Linux, a driver
 * for CUDA 12.8 or later, and permission to control the process. */

typedef enum cucore_process_state {
    CUCORE_PROCESS_RUNNING = 0,
    CUCORE_PROCESS_LOCKED,       /* its CUDA calls wait */
    CUCORE_PROCESS_CHECKPOINTED, /* its CUDA calls wait, and it has nothing left on any GPU */
    CUCORE_PROCESS_FAILED        /* a checkpoint or restore failed, and it cannot recover */
} cucore_process_state;

CUDA_CORE_API cucore_status cucore_process_get_state(int pid, cucore_process_state *state);

/* Takes a process from running to locked, once its queued work has finished. A timeout_ms of 0
 * means no limit. If the time runs out, the process keeps running, and the call fails with
 * CUCORE_ERROR_DRIVER and the native code 600. */
CUDA_CORE_API cucore_status cucore_process_lock(int pid, unsigned timeout_ms);

/* Takes a process from locked to checkpointed. */
CUDA_CORE_API cucore_status cucore_process_checkpoint(int pid);

/* Moves state from one device to another of the same kind. Both are UUIDs, as in
 * cucore_device_info. */
typedef struct cucore_device_remap {
    unsigned char from[16], to[16];
} cucore_device_remap;

typedef struct cucore_restore_options {
    const cucore_device_remap *remaps;
    /* This is either 0 or the number of devices that the process saw, each of which needs a remap.
     * Remaps need a driver for CUDA 13.0 or later. */
    size_t remap_count;
} cucore_restore_options;

/* Takes a process from checkpointed to locked. */
CUDA_CORE_API cucore_status cucore_process_restore(int pid, const cucore_restore_options *options);

/* Takes a process from locked to running. */
CUDA_CORE_API cucore_status cucore_process_unlock(int pid);

/* Gives the id of the process's thread that serves these calls. A tool that freezes the process
 * must leave that thread running. */
CUDA_CORE_API cucore_status cucore_process_get_restore_thread(int pid, int *thread);
