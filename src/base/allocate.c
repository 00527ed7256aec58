#pragma once
#include "error.c"

/* ---- Configuration and host allocation ---- */

static cucorei_atomic cucorei_in_use; /* from first use until shutdown: cucore_init is too late */

static void cucorei_note_use(void) {
    if (!cucorei_load(&cucorei_in_use)) cucorei_store(&cucorei_in_use, 1);
}

CUDA_CORE_API cucore_status cucore_init(const cucore_config *config) {
    CUCOREI_ENTER();
    if (config && !config->allocate != !config->deallocate)
        return CUCOREI_INVALID("give both allocate and deallocate, or neither");
    if (cucorei_load(&cucorei_in_use))
        return CUCOREI_INVALID("the library is in use; call this first, or after cucore_shutdown");
    memset(&cucorei_config, 0, sizeof cucorei_config);
    if (config) cucorei_config = *config;
    return CUCORE_OK;
}

/* Stands before each block, since a block may outlive the configuration that allocated it. */
typedef struct cucorei_allocation {
    void *start;
    void (*deallocate)(void *user, void *pointer);
    void *user;
} cucorei_allocation;

/* Uninitialised memory, or NULL with no error set. alignment is a power of two, 8 or more. */
static void *cucorei_try_allocate(size_t size, size_t alignment) {
    size_t extra = sizeof(cucorei_allocation) + alignment - 1;
    if (size > (size_t)PTRDIFF_MAX - extra) return NULL;
    cucorei_note_use();
    char *start = (char *)(cucorei_config.allocate
                               ? cucorei_config.allocate(cucorei_config.user, size + extra)
                               : malloc(size + extra));
    if (!start) return NULL;
    void *block = start + extra - ((uintptr_t)(start + extra) & (alignment - 1));
    cucorei_allocation *record = (cucorei_allocation *)block - 1;
    record->start = start;
    record->deallocate = cucorei_config.deallocate;
    record->user = cucorei_config.user;
    return block;
}

static CUCOREI_APART void cucorei_free(void *block) {
    if (!block) return;
    const cucorei_allocation *record = (const cucorei_allocation *)block - 1;
    if (record->deallocate)
        record->deallocate(record->user, record->start);
    else
        free(record->start);
}

/* Uninitialised memory, or NULL with the error set. */
static CUCOREI_APART CUCOREI_QUICK void *cucorei_allocate_aligned(size_t size, size_t alignment) {
    void *block = cucorei_try_allocate(size, alignment);
    if (!block)
        cucorei_set_error(CUCORE_ERROR_OUT_OF_MEMORY, 0, "out of host memory for %zu bytes", size);
    return block;
}

/* Zeroed memory, or NULL with the error set. */
static void *cucorei_allocate(size_t size) {
    void *block = cucorei_allocate_aligned(size, 16);
    return block ? memset(block, 0, size) : NULL;
}

/* Passes on a failed allocation, whose error is set already. */
#define CUCOREI_GOT(allocated)                               \
    do {                                                     \
        if (!(allocated)) return CUCORE_ERROR_OUT_OF_MEMORY; \
    } while (0)

/* A copy with a NUL after it, or NULL with the error set. */
static CUCOREI_APART char *cucorei_duplicate(const void *bytes, size_t size) {
    char *copy = (char *)cucorei_allocate_aligned(size + 1, 16);
    if (!copy) return NULL;
    memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

/* The variable's value, or NULL if it is unset or empty. */
static const char *cucorei_environment(const char *name) {
    const char *value = cucorei_variable(name);
    return value && *value ? value : NULL;
}
