/* A launch, an allocation and an upload, against the CUDA runtime, which is loaded if
 * it is there. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../kernels/kernels.h"
#include "bench.h"

enum { LAUNCHES = 100, ALLOCATIONS = 2000, ELEMENTS = 256, HOST_TO_DEVICE = 1 };
#define UPLOAD (512 * MIB)

typedef struct dimensions {
    unsigned x, y, z;
} dimensions;

static struct {
    int (*cudaLaunchKernel)(const void *, dimensions, dimensions, void **, size_t, drv_stream);
    int (*cudaMallocAsync)(void **, size_t, drv_stream);
    int (*cudaFreeAsync)(void *, drv_stream);
    int (*cudaMemcpyAsync)(void *, const void *, size_t, int, drv_stream);
} runtime;

#define RUNTIME(call) check_driver(runtime.call, #call)

typedef struct job {
    cucore_stream *stream;
    drv_stream handle;
    cucore_kernel *kernel;
    cucore_buffer *memory;
    void *host;
} job;

static bool load_runtime(void) {
    void *library = dlopen("libcudart.so.13", RTLD_NOW), *symbol;
    if (!library) library = dlopen("libcudart.so.12", RTLD_NOW);
#define LOAD(name) \
    (symbol = dlsym(library, #name), memcpy(&runtime.name, &symbol, sizeof symbol), symbol)
    return library && LOAD(cudaLaunchKernel) && LOAD(cudaMallocAsync) && LOAD(cudaFreeAsync) &&
           LOAD(cudaMemcpyAsync);
}

static double our_launches(void *argument) {
    const job *self = argument;
    DRIVER(cuStreamSynchronize(self->handle));
    double start = now();
    for (int i = 0; i < LAUNCHES; i++)
        CUCORE_CHECK(cucore_launch(self->stream, self->kernel, cucore_cover(ELEMENTS),
                                   CUCORE_ARGS(2.0f, self->memory, self->memory, (int)ELEMENTS)));
    return (now() - start) / LAUNCHES;
}

static double runtime_launches(void *argument) {
    const job *self = argument;
    const dimensions grid = {1, 1, 1}, block = {ELEMENTS, 1, 1};
    const void *kernel = cucore_kernel_handle(self->kernel);
    void *x = cucore_buffer_handle(self->memory);
    float a = 2.0f;
    int n = ELEMENTS;
    DRIVER(cuStreamSynchronize(self->handle));
    double start = now();
    for (int i = 0; i < LAUNCHES; i++)
        RUNTIME(cudaLaunchKernel(kernel, grid, block, (void *[]){&a, &x, &x, &n}, 0, self->handle));
    return (now() - start) / LAUNCHES;
}

static double our_allocations(void *argument) {
    const job *self = argument;
    double start = now();
    for (int i = 0; i < ALLOCATIONS; i++) {
        cucore_buffer *buffer;
        CUCORE_CHECK(cucore_buffer_create(NULL, MIB, self->stream, &buffer));
        cucore_release(buffer);
    }
    return (now() - start) / ALLOCATIONS;
}

/* With no synchronisation between the rounds, its pool keeps the memory. */
static double runtime_allocations(void *argument) {
    const job *self = argument;
    double start = now();
    for (int i = 0; i < ALLOCATIONS; i++) {
        void *pointer;
        RUNTIME(cudaMallocAsync(&pointer, MIB, self->handle));
        RUNTIME(cudaFreeAsync(pointer, self->handle));
    }
    return (now() - start) / ALLOCATIONS;
}

static double our_upload(void *argument) {
    const job *self = argument;
    double start = now();
    CUCORE_CHECK(cucore_copy(self->stream, cucore_span_of(self->memory),
                             cucore_span_raw(self->host, UPLOAD)));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

static double runtime_upload(void *argument) {
    const job *self = argument;
    double start = now();
    RUNTIME(cudaMemcpyAsync(cucore_buffer_handle(self->memory), self->host, UPLOAD, HOST_TO_DEVICE,
                            self->handle));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

void bench_runtime(void) {
    job self;
    cucore_code *code;
    if (!load_runtime()) {
        puts("The CUDA runtime is left out: libcudart is not on the library search path");
        return;
    }
    if (!(self.host = malloc(UPLOAD))) abort();
    memset(self.host, 1, UPLOAD);
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &self.kernel));
    CUCORE_CHECK(cucore_buffer_create(NULL, UPLOAD, self.stream, &self.memory));
    self.handle = cucore_stream_handle(self.stream);
    report("Launch, against the CUDA runtime",
           run_pairs(our_launches, runtime_launches, &self, 501), 0);
    report("Allocate 1 MiB, against the CUDA runtime",
           run_pairs(our_allocations, runtime_allocations, &self, 101), 0);
    report("Upload 512 MiB, against the CUDA runtime",
           run_pairs(our_upload, runtime_upload, &self, 5), 0);
    CUCORE_RELEASE(self.stream, code, self.kernel, self.memory);
    free(self.host);
}
