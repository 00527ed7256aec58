/* Drivers and devices that are older or newer than the tools, or that have no pools. */
#include "compile_support.h"
#include "memory_support.h"

static const char empty_kernel[] = "extern \"C\" __global__ void empty() {}";

TEST_ISOLATED(a_cuda_12_driver_gets_nothing_from_nvrtc_13, "SIM_DRIVER_VERSION=12040") {
    NEEDS_SIM();
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_kernel *kernel;
    cucore_status status =
        cucore_kernel_from_source(r.context, empty_kernel, "empty", NULL, &kernel);
    /* Where NVRTC 12 is installed, that is used. */
    if (status == CUCORE_OK)
        CHECK_OK(cucore_launch(r.stream, rig_keep(&r, kernel), cucore_cover(1), CUCORE_NO_ARGS));
    else
        CHECK_UNSUPPORTED(status, "nvidia-cuda-nvrtc-cu12");
    rig_close(&r);
}

TEST_ISOLATED(code_is_linked_for_a_device_that_is_newer_than_the_tools, "") {
    NEEDS_SIM();
    NEEDS_NVRTC();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 19);
    rig r = rig_open();
    cucore_code *part, *linked;
    CHECK_OK(cucore_code_compile(r.context, empty_kernel,
                                 &(cucore_compile_options){.relocatable = true}, &part));
    CHECK_OK(cucore_code_link(r.context, &part, 1, NULL, &linked));
    CHECK_EQ(sim()->call_count("cuLinkComplete"), 1);
    CUCORE_RELEASE(part, linked);
    rig_close(&r);
}

TEST_ISOLATED(without_pools_a_capture_survives_running_out_of_memory, "SIM_MACHINE=pascal") {
    NEEDS_SIM();
    sim()->set_device_memory(0, 16 * MIB);
    rig r = rig_open();
    cucore_buffer *most = rig_buffer(&r, 12 * MIB), *more;
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    fill_words(r.stream, most, 1);
    CHECK_FAILS(cucore_buffer_create(NULL, 8 * MIB, r.stream, &more), CUCORE_ERROR_OUT_OF_MEMORY,
                "out of memory");
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(graph);
    rig_close(&r);
}
