#pragma once
#include "array.h"

/* ---- Textures and surfaces ----
 *
 * Each goes into CUCORE_ARGS as it is, arrives as a cudaTextureObject_t or cudaSurfaceObject_t, and
 * outlives that launch. It holds its context and the memory behind it, so a mapped image stays
 * mapped until its textures and surfaces are released too. None of these blocks. */

typedef enum cucore_address_mode {
    CUCORE_ADDRESS_CLAMP = 0,
    CUCORE_ADDRESS_BORDER,
    CUCORE_ADDRESS_WRAP, /* these two need normalized_coordinates */
    CUCORE_ADDRESS_MIRROR
} cucore_address_mode;

typedef struct cucore_texture_options {
    const char *label;
    cucore_address_mode address[3];
    bool normalized_coordinates; /* from 0 to 1, rather than in elements */
    bool normalized_values;      /* integers of 8 or 16 bits are read as floats up to 1 */
    bool linear, linear_levels;  /* interpolate floats between elements, and between levels */
    bool srgb, seamless_cubemap;
    bool exact_trilinear;                   /* without the hardware's shortcuts */
    unsigned max_anisotropy;                /* up to 16 */
    float level_bias, min_level, max_level; /* max_level 0: the last */
    float border[4];
} cucore_texture_options;

/* Creates a texture over any array. Sampling several levels needs normalized_coordinates. */
CUDA_CORE_API cucore_status cucore_texture_from_array(cucore_array *array,
                                                      const cucore_texture_options *options,
                                                      cucore_texture **texture);

/* Creates a texture over device memory. The view is dense and of rank 1 for tex1Dfetch, or of rank
 * 2 with dense rows for tex2D. Its dtype's lanes are the channels, or else a third axis is. The
 * device usually needs the data aligned to 512 bytes, and the rows to 32, which
 * cucore_view_create_pitched sees to. */
CUDA_CORE_API cucore_status cucore_texture_from_view(cucore_context *context,
                                                     const cucore_view *view,
                                                     const cucore_texture_options *options,
                                                     cucore_texture **texture);

typedef struct cucore_surface_options {
    const char *label;
} cucore_surface_options;

/* Creates a surface over level 0 of an array whose shape has `surface` set.
 *
 * In surf2Dwrite and its kin, x counts bytes. */
CUDA_CORE_API cucore_status cucore_surface_from_array(cucore_array *array,
                                                      const cucore_surface_options *options,
                                                      cucore_surface **surface);

/* These wrap a driver's handle, with borrowed, owner_ref or owned ownership. context is the
 * handle's, and NULL means the current one. */
CUDA_CORE_API cucore_status cucore_texture_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_texture **texture);
CUDA_CORE_API cucore_status cucore_surface_from_handle(cucore_context *context,
                                                       unsigned long long handle,
                                                       cucore_ownership ownership,
                                                       cucore_surface **surface);

CUDA_CORE_API unsigned long long cucore_texture_handle(const cucore_texture *texture);
CUDA_CORE_API unsigned long long cucore_surface_handle(const cucore_surface *surface);
