#include "internal.h"

/* ---- Reducing a copy between two layouts to as few axes as possible ----
 *
 * A strided copy is a nest of loops, and a plan lists them from the innermost outwards. Each has an
 * extent, and a stride in both the target and the source. The loops may run in any order, so they
 * are sorted by the target's stride. Two neighbours are then merged if the outer one carries on
 * where the inner one ends, in both layouts. A copy between two contiguous views thus becomes one
 * loop.
 *
 * A plan is first made in bits, since elements may be packed into less than a byte. It is converted
 * to bytes if it can be, and for a kernel to wider words. plan->word says how many bytes are moved
 * at once, and is 0 while the plan is in bits. */

/* Adds an axis to a plan, keeping the axes sorted with the target's smallest stride first. */
static void cucorei_plan_insert_axis(cucorei_plan *plan, long long extent, long long target,
                                     long long source) {
    cucorei_axis axis = {extent, target, source};
    int i = plan->axis_count++;
    for (; i && cucorei_stride_abs(plan->axes[i - 1].target) > cucorei_stride_abs(target); i--)
        plan->axes[i] = plan->axes[i - 1];
    plan->axes[i] = axis;
}

/* Returns whether an axis with next_stride carries on exactly where another axis ends. */
static bool cucorei_stride_continues(long long stride, long long extent, long long next_stride) {
    int64_t end = 0;
    return cucorei_checked_multiply(stride, extent, &end) && end == next_stride;
}

/* Removes the axes of extent 1, and merges neighbours that are one longer axis in both layouts. */
static void cucorei_plan_merge_axes(cucorei_plan *plan) {
    int kept = 0;
    for (int i = 0; i < plan->axis_count; i++) {
        cucorei_axis axis = plan->axes[i];
        cucorei_axis *last = &plan->axes[kept ? kept - 1 : 0];
        if (axis.extent == 1) continue;
        if (kept && cucorei_stride_continues(last->target, last->extent, axis.target) &&
            cucorei_stride_continues(last->source, last->extent, axis.source))
            last->extent *= axis.extent;
        else
            plan->axes[kept++] = axis;
    }
    plan->axis_count = kept;
}

CUCOREI_SHARED bool cucorei_plan_starts_with_run(const cucorei_plan *plan, long long target,
                                                 long long source) {
    return plan->axis_count && plan->axes[0].target == target && plan->axes[0].source == source;
}

CUCOREI_SHARED void cucorei_route_init_in_bits(const cucore_view *target, const cucore_view *source,
                                               cucorei_route *route) {
    cucorei_plan *plan = &route->plan;
    route->target = (char *)target->data;
    route->source = (const char *)source->data;
    plan->axis_count = 0;
    plan->word = 0;
    plan->count = 1;
    plan->target_bits = (int)cucorei_view_item_bits(target);
    plan->source_bits = (int)cucorei_view_item_bits(source);
    for (int axis = 0; axis < target->ndim; axis++) {
        long long extent = target->shape[axis];
        if (extent == 1) continue;
        long long to = target->strides[axis] * plan->target_bits;
        long long from = source->strides[axis] * plan->source_bits;
        if (to < 0 && (to | from) % 8 == 0) {
            route->target += to / 8 * (extent - 1);
            route->source += from / 8 * (extent - 1);
            to = -to;
            from = -from;
        }
        cucorei_plan_insert_axis(plan, extent, to, from);
        plan->count *= extent;
    }
    cucorei_plan_merge_axes(plan);
}

/* Converts a plan from bits to bytes if the copy moves only whole bytes, and otherwise leaves it
 * alone. After a conversion, axes[0] is a run of adjacent bytes, even if that is only one
 * element. */
static void cucorei_plan_convert_to_bytes(cucorei_plan *plan) {
    bool has_run = cucorei_plan_starts_with_run(plan, plan->target_bits, plan->source_bits);
    long long run_bits = plan->target_bits * (has_run ? plan->axes[0].extent : 1);
    long long all = run_bits; /* a multiple of 8 only if everything that goes into it is */
    for (int i = has_run ? 1 : 0; i < plan->axis_count; i++)
        all |= plan->axes[i].target | plan->axes[i].source;
    if (all % 8 || plan->target_bits != plan->source_bits) return;
    if (!has_run) {
        memmove(plan->axes + 1, plan->axes, (size_t)plan->axis_count * sizeof *plan->axes);
        plan->axis_count++;
    }
    for (int i = 1; i < plan->axis_count; i++) {
        plan->axes[i].target /= 8;
        plan->axes[i].source /= 8;
    }
    plan->axes[0].extent = run_bits / 8;
    plan->axes[0].target = 1;
    plan->axes[0].source = 1;
    plan->word = 1;
    plan->count = plan->count * plan->target_bits / 8;
}

CUCOREI_SHARED void cucorei_route_init(const cucore_view *target, const cucore_view *source,
                                       cucorei_route *route) {
    cucorei_route_init_in_bits(target, source, route);
    cucorei_plan_convert_to_bytes(&route->plan);
}

CUCOREI_SHARED bool cucorei_plan_is_one_run(const cucorei_plan *plan) {
    return plan->word && plan->axis_count == 1;
}

CUCOREI_SHARED void cucorei_route_widen_words(cucorei_route *route) {
    const uint64_t widest_word = 16;
    cucorei_plan *plan = &route->plan;
    CUCOREI_ASSERT(plan->word == 1);
    uint64_t all = (uintptr_t)route->target | (uintptr_t)route->source |
                   (uint64_t)plan->axes[0].extent | widest_word;
    for (int i = 1; i < plan->axis_count; i++)
        all |= (uint64_t)(plan->axes[i].target | plan->axes[i].source);
    plan->word = 1 << cucorei_lowest_bit(all);
    plan->axes[0].target = plan->word;
    plan->axes[0].source = plan->word;
    plan->axes[0].extent /= plan->word;
    plan->count /= plan->word;
    cucorei_plan_merge_axes(plan);
}

CUCOREI_SHARED int cucorei_plan_fastest_source_axis(const cucorei_plan *plan, int first) {
    int fastest = first;
    for (int i = first + 1; i < plan->axis_count; i++)
        if (plan->axes[i].source && cucorei_stride_abs(plan->axes[i].source) <
                                        cucorei_stride_abs(plan->axes[fastest].source))
            fastest = i;
    return fastest;
}

CUCOREI_SHARED cucorei_axis cucorei_plan_remove_axis(cucorei_plan *plan, int index) {
    cucorei_axis none = {1, 0, 0};
    if (index >= plan->axis_count) return none;
    cucorei_axis axis = plan->axes[index];
    plan->axis_count--;
    memmove(plan->axes + index, plan->axes + index + 1,
            (size_t)(plan->axis_count - index) * sizeof axis);
    return axis;
}
