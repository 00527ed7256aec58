/* Launches that cover rows and layers, and those with attributes. */
#include <stdio.h>

#include "launch_support.h"

static void check_covers(rig *r, unsigned width, unsigned height, unsigned depth, unsigned most) {
    const unsigned wanted[3] = {width, height, depth};
    dimensions seen = launched_with(r, cucore_cover_3d(width, height, depth));
    CHECK(seen.block[0] % 32 == 0 && seen.block[0] * seen.block[1] * seen.block[2] <= most);
    for (int axis = 0; axis < 3; axis++) {
        CHECK_EQ(seen.grid[axis], (wanted[axis] + seen.block[axis] - 1) / seen.block[axis]);
        if (axis > 0) CHECK_EQ(seen.block[axis] > 1, wanted[axis] > 1);
    }
}

TEST(cover_3d_launches_just_enough_blocks_along_each_axis) {
    rig r = rig_open();
    check_covers(&r, 1000, 1, 1, 1024);
    check_covers(&r, 33, 9, 1, 1024);
    check_covers(&r, 1, 1, 100, 1024);
    check_covers(&r, 65, 17, 5, 1024);
    rig_close(&r);
}

TEST(cover_2d_keeps_a_given_block_and_launches_nothing_for_an_empty_axis) {
    rig r = rig_open();
    cucore_launch_config config = cucore_cover_2d(33, 16);
    config.block[0] = config.block[1] = 16;
    CHECK_SHAPE(&r, config, {3, 1, 1}, {16, 16, 1});
    CHECK_SHAPE(&r, cucore_cover_2d(0, 5), {0}, {0});
    CHECK_SHAPE(&r, cucore_cover_2d(5, 0), {0}, {0});
    CHECK_SHAPE(&r, cucore_cover_3d(5, 5, 0), {0}, {0});
    rig_close(&r);
}

TEST(launch_bounds_limit_both_a_chosen_block_and_a_given_one) {
    rig r = rig_open();
    rig_add_directives(&r, ".maxntid 128, 1, 1");
    check_covers(&r, 1000, 1, 1, 128);
    check_covers(&r, 100, 100, 3, 128);
    CHECK_INVALID(cucore_launch(r.stream, rig_kernel(&r, "report_dims"),
                                CONFIG(.grid = {1}, .block = {129}),
                                CUCORE_ARGS(rig_buffer(&r, sizeof(dimensions)))),
                  "a block of 129 threads is past its limit of 128");
    rig_close(&r);
}

TEST(a_cooperative_grid_may_fill_the_device_and_one_block_more_is_told_the_limit) {
    needs_attribute(DRV_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "needs cooperative launches");
    rig r = rig_open();
    cucore_launch_config config = {.block = {128}, .shared_bytes = 20 * KIB, .cooperative = true};
    unsigned each, count = (unsigned)device_attribute(DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    char message[128];
    CHECK_OK(cucore_occupancy_blocks(rig_kernel(&r, "empty"), r.context, config, &each));
    config.grid[0] = each * count;
    CHECK_OK(try_shape(&r, config));
    snprintf(message, sizeof message,
             "%u blocks is past the limit of %u, which is %u on each of %u", ++config.grid[0],
             each * count, each, count);
    CHECK_INVALID(try_shape(&r, config), message);
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    CHECK_EQ(current_context(), NULL);
    rig_close(&r);
}

TEST(cover_rounds_each_axis_up_to_whole_clusters) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    CHECK_SHAPE(&r, CONFIG(.threads = 65, .rows = 5, .block = {32, 2}, .cluster = {2, 2}),
                {4, 4, 1}, {32, 2, 1});
    rig_close(&r);
}

TEST(a_kernel_with_cluster_dims_gets_its_own_clusters_and_takes_no_others) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    rig_add_directives(&r, ".explicitcluster\n.reqnctapercluster 4, 1, 1");
    cucore_kernel *kernel = rig_kernel(&r, "report_dims");
    cucore_buffer *out = rig_buffer(&r, sizeof(dimensions));
    CHECK_SHAPE(&r, CONFIG(.threads = 129, .block = {32}), {8, 1, 1}, {32, 1, 1});
    CHECK_SHAPE(&r, CONFIG(.grid = {4}, .cluster = {4}), {4, 1, 1}, {1, 1, 1});
    CHECK_INVALID(cucore_launch(r.stream, kernel, CONFIG(.grid = {6}), CUCORE_ARGS(out)),
                  "clusters of 4 blocks do not divide a grid of 6");
    CHECK_INVALID(
        cucore_launch(r.stream, kernel, CONFIG(.grid = {4}, .cluster = {2}), CUCORE_ARGS(out)),
        "compiled for clusters of 4 x 1 x 1");
    rig_close(&r);
}

TEST(a_cluster_size_that_is_set_as_an_attribute_shapes_later_launches) {
    NEEDS_SIM();
    NEEDS_CLUSTERS();
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    unsigned blocks;
    for (int axis = 0; axis < 3; axis++)
        CHECK_OK(cucore_kernel_set_attribute(
            kernel, r.context, DRV_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis, axis ? 1 : 4));
    CHECK_OK(
        cucore_launch(r.stream, kernel, CONFIG(.threads = 129, .block = {32}), CUCORE_NO_ARGS));
    CHECK_OK(cucore_occupancy_cluster_size(kernel, r.context, cucore_cover(1), &blocks));
    CHECK_EQ(blocks, 4);
    rig_close(&r);
}

