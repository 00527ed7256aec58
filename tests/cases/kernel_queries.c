/* A kernel's attributes, parameters and occupancy. */
#include "launch_support.h"

enum { STATIC_SHARED = 16 }; /* in use_shared */

static int attribute_of(const rig *r, cucore_kernel *kernel, int attribute) {
    int value;
    CHECK_OK(cucore_kernel_get_attribute(kernel, r->context, attribute, &value));
    return value;
}

static unsigned blocks_at(const rig *r, cucore_kernel *kernel, unsigned threads, size_t shared) {
    unsigned blocks;
    CHECK_OK(cucore_occupancy_blocks(kernel, r->context,
                                     CONFIG(.block = {threads}, .shared_bytes = shared), &blocks));
    return blocks;
}

static size_t most_shared(void) {
    return (size_t)device_attribute(DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
}

TEST(kernel_info_describes_the_kernel_on_the_device) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "use_shared");
    cucore_kernel_info info;
    CHECK_OK(cucore_kernel_get_info(kernel, r.context, &info));
    CHECK_EQ(info.max_threads, 1024);
    CHECK(info.registers > 0);
    CHECK_EQ(info.registers, attribute_of(&r, kernel, DRV_FUNC_ATTRIBUTE_NUM_REGS));
    CHECK_EQ(info.local_bytes, 0);
    CHECK_EQ(info.constant_bytes, 0);
    CHECK_EQ(info.static_shared_bytes, STATIC_SHARED);
    CHECK_EQ(info.max_dynamic_shared_bytes, most_shared() - STATIC_SHARED);
    CHECK_EQ(info.parameter_count, raw_driver_version() >= 12040 ? 2 : -1);
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

TEST(parameters_lie_as_the_members_of_a_struct_do) {
    NEEDS_DRIVER(12040);
#define MEMBER(m) \
    { offsetof(struct every_type_result, m), sizeof((struct every_type_result){0}.m) }
    const cucore_parameter expected[] = {MEMBER(c), MEMBER(s), MEMBER(i), MEMBER(ll),
                                         MEMBER(f), MEMBER(d), MEMBER(b), MEMBER(v)};
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "every_type");
    cucore_parameter found;
    for (size_t i = 0; i < LENGTH(expected); i++) {
        CHECK_OK(cucore_kernel_get_parameter(kernel, r.context, i, &found));
        CHECK_EQ(found.offset, expected[i].offset);
        CHECK_EQ(found.size, expected[i].size);
    }
    CHECK_INVALID(cucore_kernel_get_parameter(kernel, r.context, 9, &found),
                  "every_type has 9 parameters, so none of index 9");
    CHECK_EQ(found.size, 0);
    rig_close(&r);
}

TEST(a_kernel_attribute_is_set_for_one_context) {
    const int carveout = DRV_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    rig r = rig_open(), other = rig_open_with(&(cucore_context_options){.separate = true});
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    int before = attribute_of(&other, kernel, carveout), value;
    CHECK_OK(cucore_kernel_set_attribute(kernel, r.context, carveout, 50));
    CHECK_EQ(attribute_of(&r, kernel, carveout), 50);
    CHECK_EQ(attribute_of(&other, kernel, carveout), before);
    CHECK_INVALID(cucore_kernel_set_attribute(kernel, r.context, carveout, 101), "cannot be 101");
    CHECK_INVALID(cucore_kernel_set_attribute(kernel, r.context, DRV_FUNC_ATTRIBUTE_NUM_REGS, 8),
                  "attribute 4 is unknown or read-only");
    CHECK_INVALID(cucore_kernel_get_attribute(kernel, r.context, 9999, &value),
                  "no kernel attribute 9999");
    rig_close(&other);
    rig_close(&r);
}

TEST(setting_the_shared_limit_only_raises_it) {
    NEEDS_SHARED_BYTES(64 * KIB);
    const int limit = DRV_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "use_shared");
    CHECK_OK(cucore_kernel_set_attribute(kernel, r.context, limit, 60000));
    CHECK_OK(cucore_kernel_set_attribute(kernel, r.context, limit, 4));
    CHECK_INVALID(cucore_kernel_set_attribute(kernel, r.context, limit, 1 << 20),
                  "1048576 bytes of dynamic shared memory are past the limit");
    CHECK_INVALID(cucore_kernel_set_attribute(kernel, r.context, limit, -1), "cannot be -1");
    CHECK_EQ(attribute_of(&r, kernel, limit), 60000);
    rig_close(&r);
}

