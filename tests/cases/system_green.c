/* Sets of SMs, green contexts and work queues. */
#include "safety_trial.h"

static cucore_sm_set all, parts[2], rest;

static void split_device(void) {
    size_t count;
    NEEDS_DEVICE();
    if (cucore_device_get_sms(0, &all) == CUCORE_ERROR_UNSUPPORTED) SKIP("needs CUDA 12.4");
    if (all.count < 64) SKIP("needs 64 SMs");
    CHECK_OK(cucore_sm_set_split(&all, 20, NULL, parts, 2, &count, &rest));
    CHECK_EQ(count, 2);
}

static cucore_context *green_on(size_t count, const cucore_sm_set *sets) {
    cucore_context *context;
    CHECK_OK(cucore_context_create_green(sets, count, NULL, &context));
    return context;
}

TEST(sms_split_into_equal_parts_and_a_rest) {
    cucore_device_info info;
    cucore_sm_set fine, many[64];
    size_t fit, count;
    split_device();
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_EQ(all.count, info.multiprocessors);
    CHECK(parts[0].count >= 20 && parts[1].count == parts[0].count && parts[1].split);
    CHECK_EQ(2 * parts[0].count + rest.count, all.count);
    CHECK(!all.alignment || parts[0].count % all.alignment == 0);
    CHECK_OK(cucore_sm_set_split(&all, 20, NULL, NULL, 0, &fit, NULL));
    CHECK_OK(cucore_sm_set_split(&all, 20, NULL, many, LENGTH(many), &count, NULL));
    CHECK(count == fit && fit >= 2 && fit <= all.count / 20);
    CHECK_OK(cucore_sm_set_split(&all, 2, &(cucore_sm_split_options){.ignore_coscheduling = true},
                                 &fine, 1, &count, &all));
    CHECK(fine.count == 2 && (int)all.count == info.multiprocessors - 2);
}

TEST(bad_sm_sets_are_refused) {
    cucore_sm_set part, other, none = {0};
    cucore_context *context = STALE;
    size_t count = 9;
    split_device();
    CHECK_INVALID(cucore_sm_set_split(&all, all.count + 1, NULL, &part, 1, &count, &rest), "fit");
    CHECK(!count && !part.count && !rest.count);
    CHECK_INVALID(cucore_sm_set_split(parts, 8, NULL, &part, 1, &count, NULL), "green context of");
    CHECK_INVALID(cucore_sm_set_split(&all, 8, NULL, NULL, 1, &count, NULL), "parts is NULL");
    CHECK_INVALID(cucore_context_create_green(parts, 0, NULL, &context), "not 0");
    CHECK_INVALID(
        cucore_context_create_green((cucore_sm_set[]){parts[0], parts[0]}, 2, NULL, &context),
        "sets 0 and 1 are the same part");
    CHECK_EQ(context, NULL);
    CHECK_INVALID(cucore_context_create_green(&none, 1, NULL, &context), "set 0: the set has no");
    CHECK_OK(cucore_sm_set_split(&all, 8, NULL, &other, 1, &count, NULL));
    parts[1] = other;
    CHECK_INVALID(cucore_context_create_green(parts, 2, NULL, &context), "from one split");
    parts[0].count = 1;
    CHECK_INVALID(cucore_context_create_green(parts, 1, NULL, &context), "count was changed");
    CHECK_INVALID(cucore_context_get_sms(NULL, &part), "context is NULL");
    CHECK_FAILS(cucore_device_get_sms(99, &part), CUCORE_ERROR_NO_DEVICE, "no device 99");
}

TEST(a_green_context_has_its_parts_and_splits_further) {
    cucore_sm_set has, inner;
    size_t count;
    split_device();
    cucore_context *both = green_on(2, parts);
    CHECK_OK(cucore_context_get_sms(both, &has));
    CHECK_EQ(has.count, 2 * parts[0].count);
    CHECK_OK(cucore_sm_set_split(&has, 8, NULL, &inner, 1, &count, NULL));
    cucore_context *nested = green_on(1, &inner);
    CHECK_OK(cucore_context_get_sms(nested, &has));
    CHECK_EQ(has.count, 8);
    CHECK_EQ(current_context(), NULL);
    cucore_release(both);
    cucore_release(nested);
}

