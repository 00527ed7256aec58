#include "internal.h"

/* ---- A graph's edges, its conditions and bodies, and listing its nodes ---- */

/* From driver 12.3 on, an edge can carry data. That of a captured programmatic launch does. The
 * driver lists such an edge only if it may give the data too, and removes it only if it gets them
 * back. */
static bool cucorei_edges_have_data(void) {
    return cucorei_cu.GraphNodeGetDependencies_v2 && cucorei_cu.GraphNodeGetDependentNodes_v2 &&
           cucorei_cu.GraphRemoveDependencies_v2;
}

/* Asks for the nodes that `of` comes after or, if `upstream` is false, those that come after it. If
 * nodes is NULL, so is edges, and this only counts them. Otherwise *count is the room in both on
 * entry. A driver that knows no data leaves edges as they are. */
static cucore_status cucorei_node_ask_edges(cucore_node *of, bool upstream, cucore_node **nodes,
                                            cucorei_CUgraphEdgeData *edges, size_t *count) {
    if (!cucorei_edges_have_data())
        return upstream ? CUCOREI_CU(GraphNodeGetDependencies, (of, nodes, count))
                        : CUCOREI_CU(GraphNodeGetDependentNodes, (of, nodes, count));
    return upstream ? CUCOREI_CU(GraphNodeGetDependencies_v2, (of, nodes, edges, count))
                    : CUCOREI_CU(GraphNodeGetDependentNodes_v2, (of, nodes, edges, count));
}

CUCOREI_SHARED cucore_status cucorei_node_count_dependents(cucore_node *node, size_t *count) {
    return cucorei_node_ask_edges(node, false, NULL, NULL, count);
}

/* Lists such nodes, of which there must be room for one at least. *edges gets an array with the
 * data of each edge, which the caller frees even after a failure, or NULL if the driver knows no
 * data. */
static cucore_status cucorei_node_get_edges(cucore_node *of, bool upstream, cucore_node **nodes,
                                            cucorei_CUgraphEdgeData **edges, size_t *count) {
    *edges = NULL;
    if (cucorei_edges_have_data()) {
        *edges = (cucorei_CUgraphEdgeData *)cucorei_alloc_zeroed(*count * sizeof **edges);
        CUCOREI_GOT(*edges);
    }
    return cucorei_node_ask_edges(of, upstream, nodes, *edges, count);
}

CUCOREI_SHARED cucore_status cucorei_node_get_side(cucore_node *of, bool upstream,
                                                   cucorei_node_side *side) {
    memset(side, 0, sizeof *side);
    CUCOREI_TRY(cucorei_node_ask_edges(of, upstream, NULL, NULL, &side->count));
    if (!side->count) return CUCORE_OK;
    side->others = (cucore_node **)cucorei_alloc_zeroed(side->count * sizeof(cucore_node *));
    CUCOREI_GOT(side->others);
    return cucorei_node_get_edges(of, upstream, side->others, &side->edges, &side->count);
}

CUCOREI_SHARED void cucorei_node_side_free(const cucorei_node_side *side) {
    cucorei_alloc_free(side->edges);
    cucorei_alloc_free((void *)side->others);
}

/* Finds the data of the edge between two nodes. It leaves *edge alone if there is no such edge. */
static cucore_status cucorei_node_find_edge_data(const cucore_node *before, cucore_node *after,
                                                 cucorei_CUgraphEdgeData *edge) {
    cucorei_node_side side;
    cucore_status status = cucorei_node_get_side(after, true, &side);
    for (size_t i = 0; status == CUCORE_OK && side.edges && i < side.count; i++)
        if (side.others[i] == before) *edge = side.edges[i];
    cucorei_node_side_free(&side);
    return status;
}

static cucore_status cucorei_graph_remove_edge(cucorei_CUgraph graph, cucore_node *before,
                                               cucore_node *after) {
    /* Most edges have no data, and trying that first saves listing all of a node's edges. */
    cucorei_CUresult result = cucorei_cu.GraphRemoveDependencies(graph, &before, &after, 1);
    if (result == CUCOREI_CUDA_ERROR_INVALID_VALUE && cucorei_edges_have_data()) {
        cucorei_CUgraphEdgeData edge = {{0}};
        CUCOREI_TRY(cucorei_node_find_edge_data(before, after, &edge));
        result = cucorei_cu.GraphRemoveDependencies_v2(graph, &before, &after, &edge, 1);
    }
    return cucorei_result_explain(result, "cuGraphRemoveDependencies",
                                  CUCOREI_CUDA_ERROR_INVALID_VALUE, CUCORE_ERROR_INVALID_ARGUMENT,
                                  "the graph has no such dependency, or it allocates");
}

