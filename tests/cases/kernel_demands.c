/* Kernels that require a size of block or count their grid in clusters, and launches that make no
 * failing call. */
#include "compile_support.h"
#include "launch_support.h"

static void use_cubin(rig *r) {
    cucore_code *cubin;
    const cucore_compile_options from_ptx = {.language = CUCORE_LANGUAGE_PTX};
    CHECK_OK(cucore_code_compile(r->context, cucore_code_bytes(r->code, NULL), &from_ptx, &cubin));
    cucore_release(r->code);
    r->code = cubin;
}

static cucore_kernel *wrapped_handle(rig *r, const char *name) {
    cucore_kernel *kernel;
    CHECK_OK(cucore_kernel_from_handle(cucore_kernel_handle(rig_kernel(r, name)), cucore_borrowed(),
                                       &kernel));
    return rig_keep(r, kernel);
}

static void check_required_block(rig *r) {
    cucore_kernel *kernel = rig_kernel(r, "report_dims");
    cucore_buffer *out = rig_buffer(r, sizeof(dimensions));
    cucore_kernel_info info;
    CHECK_OK(cucore_kernel_get_info(kernel, r->context, &info));
    CHECK(info.required_block[0] == 32 && info.required_block[1] == 4 &&
          info.required_block[2] == 1);
    CHECK_EQ(info.max_threads, 128);
    CHECK_EQ(info.parameter_count, raw_driver_version() >= 12040 ? 1 : -1);
    CHECK_INVALID(
        cucore_launch(r->stream, kernel, CONFIG(.grid = {1}, .block = {128}), CUCORE_ARGS(out)),
        "requires blocks of 32 x 4 x 1 threads, but the config has 128 x 1 x 1");
    CHECK_SHAPE(r, cucore_cover_2d(100, 9), {4, 3, 1}, {32, 4, 1});
    CHECK_SHAPE(r, CONFIG(.grid = {5}), {5, 1, 1}, {32, 4, 1});
    CHECK_SHAPE(r, CONFIG(.grid = {5}, .block = {32, 4}), {5, 1, 1}, {32, 4, 1});
    CHECK_OK(cucore_kernel_get_info(rig_kernel(r, "saxpy"), r->context, &info));
    CHECK_EQ(info.required_block[0], 0);
}

TEST(a_required_block_is_taken_and_any_other_is_refused) {
    rig r = rig_open();
    rig_add_directives(&r, ".pragma \"nounroll\"; .reqntid 0x20, /* rows */ 4");
    check_required_block(&r);
    rig_close(&r);
}

TEST(a_required_block_is_read_from_a_cubin) {
    needs_nvjitlink();
    rig r = rig_open();
    rig_add_directives(&r, ".reqntid 32, 4");
    use_cubin(&r);
    check_required_block(&r);
    rig_close(&r);
}

static size_t four_bytes_a_thread(int threads) {
    return 4 * (size_t)threads;
}

