#include "internal.h"

/* ---- Finding symbols that two inputs of a link both define ----
 *
 * nvJitLink 13.0 reports a duplicate symbol only on stderr, and then either succeeds or crashes.
 * This file therefore looks for duplicates among cubins and PTX before the link. LTO-IR needs no
 * such check, since nvJitLink does refuse its duplicates. */

/* The global symbols that the inputs read so far define. */
typedef struct cucorei_definitions {
    cucorei_table owners; /* maps a symbol's hash to the index of its input, plus one */
    size_t input;         /* the index of the input being read */
} cucorei_definitions;

/* Records that the current input defines a symbol, and fails if an earlier input does too. */
static cucore_status cucorei_definitions_add(cucorei_definitions *seen, const char *name,
                                             size_t length) {
    const size_t longest_quoted = 512;
    uintptr_t key = cucorei_key_of_bytes(name, length);
    CUCOREI_GOT(cucorei_table_reserve(&seen->owners));
    cucorei_table_entry *entry = cucorei_table_insert(&seen->owners, key);
    size_t owner = (uintptr_t)entry->value;
    entry->value = (void *)(uintptr_t)(seen->input + 1);
    if (!owner || owner == seen->input + 1) return CUCORE_OK;
    return CUCOREI_FAIL(CUCORE_ERROR_COMPILE,
                        "inputs %zu and %zu both define '%.*s'; define it once, or make it static "
                        "or inline",
                        owner - 1, seen->input, (int)CUCOREI_MIN(length, longest_quoted), name);
}

/* Records the global symbols that an ELF symbol table defines. Their names are in `strings`. */
static cucore_status cucorei_definitions_add_symbols(cucorei_definitions *seen,
                                                     cucorei_bytes symbols, cucorei_bytes strings) {
    enum { BINDING_GLOBAL = 1 };
    for (size_t at = 0; at < symbols.size; at += CUCOREI_ELF_SYMBOL_SIZE) {
        cucorei_elf_symbol symbol = cucorei_elf_get_symbol(symbols, at);
        if (symbol.binding != BINDING_GLOBAL || !symbol.section) continue;
        const char *name = (const char *)strings.data + symbol.name_at;
        CUCOREI_TRY(cucorei_definitions_add(seen, name, strlen(name)));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_definitions_add_cubin(cucorei_definitions *seen, cucorei_bytes image) {
    for (uint64_t i = 0; i < cucorei_elf_count_sections(image); i++) {
        cucorei_elf_section table = cucorei_elf_get_section(image, i);
        if (table.type != CUCOREI_ELF_SYMBOLS) continue;
        cucorei_elf_section names = cucorei_elf_get_section(image, table.link);
        CUCOREI_TRY(cucorei_definitions_add_symbols(seen, table.bytes, names.bytes));
    }
    return CUCORE_OK;
}

/* Records the symbols that PTX text defines with .visible, except variables in shared memory. The
 * symbol is the first word after .visible that is not a directive, a number, or part of a return
 * parameter in parentheses. */
static cucore_status cucorei_definitions_add_ptx(cucorei_definitions *seen, const char *at) {
    bool expects_symbol = false, in_parentheses = false;
    for (size_t length = cucorei_ptx_next_token(&at); length;
         length = cucorei_ptx_next_token(&at)) {
        if (*at == '(' || *at == ')') {
            in_parentheses = *at == '(';
        } else if (*at == '.') {
            if (strncmp(at, ".visible", strlen(".visible")) == 0) expects_symbol = true;
            if (strncmp(at, ".shared", strlen(".shared")) == 0) expects_symbol = false;
        } else if (expects_symbol && !in_parentheses && (*at < '0' || *at > '9')) {
            expects_symbol = false;
            CUCOREI_TRY(cucorei_definitions_add(seen, at, length));
        }
        at += length;
    }
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_link_check_definitions(cucore_code *const *inputs,
                                                            size_t count) {
    cucorei_definitions seen = {{NULL, 0, 0}, 0};
    cucore_status status = CUCORE_OK;
    if (count < 2) return CUCORE_OK;
    for (; seen.input < count && status == CUCORE_OK; seen.input++) {
        const cucore_code *input = inputs[seen.input];
        cucorei_bytes image = cucorei_bytes_at(input->bytes, input->size);
        if (input->kind == CUCORE_CODE_PTX)
            status = cucorei_definitions_add_ptx(&seen, input->bytes);
        if (input->kind == CUCORE_CODE_CUBIN) status = cucorei_definitions_add_cubin(&seen, image);
    }
    cucorei_alloc_free(seen.owners.entries);
    return status;
}
