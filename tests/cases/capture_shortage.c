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
    bool ends_by_release; /* The capture ends with the release of its stream. */
    cucore_stream *captured;
    task capturer;
    cucore_status status; /* These two are of the latest allocation. */
    double seconds;
} ending;

static void delete_under_the_lock(void *user) {
    ending *self = user;
    interpreter_call(&self->python);
    if (self->deleter_releases_large) cucore_release(self->large);
}

static void end_the_capture(void *user) {
    const ending *self = user;
    if (!self->ends_by_release) cucore_release(end_capture(self->captured));
    cucore_release(self->captured);
}

static void begin_the_capture(ending *self) {
    scene *s = &self->scene;
    CHECK_OK(cucore_stream_create(s->context, NULL, &self->captured));
    begin_capture(self->captured);
    queue_fill(s, self->captured, s->result, 1);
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
    begin_the_capture(self);
    cucore_release(owned);
    if (!self->deleter_releases_large) run_on_threads(1, cucore_release, self->large);
    task_start(&self->capturer, end_the_capture, self);
    await_flag(&self->python.wanted);
}

static void ending_finish(ending *self) {
    task_finish(&self->capturer);
    /* The default resource outlives the scene. */
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(self->scene.context), 0));
    watched_scene_close(&self->scene);
}

static void time_allocation(ending *self, cucore_mr *mr, size_t size, cucore_stream *stream) {
    cucore_buffer *buffer;
    double start = seconds_now();
    self->status = cucore_buffer_create(mr, size, stream, &buffer);
    self->seconds = seconds_now() - start;
    cucore_release(buffer);
}

static void try_to_allocate(void *user) {
    ending *self = user;
    time_allocation(self, NULL, MOST, self->scene.other);
}

/* Gives the status of an allocation that is made while the ending thread is held up throughout. */
static cucore_status allocate_during(ending *self, bool has_budget) {
    ending_start(self, has_budget);
    watchdog_expect("an allocation with the lock that a kept buffer's deleter wants");
    try_to_allocate(self);
    interpreter_unlock(&self->python);
    ending_finish(self);
    return self->status;
}

/* Only the simulated device can be made small. */
static void at_a_budget_and_on_a_full_device(void (*check)(bool has_budget)) {
    NEEDS_DEVICE();
    check(true);
    if (sim()) check(false);
}

static void check_kept_memory_is_taken(bool has_budget) {
    for (int by_release = 0; by_release < 2; by_release++) {
        ending self = {.ends_by_release = by_release};
        CHECK_EQ(allocate_during(&self, has_budget), CUCORE_OK);
    }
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
    CHECK_EQ(allocate_during(&self, has_budget), CUCORE_ERROR_OUT_OF_MEMORY);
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
    begin_the_capture(&self);
    run_on_threads(1, cucore_release, self.large);
    task_start_paused(&allocator, "cuMemPoolTrimTo", allocate_plain_memory, s);
    end_the_capture(&self);
    sim()->resume_calls();
    task_finish(&allocator);
    watched_scene_close(s);
}

static cucore_mr *
new_host_resource(void *self, cucore_status (*allocate)(void *, size_t, cucore_stream *, void **),
                  void (*deallocate)(void *, void *, size_t, cucore_stream *)) {
    cucore_mr_custom_options options = {.self = self,
                                        .allocate = allocate,
                                        .deallocate = deallocate,
                                        .location = {CUCORE_MEMORY_HOST, 0}};
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_custom(&options, &mr));
    return mr;
}

/* A resource that has memory only once its owner has been released. */
static cucore_status allocate_after_release(void *owner, size_t size, cucore_stream *stream,
                                            void **pointer) {
    static char byte;
    (void)size;
    (void)stream;
    *pointer = atomic_load(&((counting_owner *)owner)->releases) ? &byte : NULL;
    return CUCORE_OK;
}

TEST(a_custom_resource_that_runs_out_makes_a_capture_give_up_what_it_keeps) {
    ending self = {.scene = watched_scene_open()};
    counting_owner owner = {0};
    cucore_mr *mr = new_host_resource(&owner, allocate_after_release, free_nothing);
    self.large = counted_buffer(&self.scene, &owner, NULL);
    begin_the_capture(&self);
    run_on_threads(1, cucore_release, self.large);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    CUCORE_RELEASE(buffer_from(mr, 1, NULL), mr);
    end_the_capture(&self);
    watched_scene_close(&self.scene);
}

/* A resource with room for one buffer. */
typedef struct one_slot {
    ending ending;
    cucore_mr *mr;
    atomic_bool is_taken;
    cucore_buffer *holder; /* It is the first to have the slot. */
    bool refusal_ends_capture;
    bool ends_capture_after_hook;
    char memory[1];
} one_slot;

static cucore_status take_the_slot(void *user, size_t size, cucore_stream *stream, void **pointer) {
    one_slot *self = user;
    (void)size;
    (void)stream;
    bool is_free = !atomic_exchange(&self->is_taken, true);
    *pointer = is_free ? self->memory : NULL;
    if (is_free || !self->refusal_ends_capture) return CUCORE_OK;
    self->refusal_ends_capture = false;
    run_on_threads(1, end_the_capture, &self->ending);
    return CUCORE_OK;
}

