/* Sharing virtual memory by a file descriptor. */
#include "ipc_support.h"
#include "safety_trial.h"

enum { AT_MAPPED = 160 };

typedef struct offer {
    cucore_ipc_descriptor descriptor;
    int fd;
} offer;

static void needs_sharing(void) {
    NEEDS_DESCRIPTORS();
    NEEDS_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

static cucore_buffer *shareable_buffer(rig *r, size_t size) {
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_virtual(r->context, &(cucore_mr_virtual_options){.ipc = true}, &mr));
    return buffer_from(rig_keep(r, mr), size, r->stream);
}

static offer offer_of(cucore_buffer *buffer) {
    offer made;
    CHECK_OK(cucore_buffer_to_ipc_fd(buffer, &made.descriptor, &made.fd));
    return made;
}

static cucore_status take(const rig *r, offer given, cucore_buffer **buffer) {
    return cucore_buffer_from_ipc_fd(r->context, &given.descriptor, CUCORE_IPC_SIZE, given.fd,
                                     buffer);
}

HELPER(virtual_exporter) {
    rig r = rig_open();
    cucore_buffer *whole = rig_keep(&r, shareable_buffer(&r, 3 * MIB)), *part;
    CHECK_OK(cucore_buffer_from_buffer(whole, 2 * MIB + SMALL, SMALL, &part));
    fill_words(r.stream, whole, 1);
    fill_words(r.stream, rig_keep(&r, part), 7);
    CHECK_OK(cucore_stream_sync(r.stream));
    offer made = offer_of(part);
    CHECK_OK(cucore_ipc_send(0, &made.descriptor, made.fd));
    CHECK(harness_os_close(made.fd));
    rig_close(&r);
}

TEST(virtual_memory_comes_from_another_process_and_outlives_that) {
    needs_sharing();
    harness_child exporter_process = harness_start_helper("virtual_exporter", "");
    rig r = rig_open();
    cucore_buffer *buffer;
    offer given;
    CHECK_OK(cucore_ipc_receive(exporter_process.channel, &given.descriptor, &given.fd));
    CHECK_EQ(harness_child_finish(&exporter_process, 60), 0);
    CHECK_OK(take(&r, given, &buffer));
    CHECK(harness_os_close(given.fd));
    CHECK_EQ(cucore_buffer_size(buffer), SMALL);
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_DEVICE);
    CHECK(holds_words(r.stream, rig_keep(&r, buffer), 7));
    rig_close(&r);
}

TEST(an_import_of_virtual_memory_shares_its_bytes_and_outlives_its_work) {
    needs_sharing();
    rig r = rig_open();
    cucore_buffer *original = rig_keep(&r, shareable_buffer(&r, SMALL)), *import;
    gate *barrier = rig_gate(&r);
    offer given = offer_of(original);
    CHECK_OK(take(&r, given, &import));
    CHECK(harness_os_close(given.fd));
    CHECK(cucore_buffer_handle(import) != cucore_buffer_handle(original));
    gate_close(barrier, cucore_stream_handle(r.stream));
    fill_words(r.stream, import, 5);
    cucore_release(import);
    gate_open(barrier);
    CHECK(holds_words(r.stream, original, 5));
    rig_close(&r);
}

