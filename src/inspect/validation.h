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
 * New and freed memory with guards is filled with NaNs. After a fault the message names the launch.
 *
 * Types, and const, are known for source that this library compiles under validation, and from a
 * C++ symbol, each up to a parameter pack. Otherwise floats, integers and stores are read from
 * PTX. Pointers inside a struct are checked only for source and PTX, and not if the kernel picks
 * them by an index. Where nothing is known, an argument that was given as a pointer is still
 * checked, and counts as read. A freed pointer whose memory has gone to a new buffer is not
 * seen. Set a pointer that the kernel does not use to NULL. Pass one that points outside its
 * memory on purpose as a uintptr_t, which is taken on trust.
 *
 * Events, waits for a stream, the legacy stream's rules, a graph's edges, and any sync or
 * successful query on the host all count as order. A capture is checked as it is made, and a
 * graph at its first launch after a change. A bare pointer names only the byte that it points
 * to, and two views with steps on several axes may be taken to meet when they only interleave.
 * These are not compared: two wrappers of the same memory, work behind a wait for a value, and a
 * node in a loop or a branch with one outside it. A buffer remembers at least its latest 256
 * accesses that the host has not waited for. A place is the names and labels in a report.
 *
 * Guards of 509 bytes surround the buffers of the built-in resource and of device and pinned
 * pools. There are none under a budget, max_size, ipc or no_cache, nor in a capture or a
 * borrowed context. They are read when the host waits for a kernel that could write there, or
 * else at the first sync after the release. That is done on a further stream, with a trip to the
 * GPU for each buffer. A released buffer is freed at the next sync of a stream, an event or a
 * context, or unchecked once an eighth of the device is waiting. Statistics include the guards.
 *
 * No stream is made to wait for another, and a release still does not wait. An allocation queues
 * a fill, a programmatic launch no longer overlaps the one before, and source is compiled twice.
 * The last million released objects are remembered, in up to 450 MB of host memory. After a
 * fault, work that another library queued just before the launch that is named may be the real
 * cause. */

/* Gives how many such warnings this process has had so far, for a test to assert on. */
CUDA_CORE_API size_t cucore_validation_count(void);

/* Tells validation that the later work on `stream` comes after the work so far on `other`, by means
 * that it cannot see, such as raw events or MPI. If stream is NULL, it is the host that has waited.
 * This queues nothing, and does nothing without validation or in a capture. */
CUDA_CORE_API void cucore_stream_assume_after(cucore_stream *stream, cucore_stream *other);
