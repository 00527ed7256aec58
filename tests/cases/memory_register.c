/* Pinning the caller's memory. */
#include "memory_support.h"

static int kind_at(const void *pointer) {
    cucore_pointer_info info;
    CHECK_OK(cucore_pointer_get_info(pointer, &info));
    return info.location.kind;
}

static cucore_buffer *registered(const rig *r, void *memory, size_t size,
                                 cucore_ownership ownership) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_register(r->context, memory, size, ownership, NULL, &buffer));
    return buffer;
}

TEST(registered_memory_outlives_its_work_and_is_unpinned_before_its_owner_goes) {
    NEEDS_ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    scene s = scene_open();
    counting_owner owner = {0};
    unsigned *memory = rig_memory(&s.rig, CUCORE_MEMORY_HOST, SMALL);
    cucore_buffer *buffer = registered(&s.rig, memory, SMALL, counted_by(&owner));
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_PINNED);
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 9);
    forbid_waiting(true);
    cucore_release(buffer);
    let_work_run();
    forbid_waiting(false);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(atomic_load(&owner.releases), 1);
    CHECK_EQ(kind_at(memory), CUCORE_MEMORY_HOST);
    CHECK_EQ(memory[0], 9);
    scene_close(&s);
}

TEST(releasing_registered_memory_leaves_a_capture_intact) {
    scene s = scene_open();
    void *memory = rig_memory(&s.rig, CUCORE_MEMORY_HOST, SMALL);
    cucore_buffer *buffer = registered(&s.rig, memory, SMALL, cucore_borrowed());
    engine_begin_capture(&s, cucore_stream_handle(s.other), DRV_STREAM_CAPTURE_MODE_GLOBAL);
    cucore_release(buffer);
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&s, cucore_stream_handle(s.other))));
    scene_close(&s);
}

TEST(memory_is_registered_once_at_a_time) {
    rig r = rig_open();
    counting_owner owner = {0};
    char *memory = rig_memory(&r, CUCORE_MEMORY_HOST, SMALL);
    cucore_buffer *first = registered(&r, memory, 256, cucore_borrowed()), *second = STALE;
    CHECK_INVALID(
        cucore_buffer_register(r.context, memory + 128, 256, counted_by(&owner), NULL, &second),
        "registered already");
    CHECK(!second && owner.retains == 0 && owner.releases == 0);
    cucore_release(registered(&r, memory + 512, 256, cucore_borrowed()));
    cucore_release(first);
    cucore_release(registered(&r, memory, SMALL, cucore_borrowed()));
    cucore_release(registered(&r, NULL, 0, cucore_borrowed()));
    CHECK_INVALID(cucore_buffer_register(r.context, NULL, 8, cucore_borrowed(), NULL, &second),
                  "pointer is NULL");
    CHECK_INVALID(cucore_buffer_register(r.context, memory, 8, cucore_owned(), NULL, &second),
                  "owned");
    rig_close(&r);
}

TEST(read_only_pages_are_registered_only_as_such) {
    NEEDS_ATTRIBUTE(READ_ONLY_HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    void *pages = harness_os_read_only_pages(SMALL);
    cucore_buffer_options options = {.read_only = true};
    cucore_buffer *buffer;
    CHECK_INVALID(cucore_buffer_register(r.context, pages, SMALL, cucore_borrowed(), NULL, &buffer),
                  "read_only");
    CHECK_OK(cucore_buffer_register(r.context, pages, SMALL, cucore_borrowed(), &options, &buffer));
    CHECK(cucore_buffer_is_read_only(buffer));
    cucore_release(buffer);
    rig_close(&r);
    harness_os_free_pages(pages, SMALL);
}

static void write_eight(void *word) {
    *(unsigned *)word = 8;
}

TEST(a_copy_reads_pinned_memory_in_stream_order_and_is_done_with_ordinary_memory_on_return) {
    scene s = scene_open();
    unsigned *memory = rig_memory(&s.rig, CUCORE_MEMORY_HOST, SMALL);
    cucore_span target = cucore_span_of(s.result);
    memset(memory, 1, SMALL);
    hold_up(&s, cucore_stream_handle(s.home));
    CHECK_OK(cucore_copy(s.home, target, cucore_span_raw(memory, SMALL)));
    memset(memory, 2, SMALL);
    CHECK(holds_words(s.home, s.result, 0x01010101));
    cucore_buffer *pinned = registered(&s.rig, memory, SMALL, cucore_borrowed());
    hold_up(&s, cucore_stream_handle(s.home));
    CHECK_RAW(raw()->cuLaunchHostFunc(cucore_stream_handle(s.home), write_eight, memory));
    CHECK_OK(cucore_copy(s.home, target, cucore_span_of(pinned)));
    cucore_release(pinned);
    CHECK_EQ(word_at(s.home, s.result, 0), 8);
    scene_close(&s);
}
