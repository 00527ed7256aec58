/* Tensor maps: their rules, what they keep alive, and loads through them. */
#include "launch_support.h"
#include "safety_trial.h"

#define SHAPE(...)                                    \
    LENGTH(((int64_t[]){__VA_ARGS__})), (int64_t[]) { \
        __VA_ARGS__                                   \
    }
#define BOX(...) ((unsigned[5]){__VA_ARGS__})
#define WITH(...) (&(cucore_tensor_map_options){__VA_ARGS__})
#define COLUMNS(...) (&(cucore_im2col){__VA_ARGS__})

static const char source[] =
    "struct alignas(64) Map { char opaque[128]; };\n"
    "#define LOADER(name, mode, coordinates, offsets) \\\n"
    "extern \"C\" __global__ void name(const __grid_constant__ Map map, int *out, \\\n"
    "                                int x, int y, unsigned bytes) { \\\n"
    "    __shared__ alignas(128) int box[1024]; \\\n"
    "    __shared__ unsigned long long barrier; \\\n"
    "    unsigned to = __cvta_generic_to_shared(box); \\\n"
    "    unsigned bar = __cvta_generic_to_shared(&barrier); \\\n"
    "    asm volatile(\"{ .reg .pred done; mbarrier.init.shared.b64 [%0], 1;\" \\\n"
    "        \"fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;\" \\\n"
    "        \"cp.async.bulk.tensor.\" mode \".mbarrier::complete_tx::bytes\" \\\n"
    "        \" [%2], [%3, \" coordinates \"], [%0]\" offsets \";\" \\\n"
    "        \"again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }\" \\\n"
    "        :: \"r\"(bar), \"r\"(bytes), \"r\"(to), \"l\"(&map), \"r\"(x), \"r\"(y), \\\n"
    "           \"r\"(0), \"h\"((short)0) : \"memory\"); \\\n"
    "    for (unsigned i = 0; i < bytes / 4; i++) out[i] = box[i]; \\\n"
    "}\n"
    "LOADER(load_box, \"2d.shared::cluster.global\", \"{%4, %5}\", \"\")\n"
    "LOADER(load_column, \"4d.shared::cluster.global.im2col\", \"{%6, %4, %5, %6}\",\n"
    "       \", {%7, %7}\")\n";

static const cucore_launch_config one_thread = {.grid = {1}, .block = {1}};
static rig r;
static cucore_buffer *memory;
static cucore_tensor_map *map;

static void start(bool with_kernels) {
    NEEDS_CLUSTERS();
    if (with_kernels) NEEDS_NVRTC();
    r = rig_open();
    memory = rig_buffer(&r, MIB);
    if (!with_kernels) return;
    cucore_release(r.code);
    CHECK_OK(cucore_code_compile(r.context, source, NULL, &r.code));
}

/* Valid until the next call. */
static cucore_view *over(cucore_dtype dtype, int ndim, const int64_t *shape) {
    static cucore_view view;
    CHECK_OK(cucore_view_from_buffer(memory, 0, dtype, ndim, shape, NULL, &view));
    return &view;
}

/* These two leave the map to the rig. */
static cucore_status tiled(const cucore_view *view, const unsigned *box,
                           const cucore_tensor_map_options *options) {
    cucore_status status = cucore_tensor_map_create_tiled(r.context, view, box, options, &map);
    if (map) rig_keep(&r, map);
    return status;
}

static cucore_status columns(const cucore_view *view, const cucore_im2col *im2col,
                             const cucore_tensor_map_options *options) {
    cucore_status status = cucore_tensor_map_create_im2col(r.context, view, im2col, options, &map);
    if (map) rig_keep(&r, map);
    return status;
}

static sim_tensor_map encoded(void) {
    return *(const sim_tensor_map *)cucore_tensor_map_data(map);
}

