/* Holds streams behind a running kernel, on either driver, so that later work is sure to be
 * pending.
 *
 * While a gate is closed, any call that waits for unrelated kernels stalls until the gate times out
 * (10 s on a GPU, 2 s in the simulator), which fails the case. A library's first use in a context
 * is such a call. So create the gate, and launch once each kernel that the case needs, BEFORE
 * closing it. On a GPU, creating a stream can wait too: create those first as well. */
#ifndef HARNESS_GATE_H
#define HARNESS_GATE_H

#include "../sim/driver_abi.h"

typedef struct gate gate;

/* All leave the current context as it was. */
gate *gate_create(drv_context context);         /* loads the kernel, so it can wait */
void gate_close(gate *self, drv_stream stream); /* may be repeated, for several streams */
/* From any thread. Checks that it did not time out. It can then close again. */
void gate_open(gate *self);
void gate_destroy(gate *self); /* opens it and waits for the whole context */
void gate_forget(gate *self);  /* in its place after a kernel fault, when the driver is no use */

#endif
