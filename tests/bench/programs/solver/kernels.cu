#include "problem.h"

extern "C" __global__ void take_step(solver_state *state) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const double length = state->at.rr / state->at.pq;
    state->x[i] += length * state->p[i];
    state->r[i] -= length * state->q[i];
}

extern "C" __global__ void choose_direction(solver_state *state) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    state->p[i] = state->r[i] + state->at.next_rr / state->at.rr * state->p[i];
}

/* Returns whether to go on. Nothing else can stop a loop on the device, so it has a limit. */
__device__ inline bool count_turn(progress *at) {
    at->rr = at->next_rr;
    at->turns++;
    return at->rr > at->wanted_rr && at->turns < MOST_TURNS;
}

extern "C" __global__ void finish_turn(solver_state *state) {
    state->at.more = count_turn(&state->at);
}
