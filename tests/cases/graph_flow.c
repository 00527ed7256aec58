/* Loops and branches on a stream. Each loop counts its flag down, so none can run for ever. */
#include <stdio.h>

#include "core_support.h"
#include "safety_trial.h"

typedef struct program {
    scene *scene;
    cucore_kernel *add;
    cucore_buffer *outer, *inner; /* Each is a flag. */
    cucore_input *step;
    int calls;
} program;

static program program_open(scene *s) {
    program self = {
        s, rig_kernel(&s->rig, "add_u32"), rig_buffer(&s->rig, 4), rig_buffer(&s->rig, 4), NULL, 0};
    CHECK_OK(cucore_input_create(CUCORE_ARG(1u), &self.step));
    rig_keep(&s->rig, self.step);
    return self;
}

static cucore_status set_flag(cucore_stream *stream, cucore_buffer *flag, unsigned value) {
    return cucore_fill(stream, cucore_span_of(flag), &value, sizeof value);
}

static cucore_status count_down(const program *self, cucore_stream *stream, cucore_buffer *flag) {
    return cucore_launch(stream, self->add, cucore_cover(1), CUCORE_ARGS(flag, ~0u, 1));
}

static cucore_status add_step(cucore_stream *stream, void *user) {
    const program *self = user;
    return cucore_launch(stream, self->add, cucore_cover(WORDS),
                         CUCORE_ARGS(self->scene->result, self->step, (int)WORDS));
}

static cucore_status add_thousand(cucore_stream *stream, void *user) {
    const program *self = user;
    queue_add(stream, self->add, self->scene->result, 1000);
    return CUCORE_OK;
}

static cucore_status inner_turn(cucore_stream *stream, void *user) {
    program *self = user;
    self->calls++;
    CHECK_EQ(stream, self->scene->home);
    CHECK_OK(add_step(stream, self));
    return count_down(self, stream, self->inner);
}

/* Each turn adds the step 3 times, and then once more or, in the last turn, 1000. */
static cucore_status outer_turn(cucore_stream *stream, void *user) {
    program *self = user;
    CHECK_OK(set_flag(stream, self->inner, 3));
    CHECK_OK(cucore_stream_while(stream, cucore_span_of(self->inner), inner_turn, self));
    CHECK_OK(count_down(self, stream, self->outer));
    return cucore_stream_if(stream, cucore_span_of(self->outer), add_step, add_thousand, self);
}

TEST(one_function_with_nested_loops_and_branches_runs_eagerly_and_captured) {
    scene s = scene_open();
    program p = program_open(&s);
    CHECK_OK(set_flag(s.home, p.outer, 5));
    CHECK_OK(cucore_stream_while(s.home, cucore_span_of(p.outer), outer_turn, &p));
    CHECK(holds_words(s.home, s.result, 1019));
    CHECK_EQ(p.calls, 15);

    begin_capture(s.home);
    cucore_graph *whole = cucore_stream_graph(s.home);
    CHECK_OK(cucore_stream_while(s.home, cucore_span_of(p.outer), outer_turn, &p));
    CHECK_OK(cucore_stream_if(s.home, cucore_span_of(p.outer), add_thousand, NULL, &p));
    CHECK_OK(add_step(s.home, &p));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_EQ(graph, whole);
    CHECK_EQ(p.calls, 16);
    for (unsigned turns = 0; turns < 4; turns++) {
        CHECK_OK(set_flag(s.home, p.outer, turns));
        CHECK_OK(cucore_input_set(p.step, CUCORE_ARG(2 + turns)));
        CHECK_EQ(result_of(&s, graph), turns ? 1000 + 4 * turns * (2 + turns) : 2);
    }
    CHECK_EQ(harness_log_count(), 0);
    scene_close(&s);
}

