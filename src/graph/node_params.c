#include "internal.h"

/* ---- From a node's options to the driver's parameters ----
 *
 * There is one function here for each kind of node. It checks the options, fills in the driver's
 * parameters, and adds every object that the node will use to the draft's holdings. No graph is
 * locked meanwhile, except briefly to copy a child and make it a relative. node.c then applies the
 * draft inside an edit. */

/* Makes the node hold a tracked object, and any that is used along with it, such as a texture's
 * memory. NULL is fine. */
static cucore_status cucorei_draft_uses(const cucorei_draft *draft, cucorei_tracked *tracked) {
    for (; tracked; tracked = tracked->also)
        CUCOREI_TRY(cucorei_holdings_add(draft->holdings, tracked));
    return CUCORE_OK;
}

static cucore_status cucorei_draft_kernel(cucorei_draft *draft,
                                          const cucore_node_options *options) {
    const cucorei_context_state *state = draft->context->state;
    const cucorei_CUlaunchConfig *config = &draft->launch.config;
    cucorei_kernel_binding *binding = NULL;
    CUCOREI_TRY(cucorei_args_check_count(options->args));
    CUCOREI_TRY(cucorei_kernel_bind_checked(options->kernel, draft->context, &binding));
    draft->argument_values = draft->few_values;
    if (options->args.count > CUCOREI_COUNT(draft->few_values))
        draft->argument_values =
            (void **)cucorei_alloc_zeroed(options->args.count * sizeof(void *));
    CUCOREI_GOT(draft->argument_values);
    CUCOREI_TRY(
        cucorei_args_read(options->kernel, binding, state, options->args, draft->argument_values));
    /* In a graph, it is the edges to a node that are programmatic, and a change leaves those. */
    cucore_launch_config of_node = options->config;
    of_node.programmatic = false;
    CUCOREI_TRY(cucorei_launch_describe(options->kernel, binding, state, &of_node, &draft->launch));
    if (cucorei_launch_is_empty(&options->config))
        return CUCOREI_INVALID("the config launches nothing: it has no grid or threads. A node can "
                               "be disabled instead");
    draft->params.as.kernel = cucorei_launch_as_node(binding, config, draft->argument_values);
    CUCOREI_TRY(cucorei_site_add_for_launch(draft->holdings, binding, config, options->args,
                                            draft->argument_values, &draft->site));
    for (size_t i = 0; i < options->args.count; i++) {
        const cucore_arg *arg = &options->args.items[i];
        if (!cucorei_arg_input(arg))
            CUCOREI_TRY(cucorei_draft_uses(draft, cucorei_arg_tracked(arg)));
    }
    return cucorei_holdings_add(draft->holdings, options->kernel);
}

/* Checks a span that a copy or fill node reads or writes, and makes the node hold its buffer. */
static cucore_status cucorei_draft_operand(cucorei_draft *draft, const cucore_span *span,
                                           cucorei_operand *operand) {
    if (!span->size) return CUCOREI_INVALID("a node cannot copy or fill 0 bytes");
    CUCOREI_TRY(cucorei_operand_init(span, operand));
    if (operand->ordinary)
        return CUCOREI_UNSUPPORTED("a node cannot use ordinary host memory; use pinned");
    return cucorei_draft_uses(draft, operand->tracked);
}

static cucore_status cucorei_draft_copy(cucorei_draft *draft, const cucore_node_options *options) {
    cucorei_CUDA_MEMCPY3D *copy = &draft->params.as.copy.copyParams;
    cucorei_operand to, from;
    CUCOREI_TRY(cucorei_copy_check(&options->target, &options->source));
    CUCOREI_TRY(cucorei_draft_operand(draft, &options->target, &to));
    CUCOREI_TRY(cucorei_draft_operand(draft, &options->source, &from));
    CUCOREI_TRY(cucorei_copy_check_overlap(&to, &from));
    draft->params.as.copy.copyCtx = draft->context->state->handle;
    copy->src.type = CUCOREI_CU_MEMORYTYPE_UNIFIED;
    copy->dst.type = CUCOREI_CU_MEMORYTYPE_UNIFIED;
    copy->src.device = cucorei_to_deviceptr(from.span.data);
    copy->dst.device = cucorei_to_deviceptr(to.span.data);
    copy->WidthInBytes = from.span.size;
    copy->Height = 1;
    copy->Depth = 1;
    return CUCORE_OK;
}

