/* Stream capture: who takes part, and what breaks it. Breaking one is reported by result codes, as
 * on the real driver, and is not a violation. */
#include "graph.h"

enum { MAX_BRANCHES = 64 };

struct capture {
    size_t references;
    unsigned long long id, thread;
    int mode;
    bool broken;
    struct graph *graph;                  /* NULL once it has ended */
    struct stream *streams[MAX_BRANCHES]; /* the origin first; NULL where one was destroyed */
    size_t branch_count;
    unsigned added[MAX_BRANCHES]; /* how many nodes each stream has added */
    struct capture *next_open;
};

/* Where a stream or an event stands in a capture: how many of each branch's nodes come before. */
struct capture_point {
    struct capture *capture;
    size_t branch;
    unsigned seen[MAX_BRANCHES];
    drv_graph_node *last; /* what the next node comes after */
    size_t last_count;
};

static struct capture *open_captures;

static void follow(struct capture_point *point, const drv_graph_node *nodes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t known = 0;
        while (known < point->last_count && point->last[known] != nodes[i]) known++;
        if (known < point->last_count) continue;
        point->last = grow_array(point->last, point->last_count, sizeof(drv_graph_node));
        point->last[point->last_count++] = nodes[i];
    }
}

struct capture_point *capture_point_copy(const struct capture_point *point) {
    struct capture_point *copy = new_zeroed(sizeof *copy);
    *copy = *point;
    copy->last = NULL;
    copy->last_count = 0;
    follow(copy, point->last, point->last_count);
    copy->capture->references++;
    return copy;
}

void capture_point_free(struct capture_point *point) {
    if (!point) return;
    if (--point->capture->references == 0) free(point->capture);
    free(point->last);
    free(point);
}

static int break_capture(struct capture *capture, int result) {
    capture->broken = true;
    return result;
}

