/* The slowest single quick call while a great deal is alive or waiting.
 *
 * Any one call can lose its processor, so each figure is the least of several rounds' maxima: what
 * the library itself does comes back in every round. Each round has a freshly started library, so
 * that this holds for work that is done only once, such as growing a table. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "../kernels/kernels.h"
#include "bench.h"

enum { OBJECTS = 1000000, RELEASES = 20000, STREAMS = 3000 };
enum { ROUNDS = 5, REPEATS = 300, LIMIT_MICROSECONDS = 1000 };

typedef struct timed_call {
    const char *name;
    double time; /* in nanoseconds */
} timed_call;

typedef struct stage {
    cucore_stream *idle, *busy, **streams; /* the last only in rounds that need many */
    cucore_code *code;
    cucore_kernel *gate, *fill;
    cucore_mr *pinned;
    cucore_buffer *open; /* pinned: the gate runs until this is not 0 */
    cucore_buffer *word;
    timed_call slowest;
} stage;

static void note_time(stage *self, const char *name, double start) {
    double time = now() - start;
    if (time > self->slowest.time) self->slowest = (timed_call){name, time};
}

static void timed_release(stage *self, void *object) {
    double start = now();
    cucore_release(object);
    note_time(self, "release", start);
}

static void timed_launch(stage *self, cucore_stream *stream, cucore_buffer *word) {
    double start = now();
    CUCORE_CHECK(cucore_launch(stream, self->fill, cucore_cover(1), CUCORE_ARGS(word, 1u, 1)));
    note_time(self, "launch", start);
}

static void time_each_call(stage *self) {
    for (int i = 0; i < REPEATS; i++) {
        cucore_buffer *buffer;
        bool done;
        double start = now();
        CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(unsigned), self->idle, &buffer));
        note_time(self, "create", start);
        start = now();
        CUCORE_CHECK(cucore_stream_query(self->idle, &done));
        note_time(self, "query", start);
        timed_launch(self, self->idle, buffer);
        timed_release(self, buffer);
    }
}

static void release_nothing(void *owner) {
    (void)owner;
}

/* It has an owner, so its release waits for the work that named it. */
static cucore_buffer *new_wrapper(const stage *self) {
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_PINNED, 0}};
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_from_handle(cucore_buffer_handle(self->open), 1,
                                           cucore_owner_ref(NULL, NULL, release_nothing), &options,
                                           &buffer));
    return buffer;
}

static void *new_pointers(size_t count) {
    void *pointers = calloc(count, sizeof(void *));
    if (!pointers) abort();
    return pointers;
}

static void create_streams(stage *self) {
    self->streams = new_pointers(STREAMS);
    for (int i = 0; i < STREAMS; i++)
        CUCORE_CHECK(cucore_stream_create(context, NULL, &self->streams[i]));
}

static void close_gate(const stage *self) {
    *(volatile int *)cucore_buffer_handle(self->open) = 0;
    CUCORE_CHECK(cucore_launch(self->busy, self->gate, (cucore_launch_config){.grid = {1}},
                               CUCORE_ARGS(self->open)));
}

/* False if it had given up waiting, so that the work behind it was not pending throughout. */
static bool open_gate(const stage *self) {
    volatile int *open = cucore_buffer_handle(self->open);
    bool held = *open != GATE_TIMED_OUT;
    *open = 1;
    return held;
}

/* ---- The situations. Each runs one round, and says whether it could be set up. ---- */

static bool with_many_objects(stage *self) {
    cucore_buffer **buffers = new_pointers(OBJECTS);
    for (int i = 0; i < OBJECTS; i++) {
        double start = now();
        cucore_buffer *buffer = new_wrapper(self);
        note_time(self, "create", start);
        buffers[i] = buffer;
    }
    time_each_call(self);
    for (int i = 0; i < OBJECTS; i++) timed_release(self, buffers[i]);
    free(buffers);
    return true;
}

static bool with_many_releases_due(stage *self) {
    cucore_buffer **buffers = new_pointers(RELEASES);
    close_gate(self);
    for (int i = 0; i < RELEASES; i++) {
        buffers[i] = new_wrapper(self);
        CUCORE_CHECK(cucore_buffer_mark_used(buffers[i], self->busy));
    }
    for (int i = 0; i < RELEASES; i++) timed_release(self, buffers[i]);
    free(buffers);
    bool held = open_gate(self);
    /* The library's own sync would run them all. */
    DRIVER(cuStreamSynchronize(cucore_stream_handle(self->busy)));
    time_each_call(self);
    return held;
}

