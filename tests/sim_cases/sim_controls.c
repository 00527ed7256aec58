/* The simulator's late running of work, its controls and its poses. */
#include "engine.h"

TEST(sim_runs_only_what_a_wait_depends_on) {
    engine e = engine_start_simulated();
    int on_a = 0, on_b = 0;
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, count_call, &on_a));
    engine_order(e, e.a, e.b);
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, count_call, &on_a));
    CHECK_RAW(raw()->cuLaunchHostFunc(e.b, count_call, &on_b));
    CHECK_EQ(raw()->cuEventQuery(e.event), DRV_ERROR_NOT_READY);
    CHECK_RAW(raw()->cuStreamSynchronize(e.b));
    CHECK(on_a == 1 && on_b == 1);
    CHECK_RAW(raw()->cuEventQuery(e.event));
    engine_stop(e);
}

TEST(sim_counts_memory_as_used_until_its_free_has_run) {
    engine e = engine_start_simulated();
    size_t size = (size_t)6 << 30;
    drv_address memory;
    sim()->set_device_memory(0, (size_t)8 << 30);
    CHECK_RAW(raw()->cuMemAllocAsync(&memory, size, e.a));
    CHECK_RAW(raw()->cuMemFreeAsync(memory, e.a));
    CHECK_EQ(raw()->cuMemAllocAsync(&memory, size, e.a), DRV_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), size);
    sim()->run_pending();
    CHECK_RAW(raw()->cuMemAllocAsync(&memory, size, e.a));
    CHECK_RAW(raw()->cuMemFreeAsync(memory, e.a));
    engine_stop(e);
}

TEST(sim_fails_the_chosen_call) {
    engine e = engine_start_simulated();
    size_t before = sim()->call_count("cuStreamQuery");
    sim()->fail_call("cuStreamQuery", 2, DRV_ERROR_UNKNOWN);
    CHECK_RAW(raw()->cuStreamQuery(e.a));
    CHECK_RAW(raw()->cuEventQuery(e.event));
    CHECK_EQ(sim()->failed_call(), NULL);
    CHECK_EQ(raw()->cuStreamQuery(e.a), DRV_ERROR_UNKNOWN);
    CHECK_CONTAINS(sim()->failed_call(), "cuStreamQuery");
    CHECK_EQ(sim()->call_count("cuStreamQuery") - before, 2);
    engine_stop(e);
}

TEST(sim_holds_user_objects_until_the_last_launch_has_run) {
    engine e = engine_start_simulated();
    drv_graph graph;
    drv_graph_exec exec;
    drv_user_object object;
    int destroyed = 0;
    CHECK_RAW(raw()->cuStreamBeginCapture_v2(e.a, DRV_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_RAW(raw()->cuStreamEndCapture(e.a, &graph));
    CHECK_RAW(raw()->cuUserObjectCreate(&object, &destroyed, count_call, 1,
                                        DRV_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CHECK_RAW(raw()->cuGraphRetainUserObject(graph, object, 1, DRV_GRAPH_USER_OBJECT_MOVE));
    CHECK_RAW(raw()->cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK_RAW(raw()->cuGraphLaunch(exec, e.a));
    CHECK_RAW(raw()->cuGraphDestroy(graph));
    CHECK_RAW(raw()->cuGraphExecDestroy(exec));
    sim()->delay_destructors(true);
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_EQ(destroyed, 0);
    sim()->run_pending();
    CHECK_EQ(destroyed, 1);
    engine_stop(e);
}

TEST(sim_copes_with_100000_pending_allocations_and_events) {
    enum { COUNT = 100000 };
    static drv_address memory[COUNT];
    static drv_event events[COUNT];
    engine e = engine_start_simulated();
    for (int i = 0; i < COUNT; i++) {
        CHECK_RAW(raw()->cuMemAllocAsync(&memory[i], 16, e.a));
        CHECK_RAW(raw()->cuEventCreate(&events[i], 0));
        CHECK_RAW(raw()->cuEventRecord(events[i], e.a));
    }
    for (int i = 0; i < COUNT; i++) {
        CHECK_RAW(raw()->cuStreamWaitEvent(e.b, events[i], 0));
        CHECK_RAW(raw()->cuMemFreeAsync(memory[i], e.b));
        CHECK_RAW(raw()->cuEventDestroy_v2(events[i]));
    }
    engine_stop(e);
}

TEST_ISOLATED(sim_fails_every_call_after_a_fault, "") {
    engine e = engine_start_simulated();
    int calls = 0;
    CHECK_RAW(engine_launch(e, e.a, "fault", NULL));
    CHECK_RAW(raw()->cuLaunchHostFunc(e.a, count_call, &calls));
    CHECK_EQ(raw()->cuStreamSynchronize(e.a), DRV_ERROR_ILLEGAL_ADDRESS);
    CHECK_EQ(raw()->cuStreamDestroy_v2(e.b), DRV_ERROR_ILLEGAL_ADDRESS);
    sim()->run_pending();
    CHECK_EQ(calls, 0);
}

TEST_ISOLATED_BARE(sim_poses_as_an_older_driver,
                   "SIM_DEVICES=2 SIM_DRIVER_VERSION=12030 SIM_HIDE=cuMemcpy") {
    NEEDS_SIM();
    int count = 0;
    CHECK_EQ(raw()->cuDeviceGetCount(&count), DRV_ERROR_NOT_INITIALIZED);
    CHECK_RAW(raw()->cuInit(0));
    CHECK_RAW(raw()->cuDeviceGetCount(&count));
    CHECK_EQ(count, 2);
    CHECK(sim()->find_symbol(NULL, "cuFuncGetName") && sim()->find_symbol(NULL, "cuMemcpyAsync"));
    CHECK(!sim()->find_symbol(NULL, "cuFuncGetParamInfo") && !sim()->find_symbol(NULL, "cuMemcpy"));
}
