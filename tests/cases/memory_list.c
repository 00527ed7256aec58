/* cucore_context_list_memory, and the labels in the message about a shortage. */
#include "core_support.h"
#include "graphics_support.h"

enum { MOST_ROWS = 16 };

/* Gives the rows as "label:objects:bytes", with an exclamation mark after those that are released.
 * The text lasts until the next call. */
static const char *rows_of(cucore_context *context) {
    static char text[MOST_ROWS * 128];
    cucore_memory_row rows[MOST_ROWS];
    size_t count, used = 0;
    CHECK_OK(cucore_context_list_memory(context, rows, MOST_ROWS, &count));
    CHECK(count <= MOST_ROWS);
    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%.63s:%zu:%zu%s", i ? " " : "",
                                 rows[i].label, rows[i].objects, rows[i].bytes,
                                 rows[i].released ? "!" : "");
    return text;
}

static void check_rows(cucore_context *context, const char *wanted, int line) {
    const char *found = rows_of(context);
    if (strcmp(found, wanted) != 0) FAIL("line %d has \"%s\", not \"%s\"", line, found, wanted);
}
#define CHECK_ROWS(context, wanted) check_rows(context, wanted, __LINE__)

static void *labelled(void *object, const char *label) {
    CHECK_OK(cucore_set_label(object, label));
    return object;
}

static cucore_array *new_image(cucore_context *context, size_t width, const char *label) {
    cucore_array *array;
    CHECK_OK(cucore_array_create(context, IMAGE(CUCORE_UINT32, .width = width, .height = 1),
                                 &(cucore_array_options){.label = label}, &array));
    return array;
}

/* ---- Rows ---- */

TEST(memory_is_listed_by_label_with_the_largest_first) {
    rig r = rig_open();
    CHECK_ROWS(r.context, "");
    labelled(rig_buffer(&r, 1000), "weights");
    labelled(rig_buffer(&r, 3 * MIB + 1), "weights");
    labelled(rig_keep(&r, uncached_buffer(r.stream)), "uncached");
    labelled(rig_buffer(&r, 7), "b");
    labelled(rig_buffer(&r, 7), "a");
    labelled(rig_buffer(&r, 100), "");
    rig_buffer(&r, 1);
    rig_buffer(&r, 0);
    cucore_buffer *brief = labelled(new_buffer(r.stream, 5), "brief");
    CHECK_ROWS(r.context, "weights:2:3146729 uncached:1:1048576 :2:101 a:1:7 b:1:7 brief:1:5");
    labelled(brief, "b");
    CHECK_CONTAINS(rows_of(r.context), " b:2:12 a:1:7");
    cucore_release(brief);
    CHECK_ROWS(r.context, "weights:2:3146729 uncached:1:1048576 :2:101 a:1:7 b:1:7");
    rig_close(&r);
}

TEST(the_count_is_of_all_rows_however_few_are_written) {
    rig r = rig_open();
    cucore_memory_row rows[2] = {{"", 0, 0, false}, {"untouched", 0, 0, false}};
    size_t count;
    labelled(rig_buffer(&r, 1), "small");
    labelled(rig_buffer(&r, 2), "large");
    CHECK_OK(cucore_context_list_memory(r.context, NULL, 0, &count));
    CHECK_EQ(count, 2);
    CHECK_OK(cucore_context_list_memory(r.context, rows, 1, &count));
    CHECK(count == 2 && !strcmp(rows[0].label, "large") && !strcmp(rows[1].label, "untouched"));

    CHECK_INVALID(cucore_context_list_memory(r.context, NULL, 1, &count), "rows is NULL");
    CHECK_EQ(count, 0);
    CHECK_INVALID(cucore_context_list_memory(r.context, rows, 1, NULL), "count is NULL");
    CHECK_INVALID(cucore_context_list_memory(NULL, rows, 1, &count), "context is NULL");
    CHECK_INVALID(cucore_context_list_memory((cucore_context *)r.stream, rows, 1, &count),
                  "not a context");
    rig_close(&r);
}

TEST(a_long_label_is_cut_between_characters) {
    const struct {
        size_t letters;
        const char *ending;
        size_t length;
    } labels[] = {{63, "", 63},
                  {64, "", 63},
                  {61, "\xC3\xA9z", 63},
                  {62, "\xC3\xA9", 62},
                  {60, "\xF0\x9F\x98\x80", 60},
                  {55, "\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80", 60}};
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 1);
    char label[80];
    for (size_t i = 0; i < LENGTH(labels); i++) {
        cucore_memory_row row;
        size_t count;
        memset(label, 'x', sizeof label);
        memcpy(label + labels[i].letters, labels[i].ending, strlen(labels[i].ending) + 1);
        labelled(buffer, label);
        CHECK_OK(cucore_context_list_memory(r.context, &row, 1, &count));
        CHECK_EQ(strlen(row.label), labels[i].length);
        CHECK(memcmp(row.label, label, labels[i].length) == 0);
    }
    memset(label, 'x', sizeof label - 1);
    label[sizeof label - 1] = '\0';
    labelled(buffer, label);
    label[70] = 'y';
    labelled(rig_buffer(&r, 2), label);
    CHECK_CONTAINS(rows_of(r.context), "xxx:2:3");
    rig_close(&r);
}

