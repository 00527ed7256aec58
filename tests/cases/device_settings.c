/* A context's limits, a stream's attributes, LUIDs, and the driver's error log. */
#include "core_support.h"

enum { LIMIT_STACK = 0, LIMIT_SYNC_DEPTH = 3, LIMIT_PERSISTING = 6, NO_LIMIT = 99 };
enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_PRIORITY = 8 };

TEST(a_limit_is_set_for_one_context_and_read_back) {
    rig own = rig_open_with(&(cucore_context_options){.separate = true}), primary = rig_open();
    size_t before, size;
    CHECK_OK(cucore_context_get_limit(primary.context, LIMIT_STACK, &before));
    CHECK_OK(cucore_context_set_limit(own.context, LIMIT_STACK, before + 1000));
    CHECK_OK(cucore_context_get_limit(own.context, LIMIT_STACK, &size));
    CHECK(size >= before + 1000 && size < before + 1100);
    CHECK_OK(cucore_context_get_limit(primary.context, LIMIT_STACK, &size));
    CHECK_EQ(size, before);
    CHECK(!current_context());
    rig_close(&primary);
    rig_close(&own);
}

TEST(a_wrong_limit_is_refused) {
    rig r = rig_open();
    cucore_graph *graph;
    size_t size = 1;
    CHECK_INVALID(cucore_context_get_limit(r.context, NO_LIMIT, &size), "limit 99");
    CHECK_EQ(size, 0);
    CHECK_INVALID(cucore_context_set_limit(r.context, NO_LIMIT, 1), "limit 99");
    CHECK_INVALID(cucore_context_set_limit(r.context, LIMIT_PERSISTING, (size_t)4 << 30),
                  "limit 6");
    CHECK_INVALID(cucore_context_get_limit(r.context, LIMIT_STACK, NULL), "value is NULL");
    CHECK_INVALID(cucore_context_set_limit(NULL, LIMIT_STACK, 1), "context is NULL");
    if (raw_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9)
        CHECK_UNSUPPORTED(cucore_context_get_limit(r.context, LIMIT_SYNC_DEPTH, &size),
                          "no limit 3");
    cucore_buffer *buffer = rig_buffer(&r, SMALL);
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    fill_words(r.stream, buffer, 1);
    CHECK_UNSUPPORTED(cucore_context_set_limit(r.context, LIMIT_STACK, 2048), "end the capture");
    CHECK_UNSUPPORTED(cucore_stream_set_attribute(r.stream, &(cucore_launch_attribute){0}),
                      "captured");
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(graph);
    rig_close(&r);
}

TEST(a_streams_attribute_is_set_or_refused) {
    rig r = rig_open();
    cucore_launch_attribute urgent = {.id = ATTRIBUTE_PRIORITY, .value.integer = -1};
    cucore_launch_attribute of_a_launch = {.id = ATTRIBUTE_COOPERATIVE, .value.integer = 1};
    int priority;
    CHECK_OK(cucore_stream_set_attribute(r.stream, &urgent));
    CHECK_OK(cucore_stream_get_priority(r.stream, &priority));
    CHECK_EQ(priority, -1);
    CHECK_INVALID(cucore_stream_set_attribute(r.stream, &of_a_launch), "attribute 2");
    CHECK_INVALID(cucore_stream_set_attribute(r.stream, NULL), "attribute is NULL");
    CHECK_INVALID(cucore_stream_set_attribute(NULL, &urgent), "stream is NULL");
    rig_close(&r);
}

TEST_ISOLATED(a_device_is_found_by_its_luid, "SIM_MACHINE=wddm SIM_DEVICES=2") {
    NEEDS_SIM();
    int device;
    CHECK_OK(cucore_device_find_by_luid("BBBBBBBB", &device));
    CHECK_EQ(device, 1);
    CHECK_FAILS(cucore_device_find_by_luid("BBBBBBBA", &device), CUCORE_ERROR_NOT_FOUND, "LUID");
    CHECK_INVALID(cucore_device_find_by_luid(NULL, &device), "luid is NULL");
}

TEST(a_luid_is_unsupported_outside_windows) {
    NEEDS_DEVICE();
    NEEDS_POSIX("device without an LUID");
    int device;
    CHECK_UNSUPPORTED(cucore_device_find_by_luid("AAAAAAAA", &device), "only Windows");
}

TEST(a_message_has_the_reason_from_the_drivers_log_and_never_an_earlier_one) {
    NEEDS_DRIVER(12090);
    rig r = rig_open();
    for (int round = 0; round < 20; round++) {
        CHECK_INVALID(cucore_context_set_limit(r.context, LIMIT_STACK, (size_t)1 << 40),
                      "the driver's log says: Invalid requested stack size");
        CHECK_INVALID(cucore_context_set_limit(r.context, NO_LIMIT, 1), "limit 99");
        CHECK(!strstr(cucore_last_error()->message, "log says"));
    }
    rig_close(&r);
}

static void be_refused_with_and_without_a_reason(void *context) {
    for (int round = 0; round < 2000; round++) {
        CHECK_INVALID(cucore_context_set_limit(context, LIMIT_STACK, (size_t)1 << 40), "limit 0");
        CHECK_INVALID(cucore_context_set_limit(context, NO_LIMIT, 1), "limit 99");
        CHECK(!strstr(cucore_last_error()->message, "log says"));
    }
}

TEST(a_message_never_has_the_reason_of_another_thread) {
    NEEDS_DRIVER(12090);
    rig r = rig_open();
    run_on_threads(4, be_refused_with_and_without_a_reason, r.context);
    rig_close(&r);
}

TEST(any_failure_of_the_driver_has_the_reason_from_its_log) {
    NEEDS_SIM();
    rig r = rig_open();
    void *memory = rig_memory(&r, CUCORE_MEMORY_DEVICE, SMALL);
    cucore_span target = cucore_span_of(rig_buffer(&r, 2 * SMALL));
    CHECK_FAILS(cucore_copy(r.stream, target, cucore_span_raw(memory, 2 * SMALL)),
                CUCORE_ERROR_DRIVER,
                "the driver's log says: The range reaches past its allocation");
    rig_close(&r);
}
