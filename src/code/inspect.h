#pragma once
#include "launch.h"

/* ---- Asking about a kernel ----
 *
 * The answers are for one context. These block only on the code's first use there. */

typedef struct cucore_kernel_info {
    unsigned max_threads; /* in a block */
    unsigned registers;   /* for each thread */
    size_t local_bytes;   /* for each thread */
    size_t constant_bytes, static_shared_bytes;
    size_t max_dynamic_shared_bytes; /* that a launch may ask for */
    int parameter_count;             /* -1 before driver 12.4 */
} cucore_kernel_info;

CUDA_CORE_API cucore_status cucore_kernel_get_info(cucore_kernel *kernel, cucore_context *context,
                                                   cucore_kernel_info *info);

typedef struct cucore_parameter {
    size_t offset, size;
} cucore_parameter;

/* From driver 12.4 on. index counts from 0. */
CUDA_CORE_API cucore_status cucore_kernel_get_parameter(cucore_kernel *kernel,
                                                        cucore_context *context, size_t index,
                                                        cucore_parameter *parameter);

/* attribute is any CUfunction_attribute. The limit on dynamic shared memory is only ever raised,
 * since a launch on another thread may count on it. */
CUDA_CORE_API cucore_status cucore_kernel_get_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int *value);
CUDA_CORE_API cucore_status cucore_kernel_set_attribute(cucore_kernel *kernel,
                                                        cucore_context *context, int attribute,
                                                        int value);

/* How many blocks of the config's size and shared memory one multiprocessor runs at once. */
CUDA_CORE_API cucore_status cucore_occupancy_blocks(cucore_kernel *kernel, cucore_context *context,
                                                    cucore_launch_config config, unsigned *blocks);

/* How much dynamic shared memory each of `blocks` such blocks on one multiprocessor can have. */
CUDA_CORE_API cucore_status cucore_occupancy_shared_bytes(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned blocks, size_t *bytes);

/* The largest cluster for the config, and how many of the config's own the device runs at once. */
CUDA_CORE_API cucore_status cucore_occupancy_cluster_size(cucore_kernel *kernel,
                                                          cucore_context *context,
                                                          cucore_launch_config config,
                                                          unsigned *blocks);
CUDA_CORE_API cucore_status cucore_occupancy_clusters(cucore_kernel *kernel,
                                                      cucore_context *context,
                                                      cucore_launch_config config,
                                                      unsigned *clusters);

typedef struct cucore_occupancy_options {
    size_t shared_bytes; /* dynamic, for each block */
    /* In place of that. It must not call CUDA or this library. */
    size_t (*shared_for_block)(int threads);
    unsigned max_threads; /* in a block; 0: the kernel's limit */
} cucore_occupancy_options;

/* A config with the block size of the best occupancy, and the smallest grid that
 * fills the device. */
CUDA_CORE_API cucore_status cucore_occupancy_suggest(cucore_kernel *kernel, cucore_context *context,
                                                     const cucore_occupancy_options *options,
                                                     cucore_launch_config *config);
