/* Making, measuring, describing and checking views, and passing them to kernels. */
#include "tensor_support.h"

static float floats[64];

static cucore_buffer *wrap_floats(bool read_only) {
    cucore_buffer *buffer;
    cucore_buffer_options options = {.location = ON_HOST, .read_only = read_only};
    CHECK_OK(
        cucore_buffer_from_handle(floats, sizeof floats, cucore_borrowed(), &options, &buffer));
    return buffer;
}

TEST(a_view_of_a_buffer_takes_its_place_and_its_writability) {
    cucore_buffer *buffer = wrap_floats(true);
    cucore_view view = stale_view();
    CHECK_OK(cucore_view_from_buffer(buffer, 8, CUCORE_FLOAT32, SHAPE(2, 3), NULL, &view));
    CHECK_VIEW(&view, "float32[2, 3] in host memory, read-only");
    CHECK(view.data == floats + 2 && view.buffer == buffer);
    CHECK(view.strides[0] == 3 && view.strides[1] == 1);
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_INT8, 2, view.shape, view.strides, &view));
    CHECK_VIEW(&view, "int8[2, 3] in host memory, read-only");
    cucore_release(buffer);
}

TEST(a_view_may_reach_both_ends_of_its_buffer_and_no_further) {
    cucore_buffer *buffer = wrap_floats(false);
    cucore_dtype f32 = CUCORE_FLOAT32;
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, f32, SHAPE(64), NULL, &view));
    CHECK_OK(cucore_view_from_buffer(buffer, 252, f32, SHAPE(64), LIST(-1), &view));
    CHECK_OK(cucore_view_from_buffer(buffer, 256, f32, SHAPE(0), NULL, &view));
    CHECK_INVALID(cucore_view_from_buffer(buffer, 1, f32, SHAPE(64), NULL, &view), "outside");
    CHECK(is_zeroed(&view, sizeof view));
    CHECK_INVALID(cucore_view_from_buffer(buffer, 251, f32, SHAPE(64), LIST(-1), &view), "outside");
    CHECK_INVALID(cucore_view_from_buffer(buffer, 257, f32, SHAPE(0), NULL, &view), "offset 257");
    CHECK_INVALID(cucore_view_from_buffer(NULL, 0, f32, SHAPE(1), NULL, &view), "buffer");
    CHECK_INVALID(cucore_view_from_buffer(buffer, 0, f32, SHAPE(1), NULL, NULL), "view");
    cucore_release(buffer);
}

static void check_layout_refused(int ndim, const int64_t *shape, const int64_t *strides,
                                 const char *why) {
    cucore_view view = stale_view();
    CHECK_INVALID(
        cucore_view_from_pointer(floats, ON_HOST, CUCORE_FLOAT32, ndim, shape, strides, &view),
        why);
    CHECK(is_zeroed(&view, sizeof view));
}

TEST(bad_layouts_are_refused) {
    const int64_t huge = INT64_C(1) << 32;
    check_layout_refused(-1, LIST(1), NULL, "rank -1");
    check_layout_refused(65, LIST(1), NULL, "rank 65");
    check_layout_refused(1, NULL, NULL, "shape is NULL");
    check_layout_refused(SHAPE(2, -3), NULL, "negative extent in its shape [2, -3]");
    check_layout_refused(SHAPE(huge, huge), NULL, "overflows");
    check_layout_refused(SHAPE(huge, 0, huge), NULL, "overflows");
    check_layout_refused(SHAPE(2), LIST(INT64_MAX), "overflow");
    check_layout_refused(SHAPE(2), LIST(INT64_MIN), "overflow");
    check_layout_refused(SHAPE(2, 2), LIST(INT64_C(1) << 57, INT64_C(1) << 57), "overflow");
    check_layout_refused(SHAPE(2), LIST(-(INT64_C(1) << 56)), "overflow"); /* below address 0 */
}

TEST(bad_places_for_a_view_are_refused) {
    cucore_location negative = {CUCORE_MEMORY_DEVICE, -1}, metal = {kDLMetal, 0};
    cucore_dtype u8 = CUCORE_UINT8;
    cucore_view view;
    CHECK_INVALID(cucore_view_from_pointer(NULL, ON_HOST, u8, SHAPE(1), NULL, &view), "is NULL");
    CHECK_INVALID(cucore_view_from_pointer(floats, negative, u8, 0, NULL, NULL, &view),
                  "device -1");
    CHECK_UNSUPPORTED(cucore_view_from_pointer(floats, metal, u8, 0, NULL, NULL, &view), "Metal");
    CHECK_INVALID(cucore_view_from_pointer(floats, ON_HOST, u8, 0, NULL, NULL, NULL), "view");
}

