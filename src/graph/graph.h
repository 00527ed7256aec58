#pragma once
#include "../memory/pools.h"

/* ---- Capture and graphs ----
 *
 * A graph holds the buffers, kernels, events and host calls that its nodes name, until its last
 * launch has finished. What a change or an update replaces goes once the launches
 * before it have. */

/* The driver's own handle, lent until the node is removed, or its graph is updated or released. */
typedef struct CUgraphNode_st cucore_node;

typedef struct cucore_capture_options {
    const char *label; /* for a new graph */
    /* From driver 12.3 on: adds to this graph or body, after these nodes. If the capture breaks,
     * the driver takes the whole graph with it, and every later call refuses that. */
    cucore_graph *graph;
    cucore_node *const *after;
    size_t after_count;
} cucore_capture_options;

/* From here on, work on the stream is recorded and not run; so is work on a stream that waits for
 * it, which it must wait for in turn before the end. Other streams and threads are not restricted.
 * Not for the legacy stream. Does not block. */
CUDA_CORE_API cucore_status cucore_stream_begin_capture(cucore_stream *stream,
                                                        const cucore_capture_options *options);

/* Ends the capture, on failure too, from any thread (for the per-thread stream, its own). Gives the
 * new graph, or another reference to the one that was added to. */
CUDA_CORE_API cucore_status cucore_stream_end_capture(cucore_stream *stream, cucore_graph **graph);

/* Whether the stream is part of a capture, whoever began it. */
CUDA_CORE_API cucore_status cucore_stream_query_capture(cucore_stream *stream, bool *capturing);

/* Lends the graph of the capture that was begun on this stream, for adding nodes; else NULL. */
CUDA_CORE_API cucore_graph *cucore_stream_graph(cucore_stream *stream);

typedef struct cucore_graph_options {
    const char *label;
} cucore_graph_options;

/* An owned, empty graph that holds its context. Does not block. */
CUDA_CORE_API cucore_status cucore_graph_create(cucore_context *context,
                                                const cucore_graph_options *options,
                                                cucore_graph **graph);

/* An owned copy that holds the same things. The driver cannot copy conditional or allocation nodes.
 */
CUDA_CORE_API cucore_status cucore_graph_from_graph(cucore_graph *source,
                                                    const cucore_graph_options *options,
                                                    cucore_graph **graph);

/* Borrowed, owner_ref or owned. context is where it will be instantiated; NULL: the current one.
 * Does not block. */
CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph);

/* What the caller makes from the handle holds nothing. An update changes it. NULL for a lost graph,
 * and for a body from before an update. */
CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph);
CUDA_CORE_API cucore_context *cucore_graph_context(const cucore_graph *graph);

/* Instantiates on first use and after a change of shape, which can block. Launches of one graph run
 * one after another. Cannot be captured: add the graph as a child. */
CUDA_CORE_API cucore_status cucore_graph_launch(cucore_stream *stream, cucore_graph *graph);

/* Does all of that but the launch, so that the first is as quick as the rest. */
CUDA_CORE_API cucore_status cucore_graph_upload(cucore_stream *stream, cucore_graph *graph);

typedef struct cucore_instantiate_options {
    bool node_priorities; /* kernels run at their own priority, not the stream's */
    bool device_launch;   /* kernels may launch it once it is uploaded, unseen by the library */
} cucore_instantiate_options;

/* Instantiates now, and with these options from here on. Can block. */
CUDA_CORE_API cucore_status cucore_graph_instantiate(cucore_graph *graph,
                                                     const cucore_instantiate_options *options);

/* Lends the executable, made if need be, until the graph next changes. */
CUDA_CORE_API cucore_status cucore_graph_get_executable(cucore_graph *graph,
                                                        struct CUgraphExec_st **executable);

/* These make the graph a copy of source, or the result of the stream's capture, which the second
 * ends. Its executable is updated in place if the shape allows, as *in_place (may be NULL) then
 * says, and is made anew if not. Pending launches are not affected. A failure leaves the graph as
 * it was. */
CUDA_CORE_API cucore_status cucore_graph_update(cucore_graph *graph, cucore_graph *source,
                                                bool *in_place);
CUDA_CORE_API cucore_status cucore_graph_update_from_capture(cucore_graph *graph,
                                                             cucore_stream *stream, bool *in_place);

/* For Graphviz. flags are CUgraphDebugDot_flags: 0 for the shape alone, 1 for every detail. */
CUDA_CORE_API cucore_status cucore_graph_write_dot(cucore_graph *graph, const char *path,
                                                   unsigned flags);

typedef struct cucore_mr_graph_options {
    const char *label;
} cucore_mr_graph_options;

/* Device memory that a graph allocates each time it runs, so only during one of this library's
 * captures. Released on the way, and used only on the stream that began the capture, it is freed
 * there too. Otherwise it is valid from a launch until the next, and is freed once both graph and
 * buffer have gone. */
CUDA_CORE_API cucore_status cucore_mr_create_graph(cucore_context *context,
                                                   const cucore_mr_graph_options *options,
                                                   cucore_mr **mr);

/* What the device has set aside for all graphs, and giving the idle part of it back. */
CUDA_CORE_API cucore_status cucore_device_get_graph_memory(int device, cucore_mr_stats *stats);
CUDA_CORE_API cucore_status cucore_device_trim_graph_memory(int device);
