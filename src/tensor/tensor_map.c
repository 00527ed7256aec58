#include "internal.h"

/* ---- Tensor maps ----
 *
 * A tensor map is a descriptor that the driver encodes from a view, and that a kernel takes as an
 * argument. A launch copies the descriptor, so queued work and graphs need to keep only the buffer
 * alive, and not the map. The rules that a view must meet are in tensor_map_rules.c. */

/* The contents of a tensor map, which are allocated separately because they do not fit in an
 * object's slot. */
typedef struct cucorei_tensor_map_body {
    /* This comes first because it must be aligned to its own size, as the whole body is. */
    unsigned char descriptor[CUCORE_TENSOR_MAP_SIZE];
    cucorei_object_argument argument;
    /* These are what the map was made from, kept for checking a view that replaces its address. */
    cucore_dtype dtype;
    cucore_tensor_map_options options;
    cucorei_tma_layout layout;
} cucorei_tensor_map_body;

struct cucore_tensor_map {
    cucorei_object object;  /* Its parent is the map's context. */
    cucore_buffer *backing; /* The buffer of the latest view. It is held, and may be NULL. */
    cucorei_tensor_map_body *body;
};

static cucorei_verdict cucorei_tensor_map_destroy(cucorei_object *object) {
    cucore_tensor_map *map = (cucore_tensor_map *)object;
    cucorei_alloc_free(map->body);
    cucorei_object_drop(map->backing);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_tensor_map_class = {"tensor map", cucorei_tensor_map_destroy,
                                                       NULL, 0, NULL};

static cucorei_CUtensorMap *cucorei_tensor_map_descriptor(const cucore_tensor_map *map) {
    return (cucorei_CUtensorMap *)(void *)map->body->descriptor;
}

static cucorei_CUcontext cucorei_tensor_map_context(const cucore_tensor_map *map) {
    return cucorei_parent_state(&map->object)->handle;
}

/* Makes the map hold the buffer of its latest view, which may be NULL, and drops the buffer that it
 * held before. */
static void cucorei_tensor_map_set_buffer(cucore_tensor_map *map, cucore_buffer *backing) {
    cucore_buffer *old = map->backing;
    cucorei_object_hold(backing);
    map->backing = backing;
    map->body->argument.value = map->body->descriptor;
    map->body->argument.tracked = cucorei_buffer_tracked(backing);
    cucorei_object_drop(old);
}

static cucore_status cucorei_tensor_map_check_address(const cucore_tensor_map *map,
                                                      const cucore_view *view) {
    const cucore_context *context = (const cucore_context *)map->object.parent;
    return cucorei_address_need_same_on_device(context->state, view->data, "a tensor map");
}

/* Has the driver write the map's descriptor, from its layout and the address of the data. im2col is
 * NULL for a tiled map. */
static cucore_status cucorei_tensor_map_encode(const cucore_tensor_map *map, void *data,
                                               const cucore_im2col *im2col) {
    const cucorei_tma_layout *layout = &map->body->layout;
    cucorei_CUtensorMap *descriptor = cucorei_tensor_map_descriptor(map);
    CUCOREI_ASSERT_CURRENT(cucorei_tensor_map_context(map));
    if (!im2col)
        return CUCOREI_CU(TensorMapEncodeTiled,
                          (descriptor, layout->type, layout->rank, data, layout->extents,
                           layout->strides, layout->box, layout->steps, layout->interleave,
                           layout->swizzle, layout->promotion, layout->fill));
    if (!im2col->mode)
        return CUCOREI_CU(TensorMapEncodeIm2col,
                          (descriptor, layout->type, layout->rank, data, layout->extents,
                           layout->strides, layout->lower, layout->upper, layout->box[0],
                           layout->box[1], layout->steps, layout->interleave, layout->swizzle,
                           layout->promotion, layout->fill));
    return CUCOREI_CU(TensorMapEncodeIm2colWide,
                      (descriptor, layout->type, layout->rank, data, layout->extents,
                       layout->strides, layout->lower[0], layout->upper[0], layout->box[0],
                       layout->box[1], layout->steps, layout->interleave,
                       (int)im2col->mode - CUCORE_IM2COL_WIDE, layout->swizzle, layout->promotion,
                       layout->fill));
}

/* Gives a new map its body, checks the view and the options, and encodes the descriptor. The map is
 * tiled, with `box`, unless im2col is given. After a failure, the caller must discard the map. */
static cucore_status cucorei_tensor_map_init(cucore_tensor_map *map, const cucore_view *view,
                                             const unsigned *box, const cucore_im2col *im2col,
                                             const cucore_tensor_map_options *options) {
    cucorei_tensor_map_body *body =
        (cucorei_tensor_map_body *)cucorei_alloc_aligned(sizeof *body, CUCORE_TENSOR_MAP_SIZE);
    CUCOREI_GOT(body);
    map->body = body;
    memset(body, 0, sizeof *body);
    if (options) body->options = *options;
    body->options.label = NULL; /* The caller's string may not outlive this call. */
    CUCOREI_TRY(cucorei_tma_layout_init(view, &body->options, &body->layout));
    CUCOREI_TRY(im2col ? cucorei_tma_set_im2col(im2col, &body->layout)
                       : cucorei_tma_set_box(box, &body->layout));
    body->dtype = view->dtype;
    CUCOREI_TRY(cucorei_tma_check_device(cucorei_parent_state(&map->object)->device, &body->layout,
                                         im2col));
    CUCOREI_TRY(cucorei_tensor_map_check_address(map, view));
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
    cucorei_object_adopt(fresh, cucore_owned());
    *map = fresh;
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

/* Checks that a view is fit for a tensor map, and differs from the map's own view only in its
 * address. */
static cucore_status cucorei_tensor_map_check_replacement(const cucorei_tensor_map_body *body,
                                                          const cucore_view *view) {
    cucorei_tma_layout layout;
    CUCOREI_TRY(cucorei_tma_layout_init(view, &body->options, &layout));
    const char *differs = NULL;
    if (!cucore_dtype_equal(view->dtype, body->dtype) || layout.bits != body->layout.bits)
        differs = "dtype";
    else if (memcmp(layout.extents, body->layout.extents, sizeof layout.extents) != 0)
        differs = "shape";
    else if (memcmp(layout.strides, body->layout.strides, sizeof layout.strides) != 0)
        differs = "strides";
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
    CUCOREI_TRY(cucorei_tensor_map_check_address(map, view));
    CUCOREI_TRY(cucorei_scope_enter(cucorei_tensor_map_context(map), &scope));
    cucore_status status =
        CUCOREI_CU(TensorMapReplaceAddress, (cucorei_tensor_map_descriptor(map), view->data));
    CUCOREI_TRY(cucorei_scope_leave(&scope, status));
    cucorei_tensor_map_set_buffer(map, view->buffer);
    cucorei_collect_in_passing();
    return CUCORE_OK;
}

CUDA_CORE_API const void *cucore_tensor_map_data(const cucore_tensor_map *map) {
    return cucorei_object_is(map, &cucorei_tensor_map_class) ? map->body->descriptor : NULL;
}

CUCOREI_SHARED bool cucorei_hook_is_tensor_map(void *object, cucorei_tracked **memory) {
    if (!cucorei_object_is(object, &cucorei_tensor_map_class)) return false;
    *memory = cucorei_buffer_tracked(((cucore_tensor_map *)object)->backing);
    return true;
}

CUDA_CORE_API cucore_arg cucore_arg_tensor_map(const cucore_tensor_map *map) {
    if (!cucorei_object_is(map, &cucorei_tensor_map_class))
        return cucorei_arg(CUCORE_ARG_DEAD, NULL, 0, NULL);
    return cucorei_arg_of_object(&map->body->argument, CUCORE_TENSOR_MAP_SIZE);
}
