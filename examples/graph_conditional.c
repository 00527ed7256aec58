/* A loop and a branch that the GPU decides by itself. One launch follows a Collatz sequence:
 *
 *     while (n != 1) { if (n is odd) n = 3 * n + 1; else n = n / 2; }
 *
 * The loop needs driver 12.3, and the else 12.8. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

typedef struct walk {
    unsigned n, steps;
} walk;

static const char source[] =
    "struct walk { unsigned n, steps; };\n"
    "typedef unsigned long long condition; // a cudaGraphConditionalHandle\n"
    "extern \"C\" __device__ __cudart_builtin__ void cudaGraphSetConditional(condition, "
    "unsigned);\n"
    "extern \"C\" {\n"
    "__global__ void ask_more(walk *w, condition c) { cudaGraphSetConditional(c, w->n != 1); }\n"
    "__global__ void ask_odd(walk *w, condition c) { cudaGraphSetConditional(c, w->n % 2); }\n"
    "__global__ void rise(walk *w) { w->n = 3 * w->n + 1, w->steps++; }\n"
    "__global__ void fall(walk *w) { w->n = w->n / 2, w->steps++; }\n"
    "}\n";

/* Adds one thread of a kernel, after a node or NULL. */
static cucore_node *add_kernel(cucore_graph *graph, cucore_node *after, cucore_code *code,
                               const char *name, cucore_args args) {
    cucore_node *node;
    cucore_node_options options = {.kind = CUCORE_NODE_KERNEL,
                                   .after = &after,
                                   .after_count = after != NULL,
                                   .config = {.grid = {1}, .block = {1}},
                                   .args = args};
    REQUIRE(cucore_kernel_from_code(code, name, &options.kernel));
    REQUIRE(cucore_graph_add_node(graph, &options, &node));
    cucore_release(options.kernel); /* the graph holds it */
    return node;
}

/* Adds a conditional node, and gives its bodies. */
static cucore_node *add_conditional(cucore_graph *graph, cucore_node *after, cucore_node_kind kind,
                                    uint64_t condition, unsigned count, cucore_graph **bodies) {
    cucore_node *node;
    cucore_node_options options = {
        .kind = kind, .after = &after, .after_count = 1, .condition = condition, .bodies = count};
    REQUIRE(cucore_graph_add_node(graph, &options, &node));
    for (unsigned i = 0; i < count; i++)
        CUCORE_CHECK(cucore_graph_from_body(graph, node, i, &bodies[i]));
    return node;
}

static cucore_graph *build_graph(cucore_context *gpu, cucore_code *code, cucore_buffer *state) {
    cucore_graph *graph, *loop, *branches[2];
    uint64_t more, odd;
    CUCORE_CHECK(cucore_graph_create(gpu, NULL, &graph));

    REQUIRE(cucore_graph_add_condition(graph, 0, &more));
    cucore_node *last = add_kernel(graph, NULL, code, "ask_more", CUCORE_ARGS(state, more));
    add_conditional(graph, last, CUCORE_NODE_WHILE, more, 1, &loop);

    REQUIRE(cucore_graph_add_condition(loop, 0, &odd));
    last = add_kernel(loop, NULL, code, "ask_odd", CUCORE_ARGS(state, odd));
    last = add_conditional(loop, last, CUCORE_NODE_IF, odd, 2, branches);
    add_kernel(branches[0], NULL, code, "rise", CUCORE_ARGS(state));
    add_kernel(branches[1], NULL, code, "fall", CUCORE_ARGS(state));
    add_kernel(loop, last, code, "ask_more", CUCORE_ARGS(state, more));

    void *bodies[] = {loop, branches[0], branches[1]};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) cucore_release(bodies[i]);
    return graph;
}

static unsigned count_steps_on_host(unsigned n) {
    unsigned steps = 0;
    for (; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

int main(void) {
    const unsigned starts[] = {1, 6, 27};
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_buffer *state;
    REQUIRE(cucore_context_create(NULL, &gpu));
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(walk), stream, &state));
    cucore_graph *graph = build_graph(gpu, code, state);

    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        walk w = {starts[i], 0};
        cucore_span host = cucore_span_raw(&w, sizeof w);
        CUCORE_CHECK(cucore_copy(stream, cucore_span_of(state), host));
        CUCORE_CHECK(cucore_graph_launch(stream, graph));
        CUCORE_CHECK(cucore_copy(stream, host, cucore_span_of(state)));
        printf("%u takes %u steps\n", starts[i], w.steps);
        expect(w.n == 1 && w.steps == count_steps_on_host(starts[i]), "the host agrees");
    }

    CUCORE_RELEASE(graph, state, code, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
