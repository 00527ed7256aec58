/* A pipeline over RGB frames of several sizes, which arrive in ordinary memory. Each is uploaded,
 * converted from interleaved bytes to planes of floats, and searched for edges. The sum of the
 * edges in each tile comes back to the host. A frame's device memory is allocated for it alone. */
#ifndef FRAMES_PROBLEM_H
#define FRAMES_PROBLEM_H

#ifdef __cplusplus
extern "C" {
#endif

/* The tile's side divides every width and height, and THREADS divides every count of pixels. */
enum { FRAMES = 1000, COLOURS = 3, TILE = 40, THREADS = 256 };
enum { MOST_BYTES = COLOURS * 1920 * 1080, MOST_TILES = MOST_BYTES / (TILE * TILE) };

/* The host takes a frame's result before it submits the frame that comes so many later. */
enum { IN_FLIGHT = 3 };

typedef struct frame {
    const unsigned char *pixels;
    int width, height;
    int samples, tiles; /* These count all the colours. */
} frame;

extern frame frames[FRAMES];

void accept_sums(int index, const float *sums);

#ifdef __cplusplus
}
#endif

#endif
