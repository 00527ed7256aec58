/* Common mistakes are refused with a message that names the value and the cure. */
#include "memory_support.h"

#define CURE "use cucore_span_of and cucore_span_slice"

/* ---- An object where data was meant ---- */

TEST(a_raw_span_of_an_object_is_refused) {
    char data[400] = {0};
    cucore_span good = cucore_span_raw(data, sizeof data);
    cucore_buffer *buffer = buffer_from(cucore_mr_host(), 4000, NULL);
    cucore_buffer *released = buffer_from(cucore_mr_host(), 1, NULL);
    const cucore_span bad[] = {
        cucore_span_raw(buffer, sizeof data), cucore_span_raw((char *)buffer + 40, sizeof data),
        cucore_span_slice(cucore_span_raw(buffer, 64 * MIB), 32 * MIB, 400),
        cucore_span_raw(released, sizeof data), cucore_span_raw(cucore_mr_host(), sizeof data)};
    cucore_release(released);
    for (size_t i = 0; i < LENGTH(bad); i++) {
        CHECK_INVALID(cucore_copy(NULL, bad[i], good), CURE);
        CHECK_INVALID(cucore_copy(NULL, good, bad[i]), "source points to one of this library's");
        CHECK_INVALID(cucore_fill(NULL, bad[i], "x", 1), CURE);
    }
    CHECK_INVALID(cucore_copy(NULL, bad[0], good), "own objects (buffer)");
    CHECK_INVALID(cucore_copy(NULL, bad[3], good), "own objects (released)");
    CHECK_EQ(cucore_buffer_size(buffer), 4000);
    cucore_release(buffer);
}

TEST(an_object_is_refused_wherever_a_pointer_to_data_goes) {
    const int64_t shape[] = {16};
    rig r = rig_open();
    cucore_buffer *x = rig_buffer(&r, 64), *y = rig_buffer(&r, 64), *buffer;
    cucore_code *code;
    cucore_view view;
    CHECK_INVALID(cucore_read(r.stream, y, x, 64), "target points to one of this library's");
    CHECK_INVALID(cucore_upload(r.stream, cucore_span_of(x), y, 64), "source points to one");
    CHECK_INVALID(cucore_fill(r.stream, cucore_span_of(x), y, 4), "pattern points to one");
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, y, 64, r.stream, &buffer), "bytes points to one");
    CHECK_INVALID(cucore_buffer_from_handle(y, 64, cucore_borrowed(), NULL, &buffer), CURE);
    CHECK_INVALID(cucore_buffer_register(r.context, y, 64, cucore_borrowed(), NULL, &buffer), CURE);
    CHECK_INVALID(
        cucore_view_from_pointer(y, (cucore_location){0, 0}, CUCORE_FLOAT32, 1, shape, NULL, &view),
        CURE);
    CHECK_INVALID(cucore_code_from_bytes(CUCORE_CODE_PTX, r.code, 64, NULL, &code), CURE);
    CHECK_INVALID(cucore_code_from_image(r.code, 64, NULL, &code), CURE);
    CHECK_INVALID(cucore_code_compile_bytes(r.context, y, 64, NULL, &code), CURE);
    cucore_mr_deallocate(NULL, y, 64, r.stream);
    CHECK_EQ(harness_log_matches("cucore_mr_deallocate: pointer points to one"), 1);
    CHECK_EQ(cucore_buffer_size(y), 64);
    rig_close(&r);
}

/* The count is 0, so that the kernel would touch nothing if it were launched after all. */
TEST(an_object_is_refused_as_a_kernels_pointer) {
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *x = rig_buffer(&r, 64);
    const cucore_arg bad[] = {cucore_arg_bytes(x, sizeof(void *)),
                              cucore_arg_span(cucore_span_raw(x, 64))};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        cucore_input *input;
        CHECK_INVALID(cucore_launch(r.stream, fill, cucore_cover(1), CUCORE_ARGS(bad[i], 1, 0)),
                      "argument 1 points to one of this library's own objects");
        CHECK_INVALID(cucore_input_create(bad[i], &input), CURE);
    }
    rig_close(&r);
}

/* Skips where the driver does not say how many parameters a kernel has, and how large they are. */
static void needs_known_parameters(void) {
    NEEDS_DEVICE();
    if (driver_version() < 12040) SKIP("needs driver 12.4");
}

/* ---- Spans ---- */

