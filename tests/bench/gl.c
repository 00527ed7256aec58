/* A steady OpenGL frame: map, the work, unmap. The host's time is what counts. */
#include "bench.h"

#if __has_include(<EGL/egl.h>) && __has_include(<GL/glcorearb.h>)
#include "examples/headless_gl.h"
#include "frame.h"

typedef struct gl_frames {
    frame_work work;
    unsigned count; /* of resources: a buffer, and then an image */
    cucore_graphics *resources[2];
    void *handles[2];
} gl_frames;

static int (*map)(unsigned, void **, drv_stream), (*unmap)(unsigned, void **, drv_stream);
static int (*get_pointer)(drv_address *, size_t *, void *);
static int (*get_array)(void **, void *, unsigned, unsigned);

static double finish(double start) {
    double each = (now() - start) / FRAMES;
    DRIVER(cuCtxSynchronize());
    glFinish();
    return each;
}

static double our_frames(void *argument) {
    const gl_frames *self = argument;
    double start = now();
    for (int i = 0; i < FRAMES; i++) {
        cucore_mapped mapped[2];
        CUCORE_CHECK(cucore_graphics_map(self->work.stream, self->resources, self->count, mapped));
        our_work(&self->work, mapped[0].buffer);
        cucore_graphics_unmap(mapped, self->count);
    }
    return finish(start);
}

static double driver_frames(void *argument) {
    gl_frames *self = argument;
    double start = now();
    for (int i = 0; i < FRAMES; i++) {
        drv_address address;
        size_t size;
        void *array;
        check_driver(map(self->count, self->handles, self->work.handle), "mapping");
        check_driver(get_pointer(&address, &size, self->handles[0]), "getting the pointer");
        if (self->count > 1)
            check_driver(get_array(&array, self->handles[1], 0, 0), "getting the array");
        driver_work(&self->work, address);
        check_driver(unmap(self->count, self->handles, self->work.handle), "unmapping");
    }
    return finish(start);
}

void bench_gl(void) {
    cucore_device_info device;
    CUCORE_CHECK(cucore_device_get_info(0, &device));
    if (!gl_open(device.uuid)) return;
    find_in_driver(&map, "cuGraphicsMapResources");
    find_in_driver(&unmap, "cuGraphicsUnmapResources");
    find_in_driver(&get_pointer, "cuGraphicsResourceGetMappedPointer_v2");
    find_in_driver(&get_array, "cuGraphicsSubResourceGetMappedArray");
    gl_frames self = {.work = begin_frames(), .count = 1};
    CUCORE_CHECK(
        cucore_graphics_from_gl_buffer(context, gl_buffer(SHARED_SIZE), NULL, &self.resources[0]));
    CUCORE_CHECK(cucore_graphics_from_gl_image(context, gl_texture(GL_RGBA8, 512, 512, 1),
                                               GL_TEXTURE_2D, NULL, &self.resources[1]));
    for (int i = 0; i < 2; i++) self.handles[i] = cucore_graphics_handle(self.resources[i]);
    report_cost("OpenGL frame, a buffer", run_pairs(our_frames, driver_frames, &self, 301), 1.05);
    self.count = 2;
    report_cost("OpenGL frame, a buffer and a texture",
                run_pairs(our_frames, driver_frames, &self, 301), 1.05);
    for (int i = 0; i < 2; i++) cucore_release(self.resources[i]);
    end_frames(&self.work);
    gl_close();
}
#else
#include <stdio.h>

void bench_gl(void) {
    puts("The OpenGL frame is left out: it needs EGL/egl.h and GL/glcorearb.h");
}
#endif
