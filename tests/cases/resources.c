/* The host, custom and plain resources, and memory without a buffer. */
#include "support.h"

TEST(the_host_resource_gives_aligned_memory_with_no_stream) {
    const size_t sizes[] = {1, 255, 256, 257, MIB + 1};
    CHECK_EQ(cucore_mr_location(cucore_mr_host()).kind, CUCORE_MEMORY_HOST);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *pointer;
        CHECK_OK(cucore_mr_allocate(cucore_mr_host(), sizes[i], NULL, &pointer));
        CHECK_EQ((uintptr_t)pointer % 256, 0);
        memset(pointer, 1, sizes[i]);
        cucore_mr_deallocate(cucore_mr_host(), pointer, sizes[i], NULL);
    }
    CHECK_EQ(harness_log_count(), 0);
}

TEST(the_host_resource_survives_releases_and_shutdown) {
    cucore_mr *host = cucore_mr_host();
    cucore_retain(host);
    for (int i = 0; i < 3; i++) cucore_release(host);
    cucore_release_later(host);
    harness_restart(NULL);
    CHECK_EQ(harness_log_count(), 0);
    CHECK_EQ(cucore_mr_host(), host);
    CHECK_EQ(cucore_mr_location(host).kind, CUCORE_MEMORY_HOST);
    CHECK_INVALID(cucore_set_label(host, "mine"), "cannot be labelled");
}

TEST(an_impossible_host_allocation_is_out_of_memory) {
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 255, PTRDIFF_MAX};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *pointer = STALE;
        CHECK_FAILS(cucore_mr_allocate(cucore_mr_host(), sizes[i], NULL, &pointer),
                    CUCORE_ERROR_OUT_OF_MEMORY, "out of host memory");
        CHECK_EQ(pointer, NULL);
    }
}

TEST(a_custom_resource_gets_back_what_it_gave_and_is_destroyed_last) {
    recorder calls = {0};
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_HOST);
    cucore_buffer *buffer;
    CHECK_CONTAINS(cucore_label(mr), "recorder");
    CHECK_EQ(cucore_mr_location(mr).kind, CUCORE_MEMORY_HOST);
    CHECK_OK(cucore_buffer_create(mr, 1001, NULL, &buffer));
    CHECK_EQ(cucore_buffer_handle(buffer), calls.allocated.pointer);
    CHECK_EQ(calls.allocated.size, 1001);
    cucore_release(mr);
    CHECK_EQ(calls.destructions, 0);
    cucore_release(buffer);
    CHECK(calls.allocations == 1 && calls.deallocations == 1 && calls.destructions == 1);
    CHECK_EQ(calls.deallocated.pointer, calls.allocated.pointer);
    CHECK_EQ(calls.deallocated.size, 1001);
    CHECK_EQ(calls.deallocated.stream, NULL);
}

TEST(a_custom_resource_is_called_with_its_streams_context_current) {
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&r, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    void *pointer;
    CHECK_OK(cucore_mr_allocate(mr, 1001, r.stream, &pointer));
    cucore_mr_deallocate(mr, pointer, 1001, r.stream);
    const recorded_call both[] = {calls.allocated, calls.deallocated};
    for (size_t i = 0; i < LENGTH(both); i++) {
        CHECK(both[i].pointer == pointer && both[i].size == 1001 && both[i].stream == r.stream);
        CHECK_EQ(both[i].current, cucore_context_handle(r.context));
    }
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

TEST(only_a_stream_ordered_resource_deallocates_while_work_is_pending) {
    rig r = rig_open();
    gate *g = rig_gate(&r);
    recorder ordered = {0}, plain = {0};
    cucore_mr *device = rig_keep(&r, recorder_mr(&ordered, CUCORE_MEMORY_DEVICE));
    cucore_mr *host = rig_keep(&r, recorder_mr(&plain, CUCORE_MEMORY_HOST));
    void *on_device, *on_host;
    CHECK_OK(cucore_mr_allocate(device, 64, r.stream, &on_device));
    CHECK_OK(cucore_mr_allocate(host, 64, r.stream, &on_host));
    gate_close(g, cucore_stream_handle(r.stream));
    cucore_mr_deallocate(device, on_device, 64, r.stream);
    cucore_mr_deallocate(host, on_host, 64, r.stream);
    CHECK(ordered.deallocations == 1 && plain.deallocations == 0);
    gate_open(g);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(plain.deallocations, 1);
    CHECK_EQ(plain.deallocated.stream, r.stream);
    rig_close(&r);
}

TEST(a_resource_is_never_asked_for_zero_bytes_nor_to_free_null) {
    recorder calls = {0};
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_HOST);
    cucore_buffer *buffer;
    void *pointer = STALE;
    CHECK_OK(cucore_mr_allocate(mr, 0, NULL, &pointer));
    CHECK_EQ(pointer, NULL);
    cucore_mr_deallocate(mr, pointer, 0, NULL);
    CHECK_OK(cucore_buffer_create(mr, 0, NULL, &buffer));
    cucore_release(buffer);
    cucore_release(mr);
    CHECK(calls.allocations == 0 && calls.deallocations == 0 && calls.destructions == 1);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(a_resource_with_no_location_has_each_allocation_looked_up) {
    rig r = rig_open();
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE};
    recorder calls[2] = {0};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_mr_custom_options options = recorder_options(&calls[i], kinds[i]);
        cucore_mr *mr;
        cucore_buffer *buffer;
        options.location.kind = 0;
        CHECK_OK(cucore_mr_create_custom(&options, &mr));
        CHECK_OK(cucore_buffer_create(rig_keep(&r, mr), 64, r.stream, &buffer));
        CHECK_EQ(cucore_mr_location(mr).kind, 0);
        CHECK_EQ(cucore_buffer_location(rig_keep(&r, buffer)).kind, kinds[i]);
    }
    rig_close(&r);
    CHECK_EQ(cucore_shutdown(), 0);
}

