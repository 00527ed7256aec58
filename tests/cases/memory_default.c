/* Replacing a context's default resource. */
#include "memory_support.h"

TEST(the_default_resource_can_be_any_other_and_can_come_back) {
    rig r = rig_open();
    cucore_mr *built_in = cucore_context_mr(r.context);
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (!driver_has(which)) continue;
        cucore_mr *mr = new_mr(r.context, which);
        CHECK_OK(cucore_context_set_mr(r.context, mr));
        cucore_release(mr);
        cucore_buffer *buffer = rig_buffer(&r, SMALL);
        CHECK_EQ(cucore_context_mr(r.context), mr);
        CHECK_OK(cucore_context_set_mr(r.context, which % 2 ? NULL : built_in));
        CHECK_EQ(cucore_context_mr(r.context), built_in);
        CHECK_EQ(cucore_buffer_mr(buffer), mr);
        fill_by_kernel(&r, buffer, which);
    }
    CHECK_INVALID(cucore_context_set_mr(r.context, (cucore_mr *)r.stream), "is a stream");
    CHECK_INVALID(cucore_context_set_mr(NULL, NULL), "context is NULL");
    rig_close(&r);
}

enum { OBJECTS = 4, ORDERS = 24 };

static void release_in_order(const rig *r, flavour which, unsigned order) {
    counting_owner owner = {0};
    cucore_context *context;
    cucore_stream *stream;
    CHECK_OK(cucore_context_from_handle(cucore_context_handle(r->context), counted_by(&owner),
                                        &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    cucore_mr *mr = new_mr(context, which);
    CHECK_OK(cucore_context_set_mr(context, mr));
    void *objects[OBJECTS] = {context, stream, mr, new_buffer(stream, SMALL)};
    for (unsigned left = OBJECTS; left > 0; order /= left--) {
        CHECK_EQ(atomic_load(&owner.releases), 0);
        cucore_release(objects[order % left]);
        objects[order % left] = objects[left - 1];
        CHECK_OK(cucore_context_sync(r->context));
    }
    CHECK_EQ(atomic_load(&owner.retains), 1);
    CHECK_EQ(atomic_load(&owner.releases), 1);
}

TEST(a_context_that_holds_its_own_resource_goes_last_in_every_order_of_release) {
    const flavour flavours[] = {DEVICE_POOL, PINNED_POOL, PLAIN_DEVICE, VIRTUAL_DEVICE};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(flavours); i++) {
        if (!driver_has(flavours[i])) continue;
        for (unsigned order = 0; order < ORDERS; order++) release_in_order(&r, flavours[i], order);
    }
    rig_close(&r);
}

TEST(a_separate_context_lasts_as_long_as_a_resource_of_it) {
    NEEDS_DEVICE();
    cucore_context *context;
    CHECK_OK(cucore_context_create(&(cucore_context_options){.separate = true}, &context));
    cucore_mr *mr = new_mr(context, PLAIN_PINNED);
    CHECK_OK(cucore_context_set_mr(context, mr));
    cucore_release(context);
    cucore_buffer *buffer = buffer_from(mr, SMALL, NULL);
    cucore_release(mr);
    fill_words(NULL, buffer, 5);
    CHECK_EQ(*(unsigned *)cucore_buffer_handle(buffer), 5);
    cucore_release(buffer);
}
