/* Each optional feature, on whichever machine this runs, real or simulated. It must work where the
 * device's attributes and the driver's version say so, and be refused with a reason elsewhere. */
#include "launch_support.h"
#include "memory_support.h"

enum { WORDS = SMALL / sizeof(unsigned) };

/* Whether the call worked, which it must if and only if the machine has the feature. */
#define WORKS_IF(has_feature, ...) works_if(HARNESS_HERE, #__VA_ARGS__, has_feature, (__VA_ARGS__))

static bool works_if(harness_place place, const char *call, bool has_feature,
                     cucore_status status) {
    cucore_status expected = has_feature ? CUCORE_OK : CUCORE_ERROR_UNSUPPORTED;
    harness_check_status(place, call, status, expected, "");
    if (has_feature) return true;
    /* The name of a driver's error does not tell a user what the machine lacks. */
    const char *message = cucore_last_error()->message;
    if (!*message || strstr(message, "failed with CUDA_ERROR"))
        harness_fail(place, "%s gives no reason: \"%s\"", call, message);
    return false;
}

static const cucore_location host = {CUCORE_MEMORY_HOST, 0}, device = {CUCORE_MEMORY_DEVICE, 0};

/* ---- Memory ---- */

static void try_flavour(flavour which) {
    rig r = rig_open();
    cucore_mr *mr;
    if (WORKS_IF(driver_has(which), create_mr(r.context, which, &mr))) {
        cucore_buffer *buffer = rig_keep(&r, buffer_from(rig_keep(&r, mr), SMALL, r.stream));
        fill_by_kernel(&r, buffer, 7);
        CHECK(holds_words(r.stream, buffer, 7));
    }
    rig_close(&r);
}

#define FLAVOUR_CASE(name, which) \
    TEST(name) {                  \
        try_flavour(which);       \
    }

FLAVOUR_CASE(a_device_pool_works_or_is_unsupported, DEVICE_POOL)
FLAVOUR_CASE(a_pinned_pool_works_or_is_unsupported, PINNED_POOL)
FLAVOUR_CASE(a_managed_pool_works_or_is_unsupported, MANAGED_POOL)
FLAVOUR_CASE(a_shared_device_pool_works_or_is_unsupported, SHARED_DEVICE_POOL)
FLAVOUR_CASE(a_shared_pinned_pool_works_or_is_unsupported, SHARED_PINNED_POOL)
FLAVOUR_CASE(plain_managed_memory_works_or_is_unsupported, PLAIN_MANAGED)
FLAVOUR_CASE(pinned_memory_on_a_node_works_or_is_unsupported, PLAIN_ON_A_NODE)
FLAVOUR_CASE(virtual_device_memory_works_or_is_unsupported, VIRTUAL_DEVICE)
FLAVOUR_CASE(virtual_pinned_memory_works_or_is_unsupported, VIRTUAL_PINNED)

TEST(the_default_resources_work_on_every_machine) {
    rig r = rig_open();
    cucore_buffer *buffers[] = {rig_buffer(&r, SMALL), rig_buffer_of(&r, PLAIN_DEVICE, SMALL),
                                rig_buffer_of(&r, PLAIN_PINNED, SMALL)};
    for (unsigned i = 0; i < LENGTH(buffers); i++) {
        fill_by_kernel(&r, buffers[i], i + 1);
        CHECK(holds_words(r.stream, buffers[i], i + 1));
    }
    rig_close(&r);
}

TEST(the_current_pool_works_or_is_unsupported) {
    rig r = rig_open();
    cucore_mr *mr;
    if (WORKS_IF(DEVICE_HAS(MEMORY_POOLS_SUPPORTED), cucore_mr_from_current_pool(r.context, &mr))) {
        cucore_buffer *buffer = rig_keep(&r, buffer_from(rig_keep(&r, mr), SMALL, r.stream));
        fill_by_kernel(&r, buffer, 7);
        CHECK(holds_words(r.stream, buffer, 7));
    }
    rig_close(&r);
}

/* ---- Managed memory ---- */

static cucore_managed_info info_of(cucore_span span) {
    cucore_managed_info info;
    CHECK_OK(cucore_managed_get_info(span, &info));
    return info;
}

