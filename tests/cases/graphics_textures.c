/* Textures and surfaces: what the driver is told, and how long they and their memory live. */
#include "graphics_support.h"

TEST(a_texture_gives_the_driver_its_whole_sampler) {
    studio s = studio_open();
    cucore_array *array;
    cucore_texture *texture;
    drv_sampler seen;
    const cucore_texture_options options = {
        .label = "sky",
        .address = {CUCORE_ADDRESS_WRAP, CUCORE_ADDRESS_MIRROR, CUCORE_ADDRESS_BORDER},
        .normalized_coordinates = true,
        .normalized_values = true,
        .linear = true,
        .linear_levels = true,
        .srgb = true,
        .seamless_cubemap = true,
        .exact_trilinear = true,
        .max_anisotropy = 8,
        .level_bias = 0.5f,
        .min_level = 1,
        .border = {0, 1, 0, 1}};
    CHECK_OK(cucore_array_create(
        s.context,
        IMAGE({CUCORE_DTYPE_UINT, 8, 4}, 8, 8, .layers = 6, .levels = 4, .cubemap = true), NULL,
        &array));
    CHECK_INVALID(cucore_texture_from_array(array, NULL, &texture), "several levels");
    CHECK_OK(cucore_texture_from_array(array, &options, &texture));
    CHECK_CONTAINS(cucore_label(texture), "sky");
    push_context(&s.scene);
    CHECK_RAW(raw()->cuTexObjectGetTextureDesc(&seen, cucore_texture_handle(texture)));
    pop_context();
    CHECK(seen.filter == 1 && seen.level_filter == 1 && seen.anisotropy == 8);
    CHECK(seen.level_bias == 0.5f && seen.min_level == 1 && seen.max_level == 3);
    if (sim()) { /* the real driver may give back only what applies to a cubemap */
        CHECK_EQ(seen.address[0], DRV_ADDRESS_WRAP);
        CHECK_EQ(seen.address[1], DRV_ADDRESS_MIRROR);
        CHECK_EQ(seen.address[2], DRV_ADDRESS_BORDER);
        CHECK_EQ(seen.flags, DRV_SAMPLE_NORMALIZED_COORDINATES | DRV_SAMPLE_SRGB |
                                 DRV_SAMPLE_EXACT_TRILINEAR | DRV_SAMPLE_SEAMLESS_CUBEMAP);
        CHECK(seen.border[2] == 0 && seen.border[3] == 1);
    }
    cucore_release(texture);
    cucore_release(array);
    studio_close(&s);
}

TEST(an_impossible_texture_or_surface_is_refused_with_the_reason) {
    studio s = studio_open();
    cucore_array *row = new_row(&s), *plain;
    cucore_texture *texture = STALE;
    cucore_surface *surface = STALE;
    cucore_view view;
#define SAMPLE(...) cucore_texture_from_array(row, SAMPLER(__VA_ARGS__), &texture)
    CHECK_INVALID(SAMPLE(.address[2] = (cucore_address_mode)4), "4 is no cucore_address_mode");
    CHECK_INVALID(SAMPLE(.address[1] = CUCORE_ADDRESS_WRAP), "need normalized_coordinates");
    CHECK_INVALID(SAMPLE(.normalized_values = true), "8 or 16 bits");
    CHECK_INVALID(SAMPLE(.linear = true), "filtered only");
    CHECK_INVALID(SAMPLE(.max_anisotropy = 17), "limit of 16");
    CHECK_OK(cucore_array_create(s.context, IMAGE(CUCORE_UINT8, 4, .height = 4), NULL, &plain));
    CHECK_INVALID(cucore_surface_from_array(plain, NULL, &surface), "not made for surfaces");
    CHECK(!texture && !surface);
#define OVER(offset, ...)                                                                          \
    (CHECK_OK(cucore_view_from_buffer(s.scene.result, offset, CUCORE_UINT32, __VA_ARGS__, &view)), \
     cucore_texture_from_view(s.context, &view, NULL, &texture))
    CHECK_INVALID(OVER(0, SHAPE(2, 2, 2, 8), NULL), "rank 1, 2 or 3");
    CHECK_INVALID(OVER(0, SHAPE(2, 2, 3), NULL), "1, 2 or 4 scalars");
    CHECK_INVALID(OVER(0, SHAPE(2, 8, 2), LIST(32, 4, 1)), "dense rows");
    CHECK_INVALID(OVER(0, SHAPE(0), NULL), "not empty");
    CHECK_INVALID(OVER(0, SHAPE(8), LIST(2)), "dense rows");
    CHECK_INVALID(OVER(0, SHAPE(2, 16), LIST(8, 1)), "dense rows");
    CHECK_INVALID(OVER(4, SHAPE(8), NULL), "address must be a multiple");
    CHECK_INVALID(OVER(0, SHAPE(2, 9), NULL), "row stride must be a multiple");
    view = host_view(&view, CUCORE_UINT32, SHAPE(8), NULL);
    CHECK_INVALID(cucore_texture_from_view(s.context, &view, NULL, &texture), "ordinary host");
    CHECK_INVALID(cucore_launch(s.home, s.write, cucore_cover(1), CUCORE_ARGS(surface, 1u, 1)),
                  "argument 1 is a NULL or released");
    CHECK_INVALID(cucore_texture_from_handle(s.context, 0, cucore_owned(), &texture), "is 0");
    CHECK_INVALID(cucore_surface_from_handle(s.context, 0, cucore_owned(), &surface), "is 0");
    CHECK(!cucore_texture_handle(NULL) && !cucore_surface_handle(NULL));
    cucore_release(row);
    cucore_release(plain);
    studio_close(&s);
}

