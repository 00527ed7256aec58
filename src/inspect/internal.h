#pragma once
#include "validation.h"
#include "profile.h"
#include "memory_list.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"

/* ---- What has a context's memory (memory_list.c) ---- */

/* Appends the labels that have most of a context's memory to the message about a shortage. */
CUCOREI_SHARED void cucorei_memory_name_largest(const cucorei_context_state *state,
                                                const cucorei_message *message);

/* Adds up the device memory of a context's buffers and arrays. */
CUCOREI_SHARED cucore_status cucorei_memory_count_on_device(const cucorei_context_state *state,
                                                            size_t *bytes);
