/* The arguments that validation refuses or warns of, and their near misses. The kernels are PTX. */
#include "validation_support.h"

static unsigned on_host[WORDS];

/* ---- Pointers ---- */

TEST(validation_refuses_a_pointer_to_ordinary_host_memory) {
    needs_host_memory_out_of_reach();
    scene s = validated_scene_open();
    cucore_buffer *ordinary =
        rig_keep(&s.rig, labelled(buffer_from(cucore_mr_host(), SMALL, NULL), "table"));
    void *pointer = cucore_buffer_handle(s.result);
    size_t launches = calls_to("cuLaunchKernelEx") + calls_to("cuLaunchKernel");

    CHECK_REFUSED(TRY_LAUNCH(&s, s.copy, s.result, on_host, 0), "kernel copy_u32: argument 2 is ",
                  "ordinary host memory", "copy host data to a buffer");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, &pointer, 0U, 0), "argument 1", "and not its address");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, ordinary, 0U, 0),
                  "argument 1 is in buffer \"table\", of ordinary host memory",
                  "copy it to a device buffer");
    CHECK_EQ(calls_to("cuLaunchKernelEx") + calls_to("cuLaunchKernel"), launches);
    validated_scene_close(&s);
}

TEST_ISOLATED(validation_lets_host_memory_pass_where_the_device_reaches_it, "") {
    enum { PAGEABLE_MEMORY_ACCESS = 88 };
    NEEDS_SIM();
    sim()->set_attribute(0, PAGEABLE_MEMORY_ACCESS, 1);
    scene s = validated_scene_open();
    CHECK_OK(TRY_LAUNCH(&s, s.fill, on_host, 0U, 0));
    validated_scene_close(&s);
}

TEST(validation_lets_every_pointer_pass_that_a_kernel_can_use) {
    static const cucore_memory_kind kinds[] = {CUCORE_MEMORY_DEVICE, CUCORE_MEMORY_PINNED,
                                               CUCORE_MEMORY_MANAGED};
    scene s = validated_scene_open();
    char *start = cucore_buffer_handle(s.result);
    CHECK_OK(TRY_LAUNCH(&s, s.copy, NULL, (uintptr_t)0, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, start, start + SMALL, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, drv_address_of(start), drv_address_of(start) + 4, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, rig_buffer(&s.rig, 0), bytes_of(s.result, SMALL, SMALL), 0));
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        start = rig_memory(&s.rig, kinds[i], SMALL);
        CHECK_OK(TRY_LAUNCH(&s, s.copy, start, start + SMALL, 0));
    }
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (!driver_has(which)) continue;
        start = cucore_buffer_handle(rig_buffer_of(&s.rig, which, SMALL));
        CHECK_OK(TRY_LAUNCH(&s, s.copy, start, start + SMALL, 0));
    }
    CHECK_OK(cucore_mr_allocate(cucore_context_mr(s.context), SMALL, s.home, (void **)&start));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, start, start + SMALL, 0));
    cucore_mr_deallocate(cucore_context_mr(s.context), start, SMALL, s.home);
    validated_scene_close(&s);
}

TEST(validation_refuses_a_pointer_to_freed_memory) {
    scene s = validated_scene_open();
    cucore_buffer *buffer = labelled(new_buffer(s.home, SMALL), "weights");
    char *stale = cucore_buffer_handle(buffer);
    cucore_release(buffer);
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, stale + 8, 0U, 0), "kernel fill_u32: argument 1",
                  "freed with buffer \"weights\"", "release a buffer only after the last launch");
    validated_scene_close(&s);
}

