/* A second copy of the library, built without the inspect layer. */
#define CUDA_CORE_STATIC
#define CUDA_CORE_NO_INSPECT
#define CUDA_CORE_NO_COMPILE
#define CUDA_CORE_NO_TENSOR
#define CUDA_CORE_NO_GRAPH
#define CUDA_CORE_NO_GRAPHICS
#define CUDA_CORE_NO_SYSTEM
#define CUDA_CORE_IMPLEMENTATION
#include "inspect.h"

static saxpy_launches launches;

void uninspected_start(drv_stream handle) {
    launches = saxpy_launches_create(handle);
}

double uninspected_launches(void *unused) {
    (void)unused;
    return saxpy_launches_run(&launches);
}

void uninspected_stop(void) {
    saxpy_launches_release(&launches);
    expect_result(cucore_shutdown() == 0, "The library without inspection", "it has leaked");
}
