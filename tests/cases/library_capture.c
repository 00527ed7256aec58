/* Captures that find other libraries' buffers by their addresses, and say what has gone wrong. */
#include "core_support.h"

typedef void (*library_call)(const scene *s, cucore_stream *stream, void *address);

static void call_kernel(const scene *s, cucore_stream *stream, void *address) {
    library_fill(s, stream, address, 3);
}

static void call_packed_kernel(const scene *s, cucore_stream *stream, void *address) {
    library_fill_packed(s, stream, address, 3);
}

static void call_copy_from(const scene *s, cucore_stream *stream, void *address) {
    library_copy(s, stream, cucore_buffer_handle(s->result), address);
}

static void call_copy_to(const scene *s, cucore_stream *stream, void *address) {
    library_copy(s, stream, address, cucore_buffer_handle(s->result));
}

static void call_fill_of_the_last_byte(const scene *s, cucore_stream *stream, void *address) {
    push_context(s);
    CHECK_RAW(raw()->cuMemsetD8Async((drv_address)(uintptr_t)address + SMALL - 1, 3, 1,
                                     cucore_stream_handle(stream)));
    pop_context();
}

/* The kernel only copies the struct, which here has an address where its first member is. */
static void call_kernel_with_struct(const scene *s, cucore_stream *stream, void *address) {
    struct by_value value = {0};
    cucore_kernel *kernel;
    memcpy(&value, &address, sizeof address);
    CHECK_OK(cucore_kernel_from_code(s->rig.code, "every_type", &kernel));
    CHECK_OK(cucore_launch(stream, kernel, cucore_cover(1),
                           CUCORE_ARGS((char)1, (short)2, 3, 4ll, 5.0f, 6.0, (bool)true,
                                       CUCORE_BY_VALUE(value), s->result)));
    cucore_release(kernel);
}

static void call_child_graph(const scene *s, cucore_stream *stream, void *address) {
    drv_graph_node node;
    drv_graph into;
    int status;
    engine_begin_capture(s, cucore_stream_handle(s->other), DRV_STREAM_CAPTURE_MODE_RELAXED);
    library_fill(s, s->other, address, 3);
    drv_node_params params = {.type = DRV_NODE_CHILD};
    params.child = engine_end_capture(s, cucore_stream_handle(s->other));
    push_context(s);
    CHECK_RAW(raw()->cuStreamGetCaptureInfo_v2(cucore_stream_handle(stream), &status, NULL, &into,
                                               NULL, NULL));
    CHECK_RAW(raw()->cuGraphAddNode(&node, into, NULL, 0, &params));
    CHECK_RAW(raw()->cuGraphDestroy(params.child));
    pop_context();
}

TEST(a_capture_holds_each_buffer_whose_address_is_in_a_node) {
    static const library_call calls[] = {
        call_kernel,     call_packed_kernel,         call_copy_from,
        call_copy_to,    call_fill_of_the_last_byte, call_kernel_with_struct,
        call_child_graph};
    scene s = scene_open();
    for (size_t i = 0; i < 2 * LENGTH(calls); i++) {
        counting_owner owner = {0}, bystander = {0};
        cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
        cucore_buffer *unused = counted_buffer(&s, &bystander, NULL);
        bool is_released_early = i % 2;
        begin_capture(s.home);
        calls[i / 2](&s, s.home, cucore_buffer_handle(buffer));
        if (is_released_early) CUCORE_RELEASE(buffer, unused);
        cucore_graph *graph = end_capture(s.home);
        if (!is_released_early) CUCORE_RELEASE(buffer, unused);
        CHECK_EQ(atomic_load(&bystander.releases), 1);
        CHECK_OK(cucore_graph_launch(s.home, graph));
        CHECK_OK(cucore_stream_sync(s.home));
        CHECK_EQ(atomic_load(&owner.releases), 0);
        cucore_release(graph);
        await_count(&owner.releases, 1);
    }
    scene_close(&s);
}

static size_t in_use(cucore_context *context, cucore_mr *mr) {
    cucore_mr_stats stats;
    sync_context(context);
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    return stats.in_use;
}

