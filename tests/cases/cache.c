/* A context's default resource: the streams' caches over a private pool. */
#include "support.h"

static cucore_mr_stats stats_of(const rig *r) {
    cucore_mr_stats stats;
    CHECK_OK(cucore_mr_get_stats(cucore_context_mr(r->context), &stats));
    return stats;
}

static cucore_buffer *allocate(cucore_stream *stream, size_t size) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(NULL, size, stream, &buffer));
    return buffer;
}

/* Gives the address that it had. */
static void *allocate_and_free(cucore_stream *stream, size_t size) {
    cucore_buffer *buffer = allocate(stream, size);
    void *pointer = cucore_buffer_handle(buffer);
    cucore_release(buffer);
    return pointer;
}

static void leave_idle(cucore_stream *stream, size_t mebibytes) {
    cucore_buffer *buffers[128];
    for (size_t i = 0; i < mebibytes; i++) buffers[i] = allocate(stream, MIB);
    for (size_t i = 0; i < mebibytes; i++) cucore_release(buffers[i]);
}

TEST(a_context_lends_one_default_resource_that_starts_empty) {
    rig r = rig_open();
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_mr_stats stats = stats_of(&r);
    cucore_device_info info;
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_EQ(cucore_context_mr(r.context), mr);
    CHECK(cucore_mr_location(mr).kind == CUCORE_MEMORY_DEVICE && !cucore_mr_location(mr).device);
    CHECK(stats.in_use == 0 && stats.cached == 0 && stats.reserved == 0);
    CHECK_EQ(stats.idle_limit, info.memory / 16 < 2048 * MIB ? info.memory / 16 : 2048 * MIB);
    rig_close(&r);
}

TEST(retaining_the_default_resource_retains_its_context) {
    rig r = rig_open();
    cucore_context *context = r.context;
    cucore_mr *mr = cucore_context_mr(context);
    cucore_mr_stats stats;
    cucore_retain(mr);
    rig_close(&r);
    CHECK_EQ(cucore_context_device(context), 0);
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    cucore_release(mr);
}

TEST(reuse_makes_no_driver_call_and_no_host_allocation) {
    rig r = rig_open();
    void *first = allocate_and_free(r.stream, MIB);
    size_t calls = sim() ? sim()->call_count(NULL) : 0, allocations = harness_allocation_count();
    for (int i = 0; i < 100; i++) CHECK_EQ(allocate_and_free(r.stream, MIB), first);
    CHECK_EQ(harness_allocation_count(), allocations);
    if (sim()) CHECK_EQ(sim()->call_count(NULL), calls);
    rig_close(&r);
}

TEST(stats_follow_a_block_from_use_to_the_cache_and_back_to_the_driver) {
    rig r = rig_open();
    cucore_buffer *buffer = allocate(r.stream, 1000);
    CHECK(stats_of(&r).in_use == 1024 && stats_of(&r).cached == 0);
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(stats_of(&r).in_use == 0 && stats_of(&r).cached == 1024);
    CHECK(stats_of(&r).reserved >= 1024);
    CHECK_OK(cucore_context_trim(r.context));
    CHECK(stats_of(&r).cached == 0 && stats_of(&r).reserved == 0);
    rig_close(&r);
}

TEST(blocks_are_aligned_and_rounded_up_by_an_eighth_at_most) {
    rig r = rig_open();
    for (size_t power = 2; power <= 64 * MIB; power *= 2)
        for (size_t size = power - 1; size <= power + 1; size++) {
            cucore_buffer *buffer = allocate(r.stream, size);
            size_t block = stats_of(&r).in_use;
            CHECK_EQ((uintptr_t)cucore_buffer_handle(buffer) % 256, 0);
            CHECK_EQ(cucore_buffer_size(buffer), size);
            CHECK(block >= size && block < size + size / 8 + 256);
            cucore_release(buffer);
            CHECK_OK(cucore_context_trim(r.context));
        }
    rig_close(&r);
}

TEST(a_cached_block_serves_similar_sizes_on_its_own_stream_only) {
    rig r = rig_open();
    void *cached = allocate_and_free(r.stream, MIB);
    CHECK(allocate_and_free(rig_stream(&r), MIB) != cached);
    CHECK(allocate_and_free(r.stream, MIB + 1) != cached);
    CHECK(allocate_and_free(r.stream, MIB / 4) != cached);
    CHECK_EQ(allocate_and_free(r.stream, MIB - MIB / 8), cached);
    CHECK_EQ(stats_of(&r).in_use, 0);
    rig_close(&r);
}

