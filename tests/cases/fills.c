/* Fills, with patterns of every length at every alignment. */
#include "support.h"

enum { AREA = 8 * CUCORE_MAX_PATTERN, UNTOUCHED = 0xEE };

static cucore_span area_of(rig *r, cucore_memory_kind kind) {
    return cucore_span_raw(rig_memory(r, kind, AREA), AREA);
}

/* Fills a part of the area, and compares all of it. */
static void check_fill(cucore_stream *stream, cucore_span area, size_t offset, size_t repeats,
                       const unsigned char *pattern, size_t size) {
    unsigned char expected[AREA], found[AREA];
    memset(expected, UNTOUCHED, AREA);
    CHECK_OK(cucore_copy(stream, area, cucore_span_raw(expected, AREA)));
    CHECK_OK(cucore_fill(stream, cucore_span_slice(area, offset, repeats * size), pattern, size));
    CHECK_OK(cucore_copy(stream, cucore_span_raw(found, AREA), area));
    for (size_t i = 0; i < repeats * size; i++) expected[offset + i] = pattern[i % size];
    if (memcmp(found, expected, AREA) != 0)
        FAIL("%zu repeats of %zu bytes at offset %zu came out wrong", repeats, size, offset);
}

static void check_patterns(cucore_stream *stream, cucore_span area) {
    const size_t sizes[] = {1, 2, 3, 4, 6, 8, 12, 16, 33}, repeats[] = {1, 2, 7, 64};
    unsigned char pattern[CUCORE_MAX_PATTERN];
    fill_random(pattern, sizeof pattern, 1);
    for (size_t i = 0; i < LENGTH(sizes); i++)
        for (size_t j = 0; j < LENGTH(repeats); j++)
            for (size_t offset = 4; offset < 8; offset++)
                check_fill(stream, area, offset, repeats[j], pattern, sizes[i]);
    check_fill(stream, area, 4, 7, pattern, CUCORE_MAX_PATTERN);
    check_fill(stream, area, 1, 3, pattern, CUCORE_MAX_PATTERN - 1);
}

TEST(host_memory_is_filled_without_a_stream) {
    unsigned char area[AREA] = {0};
    check_patterns(NULL, cucore_span_raw(area, AREA));
}

TEST(every_kind_of_memory_is_filled_exactly) {
    rig r = rig_open();
    check_patterns(r.stream, cucore_span_of(rig_buffer(&r, AREA)));
    check_patterns(r.stream, area_of(&r, CUCORE_MEMORY_HOST));
    check_patterns(r.stream, area_of(&r, CUCORE_MEMORY_PINNED));
    check_patterns(r.stream, area_of(&r, CUCORE_MEMORY_MANAGED));
    rig_close(&r);
}

TEST(patterns_that_repeat_within_themselves_or_nearly_do_are_kept) {
    const char *patterns[] = {"aaa",   "aaaaaaaa", "aaaaaaab", "baaaaaaa", "ababab",
                              "ababa", "abcdabcd", "abcdabce", "abcdab",   "abcabc"};
    rig r = rig_open();
    cucore_span area = cucore_span_of(rig_buffer(&r, AREA));
    for (size_t i = 0; i < LENGTH(patterns); i++)
        for (size_t offset = 0; offset < 3; offset++)
            check_fill(r.stream, area, offset, 5, (const unsigned char *)patterns[i],
                       strlen(patterns[i]));
    rig_close(&r);
}

/* On other machines the library may first have to ask about the context or the address. */
TEST_ISOLATED(a_wide_zero_is_set_by_one_driver_call, "SIM_MACHINE=h100") {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, AREA);
    size_t calls = sim()->call_count(NULL);
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(buffer), &(double){0}, sizeof(double)));
    CHECK_EQ(sim()->call_count(NULL), calls + 1);
    CHECK(holds_words(r.stream, buffer, 0));
    rig_close(&r);
}