TEST(buffers_of_every_resource_are_listed) {
    rig r = rig_open();
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (!driver_has(which)) continue;
        cucore_stream *home = kind_of(which) == CUCORE_MEMORY_DEVICE ? r.stream : NULL;
        cucore_buffer *buffer = labelled(buffer_from(rig_mr(&r, which), 1000, home), "x");
        CHECK_ROWS(r.context, "x:1:1000");
        cucore_release(buffer);
        CHECK_OK(cucore_context_sync(r.context));
        cucore_collect_blocking();
        CHECK_ROWS(r.context, "");
    }
    cucore_buffer *growing = labelled(rig_buffer_of(&r, VIRTUAL_DEVICE, 0), "growing");
    CHECK_OK(cucore_buffer_grow(growing, 10));
    CHECK_OK(cucore_buffer_grow(growing, 20));
    CHECK_ROWS(r.context, "growing:1:20");
    rig_close(&r);
}

TEST(memory_is_listed_once_and_borrowed_memory_not_at_all) {
    rig r = rig_open();
    cucore_buffer *root = labelled(rig_buffer(&r, 1000), "root"), *other;
    void *address = cucore_buffer_handle(root);
    counting_owner owner = {0};
    labelled(rig_slice(&r, root, 0, 500), "part");
    CHECK_OK(cucore_buffer_from_handle(address, 1000, cucore_borrowed(), NULL, &other));
    rig_keep(&r, other);
    CHECK_OK(cucore_buffer_from_handle(
        address, 1000, cucore_owner_ref(root, cucore_retain, cucore_release), NULL, &other));
    rig_keep(&r, other);
    rig_keep(&r, buffer_from(cucore_mr_host(), 64, NULL));
    CHECK_ROWS(r.context, "root:1:1000");

    /* This one has neither a context nor a stream, so it is the primary context's. */
    cucore_buffer_options options = {.label = "owned"};
    CHECK_OK(cucore_buffer_from_handle(rig_memory(&r, CUCORE_MEMORY_DEVICE, 300), 300,
                                       counted_by(&owner), &options, &other));
    CHECK_ROWS(r.context, "root:1:1000 owned:1:300");
    cucore_release(other);

    options = (cucore_buffer_options){.label = "registered", .context = r.context};
    CHECK_OK(cucore_buffer_register(r.context, rig_memory(&r, CUCORE_MEMORY_HOST, 200), 200,
                                    counted_by(&owner), &options, &other));
    CHECK_ROWS(r.context, "root:1:1000 registered:1:200");
    cucore_release(other);
    cucore_collect_blocking();
    rig_close(&r);
}

TEST(each_context_lists_only_its_own_memory) {
    rig first = rig_open();
    rig second = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_context *again;
    labelled(rig_buffer(&first, 1), "first");
    labelled(rig_buffer(&second, 2), "second");
    rig_keep(&second, new_image(second.context, 1, "image"));
    CHECK_OK(cucore_context_create(NULL, &again));
    CHECK_ROWS(first.context, "first:1:1");
    CHECK_ROWS(again, "first:1:1");
    CHECK_ROWS(second.context, "image:1:4 second:1:2");
    cucore_release(again);
    rig_close(&second);
    rig_close(&first);
}

/* ---- Released memory ---- */

TEST(a_buffer_that_only_work_keeps_is_released) {
    scene s = scene_open();
    labelled(s.result, "x");
    cucore_buffer *cached = labelled(new_buffer(s.home, SMALL), "x");
    cucore_buffer *uncached = labelled(uncached_buffer(s.home), "x");
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, cached, 1);
    queue_fill(&s, s.other, uncached, 1);
    CUCORE_RELEASE(cached, uncached);
    forbid_waiting(true);
    CHECK_ROWS(s.context, "x:2:1052672! x:1:4096");
    forbid_waiting(false);
    gate_open(s.gate);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_ROWS(s.context, "x:1:4096");

    cucore_release_later(labelled(new_buffer(s.home, 1), "later"));
    CHECK_ROWS(s.context, "x:1:4096 later:1:1!");
    scene_close(&s);
}

