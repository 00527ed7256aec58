#define _POSIX_C_SOURCE 200809L
#include "ipc_support.h"

#include <stdlib.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60 };

/* ---- In the exporter ---- */

static void offer_buffer(cucore_buffer *buffer) {
    cucore_ipc_descriptor descriptor;
    CHECK_OK(cucore_buffer_to_ipc(buffer, &descriptor));
    CHECK_OK(cucore_ipc_send(STDIN_FILENO, &descriptor, -1));
}

static void offer_pool(cucore_mr *mr) {
    cucore_ipc_descriptor descriptor;
    int fd;
    CHECK_OK(cucore_mr_to_ipc(mr, &descriptor, &fd));
    CHECK_OK(cucore_ipc_send(STDIN_FILENO, &descriptor, fd));
    close(fd);
}

static cucore_event *offer_event(rig *r) {
    cucore_ipc_descriptor descriptor;
    cucore_event *event;
    CHECK_OK(cucore_event_create(r->context, &(cucore_event_options){.ipc = true}, &event));
    CHECK_OK(cucore_event_to_ipc(event, &descriptor));
    CHECK_OK(cucore_ipc_send(STDIN_FILENO, &descriptor, -1));
    return rig_keep(r, event);
}

static void make_buffers(rig *r, cucore_buffer **buffers) {
    const flavour flavours[] = {SHARED_DEVICE_POOL, SHARED_PINNED_POOL, PLAIN_DEVICE};
    unsigned words[SHARED_SIZE / sizeof(unsigned)];
    for (unsigned i = 0; i < LENGTH(words); i++) words[i] = i;
    for (size_t i = 0; i < LENGTH(flavours); i++) {
        cucore_buffer *whole = buffers[OF_POOLED + i] = rig_buffer_of(r, flavours[i], SHARED_SIZE);
        CHECK_OK(
            cucore_copy(r->stream, cucore_span_of(whole), cucore_span_raw(words, sizeof words)));
        buffers[OF_POOLED_SLICE + i] = rig_slice(r, whole, SMALL, SMALL);
    }
    CHECK_OK(cucore_buffer_from_handle(
        cucore_buffer_handle(buffers[OF_PLAIN]), SMALL, cucore_borrowed(),
        &(cucore_buffer_options){.read_only = true}, &buffers[OF_READ_ONLY]));
    rig_keep(r, buffers[OF_READ_ONLY]);
    buffers[OF_EMPTY] = rig_buffer(r, 0);
    CHECK_OK(cucore_stream_sync(r->stream));
}

HELPER(the_exporter) {
    cucore_buffer *buffers[EXPORTED_COUNT];
    scene s = scene_open();
    make_buffers(&s.rig, buffers);
    offer_pool(cucore_buffer_mr(buffers[OF_POOLED]));
    offer_pool(cucore_buffer_mr(buffers[OF_PINNED]));
    cucore_event *event = offer_event(&s.rig);
    for (exported which = OF_POOLED; which < EXPORTED_COUNT; which++) offer_buffer(buffers[which]);
    for (int request; harness_parent_receive(&request);) {
        if (request == END_ABRUPTLY) _Exit(0);
        if (request == FILL_AND_RECORD) {
            hold_up(&s, cucore_stream_handle(s.home));
            queue_fill(&s, s.home, buffers[OF_POOLED], FILLED);
            CHECK_OK(cucore_stream_record(s.home, event));
            harness_parent_send(0);
        } else {
            CHECK_OK(cucore_event_sync(event));
            harness_parent_send((int)word_at(s.home, buffers[request], 0));
        }
    }
    scene_close(&s);
}

/* ---- In the case ---- */

exporter exporter_start(void) {
    NEEDS_DEVICE();
    NEEDS_DESCRIPTORS();
    NEEDS_FLAVOUR(SHARED_PINNED_POOL);
    exporter self = {.process = harness_start_helper("the_exporter", "")};
    for (exported which = 0; which < EXPORTED_COUNT; which++)
        CHECK_OK(cucore_ipc_receive(self.process.channel, &self.descriptors[which],
                                    which <= OF_PINNED_POOL ? &self.fds[which] : NULL));
    return self;
}

int exporter_ask(exporter *self, int request) {
    harness_child_send(&self->process, request);
    return harness_child_receive(&self->process, PATIENCE_SECONDS);
}

void exporter_kill(exporter *self) {
    harness_child_send(&self->process, END_ABRUPTLY);
    CHECK(harness_child_await_end(&self->process));
}

void exporter_finish(exporter *self) {
    for (size_t i = 0; i < LENGTH(self->fds); i++) CHECK_EQ(close(self->fds[i]), 0);
    CHECK_EQ(harness_child_finish(&self->process, PATIENCE_SECONDS), 0);
}

cucore_status import_pool(const exporter *from, cucore_context *context, exported which,
                          cucore_mr **mr) {
    return cucore_mr_from_ipc(context, &from->descriptors[which], CUCORE_IPC_SIZE, from->fds[which],
                              mr);
}

cucore_status import_buffer(const exporter *from, cucore_context *context, exported which,
                            cucore_buffer **buffer) {
    return cucore_buffer_from_ipc(context, &from->descriptors[which], CUCORE_IPC_SIZE, buffer);
}

cucore_status import_event(const exporter *from, cucore_context *context, cucore_event **event) {
    return cucore_event_from_ipc(context, &from->descriptors[OF_EVENT], CUCORE_IPC_SIZE, event);
}

cucore_buffer *imported(const exporter *from, cucore_context *context, exported which) {
    cucore_buffer *buffer;
    CHECK_OK(import_buffer(from, context, which, &buffer));
    return buffer;
}

void rig_import_pools(rig *self, const exporter *from) {
    for (exported which = OF_DEVICE_POOL; which <= OF_PINNED_POOL; which++) {
        cucore_mr *mr;
        CHECK_OK(import_pool(from, self->context, which, &mr));
        rig_keep(self, mr);
    }
}

/* Written apart from the library's, so that a change to that shows. */
static uint64_t checksum_of(const cucore_ipc_descriptor *descriptor) {
    uint64_t words[AT_CHECKSUM / 8 + 3] = {[AT_CHECKSUM / 8 + 1] = AT_CHECKSUM}, low = 0, high = 0;
    memcpy(words, descriptor, AT_CHECKSUM);
    for (size_t i = 0; i < LENGTH(words); i++) {
        uint64_t first = (low ^ words[i]) * UINT64_C(0x9E3779B97F4A7C15) + 1;
        uint64_t second = (high + (first ^ first >> 32)) * UINT64_C(0xD6E8FEB86659FD93);
        low = second ^ second >> 29;
        high = first;
    }
    return low;
}

cucore_ipc_descriptor altered(cucore_ipc_descriptor descriptor, size_t at, uint64_t value) {
    memcpy(descriptor.bytes + at, &value, at < AT_OFFSET ? 4 : 8);
    uint64_t checksum = checksum_of(&descriptor);
    memcpy(descriptor.bytes + AT_CHECKSUM, &checksum, sizeof checksum);
    return descriptor;
}
