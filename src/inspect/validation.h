#pragma once
#include "../device/stream.h"

/* ---- Validation ----
 *
 * CUDA_CORE_VALIDATE=1 in the environment, or .validate in cucore_config, turns it on. A launch or
 * a kernel node is then refused if a pointer is out of the device's reach or has been freed, or if
 * an argument has the wrong type. These are logged as warnings, once for each place:
 *   - work that names the same bytes as other work, with a write and with no order between them;
 *   - a write past either end of a buffer;
 *   - a view that is not row-major and dense, as a kernel's argument; a block with no grid.
 * New and freed memory is filled with NaNs, and after a fault the message names the launch. */

/* Gives how many such warnings this process has had so far, for a test to assert on. */
CUDA_CORE_API size_t cucore_validation_count(void);

/* Tells validation that the later work on `stream` comes after the work so far on `other`, by means
 * that it cannot see, such as raw events or MPI. If stream is NULL, it is the host that has waited.
 * This queues nothing, and does nothing without validation or in a capture. */
CUDA_CORE_API void cucore_stream_assume_after(cucore_stream *stream, cucore_stream *other);
