/* Taking DLPack tensors of both kinds, and plain DLTensors. */
#include "tensor_support.h"

static float floats[64 * 64];

static cucore_view take(foreign_tensor *foreign, bool legacy) {
    cucore_dlpack tensor = offer_tensor(foreign, legacy);
    cucore_view view;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer));
    CHECK(view.buffer == buffer && !tensor.legacy && !tensor.versioned);
    return view;
}

/* All three ways in must agree. */
static void check_imports(foreign_tensor *foreign, const char *expected, const void *first,
                          const void *lowest, size_t size) {
    cucore_view view = stale_view();
    CHECK_EQ(cucore_view_from_dltensor(&foreign->described, &view), CUCORE_OK);
    CHECK_VIEW(&view, expected);
    CHECK(view.data == first && !view.buffer);
    for (int legacy = 0; legacy < 2; legacy++) {
        view = take(foreign, legacy);
        CHECK_VIEW(&view, expected);
        CHECK_EQ(view.data, first);
        CHECK_EQ(cucore_buffer_handle(view.buffer), lowest);
        CHECK_EQ(cucore_buffer_size(view.buffer), size);
        CHECK_EQ(atomic_load(&foreign->deletions), 0);
        cucore_release(view.buffer);
        CHECK_EQ(atomic_exchange(&foreign->deletions, 0), 1);
    }
}

static void check_refusals(foreign_tensor *foreign, cucore_status status, const char *why) {
    cucore_view view = stale_view();
    CHECK_EQ(cucore_view_from_dltensor(&foreign->described, &view), status);
    CHECK(is_zeroed(&view, sizeof view));
    for (int legacy = 0; legacy < 2; legacy++) {
        cucore_dlpack tensor = offer_tensor(foreign, legacy);
        cucore_buffer *buffer = STALE;
        view = stale_view();
        CHECK_FAILS(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer), status, why);
        CHECK(!buffer && is_zeroed(&view, sizeof view));
        cucore_dlpack_discard(&tensor);
        CHECK_EQ(atomic_exchange(&foreign->deletions, 0), 1);
    }
}

static void describe_floats(foreign_tensor *foreign, int ndim, const int64_t *shape,
                            const int64_t *strides) {
    describe_tensor(foreign, floats, ON_HOST, CUCORE_FLOAT32, ndim, shape, strides);
}

TEST(a_tensor_with_no_strides_is_row_major_and_rank_zero_has_one_element) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(2, 3), NULL);
    check_imports(&foreign, "float32[2, 3] in host memory", floats, floats, 24);
    describe_floats(&foreign, 0, NULL, NULL);
    check_imports(&foreign, "float32[] in host memory", floats, floats, 4);
}

TEST(a_tensors_offset_is_added_whatever_its_alignment) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(4), LIST(-1));
    foreign.described.byte_offset = 13;
    check_imports(&foreign, "float32[4] strides (-1) in host memory", (char *)floats + 13,
                  (char *)floats + 1, 16);
}

TEST(an_empty_tensor_may_have_data_or_none) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(3, 0), LIST(1, 1));
    check_imports(&foreign, "float32[3, 0] in host memory", floats, floats, 0);
    foreign.described.data = NULL;
    foreign.described.byte_offset = 8;
    check_imports(&foreign, "float32[3, 0] in host memory", NULL, NULL, 0);
}

TEST(a_negative_stride_that_was_divided_as_unsigned_is_repaired) {
    foreign_tensor foreign;
    float *last_row = &floats[LENGTH(floats) - 64];
    describe_floats(&foreign, SHAPE(64, 64), LIST(INT64_C(4611686018427387840), 1));
    foreign.described.data = last_row;
    check_imports(&foreign, "float32[64, 64] strides (-64, 1) in host memory", last_row, floats,
                  sizeof floats);
    foreign.strides[0] += 128; /* past 2^64 in bytes, so not of that form */
    check_refusals(&foreign, CUCORE_ERROR_INVALID_ARGUMENT, "overflow");
}

TEST(a_tensor_of_more_than_two_billion_elements_is_taken) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(INT64_C(1) << 32), NULL);
    check_imports(&foreign, "float32[4294967296] in host memory", floats, floats, (size_t)4 << 32);
}

static void check_size(cucore_dtype dtype, uint64_t flags, size_t size) {
    foreign_tensor foreign;
    describe_tensor(&foreign, floats, ON_HOST, dtype, SHAPE(3), NULL);
    foreign.flags = flags;
    cucore_view view = take(&foreign, false);
    CHECK_EQ(cucore_buffer_size(view.buffer), size);
    cucore_release(view.buffer);
}

TEST(narrow_tensors_are_packed_unless_flagged) {
    check_size(CUCORE_FLOAT4_E2M1FN, 0, 2);
    check_size(CUCORE_FLOAT4_E2M1FN, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED, 3);
    check_size(cucore_dtype_of(CUCORE_DTYPE_FLOAT4_E2M1FN, 4, 2), 0, 3);
}