TEST(a_view_of_a_pointer_asks_the_driver_where_it_is) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE,
                                        CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};
    rig r = rig_open();
    cucore_view view;
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        CHECK_OK(cucore_view_from_pointer(rig_memory(&r, kinds[i], 8), (cucore_location){0},
                                          CUCORE_UINT8, SHAPE(8), NULL, &view));
        CHECK_EQ(view.location.kind, (int)kinds[i]);
        CHECK(!view.buffer);
    }
    rig_close(&r);
}

TEST(a_created_view_has_a_buffer_of_just_its_size) {
    cucore_mr *host = cucore_mr_host();
    cucore_view view;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_create(host, CUCORE_FLOAT6_E2M3FN, SHAPE(3, 3), NULL, &view, &buffer));
    CHECK_VIEW(&view, "float6_e2m3fn[3, 3] in host memory");
    CHECK(view.buffer == buffer && view.data == cucore_buffer_handle(buffer));
    CHECK_EQ(cucore_buffer_size(buffer), 7);
    cucore_release(buffer);
    CHECK_INVALID(cucore_view_create(host, CUCORE_BOOL, SHAPE(-1), NULL, &view, &buffer),
                  "negative");
    CHECK(!buffer && is_zeroed(&view, sizeof view));
    CHECK_INVALID(cucore_view_create(NULL, CUCORE_BOOL, SHAPE(1), NULL, &view, &buffer), "stream");
    CHECK_INVALID(cucore_view_create(host, CUCORE_BOOL, SHAPE(1), NULL, &view, NULL), "buffer");
    CHECK_INVALID(cucore_view_create(host, CUCORE_BOOL, SHAPE(1), NULL, NULL, &buffer), "view");
}

TEST(a_view_created_on_a_stream_is_at_home_there) {
    rig r = rig_open();
    cucore_view view;
    cucore_buffer *buffer;
    CHECK_OK(cucore_view_create(NULL, CUCORE_FLOAT16, SHAPE(5, 7), r.stream, &view, &buffer));
    CHECK_VIEW(&view, "float16[5, 7] on device 0");
    CHECK_EQ(cucore_buffer_stream(rig_keep(&r, buffer)), r.stream);
    rig_close(&r);
}

static void check_orders(int ndim, const int64_t *shape, const int64_t *strides, bool c,
                         bool fortran) {
    cucore_view view = host_view(floats + 32, CUCORE_FLOAT32, ndim, shape, strides);
    CHECK_EQ(cucore_view_is_contiguous(&view), c);
    CHECK_EQ(cucore_view_is_fortran_contiguous(&view), fortran);
}

TEST(contiguity_ignores_strides_that_are_never_stepped_along) {
    check_orders(SHAPE(2, 3), LIST(3, 1), true, false);
    check_orders(SHAPE(2, 3), LIST(1, 2), false, true);
    check_orders(SHAPE(2, 3), LIST(4, 1), false, false);
    check_orders(SHAPE(3), LIST(-1), false, false);
    check_orders(SHAPE(1, 3, 1), LIST(INT64_MAX, 1, -9), true, true);
    check_orders(SHAPE(2, 0), LIST(5, 7), true, true);
    check_orders(0, NULL, NULL, true, true);
}

TEST(a_view_spans_its_lowest_to_its_highest_byte) {
    cucore_view view = host_view(floats + 20, CUCORE_FLOAT32, SHAPE(3, 2), LIST(-10, 3));
    cucore_span span = cucore_view_span(&view);
    CHECK_EQ(cucore_view_count(&view), 6);
    CHECK_EQ(cucore_view_extent(&view), 24 * sizeof(float));
    CHECK(span.data == floats && span.size == 24 * sizeof(float) && !span.buffer);
    view = host_view(floats, CUCORE_FLOAT32, SHAPE(INT64_C(3) << 31), NULL);
    CHECK_EQ(cucore_view_extent(&view), UINT64_C(12) << 31);
}

TEST(a_view_that_is_not_valid_measures_nothing) {
    cucore_view zeroed = {0};
    const cucore_view *views[] = {NULL, &zeroed};
    for (size_t i = 0; i < LENGTH(views); i++) {
        cucore_span span = cucore_view_span(views[i]);
        CHECK(!cucore_view_count(views[i]) && !cucore_view_extent(views[i]));
        CHECK(!cucore_view_is_contiguous(views[i]) && !cucore_view_is_fortran_contiguous(views[i]));
        CHECK_INVALID(cucore_copy(NULL, span, span), "span of no buffer");
    }
}

