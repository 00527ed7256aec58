/* Buffers that grow in place. */
#include "memory_support.h"

static cucore_access access_to(cucore_buffer *buffer) {
    cucore_access access;
    CHECK_OK(cucore_buffer_get_access(buffer, 0, &access));
    return access;
}

TEST(a_buffer_grows_in_place_and_keeps_its_contents) {
    rig r = rig_open();
    for (flavour which = VIRTUAL_DEVICE; which <= VIRTUAL_PINNED; which++) {
        if (!driver_has(which)) continue;
        cucore_buffer *buffer = rig_buffer_of(&r, which, SMALL);
        void *address = cucore_buffer_handle(buffer);
        fill_words(r.stream, buffer, 1);
        CHECK_OK(cucore_buffer_grow(buffer, 2 * SMALL));
        CHECK_OK(cucore_buffer_grow(buffer, PAGE + 12));
        CHECK_EQ(cucore_buffer_handle(buffer), address);
        CHECK_EQ(cucore_buffer_size(buffer), PAGE + 12);
        fill_by_kernel(&r, rig_slice(&r, buffer, PAGE - 12, 24), 2);
        CHECK_EQ(word_at(r.stream, buffer, SMALL - 4), 1);
        CHECK_EQ(word_at(r.stream, buffer, PAGE + 8), 2);
    }
    rig_close(&r);
}

TEST(an_empty_buffer_gets_its_address_when_it_grows) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, VIRTUAL_DEVICE, 0);
    CHECK_INVALID(cucore_buffer_set_access(buffer, 0, CUCORE_ACCESS_READ), "empty");
    CHECK_OK(cucore_buffer_grow(buffer, 0));
    CHECK_EQ(cucore_buffer_handle(buffer), NULL);
    CHECK_OK(cucore_buffer_grow(buffer, SMALL));
    fill_by_kernel(&r, buffer, 4);
    CHECK(holds_words(r.stream, buffer, 4));
    rig_close(&r);
}

TEST_ALONE(growing_to_odd_sizes_and_releasing_leaves_nothing_behind) {
    /* Each buffer reserves as much, and an emulator keeps a record of every page. */
    if (sim()) sim()->set_device_memory(0, 512 * MIB);
    rig r = rig_open();
    cucore_mr *mr;
    size_t before, after;
    CHECK_OK(cucore_mr_create_virtual(r.context, NULL, &mr));
    CHECK_OK(cucore_context_get_memory(r.context, &before, NULL));
    for (size_t i = 1; i <= 100; i++) {
        cucore_buffer *buffer = buffer_from(mr, i, r.stream);
        CHECK_OK(cucore_buffer_grow(buffer, PAGE + i));
        cucore_release(buffer);
    }
    CHECK_OK(cucore_context_sync(r.context));
    CHECK_OK(cucore_context_get_memory(r.context, &after, NULL));
    CHECK(after + (sim() ? 0 : 32 * PAGE) >= before);
    cucore_release(mr);
    rig_close(&r);
}

TEST(new_pages_get_the_access_that_the_buffer_has) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, VIRTUAL_DEVICE, SMALL);
    drv_location device = {DRV_MEM_LOCATION_TYPE_DEVICE, 0};
    unsigned long long flags = 0;
    CHECK_EQ(access_to(buffer), CUCORE_ACCESS_READ_WRITE);
    CHECK_OK(cucore_buffer_set_access(buffer, 0, CUCORE_ACCESS_READ));
    CHECK_OK(cucore_buffer_grow(buffer, 2 * PAGE));
    CHECK_EQ(access_to(buffer), CUCORE_ACCESS_READ);
    raw_enter_primary(0);
    CHECK_RAW(raw()->cuMemGetAccess(&flags, &device,
                                    drv_address_of(cucore_buffer_handle(buffer)) + PAGE));
    raw_leave_primary(0);
    CHECK_EQ(flags, DRV_MEM_ACCESS_READ);
    rig_close(&r);
}

TEST(a_failed_growth_leaves_the_buffer_as_it_was) {
    const char *const calls[] = {"cuMemCreate", "cuMemMap", "cuMemGetAccess", "cuMemSetAccess"};
    NEEDS_SIM();
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, VIRTUAL_DEVICE, SMALL);
    fill_by_kernel(&r, buffer, 6);
    for (size_t i = 0; i < LENGTH(calls); i++) {
        sim()->fail_call(calls[i], 1, DRV_ERROR_UNKNOWN);
        CHECK_FAILS(cucore_buffer_grow(buffer, 3 * PAGE), CUCORE_ERROR_DRIVER, "UNKNOWN");
        CHECK_EQ(cucore_buffer_size(buffer), SMALL);
        CHECK_EQ(sim()->live(SIM_DEVICE_BYTES), PAGE);
        CHECK_EQ(access_to(buffer), CUCORE_ACCESS_READ_WRITE);
    }
    sim()->set_device_memory(0, 2 * PAGE);
    CHECK_NO_ROOM(cucore_buffer_grow(buffer, 3 * PAGE), "4194304 bytes asked for");
    CHECK(holds_words(r.stream, buffer, 6));
    rig_close(&r);
}

TEST(growing_is_refused_with_a_reason) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, VIRTUAL_DEVICE, SMALL);
    cucore_mr_virtual_options managed = {.kind = CUCORE_MEMORY_MANAGED},
                              vast = {.reserve = SIZE_MAX};
    cucore_access access;
    cucore_mr *mr;
    CHECK_INVALID(cucore_buffer_grow(buffer, 8), "cannot shrink");
    CHECK_INVALID(cucore_buffer_grow(buffer, 8 * PAGE + 1), "16777216 that were reserved");
    CHECK_INVALID(cucore_buffer_grow(buffer, SIZE_MAX), "reserved");
    CHECK_UNSUPPORTED(cucore_buffer_grow(rig_slice(&r, buffer, 0, 8), 16), "whole buffer");
    CHECK_UNSUPPORTED(cucore_buffer_get_access(rig_buffer(&r, 8), 0, &access), "create_virtual");
    CHECK_INVALID(cucore_buffer_set_access(buffer, 0, (cucore_access)2), "no cucore_access");
    CHECK_INVALID(cucore_mr_create_virtual(r.context, &managed, &mr), "not managed");
    CHECK_OK(cucore_mr_create_virtual(r.context, &vast, &mr));
    CHECK_NO_ROOM(cucore_buffer_create(rig_keep(&r, mr), 8, r.stream, &buffer), "out of addresses");
    if (sim()) sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0);
    if (sim()) CHECK_UNSUPPORTED(create_mr(r.context, VIRTUAL_DEVICE, &mr), "virtual memory");
    rig_close(&r);
}
