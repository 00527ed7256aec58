#pragma once
#include "resource.h"

/* ---- Pools ---- */

typedef struct cucore_mr_pool_options {
    const char *label;
    cucore_memory_kind kind; /* device, pinned (driver 12.2) or managed (13.0); zero: device */
    size_t max_size;         /* 0: none. The driver (12.2) rounds it up, to 32 MiB on an H100 */
    size_t idle_limit;       /* as cucore_mr_set_idle_limit; 0: the default */
    bool ipc;                /* device or pinned memory that other processes can import; on Linux */
    cucore_numa numa;
} cucore_mr_pool_options;

/* An owned pool that holds the context. Device memory is allocated and freed in stream order; the
 * other kinds are ready on return, and are freed once the work that named them has finished.
 * Creating it blocks no more than cucore_stream_create; allocating, only after out-of-memory. */
CUDA_CORE_API cucore_status cucore_mr_create_pool(cucore_context *context,
                                                  const cucore_mr_pool_options *options,
                                                  cucore_mr **mr);

typedef struct cucore_mr_handle_options {
    const char *label;
    cucore_memory_kind kind; /* what the pool holds, which the driver does not tell; zero: device */
} cucore_mr_handle_options;

/* Someone else's CUmemoryPool, whose settings are left alone. Borrowed, owner_ref or owned. context
 * is one of the pool's device; NULL: the current one. Otherwise as cucore_mr_create_pool. */
CUDA_CORE_API cucore_status cucore_mr_from_handle(cucore_context *context,
                                                  struct CUmemPoolHandle_st *handle,
                                                  cucore_ownership ownership,
                                                  const cucore_mr_handle_options *options,
                                                  cucore_mr **mr);

/* Borrows the pool that cudaMallocAsync uses on the context's device now. */
CUDA_CORE_API cucore_status cucore_mr_from_current_pool(cucore_context *context, cucore_mr **mr);

/* NULL for a resource that is no pool. */
CUDA_CORE_API struct CUmemPoolHandle_st *cucore_mr_handle(const cucore_mr *mr);

typedef struct cucore_mr_stats { /* in bytes */
    size_t in_use;               /* handed out, with rounding */
    size_t cached;               /* idle in the library's caches */
    size_t reserved;             /* taken from the device: both, and what is idle in the pool */
    size_t idle_limit;           /* 0 for a foreign pool, until one is set */
    size_t peak_reserved;        /* 0 on a device without pools */
} cucore_mr_stats;

/* The rest is for pools, a context's built-in resource among them. Only trimming blocks. */
CUDA_CORE_API cucore_status cucore_mr_get_stats(cucore_mr *mr, cucore_mr_stats *stats);

/* How much freed memory is kept for reuse past a synchronisation; the pool's release threshold
 * follows from it. By default a sixteenth of the device's memory, and 2 GiB at most. */
CUDA_CORE_API cucore_status cucore_mr_set_idle_limit(cucore_mr *mr, size_t bytes);

/* Gives back all idle memory, but for frees that are still pending on a stream. */
CUDA_CORE_API cucore_status cucore_mr_trim(cucore_mr *mr);

/* For all of the pool's memory, present and future. */
CUDA_CORE_API cucore_status cucore_mr_set_access(cucore_mr *mr, int device, cucore_access access);
CUDA_CORE_API cucore_status cucore_mr_get_access(cucore_mr *mr, int device, cucore_access *access);

/* ---- Peers ---- */

/* Whether kernels on device can be given access to the memory of peer. */
CUDA_CORE_API cucore_status cucore_device_can_access_peer(int device, int peer, bool *can);

/* Lets kernels in context reach the plain memory and the built-in resource of peer, or no longer.
 * Copies between devices work without it. Can block. */
CUDA_CORE_API cucore_status cucore_context_set_peer_access(cucore_context *context,
                                                           cucore_context *peer, bool enabled);
