#pragma once
#include "../device/stream.h"

/* ---- Capture and graphs ---- */

typedef struct cucore_capture_options {
    const char *label; /* for the graph */
} cucore_capture_options;

/* From here on, work on the stream is recorded and not run; so is work on a stream that waits for
 * it, which it must wait for in turn before the end. Other streams and threads are not restricted.
 * Not for the legacy stream. Does not block. */
CUDA_CORE_API cucore_status cucore_stream_begin_capture(cucore_stream *stream,
                                                        const cucore_capture_options *options);

/* Ends the capture, on failure too, from any thread (for the per-thread stream, its own). The graph
 * is owned, and holds the buffers, kernels, events and host calls that the work named until its
 * last launch has finished. */
CUDA_CORE_API cucore_status cucore_stream_end_capture(cucore_stream *stream, cucore_graph **graph);

/* Whether the stream is part of a capture, whoever began it. */
CUDA_CORE_API cucore_status cucore_stream_is_capturing(cucore_stream *stream, bool *capturing);

/* Instantiates on first use, which can block. Launches of one graph run one after another. Cannot
 * be captured. */
CUDA_CORE_API cucore_status cucore_graph_launch(cucore_stream *stream, cucore_graph *graph);

/* Borrowed, owner_ref or owned. context is where it will be instantiated; NULL: the current one.
 * Does not block. */
CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph);

/* What the caller makes from the handle, a clone or an executable, holds nothing. */
CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph);
