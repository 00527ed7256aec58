/* Memory outlives the work that names it, on whichever stream. */
#include "safety_support.h"

/* Leaves a write pending on home, into the block that the returned buffer is then given. */
static cucore_buffer *buffer_after_pending_write(const scene *s, cucore_stream *home,
                                                 drv_stream handle) {
    cucore_buffer *earlier = new_buffer(home, SMALL);
    hold_up(s, handle);
    queue_fill(s, home, earlier, 1);
    cucore_release(earlier);
    return new_buffer(home, SMALL);
}

static void check_use_follows_allocation(const scene *s, cucore_stream *home, drv_stream handle) {
    cucore_buffer *buffer = buffer_after_pending_write(s, home, handle);
    queue_fill(s, s->other, buffer, 2);
    CHECK_OK(cucore_stream_sync(s->other));
    CHECK(holds_words(home, buffer, 2));
    cucore_release(buffer);
}

static void check_free_follows_use(const scene *s, cucore_stream *home, cucore_stream *user) {
    cucore_buffer *buffer = finished_buffer(s, home, 7);
    hold_up(s, cucore_stream_handle(user));
    queue_read(s, user, buffer);
    cucore_release(buffer);
    reuse_memory(s, home);
    CHECK(holds_words(user, s->result, 7));
}

TEST(work_on_another_stream_comes_after_the_allocation) {
    scene s = scene_open();
    for (int i = 0; i < 2; i++) /* the second finds the first one's fence, which is too old */
        check_use_follows_allocation(&s, s.home, cucore_stream_handle(s.home));
    scene_close(&s);
}

TEST(a_fence_does_not_serve_for_a_later_allocation) {
    scene s = scene_open();
    cucore_buffer *fenced = new_buffer(s.home, SMALL);
    queue_fill(&s, s.other, fenced, 3);
    check_use_follows_allocation(&s, s.home, cucore_stream_handle(s.home));
    cucore_release(fenced);
    scene_close(&s);
}

TEST(the_free_comes_after_work_on_another_stream) {
    scene s = scene_open();
    check_free_follows_use(&s, s.home, s.other);
    scene_close(&s);
}

TEST(stream_tokens_are_ordered_like_any_stream) {
    drv_stream tokens[] = {NULL, CUCORE_STREAM_LEGACY, CUCORE_STREAM_PER_THREAD};
    scene s = scene_open();
    for (size_t i = 0; i < LENGTH(tokens); i++) {
        cucore_stream *token = rig_keep(&s.rig, borrow_stream(&s, tokens[i]));
        check_use_follows_allocation(&s, token, tokens[i]);
        check_free_follows_use(&s, token, s.other);
        check_free_follows_use(&s, s.home, token);
    }
    scene_close(&s);
}

TEST(two_wrappers_of_one_stream_are_ordered) {
    scene s = scene_open();
    cucore_stream *twin = rig_keep(&s.rig, borrow_stream(&s, cucore_stream_handle(s.home)));
    check_free_follows_use(&s, s.home, twin);
    check_free_follows_use(&s, twin, s.home);
    scene_close(&s);
}

TEST(freed_memory_is_not_given_to_another_stream_while_home_still_writes) {
    scene s = scene_open();
    size_t sizes[] = {SMALL, LARGE};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        cucore_buffer *first = new_buffer(s.home, sizes[i]), *second;
        hold_up(&s, cucore_stream_handle(s.home));
        CHECK_OK(cucore_fill(s.home, cucore_span_slice(cucore_span_of(first), 0, SMALL), "x", 1));
        cucore_release(first);
        second = new_buffer(s.other, sizes[i]);
        CHECK_OK(cucore_fill(s.other, cucore_span_slice(cucore_span_of(second), 0, SMALL), "y", 1));
        CHECK_OK(cucore_context_sync(s.context));
        queue_read(&s, s.other, second);
        CHECK(holds_words(s.other, s.result, 0x79797979));
        cucore_release(second);
    }
    scene_close(&s);
}

TEST(the_free_comes_after_each_of_many_streams) {
    scene s = scene_open();
    cucore_stream *users[5]; /* more than a buffer has room for at first */
    cucore_buffer *copies[LENGTH(users)];
    for (size_t i = 0; i < LENGTH(users); i++) {
        users[i] = rig_stream(&s.rig);
        copies[i] = rig_buffer(&s.rig, SMALL);
    }
    cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
    for (size_t i = 0; i < LENGTH(users); i++) {
        hold_up(&s, cucore_stream_handle(users[i]));
        CHECK_OK(cucore_copy(users[i], cucore_span_of(copies[i]), cucore_span_of(buffer)));
    }
    cucore_release(buffer);
    reuse_memory(&s, s.home);
    for (size_t i = 0; i < LENGTH(users); i++) CHECK(holds_words(users[i], copies[i], 7));
    scene_close(&s);
}

TEST(work_on_a_sub_buffer_puts_off_the_parents_free) {
    scene s = scene_open();
    cucore_buffer *parent = finished_buffer(&s, s.home, 7), *part;
    CHECK_OK(cucore_buffer_from_buffer(parent, 0, SMALL, &part));
    cucore_release(parent);
    hold_up(&s, cucore_stream_handle(s.other));
    queue_read(&s, s.other, part);
    cucore_release(part);
    reuse_memory(&s, s.home);
    CHECK(holds_words(s.other, s.result, 7));
    scene_close(&s);
}

TEST(work_by_other_means_puts_off_the_free_once_it_is_marked) {
    scene s = scene_open();
    cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
    hold_up(&s, cucore_stream_handle(s.other));
    CHECK_OK(cucore_copy(s.other, cucore_span_of(s.result),
                         cucore_span_raw(cucore_buffer_handle(buffer), SMALL)));
    CHECK_OK(cucore_buffer_mark_used(buffer, s.other));
    cucore_release(buffer);
    reuse_memory(&s, s.home);
    CHECK(holds_words(s.other, s.result, 7));
    scene_close(&s);
}

