/* The solver on the CUDA runtime. */
#include "../on_runtime.h"
#include "algebra.h"
#include "kernels.cu"

/* This takes the place of finish_turn in the graph, so the loop needs no kernel to read a flag. */
static __global__ void finish_turn_of_loop(solver_state *state, cudaGraphConditionalHandle more) {
    cudaGraphSetConditional(more, count_turn(&state->at));
}

static void queue_start(const equations *system, solver_state *state) {
    MUST(cudaMemsetAsync(state, 0, sizeof *state, stream));
    queue_copy(state->r, system->b, sizeof system->b);
    queue_copy(state->p, system->b, sizeof system->b);
    queue_copy(&state->at, &first_progress, sizeof first_progress);
}

static void queue_update(solver_state *state, void *sparse_workspace) {
    queue_product(sparse_workspace);
    take_step<<<BLOCKS, THREADS, 0, stream>>>(state);
    queue_residual_norm();
    choose_direction<<<BLOCKS, THREADS, 0, stream>>>(state);
}

static cudaGraphExec_t capture_loop(solver_state *state, void *sparse_workspace) {
    cudaGraph_t graph, body;
    cudaGraphNode_t node;
    cudaGraphExec_t loop;
    cudaGraphConditionalHandle more;
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    MUST(cudaGraphCreate(&graph, 0));
    MUST(cudaGraphConditionalHandleCreate(&more, graph, 1, cudaGraphCondAssignDefault));
    parameters.conditional.handle = more;
    parameters.conditional.type = cudaGraphCondTypeWhile;
    parameters.conditional.size = 1;
    MUST(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
    MUST(cudaStreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[0], nullptr,
                                       nullptr, 0, cudaStreamCaptureModeRelaxed));
    queue_update(state, sparse_workspace);
    finish_turn_of_loop<<<1, 1, 0, stream>>>(state, more);
    /* A loop that lacked its last kernel would never end. */
    MUST(cudaGetLastError());
    MUST(cudaStreamEndCapture(stream, &body));
    MUST(cudaGraphInstantiate(&loop, graph));
    MUST(cudaGraphUpload(loop, stream));
    MUST(cudaGraphDestroy(graph));
    return loop;
}

/* The matrix crosses only once, so pinning it would cost more than it saved. */
void run_job(void) {
    keep_pool_memory();
    solver_state *state = allocate<solver_state>();
    char *blas_workspace = allocate<char>(BLAS_WORKSPACE);
    equations *system = allocate<equations>();
    queue_copy(system, &problem, sizeof problem);
    char *sparse_workspace = allocate<char>(start_algebra(stream, system, state, blas_workspace));
    queue_start(system, state);
    /* The libraries do their first-time work in this turn, outside the capture. */
    queue_update(state, sparse_workspace);
    finish_turn<<<1, 1, 0, stream>>>(state);
    cudaGraphExec_t loop = capture_loop(state, sparse_workspace);

    begin_main_loop();
    MUST(cudaGraphLaunch(loop, stream));
    end_main_loop();

    queue_copy(solution, state->x, sizeof solution);
    stop_algebra();
    MUST(cudaGraphExecDestroy(loop));
    deallocate({system, state, blas_workspace, sparse_workspace});
    wait_for_stream();
}