static cucore_status call_a_library(cucore_stream *stream, void *user) {
    const program *self = user;
    library_fill(self->scene, stream, cucore_buffer_handle(self->inner), 6);
    library_copy(self->scene, stream, cucore_buffer_handle(self->scene->result),
                 cucore_buffer_handle(self->inner));
    cucore_release(self->inner);
    return CUCORE_OK;
}

TEST(a_graph_holds_its_flags_and_what_libraries_use_in_a_body) {
    scene s = scene_open();
    counting_owner owner = {0};
    program p = {&s, .outer = counted_buffer(&s, &owner, NULL),
                 .inner = counted_buffer(&s, &owner, NULL)};
    CHECK_OK(set_flag(s.home, p.outer, 0x100));
    begin_capture(s.home);
    CHECK_OK(cucore_stream_if(s.home, cucore_span_slice(cucore_span_of(p.outer), 4, 4),
                              call_a_library, NULL, &p));
    cucore_release(p.outer);
    cucore_graph *graph = end_capture(s.home);
    CHECK_EQ(result_of(&s, graph), 6);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    cucore_release(graph);
    await_count(&owner.releases, 2);
    scene_close(&s);
}

static cucore_status fork_and_join(cucore_stream *stream, void *user) {
    const program *self = user;
    CHECK_OK(cucore_stream_wait_stream(self->scene->other, stream));
    CHECK_OK(add_step(self->scene->other, user));
    CHECK_OK(count_down(self, stream, self->outer));
    return cucore_stream_wait_stream(stream, self->scene->other);
}

TEST(streams_and_events_of_a_capture_are_still_part_of_it_after_a_loop) {
    scene s = scene_open();
    program p = program_open(&s);
    cucore_stream *late = rig_stream(&s.rig);
    cucore_event *event;
    CHECK_OK(cucore_event_create(s.context, NULL, &event));
    begin_capture(s.home);
    CHECK_OK(set_flag(s.home, p.outer, 4));
    CHECK_OK(fork_and_join(s.home, &p));
    CHECK_OK(cucore_stream_record(s.home, event));
    CHECK_OK(cucore_stream_while(s.home, cucore_span_of(p.outer), fork_and_join, &p));
    CHECK_OK(add_thousand(s.other, &p));
    CHECK_OK(cucore_stream_wait_event(late, event));
    CHECK_OK(cucore_stream_wait_stream(late, s.other));
    CHECK_OK(add_thousand(late, &p));
    CHECK_OK(cucore_stream_wait_stream(s.home, late));
    cucore_graph *graph = end_capture(s.home);
    sync_context(s.context);
    CHECK(holds_words(s.home, s.result, 0));
    CHECK_EQ(result_of(&s, graph), 2004);
    CUCORE_RELEASE(graph, event);
    scene_close(&s);
}

static cucore_status add_on_the_other_stream(cucore_stream *stream, void *user) {
    (void)stream;
    return add_thousand(((const program *)user)->scene->other, user);
}

TEST(a_stream_that_has_joined_a_capture_is_part_of_its_bodies_too) {
    scene s = scene_open();
    program p = program_open(&s);
    begin_capture(s.home);
    CHECK_OK(cucore_stream_wait_stream(s.other, s.home));
    CHECK_OK(cucore_stream_if(s.home, cucore_span_of(p.outer), add_on_the_other_stream, NULL, &p));
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    sync_context(s.context);
    CHECK(holds_words(s.home, s.result, 0));
    for (unsigned flag = 0; flag < 2; flag++) {
        CHECK_OK(set_flag(s.home, p.outer, flag));
        CHECK_EQ(result_of(&s, graph), 1000 * flag);
    }
    scene_close(&s);
}

TEST(an_empty_body_is_warned_of_and_runs) {
    scene s = scene_open();
    program p = program_open(&s);
    CHECK_OK(set_flag(s.home, p.outer, 1));
    begin_capture(s.home);
    CHECK_OK(
        cucore_stream_if(s.home, cucore_span_of(p.outer), add_on_the_other_stream, add_step, &p));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_EQ(harness_log_matches("cucore_stream_if: the body is empty"), 1);
    sync_context(s.context);
    CHECK_EQ(result_of(&s, graph), 0);
    scene_close(&s);
}

