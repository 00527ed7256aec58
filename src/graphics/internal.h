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

/* ---- Storage (storage.c) ---- */

typedef enum cucorei_storage_kind {
    CUCOREI_PLAIN_ARRAY,
    CUCOREI_MIPMAPPED_ARRAY,
    CUCOREI_MAPPED_RANGE /* A range of external memory. */
} cucorei_storage_kind;

/* Storage is the memory behind an array, or behind a buffer of external memory. */
typedef struct cucorei_storage {
    cucorei_tracked tracked; /* The parent is its context, or something that holds that. */
    const cucore_context *context;
    cucorei_storage_kind kind; /* The kind and the handle are set only if it is owned. */
    void *handle;
    size_t bytes; /* About how much memory an owned array has, or else 0. */
    bool read_only;
    /* The storage of owned arrays is in a weak list. The lock of CUCOREI_RANK_PUBLISH guards these.
     * `link` points to what points here, and is NULL in any other storage. */
    struct cucorei_storage *next, **link;
    /* The array that it was made for, which is not held. When that goes, this becomes NULL, and the
     * storage takes its label over. */
    cucorei_object *array;
} cucorei_storage;

CUCOREI_SHARED cucorei_verdict cucorei_storage_destroy(cucorei_object *object);
CUCOREI_SHARED size_t cucorei_storage_bytes(const cucorei_object *object);

static const cucorei_class cucorei_storage_class = {"storage", cucorei_storage_destroy, NULL,
                                                    CUCOREI_INTERNAL | CUCOREI_TRACKED,
                                                    cucorei_storage_bytes};

/* Creates storage that is borrowed so far, and gives the caller a hold on it. Returns NULL with the
 * error set if that fails. `within` is the object that the storage is a part of, such as external
 * memory, and must hold the context. The storage holds that object, or the context itself if
 * `within` is NULL. */
CUCOREI_SHARED cucorei_storage *cucorei_storage_create(cucore_context *context, void *within);

/* Makes the storage the owner of a handle, which it destroys when it goes. */
CUCOREI_SHARED void cucorei_storage_own(cucorei_storage *storage, cucorei_storage_kind kind,
                                        void *handle);

/* Lists the storage of a new array that owns its memory, until that is freed. */
CUCOREI_SHARED void cucorei_storage_enlist(cucorei_storage *storage, cucorei_object *array);

/* Tells storage that one of the arrays over it is going. */
CUCOREI_SHARED void cucorei_storage_forget_array(cucorei_storage *storage, cucorei_object *array);

/* Gives the object to pass to cucorei_work_uses for work on this storage. That is NULL for borrowed
 * storage, which frees nothing and so need not outlive the work. */
CUCOREI_SHARED cucorei_tracked *cucorei_storage_tracked(cucorei_storage *storage);

/* ---- Arrays (array.c) ---- */

struct cucore_array {
    /* The parent is its context. The ownership record here is only what the program is shown. The
     * storage has the record that is acted on. */
    cucorei_object object;
    cucorei_storage *storage; /* It is held, and keeps the handles alive. All levels share it. */
    cucorei_CUarray handle;   /* In a mipmapped array, this is level 0. */
    cucorei_CUmipmappedArray mipmapped; /* It is NULL for a plain array. */
    cucore_array_shape shape;
};

CUCOREI_SHARED cucorei_verdict cucorei_array_destroy(cucorei_object *object);

static const cucorei_class cucorei_array_class = {"array", cucorei_array_destroy, NULL, 0, NULL};

CUCOREI_SHARED cucorei_context_state *cucorei_array_state(const cucore_array *array);

/* Finds the driver's array format for a dtype, and fails if there is none. */
CUCOREI_SHARED cucore_status cucorei_array_format_of(cucore_dtype dtype, int *format);

/* Checks a shape from the program, and translates it into the driver's descriptor. */
CUCOREI_SHARED cucore_status cucorei_array_describe(const cucore_array_shape *shape,
                                                    cucorei_CUDA_ARRAY3D_DESCRIPTOR *described);

/* Fills in the shape of an array that has its plain or its mipmapped handle, by asking the driver.
 * A mipmapped array also gets the handle of level 0. The driver does not report the number of
 * levels, so the caller gives it. The array's context must be current. */
CUCOREI_SHARED cucore_status cucorei_array_complete(cucore_array *array, unsigned levels);

/* Creates an array with borrowed storage and no handle. `within` is the object that the storage is
 * a part of, such as external memory, or NULL. */
CUCOREI_SHARED cucore_status cucorei_array_new(cucore_context *context, void *within,
                                               const char *label, cucore_array **created);

