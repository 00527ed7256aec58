/* Views between two devices, and whose default stream a number means. */
#include "memory_support.h"

enum { ROWS = 6, COLUMNS = 10, COUNT = ROWS * COLUMNS };

typedef enum shape { DENSE, TRANSPOSED, WITH_GAPS, SHAPES } shape;

/* Gives ROWS x COLUMNS words in a buffer that has twice as many. */
static cucore_view view_in(cucore_buffer *buffer, shape which) {
    const int64_t strides[SHAPES][2] = {{COLUMNS, 1}, {1, ROWS}, {2 * (int64_t)COLUMNS, 2}};
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, 2, (int64_t[]){ROWS, COLUMNS},
                                     strides[which], &view));
    return view;
}

static size_t place_of(const cucore_view *view, int element) {
    return (size_t)(element / COLUMNS * view->strides[0] + element % COLUMNS * view->strides[1]);
}

/* Each of the three is a device's rig, but `from` and `to` are NULL for the host. */
static void copy_between(rig *on, rig *from, shape source_shape, rig *to, shape target_shape) {
    unsigned sent[2 * COUNT], expected[2 * COUNT] = {0}, seen[2 * COUNT];
    cucore_buffer *source, *target;
    for (unsigned i = 0; i < LENGTH(sent); i++) sent[i] = i + 1;
    CHECK_OK(cucore_buffer_from_bytes(from ? NULL : cucore_mr_host(), sent, sizeof sent,
                                      from ? from->stream : NULL, &source));
    CHECK_OK(cucore_buffer_from_bytes(to ? NULL : cucore_mr_host(), expected, sizeof expected,
                                      to ? to->stream : NULL, &target));
    if (from) CHECK_OK(cucore_stream_wait_stream(on->stream, from->stream));
    if (to) CHECK_OK(cucore_stream_wait_stream(on->stream, to->stream));
    cucore_view read = view_in(source, source_shape), written = view_in(target, target_shape);
    for (int i = 0; i < COUNT; i++) expected[place_of(&written, i)] = sent[place_of(&read, i)];
    CHECK_OK(cucore_view_copy(on->stream, &written, &read));
    cucore_release(source);
    if (to) CHECK_OK(cucore_stream_wait_stream(to->stream, on->stream));
    CHECK_OK(cucore_read(to ? to->stream : NULL, seen, target, sizeof seen));
    CHECK(memcmp(seen, expected, sizeof seen) == 0);
    cucore_release(target);
}

static void copy_in_every_way(void) {
    NEEDS_SIM();
    rig first = rig_open(), second = rig_open_with(&(cucore_context_options){.device = 1});
    rig *const places[] = {&first, &second, NULL};
    for (size_t from = 0; from < LENGTH(places); from++)
        for (size_t to = 0; to < LENGTH(places); to++)
            for (int shapes = 0; shapes < SHAPES * SHAPES; shapes++)
                copy_between(&first, places[from], (shape)(shapes / SHAPES), places[to],
                             (shape)(shapes % SHAPES));
    CHECK(!current_context());
    rig_close(&second);
    rig_close(&first);
}

TEST_ISOLATED(views_of_any_layout_are_copied_between_peers, "SIM_MACHINE=two-gpus") {
    copy_in_every_way();
}

TEST_ISOLATED(views_of_any_layout_are_copied_between_devices_that_are_no_peers,
              "SIM_MACHINE=two-gpus-no-peers") {
    copy_in_every_way();
}

TEST_ISOLATED(a_strided_copy_between_devices_is_not_captured, "SIM_MACHINE=two-gpus") {
    NEEDS_SIM();
    rig first = rig_open(), second = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_view here = view_in(rig_buffer(&first, SMALL), DENSE);
    cucore_view there = view_in(rig_buffer(&second, SMALL), WITH_GAPS);
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(first.stream, NULL));
    fill_words(first.stream, here.buffer, 1);
    CHECK_UNSUPPORTED(cucore_view_copy(first.stream, &here, &there), "between devices");
    CHECK_OK(cucore_stream_end_capture(first.stream, &graph));
    cucore_release(graph);
    rig_close(&second);
    rig_close(&first);
}

