#pragma once
#include "../memory/pools.h"

/* ---- Capture and graphs ----
 *
 * A graph holds the buffers, kernels, events and host calls that its nodes use, until its last
 * launch has finished. When a change or an update replaces one of them, the graph lets go of it
 * once the launches from before that have finished.
 *
 * A capture that begins here also holds each buffer whose address another library has put in its
 * nodes, even one that was released before the capture ended. It cannot see pointers that are
 * stored in device memory.
 *
 * That scan finds an address anywhere inside a buffer that has a resource or an owner: in kernel
 * parameters, in 8-byte-aligned fields of structs that are passed by value, and in copies and
 * fills, also in child graphs and in the bodies of cucore_stream_while and cucore_stream_if. A
 * number that happens to equal an address counts too. It does not find borrowed or registered
 * memory, bare pointers from cucore_mr_allocate, or graphics mappings. It does not look at a
 * host function's argument, waits and writes of values, other libraries' conditional bodies, or
 * nodes from cucore_graph_add_node. Where several buffers wrap one address, the graph holds
 * those that you still have, and the latest of those that you have released.
 *
 * For the scan's sake, a buffer that is released during a capture, in any context, is kept until
 * that has ended. Unless the capture has been given the buffer, there are these limits:
 *   - It is always kept if the thread that began the capture releases it, or if the captured
 *     stream is its home.
 *   - If another thread releases it, it is kept only if it is older than the capture and is no
 *     import or registration, and only until an allocation runs short or another context is
 *     synchronised.
 *   - It is not kept if its home is a borrowed stream or the per-thread one, or if it is in a
 *     borrowed context, unless the capture began on that home.
 *
 * If the scan has found a buffer whose home is a borrowed stream, releasing that wrapper
 * detaches it. But if you released the wrapper before the capture ended, or the buffer is of
 * another, borrowed context, release the graph before that handle goes.
 *
 * A graph, its copies, the graphs that were updated from it and its parents share state in the
 * driver, so calls on them take turns. Calls that you make on a graph's handle are not covered.
 * A release does not wait for its turn, but stays deferred while a relative is busy or is being
 * captured into. So leave gaps between captures that share a child. */

/* A node is the driver's own handle, so do not release it. It is valid until the node is removed,
 * or its graph is updated or released. */
typedef struct CUgraphNode_st cucore_node;

typedef struct cucore_capture_options {
    const char *label; /* The label of the graph, if the capture makes a new one. */
    /* If this is set, the capture adds to this graph or body, after the nodes in `after`. That
     * needs driver 12.3. If such a capture breaks, the driver destroys the whole graph, and every
     * later call refuses it. */
    cucore_graph *graph;
    cucore_node *const *after;
    size_t after_count;
} cucore_capture_options;

/* Begins a capture. From here on, work on the stream is recorded in a graph and is not run. Another
 * stream that waits for this one joins the capture, and this one must wait for it in turn before
 * the capture ends. The mode is relaxed, so other streams and threads are not restricted. The
 * legacy stream cannot be captured. This does not wait for the GPU, but it does for a custom
 * resource's deallocate that is running for the stream.
 *
 * One case cannot be ordered. If someone else is capturing a buffer's home stream, and its
 * allocation may still be pending there, its first use on an eager stream is refused. So it is
 * if the home is the legacy stream, while anyone captures a blocking one. Call
 * cucore_stream_sync on the home before that capture begins. */
CUDA_CORE_API cucore_status cucore_stream_begin_capture(cucore_stream *stream,
                                                        const cucore_capture_options *options);

/* Ends the capture, even if the call fails. Gives the new graph, or another reference to the graph
 * that the capture added to. Any thread may call this, except that a capture of the per-thread
 * stream must be ended by its own thread.
 *
 * A capture with no nodes gets a warning in the log. */
CUDA_CORE_API cucore_status cucore_stream_end_capture(cucore_stream *stream, cucore_graph **graph);

/* Says whether the stream is part of a capture, whoever began it. */
CUDA_CORE_API cucore_status cucore_stream_query_capture(cucore_stream *stream, bool *capturing);

/* Gives the graph of the capture that was begun on this stream, so that you can add nodes to it, or
 * NULL if there is no such capture. Do not release the result. */
CUDA_CORE_API cucore_graph *cucore_stream_graph(cucore_stream *stream);

typedef struct cucore_graph_options {
    const char *label;
} cucore_graph_options;

