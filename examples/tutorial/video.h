/* Stands in for a video's decoder and its display. Nothing here uses the GPU. */
#ifndef VIDEO_H
#define VIDEO_H

#include <stdio.h>
#include <stdlib.h>

enum { FRAMES = 24, PIXELS = 1280 * 720, FRAME_BYTES = PIXELS * sizeof(float) };

/* Gives the pixels of a watermark, which are 2 along a diagonal pattern and 0 elsewhere. */
static inline const float *watermark(void) {
    static float pixels[PIXELS];
    for (int i = 0; i < PIXELS; i += 7) pixels[i] = 2;
    return pixels;
}

/* Gives the pixels of a frame, in ordinary memory that the next call overwrites. */
static inline float *decode(int number) {
    static float pixels[PIXELS];
    for (int i = 0; i < PIXELS; i++) pixels[i] = (float)(number + i % 256);
    return pixels;
}

/* Ends the program unless the frame has the watermark at half its strength. */
static inline void show(int number, const float *pixels) {
    for (int i = 0; i < PIXELS; i++) {
        int wanted = number + i % 256 + (i % 7 == 0);
        if (pixels[i] == (float)wanted) continue;
        printf("Pixel %d of frame %d is %g, and not %d.\n", i, number, pixels[i], wanted);
        exit(EXIT_FAILURE);
    }
    if (number == FRAMES - 1) printf("All %d frames are right.\n", FRAMES);
}

#endif
