/* The steps of the traces. Eleven are synthetic, and two are read from recorded/. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "outside.h"
#include "traces.h"

/* All traces draw on one sequence of random numbers, so a change to one changes those after it. */
typedef struct writer {
    trace *current, *next;
    size_t capacity, live;
    size_t sizes[SLOT_COUNT]; /* An empty slot has 0. */
    uint64_t random;
} writer;

static void fail(const char *path, const char *reason) {
    fprintf(stderr, "%s %s\n", path, reason);
    exit(1);
}

static uint64_t draw_bits(writer *self) {
    self->random ^= self->random << 13;
    self->random ^= self->random >> 7;
    self->random ^= self->random << 17;
    return self->random;
}

static size_t draw_log_uniform(writer *self, size_t least, size_t most) {
    double fraction = (double)(draw_bits(self) >> 11) / 0x1p53;
    return (size_t)((double)least * pow((double)most / (double)least, fraction));
}

/* ---- Writing steps ---- */

static void add_step(writer *self, step_kind kind, int slot, size_t size) {
    trace *current = self->current;
    if (current->step_count == self->capacity) {
        self->capacity = 2 * self->capacity + 1024;
        trace_step *steps = realloc(current->steps, self->capacity * sizeof *steps);
        if (!steps) abort();
        current->steps = steps;
    }
    current->steps[current->step_count++] = (trace_step){kind, slot, size};
    if (kind != STEP_SYNC) current->operations++;
}

static void add_allocation(writer *self, int slot, size_t size) {
    add_step(self, STEP_ALLOCATE, slot, size);
    self->sizes[slot] = size;
    self->live += size;
    if (self->live > self->current->peak_live) self->current->peak_live = self->live;
}

/* An empty slot adds no step. */
static void add_free_as(writer *self, step_kind kind, int slot) {
    if (!self->sizes[slot]) return;
    add_step(self, kind, slot, self->sizes[slot]);
    self->live -= self->sizes[slot];
    self->sizes[slot] = 0;
}

static void add_free(writer *self, int slot) {
    add_free_as(self, STEP_FREE, slot);
}

static void add_free_of_all(writer *self) {
    for (int slot = 0; slot < SLOT_COUNT; slot++) add_free(self, slot);
}

static void add_sync(writer *self) {
    add_step(self, STEP_SYNC, 0, 0);
}

static void begin_trace(writer *self, const char *name) {
    self->current = self->next++;
    *self->current = (trace){.name = name};
    self->capacity = 0;
}

/* ---- The traces ---- */

/* Each turn replaces one of the live blocks, chosen at random, with one of a new size. */
typedef struct churn {
    const char *name;
    int blocks, turns;
    size_t least_size, most_size;
    step_kind free_kind;
    int turns_between_syncs; /* With 0 there is no sync. */
} churn;

#define IMAGE_SIZE ((size_t)3840 * 2160 * 8)

static const churn churns[] = {
    {"one_1M", 1, 20000, MIB, MIB, STEP_FREE, 0},
    {"one_4K_image", 1, 5000, IMAGE_SIZE, IMAGE_SIZE, STEP_FREE, 0},
    {"log_256_1M", 4000, 60000, 256, MIB, STEP_FREE, 0},
    {"log_256_256M", 300, 10000, 256, 256 * MIB, STEP_FREE, 0},
    {"log_256_256M_sync", 300, 5000, 256, 256 * MIB, STEP_FREE, 100},
    {"few_1M_32M", 8, 10000, MIB, 32 * MIB, STEP_FREE, 0},
    {"cross_stream", 64, 4000, 4096, 4 * MIB, STEP_FREE_ELSEWHERE, 0},
};

static void write_churn(writer *self, const churn *plan) {
    begin_trace(self, plan->name);
    for (int turn = 0; turn < plan->turns; turn++) {
        int slot = turn < plan->blocks ? turn : (int)(draw_bits(self) % (uint64_t)plan->blocks);
        add_free_as(self, plan->free_kind, slot);
        add_allocation(self, slot, draw_log_uniform(self, plan->least_size, plan->most_size));
        if (plan->turns_between_syncs && (turn + 1) % plan->turns_between_syncs == 0)
            add_sync(self);
    }
    add_free_of_all(self);
}

/* A renderer frees everything at the end of each frame. */
static void write_frames(writer *self) {
    begin_trace(self, "frame");
    for (int frame = 0; frame < 20; frame++) {
        for (int slot = 0; slot < 500; slot++)
            add_allocation(self, slot, draw_log_uniform(self, 4096, 8 * MIB));
        add_free_of_all(self);
        add_sync(self);
    }
}