static void free_the_slot(void *user, void *pointer, size_t size, cucore_stream *stream) {
    one_slot *self = user;
    (void)pointer;
    (void)size;
    (void)stream;
    interpreter_call(&self->ending.python);
    atomic_store(&self->is_taken, false);
}

/* Gives the slot to a buffer, whose free wants the lock. */
static void one_slot_take(one_slot *self) {
    self->ending.scene = watched_scene_open();
    interpreter_start_locked(&self->ending.python);
    self->mr = new_host_resource(self, take_the_slot, free_the_slot);
    self->holder = buffer_from(self->mr, 1, NULL);
}

/* Leaves the slot with a released buffer, which an open capture keeps. */
static void one_slot_start(one_slot *self) {
    one_slot_take(self);
    begin_the_capture(&self->ending);
    run_on_threads(1, cucore_release, self->holder);
    CHECK(atomic_load(&self->is_taken));
}

static void try_for_the_slot(void *user) {
    one_slot *self = user;
    time_allocation(&self->ending, self->mr, 1, NULL);
}

static void one_slot_finish(one_slot *self) {
    cucore_release(self->mr);
    watched_scene_close(&self->ending.scene);
}

TEST(a_custom_resource_is_asked_again_if_a_capture_has_ended_during_its_refusal) {
    one_slot self = {.refusal_ends_capture = true};
    one_slot_start(&self);
    interpreter_unlock(&self.ending.python);
    try_for_the_slot(&self);
    one_slot_finish(&self);
    CHECK_EQ(self.ending.status, CUCORE_OK);
}

TEST(a_custom_resource_is_asked_again_once_another_thread_has_freed_a_kept_buffer) {
    one_slot self = {0};
    task allocator;
    one_slot_start(&self);
    task_start(&self.ending.capturer, end_the_capture, &self.ending);
    await_flag(&self.ending.python.wanted);
    task_start(&allocator, try_for_the_slot, &self);
    task_ends_soon(&allocator);
    interpreter_unlock(&self.ending.python);
    task_finish(&allocator);
    task_finish(&self.ending.capturer);
    one_slot_finish(&self);
    /* On a slow machine the free may take longer than the tenth of a second that it is given. */
    CHECK(self.ending.status == CUCORE_OK || self.ending.seconds > 0.08);
}

static void restart_with_a_hook(bool (*hook)(void *user, cucore_mr *mr, size_t bytes)) {
    cucore_config config = harness_config();
    config.on_shortage = hook;
    harness_restart(&config);
}

static one_slot *hooked;

/* The release is another thread's, so the library finds that the hook itself released nothing. */
static bool have_the_holder_released(void *user, cucore_mr *mr, size_t bytes) {
    (void)user;
    (void)mr;
    (void)bytes;
    run_on_threads(1, cucore_release, hooked->holder);
    hooked->refusal_ends_capture = hooked->ends_capture_after_hook;
    return true;
}

TEST(a_custom_resource_gets_what_a_capture_keeps_of_the_hooks_releases) {
    restart_with_a_hook(have_the_holder_released);
    for (int capture_ends = 0; capture_ends < 2; capture_ends++) {
        one_slot self = {.ends_capture_after_hook = capture_ends};
        hooked = &self;
        one_slot_take(&self);
        begin_the_capture(&self.ending);
        interpreter_unlock(&self.ending.python);
        try_for_the_slot(&self);
        if (!capture_ends) end_the_capture(&self.ending);
        one_slot_finish(&self);
        CHECK_EQ(self.ending.status, CUCORE_OK);
    }
}

enum { BYSTANDERS = 100 };

/* Buffers that are older than an open capture, which therefore keeps each once it is released. */
static struct {
    cucore_buffer *buffers[BYSTANDERS];
    int released;
} bystanders;

static void bystanders_start(ending *self) {
    self->scene = watched_scene_open();
    bystanders.released = 0;
    for (int i = 0; i < BYSTANDERS; i++)
        bystanders.buffers[i] = new_buffer(self->scene.other, SMALL);
    begin_the_capture(self);
}

static void have_a_bystander_released(void) {
    if (bystanders.released < BYSTANDERS)
        run_on_threads(1, cucore_release, bystanders.buffers[bystanders.released++]);
}

static void bystanders_finish(ending *self) {
    if (self->captured) end_the_capture(self);
    for (int i = bystanders.released; i < BYSTANDERS; i++) cucore_release(bystanders.buffers[i]);
    watched_scene_close(&self->scene);
}