TEST(a_tensor_map_names_each_rule_that_a_view_breaks) {
    start(false);
    CHECK_INVALID(tiled(over(CUCORE_INT8, SHAPE(1, 1, 1, 1, 1, 16)), BOX(1), NULL), "rank of 1 to");
    CHECK_INVALID(tiled(over(CUCORE_INT32, SHAPE(0, 8)), BOX(1, 4), NULL), "axis 0 has an extent");
    CHECK_INVALID(tiled(over(CUCORE_INT32, SHAPE(8, 6)), BOX(1, 4), NULL), "axis 0 is 24 bytes");
    CHECK_UNSUPPORTED(tiled(over(CUCORE_COMPLEX128, SHAPE(8)), BOX(4), NULL), "complex128");
    cucore_view good = *over(CUCORE_INT32, SHAPE(8, 64)), bad;
    CHECK_OK(cucore_view_permute(&good, NULL, &bad));
    CHECK_INVALID(tiled(&bad, BOX(4, 4), NULL), "last axis must be dense");
    CHECK_OK(cucore_view_slice(&good, 0, INT64_MAX, INT64_MIN, -1, &bad));
    CHECK_INVALID(tiled(&bad, BOX(4, 4), NULL), "negative");
    CHECK_OK(cucore_view_slice(&good, 1, 1, 9, 1, &bad));
    CHECK_INVALID(tiled(&bad, BOX(4, 4), NULL), "16 bytes, and is 4 past");
    bad = good;
    bad.buffer = NULL;
    bad.strides[0] = 1LL << 38;
    CHECK_INVALID(tiled(&bad, BOX(4, 4), NULL), "2^40");
    bad.location.kind = CUCORE_MEMORY_HOST;
    CHECK_INVALID(tiled(&bad, BOX(4, 4), NULL), "host memory");
    CHECK_INVALID(tiled(NULL, BOX(4, 4), NULL), "view is NULL");
    CHECK_EQ(cucore_tensor_map_data(map), NULL);
    rig_close(&r);
}

TEST(a_tensor_map_names_each_rule_that_a_box_or_option_breaks) {
    start(false);
    const cucore_view *view = over(CUCORE_INT32, SHAPE(8, 64));
    CHECK_INVALID(tiled(view, NULL, NULL), "box is NULL");
    CHECK_INVALID(tiled(view, BOX(257, 4), NULL), "box[0] is 257");
    CHECK_INVALID(tiled(view, BOX(4, 0), NULL), "box[1] is 0");
    CHECK_INVALID(tiled(view, BOX(4, 6), NULL), "24 bytes, and must have a multiple of 16");
    CHECK_INVALID(tiled(view, BOX(256, 256), NULL), "shared memory");
    CHECK_INVALID(tiled(view, BOX(4, 20), WITH(.swizzle = CUCORE_SWIZZLE_64)), "swizzle's 64");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.swizzle = 7)), "no cucore_swizzle");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.steps = {9})), "step of 9");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.steps = {1, 2})), "only if it is interleaved");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.interleave_bytes = 8)), "interleave_bytes is 8");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.interleave_bytes = 16)), "rank of 3");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.l2_promotion_bytes = 32)), "l2_promotion_bytes");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.nan_fill = true)), "nan_fill is for floats");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.tf32 = true)), "for float32, not int32");
    CHECK_INVALID(tiled(view, BOX(4, 4), WITH(.pad_4_bit = true)), "pad_4_bit");
    CHECK_INVALID(columns(view, COLUMNS(.channels = 4, .pixels = 4), NULL), "rank of 3 to 5");
    view = over(CUCORE_INT32, SHAPE(2, 4, 4, 8));
    CHECK_INVALID(tiled(view, BOX(1, 1, 1, 8), WITH(.interleave_bytes = 32)), "SWIZZLE_32");
    CHECK_INVALID(columns(view, NULL, NULL), "im2col is NULL");
    CHECK_INVALID(columns(view, COLUMNS(.channels = 257, .pixels = 4), NULL), "channels is 257");
    CHECK_INVALID(columns(view, COLUMNS(.channels = 4, .pixels = 1025), NULL), "pixels is 1025");
    CHECK_INVALID(columns(view, COLUMNS(.channels = 3, .pixels = 4), NULL), "a pixel has 12 bytes");
    CHECK_INVALID(columns(view, COLUMNS({0, -129}, .channels = 4, .pixels = 4), NULL), "-128 to");
    CHECK_INVALID(columns(view, COLUMNS({2}, {-2}, .channels = 4, .pixels = 4), NULL), "nothing");
    rig_close(&r);
}

