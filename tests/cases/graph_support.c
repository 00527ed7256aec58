#include "graph_support.h"

cucore_graph *new_graph(const scene *s) {
    cucore_graph *graph;
    CHECK_OK(cucore_graph_create(s->context, NULL, &graph));
    return graph;
}

cucore_graph *kept_graph(scene *s) {
    return rig_keep(&s->rig, new_graph(s));
}

cucore_node *add_node(cucore_graph *graph, const cucore_node_options *options) {
    cucore_node *node;
    CHECK_OK(cucore_graph_add_node(graph, options, &node));
    return node;
}

size_t node_count(cucore_graph *graph) {
    size_t count;
    CHECK_OK(cucore_graph_list_nodes(graph, NULL, 0, &count));
    return count;
}

void begin_capture(cucore_stream *stream) {
    CHECK_OK(cucore_stream_begin_capture(stream, NULL));
}

cucore_graph *end_capture(cucore_stream *stream) {
    cucore_graph *graph;
    CHECK_OK(cucore_stream_end_capture(stream, &graph));
    return graph;
}

void break_capture(const scene *s, cucore_stream *stream) {
    push_context(s);
    CHECK_EQ(raw()->cuStreamSynchronize(cucore_stream_handle(stream)),
             DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    pop_context();
}

void queue_add(cucore_stream *stream, cucore_kernel *add, cucore_buffer *buffer, unsigned value) {
    CHECK_OK(
        cucore_launch(stream, add, cucore_cover(WORDS), CUCORE_ARGS(buffer, value, (int)WORDS)));
}

static void library_launch(const scene *s, cucore_stream *stream, void **arguments, void **extra) {
    drv_function function;
    CHECK_OK(cucore_kernel_get_function(s->fill, s->context, &function));
    push_context(s);
    CHECK_RAW(raw()->cuLaunchKernel(function, 1, 1, 1, WORDS, 1, 1, 0, cucore_stream_handle(stream),
                                    arguments, extra));
    pop_context();
}

void library_fill(const scene *s, cucore_stream *stream, void *address, unsigned value) {
    int count = WORDS;
    library_launch(s, stream, (void *[]){&address, &value, &count}, NULL);
}

void library_fill_packed(const scene *s, cucore_stream *stream, void *address, unsigned value) {
    struct {
        void *address;
        unsigned value;
        int count;
    } packed = {address, value, WORDS};
    size_t size = sizeof packed;
    library_launch(s, stream, NULL, (void *[]){(void *)1, &packed, (void *)2, &size, NULL});
}

void library_copy(const scene *s, cucore_stream *stream, void *target, const void *source) {
    push_context(s);
    CHECK_RAW(raw()->cuMemcpyAsync((drv_address)(uintptr_t)target, (drv_address)(uintptr_t)source,
                                   SMALL, cucore_stream_handle(stream)));
    pop_context();
}

unsigned result_of(const scene *s, cucore_graph *graph) {
    unsigned word;
    queue_fill(s, s->home, s->result, 0);
    CHECK_OK(cucore_graph_launch(s->home, graph));
    read_back(s->home, s->result, &word, sizeof word);
    CHECK(holds_words(s->home, s->result, word));
    return word;
}