/* Replaces an edge by an ordinary one, if it has data. */
static cucore_status cucorei_edge_make_ordinary(const cucorei_edit *edit, cucore_node *before,
                                                cucore_node *after,
                                                const cucorei_CUgraphEdgeData *edge) {
    static const cucorei_CUgraphEdgeData ordinary = {{0}};
    cucorei_CUgraph graph = edit->graph->definition.handle;
    if (memcmp(edge, &ordinary, sizeof ordinary) == 0) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU_OR(GraphRemoveDependencies_v2, (graph, &before, &after, edge, 1),
                              INVALID_VALUE, UNSUPPORTED,
                              "the node has a programmatic edge, which cannot be made an ordinary "
                              "one in a graph that allocates"));
    cucorei_graph_note_reshaped(edit->root);
    cucorei_executable_destroy(edit->root);
    cucore_status status = CUCOREI_CU(GraphAddDependencies, (graph, &before, &after, 1));
    if (status != CUCORE_OK) cucorei_graph_break(edit->root, CUCOREI_GRAPH_BROKEN);
    return status;
}

static cucore_status cucorei_node_make_side_ordinary(const cucorei_edit *edit, cucore_node *node,
                                                     bool upstream) {
    cucorei_node_side side;
    cucore_status status = cucorei_node_get_side(node, upstream, &side);
    for (size_t i = 0; status == CUCORE_OK && side.edges && i < side.count; i++)
        status = upstream ? cucorei_edge_make_ordinary(edit, side.others[i], node, &side.edges[i])
                          : cucorei_edge_make_ordinary(edit, node, side.others[i], &side.edges[i]);
    cucorei_node_side_free(&side);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_node_make_edges_ordinary(const cucorei_edit *edit,
                                                              cucore_node *node) {
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_make_side_ordinary(edit, node, true));
    return cucorei_node_make_side_ordinary(edit, node, false);
}

/* Adds or removes the dependency of `after` on `before`. */
static cucore_status cucorei_graph_change_edge(const cucorei_edit *edit, cucore_node *before,
                                               cucore_node *after, bool adds) {
    cucore_node *const ends[] = {before, after};
    cucorei_CUgraph graph = edit->graph->definition.handle;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_check_all(edit, ends, 2));
    if (before == after) return CUCOREI_INVALID("a node cannot come after itself");
    if (adds)
        CUCOREI_TRY(CUCOREI_CU_OR(GraphAddDependencies, (graph, &before, &after, 1), INVALID_VALUE,
                                  INVALID_ARGUMENT, "the graph has this dependency already"));
    else
        CUCOREI_TRY(cucorei_graph_remove_edge(graph, before, after));
    cucorei_graph_note_reshaped(edit->root);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_add_dependency(cucore_graph *graph, cucore_node *before,
                                                        cucore_node *after) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_graph_change_edge(&edit, before, after, true));
}

CUDA_CORE_API cucore_status cucore_graph_remove_dependency(cucore_graph *graph, cucore_node *before,
                                                           cucore_node *after) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_graph_change_edge(&edit, before, after, false));
}

typedef enum cucorei_node_relation {
    CUCOREI_ALL_NODES,
    CUCOREI_DEPENDENCIES,
    CUCOREI_DEPENDENTS
} cucorei_node_relation;

/* Asks the driver for all nodes of the graph, or for the neighbours of the node `of`. If nodes is
 * NULL, this only counts them. Otherwise *count is the room in nodes on entry. */
static cucore_status cucorei_graph_ask_for_nodes(const cucorei_edit *edit,
                                                 cucorei_node_relation relation, cucore_node *of,
                                                 cucore_node **nodes, size_t *count) {
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    if (relation == CUCOREI_ALL_NODES)
        return CUCOREI_CU(GraphGetNodes, (edit->graph->definition.handle, nodes, count));
    bool upstream = relation == CUCOREI_DEPENDENCIES;
    if (!nodes) return cucorei_node_ask_edges(of, upstream, NULL, NULL, count);
    cucorei_CUgraphEdgeData *edges = NULL;
    cucore_status status = cucorei_node_get_edges(of, upstream, nodes, &edges, count);
    cucorei_alloc_free(edges);
    return status;
}

static cucore_status cucorei_graph_list_nodes(const cucorei_edit *edit,
                                              cucorei_node_relation relation, cucore_node *of,
                                              cucore_node **nodes, size_t capacity, size_t *count) {
    size_t total = 0;
    if (capacity) CUCOREI_NEED(nodes);
    if (relation != CUCOREI_ALL_NODES) CUCOREI_TRY(cucorei_node_check_all(edit, &of, 1));
    CUCOREI_TRY(cucorei_graph_ask_for_nodes(edit, relation, of, NULL, &total));
    size_t listed = CUCOREI_MIN(capacity, total);
    if (listed) CUCOREI_TRY(cucorei_graph_ask_for_nodes(edit, relation, of, nodes, &listed));
    *count = total;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_list_nodes(cucore_graph *graph, cucore_node **nodes,
                                                    size_t capacity, size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_graph_list_nodes(&edit, CUCOREI_ALL_NODES, NULL, nodes, capacity, count));
}

