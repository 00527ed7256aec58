/* Another API's memory and semaphores, with the simulator's stand-ins for what it exports. */
#include "graphics_support.h"

#define FD(descriptor) exported_handle(descriptor)
#define TIMELINE (&(cucore_semaphore_options){.timeline = true})

static studio open_simulated(void) {
    NEEDS_SIM();
    return studio_open();
}

TEST(external_memory_and_what_it_gave_go_in_any_order) {
    studio s = open_simulated();
    size_t descriptors = open_descriptor_count();
    for (unsigned order = 0; order < 24; order++) {
        int fd = sim()->export_memory(2 * SMALL, true);
        cucore_external_memory *memory;
        cucore_buffer *first, *second;
        cucore_array *row;
        CHECK_OK(cucore_external_memory_from_os_handle(
            s.context, FD(fd), 2 * SMALL, &(cucore_external_memory_options){"heap", true},
            &memory));
        CHECK_CONTAINS(cucore_label(memory), "heap");
        CHECK_OK(cucore_buffer_from_external(memory, 0, SMALL, &first));
        CHECK_OK(cucore_buffer_from_external(memory, SMALL, SMALL, &second));
        CHECK_OK(cucore_array_from_external(memory, SMALL, ROW_SHAPE, &row));
        CHECK_EQ(cucore_array_shape_of(row).levels, 1);
        forbid_waiting(true);
        cucore_surface *surface = surface_of(row);
        queue_paint(&s, s.other, surface, order);
        CHECK_OK(cucore_copy(s.other, cucore_span_of(first), cucore_span_of(second)));
        cucore_release(surface);
        release_in_order((void *[]){memory, first, second, row}, 4, order);
        forbid_waiting(false);
        CHECK_OK(cucore_context_sync(s.context));
        CHECK_EQ(sim()->live(SIM_EXTERNAL_MEMORIES), 0);
        CHECK_EQ(exported_word(fd), order * 0x100000001u);
        close_descriptor(fd);
    }
    CHECK_EQ(open_descriptor_count(), descriptors);
    studio_close(&s);
}

TEST(a_failed_import_says_why_and_leaves_the_descriptors_as_they_were) {
    studio s = open_simulated();
    int fd = sim()->export_memory(SMALL, false), binary = sim()->export_semaphore(false);
    size_t descriptors = open_descriptor_count();
    cucore_external_handle win32 = {CUCORE_EXTERNAL_WIN32, .win32 = STALE};
    cucore_external_handle fence = {CUCORE_EXTERNAL_D3D12_FENCE, .win32 = STALE};
    cucore_external_handle heap = {CUCORE_EXTERNAL_D3D12_HEAP, .win32 = STALE};
    cucore_external_memory *memory = STALE;
    cucore_semaphore *semaphore = STALE;
    cucore_buffer *buffer;
    cucore_array *array;
#define MEMORY(handle, size) \
    cucore_external_memory_from_os_handle(s.context, handle, size, NULL, &memory)
#define SEMAPHORE(handle, options) \
    cucore_semaphore_from_os_handle(s.context, handle, options, &semaphore)
    CHECK_INVALID(MEMORY(FD(fd), 2 * SMALL), "memory of this size");
    CHECK_INVALID(MEMORY(FD(fd), 0), "size is 0");
    CHECK_INVALID(MEMORY(fence, SMALL), "no cucore_external_kind of memory");
    CHECK_INVALID(SEMAPHORE(FD(binary), TIMELINE), "timeline must say which kind");
    CHECK_INVALID(SEMAPHORE(heap, NULL), "of a binary semaphore");
    if (HARNESS_ON_WINDOWS) {
        win32.name = u"both";
        CHECK_INVALID(MEMORY(win32, SMALL), "and not both");
        CHECK_INVALID(SEMAPHORE(FD(0), NULL), "win32 or its name");
        CHECK_UNSUPPORTED(MEMORY((cucore_external_handle){.fd = fd}, SMALL), "for Linux");
    } else {
        CHECK_INVALID(MEMORY(FD(-1), SMALL), "fd -1 cannot be used");
        CHECK_INVALID(SEMAPHORE(FD(-1), NULL), "fd -1 cannot be used");
        CHECK_UNSUPPORTED(MEMORY(win32, SMALL), "for Windows");
        CHECK_UNSUPPORTED(SEMAPHORE(fence, NULL), "for Windows");
    }
    CHECK(!memory && !semaphore);
    CHECK(!cucore_external_memory_handle(memory) && !cucore_semaphore_handle(semaphore));
    CHECK_INVALID(cucore_stream_wait_semaphore(s.home, NULL, 1), "semaphore is NULL");
    CHECK_INVALID(cucore_stream_signal_semaphore(s.home, NULL, 1), "semaphore is NULL");
    CHECK_EQ(open_descriptor_count(), descriptors);
    CHECK_OK(MEMORY(FD(fd), SMALL));
    close_descriptor(fd);
    close_descriptor(binary);
    CHECK_INVALID(cucore_buffer_from_external(memory, 1, SMALL, &buffer), "reach outside");
    CHECK_INVALID(cucore_buffer_from_external(memory, 2, SIZE_MAX, &buffer), "reach outside");
    CHECK_INVALID(cucore_array_from_external(memory, 512, ROW_SHAPE, &array), "does not fit");
    CHECK_OK(cucore_buffer_from_external(memory, SMALL, 0, &buffer));
    CHECK_EQ(cucore_buffer_size(buffer), 0);
    release_in_order((void *[]){memory, buffer}, 2, 0);
    studio_close(&s);
}

