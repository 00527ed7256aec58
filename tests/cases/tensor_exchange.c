/* A framework's exchange table: its versions, borrowed tensors, its stream and its allocator. */
#include "tensor_support.h"

static unsigned words[SMALL_WORDS];

static cucore_status try_import(framework *object) {
    cucore_view view;
    cucore_buffer *buffer;
    cucore_status status =
        cucore_view_from_object(object, &object->protocols, NULL, &view, &buffer);
    cucore_release(buffer);
    return status;
}

TEST(a_newer_exchange_table_leads_to_the_one_we_know) {
    framework object;
    framework_open(&object, words, ON_HOST);
    /* Only a header: nothing after it may be read. */
    DLPackExchangeAPIHeader newer = {{2, 0}, &object.exchange.header}, newest = {{3, 0}, &newer};
    object.protocols.dlpack_exchange = (const void *)&newest;
    CHECK_OK(try_import(&object));
    CHECK_CALLS(&object, "managed ");
    newer.prev_api = &newest;
    CHECK_OK(try_import(&object));
    CHECK_CALLS(&object, "device dlpack ");
    newer.prev_api = NULL;
    object.protocols = (cucore_protocols){.dlpack_exchange = (const void *)&newest};
    CHECK_UNSUPPORTED(try_import(&object), "another major version");
}

TEST(a_failure_in_the_exchange_table_is_final) {
    framework object;
    framework_open(&object, words, ON_DEVICE);
    object.failing = "managed";
    CHECK_UNSUPPORTED(try_import(&object), "managed_tensor_from_py_object_no_sync");
    object.failing = "work_stream";
    CHECK_UNSUPPORTED(try_import(&object), "current_work_stream");
    object.answers_nothing = true;
    CHECK_INVALID(try_import(&object), "gave no tensor");
    CHECK_CALLS(&object, "managed managed work_stream managed ");
    CHECK_EQ(atomic_load(&object.tensor.deletions), 1);
}

TEST(a_borrowed_view_from_the_exchange_table_allocates_and_orders_nothing) {
    framework object;
    cucore_view view;
    framework_open(&object, words, ON_DEVICE);
    size_t allocations = harness_allocation_count();
    CHECK_OK(cucore_view_from_exchange(&object, &object.exchange, &view));
    CHECK_VIEW(&view, "uint32[1024] on device 0");
    CHECK(view.data == words && !view.buffer);
    CHECK_EQ(harness_allocation_count(), allocations);
    CHECK_CALLS(&object, "borrowed ");
}

TEST(a_borrowed_view_that_cannot_be_had_is_refused) {
    framework object;
    cucore_view view;
    framework_open(&object, NULL, ON_HOST);
    CHECK_INVALID(cucore_view_from_exchange(&object, &object.exchange, &view), "data is NULL");
    CHECK(is_zeroed(&view, sizeof view));
    object.failing = "borrowed";
    CHECK_UNSUPPORTED(cucore_view_from_exchange(&object, &object.exchange, &view), "returned");
    object.exchange.dltensor_from_py_object_no_sync = NULL;
    CHECK_UNSUPPORTED(cucore_view_from_exchange(&object, &object.exchange, &view),
                      "has no dltensor");
    object.exchange.header.version.major = 2;
    CHECK_UNSUPPORTED(cucore_view_from_exchange(&object, &object.exchange, &view), "major version");
    CHECK_INVALID(cucore_view_from_exchange(&object, NULL, &view), "exchange");
    CHECK_INVALID(cucore_view_from_exchange(&object, &object.exchange, NULL), "view");
}

TEST(the_frameworks_stream_is_borrowed_and_zero_is_the_legacy_one) {
    rig r = rig_open();
    drv_stream handles[] = {cucore_stream_handle(r.stream), NULL, CUCORE_STREAM_PER_THREAD};
    framework object;
    cucore_stream *stream;
    framework_open(&object, words, ON_DEVICE);
    for (size_t i = 0; i < LENGTH(handles); i++) {
        object.stream = handles[i];
        CHECK_OK(cucore_stream_from_exchange(&object.exchange, 0, &stream));
        CHECK_EQ(cucore_stream_handle(stream), handles[i] ? handles[i] : CUCORE_STREAM_LEGACY);
        CHECK_EQ(cucore_ownership_of(rig_keep(&r, stream)).kind, CUCORE_BORROWED);
        CHECK_EQ(cucore_context_handle(cucore_stream_context(stream)),
                 cucore_context_handle(r.context));
    }
    rig_close(&r);
}

