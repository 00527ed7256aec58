/* What must hold on any machine with two devices, whether or not they are peers. */
#include "memory_support.h"

static rig first, second;

static void open_both(void) {
    int count = 0;
    NEEDS_DEVICE();
    CHECK_RAW(raw()->cuDeviceGetCount(&count));
    if (count < 2) SKIP("needs two devices");
    first = rig_open();
    second = rig_open_with(&(cucore_context_options){.device = 1});
}

static void close_both(void) {
    rig_close(&second);
    rig_close(&first);
}

TEST(peer_access_works_or_is_unsupported) {
    int are_peers;
    open_both();
    CHECK_RAW(raw()->cuDeviceCanAccessPeer(&are_peers, 0, 1));
    cucore_buffer *buffer = rig_buffer(&second, SMALL);
    cucore_status status = cucore_context_set_peer_access(first.context, second.context, true);
    if (are_peers) {
        CHECK_OK(status);
        fill_by_kernel(&first, buffer, 4);
        CHECK(holds_words(second.stream, buffer, 4));
        CHECK_OK(cucore_context_set_peer_access(first.context, second.context, false));
    } else {
        CHECK_UNSUPPORTED(status, "cannot reach");
    }
    close_both();
}

TEST(copies_and_fills_work_while_the_other_device_is_current) {
    const unsigned pattern[] = {4, 4, 4};
    unsigned words[12] = {3}, seen[12] = {0};
    open_both();
    cucore_stream *stream = second.stream;
    cucore_buffer *a = rig_buffer(&second, sizeof words), *b = rig_buffer(&second, sizeof words);
    raw_enter_primary(0);
    CHECK_OK(cucore_copy(stream, cucore_span_of(a), cucore_span_raw(words, sizeof words)));
    CHECK_OK(cucore_copy(stream, cucore_span_of(b), cucore_span_of(a)));
    read_back(stream, b, seen, sizeof seen);
    CHECK_EQ(seen[0], 3);
    CHECK_OK(cucore_fill(stream, cucore_span_of(a), pattern, sizeof pattern));
    CHECK_OK(
        cucore_copy_batch(stream, &(cucore_copy_item){cucore_span_of(b), cucore_span_of(a)}, 1));
    CHECK(holds_words(stream, b, 4));
    CHECK_EQ(current_context(), cucore_context_handle(first.context));
    raw_leave_primary(0);
    close_both();
}

TEST(a_copy_between_devices_works_on_either_ones_stream) {
    open_both();
    cucore_stream *streams[] = {first.stream, second.stream};
    cucore_buffer *source = rig_buffer(&first, SMALL), *target = rig_buffer(&second, SMALL);
    for (unsigned i = 0; i < LENGTH(streams); i++) {
        fill_by_kernel(&first, source, i + 1);
        CHECK_OK(cucore_copy(streams[i], cucore_span_of(target), cucore_span_of(source)));
        CHECK_OK(cucore_stream_sync(streams[i]));
        CHECK(holds_words(second.stream, target, i + 1));
    }
    close_both();
}

TEST(pinned_memory_of_every_kind_serves_both_devices) {
    NEEDS_SIM(); /* A kernel would fault if it did not. */
    open_both();
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (kind_of(which) != CUCORE_MEMORY_PINNED || !driver_has(which)) continue;
        cucore_buffer *buffer = rig_buffer_of(&first, which, SMALL);
        fill_by_kernel(&second, buffer, which);
        CHECK(holds_words(second.stream, buffer, which));
    }
    close_both();
}