TEST(a_semaphore_orders_its_streams_and_outlives_their_work) {
    studio s = open_simulated();
    for (int timeline = 0; timeline < 2; timeline++) {
        int in = sim()->export_semaphore(timeline), out = sim()->export_semaphore(timeline);
        cucore_semaphore *awaited, *signalled;
        CHECK_OK(cucore_semaphore_from_os_handle(s.context, FD(in), timeline ? TIMELINE : NULL,
                                                 &awaited));
        CHECK_OK(cucore_semaphore_from_os_handle(s.context, FD(out), timeline ? TIMELINE : NULL,
                                                 &signalled));
        forbid_waiting(true);
        CHECK_OK(cucore_stream_wait_semaphore(s.other, signalled, 9));
        CHECK_OK(cucore_stream_signal_semaphore(s.other, signalled, 11));
        CHECK_OK(cucore_stream_wait_semaphore(s.home, awaited, 5));
        CHECK_OK(cucore_stream_signal_semaphore(s.home, signalled, 9));
        release_in_order((void *[]){awaited, signalled}, 2, 0);
        set_exported_word(in, timeline ? 4 : 0);
        let_work_run();
        forbid_waiting(false);
        CHECK_EQ(exported_word(out), 0);
        CHECK_EQ(sim()->live(SIM_SEMAPHORES), 2);
        set_exported_word(in, timeline ? 5 : 1);
        CHECK_OK(cucore_context_sync(s.context));
        CHECK_EQ(exported_word(out), timeline ? 11 : 1);
        CHECK_EQ(sim()->live(SIM_SEMAPHORES), 0);
        close_descriptor(in);
        close_descriptor(out);
    }
    studio_close(&s);
}

TEST(a_graph_holds_its_semaphore) {
    studio s = open_simulated();
    int fd = sim()->export_semaphore(true);
    cucore_semaphore *semaphore;
    cucore_graph *graph;
    CHECK_OK(cucore_semaphore_from_os_handle(s.context, FD(fd), TIMELINE, &semaphore));
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    CHECK_OK(cucore_stream_signal_semaphore(s.home, semaphore, 3));
    cucore_release(semaphore);
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(exported_word(fd), 0);
    CHECK_OK(cucore_graph_launch(s.other, graph));
    cucore_release(graph);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_EQ(exported_word(fd), 3);
    close_descriptor(fd);
    studio_close(&s);
}

