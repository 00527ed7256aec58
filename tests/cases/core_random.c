/* Threads that share and mix every kind of object at random.
 *
 * The objects lie on shelves, from which any thread takes a reference and on which any thread puts
 * a replacement. Data is in items: each holds a value of its own from its first write to its end,
 * so memory that is freed or reused too early shows as a wrong value in a later read.
 *
 * It does only what the documentation allows, so it is as valid on a GPU as on the simulator.
 * RANDOM_SECONDS, RANDOM_THREADS (at most 16) and RANDOM_SEED in the environment size the run. */
#define _POSIX_C_SOURCE 200809L
#include "core_support.h"
#include "graphics_support.h"
#include "launch_support.h"

/* A thread goes on after a failed check. Here it could then hand a kernel a bad pointer. */
#define MUST(...) must(HARNESS_HERE, #__VA_ARGS__, (__VA_ARGS__))

static void must(harness_place place, const char *call, cucore_status status) {
    if (status == CUCORE_OK) return;
    harness_check_status(place, call, status, CUCORE_OK, "");
    _Exit(1);
}

/* Relaxed, so that counting does not order the threads and hide the library's races. */
#define COUNT(counter, change) atomic_fetch_add_explicit(&(counter), change, memory_order_relaxed)

enum { MAX_THREADS = 16, READS_BETWEEN_CHECKS = 32, PLACES = 4, ITEM_PLACES = 16 };
enum { ITEM_WORDS = 64, ITEM_SIZE = ITEM_WORDS * sizeof(unsigned), HOST_PAGE = 4096 };

typedef enum shelf { CONTEXTS, STREAMS, RESOURCES, KERNELS, SHELF_COUNT } shelf;

typedef struct item {
    unsigned value;
    cucore_event *written;   /* all use of the item comes after this */
    cucore_buffer *buffer;   /* has the value in every word; NULL if there is an array */
    cucore_array *array;     /* has it in every element */
    cucore_texture *texture; /* over the array */
    cucore_tensor_map *map;  /* over the buffer */
    cucore_graph *graph;     /* if set, the buffer has the value only once this has run */
} item;

/* The record of something that the library was given to release exactly once. */
typedef struct owner {
    atomic_int releases;
    void *object; /* one of the library's that it holds, or NULL */
    void *memory; /* from malloc, or NULL */
    struct owner *next;
} owner;

typedef struct world {
    studio studio;
    bool has_tensor_maps, has_conditionals, has_pinned_pools;
    struct {
        pthread_mutex_t lock;
        void *object;
    } shelves[SHELF_COUNT][PLACES];
    struct {
        pthread_mutex_t lock;
        item item;
    } items[ITEM_PLACES];
    pthread_mutex_t uuid_lock;
    unsigned char uuid[16]; /* of the latest shared pool, which may be gone */
    /* A context's sync breaks open captures, so captures share this and a sync has it alone. */
    pthread_rwlock_t captures;
    owner *owners[MAX_THREADS];
    unsigned *cells; /* pinned: READS_BETWEEN_CHECKS for each thread */
    uint64_t seed;
    double round_ends;
    atomic_uint arrivals, next_value;
    atomic_int separate_contexts_left;
    atomic_long operations, checked, lent, misses;
} world;

typedef struct worker {
    world *world;
    uint64_t random;
    owner **owners;
    cucore_stream *origin, *fork; /* for its captures */
    cucore_stream *reads_done;    /* follows every read */
    cucore_graph *replayed;       /* is updated from capture after capture */
    unsigned *cells, expected[READS_BETWEEN_CHECKS];
    size_t reads;
} worker;

static unsigned below(worker *self, size_t limit) {
    return next_random(&self->random) % (unsigned)limit;
}

static bool one_in(worker *self, size_t count) {
    return below(self, count) == 0;
}

/* ---- Owners ---- */

static void release_owner(void *user) {
    owner *self = user;
    if (self->releases++ > 0) return;
    cucore_release(self->object);
    free(self->memory);
}

/* Takes over the reference to the object, which may be NULL. */
static owner *new_owner(worker *self, void *object) {
    owner *fresh = calloc(1, sizeof *fresh);
    if (!fresh) abort();
    fresh->object = object;
    fresh->next = *self->owners;
    *self->owners = fresh;
    return fresh;
}

static cucore_ownership through_an_owner(worker *self, void *object) {
    return cucore_owner_ref(new_owner(self, object), NULL, release_owner);
}

/* ---- The shelves ---- */

/* The caller releases it. */
static void *take(worker *self, shelf which) {
    unsigned place = below(self, PLACES);
    pthread_mutex_lock(&self->world->shelves[which][place].lock);
    void *object = self->world->shelves[which][place].object;
    cucore_retain(object);
    pthread_mutex_unlock(&self->world->shelves[which][place].lock);
    return object;
}

