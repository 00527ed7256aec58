/* The controls of the simulated NVML, which is built beside the simulated driver.
 *
 * It has three GPUs: one that CUDA does not see, then CUDA's devices 1 and 0. Their figures follow
 * from that order, so a wrong match shows. Misuse aborts the process. */
#ifndef SIM_NVML_CONTROLS_H
#define SIM_NVML_CONTROLS_H

#include <stdbool.h>

#define SIM_NVML_SYMBOL "simulated_nvml_controls"

typedef struct sim_nvml_controls {
    int starts;          /* that no shutdown has undone */
    const char *failing; /* the exported name of a function that returns `failure`, or NULL */
    unsigned failure;
    bool mig;           /* CUDA's devices are two instances of the first GPU */
    bool strangers;     /* no UUID is known */
    unsigned processes; /* besides the caller; their memory is not reported */
    unsigned arrivals;  /* for this many more calls, the processes quadruple first */
    unsigned level;     /* between any two GPUs */
    bool no_nvlink;
} sim_nvml_controls;

#endif