TEST(foreign_external_objects_are_held_or_owned) {
    studio s = open_simulated();
    int files[] = {sim()->export_memory(SMALL, false), sim()->export_semaphore(true)};
    /* The type of a handle follows that of a descriptor, and its low half is where that is. */
    drv_memory_import range = {DRV_EXTERNAL_FD + HARNESS_ON_WINDOWS, {files[0]}, .size = SMALL};
    drv_semaphore_import flag = {DRV_EXTERNAL_TIMELINE_FD + HARNESS_ON_WINDOWS,
                                 .handle.fd = files[1]};
    counting_owner owner = {0};
    drv_external raw_memory;
    drv_semaphore raw_semaphore;
    push_context(&s.scene);
    CHECK_RAW(raw()->cuImportExternalMemory(&raw_memory, &range));
    CHECK_RAW(raw()->cuImportExternalSemaphore(&raw_semaphore, &flag));
    for (int i = 0; i < 2 && HARNESS_ON_WINDOWS; i++) close_descriptor(files[i]);
    pop_context();
    for (unsigned owned = 0; owned < 2; owned++) {
        cucore_ownership ownership = owned ? cucore_owned() : counted_by(&owner);
        cucore_external_memory *memory;
        cucore_semaphore *semaphore;
        cucore_buffer *buffer;
        CHECK_INVALID(cucore_external_memory_from_handle(s.context, NULL, ownership, &memory),
                      "is NULL");
        CHECK_INVALID(cucore_semaphore_from_handle(s.context, NULL, ownership, &semaphore),
                      "is NULL");
        CHECK_OK(cucore_external_memory_from_handle(s.context, raw_memory, ownership, &memory));
        CHECK_OK(cucore_semaphore_from_handle(s.context, raw_semaphore, ownership, &semaphore));
        CHECK_EQ(cucore_external_memory_handle(memory), raw_memory);
        CHECK_EQ(cucore_semaphore_handle(semaphore), raw_semaphore);
        CHECK_INVALID(cucore_buffer_from_external(memory, 1, SMALL, &buffer), "reach outside");
        CHECK_OK(cucore_buffer_from_external(memory, 0, SMALL, &buffer));
        queue_fill(&s.scene, s.home, buffer, 1);
        CHECK_OK(cucore_stream_signal_semaphore(s.home, semaphore, 1 + owned));
        release_in_order((void *[]){memory, semaphore, buffer}, 3, 0);
        CHECK_EQ(owner.releases, 2 * owned);
        CHECK_OK(cucore_context_sync(s.context));
        CHECK_EQ(owner.releases, 2);
    }
    studio_close(&s);
}

TEST(a_steady_vulkan_frame_neither_allocates_nor_waits) {
    studio s = open_simulated();
    int image = sim()->export_memory(SMALL, false), clock = sim()->export_semaphore(true);
    cucore_external_memory *memory;
    cucore_semaphore *semaphore;
    cucore_array *row;
    size_t allocations = 0;
    CHECK_OK(cucore_external_memory_from_os_handle(s.context, FD(image), SMALL, NULL, &memory));
    CHECK_OK(cucore_array_from_external(memory, 0, ROW_SHAPE, &row));
    CHECK_OK(cucore_semaphore_from_os_handle(s.context, FD(clock), TIMELINE, &semaphore));
    forbid_waiting(true);
    for (unsigned frame = 1; frame < 300; frame++) {
        if (frame == 12) allocations = harness_allocation_count();
        CHECK_OK(cucore_stream_wait_semaphore(s.home, semaphore, 2ull * frame));
        cucore_buffer *scratch = new_buffer(s.home, SMALL);
        cucore_surface *surface = surface_of(row);
        queue_fill(&s.scene, s.home, scratch, frame);
        queue_paint(&s, s.home, surface, frame);
        release_in_order((void *[]){scratch, surface}, 2, frame);
        CHECK_OK(cucore_stream_signal_semaphore(s.home, semaphore, 2ull * frame + 1));
        sim()->run_pending();
        CHECK_EQ((unsigned)exported_word(image), frame - 1);
        set_exported_word(clock, 2ull * frame);
        sim()->run_pending();
        CHECK_EQ(exported_word(clock), 2 * frame + 1);
    }
    forbid_waiting(false);
    CHECK_EQ(harness_allocation_count(), allocations);
    CHECK(sim()->live(SIM_SURFACES) <= 6);
    release_in_order((void *[]){memory, semaphore, row}, 3, 0);
    close_descriptor(image);
    close_descriptor(clock);
    studio_close(&s);
}