TEST(bare_pointers_and_buffers_share_the_cache_and_its_accounts) {
    rig r = rig_open();
    void *cached = allocate_and_free(r.stream, MIB), *same, *smaller;
    CHECK_OK(cucore_mr_allocate(NULL, MIB - MIB / 8, r.stream, &smaller));
    CHECK_OK(cucore_mr_allocate(cucore_context_mr(r.context), MIB - 1, r.stream, &same));
    CHECK_EQ(same, cached);
    cucore_mr_deallocate(NULL, same, MIB - 1, r.stream);
    cucore_mr_deallocate(cucore_context_mr(r.context), smaller, MIB - MIB / 8, r.stream);
    CHECK_EQ(stats_of(&r).in_use, 0);
    CHECK_EQ(stats_of(&r).cached, 2 * MIB - MIB / 8);
    rig_close(&r);
}

TEST(a_released_stream_gives_its_cache_back) {
    rig r = rig_open();
    cucore_stream *stream;
    CHECK_OK(cucore_stream_create(r.context, NULL, &stream));
    leave_idle(stream, 3);
    CHECK_EQ(stats_of(&r).cached, 3 * MIB);
    cucore_release(stream);
    CHECK(stats_of(&r).cached == 0 && stats_of(&r).in_use == 0);
    rig_close(&r);
}

/* Its owner hears of the wrapper's end. */
static cucore_stream *watched_stream(const rig *r, counting_owner *owner) {
    cucore_stream *stream;
    CHECK_OK(cucore_stream_from_handle(r->context, cucore_stream_handle(r->stream),
                                       counted_by(owner), &stream));
    return stream;
}

TEST(a_stream_ends_with_its_last_buffer_however_its_cache_was_used) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_stream *stream = watched_stream(&r, &owner);
    leave_idle(stream, 3);
    cucore_buffer *first = allocate(stream, MIB), *last = allocate(stream, MIB);
    cucore_release(stream);
    cucore_release(first);
    cucore_retain(stream = cucore_buffer_stream(last));
    leave_idle(stream, 4);
    cucore_release(stream);
    CHECK_EQ(owner.releases, 0);
    cucore_release(last);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

/* A bare pointer takes a block out of the cache, but no hold on the stream. */
TEST(a_stream_ends_though_more_buffers_went_into_its_cache_than_came_out) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_stream *stream = watched_stream(&r, &owner);
    cucore_mr *mr = cucore_context_mr(r.context);
    for (int i = 0; i < 70000; i++) {
        cucore_buffer *buffer;
        void *pointer;
        CHECK_OK(cucore_mr_allocate(mr, KIB, stream, &pointer));
        CHECK_OK(cucore_buffer_from_handle(pointer, KIB, cucore_mr_deallocates(mr, stream), NULL,
                                           &buffer));
        cucore_release(buffer);
    }
    cucore_release(stream);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(a_buffer_that_was_given_a_context_lets_go_of_it_on_its_way_into_the_cache) {
    rig r = rig_open();
    counting_owner owner = {0};
    cucore_buffer_options options = {0};
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_buffer *buffer;
    void *pointer;
    CHECK_OK(cucore_context_from_handle(cucore_context_handle(r.context), counted_by(&owner),
                                        &options.context));
    leave_idle(r.stream, 1);
    CHECK_OK(cucore_mr_allocate(mr, MIB, r.stream, &pointer));
    CHECK_OK(cucore_buffer_from_handle(pointer, MIB, cucore_mr_deallocates(mr, r.stream), &options,
                                       &buffer));
    cucore_release(options.context);
    CHECK_EQ(owner.releases, 0);
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(owner.releases, 1);
    rig_close(&r);
}

TEST(a_capture_takes_no_block_from_the_cache) {
    rig r = rig_open();
    cucore_graph *graph;
    void *cached = allocate_and_free(r.stream, MIB);
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK(allocate_and_free(r.stream, MIB) != cached);
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    CHECK_EQ(stats_of(&r).in_use, MIB);
    cucore_release(graph);
    rig_close(&r);
}

enum { RACERS = 4, OBJECTS_EACH = 16 };

typedef struct race {
    atomic_int arrived;
    void *objects[RACERS][OBJECTS_EACH];
} race;

static void release_a_share(void *user) {
    race *self = user;
    void **share = self->objects[self->arrived++];
    for (int i = 0; i < OBJECTS_EACH; i++) cucore_release(share[i]);
}

TEST(a_stream_ends_once_when_it_and_its_buffers_are_released_on_several_threads) {
    rig r = rig_open();
    for (int place = 0; place < RACERS * OBJECTS_EACH; place++) {
        counting_owner owner = {0};
        race all = {0};
        cucore_stream *stream = watched_stream(&r, &owner);
        for (int i = 0; i < RACERS * OBJECTS_EACH; i++)
            all.objects[i / OBJECTS_EACH][i % OBJECTS_EACH] =
                i == place ? (void *)stream : allocate(stream, KIB);
        run_on_threads(RACERS, release_a_share, &all);
        CHECK_OK(cucore_context_sync(r.context));
        CHECK_EQ(owner.releases, 1);
    }
    rig_close(&r);
}