TEST(a_slice_out_of_range_is_refused_with_its_own_numbers) {
    char data[8];
    cucore_span whole = cucore_span_raw(data, sizeof data);
    cucore_span first = cucore_span_slice(whole, 2, 7);
    cucore_span second = cucore_span_slice(cucore_span_slice(whole, (size_t)-4, 1), 0, 1);
    CHECK(!first.data && !second.data);
    CHECK_INVALID(cucore_copy(NULL, first, second), ": 7 bytes at offset 2 of a span of 8 bytes");
    CHECK_INVALID(cucore_copy(NULL, second, first), ": 1 bytes at offset -4 of a span of 8 bytes");
    /* The numbers of an old slice are forgotten, and those of another are not given instead. */
    for (int i = 0; i < 100; i++) cucore_span_slice(whole, 9, 9);
    CHECK_INVALID(cucore_copy(NULL, first, whole), "out of range");
    CHECK(!strstr(cucore_last_error()->message, "offset"));
}

TEST(a_span_of_a_released_buffer_says_so) {
    char data[8] = {0};
    cucore_buffer *buffer = buffer_from(cucore_mr_host(), 8, NULL);
    cucore_span good = cucore_span_raw(data, 8);
    /* The first span is refused while the buffer waits to be destroyed, and the second afterwards.
     */
    cucore_release_later(buffer);
    cucore_span dead = cucore_span_of(buffer);
    CHECK_INVALID(cucore_copy(NULL, dead, good), "target is a span of what is not a live buffer");
    cucore_collect();
    CHECK_INVALID(cucore_copy(NULL, good, cucore_span_slice(dead, 0, 8)), "was it released");
    CHECK_INVALID(cucore_copy(NULL, cucore_span_of((cucore_buffer *)cucore_mr_host()), good),
                  "a memory resource, not a buffer");
}

/* ---- Streams, sizes and scalars ---- */

TEST(a_null_stream_is_refused_with_the_way_to_the_default_stream) {
    rig r = rig_open();
    cucore_buffer *buffer;
    const char *cure = "CUCORE_STREAM_LEGACY to cucore_stream_from_handle";
    CHECK_INVALID(cucore_buffer_create(NULL, 4, NULL, &buffer), cure);
    CHECK_INVALID(cucore_buffer_create(cucore_context_mr(r.context), 4, NULL, &buffer), cure);
    CHECK_INVALID(cucore_launch(NULL, rig_kernel(&r, "empty"), cucore_cover(1), CUCORE_NO_ARGS),
                  cure);
    CHECK_INVALID(cucore_fill(NULL, cucore_span_of(rig_buffer(&r, 4)), "x", 1), cure);
    rig_close(&r);
}

TEST(a_negative_size_is_called_that) {
    const size_t size = (size_t)-400;
    const char *message = "the size is negative (-400)";
    rig r = rig_open();
    cucore_buffer *buffer;
    char data[1] = {0};
    void *pointer;
    CHECK_NO_ROOM(cucore_buffer_create(NULL, size, r.stream, &buffer), message);
    CHECK_NO_ROOM(cucore_buffer_create(cucore_mr_host(), size, NULL, &buffer), message);
    CHECK_NO_ROOM(cucore_mr_allocate(NULL, size, r.stream, &pointer), message);
    CHECK_INVALID(cucore_buffer_from_bytes(NULL, data, size, r.stream, &buffer), message);
    CHECK_INVALID(cucore_buffer_from_handle(data, size, cucore_borrowed(), NULL, &buffer), message);
    CHECK_INVALID(cucore_fill(NULL, cucore_span_raw(data, size), "x", 1), "negative size (-400)");
    CHECK_INVALID(cucore_fill(NULL, cucore_span_raw(data, SIZE_MAX), "x", 1), "negative size (-1)");
    rig_close(&r);
}

TEST(a_scalar_of_the_wrong_size_gets_a_hint) {
    const struct {
        size_t position;
        cucore_arg arg;
        const char *hint;
    } rows[] = {{6, cucore_arg_int(1), "as in (bool)true"},
                {3, cucore_arg_int(1), "an int for a size_t"},
                {1, cucore_arg_int(1), "cast it to the parameter's type"}};
    needs_known_parameters();
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "every_type");
    for (size_t i = 0; i < LENGTH(rows); i++) {
        /* The last two are never looked at, since an earlier one is refused. */
        cucore_arg args[9] = {cucore_arg_char(0),  cucore_arg_short(0), cucore_arg_int(0),
                              cucore_arg_llong(0), cucore_arg_float(0), cucore_arg_double(0),
                              cucore_arg_bool(0)};
        args[rows[i].position] = rows[i].arg;
        CHECK_INVALID(
            cucore_launch(r.stream, kernel, cucore_cover(1), cucore_args_of(LENGTH(args), args)),
            rows[i].hint);
    }
    rig_close(&r);
}
