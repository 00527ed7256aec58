#pragma once
#include "resource.h"

/* ---- Pools ---- */

typedef struct cucore_mr_pool_options {
    const char *label;
    /* Zero means device memory. Pinned memory needs driver 12.2, and managed memory 13.0. */
    cucore_memory_kind kind;
    /* Zero means no limit. A limit needs driver 12.2, which rounds it up, to 32 MiB on an H100. */
    size_t max_size;
    size_t idle_limit; /* See cucore_mr_set_idle_limit. Zero means the default. */
    /* Other processes can import the pool. This is for device or pinned memory, on Linux. */
    bool ipc;
    cucore_numa numa;
} cucore_mr_pool_options;

/* Creates a pool, which holds the context. Device memory is allocated and freed in stream order.
 * The other kinds are ready on return, and are freed once the work that uses them has finished.
 * Creating a pool blocks no more than cucore_stream_create does, and allocating from it blocks only
 * after running out of memory.
 *
 * A pinned pool does take time to grow, about half a millisecond for each MiB. It has a heap,
 * unless it has max_size or ipc. A created pool of device memory has none. A managed pool can
 * have neither max_size nor ipc.
 *
 * A released pool keeps its memory until it can be trimmed to nothing, or a cucore_context_sync
 * has followed the last of its frees. So does the built-in pool of a borrowed or a green
 * context. The driver does not trim a pool with ipc, so sync after releasing its last buffer and
 * before releasing the context. Otherwise it stays until cucore_shutdown, or for good if the
 * context was borrowed. Frees that you queue on the pool's handle yourself are not seen, so wait
 * for them before releasing it. */
CUDA_CORE_API cucore_status cucore_mr_create_pool(cucore_context *context,
                                                  const cucore_mr_pool_options *options,
                                                  cucore_mr **mr);

typedef struct cucore_mr_handle_options {
    const char *label;
    /* The kind of memory in the pool, which most drivers do not tell. Zero means device memory. */
    cucore_memory_kind kind;
} cucore_mr_handle_options;

/* Wraps someone else's CUmemoryPool, and leaves its settings alone. The ownership is borrowed,
 * owner_ref or owned. context must be on the pool's device, and NULL means the current one. The
 * resource otherwise behaves as one from cucore_mr_create_pool. */
CUDA_CORE_API cucore_status cucore_mr_from_handle(cucore_context *context,
                                                  struct CUmemPoolHandle_st *handle,
                                                  cucore_ownership ownership,
                                                  const cucore_mr_handle_options *options,
                                                  cucore_mr **mr);

/* Borrows the pool that cudaMallocAsync uses on the context's device now. */
CUDA_CORE_API cucore_status cucore_mr_from_current_pool(cucore_context *context, cucore_mr **mr);

/* Gives the driver's pool behind a resource, or NULL if the resource is not a pool. */
CUDA_CORE_API struct CUmemPoolHandle_st *cucore_mr_handle(const cucore_mr *mr);

/* All of these are in bytes. */
typedef struct cucore_mr_stats {
    size_t in_use; /* What has been handed out, including the rounding of sizes. */
    /* What the library has from the pool beyond that: free memory of its heap, and released device
     * memory that still waits for some stream. */
    size_t cached;
    size_t reserved;      /* Those two, and what is idle in the driver's pool. */
    size_t idle_limit;    /* It is 0 for someone else's pool, until a limit is set. */
    size_t peak_reserved; /* For the built-in resource on a device without pools, it is 0. */
    size_t peak_in_use;   /* Like a budget, it counts released memory for as long as that waits. */
    size_t budget;
} cucore_mr_stats;

/* This works for every resource. One that is no pool has nothing cached, and reserves what it uses.
 */
CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats);

/* The cucore_mr functions from here on are for pools, which include a context's built-in resource.
 * Only cucore_mr_trim waits for the GPU.
 *
 * This one sets how much freed memory is kept for reuse past a synchronisation. The default is a
 * sixteenth of the device's memory, and 2 GiB at most. A heap exceeds the default for a peak that
 * recurs, but not a limit that you set. What is free beside a live buffer in its segment does not
 * count. Here, 0 means to keep nothing.
 *
 * Under a limit that you set, one block stays if it is within seven eighths of the limit, and
 * buffers share segments only up to an eighth of it. A stream whose handle others have can
 * exceed it until the next call that names that stream. This also sets the pool's release
 * threshold. */
CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes);

/* Sets the most that may be handed out at a time; 0 means no budget. Past it, allocating fails at
 * once, unless pending frees would make room: then it waits for those alone, and smaller
 * allocations that would starve it must wait too. What is in use stays, even if it is more.
 *
 * Released memory counts until its work is over, unless its own stream can reuse it. All that a
 * released graph holds counts as pending while it runs. A budget limits neither what stays
 * mapped nor arrays.
 *
 * An allocation at a budget or at max_size runs deferred releases, and so can wait as
 * cucore_collect can. Inside a callback, such as a custom resource's allocate, it runs none and
 * fails at once. Smaller allocations give way to a large one for as long as that has waited, and
 * then have as long again to themselves. */
CUDA_CORE_API cucore_status cucore_mr_set_budget(cucore_mr *mr, size_t bytes);

/* Gives back all idle memory, except that whose free is still pending on a stream. A heap keeps
 * each segment that is partly in use, and its trim waits for the streams that have allocated. */
CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr);

/* These set and get what a device may do with all of the pool's memory, present and future. */
CUDA_CORE_API cucore_status cucore_mr_set_access(cucore_mr *mr, int device, cucore_access access);
CUDA_CORE_API cucore_status cucore_mr_get_access(cucore_mr *mr, int device, cucore_access *access);

/* ---- Peers ---- */

/* Whether kernels on device can be given access to the memory of peer. */
CUDA_CORE_API cucore_status cucore_device_can_access_peer(int device, int peer, bool *can);

/* Allows or forbids kernels in context to reach the plain memory and the built-in resource of peer.
 * Copies between devices work without this. The call can block. */
CUDA_CORE_API cucore_status cucore_context_set_peer_access(cucore_context *context,
                                                           cucore_context *peer, bool enabled);