TEST(validation_refuses_the_pointer_of_a_released_buffer_before_any_sync) {
    scene s = validated_scene_open();
    cucore_buffer *buffer = labelled(new_buffer(s.home, SMALL), "weights");
    void *stale = cucore_buffer_handle(buffer);
    cucore_release(buffer);
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, stale, 0U, 0), "argument 1", "freed",
                  "release a buffer only after the last launch");

    /* Once it has been freed, its memory may be handed out bare. */
    cucore_mr *mr = cucore_context_mr(s.context);
    void *bare;
    CHECK_OK(cucore_stream_sync(s.home));
    CHECK_OK(cucore_mr_allocate(mr, 2 * SMALL, s.home, &bare));
    CHECK_OK(TRY_LAUNCH(&s, s.fill, (char *)bare + SMALL, 0U, 0));
    cucore_mr_deallocate(mr, bare, 2 * SMALL, s.home);
    validated_scene_close(&s);
}

TEST(validation_refuses_the_address_of_an_object) {
    scene s = validated_scene_open();
    cucore_event *event;
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, (void *)s.result, 0U, 0), "kernel fill_u32: argument 1",
                  "own record of buffer \"result\"", "pass a buffer as a cucore_buffer *");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.copy, NULL, (uintptr_t)s.other, 0), "argument 2",
                  "stream \"other\"");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, (char *)s.result + 8, 0U, 0), "points into one of");
    CHECK_OK(cucore_event_create(s.context, &(cucore_event_options){.label = "done"}, &event));
    cucore_release(event);
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, (void *)event, 0U, 0), "it was event \"done\"");
    validated_scene_close(&s);
}

TEST(validation_checks_the_pointers_that_a_kernel_follows_in_a_struct) {
    needs_host_memory_out_of_reach();
    scene s = validated_scene_open();
    cucore_kernel *kernel = ptx_kernel(&s, "take_struct");
    void *good = cucore_buffer_handle(s.result);
    mixed_words words = {good, (uintptr_t)on_host, (uintptr_t)s.result, good};
    CHECK_OK(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(words), 0));

    words = (mixed_words){.source = on_host, .target = good};
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(words), 0),
                  "kernel take_struct: argument 1, at byte 0 of its struct, is ", "cannot reach");
    words = (mixed_words){.source = good, .target = s.result};
    CHECK_REFUSED(TRY_LAUNCH(&s, kernel, CUCORE_BY_VALUE(words), 0), "at byte 24 of its struct",
                  "buffer \"result\"", "put cucore_buffer_handle of it in a struct");
    validated_scene_close(&s);
}

TEST(validation_refuses_read_only_memory_that_a_kernel_writes) {
    scene s = validated_scene_open();
    cucore_buffer *constants = read_only_buffer(&s, "constants");
    cucore_view view = matrix_of(s.result, CUCORE_UINT32, 4, 4);
    view.read_only = true;
    CHECK_OK(TRY_LAUNCH(&s, s.copy, s.result, constants, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, NULL, &view, 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, s.copy, constants, s.result, 0),
                  "kernel copy_u32: argument 1 is read-only memory of buffer \"constants\"",
                  "the kernel writes through that pointer; pass a copy");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, bytes_of(constants, 8, 16), 0U, 0), "read-only");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, &view, 0U, 0), "read-only memory of buffer \"result\"");
    validated_scene_close(&s);
}

TEST_ISOLATED(validation_refuses_the_memory_of_a_peer_without_access, "SIM_DEVICES=2") {
    NEEDS_SIM();
    scene s = validated_scene_open();
    rig far = rig_open_with(&(cucore_context_options){.device = 1});
    cucore_buffer *theirs = labelled(rig_buffer(&far, SMALL), "theirs");
    cucore_buffer *pooled = rig_buffer_of(&far, DEVICE_POOL, SMALL);
    void *foreign = rig_memory(&far, CUCORE_MEMORY_DEVICE, SMALL);

    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, theirs, 0U, 0),
                  "argument 1 is in buffer \"theirs\" on device 1, which device 0 cannot reach",
                  "cucore_mr_set_access");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, cucore_buffer_handle(pooled), 0U, 0), "on device 1");
    CHECK_OK(cucore_mr_set_access(cucore_buffer_mr(pooled), 0, CUCORE_ACCESS_READ_WRITE));
    CHECK_OK(TRY_LAUNCH(&s, s.fill, pooled, 0U, 0));

    CHECK_OK(cucore_context_set_peer_access(s.context, far.context, true));
    CHECK_OK(TRY_LAUNCH(&s, s.copy, theirs, foreign, 0));
    CHECK_OK(cucore_context_set_peer_access(s.context, far.context, false));
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, theirs, 0U, 0), "cannot reach");

    sim()->set_peers(false);
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, foreign, 0U, 0), "is memory on device 1",
                  "copy it there first");
    CHECK_OK(cucore_stream_sync(s.home));
    rig_close(&far);
    validated_scene_close(&s);
}

