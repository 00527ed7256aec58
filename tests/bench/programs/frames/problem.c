#include <string.h>

#include "../../measure.h"
#include "../program.h"
#include "problem.h"

enum { VIDEO_BYTES = 256 << 20, TILES_CHECKED = 4 };

frame frames[FRAMES];
static float results[FRAMES][MOST_TILES];

/* The frames are successive stretches of noise, of which there is too much to stay in a cache. */
void make_problem(const char *file) {
    static const int sizes[][2] = {{640, 360}, {1280, 720}, {1920, 1080}};
    static uint32_t video[VIDEO_BYTES / sizeof(uint32_t)];
    uint64_t random = 1;
    int offset = 0;
    (void)file;
    for (size_t i = 0; i < sizeof video / sizeof *video; i++) video[i] = next_random(&random);
    for (int i = 0; i < FRAMES; i++) {
        const int *size = sizes[next_random(&random) % (sizeof sizes / sizeof *sizes)];
        const int samples = COLOURS * size[0] * size[1];
        if (offset + samples > VIDEO_BYTES) offset = 0;
        frames[i] = (frame){.pixels = (const unsigned char *)video + offset,
                            .width = size[0],
                            .height = size[1],
                            .samples = samples,
                            .tiles = samples / (TILE * TILE)};
        offset += samples;
    }
    /* This touches the pages, which the job would otherwise pay for. */
    memset(results, 0xff, sizeof results);
}

void accept_sums(int index, const float *sums) {
    memcpy(results[index], sums, (size_t)frames[index].tiles * sizeof *sums);
}

static int edge_at(const frame *self, int colour, int x, int y) {
    const unsigned char *here = &self->pixels[COLOURS * (y * self->width + x) + colour];
    const int across = x + 1 < self->width ? abs(here[COLOURS] - *here) : 0;
    const int down = y + 1 < self->height ? abs(here[COLOURS * self->width] - *here) : 0;
    return across + down;
}

static int sum_of_tile(const frame *self, int tile) {
    const int columns = self->width / TILE, rows = self->height / TILE;
    const int colour = tile / (columns * rows);
    const int left = tile % columns * TILE, top = tile / columns % rows * TILE;
    int sum = 0;
    for (int y = top; y < top + TILE; y++)
        for (int x = left; x < left + TILE; x++) sum += edge_at(self, colour, x, y);
    return sum;
}

/* The host checks a few tiles of each frame, and the digest covers them all. The sums are whole
 * numbers below 2^24, so floats hold them exactly. */
uint64_t check_result(void) {
    uint64_t random = 2, digest = 0;
    for (int i = 0; i < FRAMES; i++) {
        for (int checked = 0; checked < TILES_CHECKED; checked++) {
            int tile = (int)(next_random(&random) % (uint32_t)frames[i].tiles);
            require(results[i][tile] == (float)sum_of_tile(&frames[i], tile), "the host's sums");
        }
        for (int tile = 0; tile < frames[i].tiles; tile++)
            digest = digest * 1000003 + (uint64_t)results[i][tile];
    }
    return digest;
}