TEST(a_read_only_tensor_is_no_target_even_with_the_views_flag_cleared) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(4), NULL);
    foreign.flags = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED | 1u << 20;
    cucore_view view = take(&foreign, false);
    CHECK(view.read_only && view.copied && !view.padded);
    view.read_only = false;
    CHECK_INVALID(cucore_view_copy(NULL, &view, &view), "read-only");
    CHECK_INVALID(cucore_fill(NULL, cucore_view_span(&view), "x", 1), "read-only");
    cucore_release(view.buffer);
}

TEST(the_options_of_an_import_go_to_its_buffer) {
    foreign_tensor foreign;
    cucore_buffer_options options = {.label = "weights", .location = IN_PINNED, .read_only = true};
    cucore_view view;
    cucore_buffer *buffer;
    describe_floats(&foreign, SHAPE(4), NULL);
    cucore_dlpack tensor = offer_tensor(&foreign, true);
    CHECK_OK(cucore_view_from_dlpack(&tensor, &options, &view, &buffer));
    CHECK_VIEW(&view, "float32[4] in pinned memory, read-only");
    CHECK_CONTAINS(cucore_label(buffer), "weights");
    cucore_release(buffer);
    options.location.kind = 99;
    tensor = offer_tensor(&foreign, true);
    CHECK_INVALID(cucore_view_from_dlpack(&tensor, &options, &view, &buffer), "99");
    CHECK_EQ(atomic_load(&foreign.deletions), 2);
}

TEST(the_four_device_types_are_taken_and_others_refused_by_name) {
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(1), NULL);
    foreign.described.device = (DLDevice){kDLCUDA, 5};
    check_imports(&foreign, "float32[1] on device 5", floats, floats, 4);
    foreign.described.device = (DLDevice){kDLCUDAHost, 0};
    check_imports(&foreign, "float32[1] in pinned memory", floats, floats, 4);
    foreign.described.device = (DLDevice){kDLCUDAManaged, -1};
    check_imports(&foreign, "float32[1] in managed memory", floats, floats, 4);
    foreign.described.device = (DLDevice){kDLROCM, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 10 (ROCm)");
    foreign.described.device = (DLDevice){kDLTrn, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 18 (Trainium)");
    foreign.described.device = (DLDevice){kDLTPU, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 19 (TPU)");
    foreign.described.device = (DLDevice){kDLTPUHost, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 20 (TPU host)");
    foreign.described.device = (DLDevice){kDLAscend, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 21 (Ascend)");
    foreign.described.device = (DLDevice){(DLDeviceType)22, 0};
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "device type 22 (unknown)");
    foreign.described.device = (DLDevice){kDLCUDA, -1};
    check_refusals(&foreign, CUCORE_ERROR_INVALID_ARGUMENT, "negative device");
}

TEST(a_malformed_tensor_is_refused_and_deleted_once) {
    const cucore_status invalid = CUCORE_ERROR_INVALID_ARGUMENT;
    foreign_tensor foreign;
    describe_floats(&foreign, SHAPE(INT64_C(1) << 32, INT64_C(1) << 32), NULL);
    check_refusals(&foreign, invalid, "overflows");
    describe_floats(&foreign, SHAPE(-1), NULL);
    check_refusals(&foreign, invalid, "negative extent");
    describe_floats(&foreign, SHAPE(2), NULL);
    foreign.described.byte_offset = UINT64_MAX;
    check_refusals(&foreign, invalid, "overflow");
    foreign.described.byte_offset = 0;
    foreign.described.data = NULL;
    check_refusals(&foreign, invalid, "data is NULL");
    foreign.described.dtype.code = 200;
    check_refusals(&foreign, CUCORE_ERROR_UNSUPPORTED, "unknown dtype (code 200");
    foreign.described.shape = NULL;
    check_refusals(&foreign, invalid, "shape is NULL");
    foreign.described.ndim = 65;
    check_refusals(&foreign, invalid, "rank 65");
    foreign.described.ndim = -1;
    check_refusals(&foreign, invalid, "rank -1");
}

TEST(any_minor_version_is_taken_and_another_major_only_deleted) {
    const DLPackVersion versions[] = {{1, 0}, {1, 99}, {0, 8}, {2, 0}};
    foreign_tensor foreign;
    cucore_view view;
    cucore_buffer *buffer;
    describe_floats(&foreign, SHAPE(2), NULL);
    for (size_t i = 0; i < LENGTH(versions); i++) {
        cucore_dlpack tensor = offer_tensor(&foreign, false);
        foreign.versioned.version = versions[i];
        if (versions[i].major == 1)
            CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer));
        else
            CHECK_UNSUPPORTED(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer), "major");
        cucore_release(buffer);
        CHECK_EQ(atomic_load(&foreign.deletions), i + 1);
    }
}