TEST(a_buffer_that_only_a_graph_keeps_is_released) {
    scene s = scene_open();
    cucore_buffer *used = labelled(new_buffer(s.home, 2 * SMALL), "used"), *part;
    cucore_buffer *unused = labelled(new_buffer(s.home, 1), "unused");
    cucore_graph *graph;
    CHECK_OK(cucore_buffer_from_buffer(used, 0, SMALL, &part));
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    queue_fill(&s, s.home, part, 1);
    cucore_release(unused);
    CHECK_ROWS(s.context, "used:1:8192 :1:4096 unused:1:1!");
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    cucore_release(used);
    CHECK_ROWS(s.context, "used:1:8192 :1:4096");
    cucore_release(part);
    CHECK_ROWS(s.context, "used:1:8192! :1:4096");
    cucore_release(graph);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_ROWS(s.context, ":1:4096");
    scene_close(&s);
}

/* ---- Arrays ---- */

TEST(an_array_keeps_its_label_until_its_memory_is_freed) {
    rig r = rig_open();
    cucore_array *image = new_image(r.context, 100, "first"), *borrowed;
    rig_keep(&r, new_image(r.context, 1, NULL));
    cucore_texture *texture = texture_of(image);
    CHECK_OK(cucore_array_from_handle(r.context, cucore_array_handle(image), cucore_borrowed(),
                                      &borrowed));
    CHECK_ROWS(r.context, "first:1:400 :1:4");
    labelled(image, "image");
    CUCORE_RELEASE(borrowed, image);
    CHECK_ROWS(r.context, "image:1:400 :1:4");
    cucore_release(texture);
    CHECK_ROWS(r.context, "image:1:400! :1:4");
    cucore_collect_blocking();
    CHECK_ROWS(r.context, ":1:4");
    rig_close(&r);
}

TEST(the_levels_of_an_array_are_not_listed_apart) {
    rig r = rig_open();
    cucore_array *whole, *level;
    CHECK_OK(cucore_array_create(r.context, IMAGE(CUCORE_UINT32, 4, 4, .levels = 2), NULL, &whole));
    labelled(whole, "whole");
    CHECK_OK(cucore_array_from_level(whole, 1, &level));
    cucore_release(labelled(level, "level"));
    CHECK_OK(cucore_array_from_level(whole, 0, &level));
    cucore_release(whole);
    CHECK_ROWS(r.context, "whole:1:80");
    cucore_release(level);
    rig_close(&r);
}

/* ---- Many objects, many threads, and failures ---- */

/* Makes a buffer with an owner, which is in the directory itself and needs no memory of its own. */
static cucore_buffer *owned_byte(rig *r, uintptr_t address, counting_owner *owner) {
    cucore_buffer_options options = {.context = r->context, .location = {CUCORE_MEMORY_HOST, 0}};
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_handle((void *)address, 1, counted_by(owner), &options, &buffer));
    return buffer;
}

TEST(each_buffer_is_found_once_while_the_directory_grows) {
    enum { COUNT = 1200 };
    static cucore_buffer *buffers[COUNT];
    rig r = rig_open();
    counting_owner owner = {0};
    for (size_t i = 0; i < COUNT; i++) {
        cucore_memory_row row;
        size_t count;
        /* Half of them share an address, and so a chain, which then moves in several steps. */
        buffers[i] = owned_byte(&r, i % 2 ? 4096 : 4096 * (i + 1), &owner);
        CHECK_OK(cucore_context_list_memory(r.context, &row, 1, &count));
        CHECK_EQ(row.objects, i + 1);
    }
    for (size_t i = 0; i < COUNT; i++) cucore_release(buffers[i]);
    rig_close(&r);
}

TEST(thousands_of_labels_are_listed_whichever_allocation_fails) {
    enum { COUNT = 3000 };
    static cucore_buffer *buffers[COUNT];
    static cucore_memory_row rows[COUNT];
    rig r = rig_open();
    char label[32];
    size_t count, nth = 0;
    for (size_t i = 0; i < COUNT; i++) {
        snprintf(label, sizeof label, "%zu", COUNT - i);
        buffers[i] = labelled(new_buffer(r.stream, COUNT - i), label);
    }
    size_t blocks = harness_live_blocks();
    for (bool has_failed = true; has_failed;) {
        harness_fail_allocation(++nth);
        cucore_status status = cucore_context_list_memory(r.context, rows, COUNT, &count);
        has_failed = harness_allocation_failed();
        harness_fail_allocation(0);
        CHECK_EQ(status, has_failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK);
        CHECK_EQ(count, has_failed ? 0 : COUNT);
        CHECK_EQ(harness_live_blocks(), blocks);
    }
    CHECK(nth > 2);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(rows[i].bytes == COUNT - i && strtoul(rows[i].label, NULL, 10) == COUNT - i);
        cucore_release(buffers[i]);
    }
    rig_close(&r);
}

