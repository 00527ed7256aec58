#include "internal.h"

/* ---- What the body of a conditional node may have ----
 *
 * The driver accepts any node in a body, and objects only when the graph is instantiated, without
 * saying why. So the library checks a node when it is added, and a capture when it ends. */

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

CUCOREI_SHARED cucore_status cucorei_body_check_nodes(cucore_graph *body) {
    cucorei_edit edit;
    CUCOREI_TRY(cucorei_edit_lock(&edit, body));
    return cucorei_edit_end(&edit, cucorei_node_meet_all(&edit, cucorei_body_check_kind));
}
