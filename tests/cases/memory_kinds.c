/* What every resource promises, whatever its kind. */
#include "memory_support.h"

static void for_each_flavour(void (*check)(scene *, flavour)) {
    scene s = scene_open();
    for (flavour which = 0; which < FLAVOUR_COUNT; which++) {
        if (driver_has(which)) check(&s, which);
        CHECK_OK(cucore_context_sync(s.context));
    }
    CHECK_EQ(harness_log_matches("cucore_release"), 0);
    scene_close(&s);
}

/* The buffer alone holds the resource. */
static cucore_buffer *lone_buffer(scene *s, flavour which, unsigned value) {
    cucore_mr *mr = new_mr(s->context, which);
    cucore_buffer *buffer = buffer_from(mr, SMALL, s->home);
    cucore_release(mr);
    queue_fill(s, s->home, buffer, value);
    CHECK_OK(cucore_stream_sync(s->home));
    return buffer;
}

static void check_use(scene *s, flavour which) {
    cucore_pointer_info info;
    cucore_buffer *buffer = lone_buffer(s, which, 100 + which);
    unsigned *words = cucore_buffer_handle(buffer);
    CHECK(holds_words(s->home, buffer, 100 + which));
    CHECK_EQ(cucore_buffer_location(buffer).kind, (int)kind_of(which));
    CHECK_EQ(cucore_mr_location(cucore_buffer_mr(buffer)).kind, (int)kind_of(which));
    CHECK_EQ(cucore_mr_handle(cucore_buffer_mr(buffer)) != NULL, which < PLAIN_DEVICE);
    if (kind_of(which) != CUCORE_MEMORY_DEVICE) CHECK_EQ(words[5], 100 + which);
    CHECK_OK(cucore_pointer_get_info(words + 5, &info));
    CHECK_EQ(info.location.kind, (int)kind_of(which));
    CHECK(info.size >= SMALL && (!info.base || info.base == words));
    cucore_release(buffer);
}

TEST(every_kind_of_memory_serves_a_kernel_and_is_classified) {
    for_each_flavour(check_use);
}

TEST_ISOLATED(the_oldest_driver_serves_the_kinds_that_it_has, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    for_each_flavour(check_use);
}

TEST_ISOLATED(the_oldest_driver_is_named_as_the_cause_for_the_rest, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    NEEDS_ATTRIBUTE(MEMPOOL_SUPPORTED_HANDLE_TYPES);
    rig r = rig_open();
    cucore_mr *mr;
    for (flavour which = 0; which < FLAVOUR_COUNT; which++)
        if (system_has(which) && !driver_has(which))
            CHECK_UNSUPPORTED(create_mr(r.context, which, &mr),
                              which == MANAGED_POOL ? "13.0" : "12.2");
    CHECK_UNSUPPORTED(
        cucore_mr_create_pool(r.context, &(cucore_mr_pool_options){.max_size = MIB}, &mr),
        "max_size");
    cucore_span managed = cucore_span_of(rig_buffer_of(&r, PLAIN_MANAGED, SMALL));
    CHECK_UNSUPPORTED(cucore_managed_discard(r.stream, managed), "13.0");
    rig_close(&r);
}

static void check_ready(scene *s, flavour which) {
    if (kind_of(which) == CUCORE_MEMORY_DEVICE) return;
    cucore_buffer *buffer = rig_keep(&s->rig, buffer_from(rig_mr(&s->rig, which), SMALL, NULL));
    memset(cucore_buffer_handle(buffer), 1, SMALL);
    queue_read(s, s->other, buffer);
    CHECK(holds_words(s->other, s->result, 0x01010101));
}

TEST(memory_that_the_host_reads_needs_no_stream_and_is_ready_on_return) {
    for_each_flavour(check_ready);
}

