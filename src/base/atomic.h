#pragma once
#include "compiler.h"

/* ---- Atomic words ---- */

/* A word that threads share is touched only through the functions below. Loads have acquire order,
 * stores have release order, and the others have both. */
typedef uint64_t cucorei_atomic;

/* CUDA has no 32-bit hosts, so a pointer fits an atomic word exactly. */
CUCOREI_STATIC_ASSERT(pointers_have_64_bits, sizeof(void *) == sizeof(cucorei_atomic));

#if defined(_MSC_VER) && !defined(__clang__)
/* x64 orders plain loads and stores well enough, if the compiler keeps them in place. The test is
 * for Arm, because Arm64EC defines _M_X64 too. */
#if defined(_M_ARM64) || defined(_M_ARM64EC)
static inline uint64_t cucorei_atomic_load(const cucorei_atomic *word) {
    return __ldar64((volatile unsigned __int64 *)word);
}
static inline void cucorei_atomic_store(cucorei_atomic *word, uint64_t value) {
    __stlr64((volatile unsigned __int64 *)word, value);
}
#else
static inline uint64_t cucorei_atomic_load(const cucorei_atomic *word) {
    uint64_t value = *(const volatile uint64_t *)word;
    _ReadWriteBarrier();
    return value;
}
static inline void cucorei_atomic_store(cucorei_atomic *word, uint64_t value) {
    _ReadWriteBarrier();
    *(volatile uint64_t *)word = value;
}
#endif
static inline uint64_t cucorei_atomic_swap(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchange64((volatile __int64 *)word, (__int64)value);
}
static inline uint64_t cucorei_atomic_add(cucorei_atomic *word, uint64_t value) {
    return (uint64_t)_InterlockedExchangeAdd64((volatile __int64 *)word, (__int64)value);
}
static inline bool cucorei_atomic_compare_swap(cucorei_atomic *word, uint64_t from, uint64_t to) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, (__int64)to,
                                                   (__int64)from) == from;
}
#else
static CUCOREI_INLINE uint64_t cucorei_atomic_load(const cucorei_atomic *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}
static CUCOREI_INLINE void cucorei_atomic_store(cucorei_atomic *word, uint64_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
static CUCOREI_INLINE uint64_t cucorei_atomic_swap(cucorei_atomic *word, uint64_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
static CUCOREI_INLINE uint64_t cucorei_atomic_add(cucorei_atomic *word, uint64_t value) {
    return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
static CUCOREI_INLINE bool cucorei_atomic_compare_swap(cucorei_atomic *word, uint64_t from,
                                                       uint64_t to) {
    return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
#endif

static CUCOREI_INLINE uint64_t cucorei_atomic_sub(cucorei_atomic *word, uint64_t value) {
    return cucorei_atomic_add(word, 0 - value);
}
static CUCOREI_INLINE void *cucorei_atomic_load_pointer(const cucorei_atomic *word) {
    return (void *)(uintptr_t)cucorei_atomic_load(word);
}
static CUCOREI_INLINE void cucorei_atomic_store_pointer(cucorei_atomic *word, const void *pointer) {
    cucorei_atomic_store(word, (uintptr_t)pointer);
}
static CUCOREI_INLINE void *cucorei_atomic_swap_pointer(cucorei_atomic *word, const void *pointer) {
    return (void *)(uintptr_t)cucorei_atomic_swap(word, (uintptr_t)pointer);
}

/* Sets the word to the value, unless it is that high already. */
static inline void cucorei_atomic_raise_to(cucorei_atomic *word, uint64_t value) {
    uint64_t seen = cucorei_atomic_load(word);
    while (seen < value && !cucorei_atomic_compare_swap(word, seen, value))
        seen = cucorei_atomic_load(word);
}