static bool forbids_unsafe_calls(const struct capture *capture) {
    if (this_thread.capture_mode == DRV_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (capture->thread == this_thread.id) return capture->mode != DRV_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == DRV_STREAM_CAPTURE_MODE_GLOBAL &&
           this_thread.capture_mode == DRV_STREAM_CAPTURE_MODE_GLOBAL;
}

int capture_check_unsafe_call(void) {
    int result = DRV_SUCCESS;
    for (struct capture *capture = open_captures; capture; capture = capture->next_open) {
        if (forbids_unsafe_calls(capture))
            result = break_capture(capture, DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

/* Whether it has a stream in the context that has none of the given flags. */
static bool has_stream_in(const struct capture *capture, const struct context *context,
                          unsigned without_flags) {
    for (size_t i = 0; i < capture->branch_count; i++) {
        const struct stream *stream = capture->streams[i];
        if (stream && stream->context == context && !(stream->flags & without_flags)) return true;
    }
    return false;
}

static int break_all_in(const struct context *context, unsigned without_flags, int error) {
    int result = DRV_SUCCESS;
    for (struct capture *capture = open_captures; capture; capture = capture->next_open) {
        if (has_stream_in(capture, context, without_flags)) result = break_capture(capture, error);
    }
    return result;
}

int capture_check_context_sync(struct context *context) {
    return break_all_in(context, 0, DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

int capture_check_legacy_use(struct context *context) {
    return break_all_in(context, DRV_STREAM_NON_BLOCKING, DRV_ERROR_STREAM_CAPTURE_IMPLICIT);
}

int capture_check_intact(const struct stream *stream) {
    bool broken = stream->capture && stream->capture->capture->broken;
    return broken ? DRV_ERROR_STREAM_CAPTURE_INVALIDATED : DRV_SUCCESS;
}

int capture_refuse(struct stream *stream) {
    if (!stream->capture) return DRV_SUCCESS;
    return break_capture(stream->capture->capture, DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

int capture_refuse_event(struct capture_point *point) {
    return break_capture(point->capture, DRV_ERROR_CAPTURED_EVENT);
}

int capture_wait_outside(struct stream *stream) {
    return break_capture(stream->capture->capture, DRV_ERROR_STREAM_CAPTURE_ISOLATION);
}

struct node *capture_add_action(struct stream *stream, struct action action) {
    struct capture_point *point = stream->capture;
    point->seen[point->branch] = ++point->capture->added[point->branch];
    struct node *node = graph_add(point->capture->graph, action, point->last, point->last_count);
    point->last_count = 0;
    follow(point, &node->handle, 1);
    return node;
}

static int type_of_this_call(void) {
    if (strstr(this_thread.entry_point, "LaunchKernel")) return DRV_NODE_KERNEL;
    if (strstr(this_thread.entry_point, "Memcpy")) return DRV_NODE_COPY;
    if (strstr(this_thread.entry_point, "Memset")) return DRV_NODE_FILL;
    return strstr(this_thread.entry_point, "HostFunc") ? DRV_NODE_HOST : DRV_NODE_MEMORY_OPERATION;
}

/* Of a launch attribute, the node gets only the first int. */
void capture_add(struct stream *stream, struct work *work, struct event *event, bool is_record) {
    int type = work ? type_of_this_call() : is_record ? DRV_NODE_RECORD : DRV_NODE_WAIT, value;
    if (event) event_retain(event);
    struct node *node =
        capture_add_action(stream, (struct action){.type = type, .work = work, .event = event});
    for (size_t id = 0; type == DRV_NODE_KERNEL && id < COUNT_OF(node->attributes); id++) {
        if (latest_launch_attribute((int)id, &value)) node->attributes[id][0] = (unsigned)value;
    }
    if (!node->attributes[DRV_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION][0]) return;
    for (size_t i = 0; process.driver_version >= 12030 && i < node->before.count; i++) {
        struct node *before = node->before.items[i];
        if (before->action.type == DRV_NODE_KERNEL) node_list_add(&node->programmatic, before);
    }
}

static void add_branch(struct capture *capture, struct stream *stream) {
    if (capture->branch_count == MAX_BRANCHES) fatal("over %d streams in a capture", MAX_BRANCHES);
    stream->capture = capture_point_copy(
        &(struct capture_point){.capture = capture, .branch = capture->branch_count});
    capture->streams[capture->branch_count++] = stream;
}

int capture_wait(struct stream *stream, const struct capture_point *point) {
    struct capture *capture = point->capture;
    if (!capture->graph) return DRV_ERROR_INVALID_VALUE;
    if (capture->broken) return DRV_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream->legacy) return break_capture(capture, DRV_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) add_branch(capture, stream);
    struct capture_point *own = stream->capture;
    if (own->capture != capture) {
        own->capture->broken = true;
        return break_capture(capture, DRV_ERROR_STREAM_CAPTURE_MERGE);
    }
    for (size_t i = 0; i < capture->branch_count; i++) {
        if (own->seen[i] < point->seen[i]) own->seen[i] = point->seen[i];
    }
    follow(own, point->last, point->last_count);
    return DRV_SUCCESS;
}

static void remove_branch(struct stream *stream) {
    stream->capture->capture->streams[stream->capture->branch] = NULL;
    capture_point_free(stream->capture);
    stream->capture = NULL;
}

/* A failure destroys the graph, even one that was there before. The parent of a body cannot be used
 * or destroyed after that, so it goes too, and any use of it is a violation. */
static void close_capture(struct capture *capture, bool failed) {
    struct graph *root = graph_root(capture->graph);
    struct capture **link = &open_captures;
    while (*link != capture) link = &(*link)->next_open;
    *link = capture->next_open;
    capture->graph = NULL;
    for (size_t i = capture->branch_count; i-- > 1;) {
        if (capture->streams[i]) remove_branch(capture->streams[i]);
    }
    remove_branch(capture->streams[0]); /* last, since this may free the capture */
    root->lost |= failed;
    if (--root->open_captures == 0 && root->lost) graph_release(root, false);
}

void capture_leave(struct stream *stream) {
    if (!stream->capture) return;
    if (stream->capture->branch == 0) {
        close_capture(stream->capture->capture, true);
    } else {
        remove_branch(stream);
    }
}

static bool is_mode(int mode) {
    return mode >= DRV_STREAM_CAPTURE_MODE_GLOBAL && mode <= DRV_STREAM_CAPTURE_MODE_RELAXED;
}

static int begin(drv_stream handle, int mode, struct graph *graph, const drv_graph_node *after,
                 size_t count) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (!is_mode(mode)) return DRV_ERROR_INVALID_VALUE;
    if (stream->legacy) return DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return DRV_ERROR_ILLEGAL_STATE;
    struct capture *capture = new_zeroed(sizeof *capture);
    capture->id = new_id();
    capture->thread = this_thread.id;
    capture->mode = mode;
    capture->graph = graph ? graph : graph_create(true);
    graph_root(capture->graph)->open_captures++;
    capture->next_open = open_captures;
    open_captures = capture;
    add_branch(capture, stream);
    follow(stream->capture, after, count);
    return DRV_SUCCESS;
}

int sim_cuStreamBeginCapture_v2(drv_stream handle, int mode) {
    congestion_pass_all();
    starvation_await_gap();
    return begin(handle, mode, NULL, NULL, 0);
}

int sim_cuStreamBeginCaptureToGraph(drv_stream handle, drv_graph into, const drv_graph_node *after,
                                    const void *edges, size_t count, int mode) {
    family_visit(into, NULL);
    struct graph *graph = handle_find(into, HANDLE_GRAPH);
    if (!graph) return DRV_ERROR_INVALID_VALUE;
    if (edges) return not_simulated("data on edges");
    TRY(graph_check_nodes(graph, after, count));
    return begin(handle, mode, graph, after, count);
}

int sim_cuStreamUpdateCaptureDependencies(drv_stream handle, drv_graph_node *nodes, size_t count,
                                          unsigned flags) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (!stream->capture) return DRV_ERROR_ILLEGAL_STATE;
    if (flags > 1) return DRV_ERROR_INVALID_VALUE;
    TRY(graph_check_nodes(stream->capture->capture->graph, nodes, count));
    if (flags) stream->capture->last_count = 0;
    follow(stream->capture, nodes, count);
    return DRV_SUCCESS;
}

static int verdict(const struct capture_point *origin) {
    const struct capture *capture = origin->capture;
    if (capture->mode != DRV_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread.id)
        return DRV_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->broken) return DRV_ERROR_STREAM_CAPTURE_INVALIDATED;
    bool joined = memcmp(origin->seen, capture->added, sizeof origin->seen) == 0;
    return joined ? DRV_SUCCESS : DRV_ERROR_STREAM_CAPTURE_UNJOINED;
}

int sim_cuStreamEndCapture(drv_stream handle, drv_graph *graph) {
    congestion_pass_all();
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (graph) *graph = NULL;
    if (!stream->capture) return DRV_ERROR_ILLEGAL_STATE;
    struct capture *capture = stream->capture->capture;
    if (stream->capture->branch != 0)
        return break_capture(capture, DRV_ERROR_STREAM_CAPTURE_UNMATCHED);
    int result = verdict(stream->capture);
    if (result == DRV_SUCCESS && graph) *graph = capture->graph->handle;
    close_capture(capture, result != DRV_SUCCESS || !graph);
    return result;
}

static bool legacy_would_break_capture(const struct context *context) {
    for (struct capture *capture = open_captures; capture; capture = capture->next_open) {
        if (has_stream_in(capture, context, DRV_STREAM_NON_BLOCKING)) return true;
    }
    return false;
}

int sim_cuStreamGetCaptureInfo_v2(drv_stream handle, int *status, uint64_t *id, drv_graph *graph,
                                  const drv_graph_node **dependencies, size_t *count) {
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (stream->legacy && legacy_would_break_capture(stream->context))
        return DRV_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = DRV_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->capture) return DRV_SUCCESS;
    const struct capture *capture = stream->capture->capture;
    *status =
        capture->broken ? DRV_STREAM_CAPTURE_STATUS_INVALIDATED : DRV_STREAM_CAPTURE_STATUS_ACTIVE;
    if (capture->broken) return DRV_SUCCESS;
    if (id) *id = capture->id;
    if (graph) *graph = capture->graph->handle;
    if (dependencies) *dependencies = stream->capture->last;
    if (count) *count = stream->capture->last_count;
    return DRV_SUCCESS;
}

int sim_cuStreamIsCapturing(drv_stream handle, int *status) {
    return sim_cuStreamGetCaptureInfo_v2(handle, status, NULL, NULL, NULL, NULL);
}

int sim_cuThreadExchangeStreamCaptureMode(int *mode) {
    int previous = this_thread.capture_mode;
    if (!is_mode(*mode)) return DRV_ERROR_INVALID_VALUE;
    this_thread.capture_mode = *mode;
    *mode = previous;
    return DRV_SUCCESS;
}