TEST(a_capture_finds_the_buffers_of_every_resource_and_one_that_has_grown) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_mr *resources[] = {cucore_context_mr(s.context), NULL, NULL, NULL,
                              rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE))};
    CHECK_OK(cucore_mr_create_plain(s.context, NULL, &resources[1]));
    CHECK_OK(cucore_mr_create_pool(
        s.context, &(cucore_mr_pool_options){.kind = CUCORE_MEMORY_PINNED}, &resources[2]));
    CHECK_OK(cucore_mr_create_virtual(s.context, &(cucore_mr_virtual_options){.reserve = 8 * MIB},
                                      &resources[3]));
    for (size_t i = 0; i < LENGTH(resources); i++) {
        size_t before = in_use(s.context, resources[i]);
        cucore_buffer *buffer;
        CHECK_OK(cucore_buffer_create(resources[i], SMALL, s.home, &buffer));
        if (i == 3) CHECK_OK(cucore_buffer_grow(buffer, 6 * MIB));
        begin_capture(s.home);
        call_kernel(&s, s.home,
                    (char *)cucore_buffer_handle(buffer) + cucore_buffer_size(buffer) - SMALL);
        cucore_release(buffer);
        cucore_graph *graph = end_capture(s.home);
        CHECK(in_use(s.context, resources[i]) > before);
        cucore_release(graph);
        CHECK_EQ(in_use(s.context, resources[i]), before);
    }
    CUCORE_RELEASE(resources[1], resources[2], resources[3]);
    scene_close(&s);
}

TEST(a_capture_finds_exactly_its_own_among_many_pieces_that_came_and_went) {
    enum { COUNT = 3000, CHOSEN = 100 };
    static cucore_buffer *buffers[COUNT];
    scene s = scene_open();
    cucore_mr *mr = cucore_context_mr(s.context);
    size_t wanted = in_use(s.context, mr);
    uint64_t seed = 16;
    for (size_t i = 0; i < 4 * COUNT; i++) {
        size_t at = i < COUNT ? i : next_random(&seed) % COUNT;
        if (i >= COUNT) cucore_release(buffers[at]);
        buffers[at] = new_buffer(s.home, 256 * (1 + (size_t)(next_random(&seed) % 64)));
    }
    begin_capture(s.home);
    push_context(&s);
    for (size_t i = 0; i < COUNT; i += COUNT / CHOSEN) {
        size_t size = cucore_buffer_size(buffers[i]);
        drv_address address = (drv_address)(uintptr_t)cucore_buffer_handle(buffers[i]);
        CHECK_RAW(raw()->cuMemsetD8Async(address + next_random(&seed) % size, 0, 1,
                                         cucore_stream_handle(s.home)));
        wanted += size;
    }
    pop_context();
    cucore_graph *graph = end_capture(s.home);
    for (size_t i = 0; i < COUNT; i++) cucore_release(buffers[i]);
    CHECK_EQ(in_use(s.context, mr), wanted);
    cucore_release(graph);
    scene_close(&s);
}

TEST(a_capture_holds_all_the_live_wrappers_of_one_address) {
    enum { COUNT = 1000 };
    static cucore_buffer *buffers[COUNT];
    scene s = scene_open();
    counting_owner owner = {0};
    char *memory = rig_memory(&s.rig, CUCORE_MEMORY_DEVICE, 2 * SMALL);
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(cucore_buffer_from_handle(memory + i, SMALL - i * (i % 2), counted_by(&owner),
                                           NULL, &buffers[i]));
    begin_capture(s.home);
    call_kernel(&s, s.home, memory + SMALL);
    cucore_graph *graph = end_capture(s.home);
    for (size_t i = 0; i < COUNT; i++) cucore_release(buffers[i]);
    /* The odd ones, and the first, end just before the address. */
    CHECK_EQ(atomic_load(&owner.releases), COUNT / 2 + 1);
    cucore_release(graph);
    await_count(&owner.releases, COUNT);
    scene_close(&s);
}

TEST(a_capture_holds_a_buffer_that_is_released_as_in_a_host_callback) {
    scene s = scene_open();
    cucore_buffer *buffer = finished_buffer(&s, s.home, 5);
    begin_capture(s.home);
    call_copy_from(&s, s.home, cucore_buffer_handle(buffer));
    cucore_release_later(buffer);
    cucore_graph *graph = end_capture(s.home);
    sync_context(s.context);
    reuse_memory(&s, s.home);
    CHECK_EQ(result_of(&s, graph), 5);
    cucore_release(graph);
    scene_close(&s);
}

