/* Arrays, plain and mipmapped. Each lies in an allocation, so work on it is checked as any is. */
#include "graphics.h"

size_t element_size(int format, unsigned channels) {
    if (channels != 1 && channels != 2 && channels != 4) return 0;
    switch (format) {
    case DRV_FORMAT_U8:
    case DRV_FORMAT_I8:
    case DRV_FORMAT_UNORM_8X4: return channels;
    case DRV_FORMAT_U16:
    case DRV_FORMAT_I16:
    case DRV_FORMAT_HALF: return (size_t)2 * channels;
    case DRV_FORMAT_U32:
    case DRV_FORMAT_I32:
    case DRV_FORMAT_FLOAT: return (size_t)4 * channels;
    default: return 0;
    }
}

static size_t at_least_1(size_t extent) {
    return extent ? extent : 1;
}

static bool has_layers(const drv_array_shape *shape) {
    return shape->flags & (DRV_ARRAY_LAYERED | DRV_ARRAY_CUBEMAP);
}

static size_t level_size(const drv_array_shape *shape) {
    return element_size(shape->format, shape->channels) * shape->width * at_least_1(shape->height) *
           at_least_1(shape->depth);
}

static drv_array_shape next_level(drv_array_shape shape) {
    if (shape.width > 1) shape.width /= 2;
    if (shape.height > 1) shape.height /= 2;
    if (shape.depth > 1 && !has_layers(&shape)) shape.depth /= 2;
    return shape;
}

static unsigned clamp_levels(drv_array_shape shape, unsigned levels) {
    unsigned count = 1;
    size_t extents = shape.width | shape.height | (has_layers(&shape) ? 0 : shape.depth);
    while (count < levels && extents >> count) count++;
    return count;
}

static bool is_possible(const drv_array_shape *shape) {
    size_t width = shape->width, height = shape->height, depth = shape->depth;
    if (!width || !element_size(shape->format, shape->channels) || shape->flags & ~0x2Fu)
        return false;
    if (shape->flags & DRV_ARRAY_GATHER && (!height || depth)) return false;
    if (shape->flags & DRV_ARRAY_CUBEMAP &&
        (width != height || (shape->flags & DRV_ARRAY_LAYERED ? depth % 6 : depth != 6)))
        return false;
    if (has_layers(shape)) return depth && depth <= 2048 && width <= 32768 && height <= 32768;
    if (depth) return height && width <= 16384 && height <= 16384 && depth <= 16384;
    return width <= 131072 && height <= 65536;
}

int mipmap_measure(const drv_array_shape *shape, unsigned levels, size_t *size) {
    if (!is_possible(shape)) return DRV_ERROR_INVALID_VALUE;
    drv_array_shape level = *shape;
    *size = 0;
    for (unsigned i = clamp_levels(level, levels); i > 0; i--, level = next_level(level))
        *size += level_size(&level);
    return DRV_SUCCESS;
}

struct mipmap *mipmap_create(const drv_array_shape *shape, unsigned levels,
                             struct allocation *memory) {
    struct mipmap *mipmap = new_zeroed(sizeof *mipmap);
    struct array level = {.whole = mipmap, .shape = *shape};
    mipmap->context = context_current();
    mipmap->memory = memory;
    memory->references++;
    for (unsigned i = 0; i < MAX_LEVELS; i++) {
        level.exists = i < clamp_levels(*shape, levels);
        mipmap->levels[i] = level;
        level.offset += level_size(&level.shape);
        level.shape = next_level(level.shape);
    }
    if (levels) {
        mipmap->handle = handle_open(HANDLE_MIPMAP, mipmap, mipmap->context);
    } else {
        mipmap->levels->handle = handle_open(HANDLE_ARRAY, mipmap->levels, mipmap->context);
    }
    return mipmap;
}

void mipmap_close(struct mipmap *mipmap) {
    for (unsigned i = 0; i < MAX_LEVELS; i++) {
        if (mipmap->levels[i].handle) handle_close(mipmap->levels[i].handle);
    }
    if (mipmap->handle) handle_close(mipmap->handle);
    allocation_release(mipmap->memory);
    free(mipmap);
}

struct array *array_find(drv_array handle) {
    struct array *array = handle_peek(handle, HANDLE_LEVEL);
    if (!array) return handle_find(handle, HANDLE_ARRAY);
    if (!array->exists) violation(0, "a level past the image's last is used");
    return array->exists ? array : NULL;
}

