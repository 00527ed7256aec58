/* Buffers that are made from host data and read back, and releasing a list of objects. */
#include "graph_support.h"

static const cucore_memory_kind host_kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_PINNED,
                                                CUCORE_MEMORY_MANAGED};

TEST(a_buffer_from_bytes_is_finished_with_them_on_return_wherever_they_are) {
    scene s = scene_open();
    cucore_mr *resources[] = {NULL, cucore_mr_host()};
    unsigned char expected[SMALL], seen[SMALL];
    fill_random(expected, SMALL, 1);
    for (size_t i = 0; i < LENGTH(host_kinds) * LENGTH(resources); i++) {
        void *bytes = rig_memory(&s.rig, host_kinds[i / LENGTH(resources)], SMALL);
        cucore_buffer *buffer;
        memcpy(bytes, expected, SMALL);
        hold_up(&s, cucore_stream_handle(s.home));
        CHECK_OK(cucore_buffer_from_bytes(resources[i % LENGTH(resources)], bytes, SMALL, s.home,
                                          &buffer));
        memset(bytes, 0, SMALL);
        CHECK_EQ(cucore_buffer_size(buffer), SMALL);
        CHECK_EQ(cucore_buffer_stream(buffer), s.home);
        read_back(s.home, buffer, seen, SMALL);
        CHECK(memcmp(seen, expected, SMALL) == 0);
        cucore_release(buffer);
    }
    scene_close(&s);
}

TEST(a_read_waits_for_the_stream_and_gives_only_the_first_bytes) {
    scene s = scene_open();
    for (unsigned i = 0; i < LENGTH(host_kinds); i++) {
        unsigned *words = rig_memory(&s.rig, host_kinds[i], SMALL);
        memset(words, 0, SMALL);
        hold_up(&s, cucore_stream_handle(s.other));
        queue_fill(&s, s.other, s.result, 5 + i);
        CHECK_OK(cucore_read(s.other, words, s.result, 2 * sizeof *words));
        CHECK(words[0] == 5 + i && words[1] == 5 + i && words[2] == 0);
    }
    scene_close(&s);
}

TEST(a_read_of_nothing_still_waits_and_runs_the_releases_that_were_pending) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *empty, *counted = counted_buffer(&s, &owner, NULL);
    CHECK_OK(cucore_buffer_from_bytes(NULL, NULL, 0, s.home, &empty));
    hold_up(&s, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, counted, 1);
    cucore_release(counted);
    CHECK_OK(cucore_read(s.home, NULL, empty, 0));
    CHECK_EQ(atomic_load(&owner.releases), 1);
    cucore_release(empty);
    scene_close(&s);
}

TEST(host_data_goes_through_a_default_stream_with_no_context_current) {
    scene s = scene_open();
    const drv_stream handles[] = {CUCORE_STREAM_LEGACY, CUCORE_STREAM_PER_THREAD};
    for (size_t i = 0; i < LENGTH(handles); i++) {
        cucore_stream *stream = rig_keep(&s.rig, borrow_stream(&s, handles[i]));
        cucore_buffer *buffer;
        char seen[4] = "???";
        CHECK_OK(cucore_buffer_from_bytes(NULL, "abc", 4, stream, &buffer));
        CHECK_OK(cucore_read(stream, seen, buffer, 4));
        CHECK(strcmp(seen, "abc") == 0);
        CHECK_EQ(current_context(), NULL);
        cucore_release(buffer);
    }
    scene_close(&s);
}

TEST(host_data_needs_no_stream_in_host_memory) {
    cucore_buffer *buffer;
    char seen[4] = "???";
    CHECK_OK(cucore_buffer_from_bytes(cucore_mr_host(), "abc", 4, NULL, &buffer));
    CHECK_OK(cucore_read(NULL, seen, buffer, 2));
    CHECK(strcmp(seen, "ab?") == 0);
    cucore_release(buffer);
}

TEST(host_data_calls_refuse_bad_arguments) {
    scene s = scene_open();
    void *on_device = cucore_buffer_handle(s.result);
    cucore_buffer *buffer = STALE;
    unsigned word = 0;
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, NULL, 4, s.home, &buffer), "bytes is NULL");
    CHECK_EQ(buffer, NULL);
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, on_device, 4, s.home, &buffer), "device memory");
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, &word, 4, NULL, &buffer), "stream");
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, &word, 4, s.home, NULL), "buffer");
    CHECK_INVALID(cucore_read(s.home, NULL, s.result, 4), "target is NULL");
    CHECK_INVALID(cucore_read(s.home, on_device, s.result, 4), "device memory");
    CHECK_INVALID(cucore_read(s.home, &word, NULL, 4), "source");
    CHECK_INVALID(cucore_read(s.home, &word, s.result, SMALL + 1), "only 4096 bytes");
    CHECK_INVALID(cucore_read(NULL, &word, s.result, 4), "stream");
    scene_close(&s);
}

TEST(host_data_calls_are_refused_in_a_capture_and_leave_it_as_it_was) {
    scene s = scene_open();
    void *pinned = rig_memory(&s.rig, CUCORE_MEMORY_PINNED, SMALL);
    cucore_buffer *buffer;
    begin_capture(s.home);
    queue_fill(&s, s.home, s.result, 3);
    CHECK_UNSUPPORTED(cucore_buffer_from_bytes(NULL, pinned, SMALL, s.home, &buffer), "captur");
    CHECK_UNSUPPORTED(cucore_read(s.home, pinned, s.result, SMALL), "captur");
    cucore_graph *g = rig_keep(&s.rig, end_capture(s.home));
    CHECK_EQ(node_count(g), 1);
    CHECK_EQ(result_of(&s, g), 3);
    scene_close(&s);
}

TEST(a_buffer_from_bytes_goes_again_if_its_copy_fails) {
    NEEDS_SIM();
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&r, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    cucore_buffer *buffer = STALE;
    sim()->fail_call("cuMemcpyAsync", 1, DRV_ERROR_INVALID_VALUE);
    CHECK_FAILS(cucore_buffer_from_bytes(mr, "abc", 4, r.stream, &buffer), CUCORE_ERROR_DRIVER,
                "cuMemcpyAsync");
    CHECK_EQ(buffer, NULL);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK(atomic_load(&calls.allocations) == 1 && atomic_load(&calls.deallocations) == 1);
    rig_close(&r);
}

typedef struct turn {
    int *clock, released_at;
} turn;

static void take_turn(void *owner) {
    turn *self = owner;
    self->released_at = ++*self->clock;
}

TEST(a_list_of_objects_is_evaluated_once_and_released_from_left_to_right) {
    int clock = 0;
    turn turns[2] = {{&clock, 0}, {&clock, 0}};
    cucore_buffer *buffers[2], **next = buffers;
    const cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    for (size_t i = 0; i < LENGTH(buffers); i++)
        CHECK_OK(cucore_buffer_from_handle(&clock, sizeof clock,
                                           cucore_owner_ref(&turns[i], NULL, take_turn), &options,
                                           &buffers[i]));
    CUCORE_RELEASE(buffers[1], NULL, *next++);
    CHECK(turns[1].released_at == 1 && turns[0].released_at == 2);
    CHECK_EQ(next - buffers, 1);
}
