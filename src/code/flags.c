#pragma once
#include "compile.h"
#include "../device/context.c"
#include "../driver/nvrtc.c"

/* ---- From compile options to NVRTC's flags ---- */

/* A list of strings that it owns. After a failed allocation it stays failed, so that a run of
 * additions needs one check. */
typedef struct cucorei_strings {
    char **items;
    size_t count, capacity;
    bool failed;
} cucorei_strings;

static bool cucorei_grow_strings(cucorei_strings *list) {
    size_t capacity = list->capacity ? 2 * list->capacity : 16;
    char **items = (char **)cucorei_allocate(capacity * sizeof(char *));
    if (!items) return false;
    if (list->count) memcpy(items, list->items, list->count * sizeof(char *));
    cucorei_free(list->items);
    list->items = items;
    list->capacity = capacity;
    return true;
}

static void cucorei_add_string(cucorei_strings *list, const char *prefix, const char *text) {
    size_t size = strlen(prefix) + strlen(text) + 1;
    if (list->failed) return;
    bool room = list->count < list->capacity || cucorei_grow_strings(list);
    char *item = room ? (char *)cucorei_allocate(size) : NULL;
    list->failed = !item;
    if (!item) return;
    snprintf(item, size, "%s%s", prefix, text);
    list->items[list->count++] = item;
}

static void cucorei_add_strings(cucorei_strings *list, const char *prefix,
                                const char *const *texts) {
    for (; texts && *texts; texts++) cucorei_add_string(list, prefix, *texts);
}

static void cucorei_free_strings(cucorei_strings *list) {
    for (size_t i = 0; i < list->count; i++) cucorei_free(list->items[i]);
    cucorei_free(list->items);
}

/* What to compile to. */
typedef struct cucorei_target {
    cucore_code_kind kind;
    char arch[16]; /* what follows "sm_" or "compute_" */
} cucorei_target;

static cucore_status cucorei_named_target(const char *arch, cucorei_target *target) {
    bool is_virtual = strncmp(arch, "compute_", 8) == 0;
    const char *number = is_virtual ? arch + 8 : strncmp(arch, "sm_", 3) == 0 ? arch + 3 : "";
    size_t digits = strspn(number, "0123456789");
    if (digits < 2 || digits > 4 || strlen(number) > digits + 1)
        return CUCOREI_INVALID("arch \"%.64s\" is not of the form sm_90 or compute_90", arch);
    if (is_virtual && target->kind == CUCORE_CODE_CUBIN)
        return CUCOREI_INVALID("arch %s gives no cubin; say sm_%s, or make the target PTX", arch,
                               number);
    snprintf(target->arch, sizeof target->arch, "%s", number);
    return CUCORE_OK;
}

typedef struct cucorei_archs {
    int count, numbers[128];
} cucorei_archs;

/* None, if NVRTC does not say. */
static void cucorei_get_known_archs(cucorei_archs *known) {
    if (cucorei_nvrtc.GetNumSupportedArchs(&known->count) ||
        known->count > (int)CUCOREI_COUNT(known->numbers) ||
        cucorei_nvrtc.GetSupportedArchs(known->numbers))
        known->count = 0;
}

static void cucorei_explain_arch(const char *arch, char *text, size_t capacity) {
    cucorei_archs known;
    cucorei_get_known_archs(&known);
    cucorei_append(text, capacity, "; arch is %s, and NVRTC %d.%d knows", arch,
                   cucorei_compiler.major, cucorei_compiler.minor);
    for (int i = 0; i < known.count; i++)
        cucorei_append(text, capacity, " sm_%d", known.numbers[i]);
}

/* The device's own architecture or, if it is newer than NVRTC, PTX for the best that NVRTC knows.
 */
static cucore_status cucorei_device_target(int device, cucorei_target *target) {
    int major = 0, minor = 0;
    cucorei_archs known;
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_compute_capability(device, &major, &minor));
    cucorei_get_known_archs(&known);
    int own = 10 * major + minor, best = known.count ? 0 : own;
    for (int i = 0; i < known.count; i++)
        if (known.numbers[i] <= own && known.numbers[i] > best) best = known.numbers[i];
    if (!best)
        return CUCOREI_UNSUPPORTED("NVRTC %d.%d cannot compile for a device as old as sm_%d; name "
                                   "an older NVRTC in CUDA_CORE_NVRTC",
                                   cucorei_compiler.major, cucorei_compiler.minor, own);
    if (best != own && target->kind == CUCORE_CODE_CUBIN) target->kind = CUCORE_CODE_PTX;
    snprintf(target->arch, sizeof target->arch, "%d", best);
    return CUCORE_OK;
}

/* Loads NVRTC too, once the options are known to be good. */
static cucore_status cucorei_choose_target(const cucore_context *context,
                                           const cucore_compile_options *options,
                                           cucorei_target *target) {
    target->kind = options->target;
    if ((unsigned)options->target > CUCORE_CODE_LTOIR)
        return CUCOREI_INVALID("the target must be cubin, PTX or LTO-IR, not kind %d",
                               (int)options->target);
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (options->arch)
        CUCOREI_TRY(cucorei_named_target(options->arch, target));
    else if (!context)
        return CUCOREI_INVALID("context is NULL and options name no arch; give one of them");
    CUCOREI_TRY(cucorei_need_nvrtc());
    return options->arch ? CUCORE_OK : cucorei_device_target(context->state->device, target);
}

static cucore_status cucorei_make_flags(const cucore_compile_options *options,
                                        const cucorei_target *target, cucorei_strings *flags) {
    bool real = target->kind == CUCORE_CODE_CUBIN;
    cucorei_add_string(flags, real ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_",
                       target->arch);
    if (target->kind == CUCORE_CODE_LTOIR) cucorei_add_string(flags, "", "--dlink-time-opt");
    /* NVRTC's own cache would write files, and start the driver to do so. */
    if (cucorei_compiler.major > 12 || cucorei_compiler.minor >= 9)
        cucorei_add_string(flags, "", "--no-cache");
    cucorei_add_strings(flags, "--define-macro=", options->defines);
    cucorei_add_strings(flags, "--include-path=", options->include_dirs);
    cucorei_add_strings(flags, "", options->flags);
    return flags->failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
