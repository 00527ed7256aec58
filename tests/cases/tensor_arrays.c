/* The CUDA array interface and the array interface, in and out. */
#include "tensor_support.h"

static double memory[32];

static cucore_array_interface matrix(const char *typestr) {
    static const int64_t shape[] = {2, 3};
    return (cucore_array_interface){
        .version = 3, .data = memory, .typestr = typestr, .ndim = 2, .shape = shape};
}

static void check_array_refused(cucore_array_interface array, cucore_status status,
                                const char *why) {
    cucore_view view = stale_view();
    CHECK_FAILS(cucore_view_from_array_interface(&array, &view), status, why);
    CHECK(is_zeroed(&view, sizeof view));
    view = stale_view();
    CHECK_FAILS(cucore_view_from_cuda_array_interface(&array, NULL, &view), status, why);
    CHECK(is_zeroed(&view, sizeof view));
}

TEST(type_strings_go_in_and_out) {
    const char *pairs[][2] = {{"|b1", "bool"},      {"|i1", "int8"},       {"<i2", "int16"},
                              {"<i4", "int32"},     {"<i8", "int64"},      {"|u1", "uint8"},
                              {"<u2", "uint16"},    {"<u4", "uint32"},     {"<u8", "uint64"},
                              {"<f2", "float16"},   {"<f4", "float32"},    {"<f8", "float64"},
                              {"<c8", "complex64"}, {"<c16", "complex128"}};
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucore_array_interface_export exported;
    cucore_view view;
    for (size_t i = 0; i < LENGTH(pairs); i++) {
        cucore_array_interface array = matrix(pairs[i][0]);
        CHECK_OK(cucore_view_from_array_interface(&array, &view));
        CHECK_EQ(strcmp(cucore_dtype_name(view.dtype, name), pairs[i][1]), 0);
        CHECK_OK(cucore_view_to_array_interface(&view, NULL, &exported));
        CHECK_EQ(strcmp(exported.array.typestr, pairs[i][0]), 0);
    }
}

TEST(bad_type_strings_are_refused) {
    const char *malformed[] = {"", "<", "<f", "f4", "<f4 ", "<f-4", "<x4", "<f44444", "<<f4"};
    const char *others[] = {"|O", "|O8", "|S5", "<U3", "|V8", "<M8[ns]", "<m8"};
    const char *sizes[] = {"<f1", "<f16", "<i3", "<i0", "<i33", "|b2", "<c32"};
    for (size_t i = 0; i < LENGTH(malformed); i++)
        check_array_refused(matrix(malformed[i]), CUCORE_ERROR_INVALID_ARGUMENT, "malformed");
    for (size_t i = 0; i < LENGTH(others); i++)
        check_array_refused(matrix(others[i]), CUCORE_ERROR_UNSUPPORTED, "not a number type");
    for (size_t i = 0; i < LENGTH(sizes); i++)
        check_array_refused(matrix(sizes[i]), CUCORE_ERROR_UNSUPPORTED, "has a size");
    check_array_refused(matrix(NULL), CUCORE_ERROR_INVALID_ARGUMENT, "typestr");
}

TEST(byte_order_matters_only_above_one_byte) {
    cucore_array_interface native = matrix("=f4"), single = matrix(">u1");
    cucore_view view;
    CHECK_OK(cucore_view_from_array_interface(&native, &view));
    CHECK_OK(cucore_view_from_array_interface(&single, &view));
    check_array_refused(matrix(">f4"), CUCORE_ERROR_UNSUPPORTED, "big-endian");
}

TEST(byte_strides_become_element_strides_and_back) {
    cucore_array_interface array = matrix("<f8");
    cucore_array_interface_export exported;
    cucore_view view;
    array.data = memory + 10;
    array.strides = LIST(-80, 16);
    array.read_only = true;
    CHECK_OK(cucore_view_from_array_interface(&array, &view));
    CHECK_VIEW(&view, "float64[2, 3] strides (-10, 2) in host memory, read-only");
    CHECK_OK(cucore_view_to_array_interface(&view, NULL, &exported));
    array = exported.array;
    CHECK(array.version == 3 && array.data == memory + 10 && array.read_only && !array.mask);
    CHECK(array.ndim == 2 && array.shape[0] == 2 && array.shape[1] == 3 && !array.stream);
    CHECK(array.strides[0] == -80 && array.strides[1] == 16);
    view.shape[0] = 0;
    CHECK_OK(cucore_view_to_array_interface(&view, NULL, &exported));
    CHECK(!exported.array.data && !exported.array.strides);
}

TEST(a_byte_stride_must_be_whole_items_if_it_is_stepped_along) {
    cucore_array_interface array = matrix("<f4");
    cucore_view view;
    array.strides = LIST(13, 4);
    check_array_refused(array, CUCORE_ERROR_UNSUPPORTED, "axis 0 is 13 bytes");
    array.shape = LIST(1, 3);
    CHECK_OK(cucore_view_from_array_interface(&array, &view));
    CHECK_VIEW(&view, "float32[1, 3] in host memory");
}

