#include "internal.h"

/* ---- A 128-bit hash ----
 *
 * The hash detects accidental changes. It is not cryptographic, and gives no protection against
 * forgery. Its values are stored in the disk cache and in IPC descriptors, so changing the
 * algorithm changes those formats. */

CUCOREI_SHARED inline void cucorei_hash_word(cucorei_hash *hash, uint64_t word) {
    uint64_t low = (hash->low ^ word) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    uint64_t high = (hash->high + (low ^ low >> 32)) * UINT64_C(0xD6E8FEB86659FD93);
    hash->low = high ^ high >> 29;
    hash->high = low;
}

CUCOREI_SHARED void cucorei_hash_bytes(cucorei_hash *hash, const void *bytes, size_t size) {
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

CUCOREI_SHARED void cucorei_hash_text(cucorei_hash *hash, const char *text) {
    cucorei_hash_bytes(hash, text, text ? strlen(text) + 1 : 0);
}

CUCOREI_SHARED uint64_t cucorei_checksum(const void *bytes, size_t size) {
    cucorei_hash hash = {0, 0};
    cucorei_hash_bytes(&hash, bytes, size);
    return hash.low;
}
