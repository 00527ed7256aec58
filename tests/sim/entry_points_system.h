/* The rows of entry_points.h for green contexts, tensor maps and checkpoints. */
#ifndef SIM_ENTRY_POINTS_SYSTEM_H
#define SIM_ENTRY_POINTS_SYSTEM_H

#include "driver_abi.h"

#define DRV_SYSTEM_ENTRY_POINTS(X)

#endif
