/* The layouts that the part `layouts` times. Most hold about 128 MiB on the device, which is more
 * than its cache does, or 64 MiB if they cross the bus. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "layouts.h"

enum { FRESH_SEEDS = 8, SECTOR = 32 };

/* ---- Describing a layout ---- */

/* Returns how many numbers there were. */
static int parse_numbers(const char *text, int64_t numbers[MOST_AXES]) {
    int count = 0;
    while (*text) {
        char *end;
        if (count == MOST_AXES) abort();
        numbers[count++] = strtoll(text, &end, 10);
        text = end;
    }
    return count;
}

static void set_dense_strides(int rank, const int64_t *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape[axis];
    }
}

static layout *add_layout(layout_list *list, const char *name, int size) {
    if (list->count == MOST_LAYOUTS) abort();
    layout *self = &list->items[list->count++];
    *self = (layout){.source.size = size, .target.size = size};
    snprintf(self->name, sizeof self->name, "%s_e%d", name, size);
    return self;
}

static void set_permutation(layout *self, int rank, const int64_t *shape, const int64_t *order) {
    int64_t strides[MOST_AXES] = {0};
    set_dense_strides(rank, shape, strides);
    self->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        self->shape[axis] = shape[order[axis]];
        self->source.strides[axis] = strides[order[axis]];
    }
    set_dense_strides(rank, self->shape, self->target.strides);
}

layout *add_permuted(layout_list *list, const char *name, int size, const char *shape,
                     const char *order) {
    int64_t extents[MOST_AXES] = {0}, axes[MOST_AXES] = {0};
    layout *self = add_layout(list, name, size);
    int rank = parse_numbers(shape, extents);
    if (parse_numbers(order, axes) != rank) abort();
    set_permutation(self, rank, extents, axes);
    return self;
}

static void set_strides(const layout *self, const char *text, int64_t *strides) {
    set_dense_strides(self->rank, self->shape, strides);
    if (text && parse_numbers(text, strides) != self->rank) abort();
}

layout *add_strided(layout_list *list, const char *name, int size, const char *shape,
                    const char *source, int64_t first, const char *target) {
    layout *self = add_layout(list, name, size);
    self->rank = parse_numbers(shape, self->shape);
    self->source.first = first;
    set_strides(self, source, self->source.strides);
    set_strides(self, target, self->target.strides);
    return self;
}

/* ---- Measuring one ---- */

size_t count_elements(const layout *self) {
    size_t count = 1;
    for (int axis = 0; axis < self->rank; axis++) count *= (size_t)self->shape[axis];
    return count;
}

size_t bytes_reached(const layout *self, const layout_side *side) {
    int64_t last = side->first;
    for (int axis = 0; axis < self->rank; axis++)
        if (side->strides[axis] > 0) last += side->strides[axis] * (self->shape[axis] - 1);
    return (size_t)((last + 1) * side->size);
}

static int find_finest_axis(const layout *self, const layout_side *side, const bool *taken) {
    int finest = 0;
    while (taken[finest]) finest++;
    for (int axis = finest + 1; axis < self->rank; axis++)
        if (!taken[axis] && llabs(side->strides[axis]) < llabs(side->strides[finest]))
            finest = axis;
    return finest;
}

/* The device moves whole sectors, so a gap that is shorter than one counts as touched. */
size_t bytes_touched(const layout *self, const layout_side *side) {
    int64_t run_bytes = side->size, runs = 1;
    bool taken[MOST_AXES] = {false};
    for (int i = 0; i < self->rank; i++) {
        int axis = find_finest_axis(self, side, taken);
        int64_t step = llabs(side->strides[axis]) * side->size;
        taken[axis] = true;
        if (step == 0) continue;
        if (runs == 1 && step - run_bytes < SECTOR)
            run_bytes = step * self->shape[axis];
        else
            runs *= self->shape[axis];
    }
    return (size_t)(run_bytes * runs);
}

/* ---- Random permutations ---- */

/* This is xorshift. Another generator would give other cases, and so figures that cannot be
 * compared with earlier ones. */
