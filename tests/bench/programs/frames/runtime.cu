/* The pipeline on the CUDA runtime. One stream is enough, since the host's copy into pinned memory
 * takes longer than all that the device does with a frame. */
#include <string.h>

#include "../on_runtime.h"
#include "kernels.cu"

/* The pinned memory of one frame that is in flight. */
struct slot {
    unsigned char pixels[MOST_BYTES];
    float sums[MOST_TILES];
};

/* This has a thread for each pixel. The other version leaves this work to the library. */
static __global__ void to_planes(float *planes, const unsigned char *pixels, int count) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    for (int colour = 0; colour < COLOURS; colour++)
        planes[colour * count + i] = pixels[COLOURS * i + colour];
}

static float *upload_as_planes(const frame *self, slot *pinned) {
    const int count = self->width * self->height;
    unsigned char *pixels = allocate<unsigned char>(self->samples);
    float *planes = allocate<float>(self->samples);
    memcpy(pinned->pixels, self->pixels, self->samples);
    queue_copy(pixels, pinned->pixels, self->samples);
    to_planes<<<count / THREADS, THREADS, 0, stream>>>(planes, pixels, count);
    deallocate({pixels});
    return planes;
}

static void submit(const frame *self, slot *pinned, cudaEvent_t done) {
    float *planes = upload_as_planes(self, pinned);
    float *edges = allocate<float>(self->samples);
    float *sums = allocate<float>(self->tiles);
    find_edges<<<self->samples / THREADS, THREADS, 0, stream>>>(edges, planes, self->width,
                                                                self->height);
    sum_tiles<<<self->tiles, THREADS, 0, stream>>>(sums, edges, self->width);
    queue_copy(pinned->sums, sums, self->tiles * sizeof *sums);
    MUST(cudaEventRecord(done, stream));
    deallocate({planes, edges, sums});
}

static void collect(int index, const slot *pinned, cudaEvent_t done) {
    MUST(cudaEventSynchronize(done));
    accept_sums(index, pinned->sums);
}

void run_job(void) {
    cudaEvent_t done[IN_FLIGHT];
    slot *slots;
    keep_pool_memory();
    MUST(cudaMallocHost(&slots, IN_FLIGHT * sizeof *slots));
    for (cudaEvent_t &each : done) MUST(cudaEventCreateWithFlags(&each, cudaEventDisableTiming));

    begin_main_loop();
    for (int i = 0; i < FRAMES + IN_FLIGHT; i++) {
        const int turn = i % IN_FLIGHT;
        if (i >= IN_FLIGHT) collect(i - IN_FLIGHT, &slots[turn], done[turn]);
        if (i < FRAMES) submit(&frames[i], &slots[turn], done[turn]);
    }
    end_main_loop();

    for (cudaEvent_t each : done) MUST(cudaEventDestroy(each));
    MUST(cudaFreeHost(slots));
}
