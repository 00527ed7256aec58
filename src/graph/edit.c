#include "internal.h"

/* ---- Making, editing and destroying a graph object ---- */

/* Frees the records of a dying graph's nodes, from the end of their table, which shrinks meanwhile.
 */
static cucorei_verdict cucorei_graph_free_records(cucorei_table *nodes) {
    enum { ENTRIES_PER_STEP = 4096 };
    size_t left = 0;
    if (nodes->capacity > ENTRIES_PER_STEP && cucorei_step_may_leave_work())
        left = nodes->capacity - ENTRIES_PER_STEP;
    for (; nodes->capacity > left; nodes->capacity--)
        cucorei_alloc_free(nodes->entries[nodes->capacity - 1].value);
    return left ? CUCOREI_UNFINISHED : CUCOREI_DONE;
}

static size_t cucorei_holdings_bytes(const cucorei_holdings *holdings) {
    return holdings ? cucorei_atomic_load(&holdings->bytes) : 0;
}

/* Does the part of a destroy step that waits for the launches which may use some holdings. Those
 * may be NULL. Memory that only they keep counts as hidden from the program. */
static cucorei_verdict cucorei_launches_outlive(cucorei_tracked *launched,
                                                const cucorei_holdings *holdings) {
    bool is_pressing = launched->home && cucorei_holdings_bytes(holdings) >
                                             cucorei_most_hidden(launched->home->state);
    return cucorei_tracked_outlive_all_work(launched,
                                            is_pressing ? CUCOREI_PRESSING : CUCOREI_IF_SAFE);
}

CUCOREI_SHARED cucorei_verdict cucorei_graph_destroy(cucorei_object *object) {
    cucore_graph *graph = (cucore_graph *)object;
    cucorei_graph_definition *definition = &graph->definition;
    if (graph->executable_was_lent && !graph->tracked.has_left_home) graph->tracked.end_epoch = 0;
    cucorei_verdict verdict = cucorei_launches_outlive(&graph->tracked, definition->holdings);
    if (verdict == CUCOREI_DONE && graph->family) verdict = cucorei_family_dispose(graph);
    if (verdict == CUCOREI_DONE) verdict = cucorei_graph_free_records(&definition->nodes);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_alloc_free(definition->nodes.entries);
    cucorei_object_drop(definition->holdings);
    cucorei_object_drop(definition->source);
    cucorei_object_drop(graph->family);
    cucorei_tracked_finish(&graph->tracked);
    return CUCOREI_DONE;
}

CUCOREI_SHARED size_t cucorei_graph_bytes(const cucorei_object *object) {
    return cucorei_holdings_bytes(((const cucore_graph *)object)->definition.holdings);
}

static size_t cucorei_retired_bytes(const cucorei_object *object) {
    return cucorei_holdings_bytes(((const cucorei_retired *)object)->holdings);
}

CUCOREI_SHARED cucore_status cucorei_graph_new(cucore_context *context, const char *label,
                                               cucore_graph **created) {
    cucore_graph *graph = CUCOREI_NEW(cucore_graph, cucorei_graph_class, context, label);
    CUCOREI_GOT(graph);
    graph->flags = CUCOREI_CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    graph->definition.holdings = cucorei_holdings_new();
    if (graph->definition.holdings)
        graph->family = CUCOREI_NEW(cucorei_family, cucorei_family_class, NULL, NULL);
    if (!graph->family) return cucorei_object_discard(graph, CUCORE_ERROR_OUT_OF_MEMORY);
    graph->family->graph = graph;
    *created = graph;
    return CUCORE_OK;
}