/* The size chooses how it fails. */
enum { FAIL_WITH_MESSAGE = 1, FAIL_SILENTLY, GIVE_NULL };

static cucore_status refuse(void *self, size_t size, cucore_stream *stream, void **pointer) {
    (void)self, (void)stream;
    *pointer = size == GIVE_NULL ? NULL : STALE;
    if (size == FAIL_WITH_MESSAGE) return cucore_fail(CUCORE_ERROR_NOT_FOUND, "the arena is shut");
    return size == FAIL_SILENTLY ? CUCORE_ERROR_CONSUMED : CUCORE_OK;
}

TEST(a_custom_allocates_failure_is_passed_on_unchanged) {
    recorder calls = {0};
    cucore_mr_custom_options options = recorder_options(&calls, CUCORE_MEMORY_HOST);
    cucore_mr *mr;
    cucore_buffer *buffer = STALE;
    void *pointer;
    options.allocate = refuse;
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    CHECK_FAILS(cucore_buffer_create(mr, FAIL_WITH_MESSAGE, NULL, &buffer), CUCORE_ERROR_NOT_FOUND,
                "the arena is shut");
    CHECK_CONTAINS(cucore_last_error()->function, "cucore_buffer_create");
    CHECK_FAILS(cucore_mr_allocate(mr, FAIL_SILENTLY, NULL, &pointer), CUCORE_ERROR_CONSUMED,
                "allocate returned CUCORE_ERROR_CONSUMED");
    CHECK(!buffer && !pointer);
    CHECK_FAILS(cucore_buffer_create(mr, GIVE_NULL, NULL, &buffer), CUCORE_ERROR_OUT_OF_MEMORY,
                "gave NULL for 3 bytes");
    cucore_release(mr);
    CHECK(calls.deallocations == 0 && calls.destructions == 1);
}

TEST(allocate_and_destroy_are_optional) {
    recorder calls = {0};
    cucore_mr_custom_options options = recorder_options(&calls, CUCORE_MEMORY_HOST);
    cucore_mr *mr;
    void *pointer;
    options.allocate = NULL;
    options.destroy = NULL;
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    CHECK_UNSUPPORTED(cucore_mr_allocate(mr, 8, NULL, &pointer), "has no allocate");
    cucore_release(mr);
}

static cucore_status allocate_upstream(void *upstream, size_t size, cucore_stream *stream,
                                       void **pointer) {
    return cucore_mr_allocate(upstream, size, stream, pointer);
}

static void deallocate_upstream(void *upstream, void *pointer, size_t size, cucore_stream *stream) {
    cucore_mr_deallocate(upstream, pointer, size, stream);
}

TEST(a_custom_resource_can_be_layered_over_the_default_one) {
    rig r = rig_open();
    cucore_mr *upstream = cucore_context_mr(r.context), *mr;
    cucore_mr_custom_options options = {.location = cucore_mr_location(upstream),
                                        .stream_ordered = true,
                                        .self = upstream,
                                        .allocate = allocate_upstream,
                                        .deallocate = deallocate_upstream};
    cucore_buffer *buffer;
    cucore_mr_stats stats;
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    CHECK_OK(cucore_buffer_create(rig_keep(&r, mr), 1000, r.stream, &buffer));
    fill_words(r.stream, buffer, 6);
    CHECK(holds_words(r.stream, buffer, 6));
    cucore_release(buffer);
    CHECK_OK(cucore_mr_get_stats(upstream, &stats));
    CHECK(stats.in_use == 0 && stats.cached == 1024);
    CHECK_FAILS(cucore_buffer_create(mr, SIZE_MAX / 2, r.stream, &buffer),
                CUCORE_ERROR_OUT_OF_MEMORY, "out of memory on device 0");
    rig_close(&r);
}

