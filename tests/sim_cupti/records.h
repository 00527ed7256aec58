/* CUPTI 13's structs at their full sizes. tests/checks/cupti.sh holds them against its headers. */
#ifndef SIM_CUPTI_RECORDS_H
#define SIM_CUPTI_RECORDS_H

#include <stdint.h>

typedef struct sim_kernel_record {
    uint32_t kind;
    uint8_t configuration[12];
    uint64_t start, end, completed;
    uint32_t deviceId, contextId, streamId;
    uint8_t demands[40];
    uint32_t correlationId;
    int64_t gridId;
    const char *name;
    uint8_t rest[104];
} sim_kernel_record;

/* A fill has its value where a copy has the kinds. */
typedef struct sim_copy_record {
    uint32_t kind;
    uint8_t copyKind, other_kinds[3];
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId;
    uint8_t rest[40];
} sim_copy_record;

typedef struct sim_peer_record {
    uint32_t kind;
    uint8_t copyKind, other_kinds[3];
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, ends[4], correlationId;
    uint8_t rest[32];
} sim_peer_record;

typedef struct sim_callback_data {
    uint32_t callbackSite;
    const char *functionName;
    const void *others[4];
    uint32_t contextUid;
    uint64_t *correlationData;
    uint32_t correlationId;
} sim_callback_data;

#endif