static cucorei_verdict cucorei_retired_destroy(cucorei_object *object) {
    cucorei_retired *retired = (cucorei_retired *)object;
    cucorei_verdict verdict = cucorei_launches_outlive(&retired->tracked, retired->holdings);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_object_drop(retired->holdings);
    cucorei_tracked_finish(&retired->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_retired_class = {
    "retired holdings", cucorei_retired_destroy, NULL,
    CUCOREI_INTERNAL | CUCOREI_TRACKED | CUCOREI_KEEPS_HOLDINGS, cucorei_retired_bytes};

CUCOREI_SHARED cucore_status cucorei_graph_check_intact(cucore_graph *graph) {
    const cucore_graph *root = cucorei_graph_root(graph);
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    if (root->health != CUCOREI_GRAPH_INTACT)
        return CUCOREI_INVALID(
            "the graph was lost to a broken capture or a failed change; release it");
    if (cucorei_atomic_load(&graph->generation) == cucorei_atomic_load(&root->generation))
        return CUCORE_OK;
    return CUCOREI_INVALID("the body is from before its graph was updated");
}

CUCOREI_SHARED cucore_status cucorei_edit_end(cucorei_edit *edit, cucore_status status) {
    cucorei_scope_leave(&edit->scope, status);
    cucorei_lock_release(&edit->head->lock);
    cucorei_object_drop(edit->retired);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_edit_lock(cucorei_edit *edit, cucore_graph *graph) {
    edit->graph = graph;
    edit->root = cucorei_graph_root(graph);
    edit->retired = NULL;
    CUCOREI_TRY(cucorei_scope_enter(cucorei_graph_context(graph)->state->handle, &edit->scope));
    edit->head = cucorei_family_lock(edit->root->family, true);
    cucore_status status = cucorei_graph_check_intact(graph);
    return status == CUCORE_OK ? status : cucorei_edit_end(edit, status);
}

CUCOREI_SHARED cucore_status cucorei_edit_begin(cucorei_edit *edit, cucore_graph *graph) {
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_driver_need());
    cucorei_collect_in_passing();
    return cucorei_edit_lock(edit, graph);
}

CUCOREI_SHARED cucore_status cucorei_graph_need_no_capture(cucore_graph *root) {
    CUCOREI_ASSERT_GRAPH_LOCKED(root);
    return root->captures ? CUCOREI_INVALID("a capture into the graph is still open") : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_graph_need_whole(cucore_graph *graph) {
    if (graph->is_body) return CUCOREI_INVALID("this is for a whole graph, not a body");
    return cucorei_graph_need_no_capture(graph);
}

CUCOREI_SHARED void cucorei_graph_note_reshaped(cucore_graph *root) {
    CUCOREI_ASSERT_GRAPH_LOCKED(root);
    root->stage = CUCOREI_GRAPH_EDITED;
    root->executable_knows_nodes = false;
    cucorei_graph_forget_changes(root);
}

CUCOREI_SHARED void cucorei_graph_break(cucore_graph *root, cucorei_graph_health health) {
    CUCOREI_ASSERT_GRAPH_LOCKED(root);
    root->health = (uint8_t)health;
    root->stage = CUCOREI_GRAPH_EDITED;
    cucorei_atomic_store(&root->public_handle, 0);
}

CUCOREI_SHARED void cucorei_graph_pass_launches_to(cucorei_tracked *keeper,
                                                   cucore_graph *launched) {
    CUCOREI_ASSERT_GRAPH_LOCKED(launched);
    keeper->home = launched->tracked.home;
    cucorei_object_hold(keeper->home);
    keeper->end_epoch = launched->executable_was_lent ? 0 : launched->tracked.end_epoch;
    if (!keeper->home)
        keeper->end_marker = cucorei_tracked_hold_marker(&launched->tracked, launched->last_lane);
}

CUCOREI_SHARED cucore_status cucorei_edit_prepare_retirement(cucorei_edit *edit) {
    edit->retired = CUCOREI_NEW(cucorei_retired, cucorei_retired_class,
                                cucorei_graph_context(edit->root), NULL);
    CUCOREI_GOT(edit->retired);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_edit_retire(const cucorei_edit *edit, cucorei_node *node) {
    cucorei_retired *retired = edit->retired;
    retired->holdings =
        (cucorei_holdings *)cucorei_holdings_take(edit->root->definition.holdings, node->holdings);
    node->holdings = NULL;
    if (retired->holdings) cucorei_graph_pass_launches_to(&retired->tracked, edit->root);
}
