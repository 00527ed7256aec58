#include "internal.h"

/* ---- Strided copies on the host ---- */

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

/* Copies one row of runs. The common sizes have cases of their own, because a memcpy of a constant
 * size becomes one instruction. */
static void cucorei_host_copy_row(char *target, const char *source, cucorei_axis across,
                                  size_t run) {
    switch (run) {
    case 1: cucorei_host_copy_runs(target, source, across, 1); break;
    case 2: cucorei_host_copy_runs(target, source, across, 2); break;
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

CUCOREI_SHARED void cucorei_route_copy_on_host(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    long long positions[CUCOREI_PLAN_AXES] = {0}, to = 0, from = 0;
    cucorei_host_sheet sheet = {0, {0, 0, 0}, {0, 0, 0}};
    if (plan->word) {
        sheet.run = (size_t)cucorei_plan_remove_axis(plan, 0).extent;
        sheet.across = cucorei_plan_remove_axis(plan, 0);
        sheet.down = cucorei_plan_remove_axis(plan, cucorei_plan_fastest_source_axis(plan, 0));
    }
    for (;;) {
        if (plan->word)
            cucorei_host_copy_sheet(route->target + to, route->source + from, &sheet);
        else
            cucorei_host_copy_bits(route, to, from);
        /* Step like an odometer: each axis that has reached its end goes back to its start, and the
         * next one advances. */
        int i = 0;
        for (; i < plan->axis_count; i++) {
            positions[i]++;
            if (positions[i] < plan->axes[i].extent) break;
            to -= plan->axes[i].target * (positions[i] - 1);
            from -= plan->axes[i].source * (positions[i] - 1);
            positions[i] = 0;
        }
        if (i == plan->axis_count) return;
        to += plan->axes[i].target;
        from += plan->axes[i].source;
    }
}
