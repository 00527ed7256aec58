#include "internal.h"

/* ---- Giving a graph the values of its inputs ----
 *
 * Setting an input only counts its version up, since it does not know which graphs use it. A graph
 * has a feed for each of its inputs, which lists the nodes that use it, and says which version has
 * got how far. A launch compares the versions, so it takes time for each input and for each node
 * that changes, but for no other node.
 *
 * A launch patches only the executable. The definition falls behind, and is written when an
 * executable is next made or updated from it.
 *
 * The driver embeds a copy of a child in its parent. So a child node's site keeps a private copy of
 * the child, which gets the new values, and then replaces the embedded one.
 *
 * The value that a graph has been launched with is held by the feed, and not by the graph's
 * holdings, which its copies and parents share. */

typedef struct cucorei_feed {
    cucore_input *input; /* It is held. */
    cucorei_table nodes; /* The record of each node that uses it, by the node's handle. */
    /* These are the input's versions in the definition and in the executable, and the one whose
     * birth a launch has waited for. Each is 0 if it is not known. */
    uint64_t written, patched, awaited;
    cucorei_tracked *value; /* It is held, and may be NULL. */
    size_t bytes;           /* What that has added to the bytes of the graph's holdings. */
} cucorei_feed;

static cucorei_feed *cucorei_feed_at(const cucorei_graph_definition *definition, size_t index) {
    return (cucorei_feed *)definition->feeds.entries[index].value;
}

static cucorei_feed *cucorei_feed_of(const cucorei_graph_definition *definition,
                                     const cucore_input *input) {
    return (cucorei_feed *)cucorei_table_find(&definition->feeds, (uintptr_t)input);
}

/* Gives the inputs of a site. One that is NULL has none. */
static const cucorei_table *cucorei_site_inputs(const cucorei_site *site) {
    static const cucorei_table none = {NULL, 0, 0};
    return site ? &site->inputs->members : &none;
}

