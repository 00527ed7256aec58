/* The controls of the simulated CUPTI, which is built beside the simulated driver. It does not have
 * CUPTI's file name, or a framework would load it in place of its own.
 *
 * It sees no driver call by itself: a case tells it of each, and of the work that the call queued.
 * Misuse aborts the process. */
#ifndef SIM_CUPTI_CONTROLS_H
#define SIM_CUPTI_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define SIM_CUPTI_FILE "simulated_cupti.dll"
#else
#define SIM_CUPTI_FILE "simulated_cupti.so"
#endif
#define SIM_CUPTI_SYMBOL "simulated_cupti_controls"

/* These have CUPTI's values. */
enum { WORK_COPY = 1, WORK_FILL = 2, WORK_KERNEL = 10, WORK_PEER_COPY = 22 };
enum { HTOD = 1, DTOH, HTOA, ATOH, ATOA, ATOD, DTOA, DTOD, HTOH, PTOP };

/* The real CUPTI's number for a stream is not always the driver's, so this one never is. */
static inline uint32_t sim_cupti_stream_id(const void *handle) {
    return (uint32_t)((uintptr_t)handle % 1000003) + 1000000;
}

typedef struct sim_cupti_work {
    unsigned kind;
    uint8_t direction; /* of a copy */
    const char *symbol;
    const void *context; /* the driver's handle */
    uint32_t stream;     /* from sim_cupti_stream_id */
    uint64_t bytes;
    uint64_t delay, duration; /* in nanoseconds; the delay counts from the call */
} sim_cupti_work;

typedef struct sim_cupti_controls {
    void (*choose)(void); /* names this file in CUDA_CORE_CUPTI */

    /* Does what CUPTI does inside a driver call: calls back, and makes a record of each work. */
    void (*trace_call)(const char *entry_point, const sim_cupti_work *work, size_t count);
    /* Hands the full buffers over, as CUPTI's own thread does. */
    void (*hand_over)(void);
    /* Work that is traced while this is set finishes only once it is cleared. */
    void (*hold_work)(bool held);
    void (*drop_records)(size_t count); /* the next so many */
    /* Whether there is a subscriber, a kind of record is enabled, or it has a buffer. */
    bool (*is_in_use)(void);

    /* These are set while no other thread is running. */
    bool has_other_subscriber;
    const char *failing; /* the exported name of a function that fails, or NULL */
} sim_cupti_controls;

#endif