static void check_release_under_work(scene *s, flavour which) {
    cucore_stream *users[] = {s->home, s->other};
    for (unsigned i = 0; i < LENGTH(users); i++) {
        cucore_buffer *buffer = lone_buffer(s, which, 2 * which + i);
        gate_close(s->gate, cucore_stream_handle(users[i]));
        queue_read(s, users[i], buffer);
        forbid_waiting(true);
        cucore_release(buffer);
        let_work_run();
        forbid_waiting(false);
        gate_open(s->gate);
        CHECK(holds_words(users[i], s->result, 2 * which + i));
        CHECK_OK(cucore_context_sync(s->context));
    }
}

TEST(releasing_any_kind_of_memory_neither_waits_nor_overtakes_a_kernel) {
    for_each_flavour(check_release_under_work);
}

static void check_no_early_reuse(scene *s, flavour which) {
    cucore_mr *mr = new_mr(s->context, which);
    cucore_buffer *first = buffer_from(mr, SMALL, s->home);
    queue_fill(s, s->home, first, which);
    CHECK_OK(cucore_stream_sync(s->home));
    hold_up(s, cucore_stream_handle(s->other));
    queue_read(s, s->other, first);
    cucore_release(first);
    cucore_buffer *second = buffer_from(mr, SMALL, s->home);
    queue_fill(s, s->home, second, 0xBAD);
    CHECK_OK(cucore_stream_sync(s->home));
    CHECK(holds_words(s->other, s->result, which));
    cucore_release(second);
    cucore_release(mr);
}

TEST(no_kind_of_memory_is_handed_out_again_while_another_stream_reads_it) {
    for_each_flavour(check_no_early_reuse);
}

static void check_release_in_capture(scene *s, flavour which) {
    cucore_buffer *named = lone_buffer(s, which, 7 + which), *bystander = lone_buffer(s, which, 0);
    drv_stream capturing = cucore_stream_handle(s->other);
    engine_begin_capture(s, capturing, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    watch_foreign_graph(s, s->other);
    queue_read(s, s->other, named);
    forbid_waiting(true);
    cucore_release(named);
    cucore_release(bystander);
    forbid_waiting(false);
    drv_graph_exec executable = engine_instantiate(s, engine_end_capture(s, capturing));
    CHECK_OK(cucore_context_sync(s->context));
    engine_launch(s, executable, capturing);
    CHECK(holds_words(s->other, s->result, 7 + which));
    engine_destroy(s, executable);
}

TEST(releasing_any_kind_of_memory_leaves_a_capture_intact) {
    for_each_flavour(check_release_in_capture);
}

static void check_allocation_in_capture(scene *s, flavour which) {
    cucore_graph *graph;
    cucore_mr *mr = new_mr(s->context, which);
    CHECK_OK(cucore_stream_begin_capture(s->home, NULL));
    cucore_buffer *scratch = buffer_from(mr, SMALL, s->home);
    queue_fill(s, s->home, scratch, 30 + which);
    queue_read(s, s->home, scratch);
    cucore_release(scratch);
    cucore_release(mr);
    CHECK_OK(cucore_stream_end_capture(s->home, &graph));
    CHECK_OK(cucore_graph_launch(s->home, graph));
    cucore_release(graph);
    CHECK(holds_words(s->home, s->result, 30 + which));
}

TEST(any_kind_of_memory_can_be_allocated_during_a_capture) {
    for_each_flavour(check_allocation_in_capture);
}

static void check_shortage(scene *s, flavour which) {
    cucore_buffer *buffer = STALE;
    if (!sim() && kind_of(which) != CUCORE_MEMORY_DEVICE) return; /* it might take the host's all */
    cucore_mr *mr = rig_mr(&s->rig, which);
    CHECK_NO_ROOM(cucore_buffer_create(mr, 256 * KIB * MIB, s->home, &buffer),
                  "274877906944 bytes asked for");
    CHECK_CONTAINS(cucore_last_error()->message, "cached");
    if (kind_of(which) == CUCORE_MEMORY_DEVICE)
        CHECK_CONTAINS(cucore_last_error()->message, "free");
    CHECK_EQ(buffer, NULL);
    CHECK_EQ(cucore_buffer_create(mr, SIZE_MAX, s->home, &buffer), CUCORE_ERROR_OUT_OF_MEMORY);
}

TEST(running_out_of_any_kind_says_what_was_asked_free_and_cached) {
    for_each_flavour(check_shortage);
}

static void churn(void *mr) {
    for (size_t i = 1; i <= 200; i++) {
        cucore_buffer *buffer = buffer_from(mr, 64 * i, NULL);
        volatile size_t *mine = cucore_buffer_handle(buffer);
        if (!mine) return;
        *mine = (size_t)buffer;
        cucore_collect();
        CHECK_EQ(*mine, (size_t)buffer);
        cucore_release(buffer);
    }
}

TEST(threads_share_a_pinned_pool) {
    NEEDS_FLAVOUR(PINNED_POOL);
    rig r = rig_open();
    cucore_mr_stats stats;
    cucore_mr *mr = rig_mr(&r, PINNED_POOL);
    run_on_threads(4, churn, mr);
    CHECK_OK(cucore_mr_get_stats(mr, &stats));
    CHECK_EQ(stats.in_use, 0);
    rig_close(&r);
}

TEST(a_foreign_pointer_is_classified_with_its_allocation) {
    const cucore_memory_kind kinds[] = {CUCORE_MEMORY_HOST, CUCORE_MEMORY_DEVICE,
                                        CUCORE_MEMORY_PINNED, CUCORE_MEMORY_MANAGED};
    rig r = rig_open();
    cucore_pointer_info info;
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        char *memory = rig_memory(&r, kinds[i], 2 * SMALL);
        CHECK_OK(cucore_pointer_get_info(memory + SMALL, &info));
        CHECK_EQ(info.location.kind, (int)kinds[i]);
        CHECK_EQ(info.base, kinds[i] == CUCORE_MEMORY_HOST ? NULL : memory);
        CHECK_EQ(info.size, kinds[i] == CUCORE_MEMORY_HOST ? 0 : 2 * SMALL);
    }
    CHECK_INVALID(cucore_pointer_get_info(NULL, &info), "pointer is NULL");
    CHECK_INVALID(cucore_pointer_get_info(&info, NULL), "info is NULL");
    rig_close(&r);
}