static uint64_t draw_bits(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

/* Each extent is between half and twice its even share of the elements that are left. */
static void draw_shape(uint64_t *state, int rank, int size, bool in_eights, int64_t *shape) {
    double left = 128.0 * MIB / size;
    for (int axis = rank - 1; axis > 0; axis--) {
        double fraction = ldexp((double)(draw_bits(state) >> 11), -53);
        int64_t extent = (int64_t)(pow(left, 1.0 / (axis + 1)) * pow(2, 2 * fraction - 1));
        shape[axis] = in_eights ? (extent + 7) / 8 * 8 : extent + 1;
        left /= (double)shape[axis];
    }
    shape[0] = (int64_t)left + 1;
}

/* Two axes that stay side by side would merge, and lower the rank, so it then draws again. */
static void draw_order(uint64_t *state, int rank, int64_t *order) {
    bool merges = true;
    while (merges) {
        for (int axis = 0; axis < rank; axis++) {
            uint64_t other = draw_bits(state) % (uint64_t)(axis + 1);
            order[axis] = order[other];
            order[other] = axis;
        }
        merges = false;
        for (int axis = 1; axis < rank; axis++)
            if (order[axis] == order[axis - 1] + 1) merges = true;
    }
}

/* Appends six permutations for each rank from 3 to 6. Half of them have their extents in eights,
 * as hand-tuned code tends to. */
static void add_random_permutations(layout_list *list, unsigned seed) {
    static const int sizes[] = {4, 8, 2, 4, 8, 1};
    uint64_t state = UINT64_C(88172645463325252) + UINT64_C(7919) * seed;
    for (int rank = 3; rank <= 6; rank++) {
        for (int i = 0; i < 6; i++) {
            int64_t shape[MOST_AXES] = {0}, order[MOST_AXES] = {0};
            char digits[8] = "", name[32];
            draw_shape(&state, rank, sizes[i], i < 3, shape);
            draw_order(&state, rank, order);
            for (int axis = 0; axis < rank; axis++) digits[axis] = (char)('0' + order[axis]);
            snprintf(name, sizeof name, "seed%u/%d_%s", seed, i, digits);
            set_permutation(add_layout(list, name, sizes[i]), rank, shape, order);
        }
    }
}

/* Seed 0 is left out because the everyday layouts have it. */
void add_fresh_permutations(layout_list *list) {
    for (unsigned seed = 1; seed <= FRESH_SEEDS; seed++) add_random_permutations(list, seed);
}

/* ---- The named layouts ---- */

static void add_transposes(layout_list *list) {
    add_permuted(list, "t2d/even", 1, "11584 11584", "1 0");
    add_permuted(list, "t2d/odd", 1, "11587 11579", "1 0");
    add_permuted(list, "t2d/even", 2, "8192 8192", "1 0");
    add_permuted(list, "t2d/odd", 2, "8191 8193", "1 0");
    add_permuted(list, "t2d/even", 4, "5792 5792", "1 0");
    add_permuted(list, "t2d/odd", 4, "5791 5801", "1 0");
    add_permuted(list, "t2d/even", 8, "4096 4096", "1 0");
    add_permuted(list, "t2d/odd", 8, "4093 4099", "1 0");
    add_permuted(list, "t2d/even", 16, "2896 2896", "1 0");
    add_permuted(list, "t2d/over_2G", 1, "46400 46400", "1 0");
    add_permuted(list, "skinny/Nx2", 4, "16000000 2", "1 0");
    add_permuted(list, "skinny/2xN", 4, "2 16000000", "1 0");
    add_permuted(list, "skinny/Nx8", 4, "4000000 8", "1 0");
    add_permuted(list, "skinny/8xN", 4, "8 4000000", "1 0");
    add_permuted(list, "skinny/Nx15", 8, "1100000 15", "1 0");
    add_permuted(list, "skinny/15xN", 8, "15 1100000", "1 0");
    add_permuted(list, "skinny/Nx17", 4, "2000000 17", "1 0");
    add_permuted(list, "skinny/17xN", 4, "17 2000000", "1 0");
    add_permuted(list, "skinny/Nx16", 2, "4000000 16", "1 0");
    add_permuted(list, "skinny/Nx65", 4, "520000 65", "1 0");
    add_permuted(list, "batch/3x3", 8, "1900000 3 3", "0 2 1");
    add_permuted(list, "batch/4x4", 4, "2000000 4 4", "0 2 1");
    add_permuted(list, "batch/16x16", 4, "131072 16 16", "0 2 1");
    add_permuted(list, "batch/32x32", 2, "65536 32 32", "0 2 1");
}

/* A row of 1,920 RGB pixels has 5,760 bytes, and its last pixel starts at 5,757. The crop starts at
 * pixel 101 of row 7. */
static void add_images(layout_list *list) {
    add_permuted(list, "image/hwc_chw", 1, "20 1080 1920 3", "0 3 1 2");
    add_permuted(list, "image/chw_hwc", 1, "20 3 1080 1920", "0 2 3 1");
    add_permuted(list, "image/hwc_chw", 2, "10 1080 1920 3", "0 3 1 2");
    add_permuted(list, "image/chw_hwc", 2, "10 3 1080 1920", "0 2 3 1");
    add_permuted(list, "image/hwc_chw", 4, "5 1080 1920 3", "0 3 1 2");
    add_permuted(list, "image/chw_hwc", 4, "5 3 1080 1920", "0 2 3 1");
    add_permuted(list, "image/rgba_planes", 1, "16 1080 1920 4", "0 3 1 2");
    add_strided(list, "image/rgba_rgb", 1, "33177600 3", "4 1", 0, NULL);
    add_strided(list, "image/bgr_rgb", 1, "41472000 3", "3 -1", 2, NULL);
    add_strided(list, "image/mirror_rgb", 1, "21600 1920 3", "5760 -3 1", 5757, NULL);
    add_strided(list, "image/rot90_rgb", 1, "20 1920 1080 3", "6220800 -3 5760 1", 5757, NULL);
    add_strided(list, "image/crop_rgb", 1, "40 1024 1024 3", "6220800 5760 3 1", 40623, NULL);
}

static void add_network_tensors(layout_list *list) {
    add_permuted(list, "ml/nchw_nhwc_56", 2, "320 64 56 56", "0 2 3 1");
    add_permuted(list, "ml/nhwc_nchw_14", 2, "1280 14 14 256", "0 3 1 2");
    add_permuted(list, "ml/nchw_nhwc_7", 2, "640 2048 7 7", "0 2 3 1");
    add_permuted(list, "ml/heads", 2, "8 2048 32 128", "0 2 1 3");
    add_permuted(list, "ml/keys", 2, "8 2048 32 128", "0 2 3 1");
    add_permuted(list, "ml/keys", 1, "16 2048 32 128", "0 2 3 1");
    add_permuted(list, "ml/patches", 2, "448 3 14 16 14 16", "0 2 4 3 5 1");
    add_permuted(list, "ml/pixel_shuffle", 2, "16 16 2 2 256 256", "0 1 4 2 5 3");
    add_permuted(list, "ml/oihw_hwio", 4, "2048 2048 3 3", "2 3 1 0");
    add_permuted(list, "ml/oihw_ohwi", 2, "2816 2816 3 3", "0 2 3 1");
}

static void add_slices(layout_list *list) {
    add_strided(list, "slice/step2", 4, "33554432", "2", 0, NULL);
    add_strided(list, "slice/step2", 1, "134217728", "2", 0, NULL);
    add_strided(list, "slice/field_of_8", 4, "8388608", "8", 3, NULL);
    add_strided(list, "slice/interior", 4, "5790 5790", "5792 1", 5793, NULL);
    add_strided(list, "slice/interior", 2, "8190 8190", "8192 1", 8193, NULL);
    add_strided(list, "slice/interior3d", 8, "256 256 256", "66564 258 1", 66823, NULL);
    add_strided(list, "slice/qkv", 2, "16384 4096", "12288 1", 4096, NULL);
    add_strided(list, "slice/pad_rows", 1, "100000 1283", NULL, 0, "1536 1");
    add_strided(list, "reverse/all", 4, "33554432", "-1", 33554431, NULL);
    add_strided(list, "reverse/all", 1, "134217728", "-1", 134217727, NULL);
    add_strided(list, "reverse/rows", 4, "5792 5792", "-5792 1", 33541472, NULL);
    add_strided(list, "broadcast/row", 4, "8192 8192", "0 1", 0, NULL);
    add_strided(list, "broadcast/column", 4, "8192 8192", "1 0", 0, NULL);
    add_strided(list, "broadcast/scalar", 2, "134217728", "0", 0, NULL);
    add_strided(list, "broadcast/grey_rgb", 1, "41472000 3", "1 0", 0, NULL);
}

void add_everyday_layouts(layout_list *list) {
    add_transposes(list);
    add_images(list);
    add_network_tensors(list);
    add_random_permutations(list, 0);
    add_permuted(list, "deep/rank8", 4, "8 9 8 9 8 9 8 11", "5 2 7 0 3 6 1 4");
    add_permuted(list, "deep/rank12", 8, "4 4 4 4 4 4 4 4 4 4 4 4", "7 2 11 5 0 9 3 8 1 10 6 4");
    add_slices(list);
}

void add_small_layouts(layout_list *list) {
    add_permuted(list, "small/32x32", 4, "32 32", "1 0");
    add_permuted(list, "small/256x256", 4, "256 256", "1 0");
    add_permuted(list, "small/1024x1024", 4, "1024 1024", "1 0");
    add_permuted(list, "small/224_hwc_chw", 1, "224 224 3", "2 0 1");
    add_permuted(list, "small/1080p_hwc_chw", 1, "1080 1920 3", "2 0 1");
}

static void put_source(place where, layout *self) {
    self->source.place = where;
}

static void put_target(place where, layout *self) {
    self->target.place = where;
}

void add_pinned_layouts(layout_list *list) {
    put_source(IN_PINNED, add_strided(list, "up/rows", 4, "4096 4096", "8192 1", 0, NULL));
    put_source(IN_PINNED, add_permuted(list, "up/transpose", 4, "4096 4096", "1 0"));
    put_source(IN_PINNED, add_permuted(list, "up/hwc_chw", 1, "10 1080 1920 3", "0 3 1 2"));
    put_target(IN_PINNED, add_permuted(list, "down/chw_hwc", 1, "10 3 1080 1920", "0 2 3 1"));
    put_target(IN_PINNED, add_permuted(list, "down/hwc_chw", 1, "10 1080 1920 3", "0 3 1 2"));
}

void add_pageable_layouts(layout_list *list) {
    put_source(IN_PAGEABLE, add_strided(list, "up/rows", 4, "4096 4096", "8192 1", 0, NULL));
    put_source(IN_PAGEABLE, add_strided(list, "up/short_rows", 4, "131072 128", "256 1", 0, NULL));
    put_source(IN_PAGEABLE, add_strided(list, "up/step2", 4, "16777216", "2", 0, NULL));
    put_source(IN_PAGEABLE, add_strided(list, "up/rgba_rgb", 1, "16588800 3", "4 1", 0, NULL));
    put_source(IN_PAGEABLE, add_permuted(list, "up/transpose", 4, "4096 4096", "1 0"));
    put_target(IN_PAGEABLE, add_strided(list, "down/rows", 4, "4096 4096", NULL, 0, "8192 1"));
    put_target(IN_PAGEABLE, add_permuted(list, "down/transpose", 4, "4096 4096", "1 0"));
}

/* ---- For peers ---- */

static void print_numbers(const char *key, const int64_t *numbers, int count) {
    printf(", \"%s\": [", key);
    for (int i = 0; i < count; i++) printf("%s%" PRId64, i ? ", " : "", numbers[i]);
    putchar(']');
}

void bench_list_layouts(void) {
    static layout_list list;
    add_everyday_layouts(&list);
    for (const layout *each = list.items; each < list.items + list.count; each++) {
        printf("{\"name\": \"%s\", \"size\": %d", each->name, each->source.size);
        printf(", \"first\": %" PRId64, each->source.first);
        print_numbers("shape", each->shape, each->rank);
        print_numbers("source", each->source.strides, each->rank);
        print_numbers("target", each->target.strides, each->rank);
        puts("}");
    }
}
