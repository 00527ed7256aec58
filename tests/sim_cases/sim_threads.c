/* Pausing a thread inside the simulator, and its rule for threads that share a family of graphs. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "engine.h"

/* ---- A call on a second thread ---- */

typedef struct caller {
    pthread_t thread;
    drv_context context;
    void (*function)(void *);
    void *argument;
    atomic_bool returned;
} caller;

static void *make_the_call(void *user) {
    caller *self = user;
    CHECK_RAW(raw()->cuCtxSetCurrent(self->context));
    self->function(self->argument);
    self->returned = true;
    return NULL;
}

static void start_caller(caller *self, engine e, void (*function)(void *), void *argument) {
    *self = (caller){.context = e.context, .function = function, .argument = argument};
    CHECK_EQ(pthread_create(&self->thread, NULL, make_the_call, self), 0);
}

/* Returns once the function has stopped in the entry point. */
static void start_paused(caller *self, engine e, const char *name, void (*function)(void *),
                         void *argument) {
    size_t before = sim()->paused_count();
    sim()->pause_call(name, 1);
    start_caller(self, e, function, argument);
    while (sim()->paused_count() == before && !self->returned) sched_yield();
    CHECK(!self->returned);
}

static void resume(caller *self) {
    sim()->resume_calls();
    pthread_join(self->thread, NULL);
}

/* ---- Pausing ---- */

static void destroy_event(void *event) {
    CHECK_RAW(raw()->cuEventDestroy_v2(event));
}

TEST(sim_pauses_calls_before_their_effect_while_other_threads_go_on) {
    engine e = engine_start_simulated();
    caller callers[2];
    drv_event events[3];
    size_t before = sim()->live(SIM_EVENTS);
    for (int i = 0; i < 3; i++) CHECK_RAW(raw()->cuEventCreate(&events[i], 0));
    for (int i = 0; i < 2; i++)
        start_paused(&callers[i], e, "cuEventDestroy_v2", destroy_event, events[i]);
    destroy_event(events[2]);
    CHECK_EQ(sim()->paused_count(), 2);
    CHECK_EQ(sim()->live(SIM_EVENTS), before + 2);
    for (int i = 0; i < 2; i++) resume(&callers[i]);
    CHECK_EQ(sim()->paused_count(), 0);
    CHECK_EQ(sim()->live(SIM_EVENTS), before);
    engine_stop(e);
}

TEST(sim_pauses_only_the_chosen_call) {
    engine e = engine_start_simulated();
    sim()->pause_call("cuStreamQuery", 2);
    CHECK_RAW(raw()->cuEventQuery(e.event));
    CHECK_RAW(raw()->cuStreamQuery(e.a));
    sim()->resume_calls();
    CHECK_RAW(raw()->cuStreamQuery(e.a));
    CHECK_EQ(sim()->violation_count(), 0);
    engine_stop(e);
}

/* ---- Families of graphs ---- */

static drv_graph new_graph(void) {
    drv_graph graph = NULL;
    CHECK_RAW(raw()->cuGraphCreate(&graph, 0));
    return graph;
}

static drv_graph clone_of(drv_graph graph) {
    drv_graph clone = NULL;
    CHECK_RAW(raw()->cuGraphClone(&clone, graph));
    return clone;
}

static void add_child(drv_graph parent, drv_graph child) {
    drv_graph_node node;
    drv_node_params params = {.type = DRV_NODE_CHILD};
    params.child = child;
    CHECK_RAW(raw()->cuGraphAddNode(&node, parent, NULL, 0, &params));
}

