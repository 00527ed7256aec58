/* CUDA animates a vertex buffer and a texture, and OpenGL draws a waving ribbon with them. Nothing
 * passes through the host but the check. `gl_interop frame.ppm` saves the last frame. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"
#include "headless_gl.h"

#include <EGL/egl.h>
#include <math.h>

enum { WIDTH = 512, HEIGHT = 192, VERTICES = 256, FRAMES = 30 };

static const char source[] =
    "extern \"C\" __global__ void wave(float4 *vertices, int count, int frame) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    float u = i / 2 / (count / 2 - 1.0f), v = i % 2;\n"
    "    float y = 0.4f * sinf(10 * u + 0.2f * frame) + v - 0.5f;\n"
    "    if (i < count) vertices[i] = make_float4(2 * u - 1, y, u, v);\n"
    "}\n"
    "extern \"C\" __global__ void paint(cudaSurfaceObject_t image, int w, int h, int frame) {\n"
    "    int x = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    int y = blockIdx.y * blockDim.y + threadIdx.y;\n"
    "    int square = ((x + 4 * frame) / 32 + y / 64) % 2;\n"
    "    uchar4 colour = make_uchar4(x / 2, square ? 210 : 110, 255 - x / 3, 255);\n"
    "    if (x < w && y < h) surf2Dwrite(colour, image, 4 * x, y);\n"
    "}\n";

static const char vertex_shader[] =
    "#version 450\n"
    "layout(location = 0) in vec4 vertex; out vec2 uv;\n"
    "void main() { gl_Position = vec4(vertex.xy, 0, 1); uv = vertex.zw; }\n";

static const char fragment_shader[] = "#version 450\n"
                                      "uniform sampler2D image; in vec2 uv; out vec4 colour;\n"
                                      "void main() { colour = texture(image, uv); }\n";

static GLubyte pixels[HEIGHT][WIDTH][4];

/* No call here waits for the GPU. */
static void animate(cucore_stream *stream, cucore_graphics *shared[2], cucore_kernel *wave,
                    cucore_kernel *paint, int frame) {
    cucore_mapped mapped[2];
    cucore_surface *image;
    CUCORE_CHECK(cucore_graphics_map(stream, shared, 2, mapped));
    CUCORE_CHECK(cucore_surface_from_array(mapped[1].array, NULL, &image));
    CUCORE_CHECK(cucore_launch(stream, wave, cucore_cover(VERTICES),
                               CUCORE_ARGS(mapped[0].buffer, (int)VERTICES, frame)));
    CUCORE_CHECK(cucore_launch(stream, paint, cucore_cover_2d(WIDTH, HEIGHT),
                               CUCORE_ARGS(image, (int)WIDTH, (int)HEIGHT, frame)));
    cucore_release(image);
    cucore_graphics_unmap(mapped, 2); /* GL's next commands come after the kernels */
}

/* Follows the middle of the ribbon, and the background just above it. */
static int count_wrong_pixels(int frame) {
    int wrong = 0;
    glReadPixels(0, 0, WIDTH, HEIGHT, GL_RGBA, GL_UNSIGNED_BYTE, pixels);
    for (int x = 0; x < WIDTH; x++) {
        double middle = 0.4 * sin(10 * (x + 0.5) / WIDTH + 0.2 * frame);
        const GLubyte *on = pixels[(int)((middle + 1) * HEIGHT / 2)][x];
        const GLubyte *above = pixels[(int)((middle + 1.53) * HEIGHT / 2)][x];
        int green = (x + 4 * frame) / 32 % 2 ? 110 : 210;
        wrong += abs(on[0] - x / 2) > 2 || abs(on[1] - green) > 2 || above[1] != 0;
    }
    return wrong;
}

int main(int argc, char **argv) {
    cucore_device_info device;
    cucore_context_options where = {0};
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *wave, *paint;
    cucore_graphics *shared[2];
    REQUIRE(cucore_device_get_info(0, &device));
    if (!gl_open(device.uuid)) return EXIT_SKIPPED;
    GLuint vertices = gl_buffer(sizeof(float[VERTICES][4]));
    GLuint texture = gl_texture(GL_RGBA8, WIDTH, HEIGHT, 1);
    gl_screen(WIDTH, HEIGHT);
    gl_use_shaders(vertex_shader, fragment_shader);
    gl_use_vertices(vertices);
    glTextureParameteri(texture, GL_TEXTURE_MIN_FILTER, GL_NEAREST);
    glTextureParameteri(texture, GL_TEXTURE_MAG_FILTER, GL_NEAREST);
    glBindTextureUnit(0, texture);

    CUCORE_CHECK(cucore_device_find_by_gl_context(&where.device));
    CUCORE_CHECK(cucore_context_create(&where, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "wave", &wave));
    CUCORE_CHECK(cucore_kernel_from_code(code, "paint", &paint));
    cucore_graphics_options rewritten = {.discard = true}, painted = {.surface = true};
    CUCORE_CHECK(cucore_graphics_from_gl_buffer(gpu, vertices, &rewritten, &shared[0]));
    CUCORE_CHECK(cucore_graphics_from_gl_image(gpu, texture, GL_TEXTURE_2D, &painted, &shared[1]));

    int wrong = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        animate(stream, shared, wave, paint, frame);
        glClear(GL_COLOR_BUFFER_BIT);
        glDrawArrays(GL_TRIANGLE_STRIP, 0, VERTICES);
        wrong += count_wrong_pixels(frame);
    }
    expect(glGetError() == GL_NO_ERROR, "OpenGL reports no error");
    expect(wrong == 0, "each frame shows its own shape and colours");
    if (argc > 1) expect(gl_save_ppm(argv[1], pixels[0][0], WIDTH, HEIGHT), "the frame is saved");

    CUCORE_RELEASE(shared[0], shared[1], wave, paint, code, stream);
    CUCORE_CHECK(cucore_context_sync(gpu)); /* unregisters, while GL still has the objects */
    gl_close();
    cucore_release(gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
