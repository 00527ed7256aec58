/* Handles that an engine uses too, behind the library's back. */
#include "support.h"

static cucore_stream *borrow_new_stream(const rig *r, drv_stream *handle) {
    cucore_stream *stream;
    CHECK_RAW(raw()->cuCtxSetCurrent(cucore_context_handle(r->context)));
    CHECK_RAW(raw()->cuStreamCreate(handle, DRV_STREAM_NON_BLOCKING));
    raw_clear_current_context();
    CHECK_OK(cucore_stream_from_handle(r->context, *handle, cucore_borrowed(), &stream));
    return stream;
}

TEST(a_strided_copy_leaves_nothing_on_a_borrowed_stream) {
    static const int64_t shape[] = {8, 8}, transposed[] = {1, 8};
    float host[64], back[64];
    rig r = rig_open();
    drv_stream handle;
    cucore_stream *stream = borrow_new_stream(&r, &handle);
    cucore_buffer *device = rig_buffer(&r, sizeof host), *wrapped;
    cucore_view source, target;
    for (int i = 0; i < 64; i++) host[i] = (float)i;
    CHECK_OK(cucore_buffer_from_handle(host, sizeof host, cucore_borrowed(), NULL, &wrapped));
    CHECK_OK(cucore_view_from_buffer(rig_keep(&r, wrapped), 0, CUCORE_FLOAT32, 2, shape, transposed,
                                     &source));
    CHECK_OK(cucore_view_from_buffer(device, 0, CUCORE_FLOAT32, 2, shape, NULL, &target));
    CHECK_OK(cucore_view_copy(stream, &target, &source));
    CHECK_RAW(raw()->cuStreamSynchronize(handle));
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    cucore_release(stream);
    read_back(r.stream, device, back, sizeof back);
    CHECK_EQ(back[1], 8.0f);
    rig_close(&r);
}

TEST(an_exported_copy_outlives_the_borrowed_stream_that_made_it) {
    static const int64_t shape[] = {64};
    rig r = rig_open();
    drv_stream handle;
    cucore_stream *stream = borrow_new_stream(&r, &handle);
    cucore_buffer *buffer = rig_buffer(&r, 256), *copy;
    cucore_dlpack tensor;
    cucore_view view;
    fill_words(stream, buffer, 7);
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, 1, shape, NULL, &view));
    CHECK_OK(cucore_view_to_dlpack(
        &view, stream,
        &(cucore_dlpack_request){.copy = CUCORE_COPY_ALWAYS,
                                 .stream = (intptr_t)cucore_stream_handle(r.stream)},
        &tensor));
    cucore_release(stream);
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &copy));
    CHECK(holds_words(r.stream, rig_keep(&r, copy), 7));
    rig_close(&r);
}

static void check_owner_outlives_launch(rig *r, cucore_kernel *kernel, counting_owner *owner) {
    cucore_buffer *buffer = rig_buffer(r, 256);
    gate *barrier = rig_gate(r);
    CHECK_OK(cucore_launch(r->stream, kernel, cucore_cover(64), CUCORE_ARGS(buffer, 1u, 64)));
    gate_close(barrier, cucore_stream_handle(r->stream));
    CHECK_OK(cucore_launch(r->stream, kernel, cucore_cover(64), CUCORE_ARGS(buffer, 2u, 64)));
    cucore_release(kernel);
    CHECK_EQ(atomic_load(&owner->releases), 0);
    gate_open(barrier);
    CHECK(holds_words(r->stream, buffer, 2));
    CHECK_EQ(atomic_load(&owner->releases), 1);
}

TEST(a_foreign_kernels_owner_outlives_its_launches) {
    counting_owner owner = {0};
    cucore_kernel *kernel;
    rig r = rig_open();
    CHECK_OK(cucore_kernel_from_handle(cucore_kernel_handle(rig_kernel(&r, "fill_u32")),
                                       counted_by(&owner), &kernel));
    check_owner_outlives_launch(&r, kernel, &owner);
    rig_close(&r);
}

