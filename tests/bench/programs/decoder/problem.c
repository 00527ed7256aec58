#include <string.h>

#include "../program.h"
#include "problem.h"

const char *model_path;
static reference wanted;
static float logits_after_prompt[VOCABULARY];
static int tokens[POSITIONS + 1];

void make_problem(const char *file) {
    FILE *stream = fopen(file, "rb");
    require(stream != NULL, "to open the model's file");
    require(fseek(stream, sizeof(model), SEEK_SET) == 0, "to find the reference");
    require(fread(&wanted, sizeof wanted, 1, stream) == 1, "to read the reference");
    fclose(stream);
    memcpy(tokens, wanted.prompt, sizeof wanted.prompt);
    model_path = file;
}

int token_at(int position) {
    return tokens[position];
}

static int likeliest(const float *logits) {
    int best = 0;
    float highest = logits[0];
    for (int i = 1; i < VOCABULARY; i++) {
        if (logits[i] <= highest) continue;
        best = i;
        highest = logits[i];
    }
    return best;
}

void accept_logits(int position, const float *logits) {
    if (position == PROMPT - 1) memcpy(logits_after_prompt, logits, sizeof logits_after_prompt);
    if (position >= PROMPT - 1) tokens[position + 1] = likeliest(logits);
}

/* The host would take too long over every position, so the later ones are checked by the digest. */
uint64_t check_result(void) {
    const float tolerance = 0.03f; /* The device rounds each product's input to bfloat16. */
    float squared_error = 0, squared_length = 0;
    uint64_t digest = 0;
    for (int i = 0; i < VOCABULARY; i++) {
        float error = logits_after_prompt[i] - wanted.logits[i];
        squared_error += error * error;
        squared_length += wanted.logits[i] * wanted.logits[i];
    }
    require(squared_error < tolerance * tolerance * squared_length, "the host's logits");
    for (int i = 0; i <= POSITIONS; i++) digest = digest * 1000003 + (uint64_t)tokens[i];
    return digest;
}
