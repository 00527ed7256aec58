#include "internal.h"

/* ---- Choosing the box of a tile ----
 *
 * tile_kernels.cu explains tiles, and the words that are used here. A box is first made long along
 * the target's fastest axes, and then along the source's until shared memory or the threads' loads
 * are used up. A few boxes are made in that way, and the one with the least estimated cost wins. */

enum {
    CUCOREI_SECTOR = 32,    /* The GPU's memory is read and written in pieces of this many bytes. */
    CUCOREI_SWIZZLED = 128, /* The swizzle shuffles the words within this many bytes. */
    CUCOREI_MOST_SHARED = 48 * 1024 /* Every GPU gives a block this much without being asked. */
};

static long long cucorei_whole_units(long long count, long long unit) {
    return cucorei_divide_up(count, unit) * unit;
}

/* Gives the largest power of two, up to `most`, that divides all numbers that went into `bits`. */
static long long cucorei_common_alignment(long long bits, long long most) {
    return 1LL << cucorei_lowest_bit((uint64_t)(bits | most));
}

/* Gives the least number of steps of this stride that make whole sectors. */
static long long cucorei_steps_per_sector(long long stride) {
    return CUCOREI_SECTOR / cucorei_common_alignment(stride, CUCOREI_SECTOR);
}

/* Gives the size, of at most `most`, whose tiles cover an extent with the least overlap. It is a
 * multiple of `unit`, or of the largest half, quarter and so on of that which fits. */
static long long cucorei_even_size(long long extent, long long most, long long unit) {
    if (most >= extent) return extent;
    while (unit > most) unit /= 2;
    long long tiles = cucorei_divide_up(extent, most / unit * unit);
    return cucorei_whole_units(cucorei_divide_up(extent, tiles), unit);
}

/* Whether a size is within a quarter over a limit. It pays to go that far to take a whole axis. */
static bool cucorei_nearly_fits(long long size, long long limit) {
    return size <= limit + limit / 4;
}

/* Finds a box's runs, and gives the bits of all that moves one from an aligned address. A gap of
 * under a sector is read too, since the GPU would fetch it anyway. */
static long long cucorei_tiling_measure_run(const cucorei_job *job, cucorei_tiling *tiling) {
    long long offsets = 0;
    int i = 0;
    tiling->run = job->source_size;
    tiling->below = 0;
    for (; i < job->axis_count; i++) {
        int a = job->by_source[i];
        const cucorei_axis *axis = &job->axes[a];
        long long box = tiling->box[a];
        if (cucorei_stride_abs(axis->source) >= tiling->run + CUCOREI_SECTOR) break;
        tiling->image_strides[a] = axis->source;
        tiling->run += (box - 1) * cucorei_stride_abs(axis->source);
        if (axis->source < 0) tiling->below -= (box - 1) * axis->source;
        if (box < axis->extent) offsets |= box * axis->source | axis->extent * axis->source;
    }
    tiling->axes_in_run = i;
    for (; i < job->axis_count; i++) offsets |= job->axes[job->by_source[i]].source;
    return offsets | (long long)((uintptr_t)job->source - (uintptr_t)tiling->below);
}

/* Lays the runs out in the image, so that no two share a vector. */
static void cucorei_tiling_measure_source(const cucorei_job *job, cucorei_tiling *tiling) {
    long long offsets = cucorei_tiling_measure_run(job, tiling);
    long long most_skew = CUCOREI_VECTOR - cucorei_common_alignment(offsets, CUCOREI_VECTOR);
    long long size = tiling->run + most_skew;
    tiling->per_run = cucorei_divide_up(size, CUCOREI_VECTOR);
    tiling->runs = 1;
    for (int i = tiling->axes_in_run; i < job->axis_count; i++) {
        int a = job->by_source[i];
        long long padding = (job->axes[a].source - size) & (CUCOREI_VECTOR - 1);
        tiling->image_strides[a] = size + padding;
        size += (tiling->box[a] - 1) * tiling->image_strides[a];
        tiling->runs *= tiling->box[a];
    }
    tiling->source_image = cucorei_whole_units(size, CUCOREI_SWIZZLED);
    tiling->image = cucorei_whole_units(tiling->source_image / job->source_size * job->target_size,
                                        CUCOREI_SWIZZLED);
}

