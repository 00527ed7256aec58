/* Answers as the toolkit's stub of the driver does, and says when it is loaded. */
#include <stdio.h>

enum { STUB_LIBRARY = 34 };

__attribute__((constructor)) static void announce(void) {
    puts("the stub was loaded");
}

int cuInit(unsigned flags) {
    (void)flags;
    return STUB_LIBRARY;
}

int cuDriverGetVersion(int *version) {
    (void)version;
    return STUB_LIBRARY;
}