/* ---- Types ---- */

TEST(validation_refuses_an_integer_for_a_float_and_the_reverse) {
    scene s = validated_scene_open();
    cucore_kernel *saxpy = rig_kernel(&s.rig, "saxpy"), *every = rig_kernel(&s.rig, "every_type");
    struct by_value value = {0};
    float two = 2;
    CHECK_OK(TRY_LAUNCH(&s, saxpy, 2.0F, s.result, s.result, 0U));
    CHECK_OK(TRY_LAUNCH(&s, saxpy, CUCORE_BY_VALUE(two), s.result, s.result, 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, 2, s.result, s.result, 0),
                  "kernel saxpy: argument 1 is an integer, but the kernel takes a float there",
                  "write 2.0f for 2");
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, 2.0F, s.result, s.result, 0.0F),
                  "argument 4 is a float, but the kernel takes an integer there; cast it");
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, 2.0F, 0.0, s.result, 0), "argument 2 is a double");
    CHECK_REFUSED(TRY_LAUNCH(&s, every, (char)0, (short)0, 0, 0LL, 0.0F, 2LL, (bool)false,
                             CUCORE_BY_VALUE(value), s.result),
                  "argument 6 is an integer, but the kernel takes a double", "write 2.0 for 2");
    CHECK_REFUSED(TRY_LAUNCH(&s, every, (char)0, (short)0, 0, 0LL, 0.0F, s.result, (bool)false,
                             CUCORE_BY_VALUE(value), s.result),
                  "argument 6 is a pointer, but the kernel takes a double", "in the right order?");
    validated_scene_close(&s);
}

TEST(validation_leaves_a_wrong_count_or_size_to_the_usual_message) {
    NEEDS_SIM();
    scene s = validated_scene_open();
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, on_host, 0U), "takes 3 arguments");
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, s.result, 0.0, 0), "argument 2", "8 bytes");
    validated_scene_close(&s);
}

/* ---- Warnings ---- */

TEST(validation_warns_of_a_view_that_is_not_dense_and_row_major) {
    scene s = validated_scene_open();
    cucore_view dense = matrix_of(s.result, CUCORE_UINT32, 16, 16), transposed;
    cucore_view rows = sliced(dense, 0, 2, 5, 1), columns = sliced(dense, 1, 0, 5, 1);
    cucore_view reversed = sliced(dense, 0, INT64_MAX, INT64_MIN, -1);
    CHECK_OK(cucore_view_permute(&dense, NULL, &transposed));

    CHECK_OK(TRY_LAUNCH(&s, s.copy, &dense, &rows, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.fill, &columns, 16U, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.fill, &columns, 64U, 0));
    CHECK_OK(TRY_LAUNCH(&s, s.fill, cucore_view_span(&transposed), 0U, 0));
    CHECK_QUIET();

    for (int i = 0; i < 2; i++) CHECK_OK(TRY_LAUNCH(&s, s.fill, &columns, 5U, 0));
    CHECK_WARNED("kernel fill_u32: argument 1 is a view of buffer \"result\"", "it has gaps",
                 "cucore_view_copy");
    CHECK_OK(TRY_LAUNCH(&s, s.copy, NULL, &reversed, 0));
    CHECK_WARNED("kernel copy_u32: argument 2", "permuted, reversed or broadcast");
    CHECK_OK(TRY_LAUNCH(&s, rig_kernel(&s.rig, "add_u32"), &transposed, 16U, 0));
    CHECK_WARNED("kernel add_u32: argument 1", "permuted");
    validated_scene_close(&s);
}

