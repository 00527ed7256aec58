#pragma once
#include "kernel_abi.c"
#include "view.c"

/* ---- Reducing a copy between two layouts to as few axes as possible ---- */

/* A plan, and where its offsets count from. */
typedef struct cucorei_route {
    char *target;
    const char *source;
    cucorei_plan plan;
} cucorei_route;

static inline long long cucorei_magnitude(long long value) {
    return value < 0 ? -value : value;
}

/* Keeps the axes in the target's order, the fastest first. */
static void cucorei_insert_axis(cucorei_plan *plan, long long extent, long long target,
                                long long source) {
    cucorei_axis axis = {extent, target, source};
    int i = plan->axis_count++;
    for (; i && cucorei_magnitude(plan->axes[i - 1].target) > cucorei_magnitude(target); i--)
        plan->axes[i] = plan->axes[i - 1];
    plan->axes[i] = axis;
}

static bool cucorei_continues(long long stride, long long extent, long long next_stride) {
    int64_t end = 0;
    return cucorei_multiply(stride, extent, &end) && end == next_stride;
}

static void cucorei_merge_axes(cucorei_plan *plan) {
    int kept = 0;
    for (int i = 0; i < plan->axis_count; i++) {
        cucorei_axis axis = plan->axes[i], *last = &plan->axes[kept ? kept - 1 : 0];
        if (axis.extent == 1) continue;
        if (kept && cucorei_continues(last->target, last->extent, axis.target) &&
            cucorei_continues(last->source, last->extent, axis.source))
            last->extent *= axis.extent;
        else
            plan->axes[kept++] = axis;
    }
    plan->axis_count = kept;
}

static bool cucorei_starts_with_run(const cucorei_plan *plan, long long target, long long source) {
    return plan->axis_count && plan->axes[0].target == target && plan->axes[0].source == source;
}

/* In bits. An axis along which the target runs backwards is walked from its other end, if that is
 * a whole number of bytes away. */
static void cucorei_route_elements(const cucore_view *target, const cucore_view *source,
                                   cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    route->target = (char *)target->data;
    route->source = (const char *)source->data;
    plan->axis_count = plan->word = 0;
    plan->count = 1;
    plan->target_bits = (int)cucorei_item_bits(target);
    plan->source_bits = (int)cucorei_item_bits(source);
    for (int axis = 0; axis < target->ndim; axis++) {
        long long extent = target->shape[axis];
        if (extent == 1) continue;
        long long to = target->strides[axis] * plan->target_bits,
                  from = source->strides[axis] * plan->source_bits;
        if (to < 0 && (to | from) % 8 == 0) {
            route->target += to / 8 * (extent - 1);
            route->source += from / 8 * (extent - 1);
            to = -to, from = -from;
        }
        cucorei_insert_axis(plan, extent, to, from);
        plan->count *= extent;
    }
    cucorei_merge_axes(plan);
}

/* Turns bits into bytes if the copy is made of whole ones. axes[0] then is their run, however
 * short. */
static bool cucorei_route_bytes(cucorei_plan *plan) {
    int first = cucorei_starts_with_run(plan, plan->target_bits, plan->source_bits);
    long long run = plan->target_bits * (first ? plan->axes[0].extent : 1), all = run;
    for (int i = first; i < plan->axis_count; i++)
        all |= plan->axes[i].target | plan->axes[i].source;
    if (all % 8 || plan->target_bits != plan->source_bits) return false;
    if (!first)
        memmove(plan->axes + 1, plan->axes, (size_t)plan->axis_count++ * sizeof *plan->axes);
    for (int i = 1; i < plan->axis_count; i++) plan->axes[i].target /= 8, plan->axes[i].source /= 8;
    plan->axes[0].extent = run / 8;
    plan->axes[0].target = plan->axes[0].source = plan->word = 1;
    plan->count = plan->count * plan->target_bits / 8;
    return true;
}

/* The views are flawless, not empty, and of one dtype and shape. */
static void cucorei_find_route(const cucore_view *target, const cucore_view *source,
                               cucorei_route *route) {
    cucorei_route_elements(target, source, route);
    (void)cucorei_route_bytes(&route->plan);
}

static bool cucorei_is_one_run(const cucorei_plan *plan) {
    return plan->word && plan->axis_count == 1;
}

/* For a kernel: counts a route of bytes in the widest words that all its addresses allow. */
static void cucorei_widen_words(cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    uint64_t all =
        (uintptr_t)route->target | (uintptr_t)route->source | (uint64_t)plan->axes[0].extent | 16;
    for (int i = 1; i < plan->axis_count; i++)
        all |= (uint64_t)(plan->axes[i].target | plan->axes[i].source);
    plan->word = 1 << cucorei_lowest_bit(all);
    plan->axes[0].target = plan->axes[0].source = plan->word;
    plan->axes[0].extent /= plan->word;
    plan->count /= plan->word;
    cucorei_merge_axes(plan);
}

/* The axis along which the source is densest. */
static int cucorei_fastest_source_axis(const cucorei_plan *plan, int first) {
    int fastest = first;
    for (int i = first + 1; i < plan->axis_count; i++)
        if (plan->axes[i].source &&
            cucorei_magnitude(plan->axes[i].source) < cucorei_magnitude(plan->axes[fastest].source))
            fastest = i;
    return fastest;
}

/* Takes an axis out of the plan. */
static cucorei_axis cucorei_take_axis(cucorei_plan *plan, int index) {
    cucorei_axis none = {1, 0, 0};
    if (index >= plan->axis_count) return none;
    cucorei_axis axis = plan->axes[index];
    memmove(plan->axes + index, plan->axes + index + 1,
            (size_t)(--plan->axis_count - index) * sizeof axis);
    return axis;
}
