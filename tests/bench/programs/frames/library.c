/* The pipeline on this library. */
#include "../on_library.h"
#include "problem.h"

static cucore_kernel *find_edges, *sum_tiles;

static cucore_launch_config blocks(int count) {
    return (cucore_launch_config){.grid = {(unsigned)count}, .block = {THREADS}};
}

static cucore_buffer *upload_as_planes(const frame *self) {
    const int64_t interleaved_shape[] = {self->height, self->width, COLOURS};
    const int colour_first[] = {2, 0, 1};
    cucore_view bytes, floats;
    cucore_buffer *pixels, *planes;
    CUCORE_CHECK(
        cucore_view_create(NULL, CUCORE_UINT8, 3, interleaved_shape, stream, &bytes, &pixels));
    CUCORE_CHECK(
        cucore_upload(stream, cucore_span_of(pixels), self->pixels, (size_t)self->samples));
    CUCORE_CHECK(cucore_view_permute(&bytes, colour_first, &bytes));
    CUCORE_CHECK(
        cucore_view_create(NULL, CUCORE_FLOAT32, 3, bytes.shape, stream, &floats, &planes));
    CUCORE_CHECK(cucore_view_convert(stream, &floats, &bytes));
    cucore_release(pixels);
    return planes;
}

/* Returns the buffer in which the sums will arrive. */
static cucore_buffer *submit(const frame *self) {
    cucore_buffer *planes = upload_as_planes(self);
    cucore_buffer *edges = create_buffer((size_t)self->samples * sizeof(float));
    cucore_buffer *sums = create_buffer((size_t)self->tiles * sizeof(float));
    cucore_buffer *result;
    CUCORE_CHECK(cucore_launch(stream, find_edges, blocks(self->samples / THREADS),
                               CUCORE_ARGS(edges, planes, self->width, self->height)));
    CUCORE_CHECK(cucore_launch(stream, sum_tiles, blocks(self->tiles),
                               CUCORE_ARGS(sums, edges, self->width)));
    CUCORE_CHECK(cucore_download(stream, cucore_span_of(sums), &result));
    CUCORE_RELEASE(planes, edges, sums);
    return result;
}

static void collect(int index, cucore_buffer *result) {
    CUCORE_CHECK(cucore_buffer_sync(result));
    accept_sums(index, cucore_buffer_handle(result));
    cucore_release(result);
}

void run_job(void) {
    cucore_buffer *results[IN_FLIGHT];
    cucore_code *code = open_kernels();
    find_edges = find_kernel(code, "find_edges");
    sum_tiles = find_kernel(code, "sum_tiles");

    begin_main_loop();
    for (int i = 0; i < FRAMES + IN_FLIGHT; i++) {
        if (i >= IN_FLIGHT) collect(i - IN_FLIGHT, results[i % IN_FLIGHT]);
        if (i < FRAMES) results[i % IN_FLIGHT] = submit(&frames[i]);
    }
    end_main_loop();

    CUCORE_RELEASE(find_edges, sum_tiles, code);
}
