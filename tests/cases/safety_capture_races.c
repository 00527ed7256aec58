/* A release on one thread never breaks the capture that another is beginning. */
#include <sched.h>

#include "safety_support.h"

typedef struct race {
    scene scene;
    cucore_stream *origin, *fork; /* fork may be NULL */
    cucore_buffer *buffer;
    atomic_int arrivals;
    atomic_bool freeing, capturing, freed;
} race;

/* Stops between the library's look at the stream and the free, to let the capture in if it can. */
static void free_slowly(void *user, void *pointer, size_t size, cucore_stream *stream) {
    race *self = user;
    (void)size;
    self->freeing = true;
    linger_for(&self->capturing);
    CHECK_RAW(raw()->cuMemFreeAsync(drv_address_of(pointer), cucore_stream_handle(stream)));
}

static void capture_meanwhile(race *self) {
    cucore_graph *graph;
    while (!self->freeing) sched_yield();
    CHECK_OK(cucore_stream_begin_capture(self->origin, NULL));
    if (self->fork) CHECK_OK(cucore_stream_wait_stream(self->fork, self->origin));
    self->capturing = true;
    while (!self->freed) sched_yield();
    if (self->fork) CHECK_OK(cucore_stream_wait_stream(self->origin, self->fork));
    CHECK_OK(cucore_stream_end_capture(self->origin, &graph));
    cucore_release(graph);
}

static void take_a_side(void *user) {
    race *self = user;
    if (self->arrivals++) {
        capture_meanwhile(self);
    } else {
        cucore_release(self->buffer);
        self->freed = true;
    }
}

static void race_a_free_on(race *self, cucore_stream *home) {
    cucore_mr *mr;
    drv_address address = 0;
    cucore_mr_custom_options options = {
        .stream_ordered = true, .self = self, .deallocate = free_slowly};
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    push_context(&self->scene);
    CHECK_RAW(raw()->cuMemAllocAsync(&address, SMALL, cucore_stream_handle(home)));
    pop_context();
    CHECK_OK(cucore_buffer_from_handle(drv_pointer_to(address), SMALL,
                                       cucore_mr_deallocates(mr, home), NULL, &self->buffer));
    cucore_release(mr);
    run_on_threads(2, take_a_side, self);
    scene_close(&self->scene);
}

TEST(a_capture_waits_for_a_free_in_progress) {
    race self = {.scene = scene_open()};
    self.origin = self.scene.home;
    race_a_free_on(&self, self.origin);
}

TEST(a_capture_waits_for_a_free_through_another_wrapper_of_its_stream) {
    race self = {.scene = scene_open()};
    scene *s = &self.scene;
    self.origin = s->home;
    race_a_free_on(&self, rig_keep(&s->rig, borrow_stream(s, cucore_stream_handle(s->home))));
}

TEST(a_fork_waits_for_a_free_in_progress) {
    race self = {.scene = scene_open()};
    self.origin = self.scene.home;
    self.fork = self.scene.other;
    race_a_free_on(&self, self.fork);
}

TEST(a_capture_waits_for_a_legacy_free_in_progress) {
    race self = {.scene = scene_open()};
    scene *s = &self.scene;
    CHECK_OK(
        cucore_stream_from_handle(s->context, engine_stream(s, 0), cucore_owned(), &self.origin));
    rig_keep(&s->rig, self.origin);
    race_a_free_on(&self, rig_keep(&s->rig, borrow_stream(s, NULL)));
}

static void allocate_until_done(const race *self) {
    const scene *s = &self->scene;
    do {
        cucore_buffer *buffer = new_buffer(s->home, SMALL);
        queue_fill(s, s->other, buffer, 1);
        cucore_release(buffer);
        cucore_release(new_buffer(self->fork, SMALL));
        CHECK_OK(cucore_stream_sync(s->other));
    } while (self->capturing);
}

static void capture_or_allocate(void *user) {
    race *self = user;
    drv_stream handle = cucore_stream_handle(self->origin);
    if (self->arrivals++) {
        allocate_until_done(self);
        return;
    }
    while (self->arrivals < 2) sched_yield();
    for (int i = 0; i < 200; i++) {
        engine_begin_capture(&self->scene, handle, DRV_STREAM_CAPTURE_MODE_GLOBAL);
        sched_yield();
        CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&self->scene, handle)));
    }
    self->capturing = false;
}

TEST(global_captures_in_a_loop_survive_another_threads_allocations) {
    race self = {.scene = scene_open(), .capturing = true};
    self.origin = rig_stream(&self.scene.rig);
    self.fork = rig_keep(&self.scene.rig, borrow_stream(&self.scene, CUCORE_STREAM_PER_THREAD));
    run_on_threads(2, capture_or_allocate, &self);
    CHECK_EQ(harness_log_count(), 0);
    scene_close(&self.scene);
}
