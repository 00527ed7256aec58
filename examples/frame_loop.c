/* A video loop that never waits for the GPU. Each frame is uploaded as pitched NV12, converted to
 * planes of floats, and reduced to a result that is read back once it happens to be ready. The
 * picture changes its size now and then. All the while another stream runs kernels of 100 ms, which
 * any call that waited for the device would have to sit out. */
#define _POSIX_C_SOURCE 200809L
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"

#include <time.h>

enum { FRAMES = 600, FRAMES_PER_SIZE = 50, FRAME_MILLISECONDS = 5, ROWS_CHECKED = 8 };
enum { SIZE_COUNT = 4, WIDEST = 1920, SHIFTS = 4093 };

typedef struct extent {
    int width, height;
} extent;

static const extent sizes[SIZE_COUNT] = {{1920, 1080}, {1280, 720}, {1920, 1080}, {640, 360}};

/* NV12 has a row of brightness for each row of pixels. Below those, it has a row of colour for each
 * two, with a U and a V for each two columns. */
static const char source[] =
    "__device__ int to_byte(int scaled) { return min(max(scaled, 0) / 256, 255); }\n"
    "\n"
    "extern \"C\" __global__ void to_rgb(unsigned char *rgb, const unsigned char *nv12,\n"
    "                                  long long pitch, int width, int height) {\n"
    "    int x = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    int y = blockIdx.y * blockDim.y + threadIdx.y;\n"
    "    if (x >= width || y >= height) return;\n"
    "    const unsigned char *colour = nv12 + (height + y / 2) * pitch + x / 2 * 2;\n"
    "    int grey = 256 * nv12[y * pitch + x], u = colour[0] - 128, v = colour[1] - 128;\n"
    "    unsigned char *pixel = rgb + 3 * (y * width + x);\n"
    "    pixel[0] = to_byte(grey + 359 * v);\n"
    "    pixel[1] = to_byte(grey - 88 * u - 183 * v);\n"
    "    pixel[2] = to_byte(grey + 454 * u);\n"
    "}\n"
    "\n"
    "extern \"C\" __global__ void sum_rows(float *sums, const float *planes, int width, int rows) "
    "{\n"
    "    int row = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (row >= rows) return;\n"
    "    float sum = 0;\n"
    "    for (int x = 0; x < width; x++) sum += planes[row * width + x];\n"
    "    sums[row] = sum;\n"
    "}\n"
    "\n"
    "__device__ unsigned long long nanoseconds() {\n"
    "    unsigned long long time;\n"
    "    asm volatile(\"mov.u64 %0, %%globaltimer;\" : \"=l\"(time));\n"
    "    return time;\n"
    "}\n"
    "\n"
    "extern \"C\" __global__ void keep_busy(int milliseconds) {\n"
    "    unsigned long long start = nanoseconds();\n"
    "    while (nanoseconds() - start < milliseconds * 1000000ull) {}\n"
    "}\n";

typedef struct player {
    cucore_stream *stream, *other_stream;
    cucore_kernel *to_rgb, *sum_rows, *keep_busy;
    /* These are made anew for each size of picture. */
    cucore_view nv12, rgb, planes;
    cucore_buffer *nv12_buffer, *rgb_buffer, *planes_buffer, *sums;
    unsigned char *picture; /* ordinary memory, with the pitch of nv12 */
    /* The downloads of frames from `checked` up to `submitted` are on their way. */
    cucore_buffer *results[FRAMES];
    int checked, submitted, wrong_rows;
} player;

static unsigned char noise[SHIFTS + WIDEST];
static double library_milliseconds; /* spent in the current frame */

static double milliseconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* Runs a statement that calls the library, and adds its time to the frame's. */
#define TIMED(statement)                                      \
    do {                                                      \
        double started = milliseconds_now();                  \
        statement;                                            \
        library_milliseconds += milliseconds_now() - started; \
    } while (0)

/* ---- The video, and what should become of it ---- */

static extent size_of_frame(int frame) {
    return sizes[frame / FRAMES_PER_SIZE % SIZE_COUNT];
}

