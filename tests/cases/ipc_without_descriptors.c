/* The sharing that Windows has too: plain device memory and events, whose bytes go any way. */
#include "ipc_support.h"

enum { PATIENCE_SECONDS = 60 };

static void send_bytes(const cucore_ipc_descriptor *descriptor) {
    for (size_t i = 0; i < CUCORE_IPC_SIZE; i++) harness_parent_send(descriptor->bytes[i]);
}

static cucore_ipc_descriptor receive_bytes(harness_child *from) {
    cucore_ipc_descriptor descriptor;
    for (size_t i = 0; i < CUCORE_IPC_SIZE; i++) {
        int byte = harness_child_receive(from, PATIENCE_SECONDS);
        CHECK(byte >= 0);
        descriptor.bytes[i] = (unsigned char)byte;
    }
    return descriptor;
}

HELPER(the_exporter_of_plain_memory) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, PLAIN_DEVICE, SMALL);
    cucore_ipc_descriptor descriptor;
    cucore_event *event;
    int expected = 0;
    fill_words(r.stream, buffer, FILLED);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_OK(cucore_buffer_to_ipc(buffer, &descriptor));
    send_bytes(&descriptor);
    CHECK_OK(cucore_event_create(r.context, &(cucore_event_options){.ipc = true}, &event));
    CHECK_OK(cucore_event_to_ipc(rig_keep(&r, event), &descriptor));
    send_bytes(&descriptor);
    CHECK(harness_parent_receive(&expected));
    CHECK(holds_words(r.stream, buffer, (unsigned)expected));
    rig_close(&r);
}

TEST(plain_memory_and_an_event_are_shared_with_no_socket_while_the_exporter_lives) {
    NEEDS_PLAIN_MEMORY_IPC();
    rig r = rig_open();
    harness_child other = harness_start_helper("the_exporter_of_plain_memory", "");
    cucore_ipc_descriptor of_buffer = receive_bytes(&other), of_event = receive_bytes(&other);
    cucore_buffer *buffer;
    cucore_event *event;
    CHECK_OK(cucore_buffer_from_ipc(r.context, &of_buffer, CUCORE_IPC_SIZE, &buffer));
    CHECK_OK(cucore_event_from_ipc(r.context, &of_event, CUCORE_IPC_SIZE, &event));
    CHECK(holds_words(r.stream, buffer, FILLED));
    fill_words(r.stream, buffer, 5);
    cucore_release(event);
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(r.context));
    harness_child_send(&other, 5);
    CHECK_EQ(harness_child_finish(&other, PATIENCE_SECONDS), 0);
    CHECK_NOT_FOUND(cucore_buffer_from_ipc(r.context, &of_buffer, CUCORE_IPC_SIZE, &buffer),
                    "has ended");
    rig_close(&r);
}

TEST(only_windows_refuses_shared_pools_and_sockets) {
    rig r = rig_open();
    cucore_ipc_descriptor descriptor = {{0}};
    cucore_status refusal =
        HARNESS_ON_WINDOWS ? CUCORE_ERROR_UNSUPPORTED : CUCORE_ERROR_INVALID_ARGUMENT;
    const char *why = HARNESS_ON_WINDOWS ? "for Linux" : "on socket -1";
    cucore_mr *mr;
    CHECK_FAILS(cucore_ipc_send(-1, &descriptor, -1), refusal, why);
    CHECK_FAILS(cucore_ipc_receive(-1, &descriptor, NULL), refusal, why);
    cucore_status status = create_mr(r.context, SHARED_DEVICE_POOL, &mr);
    if (HARNESS_ON_WINDOWS) {
        CHECK_UNSUPPORTED(status, "Linux");
    } else {
        CHECK_EQ(status, driver_has(SHARED_DEVICE_POOL) ? CUCORE_OK : CUCORE_ERROR_UNSUPPORTED);
    }
    cucore_release(mr);
    rig_close(&r);
}
