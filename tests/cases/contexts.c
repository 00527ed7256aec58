/* Primary and separate contexts, and the caller's current one. */
#include "support.h"

static bool primary_is_active(int device) {
    unsigned flags;
    int active = 0;
    CHECK_RAW(raw()->cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active;
}

TEST(the_default_context_is_the_primary_one_and_is_not_made_current) {
    cucore_context *context;
    NEEDS_DEVICE();
    CHECK_OK(cucore_context_create(&(cucore_context_options){.label = "main"}, &context));
    CHECK_EQ(current_context(), NULL);
    CHECK_EQ(cucore_context_handle(context), raw_enter_primary(0));
    raw_leave_primary(0);
    CHECK_EQ(cucore_context_device(context), 0);
    CHECK_CONTAINS(cucore_label(context), "main");
    cucore_release(context);
}

TEST_ISOLATED(the_primary_context_is_kept_until_shutdown, "") {
    cucore_context *context;
    NEEDS_DEVICE();
    CHECK_OK(cucore_context_create(NULL, &context));
    cucore_release(context);
    cucore_collect();
    CHECK(primary_is_active(0));
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK(!primary_is_active(0));
}

TEST_ISOLATED(a_separate_context_has_its_flags_and_starts_no_primary_one, "") {
    const unsigned blocking_sync = 4, scheduling_mask = 7;
    rig r = rig_open_with(&(cucore_context_options){.separate = true, .flags = blocking_sync});
    drv_context popped;
    unsigned flags;
    CHECK_EQ(current_context(), NULL);
    CHECK_RAW(raw()->cuCtxPushCurrent_v2(cucore_context_handle(r.context)));
    CHECK_RAW(raw()->cuCtxGetFlags(&flags));
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
    CHECK_EQ(flags & scheduling_mask, blocking_sync);
    CHECK(!primary_is_active(0));
    rig_close(&r);
}

TEST(released_separate_contexts_do_not_pile_up) {
    NEEDS_SIM();
    for (int i = 0; i < 4; i++) {
        cucore_context *context;
        CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &context));
        CHECK_EQ(sim()->live(SIM_CONTEXTS), 1);
        cucore_release(context);
    }
}

TEST(context_options_are_checked) {
    cucore_context *context = STALE;
    NEEDS_DEVICE();
    CHECK_INVALID(cucore_context_create(&(cucore_context_options){.flags = 4}, &context),
                  "flags need a separate context");
    CHECK_EQ(context, NULL);
    for (int separate = 0; separate < 2; separate++) {
        cucore_context_options options = {.device = -2, .separate = separate};
        CHECK_INVALID(cucore_context_create(&options, &context), "device -2 is negative");
        options.device = 77;
        CHECK_FAILS(cucore_context_create(&options, &context), CUCORE_ERROR_NO_DEVICE, "device 77");
    }
    cucore_context_options unknown_flags = {.separate = true, .flags = 0x40000000};
    CHECK_INVALID(cucore_context_create(&unknown_flags, &context), "flags 0x40000000");
    CHECK_INVALID(cucore_context_create(NULL, NULL), "context is NULL");
    CHECK_INVALID(cucore_context_sync(NULL), "context is NULL");
    CHECK_INVALID(cucore_context_trim(NULL), "context is NULL");
}

/* Makes one call of each sort, and checks the current context after each. */
static void work_under(rig *r, drv_context current) {
#define CHECK_KEEPS_CONTEXT(call) (CHECK_OK(call), CHECK_EQ(current_context(), current))
    cucore_stream *stream;
    cucore_event *event;
    cucore_buffer *buffer;
    cucore_kernel *kernel;
    drv_context own;
    unsigned word = 40;
    CHECK_KEEPS_CONTEXT(cucore_stream_create(r->context, NULL, &stream));
    CHECK_KEEPS_CONTEXT(cucore_event_create(r->context, NULL, &event));
    CHECK_KEEPS_CONTEXT(cucore_buffer_create(NULL, sizeof word, stream, &buffer));
    CHECK_KEEPS_CONTEXT(cucore_kernel_from_code(r->code, "add_u32", &kernel));
    CHECK_KEEPS_CONTEXT(cucore_copy(stream, cucore_span_of(buffer), cucore_span_raw(&word, 4)));
    CHECK_KEEPS_CONTEXT(cucore_launch(stream, kernel, cucore_cover(1), CUCORE_ARGS(buffer, 2, 1)));
    CHECK_KEEPS_CONTEXT(cucore_stream_record(stream, event));
    CHECK_KEEPS_CONTEXT(cucore_stream_wait_stream(r->stream, stream));
    CHECK_KEEPS_CONTEXT(cucore_event_sync(event));
    CHECK(holds_words(r->stream, buffer, 42));
    CHECK_RAW(raw()->cuStreamGetCtx(cucore_stream_handle(stream), &own));
    CHECK_EQ(own, cucore_context_handle(r->context));
    CHECK_INVALID(cucore_launch(stream, kernel, cucore_cover(1), CUCORE_NO_ARGS), "takes 3");
    cucore_release(kernel);
    cucore_release(buffer);
    cucore_release(event);
    cucore_release(stream);
    CHECK_KEEPS_CONTEXT(cucore_context_trim(r->context));
}

