/* Our own protocol tables, as this copy of the library and a second one use them. */
#include "tensor_support.h"
#include "tensor_twin.h"

static cucore_stream *twin_stream_of(cucore_stream *ours) {
    cucore_stream *theirs;
    CHECK_EQ(twin.stream_from_object(NULL, ours, cucore_stream_protocols(), &theirs), CUCORE_OK);
    return theirs;
}

TEST(a_stream_goes_to_another_copy_of_the_library_and_back) {
    scene s = scene_open();
    counting_owner owner = {0};
    drv_stream handle = cucore_stream_handle(s.other);
    cucore_stream *ours, *back;
    CHECK(twin.stream_protocols() != cucore_stream_protocols());
    CHECK_OK(cucore_stream_from_handle(NULL, handle, counted_by(&owner), &ours));
    cucore_stream *theirs = twin_stream_of(ours);
    CHECK_OK(cucore_stream_from_object(NULL, theirs, twin.stream_protocols(), &back));
    CHECK(twin.stream_handle(theirs) == handle && cucore_stream_handle(back) == handle);
    cucore_release(ours);
    twin.release(theirs);
    queue_fill(&s, back, s.result, 1);
    CHECK(holds_words(back, s.result, 1));
    CHECK_EQ(atomic_load(&owner.releases), 0);
    cucore_release(back);
    await_count(&owner.releases, 1);
    CHECK_EQ(twin.shutdown(), 0);
    scene_close(&s);
}

TEST(a_buffer_goes_to_another_copy_in_order_and_is_held_there) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *ours = counted_buffer(&s, &owner, s.home), *theirs;
    cucore_import_options options = {.stream = twin_stream_of(s.other)};
    cucore_view view;
    produce_slowly(&s, s.home, ours, 2);
    CHECK_EQ(twin.view_from_object(ours, cucore_buffer_protocols(), &options, &view, &theirs),
             CUCORE_OK);
    CHECK_VIEW(&view, "uint8[4096] on device 0");
    CHECK_EQ(view.data, cucore_buffer_handle(ours));
    check_consumer_follows(&s, s.other, ours, 2);
    cucore_release(ours);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    twin.release(theirs);
    await_count(&owner.releases, 1);
    twin.release(options.stream);
    CHECK_EQ(twin.shutdown(), 0);
    scene_close(&s);
}

TEST(another_copy_transposes_our_view_and_gives_the_result_back) {
    const uint8_t numbers[] = {1, 2, 3, 4, 5, 6};
    rig r = rig_open();
    cucore_buffer *ours = rig_buffer(&r, sizeof numbers), *held, *made, *back;
    cucore_import_options there = {.stream = twin_stream_of(rig_stream(&r))};
    cucore_import_options here = {.location = ON_HOST};
    cucore_view view, source, target;
    CHECK_OK(cucore_copy(r.stream, cucore_span_of(ours), cucore_span_raw(numbers, sizeof numbers)));
    CHECK_OK(cucore_view_from_buffer(ours, 0, CUCORE_UINT8, SHAPE(3, 2), LIST(1, 3), &view));
    CHECK(!twin.view_from_object(&view, cucore_view_protocols(), &there, &source, &held));
    CHECK(!twin.view_create(NULL, source.dtype, 2, source.shape, there.stream, &target, &made));
    CHECK(!twin.view_copy(there.stream, &target, &source));
    CHECK_OK(cucore_view_from_object(made, twin.buffer_protocols(), &here, &view, &back));
    CHECK(view.copied && memcmp(view.data, "\1\4\2\5\3\6", sizeof numbers) == 0);
    cucore_release(back);
    twin.release(made);
    twin.release(held);
    twin.release(there.stream);
    CHECK_EQ(twin.shutdown(), 0);
    rig_close(&r);
}

TEST(our_protocols_refuse_an_object_of_another_type_or_copy) {
    rig r = rig_open();
    cucore_stream *theirs = twin_stream_of(r.stream), *stream;
    cucore_view view, zeroed = {0};
    cucore_buffer *buffer;
    CHECK_INVALID(cucore_stream_from_object(NULL, theirs, cucore_stream_protocols(), &stream),
                  "stream");
    CHECK_INVALID(
        cucore_view_from_object(r.stream, cucore_buffer_protocols(), NULL, &view, &buffer),
        "buffer");
    CHECK_INVALID(cucore_view_from_object(&zeroed, cucore_view_protocols(), NULL, &view, &buffer),
                  "no location");
    CHECK_UNSUPPORTED(
        cucore_view_from_object(r.stream, cucore_stream_protocols(), NULL, &view, &buffer),
        "neither DLPack");
    twin.release(theirs);
    CHECK_EQ(twin.shutdown(), 0);
    rig_close(&r);
}

TEST(a_view_of_borrowed_memory_is_offered_too) {
    int16_t numbers[2] = {0};
    cucore_view given = host_view(numbers + 1, CUCORE_INT16, SHAPE(2), LIST(-1)), view;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_from_object(&given, cucore_view_protocols(), NULL, &view, &buffer));
    CHECK_VIEW(&view, "int16[2] strides (-1) in host memory");
    CHECK_EQ(cucore_buffer_handle(buffer), numbers);
    cucore_release(buffer);
}

TEST(a_buffer_whose_home_was_detached_is_still_offered_in_order) {
    scene s = scene_open();
    cucore_stream *home = borrow_stream(&s, cucore_stream_handle(s.home));
    cucore_buffer *ours = finished_buffer(&s, home, 0), *buffer;
    cucore_import_options options = {.stream = s.other, .copy = CUCORE_COPY_ALWAYS};
    cucore_view view;
    hold_up(&s, cucore_stream_handle(home));
    queue_fill(&s, home, ours, 3);
    CHECK_OK(cucore_stream_detach(home));
    cucore_release(home);
    CHECK_OK(cucore_view_from_object(ours, cucore_buffer_protocols(), &options, &view, &buffer));
    cucore_release(ours);
    CHECK(holds_words(s.other, rig_keep(&s.rig, buffer), 3));
    scene_close(&s);
}
