#pragma once
#include "../device/stream.h"

/* ---- Profiles ----
 *
 * CUDA_CORE_PROFILE=path in the environment profiles the whole process, and writes the file at its
 * end, as cucore_profile_write does. %p in the path stands for the process id.
 *
 * With CUPTI, which is loaded if it is installed and no other tool has it, a profile has every
 * kernel and copy: other libraries' too, and those inside graphs. Without it, events time this
 * library's eager work and whole graphs.
 *
 * CUPTI is found as NVRTC is, or by CUDA_CORE_CUPTI, which Windows needs. A path with no CUPTI
 * chooses events. CUPTI slows launches down. It hands its records over in batches of some hundred,
 * so rows can lag while work is in flight. Up to 16 branches of a graph are shown as those of the
 * stream that launched it, and further ones as streams of the driver's own.
 *
 * Memory is bounded, and each format says what was dropped. The table counts everything, under
 * up to 16,384 names of up to 63 bytes. The timeline keeps the latest 250,000 pieces of work and
 * 60,000 changes of memory. Zones nest 64 deep, and 16,384 timings can be in flight. Timings are
 * made on demand, which waits for any thread that a full queue has blocked. With zones_only, the
 * first 512 are made at the start. */

typedef struct cucore_profile cucore_profile;

typedef struct cucore_profile_options {
    const char *label;
    bool zones_only; /* cheap enough to leave on in a shipped program */
} cucore_profile_options;

/* One kernel, kind of copy, or zone. */
typedef struct cucore_profile_row {
    const char *name; /* lent by the profile, for as long as that lives */
    /* The bytes are those copied, or those that a kernel's arguments name. They are 0 once the
     * kernel has run in a graph or for another library, where its arguments are not known. */
    size_t calls, bytes;
    double total_seconds, min_seconds, max_seconds, latest_seconds;
    bool is_zone; /* a zone's time includes that of the work inside it */
} cucore_profile_row;

/* Records the GPU's work in a context, which it holds, until it is released. A context can have one
 * at a time. Creating and releasing one can block, as CUPTI starts and stops. */
CUDA_CORE_API cucore_status cucore_profile_create(cucore_context *context,
                                                  const cucore_profile_options *options,
                                                  cucore_profile **profile);

/* Lists the work that has finished, longest in total first. *count gets the number of all rows,
 * of which `capacity` at most are written. It never waits for the GPU. */
CUDA_CORE_API cucore_status cucore_profile_list_rows(cucore_profile *profile,
                                                     cucore_profile_row *rows, size_t capacity,
                                                     size_t *count);

/* Writes that work to a file, by the path's ending: .json is a trace for Perfetto, .svg a timeline,
 * and .txt the table. If path is NULL, the table goes to stderr. It never waits for the GPU. */
CUDA_CORE_API cucore_status cucore_profile_write(cucore_profile *profile, const char *path);

/* These begin and end a named stretch of a stream's time on the GPU. Zones nest, and the name is
 * copied. They cost a branch while there is no profile, and are ignored in a capture. */
CUDA_CORE_API void cucore_stream_push_zone(cucore_stream *stream, const char *name);
CUDA_CORE_API void cucore_stream_pop_zone(cucore_stream *stream);
