/* The library's own copy kernels, compiled for the host from the text that its PTX is made of. */
#include "code.h"

/* These touch only the byte that holds the bit, which is all that lies inside the allocation. */
static void atomicOr(void *word, unsigned bits) {
    for (int i = 0; i < 4; i++)
        if (bits >> 8 * i & 0xFF) ((unsigned char *)word)[i] |= (unsigned char)(bits >> 8 * i);
}

static void atomicAnd(void *word, unsigned bits) {
    for (int i = 0; i < 4; i++)
        if (~bits >> 8 * i & 0xFF) ((unsigned char *)word)[i] &= (unsigned char)(bits >> 8 * i);
}

#define HELPER static inline
#define UNROLLED
#define ROLLED
#include "../../src/tensor/copy_kernels.cu"

static void run_words(const union argument *a, const drv_launch_config *config) {
    for (unsigned block = 0; block < config->grid[0]; block++)
        for (unsigned thread = 0; thread < config->block[0]; thread++)
            copy_words(a[0].pointer, a[1].pointer, a[2].pointer, block, thread);
}

static void run_tiles(const union argument *a, const drv_launch_config *config) {
    const cucorei_quick_plan *plan = a[2].pointer;
    char *shared = new_zeroed(config->shared_bytes);
    for (unsigned block = 0; block < config->grid[0]; block++) {
        tile at = find_tile(plan, block);
        for (int thread = 0; thread < (int)config->block[0]; thread++)
            read_tile(shared, a[1].pointer, plan, at, thread, plan->word);
        for (int thread = 0; thread < (int)config->block[0]; thread++)
            write_tile(a[0].pointer, shared, plan, at, thread, plan->word);
    }
    free(shared);
}

static void run_anything(const union argument *a, const drv_launch_config *config) {
    const cucorei_plan *plan = a[2].pointer;
    (void)config; /* its threads go round until all is done */
    for (long long index = 0; index < plan->count; index++)
        copy_anything(a[0].pointer, a[1].pointer, plan, index);
}

/* Each pointer is checked for its first byte, which ties the launch to that allocation. */
#define COPY_KERNEL(name, run, plan)             \
    {                                            \
        name, .run_grid = (run), .parameters = { \
            {sizeof(void *), 1},                 \
            {sizeof(void *), 1},                 \
            {sizeof(plan), 0}                    \
        }                                        \
    }

const struct host_kernel *copy_kernel_named(const char *name) {
    static const struct host_kernel kernels[] = {
        COPY_KERNEL("cucorei_copy_words", run_words, cucorei_quick_plan),
        COPY_KERNEL("cucorei_copy_tiles", run_tiles, cucorei_quick_plan),
        COPY_KERNEL("cucorei_copy_anything", run_anything, cucorei_plan),
    };
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    }
    return NULL;
}
