/* The rows of entry_points.h for explicit graphs. */
#ifndef SIM_ENTRY_POINTS_GRAPHS_H
#define SIM_ENTRY_POINTS_GRAPHS_H

#include "driver_abi.h"

typedef struct drv_edge_data {
    unsigned char from_port, to_port, type, reserved[5];
} drv_edge_data;

enum {
    DRV_NODE_KERNEL,
    DRV_NODE_COPY,
    DRV_NODE_FILL,
    DRV_NODE_HOST,
    DRV_NODE_CHILD,
    DRV_NODE_EMPTY,
    DRV_NODE_WAIT,
    DRV_NODE_RECORD,
    DRV_NODE_ALLOCATE = 10,
    DRV_NODE_FREE,
    DRV_NODE_MEMORY_OPERATION,
    DRV_NODE_CONDITIONAL
};
enum { DRV_CONDITIONAL_IF, DRV_CONDITIONAL_WHILE, DRV_CONDITIONAL_SWITCH };
enum { DRV_INSTANTIATE_AUTO_FREE = 1, DRV_INSTANTIATE_DEVICE_LAUNCH = 4 };
enum { DRV_GRAPH_MEMORY_USED = 0, DRV_GRAPH_MEMORY_RESERVED = 2, DRV_GRAPH_MEMORY_PEAK = 3 };
enum { DRV_ERROR_GRAPH_EXEC_UPDATE_FAILURE = 910 };

typedef struct drv_update_result {
    int result;
    drv_graph_node node, from_node;
} drv_update_result;

typedef struct drv_kernel_node {
    drv_function function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    drv_kernel kernel;
    drv_context context;
} drv_kernel_node;

typedef struct drv_fill_node {
    drv_address target;
    size_t pitch;
    unsigned value, element_size;
    size_t width, height;
} drv_fill_node;

typedef struct drv_node_params {
    int type, reserved_before[3];
    union {
        long long padding[29];
        drv_kernel_node kernel;
        struct {
            int flags, reserved;
            drv_context context;
            drv_copy_3d shape;
        } copy;
        struct {
            drv_address target;
            size_t pitch;
            unsigned value, element_size;
            size_t width, height;
            drv_context context;
        } fill;
        struct {
            drv_host_function function;
            void *argument;
        } host;
        drv_graph child;
        drv_event event;
        struct {
            drv_pool_properties properties;
            const drv_access *access;
            size_t access_count, size;
            drv_address address;
        } allocate;
        drv_address freed;
        struct {
            uint64_t condition;
            int type;
            unsigned size;
            drv_graph *bodies;
            drv_context context;
        } conditional;
    };
    long long reserved_after;
} drv_node_params;

