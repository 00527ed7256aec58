#include "internal.h"

/* ---- A memcpy for megabytes ----
 *
 * The C library writes past the processor's cache only for copies far larger than a staging chunk.
 * Writing through the cache reads the target first, and memory is what limits a staged copy. */

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__CUDACC__)
/* Copies one cache line past the cache. The target is aligned to a line. */
static CUCOREI_INLINE void cucorei_bulk_copy_line(char *target, const char *source) {
    typedef long long part __attribute__((vector_size(16)));
    for (size_t at = 0; at < CUCOREI_CACHE_LINE; at += sizeof(part)) {
        part value, *place = (part *)(void *)(target + at);
        memcpy(&value, source + at, sizeof value);
        __asm__ volatile("movntdq {%1, %0|%0, %1}" : "=m"(*place) : "x"(value));
    }
}

CUCOREI_SHARED void cucorei_bulk_copy(char *target, const char *source, size_t size) {
    const size_t page = 4096, stretch = 4 * page;
    size_t done = CUCOREI_MIN((0 - (uintptr_t)target) % CUCOREI_CACHE_LINE, size);
    memcpy(target, source, done);
    for (; size - done >= stretch; done += stretch)
        for (size_t line = done; line < done + page; line += CUCOREI_CACHE_LINE)
            for (size_t at = line; at < line + stretch; at += page) {
                __builtin_prefetch((const void *)((uintptr_t)source + at + stretch), 0, 2);
                cucorei_bulk_copy_line(target + at, source + at);
            }
    __asm__ volatile("sfence" ::: "memory");
    memcpy(target + done, source + done, size - done);
}

/* This is CLDEMOTE, which older assemblers do not know, and older processors pass over. */
CUCOREI_SHARED void cucorei_cache_let_go(const char *bytes, size_t size) {
    for (size_t at = 0; at < size; at += CUCOREI_CACHE_LINE)
        __asm__ volatile(".byte 0x0F, 0x1C, 0x07" : : "D"(bytes + at));
}
#else
CUCOREI_SHARED void cucorei_cache_let_go(const char *bytes, size_t size) {
    (void)bytes;
    (void)size;
}

CUCOREI_SHARED void cucorei_bulk_copy(char *target, const char *source, size_t size) {
    memcpy(target, source, size);
}
#endif