TEST(bad_arrays_are_refused) {
    cucore_array_interface array = matrix("<f4");
    cucore_view view;
    array.stream = 7;
    CHECK_INVALID(cucore_view_from_cuda_array_interface(&array, NULL, &view), "stream 7");
    array.data = NULL;
    check_array_refused(array, CUCORE_ERROR_INVALID_ARGUMENT, "data is NULL");
    array.shape = LIST(2, -3);
    check_array_refused(array, CUCORE_ERROR_INVALID_ARGUMENT, "negative extent");
    array.ndim = 65;
    check_array_refused(array, CUCORE_ERROR_INVALID_ARGUMENT, "rank 65");
    array.mask = memory;
    check_array_refused(array, CUCORE_ERROR_UNSUPPORTED, "mask");
    array.version = -1;
    check_array_refused(array, CUCORE_ERROR_UNSUPPORTED, "version -1");
    CHECK_INVALID(cucore_view_from_array_interface(NULL, &view), "array");
    CHECK_INVALID(cucore_view_from_cuda_array_interface(NULL, NULL, &view), "array");
    CHECK_INVALID(cucore_view_from_array_interface(&array, NULL), "view");
}

TEST(what_an_array_interface_cannot_say_is_not_exported) {
    const cucore_dtype dtypes[] = {CUCORE_BFLOAT16,      CUCORE_COMPLEX32, CUCORE_HANDLE64,
                                   CUCORE_FLOAT8_E4M3FN, {kDLInt, 4, 1},   {kDLFloat, 32, 2}};
    cucore_view view = host_view(memory, CUCORE_INT8, SHAPE(1), NULL);
    cucore_array_interface_export exported;
    CHECK_UNSUPPORTED(cucore_view_to_cuda_array_interface(&view, NULL, &exported), "not for host");
    view.location = ON_DEVICE;
    CHECK_UNSUPPORTED(cucore_view_to_array_interface(&view, NULL, &exported), "not for device");
    for (size_t i = 0; i < LENGTH(dtypes); i++) {
        view.dtype = dtypes[i];
        exported.array.data = STALE;
        CHECK_UNSUPPORTED(cucore_view_to_cuda_array_interface(&view, NULL, &exported),
                          "use DLPack");
        CHECK(!exported.array.data);
    }
    CHECK_INVALID(cucore_view_to_array_interface(NULL, NULL, &exported), "view is NULL");
    CHECK_INVALID(cucore_view_to_cuda_array_interface(&view, NULL, NULL), "exported");
}

TEST(a_cuda_array_is_wherever_the_driver_says) {
    rig r = rig_open();
    cucore_array_interface array = matrix("<f4");
    cucore_view view;
    array.data = rig_memory(&r, CUCORE_MEMORY_MANAGED, 24);
    CHECK_OK(cucore_view_from_cuda_array_interface(&array, NULL, &view));
    CHECK_VIEW(&view, "float32[2, 3] in managed memory");
    array.data = rig_memory(&r, CUCORE_MEMORY_PINNED, 24);
    CHECK_OK(cucore_view_from_cuda_array_interface(&array, r.stream, &view));
    CHECK_VIEW(&view, "float32[2, 3] in pinned memory");
    array.data = NULL;
    array.shape = LIST(0, 3);
    CHECK_OK(cucore_view_from_cuda_array_interface(&array, r.stream, &view));
    CHECK_VIEW(&view, "float32[0, 3] on device 0");
    rig_close(&r);
}

TEST(a_cuda_array_names_its_stream_and_the_consumer_follows_it) {
    scene s = scene_open();
    cucore_stream *legacy = rig_keep(&s.rig, borrow_stream(&s, NULL));
    cucore_view given = words_of(rig_keep(&s.rig, finished_buffer(&s, s.home, 0))), view;
    cucore_array_interface_export exported;
    queue_fill(&s, legacy, given.buffer, 0);
    CHECK_OK(cucore_stream_sync(legacy));
    push_context(&s); /* as in a framework, whose legacy stream is the one meant */
    for (unsigned named = 0; named < 2; named++) {
        produce_slowly(&s, s.home, given.buffer, 5 + named);
        CHECK_OK(cucore_view_to_cuda_array_interface(&given, s.home, &exported));
        CHECK_EQ(exported.array.stream, (intptr_t)cucore_stream_handle(s.home));
        CHECK_OK(
            cucore_view_from_cuda_array_interface(&exported.array, named ? s.other : NULL, &view));
        CHECK_VIEW(&view, "uint32[1024] on device 0");
        check_consumer_follows(&s, named ? s.other : legacy, given.buffer, 5 + named);
    }
    pop_context();
    CHECK_OK(cucore_view_to_cuda_array_interface(&given, legacy, &exported));
    CHECK_EQ(exported.array.stream, 1);
    CHECK_OK(cucore_view_to_cuda_array_interface(&given, NULL, &exported));
    CHECK_EQ(exported.array.stream, 0);
    scene_close(&s);
}

TEST(an_array_for_the_host_is_ready_on_return) {
    scene s = scene_open();
    cucore_view view = words_of(buffer_of_kind(&s.rig, CUCORE_MEMORY_PINNED, SMALL));
    cucore_array_interface_export exported;
    hold_up(&s, cucore_stream_handle(s.home));
    queue_fill(&s, s.home, view.buffer, 8);
    CHECK_OK(cucore_view_to_array_interface(&view, s.home, &exported));
    CHECK_EQ(((unsigned *)exported.array.data)[SMALL_WORDS - 1], 8);
    scene_close(&s);
}

TEST(a_later_version_is_read_for_the_host_but_not_for_cuda) {
    cucore_array_interface array = matrix("<f4");
    cucore_view view;
    array.version = 4;
    CHECK_OK(cucore_view_from_array_interface(&array, &view));
    CHECK_EQ(view.data, (void *)memory);
    CHECK_UNSUPPORTED(cucore_view_from_cuda_array_interface(&array, NULL, &view), "version 4");
}
