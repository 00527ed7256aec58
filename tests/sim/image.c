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

int image_check(const struct image *image) {
    if (!image->is_text) return DRV_SUCCESS;
    const char *line = strstr(image->bytes, ".version");
    int major, minor;
    if (!line || sscanf(line, ".version %4d.%4d", &major, &minor) != 2)
        return DRV_ERROR_INVALID_IMAGE;
    int needed_driver = (major + 4) * 1000 + minor * 10; /* PTX 8.0 came with CUDA 12.0 */
    return needed_driver > process.driver_version ? DRV_ERROR_UNSUPPORTED_PTX_VERSION : DRV_SUCCESS;
}

static bool has_word_after(const struct image *image, const char *prefix, const char *word) {
    size_t prefix_length = strlen(prefix), length = prefix_length + strlen(word);
    for (size_t i = 0; i + length <= image->size; i++) {
        const char *at = image->bytes + i;
        if (*at != *prefix || memcmp(at, prefix, prefix_length) != 0) continue;
        bool word_ends = !isalnum((unsigned char)at[length]) && at[length] != '_';
        if (word_ends && memcmp(at + prefix_length, word, length - prefix_length) == 0) return true;
    }
    return false;
}

bool image_has_kernel(const struct image *image, const char *name) {
    return has_word_after(image, ".entry ", name) || has_word_after(image, ".text.", name);
}
