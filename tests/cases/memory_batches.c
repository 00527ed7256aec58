/* Batches of copies. */
#include "memory_support.h"

enum { ITEMS = 300 }; /* more than go to the driver at once */

typedef struct reversal {
    cucore_buffer *source, *target;
    cucore_copy_item items[ITEMS];
} reversal;

static void prepare(reversal *self, rig *r) {
    unsigned words[ITEMS];
    for (unsigned i = 0; i < ITEMS; i++) words[i] = i;
    self->source = new_buffer(r->stream, sizeof words);
    self->target = rig_buffer(r, sizeof words);
    fill_words(r->stream, self->target, 0xBAD);
    CHECK_OK(
        cucore_copy(r->stream, cucore_span_of(self->source), cucore_span_raw(words, sizeof words)));
    CHECK_OK(cucore_stream_sync(r->stream));
    for (size_t i = 0; i < ITEMS; i++)
        self->items[i] = (cucore_copy_item){
            cucore_span_slice(cucore_span_of(self->target), 4 * i, 4),
            cucore_span_slice(cucore_span_of(self->source), 4 * (ITEMS - 1 - i), 4)};
}

static void check_reversed(const reversal *self, cucore_stream *stream) {
    unsigned words[ITEMS];
    read_back(stream, self->target, words, sizeof words);
    for (unsigned i = 0; i < ITEMS; i++) CHECK_EQ(words[i], ITEMS - 1 - i);
}

static void reverse_on(rig *r, cucore_stream *stream) {
    reversal work;
    prepare(&work, r);
    CHECK_OK(cucore_copy_batch(stream, work.items, ITEMS));
    cucore_release(work.source);
    fill_by_kernel(r, rig_buffer(r, sizeof(unsigned[ITEMS])), 0xBAD);
    check_reversed(&work, stream);
}

TEST(a_batch_copies_every_item_and_keeps_its_buffers_alive) {
    rig r = rig_open();
    size_t before = calls_to("cuMemcpyBatchAsync_v2");
    reverse_on(&r, rig_stream(&r));
    if (sim() && driver_version() >= 13000) CHECK_EQ(calls_to("cuMemcpyBatchAsync_v2"), before + 2);
    reverse_on(&r, rig_legacy_stream(&r));
    rig_close(&r);
}

TEST_ISOLATED(a_batch_works_on_a_driver_that_has_none, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    rig r = rig_open();
    reverse_on(&r, rig_stream(&r));
    CHECK_EQ(calls_to("cuMemcpyBatchAsync_v2"), 0);
    rig_close(&r);
}

TEST(a_batch_can_be_captured) {
    rig r = rig_open();
    reversal work;
    cucore_graph *graph;
    unsigned ordinary = 0;
    prepare(&work, &r);
    cucore_copy_item upload = {work.items[0].target, cucore_span_raw(&ordinary, 4)};
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_UNSUPPORTED(cucore_copy_batch(r.stream, &upload, 1), "item 0: using ordinary");
    CHECK_OK(cucore_copy_batch(r.stream, work.items, ITEMS));
    cucore_release(work.source);
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    CHECK_OK(cucore_graph_launch(r.stream, rig_keep(&r, graph)));
    check_reversed(&work, r.stream);
    rig_close(&r);
}

TEST(a_bad_item_refuses_the_whole_batch) {
    rig r = rig_open();
    reversal work;
    prepare(&work, &r);
    work.items[ITEMS - 1].source.size = 2;
    CHECK_INVALID(cucore_copy_batch(r.stream, work.items, ITEMS), "item 299: target has 4 bytes");
    CHECK_INVALID(cucore_copy_batch(NULL, work.items, 1), "item 0: stream is NULL");
    CHECK_INVALID(cucore_copy_batch(r.stream, NULL, 1), "items is NULL");
    CHECK_OK(cucore_copy_batch(r.stream, NULL, 0));
    CHECK(holds_words(r.stream, work.target, 0xBAD));
    cucore_release(work.source);
    rig_close(&r);
}

TEST(a_batch_mixes_kinds_of_memory_and_needs_no_stream_on_the_host) {
    NEEDS_FLAVOUR(PINNED_POOL);
    rig r = rig_open();
    cucore_buffer *from = rig_buffer(&r, 4), *to = rig_buffer(&r, 4);
    cucore_buffer *pinned = rig_buffer_of(&r, PINNED_POOL, 4);
    unsigned up = 1, down = 0;
    fill_words(r.stream, from, 2);
    cucore_copy_item items[] = {{cucore_span_of(to), cucore_span_raw(&up, 4)},
                                {cucore_span_of(pinned), cucore_span_of(from)},
                                {cucore_span_raw(NULL, 0), cucore_span_raw(NULL, 0)},
                                {cucore_span_raw(&down, 4), cucore_span_of(from)}};
    CHECK_OK(cucore_copy_batch(r.stream, items, LENGTH(items)));
    CHECK_EQ(down, 2);
    CHECK(holds_words(r.stream, to, 1));
    cucore_copy_item on_host = {cucore_span_raw(&up, 4), cucore_span_of(pinned)};
    CHECK_OK(cucore_copy_batch(NULL, &on_host, 1));
    CHECK_EQ(up, 2);
    rig_close(&r);
}
