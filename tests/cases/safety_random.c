/* Random operations on several threads and streams, checked against a model.
 *
 * In the model a buffer holds one value from its first write until it is freed, and no two hold
 * the same. So a free or a reuse that comes too early shows as a wrong value in a later read.
 *
 * RANDOM_THREADS (at most 16), RANDOM_OPERATIONS and RANDOM_SEED in the environment size the run.
 * With RANDOM_OPERATIONS set, it prints its memory use after each round. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "safety_support.h"

enum { ROUNDS = 10, SLOTS = 24, SHARED_STREAMS = 6, READS_BETWEEN_CHECKS = 64, MAX_THREADS = 16 };

typedef struct item {
    cucore_buffer *buffer;
    cucore_event *written;
    unsigned value;
} item;

typedef struct world {
    scene scene;
    cucore_mr *custom;
    cucore_stream *streams[SHARED_STREAMS];
    struct {
        pthread_mutex_t lock;
        item item;
    } slots[SLOTS];
    unsigned *cells; /* pinned: READS_BETWEEN_CHECKS for each thread */
    uint64_t seed;
    size_t operations; /* for each thread in each round */
    atomic_uint arrivals, next_value;
    atomic_long lent, checked; /* callbacks still owed; reads that were compared */
} world;

typedef struct worker {
    world *world;
    uint64_t random;
    cucore_stream *own; /* for its captures */
    unsigned *cells, expected[READS_BETWEEN_CHECKS];
    size_t reads;
} worker;

/* Relaxed, so that counting does not order the threads and hide the library's races. */
#define COUNT(counter, change) atomic_fetch_add_explicit(&(counter), change, memory_order_relaxed)

static unsigned below(worker *self, size_t limit) {
    return next_random(&self->random) % (unsigned)limit;
}

static cucore_stream *any_stream(worker *self) {
    return self->world->streams[below(self, SHARED_STREAMS)];
}

/* ---- Memory of each kind of ownership ---- */

static cucore_status custom_allocate(void *user, size_t size, cucore_stream *stream,
                                     void **pointer) {
    drv_address address = 0;
    CHECK_RAW(raw()->cuMemAllocAsync(&address, size, cucore_stream_handle(stream)));
    *pointer = drv_pointer_to(address);
    COUNT(((world *)user)->lent, 1);
    return CUCORE_OK;
}

static void custom_deallocate(void *user, void *pointer, size_t size, cucore_stream *stream) {
    (void)size;
    CHECK_RAW(raw()->cuMemFreeAsync(drv_address_of(pointer), cucore_stream_handle(stream)));
    COUNT(((world *)user)->lent, -1);
}

static cucore_buffer *any_buffer(worker *self, cucore_stream *home) {
    size_t size = (size_t)256 << below(self, 4);
    unsigned kind = below(self, 6);
    cucore_buffer *inner, *outer;
    CHECK_OK(cucore_buffer_create(kind == 0 ? self->world->custom : NULL, size, home, &inner));
    if (kind == 1) {
        CHECK_OK(cucore_buffer_from_handle(cucore_buffer_handle(inner), size,
                                           cucore_owner_ref(inner, NULL, cucore_release),
                                           &(cucore_buffer_options){.stream = home}, &outer));
        return outer;
    }
    if (kind == 2) {
        CHECK_OK(cucore_buffer_from_buffer(inner, 128, 128, &outer));
        cucore_release(inner);
        return outer;
    }
    if (below(self, 4) == 0) CHECK_OK(cucore_buffer_set_stream(inner, any_stream(self)));
    return inner;
}

/* ---- Items ---- */

static item new_item(worker *self, cucore_stream *home) {
    world *w = self->world;
    cucore_stream *writer = any_stream(self);
    item fresh = {any_buffer(self, home), NULL, COUNT(w->next_value, 1)};
    if (below(self, 2))
        queue_fill(&w->scene, writer, fresh.buffer, fresh.value);
    else
        fill_words(writer, fresh.buffer, fresh.value);
    CHECK_OK(cucore_event_create(w->scene.context, NULL, &fresh.written));
    CHECK_OK(cucore_stream_record(writer, fresh.written));
    return fresh;
}

static void drop_item(worker *self, item old) {
    cucore_dlpack tensor;
    cucore_release(old.written);
    switch (old.buffer ? below(self, 16) : 3) {
    case 0: cucore_release_later(old.buffer); break;
    case 1: CHECK_OK(cucore_stream_call(any_stream(self), cucore_release, old.buffer, NULL)); break;
    case 2:
        tensor = export_words(old.buffer);
        cucore_release(old.buffer);
        cucore_dlpack_discard(&tensor);
        break;
    default: cucore_release(old.buffer);
    }
}