/* Each row is a stretch of the noise, which is quick to make and to look up again. */
static const unsigned char *row_of_frame(int frame, int row) {
    return &noise[(frame * 131 + row * 17) % SHIFTS];
}

static void decode(const player *self, int frame) {
    extent size = size_of_frame(frame);
    for (int row = 0; row < size.height * 3 / 2; row++)
        memcpy(self->picture + row * self->nv12.strides[0], row_of_frame(frame, row),
               (size_t)size.width);
}

static int to_byte(int scaled) {
    if (scaled < 0) return 0;
    return scaled / 256 > 255 ? 255 : scaled / 256;
}

/* The sums are whole numbers below 2^24, so floats hold them exactly. */
static bool row_is_right(const float *sums, int frame, int y) {
    extent size = size_of_frame(frame);
    const unsigned char *brightness = row_of_frame(frame, y);
    const unsigned char *colour = row_of_frame(frame, size.height + y / 2);
    int red = 0, green = 0, blue = 0;
    for (int x = 0; x < size.width; x++) {
        int grey = 256 * brightness[x], u = colour[x & ~1] - 128, v = colour[x | 1] - 128;
        red += to_byte(grey + 359 * v);
        green += to_byte(grey - 88 * u - 183 * v);
        blue += to_byte(grey + 454 * u);
    }
    return sums[y] == (float)red && sums[size.height + y] == (float)green &&
           sums[2 * size.height + y] == (float)blue;
}

/* ---- One frame ---- */

/* Earlier frames may still be using these. Releasing them is safe, and does not wait. */
static void release_pictures(player *self) {
    CUCORE_RELEASE(self->nv12_buffer, self->rgb_buffer, self->planes_buffer, self->sums);
}

static void create_pictures(player *self, extent size) {
    const int64_t nv12_shape[] = {size.height * 3 / 2, size.width};
    const int64_t rgb_shape[] = {size.height, size.width, 3};
    const int64_t planes_shape[] = {3, size.height, size.width};
    const int colour_first[] = {2, 0, 1};
    CUCORE_CHECK(cucore_view_create_pitched(NULL, CUCORE_UINT8, 2, nv12_shape, self->stream,
                                            &self->nv12, &self->nv12_buffer));
    CUCORE_CHECK(cucore_view_create(NULL, CUCORE_UINT8, 3, rgb_shape, self->stream, &self->rgb,
                                    &self->rgb_buffer));
    CUCORE_CHECK(cucore_view_permute(&self->rgb, colour_first, &self->rgb));
    CUCORE_CHECK(cucore_view_create(NULL, CUCORE_FLOAT32, 3, planes_shape, self->stream,
                                    &self->planes, &self->planes_buffer));
    CUCORE_CHECK(cucore_buffer_create(NULL, 3 * sizeof(float) * (size_t)size.height, self->stream,
                                      &self->sums));
}

static void resize(player *self, extent size) {
    TIMED(release_pictures(self));
    TIMED(create_pictures(self, size));
    free(self->picture);
    self->picture = calloc((size_t)self->nv12.shape[0], (size_t)self->nv12.strides[0]);
    if (!self->picture) abort();
}

/* The upload is finished with the picture on return, so the next frame can be decoded into it. */
static void submit(player *self, extent size, cucore_buffer **result) {
    cucore_stream *stream = self->stream;
    int rows = 3 * size.height;
    cucore_span nv12 = cucore_view_span(&self->nv12);
    CUCORE_CHECK(cucore_upload(stream, nv12, self->picture, nv12.size));
    REQUIRE(cucore_launch(stream, self->to_rgb,
                          cucore_cover_2d((size_t)size.width, (size_t)size.height),
                          CUCORE_ARGS(self->rgb_buffer, &self->nv12, self->nv12.strides[0],
                                      size.width, size.height)));
    CUCORE_CHECK(cucore_view_convert(stream, &self->planes, &self->rgb));
    CUCORE_CHECK(cucore_launch(stream, self->sum_rows, cucore_cover((size_t)rows),
                               CUCORE_ARGS(self->sums, &self->planes, size.width, rows)));
    CUCORE_CHECK(cucore_download(stream, cucore_span_of(self->sums), result));
}

