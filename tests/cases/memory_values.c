/* Values that streams write and wait for. */
#include "memory_support.h"

static cucore_span word_of(cucore_buffer *buffer, size_t offset, size_t size) {
    return cucore_span_slice(cucore_span_of(buffer), offset, size);
}

TEST(a_stream_writes_words_of_both_sizes) {
    NEEDS_ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS);
    const flavour flavours[] = {PLAIN_DEVICE, PLAIN_PINNED, VIRTUAL_DEVICE};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(flavours); i++) {
        cucore_buffer *buffer = rig_buffer_of(&r, flavours[i], 16);
        unsigned words[4];
        fill_words(r.stream, buffer, 9);
        CHECK_OK(cucore_stream_write_value(r.stream, word_of(buffer, 0, 4), 1));
        CHECK_OK(cucore_stream_write_value(r.stream, word_of(buffer, 8, 8), UINT64_C(0x300000002)));
        read_back(r.stream, buffer, words, sizeof words);
        CHECK(words[0] == 1 && words[1] == 9 && words[2] == 2 && words[3] == 3);
    }
    rig_close(&r);
}

static void check_wait(rig *r, cucore_span word, cucore_comparison comparison, uint64_t value,
                       uint64_t unmet, uint64_t met) {
    _Atomic uint64_t *place = word.data;
    *place = unmet;
    CHECK_OK(cucore_stream_wait_value(r->stream, word, comparison, value));
    let_work_run();
    int state = raw()->cuStreamQuery(cucore_stream_handle(r->stream));
    *place = met;
    CHECK_OK(cucore_stream_sync(r->stream));
    CHECK_EQ(state, DRV_ERROR_NOT_READY);
}

TEST(a_stream_waits_until_each_comparison_holds) {
    NEEDS_ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS);
    NEEDS_ATTRIBUTE(CAN_USE_STREAM_WAIT_VALUE_NOR);
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, PLAIN_PINNED, 8);
    for (size_t size = 4; size <= 8; size += 4) {
        check_wait(&r, word_of(buffer, 0, size), CUCORE_WAIT_AT_LEAST, 5, 4, 6);
        check_wait(&r, word_of(buffer, 0, size), CUCORE_WAIT_EQUAL, 5, 6, 5);
        check_wait(&r, word_of(buffer, 0, size), CUCORE_WAIT_ANY_BIT, 6, 9, 2);
        check_wait(&r, word_of(buffer, 0, size), CUCORE_WAIT_NOR, 1, UINT64_MAX - 1, 0);
    }
    rig_close(&r);
}

TEST(a_value_orders_one_stream_after_another) {
    scene s = scene_open();
    cucore_buffer *flag = rig_buffer_of(&s.rig, PLAIN_DEVICE, 4);
    cucore_buffer *data = rig_keep(&s.rig, finished_buffer(&s, s.home, 0));
    fill_by_kernel(&s.rig, flag, 0);
    hold_up(&s, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, data, 12);
    CHECK_OK(cucore_stream_write_value(s.other, cucore_span_of(flag), 1));
    CHECK_OK(cucore_stream_wait_value(s.home, cucore_span_of(flag), CUCORE_WAIT_EQUAL, 1));
    CHECK(holds_words(s.home, data, 12));
    scene_close(&s);
}

TEST(a_graph_holds_the_word_that_it_writes_and_waits_for) {
    rig r = rig_open();
    cucore_buffer *flag = buffer_from(rig_mr(&r, PLAIN_PINNED), 4, NULL);
    volatile unsigned *word = cucore_buffer_handle(flag);
    cucore_graph *graph;
    *word = 0;
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_stream_write_value(r.stream, cucore_span_of(flag), 4));
    CHECK_OK(cucore_stream_wait_value(r.stream, cucore_span_of(flag), CUCORE_WAIT_EQUAL, 4));
    cucore_release(flag);
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(*word, 0);
    CHECK_OK(cucore_graph_launch(r.stream, rig_keep(&r, graph)));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(*word, 4);
    rig_close(&r);
}

TEST(a_word_that_will_not_do_is_refused_with_a_reason) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_buffer *plain = rig_buffer_of(&r, PLAIN_DEVICE, 16);
    cucore_span managed = cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, 4));
    CHECK_INVALID(cucore_stream_write_value(r.stream, word_of(plain, 0, 2), 0), "4 or 8 aligned");
    CHECK_INVALID(cucore_stream_write_value(r.stream, word_of(plain, 4, 8), 0), "4 or 8 aligned");
    CHECK_INVALID(cucore_stream_write_value(r.stream, word_of(plain, 0, 4), UINT64_MAX),
                  "does not fit");
    CHECK_INVALID(cucore_stream_write_value(NULL, word_of(plain, 0, 4), 0), "stream is NULL");
    CHECK_INVALID(cucore_stream_wait_value(r.stream, word_of(plain, 0, 4), (cucore_comparison)4, 0),
                  "no cucore_comparison");
    CHECK_INVALID(cucore_stream_write_value(r.stream, cucore_span_of(rig_buffer(&r, 4)), 0),
                  "cucore_mr_create_plain");
    CHECK_INVALID(cucore_stream_write_value(r.stream, managed, 0), "cucore_mr_create_plain");
    rig_close(&r);
}