TEST(a_refused_custom_resource_is_not_taken_over) {
    recorder calls = {0};
    const cucore_mr_custom_options good = recorder_options(&calls, CUCORE_MEMORY_HOST);
    cucore_mr_custom_options bad[] = {good, good, good};
    cucore_mr *mr = STALE;
    bad[0].deallocate = NULL;
    bad[1].location.kind = 7;
    bad[2].location.device = -1;
    CHECK_INVALID(cucore_mr_create_custom(&bad[0], &mr), "deallocate is NULL");
    CHECK_INVALID(cucore_mr_create_custom(&bad[1], &mr), "7 is no cucore_memory_kind");
    CHECK_INVALID(cucore_mr_create_custom(&bad[2], &mr), "device -1 is negative");
    CHECK_INVALID(cucore_mr_create_custom(NULL, &mr), "options is NULL");
    CHECK_INVALID(cucore_mr_create_custom(&good, NULL), "mr is NULL");
    CHECK_EQ(mr, NULL);
    CHECK_EQ(calls.destructions, 0);
}

TEST(device_memory_is_neither_allocated_nor_freed_without_a_stream) {
    recorder calls = {0};
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_DEVICE);
    void *pointer;
    CHECK_INVALID(cucore_mr_allocate(mr, 8, NULL, &pointer), "stream is NULL");
    CHECK_INVALID(cucore_mr_allocate(NULL, 8, NULL, &pointer), "mr and stream are both NULL");
    CHECK_INVALID(cucore_mr_allocate(mr, 8, NULL, NULL), "pointer is NULL");
    cucore_mr_deallocate(mr, STALE, 8, NULL);
    CHECK_EQ(harness_log_matches("cucore_mr_deallocate: stream is NULL"), 1);
    cucore_mr_deallocate(cucore_mr_host(), STALE, 0, NULL);
    CHECK_EQ(harness_log_matches("cucore_mr_deallocate: size is 0"), 1);
    cucore_release(mr);
    CHECK(calls.allocations == 0 && calls.deallocations == 0);
}

TEST(a_plain_resource_gives_each_kind_of_memory_ready_for_use) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_PINNED,
                                        CUCORE_MEMORY_MANAGED};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_mr_plain_options options = {.label = "plain", .kind = kinds[i]};
        cucore_mr *mr;
        cucore_buffer *buffer, *looked_up;
        CHECK_OK(cucore_mr_create_plain(r.context, &options, &mr));
        CHECK_CONTAINS(cucore_label(mr), "plain");
        CHECK_OK(cucore_buffer_create(mr, 1000, r.stream, &buffer));
        cucore_release(mr);
        void *pointer = cucore_buffer_handle(rig_keep(&r, buffer));
        CHECK_OK(cucore_buffer_from_handle(pointer, 1000, cucore_borrowed(), NULL, &looked_up));
        CHECK_EQ(cucore_buffer_location(rig_keep(&r, looked_up)).kind, kinds[i]);
        CHECK_EQ(cucore_buffer_location(buffer).kind, kinds[i]);
        CHECK_EQ((uintptr_t)pointer % 256, 0);
        if (kinds[i] == CUCORE_MEMORY_DEVICE)
            fill_words(r.stream, buffer, 0x01010101);
        else
            memset(pointer, 1, 1000);
        CHECK(holds_words(r.stream, buffer, 0x01010101));
    }
    rig_close(&r);
}

TEST(a_plain_resource_is_for_device_memory_by_default_and_never_for_host) {
    rig r = rig_open();
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_plain(r.context, NULL, &mr));
    CHECK_EQ(cucore_mr_location(rig_keep(&r, mr)).kind, CUCORE_MEMORY_DEVICE);
    cucore_mr_plain_options options = {.kind = CUCORE_MEMORY_HOST};
    CHECK_INVALID(cucore_mr_create_plain(r.context, &options, &mr), "comes from cucore_mr_host");
    CHECK_EQ(mr, NULL);
    options.kind = (cucore_memory_kind)7;
    CHECK_INVALID(cucore_mr_create_plain(r.context, &options, &mr), "7 is no cucore_memory_kind");
    CHECK_INVALID(cucore_mr_create_plain(NULL, NULL, &mr), "context is NULL");
    CHECK_INVALID(cucore_mr_create_plain(r.context, NULL, NULL), "mr is NULL");
    rig_close(&r);
}
