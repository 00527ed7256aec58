#include "graphics_support.h"

#define KERNEL_START                                                              \
    "{\n.reg .pred %p;\n.reg .b32 %i, %n, %t, %zero, %v<4>;\n.reg .b64 %a, %h;\n" \
    "mov.u32 %i, %ctaid.x;\nmov.u32 %n, %ntid.x;\nmov.u32 %t, %tid.x;\n"          \
    "mad.lo.u32 %i, %i, %n, %t;\nmov.u32 %zero, 0;\nld.param.u64 %h, [image];\n"  \
    "ld.param.u32 %n, [n];\nsetp.ge.u32 %p, %i, %n;\n@%p ret;\n"

/* clang-format off */
const char texel_kernels_ptx[] =
    ".version 8.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry read_texels(.param .u64 out, .param .u64 image, .param .u32 n)\n"
    KERNEL_START
    "cvt.rn.f32.u32 %t, %i;\n"
    "tex.2d.v4.u32.f32 {%v0, %v1, %v2, %v3}, [%h, {%t, %zero}];\n"
    "ld.param.u64 %a, [out];\n"
    "mad.wide.u32 %a, %i, 4, %a;\n"
    "st.u32 [%a], %v0;\n"
    "ret;\n}\n"
    ".visible .entry write_texels(.param .u64 image, .param .u32 value, .param .u32 n)\n"
    KERNEL_START
    "ld.param.u32 %v0, [value];\n"
    "shl.b32 %i, %i, 2;\n"
    "sust.b.2d.b32.trap [%h, {%i, %zero}], {%v0};\n"
    "ret;\n}\n";
/* clang-format on */

studio studio_open(void) {
    studio self = {.scene = scene_open()};
    rig *r = &self.scene.rig;
    cucore_code *usual = r->code;
    self.context = self.scene.context;
    self.home = self.scene.home;
    self.other = self.scene.other;
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, texel_kernels_ptx, strlen(texel_kernels_ptx),
                                    NULL, &r->code));
    self.read = rig_kernel(r, "read_texels");
    self.write = rig_kernel(r, "write_texels");
    rig_keep(r, r->code);
    r->code = usual;
    /* A first launch can wait, so it must not be left until a gate is closed. */
    CHECK_OK(cucore_launch(self.home, self.read, cucore_cover(1),
                           CUCORE_ARGS(self.scene.result, 0ull, 0)));
    CHECK_OK(cucore_launch(self.home, self.write, cucore_cover(1), CUCORE_ARGS(0ull, 0u, 0)));
    CHECK_OK(cucore_stream_sync(self.home));
    return self;
}

studio studio_open_gl(void) {
    NEEDS_SIM();
    sim()->gl_make_current(SIM_GL_ON_DEVICE_0);
    return studio_open();
}

void studio_close(studio *self) {
    scene_close(&self->scene);
}

cucore_array *new_row(const studio *self) {
    cucore_array *array;
    CHECK_OK(cucore_array_create(self->context, ROW_SHAPE, NULL, &array));
    return array;
}

cucore_texture *texture_of(cucore_array *array) {
    cucore_texture *texture;
    CHECK_OK(cucore_texture_from_array(array, NULL, &texture));
    return texture;
}

cucore_surface *surface_of(cucore_array *array) {
    cucore_surface *surface;
    CHECK_OK(cucore_surface_from_array(array, NULL, &surface));
    return surface;
}

void queue_paint(const studio *self, cucore_stream *stream, cucore_surface *surface,
                 unsigned value) {
    CHECK_OK(cucore_launch(stream, self->write, cucore_cover(SMALL_WORDS),
                           CUCORE_ARGS(surface, value, (int)SMALL_WORDS)));
}

void queue_sample(const studio *self, cucore_stream *stream, cucore_texture *texture) {
    CHECK_OK(cucore_launch(stream, self->read, cucore_cover(SMALL_WORDS),
                           CUCORE_ARGS(self->scene.result, texture, (int)SMALL_WORDS)));
}

static bool all_are(const unsigned *words, unsigned value) {
    for (size_t i = 0; i < SMALL_WORDS; i++)
        if (words[i] != value) return false;
    return true;
}

bool row_holds(cucore_stream *stream, cucore_array *row, unsigned value) {
    unsigned words[SMALL_WORDS] = {0};
    CHECK_OK(cucore_copy_from_array(stream, BYTES_AT(words, SMALL), row, NULL));
    return all_are(words, value);
}

unsigned new_gl_buffer(void) {
    return sim()->gl_create(&(sim_gl_object){.size = SMALL});
}

unsigned new_gl_row(void) {
    return sim()->gl_create(
        &(sim_gl_object){GL_TEXTURE_2D, .shape = {SMALL_WORDS, 1, 0, DRV_FORMAT_U32, 1, 0}});
}

bool gl_holds(unsigned name, unsigned value) {
    unsigned words[SMALL_WORDS];
    sim()->gl_read(name, words, SMALL);
    return all_are(words, value);
}

void gl_fill(unsigned name, unsigned value) {
    unsigned words[SMALL_WORDS];
    for (size_t i = 0; i < SMALL_WORDS; i++) words[i] = value;
    sim()->gl_write(name, words, SMALL);
}

cucore_graphics *register_buffer(const studio *self, unsigned name) {
    cucore_graphics *graphics;
    CHECK_OK(cucore_graphics_from_gl_buffer(self->context, name, NULL, &graphics));
    return graphics;
}

cucore_graphics *register_row(const studio *self, unsigned name) {
    cucore_graphics *graphics;
    CHECK_OK(cucore_graphics_from_gl_image(self->context, name, GL_TEXTURE_2D,
                                           GRAPHICS(.surface = true), &graphics));
    return graphics;
}

cucore_external_handle exported_handle(int fd) {
    if (!HARNESS_ON_WINDOWS) return (cucore_external_handle){.fd = fd};
    return (cucore_external_handle){CUCORE_EXTERNAL_WIN32, .win32 = (void *)(intptr_t)fd};
}

uint64_t exported_word(int fd) {
    uint64_t word = 0;
    CHECK(harness_os_read_word(fd, &word));
    return word;
}

void set_exported_word(int fd, uint64_t word) {
    CHECK(harness_os_write_word(fd, word));
}

size_t open_descriptor_count(void) {
    return harness_os_open_file_count();
}

void close_descriptor(int fd) {
    CHECK(harness_os_close(fd));
}

void release_in_order(void **objects, size_t count, size_t nth) {
    for (; count; nth /= count--) {
        cucore_release(objects[nth % count]);
        objects[nth % count] = objects[count - 1];
    }
}
