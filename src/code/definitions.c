#pragma once
#include "code.c"
#include "../base/table.c"

/* ---- Symbols that two inputs of a link both define ----
 *
 * nvJitLink 13.0 reports them to stderr alone, and then succeeds or crashes. This sees those of
 * cubins and PTX. nvJitLink does refuse those of LTO-IR. */

typedef struct cucorei_definitions {
    cucorei_table owners; /* by a name's hash, its input's index plus one */
    size_t input;
} cucorei_definitions;

static cucore_status cucorei_define(cucorei_definitions *seen, const char *name, size_t length) {
    cucorei_entry *entry = cucorei_table_insert(&seen->owners, cucorei_checksum(name, length) | 1);
    CUCOREI_GOT(entry);
    size_t owner = (uintptr_t)entry->value;
    entry->value = (void *)(uintptr_t)(seen->input + 1);
    if (!owner || owner == seen->input + 1) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_COMPILE,
                        "inputs %zu and %zu both define '%.*s'; define it once, or make it static "
                        "or inline",
                        owner - 1, seen->input, (int)CUCOREI_MIN(length, (size_t)512), name);
}

/* The bytes of a checked cubin's section; none if it has no such section of that type. */
static cucorei_bytes cucorei_elf_section(cucorei_bytes image, uint64_t index, uint64_t type) {
    uint64_t entry = cucorei_field(image, 40, 8) + 64 * index;
    if (index >= cucorei_field(image, 60, 2) || cucorei_field(image, entry + 4, 4) != type)
        return cucorei_bytes_at(image.data, 0);
    return cucorei_bytes_at(image.data + cucorei_field(image, entry + 24, 8),
                            cucorei_field(image, entry + 32, 8));
}

static cucore_status cucorei_define_symbols(cucorei_definitions *seen, cucorei_bytes symbols,
                                            cucorei_bytes strings) {
    enum { ENTRY = 24, GLOBAL = 1, FIRST_RESERVED = 0xFF00 };
    for (size_t at = 0; cucorei_has_range(symbols, at, ENTRY); at += ENTRY) {
        uint64_t name = cucorei_field(symbols, at, 4), section = cucorei_field(symbols, at + 6, 2);
        if (symbols.data[at + 4] >> 4 != GLOBAL || !section || section >= FIRST_RESERVED ||
            name >= strings.size)
            continue;
        const char *text = (const char *)strings.data + name; /* a NUL follows the image */
        CUCOREI_TRY(cucorei_define(seen, text, strlen(text)));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_define_cubin(cucorei_definitions *seen, cucorei_bytes image) {
    enum { SYMBOLS = 2, STRINGS = 3 };
    for (uint64_t i = 0; i < cucorei_field(image, 60, 2); i++) {
        uint64_t link = cucorei_field(image, cucorei_field(image, 40, 8) + 64 * i + 40, 4);
        CUCOREI_TRY(cucorei_define_symbols(seen, cucorei_elf_section(image, i, SYMBOLS),
                                           cucorei_elf_section(image, link, STRINGS)));
    }
    return CUCORE_OK;
}

/* Moves to the next word, string or mark that is in no comment, and gives its length. */
static size_t cucorei_ptx_token(const char **text) {
    for (const char *at = *text;;) {
        *text = at += strspn(at, " \t\r\n");
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else if (*at == '"') {
            size_t length = 1 + strcspn(at + 1, "\"\n");
            return length + (at[length] != '\0');
        } else {
            size_t length = strcspn(at, " \t\r\n\"/()[]{},;=");
            return length ? length : *at != '\0';
        }
    }
}

/* After .visible, the name is the first word that is no directive, number or return parameter. */
static cucore_status cucorei_define_ptx(cucorei_definitions *seen, const char *at) {
    bool visible = false, enclosed = false;
    for (size_t length; (length = cucorei_ptx_token(&at)) != 0; at += length) {
        if (*at == '(' || *at == ')') {
            enclosed = *at == '(';
        } else if (*at == '.') {
            visible =
                (visible && strncmp(at, ".shared", 7) != 0) || strncmp(at, ".visible", 8) == 0;
        } else if (visible && !enclosed && (*at < '0' || *at > '9')) {
            visible = false;
            CUCOREI_TRY(cucorei_define(seen, at, length));
        }
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_definitions(cucore_code *const *inputs, size_t count) {
    cucorei_definitions seen = {{NULL, 0, 0}, 0};
    cucore_status status = CUCORE_OK;
    for (; count > 1 && seen.input < count && status == CUCORE_OK; seen.input++) {
        const cucore_code *input = inputs[seen.input];
        cucorei_bytes image = cucorei_bytes_at(input->bytes, input->size);
        if (input->kind == CUCORE_CODE_PTX) status = cucorei_define_ptx(&seen, input->bytes);
        if (input->kind != CUCORE_CODE_CUBIN) continue;
        status = cucorei_check_elf(image); /* one from a cache has had no check */
        if (status == CUCORE_OK) status = cucorei_define_cubin(&seen, image);
    }
    cucorei_free(seen.owners.entries);
    return status;
}
