/* Buffers, pools and events of another process. A process is slow to start on a GPU, so a case
 * makes several checks with one. */
#include "ipc_support.h"
#include "safety_trial.h"

static size_t mapping_calls(void) {
    return calls_to("cuMemPoolImportPointer") + calls_to("cuIpcOpenMemHandle_v2");
}

static void check_both_ways(rig *r, exporter *other, exported which) {
    cucore_buffer *whole = rig_keep(r, imported(other, r->context, which));
    exported part = which - OF_POOLED + OF_POOLED_SLICE;
    cucore_buffer *slice = rig_keep(r, imported(other, r->context, part));
    CHECK_EQ(cucore_buffer_size(whole), SHARED_SIZE);
    CHECK_EQ(cucore_buffer_size(slice), SMALL);
    CHECK_EQ(cucore_buffer_location(slice).kind,
             which == OF_PINNED ? CUCORE_MEMORY_PINNED : CUCORE_MEMORY_DEVICE);
    CHECK_EQ(cucore_buffer_handle(slice), (char *)cucore_buffer_handle(whole) + SMALL);
    CHECK_EQ(word_at(r->stream, slice, 4), SMALL / 4 + 1);
    fill_by_kernel(r, slice, 40 + which);
    CHECK_EQ(exporter_ask(other, (int)part), 40 + which);
    CHECK_EQ(exporter_ask(other, (int)which), 0);
    CHECK_UNSUPPORTED(cucore_buffer_to_ipc(whole, &(cucore_ipc_descriptor){{0}}),
                      "cannot be exported");
}

static void check_event_order(scene *s, exporter *other) {
    cucore_buffer *buffer = rig_keep(&s->rig, imported(other, s->context, OF_POOLED));
    cucore_event *event;
    CHECK_OK(import_event(other, s->context, &event));
    CHECK_EQ(exporter_ask(other, FILL_AND_RECORD), 0);
    CHECK_OK(cucore_stream_wait_event(s->home, rig_keep(&s->rig, event)));
    CHECK(holds_words(s->home, buffer, FILLED));
    hold_up(s, cucore_stream_handle(s->home));
    queue_fill(s, s->home, buffer, 5);
    CHECK_OK(cucore_stream_record(s->home, event));
    CHECK_EQ(exporter_ask(other, OF_POOLED), 5);
}

TEST(two_processes_share_buffers_slices_and_an_event) {
    exporter other = exporter_start();
    scene s = scene_open();
    rig_import_pools(&s.rig, &other);
    for (exported which = OF_POOLED; which <= OF_PLAIN; which++)
        check_both_ways(&s.rig, &other, which);
    CHECK(cucore_buffer_is_read_only(rig_keep(&s.rig, imported(&other, s.context, OF_READ_ONLY))));
    CHECK_EQ(cucore_buffer_size(rig_keep(&s.rig, imported(&other, s.context, OF_EMPTY))), 0);
    check_event_order(&s, &other);
    scene_close(&s);
    harness_restart(NULL); /* unmaps the plain memory, before its exporter frees it */
    exporter_finish(&other);
}

static void check_counting(rig *r, const exporter *other, exported which) {
    cucore_buffer *first = imported(other, r->context, which);
    size_t before = mapping_calls();
    cucore_buffer *second = imported(other, r->context, which);
    CHECK_EQ(mapping_calls(), before);
    CHECK_EQ(cucore_buffer_handle(first), cucore_buffer_handle(second));
    cucore_release(first);
    CHECK_OK(cucore_context_sync(r->context));
    CHECK_EQ(word_at(r->stream, second, 8), 2);
    cucore_release(second);
    CHECK_OK(cucore_context_sync(r->context));
    if (sim()) CHECK_EQ(sim()->live(SIM_IMPORTS), 0);
}

static void check_release_is_safe(scene *s, const exporter *other, exported which) {
    cucore_buffer *buffer = imported(other, s->context, which);
    drv_stream stream = cucore_stream_handle(s->other);
    engine_begin_capture(s, stream, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    cucore_release(buffer);
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(s, stream)));
    buffer = imported(other, s->context, which);
    gate_close(s->gate, stream);
    queue_read(s, s->other, buffer);
    forbid_waiting(true);
    cucore_release(buffer);
    let_work_run();
    forbid_waiting(false);
    gate_open(s->gate);
    CHECK_EQ(word_at(s->other, s->result, 12), 3);
    CHECK_OK(cucore_context_sync(s->context));
}

TEST(imports_are_counted_and_their_release_is_safe) {
    exporter other = exporter_start();
    scene s = scene_open();
    rig_import_pools(&s.rig, &other);
    for (exported which = OF_POOLED; which <= OF_PLAIN; which++) {
        check_counting(&s.rig, &other, which);
        check_release_is_safe(&s, &other, which);
    }
    CHECK_EQ(harness_log_count(), 0);
    scene_close(&s);
    exporter_finish(&other);
}