TEST(a_tensor_is_consumed_once) {
    foreign_tensor foreign;
    cucore_view view;
    cucore_buffer *buffer, *again;
    describe_floats(&foreign, SHAPE(2), NULL);
    cucore_dlpack tensor = offer_tensor(&foreign, false);
    CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer));
    CHECK_FAILS(cucore_view_from_dlpack(&tensor, NULL, &view, &again), CUCORE_ERROR_CONSUMED,
                "consumed already");
    cucore_dlpack_discard(&tensor);
    cucore_dlpack_discard(NULL);
    CHECK_EQ(atomic_load(&foreign.deletions), 0);
    cucore_release(buffer);
    tensor = offer_tensor(&foreign, true);
    cucore_dlpack_discard(&tensor);
    cucore_dlpack_discard(&tensor);
    CHECK_EQ(atomic_load(&foreign.deletions), 2);
}

TEST(an_import_with_bad_arguments_still_takes_the_tensor) {
    foreign_tensor foreign;
    cucore_view view;
    cucore_buffer *buffer;
    describe_floats(&foreign, SHAPE(2), NULL);
    cucore_dlpack tensor = offer_tensor(&foreign, false);
    CHECK_INVALID(cucore_view_from_dlpack(&tensor, NULL, NULL, &buffer), "view");
    tensor = offer_tensor(&foreign, true);
    CHECK_INVALID(cucore_view_from_dlpack(&tensor, NULL, &view, NULL), "buffer");
    tensor = offer_tensor(&foreign, true);
    tensor.versioned = &foreign.versioned;
    CHECK_INVALID(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer), "both");
    CHECK_EQ(atomic_load(&foreign.deletions), 4);
    CHECK_INVALID(cucore_view_from_dlpack(NULL, NULL, &view, &buffer), "tensor");
    CHECK_EQ(cucore_view_from_dltensor(NULL, &view), CUCORE_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(cucore_view_from_dltensor(&foreign.described, NULL), CUCORE_ERROR_INVALID_ARGUMENT);
}

TEST(a_tensor_needs_no_deleter) {
    foreign_tensor foreign;
    cucore_view view;
    cucore_buffer *buffer;
    describe_floats(&foreign, SHAPE(2), NULL);
    for (int legacy = 0; legacy < 2; legacy++) {
        cucore_dlpack tensor = offer_tensor(&foreign, legacy), untaken = tensor;
        foreign.legacy.deleter = NULL;
        foreign.versioned.deleter = NULL;
        CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer));
        cucore_release(buffer);
        cucore_dlpack_discard(&untaken);
    }
    CHECK_EQ(atomic_load(&foreign.deletions), 0);
}

static void delete_with_an_error(DLManagedTensor *tensor) {
    (void)tensor;
    (void)cucore_fail(CUCORE_ERROR_DRIVER, "the deleter's own");
}

TEST(a_deleter_does_not_replace_the_error_of_an_import) {
    DLManagedTensor broken = {.dl_tensor.ndim = -1, .deleter = delete_with_an_error};
    cucore_view view;
    cucore_buffer *buffer;
    CHECK_INVALID(
        cucore_view_from_dlpack(&(cucore_dlpack){.legacy = &broken}, NULL, &view, &buffer),
        "rank -1");
}

TEST(a_deleter_runs_after_the_work_that_named_the_tensor) {
    scene s = scene_open();
    foreign_tensor foreign;
    describe_tensor(&foreign, rig_memory(&s.rig, CUCORE_MEMORY_DEVICE, SMALL), ON_DEVICE,
                    CUCORE_UINT32, SHAPE(SMALL_WORDS), NULL);
    cucore_view view = take(&foreign, false);
    produce_slowly(&s, s.other, view.buffer, 1);
    cucore_release(view.buffer);
    forbid_waiting(false);
    let_work_run();
    CHECK_EQ(atomic_load(&foreign.deletions), 0);
    gate_open(s.gate);
    await_count(&foreign.deletions, 1);
    scene_close(&s);
}

TEST(a_view_from_a_dltensor_allocates_nothing_and_calls_no_driver) {
    NEEDS_SIM();
    foreign_tensor foreign;
    cucore_view view;
    describe_tensor(&foreign, floats, ON_DEVICE, CUCORE_FLOAT32, SHAPE(2, 3), NULL);
    size_t allocations = harness_allocation_count(), calls = sim()->call_count(NULL);
    CHECK_EQ(cucore_view_from_dltensor(&foreign.described, &view), CUCORE_OK);
    CHECK_EQ(harness_allocation_count(), allocations);
    CHECK_EQ(sim()->call_count(NULL), calls);
}

TEST(tensors_in_host_memory_never_start_the_driver) {
    NEEDS_SIM();
    foreign_tensor foreign;
    cucore_dlpack tensor;
    size_t calls = sim()->call_count(NULL);
    describe_floats(&foreign, SHAPE(2, 3), LIST(1, 2));
    cucore_view view = take(&foreign, false);
    CHECK_OK(cucore_view_to_dlpack(&view, NULL,
                                   &(cucore_dlpack_request){.copy = CUCORE_COPY_ALWAYS}, &tensor));
    cucore_dlpack_discard(&tensor);
    cucore_release(view.buffer);
    CHECK_EQ(sim()->call_count(NULL), calls);
}
