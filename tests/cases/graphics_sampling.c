/* What kernels see through textures, and write through surfaces. Only a GPU can run these. */
#include "graphics_support.h"

static const char source[] =
    "typedef unsigned long long handle;\n"
    "#define PROBE(name, value) extern \"C\" __global__ void name( \\\n"
    "    float *out, handle t, float x, float y, float z) { *out = value; }\n"
    "PROBE(line, tex1D<float>(t, x))\n"
    "PROBE(fetch, tex1Dfetch<float>(t, (int)x))\n"
    "PROBE(plane, tex2D<float>(t, x, y))\n"
    "PROBE(volume, tex3D<float>(t, x, y, z))\n"
    "PROBE(layer, tex2DLayered<float>(t, x, y, (int)z))\n"
    "PROBE(cube, texCubemap<float>(t, x, y, z))\n"
    "PROBE(level, tex2DLod<float>(t, x, y, z))\n"
    "PROBE(gradient, tex2DGrad<float>(t, x, y, make_float2(z, 0), make_float2(0, z)))\n"
    "PROBE(green, tex2D<float4>(t, x, y).y)\n"
    "PROBE(integer, tex2D<uchar4>(t, x, y).y)\n"
    "PROBE(gather, tex2Dgather<float4>(t, x, y, 0).y)\n"
    "PROBE(store, (surf3Dwrite(-1.0f, t, 4 * (int)x, (int)y, (int)z), 1))\n";

typedef struct lab {
    rig rig;
    cucore_buffer *result;
} lab;

static lab open_lab(void) {
    NEEDS_NVRTC();
    lab l = {.rig = rig_open()};
    cucore_release(l.rig.code);
    CHECK_OK(cucore_code_compile(l.rig.context, source, NULL, &l.rig.code));
    l.result = rig_buffer(&l.rig, sizeof(float));
    return l;
}

static float probe(lab *l, const char *name, cucore_arg image, float x, float y, float z) {
    cucore_kernel *kernel;
    float value = 0;
    CHECK_OK(cucore_kernel_from_code(l->rig.code, name, &kernel));
    CHECK_OK(cucore_launch(l->rig.stream, kernel,
                           (cucore_launch_config){.grid = {1, 1, 1}, .block = {1, 1, 1}},
                           CUCORE_ARGS(l->result, image, x, y, z)));
    read_back(l->rig.stream, l->result, &value, sizeof value);
    cucore_release(kernel);
    return value;
}

static float sample(lab *l, const char *name, cucore_array *array,
                    const cucore_texture_options *options, float x, float y, float z) {
    cucore_texture *texture;
    CHECK_OK(cucore_texture_from_array(array, options, &texture));
    return probe(l, name, cucore_arg_texture(rig_keep(&l->rig, texture)), x, y, z);
}

/* Lends an array of floats whose level 0 counts up from 0. */
static cucore_array *counting(lab *l, const cucore_array_shape *shape, size_t count) {
    float values[64];
    cucore_array *array;
    for (size_t i = 0; i < count; i++) values[i] = (float)i;
    CHECK_OK(cucore_array_create(l->rig.context, shape, NULL, &array));
    CHECK_OK(cucore_copy_to_array(l->rig.stream, array, NULL, BYTES_AT(values, 4 * count)));
    return rig_keep(&l->rig, array);
}

