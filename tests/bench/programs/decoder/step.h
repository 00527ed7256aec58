/* The work for one token, from its embedding to its logits. Every pointer is to device memory. */
#ifndef DECODER_STEP_H
#define DECODER_STEP_H

#include "problem.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BLAS_WORKSPACE = 32 << 20 };

struct CUstream_st;

void start_products(struct CUstream_st *stream, void *blas_workspace);
void queue_layers(decoder_state *state, const model *weights);
void stop_products(void);

/* Each version launches the kernels in its own way. */
void queue_normalise(void);
void queue_attend(int layer_index);
void queue_activate(void);

#ifdef __cplusplus
}
#endif

#endif
