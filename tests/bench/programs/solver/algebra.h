/* The solver's calls of cuSPARSE and cuBLAS. Every pointer is to device memory. */
#ifndef SOLVER_ALGEBRA_H
#define SOLVER_ALGEBRA_H

#include <stddef.h>

#include "problem.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BLAS_WORKSPACE = 4 << 20 };

struct CUstream_st;

/* Returns the size of the workspace that queue_product needs. */
size_t start_algebra(struct CUstream_st *stream, equations *system, solver_state *state,
                     void *blas_workspace);
void queue_product(void *workspace); /* This sets q and pq. */
void queue_residual_norm(void);      /* This sets next_rr. */
void stop_algebra(void);

#ifdef __cplusplus
}
#endif

#endif
