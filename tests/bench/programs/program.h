/* Each folder here is one program, which is linked twice: with library.c, on this library, and with
 * runtime.cu, on the CUDA runtime. Both versions share problem.c, kernels.cu and all other files.
 * A failure or a wrong result ends the process. */
#ifndef PROGRAM_H
#define PROGRAM_H

#include <stddef.h>
#include <stdint.h>

#include "require.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- From problem.c. These are not part of the job. ---- */

/* Only the decoder has a use for the file. */
void make_problem(const char *file);
/* Returns a digest of the result, on which the two versions must agree. */
uint64_t check_result(void);

/* ---- From the version ---- */

/* Starts the driver, and creates a context and a stream. This is not part of the job either. */
void start_device(void);
void wait_for_stream(void);
/* Takes the problem from the host, leaves the result there, and frees all that it has created. */
void run_job(void);

/* ---- From main.c ---- */

/* The job calls these around its main loop, which is also timed alone. */
void begin_main_loop(void);
void end_main_loop(void);

#ifdef __cplusplus
}
#endif

#endif
