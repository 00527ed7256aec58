/* Executable graphs. A launch queues the nodes one after another, the newest first where the edges
 * allow, so that a missing edge shows. */
#include "graph.h"

enum { MAX_ITERATIONS = 1000000 };

/* Leaves out the nodes that are on or behind a cycle. Free the items. */
static struct node_list in_order(const struct graph *graph) {
    struct node_list ready = {0}, order = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        struct node *node = graph->nodes.items[i];
        if ((node->unmet = node->before.count) == 0) node_list_add(&ready, node);
    }
    if (ready.count) ready.items = realloc(ready.items, graph->nodes.count * sizeof(struct node *));
    if (ready.count && !ready.items) fatal("out of host memory");
    while (ready.count) {
        struct node *node = ready.items[--ready.count];
        node_list_add(&order, node);
        for (size_t i = 0; i < node->after.count; i++) {
            struct node *next = node->after.items[i];
            if (--next->unmet == 0) ready.items[ready.count++] = next;
        }
    }
    free(ready.items);
    return order;
}

static bool runs_on_device(int type) {
    return type <= DRV_NODE_FILL || type == DRV_NODE_CHILD || type == DRV_NODE_EMPTY ||
           type == DRV_NODE_CONDITIONAL;
}

static int check_graph(const struct graph *graph, bool device_only) {
    struct node_list order = in_order(graph);
    free(order.items);
    if (order.count < graph->nodes.count || graph->unused_conditions)
        return DRV_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        if (device_only && !runs_on_device(action->type)) return DRV_ERROR_INVALID_VALUE;
        for (size_t j = 0; j < action->graph_count; j++)
            TRY(check_graph(action->graphs[j], device_only || action->condition));
    }
    return DRV_SUCCESS;
}

int sim_cuGraphInstantiateWithFlags(drv_graph_exec *exec, drv_graph handle,
                                    unsigned long long flags) {
    congestion_pass_all();
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    bool on_device = flags & DRV_INSTANTIATE_DEVICE_LAUNCH;
    if (!graph || flags > 15 || (on_device && flags & DRV_INSTANTIATE_AUTO_FREE))
        return DRV_ERROR_INVALID_VALUE;
    if (graph->parent) return violation(DRV_ERROR_INVALID_VALUE, "a body is instantiated");
    TRY(check_graph(graph, on_device));
    if (handle_peek(graph->executable, HANDLE_GRAPH_EXEC) &&
        (graph_has(graph, DRV_NODE_ALLOCATE) || graph_has(graph, DRV_NODE_CONDITIONAL)))
        return DRV_ERROR_NOT_SUPPORTED;
    struct executable *made = new_zeroed(sizeof *made);
    *made = (struct executable){
        .plan = graph_copy(graph, false), .family = graph->family, .flags = flags};
    *exec = graph->executable = handle_open(HANDLE_GRAPH_EXEC, made, NULL);
    return DRV_SUCCESS;
}

int sim_cuGraphExecDestroy(drv_graph_exec handle) {
    congestion_pass_all();
    family_visit(handle, NULL);
    struct executable *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    if (!exec) return DRV_ERROR_INVALID_VALUE;
    graph_release(exec->plan, false);
    op_assign(&exec->latest_launch, NULL);
    handle_close(handle);
    free(exec);
    return DRV_SUCCESS;
}

static bool is_same_shape(const struct graph *old, const struct graph *new);

static bool can_become(const struct node *old, const struct node *new) {
    const struct action *was = &old->action, *is = &new->action;
    const int cooperative = DRV_LAUNCH_ATTRIBUTE_COOPERATIVE;
    if (was->type != is->type || was->graph_count != is->graph_count ||
        was->conditional_type != is->conditional_type || old->before.count != new->before.count ||
        old->programmatic.count != new->programmatic.count ||
        old->attributes[cooperative][0] != new->attributes[cooperative][0])
        return false;
    for (size_t i = 0; i < old->before.count; i++) {
        if (old->before.items[i]->index != new->before.items[i]->index) return false;
    }
    for (size_t i = 0; i < was->graph_count; i++) {
        if (!is_same_shape(was->graphs[i], is->graphs[i])) return false;
    }
    return true;
}

