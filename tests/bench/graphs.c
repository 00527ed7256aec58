/* Launching, building and changing a graph, against the driver's own calls for each. */
#include "../kernels/kernels.h"
#include "bench.h"

enum { ELEMENTS = 256, KERNELS = 100, LAUNCHES = 8, SMALL = 1000, LARGE = 10000 };
enum { MIXED = 300, USERS = 15 };

typedef struct graphs {
    cucore_stream *stream;
    drv_stream handle;
    cucore_kernel *kernel;
    drv_function function;
    cucore_buffer *x, *y;
    cucore_graph *graph;
    drv_graph_exec executable;
    int nodes; /* to build */
    cucore_node *changed;
    float factor;              /* differs at each change, so that the driver cannot skip one */
    cucore_buffer *sources[2]; /* a changed node's x is each of these in turn */
    cucore_input *input;
    cucore_node *users[USERS]; /* the nodes that take the input */
} graphs;

static double our_launches(void *argument) {
    const graphs *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) CUCORE_CHECK(cucore_graph_launch(self->stream, self->graph));
    return finish_launches(self->handle, start, LAUNCHES);
}

static double driver_launches(void *argument) {
    const graphs *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) DRIVER(cuGraphLaunch(self->executable, self->handle));
    return finish_launches(self->handle, start, LAUNCHES);
}

static void bench_launching(graphs *self) {
    CUCORE_CHECK(cucore_stream_begin_capture(self->stream, NULL));
    for (int i = 0; i < KERNELS; i++)
        CUCORE_CHECK(cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS),
                                   CUCORE_ARGS(2.0f, self->x, self->y, (int)ELEMENTS)));
    CUCORE_CHECK(cucore_stream_end_capture(self->stream, &self->graph));
    DRIVER(cuGraphInstantiateWithFlags(&self->executable, cucore_graph_handle(self->graph), 0));
    report_cost("Launch a graph of 100 kernels",
                run_pairs(our_launches, driver_launches, self, 301), 1.05);
    DRIVER(cuGraphExecDestroy(self->executable));
    cucore_release(self->graph);
}

static cucore_node *add_our_chain(const graphs *self, cucore_graph *graph) {
    cucore_node *last = NULL, *added;
    for (int i = 0; i < self->nodes; i++, last = added) {
        cucore_node_options options = {.kind = CUCORE_NODE_KERNEL,
                                       .after = &last,
                                       .after_count = last != NULL,
                                       .kernel = self->kernel,
                                       .config = {.grid = {1}, .block = {ELEMENTS}},
                                       .args = CUCORE_ARGS(2.0f, self->x, self->y, (int)ELEMENTS)};
        CUCORE_CHECK(cucore_graph_add_node(graph, &options, &added));
    }
    return last;
}

/* Both sides build a chain of kernels, and neither times its destruction. */
static double our_build(void *argument) {
    const graphs *self = argument;
    cucore_graph *graph;
    double start = now();
    CUCORE_CHECK(cucore_graph_create(context, NULL, &graph));
    add_our_chain(self, graph);
    double each = (now() - start) / self->nodes;
    cucore_release(graph);
    cucore_collect();
    return each;
}

static drv_node_params driver_kernel_node(const graphs *self, void **values) {
    drv_node_params params = {.type = DRV_NODE_KERNEL}; /* zeroes the whole union */
    params.kernel.function = self->function;
    params.kernel.arguments = values;
    for (int axis = 0; axis < 3; axis++) params.kernel.grid[axis] = params.kernel.block[axis] = 1;
    params.kernel.block[0] = ELEMENTS;
    return params;
}

static double driver_build(void *argument) {
    const graphs *self = argument;
    void *x = cucore_buffer_handle(self->x), *y = cucore_buffer_handle(self->y);
    float a = 2.0f;
    int n = ELEMENTS;
    drv_graph graph;
    drv_graph_node last = NULL, added;
    double start = now();
    DRIVER(cuGraphCreate(&graph, 0));
    for (int i = 0; i < self->nodes; i++, last = added) {
        void *values[] = {&a, &x, &y, &n};
        drv_node_params params = driver_kernel_node(self, values);
        DRIVER(cuGraphAddNode(&added, graph, last ? &last : NULL, last != NULL, &params));
    }
    double each = (now() - start) / self->nodes;
    DRIVER(cuGraphDestroy(graph));
    return each;
}

/* As many rounds as fit in about half a second, however the driver grows. */
static pairing time_building(graphs *self, const char *work, int nodes) {
    self->nodes = nodes;
    double start = now();
    our_build(self);
    int rounds = (int)(0.25e9 / (now() - start)) | 1;
    pairing result = run_pairs(our_build, driver_build, self, rounds);
    report_cost(work, result, 0);
    return result;
}

/* No growth at all is a ratio of 1; the target allows for the noise of four separate medians. */
static void bench_building(graphs *self) {
    pairing small = time_building(self, "Add a kernel node, in a graph of 1,000", SMALL);
    pairing large = time_building(self, "Add a kernel node, in a graph of 10,000", LARGE);
    double driver_growth = large.driver > small.driver ? large.driver - small.driver : 0;
    report_amount("Our growth from 1,000 to 10,000 nodes over the driver's, as factors",
                  large.ours / small.ours / (large.driver / small.driver), "times", 0);
    report_amount("A node of 10,000, less the driver's growth, against a node of 1,000",
                  (large.ours - driver_growth) / small.ours, "times", 1.05);
}

