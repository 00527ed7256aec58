#include "internal.h"

/* ---- Loops and branches on a stream ----
 *
 * Eagerly, the host reads the flag. In a capture, a small kernel copies the flag to the condition
 * of a conditional node. It runs before the node and, in a loop, again at the end of the body.
 *
 * The body must be captured on the same stream, since libraries are bound to that. So the driver's
 * capture is ended, another one fills the body, and a third goes on after the node. To the program,
 * and to the holdings, all three are one capture. participants.c sees to its other streams. */

static const char cucorei_flag_ptx[] =
    ".version 8.0\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);\n"
    ".visible .entry cucorei_set_condition(.param .u64 condition, .param .u64 flag,\n"
    "                                      .param .u32 mask) {\n"
    "  .reg .b64 %condition, %flag;\n"
    "  .reg .b32 %value, %mask;\n"
    "  .param .b64 first;\n"
    "  .param .b32 second;\n"
    "  ld.param.u64 %condition, [condition];\n"
    "  ld.param.u64 %flag, [flag];\n"
    "  ld.param.u32 %mask, [mask];\n"
    "  ld.volatile.u32 %value, [%flag];\n"
    "  and.b32 %value, %value, %mask;\n"
    "  min.u32 %value, %value, 1;\n"
    "  st.param.b64 [first], %condition;\n"
    "  st.param.b32 [second], %value;\n"
    "  call.uni cudaGraphSetConditional, (first, second);\n"
    "  ret;\n"
    "}\n";

/* Lends a context's kernel for that, which is loaded on first use. */
static cucore_status cucorei_flag_kernel_get(cucorei_context_state *state, cucore_kernel **kernel) {
    cucorei_atomic *attachment = &state->attachments[CUCOREI_STATE_FLAG_KERNEL];
    cucore_code *code = NULL;
    *kernel = (cucore_kernel *)cucorei_atomic_load_pointer(attachment);
    if (*kernel) return CUCORE_OK;
    CUCOREI_TRY(cucorei_code_new(CUCORE_CODE_PTX, sizeof cucorei_flag_ptx, NULL, &code));
    cucorei_object_hide(code);
    memcpy(code->bytes, cucorei_flag_ptx, sizeof cucorei_flag_ptx);
    cucore_status status = cucorei_kernel_from_code(code, "cucorei_set_condition", kernel);
    cucorei_object_drop(code);
    CUCOREI_TRY(status);
    cucorei_object_hide(*kernel);
    *kernel = (cucore_kernel *)cucorei_object_publish(attachment, *kernel);
    return CUCORE_OK;
}

/* One call of cucore_stream_while or cucore_stream_if. */
typedef struct cucorei_flow {
    cucore_stream *stream;
    cucore_span flag;
    bool is_loop;
    cucore_body_function bodies[2]; /* The second is the else, and may be NULL. */
    void *user;
    /* The rest is only for a capture. */
    cucorei_capture *capture; /* It is held. */
    cucore_graph *graph;      /* The graph or body that gets the conditional node. */
    cucore_kernel *flag_kernel;
    uint64_t condition;
    cucore_node *first_reading; /* The node that reads the flag before the conditional one. */
    cucore_node *node;
} cucorei_flow;

/* Calls a body. It is the program's own work, so unlike a callback it may run the deferred queue.
 */
static cucore_status cucorei_flow_call(const cucorei_flow *flow, unsigned index) {
    const char *function = cucorei_me.function;
    unsigned failures = cucorei_me.failures;
    CUCOREI_ASSERT_NO_LOCKS();
    cucore_status status = flow->bodies[index](flow->stream, flow->user);
    cucorei_me.function = function;
    bool is_explained = cucorei_me.failures != failures && cucore_last_error()->status == status;
    if (status == CUCORE_OK || is_explained) return status;
    return CUCOREI_FAIL(status, "the body returned %s", cucore_status_name(status));
}

static cucore_status cucorei_flow_read_flag(const cucorei_flow *flow, uint32_t *value) {
    cucore_span on_host = cucore_span_raw(value, sizeof *value);
    cucorei_operand target, source;
    CUCOREI_TRY(
        cucorei_operand_init_at(&on_host, cucorei_location(CUCORE_MEMORY_HOST, 0), &target));
    CUCOREI_TRY(cucorei_operand_init(&flow->flag, &source));
    CUCOREI_TRY(cucorei_copy_operands(flow->stream, &target, &source));
    return cucorei_stream_sync(flow->stream);
}