TEST(a_stream_with_nothing_in_use_caches_little) {
    rig r = rig_open();
    leave_idle(r.stream, 100);
    allocate_and_free(r.stream, 65 * MIB);
    CHECK(stats_of(&r).cached > 0 && stats_of(&r).cached <= 32 * MIB);
    CHECK_EQ(stats_of(&r).in_use, 0);
    rig_close(&r);
}

TEST(the_idle_limit_bounds_what_all_streams_keep_past_a_sync) {
    rig r = rig_open();
    CHECK_OK(cucore_mr_set_idle_limit(cucore_context_mr(r.context), 16 * MIB));
    CHECK_EQ(stats_of(&r).idle_limit, 16 * MIB);
    for (int i = 0; i < 4; i++) leave_idle(rig_stream(&r), 20);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(stats_of(&r).cached > 0 && stats_of(&r).cached <= 16 * MIB);
    /* A real pool gives back only whole chunks, of a size that it does not tell. */
    if (sim()) CHECK(stats_of(&r).reserved <= 16 * MIB);
    rig_close(&r);
}

TEST(an_idle_limit_of_zero_keeps_nothing_until_it_is_raised) {
    rig r = rig_open();
    leave_idle(r.stream, 8);
    CHECK_OK(cucore_mr_set_idle_limit(cucore_context_mr(r.context), 0));
    CHECK_EQ(stats_of(&r).cached, 0);
    leave_idle(r.stream, 8);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK(stats_of(&r).cached == 0 && stats_of(&r).reserved == 0);
    CHECK_OK(cucore_mr_set_idle_limit(cucore_context_mr(r.context), SIZE_MAX));
    leave_idle(r.stream, 8);
    CHECK_EQ(stats_of(&r).cached, 8 * MIB);
    rig_close(&r);
}

TEST(trim_leaves_live_memory_alone) {
    rig r = rig_open();
    CHECK_OK(cucore_context_trim(r.context));
    cucore_buffer *live = rig_buffer(&r, MIB);
    fill_words(r.stream, live, 77);
    leave_idle(r.stream, 4);
    CHECK_OK(cucore_context_trim(r.context));
    CHECK(stats_of(&r).in_use == MIB && stats_of(&r).cached == 0);
    CHECK(holds_words(r.stream, live, 77));
    rig_close(&r);
}

TEST(out_of_memory_flushes_every_cache_and_tries_again) {
    NEEDS_SIM();
    sim()->set_device_memory(0, 32 * MIB);
    rig r = rig_open();
    CHECK_OK(cucore_mr_set_idle_limit(cucore_context_mr(r.context), 128 * MIB));
    leave_idle(r.stream, 12);
    leave_idle(rig_stream(&r), 12);
    CHECK_EQ(stats_of(&r).cached, 24 * MIB);
    rig_buffer(&r, 28 * MIB);
    CHECK(stats_of(&r).in_use == 28 * MIB && stats_of(&r).cached == 0);
    CHECK_EQ(harness_log_count(), 0);
    rig_close(&r);
}

TEST(out_of_memory_gives_the_figures_and_leaves_the_resource_usable) {
    NEEDS_SIM();
    sim()->set_device_memory(0, 8 * MIB);
    rig r = rig_open();
    cucore_buffer *buffer = STALE;
    rig_buffer(&r, 6 * MIB);
    CHECK_FAILS(cucore_buffer_create(NULL, 4 * MIB, r.stream, &buffer), CUCORE_ERROR_OUT_OF_MEMORY,
                "device 0: 4194304 bytes asked for, 2097152 of 8388608 free");
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(buffer, NULL);
    rig_buffer(&r, 2 * MIB);
    CHECK_EQ(stats_of(&r).in_use, 8 * MIB);
    rig_close(&r);
}

TEST(a_request_that_fits_is_not_lost_to_rounding) {
    NEEDS_SIM();
    sim()->set_device_memory(0, 34 * MIB);
    rig r = rig_open();
    CHECK_EQ(cucore_buffer_size(rig_buffer(&r, 33 * MIB)), 33 * MIB);
    rig_close(&r);
}

TEST(more_than_the_device_has_is_out_of_memory) {
    rig r = rig_open();
    const size_t sizes[] = {(size_t)1 << 50, SIZE_MAX - 100, SIZE_MAX};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        cucore_buffer *buffer;
        CHECK_FAILS(cucore_buffer_create(NULL, sizes[i], r.stream, &buffer),
                    CUCORE_ERROR_OUT_OF_MEMORY, "out of memory on device 0");
    }
    CHECK_EQ(stats_of(&r).in_use, 0);
    rig_close(&r);
}

