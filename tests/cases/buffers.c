/* Buffers: allocation, the three ways to wrap memory, sub-buffers, and home streams. */
#include <stdlib.h>

#include "support.h"

static const cucore_buffer_options on_host = {.location = {CUCORE_MEMORY_HOST, 0}};

static cucore_buffer *wrap(void *pointer, size_t size, cucore_ownership ownership,
                           const cucore_buffer_options *options) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_handle(pointer, size, ownership, options, &buffer));
    return buffer;
}

static cucore_buffer *part_of(cucore_buffer *parent, size_t offset, size_t size) {
    cucore_buffer *part;
    CHECK_OK(cucore_buffer_from_buffer(parent, offset, size, &part));
    return part;
}

/* ---- Allocation ---- */

TEST(a_device_buffer_knows_where_it_came_from) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 1001);
    CHECK(cucore_buffer_handle(buffer) != NULL);
    CHECK_EQ(cucore_buffer_size(buffer), 1001);
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_DEVICE);
    CHECK_EQ(cucore_buffer_location(buffer).device, 0);
    CHECK_EQ(cucore_buffer_stream(buffer), r.stream);
    CHECK_EQ(cucore_buffer_mr(buffer), cucore_context_mr(r.context));
    CHECK_EQ(cucore_buffer_context(buffer), r.context);
    CHECK(!cucore_buffer_is_read_only(buffer));
    rig_close(&r);
}

TEST(a_host_buffer_has_no_stream_and_no_context) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 1001, NULL, &buffer));
    memset(cucore_buffer_handle(buffer), 1, 1001);
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_HOST);
    CHECK_EQ(cucore_buffer_mr(buffer), cucore_mr_host());
    CHECK(!cucore_buffer_stream(buffer) && !cucore_buffer_context(buffer));
    cucore_release(buffer);
}

TEST(an_empty_buffer_has_a_null_handle_but_keeps_its_location) {
    rig r = rig_open();
    cucore_buffer *empty = rig_buffer(&r, 0), *part = rig_keep(&r, part_of(empty, 0, 0));
    CHECK(!cucore_buffer_handle(empty) && !cucore_buffer_handle(part));
    CHECK_EQ(cucore_buffer_size(empty), 0);
    CHECK_EQ(cucore_buffer_location(part).kind, CUCORE_MEMORY_DEVICE);
    rig_close(&r);
}

TEST(buffer_create_checks_its_arguments) {
    rig r = rig_open();
    cucore_buffer *buffer = STALE;
    CHECK_INVALID(cucore_buffer_create(NULL, 8, NULL, &buffer), "pass cucore_mr_host()");
    CHECK_EQ(buffer, NULL);
    CHECK_INVALID(cucore_buffer_create(cucore_context_mr(r.context), 8, NULL, &buffer),
                  "stream is NULL");
    CHECK_INVALID(cucore_buffer_create((cucore_mr *)r.context, 8, r.stream, &buffer),
                  "mr is a context, not a memory resource");
    CHECK_INVALID(cucore_buffer_create(NULL, 8, r.stream, NULL), "buffer is NULL");
    rig_close(&r);
}

/* ---- Wrapping ---- */

TEST(a_borrowed_buffer_reports_its_options_and_leaves_its_memory_alone) {
    rig r = rig_open();
    void *memory = rig_memory(&r, CUCORE_MEMORY_DEVICE, 64);
    cucore_buffer_options options = {.label = "input", .stream = r.stream, .read_only = true};
    cucore_buffer *buffer = wrap(memory, 64, cucore_borrowed(), &options);
    CHECK(cucore_buffer_handle(buffer) == memory && cucore_buffer_size(buffer) == 64);
    CHECK_CONTAINS(cucore_label(buffer), "input");
    CHECK(cucore_buffer_is_read_only(buffer));
    CHECK(cucore_buffer_stream(buffer) == r.stream && cucore_buffer_context(buffer) == r.context);
    CHECK_EQ(cucore_buffer_mr(buffer), NULL);
    CHECK_EQ(cucore_ownership_of(buffer).kind, CUCORE_BORROWED);
    cucore_release(buffer);
    buffer = rig_keep(&r, wrap(memory, 64, cucore_borrowed(), NULL));
    fill_words(r.stream, buffer, 4);
    CHECK(holds_words(r.stream, buffer, 4));
    rig_close(&r);
}

TEST(an_owner_with_no_retain_has_its_reference_taken_over) {
    counting_owner owner = {0};
    char memory[8];
    cucore_buffer *buffer =
        wrap(memory, 8, cucore_owner_ref(&owner, NULL, count_release), &on_host);
    CHECK_EQ(cucore_ownership_of(buffer).as.owner.object, &owner);
    CHECK_EQ(owner.releases, 0);
    cucore_release(buffer);
    CHECK(owner.retains == 0 && owner.releases == 1);
}

