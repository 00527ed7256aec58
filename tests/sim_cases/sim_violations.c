/* The simulator catches each misuse that it claims to. */
#include <stdlib.h>

#include "engine.h"

TEST(sim_catches_a_free_that_overtakes_a_use) {
    engine e = engine_start_simulated();
    drv_address memory;
    CHECK_RAW(raw()->cuMemAllocAsync(&memory, 64, e.a));
    engine_order(e, e.a, e.b);
    CHECK_RAW(engine_launch(e, e.b, "fill_u32", (void *[]){&memory, &(int){1}, &(int){16}}));
    CHECK_RAW(raw()->cuMemFreeAsync(memory, e.a));
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_VIOLATION("fill_u32 touches freed memory");
    CHECK_EQ(*(unsigned char *)drv_pointer_to(memory), SIM_POISON);
    CHECK_EQ(raw()->cuMemFree_v2(memory), DRV_ERROR_INVALID_VALUE);
    CHECK_VIOLATION("freed twice");
    engine_stop(e);
}

TEST(sim_catches_a_use_before_the_allocation_or_past_its_end) {
    engine e = engine_start_simulated();
    drv_address memory;
    CHECK_RAW(raw()->cuMemAllocAsync(&memory, 64, e.a));
    CHECK_RAW(raw()->cuMemsetD8Async(memory, 0, 64, e.b));
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_VIOLATION("not yet allocated");
    CHECK_RAW(engine_launch(e, e.a, "fill_u32", (void *[]){&memory, &(int){1}, &(int){17}}));
    CHECK_VIOLATION("outside any one allocation");
    CHECK_RAW(raw()->cuMemFreeAsync(memory, e.a));
    engine_stop(e);
}

TEST(sim_catches_a_dead_stream_and_reuses_its_handle) {
    engine e = engine_start_simulated();
    unsigned long long old_id, new_id;
    drv_stream dead = e.a;
    int calls = 0;
    CHECK_RAW(raw()->cuStreamGetId(e.a, &old_id));
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, count_call, &calls));
    CHECK_RAW(raw()->cuStreamDestroy_v2(e.a));
    CHECK_EQ(raw()->cuStreamQuery(dead), DRV_ERROR_INVALID_HANDLE);
    CHECK_VIOLATION("dead or invalid stream");
    CHECK_RAW(raw()->cuStreamCreate(&e.a, 0));
    CHECK_RAW(raw()->cuStreamGetId(e.a, &new_id));
    CHECK(e.a == dead && new_id != old_id);
    engine_stop(e);
    CHECK_EQ(calls, 1);
}

TEST(sim_catches_a_wrong_or_missing_context) {
    engine e = engine_start_simulated();
    drv_context other;
    drv_event event;
    CHECK_RAW(raw()->cuCtxCreate_v2(&other, 0, 0));
    CHECK_RAW(raw()->cuEventCreate(&event, 0));
    CHECK_EQ(raw()->cuEventRecord(event, e.a), DRV_ERROR_INVALID_HANDLE);
    CHECK_VIOLATION("another context");
    CHECK_RAW(raw()->cuCtxDestroy_v2(other));
    CHECK_RAW(raw()->cuCtxSetCurrent(NULL));
    CHECK_EQ(raw()->cuEventCreate(&event, 0), DRV_ERROR_INVALID_CONTEXT);
    CHECK_VIOLATION("no context is current");
    CHECK_RAW(raw()->cuEventRecord(e.event, e.a));
    CHECK_RAW(raw()->cuCtxSetCurrent(e.context));
    engine_stop(e);
}

TEST(sim_catches_a_wait_where_it_is_forbidden) {
    engine e = engine_start_simulated();
    sim()->must_not_wait(true);
    CHECK_RAW(raw()->cuStreamQuery(e.a));
    CHECK_EQ(sim()->violation_count(), 0);
    CHECK_RAW(raw()->cuStreamSynchronize(e.a));
    CHECK_VIOLATION("must not wait");
    sim()->must_not_wait(false);
    engine_stop(e);
}

static void query_stream(void *stream) {
    CHECK_EQ(raw()->cuStreamQuery(stream), DRV_ERROR_NOT_PERMITTED);
}

TEST(sim_catches_a_call_inside_a_host_function) {
    engine e = engine_start_simulated();
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, query_stream, e.b));
    CHECK_RAW(raw()->cuStreamSynchronize(e.a));
    CHECK_VIOLATION("inside a host callback");
    engine_stop(e);
}

TEST(sim_catches_a_graph_that_outlives_its_memory) {
    engine e = engine_start_simulated();
    drv_address memory;
    drv_graph graph;
    drv_graph_exec exec;
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 64));
    CHECK_RAW(raw()->cuStreamBeginCapture_v2(e.a, DRV_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_RAW(raw()->cuMemsetD8Async(memory, 0, 64, e.a));
    CHECK_RAW(raw()->cuStreamEndCapture(e.a, &graph));
    CHECK_RAW(raw()->cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    CHECK_RAW(raw()->cuGraphLaunch(exec, e.a));
    sim()->run_pending();
    CHECK_VIOLATION("a fill touches freed memory");
    CHECK_RAW(raw()->cuGraphExecDestroy(exec));
    CHECK_RAW(raw()->cuGraphDestroy(graph));
    engine_stop(e);
}

static drv_stream inherited;

static void query_and_exit(void) {
    CHECK_EQ(raw()->cuStreamQuery(inherited), DRV_ERROR_NOT_INITIALIZED);
    exit(0);
}

TEST_ISOLATED(sim_catches_a_call_in_a_forked_child_and_fails_its_exit, "") {
    NEEDS_FORK();
    engine e = engine_start_simulated();
    inherited = e.a;
    CHECK_EQ(harness_os_run_forked(query_and_exit), SIM_EXIT_VIOLATIONS);
    engine_stop(e);
}