static cucore_status cucorei_flow_run(const cucorei_flow *flow) {
    for (;;) {
        uint32_t value = 0;
        CUCOREI_TRY(cucorei_flow_read_flag(flow, &value));
        if (!value) return flow->bodies[1] ? cucorei_flow_call(flow, 1) : CUCORE_OK;
        CUCOREI_TRY(cucorei_flow_call(flow, 0));
        if (!flow->is_loop) return CUCORE_OK;
    }
}

/* Says whether a node keeps the capture from being ended: it was captured, nothing comes after it,
 * and the stream's next work would not either. */
static cucore_status cucorei_node_is_loose_end(const cucorei_edit *edit,
                                               const cucorei_capture_info *info,
                                               cucorei_CUgraphNode handle, bool *is_loose) {
    const cucorei_node *node =
        (const cucorei_node *)cucorei_table_find(&edit->root->definition.nodes, (uintptr_t)handle);
    size_t dependents = 0;
    if (node && (node->is_old || node->holdings)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_node_count_dependents(handle, &dependents));
    *is_loose = !dependents;
    for (size_t i = 0; *is_loose && i < info->last_count; i++) *is_loose = info->last[i] != handle;
    return CUCORE_OK;
}

/* Refuses a capture that cannot be paused. Trying would destroy its graph. */
static cucore_status cucorei_flow_check_pause(const cucorei_edit *edit, const cucorei_flow *flow) {
    cucorei_CUgraphNode *handles = NULL;
    cucorei_capture_info info;
    size_t count = 0;
    bool is_loose = false;
    CUCOREI_TRY(cucorei_stream_get_capture_place(flow->stream, &info));
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE ||
        info.graph != edit->graph->definition.handle)
        return CUCOREI_INVALID("the stream's capture has been broken or ended through the driver");
    cucore_status status = cucorei_node_ask_all(info.graph, &handles, &count);
    for (size_t i = 0; i < count && status == CUCORE_OK && !is_loose; i++)
        status = cucorei_node_is_loose_end(edit, &info, handles[i], &is_loose);
    cucorei_alloc_free(handles);
    if (status != CUCORE_OK || !is_loose) return status;
    return CUCOREI_UNSUPPORTED("the stream must first wait for every other one that has joined its "
                               "capture; the capture is still valid");
}

static cucore_status cucorei_flow_add_condition(const cucorei_edit *edit, cucorei_flow *flow) {
    CUCOREI_TRY(cucorei_flow_check_pause(edit, flow));
    return cucorei_graph_add_condition(edit, 0, &flow->condition);
}

/* Gives the options of a node that sets the condition to the flag's bits under a mask. `args` is
 * room for its arguments. */
static cucore_node_options cucorei_flow_reading(const cucorei_flow *flow, uint32_t mask,
                                                cucore_arg args[3]) {
    cucore_node_options options;
    memset(&options, 0, sizeof options);
    args[0] = cucore_arg_ullong(flow->condition);
    args[1] = cucore_arg_span(flow->flag);
    args[2] = cucore_arg_uint(mask);
    options.kind = CUCORE_NODE_KERNEL;
    options.stream = flow->stream;
    options.kernel = flow->flag_kernel;
    options.config.grid[0] = 1;
    options.config.block[0] = 1;
    options.args = cucore_args_of(3, args);
    return options;
}

static CUCOREI_NOINLINE cucore_status cucorei_flow_add_reading(const cucorei_flow *flow,
                                                               cucore_graph *graph,
                                                               cucore_node **node) {
    cucore_arg args[3];
    cucore_node_options options = cucorei_flow_reading(flow, UINT32_MAX, args);
    return cucorei_graph_add_node(graph, &options, node);
}

static CUCOREI_NOINLINE cucore_status cucorei_flow_add_nodes(cucorei_flow *flow) {
    cucore_node_options options;
    memset(&options, 0, sizeof options);
    options.kind = flow->is_loop ? CUCORE_NODE_WHILE : CUCORE_NODE_IF;
    options.stream = flow->stream;
    options.condition = flow->condition;
    options.bodies = flow->bodies[1] ? 2 : 1;
    CUCOREI_TRY(cucorei_flow_add_reading(flow, flow->graph, &flow->first_reading));
    return cucorei_graph_add_node(flow->graph, &options, &flow->node);
}

/* Makes a graph the one that the capture's stream is said to add to. */
static void cucorei_flow_point_capture(const cucorei_flow *flow, cucore_graph *graph) {
    cucorei_lock_acquire(&flow->stream->lock, CUCOREI_RANK_STREAM);
    flow->capture->graph = graph;
    cucorei_lock_release(&flow->stream->lock);
}