/* Releases the object in one of the ways that there are. */
static void drop(worker *self, void *object) {
    unsigned way = object ? below(self, 24) : 2;
    if (way == 0) {
        cucore_release_later(object);
    } else if (way == 1) {
        cucore_stream *stream = take(self, STREAMS);
        MUST(cucore_stream_call(stream, cucore_release, object, NULL));
        cucore_release(stream);
    } else {
        cucore_release(object);
    }
}

static void put(worker *self, shelf which, void *object) {
    unsigned place = below(self, PLACES);
    pthread_mutex_lock(&self->world->shelves[which][place].lock);
    void *old = self->world->shelves[which][place].object;
    self->world->shelves[which][place].object = object;
    pthread_mutex_unlock(&self->world->shelves[which][place].lock);
    drop(self, old);
}

/* ---- Contexts, streams, resources and kernels ---- */

static void replace_a_context(worker *self) {
    drv_context handle = cucore_context_handle(self->world->studio.context);
    cucore_context *context;
    switch (below(self, 3)) {
    case 0: MUST(cucore_context_create(NULL, &context)); break;
    case 1: MUST(cucore_context_from_handle(handle, cucore_borrowed(), &context)); break;
    default: MUST(cucore_context_from_handle(handle, through_an_owner(self, NULL), &context));
    }
    put(self, CONTEXTS, context);
}

/* None of these is ever captured, so blocking ones and the legacy one can be among them. */
static void replace_a_stream(worker *self) {
    cucore_context *context = take(self, CONTEXTS);
    cucore_stream *stream;
    unsigned kind = below(self, 6);
    if (kind < 2) {
        drv_stream handle = kind == 0 ? CUCORE_STREAM_LEGACY : CUCORE_STREAM_PER_THREAD;
        MUST(cucore_stream_from_handle(context, handle, cucore_borrowed(), &stream));
    } else if (kind == 2) {
        cucore_stream *inner = take(self, STREAMS);
        MUST(cucore_stream_from_handle(context, cucore_stream_handle(inner),
                                       through_an_owner(self, inner), &stream));
    } else {
        cucore_stream_options options = {.blocking = kind == 3};
        MUST(cucore_stream_create(context, &options, &stream));
    }
    drop(self, context);
    put(self, STREAMS, stream);
}

static cucore_status custom_allocate(void *user, size_t size, cucore_stream *stream,
                                     void **pointer) {
    drv_address address = 0;
    if (raw()->cuMemAllocAsync(&address, size, cucore_stream_handle(stream)) != DRV_SUCCESS)
        return cucore_fail(CUCORE_ERROR_DRIVER, "the custom resource could not allocate");
    *pointer = drv_pointer_to(address);
    COUNT(((world *)user)->lent, 1);
    return CUCORE_OK;
}

static void custom_deallocate(void *user, void *pointer, size_t size, cucore_stream *stream) {
    (void)size;
    CHECK_RAW(raw()->cuMemFreeAsync(drv_address_of(pointer), cucore_stream_handle(stream)));
    COUNT(((world *)user)->lent, -1);
}

static void custom_destroy(void *user) {
    COUNT(((world *)user)->lent, -1);
}

static cucore_mr *new_custom_resource(world *w) {
    cucore_mr *mr;
    cucore_mr_custom_options options = {.location = {CUCORE_MEMORY_DEVICE, 0},
                                        .stream_ordered = true,
                                        .self = w,
                                        .allocate = custom_allocate,
                                        .deallocate = custom_deallocate,
                                        .destroy = custom_destroy};
    MUST(cucore_mr_create_custom(&options, &mr));
    COUNT(w->lent, 1);
    return mr;
}

static cucore_mr *new_shared_pool(world *w, cucore_context *context) {
    cucore_mr *mr;
    MUST(create_mr(context, SHARED_DEVICE_POOL, &mr));
    pthread_mutex_lock(&w->uuid_lock);
    memcpy(w->uuid, cucore_mr_uuid(mr), sizeof w->uuid);
    pthread_mutex_unlock(&w->uuid_lock);
    return mr;
}

/* All of these give device memory. */
static void replace_a_resource(worker *self) {
    cucore_context *context = take(self, CONTEXTS);
    cucore_mr *mr;
    unsigned kind = below(self, 6);
    if (kind == 0) {
        mr = new_custom_resource(self->world);
    } else if (kind == 1) {
        MUST(create_mr(context, PLAIN_DEVICE, &mr));
    } else if (kind == 2) {
        MUST(create_mr(context, DEVICE_POOL, &mr));
    } else if (kind <= 4 && system_has(SHARED_DEVICE_POOL)) {
        mr = new_shared_pool(self->world, context);
    } else {
        mr = cucore_context_mr(context);
        cucore_retain(mr);
    }
    drop(self, context);
    put(self, RESOURCES, mr);
}