static void check_caching(size_t block_for_1000_bytes, size_t cached_afterwards) {
    rig r = rig_open();
    cucore_buffer *buffer = allocate(r.stream, 1000);
    CHECK_EQ(stats_of(&r).in_use, block_for_1000_bytes);
    fill_words(r.stream, buffer, 8);
    CHECK(holds_words(r.stream, buffer, 8));
    cucore_release(buffer);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(stats_of(&r).in_use, 0);
    CHECK_EQ(stats_of(&r).cached, cached_afterwards);
    if (sim()) CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), cached_afterwards);
    rig_close(&r);
}

TEST(no_cache_makes_each_buffer_one_allocation_of_its_exact_size) {
    cucore_config config = harness_config();
    config.no_cache = true;
    harness_restart(&config);
    check_caching(1000, 0);
}

TEST_ISOLATED(the_no_cache_variable_does_the_same, "CUDA_CORE_NO_CACHE=1") {
    check_caching(1000, 0);
}

TEST_ISOLATED(the_no_cache_variable_is_off_at_zero, "CUDA_CORE_NO_CACHE=0") {
    check_caching(1024, 1024);
}

TEST(a_device_without_pools_gets_plain_memory) {
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    check_caching(1000, 0);
    CHECK_EQ(sim()->live(SIM_POOLS), 0);
}

TEST(without_pools_a_release_does_not_wait_and_its_memory_is_still_reclaimed) {
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    sim()->set_device_memory(0, 8 * MIB);
    rig r = rig_open();
    CHECK_OK(cucore_mr_set_idle_limit(cucore_context_mr(r.context), 64 * MIB));
    for (unsigned i = 0; i < 3; i++) {
        cucore_buffer *buffer = allocate(r.stream, 6 * MIB);
        fill_words(r.stream, buffer, i);
        sim()->must_not_wait(true);
        cucore_release(buffer);
        sim()->must_not_wait(false);
    }
    CHECK_OK(cucore_context_trim(r.context));
    CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), 0);
    rig_close(&r);
}

/* Each buffer carries its slot's number at both ends, so two that share memory are found out. */
static void stamp_or_check(cucore_buffer *buffer, unsigned number, bool check) {
    cucore_stream *stream = cucore_buffer_stream(buffer);
    for (size_t end = 0; end < 2; end++) {
        cucore_buffer *word;
        CHECK_OK(
            cucore_buffer_from_buffer(buffer, end * (cucore_buffer_size(buffer) - 4), 4, &word));
        if (check)
            CHECK(holds_words(stream, word, number));
        else
            fill_words(stream, word, number);
        cucore_release(word);
    }
}

TEST(a_seeded_churn_keeps_contents_and_accounts_and_little_idle) {
    rig r = rig_open();
    cucore_buffer *slots[1000] = {0};
    uint64_t seed = 2718;
    size_t live = 0;
    for (size_t step = 0; step < 4 * LENGTH(slots); step++) {
        unsigned slot =
            (unsigned)(step < LENGTH(slots) ? step : next_random(&seed) % LENGTH(slots));
        size_t least = (size_t)256 << next_random(&seed) % 13;
        size_t size = (least + next_random(&seed) % least) / 4 * 4;
        if (slots[slot]) stamp_or_check(slots[slot], slot, true);
        live += size - cucore_buffer_size(slots[slot]);
        cucore_release(slots[slot]);
        stamp_or_check(slots[slot] = allocate(r.stream, size), slot, false);
        cucore_mr_stats stats = stats_of(&r);
        CHECK(stats.in_use >= live && stats.cached <= live / 2);
    }
    for (unsigned slot = 0; slot < LENGTH(slots); slot++) stamp_or_check(slots[slot], slot, true);
    for (size_t slot = 0; slot < LENGTH(slots); slot++) cucore_release(slots[slot]);
    CHECK_EQ(stats_of(&r).in_use, 0);
    rig_close(&r);
}

TEST(stats_and_the_idle_limit_are_only_for_a_default_resource) {
    cucore_mr_stats stats = {.cached = 1};
    CHECK_UNSUPPORTED(cucore_mr_get_stats(cucore_mr_host(), &stats), "built-in resource");
    CHECK_EQ(stats.cached, 0);
    CHECK_UNSUPPORTED(cucore_mr_set_idle_limit(cucore_mr_host(), 0), "built-in resource");
    CHECK_INVALID(cucore_mr_get_stats(NULL, &stats), "mr is NULL");
    CHECK_INVALID(cucore_mr_get_stats(cucore_mr_host(), NULL), "stats is NULL");
    CHECK_INVALID(cucore_mr_set_idle_limit(NULL, 0), "mr is NULL");
    CHECK_EQ(cucore_context_mr(NULL), NULL);
    CHECK_CONTAINS(cucore_last_error()->message, "context is NULL");
}
