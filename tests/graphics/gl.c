/* What only NVIDIA's own OpenGL can show: its errors, its images, and its need for a context. */
#include "check.h"
#include "examples/headless_gl.h"

#include <dlfcn.h>
#include <pthread.h>

enum { SIDE = 16, WORDS = SIDE * SIDE, SIZE = WORDS * 4 };

static void on_another_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument) != 0) abort();
    pthread_join(thread, NULL);
}

static cucore_graphics *registered(GLuint buffer) {
    cucore_graphics *graphics;
    CUCORE_CHECK(cucore_graphics_from_gl_buffer(gpu, buffer, NULL, &graphics));
    return graphics;
}

static bool all_are(const uint32_t *words, int count, uint32_t value) {
    while (count && words[count - 1] == value) count--;
    return count == 0;
}

static bool gl_sees(GLuint buffer, uint32_t value) {
    uint32_t words[WORDS] = {0};
    glGetNamedBufferSubData(buffer, 0, SIZE, words);
    return all_are(words, WORDS, value);
}

static cucore_buffer *mapped_and_filled(cucore_graphics *graphics, uint32_t value) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_from_graphics(graphics, stream, &buffer));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(buffer), &value, sizeof value));
    return buffer;
}

static void *try_without_context(void *graphics) {
    cucore_graphics *other;
    cucore_buffer *buffer;
    int device;
    REFUSED(cucore_device_find_by_gl_context(&device), INVALID_ARGUMENT, "needs a GL context");
    REFUSED(cucore_graphics_from_gl_buffer(gpu, 1, NULL, &other), INVALID_ARGUMENT,
            "needs a GL context");
    REFUSED(cucore_graphics_from_gl_image(gpu, 1, GL_TEXTURE_2D, NULL, &other), INVALID_ARGUMENT,
            "needs a GL context");
    REFUSED(cucore_buffer_from_graphics(graphics, stream, &buffer), INVALID_ARGUMENT,
            "needs a GL context");
    cucore_release(buffer);
    return NULL;
}

static void no_context(void) {
    GLuint name = gl_buffer(SIZE);
    cucore_graphics *graphics = registered(name);
    on_another_thread(try_without_context, graphics);
    cucore_release(mapped_and_filled(graphics, 7));
    HOLDS(gl_sees(name, 7));
    cucore_release(graphics);
}

static void wrong_names(void) {
    cucore_graphics *graphics;
    GLuint empty;
    glCreateBuffers(1, &empty);
    REFUSED(cucore_graphics_from_gl_buffer(gpu, 9999, NULL, &graphics), INVALID_ARGUMENT,
            "no buffer named 9999");
    REFUSED(cucore_graphics_from_gl_image(gpu, 9999, GL_TEXTURE_2D, NULL, &graphics),
            INVALID_ARGUMENT, "no image named 9999");
    REFUSED(cucore_graphics_from_gl_image(gpu, 9999, GL_RENDERBUFFER, NULL, &graphics),
            INVALID_ARGUMENT, "no image named 9999");
    REFUSED(cucore_graphics_from_gl_buffer(gpu, empty, NULL, &graphics), OUT_OF_MEMORY,
            "no storage");
}

static void unsupported_images(void) {
    static const GLenum formats[] = {GL_DEPTH_COMPONENT24, GL_COMPRESSED_RED_RGTC1};
    cucore_graphics *graphics;
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        REFUSED(cucore_graphics_from_gl_image(gpu, gl_texture(formats[i], SIDE, SIDE, 1),
                                              GL_TEXTURE_2D, NULL, &graphics),
                UNSUPPORTED, "GL_RGBA8");
}

static void mapping_twice(void) {
    GLuint name = gl_buffer(SIZE);
    cucore_graphics *graphics = registered(name);
    cucore_buffer *first = mapped_and_filled(graphics, 1), *second;
    cucore_array *array;
    HOLDS(cucore_buffer_size(first) == SIZE);
    REFUSED(cucore_buffer_from_graphics(graphics, stream, &second), INVALID_ARGUMENT,
            "mapped already");
    cucore_release(first);
    HOLDS(gl_sees(name, 1));
    REFUSED(cucore_array_from_graphics(graphics, stream, &array), INVALID_ARGUMENT,
            "a buffer, not an image");
    second = mapped_and_filled(graphics, 2);
    cucore_release(graphics); /* the buffer holds it */
    cucore_release(second);
    HOLDS(gl_sees(name, 2));
}