TEST(validation_warns_of_a_block_with_no_grid) {
    scene s = validated_scene_open();
    cucore_launch_config only_block = {.block = {256}};
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(0), CUCORE_ARGS(s.result, 0U, 0)));
    CHECK_QUIET();
    for (int i = 0; i < 2; i++)
        CHECK_OK(cucore_launch(s.home, s.fill, only_block, CUCORE_ARGS(s.result, 0U, 0)));
    CHECK_WARNED("kernel fill_u32", "a block, but neither a grid nor threads", "set one of those");
    READ(&s, s.other, s.result); /* Neither launch has written anything. */
    validated_scene_close(&s);
}

/* ---- The other ways to a kernel ---- */

TEST(validation_checks_a_raw_launch) {
    scene s = validated_scene_open();
    cucore_launch_config config = cucore_cover(1);
    void *pointer = cucore_buffer_handle(s.result);
    int zero = 0;
    void *parameters[] = {&pointer, &zero, &zero};
    CHECK_OK(cucore_launch_raw(s.home, s.fill, &config, parameters, &s.result, 1));
    pointer = s.result;
    CHECK_REFUSED(cucore_launch_raw(s.home, s.fill, &config, parameters, NULL, 0),
                  "kernel fill_u32: argument 1", "own record of buffer \"result\"");
    CHECK_REFUSED(cucore_launch_raw(s.home, s.fill, &config, NULL, NULL, 0), "parameters is NULL");
    parameters[0] = NULL;
    CHECK_REFUSED(cucore_launch_raw(s.home, s.fill, &config, parameters, NULL, 0), "at NULL");
    validated_scene_close(&s);
}

TEST(validation_trusts_an_address_that_is_given_as_an_integer) {
    needs_host_memory_out_of_reach();
    scene s = validated_scene_open();
    const uintptr_t biased = (uintptr_t)1 << 44;
    CHECK_OK(TRY_LAUNCH(&s, s.fill, biased, 0U, 0));
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, (void *)biased, 0U, 0), "cannot reach");
    validated_scene_close(&s);
}

TEST(validation_lets_a_number_pass_where_a_struct_may_have_a_pointer) {
    scene s = validated_scene_open();
    mixed_words words = {.source = (void *)42};
    CHECK_OK(TRY_LAUNCH(&s, ptx_kernel(&s, "take_struct"), CUCORE_BY_VALUE(words), 0));
    validated_scene_close(&s);
}

TEST(validation_checks_inputs_at_each_launch_of_a_graph) {
    needs_host_memory_out_of_reach();
    scene s = validated_scene_open();
    cucore_input *factor = kept_input(&s, CUCORE_ARG(2.0F));
    cucore_input *target = kept_input(&s, CUCORE_ARG(s.result));
    cucore_kernel *saxpy = rig_kernel(&s.rig, "saxpy");
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    CHECK_OK(TRY_LAUNCH(&s, saxpy, factor, NULL, target, 0));
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    CHECK_OK(cucore_graph_launch(s.home, graph));

    CHECK_OK(cucore_input_set(factor, CUCORE_ARG(2)));
    CHECK_REFUSED(cucore_graph_launch(s.home, graph), "kernel saxpy: argument 1 is an integer");
    CHECK_OK(cucore_input_set(factor, CUCORE_ARG(3.0F)));
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(on_host)));
    CHECK_REFUSED(cucore_graph_launch(s.home, graph), "argument 3", "cannot reach");
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(s.result)));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    cucore_release(graph);
    validated_scene_close(&s);
}

