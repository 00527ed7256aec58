/* Code and kernels do not wait for the GPU, once they have been loaded into the context. */
#include "compile_support.h"
#include "launch_support.h"
#include "waits_support.h"

static const cucore_launch_config one_thread = {.grid = {1}, .block = {1}};

static const char counter_ptx[] = PTX_HEAD ".visible .global .align 4 .u32 counter = 7;\n"
                                           ".visible .entry empty() { ret; }\n";

TEST_BEHIND_GATES(creating_and_wrapping_code_does_not_wait) {
    scene s = scene_open();
    cucore_code *from_bytes, *from_image, *from_file, *wrapper;
    const char *const *archs;
    cucore_kernel *by_handle, *by_function;
    drv_library library;
    drv_function function;
    scratch_enter();
    put_text("small.ptx", small_ptx);

    watch_start(&s);
    NO_WAIT(
        cucore_code_from_bytes(CUCORE_CODE_PTX, small_ptx, strlen(small_ptx), NULL, &from_bytes));
    NO_WAIT(cucore_code_from_image(small_ptx, strlen(small_ptx), NULL, &from_image));
    NO_WAIT(cucore_code_list_archs(from_image, &archs, NULL));
    NO_WAIT(cucore_code_from_file(CUCORE_CODE_PTX, "small.ptx", NULL, &from_file));
    NO_WAIT_CHECK(cucore_code_bytes(from_bytes, NULL) != NULL);
    NO_WAIT_CHECK(cucore_code_kind_of(from_file) == CUCORE_CODE_PTX);
    NO_WAIT_CHECK(!cucore_code_was_cached(from_file));
    NO_WAIT(cucore_code_handle(s.rig.code, &library));
    NO_WAIT(cucore_code_from_handle(library, cucore_borrowed(), &wrapper));
    NO_WAIT(cucore_kernel_from_handle(cucore_kernel_handle(s.fill), cucore_borrowed(), &by_handle));
    NO_WAIT(cucore_kernel_get_function(s.fill, s.context, &function));
    NO_WAIT(cucore_kernel_from_function(s.context, function, cucore_borrowed(), &by_function));
    NO_WAIT_CHECK(strcmp(cucore_kernel_name(s.fill), "fill_u32") == 0);
    watch_stop();

    CHECK(same_code(from_bytes, from_file));
    void *created[] = {by_function, by_handle, wrapper, from_file, from_image, from_bytes};
    for (size_t i = 0; i < LENGTH(created); i++) cucore_release(created[i]);
    scratch_leave();
    scene_close(&s);
}

TEST_BEHIND_GATES(finding_a_lowered_name_does_not_wait) {
    NEEDS_DEVICE();
    NEEDS_NVRTC();
    scene s = scene_open();
    cucore_code *code;
    CHECK_OK(cucore_code_compile(s.context, "template <int> __global__ void step() {}",
                                 &OPTIONS(.name_expressions = LIST("step<1>")), &code));

    watch_start(&s);
    NO_WAIT_CHECK(cucore_code_lowered_name(code, "step<1>") != NULL);
    watch_stop();

    cucore_release(code);
    scene_close(&s);
}

/* Nothing but cucore_code_load comes before the gate, since it promises to do all that waits. */
TEST_BEHIND_GATES(code_that_was_loaded_does_not_wait) {
    scene s = scene_open();
    bool can_list = driver_version() >= 12040;
    const char *const *names;
    cucore_buffer *counter;
    cucore_kernel *kernel;
    cucore_code *code;
    cucore_span span;
    CHECK_OK(
        cucore_code_from_bytes(CUCORE_CODE_PTX, counter_ptx, strlen(counter_ptx), NULL, &code));
    CHECK_OK(cucore_code_load(code, s.context));

    watch_start(&s);
    NO_WAIT(cucore_code_load(code, s.context));
    if (can_list) NO_WAIT(cucore_code_list_kernels(code, &names, NULL));
    NO_WAIT(cucore_code_get_variable(code, s.context, "counter", &span));
    NO_WAIT(cucore_buffer_from_code(code, s.context, "counter", &counter));
    NO_WAIT(cucore_kernel_from_code(code, "empty", &kernel));
    NO_WAIT(cucore_launch(s.home, kernel, one_thread, CUCORE_NO_ARGS));
    NO_WAIT(cucore_launch_raw(s.home, kernel, &one_thread, NULL, &s.result, 1));
    watch_stop();

    CHECK(holds_words(s.home, counter, 7));
    CHECK_EQ(span.data, cucore_buffer_handle(counter));
    cucore_release(counter);
    cucore_release(kernel);
    cucore_release(code);
    scene_close(&s);
}

