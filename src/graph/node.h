#pragma once
#include "graph.h"
#include "../code/launch.h"
#include "../device/event.h"

/* ---- Nodes ----
 *
 * Adding and changing nodes needs driver 12.2. A change takes effect at the next launch. These
 * functions block only where a kernel launch would, which is on a kernel's first use. */

/* Beside each kind are the fields of cucore_node_options that it reads. */
typedef enum cucore_node_kind {
    CUCORE_NODE_EMPTY = 0,
    CUCORE_NODE_KERNEL,   /* kernel, config, args */
    CUCORE_NODE_COPY,     /* target, source; not ordinary host memory */
    CUCORE_NODE_FILL,     /* target, pattern of 1, 2 or 4 bytes */
    CUCORE_NODE_CALL,     /* function, argument, release: as in cucore_stream_call */
    CUCORE_NODE_RECORD,   /* event */
    CUCORE_NODE_WAIT,     /* event */
    CUCORE_NODE_CHILD,    /* child, which is copied as it is now */
    CUCORE_NODE_ALLOCATE, /* size */
    CUCORE_NODE_FREE,     /* allocation */
    CUCORE_NODE_IF,       /* condition; driver 12.3. Of 2 bodies (12.8), the second is the else */
    CUCORE_NODE_WHILE,    /* condition; driver 12.3 */
    CUCORE_NODE_SWITCH,   /* condition, bodies; driver 12.8 */
    /* This is reported for a node that has none of the kinds above, and cannot be added. A later
     * version may give such a node a kind of its own. */
    CUCORE_NODE_OTHER = 255
} cucore_node_kind;

typedef struct cucore_node_options {
    cucore_node_kind kind;
    cucore_node *const *after; /* The nodes that this one comes after. */
    size_t after_count;        /* If this is 0, after is not read. */
    /* In place of after, you can give a stream that is capturing into this graph. The node then
     * becomes that stream's next work. */
    cucore_stream *stream;

    cucore_kernel *kernel;
    cucore_launch_config config;
    cucore_args args; /* In C++, CUCORE_ARGS lasts only to the end of its statement. */
    cucore_span target, source;
    const void *pattern;
    size_t pattern_size;
    void (*function)(void *);
    void *argument;
    void (*release)(void *);
    cucore_event *event;
    cucore_graph *child;
    size_t size;
    cucore_node *allocation;
    uint64_t condition;
    unsigned bodies; /* How many bodies a conditional node has. 0 means one. */
} cucore_node_options;

/* Adds a node to a graph or a body, and gives its handle unless node is NULL.
 *
 * A programmatic launch can only be captured, and an edge that you add is always an ordinary
 * one. A graph's tables double as it grows, which with a million nodes costs a few calls some
 * tens of milliseconds. */
CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node);

/* Replaces the fields of a kernel, copy, fill, call, event or child node. Its kind and its
 * dependencies stay as they are, so config.programmatic changes nothing. If the node was captured,
 * the objects that it used before are held until the graph is updated or released.
 *
 * Leave after and stream unset. Behind a programmatic edge, the new kernel must wait with
 * cudaGridDependencySynchronize as the old one did. If the driver refuses a change to a kernel
 * node that was captured or has launch attributes, the graph is lost, and can only be released.
 *
 * The time does not grow with the graph, beyond what the driver needs. That is not so for a node
 * in a body, a kernel node with launch attributes, the first change to a captured node, or a
 * change that the driver cannot make in place. Nor is it so once the executable has been updated
 * in place to another definition. */
CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options);

/* Enables or disables a kernel, copy or fill node that is not in a body. In a copy of the graph,
 * every node starts out enabled.
 *
 * Disabling a node, or making it cooperative, turns its programmatic edges into ordinary ones
 * for good. That is a precaution, since a mix of such edits can fault a GPU with driver 580. */
CUDA_CORE_API cucore_status cucore_graph_enable_node(cucore_graph *graph, cucore_node *node,
                                                     bool enabled);

/* Removes a node, which must not be a conditional one. The driver removes neither nodes nor edges
 * from a graph that allocates. */
CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node);

CUDA_CORE_API cucore_status cucore_graph_add_dependency(cucore_graph *graph, cucore_node *before,
                                                        cucore_node *after);
CUDA_CORE_API cucore_status cucore_graph_remove_dependency(cucore_graph *graph, cucore_node *before,
                                                           cucore_node *after);

/* These list all nodes of a graph, those that a node comes directly after, and those that come
 * directly after it. They write up to capacity nodes, and set *count to how many there are in
 * all. */
CUDA_CORE_API cucore_status cucore_graph_list_nodes(cucore_graph *graph, cucore_node **nodes,
                                                    size_t capacity, size_t *count);
CUDA_CORE_API cucore_status cucore_graph_list_dependencies(cucore_graph *graph, cucore_node *node,
                                                           cucore_node **nodes, size_t capacity,
                                                           size_t *count);
CUDA_CORE_API cucore_status cucore_graph_list_dependents(cucore_graph *graph, cucore_node *node,
                                                         cucore_node **nodes, size_t capacity,
                                                         size_t *count);

CUDA_CORE_API cucore_status cucore_graph_get_node_kind(cucore_graph *graph, cucore_node *node,
                                                       cucore_node_kind *kind);

/* Gives the symbol of the kernel that a kernel node runs, whichever library launched it. The text
 * is valid while that kernel is loaded. Needs driver 12.3. */
CUDA_CORE_API cucore_status cucore_graph_get_node_name(cucore_graph *graph, cucore_node *node,
                                                       const char **name);

/* Gives the kernel that a kernel node runs, or NULL if that is none of the program's, as after a
 * call of cuBLAS. Do not release the result, which is valid until the graph next changes. This is
 * refused while a capture into the graph is open. */
CUDA_CORE_API cucore_status cucore_graph_get_node_kernel(cucore_graph *graph, cucore_node *node,
                                                         cucore_kernel **kernel);

/* Finds the node that corresponds to `original` in a copy of its graph, or in a graph that was
 * updated from its graph. The source graph must still have the original node. */
CUDA_CORE_API cucore_status cucore_graph_find_copied_node(cucore_graph *copy, cucore_node *original,
                                                          cucore_node **node);

/* Gives the memory of an allocation node, for the nodes after it to use. If no node frees it, it is
 * valid from one launch until the next, and is freed with the graph. Do not release the span's
 * buffer. Retaining that does not keep the memory alive. */
CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span);

/* Creates a condition for one conditional node of this graph. Each launch starts it at `initial`. A
 * kernel takes it as a cudaGraphConditionalHandle, and sets it with cudaGraphSetConditional.
 *
 * That needs no linking, but NVRTC needs its declaration: write it out as
 * examples/graph_conditional.c does. Add the conditional node after that kernel. An if runs body
 * 0 unless the condition is 0, a while repeats its body until that sets it to 0, and a switch
 * runs the body of that index, or none. */
CUDA_CORE_API cucore_status cucore_graph_add_condition(cucore_graph *graph, unsigned initial,
                                                       uint64_t *condition);

/* Gives a reference to a body of a conditional node, which you fill by adding nodes or by capture.
 * A body holds the whole graph, and is launched only as part of that.
 *
 * A body may have kernel, copy, fill, empty, child and conditional nodes, and adding any other
 * is refused. If a capture makes one, its end logs a warning and the launch fails. A call or an
 * event node can then be removed, but with a memory node the graph must be built anew. */
CUDA_CORE_API cucore_status cucore_graph_from_body(cucore_graph *graph, cucore_node *node,
                                                   unsigned index, cucore_graph **body);