/* Whether one stream's work stays behind a gate on another, after `order` has run. */
static bool is_held_back(rig *framework, cucore_stream *first, cucore_stream *second,
                         void (*order)(cucore_stream *, const cucore_view *), cucore_stream *ours) {
    cucore_view view = view_in(rig_buffer(framework, SMALL), DENSE);
    gate *barrier = gate_create(cucore_context_handle(cucore_stream_context(first)));
    bool is_done = true;
    CHECK_OK(cucore_stream_sync(framework->stream));
    gate_close(barrier, cucore_stream_handle(first));
    order(ours, &view);
    for (int i = 0; i < 2000 && (i == 0 || !is_done); i++)
        CHECK_OK(cucore_stream_query(second, &is_done));
    gate_open(barrier);
    CHECK_OK(cucore_stream_sync(second));
    CHECK_OK(cucore_stream_sync(first));
    gate_destroy(barrier);
    return !is_done;
}

static void import_from_legacy(cucore_stream *ours, const cucore_view *view) {
    cucore_array_interface array = {3, view->data, false, "<u4", 2, view->shape, NULL, 1, NULL};
    cucore_view imported;
    CHECK_OK(cucore_view_from_cuda_array_interface(&array, ours, &imported));
}

static void export_to_legacy(cucore_stream *ours, const cucore_view *view) {
    cucore_dlpack tensor;
    CHECK_OK(cucore_view_to_dlpack(view, ours, &(cucore_dlpack_request){.stream = 1}, &tensor));
    cucore_dlpack_discard(&tensor);
}

static void check_order_with_framework(const cucore_context_options *options) {
    NEEDS_SIM(); /* A GPU may run one context at a time, and a gate would then hold both. */
    rig framework = rig_open(), own = rig_open_with(options);
    cucore_stream *legacy;
    CHECK_OK(cucore_stream_from_handle(framework.context, CUCORE_STREAM_LEGACY, cucore_borrowed(),
                                       &legacy));
    rig_keep(&framework, legacy);
    CHECK(is_held_back(&framework, legacy, own.stream, import_from_legacy, own.stream));
    CHECK(is_held_back(&framework, own.stream, legacy, export_to_legacy, own.stream));
    rig_close(&own);
    rig_close(&framework);
}

TEST(a_default_streams_number_means_the_primary_context_and_not_a_separate_one_of_ours) {
    check_order_with_framework(&(cucore_context_options){.separate = true});
}

TEST_ISOLATED(a_default_streams_number_means_the_device_of_the_memory, "SIM_MACHINE=two-gpus") {
    check_order_with_framework(&(cucore_context_options){.device = 1});
}

/* This producer is as NumPy is: it knows only the host, and no stream. */
static cucore_status give_host_tensor(void *self, const cucore_dlpack_request *request,
                                      cucore_dlpack *tensor) {
    if (request->stream || request->location.kind)
        return cucore_fail(CUCORE_ERROR_UNSUPPORTED, "host only");
    return cucore_view_to_dlpack(self, NULL, request, tensor);
}

static cucore_status give_host_device(void *self, cucore_location *location) {
    *location = ((const cucore_view *)self)->location;
    return CUCORE_OK;
}

TEST(a_producer_on_the_host_is_sent_no_stream_and_its_data_is_moved_for_it) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_PINNED};
    cucore_protocols protocols = {.dlpack = give_host_tensor};
    rig r = rig_open();
    cucore_buffer *host =
        rig_keep(&r, buffer_from(cucore_mr_host(), COUNT * sizeof(unsigned), NULL));
    cucore_view source = view_in(host, DENSE), view;
    cucore_buffer *buffer;
    fill_words(NULL, host, 9);
    CHECK_OK(cucore_view_from_object(&source, &protocols, NULL, &view, &buffer));
    CHECK_EQ(view.data, source.data);
    cucore_release(buffer);
    protocols.dlpack_device = give_host_device;
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_import_options options = {.stream = r.stream, .location = {(int32_t)kinds[i], 0}};
        CHECK_OK(cucore_view_from_object(&source, &protocols, &options, &view, &buffer));
        CHECK(view.location.kind == (int32_t)kinds[i] && view.copied);
        CHECK(holds_words(r.stream, rig_keep(&r, buffer), 9));
    }
    rig_close(&r);
}

