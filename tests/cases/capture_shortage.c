/* Running short of memory just as another thread ends a capture, and lets go of the released
 * buffers that it kept. A deleter that wants a lock holds that thread up halfway. */
#include "core_support.h"

#define MOST (300 * MIB)
#define ROOM (512 * MIB)

typedef struct ending {
    scene scene;
    interpreter python;
    cucore_buffer *large; /* It takes most of the room. */
    bool deleter_releases_large;
    task capturer;
    cucore_status status; /* These two are of the latest allocation. */
    double seconds;
} ending;

static void delete_under_the_lock(void *user) {
    ending *self = user;
    interpreter_call(&self->python);
    if (self->deleter_releases_large) cucore_release(self->large);
}

static void release_large(void *user) {
    cucore_release(((ending *)user)->large);
}

static void end_the_capture(void *user) {
    cucore_release(end_capture(((ending *)user)->scene.home));
}

/* Returns once the capture has closed, with its thread in the deleter of a buffer that it kept. */
static void ending_start(ending *self, bool has_budget) {
    scene *s = &self->scene;
    cucore_buffer *owned;
    *s = watched_scene_open();
    if (has_budget) CHECK_OK(cucore_mr_set_budget(cucore_context_mr(s->context), ROOM));
    if (!has_budget) sim()->set_device_memory(0, ROOM);
    self->large = new_buffer(s->other, MOST);
    void *memory = rig_memory(&s->rig, CUCORE_MEMORY_DEVICE, SMALL);
    cucore_ownership ownership = cucore_owner_ref(self, NULL, delete_under_the_lock);
    CHECK_OK(cucore_buffer_from_handle(memory, SMALL, ownership, NULL, &owned));
    interpreter_start_locked(&self->python);
    begin_capture(s->home);
    queue_fill(s, s->home, s->result, 1);
    cucore_release(owned);
    if (!self->deleter_releases_large) run_on_threads(1, release_large, self);
    task_start(&self->capturer, end_the_capture, self);
    await_flag(&self->python.wanted);
}

static void ending_finish(ending *self) {
    task_finish(&self->capturer);
    watched_scene_close(&self->scene);
}

static void try_to_allocate(void *user) {
    ending *self = user;
    cucore_buffer *buffer;
    double start = seconds_now();
    self->status = cucore_buffer_create(NULL, MOST, self->scene.other, &buffer);
    self->seconds = seconds_now() - start;
    cucore_release(buffer);
}

/* Only the simulated device can be made small. */
static void at_a_budget_and_on_a_full_device(void (*check)(bool has_budget)) {
    NEEDS_DEVICE();
    check(true);
    if (sim()) check(false);
}

static void check_kept_memory_is_taken(bool has_budget) {
    ending self = {0};
    ending_start(&self, has_budget);
    try_to_allocate(&self);
    interpreter_unlock(&self.python);
    ending_finish(&self);
    CHECK_EQ(self.status, CUCORE_OK);
}

TEST(an_allocation_takes_what_a_capture_that_has_just_closed_still_keeps) {
    at_a_budget_and_on_a_full_device(check_kept_memory_is_taken);
}

static void check_the_ending_thread_is_given_time(bool has_budget) {
    ending self = {.deleter_releases_large = true};
    task allocator;
    ending_start(&self, has_budget);
    task_start(&allocator, try_to_allocate, &self);
    task_ends_soon(&allocator);
    interpreter_unlock(&self.python);
    task_finish(&allocator);
    ending_finish(&self);
    /* On a slow machine the deleter may take longer than the tenth of a second that it is given. */
    CHECK(self.status == CUCORE_OK || self.seconds > 0.08);
}

TEST(an_allocation_waits_for_a_kept_buffer_that_another_thread_is_letting_go) {
    at_a_budget_and_on_a_full_device(check_the_ending_thread_is_given_time);
}

static void check_a_stuck_deleter_is_given_up(bool has_budget) {
    ending self = {.deleter_releases_large = true};
    ending_start(&self, has_budget);
    watchdog_expect("an allocation with the lock that a kept buffer's deleter wants");
    try_to_allocate(&self);
    interpreter_unlock(&self.python);
    ending_finish(&self);
    CHECK_EQ(self.status, CUCORE_ERROR_OUT_OF_MEMORY);
}

TEST(an_allocation_does_not_wait_for_ever_for_a_kept_buffers_deleter) {
    at_a_budget_and_on_a_full_device(check_a_stuck_deleter_is_given_up);
}

static void allocate_plain_memory(void *user) {
    scene *s = user;
    cucore_release(buffer_from(rig_mr(&s->rig, PLAIN_DEVICE), MOST, s->other));
}

TEST(an_allocation_reclaims_again_if_a_capture_has_ended_meanwhile) {
    NEEDS_SIM();
    ending self = {.scene = watched_scene_open()};
    scene *s = &self.scene;
    task allocator;
    sim()->set_device_memory(0, ROOM);
    self.large = new_buffer(s->other, MOST);
    begin_capture(s->home);
    queue_fill(s, s->home, s->result, 1);
    run_on_threads(1, release_large, &self);
    task_start_paused(&allocator, "cuMemPoolTrimTo", allocate_plain_memory, s);
    end_the_capture(&self);
    sim()->resume_calls();
    task_finish(&allocator);
    watched_scene_close(s);
}
