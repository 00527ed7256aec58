/* What the graphics cases share. Whatever goes wrong in here fails the case. */
#ifndef GRAPHICS_SUPPORT_H
#define GRAPHICS_SUPPORT_H

#include "tensor_support.h"

#define IMAGE(...) (&(cucore_array_shape){__VA_ARGS__})
#define REGION(...) (&(cucore_region){__VA_ARGS__})
#define SAMPLER(...) (&(cucore_texture_options){__VA_ARGS__})
#define GRAPHICS(...) (&(cucore_graphics_options){__VA_ARGS__})
#define BYTES_AT(data, size) ((cucore_span){data, size, NULL})

enum { GL_TEXTURE_2D = 0x0DE1, GL_TEXTURE_3D = 0x806F, GL_RENDERBUFFER = 0x8D41 };

/* A row is an image of SMALL_WORDS x 1 words, which can have a surface. */
#define ROW_SHAPE IMAGE(CUCORE_UINT32, SMALL_WORDS, 1, .surface = true)
#define RAW_ROW_SHAPE \
    { SMALL_WORDS, 1, 0, DRV_FORMAT_U32, 1, DRV_ARRAY_SURFACE }

/* Has read_texels(out, texture, n) and write_texels(surface, value, n), for the first row. */
extern const char texel_kernels_ptx[];

typedef struct studio {
    scene scene;
    cucore_context *context;
    cucore_stream *home, *other;
    cucore_kernel *read, *write;
} studio;

studio studio_open(void);
studio studio_open_gl(void); /* skips on the real driver */
void studio_close(studio *self);

/* The caller releases these. */
cucore_array *new_row(const studio *self);
cucore_texture *texture_of(cucore_array *array);
cucore_surface *surface_of(cucore_array *array);

void queue_paint(const studio *self, cucore_stream *stream, cucore_surface *surface,
                 unsigned value);
/* Into the scene's result. */
void queue_sample(const studio *self, cucore_stream *stream, cucore_texture *texture);
bool row_holds(cucore_stream *stream, cucore_array *row, unsigned value); /* waits */

/* Stand-ins for GL objects of SMALL bytes. */
unsigned new_gl_buffer(void);
unsigned new_gl_row(void);
bool gl_holds(unsigned name, unsigned value);
void gl_fill(unsigned name, unsigned value);
cucore_graphics *register_buffer(const studio *self, unsigned name);
cucore_graphics *register_row(const studio *self, unsigned name);

/* The first word of what the other API exported. */
cucore_external_handle exported_handle(int fd); /* of the kind that this system has */
uint64_t exported_word(int fd);
void set_exported_word(int fd, uint64_t word);
size_t open_descriptor_count(void);
void close_descriptor(int fd); /* which must be open */

/* Releases the objects in the nth of their count! orders. */
void release_in_order(void **objects, size_t count, size_t nth);

#endif
