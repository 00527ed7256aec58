/* Each allocation and driver call of the graphics functions fails in turn. */
#include "graphics_support.h"
#include "safety_trial.h"

typedef struct stage {
    cucore_context *context;
    cucore_stream *stream;
} stage;

static stage open_stage(void) {
    stage s;
    MAKE(s.context, cucore_context_create(NULL, &s.context));
    MAKE(s.stream, cucore_stream_create(s.context, NULL, &s.stream));
    return s;
}

static void close_stage(stage s) {
    cucore_release(s.stream);
    /* A release whose driver call failed in the first is tried again in the second. */
    for (int i = 0; i < 2; i++) STEP(cucore_context_sync(s.context));
    cucore_release(s.context);
}

static void use_array(stage s, cucore_array *array) {
    unsigned sent[2] = {5, 6}, seen[2] = {0};
    cucore_view reversed = host_view(seen + 1, CUCORE_UINT32, SHAPE(2), LIST(-1));
    cucore_texture *texture;
    cucore_surface *surface;
    cucore_array *level;
    MAKE(level, cucore_array_from_level(array, 0, &level));
    MAKE(texture, cucore_texture_from_array(level, SAMPLER(.label = "texture"), &texture));
    MAKE(surface, cucore_surface_from_array(array, &(cucore_surface_options){"surface"}, &surface));
    STEP(cucore_copy_to_array(s.stream, array, REGION(.width = 2), BYTES_AT(sent, sizeof sent)));
    STEP(cucore_array_copy(s.stream, array, REGION(2, .width = 2), level, REGION(.width = 2)));
    STEP(cucore_view_copy_from_array(s.stream, &reversed, level, REGION(2, .width = 2)));
    STEP(cucore_array_mark_used(array, s.stream));
    CHECK(seen[0] == sent[1] && seen[1] == sent[0]);
    release_in_order((void *[]){level, texture, surface}, 3, 0);
}

static void run_arrays(void) {
    stage s = open_stage();
    for (unsigned levels = 0; levels <= 2; levels += 2) {
        cucore_array_shape shape = {CUCORE_UINT32, 8, 1, .levels = levels, .surface = true};
        cucore_array *array, *wrapped;
        MAKE(array,
             cucore_array_create(s.context, &shape, &(cucore_array_options){"array"}, &array));
        MAKE(wrapped, cucore_array_from_handle(s.context, cucore_array_handle(array),
                                               cucore_borrowed(), &wrapped));
        cucore_release(wrapped);
        use_array(s, array);
        cucore_release(array);
    }
    close_stage(s);
}

FAIL_IN_TURN(using_arrays, .run = run_arrays)

static void run_gl(void) {
    sim()->gl_make_current(SIM_GL_ON_DEVICE_0);
    unsigned names[] = {new_gl_buffer(), new_gl_row()};
    cucore_graphics *list[2];
    cucore_mapped mapped[2];
    stage s = open_stage();
    MAKE(list[0],
         cucore_graphics_from_gl_buffer(s.context, names[0], GRAPHICS(.label = "mesh"), list));
    MAKE(list[1], cucore_graphics_from_gl_image(s.context, names[1], GL_TEXTURE_2D,
                                                GRAPHICS(.surface = true), list + 1));
    MAKE(mapped[0].buffer, cucore_graphics_map(s.stream, list, 2, mapped));
    use_array(s, mapped[1].array);
    release_in_order((void *[]){list[0], list[1]}, 2, 0);
    cucore_graphics_unmap(mapped, 2);
    close_stage(s);
    for (int i = 0; i < 2; i++) sim()->gl_delete(names[i]);
}

static void run_external(void) {
    int fds[] = {sim()->export_memory(SMALL, false), sim()->export_semaphore(true)};
    cucore_external_handle handles[] = {exported_handle(fds[0]), exported_handle(fds[1])};
    cucore_external_memory *memory;
    cucore_semaphore *semaphore;
    cucore_buffer *buffer;
    cucore_array *array;
    stage s = open_stage();
    size_t descriptors = open_descriptor_count();
    MAKE(semaphore,
         cucore_semaphore_from_os_handle(s.context, handles[1],
                                         &(cucore_semaphore_options){"clock", true}, &semaphore));
    MAKE(memory,
         cucore_external_memory_from_os_handle(s.context, handles[0], SMALL, NULL, &memory));
    CHECK_EQ(open_descriptor_count(), descriptors + 1); /* the simulator's own, of the memory */
    MAKE(buffer, cucore_buffer_from_external(memory, 0, SMALL, &buffer));
    MAKE(array, cucore_array_from_external(memory, 0, ROW_SHAPE, &array));
    STEP(cucore_stream_signal_semaphore(s.stream, semaphore, 1));
    STEP(cucore_stream_wait_semaphore(s.stream, semaphore, 1));
    use_array(s, array);
    release_in_order((void *[]){memory, semaphore, buffer, array}, 4, 0);
    close_stage(s);
    for (int i = 0; i < 2; i++) close_descriptor(fds[i]);
}

static void fail_everything(void (*run)(void)) {
    const scenario subject = {.run = run};
    NEEDS_SIM();
    fail_each_allocation(&subject);
    fail_each_new_object(&subject);
    fail_each_driver_call(&subject, DRV_ERROR_UNKNOWN);
    fail_each_driver_call(&subject, DRV_ERROR_OUT_OF_MEMORY);
}

TEST(using_opengl_survives_each_failure) {
    fail_everything(run_gl);
}

TEST(using_external_objects_survives_each_failure) {
    fail_everything(run_external);
}
