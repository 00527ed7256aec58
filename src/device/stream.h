#pragma once
#include "context.h"

/* ---- Streams ---- */

typedef struct cucore_stream_options {
    const char *label;
    int priority;  /* lower runs first; 0 is the lowest, and the driver clamps the highest */
    bool blocking; /* it synchronises with the legacy default stream */
} cucore_stream_options;

/* The handles of the default streams, for cucore_stream_from_handle. */
#define CUCORE_STREAM_LEGACY ((struct CUstream_st *)1)
#define CUCORE_STREAM_PER_THREAD ((struct CUstream_st *)2)

/* An owned stream that holds its context. The driver now and then blocks here.
 * Releasing a stream lets its work finish, and ends its open capture. */
CUDA_CORE_API cucore_status cucore_stream_create(cucore_context *context,
                                                 const cucore_stream_options *options,
                                                 cucore_stream **stream);

/* Borrowed, owner_ref, or owned (not a default stream). context may be NULL: then it is the
 * handle's own, or for a default stream the current one, in a new wrapper
 * with the built-in resource. A NULL handle is the legacy default
 * stream. A borrowed handle that is the home of any memory must last until this wrapper and that
 * memory have gone, or until cucore_stream_detach. Does not block; allowed during a capture.
 *
 * Pass your context object if you have called cucore_context_set_mr on it, since a new wrapper
 * knows nothing of that. On drivers 12.5 to 12.9, a green context's stream needs its context
 * too.
 *
 * The per-thread stream differs on each thread, so work there never counts as being on a
 * buffer's home stream. */
CUDA_CORE_API cucore_status cucore_stream_from_handle(cucore_context *context,
                                                      struct CUstream_st *handle,
                                                      cucore_ownership ownership,
                                                      cucore_stream **stream);

/* Gives the driver's handle. From then on, a release normally makes no driver call on the
 * stream, since the library cannot tell who is blocked there: see docs/waiting.md. Other
 * threads' calls then take back its idle memory only if they trim, set a limit, run out of
 * memory, or wait for the context or for an event of this stream. */
CUDA_CORE_API struct CUstream_st *cucore_stream_handle(const cucore_stream *stream);
CUDA_CORE_API cucore_context *cucore_stream_context(const cucore_stream *stream);
CUDA_CORE_API cucore_status cucore_stream_get_priority(cucore_stream *stream, int *priority);

/* Afterwards the library never touches the borrowed handle, and the wrapper takes no new work.
 * Frees still to come go to a stream of the library's own, which follows the work queued so far,
 * and is the wrapper's handle from then on. Blocks no more than cucore_stream_create. Refused
 * during a capture. */
CUDA_CORE_API cucore_status cucore_stream_detach(cucore_stream *stream);

/* Waits for the stream's work, then runs the deferred releases that are due. During a capture
 * this and cucore_stream_query are refused, and the capture stays valid. */
CUDA_CORE_API cucore_status cucore_stream_sync(cucore_stream *stream);
/* Whether all its work has finished. Does not block. */
CUDA_CORE_API cucore_status cucore_stream_query(cucore_stream *stream, bool *done);

/* Later work on stream comes after the work queued so far on other. Does not block. Can be
 * captured: a stream that waits for a capturing one joins that capture. */
CUDA_CORE_API cucore_status cucore_stream_wait_stream(cucore_stream *stream, cucore_stream *other);

/* function runs in stream order on a driver thread, where it may retain and release but not use
 * CUDA. release (may be NULL) gets the argument once function can run no more, and not if this call
 * fails. Does not block. Can be captured: the graph then holds the argument. */
CUDA_CORE_API cucore_status cucore_stream_call(cucore_stream *stream, void (*function)(void *),
                                               void *argument, void (*release)(void *));