static cucore_status refuse_beside_a_release(void *user, size_t size, cucore_stream *stream,
                                             void **pointer) {
    (void)user;
    (void)size;
    (void)stream;
    (void)pointer;
    have_a_bystander_released();
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

static int hook_calls;

static bool give_up(void *user, cucore_mr *mr, size_t bytes) {
    (void)user;
    (void)mr;
    (void)bytes;
    hook_calls++;
    return false;
}

TEST(other_threads_releases_in_a_capture_do_not_put_off_a_custom_resources_refusal) {
    restart_with_a_hook(give_up);
    ending self = {0};
    cucore_mr *mr = new_host_resource(NULL, refuse_beside_a_release, free_nothing);
    bystanders_start(&self);
    time_allocation(&self, mr, 1, NULL);
    cucore_release(mr);
    bystanders_finish(&self);
    CHECK_EQ(self.status, CUCORE_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(bystanders.released, 2);
}

static bool ask_for_another_try(void *user, cucore_mr *mr, size_t bytes) {
    return !give_up(user, mr, bytes);
}

static cucore_status count_and_refuse(void *asks, size_t size, cucore_stream *stream,
                                      void **pointer) {
    (void)size;
    (void)stream;
    (void)pointer;
    ++*(int *)asks;
    return CUCORE_ERROR_OUT_OF_MEMORY;
}

TEST(a_custom_resource_is_asked_once_more_for_a_kept_buffer_and_once_more_for_the_hook) {
    restart_with_a_hook(ask_for_another_try);
    ending self = {0};
    int asks = 0;
    cucore_mr *mr = new_host_resource(&asks, count_and_refuse, free_nothing);
    bystanders_start(&self);
    have_a_bystander_released();
    time_allocation(&self, mr, 1, NULL);
    cucore_release(mr);
    bystanders_finish(&self);
    CHECK_EQ(asks, 3);
}

/* A device that stays full, and what other threads do during each try to allocate there. */
static struct {
    ending ending;
    int tries;
    void (*during_a_try)(void);
} full_device;

static int find_no_memory(void *pointer, size_t size) {
    (void)pointer;
    (void)size;
    full_device.tries++;
    full_device.during_a_try();
    return DRV_ERROR_OUT_OF_MEMORY;
}

static void *find_symbol_of_a_full_device(void *user, const char *name) {
    if (strcmp(name, "cuMemAlloc_v2") == 0) return (void *)(uintptr_t)find_no_memory;
    return sim()->find_symbol(user, name);
}

static int count_tries_on_a_full_device(void (*during_a_try)(void),
                                        bool (*hook)(void *user, cucore_mr *mr, size_t bytes)) {
    cucore_config config = harness_config();
    ending *self = &full_device.ending;
    config.find_driver_symbol = find_symbol_of_a_full_device;
    config.on_shortage = hook;
    harness_restart(&config);
    memset(&full_device, 0, sizeof full_device);
    full_device.during_a_try = during_a_try;
    hook_calls = 0;
    bystanders_start(self);
    time_allocation(self, rig_mr(&self->scene.rig, PLAIN_DEVICE), MIB, self->scene.other);
    bystanders_finish(self);
    CHECK_EQ(self->status, CUCORE_ERROR_OUT_OF_MEMORY);
    return full_device.tries;
}

/* The first try is followed by one after the reclaim, and one after the hook if that asks. */
TEST(other_threads_releases_in_a_capture_earn_only_so_many_tries_on_a_full_device) {
    enum { FOR_KEPT_BUFFERS = 16 };
    NEEDS_SIM();
    int tries = count_tries_on_a_full_device(have_a_bystander_released, give_up);
    CHECK_EQ(tries, 2 + FOR_KEPT_BUFFERS);
    CHECK_EQ(hook_calls, 1);
    tries = count_tries_on_a_full_device(have_a_bystander_released, ask_for_another_try);
    CHECK_EQ(tries, 3 + 2 * FOR_KEPT_BUFFERS);
    CHECK_EQ(hook_calls, 1);
}

static void keep_and_drop_a_buffer_in_the_second_try(void) {
    if (full_device.tries != 2) return;
    have_a_bystander_released();
    run_on_threads(1, end_the_capture, &full_device.ending);
    full_device.ending.captured = NULL;
}

TEST(a_full_device_is_tried_again_for_a_buffer_that_a_capture_has_kept_only_since_the_reclaim) {
    NEEDS_SIM();
    CHECK_EQ(count_tries_on_a_full_device(keep_and_drop_a_buffer_in_the_second_try, NULL), 3);
}

TEST(the_hook_hears_of_an_impossible_size_while_a_capture_keeps_a_buffer) {
    restart_with_a_hook(give_up);
    ending self = {0};
    hook_calls = 0;
    bystanders_start(&self);
    have_a_bystander_released();
    time_allocation(&self, NULL, SIZE_MAX / 4, self.scene.other);
    bystanders_finish(&self);
    CHECK_EQ(self.status, CUCORE_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(hook_calls, 1);
}

static bool remove_the_budget(void *user, cucore_mr *mr, size_t bytes) {
    (void)user;
    (void)bytes;
    CHECK_OK(cucore_mr_set_budget(mr, 0));
    return true;
}

TEST(the_hook_may_raise_too_small_a_budget_while_a_capture_keeps_a_buffer) {
    restart_with_a_hook(remove_the_budget);
    ending self = {0};
    bystanders_start(&self);
    have_a_bystander_released();
    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(self.scene.context), MIB));
    time_allocation(&self, NULL, 2 * MIB, self.scene.other);
    bystanders_finish(&self);
    CHECK_EQ(self.status, CUCORE_OK);
}
