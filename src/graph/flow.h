#pragma once
#include "graph.h"
#include "../memory/copy.h"

/* ---- Loops and branches that the device decides ----
 *
 * flag is 4 bytes of memory that kernels can reach, and counts as true unless it is 0. A loop reads
 * it before each turn. The body gets the same stream, so libraries that are bound to that work
 * inside, and so do further loops and branches. A failure of the body is returned.
 *
 * On an eager stream, these wait for the flag and then call the body, once for each turn.
 *
 * In a capture they call each body once, and add a conditional node. That needs driver 12.3,
 * or 12.8 for an else, and a context's first one can block. The stream must be the one on which
 * cucore_stream_begin_capture was called, and must have waited for every stream that has joined it.
 * Anything else is CUCORE_ERROR_UNSUPPORTED, and leaves the capture valid.
 *
 * In a capture, each turn costs one tiny kernel. The streams that have joined the capture, and
 * the events that it has recorded, move with it into each body and out again. Each then comes
 * after all the work so far, and the end of a body waits for them. That is not so for the
 * per-thread stream, or for forks and events that are made through the driver. Each loop makes
 * the driver go through the graph so far, so a capture with thousands is slow to make.
 *
 * If a body fails, the graph skips the whole loop or branch. If an else fails, or a body breaks
 * the capture, cucore_stream_end_capture fails too. If a body gets a kind of node that it may
 * not have, the call fails, and the graph cannot be launched. */

typedef cucore_status (*cucore_body_function)(cucore_stream *stream, void *user);

/* Runs the body for as long as the flag is true, so the body must change that in the end. */
CUDA_CORE_API cucore_status cucore_stream_while(cucore_stream *stream, cucore_span flag,
                                                cucore_body_function body, void *user);

/* Runs `then` if the flag is true, and otherwise `otherwise`, which may be NULL. */
CUDA_CORE_API cucore_status cucore_stream_if(cucore_stream *stream, cucore_span flag,
                                             cucore_body_function then,
                                             cucore_body_function otherwise, void *user);
