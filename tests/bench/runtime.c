/* A launch, an allocation and large copies, against the CUDA runtime, which is loaded if it is
 * there. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../kernels/kernels.h"
#include "bench.h"

enum { LAUNCHES = 100, ALLOCATIONS = 2000, ELEMENTS = 256, INFER_DIRECTION = 4 };
#define COPY_BYTES (512 * MIB)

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
    cucore_span host, pinned; /* Only `host` is ordinary memory. */
    bool uploads;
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

static cucore_copy_item copy_of(const job *self, cucore_span host) {
    cucore_span device = cucore_span_of(self->memory);
    return self->uploads ? (cucore_copy_item){.target = device, .source = host}
                         : (cucore_copy_item){.target = host, .source = device};
}

static double our_copy(void *argument) {
    const job *self = argument;
    cucore_copy_item copy = copy_of(self, self->host);
    double start = now();
    CUCORE_CHECK(cucore_copy(self->stream, copy.target, copy.source));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

static double time_runtime_copy(const job *self, cucore_span host) {
    cucore_copy_item copy = copy_of(self, host);
    double start = now();
    RUNTIME(cudaMemcpyAsync(copy.target.data, copy.source.data, COPY_BYTES, INFER_DIRECTION,
                            self->handle));
    DRIVER(cuStreamSynchronize(self->handle));
    return now() - start;
}

static double runtime_copy(void *argument) {
    const job *self = argument;
    return time_runtime_copy(self, self->host);
}

static double pinned_copy(void *argument) {
    const job *self = argument;
    return time_runtime_copy(self, self->pinned);
}

static void report_copies(job *self) {
    void *host = malloc(COPY_BYTES), *pinned;
    if (!host) abort();
    DRIVER(cuMemHostAlloc(&pinned, COPY_BYTES, 0));
    memset(host, 1, COPY_BYTES);
    memset(pinned, 1, COPY_BYTES);
    self->host = cucore_span_raw(host, COPY_BYTES);
    self->pinned = cucore_span_raw(pinned, COPY_BYTES);
    self->uploads = true;
    report("Upload 512 MiB, against the CUDA runtime", run_pairs(our_copy, runtime_copy, self, 5),
           0);
    report("  against pinned memory", run_pairs(our_copy, pinned_copy, self, 5), 0);
    self->uploads = false;
    report("Download 512 MiB, against the CUDA runtime", run_pairs(our_copy, runtime_copy, self, 5),
           0);
    report("  against pinned memory", run_pairs(our_copy, pinned_copy, self, 5), 0);
    DRIVER(cuMemFreeHost(pinned));
    free(host);
}

void bench_runtime(void) {
    job self;
    cucore_code *code;
    if (!load_runtime()) {
        puts("The CUDA runtime is left out: libcudart is not on the library search path");
        return;
    }
    CUCORE_CHECK(cucore_stream_create(context, NULL, &self.stream));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &self.kernel));
    CUCORE_CHECK(cucore_buffer_create(NULL, COPY_BYTES, self.stream, &self.memory));
    self.handle = cucore_stream_handle(self.stream);
    report("Launch, against the CUDA runtime",
           run_pairs(our_launches, runtime_launches, &self, 501), 0);
    report("Allocate 1 MiB, against the CUDA runtime",
           run_pairs(our_allocations, runtime_allocations, &self, 101), 0);
    report_copies(&self);
    CUCORE_RELEASE(self.stream, code, self.kernel, self.memory);
}