TEST(occupancy_falls_with_threads_and_with_shared_memory) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    int threads = device_attribute(DRV_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    unsigned blocks;
    CHECK_EQ(blocks_at(&r, kernel, 256, 0), threads / 256);
    CHECK_EQ(blocks_at(&r, kernel, 512, 0), threads / 512);
    CHECK_EQ(blocks_at(&r, kernel, 32, most_shared()), 1);
    CHECK_OK(cucore_occupancy_blocks(kernel, r.context, CONFIG(.grid = {9}, .block = {8, 8, 4}),
                                     &blocks));
    CHECK_EQ(blocks, threads / 256);
    CHECK_INVALID(cucore_occupancy_blocks(kernel, r.context, CONFIG(.block = {64, 32}), &blocks),
                  "2048 threads is past its limit of 1024");
    CHECK_EQ(blocks, 0);
    rig_close(&r);
}

TEST(the_shared_bytes_offered_let_that_many_blocks_run_and_no_more_would) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "use_shared");
    cucore_launch_config config = {.block = {128}};
    size_t bytes;
    for (unsigned blocks = 1; blocks <= 5; blocks++) {
        CHECK_OK(cucore_occupancy_shared_bytes(kernel, r.context, config, blocks, &bytes));
        CHECK_EQ(blocks_at(&r, kernel, 128, bytes), blocks);
        if (blocks > 1) CHECK(blocks_at(&r, kernel, 128, bytes + 2 * KIB) < blocks);
    }
    CHECK_INVALID(cucore_occupancy_shared_bytes(kernel, r.context, config, 0, &bytes),
                  "blocks is 0");
    CHECK_INVALID(cucore_occupancy_shared_bytes(kernel, r.context, config, 99, &bytes),
                  "99 blocks of 128 threads are past a multiprocessor's limit of");
    CHECK_EQ(bytes, 0);
    rig_close(&r);
}

static size_t much_for_each_thread(int threads) {
    return (size_t)threads * 512;
}

static size_t more_than_any_device_has(int threads) {
    return MIB + (size_t)threads;
}

static cucore_launch_config suggested(rig *r, const cucore_occupancy_options *options) {
    cucore_kernel *kernel = rig_kernel(r, "report_dims");
    unsigned count = (unsigned)device_attribute(DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    cucore_launch_config config;
    memset(&config, 0xFF, sizeof config);
    CHECK_OK(cucore_occupancy_suggest(kernel, r->context, options, &config));
    CHECK_EQ(config.grid[0], count * blocks_at(r, kernel, config.block[0], config.shared_bytes));
    CHECK_SHAPE(r, config, {config.grid[0], 1, 1}, {config.block[0], 1, 1});
    return config;
}

TEST(a_suggested_config_fills_the_device_and_can_be_launched) {
    NEEDS_SHARED_BYTES(64 * KIB);
    rig r = rig_open();
    CHECK_EQ(suggested(&r, NULL).shared_bytes, 0);
    CHECK_EQ(suggested(&r, &(cucore_occupancy_options){.max_threads = 64}).block[0], 64);
    CHECK(suggested(&r, &(cucore_occupancy_options){.max_threads = ~0u}).block[0] <= 1024);
    CHECK_EQ(suggested(&r, &(cucore_occupancy_options){.shared_bytes = 60000}).shared_bytes, 60000);
    cucore_launch_config config =
        suggested(&r, &(cucore_occupancy_options){.shared_for_block = much_for_each_thread});
    CHECK_EQ(config.shared_bytes, much_for_each_thread((int)config.block[0]));
    rig_close(&r);
}

TEST(nothing_is_suggested_where_the_shared_memory_cannot_fit) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    cucore_occupancy_options fixed = {.shared_bytes = MIB};
    cucore_occupancy_options varying = {.shared_for_block = more_than_any_device_has};
    cucore_launch_config config;
    CHECK_INVALID(cucore_occupancy_suggest(kernel, r.context, &fixed, &config), "past the limit");
    CHECK_INVALID(cucore_occupancy_suggest(kernel, r.context, &varying, &config), "no block size");
    CHECK_EQ(config.block[0], 0);
    rig_close(&r);
}