TEST_BEHIND_GATES(launching_and_making_arguments_do_not_wait) {
    scene s = scene_open();
    cucore_kernel *every_type = rig_kernel(&s.rig, "every_type");
    cucore_buffer *source = rig_buffer(&s.rig, SMALL);
    cucore_buffer *stored = rig_buffer(&s.rig, sizeof(struct every_type_result));
    const struct by_value record = {1.5, 2, {3, 4}};
    struct every_type_result seen;

    watch_start(&s);
    NO_WAIT(cucore_launch(
        s.home, s.fill, cucore_cover(WORDS),
        cucore_args_of(3, (cucore_arg[]){cucore_arg_buffer(source), cucore_arg_uint(5),
                                         cucore_arg_int(WORDS)})));
    NO_WAIT(
        cucore_launch(s.home, s.copy, cucore_cover(WORDS),
                      CUCORE_ARGS(cucore_arg_span(cucore_span_of(s.result)),
                                  cucore_arg_pointer(cucore_buffer_handle(source)), (int)WORDS)));
    NO_WAIT(cucore_launch(s.home, every_type, one_thread,
                          CUCORE_ARGS(cucore_arg_char(1), cucore_arg_short(2), cucore_arg_int(3),
                                      cucore_arg_llong(4), cucore_arg_float(5),
                                      cucore_arg_double(6), cucore_arg_bool(true),
                                      cucore_arg_bytes(&record, sizeof record), stored)));
    NO_WAIT_CHECK(cucore_arg_schar(1).size == sizeof(signed char));
    NO_WAIT_CHECK(cucore_arg_uchar(1).size == sizeof(unsigned char));
    NO_WAIT_CHECK(cucore_arg_ushort(1).size == sizeof(unsigned short));
    NO_WAIT_CHECK(cucore_arg_long(1).size == sizeof(long));
    NO_WAIT_CHECK(cucore_arg_ulong(1).size == sizeof(unsigned long));
    NO_WAIT_CHECK(cucore_arg_ullong(1).size == sizeof(unsigned long long));
    NO_WAIT_CHECK(cucore_arg_size(1).size == sizeof(size_t));
    NO_WAIT_CHECK(cucore_cover_2d(2, 3).rows == 3);
    NO_WAIT_CHECK(cucore_cover_3d(2, 3, 4).layers == 4);
    watch_stop();

    CHECK(holds_words(s.home, s.result, 5));
    read_back(s.home, stored, &seen, sizeof seen);
    CHECK(seen.c == 1 && seen.ll == 4 && seen.v.narrow[1] == 4);
    scene_close(&s);
}

TEST_BEHIND_GATES(asking_about_a_loaded_kernel_does_not_wait) {
    const int carveout = DRV_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    const cucore_launch_config config = {.block = {256}};
    const cucore_launch_config clustered = {.block = {256}, .cluster = {2}};
    scene s = scene_open();
    cucore_kernel *kernel = rig_kernel(&s.rig, "saxpy");
    bool knows_parameters = driver_version() >= 12040;
    bool has_clusters = device_attribute(DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
    cucore_launch_config suggested;
    cucore_parameter parameter;
    cucore_kernel_info info;
    unsigned blocks, answer;
    size_t bytes;
    int value;

    watch_start(&s);
    NO_WAIT(cucore_kernel_get_info(kernel, s.context, &info));
    if (knows_parameters) NO_WAIT(cucore_kernel_get_parameter(kernel, s.context, 0, &parameter));
    NO_WAIT(cucore_occupancy_blocks(kernel, s.context, config, &blocks));
    NO_WAIT(cucore_occupancy_shared_bytes(kernel, s.context, config, 1, &bytes));
    NO_WAIT(cucore_occupancy_suggest(kernel, s.context, NULL, &suggested));
    if (has_clusters) {
        NO_WAIT(cucore_occupancy_cluster_size(kernel, s.context, config, &answer));
        NO_WAIT(cucore_occupancy_clusters(kernel, s.context, clustered, &answer));
    }
    NO_WAIT(cucore_kernel_set_attribute(kernel, s.context, carveout, 50));
    NO_WAIT(cucore_kernel_get_attribute(kernel, s.context, carveout, &value));
    watch_stop();

    CHECK(info.registers > 0 && blocks > 0 && bytes > 0 && suggested.block[0] > 0);
    CHECK_EQ(value, 50);
    scene_close(&s);
}
