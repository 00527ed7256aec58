/* Threads that contend for each of the library's short locks. A missing lock seldom gives a wrong
 * result, so these cases do most of their work under ThreadSanitizer. */
#include "../sim_nvml/controls.h"
#include "core_support.h"
#include "tensor_support.h"

enum { THREADS = 4, ROUNDS = 100 };

/* ---- A crowd: threads that each have a stream, and repeat one deed ---- */

typedef struct crowd crowd;
typedef void (*deed)(crowd *self, cucore_stream *own);

struct crowd {
    scene scene;
    void *shared; /* The object that the deed is about, if there is one. */
    deed act;
    cucore_stream *streams[THREADS];
    atomic_int arrivals;
    cucore_buffer *_Atomic passed_on;
};

static void crowd_open(crowd *self) {
    *self = (crowd){.scene = watched_scene_open()};
    for (int i = 0; i < THREADS; i++) self->streams[i] = rig_stream(&self->scene.rig);
}

static void repeat_the_deed(void *user) {
    crowd *self = user;
    cucore_stream *own = self->streams[self->arrivals++];
    for (int round = 0; round < ROUNDS; round++) {
        watchdog_expect("one round of a deed");
        self->act(self, own);
    }
}

static void crowd_run(crowd *self, deed act) {
    self->act = act;
    run_on_threads(THREADS, repeat_the_deed, self);
}

static void crowd_close(crowd *self) {
    cucore_release(self->passed_on);
    cucore_release(self->shared);
    sync_context(self->scene.context);
    CHECK_EQ(harness_log_count_at(CUCORE_LOG_ERROR), 0);
    watched_scene_close(&self->scene);
}

static void check_crowd(deed act) {
    crowd self;
    crowd_open(&self);
    crowd_run(&self, act);
    crowd_close(&self);
}

/* ---- Memory ---- */

static void allocate_on_a_new_stream(crowd *self, cucore_stream *own) {
    cucore_stream *stream;
    (void)own;
    CHECK_OK(cucore_stream_create(self->scene.context, NULL, &stream));
    cucore_release(new_buffer(stream, SMALL));
    cucore_release(stream);
}

TEST(threads_allocate_on_streams_that_come_and_go) {
    check_crowd(allocate_on_a_new_stream);
}

static void allocate_at_home(crowd *self, cucore_stream *own) {
    (void)own;
    cucore_release(new_buffer(self->scene.home, SMALL));
}

TEST(threads_allocate_on_one_stream) {
    check_crowd(allocate_at_home);
}

static void allocate_bare_pointers(crowd *self, cucore_stream *own) {
    void *pointers[16];
    (void)self;
    for (size_t i = 0; i < LENGTH(pointers); i++)
        CHECK_OK(cucore_mr_allocate(NULL, SMALL, own, &pointers[i]));
    for (size_t i = 0; i < LENGTH(pointers); i++)
        cucore_mr_deallocate(NULL, pointers[i], SMALL, own);
}

TEST(threads_allocate_bare_pointers_from_one_heap) {
    check_crowd(allocate_bare_pointers);
}

static void create_and_release_an_event(crowd *self, cucore_stream *own) {
    cucore_event *event;
    (void)own;
    CHECK_OK(cucore_event_create(self->scene.context, NULL, &event));
    cucore_release(event);
}

TEST(threads_destroy_the_handles_of_each_others_events) {
    check_crowd(create_and_release_an_event);
}

static void fill_the_result(crowd *self, cucore_stream *own) {
    fill_words(own, self->scene.result, 1);
}

TEST(threads_use_one_buffer_on_their_own_streams) {
    check_crowd(fill_the_result);
}

static void use_new_memory_away_from_home(crowd *self, cucore_stream *own) {
    cucore_buffer *buffer = new_buffer(self->scene.home, SMALL);
    fill_words(own, buffer, 1);
    cucore_release(buffer);
}

TEST(threads_use_new_memory_of_one_stream_on_their_own) {
    check_crowd(use_new_memory_away_from_home);
}

/* A slot and an event go back to the thread that took them, whichever thread lets go of them. */
static void use_memory_and_pass_it_on(crowd *self, cucore_stream *own) {
    cucore_buffer *buffer = new_buffer(self->scene.home, SMALL);
    fill_words(own, buffer, 1);
    cucore_release(atomic_exchange(&self->passed_on, buffer));
}

TEST(threads_release_what_another_thread_used) {
    check_crowd(use_memory_and_pass_it_on);
}

/* ---- Contexts, captures and graphs ---- */

static void create_a_context(crowd *self, cucore_stream *own) {
    cucore_context *context;
    (void)self;
    (void)own;
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &context));
    cucore_release(context);
}

TEST(threads_create_and_release_separate_contexts) {
    NEEDS_SIM(); /* A GPU takes a good part of a second for each. */
    check_crowd(create_a_context);
}