static bool with_many_streams_pending(stage *self) {
    cucore_event *gate_passed;
    create_streams(self);
    CUCORE_CHECK(cucore_event_create(context, NULL, &gate_passed));
    close_gate(self);
    CUCORE_CHECK(cucore_stream_record(self->busy, gate_passed));
    for (int i = 0; i < STREAMS; i++) {
        cucore_buffer *buffer = new_wrapper(self);
        CUCORE_CHECK(cucore_stream_wait_event(self->streams[i], gate_passed));
        CUCORE_CHECK(cucore_buffer_mark_used(buffer, self->streams[i]));
        timed_release(self, buffer);
    }
    time_each_call(self);
    cucore_release(gate_passed);
    return open_gate(self);
}

static bool with_one_buffer_on_many_streams(stage *self) {
    cucore_buffer *shared;
    create_streams(self);
    /* The driver may set a stream up at its first launch, which is not the library's time. */
    for (int i = 0; i < STREAMS; i++)
        CUCORE_CHECK(cucore_launch(self->streams[i], self->fill, cucore_cover(1),
                                   CUCORE_ARGS(cucore_buffer_handle(self->word), 1u, 1)));
    CUCORE_CHECK(cucore_context_sync(context));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(unsigned), self->busy, &shared));
    for (int i = 0; i < 2 * STREAMS; i++) timed_launch(self, self->streams[i % STREAMS], shared);
    timed_release(self, shared);
    time_each_call(self);
    return true;
}

/* ---- The rounds ---- */

/* First uses load code and fill the pool, which may block, so they happen here. */
static stage stage_open(void) {
    cucore_mr_plain_options options = {.kind = CUCORE_MEMORY_PINNED};
    stage self = {0};
    restart_library(NULL);
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.idle));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.busy));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &self.code));
    CUCORE_CHECK(cucore_kernel_from_code(self.code, "gate", &self.gate));
    CUCORE_CHECK(cucore_kernel_from_code(self.code, "fill_u32", &self.fill));
    CUCORE_CHECK(cucore_mr_create_plain(context, &options, &self.pinned));
    CUCORE_CHECK(cucore_buffer_create(self.pinned, sizeof(int), self.busy, &self.open));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(unsigned), self.idle, &self.word));
    close_gate(&self);
    open_gate(&self);
    time_each_call(&self);
    CUCORE_CHECK(cucore_context_sync(context));
    self.slowest.time = 0;
    return self;
}

static void stage_close(stage *self) {
    void *objects[] = {self->idle, self->busy,   self->code, self->gate,
                       self->fill, self->pinned, self->open, self->word};
    CUCORE_CHECK(cucore_context_sync(context));
    for (int i = 0; self->streams && i < STREAMS; i++) cucore_release(self->streams[i]);
    free(self->streams);
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) cucore_release(objects[i]);
}

/* There is one row for all kinds of call, since the same work can fall to a different kind in each
 * round. */
static void report_tails(const char *situation, bool (*run_round)(stage *)) {
    timed_call least = {"", DBL_MAX};
    char what[96];
    for (int round = 0; round < ROUNDS; round++) {
        stage self = stage_open();
        bool is_valid = run_round(&self);
        stage_close(&self);
        if (!is_valid) {
            printf("  %s: left out, since the GPU's work did not stay pending\n", situation);
            return;
        }
        if (self.slowest.time < least.time) least = self.slowest;
    }
    snprintf(what, sizeof what, "  %s (a %s)", situation, least.name);
    report_amount(what, least.time / 1000, "us", LIMIT_MICROSECONDS);
}

void bench_latency_tails(void) {
    puts("Latency tails: the slowest create, release, query or launch, with");
    report_tails("1,000,000 live objects", with_many_objects);
    report_tails("20,000 deferred releases due", with_many_releases_due);
    report_tails("a release pending on each of 3,000 streams", with_many_streams_pending);
    report_tails("one buffer on 3,000 streams", with_one_buffer_on_many_streams);
}
