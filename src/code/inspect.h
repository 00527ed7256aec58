#pragma once
#include "launch.h"

/* ---- Asking about a kernel ----
 *
 * Each answer applies to one context. These functions block only on the code's first use in that
 * context. */

typedef struct cucore_kernel_info {
    unsigned max_threads; /* in a block */
    unsigned registers;   /* for each thread */
    size_t local_bytes;   /* for each thread */
    size_t constant_bytes, static_shared_bytes;
    size_t max_dynamic_shared_bytes; /* the most that a launch may ask for */
    int parameter_count;             /* -1 before driver 12.4 */
    /* The only size of block that the kernel takes, or zeros if it takes any. It is also zeros for
     * a kernel that was wrapped from a handle, or is compressed in a fatbin. */
    unsigned required_block[3];
} cucore_kernel_info;

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info);

typedef struct cucore_parameter {
    size_t offset, size;
} cucore_parameter;

/* Gives the offset and size in bytes of a kernel's parameter, counting index from 0. This needs a
 * driver for CUDA 12.4 or later. */
CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter);

/* These get and set any CUfunction_attribute. The limit on dynamic shared memory is only ever
 * raised, never lowered, since a launch on another thread may depend on it. */
CUDA_CORE_API cucore_status cucore_kernel_get_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int *value);
CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value);

/* Gives how many blocks, of the config's size and shared memory, one multiprocessor can run at
 * once. */
CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks);

/* Gives the most dynamic shared memory that each block can have if one multiprocessor is to run
 * `blocks` blocks of the config's size at once. */
CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes);

/* Gives the number of blocks in the largest cluster that the kernel can have with this config. */
CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks);
/* Gives how many clusters the device can run at once. Their size is the config's or the kernel's
 * own. */
CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters);

typedef struct cucore_occupancy_options {
    size_t shared_bytes; /* the dynamic shared memory of each block */
    /* If set, this replaces shared_bytes, and returns the amount for a block of that many threads.
     * It must not call CUDA or this library. */
    size_t (*shared_for_block)(int threads);
    unsigned max_threads; /* the largest block to consider; 0 means the kernel's limit */
} cucore_occupancy_options;

/* Gives a config with the block size that has the best occupancy, and the smallest grid that fills
 * the device. Both respect the sizes of block and cluster that the kernel requires. */
CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config);
