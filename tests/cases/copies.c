/* Spans, and copies between every kind of memory. */
#include "support.h"

static const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE,
                                           CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};

static cucore_span bare(rig *r, cucore_memory_kind kind, size_t size) {
    return cucore_span_raw(rig_memory(r, kind, size), size);
}

static cucore_span wrapped(rig *r, cucore_span span, const cucore_buffer_options *options) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_handle(span.data, span.size, cucore_owner_ref(NULL, NULL, NULL),
                                       options, &buffer));
    return cucore_span_of(rig_keep(r, buffer));
}

/* ---- Spans ---- */

TEST(a_slice_narrows_a_span_and_keeps_its_buffer) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 64, NULL, &buffer));
    char *data = cucore_buffer_handle(buffer);
    cucore_span whole = cucore_span_of(buffer), loose = cucore_span_raw(data, 5);
    cucore_span slice = cucore_span_slice(cucore_span_slice(whole, 8, 32), 4, 28);
    CHECK(whole.data == data && whole.size == 64 && whole.buffer == buffer);
    CHECK(slice.data == data + 12 && slice.size == 28 && slice.buffer == buffer);
    CHECK(loose.data == data && loose.size == 5 && loose.buffer == NULL);
    CHECK_EQ(cucore_span_slice(whole, 64, 0).size, 0);
    cucore_release(buffer);
}

TEST(a_slice_out_of_range_is_refused_however_it_is_sliced_again) {
    char data[8] = "1234567";
    cucore_span good = cucore_span_raw(data, 8);
    const cucore_span bad[] = {cucore_span_slice(good, 1, 8), cucore_span_slice(good, 9, 0),
                               cucore_span_slice(good, SIZE_MAX, 2),
                               cucore_span_slice(good, 2, SIZE_MAX),
                               cucore_span_slice(cucore_span_slice(good, 9, 8), 0, 8)};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        CHECK_INVALID(cucore_copy(NULL, bad[i], good), "target is a slice that is out of range");
        CHECK_INVALID(cucore_copy(NULL, good, bad[i]), "source is a slice that is out of range");
        CHECK_INVALID(cucore_fill(NULL, bad[i], "x", 1), "out of range");
    }
    CHECK_INVALID(cucore_copy(NULL, cucore_span_slice(cucore_span_raw(NULL, 16), 8, 8), good),
                  "target is a NULL pointer");
    CHECK_INVALID(cucore_copy(NULL, good, cucore_span_slice(cucore_span_of(NULL), 0, 8)),
                  "source is a span of no buffer");
    CHECK(strcmp(data, "1234567") == 0);
}

TEST(a_span_is_checked_against_its_buffer) {
    char data[8] = {0};
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 8, NULL, &buffer));
    cucore_span span = cucore_span_of(buffer), shifted = span;
    shifted.data = (char *)span.data + 1;
    CHECK_INVALID(cucore_copy(NULL, shifted, cucore_span_raw(data, 8)), "outside its buffer of 8");
    cucore_release(buffer);
    CHECK_INVALID(cucore_copy(NULL, span, cucore_span_raw(data, 8)), "was it released");
}

/* ---- Copies ---- */

/* Sends random bytes through one span and then another, the second within guard bytes. */
static void check_relay(rig *r, cucore_span first, cucore_span second, uint64_t seed) {
    unsigned char sent[1001], received[1007], expected[1007];
    fill_random(sent, sizeof sent, seed);
    memset(expected, 0xEE, sizeof expected);
    CHECK_OK(cucore_copy(r->stream, second, cucore_span_raw(expected, sizeof expected)));
    CHECK_OK(cucore_copy(r->stream, first, cucore_span_raw(sent, sizeof sent)));
    CHECK_OK(cucore_copy(r->stream, cucore_span_slice(second, 3, sizeof sent), first));
    CHECK_OK(cucore_copy(r->stream, cucore_span_raw(received, sizeof received), second));
    memcpy(expected + 3, sent, sizeof sent);
    CHECK(memcmp(received, expected, sizeof expected) == 0);
}

