/* Graphs, executable or not. A launch replays the nodes in the order they were captured, which is
 * one of the orders that their dependencies allow. */
#include "internal.h"

struct node { /* work, or an external record of or wait for an event */
    struct work *work;
    struct event *event;
    bool is_record;
};

struct graph {
    void *handle;
    struct node *nodes;
    size_t node_count;
    struct holds holds;
    bool being_captured;
    struct op *latest_launch;
};

static struct graph *graph_create(enum handle_kind kind) {
    struct graph *graph = new_zeroed(sizeof *graph);
    graph->handle = handle_open(kind, graph, NULL);
    return graph;
}

struct graph *graph_create_for_capture(void) {
    struct graph *graph = graph_create(HANDLE_GRAPH);
    graph->being_captured = true;
    return graph;
}

drv_graph graph_handle(const struct graph *graph) {
    return graph->handle;
}

drv_graph graph_finish_capture(struct graph *graph) {
    graph->being_captured = false;
    return graph->handle;
}

/* Takes the work. */
void graph_add(struct graph *graph, struct work *work, struct event *event, bool is_record) {
    if (event) event_retain(event);
    graph->nodes = grow_array(graph->nodes, graph->node_count, sizeof *graph->nodes);
    graph->nodes[graph->node_count++] = (struct node){work, event, is_record};
}

void graph_destroy(struct graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        work_release(graph->nodes[i].work);
        if (graph->nodes[i].event) event_release(graph->nodes[i].event);
    }
    holds_drop(&graph->holds, false);
    op_assign(&graph->latest_launch, NULL);
    handle_close(graph->handle);
    free(graph->nodes);
    free(graph);
}

static struct work *shared(struct work *work) {
    if (work) work->references++;
    return work;
}

static void *copy_as(enum handle_kind kind, const struct graph *graph) {
    struct graph *copy = graph_create(kind);
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = &graph->nodes[i];
        graph_add(copy, shared(node->work), node->event, node->is_record);
    }
    copy->holds = holds_copy(&graph->holds);
    return copy->handle;
}

int sim_cuGraphClone(drv_graph *clone, drv_graph handle) {
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    *clone = copy_as(HANDLE_GRAPH, graph);
    return DRV_SUCCESS;
}

int sim_cuGraphInstantiateWithFlags(drv_graph_exec *exec, drv_graph handle,
                                    unsigned long long flags) {
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph || flags > 15) return DRV_ERROR_INVALID_VALUE;
    *exec = copy_as(HANDLE_GRAPH_EXEC, graph);
    return DRV_SUCCESS;
}

int sim_cuGraphDestroy(drv_graph handle) {
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    if (graph->being_captured)
        return violation(DRV_ERROR_ILLEGAL_STATE, "the graph belongs to an open capture");
    graph_destroy(graph);
    return DRV_SUCCESS;
}

int sim_cuGraphExecDestroy(drv_graph_exec handle) {
    struct graph *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    if (!exec) return DRV_ERROR_INVALID_VALUE;
    graph_destroy(exec);
    return DRV_SUCCESS;
}

int sim_cuGraphRetainUserObject(drv_graph graph, drv_user_object handle, unsigned count,
                                unsigned flags) {
    struct graph *holder = handle_find(graph, HANDLE_GRAPH);
    if (!holder || flags > DRV_GRAPH_USER_OBJECT_MOVE) return DRV_ERROR_INVALID_VALUE;
    return holds_add(&holder->holds, handle, count, flags == DRV_GRAPH_USER_OBJECT_MOVE);
}

/* Keeps the user objects while the launch is pending. */
struct launch_end {
    struct work work;
    struct holds holds;
};

static void run_launch_end(struct work *work) {
    holds_drop(&((struct launch_end *)work)->holds, true);
}

int sim_cuGraphLaunch(drv_graph_exec handle, drv_stream on) {
    struct stream *stream;
    struct graph *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    if (!exec) return DRV_ERROR_INVALID_VALUE;
    TRY(stream_find_for_work(on, &stream));
    TRY(capture_refuse(stream));
    stream_append(stream, NULL, exec->latest_launch);
    for (size_t i = 0; i < exec->node_count; i++) {
        const struct node *node = &exec->nodes[i];
        if (node->work) stream_append(stream, shared(node->work), NULL);
        if (node->event) event_replay(node->event, stream, node->is_record);
    }
    struct launch_end *end = work_create(sizeof *end, "a graph launch", run_launch_end);
    end->holds = holds_copy(&exec->holds);
    op_assign(&exec->latest_launch, stream_append(stream, &end->work, NULL));
    return DRV_SUCCESS;
}