/* Gives NULL if the pool has gone. */
static cucore_mr *look_up_the_shared_pool(world *w) {
    unsigned char uuid[sizeof w->uuid];
    cucore_mr *mr;
    pthread_mutex_lock(&w->uuid_lock);
    memcpy(uuid, w->uuid, sizeof uuid);
    pthread_mutex_unlock(&w->uuid_lock);
    cucore_status status = cucore_mr_from_uuid(uuid, &mr);
    if (status == CUCORE_ERROR_NOT_FOUND)
        COUNT(w->misses, 1);
    else
        MUST(status);
    return mr;
}

static void replace_a_kernel(worker *self) {
    cucore_code *code;
    cucore_kernel *kernel;
    if (one_in(self, 4)) {
        MUST(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx - 1,
                                    NULL, &code));
        MUST(cucore_kernel_from_code(code, "copy_u32", &kernel));
        drop(self, code);
    } else {
        cucore_kernel *inner = take(self, KERNELS);
        MUST(cucore_kernel_from_handle(cucore_kernel_handle(inner), through_an_owner(self, inner),
                                       &kernel));
    }
    put(self, KERNELS, kernel);
}

/* ---- Memory ---- */

static cucore_view view_of(cucore_buffer *buffer) {
    cucore_view view;
    const int64_t words = ITEM_WORDS;
    MUST(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, 1, &words, NULL, &view));
    return view;
}

/* These three take over the buffer, and give another over the same memory. */
static cucore_buffer *as_sub_buffer(cucore_buffer *inner) {
    cucore_buffer *outer;
    MUST(cucore_buffer_from_buffer(inner, 0, ITEM_SIZE, &outer));
    cucore_release(inner);
    return outer;
}

static cucore_buffer *as_foreign_memory(worker *self, cucore_buffer *inner, cucore_stream *home) {
    cucore_buffer *outer;
    MUST(cucore_buffer_from_handle(cucore_buffer_handle(inner), ITEM_SIZE,
                                   through_an_owner(self, inner),
                                   &(cucore_buffer_options){.stream = home}, &outer));
    return outer;
}

static cucore_buffer *as_dlpack_import(cucore_buffer *inner, cucore_stream *home) {
    cucore_view view = view_of(inner);
    cucore_dlpack tensor;
    cucore_buffer *outer;
    MUST(cucore_view_to_dlpack(&view, NULL, &(cucore_dlpack_request){.stream = -1}, &tensor));
    cucore_release(inner);
    MUST(cucore_view_from_dlpack(&tensor, &(cucore_buffer_options){.stream = home}, &view, &outer));
    return outer;
}

/* ITEM_SIZE bytes of device memory, whose allocation comes before later work on the stream. */
static cucore_buffer *new_device_memory(worker *self, cucore_stream *stream) {
    cucore_mr *mr = NULL;
    cucore_buffer *buffer;
    if (one_in(self, 2))
        mr = one_in(self, 4) ? look_up_the_shared_pool(self->world) : take(self, RESOURCES);
    unsigned kind = below(self, 8);
    cucore_stream *home = kind == 3 ? self->origin : stream;
    MUST(cucore_buffer_create(mr, ITEM_SIZE, home, &buffer));
    drop(self, mr);
    if (kind == 0) return as_sub_buffer(buffer);
    if (kind == 1) return as_foreign_memory(self, buffer, stream);
    if (kind == 2) return as_dlpack_import(buffer, stream);
    if (kind == 4) {
        cucore_stream *new_home = take(self, STREAMS);
        MUST(cucore_buffer_set_stream(buffer, new_home));
        cucore_release(new_home);
    }
    return buffer;
}