TEST(the_owner_of_no_memory_is_still_released) {
    counting_owner owner = {0};
    cucore_release(wrap(NULL, 0, counted_by(&owner), NULL));
    CHECK(owner.retains == 1 && owner.releases == 1);
}

TEST(mr_deallocates_hands_back_the_very_pointer_size_and_stream) {
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_DEVICE);
    cucore_stream *home = rig_stream(&r);
    void *pointer;
    CHECK_OK(cucore_mr_allocate(mr, 1001, home, &pointer));
    cucore_buffer *buffer = wrap(pointer, 1001, cucore_mr_deallocates(mr, home), NULL);
    CHECK(cucore_buffer_mr(buffer) == mr && cucore_buffer_stream(buffer) == home);
    CHECK_EQ(cucore_buffer_location(buffer).kind, CUCORE_MEMORY_DEVICE);
    cucore_release(mr);
    CHECK(calls.deallocations == 0 && calls.destructions == 0);
    cucore_release(buffer);
    CHECK(calls.deallocations == 1 && calls.destructions == 1);
    CHECK(calls.deallocated.pointer == pointer && calls.deallocated.size == 1001);
    CHECK_EQ(calls.deallocated.stream, home);
    rig_close(&r);
}

TEST(mr_deallocates_of_host_memory_needs_no_stream) {
    recorder calls = {0};
    cucore_mr *mr = recorder_mr(&calls, CUCORE_MEMORY_HOST);
    cucore_release(wrap(malloc(24), 24, cucore_mr_deallocates(mr, NULL), NULL));
    CHECK(calls.deallocations == 1 && calls.deallocated.size == 24);
    cucore_release(mr);
}

TEST(the_default_resource_takes_back_its_own_pointer_through_a_buffer) {
    rig r = rig_open();
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_mr_stats stats;
    void *pointer;
    CHECK_OK(cucore_mr_allocate(mr, 1000, r.stream, &pointer));
    cucore_release(wrap(pointer, 1000, cucore_mr_deallocates(mr, r.stream), NULL));
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    CHECK(stats.in_use == 0 && stats.cached == 1024);
    rig_close(&r);
}

TEST(mr_deallocates_of_device_memory_needs_its_one_stream) {
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr_custom_options options = recorder_options(&calls, CUCORE_MEMORY_DEVICE);
    cucore_mr *located = rig_keep(&r, recorder_mr(&calls, CUCORE_MEMORY_DEVICE)), *unlocated;
    cucore_buffer_options elsewhere = {.stream = rig_stream(&r)};
    void *memory = rig_memory(&r, CUCORE_MEMORY_DEVICE, 8);
    cucore_buffer *buffer;
    options.location.kind = 0;
    CHECK_OK(cucore_mr_create_custom(&options, &unlocated));
    rig_keep(&r, unlocated);
    const struct {
        cucore_ownership ownership;
        const cucore_buffer_options *options;
        const char *message;
    } rows[] = {{cucore_mr_deallocates(located, NULL), NULL, "device memory needs the stream"},
                {cucore_mr_deallocates(unlocated, NULL), NULL, "device memory needs the stream"},
                {cucore_mr_deallocates(located, r.stream), &elsewhere, "name another stream"},
                {cucore_mr_deallocates(NULL, r.stream), NULL, "mr is NULL"}};
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_INVALID(
            cucore_buffer_from_handle(memory, 8, rows[i].ownership, rows[i].options, &buffer),
            rows[i].message);
    rig_close(&r);
    CHECK_EQ(calls.deallocations, 0);
}

TEST(wrapped_memory_is_located_by_the_driver_unless_the_caller_says) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE,
                                        CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        char *inside = (char *)rig_memory(&r, kinds[i], 64) + 13;
        cucore_buffer *asked = rig_keep(&r, wrap(inside, 8, cucore_borrowed(), NULL));
        cucore_buffer *told = rig_keep(&r, wrap(inside, 8, cucore_borrowed(), &on_host));
        CHECK_EQ(cucore_buffer_location(asked).kind, kinds[i]);
        CHECK_EQ(cucore_buffer_location(asked).device, 0);
        CHECK_EQ(cucore_buffer_location(told).kind, CUCORE_MEMORY_HOST);
        CHECK_EQ(cucore_context_handle(cucore_buffer_context(asked)),
                 kinds[i] == CUCORE_MEMORY_HOST ? NULL : cucore_context_handle(r.context));
    }
    rig_close(&r);
}

