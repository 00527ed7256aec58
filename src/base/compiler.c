#pragma once
#include "api.h"

/* ---- What differs between compilers: attributes and atomics ---- */

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define CUCOREI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CUCOREI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CUCOREI_MAX(a, b) ((a) > (b) ? (a) : (b))
#define CUCOREI_STATIC_ASSERT(name, holds) typedef char cucorei_assert_##name[(holds) ? 1 : -1]
#define CUCOREI_MIB ((size_t)1 << 20)
#define CUCOREI_CACHE_LINE 64

/* Touched only through the functions below. Loads acquire, stores release, the rest do both. */
typedef uint64_t cucorei_atomic;

/* QUICK marks a function whose speed matters, and HOT what must become part of one. APART and COLD
 * keep what is rare out of them. TINY is shorter than a call. */
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define CUCOREI_THREAD_LOCAL __declspec(thread)
#define CUCOREI_COLD __declspec(noinline)
#define CUCOREI_TINY __forceinline
#define CUCOREI_HOT __forceinline
#define CUCOREI_QUICK
#define CUCOREI_APART __declspec(noinline)
#define CUCOREI_FORGET(variable) (void)0
#define CUCOREI_RARELY(holds) (holds)
#define CUCOREI_PRINTF(position)
#define CUCOREI_LINE_ALIGNED __declspec(align(64))

/* x64 orders plain loads and stores well enough, if the compiler keeps them in place. Arm64EC
 * defines _M_X64 too. */
#if defined(_M_ARM64) || defined(_M_ARM64EC)
static inline uint64_t cucorei_load(const cucorei_atomic *word) {
    return __ldar64((volatile unsigned __int64 *)word);
}
static inline void cucorei_store(cucorei_atomic *word, uint64_t value) {
    __stlr64((volatile unsigned __int64 *)word, value);
}
#else
static inline uint64_t cucorei_load(const cucorei_atomic *word) {
    uint64_t value = *(const volatile uint64_t *)word;
    _ReadWriteBarrier();
    return value;
}
static inline void cucorei_store(cucorei_atomic *word, uint64_t value) {
    _ReadWriteBarrier();
    *(volatile uint64_t *)word = value;
}
#endif
static inline uint64_t cucorei_swap(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchange64((volatile __int64 *)word, (__int64)value);
}
static inline uint64_t cucorei_fetch_add(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchangeAdd64((volatile __int64 *)word, (__int64)value);
}
static inline bool cucorei_replace(cucorei_atomic *word, uint64_t from, uint64_t to) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, (__int64)to,
                                                   (__int64)from) == from;
}
static inline unsigned cucorei_lowest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanForward64(&index, bits);
    return index;
}
static inline unsigned cucorei_highest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanReverse64(&index, bits);
    return index;
}
#else
#define CUCOREI_THREAD_LOCAL __thread
#define CUCOREI_COLD __attribute__((cold, noinline))
#define CUCOREI_TINY inline __attribute__((always_inline))
#if defined(CUCOREI_FOR_SIZE)
#define CUCOREI_HOT inline
/* One that was inlined or cloned, as a static one may be, would not be flattened. Fields
 * that are read as one vector just after they were written one by one stall the processor. */
#define CUCOREI_QUICK \
    __attribute__((optimize("O2", "no-tree-slp-vectorize"), flatten, noinline, noclone))
#else
#define CUCOREI_HOT CUCOREI_TINY
#define CUCOREI_QUICK
#endif
#define CUCOREI_APART __attribute__((noinline))
#define CUCOREI_FORGET(variable) __asm__("" : "+r"(variable))
#define CUCOREI_RARELY(holds) __builtin_expect(!!(holds), 0)
#if defined(__MINGW32__) && !defined(__clang__)
#define CUCOREI_PRINTF(position) __attribute__((format(gnu_printf, position, (position) + 1)))
#else
#define CUCOREI_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#endif
#define CUCOREI_LINE_ALIGNED __attribute__((aligned(CUCOREI_CACHE_LINE)))

