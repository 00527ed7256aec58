#pragma once

/* ---- What the kernel for batches is told; its source includes this too ---- */

/* One of the many small copies of a batch. */
typedef struct cucorei_batch_entry {
    unsigned long long target, source, size;
    unsigned long long
        buffer; /* It tells the host which entries have the same one on the device. */
} cucorei_batch_entry;