TEST(releasing_an_imported_pinned_pool_spoils_no_later_pool_or_context) {
    exporter other = exporter_start();
    rig r = rig_open();
    size_t imports = calls_to("cuMemPoolImportFromShareableHandle");
    for (int turn = 0; turn < 3; turn++) {
        cucore_mr *mr;
        CHECK_OK(import_pool(&other, r.context, OF_PINNED_POOL, &mr));
        cucore_buffer *buffer = imported(&other, r.context, OF_PINNED);
        CHECK_EQ(word_at(r.stream, buffer, 16), 4);
        cucore_release(buffer);
        cucore_release(mr);
        CHECK_OK(cucore_context_sync(r.context));
    }
    if (sim()) CHECK_EQ(calls_to("cuMemPoolImportFromShareableHandle"), imports + 1);
    CHECK(rig_buffer_of(&r, DEVICE_POOL, SMALL) && rig_buffer_of(&r, PINNED_POOL, SMALL));
    cucore_context *separate;
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &separate));
    cucore_release(separate);
    rig_close(&r);
    exporter_finish(&other);
}

typedef struct race {
    exporter other;
    cucore_context *context;
} race;

static void import_in_a_loop(void *argument) {
    race *self = argument;
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(self->context, NULL, &stream));
    for (int i = 0; i < (sim() ? 200 : 20); i++) {
        cucore_mr *mr;
        CHECK_OK(import_pool(&self->other, self->context, OF_DEVICE_POOL, &mr));
        cucore_buffer *buffer = imported(&self->other, self->context, i % 2 ? OF_PLAIN : OF_POOLED);
        cucore_release(mr);
        CHECK_EQ(word_at(stream, buffer, 16), 4);
        cucore_release(buffer);
        if (i % 8 == 1) CHECK_OK(cucore_context_sync(self->context));
    }
    cucore_release(stream);
}

TEST(threads_race_to_import_and_release) {
    race self = {.other = exporter_start()};
    rig r = rig_open();
    self.context = r.context;
    run_on_threads(4, import_in_a_loop, &self);
    rig_close(&r);
    CHECK_EQ(harness_log_count(), 0);
    exporter_finish(&self.other);
}

static void check_registry(rig *r, const exporter *other) {
    const unsigned char *uuid = other->descriptors[OF_DEVICE_POOL].bytes + AT_POOL;
    cucore_mr *mr, *again, *found;
    cucore_buffer *buffer;
    CHECK_NOT_FOUND(import_buffer(other, r->context, OF_POOLED, &buffer), "cucore_mr_from_ipc");
    CHECK_OK(import_pool(other, r->context, OF_DEVICE_POOL, &mr));
    CHECK_OK(import_pool(other, r->context, OF_DEVICE_POOL, &again));
    CHECK(mr == again && memcmp(cucore_mr_uuid(mr), uuid, 16) == 0);
    buffer = imported(other, r->context, OF_POOLED);
    cucore_release(mr);
    cucore_release(again);
    CHECK_OK(cucore_mr_from_uuid(uuid, &found));
    CHECK_EQ(found, mr);
    cucore_release(found);
    cucore_release(buffer);
    CHECK_NOT_FOUND(cucore_mr_from_uuid(uuid, &found), "no pool with the UUID");
}

static void check_imported_pool_is_limited(rig *r, const exporter *other, exported which) {
    cucore_ipc_descriptor descriptor;
    cucore_buffer *buffer;
    cucore_mr *mr;
    int fd;
    CHECK(!harness_os_is_inherited(other->fds[which]));
    CHECK_INVALID(
        cucore_mr_from_ipc(r->context, &other->descriptors[which], CUCORE_IPC_SIZE, -1, &mr),
        "fd is -1");
    CHECK_INVALID(cucore_mr_from_ipc(r->context, &other->descriptors[which], CUCORE_IPC_SIZE,
                                     other->process.channel, &mr),
                  "is no pool's");
    CHECK_OK(import_pool(other, r->context, which, &mr));
    CHECK_UNSUPPORTED(cucore_buffer_create(rig_keep(r, mr), 8, r->stream, &buffer),
                      "only the process that made");
    CHECK_UNSUPPORTED(cucore_mr_trim(mr), "its exporter");
    CHECK_UNSUPPORTED(cucore_mr_to_ipc(mr, &descriptor, &fd), "this process created");
}

static void check_bounds(rig *r, const exporter *other, exported which) {
    const cucore_ipc_descriptor wrong[] = {
        altered(other->descriptors[which], AT_SIZE, KIB * MIB),
        altered(other->descriptors[which], AT_SIZE, UINT64_MAX),
        altered(other->descriptors[which], AT_OFFSET, UINT64_MAX - 8)};
    cucore_buffer *buffer;
    for (size_t i = 0; i < LENGTH(wrong); i++)
        CHECK_INVALID(cucore_buffer_from_ipc(r->context, &wrong[i], CUCORE_IPC_SIZE, &buffer),
                      "beyond an allocation");
}

