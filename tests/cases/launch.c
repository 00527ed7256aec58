/* Launches: arguments, shapes, shared memory, clusters and cooperation. */
#include <limits.h>

#include "launch_support.h"

static const cucore_launch_config one_thread = {.grid = {1}};

/* ---- Arguments ---- */

TEST(saxpy_computes_every_element_and_no_more) {
    enum { N = 1001 };
    rig r = rig_open();
    float host[N + 1];
    cucore_buffer *x = rig_buffer(&r, sizeof host), *y = rig_buffer(&r, sizeof host);
    for (int i = 0; i <= N; i++) host[i] = (float)i;
    CHECK_OK(cucore_copy(r.stream, cucore_span_of(x), cucore_span_raw(host, sizeof host)));
    CHECK_OK(cucore_fill(r.stream, cucore_span_of(y), &(float){0.5f}, sizeof(float)));
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "saxpy"), cucore_cover(N),
                           CUCORE_ARGS(2.0f, x, y, N)));
    read_back(r.stream, y, host, sizeof host);
    for (int i = 0; i < N; i++) CHECK_EQ(host[i], 2 * i + 0.5);
    CHECK_EQ(host[N], 0.5);
    rig_close(&r);
}

static const struct by_value some_struct = {-1.25, LLONG_MAX, {7, -8}};

/* Every caller passes the same values, each spelt with other types. */
static void check_every_type(rig *r, cucore_buffer *out, cucore_args args) {
    struct every_type_result got;
    fill_words(r->stream, out, 0);
    CHECK_OK(cucore_launch(r->stream, rig_kernel(r, "every_type"), one_thread, args));
    read_back(r->stream, out, &got, sizeof got);
    CHECK(got.c == 'c' && got.s == -2 && got.i == -3 && got.ll == -4 && got.b);
    CHECK(got.f == 0.1f && got.d == 0.1 && got.v.real == -1.25 && got.v.wide == LLONG_MAX);
    CHECK(got.v.narrow[0] == 7 && got.v.narrow[1] == -8);
}

TEST(args_keep_the_size_and_value_of_every_type) {
    rig r = rig_open();
    cucore_buffer *out = rig_buffer(&r, sizeof(struct every_type_result));
    const volatile short qualified = -2;
    enum { MINUS_THREE = -3 };
    check_every_type(&r, out,
                     CUCORE_ARGS((char)'c', (short)-2, -3, -4LL, 0.1f, 0.1, (bool)true,
                                 CUCORE_BY_VALUE(some_struct), out));
    check_every_type(&r, out,
                     CUCORE_ARGS((unsigned char)'c', (unsigned short)-2, -3u, -4ULL, 0.1f, 0.1,
                                 (bool)2, CUCORE_BY_VALUE(some_struct), cucore_span_of(out)));
    check_every_type(&r, out,
                     CUCORE_ARGS((signed char)'c', qualified, MINUS_THREE, (int64_t)-4, 0.1f, 0.1,
                                 (uint8_t)1, CUCORE_BY_VALUE(some_struct),
                                 cucore_buffer_handle(out)));
    check_every_type(&r, out,
                     CUCORE_ARGS((int8_t)'c', (int16_t)-2, (uint32_t)-3, (size_t)-4, 0.1f, 0.1,
                                 (bool)true,
                                 CUCORE_BY_VALUE((struct by_value){-1.25, LLONG_MAX, {7, -8}}),
                                 (const cucore_buffer *)out));
    rig_close(&r);
}

TEST(the_constructors_build_the_same_list_without_the_macro) {
    rig r = rig_open();
    cucore_buffer *out = rig_buffer(&r, sizeof(struct every_type_result));
    const cucore_arg wide[] = {cucore_arg_llong(-4), cucore_arg_ullong(-4ULL),
                               cucore_arg_size((size_t)-4), cucore_arg_long(-4),
                               cucore_arg_ulong(-4UL)};
    const cucore_arg outputs[] = {cucore_arg_buffer(out), cucore_arg_span(cucore_span_of(out)),
                                  cucore_arg_pointer(cucore_buffer_handle(out))};
    for (size_t i = 0; i < LENGTH(wide) - (sizeof(long) < 8 ? 2 : 0); i++) {
        cucore_arg list[] = {
            cucore_arg_char('c'),        cucore_arg_short(-2),
            cucore_arg_int(-3),          wide[i],
            cucore_arg_float(0.1f),      cucore_arg_double(0.1),
            cucore_arg_bool(true),       cucore_arg_bytes(&some_struct, sizeof some_struct),
            outputs[i % LENGTH(outputs)]};
        check_every_type(&r, out, cucore_args_of(LENGTH(list), list));
    }
    rig_close(&r);
}

