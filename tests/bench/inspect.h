/* One round of launches, for either copy of the library to make. */
#ifndef INSPECT_H
#define INSPECT_H

#include "../kernels/kernels.h"
#include "bench.h"

enum { SAXPY_LAUNCHES = 100, SAXPY_ELEMENTS = 256 };

typedef struct saxpy_launches {
    drv_stream handle;
    cucore_stream *stream;
    cucore_kernel *kernel;
    cucore_buffer *x, *y;
} saxpy_launches;

static inline saxpy_launches saxpy_launches_create(drv_stream handle) {
    saxpy_launches self = {handle, NULL, NULL, NULL, NULL};
    cucore_code *code;
    CUCORE_CHECK(cucore_stream_from_handle(NULL, handle, cucore_borrowed(), &self.stream));
    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, test_kernels_ptx, sizeof test_kernels_ptx,
                                        NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &self.kernel));
    CUCORE_CHECK(cucore_buffer_create(NULL, SAXPY_ELEMENTS * sizeof(float), self.stream, &self.x));
    CUCORE_CHECK(cucore_buffer_create(NULL, SAXPY_ELEMENTS * sizeof(float), self.stream, &self.y));
    cucore_release(code);
    return self;
}

/* Both copies are called through a pointer, so that neither is inlined into the loop. */
static inline double saxpy_launches_run(void *argument) {
    const saxpy_launches *self = argument;
    cucore_status (*volatile launch)(cucore_stream *, cucore_kernel *, cucore_launch_config,
                                     cucore_args) = cucore_launch;
    double start = now();
    for (int i = 0; i < SAXPY_LAUNCHES; i++)
        CUCORE_CHECK(launch(self->stream, self->kernel, cucore_cover(SAXPY_ELEMENTS),
                            CUCORE_ARGS(2.0f, self->x, self->y, (int)SAXPY_ELEMENTS)));
    return finish_launches(self->handle, start, SAXPY_LAUNCHES);
}

static inline void saxpy_launches_release(const saxpy_launches *self) {
    CUCORE_RELEASE(self->x, self->y, self->kernel, self->stream);
}

void uninspected_start(drv_stream handle);
double uninspected_launches(void *unused);
void uninspected_stop(void);

#endif
