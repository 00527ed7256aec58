/* OpenGL, with the simulator's stand-ins for its objects. */
#include "graphics_support.h"

static cucore_buffer *map_buffer(cucore_graphics *graphics, cucore_stream *stream) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_from_graphics(graphics, stream, &buffer));
    return buffer;
}

static cucore_array *map_array(cucore_graphics *graphics, cucore_stream *stream) {
    cucore_array *array;
    CHECK_OK(cucore_array_from_graphics(graphics, stream, &array));
    return array;
}

static void retire(const studio *s, cucore_graphics *graphics, unsigned name) {
    cucore_release(graphics);
    CHECK_OK(cucore_context_sync(s->context));
    sim()->gl_delete(name);
}

static size_t unmaps(void) {
    return sim()->call_count("cuGraphicsUnmapResources");
}

TEST_ISOLATED(the_device_of_the_gl_context_is_found, "SIM_DEVICES=2") {
    int device = -1;
    NEEDS_SIM();
    CHECK_INVALID(cucore_device_find_by_gl_context(&device), "needs a GL context");
    sim()->gl_make_current(SIM_GL_ON_NO_DEVICE);
    CHECK_FAILS(cucore_device_find_by_gl_context(&device), CUCORE_ERROR_NO_DEVICE,
                "on the NVIDIA GPU");
    sim()->gl_make_current(SIM_GL_ON_DEVICE_1);
    CHECK_OK(cucore_device_find_by_gl_context(&device));
    CHECK_EQ(device, 1);
}

TEST(each_failed_registration_says_what_to_do) {
    studio s = studio_open_gl();
    unsigned names[] = {new_gl_buffer(), new_gl_row(), sim()->gl_create(&(sim_gl_object){0}),
                        sim()->gl_create(&(sim_gl_object){GL_RENDERBUFFER, .shape.width = 4})};
    cucore_graphics *graphics = STALE;
#define BUFFER(name, options) cucore_graphics_from_gl_buffer(s.context, name, options, &graphics)
#define PICTURE(name, target) \
    cucore_graphics_from_gl_image(s.context, name, target, NULL, &graphics)
    CHECK_INVALID(BUFFER(99, NULL), "no buffer named 99");
    CHECK(!graphics);
    CHECK_INVALID(PICTURE(99, GL_TEXTURE_2D), "no image named 99");
    CHECK_INVALID(BUFFER(0, NULL), "0 is no GL object's name");
    CHECK_INVALID(PICTURE(names[1], 0), "target is 0");
    CHECK_UNSUPPORTED(PICTURE(names[1], GL_TEXTURE_3D), "target 0x806F");
    CHECK_UNSUPPORTED(PICTURE(names[3], GL_RENDERBUFFER), "GL_RGBA8");
    CHECK_FAILS(BUFFER(names[2], NULL), CUCORE_ERROR_OUT_OF_MEMORY, "has no storage yet");
    CHECK_INVALID(BUFFER(names[0], GRAPHICS(.read_only = true, .discard = true)), "exclude");
    CHECK_INVALID(BUFFER(names[0], GRAPHICS(.surface = true)), "for images");
    sim()->fail_call("cuGraphicsGLRegisterBuffer", 1, DRV_ERROR_OPERATING_SYSTEM);
    CHECK_INVALID(BUFFER(names[0], NULL), "registering needs a GL context");
    sim()->gl_make_current(SIM_GL_NONE);
    CHECK_INVALID(BUFFER(names[0], NULL), "registering needs a GL context");
    CHECK_INVALID(PICTURE(names[1], GL_TEXTURE_2D), "registering needs a GL context");
    for (size_t i = 0; i < LENGTH(names); i++) sim()->gl_delete(names[i]);
    studio_close(&s);
}

