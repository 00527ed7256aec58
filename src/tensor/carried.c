#include "internal.h"

/* ---- Loading the kernels that the header carries ----
 *
 * Each kernel is a module of its own, which a context loads on first use. That takes the driver
 * tens of milliseconds unless its cache has the result, and waits for kernels that are running.
 * There is a converting kernel for each pair of types. */

enum {
    CUCOREI_CARRIED_SLOTS = CUCOREI_CONVERT_TILES + CUCOREI_ELEMENT_TYPES * CUCOREI_ELEMENT_TYPES
};

/* The kernels of one context, which are attached to its state. */
typedef struct cucorei_carried {
    cucorei_object object;
    cucorei_atomic *kernels; /* Each of the slots has a kernel, which is held, or NULL. */
} cucorei_carried;

static cucorei_verdict cucorei_carried_destroy(cucorei_object *object) {
    const cucorei_carried *carried = (const cucorei_carried *)object;
    for (int i = 0; carried->kernels && i < CUCOREI_CARRIED_SLOTS; i++)
        cucorei_object_drop(cucorei_atomic_load_pointer(&carried->kernels[i]));
    cucorei_alloc_free(carried->kernels);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_carried_class = {"carried kernels", cucorei_carried_destroy,
                                                    NULL, CUCOREI_INTERNAL, NULL};

static cucorei_carried *cucorei_carried_of(const cucorei_context_state *state) {
    return (cucorei_carried *)cucorei_atomic_load_pointer(
        &state->attachments[CUCOREI_STATE_COPY_KERNELS]);
}

static cucore_status cucorei_carried_need(cucorei_context_state *state) {
    if (cucorei_carried_of(state)) return CUCORE_OK;
    cucorei_carried *carried = CUCOREI_NEW(cucorei_carried, cucorei_carried_class, NULL, NULL);
    CUCOREI_GOT(carried);
    carried->kernels =
        (cucorei_atomic *)cucorei_alloc_zeroed(CUCOREI_CARRIED_SLOTS * sizeof(cucorei_atomic));
    if (!carried->kernels) return cucorei_object_discard(carried, CUCORE_ERROR_OUT_OF_MEMORY);
    cucorei_object_publish(&state->attachments[CUCOREI_STATE_COPY_KERNELS], carried);
    return CUCORE_OK;
}

typedef struct cucorei_carried_text {
    const char *name;
    const char *const *pieces;
    size_t count;
} cucorei_carried_text;

#define CUCOREI_CARRIED_TEXT(name) \
    { #name, name##_ptx, CUCOREI_COUNT(name##_ptx) }

/* This table is indexed by cucorei_carried_kernel. */
static const cucorei_carried_text cucorei_carried_texts[] = {
    CUCOREI_CARRIED_TEXT(cucorei_copy_words), CUCOREI_CARRIED_TEXT(cucorei_copy_anything),
    CUCOREI_CARRIED_TEXT(cucorei_copy_batch), CUCOREI_CARRIED_TEXT(cucorei_copy_tiles),
    CUCOREI_CARRIED_TEXT(cucorei_convert_tiles)};

/* Makes code of a kernel's PTX, which ends with the NUL that the driver needs. */
static cucore_status cucorei_carried_join(const cucorei_carried_text *text, cucore_code **code) {
    size_t length = strlen(cucorei_common_ptx[0]);
    size_t size = length + 1;
    for (size_t i = 0; i < text->count; i++) size += strlen(text->pieces[i]);
    CUCOREI_TRY(cucorei_code_new(CUCORE_CODE_PTX, size, NULL, code));
    cucorei_object_hide(*code);
    char *end = (char *)(*code)->bytes;
    memcpy(end, cucorei_common_ptx[0], length + 1);
    for (size_t i = 0; i < text->count; i++) {
        end += length;
        length = strlen(text->pieces[i]);
        memcpy(end, text->pieces[i], length + 1);
    }
    return CUCORE_OK;
}

/* Writes a type's number over its name in the PTX. */
static void cucorei_carried_fix_type(cucore_code *code, const char *name, int type) {
    char number[16];
    char *place = strstr((char *)code->bytes, name);
    snprintf(number, sizeof number, "%*d", (int)strlen(name), type);
    memcpy(place, number, strlen(name));
}

static CUCOREI_COLD cucore_status cucorei_carried_load(int which, cucorei_context_state *state,
                                                       cucore_kernel **kernel) {
    const cucorei_carried_text *text =
        &cucorei_carried_texts[CUCOREI_MIN(which, (int)CUCOREI_CONVERT_TILES)];
    int pair = which - CUCOREI_CONVERT_TILES;
    cucorei_kernel_binding *binding = NULL;
    cucore_code *code = NULL;
    CUCOREI_TRY(cucorei_carried_join(text, &code));
    if (pair >= 0) {
        cucorei_carried_fix_type(code, "SOURCE_TYPE", pair / CUCOREI_ELEMENT_TYPES);
        cucorei_carried_fix_type(code, "TARGET_TYPE", pair % CUCOREI_ELEMENT_TYPES);
    }
    cucore_status status = cucorei_kernel_from_code(code, text->name, kernel);
    cucorei_object_drop(code);
    CUCOREI_TRY(status);
    cucorei_object_hide(*kernel);
    status = cucorei_kernel_bind(*kernel, state, &binding);
    if (status != CUCORE_OK) cucorei_object_drop(*kernel);
    return status;
}

CUCOREI_SHARED bool cucorei_carried_is_loaded(const cucorei_context_state *state, int which) {
    const cucorei_carried *carried = cucorei_carried_of(state);
    return carried && cucorei_atomic_load(&carried->kernels[which]);
}

static cucore_status cucorei_carried_get(cucorei_context_state *state, int which,
                                         cucore_kernel **kernel) {
    CUCOREI_TRY(cucorei_carried_need(state));
    cucorei_atomic *slot = &cucorei_carried_of(state)->kernels[which];
    *kernel = (cucore_kernel *)cucorei_atomic_load_pointer(slot);
    if (*kernel) return CUCORE_OK;
    CUCOREI_TRY(cucorei_carried_load(which, state, kernel));
    *kernel = (cucore_kernel *)cucorei_object_publish(slot, *kernel);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_carried_launch(cucore_stream *stream, int which,
                                                    cucorei_carried_grid grid, cucore_args args) {
    cucore_launch_config config;
    cucore_kernel *kernel = NULL;
    memset(&config, 0, sizeof config);
    config.grid[0] = grid.blocks;
    config.block[0] = grid.threads;
    config.shared_bytes = grid.shared_bytes;
    CUCOREI_TRY(cucorei_carried_get(stream->state, which, &kernel));
    return cucorei_kernel_launch(stream, kernel, &config, args);
}

CUCOREI_SHARED cucore_status cucorei_hook_load_kernels(cucore_context *context) {
    cucore_kernel *kernel = NULL;
    for (int which = 0; which < CUCOREI_CONVERT_TILES; which++)
        CUCOREI_TRY(cucorei_carried_get(context->state, which, &kernel));
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_hook_try_batch(cucore_stream *stream, const void *entries,
                                                    size_t count, bool *is_done) {
    cucorei_carried_grid grid = {(unsigned)count, CUCOREI_COPY_BLOCK, 0};
    cucore_arg table = cucore_arg_pointer(entries);
    *is_done = cucorei_carried_is_loaded(stream->state, CUCOREI_COPY_BATCH);
    if (!*is_done) return CUCORE_OK;
    return cucorei_carried_launch(stream, CUCOREI_COPY_BATCH, grid, cucore_args_of(1, &table));
}
