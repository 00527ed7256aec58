#include "internal.h"

/* ---- Adding, changing and removing nodes ---- */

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

/* A captured kernel node, or another library's, has attributes that we did not set. */
static bool cucorei_node_has_unknown_attributes(const cucorei_node *node) {
    return node->kind == CUCORE_NODE_KERNEL && !node->holdings;
}

static cucore_status cucorei_node_clear_attributes(cucorei_CUgraphNode handle, cucorei_node *node) {
    static const cucorei_CUkernelNodeAttrValue zero = {{0}};
    if (cucorei_node_has_unknown_attributes(node)) {
        node->attributes |= cucorei_node_attribute_bit(CUCOREI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE) |
                            cucorei_node_attribute_bit(CUCOREI_CU_LAUNCH_ATTRIBUTE_PRIORITY);
        /* A device with no clusters may refuse this, and then there is nothing to clear. */
        (void)cucorei_cu.GraphKernelNodeSetAttribute(
            handle, CUCOREI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &zero);
    }
    for (; node->attributes; node->attributes &= node->attributes - 1)
        CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeSetAttribute,
                               (handle, (int)cucorei_lowest_bit(node->attributes), &zero)));
    return CUCORE_OK;
}

/* Where a new node goes. */
static cucore_status cucorei_node_find_place(const cucorei_edit *edit,
                                             const cucore_node_options *options,
                                             cucorei_capture_info *place) {
    place->last = options->after;
    place->last_count = options->after_count;

    if (!options->stream) return cucorei_node_check_all(edit, options->after, options->after_count);
    if (options->after_count)
        return CUCOREI_INVALID("the options have both a stream and nodes to come after; give one");
    CUCOREI_TRY(cucorei_stream_check(options->stream));
    CUCOREI_TRY(CUCOREI_CU(StreamGetCaptureInfo,
                           (cucorei_stream_handle(options->stream), &place->status, &place->id,
                            &place->graph, &place->last, &place->last_count)));
    if (place->status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE &&
        place->graph == edit->graph->definition.handle)
        return CUCORE_OK;
    return CUCOREI_INVALID("the stream is not capturing into this graph, or its capture is broken");
}

static cucore_status cucorei_node_find_allocation(const cucorei_edit *edit, cucore_node *handle,
                                                  cucorei_allocation_node **allocation) {
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    return (*allocation = node->allocation) != NULL
               ? CUCORE_OK
               : CUCOREI_INVALID("the node was not added as an allocation");
}

