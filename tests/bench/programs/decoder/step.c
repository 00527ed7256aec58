#include "step.h"

/* The lint also reads this file where cuBLAS is missing. */
#if __has_include(<cublas_v2.h>)
#include "../blas.h"

static cublasHandle_t blas;

void start_products(struct CUstream_st *stream, void *blas_workspace) {
    blas = start_blas(stream, blas_workspace, BLAS_WORKSPACE);
}

/* Queues out = matrix * in + keep * out. To cuBLAS, a row-major matrix is a transposed one. */
static void queue_product(const bfloat16 *matrix, int rows, int columns, const bfloat16 *in,
                          float keep, float *out) {
    const float one = 1;
    MUST(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, rows, 1, columns, &one, matrix, CUDA_R_16BF,
                      columns, in, CUDA_R_16BF, columns, &keep, out, CUDA_R_32F, rows,
                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void queue_layers(decoder_state *state, const model *weights) {
    for (int i = 0; i < LAYERS; i++) {
        const layer *each = &weights->layers[i];
        queue_normalise();
        queue_product(each->to_qkv, 3 * WIDTH, WIDTH, state->operand, 0, state->qkv);
        queue_attend(i);
        queue_product(each->from_mixed, WIDTH, WIDTH, state->operand, 1, state->x);
        queue_normalise();
        queue_product(each->to_hidden, HIDDEN, WIDTH, state->operand, 0, state->hidden);
        queue_activate();
        queue_product(each->from_hidden, WIDTH, HIDDEN, state->operand, 1, state->x);
    }
    queue_normalise();
    queue_product(weights->to_logits, VOCABULARY, WIDTH, state->operand, 0, state->logits);
}

void stop_products(void) {
    MUST(cublasDestroy(blas));
}
#endif
