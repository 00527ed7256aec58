/* Graphs: their nodes and edges, and copies of them. */
#include "graph.h"

void node_list_add(struct node_list *list, struct node *node) {
    list->items = grow_array(list->items, list->count, sizeof(struct node *));
    list->items[list->count++] = node;
}

static size_t position_in(const struct node_list *list, const struct node *node) {
    size_t i = 0;
    while (i < list->count && list->items[i] != node) i++;
    return i;
}

static void remove_from(struct node_list *list, const struct node *node) {
    for (size_t i = position_in(list, node) + 1; i < list->count; i++)
        list->items[i - 1] = list->items[i];
    list->count--;
}

static bool has_edge(const struct node *from, const struct node *to) {
    return position_in(&to->before, from) < to->before.count;
}

static void add_edge(struct node *from, struct node *to) {
    node_list_add(&from->after, to);
    node_list_add(&to->before, from);
}

static bool is_programmatic(const struct node *from, const struct node *to) {
    return position_in(&to->programmatic, from) < to->programmatic.count;
}

static void remove_edge(struct node *from, struct node *to) {
    if (is_programmatic(from, to)) remove_from(&to->programmatic, from);
    remove_from(&from->after, to);
    remove_from(&to->before, from);
}

struct graph *graph_create(bool with_handles) {
    struct graph *graph = new_zeroed(sizeof *graph);
    graph->references = 1;
    graph->family = new_id();
    if (with_handles) graph->handle = handle_open(HANDLE_GRAPH, graph, NULL);
    return graph;
}

struct graph *graph_root(struct graph *graph) {
    while (graph->parent) graph = graph->parent;
    return graph;
}

bool graph_has(const struct graph *graph, int type) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        if (action->type == type) return true;
        for (size_t j = 0; j < action->graph_count; j++) {
            if (graph_has(action->graphs[j], type)) return true;
        }
    }
    return false;
}

int graph_check_nodes(const struct graph *graph, const drv_graph_node *nodes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct node *node = handle_find(nodes[i], HANDLE_GRAPH_NODE);
        if (!node || node->graph != graph) return DRV_ERROR_INVALID_VALUE;
        for (size_t j = 0; j < i; j++) {
            if (nodes[j] == nodes[i]) return DRV_ERROR_INVALID_VALUE;
        }
    }
    return DRV_SUCCESS;
}

struct node *graph_add(struct graph *graph, struct action action, const drv_graph_node *after,
                       size_t count) {
    struct node *node = new_zeroed(sizeof *node);
    *node = (struct node){
        .id = new_id(), .graph = graph, .index = graph->nodes.count, .action = action};
    if (graph->handle) node->handle = handle_open(HANDLE_GRAPH_NODE, node, NULL);
    node_list_add(&graph->nodes, node);
    for (size_t i = 0; i < action.graph_count; i++) action.graphs[i]->parent = graph;
    for (size_t i = 0; i < count; i++) {
        struct node *before = handle_find(after[i], HANDLE_GRAPH_NODE);
        if (before) add_edge(before, node);
    }
    return node;
}

void action_release(struct action *action, bool by_launch) {
    work_release(action->work);
    if (action->event) event_release(action->event);
    for (size_t i = 0; i < action->graph_count; i++) graph_release(action->graphs[i], by_launch);
    free(action->graphs);
    free(action->body_handles);
}

static struct action action_copy(const struct action *action) {
    struct action copy = *action;
    if (copy.work) copy.work->references++;
    if (copy.event) event_retain(copy.event);
    copy.body_handles = NULL;
    if (copy.graph_count) copy.graphs = new_zeroed(copy.graph_count * sizeof(struct graph *));
    for (size_t i = 0; i < copy.graph_count; i++)
        copy.graphs[i] = graph_copy(action->graphs[i], false);
    return copy;
}

static void node_free(struct node *node, bool by_launch) {
    action_release(&node->action, by_launch);
    if (node->handle) handle_close(node->handle);
    free(node->before.items);
    free(node->after.items);
    free(node->programmatic.items);
    free(node);
}

void graph_release(struct graph *graph, bool by_launch) {
    if (--graph->references > 0) return;
    for (size_t i = 0; i < graph->nodes.count; i++) node_free(graph->nodes.items[i], by_launch);
    holds_drop(&graph->holds, by_launch);
    if (graph->handle) handle_close(graph->handle);
    free(graph->nodes.items);
    free(graph);
}