#define CHECK_NEAR(value, expected, margin)                                    \
    do {                                                                       \
        double seen = (value);                                                 \
        if (!(seen >= (expected) - (margin) && seen <= (expected) + (margin))) \
            FAIL("%s is %g, not %s", #value, seen, #expected);                 \
    } while (0)

static void check_shapes(lab *l) {
    cucore_array *line = counting(l, IMAGE(CUCORE_FLOAT32, .width = 8), 8);
    cucore_array *volume = counting(l, IMAGE(CUCORE_FLOAT32, 4, 3, 2, .surface = true), 24);
    cucore_array *layers = counting(l, IMAGE(CUCORE_FLOAT32, 4, 3, .layers = 2), 24);
    cucore_array *cube = counting(l, IMAGE(CUCORE_FLOAT32, 2, 2, .layers = 6, .cubemap = true), 24);
    CHECK_EQ(sample(l, "line", line, NULL, 5.5f, 0, 0), 5.0f);
    CHECK_EQ(sample(l, "volume", volume, NULL, 1.5f, 2.5f, 1.5f), 21.0f);
    CHECK_EQ(sample(l, "layer", layers, NULL, 1.5f, 1.5f, 1), 17.0f);
    CHECK_EQ((int)sample(l, "cube", cube, SAMPLER(.normalized_coordinates = true), 0.1f, -1, 0.1f) /
                 4,
             3);
    float written[2] = {0};
    probe(l, "store", cucore_arg_surface(rig_keep(&l->rig, surface_of(volume))), 1, 2, 1);
    CHECK_OK(cucore_copy_from_array(l->rig.stream, BYTES_AT(written, sizeof written), volume,
                                    REGION(1, 2, 1, .width = 2)));
    CHECK(written[0] == -1 && written[1] == 22);
}

static void check_addresses_and_filters(lab *l) {
    cucore_array *grid = counting(l, IMAGE(CUCORE_FLOAT32, 4, 4, .gather = true), 16);
    cucore_texture_options options = {.normalized_coordinates = true, .border = {-7}};
    const float past_the_edge[] = {3, -7, 1, 2}; /* by cucore_address_mode, at element 5 */
    for (int mode = 0; mode < 4; mode++) {
        options.address[0] = (cucore_address_mode)mode;
        CHECK_EQ(sample(l, "plane", grid, &options, 1.375f, 0.125f, 0), past_the_edge[mode]);
    }
    CHECK_EQ(sample(l, "plane", grid, &options, 0.125f, 1.375f, 0), 12.0f);
    CHECK_NEAR(sample(l, "plane", grid, SAMPLER(.linear = true), 1, 1, 0), 2.5, 0.01);
    CHECK_EQ(sample(l, "gather", grid, NULL, 1, 1, 0), 5.0f);
}

static void check_levels(lab *l) {
    float zeros[16] = {0}, tens[4] = {10, 10, 10, 10}, twenty = 20;
    cucore_span levels[] = {BYTES_AT(zeros, 64), BYTES_AT(tens, 16), BYTES_AT(&twenty, 4)};
    cucore_array *array = counting(l, IMAGE(CUCORE_FLOAT32, 4, 4, .levels = 3), 16);
    for (unsigned i = 0; i < 3; i++)
        CHECK_OK(cucore_copy_to_array(l->rig.stream, array, REGION(.level = i), levels[i]));
#define AT(kernel, z, ...) \
    sample(l, kernel, array, SAMPLER(.normalized_coordinates = true, __VA_ARGS__), 0.5f, 0.5f, z)
    CHECK_EQ(AT("level", 2, .max_level = 0), 20.0f);
    CHECK_EQ(AT("level", 2, .max_level = 1), 10.0f);
    CHECK_EQ(AT("level", 0, .min_level = 1), 10.0f);
    CHECK_EQ(AT("gradient", 0.25f, .level_bias = 1), 10.0f);
    CHECK_NEAR(AT("level", 0.25f, .linear = true, .linear_levels = true, .exact_trilinear = true),
               2.5, 0.1);
}

static void check_integers(lab *l) {
    unsigned char pixel[4] = {0, 128, 0, 255};
    cucore_array *array;
    CHECK_OK(cucore_array_create(
        l->rig.context, IMAGE({CUCORE_DTYPE_UINT, 8, 4}, .width = 1, .height = 1), NULL, &array));
    CHECK_OK(
        cucore_copy_to_array(l->rig.stream, rig_keep(&l->rig, array), NULL, BYTES_AT(pixel, 4)));
    CHECK_EQ(sample(l, "integer", array, NULL, 0, 0, 0), 128.0f);
    CHECK_NEAR(sample(l, "green", array, SAMPLER(.normalized_values = true), 0, 0, 0), 128 / 255.0,
               0.001);
    CHECK_NEAR(sample(l, "green", array, SAMPLER(.normalized_values = true, .srgb = true), 0, 0, 0),
               0.216, 0.005);
}

static void check_plain_memory(lab *l) {
    float values[32];
    cucore_buffer *buffer = rig_buffer(&l->rig, SMALL);
    cucore_texture *texture;
    cucore_view view;
    for (int i = 0; i < 32; i++) values[i] = (float)i;
    CHECK_OK(cucore_copy(l->rig.stream, cucore_span_slice(cucore_span_of(buffer), 0, sizeof values),
                         BYTES_AT(values, sizeof values)));
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_FLOAT32, SHAPE(32), NULL, &view));
    CHECK_OK(cucore_texture_from_view(l->rig.context, &view, NULL, &texture));
    CHECK_EQ(probe(l, "fetch", cucore_arg_texture(rig_keep(&l->rig, texture)), 31, 0, 0), 31.0f);
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_FLOAT32, SHAPE(4, 5), LIST(8, 1), &view));
    CHECK_OK(cucore_texture_from_view(l->rig.context, &view, NULL, &texture));
    CHECK_EQ(probe(l, "plane", cucore_arg_texture(rig_keep(&l->rig, texture)), 7, 2.5f, 0), 20.0f);
}

TEST(the_sampling_kernels_compile) {
    lab l = open_lab();
    CHECK(l.rig.code);
    rig_close(&l.rig);
}

#define SAMPLING_TEST(name, check) \
    TEST(name) {                   \
        NEEDS_REAL_GPU();          \
        lab l = open_lab();        \
        check(&l);                 \
        rig_close(&l.rig);         \
    }

SAMPLING_TEST(kernels_read_and_write_arrays_of_each_shape, check_shapes)
SAMPLING_TEST(kernels_see_each_address_mode_and_filter, check_addresses_and_filters)
SAMPLING_TEST(kernels_see_the_levels_that_the_sampler_allows, check_levels)
SAMPLING_TEST(kernels_see_integers_plain_normalized_or_as_srgb, check_integers)
SAMPLING_TEST(kernels_sample_linear_and_pitched_memory, check_plain_memory)