TEST(a_graph_frees_its_own_memory_after_a_branch_and_holds_a_flag_that_is_only_an_address) {
    scene s = scene_open();
    program p = program_open(&s);
    counting_owner owner = {0};
    cucore_buffer *flags = counted_buffer(&s, &owner, NULL), *scratch;
    cucore_mr *mr;
    cucore_node *nodes[8];
    size_t count, frees = 0;
    CHECK_OK(set_flag(s.home, flags, 1));
    CHECK_OK(cucore_mr_create_graph(s.context, NULL, &mr));
    begin_capture(s.home);
    CHECK_OK(cucore_buffer_create(mr, SMALL, s.home, &scratch));
    CHECK_OK(cucore_stream_if(s.home, cucore_span_raw(cucore_buffer_handle(flags), 4), add_step,
                              NULL, &p));
    queue_fill(&s, s.home, scratch, 1);
    CUCORE_RELEASE(scratch, flags, mr);
    cucore_graph *graph = end_capture(s.home);
    CHECK_OK(cucore_graph_list_nodes(graph, nodes, LENGTH(nodes), &count));
    for (size_t i = 0; i < count; i++) {
        cucore_node_kind kind;
        CHECK_OK(cucore_graph_get_node_kind(graph, nodes[i], &kind));
        frees += kind == CUCORE_NODE_FREE;
    }
    CHECK_EQ(frees, 1);
    CHECK_EQ(result_of(&s, graph), 1);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    cucore_release(graph);
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_capture_that_cannot_pause_is_refused_and_stays_valid) {
    scene s = scene_open();
    program p = program_open(&s);
    cucore_span flag = cucore_span_of(p.outer);
    begin_capture(s.home);
    CHECK_OK(set_flag(s.home, p.outer, 1));
    CHECK_OK(cucore_stream_wait_stream(s.other, s.home));
    CHECK_OK(add_step(s.other, &p));
    CHECK_UNSUPPORTED(cucore_stream_if(s.other, flag, add_step, NULL, &p),
                      "only for the stream on which");
    CHECK_UNSUPPORTED(cucore_stream_if(s.home, flag, add_step, NULL, &p),
                      "must first wait for every other");
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    CHECK_OK(cucore_stream_if(s.home, flag, add_thousand, NULL, &p));
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, end_capture(s.home))), 1001);

    engine_begin_capture(&s, cucore_stream_handle(s.home), DRV_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_UNSUPPORTED(cucore_stream_while(s.home, flag, add_step, &p),
                      "only for the stream on which");
    CHECK_RAW(raw()->cuGraphDestroy(engine_end_capture(&s, cucore_stream_handle(s.home))));
    scene_close(&s);
}

TEST(a_capture_into_a_graph_with_loose_ends_of_its_own_can_branch) {
    scene s = scene_open();
    program p = program_open(&s);
    CHECK_OK(set_flag(s.home, p.outer, 1));
    begin_capture(s.home);
    CHECK_OK(set_flag(s.home, p.inner, 1));
    cucore_graph *graph = rig_keep(&s.rig, end_capture(s.home));
    CHECK_OK(cucore_stream_begin_capture(s.home, &(cucore_capture_options){.graph = graph}));
    CHECK_OK(cucore_stream_if(s.home, cucore_span_of(p.outer), add_thousand, NULL, &p));
    cucore_release(end_capture(s.home));
    CHECK_EQ(result_of(&s, graph), 1000);
    scene_close(&s);
}

