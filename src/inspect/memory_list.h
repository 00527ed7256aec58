#pragma once
#include "../device/context.h"

/* ---- What has a context's memory ---- */
