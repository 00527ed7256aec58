/* Printing, summarising, comparing and saving views. tests/interop/test_values.py holds the same
 * calls against NumPy, for host memory. */
#define _POSIX_C_SOURCE 200809L
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compile_support.h"
#undef LIST /* tensor_support.h has one of its own. */

#include "core_support.h"
#include "safety_trial.h"
#include "tensor_numbers.h"

#define PATH "werte \xC3\xA4 100%s.npy"
#define VECTOR(dtype, array) host_view(array, dtype, SHAPE((int64_t)LENGTH(array)), NULL)

enum { PIECE = 1 << 20, SHORT_HEADER = 128 };

static const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_PINNED,
                                           CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_MANAGED};

/* Gives a buffer of the rig's, which has these bytes. */
static cucore_buffer *buffer_with(rig *r, cucore_memory_kind kind, const void *bytes, size_t size) {
    cucore_buffer *buffer = buffer_of_kind(r, kind, size);
    CHECK_OK(cucore_copy(r->stream, cucore_span_of(buffer), cucore_span_raw(bytes, size)));
    CHECK_OK(cucore_stream_sync(r->stream));
    return buffer;
}

/* The library refuses a layout that reaches outside the buffer. */
static cucore_view view_in(cucore_buffer *buffer, size_t offset, cucore_dtype dtype, int ndim,
                           const int64_t *shape, const int64_t *strides) {
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, offset, dtype, ndim, shape, strides, &view));
    return view;
}

static cucore_view_stats stats_of(cucore_stream *stream, cucore_view view) {
    cucore_view_stats stats;
    CHECK_OK(cucore_view_get_stats(stream, &view, &stats));
    return stats;
}

static bool is_nan(long double value) {
    return __builtin_isnan(value);
}

/* ---- Printing ---- */

static char printed[1024];

/* Prints while stdout leads to a file, which this closes. What the file got is left in `printed`.
 */
static cucore_status print_into(FILE *file, cucore_stream *stream, const cucore_view *view) {
    fflush(stdout);
    int own = dup(STDOUT_FILENO);
    CHECK(file && own >= 0 && dup2(fileno(file), STDOUT_FILENO) >= 0);
    cucore_status status = cucore_view_print(stream, view);
    CHECK(dup2(own, STDOUT_FILENO) >= 0 && close(own) == 0);
    clearerr(stdout);
    CHECK(fseek(file, 0, SEEK_SET) == 0);
    printed[fread(printed, 1, sizeof printed - 1, file)] = '\0';
    fclose(file);
    return status;
}

static cucore_status print(cucore_stream *stream, const cucore_view *view) {
    cucore_status status = print_into(harness_os_temporary_file(), stream, view);
    /* On Windows, stdout puts a carriage return before each newline. */
    for (char *at = strchr(printed, '\r'); at; at = strchr(at, '\r'))
        memmove(at, at + 1, strlen(at));
    return status;
}

static void check_prints(cucore_stream *stream, cucore_view view, const char *expected) {
    CHECK_OK(print(stream, &view));
    if (strcmp(printed, expected) != 0) FAIL("it printed\n%sand not\n%s", printed, expected);
}

TEST(numbers_are_printed_as_numpy_spells_them) {
    bool flags[] = {true, false};
    int64_t signed_ends[] = {INT64_MIN, 7};
    uint64_t unsigned_ends[] = {UINT64_MAX, 0};
    float plain[] = {0.1f, -2.5f, 30, NAN, -INFINITY}, apart[] = {1, 1234.5f};
    double thirds[] = {1.0 / 3, 0.999999999}, extremes[] = {1e-300, -1.25};
    uint16_t halves[] = {0x2E66, 0x3C00}, brain_floats[] = {0x4049};
    uint8_t eighths[] = {0x7E, 0x7F};
    check_prints(NULL, VECTOR(CUCORE_BOOL, flags), "[ True False]\n");
    check_prints(NULL, VECTOR(CUCORE_INT64, signed_ends),
                 "[-9223372036854775808                    7]\n");
    check_prints(NULL, VECTOR(CUCORE_UINT64, unsigned_ends),
                 "[18446744073709551615                    0]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT32, plain), "[ 0.1 -2.5 30.   nan -inf]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT32, apart), "[1.0000e+00 1.2345e+03]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT64, thirds), "[0.33333333 1.        ]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT64, extremes), "[ 1.00e-300 -1.25e+000]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT16, halves), "[0.1 1. ]\n");
    check_prints(NULL, VECTOR(CUCORE_BFLOAT16, brain_floats), "[3.140625]\n");
    check_prints(NULL, VECTOR(CUCORE_FLOAT8_E4M3FN, eighths), "[448.  nan]\n");
}

