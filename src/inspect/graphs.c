#include "checks.h"

/* ---- Graphs as a whole ----
 *
 * A graph is surveyed at its first launch after any change. That gathers the footprints from its
 * holdings, checks them against each other by the edges as they are now, and sums them up. To the
 * work around it, each launch is then one piece of work with all those accesses. */

CUCOREI_SHARED bool cucorei_draft_describe(cucorei_deed *deed, const cucorei_notice *notice) {
    const cucore_node_options *options = (const cucore_node_options *)notice->detail;
    cucorei_launch_request request = {
        options->kernel, &options->config, options->args, NULL, NULL, 0};
    bool is_copy = options->kind == CUCORE_NODE_COPY;
    deed->state = ((const cucorei_draft *)notice->subject)->context->state;
    if (is_copy || options->kind == CUCORE_NODE_FILL) {
        cucorei_deed_describe_copy(deed, &options->target, is_copy ? &options->source : NULL);
        deed->name = is_copy ? "a copy" : "a fill";
    } else if (options->kind == CUCORE_NODE_KERNEL) {
        if (!cucorei_object_is_usable(options->kernel, &cucorei_kernel_class)) return false;
        if (cucorei_args_check_count(options->args) != CUCORE_OK) return false;
        cucorei_launch_validate(deed, &request);
    }
    return true;
}

CUCOREI_SHARED void cucorei_draft_note_deed(cucorei_deed *deed, const cucorei_notice *notice) {
    const cucore_node_options *options = (const cucore_node_options *)notice->detail;
    bool records = options->kind == CUCORE_NODE_RECORD;
    cucorei_footprint *footprint = NULL;
    if (records || cucorei_deed_leaves_footprint(deed))
        footprint = cucorei_footprint_add(((const cucorei_draft *)notice->subject)->holdings, deed);
    if (footprint && records) footprint->recorded = options->event;
    if (options->kind == CUCORE_NODE_ALLOCATE)
        cucorei_atomic_store(&cucorei_validation.has_seen_graph_memory, 1);
    if (records && !footprint) cucorei_deed_note_loss();
}

/* One access of a graph, and the first node to make it. */
typedef struct cucorei_graph_access {
    cucorei_access access;
    cucorei_author author;
} cucorei_graph_access;

typedef struct cucorei_graph_facts {
    cucorei_point_record latest_launch;
    cucorei_blob accesses, input_uses;
    cucorei_blob events;   /* Each event that it holds, and so may wait for. */
    cucorei_blob recorded; /* Each that it records. */
    bool is_surveyed;
    uint16_t switches; /* The graph's count of those, at that time. */
} cucorei_graph_facts;

static void cucorei_graph_facts_forget_survey(cucorei_graph_facts *facts) {
    cucorei_blob *blobs[] = {&facts->accesses, &facts->input_uses, &facts->events,
                             &facts->recorded};
    for (size_t i = 0; i < CUCOREI_COUNT(blobs); i++) {
        cucorei_alloc_free(blobs[i]->data);
        memset(blobs[i], 0, sizeof *blobs[i]);
    }
}

static void cucorei_graph_facts_empty(cucorei_record *record) {
    cucorei_graph_facts *facts = (cucorei_graph_facts *)record;
    cucorei_point_clear(&facts->latest_launch.point);
    cucorei_graph_facts_forget_survey(facts);
}

/* A footprint, and the node of this very graph that it belongs to, or NULL if that is not known. */
typedef struct cucorei_placed_footprint {
    const cucorei_footprint *footprint;
    cucorei_CUgraphNode node;
    uint64_t rank;
} cucorei_placed_footprint;

typedef struct cucorei_survey {
    const cucorei_graph_definition *definition;
    cucorei_graph_facts *facts;
    cucorei_table owners; /* The node that each node's own holdings belong to. */
    cucorei_table listed; /* It has a key for each node outside the bodies. */
    cucorei_table summed; /* It has a key for each access in the summary. */
    cucorei_blob placed;
    bool doubts_captured; /* It is a copy, and some of the captured nodes have been edited. */
} cucorei_survey;

static bool cucorei_survey_note_key(cucorei_table *table, uintptr_t key, void *value) {
    return !cucorei_table_look_up(table, key) && cucorei_table_put(table, key, value);
}

