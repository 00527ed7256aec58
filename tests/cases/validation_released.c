/* Under validation, a released object is refused, and the message says which it was. */
#include "graphics_support.h"
#include "validation_support.h"

/* Releases an object for the last time, and then tries to go on with it. */
static void check_is_remembered(const scene *s, void *object, const char *noun) {
    char history[96];
    snprintf(history, sizeof history, "it was %s \"old\", which has been released", noun);
    cucore_release(labelled(object, "old"));
    harness_log_clear();
    cucore_retain(object); /* It may still be waiting to be destroyed. */
    CHECK_EQ(harness_log_matches("\"old\""), 1);
    CHECK_OK(cucore_context_sync(s->context));
    harness_log_clear();
    cucore_release(object);
    cucore_retain(object);
    CHECK_EQ(harness_log_matches(history), 2);
    CHECK_REFUSED(cucore_stream_sync(object), history);
    CHECK_REFUSED(cucore_set_label(object, "new"), "not a live object");
}

TEST(validation_names_a_released_object_of_each_kind) {
    restart_validating();
    studio st = studio_open_gl();
    scene *s = &st.scene;
    cucore_array *row = new_row(&st);
    cucore_view view = matrix_of(s->result, CUCORE_FLOAT32, 16, 16);
    unsigned name = new_gl_buffer();
    cucore_context *context;
    cucore_stream *stream;
    cucore_event *event;
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_input *input;
    cucore_tensor_map *map;
    cucore_profile *profile;
    CHECK_OK(cucore_context_create(NULL, &context));
    CHECK_OK(cucore_stream_create(context, NULL, &stream));
    CHECK_OK(cucore_event_create(context, NULL, &event));
    CHECK_OK(cucore_code_from_image(test_kernels_ptx, sizeof test_kernels_ptx - 1, NULL, &code));
    CHECK_OK(cucore_kernel_from_code(code, "saxpy", &kernel));
    CHECK_OK(cucore_input_create(CUCORE_ARG(1), &input));
    CHECK_OK(cucore_tensor_map_create_tiled(context, &view, (unsigned[]){4, 4}, NULL, &map));
    CHECK_OK(
        cucore_profile_create(context, &(cucore_profile_options){.zones_only = true}, &profile));

    check_is_remembered(s, profile, "profile");
    check_is_remembered(s, map, "tensor map");
    check_is_remembered(s, input, "input");
    check_is_remembered(s, kernel, "kernel");
    check_is_remembered(s, code, "code");
    check_is_remembered(s, event, "event");
    check_is_remembered(s, stream, "stream");
    check_is_remembered(s, context, "context");
    check_is_remembered(s, new_buffer(s->home, SMALL), "buffer");
    check_is_remembered(s, new_mr(s->context, DEVICE_POOL), "memory resource");
    check_is_remembered(s, new_graph(s), "graph");
    check_is_remembered(s, texture_of(row), "texture");
    check_is_remembered(s, surface_of(row), "surface");
    check_is_remembered(s, row, "array");
    check_is_remembered(s, register_buffer(&st, name), "graphics resource");
    sim()->gl_delete(name);
    studio_close(&st);
}

TEST(validation_names_released_external_memory_and_semaphores) {
    NEEDS_SIM();
    scene s = validated_scene_open();
    int memory_file = sim()->export_memory(SMALL, false),
        semaphore_file = sim()->export_semaphore(false);
    cucore_external_memory *memory;
    cucore_semaphore *semaphore;
    CHECK_OK(cucore_external_memory_from_os_handle(s.context, exported_handle(memory_file), SMALL,
                                                   NULL, &memory));
    CHECK_OK(cucore_semaphore_from_os_handle(s.context, exported_handle(semaphore_file), NULL,
                                             &semaphore));
    check_is_remembered(&s, memory, "external memory");
    check_is_remembered(&s, semaphore, "semaphore");
    close_descriptor(memory_file);
    close_descriptor(semaphore_file);
    validated_scene_close(&s);
}

