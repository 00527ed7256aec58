#include "internal.h"

/* ---- Strided copies and conversions on the host ---- */

/* The two innermost loops of a copy on the host, which move runs of adjacent bytes. */
typedef struct cucorei_host_sheet {
    size_t run;          /* the bytes in each run */
    cucorei_axis across; /* the axis with the smallest stride in the target */
    cucorei_axis down;   /* of the other axes, the one with the smallest stride in the source */
} cucorei_host_sheet;

static inline void cucorei_host_copy_runs(char *target, const char *source, cucorei_axis across,
                                          size_t run) {
    for (long long i = 0; i < across.extent; i++)
        memcpy(target + i * across.target, source + i * across.source, run);
}

/* The common sizes have cases of their own, because a memcpy of a constant size needs no call. */
CUCOREI_SHARED void cucorei_host_copy_row(char *target, const char *source, cucorei_axis across,
                                          size_t run) {
    switch (run) {
    case 1: cucorei_host_copy_runs(target, source, across, 1); break;
    case 2: cucorei_host_copy_runs(target, source, across, 2); break;
    case 3: cucorei_host_copy_runs(target, source, across, 3); break;
    case 4: cucorei_host_copy_runs(target, source, across, 4); break;
    case 8: cucorei_host_copy_runs(target, source, across, 8); break;
    default: cucorei_host_copy_runs(target, source, across, run);
    }
}

/* Copies a sheet row by row. A transpose is done in narrow strips, so that the source's cache lines
 * are still there for the next row. */
static void cucorei_host_copy_sheet(char *target, const char *source,
                                    const cucorei_host_sheet *sheet) {
    const long long strip_width = 16;
    bool transposed =
        cucorei_stride_abs(sheet->down.source) < cucorei_stride_abs(sheet->across.source);
    long long width = transposed && sheet->down.extent > 1 ? strip_width : sheet->across.extent;
    cucorei_axis strip = sheet->across;
    for (long long start = 0; start < sheet->across.extent; start += width) {
        strip.extent = CUCOREI_MIN(width, sheet->across.extent - start);
        for (long long row = 0; row < sheet->down.extent; row++)
            cucorei_host_copy_row(target + start * strip.target + row * sheet->down.target,
                                  source + start * strip.source + row * sheet->down.source, strip,
                                  sheet->run);
    }
}

/* Copies one packed element bit by bit, between the given bit offsets. DLPack packs elements from a
 * byte's lowest bit up. Padding is written as zeros. */
static void cucorei_host_copy_bits(const cucorei_route *route, long long target_offset,
                                   long long source_offset) {
    for (int i = 0; i < route->plan.target_bits; i++) {
        long long to = target_offset + i, from = source_offset + i;
        unsigned char *target = (unsigned char *)route->target + (to >> 3);
        unsigned bit = 0;
        if (i < route->plan.source_bits)
            bit = (unsigned char)route->source[from >> 3] >> (from & 7) & 1;
        *target = (unsigned char)((*target & ~(1u << (to & 7))) | bit << (to & 7));
    }
}

/* A place in a plan's loops, with its offsets into the target and the source. */
typedef struct cucorei_odometer {
    long long positions[CUCOREI_PLAN_AXES];
    long long to, from;
} cucorei_odometer;

/* Steps on, and says whether there was anywhere to go. Each axis that has reached its end goes back
 * to its start, and the next one advances. */
static bool cucorei_odometer_step(cucorei_odometer *at, const cucorei_plan *plan) {
    for (int i = 0; i < plan->axis_count; i++) {
        const cucorei_axis *axis = &plan->axes[i];
        long long step = at->positions[i] + 1 < axis->extent ? 1 : -at->positions[i];
        at->positions[i] += step;
        at->to += step * axis->target;
        at->from += step * axis->source;
        if (step == 1) return true;
    }
    return false;
}

CUCOREI_SHARED void cucorei_route_convert_on_host(cucorei_route *route, int from, int to) {
    cucorei_axis row = cucorei_plan_remove_axis(&route->plan, 0);
    cucorei_odometer at = {{0}, 0, 0};
    do {
        for (long long i = 0; i < row.extent; i++) {
            unsigned long long bits = 0;
            memcpy(&bits, route->source + (at.from + i * row.source) / 8,
                   (size_t)1 << cucorei_element_log(from));
            bits = cucorei_element_convert(bits, from, to);
            memcpy(route->target + (at.to + i * row.target) / 8, &bits,
                   (size_t)1 << cucorei_element_log(to));
        }
    } while (cucorei_odometer_step(&at, &route->plan));
}

CUCOREI_SHARED void cucorei_route_copy_on_host(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    cucorei_odometer at = {{0}, 0, 0};
    cucorei_host_sheet sheet = {0, {0, 0, 0}, {0, 0, 0}};
    if (plan->word) {
        sheet.run = (size_t)cucorei_plan_remove_axis(plan, 0).extent;
        sheet.across = cucorei_plan_remove_axis(plan, 0);
        sheet.down = cucorei_plan_remove_axis(plan, cucorei_plan_fastest_source_axis(plan, 0));
    }
    do {
        if (plan->word)
            cucorei_host_copy_sheet(route->target + at.to, route->source + at.from, &sheet);
        else
            cucorei_host_copy_bits(route, at.to, at.from);
    } while (cucorei_odometer_step(&at, plan));
}
