/* Other layouts of the same memory, by example and against a model that lists every address. */
#include "tensor_support.h"

enum { ROUNDS = 3000 };

static int32_t memory[1 << 15];

static cucore_view block(void) {
    return host_view(memory, CUCORE_INT32, SHAPE(2, 3, 4), NULL);
}

/* ---- Examples ---- */

TEST(slices_are_clamped_as_in_python) {
    cucore_view view = block(), part;
    CHECK_OK(cucore_view_slice(&view, -1, INT64_MAX, INT64_MIN, -1, &part));
    CHECK_VIEW(&part, "int32[2, 3, 4] strides (12, 4, -1) in host memory");
    CHECK_EQ(part.data, memory + 3);
    CHECK_OK(cucore_view_slice(&view, 1, INT64_MIN, INT64_MAX, INT64_MAX, &part));
    CHECK_VIEW(&part, "int32[2, 1, 4] strides (12, 4, 1) in host memory");
    CHECK_OK(cucore_view_slice(&view, 1, INT64_MAX, INT64_MIN, INT64_MIN, &part));
    CHECK(part.shape[1] == 1 && part.data == memory + 8);
    CHECK_INVALID(cucore_view_slice(&view, 0, 0, 1, 0, &part), "step is 0");
    CHECK_INVALID(cucore_view_slice(&view, 3, 0, 1, 1, &part), "axis 3 is out of range for rank 3");
    CHECK_INVALID(cucore_view_slice(&view, -4, 0, 1, 1, &view), "axis -4");
    CHECK(is_zeroed(&view, sizeof view));
}

TEST(a_slice_of_packed_elements_starts_at_a_byte) {
    cucore_view view = host_view(memory, CUCORE_FLOAT4_E2M1FN, SHAPE(9), NULL), part;
    CHECK_OK(cucore_view_slice(&view, 0, 2, 9, 3, &part));
    CHECK(part.data == (char *)memory + 1 && part.shape[0] == 3);
    CHECK_UNSUPPORTED(cucore_view_slice(&view, 0, 1, 9, 1, &part), "inside a byte");
    view.padded = true;
    CHECK_OK(cucore_view_slice(&view, 0, 3, 9, 1, &part));
    CHECK_EQ(part.data, (char *)memory + 3);
}

TEST(a_permutation_names_each_axis_once) {
    cucore_view view = block(), turned;
    CHECK_OK(cucore_view_permute(&view, (int[]){-1, 0, 1}, &turned));
    CHECK_VIEW(&turned, "int32[4, 2, 3] strides (1, 12, 4) in host memory");
    CHECK_INVALID(cucore_view_permute(&view, (int[]){0, 2, -1}, &turned), "axis 2 twice");
    CHECK_INVALID(cucore_view_permute(&view, (int[]){0, 1, 3}, &turned), "axis 3");
    CHECK_OK(cucore_view_permute(&view, NULL, &view));
    CHECK_VIEW(&view, "int32[4, 3, 2] strides (1, 4, 12) in host memory");
}

TEST(a_reshape_works_out_one_extent_and_never_copies) {
    cucore_view view = block(), other;
    CHECK_OK(cucore_view_reshape(&view, SHAPE(-1, 8), &other));
    CHECK_VIEW(&other, "int32[3, 8] in host memory");
    CHECK_INVALID(cucore_view_reshape(&view, SHAPE(5, -1), &other), "24 elements cannot have");
    CHECK_INVALID(cucore_view_reshape(&view, SHAPE(25), &other), "the shape [25]");
    CHECK_INVALID(cucore_view_reshape(&view, SHAPE(0, -1), &other), "cannot have");
    CHECK_INVALID(cucore_view_reshape(&view, SHAPE(-1, -1), &other), "negative extent");
    CHECK_INVALID(cucore_view_reshape(&view, 65, LIST(1), &other), "rank 65");
    CHECK_OK(cucore_view_permute(&view, NULL, &view));
    CHECK_UNSUPPORTED(cucore_view_reshape(&view, SHAPE(24), &other), "without a copy");
    view = host_view(NULL, CUCORE_INT32, SHAPE(3, 0), NULL);
    CHECK_OK(cucore_view_reshape(&view, SHAPE(-1, 5), &view));
    CHECK_VIEW(&view, "int32[0, 5] in host memory");
}

TEST(a_broadcast_that_repeats_is_read_only) {
    cucore_view view = host_view(memory, CUCORE_INT32, SHAPE(3, 1), NULL), wide;
    CHECK_OK(cucore_view_broadcast(&view, SHAPE(2, 3, 4), &wide));
    CHECK_VIEW(&wide, "int32[2, 3, 4] strides (0, 1, 0) in host memory, read-only");
    CHECK_OK(cucore_view_broadcast(&view, SHAPE(1, 3, 1), &wide));
    CHECK_VIEW(&wide, "int32[1, 3, 1] in host memory");
    CHECK_INVALID(cucore_view_broadcast(&view, SHAPE(4, 1), &wide),
                  "[3, 1] cannot be broadcast to [4, 1]");
    CHECK_INVALID(cucore_view_broadcast(&view, SHAPE(3), &wide), "cannot be broadcast");
    CHECK_INVALID(cucore_view_broadcast(&view, SHAPE(3, -1), &wide), "negative extent");
    CHECK_INVALID(cucore_view_broadcast(&view, SHAPE(3, INT64_MAX), &wide), "overflows");
}

