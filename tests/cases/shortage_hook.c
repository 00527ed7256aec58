/* on_shortage: the program's chance to release something before an allocation fails. */
#include "graphics_support.h"
#include "memory_support.h"

enum { VICTIMS = 8 };

static struct {
    int calls;
    cucore_mr *mr;
    size_t bytes;
    bool answer;
    void (*action)(void);
    cucore_buffer *victims[VICTIMS];
    int released;
    cucore_stream *stream;
} hook;

static bool on_shortage(void *user, cucore_mr *mr, size_t bytes) {
    (void)user;
    hook.calls++;
    hook.mr = mr;
    hook.bytes = bytes;
    if (hook.action) hook.action();
    return hook.answer;
}

static void release_one_victim(void) {
    if (hook.released < VICTIMS) cucore_release(hook.victims[hook.released++]);
}

static void release_all_victims(void) {
    while (hook.released < VICTIMS) release_one_victim();
}

static void start_with_the_hook(bool answer, void (*action)(void)) {
    cucore_config config = harness_config();
    config.on_shortage = on_shortage;
    harness_restart(&config);
    if (sim()) sim()->run_when_polled();
    memset(&hook, 0, sizeof hook);
    hook.answer = answer;
    hook.action = action;
}

/* Each is still in use on another stream when it is released. */
static void make_victims(rig *r, size_t size) {
    cucore_stream *other = rig_stream(r);
    for (int i = 0; i < VICTIMS; i++) {
        hook.victims[i] = new_buffer(r->stream, size);
        CHECK_OK(
            cucore_fill(other, cucore_span_slice(cucore_span_of(hook.victims[i]), 0, 64), "x", 1));
    }
}

TEST(the_hook_makes_room_under_a_budget_for_as_long_as_it_releases_something) {
    start_with_the_hook(true, release_one_victim);
    rig r = rig_open();
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_buffer *refused;
    CHECK_OK(cucore_mr_set_budget(mr, VICTIMS * MIB));
    make_victims(&r, MIB);
    rig_buffer(&r, 3 * MIB - 1);
    CHECK(hook.calls == 3 && hook.mr == mr && hook.bytes == 3 * MIB - 1);
    CHECK_EQ(harness_log_count(), 0);
    CHECK_NO_ROOM(cucore_buffer_create(mr, 6 * MIB, r.stream, &refused), "its budget");
    CHECK_EQ(hook.calls, VICTIMS + 1);
    CHECK_EQ(strcmp(cucore_last_error()->function, "cucore_buffer_create"), 0);
    rig_close(&r);
}

TEST(the_devices_free_memory_does_not_count_at_a_budget) {
    NEEDS_SIM();
    start_with_the_hook(true, NULL);
    rig r = rig_open();
    cucore_buffer *refused;
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(r.context), MIB));
    size_t questions = sim()->call_count("cuMemGetInfo_v2");
    CHECK_NO_ROOM(cucore_buffer_create(NULL, 2 * MIB, r.stream, &refused), "its budget");
    CHECK_EQ(hook.calls, 1);
    CHECK_EQ(sim()->call_count("cuMemGetInfo_v2"), questions);
    rig_close(&r);
}

TEST(a_request_beyond_the_whole_budget_does_not_have_the_hook_release_everything) {
    start_with_the_hook(true, release_one_victim);
    rig r = rig_open();
    cucore_buffer *refused;
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(r.context), VICTIMS * MIB));
    make_victims(&r, MIB);
    CHECK_NO_ROOM(cucore_buffer_create(NULL, VICTIMS * MIB + 1, r.stream, &refused), "its budget");
    CHECK_EQ(hook.calls, 1);
    release_all_victims();
    rig_close(&r);
}

static void double_the_budget(void) {
    CHECK_OK(cucore_mr_set_budget(hook.mr, 2 * MIB));
}

TEST(the_hook_may_raise_the_budget) {
    start_with_the_hook(true, double_the_budget);
    rig r = rig_open();
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(r.context), MIB));
    rig_buffer(&r, 2 * MIB);
    CHECK_EQ(hook.calls, 1);
    rig_close(&r);
}

TEST(a_hook_that_releases_nothing_or_says_no_is_asked_once) {
    for (int answer = 0; answer < 2; answer++) {
        start_with_the_hook(answer, answer ? cucore_collect : release_one_victim);
        rig r = rig_open();
        cucore_buffer *refused;
        CHECK_OK(cucore_mr_set_budget(cucore_context_mr(r.context), VICTIMS * MIB));
        make_victims(&r, MIB);
        CHECK_NO_ROOM(cucore_buffer_create(NULL, MIB, r.stream, &refused), "its budget");
        CHECK_EQ(hook.calls, 1);
        release_all_victims();
        rig_close(&r);
    }
}