static CUCOREI_TINY uint64_t cucorei_load(const cucorei_atomic *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}
static CUCOREI_TINY uint64_t cucorei_swap(cucorei_atomic *word, uint64_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
static CUCOREI_TINY void cucorei_store(cucorei_atomic *word, uint64_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
static CUCOREI_TINY uint64_t cucorei_fetch_add(cucorei_atomic *word, uint64_t value) {
    return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
static inline bool cucorei_replace(cucorei_atomic *word, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
static CUCOREI_TINY unsigned cucorei_lowest_bit(uint64_t bits) {
    return (unsigned)__builtin_ctzll(bits);
}
static CUCOREI_TINY unsigned cucorei_highest_bit(uint64_t bits) {
    return 63u - (unsigned)__builtin_clzll(bits);
}
#endif

/* CUDA has no 32-bit hosts, so a pointer fits an atomic word exactly. */
CUCOREI_STATIC_ASSERT(pointers_have_64_bits, sizeof(void *) == sizeof(cucorei_atomic));

static CUCOREI_TINY uint64_t cucorei_fetch_sub(cucorei_atomic *word, uint64_t value) {
    return cucorei_fetch_add(word, 0 - value);
}
static CUCOREI_TINY void *cucorei_load_pointer(const cucorei_atomic *word) {
    return (void *)(uintptr_t)cucorei_load(word);
}
static CUCOREI_TINY void cucorei_store_pointer(cucorei_atomic *word, const void *pointer) {
    cucorei_store(word, (uintptr_t)pointer);
}

static inline void cucorei_raise_to(cucorei_atomic *word, uint64_t value) {
    uint64_t seen = cucorei_load(word);
    while (seen < value && !cucorei_replace(word, seen, value)) seen = cucorei_load(word);
}

/* Given a constant size, GCC clears with `rep stos`, which takes longer to start than a whole
 * allocation may. The C library does better. */
static inline void cucorei_zero(void *memory, size_t size) {
    CUCOREI_FORGET(size);
    memset(memory, 0, size);
}

/* Keys that differ in any bit differ in the top bits of this. */
static inline uint64_t cucorei_scramble(uint64_t key) {
    return key * UINT64_C(0x9E3779B97F4A7C15);
}

/* One of 64. */
static inline unsigned cucorei_bucket_of(uint64_t key) {
    return (unsigned)(cucorei_scramble(key) >> 58);
}

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__CUDACC__)
#define CUCOREI_HAS_COPY_LINE
/* target is aligned to a line. Left to itself, GCC makes `rep movs` of this. */
static CUCOREI_TINY void cucorei_copy_line(char *target, const char *source, bool past_cache) {
    typedef long long part __attribute__((vector_size(16)));
    for (size_t at = 0; at < CUCOREI_CACHE_LINE; at += sizeof(part)) {
        part value, *place = (part *)(void *)(target + at);
        memcpy(&value, source + at, sizeof value);
        if (past_cache)
            __asm__ volatile("movntdq {%1, %0|%0, %1}" : "=m"(*place) : "x"(value));
        else
            __asm__ volatile("movdqa {%1, %0|%0, %1}" : "=m"(*place) : "x"(value));
    }
}
#endif

/* For comparing the two ways of cucorei_copy_bulk; constant where it has only one. */
static inline uint64_t cucorei_cycles(void) {
#if defined(CUCOREI_HAS_COPY_LINE)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* A memcpy for megabytes. It goes through several pages at once, since the processor reads ahead
 * only within each. Writing past the cache spares reading the target first. */
static CUCOREI_QUICK void cucorei_copy_bulk(char *target, const char *source, size_t size,
                                            bool past_cache) {
    size_t done = 0;
#if defined(CUCOREI_HAS_COPY_LINE)
    const size_t page = 4096, stretch = 4 * page;
    done = CUCOREI_MIN((0 - (uintptr_t)target) % CUCOREI_CACHE_LINE, size);
    memcpy(target, source, done);
    for (; size - done >= stretch; done += stretch)
        for (size_t line = done; line < done + page; line += CUCOREI_CACHE_LINE)
            for (size_t at = line; at < line + stretch; at += page) {
                __builtin_prefetch((const void *)((uintptr_t)source + at + stretch), 0, 2);
                cucorei_copy_line(target + at, source + at, past_cache);
            }
    __asm__ volatile("sfence" ::: "memory");
#endif
    (void)past_cache;
    memcpy(target + done, source + done, size - done);
}
