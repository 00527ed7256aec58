/* Solves the viscous Burgers equation in two dimensions with cuFFT, and checks the result.
 *
 * The unknown is the velocity's potential h, on a periodic square:
 *
 *     dh/dt = viscosity * laplacian(h) + |gradient(h)|^2 / 2
 *
 * The Cole-Hopf transform turns that into the heat equation, which gives an exact solution. One
 * function queues the steps between two snapshots, eagerly or as a loop on the device. The time
 * step is an input of that graph, and the snapshots come down on a second stream. */
#include <cufft.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"

enum { SIDE = 128, POINTS = SIDE * SIDE, MODES = SIDE * (SIDE / 2 + 1) };
enum { SNAPSHOTS = 4, MOST_STEPS = 2000 };
static const double viscosity = 0.1, snapshot_interval = 0.25;

/* clang-format off */
static const char source[] = CUCORE_SOURCE(
    __global__ void exact(double *h, int n, double viscosity, double time) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n * n) return;
        double wave = sinpi(2.0 * (i % n) / n) * cospi(4.0 * (i / n) / n);
        h[i] = 2 * viscosity * log(1 + 0.8 * exp(-5 * viscosity * time) * wave);
    }

    /* A real transform keeps only the wavenumbers kx that are not negative. */
    __device__ int2 wavenumber(int i, int n) {
        int row = i / (n / 2 + 1);
        return make_int2(i % (n / 2 + 1), 2 * row <= n ? row : row - n);
    }

    /* The top third of the wavenumbers is dropped, since squaring would alias it. */
    __global__ void differentiate(double2 *slope, const double2 *h, int n, int axis) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n * (n / 2 + 1)) return;
        int2 k = wavenumber(i, n);
        bool is_kept = 3 * k.x < n && 3 * abs(k.y) < n;
        double factor = is_kept ? (axis ? k.y : k.x) : 0;
        slope[i] = make_double2(-factor * h[i].y, factor * h[i].x);
    }

    /* cuFFT does not normalise, so each slope arrives n * n times too large. */
    __global__ void square(double *energy, const double *dx, const double *dy, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        double scale = 1.0 / n / n;
        if (i < n * n) energy[i] = (dx[i] * dx[i] + dy[i] * dy[i]) * scale * scale / 2;
    }

    /* Diffusion is integrated exactly, so a fine grid does not need a shorter step. */
    __global__ void evolve(double2 *next, const double2 *h, const double2 *energy, int n,
                           double viscosity, double step, double fraction) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n * (n / 2 + 1)) return;
        int2 k = wavenumber(i, n);
        double rate = viscosity * (k.x * k.x + k.y * k.y);
        double loss = -expm1(-rate * step * fraction);
        double weight = i ? loss / rate : step * fraction;
        next[i] = make_double2((1 - loss) * h[i].x + weight * energy[i].x,
                               (1 - loss) * h[i].y + weight * energy[i].y);
    }

    __global__ void count_step(int *running, int *steps, double step, double duration, int limit) {
        *steps += 1;
        *running = (*steps + 0.5) * step < duration && *steps < limit;
    }

    __global__ void normalise(double2 *scaled, const double2 *h, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n * (n / 2 + 1)) scaled[i] = make_double2(h[i].x / n / n, h[i].y / n / n);
    });
/* clang-format on */

typedef struct solver {
    cufftHandle forward, inverse;
    cucore_kernel *exact, *differentiate, *square, *evolve, *count_step, *normalise;
    cucore_buffer *work_area, *spectrum, *running, *steps;
    cucore_input *step;
} solver;

static cucore_buffer *new_buffer(cucore_stream *stream, size_t size, const char *label) {
    cucore_buffer *buffer;
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &buffer));
    CUCORE_CHECK(cucore_set_label(buffer, label));
    return buffer;
}

static cucore_view new_field(cucore_stream *stream, const char *label) {
    cucore_view field;
    cucore_buffer *memory;
    int64_t shape[] = {SIDE, SIDE};
    CUCORE_CHECK(cucore_view_create(NULL, CUCORE_FLOAT64, 2, shape, stream, &field, &memory));
    CUCORE_CHECK(cucore_set_label(memory, label));
    return field;
}

/* Makes a plan with no work area of its own, and returns the size of the one that it needs. */
static size_t make_plan(cucore_stream *stream, cufftType type, cufftHandle *plan) {
    size_t work_size;
    if (cufftCreate(plan) != CUFFT_SUCCESS) {
        puts("cuFFT cannot start; it may need a newer driver");
        exit(EXIT_SKIPPED);
    }
    CHECK_LIBRARY(cufftSetAutoAllocation(*plan, 0));
    CHECK_LIBRARY(cufftMakePlan2d(*plan, SIDE, SIDE, type, &work_size));
    CHECK_LIBRARY(cufftSetStream(*plan, cucore_stream_handle(stream)));
    return work_size;
}

