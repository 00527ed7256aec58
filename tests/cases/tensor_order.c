/* The stream numbers of an export: what is ordered after what, and who waits. */
#include "tensor_support.h"

static cucore_dlpack give(cucore_buffer *buffer, cucore_stream *stream,
                          cucore_dlpack_request request) {
    cucore_view view = words_of(buffer);
    cucore_dlpack tensor;
    CHECK_OK(cucore_view_to_dlpack(&view, stream, &request, &tensor));
    return tensor;
}

static cucore_dlpack_request on_stream(cucore_stream *consumer) {
    return (cucore_dlpack_request){.stream = (intptr_t)cucore_stream_handle(consumer)};
}

/* Used once, since a default stream's first use can wait. */
static cucore_stream *default_stream(scene *s, drv_stream handle) {
    cucore_stream *stream = rig_keep(&s->rig, borrow_stream(s, handle));
    queue_fill(s, stream, s->result, 0);
    CHECK_OK(cucore_stream_sync(stream));
    return stream;
}

static void check_export_orders(scene *s, cucore_stream *producer, cucore_stream *consumer,
                                intptr_t number, unsigned value) {
    cucore_buffer *buffer = rig_keep(&s->rig, finished_buffer(s, s->home, 0));
    produce_slowly(s, producer, buffer, value);
    cucore_dlpack tensor = give(buffer, producer, (cucore_dlpack_request){.stream = number});
    check_consumer_follows(s, consumer, buffer, value);
    cucore_dlpack_discard(&tensor);
}

TEST(an_export_orders_each_numbered_stream_without_blocking) {
    scene s = scene_open();
    cucore_stream *legacy = default_stream(&s, CUCORE_STREAM_LEGACY);
    cucore_stream *per_thread = default_stream(&s, CUCORE_STREAM_PER_THREAD);
    check_export_orders(&s, s.home, legacy, 0, 10);
    check_export_orders(&s, s.home, legacy, 1, 11);
    check_export_orders(&s, s.home, per_thread, 2, 12);
    check_export_orders(&s, s.home, s.other, on_stream(s.other).stream, 13);
    check_export_orders(&s, legacy, s.other, on_stream(s.other).stream, 14);
    check_export_orders(&s, per_thread, s.other, on_stream(s.other).stream, 15);
    scene_close(&s);
}

TEST(an_export_orders_nothing_for_minus_one_or_for_data_that_is_ready) {
    scene s = scene_open();
    cucore_stream *legacy = default_stream(&s, CUCORE_STREAM_LEGACY);
    produce_slowly(&s, s.home, s.result, 1);
    cucore_dlpack unordered = give(s.result, s.home, (cucore_dlpack_request){.stream = -1});
    cucore_dlpack ready = give(s.result, NULL, (cucore_dlpack_request){.stream = 1});
    check_consumer_is_free(&s, legacy);
    cucore_dlpack_discard(&unordered);
    cucore_dlpack_discard(&ready);
    scene_close(&s);
}

TEST(an_export_to_the_producers_own_stream_calls_no_driver) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_stream *null = rig_keep(&s.rig, borrow_stream(&s, NULL));
    size_t calls = sim()->call_count(NULL);
    cucore_dlpack same = give(s.result, s.home, on_stream(s.home));
    cucore_dlpack legacy = give(s.result, null, (cucore_dlpack_request){.stream = 1});
    CHECK_EQ(sim()->call_count(NULL), calls);
    cucore_dlpack_discard(&same);
    cucore_dlpack_discard(&legacy);
    scene_close(&s);
}

TEST(an_exported_copy_is_made_after_the_producer_and_before_the_consumer) {
    scene s = scene_open();
    cucore_buffer *buffer = rig_keep(&s.rig, finished_buffer(&s, s.home, 0)), *copy;
    cucore_dlpack_request request = on_stream(s.other);
    cucore_view view;
    request.copy = CUCORE_COPY_ALWAYS;
    produce_slowly(&s, s.home, buffer, 4);
    cucore_dlpack tensor = give(buffer, s.home, request);
    CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &copy));
    check_consumer_follows(&s, s.other, rig_keep(&s.rig, copy), 4);
    scene_close(&s);
}

