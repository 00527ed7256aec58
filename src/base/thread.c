#include "internal.h"

/* ---- The functions that are too large for thread.h ---- */

#if defined(__GNUC__) && defined(__PIC__) && !defined(__PIE__) && defined(__ELF__)
CUCOREI_SHARED __attribute__((const, noinline, unused)) cucorei_thread *
cucorei_thread_find_me(void) {
    static CUCOREI_THREAD_LOCAL cucorei_thread me;
    return &me;
}
#endif
