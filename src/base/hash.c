#pragma once
#include "compiler.c"

/* ---- A 128-bit hash ----
 *
 * The hash detects accidental changes. It is not cryptographic, and gives no protection against
 * forgery. Its values are stored in the disk cache and in IPC descriptors, so changing the
 * algorithm changes those formats. */

/* The state of a hash, which is also its result. A new hash starts with both words zero. */
typedef struct cucorei_hash {
    uint64_t low, high;
} cucorei_hash;

/* Mixes one word into a hash. Every step is reversible, so from the same state two different words
 * always give different results. */
static inline void cucorei_hash_word(cucorei_hash *hash, uint64_t word) {
    uint64_t low = (hash->low ^ word) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    uint64_t high = (hash->high + (low ^ low >> 32)) * UINT64_C(0xD6E8FEB86659FD93);
    hash->low = high ^ high >> 29;
    hash->high = low;
}

/* Mixes a run of bytes into a hash. The length is mixed in too, so that "ab" followed by "c"
 * differs from "a" followed by "bc". `bytes` may be NULL if size is 0. */
static void cucorei_hash_bytes(cucorei_hash *hash, const void *bytes, size_t size) {
    uint64_t word = 0;
    size_t done = 0;
    for (; size - done >= sizeof word; done += sizeof word) {
        memcpy(&word, (const char *)bytes + done, sizeof word);
        cucorei_hash_word(hash, word);
    }
    word = 0;
    if (size > done) memcpy(&word, (const char *)bytes + done, size - done);
    cucorei_hash_word(hash, word);
    cucorei_hash_word(hash, size);
    cucorei_hash_word(hash, 0);
}

/* Mixes a string into a hash. The string may be NULL, which hashes differently from "". */
static void cucorei_hash_text(cucorei_hash *hash, const char *text) {
    cucorei_hash_bytes(hash, text, text ? strlen(text) + 1 : 0);
}

/* Returns a 64-bit hash of the bytes. */
static uint64_t cucorei_checksum(const void *bytes, size_t size) {
    cucorei_hash hash = {0, 0};
    cucorei_hash_bytes(&hash, bytes, size);
    return hash.low;
}