/* clang-format off */
#define DRV_GRAPH_ENTRY_POINTS(X) \
    X(cuGraphCreate, 12000, 0, (drv_graph *graph, unsigned flags), (graph, flags)) \
    X(cuGraphNodeFindInClone, 12000, GRAPH, \
      (drv_graph_node *found, drv_graph_node original, drv_graph clone), (found, original, clone)) \
    X(cuGraphUpload, 12000, GRAPH, (drv_graph_exec handle, drv_stream on), (handle, on)) \
    X(cuGraphExecUpdate_v2, 12000, GRAPH, \
      (drv_graph_exec handle, drv_graph from, drv_update_result *why), (handle, from, why)) \
    X(cuGraphDebugDotPrint, 12000, GRAPH, \
      (drv_graph handle, const char *path, unsigned flags), (handle, path, flags)) \
    X(cuGraphAddNode, 12020, CONTEXT | GRAPH, \
      (drv_graph_node *added, drv_graph handle, const drv_graph_node *after, size_t count, \
       drv_node_params *params), (added, handle, after, count, params)) \
    X(cuGraphNodeSetParams, 12020, CONTEXT | GRAPH, \
      (drv_graph_node handle, drv_node_params *params), (handle, params)) \
    X(cuGraphExecNodeSetParams, 12020, CONTEXT | GRAPH, \
      (drv_graph_exec exec, drv_graph_node handle, drv_node_params *params), \
      (exec, handle, params)) \
    X(cuGraphExecKernelNodeSetParams_v2, 12000, CONTEXT | GRAPH, \
      (drv_graph_exec exec, drv_graph_node handle, const drv_kernel_node *params), \
      (exec, handle, params)) \
    X(cuGraphKernelNodeGetParams_v2, 12000, GRAPH, \
      (drv_graph_node handle, drv_kernel_node *params), (handle, params)) \
    X(cuGraphMemcpyNodeGetParams, 12000, GRAPH, \
      (drv_graph_node handle, drv_copy_3d *params), (handle, params)) \
    X(cuGraphMemsetNodeGetParams, 12000, GRAPH, \
      (drv_graph_node handle, drv_fill_node *params), (handle, params)) \
    X(cuGraphChildGraphNodeGetGraph, 12000, GRAPH, \
      (drv_graph_node handle, drv_graph *child), (handle, child)) \
    X(cuGraphKernelNodeSetAttribute, 12000, GRAPH, \
      (drv_graph_node handle, int id, const void *value), (handle, id, value)) \
    X(cuGraphKernelNodeGetAttribute, 12000, GRAPH, \
      (drv_graph_node handle, int id, void *value), (handle, id, value)) \
    X(cuGraphNodeSetEnabled, 12000, GRAPH, \
      (drv_graph_exec exec, drv_graph_node handle, unsigned enabled), (exec, handle, enabled)) \
    X(cuGraphDestroyNode, 12000, GRAPH, (drv_graph_node handle), (handle)) \
    X(cuGraphNodeGetType, 12000, GRAPH, (drv_graph_node handle, int *type), (handle, type)) \
    X(cuGraphGetNodes, 12000, GRAPH, \
      (drv_graph handle, drv_graph_node *nodes, size_t *count), (handle, nodes, count)) \
    X(cuGraphNodeGetDependencies, 12000, GRAPH, \
      (drv_graph_node handle, drv_graph_node *nodes, size_t *count), (handle, nodes, count)) \
    X(cuGraphNodeGetDependentNodes, 12000, GRAPH, \
      (drv_graph_node handle, drv_graph_node *nodes, size_t *count), (handle, nodes, count)) \
    X(cuGraphAddDependencies, 12000, GRAPH, \
      (drv_graph handle, const drv_graph_node *from, const drv_graph_node *to, size_t count), \
      (handle, from, to, count)) \
    X(cuGraphRemoveDependencies, 12000, GRAPH, \
      (drv_graph handle, const drv_graph_node *from, const drv_graph_node *to, size_t count), \
      (handle, from, to, count)) \
    X(cuGraphNodeGetDependencies_v2, 12030, GRAPH, \
      (drv_graph_node handle, drv_graph_node *nodes, drv_edge_data *edges, size_t *count), \
      (handle, nodes, edges, count)) \
    X(cuGraphNodeGetDependentNodes_v2, 12030, GRAPH, \
      (drv_graph_node handle, drv_graph_node *nodes, drv_edge_data *edges, size_t *count), \
      (handle, nodes, edges, count)) \
    X(cuGraphRemoveDependencies_v2, 12030, GRAPH, \
      (drv_graph handle, const drv_graph_node *from, const drv_graph_node *to, \
       const drv_edge_data *edges, size_t count), (handle, from, to, edges, count)) \
    X(cuGraphConditionalHandleCreate, 12030, GRAPH, \
      (uint64_t *condition, drv_graph handle, drv_context context, unsigned initial, \
       unsigned flags), (condition, handle, context, initial, flags)) \
    X(cuStreamBeginCaptureToGraph, 12030, GRAPH, \
      (drv_stream handle, drv_graph into, const drv_graph_node *after, const void *edges, \
       size_t count, int mode), (handle, into, after, edges, count, mode)) \
    X(cuStreamUpdateCaptureDependencies, 12000, 0, \
      (drv_stream handle, drv_graph_node *nodes, size_t count, unsigned flags), \
      (handle, nodes, count, flags)) \
    X(cuDeviceGetGraphMemAttribute, 12000, 0, \
      (int device, int attribute, void *value), (device, attribute, value)) \
    X(cuDeviceGraphMemTrim, 12000, 0, (int device), (device))
/* clang-format on */

#endif