TEST(a_view_of_rank_zero_is_printed_as_a_bare_number) {
    struct {
        double value;
        const char *text;
    } rows[] = {{3, "3.0\n"},
                {-0.0, "-0.0\n"},
                {1.0 / 3, "0.3333333333333333\n"},
                {1e16, "1e+16\n"},
                {0x1p-44, "5.684341886080802e-14\n"},
                {NAN, "nan\n"}};
    for (size_t i = 0; i < LENGTH(rows); i++)
        check_prints(NULL, host_view(&rows[i].value, CUCORE_FLOAT64, 0, NULL, NULL), rows[i].text);
}

TEST(printed_rows_are_bracketed_and_wrapped) {
    int32_t numbers[20];
    for (int i = 0; i < (int)LENGTH(numbers); i++) numbers[i] = 1000 + i;
    check_prints(NULL, host_view(numbers, CUCORE_INT32, SHAPE(2, 2, 2), LIST(1, 2, 0)),
                 "[[[1000 1000]\n  [1002 1002]]\n\n [[1001 1001]\n  [1003 1003]]]\n");
    check_prints(NULL, VECTOR(CUCORE_INT32, numbers),
                 "[1000 1001 1002 1003 1004 1005 1006 1007 1008 1009 1010 1011 1012 1013\n"
                 " 1014 1015 1016 1017 1018 1019]\n");
    check_prints(NULL, host_view(NULL, CUCORE_INT32, SHAPE(2, 0, 3), NULL), "[]\n");
}

TEST(a_large_view_is_printed_by_its_edges_from_any_memory) {
    int16_t numbers[40 * 50];
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(numbers); i++) numbers[i] = (int16_t)i;
    for (size_t k = 0; k < LENGTH(kinds); k++) {
        cucore_buffer *buffer = buffer_with(&r, kinds[k], numbers, sizeof numbers);
        check_prints(r.stream, view_in(buffer, 0, CUCORE_INT16, SHAPE(40, 50), NULL),
                     "[[   0    1    2 ...   47   48   49]\n"
                     " [  50   51   52 ...   97   98   99]\n"
                     " [ 100  101  102 ...  147  148  149]\n"
                     " ...\n"
                     " [1850 1851 1852 ... 1897 1898 1899]\n"
                     " [1900 1901 1902 ... 1947 1948 1949]\n"
                     " [1950 1951 1952 ... 1997 1998 1999]]\n");
        /* Reading all of this would take years. */
        check_prints(r.stream,
                     view_in(buffer, 2, CUCORE_INT16, SHAPE(2, INT64_C(1) << 56), LIST(-1, 0)),
                     "[[1 1 1 ... 1 1 1]\n [0 0 0 ... 0 0 0]]\n");
    }
    rig_close(&r);
}

TEST_ISOLATED(a_stdout_that_cannot_be_written_fails_a_print, "") {
    NEEDS_POSIX("/dev/full");
    int32_t numbers[] = {1, 2};
    cucore_view view = VECTOR(CUCORE_INT32, numbers);
    CHECK_INVALID(print_into(fopen("/dev/full", "r+"), NULL, &view), "cannot write to stdout");
}

/* ---- Statistics and comparisons ---- */

TEST(stats_leave_out_what_is_not_finite) {
    float mixed[] = {NAN, 4, INFINITY, -1, -INFINITY, 3}, none[] = {NAN, INFINITY};
    cucore_view_stats stats = stats_of(NULL, VECTOR(CUCORE_FLOAT32, mixed));
    CHECK(stats.min == -1 && stats.max == 4 && stats.mean == 2);
    CHECK(stats.nans == 1 && stats.infinities == 2);
    stats = stats_of(NULL, VECTOR(CUCORE_FLOAT32, none));
    CHECK(is_nan(stats.min) && is_nan(stats.max) && is_nan(stats.mean));
    CHECK(stats.nans == 1 && stats.infinities == 1);
    stats = stats_of(NULL, host_view(NULL, CUCORE_INT8, SHAPE(0), NULL));
    CHECK(is_nan(stats.mean) && !stats.nans && !stats.infinities);
}

