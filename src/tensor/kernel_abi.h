#pragma once

/* ---- What the copy kernels are told; copy_kernels.cu includes this too ---- */

enum {
    CUCOREI_COPY_BLOCK = 256, /* threads */
    CUCOREI_COPY_UNROLL = 4,  /* words for each thread of cucorei_copy_words */
    CUCOREI_TILE = 64,        /* the side of a tile of cucorei_copy_tiles, in words */
    CUCOREI_QUICK_AXES = 6,
    CUCOREI_PLAN_AXES = 65 /* a view's, and one for the bytes of an element */
};

typedef struct cucorei_axis {
    long long extent;
    long long target, source; /* strides */
} cucorei_axis;

/* Any copy: the fastest axis first, and none of extent 1. */
typedef struct cucorei_plan {
    long long count; /* of words, or of packed elements */
    int axis_count;
    int word;                     /* bytes moved at once; 0 for packed elements */
    int source_bits, target_bits; /* of a packed element; the strides are then in bits, not bytes */
    cucorei_axis axes[CUCOREI_PLAN_AXES];
} cucorei_plan;

/* An axis whose division is a multiplication: index / extent = index * magic >> shift. */
typedef struct cucorei_quick_axis {
    long long target, source;
    unsigned extent, magic, shift;
} cucorei_quick_axis;

/* A copy of under 2^31 words, or tiles, in few axes. */
typedef struct cucorei_quick_plan {
    unsigned count;
    int axis_count, word;
    cucorei_quick_axis axes[CUCOREI_QUICK_AXES];
    /* For tiles: the axes that are fastest in the target and in the source. axes[0] and axes[1]
     * step over the tiles along them. */
    cucorei_axis across, down;
} cucorei_quick_plan;