TEST_ISOLATED(wrapped_memory_of_the_second_device_is_located_there, "SIM_DEVICES=2") {
    NEEDS_SIM();
    rig r = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_buffer *buffer =
        rig_keep(&r, wrap(rig_memory(&r, CUCORE_MEMORY_DEVICE, 8), 8, cucore_borrowed(), NULL));
    CHECK_EQ(cucore_buffer_location(buffer).device, 1);
    CHECK_EQ(cucore_context_device(cucore_buffer_context(buffer)), 1);
    rig_close(&r);
}

TEST(a_wrapped_buffer_holds_the_context_it_is_given) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_buffer_options options = {0};
    CHECK_OK(cucore_context_from_handle(cucore_context_handle(r.context), counted_by(&owner),
                                        &options.context));
    cucore_buffer *buffer =
        wrap(rig_memory(&r, CUCORE_MEMORY_DEVICE, 8), 8, cucore_borrowed(), &options);
    cucore_release(options.context);
    CHECK(cucore_buffer_context(buffer) == options.context && owner.releases == 0);
    cucore_release(buffer);
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(a_bad_range_or_option_is_refused_and_its_owner_untouched) {
    counting_owner owner = {0};
    char memory[8];
    const struct {
        void *pointer;
        size_t size;
        cucore_buffer_options options;
        const char *message;
    } rows[] = {{NULL, 8, on_host, "the pointer is NULL, but the size is 8"},
                {memory, SIZE_MAX, on_host, "past the end of memory"},
                {(void *)(UINTPTR_MAX - 3), 8, on_host, "past the end of memory"},
                {memory, 8, {.location = {4, 0}}, "4 is no cucore_memory_kind"},
                {memory, 8, {.location = {CUCORE_MEMORY_DEVICE, -1}}, "device -1 is negative"},
                {memory, 8, {.stream = (cucore_stream *)cucore_mr_host()}, "not a stream"},
                {memory, 8, {.context = (cucore_context *)cucore_mr_host()}, "not a context"}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        cucore_buffer *buffer = STALE;
        CHECK_INVALID(cucore_buffer_from_handle(rows[i].pointer, rows[i].size, counted_by(&owner),
                                                &rows[i].options, &buffer),
                      rows[i].message);
        CHECK_EQ(buffer, NULL);
    }
    CHECK(owner.retains == 0 && owner.releases == 0);
}

/* ---- Sub-buffers ---- */

TEST(a_sub_buffer_is_a_window_that_answers_as_its_parent_does) {
    rig r = rig_open();
    cucore_buffer *parent = rig_buffer(&r, 24), *middle = rig_keep(&r, part_of(parent, 4, 16));
    cucore_buffer *inner = rig_keep(&r, part_of(middle, 4, 8));
    unsigned words[6];
    CHECK_EQ(cucore_buffer_handle(inner), (char *)cucore_buffer_handle(parent) + 8);
    CHECK(cucore_buffer_stream(inner) == r.stream && cucore_buffer_context(inner) == r.context);
    CHECK_EQ(cucore_buffer_mr(inner), cucore_buffer_mr(parent));
    CHECK_EQ(cucore_buffer_location(inner).kind, CUCORE_MEMORY_DEVICE);
    CHECK_EQ(cucore_ownership_of(inner).kind, CUCORE_OWNER_REF);
    CHECK_EQ(cucore_ownership_of(inner).as.owner.object, middle);
    fill_words(r.stream, parent, 1);
    fill_words(r.stream, middle, 2);
    fill_words(r.stream, inner, 3);
    read_back(r.stream, parent, words, sizeof words);
    CHECK(memcmp(words, (unsigned[]){1, 2, 3, 3, 2, 1}, sizeof words) == 0);
    rig_close(&r);
}

TEST(a_sub_buffer_keeps_its_parent_alive_and_stays_read_only) {
    counting_owner owner = {0};
    char memory[8];
    cucore_buffer_options options = {.location = on_host.location, .read_only = true};
    cucore_buffer *parent = wrap(memory, 8, counted_by(&owner), &options);
    cucore_buffer *part = part_of(parent, 2, 4);
    cucore_release(parent);
    CHECK(cucore_buffer_is_read_only(part) && owner.releases == 0);
    cucore_release(part);
    CHECK_EQ(owner.releases, 1);
}

