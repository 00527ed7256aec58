/* These run on both drivers. One that fails only on a GPU shows where the simulator is wrong. */
#include <pthread.h>

#include "engine.h"

TEST(drivers_agree_on_kernel_arguments) {
    engine e = engine_start();
    struct by_value value = {0.5, -7, {8, 9}};
    struct every_type_result *out;
    CHECK_RAW(raw()->cuMemAllocHost_v2((void **)&out, sizeof *out));
    void *arguments[] = {&(char){1},
                         &(short){-2},
                         &(int){3},
                         &(long long){1LL << 60},
                         &(float){1.5f},
                         &(double){2.25},
                         &(bool){true},
                         &value,
                         &out};
    CHECK_RAW(engine_launch(e, e.a, "every_type", arguments));
    CHECK_RAW(raw()->cuStreamSynchronize(e.a));
    CHECK(out->c == 1 && out->s == -2 && out->i == 3 && out->ll == 1LL << 60 && out->b);
    CHECK(out->f == 1.5f && out->d == 2.25 && out->v.wide == -7 && out->v.narrow[1] == 9);
    CHECK_RAW(raw()->cuMemFreeHost(out));
    engine_stop(e);
}

TEST(drivers_agree_on_the_shared_memory_limit) {
    engine e = engine_start();
    drv_function kernel = engine_function(e, "use_shared");
    drv_address out;
    unsigned bytes = 48 << 10;
    void *arguments[] = {&out, &bytes};
    CHECK_RAW(raw()->cuMemAlloc_v2(&out, 4));
    CHECK_EQ(raw()->cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, bytes, e.a, arguments, NULL),
             DRV_ERROR_INVALID_VALUE);
    CHECK_RAW(raw()->cuFuncSetAttribute(kernel, DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        (int)bytes));
    CHECK_RAW(raw()->cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, bytes, e.a, arguments, NULL));
    CHECK_EQ(engine_read(out, e.a), bytes);
    CHECK_RAW(raw()->cuMemFree_v2(out));
    engine_stop(e);
}

TEST(drivers_agree_on_the_default_streams_order) {
    engine e = engine_start();
    drv_address memory;
    unsigned value = 5;
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 4));
    CHECK_RAW(raw()->cuMemcpyAsync(memory, drv_address_of(&value), 4, DRV_STREAM_PER_THREAD));
    value = 2; /* the upload has read it already */
    CHECK_RAW(engine_launch(e, NULL, "add_u32", (void *[]){&memory, &value, &(int){1}}));
    CHECK_EQ(engine_read(memory, DRV_STREAM_PER_THREAD), 7);
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}

static void *open_gate(void *closed) {
    gate_open(closed);
    return NULL;
}

TEST(drivers_agree_that_a_gate_holds_its_stream) {
    engine e = engine_start();
    gate *closed = gate_create(e.context);
    pthread_t opener;
    gate_close(closed, e.a);
    if (sim()) sim()->run_pending();
    CHECK_EQ(raw()->cuStreamQuery(e.a), DRV_ERROR_NOT_READY);
    CHECK_RAW(raw()->cuStreamSynchronize(e.b));
    CHECK_EQ(pthread_create(&opener, NULL, open_gate, closed), 0);
    CHECK_RAW(raw()->cuStreamSynchronize(e.a));
    pthread_join(opener, NULL);
    gate_destroy(closed);
    engine_stop(e);
}

TEST(drivers_agree_on_what_breaks_a_capture) {
    engine e = engine_start();
    int mode = DRV_STREAM_CAPTURE_MODE_RELAXED;
    drv_graph graph;
    CHECK_RAW(raw()->cuStreamBeginCapture_v2(e.a, DRV_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_RAW(raw()->cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_RAW(raw()->cuStreamQuery(e.b));
    CHECK_RAW(raw()->cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(raw()->cuStreamQuery(e.b), DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK_EQ(raw()->cuStreamEndCapture(e.a, &graph), DRV_ERROR_STREAM_CAPTURE_INVALIDATED);
    engine_stop(e);
}

TEST(drivers_agree_that_a_fork_must_be_joined) {
    engine e = engine_start();
    drv_address memory;
    drv_graph graph;
    drv_graph_exec exec;
    void *arguments[] = {&memory, &(int){3}, &(int){1}};
    CHECK_RAW(raw()->cuMemAlloc_v2(&memory, 4));
    CHECK_RAW(engine_launch(e, e.a, "fill_u32", arguments));
    for (int joined = 0; joined < 2; joined++) {
        CHECK_RAW(raw()->cuStreamBeginCapture_v2(e.a, DRV_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        engine_order(e, e.a, e.b);
        CHECK_RAW(engine_launch(e, e.b, "add_u32", arguments));
        if (joined) engine_order(e, e.b, e.a);
        CHECK_EQ(raw()->cuStreamEndCapture(e.a, &graph),
                 joined ? DRV_SUCCESS : DRV_ERROR_STREAM_CAPTURE_UNJOINED);
    }
    CHECK_RAW(raw()->cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK_RAW(raw()->cuGraphLaunch(exec, e.a));
    CHECK_RAW(raw()->cuGraphLaunch(exec, e.b)); /* launches of one graph never overlap */
    CHECK_EQ(engine_read(memory, e.b), 9);
    CHECK_RAW(raw()->cuGraphExecDestroy(exec));
    CHECK_RAW(raw()->cuGraphDestroy(graph));
    CHECK_RAW(raw()->cuMemFree_v2(memory));
    engine_stop(e);
}