/* Each job takes more scratch memory than the default idle limit keeps past a sync. */
static void write_jobs(writer *self) {
    begin_trace(self, "job_4G");
    for (int job = 0; job < 4; job++) {
        for (int slot = 0; slot < 8; slot++) add_allocation(self, slot, 512 * MIB);
        add_free_of_all(self);
        add_sync(self);
    }
}

enum { MODEL_WIDTH = 768, VOCABULARY = 32000, BATCH = 16, LONGEST_SEQUENCE = 1024 };
enum { ACTIVATIONS = 96, WEIGHTS = 48, SCRATCH_SLOT = 900, FIRST_WEIGHT_SLOT = 1000 };

static size_t activation_size(size_t tokens, int activation) {
    static const size_t factors[] = {4, 2, 6, 2, 4, 2, 8, 8};
    return tokens * MODEL_WIDTH * factors[activation % 8];
}

/* Twelve layers keep their activations on the way up, and drop them on the way down. */
static void write_training_step(writer *self, size_t tokens) {
    for (int i = 0; i < ACTIVATIONS; i++) {
        add_allocation(self, SCRATCH_SLOT, tokens * 8);
        add_allocation(self, i, activation_size(tokens, i));
        add_free(self, SCRATCH_SLOT);
    }
    /* These are the logits and their gradient. */
    add_allocation(self, SCRATCH_SLOT + 1, tokens * VOCABULARY * 2);
    add_allocation(self, SCRATCH_SLOT + 2, tokens * VOCABULARY * 2);
    add_free(self, SCRATCH_SLOT + 1);
    add_free(self, SCRATCH_SLOT + 2);
    /* Each gradient lives until the next has been made, so two slots take turns. */
    for (int i = ACTIVATIONS - 1; i >= 0; i--) {
        add_allocation(self, SCRATCH_SLOT + i % 2, activation_size(tokens, i));
        add_free(self, i);
        add_free(self, SCRATCH_SLOT + 1 - i % 2);
    }
    add_free(self, SCRATCH_SLOT);
    add_sync(self);
}

static void write_training(writer *self, const char *name, size_t shortest_sequence) {
    begin_trace(self, name);
    for (int i = 0; i < WEIGHTS; i++)
        add_allocation(self, FIRST_WEIGHT_SLOT + i,
                       (size_t)(1 + i % 4) * 12 * MODEL_WIDTH * MODEL_WIDTH);
    for (int turn = 0; turn < 6; turn++) {
        size_t extra = draw_bits(self) % (LONGEST_SEQUENCE + 1 - shortest_sequence);
        write_training_step(self, BATCH * (shortest_sequence + extra));
    }
    add_free_of_all(self);
}

static void write_recorded(writer *self, const char *name) {
    char path[PATH_MAX], line[80];
    find_built_file("traces", name, path);
    FILE *file = fopen(path, "r");
    if (!file) fail(path, "cannot be read; make bench unpacks it");
    begin_trace(self, name);
    while (fgets(line, sizeof line, file)) {
        char *rest;
        unsigned long slot = strtoul(line + 1, &rest, 10);
        size_t size = strtoull(rest, NULL, 10);
        if (slot >= SLOT_COUNT) fail(path, "has too high a slot");
        switch (line[0]) {
        case STEP_ALLOCATE: add_allocation(self, (int)slot, size); break;
        case STEP_FREE: add_free(self, (int)slot); break;
        case STEP_SYNC: add_sync(self); break;
        default: fail(path, "has a line that is no step");
        }
    }
    fclose(file);
    add_free_of_all(self);
}

void traces_create(trace traces[TRACE_COUNT]) {
    writer *self = calloc(1, sizeof *self);
    if (!self) abort();
    self->next = traces;
    self->random = 88172645463325252u;
    for (size_t i = 0; i < sizeof churns / sizeof *churns; i++) write_churn(self, &churns[i]);
    write_frames(self);
    write_jobs(self);
    write_training(self, "train_model", LONGEST_SEQUENCE);
    write_training(self, "varlen_model", 64);
    write_recorded(self, "torch_train");
    write_recorded(self, "torch_decode");
    if (self->next != traces + TRACE_COUNT) fail("TRACE_COUNT", "is not the number of traces");
    free(self);
}

void traces_destroy(trace traces[TRACE_COUNT]) {
    for (int i = 0; i < TRACE_COUNT; i++) free(traces[i].steps);
}
