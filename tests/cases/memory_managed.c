/* Advice, prefetches and discards. */
#include "memory_support.h"

static const cucore_location nowhere = {0, 0}, host = {CUCORE_MEMORY_HOST, 0},
                             device = {CUCORE_MEMORY_DEVICE, 0};

static cucore_managed_info info_of(cucore_span span) {
    cucore_managed_info info;
    CHECK_OK(cucore_managed_get_info(span, &info));
    return info;
}

static void check_advice(cucore_span span) {
    cucore_managed_info info = info_of(span);
    CHECK(!info.read_mostly && !info.preferred.kind && !info.last_prefetched.kind);
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_READ_MOSTLY, nowhere));
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_PREFER, host));
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_ACCESSED_BY, device));
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_ACCESSED_BY, host));
    info = info_of(span);
    CHECK(info.read_mostly && info.accessed_by_host && info.accessed_by_devices == 1);
    CHECK_EQ(info.preferred.kind, CUCORE_MEMORY_HOST);
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_NOT_READ_MOSTLY, nowhere));
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_PREFER_NONE, nowhere));
    CHECK_OK(cucore_managed_advise(span, CUCORE_ADVICE_NOT_ACCESSED_BY, device));
    info = info_of(span);
    CHECK(!info.read_mostly && !info.preferred.kind && !info.accessed_by_devices);
}

TEST(advice_is_read_back_for_a_buffer_and_for_a_bare_pointer) {
    NEEDS_ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    rig r = rig_open();
    check_advice(cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, PAGE)));
    check_advice(cucore_span_raw(rig_memory(&r, CUCORE_MEMORY_MANAGED, PAGE), PAGE));
    rig_close(&r);
}

TEST(a_prefetch_keeps_the_contents_and_shows_only_where_it_covers_all) {
    NEEDS_ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, PLAIN_MANAGED, 2 * PAGE);
    cucore_span all = cucore_span_of(buffer), half = cucore_span_slice(all, PAGE, PAGE);
    fill_words(r.stream, buffer, 3);
    CHECK_OK(cucore_managed_prefetch(r.stream, all, host));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(info_of(all).last_prefetched.kind, CUCORE_MEMORY_HOST);
    CHECK_OK(cucore_managed_prefetch(r.stream, half, device));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(info_of(half).last_prefetched.kind, CUCORE_MEMORY_DEVICE);
    CHECK_EQ(info_of(all).last_prefetched.kind, 0);
    CHECK(holds_words(r.stream, buffer, 3));
    rig_close(&r);
}

TEST(a_discard_is_in_stream_order_and_keeps_its_buffer_alive) {
    NEEDS_DEVICE();
    NEEDS_ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    if (driver_version() < 13000) SKIP("needs driver 13.0");
    rig r = rig_open();
    cucore_stream *other = rig_stream(&r);
    cucore_buffer *buffer = buffer_from(rig_mr(&r, PLAIN_MANAGED), PAGE, r.stream);
    cucore_span span = cucore_span_of(buffer);
    CHECK_OK(cucore_managed_discard(r.stream, span));
    CHECK_OK(cucore_managed_prefetch(r.stream, span, device));
    fill_words(r.stream, buffer, 5);
    CHECK(holds_words(r.stream, buffer, 5));
    CHECK_UNSUPPORTED(cucore_managed_discard(rig_legacy_stream(&r), span), "legacy");
    CHECK_OK(cucore_managed_discard(other, span));
    cucore_release(buffer);
    rig_close(&r);
}

TEST(prefetch_and_discard_are_refused_in_a_capture_which_survives) {
    NEEDS_ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    rig r = rig_open();
    cucore_span span = cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, PAGE));
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_UNSUPPORTED(cucore_managed_prefetch(r.stream, span, device), "still valid");
    if (driver_version() >= 13000)
        CHECK_UNSUPPORTED(cucore_managed_discard(r.stream, span), "still valid");
    check_advice(span);
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(graph);
    rig_close(&r);
}

TEST(managed_calls_refuse_other_memory_and_places_that_are_none) {
    rig r = rig_open();
    cucore_span span = cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, SMALL));
    cucore_span on_device = cucore_span_of(rig_buffer(&r, SMALL));
    cucore_managed_info info;
    CHECK_INVALID(cucore_managed_advise(on_device, CUCORE_ADVICE_PREFER, host),
                  "device memory, not managed");
    CHECK_INVALID(cucore_managed_prefetch(r.stream, on_device, host), "not managed");
    CHECK_INVALID(cucore_managed_get_info(cucore_span_raw(&info, 4), &info),
                  "host memory, not managed");
    CHECK_INVALID(cucore_managed_advise(span, (cucore_advice)7, host), "7 is no cucore_advice");
    CHECK_INVALID(cucore_managed_advise(span, CUCORE_ADVICE_PREFER, nowhere), "place must be");
    CHECK_INVALID(cucore_managed_prefetch(NULL, span, host), "stream is NULL");
    CHECK_FAILS(
        cucore_managed_prefetch(r.stream, span, ((cucore_location){CUCORE_MEMORY_DEVICE, 99})),
        CUCORE_ERROR_NO_DEVICE, "no device 99");
    CHECK_OK(cucore_managed_prefetch(r.stream, cucore_span_slice(span, 0, 0), host));
    rig_close(&r);
}
