#include "internal.h"

/* ---- The architectures of code, and why a device cannot run it ---- */

CUCOREI_SHARED cucorei_arch cucorei_arch_parse(const char *text) {
    char *end = NULL;
    cucorei_arch arch = {(unsigned)strtoul(text, &end, 10), '\0'};
    if (*end == 'a' || *end == 'f') arch.suffix = *end;
    return arch;
}

/* No image has more architectures than this, unless it is damaged. */
enum { CUCOREI_MAX_ARCHS = 128 };

/* The names of an image's architectures, each once, in the order of its parts. */
typedef struct cucorei_arch_list {
    size_t count;
    const char *names[CUCOREI_MAX_ARCHS + 1];
    char texts[CUCOREI_MAX_ARCHS + 1][24];
} cucorei_arch_list;

static cucore_status cucorei_arch_list_add(void *argument, const cucorei_image_part *part) {
    /* This table is indexed by cucore_code_kind. */
    static const char *const prefixes[] = {"sm", "compute", "lto"};
    cucorei_arch_list *list = (cucorei_arch_list *)argument;
    char *name = list->texts[list->count];
    if (!part->arch.number) return CUCORE_OK;
    snprintf(name, sizeof list->texts[0], "%s_%u%.1s", prefixes[part->kind], part->arch.number,
             &part->arch.suffix);
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0) return CUCORE_OK;
    if (list->count == CUCOREI_MAX_ARCHS)
        return CUCOREI_INVALID("the image has more than %d architectures", CUCOREI_MAX_ARCHS);
    list->names[list->count++] = name;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_code_list_archs(cucore_code *code, const char *const **archs,
                                                   size_t *count) {
    if (count) *count = 0;
    CUCOREI_ENTER_WITH(archs);
    CUCOREI_EXPECT(code, cucorei_code_class);
    if (!code->bytes)
        return CUCOREI_UNSUPPORTED("code that was made from a handle has no image to read");
    if (!cucorei_atomic_load(&code->archs)) {
        cucorei_arch_list *fresh = (cucorei_arch_list *)cucorei_alloc_zeroed(sizeof *fresh);
        CUCOREI_GOT(fresh);
        cucore_status status = cucorei_code_each_part(code, cucorei_arch_list_add, fresh);
        if (status != CUCORE_OK || !cucorei_atomic_compare_swap(&code->archs, 0, (uintptr_t)fresh))
            cucorei_alloc_free(fresh);
        CUCOREI_TRY(status);
    }
    const cucorei_arch_list *list =
        (const cucorei_arch_list *)cucorei_atomic_load_pointer(&code->archs);
    *archs = list->names;
    if (count) *count = list->count;
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_code_append_archs(const cucore_code *code, char *text,
                                              size_t capacity) {
    cucorei_arch_list list;
    list.count = 0;
    (void)cucorei_code_each_part(code, cucorei_arch_list_add, &list);
    for (size_t i = 0; i < list.count; i++)
        cucorei_message_append(text, capacity, "%s%s", i ? ", " : "", list.names[i]);
    if (!list.count) cucorei_message_append(text, capacity, "no known architecture");
}

/* Whether any part of an image suits one architecture. */
typedef struct cucorei_arch_match {
    unsigned wanted;
    bool found;
} cucorei_arch_match;

/* A cubin runs on later chips of its own major version, and other code on all later ones. The
 * suffix "f" keeps any code to its major version, and "a" to its own chip. */
static cucore_status cucorei_arch_match_part(void *argument, const cucorei_image_part *part) {
    cucorei_arch_match *match = (cucorei_arch_match *)argument;
    unsigned newest = UINT_MAX;
    if (part->kind == CUCORE_CODE_CUBIN || part->arch.suffix == 'f')
        newest = part->arch.number / 10 * 10 + 9;
    if (part->arch.suffix == 'a') newest = part->arch.number;
    bool suits = part->arch.number <= match->wanted && match->wanted <= newest;
    if (suits || !part->arch.number) match->found = true;
    return CUCORE_OK;
}

CUCOREI_SHARED bool cucorei_code_may_suit(const cucore_code *code, unsigned arch) {
    cucorei_arch_match match = {arch, !code->bytes};
    (void)cucorei_code_each_part(code, cucorei_arch_match_part, &match);
    return match.found;
}

/* Returns a device's architecture, such as 90, or 0 if the driver does not say. */
static unsigned cucorei_device_arch(int device) {
    int major = 0, minor = 0;
    cucorei_cu.DeviceGetAttribute(&major, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                  device);
    cucorei_cu.DeviceGetAttribute(&minor, CUCOREI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                  device);
    return (unsigned)(10 * major + minor);
}

/* Returns the device that the code has nothing for, or -1 if there is none. That is the current
 * context's device if it qualifies. Code is loaded for all devices at once, so others count too. */
static int cucorei_code_find_unsuited_device(const cucore_code *code) {
    cucorei_CUdevice current = 0;
    int count = 0;
    if (cucorei_cu.CtxGetDevice(&current) == CUCOREI_CUDA_SUCCESS &&
        !cucorei_code_may_suit(code, cucorei_device_arch(current)))
        return current;
    cucorei_cu.DeviceGetCount(&count);
    for (int device = 0; device < count; device++)
        if (!cucorei_code_may_suit(code, cucorei_device_arch(device))) return device;
    return -1;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_code_check_devices(const cucore_code *code,
                                                                     cucorei_CUresult result) {
    char archs[512] = "";
    int device = cucorei_code_find_unsuited_device(code);
    if (device < 0) return CUCORE_OK;
    unsigned arch = cucorei_device_arch(device);
    cucorei_code_append_archs(code, archs, sizeof archs);
    cucorei_error_set(CUCORE_ERROR_UNSUPPORTED, result,
                      "code \"%s\" has %s, but device %d needs sm_%u, or PTX for compute_%u or "
                      "earlier; build it with nvcc -gencode arch=compute_%u,code=sm_%u, or compile "
                      "it with the arch sm_%u",
                      cucorei_code_label(code), archs, device, arch, arch, arch, arch, arch);
    return CUCORE_ERROR_UNSUPPORTED;
}
