#include "internal.h"

/* ---- Scanning captured nodes ----
 *
 * Other libraries add nodes to a capture without telling us which buffers those use. So when a
 * capture ends, its nodes are searched for anything that could be an address, as a conservative
 * garbage collector would do. That is each aligned word of a kernel's parameters, and the operands
 * of copies and fills. The graph then holds every buffer that has such an address in it. A number
 * that only looks like one holds that buffer too, for longer than it need be. memory/finding.c
 * leads from an address to a buffer, and memory/watch.c keeps what is released before the scan.
 *
 * The scan is also where a captured node that uses inputs gets connected to them. */

typedef struct cucorei_scan {
    const cucorei_edit *edit;
    cucorei_holdings *holdings;
    /* For each function of another library's, this has one more than its number of parameters.
     * Finding that out takes a driver call that fails, which is slow. */
    cucorei_table parameter_counts;
    cucorei_table searched; /* Nodes share most of their addresses, and one search is enough. */
    bool has_gaps;          /* The driver would not describe some node. */
} cucorei_scan;

static cucore_status cucorei_scan_address(cucorei_scan *scan, uintptr_t address) {
    if (!cucorei_directory_may_have(address)) return CUCORE_OK;
    if (cucorei_table_look_up(&scan->searched, address)) return CUCORE_OK;
    CUCOREI_GOT(cucorei_table_put(&scan->searched, address, NULL));
    return cucorei_holdings_add_buffers_at(scan->holdings, address);
}

static cucore_status cucorei_scan_bytes(cucorei_scan *scan, const void *bytes, size_t size) {
    for (size_t offset = 0; offset + sizeof(uintptr_t) <= size; offset += sizeof(uintptr_t)) {
        uintptr_t word = 0;
        memcpy(&word, (const char *)bytes + offset, sizeof word);
        CUCOREI_TRY(cucorei_scan_address(scan, word));
    }
    return CUCORE_OK;
}

/* Scans parameters that were passed as one block. `extra` is as cuLaunchKernel takes it. */
static cucore_status cucorei_scan_packed(cucorei_scan *scan, void *const *extra) {
    const void *block = NULL;
    size_t size = 0;
    for (; extra[0]; extra += 2) {
        if (extra[0] == CUCOREI_CU_LAUNCH_PARAM_BUFFER_POINTER) block = extra[1];
        if (extra[0] == CUCOREI_CU_LAUNCH_PARAM_BUFFER_SIZE) size = *(const size_t *)extra[1];
    }
    return block ? cucorei_scan_bytes(scan, block, size) : CUCORE_OK;
}

static cucore_status cucorei_scan_count_parameters(cucorei_scan *scan, cucorei_CUfunction function,
                                                   size_t *count) {
    cucorei_table *counts = &scan->parameter_counts;
    size_t known = (uintptr_t)cucorei_table_find(counts, (uintptr_t)function);
    *count = known ? known - 1 : 0;
    if (known) return CUCORE_OK;
    CUCOREI_TRY(cucorei_function_count_parameters(function, NULL, count));
    CUCOREI_GOT(cucorei_table_put(counts, (uintptr_t)function, (void *)(uintptr_t)(*count + 1)));
    return CUCORE_OK;
}

/* Scans a kernel's parameters, but for the inputs of its site, which may be NULL. A driver before
 * 12.4 does not describe parameters, and so they count as none unless they are packed. */
