/* Nodes made from parameters, and conditions. */
#include "graph.h"

static struct condition {
    drv_graph graph;
    unsigned initial, value;
    bool resets, taken;
} * conditions; /* a handle is an index plus one */
static size_t condition_count;

int sim_cuGraphConditionalHandleCreate(uint64_t *condition, drv_graph handle, drv_context context,
                                       unsigned initial, unsigned flags) {
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph || !handle_find(context, HANDLE_CONTEXT) || flags > 1)
        return DRV_ERROR_INVALID_VALUE;
    conditions = grow_array(conditions, condition_count, sizeof *conditions);
    conditions[condition_count] = (struct condition){handle, initial, 0, flags != 0, false};
    *condition = ++condition_count;
    graph_root(graph)->unused_conditions++;
    return DRV_SUCCESS;
}

void condition_set(uint64_t condition, unsigned value) {
    if (condition - 1 < condition_count) {
        conditions[condition - 1].value = value;
    } else {
        violation(0, "a kernel sets %llu, which is no condition", (unsigned long long)condition);
    }
}

unsigned condition_value(uint64_t condition) {
    return conditions[condition - 1].value;
}

void conditions_reset(const struct graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        if (action->condition && conditions[action->condition - 1].resets)
            condition_set(action->condition, conditions[action->condition - 1].initial);
        for (size_t j = 0; j < action->graph_count; j++) conditions_reset(action->graphs[j]);
    }
}

static int create_conditional(const struct graph *graph, drv_node_params *params,
                              struct action *action) {
    uint64_t index = params->conditional.condition - 1;
    unsigned size = params->conditional.size;
    int type = params->conditional.type;
    bool is_recent = size > 1 || type == DRV_CONDITIONAL_SWITCH;
    if (index >= condition_count || conditions[index].taken ||
        conditions[index].graph != graph->handle || size == 0 ||
        (type != DRV_CONDITIONAL_SWITCH && size > (type == DRV_CONDITIONAL_IF ? 2u : 1u)) ||
        process.driver_version < (is_recent ? 12080 : 12030) ||
        !handle_find(params->conditional.context, HANDLE_CONTEXT))
        return DRV_ERROR_INVALID_VALUE;
    conditions[index].taken = true;
    action->condition = index + 1;
    action->conditional_type = type;
    action->graph_count = size;
    action->graphs = new_zeroed(size * sizeof(struct graph *));
    params->conditional.bodies = action->body_handles = new_zeroed(size * sizeof(drv_graph));
    for (unsigned i = 0; i < size; i++) {
        action->graphs[i] = graph_create(true);
        action->body_handles[i] = action->graphs[i]->handle;
    }
    return DRV_SUCCESS;
}

drv_graph child_in(const drv_node_params *params) {
    return params->type == DRV_NODE_CHILD ? params->child : NULL;
}

static int create_child(drv_graph handle, struct action *action) {
    struct graph *child = handle_find(handle, HANDLE_GRAPH);
    if (!child) return DRV_ERROR_INVALID_VALUE;
    if (graph_has(child, DRV_NODE_ALLOCATE) || graph_has(child, DRV_NODE_CONDITIONAL))
        return DRV_ERROR_NOT_SUPPORTED;
    action->graphs = new_zeroed(sizeof(struct graph *));
    action->graphs[action->graph_count++] = graph_copy(child, false);
    return DRV_SUCCESS;
}

static int submit_fill(const drv_node_params *params, drv_stream on) {
    drv_address target = params->fill.target;
    size_t pitch = params->fill.pitch, width = params->fill.width, height = params->fill.height;
    unsigned value = params->fill.value;
    if (!handle_find(params->fill.context, HANDLE_CONTEXT)) return DRV_ERROR_INVALID_VALUE;
    switch (params->fill.element_size) {
    case 1: return sim_cuMemsetD2D8Async(target, pitch, (unsigned char)value, width, height, on);
    case 2: return sim_cuMemsetD2D16Async(target, pitch, (unsigned short)value, width, height, on);
    case 4: return sim_cuMemsetD2D32Async(target, pitch, value, width, height, on);
    default: return DRV_ERROR_INVALID_VALUE;
    }
}

