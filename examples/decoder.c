/* Generates tokens with a small attention-only decoder, and checks each step on the host. One graph
 * of cuBLAS calls and kernels serves every step: the token and its position are inputs, and the
 * cache of keys and values grows without moving. */
#include <cublas_v2.h>
#include <math.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"
#include "example_blas.h"

/* The cache has an entry for each position so far. With these sizes it outgrows its first page. */
#define SHAPES                                                           \
    enum { WIDTH = 128, LAYERS = 8, VOCABULARY = 256, POSITIONS = 300 }; \
    typedef struct entry {                                               \
        float keys[LAYERS][WIDTH], values[LAYERS][WIDTH];                \
    } entry;
SHAPES

/* Each kernel is one block of WIDTH threads. qkv is a query, a key and a value, in that order. */
static const char source[] = SOURCE_OF(SHAPES) CUCORE_SOURCE(
    extern "C" __global__ void embed(const float *table, int token, int position, float *x) {
        const int i = threadIdx.x;
        x[i] = table[token * WIDTH + i] + sinf(0.01f * (position * i));
    }

    extern "C" __global__ void attend(const float *qkv, entry *cache, int layer, int position,
                                      float *mixed) {
        __shared__ float shares[POSITIONS];
        const int i = threadIdx.x;
        cache[position].keys[layer][i] = qkv[WIDTH + i];
        cache[position].values[layer][i] = qkv[2 * WIDTH + i];
        __syncthreads();
        for (int past = i; past <= position; past += WIDTH) {
            float score = 0;
            for (int k = 0; k < WIDTH; k++) score += qkv[k] * cache[past].keys[layer][k];
            shares[past] = expf(score / sqrtf(WIDTH));
        }
        __syncthreads();
        float sum = 0, total = 0;
        for (int past = 0; past <= position; past++) {
            sum += shares[past] * cache[past].values[layer][i];
            total += shares[past];
        }
        mixed[i] = sum / total;
    });

/* Every matrix is row-major, with WIDTH columns. */
typedef struct model {
    float table[VOCABULARY * WIDTH], head[VOCABULARY * WIDTH];
    float to_qkv[LAYERS][3 * WIDTH * WIDTH], from_mixed[LAYERS][WIDTH * WIDTH];
} model;

typedef struct decoder {
    cublasHandle_t blas;
    cucore_kernel *embed, *attend;
    cucore_input *token, *position;
    cucore_buffer *weights, *cache, *logits, *workspace;
} decoder;

/* ---- The reference, on the host ---- */

static void randomise(float *numbers, size_t size) {
    static uint32_t state = 1;
    for (size_t i = 0; i < size / sizeof *numbers; i++) {
        state = state * 1664525 + 1013904223;
        numbers[i] = 0.25f * ((float)state / (float)UINT32_MAX - 0.5f);
    }
}

static void make_model(model *host) {
    randomise(host->table, sizeof host->table);
    randomise(host->head, sizeof host->head);
    for (int layer = 0; layer < LAYERS; layer++) {
        randomise(host->to_qkv[layer], sizeof host->to_qkv[layer]);
        randomise(host->from_mixed[layer], sizeof host->from_mixed[layer]);
    }
}

static float dot(const float *a, const float *b) {
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += a[i] * b[i];
    return sum;
}

static void add_product(const float *matrix, size_t rows, const float *in, float *out) {
    for (size_t row = 0; row < rows; row++) out[row] += dot(matrix + row * WIDTH, in);
}

static void attend_on_host(const float *qkv, int layer, int position, float *mixed) {
    static entry cache[POSITIONS];
    float total = 0;
    for (int i = 0; i < WIDTH; i++) {
        cache[position].keys[layer][i] = qkv[WIDTH + i];
        cache[position].values[layer][i] = qkv[2 * WIDTH + i];
    }
    for (int past = 0; past <= position; past++) {
        float share = expf(dot(qkv, cache[past].keys[layer]) / sqrtf(WIDTH));
        for (int i = 0; i < WIDTH; i++) mixed[i] += share * cache[past].values[layer][i];
        total += share;
    }
    for (int i = 0; i < WIDTH; i++) mixed[i] /= total;
}

static bool host_agrees(const model *host, int token, int position, const float *logits) {
    float x[WIDTH], wanted[VOCABULARY] = {0};
    for (int i = 0; i < WIDTH; i++)
        x[i] = host->table[token * WIDTH + i] + sinf(0.01f * (float)(position * i));
    for (int layer = 0; layer < LAYERS; layer++) {
        float qkv[3 * WIDTH] = {0}, mixed[WIDTH] = {0};
        add_product(host->to_qkv[layer], sizeof qkv / sizeof *qkv, x, qkv);
        attend_on_host(qkv, layer, position, mixed);
        add_product(host->from_mixed[layer], WIDTH, mixed, x);
    }
    add_product(host->head, VOCABULARY, x, wanted);
    for (int i = 0; i < VOCABULARY; i++)
        if (!(fabsf(logits[i] - wanted[i]) < 1e-3f)) return false;
    return true;
}

