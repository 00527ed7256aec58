#pragma once
#include "../device/context.h"

/* ---- What has a context's memory ---- */

/* The buffers and arrays that have one label, and are all released or all not. */
typedef struct cucore_memory_row {
    char label[64];        /* "" for none; a longer one is cut between two characters of UTF-8 */
    size_t objects, bytes; /* the bytes that were asked for, without any padding */
    bool released;         /* only work or a graph still keeps them */
} cucore_memory_row;

/* Lists a context's buffers, of every kind of memory, and its arrays by label, largest first.
 * Sub-buffers, and buffers and arrays that are empty or borrowed, are left out. *count gets the
 * number of all rows, of which `capacity` at most are written. It never waits for the GPU. What
 * other threads create or release during the call may be missing.
 *
 * Each import of a tensor counts by itself. */
CUDA_CORE_API cucore_status cucore_context_list_memory(cucore_context *context,
                                                       cucore_memory_row *rows, size_t capacity,
                                                       size_t *count);