/* Cuts a stretch into rows along an axis, to keep the column table short. A row writes the vectors
 * that start in it, which may reach into the next. So only the stretch's own ends are ragged. */
static void cucorei_tiling_cut(const cucorei_job *job, cucorei_tiling *tiling, int a,
                               long long most_columns) {
    const cucorei_axis *axis = &job->axes[a];
    bool has_vectors = job->axes[0].target == job->target_size;
    long long reach = has_vectors ? CUCOREI_VECTOR / job->target_size - 1 : 0;
    long long most = CUCOREI_MAX(most_columns / tiling->columns, 1);
    /* Rows that are whole vectors apart have the same head, which saves looking up columns. */
    long long aligned = CUCOREI_VECTOR / cucorei_common_alignment(axis->target, CUCOREI_VECTOR);
    if (cucorei_nearly_fits(tiling->columns * aligned, most_columns))
        most = CUCOREI_MAX(most, aligned);
    tiling->piece = cucorei_even_size(tiling->box[a], most, cucorei_steps_per_sector(axis->target));
    tiling->length = tiling->columns * tiling->box[a];
    tiling->pieces = cucorei_divide_up(tiling->length - reach, tiling->columns * tiling->piece);
    tiling->rows = tiling->pieces;
    tiling->columns = tiling->columns * tiling->piece + reach;
    tiling->joined = has_vectors ? tiling->pieces : 1;
}

/* Says what a row is written as, given the bits of all that moves one from an aligned address. */
static void cucorei_tiling_measure_row(const cucorei_job *job, cucorei_tiling *tiling,
                                       long long offsets) {
    long long per_vector = CUCOREI_VECTOR / job->target_size;
    long long most_skew = CUCOREI_VECTOR - cucorei_common_alignment(offsets, CUCOREI_VECTOR);
    long long left_over = tiling->length % per_vector;
    tiling->lanes = job->axes[0].target == job->target_size ? tiling->columns / per_vector : 0;
    /* A head that is longer than what is left over breaks up one more vector. */
    tiling->singles = left_over + (most_skew / job->target_size > left_over ? per_vector : 0);
    if (!tiling->lanes) tiling->singles = tiling->columns;
    tiling->window = 4 * per_vector + 4;
    tiling->column_table =
        cucorei_whole_units((tiling->columns / per_vector + 2) * tiling->window, CUCOREI_VECTOR);
}

/* Divides a box into stretches, rows and columns. */
static void cucorei_tiling_measure_target(const cucorei_job *job, cucorei_tiling *tiling) {
    long long most_columns = CUCOREI_MIN(512, 1024 / job->target_size);
    long long stretch = 1; /* The elements that are evenly spaced so far. */
    long long offsets = (long long)(uintptr_t)job->target, row_offsets = 0;
    bool goes_on = true;
    tiling->columns = tiling->rows = tiling->length = 1;
    tiling->piece = tiling->pieces = tiling->joined = 1;
    tiling->axes_in_row = 0;
    for (int a = 0; a < job->axis_count; a++) {
        const cucorei_axis *axis = &job->axes[a];
        long long box = tiling->box[a];
        goes_on = goes_on && axis->target == stretch * job->axes[0].target;
        if (goes_on) stretch *= box;
        if (!goes_on) offsets |= axis->target;
        if (!goes_on || tiling->axes_in_row < a) {
            tiling->rows *= box;
            if (box > 1) row_offsets |= axis->target;
        } else if (cucorei_nearly_fits(stretch, most_columns)) {
            tiling->columns = tiling->length = stretch;
            tiling->axes_in_row++;
        } else {
            cucorei_tiling_cut(job, tiling, a, most_columns);
        }
        if (box == axis->extent) continue;
        offsets |= box * axis->target | axis->extent * axis->target;
        goes_on = false;
    }
    tiling->stretch_bytes = stretch * job->target_size;
    tiling->splits_sectors = (offsets | tiling->stretch_bytes) % CUCOREI_SECTOR != 0;
    cucorei_tiling_measure_row(job, tiling, offsets | row_offsets);
}