static int submit(const drv_node_params *params, drv_stream on) {
    const unsigned *grid = params->kernel.grid, *block = params->kernel.block;
    switch (params->type) {
    case DRV_NODE_KERNEL:
        return sim_cuLaunchKernel(params->kernel.function, grid[0], grid[1], grid[2], block[0],
                                  block[1], block[2], params->kernel.shared_bytes, on,
                                  params->kernel.arguments, params->kernel.extra);
    case DRV_NODE_COPY:
        if (!handle_find(params->copy.context, HANDLE_CONTEXT)) return DRV_ERROR_INVALID_VALUE;
        return sim_cuMemcpy3DAsync_v2(&params->copy.shape, on);
    case DRV_NODE_FILL: return submit_fill(params, on);
    case DRV_NODE_HOST:
        return sim_cuLaunchHostFunc(on, params->host.function, params->host.argument);
    case DRV_NODE_WAIT: return sim_cuStreamWaitEvent(on, params->event, DRV_EVENT_WAIT_EXTERNAL);
    case DRV_NODE_RECORD:
        return sim_cuEventRecordWithFlags(params->event, on, DRV_EVENT_RECORD_EXTERNAL);
    default: return not_simulated("this type of node");
    }
}

/* By capture on a stream of its own, so that a node is checked exactly as a stream's work is. */
static int create_work(const drv_node_params *params, struct action *action) {
    drv_stream scratch;
    drv_graph handle;
    TRY(sim_cuStreamCreate(&scratch, DRV_STREAM_NON_BLOCKING));
    sim_cuStreamBeginCapture_v2(scratch, DRV_STREAM_CAPTURE_MODE_RELAXED);
    int result = submit(params, scratch);
    sim_cuStreamEndCapture(scratch, &handle);
    sim_cuStreamDestroy_v2(scratch);
    struct graph *graph = handle_peek(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    if (!result && graph->nodes.count != 1) result = DRV_ERROR_INVALID_VALUE;
    if (!result) {
        *action = graph->nodes.items[0]->action;
        graph->nodes.items[0]->action = (struct action){0};
        action->type = params->type;
        if (action->type == DRV_NODE_KERNEL)
            memcpy(action->grid, params->kernel.grid, sizeof action->grid);
    }
    graph_release(graph, false);
    return result;
}

int action_create(const struct graph *graph, drv_node_params *params, struct action *action) {
    const int *reserved = params->reserved_before;
    *action = (struct action){.type = params->type};
    if (reserved[0] || reserved[1] || reserved[2] || params->reserved_after)
        return DRV_ERROR_INVALID_VALUE;
    switch (params->type) {
    case DRV_NODE_EMPTY: return DRV_SUCCESS;
    case DRV_NODE_CHILD: return create_child(params->child, action);
    case DRV_NODE_CONDITIONAL: return create_conditional(graph, params, action);
    case DRV_NODE_FREE: return graph_memory_create_free(params->freed, action);
    case DRV_NODE_ALLOCATE:
        return graph_memory_create(params->allocate.properties.location_id, params->allocate.size,
                                   action, &params->allocate.address);
    default: return create_work(params, action);
    }
}

int sim_cuGraphAddNode(drv_graph_node *added, drv_graph handle, const drv_graph_node *after,
                       size_t count, drv_node_params *params) {
    family_visit(handle, child_in(params));
    struct action action;
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    TRY(graph_check_nodes(graph, after, count));
    TRY(action_create(graph, params, &action));
    if (action.condition) graph_root(graph)->unused_conditions--;
    *added = graph_add(graph, action, after, count)->handle;
    return DRV_SUCCESS;
}

static int check_cluster(const unsigned grid[3], const unsigned cluster[3]) {
    for (int axis = 0; axis < 3; axis++) {
        if (cluster[axis] && grid[axis] % cluster[axis]) return DRV_ERROR_INVALID_CLUSTER_SIZE;
    }
    return DRV_SUCCESS;
}

/* A kernel node keeps its attributes. */
int node_change(struct node *node, drv_node_params *params) {
    struct action action;
    if (params->type != node->action.type || params->type > DRV_NODE_RECORD)
        return DRV_ERROR_INVALID_VALUE;
    if (params->type == DRV_NODE_KERNEL)
        TRY(check_cluster(params->kernel.grid,
                          node->attributes[DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION]));
    TRY(action_create(node->graph, params, &action));
    action_release(&node->action, false);
    node->action = action;
    return DRV_SUCCESS;
}

int sim_cuGraphNodeSetParams(drv_graph_node handle, drv_node_params *params) {
    family_visit(handle, child_in(params));
    struct node *node = handle_find(handle, HANDLE_GRAPH_NODE);
    return node ? node_change(node, params) : DRV_ERROR_INVALID_VALUE;
}

static int find_attribute(drv_graph_node handle, int id, struct node **node) {
    *node = handle_find(handle, HANDLE_GRAPH_NODE);
    if (!*node || (*node)->action.type != DRV_NODE_KERNEL) return DRV_ERROR_INVALID_VALUE;
    return (size_t)id < COUNT_OF((*node)->attributes) ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int sim_cuGraphKernelNodeSetAttribute(drv_graph_node handle, int id, const void *value) {
    family_visit(handle, NULL);
    struct node *node;
    TRY(find_attribute(handle, id, &node));
    if (id == DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) TRY(check_cluster(node->action.grid, value));
    memcpy(node->attributes[id], value, sizeof node->attributes[id]);
    return DRV_SUCCESS;
}

int sim_cuGraphKernelNodeGetAttribute(drv_graph_node handle, int id, void *value) {
    family_visit(handle, NULL);
    struct node *node;
    TRY(find_attribute(handle, id, &node));
    memcpy(value, node->attributes[id], sizeof node->attributes[id]);
    return DRV_SUCCESS;
}

static int find_action(drv_graph_node handle, int type, struct action **action) {
    family_visit(handle, NULL);
    struct node *node = handle_find(handle, HANDLE_GRAPH_NODE);
    if (!node || node->action.type != type) return DRV_ERROR_INVALID_VALUE;
    *action = &node->action;
    return DRV_SUCCESS;
}

int sim_cuGraphKernelNodeGetParams_v2(drv_graph_node handle, drv_kernel_node *params) {
    struct action *action;
    TRY(find_action(handle, DRV_NODE_KERNEL, &action));
    launch_describe(action->work, params);
    return DRV_SUCCESS;
}

int sim_cuGraphMemcpyNodeGetParams(drv_graph_node handle, drv_copy_3d *params) {
    struct action *action;
    TRY(find_action(handle, DRV_NODE_COPY, &action));
    copy_describe(action->work, params);
    return DRV_SUCCESS;
}

int sim_cuGraphMemsetNodeGetParams(drv_graph_node handle, drv_fill_node *params) {
    struct action *action;
    TRY(find_action(handle, DRV_NODE_FILL, &action));
    fill_describe(action->work, params);
    return DRV_SUCCESS;
}

/* A child gets its handles only when it is asked for. */
int sim_cuGraphChildGraphNodeGetGraph(drv_graph_node handle, drv_graph *child) {
    struct action *action;
    TRY(find_action(handle, DRV_NODE_CHILD, &action));
    struct graph *private_child = action->graphs[0];
    if (!private_child->handle) {
        action->graphs[0] = graph_copy(private_child, true);
        graph_release(private_child, false);
    }
    *child = action->graphs[0]->handle;
    return DRV_SUCCESS;
}