TEST(every_kind_of_memory_is_copied_to_every_other) {
    rig r = rig_open();
    for (size_t from = 0; from < LENGTH(kinds); from++)
        for (size_t to = 0; to < LENGTH(kinds); to++) {
            cucore_span first = bare(&r, kinds[from], 1001), second = bare(&r, kinds[to], 1007);
            check_relay(&r, first, second, 1);
            check_relay(&r, wrapped(&r, first, NULL), wrapped(&r, second, NULL), 2);
        }
    check_relay(&r, cucore_span_of(rig_buffer(&r, 1001)), cucore_span_of(rig_buffer(&r, 1007)), 3);
    rig_close(&r);
}

TEST(only_host_and_pinned_memory_can_be_copied_without_a_stream) {
    rig r = rig_open();
    char text[] = "abcdefg";
    cucore_span host = cucore_span_raw(text, 8), pinned = bare(&r, CUCORE_MEMORY_PINNED, 8);
    CHECK_OK(cucore_copy(NULL, pinned, host));
    CHECK(strcmp(pinned.data, "abcdefg") == 0);
    CHECK_INVALID(cucore_copy(NULL, bare(&r, CUCORE_MEMORY_DEVICE, 8), host),
                  "stream is NULL, but device memory needs one");
    CHECK_INVALID(cucore_copy(NULL, host, bare(&r, CUCORE_MEMORY_MANAGED, 8)),
                  "stream is NULL, but managed memory needs one");
    rig_close(&r);
}

TEST(host_spans_may_overlap_in_either_direction) {
    rig r = rig_open();
    cucore_stream *streams[] = {NULL, r.stream};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        char text[] = "abcdef";
        cucore_span low = cucore_span_raw(text, 4), high = cucore_span_raw(text + 2, 4);
        CHECK_OK(cucore_copy(streams[i], high, low));
        CHECK(strcmp(text, "ababcd") == 0);
        CHECK_OK(cucore_copy(streams[i], low, high));
        CHECK(strcmp(text, "abcdcd") == 0);
    }
    rig_close(&r);
}

TEST(device_spans_may_touch_or_be_the_same_but_not_overlap) {
    rig r = rig_open();
    cucore_span whole = cucore_span_of(rig_buffer(&r, 16)), low = cucore_span_slice(whole, 0, 8);
    CHECK_OK(cucore_fill(r.stream, low, &(unsigned){9}, 4));
    CHECK_INVALID(cucore_copy(r.stream, low, cucore_span_slice(whole, 7, 8)), "overlap");
    CHECK_INVALID(cucore_copy(r.stream, cucore_span_slice(whole, 7, 8), low), "overlap");
    CHECK_OK(cucore_copy(r.stream, low, low));
    CHECK_OK(cucore_copy(r.stream, cucore_span_slice(whole, 8, 8), low));
    CHECK(holds_words(r.stream, whole.buffer, 9));
    rig_close(&r);
}

TEST(a_copy_checks_sizes_pointers_and_writability) {
    rig r = rig_open();
    char text[] = "abcdefg", other[8] = {0};
    cucore_span plain = cucore_span_raw(other, 8), nothing = cucore_span_raw(NULL, 0);
    cucore_span constant =
        wrapped(&r, cucore_span_raw(text, 8), &(cucore_buffer_options){.read_only = true});
    CHECK_INVALID(cucore_copy(NULL, plain, cucore_span_raw(text, 7)),
                  "target has 8 bytes but source has 7");
    CHECK_INVALID(cucore_copy(NULL, plain, cucore_span_raw(NULL, 8)), "source is a NULL pointer");
    CHECK_INVALID(cucore_copy(r.stream, constant, plain), "target is read-only");
    CHECK_INVALID(cucore_copy((cucore_stream *)r.context, nothing, nothing), "not a stream");
    CHECK_OK(cucore_copy(NULL, nothing, cucore_span_of(rig_buffer(&r, 0))));
    CHECK_OK(cucore_copy(NULL, plain, constant));
    CHECK(strcmp(other, "abcdefg") == 0);
    rig_close(&r);
}