static cucore_status add_and_fail(cucore_stream *stream, void *user) {
    cucore_graph *graph;
    CHECK_OK(add_thousand(stream, user));
    if (cucore_stream_graph(stream))
        CHECK_INVALID(cucore_stream_end_capture(stream, &graph), "inside one of its loops");
    return CUCORE_ERROR_NOT_FOUND;
}

TEST(a_body_that_fails_ends_a_loop_or_is_left_out_of_the_graph) {
    scene s = scene_open();
    program p = program_open(&s);
    cucore_span flag = cucore_span_of(p.outer);
    cucore_graph *graph;
    CHECK_OK(set_flag(s.home, p.outer, 1));
    CHECK_FAILS(cucore_stream_while(s.home, flag, add_and_fail, &p), CUCORE_ERROR_NOT_FOUND,
                "the body returned");
    CHECK(holds_words(s.home, s.result, 1000));

    begin_capture(s.home);
    CHECK_FAILS(cucore_stream_if(s.home, flag, add_and_fail, add_step, &p), CUCORE_ERROR_NOT_FOUND,
                "the body returned");
    CHECK_OK(add_step(s.home, &p));
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, end_capture(s.home))), 1);

    /* An else that is not whole cannot be skipped. */
    begin_capture(s.home);
    CHECK_FAILS(cucore_stream_if(s.home, flag, add_step, add_and_fail, &p), CUCORE_ERROR_NOT_FOUND,
                "the body returned");
    CHECK_INVALID(cucore_stream_end_capture(s.home, &graph), "failed change");
    scene_close(&s);
}

static cucore_status call_the_host(cucore_stream *stream, void *user) {
    CHECK_OK(add_thousand(stream, user));
    return cucore_stream_call(stream, do_nothing, NULL, NULL);
}

static cucore_status write_a_value(cucore_stream *stream, void *user) {
    return cucore_stream_write_value(stream, cucore_span_of(((const program *)user)->inner), 1);
}

TEST(a_node_that_a_body_may_not_have_fails_its_branch) {
    scene s = scene_open();
    program p = program_open(&s);
    p.inner = rig_buffer_of(&s.rig, PLAIN_DEVICE, 4);
    begin_capture(s.home);
    CHECK_INVALID(cucore_stream_if(s.home, cucore_span_of(p.outer), call_the_host, NULL, &p),
                  "may not have a call node");
    CHECK_CONTAINS(cucore_last_error()->message, "the last kernel is add_u32");
    CHECK_INVALID(cucore_stream_if(s.home, cucore_span_of(p.outer), write_a_value, NULL, &p),
                  "writes or waits for a value");
    cucore_release(end_capture(s.home));
    scene_close(&s);
}

static cucore_status break_it(cucore_stream *stream, void *user) {
    const program *self = user;
    CHECK_OK(add_thousand(stream, user));
    break_capture(self->scene, stream);
    return CUCORE_OK;
}

/* The driver cannot destroy a graph whose body's capture has broken, so this leaks that. */
TEST_ISOLATED(work_after_a_broken_body_is_refused_and_does_not_run, "") {
    scene s = scene_open();
    program p = program_open(&s);
    cucore_graph *graph;
    begin_capture(s.home);
    CHECK_FAILS(cucore_stream_while(s.home, cucore_span_of(p.outer), break_it, &p),
                CUCORE_ERROR_DRIVER, "after the launch of kernel add_u32");
    CHECK_FAILS(add_step(s.home, &p), CUCORE_ERROR_DRIVER, "broken");
    CHECK_INVALID(cucore_stream_end_capture(s.home, &graph), "broken capture");
    CHECK(holds_words(s.home, s.result, 0));
    scene_close(&s);
}

