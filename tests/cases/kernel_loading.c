/* Loading code ahead of use, and finding the kernels and variables in it. */
#include "launch_support.h"
#include "safety_trial.h"

static const char sample[] = PTX_HEAD ".visible .global .align 4 .u32 counter = 7;\n"
                                      ".visible .const .align 4 .u32 table[3] = {1, 2, 3};\n"
                                      ".visible .entry fault() { ret; }\n"
                                      ".visible .entry empty() { ret; }\n"
                                      ".visible .entry gate_keeper() { ret; }\n";

static rig open_with(const char *ptx) {
    rig r = rig_open();
    rig_use_ptx(&r, ptx);
    return r;
}

static unsigned first_word(const rig *r, cucore_span span) {
    unsigned word = 0;
    CHECK_OK(cucore_copy(r->stream, cucore_span_raw(&word, 4), cucore_span_slice(span, 0, 4)));
    return word;
}

static cucore_span variable(cucore_code *code, const rig *r, const char *name) {
    cucore_span span;
    CHECK_OK(cucore_code_get_variable(code, r->context, name, &span));
    return span;
}

TEST(after_code_is_loaded_a_first_launch_waits_for_nothing) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 16);
    cucore_stream *held = rig_stream(&r);
    gate *barrier = rig_gate(&r);
    cucore_kernel *fill;
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_code_load(r.code, r.context));
    CHECK_EQ(current_context(), NULL);
    CHECK_OK(cucore_kernel_from_code(r.code, "fill_u32", &fill));
    gate_close(barrier, cucore_stream_handle(held));
    forbid_waiting(true);
    CHECK_OK(
        cucore_launch(r.stream, rig_keep(&r, fill), cucore_cover(4), CUCORE_ARGS(buffer, 6, 4)));
    forbid_waiting(false);
    CHECK_EQ(raw()->cuStreamQuery(cucore_stream_handle(held)), DRV_ERROR_NOT_READY);
    gate_open(barrier);
    CHECK(holds_words(r.stream, buffer, 6));
    rig_close(&r);
}

TEST(kernels_are_listed_in_order_and_the_list_is_kept) {
    rig r = open_with(sample);
    const char *const *names, *const *again;
    size_t count;
    CHECK_OK(cucore_code_list_kernels(r.code, &names, &count));
    CHECK_EQ(count, 3);
    CHECK(!strcmp(names[0], "empty") && !strcmp(names[1], "fault"));
    CHECK(!strcmp(names[2], "gate_keeper") && !names[3]);
    CHECK_OK(cucore_code_list_kernels(r.code, &again, NULL));
    CHECK_EQ(again, names);
    rig_close(&r);
}

static void list_three_kernels(void *code) {
    const char *const *names;
    size_t count;
    CHECK_OK(cucore_code_list_kernels(code, &names, &count));
    CHECK_EQ(count, 3);
}

TEST(threads_can_race_to_list_kernels) {
    rig r = open_with(sample);
    run_on_threads(8, list_three_kernels, r.code);
    rig_close(&r);
}

TEST(a_missing_kernels_message_lists_those_that_there_are) {
    rig r = open_with(sample);
    cucore_kernel *kernel;
    CHECK_FAILS(cucore_kernel_from_code(r.code, "gate", &kernel), CUCORE_ERROR_NOT_FOUND,
                ". It has: empty fault gate_keeper");
    rig_use_ptx(&r, PTX_HEAD ".visible .global .align 4 .u32 counter;\n");
    CHECK_FAILS(cucore_kernel_from_code(r.code, "gate", &kernel), CUCORE_ERROR_NOT_FOUND,
                "It has no kernels");
    CHECK_OK(cucore_code_load(r.code, r.context));
    rig_close(&r);
}

TEST(a_variable_has_its_size_and_first_value_and_each_context_has_its_own) {
    rig r = open_with(sample), other = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_span counter = variable(r.code, &r, "counter"), table = variable(r.code, &r, "table");
    CHECK(counter.size == 4 && table.size == 12 && !counter.buffer);
    CHECK_EQ(first_word(&r, counter), 7);
    CHECK_EQ(first_word(&r, cucore_span_slice(table, 8, 4)), 3);
    CHECK_OK(cucore_copy(r.stream, counter, cucore_span_raw(&(unsigned){9}, 4)));
    CHECK_EQ(first_word(&r, variable(r.code, &r, "counter")), 9);
    CHECK_EQ(first_word(&other, variable(r.code, &other, "counter")), 7);
    rig_close(&other);
    rig_close(&r);
}