TEST(the_buffers_of_hundreds_of_segments_are_listed) {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_stream *streams[300];
    cucore_buffer *buffers[LENGTH(streams)];
    for (size_t i = 0; i < LENGTH(streams); i++) {
        CHECK_OK(cucore_stream_create(r.context, NULL, &streams[i]));
        buffers[i] = new_buffer(streams[i], 2);
    }
    CHECK_ROWS(r.context, ":300:600");
    for (size_t i = 0; i < LENGTH(streams); i++) CUCORE_RELEASE(buffers[i], streams[i]);
    rig_close(&r);
}

typedef struct churn {
    rig *rig;
    atomic_int rounds;
    atomic_bool stops;
} churn;

static void churn_memory(void *argument) {
    churn *self = argument;
    cucore_context *context = self->rig->context;
    while (!self->stops) {
        cucore_stream *away;
        CHECK_OK(cucore_stream_create(context, NULL, &away));
        cucore_buffer *cached = labelled(new_buffer(self->rig->stream, 64), "first");
        cucore_buffer *uncached = labelled(uncached_buffer(away), "first");
        cucore_array *image = new_image(context, 4, "first");
        cucore_release(away);
        CHECK_OK(cucore_buffer_set_stream(uncached, self->rig->stream));
        CUCORE_RELEASE(labelled(cached, "second"), labelled(uncached, NULL),
                       labelled(image, "second"));
        CHECK_OK(cucore_context_sync(context));
        self->rounds++;
    }
}

TEST(memory_is_listed_while_threads_create_label_and_release) {
    rig r = rig_open();
    churn shared = {.rig = &r};
    task tasks[3];
    for (int i = 0; i < 100; i++) labelled(rig_buffer(&r, MIB / 2), "steady");
    watchdog_expect("listing memory");
    for (size_t i = 0; i < LENGTH(tasks); i++) task_start(&tasks[i], churn_memory, &shared);
    bool is_steady = true;
    while (shared.rounds < 300 && is_steady) {
        cucore_memory_row row;
        size_t count;
        is_steady = cucore_context_list_memory(r.context, &row, 1, &count) == CUCORE_OK &&
                    row.objects == 100 && !strcmp(row.label, "steady");
    }
    shared.stops = true;
    for (size_t i = 0; i < LENGTH(tasks); i++) task_finish(&tasks[i]);
    watchdog_stop();
    CHECK(is_steady);
    rig_close(&r);
}

/* ---- Shortages ---- */

#define LARGEST \
    "largest by label: \"weights\" (3000 bytes), unlabelled (2000 bytes), \"cache\" (1000 bytes)"

static void make_four_labels(rig *r) {
    labelled(rig_buffer(r, 3000), "weights");
    rig_buffer(r, 2000);
    labelled(rig_buffer(r, 1000), "cache");
    labelled(rig_buffer(r, 500), "fourth");
}

TEST(a_shortage_names_the_three_largest_labels) {
    rig r = rig_open();
    cucore_buffer *refused;
    cucore_mr *limited;
    make_four_labels(&r);
    /* No device has this much, so the driver is not asked. */
    CHECK_NO_ROOM(cucore_buffer_create(NULL, (size_t)1 << 50, r.stream, &refused), LARGEST);
    CHECK(!strstr(cucore_last_error()->message, "fourth"));

    CHECK_OK(cucore_mr_set_budget(cucore_context_mr(r.context), MIB));
    CHECK_NO_ROOM(cucore_buffer_create(NULL, 2 * MIB, r.stream, &refused), LARGEST);

    CHECK_OK(cucore_mr_create_pool(r.context, &(cucore_mr_pool_options){.max_size = 32 * MIB},
                                   &limited));
    CHECK_NO_ROOM(cucore_buffer_create(limited, 128 * MIB, r.stream, &refused), LARGEST);
    cucore_release(limited);
    rig_close(&r);
}

TEST(a_shortage_for_an_array_names_them_too) {
    NEEDS_SIM();
    sim()->set_device_memory(0, 128 * MIB);
    rig r = rig_open();
    cucore_array *refused;
    make_four_labels(&r);
    CHECK_NO_ROOM(cucore_array_create(r.context,
                                      IMAGE(CUCORE_UINT32, .width = 8192, .height = 8192), NULL,
                                      &refused),
                  LARGEST);
    CHECK_CONTAINS(cucore_last_error()->message, "268435456 bytes asked for");
    rig_close(&r);
}

TEST(a_shortage_is_reported_without_labels_if_the_host_is_short_too) {
    rig r = rig_open();
    cucore_buffer *refused;
    make_four_labels(&r);
    harness_fail_allocation(1);
    CHECK_NO_ROOM(cucore_buffer_create(NULL, (size_t)1 << 50, r.stream, &refused),
                  "out of memory on device 0");
    CHECK(harness_allocation_failed());
    CHECK(!strstr(cucore_last_error()->message, "label"));
    CHECK_EQ(harness_log_count(), 1);
    rig_close(&r);
}