TEST(each_argument_is_evaluated_once) {
    rig r = rig_open();
    cucore_buffer *buffers[] = {rig_buffer(&r, 4)};
    int index = 0, value = 5, count = 1, by_value = 0;
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "fill_u32"), one_thread,
                           CUCORE_ARGS(buffers[index++], value++, count++)));
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "add_u32"), one_thread,
                           CUCORE_ARGS(buffers[0], CUCORE_BY_VALUE((&value)[by_value++]), 1)));
    CHECK(index == 1 && value == 6 && count == 2 && by_value == 1);
    CHECK(holds_words(r.stream, buffers[0], 11));
    rig_close(&r);
}

TEST(arguments_are_read_during_the_call_which_does_not_block) {
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *out = rig_buffer(&r, 4);
    gate *g = rig_gate(&r);
    unsigned value = 5;
    gate_close(g, cucore_stream_handle(r.stream));
    CHECK_OK(
        cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(out, CUCORE_BY_VALUE(value), 1)));
    value++;
    gate_open(g);
    CHECK(holds_words(r.stream, out, value - 1));
    rig_close(&r);
}

TEST(slices_sub_buffers_and_null_arrive_as_their_addresses) {
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *whole = rig_buffer(&r, 16), *part;
    unsigned words[4];
    fill_words(r.stream, whole, 0);
    CHECK_OK(cucore_buffer_from_buffer(whole, 12, 4, &part));
    cucore_span slice = cucore_span_slice(cucore_span_of(whole), 4, 4);
    CHECK_OK(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(slice, 1, 1)));
    CHECK_OK(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(part, 2, 1)));
    CHECK_OK(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(NULL, 3, 0)));
    CHECK_OK(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(rig_buffer(&r, 0), 4, 0)));
    cucore_release(part);
    read_back(r.stream, whole, words, sizeof words);
    CHECK(memcmp(words, (unsigned[]){0, 1, 0, 2}, sizeof words) == 0);
    rig_close(&r);
}

TEST(the_macro_takes_32_arguments_and_an_array_takes_more) {
    rig r = rig_open();
    cucore_buffer *out = rig_buffer(&r, 4);
    cucore_arg list[40] = {cucore_arg_buffer(out)};
    CHECK_OK(
        cucore_launch(r.stream, rig_kernel(&r, "sum32"), one_thread,
                      CUCORE_ARGS(out, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17,
                                  18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31)));
    CHECK(holds_words(r.stream, out, 31 * 32 / 2));
    for (int i = 1; i < 40; i++) list[i] = cucore_arg_int(i);
    CHECK_OK(
        cucore_launch(r.stream, rig_kernel(&r, "sum40"), one_thread, cucore_args_of(40, list)));
    CHECK(holds_words(r.stream, out, 39 * 40 / 2));
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "empty"), one_thread, CUCORE_NO_ARGS));
    rig_close(&r);
}

static void needs_parameter_sizes(void) {
    int version;
    NEEDS_DEVICE();
    CHECK_RAW(raw()->cuDriverGetVersion(&version));
    if (version < 12040) SKIP("needs a driver for CUDA 12.4");
}

TEST(a_wrong_count_of_arguments_names_the_kernel_and_both_counts) {
    needs_parameter_sizes();
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *out = rig_buffer(&r, 4);
    cucore_arg many[100] = {0};
    CHECK_INVALID(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(out, 1)),
                  "kernel fill_u32 takes 3 arguments, but 2 were given");
    CHECK_INVALID(cucore_launch(r.stream, fill, one_thread, CUCORE_NO_ARGS), "but 0 were given");
    CHECK_INVALID(cucore_launch(r.stream, fill, one_thread, cucore_args_of(100, many)), "but 100");
    CHECK_INVALID(cucore_launch(r.stream, fill, cucore_cover(0), CUCORE_ARGS(out)), "takes 3");
    CHECK_INVALID(cucore_launch(r.stream, rig_kernel(&r, "empty"), one_thread, CUCORE_ARGS(1)),
                  "kernel empty takes 0 arguments");
    rig_close(&r);
}