static int allocate(const drv_array_shape *shape, unsigned levels, struct mipmap **mipmap) {
    size_t size;
    TRY(mipmap_measure(shape, levels, &size));
    struct allocation *memory =
        allocation_create(MEMORY_DEVICE, context_current()->device, size, BACKING_ANY);
    if (!memory) return DRV_ERROR_OUT_OF_MEMORY;
    *mipmap = mipmap_create(shape, levels, memory);
    return DRV_SUCCESS;
}

int sim_cuArray3DCreate_v2(drv_array *handle, const drv_array_shape *shape) {
    struct mipmap *mipmap;
    TRY(allocate(shape, 0, &mipmap));
    *handle = mipmap->levels->handle;
    return DRV_SUCCESS;
}

int sim_cuMipmappedArrayCreate(drv_mipmap *handle, const drv_array_shape *shape, unsigned levels) {
    struct mipmap *mipmap;
    TRY(allocate(shape, levels ? levels : 1, &mipmap));
    *handle = mipmap->handle;
    return DRV_SUCCESS;
}

int sim_cuArray3DGetDescriptor_v2(drv_array_shape *shape, drv_array handle) {
    const struct array *array = array_find(handle);
    if (!array) return DRV_ERROR_INVALID_HANDLE;
    *shape = array->shape;
    return DRV_SUCCESS;
}

/* A mapped image gives levels that it does not have. */
int sim_cuMipmappedArrayGetLevel(drv_array *level, drv_mipmap handle, unsigned index) {
    struct mipmap *mipmap = handle_find(handle, HANDLE_MIPMAP);
    if (!mipmap) return DRV_ERROR_INVALID_HANDLE;
    if (index >= MAX_LEVELS) return DRV_ERROR_INVALID_VALUE;
    struct array *array = &mipmap->levels[index];
    if (!array->exists && !mipmap->is_mapped) return DRV_ERROR_INVALID_VALUE;
    if (!array->handle) array->handle = handle_open(HANDLE_LEVEL, array, NULL);
    *level = array->handle;
    return DRV_SUCCESS;
}

static void destroy_mipmap(void *object) {
    struct mipmap *mipmap = object;
    allocation_free(mipmap->memory);
    mipmap_close(mipmap);
}

static void destroy_array(void *object) {
    destroy_mipmap(((struct array *)object)->whole);
}

static int wait_and_destroy(struct mipmap *mipmap) {
    if (!mipmap) return DRV_ERROR_INVALID_HANDLE;
    if (mipmap->is_mapped) return violation(DRV_ERROR_INVALID_VALUE, "the array is a mapped one");
    TRY(queue_wait_for_context(mipmap->context));
    destroy_mipmap(mipmap);
    return DRV_SUCCESS;
}

int sim_cuArrayDestroy(drv_array handle) {
    struct array *array = handle_find(handle, HANDLE_ARRAY);
    return wait_and_destroy(array ? array->whole : NULL);
}

int sim_cuMipmappedArrayDestroy(drv_mipmap handle) {
    return wait_and_destroy(handle_find(handle, HANDLE_MIPMAP));
}

size_t arrays_destroy_all(struct context *context) {
    return handles_destroy_owned(context, HANDLE_ARRAY, destroy_array) +
           handles_destroy_owned(context, HANDLE_MIPMAP, destroy_mipmap);
}

/* Gives the side of a copy as plain memory, whether it is an array or not. */
int array_locate(const drv_copy_side *side, const drv_copy_3d *copy, drv_copy_side *plain) {
    *plain = *side;
    if (side->memory_type != DRV_MEMORYTYPE_ARRAY) return DRV_SUCCESS;
    const struct array *array = array_find(side->array);
    if (!array) return DRV_ERROR_INVALID_HANDLE;
    size_t element = element_size(array->shape.format, array->shape.channels);
    plain->memory_type = DRV_MEMORYTYPE_DEVICE;
    plain->device = array->whole->memory->start + array->offset;
    plain->pitch = array->shape.width * element;
    plain->height = at_least_1(array->shape.height);
    bool fits = side->x_bytes + copy->width_bytes <= plain->pitch &&
                side->y + copy->height <= plain->height &&
                side->z + copy->depth <= at_least_1(array->shape.depth);
    bool whole = element && side->x_bytes % element == 0 && copy->width_bytes % element == 0;
    return fits && whole && !side->level ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}