static void allocate_too_much_and_shut_down(void) {
    cucore_buffer *refused;
    CHECK_NO_ROOM(cucore_buffer_create(NULL, SIZE_MAX, hook.stream, &refused), "out of memory");
    CHECK_OK(cucore_context_trim(cucore_stream_context(hook.stream)));
    cucore_shutdown();
}

TEST(the_hook_may_call_the_library_but_is_not_entered_again) {
    start_with_the_hook(false, allocate_too_much_and_shut_down);
    rig r = rig_open();
    cucore_buffer *refused;
    hook.stream = r.stream;
    CHECK_NO_ROOM(cucore_buffer_create(NULL, (size_t)1 << 50, r.stream, &refused),
                  "1125899906842624 bytes");
    CHECK_EQ(hook.calls, 1);
    CHECK_EQ(harness_log_matches("cannot shut down"), 1);
    rig_close(&r);
}

TEST(the_hook_makes_room_on_a_full_device_for_each_kind_of_allocation) {
    NEEDS_SIM();
    const flavour flavours[] = {DEVICE_POOL, PLAIN_DEVICE, VIRTUAL_DEVICE};
    for (size_t kind = 0; kind < LENGTH(flavours) + 2; kind++) {
        start_with_the_hook(true, release_one_victim);
        sim()->set_device_memory(0, VICTIMS * 64 * MIB);
        rig r = rig_open();
        cucore_mr *mr =
            kind < LENGTH(flavours) ? rig_mr(&r, flavours[kind]) : cucore_context_mr(r.context);
        cucore_array *array = NULL;
        make_victims(&r, 64 * MIB);
        if (kind == LENGTH(flavours) + 1)
            CHECK_OK(cucore_array_create(
                r.context, IMAGE(CUCORE_UINT32, .width = 8192, .height = 4096), NULL, &array));
        else
            rig_keep(&r, buffer_from(mr, 128 * MIB, r.stream));
        CHECK(hook.calls == 2 && hook.bytes == 128 * MIB && hook.mr == (array ? NULL : mr));
        CHECK_EQ(harness_log_count(), 0);
        cucore_release(array);
        release_all_victims();
        rig_close(&r);
    }
}

static char arena_memory[64];
static bool arena_is_full;

static cucore_status arena_allocate(void *self, size_t size, cucore_stream *stream,
                                    void **pointer) {
    (void)size;
    (void)stream;
    *pointer = self;
    return arena_is_full ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}

static void arena_deallocate(void *self, void *pointer, size_t size, cucore_stream *stream) {
    (void)size;
    (void)stream;
    CHECK_EQ(pointer, self);
}

static void empty_the_arena(void) {
    arena_is_full = false;
}

TEST(the_hook_is_asked_for_a_custom_resource_and_for_host_memory) {
    cucore_mr_custom_options options = {.location = {CUCORE_MEMORY_HOST, 0},
                                        .self = arena_memory,
                                        .allocate = arena_allocate,
                                        .deallocate = arena_deallocate};
    cucore_buffer *buffer;
    cucore_mr *mr;
    start_with_the_hook(true, empty_the_arena);
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    arena_is_full = true;
    cucore_release(buffer_from(mr, 64, NULL));
    CHECK(hook.calls == 1 && hook.mr == mr);
    hook.action = NULL;
    for (int answer = 0; answer < 2; answer++) {
        arena_is_full = true;
        hook.answer = answer;
        CHECK_NO_ROOM(cucore_buffer_create(mr, 64, NULL, &buffer), "the resource's allocate");
    }
    CHECK_EQ(hook.calls, 3);
    harness_fail_allocation(1);
    cucore_release(buffer_from(cucore_mr_host(), 64, NULL));
    CHECK(hook.calls == 4 && hook.mr == cucore_mr_host());
    cucore_release(mr);
}

static void deallocate_and_empty(void *self, void *pointer, size_t size, cucore_stream *stream) {
    arena_deallocate(self, pointer, size, stream);
    empty_the_arena();
}

static void release_the_victim_in_use(void) {
    CHECK_OK(cucore_fill(hook.stream, cucore_span_of(hook.victims[0]), "x", 1));
    release_one_victim();
}

TEST(the_retry_of_a_custom_resource_waits_for_a_deallocate_that_is_still_to_come) {
    start_with_the_hook(true, release_the_victim_in_use);
    rig r = rig_open();
    cucore_mr_custom_options options = {.self = rig_memory(&r, CUCORE_MEMORY_DEVICE, 64),
                                        .allocate = arena_allocate,
                                        .deallocate = deallocate_and_empty};
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    hook.stream = r.stream;
    empty_the_arena();
    hook.victims[0] = buffer_from(mr, 64, r.stream);
    arena_is_full = true;
    CUCORE_RELEASE(buffer_from(mr, 64, r.stream), mr);
    CHECK_EQ(hook.calls, 1);
    rig_close(&r);
}
