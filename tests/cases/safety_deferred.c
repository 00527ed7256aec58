/* When deferred callbacks run, and what the queue costs. */
#include <stdlib.h>

#include "safety_support.h"

static char host_bytes[16];

static cucore_buffer *host_buffer(cucore_ownership ownership) {
    cucore_buffer *buffer;
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    CHECK_OK(
        cucore_buffer_from_handle(host_bytes, sizeof host_bytes, ownership, &options, &buffer));
    return buffer;
}

TEST(with_no_work_pending_the_owner_is_released_before_release_returns) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_buffer *buffer = counted_buffer(&s, &owner, s.home);
    queue_fill(&s, s.other, buffer, 1);
    CHECK_OK(cucore_stream_sync(s.other));
    cucore_release(buffer);
    CHECK_EQ(owner.releases, 1);
    scene_close(&s);
}

TEST(any_allocation_import_release_or_sync_runs_what_is_due) {
    scene s = scene_open();
    for (int call = 0; call < 5; call++) {
        counting_owner owner = {0};
        cucore_buffer *spare = host_buffer(cucore_borrowed());
        cucore_release_later(host_buffer(counted_by(&owner)));
        CHECK_EQ(owner.releases, 0);
        if (call == 0) rig_buffer(&s.rig, SMALL);
        if (call == 1) rig_keep(&s.rig, host_buffer(cucore_borrowed()));
        if (call == 2) cucore_release(spare), spare = NULL;
        if (call == 3) CHECK_OK(cucore_stream_sync(s.home));
        if (call == 4) cucore_collect();
        CHECK_EQ(owner.releases, 1);
        cucore_release(spare);
    }
    scene_close(&s);
}

TEST(with_manual_collect_only_collect_and_shutdown_run_deferred_callbacks) {
    counting_owner first = {0}, second = {0};
    NEEDS_DEVICE();
    harness_restart_with_manual_collect();
    scene s = scene_open();
    cucore_buffer *buffer = counted_buffer(&s, &first, NULL);
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 1);
    cucore_release(buffer);
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.other));
    reuse_memory(&s, s.home);
    CHECK_OK(cucore_context_trim(s.context));
    CHECK_EQ(first.releases, 0);
    cucore_collect();
    CHECK_EQ(first.releases, 1);

    cucore_release_later(host_buffer(counted_by(&second)));
    scene_close(&s);
    CHECK_EQ(second.releases, 0);
    harness_restart(NULL);
    CHECK_EQ(second.releases, 1);
}

TEST(release_later_is_safe_in_someone_elses_host_callback) {
    scene s = scene_open();
    recorder calls = {0};
    cucore_buffer *buffer;
    cucore_mr *mr = rig_keep(&s.rig, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    drv_stream handle = cucore_stream_handle(s.other);
    CHECK_OK(cucore_buffer_create(mr, SMALL, s.home, &buffer));
    push_context(&s);
    CHECK_RAW(raw()->cuLaunchHostFunc(handle, cucore_release_later, buffer));
    CHECK_RAW(raw()->cuStreamSynchronize(handle));
    pop_context();
    CHECK_EQ(calls.deallocations, 0);
    cucore_collect();
    CHECK_EQ(calls.deallocations, 1);
    scene_close(&s);
}

typedef struct nesting {
    cucore_stream *stream;
    counting_owner queued;
    int releases_seen_inside;
} nesting;

static void call_the_library_back(void *user) {
    nesting *self = user;
    cucore_release_later(host_buffer(counted_by(&self->queued)));
    cucore_release(new_buffer(self->stream, SMALL));
    CHECK_OK(cucore_stream_sync(self->stream));
    cucore_collect();
    self->releases_seen_inside = self->queued.releases;
}

TEST(deferred_callbacks_run_in_the_outermost_call_only) {
    rig r = rig_open();
    nesting self = {.stream = r.stream, .releases_seen_inside = -1};
    cucore_release(host_buffer(cucore_owner_ref(&self, NULL, call_the_library_back)));
    CHECK_EQ(self.releases_seen_inside, 0);
    CHECK_EQ(self.queued.releases, 1);
    rig_close(&r);
}

static cucore_buffer *chain_of(size_t length, counting_owner *owner) {
    cucore_buffer *last = host_buffer(counted_by(owner));
    while (--length) last = host_buffer(cucore_owner_ref(last, NULL, cucore_release));
    return last;
}

TEST(a_chain_of_owners_too_long_for_the_stack_is_released_at_once) {
    counting_owner owner = {0};
    cucore_release(chain_of(100000, &owner));
    CHECK_EQ(owner.releases, 1);
}

TEST(a_long_chain_is_finished_whatever_else_is_pending) {
    NEEDS_SIM(); /* where work stays pending on any number of streams */
    scene s = scene_open();
    counting_owner waiting = {0}, owner = {0};
    for (int i = 0; i < 64; i++)
        CHECK_OK(cucore_stream_call(rig_stream(&s.rig), count_retain, &waiting, count_release));
    cucore_release(chain_of(1000, &owner));
    CHECK_EQ(owner.releases, 1);
    CHECK_EQ(waiting.releases, 0);
    scene_close(&s);
}

TEST(a_stuck_stream_does_not_hold_back_the_releases_of_another) {
    scene s = scene_open();
    counting_owner stuck = {0}, done = {0};
    cucore_buffer *first = counted_buffer(&s, &stuck, NULL);
    cucore_buffer *second = counted_buffer(&s, &done, NULL);
    queue_fill(&s, s.home, second, 1);
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, first, 1);
    cucore_release(first);
    cucore_release_later(second);
    await_count(&done.releases, 1);
    CHECK_EQ(stuck.releases, 0);
    gate_open(s.gate);
    await_count(&stuck.releases, 1);
    scene_close(&s);
}

/* From the first release to the last callback, in an order that is not that of the work. */
static double driver_calls_for_each_release(const scene *s, size_t count) {
    counting_owner owner = {0};
    cucore_buffer **buffers = malloc(count * sizeof *buffers);
    CHECK(buffers);
    hold_up(s, cucore_stream_handle(s->other));
    for (size_t i = 0; i < count; i++) {
        buffers[i] = host_buffer(counted_by(&owner));
        CHECK_OK(cucore_buffer_mark_used(buffers[i], s->other));
    }
    size_t before = sim()->call_count(NULL);
    for (size_t i = 0; i < count; i++) cucore_release(buffers[i * 7919 % count]);
    free(buffers);
    CHECK_EQ(owner.releases, 0);
    CHECK_OK(cucore_stream_sync(s->other));
    CHECK_EQ(owner.releases, count);
    return (double)(sim()->call_count(NULL) - before) / (double)count;
}

TEST(a_hundred_thousand_pending_releases_cost_no_more_each_than_ten_thousand) {
    NEEDS_SIM();
    scene s = scene_open();
    double few = driver_calls_for_each_release(&s, 10000);
    double many = driver_calls_for_each_release(&s, 100000);
    /* A fixed number of events is kept and not destroyed, which favours the smaller count. */
    if (many > few * 1.01) FAIL("%.2f driver calls each, against %.2f", many, few);
    scene_close(&s);
}
