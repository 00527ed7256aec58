#include "internal.h"

/* ---- Checking images and text ----
 *
 * An image is the bytes of a piece of object code, such as a cubin, a fatbin or PTX text. The
 * driver takes an image without its length, trusts the offsets inside it, and crashes on one that
 * is cut short. The functions here therefore check that everything an image's headers describe lies
 * within its bytes, before the driver or a linker sees it. elf.c and parts.c know the binary
 * formats. */

CUCOREI_SHARED cucorei_bytes cucorei_bytes_at(const void *data, size_t size) {
    cucorei_bytes bytes = {(const unsigned char *)data, size};
    return bytes;
}

CUCOREI_SHARED bool cucorei_bytes_start_with(cucorei_bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

CUCOREI_SHARED bool cucorei_bytes_have_range(cucorei_bytes bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

CUCOREI_SHARED uint64_t cucorei_bytes_read_uint(cucorei_bytes bytes, uint64_t offset,
                                                unsigned width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | bytes.data[offset + width];
    return value;
}

CUCOREI_SHARED cucore_status cucorei_image_check_range(cucorei_bytes image, uint64_t offset,
                                                       uint64_t size, const char *part) {
    if (cucorei_bytes_have_range(image, offset, size)) return CUCORE_OK;
    return CUCOREI_INVALID("the image is cut short or damaged: it has %zu bytes, but its %s takes "
                           "%llu from offset %llu",
                           image.size, part, (unsigned long long)size, (unsigned long long)offset);
}

CUCOREI_SHARED bool cucorei_text_has_utf16_bom(cucorei_bytes text) {
    return cucorei_bytes_start_with(text, "\xFF\xFE") || cucorei_bytes_start_with(text, "\xFE\xFF");
}

CUCOREI_SHARED cucore_status cucorei_text_check_encoding(cucorei_bytes *text, const char *what) {
    const size_t mark_size = strlen(CUCOREI_BOM_UTF8);
    /* UTF-16 without a byte order mark shows itself by a zero in every other byte. */
    bool zeros_alternate = text->size >= 4 && !text->data[0] != !text->data[1] &&
                           !text->data[0] == !text->data[2] && !text->data[1] == !text->data[3];
    if (zeros_alternate || cucorei_text_has_utf16_bom(*text))
        return CUCOREI_INVALID("the %s is UTF-16; save it as UTF-8", what);
    /* A compiler sees such text as one line, so its first line comment would hide all the rest. */
    const char *cr = text->size ? (const char *)memchr(text->data, '\r', text->size - 1) : NULL;
    if (cr && cr[1] && !memchr(text->data, '\n', text->size))
        return CUCOREI_INVALID("the %s has lines that end in CR alone; save it with LF or CR LF",
                               what);
    if (cucorei_bytes_start_with(*text, CUCOREI_BOM_UTF8))
        *text = cucorei_bytes_at(text->data + mark_size, text->size - mark_size);
    return CUCORE_OK;
}

CUCOREI_SHARED const char *cucorei_text_skip_bom(const char *text) {
    const size_t mark_size = strlen(CUCOREI_BOM_UTF8);
    return strncmp(text, CUCOREI_BOM_UTF8, mark_size) == 0 ? text + mark_size : text;
}

/* Checks that the text looks like PTX: it has a .version directive, and NULs only at its end. */
static cucore_status cucorei_ptx_check(cucorei_bytes *text) {
    CUCOREI_TRY(cucorei_text_check_encoding(text, "PTX"));
    const unsigned char *end = (const unsigned char *)memchr(text->data, 0, text->size);
    size_t length = end ? (size_t)(end - text->data) : text->size;
    for (size_t i = length; i < text->size; i++)
        if (text->data[i])
            return CUCOREI_INVALID("this is no PTX: it goes on after a NUL at byte %zu", length);
    for (size_t i = 0; i < length; i++)
        if (cucorei_bytes_start_with(cucorei_bytes_at(text->data + i, length - i), ".version"))
            return CUCORE_OK;
    return CUCOREI_INVALID("this is no PTX: it has no .version line; CUDA C++ source goes to "
                           "cucore_code_compile");
}

CUCOREI_SHARED cucore_status cucorei_code_check_size(size_t size, const char *what) {
    if (size <= CUCORE_MAX_CODE_SIZE) return CUCORE_OK;
    return CUCOREI_INVALID("the %s has %zu bytes, and the limit is %zu", what, size,
                           CUCORE_MAX_CODE_SIZE);
}

CUCOREI_SHARED size_t cucorei_ptx_next_token(const char **text) {
    for (const char *at = *text;;) {
        at += strspn(at, " \t\r\n");
        *text = at;
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else if (*at == '"') {
            size_t length = 1 + strcspn(at + 1, "\"\n");
            return at[length] ? length + 1 : length;
        } else if (*at) {
            size_t length = strcspn(at, " \t\r\n\"/()[]{},;=");
            return length ? length : 1;
        } else {
            return 0;
        }
    }
}

CUCOREI_SHARED bool cucorei_word_is(const char *token, size_t length, const char *word) {
    return length == strlen(word) && memcmp(token, word, length) == 0;
}

CUCOREI_SHARED cucore_code_kind cucorei_image_guess_kind(cucorei_bytes image) {
    if (cucorei_bytes_start_with(image, CUCOREI_ELF_MAGIC))
        return cucorei_elf_is_for_host(image) ? CUCORE_CODE_OBJECT : CUCORE_CODE_CUBIN;
    if (cucorei_bytes_start_with(image, CUCOREI_COFF_MAGIC)) return CUCORE_CODE_OBJECT;
    if (cucorei_bytes_start_with(image, CUCOREI_FATBIN_MAGIC)) return CUCORE_CODE_FATBIN;
    if (cucorei_bytes_start_with(image, CUCOREI_ARCHIVE_MAGIC)) return CUCORE_CODE_LIBRARY;
    if (cucorei_bytes_start_with(image, CUCOREI_LTOIR_MAGIC)) return CUCORE_CODE_LTOIR;
    return CUCORE_CODE_PTX;
}

CUCOREI_SHARED const char *cucorei_code_kind_describe(cucore_code_kind kind) {
    /* This table is indexed by cucore_code_kind. */
    static const char *const words[] = {
        "a cubin", "PTX", "LTO-IR", "a fatbin", "an object file", "a static library"};
    return words[kind];
}

/* Checks a cubin that is a part of a larger image. */
static cucore_status cucorei_image_check_part(void *unused, const cucorei_image_part *part) {
    (void)unused;
    bool is_readable_cubin = part->kind == CUCORE_CODE_CUBIN && part->bytes.size;
    return is_readable_cubin ? cucorei_elf_check(part->bytes) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_image_check(cucore_code_kind kind, cucorei_bytes *image) {
    if ((unsigned)kind > CUCORE_CODE_LIBRARY)
        return CUCOREI_INVALID("%d is no cucore_code_kind", (int)kind);
    if (!image->size) return CUCOREI_INVALID("the image is empty");
    CUCOREI_TRY(cucorei_code_check_size(image->size, "image"));
    if (!cucorei_code_kind_loads(kind)) return CUCORE_OK;
    cucore_code_kind seen = cucorei_image_guess_kind(*image);
    /* PTX has no magic number, so it is also the guess for bytes that are nothing known. */
    if (seen != kind && seen != CUCORE_CODE_PTX)
        return CUCOREI_INVALID("these %zu bytes are %s, not %s; cucore_code_from_image takes the "
                               "kind from the bytes",
                               image->size, cucorei_code_kind_describe(seen),
                               cucorei_code_kind_describe(kind));
    if (kind == CUCORE_CODE_PTX) return cucorei_ptx_check(image);
    return cucorei_image_each_part(kind, *image, cucorei_image_check_part, NULL);
}

/* Which kinds of device code an input of a link has. */
typedef struct cucorei_link_contents {
    bool linkable, linked;
} cucorei_link_contents;

static cucore_status cucorei_image_check_part_for_link(void *argument,
                                                       const cucorei_image_part *part) {
    cucorei_link_contents *contents = (cucorei_link_contents *)argument;
    if (part->is_linked)
        contents->linked = true;
    else
        contents->linkable = true;
    if (part->kind != CUCORE_CODE_CUBIN || !part->bytes.size) return CUCORE_OK;
    CUCOREI_TRY(cucorei_elf_check(part->bytes));
    return part->is_linked ? CUCORE_OK : cucorei_cubin_check_for_link(part->bytes);
}

CUCOREI_SHARED cucore_status cucorei_image_check_for_link(cucore_code_kind kind,
                                                          cucorei_bytes image) {
    cucorei_link_contents contents = {false, false};
    CUCOREI_TRY(cucorei_image_each_part(kind, image, cucorei_image_check_part_for_link, &contents));
    if (contents.linkable) return CUCORE_OK;
    if (kind == CUCORE_CODE_CUBIN)
        return CUCOREI_INVALID("this cubin is linked already, and nvJitLink would leave it out; "
                               "compile it with relocatable set, or nvcc -rdc=true");
    /* A library of host code alone is harmless, and so is not refused. */
    if (kind == CUCORE_CODE_LIBRARY && !contents.linked) return CUCORE_OK;
    return CUCOREI_INVALID("this is %s with %s, so there is nothing in it to link; compile it with "
                           "nvcc -dc, or -rdc=true",
                           cucorei_code_kind_describe(kind),
                           contents.linked ? "code that is linked already" : "no device code");
}