TEST(a_capture_holds_memory_whose_last_part_or_tensor_goes_meanwhile) {
    scene s = scene_open();
    for (int is_tensor = 0; is_tensor < 2; is_tensor++) {
        counting_owner owner = {0};
        cucore_buffer *whole = counted_buffer(&s, &owner, NULL), *part = NULL;
        void *address = cucore_buffer_handle(whole);
        cucore_dlpack tensor = {0};
        if (is_tensor) tensor = export_words(whole);
        if (!is_tensor) CHECK_OK(cucore_buffer_from_buffer(whole, 0, SMALL, &part));
        cucore_release(whole);
        begin_capture(s.home);
        call_kernel(&s, s.home, address);
        cucore_release(part);
        cucore_dlpack_discard(&tensor);
        cucore_graph *graph = end_capture(s.home);
        sync_context(s.context);
        CHECK_EQ(atomic_load(&owner.releases), 0);
        cucore_release(graph);
        await_count(&owner.releases, 1);
    }
    scene_close(&s);
}

TEST(a_graph_waits_for_the_allocation_of_a_buffer_that_it_has_found) {
    scene s = scene_open();
    cucore_buffer *former = finished_buffer(&s, s.home, 0);
    hold_up(&s, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, former, 1);
    cucore_release(former);
    cucore_buffer *buffer = new_buffer(s.home, SMALL);
    begin_capture(s.other);
    call_kernel(&s, s.other, cucore_buffer_handle(buffer));
    cucore_graph *graph = end_capture(s.other);
    CHECK_OK(cucore_graph_launch(s.other, graph));
    sync_context(s.context);
    CHECK(holds_words(s.home, buffer, 3));
    CUCORE_RELEASE(graph, buffer);
    scene_close(&s);
}

static void churn_under_the_budget(void *stream) {
    for (int i = 0; i < 20; i++) cucore_release(new_buffer(stream, LARGE));
}

TEST(another_threads_release_is_kept_for_a_capture_but_starves_no_one) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *found = counted_buffer(&s, &owner, NULL), *old = new_buffer(s.other, LARGE);
    begin_capture(s.home);
    call_kernel(&s, s.home, cucore_buffer_handle(found));
    run_on_threads(1, cucore_release, found);
    cucore_graph *graph = end_capture(s.home);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(s.context), LARGE + LARGE / 2));
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 1);
    run_on_threads(1, cucore_release, old);
    run_on_threads(1, churn_under_the_budget, s.other);
    CUCORE_RELEASE(end_capture(s.home), graph);
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_kept_buffer_goes_with_the_captures_that_were_open_at_its_release) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_stream *third = rig_stream(&s.rig);
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    begin_capture(s.home);
    begin_capture(s.other);
    cucore_release(buffer);
    begin_capture(third);
    cucore_release(end_capture(s.other));
    CHECK_EQ(atomic_load(&owner.releases), 0);
    cucore_release(end_capture(s.home));
    CHECK_EQ(atomic_load(&owner.releases), 1);
    cucore_release(end_capture(third));
    scene_close(&s);
}

TEST(a_capture_does_not_put_off_a_free_that_needs_a_borrowed_handle) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *stream = borrow_stream(&s, handle);
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(mr, SMALL, stream, &buffer));
    begin_capture(s.home);
    CUCORE_RELEASE(buffer, stream);
    CHECK_EQ(atomic_load(&calls.deallocations), 1);
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    cucore_release(end_capture(s.home));
    scene_close(&s);
}

TEST(a_buffer_that_is_released_again_and_again_holds_up_no_other) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_stream *streams[] = {s.home, s.other};
    begin_capture(s.other);
    for (int i = 0; i < 20; i++) {
        cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
        begin_capture(streams[i % 2]);
        cucore_retain(s.result);
        CUCORE_RELEASE(s.result, buffer);
        cucore_release(end_capture(streams[1 - i % 2]));
        CHECK_EQ(atomic_load(&owner.releases), i);
    }
    cucore_release(end_capture(s.other));
    scene_close(&s);
}

TEST(a_sync_of_another_context_finishes_the_releases_that_an_unrelated_capture_kept) {
    scene s = scene_open();
    rig apart = rig_open_with(&(cucore_context_options){.separate = true});
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    begin_capture(apart.stream);
    run_on_threads(1, cucore_release, buffer);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    sync_context(s.context);
    CHECK_EQ(atomic_load(&owner.releases), 1);
    cucore_release(end_capture(apart.stream));
    rig_close(&apart);
    scene_close(&s);
}