TEST(axes_of_extent_one_come_and_go_up_to_the_highest_rank) {
    cucore_view view = block(), other;
    CHECK_OK(cucore_view_unsqueeze(&view, 1, &other));
    CHECK_VIEW(&other, "int32[2, 1, 3, 4] in host memory");
    CHECK_EQ(other.strides[1], 12);
    CHECK_INVALID(cucore_view_unsqueeze(&view, 4, &other), "axis 4");
    CHECK_INVALID(cucore_view_squeeze(&view, 1, &other), "axis 1 has extent 3, not 1");
    while (view.ndim < CUCORE_MAX_DIMS) CHECK_OK(cucore_view_unsqueeze(&view, -1, &view));
    CHECK_INVALID(cucore_view_unsqueeze(&view, 0, &other), "rank 64 already");
    CHECK_OK(cucore_view_permute(&view, NULL, &view));
    while (view.ndim > 3) CHECK_OK(cucore_view_squeeze(&view, 0, &view));
    CHECK_VIEW(&view, "int32[4, 3, 2] strides (1, 4, 12) in host memory");
}

TEST(reinterpreting_scales_a_dense_last_axis) {
    cucore_view view = host_view(memory, CUCORE_INT32, SHAPE(2, 4), LIST(6, 1)), other;
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT64, &other));
    CHECK_VIEW(&other, "float64[2, 2] strides (3, 1) in host memory");
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT4_E2M1FN, &other));
    CHECK_VIEW(&other, "float4_e2m1fn[2, 32] strides (48, 1) in host memory");
    CHECK_INVALID(cucore_view_reinterpret(&view, CUCORE_COMPLEX128, &other), "no whole number");
    CHECK_INVALID(cucore_view_reinterpret(&view, CUCORE_FLOAT6_E2M3FN, &other), "no whole number");
    CHECK_UNSUPPORTED(cucore_view_reinterpret(&view, (cucore_dtype){0}, &other), "unknown dtype");
    CHECK_OK(cucore_view_permute(&view, NULL, &view));
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT32, &other));
    CHECK_VIEW(&other, "float32[4, 2] strides (1, 6) in host memory");
    CHECK_INVALID(cucore_view_reinterpret(&view, CUCORE_INT8, &other), "last axis of stride 1");
}

TEST(padded_elements_are_reinterpreted_as_the_bytes_they_take) {
    cucore_view view = host_view(memory, CUCORE_FLOAT4_E2M1FN, SHAPE(4), NULL), other;
    view.padded = true;
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT6_E2M3FN, &other));
    CHECK_VIEW(&other, "float6_e2m3fn[4] in host memory, padded");
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_UINT16, &other));
    CHECK_VIEW(&other, "uint16[2] in host memory");
}

TEST(the_padded_flag_means_nothing_for_whole_bytes) {
    cucore_view view = host_view(memory, CUCORE_UINT8, SHAPE(4), NULL);
    view.padded = true;
    CHECK_OK(cucore_view_reinterpret(&view, CUCORE_FLOAT4_E2M1FN, &view));
    CHECK_VIEW(&view, "float4_e2m1fn[8] in host memory");
}

TEST(layout_calls_need_a_view_and_a_result) {
    cucore_view view = block(), result = stale_view();
    CHECK_INVALID(cucore_view_squeeze(NULL, 0, &result), "view is NULL");
    CHECK(is_zeroed(&result, sizeof result));
    CHECK_INVALID(cucore_view_unsqueeze(&result, 0, &result), "no location");
    CHECK_INVALID(cucore_view_permute(&view, NULL, NULL), "result");
}

/* ---- Properties ---- */

/* Of rank 1 to 4 and not empty, often with axes that could be merged. */
static cucore_view random_view(uint64_t *seed) {
    int ndim = 1 + (int)random_below(seed, 4);
    int64_t shape[4], strides[4], next = 1;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        shape[axis] = 1 + random_below(seed, 6);
        strides[axis] = random_below(seed, 3) ? next : random_below(seed, 21) - 10;
        next = strides[axis] * shape[axis];
    }
    return host_view(memory + LENGTH(memory) / 2, CUCORE_INT32, ndim, shape, strides);
}

static const char *address_of(const cucore_view *view, size_t nth) {
    return (const char *)view->data + bit_offset_of(view, nth) / 8;
}

static bool same_elements(const cucore_view *a, const cucore_view *b) {
    size_t count = cucore_view_count(a), equal = 0;
    if (cucore_view_count(b) != count) return false;
    while (equal < count && address_of(a, equal) == address_of(b, equal)) equal++;
    return equal == count;
}