TEST(a_managed_variable_is_a_buffer_that_the_host_can_read) {
    needs_attribute(DRV_DEVICE_ATTRIBUTE_MANAGED_MEMORY, "needs managed memory");
    rig r = open_with(PTX_HEAD ".visible .global .attribute(.managed) .align 4 .u32 both = 5;\n"
                               ".visible .entry empty() { ret; }\n");
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_code(r.code, r.context, "both", &buffer));
    CHECK_EQ(cucore_buffer_location(rig_keep(&r, buffer)).kind, CUCORE_MEMORY_MANAGED);
    CHECK_EQ(*(unsigned *)cucore_buffer_handle(buffer), 5);
    rig_close(&r);
}

TEST(a_variables_buffer_keeps_the_code_until_its_work_has_finished) {
    rig r = rig_open();
    cucore_kernel *add = rig_kernel(&r, "add_u32");
    cucore_buffer *counter, *result = rig_buffer(&r, 4);
    gate *barrier = rig_gate(&r);
    rig_use_ptx(&r, sample);
    CHECK_OK(cucore_buffer_from_code(r.code, r.context, "counter", &counter));
    CHECK_EQ(cucore_buffer_context(counter), r.context);
    CHECK_EQ(cucore_buffer_location(counter).kind, CUCORE_MEMORY_DEVICE);
    cucore_release(r.code);
    r.code = NULL;
    CHECK_OK(cucore_context_sync(r.context));
    gate_close(barrier, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_launch(r.stream, add, cucore_cover(1), CUCORE_ARGS(counter, 1, 1)));
    CHECK_OK(cucore_copy(r.stream, cucore_span_of(result), cucore_span_of(counter)));
    forbid_waiting(true);
    cucore_release(counter);
    forbid_waiting(false);
    gate_open(barrier);
    CHECK(holds_words(r.stream, result, 8));
    rig_close(&r);
}

static void check_all_fail(cucore_code *code, const rig *r, cucore_status status,
                           const char *message) {
    const char *const *names = STALE;
    cucore_buffer *buffer = STALE;
    cucore_span span = {.data = STALE};
    size_t count = 1;
    CHECK_FAILS(cucore_code_load(code, r->context), status, message);
    CHECK_FAILS(cucore_code_get_variable(code, r->context, "counter", &span), status, message);
    CHECK_FAILS(cucore_buffer_from_code(code, r->context, "counter", &buffer), status, message);
    CHECK(!span.data && !buffer);
    if (!sim()) return; /* the real driver lists without assembling */
    CHECK_FAILS(cucore_code_list_kernels(code, &names, &count), status, message);
    CHECK(!names && !count);
}

TEST(every_way_to_load_says_why_ptx_does_not_assemble) {
    rig r = open_with(PTX_HEAD ".visible .entry empty() { ret; }\n}\n");
    check_all_fail(r.code, &r, CUCORE_ERROR_COMPILE, "CUDA_ERROR_INVALID_PTX");
    CHECK_FAILS(cucore_code_load(r.code, r.context), CUCORE_ERROR_COMPILE, "syntax error");
    rig_close(&r);
}

TEST(every_way_to_load_refuses_ptx_newer_than_the_driver) {
    rig r = open_with(".version 99.9\n.target sm_75\n.address_size 64\n"
                      ".visible .entry empty() { ret; }\n");
    check_all_fail(r.code, &r, CUCORE_ERROR_UNSUPPORTED,
                   "(.version 99.9) is newer than the driver");
    rig_close(&r);
}

TEST(every_way_to_load_refuses_what_must_be_linked_first) {
    NEEDS_NVRTC();
    rig r = rig_open();
    cucore_code *code;
    CHECK_OK(cucore_code_compile(r.context, "__device__ int counter;",
                                 &(cucore_compile_options){.target = CUCORE_CODE_LTOIR}, &code));
    check_all_fail(rig_keep(&r, code), &r, CUCORE_ERROR_UNSUPPORTED,
                   "LTO-IR, which must be linked");
    rig_close(&r);
}