static cucore_status cucorei_feed_prepare(cucorei_graph_definition *definition,
                                          cucore_input *input) {
    cucorei_feed *feed = cucorei_feed_of(definition, input);
    if (!feed) {
        CUCOREI_GOT(cucorei_table_reserve(&definition->feeds));
        feed = (cucorei_feed *)cucorei_alloc_zeroed(sizeof *feed);
        CUCOREI_GOT(feed);
        feed->input = input;
        cucorei_object_hold(input);
        cucorei_table_insert(&definition->feeds, (uintptr_t)input)->value = feed;
    }
    CUCOREI_GOT(cucorei_table_reserve(&feed->nodes));
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_feeds_prepare(cucorei_graph_definition *definition,
                                                   const cucorei_site *site) {
    CUCOREI_TABLE_EACH(cucore_input, input, cucorei_site_inputs(site))
        CUCOREI_TRY(cucorei_feed_prepare(definition, input));
    return CUCORE_OK;
}

/* A feed that is left without nodes stays until the next launch, which retires its value. */
CUCOREI_SHARED void cucorei_feeds_connect(cucorei_graph_definition *definition,
                                          cucorei_CUgraphNode handle, cucorei_node *node,
                                          cucorei_site *site, bool is_current) {
    CUCOREI_TABLE_EACH(const cucore_input, input, cucorei_site_inputs(node->site)) {
        cucorei_feed *feed = cucorei_feed_of(definition, input);
        if (feed) cucorei_table_remove(&feed->nodes, (uintptr_t)handle);
    }
    node->site = site;
    CUCOREI_TABLE_EACH(const cucore_input, input, cucorei_site_inputs(site)) {
        cucorei_feed *feed = cucorei_feed_of(definition, input);
        if (!feed) continue;
        if (!is_current || !feed->nodes.count) {
            feed->written = is_current ? feed->input->version : 0;
            feed->patched = feed->written;
        }
        cucorei_table_insert(&feed->nodes, (uintptr_t)handle)->value = node;
    }
}

CUCOREI_SHARED cucore_status cucorei_site_add_for_child(cucorei_holdings *holdings,
                                                        cucore_graph *child, cucorei_site **site) {
    const cucorei_graph_definition *definition = &child->definition;
    if (!definition->feeds.count) return CUCORE_OK;
    CUCOREI_TRY(cucorei_site_add(holdings, child, site));
    CUCOREI_TABLE_EACH(const cucorei_feed, feed, &definition->feeds)
        CUCOREI_TRY(cucorei_holdings_add((*site)->inputs, feed->input));
    return CUCORE_OK;
}

/* Gives a node's parameters with the present values of its inputs. */
static cucore_status cucorei_site_get_params(const cucorei_site *site,
                                             cucorei_CUgraphNodeParams *params) {
    cucore_graph *child = (cucore_graph *)site->object.parent;
    memset(params, 0, sizeof *params);
    params->type = child ? CUCOREI_CU_GRAPH_NODE_TYPE_GRAPH : CUCOREI_CU_GRAPH_NODE_TYPE_KERNEL;
    if (!child) {
        params->as.kernel = site->kernel;
        return CUCORE_OK;
    }
    params->as.graph = child->definition.handle;
    return cucorei_feeds_write(child);
}

/* Gives the node of an entry in a feed's table, unless that is vacant or the node has had its
 * values in this round already, for another input. */
static cucorei_node *cucorei_feed_take_turn(const cucorei_table_entry *entry, uint64_t round) {
    cucorei_node *node = (cucorei_node *)entry->value;
    if (!node || node->fed_in == round) return NULL;
    node->fed_in = round;
    return node;
}

/* Refuses a value that a launch would refuse as an argument, before any node gets it. */
static cucore_status cucorei_feed_check_value(cucore_graph *graph, const cucorei_feed *feed) {
    const cucore_input *input = feed->input;
    bool is_out_of_reach = false;
    const cucorei_context_state *state = cucorei_graph_context(graph)->state;
    cucore_arg arg = cucorei_arg_of_object(&input->argument, input->size);
    if (!feed->nodes.count || !cucorei_arg_may_be_out_of_reach(&arg, state)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_value_is_out_of_reach(input->value, state, &is_out_of_reach));
    if (!is_out_of_reach) return CUCORE_OK;
    return CUCOREI_INVALID("the value of input \"%s\" is ordinary host memory, which this device "
                           "cannot reach; copy it to a device buffer",
                           input->object.label ? input->object.label : "");
}

static cucore_status cucorei_feeds_check_values(cucore_graph *graph) {
    CUCOREI_TABLE_EACH(const cucorei_feed, feed, &graph->definition.feeds)
        CUCOREI_TRY(cucorei_feed_check_value(graph, feed));
    return CUCORE_OK;
}

static cucore_status cucorei_feed_write(const cucorei_feed *feed, uint64_t round) {
    for (size_t i = 0; i < feed->nodes.capacity; i++) {
        const cucorei_table_entry *entry = &feed->nodes.entries[i];
        const cucorei_node *node = cucorei_feed_take_turn(entry, round);
        cucorei_CUgraphNodeParams params;
        if (!node) continue;
        CUCOREI_TRY(cucorei_site_get_params(node->site, &params));
        CUCOREI_TRY(CUCOREI_CU(GraphNodeSetParams, ((cucorei_CUgraphNode)entry->key, &params)));
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_feeds_write(cucore_graph *graph) {
    const cucorei_graph_definition *definition = &graph->definition;
    uint64_t round = cucorei_moment_next();
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_TRY(cucorei_feeds_check_values(graph));
    CUCOREI_TABLE_EACH(cucorei_feed, feed, &definition->feeds) {
        if (feed->written != feed->input->version) {
            feed->written = 0;
            CUCOREI_TRY(cucorei_feed_write(feed, round));
        }
        feed->written = feed->input->version;
        feed->patched = feed->input->version;
    }
    return CUCORE_OK;
}

/* Gives a child node of the executable its values, and says whether the driver took them. */
static CUCOREI_NOINLINE cucore_status cucorei_child_patch(const cucore_graph *graph,
                                                          cucorei_CUgraphNode handle,
                                                          const cucorei_site *site, bool *took) {
    cucorei_CUgraphNodeParams params;
    CUCOREI_TRY(cucorei_site_get_params(site, &params));
    *took = !cucorei_cu.GraphExecNodeSetParams(graph->executable, handle, &params);
    return CUCORE_OK;
}

/* Gives each of a feed's nodes its values in the executable, for as long as the driver takes them.
 */
static cucore_status cucorei_feed_patch(const cucore_graph *graph, const cucorei_feed *feed,
                                        uint64_t round, bool *took) {
    for (size_t i = 0; *took && i < feed->nodes.capacity; i++) {
        const cucorei_node *node = cucorei_feed_take_turn(&feed->nodes.entries[i], round);
        cucorei_CUgraphNode handle = (cucorei_CUgraphNode)feed->nodes.entries[i].key;
        if (!node) continue;
        if (node->site->object.parent)
            CUCOREI_TRY(cucorei_child_patch(graph, handle, node->site, took));
        else
            *took = !cucorei_cu.GraphExecKernelNodeSetParams(graph->executable, handle,
                                                             &node->site->kernel);
    }
    return CUCORE_OK;
}

static bool cucorei_feed_needs_patch(const cucorei_feed *feed) {
    return feed && feed->nodes.count && feed->patched != feed->input->version;
}

/* Patches the feeds from the one at index `first` on. */
static cucore_status cucorei_feeds_patch_from(cucore_graph *graph, size_t first) {
    uint64_t round = cucorei_moment_next();
    bool took = true;
    CUCOREI_TRY(cucorei_feeds_check_values(graph));
    for (size_t i = first; took && i < graph->definition.feeds.capacity; i++) {
        cucorei_feed *feed = cucorei_feed_at(&graph->definition, i);
        if (!cucorei_feed_needs_patch(feed)) continue;
        CUCOREI_TRY(cucorei_feed_patch(graph, feed, round, &took));
        if (took) feed->patched = feed->input->version;
    }
    if (!took) graph->stage = CUCOREI_GRAPH_EDITED;
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_feeds_patch(cucore_graph *graph) {
    const cucorei_graph_definition *definition = &graph->definition;
    size_t first = 0;
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    if (graph->stage == CUCOREI_GRAPH_EDITED) return CUCORE_OK;
    while (first < definition->feeds.capacity &&
           !cucorei_feed_needs_patch(cucorei_feed_at(definition, first)))
        first++;
    if (first == definition->feeds.capacity) return CUCORE_OK;
    if (graph->executable_knows_nodes)
        CUCOREI_RETURN_IN(cucorei_graph_context(graph)->state->handle,
                          cucorei_feeds_patch_from(graph, first));
    /* An executable that was updated in place can only be updated again, which takes time for every
     * node. That is still cheaper than a new one, unless the definition is here to stay. */
    graph->stage = CUCOREI_GRAPH_EDITED;
    if (graph->was_fed_by_update && !graph->executable_was_lent) cucorei_executable_destroy(graph);
    graph->was_fed_by_update = true;
    return CUCORE_OK;
}

/* Makes a feed hold another value, which may be NULL. */
static cucore_status cucorei_feed_hold(cucore_graph *graph, cucorei_feed *feed,
                                       cucorei_tracked *value) {
    if (feed->value == value) return CUCORE_OK;
    CUCOREI_TRY(cucorei_graph_retire_value(graph, feed->value));
    cucorei_atomic *bytes = &graph->definition.holdings->bytes;
    cucorei_atomic_sub(bytes, feed->bytes);
    feed->bytes = cucorei_member_bytes((cucorei_object *)value);
    cucorei_atomic_add(bytes, feed->bytes);
    cucorei_object_hold(value);
    cucorei_member_count_hold(value, true);
    cucorei_member_count_hold(feed->value, false);
    cucorei_object_drop(feed->value);
    feed->value = value;
    return CUCORE_OK;
}

static void cucorei_feed_free(cucorei_feed *feed) {
    cucorei_member_count_hold(feed->value, false);
    cucorei_object_drop(feed->value);
    cucorei_object_drop(feed->input);
    cucorei_alloc_free(feed->nodes.entries);
    cucorei_alloc_free(feed);
}

CUCOREI_SHARED cucore_status cucorei_feeds_hold_values(cucore_graph *graph, cucore_stream *stream) {
    cucorei_graph_definition *definition = &graph->definition;
    CUCOREI_ASSERT_GRAPH_LOCKED(graph);
    for (size_t i = 0; i < definition->feeds.capacity; i++) {
        /* Removing a feed may move another one into its place. */
        cucorei_feed *feed = cucorei_feed_at(definition, i);
        for (; feed && !feed->nodes.count; feed = cucorei_feed_at(definition, i)) {
            CUCOREI_TRY(cucorei_feed_hold(graph, feed, NULL));
            cucorei_table_remove(&definition->feeds, (uintptr_t)feed->input);
            cucorei_feed_free(feed);
        }
        if (!feed || feed->awaited == feed->input->version) continue;
        CUCOREI_TRY(cucorei_feed_hold(graph, feed, feed->input->argument.tracked));
        for (const cucorei_tracked *each = feed->value; stream && each; each = each->also)
            CUCOREI_TRY(cucorei_tracked_await_birth(each, stream));
    }
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_feeds_note_launch(const cucorei_graph_definition *definition) {
    CUCOREI_TABLE_EACH(cucorei_feed, feed, &definition->feeds) feed->awaited = feed->input->version;
}

CUCOREI_SHARED void cucorei_feeds_free(cucorei_graph_definition *definition) {
    CUCOREI_TABLE_EACH(cucorei_feed, feed, &definition->feeds) cucorei_feed_free(feed);
    cucorei_alloc_free(definition->feeds.entries);
}
