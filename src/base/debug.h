#pragma once
#include "compiler.h"

/* ---- The debug build ----
 *
 * With CUCOREI_DEBUG defined, as it is in every test build, the library checks its own rules and
 * aborts when one is broken. An assertion is always about the library. A mistake of the program
 * gets a status and a message, in every build. */

#if defined(CUCOREI_DEBUG)
static inline CUCOREI_NORETURN void cucorei_assert_fail(const char *rule, const char *file,
                                                        int line) {
    fprintf(stderr, "%s:%d: cuda_core.h broke its own rule: %s\n", file, line, rule);
    abort();
}
#define CUCOREI_ASSERT(rule) ((rule) ? (void)0 : cucorei_assert_fail(#rule, __FILE__, __LINE__))
/* Makes a statement that only keeps the books for assertions. */
#define CUCOREI_IN_DEBUG(statement) statement
#else
#define CUCOREI_ASSERT(rule) ((void)0)
#define CUCOREI_IN_DEBUG(statement) ((void)0)
#endif

#if defined(__SANITIZE_ADDRESS__)
#define CUCOREI_HAS_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CUCOREI_HAS_ASAN
#endif
#endif

/* These tell AddressSanitizer about memory that the library has freed for itself, and reuses. */
#if defined(CUCOREI_DEBUG) && defined(CUCOREI_HAS_ASAN)
#include <sanitizer/asan_interface.h>
#define CUCOREI_POISON(memory, size) ASAN_POISON_MEMORY_REGION(memory, size)
#define CUCOREI_UNPOISON(memory, size) ASAN_UNPOISON_MEMORY_REGION(memory, size)
#else
#define CUCOREI_POISON(memory, size) ((void)0)
#define CUCOREI_UNPOISON(memory, size) ((void)0)
#endif