static cucore_buffer *new_filled_memory(worker *self, cucore_stream *stream, unsigned value) {
    cucore_buffer *buffer = new_device_memory(self, stream);
    MUST(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
    return buffer;
}

/* It has a page to itself, since the driver pins whole pages. */
static cucore_buffer *new_registered_memory(worker *self, cucore_context *context) {
    cucore_buffer *buffer;
    owner *record = new_owner(self, NULL);
    char *block = calloc(2, HOST_PAGE);
    if (!block) abort();
    record->memory = block;
    MUST(cucore_buffer_register(context, block + (HOST_PAGE - (uintptr_t)block % HOST_PAGE),
                                ITEM_SIZE, cucore_owner_ref(record, NULL, release_owner), NULL,
                                &buffer));
    return buffer;
}

static cucore_buffer *new_pinned_memory(worker *self, cucore_context *context) {
    cucore_mr *mr;
    cucore_buffer *buffer;
    if (!one_in(self, 4)) return new_registered_memory(self, context);
    MUST(create_mr(context, self->world->has_pinned_pools ? PINNED_POOL : PLAIN_PINNED, &mr));
    MUST(cucore_buffer_create(mr, ITEM_SIZE, NULL, &buffer));
    cucore_release(mr);
    return buffer;
}

/* ---- Items ---- */

static cucore_span any_word(worker *self, cucore_buffer *buffer) {
    size_t offset = below(self, ITEM_WORDS) * sizeof(unsigned);
    return cucore_span_slice(cucore_span_of(buffer), offset, sizeof(unsigned));
}

/* Adds a kernel that copies between two spans of one size. */
static cucore_node *add_copying_node(worker *self, cucore_graph *graph, cucore_node *after,
                                     cucore_span target, cucore_span source) {
    cucore_kernel *kernel = take(self, KERNELS);
    size_t words = source.size / sizeof(unsigned);
    cucore_node *node;
    MUST(cucore_graph_add_node(graph,
                               NODE(KERNEL, .after = &after, .after_count = after != NULL,
                                    .kernel = kernel, .config = cucore_cover(words),
                                    .args = CUCORE_ARGS(target, source, (int)words)),
                               &node));
    cucore_release(kernel);
    return node;
}

/* These turn an item that has only a filled buffer into one of another kind. */
static void move_to_pinned_memory(worker *self, item *fresh, cucore_stream *stream) {
    cucore_buffer *source = fresh->buffer;
    fresh->buffer = new_pinned_memory(self, cucore_stream_context(stream));
    MUST(cucore_copy(stream, cucore_span_of(fresh->buffer), cucore_span_of(source)));
    drop(self, source);
}

static void move_to_an_array(worker *self, item *fresh, cucore_stream *stream) {
    cucore_context *context = cucore_stream_context(stream);
    MUST(cucore_array_create(context, IMAGE(CUCORE_UINT32, ITEM_WORDS, .height = 1), NULL,
                             &fresh->array));
    MUST(cucore_copy_to_array(stream, fresh->array, NULL, cucore_span_of(fresh->buffer)));
    MUST(cucore_texture_from_array(fresh->array, NULL, &fresh->texture));
    drop(self, fresh->buffer);
    fresh->buffer = NULL;
}

static void add_a_tensor_map(item *fresh, cucore_stream *stream) {
    cucore_view view = view_of(fresh->buffer);
    const unsigned box[] = {16};
    MUST(cucore_tensor_map_create_tiled(cucore_stream_context(stream), &view, box, NULL,
                                        &fresh->map));
}

/* Only the graph and its relatives hold the memory that the value comes from. */
static void move_behind_a_graph(worker *self, item *fresh, cucore_stream *stream) {
    cucore_buffer *source = fresh->buffer;
    fresh->buffer = new_filled_memory(self, stream, 0);
    MUST(cucore_graph_create(cucore_stream_context(stream), NULL, &fresh->graph));
    add_copying_node(self, fresh->graph, NULL, cucore_span_of(fresh->buffer),
                     cucore_span_of(source));
    drop(self, source);
}

static item new_item(worker *self, cucore_stream *stream) {
    item fresh = {.value = COUNT(self->world->next_value, 1)};
    unsigned kind = below(self, 16);
    fresh.buffer = new_filled_memory(self, stream, fresh.value);
    if (kind == 0) move_to_pinned_memory(self, &fresh, stream);
    if (kind == 1) move_to_an_array(self, &fresh, stream);
    if (kind == 2 && self->world->has_tensor_maps) add_a_tensor_map(&fresh, stream);
    if (kind >= 11) move_behind_a_graph(self, &fresh, stream);
    MUST(cucore_event_create(cucore_stream_context(stream), NULL, &fresh.written));
    MUST(cucore_stream_record(stream, fresh.written));
    return fresh;
}

enum { ITEM_PARTS = 6 };

static void *part_of(const item *whole, unsigned index) {
    void *parts[ITEM_PARTS] = {whole->written, whole->buffer, whole->array,
                               whole->texture, whole->map,    whole->graph};
    return parts[index % ITEM_PARTS];
}

static void drop_item(worker *self, item old) {
    unsigned first = below(self, ITEM_PARTS);
    for (unsigned i = 0; i < ITEM_PARTS; i++) drop(self, part_of(&old, first + i));
}

static void publish(worker *self, item fresh) {
    unsigned place = below(self, ITEM_PLACES);
    pthread_mutex_lock(&self->world->items[place].lock);
    item old = self->world->items[place].item;
    self->world->items[place].item = fresh;
    pthread_mutex_unlock(&self->world->items[place].lock);
    drop_item(self, old);
}

/* Gives an item that other threads may be using and releasing too, and has the stream follow its
 * first write. */
static item share_item(worker *self, cucore_stream *stream) {
    unsigned place = below(self, ITEM_PLACES);
    pthread_mutex_lock(&self->world->items[place].lock);
    item shared = self->world->items[place].item;
    for (unsigned i = 0; i < ITEM_PARTS; i++) cucore_retain(part_of(&shared, i));
    pthread_mutex_unlock(&self->world->items[place].lock);
    if (!shared.written) return new_item(self, stream);
    MUST(cucore_stream_wait_event(stream, shared.written));
    return shared;
}

static void replace_an_item(worker *self) {
    cucore_stream *stream = take(self, STREAMS);
    publish(self, new_item(self, stream));
    drop(self, stream);
}

/* ---- Graphs that threads share ----
 * An update ends the life of a graph's nodes, so no node of a shared graph is ever named. */

static cucore_graph *new_empty_graph(worker *self) {
    cucore_context *context = take(self, CONTEXTS);
    cucore_graph *graph;
    MUST(cucore_graph_create(context, NULL, &graph));
    cucore_release(context);
    return graph;
}

/* Gives a graph of this thread's own that does the same as the source. */
static cucore_graph *new_relative(worker *self, cucore_graph *source) {
    cucore_graph *graph;
    unsigned kind = below(self, 3);
    if (kind == 0) {
        MUST(cucore_graph_from_graph(source, NULL, &graph));
        return graph;
    }
    graph = new_empty_graph(self);
    if (kind == 1)
        MUST(cucore_graph_update(graph, source, NULL));
    else
        MUST(cucore_graph_add_node(graph, NODE(CHILD, .child = source), NULL));
    return graph;
}

/* Leaves what the graph does as it was. */
static void change_shared_graph(worker *self, cucore_graph *graph) {
    cucore_graph *copy;
    if (one_in(self, 2)) {
        MUST(cucore_graph_add_node(graph, NODE(EMPTY, .after = NULL), NULL));
    } else {
        MUST(cucore_graph_from_graph(graph, NULL, &copy));
        MUST(cucore_graph_update(graph, copy, NULL));
        drop(self, copy);
    }
    CHECK(cucore_graph_handle(graph) != NULL);
}

static void launch_shared_graph(worker *self, cucore_stream *stream, cucore_graph *shared) {
    cucore_graph *graph = shared;
    cucore_retain(graph);
    if (one_in(self, 3)) change_shared_graph(self, shared);
    for (unsigned generations = below(self, 3); generations > 0; generations--) {
        cucore_graph *next = new_relative(self, graph);
        drop(self, graph);
        graph = next;
    }
    if (one_in(self, 8)) MUST(cucore_graph_upload(stream, graph));
    MUST(cucore_graph_launch(stream, graph));
    drop(self, graph);
}

/* ---- Reads ---- */

/* The value of a shared item, in device memory that later work on the stream can read. */
typedef struct reading {
    cucore_buffer *buffer;
    unsigned value;
} reading;

static void read_array(worker *self, cucore_stream *stream, const item *source,
                       cucore_buffer *target) {
    if (one_in(self, 2))
        MUST(cucore_copy_from_array(stream, cucore_span_of(target), source->array, NULL));
    else
        MUST(cucore_launch(stream, self->world->studio.read, cucore_cover(ITEM_WORDS),
                           CUCORE_ARGS(target, source->texture, (int)ITEM_WORDS)));
}

static reading begin_reading(worker *self, cucore_stream *stream) {
    item source = share_item(self, stream);
    reading result = {source.buffer, source.value};
    if (source.graph) launch_shared_graph(self, stream, source.graph);
    if (source.array) {
        result.buffer = new_device_memory(self, stream);
        read_array(self, stream, &source, result.buffer);
    } else if (cucore_buffer_location(source.buffer).kind != CUCORE_MEMORY_DEVICE) {
        result.buffer = new_device_memory(self, stream);
        cucore_view from = view_of(source.buffer), to = view_of(result.buffer);
        MUST(cucore_view_copy(stream, &to, &from));
    } else {
        cucore_retain(result.buffer);
    }
    drop_item(self, source);
    return result;
}

static cucore_span cell_expecting(worker *self, unsigned value) {
    size_t index = self->reads++;
    self->expected[index] = value;
    return cucore_span_raw(&self->cells[index], sizeof value);
}

static void check_reads(worker *self) {
    MUST(cucore_stream_sync(self->reads_done));
    for (size_t i = 0; i < self->reads; i++) CHECK_EQ(self->cells[i], self->expected[i]);
    memset(self->cells, 0, self->reads * sizeof *self->cells);
    COUNT(self->world->checked, (long)self->reads);
    self->reads = 0;
}

static void copy_word(worker *self, cucore_stream *stream, cucore_span target, cucore_span source) {
    if (one_in(self, 2)) {
        MUST(cucore_copy(stream, target, source));
        return;
    }
    cucore_kernel *kernel = take(self, KERNELS);
    MUST(cucore_launch(stream, kernel, cucore_cover(1), CUCORE_ARGS(target, source, 1)));
    cucore_release(kernel);
}

/* Each of these takes over the buffer, and has the stream copy a word of it to the cell. */
typedef void (*reader)(worker *self, cucore_stream *stream, cucore_span cell,
                       cucore_buffer *source);

static void read_eagerly(worker *self, cucore_stream *stream, cucore_span cell,
                         cucore_buffer *source) {
    copy_word(self, stream, cell, any_word(self, source));
    drop(self, source);
}

static void read_by_capture(worker *self, cucore_stream *stream, cucore_span cell,
                            cucore_buffer *source) {
    cucore_graph *graph = self->replayed;
    cucore_buffer *scratch;
    bool forks = one_in(self, 3);
    pthread_rwlock_rdlock(&self->world->captures);
    MUST(cucore_stream_begin_capture(self->origin, NULL));
    MUST(cucore_buffer_create(NULL, ITEM_SIZE, self->origin, &scratch));
    cucore_span between = any_word(self, scratch);
    if (forks) MUST(cucore_stream_wait_stream(self->fork, self->origin));
    copy_word(self, forks ? self->fork : self->origin, between, any_word(self, source));
    if (forks) MUST(cucore_stream_wait_stream(self->origin, self->fork));
    copy_word(self, self->origin, cell, between);
    cucore_release(scratch);
    drop(self, source);
    if (one_in(self, 2)) {
        MUST(cucore_stream_end_capture(self->origin, &graph));
    } else {
        MUST(cucore_graph_update_from_capture(graph, self->origin, NULL));
        cucore_retain(graph);
    }
    pthread_rwlock_unlock(&self->world->captures);
    MUST(cucore_graph_launch(stream, graph));
    drop(self, graph);
}

/* The copy is edited through the twin of a node, while its source may be going. */
static void read_by_an_edited_copy(worker *self, cucore_stream *stream, cucore_span cell,
                                   cucore_buffer *source) {
    cucore_graph *original = new_empty_graph(self), *copy;
    cucore_node *call, *twin;
    MUST(cucore_graph_add_node(original,
                               NODE(CALL, .function = do_nothing, .argument = new_owner(self, NULL),
                                    .release = release_owner),
                               &call));
    add_copying_node(self, original, call, cell, any_word(self, source));
    drop(self, source);
    MUST(cucore_graph_from_graph(original, NULL, &copy));
    MUST(cucore_graph_find_copied_node(copy, call, &twin));
    drop(self, original);
    if (one_in(self, 2))
        MUST(cucore_graph_remove_node(copy, twin));
    else
        MUST(cucore_graph_set_node(copy, twin,
                                   NODE(CALL, .function = do_nothing,
                                        .argument = new_owner(self, NULL),
                                        .release = release_owner)));
    MUST(cucore_graph_launch(stream, copy));
    drop(self, copy);
}

static void read_in_a_body(worker *self, cucore_stream *stream, cucore_span cell,
                           cucore_buffer *source) {
    if (!self->world->has_conditionals) {
        read_eagerly(self, stream, cell, source);
        return;
    }
    cucore_graph *graph = new_empty_graph(self), *body;
    cucore_node *node;
    uint64_t condition;
    MUST(cucore_graph_add_condition(graph, 1, &condition));
    MUST(cucore_graph_add_node(graph, NODE(IF, .condition = condition), &node));
    MUST(cucore_graph_from_body(graph, node, 0, &body));
    add_copying_node(self, body, NULL, cell, any_word(self, source));
    drop(self, source);
    MUST(cucore_graph_launch(stream, graph));
    drop(self, graph);
    drop(self, body);
}

static void read_on(worker *self, cucore_stream *stream) {
    static const reader readers[] = {read_eagerly,   read_eagerly,          read_eagerly,
                                     read_eagerly,   read_by_capture,       read_by_capture,
                                     read_in_a_body, read_by_an_edited_copy};
    reading source = begin_reading(self, stream);
    reader chosen = readers[below(self, LENGTH(readers))];
    chosen(self, stream, cell_expecting(self, source.value), source.buffer);
    MUST(cucore_stream_wait_stream(self->reads_done, stream));
    if (self->reads == READS_BETWEEN_CHECKS) check_reads(self);
}

static void read_an_item(worker *self) {
    cucore_stream *stream = take(self, STREAMS);
    read_on(self, stream);
    drop(self, stream);
}

/* ---- The other operations ---- */

/* An engine's stream reads, is a home, and is destroyed with that work pending. */
static void use_a_passing_stream(worker *self) {
    const scene *s = &self->world->studio.scene;
    drv_stream handle = engine_stream(s, DRV_STREAM_NON_BLOCKING);
    cucore_stream *stream;
    MUST(cucore_stream_from_handle(s->context, handle, cucore_borrowed(), &stream));
    read_on(self, stream);
    item fresh = {.value = COUNT(self->world->next_value, 1)};
    MUST(cucore_buffer_create(NULL, ITEM_SIZE, stream, &fresh.buffer));
    MUST(cucore_fill(stream, cucore_span_of(fresh.buffer), &fresh.value, sizeof fresh.value));
    MUST(cucore_event_create(s->context, NULL, &fresh.written));
    MUST(cucore_stream_record(stream, fresh.written));
    publish(self, fresh);
    MUST(cucore_stream_detach(stream));
    CHECK_RAW(raw()->cuStreamDestroy_v2(handle));
    drop(self, stream);
}

/* A GPU takes long to make a context, so each round has only a few. */
static void use_a_separate_context(worker *self) {
    cucore_context *context, *wrapper;
    cucore_stream *stream;
    cucore_buffer *buffer;
    if (COUNT(self->world->separate_contexts_left, -1) <= 0) return;
    MUST(cucore_context_create(&(cucore_context_options){.separate = true}, &context));
    MUST(cucore_context_from_handle(cucore_context_handle(context), cucore_borrowed(), &wrapper));
    drop(self, context);
    MUST(cucore_stream_create(wrapper, NULL, &stream));
    drop(self, wrapper);
    MUST(cucore_buffer_create(NULL, ITEM_SIZE, stream, &buffer));
    fill_words(stream, buffer, 7);
    CHECK(holds_words(stream, buffer, 7));
    drop(self, stream);
    drop(self, buffer);
}

static void poll_or_sync_a_stream(worker *self) {
    cucore_stream *stream = take(self, STREAMS);
    bool done;
    if (one_in(self, 2))
        MUST(cucore_stream_query(stream, &done));
    else
        MUST(cucore_stream_sync(stream));
    drop(self, stream);
}

static void collect_what_is_due(worker *self) {
    (void)self;
    cucore_collect();
}

static void trim_a_pool(worker *self) {
    cucore_mr *mr = take(self, RESOURCES);
    bool is_pool = cucore_mr_handle(mr) != NULL;
    MUST(cucore_mr_trim(is_pool ? mr : cucore_context_mr(self->world->studio.context)));
    drop(self, mr);
}

static void sync_or_trim_the_context(worker *self) {
    cucore_context *context = take(self, CONTEXTS);
    pthread_rwlock_wrlock(&self->world->captures);
    if (one_in(self, 4))
        MUST(cucore_context_trim(context));
    else
        MUST(cucore_context_sync(context));
    pthread_rwlock_unlock(&self->world->captures);
    drop(self, context);
}

static const struct {
    unsigned weight;
    void (*run)(worker *);
} operations[] = {
    {90, read_an_item},       {50, replace_an_item},     {14, poll_or_sync_a_stream},
    {8, replace_a_stream},    {6, replace_a_resource},   {5, replace_a_context},
    {3, replace_a_kernel},    {4, use_a_passing_stream}, {1, use_a_separate_context},
    {6, collect_what_is_due}, {3, trim_a_pool},          {3, sync_or_trim_the_context}};

static void operate(worker *self) {
    unsigned total = 0;
    size_t chosen = 0;
    for (size_t i = 0; i < LENGTH(operations); i++) total += operations[i].weight;
    for (unsigned left = below(self, total); left >= operations[chosen].weight; chosen++)
        left -= operations[chosen].weight;
    operations[chosen].run(self);
    COUNT(self->world->operations, 1);
}

static void work_for_a_round(void *user) {
    world *w = user;
    unsigned arrival = COUNT(w->arrivals, 1), index = arrival % MAX_THREADS;
    worker self = {.world = w,
                   .random = w->seed * 1000003 + arrival,
                   .owners = &w->owners[index],
                   .cells = w->cells + index * READS_BETWEEN_CHECKS};
    cucore_stream **streams[] = {&self.origin, &self.fork, &self.reads_done};
    for (size_t i = 0; i < LENGTH(streams); i++)
        MUST(cucore_stream_create(w->studio.context, NULL, streams[i]));
    self.replayed = new_empty_graph(&self);
    /* However slow the machine, each thread does something. */
    for (int done = 0; done < 50 || seconds_now() < w->round_ends; done++) operate(&self);
    check_reads(&self);
    cucore_release(self.replayed);
    for (size_t i = 0; i < LENGTH(streams); i++) cucore_release(*streams[i]);
}

/* ---- The run ---- */

static void begin_round(world *w, double seconds) {
    const scene *s = &w->studio.scene;
    void *first[SHELF_COUNT] = {s->context, s->home, cucore_context_mr(s->context), s->copy};
    for (shelf which = 0; which < SHELF_COUNT; which++) {
        for (size_t place = 0; place < PLACES; place++) {
            cucore_retain(first[which]);
            w->shelves[which][place].object = first[which];
        }
    }
    w->separate_contexts_left = sim() ? 20 : 1;
    w->round_ends = seconds_now() + seconds;
}

static void clear_the_shelves(world *w) {
    for (shelf which = 0; which < SHELF_COUNT; which++)
        for (size_t place = 0; place < PLACES; place++)
            cucore_release(w->shelves[which][place].object);
    for (size_t place = 0; place < ITEM_PLACES; place++) {
        for (unsigned i = 0; i < ITEM_PARTS; i++) cucore_release(part_of(&w->items[place].item, i));
        w->items[place].item = (item){0};
    }
}

static bool all_is_given_back(const world *w) {
    for (size_t i = 0; i < MAX_THREADS; i++)
        for (const owner *each = w->owners[i]; each; each = each->next)
            if (each->releases == 0) return false;
    return w->lent == 0 && default_stats(w->studio.context).in_use == SMALL;
}

/* With every object released, only the scene's own memory may be in use. */
static void end_round(world *w) {
    clear_the_shelves(w);
    /* A deferred release can queue work that another one waits for. */
    for (int i = 0; i < 100 && (i < 3 || !all_is_given_back(w)); i++)
        sync_context(w->studio.context);
    CHECK_EQ(default_stats(w->studio.context).in_use, SMALL);
    CHECK_EQ(atomic_load(&w->lent), 0);
    for (size_t i = 0; i < MAX_THREADS; i++) {
        while (w->owners[i]) {
            owner *first = w->owners[i];
            CHECK_EQ(atomic_load(&first->releases), 1);
            w->owners[i] = first->next;
            free(first);
        }
    }
    CHECK_EQ(harness_log_count(), atomic_load(&w->misses));
    if (sim()) CHECK_EQ(sim()->violation_count(), 0);
}

static void world_open(world *w) {
    w->studio = studio_open();
    w->has_tensor_maps = device_attribute(DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
    w->has_conditionals = driver_version() >= 12030;
    w->has_pinned_pools = driver_has(PINNED_POOL);
    const size_t size = MAX_THREADS * READS_BETWEEN_CHECKS * sizeof *w->cells;
    w->cells = memset(rig_memory(&w->studio.scene.rig, CUCORE_MEMORY_PINNED, size), 0, size);
    for (shelf which = 0; which < SHELF_COUNT; which++)
        for (size_t place = 0; place < PLACES; place++)
            pthread_mutex_init(&w->shelves[which][place].lock, NULL);
    for (size_t i = 0; i < ITEM_PLACES; i++) pthread_mutex_init(&w->items[i].lock, NULL);
    pthread_mutex_init(&w->uuid_lock, NULL);
    pthread_rwlock_init(&w->captures, NULL);
}

static double setting(const char *name, double fallback) {
    const char *text = getenv(name);
    return text && *text ? strtod(text, NULL) : fallback;
}

TEST(threads_share_and_mix_every_kind_of_object_at_random) {
    NEEDS_DEVICE();
    if (driver_version() < 12020) SKIP("needs driver 12.2");
    double seconds = setting("RANDOM_SECONDS", 1);
    int threads = (int)setting("RANDOM_THREADS", 4), rounds = 2 + (int)(seconds / 3);
    CHECK(seconds > 0 && threads >= 1 && threads <= MAX_THREADS);
    world w = {.seed = (uint64_t)setting("RANDOM_SEED", 1), .next_value = 1};
    world_open(&w);
    for (int round = 0; round < rounds; round++) {
        watchdog_expect("a round of random operations");
        begin_round(&w, seconds / rounds);
        run_on_threads(threads, work_for_a_round, &w);
        watchdog_expect("releasing everything");
        end_round(&w);
    }
    watchdog_stop();
    if (getenv("RANDOM_SECONDS"))
        printf("    %ld operations, %ld reads checked\n", atomic_load(&w.operations),
               atomic_load(&w.checked));
    CHECK(w.checked > 0);
    studio_close(&w.studio);
}