static void check_buffer_is_refused(scene *s, cucore_buffer *buffer) {
    const char *history = "it was buffer \"old\", which has been released";
    cucore_launch_config config = cucore_cover(1);
    cucore_buffer *part;
    uint64_t zero = 0;
    void *parameters[] = {&zero, &zero, &zero};
    CHECK_REFUSED(TRY_LAUNCH(s, s->fill, buffer, 0U, 0), "kernel fill_u32: argument 1", history,
                  "release a buffer only after the last call that names it");
    CHECK_REFUSED(cucore_launch_raw(s->home, s->fill, &config, parameters, &buffer, 1), history);
    CHECK_REFUSED(cucore_buffer_from_buffer(buffer, 0, 0, &part), history);
    CHECK_REFUSED(cucore_read(s->home, &zero, buffer, sizeof zero), history);
    CHECK_REFUSED(cucore_fill(s->home, cucore_span_of(buffer), &zero, 1), history);
    CHECK_REFUSED(cucore_stream_sync((cucore_stream *)buffer), "buffer");
}

TEST(validation_names_a_released_buffer_while_its_work_is_pending_and_afterwards) {
    scene s = validated_scene_open();
    cucore_buffer *buffer = labelled(new_buffer(s.home, SMALL), "old");
    gate_close(s.gate, cucore_stream_handle(s.other));
    queue_fill(&s, s.other, buffer, 1);
    cucore_release(buffer);
    check_buffer_is_refused(&s, buffer);
    gate_open(s.gate);

    CHECK_OK(cucore_context_sync(s.context));
    for (int i = 0; i < 1000; i++) rig_buffer(&s.rig, 0); /* They would take its slot. */
    check_buffer_is_refused(&s, buffer);
    validated_scene_close(&s);
}

TEST(validation_names_a_released_stream_event_kernel_and_graph_in_calls) {
    scene s = validated_scene_open();
    cucore_graph *graph = new_graph(&s);
    cucore_stream *stream;
    cucore_event *event;
    cucore_kernel *kernel;
    CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
    CHECK_OK(cucore_event_create(s.context, NULL, &event));
    CHECK_OK(cucore_kernel_from_code(s.rig.code, "empty", &kernel));
    void *objects[] = {labelled(graph, "frame"), labelled(stream, "side"), event, kernel};
    for (size_t i = 0; i < LENGTH(objects); i++) cucore_release(objects[i]);

    CHECK_REFUSED(cucore_graph_launch(s.home, graph), "it was graph \"frame\"");
    CHECK_REFUSED(cucore_stream_wait_stream(s.home, stream), "it was stream \"side\"");
    CHECK_REFUSED(cucore_launch(stream, s.fill, cucore_cover(1), CUCORE_ARGS(NULL, 0U, 0)),
                  "it was stream \"side\"");
    CHECK_REFUSED(cucore_stream_record(s.home, event), "it was an event with no label");
    CHECK_REFUSED(cucore_launch(s.home, kernel, cucore_cover(1), CUCORE_NO_ARGS), "it was ",
                  "which has been released");
    validated_scene_close(&s);
}

static cucore_input *released_input(const char *label) {
    cucore_input *input;
    CHECK_OK(cucore_input_create(CUCORE_ARG(1), &input));
    cucore_release(label ? labelled(input, label) : input);
    return input;
}

TEST(validation_cuts_the_label_of_a_released_object_between_characters) {
    char label[80] = "";
    char history[128];
    scene s = validated_scene_open();
    cucore_stream *stream;
    memset(label, 'x', 62);
    snprintf(history, sizeof history, "it was stream \"%s\", which", label);
    memcpy(label + 62, "\xC3\xA9", 3); /* The cut would fall inside this letter. */
    CHECK_OK(cucore_stream_create(s.context, NULL, &stream));
    cucore_release(labelled(stream, label));
    CHECK_REFUSED(cucore_stream_sync(stream), history);
    validated_scene_close(&s);
}

TEST_ISOLATED(validation_remembers_a_million_released_objects_and_no_more, "") {
    enum { REMEMBERED = 1 << 20, MORE = 20000 };
    if (SANITIZED) SKIP("takes too much memory under a sanitizer");
    restart_validating();
    cucore_input *first = released_input("first");
    for (int i = 1; i < REMEMBERED; i++) released_input(NULL);
    CHECK_REFUSED(cucore_input_set(first, CUCORE_ARG(2)), "it was input \"first\"");
    CHECK(harness_os_resident_bytes() < 500 * MIB);

    for (int i = 0; i < 1000; i++) released_input(NULL);
    size_t blocks = harness_live_blocks();
    for (int i = 0; i < MORE; i++) released_input("later");
    for (int i = 0; i < MORE; i++) released_input(NULL);
    CHECK(harness_live_blocks() <= blocks + MORE);
    CHECK_REFUSED(cucore_input_set(first, CUCORE_ARG(2)), "not a live input");
    CHECK(!strstr(cucore_last_error()->message, "first"));
}