static void publish(worker *self, item fresh) {
    unsigned slot = below(self, SLOTS);
    pthread_mutex_lock(&self->world->slots[slot].lock);
    item old = self->world->slots[slot].item;
    self->world->slots[slot].item = fresh;
    pthread_mutex_unlock(&self->world->slots[slot].lock);
    drop_item(self, old);
}

/* One that other threads may be using and releasing too. */
static item share_item(worker *self) {
    unsigned slot = below(self, SLOTS);
    pthread_mutex_lock(&self->world->slots[slot].lock);
    item shared = self->world->slots[slot].item;
    cucore_retain(shared.buffer);
    cucore_retain(shared.written);
    pthread_mutex_unlock(&self->world->slots[slot].lock);
    return shared.buffer ? shared : new_item(self, any_stream(self));
}

/* ---- Reads ---- */

static void copy_word(worker *self, cucore_stream *stream, cucore_span target, cucore_span source) {
    if (below(self, 2))
        CHECK_OK(cucore_copy(stream, target, source));
    else
        CHECK_OK(cucore_launch(stream, self->world->scene.copy, cucore_cover(1),
                               CUCORE_ARGS(target, source, 1)));
}

static cucore_span any_word(worker *self, cucore_buffer *buffer) {
    size_t index = below(self, cucore_buffer_size(buffer) / sizeof(unsigned));
    return cucore_span_slice(cucore_span_of(buffer), index * sizeof(unsigned), sizeof(unsigned));
}

static cucore_span cell_expecting(worker *self, unsigned value) {
    self->expected[self->reads] = value;
    return cucore_span_raw(&self->cells[self->reads++], sizeof value);
}

static void check_reads(worker *self) {
    for (size_t i = 0; i < SHARED_STREAMS; i++) {
        CHECK_OK(cucore_stream_sync(self->world->streams[(i + self->random) % SHARED_STREAMS]));
    }
    CHECK_OK(cucore_stream_sync(self->own));
    for (size_t i = 0; i < self->reads; i++) CHECK_EQ(self->cells[i], self->expected[i]);
    COUNT(self->world->checked, (long)self->reads);
    self->reads = 0;
}

static void read_on(worker *self, cucore_stream *stream) {
    item source = share_item(self);
    CHECK_OK(cucore_stream_wait_event(stream, source.written));
    copy_word(self, stream, cell_expecting(self, source.value), any_word(self, source.buffer));
    drop_item(self, source);
}

static void read_through_a_graph(worker *self) {
    item source = share_item(self);
    cucore_stream *stream = any_stream(self);
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(self->own, NULL));
    cucore_buffer *scratch = new_buffer(self->own, 256);
    cucore_span between = any_word(self, scratch);
    copy_word(self, self->own, between, any_word(self, source.buffer));
    copy_word(self, self->own, cell_expecting(self, source.value), between);
    cucore_release(scratch);
    CHECK_OK(cucore_stream_wait_event(stream, source.written));
    drop_item(self, source);
    CHECK_OK(cucore_stream_end_capture(self->own, &graph));
    CHECK_OK(cucore_graph_launch(stream, graph));
    cucore_release(graph);
}