TEST(a_tensor_map_at_the_limits_is_accepted) {
    NEEDS_SHARED_BYTES(227 * KIB);
    start(false);
    const cucore_dtype dtypes[] = {CUCORE_BOOL,    CUCORE_INT16,    CUCORE_UINT32,
                                   CUCORE_INT64,   CUCORE_FLOAT16,  CUCORE_BFLOAT16,
                                   CUCORE_FLOAT64, CUCORE_COMPLEX64};
    const int types[] = {0, 1, 2, 5, 6, 9, 8, 4};
    for (size_t i = 0; i < LENGTH(dtypes); i++) {
        CHECK_OK(tiled(over(dtypes[i], SHAPE(3)), BOX(256), NULL));
        if (sim()) CHECK_EQ(encoded().type, types[i]);
    }
    CHECK_OK(tiled(over(CUCORE_INT32, SHAPE(1, 1, 3)), BOX(1, 227, 256), NULL));
    CHECK_OK(tiled(over(CUCORE_INT32, SHAPE(4, 4)), BOX(256, 256), WITH(.steps = {8})));
    CHECK_OK(tiled(over(CUCORE_FLOAT16, SHAPE(2, 4, 16)), BOX(1, 2, 16),
                   WITH(.interleave_bytes = 32, .swizzle = CUCORE_SWIZZLE_32)));
    CHECK_OK(columns(over(CUCORE_INT32, SHAPE(1, 2, 3, 4, 4)),
                     COLUMNS({-16, 1, 3}, {15, -1, 0}, .channels = 4, .pixels = 1024), NULL));
    CHECK_OK(tiled(over(CUCORE_FLOAT32, SHAPE(2, 3, 4, 5, 32)), BOX(1, 2, 3, 4, 32),
                   WITH(.steps = {1, 2}, .swizzle = CUCORE_SWIZZLE_128, .l2_promotion_bytes = 256,
                        .nan_fill = true, .tf32 = true, .flush_denormals = true)));
    if (sim()) {
        sim_tensor_map got = encoded();
        CHECK(got.type == 12 && got.swizzle == 3 && got.promotion == 3 && got.fill == 1);
        CHECK(got.extents[1] == 5 && got.strides[1] == 640 && got.box[1] == 4 && got.steps[3] == 2);
    }
    rig_close(&r);
}

TEST(a_tensor_map_names_the_device_that_it_needs) {
    const cucore_im2col wide = {{0, -1}, .channels = 16, .mode = CUCORE_IM2COL_WIDE_128};
    NEEDS_SIM();
    start(false);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9);
    CHECK_UNSUPPORTED(tiled(over(CUCORE_FLOAT4_E2M1FN, SHAPE(64)), BOX(32), NULL), "sm_100");
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8);
    CHECK_UNSUPPORTED(tiled(over(CUCORE_INT32, SHAPE(64)), BOX(32), NULL), "sm_90 or later");
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 10);
    CHECK_INVALID(tiled(over(CUCORE_FLOAT6_E2M3FN, SHAPE(64)), BOX(128), NULL), "multiple of 128");
    const cucore_view *view = over(CUCORE_FLOAT4_E2M1FN, SHAPE(2, 128));
    CHECK_INVALID(tiled(view, BOX(2, 64), WITH(.pad_4_bit = true)), "128 padded");
    CHECK_INVALID(tiled(view, BOX(2, 128), WITH(.pad_4_bit = true, .swizzle = CUCORE_SWIZZLE_64)),
                  "take no swizzle but");
    CHECK_OK(tiled(view, BOX(2, 128), WITH(.pad_4_bit = true)));
    CHECK(encoded().type == 14 && encoded().strides[0] == 64);
    view = over(CUCORE_INT32, SHAPE(2, 4, 4, 16));
    CHECK_INVALID(columns(view, &wide, NULL), "a wide mode needs");
    CHECK_OK(columns(view, &wide, WITH(.swizzle = CUCORE_SWIZZLE_64)));
    CHECK(encoded().kind == 4 && encoded().lower[0] == -1);
    rig_close(&r);
}

TEST_ISOLATED(a_tensor_map_names_the_driver_that_it_needs, "SIM_DRIVER_VERSION=12000") {
    NEEDS_SIM();
    start(false);
    CHECK_OK(tiled(over(CUCORE_INT32, SHAPE(64)), BOX(32), NULL));
    CHECK_UNSUPPORTED(tiled(over(CUCORE_FLOAT4_E2M1FN, SHAPE(64)), BOX(32), NULL), "CUDA 12.8");
    rig_close(&r);
}

/* Of memory that is full of value, and whose only reference is the caller's. */
static cucore_view owned_matrix(counting_owner *owner, unsigned value) {
    cucore_buffer *buffer, *behind = rig_buffer(&r, KIB);
    cucore_view view;
    fill_words(r.stream, behind, value);
    CHECK_OK(cucore_stream_sync(r.stream));
    CHECK_OK(cucore_buffer_from_handle(cucore_span_of(behind).data, KIB, counted_by(owner), NULL,
                                       &buffer));
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, SHAPE(16, 16), NULL, &view));
    return view;
}