static void check_strangers(rig *r, const exporter *other) {
    cucore_ipc_descriptor far = altered(other->descriptors[OF_PLAIN], AT_BOOT, 1);
    cucore_ipc_descriptor earlier = altered(other->descriptors[OF_PLAIN], AT_STARTED, UINT64_MAX);
    cucore_ipc_descriptor unseen = altered(other->descriptors[OF_DEVICE_POOL], AT_HANDLE, 1);
    cucore_buffer *buffer;
    cucore_mr *mr;
    CHECK_UNSUPPORTED(cucore_buffer_from_ipc(r->context, &far, sizeof far, &buffer),
                      "another machine");
    CHECK_NOT_FOUND(cucore_buffer_from_ipc(r->context, &earlier, sizeof earlier, &buffer),
                    "has ended");
    CHECK_NOT_FOUND(
        cucore_mr_from_ipc(r->context, &unseen, sizeof unseen, other->fds[OF_DEVICE_POOL], &mr),
        "no device is");
}

TEST(an_import_that_cannot_be_is_refused_with_a_reason) {
    exporter other = exporter_start();
    rig r = rig_open();
    check_registry(&r, &other);
    check_strangers(&r, &other);
    check_imported_pool_is_limited(&r, &other, OF_DEVICE_POOL);
    check_imported_pool_is_limited(&r, &other, OF_PINNED_POOL);
    for (exported which = OF_POOLED; which <= OF_PLAIN; which++) check_bounds(&r, &other, which);
    rig_close(&r);
    exporter_finish(&other);
}

static void check_exporter_is_missed(rig *r, const exporter *other) {
    cucore_buffer *buffer;
    cucore_event *event;
    cucore_mr *mr;
    CHECK_NOT_FOUND(import_pool(other, r->context, OF_DEVICE_POOL, &mr), "has ended");
    CHECK_NOT_FOUND(import_buffer(other, r->context, OF_POOLED, &buffer), "has ended");
    CHECK_NOT_FOUND(import_buffer(other, r->context, OF_PLAIN, &buffer), "has ended");
    CHECK_NOT_FOUND(import_event(other, r->context, &event), "has ended");
}

TEST(an_exporter_that_has_died_is_noticed_before_and_after_it_is_waited_for) {
    exporter other = exporter_start();
    rig r = rig_open();
    exporter_kill(&other);
    check_exporter_is_missed(&r, &other);
    exporter_finish(&other);
    check_exporter_is_missed(&r, &other);
    rig_close(&r);
}

TEST_ISOLATED(a_second_device_imports_from_the_first_and_leaves_no_access_behind, "SIM_DEVICES=2") {
    NEEDS_SIM();
    exporter other = exporter_start();
    rig near = rig_open(), far = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_access access;
    rig_import_pools(&far, &other);
    for (exported which = OF_POOLED; which <= OF_PLAIN; which++)
        check_both_ways(&far, &other, which);
    rig_close(&far);
    CHECK_OK(cucore_mr_get_access(rig_mr(&near, DEVICE_POOL), 1, &access));
    CHECK_EQ(access, CUCORE_ACCESS_NONE);
    rig_close(&near);
    exporter_finish(&other);
}

TEST_ISOLATED(a_pool_that_is_imported_for_two_devices_serves_both, "SIM_DEVICES=2") {
    NEEDS_SIM();
    exporter other = exporter_start();
    rig near = rig_open(), far = rig_open_with(&(cucore_context_options){.device = 1});
    rig_import_pools(&near, &other);
    rig_import_pools(&far, &other);
    for (exported which = OF_POOLED; which <= OF_PINNED; which++)
        check_both_ways(&far, &other, which);
    rig_close(&far);
    rig_close(&near);
    exporter_finish(&other);
}

static exporter source;

static void import_everything(void) {
    cucore_context *context;
    cucore_buffer *buffers[3];
    cucore_event *event;
    cucore_mr *mr;
    const exported wanted[] = {OF_POOLED, OF_POOLED_SLICE, OF_PLAIN};
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(mr, import_pool(&source, context, OF_DEVICE_POOL, &mr));
    MAKE(event, import_event(&source, context, &event));
    for (size_t i = 0; i < LENGTH(wanted); i++) {
        MAKE(buffers[i], import_buffer(&source, context, wanted[i], &buffers[i]));
    }
    CHECK_EQ(cucore_buffer_handle(buffers[1]), (char *)cucore_buffer_handle(buffers[0]) + SMALL);
    cucore_release(context);
    cucore_release(mr);
    cucore_release(event);
    for (size_t i = 0; i < LENGTH(buffers); i++) cucore_release(buffers[i]);
}

TEST(importing_survives_each_failed_allocation_and_driver_call) {
    const scenario importing = {.run = import_everything};
    NEEDS_SIM();
    source = exporter_start();
    fail_each_allocation(&importing);
    fail_each_new_object(&importing);
    fail_each_driver_call(&importing, DRV_ERROR_UNKNOWN);
    fail_each_driver_call(&importing, DRV_ERROR_OUT_OF_MEMORY);
    exporter_finish(&source);
}