TEST(each_failed_map_says_what_to_do_and_leaves_nothing_mapped) {
    studio s = studio_open_gl();
    unsigned names[] = {new_gl_buffer(), new_gl_row()};
    cucore_graphics *list[] = {register_buffer(&s, names[0]), register_row(&s, names[1])};
    drv_graphics handle = cucore_graphics_handle(list[0]);
    cucore_mapped mapped[2];
    cucore_buffer *buffer = STALE;
    cucore_array *array = map_array(list[1], s.home);
    cucore_graph *graph;
    CHECK_INVALID(cucore_graphics_map(s.home, list, 2, mapped), "mapped already; release");
    CHECK(is_zeroed(mapped, sizeof mapped));
    cucore_release(array);
    CHECK_INVALID(cucore_buffer_from_graphics(list[1], s.home, &buffer), "maps as an array");
    CHECK_INVALID(cucore_array_from_graphics(list[0], s.home, &array), "not an image");
    CHECK(!buffer && !array);
    CHECK_INVALID(cucore_buffer_from_graphics(NULL, s.home, &buffer), "graphics is NULL");
    CHECK_INVALID(cucore_buffer_from_graphics(list[0], NULL, &buffer), "stream is NULL");
    CHECK_INVALID(cucore_graphics_map(s.home, list, CUCORE_MAX_MAPPED + 1, mapped), "limit of 256");
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    CHECK_UNSUPPORTED(cucore_graphics_map(s.home, list, 2, mapped), "mapping a graphics resource");
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    cucore_release(graph);
    push_context(&s.scene);
    CHECK_RAW(raw()->cuGraphicsMapResources(1, &handle, NULL));
    CHECK_INVALID(cucore_graphics_map(s.home, list, 2, mapped), "through its handle");
    CHECK_RAW(raw()->cuGraphicsUnmapResources(1, &handle, NULL));
    pop_context();
    sim()->gl_make_current(SIM_GL_NONE);
    CHECK_INVALID(cucore_graphics_map(s.home, list, 2, mapped), "mapping needs a GL context");
    sim()->gl_make_current(SIM_GL_ON_DEVICE_0);
    CHECK_OK(cucore_graphics_map(s.home, list, 2, mapped));
    cucore_graphics_unmap(mapped, 2);
    for (int i = 0; i < 2; i++) retire(&s, list[i], names[i]);
    studio_close(&s);
}

TEST(graphics_options_reach_the_driver_and_what_is_mapped) {
    studio s = studio_open_gl();
    unsigned words[SMALL_WORDS] = {0}, name = new_gl_buffer();
    cucore_graphics *graphics;
    CHECK_OK(cucore_graphics_from_gl_buffer(s.context, name, GRAPHICS("mesh", .read_only = true),
                                            &graphics));
    CHECK_EQ(sim()->gl_register_flags(name), DRV_REGISTER_READ_ONLY);
    CHECK_CONTAINS(cucore_label(graphics), "mesh");
    cucore_buffer *buffer = map_buffer(graphics, s.home);
    CHECK_INVALID(cucore_copy(s.home, cucore_span_of(buffer), BYTES_AT(words, SMALL)), "read-only");
    cucore_release(buffer);
    retire(&s, graphics, name);

    name = sim()->gl_create(&(sim_gl_object){GL_TEXTURE_2D, 0, {2, 2, 0, DRV_FORMAT_U32, 1, 0}, 2});
    CHECK_OK(cucore_graphics_from_gl_image(s.context, name, GL_TEXTURE_2D,
                                           GRAPHICS(.discard = true, .gather = true, .levels = 2),
                                           &graphics));
    CHECK_EQ(sim()->gl_register_flags(name), DRV_REGISTER_DISCARD | DRV_REGISTER_GATHER);
    cucore_array *array = map_array(graphics, s.home);
    CHECK_OK(cucore_copy_to_array(s.home, array, REGION(.level = 1), BYTES_AT(&(unsigned){77}, 4)));
    cucore_release(array);
    sim()->gl_read(name, words, 5 * sizeof *words);
    CHECK_EQ(words[4], 77);
    retire(&s, graphics, name);
    studio_close(&s);
}

TEST(a_mapped_image_may_be_read_only_or_have_no_dtype) {
    studio s = studio_open_gl();
    unsigned word = 0, name = new_gl_row();
    cucore_graphics *graphics;
    CHECK_OK(cucore_graphics_from_gl_image(s.context, name, GL_TEXTURE_2D,
                                           GRAPHICS(.read_only = true), &graphics));
    cucore_array *array = map_array(graphics, s.home);
    CHECK_INVALID(cucore_copy_to_array(s.home, array, REGION(.width = 1), BYTES_AT(&word, 4)),
                  "read-only");
    cucore_release(array);
    retire(&s, graphics, name);
    name = sim()->gl_create(
        &(sim_gl_object){GL_TEXTURE_2D, .shape = {1, 1, 0, DRV_FORMAT_UNORM_8X4, 4, 0}});
    array = map_array(graphics = register_row(&s, name), s.home);
    CHECK_UNSUPPORTED(cucore_copy_from_array(s.home, BYTES_AT(&word, 4), array, NULL), "no dtype");
    cucore_release(texture_of(array));
    cucore_release(array);
    retire(&s, graphics, name);
    studio_close(&s);
}

