#include "internal.h"

/* ---- Whole graphs: making, copying and updating ----
 *
 * An update gives a graph a new definition, and keeps the object that the program knows. The new
 * definition always arrives in a graph of its own, the donor, which is a fresh copy or a capture
 * that has just ended. The two graphs exchange definitions, and the donor is released. It then
 * keeps the old definition alive until the launches from before the update have finished. */

CUDA_CORE_API cucore_status cucore_graph_create(cucore_context *context,
                                                const cucore_graph_options *options,
                                                cucore_graph **graph) {
    cucore_graph *fresh = NULL;
    cucorei_CUgraph handle = NULL;
    CUCOREI_ENTER_WITH(graph);
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_graph_new(context, CUCOREI_OPTION(options, label), &fresh));
    cucore_status status = CUCOREI_CU(GraphCreate, (&handle, 0));
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    cucorei_graph_set_handle(fresh, handle);
    *graph = fresh;
    cucorei_object_adopt(fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    CUCOREI_TRY(cucorei_ownership_check(&ownership, "graph", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_context_hold_or_current(&context, "a graph"));
    cucore_status status = cucorei_graph_new(context, NULL, graph);
    cucorei_object_drop(context);
    CUCOREI_TRY(status);
    cucorei_graph_set_handle(*graph, handle);
    (*graph)->family->has_foreign_member = 1;
    cucorei_object_adopt(*graph, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph) {
    if (!cucorei_object_is(graph, &cucorei_graph_class)) return NULL;
    const cucore_graph *root = cucorei_graph_root((cucore_graph *)(uintptr_t)graph);
    if (!cucorei_atomic_load(&root->public_handle)) return NULL;
    if (graph->is_body &&
        cucorei_atomic_load(&graph->generation) != cucorei_atomic_load(&root->generation))
        return NULL;
    return (cucorei_CUgraph)cucorei_atomic_load_pointer(&graph->public_handle);
}

CUDA_CORE_API cucore_context *cucore_graph_context(const cucore_graph *graph) {
    if (!cucorei_object_is(graph, &cucorei_graph_class)) return NULL;
    return cucorei_graph_context((cucore_graph *)(uintptr_t)graph);
}

/* Gives a copy its own record of each node that has holdings or a site, which the two records
 * share. A change gives a node new holdings and never alters the old ones, so changing a node in
 * one graph leaves the other alone. */
static cucore_status cucorei_graph_copy_nodes(const cucorei_graph_definition *source,
                                              cucorei_graph_definition *copy) {
    for (size_t i = 0; i < source->nodes.capacity; i++) {
        const cucorei_node *node = (const cucorei_node *)source->nodes.entries[i].value;
        cucorei_CUgraphNode handle = NULL;
        if (!node || (!node->holdings && !node->site)) continue;
        CUCOREI_TRY(
            CUCOREI_CU(GraphNodeFindInClone,
                       (&handle, (cucorei_CUgraphNode)source->nodes.entries[i].key, copy->handle)));
        CUCOREI_TRY(cucorei_feeds_prepare(copy, node->site));
        cucorei_node *twin = cucorei_node_new(copy, copy->handle, node->kind);
        CUCOREI_GOT(twin);
        twin->holdings = node->holdings;
        twin->attributes = node->attributes;
        cucorei_node_file(copy, handle, twin);
        cucorei_feeds_connect(copy, handle, twin, node->site, false);
    }
    return CUCORE_OK;
}

/* Fills a new graph with a clone of the one that is being edited, and makes the two relatives. */
static cucore_status cucorei_graph_copy_definition(const cucorei_edit *edit, cucore_graph *copy) {
    cucore_graph *source = edit->graph;
    cucorei_CUgraph handle = NULL;
    const cucorei_table *members = &source->definition.holdings->members;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_graph_need_whole(source));
    CUCOREI_TRY(
        CUCOREI_CU_OR(GraphClone, (&handle, source->definition.handle), NOT_SUPPORTED, UNSUPPORTED,
                      "the driver cannot copy a graph that has conditional or allocation nodes"));
    cucorei_object_adopt(copy, cucore_owned());
    cucorei_graph_set_handle(copy, handle);
    cucorei_family_join(copy->family, edit->head);
    copy->definition.source = source->family;
    cucorei_object_hold(source->family);
    CUCOREI_TABLE_EACH(void, member, members)
        CUCOREI_TRY(cucorei_holdings_add(copy->definition.holdings, member));
    return cucorei_graph_copy_nodes(&source->definition, &copy->definition);
}

CUCOREI_SHARED cucore_status cucorei_graph_copy(cucore_graph *source, const char *label,
                                                cucore_graph **graph) {
    cucore_graph *copy = NULL;
    cucorei_edit edit;
    CUCOREI_TRY(cucorei_edit_begin(&edit, source));
    cucore_status status = cucorei_graph_new(cucorei_graph_context(source), label, &copy);
    if (status == CUCORE_OK) status = cucorei_graph_copy_definition(&edit, copy);
    status = cucorei_edit_end(&edit, status);
    if (status != CUCORE_OK) return copy ? cucorei_object_discard(copy, status) : status;
    *graph = copy;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_from_graph(cucore_graph *source,
                                                    const cucore_graph_options *options,
                                                    cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    return cucorei_graph_copy(source, CUCOREI_OPTION(options, label), graph);
}

/* Exchanges the definitions of two graphs of one family, and brings the executable of `graph` up to
 * date if it has one. The donor leaves with the old definition, and keeps it until the launches so
 * far have finished. *in_place must be false on entry. */
static cucore_status cucorei_graph_swap_definitions(cucore_graph *graph, cucore_graph *donor,
                                                    bool *in_place) {
    cucorei_CUgraphExec executable = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    CUCOREI_ASSERT_GRAPH_LOCKED(donor);
    CUCOREI_TRY(cucorei_graph_need_whole(graph));
    CUCOREI_TRY(cucorei_graph_need_no_capture(donor));
    if (cucorei_graph_context(graph)->state != cucorei_graph_context(donor)->state)
        return CUCOREI_INVALID("the update is of another context than the graph");
    if (graph->executable) CUCOREI_TRY(cucorei_feeds_write(donor));
    if (!donor->disabled_count)
        CUCOREI_TRY(cucorei_executable_update_in_place(graph, donor->definition.handle, in_place));
    if (graph->executable && !*in_place) {
        CUCOREI_TRY(cucorei_executable_create(&donor->definition, graph->flags, &executable));
        cucorei_executable_destroy(graph);
        graph->executable = executable;
    }
    /* Nothing can fail from here on. Each ownership record goes with the handle that it is
     * about. */
    cucorei_graph_forget_changes(graph);
    cucorei_graph_forget_changes(donor);
    cucorei_graph_definition definition = graph->definition;
    cucore_ownership ownership = graph->tracked.object.ownership;
    graph->definition = donor->definition;
    donor->definition = definition;
    cucorei_graph_set_handle(graph, graph->definition.handle);
    cucorei_graph_set_handle(donor, donor->definition.handle);
    cucorei_ownership_replace(&graph->tracked.object, donor->tracked.object.ownership);
    cucorei_ownership_replace(&donor->tracked.object, ownership);
    cucorei_graph_pass_launches_to(&donor->tracked, graph);
    graph->disabled_count = donor->disabled_count;
    graph->executable_knows_nodes = !*in_place;
    graph->was_fed_by_update = false;
    graph->stage = graph->executable ? CUCOREI_GRAPH_INSTANTIATED : CUCOREI_GRAPH_EDITED;
    cucorei_atomic_add(&graph->generation, 1);
    cucorei_atomic_add(&donor->generation, 1);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_graph_update(cucore_graph *graph, cucore_graph *donor,
                                                  bool *in_place) {
    cucorei_edit edit;
    bool done = false;
    cucorei_family_merge(graph, donor);
    cucore_status status = cucorei_edit_begin(&edit, graph);
    if (status == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_graph_swap_definitions(graph, donor, &done));
    cucorei_object_release(&donor->tracked.object);
    if (in_place) *in_place = done;
    return status;
}

CUDA_CORE_API cucore_status cucore_graph_update(cucore_graph *graph, cucore_graph *source,
                                                bool *in_place) {
    cucore_graph *copy = NULL;
    CUCOREI_ENTER();
    if (in_place) *in_place = false;
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_graph_copy(source, NULL, &copy));
    return cucorei_graph_update(graph, copy, in_place);
}

static cucore_status cucorei_graph_write_dot(cucore_graph *graph, const char *path,
                                             unsigned flags) {
    char spelled[CUCOREI_PATH_SIZE];
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    const char *name = cucorei_path_for_fopen(path, spelled);
    cucorei_CUresult result = CUCOREI_CUDA_ERROR_OPERATING_SYSTEM;
    if (name) result = cucorei_cu.GraphDebugDotPrint(graph->definition.handle, name, flags);
    if (result == CUCOREI_CUDA_ERROR_OPERATING_SYSTEM)
        return CUCOREI_INVALID("\"%s\" cannot be written", path);
    return cucorei_result_check(result, "cuGraphDebugDotPrint");
}

CUDA_CORE_API cucore_status cucore_graph_write_dot(cucore_graph *graph, const char *path,
                                                   unsigned flags) {
    CUCOREI_ENTER();
    CUCOREI_NEED(path);
    CUCOREI_RETURN_EDITING(graph, cucorei_graph_write_dot(graph, path, flags));
}