TEST(a_wrong_size_of_argument_names_kernel_position_and_both_sizes) {
    needs_parameter_sizes();
    rig r = rig_open();
    cucore_kernel *saxpy = rig_kernel(&r, "saxpy");
    cucore_buffer *x = rig_buffer(&r, 4);
    fill_words(r.stream, x, 1);
    CHECK_INVALID(cucore_launch(r.stream, saxpy, one_thread, CUCORE_ARGS(2.0, x, x, 1)),
                  "kernel saxpy: argument 1 of 4 has 8 bytes, but the kernel takes 4");
    CHECK_CONTAINS(cucore_last_error()->message, "a double for a float");
    CHECK_INVALID(cucore_launch(r.stream, saxpy, one_thread, CUCORE_ARGS(2.0f, 0, x, 1)),
                  "argument 2 of 4 has 4 bytes, but the kernel takes 8");
    CHECK_INVALID(cucore_launch(r.stream, saxpy, one_thread, CUCORE_ARGS(2.0f, x, x, sizeof x)),
                  "argument 4 of 4 has 8 bytes");
    CHECK_INVALID(cucore_launch(r.stream, saxpy, one_thread, CUCORE_ARGS(x, x, x, 1)),
                  "argument 1 of 4 has 8 bytes");
    CHECK_INVALID(cucore_launch(r.stream, saxpy, one_thread,
                                CUCORE_ARGS(2.0f, x, CUCORE_BY_VALUE(some_struct), 1)),
                  "argument 3 of 4 has 24 bytes");
    CHECK(holds_words(r.stream, x, 1));
    rig_close(&r);
}

TEST(an_argument_that_names_nothing_is_refused_by_position) {
    rig r = rig_open();
    cucore_kernel *copy = rig_kernel(&r, "copy_u32");
    cucore_buffer *good = rig_buffer(&r, 4), *released;
    CHECK_OK(cucore_buffer_create(NULL, 4, r.stream, &released));
    cucore_span stale = cucore_span_of(released);
    cucore_release(released);
    const struct {
        cucore_arg arg;
        const char *message;
    } rows[] = {{cucore_arg_buffer(NULL), "argument 2 is a NULL buffer"},
                {cucore_arg_buffer(released), "argument 2 is not a live buffer; was it released"},
                {cucore_arg_span(stale), "argument 2 is a span of what is not a live buffer"},
                {cucore_arg_span(cucore_span_slice(cucore_span_of(good), 1, 4)),
                 "out of range: 4 bytes at offset 1 of a span of 4 bytes"},
                {cucore_arg_span(cucore_span_raw(NULL, 4)), "argument 2 is a NULL"},
                {cucore_arg_bytes(NULL, 8), "argument 2 has its value at NULL"},
                {{0}, "argument 2 was not made by a cucore_arg constructor"}};
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_INVALID(cucore_launch(r.stream, copy, one_thread, CUCORE_ARGS(good, rows[i].arg, 1)),
                      rows[i].message);
    rig_close(&r);
}

TEST(a_host_buffer_is_refused_where_the_device_cannot_reach_it) {
    const int pageable_memory_access = 88;
    NEEDS_DEVICE();
    if (device_attribute(pageable_memory_access)) SKIP("this device reaches ordinary memory");
    rig r = rig_open();
    cucore_kernel *fill = rig_kernel(&r, "fill_u32");
    cucore_buffer *host;
    CHECK_OK(cucore_buffer_create(cucore_mr_host(), 4, NULL, &host));
    CHECK_INVALID(cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(host, 1, 1)),
                  "argument 1 is ordinary host memory");
    CHECK_INVALID(
        cucore_launch(r.stream, fill, one_thread, CUCORE_ARGS(cucore_span_of(host), 1, 1)),
        "argument 1 is ordinary host memory");
    cucore_release(host);
    rig_close(&r);
}

TEST(launch_refuses_null_and_endless_lists) {
    rig r = rig_open();
    cucore_kernel *empty = rig_kernel(&r, "empty");
    cucore_arg arg = cucore_arg_int(0);
    CHECK_INVALID(cucore_launch(NULL, empty, one_thread, CUCORE_NO_ARGS), "stream is NULL");
    CHECK_INVALID(cucore_launch(r.stream, NULL, one_thread, CUCORE_NO_ARGS), "kernel is NULL");
    CHECK_INVALID(cucore_launch(r.stream, empty, one_thread, cucore_args_of(1, NULL)), "is NULL");
    CHECK_INVALID(cucore_launch(r.stream, empty, one_thread, cucore_args_of(SIZE_MAX, &arg)),
                  "past the limit");
    rig_close(&r);
}

TEST(a_launch_is_one_driver_call_and_no_allocation) {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_kernel *copy = rig_kernel(&r, "copy_u32");
    cucore_buffer *x = rig_buffer(&r, 4), *y = rig_buffer(&r, 4);
    size_t calls = sim()->call_count(NULL), allocations = harness_allocation_count();
    CHECK_OK(cucore_launch(r.stream, copy, cucore_cover(1), CUCORE_ARGS(y, x, 1)));
    CHECK_EQ(sim()->call_count(NULL), calls + 1);
    CHECK_EQ(harness_allocation_count(), allocations);
    rig_close(&r);
}

