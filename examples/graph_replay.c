/* One function queues a step of work on two streams. It runs eagerly, is captured and replayed, and
 * is captured again with another factor to update the graph in place. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"
#include "saxpy_kernel.h"

enum { COUNT = 1024, REPLAYS = 100 };

typedef struct model {
    cucore_stream *stream, *side;
    cucore_kernel *saxpy;
    cucore_buffer *ones, *up, *down;
} model;

/* up += factor and down -= factor, side by side. Nothing here knows about graphs. */
static void step(const model *m, float factor) {
    cucore_launch_config all = cucore_cover(COUNT);
    CUCORE_CHECK(cucore_stream_wait_stream(m->side, m->stream)); /* fork */
    CUCORE_CHECK(
        cucore_launch(m->stream, m->saxpy, all, CUCORE_ARGS(factor, m->ones, m->up, (int)COUNT)));
    CUCORE_CHECK(
        cucore_launch(m->side, m->saxpy, all, CUCORE_ARGS(-factor, m->ones, m->down, (int)COUNT)));
    CUCORE_CHECK(cucore_stream_wait_stream(m->stream, m->side)); /* join */
}

static cucore_buffer *create_filled(cucore_stream *stream, float value) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(NULL, COUNT * sizeof value, stream, &buffer));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
    return buffer;
}

static bool has_reached(const model *m, float total) {
    float up[COUNT], down[COUNT];
    CUCORE_CHECK(cucore_copy(m->stream, cucore_span_raw(up, sizeof up), cucore_span_of(m->up)));
    CUCORE_CHECK(
        cucore_copy(m->stream, cucore_span_raw(down, sizeof down), cucore_span_of(m->down)));
    for (int i = 0; i < COUNT; i++)
        if (up[i] != total || down[i] != -total) return false;
    return true;
}

int main(void) {
    cucore_context *gpu;
    cucore_code *code;
    cucore_graph *graph;
    bool in_place;
    model m;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, SAXPY_PTX, sizeof SAXPY_PTX, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "saxpy", &m.saxpy));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &m.stream));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &m.side));
    m.ones = create_filled(m.stream, 1);
    m.up = create_filled(m.stream, 0);
    m.down = create_filled(m.stream, 0);

    step(&m, 1);
    expect(has_reached(&m, 1), "the step runs eagerly");

    CUCORE_CHECK(cucore_stream_begin_capture(m.stream, NULL));
    step(&m, 1);
    CUCORE_CHECK(cucore_stream_end_capture(m.stream, &graph));
    expect(has_reached(&m, 1), "capturing it runs nothing");

    for (int i = 0; i < REPLAYS; i++) CUCORE_CHECK(cucore_graph_launch(m.stream, graph));
    expect(has_reached(&m, 1 + REPLAYS), "each launch of the graph is one step");

    CUCORE_CHECK(cucore_stream_begin_capture(m.stream, NULL));
    step(&m, 10);
    CUCORE_CHECK(cucore_graph_update_from_capture(graph, m.stream, &in_place));
    expect(in_place, "a capture of the same shape updates it in place");

    /* The graph holds what it names. */
    cucore_release(m.ones);
    cucore_release(m.saxpy);
    cucore_release(code);
    CUCORE_CHECK(cucore_graph_launch(m.stream, graph));
    expect(has_reached(&m, 1 + REPLAYS + 10), "it has the new factor, and keeps its input alive");

    CUCORE_RELEASE(graph, m.up, m.down, m.side, m.stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
