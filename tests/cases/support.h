/* Set-up that the cases share. Whatever goes wrong in here fails the case. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <stdatomic.h>

#include "harness.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define CHECK_INVALID(call, part) CHECK_FAILS(call, CUCORE_ERROR_INVALID_ARGUMENT, part)
#define CHECK_UNSUPPORTED(call, part) CHECK_FAILS(call, CUCORE_ERROR_UNSUPPORTED, part)

/* What an output holds beforehand, to see that a failure zeroes it. */
#define STALE ((void *)16)

/* Skips where there is no NVRTC, but fails there if the environment has REQUIRE_TOOLKIT=1. */
#define NEEDS_NVRTC() needs_nvrtc()
void needs_nvrtc(void);

/* ---- A context, a stream and the test kernels ---- */

typedef struct rig {
    cucore_context *context;
    cucore_stream *stream;
    cucore_code *code; /* the kernels' PTX */
    struct rig_kept *kept;
} rig;

/* On the primary context of device 0, or as the options say. Skips the case with no device. */
rig rig_open(void);
rig rig_open_with(const cucore_context_options *options);
/* Waits for the context, and releases the three above and all that the rig has lent. */
void rig_close(rig *self);

/* These lend, until rig_close. */
cucore_stream *rig_stream(rig *self);
cucore_buffer *rig_buffer(rig *self, size_t size); /* device memory, at home on self->stream */
/* Loaded into the context already, so that launching it does not wait for a gate. */
cucore_kernel *rig_kernel(rig *self, const char *name);
/* Memory of any kind from outside the library. The pointer is freed by rig_close. */
void *rig_memory(rig *self, cucore_memory_kind kind, size_t size);
gate *rig_gate(rig *self);
void *rig_keep(rig *self, void *object); /* takes over a reference, and returns the object */

/* ---- Contents ---- */

/* Copies the buffer's first bytes to the host, and waits for the stream. */
void read_back(cucore_stream *stream, cucore_buffer *buffer, void *target, size_t size);
void fill_words(cucore_stream *stream, cucore_buffer *buffer, unsigned value);
bool holds_words(cucore_stream *stream, cucore_buffer *buffer, unsigned value); /* waits */

uint32_t next_random(uint64_t *state);
void fill_random(void *data, size_t size, uint64_t seed);

/* ---- An owner that counts ---- */

typedef struct counting_owner {
    atomic_int retains, releases;
} counting_owner;

void count_retain(void *owner);
void count_release(void *owner);
cucore_ownership counted_by(counting_owner *owner); /* an owner_ref with both */

/* ---- A custom resource that records its calls ---- */

typedef struct recorded_call {
    void *pointer;
    size_t size;
    cucore_stream *stream;
    drv_context current; /* only for device memory */
} recorded_call;

typedef struct recorder {
    atomic_int allocations, deallocations, destructions;
    recorded_call allocated, deallocated; /* the latest of each; set for one thread at a time */
    cucore_memory_kind kind;
} recorder;

/* kind is host (malloc, not stream-ordered) or device (the driver's stream-ordered calls). */
cucore_mr_custom_options recorder_options(recorder *self, cucore_memory_kind kind);
cucore_mr *recorder_mr(recorder *self, cucore_memory_kind kind); /* the caller releases it */

/* ---- The rest ---- */

drv_context current_context(void);
/* Runs function(argument) on each of count new threads, at most 16, and waits for them. */
void run_on_threads(int count, void (*function)(void *), void *argument);

#endif
