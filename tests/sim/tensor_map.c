/* Tensor maps, and one kernel that loads through them. The library is to check every rule itself,
 * so a breach that gets here is a violation. */
#include "code.h"

enum { TILED = 1, IM2COL, WIDE };

_Static_assert(sizeof(sim_tensor_map) <= 128, "it must fit a CUtensorMap");

static const unsigned bits_of_type[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6};

#define RULE(holds) \
    if (!(holds)) return violation(DRV_ERROR_INVALID_VALUE, "a tensor map needs %s", #holds)

static int encode(void *target, sim_tensor_map map, const uint64_t *extents,
                  const uint64_t *strides, const uint32_t *steps) {
    unsigned alignment = map.interleave == 2 || map.type > 13 ? 32 : 16;
    int device = context_current()->device;
    TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED));
    int major = devices[device].attributes[DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR];
    RULE(major >= (map.type > 12 || map.swizzle > 3 || map.kind >= WIDE ? 10 : 9));
    RULE((uintptr_t)target % 64 == 0 && (uintptr_t)map.data % alignment == 0);
    RULE(map.type < 16 && map.interleave < 3 && map.swizzle < 7 && map.promotion < 4);
    RULE(map.rank <= 5 && map.rank >= (map.interleave || map.kind != TILED ? 3 : 1));
    RULE(map.interleave || map.box[0] * bits_of_type[map.type] % 128 == 0);
    for (int i = 0; i < map.rank; i++) {
        RULE(extents[i] - 1 < 1ull << 32 && steps[i] - 1 < 8);
        RULE(!i || (strides[i - 1] % alignment == 0 && strides[i - 1] < 1ull << 40));
        map.extents[i] = extents[i];
        map.steps[i] = (uint8_t)steps[i];
        if (i) map.strides[i - 1] = strides[i - 1];
    }
    memcpy(memset(target, 0, 128), &map, sizeof map);
    return DRV_SUCCESS;
}

#define MAP_OF_KIND(which)                                                                     \
    {                                                                                          \
        .data = data, .type = (uint8_t)type, .rank = (uint8_t)rank, .kind = (uint8_t)(which),  \
        .interleave = (uint8_t)interleave, .swizzle = (uint8_t)swizzle, .fill = (uint8_t)fill, \
        .promotion = (uint8_t)promotion                                                        \
    }

int sim_cuTensorMapEncodeTiled(void *target, int type, uint32_t rank, void *data,
                               const uint64_t *extents, const uint64_t *strides,
                               const uint32_t *box, const uint32_t *steps, int interleave,
                               int swizzle, int promotion, int fill) {
    sim_tensor_map map = MAP_OF_KIND(TILED);
    for (uint32_t i = 0; i < rank; i++) {
        RULE(i < 5 && box[i] - 1 < 256);
        map.box[i] = (uint16_t)box[i];
    }
    return encode(target, map, extents, strides, steps);
}

static int set_columns(sim_tensor_map *map, int axes, const int *lower, const int *upper,
                       uint32_t channels, uint32_t pixels) {
    RULE(axes <= 3 && channels - 1 < 256 && pixels - 1 < 1024);
    map->box[0] = (uint16_t)channels;
    map->box[1] = (uint16_t)pixels;
    for (int i = 0; i < axes; i++) {
        map->lower[i] = (int16_t)lower[i];
        map->upper[i] = (int16_t)upper[i];
    }
    return DRV_SUCCESS;
}

int sim_cuTensorMapEncodeIm2col(void *target, int type, uint32_t rank, void *data,
                                const uint64_t *extents, const uint64_t *strides, const int *lower,
                                const int *upper, uint32_t channels, uint32_t pixels,
                                const uint32_t *steps, int interleave, int swizzle, int promotion,
                                int fill) {
    sim_tensor_map map = MAP_OF_KIND(IM2COL);
    TRY(set_columns(&map, (int)rank - 2, lower, upper, channels, pixels));
    return encode(target, map, extents, strides, steps);
}

int sim_cuTensorMapEncodeIm2colWide(void *target, int type, uint32_t rank, void *data,
                                    const uint64_t *extents, const uint64_t *strides, int lower,
                                    int upper, uint32_t channels, uint32_t pixels,
                                    const uint32_t *steps, int interleave, int mode, int swizzle,
                                    int promotion, int fill) {
    sim_tensor_map map = MAP_OF_KIND(WIDE + mode);
    RULE(mode == 0 || mode == 1);
    TRY(set_columns(&map, 1, &lower, &upper, channels, pixels));
    return encode(target, map, extents, strides, steps);
}

int sim_cuTensorMapReplaceAddress(void *target, void *data) {
    sim_tensor_map map;
    RULE((uintptr_t)target % 64 == 0 && (uintptr_t)data % 16 == 0);
    memcpy(&map, target, sizeof map);
    RULE(map.kind != 0);
    map.data = data;
    memcpy(target, &map, sizeof map);
    return DRV_SUCCESS;
}

static bool is_live(const void *data, size_t size) {
    const struct allocation *found = allocation_overlapping(drv_address_of(data), size);
    return found && found->state == MEMORY_LIVE &&
           allocation_covers(found, drv_address_of(data), size);
}

/* load_box(map, out, x, y, bytes), for a plain tiled map of rank 2. */
static void call_load_box(const union argument *a) {
    sim_tensor_map map;
    char *out = a[1].pointer;
    memcpy(&map, a[0].pointer, sizeof map);
    size_t item = bits_of_type[map.type % 16] / 8;
    if (map.kind != TILED || map.rank != 2 || a[4].u != item * map.box[0] * map.box[1] ||
        !is_live(out, a[4].u)) {
        violation(0, "load_box has the wrong map, size or target");
        return;
    }
    memset(out, 0, a[4].u);
    for (long long y = a[3].i; y < a[3].i + map.box[1]; y++) {
        for (long long x = a[2].i; x < a[2].i + map.box[0]; x++, out += item) {
            if ((uint64_t)x >= map.extents[0] || (uint64_t)y >= map.extents[1]) continue;
            const char *source = map.data + (size_t)y * map.strides[0] + (size_t)x * item;
            if (!is_live(source, item)) {
                violation(0, "load_box reads memory that is not allocated");
                return;
            }
            memcpy(out, source, item);
        }
    }
}

const struct host_kernel load_box_kernel = {
    "load_box", call_load_box, .parameters = {{128, 0}, {8, 1}, {4, 0}, {4, 0}, {4, 0}}};