static solver create_solver(cucore_context *gpu, cucore_stream *stream) {
    solver s;
    cucore_code *code;
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "exact", &s.exact));
    REQUIRE(cucore_kernel_from_code(code, "differentiate", &s.differentiate));
    REQUIRE(cucore_kernel_from_code(code, "square", &s.square));
    REQUIRE(cucore_kernel_from_code(code, "evolve", &s.evolve));
    REQUIRE(cucore_kernel_from_code(code, "count_step", &s.count_step));
    REQUIRE(cucore_kernel_from_code(code, "normalise", &s.normalise));
    cucore_release(code);
    CUCORE_CHECK(cucore_context_make_current(gpu)); /* cuFFT uses the current context. */
    size_t forward_size = make_plan(stream, CUFFT_D2Z, &s.forward);
    size_t inverse_size = make_plan(stream, CUFFT_Z2D, &s.inverse);
    /* The plans take turns on one stream, so they can share a work area. */
    size_t work_size = forward_size > inverse_size ? forward_size : inverse_size;
    s.work_area = new_buffer(stream, work_size, "work area");
    CHECK_LIBRARY(cufftSetWorkArea(s.forward, cucore_use(stream, s.work_area)));
    CHECK_LIBRARY(cufftSetWorkArea(s.inverse, cucore_use(stream, s.work_area)));
    s.spectrum = new_buffer(stream, MODES * sizeof(cufftDoubleComplex), "spectrum");
    s.running = new_buffer(stream, sizeof(int), "running");
    s.steps = new_buffer(stream, sizeof(int), "steps");
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0.0), &s.step));
    return s;
}

/* Queues next = the spectrum after a fraction of a step, with the nonlinear term from `at`. */
static void queue_stage(cucore_stream *stream, solver *s, cucore_buffer *next, cucore_buffer *at,
                        double fraction) {
    const cucore_launch_config modes = cucore_cover(MODES), points = cucore_cover(POINTS);
    cucore_buffer *scratch = new_buffer(stream, cucore_buffer_size(at), "scratch");
    cucore_buffer *slopes[2];
    for (int axis = 0; axis < 2; axis++) {
        slopes[axis] = new_buffer(stream, POINTS * sizeof(double), "slope");
        CUCORE_CHECK(
            cucore_launch(stream, s->differentiate, modes, CUCORE_ARGS(scratch, at, SIDE, axis)));
        CHECK_LIBRARY(cufftExecZ2D(s->inverse, cucore_use(stream, scratch),
                                   cucore_use(stream, slopes[axis])));
    }
    cucore_buffer *energy = slopes[0]; /* The square overwrites the first slope. */
    CUCORE_CHECK(
        cucore_launch(stream, s->square, points, CUCORE_ARGS(energy, slopes[0], slopes[1], SIDE)));
    CHECK_LIBRARY(
        cufftExecD2Z(s->forward, cucore_use(stream, energy), cucore_use(stream, scratch)));
    CUCORE_CHECK(
        cucore_launch(stream, s->evolve, modes,
                      CUCORE_ARGS(next, s->spectrum, scratch, SIDE, viscosity, s->step, fraction)));
    CUCORE_RELEASE(scratch, slopes[0], slopes[1]);
}

/* Queues one step of the midpoint rule, which is one turn of the loop. */
static cucore_status queue_step(cucore_stream *stream, void *user) {
    const cucore_launch_config one_thread = {.grid = {1}, .block = {1}};
    solver *s = user;
    cucore_buffer *midpoint = new_buffer(stream, cucore_buffer_size(s->spectrum), "midpoint");
    queue_stage(stream, s, midpoint, s->spectrum, 0.5);
    queue_stage(stream, s, s->spectrum, midpoint, 1.0);
    cucore_release(midpoint);
    return cucore_launch(stream, s->count_step, one_thread,
                         CUCORE_ARGS(s->running, s->steps, s->step, snapshot_interval, MOST_STEPS));
}

/* Queues the steps up to the next snapshot. This runs eagerly, and it is also what is captured. */
static void queue_interval(cucore_stream *stream, solver *s) {
    int zero = 0, yes = 1;
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(s->steps), &zero, sizeof zero));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(s->running), &yes, sizeof yes));
    REQUIRE(cucore_stream_while(stream, cucore_span_of(s->running), queue_step, s));
}