static const cucorei_node *cucorei_survey_find_node(const cucorei_survey *survey,
                                                    cucorei_CUgraphNode handle) {
    return (const cucorei_node *)cucorei_table_find(&survey->definition->nodes, (uintptr_t)handle);
}

/* Whether a captured call still does what it did. Its holdings are those of the whole capture,
 * which stay when its node is changed, disabled or removed. */
static bool cucorei_survey_is_current(const cucorei_survey *survey,
                                      const cucorei_footprint *footprint) {
    const cucorei_node *node = cucorei_survey_find_node(survey, footprint->node);
    if (survey->doubts_captured && footprint->graph != survey->definition->handle) return false;
    if (node) return !node->holdings && !node->disabled;
    return footprint->graph != survey->definition->handle ||
           cucorei_table_look_up(&survey->listed, (uintptr_t)footprint->node);
}

static void cucorei_survey_add_footprint(cucorei_survey *survey, const cucorei_footprint *footprint,
                                         cucorei_CUgraphNode owner) {
    cucorei_placed_footprint placed = {footprint, owner, 0};
    if (!owner && footprint->node && !cucorei_survey_is_current(survey, footprint)) return;
    if (!owner && footprint->graph == survey->definition->handle) placed.node = footprint->node;
    if (placed.node) cucorei_blob_append(&survey->placed, &placed, sizeof placed);
    if (footprint->recorded)
        cucorei_blob_append(&survey->facts->recorded, &footprint->recorded, sizeof(void *));
    CUCOREI_BLOB_EACH(const cucorei_access, access, &footprint->accesses) {
        cucorei_graph_access summed = {*access, footprint->author};
        cucorei_hash key = {0, access->writes};
        cucorei_hash_word(&key, (uintptr_t)access->memory);
        cucorei_hash_bytes(&key, &access->range, sizeof access->range);
        if (cucorei_survey_note_key(&survey->summed, cucorei_hash_to_key(key), NULL))
            cucorei_blob_append(&survey->facts->accesses, &summed, sizeof summed);
    }
    CUCOREI_BLOB_EACH(const cucorei_input_use, use, &footprint->input_uses) {
        cucorei_hash key = {0, 0};
        cucorei_hash_word(&key, (uintptr_t)use->input);
        cucorei_hash_bytes(&key, &use->type, sizeof use->type);
        if (cucorei_survey_note_key(&survey->summed, cucorei_hash_to_key(key), NULL))
            cucorei_blob_append(&survey->facts->input_uses, use, sizeof *use);
    }
}

/* All that a child has belongs to the one node that the child is. */
static void cucorei_survey_gather(cucorei_survey *survey, const cucorei_holdings *holdings,
                                  cucorei_CUgraphNode owner) {
    if (!owner)
        owner = (cucorei_CUgraphNode)cucorei_table_find(&survey->owners, (uintptr_t)holdings);
    const cucorei_node *node = cucorei_survey_find_node(survey, owner);
    if (node && node->disabled) return;
    CUCOREI_TABLE_EACH(const void, member, &holdings->members) {
        if (cucorei_object_is(member, &cucorei_holdings_class))
            cucorei_survey_gather(survey, (const cucorei_holdings *)member, owner);
        else if (cucorei_object_is(member, &cucorei_footprint_class))
            cucorei_survey_add_footprint(survey, (const cucorei_footprint *)member, owner);
        else if (cucorei_object_is(member, &cucorei_event_class))
            cucorei_blob_append(&survey->facts->events, &member, sizeof member);
    }
}

static int cucorei_placed_footprint_compare(const void *a, const void *b) {
    uint64_t first = ((const cucorei_placed_footprint *)a)->rank;
    uint64_t second = ((const cucorei_placed_footprint *)b)->rank;
    return (first > second) - (first < second);
}

/* Checks the footprints of one of the driver's graphs against each other, in an order that the
 * edges allow. */