static double cucorei_worse_share(double worst, long long amount, long long limit) {
    double share = (double)amount / (double)limit;
    return share > worst ? share : worst;
}

/* Works out all that follows from a box. The result says how many times too large the box is, so
 * it fits at 1 and under. */
static double cucorei_tiling_measure(const cucorei_job *job, cucorei_tiling *tiling) {
    const long long most_written = 128LL * 1024, most_reach = INT32_MAX - 128LL * 1024;
    long long reach = 0; /* Offsets inside a tile have 32 bits, with a sign. */
    tiling->volume = tiling->tiles = 1;
    for (int a = 0; a < job->axis_count; a++) {
        const cucorei_axis *axis = &job->axes[a];
        tiling->volume *= tiling->box[a];
        tiling->tiles *= cucorei_divide_up(axis->extent, tiling->box[a]);
        reach += (tiling->box[a] - 1) * CUCOREI_MAX(cucorei_stride_abs(axis->source), axis->target);
    }
    cucorei_tiling_measure_source(job, tiling);
    cucorei_tiling_measure_target(job, tiling);
    tiling->shared_bytes = tiling->image + tiling->column_table + CUCOREI_VECTOR * tiling->rows;
    if (job->source_type != job->target_type) tiling->shared_bytes += tiling->source_image;
    double excess = cucorei_worse_share(0, tiling->shared_bytes, CUCOREI_MOST_SHARED);
    excess = cucorei_worse_share(excess, tiling->per_run * tiling->runs,
                                 tiling->threads * CUCOREI_TILE_LOADS);
    excess = cucorei_worse_share(excess, tiling->rows, 4 * tiling->threads);
    excess = cucorei_worse_share(excess, tiling->volume * job->target_size, most_written);
    return cucorei_worse_share(excess, reach, most_reach);
}

/* Starts a box that has about `wanted` bytes along the target's fastest axes. */
static void cucorei_box_start(const cucorei_job *job, cucorei_tiling *tiling, long long wanted) {
    long long bytes = job->target_size;
    for (int a = 0; a < job->axis_count; a++) tiling->box[a] = 1;
    for (int a = 0; a < job->axis_count && bytes < wanted; a++) {
        const cucorei_axis *axis = &job->axes[a];
        bool takes_all = cucorei_nearly_fits(bytes * axis->extent, wanted);
        tiling->box[a] = cucorei_even_size(axis->extent, takes_all ? axis->extent : wanted / bytes,
                                           cucorei_steps_per_sector(axis->target));
        if (tiling->box[a] < axis->extent) return;
        bytes *= tiling->box[a];
    }
}

/* Lengthens a box that fits along one axis, as far as it still fits and has about `bytes`. */
static void cucorei_box_lengthen(const cucorei_job *job, cucorei_tiling *tiling, int a,
                                 long long bytes) {
    const cucorei_axis *axis = &job->axes[a];
    long long before = tiling->box[a];
    long long unit = cucorei_steps_per_sector(axis->source);
    int whole_axes = 0;
    while (whole_axes < a && tiling->box[whole_axes] == job->axes[whole_axes].extent) whole_axes++;
    /* If the axis lengthens the stretches too, those should also end with a sector. */
    if (whole_axes == a) unit = CUCOREI_MAX(unit, cucorei_steps_per_sector(axis->target));
    long long most =
        bytes / (tiling->volume / before * CUCOREI_MAX(job->source_size, job->target_size));
    if (cucorei_nearly_fits(axis->extent, most)) most = axis->extent;
    for (;;) {
        long long size = most > before ? cucorei_even_size(axis->extent, most, unit) : before;
        tiling->box[a] = CUCOREI_MAX(size, before);
        double excess = cucorei_tiling_measure(job, tiling);
        if (excess <= 1) return;
        most = CUCOREI_MIN(tiling->box[a] - 1, (long long)((double)tiling->box[a] / excess));
    }
}

