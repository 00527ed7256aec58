#include "algebra.h"

/* The lint also reads this file where the libraries are missing. */
#if __has_include(<cublas_v2.h>) && __has_include(<cusparse.h>)
#include <cusparse.h>

#include "../blas.h"

static const double one = 1, zero = 0;
static solver_state *device;
static cublasHandle_t blas;
static cusparseHandle_t sparse;
static cusparseSpMatDescr_t matrix;
static cusparseDnVecDescr_t p, q;

size_t start_algebra(struct CUstream_st *stream, equations *system, solver_state *state,
                     void *blas_workspace) {
    size_t size;
    device = state;
    blas = start_blas(stream, blas_workspace, BLAS_WORKSPACE);
    MUST(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    MUST(cusparseCreate(&sparse));
    MUST(cusparseSetStream(sparse, stream));
    MUST(cusparseCreateCsr(&matrix, COUNT, COUNT, problem.row_starts[COUNT], system->row_starts,
                           system->columns, system->values, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                           CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
    MUST(cusparseCreateDnVec(&p, COUNT, state->p, CUDA_R_64F));
    MUST(cusparseCreateDnVec(&q, COUNT, state->q, CUDA_R_64F));
    MUST(cusparseSpMV_bufferSize(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, p, &zero,
                                 q, CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, &size));
    return size;
}

void queue_product(void *workspace) {
    MUST(cusparseSpMV(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, p, &zero, q,
                      CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, workspace));
    MUST(cublasDdot(blas, COUNT, device->p, 1, device->q, 1, &device->at.pq));
}

void queue_residual_norm(void) {
    MUST(cublasDdot(blas, COUNT, device->r, 1, device->r, 1, &device->at.next_rr));
}

void stop_algebra(void) {
    MUST(cusparseDestroySpMat(matrix));
    MUST(cusparseDestroyDnVec(p));
    MUST(cusparseDestroyDnVec(q));
    MUST(cusparseDestroy(sparse));
    MUST(cublasDestroy(blas));
}
#endif
