/* The decoder on the CUDA runtime. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../on_runtime.h"
#include "kernels.cu"
#include "step.h"

static model *weights;
static decoder_state *state;

void queue_normalise(void) {
    normalise<<<1, THREADS, 0, stream>>>(state);
}

void queue_attend(int layer_index) {
    attend<<<HEADS, THREADS, 0, stream>>>(state, layer_index);
}

void queue_activate(void) {
    activate<<<HIDDEN / THREADS, THREADS, 0, stream>>>(state);
}

static void queue_step(void) {
    embed<<<WIDTH / THREADS, THREADS, 0, stream>>>(state, weights, 0, 0);
    queue_layers(state, weights);
}

/* This is no slower than reading the file into two pinned chunks in turn. The copy has read the
 * mapping when it returns. */
static void load_weights(void) {
    int file = open(model_path, O_RDONLY);
    require(file >= 0, "to open the model's file");
    void *mapping = mmap(nullptr, sizeof(model), PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    require(mapping != MAP_FAILED, "to map the model's file");
    queue_copy(weights, mapping, sizeof(model));
    munmap(mapping, sizeof(model));
    close(file);
}

static cudaGraph_t capture_step(void) {
    cudaGraph_t graph;
    queue_step(); /* cuBLAS does its first-time work here, outside the capture. */
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    queue_step();
    MUST(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static void generate(cudaGraph_t graph, cudaGraphExec_t step, float *logits) {
    cudaGraphNode_t embedding;
    cudaKernelNodeParams parameters;
    size_t root_count = 1;
    MUST(cudaGraphGetRootNodes(graph, &embedding, &root_count));
    MUST(cudaGraphKernelNodeGetParams(embedding, &parameters));
    for (int position = 0; position < POSITIONS; position++) {
        int token = token_at(position);
        void *arguments[] = {&state, &weights, &token, &position};
        parameters.kernelParams = arguments;
        MUST(cudaGraphExecKernelNodeSetParams(step, embedding, &parameters));
        MUST(cudaGraphLaunch(step, stream));
        queue_copy(logits, state->logits, sizeof state->logits);
        wait_for_stream();
        accept_logits(position, logits);
    }
}

void run_job(void) {
    cudaGraphExec_t step;
    float *logits;
    keep_pool_memory();
    weights = allocate<model>();
    state = allocate<decoder_state>();
    char *blas_workspace = allocate<char>(BLAS_WORKSPACE);
    load_weights();
    start_products(stream, blas_workspace);
    cudaGraph_t graph = capture_step();
    MUST(cudaGraphInstantiate(&step, graph));
    MUST(cudaGraphUpload(step, stream));
    MUST(cudaMallocHost(&logits, sizeof state->logits));

    begin_main_loop();
    generate(graph, step, logits);
    end_main_loop();

    stop_products();
    MUST(cudaGraphExecDestroy(step));
    MUST(cudaGraphDestroy(graph));
    MUST(cudaFreeHost(logits));
    deallocate({weights, state, blas_workspace});
    wait_for_stream();
}
