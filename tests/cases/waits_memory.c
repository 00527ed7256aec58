/* Resources, buffers and copies do not wait for the GPU, except as docs/waiting.md says. */
#include "waits_support.h"

static const cucore_location host = {CUCORE_MEMORY_HOST, 0}, device = {CUCORE_MEMORY_DEVICE, 0};

/* The large buffer makes a pool ask the device for more memory. */
static void allocate_and_free(const scene *s, cucore_mr *mr) {
    cucore_buffer *small, *large;
    void *pointer;
    NO_WAIT(cucore_buffer_create(mr, SMALL, s->home, &small));
    NO_WAIT(cucore_buffer_create(mr, LARGE, s->home, &large));
    NO_WAIT(cucore_mr_allocate(mr, SMALL, s->home, &pointer));
    NO_WAIT_VOID(cucore_mr_deallocate(mr, pointer, SMALL, s->home));
    NO_WAIT_VOID(cucore_release(large));
    NO_WAIT_VOID(cucore_release(small));
}

TEST_BEHIND_GATES(creating_resources_does_not_wait) {
    scene s = scene_open();
    recorder calls = {0};
    const cucore_mr_custom_options options = recorder_options(&calls, CUCORE_MEMORY_DEVICE);
    cucore_mr *custom, *plain, *growing, *pool, *current, *wrapper;

    watch_start(&s);
    NO_WAIT(cucore_mr_create_custom(&options, &custom));
    NO_WAIT(cucore_mr_create_plain(s.context, NULL, &plain));
    NO_WAIT(cucore_mr_create_virtual(s.context, NULL, &growing));
    NO_WAIT(cucore_mr_create_pool(s.context, NULL, &pool));
    NO_WAIT(cucore_mr_from_current_pool(s.context, &current));
    NO_WAIT(cucore_mr_from_handle(s.context, cucore_mr_handle(current), cucore_borrowed(), NULL,
                                  &wrapper));
    NO_WAIT_CHECK(cucore_mr_location(pool).kind == CUCORE_MEMORY_DEVICE);
    NO_WAIT(cucore_context_set_mr(s.context, pool));
    NO_WAIT_CHECK(cucore_context_mr(s.context) == pool);
    NO_WAIT(cucore_context_set_mr(s.context, NULL));
    cucore_mr *created[] = {custom, plain, growing, pool, wrapper, current};
    for (size_t i = 0; i < LENGTH(created); i++) NO_WAIT_VOID(cucore_release(created[i]));
    watch_stop();

    await_count(&calls.destructions, 1);
    scene_close(&s);
}

TEST_BEHIND_GATES(allocating_in_stream_order_does_not_wait) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_mr *custom = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    cucore_mr *pool = rig_mr(&s.rig, DEVICE_POOL), *built_in = cucore_context_mr(s.context);
    cucore_mr_stats stats;
    cucore_access access;
    size_t available, total;
    bool can_access;

    watch_start(&s);
    allocate_and_free(&s, built_in);
    allocate_and_free(&s, pool);
    allocate_and_free(&s, custom);
    NO_WAIT(cucore_mr_set_budget(built_in, 4 * LARGE));
    allocate_and_free(&s, built_in);
    NO_WAIT(cucore_mr_get_stats(built_in, &stats));
    NO_WAIT(cucore_mr_set_budget(built_in, 0));
    /* Both have idle memory by now, which the new limit makes them give back. */
    NO_WAIT(cucore_mr_set_idle_limit(built_in, MIB));
    NO_WAIT(cucore_mr_set_idle_limit(pool, MIB));
    NO_WAIT(cucore_mr_set_access(pool, 0, CUCORE_ACCESS_READ_WRITE));
    NO_WAIT(cucore_mr_get_access(pool, 0, &access));
    NO_WAIT(cucore_device_can_access_peer(0, 0, &can_access));
    NO_WAIT(cucore_context_get_memory(s.context, &available, &total));
    watch_stop();

    CHECK(stats.peak_in_use >= LARGE && stats.budget == 4 * LARGE);
    CHECK(access == CUCORE_ACCESS_READ_WRITE && can_access && available < total);
    scene_close(&s);
}