/* ---- Shapes ---- */

TEST(a_shape_arrives_as_given_with_trailing_zeros_as_ones) {
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.grid = {2, 3, 4}, .block = {5, 6, 7}), {2, 3, 4}, {5, 6, 7});
    CHECK_SHAPE(&r, CONFIG(.grid = {2, 3}, .block = {1024}), {2, 3, 1}, {1024, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.grid = {70000}), {70000, 1, 1}, {1, 1, 1});
    rig_close(&r);
}

TEST(with_neither_grid_nor_threads_nothing_is_launched) {
    rig r = rig_open();
    CHECK_SHAPE(&r, cucore_cover(0), {0}, {0});
    CHECK_SHAPE(&r, CONFIG(.block = {32}), {0}, {0});
    if (DEVICE_HAS(CLUSTER_LAUNCH))
        CHECK_SHAPE(&r, CONFIG(.block = {32}, .cluster = {2}), {0}, {0});
    rig_close(&r);
}

TEST(cover_launches_just_enough_blocks_of_whole_warps) {
    const size_t counts[] = {1, 255, 256, 257, 1000003};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(counts); i++) {
        dimensions seen = launched_with(&r, cucore_cover(counts[i]));
        CHECK(seen.block[0] >= 32 && seen.block[0] % 32 == 0);
        CHECK_EQ(seen.grid[0], (counts[i] + seen.block[0] - 1) / seen.block[0]);
        CHECK_EQ(seen.grid[1] * seen.grid[2] * seen.block[1] * seen.block[2], 1);
    }
    rig_close(&r);
}

TEST(cover_keeps_a_block_that_is_given) {
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.threads = 100, .block = {10}), {10, 1, 1}, {10, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.threads = 101, .block = {5, 2}), {21, 1, 1}, {5, 2, 1});
    rig_close(&r);
}

TEST(cover_counts_past_32_bits) {
    NEEDS_SIM(); /* which runs only the thread that reports */
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.threads = ((size_t)1 << 33) + 1, .block = {1024}), {8388609, 1, 1},
                {1024, 1, 1});
    rig_close(&r);
}

TEST(a_shape_past_a_limit_is_refused_with_that_limit) {
    const struct {
        cucore_launch_config config;
        const char *message;
    } rows[] = {
        {{.grid = {1}, .block = {1025}}, "block of 1025 x 0 x 0 is past the limit of 1024 x 1024"},
        {{.grid = {1}, .block = {1, 1, 65}}, "past the limit of 1024 x 1024 x 64"},
        {{.grid = {1}, .block = {64, 32}}, "a block of 2048 threads is past its limit of 1024"},
        {{.grid = {1, 65536}}, "past the limit of 2147483647 x 65535 x 65535"},
        {{.grid = {UINT_MAX}}, "a grid of 4294967295 x 0 x 0 is past the limit"},
        {{.grid = {0, 2}}, "a grid of 0 x 2 x 0 has a 0 that is not trailing"},
        {{.grid = {1}, .block = {2, 0, 2}}, "a block of 2 x 0 x 2 has a 0 that is not trailing"},
        {{.grid = {1}, .threads = 1}, "both a grid and threads"},
        {{.grid = {1}, .rows = 2}, "rows and layers go with threads, not with a grid"},
        {{.threads = 1, .rows = 65536, .block = {1}}, "the limit is 65535 along y"},
        {{.threads = 1, .layers = SIZE_MAX}, "the limit is 65535 along z"},
        {{.threads = SIZE_MAX}, "the limit is 2147483647"},
        {{.threads = INT_MAX, .block = {1}, .cluster = {2}}, "the limit is 2147483647"},
        {{.grid = {4}, .cluster = {3}}, "clusters of 3 blocks do not divide a grid of 4 along x"},
        {{.grid = {4}, .cluster = {2, 2}}, "do not divide a grid of 1 along y"}};
    rig r = rig_open();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        if (rows[i].config.cluster[0] && !DEVICE_HAS(CLUSTER_LAUNCH)) continue;
        CHECK_INVALID(try_shape(&r, rows[i].config), rows[i].message);
        CHECK_CONTAINS(cucore_last_error()->message, "kernel empty: ");
    }
    rig_close(&r);
}