TEST(a_stream_that_the_framework_cannot_give_is_refused) {
    framework object;
    cucore_stream *stream = STALE;
    framework_open(&object, words, ON_DEVICE);
    CHECK_INVALID(cucore_stream_from_exchange(&object.exchange, -1, &stream), "negative");
    CHECK(!stream);
    CHECK_INVALID(cucore_stream_from_exchange(NULL, 0, &stream), "exchange");
    object.stream = (drv_stream)(uintptr_t)7;
    CHECK_INVALID(cucore_stream_from_exchange(&object.exchange, 0, &stream),
                  "7, which is no handle");
    CHECK_INVALID(try_import(&object), "7, which is no handle");
    object.failing = "work_stream";
    CHECK_UNSUPPORTED(cucore_stream_from_exchange(&object.exchange, 0, &stream), "work_stream");
}

TEST(the_frameworks_allocator_serves_as_a_resource) {
    framework object;
    cucore_mr *mr;
    cucore_buffer *buffer;
    framework_open(&object, words, ON_HOST);
    CHECK_OK(cucore_mr_from_exchange(&object.exchange, ON_HOST, &mr));
    CHECK_FAILS(cucore_buffer_create(mr, SMALL + 1, NULL, &buffer), CUCORE_ERROR_OUT_OF_MEMORY,
                "MemoryError: too large");
    object.failing = "allocate";
    CHECK_FAILS(cucore_buffer_create(mr, 1, NULL, &buffer), CUCORE_ERROR_OUT_OF_MEMORY,
                "no reason");
    object.failing = NULL;
    CHECK_OK(cucore_buffer_create(mr, SMALL, NULL, &buffer));
    cucore_release(mr);
    CHECK(cucore_buffer_handle(buffer) == words && object.tensor.deletions == 0);
    cucore_release(buffer);
    CHECK_EQ(atomic_load(&object.tensor.deletions), 1);
}

TEST(an_allocation_that_is_not_what_was_asked_for_goes_back) {
    framework object;
    cucore_mr *mr;
    cucore_buffer *buffer;
    framework_open(&object, words, ON_HOST);
    CHECK_OK(cucore_mr_from_exchange(&object.exchange, ON_HOST, &mr));
    object.tensor.shape[0] = 1;
    CHECK_INVALID(cucore_buffer_create(mr, 5, NULL, &buffer), "4 bytes");
    object.tensor.shape[0] = 0;
    CHECK_INVALID(cucore_buffer_create(mr, 5, NULL, &buffer), "0 bytes");
    CHECK_EQ(atomic_load(&object.tensor.deletions), 2);
    cucore_release(mr);
}

TEST(the_frameworks_memory_follows_its_stream_and_goes_back_after_ours) {
    scene s = scene_open();
    cucore_buffer *earlier = buffer_of_kind(&s.rig, CUCORE_MEMORY_DEVICE, SMALL), *buffer;
    framework object;
    cucore_mr *mr;
    framework_open(&object, cucore_buffer_handle(earlier), ON_DEVICE);
    object.stream = cucore_stream_handle(s.home);
    CHECK_OK(cucore_mr_from_exchange(&object.exchange, ON_DEVICE, &mr));
    produce_slowly(&s, s.home, earlier, 7);
    forbid_waiting(false); /* allocating from a resource that is not stream-ordered may */
    CHECK_OK(cucore_buffer_create(rig_keep(&s.rig, mr), SMALL, s.other, &buffer));
    check_consumer_follows(&s, s.other, buffer, 7);
    produce_slowly(&s, s.other, buffer, 8);
    cucore_release(buffer);
    forbid_waiting(false);
    let_work_run();
    CHECK_EQ(atomic_load(&object.tensor.deletions), 0);
    gate_open(s.gate);
    CHECK_OK(cucore_context_sync(s.context));
    await_count(&object.tensor.deletions, 1);
    scene_close(&s);
}

TEST(a_resource_needs_an_allocator_and_a_location) {
    framework object;
    cucore_mr *mr = STALE;
    framework_open(&object, words, ON_HOST);
    CHECK_INVALID(cucore_mr_from_exchange(&object.exchange, (cucore_location){0}, &mr), "is zero");
    CHECK(!mr);
    CHECK_UNSUPPORTED(cucore_mr_from_exchange(&object.exchange, (cucore_location){kDLVPI, 0}, &mr),
                      "VPI");
    CHECK_INVALID(cucore_mr_from_exchange(NULL, ON_HOST, &mr), "exchange");
    object.exchange.managed_tensor_allocator = NULL;
    CHECK_UNSUPPORTED(cucore_mr_from_exchange(&object.exchange, ON_HOST, &mr), "has no managed");
}
