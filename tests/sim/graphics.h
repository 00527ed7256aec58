/* What the files about arrays, textures and other APIs' objects share. */
#ifndef SIM_GRAPHICS_H
#define SIM_GRAPHICS_H

#include "internal.h"

#pragma GCC visibility push(hidden)

/* ---- array.c ---- */

enum { MAX_LEVELS = 20 };

/* One level. Its elements lie densely, x first, and the levels follow one another. */
struct array {
    drv_array handle; /* NULL until it is asked for */
    struct mipmap *whole;
    drv_array_shape shape;
    size_t offset;
    bool exists;
};

struct mipmap {
    drv_mipmap handle;         /* NULL for a plain array */
    struct allocation *memory; /* held */
    struct context *context;
    bool is_mapped; /* it goes with the unmap */
    struct array levels[MAX_LEVELS];
};

size_t element_size(int format, unsigned channels);                              /* 0: no format */
int mipmap_measure(const drv_array_shape *shape, unsigned levels, size_t *size); /* checks too */
/* Levels are 0 for a plain array. */
struct mipmap *mipmap_create(const drv_array_shape *shape, unsigned levels,
                             struct allocation *memory);
void mipmap_close(struct mipmap *mipmap);   /* leaves its memory */
struct array *array_find(drv_array handle); /* NULL is a violation */
int array_locate(const drv_copy_side *side, const drv_copy_3d *copy, drv_copy_side *plain);
size_t arrays_destroy_all(struct context *context);

/* ---- texture.c ---- */

/* No memory, but work that uses it is a violation once it has ended. */
struct allocation *lifetime_create(void);
void lifetime_end(struct allocation *lifetime);
/* Has the work use a texture or surface, and gives its first bytes. NULL is a violation. */
void *texture_resolve(struct work *work, drv_texture handle, bool is_surface, size_t size);
size_t textures_destroy_all(struct context *context);

/* ---- gl.c ---- */

unsigned gl_create(const sim_gl_object *object);
void gl_delete(unsigned name);
void gl_transfer(unsigned name, void *bytes, size_t size, bool writes);
unsigned gl_register_flags(unsigned name);
size_t registrations_destroy_all(struct context *context);

/* ---- external.c ---- */

int external_export_memory(size_t size, bool dedicated);
int external_export_semaphore(bool timeline);
size_t externals_destroy_all(struct context *context);

#pragma GCC visibility pop

#endif
