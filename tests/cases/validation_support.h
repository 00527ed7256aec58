/* What the cases about validation share. Whatever goes wrong in here fails the case. */
#ifndef VALIDATION_SUPPORT_H
#define VALIDATION_SUPPORT_H

#include <stdio.h>

#include "core_support.h"

#define PARTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* ---- Turning it on ---- */

cucore_config validating_config(void); /* It also keeps the warnings for the checks below. */
void restart_validating(void);

/* Restarts so too. The scene's streams and its buffer have their fields' names as labels. */
scene validated_scene_open(void);
void validated_scene_close(scene *s); /* No warning may be left. */

/* ---- Warnings ----
 * Each check forgets those so far, and requires that cucore_validation_count has counted them. */

/* There must have been just one, with all these parts. */
#define CHECK_WARNED(...) check_warnings(HARNESS_HERE, 1, PARTS(__VA_ARGS__))
/* There must have been so many, and each part must be in one of them. */
#define CHECK_WARNINGS(count, ...) check_warnings(HARNESS_HERE, count, PARTS(__VA_ARGS__))
#define CHECK_QUIET() CHECK_WARNINGS(0, NULL)
void check_warnings(harness_place place, size_t count, const char *const *parts);

enum { WARNINGS_KEPT = 64 };
size_t warning_count(void);
const char *warning_text(size_t index);
void forget_warnings(void);

/* ---- Launches ---- */

/* The call must be refused as invalid, with all these parts in its message. */
#define CHECK_REFUSED(call, ...) check_refused(HARNESS_HERE, call, PARTS(__VA_ARGS__))
void check_refused(harness_place place, cucore_status status, const char *const *parts);

/* Launches one thread at home. Give it a count of 0, so that it follows none of its pointers. */
#define TRY_LAUNCH(s, kernel, ...) \
    cucore_launch((s)->home, kernel, cucore_cover(1), CUCORE_ARGS(__VA_ARGS__))

void needs_host_memory_out_of_reach(void);

/* The argument of the kernel take_struct, which copies source[index] to *target unless n is 0. */
typedef struct mixed_words {
    const void *source;
    uint64_t index, unused;
    void *target;
} mixed_words;

/* ---- Things that the scene lends ---- */

void *labelled(void *object, const char *label);
cucore_buffer *named_buffer(scene *s, const char *label); /* SMALL, at home */
cucore_buffer *pinned_buffer(scene *s, const char *label);
cucore_buffer *read_only_buffer(scene *s, const char *label);
cucore_stream *named_stream(scene *s, const char *label);
cucore_event *kept_event(scene *s);
cucore_input *kept_input(scene *s, cucore_arg value);
cucore_kernel *kernel_in(scene *s, cucore_code *code, const char *name);
/* take_struct, or poke(bytes, offset), which zeroes one byte. Both come from PTX. */
cucore_kernel *ptx_kernel(scene *s, const char *name);

/* ---- Work that is only there to name some bytes ---- */

cucore_span bytes_of(cucore_buffer *buffer, size_t start, size_t end);
cucore_view matrix_of(cucore_buffer *buffer, cucore_dtype dtype, int64_t rows, int64_t columns);
cucore_view sliced(cucore_view view, int axis, int64_t start, int64_t stop, int64_t step);

/* These are the kernels fill_u32 and copy_u32, with nothing to do. */
void kernel_writes(const scene *s, cucore_stream *stream, cucore_arg target);
void kernel_reads(const scene *s, cucore_stream *stream, cucore_arg source);
#define WRITE(s, stream, target) kernel_writes(s, stream, CUCORE_ARG(target))
#define READ(s, stream, source) kernel_reads(s, stream, CUCORE_ARG(source))

/* Waits for all work, and gives the two streams new labels, so that the next race has a new place.
 */
void start_afresh(const scene *s);

#endif
