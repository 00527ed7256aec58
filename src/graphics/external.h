#pragma once
#include "array.h"

/* ---- Memory and semaphores of Vulkan and Direct3D 12 ----
 *
 * The caller always keeps the handle that it passes, whether the call succeeds or not, and may
 * close it at once. Each object holds its context. Destroying one waits for unrelated kernels, so
 * it is left to a call that may block, such as cucore_context_sync: make one before the other API
 * destroys its own object. */

typedef enum cucore_external_kind {
    CUCORE_EXTERNAL_FD = 0, /* the first three are Vulkan's opaque kinds */
    CUCORE_EXTERNAL_WIN32,
    CUCORE_EXTERNAL_WIN32_KMT,
    CUCORE_EXTERNAL_D3D12_HEAP, /* these two are memory */
    CUCORE_EXTERNAL_D3D12_RESOURCE,
    CUCORE_EXTERNAL_D3D12_FENCE
} cucore_external_kind;

typedef struct cucore_external_handle {
    cucore_external_kind kind;
    int fd;           /* for CUCORE_EXTERNAL_FD */
    void *win32;      /* the handle, for every other kind */
    const void *name; /* if win32 is NULL, the object's name as a UTF-16 string */
} cucore_external_handle;

typedef struct cucore_external_memory_options {
    const char *label;
    bool dedicated; /* it was allocated for one image or buffer alone */
} cucore_external_memory_options;

/* Imports memory of another API. size is that of the whole allocation. The context must be on the
 * device that has the memory: see cucore_device_find_by_uuid. Can block. */
CUDA_CORE_API cucore_status cucore_external_memory_from_os_handle(
    cucore_context *context, cucore_external_handle handle, size_t size,
    const cucore_external_memory_options *options, cucore_external_memory **memory);

/* These map a part of the memory as a buffer or an array, which holds the memory. Both can block.
 * shape must match the image that the other API made, which has at least one level. */
CUDA_CORE_API cucore_status cucore_buffer_from_external(cucore_external_memory *memory,
                                                        size_t offset, size_t size,
                                                        cucore_buffer **buffer);
CUDA_CORE_API cucore_status cucore_array_from_external(cucore_external_memory *memory,
                                                       size_t offset,
                                                       const cucore_array_shape *shape,
                                                       cucore_array **array);

typedef struct cucore_semaphore_options {
    const char *label;
    bool timeline; /* it is a timeline semaphore, as a Direct3D fence always is */
} cucore_semaphore_options;

/* Imports a semaphore of another API. It outlives the signals and waits that are queued on it. Can
 * block. */
CUDA_CORE_API cucore_status cucore_semaphore_from_os_handle(cucore_context *context,
                                                            cucore_external_handle handle,
                                                            const cucore_semaphore_options *options,
                                                            cucore_semaphore **semaphore);

/* These queue a signal or a wait. A binary semaphore ignores value, and its signal must have been
 * submitted before its wait. Neither blocks. Both can be captured. */
CUDA_CORE_API cucore_status cucore_stream_signal_semaphore(cucore_stream *stream,
                                                           cucore_semaphore *semaphore,
                                                           uint64_t value);
CUDA_CORE_API cucore_status cucore_stream_wait_semaphore(cucore_stream *stream,
                                                         cucore_semaphore *semaphore,
                                                         uint64_t value);

/* These wrap a driver's handle, with borrowed, owner_ref or owned ownership. context is the
 * handle's, and NULL means the current one. Neither blocks. */
CUDA_CORE_API cucore_status cucore_external_memory_from_handle(cucore_context *context,
                                                               struct CUextMemory_st *handle,
                                                               cucore_ownership ownership,
                                                               cucore_external_memory **memory);
CUDA_CORE_API cucore_status cucore_semaphore_from_handle(cucore_context *context,
                                                         struct CUextSemaphore_st *handle,
                                                         cucore_ownership ownership,
                                                         cucore_semaphore **semaphore);

CUDA_CORE_API struct CUextMemory_st *
cucore_external_memory_handle(const cucore_external_memory *memory);
CUDA_CORE_API struct CUextSemaphore_st *cucore_semaphore_handle(const cucore_semaphore *semaphore);