/* This memory is ready on return, so the library waits for a stream of its own. That must not be
 * held up by anyone's kernel. */
TEST_BEHIND_GATES(allocating_host_memory_from_a_pool_does_not_wait) {
    NEEDS_DEVICE();
    if (!driver_has(PINNED_POOL)) SKIP("needs driver 12.2");
    scene s = scene_open();
    cucore_mr *pinned = rig_mr(&s.rig, PINNED_POOL);
    cucore_mr *managed = driver_has(MANAGED_POOL) ? rig_mr(&s.rig, MANAGED_POOL) : NULL;
    cucore_buffer *from_pinned, *from_managed = NULL, *from_ordinary;

    watch_start(&s);
    NO_WAIT_BUT_FOR_PRIVATE_STREAM(cucore_buffer_create(pinned, SMALL, s.home, &from_pinned));
    if (managed)
        NO_WAIT_BUT_FOR_PRIVATE_STREAM(cucore_buffer_create(managed, SMALL, s.home, &from_managed));
    NO_WAIT(cucore_buffer_create(cucore_mr_host(), SMALL, s.home, &from_ordinary));
    NO_WAIT_CHECK(cucore_buffer_location(from_pinned).kind == CUCORE_MEMORY_PINNED);
    NO_WAIT_VOID(cucore_release(from_pinned));
    NO_WAIT_VOID(cucore_release(from_managed));
    NO_WAIT_VOID(cucore_release(from_ordinary));
    watch_stop();

    scene_close(&s);
}

/* On one device, the calls about access have little to do. */
static void give_a_peer_access(void) {
    scene s = scene_open();
    cucore_mr *pool = rig_mr(&s.rig, DEVICE_POOL);
    cucore_access access;
    bool can_access;

    watch_start(&s);
    NO_WAIT(cucore_device_can_access_peer(1, 0, &can_access));
    NO_WAIT(cucore_mr_set_access(pool, 1, CUCORE_ACCESS_READ_WRITE));
    NO_WAIT(cucore_mr_get_access(pool, 1, &access));
    watch_stop();

    CHECK(can_access && access == CUCORE_ACCESS_READ_WRITE);
    scene_close(&s);
}

TEST_ISOLATED(giving_a_peer_access_to_a_pool_does_not_wait, "SIM_DEVICES=2") {
    NEEDS_SIM();
    run_behind_each_gate(give_a_peer_access);
}

TEST_BEHIND_GATES(buffers_and_spans_do_not_wait) {
    scene s = scene_open();
    void *memory = rig_memory(&s.rig, CUCORE_MEMORY_DEVICE, SMALL);
    cucore_buffer *moved = rig_keep(&s.rig, new_buffer(rig_stream(&s.rig), SMALL));
    cucore_buffer *paged = rig_buffer_of(&s.rig, VIRTUAL_DEVICE, PAGE);
    cucore_buffer *wrapper, *part;
    cucore_pointer_info info;
    cucore_access access;

    watch_start(&s);
    NO_WAIT(cucore_pointer_get_info(memory, &info));
    NO_WAIT(cucore_buffer_from_handle(memory, SMALL, cucore_borrowed(), NULL, &wrapper));
    NO_WAIT(cucore_buffer_from_buffer(wrapper, KIB, KIB, &part));
    NO_WAIT_CHECK(cucore_buffer_handle(wrapper) == memory);
    NO_WAIT_CHECK(cucore_buffer_size(part) == KIB);
    NO_WAIT_CHECK(!cucore_buffer_is_read_only(part));
    NO_WAIT_CHECK(cucore_buffer_context(wrapper) != NULL);
    NO_WAIT_CHECK(cucore_context_of(s.result) == s.context);
    NO_WAIT_CHECK(cucore_buffer_mr(s.result) != NULL);
    NO_WAIT(cucore_buffer_mark_used(part, s.home));
    NO_WAIT(cucore_buffer_set_stream(moved, s.home));
    NO_WAIT_CHECK(cucore_buffer_stream(moved) == s.home);
    NO_WAIT(cucore_buffer_set_access(paged, 0, CUCORE_ACCESS_READ));
    NO_WAIT(cucore_buffer_get_access(paged, 0, &access));
    NO_WAIT_CHECK(cucore_span_of(part).size == KIB);
    NO_WAIT_CHECK(cucore_span_slice(cucore_span_raw(memory, SMALL), 0, KIB).data == memory);
    NO_WAIT_VOID(cucore_release(part));
    NO_WAIT_VOID(cucore_release(wrapper));
    watch_stop();

    CHECK_EQ(info.location.kind, CUCORE_MEMORY_DEVICE);
    CHECK_EQ(access, CUCORE_ACCESS_READ);
    scene_close(&s);
}

