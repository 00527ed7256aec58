#include "internal.h"

/* ---- Configuration and host allocation ---- */

CUCOREI_SHARED void cucorei_config_note_use(void) {
    if (cucorei_atomic_load(&cucorei_globals.in_use)) return;
    cucorei_notify(CUCOREI_STARTS, NULL, NULL, NULL);
    cucorei_atomic_store(&cucorei_globals.in_use, 1);
}

CUDA_CORE_API cucore_status cucore_init(const cucore_config *config) {
    CUCOREI_ENTER();
    if (config && !config->allocate != !config->deallocate)
        return CUCOREI_INVALID("give both allocate and deallocate, or neither");
    if (cucorei_atomic_load(&cucorei_globals.in_use))
        return CUCOREI_INVALID("the library is in use; call this first, or after cucore_shutdown");
    memset(&cucorei_globals.config, 0, sizeof cucorei_globals.config);
    if (config) cucorei_globals.config = *config;
    return CUCORE_OK;
}

/* This stands before each block, since a block may outlive the configuration that allocated it. */
typedef struct cucorei_alloc_record {
    void *start;
    void (*deallocate)(void *user, void *pointer);
    void *user;
} cucorei_alloc_record;

/* The allocator may be the user's, and slow. It can run under a graph's lock or a stream's claim,
 * but under no lock that unrelated objects might wait for, unless they are being observed. */
#define CUCOREI_ASSERT_MAY_ALLOCATE() \
    CUCOREI_ASSERT(cucorei_rank_innermost() <= CUCOREI_RANK_LAST_TO_ALLOCATE)

CUCOREI_SHARED void *cucorei_alloc_quietly(size_t size, size_t alignment) {
    const cucore_config *config = &cucorei_globals.config;
    CUCOREI_ASSERT_MAY_ALLOCATE();
    size_t extra = sizeof(cucorei_alloc_record) + alignment - 1;
    if (size > (size_t)PTRDIFF_MAX - extra) return NULL;
    cucorei_config_note_use();
    char *start = (char *)(config->allocate ? config->allocate(config->user, size + extra)
                                            : malloc(size + extra));
    if (!start) return NULL;
    void *block = start + extra - ((uintptr_t)(start + extra) & (alignment - 1));
    cucorei_alloc_record *record = (cucorei_alloc_record *)block - 1;
    record->start = start;
    record->deallocate = config->deallocate;
    record->user = config->user;
    return block;
}

CUCOREI_SHARED CUCOREI_NOINLINE void cucorei_alloc_free(void *block) {
    if (!block) return;
    CUCOREI_ASSERT_MAY_ALLOCATE();
    const cucorei_alloc_record *record = (const cucorei_alloc_record *)block - 1;
    if (record->deallocate)
        record->deallocate(record->user, record->start);
    else
        free(record->start);
}

CUCOREI_SHARED CUCOREI_NOINLINE void *cucorei_alloc_aligned(size_t size, size_t alignment) {
    void *block = cucorei_alloc_quietly(size, alignment);
    if (!block)
        cucorei_error_set(CUCORE_ERROR_OUT_OF_MEMORY, 0, "out of host memory for %zu bytes", size);
    return block;
}

CUCOREI_SHARED void *cucorei_alloc_zeroed(size_t size) {
    void *block = cucorei_alloc_aligned(size, 16);
    return block ? memset(block, 0, size) : NULL;
}

CUCOREI_SHARED CUCOREI_NOINLINE char *cucorei_alloc_copy(const void *bytes, size_t size) {
    char *copy = (char *)cucorei_alloc_aligned(size + 1, 16);
    if (!copy) return NULL;
    memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

CUCOREI_SHARED const char *cucorei_environment_get(const char *name) {
    const char *value = cucorei_os_variable(name);
    return value && *value ? value : NULL;
}

CUCOREI_SHARED bool cucorei_environment_is_on(const char *name) {
    const char *value = cucorei_environment_get(name);
    return value && strcmp(value, "0") != 0;
}
