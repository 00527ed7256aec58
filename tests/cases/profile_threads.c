/* Profiles that several threads feed, read, begin and end at once. */
#include "profile_support.h"

enum { THREADS = 4, ROUNDS = 100 };

typedef struct crowd {
    scene *scene;
    cucore_profile *profile; /* NULL if it comes and goes */
    atomic_int arrived, profiles;
    atomic_bool is_over;
} crowd;

static void start_together(crowd *self) {
    self->arrived++;
    while (self->arrived < THREADS) nap();
}

static void feed(crowd *self, cucore_stream *stream) {
    cucore_buffer *buffer = new_buffer(stream, SMALL);
    cucore_stream_push_zone(stream, "step");
    queue_fill(self->scene, stream, buffer, 1);
    cucore_stream_pop_zone(stream);
    cucore_release(buffer);
    CHECK_OK(cucore_stream_sync(stream));
}

static void feed_and_read(void *user) {
    crowd *self = user;
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(self->scene->context, NULL, &stream));
    start_together(self);
    for (int round = 0; round < ROUNDS; round++) {
        feed(self, stream);
        if (self->profile && round % 8 == 0) CHECK(row_count(self->profile) <= 2);
    }
    cucore_release(stream);
}

TEST_WITH_EACH_TIMER(threads_feed_and_read_one_profile) {
    scene s = scene_open();
    crowd all = {.scene = &s, .profile = new_profile(s.context)};
    run_on_threads(THREADS, feed_and_read, &all);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(row_of(all.profile, "step").calls, THREADS * ROUNDS);
    CHECK_EQ(row_of(all.profile, "fill_u32").calls, THREADS * ROUNDS);
    CHECK_EQ(memory_samples(TRACE_OF(all.profile), NULL, 0), 1 + 2 * THREADS * ROUNDS);
    cucore_release(all.profile);
    scene_close(&s);
}

static void begin_and_end_profiles(void *user) {
    crowd *self = user;
    do {
        cucore_profile *profile = new_profile(self->scene->context);
        nap();
        CHECK(row_count(profile) <= 2);
        cucore_release(profile);
    } while (!self->is_over);
}

TEST_WITH_EVENTS(profiles_come_and_go_while_threads_work) {
    scene s = scene_open();
    crowd all = {.scene = &s};
    task profiler;
    task_start(&profiler, begin_and_end_profiles, &all);
    run_on_threads(THREADS, feed_and_read, &all);
    all.is_over = true;
    task_finish(&profiler);

    /* What was in flight as the last one ended is not for the next. */
    CHECK_OK(cucore_context_sync(s.context));
    cucore_profile *profile = new_profile(s.context);
    CHECK_EQ(row_count(profile), 0);
    cucore_release(profile);
    scene_close(&s);
}

static void race_for_the_profile(void *user) {
    crowd *self = user;
    cucore_profile *profile;
    start_together(self);
    cucore_status status = cucore_profile_create(self->scene->context, NULL, &profile);
    CHECK(status == CUCORE_OK || status == CUCORE_ERROR_INVALID_ARGUMENT);
    if (status == CUCORE_OK && self->profiles++ == 0) self->profile = profile;
}

TEST_WITH_EVENTS(one_of_the_threads_that_race_gets_the_profile) {
    scene s = scene_open();
    for (int round = 0; round < 20; round++) {
        crowd all = {.scene = &s};
        run_on_threads(THREADS, race_for_the_profile, &all);
        CHECK_EQ(all.profiles, 1);
        cucore_release(all.profile);
    }
    scene_close(&s);
}

static void work_in_a_context_of_its_own(void *user) {
    crowd *self = user;
    cucore_context *context;
    cucore_stream *stream;
    start_together(self);
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    for (int round = 0; round < ROUNDS; round++) empty_zone(stream, "step");
    CHECK_OK(cucore_stream_sync(stream));
    cucore_release(stream);
    cucore_release(context);
    cucore_collect_blocking();
}

TEST_ISOLATED(threads_bring_their_contexts_to_the_profile_of_the_process,
              WITHOUT_CUPTI " CUDA_CORE_PROFILE=run.json") {
    crowd all = {0};
    NEEDS_DEVICE();
    scratch_enter();
    run_on_threads(THREADS, work_in_a_context_of_its_own, &all);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(occurrences(text_in("run.json"), "\"name\":\"step\""), THREADS * ROUNDS);
    scratch_leave();
}

static void use_profile_in_callback(void *user) {
    crowd *self = user;
    size_t count;
    empty_zone(self->scene->other, "in a callback");
    CHECK(cucore_profile_list_rows(self->profile, NULL, 0, &count) != CUCORE_OK);
    cucore_release(self->profile);
    self->profiles++;
}

TEST_WITH_EVENTS(a_host_callback_can_release_a_profile) {
    scene s = scene_open();
    crowd all = {.scene = &s, .profile = new_profile(s.context)};
    CHECK_OK(cucore_stream_call(s.home, use_profile_in_callback, &all, NULL));
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(all.profiles, 1);
    cucore_release(new_profile(s.context));
    scene_close(&s);
}