TEST(free_and_total_memory_are_the_drivers) {
    rig r = rig_open();
    size_t available, total, later;
    CHECK_OK(cucore_context_get_memory(r.context, &available, &total));
    CHECK(available > 0 && available <= total);
    rig_buffer_of(&r, PLAIN_DEVICE, 8 * MIB);
    CHECK_OK(cucore_context_get_memory(r.context, &later, NULL));
    if (sim()) CHECK_EQ(later, available - 8 * MIB);
    CHECK_INVALID(cucore_context_get_memory(NULL, NULL, &total), "context is NULL");
    CHECK_EQ(total, 0);
    rig_close(&r);
}

static void check_numa_refused(const rig *r, cucore_memory_kind kind, cucore_numa numa,
                               const char *why) {
    cucore_mr *mr;
    CHECK_INVALID(cucore_mr_create_pool(r->context,
                                        &(cucore_mr_pool_options){.kind = kind, .numa = numa}, &mr),
                  why);
    CHECK_INVALID(cucore_mr_create_plain(
                      r->context, &(cucore_mr_plain_options){.kind = kind, .numa = numa}, &mr),
                  why);
    CHECK_INVALID(cucore_mr_create_virtual(
                      r->context, &(cucore_mr_virtual_options){.kind = kind, .numa = numa}, &mr),
                  why);
}

TEST(a_numa_node_must_exist_and_be_for_pinned_memory) {
    NEEDS_FLAVOUR(VIRTUAL_PINNED);
    rig r = rig_open();
    check_numa_refused(&r, CUCORE_MEMORY_PINNED, (cucore_numa){true, 999}, "NUMA node 999");
    check_numa_refused(&r, CUCORE_MEMORY_PINNED, (cucore_numa){true, -1}, "negative");
    check_numa_refused(&r, CUCORE_MEMORY_PINNED, (cucore_numa){false, 1}, "chosen is false");
    check_numa_refused(&r, CUCORE_MEMORY_DEVICE, (cucore_numa){true, 0}, "only pinned");
    rig_close(&r);
}
