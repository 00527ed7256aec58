/* What the cases about profiles share. Whatever goes wrong in here fails the case. */
#ifndef PROFILE_SUPPORT_H
#define PROFILE_SUPPORT_H

#include <string.h>

#include "../sim_cupti/controls.h"
#include "compile_support.h"
#include "core_support.h"

/* CUPTI stays in a process once it has been loaded, so each case has a process of its own. None of
 * them lets the machine's CUPTI meet the simulated driver. */
#define WITHOUT_CUPTI "CUDA_CORE_CUPTI=/nonexistent"
#define TEST_WITH_EVENTS(name) TEST_ISOLATED(name, WITHOUT_CUPTI)

/* Two cases: one with events, and one with whatever a machine with a GPU has. */
#define TEST_WITH_EACH_TIMER(name)              \
    static void name(void);                     \
    TEST_WITH_EVENTS(name##_with_events) {      \
        name();                                 \
    }                                           \
    TEST_ISOLATED(name##_with_real_cupti, "") { \
        NEEDS_REAL_CUPTI();                     \
        name();                                 \
    }                                           \
    static void name(void)

#define NEEDS_REAL_CUPTI() needs_real_cupti()
void needs_real_cupti(void);

/* Makes that the CUPTI of this process. It skips the case unless the driver is simulated too. */
sim_cupti_controls *choose_simulated_cupti(void);

/* The caller releases these. */
cucore_profile *new_profile(cucore_context *context);
cucore_profile *new_zone_profile(cucore_context *context);

size_t row_count(cucore_profile *profile);
cucore_profile_row row_of(cucore_profile *profile, const char *name); /* zeroed if there is none */
void empty_zone(cucore_stream *stream, const char *name);

/* These lend a text, until the next call of either. The second works in a scratch folder. */
const char *text_in(const char *path);
const char *written(cucore_profile *profile, const char *path);
#define TABLE_OF(profile) written(profile, "run.txt")
#define TRACE_OF(profile) written(profile, "run.json")
#define PICTURE_OF(profile) written(profile, "run.svg")

size_t occurrences(const char *text, const char *part);
void check_each_format_says(cucore_profile *profile, const char *words);

/* One slice of a trace. Its times are in microseconds. */
typedef struct slice {
    double start, end;
    unsigned thread, process;
    char text[1024];
} slice;

slice slice_of(const char *trace, const char *name, size_t index); /* among those of the name */

/* Gives the number of a trace's samples of memory, and the first `capacity` of them. */
size_t memory_samples(const char *trace, size_t *bytes, size_t capacity);

#endif