TEST(a_mapped_buffer_outlives_its_resource_and_stream_and_moves_between_maps) {
    studio s = studio_open_gl();
    unsigned name = new_gl_buffer();
    cucore_graphics *graphics = register_buffer(&s, name);
    cucore_stream *stream;
    gl_fill(name, 1);
    cucore_buffer *buffer = map_buffer(graphics, s.home);
    void *first = cucore_span_of(buffer).data;
    CHECK_EQ(cucore_buffer_size(buffer), SMALL);
    CHECK(holds_words(s.home, buffer, 1));
    cucore_release(buffer);
    CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
    buffer = map_buffer(graphics, stream);
    CHECK(cucore_span_of(buffer).data != first);
    cucore_release(graphics);
    cucore_release(stream);
    CHECK_OK(cucore_context_sync(s.context));
    queue_fill(&s.scene, s.other, buffer, 2);
    cucore_release(buffer);
    CHECK(gl_holds(name, 2));
    retire(&s, NULL, name);
    studio_close(&s);
}

TEST(a_mapped_image_is_unmapped_after_its_work_in_any_order_of_release) {
    studio s = studio_open_gl();
    for (unsigned order = 0; order < 24; order++) {
        unsigned name = new_gl_row();
        cucore_graphics *graphics = register_row(&s, name);
        gl_fill(name, 100 + order);
        forbid_waiting(true);
        cucore_array *array = map_array(graphics, s.home);
        void *objects[] = {graphics, array, surface_of(array), texture_of(array)};
        queue_sample(&s, s.other, objects[3]);
        queue_paint(&s, s.other, objects[2], order);
        release_in_order(objects, LENGTH(objects), order);
        forbid_waiting(false);
        CHECK(gl_holds(name, order));
        CHECK(holds_words(s.other, s.scene.result, 100 + order));
        retire(&s, NULL, name);
    }
    studio_close(&s);
}

static void release_without_gl(void *object) {
    cucore_release(object);
    cucore_collect();
}

static void release_with_other_gl(void *object) {
    sim()->gl_make_current(SIM_GL_ON_NO_DEVICE);
    release_without_gl(object);
}

static void sync_without_gl(void *context) {
    CHECK_OK(cucore_context_sync(context));
}

TEST(a_release_away_from_the_gl_thread_is_finished_there) {
    studio s = studio_open_gl();
    void (*const releases[])(void *) = {release_without_gl, release_with_other_gl};
    for (size_t i = 0; i < LENGTH(releases); i++) {
        unsigned name = new_gl_buffer();
        cucore_graphics *graphics = register_buffer(&s, name);
        size_t before = unmaps();
        for (unsigned frame = 0; frame < 2; frame++) { /* the second map finishes the first */
            cucore_buffer *buffer = map_buffer(graphics, s.home);
            queue_fill(&s.scene, s.home, buffer, frame);
            run_on_threads(1, releases[i], buffer);
            CHECK_EQ(unmaps() - before, frame);
        }
        cucore_collect();
        CHECK(gl_holds(name, 1));
        run_on_threads(1, releases[i], graphics);
        run_on_threads(1, sync_without_gl, s.context);
        CHECK_EQ(sim()->live(SIM_REGISTRATIONS), 1);
        retire(&s, NULL, name);
    }
    CHECK_EQ(harness_log_count(), 0);
    studio_close(&s);
}

TEST(several_resources_take_one_call_to_map_and_one_to_unmap) {
    enum { COUNT = 6 };
    studio s = studio_open_gl();
    unsigned names[COUNT];
    cucore_graphics *list[COUNT];
    cucore_mapped mapped[COUNT];
    for (unsigned i = 0; i < COUNT; i++)
        list[i] = i % 2 ? register_row(&s, names[i] = new_gl_row())
                        : register_buffer(&s, names[i] = new_gl_buffer());
    size_t maps = sim()->call_count("cuGraphicsMapResources"), before = unmaps();
    CHECK_OK(cucore_graphics_map(s.home, list, COUNT, mapped));
    CHECK_EQ(sim()->call_count("cuGraphicsMapResources") - maps, 1);
    for (unsigned i = 0; i < COUNT; i++) {
        cucore_stream *stream = i < COUNT / 2 ? s.home : s.other;
        cucore_surface *surface = i % 2 ? surface_of(mapped[i].array) : NULL;
        CHECK_EQ(!mapped[i].buffer, i % 2);
        if (surface)
            queue_paint(&s, stream, surface, i);
        else
            queue_fill(&s.scene, stream, mapped[i].buffer, i);
        cucore_release(surface);
    }
    cucore_buffer *kept = mapped[0].buffer;
    cucore_retain(kept);
    cucore_graphics_unmap(mapped, COUNT);
    CHECK_EQ(unmaps() - before, 1);
    CHECK(is_zeroed(mapped, sizeof mapped));
    cucore_graphics_unmap(mapped, COUNT);
    CHECK(holds_words(s.home, kept, 0));
    cucore_release(kept);
    CHECK_EQ(unmaps() - before, 2);
    for (unsigned i = 0; i < COUNT; i++) CHECK(gl_holds(names[i], i));
    for (unsigned i = 0; i < COUNT; i++) retire(&s, list[i], names[i]);
    CHECK_EQ(harness_log_count(), 0);
    studio_close(&s);
}