TEST(the_stride_of_a_single_row_does_not_matter_to_a_texture) {
    rig r = rig_open();
    cucore_buffer *buffer = rig_buffer(&r, SMALL);
    cucore_texture *texture;
    cucore_view view;
    for (int64_t stride = 0; stride <= 9; stride += 9) {
        CHECK_OK(
            cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, SHAPE(1, 9), LIST(stride, 1), &view));
        CHECK_OK(cucore_texture_from_view(r.context, &view, NULL, &texture));
        cucore_release(texture);
    }
    rig_close(&r);
}

TEST(an_array_and_its_views_go_in_any_order_and_without_waiting) {
    studio s = studio_open();
    for (unsigned order = 0; order < 24; order++) {
        cucore_array *row = new_row(&s), *level;
        CHECK_OK(cucore_array_from_level(row, 0, &level));
        void *objects[] = {row, level, surface_of(row), texture_of(level)};
        queue_paint(&s, s.home, objects[2], order);
        CHECK_OK(cucore_stream_sync(s.home));
        gate_close(s.scene.gate, cucore_stream_handle(s.other));
        forbid_waiting(true);
        queue_sample(&s, s.other, objects[3]);
        queue_paint(&s, s.other, objects[2], 0xBAD);
        release_in_order(objects, LENGTH(objects), order);
        cucore_collect();
        forbid_waiting(false);
        gate_open(s.scene.gate);
        CHECK(holds_words(s.other, s.scene.result, order));
    }
    studio_close(&s);
}

static cucore_texture *texture_over(const studio *s, cucore_buffer *buffer) {
    cucore_texture *texture;
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, SHAPE(1, SMALL_WORDS), NULL, &view));
    CHECK_OK(cucore_texture_from_view(s->context, &view, NULL, &texture));
    return texture;
}

TEST(a_texture_keeps_its_buffer_for_work_on_another_stream) {
    studio s = studio_open();
    cucore_buffer *buffer = finished_buffer(&s.scene, s.home, 5);
    cucore_texture *texture = texture_over(&s, buffer);
    hold_up(&s.scene, cucore_stream_handle(s.other));
    cucore_release(buffer);
    queue_sample(&s, s.other, texture);
    cucore_release(texture);
    reuse_memory(&s.scene, s.home);
    CHECK(holds_words(s.other, s.scene.result, 5));
    studio_close(&s);
}

TEST(copies_keep_their_arrays) {
    studio s = studio_open();
    counting_owner owners[2] = {0};
    cucore_array *rows[2], *held[2];
    cucore_buffer *source = rig_keep(&s.scene.rig, finished_buffer(&s.scene, s.home, 6));
    for (int i = 0; i < 2; i++) {
        rows[i] = rig_keep(&s.scene.rig, new_row(&s));
        CHECK_OK(cucore_array_from_handle(s.context, cucore_array_handle(rows[i]),
                                          counted_by(&owners[i]), &held[i]));
    }
    CHECK_OK(cucore_copy_to_array(s.other, rows[0], NULL, cucore_span_of(source)));
    CHECK_OK(
        cucore_array_copy(s.other, rows[0], REGION(.width = 1), rows[0], REGION(1, .width = 1)));
    gate_close(s.scene.gate, cucore_stream_handle(s.other));
    CHECK_OK(cucore_array_copy(s.other, held[1], NULL, held[0], NULL));
    release_in_order((void *[]){held[0], held[1]}, 2, 0);
    let_work_run();
    int early = owners[0].releases + owners[1].releases;
    gate_open(s.scene.gate);
    CHECK_EQ(early, 0);
    CHECK(row_holds(s.other, rows[1], 6));
    for (int i = 0; i < 2; i++) await_count(&owners[i].releases, 1);
    studio_close(&s);
}

/* Paints one row, copies it to another and samples that, and releases all of them. */
static void capture_images(studio *s, cucore_array *first, cucore_array *second, unsigned value) {
    void *objects[] = {first, second, surface_of(first), texture_of(second)};
    queue_paint(s, s->other, objects[2], value);
    CHECK_OK(cucore_array_copy(s->other, second, NULL, first, NULL));
    queue_sample(s, s->other, objects[3]);
    release_in_order(objects, LENGTH(objects), value);
}

