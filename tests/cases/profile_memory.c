/* The device memory that a profile shows, and the host memory that it takes. */
#include "profile_support.h"

#define CHECK_MEMORY(profile, ...) \
    check_memory(profile, (size_t[]){__VA_ARGS__}, LENGTH(((size_t[]){__VA_ARGS__})))

static void check_memory(cucore_profile *profile, const size_t *wanted, size_t count) {
    size_t samples[16];
    const char *trace = TRACE_OF(profile);
    if (memory_samples(trace, samples, LENGTH(samples)) != count ||
        memcmp(samples, wanted, count * sizeof *wanted) != 0)
        FAIL("the samples of memory are wrong: %s", trace);
}

static void release_now(rig *r, void *object) {
    cucore_release(object);
    CHECK_OK(cucore_context_sync(r->context));
}

static cucore_array *new_array(rig *r) {
    cucore_array_shape shape = {.dtype = CUCORE_UINT32, .width = 512, .height = 512}; /* 1 MiB */
    cucore_array *array;
    CHECK_OK(cucore_array_create(r->context, &shape, NULL, &array));
    return array;
}

/* ---- Device memory ---- */

TEST_WITH_EVENTS(a_profile_follows_the_memory_of_buffers) {
    rig r = rig_open();
    cucore_profile *profile = new_profile(r.context);
    cucore_buffer *first = new_buffer(r.stream, MIB), *second = new_buffer(r.stream, 2 * MIB);
    release_now(&r, first);
    release_now(&r, second);
    CHECK_MEMORY(profile, 0, MIB, 3 * MIB, 2 * MIB, 0);
    CHECK_CONTAINS(TABLE_OF(profile), "had at most 3.00 MiB of device memory");
    CHECK_CONTAINS(PICTURE_OF(profile), ">3.0 MiB</text>");
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_starts_with_the_memory_that_is_in_use) {
    rig r = rig_open();
    cucore_buffer *buffer = new_buffer(r.stream, 2 * MIB);
    cucore_array *array = new_array(&r);
    rig_slice(&r, rig_buffer(&r, MIB), 0, KIB);
    cucore_profile *profile = new_profile(r.context);
    release_now(&r, buffer);
    release_now(&r, array);
    CHECK_MEMORY(profile, 4 * MIB, 2 * MIB, MIB);
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_follows_the_memory_of_arrays) {
    rig r = rig_open();
    cucore_profile *profile = new_profile(r.context);
    release_now(&r, new_array(&r));
    CHECK_MEMORY(profile, 0, MIB, 0);
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_follows_a_buffer_that_grows) {
    rig r = rig_open();
    cucore_mr *mr = rig_mr(&r, VIRTUAL_DEVICE);
    cucore_profile *profile = new_profile(r.context);
    cucore_buffer *buffer = buffer_from(mr, PAGE, r.stream);
    CHECK_OK(cucore_buffer_grow(buffer, 3 * PAGE));
    release_now(&r, buffer);
    CHECK_MEMORY(profile, 0, PAGE, 3 * PAGE, 0);
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_gets_back_all_the_memory_of_a_buffer_that_grew_by_odd_amounts) {
    size_t samples[8];
    rig r = rig_open();
    cucore_mr *mr = rig_mr(&r, VIRTUAL_DEVICE);
    rig_buffer(&r, 8 * MIB);
    cucore_profile *profile = new_profile(r.context);
    cucore_buffer *buffer = buffer_from(mr, 100, r.stream);
    CHECK_OK(cucore_buffer_grow(buffer, 200));
    CHECK_OK(cucore_buffer_grow(buffer, PAGE + 300));
    release_now(&r, buffer);
    size_t count = memory_samples(TRACE_OF(profile), samples, LENGTH(samples));
    CHECK(count >= 4 && count <= LENGTH(samples));
    CHECK(samples[count - 2] > 8 * MIB + PAGE);
    CHECK_EQ(samples[count - 1], 8 * MIB);
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_counts_no_host_memory_no_part_and_no_other_context) {
    rig r = rig_open(), apart = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_buffer *whole = rig_buffer(&r, MIB), *part;
    rig_buffer(&apart, MIB);
    rig_buffer_of(&r, PLAIN_PINNED, MIB);
    cucore_profile *profile = new_profile(r.context);
    CHECK_OK(cucore_buffer_from_buffer(whole, 0, KIB, &part));
    release_now(&r, part);
    release_now(&r, buffer_from(cucore_mr_host(), MIB, NULL));
    release_now(&r, buffer_from(rig_mr(&r, PLAIN_PINNED), MIB, r.stream));
    release_now(&apart, new_buffer(apart.stream, MIB));
    CHECK_MEMORY(profile, MIB);
    cucore_release(profile);
    rig_close(&apart);
    rig_close(&r);
}

