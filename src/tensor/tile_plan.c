#include "internal.h"

/* ---- Telling the tile kernels about a box, and launching them ---- */

typedef struct cucorei_digit_writer {
    cucorei_digits *digits;
    unsigned global, shared; /* What the last digit adds for each unit that it hands on. */
} cucorei_digit_writer;

static void cucorei_digit_add(cucorei_digit_writer *writer, long long extent, long long global,
                              long long shared) {
    if (extent < 2) return;
    cucorei_digit *digit = &writer->digits->of[writer->digits->count++];
    digit->magic = UINT32_MAX / (unsigned)extent + 1;
    digit->global = (unsigned)global - writer->global;
    digit->shared = (unsigned)shared - writer->shared;
    writer->global = (unsigned)extent * (unsigned)global;
    writer->shared = (unsigned)extent * (unsigned)shared;
}

/* Gives a place in the image, as the kernel's walk does. */
static unsigned cucorei_digits_walk(const cucorei_digits *digits, unsigned index) {
    unsigned at = 0;
    for (int i = 0; i < digits->count; i++) {
        at += index * digits->of[i].shared;
        index = (unsigned)((uint64_t)index * digits->of[i].magic >> 32);
    }
    return at;
}

/* Fills in how a tile is read, and gives the source's lowest byte, from which that counts. */
static const char *cucorei_tile_plan_reading(const cucorei_job *job, const cucorei_tiling *tiling,
                                             cucorei_tile_reading *reading) {
    cucorei_digit_writer runs = {&reading->runs, 0, 0};
    long long below = 0, size = job->source_size;
    for (int a = 0; a < job->axis_count; a++) {
        long long span = job->axes[a].source * (job->axes[a].extent - 1);
        if (span < 0) below -= span;
        size += cucorei_stride_abs(span);
    }
    reading->first = below - tiling->below;
    reading->end = (unsigned long long)size;
    reading->end_of_whole = (unsigned long long)CUCOREI_MAX(size - (CUCOREI_VECTOR - 1), 0);
    reading->loads = job->source ? (unsigned)(tiling->per_run * tiling->runs) : 0;
    reading->run = (unsigned)tiling->run;
    reading->per_run = cucorei_divisor_of(tiling->per_run);
    for (int i = tiling->axes_in_run; i < job->axis_count; i++) {
        int a = job->by_source[i];
        cucorei_digit_add(&runs, tiling->box[a], job->axes[a].source, tiling->image_strides[a]);
    }
    return job->source ? job->source - below : NULL;
}

/* Gives each axis of the box to the columns or to the rows. The axis that is cut has both. */
static void cucorei_tile_plan_digits(const cucorei_job *job, const cucorei_tiling *tiling,
                                     cucorei_tile_writing *writing) {
    cucorei_digit_writer column = {&writing->column, 0, 0}, row = {&writing->row, 0, 0};
    long long inside = 1; /* The elements in the axes before this one. */
    for (int a = 0; a < job->axis_count; a++) {
        long long stride = tiling->image_strides[a] / job->source_size * job->target_size;
        if (a < tiling->axes_in_row) {
            cucorei_digit_add(&column, tiling->box[a], 0, stride);
        } else if (a > tiling->axes_in_row || inside == tiling->length) {
            cucorei_digit_add(&row, tiling->box[a], job->axes[a].target, stride);
        } else {
            /* Columns reach past the end of their piece, so this digit must never wrap. */
            cucorei_digit_add(&column, UINT16_MAX, 0, stride);
            writing->piece = (unsigned)(inside * tiling->piece);
            writing->piece_shared = (unsigned)(stride * tiling->piece);
        }
        inside *= tiling->box[a];
    }
}

static void cucorei_tile_plan_writing(const cucorei_job *job, const cucorei_tiling *tiling,
                                      cucorei_tile_writing *writing) {
    writing->columns = (unsigned)tiling->columns;
    writing->rows = (unsigned)tiling->rows;
    writing->step = (unsigned)job->axes[0].target;
    writing->length = (unsigned)tiling->length;
    writing->pieces = cucorei_divisor_of(tiling->pieces);
    writing->joined = (unsigned)tiling->joined;
    writing->lanes = cucorei_divisor_of(tiling->lanes);
    if (tiling->lanes)
        writing->rows_at_once =
            (unsigned)CUCOREI_MIN(tiling->threads / tiling->lanes, tiling->rows);
    writing->singles = cucorei_divisor_of(tiling->singles);
    writing->all_singles = (unsigned)(tiling->singles * tiling->rows / tiling->joined);
    cucorei_tile_plan_digits(job, tiling, writing);
}

