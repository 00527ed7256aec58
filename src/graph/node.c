#include "internal.h"

/* ---- Adding, changing and removing nodes ----
 *
 * A node is added or changed in two steps. Its draft is made first, with no lock held (see
 * node_params.c), and is then applied inside an edit. The draft's holdings join those of the graph
 * before the driver is called, and are taken out again if that fails, so the driver never has a
 * node whose objects are not held. The holdings of a node that is changed or removed are retired,
 * which keeps them until the launches so far have finished.
 *
 * A kernel node's launch attributes are not among its parameters. Each takes a driver call of its
 * own, and stays set when the parameters change. So a node's record says which were set, and a
 * change clears those first. If such a series of calls fails half way, the graph is marked as
 * broken. */

/* Gives the bit that stands for a launch attribute in a node's record, or 0 if it has none. */
static uint32_t cucorei_node_attribute_bit(int id) {
    return (unsigned)id < 32 ? UINT32_C(1) << id : 0;
}

static cucore_status cucorei_node_set_attributes(cucorei_CUgraphNode handle, cucorei_node *node,
                                                 const cucorei_CUlaunchConfig *launch) {
    for (unsigned i = 0; i < launch->numAttrs; i++) {
        node->attributes |= cucorei_node_attribute_bit(launch->attrs[i].id);
        CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeSetAttribute,
                               (handle, launch->attrs[i].id, &launch->attrs[i].value)));
    }
    return CUCORE_OK;
}

/* Whether a node may have launch attributes that we did not set. That is so for a kernel node that
 * was captured, or that another library added. */
static bool cucorei_node_has_unknown_attributes(const cucorei_node *node) {
    return node->kind == CUCORE_NODE_KERNEL && !node->holdings;
}

/* Resets the launch attributes that we set on a node. If they are unknown, it resets whether the
 * launch is cooperative, its priority and its cluster size. */
static cucore_status cucorei_node_clear_attributes(cucorei_CUgraphNode handle, cucorei_node *node) {
    static const cucorei_CUkernelNodeAttrValue zero = {{0}};
    if (cucorei_node_has_unknown_attributes(node)) {
        node->attributes |= cucorei_node_attribute_bit(CUCOREI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE) |
                            cucorei_node_attribute_bit(CUCOREI_CU_LAUNCH_ATTRIBUTE_PRIORITY);
        /* A device with no clusters may refuse this, and then there is nothing to clear. */
        (void)cucorei_cu.GraphKernelNodeSetAttribute(
            handle, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &zero);
    }
    while (node->attributes) {
        int id = (int)cucorei_lowest_bit(node->attributes);
        CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeSetAttribute, (handle, id, &zero)));
        node->attributes &= ~cucorei_node_attribute_bit(id);
    }
    return CUCORE_OK;
}

/* Finds the nodes that a new node comes after, and gives them in place->last. They are the ones in
 * the options or, if those have a stream, the latest nodes of that stream's capture. */
static cucore_status cucorei_node_find_place(const cucorei_edit *edit,
                                             const cucore_node_options *options,
                                             cucorei_capture_info *place) {
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    place->last = options->after;
    place->last_count = options->after_count;
    if (!options->stream) return cucorei_node_check_all(edit, options->after, options->after_count);
    if (options->after_count)
        return CUCOREI_INVALID("the options have both a stream and nodes to come after; give one");
    CUCOREI_TRY(cucorei_stream_check(options->stream));
    CUCOREI_TRY(cucorei_stream_get_capture_place(options->stream, place));
    if (place->status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE &&
        place->graph == edit->graph->definition.handle)
        return CUCORE_OK;
    return CUCOREI_INVALID("the stream is not capturing into this graph, or its capture is broken");
}

static cucore_status cucorei_node_find_allocation(const cucorei_edit *edit, cucore_node *handle,
                                                  cucorei_allocation_node **allocation) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (!node->allocation) return CUCOREI_INVALID("the node was not added as an allocation");
    *allocation = node->allocation;
    return CUCORE_OK;
}