TEST(loading_refuses_null_and_names_a_missing_variable) {
    rig r = open_with(sample);
    cucore_buffer *buffer;
    cucore_span span;
    check_all_fail(NULL, &r, CUCORE_ERROR_INVALID_ARGUMENT, "code is NULL");
    CHECK_INVALID(cucore_code_load(r.code, NULL), "context is NULL");
    CHECK_INVALID(cucore_code_list_kernels(r.code, NULL, NULL), "names is NULL");
    CHECK_INVALID(cucore_code_get_variable(r.code, NULL, "counter", &span), "context is NULL");
    CHECK_INVALID(cucore_code_get_variable(r.code, r.context, NULL, &span), "name is NULL");
    CHECK_INVALID(cucore_code_get_variable(r.code, r.context, "counter", NULL), "span is NULL");
    CHECK_INVALID(cucore_buffer_from_code(r.code, r.context, "counter", NULL), "buffer is NULL");
    CHECK_FAILS(cucore_buffer_from_code(r.code, r.context, "count", &buffer),
                CUCORE_ERROR_NOT_FOUND, "no variable \"count\"");
    rig_close(&r);
}

TEST_ISOLATED(a_12_0_driver_loads_code_but_lists_no_kernels, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    rig r = open_with(sample);
    const char *const *names;
    cucore_kernel *kernel;
    CHECK_OK(cucore_code_load(r.code, r.context));
    CHECK_EQ(first_word(&r, variable(r.code, &r, "counter")), 7);
    CHECK_UNSUPPORTED(cucore_code_list_kernels(r.code, &names, NULL), "a driver for CUDA 12.4");
    CHECK_FAILS(cucore_kernel_from_code(r.code, "gate", &kernel), CUCORE_ERROR_NOT_FOUND,
                "no kernel \"gate\"");
    CHECK(!strstr(cucore_last_error()->message, "It has"));
    rig_use_ptx(&r, ".version 8.1\n.target sm_75\n.address_size 64\n");
    CHECK_UNSUPPORTED(cucore_code_load(r.code, r.context), "supports CUDA 12.0");
    rig_close(&r);
}

static void ask_about(cucore_kernel *kernel, cucore_context *context) {
    cucore_launch_config config = {.block = {128}, .cluster = {2}, .shared_bytes = 60000};
    cucore_kernel_info info;
    unsigned count;
    size_t bytes;
    int value;
    STEP(cucore_kernel_get_info(kernel, context, &info));
    STEP(cucore_kernel_set_attribute(kernel, context, 9, 25));
    STEP(cucore_kernel_get_attribute(kernel, context, 9, &value));
    STEP(cucore_occupancy_blocks(kernel, context, config, &count));
    STEP(cucore_occupancy_shared_bytes(kernel, context, config, count, &bytes));
    CHECK(info.parameter_count == 0 && value == 25 && bytes >= config.shared_bytes);
    STEP(cucore_occupancy_cluster_size(kernel, context, config, &count));
    STEP(cucore_occupancy_clusters(kernel, context, config, &count));
    STEP(cucore_occupancy_suggest(kernel, context, NULL, &config));
    CHECK(count > 0 && config.grid[0] > 0);
}

static void load_and_ask(void) {
    cucore_context *context;
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_buffer *table;
    const char *const *names;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(code, cucore_code_from_bytes(CUCORE_CODE_PTX, sample, sizeof sample - 1, NULL, &code));
    STEP(cucore_code_load(code, context));
    MAKE(names, cucore_code_list_kernels(code, &names, NULL));
    MAKE(kernel, cucore_kernel_from_code(code, names[0], &kernel));
    MAKE(table, cucore_buffer_from_code(code, context, "table", &table));
    CHECK_EQ(cucore_buffer_size(table), 12);
    ask_about(kernel, context);
    void *objects[] = {context, code, kernel, table};
    for (size_t i = 0; i < LENGTH(objects); i++) cucore_release(objects[i]);
}

TEST(loading_and_queries_survive_each_failure) {
    static const scenario subject = {.run = load_and_ask};
    NEEDS_SIM();
    fail_each_allocation(&subject);
    fail_each_new_object(&subject);
    fail_each_driver_call(&subject, DRV_ERROR_UNKNOWN);
    fail_each_driver_call(&subject, DRV_ERROR_OUT_OF_MEMORY);
}
