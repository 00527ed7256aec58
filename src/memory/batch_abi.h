#pragma once

/* ---- What the kernel for batches is told; its source includes this too ---- */

/* One of the many small copies of a batch. */
typedef struct cucorei_batch_entry {
    unsigned long long target, source, size;
} cucorei_batch_entry;
