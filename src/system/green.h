#pragma once
#include "../device/context.h"

/* ---- Green contexts ----
 *
 * A green context runs its kernels on a subset of a device's multiprocessors (SMs). In every other
 * way it is an ordinary cucore_context, and it shares its memory with the device's primary context.
 * These functions need a driver for CUDA 12.4 or later, and do not block unless their comment says
 * so.
 *
 * NVIDIA lets a green context be current on one thread at a time, and calls here make it current
 * for a moment. So use it and its objects from one thread at a time. */

/* A set of a device's SMs. It is a plain value that owns nothing. You may read its fields, but must
 * not change them. */
typedef struct cucore_sm_set {
    int device;
    unsigned count;
    /* A part of a split has at least min_part SMs, and a multiple of alignment. Both are 0 with a
     * driver older than CUDA 13.0. */
    unsigned min_part, alignment;
    uint64_t split;      /* identifies the split that made this set; 0 if no split did */
    uint64_t opaque[18]; /* the CUdevResource */
} cucore_sm_set;

CUDA_CORE_API cucore_status cucore_device_get_sms(int device, cucore_sm_set *sms);
/* Gives the SMs of any context. The set of a green context can be split further. */
CUDA_CORE_API cucore_status cucore_context_get_sms(cucore_context *context, cucore_sm_set *sms);

typedef struct cucore_sm_split_options {
    bool ignore_coscheduling; /* allows smaller parts, at the cost of large clusters */
    bool max_cluster_size;    /* makes parts that fit the largest clusters possible; sm_90 on */
} cucore_sm_split_options;

/* Splits a set into at most `capacity` equal parts that do not overlap, each with at least min_sms
 * SMs. The device rounds the size up, so fewer parts may fit than you expect. With a capacity of 0,
 * this only counts how many would fit. rest receives the SMs that are left over, and may be
 * NULL.
 *
 * On an H100 with 132 SMs, two parts of 20 get 24 each and leave 84. For contexts of unequal
 * sizes, split into small parts, and give each context several of them. */
CUDA_CORE_API cucore_status cucore_sm_set_split(const cucore_sm_set *sms, unsigned min_sms,
                                                const cucore_sm_split_options *options,
                                                cucore_sm_set *parts, size_t capacity,
                                                size_t *count, cucore_sm_set *rest);

/* Streams reach the device through work queues, and streams that share a queue may wait for each
 * other. Setting either field needs a driver for CUDA 13.1 or later. */
typedef struct cucore_work_queues {
    unsigned concurrency; /* how many streams you expect busy at once; 0 means the device's */
    bool balanced;        /* shares no queue with other balanced contexts, where possible */
} cucore_work_queues;

CUDA_CORE_API cucore_status cucore_device_get_work_queues(int device, cucore_work_queues *queues);
CUDA_CORE_API cucore_status cucore_context_get_work_queues(cucore_context *context,
                                                           cucore_work_queues *queues);

typedef struct cucore_green_options {
    const char *label;
    cucore_work_queues work_queues;
} cucore_green_options;

/* Creates a green context on one set of SMs, or on several sets from the same split. This waits for
 * running kernels. It also starts the device's primary context, which is kept until
 * cucore_shutdown. */
CUDA_CORE_API cucore_status cucore_context_create_green(const cucore_sm_set *sets, size_t count,
                                                        const cucore_green_options *options,
                                                        cucore_context **context);

/* Wraps a CUgreenCtx, as cucore_context_from_handle wraps a CUcontext. */
CUDA_CORE_API cucore_status cucore_context_from_green_handle(struct CUgreenCtx_st *handle,
                                                             cucore_ownership ownership,
                                                             cucore_context **context);

/* Returns the context's CUgreenCtx. The result is NULL unless one of the two functions above has
 * made a cucore_context for the same driver context. */
CUDA_CORE_API struct CUgreenCtx_st *cucore_context_green_handle(const cucore_context *context);