TEST(the_grid_counts_blocks_with_clusters_too) {
    needs_attribute(DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "needs clusters");
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.grid = {4}, .block = {32}, .cluster = {2}), {4, 1, 1}, {32, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.grid = {4, 2, 6}, .cluster = {2, 2, 2}), {4, 2, 6}, {1, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.threads = 129, .block = {32}, .cluster = {4}), {8, 1, 1}, {32, 1, 1});
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {64}, .cluster = {64})),
                  "refuses clusters of 64 x 1 x 1; the limit is 8 blocks");
    rig_close(&r);
}

TEST(a_cooperative_launch_must_fit_the_device) {
    needs_attribute(DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "needs cooperative launches");
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.grid = {4}, .block = {64}, .cooperative = true), {4, 1, 1}, {64, 1, 1});
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {100000}, .block = {256}, .cooperative = true)),
                  "a cooperative grid of 100000 blocks is past the limit");
    CHECK_OK(try_shape(&r, CONFIG(.grid = {100000}, .block = {256})));
    rig_close(&r);
}

TEST(clusters_and_cooperation_are_unsupported_on_a_device_without_them) {
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 0);
    rig r = rig_open();
    CHECK_UNSUPPORTED(try_shape(&r, CONFIG(.grid = {2}, .cluster = {2})), "kernel empty");
    CHECK_UNSUPPORTED(try_shape(&r, CONFIG(.grid = {2}, .cooperative = true)), "kernel empty");
    rig_close(&r);
}

/* ---- Shared memory ---- */

enum { STATIC_SHARED = 16 }; /* in use_shared */

static cucore_status launch_with_shared(cucore_stream *stream, cucore_kernel *kernel,
                                        cucore_buffer *out, size_t bytes) {
    return cucore_launch(stream, kernel, CONFIG(.grid = {1}, .shared_bytes = bytes),
                         CUCORE_ARGS(out, (int)(bytes & INT_MAX)));
}

static size_t shared_ceiling(void) {
    return (size_t)device_attribute(DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
           STATIC_SHARED;
}

TEST(shared_memory_is_opted_into_up_to_the_devices_limit_less_static_use) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "use_shared");
    cucore_buffer *out = rig_buffer(&r, 4);
    const size_t sizes[] = {4, 48 * KIB - STATIC_SHARED, 48 * KIB, shared_ceiling(), 4};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        CHECK_OK(launch_with_shared(r.stream, kernel, out, sizes[i]));
        CHECK(holds_words(r.stream, out, (unsigned)sizes[i]));
    }
    CHECK_INVALID(launch_with_shared(r.stream, kernel, out, shared_ceiling() + 1),
                  "the device's less 16 static bytes");
    CHECK_INVALID(launch_with_shared(r.stream, kernel, out, ((size_t)1 << 32) + 4),
                  "4294967300 bytes of dynamic shared memory");
    rig_close(&r);
}

TEST(one_kernel_object_never_lowers_anothers_shared_limit) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    cucore_kernel *large = rig_kernel(&r, "use_shared"), *small = rig_kernel(&r, "use_shared");
    cucore_buffer *out = rig_buffer(&r, 4);
    size_t settings = sim() ? sim()->call_count("cuFuncSetAttribute") : 0;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(launch_with_shared(r.stream, small, out, 4));
        CHECK_OK(launch_with_shared(r.stream, large, out, shared_ceiling()));
        CHECK_OK(launch_with_shared(r.stream, small, out, 50 * KIB));
    }
    CHECK(holds_words(r.stream, out, 50 * KIB));
    if (sim()) CHECK_EQ(sim()->call_count("cuFuncSetAttribute"), settings + 1);
    rig_close(&r);
}

typedef struct shared_race {
    cucore_stream *stream;
    cucore_kernel *kernel;
    cucore_buffer *outs[4];
    atomic_size_t next;
} shared_race;

static void launch_with_growing_shared(void *user) {
    shared_race *race = user;
    size_t me = race->next++, bytes = 0;
    for (size_t i = 0; i < 50; i++) {
        bytes = me ? 48 * KIB + 100 * i * me : 4;
        CHECK_OK(launch_with_shared(race->stream, race->kernel, race->outs[me], bytes));
    }
    CHECK(holds_words(race->stream, race->outs[me], (unsigned)bytes));
}

TEST(threads_launch_one_kernel_with_different_amounts_of_shared_memory) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    shared_race race = {.stream = r.stream, .kernel = rig_kernel(&r, "use_shared")};
    for (size_t i = 0; i < LENGTH(race.outs); i++) race.outs[i] = rig_buffer(&r, 4);
    run_on_threads(LENGTH(race.outs), launch_with_growing_shared, &race);
    rig_close(&r);
}