/* A size of block, and about how many bytes its tile should have. */
typedef struct cucorei_tile_size {
    long long threads, bytes;
} cucorei_tile_size;

/* Makes a box, and says whether it can be launched. */
static bool cucorei_box_make(const cucorei_job *job, cucorei_tile_size size, long long wanted,
                             cucorei_tiling *tiling) {
    tiling->threads = size.threads;
    cucorei_box_start(job, tiling, wanted);
    if (cucorei_tiling_measure(job, tiling) > 1) return false;
    for (int i = 0; i < job->axis_count; i++) {
        int a = job->by_source[i];
        if (tiling->box[a] < job->axes[a].extent) cucorei_box_lengthen(job, tiling, a, size.bytes);
        if (tiling->box[a] < job->axes[a].extent) break;
    }
    return tiling->tiles <= INT32_MAX;
}

/* Estimates a job's time in bytes, with each overhead counted as some. The weights were fitted to
 * timings on an H200. */
static double cucorei_tiling_cost(const cucorei_job *job, const cucorei_tiling *tiling) {
    enum { THREAD = 4, RUN = 22, ROW = 8, SINGLE = 4, SPLIT_STRETCH = 48 };
    long long stretches = tiling->volume * job->target_size / tiling->stretch_bytes;
    long long each = tiling->volume * (job->source_size + job->target_size) / 2;
    each += THREAD * tiling->threads + RUN * tiling->runs + ROW * tiling->rows;
    each += SINGLE * (tiling->singles * tiling->rows / tiling->joined);
    if (tiling->splits_sectors) each += SPLIT_STRETCH * stretches;
    /* Fewer of the large blocks share a multiprocessor, so they hide their waits less well. */
    return (double)each * (double)tiling->tiles * (tiling->threads > 256 ? 1.05 : 1);
}

CUCOREI_SHARED CUCOREI_NOINLINE bool cucorei_tiling_choose(const cucorei_job *job,
                                                           cucorei_tiling *best) {
    static const cucorei_tile_size copying[] = {{256, 16384}, {256, 65536}, {512, 32768}};
    static const cucorei_tile_size converting[] = {{256, 16384}, {256, 20480}};
    bool converts = job->source_type != job->target_type;
    const cucorei_tile_size *sizes = converts ? converting : copying;
    size_t size_count = converts ? CUCOREI_COUNT(converting) : CUCOREI_COUNT(copying);
    /* A small job is not worth a long search. Two large images leave too little of the cache for
     * the loads that are in flight. */
    bool is_small = job->count * job->target_size < 16LL * 1024 * 1024;
    bool has_large_images = converts && (job->source_size == job->target_size ||
                                         job->source_size == 2 * job->target_size);
    double least = 0;
    cucorei_tiling tiling;
    if (is_small || has_large_images) size_count = 1;
    for (size_t i = 0; i < size_count; i++) {
        for (long long wanted = is_small ? 128 : 64; wanted <= (is_small ? 256 : 1024);
             wanted *= 2) {
            if (!cucorei_box_make(job, sizes[i], wanted, &tiling)) continue;
            double cost = cucorei_tiling_cost(job, &tiling);
            if (least > 0 && cost >= least) continue;
            least = cost;
            *best = tiling;
        }
    }
    return least > 0 || cucorei_box_make(job, sizes[0], 1, best);
}
