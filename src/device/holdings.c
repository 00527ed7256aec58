#pragma once
#include "stream.c"
#include "../base/table.c"

/* ---- What a capture, and then its graph, keeps alive ---- */

typedef struct cucorei_holdings {
    cucorei_object object;
    cucorei_cuuint64_t capture_id;
    struct cucorei_holdings *next; /* in its bucket of cucorei_captures */
    cucorei_lock lock;
    cucorei_table members; /* each held, and its own key */
    bool foreign;          /* its graph is launched behind our back */
} cucorei_holdings;

/* Weak, by the driver's capture id, which every stream that joins a capture reports. */
static struct {
    cucorei_lock lock;
    cucorei_holdings *buckets[64];
} cucorei_captures;

static cucorei_holdings **cucorei_capture_bucket(cucorei_cuuint64_t id) {
    return &cucorei_captures.buckets[cucorei_bucket_of(id)];
}

static void cucorei_list_holdings(cucorei_holdings *holdings, cucorei_cuuint64_t id) {
    cucorei_acquire(&cucorei_captures.lock);
    holdings->capture_id = id;
    holdings->next = *cucorei_capture_bucket(id);
    *cucorei_capture_bucket(id) = holdings;
    cucorei_unlock(&cucorei_captures.lock);
}

static void cucorei_unlist_holdings(const cucorei_holdings *holdings) {
    cucorei_acquire(&cucorei_captures.lock);
    cucorei_holdings **link = cucorei_capture_bucket(holdings->capture_id);
    while (*link && *link != holdings) link = &(*link)->next;
    if (*link) *link = holdings->next;
    cucorei_unlock(&cucorei_captures.lock);
}

static cucorei_holdings *cucorei_hold_listed_holdings(cucorei_cuuint64_t id) {
    cucorei_acquire(&cucorei_captures.lock);
    cucorei_holdings *found = *cucorei_capture_bucket(id);
    while (found && !(found->capture_id == id && cucorei_try_hold(&found->object)))
        found = found->next;
    cucorei_unlock(&cucorei_captures.lock);
    return found;
}

static cucorei_verdict cucorei_destroy_holdings(cucorei_object *object) {
    cucorei_holdings *holdings = (cucorei_holdings *)object;
    cucorei_unlist_holdings(holdings);
    for (size_t i = 0; i < holdings->members.capacity; i++)
        cucorei_drop(holdings->members.entries[i].value);
    cucorei_free(holdings->members.entries);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_holdings_class = {"graph's holdings", cucorei_destroy_holdings,
                                                     NULL, CUCOREI_INTERNAL};

static CUCOREI_APART cucore_status cucorei_add_to_holdings(cucorei_holdings *holdings,
                                                           void *member) {
    cucorei_acquire(&holdings->lock);
    cucorei_entry *entry = cucorei_table_insert(&holdings->members, (uintptr_t)member);
    if (entry && !entry->value) cucorei_hold(entry->value = member);
    cucorei_unlock(&holdings->lock);
    return entry ? CUCORE_OK : CUCORE_ERROR_OUT_OF_MEMORY;
}

/* The caller gets the hold. */
static void *cucorei_take_from_holdings(cucorei_holdings *holdings, void *member) {
    cucorei_acquire(&holdings->lock);
    member = member ? cucorei_table_remove(&holdings->members, (uintptr_t)member) : NULL;
    cucorei_unlock(&holdings->lock);
    return member;
}

/* A user object follows the graph into its clones, its executables and their launches. Its
 * destructor runs inside a driver call or on a driver thread, where CUDA is forbidden. */
static cucore_status cucorei_give_to_foreign_graph(cucorei_holdings *holdings,
                                                   cucorei_CUgraph graph) {
    cucorei_CUuserObject user_object = NULL;
    CUCOREI_TRY(CUCOREI_CU(UserObjectCreate, (&user_object, holdings, cucorei_drop_later, 1,
                                              CUCOREI_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)));
    cucorei_hold(holdings);
    cucore_status status = CUCOREI_CU(GraphRetainUserObject,
                                      (graph, user_object, 1, CUCOREI_CU_GRAPH_USER_OBJECT_MOVE));
    if (status != CUCORE_OK) cucorei_cu.UserObjectRelease(user_object, 1);
    return status;
}

typedef struct cucorei_capture_info {
    cucorei_CUstreamCaptureStatus status;
    cucorei_cuuint64_t id;
    cucorei_CUgraph graph;           /* borrowed from the driver, as are */
    const cucorei_CUgraphNode *last; /* the nodes that the next work comes after */
    size_t last_count;
} cucorei_capture_info;

static cucorei_holdings *cucorei_new_holdings(void) {
    return CUCOREI_NEW(cucorei_holdings, cucorei_holdings_class, NULL, NULL);
}

static cucore_status cucorei_get_capture_info(const cucore_stream *stream,
                                              cucorei_capture_info *info) {
    memset(info, 0, sizeof *info);
    return CUCOREI_CU(StreamGetCaptureInfo, (cucorei_stream_handle(stream), &info->status,
                                             &info->id, &info->graph, NULL, NULL));
}

/* Holds the holdings of the capture that a stream is part of, whoever began it. */
static cucore_status cucorei_holdings_of(const cucore_stream *stream, cucorei_holdings **holdings) {
    cucorei_capture_info info;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_get_capture_info(stream, &info));
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUCOREI_FAIL(CUCORE_ERROR_DRIVER, "the stream's capture was broken by an earlier "
                                                 "call; end it, and the stream is usable again");
    if ((*holdings = cucorei_hold_listed_holdings(info.id)) != NULL) return CUCORE_OK;
    cucorei_holdings *fresh = cucorei_new_holdings();
    CUCOREI_GOT(fresh);
    fresh->foreign = true;
    cucore_status status = cucorei_enter(stream->state->handle, &scope);
    if (status == CUCORE_OK)
        status = cucorei_leave(&scope, cucorei_give_to_foreign_graph(fresh, info.graph));
    if (status == CUCORE_OK)
        cucorei_list_holdings(*holdings = fresh, info.id);
    else
        cucorei_drop(fresh);
    return status;
}
