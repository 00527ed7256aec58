/* What the files of the part `traces` share. */
#ifndef BENCH_TRACES_H
#define BENCH_TRACES_H

#include "allocator.h"
#include "bench.h"

enum { TRACE_COUNT = 13, SLOT_COUNT = 1 << 16 };

/* The values are the letters of a recorded trace. */
typedef enum step_kind {
    STEP_ALLOCATE = 'a',
    STEP_FREE = 'f',
    STEP_FREE_ELSEWHERE = 'x', /* This frees a block that the other stream has used. */
    STEP_SYNC = 's'
} step_kind;

typedef struct trace_step {
    step_kind kind;
    int slot;
    size_t size;
} trace_step;

/* A trace ends with nothing live, so that it can be replayed again and again. */
typedef struct trace {
    const char *name;
    trace_step *steps;
    size_t step_count;
    size_t operations; /* These are the allocations and the frees. */
    size_t peak_live;
} trace;

/* The traces are the same in every process. */
void traces_create(trace traces[TRACE_COUNT]);
void traces_destroy(trace traces[TRACE_COUNT]);

/* A child writes one of these to RESULT_DESCRIPTOR as it finishes each trace. Its standard output
 * would not do, since a peer may print there. */
typedef struct trace_result {
    double time; /* This is in nanoseconds for each operation. */
    size_t peak_reserved;
} trace_result;

enum { RESULT_DESCRIPTOR = 3 };

extern cucore_stream *trace_streams[STREAM_COUNT];
extern const trace_allocator our_allocator, driver_allocator;

#endif
