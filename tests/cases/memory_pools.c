/* Pools of one's own and of other people. */
#include <stdlib.h>

#include "memory_support.h"

static cucore_mr_stats stats_of(cucore_mr *mr) {
    cucore_mr_stats stats;
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    return stats;
}

static cucore_mr *rig_pool(rig *r, cucore_mr_pool_options options) {
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_pool(r->context, &options, &mr));
    return rig_keep(r, mr);
}

static uint64_t threshold_of(drv_pool pool) {
    uint64_t threshold = 0;
    CHECK_RAW(raw()->cuMemPoolGetAttribute(pool, DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    return threshold;
}

static drv_pool foreign_pool(void) {
    drv_pool pool = NULL;
    drv_pool_properties properties = {.allocation_type = DRV_MEM_ALLOCATION_TYPE_PINNED,
                                      .location_type = DRV_MEM_LOCATION_TYPE_DEVICE};
    CHECK_RAW(raw()->cuMemPoolCreate(&pool, &properties));
    return pool;
}

TEST(a_pool_keeps_freed_memory_past_a_synchronisation_until_it_is_trimmed) {
    NEEDS_FLAVOUR(PINNED_POOL);
    rig r = rig_open();
    for (flavour which = DEVICE_POOL; which <= PINNED_POOL; which++) {
        cucore_mr *mr = rig_mr(&r, which);
        cucore_buffer *buffer = buffer_from(mr, 4 * MIB, r.stream);
        CHECK_EQ(stats_of(mr).in_use, 4 * MIB);
        cucore_release(buffer);
        CHECK_OK(cucore_context_sync(r.context));
        CHECK_EQ(stats_of(mr).in_use, 0);
        CHECK(stats_of(mr).reserved >= 4 * MIB);
        CHECK_OK(cucore_mr_trim(mr));
        CHECK_EQ(stats_of(mr).cached, 0);
        CHECK_EQ(stats_of(mr).reserved, 0);
    }
    rig_close(&r);
}

TEST(a_pools_release_threshold_follows_its_idle_limit) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_mr *mr = rig_pool(&r, (cucore_mr_pool_options){.idle_limit = 64 * MIB});
    CHECK_EQ(stats_of(mr).idle_limit, 64 * MIB);
    uint64_t threshold = threshold_of(cucore_mr_handle(mr));
    CHECK(threshold > 32 * MIB && threshold <= 64 * MIB);
    CHECK_OK(cucore_mr_set_idle_limit(mr, 0));
    cucore_release(buffer_from(mr, 4 * MIB, r.stream));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_EQ(stats_of(mr).reserved, 0);
    rig_close(&r);
}

TEST(lowering_the_idle_limit_empties_the_default_resources_caches) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_mr *mr = cucore_context_mr(r.context);
    cucore_release(new_buffer(r.stream, MIB));
    CHECK_EQ(stats_of(mr).cached, MIB);
    CHECK_OK(cucore_mr_set_idle_limit(mr, 0));
    CHECK_EQ(stats_of(mr).cached, 0);
    rig_close(&r);
}

TEST(pinned_memory_is_reused_without_the_driver) {
    NEEDS_FLAVOUR(PINNED_POOL);
    rig r = rig_open();
    cucore_mr *mr = rig_mr(&r, PINNED_POOL);
    cucore_release(buffer_from(mr, MIB, NULL));
    size_t before = calls_to("cuMemAllocFromPoolAsync");
    for (int i = 0; i < 10; i++) cucore_release(buffer_from(mr, MIB, NULL));
    CHECK_EQ(calls_to("cuMemAllocFromPoolAsync"), before);
    CHECK_EQ(stats_of(mr).cached, MIB);
    rig_close(&r);
}

TEST(a_pool_stops_at_its_max_size_and_goes_on_once_there_is_room) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_mr *mr = rig_pool(&r, (cucore_mr_pool_options){.max_size = 32 * MIB});
    cucore_buffer *first = buffer_from(mr, 24 * MIB, r.stream), *second;
    CHECK_NO_ROOM(cucore_buffer_create(mr, 24 * MIB, r.stream, &second),
                  "25165824 in use, and its max_size is 33554432");
    cucore_release(first);
    CHECK_OK(cucore_buffer_create(mr, 24 * MIB, r.stream, &second));
    cucore_release(second);
    rig_close(&r);
}