static bool is_same_shape(const struct graph *old, const struct graph *new) {
    if (old->nodes.count != new->nodes.count) return false;
    for (size_t i = 0; i < old->nodes.count; i++) {
        if (!can_become(old->nodes.items[i], new->nodes.items[i])) return false;
    }
    return true;
}

static void replace_plan(struct executable *exec, const struct graph *graph) {
    struct graph *plan = graph_copy(graph, false);
    for (size_t i = 0; i < plan->nodes.count; i++) {
        plan->nodes.items[i]->origin = exec->plan->nodes.items[i]->origin;
        plan->nodes.items[i]->disabled = exec->plan->nodes.items[i]->disabled;
    }
    graph_release(exec->plan, false);
    exec->plan = plan;
}

/* The executable still goes by the nodes that it was instantiated from. */
int sim_cuGraphExecUpdate_v2(drv_graph_exec handle, drv_graph from, drv_update_result *why) {
    family_visit(handle, from);
    struct executable *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    struct graph *graph = handle_find(from, HANDLE_GRAPH);
    if (!exec || !graph || !why) return DRV_ERROR_INVALID_VALUE;
    *why = (drv_update_result){.result = !is_same_shape(exec->plan, graph)};
    if (why->result) return DRV_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    replace_plan(exec, graph);
    return DRV_SUCCESS;
}

/* As on a GPU, the nodes of bodies are found too. */
static struct node *find_copy_at_any_depth(const struct graph *graph, unsigned long long origin) {
    struct node *found = graph_find_copy(graph, origin);
    for (size_t i = 0; !found && i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        for (size_t j = 0; !found && action->condition && j < action->graph_count; j++)
            found = find_copy_at_any_depth(action->graphs[j], origin);
    }
    return found;
}

