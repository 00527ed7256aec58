/* Giving DLPack tensors: what they say, what they hold, and when they are copies. */
#include "tensor_support.h"

#include <stdlib.h>

#define ASKING(...) (&(cucore_dlpack_request){__VA_ARGS__})

static int32_t numbers[6] = {0, 1, 2, 3, 4, 5};

static cucore_view transposed_numbers(void) {
    return host_view(numbers, CUCORE_INT32, SHAPE(3, 2), LIST(1, 3));
}

static cucore_dlpack give(const cucore_view *view, cucore_stream *stream,
                          const cucore_dlpack_request *request) {
    cucore_dlpack tensor;
    CHECK_OK(cucore_view_to_dlpack(view, stream, request, &tensor));
    CHECK(!tensor.versioned != !tensor.legacy);
    return tensor;
}

static const DLTensor *inside(cucore_dlpack tensor) {
    return tensor.versioned ? &tensor.versioned->dl_tensor : &tensor.legacy->dl_tensor;
}

static void check_says_numbers(const DLTensor *tensor) {
    CHECK(tensor->data == numbers && tensor->byte_offset == 0);
    CHECK(tensor->device.device_type == kDLCPU && tensor->device.device_id == 0);
    CHECK(tensor->dtype.code == kDLInt && tensor->dtype.bits == 32 && tensor->dtype.lanes == 1);
    CHECK(tensor->ndim == 2 && tensor->shape[0] == 3 && tensor->shape[1] == 2);
    CHECK(tensor->strides[0] == 1 && tensor->strides[1] == 3);
}

static void check_version(const cucore_dlpack_request *request, bool legacy) {
    cucore_view view = transposed_numbers();
    cucore_dlpack tensor = give(&view, NULL, request);
    memset(&view, 0, sizeof view); /* the tensor has a shape of its own */
    check_says_numbers(inside(tensor));
    CHECK_EQ(tensor.legacy != NULL, legacy);
    if (tensor.versioned) {
        CHECK(tensor.versioned->version.major == 1 && tensor.versioned->version.minor == 4);
        CHECK_EQ(tensor.versioned->flags, 0);
    }
    cucore_dlpack_discard(&tensor);
}

TEST(an_export_is_versioned_unless_the_consumer_is_older_than_that) {
    check_version(NULL, false);
    check_version(ASKING(.max_major = 1), false);
    check_version(ASKING(.max_major = 2, .max_minor = 5), false);
    check_version(ASKING(.max_minor = 8), true);
    check_version(ASKING(.legacy = true), true);
}

TEST(an_export_has_strides_no_offset_and_no_data_when_empty) {
    foreign_tensor foreign;
    cucore_view view;
    describe_tensor(&foreign, numbers, ON_HOST, CUCORE_INT32, SHAPE(2, 2), NULL);
    foreign.described.byte_offset = 8;
    CHECK_EQ(cucore_view_from_dltensor(&foreign.described, &view), CUCORE_OK);
    cucore_dlpack tensor = give(&view, NULL, NULL);
    CHECK(inside(tensor)->data == numbers + 2 && inside(tensor)->byte_offset == 0);
    CHECK(inside(tensor)->strides[0] == 2 && inside(tensor)->strides[1] == 1);
    cucore_dlpack_discard(&tensor);
    view.shape[1] = 0;
    for (cucore_copy_mode mode = CUCORE_COPY_IF_NEEDED; mode <= CUCORE_COPY_ALWAYS; mode++) {
        tensor = give(&view, NULL, ASKING(.copy = mode));
        CHECK(!inside(tensor)->data && inside(tensor)->shape[0] == 2);
        cucore_dlpack_discard(&tensor);
    }
}