static cucore_status cucorei_flow_review_body(const cucorei_edit *edit, const cucorei_flow *flow) {
    size_t count = 0;
    CUCOREI_TRY(cucorei_scan_captured_nodes(edit, flow->capture->holdings, &count));
    return cucorei_body_check(edit->graph->definition.handle);
}

/* Goes on after the conditional node, once a body has been captured. */
static cucore_status cucorei_flow_leave_body(const cucorei_flow *flow, cucore_graph *body) {
    cucore_status status = cucorei_capture_move(flow->capture, flow->graph, flow->node);
    cucorei_atomic_sub(&flow->capture->holdings->depth, 1);
    cucorei_flow_point_capture(flow, flow->graph);
    CUCOREI_TRY(status);
    CUCOREI_RETURN_EDITING(body, cucorei_flow_review_body(&edit, flow));
}

/* Whether the stream's capture is intact. If it is not, ending it gives the best message. */
static bool cucorei_flow_is_capturing(const cucorei_flow *flow) {
    cucorei_CUstreamCaptureStatus status = CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (!flow->stream->per_thread)
        cucorei_cu.StreamIsCapturing(cucorei_stream_handle(flow->stream), &status);
    return status == CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/* Adds a loop's next reading of the flag. An empty body gets one too, which changes nothing, since
 * such a body is reported to hang drivers before 12.8. */
static cucore_status cucorei_flow_finish_body(const cucorei_flow *flow, cucore_graph *body) {
    cucore_node *reading = NULL;
    cucorei_edit edit;
    size_t count = 0;
    if (!cucorei_flow_is_capturing(flow)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_edit_lock(&edit, body));
    CUCOREI_TRY(cucorei_edit_end(
        &edit, CUCOREI_CU(GraphGetNodes, (body->definition.handle, NULL, &count))));
    if (!count)
        cucorei_log_complain(CUCORE_LOG_WARNING,
                             "the body is empty; " CUCOREI_WHAT_EMPTIES_CAPTURES);
    return flow->is_loop || !count ? cucorei_flow_add_reading(flow, body, &reading) : CUCORE_OK;
}

/* A failure of the body is the one to report, so those of leaving it then go to the log. */
static cucore_status cucorei_flow_fill_body(const cucorei_flow *flow, cucore_graph *body,
                                            unsigned index) {
    cucorei_diversion diversion;
    cucorei_atomic_add(&flow->capture->holdings->depth, 1);
    cucore_status status = cucorei_capture_move(flow->capture, body, NULL);
    cucorei_flow_point_capture(flow, body);
    if (status == CUCORE_OK) status = cucorei_flow_call(flow, index);
    if (status == CUCORE_OK) status = cucorei_flow_finish_body(flow, body);
    if (status == CUCORE_OK) return cucorei_flow_leave_body(flow, body);
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    (void)cucorei_flow_leave_body(flow, body);
    cucorei_diversion_end(&diversion);
    return status;
}

static cucore_status cucorei_flow_capture_body(const cucorei_flow *flow, unsigned index) {
    cucore_graph *body = NULL;
    cucorei_edit edit;
    CUCOREI_TRY(cucorei_edit_lock(&edit, flow->graph));
    CUCOREI_TRY(cucorei_edit_end(&edit, cucorei_graph_get_body(&edit, flow->node, index, &body)));
    cucorei_object_keep_private(body);
    cucore_status status = cucorei_flow_fill_body(flow, body, index);
    cucorei_object_drop(body);
    return status;
}

/* The driver cannot take a condition or its node away again. So after a failure the condition is
 * made to stay 0, which skips a body that is not whole. Where that would not do, the graph breaks.
 */
static CUCOREI_COLD void cucorei_flow_undo(const cucorei_flow *flow, bool can_skip) {
    cucorei_diversion diversion;
    cucore_arg args[3];
    cucore_node_options options = cucorei_flow_reading(flow, 0, args);
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    bool skips = can_skip && !flow->capture->is_derailed &&
                 cucorei_graph_set_node(flow->graph, flow->first_reading, &options) == CUCORE_OK;
    cucorei_diversion_end(&diversion);
    if (!skips) cucorei_graph_spoil(flow->graph);
}

/* Adds the nodes and captures the bodies, for a condition that has been made. */
static cucore_status cucorei_flow_build(cucorei_flow *flow) {
    cucore_status status = cucorei_flow_add_nodes(flow);
    if (status == CUCORE_OK) status = cucorei_flow_capture_body(flow, 0);
    /* A condition of 0 would run the else, so that must still be empty. */
    bool can_skip = flow->node && status != CUCORE_OK;
    if (status == CUCORE_OK && flow->bodies[1]) status = cucorei_flow_capture_body(flow, 1);
    if (status != CUCORE_OK) cucorei_flow_undo(flow, can_skip);
    return status;
}

static cucore_status cucorei_flow_capture(cucorei_flow *flow) {
    cucorei_edit edit;
    if (!flow->capture)
        return CUCOREI_UNSUPPORTED(
            "in a capture, this is only for the stream on which "
            "cucore_stream_begin_capture began it; the capture is still valid");
    if (flow->bodies[1]) CUCOREI_NEED_VERSION(12080, "an else in a capture");
    CUCOREI_NEED_VERSION(12030, "a loop or a branch in a capture");
    CUCOREI_TRY(cucorei_flag_kernel_get(flow->stream->state, &flow->flag_kernel));
    /* The scan passes over the nodes that read the flag, as it does over all that are added. */
    if (!flow->flag.buffer)
        CUCOREI_TRY(
            cucorei_holdings_add_buffers_at(flow->capture->holdings, (uintptr_t)flow->flag.data));
    CUCOREI_TRY(cucorei_edit_lock(&edit, flow->graph));
    CUCOREI_TRY(cucorei_edit_end(&edit, cucorei_flow_add_condition(&edit, flow)));
    return cucorei_flow_build(flow);
}

static cucore_status cucorei_flow_check_flag(const cucore_span *flag) {
    cucorei_operand operand;
    CUCOREI_TRY(cucorei_span_check(flag, "flag"));
    if (flag->size != sizeof(uint32_t))
        return CUCOREI_INVALID("flag has %zu bytes, not 4; take a slice", flag->size);
    if ((uintptr_t)flag->data % sizeof(uint32_t))
        return CUCOREI_INVALID("flag is not aligned to 4");
    CUCOREI_TRY(cucorei_operand_init(flag, &operand));
    return operand.ordinary ? CUCOREI_INVALID("flag is ordinary host memory, not device memory")
                            : CUCORE_OK;
}

/* Holds the capture that was begun on the flow's stream, if there is one. */
static void cucorei_flow_find_capture(cucorei_flow *flow) {
    cucore_stream *stream = flow->stream;
    cucorei_lock_acquire(&stream->lock, CUCOREI_RANK_STREAM);
    flow->capture = (cucorei_capture *)cucorei_atomic_load_pointer(
        &stream->attachments[CUCOREI_STREAM_CAPTURE]);
    cucorei_object_hold(flow->capture);
    if (flow->capture) flow->graph = flow->capture->graph;
    cucorei_lock_release(&stream->lock);
}

static cucore_status cucorei_flow_start(cucorei_flow *flow) {
    cucorei_stream_mode mode = CUCOREI_EAGER;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_stream_check(flow->stream));
    CUCOREI_TRY(cucorei_flow_check_flag(&flow->flag));
    CUCOREI_TRY(
        cucorei_address_need_same_on_device(flow->stream->state, flow->flag.data, "a flag"));
    CUCOREI_TRY(cucorei_stream_scope(flow->stream, &scope));
    CUCOREI_TRY(cucorei_scope_leave(&scope, cucorei_stream_get_mode(flow->stream, &mode)));
    if (mode == CUCOREI_CAPTURING) cucorei_flow_find_capture(flow);
    /* A body may release the flag's buffer or the stream. */
    cucorei_object_hold(flow->flag.buffer);
    cucorei_object_hold(flow->stream);
    cucore_status status =
        mode == CUCOREI_CAPTURING ? cucorei_flow_capture(flow) : cucorei_flow_run(flow);
    cucorei_object_drop(flow->capture);
    cucorei_object_drop(flow->stream);
    cucorei_object_drop(flow->flag.buffer);
    return status;
}

CUDA_CORE_API cucore_status cucore_stream_while(cucore_stream *stream, cucore_span flag,
                                                cucore_body_function body, void *user) {
    cucorei_flow flow = {stream, flag, true, {body, NULL}, user, NULL, NULL, NULL, 0, NULL, NULL};
    CUCOREI_ENTER();
    CUCOREI_NEED(body);
    return cucorei_flow_start(&flow);
}

CUDA_CORE_API cucore_status cucore_stream_if(cucore_stream *stream, cucore_span flag,
                                             cucore_body_function then,
                                             cucore_body_function otherwise, void *user) {
    cucorei_flow flow = {stream, flag, false, {then, otherwise}, user, NULL, NULL, NULL,
                         0,      NULL, NULL};
    CUCOREI_ENTER();
    CUCOREI_NEED(then);
    return cucorei_flow_start(&flow);
}
