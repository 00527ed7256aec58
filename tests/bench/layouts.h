/* What the files of the part `layouts` share. */
#ifndef BENCH_LAYOUTS_H
#define BENCH_LAYOUTS_H

#include "bench.h"

enum { MOST_AXES = 12, MOST_LAYOUTS = 192 };

typedef enum place { ON_DEVICE, IN_PINNED, IN_PAGEABLE, PLACE_COUNT } place;

/* Where the elements of the source or of the target are. */
typedef struct layout_side {
    int64_t strides[MOST_AXES]; /* in elements */
    int64_t first;              /* the position of the element at index 0, 0, ... */
    int size;                   /* of an element, in bytes */
    place place;
} layout_side;

/* The kernel that checks results takes this by value, and so declares it too. */
typedef struct layout {
    char name[48];
    int rank;
    int64_t shape[MOST_AXES];
    layout_side source, target;
} layout;

typedef struct layout_list {
    layout items[MOST_LAYOUTS];
    int count;
} layout_list;

/* These two append a layout on the device. Shapes, orders and strides are numbers with spaces
 * between them. The first permutes a dense array of that shape into a dense target. In the second,
 * NULL stands for dense strides, and `first` is the source's. */
layout *add_permuted(layout_list *list, const char *name, int size, const char *shape,
                     const char *order);
layout *add_strided(layout_list *list, const char *name, int size, const char *shape,
                    const char *source, int64_t first, const char *target);

/* Each of these appends a family of layouts. */
void add_everyday_layouts(layout_list *list);
void add_fresh_permutations(layout_list *list);
void add_small_layouts(layout_list *list);
void add_pinned_layouts(layout_list *list);
void add_pageable_layouts(layout_list *list);

size_t count_elements(const layout *self);
size_t bytes_reached(const layout *self, const layout_side *side); /* counted from position 0 */
size_t bytes_touched(const layout *self, const layout_side *side);

#endif
