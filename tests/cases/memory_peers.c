/* Memory of one device, used from another. */
#include "memory_support.h"

#define TWO_DEVICES(name)                         \
    static void name(rig *near, rig *far);        \
    TEST_ISOLATED(name, "SIM_MACHINE=two-gpus") { \
        on_two_devices(name);                     \
    }                                             \
    static void name(rig *near, rig *far)

static void on_two_devices(void (*check)(rig *, rig *)) {
    NEEDS_SIM();
    rig near = rig_open(), far = rig_open_with(&(cucore_context_options){.device = 1});
    check(&near, &far);
    rig_close(&far);
    rig_close(&near);
    CHECK_EQ(harness_log_matches("cucore_release"), 0);
}

static cucore_access access_of(cucore_mr *mr, int device) {
    cucore_access access;
    CHECK_OK(cucore_mr_get_access(mr, device, &access));
    return access;
}

TEST(a_device_is_its_own_peer_but_needs_no_access) {
    rig r = rig_open();
    bool can = false;
    CHECK_OK(cucore_device_can_access_peer(0, 0, &can));
    CHECK(can);
    CHECK_FAILS(cucore_device_can_access_peer(0, 99, &can), CUCORE_ERROR_NO_DEVICE, "no device 99");
    CHECK_INVALID(cucore_context_set_peer_access(r.context, r.context, true), "both contexts");
    CHECK_INVALID(cucore_context_set_peer_access(r.context, NULL, true), "peer is NULL");
    rig_close(&r);
}

TWO_DEVICES(peer_access_opens_plain_and_default_memory_until_it_is_taken_back) {
    cucore_buffer *buffers[] = {rig_buffer(far, SMALL), rig_buffer_of(far, PLAIN_DEVICE, SMALL)};
    for (int i = 0; i < 2; i++)
        CHECK_OK(cucore_context_set_peer_access(near->context, far->context, true));
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        fill_by_kernel(near, buffers[i], 1);
        CHECK(holds_words(far->stream, buffers[i], 1));
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(cucore_context_set_peer_access(near->context, far->context, false));
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        fill_by_kernel(near, buffers[i], 2);
        CHECK_VIOLATION("no access");
    }
}

TWO_DEVICES(a_new_pool_does_not_inherit_the_access_of_a_released_one) {
    cucore_mr *mr = new_mr(far->context, DEVICE_POOL);
    cucore_buffer *buffer = buffer_from(mr, SMALL, far->stream);
    CHECK_OK(cucore_mr_set_access(mr, 0, CUCORE_ACCESS_READ_WRITE));
    CHECK_OK(cucore_mr_set_access(mr, 1, CUCORE_ACCESS_READ_WRITE));
    fill_by_kernel(near, buffer, 1);
    cucore_release(buffer);
    cucore_release(mr);
    CHECK_EQ(access_of(rig_mr(far, DEVICE_POOL), 0), CUCORE_ACCESS_NONE);
}

TWO_DEVICES(a_pools_access_is_asked_of_the_driver) {
    cucore_mr *mr = rig_mr(near, DEVICE_POOL);
    drv_access grant = {{DRV_MEM_LOCATION_TYPE_DEVICE, 1}, DRV_MEM_ACCESS_READ};
    CHECK_EQ(access_of(mr, 1), CUCORE_ACCESS_NONE);
    CHECK_RAW(raw()->cuMemPoolSetAccess(cucore_mr_handle(mr), &grant, 1));
    CHECK_EQ(access_of(mr, 1), CUCORE_ACCESS_READ);
    CHECK_EQ(access_of(rig_mr(far, PINNED_POOL), 1), CUCORE_ACCESS_READ_WRITE);
}

TWO_DEVICES(a_peer_keeps_its_access_to_a_buffer_that_grows) {
    cucore_buffer *buffer = rig_buffer_of(far, VIRTUAL_DEVICE, SMALL);
    CHECK_OK(cucore_buffer_set_access(buffer, 0, CUCORE_ACCESS_READ_WRITE));
    CHECK_OK(cucore_buffer_grow(buffer, PAGE + SMALL));
    fill_by_kernel(near, rig_slice(near, buffer, PAGE, SMALL), 3);
    CHECK_EQ(word_at(far->stream, buffer, PAGE), 3);
}

TWO_DEVICES(devices_that_are_not_peers_say_so) {
    bool can = true;
    sim()->set_peers(false);
    CHECK_OK(cucore_device_can_access_peer(0, 1, &can));
    CHECK(!can);
    CHECK_UNSUPPORTED(cucore_context_set_peer_access(near->context, far->context, true),
                      "cannot reach");
    CHECK_UNSUPPORTED(cucore_mr_set_access(rig_mr(far, DEVICE_POOL), 0, CUCORE_ACCESS_READ),
                      "cannot reach");
    CHECK_UNSUPPORTED(
        cucore_buffer_set_access(rig_buffer_of(far, VIRTUAL_DEVICE, 8), 0, CUCORE_ACCESS_READ),
        "cannot reach");
}

TWO_DEVICES(copies_between_devices_need_no_access) {
    cucore_buffer *source = rig_buffer(far, SMALL);
    cucore_span sources[] = {cucore_span_of(source),
                             cucore_span_raw(cucore_buffer_handle(source), SMALL)};
    sim()->set_peers(false);
    fill_by_kernel(far, source, 6);
    for (size_t i = 0; i < LENGTH(sources); i++) {
        cucore_buffer *single = rig_buffer(near, SMALL), *batched = rig_buffer(near, SMALL);
        CHECK_OK(cucore_copy(near->stream, cucore_span_of(single), sources[i]));
        CHECK_OK(cucore_copy_batch(near->stream,
                                   &(cucore_copy_item){cucore_span_of(batched), sources[i]}, 1));
        CHECK(holds_words(near->stream, single, 6) && holds_words(near->stream, batched, 6));
    }
}

TWO_DEVICES(a_failed_grant_of_peer_access_is_undone) {
    cucore_buffer *plain = rig_buffer_of(far, PLAIN_DEVICE, SMALL);
    sim()->fail_call("cuMemPoolSetAccess", 1, DRV_ERROR_UNKNOWN);
    CHECK_FAILS(cucore_context_set_peer_access(near->context, far->context, true),
                CUCORE_ERROR_DRIVER, "cuMemPoolSetAccess");
    fill_by_kernel(near, plain, 1);
    CHECK_VIOLATION("no access");
}
