/* A user's program. It prints the image that was embedded in it. */
#include <stdint.h>
#include <stdio.h>

#if __has_include("my_kernel_fatbin.h") /* The lint sees this file without the generated header. \
                                         */
#include "my_kernel_fatbin.h"

int main(void) {
    if ((uintptr_t)my_kernel_fatbin % 8 != 0) return 1;
    return fwrite(my_kernel_fatbin, 1, my_kernel_fatbin_size, stdout) != my_kernel_fatbin_size;
}
#endif