TEST(a_dltensor_borrows_the_view_and_refuses_what_it_cannot_say) {
    cucore_view view = transposed_numbers();
    DLTensor tensor;
    CHECK_EQ(cucore_view_to_dltensor(&view, &tensor), CUCORE_OK);
    check_says_numbers(&tensor);
    CHECK(tensor.shape == view.shape && tensor.strides == view.strides);
    view.read_only = true;
    CHECK_EQ(cucore_view_to_dltensor(&view, &tensor), CUCORE_ERROR_UNSUPPORTED);
    CHECK(is_zeroed(&tensor, sizeof tensor));
    view = host_view(numbers, CUCORE_FLOAT4_E2M1FN, SHAPE(0), NULL);
    CHECK_EQ(cucore_view_to_dltensor(&view, &tensor), CUCORE_OK);
    CHECK(!tensor.data);
    view.padded = true;
    CHECK_EQ(cucore_view_to_dltensor(&view, &tensor), CUCORE_ERROR_UNSUPPORTED);
    view.ndim = -1;
    CHECK_EQ(cucore_view_to_dltensor(&view, &tensor), CUCORE_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(cucore_view_to_dltensor(NULL, &tensor), CUCORE_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(cucore_view_to_dltensor(&view, NULL), CUCORE_ERROR_INVALID_ARGUMENT);
}

TEST(only_device_memory_is_given_with_a_device_number) {
    cucore_view view = transposed_numbers();
    DLTensor plain;
    view.location = (cucore_location){CUCORE_MEMORY_PINNED, 1};
    cucore_dlpack tensor = give(&view, NULL, NULL);
    CHECK_EQ(inside(tensor)->device.device_id, 0);
    cucore_dlpack_discard(&tensor);
    CHECK_EQ(cucore_view_to_dltensor(&view, &plain), CUCORE_OK);
    CHECK_EQ(plain.device.device_id, 0);
    view.location.kind = CUCORE_MEMORY_DEVICE;
    CHECK_EQ(cucore_view_to_dltensor(&view, &plain), CUCORE_OK);
    CHECK_EQ(plain.device.device_id, 1);
}

static const int32_t numbers_transposed[6] = {0, 3, 1, 4, 2, 5};

TEST(read_only_data_is_flagged_or_else_copied_or_refused) {
    cucore_view view = transposed_numbers();
    view.read_only = true;
    cucore_dlpack tensor = give(&view, NULL, ASKING(.copy = CUCORE_COPY_NEVER));
    CHECK_EQ(tensor.versioned->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
    cucore_dlpack_discard(&tensor);
    tensor = give(&view, NULL, ASKING(.copy = CUCORE_COPY_ALWAYS));
    CHECK_EQ(tensor.versioned->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
    cucore_dlpack_discard(&tensor);
    tensor = give(&view, NULL, ASKING(.legacy = true));
    CHECK_EQ(memcmp(inside(tensor)->data, numbers_transposed, sizeof numbers), 0);
    cucore_dlpack_discard(&tensor);
    CHECK_UNSUPPORTED(cucore_view_to_dlpack(
                          &view, NULL, ASKING(.legacy = true, .copy = CUCORE_COPY_NEVER), &tensor),
                      "cannot say read-only");
}

TEST(padded_data_is_flagged_or_else_packed_or_refused) {
    unsigned char padded[] = {0x1, 0x2, 0x3, 0x4};
    cucore_view view = host_view(padded, CUCORE_FLOAT4_E2M1FN, SHAPE(4), NULL);
    view.padded = true;
    cucore_dlpack tensor = give(&view, NULL, NULL);
    CHECK_EQ(tensor.versioned->flags, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
    cucore_dlpack_discard(&tensor);
    tensor = give(&view, NULL, ASKING(.legacy = true));
    CHECK_EQ(memcmp(inside(tensor)->data, "\x21\x43", 2), 0);
    cucore_dlpack_discard(&tensor);
    CHECK_UNSUPPORTED(cucore_view_to_dlpack(
                          &view, NULL, ASKING(.legacy = true, .copy = CUCORE_COPY_NEVER), &tensor),
                      "cannot say padded");
}

static bool serves_as(cucore_memory_kind actual, cucore_memory_kind wanted) {
    if (actual == CUCORE_MEMORY_MANAGED) return wanted != CUCORE_MEMORY_PINNED;
    return actual == wanted || (actual == CUCORE_MEMORY_PINNED && wanted == CUCORE_MEMORY_HOST);
}

static void check_holds_numbers(rig *r, const DLTensor *tensor) {
    int32_t found[6] = {0};
    cucore_view target = host_view(found, CUCORE_INT32, SHAPE(3, 2), NULL), source;
    CHECK_EQ(cucore_view_from_dltensor(tensor, &source), CUCORE_OK);
    CHECK_OK(cucore_context_sync(r->context));
    CHECK_OK(cucore_view_copy(r->stream, &target, &source));
    CHECK_EQ(memcmp(found, numbers_transposed, sizeof found), 0);
}

static void check_move(rig *r, cucore_stream *stream, const cucore_view *view,
                       cucore_memory_kind wanted, cucore_copy_mode mode) {
    cucore_dlpack_request request = {.copy = mode, .location = {(int32_t)wanted, 0}};
    bool in_place = serves_as((cucore_memory_kind)view->location.kind, wanted);
    bool copied = !in_place || mode == CUCORE_COPY_ALWAYS;
    cucore_dlpack tensor;
    if (!in_place && mode == CUCORE_COPY_NEVER) {
        CHECK_UNSUPPORTED(cucore_view_to_dlpack(view, stream, &request, &tensor), "forbids a copy");
        return;
    }
    tensor = give(view, stream, &request);
    CHECK_EQ((int)inside(tensor)->device.device_type, (int)wanted);
    CHECK_EQ(inside(tensor)->data != view->data, copied);
    CHECK_EQ(tensor.versioned->flags, copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    check_holds_numbers(r, inside(tensor));
    cucore_dlpack_discard(&tensor);
}

TEST(an_export_reaches_every_location_from_every_other_in_each_copy_mode) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE,
                                        CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        cucore_buffer *buffer = buffer_of_kind(&r, kinds[i], sizeof numbers);
        cucore_view view;
        CHECK_OK(cucore_copy(r.stream, cucore_span_of(buffer),
                             cucore_span_raw(numbers, sizeof numbers)));
        CHECK_OK(cucore_stream_sync(r.stream));
        CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_INT32, SHAPE(3, 2), LIST(1, 3), &view));
        CHECK_EQ(view.location.kind, (int)kinds[i]);
        for (size_t j = 0; j < LENGTH(kinds); j++)
            for (cucore_copy_mode mode = CUCORE_COPY_IF_NEEDED; mode <= CUCORE_COPY_ALWAYS;
                 mode++) {
                check_move(&r, r.stream, &view, kinds[j], mode);
                check_move(&r, NULL, &view, kinds[j], mode);
            }
    }
    rig_close(&r);
}

TEST(bad_requests_are_refused) {
    cucore_view view = transposed_numbers();
    cucore_dlpack tensor = {STALE, STALE};
    CHECK_INVALID(cucore_view_to_dlpack(&view, NULL, ASKING(.copy = (cucore_copy_mode)3), &tensor),
                  "3 is no cucore_copy_mode");
    CHECK(!tensor.versioned && !tensor.legacy);
    CHECK_INVALID(cucore_view_to_dlpack(&view, NULL, ASKING(.stream = -2), &tensor), "stream -2");
    CHECK_INVALID(cucore_view_to_dlpack(&view, NULL, ASKING(.stream = 3), &tensor), "stream 3");
    CHECK_UNSUPPORTED(
        cucore_view_to_dlpack(&view, NULL, ASKING(.location = {kDLVulkan, 0}), &tensor), "Vulkan");
    CHECK_INVALID(cucore_view_to_dlpack(&view, NULL, ASKING(.location = {kDLCUDA, -1}), &tensor),
                  "negative");
    CHECK_INVALID(cucore_view_to_dlpack(NULL, NULL, NULL, &tensor), "view is NULL");
    CHECK_INVALID(cucore_view_to_dlpack(&view, NULL, NULL, NULL), "tensor");
}

static void call_deleter(void *user) {
    cucore_dlpack *tensor = user;
    if (tensor->versioned) tensor->versioned->deleter(tensor->versioned);
    if (tensor->legacy) tensor->legacy->deleter(tensor->legacy);
    CHECK(!current_context());
}

TEST(an_export_holds_its_buffer_until_its_deleter_runs_on_any_thread) {
    rig r = rig_open();
    recorder calls = {0};
    cucore_mr *mr = rig_keep(&r, recorder_mr(&calls, CUCORE_MEMORY_DEVICE));
    for (int legacy = 0; legacy < 2; legacy++) {
        cucore_view view;
        cucore_buffer *buffer;
        CHECK_OK(cucore_view_create(mr, CUCORE_INT8, SHAPE(9), r.stream, &view, &buffer));
        cucore_dlpack tensor = give(&view, r.stream, ASKING(.legacy = legacy));
        cucore_release(buffer);
        CHECK_OK(cucore_context_sync(r.context));
        CHECK_EQ(atomic_load(&calls.deallocations), legacy);
        run_on_threads(1, call_deleter, &tensor);
        await_count(&calls.deallocations, legacy + 1);
    }
    rig_close(&r);
}

static cucore_dlpack left_at_exit;

static void delete_at_exit(void) {
    if (!left_at_exit.versioned) return; /* the case was skipped */
    left_at_exit.versioned->deleter(left_at_exit.versioned);
    CHECK(!sim() || !sim()->violation_count());
}

TEST_ISOLATED_BARE(the_deleter_of_an_export_may_run_at_exit, "") {
    CHECK_EQ(atexit(delete_at_exit), 0); /* before the driver's own handler, so it runs after */
    rig r = rig_open();
    cucore_buffer *buffer = new_buffer(r.stream, SMALL);
    left_at_exit = export_words(buffer);
    cucore_release(buffer);
    exit(0);
}

TEST(export_and_import_allocate_at_most_once_each) {
    rig r = rig_open();
    cucore_view view, back;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_from_buffer(rig_buffer(&r, SMALL), 0, CUCORE_FLOAT32, SHAPE(2, 3, 4, 5),
                                     NULL, &view));
    intptr_t consumer = (intptr_t)cucore_stream_handle(rig_stream(&r));
    for (int round = 0; round < 8; round++) {
        size_t start = harness_allocation_count();
        cucore_dlpack tensor =
            give(&view, r.stream, ASKING(.legacy = round % 2, .stream = consumer));
        size_t exported = harness_allocation_count();
        CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &back, &buffer));
        cucore_release(buffer);
        if (round == 0) continue; /* which also makes the event that is kept for ordering */
        CHECK(exported - start <= 1 && harness_allocation_count() - exported <= 1);
    }
    rig_close(&r);
}