static double our_change(void *argument) {
    graphs *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        self->factor += 1;
        cucore_node_options options = {
            .kind = CUCORE_NODE_KERNEL,
            .kernel = self->kernel,
            .config = {.grid = {1}, .block = {ELEMENTS}},
            .args = CUCORE_ARGS(self->factor, self->sources[i % 2], self->y, (int)ELEMENTS)};
        CUCORE_CHECK(cucore_graph_set_node(self->graph, self->changed, &options));
        CUCORE_CHECK(cucore_graph_launch(self->stream, self->graph));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

/* This side changes only its executable, which is the least that the driver allows. */
static double driver_change(void *argument) {
    graphs *self = argument;
    void *x[] = {cucore_buffer_handle(self->sources[0]), cucore_buffer_handle(self->sources[1])};
    void *y = cucore_buffer_handle(self->y);
    int n = ELEMENTS;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        void *values[] = {&self->factor, &x[i % 2], &y, &n};
        self->factor += 1;
        drv_node_params params = driver_kernel_node(self, values);
        DRIVER(cuGraphExecNodeSetParams(self->executable, self->changed, &params));
        DRIVER(cuGraphLaunch(self->executable, self->handle));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

static void bench_changing(graphs *self, const char *work, int nodes) {
    self->nodes = nodes;
    self->factor = 0;
    CUCORE_CHECK(cucore_graph_create(context, NULL, &self->graph));
    self->changed = add_our_chain(self, self->graph);
    DRIVER(cuGraphInstantiateWithFlags(&self->executable, cucore_graph_handle(self->graph), 0));
    int rounds = nodes < LARGE ? 51 : 11;
    report_cost(work, run_pairs(our_change, driver_change, self, rounds), 1.5);
    DRIVER(cuGraphExecDestroy(self->executable));
    cucore_release(self->graph);
}

static double our_input(void *argument) {
    graphs *self = argument;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        self->factor += 1;
        CUCORE_CHECK(cucore_input_set(self->input, CUCORE_ARG(self->factor)));
        CUCORE_CHECK(cucore_graph_launch(self->stream, self->graph));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

static double driver_input(void *argument) {
    graphs *self = argument;
    void *x = cucore_buffer_handle(self->x), *y = cucore_buffer_handle(self->y);
    int n = ELEMENTS;
    void *values[] = {&self->factor, &x, &y, &n};
    drv_kernel_node params = driver_kernel_node(self, values).kernel;
    double start = now();
    for (int i = 0; i < LAUNCHES; i++) {
        self->factor += 1;
        for (int user = 0; user < USERS; user++)
            DRIVER(cuGraphExecKernelNodeSetParams_v2(self->executable, self->users[user], &params));
        DRIVER(cuGraphLaunch(self->executable, self->handle));
    }
    return finish_launches(self->handle, start, LAUNCHES);
}

static void bench_inputs(graphs *self) {
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0.0f), &self->input));
    CUCORE_CHECK(cucore_stream_begin_capture(self->stream, NULL));
    for (int i = 0; i < MIXED; i++) {
        bool is_user = i % (MIXED / USERS) == 0;
        cucore_arg factor = is_user ? CUCORE_ARG(self->input) : CUCORE_ARG(2.0f);
        const drv_graph_node *last;
        int status;
        size_t count;
        CUCORE_CHECK(cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS),
                                   CUCORE_ARGS(factor, self->x, self->y, (int)ELEMENTS)));
        DRIVER(cuStreamGetCaptureInfo_v2(self->handle, &status, NULL, NULL, &last, &count));
        if (is_user) self->users[i / (MIXED / USERS)] = last[0];
    }
    CUCORE_CHECK(cucore_stream_end_capture(self->stream, &self->graph));
    DRIVER(cuGraphInstantiateWithFlags(&self->executable, cucore_graph_handle(self->graph), 0));
    report_cost("Set an input of 15 nodes in 300, and launch",
                run_pairs(our_input, driver_input, self, 101), 1.2);
    DRIVER(cuGraphExecDestroy(self->executable));
    CUCORE_RELEASE(self->graph, self->input);
}

void bench_graphs(void) {
    graphs self;
    cucore_code *code;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    self.handle = cucore_stream_handle(self.stream);
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &self.kernel));
    CUCORE_CHECK(cucore_kernel_get_function(self.kernel, context, &self.function));
    CUCORE_CHECK(cucore_buffer_create(NULL, ELEMENTS * sizeof(float), self.stream, &self.x));
    CUCORE_CHECK(cucore_buffer_create(NULL, ELEMENTS * sizeof(float), self.stream, &self.y));
    bench_launching(&self);
    bench_building(&self);
    self.sources[0] = self.x;
    self.sources[1] = self.x;
    bench_changing(&self, "Change a node and launch, in a graph of 100", KERNELS);
    bench_changing(&self, "Change a node and launch, in a graph of 1,000", SMALL);
    bench_changing(&self, "Change a node and launch, in a graph of 10,000", LARGE);
    self.sources[1] = self.y;
    bench_changing(&self, "Replace a buffer and launch, in a graph of 100", KERNELS);
    bench_inputs(&self);
    CUCORE_RELEASE(self.stream, code, self.kernel, self.x, self.y);
}
