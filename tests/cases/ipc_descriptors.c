/* Descriptors as bytes, what can be exported, and the socket that carries it. */
#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "ipc_support.h"

/* An empty, read-only, pinned buffer. These bytes must be understood for good. */
/* clang-format off */
static const cucore_ipc_descriptor version_1 = {{
    'c', 'u', 'c', 'o', 'r', 'e', 'I', 'P', 1, 0, 0, 0, 5, 0, 0, 0, 3, 0, 0, 0, 1,
    [AT_CHECKSUM] = 0xC4, 0x35, 0x96, 0xF1, 0xE0, 0x29, 0x71, 0x6C}};
/* clang-format on */

TEST(a_version_1_descriptor_is_still_understood) {
    rig r = rig_open();
    unsigned char unaligned[CUCORE_IPC_SIZE + 1];
    cucore_buffer *buffer;
    memcpy(unaligned + 1, &version_1, sizeof version_1);
    CHECK_OK(cucore_buffer_from_ipc(r.context, unaligned + 1, CUCORE_IPC_SIZE, &buffer));
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_PINNED);
    CHECK(cucore_buffer_is_read_only(buffer) && cucore_buffer_size(buffer) == 0);
    cucore_release(buffer);
    rig_close(&r);
}

static cucore_status parse(cucore_ipc_descriptor descriptor, size_t size) {
    cucore_buffer *buffer = STALE;
    cucore_status status = cucore_buffer_from_ipc(NULL, &descriptor, size, &buffer);
    CHECK_EQ(buffer, NULL);
    return status;
}

TEST(a_short_damaged_or_newer_descriptor_is_refused_without_a_driver) {
    for (size_t size = 0; size < CUCORE_IPC_SIZE; size++)
        CHECK_INVALID(parse(version_1, size), "cut short");
    for (size_t bit = 0; bit < 8 * sizeof version_1; bit++) {
        cucore_ipc_descriptor damaged = version_1;
        damaged.bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        if (bit / 8 < AT_VERSION) CHECK_INVALID(parse(damaged, sizeof damaged), "magic number");
        if (bit / 8 >= AT_KIND) CHECK_INVALID(parse(damaged, sizeof damaged), "damaged");
    }
    CHECK_UNSUPPORTED(parse(altered(version_1, AT_VERSION, 3), CUCORE_IPC_SIZE),
                      "format version 3");
    CHECK_INVALID(parse(altered(version_1, AT_VERSION, 0), CUCORE_IPC_SIZE), "damaged");
    CHECK_INVALID(parse(altered(version_1, AT_KIND, 6), CUCORE_IPC_SIZE), "damaged");
    CHECK_INVALID(parse(altered(version_1, AT_MEMORY_KIND, 9), CUCORE_IPC_SIZE), "damaged");
}

TEST(a_descriptor_must_be_of_the_right_thing) {
    cucore_ipc_descriptor pool = altered(version_1, AT_KIND, 1);
    cucore_ipc_descriptor host_pool = altered(pool, AT_MEMORY_KIND, CUCORE_MEMORY_HOST);
    cucore_event *event;
    cucore_mr *mr;
    CHECK_INVALID(parse(pool, sizeof pool), "of a pool, not a buffer");
    CHECK_INVALID(cucore_event_from_ipc(NULL, &version_1, sizeof version_1, &event),
                  "of a buffer, not an event");
    CHECK_INVALID(cucore_mr_from_ipc(NULL, &host_pool, sizeof host_pool, 0, &mr), "damaged");
    CHECK_INVALID(cucore_mr_from_ipc(NULL, NULL, CUCORE_IPC_SIZE, 0, &mr), "descriptor is NULL");
}

static uint64_t field(const cucore_ipc_descriptor *descriptor, size_t at) {
    uint64_t value = 0;
    memcpy(&value, descriptor->bytes + at, at < AT_OFFSET ? 4 : 8);
    return value;
}

TEST(only_shared_pools_and_plain_device_memory_are_exported) {
    NEEDS_PLAIN_MEMORY_IPC();
    rig r = rig_open();
    cucore_ipc_descriptor descriptor;
    cucore_buffer *buffer;
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (!driver_has(which)) continue;
        cucore_buffer *slice = rig_slice(&r, rig_buffer_of(&r, which, 2 * SMALL), SMALL, 24);
        if (which < SHARED_DEVICE_POOL || which > PLAIN_DEVICE) {
            CHECK_UNSUPPORTED(cucore_buffer_to_ipc(slice, &descriptor), "cannot be exported");
            continue;
        }
        CHECK_OK(cucore_buffer_to_ipc(slice, &descriptor));
        CHECK_EQ(field(&descriptor, AT_MEMORY_KIND), kind_of(which));
        CHECK(field(&descriptor, AT_OFFSET) == SMALL && field(&descriptor, AT_SIZE) == 24);
        CHECK_UNSUPPORTED(
            cucore_buffer_from_ipc(r.context, &descriptor, sizeof descriptor, &buffer),
            "this process exported it");
    }
    CHECK_UNSUPPORTED(cucore_buffer_to_ipc(rig_buffer(&r, 8), &descriptor), "default resource");
    CHECK_INVALID(cucore_buffer_to_ipc(NULL, &descriptor), "buffer is NULL");
    rig_close(&r);
}

