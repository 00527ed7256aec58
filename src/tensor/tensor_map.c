#include "internal.h"

/* ---- Tensor maps ----
 *
 * A launch copies the descriptor, so work and graphs need only the buffer, and not the map. */

/* Too large for a slot. */
typedef struct cucorei_tensor_map_body {
    unsigned char descriptor[CUCORE_TENSOR_MAP_SIZE]; /* first: it is aligned to its size */
    cucorei_object_argument argument;
    cucore_dtype dtype;
    cucore_tensor_map_options options;
    cucorei_tma_layout layout;
} cucorei_tensor_map_body;

struct cucore_tensor_map {
    cucorei_object object;  /* the parent is its context */
    cucore_buffer *backing; /* held; may be NULL */
    cucorei_tensor_map_body *body;
};

static cucorei_verdict cucorei_tensor_map_destroy(cucorei_object *object) {
    cucore_tensor_map *map = (cucore_tensor_map *)object;
    cucorei_alloc_free(map->body);
    cucorei_object_drop(map->backing);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_tensor_map_class = {"tensor map", cucorei_tensor_map_destroy,
                                                       NULL, 0};

static cucorei_CUtensorMap *cucorei_tensor_map_descriptor(const cucore_tensor_map *map) {
    return (cucorei_CUtensorMap *)(void *)map->body->descriptor;
}

static cucorei_CUcontext cucorei_tensor_map_context(const cucore_tensor_map *map) {
    return ((const cucore_context *)map->object.parent)->state->handle;
}

/* Makes the map hold the buffer of its latest view, which may be NULL, in place of the one before.
 */
static void cucorei_tensor_map_set_buffer(cucore_tensor_map *map, cucore_buffer *backing) {
    cucore_buffer *old = map->backing;
    cucorei_object_hold(backing);
    map->backing = backing;
    map->body->argument.value = map->body->descriptor;
    map->body->argument.tracked = cucorei_buffer_tracked(backing);
    cucorei_object_drop(old);
}

/* Needs the context's scope. im2col is NULL for a tiled map. */
static cucore_status cucorei_tensor_map_encode(const cucore_tensor_map *map, void *data,
                                               const cucore_im2col *im2col) {
    const cucorei_tma_layout *l = &map->body->layout;
    cucorei_CUtensorMap *descriptor = cucorei_tensor_map_descriptor(map);
    if (!im2col)
        return CUCOREI_CU(TensorMapEncodeTiled,
                          (descriptor, l->type, l->rank, data, l->extents, l->strides, l->box,
                           l->steps, l->interleave, l->swizzle, l->promotion, l->fill));
    if (!im2col->mode)
        return CUCOREI_CU(TensorMapEncodeIm2col,
                          (descriptor, l->type, l->rank, data, l->extents, l->strides, l->lower,
                           l->upper, l->box[0], l->box[1], l->steps, l->interleave, l->swizzle,
                           l->promotion, l->fill));
    return CUCOREI_CU(TensorMapEncodeIm2colWide,
                      (descriptor, l->type, l->rank, data, l->extents, l->strides, l->lower[0],
                       l->upper[0], l->box[0], l->box[1], l->steps, l->interleave,
                       (int)im2col->mode - CUCORE_IM2COL_WIDE, l->swizzle, l->promotion, l->fill));
}

static cucore_status cucorei_tensor_map_init(cucore_tensor_map *map, const cucore_view *view,
                                             const unsigned *box, const cucore_im2col *im2col,
                                             const cucore_tensor_map_options *options) {
    cucorei_tensor_map_body *body =
        (cucorei_tensor_map_body *)cucorei_alloc_aligned(sizeof *body, CUCORE_TENSOR_MAP_SIZE);
    CUCOREI_GOT(map->body = body);
    memset(body, 0, sizeof *body);
    if (options) body->options = *options;
    body->options.label = NULL;
    CUCOREI_TRY(cucorei_tma_layout_init(view, &body->options, &body->layout));
    CUCOREI_TRY(im2col ? cucorei_tma_set_im2col(im2col, &body->layout)
                       : cucorei_tma_set_box(box, &body->layout));
    body->dtype = view->dtype;
    CUCOREI_TRY(cucorei_tma_check_device(((cucore_context *)map->object.parent)->state->device,
                                         &body->layout, im2col));
    CUCOREI_RETURN_IN(cucorei_tensor_map_context(map),
                      cucorei_tensor_map_encode(map, view->data, im2col));
}

static cucore_status cucorei_tensor_map_create(cucore_context *context, const cucore_view *view,
                                               const unsigned *box, const cucore_im2col *im2col,
                                               const cucore_tensor_map_options *options,
                                               cucore_tensor_map **map) {
    CUCOREI_EXPECT(context, cucorei_context_class);
    CUCOREI_TRY(cucorei_driver_need());
    cucore_tensor_map *fresh = CUCOREI_NEW(cucore_tensor_map, cucorei_tensor_map_class, context,
                                           CUCOREI_OPTION(options, label));
    CUCOREI_GOT(fresh);
    cucore_status status = cucorei_tensor_map_init(fresh, view, box, im2col, options);
    if (status != CUCORE_OK) return cucorei_object_discard(fresh, status);
    cucorei_tensor_map_set_buffer(fresh, view->buffer);
    cucorei_object_adopt(*map = fresh, cucore_owned());
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_tensor_map_create_tiled(cucore_context *context,
                                                           const cucore_view *view,
                                                           const unsigned *box,
                                                           const cucore_tensor_map_options *options,
                                                           cucore_tensor_map **map) {
    CUCOREI_ENTER_WITH(map);
    return cucorei_tensor_map_create(context, view, box, NULL, options, map);
}

CUDA_CORE_API cucore_status cucore_tensor_map_create_im2col(
    cucore_context *context, const cucore_view *view, const cucore_im2col *im2col,
    const cucore_tensor_map_options *options, cucore_tensor_map **map) {
    CUCOREI_ENTER_WITH(map);
    CUCOREI_NEED(im2col);
    return cucorei_tensor_map_create(context, view, NULL, im2col, options, map);
}

static cucore_status cucorei_tensor_map_check_replacement(const cucorei_tensor_map_body *body,
                                                          const cucore_view *view) {
    cucorei_tma_layout layout;
    CUCOREI_TRY(cucorei_tma_layout_init(view, &body->options, &layout));
    const char *differs =
        !cucore_dtype_equal(view->dtype, body->dtype) || layout.bits != body->layout.bits ? "dtype"
        : memcmp(layout.extents, body->layout.extents, sizeof layout.extents) != 0        ? "shape"
        : memcmp(layout.strides, body->layout.strides, sizeof layout.strides) != 0 ? "strides"
                                                                                   : NULL;
    if (!differs) return CUCORE_OK;
    return CUCOREI_INVALID("the view and the map differ in %s; make a new map", differs);
}

CUDA_CORE_API cucore_status cucore_tensor_map_replace_address(cucore_tensor_map *map,
                                                              const cucore_view *view) {
    cucorei_scope scope;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(map, cucorei_tensor_map_class);
    CUCOREI_TRY(cucorei_tensor_map_check_replacement(map->body, view));
    CUCOREI_TRY(cucorei_driver_need());
    CUCOREI_TRY(cucorei_scope_enter(cucorei_tensor_map_context(map), &scope));
    CUCOREI_TRY(
        cucorei_scope_leave(&scope, CUCOREI_CU(TensorMapReplaceAddress,
                                               (cucorei_tensor_map_descriptor(map), view->data))));
    cucorei_tensor_map_set_buffer(map, view->buffer);
    cucorei_collect_in_passing();
    return CUCORE_OK;
}

CUDA_CORE_API const void *cucore_tensor_map_data(const cucore_tensor_map *map) {
    return cucorei_object_is(map, &cucorei_tensor_map_class) ? map->body->descriptor : NULL;
}

CUDA_CORE_API cucore_arg cucore_arg_tensor_map(const cucore_tensor_map *map) {
    if (!cucorei_object_is(map, &cucorei_tensor_map_class))
        return cucorei_arg(CUCORE_ARG_DEAD, NULL, 0, NULL);
    return cucorei_arg_of_object(&map->body->argument, CUCORE_TENSOR_MAP_SIZE);
}