TEST(the_occupancy_calls_take_a_required_block) {
    rig r = rig_open();
    rig_add_directives(&r, ".reqntid 32, 4");
    cucore_kernel *kernel = rig_kernel(&r, "report_dims");
    cucore_occupancy_options options = {.shared_for_block = four_bytes_a_thread};
    cucore_launch_config config;
    unsigned by_default, by_size;
    CHECK_OK(cucore_occupancy_suggest(kernel, r.context, &options, &config));
    CHECK_OK(cucore_occupancy_blocks(kernel, r.context, config, &by_size));
    CHECK_OK(cucore_occupancy_blocks(kernel, r.context, CONFIG(.shared_bytes = 512), &by_default));
    unsigned blocks =
        by_size * (unsigned)device_attribute(DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    CHECK_EQ(by_default, by_size);
    CHECK_EQ(config.shared_bytes, 512);
    CHECK_SHAPE(&r, config, {blocks, 1, 1}, {32, 4, 1});
    options.max_threads = 64;
    CHECK_INVALID(cucore_occupancy_suggest(kernel, r.context, &options, &config),
                  "requires blocks of 128 threads, but max_threads is 64");
    rig_close(&r);
}

static dimensions seen_by(rig *r, cucore_kernel *kernel, cucore_launch_config config) {
    dimensions seen;
    cucore_buffer *out = rig_buffer(r, sizeof seen);
    CHECK_OK(cucore_launch(r->stream, kernel, config, CUCORE_ARGS(out)));
    read_back(r->stream, out, &seen, sizeof seen);
    return seen;
}

TEST(a_kernel_that_counts_clusters_gets_the_threads_that_were_asked_for) {
    int version;
    NEEDS_CLUSTERS();
    CHECK_RAW(raw()->cuDriverGetVersion(&version));
    if (version < 13000) SKIP("needs the driver of CUDA 13");
    rig r = rig_open();
    cucore_launch_config config;
    rig_add_directives(&r, ".blocksareclusters .reqntid 128, 1, 1 .reqnctapercluster 2, 1, 1");
    CHECK_SHAPE(&r, cucore_cover(1024), {8, 1, 1}, {128, 1, 1});
    CHECK_SHAPE(&r, cucore_cover(1025), {10, 1, 1}, {128, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.grid = {6, 2}), {6, 2, 1}, {128, 1, 1});
    CHECK_OK(cucore_occupancy_suggest(rig_kernel(&r, "report_dims"), r.context, NULL, &config));
    CHECK_SHAPE(&r, config, {config.grid[0], 1, 1}, {128, 1, 1});
    config = CONFIG(.grid = {6}, .block = {128});
    CHECK_EQ(seen_by(&r, wrapped_handle(&r, "report_dims"), config).grid[0], 6);
    rig_add_directives(&r, ".reqnctapercluster 2, 1, 1");
    CHECK_EQ(seen_by(&r, wrapped_handle(&r, "report_dims"), config).grid[0], 6);
    rig_close(&r);
}

TEST(a_wrapped_kernels_required_block_is_hinted_at) {
    rig r = rig_open();
    rig_add_directives(&r, ".reqntid 96");
    cucore_kernel *kernel = wrapped_handle(&r, "report_dims");
    cucore_buffer *out = rig_buffer(&r, sizeof(dimensions));
    CHECK(cucore_launch(r.stream, kernel, cucore_cover(960), CUCORE_ARGS(out)) != CUCORE_OK);
    CHECK_CONTAINS(cucore_last_error()->message, "if it requires another size, give that");
    CHECK_EQ(seen_by(&r, kernel, CONFIG(.threads = 960, .block = {96})).grid[0], 10);
    rig_close(&r);
}

TEST(a_tall_extent_gets_a_tall_block) {
    rig r = rig_open();
    CHECK_SHAPE(&r, cucore_cover_2d(3, 600000), {1, 37500, 1}, {16, 16, 1});
    CHECK_SHAPE(&r, cucore_cover_3d(3, 1, 600000), {1, 1, 37500}, {16, 1, 16});
    rig_close(&r);
}

TEST(a_correct_launch_makes_no_driver_call_that_fails) {
    NEEDS_SIM();
    NEEDS_DRIVER(12040);
    rig r = rig_open();
    size_t before = sim()->failure_count();
    CHECK_SHAPE(&r, cucore_cover(1), {1, 1, 1}, {256, 1, 1});
    rig_use_ptx(&r, PTX_HEAD ".visible .entry _Z5emptyv() { ret; }\n");
    CHECK_OK(try_shape(&r, cucore_cover(1)));
    CHECK_EQ(sim()->failure_count(), before);
    rig_close(&r);
}

TEST_ISOLATED(a_new_driver_counts_a_wrapped_kernels_parameters, "SIM_DRIVER_VERSION=13020") {
    NEEDS_SIM();
    rig r = rig_open();
    cucore_kernel_info info;
    size_t before = sim()->failure_count();
    CHECK_OK(cucore_kernel_get_info(wrapped_handle(&r, "saxpy"), r.context, &info));
    CHECK_EQ(info.parameter_count, 4);
    CHECK_EQ(sim()->failure_count(), before);
    rig_close(&r);
}