/* Adds the drafted node to the driver's graph. If the options have a stream, that stream's next
 * work will come after the node. After a failure the node is removed again, and if the driver
 * refuses even that, the graph is marked as broken. */
static cucore_status cucorei_node_insert(const cucorei_edit *edit,
                                         const cucore_node_options *options, cucorei_draft *draft,
                                         const cucorei_capture_info *place, cucorei_node *node,
                                         cucorei_CUgraphNode *added) {
    cucorei_CUgraphNode handle = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(CUCOREI_CU_OR(
        GraphAddNode, (&handle, node->graph, place->last, place->last_count, &draft->params),
        INVALID_VALUE, INVALID_ARGUMENT,
        "the driver refuses the node: a dependency is repeated, its condition is another graph's "
        "or is taken, its allocation is freed already, or its kernel requires another size of "
        "block"));
    cucore_status status = cucorei_node_set_attributes(handle, node, &draft->launch.config);
    if (status == CUCORE_OK && options->stream)
        status = CUCOREI_CU(StreamUpdateCaptureDependencies,
                            (cucorei_stream_handle(options->stream), &handle, 1,
                             CUCOREI_CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    if (status == CUCORE_OK) {
        *added = handle;
        return CUCORE_OK;
    }
    /* A node that stays behind uses objects that the graph will not hold, so it must never run. */
    if (cucorei_cu.GraphDestroyNode(handle) != CUCOREI_CUDA_SUCCESS)
        cucorei_graph_break(edit->root, CUCOREI_GRAPH_BROKEN);
    return status;
}

/* Completes the record of a node that has been added. The driver has written a conditional node's
 * bodies, or an allocation node's address, into the draft's parameters. */
static void cucorei_node_complete(cucorei_node *node, const cucorei_draft *draft) {
    node->holdings = draft->holdings;
    if (node->kind >= CUCORE_NODE_IF) {
        node->bodies = draft->params.as.conditional.phGraph_out;
        node->body_count = draft->params.as.conditional.size;
    }
    node->allocation = draft->allocation;
    if (!node->allocation) return;
    node->allocation->block.pointer = (void *)(uintptr_t)draft->params.as.alloc.dptr;
    node->allocation->buffer->pointer = node->allocation->block.pointer;
    node->allocation->block.size = draft->params.as.alloc.bytesize;
}

static cucore_status cucorei_node_add(cucorei_edit *edit, const cucore_node_options *options,
                                      cucorei_draft *draft, cucorei_CUgraphNode *added) {
    cucorei_graph_definition *definition = &edit->root->definition;
    cucorei_allocation_node *freed = NULL;
    cucorei_capture_info place;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    if (options->kind == CUCORE_NODE_KERNEL && options->config.programmatic)
        return CUCOREI_UNSUPPORTED("a programmatic launch becomes a node only by capture");
    if (edit->graph->is_body) CUCOREI_TRY(cucorei_body_check_kind(options->kind));
    CUCOREI_TRY(cucorei_node_find_place(edit, options, &place));
    if (options->kind == CUCORE_NODE_FREE)
        CUCOREI_TRY(cucorei_node_find_allocation(edit, options->allocation, &freed));
    if (freed) draft->params.as.freed = cucorei_to_deviceptr(freed->block.pointer);
    CUCOREI_TRY(cucorei_feeds_prepare(definition, draft->site));
    cucorei_node *node =
        cucorei_node_new(definition, edit->graph->definition.handle, options->kind);
    CUCOREI_GOT(node);
    cucore_status status = cucorei_holdings_add(definition->holdings, draft->holdings);
    if (status == CUCORE_OK)
        status = cucorei_node_insert(edit, options, draft, &place, node, added);
    cucorei_graph_note_reshaped(edit->root);
    if (status != CUCORE_OK) {
        cucorei_object_drop(cucorei_holdings_take(definition->holdings, draft->holdings));
        cucorei_alloc_free(node);
        return status;
    }
    if (freed) cucorei_atomic_store(&freed->freed_in_graph, 1);
    cucorei_node_complete(node, draft);
    cucorei_node_file(definition, *added, node);
    cucorei_feeds_connect(definition, *added, node, draft->site, !draft->child);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_graph_add_node(cucore_graph *graph,
                                                    const cucore_node_options *options,
                                                    cucore_node **node) {
    cucorei_CUgraphNode added = NULL;
    cucorei_draft draft;
    cucorei_edit edit;
    cucore_status status = cucorei_draft_begin(&draft, graph, options);
    if (status == CUCORE_OK) status = cucorei_edit_begin(&edit, graph);
    if (status == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_node_add(&edit, options, &draft, &added));
    if (node) *node = added;
    return cucorei_draft_end(&draft, options, status);
}

CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node) {
    CUCOREI_ENTER();
    return cucorei_graph_add_node(graph, options, node);
}

/* Gives a node the draft's parameters and attributes. The executable is changed too if one driver
 * call can do that. Otherwise the next launch brings it up to date. */
static cucore_status cucorei_node_apply_draft(const cucorei_edit *edit, cucorei_CUgraphNode handle,
                                              cucorei_node *node, cucorei_draft *draft) {
    cucore_graph *root = edit->root;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    bool no_attributes = !node->attributes && !draft->launch.config.numAttrs &&
                         !cucorei_node_has_unknown_attributes(node);
    bool patches_executable = no_attributes && root->stage != CUCOREI_GRAPH_EDITED &&
                              root->executable_knows_nodes && !edit->graph->is_body;
    bool has_run = root->stage >= CUCOREI_GRAPH_PATCHED;
    root->stage = CUCOREI_GRAPH_EDITED;
    cucore_status status = cucorei_node_clear_attributes(handle, node);
    if (status == CUCORE_OK) status = CUCOREI_CU(GraphNodeSetParams, (handle, &draft->params));
    if (status == CUCORE_OK)
        status = cucorei_node_set_attributes(handle, node, &draft->launch.config);
    if (status != CUCORE_OK) {
        /* Attributes take several calls, so the node may be partly old and partly new. */
        if (!no_attributes) cucorei_graph_break(root, CUCOREI_GRAPH_BROKEN);
        return status;
    }
    if (!patches_executable) return CUCORE_OK;
    cucorei_CUresult result =
        cucorei_cu.GraphExecNodeSetParams(root->executable, handle, &draft->params);
    if (result == CUCOREI_CUDA_SUCCESS)
        root->stage = has_run ? CUCOREI_GRAPH_PATCHED : CUCOREI_GRAPH_INSTANTIATED;
    return CUCORE_OK;
}

static cucore_status cucorei_node_set(cucorei_edit *edit, cucore_node *handle,
                                      cucore_node_kind kind, cucorei_draft *draft) {
    cucorei_holdings *graph_holdings = edit->root->definition.holdings;
    cucorei_node *node = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (kind == CUCORE_NODE_EMPTY || kind > CUCORE_NODE_CHILD)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy, fill, call, event and child nodes can be changed");
    if (kind != node->kind)
        return CUCOREI_INVALID("the node is of kind %d, and cannot become one of kind %d",
                               (int)node->kind, (int)kind);
    if (cucorei_launch_find_attribute(&draft->launch.config,
                                      CUCOREI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE))
        CUCOREI_TRY(cucorei_node_make_edges_ordinary(edit, handle));
    CUCOREI_TRY(cucorei_edit_prepare_retirement(edit));
    CUCOREI_TRY(cucorei_feeds_prepare(&edit->root->definition, draft->site));
    CUCOREI_TRY(cucorei_holdings_add(graph_holdings, draft->holdings));
    cucore_status status = cucorei_node_apply_draft(edit, handle, node, draft);
    if (status != CUCORE_OK) {
        cucorei_object_drop(cucorei_holdings_take(graph_holdings, draft->holdings));
        return status;
    }
    cucorei_feeds_connect(&edit->root->definition, handle, node, draft->site, !draft->child);
    cucorei_edit_retire(edit, node, draft->holdings);
    cucorei_graph_list_change(edit->root, node);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                    const cucore_node_options *options) {
    cucorei_draft draft;
    cucorei_edit edit;
    cucore_status status = cucorei_draft_begin(&draft, graph, options);
    if (status == CUCORE_OK) status = cucorei_edit_begin(&edit, graph);
    if (status == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_node_set(&edit, node, options->kind, &draft));
    return cucorei_draft_end(&draft, options, status);
}

CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options) {
    CUCOREI_ENTER();
    return cucorei_graph_set_node(graph, node, options);
}

/* Records whether a node is enabled, and keeps the graph's count of disabled nodes in step. */
static void cucorei_node_note_enabled(cucore_graph *root, cucorei_node *node, bool enabled) {
    CUCOREI_ASSERT_GRAPH_LOCKED(root);
    if (node->disabled) root->disabled_count--;
    if (!enabled) root->disabled_count++;
    root->switches++;
    node->disabled = !enabled;
}

/* Enables or disables a node. The driver keeps that setting in the executable only. If the
 * executable does not know the node's handle, it is destroyed, and the next one gets the setting
 * from the node's record. */
static cucore_status cucorei_node_enable(const cucorei_edit *edit, cucore_node *handle,
                                         bool enabled) {
    cucore_graph *root = edit->root;
    cucorei_node *node = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (edit->graph->is_body || node->kind < CUCORE_NODE_KERNEL || node->kind > CUCORE_NODE_FILL)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy and fill nodes outside bodies can be disabled");
    if (node->disabled == !enabled) return CUCORE_OK;
    if (!enabled) CUCOREI_TRY(cucorei_node_make_edges_ordinary(edit, handle));
    if (root->executable && root->executable_knows_nodes)
        CUCOREI_TRY(CUCOREI_CU(GraphNodeSetEnabled, (root->executable, handle, enabled)));
    else
        cucorei_executable_destroy(root);
    cucorei_node_note_enabled(root, node, enabled);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_enable_node(cucore_graph *graph, cucore_node *node,
                                                     bool enabled) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_node_enable(&edit, node, enabled));
}