static void check_released_only_after_the_gate(scene *s, cucore_buffer *buffer,
                                               atomic_int *releases) {
    cucore_release(buffer);
    let_work_run();
    int early = *releases;
    gate_open(s->gate);
    CHECK_EQ(early, 0);
    await_count(releases, 1);
}

TEST(an_owner_is_released_only_after_the_work_that_named_its_memory) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, NULL);
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 1);
    check_released_only_after_the_gate(&s, buffer, &owner.releases);
    scene_close(&s);
}

TEST(a_resource_without_stream_order_frees_only_once_home_is_done) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_buffer *buffer;
    cucore_mr *mr = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_HOST));
    CHECK_OK(cucore_buffer_create(mr, SMALL, s.home, &buffer));
    gate_close(s.gate, cucore_stream_handle(s.home));
    check_released_only_after_the_gate(&s, buffer, &calls.deallocations);
    scene_close(&s);
}

TEST(an_owner_outlives_work_on_a_home_that_it_never_named) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, s.home);
    CHECK_OK(cucore_buffer_set_stream(buffer, s.other));
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 1);
    check_released_only_after_the_gate(&s, buffer, &owner.releases);
    scene_close(&s);
}

TEST(a_new_home_frees_after_the_work_on_the_old_one) {
    scene s = scene_open();
    cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
    hold_up(&s, cucore_stream_handle(s.home));
    queue_read(&s, s.home, buffer);
    CHECK_OK(cucore_buffer_set_stream(buffer, s.other));
    cucore_release(buffer);
    reuse_memory(&s, s.other);
    CHECK(holds_words(s.home, s.result, 7));
    scene_close(&s);
}

TEST(a_third_stream_follows_the_allocation_after_a_change_of_home) {
    scene s = scene_open();
    cucore_stream *new_home = rig_stream(&s.rig);
    cucore_buffer *buffer = buffer_after_pending_write(&s, s.home, cucore_stream_handle(s.home));
    CHECK_OK(cucore_buffer_set_stream(buffer, new_home));
    queue_fill(&s, s.other, buffer, 2);
    CHECK_OK(cucore_stream_sync(s.other));
    CHECK(holds_words(s.home, buffer, 2));
    cucore_release(buffer);
    scene_close(&s);
}

TEST(a_released_home_stream_still_takes_the_free) {
    scene s = scene_open();
    cucore_stream *home;
    CHECK_OK(cucore_stream_create(s.context, NULL, &home));
    cucore_buffer *buffer = finished_buffer(&s, home, 7);
    cucore_release(home);
    queue_read(&s, s.other, buffer);
    cucore_release(buffer);
    CHECK(holds_words(s.other, s.result, 7));
    scene_close(&s);
}

TEST(a_borrowed_stream_may_be_destroyed_right_after_its_work_is_queued) {
    scene s = scene_open();
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *user = borrow_stream(&s, handle);
    cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
    hold_up(&s, handle);
    queue_read(&s, user, buffer);
    cucore_release(user);
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    cucore_release(buffer);
    reuse_memory(&s, s.home);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK(holds_words(s.home, s.result, 7));
    scene_close(&s);
}

/* Programs that were written for 0.1.0 may count on this, though the manual asks for more. */
TEST(a_borrowed_stream_that_only_used_buffers_may_be_destroyed_before_its_wrapper) {
    scene s = scene_open();
    for (int buffer_goes_first = 0; buffer_goes_first < 2; buffer_goes_first++) {
        drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
        cucore_stream *user = borrow_stream(&s, handle);
        cucore_buffer *buffer = finished_buffer(&s, s.home, 7);
        hold_up(&s, handle);
        /* These are enough uses for the stream's ledger to take the buffer's marker over. */
        for (int i = 0; i < 8; i++) queue_read(&s, user, buffer);
        CHECK_OK(cucore_buffer_mark_used(buffer, user));
        CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
        if (buffer_goes_first) cucore_release(buffer);
        reuse_memory(&s, s.home);
        cucore_collect();
        cucore_release(user);
        if (!buffer_goes_first) cucore_release(buffer);
        CHECK_OK(cucore_context_sync(s.context));
        CHECK(holds_words(s.home, s.result, 7));
    }
    scene_close(&s);
}

TEST(memory_outlives_a_home_that_was_detached_and_destroyed) {
    scene s = scene_open();
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *home = borrow_stream(&s, handle);
    cucore_buffer *uncached = uncached_buffer(home);
    cucore_buffer *buffer = buffer_after_pending_write(&s, home, handle);
    CHECK_OK(cucore_stream_detach(home));
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    cucore_release(home);
    cucore_release(uncached);
    queue_fill(&s, s.other, buffer, 2);
    CHECK_OK(cucore_stream_sync(s.other));
    CHECK_OK(cucore_context_trim(s.context));
    CHECK(holds_words(s.other, buffer, 2));
    cucore_release(buffer);
    scene_close(&s);
}

TEST(a_borrowed_home_is_left_alone_once_all_on_it_was_released) {
    scene s = scene_open();
    counting_owner owner = {0};
    drv_stream handle = engine_stream(&s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *home = borrow_stream(&s, handle);
    cucore_buffer *buffer = counted_buffer(&s, &owner, home);
    reuse_memory(&s, home); /* leaves a block in its cache */
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 1);
    cucore_release(buffer);
    cucore_release(home);
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    gate_open(s.gate);
    await_count(&owner.releases, 1);
    scene_close(&s);
}