TEST(a_cluster_past_the_portable_size_needs_the_kernels_consent) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    cucore_kernel *kernel = rig_kernel(&r, "empty");
    cucore_launch_config config = {.grid = {16}, .block = {32}, .cluster = {16}};
    unsigned largest;
    CHECK_INVALID(try_shape(&r, config), "clusters of 16 x 1 x 1; the limit is 8 blocks");
    CHECK_EQ(cucore_last_error()->native, DRV_ERROR_INVALID_CLUSTER_SIZE);
    CHECK_OK(cucore_kernel_set_attribute(kernel, r.context,
                                         DRV_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    CHECK_OK(cucore_occupancy_cluster_size(kernel, r.context, CONFIG(.grid = {16}, .block = {32}),
                                           &largest));
    if (sim()) CHECK_EQ(largest, 16);
    config.grid[0] = config.cluster[0] = largest;
    CHECK_OK(try_shape(&r, config));
    rig_close(&r);
}

/* Only the simulator can tell. A value of 0 stands for none. */
static void check_attribute(int id, int expected) {
    int value = 0;
    if (!sim()) return;
    CHECK_EQ(sim()->launch_attribute(id, &value), expected != 0);
    CHECK_EQ(value, expected);
}

TEST(each_field_becomes_its_attribute_and_only_when_it_is_set) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    for (int field = 0; field <= 4; field++) {
        CHECK_SHAPE(&r,
                    CONFIG(.grid = {2}, .cluster = {field == 0 ? 2 : 0}, .cooperative = field == 1,
                           .programmatic = field == 2, .priority = field == 3 ? -1 : 0),
                    {2, 1, 1}, {1, 1, 1});
        check_attribute(DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, field == 0 ? 2 : 0);
        check_attribute(DRV_LAUNCH_ATTRIBUTE_COOPERATIVE, field == 1);
        check_attribute(DRV_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, field == 2);
        check_attribute(DRV_LAUNCH_ATTRIBUTE_PRIORITY, field == 3 ? -1 : 0);
    }
    rig_close(&r);
}

TEST(raw_attributes_reach_the_driver_beside_the_fields) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    const cucore_launch_attribute given[] = {
        {.id = DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, .value.integer = 1},
        {.id = DRV_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, .value.integer = 2}};
    CHECK_SHAPE(&r, CONFIG(.grid = {2}, .cluster = {2}, .attributes = given, .attribute_count = 2),
                {2, 1, 1}, {1, 1, 1});
    check_attribute(DRV_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 1);
    check_attribute(DRV_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 2);
    check_attribute(DRV_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 2);
    rig_close(&r);
}

TEST(the_most_raw_attributes_leave_room_for_every_field) {
    NEEDS_SIM(); /* a GPU need not take them all at once */
    NEEDS_CLUSTERS();
    rig r = rig_open();
    const cucore_launch_attribute ignored[CUCORE_MAX_LAUNCH_ATTRIBUTES] = {{0}};
    CHECK_OK(try_shape(&r, CONFIG(.grid = {2}, .cluster = {2}, .cooperative = true,
                                  .programmatic = true, .priority = -2, .attributes = ignored,
                                  .attribute_count = LENGTH(ignored))));
    check_attribute(DRV_LAUNCH_ATTRIBUTE_PRIORITY, -2);
    rig_close(&r);
}

TEST(raw_attributes_that_are_missing_too_many_or_repeated_are_refused) {
    rig r = rig_open();
    const cucore_launch_attribute given[17] = {{.id = DRV_LAUNCH_ATTRIBUTE_PRIORITY},
                                               {.id = DRV_LAUNCH_ATTRIBUTE_PRIORITY}};
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {1}, .attribute_count = 1)), "attributes is NULL");
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {1}, .attributes = given, .attribute_count = 17)),
                  "17 launch attributes are past the limit of 16");
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {1}, .attributes = given, .attribute_count = 2)),
                  "attribute 8 is given twice");
    CHECK_INVALID(try_shape(&r, CONFIG(.grid = {1}, .priority = -1, .attributes = given,
                                       .attribute_count = 1)),
                  "attribute 8 is given twice");
    rig_close(&r);
}

TEST(a_launch_with_attributes_can_be_captured) {
    NEEDS_CLUSTERS();
    rig r = rig_open();
    cucore_kernel *add = rig_kernel(&r, "add_u32");
    cucore_buffer *sum = rig_buffer(&r, 256);
    cucore_launch_config config = {.threads = 64, .cluster = {2}, .priority = -1};
    cucore_graph *graph;
    fill_words(r.stream, sum, 1);
    config.shared_bytes = 64 * KIB; /* which is opted into during the capture */
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_launch(r.stream, add, config, CUCORE_ARGS(sum, 2u, 64)));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    rig_keep(&r, graph);
    for (int i = 0; i < 2; i++) CHECK_OK(cucore_graph_launch(r.stream, graph));
    CHECK(holds_words(r.stream, sum, 5));
    rig_close(&r);
}