TEST(a_mean_neither_overflows_nor_drifts) {
    double huge[] = {DBL_MAX, DBL_MAX, DBL_MAX, -DBL_MAX}, tiny[] = {0x1p-1074, 0x3p-1074};
    double tenths[] = {0.1, 0.7};
    cucore_view repeated = host_view(tenths, CUCORE_FLOAT64, SHAPE(2, PIECE / 2), LIST(1, 0));
    CHECK(fabs(stats_of(NULL, VECTOR(CUCORE_FLOAT64, huge)).mean / DBL_MAX - 0.5) < 1e-15);
    CHECK_EQ(stats_of(NULL, host_view(huge, CUCORE_FLOAT64, SHAPE(3), NULL)).mean, DBL_MAX);
    CHECK_EQ(stats_of(NULL, VECTOR(CUCORE_FLOAT64, tiny)).mean, 0x2p-1074);
    CHECK(fabs(stats_of(NULL, repeated).mean - 0.4) < 1e-14);
}

static void check_differ(cucore_view got, cucore_view wanted, double relative, double absolute,
                         size_t expected_count, size_t expected_worst) {
    size_t differing = 99, worst = 99;
    CHECK_OK(cucore_view_compare(NULL, &got, &wanted, relative, absolute, &differing, &worst));
    CHECK_EQ(differing, expected_count);
    CHECK_EQ(worst, expected_worst);
}

TEST(the_worst_element_is_among_those_outside_the_tolerance) {
    float got_numbers[] = {1010, 1, 4, 4};
    int16_t wanted_numbers[] = {1000, 2, 2, 2};
    cucore_view got = VECTOR(CUCORE_FLOAT32, got_numbers);
    cucore_view wanted = VECTOR(CUCORE_INT16, wanted_numbers);
    size_t differing;
    check_differ(got, wanted, 0, 0, 4, 0);
    check_differ(got, wanted, 0.1, 0, 3, 2);
    check_differ(got, wanted, 0.5, 0, 2, 2);
    check_differ(wanted, got, 0.5, 0, 1, 1);
    check_differ(got, wanted, 0.5, 1, 0, 0);
    CHECK_OK(cucore_view_compare(NULL, &got, &wanted, 0, 2, &differing, NULL));
    CHECK_EQ(differing, 1);
}

TEST(a_nan_differs_from_everything_and_most) {
    double got[] = {INFINITY, 0.0, INFINITY, 1, NAN, NAN};
    float wanted[] = {INFINITY, -0.0f, -INFINITY, INFINITY, NAN, 1};
    check_differ(VECTOR(CUCORE_FLOAT64, got), VECTOR(CUCORE_FLOAT32, wanted), 1, 1, 4, 4);
}

TEST(wide_integers_are_compared_exactly) {
    int64_t got[] = {INT64_MAX, INT64_MAX, INT64_MIN, -1};
    int64_t near[] = {INT64_MAX, INT64_MAX - 1, INT64_MIN + 2, -1};
    cucore_view view = VECTOR(CUCORE_INT64, got);
    check_differ(view, VECTOR(CUCORE_INT64, near), 0, 0, 2, 2);
    check_differ(view, VECTOR(CUCORE_INT64, near), 0, 1, 1, 2);
    check_differ(view, VECTOR(CUCORE_UINT64, got), 0, 0, 2, 2);
}

/* ---- Saving ---- */

static void check_saves(cucore_view view, const char *header, const void *data, size_t size) {
    size_t found_size;
    CHECK_OK(cucore_view_save_npy(NULL, &view, PATH));
    char *found = get_bytes(PATH, &found_size);
    CHECK_EQ(found_size, SHORT_HEADER + size);
    CHECK(memcmp(found, "\x93NUMPY\x01\x00\x76\x00", 10) == 0);
    CHECK(memcmp(found + 10, header, strlen(header)) == 0 && found[SHORT_HEADER - 1] == '\n');
    CHECK(memcmp(found + SHORT_HEADER, data, size) == 0);
    free(found);
}

