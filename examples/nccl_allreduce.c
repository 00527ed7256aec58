/* Sums one buffer from each visible device with NCCL, in one process. NCCL takes the library's
 * pointers and streams as they are: both work in the devices' primary contexts. */
#include <nccl.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"

enum { COUNT = 1 << 16, MOST_DEVICES = 64 };

typedef struct member {
    cucore_stream *stream;
    cucore_buffer *term, *sum;
} member;

static void check_nccl(ncclResult_t result, int exit_status) {
    if (result == ncclSuccess) return;
    printf("NCCL: %s\n", ncclGetErrorString(result));
    exit(exit_status);
}

/* Device d contributes d + 1. */
static member join(int device) {
    const float value = (float)device + 1;
    member self;
    cucore_context *gpu;
    cucore_mr *plain; /* NCCL's peers cannot reach a pool's memory unless they are let in */
    CUCORE_CHECK(cucore_context_create(&(cucore_context_options){.device = device}, &gpu));
    CUCORE_CHECK(cucore_mr_create_plain(gpu, NULL, &plain));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &self.stream));
    CUCORE_CHECK(cucore_buffer_create(plain, COUNT * sizeof value, self.stream, &self.term));
    CUCORE_CHECK(cucore_buffer_create(plain, COUNT * sizeof value, self.stream, &self.sum));
    CUCORE_CHECK(cucore_fill(self.stream, cucore_span_of(self.term), &value, sizeof value));
    cucore_release(plain);
    cucore_release(gpu);
    return self;
}

static bool holds_everywhere(const member *self, int wanted) {
    static float result[COUNT];
    CUCORE_CHECK(cucore_copy(self->stream, cucore_span_raw(result, sizeof result),
                             cucore_span_of(self->sum)));
    for (int i = 0; i < COUNT; i++)
        if (result[i] != (float)wanted) return false;
    return true;
}

int main(void) {
    static member members[MOST_DEVICES];
    ncclComm_t communicators[MOST_DEVICES];
    int devices;
    REQUIRE(cucore_device_count(&devices));
    if (devices > MOST_DEVICES) devices = MOST_DEVICES;
    /* NCCL's CUDA runtime may need a newer driver than this library does. */
    ncclResult_t started = ncclCommInitAll(communicators, devices, NULL);
    check_nccl(started, started == ncclUnhandledCudaError ? EXIT_SKIPPED : EXIT_FAILURE);
    for (int d = 0; d < devices; d++) members[d] = join(d);

    check_nccl(ncclGroupStart(), EXIT_FAILURE);
    for (int d = 0; d < devices; d++) {
        cucore_stream *stream = members[d].stream;
        check_nccl(ncclAllReduce(cucore_use(stream, members[d].term),
                                 cucore_use(stream, members[d].sum), COUNT, ncclFloat, ncclSum,
                                 communicators[d], cucore_stream_handle(stream)),
                   EXIT_FAILURE);
    }
    check_nccl(ncclGroupEnd(), EXIT_FAILURE);

    /* A buffer outlives the work that is queued before its release, and a group's is queued only
     * now. */
    for (int d = 0; d < devices; d++) cucore_release(members[d].term);
    printf("Devices: %d.\n", devices);
    for (int d = 0; d < devices; d++)
        expect(holds_everywhere(&members[d], devices * (devices + 1) / 2), "a device has the sum");
    for (int d = 0; d < devices; d++) {
        check_nccl(ncclCommDestroy(communicators[d]), EXIT_FAILURE);
        cucore_release(members[d].sum);
        cucore_release(members[d].stream);
    }
    return cucore_shutdown() != 0;
}