TEST(a_green_context_shares_memory_and_goes_without_waiting) {
    cucore_stream *stream;
    cucore_buffer *own;
    split_device();
    rig r = rig_open();
    cucore_context *green = green_on(1, parts);
    cucore_kernel *copy = rig_kernel(&r, "copy_u32");
    cucore_buffer *from = rig_buffer(&r, KIB), *to = rig_buffer(&r, KIB);
    gate *hold = rig_gate(&r);
    CHECK_OK(cucore_stream_create(green, NULL, &stream));
    CHECK_OK(cucore_buffer_create(NULL, KIB, stream, &own));
    CHECK_OK(cucore_launch(stream, copy, cucore_cover(256), CUCORE_ARGS(own, from, 256)));
    CHECK_OK(cucore_stream_sync(stream));
    fill_words(r.stream, from, 5);
    gate_close(hold, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_stream_wait_stream(stream, r.stream));
    CHECK_OK(cucore_launch(stream, copy, cucore_cover(256), CUCORE_ARGS(own, from, 256)));
    CHECK_OK(cucore_launch(stream, copy, cucore_cover(256), CUCORE_ARGS(to, own, 256)));
    CHECK_OK(cucore_stream_wait_stream(r.stream, stream));
    cucore_release(green);
    cucore_release(own);
    cucore_release(stream);
    gate_open(hold);
    CHECK(holds_words(r.stream, to, 5));
    rig_close(&r);
}

TEST(a_green_context_captures_and_makes_large_copies) {
    static unsigned sent[4 * MIB], received[4 * MIB];
    cucore_stream *stream;
    cucore_buffer *words;
    cucore_graph *graph;
    split_device();
    rig r = rig_open();
    cucore_context *green = green_on(1, &rest);
    cucore_kernel *add = rig_kernel(&r, "add_u32");
    fill_random(sent, sizeof sent, 1);
    CHECK_OK(cucore_stream_create(green, NULL, &stream));
    CHECK_OK(cucore_buffer_create(NULL, sizeof sent, stream, &words));
    CHECK_OK(cucore_copy(stream, cucore_span_of(words), cucore_span_raw(sent, sizeof sent)));
    CHECK_OK(cucore_stream_begin_capture(stream, NULL));
    CHECK_OK(cucore_launch(stream, add, cucore_cover(1), CUCORE_ARGS(words, 9u, 1)));
    CHECK_OK(cucore_stream_end_capture(stream, &graph));
    CHECK_OK(cucore_graph_launch(stream, graph));
    read_back(stream, words, received, sizeof received);
    sent[0] += 9;
    CHECK(memcmp(sent, received, sizeof sent) == 0);
    void *objects[] = {green, graph, words, stream};
    for (size_t i = 0; i < LENGTH(objects); i++) cucore_release(objects[i]);
    rig_close(&r);
}

TEST(green_and_primary_contexts_spare_each_others_captures) {
    cucore_stream *stream;
    cucore_graph *graph;
    split_device();
    rig r = rig_open();
    cucore_context *green = rig_keep(&r, green_on(1, parts));
    CHECK_OK(cucore_stream_create(green, NULL, &stream));
    CHECK_OK(cucore_stream_begin_capture(rig_keep(&r, stream), NULL));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_OK(cucore_stream_end_capture(stream, &graph));
    cucore_release(graph);
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_context_sync(green));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(graph);
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    cucore_release(green_on(1, &rest));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(graph);
    rig_close(&r);
}

TEST(an_idle_green_context_goes_with_the_blocking_queue_while_others_are_busy) {
    split_device();
    rig r = rig_open();
    cucore_context *green = green_on(1, parts);
    gate *hold = rig_gate(&r);
    gate_close(hold, cucore_stream_handle(r.stream));
    cucore_release(green);
    CHECK_EQ(cucore_get_pending().blocking_objects, 1);
    cucore_collect_blocking();
    if (sim()) CHECK_EQ(sim()->live(SIM_CONTEXTS), 0);
    gate_open(hold);
    rig_close(&r);
}