TEST(a_prefetch_works_or_is_unsupported) {
    NEEDS_ATTRIBUTE(MANAGED_MEMORY);
    const cucore_location places[] = {device, host};
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, PLAIN_MANAGED, PAGE);
    cucore_span span = cucore_span_of(buffer);
    fill_words(r.stream, buffer, 3);
    for (size_t i = 0; i < LENGTH(places); i++) {
        bool worked = WORKS_IF(DEVICE_HAS(CONCURRENT_MANAGED_ACCESS),
                               cucore_managed_prefetch(r.stream, span, places[i]));
        CHECK_OK(cucore_stream_sync(r.stream));
        if (worked) CHECK_EQ(info_of(span).last_prefetched.kind, places[i].kind);
    }
    CHECK(holds_words(r.stream, buffer, 3));
    rig_close(&r);
}

TEST(advice_about_a_device_works_or_is_unsupported) {
    NEEDS_ATTRIBUTE(MANAGED_MEMORY);
    rig r = rig_open();
    cucore_span span = cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, PAGE));
    bool migrates = DEVICE_HAS(CONCURRENT_MANAGED_ACCESS);
    if (WORKS_IF(migrates, cucore_managed_advise(span, CUCORE_ADVICE_PREFER, device)))
        CHECK_EQ(info_of(span).preferred.kind, CUCORE_MEMORY_DEVICE);
    if (WORKS_IF(migrates, cucore_managed_advise(span, CUCORE_ADVICE_ACCESSED_BY, device)))
        CHECK_EQ(info_of(span).accessed_by_devices, 1);
    rig_close(&r);
}

TEST(a_discard_works_or_is_unsupported) {
    NEEDS_ATTRIBUTE(MANAGED_MEMORY);
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer_of(&r, PLAIN_MANAGED, PAGE);
    bool discards = DEVICE_HAS(CONCURRENT_MANAGED_ACCESS) && raw_driver_version() >= 13000;
    fill_words(r.stream, buffer, 3);
    bool worked = WORKS_IF(discards, cucore_managed_discard(r.stream, cucore_span_of(buffer)));
    if (worked) fill_words(r.stream, buffer, 4);
    CHECK(holds_words(r.stream, buffer, worked ? 4 : 3));
    rig_close(&r);
}

/* ---- Registered memory ---- */

static cucore_buffer *rig_registered(rig *r) {
    cucore_buffer *buffer;
    void *memory = memset(rig_memory(r, CUCORE_MEMORY_HOST, SMALL), 1, SMALL);
    CHECK_OK(cucore_buffer_register(r->context, memory, SMALL, cucore_borrowed(), NULL, &buffer));
    return rig_keep(r, buffer);
}

/* Where a device knows the memory by another address, the library may translate it or refuse. */
static bool is_taken_by_the_device(cucore_status status) {
    bool must_work = status == CUCORE_OK || DEVICE_HAS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    return WORKS_IF(must_work, status);
}

TEST(registered_memory_is_copied_on_every_machine_that_can_register) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r), *on_device = rig_buffer(&r, SMALL);
    CHECK_OK(cucore_copy(r.stream, cucore_span_of(on_device), cucore_span_of(registered)));
    CHECK(holds_words(r.stream, on_device, 0x01010101));
    fill_words(r.stream, on_device, 5);
    CHECK_OK(cucore_copy(r.stream, cucore_span_of(registered), cucore_span_of(on_device)));
    CHECK(holds_words(r.stream, registered, 5));
    rig_close(&r);
}

TEST(registered_memory_serves_a_kernel_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r);
    if (is_taken_by_the_device(cucore_launch(r.stream, rig_kernel(&r, "fill_u32"),
                                             cucore_cover(WORDS),
                                             CUCORE_ARGS(registered, 5u, (int)WORDS))))
        CHECK(holds_words(r.stream, registered, 5));
    rig_close(&r);
}

TEST(registered_memory_serves_a_fill_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r);
    if (is_taken_by_the_device(cucore_fill(r.stream, cucore_span_of(registered), &(int){5}, 4)))
        CHECK(holds_words(r.stream, registered, 5));
    rig_close(&r);
}

TEST(registered_memory_serves_a_batch_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    enum { PARTS = 64, PART = SMALL / PARTS };
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r), *on_device = rig_buffer(&r, SMALL);
    cucore_copy_item items[PARTS];
    for (size_t i = 0; i < PARTS; i++) {
        items[i].target = cucore_span_slice(cucore_span_of(on_device), i * PART, PART);
        items[i].source = cucore_span_slice(cucore_span_of(registered), i * PART, PART);
    }
    if (is_taken_by_the_device(cucore_copy_batch(r.stream, items, PARTS)))
        CHECK(holds_words(r.stream, on_device, 0x01010101));
    rig_close(&r);
}

