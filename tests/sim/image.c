/* Just enough reading of PTX, cubins and fatbins to find their ends and their kernels' names. Like
 * the real driver it trusts their lengths, so a short image is an overrun that ASan reports. */
#include <ctype.h>

#include "code.h"

static size_t little_endian(const void *image, size_t offset, size_t size) {
    const unsigned char *bytes = (const unsigned char *)image + offset;
    size_t value = 0;
    while (size-- > 0) value = value << 8 | bytes[size];
    return value;
}

/* The tables of segments and sections come last. */
static size_t elf_size(const void *elf) {
    size_t segments_end =
        little_endian(elf, 32, 8) + little_endian(elf, 54, 2) * little_endian(elf, 56, 2);
    size_t sections_end =
        little_endian(elf, 40, 8) + little_endian(elf, 58, 2) * little_endian(elf, 60, 2);
    return segments_end > sections_end ? segments_end : sections_end;
}

static size_t fatbin_size(const void *fatbin) {
    return little_endian(fatbin, 6, 2) + little_endian(fatbin, 8, 8);
}

struct image image_copy(const void *bytes) {
    struct image image = {0};
    if (strncmp(bytes, "\177ELF", 4) == 0) {
        image.size = elf_size(bytes);
    } else if (strncmp(bytes, "\x50\xED\x55\xBA", 4) == 0) {
        image.size = fatbin_size(bytes);
    } else {
        image.size = strlen(bytes);
        image.is_text = true;
    }
    image.bytes = memcpy(new_zeroed(image.size + 1), bytes, image.size);
    return image;
}

int jit_log_find(struct jit_log *log, const int *options, void *const *values, unsigned count) {
    *log = (struct jit_log){0};
    if (count && !(options && values)) return DRV_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == DRV_JIT_ERROR_LOG_BUFFER) log->text = values[i];
        if (options[i] == DRV_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) log->size = (uintptr_t)values[i];
    }
    if (!log->text == !log->size) return DRV_SUCCESS;
    return violation(DRV_ERROR_INVALID_VALUE, "a log needs both a buffer and a size");
}

/* The only syntax error that the simulator sees. */
static int check_braces(const char *text, struct jit_log log) {
    int depth = 0, line = 1;
    for (; *text && depth >= 0; text++) {
        depth += (*text == '{') - (*text == '}');
        line += *text == '\n';
    }
    if (depth == 0) return DRV_SUCCESS;
    if (log.text) snprintf(log.text, log.size, "ptxas: line %d: syntax error at a brace", line);
    return DRV_ERROR_INVALID_PTX;
}

int image_check(const struct image *image, struct jit_log log) {
    if (!image->is_text) return DRV_SUCCESS;
    if (strtod("2.75", NULL) != 2.75)
        violation(0, "PTX is assembled in a locale with a decimal comma");
    const char *line = strstr(image->bytes, ".version");
    int major, minor;
    if (!line || sscanf(line, ".version %4d.%4d", &major, &minor) != 2)
        return DRV_ERROR_INVALID_IMAGE;
    int needed_driver = (major + 4) * 1000 + minor * 10; /* PTX 8.0 came with CUDA 12.0 */
    if (needed_driver > process.driver_version) return DRV_ERROR_UNSUPPORTED_PTX_VERSION;
    return check_braces(image->bytes, log);
}

/* Code with the suffix a runs on that one architecture, and with f on later ones of its family. */
static bool runs_on(int own, int arch, char suffix) {
    if (suffix == 'a') return arch == own;
    if (suffix == 'f') return arch / 10 == own / 10 && arch <= own;
    return arch <= own;
}

static int check_ptx_arch(const char *text, int device) {
    const char *target = strstr(text, ".target sm_");
    int arch = 0;
    char suffix = 0;
    if (target) (void)sscanf(target, ".target sm_%4d%c", &arch, &suffix);
    return runs_on(device_arch(device), arch, suffix) ? DRV_SUCCESS : DRV_ERROR_INVALID_PTX;
}

static bool contains(const struct image *image, const char *text) {
    size_t length = strlen(text);
    for (size_t at = 0; at + length <= image->size; at++) {
        if (memcmp(image->bytes + at, text, length) == 0) return true;
    }
    return false;
}

/* The old format has a flag for the suffix a. The new one records the assembler's options. */
static bool is_for_one_arch(const struct image *cubin, bool is_new_format, int arch) {
    if (!is_new_format) return (cubin->bytes[49] & 8) != 0;
    char option[32];
    snprintf(option, sizeof option, "-arch sm_%da", arch);
    return contains(cubin, option);
}

/* A cubin never leaves its family. The Programming Guide promises Tegra not even that much. */
static int check_cubin_arch(const struct image *cubin, int device) {
    bool is_new_format = cubin->bytes[8] == 8;
    int arch = (unsigned char)cubin->bytes[is_new_format ? 49 : 48];
    if (is_new_format && arch < 100 && process.driver_version < 13000)
        return DRV_ERROR_INVALID_IMAGE;
    bool must_match = is_for_one_arch(cubin, is_new_format, arch) ||
                      device_has(device, DRV_DEVICE_ATTRIBUTE_INTEGRATED);
    bool runs = runs_on(device_arch(device), arch, must_match ? 'a' : 'f');
    return runs ? DRV_SUCCESS : DRV_ERROR_NO_BINARY_FOR_GPU;
}

int image_check_arch(const struct image *image, int device) {
    if (image->is_text) return check_ptx_arch(image->bytes, device);
    bool is_cubin = strncmp(image->bytes, "\177ELF", 4) == 0;
    return is_cubin ? check_cubin_arch(image, device) : DRV_SUCCESS;
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') length++;
    return length;
}

/* In a cubin, only a kernel has a section for its parameters. A fatbin may hold either form. */
char *image_next_kernel(const struct image *image, size_t *position) {
    static const char *const prefixes[] = {".entry ", ".nv.constant0."};
    for (; *position < image->size; ++*position) {
        const char *at = image->bytes + *position;
        for (size_t i = 0; *at == '.' && i < COUNT_OF(prefixes); i++) {
            size_t skipped = strlen(prefixes[i]);
            if (strncmp(at, prefixes[i], skipped) != 0) continue;
            size_t length = word_length(at + skipped);
            *position += skipped + length;
            return memcpy(new_zeroed(length + 1), at + skipped, length);
        }
    }
    return NULL;
}

/* Just after the name, or NULL. */
static const char *find_kernel(const struct image *image, const char *name) {
    size_t position = 0;
    for (char *next; (next = image_next_kernel(image, &position)) != NULL;) {
        bool found = strcmp(next, name) == 0;
        free(next);
        if (found) return image->bytes + position;
    }
    return NULL;
}

bool image_has_kernel(const struct image *image, const char *name) {
    return find_kernel(image, name) != NULL;
}

bool image_kernel_directive(const struct image *image, const char *name, const char *directive,
                            int values[3]) {
    const char *head = image->is_text ? find_kernel(image, name) : NULL;
    const char *at = head ? strstr(head, directive) : NULL;
    if (!at || at > head + strcspn(head, "{")) return false;
    values[0] = values[1] = values[2] = 1;
    (void)sscanf(at + strlen(directive), "%9d ,%9d ,%9d", values, values + 1, values + 2);
    return true;
}
