/* Loads a model from a file, and generates tokens one at a time. One graph serves every step. The
 * host reads each step's logits, and chooses the token that the next launch gets. */
#ifndef DECODER_PROBLEM_H
#define DECODER_PROBLEM_H

#include "model.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { THREADS = 256 };

typedef struct layer_cache {
    float keys[POSITIONS][WIDTH], values[POSITIONS][WIDTH];
} layer_cache;

/* All that the decoder changes on the device. A product takes its input from `operand`. */
typedef struct decoder_state {
    float logits[VOCABULARY], x[WIDTH], qkv[3 * WIDTH], hidden[HIDDEN];
    bfloat16 operand[HIDDEN];
    layer_cache caches[LAYERS];
    int position;
} decoder_state;

extern const char *model_path;

int token_at(int position);
/* Takes the logits that a position gave, and so settles the next position's token. */
void accept_logits(int position, const float *logits);

#ifdef __cplusplus
}
#endif

#endif
