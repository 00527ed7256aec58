/* The blocking queue under the program's control: never_stall, cucore_collect_blocking and
 * cucore_get_pending. And cucore_context_warm_up, which takes first uses out of a frame. */
#include "core_support.h"
#include "graphics_support.h"

static void restart_never_stalling(void) {
    cucore_config config = harness_config();
    config.never_stall = true;
    harness_restart(&config);
}

static cucore_array *new_image(cucore_context *context) {
    cucore_array *array;
    CHECK_OK(cucore_array_create(context, IMAGE(CUCORE_UINT32, .width = 512, .height = 512), NULL,
                                 &array));
    return array;
}

static bool is_pending(size_t objects, size_t bytes, size_t blocking_objects,
                       size_t blocking_bytes) {
    cucore_pending pending = cucore_get_pending();
    return pending.objects == objects && pending.bytes == bytes &&
           pending.blocking_objects == blocking_objects && pending.blocking_bytes == blocking_bytes;
}

TEST(nothing_is_pending_before_the_first_use) {
    CHECK(is_pending(0, 0, 0, 0));
    cucore_collect_blocking();
    CHECK_EQ(harness_log_count(), 0);
}

TEST(pending_releases_are_counted_until_their_queue_is_emptied) {
    scene s = scene_open();
    cucore_buffer *used = new_buffer(s.home, SMALL);
    cucore_buffer *plain = buffer_from(rig_mr(&s.rig, PLAIN_PINNED), 2 * SMALL, NULL);
    cucore_array *image = new_image(s.context);
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, used, 1);
    cucore_release(used);
    CHECK(is_pending(1, SMALL, 0, 0));
    cucore_release(plain);
    cucore_release(image);
    CHECK(is_pending(3, 3 * SMALL + MIB, 2, 2 * SMALL + MIB));
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.other));
    cucore_collect();
    CHECK(is_pending(2, 2 * SMALL + MIB, 2, 2 * SMALL + MIB));
    cucore_collect_blocking();
    CHECK(is_pending(0, 0, 0, 0));
    if (sim()) CHECK_EQ(sim()->live(SIM_ARRAYS), 0);
    scene_close(&s);
}

static cucore_status lend_memory(void *self, size_t size, cucore_stream *stream, void **pointer) {
    (void)size;
    (void)stream;
    *pointer = self;
    return CUCORE_OK;
}

static void allocate_from_an_arena(scene *s) {
    cucore_mr_custom_options options = {.location = {CUCORE_MEMORY_DEVICE, 0},
                                        .self = cucore_buffer_handle(s->result),
                                        .allocate = lend_memory,
                                        .deallocate = free_nothing};
    cucore_mr *arena;
    CHECK_OK(cucore_mr_create_custom(&options, &arena));
    rig_keep(&s->rig, buffer_from(rig_keep(&s->rig, arena), SMALL, s->home));
}

static void create_an_array(scene *s) {
    rig_keep(&s->rig, new_image(s->context));
}

static void allocate_virtual_memory(scene *s) {
    rig_buffer_of(&s->rig, VIRTUAL_DEVICE, 1);
}

static void find_a_kernel_in_new_code(scene *s) {
    cucore_code *code;
    cucore_kernel *kernel;
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx - 1,
                                    NULL, &code));
    CHECK_OK(cucore_kernel_from_code(rig_keep(&s->rig, code), "fill_u32", &kernel));
    rig_keep(&s->rig, kernel);
}

static void (*const creations[])(scene *) = {allocate_from_an_arena, create_an_array,
                                             allocate_virtual_memory, find_a_kernel_in_new_code};

TEST(calls_that_create_empty_the_blocking_queue) {
    scene s = scene_open();
    for (size_t i = 0; i < LENGTH(creations); i++) {
        cucore_release(new_image(s.context));
        CHECK(is_pending(1, MIB, 1, MIB));
        creations[i](&s);
        CHECK(is_pending(0, 0, 0, 0));
    }
    scene_close(&s);
}

TEST(with_never_stall_they_leave_it_alone_and_do_not_wait) {
    restart_never_stalling();
    scene s = scene_open();
    cucore_release(new_image(s.context));
    gate_close(s.gate, cucore_stream_handle(s.other));
    for (size_t i = 0; i < LENGTH(creations); i++) creations[i](&s);
    gate_open(s.gate);
    CHECK_OK(cucore_mr_trim(cucore_context_mr(s.context)));
    CHECK(is_pending(1, MIB, 1, MIB));
    sync_context(s.context);
    CHECK(is_pending(0, 0, 0, 0));
    scene_close(&s);
}

