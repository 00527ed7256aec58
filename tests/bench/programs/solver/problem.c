#include <math.h>

#include "../../measure.h"
#include "../program.h"
#include "problem.h"

#define TOLERANCE 1e-10 /* for the length of the residual, over that of b */

equations problem;
progress first_progress;
double solution[COUNT];
static double answer[COUNT];

/* Returns the number of nonzeros so far. */
static int add_row(int row, int used) {
    const int x = row % SIDE, y = row / SIDE % SIDE, z = row / (SIDE * SIDE);
    const int steps[] = {-SIDE * SIDE, -SIDE, -1, 0, 1, SIDE, SIDE * SIDE};
    const bool exists[] = {z > 0, y > 0, x > 0, true, x < SIDE - 1, y < SIDE - 1, z < SIDE - 1};
    for (int i = 0; i < 7; i++) {
        if (!exists[i]) continue;
        problem.columns[used] = row + steps[i];
        problem.values[used] = steps[i] == 0 ? 6 : -1;
        problem.b[row] += problem.values[used] * answer[row + steps[i]];
        used++;
    }
    return used;
}

void make_problem(const char *file) {
    uint64_t random = 1;
    double bb = 0;
    (void)file;
    for (int i = 0; i < COUNT; i++) answer[i] = next_random(&random) / 0x1p32;
    for (int row = 0; row < COUNT; row++) {
        problem.row_starts[row + 1] = add_row(row, problem.row_starts[row]);
        bb += problem.b[row] * problem.b[row];
    }
    first_progress = (progress){.more = 1, .rr = bb, .wanted_rr = TOLERANCE * TOLERANCE * bb};
}

/* cuSPARSE may round differently from run to run, so there is no digest to compare. */
uint64_t check_result(void) {
    for (int i = 0; i < COUNT; i++)
        require(fabs(solution[i] - answer[i]) < 1e-6, "the solver to find the known answer");
    return 0;
}
