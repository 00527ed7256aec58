/* The driver itself, real or simulated, for cases that play a foreign engine:
 *
 *     CHECK_RAW(raw()->cuStreamCreate(&stream, DRV_STREAM_NON_BLOCKING));
 *
 * drv_stream is struct CUstream_st *, and so on: handles pass to the library without a cast. */
#ifndef HARNESS_RAW_H
#define HARNESS_RAW_H

#include "../sim/entry_points.h"
#include "../sim/sim.h"

#define RAW_FIELD(name, since, traits, parameters, arguments) int(*name) parameters;
typedef struct raw_driver {
    DRV_ENTRY_POINTS(RAW_FIELD)
} raw_driver;

/* These two load the driver on first use, but do not call cuInit. */
const raw_driver *raw(void);   /* NULL with no driver; an entry point that it lacks is NULL */
const sim_controls *sim(void); /* NULL unless the driver is the simulated one */

bool raw_has_device(void);        /* calls cuInit */
int raw_attribute(int attribute); /* of device 0; 0 if the driver does not know it */
int raw_driver_version(void);

/* Calls cuInit, retains the device's primary context and pushes it; the second undoes that. */
drv_context raw_enter_primary(int device);
void raw_leave_primary(int device);

void raw_clear_current_context(void);

#endif
