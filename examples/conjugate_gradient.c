/* Solves A x = b by conjugate gradients, with cuSPARSE, cuBLAS and a kernel that uses CUB. One
 * function queues the whole solve. Run eagerly, it has the host decide on each turn of the loop.
 * Captured, it gives a graph in which the device decides, which needs driver 12.3. */
#include <cublas_v2.h>
#include <cusparse.h>
#include <math.h>
#include <string.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"
#include "example_blas.h"

/* The loop's flag comes first in progress. rr is r . r for the residual r, and pq is p . A p. */
#define SHAPES                                                                  \
    enum { SIDE = 128, COUNT = SIDE * SIDE, THREADS = 512, MOST_TURNS = 2000 }; \
    typedef struct progress {                                                   \
        int more, turns;                                                        \
        double rr, pq;                                                          \
    } progress;
SHAPES

/* One block finishes a turn: it moves x along p, and finds the next residual and direction. */
static const char source[] = "#include <cub/block/block_reduce.cuh>\n" SOURCE_OF(SHAPES)
    CUCORE_SOURCE(__global__ void advance(progress *at, double *x, double *r, double *p, double *q,
                                          int limit) {
        __shared__ double new_rr;
        const double old_rr = at->rr;
        const double step = old_rr / at->pq;
        double sum = 0;
        for (int i = threadIdx.x; i < COUNT; i += THREADS) {
            x[i] += step * p[i];
            r[i] -= step * q[i];
            sum += r[i] * r[i];
        }
        sum = cub::BlockReduce<double, THREADS>().Sum(sum);
        if (threadIdx.x == 0) new_rr = sum;
        __syncthreads();
        for (int i = threadIdx.x; i < COUNT; i += THREADS) p[i] = r[i] + new_rr / old_rr * p[i];
        if (threadIdx.x != 0) return;
        at->rr = new_rr;
        at->turns++;
        at->more = new_rr > 1e-20 && at->turns < limit;
    });

static const double one = 1, zero = 0;

/* The matrix is in compressed sparse rows. */
typedef struct problem {
    int row_starts[COUNT + 1], columns[5 * COUNT];
    double values[5 * COUNT], b[COUNT], answer[COUNT];
} problem;

typedef struct solver {
    cucore_kernel *advance;
    cucore_input *limit;
    cucore_buffer *problem, *progress, *x, *r, *p, *q, *blas_workspace, *sparse_workspace;
    cublasHandle_t blas;
    cusparseHandle_t sparse;
    cusparseSpMatDescr_t matrix;
    cusparseDnVecDescr_t p_vector, q_vector;
} solver;

/* Makes the Laplacian of a square grid, and the b that goes with a known answer. */
static void make_problem(problem *host) {
    int used = 0;
    for (int i = 0; i < COUNT; i++) host->answer[i] = sin(0.01 * i);
    for (int row = 0; row < COUNT; row++) {
        const int columns[] = {row - SIDE, row - 1, row, row + 1, row + SIDE};
        const bool exists[] = {row >= SIDE, row % SIDE > 0, true, row % SIDE < SIDE - 1,
                               row < COUNT - SIDE};
        for (int i = 0; i < 5; i++) {
            if (!exists[i]) continue;
            host->columns[used] = columns[i];
            host->values[used] = columns[i] == row ? 4 : -1;
            host->b[row] += host->values[used] * host->answer[columns[i]];
            used++;
        }
        host->row_starts[row + 1] = used;
    }
}

static cucore_kernel *compile_kernel(cucore_context *gpu) {
    cucore_kernel *kernel;
    cucore_status status = cucore_kernel_from_source(gpu, source, NULL, NULL, &kernel);
    /* NVRTC can be installed without CUB's headers. */
    if (status && strstr(cucore_last_error()->message, "cannot open source file"))
        status = CUCORE_ERROR_NO_COMPILER;
    REQUIRE(status);
    return kernel;
}

/* The descriptors keep these addresses. One cucore_use covers all later work on the stream. */
static void start_sparse(cucore_stream *stream, solver *s, int nonzeros) {
    problem *device = cucore_use(stream, s->problem);
    size_t size;
    CHECK_LIBRARY(cusparseCreate(&s->sparse));
    CHECK_LIBRARY(cusparseSetStream(s->sparse, cucore_stream_handle(stream)));
    CHECK_LIBRARY(cusparseCreateCsr(&s->matrix, COUNT, COUNT, nonzeros, device->row_starts,
                                    device->columns, device->values, CUSPARSE_INDEX_32I,
                                    CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
    CHECK_LIBRARY(cusparseCreateDnVec(&s->p_vector, COUNT, cucore_use(stream, s->p), CUDA_R_64F));
    CHECK_LIBRARY(cusparseCreateDnVec(&s->q_vector, COUNT, cucore_use(stream, s->q), CUDA_R_64F));
    CHECK_LIBRARY(cusparseSpMV_bufferSize(s->sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one,
                                          s->matrix, s->p_vector, &zero, s->q_vector, CUDA_R_64F,
                                          CUSPARSE_SPMV_ALG_DEFAULT, &size));
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, &s->sparse_workspace));
}