struct graph *graph_copy(const struct graph *graph, bool with_handles) {
    struct graph *copy = graph_create(with_handles);
    copy->family = graph->family;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct node *node = graph->nodes.items[i];
        struct node *twin = graph_add(copy, action_copy(&node->action), NULL, 0);
        twin->origin = node->handle ? node->id : node->origin;
        twin->disabled = node->disabled;
        memcpy(twin->attributes, node->attributes, sizeof twin->attributes);
    }
    for (size_t i = 0; i < copy->nodes.count; i++) {
        const struct node_list *before = &graph->nodes.items[i]->before;
        for (size_t j = 0; j < before->count; j++)
            add_edge(copy->nodes.items[before->items[j]->index], copy->nodes.items[i]);
        const struct node_list *early = &graph->nodes.items[i]->programmatic;
        for (size_t j = 0; j < early->count; j++)
            node_list_add(&copy->nodes.items[i]->programmatic,
                          copy->nodes.items[early->items[j]->index]);
    }
    copy->holds = holds_copy(&graph->holds);
    return copy;
}

struct node *graph_find_copy(const struct graph *graph, unsigned long long origin) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (graph->nodes.items[i]->origin == origin) return graph->nodes.items[i];
    }
    return NULL;
}

int sim_cuGraphCreate(drv_graph *graph, unsigned flags) {
    if (flags) return DRV_ERROR_INVALID_VALUE;
    *graph = graph_create(true)->handle;
    return DRV_SUCCESS;
}

static bool has_memory_nodes(const struct graph *graph) {
    return graph_has(graph, DRV_NODE_ALLOCATE) || graph_has(graph, DRV_NODE_FREE);
}

int sim_cuGraphClone(drv_graph *clone, drv_graph handle) {
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    if (has_memory_nodes(graph) || graph_has(graph, DRV_NODE_CONDITIONAL))
        return DRV_ERROR_NOT_SUPPORTED;
    *clone = graph_copy(graph, true)->handle;
    return DRV_SUCCESS;
}

int sim_cuGraphNodeFindInClone(drv_graph_node *found, drv_graph_node original, drv_graph clone) {
    family_visit(original, clone);
    struct graph *graph = handle_find(clone, HANDLE_GRAPH);
    struct node *node = handle_find(original, HANDLE_GRAPH_NODE);
    if (!graph || !node || !(node = graph_find_copy(graph, node->id)))
        return DRV_ERROR_INVALID_VALUE;
    *found = node->handle;
    return DRV_SUCCESS;
}

int sim_cuGraphDestroy(drv_graph handle) {
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    if (graph->parent) return violation(DRV_ERROR_INVALID_VALUE, "a body belongs to its node");
    if (graph->open_captures)
        return violation(DRV_ERROR_ILLEGAL_STATE, "the graph belongs to an open capture");
    graph_release(graph, false);
    return DRV_SUCCESS;
}

int sim_cuGraphRetainUserObject(drv_graph graph, drv_user_object handle, unsigned count,
                                unsigned flags) {
    struct graph *holder = handle_find(graph, HANDLE_GRAPH);
    if (!holder || flags > DRV_GRAPH_USER_OBJECT_MOVE) return DRV_ERROR_INVALID_VALUE;
    return holds_add(&holder->holds, handle, count, flags == DRV_GRAPH_USER_OBJECT_MOVE);
}

int sim_cuGraphDestroyNode(drv_graph_node handle) {
    family_visit(handle, NULL);
    struct node *node = handle_find(handle, HANDLE_GRAPH_NODE);
    if (!node) return DRV_ERROR_INVALID_VALUE;
    struct node_list *all = &node->graph->nodes;
    if (has_memory_nodes(node->graph)) return DRV_ERROR_NOT_SUPPORTED;
    while (node->before.count) remove_edge(node->before.items[0], node);
    while (node->after.count) remove_edge(node, node->after.items[0]);
    remove_from(all, node);
    for (size_t i = node->index; i < all->count; i++) all->items[i]->index = i;
    node_free(node, false);
    return DRV_SUCCESS;
}

static drv_edge_data data_of_edge(const struct node *from, const struct node *to) {
    unsigned char programmatic = is_programmatic(from, to);
    return (drv_edge_data){.from_port = programmatic, .type = programmatic};
}

/* An edge is removed only with the data that it has. NULL stands for zeroes. */
static int change_edges(drv_graph handle, const drv_graph_node *from, const drv_graph_node *to,
                        const drv_edge_data *edges, size_t count, bool adds) {
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph || (!adds && has_memory_nodes(graph))) return DRV_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++) {
        TRY(graph_check_nodes(graph, (drv_graph_node[]){from[i], to[i]}, 2));
        struct node *first = handle_find(from[i], HANDLE_GRAPH_NODE);
        struct node *second = handle_find(to[i], HANDLE_GRAPH_NODE);
        if (has_edge(first, second) == adds) return DRV_ERROR_INVALID_VALUE;
        drv_edge_data given = edges ? edges[i] : (drv_edge_data){0};
        drv_edge_data actual = data_of_edge(first, second);
        if (memcmp(&given, &actual, sizeof given) != 0) return DRV_ERROR_INVALID_VALUE;
        (adds ? add_edge : remove_edge)(first, second);
    }
    return DRV_SUCCESS;
}

