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

/* Does the part of a destroy step that waits for the launches which may use what an object keeps.
 * Memory that only they use counts as hidden from the program. */
static cucorei_verdict cucorei_launches_outlive(cucorei_tracked *launched) {
    bool is_pressing = launched->home && cucorei_object_bytes(&launched->object) >
                                             cucorei_most_hidden(launched->home->state);
    return cucorei_tracked_outlive_all_work(launched,
                                            is_pressing ? CUCOREI_PRESSING : CUCOREI_IF_SAFE);
}

CUCOREI_SHARED cucorei_verdict cucorei_graph_destroy(cucorei_object *object) {
    cucore_graph *graph = (cucore_graph *)object;
    cucorei_graph_definition *definition = &graph->definition;
    if (graph->executable_was_lent && !graph->tracked.has_left_home) graph->tracked.end_epoch = 0;
    cucorei_verdict verdict = cucorei_launches_outlive(&graph->tracked);
    if (verdict == CUCOREI_DONE && graph->family) verdict = cucorei_family_dispose(graph);
    if (verdict == CUCOREI_DONE) verdict = cucorei_graph_free_records(&definition->nodes);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_alloc_free(definition->nodes.entries);
    cucorei_feeds_free(definition);
    cucorei_object_drop(definition->holdings);
    cucorei_object_drop(definition->source);
    cucorei_object_drop(graph->family);
    cucorei_tracked_finish(&graph->tracked);
    return CUCOREI_DONE;
}

CUCOREI_SHARED size_t cucorei_graph_bytes(const cucorei_object *object) {
    return cucorei_member_bytes(
        (cucorei_object *)((const cucore_graph *)object)->definition.holdings);
}

static size_t cucorei_retired_bytes(const cucorei_object *object) {
    return cucorei_member_bytes(((const cucorei_retired *)object)->kept);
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
    cucorei_verdict verdict = cucorei_launches_outlive(&retired->tracked);
    if (verdict != CUCOREI_DONE) return verdict;
    cucorei_member_count_hold(retired->kept, false);
    cucorei_object_drop(retired->kept);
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

CUCOREI_SHARED void cucorei_graph_spoil(cucore_graph *graph) {
    cucore_graph *root = cucorei_graph_root(graph);
    cucorei_family *head = cucorei_family_lock(root->family, true);
    if (root->health == CUCOREI_GRAPH_INTACT) cucorei_graph_break(root, CUCOREI_GRAPH_BROKEN);
    cucorei_lock_release(&head->lock);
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

static cucorei_retired *cucorei_retired_new(cucore_graph *graph) {
    return CUCOREI_NEW(cucorei_retired, cucorei_retired_class, cucorei_graph_context(graph), NULL);
}

CUCOREI_SHARED cucore_status cucorei_edit_prepare_retirement(cucorei_edit *edit) {
    edit->retired = cucorei_retired_new(edit->root);
    CUCOREI_GOT(edit->retired);
    return CUCORE_OK;
}

/* Whether an object outlives a graph's launches so far without being kept. Keeping it would cost a
 * marker. A pool's buffer is freed in order on its home, and no launch reads a site. */
static bool cucorei_launches_need_no_keeper(const cucore_graph *graph, const void *object) {
    if (!object || cucorei_object_is(object, &cucorei_site_class)) return true;
    if (!cucorei_object_is(object, &cucorei_buffer_class)) return false;
    const cucore_buffer *buffer = (const cucore_buffer *)object;
    return graph->tracked.home && buffer->tracked.home == graph->tracked.home &&
           !graph->executable_was_lent && cucorei_mr_pool(cucorei_buffer_mr(buffer));
}

/* Whether that is so for every member of a node's former holdings that its next ones lack. */
static bool cucorei_holdings_need_no_keeper(const cucore_graph *graph,
                                            const cucorei_holdings *former,
                                            const cucorei_holdings *successor) {
    CUCOREI_TABLE_EACH(const void, member, &former->members) {
        bool stays = successor && cucorei_table_find(&successor->members, (uintptr_t)member);
        if (!stays && !cucorei_launches_need_no_keeper(graph, member)) return false;
    }
    return true;
}

CUCOREI_SHARED void cucorei_edit_retire(const cucorei_edit *edit, cucorei_node *node,
                                        cucorei_holdings *successor) {
    cucorei_holdings *former =
        (cucorei_holdings *)cucorei_holdings_take(edit->root->definition.holdings, node->holdings);
    node->holdings = successor;
    edit->retired->kept = (cucorei_object *)former;
    if (former && !cucorei_holdings_need_no_keeper(edit->root, former, successor))
        cucorei_graph_pass_launches_to(&edit->retired->tracked, edit->root);
}

CUCOREI_SHARED cucore_status cucorei_graph_retire_value(cucore_graph *graph,
                                                        cucorei_tracked *value) {
    if (cucorei_launches_need_no_keeper(graph, value)) return CUCORE_OK;
    cucorei_retired *retired = cucorei_retired_new(graph);
    CUCOREI_GOT(retired);
    retired->kept = &value->object;
    cucorei_object_hold(value);
    cucorei_member_count_hold(value, true);
    cucorei_graph_pass_launches_to(&retired->tracked, graph);
    cucorei_object_drop(retired);
    return CUCORE_OK;
}
