#include "internal.h"

/* ---- What the library knows of a graph's nodes ----
 *
 * A graph's definition has a table from the driver's node handles to our records, which covers the
 * nodes of its bodies too. A node that the library adds gets its record at once. Nodes from a
 * capture or from another library get theirs when the program first passes a handle that is not in
 * the table. */

CUCOREI_SHARED cucorei_node *cucorei_node_new(cucorei_graph_definition *definition,
                                              cucorei_CUgraph graph, cucore_node_kind kind) {
    if (!cucorei_table_reserve(&definition->nodes)) return NULL;
    cucorei_node *node = (cucorei_node *)cucorei_alloc_zeroed(sizeof *node);
    if (!node) return NULL;
    node->graph = graph;
    node->kind = kind;
    return node;
}

CUCOREI_SHARED void cucorei_node_file(cucorei_graph_definition *definition,
                                      cucorei_CUgraphNode handle, cucorei_node *node) {
    cucorei_table_entry *entry = cucorei_table_insert(&definition->nodes, (uintptr_t)handle);
    /* If a node was destroyed through the driver, its record is still here when its handle is
     * reused. */
    if (entry->value)
        cucorei_feeds_connect(definition, handle, (cucorei_node *)entry->value, NULL, false);
    cucorei_alloc_free(entry->value);
    entry->value = node;
}

CUCOREI_SHARED cucore_status cucorei_node_ask_kind(cucorei_CUgraphNode handle,
                                                   cucore_node_kind *kind) {
    cucorei_CUgraphNodeType type = 0;
    *kind = CUCORE_NODE_OTHER;
    CUCOREI_TRY(CUCOREI_CU(GraphNodeGetType, (handle, &type)));
    for (int i = 0; i < CUCORE_NODE_IF; i++)
        if (cucorei_node_types[i] == type) *kind = (cucore_node_kind)i;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_node_ask_all(cucorei_CUgraph graph,
                                                  cucorei_CUgraphNode **handles, size_t *count) {
    *handles = NULL;
    *count = 0;
    CUCOREI_TRY(CUCOREI_CU(GraphGetNodes, (graph, NULL, count)));
    if (!*count) return CUCORE_OK;
    *handles = (cucorei_CUgraphNode *)cucorei_alloc_zeroed(*count * sizeof(cucorei_CUgraphNode));
    CUCOREI_GOT(*handles);
    return CUCOREI_CU(GraphGetNodes, (graph, *handles, count));
}

CUCOREI_SHARED cucore_status cucorei_node_meet(const cucorei_edit *edit, cucorei_CUgraphNode handle,
                                               cucorei_node **node) {
    cucorei_graph_definition *definition = &edit->root->definition;
    cucore_node_kind kind;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    *node = (cucorei_node *)cucorei_table_find(&definition->nodes, (uintptr_t)handle);
    if (*node) return CUCORE_OK;
    CUCOREI_TRY(cucorei_node_ask_kind(handle, &kind));
    *node = cucorei_node_new(definition, edit->graph->definition.handle, kind);
    CUCOREI_GOT(*node);
    cucorei_node_file(definition, handle, *node);
    return CUCORE_OK;
}

/* Makes sure that every node of the graph or body that is being edited has a record. */
static cucore_status cucorei_node_meet_all(const cucorei_edit *edit, bool are_old) {
    cucorei_CUgraphNode *handles;
    size_t count;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    cucore_status status = cucorei_node_ask_all(edit->graph->definition.handle, &handles, &count);
    for (size_t i = 0; i < count && status == CUCORE_OK; i++) {
        cucorei_node *node = NULL;
        status = cucorei_node_meet(edit, handles[i], &node);
        if (status == CUCORE_OK && are_old) node->is_old = true;
    }
    cucorei_alloc_free(handles);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_node_mark_all_old(const cucorei_edit *edit) {
    return cucorei_node_meet_all(edit, true);
}

CUCOREI_SHARED cucore_status cucorei_node_find(const cucorei_edit *edit, cucore_node *handle,
                                               cucorei_node **node) {
    const cucorei_table *nodes = &edit->root->definition.nodes;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    if (!handle) return CUCOREI_INVALID("a node is NULL");
    if (!cucorei_table_find(nodes, (uintptr_t)handle))
        CUCOREI_TRY(cucorei_node_meet_all(edit, false));
    *node = (cucorei_node *)cucorei_table_find(nodes, (uintptr_t)handle);
    if (*node && (*node)->graph == edit->graph->definition.handle) return CUCORE_OK;
    return CUCOREI_INVALID("%p is no node of this graph", (void *)handle);
}

CUCOREI_SHARED cucore_status cucorei_node_check_all(const cucorei_edit *edit,
                                                    cucore_node *const *after, size_t count) {
    cucorei_node *node = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    if (count) CUCOREI_NEED(after);
    for (size_t i = 0; i < count; i++) CUCOREI_TRY(cucorei_node_find(edit, after[i], &node));
    return CUCORE_OK;
}