TEST(work_keeps_the_buffer_that_a_tensor_map_had_at_its_launch) {
    static counting_owner first, second;
    start(true);
    cucore_kernel *load = rig_kernel(&r, "load_box");
    cucore_buffer *one = rig_buffer(&r, KIB), *two = rig_buffer(&r, KIB);
    cucore_view a = owned_matrix(&first, 1), b = owned_matrix(&second, 2);
    gate *hold = rig_gate(&r);
    CHECK_OK(cucore_tensor_map_create_tiled(r.context, &a, BOX(16, 16), NULL, &map));
    cucore_release(a.buffer);
    cucore_arg kept = cucore_arg_tensor_map(map);
    CHECK_INVALID(cucore_tensor_map_replace_address(map, over(CUCORE_UINT32, SHAPE(8, 16))),
                  "differ in shape");
    CHECK_INVALID(cucore_tensor_map_replace_address(map, over(CUCORE_INT32, SHAPE(16, 16))),
                  "differ in dtype");
    gate_close(hold, cucore_stream_handle(r.stream));
    CHECK_OK(cucore_launch(r.stream, load, one_thread, CUCORE_ARGS(map, one, 0, 0, 1024)));
    CHECK_OK(cucore_tensor_map_replace_address(map, &b));
    CHECK_OK(cucore_launch(r.stream, load, one_thread, CUCORE_ARGS(kept, two, 0, 0, 1024)));
    cucore_release(b.buffer);
    cucore_release(map);
    CHECK(first.releases == 0 && second.releases == 0);
    CHECK_INVALID(cucore_launch(r.stream, load, one_thread, CUCORE_ARGS(map, one, 0, 0, 1024)),
                  "argument 1 is a NULL or released");
    gate_open(hold);
    CHECK(holds_words(r.stream, one, 1) && holds_words(r.stream, two, 2));
    CHECK_OK(cucore_context_sync(r.context));
    CHECK(first.releases == 1 && second.releases == 1);
    rig_close(&r);
}

TEST(a_graph_keeps_the_buffer_of_a_tensor_map) {
    static counting_owner owner;
    cucore_graph *graph;
    start(true);
    cucore_kernel *load = rig_kernel(&r, "load_box");
    cucore_buffer *out = rig_buffer(&r, KIB);
    cucore_view view = owned_matrix(&owner, 3);
    CHECK_OK(cucore_tensor_map_create_tiled(r.context, &view, BOX(16, 16), NULL, &map));
    CHECK_OK(cucore_stream_begin_capture(r.stream, NULL));
    CHECK_OK(cucore_launch(r.stream, load, one_thread, CUCORE_ARGS(map, out, 0, 0, 1024)));
    CHECK_OK(cucore_stream_end_capture(r.stream, &graph));
    cucore_release(view.buffer);
    cucore_release(map);
    CHECK_OK(cucore_graph_launch(r.stream, graph));
    CHECK(holds_words(r.stream, out, 3) && owner.releases == 0);
    cucore_release(graph);
    rig_close(&r);
}

/* Only the width is padded, so corners in the wrong order would show. */
TEST(an_im2col_map_walks_a_padded_image) {
    enum { H = 3, W = 4, C = 4, PIXELS = H * (W + 2) };
    int image[H][W][C], column[H][W + 2][C];
    NEEDS_REAL_GPU();
    start(true);
    fill_random(image, sizeof image, 1);
    CHECK_OK(cucore_copy(r.stream, cucore_view_span(over(CUCORE_INT32, SHAPE(H, W, C))),
                         cucore_span_raw(image, sizeof image)));
    CHECK_OK(columns(over(CUCORE_INT32, SHAPE(1, H, W, C)),
                     COLUMNS({0, -1}, {0, 1}, .channels = C, .pixels = PIXELS), NULL));
    cucore_buffer *out = rig_buffer(&r, sizeof column);
    CHECK_OK(cucore_launch(r.stream, rig_kernel(&r, "load_column"), one_thread,
                           CUCORE_ARGS(map, out, -1, 0, (unsigned)sizeof column)));
    read_back(r.stream, out, column, sizeof column);
    for (int y = 0; y < H; y++)
        for (int x = -1; x <= W; x++)
            for (int c = 0; c < C; c++)
                CHECK_EQ(column[y][x + 1][c], x >= 0 && x < W ? image[y][x][c] : 0);
    rig_close(&r);
}

static void use_tensor_map(void) {
    cucore_context *context;
    cucore_stream *stream;
    cucore_view view;
    MAKE(context, cucore_context_create(NULL, &context));
    MAKE(stream, cucore_stream_create(context, NULL, &stream));
    MAKE(memory, cucore_view_create(NULL, CUCORE_INT32, SHAPE(4, 4), stream, &view, &memory));
    MAKE(map, cucore_tensor_map_create_tiled(context, &view, BOX(4, 4), WITH(.label = "m"), &map));
    STEP(cucore_tensor_map_replace_address(map, &view));
    CHECK_EQ((void *)encoded().data, view.data);
    void *objects[] = {memory, map, stream, context};
    for (size_t i = 0; i < LENGTH(objects); i++) UNFAILING(cucore_release(objects[i]));
}

FAIL_IN_TURN(a_tensor_map, .run = use_tensor_map)
