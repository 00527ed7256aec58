/* The rows of entry_points.h for explicit graphs. */
#ifndef SIM_ENTRY_POINTS_GRAPHS_H
#define SIM_ENTRY_POINTS_GRAPHS_H

#include "driver_abi.h"

#define DRV_GRAPH_ENTRY_POINTS(X)

#endif