TEST(calls_use_their_objects_context_and_restore_the_callers) {
    rig r = rig_open_with(&(cucore_context_options){.separate = true});
    drv_context popped;
    work_under(&r, NULL);
    work_under(&r, raw_enter_primary(0));
    raw_leave_primary(0);
    CHECK_RAW(raw()->cuCtxPushCurrent_v2(cucore_context_handle(r.context)));
    work_under(&r, cucore_context_handle(r.context));
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

static void work_with_no_context(void *r) {
    work_under(r, NULL);
}

TEST(a_new_thread_needs_no_set_up) {
    rig r = rig_open();
    run_on_threads(1, work_with_no_context, &r);
    rig_close(&r);
}

TEST_ISOLATED(work_on_the_second_device_leaves_the_first_alone, "SIM_DEVICES=2") {
    int count;
    NEEDS_DEVICE();
    CHECK_RAW(raw()->cuDeviceGetCount(&count));
    if (count < 2) SKIP("needs two devices");
    rig r = rig_open_with(&(cucore_context_options){.device = 1});
    work_under(&r, NULL);
    CHECK_EQ(cucore_context_device(r.context), 1);
    CHECK_EQ(cucore_buffer_location(rig_buffer(&r, 8)).device, 1);
    CHECK(!primary_is_active(0));
    rig_close(&r);
}

TEST(context_sync_waits_for_every_stream) {
    rig r = rig_open();
    unsigned *words = rig_memory(&r, CUCORE_MEMORY_PINNED, 2 * sizeof *words);
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    words[0] = words[1] = 0;
    CHECK_OK(cucore_launch(r.stream, fill, cucore_cover(1), CUCORE_ARGS(&words[0], 1, 1)));
    CHECK_OK(cucore_launch(rig_stream(&r), fill, cucore_cover(1), CUCORE_ARGS(&words[1], 2, 1)));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(words[0] == 1 && words[1] == 2);
    rig_close(&r);
}

TEST(a_context_is_made_current_only_on_request) {
    rig r = rig_open();
    CHECK_OK(cucore_context_make_current(r.context));
    CHECK_EQ(current_context(), cucore_context_handle(r.context));
    CHECK_FAILS(cucore_context_make_current((cucore_context *)r.stream),
                CUCORE_ERROR_INVALID_ARGUMENT, "is a stream, not a context");
    CHECK_OK(cucore_context_make_current(NULL));
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

TEST(any_object_gives_its_context_if_it_has_one) {
    rig r = rig_open();
    cucore_array *array;
    cucore_texture *texture;
    cucore_mr *pool;
    CHECK_OK(cucore_array_create(r.context, &(cucore_array_shape){CUCORE_FLOAT32, .width = 8}, NULL,
                                 &array));
    CHECK_OK(cucore_texture_from_array(rig_keep(&r, array), NULL, &texture));
    CHECK_OK(cucore_mr_create_plain(r.context, NULL, &pool));
    void *inside[] = {r.context,
                      r.stream,
                      rig_buffer(&r, 4),
                      cucore_context_mr(r.context),
                      array,
                      rig_keep(&r, texture)};
    void *outside[] = {NULL, r.code, rig_kernel(&r, "saxpy"), cucore_mr_host()};
    for (size_t i = 0; i < LENGTH(inside); i++) CHECK_EQ(cucore_context_of(inside[i]), r.context);
    for (size_t i = 0; i < LENGTH(outside); i++) CHECK_EQ(cucore_context_of(outside[i]), NULL);
    CHECK_EQ(cucore_context_handle(cucore_context_of(rig_keep(&r, pool))),
             cucore_context_handle(r.context));
    rig_close(&r);
}