TEST(a_full_pool_waits_for_a_free_that_is_pending_on_another_stream) {
    NEEDS_POOLS();
    scene s = scene_open();
    cucore_mr *mr = rig_pool(&s.rig, (cucore_mr_pool_options){.max_size = 32 * MIB});
    cucore_buffer *buffer = buffer_from(mr, 24 * MIB, s.other);
    hold_up(&s, cucore_stream_handle(s.other));
    cucore_release(buffer);
    CHECK_OK(cucore_stream_wait_stream(s.home, s.other));
    CHECK_OK(cucore_buffer_create(mr, 24 * MIB, s.home, &buffer));
    cucore_release(buffer);
    scene_close(&s);
}

TEST(a_foreign_pool_keeps_its_settings_and_its_owner_until_its_last_buffer_goes) {
    NEEDS_POOLS();
    rig r = rig_open();
    counting_owner owner = {0};
    drv_pool pool = foreign_pool();
    cucore_mr *mr;
    CHECK_OK(cucore_mr_from_handle(r.context, pool, counted_by(&owner), NULL, &mr));
    CHECK_EQ(cucore_mr_handle(mr), pool);
    cucore_buffer *buffer = buffer_from(mr, MIB, r.stream);
    fill_by_kernel(&r, buffer, 3);
    CHECK_EQ(stats_of(mr).in_use, MIB);
    CHECK_EQ(stats_of(mr).idle_limit, 0);
    cucore_release(mr);
    CHECK_EQ(atomic_load(&owner.releases), 0);
    cucore_release(buffer);
    await_count(&owner.releases, 1);
    CHECK_EQ(threshold_of(pool), 0);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_RAW(raw()->cuMemPoolDestroy(pool));
    rig_close(&r);
}

/* Each round leaves frees pending when the built-in pool goes. The test keeps the primary context,
 * as a host that loads and unloads a plug-in does. */
TEST(shutting_down_with_frees_pending_leaves_the_driver_sound) {
    NEEDS_POOLS();
    drv_context primary;
    cucore_config config = harness_config();
    NEEDS_DEVICE();
    CHECK_RAW(raw()->cuDevicePrimaryCtxRetain(&primary, 0));
    for (int round = 0; round < (sim() ? 3 : 500); round++) {
        rig r = rig_open();
        cucore_release(new_buffer(r.stream, SMALL));
        cucore_release(uncached_buffer(r.stream));
        rig_close(&r);
        harness_restart(&config);
    }
    CHECK_RAW(raw()->cuDevicePrimaryCtxRelease_v2(0));
}

TEST(a_foreign_pool_is_destroyed_only_if_it_is_owned) {
    NEEDS_POOLS();
    rig r = rig_open();
    drv_pool pool = foreign_pool();
    size_t before = calls_to("cuMemPoolDestroy");
    cucore_mr *mr;
    CHECK_OK(cucore_mr_from_handle(r.context, pool, cucore_borrowed(), NULL, &mr));
    cucore_release(mr);
    CHECK_EQ(threshold_of(pool), 0);
    CHECK_OK(cucore_mr_from_handle(r.context, pool, cucore_owned(), NULL, &mr));
    cucore_release(mr);
    if (sim()) CHECK_EQ(calls_to("cuMemPoolDestroy"), before + 1);
    CHECK_INVALID(cucore_mr_from_handle(r.context, NULL, cucore_borrowed(), NULL, &mr),
                  "handle is NULL");
    rig_close(&r);
}

TEST(pool_calls_refuse_what_is_no_pool_and_options_that_clash) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_mr *plain = rig_mr(&r, PLAIN_DEVICE), *pool = rig_mr(&r, DEVICE_POOL), *mr;
    cucore_mr_pool_options shared_managed = {.kind = CUCORE_MEMORY_MANAGED, .ipc = true};
    cucore_access access;
    CHECK_UNSUPPORTED(cucore_mr_set_budget(plain, MIB), "for a pool");
    CHECK_UNSUPPORTED(cucore_mr_trim(cucore_mr_host()), "for a pool");
    CHECK_UNSUPPORTED(cucore_mr_set_idle_limit(plain, 0), "for a pool");
    CHECK_UNSUPPORTED(cucore_mr_get_access(plain, 0, &access), "for a pool");
    CHECK_INVALID(cucore_mr_set_access(pool, 0, (cucore_access)2), "2 is no cucore_access");
    CHECK_INVALID(cucore_mr_set_access(pool, 0, CUCORE_ACCESS_NONE), "the pool's own");
    CHECK_FAILS(cucore_mr_get_access(pool, 99, &access), CUCORE_ERROR_NO_DEVICE, "no device 99");
    CHECK_OK(cucore_mr_get_access(pool, 0, &access));
    CHECK_EQ(access, CUCORE_ACCESS_READ_WRITE);
    CHECK_UNSUPPORTED(cucore_mr_create_pool(r.context, &shared_managed, &mr), "neither ipc nor");
    CHECK_INVALID(cucore_mr_create_pool(NULL, NULL, &mr), "context is NULL");
    rig_close(&r);
}

