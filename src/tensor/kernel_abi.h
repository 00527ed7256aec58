#pragma once
#include "../memory/batch_abi.h"

/* ---- What the carried kernels are told; their sources include this too ---- */

enum {
    CUCOREI_PLAN_AXES = 65,   /* A view's, and one for the bytes of an element. */
    CUCOREI_KERNEL_AXES = 12, /* The most that any kernel takes but the general one. */
    CUCOREI_VECTOR = 16,      /* The bytes in the GPU's widest load or store. */
    CUCOREI_COPY_BLOCK = 256, /* The threads in a block of any kernel that has no tiles. */
    CUCOREI_WORDS_EACH = 4,   /* The words for each thread of cucorei_copy_words. */
    CUCOREI_TILE_LOADS = 5,   /* The most vectors that a thread reads for a tile. */
    CUCOREI_TILE_MOST_THREADS = 512
};

typedef struct cucorei_axis {
    long long extent;
    long long target, source; /* These are strides. */
} cucorei_axis;

/* Any copy. The fastest axis comes first, and none has an extent of 1. */
typedef struct cucorei_plan {
    long long count; /* It counts words, or packed elements. */
    int axis_count;
    int word;                     /* The bytes that are moved at once, or 0 for packed elements. */
    int source_bits, target_bits; /* Those of a packed element, whose strides are in bits too. */
    cucorei_axis axes[CUCOREI_PLAN_AXES];
} cucorei_plan;

/* A GPU has no instruction for dividing. For any index under 2^31, index / value is the same as
 * index * magic >> (31 + shift). */
typedef struct cucorei_divisor {
    unsigned value, magic, shift;
} cucorei_divisor;

/* What a fill writes: its element, repeated to the size of a vector. */
typedef struct cucorei_fill_value {
    unsigned words[CUCOREI_VECTOR / 4];
} cucorei_fill_value;

typedef struct cucorei_word_axis {
    long long target, source;
    cucorei_divisor extent;
} cucorei_word_axis;

/* A copy or a fill of under 2^31 words. */
typedef struct cucorei_word_plan {
    cucorei_fill_value value;
    unsigned count;
    int axis_count, word;
    cucorei_word_axis axes[CUCOREI_KERNEL_AXES];
} cucorei_word_plan;

/* ---- Tiles. tile_kernels.cu explains the words that are used here. ---- */

/* One axis inside a tile. Walking through the axes needs no remainders: each axis is given the
 * whole quotient that is left, and its strides are less by what the axis before has added for that.
 * Dividing is one multiplication, which is exact for numbers under 2^16. */
typedef struct cucorei_digit {
    unsigned magic, global, shared;
} cucorei_digit;

typedef struct cucorei_digits {
    int count;
    cucorei_digit of[CUCOREI_KERNEL_AXES];
} cucorei_digits;

/* An axis that has several tiles. The last one is moved back to overlap its neighbour, so that
 * every tile is whole. */
typedef struct cucorei_tiled_axis {
    cucorei_divisor tiles;
    unsigned box;   /* A tile's extent. */
    long long last; /* The position at which the last tile starts. */
    long long target, source;
} cucorei_tiled_axis;

/* How a tile is read. Offsets into the source count from the lowest byte of its view. */
typedef struct cucorei_tile_reading {
    long long first;                 /* Where the first tile's first run starts. */
    unsigned long long end;          /* Where the view ends. */
    unsigned long long end_of_whole; /* A vector that starts before this lies inside the view. */
    unsigned loads;                  /* The vectors in a tile, or 0 for a fill. */
    unsigned run;                    /* The bytes in a run. */
    cucorei_divisor per_run;         /* The most vectors that a run can touch. */
    cucorei_digits runs;             /* They lead from a run's number to its place. */
} cucorei_tile_reading;

/* How a tile is written. */
typedef struct cucorei_tile_writing {
    unsigned columns, rows;
    unsigned step;          /* The bytes from one column to the next in the target. */
    unsigned length;        /* The elements in a stretch. */
    cucorei_divisor pieces; /* The rows that a stretch is cut into. */
    unsigned piece;         /* The elements from one of those rows to the next. */
    unsigned piece_shared;  /* The same distance, in bytes of the image. */
    unsigned joined;        /* The rows that share one pair of ragged ends: 1, or all the pieces. */
    cucorei_divisor lanes;  /* The whole vectors in a row. It may be 0. */
    unsigned rows_at_once;  /* The rows that the block has a thread for each vector of. */
    cucorei_divisor singles;    /* The most elements in a pair of ragged ends. */
    unsigned all_singles;       /* The same for the whole tile. */
    cucorei_digits column, row; /* They lead from a column's or a row's number to its place. */
} cucorei_tile_writing;

typedef struct cucorei_tile_plan {
    cucorei_fill_value value;
    int log;                      /* The logarithm of the size of the target's elements. */
    int source_type, target_type; /* For a conversion, each is a cucorei_element_type. */
    unsigned swizzle_shift, swizzle_mask;
    /* These are offsets into shared memory, which starts with the image. */
    unsigned origin; /* The tile's first element, if its first run is aligned. */
    unsigned column_table, row_table;
    unsigned unconverted; /* A conversion's image in the source's type. */
    unsigned groups;      /* That image has this many groups of four elements. */
    cucorei_tile_reading reading;
    cucorei_tile_writing writing;
    int axis_count;
    cucorei_tiled_axis axes[CUCOREI_KERNEL_AXES];
} cucorei_tile_plan;