TEST(a_flag_must_be_four_aligned_bytes_that_the_device_can_read) {
    scene s = scene_open();
    cucore_span all = cucore_span_of(s.result), flag = cucore_span_slice(all, 0, 4);
    unsigned on_host = 0;
    CHECK_INVALID(cucore_stream_while(s.home, all, add_step, NULL), "not 4");
    CHECK_INVALID(cucore_stream_while(s.home, cucore_span_slice(all, 2, 4), add_step, NULL),
                  "not aligned");
    CHECK_INVALID(cucore_stream_while(s.home, cucore_span_raw(&on_host, 4), add_step, NULL),
                  "ordinary host memory");
    CHECK_INVALID(cucore_stream_while(s.home, flag, NULL, NULL), "body is NULL");
    CHECK_INVALID(cucore_stream_if(s.home, flag, NULL, add_step, NULL), "then is NULL");
    CHECK_INVALID(cucore_stream_if(NULL, flag, add_step, NULL, NULL), "stream is NULL");
    scene_close(&s);
}

/* ---- With each allocation and driver call failed in turn ---- */

typedef struct trial_program {
    cucore_kernel *add;
    cucore_buffer *words;
    cucore_input *target, *step;
} trial_program;

static cucore_status add_to_the_target(cucore_stream *stream, void *user) {
    const trial_program *self = user;
    return cucore_launch(stream, self->add, cucore_cover(1),
                         CUCORE_ARGS(self->target, self->step, 1));
}

/* A capture cannot be repeated in part, so it is one step. Its first failure is the one to give. */
static cucore_status capture_a_branch(cucore_stream *stream, trial_program *self,
                                      cucore_graph **graph) {
    cucore_status status = cucore_stream_begin_capture(stream, NULL);
    *graph = NULL;
    if (status != CUCORE_OK) return status;
    status = cucore_stream_if(stream, cucore_span_of(self->words), add_to_the_target, NULL, self);
    if (status == CUCORE_OK) status = add_to_the_target(stream, self);
    if (status == CUCORE_OK) status = cucore_stream_end_capture(stream, graph);
    if (status == CUCORE_OK) return status;
    char message[512];
    snprintf(message, sizeof message, "%s", cucore_last_error()->message);
    trial_pause();
    /* The driver's own failure to end a capture would have ended it, and the injected one has not.
     */
    if (sim() && sim()->failed_call() && strcmp(sim()->failed_call(), "cuStreamEndCapture") == 0)
        raw()->cuStreamEndCapture(cucore_stream_handle(stream), NULL);
    if (cucore_stream_graph(stream) && cucore_stream_end_capture(stream, graph) == CUCORE_OK)
        cucore_release(*graph);
    trial_resume();
    *graph = NULL;
    return cucore_fail(status, message);
}

static void branch_with_inputs(void) {
    trial_program p;
    cucore_context *context;
    cucore_stream *stream;
    cucore_code *code;
    cucore_buffer *second;
    cucore_graph *graph;
    unsigned value = 1;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(code, cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                      NULL, &code));
    MAKE(p.add, cucore_kernel_from_code(code, "add_u32", &p.add));
    MAKE(p.words, cucore_buffer_from_bytes(NULL, &value, 4, stream, &p.words));
    MAKE(second, cucore_buffer_from_bytes(NULL, &value, 4, stream, &second));
    MAKE(p.target, cucore_input_create(CUCORE_ARG(p.words), &p.target));
    MAKE(p.step, cucore_input_create(CUCORE_ARG(1u), &p.step));
    MAKE(graph, capture_a_branch(stream, &p, &graph));
    STEP(cucore_graph_launch(stream, graph)) continue;
    STEP(cucore_input_set(p.target, CUCORE_ARG(second))) continue;
    STEP(cucore_input_set(p.step, CUCORE_ARG(10u))) continue;
    STEP(cucore_graph_launch(stream, graph)) continue;
    STEP(cucore_read(stream, &value, second, 4)) continue;
    CHECK_EQ(value, 21);
    CUCORE_RELEASE(graph, p.step, p.target, second, p.words, p.add, code, stream, context);
}

FAIL_IN_TURN(a_branch_with_inputs, .run = branch_with_inputs)