TEST(a_device_without_pools_refuses_them_at_once_and_defaults_to_plain_memory) {
    NEEDS_SIM();
    NEEDS_PLAIN_MEMORY_IPC();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    rig r = rig_open();
    cucore_ipc_descriptor descriptor;
    cucore_mr *mr;
    CHECK_UNSUPPORTED(create_mr(r.context, DEVICE_POOL, &mr), "cucore_mr_create_plain");
    CHECK_UNSUPPORTED(create_mr(r.context, PINNED_POOL, &mr), "cucore_mr_create_plain");
    CHECK_OK(
        cucore_buffer_to_ipc(rig_buffer(&r, SMALL), &descriptor)); /* as only plain memory can */
    CHECK_EQ(stats_of(cucore_context_mr(r.context)).in_use, SMALL);
    rig_close(&r);
}

static void set_host_pool_support(int on_a_node, int anywhere) {
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, on_a_node);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, anywhere);
}

TEST(pinned_pools_are_refused_only_where_the_driver_says_no) {
    NEEDS_SIM();
    NEEDS_FLAVOUR(PINNED_POOL);
    rig r = rig_open();
    cucore_mr *mr;
    set_host_pool_support(SIM_ATTRIBUTE_UNKNOWN, SIM_ATTRIBUTE_UNKNOWN);
    fill_by_kernel(&r, rig_buffer_of(&r, PINNED_POOL, SMALL), 1);
    set_host_pool_support(0, 1);
    fill_by_kernel(&r, rig_buffer_of(&r, PINNED_POOL, SMALL), 1);
    if (driver_has(SHARED_DEVICE_POOL))
        CHECK_UNSUPPORTED(create_mr(r.context, SHARED_PINNED_POOL, &mr), "IPC or NUMA nodes");
    set_host_pool_support(0, 0);
    CHECK_UNSUPPORTED(create_mr(r.context, PINNED_POOL, &mr), "does not support pinned pools");
    rig_close(&r);
}

TEST(the_current_pool_is_the_one_that_the_driver_allocates_from) {
    NEEDS_POOLS();
    rig r = rig_open();
    cucore_mr *mr;
    drv_address address;
    CHECK_FAILS(cucore_mr_from_current_pool(NULL, &mr), CUCORE_ERROR_INVALID_ARGUMENT,
                "context is NULL");
    CHECK_OK(cucore_mr_from_current_pool(r.context, &mr));
    CHECK_EQ(cucore_ownership_of(rig_keep(&r, mr)).kind, CUCORE_BORROWED);
    size_t before = stats_of(mr).in_use;
    CHECK_RAW(raw()->cuMemAllocAsync(&address, 4 * MIB, cucore_stream_handle(r.stream)));
    CHECK_EQ(stats_of(mr).in_use, before + 4 * MIB);
    CHECK_RAW(raw()->cuMemFreeAsync(address, cucore_stream_handle(r.stream)));
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_OK(cucore_mr_trim(mr));
    CHECK_EQ(stats_of(mr).reserved, 0);
    CHECK(stats_of(mr).peak_reserved >= 4 * MIB);
    rig_close(&r);
}

/* ---- A released pool outlives its frees ---- */

/* Releases a pool whose one buffer was freed on the stream. */
static void use_and_release(cucore_context *context, flavour which, cucore_stream *stream) {
    cucore_mr *mr = new_mr(context, which);
    cucore_release(buffer_from(mr, MIB, stream));
    cucore_release(mr);
}

TEST(a_pool_waits_for_a_free_on_another_contexts_stream) {
    NEEDS_SIM();
    NEEDS_DESCRIPTORS();
    NEEDS_FLAVOUR(SHARED_DEVICE_POOL);
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    use_and_release(r.context, SHARED_DEVICE_POOL, other.stream);
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_EQ(sim()->live(SIM_POOLS), 1);
    CHECK_OK(cucore_stream_sync(other.stream));
    CHECK_EQ(sim()->live(SIM_POOLS), 0);
    rig_close(&other);
    rig_close(&r);
}