static void renderbuffer(void) {
    uint32_t words[WORDS];
    cucore_span host = cucore_span_raw(words, SIZE);
    cucore_graphics *graphics;
    cucore_array *array;
    CUCORE_CHECK(cucore_graphics_from_gl_image(gpu, gl_screen(SIDE, SIDE), GL_RENDERBUFFER, NULL,
                                               &graphics));
    glClearColor(1, 0, 0, 1);
    glClear(GL_COLOR_BUFFER_BIT);
    CUCORE_CHECK(cucore_array_from_graphics(graphics, stream, &array));
    cucore_array_shape shape = cucore_array_shape_of(array);
    HOLDS(shape.width == SIDE && shape.height == SIDE && !shape.depth && !shape.layers);
    HOLDS(cucore_dtype_equal(shape.dtype, cucore_dtype_of(CUCORE_DTYPE_UINT, 8, 4)));
    CUCORE_CHECK(cucore_copy_from_array(stream, host, array, NULL));
    HOLDS(all_are(words, WORDS, 0xFF0000FF));
    memset(words, 0x42, SIZE);
    CUCORE_CHECK(cucore_copy_to_array(stream, array, NULL, host));
    cucore_release(array);
    memset(words, 0, SIZE);
    glReadPixels(0, 0, SIDE, SIDE, GL_RGBA, GL_UNSIGNED_BYTE, words);
    HOLDS(all_are(words, WORDS, 0x42424242));
    cucore_release(graphics);
}

static void texture_levels(void) {
    uint32_t words[WORDS / 4];
    GLuint name = gl_texture(GL_RGBA8, SIDE, SIDE, 3);
    cucore_graphics_options options = {.levels = 3};
    cucore_region second = {.level = 1};
    cucore_graphics *graphics;
    cucore_array *array;
    CUCORE_CHECK(cucore_graphics_from_gl_image(gpu, name, GL_TEXTURE_2D, &options, &graphics));
    CUCORE_CHECK(cucore_array_from_graphics(graphics, stream, &array));
    memset(words, 0x17, sizeof words);
    CUCORE_CHECK(
        cucore_copy_to_array(stream, array, &second, cucore_span_raw(words, sizeof words)));
    cucore_release(array);
    memset(words, 0, sizeof words);
    glGetTextureImage(name, 1, GL_RGBA, GL_UNSIGNED_BYTE, sizeof words, words);
    HOLDS(all_are(words, WORDS / 4, 0x17171717));
    cucore_release(graphics);
}

/* The sync would finish the release on a thread that could. */
static void *release_and_sync(void *object) {
    cucore_release(object);
    CUCORE_CHECK(cucore_context_sync(gpu));
    return NULL;
}

static bool driver_has_mapped(const cucore_graphics *graphics) {
    int (*get_pointer)(void **, size_t *, void *), (*set_current)(void *);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *pointer;
    size_t size;
    *(void **)&get_pointer = dlsym(driver, "cuGraphicsResourceGetMappedPointer_v2");
    *(void **)&set_current = dlsym(driver, "cuCtxSetCurrent");
    set_current(cucore_context_handle(gpu));
    bool mapped = get_pointer(&pointer, &size, cucore_graphics_handle(graphics)) == 0;
    set_current(NULL);
    dlclose(driver);
    return mapped;
}

static void release_on_another_thread(void) {
    GLuint name = gl_buffer(SIZE);
    cucore_graphics *graphics = registered(name);
    on_another_thread(release_and_sync, mapped_and_filled(graphics, 3));
    HOLDS(driver_has_mapped(graphics));
    cucore_collect();
    HOLDS(!driver_has_mapped(graphics));
    HOLDS(gl_sees(name, 3));

    on_another_thread(release_and_sync, mapped_and_filled(graphics, 4));
    cucore_release(mapped_and_filled(graphics, 5)); /* the next map finishes it too */
    HOLDS(gl_sees(name, 5));

    on_another_thread(release_and_sync, graphics);
    CUCORE_CHECK(cucore_context_sync(gpu));
    graphics = registered(name);
    cucore_release(mapped_and_filled(graphics, 6));
    HOLDS(gl_sees(name, 6));
    cucore_release(graphics);
}

int main(void) {
    start(gl_open);
    RUN(no_context);
    RUN(wrong_names);
    RUN(unsupported_images);
    RUN(mapping_twice);
    RUN(renderbuffer);
    RUN(texture_levels);
    RUN(release_on_another_thread);
    return finish(gl_close);
}