TEST(a_shared_pool_has_a_name_of_its_own_and_a_descriptor_that_closes_on_exec) {
    NEEDS_DESCRIPTORS();
    NEEDS_FLAVOUR(SHARED_DEVICE_POOL);
    rig r = rig_open();
    cucore_mr *mr = rig_mr(&r, SHARED_DEVICE_POOL), *unshared = rig_mr(&r, DEVICE_POOL), *found;
    cucore_ipc_descriptor descriptor;
    int fd;
    CHECK(memcmp(cucore_mr_uuid(mr), cucore_mr_uuid(rig_mr(&r, SHARED_DEVICE_POOL)), 16) != 0);
    CHECK_OK(cucore_mr_from_uuid(cucore_mr_uuid(mr), &found));
    CHECK_EQ(rig_keep(&r, found), mr);
    CHECK_OK(cucore_mr_to_ipc(mr, &descriptor, &fd));
    CHECK(!harness_os_is_inherited(fd));
    CHECK_OK(cucore_mr_from_ipc(r.context, &descriptor, sizeof descriptor, fd, &found));
    CHECK_EQ(rig_keep(&r, found), mr);
    CHECK_EQ(close(fd), 0);
    CHECK_UNSUPPORTED(cucore_mr_to_ipc(unshared, &descriptor, &fd), "created with ipc");
    CHECK(fd == -1 && !cucore_mr_uuid(unshared) && !cucore_mr_uuid(NULL));
    CHECK_NOT_FOUND(cucore_mr_from_uuid("0123456789abcdef", &found), "30313233-3435");
    CHECK_INVALID(cucore_mr_from_uuid(NULL, &found), "uuid is NULL");
    rig_close(&r);
}

TEST(only_an_event_with_ipc_is_exported_and_only_to_others) {
    rig r = rig_open();
    cucore_ipc_descriptor descriptor;
    cucore_event *event;
    CHECK_OK(cucore_event_create(r.context, NULL, &event));
    CHECK_UNSUPPORTED(cucore_event_to_ipc(rig_keep(&r, event), &descriptor), "created with ipc");
    CHECK_OK(cucore_event_create(r.context, &(cucore_event_options){.ipc = true}, &event));
    CHECK_OK(cucore_event_to_ipc(rig_keep(&r, event), &descriptor));
    CHECK_UNSUPPORTED(cucore_event_from_ipc(r.context, &descriptor, sizeof descriptor, &event),
                      "this process exported it");
    rig_close(&r);
}

TEST(a_socket_carries_a_descriptor_with_or_without_a_file) {
    cucore_ipc_descriptor arrived;
    int ends[2] = {-1, -1}, tube[2] = {-1, -1}, fd;
    char byte;
    NEEDS_DESCRIPTORS();
    CHECK(harness_os_socket_pair(ends) && harness_os_pipe(tube));
    for (int i = 0; i < 3; i++) CHECK_OK(cucore_ipc_send(ends[0], &version_1, i ? tube[1] : -1));
    close(tube[1]);
    CHECK_OK(cucore_ipc_receive(ends[1], &arrived, &fd));
    CHECK(fd == -1 && memcmp(&arrived, &version_1, sizeof arrived) == 0);
    CHECK_OK(cucore_ipc_receive(ends[1], &arrived, &fd));
    CHECK(!harness_os_is_inherited(fd) && write(fd, "x", 1) == 1 && close(fd) == 0);
    CHECK_OK(cucore_ipc_receive(ends[1], &arrived, NULL));
    CHECK_EQ(read(tube[0], &byte, 1), 1);
    CHECK_EQ(read(tube[0], &byte, 1), 0); /* so the file that nobody wanted was closed */
    CHECK_INVALID(cucore_ipc_send(tube[0], &version_1, -1), "sending on socket");
    close(tube[0]);
    close(ends[0]);
    close(ends[1]);
}

TEST(a_socket_that_closes_early_is_an_error_and_no_signal) {
    cucore_ipc_descriptor arrived;
    int ends[2], fd = 0;
    NEEDS_DESCRIPTORS();
    CHECK(harness_os_socket_pair(ends));
    CHECK_EQ(write(ends[0], &version_1, 100), 100);
    close(ends[0]);
    CHECK_NOT_FOUND(cucore_ipc_receive(ends[1], &arrived, &fd), "after 100 of 192 bytes");
    CHECK(fd == -1 && arrived.bytes[0] == 0);
    CHECK_NOT_FOUND(cucore_ipc_send(ends[1], &version_1, -1), "closed the socket");
    CHECK_INVALID(cucore_ipc_send(ends[1], NULL, -1), "descriptor is NULL");
    close(ends[1]);
}