static cucore_status cucorei_node_remove(cucorei_edit *edit, cucore_node *handle) {
    cucore_graph *root = edit->root;
    cucorei_node *node = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    CUCOREI_TRY(cucorei_graph_need_no_capture(root));
    if (node->bodies) return CUCOREI_UNSUPPORTED("a conditional node cannot be removed");
    CUCOREI_TRY(cucorei_edit_prepare_retirement(edit));
    CUCOREI_TRY(CUCOREI_CU_OR(GraphDestroyNode, (handle), NOT_SUPPORTED, UNSUPPORTED,
                              "the driver removes no node from a graph that allocates"));
    /* An update in place would keep the executable's disabled node, which we no longer count. */
    if (node->disabled) cucorei_executable_destroy(root);
    cucorei_node_note_enabled(root, node, true);
    cucorei_feeds_connect(&root->definition, handle, node, NULL, false);
    cucorei_edit_retire(edit, node, NULL);
    /* The record must leave the list of changed nodes before it is freed. */
    cucorei_graph_note_reshaped(root);
    cucorei_alloc_free(cucorei_table_remove(&root->definition.nodes, (uintptr_t)handle));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_node_remove(&edit, node));
}

static cucore_status cucorei_node_get_allocation(const cucorei_edit *edit, cucore_node *handle,
                                                 cucore_span *span) {
    cucorei_allocation_node *allocation = NULL;
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    CUCOREI_TRY(cucorei_node_find_allocation(edit, handle, &allocation));
    *span = cucorei_span(allocation->block.pointer, allocation->block.size, allocation->buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span) {
    CUCOREI_ENTER_WITH(span);
    CUCOREI_RETURN_EDITING(graph, cucorei_node_get_allocation(&edit, node, span));
}