static drv_graph_exec executable_of(drv_graph graph) {
    drv_graph_exec executable = NULL;
    CHECK_RAW(raw()->cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static void count_nodes(void *graph) {
    size_t count;
    CHECK_RAW(raw()->cuGraphGetNodes(graph, NULL, &count));
}

static void launch(void *executable) {
    CHECK_RAW(raw()->cuGraphLaunch(executable, DRV_STREAM_LEGACY));
}

static void destroy_graph(drv_graph graph) {
    CHECK_RAW(raw()->cuGraphDestroy(graph));
}

TEST(sim_reports_two_threads_in_one_family_of_graphs) {
    engine e = engine_start_simulated();
    caller other;
    drv_graph graph = new_graph(), parent = new_graph(), clone = clone_of(graph);
    add_child(parent, clone);
    drv_graph relatives[] = {clone_of(clone), clone_of(parent), clone, parent};
    drv_graph_exec executable = executable_of(parent);
    start_paused(&other, e, "cuGraphGetNodes", count_nodes, graph);
    count_nodes(graph);
    CHECK_VIOLATION("inside cuGraphGetNodes on the same family");
    for (size_t i = 0; i < sizeof relatives / sizeof *relatives; i++) {
        destroy_graph(relatives[i]);
        CHECK_VIOLATION("cuGraphDestroy: another thread");
    }
    launch(executable);
    CHECK_VIOLATION("cuGraphLaunch: another thread");
    CHECK_RAW(raw()->cuGraphExecDestroy(executable));
    CHECK_VIOLATION("cuGraphExecDestroy: another thread");
    resume(&other);
    destroy_graph(graph);
    engine_stop(e);
}

TEST(sim_keeps_an_updated_executable_in_both_families) {
    engine e = engine_start_simulated();
    caller other;
    drv_update_result why;
    drv_graph graphs[] = {new_graph(), new_graph()};
    drv_graph_exec executable = executable_of(graphs[0]);
    CHECK_RAW(raw()->cuGraphExecUpdate_v2(executable, graphs[1], &why));
    start_paused(&other, e, "cuGraphLaunch", launch, executable);
    for (int i = 0; i < 2; i++) {
        destroy_graph(graphs[i]);
        CHECK_VIOLATION("inside cuGraphLaunch on the same family");
    }
    resume(&other);
    CHECK_RAW(raw()->cuGraphExecDestroy(executable));
    engine_stop(e);
}

TEST(sim_lets_threads_launch_different_executables_of_a_family) {
    engine e = engine_start_simulated();
    caller other;
    drv_graph graph = new_graph();
    drv_graph_exec executables[] = {executable_of(graph), executable_of(graph)};
    start_paused(&other, e, "cuGraphLaunch", launch, executables[0]);
    launch(executables[1]);
    CHECK_RAW(raw()->cuGraphUpload(executables[1], e.a));
    CHECK_EQ(sim()->violation_count(), 0);
    launch(executables[0]);
    CHECK_VIOLATION("inside cuGraphLaunch on the same family");
    resume(&other);
    for (int i = 0; i < 2; i++) CHECK_RAW(raw()->cuGraphExecDestroy(executables[i]));
    destroy_graph(graph);
    engine_stop(e);
}

TEST(sim_lets_threads_use_unrelated_graphs_and_capture_work) {
    engine e = engine_start_simulated();
    caller other;
    drv_graph graph = new_graph(), sibling = new_graph(), parent = new_graph(), captured;
    add_child(parent, graph);
    add_child(parent, sibling);
    CHECK_RAW(raw()->cuStreamBeginCaptureToGraph(e.a, graph, NULL, NULL, 0,
                                                 DRV_STREAM_CAPTURE_MODE_RELAXED));
    start_paused(&other, e, "cuGraphGetNodes", count_nodes, graph);
    CHECK_RAW(engine_launch(e, e.a, "empty", NULL));
    CHECK_RAW(raw()->cuStreamEndCapture(e.a, &captured));
    destroy_graph(sibling);
    CHECK_EQ(sim()->violation_count(), 0);
    resume(&other);
    destroy_graph(parent);
    destroy_graph(graph);
    engine_stop(e);
}

static void count_nodes_until_a_violation(void *graph) {
    for (int i = 0; i < 10000000 && sim()->violation_count() == 0; i++) count_nodes(graph);
}

TEST(sim_notices_an_overlap_in_a_family_without_a_pause) {
    engine e = engine_start_simulated();
    caller other;
    drv_graph graph = new_graph(), clone = clone_of(graph);
    start_caller(&other, e, count_nodes_until_a_violation, clone);
    count_nodes_until_a_violation(graph);
    pthread_join(other.thread, NULL);
    CHECK_VIOLATION("the same family");
    destroy_graph(clone);
    destroy_graph(graph);
    engine_stop(e);
}
