/* Solves A x = b by conjugate gradients, where A is the Laplacian of a cubic grid. The loop is one
 * graph, in which the device decides when to stop. */
#ifndef SOLVER_PROBLEM_H
#define SOLVER_PROBLEM_H

enum { SIDE = 128, COUNT = SIDE * SIDE * SIDE, MOST_NONZEROS = 7 * COUNT };
enum { THREADS = 256, BLOCKS = COUNT / THREADS, MOST_TURNS = 2000 };

/* The matrix is in compressed sparse rows. */
typedef struct equations {
    double values[MOST_NONZEROS], b[COUNT];
    int columns[MOST_NONZEROS], row_starts[COUNT + 1];
} equations;

/* rr is r . r for the residual r, and pq is p . q for the direction p and q = A p. */
typedef struct progress {
    int more, turns;
    double rr, next_rr, pq, wanted_rr;
} progress;

/* All that the solver changes on the device. */
typedef struct solver_state {
    double x[COUNT], r[COUNT], p[COUNT], q[COUNT];
    progress at;
} solver_state;

extern equations problem;
extern progress first_progress;
extern double solution[COUNT];

#endif