TEST(a_copy_is_finished_with_ordinary_memory_on_return) {
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        unsigned word = 21;
        cucore_span host = cucore_span_raw(&word, 4), other = bare(&r, kinds[i], 4);
        CHECK_OK(cucore_copy(r.stream, other, host));
        word = 0;
        CHECK_OK(cucore_copy(r.stream, host, other));
        CHECK_EQ(word, 21);
    }
    rig_close(&r);
}

TEST(pinned_memory_that_is_said_to_be_ordinary_is_finished_with_too) {
    rig r = rig_open();
    cucore_buffer_options ordinary = {.location = {CUCORE_MEMORY_HOST, 0}};
    cucore_span host = wrapped(&r, bare(&r, CUCORE_MEMORY_PINNED, 4), &ordinary);
    cucore_span device = cucore_span_of(rig_buffer(&r, 4));
    unsigned *word = host.data;
    *word = 21;
    CHECK_OK(cucore_copy(r.stream, device, host));
    *word = 0;
    CHECK_OK(cucore_copy(r.stream, host, device));
    CHECK_EQ(*word, 21);
    rig_close(&r);
}

static void write_33(void *word) {
    *(unsigned *)word = 33;
}

TEST(pinned_memory_is_copied_in_stream_order_without_blocking) {
    rig r = rig_open();
    cucore_span in = bare(&r, CUCORE_MEMORY_PINNED, 4), out = bare(&r, CUCORE_MEMORY_PINNED, 4);
    cucore_span device = cucore_span_of(rig_buffer(&r, 4));
    gate *g = rig_gate(&r);
    *(unsigned *)in.data = 0;
    CHECK_OK(cucore_copy(r.stream, device, in));
    CHECK_OK(cucore_copy(r.stream, out, device));
    CHECK_OK(cucore_stream_sync(r.stream));
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_stream_call(r.stream, write_33, in.data, NULL));
    CHECK_OK(cucore_copy(r.stream, device, in));
    CHECK_OK(cucore_copy(r.stream, out, device));
    CHECK_EQ(*(unsigned *)out.data, 0);
    gate_open(g);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(*(unsigned *)out.data, 33);
    rig_close(&r);
}

/* ---- Staged copies ---- */

static rig open_with_copy_threads(unsigned threads) {
    cucore_config config = harness_config();
    config.copy_threads = threads;
    harness_restart(&config);
    return rig_open();
}

/* Each direction is checked against a pinned copy, so that two mistakes cannot cancel out. Every
 * address is odd, and the bytes around each target must stay as they are. */
static void check_large_copies(rig *r, cucore_stream *stream, size_t size) {
    cucore_span host = bare(r, CUCORE_MEMORY_HOST, size + 2);
    cucore_span pinned = bare(r, CUCORE_MEMORY_PINNED, size + 2);
    cucore_span device = cucore_span_of(rig_buffer(r, size + 2));
    cucore_span inner_host = cucore_span_slice(host, 1, size);
    cucore_span inner_device = cucore_span_slice(device, 1, size);
    unsigned char *ordinary = host.data, *reference = pinned.data;

    fill_random(ordinary, size + 2, size);
    CHECK_OK(cucore_fill(stream, device, "\xEE", 1));
    CHECK_OK(cucore_copy(stream, inner_device, inner_host));
    CHECK_OK(cucore_copy(stream, pinned, device));
    CHECK_OK(cucore_stream_sync(stream));
    ordinary[0] = ordinary[size + 1] = 0xEE;
    CHECK(memcmp(ordinary, reference, size + 2) == 0);

    fill_random(reference, size + 2, size + 1);
    CHECK_OK(cucore_copy(stream, device, pinned));
    CHECK_OK(cucore_copy(stream, inner_host, inner_device));
    CHECK(memcmp(ordinary + 1, reference + 1, size) == 0);
    CHECK(ordinary[0] == 0xEE && ordinary[size + 1] == 0xEE);
}