/* To check every row would take longer than a frame, so each frame has other rows checked. */
static void check_oldest_result(player *self) {
    int frame = self->checked++, height = size_of_frame(frame).height;
    const float *sums = cucore_buffer_handle(self->results[frame]);
    for (int i = 0; i < ROWS_CHECKED; i++)
        if (!row_is_right(sums, frame, (frame + i * height / ROWS_CHECKED) % height))
            self->wrong_rows++;
    TIMED(cucore_release(self->results[frame]));
}

static void check_finished_results(player *self) {
    while (self->checked < self->submitted) {
        bool done = false;
        TIMED(CUCORE_CHECK(cucore_buffer_query(self->results[self->checked], &done)));
        if (!done) return;
        check_oldest_result(self);
    }
}

static void keep_other_stream_busy(const player *self) {
    bool idle = false;
    CUCORE_CHECK(cucore_stream_query(self->other_stream, &idle));
    if (idle)
        CUCORE_CHECK(
            cucore_launch(self->other_stream, self->keep_busy, cucore_cover(1), CUCORE_ARGS(100)));
}

/* Returns the milliseconds that the frame spent in the library. */
static double play_frame(player *self, int frame) {
    library_milliseconds = 0;
    TIMED(keep_other_stream_busy(self));
    if (frame % FRAMES_PER_SIZE == 0) resize(self, size_of_frame(frame));
    decode(self, frame);
    TIMED(submit(self, size_of_frame(frame), &self->results[frame]));
    self->submitted++;
    check_finished_results(self);
    return library_milliseconds;
}

/* ---- The program ---- */

/* Loading a kernel or pinning memory can wait for the whole device, so all first uses happen here.
 * A frame of each size covers whichever of its own kernels the library picks for that size. */
static void warm_up(player *self, cucore_context *gpu, cucore_code *code) {
    CUCORE_CHECK(cucore_code_load(code, gpu));
    CUCORE_CHECK(cucore_context_warm_up(gpu, (size_t)128 << 20));
    for (int i = 0; i < SIZE_COUNT; i++) {
        cucore_buffer *result;
        resize(self, sizes[i]);
        submit(self, sizes[i], &result);
        CUCORE_CHECK(cucore_buffer_sync(result));
        cucore_release(result);
    }
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    static player self;
    static double times[FRAMES];
    const struct timespec pause = {.tv_nsec = FRAME_MILLISECONDS * 1000000L};
    uint32_t random = 1;
    cucore_context *gpu;
    cucore_code *code;
    for (size_t i = 0; i < sizeof noise; i++) {
        random = random * 1664525 + 1013904223;
        noise[i] = (unsigned char)(random >> 24);
    }
    CUCORE_CHECK(cucore_init(&(cucore_config){.never_stall = true}));
    REQUIRE(cucore_context_create(NULL, &gpu));
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "to_rgb", &self.to_rgb));
    REQUIRE(cucore_kernel_from_code(code, "sum_rows", &self.sum_rows));
    REQUIRE(cucore_kernel_from_code(code, "keep_busy", &self.keep_busy));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &self.stream));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &self.other_stream));
    warm_up(&self, gpu, code);

    for (int frame = 0; frame < FRAMES; frame++) {
        times[frame] = play_frame(&self, frame);
        nanosleep(&pause, NULL); /* stands for the wait for the display */
    }
    while (self.checked < self.submitted) {
        CUCORE_CHECK(cucore_buffer_sync(self.results[self.checked]));
        check_oldest_result(&self);
    }

    qsort(times, FRAMES, sizeof *times, compare_times);
    printf("%d frames, ms in the library: median %.2f, 99th percentile %.2f, worst %.2f\n", FRAMES,
           times[FRAMES / 2], times[FRAMES * 99 / 100 - 1], times[FRAMES - 1]);
    expect(self.wrong_rows == 0, "each frame's result is the host's");

    release_pictures(&self);
    free(self.picture);
    CUCORE_RELEASE(self.to_rgb, self.sum_rows, self.keep_busy, code);
    CUCORE_RELEASE(self.stream, self.other_stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