int sim_cuGraphAddDependencies(drv_graph handle, const drv_graph_node *from,
                               const drv_graph_node *to, size_t count) {
    family_visit(handle, NULL);
    return change_edges(handle, from, to, NULL, count, true);
}

int sim_cuGraphRemoveDependencies(drv_graph handle, const drv_graph_node *from,
                                  const drv_graph_node *to, size_t count) {
    family_visit(handle, NULL);
    return change_edges(handle, from, to, NULL, count, false);
}

int sim_cuGraphRemoveDependencies_v2(drv_graph handle, const drv_graph_node *from,
                                     const drv_graph_node *to, const drv_edge_data *edges,
                                     size_t count) {
    family_visit(handle, NULL);
    return change_edges(handle, from, to, edges, count, false);
}

static int write_list(const struct node_list *list, drv_graph_node *nodes, size_t *count) {
    if (nodes && *count == 0) return DRV_ERROR_INVALID_VALUE;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = i < list->count ? list->items[i]->handle : NULL;
    if (!nodes || *count > list->count) *count = list->count;
    return DRV_SUCCESS;
}

int sim_cuGraphGetNodes(drv_graph handle, drv_graph_node *nodes, size_t *count) {
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    return graph ? write_list(&graph->nodes, nodes, count) : DRV_ERROR_INVALID_VALUE;
}

static int list_edges(drv_graph_node handle, bool upstream, drv_graph_node *nodes,
                      drv_edge_data *edges, size_t *count) {
    family_visit(handle, NULL);
    struct node *node = handle_find(handle, HANDLE_GRAPH_NODE);
    if (!node || (edges && !nodes)) return DRV_ERROR_INVALID_VALUE;
    const struct node_list *list = upstream ? &node->before : &node->after;
    TRY(write_list(list, nodes, count));
    for (size_t i = 0; nodes && i < *count; i++) {
        const struct node *other = list->items[i];
        drv_edge_data data = upstream ? data_of_edge(other, node) : data_of_edge(node, other);
        if (data.type && !edges) return DRV_ERROR_LOSSY_QUERY;
        if (edges) edges[i] = data;
    }
    return DRV_SUCCESS;
}

int sim_cuGraphNodeGetDependencies(drv_graph_node handle, drv_graph_node *nodes, size_t *count) {
    return list_edges(handle, true, nodes, NULL, count);
}

int sim_cuGraphNodeGetDependentNodes(drv_graph_node handle, drv_graph_node *nodes, size_t *count) {
    return list_edges(handle, false, nodes, NULL, count);
}

int sim_cuGraphNodeGetDependencies_v2(drv_graph_node handle, drv_graph_node *nodes,
                                      drv_edge_data *edges, size_t *count) {
    return list_edges(handle, true, nodes, edges, count);
}

int sim_cuGraphNodeGetDependentNodes_v2(drv_graph_node handle, drv_graph_node *nodes,
                                        drv_edge_data *edges, size_t *count) {
    return list_edges(handle, false, nodes, edges, count);
}

int sim_cuGraphNodeGetType(drv_graph_node handle, int *type) {
    family_visit(handle, NULL);
    struct node *node = handle_find(handle, HANDLE_GRAPH_NODE);
    if (!node) return DRV_ERROR_INVALID_VALUE;
    *type = node->action.type;
    return DRV_SUCCESS;
}

int sim_cuGraphDebugDotPrint(drv_graph handle, const char *path, unsigned flags) {
    family_visit(handle, NULL);
    struct graph *graph = handle_find(handle, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    FILE *file = fopen(path, "w");
    if (!file) return DRV_ERROR_OPERATING_SYSTEM;
    fputs("digraph dot {\n", file);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct node *node = graph->nodes.items[i];
        fprintf(file, "%zu [label=\"%s\"];\n", i, node->action.work ? node->action.work->name : "");
        if (flags) fprintf(file, "%zu [tooltip=\"type %d\"];\n", i, node->action.type);
        for (size_t j = 0; j < node->before.count; j++)
            fprintf(file, "%zu -> %zu;\n", node->before.items[j]->index, i);
    }
    fputs("}\n", file);
    return fclose(file) ? DRV_ERROR_OPERATING_SYSTEM : DRV_SUCCESS;
}