TEST(staged_copies_of_odd_sizes_arrive_whole_in_both_directions) {
    const struct {
        unsigned threads;
        size_t size;
    } rows[] = {{2, MIB / 2},      {4, 2 * MIB + 1},  {2, 16 * MIB},
                {2, 16 * MIB + 1}, {3, 18 * MIB - 1}, {1000, 17 * MIB + 4321}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        rig r = open_with_copy_threads(rows[i].threads);
        check_large_copies(&r, r.stream, rows[i].size);
        rig_close(&r);
    }
}

TEST(a_staged_copy_works_on_a_default_stream_with_no_context_current) {
    rig r = open_with_copy_threads(2);
    cucore_stream *stream;
    CHECK_OK(
        cucore_stream_from_handle(r.context, CUCORE_STREAM_PER_THREAD, cucore_borrowed(), &stream));
    check_large_copies(&r, rig_keep(&r, stream), 16 * MIB + 3);
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

static size_t pinned_after_upload(rig *r, size_t size) {
    cucore_span host = bare(r, CUCORE_MEMORY_HOST, size);
    cucore_buffer *buffer = rig_buffer(r, size);
    memset(host.data, 1, size);
    CHECK_OK(cucore_copy(r->stream, cucore_span_of(buffer), host));
    size_t pinned = sim()->live(SIM_PINNED_BYTES);
    CHECK(holds_words(r->stream, buffer, 0x01010101));
    return pinned;
}

TEST(staging_is_for_large_copies_takes_64_mib_at_most_and_is_trimmed) {
    NEEDS_SIM();
    rig r = open_with_copy_threads(1000);
    CHECK_EQ(pinned_after_upload(&r, MIB / 4), 0);
    size_t pinned = pinned_after_upload(&r, 40 * MIB);
    CHECK(pinned > 0 && pinned <= 64 * MIB);
    CHECK_OK(cucore_context_trim(r.context));
    CHECK_EQ(sim()->live(SIM_PINNED_BYTES), 0);
    rig_close(&r);
}

TEST(one_copy_thread_leaves_large_copies_to_the_driver) {
    NEEDS_SIM();
    rig r = open_with_copy_threads(1);
    CHECK_EQ(pinned_after_upload(&r, 16 * MIB), 0);
    rig_close(&r);
}

TEST(a_copy_succeeds_where_staging_memory_cannot_be_pinned) {
    NEEDS_SIM();
    rig r = open_with_copy_threads(2);
    sim()->fail_call("cuMemHostAlloc", 1, DRV_ERROR_OUT_OF_MEMORY);
    CHECK(pinned_after_upload(&r, 16 * MIB) < 16 * MIB);
    CHECK(sim()->failed_call() != NULL);
    CHECK_EQ(harness_log_count(), 0);
    rig_close(&r);
}

typedef struct traffic {
    atomic_uint next;
    struct {
        cucore_stream *stream;
        cucore_span host, device;
    } lanes[3];
} traffic;

static void upload_own_number(void *user) {
    traffic *self = user;
    unsigned i = self->next++;
    CHECK_OK(cucore_fill(NULL, self->lanes[i].host, &i, sizeof i));
    CHECK_OK(cucore_copy(self->lanes[i].stream, self->lanes[i].device, self->lanes[i].host));
    CHECK(holds_words(self->lanes[i].stream, self->lanes[i].device.buffer, i));
}

TEST(large_copies_on_several_threads_do_not_mix) {
    rig r = open_with_copy_threads(2);
    traffic all = {0};
    for (size_t i = 0; i < LENGTH(all.lanes); i++) {
        all.lanes[i].stream = rig_stream(&r);
        all.lanes[i].host = bare(&r, CUCORE_MEMORY_HOST, 16 * MIB);
        all.lanes[i].device = cucore_span_of(rig_buffer(&r, 16 * MIB));
    }
    run_on_threads(LENGTH(all.lanes), upload_own_number, &all);
    rig_close(&r);
}