static void check_ready_for_the_host(scene *s, cucore_memory_kind kind, cucore_location wanted) {
    cucore_buffer *buffer = buffer_of_kind(&s->rig, kind, SMALL);
    hold_up(s, cucore_stream_handle(s->home));
    queue_fill(s, s->home, buffer, 8);
    cucore_dlpack tensor = give(buffer, s->home, (cucore_dlpack_request){.location = wanted});
    CHECK_EQ(((unsigned *)tensor.versioned->dl_tensor.data)[SMALL_WORDS - 1], 8);
    cucore_dlpack_discard(&tensor);
}

TEST(an_export_for_the_host_is_ready_on_return) {
    scene s = scene_open();
    check_ready_for_the_host(&s, CUCORE_MEMORY_PINNED, IN_PINNED);
    check_ready_for_the_host(&s, CUCORE_MEMORY_MANAGED, ON_HOST);
    check_ready_for_the_host(&s, CUCORE_MEMORY_DEVICE, ON_HOST);
    check_ready_for_the_host(&s, CUCORE_MEMORY_DEVICE, IN_PINNED);
    scene_close(&s);
}

TEST(an_export_in_a_capture_draws_the_consumer_into_it) {
    scene s = scene_open();
    cucore_buffer *buffer = rig_keep(&s.rig, finished_buffer(&s, s.home, 0));
    cucore_graph *graph;
    bool capturing = false;
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    queue_fill(&s, s.home, buffer, 9);
    cucore_dlpack same = give(buffer, s.home, on_stream(s.home));
    cucore_dlpack tensor = give(buffer, s.home, on_stream(s.other));
    CHECK_OK(cucore_stream_query_capture(s.other, &capturing));
    CHECK(capturing);
    queue_read(&s, s.other, buffer);
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    cucore_dlpack_discard(&same);
    cucore_dlpack_discard(&tensor);
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    CHECK_OK(cucore_graph_launch(s.home, rig_keep(&s.rig, graph)));
    CHECK(holds_words(s.home, s.result, 9));
    scene_close(&s);
}

TEST(an_export_that_cannot_be_captured_is_refused_and_the_capture_lives) {
    const cucore_dlpack_request requests[] = {
        {.stream = 0}, {.stream = 1}, {.location = {kDLCPU, 0}}};
    scene s = scene_open();
    cucore_view view = words_of(s.result);
    cucore_dlpack tensor;
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    queue_fill(&s, s.home, s.result, 2);
    for (size_t i = 0; i < LENGTH(requests); i++)
        CHECK_UNSUPPORTED(cucore_view_to_dlpack(&view, s.home, &requests[i], &tensor), "captur");
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    CHECK_OK(cucore_graph_launch(s.home, rig_keep(&s.rig, graph)));
    CHECK(holds_words(s.home, s.result, 2));
    scene_close(&s);
}

/* PyTorch queues the copy on its own stream only after it has ordered the consumer's. */
TEST(an_import_waits_for_the_stream_on_which_the_producer_has_copied) {
    scene s = scene_open();
    cucore_import_options options = {.stream = s.other, .copy = CUCORE_COPY_ALWAYS};
    cucore_buffer *buffer;
    cucore_view view;
    framework object;
    framework_open(&object, cucore_buffer_handle(s.result),
                   (cucore_location){CUCORE_MEMORY_DEVICE, 0});
    object.stream = cucore_stream_handle(s.home);
    produce_slowly(&s, s.home, s.result, 6);
    CHECK_OK(cucore_view_from_object(&object, &object.protocols, &options, &view, &buffer));
    CHECK(strstr(object.calls, "dlpack ") && object.request.copy == CUCORE_COPY_ALWAYS);
    check_consumer_follows(&s, s.other, buffer, 6);
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(s.context));
    scene_close(&s);
}

TEST(an_import_moves_device_memory_to_pinned_memory_without_asking_the_producer) {
    scene s = scene_open();
    cucore_import_options options = {.stream = s.home, .location = {CUCORE_MEMORY_PINNED, 0}};
    cucore_buffer *buffer;
    cucore_view view;
    framework object;
    fill_words(s.home, s.result, 8);
    framework_open(&object, cucore_buffer_handle(s.result),
                   (cucore_location){CUCORE_MEMORY_DEVICE, 0});
    framework_limit(&object, true);
    CHECK_OK(cucore_view_from_object(&object, &object.protocols, &options, &view, &buffer));
    CHECK_EQ(object.request.location.kind, 0);
    CHECK_EQ(object.request.stream, (intptr_t)cucore_stream_handle(s.home));
    CHECK(view.location.kind == CUCORE_MEMORY_PINNED && holds_words(s.home, buffer, 8));
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(s.context));
    scene_close(&s);
}