TEST_ISOLATED(managed_memory_goes_to_the_host_only_once_no_kernel_runs_there, "SIM_MACHINE=wsl2") {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_view view = view_in(rig_buffer_of(&r, PLAIN_MANAGED, SMALL), DENSE);
    cucore_array_interface_export exported;
    fill_words(rig_stream(&r), rig_buffer(&r, SMALL), 1);
    CHECK(sim()->pending_count() > 0);
    CHECK_OK(cucore_view_to_array_interface(&view, r.stream, &exported));
    CHECK_EQ(sim()->pending_count(), 0);
    rig_close(&r);
}

TEST_ISOLATED(registered_memory_with_a_second_address_is_refused_however_it_is_wrapped,
              "SIM_MACHINE=wsl2") {
    NEEDS_SIM();
    static _Alignas(512) unsigned words[2 * COUNT];
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *registered, *wrapped;
    cucore_array_interface_export exported;
    cucore_texture *texture;
    CHECK_OK(cucore_buffer_register(r.context, words, sizeof words, cucore_borrowed(), NULL,
                                    &registered));
    CHECK_OK(cucore_buffer_from_handle(words, sizeof words, cucore_borrowed(), NULL, &wrapped));
    cucore_view view = view_in(rig_keep(&r, registered), DENSE), row;
    cucore_arg ways[] = {CUCORE_ARG(registered), CUCORE_ARG(wrapped), CUCORE_ARG(&view),
                         CUCORE_ARG(cucore_span_raw(words, 4))};
    for (size_t i = 0; i < LENGTH(ways); i++)
        CHECK_UNSUPPORTED(
            cucore_launch(r.stream, fill, cucore_cover(1), CUCORE_ARGS(ways[i], 1U, 1)),
            "another address");
    CHECK_UNSUPPORTED(cucore_view_to_cuda_array_interface(&view, NULL, &exported),
                      "another address");
    CHECK_OK(cucore_view_reshape(&view, 1, (int64_t[]){COUNT}, &row));
    CHECK_UNSUPPORTED(cucore_texture_from_view(r.context, &row, NULL, &texture), "another address");
    cucore_release(wrapped);
    rig_close(&r);
}

TEST_ISOLATED(virtual_memory_from_another_device_is_rearranged_where_it_was_imported,
              "SIM_MACHINE=two-gpus") {
    NEEDS_SIM();
    NEEDS_DESCRIPTORS();
    rig first = rig_open(), second = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_ipc_descriptor descriptor;
    cucore_buffer *import;
    cucore_mr *mr;
    int fd;
    CHECK_OK(
        cucore_mr_create_virtual(first.context, &(cucore_mr_virtual_options){.ipc = true}, &mr));
    cucore_buffer *original =
        rig_keep(&first, buffer_from(rig_keep(&first, mr), SMALL, first.stream));
    fill_words(first.stream, original, 4);
    CHECK_OK(cucore_stream_sync(first.stream));
    CHECK_OK(cucore_buffer_to_ipc_fd(original, &descriptor, &fd));
    CHECK_OK(
        cucore_buffer_from_ipc_fd(second.context, &descriptor, sizeof descriptor, fd, &import));
    CHECK(harness_os_close(fd));
    cucore_view source = view_in(rig_keep(&second, import), WITH_GAPS);
    cucore_view target = view_in(rig_buffer(&second, COUNT * sizeof(unsigned)), DENSE);
    CHECK_OK(cucore_view_copy(second.stream, &target, &source));
    CHECK(holds_words(second.stream, target.buffer, 4));
    rig_close(&second);
    rig_close(&first);
}