TEST(a_description_is_one_line_cut_to_fit) {
    cucore_view view = host_view(floats, CUCORE_FLOAT4_E2M1FN, SHAPE(2, 3), LIST(1, 2));
    char text[8];
    view.location = (cucore_location){CUCORE_MEMORY_DEVICE, 3};
    view.padded = true;
    CHECK_VIEW(&view, "float4_e2m1fn[2, 3] strides (1, 2) on device 3, padded");
    CHECK_EQ(strcmp(cucore_view_describe(&view, text, sizeof text), "float4_"), 0);
    CHECK_EQ(*cucore_view_describe(&view, text, 0), '\0');
    CHECK_EQ(*cucore_view_describe(&view, NULL, 8), '\0');
    view.ndim = 65;
    CHECK_VIEW(&view, "(not a view)");
    CHECK_VIEW(NULL, "(not a view)");
}

#define WANTED(...) (&(cucore_view_requirements){__VA_ARGS__})

TEST(a_view_that_meets_the_requirements_passes) {
    cucore_view view = host_view(floats, CUCORE_FLOAT32, SHAPE(2, 3), NULL);
    CHECK_OK(cucore_view_check(&view, NULL));
    CHECK_OK(cucore_view_check(&view, WANTED(0)));
    CHECK_OK(cucore_view_check(&view, WANTED("x", CUCORE_FLOAT32, SHAPE(-1, 3), .contiguous = true,
                                             .writable = true, .location = ON_HOST)));
    view.location = (cucore_location){CUCORE_MEMORY_DEVICE, 1};
    CHECK_OK(cucore_view_check(&view, WANTED(.location = {CUCORE_MEMORY_DEVICE, -1})));
    CHECK_INVALID(cucore_view_check(&view, WANTED(.location = ON_DEVICE)), "must be on device 0");
}

TEST(a_check_lists_all_that_differs) {
    cucore_view view = host_view(floats, CUCORE_FLOAT32, SHAPE(2, 3), LIST(8, 2));
    view.read_only = true;
    CHECK_INVALID(cucore_view_check(&view, WANTED("x", CUCORE_INT8, SHAPE(-1, 4), true, true, true,
                                                  {CUCORE_MEMORY_DEVICE, -1})),
                  "x must be of dtype int8, of rank 2 and shape [-1, 4], contiguous, "
                  "Fortran-contiguous, writable, on a device; it is float32[2, 3] strides (8, 2)");
    CHECK_INVALID(cucore_view_check(&view, WANTED(.ndim = 3)), "the view must be of rank 3;");
    CHECK_INVALID(cucore_view_check(&view, WANTED(.shape = LIST(0))), "of rank 0");
    CHECK_INVALID(cucore_view_check(&view, WANTED(.ndim = 65)), "required rank is 65");
    CHECK_INVALID(cucore_view_check(NULL, WANTED(.name = "y")), "y is NULL");
    CHECK_INVALID(cucore_view_check(&(cucore_view){0}, NULL), "no location");
}

TEST(a_view_reaches_a_kernel_as_its_first_element) {
    scene s = scene_open();
    cucore_view view = words_of(s.result);
    const cucore_view *constant = &view;
    unsigned words[5];
    CHECK_OK(cucore_view_slice(&view, 0, 3, 0, -1, &view));
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(constant, 7u, 1)));
    CHECK_OK(cucore_view_slice(&view, 0, 2, 3, 1, &view));
    cucore_arg args[] = {cucore_arg_view(&view), cucore_arg_uint(9), cucore_arg_int(1)};
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(1), cucore_args_of(3, args)));
    read_back(s.home, s.result, words, sizeof words);
    CHECK_EQ(memcmp(words, (unsigned[]){0, 9, 0, 7, 0}, sizeof words), 0);
    scene_close(&s);
}

TEST(a_launch_keeps_the_memory_of_a_view) {
    scene s = scene_open();
    counting_owner owner = {0};
    cucore_view view = words_of(counted_buffer(&s, &owner, NULL));
    gate_close(s.gate, cucore_stream_handle(s.other));
    CHECK_OK(cucore_launch(s.other, s.fill, cucore_cover(1), CUCORE_ARGS(&view, 7u, 1)));
    cucore_release(view.buffer);
    let_work_run();
    CHECK_EQ(atomic_load(&owner.releases), 0);
    gate_open(s.gate);
    await_count(&owner.releases, 1);
    scene_close(&s);
}

TEST(a_launch_refuses_a_view_that_is_not_valid) {
    scene s = scene_open();
    cucore_view zeroed = {0}, too_long = words_of(s.result),
                stale = words_of(new_buffer(s.home, 8));
    cucore_view *views[] = {NULL, &zeroed, &too_long, &stale};
    too_long.shape[0]++;
    cucore_release(stale.buffer);
    for (size_t i = 0; i < LENGTH(views); i++)
        CHECK_INVALID(cucore_launch(s.home, s.fill, cucore_cover(1), CUCORE_ARGS(views[i], 7u, 1)),
                      "argument");
    scene_close(&s);
}
