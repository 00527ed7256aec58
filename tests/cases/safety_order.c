/* Any order of release is correct. */
#include "safety_support.h"

enum { CONTEXT, STREAM, RESOURCE, BUFFER, EXPORT, CODE, KERNEL, OBJECTS };
enum { ORDERS = 5040, WORDS = 64 };

typedef struct family {
    void *objects[OBJECTS]; /* NULL once released */
    cucore_dlpack tensor;
    recorder calls;
    bool custom;
    unsigned value; /* of each word in the buffer, once the work is done */
} family;

static void create_family(family *self, bool separate) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_code *code;
    cucore_kernel *kernel;
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = separate}, &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    cucore_mr *mr =
        self->custom ? recorder_mr(&self->calls, CUCORE_MEMORY_DEVICE) : cucore_context_mr(context);
    if (!self->custom) cucore_retain(mr);
    CHECK_OK(cucore_buffer_create(mr, WORDS * sizeof(unsigned), stream, &buffer));
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx - 1,
                                    NULL, &code));
    CHECK_OK(cucore_kernel_from_code(code, "add_u32", &kernel));
    fill_words(stream, buffer, 0);
    self->tensor = export_words(buffer);
    void *objects[OBJECTS] = {context, stream, mr, buffer, &self->tensor, code, kernel};
    memcpy(self->objects, objects, sizeof objects);
}

/* What is left must still work. Leaves a launch pending, if it can, for the next release. */
static void use_survivors(family *self) {
    cucore_buffer *buffer = self->objects[BUFFER];
    cucore_kernel *kernel = self->objects[KERNEL];
    bool memory_is_held = buffer || self->objects[EXPORT];
    if (memory_is_held) CHECK_EQ(self->calls.deallocations, 0);
    if (memory_is_held || self->objects[RESOURCE]) CHECK_EQ(self->calls.destructions, 0);
    if (!buffer) return;
    cucore_stream *stream = cucore_buffer_stream(buffer);
    CHECK(holds_words(stream, buffer, self->value));
    if (!kernel) return;
    CHECK_OK(cucore_launch(stream, kernel, cucore_cover(WORDS), CUCORE_ARGS(buffer, 1u, WORDS)));
    self->value++;
}

/* The digits of `order`, in a factorial base, say which of the remaining objects goes next. */
static void release_in_order(unsigned order, bool separate, bool custom) {
    family self = {.custom = custom};
    int remaining[OBJECTS] = {CONTEXT, STREAM, RESOURCE, BUFFER, EXPORT, CODE, KERNEL};
    create_family(&self, separate);
    for (unsigned count = OBJECTS; count > 0; order /= count--) {
        int next = remaining[order % count];
        remaining[order % count] = remaining[count - 1];
        use_survivors(&self);
        forbid_waiting(true);
        if (next == EXPORT)
            cucore_dlpack_discard(&self.tensor);
        else
            cucore_release(self.objects[next]);
        forbid_waiting(false);
        self.objects[next] = NULL;
    }
    CHECK_EQ(self.calls.deallocations, custom);
    CHECK_EQ(self.calls.destructions, custom);
    harness_restart(NULL);
    CHECK_EQ(harness_log_count(), 0);
}

static void release_in_every_order(bool separate, bool custom) {
    NEEDS_DEVICE();
    uint64_t seed = 1 + (uint64_t)custom;
    unsigned sample = separate ? 3 : 24; /* a real context is slow to create */
    for (unsigned i = 0; i < (sim() ? ORDERS : sample); i++)
        release_in_order(sim() ? i : next_random(&seed) % ORDERS, separate, custom);
}

TEST(any_order_of_release_is_clean_with_the_contexts_own_resource) {
    release_in_every_order(false, false);
}

TEST(any_order_of_release_is_clean_with_a_custom_resource) {
    NEEDS_POOLS();
    release_in_every_order(false, true);
}

TEST(any_order_of_release_is_clean_in_a_separate_context) {
    release_in_every_order(true, false);
}

/* After a few uses a stream keeps a buffer's marker itself, and another wrapper of it does not. */
TEST(a_buffer_that_streams_use_again_and_again_outlives_the_last_use_and_no_later_work) {
    scene s = scene_open();
    cucore_stream *twin = rig_keep(&s.rig, borrow_stream(&s, cucore_stream_handle(s.other)));
    cucore_stream *crowd[] = {rig_stream(&s.rig), rig_stream(&s.rig), rig_stream(&s.rig)};
    for (int way = 0; way < 3; way++) {
        counting_owner early = {0}, late = {0};
        cucore_buffer *finished = counted_buffer(&s, &early, NULL);
        cucore_buffer *pending = counted_buffer(&s, &late, NULL);
        for (int i = 0; i < 10; i++) {
            queue_fill(&s, s.other, finished, 1);
            queue_fill(&s, s.other, pending, 1);
        }
        CHECK_OK(cucore_stream_sync(s.other));
        gate_close(s.gate, cucore_stream_handle(s.other));
        queue_fill(&s, way == 1 ? twin : s.other, pending, 2);
        for (size_t i = 0; way == 2 && i < LENGTH(crowd); i++) queue_read(&s, crowd[i], pending);
        CUCORE_RELEASE(finished, pending);
        CHECK_EQ(atomic_load(&early.releases), 1);
        let_work_run();
        CHECK_EQ(atomic_load(&late.releases), 0);
        gate_open(s.gate);
        await_count(&late.releases, 1);
    }
    scene_close(&s);
}