TEST(foreign_codes_owner_outlives_its_kernels_launches) {
    counting_owner owner = {0};
    cucore_kernel *kernel;
    cucore_code *code;
    drv_library library;
    rig r = rig_open();
    CHECK_OK(cucore_code_handle(r.code, &library));
    CHECK_OK(cucore_code_from_handle(library, counted_by(&owner), &code));
    CHECK_OK(cucore_kernel_from_code(code, "fill_u32", &kernel));
    cucore_release(code);
    check_owner_outlives_launch(&r, kernel, &owner);
    rig_close(&r);
}

TEST(an_event_that_the_engine_recorded_in_a_capture_joins_its_streams) {
    rig r = rig_open();
    cucore_stream *fork = rig_stream(&r);
    cucore_buffer *buffer = rig_buffer(&r, 256);
    cucore_event *event;
    cucore_graph *graph;
    CHECK_OK(cucore_event_create(r.context, NULL, &event));
    CHECK_OK(cucore_stream_record(r.stream, rig_keep(&r, event)));
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_stream_wait_stream(fork, r.stream));
    fill_words(fork, buffer, 3);
    CHECK_RAW(raw()->cuEventRecord(cucore_event_handle(event), cucore_stream_handle(fork)));
    CHECK_OK(cucore_stream_wait_event(r.stream, event));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph)); /* or the fork would be unjoined */
    CHECK_OK(cucore_graph_launch(r.stream, rig_keep(&r, graph)));
    CHECK(holds_words(r.stream, buffer, 3));
    rig_close(&r);
}

TEST(memory_of_no_size_cannot_be_given_to_a_resource) {
    cucore_buffer *buffer;
    rig r = rig_open();
    CHECK_INVALID(
        cucore_buffer_from_handle(
            &r, 0, cucore_mr_deallocates(cucore_context_mr(r.context), r.stream), NULL, &buffer),
        "size is 0");
    rig_close(&r);
}

static cucore_status lend_memory(void *self, size_t size, cucore_stream *stream, void **pointer) {
    (void)size, (void)stream;
    *pointer = self;
    return CUCORE_OK;
}

static void take_memory_back(void *self, void *pointer, size_t size, cucore_stream *stream) {
    (void)size, (void)stream;
    CHECK_EQ(pointer, self);
}

TEST(a_resource_that_turns_out_to_give_device_memory_needs_a_stream) {
    cucore_buffer *buffer;
    cucore_mr *mr;
    rig r = rig_open();
    CHECK_OK(cucore_mr_create_custom(
        &(cucore_mr_custom_options){.self = rig_memory(&r, CUCORE_MEMORY_DEVICE, 64),
                                    .allocate = lend_memory,
                                    .deallocate = take_memory_back},
        &mr));
    CHECK_INVALID(cucore_buffer_create(rig_keep(&r, mr), 64, NULL, &buffer), "stream is NULL");
    rig_close(&r);
}

TEST(a_lent_stream_cannot_begin_a_capture) {
    cucore_stream *stream;
    cucore_buffer *buffer;
    rig r = rig_open();
    CHECK_OK(cucore_stream_create(r.context, NULL, &stream));
    CHECK_OK(cucore_buffer_create(NULL, 64, stream, &buffer));
    cucore_release(stream);
    CHECK_INVALID(cucore_stream_begin_capture(cucore_buffer_stream(rig_keep(&r, buffer)), NULL),
                  "only lent");
    rig_close(&r);
}

TEST(pending_work_does_not_make_every_allocation_call_the_driver) {
    NEEDS_SIM();
    counting_owner owner = {0};
    cucore_buffer *buffer;
    rig r = rig_open();
    CHECK_OK(cucore_stream_call(rig_stream(&r), count_retain, &owner, count_release));
    size_t before = sim()->call_count("cuEventQuery");
    for (int i = 0; i < 10000; i++) {
        CHECK_OK(cucore_buffer_create(NULL, 64, r.stream, &buffer));
        cucore_release(buffer);
    }
    CHECK(sim()->call_count("cuEventQuery") - before < 5000);
    sim()->run_pending();
    for (int i = 0; i < 128; i++) rig_buffer(&r, 64);
    CHECK_EQ(atomic_load(&owner.releases), 1);
    rig_close(&r);
}