/* Gives where in the image a thread picks its first element. */
static unsigned cucorei_tile_first_pick(const cucorei_tile_plan *plan, unsigned thread) {
    const cucorei_tile_writing *writing = &plan->writing;
    unsigned lanes = writing->lanes.value ? writing->lanes.value : writing->columns;
    unsigned per_lane = writing->lanes.value ? (unsigned)CUCOREI_VECTOR >> plan->log : 1;
    unsigned row = thread / lanes;
    return plan->origin + row % writing->pieces.value * writing->piece_shared +
           cucorei_digits_walk(&writing->row, row / writing->pieces.value) +
           cucorei_digits_walk(&writing->column, thread % lanes * per_lane);
}

/* Tries each shift on the first picks of the first threads, and keeps the one with which those
 * reach the most banks. The highest leaves any image of 64 KiB as it is. */
static void cucorei_tile_plan_swizzle(cucorei_tile_plan *plan) {
    enum { BANKS = 32, BANK_BITS = 0x7C, HIGHEST_SHIFT = 14, LOWEST_SHIFT = 3 };
    unsigned picks[BANKS];
    unsigned count = CUCOREI_MIN((unsigned)BANKS, 4u * BANKS >> plan->log);
    unsigned most = 0;
    plan->swizzle_mask = (unsigned)BANK_BITS >> plan->log << plan->log;
    for (unsigned i = 0; i < count; i++) picks[i] = cucorei_tile_first_pick(plan, i);
    for (unsigned shift = HIGHEST_SHIFT; shift >= LOWEST_SHIFT && most < count; shift--) {
        unsigned banks = 0, reached = 0;
        for (unsigned i = 0; i < count; i++) {
            unsigned bank = (picks[i] ^ (picks[i] >> shift & plan->swizzle_mask)) / 4 % BANKS;
            reached += !(banks >> bank & 1);
            banks |= 1u << bank;
        }
        if (reached <= most) continue;
        most = reached;
        plan->swizzle_shift = shift;
    }
}

/* Tiles follow one another in the target's order. */
static void cucorei_tile_plan_axes(const cucorei_job *job, const cucorei_tiling *tiling,
                                   cucorei_tile_plan *plan) {
    for (int a = 0; a < job->axis_count; a++) {
        const cucorei_axis *axis = &job->axes[a];
        long long box = tiling->box[a];
        if (box == axis->extent) continue;
        cucorei_tiled_axis *tiled = &plan->axes[plan->axis_count++];
        tiled->tiles = cucorei_divisor_of(cucorei_divide_up(axis->extent, box));
        tiled->box = (unsigned)box;
        tiled->last = axis->extent - box;
        tiled->target = axis->target;
        tiled->source = axis->source;
    }
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_job_try_tiles(const cucorei_job *job,
                                                                    bool *is_done) {
    cucorei_tiling tiling;
    cucorei_tile_plan plan;
    *is_done = cucorei_tiling_choose(job, &tiling);
    if (!*is_done) return CUCORE_OK;
    memset(&plan, 0, sizeof plan);
    plan.value = job->value;
    plan.log = (int)cucorei_lowest_bit((uint64_t)job->target_size);
    plan.source_type = job->source_type;
    plan.target_type = job->target_type;
    plan.origin = (unsigned)(tiling.below / job->source_size * job->target_size);
    /* The first window has one before it, which takes the copies of its entries. */
    plan.column_table = (unsigned)(tiling.image + tiling.window);
    plan.row_table = (unsigned)(tiling.image + tiling.column_table);
    plan.unconverted = plan.row_table + (unsigned)(CUCOREI_VECTOR * tiling.rows);
    plan.groups = (unsigned)(tiling.source_image / job->source_size / 4);
    const char *source = cucorei_tile_plan_reading(job, &tiling, &plan.reading);
    cucorei_tile_plan_writing(job, &tiling, &plan.writing);
    cucorei_tile_plan_swizzle(&plan);
    cucorei_tile_plan_axes(job, &tiling, &plan);

    cucorei_carried_grid grid = {(unsigned)tiling.tiles, (unsigned)tiling.threads,
                                 (unsigned)tiling.shared_bytes};
    int which = CUCOREI_COPY_TILES;
    if (job->source_type != job->target_type)
        which = CUCOREI_CONVERT_TILES + job->source_type * CUCOREI_ELEMENT_TYPES + job->target_type;
    return cucorei_job_launch(job, which, grid, source, CUCORE_BY_VALUE(plan));
}