TEST(cluster_occupancy_follows_the_config_or_the_kernels_own_size) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    rig_add_directives(&r, ".explicitcluster\n.reqnctapercluster 4, 1, 1");
    cucore_kernel *plain = rig_kernel(&r, "empty"), *fixed = rig_kernel(&r, "report_dims");
    cucore_launch_config config = {.block = {256}};
    unsigned answer,
        resident = blocks_at(&r, plain, 256, 0) *
                   (unsigned)device_attribute(DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    CHECK_OK(cucore_occupancy_cluster_size(plain, r.context, config, &answer));
    CHECK_EQ(answer, 8);
    CHECK_OK(cucore_occupancy_cluster_size(fixed, r.context, config, &answer));
    CHECK_EQ(answer, 4);
    CHECK_OK(cucore_occupancy_clusters(fixed, r.context, config, &answer));
    CHECK(answer > 0 && answer <= resident / 4);
    CHECK_INVALID(cucore_occupancy_clusters(plain, r.context, config, &answer),
                  "neither the config nor kernel empty has a cluster size");
    config.cluster[0] = 2;
    CHECK_OK(cucore_occupancy_clusters(plain, r.context, config, &answer));
    CHECK(answer > 0 && answer <= resident / 2);
    rig_close(&r);
}

TEST(cluster_occupancy_is_unsupported_on_a_device_without_clusters) {
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0);
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    unsigned n;
    CHECK_UNSUPPORTED(cucore_occupancy_cluster_size(kernel, r.context, cucore_cover(1), &n),
                      "sm_90");
    CHECK_UNSUPPORTED(cucore_occupancy_clusters(kernel, r.context, cucore_cover(1), &n), "sm_90");
    rig_close(&r);
}

static void check_all_refuse(cucore_kernel *kernel, cucore_context *context, bool outputs,
                             const char *message) {
    cucore_launch_config config = {.block = {32}};
#define OUT(type) (outputs ? &(type){0} : NULL)
    CHECK_INVALID(cucore_kernel_get_info(kernel, context, OUT(cucore_kernel_info)), message);
    CHECK_INVALID(cucore_kernel_get_parameter(kernel, context, 0, OUT(cucore_parameter)), message);
    CHECK_INVALID(cucore_kernel_get_attribute(kernel, context, 0, OUT(int)), message);
    CHECK_INVALID(cucore_occupancy_blocks(kernel, context, config, OUT(unsigned)), message);
    CHECK_INVALID(cucore_occupancy_shared_bytes(kernel, context, config, 1, OUT(size_t)), message);
    CHECK_INVALID(cucore_occupancy_cluster_size(kernel, context, config, OUT(unsigned)), message);
    CHECK_INVALID(cucore_occupancy_clusters(kernel, context, config, OUT(unsigned)), message);
    CHECK_INVALID(cucore_occupancy_suggest(kernel, context, NULL, outputs ? &config : NULL),
                  message);
    if (outputs) CHECK_INVALID(cucore_kernel_set_attribute(kernel, context, 9, 0), message);
}

TEST(kernel_queries_refuse_null) {
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "saxpy");
    check_all_refuse(NULL, r.context, true, "kernel is NULL");
    check_all_refuse(kernel, NULL, true, "context is NULL");
    check_all_refuse(kernel, r.context, false, " is NULL");
    rig_close(&r);
}

TEST_ISOLATED(a_12_0_driver_knows_occupancy_but_no_parameters, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    NEEDS_CLUSTERS();
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "saxpy");
    cucore_kernel_info info;
    cucore_parameter parameter;
    CHECK_OK(cucore_kernel_get_info(kernel, r.context, &info));
    CHECK_EQ(info.parameter_count, -1);
    CHECK_UNSUPPORTED(cucore_kernel_get_parameter(kernel, r.context, 0, &parameter),
                      "needs a driver for CUDA 12.4, and this one supports 12.0");
    CHECK(suggested(&r, NULL).block[0] > 0);
    CHECK_SHAPE(&r, CONFIG(.grid = {2}, .cluster = {2}, .programmatic = true), {2, 1, 1},
                {1, 1, 1});
    rig_close(&r);
}
