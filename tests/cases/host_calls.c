/* Host functions in stream order. */
#include <pthread.h>

#include "support.h"

typedef struct visit {
    atomic_int calls, releases, calls_at_release;
    pthread_t released_on;
} visit;

static void note_call(void *self) {
    ((visit *)self)->calls++;
}

static void note_release(void *user) {
    visit *self = user;
    self->calls_at_release = self->calls;
    self->released_on = pthread_self();
    self->releases++;
}

static void double_word(void *word) {
    *(unsigned *)word *= 2;
}

TEST(a_host_call_runs_between_the_work_around_it) {
    rig r = rig_open();
    cucore_kernel *add = rig_kernel(&r, "add_u32");
    unsigned *word = rig_memory(&r, CUCORE_MEMORY_PINNED, sizeof *word);
    *word = 0;
    for (int i = 0; i < 3; i++) {
        CHECK_OK(cucore_launch(r.stream, add, cucore_cover(1), CUCORE_ARGS(word, 3, 1)));
        CHECK_OK(cucore_stream_call(r.stream, double_word, word, NULL));
    }
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(*word, ((3 * 2 + 3) * 2 + 3) * 2);
    rig_close(&r);
}

TEST(a_host_calls_argument_is_released_afterwards_on_a_calling_thread) {
    rig r = rig_open();
    gate *g = rig_gate(&r);
    visit seen = {0};
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_stream_call(r.stream, note_call, &seen, note_release));
    cucore_collect();
    CHECK(seen.calls == 0 && seen.releases == 0);
    gate_open(g);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK(seen.calls == 1 && seen.releases == 1 && seen.calls_at_release == 1);
    CHECK(pthread_equal(seen.released_on, pthread_self()));
    rig_close(&r);
}

TEST(each_of_many_host_calls_runs_and_is_released_once) {
    rig r = rig_open();
    cucore_stream *streams[] = {r.stream, rig_stream(&r)};
    visit seen[200] = {0};
    for (size_t i = 0; i < LENGTH(seen); i++)
        CHECK_OK(cucore_stream_call(streams[i % 2], note_call, &seen[i], note_release));
    CHECK_OK(cucore_context_sync(r.context));
    for (size_t i = 0; i < LENGTH(seen); i++)
        CHECK(seen[i].calls_at_release == 1 && seen[i].releases == 1);
    rig_close(&r);
}

TEST(manual_collect_keeps_a_host_calls_release_past_a_sync) {
    harness_restart_with_manual_collect();
    rig r = rig_open();
    visit seen = {0};
    CHECK_OK(cucore_stream_call(r.stream, note_call, &seen, note_release));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(seen.calls == 1 && seen.releases == 0);
    cucore_collect();
    CHECK_EQ(seen.releases, 1);
    rig_close(&r);
}

static void try_to_use_cuda(void *user) {
    rig *r = user;
    cucore_buffer *buffer;
    int count;
    CHECK_UNSUPPORTED(cucore_stream_sync(r->stream), "inside a cucore_stream_call");
    CHECK_UNSUPPORTED(cucore_context_sync(r->context), "inside a cucore_stream_call");
    CHECK_UNSUPPORTED(cucore_buffer_create(NULL, 8, r->stream, &buffer), "inside a cucore_stream");
    CHECK_UNSUPPORTED(cucore_device_count(&count), "inside a cucore_stream_call");
    cucore_retain(r->stream);
    cucore_release(r->stream);
}

TEST(a_host_call_that_uses_cuda_is_refused_rather_than_deadlocked) {
    rig r = rig_open();
    CHECK_OK(cucore_stream_call(r.stream, try_to_use_cuda, &r, NULL));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(harness_log_count(), 4);
    rig_close(&r);
}

TEST(a_refused_host_call_neither_runs_nor_releases) {
    rig r = rig_open();
    visit seen = {0};
    CHECK_INVALID(cucore_stream_call(NULL, note_call, &seen, note_release), "stream is NULL");
    CHECK_INVALID(cucore_stream_call(r.stream, NULL, &seen, note_release), "function is NULL");
    rig_close(&r);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK(seen.calls == 0 && seen.releases == 0);
}
