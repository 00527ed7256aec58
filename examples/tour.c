/* The tour: a kernel, a launch, a tensor out through DLPack and back in, and a checked result.
 * With no GPU it shows ownership and DLPack on host memory. */
#include <stdio.h>
#include <stdlib.h>

#include "dlpack/dlpack.h"

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "saxpy_kernel.h"

enum { ROWS = 3, COLUMNS = 4, COUNT = ROWS * COLUMNS };
static const int64_t shape[] = {ROWS, COLUMNS};

static void expect(bool holds, const char *what) {
    printf("  %s: %s\n", holds ? "checked" : "WRONG", what);
    if (!holds) exit(1);
}

/* Exports the matrix as a framework would ask for it, lets go of it, and imports the tensor. */
static cucore_buffer *there_and_back(cucore_buffer *buffer, cucore_stream *stream,
                                     cucore_view *view) {
    cucore_dlpack_request request = {.stream = (intptr_t)cucore_stream_handle(stream)};
    cucore_dlpack tensor;
    char text[128];
    CUCORE_CHECK(cucore_view_from_buffer(buffer, 0, CUCORE_FLOAT32, 2, shape, NULL, view));
    CUCORE_CHECK(cucore_view_to_dlpack(view, stream, &request, &tensor));
    cucore_release(buffer); /* the tensor keeps the memory alive */
    printf("Exported a DLPack %u.%u tensor of rank %d.\n", tensor.versioned->version.major,
           tensor.versioned->version.minor, tensor.versioned->dl_tensor.ndim);
    CUCORE_CHECK(cucore_view_from_dlpack(&tensor, NULL, view, &buffer));
    printf("Imported it as %s.\n", cucore_view_describe(view, text, sizeof text));
    return buffer;
}

/* Copies the matrix to the host, transposed, and compares element i with factor * i + offset. */
static bool holds_ramp(cucore_stream *stream, cucore_view view, float factor, float offset) {
    float result[COLUMNS][ROWS];
    cucore_view target;
    CUCORE_CHECK(cucore_view_permute(&view, NULL, &view));
    CUCORE_CHECK(cucore_view_from_pointer(result, (cucore_location){CUCORE_MEMORY_HOST, 0},
                                          CUCORE_FLOAT32, 2, view.shape, NULL, &target));
    CUCORE_CHECK(cucore_view_copy(stream, &target, &view));
    for (int i = 0; i < COUNT; i++)
        if (result[i % COLUMNS][i / COLUMNS] != factor * (float)i + offset) return false;
    return true;
}

static void note_release(void *released) {
    *(bool *)released = true;
}

static void tour_on_host(float *ramp) {
    cucore_buffer_options options = {.label = "ramp", .location = {CUCORE_MEMORY_HOST, 0}};
    cucore_buffer *buffer;
    cucore_view view;
    bool released = false;
    CUCORE_CHECK(cucore_buffer_from_handle(ramp, COUNT * sizeof *ramp,
                                           cucore_owner_ref(&released, NULL, note_release),
                                           &options, &buffer));
    buffer = there_and_back(buffer, NULL, &view);
    expect(view.data == ramp && holds_ramp(NULL, view, 1, 0), "it is the same memory");
    expect(!released, "its owner is still held");
    cucore_release(buffer);
    expect(released, "the last release lets the owner go");
}

static cucore_kernel *make_saxpy(cucore_context *context) {
    cucore_code *code;
    cucore_kernel *kernel;
    cucore_status status = cucore_code_compile(context, SAXPY_SOURCE, NULL, &code);
    if (status == CUCORE_ERROR_NO_COMPILER) {
        puts("There is no NVRTC here, so saxpy comes from the PTX that this program carries.");
        CUCORE_CHECK(
            cucore_code_from_bytes(CUCORE_CODE_PTX, SAXPY_PTX, sizeof SAXPY_PTX, NULL, &code));
    } else {
        CUCORE_CHECK(status);
        puts("Compiled saxpy with NVRTC.");
    }
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &kernel));
    cucore_release(code); /* the kernel holds it */
    return kernel;
}

static void tour_on_device(cucore_context *context, const float *ramp) {
    const float one = 1;
    cucore_kernel *saxpy = make_saxpy(context);
    cucore_stream *stream;
    cucore_buffer *x, *y;
    cucore_view view;
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, COUNT * sizeof(float), stream, &x));
    CUCORE_CHECK(cucore_buffer_create(NULL, COUNT * sizeof(float), stream, &y));
    CUCORE_CHECK(
        cucore_copy(stream, cucore_span_of(x), cucore_span_raw(ramp, COUNT * sizeof(float))));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(y), &one, sizeof one));
    CUCORE_CHECK(cucore_launch(stream, saxpy, cucore_cover(COUNT), CUCORE_ARGS(2.0f, x, y, COUNT)));
    puts("Launched it, and released its input and the kernel without waiting.");
    cucore_release(x);
    cucore_release(saxpy);
    y = there_and_back(y, stream, &view);
    expect(holds_ramp(stream, view, 2, 1), "y = 2 x + 1");
    cucore_release(stream);
    cucore_release(y);
}

int main(void) {
    float ramp[COUNT];
    cucore_context *context;
    cucore_device_info device;
    for (int i = 0; i < COUNT; i++) ramp[i] = (float)i;
    cucore_status status = cucore_context_create(NULL, &context);
    if (status == CUCORE_ERROR_NO_DRIVER || status == CUCORE_ERROR_NO_DEVICE) {
        printf(
            "There is no GPU here, so no kernel runs, and the tour stays on host memory.\n  (%s)\n",
            cucore_last_error()->message);
        tour_on_host(ramp);
    } else {
        CUCORE_CHECK(status);
        CUCORE_CHECK(cucore_device_get_info(0, &device));
        printf("Device 0: %s, %s, %zu MiB.\n", device.name, device.arch, device.memory >> 20);
        tour_on_device(context, ramp);
        cucore_release(context);
    }
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