static void add_new_memory_to_the_capture(crowd *self, cucore_stream *own) {
    cucore_buffer *buffer = new_buffer(own, SMALL);
    CHECK_OK(cucore_buffer_mark_used(buffer, self->scene.home));
    cucore_release(buffer);
}

TEST(threads_add_work_to_one_capture) {
    NEEDS_SIM();
    crowd self;
    crowd_open(&self);
    begin_capture(self.scene.home);
    crowd_run(&self, add_new_memory_to_the_capture);
    cucore_release(end_capture(self.scene.home));
    crowd_close(&self);
}

/* So many are open that some are sure to be listed beside each new one. */
enum { OPEN_CAPTURES = 128 };
static cucore_stream *capturing[OPEN_CAPTURES];

static void capture_beside_the_open_ones(crowd *self, cucore_stream *own) {
    static _Thread_local uint64_t random;
    if (!random) random = (uintptr_t)own;
    capture_nothing(own);
    for (int i = 0; i < 4; i++)
        CHECK_OK(cucore_buffer_mark_used(self->scene.result,
                                         capturing[next_random(&random) % OPEN_CAPTURES]));
}

TEST(threads_begin_and_end_captures_while_they_add_to_others) {
    NEEDS_SIM();
    crowd self;
    crowd_open(&self);
    for (int i = 0; i < OPEN_CAPTURES; i++) capturing[i] = rig_stream(&self.scene.rig);
    for (int i = 0; i < OPEN_CAPTURES; i++) begin_capture(capturing[i]);
    crowd_run(&self, capture_beside_the_open_ones);
    for (int i = 0; i < OPEN_CAPTURES; i++) cucore_release(end_capture(capturing[i]));
    crowd_close(&self);
}

static void capture_an_allocation(crowd *self, cucore_stream *own) {
    begin_capture(own);
    cucore_release(buffer_from(self->shared, SMALL, own));
    cucore_release(end_capture(own));
}

TEST(threads_capture_allocations_from_one_graph_resource) {
    NEEDS_SIM();
    crowd self;
    cucore_mr *mr;
    crowd_open(&self);
    CHECK_OK(cucore_mr_create_graph(self.scene.context, NULL, &mr));
    self.shared = mr;
    crowd_run(&self, capture_an_allocation);
    crowd_close(&self);
}

static void add_and_remove_a_child(crowd *self, cucore_stream *own) {
    cucore_graph *child = new_graph(&self->scene);
    (void)own;
    cucore_node *node = add_node(self->shared, NODE(CHILD, .child = child));
    CHECK_OK(cucore_graph_remove_node(self->shared, node));
    cucore_release(child);
}

TEST(threads_make_their_graphs_children_of_one_parent) {
    crowd self;
    crowd_open(&self);
    self.shared = new_graph(&self.scene);
    crowd_run(&self, add_and_remove_a_child);
    crowd_close(&self);
}

static void update_or_read_the_ownership(crowd *self, cucore_stream *own) {
    if (own == self->streams[0]) {
        cucore_graph *source = new_graph(&self->scene);
        CHECK_OK(cucore_graph_update(self->shared, source, NULL));
        cucore_release(source);
    } else {
        CHECK_EQ((int)cucore_ownership_of(self->shared).kind, CUCORE_OWNED);
        nap();
    }
}

TEST(threads_read_a_graphs_ownership_while_it_is_updated) {
    crowd self;
    crowd_open(&self);
    self.shared = new_graph(&self.scene);
    crowd_run(&self, update_or_read_the_ownership);
    crowd_close(&self);
}

/* ---- Objects that need no device ---- */

static void defer_and_collect(void *owner) {
    for (int round = 0; round < ROUNDS; round++) {
        cucore_release_later(buffer_owned_by(owner, count_release));
        cucore_collect();
    }
}

TEST(threads_defer_and_collect_releases) {
    counting_owner owner = {0};
    run_on_threads(THREADS, defer_and_collect, &owner);
    cucore_collect();
    CHECK_EQ(atomic_load(&owner.releases), THREADS * ROUNDS);
}

/* Each thread alone has enough of them to make the table of slots grow twice. */
enum { MANY_OBJECTS = 2000 };

static void create_many_objects(void *owner) {
    cucore_buffer *buffers[MANY_OBJECTS];
    for (int i = 0; i < MANY_OBJECTS; i++) buffers[i] = buffer_owned_by(owner, count_release);
    for (int i = 0; i < MANY_OBJECTS; i++) cucore_release(buffers[i]);
}

TEST(threads_create_objects_in_slots_that_were_never_used) {
    counting_owner owner = {0};
    run_on_threads(THREADS, create_many_objects, &owner);
    CHECK_EQ(atomic_load(&owner.releases), THREADS * MANY_OBJECTS);
}

typedef struct small_tensor {
    DLManagedTensorVersioned managed;
    int64_t length, stride;
    char bytes[64];
} small_tensor;

static void delete_small_tensor(DLManagedTensorVersioned *tensor) {
    free(tensor);
}