TEST(green_handles_pass_both_ways) {
    counting_owner owner = {0};
    cucore_context *lent, *owned, *primary;
    drv_descriptor descriptor;
    drv_green handle;
    drv_device_resource resource;
    split_device();
    memcpy(&resource, parts[0].opaque, sizeof resource);
    CHECK_RAW(raw()->cuDevResourceGenerateDesc(&descriptor, &resource, 1));
    CHECK_RAW(raw()->cuGreenCtxCreate(&handle, descriptor, 0, DRV_GREEN_DEFAULT_STREAM));
    CHECK_OK(cucore_context_from_green_handle(handle, counted_by(&owner), &lent));
    cucore_release(lent);
    CHECK(owner.retains == 1 && owner.releases == 1);
    CHECK_OK(cucore_context_from_green_handle(handle, cucore_owned(), &owned));
    CHECK_OK(cucore_context_from_handle(cucore_context_handle(owned), cucore_borrowed(), &lent));
    cucore_release(owned);
    CHECK_EQ(cucore_context_green_handle(lent), handle);
    CHECK_OK(cucore_context_sync(lent));
    cucore_release(lent);
    CHECK_OK(cucore_context_create(NULL, &primary));
    CHECK(!cucore_context_green_handle(primary) && !cucore_context_green_handle(NULL));
    cucore_release(primary);
    CHECK_INVALID(cucore_context_from_green_handle(NULL, cucore_owned(), &lent), "handle is NULL");
}

TEST_ISOLATED(work_queues_are_configured, "SIM_DRIVER_VERSION=13010") {
    cucore_green_options options = {.work_queues = {.concurrency = 3, .balanced = true}};
    cucore_work_queues queues;
    cucore_context *context;
    NEEDS_SIM();
    split_device();
    CHECK_OK(cucore_device_get_work_queues(0, &queues));
    CHECK(queues.concurrency == 8 && !queues.balanced);
    CHECK_OK(cucore_context_create_green(parts, 1, &options, &context));
    CHECK_OK(cucore_context_get_work_queues(context, &queues));
    CHECK(queues.concurrency == 3 && queues.balanced);
    cucore_release(context);
}

TEST_ISOLATED(work_queues_name_the_driver_that_they_need, "SIM_DRIVER_VERSION=13000") {
    cucore_green_options options = {.work_queues = {.balanced = true}};
    cucore_work_queues queues;
    cucore_context *context;
    NEEDS_SIM();
    split_device();
    CHECK_UNSUPPORTED(cucore_device_get_work_queues(0, &queues), "CUDA 13.1");
    CHECK_UNSUPPORTED(cucore_context_create_green(parts, 1, &options, &context), "CUDA 13.1");
}

TEST_ISOLATED(green_contexts_name_the_driver_that_they_need, "SIM_DRIVER_VERSION=12000") {
    cucore_context *context;
    size_t count;
    NEEDS_SIM();
    CHECK_UNSUPPORTED(cucore_device_get_sms(0, &all), "CUDA 12.4");
    CHECK_UNSUPPORTED(cucore_sm_set_split(&all, 8, NULL, parts, 2, &count, NULL), "CUDA 12.4");
    CHECK_UNSUPPORTED(cucore_context_create_green(parts, 1, NULL, &context), "CUDA 12.4");
    CHECK_UNSUPPORTED(cucore_context_from_green_handle(STALE, cucore_owned(), &context), "12.4");
}

static void use_green_context(void) {
    cucore_context *context;
    size_t count;
    STEP(cucore_device_get_sms(0, &all));
    STEP(cucore_sm_set_split(&all, 20, NULL, parts, 2, &count, &rest));
    MAKE(context,
         cucore_context_create_green(parts, 2, &(cucore_green_options){.label = "g"}, &context));
    STEP(cucore_context_get_sms(context, &all));
    CHECK_EQ(all.count, 48);
    UNFAILING(cucore_release(context));
}

FAIL_IN_TURN(a_green_context, .run = use_green_context)