TEST(registered_memory_serves_a_stream_value_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r);
    cucore_span word = cucore_span_slice(cucore_span_of(registered), 8, 4);
    if (is_taken_by_the_device(cucore_stream_write_value(r.stream, word, 5)))
        CHECK_EQ(word_at(r.stream, registered, 8), 5);
    rig_close(&r);
}

/* Copies the transpose of the source's first 8 by 8 words. */
static cucore_status transpose(cucore_stream *stream, cucore_buffer *target,
                               cucore_buffer *source) {
    const int64_t shape[] = {8, 8};
    cucore_view to, from;
    CHECK_OK(cucore_view_from_buffer(target, 0, CUCORE_UINT32, 2, shape, NULL, &to));
    CHECK_OK(cucore_view_from_buffer(source, 0, CUCORE_UINT32, 2, shape, NULL, &from));
    CHECK_OK(cucore_view_permute(&from, NULL, &from));
    return cucore_view_copy(stream, &to, &from);
}

TEST(registered_memory_serves_a_strided_copy_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    cucore_buffer *registered = rig_registered(&r), *on_device = rig_buffer(&r, SMALL);
    unsigned *words = cucore_buffer_handle(registered);
    words[1] = 5;
    if (is_taken_by_the_device(transpose(r.stream, on_device, registered)))
        CHECK_EQ(word_at(r.stream, on_device, 8 * sizeof *words), 5);
    rig_close(&r);
}

TEST(registering_read_only_pages_works_or_is_unsupported) {
    NEEDS_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    rig r = rig_open();
    void *pages = harness_os_read_only_pages(SMALL);
    cucore_buffer_options options = {.read_only = true};
    cucore_buffer *buffer;
    if (WORKS_IF(
            DEVICE_HAS(READ_ONLY_HOST_REGISTER_SUPPORTED),
            cucore_buffer_register(r.context, pages, SMALL, cucore_borrowed(), &options, &buffer)))
        CHECK(holds_words(r.stream, rig_keep(&r, buffer), 0));
    rig_close(&r);
    harness_os_free_pages(pages, SMALL);
}

/* ---- Streams and launches ---- */

TEST(a_wide_stream_value_works_or_is_unsupported) {
    rig r = rig_open();
    cucore_buffer *word = rig_buffer_of(&r, PLAIN_DEVICE, 8);
    if (WORKS_IF(DEVICE_HAS(CAN_USE_64_BIT_STREAM_MEM_OPS),
                 cucore_stream_write_value(r.stream, cucore_span_of(word), UINT64_C(0x500000005))))
        CHECK(holds_words(r.stream, word, 5));
    rig_close(&r);
}

TEST(a_wait_for_a_cleared_bit_works_or_is_unsupported) {
    rig r = rig_open();
    cucore_buffer *word = rig_buffer_of(&r, PLAIN_DEVICE, 4);
    cucore_span span = cucore_span_of(word);
    CHECK_OK(cucore_stream_write_value(r.stream, span, 2));
    WORKS_IF(DEVICE_HAS(CAN_USE_STREAM_WAIT_VALUE_NOR),
             cucore_stream_wait_value(r.stream, span, CUCORE_WAIT_NOR, 1));
    CHECK(holds_words(r.stream, word, 2));
    rig_close(&r);
}

static void try_launch(rig *r, bool has_feature, cucore_launch_config config) {
    cucore_buffer *out = rig_buffer(r, sizeof(dimensions));
    cucore_kernel *kernel = rig_kernel(r, "report_dims");
    fill_words(r->stream, out, 0);
    bool worked = WORKS_IF(has_feature, cucore_launch(r->stream, kernel, config, CUCORE_ARGS(out)));
    CHECK_EQ(word_at(r->stream, out, 0), worked ? config.grid[0] : 0);
}

TEST(a_launch_in_clusters_works_or_is_unsupported) {
    rig r = rig_open();
    try_launch(&r, DEVICE_HAS(CLUSTER_LAUNCH), CONFIG(.grid = {4}, .block = {32}, .cluster = {2}));
    rig_close(&r);
}