TEST_BEHIND_GATES(copies_and_fills_without_ordinary_memory_do_not_wait) {
    scene s = scene_open();
    const unsigned word = 7, long_pattern[4] = {1, 2, 3, 4};
    unsigned first[4] = {0}, second[4] = {0};
    cucore_span result = cucore_span_of(s.result);
    cucore_span near = cucore_span_of(rig_buffer(&s.rig, SMALL));
    cucore_span far = cucore_span_of(rig_buffer(&s.rig, SMALL));
    cucore_span pinned = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL));
    cucore_span managed = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_MANAGED, SMALL));
    cucore_span flag = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_DEVICE, sizeof word));
    const cucore_copy_item items[] = {{result, far}, {near, pinned}};

    watch_start(&s);
    NO_WAIT(cucore_fill(s.home, far, long_pattern, sizeof long_pattern));
    NO_WAIT(cucore_fill(s.home, pinned, &word, sizeof word));
    NO_WAIT(cucore_copy(s.home, near, pinned));
    NO_WAIT(cucore_copy(s.home, managed, near));
    NO_WAIT(cucore_copy(s.home, near, managed));
    NO_WAIT(cucore_copy(s.home, far, near));
    NO_WAIT(cucore_copy(s.home, pinned, far));
    NO_WAIT(cucore_copy_batch(s.home, items, LENGTH(items)));
    NO_WAIT(cucore_stream_write_value(s.home, flag, 1));
    NO_WAIT(cucore_stream_wait_value(s.home, flag, CUCORE_WAIT_EQUAL, 1));
    /* With no stream there is nothing to wait for, even for ordinary memory. */
    NO_WAIT(cucore_fill(NULL, cucore_span_raw(first, sizeof first), &word, sizeof word));
    NO_WAIT(cucore_copy(NULL, cucore_span_raw(second, sizeof second),
                        cucore_span_raw(first, sizeof first)));
    watch_stop();

    CHECK(holds_words(s.home, s.result, word));
    CHECK_EQ(second[3], word);
    scene_close(&s);
}

TEST_BEHIND_GATES(managing_memory_does_not_wait) {
    scene s = scene_open();
    cucore_span span = cucore_span_of(rig_buffer_of(&s.rig, PLAIN_MANAGED, PAGE));
    bool can_discard = driver_version() >= 13000;
    cucore_managed_info info;
    fill_words(s.home, span.buffer, 3);
    CHECK_OK(cucore_stream_sync(s.home));

    watch_start(&s);
    NO_WAIT(cucore_managed_advise(span, CUCORE_ADVICE_PREFER, host));
    NO_WAIT(cucore_managed_get_info(span, &info));
    NO_WAIT(cucore_managed_prefetch(s.home, span, host));
    NO_WAIT(cucore_managed_prefetch(s.home, span, device));
    if (can_discard) NO_WAIT(cucore_managed_discard(s.home, span));
    watch_stop();

    CHECK_EQ(info.preferred.kind, CUCORE_MEMORY_HOST);
    scene_close(&s);
}

TEST_BEHIND_GATES(listing_memory_does_not_wait) {
    cucore_memory_row rows[4];
    size_t count;
    scene s = scene_open();
    watch_start(&s);
    NO_WAIT(cucore_context_list_memory(s.context, rows, LENGTH(rows), &count));
    watch_stop();
    scene_close(&s);
}
