#pragma once
#include "../device/context.h"

/* ---- Green contexts ----
 *
 * A green context runs its kernels on some of a device's multiprocessors (SMs). In all else it is
 * an ordinary cucore_context, which shares its memory with the device's primary one. All of this
 * needs a driver for CUDA 12.4, and none of it blocks unless its comment says so. */

/* Some of a device's SMs, by value. It owns nothing, and its fields are only for reading. */
typedef struct cucore_sm_set {
    int device;
    unsigned count;
    unsigned min_part, alignment; /* of the parts of a split; 0 before CUDA 13.0 */
    uint64_t split;      /* tells apart the splits that parts come from; 0 if it is no part */
    uint64_t opaque[18]; /* the CUdevResource */
} cucore_sm_set;

CUDA_CORE_API cucore_status cucore_device_get_sms(int device, cucore_sm_set *sms);
/* Of any context. A green one's can be split further. */
CUDA_CORE_API cucore_status cucore_context_get_sms(cucore_context *context, cucore_sm_set *sms);

typedef struct cucore_sm_split_options {
    bool ignore_coscheduling; /* finer parts, at the cost of large clusters */
    bool max_cluster_size;    /* parts that take the largest clusters possible; from sm_90 */
} cucore_sm_split_options;

/* Makes up to `capacity` equal parts that do not overlap, each of min_sms or more: the device
 * rounds up, so fewer may fit. With a capacity of 0, only counts how many would. rest gets the SMs
 * that are left over, and may be NULL. */
CUDA_CORE_API cucore_status cucore_sm_set_split(const cucore_sm_set *sms, unsigned min_sms,
                                                const cucore_sm_split_options *options,
                                                cucore_sm_set *parts, size_t capacity,
                                                size_t *count, cucore_sm_set *rest);

/* Streams reach the device through work queues, and those that share one may wait for each other.
 * Anything but zero needs a driver for CUDA 13.1. */
typedef struct cucore_work_queues {
    unsigned concurrency; /* how many streams are expected to be busy at once; 0: the device's */
    bool balanced;        /* shares none with other balanced contexts, where that is possible */
} cucore_work_queues;

CUDA_CORE_API cucore_status cucore_device_get_work_queues(int device, cucore_work_queues *queues);
CUDA_CORE_API cucore_status cucore_context_get_work_queues(cucore_context *context,
                                                           cucore_work_queues *queues);

typedef struct cucore_green_options {
    const char *label;
    cucore_work_queues work_queues;
} cucore_green_options;

/* On one set, or on several from the same split. Waits for running kernels. It starts the primary
 * context, which is kept until cucore_shutdown. */
CUDA_CORE_API cucore_status cucore_context_create_green(const cucore_sm_set *sets, size_t count,
                                                        const cucore_green_options *options,
                                                        cucore_context **context);

/* As cucore_context_from_handle, for a CUgreenCtx. */
CUDA_CORE_API cucore_status cucore_context_from_green_handle(struct CUgreenCtx_st *handle,
                                                             cucore_ownership ownership,
                                                             cucore_context **context);

/* NULL unless one of the two above has made a wrapper of this context. */
CUDA_CORE_API struct CUgreenCtx_st *cucore_context_green_handle(const cucore_context *context);