TEST(a_borrowed_home_may_go_while_another_capture_is_open_or_a_graph_has_found_its_memory) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    for (int is_found = 0; is_found < 2; is_found++) {
        drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
        cucore_stream *stream = borrow_stream(&s, handle);
        cucore_buffer *buffer;
        CHECK_OK(cucore_buffer_create(mr, SMALL, stream, &buffer));
        begin_capture(s.other);
        begin_capture(stream);
        if (is_found) call_kernel(&s, stream, cucore_buffer_handle(buffer));
        cucore_release(buffer);
        cucore_graph *graph = end_capture(stream);
        cucore_release(stream);
        CHECK_EQ(atomic_load(&calls.deallocations), 1);
        CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
        cucore_release(end_capture(s.other));
        CHECK_OK(cucore_graph_launch(s.home, graph));
        cucore_release(graph);
        sync_context(s.context);
        CHECK_EQ(atomic_load(&calls.deallocations), 1 + is_found);
    }
    scene_close(&s);
}

TEST(a_node_that_the_driver_does_not_describe_is_warned_of_and_costs_no_graph) {
    NEEDS_SIM();
    scene s = scene_open();
    begin_capture(s.home);
    call_kernel(&s, s.home, cucore_use(s.home, s.result));
    sim()->fail_call("cuGraphKernelNodeGetParams_v2", 1, DRV_ERROR_UNKNOWN);
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, end_capture(s.home))), 3);
    CHECK_EQ(harness_log_matches("call cucore_use for each during the capture"), 1);
    scene_close(&s);
}

typedef struct scanners {
    scene *scene;
    atomic_int next_role;
    counting_owner owner;
    _Atomic(void *) latest; /* an address that the other threads keep allocating and releasing */
} scanners;

static void scan_or_release(void *user) {
    scanners *self = user;
    const scene *s = self->scene;
    bool scans = atomic_fetch_add(&self->next_role, 1) % 2;
    cucore_buffer_options options = {.location = cucore_buffer_location(s->result)};
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(s->context, NULL, &stream));
    for (int i = 0; scans && i < 150; i++) {
        begin_capture(stream);
        call_kernel_with_struct(s, stream, self->latest);
        cucore_release(end_capture(stream));
    }
    for (int i = 0; !scans && i < 3000; i++) {
        cucore_buffer *piece = new_buffer(stream, SMALL), *wrapper;
        self->latest = cucore_buffer_handle(piece);
        CHECK_OK(cucore_buffer_from_handle(cucore_buffer_handle(s->result), SMALL,
                                           counted_by(&self->owner), &options, &wrapper));
        CUCORE_RELEASE(piece, wrapper);
    }
    cucore_release(stream);
}

TEST(threads_scan_their_captures_while_others_release_what_they_find) {
    scene s = watched_scene_open();
    scanners crowd = {.scene = &s};
    size_t before = in_use(s.context, cucore_context_mr(s.context));
    run_on_threads(6, scan_or_release, &crowd);
    CHECK_EQ(in_use(s.context, cucore_context_mr(s.context)), before);
    CHECK_EQ(atomic_load(&crowd.owner.releases), 3 * 3000);
    watched_scene_close(&s);
}

/* ---- Reports ---- */

TEST(a_broken_capture_says_how_far_it_got_and_what_breaks_one) {
    scene s = scene_open();
    cucore_graph *graph;
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 1);
    call_fill_of_the_last_byte(&s, s.home, cucore_buffer_handle(s.result));
    break_capture(&s, s.home);
    CHECK_FAILS(cucore_fill(s.home, cucore_span_of(s.result), "", 1), CUCORE_ERROR_DRIVER,
                "pointer mode");
    CHECK_FAILS(cucore_stream_end_capture(s.home, &graph), CUCORE_ERROR_DRIVER,
                "after the launch of kernel fill_u32");
    CHECK_CONTAINS(cucore_last_error()->message, "pointer mode");

    begin_capture(s.home);
    CHECK_OK(cucore_stream_wait_stream(s.other, s.home));
    queue_fill(&s, s.other, s.result, 1);
    CHECK_FAILS(cucore_stream_end_capture(s.home, &graph), CUCORE_ERROR_DRIVER,
                "has not waited for each one that has joined");
    scene_close(&s);
}

