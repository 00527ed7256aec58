/* Takes processor cores away from the library, for the part `copies`. */
#ifndef BENCH_CORES_H
#define BENCH_CORES_H

int count_cores(void); /* those that the process had at the first call */

/* Confines every thread of the process to that many of them, as `taskset -a` would. */
void allow_cores(int count);

/* Between these calls, a thread spins on every core but one, which is the caller's. */
void start_busy_threads(void);
void stop_busy_threads(void);

#endif