TEST(a_graph_holds_its_arrays_textures_and_surfaces) {
    studio s = studio_open();
    cucore_array *first = new_row(&s), *second = new_row(&s);
    cucore_graph *graph;
    CHECK_OK(cucore_stream_begin_capture(s.other, NULL));
    capture_images(&s, first, second, 8);
    CHECK_OK(cucore_stream_end_capture(s.other, &graph));
    CHECK_OK(cucore_context_sync(s.context));
    CHECK_OK(cucore_graph_launch(s.home, graph));
    cucore_release(graph);
    CHECK(holds_words(s.home, s.scene.result, 8));
    studio_close(&s);
}

TEST(a_foreign_graph_holds_its_arrays_textures_and_surfaces) {
    studio s = studio_open();
    drv_stream handle = cucore_stream_handle(s.other);
    cucore_array *first = new_row(&s), *second = new_row(&s);
    engine_begin_capture(&s.scene, handle, DRV_STREAM_CAPTURE_MODE_GLOBAL);
    watch_foreign_graph(&s.scene, s.other);
    capture_images(&s, first, second, 9);
    drv_graph_exec executable = engine_instantiate(&s.scene, engine_end_capture(&s.scene, handle));
    CHECK_OK(cucore_context_sync(s.context));
    engine_launch(&s.scene, executable, handle);
    CHECK(holds_words(s.other, s.scene.result, 9));
    engine_destroy(&s.scene, executable);
    studio_close(&s);
}

TEST(a_foreign_texture_or_surface_is_held_or_owned) {
    studio s = studio_open();
    cucore_array *row = rig_keep(&s.scene.rig, new_row(&s));
    drv_texels texels;
    drv_texture handles[2];
    counting_owner owner = {0};
    memset(&texels, 0, sizeof texels);
    texels.in.array = cucore_array_handle(row);
    push_context(&s.scene);
    CHECK_RAW(raw()->cuTexObjectCreate(handles, &texels,
                                       &(drv_sampler){.flags = DRV_SAMPLE_AS_INTEGER}, NULL));
    CHECK_RAW(raw()->cuSurfObjectCreate(handles + 1, &texels));
    pop_context();
    for (unsigned owned = 0; owned < 2; owned++) {
        cucore_ownership ownership = owned ? cucore_owned() : counted_by(&owner);
        cucore_texture *texture;
        cucore_surface *surface;
        CHECK_OK(cucore_texture_from_handle(s.context, handles[0], ownership, &texture));
        CHECK_OK(cucore_surface_from_handle(s.context, handles[1], ownership, &surface));
        CHECK_EQ(cucore_texture_handle(texture), handles[0]);
        CHECK_EQ(cucore_surface_handle(surface), handles[1]);
        gate_close(s.scene.gate, cucore_stream_handle(s.other));
        queue_paint(&s, s.other, surface, 3 + owned);
        queue_sample(&s, s.other, texture);
        release_in_order((void *[]){texture, surface}, 2, 0);
        int early = owner.releases;
        gate_open(s.scene.gate);
        CHECK_EQ(early, 2 * owned);
        CHECK(holds_words(s.other, s.scene.result, 3 + owned));
        await_count(&owner.releases, 2);
    }
    studio_close(&s);
}

TEST(a_pitched_view_and_any_of_its_rows_can_be_a_texture) {
    studio s = studio_open();
    cucore_stream *stream = s.scene.home;
    cucore_buffer *spacer = new_buffer(stream, 256), *buffer;
    cucore_texture *texture;
    cucore_view view;
    for (int64_t channels = 1; channels <= 4; channels *= 2) {
        CHECK_OK(cucore_view_create_pitched(NULL, CUCORE_UINT8, SHAPE(576, 720, channels), stream,
                                            &view, &buffer));
        CHECK(view.strides[0] == (720 * channels + 511) / 512 * 512 && view.strides[1] == channels);
        CHECK_OK(cucore_view_slice(&view, 0, channels - 1, INT64_MAX, 1, &view));
        CHECK_OK(cucore_texture_from_view(s.context, &view, NULL, &texture));
        CUCORE_RELEASE(buffer, texture);
    }
    /* A row is whole elements too. */
    cucore_dtype rgb = cucore_dtype_of(CUCORE_DTYPE_UINT, 8, 3);
    CHECK_OK(cucore_view_create_pitched(NULL, rgb, SHAPE(2, 5), stream, &view, &buffer));
    CHECK_EQ(view.strides[0], 512);
    cucore_release(buffer);
    CHECK_OK(cucore_view_create_pitched(NULL, rgb, SHAPE(0, 5), stream, &view, &buffer));
    cucore_release(buffer);
    CHECK_INVALID(cucore_view_create_pitched(NULL, rgb, SHAPE(5), stream, &view, &buffer), "rank");
    CHECK_INVALID(
        cucore_view_create_pitched(NULL, rgb, SHAPE(INT64_C(1) << 55, 1), stream, &view, &buffer),
        "too large");
    CHECK(!buffer && !view.data);
    cucore_release(spacer);
    studio_close(&s);
}