static solver make_solver(cucore_stream *stream, const problem *host) {
    solver s;
    s.blas = start_blas(stream, &s.blas_workspace);
    /* A product that went to the host would wait for the stream, and so break a capture. */
    CHECK_LIBRARY(cublasSetPointerMode(s.blas, CUBLAS_POINTER_MODE_DEVICE));
    s.advance = compile_kernel(cucore_stream_context(stream));
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(MOST_TURNS), &s.limit));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, host, sizeof *host, stream, &s.problem));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(progress), stream, &s.progress));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host->b, stream, &s.x));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host->b, stream, &s.r));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host->b, stream, &s.p));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof host->b, stream, &s.q));
    start_sparse(stream, &s, host->row_starts[COUNT]);
    return s;
}

static void destroy_solver(solver *s) {
    CHECK_LIBRARY(cusparseDestroySpMat(s->matrix));
    CHECK_LIBRARY(cusparseDestroyDnVec(s->p_vector));
    CHECK_LIBRARY(cusparseDestroyDnVec(s->q_vector));
    CHECK_LIBRARY(cusparseDestroy(s->sparse));
    CHECK_LIBRARY(cublasDestroy(s->blas));
    CUCORE_RELEASE(s->advance, s->limit, s->problem, s->progress, s->x, s->r, s->p, s->q,
                   s->blas_workspace, s->sparse_workspace);
}

static cucore_status queue_turn(cucore_stream *stream, void *user) {
    const solver *s = user;
    const cucore_launch_config one_block = {.grid = {1}, .block = {THREADS}};
    progress *at = cucore_use(stream, s->progress);
    CHECK_LIBRARY(cusparseSpMV(s->sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, s->matrix,
                               s->p_vector, &zero, s->q_vector, CUDA_R_64F,
                               CUSPARSE_SPMV_ALG_DEFAULT, cucore_use(stream, s->sparse_workspace)));
    CHECK_LIBRARY(cublasDdot(s->blas, COUNT, cucore_use(stream, s->p), 1, cucore_use(stream, s->q),
                             1, &at->pq));
    return cucore_launch(stream, s->advance, one_block,
                         CUCORE_ARGS(s->progress, s->x, s->r, s->p, s->q, s->limit));
}

static void queue_solve(cucore_stream *stream, solver *s) {
    const progress start = {.more = 1};
    const problem *device = cucore_use(stream, s->problem);
    progress *at = cucore_use(stream, s->progress);
    /* Unlike a copy from ordinary memory, a fill can be captured. */
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(s->progress), &start, sizeof start));
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(s->x), &zero, sizeof zero));
    CHECK_LIBRARY(cublasDcopy(s->blas, COUNT, device->b, 1, cucore_use(stream, s->r), 1));
    CHECK_LIBRARY(cublasDcopy(s->blas, COUNT, device->b, 1, cucore_use(stream, s->p), 1));
    CHECK_LIBRARY(cublasDdot(s->blas, COUNT, device->b, 1, device->b, 1, &at->rr));
    cucore_span flag = cucore_span_slice(cucore_span_of(s->progress), 0, sizeof start.more);
    REQUIRE(cucore_stream_while(stream, flag, queue_turn, s));
}

static int count_turns(cucore_stream *stream, const solver *s) {
    progress at;
    CUCORE_CHECK(cucore_read(stream, &at, s->progress, sizeof at));
    printf("After %d turns, the residual is %.1e.\n", at.turns, sqrt(at.rr));
    return at.turns;
}

static bool is_solved(cucore_stream *stream, const solver *s, const problem *host) {
    static double x[COUNT];
    if (count_turns(stream, s) == MOST_TURNS) return false;
    CUCORE_CHECK(cucore_read(stream, x, s->x, sizeof x));
    for (int i = 0; i < COUNT; i++)
        if (!(fabs(x[i] - host->answer[i]) < 1e-6)) return false;
    return true;
}

int main(void) {
    static problem host;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_graph *graph;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    make_problem(&host);
    solver s = make_solver(stream, &host);

    queue_solve(stream, &s);
    expect(is_solved(stream, &s, &host), "the eager loop finds the answer");

    CUCORE_CHECK(cucore_stream_begin_capture(stream, NULL));
    queue_solve(stream, &s);
    CUCORE_CHECK(cucore_stream_end_capture(stream, &graph));

    /* Nothing but its flag can stop a loop on the device, so it must always have a limit. */
    CUCORE_CHECK(cucore_input_set(s.limit, CUCORE_ARG(10)));
    CUCORE_CHECK(cucore_graph_launch(stream, graph));
    expect(count_turns(stream, &s) == 10, "the loop on the device stops at its limit");

    CUCORE_CHECK(cucore_input_set(s.limit, CUCORE_ARG(MOST_TURNS)));
    CUCORE_CHECK(cucore_graph_launch(stream, graph));
    expect(is_solved(stream, &s, &host), "with a higher limit, it finds the answer");

    destroy_solver(&s);
    CUCORE_RELEASE(graph, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