TEST(validation_checks_the_value_of_an_input) {
    scene s = validated_scene_open();
    cucore_kernel *saxpy = rig_kernel(&s.rig, "saxpy");
    cucore_input *factor = kept_input(&s, CUCORE_ARG(2.0F));
    cucore_input *target = kept_input(&s, CUCORE_ARG(s.result));
    CHECK_OK(TRY_LAUNCH(&s, saxpy, factor, NULL, target, 0));
    CHECK_OK(cucore_input_set(target, CUCORE_ARG(read_only_buffer(&s, "constants"))));
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, factor, NULL, target, 0),
                  "argument 3 is read-only memory of buffer \"constants\"");
    CHECK_OK(cucore_input_set(factor, CUCORE_ARG(2)));
    CHECK_REFUSED(TRY_LAUNCH(&s, saxpy, factor, NULL, NULL, 0), "argument 1 is an integer");
    validated_scene_close(&s);
}

#define IDLE_FILL(s, ...)                                        \
    NODE(KERNEL, .kernel = (s)->fill, .config = cucore_cover(1), \
         .args = CUCORE_ARGS(__VA_ARGS__, 0))

TEST(validation_checks_kernel_nodes_and_captured_launches) {
    scene s = validated_scene_open();
    cucore_graph *graph = kept_graph(&s);
    cucore_node *node = add_node(graph, NODE(KERNEL, OVER_WORDS(s.fill, s.result, 7U)));
    CHECK_REFUSED(cucore_graph_add_node(graph, IDLE_FILL(&s, (void *)s.result, 0U), NULL),
                  "kernel fill_u32: argument 1", "buffer \"result\"");
    CHECK_REFUSED(cucore_graph_set_node(graph, node, IDLE_FILL(&s, s.result, 1.0F)),
                  "argument 2 is a float");
    CHECK_EQ(node_count(graph), 1);
    CHECK_EQ(result_of(&s, graph), 7);

    begin_capture(s.home);
    CHECK_REFUSED(TRY_LAUNCH(&s, s.fill, s.result, 1.0F, 0), "argument 2 is a float");
    queue_fill(&s, s.home, s.result, 8);
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, end_capture(s.home))), 8);
    validated_scene_close(&s);
}

TEST(validation_lets_the_allocation_of_a_node_pass) {
    scene s = validated_scene_open();
    cucore_graph *graph = kept_graph(&s);
    cucore_span memory;
    cucore_node *allocation = add_node(graph, NODE(ALLOCATE, .size = SMALL));
    CHECK_OK(cucore_graph_get_allocation(graph, allocation, &memory));
    cucore_node *fill =
        add_node(graph, NODE(KERNEL, AFTER(allocation), OVER_WORDS(s.fill, memory.data, 7U)));
    add_node(graph, NODE(KERNEL, AFTER(fill), OVER_WORDS(s.copy, s.result, memory)));
    CHECK_EQ(result_of(&s, graph), 7);
    validated_scene_close(&s);
}

TEST(validation_lets_memory_pass_that_a_capture_allocates) {
    scene s = validated_scene_open();
    cucore_mr *mr;
    CHECK_OK(cucore_mr_create_graph(s.context, NULL, &mr));
    begin_capture(s.home);
    cucore_buffer *scratch = buffer_from(rig_keep(&s.rig, mr), SMALL, s.home);
    CHECK_OK(cucore_launch(s.home, s.fill, cucore_cover(WORDS),
                           CUCORE_ARGS(cucore_buffer_handle(scratch), 7U, (int)WORDS)));
    queue_read(&s, s.home, scratch);
    cucore_release(scratch);
    CHECK_EQ(result_of(&s, rig_keep(&s.rig, end_capture(s.home))), 7);
    validated_scene_close(&s);
}