TEST(random_views_measure_as_their_addresses_do) {
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        cucore_view view = random_view(&seed);
        const char *low = view.data, *high = view.data;
        bool dense = true;
        for (size_t i = 0; i < cucore_view_count(&view); i++) {
            const char *at = address_of(&view, i);
            low = at < low ? at : low;
            high = at > high ? at : high;
            dense = dense && at == (char *)view.data + 4 * i;
        }
        CHECK_EQ(cucore_view_span(&view).data, low);
        CHECK_EQ(cucore_view_extent(&view), high + 4 - low);
        CHECK_EQ(cucore_view_is_contiguous(&view), dense);
        CHECK_OK(cucore_view_permute(&view, NULL, &view));
        CHECK_EQ(cucore_view_is_fortran_contiguous(&view), dense);
    }
}

/* Walks the axis, and keeps each index that the slice would. */
static cucore_view model_slice(cucore_view view, int axis, int64_t start, int64_t stop,
                               int64_t step) {
    int64_t extent = view.shape[axis], first = -1, count = 0;
    start += start < 0 ? extent : 0;
    stop += stop < 0 ? extent : 0;
    for (int64_t i = 0; i < extent; i++) {
        int64_t index = step > 0 ? i : extent - 1 - i;
        if (step > 0 ? index < start || index >= stop : index > start || index <= stop) continue;
        if (first < 0) first = index;
        count += (index - first) % step == 0;
    }
    if (count) view.data = (int32_t *)view.data + first * view.strides[axis];
    view.shape[axis] = count;
    view.strides[axis] *= step;
    return view;
}

TEST(random_slices_pick_what_a_walk_picks) {
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        cucore_view view = random_view(&seed), part;
        int axis = (int)random_below(&seed, view.ndim);
        int64_t start = random_below(&seed, 17) - 8, stop = random_below(&seed, 17) - 8;
        int64_t step = (1 + random_below(&seed, 3)) * (round % 2 ? 1 : -1);
        cucore_view expected = model_slice(view, axis, start, stop, step);
        CHECK_OK(cucore_view_slice(&view, axis, start, stop, step, &part));
        CHECK_EQ(part.shape[axis], expected.shape[axis]);
        CHECK(same_elements(&part, &expected));
    }
}

TEST(random_permutations_and_new_axes_can_be_undone) {
    uint64_t seed = 3;
    for (int round = 0; round < ROUNDS; round++) {
        cucore_view view = random_view(&seed), other;
        int axes[4], inverse[4], added = (int)random_below(&seed, view.ndim + 1);
        shuffle_axes(&seed, axes, view.ndim);
        for (int i = 0; i < view.ndim; i++) inverse[axes[i]] = i;
        CHECK_OK(cucore_view_permute(&view, axes, &other));
        for (int i = 0; i < view.ndim; i++) CHECK_EQ(other.shape[i], view.shape[axes[i]]);
        CHECK_OK(cucore_view_permute(&other, inverse, &other));
        CHECK_OK(cucore_view_unsqueeze(&other, added, &other));
        CHECK(other.shape[added] == 1 && same_elements(&other, &view));
        CHECK_OK(cucore_view_squeeze(&other, added, &other));
        CHECK(other.ndim == view.ndim && same_elements(&other, &view));
    }
}

/* The only strides that could work are the distances from the first element to its neighbours. */
static cucore_view only_candidate(const cucore_view *view, uint64_t *seed) {
    cucore_view other = *view;
    int64_t count = (int64_t)cucore_view_count(view), done = 1;
    other.ndim = 1 + (int)random_below(seed, 5);
    for (int axis = other.ndim - 1; axis >= 0; axis--) {
        int64_t extent = axis ? 1 + random_below(seed, 12) : count / done;
        while (count / done % extent) extent--;
        other.shape[axis] = extent;
        other.strides[axis] = extent > 1 ? bit_offset_of(view, (size_t)done) / 32 : 0;
        done *= extent;
    }
    return other;
}

static bool same_offsets(const cucore_view *a, const cucore_view *b) {
    for (size_t i = 0; i < cucore_view_count(a); i++)
        if (bit_offset_of(a, i) != bit_offset_of(b, i)) return false;
    return true;
}

TEST(random_reshapes_succeed_just_when_some_strides_would_do) {
    uint64_t seed = 4;
    int refused = 0;
    for (int round = 0; round < ROUNDS; round++) {
        cucore_view view = random_view(&seed), candidate = only_candidate(&view, &seed), other;
        cucore_status status = cucore_view_reshape(&view, candidate.ndim, candidate.shape, &other);
        CHECK_EQ(status, same_offsets(&view, &candidate) ? CUCORE_OK : CUCORE_ERROR_UNSUPPORTED);
        CHECK(status != CUCORE_OK || same_elements(&other, &view));
        refused += status != CUCORE_OK;
    }
    CHECK(refused > ROUNDS / 10 && refused < ROUNDS * 9 / 10);
}
