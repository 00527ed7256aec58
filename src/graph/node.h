#pragma once
#include "graph.h"
#include "../code/launch.h"
#include "../device/event.h"

/* ---- Nodes ----
 *
 * Adding and changing nodes needs driver 12.2. A change takes effect at the next launch. These
 * block only as a launch does, on a kernel's first use. */

/* Each with the fields of the options that it reads. */
typedef enum cucore_node_kind {
    CUCORE_NODE_EMPTY = 0,
    CUCORE_NODE_KERNEL,     /* kernel, config, args */
    CUCORE_NODE_COPY,       /* target, source; not ordinary host memory */
    CUCORE_NODE_FILL,       /* target, pattern of 1, 2 or 4 bytes */
    CUCORE_NODE_CALL,       /* function, argument, release: as cucore_stream_call */
    CUCORE_NODE_RECORD,     /* event */
    CUCORE_NODE_WAIT,       /* event */
    CUCORE_NODE_CHILD,      /* child, as it is now */
    CUCORE_NODE_ALLOCATE,   /* size */
    CUCORE_NODE_FREE,       /* allocation */
    CUCORE_NODE_IF,         /* condition; driver 12.3. Of 2 bodies (12.8), the second is the else */
    CUCORE_NODE_WHILE,      /* condition; driver 12.3 */
    CUCORE_NODE_SWITCH,     /* condition, bodies; driver 12.8 */
    CUCORE_NODE_OTHER = 255 /* only ever an answer, for what a later version may name */
} cucore_node_kind;

typedef struct cucore_node_options {
    cucore_node_kind kind;
    cucore_node *const *after;
    size_t after_count; /* with 0, after is not read */
    /* In place of after: a stream that is capturing into this graph. The node becomes its next
     * work. */
    cucore_stream *stream;

    cucore_kernel *kernel;
    cucore_launch_config config;
    cucore_args args; /* in C++, CUCORE_ARGS lasts only to the end of its statement */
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
    unsigned bodies; /* 0: one */
} cucore_node_options;

/* node may be NULL. */
CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node);

/* Gives a kernel, copy, fill, call, event or child node new fields of its kind; its place stays.
 * What a captured node named is held until the graph is updated or released. */
CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options);

/* For a kernel, copy or fill node that is in no body. A copy of the graph has it enabled. */
CUDA_CORE_API cucore_status cucore_graph_enable_node(cucore_graph *graph, cucore_node *node,
                                                     bool enabled);

/* Not a conditional node. In a graph that allocates, the driver removes neither nodes nor edges. */
CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node);

CUDA_CORE_API cucore_status cucore_graph_add_dependency(cucore_graph *graph, cucore_node *before,
                                                        cucore_node *after);
CUDA_CORE_API cucore_status cucore_graph_remove_dependency(cucore_graph *graph, cucore_node *before,
                                                           cucore_node *after);

/* These write up to capacity nodes, and give how many there are. */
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

/* The node of a copy, or of an updated graph, that stands for one that its source still has. */
CUDA_CORE_API cucore_status cucore_graph_find_copied_node(cucore_graph *copy, cucore_node *original,
                                                          cucore_node **node);

/* What an allocation node gives the nodes after it. If none frees it, it is valid from a launch
 * until the next, and goes with the graph. The span's buffer is lent, and keeps nothing alive. */
CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span);

/* For one conditional node of this graph. Each launch starts it at `initial`; a kernel takes it as
 * a cudaGraphConditionalHandle, and sets it with cudaGraphSetConditional. */
CUDA_CORE_API cucore_status cucore_graph_add_condition(cucore_graph *graph, unsigned initial,
                                                       uint64_t *condition);

/* A body of a conditional node, to fill with nodes or by capture. It holds the whole graph, and is
 * launched only as part of that. */
CUDA_CORE_API cucore_status cucore_graph_from_body(cucore_graph *graph, cucore_node *node,
                                                   unsigned index, cucore_graph **body);
