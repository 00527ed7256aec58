#pragma once
#include "plan.c"

/* ---- Strided copies on the host ---- */

/* The innermost part of a copy: runs of bytes along two axes. */
typedef struct cucorei_sheet {
    size_t run;
    cucorei_axis across, down;
} cucorei_sheet;

static inline void cucorei_copy_runs(char *target, const char *source, cucorei_axis across,
                                     size_t run) {
    for (long long i = 0; i < across.extent; i++)
        memcpy(target + i * across.target, source + i * across.source, run);
}

/* With a constant size, memcpy is one instruction. */
static CUCOREI_QUICK void cucorei_copy_row(char *target, const char *source, cucorei_axis across,
                                           size_t run) {
    switch (run) {
    case 1: cucorei_copy_runs(target, source, across, 1); break;
    case 2: cucorei_copy_runs(target, source, across, 2); break;
    case 4: cucorei_copy_runs(target, source, across, 4); break;
    case 8: cucorei_copy_runs(target, source, across, 8); break;
    default: cucorei_copy_runs(target, source, across, run);
    }
}

/* A transpose goes in narrow strips, so that the source's lines are still cached for
 * the next row. */
static void cucorei_copy_sheet(char *target, const char *source, const cucorei_sheet *sheet) {
    bool transposed =
        cucorei_magnitude(sheet->down.source) < cucorei_magnitude(sheet->across.source);
    long long width = transposed && sheet->down.extent > 1 ? 16 : sheet->across.extent;
    cucorei_axis strip = sheet->across;
    for (long long start = 0; start < sheet->across.extent; start += width) {
        strip.extent = CUCOREI_MIN(width, sheet->across.extent - start);
        for (long long row = 0; row < sheet->down.extent; row++)
            cucorei_copy_row(target + start * strip.target + row * sheet->down.target,
                             source + start * strip.source + row * sheet->down.source, strip,
                             sheet->run);
    }
}

/* DLPack packs elements from a byte's lowest bit up. Padding is written as zeros. */
static void cucorei_copy_bits(const cucorei_route *route, long long to, long long from) {
    for (int i = 0; i < route->plan.target_bits; i++, to++, from++) {
        unsigned char *cell = (unsigned char *)route->target + (to >> 3);
        unsigned bit = i < route->plan.source_bits
                           ? (unsigned char)route->source[from >> 3] >> (from & 7) & 1
                           : 0;
        *cell = (unsigned char)((*cell & ~(1u << (to & 7))) | bit << (to & 7));
    }
}

/* Target and source do not overlap. Uses the plan up. */
static void cucorei_copy_on_host(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    long long positions[CUCOREI_PLAN_AXES] = {0}, to = 0, from = 0;
    cucorei_sheet sheet = {0, {0, 0, 0}, {0, 0, 0}};
    if (plan->word) {
        sheet.run = (size_t)cucorei_take_axis(plan, 0).extent;
        sheet.across = cucorei_take_axis(plan, 0);
        sheet.down = cucorei_take_axis(plan, cucorei_fastest_source_axis(plan, 0));
    }
    for (int i;;) {
        if (plan->word)
            cucorei_copy_sheet(route->target + to, route->source + from, &sheet);
        else
            cucorei_copy_bits(route, to, from);
        for (i = 0; i < plan->axis_count && ++positions[i] == plan->axes[i].extent; i++) {
            to -= plan->axes[i].target * (positions[i] - 1);
            from -= plan->axes[i].source * (positions[i] - 1);
            positions[i] = 0;
        }
        if (i == plan->axis_count) return;
        to += plan->axes[i].target;
        from += plan->axes[i].source;
    }
}