TEST(shutdown_waits_for_a_pools_free_in_another_context) {
    NEEDS_SIM();
    NEEDS_DESCRIPTORS();
    NEEDS_FLAVOUR(SHARED_DEVICE_POOL);
    cucore_context *separate;
    rig r = rig_open();
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &separate));
    use_and_release(separate, SHARED_DEVICE_POOL, r.stream);
    cucore_release(separate);
    cucore_release(r.code);
    cucore_release(r.stream);
    cucore_release(r.context);
    CHECK_EQ(cucore_shutdown(), 0);
    CHECK_EQ(sim()->live(SIM_POOLS), 0);
}

/* The real driver never trims a shared pool, so its size tells nothing. */
TEST(a_pool_whose_frees_were_waited_for_goes_at_once_even_if_it_cannot_be_trimmed) {
    NEEDS_SIM();
    NEEDS_DESCRIPTORS();
    NEEDS_FLAVOUR(SHARED_DEVICE_POOL);
    rig r = rig_open();
    cucore_mr *mr = new_mr(r.context, SHARED_DEVICE_POOL);
    cucore_release(buffer_from(mr, MIB, r.stream));
    CHECK_OK(cucore_context_sync(r.context));
    size_t trims = calls_to("cuMemPoolTrimTo");
    cucore_release(mr);
    CHECK_EQ(calls_to("cuMemPoolTrimTo"), trims);
    CHECK_EQ(sim()->live(SIM_POOLS), 0);
    rig_close(&r);
}

TEST(a_borrowed_context_may_be_destroyed_while_a_released_pool_waits) {
    NEEDS_SIM();
    NEEDS_POOLS();
    drv_context handle;
    cucore_context *context;
    cucore_stream *stream;
    CHECK(raw_has_device());
    CHECK_RAW(raw()->cuCtxCreate_v2(&handle, 0, 0));
    CHECK_OK(cucore_context_from_handle(handle, cucore_borrowed(), &context));
    CHECK_OK(
        cucore_stream_from_handle(context, CUCORE_STREAM_PER_THREAD, cucore_borrowed(), &stream));
    use_and_release(context, DEVICE_POOL, stream);
    cucore_release(stream);
    cucore_release(context);
    CHECK_EQ(sim()->live(SIM_POOLS), 1);
    CHECK_EQ(sim()->live(SIM_EVENTS), 0);
    CHECK_RAW(raw()->cuCtxSynchronize());
    CHECK_RAW(raw()->cuCtxDestroy_v2(handle));
    cucore_collect();
    CHECK_EQ(sim()->live(SIM_POOLS), 0);
    CHECK_EQ(harness_log_count(), 0);
}

TEST(the_retry_after_out_of_memory_destroys_a_released_pool_first) {
    NEEDS_SIM();
    NEEDS_POOLS();
    rig r = rig_open();
    rig_buffer(&r, SMALL); /* so that the built-in pool knows the stream */
    cucore_stream *fresh = rig_stream(&r);
    cucore_mr *plain = rig_mr(&r, PLAIN_DEVICE);
    for (int pooled = 0; pooled < 2; pooled++) {
        cucore_stream *stream = pooled ? fresh : r.stream;
        use_and_release(r.context, DEVICE_POOL, stream);
        CHECK_EQ(sim()->live(SIM_POOLS), 2);
        sim()->fail_call(pooled ? "cuMemAllocFromPoolAsync" : "cuMemAlloc_v2", 1,
                         DRV_ERROR_OUT_OF_MEMORY);
        rig_keep(&r, buffer_from(pooled ? NULL : plain, MIB, stream));
        CHECK_EQ(sim()->live(SIM_POOLS), 1);
    }
    rig_close(&r);
}

TEST_ISOLATED(a_pool_lets_go_of_its_contexts_owner_after_a_kernel_fault, "") {
    NEEDS_SIM();
    NEEDS_POOLS();
    counting_owner owner = {0};
    cucore_context *context;
    rig r = rig_open();
    cucore_kernel *fault = rig_kernel(&r, "fault");
    CHECK_OK(
        cucore_context_from_handle(cucore_context_handle(r.context), counted_by(&owner), &context));
    CHECK_OK(cucore_launch(r.stream, fault, cucore_cover(1), CUCORE_NO_ARGS));
    use_and_release(context, DEVICE_POOL, r.stream);
    cucore_release(context);
    CHECK_EQ(owner.releases, 0);
    CHECK_FAILS(cucore_stream_sync(r.stream), CUCORE_ERROR_DEVICE_LOST, "has faulted");
    cucore_collect();
    CHECK_EQ(owner.releases, 1);
    exit(0); /* the rig cannot be closed now */
}