static cucore_status cucorei_draft_fill(cucorei_draft *draft, const cucore_node_options *options) {
    size_t width = options->pattern_size;
    cucorei_operand operand;
    CUCOREI_TRY(cucorei_span_check_target(&options->target));
    CUCOREI_NEED(options->pattern);
    CUCOREI_TRY(cucorei_data_check(options->pattern, "pattern"));
    if (width != 1 && width != 2 && width != 4)
        return CUCOREI_INVALID(
            "a node's pattern has 1, 2 or 4 bytes, not %zu; capture cucore_fill for others", width);
    if (((uintptr_t)options->target.data | options->target.size) % width)
        return CUCOREI_INVALID(
            "a pattern of %zu bytes does not divide the target's address and size", width);
    CUCOREI_TRY(cucorei_draft_operand(draft, &options->target, &operand));
    memcpy(&draft->params.as.fill.value, options->pattern, width);
    draft->params.as.fill.dst = cucorei_to_deviceptr(options->target.data);
    draft->params.as.fill.elementSize = (unsigned)width;
    draft->params.as.fill.width = options->target.size / width;
    draft->params.as.fill.height = 1;
    draft->params.as.fill.ctx = draft->context->state->handle;
    return CUCORE_OK;
}

static cucore_status cucorei_draft_call(cucorei_draft *draft, const cucore_node_options *options) {
    CUCOREI_NEED(options->function);
    draft->call = CUCOREI_NEW(cucorei_host_call, cucorei_host_call_class, NULL, NULL);
    CUCOREI_GOT(draft->call);
    draft->call->function = options->function;
    draft->call->argument = options->argument;
    draft->params.as.host.fn = cucorei_host_call_run;
    draft->params.as.host.userData = draft->call;
    return cucorei_holdings_add(draft->holdings, draft->call);
}

static cucore_status cucorei_draft_event(cucorei_draft *draft, const cucore_node_options *options) {
    CUCOREI_EXPECT(options->event, cucorei_event_class);
    if (options->kind == CUCORE_NODE_RECORD &&
        cucorei_event_state(options->event) != draft->context->state)
        return CUCOREI_INVALID("an event can only be recorded in a graph of its own context");
    draft->params.as.event = options->event->handle;
    return cucorei_holdings_add(draft->holdings, options->event);
}

/* Drafts a child node from a private copy of the child, which no other thread can change before the
 * node is added. The driver ties the parent to that copy, so the two become relatives. */
static cucore_status cucorei_draft_child(cucorei_draft *draft, cucore_graph *parent,
                                         const cucore_node_options *options) {
    CUCOREI_TRY(cucorei_graph_copy(options->child, NULL, &draft->child));
    cucorei_family_merge(parent, draft->child);
    draft->params.as.graph = draft->child->definition.handle;
    CUCOREI_TRY(cucorei_site_add_for_child(draft->holdings, draft->child, &draft->site));
    CUCOREI_TRY(cucorei_holdings_add(draft->holdings, cucorei_graph_context(draft->child)));
    return cucorei_holdings_add(draft->holdings, draft->child->definition.holdings);
}

static cucore_status cucorei_draft_allocation(cucorei_draft *draft,
                                              const cucore_node_options *options) {
    cucorei_CUmemPoolProps *properties = &draft->params.as.alloc.poolProps;
    if (!options->size) return CUCOREI_INVALID("a node cannot allocate 0 bytes");
    properties->allocType = CUCOREI_CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->location =
        cucorei_access_describe(draft->context->state->device, CUCORE_ACCESS_NONE).location;
    draft->params.as.alloc.bytesize = options->size;
    CUCOREI_TRY(cucorei_allocation_node_add(draft->holdings, draft->context, &draft->allocation));
    cucore_buffer *buffer = cucorei_buffer_new(options->size, NULL, NULL);
    CUCOREI_GOT(buffer);
    draft->allocation->buffer = buffer;
    cucorei_object_hide(buffer);
    buffer->location = cucorei_location(CUCORE_MEMORY_DEVICE, draft->context->state->device);
    return CUCORE_OK;
}

