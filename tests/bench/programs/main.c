/* usage: PROGRAM FILE
 * Times one version of one program, and checks its result. */
#include <stdio.h>

#include "../measure.h"
#include "outcome.h"
#include "program.h"

static program_outcome outcome;
static double loop_start;

void begin_main_loop(void) {
    wait_for_stream();
    loop_start = now();
}

void end_main_loop(void) {
    wait_for_stream();
    outcome.main_loop = now() - loop_start;
}

int main(int argc, char **argv) {
    require(argc == 2, "the path of the decoder's model as the one argument");
    make_problem(argv[1]);
    start_device();
    double start = now();
    run_job();
    outcome.job = now() - start;
    outcome.digest = check_result();
    return fwrite(&outcome, sizeof outcome, 1, stdout) != 1;
}