/* Makes an array's storage the owner of its handle. That is the mipmapped handle unless levels is
 * 0. */
CUCOREI_SHARED void cucorei_array_own_handle(const cucore_array *array, unsigned levels);

/* Ends a constructor, and passes its status on. After a failure, this discards the new array.
 * Otherwise it sets the ownership record that the program is shown, and stores the array in
 * *array. */
CUCOREI_SHARED cucore_status cucorei_array_finish(cucore_array *fresh, cucore_status status,
                                                  cucore_ownership record, cucore_array **array);

/* Checks an array and a level from the program, and gives the handle and the shape of that level.
 * The handle belongs to the array. Every array has a level 0. */
CUCOREI_SHARED cucore_status cucorei_array_find_level(const cucore_array *array, unsigned level,
                                                      cucorei_CUarray *handle,
                                                      cucore_array_shape *shape);

/* ---- Graphics resources: registering (gl.c) ---- */

struct cucore_graphics {
    cucorei_object object; /* The parent is its context. */
    cucorei_CUgraphicsResource handle;
    /* The memory resource of whatever is mapped, whose way of freeing is to unmap. It is a part of
     * this object, so a hold on it keeps this object alive. */
    cucore_mr *mr;
    /* It is mapped, or a call has reserved it in order to map it. */
    cucorei_atomic mapped;
    /* It belongs to OpenGL. For a wrapped handle this is a guess: see
     * cucorei_graphics_guess_api. */
    cucorei_atomic is_gl;
    unsigned levels; /* How many of an image's levels to map, as in the options. */
    bool read_only;
    bool is_image; /* This is known from its first mapping on. */
};

CUCOREI_SHARED cucorei_context_state *cucorei_graphics_state(const cucore_graphics *graphics);

/* Whether this thread may unmap or unregister the resource. For an OpenGL resource, that takes a
 * current GL context. Callers ask first, because an unmap that fails for want of one cannot be made
 * again. During shutdown the answer is always yes, since nothing can be left for later. */
CUCOREI_SHARED bool cucorei_graphics_is_reachable(const cucore_graphics *graphics);

/* Turns the result of a driver call into a status, with a helpful message if the thread has no
 * suitable GL context. `what` describes the call in the message, such as "mapping". */
CUCOREI_SHARED cucore_status cucorei_gl_check_result(cucorei_CUresult result, const char *what);

CUCOREI_SHARED cucorei_verdict cucorei_graphics_destroy(cucorei_object *object);

static const cucorei_class cucorei_graphics_class = {"graphics resource", cucorei_graphics_destroy,
                                                     NULL, 0, NULL};

/* Unmaps up to CUCORE_MAX_MAPPED resources with one driver call, in order on a claimed stream. They
 * count as unmapped afterwards even if the call fails. */
CUCOREI_SHARED void cucorei_graphics_unmap_now(const cucore_stream *stream,
                                               cucore_graphics *const *resources, unsigned count);

/* Frees what was mapped from a graphics resource, by unmapping the resource on the stream. */
CUCOREI_SHARED void cucorei_graphics_deallocate(cucore_mr *mr, cucorei_block block,
                                                cucore_stream *stream);

/* Always fails, since the memory resource of a mapping cannot allocate. */
CUCOREI_SHARED cucore_status cucorei_graphics_refuse_allocation(cucore_mr *mr, size_t size,
                                                                cucore_stream *stream,
                                                                cucorei_block *block);

/* Whether this thread may unmap the graphics resource that a memory resource is a part of. */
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

/* Marks a resource as OpenGL's if this thread has a GL context current. The driver does not say
 * which API a wrapped handle belongs to, so this is tried when it is wrapped and each time it is
 * mapped. */
CUCOREI_SHARED void cucorei_graphics_guess_api(cucore_graphics *graphics);

/* ---- External memory (external.c) ---- */

/* Checks an operating system's handle from the program, and puts it in the form that the driver
 * imports. The driver closes a descriptor that it imports, so it gets a duplicate. After the
 * import, the caller must call cucorei_external_check_import. */
CUCOREI_SHARED cucore_status cucorei_external_lend_os_handle(const cucore_external_handle *given,
                                                             cucorei_external_handle *lent);

/* Turns the result of importing a handle into a status. After a failure, it closes the duplicate
 * descriptor if the driver has not. `likely` ends the message for a handle that the driver refuses,
 * and says what else must be true of the handle. */
CUCOREI_SHARED cucore_status cucorei_external_check_import(cucorei_CUresult result,
                                                           const cucore_external_handle *given,
                                                           const cucorei_external_handle *lent,
                                                           const char *likely);