static cucore_status cucorei_scan_kernel(cucorei_scan *scan, cucorei_CUgraphNode handle,
                                         const cucorei_site *site) {
    cucorei_CUDA_KERNEL_NODE_PARAMS params;
    CUCOREI_TRY(cucorei_node_ask_kernel(handle, &params));
    if (!params.kernelParams)
        return params.extra ? cucorei_scan_packed(scan, params.extra) : CUCORE_OK;
    const cucore_kernel *ours = (const cucore_kernel *)cucorei_holdings_find_note(
        scan->holdings, params.func, &cucorei_kernel_class);
    const cucorei_kernel_binding *binding =
        ours ? cucorei_kernel_find_binding(ours, params.func) : NULL;
    size_t count = binding ? binding->parameter_count : 0;
    if (!binding && !cucorei_cu.FuncGetParamInfo) scan->has_gaps = true;
    if (!binding) CUCOREI_TRY(cucorei_scan_count_parameters(scan, params.func, &count));
    for (size_t i = 0; i < count; i++) {
        size_t offset = 0, size = binding ? binding->parameters[i].size : 0;
        if (!binding) CUCOREI_TRY(CUCOREI_CU(FuncGetParamInfo, (params.func, i, &offset, &size)));
        if (!site || !site->is_input[i])
            CUCOREI_TRY(cucorei_scan_bytes(scan, params.kernelParams[i], size));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_scan_operand(cucorei_scan *scan,
                                          const cucorei_memcpy3d_operand *operand) {
    if (operand->type == CUCOREI_CU_MEMORYTYPE_ARRAY) return CUCORE_OK;
    bool is_on_host = operand->type == CUCOREI_CU_MEMORYTYPE_HOST;
    return cucorei_scan_address(scan,
                                is_on_host ? (uintptr_t)operand->host : (uintptr_t)operand->device);
}

static CUCOREI_NOINLINE cucore_status cucorei_scan_copy(cucorei_scan *scan,
                                                        cucorei_CUgraphNode handle) {
    cucorei_CUDA_MEMCPY3D copy;
    CUCOREI_TRY(CUCOREI_CU(GraphMemcpyNodeGetParams, (handle, &copy)));
    CUCOREI_TRY(cucorei_scan_operand(scan, &copy.src));
    return cucorei_scan_operand(scan, &copy.dst);
}

static cucore_status cucorei_scan_fill(cucorei_scan *scan, cucorei_CUgraphNode handle) {
    cucorei_CUDA_MEMSET_NODE_PARAMS fill;
    CUCOREI_TRY(CUCOREI_CU(GraphMemsetNodeGetParams, (handle, &fill)));
    return cucorei_scan_address(scan, (uintptr_t)fill.dst);
}

/* Scans a captured kernel node that uses inputs, and connects it to those. */
static cucore_status cucorei_scan_site(cucorei_scan *scan, cucorei_CUgraphNode handle,
                                       cucorei_site *site) {
    cucorei_graph_definition *definition = &scan->edit->root->definition;
    cucorei_node *node = NULL;
    CUCOREI_TRY(cucorei_node_meet(scan->edit, handle, &node));
    CUCOREI_TRY(cucorei_feeds_prepare(definition, site));
    cucorei_feeds_connect(definition, handle, node, site, false);
    return cucorei_scan_kernel(scan, handle, site);
}

static cucore_status cucorei_scan_graph(cucorei_scan *scan, cucorei_CUgraph graph, size_t *count);

static cucore_status cucorei_scan_by_kind(cucorei_scan *scan, cucorei_CUgraphNode handle) {
    cucorei_CUgraph child = NULL;
    cucore_node_kind kind;
    size_t count = 0;
    CUCOREI_TRY(cucorei_node_ask_kind(handle, &kind));
    if (kind == CUCORE_NODE_KERNEL) return cucorei_scan_kernel(scan, handle, NULL);
    if (kind == CUCORE_NODE_COPY) return cucorei_scan_copy(scan, handle);
    if (kind == CUCORE_NODE_FILL) return cucorei_scan_fill(scan, handle);
    if (kind != CUCORE_NODE_CHILD) return CUCORE_OK;
    CUCOREI_TRY(CUCOREI_CU(GraphChildGraphNodeGetGraph, (handle, &child)));
    return cucorei_scan_graph(scan, child, &count);
}

static cucore_status cucorei_scan_node(cucorei_scan *scan, cucorei_CUgraphNode handle) {
    const cucorei_node *node = (const cucorei_node *)cucorei_table_find(
        &scan->edit->root->definition.nodes, (uintptr_t)handle);
    /* A node that the program has added or changed holds what its options named, and no more. */
    if (node && (node->is_old || node->holdings || node->site)) return CUCORE_OK;
    cucorei_site *site =
        (cucorei_site *)cucorei_holdings_find_note(scan->holdings, handle, &cucorei_site_class);
    if (site) return cucorei_scan_site(scan, handle, site);
    cucore_status status = cucorei_scan_by_kind(scan, handle);
    if (status != CUCORE_ERROR_DRIVER) return status;
    /* The graph is still right if the program has named its buffers, so it is not given up. */
    scan->has_gaps = true;
    return CUCORE_OK;
}

static cucore_status cucorei_scan_graph(cucorei_scan *scan, cucorei_CUgraph graph, size_t *count) {
    cucorei_CUgraphNode *handles;
    cucore_status status = cucorei_node_ask_all(graph, &handles, count);
    for (size_t i = 0; i < *count && status == CUCORE_OK; i++)
        status = cucorei_scan_node(scan, handles[i]);
    cucorei_alloc_free(handles);
    return status;
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status
cucorei_scan_captured_nodes(const cucorei_edit *edit, cucorei_holdings *holdings, size_t *count) {
    cucorei_scan scan = {edit, holdings, {NULL, 0, 0}, {NULL, 0, 0}, false};
    CUCOREI_ASSERT_GRAPH_LOCKED(edit->root);
    cucore_status status = cucorei_scan_graph(&scan, edit->graph->definition.handle, count);
    cucorei_alloc_free(scan.parameter_counts.entries);
    cucorei_alloc_free(scan.searched.entries);
    if (scan.has_gaps &&
        !cucorei_atomic_swap(&cucorei_graph_context(edit->root)->state->knows_of_gaps, 1))
        cucorei_log_complain(
            CUCORE_LOG_WARNING,
            "the driver does not describe all of another library's nodes, as none does "
            "before 12.4, so the graph may not hold their buffers; call cucore_use "
            "for each during the capture");
    if (status == CUCORE_OK && cucorei_atomic_load(&holdings->is_spoilt))
        status = CUCOREI_INVALID("a captured launch with an input failed half way");
    if (status != CUCORE_OK) cucorei_graph_break(edit->root, CUCOREI_GRAPH_BROKEN);
    return status;
}