static cucore_status cucorei_draft_conditional(cucorei_draft *draft,
                                               const cucore_node_options *options) {
    /* The order is if, while, switch, both in cucore_node_kind and in the driver's types. */
    const unsigned max_bodies[] = {2, 1, 1u << 20};
    unsigned bodies = CUCOREI_MAX(options->bodies, 1u);
    unsigned type = (unsigned)options->kind - CUCORE_NODE_IF;
    if (bodies > max_bodies[type])
        return CUCOREI_INVALID("%u bodies are past this kind's limit of %u", bodies,
                               max_bodies[type]);
    draft->params.as.conditional.handle = options->condition;
    draft->params.as.conditional.type = CUCOREI_CU_GRAPH_COND_TYPE_IF + (int)type;
    draft->params.as.conditional.size = bodies;
    draft->params.as.conditional.ctx = draft->context->state->handle;
    return CUCORE_OK;
}

/* Fails if the driver is too old for this node. The newest requirement is checked first, so that
 * upgrading to the version in the message is enough. */
static cucore_status cucorei_node_need_version(const cucore_node_options *options) {
    if (options->kind == CUCORE_NODE_SWITCH ||
        (options->kind == CUCORE_NODE_IF && options->bodies > 1))
        CUCOREI_NEED_VERSION(12080, "an else or a switch");
    if (options->kind >= CUCORE_NODE_IF) CUCOREI_NEED_VERSION(12030, "a conditional node");
    CUCOREI_NEED_CALL(GraphAddNode, "adding or changing a node");
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_draft_end(cucorei_draft *draft,
                                               const cucore_node_options *options,
                                               cucore_status status) {
    if (status == CUCORE_OK && draft->call)
        cucorei_object_adopt(draft->call,
                             cucore_owner_ref(options->argument, NULL, options->release));
    /* Each launch will record the event. So it counts as recorded from now on, which lets it be
     * timed, and as recorded outside any later capture. */
    if (status == CUCORE_OK && options->kind == CUCORE_NODE_RECORD)
        (void)cucorei_atomic_compare_swap(&options->event->recorded, CUCOREI_NOT_RECORDED,
                                          CUCOREI_RECORDED_EAGERLY);
    if (draft->child) cucorei_object_release(&draft->child->tracked.object);
    cucorei_object_drop(draft->holdings);
    cucorei_object_drop(draft->call);
    if (draft->argument_values != draft->few_values) cucorei_alloc_free(draft->argument_values);
    return status;
}

static cucore_status cucorei_draft_by_kind(cucorei_draft *draft, cucore_graph *graph,
                                           const cucore_node_options *options) {
    switch (options->kind) {
    case CUCORE_NODE_KERNEL: return cucorei_draft_kernel(draft, options);
    case CUCORE_NODE_COPY: return cucorei_draft_copy(draft, options);
    case CUCORE_NODE_FILL: return cucorei_draft_fill(draft, options);
    case CUCORE_NODE_CALL: return cucorei_draft_call(draft, options);
    case CUCORE_NODE_RECORD:
    case CUCORE_NODE_WAIT: return cucorei_draft_event(draft, options);
    case CUCORE_NODE_CHILD: return cucorei_draft_child(draft, graph, options);
    case CUCORE_NODE_ALLOCATE: return cucorei_draft_allocation(draft, options);
    case CUCORE_NODE_IF:
    case CUCORE_NODE_WHILE:
    case CUCORE_NODE_SWITCH: return cucorei_draft_conditional(draft, options);
    default: return CUCORE_OK; /* An empty node and a free node have nothing to prepare. */
    }
}

CUCOREI_SHARED cucore_status cucorei_draft_begin(cucorei_draft *draft, cucore_graph *graph,
                                                 const cucore_node_options *options) {
    /* The two arrays are large, and are only read as far as they have been filled. */
    memset(draft, 0, offsetof(cucorei_draft, launch.attributes));
    memset(&draft->argument_values, 0, sizeof *draft - offsetof(cucorei_draft, argument_values));
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_NEED(options);
    if ((unsigned)options->kind > CUCORE_NODE_SWITCH)
        return CUCOREI_INVALID("%d is no cucore_node_kind that can be made", (int)options->kind);
    if (options->kind == CUCORE_NODE_EMPTY &&
        (options->kernel || options->target.data || options->function || options->event ||
         options->child || options->size || options->allocation || options->condition))
        return CUCOREI_INVALID("the options describe a node, but their kind is CUCORE_NODE_EMPTY");
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_node_need_version(options));
    draft->context = cucorei_graph_context(graph);
    draft->params.type = cucorei_node_types[options->kind];
    draft->holdings = cucorei_holdings_new();
    CUCOREI_GOT(draft->holdings);
    CUCOREI_RETURN_DEED(CUCOREI_DRAFTS_NODE, NULL, draft, options,
                        cucorei_draft_by_kind(draft, graph, options));
}