/* ---- Bounds ---- */

TEST_WITH_EVENTS(a_profile_keeps_the_latest_60000_changes_of_memory) {
    size_t first;
    rig r = rig_open();
    cucore_profile *profile = new_profile(r.context);
    release_now(&r, new_buffer(r.stream, 5 * MIB));
    release_now(&r, new_buffer(r.stream, 2 * KIB));
    for (int i = 1; i < 30000; i++) cucore_release(new_buffer(r.stream, KIB));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(memory_samples(TRACE_OF(profile), &first, 1), 60000);
    CHECK_EQ(first, 2 * KIB);
    check_each_format_says(profile, "Dropped the first 3 changes of memory.");
    CHECK_CONTAINS(TABLE_OF(profile), "at most 5.00 MiB");
    cucore_release(profile);
    rig_close(&r);
}

TEST_WITH_EVENTS(a_profile_counts_everything_under_16384_names) {
    enum { MOST = 16384 };
    char name[32];
    rig r = rig_open();
    cucore_profile *profile = new_zone_profile(r.context);
    for (int i = 0; i < MOST + 10; i++) {
        snprintf(name, sizeof name, "zone %d", i);
        empty_zone(r.stream, name);
        if (i % 256 == 0) CHECK_OK(cucore_stream_sync(r.stream));
    }
    empty_zone(r.stream, "zone 0");
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(row_count(profile), MOST + 1);
    CHECK_EQ(row_of(profile, "zone 0").calls, 2);
    CHECK_EQ(row_of(profile, "(others)").calls, 10);
    check_each_format_says(profile, "Dropped the name, label or stream of 10, as too many.");
    cucore_release(profile);
    rig_close(&r);
}

/* A GPU's queue would fill up behind the gate. */
TEST_WITH_EVENTS(a_profile_has_16384_timings_in_flight) {
    enum { MOST = 16384 };
    NEEDS_SIM();
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    gate_close(s.gate, cucore_stream_handle(s.home));
    for (int i = 0; i < MOST + 5; i++) empty_zone(s.home, "held");
    queue_fill(&s, s.home, s.result, 3);
    gate_open(s.gate);
    CHECK_OK(cucore_stream_sync(s.home));

    /* It recovers by itself, with no one reading it. */
    for (int i = 0; i < 100; i++) empty_zone(s.home, "later");
    size_t later = row_of(profile, "later").calls;
    char words[64];
    snprintf(words, sizeof words, "Dropped %zu that could not be timed", 6 + 100 - later);
    CHECK(later > 0);
    CHECK_EQ(row_of(profile, "held").calls, MOST);
    check_each_format_says(profile, words);
    CHECK(holds_words(s.home, s.result, 3));
    cucore_release(profile);
    scene_close(&s);
}

TEST_WITH_EVENTS(a_profile_that_is_never_read_reuses_its_events) {
    NEEDS_SIM();
    scene s = scene_open();
    cucore_profile *profile = new_profile(s.context);
    size_t events = sim()->live(SIM_EVENTS), blocks = harness_live_blocks();
    for (int i = 0; i < 2000; i++) {
        cucore_stream *stream;
        CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
        empty_zone(stream, "step");
        cucore_release(stream);
    }
    CHECK(sim()->live(SIM_EVENTS) < events + 200);
    CHECK(harness_live_blocks() < blocks + 2000 + 200); /* Each stream has a row in the timeline. */
    CHECK_EQ(row_of(profile, "step").calls, 2000);
    CHECK_CONTAINS(PICTURE_OF(profile), "Only 32 streams are shown.");
    cucore_release(profile);
    scene_close(&s);
}
