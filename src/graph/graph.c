#pragma once
#include "graph.h"
#include "../device/work.c"

/* ---- Graphs ----
 *
 * The driver runs an executable's launches one after another, so only the first needs to follow
 * the allocations of what the graph holds, and only the latest needs to be outlived. */

struct cucore_graph {
    cucorei_tracked tracked; /* the parent is its context; the home is where it was last launched */
    cucorei_CUgraph handle;
    cucorei_CUgraphExec executable;
    cucorei_holdings *holdings; /* held; NULL for a foreign graph */
    cucorei_lock lock;          /* the driver's graphs are not thread-safe */
    bool launched;
};
CUCOREI_FITS_A_SLOT(cucore_graph);

static cucorei_verdict cucorei_destroy_graph(cucorei_object *object) {
    cucore_graph *graph = (cucore_graph *)object;
    cucorei_verdict verdict = cucorei_outlive_work(&graph->tracked, true);
    if (verdict != CUCOREI_DONE) return verdict;
    if (graph->executable) CUCOREI_CLEAN_UP(GraphExecDestroy, (graph->executable));
    if (object->ownership.kind == CUCORE_OWNED) CUCOREI_CLEAN_UP(GraphDestroy, (graph->handle));
    cucorei_drop(graph->holdings);
    cucorei_stop_tracking(&graph->tracked);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_graph_class = {"graph", cucorei_destroy_graph, NULL,
                                                  CUCOREI_TRACKED};

CUDA_CORE_API cucore_status cucore_graph_from_handle(cucore_context *context,
                                                     struct CUgraph_st *handle,
                                                     cucore_ownership ownership,
                                                     cucore_graph **graph) {
    CUCOREI_ENTER_WITH(graph);
    CUCOREI_TRY(cucorei_check_ownership(&ownership, "graph", CUCORE_OWNED));
    CUCOREI_NEED(handle);
    CUCOREI_TRY(cucorei_hold_given_or_current(&context, "a graph"));
    *graph = CUCOREI_NEW(cucore_graph, cucorei_graph_class, context, NULL);
    cucorei_drop(context);
    CUCOREI_GOT(*graph);
    (*graph)->handle = handle;
    cucorei_adopt(*graph, ownership);
    return CUCORE_OK;
}

CUDA_CORE_API struct CUgraph_st *cucore_graph_handle(const cucore_graph *graph) {
    return cucorei_is(graph, &cucorei_graph_class) ? graph->handle : NULL;
}

static cucore_status cucorei_instantiate(cucore_graph *graph) {
    cucorei_CUgraphExec executable = NULL;
    CUCOREI_TRY(CUCOREI_CU(GraphInstantiateWithFlags, (&executable, graph->handle, 0)));
    graph->executable = executable;
    return CUCORE_OK;
}

static CUCOREI_COLD cucore_status cucorei_prepare_first_launch(cucore_graph *graph,
                                                               cucore_stream *stream) {
    const cucorei_holdings *holdings = graph->holdings;
    for (size_t i = 0; holdings && i < holdings->members.capacity; i++) {
        const cucorei_object *member = (const cucorei_object *)holdings->members.entries[i].value;
        if (member && member->type->traits & CUCOREI_TRACKED)
            CUCOREI_TRY(cucorei_await_birth((const cucorei_tracked *)member, stream));
    }
    if (graph->executable) return CUCORE_OK;
    CUCOREI_RETURN_IN(((cucore_context *)graph->tracked.object.parent)->state->handle,
                      cucorei_instantiate(graph));
}

/* Needs the graph's lock. A marker for each launch would add a tenth to its cost, so a stream of
 * our own becomes the home instead, and is marked at the release. *old_home is for the caller to
 * drop. */
static cucore_status cucorei_queue_graph(cucorei_work *work, cucore_graph *graph,
                                         cucore_stream **old_home) {
    cucore_stream *stream = work->stream;
    cucore_stream *home = stream->object.ownership.kind == CUCORE_OWNED ? stream : NULL;
    if (!graph->launched) CUCOREI_TRY(cucorei_prepare_first_launch(graph, stream));
    if (!home) CUCOREI_TRY(cucorei_work_uses(work, &graph->tracked));
    CUCOREI_TRY(CUCOREI_CU(GraphLaunch, (graph->executable, work->handle)));
    graph->launched = true;
    if (graph->tracked.home != home) {
        *old_home = graph->tracked.home;
        cucorei_hold(graph->tracked.home = home);
    }
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_graph_launch(cucore_stream *stream, cucore_graph *graph) {
    cucore_stream *old_home = NULL;
    cucorei_work work;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(graph, cucorei_graph_class);
    CUCOREI_TRY(cucorei_work_begin(&work, stream));
    if (work.capture)
        return cucorei_work_end(&work,
                                cucorei_refuse_in_capture(CUCOREI_CAPTURING, "launching a graph"));
    cucorei_acquire(&graph->lock);
    cucore_status status = cucorei_queue_graph(&work, graph, &old_home);
    cucorei_unlock(&graph->lock);
    status = cucorei_work_end(&work, status);
    cucorei_drop(old_home);
    return status;
}