TEST(a_cooperative_launch_works_or_is_unsupported) {
    rig r = rig_open();
    try_launch(&r, DEVICE_HAS(COOPERATIVE_LAUNCH),
               CONFIG(.grid = {4}, .block = {32}, .cooperative = true));
    rig_close(&r);
}

TEST(the_carried_kernels_run_on_every_machine) {
    rig r = rig_open();
    cucore_buffer *source = rig_buffer(&r, SMALL), *target = rig_buffer(&r, SMALL);
    fill_words(r.stream, source, 0);
    fill_words(r.stream, rig_slice(&r, source, 4, 4), 5);
    CHECK_OK(transpose(r.stream, target, source));
    CHECK_EQ(word_at(r.stream, target, 4), 0);
    CHECK_EQ(word_at(r.stream, target, 32), 5);
    rig_close(&r);
}

TEST(a_tensor_map_is_made_or_is_unsupported) {
    static const char zeros[128];
    rig r = rig_open();
    cucore_view view;
    cucore_tensor_map *map;
    CHECK_OK(cucore_view_from_buffer(rig_buffer(&r, SMALL), 0, CUCORE_UINT32, 2,
                                     (int64_t[]){32, 32}, NULL, &view));
    if (WORKS_IF(DEVICE_HAS(TENSOR_MAP_ACCESS_SUPPORTED),
                 cucore_tensor_map_create_tiled(r.context, &view, (unsigned[]){8, 8}, NULL, &map)))
        CHECK(memcmp(cucore_tensor_map_data(rig_keep(&r, map)), zeros, sizeof zeros) != 0);
    rig_close(&r);
}

/* ---- Graphs ---- */

static void end_capture_and_launch(const scene *s) {
    cucore_graph *graph;
    CHECK_OK(cucore_stream_end_capture(s->home, &graph));
    CHECK_OK(cucore_graph_launch(s->home, graph));
    cucore_release(graph);
}

TEST(allocating_in_a_graph_works_or_is_unsupported) {
    scene s = scene_open();
    cucore_mr *mr;
    if (WORKS_IF(DEVICE_HAS(MEMORY_POOLS_SUPPORTED),
                 cucore_mr_create_graph(s.context, NULL, &mr))) {
        CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
        cucore_buffer *buffer = buffer_from(rig_keep(&s.rig, mr), SMALL, s.home);
        queue_fill(&s, s.home, buffer, 6);
        queue_read(&s, s.home, buffer);
        cucore_release(buffer);
        end_capture_and_launch(&s);
        CHECK(holds_words(s.home, s.result, 6));
    }
    scene_close(&s);
}

static cucore_status fill_result(cucore_stream *stream, void *user) {
    const scene *s = user;
    queue_fill(s, stream, s->result, 6);
    return CUCORE_OK;
}

TEST(a_branch_in_a_capture_works_or_is_unsupported) {
    scene s = scene_open();
    cucore_buffer *flag = rig_buffer(&s.rig, 4);
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    fill_words(s.home, flag, 1);
    bool worked = WORKS_IF(raw_driver_version() >= 12030,
                           cucore_stream_if(s.home, cucore_span_of(flag), fill_result, NULL, &s));
    end_capture_and_launch(&s);
    CHECK(holds_words(s.home, s.result, worked ? 6 : 0));
    scene_close(&s);
}

/* ---- Contexts ---- */

TEST(a_green_context_works_or_is_unsupported_and_its_stream_can_be_wrapped) {
    cucore_sm_set all;
    cucore_context *green;
    cucore_stream *own, *wrapped;
    NEEDS_DEVICE();
    if (!WORKS_IF(raw_driver_version() >= 12040, cucore_device_get_sms(0, &all))) return;
    rig r = rig_open();
    CHECK_OK(cucore_context_create_green(&all, 1, NULL, &green));
    CHECK_OK(cucore_stream_create(rig_keep(&r, green), NULL, &own));
    drv_stream handle = cucore_stream_handle(rig_keep(&r, own));
    CHECK_OK(cucore_stream_from_handle(green, handle, cucore_borrowed(), &wrapped));
    cucore_buffer *buffer = rig_keep(&r, buffer_from(NULL, SMALL, rig_keep(&r, wrapped)));
    fill_words(wrapped, buffer, 8);
    CHECK(holds_words(wrapped, buffer, 8));
    rig_close(&r);
}
