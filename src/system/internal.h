#pragma once
#include "green.h"
#include "checkpoint.h"
#include "info.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"

/* The system layer: green contexts, checkpoints, and what NVML tells. No layer builds on it. */