TEST(a_saved_view_has_numpys_header_and_replaces_the_file) {
    float floats[] = {1, 2, 3, 4}, turned[] = {1, 3, 2, 4};
    uint16_t brain_floats[] = {0x3F80, 0x4000};
    scratch_enter();
    check_saves(host_view(floats, CUCORE_FLOAT32, SHAPE(2, 2), LIST(1, 2)),
                "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 2), }", turned, 16);
    check_saves(VECTOR(CUCORE_BFLOAT16, brain_floats),
                "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }", floats, 8);
    check_saves(host_view(floats, CUCORE_COMPLEX64, 0, NULL, NULL),
                "{'descr': '<c8', 'fortran_order': False, 'shape': (), }", floats, 8);
    check_saves(host_view(NULL, CUCORE_BOOL, SHAPE(3, 0), NULL),
                "{'descr': '|b1', 'fortran_order': False, 'shape': (3, 0), }", "", 0);
    scratch_leave();
}

TEST(a_path_that_cannot_be_saved_to_is_named) {
    float floats[] = {1, 2};
    cucore_view view = VECTOR(CUCORE_FLOAT32, floats);
    scratch_enter();
    put_text("folder/file", "abc");
    CHECK_NOT_FOUND(cucore_view_save_npy(NULL, &view, "no/such"), "cannot open \"no/such\"");
    CHECK_INVALID(cucore_view_save_npy(NULL, &view, "folder"), "cannot open \"folder\"");
    CHECK_INVALID(cucore_view_save_npy(NULL, &view, NULL), "path is NULL");
    scratch_leave();
}

