#pragma once
#include "code.h"
#include "../base/error.c"

/* ---- Checking images and text ----
 *
 * The driver takes an image without its length, and crashes on one that is cut short. */

typedef struct cucorei_bytes {
    const unsigned char *data;
    size_t size;
} cucorei_bytes;

static cucorei_bytes cucorei_bytes_at(const void *data, size_t size) {
    cucorei_bytes bytes = {(const unsigned char *)data, size};
    return bytes;
}

static bool cucorei_starts_with(cucorei_bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

static bool cucorei_has_range(cucorei_bytes bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

/* A little-endian field, whose range the caller has checked. */
static uint64_t cucorei_field(cucorei_bytes bytes, uint64_t offset, unsigned width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | bytes.data[offset + width];
    return value;
}

static cucore_status cucorei_need_range(cucorei_bytes image, uint64_t offset, uint64_t size,
                                        const char *part) {
    if (cucorei_has_range(image, offset, size)) return CUCORE_OK;
    return CUCOREI_INVALID("the image is cut short or damaged: it has %zu bytes, but its %s takes "
                           "%llu from offset %llu",
                           image.size, part, (unsigned long long)size, (unsigned long long)offset);
}

static cucore_status cucorei_check_elf_sections(cucorei_bytes image) {
    enum { ENTRY = 64, NO_BITS = 8, FIRST_OF_VENDOR = 0x70000000 };
    uint64_t table = cucorei_field(image, 40, 8), count = cucorei_field(image, 60, 2);
    if (!table || cucorei_field(image, 58, 2) != ENTRY)
        return CUCOREI_INVALID("the image is damaged: it has no ELF section table");
    CUCOREI_TRY(cucorei_need_range(image, table, ENTRY, "section table"));
    if (!count) count = cucorei_field(image, table + 32, 4); /* too many for the header */
    CUCOREI_TRY(cucorei_need_range(image, table, count * ENTRY, "section table"));
    for (uint64_t entry = table; entry < table + count * ENTRY; entry += ENTRY) {
        uint64_t type = cucorei_field(image, entry + 4, 4);
        /* Some of NVIDIA's own types, such as shared memory, have a size but no bytes. */
        bool stored = type && type != NO_BITS && type < FIRST_OF_VENDOR;
        if (type != NO_BITS)
            CUCOREI_TRY(cucorei_need_range(image, cucorei_field(image, entry + 24, 8),
                                           stored ? cucorei_field(image, entry + 32, 8) : 0,
                                           "section"));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_elf(cucorei_bytes image) {
    if (!cucorei_starts_with(image, "\177ELF\2\1"))
        return CUCOREI_INVALID(
            "these %zu bytes are no cubin: they do not start as a 64-bit ELF file "
            "does; for PTX text, the kind is CUCORE_CODE_PTX",
            image.size);
    CUCOREI_TRY(cucorei_need_range(image, 0, 64, "header"));
    CUCOREI_TRY(cucorei_need_range(image, cucorei_field(image, 32, 8),
                                   cucorei_field(image, 54, 2) * cucorei_field(image, 56, 2),
                                   "program table"));
    return cucorei_check_elf_sections(image);
}

/* For a checked cubin, or no bytes. */
static bool cucorei_is_relocatable(cucorei_bytes image) {
    return image.size >= 64 && cucorei_field(image, 16, 2) == 1;
}

/* A fatbin is a header and a row of entries; both give the size of themselves and
 * of what follows. */
static cucore_status cucorei_check_fatbin(cucorei_bytes image) {
    enum { HEADER = 16 };
    if (!cucorei_starts_with(image, "\x50\xED\x55\xBA"))
        return CUCOREI_INVALID("these %zu bytes are no fatbin: its magic number is missing",
                               image.size);
    CUCOREI_TRY(cucorei_need_range(image, 0, HEADER, "header"));
    uint64_t entry = cucorei_field(image, 6, 2), length = cucorei_field(image, 8, 8);
    CUCOREI_TRY(cucorei_need_range(image, entry, length, "body"));
    for (image.size = entry + length; entry < image.size;) {
        CUCOREI_TRY(cucorei_need_range(image, entry, HEADER, "entry"));
        uint64_t header = cucorei_field(image, entry + 4, 4),
                 payload = cucorei_field(image, entry + 8, 8);
        if (header < HEADER) return CUCOREI_INVALID("the image is damaged: an entry has no header");
        CUCOREI_TRY(cucorei_need_range(image, entry + header, payload, "entry"));
        entry += header + payload;
    }
    return CUCORE_OK;
}

/* Drops a UTF-8 byte order mark, which editors add and the driver refuses. */
static cucore_status cucorei_clean_text(cucorei_bytes *text, const char *what) {
    bool unmarked_wide = text->size >= 4 && !text->data[0] != !text->data[1] &&
                         !text->data[0] == !text->data[2] && !text->data[1] == !text->data[3];
    if (unmarked_wide || cucorei_starts_with(*text, "\xFF\xFE") ||
        cucorei_starts_with(*text, "\xFE\xFF"))
        return CUCOREI_INVALID("the %s is UTF-16; save it as UTF-8", what);
    const char *cr = text->size ? (const char *)memchr(text->data, '\r', text->size - 1) : NULL;
    if (cr && cr[1] && !memchr(text->data, '\n', text->size)) /* a comment would swallow the rest */
        return CUCOREI_INVALID("the %s has lines that end in CR alone; save it with LF or CR LF",
                               what);
    if (cucorei_starts_with(*text, "\xEF\xBB\xBF"))
        *text = cucorei_bytes_at(text->data + 3, text->size - 3);
    return CUCORE_OK;
}

static const char *cucorei_without_mark(const char *text) {
    return strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? text + 3 : text;
}

static cucore_status cucorei_check_ptx(cucorei_bytes *text) {
    CUCOREI_TRY(cucorei_clean_text(text, "PTX"));
    const unsigned char *end = (const unsigned char *)memchr(text->data, 0, text->size);
    size_t length = end ? (size_t)(end - text->data) : text->size;
    for (size_t i = length; i < text->size; i++)
        if (text->data[i])
            return CUCOREI_INVALID("this is no PTX: it goes on after a NUL at byte %zu", length);
    for (size_t i = 0; i < length; i++)
        if (cucorei_starts_with(cucorei_bytes_at(text->data + i, length - i), ".version"))
            return CUCORE_OK;
    return CUCOREI_INVALID("this is no PTX: it has no .version line; CUDA C++ source goes to "
                           "cucore_code_compile");
}

static cucore_status cucorei_check_code_size(size_t size, const char *what) {
    if (size <= CUCORE_MAX_CODE_SIZE) return CUCORE_OK;
    return CUCOREI_INVALID("the %s has %zu bytes, and the limit is %zu", what, size,
                           CUCORE_MAX_CODE_SIZE);
}

/* The other kinds go only to a linker, which is told their length. */
static cucore_status cucorei_check_image(cucore_code_kind kind, cucorei_bytes *image) {
    if ((unsigned)kind > CUCORE_CODE_LIBRARY)
        return CUCOREI_INVALID("%d is no cucore_code_kind", (int)kind);
    if (!image->size) return CUCOREI_INVALID("the image is empty");
    CUCOREI_TRY(cucorei_check_code_size(image->size, "image"));
    if (kind == CUCORE_CODE_CUBIN) return cucorei_check_elf(*image);
    if (kind == CUCORE_CODE_FATBIN) return cucorei_check_fatbin(*image);
    return kind == CUCORE_CODE_PTX ? cucorei_check_ptx(image) : CUCORE_OK;
}

/* A row of members, each with a header that gives its size in decimal, and padded to be even. */
static cucore_status cucorei_check_archive(cucorei_bytes image) {
    enum { MAGIC = 8, HEADER = 60, SIZE_FIELD = 48 };
    if (!cucorei_starts_with(image, "!<arch>\n"))
        return CUCOREI_INVALID("these %zu bytes are no static library", image.size);
    for (uint64_t at = MAGIC; at < image.size;) {
        char digits[11] = "";
        CUCOREI_TRY(cucorei_need_range(image, at, HEADER, "member"));
        memcpy(digits, image.data + at + SIZE_FIELD, sizeof digits - 1);
        uint64_t size = strtoull(digits, NULL, 10);
        CUCOREI_TRY(cucorei_need_range(image, at += HEADER, size, "member"));
        cucorei_bytes member = cucorei_bytes_at(image.data + at, size);
        if (cucorei_starts_with(member, "\177ELF")) CUCOREI_TRY(cucorei_check_elf(member));
        at += size + size % 2;
    }
    return CUCORE_OK;
}

/* A linker trusts the lengths inside its inputs too. */
static cucore_status cucorei_check_link_input(cucore_code_kind kind, cucorei_bytes image) {
    if (kind == CUCORE_CODE_OBJECT && cucorei_starts_with(image, "\177ELF"))
        return cucorei_check_elf(image);
    if (kind == CUCORE_CODE_OBJECT && !cucorei_starts_with(image, "\x64\x86"))
        return CUCOREI_INVALID("these %zu bytes are no ELF or COFF object file", image.size);
    if (kind == CUCORE_CODE_LIBRARY) return cucorei_check_archive(image);
    if (kind == CUCORE_CODE_LTOIR && !cucorei_starts_with(image, "\xED\x43\x4E\x7F"))
        return CUCOREI_INVALID("these %zu bytes are no LTO-IR: its magic number is missing",
                               image.size);
    return CUCORE_OK;
}
