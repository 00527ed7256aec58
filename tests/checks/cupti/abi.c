/* Compiles only if src/driver/abi_cupti.h and the simulated CUPTI declare what cupti.h does. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include <cupti.h>

#include "../../sim_cupti/controls.h"
#include "../../sim_cupti/records.h"
#include "../abi/mirror.h"

#define SAME(a, b) __builtin_types_compatible_p(a, b)

#define CONSTANT(name, value) _Static_assert((int)(name) == (int)(value), "value of " #name);
CUCOREI_CUPTI_CONSTANTS(CONSTANT)
CONSTANT(CUPTI_SUCCESS, 0)
_Static_assert(CUPTI_DRIVER_TRACE_CBID_SIZE <= 2048, "number of the driver's calls");

/* ---- Prototypes ----
 * An enum of CUPTI's is compatible with unsigned int. The library has void * in three places where
 * CUPTI has a pointer of its own, so those are spelt out and held against both. */

#define OURS(name, parameters) typedef CUptiResult our_##name parameters;
CUCOREI_CUPTI_CALLS(OURS)

#define CALL(name) _Static_assert(SAME(__typeof__(cupti##name), our_##name), "cupti" #name)
#define CALL_WITH(name, theirs, parameters)                                         \
    _Static_assert(SAME(__typeof__(cupti##name), CUptiResult parameters(theirs)) && \
                       SAME(our_##name, CUptiResult parameters(void *)),            \
                   "cupti" #name)

#define OF_SUBSCRIBE(handle) (handle *, cucorei_cupti_callback, void *)
#define OF_UNSUBSCRIBE(handle) (handle)
#define OF_ENABLE_CALLBACK(handle) (uint32_t, handle, unsigned, uint32_t)
#define OF_NEXT_RECORD(record) (uint8_t *, size_t, record *)

CALL_WITH(Subscribe, CUpti_SubscriberHandle, OF_SUBSCRIBE);
CALL_WITH(Unsubscribe, CUpti_SubscriberHandle, OF_UNSUBSCRIBE);
CALL_WITH(EnableCallback, CUpti_SubscriberHandle, OF_ENABLE_CALLBACK);
CALL_WITH(ActivityGetNextRecord, CUpti_Activity *, OF_NEXT_RECORD);
CALL(GetCallbackName);
CALL(GetTimestamp);
CALL(GetContextId);
CALL(GetStreamIdEx);
CALL(ActivityRegisterCallbacks);
CALL(ActivityEnable);
CALL(ActivityDisable);
CALL(ActivityFlushAll);
CALL(ActivityGetNumDroppedRecords);

#define NUMBER(name, parameters) number_of_##name,
enum { CUCOREI_CUPTI_CALLS(NUMBER) CALL_COUNT };
_Static_assert(CALL_COUNT == 13, "a call is not checked above");
_Static_assert(sizeof(CUpti_SubscriberHandle) == sizeof(void *), "CUpti_SubscriberHandle");

/* ---- Records ---- */

#define RENAMED(theirs, their_member, ours, our_member)                                    \
    _Static_assert(offsetof(theirs, their_member) == offsetof(ours, our_member) &&         \
                       MEMBER_SIZE(theirs, their_member) == MEMBER_SIZE(ours, our_member), \
                   "offset or size of " #theirs "." #their_member)
#define FIELD(theirs, ours, member) RENAMED(theirs, member, ours, member)

#define WORK(theirs, ours)          \
    FIELD(theirs, ours, kind);      \
    FIELD(theirs, ours, start);     \
    FIELD(theirs, ours, end);       \
    FIELD(theirs, ours, deviceId);  \
    FIELD(theirs, ours, contextId); \
    FIELD(theirs, ours, streamId);  \
    _Static_assert(sizeof(ours) <= sizeof(theirs), "size of " #theirs)

#define KERNEL(theirs, ours)            \
    WORK(theirs, ours);                 \
    FIELD(theirs, ours, correlationId); \
    FIELD(theirs, ours, name)

#define COPY(theirs, ours, correlation) \
    WORK(theirs, ours);                 \
    FIELD(theirs, ours, bytes);         \
    RENAMED(theirs, correlationId, ours, correlation)

#define CALLBACK_DATA(ours)                        \
    FIELD(CUpti_CallbackData, ours, callbackSite); \
    FIELD(CUpti_CallbackData, ours, functionName); \
    FIELD(CUpti_CallbackData, ours, contextUid);   \
    FIELD(CUpti_CallbackData, ours, correlationId)

/* These are the records of CUPTI 12.0, which later headers still have. */
KERNEL(CUpti_ActivityKernel9, cucorei_CUpti_ActivityKernel);
COPY(CUpti_ActivityMemcpy5, cucorei_CUpti_ActivityMemcpy, correlationId);
COPY(CUpti_ActivityMemset4, cucorei_CUpti_ActivityMemcpy, correlationId);
COPY(CUpti_ActivityMemcpyPtoP4, cucorei_CUpti_ActivityMemcpy, peerCorrelationId);
FIELD(CUpti_ActivityMemcpy5, cucorei_CUpti_ActivityMemcpy, copyKind);
FIELD(CUpti_ActivityMemcpyPtoP4, cucorei_CUpti_ActivityMemcpy, copyKind);
CALLBACK_DATA(cucorei_CUpti_CallbackData);

#if CUDA_VERSION >= 13000
KERNEL(CUpti_ActivityKernel10, cucorei_CUpti_ActivityKernel);
COPY(CUpti_ActivityMemcpy6, cucorei_CUpti_ActivityMemcpy, correlationId);
FIELD(CUpti_ActivityMemcpy6, cucorei_CUpti_ActivityMemcpy, copyKind);

/* ---- The simulated CUPTI ---- */

KERNEL(CUpti_ActivityKernel10, sim_kernel_record);
COPY(CUpti_ActivityMemcpy6, sim_copy_record, correlationId);
COPY(CUpti_ActivityMemset4, sim_copy_record, correlationId);
COPY(CUpti_ActivityMemcpyPtoP4, sim_peer_record, correlationId);
FIELD(CUpti_ActivityMemcpy6, sim_copy_record, copyKind);
CALLBACK_DATA(sim_callback_data);

CONSTANT(CUPTI_ACTIVITY_KIND_MEMCPY, WORK_COPY)
CONSTANT(CUPTI_ACTIVITY_KIND_MEMSET, WORK_FILL)
CONSTANT(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, WORK_KERNEL)
CONSTANT(CUPTI_ACTIVITY_KIND_MEMCPY2, WORK_PEER_COPY)
CONSTANT(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, HTOD)
CONSTANT(CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, HTOH)
CONSTANT(CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, PTOP)
#endif
