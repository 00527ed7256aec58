/* usage: write_model FILE
 * Writes the decoder's model, and the logits that it should give for a prompt. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "../../measure.h"
#include "../require.h"
#include "model.h"

static float widen(bfloat16 number) {
    uint32_t bits = (uint32_t)number << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

/* The scale keeps a product about as large as its input. */
static void randomise(model *weights) {
    bfloat16 *numbers = (bfloat16 *)weights;
    uint64_t random = 1;
    for (size_t i = 0; i < sizeof *weights / sizeof *numbers; i++) {
        float number = 0.1f * ((float)next_random(&random) / 0x1p32f - 0.5f);
        uint32_t bits;
        memcpy(&bits, &number, sizeof bits);
        numbers[i] = (bfloat16)(bits >> 16);
    }
}

/* The separate sums let the compiler use vectors. */
static void add_product(const bfloat16 *matrix, int rows, int columns, const float *in,
                        float *out) {
    enum { LANES = 16 };
    for (int row = 0; row < rows; row++, matrix += columns) {
        float sums[LANES] = {0};
        for (int first = 0; first < columns; first += LANES)
            for (int i = 0; i < LANES; i++) sums[i] += widen(matrix[first + i]) * in[first + i];
        for (int i = 0; i < LANES; i++) out[row] += sums[i];
    }
}

static float dot(const float *a, const float *b, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void normalise(const float *x, float *out) {
    float scale = 1 / sqrtf(dot(x, x, WIDTH) / WIDTH);
    for (int i = 0; i < WIDTH; i++) out[i] = scale * x[i];
}

/* Each position has a query, a key and a value in qkv. The head's columns start at `first`. */
static void attend(float qkv[][3 * WIDTH], int position, int first, float *mixed) {
    float total = 0;
    for (int past = 0; past <= position; past++) {
        float score = dot(&qkv[position][first], &qkv[past][WIDTH + first], HEAD_WIDTH);
        float share = expf(score / sqrtf(HEAD_WIDTH));
        for (int i = first; i < first + HEAD_WIDTH; i++)
            mixed[i] += share * qkv[past][2 * WIDTH + i];
        total += share;
    }
    for (int i = first; i < first + HEAD_WIDTH; i++) mixed[i] /= total;
}

static void run_layer(const layer *weights, float x[PROMPT][WIDTH]) {
    float qkv[PROMPT][3 * WIDTH] = {{0}};
    for (int position = 0; position < PROMPT; position++) {
        float normal[WIDTH], mixed[WIDTH] = {0}, hidden[HIDDEN] = {0};
        normalise(x[position], normal);
        add_product(weights->to_qkv, 3 * WIDTH, WIDTH, normal, qkv[position]);
        for (int first = 0; first < WIDTH; first += HEAD_WIDTH) attend(qkv, position, first, mixed);
        add_product(weights->from_mixed, WIDTH, WIDTH, mixed, x[position]);
        normalise(x[position], normal);
        add_product(weights->to_hidden, HIDDEN, WIDTH, normal, hidden);
        for (int i = 0; i < HIDDEN; i++) hidden[i] = fmaxf(hidden[i], 0);
        add_product(weights->from_hidden, WIDTH, HIDDEN, hidden, x[position]);
    }
}

static void make_reference(const model *weights, reference *wanted) {
    float x[PROMPT][WIDTH], normal[WIDTH];
    uint64_t random = 2;
    for (int position = 0; position < PROMPT; position++) {
        int token = (int)(next_random(&random) % VOCABULARY);
        wanted->prompt[position] = token;
        for (int i = 0; i < WIDTH; i++)
            x[position][i] =
                widen(weights->table[token * WIDTH + i]) + 0.02f * sinf((float)(position * i));
    }
    for (int i = 0; i < LAYERS; i++) run_layer(&weights->layers[i], x);
    normalise(x[PROMPT - 1], normal);
    add_product(weights->to_logits, VOCABULARY, WIDTH, normal, wanted->logits);
}

int main(int argc, char **argv) {
    static model weights;
    static reference wanted;
    require(argc == 2, "the path to write as the one argument");
    randomise(&weights);
    make_reference(&weights, &wanted);
    FILE *file = fopen(argv[1], "wb");
    require(file != NULL, "to create the model's file");
    require(fwrite(&weights, sizeof weights, 1, file) == 1, "to write the model");
    require(fwrite(&wanted, sizeof wanted, 1, file) == 1, "to write the reference");
    /* Otherwise the system would write to the disk during the timed runs. */
    require(fflush(file) == 0 && fsync(fileno(file)) == 0, "to flush the model's file");
    return fclose(file) != 0;
}