/* Creates an owned, empty graph, which holds its context. Does not block. */
CUDA_CORE_API cucore_status cucore_graph_create(cucore_context *context,
                                                const cucore_graph_options *options,
                                                cucore_graph **graph);

/* Creates an owned copy of a graph, which holds the same objects as its source. The driver cannot
 * copy a graph that has conditional or allocation nodes. */
CUDA_CORE_API cucore_status cucore_graph_from_graph(cucore_graph *source,
                                                    const cucore_graph_options *options,
                                                    cucore_graph **graph);

/* Wraps a graph of the driver's. The ownership is borrowed, owner_ref or owned. context is where
 * the graph will be instantiated, and NULL means the current one. Does not block. */
CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph);

/* Gives the driver's handle, which an update replaces. A clone or an executable that you make from
 * it does not keep the nodes' objects alive. The result is NULL for a graph that was lost to a
 * broken capture or a failed change, and for a body from before an update.
 *
 * A change through the handle does not reach an executable that exists already. */
CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph);

CUDA_CORE_API cucore_context *cucore_graph_context(const cucore_graph *graph);

/* Launches a graph. It is instantiated on first use and after a change of shape, which can block.
 * Launches of one graph run one after another. A launch cannot be captured: add the graph as a
 * child node instead. */
CUDA_CORE_API cucore_status cucore_graph_launch(cucore_stream *stream, cucore_graph *graph);

/* Instantiates a graph if need be and uploads it to the device without running it, so that its
 * first launch is as quick as the rest. Instantiating can block. */
CUDA_CORE_API cucore_status cucore_graph_upload(cucore_stream *stream, cucore_graph *graph);

typedef struct cucore_instantiate_options {
    bool node_priorities; /* Kernels run at their own priority, and not at the stream's. */
    /* Kernels may launch the graph once it is uploaded. The library does not see those launches, so
     * keep the graph until they have finished. */
    bool device_launch;
} cucore_instantiate_options;

/* Instantiates a graph now. Later instantiations use these options too. Can block. */
CUDA_CORE_API cucore_status cucore_graph_instantiate(cucore_graph *graph,
                                                     const cucore_instantiate_options *options);

/* Gives the driver's executable, and instantiates the graph if need be, which can block. The
 * executable belongs to the graph, and is valid until the graph next changes. */
CUDA_CORE_API cucore_status cucore_graph_get_executable(cucore_graph *graph,
                                                        struct CUgraphExec_st **executable);

/* cucore_graph_update makes the graph a copy of source. cucore_graph_update_from_capture ends the
 * stream's capture, and makes the graph the result of that.
 *
 * The executable is updated in place if the shape allows, and is made anew if not, which can block.
 * *in_place says which happened, and in_place may be NULL. Pending launches are not affected. A
 * failure leaves the graph as it was.
 *
 * While a node is disabled, the executable is always made anew. */
CUDA_CORE_API cucore_status cucore_graph_update(cucore_graph *graph, cucore_graph *source,
                                                bool *in_place);
CUDA_CORE_API cucore_status cucore_graph_update_from_capture(cucore_graph *graph,
                                                             cucore_stream *stream, bool *in_place);

/* Writes the graph to a file for Graphviz. flags are CUgraphDebugDot_flags: 0 for the shape alone,
 * 1 for every detail. On Windows, a path outside the ANSI code page needs short names or a UTF-8
 * manifest. */
CUDA_CORE_API cucore_status cucore_graph_write_dot(cucore_graph *graph, const char *path,
                                                   unsigned flags);

typedef struct cucore_mr_graph_options {
    const char *label;
} cucore_mr_graph_options;

/* Creates a resource of device memory that a graph allocates each time it runs. It can allocate
 * only during a capture that this library began.
 *
 * If a buffer is released during that capture, and was used only on the stream that began it, the
 * graph frees the memory too. Otherwise the memory is valid from one launch until the next, and is
 * freed once both the graph and the buffer have gone.
 *
 * Until the graph has run, the driver does not know such an address, so the library would take a
 * raw pointer for ordinary host memory. Pass the buffer or a span of it. */
CUDA_CORE_API cucore_status cucore_mr_create_graph(cucore_context *context,
                                                   const cucore_mr_graph_options *options,
                                                   cucore_mr **mr);

/* Reports the memory that the device has set aside for all graphs. */
CUDA_CORE_API cucore_status cucore_device_get_graph_memory(int device, cucore_mr_stats *stats);

/* Gives back the idle part of the memory that the device has set aside for graphs. */
CUDA_CORE_API cucore_status cucore_device_trim_graph_memory(int device);