TEST(a_sub_buffer_must_lie_inside_its_parent) {
    const size_t outside[][2] = {{0, 9}, {8, 1}, {9, 0}, {1, SIZE_MAX}, {SIZE_MAX, 2}};
    char memory[8];
    cucore_buffer *parent = wrap(memory, 8, cucore_borrowed(), &on_host), *part = STALE;
    cucore_release(part_of(parent, 0, 8));
    cucore_release(part_of(parent, 8, 0));
    for (size_t i = 0; i < LENGTH(outside); i++)
        CHECK_INVALID(cucore_buffer_from_buffer(parent, outside[i][0], outside[i][1], &part),
                      "outside a buffer of 8 bytes");
    CHECK_EQ(part, NULL);
    CHECK_INVALID(cucore_buffer_from_buffer(NULL, 0, 0, &part), "parent is NULL");
    CHECK_INVALID(cucore_buffer_from_buffer(parent, 0, 0, NULL), "buffer is NULL");
    cucore_release(parent);
}

/* ---- Streams ---- */

TEST(a_new_home_follows_the_old_one_and_gets_the_free) {
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&r, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    cucore_stream *next = rig_stream(&r);
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    gate *g = rig_gate(&r);
    cucore_buffer *buffer;
    bool done;
    CHECK_OK(cucore_buffer_create(mr, 64, r.stream, &buffer));
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_launch(r.stream, fill, cucore_cover(16), CUCORE_ARGS(buffer, 12, 16)));
    CHECK_OK(cucore_buffer_set_stream(buffer, next));
    CHECK_OK(cucore_buffer_set_stream(buffer, next));
    CHECK(cucore_buffer_stream(buffer) == next && cucore_ownership_of(buffer).as.mr.stream == next);
    CHECK_OK(cucore_stream_query(next, &done));
    CHECK(!done);
    gate_open(g);
    CHECK(holds_words(next, buffer, 12));
    cucore_release(buffer);
    CHECK(calls.deallocations == 1 && calls.deallocated.stream == next);
    rig_close(&r);
}

TEST(a_buffer_holds_its_home_and_lets_go_of_the_old_one) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_stream *first;
    cucore_buffer *buffer;
    CHECK_OK(cucore_stream_from_handle(r.context, cucore_stream_handle(rig_stream(&r)),
                                       counted_by(&owner), &first));
    CHECK_OK(cucore_buffer_create(NULL, 64, first, &buffer));
    cucore_release(first);
    CHECK_EQ(owner.releases, 0);
    CHECK_OK(cucore_buffer_set_stream(rig_keep(&r, buffer), r.stream));
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(a_buffer_that_moves_to_another_contexts_stream_stays_its_resources) {
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_buffer *buffer;
    cucore_mr_stats stats;
    CHECK_OK(cucore_buffer_create(mr, 64, r.stream, &buffer));
    CHECK_OK(cucore_buffer_set_stream(buffer, other.stream));
    CHECK(cucore_buffer_mr(buffer) == mr && cucore_buffer_context(buffer) == r.context);
    cucore_release(buffer);
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    CHECK_EQ(stats.in_use, 0);
    CHECK_OK(cucore_stream_sync(other.stream));
    CHECK_OK(cucore_mr_trim(mr));
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    CHECK_EQ(stats.reserved, 0);
    rig_close(&other);
    rig_close(&r);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(mark_used_delays_the_owners_release_until_that_work_is_done) {
    rig r = rig_open();
    counting_owner owner = {0};
    void *memory = rig_memory(&r, CUCORE_MEMORY_DEVICE, 64);
    gate *g = rig_gate(&r);
    cucore_buffer *parent = wrap(memory, 64, counted_by(&owner), NULL);
    cucore_buffer *part = part_of(parent, 8, 8);
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_buffer_mark_used(part, r.stream));
    cucore_release(part);
    cucore_release(parent);
    cucore_collect();
    CHECK_EQ(owner.releases, 0);
    gate_open(g);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(mark_used_on_an_idle_stream_delays_nothing) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_buffer *buffer =
        wrap(rig_memory(&r, CUCORE_MEMORY_DEVICE, 64), 64, counted_by(&owner), NULL);
    CHECK_OK(cucore_buffer_mark_used(buffer, r.stream));
    cucore_release(buffer);
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(set_stream_and_mark_used_check_their_arguments) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 8), *part = rig_keep(&r, part_of(buffer, 0, 4));
    CHECK_INVALID(cucore_buffer_set_stream(part, rig_stream(&r)), "its parent's home stream");
    CHECK_INVALID(cucore_buffer_set_stream(buffer, NULL), "stream is NULL");
    CHECK_INVALID(cucore_buffer_set_stream(NULL, r.stream), "buffer is NULL");
    CHECK_INVALID(cucore_buffer_mark_used(buffer, NULL), "stream is NULL");
    CHECK_INVALID(cucore_buffer_mark_used(NULL, r.stream), "buffer is NULL");
    CHECK_EQ(cucore_buffer_stream(part), r.stream);
    rig_close(&r);
}
