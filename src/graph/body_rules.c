#include "internal.h"

/* ---- What the body of a conditional node may have ----
 *
 * The driver accepts any node in a body, and objects only when the graph is instantiated, without
 * saying why. So the library checks a node when it is added, and captured nodes when their capture
 * ends. That is only a warning if the program began the capture, since it may yet remove the node.
 * So all bodies are checked again if instantiating fails. */

/* Gives the objection to a kind of node, or NULL if a body may have it. */
static const char *cucorei_body_objection_to(cucore_node_kind kind) {
    switch (kind) {
    case CUCORE_NODE_CALL:
        return "a body may not have a call node, as cucore_stream_call makes; call the host before "
               "or after the conditional node";
    case CUCORE_NODE_RECORD:
        return "a body may not have a node that records an event; put it before or after the "
               "conditional node";
    case CUCORE_NODE_WAIT:
        return "a body may not have a node that waits for an event; put it before or after the "
               "conditional node";
    case CUCORE_NODE_ALLOCATE:
        return "a body may not have a node that allocates memory; a library such as cuBLAS adds "
               "those unless it has been given a workspace";
    case CUCORE_NODE_FREE:
        return "a body may not have a node that frees memory; a library such as cuBLAS adds those "
               "unless it has been given a workspace";
    case CUCORE_NODE_OTHER:
        return "a body may not have a node that writes or waits for a value or a semaphore; put it "
               "before or after the conditional node";
    default: return NULL;
    }
}

CUCOREI_SHARED cucore_status cucorei_body_check_kind(cucore_node_kind kind) {
    const char *objection = cucorei_body_objection_to(kind);
    return objection ? CUCOREI_INVALID("%s", objection) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_body_find_objection(cucorei_CUgraph body,
                                                         char text[CUCOREI_OBJECTION_SIZE]) {
    cucorei_CUgraphNode *handles;
    size_t count;
    text[0] = '\0';
    cucore_status status = cucorei_node_ask_all(body, &handles, &count);
    for (size_t i = 0; i < count && status == CUCORE_OK && !text[0]; i++) {
        cucore_node_kind kind;
        status = cucorei_node_ask_kind(handles[i], &kind);
        cucorei_CUgraphNodeType type = CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL;
        if (status == CUCORE_OK && kind == CUCORE_NODE_OTHER)
            status = CUCOREI_CU(GraphNodeGetType, (handles[i], &type));
        if (kind == CUCORE_NODE_OTHER && type == CUCOREI_CU_GRAPH_NODE_TYPE_CONDITIONAL) continue;
        const char *objection = cucorei_body_objection_to(kind);
        if (!objection) continue;
        cucorei_message_append(text, CUCOREI_OBJECTION_SIZE, "%s. This one is ", objection);
        cucorei_nodes_describe_place(handles, i, text, CUCOREI_OBJECTION_SIZE);
    }
    cucorei_alloc_free(handles);
    return status;
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_body_check(cucorei_CUgraph body) {
    char objection[CUCOREI_OBJECTION_SIZE];
    CUCOREI_TRY(cucorei_body_find_objection(body, objection));
    return objection[0] ? CUCOREI_INVALID("%s", objection) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_body_check_all(const cucorei_graph_definition *definition) {
    CUCOREI_TABLE_EACH(const cucorei_node, node, &definition->nodes) {
        for (unsigned body = 0; body < node->body_count; body++)
            CUCOREI_TRY(cucorei_body_check(node->bodies[body]));
    }
    return CUCORE_OK;
}