TEST(an_unmap_stays_out_of_a_capture_and_a_graph_keeps_the_mapping) {
    studio s = studio_open_gl();
    unsigned names[] = {new_gl_buffer(), new_gl_buffer()};
    cucore_graphics *list[] = {register_buffer(&s, names[0]), register_buffer(&s, names[1])};
    cucore_mapped mapped[2];
    cucore_graph *graph;
    CHECK_OK(cucore_graphics_map(s.home, list, 2, mapped));
    CHECK_OK(cucore_stream_begin_capture(s.home, NULL));
    queue_fill(&s.scene, s.home, mapped[1].buffer, 4);
    cucore_graphics_unmap(mapped, 2);
    CHECK_OK(cucore_stream_end_capture(s.home, &graph));
    cucore_release(map_buffer(list[0], s.home));
    CHECK_INVALID(cucore_graphics_map(s.home, list + 1, 1, mapped), "graph that holds that");
    CHECK_OK(cucore_graph_launch(s.other, graph));
    cucore_release(graph);
    CHECK_OK(cucore_context_sync(s.context));
    CHECK(gl_holds(names[1], 4));
    for (int i = 0; i < 2; i++) retire(&s, list[i], names[i]);
    studio_close(&s);
}

TEST(a_foreign_graphics_resource_is_held_or_owned) {
    studio s = studio_open_gl();
    unsigned name = new_gl_buffer();
    counting_owner owner = {0};
    cucore_graphics *graphics;
    drv_graphics handle;
    push_context(&s.scene);
    CHECK_RAW(raw()->cuGraphicsGLRegisterBuffer(&handle, name, 0));
    CHECK_OK(cucore_graphics_from_handle(NULL, handle, counted_by(&owner), NULL, &graphics));
    pop_context();
    CHECK_EQ(cucore_graphics_handle(graphics), handle);
    cucore_buffer *buffer = map_buffer(graphics, s.home);
    cucore_release(graphics);
    run_on_threads(1, release_without_gl, buffer);
    CHECK_EQ(owner.releases, 0);
    await_count(&owner.releases, 1);
    CHECK_INVALID(cucore_graphics_from_handle(s.context, NULL, cucore_owned(), NULL, &graphics),
                  "handle is NULL");
    CHECK(!cucore_graphics_handle(graphics));
    CHECK_OK(cucore_graphics_from_handle(s.context, handle, cucore_owned(), NULL, &graphics));
    retire(&s, graphics, name);
    studio_close(&s);
}

TEST(a_steady_gl_frame_neither_allocates_nor_waits) {
    studio s = studio_open_gl();
    unsigned names[] = {new_gl_buffer(), new_gl_row()};
    cucore_graphics *list[] = {register_buffer(&s, names[0]), register_row(&s, names[1])};
    size_t allocations = 0, events = 0;
    forbid_waiting(true);
    for (unsigned frame = 0; frame < 300; frame++) {
        cucore_mapped mapped[2];
        if (frame == 12) allocations = harness_allocation_count(), events = sim()->live(SIM_EVENTS);
        CHECK_OK(cucore_graphics_map(s.home, list, 2, mapped));
        cucore_buffer *scratch = new_buffer(s.home, SMALL);
        cucore_surface *surface = surface_of(mapped[1].array);
        queue_fill(&s.scene, s.home, scratch, frame);
        CHECK_OK(cucore_copy(s.home, cucore_span_of(mapped[0].buffer), cucore_span_of(scratch)));
        queue_paint(&s, s.home, surface, frame);
        release_in_order((void *[]){scratch, surface}, 2, frame);
        cucore_graphics_unmap(mapped, 2);
        if (frame % 3 == 2) CHECK(gl_holds(names[0], frame) && gl_holds(names[1], frame));
    }
    forbid_waiting(false);
    CHECK_EQ(harness_allocation_count(), allocations);
    CHECK_EQ(sim()->live(SIM_EVENTS), events);
    CHECK(sim()->live(SIM_SURFACES) <= 6);
    for (int i = 0; i < 2; i++) retire(&s, list[i], names[i]);
    studio_close(&s);
}