/* Leaves no node behind if it fails, as far as the driver lets it. */
static cucore_status cucorei_node_insert(const cucorei_edit *edit,
                                         const cucore_node_options *options, cucorei_draft *draft,
                                         const cucorei_capture_info *place, cucorei_node *node,
                                         cucorei_CUgraphNode *added) {
    cucorei_CUgraphNode handle = NULL;
    CUCOREI_TRY(CUCOREI_CU_OR(
        GraphAddNode, (&handle, node->graph, place->last, place->last_count, &draft->params),
        INVALID_VALUE, INVALID_ARGUMENT,
        "the driver refuses the node: a dependency is repeated, its condition is another graph's "
        "or is taken, its allocation is freed already, or a body cannot have its kind"));
    cucore_status status = cucorei_node_set_attributes(handle, node, &draft->launch.config);
    if (status == CUCORE_OK && options->stream)
        status = CUCOREI_CU(StreamUpdateCaptureDependencies,
                            (cucorei_stream_handle(options->stream), &handle, 1,
                             CUCOREI_CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    if (status == CUCORE_OK)
        *added = handle;
    else if (cucorei_cu.GraphDestroyNode(handle) != CUCOREI_CUDA_SUCCESS)
        cucorei_graph_break(edit->root, CUCOREI_GRAPH_BROKEN); /* it names what we will not hold */
    return status;
}

static void cucorei_node_complete(cucorei_node *node, const cucorei_draft *draft) {
    node->holdings = draft->holdings;
    if (node->kind >= CUCORE_NODE_IF) {
        node->bodies = draft->params.as.conditional.phGraph_out;
        node->body_count = draft->params.as.conditional.size;
    }
    if ((node->allocation = draft->allocation) == NULL) return;
    node->allocation->block.pointer = (void *)(uintptr_t)draft->params.as.alloc.dptr;
    node->allocation->buffer->pointer = node->allocation->block.pointer;
    node->allocation->block.size = draft->params.as.alloc.bytesize;
}

static cucore_status cucorei_node_add(cucorei_edit *edit, const cucore_node_options *options,
                                      cucorei_draft *draft, cucorei_CUgraphNode *added) {
    cucorei_graph_definition *definition = &edit->root->definition;
    cucorei_allocation_node *freed = NULL;
    cucorei_capture_info place;
    CUCOREI_TRY(cucorei_node_find_place(edit, options, &place));
    if (options->kind == CUCORE_NODE_FREE)
        CUCOREI_TRY(cucorei_node_find_allocation(edit, options->allocation, &freed));
    if (freed) draft->params.as.freed = cucorei_to_deviceptr(freed->block.pointer);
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
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_add_node(cucore_graph *graph,
                                                  const cucore_node_options *options,
                                                  cucore_node **node) {
    cucorei_CUgraphNode added = NULL;
    cucorei_draft draft;
    cucorei_edit edit;
    CUCOREI_ENTER();
    cucore_status status = cucorei_draft_begin(&draft, graph, options);
    if (status == CUCORE_OK && (status = cucorei_edit_begin(&edit, graph)) == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_node_add(&edit, options, &draft, &added));
    if (node) *node = added;
    return cucorei_draft_end(&draft, options, status);
}

/* Changes the executable too if that is quick, and else leaves it to the next launch. */
static cucore_status cucorei_node_apply_draft(const cucorei_edit *edit, cucorei_CUgraphNode handle,
                                              cucorei_node *node, cucorei_draft *draft) {
    cucore_graph *root = edit->root;
    bool simple = !node->attributes && !draft->launch.config.numAttrs &&
                  !cucorei_node_has_unknown_attributes(node);
    bool quick = simple && root->stage != CUCOREI_GRAPH_EDITED && root->executable_knows_nodes &&
                 !edit->graph->is_body;
    root->stage = CUCOREI_GRAPH_EDITED;
    cucore_status status = cucorei_node_clear_attributes(handle, node);
    if (status == CUCORE_OK) status = CUCOREI_CU(GraphNodeSetParams, (handle, &draft->params));
    if (status == CUCORE_OK)
        status = cucorei_node_set_attributes(handle, node, &draft->launch.config);
    if (status != CUCORE_OK && !simple)
        cucorei_graph_break(root,
                            CUCOREI_GRAPH_BROKEN); /* the node is neither the old nor the new */
    if (status == CUCORE_OK && quick &&
        cucorei_cu.GraphExecNodeSetParams(root->executable, handle, &draft->params) ==
            CUCOREI_CUDA_SUCCESS)
        root->stage = CUCOREI_GRAPH_INSTANTIATED;
    return status;
}

static cucore_status cucorei_node_set(cucorei_edit *edit, cucore_node *handle,
                                      cucore_node_kind kind, cucorei_draft *draft) {
    cucorei_holdings *all = edit->root->definition.holdings;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (kind == CUCORE_NODE_EMPTY || kind > CUCORE_NODE_CHILD)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy, fill, call, event and child nodes can be changed");
    if (kind != node->kind)
        return CUCOREI_INVALID("the node is of kind %d, and cannot become one of kind %d",
                               (int)node->kind, (int)kind);
    CUCOREI_TRY(cucorei_edit_prepare_retirement(edit));
    CUCOREI_TRY(cucorei_holdings_add(all, draft->holdings));
    cucore_status status = cucorei_node_apply_draft(edit, handle, node, draft);
    if (status != CUCORE_OK) {
        cucorei_object_drop(cucorei_holdings_take(all, draft->holdings));
        return status;
    }
    cucorei_edit_retire(edit, node);
    node->holdings = draft->holdings;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_set_node(cucore_graph *graph, cucore_node *node,
                                                  const cucore_node_options *options) {
    cucorei_draft draft;
    cucorei_edit edit;
    CUCOREI_ENTER();
    cucore_status status = cucorei_draft_begin(&draft, graph, options);
    if (status == CUCORE_OK && (status = cucorei_edit_begin(&edit, graph)) == CUCORE_OK)
        status = cucorei_edit_end(&edit, cucorei_node_set(&edit, node, options->kind, &draft));
    return cucorei_draft_end(&draft, options, status);
}

static void cucorei_node_note_enabled(cucore_graph *root, cucorei_node *node, bool enabled) {
    root->disabled += (uint32_t)!enabled - (uint32_t)node->disabled;
    node->disabled = !enabled;
}

static cucore_status cucorei_node_enable(const cucorei_edit *edit, cucore_node *handle,
                                         bool enabled) {
    cucore_graph *root = edit->root;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    if (edit->graph->is_body || node->kind < CUCORE_NODE_KERNEL || node->kind > CUCORE_NODE_FILL)
        return CUCOREI_UNSUPPORTED(
            "only kernel, copy and fill nodes outside bodies can be disabled");
    if (node->disabled == !enabled) return CUCORE_OK;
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
    CUCOREI_TRY(cucorei_node_find(edit, handle, &node));
    CUCOREI_TRY(cucorei_graph_need_no_capture(root));
    if (node->bodies) return CUCOREI_UNSUPPORTED("a conditional node cannot be removed");
    CUCOREI_TRY(cucorei_edit_prepare_retirement(edit));
    CUCOREI_TRY(CUCOREI_CU_OR(GraphDestroyNode, (handle), NOT_SUPPORTED, UNSUPPORTED,
                              "the driver removes no node from a graph that allocates"));
    if (node->disabled) cucorei_executable_destroy(root);
    cucorei_node_note_enabled(root, node, true);
    cucorei_edit_retire(edit, node);
    cucorei_alloc_free(cucorei_table_remove(&root->definition.nodes, (uintptr_t)handle));
    cucorei_graph_note_reshaped(root);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_remove_node(cucore_graph *graph, cucore_node *node) {
    CUCOREI_ENTER();
    CUCOREI_RETURN_EDITING(graph, cucorei_node_remove(&edit, node));
}

static cucore_status cucorei_node_get_allocation(const cucorei_edit *edit, cucore_node *handle,
                                                 cucore_span *span) {
    cucorei_allocation_node *allocation = NULL;
    CUCOREI_TRY(cucorei_node_find_allocation(edit, handle, &allocation));
    *span = cucorei_span(allocation->block.pointer, allocation->block.size, allocation->buffer);
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_allocation(cucore_graph *graph, cucore_node *node,
                                                        cucore_span *span) {
    CUCOREI_ENTER_WITH(span);
    CUCOREI_RETURN_EDITING(graph, cucorei_node_get_allocation(&edit, node, span));
}