TEST(a_fill_reads_its_pattern_at_once_and_does_not_block) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, 24);
    gate *g = rig_gate(&r);
    unsigned pattern[] = {1, 2, 3}, found[6];
    /* The driver may load kernels of its own for the first fill and the first copy. */
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(buffer), (unsigned[]){7, 8, 9}, sizeof pattern));
    CHECK_OK(cucore_stream_sync(r.stream));
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(buffer), pattern, sizeof pattern));
    memset(pattern, 0, sizeof pattern);
    gate_open(g);
    read_back(r.stream, buffer, found, sizeof found);
    CHECK(memcmp(found, (unsigned[]){1, 2, 3, 1, 2, 3}, sizeof found) == 0);
    rig_close(&r);
}

TEST(a_pattern_may_lie_inside_its_target) {
    char text[] = "abcdefghi";
    CHECK_OK(cucore_fill(NULL, cucore_span_raw(text, 9), text + 1, 3));
    CHECK(strcmp(text, "bcdbcdbcd") == 0);
}

static void write_z(void *text) {
    *(char *)text = 'z';
}

TEST(a_fill_of_ordinary_memory_comes_after_the_streams_work) {
    rig r = rig_open();
    char text[] = "ab";
    CHECK_OK(cucore_stream_call(r.stream, write_z, text, NULL));
    CHECK_OK(cucore_fill(r.stream, cucore_span_raw(text, 2), "x", 1));
    CHECK(strcmp(text, "xx") == 0);
    rig_close(&r);
    CHECK(strcmp(text, "xx") == 0);
}

TEST(a_fill_checks_its_pattern_and_its_target) {
    static const char pattern[CUCORE_MAX_PATTERN + 1] = "x";
    rig r = rig_open();
    char text[] = "abcdefg";
    cucore_span target = cucore_span_raw(text, 8);
    cucore_buffer *constant;
    CHECK_OK(cucore_buffer_from_handle(text, 8, cucore_borrowed(),
                                       &(cucore_buffer_options){.read_only = true}, &constant));
    CHECK_INVALID(cucore_fill(NULL, target, NULL, 1), "pattern is NULL");
    CHECK_INVALID(cucore_fill(NULL, target, pattern, 0), "1 to 1024 bytes, not 0");
    CHECK_INVALID(cucore_fill(NULL, target, pattern, sizeof pattern), "1 to 1024 bytes, not 1025");
    CHECK_INVALID(cucore_fill(NULL, target, pattern, 3), "3 bytes does not divide a target of 8");
    CHECK_INVALID(cucore_fill(NULL, cucore_span_of(rig_keep(&r, constant)), pattern, 1),
                  "read-only");
    CHECK_INVALID(cucore_fill(NULL, cucore_span_of(rig_buffer(&r, 8)), pattern, 1),
                  "device memory needs one");
    CHECK_OK(cucore_fill(r.stream, cucore_span_raw(NULL, 0), pattern, 3));
    CHECK(strcmp(text, "abcdefg") == 0);
    rig_close(&r);
}

/* Both ways are taken: the driver's fills and copies, and then the kernel once that is loaded. */
TEST(a_large_fill_with_a_wide_pattern_is_whole_with_and_without_the_kernel) {
    static unsigned char found[3 * MIB + 96];
    const unsigned char pattern[16] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    rig r = rig_open();
    cucore_span whole = cucore_span_of(rig_buffer(&r, sizeof found));
    for (int turn = 0; turn < 8; turn++) {
        size_t width = turn % 2 ? 8 : 16, offset = turn / 2 % 2 ? 8 : 32, size = 3 * MIB + 16;
        if (turn == 4) CHECK_OK(cucore_context_warm_up(r.context, 0));
        CHECK_OK(cucore_fill(r.stream, whole, "", 1));
        CHECK_OK(cucore_fill(r.stream, cucore_span_slice(whole, offset, size), pattern, width));
        CHECK_OK(cucore_read(r.stream, found, whole.buffer, sizeof found));
        CHECK(found[offset - 1] == 0 && found[offset + size] == 0);
        CHECK(memcmp(found + offset, pattern, width) == 0);
        CHECK(memcmp(found + offset, found + offset + width, size - width) == 0);
    }
    rig_close(&r);
}
