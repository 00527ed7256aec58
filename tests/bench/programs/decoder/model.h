/* A transformer with the width and depth of GPT-2 medium, and random weights. */
#ifndef DECODER_MODEL_H
#define DECODER_MODEL_H

#include <stdint.h>

enum { WIDTH = 1024, HIDDEN = 4 * WIDTH, HEAD_WIDTH = 64, HEADS = WIDTH / HEAD_WIDTH };
enum { LAYERS = 24, VOCABULARY = 32768, PROMPT = 4, POSITIONS = 256 };

typedef uint16_t bfloat16;

/* Every matrix is row-major, with a row for each output. */
typedef struct layer {
    bfloat16 to_qkv[3 * WIDTH * WIDTH], from_mixed[WIDTH * WIDTH];
    bfloat16 to_hidden[HIDDEN * WIDTH], from_hidden[WIDTH * HIDDEN];
} layer;

typedef struct model {
    bfloat16 table[VOCABULARY * WIDTH], to_logits[VOCABULARY * WIDTH];
    layer layers[LAYERS];
} model;

/* The model's file has the model, and then this. */
typedef struct reference {
    int prompt[PROMPT];
    float logits[VOCABULARY]; /* after the prompt's last token, as the host computes them */
} reference;

#endif