static cucore_view exact_field(cucore_stream *stream, solver *s, double time) {
    cucore_view field = new_field(stream, "exact");
    CUCORE_CHECK(cucore_launch(stream, s->exact, cucore_cover(POINTS),
                               CUCORE_ARGS(&field, SIDE, viscosity, time)));
    return field;
}

/* Each snapshot has its own memory, so the solver need not wait for the download. */
static cucore_buffer *queue_snapshot(cucore_stream *stream, cucore_stream *copier, solver *s) {
    cucore_view field = new_field(stream, "snapshot");
    /* An inverse real transform destroys its input, so it gets a copy. */
    cucore_buffer *copy = new_buffer(stream, cucore_buffer_size(s->spectrum), "copy");
    cucore_buffer *download;
    CUCORE_CHECK(cucore_launch(stream, s->normalise, cucore_cover(MODES),
                               CUCORE_ARGS(copy, s->spectrum, SIDE)));
    CHECK_LIBRARY(
        cufftExecZ2D(s->inverse, cucore_use(stream, copy), cucore_use(stream, field.buffer)));
    CUCORE_CHECK(cucore_stream_wait_stream(copier, stream));
    CUCORE_CHECK(cucore_download(copier, cucore_view_span(&field), &download));
    CUCORE_RELEASE(copy, field.buffer);
    return download;
}

/* The method is of the second order, so the tolerance shrinks with the square of the step. */
static bool is_exact(cucore_stream *stream, solver *s, cucore_buffer *download, double time,
                     double step) {
    cucore_view wanted = exact_field(stream, s, time);
    cucore_view got;
    size_t differing;
    CUCORE_CHECK(cucore_buffer_sync(download));
    CUCORE_CHECK(cucore_view_from_buffer(download, 0, CUCORE_FLOAT64, 2, wanted.shape, NULL, &got));
    CUCORE_CHECK(
        cucore_view_compare(stream, &got, &wanted, 0, 0.05 * step * step, &differing, NULL));
    cucore_release(wanted.buffer);
    return differing == 0;
}

/* Solves from the start, eagerly if graph is NULL, and says whether every snapshot is right. */
static bool solve(cucore_stream *stream, cucore_stream *copier, solver *s, cucore_graph *graph,
                  double step) {
    cucore_buffer *downloads[SNAPSHOTS];
    cucore_view start = exact_field(stream, s, 0);
    CHECK_LIBRARY(cufftExecD2Z(s->forward, cucore_use(stream, start.buffer),
                               cucore_use(stream, s->spectrum)));
    cucore_release(start.buffer);
    CUCORE_CHECK(cucore_input_set(s->step, CUCORE_ARG(step)));
    for (int i = 0; i < SNAPSHOTS; i++) {
        if (graph)
            CUCORE_CHECK(cucore_graph_launch(stream, graph));
        else
            queue_interval(stream, s);
        downloads[i] = queue_snapshot(stream, copier, s);
    }

    int right = 0;
    for (int i = 0; i < SNAPSHOTS; i++) {
        if (is_exact(stream, s, downloads[i], (i + 1) * snapshot_interval, step)) right++;
        cucore_release(downloads[i]);
    }
    return right == SNAPSHOTS;
}

int main(void) {
    cucore_context *gpu;
    cucore_stream *stream, *copier;
    cucore_graph *graph;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "solver"}, &stream));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "copier"}, &copier));
    solver s = create_solver(gpu, stream);

    /* This also does cuFFT's first-time work, outside the capture. */
    expect(solve(stream, copier, &s, NULL, 0.0025), "the eager loop follows the exact solution");

    CUCORE_CHECK(cucore_stream_begin_capture(stream, NULL));
    queue_interval(stream, &s);
    CUCORE_CHECK(cucore_stream_end_capture(stream, &graph));
    expect(solve(stream, copier, &s, graph, 0.0025), "so does the loop on the device");
    expect(solve(stream, copier, &s, graph, 0.00125), "half the step meets a tighter tolerance");

    /* The plans have memory of their own, so they must outlast the graph's launches. Checking the
     * snapshots has waited for those. */
    CHECK_LIBRARY(cufftDestroy(s.forward));
    CHECK_LIBRARY(cufftDestroy(s.inverse));
    CUCORE_RELEASE(s.exact, s.differentiate, s.square, s.evolve, s.count_step, s.normalise);
    CUCORE_RELEASE(s.work_area, s.spectrum, s.running, s.steps, s.step);
    CUCORE_RELEASE(graph, stream, copier, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
