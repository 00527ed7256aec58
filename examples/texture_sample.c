/* Enlarges a tile with the GPU's own filtering: a kernel samples it through a texture that wraps
 * around, and writes the result to a surface. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

#include <math.h>

enum { TILE = 4, SIDE = 64 };

static const char source[] =
    "extern \"C\" __global__ void enlarge(cudaTextureObject_t from, cudaSurfaceObject_t to,\n"
    "                                   int side) {\n"
    "    int x = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    int y = blockIdx.y * blockDim.y + threadIdx.y;\n"
    "    float value = tex2D<float>(from, (x + 0.5f) / side, (y + 0.5f) / side);\n"
    "    if (x < side && y < side) surf2Dwrite(value, to, x * sizeof(float), y);\n"
    "}\n";

static uint8_t tile[TILE][TILE] = {
    {0, 60, 120, 250}, {30, 255, 0, 90}, {200, 10, 180, 40}, {70, 140, 20, 220}};

/* The same on the host. A texel's value lies at its centre. */
static double sample(int x, int y) {
    double u = (x + 0.5) * TILE / SIDE - 0.5 + TILE, v = (y + 0.5) * TILE / SIDE - 0.5 + TILE;
    double sum = 0;
    for (int row = (int)v; row <= (int)v + 1; row++)
        for (int column = (int)u; column <= (int)u + 1; column++)
            sum += tile[row % TILE][column % TILE] * (1 - fabs(u - column)) * (1 - fabs(v - row));
    return sum / 255;
}

int main(void) {
    static float result[SIDE][SIDE];
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *enlarge;
    cucore_array *small, *large;
    cucore_texture *from;
    cucore_surface *to;
    REQUIRE(cucore_context_create(NULL, &gpu));
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "enlarge", &enlarge));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));

    cucore_array_shape bytes = {.dtype = CUCORE_UINT8, .width = TILE, .height = TILE};
    cucore_array_shape floats = {
        .dtype = CUCORE_FLOAT32, .width = SIDE, .height = SIDE, .surface = true};
    cucore_texture_options sampler = {.address = {CUCORE_ADDRESS_WRAP, CUCORE_ADDRESS_WRAP},
                                      .normalized_coordinates = true,
                                      .normalized_values = true,
                                      .linear = true};
    REQUIRE(cucore_array_create(gpu, &bytes, NULL, &small));
    CUCORE_CHECK(cucore_array_create(gpu, &floats, NULL, &large));
    CUCORE_CHECK(cucore_copy_to_array(stream, small, NULL, cucore_span_raw(tile, sizeof tile)));
    CUCORE_CHECK(cucore_texture_from_array(small, &sampler, &from));
    CUCORE_CHECK(cucore_surface_from_array(large, NULL, &to));
    REQUIRE(cucore_launch(stream, enlarge, cucore_cover_2d(SIDE, SIDE),
                          CUCORE_ARGS(from, to, (int)SIDE)));
    cucore_release(from); /* these outlive the launch */
    cucore_release(to);
    cucore_release(small);
    CUCORE_CHECK(
        cucore_copy_from_array(stream, cucore_span_raw(result, sizeof result), large, NULL));

    int wrong = 0; /* the hardware's weights have 8 bits */
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) wrong += !(fabs(result[y][x] - sample(x, y)) < 0.01);
    expect(wrong == 0, "the picture is the tile, filtered and wrapped");

    CUCORE_RELEASE(large, enlarge, code, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