TEST(only_whole_shareable_virtual_memory_is_exported) {
    needs_sharing();
    rig r = rig_open();
    cucore_buffer *grown = rig_keep(&r, shareable_buffer(&r, 0));
    cucore_buffer *fixed = rig_keep(&r, shareable_buffer(&r, 0));
    cucore_mr_virtual_options pinned = {.kind = CUCORE_MEMORY_PINNED, .ipc = true};
    cucore_mr *mr;
    offer made = {.fd = 1};
    CHECK_INVALID(cucore_buffer_to_ipc_fd(grown, &made.descriptor, &made.fd), "empty");
    CHECK_EQ(made.fd, -1);
    CHECK_OK(cucore_buffer_grow(grown, SMALL));
    CHECK_OK(cucore_buffer_grow(grown, 5 * MIB));
    CHECK_UNSUPPORTED(cucore_buffer_to_ipc_fd(grown, &made.descriptor, &made.fd), "has grown");
    CHECK_UNSUPPORTED(cucore_buffer_to_ipc_fd(rig_buffer_of(&r, VIRTUAL_DEVICE, SMALL),
                                              &made.descriptor, &made.fd),
                      "with ipc");
    CHECK_UNSUPPORTED(cucore_mr_create_virtual(r.context, &pinned, &mr), "on a device");

    CHECK_OK(cucore_buffer_grow(fixed, SMALL));
    CHECK_INVALID(cucore_buffer_to_ipc_fd(fixed, &made.descriptor, NULL), "fd is NULL");
    CHECK_UNSUPPORTED(cucore_buffer_to_ipc(fixed, &made.descriptor), "cucore_buffer_to_ipc_fd");
    CHECK(harness_os_close(offer_of(fixed).fd));
    CHECK_UNSUPPORTED(cucore_buffer_grow(fixed, 2 * SMALL), "exported");
    rig_close(&r);
}

TEST(a_descriptor_of_virtual_memory_must_go_with_its_file_descriptor) {
    needs_sharing();
    rig r = rig_open();
    offer small = offer_of(rig_keep(&r, shareable_buffer(&r, SMALL)));
    offer large = offer_of(rig_keep(&r, shareable_buffer(&r, 3 * MIB)));
    cucore_ipc_descriptor plain;
    cucore_buffer *buffer;
    int ends[2];
    CHECK(harness_os_socket_pair(ends));
    CHECK_OK(cucore_buffer_to_ipc(rig_buffer_of(&r, PLAIN_DEVICE, SMALL), &plain));
    CHECK_EQ(plain.bytes[AT_VERSION], 1);
    CHECK_EQ(small.descriptor.bytes[AT_VERSION], 2);

    CHECK_INVALID(take(&r, ((offer){small.descriptor, large.fd}), &buffer), "the same buffer");
    CHECK_INVALID(take(&r, ((offer){large.descriptor, small.fd}), &buffer), "the same buffer");
    CHECK_INVALID(take(&r, ((offer){small.descriptor, ends[0]}), &buffer), "not one of exported");
    CHECK_INVALID(take(&r, ((offer){small.descriptor, -1}), &buffer), "fd is -1");
    CHECK_INVALID(take(&r, ((offer){plain, small.fd}), &buffer), "use cucore_buffer_from_ipc");
    CHECK_INVALID(take(&r, ((offer){altered(small.descriptor, AT_MAPPED, 1), small.fd}), &buffer),
                  "beyond");
    CHECK_INVALID(cucore_buffer_from_ipc(r.context, &small.descriptor, CUCORE_IPC_SIZE, &buffer),
                  "cucore_buffer_from_ipc_fd");
    CHECK(harness_os_close(small.fd) && harness_os_close(large.fd));
    CHECK(harness_os_close(ends[0]) && harness_os_close(ends[1]));
    rig_close(&r);
}

static void share_with_itself(void) {
    cucore_context *context;
    cucore_mr *mr;
    cucore_stream *stream;
    cucore_buffer *original, *import;
    offer made;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(mr, cucore_mr_create_virtual(context, &(cucore_mr_virtual_options){.ipc = true}, &mr));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(original, cucore_buffer_create(mr, SMALL, stream, &original));
    STEP(cucore_buffer_to_ipc_fd(original, &made.descriptor, &made.fd));
    MAKE(import,
         cucore_buffer_from_ipc_fd(context, &made.descriptor, CUCORE_IPC_SIZE, made.fd, &import));
    CHECK_EQ(cucore_buffer_size(import), SMALL);
    CHECK(harness_os_close(made.fd));
    CUCORE_RELEASE(context, mr, stream, original, import);
}

TEST(sharing_virtual_memory_survives_each_failure) {
    const scenario sharing = {.run = share_with_itself};
    needs_sharing();
    fail_each_allocation(&sharing);
    fail_each_new_object(&sharing);
    fail_each_driver_call(&sharing, DRV_ERROR_OUT_OF_MEMORY);
}