/* A short view fails only when the file is closed, and a long one while it is written. */
TEST_ISOLATED(a_full_disk_stops_a_save_and_removes_only_a_new_file, "") {
    NEEDS_POSIX("limit on the size of files");
    float one = 1;
    cucore_view short_view = host_view(&one, CUCORE_FLOAT32, SHAPE(1), NULL);
    cucore_view long_view = host_view(&one, CUCORE_FLOAT32, SHAPE(100000), LIST(0));
    scratch_enter();
    put_text("saved/old.npy", "abc");
    CHECK(harness_os_limit_file_size(100));
    cucore_status of_old = cucore_view_save_npy(NULL, &long_view, "saved/old.npy");
    cucore_status of_new = cucore_view_save_npy(NULL, &short_view, "saved/new.npy");
    CHECK(harness_os_limit_file_size(SIZE_MAX));
    CHECK_INVALID(of_new, "cannot write \"saved/new.npy\"");
    CHECK_EQ(of_old, CUCORE_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(files_in("saved", "new.npy").count, 0);
    CHECK_EQ(files_in("saved", "old.npy").count, 1);
    scratch_leave();
}

/* ---- Every type, layout and location ---- */

enum { MOST_AXES = 4, MOST_EXTENT = 5, MOST_STRIDE = 7 };
/* No random layout reaches further than this many elements from its first, in either direction. */
enum { REACH = MOST_AXES * (MOST_EXTENT - 1) * MOST_STRIDE, ROOM = 2 * REACH + 1 };

static cucore_view random_view(cucore_buffer *buffer, cucore_dtype dtype, uint64_t *seed) {
    int64_t shape[MOST_AXES], strides[MOST_AXES];
    int ndim = (int)random_below(seed, MOST_AXES + 1);
    for (int axis = 0; axis < ndim; axis++) {
        shape[axis] = 1 + random_below(seed, MOST_EXTENT);
        strides[axis] = random_below(seed, 2 * MOST_STRIDE + 1) - MOST_STRIDE;
    }
    return view_in(buffer, REACH * cucore_dtype_size(dtype), dtype, ndim, shape, strides);
}

static long double value_at(const number_type *type, const cucore_view *host, size_t index) {
    return number_decode(type, (const char *)host->data + bit_offset_of(host, index) / 8);
}

static cucore_view_stats model_stats(const number_type *type, const cucore_view *host) {
    cucore_view_stats stats = {INFINITY, -INFINITY, 0, 0, 0};
    size_t count = cucore_view_count(host);
    long double sum = 0;
    for (size_t i = 0; i < count; i++) {
        long double value = value_at(type, host, i);
        if (is_nan(value)) {
            stats.nans++;
        } else if (__builtin_isinf(value)) {
            stats.infinities++;
        } else {
            stats.min = fmin(stats.min, (double)value);
            stats.max = fmax(stats.max, (double)value);
            sum += value;
        }
    }
    stats.mean = (double)(sum / (long double)(count - stats.nans - stats.infinities));
    return stats;
}

static void check_saved_values(const number_type *type, const cucore_view *host) {
    static const number_type single = {{kDLFloat, 32, 1}, 23};
    const number_type *stored =
        type->mantissa_bits && type->dtype.code != kDLFloat ? &single : type;
    size_t size, count = cucore_view_count(host), each = cucore_dtype_size(stored->dtype);
    char *found = get_bytes(PATH, &size);
    CHECK_EQ(size, SHORT_HEADER + count * each);
    for (size_t i = 0; i < count; i++) {
        long double saved = number_decode(stored, found + SHORT_HEADER + i * each);
        long double value = value_at(type, host, i);
        CHECK(saved == value || (is_nan(saved) && is_nan(value)));
    }
    free(found);
}

/* `host` has the same layout and contents as `view`. */
static void check_against_model(cucore_stream *stream, const number_type *type,
                                const cucore_view *view, const cucore_view *host) {
    cucore_view_stats stats = stats_of(stream, *view), model = model_stats(type, host);
    size_t differing;
    CHECK(stats.nans == model.nans && stats.infinities == model.infinities);
    if (!is_nan(model.mean)) {
        CHECK(stats.min == model.min && stats.max == model.max);
        CHECK(fabs(stats.mean - model.mean) <= 1e-13 * fmax(-model.min, model.max) + DBL_MIN);
    }
    CHECK_OK(cucore_view_compare(stream, view, host, 0, 0, &differing, NULL));
    CHECK_EQ(differing, model.nans);
    CHECK_OK(cucore_view_save_npy(stream, view, PATH));
    check_saved_values(type, host);

    char from_host[sizeof printed];
    CHECK_OK(print(NULL, host));
    memcpy(from_host, printed, sizeof printed);
    check_prints(stream, *view, from_host);
}

TEST(values_are_read_from_any_type_layout_and_memory) {
    char bytes[ROOM * sizeof(double)] = {0};
    uint64_t seed = 1;
    rig r = rig_open();
    scratch_enter();
    for (const number_type *type = number_types; type < number_types + NUMBER_TYPES; type++) {
        size_t size = cucore_dtype_size(type->dtype);
        for (size_t i = 0; i < ROOM; i++) number_make_awkward(type, bytes + i * size, &seed);
        for (size_t k = 0; k < LENGTH(kinds); k++) {
            cucore_buffer *buffer = buffer_with(&r, kinds[k], bytes, ROOM * size);
            cucore_view view = random_view(buffer, type->dtype, &seed);
            cucore_view host =
                host_view(bytes + REACH * size, type->dtype, view.ndim, view.shape, view.strides);
            check_against_model(r.stream, type, &view, &host);
        }
    }
    scratch_leave();
    rig_close(&r);
}

static size_t largest_block;

static void *allocate_noting_size(void *user, size_t size) {
    if (size > largest_block) largest_block = size;
    return harness_config().allocate(user, size);
}

TEST(a_long_view_is_read_in_pieces) {
    enum { ROW = PIECE + 300, COUNT = 2 * ROW, MARKED = COUNT - 7 };
    static uint8_t bytes[COUNT], zero;
    cucore_config config = harness_config();
    size_t differing, worst, size;
    config.allocate = allocate_noting_size;
    harness_restart(&config);
    rig r = rig_open();
    bytes[5] = 1;
    bytes[MARKED] = 200;
    cucore_buffer *buffer = buffer_with(&r, CUCORE_MEMORY_DEVICE, bytes, COUNT);
    cucore_view swapped = view_in(buffer, ROW, CUCORE_UINT8, SHAPE(2, ROW), LIST(-ROW, 1));
    cucore_view zeros = host_view(&zero, CUCORE_UINT8, SHAPE(2, ROW), LIST(0, 0));
    scratch_enter();

    largest_block = 0;
    CHECK_EQ(stats_of(r.stream, swapped).mean, 201.0 / COUNT);
    CHECK_OK(cucore_view_compare(r.stream, &swapped, &zeros, 0, 0, &differing, &worst));
    CHECK(differing == 2 && worst == MARKED - ROW);
    CHECK_OK(cucore_view_save_npy(r.stream, &swapped, PATH));
    CHECK(largest_block < COUNT);

    char *found = get_bytes(PATH, &size);
    CHECK_EQ(size, SHORT_HEADER + COUNT);
    CHECK(memcmp(found + SHORT_HEADER, bytes + ROW, ROW) == 0);
    CHECK(memcmp(found + SHORT_HEADER + ROW, bytes, ROW) == 0);
    free(found);
    scratch_leave();
    rig_close(&r);
}

/* ---- Failures ---- */

static void check_blames(const char *function) {
    CHECK(strcmp(cucore_last_error()->function, function) == 0);
}

/* Each call must fail in this way, under its own name, and leave no output. */
static void check_all_fail(cucore_stream *stream, const cucore_view *view, cucore_status status,
                           const char *part) {
    cucore_view_stats stats = {1, 1, 1, 1, 1};
    size_t differing = 1, worst = 1;
    CHECK_FAILS(print(stream, view), status, part);
    check_blames("cucore_view_print");
    CHECK(!printed[0]);
    CHECK_FAILS(cucore_view_get_stats(stream, view, &stats), status, part);
    check_blames("cucore_view_get_stats");
    CHECK(is_zeroed(&stats, sizeof stats));
    CHECK_FAILS(cucore_view_compare(stream, view, view, 0, 0, &differing, &worst), status, part);
    check_blames("cucore_view_compare");
    CHECK(!differing && !worst);
    CHECK_FAILS(cucore_view_save_npy(stream, view, "refused.npy"), status, part);
    check_blames("cucore_view_save_npy");
    CHECK_EQ(files_in(".", "refused.npy").count, 0);
}

TEST(values_are_not_read_from_what_is_no_view_of_numbers) {
    const cucore_dtype others[] = {CUCORE_COMPLEX32, CUCORE_FLOAT4_E2M1FN, CUCORE_HANDLE64,
                                   cucore_dtype_of(CUCORE_DTYPE_FLOAT, 32, 2)};
    char name[CUCORE_DTYPE_NAME_SIZE];
    double memory[2] = {0};
    cucore_view view = {0};
    cucore_view_stats stats;
    scratch_enter();
    check_all_fail(NULL, NULL, CUCORE_ERROR_INVALID_ARGUMENT, "is NULL");
    check_all_fail(NULL, &view, CUCORE_ERROR_INVALID_ARGUMENT, "has no location");
    for (size_t i = 0; i < LENGTH(others); i++) {
        view = VECTOR(others[i], memory);
        check_all_fail(NULL, &view, CUCORE_ERROR_UNSUPPORTED, cucore_dtype_name(others[i], name));
    }
    view = VECTOR(CUCORE_COMPLEX64, memory);
    CHECK_UNSUPPORTED(cucore_view_get_stats(NULL, &view, &stats), "view has dtype complex64");
    CHECK_INVALID(cucore_view_get_stats(NULL, &view, NULL), "stats is NULL");
    scratch_leave();
}

TEST(a_comparison_needs_one_shape_and_sound_tolerances) {
    float floats[6] = {0};
    cucore_view flat = VECTOR(CUCORE_FLOAT32, floats);
    cucore_view rows = host_view(floats, CUCORE_FLOAT32, SHAPE(2, 3), NULL);
    size_t differing, worst = 1;
    CHECK_INVALID(cucore_view_compare(NULL, &flat, &flat, 0, 0, NULL, &worst), "differing is NULL");
    CHECK_EQ(worst, 0);
    CHECK_INVALID(cucore_view_compare(NULL, &flat, NULL, 0, 0, &differing, NULL), "wanted is NULL");
    CHECK_INVALID(cucore_view_compare(NULL, &flat, &rows, 0, 0, &differing, NULL),
                  "got has shape [6] but wanted has [2, 3]");
    CHECK_INVALID(cucore_view_compare(NULL, &flat, &flat, -1, 0, &differing, NULL),
                  "the relative tolerance is -1");
    CHECK_INVALID(cucore_view_compare(NULL, &flat, &flat, 0, NAN, &differing, NULL),
                  "the absolute tolerance is");
}

TEST(values_on_a_device_need_a_stream_that_is_not_capturing) {
    scene s = scene_open();
    cucore_view view = words_of(s.result), empty = host_view(NULL, CUCORE_INT8, SHAPE(0), NULL);
    scratch_enter();
    check_all_fail(NULL, &view, CUCORE_ERROR_INVALID_ARGUMENT, "stream is NULL");
    begin_capture(s.home);
    check_all_fail(s.home, &view, CUCORE_ERROR_UNSUPPORTED, "reading a view's values");
    check_all_fail(s.home, &empty, CUCORE_ERROR_UNSUPPORTED, "reading a view's values");
    queue_fill(&s, s.home, s.result, 3);
    cucore_graph *graph = end_capture(s.home);
    CHECK_OK(cucore_graph_launch(s.home, graph));
    CHECK_EQ(stats_of(s.home, view).mean, 3.0);
    cucore_release(graph);
    scratch_leave();
    scene_close(&s);
}

static void reading_values(void) {
    static const int32_t numbers[] = {1, 2, 3, 4};
    cucore_context *context;
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_view_stats stats;
    size_t differing, size;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(buffer, cucore_buffer_from_bytes(NULL, numbers, sizeof numbers, stream, &buffer));
    cucore_view rows = view_in(buffer, 0, CUCORE_INT32, SHAPE(2, 2), NULL);
    cucore_view columns = view_in(buffer, 0, CUCORE_INT32, SHAPE(2, 2), LIST(1, 2));
    STEP(print(stream, &columns));
    CHECK(strcmp(printed, "[[1 3]\n [2 4]]\n") == 0);
    STEP(cucore_view_get_stats(stream, &rows, &stats));
    CHECK_EQ(stats.mean, 2.5);
    STEP(cucore_view_compare(stream, &rows, &columns, 0, 0, &differing, NULL));
    CHECK_EQ(differing, 2);
    STEP(cucore_view_save_npy(stream, &rows, PATH));
    free(get_bytes(PATH, &size));
    CHECK_EQ(size, SHORT_HEADER + sizeof numbers);
    CUCORE_RELEASE(buffer, stream, context);
}

static const scenario reading_scenario = {reading_values, NULL, 0};

TEST(reading_values_survives_each_failed_allocation) {
    NEEDS_DEVICE();
    scratch_enter();
    fail_each_allocation(&reading_scenario);
    scratch_leave();
}

TEST(reading_values_survives_each_failed_driver_call) {
    NEEDS_SIM();
    scratch_enter();
    fail_each_driver_call(&reading_scenario, DRV_ERROR_UNKNOWN);
    scratch_leave();
}

TEST(the_parts_of_complex_numbers_can_be_read_as_the_refusal_advises) {
    double numbers[2][3][2] = {{{1, -1}, {2, -2}, {3, -3}}, {{4, -4}, {5, -5}, {6, -9}}};
    const cucore_location host = {CUCORE_MEMORY_HOST, 0};
    cucore_view view;
    cucore_view_stats stats;
    CHECK_OK(cucore_view_from_pointer(numbers, host, CUCORE_COMPLEX128, 2, (int64_t[]){2, 3}, NULL,
                                      &view));
    CHECK_OK(cucore_view_permute(&view, NULL, &view));
    CHECK_FAILS(cucore_view_get_stats(NULL, &view, &stats), CUCORE_ERROR_UNSUPPORTED,
                "add a last axis with cucore_view_unsqueeze");
    CHECK_FAILS(cucore_view_fill(NULL, &view, 0), CUCORE_ERROR_UNSUPPORTED, "complex parts");
    cucore_view pairs = view;
    pairs.dtype = cucore_dtype_of(CUCORE_DTYPE_FLOAT, 64, 2);
    CHECK_FAILS(cucore_view_fill(NULL, &pairs, 0), CUCORE_ERROR_UNSUPPORTED, "an element's lanes");

    CHECK_OK(cucore_view_unsqueeze(&view, -1, &view));
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT64, &view));
    CHECK_OK(cucore_view_slice(&view, -1, 1, 2, 1, &view));
    CHECK_OK(cucore_view_get_stats(NULL, &view, &stats));
    CHECK(stats.min == -9 && stats.max == -1 && stats.mean == -4);
}
