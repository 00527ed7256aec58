#include "internal.h"

/* ---- What a node runs ---- */

CUCOREI_SHARED cucore_status cucorei_node_ask_kernel(cucorei_CUgraphNode handle,
                                                     cucorei_CUDA_KERNEL_NODE_PARAMS *params) {
    CUCOREI_ASSERT_CURRENT(NULL);
    CUCOREI_TRY(CUCOREI_CU(GraphKernelNodeGetParams, (handle, params)));
    return params->func ? CUCORE_OK : CUCOREI_CU(KernelGetFunction, (&params->func, params->kern));
}

/* Gives the symbol of a node's kernel, or NULL if it has none or the driver does not say. */
static const char *cucorei_node_try_name(cucorei_CUgraphNode handle) {
    cucorei_CUDA_KERNEL_NODE_PARAMS params;
    cucorei_CUgraphNodeType type = CUCOREI_CU_GRAPH_NODE_TYPE_EMPTY;
    const char *name = NULL;
    if (!cucorei_cu.FuncGetName || cucorei_cu.GraphNodeGetType(handle, &type)) return NULL;
    if (type != CUCOREI_CU_GRAPH_NODE_TYPE_KERNEL) return NULL;
    if (cucorei_cu.GraphKernelNodeGetParams(handle, &params) || !params.func) return NULL;
    return cucorei_cu.FuncGetName(&name, params.func) ? NULL : name;
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_nodes_describe_place(const cucorei_CUgraphNode *handles,
                                                              size_t count, char *text,
                                                              size_t capacity) {
    const char *name = NULL;
    for (size_t i = count; i > 0 && !name; i--) name = cucorei_node_try_name(handles[i - 1]);
    if (count)
        cucorei_message_append(text, capacity, "after %zu node%s", count, count > 1 ? "s" : "");
    else
        cucorei_message_append(text, capacity, "the first node");
    if (!name) return;
    cucorei_message_append(text, capacity, ", of which the last kernel is ");
    cucorei_message_append_kernel(text, capacity, name);
}

static cucore_status cucorei_node_get_function(const cucorei_edit *edit, cucore_node *handle,
                                               cucorei_node **node, cucorei_CUfunction *function) {
    cucorei_CUDA_KERNEL_NODE_PARAMS params;
    CUCOREI_TRY(cucorei_node_find(edit, handle, node));
    if ((*node)->kind != CUCORE_NODE_KERNEL) return CUCOREI_INVALID("the node runs no kernel");
    CUCOREI_TRY(cucorei_node_ask_kernel(handle, &params));
    *function = params.func;
    return CUCORE_OK;
}

static cucore_status cucorei_node_get_name(const cucorei_edit *edit, cucore_node *handle,
                                           const char **name) {
    cucorei_CUfunction function = NULL;
    cucorei_node *node = NULL;
    CUCOREI_NEED_CALL(FuncGetName, "the name of a node");
    CUCOREI_TRY(cucorei_node_get_function(edit, handle, &node, &function));
    return CUCOREI_CU(FuncGetName, (name, function));
}

CUDA_CORE_API cucore_status cucore_graph_get_node_name(cucore_graph *graph, cucore_node *node,
                                                       const char **name) {
    CUCOREI_ENTER_WITH(name);
    CUCOREI_RETURN_EDITING(graph, cucorei_node_get_name(&edit, node, name));
}

/* Lends a kernel of the program's that has this function, from holdings or those inside them. */
static cucore_kernel *cucorei_holdings_find_kernel(const cucorei_holdings *holdings,
                                                   cucorei_CUfunction function) {
    cucore_kernel *found = NULL;
    for (size_t i = 0; !found && i < holdings->members.capacity; i++) {
        void *member = holdings->members.entries[i].value;
        if (cucorei_object_is(member, &cucorei_holdings_class))
            found = cucorei_holdings_find_kernel((const cucorei_holdings *)member, function);
        else if (cucorei_object_is(member, &cucorei_kernel_class) &&
                 cucorei_kernel_find_binding((cucore_kernel *)member, function))
            found = (cucore_kernel *)member;
    }
    return found && !found->tracked.object.hidden ? found : NULL;
}

static cucore_status cucorei_node_get_kernel(const cucorei_edit *edit, cucore_node *handle,
                                             cucore_kernel **kernel) {
    cucorei_holdings *all = edit->root->definition.holdings;
    cucorei_CUfunction function = NULL;
    cucorei_node *node = NULL;
    /* An open capture adds to the holdings without the graph's lock. */
    CUCOREI_TRY(cucorei_graph_need_no_capture(edit->root));
    CUCOREI_TRY(cucorei_node_get_function(edit, handle, &node, &function));
    /* A capture's notes spare the search, as a rule. */
    cucore_kernel *noted =
        (cucore_kernel *)cucorei_holdings_find_note(all, function, &cucorei_kernel_class);
    if (node->holdings || !noted)
        *kernel = cucorei_holdings_find_kernel(node->holdings ? node->holdings : all, function);
    else if (!noted->tracked.object.hidden)
        *kernel = noted;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_get_node_kernel(cucore_graph *graph, cucore_node *node,
                                                         cucore_kernel **kernel) {
    CUCOREI_ENTER_WITH(kernel);
    CUCOREI_RETURN_EDITING(graph, cucorei_node_get_kernel(&edit, node, kernel));
}