/* ---- The decoder, on the device ---- */

static decoder make_decoder(cucore_stream *stream, const model *host) {
    const cucore_mr_virtual_options room = {.reserve = POSITIONS * sizeof(entry)};
    cucore_context *gpu = cucore_stream_context(stream);
    cucore_code *code;
    cucore_mr *growing;
    decoder d;
    d.blas = start_blas(stream, &d.workspace);
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    REQUIRE(cucore_kernel_from_code(code, "embed", &d.embed));
    REQUIRE(cucore_kernel_from_code(code, "attend", &d.attend));
    REQUIRE(cucore_mr_create_virtual(gpu, &room, &growing));
    CUCORE_CHECK(cucore_buffer_create(growing, sizeof(entry), stream, &d.cache));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(float[VOCABULARY]), stream, &d.logits));
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, host, sizeof *host, stream, &d.weights));
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0), &d.token));
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0), &d.position));
    CUCORE_RELEASE(code, growing);
    return d;
}

/* Queues out = matrix * in + keep * out. To cuBLAS, a row-major matrix is a transposed one. */
static void queue_product(cucore_stream *stream, cublasHandle_t blas, const float *matrix, int rows,
                          cucore_buffer *in, float keep, cucore_buffer *out) {
    const float one = 1;
    CHECK_LIBRARY(cublasSgemv(blas, CUBLAS_OP_T, WIDTH, rows, &one, matrix, WIDTH,
                              cucore_use(stream, in), 1, &keep, cucore_use(stream, out), 1));
}

static void queue_step(cucore_stream *stream, const decoder *d) {
    const cucore_launch_config one_block = {.grid = {1}, .block = {WIDTH}};
    const model *weights = cucore_use(stream, d->weights);
    cucore_buffer *x, *qkv, *mixed;
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(float[WIDTH]), stream, &x));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(float[3][WIDTH]), stream, &qkv));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof(float[WIDTH]), stream, &mixed));
    REQUIRE(cucore_launch(stream, d->embed, one_block,
                          CUCORE_ARGS(weights->table, d->token, d->position, x)));
    for (int layer = 0; layer < LAYERS; layer++) {
        queue_product(stream, d->blas, weights->to_qkv[layer], 3 * WIDTH, x, 0, qkv);
        CUCORE_CHECK(cucore_launch(stream, d->attend, one_block,
                                   CUCORE_ARGS(qkv, d->cache, layer, d->position, mixed)));
        queue_product(stream, d->blas, weights->from_mixed[layer], WIDTH, mixed, 1, x);
    }
    queue_product(stream, d->blas, weights->head, VOCABULARY, x, 0, d->logits);
    CUCORE_RELEASE(x, qkv, mixed); /* The queued work, or the graph, keeps them. */
}

static int likeliest(const float *logits) {
    int best = 0;
    for (int i = 1; i < VOCABULARY; i++)
        if (logits[i] > logits[best]) best = i;
    return best;
}

int main(void) {
    static model host;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_graph *step;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, &(cucore_stream_options){.label = "decode"}, &stream));
    make_model(&host);
    decoder d = make_decoder(stream, &host);

    queue_step(stream, &d); /* cuBLAS does its first-time work here, outside the capture. */
    CUCORE_CHECK(cucore_stream_begin_capture(stream, NULL));
    queue_step(stream, &d);
    CUCORE_CHECK(cucore_stream_end_capture(stream, &step));

    int token = 0, agreed = 0;
    printf("The first tokens:");
    for (int position = 0; position < POSITIONS; position++) {
        float logits[VOCABULARY];
        /* The cache keeps its address, so the graph needs no change. */
        CUCORE_CHECK(cucore_buffer_grow(d.cache, (size_t)(position + 1) * sizeof(entry)));
        CUCORE_CHECK(cucore_input_set(d.token, CUCORE_ARG(token)));
        CUCORE_CHECK(cucore_input_set(d.position, CUCORE_ARG(position)));
        cucore_stream_push_zone(stream, "token"); /* CUDA_CORE_PROFILE=run.svg shows these. */
        CUCORE_CHECK(cucore_graph_launch(stream, step));
        cucore_stream_pop_zone(stream);
        CUCORE_CHECK(cucore_read(stream, logits, d.logits, sizeof logits));
        if (host_agrees(&host, token, position, logits)) agreed++;
        token = likeliest(logits);
        if (position < 16) printf(" %d", token);
    }
    printf("\n");
    expect(agreed == POSITIONS, "the host agrees at every position");

    CHECK_LIBRARY(cublasDestroy(d.blas));
    CUCORE_RELEASE(d.embed, d.attend, d.token, d.position, d.weights, d.cache, d.logits,
                   d.workspace);
    CUCORE_RELEASE(step, stream, gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