static int allocate_small_tensor(DLTensor *prototype, DLManagedTensorVersioned **result,
                                 void *error_context,
                                 void (*set_error)(void *, const char *, const char *)) {
    small_tensor *tensor = calloc(1, sizeof *tensor);
    (void)error_context;
    (void)set_error;
    if (!tensor) return -1;
    tensor->length = sizeof tensor->bytes;
    tensor->stride = 1;
    tensor->managed.version = (DLPackVersion){DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    tensor->managed.deleter = delete_small_tensor;
    tensor->managed.dl_tensor = (DLTensor){tensor->bytes,   prototype->device, 1, prototype->dtype,
                                           &tensor->length, &tensor->stride,   0};
    *result = &tensor->managed;
    return 0;
}

static void allocate_from(void *mr) {
    for (int round = 0; round < ROUNDS; round++) cucore_release(buffer_from(mr, 64, NULL));
}

TEST(threads_allocate_through_one_framework) {
    framework object;
    cucore_mr *mr;
    framework_open(&object, NULL, ON_HOST);
    object.exchange.managed_tensor_allocator = allocate_small_tensor;
    CHECK_OK(cucore_mr_from_exchange(&object.exchange, ON_HOST, &mr));
    run_on_threads(THREADS, allocate_from, mr);
    cucore_release(mr);
    CHECK_EQ(harness_log_count(), 0);
}

/* ---- Loading a library, which a restart makes necessary again ---- */

static void ask_for_nvml(void *unused) {
    cucore_system_versions versions;
    (void)unused;
    CHECK_OK(cucore_system_get_versions(&versions));
}

TEST(threads_that_race_to_load_nvml_start_it_once) {
    NEEDS_SIM();
    void *library = harness_os_open_library(HARNESS_NVML_FILE);
    CHECK(library);
    const sim_nvml_controls *nvml = harness_os_symbol(library, SIM_NVML_SYMBOL);
    for (int round = 0; round < 10; round++) {
        run_on_threads(THREADS, ask_for_nvml, NULL);
        CHECK_EQ(nvml->starts, 1);
        harness_restart(NULL);
    }
}

static void ask_for_nvrtc(void *unused) {
    cucore_code *code;
    cucore_compile_options options = {.arch = "compute_90", .target = CUCORE_CODE_PTX};
    (void)unused;
    CHECK_OK(cucore_code_compile(NULL, "", &options, &code));
    cucore_release(code);
}

TEST(threads_may_race_to_load_nvrtc) {
    NEEDS_NVRTC();
    for (int round = 0; round < 3; round++) {
        harness_restart(NULL);
        run_on_threads(THREADS, ask_for_nvrtc, NULL);
    }
}

/* ---- Threads that come and go ---- */

static void leave_work_on_the_per_thread_stream(void *stream) {
    cucore_buffer *buffer = new_buffer(stream, sim() ? SMALL : 64 * MIB);
    CHECK_OK(cucore_fill(stream, cucore_span_of(buffer), "x", 1));
    cucore_release(buffer);
}

/* It needs a process in which no host function has run yet. */
TEST_ISOLATED(threads_may_end_with_allocations_pending_on_their_per_thread_streams, "") {
    rig r = rig_open();
    cucore_stream *stream;
    CHECK_OK(
        cucore_stream_from_handle(r.context, CUCORE_STREAM_PER_THREAD, cucore_borrowed(), &stream));
    watchdog_expect("threads that end");
    for (int round = 0; round < 4; round++)
        run_on_threads(8, leave_work_on_the_per_thread_stream, stream);
    watchdog_stop();
    cucore_release(stream);
    sync_context(r.context);
    CHECK_EQ(default_stats(r.context).in_use, 0);
    rig_close(&r);
}

/* Gives how many host functions it takes to move two buffers to the per-thread stream and release
 * them there, in a new context. */
static size_t host_functions_for_per_thread_frees(bool has_made_a_call) {
    rig r = rig_open();
    cucore_stream *stream;
    CHECK_OK(
        cucore_stream_from_handle(r.context, CUCORE_STREAM_PER_THREAD, cucore_borrowed(), &stream));
    if (has_made_a_call) CHECK_OK(cucore_stream_call(r.stream, free, NULL, NULL));
    size_t before = sim()->call_count("cuLaunchHostFunc");
    for (int i = 0; i < 2; i++) {
        cucore_buffer *buffer = buffer_from(rig_mr(&r, DEVICE_POOL), SMALL, r.stream);
        CHECK_OK(cucore_buffer_set_stream(buffer, stream));
        cucore_release(buffer);
    }
    size_t count = sim()->call_count("cuLaunchHostFunc") - before;
    cucore_release(stream);
    rig_close(&r);
    harness_restart(NULL);
    return count;
}

TEST(a_free_on_the_per_thread_stream_starts_the_drivers_thread_unless_that_has_run) {
    NEEDS_SIM();
    CHECK_EQ(host_functions_for_per_thread_frees(false), 1);
    CHECK_EQ(host_functions_for_per_thread_frees(true), 0);
}
