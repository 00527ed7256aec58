/* Exits 0 if there is a GPU. Otherwise prints why not. */
#include <stdio.h>

#include "cuda_core.h"

int main(void) {
    int count = 0;
    if (cucore_device_count(&count) == CUCORE_OK) return 0;
    puts(cucore_last_error()->message);
    return 1;
}