TEST(with_never_stall_running_out_of_memory_still_empties_it) {
    NEEDS_SIM();
    restart_never_stalling();
    sim()->set_device_memory(0, 3 * MIB);
    rig r = rig_open();
    for (int i = 0; i < 8; i++) cucore_release(new_image(r.context));
    CHECK(is_pending(2, 2 * MIB, 2, 2 * MIB));
    rig_close(&r);
}

TEST(with_never_stall_registering_memory_again_says_what_unpins_it) {
    restart_never_stalling();
    rig r = rig_open();
    void *memory = rig_memory(&r, CUCORE_MEMORY_HOST, MIB);
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_register(r.context, memory, MIB, cucore_borrowed(), NULL, &buffer));
    cucore_release(buffer);
    CHECK(is_pending(1, MIB, 1, MIB));
    CHECK_INVALID(cucore_buffer_register(r.context, memory, MIB, cucore_borrowed(), NULL, &buffer),
                  "unpinned by cucore_collect_blocking");
    cucore_collect_blocking();
    CHECK_OK(cucore_buffer_register(r.context, memory, MIB, cucore_borrowed(), NULL, &buffer));
    cucore_release(buffer);
    sync_context(r.context);
    rig_close(&r);
}

TEST(handles_whose_destruction_is_put_off_do_not_pile_up) {
    NEEDS_SIM();
    scene s = scene_open();
    const sim_resource kinds[] = {SIM_STREAMS, SIM_EVENTS, SIM_GRAPH_EXECS};
    size_t before[LENGTH(kinds)];
    for (size_t i = 0; i < LENGTH(kinds); i++) before[i] = sim()->live(kinds[i]);
    for (int turn = 0; turn < 50; turn++) {
        cucore_stream *stream;
        cucore_event *event;
        cucore_graph *graph = new_graph(&s);
        struct CUgraphExec_st *executable;
        CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
        CHECK_OK(cucore_event_create(s.context, NULL, &event));
        if (turn / 10 == 0) CHECK_OK(cucore_graph_instantiate(graph, NULL));
        if (turn / 10 == 1) CHECK_OK(cucore_graph_get_executable(graph, &executable));
        if (turn / 10 == 2) CHECK_OK(cucore_graph_upload(stream, graph));
        if (turn / 10 > 2) CHECK_OK(cucore_graph_launch(stream, graph));
        CHECK_OK(cucore_stream_sync(stream));
        void *all[] = {graph, event, stream};
        for (size_t i = 0; i < LENGTH(all); i++) cucore_release(all[i]);
        for (size_t i = 0; i < LENGTH(kinds); i++) CHECK_EQ(sim()->live(kinds[i]), before[i] + 1);
    }
    cucore_collect_blocking();
    for (size_t i = 0; i < LENGTH(kinds); i++) CHECK_EQ(sim()->live(kinds[i]), before[i]);
    scene_close(&s);
}

TEST(after_a_warm_up_the_first_strided_copy_and_the_first_marker_do_not_wait) {
    cucore_config config = harness_config();
    config.copy_threads = 2;
    harness_restart(&config);
    scene s = scene_open();
    cucore_buffer *source = finished_buffer(&s, s.home, 7);
    cucore_view from, to;
    int64_t count = WORDS / 2, stride = 2;
    CHECK_OK(cucore_view_from_buffer(source, 0, CUCORE_UINT32, 1, &count, &stride, &from));
    CHECK_OK(cucore_view_from_buffer(s.result, 0, CUCORE_UINT32, 1, &count, NULL, &to));
    size_t pinned = sim() ? sim()->live(SIM_PINNED_BYTES) : 0;
    CHECK_OK(cucore_context_warm_up(s.context, 0));
    if (sim()) CHECK(sim()->live(SIM_PINNED_BYTES) - pinned > 32 * MIB);
    size_t events = calls_to("cuEventCreate");
    gate_close(s.gate, cucore_stream_handle(s.home));
    forbid_waiting(true);
    CHECK_OK(cucore_view_copy(s.other, &to, &from));
    forbid_waiting(false);
    gate_open(s.gate);
    CHECK_EQ(calls_to("cuEventCreate"), events);
    CHECK_EQ(word_at(s.other, s.result, 0), 7);
    cucore_release(source);
    scene_close(&s);
}