static void cucorei_survey_check(const cucorei_survey *survey, cucorei_CUgraph graph) {
    cucorei_blob sorted = {NULL, 0, 0, false};
    cucorei_node_order order;
    memset(&order, 0, sizeof order);
    CUCOREI_BLOB_EACH(cucorei_placed_footprint, placed, &survey->placed) {
        const cucorei_node *node = cucorei_survey_find_node(survey, placed->node);
        if (graph != (node ? node->graph : survey->definition->handle)) continue;
        placed->rank = cucorei_node_order_rank(&order, placed->node);
        if (placed->rank) cucorei_blob_append(&sorted, placed, sizeof *placed);
    }
    if (sorted.size)
        qsort(sorted.data, sorted.size / sizeof(cucorei_placed_footprint),
              sizeof(cucorei_placed_footprint), cucorei_placed_footprint_compare);
    CUCOREI_BLOB_EACH(const cucorei_placed_footprint, placed, &sorted)
        cucorei_node_order_check(&order, placed->node, placed->footprint);
    cucorei_node_order_free(&order);
    cucorei_alloc_free(sorted.data);
}

/* Counts the captured calls in some holdings, but not those in a node's own. */
static size_t cucorei_survey_count_captured(const cucorei_survey *survey,
                                            const cucorei_holdings *holdings) {
    size_t count = 0;
    if (cucorei_table_find(&survey->owners, (uintptr_t)holdings)) return 0;
    CUCOREI_TABLE_EACH(const void, member, &holdings->members) {
        if (cucorei_object_is(member, &cucorei_holdings_class))
            count += cucorei_survey_count_captured(survey, (const cucorei_holdings *)member);
        else
            count += cucorei_object_is(member, &cucorei_footprint_class);
    }
    return count;
}

/* Nothing says which node of a copy a captured call has become. If there are fewer untouched nodes
 * than such calls, one has been changed, disabled or removed, and it could be any of them. */
static bool cucorei_survey_misses_captured(const cucorei_survey *survey) {
    size_t touched = 0;
    if (!survey->definition->source) return false;
    CUCOREI_TABLE_EACH(const cucorei_node, node, &survey->definition->nodes)
        touched += node->holdings || node->disabled;
    return touched + cucorei_survey_count_captured(survey, survey->definition->holdings) >
           survey->listed.count;
}

static void cucorei_survey_run(cucorei_survey *survey) {
    const cucorei_table *nodes = &survey->definition->nodes;
    cucorei_CUgraphNode *handles = NULL;
    size_t count = 0;
    if (cucorei_node_ask_all(survey->definition->handle, &handles, &count) != CUCORE_OK) count = 0;
    for (size_t i = 0; i < count; i++)
        cucorei_survey_note_key(&survey->listed, (uintptr_t)handles[i], NULL);
    cucorei_alloc_free(handles);
    for (size_t i = 0; i < nodes->capacity; i++) {
        const cucorei_node *node = (const cucorei_node *)nodes->entries[i].value;
        if (node && node->holdings)
            cucorei_survey_note_key(&survey->owners, (uintptr_t)node->holdings,
                                    (void *)nodes->entries[i].key);
    }
    survey->doubts_captured = cucorei_survey_misses_captured(survey);
    cucorei_survey_gather(survey, survey->definition->holdings, NULL);
    cucorei_survey_check(survey, survey->definition->handle);
    CUCOREI_TABLE_EACH(const cucorei_node, node, nodes) {
        for (unsigned body = 0; body < node->body_count; body++)
            cucorei_survey_check(survey, node->bodies[body]);
    }
}

static void cucorei_graph_survey(cucore_graph *graph) {
    cucorei_survey survey;
    cucorei_edit edit;
    if (graph->is_body || cucorei_edit_lock(&edit, graph) != CUCORE_OK) return;
    memset(&survey, 0, sizeof survey);
    survey.definition = &graph->definition;
    cucorei_validation_lock();
    survey.facts = (cucorei_graph_facts *)cucorei_record_need(graph, sizeof *survey.facts,
                                                              cucorei_graph_facts_empty);
    bool is_due =
        survey.facts && (!survey.facts->is_surveyed || survey.facts->switches != graph->switches ||
                         graph->stage != CUCOREI_GRAPH_LAUNCHED);
    if (is_due && !graph->captures) {
        cucorei_graph_facts_forget_survey(survey.facts);
        cucorei_survey_run(&survey);
        survey.facts->is_surveyed = true;
        survey.facts->switches = graph->switches;
    }
    if (!survey.facts || survey.facts->events.failed || survey.facts->recorded.failed)
        cucorei_validation_go_blind();
    cucorei_validation_unlock();
    cucorei_edit_end(&edit, CUCORE_OK);
    cucorei_alloc_free(survey.owners.entries);
    cucorei_alloc_free(survey.listed.entries);
    cucorei_alloc_free(survey.summed.entries);
    cucorei_alloc_free(survey.placed.data);
}

