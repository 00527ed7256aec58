#pragma once
#include "../tensor/view.h"

/* ---- Looking at a view's values ---- */