CUDA_CORE_API cucore_status cucore_graph_list_dependencies(cucore_graph *graph, cucore_node *node,
                                                           cucore_node **nodes, size_t capacity,
                                                           size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_graph_list_nodes(&edit, CUCOREI_DEPENDENCIES, node, nodes, capacity, count));
}

CUDA_CORE_API cucore_status cucore_graph_list_dependents(cucore_graph *graph, cucore_node *node,
                                                         cucore_node **nodes, size_t capacity,
                                                         size_t *count) {
    CUCOREI_ENTER_WITH(count);
    CUCOREI_RETURN_EDITING(
        graph, cucorei_graph_list_nodes(&edit, CUCOREI_DEPENDENTS, node, nodes, capacity, count));
}

static cucore_status cucorei_node_get_kind(const cucorei_edit *edit, cucore_node *handle,
                                           cucore_node_kind *kind) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    *kind = node->kind;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_node_kind(cucore_graph *graph, cucore_node *node,
                                                       cucore_node_kind *kind) {
    CUCOREI_ENTER_WITH(kind);
    CUCOREI_RETURN_EDITING(graph, cucorei_node_get_kind(&edit, node, kind));
}

/* Finds the node of the edited graph that is a copy of `original`. The driver would follow any
 * pointer, so `original` is first looked up in the graph that the copy came from, which alone knows
 * which of its nodes still exist. The two graphs are relatives, so this edit's lock covers both,
 * and the source's handles cannot go meanwhile. */
static cucore_status cucorei_graph_find_in_copy(const cucorei_edit *edit, cucore_node *original,
                                                cucore_node **node) {
    const cucorei_graph_definition *definition = &edit->graph->definition;
    cucore_graph *source = definition->source ? definition->source->graph : NULL;
    cucore_status status = CUCORE_ERROR_INVALID_ARGUMENT;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    if (source && !cucorei_object_is_dying(&source->tracked.object) &&
        source->health == CUCOREI_GRAPH_INTACT) {
        cucorei_edit of_source = *edit;
        of_source.graph = source;
        of_source.root = source;
        status = cucorei_node_check_all(&of_source, &original, 1);
    }
    if (status == CUCORE_ERROR_INVALID_ARGUMENT)
        return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "the graph has no copy of this node");
    CUCOREI_TRY(status);
    return CUCOREI_CU_OR(GraphNodeFindInClone, (node, original, definition->handle), INVALID_VALUE,
                         NOT_FOUND, "the graph has no copy of this node");
}

CUDA_CORE_API cucore_status cucore_graph_find_copied_node(cucore_graph *copy, cucore_node *original,
                                                          cucore_node **node) {
    CUCOREI_ENTER_WITH(node);
    CUCOREI_NEED(original);
    CUCOREI_EXPECT(copy, cucorei_graph_class);
    CUCOREI_RETURN_EDITING(copy, cucorei_graph_find_in_copy(&edit, original, node));
}

CUCOREI_SHARED cucore_status cucorei_graph_add_condition(const cucorei_edit *edit, unsigned initial,
                                                         uint64_t *condition) {
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_NEED_CALL(GraphConditionalHandleCreate, "a condition");
    cucorei_graph_note_reshaped(edit->root);
    return CUCOREI_CU(GraphConditionalHandleCreate,
                      (condition, edit->graph->definition.handle,
                       cucorei_graph_context(edit->graph)->state->handle, initial,
                       CUCOREI_CU_GRAPH_COND_ASSIGN_DEFAULT));
}

CUDA_CORE_API cucore_status cucore_graph_add_condition(cucore_graph *graph, unsigned initial,
                                                       uint64_t *condition) {
    CUCOREI_ENTER_WITH(condition);
    CUCOREI_RETURN_EDITING(graph, cucorei_graph_add_condition(&edit, initial, condition));
}

CUCOREI_SHARED cucore_status cucorei_graph_get_body(const cucorei_edit *edit, cucore_node *handle,
                                                    unsigned index, cucore_graph **body) {
    cucorei_node *node = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (index >= node->body_count)
        return CUCOREI_INVALID("the node has %u bodies, so none of index %u", node->body_count,
                               index);
    *body = CUCOREI_NEW(cucore_graph, cucorei_graph_class, edit->root, NULL);
    CUCOREI_GOT(*body);
    cucorei_graph_set_handle(*body, node->bodies[index]);
    (*body)->generation = cucorei_atomic_load(&edit->root->generation);
    (*body)->is_body = true;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_body(cucore_graph *graph, cucore_node *node,
                                                   unsigned index, cucore_graph **body) {
    CUCOREI_ENTER_WITH(body);
    CUCOREI_RETURN_EDITING(graph, cucorei_graph_get_body(&edit, node, index, body));
}