/* The uses are copied, since they cannot be checked under the lock. */
CUCOREI_SHARED void cucorei_graph_launch_validate(cucorei_deed *deed, cucore_graph *graph) {
    cucorei_blob uses = {NULL, 0, 0, false};
    cucorei_graph_survey(graph);
    cucorei_validation_lock();
    const cucorei_graph_facts *facts = (const cucorei_graph_facts *)cucorei_record_find(graph);
    if (facts && facts->input_uses.size)
        cucorei_blob_append(&uses, facts->input_uses.data, facts->input_uses.size);
    cucorei_validation_unlock();
    CUCOREI_BLOB_EACH(const cucorei_input_use, use, &uses) cucorei_input_use_validate(deed, use);
    /* The accesses are noted afterwards, each under the name of its own kernel. */
    deed->accesses.size = 0;
    cucorei_alloc_free(uses.data);
}

/* Gives an access through an input the buffer that the input has now. This needs no lock. */
static void cucorei_access_resolve_input(cucorei_access *access) {
    const cucore_input *input = (const cucore_input *)access->memory;
    if (!cucorei_object_is(input, &cucorei_input_class)) return;
    cucorei_pointer pointer = cucorei_pointer_of_input(input, access->argument);
    pointer.place.is_written = access->writes;
    (void)cucorei_pointer_get_access(&pointer, access);
}

/* Copies the accesses through inputs, and resolves them, which cannot be done under the lock. */
static cucorei_blob cucorei_graph_resolve_inputs(const cucore_graph *graph) {
    cucorei_blob resolved = {NULL, 0, 0, false};
    cucorei_validation_lock();
    const cucorei_graph_facts *facts = (const cucorei_graph_facts *)cucorei_record_find(graph);
    if (facts)
        CUCOREI_BLOB_EACH(const cucorei_graph_access, summed, &facts->accesses)
            if (summed->access.is_input) cucorei_blob_append(&resolved, summed, sizeof *summed);
    cucorei_validation_unlock();
    CUCOREI_BLOB_EACH(cucorei_graph_access, summed, &resolved)
        cucorei_access_resolve_input(&summed->access);
    return resolved;
}

static void cucorei_graph_note_accesses(const cucorei_blob *accesses, const cucorei_author *launch,
                                        const cucorei_point *point) {
    CUCOREI_BLOB_EACH(const cucorei_graph_access, summed, accesses) {
        cucorei_author author = *launch;
        author.work = summed->author.work;
        author.is_kernel = summed->author.is_kernel;
        author.is_in_graph = true;
        if (!summed->access.is_input) cucorei_order_access(&summed->access, &author, point);
    }
}

/* The driver runs the launches of a graph one after another. A wait inside is taken to come before
 * all of the graph, and a record after it. */
static void cucorei_graph_advance(cucorei_graph_facts *facts, cucorei_point *point) {
    cucorei_point_follow(point, &facts->latest_launch.point);
    CUCOREI_BLOB_EACH(void *const, event, &facts->events) {
        cucorei_point_record *record = (cucorei_point_record *)cucorei_record_find(*event);
        if (record) cucorei_point_follow(point, &record->point);
    }
    cucorei_point_advance(point);
    cucorei_point_assign(&facts->latest_launch.point, point);
    CUCOREI_BLOB_EACH(void *const, event, &facts->recorded) cucorei_order_record(*event, point);
}

CUCOREI_SHARED void cucorei_graph_note_launch(const cucorei_deed *deed, const cucore_graph *graph) {
    cucorei_blob resolved = cucorei_graph_resolve_inputs(graph);
    cucorei_author launch = cucorei_author_of(deed);
    cucorei_order_lock();
    cucorei_graph_facts *facts = (cucorei_graph_facts *)cucorei_record_find(graph);
    cucorei_point *point = cucorei_order_reach(&deed->venue);
    if (facts && point) {
        cucorei_graph_advance(facts, point);
        cucorei_graph_note_accesses(&facts->accesses, &launch, point);
        cucorei_graph_note_accesses(&resolved, &launch, point);
    }
    cucorei_validation_unlock();
    cucorei_alloc_free(resolved.data);
}
