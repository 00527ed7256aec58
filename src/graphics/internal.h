#pragma once
#include "array.h"
#include "texture.h"
#include "gl.h"
#include "external.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"
#include "../tensor/internal.h"

/* The graphics layer: arrays, textures and surfaces, and sharing with OpenGL, Vulkan and Direct3D.
 *
 * Work on an array, or on a texture over it, is tracked on the array's storage. What a graphics API
 * lends by mapping belongs to a stream-ordered resource whose free is the unmap. Most handles here
 * can be destroyed only by a call that waits for unrelated kernels, so their destroy steps answer
 * CUCOREI_BLOCKING until the thread may block. */

/* ---- Storage (storage.c) ----
 *
 * The memory behind an array, or behind a buffer of external memory. */

typedef enum cucorei_storage_kind {
    CUCOREI_PLAIN_ARRAY,
    CUCOREI_MIPMAPPED_ARRAY,
    CUCOREI_MAPPED_RANGE /* A range of external memory. */
} cucorei_storage_kind;

typedef struct cucorei_storage {
    cucorei_tracked tracked; /* The parent is its context, or something that holds that. */
    const cucore_context *context;
    cucorei_storage_kind kind; /* This and the handle are set if it is owned. */
    void *handle;
    bool read_only;
} cucorei_storage;

CUCOREI_SHARED cucorei_verdict cucorei_storage_destroy(cucorei_object *object);

static const cucorei_class cucorei_storage_class = {"storage", cucorei_storage_destroy, NULL,
                                                    CUCOREI_INTERNAL | CUCOREI_TRACKED};

/* Gives held storage that is borrowed so far, or NULL with the error set. It holds `within`, which
 * must hold the context, or the context itself if that is NULL. */
CUCOREI_SHARED cucorei_storage *cucorei_storage_create(cucore_context *context, void *within);

/* From here on, the storage destroys this handle. */
CUCOREI_SHARED void cucorei_storage_own(cucorei_storage *storage, cucorei_storage_kind kind,
                                        void *handle);

/* Gives what work on the storage must be noted on. If it is borrowed, nothing has to outlive that.
 */
CUCOREI_SHARED cucorei_tracked *cucorei_storage_tracked(cucorei_storage *storage);

/* ---- Arrays (array.c) ---- */

struct cucore_array {
    /* The parent is its context. The record is only for show: the storage has the one that counts.
     */
    cucorei_object object;
    cucorei_storage *storage; /* It is held, and keeps the handles alive. All levels share it. */
    cucorei_CUarray handle;
    cucorei_CUmipmappedArray mipmapped;
    cucore_array_shape shape;
};

CUCOREI_SHARED cucorei_verdict cucorei_array_destroy(cucorei_object *object);

static const cucorei_class cucorei_array_class = {"array", cucorei_array_destroy, NULL, 0};

CUCOREI_SHARED cucorei_context_state *cucorei_array_state(const cucore_array *array);
CUCOREI_SHARED cucore_status cucorei_array_format_of(cucore_dtype dtype, int *format);
CUCOREI_SHARED cucore_status cucorei_array_describe(const cucore_array_shape *shape,
                                                    cucorei_CUDA_ARRAY3D_DESCRIPTOR *described);

/* Completes an array that has one of its handles. Needs the context's scope. */
CUCOREI_SHARED cucore_status cucorei_array_complete(cucore_array *array, unsigned levels);

/* Gives an array with borrowed storage and no handle. `within` is what the storage is a part of,
 * such as external memory, or NULL. */
CUCOREI_SHARED cucore_status cucorei_array_new(cucore_context *context, void *within,
                                               const char *label, cucore_array **created);

/* Makes an array's storage the owner of its handle, which is a mipmapped one if it has levels. */
CUCOREI_SHARED void cucorei_array_own_handle(const cucore_array *array, unsigned levels);

/* The last step of each constructor. */
CUCOREI_SHARED cucore_status cucorei_array_finish(cucore_array *fresh, cucore_status status,
                                                  cucore_ownership record, cucore_array **array);

CUCOREI_SHARED cucore_status cucorei_array_find_level(const cucore_array *array, unsigned level,
                                                      cucorei_CUarray *handle,
                                                      cucore_array_shape *shape);

/* ---- Graphics resources: registering (gl.c) ---- */

struct cucore_graphics {
    cucorei_object object; /* the parent is its context */
    cucorei_CUgraphicsResource handle;
    cucore_mr *mr; /* It is a part of this, and frees what was mapped by unmapping it. */
    cucorei_atomic mapped;
    cucorei_atomic is_gl; /* a foreign one is taken for that once a GL context is current with it */
    unsigned levels;
    bool read_only;
    bool is_image; /* This is known from its first mapping on. */
};

CUCOREI_SHARED cucorei_context_state *cucorei_graphics_state(const cucore_graphics *graphics);

/* An unmap that fails for want of a GL context cannot be made again, so this comes first. */
CUCOREI_SHARED bool cucorei_graphics_is_reachable(const cucore_graphics *graphics);

CUCOREI_SHARED cucore_status cucorei_gl_check_result(cucorei_CUresult result, const char *what);
CUCOREI_SHARED cucorei_verdict cucorei_graphics_destroy(cucorei_object *object);

static const cucorei_class cucorei_graphics_class = {"graphics resource", cucorei_graphics_destroy,
                                                     NULL, 0};

/* Unmaps resources with one driver call, in order on a claimed stream. */
CUCOREI_SHARED void cucorei_graphics_unmap_now(const cucore_stream *stream,
                                               cucore_graphics *const *resources, unsigned count);

CUCOREI_SHARED void cucorei_graphics_deallocate(cucore_mr *mr, cucorei_block block,
                                                cucore_stream *stream);
CUCOREI_SHARED cucore_status cucorei_graphics_refuse_allocation(cucore_mr *mr, size_t size,
                                                                bool exact, cucore_stream *stream,
                                                                cucorei_block *block);
CUCOREI_SHARED bool cucorei_graphics_can_unmap_here(const cucore_mr *mr);

/* What is mapped belongs to a stream-ordered resource whose free is the unmap. So the unmap comes
 * after the work on other streams and stays out of captures, as every such free does. */
static const cucorei_mr_methods cucorei_graphics_methods = {CUCOREI_READY_IN_STREAM_ORDER,
                                                            CUCOREI_FREES_IN_STREAM_ORDER,
                                                            cucorei_graphics_refuse_allocation,
                                                            cucorei_graphics_deallocate,
                                                            NULL,
                                                            NULL,
                                                            cucorei_graphics_can_unmap_here};

CUCOREI_SHARED void cucorei_graphics_guess_api(cucore_graphics *graphics);

/* ---- External memory (external.c) ---- */

/* The driver closes a descriptor that it imports, so it gets a copy. */
CUCOREI_SHARED cucore_status cucorei_external_lend_os_handle(const cucore_external_handle *given,
                                                             cucorei_external_handle *lent);

CUCOREI_SHARED cucore_status cucorei_external_check_import(cucorei_CUresult result,
                                                           const cucore_external_handle *given,
                                                           const cucorei_external_handle *lent,
                                                           const char *likely);
