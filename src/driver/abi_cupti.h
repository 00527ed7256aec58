#pragma once
#include "abi_calls.h"

/* ---- CUPTI's types, constants and entry points ----
 *
 * Each version of a record only appends to the one before. These are the first fields, which CUPTI
 * 12 and 13 have in common, and the library treats each enum as an unsigned int. */

#define CUCOREI_CUPTI_CONSTANTS(X)                        \
    X(CUPTI_ERROR_MAX_LIMIT_REACHED, 12)                  \
    X(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, 39) \
    X(CUPTI_ACTIVITY_KIND_MEMCPY, 1)                      \
    X(CUPTI_ACTIVITY_KIND_MEMSET, 2)                      \
    X(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 10)          \
    X(CUPTI_ACTIVITY_KIND_MEMCPY2, 22)                    \
    X(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, 1)                 \
    X(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, 2)                 \
    X(CUPTI_ACTIVITY_MEMCPY_KIND_HTOA, 3)                 \
    X(CUPTI_ACTIVITY_MEMCPY_KIND_ATOH, 4)                 \
    X(CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, 9)                 \
    X(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, 1)                \
    X(CUPTI_CB_DOMAIN_DRIVER_API, 1)                      \
    X(CUPTI_API_ENTER, 0)

#define CUCOREI_CUPTI_CONSTANT(name, value) CUCOREI_##name = (value),
enum { CUCOREI_CUPTI_CONSTANTS(CUCOREI_CUPTI_CONSTANT) cucorei_cupti_constants_end };

typedef struct cucorei_CUpti_ActivityKernel {
    uint32_t kind;
    uint32_t configuration[3];
    uint64_t start, end, completed;
    uint32_t deviceId, contextId, streamId;
    int32_t shape[6];
    uint32_t memory[4];
    uint32_t correlationId;
    int64_t gridId;
    const char *name;
} cucorei_CUpti_ActivityKernel;

/* The record of a fill starts in the same way, but has its value where this has the kinds. That of
 * a copy between devices does too, but has its correlationId where this has peerCorrelationId. */
typedef struct cucorei_CUpti_ActivityMemcpy {
    uint32_t kind;
    uint8_t copyKind, srcKind, dstKind, flags;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId;
    uint32_t others[3];
    uint32_t peerCorrelationId;
} cucorei_CUpti_ActivityMemcpy;

typedef struct cucorei_CUpti_CallbackData {
    uint32_t callbackSite;
    const char *functionName;
    const void *functionParams;
    void *functionReturnValue;
    const char *symbolName;
    cucorei_CUcontext context;
    uint32_t contextUid;
    uint64_t *correlationData;
    uint32_t correlationId;
} cucorei_CUpti_CallbackData;

typedef void (*cucorei_cupti_callback)(void *, unsigned, uint32_t, const void *);
typedef void (*cucorei_cupti_request)(uint8_t **, size_t *, size_t *);
typedef void (*cucorei_cupti_completion)(cucorei_CUcontext, uint32_t, uint8_t *, size_t, size_t);

/* Each X(name, parameters) is an entry point, whose name has "cupti" before it. */
#define CUCOREI_CUPTI_CALLS(X)                                                      \
    X(Subscribe, (void **, cucorei_cupti_callback, void *))                         \
    X(Unsubscribe, (void *))                                                        \
    X(GetCallbackName, (unsigned, uint32_t, const char **))                         \
    X(EnableCallback, (uint32_t, void *, unsigned, uint32_t))                       \
    X(GetTimestamp, (uint64_t *))                                                   \
    X(GetContextId, (cucorei_CUcontext, uint32_t *))                                \
    X(GetStreamIdEx, (cucorei_CUcontext, cucorei_CUstream, uint8_t, uint32_t *))    \
    X(ActivityRegisterCallbacks, (cucorei_cupti_request, cucorei_cupti_completion)) \
    X(ActivityEnable, (unsigned))                                                   \
    X(ActivityDisable, (unsigned))                                                  \
    X(ActivityFlushAll, (uint32_t))                                                 \
    X(ActivityGetNextRecord, (uint8_t *, size_t, void **))                          \
    X(ActivityGetNumDroppedRecords, (cucorei_CUcontext, uint32_t, size_t *))
