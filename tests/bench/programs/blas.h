/* Starting cuBLAS, for the files that call it. */
#ifndef PROGRAM_BLAS_H
#define PROGRAM_BLAS_H

#include <cublas_v2.h>

#include "require.h"

/* Without a workspace, cuBLAS would allocate inside the graphs. Setting the stream resets the
 * workspace, so that comes first. */
static inline cublasHandle_t start_blas(cudaStream_t stream, void *workspace, size_t size) {
    cublasHandle_t blas;
    MUST(cublasCreate(&blas));
    MUST(cublasSetStream(blas, stream));
    MUST(cublasSetWorkspace(blas, workspace, size));
    return blas;
}

#endif
