/* Sharing with another process does not wait for the GPU. */
#include "ipc_support.h"
#include "waits_support.h"

TEST_BEHIND_GATES(exporting_does_not_wait) {
    NEEDS_DESCRIPTORS();
    scene s = scene_open();
    cucore_buffer *pooled = rig_buffer_of(&s.rig, SHARED_DEVICE_POOL, SMALL);
    cucore_buffer *plain = rig_buffer_of(&s.rig, PLAIN_DEVICE, SMALL);
    cucore_mr *pool = cucore_buffer_mr(pooled), *found;
    cucore_ipc_descriptor sent, received;
    cucore_event *event;
    int ends[2], fd;
    CHECK(harness_os_socket_pair(ends));

    watch_start(&s);
    NO_WAIT(cucore_mr_to_ipc(pool, &sent, &fd));
    NO_WAIT(cucore_mr_from_uuid(cucore_mr_uuid(pool), &found));
    NO_WAIT(cucore_buffer_to_ipc(pooled, &sent));
    NO_WAIT(cucore_buffer_to_ipc(plain, &sent));
    NO_WAIT(cucore_event_create(s.context, &(cucore_event_options){.ipc = true}, &event));
    NO_WAIT(cucore_event_to_ipc(event, &sent));
    /* The simulator has to finish the work before a shared event at once, for the other process. */
    if (!sim()) NO_WAIT(cucore_stream_record(s.home, event));
    NO_WAIT(cucore_ipc_send(ends[0], &sent, -1));
    /* If the sending has failed, this keeps the receiver from waiting for ever. */
    bool is_closed = harness_os_close(ends[0]);
    NO_WAIT(cucore_ipc_receive(ends[1], &received, NULL));
    watch_stop();

    CHECK_EQ(found, pool);
    CHECK(memcmp(&sent, &received, sizeof sent) == 0);
    CHECK(is_closed && harness_os_close(ends[1]) && harness_os_close(fd));
    cucore_release(found);
    cucore_release(event);
    scene_close(&s);
}

TEST_BEHIND_GATES(importing_does_not_wait) {
    NEEDS_DEVICE();
    if (!driver_has(SHARED_PINNED_POOL)) SKIP("needs driver 12.2, on Linux");
    exporter from = exporter_start();
    const cucore_ipc_descriptor *offers = from.descriptors;
    scene s = scene_open();
    cucore_buffer *pooled, *plain;
    cucore_event *event;
    cucore_mr *pool;

    watch_start(&s);
    NO_WAIT(cucore_mr_from_ipc(s.context, &offers[OF_DEVICE_POOL], CUCORE_IPC_SIZE,
                               from.fds[OF_DEVICE_POOL], &pool));
    NO_WAIT(cucore_buffer_from_ipc(s.context, &offers[OF_POOLED], CUCORE_IPC_SIZE, &pooled));
    NO_WAIT(cucore_buffer_from_ipc(s.context, &offers[OF_PLAIN], CUCORE_IPC_SIZE, &plain));
    NO_WAIT(cucore_event_from_ipc(s.context, &offers[OF_EVENT], CUCORE_IPC_SIZE, &event));
    watch_stop();

    CHECK_EQ(word_at(s.home, pooled, sizeof(unsigned)), 1);
    CHECK_EQ(word_at(s.home, plain, sizeof(unsigned)), 1);
    cucore_release(event);
    cucore_release(plain);
    cucore_release(pooled);
    cucore_release(pool);
    scene_close(&s);
    exporter_finish(&from);
}

TEST_BEHIND_GATES(exporting_virtual_memory_does_not_wait) {
    NEEDS_DESCRIPTORS();
    NEEDS_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    scene s = scene_open();
    cucore_ipc_descriptor descriptor;
    cucore_mr *mr;
    int fd = -1;
    CHECK_OK(cucore_mr_create_virtual(s.context, &(cucore_mr_virtual_options){.ipc = true}, &mr));
    cucore_buffer *buffer = rig_keep(&s.rig, buffer_from(rig_keep(&s.rig, mr), SMALL, s.home));
    watch_start(&s);
    NO_WAIT(cucore_buffer_to_ipc_fd(buffer, &descriptor, &fd));
    watch_stop();
    CHECK(harness_os_close(fd));
    scene_close(&s);
}