TEST(an_empty_capture_is_warned_of) {
    scene s = scene_open();
    begin_capture(s.home);
    library_fill(&s, s.other, cucore_buffer_handle(s.result), 3);
    cucore_release(end_capture(s.home));
    CHECK_EQ(harness_log_count_at(CUCORE_LOG_WARNING), 1);
    CHECK_EQ(harness_log_matches("cucore_stream_end_capture: the capture is empty"), 1);
    CHECK_EQ(harness_log_matches("cublasSetStream"), 1);
    scene_close(&s);
}

TEST(a_captured_node_that_a_body_may_not_have_is_warned_of_with_its_place) {
    scene s = scene_open();
    cucore_graph *graph = kept_graph(&s), *body;
    uint64_t condition;
    CHECK_OK(cucore_graph_add_condition(graph, 0, &condition));
    CHECK_OK(
        cucore_graph_from_body(graph, add_node(graph, NODE(IF, .condition = condition)), 0, &body));
    CHECK_OK(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = body}));
    queue_fill(&s, s.home, s.result, 1);
    CHECK_OK(cucore_stream_call(s.home, do_nothing, NULL, NULL));
    CUCORE_RELEASE(end_capture(s.home), body);
    CHECK_EQ(harness_log_count_at(CUCORE_LOG_WARNING), 1);
    CHECK_EQ(harness_log_matches("may not have a call node"), 1);
    CHECK_EQ(harness_log_matches("after 1 node, of which the last kernel is fill_u32"), 1);
    scene_close(&s);
}

TEST(a_node_tells_its_kernel_and_its_name) {
    scene s = scene_open();
    cucore_graph *copy;
    cucore_node *nodes[2], *twin;
    cucore_kernel *kernel;
    const char *name;
    size_t count;
    begin_capture(s.home);
    queue_read(&s, s.home, s.result);
    call_kernel(&s, s.home, cucore_buffer_handle(s.result));
    CHECK_OK(cucore_graph_list_nodes(cucore_stream_graph(s.home), nodes, 2, &count));
    CHECK_INVALID(cucore_graph_get_node_kernel(cucore_stream_graph(s.home), nodes[0], &kernel),
                  "still open");
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_graph_get_node_kernel(graph, nodes[0], &kernel));
    CHECK_EQ(kernel, s.copy);
    CHECK_OK(cucore_graph_get_node_kernel(graph, nodes[1], &kernel));
    CHECK_EQ(kernel, NULL);
    CHECK_OK(cucore_graph_get_node_name(graph, nodes[1], &name));
    CHECK(strcmp(name, "fill_u32") == 0);

    CHECK_OK(cucore_graph_from_graph(graph, NULL, &copy));
    CHECK_OK(cucore_graph_find_copied_node(copy, nodes[0], &twin));
    CHECK_OK(cucore_graph_get_node_kernel(copy, twin, &kernel));
    CHECK_EQ(kernel, s.copy);
    CHECK_OK(cucore_graph_set_node(copy, twin, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 1u))));
    CHECK_OK(cucore_graph_get_node_kernel(copy, twin, &kernel));
    CHECK_EQ(kernel, s.fill);

    CHECK_INVALID(cucore_graph_get_node_kernel(copy, nodes[0], &kernel), "no node of this graph");
    CHECK_EQ(kernel, NULL);
    CHECK_INVALID(cucore_graph_get_node_name(copy, add_node(copy, NODE(EMPTY)), &name),
                  "runs no kernel");
    CHECK_EQ(name, NULL);
    cucore_release(copy);
    scene_close(&s);
}

/* They are all in one chain of the directory, which is part way through growing at some counts. */
TEST(a_scan_finds_every_one_of_many_buffers_that_wrap_one_address) {
    enum { MOST = 160 };
    scene s = scene_open();
    void *address = rig_memory(&s.rig, CUCORE_MEMORY_DEVICE, SMALL);
    for (int count = 30; count <= MOST; count += 5) {
        cucore_buffer *wrappers[MOST];
        counting_owner owner = {0};
        for (int i = 0; i < count; i++)
            CHECK_OK(
                cucore_buffer_from_handle(address, SMALL, counted_by(&owner), NULL, &wrappers[i]));
        begin_capture(s.home);
        CHECK_OK(cucore_fill(s.home, cucore_span_raw(address, SMALL), "", 1));
        cucore_graph *graph = end_capture(s.home);
        for (int i = 0; i < count; i++) cucore_release(wrappers[i]);
        CHECK_EQ(atomic_load(&owner.releases), 0);
        cucore_release(graph);
        await_count(&owner.releases, count);
    }
    scene_close(&s);
}
