#pragma once
#include "stream.h"

/* ---- Events ---- */

typedef struct cucore_event_options {
    const char *label;
    bool timing;        /* for cucore_event_elapsed; makes recording slower */
    bool ipc;           /* can be shared with other processes; excludes timing */
    bool blocking_sync; /* a thread that waits for it sleeps rather than spins */
} cucore_event_options;

/* An owned event that holds its context. Does not block. */
CUDA_CORE_API cucore_status cucore_event_create(cucore_context *context,
                                                const cucore_event_options *options,
                                                cucore_event **event);

/* Borrowed, owner_ref or owned. context is the handle's; NULL: the current one. Does not block. */
CUDA_CORE_API cucore_status cucore_event_from_handle(cucore_context *context,
                                                     struct CUevent_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_event **event);

CUDA_CORE_API struct CUevent_st *cucore_event_handle(const cucore_event *event);
CUDA_CORE_API cucore_context *cucore_event_context(const cucore_event *event);

/* The stream must be of the event's context. Does not block. Can be captured, and the graph holds
 * the event; until it is next recorded outside a capture it only orders that capture's streams. */
CUDA_CORE_API cucore_status cucore_stream_record(cucore_stream *stream, cucore_event *event);

/* Does not block. Can be captured, and the graph holds the event: if that was last recorded outside
 * the capture, each launch waits for its latest record. The driver does not say where others have
 * recorded an event, so one whose handle they have must have been recorded inside the capture. */
CUDA_CORE_API cucore_status cucore_stream_wait_event(cucore_stream *stream, cucore_event *event);

/* Whether the work before its latest record has finished; true if it has none. Does not block. */
CUDA_CORE_API cucore_status cucore_event_query(cucore_event *event, bool *done);
/* Waits for that work, then runs the deferred releases that are due. */
CUDA_CORE_API cucore_status cucore_event_sync(cucore_event *event);
/* Waits for both events, which need timing, and gives the time from start to end. */
CUDA_CORE_API cucore_status cucore_event_elapsed(cucore_event *start, cucore_event *end,
                                                 float *milliseconds);