static int find_for_change(drv_graph_exec handle, drv_graph_node original, struct node **node) {
    struct executable *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    const struct node *key = handle_find(original, HANDLE_GRAPH_NODE);
    if (!exec || !key) return DRV_ERROR_INVALID_VALUE;
    if (exec->plan->references > 1) replace_plan(exec, exec->plan);
    *node = find_copy_at_any_depth(exec->plan, key->id);
    return *node ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int sim_cuGraphExecNodeSetParams(drv_graph_exec exec, drv_graph_node handle,
                                 drv_node_params *params) {
    family_visit(exec, child_in(params));
    struct node *node;
    TRY(find_for_change(exec, handle, &node));
    if (node->action.type == DRV_NODE_CHILD && params->type == DRV_NODE_CHILD) {
        const struct graph *child = handle_find(params->child, HANDLE_GRAPH);
        if (!child || !is_same_shape(node->action.graphs[0], child)) return DRV_ERROR_INVALID_VALUE;
    }
    return node_change(node, params);
}

int sim_cuGraphExecKernelNodeSetParams_v2(drv_graph_exec exec, drv_graph_node handle,
                                          const drv_kernel_node *params) {
    drv_node_params of_any_node = {.type = DRV_NODE_KERNEL, .kernel = *params};
    return sim_cuGraphExecNodeSetParams(exec, handle, &of_any_node);
}

int sim_cuGraphNodeSetEnabled(drv_graph_exec exec, drv_graph_node handle, unsigned enabled) {
    family_visit(exec, handle);
    struct node *node;
    TRY(find_for_change(exec, handle, &node));
    if (node->action.type > DRV_NODE_FILL) return DRV_ERROR_INVALID_VALUE;
    node->disabled = !enabled;
    return DRV_SUCCESS;
}

/* A part of a launch that refers to its plan, which the last part releases. */
struct step {
    struct work work;
    struct graph *plan;
    const struct action *action;
};

static void run_action(const struct action *action);

static void run_body(const struct graph *body) {
    struct node_list order = in_order(body);
    for (size_t i = 0; i < order.count; i++) run_action(&order.items[i]->action);
    free(order.items);
}

static void run_loop(const struct action *action) {
    for (int i = 0; condition_value(action->condition); i++) {
        if (i == MAX_ITERATIONS) {
            violation(0, "a while node does not end");
            return;
        }
        run_body(action->graphs[0]);
    }
}

static void run_action(const struct action *action) {
    if (action->work) work_run(action->work);
    if (action->type == DRV_NODE_CHILD) run_body(action->graphs[0]);
    if (action->type != DRV_NODE_CONDITIONAL) return;
    unsigned value = condition_value(action->condition);
    size_t chosen = action->conditional_type == DRV_CONDITIONAL_IF ? !value : value;
    if (action->conditional_type == DRV_CONDITIONAL_WHILE) {
        run_loop(action);
    } else if (chosen < action->graph_count) {
        run_body(action->graphs[chosen]);
    }
}

static void run_conditional(struct work *work) {
    run_action(((struct step *)work)->action);
}

static void run_start(struct work *work) {
    conditions_reset(((struct step *)work)->plan);
}

static void run_end(struct work *work) {
    graph_release(((struct step *)work)->plan, true);
}

static struct op *queue_step(struct stream *stream, void (*run)(struct work *), struct graph *plan,
                             const struct action *action) {
    struct step *step = work_create(sizeof *step, "a graph launch", run);
    step->plan = plan;
    step->action = action;
    return stream_append(stream, &step->work, NULL);
}

static void queue_graph(struct stream *stream, const struct graph *graph) {
    struct node_list order = in_order(graph);
    for (size_t i = 0; i < order.count; i++) {
        const struct action *action = &order.items[i]->action;
        if (order.items[i]->disabled) continue;
        if (action->type == DRV_NODE_ALLOCATE || action->type == DRV_NODE_FREE)
            graph_memory_note_launch(action);
        if (action->work) {
            action->work->references++;
            stream_append(stream, action->work, NULL);
        }
        if (action->event) event_replay(action->event, stream, action->type == DRV_NODE_RECORD);
        if (action->type == DRV_NODE_CHILD) queue_graph(stream, action->graphs[0]);
        if (action->condition) queue_step(stream, run_conditional, NULL, action);
    }
    free(order.items);
}

static bool has_outstanding_memory(const struct graph *plan) {
    for (size_t i = 0; i < plan->nodes.count; i++) {
        const struct action *action = &plan->nodes.items[i]->action;
        if (action->type == DRV_NODE_ALLOCATE && graph_memory_is_outstanding(action->work))
            return true;
    }
    return false;
}

static int launch(drv_graph_exec handle, drv_stream on, bool runs) {
    struct stream *stream;
    struct executable *exec = handle_find(handle, HANDLE_GRAPH_EXEC);
    if (!exec) return DRV_ERROR_INVALID_VALUE;
    TRY(stream_find_for_work(on, &stream));
    TRY(capture_refuse(stream));
    if (runs && !(exec->flags & DRV_INSTANTIATE_AUTO_FREE) && has_outstanding_memory(exec->plan))
        return DRV_ERROR_INVALID_VALUE;
    stream_append(stream, NULL, exec->latest_launch);
    if (runs && graph_has(exec->plan, DRV_NODE_CONDITIONAL))
        queue_step(stream, run_start, exec->plan, NULL);
    if (runs) queue_graph(stream, exec->plan);
    exec->plan->references++;
    op_assign(&exec->latest_launch, queue_step(stream, run_end, exec->plan, NULL));
    return DRV_SUCCESS;
}

int sim_cuGraphLaunch(drv_graph_exec handle, drv_stream on) {
    family_visit_to_launch(handle);
    return launch(handle, on, true);
}

int sim_cuGraphUpload(drv_graph_exec handle, drv_stream on) {
    family_visit_to_launch(handle);
    return launch(handle, on, false);
}