/* An engine's stream reads, is a home, and is destroyed with that work pending. */
static void use_a_passing_stream(worker *self) {
    const scene *s = &self->world->scene;
    drv_stream handle = engine_stream(s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *stream = borrow_stream(s, handle);
    read_on(self, stream);
    CHECK_OK(cucore_stream_wait_stream(self->own, stream));
    publish(self, new_item(self, stream));
    CHECK_OK(cucore_stream_detach(stream));
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    cucore_release(stream);
}

static void flush_the_caches(const world *w) {
    cucore_mr *mr = cucore_context_mr(w->scene.context);
    CHECK_OK(cucore_mr_set_idle_limit(mr, 0));
    CHECK_OK(cucore_mr_set_idle_limit(mr, 64 * MIB));
}

static void operate(worker *self) {
    unsigned choice = below(self, 200);
    if (choice < 80)
        publish(self, new_item(self, choice < 4 ? self->own : any_stream(self)));
    else if (choice < 170)
        read_on(self, any_stream(self));
    else if (choice < 178)
        read_through_a_graph(self);
    else if (choice < 181)
        use_a_passing_stream(self);
    else if (choice < 194)
        CHECK_OK(cucore_stream_sync(any_stream(self)));
    else if (choice < 199)
        cucore_collect();
    else
        flush_the_caches(self->world);
    if (self->reads == READS_BETWEEN_CHECKS) check_reads(self);
}

static void work_for_a_round(void *user) {
    world *w = user;
    unsigned arrival = COUNT(w->arrivals, 1);
    worker self = {.world = w,
                   .random = w->seed * 1000003 + arrival,
                   .cells = w->cells + arrival % MAX_THREADS * READS_BETWEEN_CHECKS};
    CHECK_OK(cucore_stream_create(w->scene.context, NULL, &self.own));
    for (size_t i = 0; i < w->operations; i++) operate(&self);
    check_reads(&self);
    cucore_release(self.own);
}

/* ---- The run ---- */

typedef struct footprint {
    size_t blocks, resident, reserved, device;
} footprint;

/* Releases every item, after which no memory may be in use but the scene's own. */
static footprint end_round(world *w) {
    cucore_mr_stats stats;
    size_t available = 0, total = 0;
    for (size_t i = 0; i < SLOTS; i++) {
        cucore_release(w->slots[i].item.buffer);
        cucore_release(w->slots[i].item.written);
        w->slots[i].item = (item){0};
    }
    for (int i = 0; i < 3; i++) /* a deferred release can queue work that another waits for */
        CHECK_OK(cucore_context_sync(w->scene.context));
    CHECK_OK(cucore_mr_get_stats(cucore_context_mr(w->scene.context), &stats));
    CHECK_EQ(stats.in_use, SMALL);
    CHECK_EQ(atomic_load(&w->lent), 0);
    push_context(&w->scene);
    CHECK_RAW(raw()->cuMemGetInfo_v2(&available, &total));
    pop_context();
    return (footprint){harness_live_blocks(), harness_os_resident_bytes(), stats.reserved,
                       total - available};
}

static void check_flat(footprint halfway, footprint end) {
    CHECK(end.blocks <= halfway.blocks + 1024); /* kept events, as threads reach new shards */
    CHECK(end.reserved <= halfway.reserved + 64 * MIB);
    /* Other processes count towards this one, so on a GPU it is left to the long run. */
    if (sim() || getenv("RANDOM_OPERATIONS")) CHECK(end.device <= halfway.device + 128 * MIB);
    if (!sim()) CHECK(end.resident <= halfway.resident + 32 * MIB); /* it keeps freed memory */
}

static size_t setting(const char *name, size_t fallback) {
    const char *text = getenv(name);
    return text && *text ? (size_t)strtoull(text, NULL, 10) : fallback;
}

static void create_world(world *w) {
    scene *s = &w->scene;
    cucore_mr_custom_options options = {.location = {CUCORE_MEMORY_DEVICE, 0},
                                        .stream_ordered = true,
                                        .self = w,
                                        .allocate = custom_allocate,
                                        .deallocate = custom_deallocate};
    CHECK_OK(cucore_mr_create_custom(&options, &w->custom));
    rig_keep(&s->rig, w->custom);
    w->streams[0] = s->home;
    w->streams[1] = s->other;
    w->streams[2] = rig_stream(&s->rig);
    w->streams[3] = rig_keep(&s->rig, borrow_stream(s, cucore_stream_handle(s->other)));
    w->streams[4] = rig_keep(&s->rig, borrow_stream(s, CUCORE_STREAM_LEGACY));
    w->streams[5] = rig_keep(&s->rig, borrow_stream(s, CUCORE_STREAM_PER_THREAD));
    w->cells = rig_memory(&s->rig, CUCORE_MEMORY_PINNED,
                          MAX_THREADS * READS_BETWEEN_CHECKS * sizeof *w->cells);
    for (size_t i = 0; i < SLOTS; i++) pthread_mutex_init(&w->slots[i].lock, NULL);
}

TEST(random_operations_on_many_threads_agree_with_the_model) {
    size_t threads = setting("RANDOM_THREADS", 4), total = setting("RANDOM_OPERATIONS", 20000);
    CHECK(threads >= 1 && threads <= MAX_THREADS);
    world w = {.scene = scene_open(),
               .seed = setting("RANDOM_SEED", 1),
               .operations = total / ROUNDS / threads,
               .next_value = 1};
    footprint after[ROUNDS];
    create_world(&w);
    for (int round = 0; round < ROUNDS; round++) {
        run_on_threads((int)threads, work_for_a_round, &w);
        footprint now = after[round] = end_round(&w);
        if (getenv("RANDOM_OPERATIONS"))
            printf("    round %d: %ld reads checked; host: %zu blocks, %zu KiB resident; "
                   "device: %zu KiB in the pool, %zu KiB in all\n",
                   round + 1, atomic_load(&w.checked), now.blocks, now.resident / KIB,
                   now.reserved / KIB, now.device / KIB);
    }
    CHECK(w.checked > 0);
    check_flat(after[ROUNDS / 2 - 1], after[ROUNDS - 1]);
    CHECK_EQ(harness_log_count(), 0);
    for (size_t i = 0; i < SLOTS; i++) pthread_mutex_destroy(&w.slots[i].lock);
    scene_close(&w.scene);
}
