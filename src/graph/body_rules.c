#include "internal.h"

/* ---- What the body of a conditional node may have ----
 *
 * The driver accepts any node in a body, and objects only when the graph is instantiated, without
 * saying why. So the library checks a node when it is added. Captured nodes are checked once
 * instantiating has failed, since a look after each capture would cost time for the whole body. */

CUCOREI_SHARED cucore_status cucorei_body_check_kind(cucore_node_kind kind) {
    switch (kind) {
    case CUCORE_NODE_CALL:
        return CUCOREI_INVALID("a body may not have a call node, as cucore_stream_call makes; call "
                               "the host before or after the conditional node");
    case CUCORE_NODE_RECORD:
    case CUCORE_NODE_WAIT:
        return CUCOREI_INVALID("a body may not have a node that %s an event; put it before or "
                               "after the conditional node",
                               kind == CUCORE_NODE_RECORD ? "records" : "waits for");
    case CUCORE_NODE_ALLOCATE:
    case CUCORE_NODE_FREE:
        return CUCOREI_INVALID(
            "a body may not have a node that %s memory; a library such as cuBLAS "
            "adds those unless it has been given a workspace",
            kind == CUCORE_NODE_ALLOCATE ? "allocates" : "frees");
    default: return CUCORE_OK;
    }
}

static cucore_status cucorei_body_check_nodes(cucorei_CUgraph body) {
    cucorei_CUgraphNode *handles;
    size_t count;
    cucore_status status = cucorei_node_ask_all(body, &handles, &count);
    for (size_t i = 0; i < count && status == CUCORE_OK; i++) {
        cucore_node_kind kind;
        status = cucorei_node_ask_kind(handles[i], &kind);
        if (status == CUCORE_OK) status = cucorei_body_check_kind(kind);
    }
    cucorei_alloc_free(handles);
    return status;
}

CUCOREI_SHARED cucore_status cucorei_body_check_all(const cucorei_graph_definition *definition) {
    for (size_t i = 0; i < definition->nodes.capacity; i++) {
        const cucorei_node *node = (const cucorei_node *)definition->nodes.entries[i].value;
        for (unsigned body = 0; node && body < node->body_count; body++)
            CUCOREI_TRY(cucorei_body_check_nodes(node->bodies[body]));
    }
    return CUCORE_OK;
}
