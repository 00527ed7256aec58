/* The middle of a frame, both ways: allocate scratch, launch on it and on what is shared, free. */
#ifndef FRAME_H
#define FRAME_H

#include "../kernels/kernels.h"
#include "bench.h"

#include <dlfcn.h>

enum { FRAMES = 8, ELEMENTS = 256, SHARED_SIZE = 1 << 20 };

typedef struct frame_work {
    cucore_stream *stream;
    drv_stream handle; /* another stream, so that ours is not one whose handle others have */
    cucore_kernel *kernel;
    drv_function function;
    drv_pool pool;
} frame_work;

/* For the calls that only a frame makes. */
static inline void find_in_driver(void *function, const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *symbol = dlsym(library, name);
    check_driver(!symbol, name);
    memcpy(function, &symbol, sizeof symbol);
    dlclose(library);
}

static inline frame_work begin_frames(void) {
    drv_pool_properties properties = {.allocation_type = 1, .location_type = 1};
    uint64_t keep_all = UINT64_MAX;
    frame_work work;
    cucore_code *code;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &work.stream));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &work.kernel));
    CUCORE_CHECK(cucore_kernel_get_function(work.kernel, context, &work.function));
    cucore_release(code);
    DRIVER(cuStreamCreate(&work.handle, DRV_STREAM_NON_BLOCKING));
    DRIVER(cuMemPoolCreate(&work.pool, &properties));
    DRIVER(cuMemPoolSetAttribute(work.pool, DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    return work;
}

static inline void end_frames(const frame_work *work) {
    cucore_release(work->kernel);
    cucore_release(work->stream);
    DRIVER(cuStreamDestroy_v2(work->handle));
    DRIVER(cuMemPoolDestroy(work->pool));
    CUCORE_CHECK(cucore_context_sync(context));
}

static inline void our_work(const frame_work *work, cucore_buffer *shared) {
    cucore_buffer *scratch;
    CUCORE_CHECK(cucore_buffer_create(NULL, MIB, work->stream, &scratch));
    CUCORE_CHECK(cucore_launch(work->stream, work->kernel, cucore_cover(ELEMENTS),
                               CUCORE_ARGS(2.0f, scratch, shared, (int)ELEMENTS)));
    cucore_release(scratch);
}

static inline void driver_work(const frame_work *work, drv_address shared) {
    drv_address scratch;
    float a = 2.0f;
    int n = ELEMENTS;
    void *values[] = {&a, &scratch, &shared, &n};
    DRIVER(cuMemAllocFromPoolAsync(&scratch, MIB, work->pool, work->handle));
    DRIVER(cuLaunchKernel(work->function, 1, 1, 1, ELEMENTS, 1, 1, 0, work->handle, values, NULL));
    DRIVER(cuMemFreeAsync(scratch, work->handle));
}

#endif
