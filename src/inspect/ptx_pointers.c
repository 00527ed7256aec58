#include "checks.h"

/* ---- Which words of its parameters a kernel in PTX uses as addresses ----
 *
 * No symbol tells what is inside a struct, and an extern "C" kernel's tells nothing. The code does,
 * though. One pass follows each 64-bit word from its ld.param, through the moves and the sums that
 * make an address of it, to the loads and the stores.
 *
 * A word counts as a pointer only once it is itself converted to an address or used as one, since
 * either term of a sum might be the pointer. What the pass loses track of, as in a call or in local
 * memory, is left unchecked. */

/* What a register has, of the word that its origin names. */
typedef enum cucorei_ptx_content {
    CUCOREI_PTX_NOTHING = 0,
    CUCOREI_PTX_WHEREABOUTS, /* The address of the parameter itself. */
    CUCOREI_PTX_WORD,
    CUCOREI_PTX_ADDRESS /* The word is a pointer, and this is at some offset from it. */
} cucorei_ptx_content;

typedef struct cucorei_ptx_value {
    cucorei_ptx_content content;
    uint32_t parameter, offset;
} cucorei_ptx_value;

typedef struct cucorei_ptx_token {
    const char *text;
    size_t length;
} cucorei_ptx_token;

typedef struct cucorei_ptx_statement {
    cucorei_ptx_token opcode, operands[6];
    size_t count;
    size_t address; /* The index of the first operand in brackets, or SIZE_MAX. */
} cucorei_ptx_statement;

typedef struct cucorei_ptx_reader {
    const char *at;
    cucorei_table values; /* A cucorei_ptx_value for each of some names, by their hashes. */
    cucorei_blob *places;
} cucorei_ptx_reader;

static cucorei_ptx_token cucorei_ptx_take_token(cucorei_ptx_reader *reader) {
    cucorei_ptx_token token;
    token.length = cucorei_ptx_next_token(&reader->at);
    token.text = reader->at;
    reader->at += token.length;
    return token;
}

static bool cucorei_ptx_token_starts(cucorei_ptx_token token, const char *start) {
    return cucorei_bytes_start_with(cucorei_bytes_at(token.text, token.length), start);
}

/* A name ends at a plus sign, after which comes an offset. */
static uintptr_t cucorei_ptx_name_key(cucorei_ptx_token token) {
    const char *plus = (const char *)memchr(token.text, '+', token.length);
    return cucorei_key_of_bytes(token.text, plus ? (size_t)(plus - token.text) : token.length);
}

static cucorei_ptx_value cucorei_ptx_get(const cucorei_ptx_reader *reader, cucorei_ptx_token name) {
    cucorei_ptx_value nothing = {CUCOREI_PTX_NOTHING, 0, 0};
    const void *found = cucorei_table_find(&reader->values, cucorei_ptx_name_key(name));
    return found ? *(const cucorei_ptx_value *)found : nothing;
}

static void cucorei_ptx_set(cucorei_ptx_reader *reader, cucorei_ptx_token name,
                            cucorei_ptx_value value) {
    uintptr_t key = cucorei_ptx_name_key(name);
    void *place = value.content ? cucorei_table_need_value(&reader->values, key, sizeof value)
                                : cucorei_table_find(&reader->values, key);
    if (place) memcpy(place, &value, sizeof value);
}

static cucorei_pointer_place *cucorei_ptx_find_place(const cucorei_ptx_reader *reader,
                                                     cucorei_ptx_value value) {
    CUCOREI_BLOB_EACH(cucorei_pointer_place, place, reader->places)
        if (place->parameter == value.parameter && place->offset == value.offset) return place;
    return NULL;
}

static void cucorei_ptx_note_pointer(const cucorei_ptx_reader *reader, cucorei_ptx_value value,
                                     bool is_written) {
    cucorei_pointer_place fresh = {value.parameter, value.offset, is_written, false};
    cucorei_pointer_place *known = cucorei_ptx_find_place(reader, value);
    if (known)
        known->is_written |= is_written;
    else
        cucorei_blob_append(reader->places, &fresh, sizeof fresh);
}

/* Takes what one word of a parameter's declaration says about its type. Bits, as in .b32, are what
 * some compilers declare floats as, and so say nothing. */
static void cucorei_ptx_read_type_word(cucorei_ptx_token word, cucorei_type *type) {
    if (word.length < 3 || !strchr("fus", word.text[1]) || word.text[2] < '1' || word.text[2] > '9')
        return;
    type->form = word.text[1] == 'f' ? CUCOREI_FORM_FLOAT : CUCOREI_FORM_INTEGER;
    type->size = (unsigned char)(strtoul(word.text + 2, NULL, 10) / 8);
}

/* Reads from the kernel's name to the brace that opens its body. */
static void cucorei_ptx_read_parameters(cucorei_ptx_reader *reader, cucorei_blob *types) {
    cucorei_ptx_value value = {CUCOREI_PTX_WHEREABOUTS, 0, 0};
    cucorei_type type = cucorei_unknown_type;
    bool is_in_parameter = false, is_pointer = false;
    for (cucorei_ptx_token token = cucorei_ptx_take_token(reader);
         token.length && *token.text != '{'; token = cucorei_ptx_take_token(reader)) {
        if (cucorei_ptx_token_starts(token, ".param")) {
            type = cucorei_unknown_type;
            is_in_parameter = true;
            is_pointer = false;
        }
        if (!is_in_parameter || (*token.text >= '0' && *token.text <= '9')) continue;
        is_pointer |= cucorei_ptx_token_starts(token, ".ptr");
        if (*token.text == '.') {
            cucorei_ptx_read_type_word(token, &type);
            continue;
        }
        cucorei_blob_append(types, *reader->at == '[' ? &cucorei_unknown_type : &type, sizeof type);
        cucorei_ptx_set(reader, token, value);
        if (is_pointer) cucorei_ptx_note_pointer(reader, value, false);
        value.parameter++;
        is_in_parameter = false;
    }
}

/* Reads the operands of an instruction, up to its semicolon. */
static void cucorei_ptx_read_operands(cucorei_ptx_reader *reader,
                                      cucorei_ptx_statement *statement) {
    statement->count = 0;
    statement->address = SIZE_MAX;
    for (cucorei_ptx_token token = cucorei_ptx_take_token(reader);
         token.length && *token.text != ';'; token = cucorei_ptx_take_token(reader)) {
        if (statement->count == CUCOREI_COUNT(statement->operands)) continue;
        if (*token.text == '[')
            statement->address = CUCOREI_MIN(statement->address, statement->count);
        if (!strchr("[]{}(),", *token.text)) statement->operands[statement->count++] = token;
    }
}

static void cucorei_ptx_load_parameter(cucorei_ptx_reader *reader,
                                       const cucorei_ptx_statement *statement) {
    const cucorei_ptx_token *address = &statement->operands[statement->address];
    const char *bits = statement->opcode.text + statement->opcode.length - 2;
    const char *offset = address->text + strcspn(address->text, "+]");
    cucorei_ptx_value value = cucorei_ptx_get(reader, *address);
    bool is_word = value.content == CUCOREI_PTX_WHEREABOUTS && memcmp(bits, "64", 2) == 0;
    if (*offset == '+') value.offset = (uint32_t)strtoul(offset + 1, NULL, 0);
    for (size_t i = 0; i < statement->address; i++) {
        value.content =
            cucorei_ptx_find_place(reader, value) ? CUCOREI_PTX_ADDRESS : CUCOREI_PTX_WORD;
        if (!is_word) value.content = CUCOREI_PTX_NOTHING;
        cucorei_ptx_set(reader, statement->operands[i], value);
        value.offset += 8;
    }
}

/* Gives what an instruction that touches no memory leaves in its first operand. */
static cucorei_ptx_value cucorei_ptx_compute(const cucorei_ptx_reader *reader,
                                             const cucorei_ptx_statement *statement) {
    cucorei_ptx_value nothing = {CUCOREI_PTX_NOTHING, 0, 0};
    cucorei_ptx_token opcode = statement->opcode;
    cucorei_ptx_value value = cucorei_ptx_get(reader, statement->operands[1]);
    if (cucorei_ptx_token_starts(opcode, "mov.") && statement->count == 2) return value;
    if (cucorei_ptx_token_starts(opcode, "cvta.to.global") && value.content >= CUCOREI_PTX_WORD) {
        cucorei_ptx_note_pointer(reader, value, false);
        value.content = CUCOREI_PTX_ADDRESS;
        return value;
    }
    if (!cucorei_ptx_token_starts(opcode, "add.") && !cucorei_ptx_token_starts(opcode, "mad.") &&
        !cucorei_ptx_token_starts(opcode, "selp."))
        return nothing;
    for (size_t i = 1; i < statement->count; i++) {
        value = cucorei_ptx_get(reader, statement->operands[i]);
        if (value.content == CUCOREI_PTX_ADDRESS) return value;
    }
    return nothing;
}

static void cucorei_ptx_follow(cucorei_ptx_reader *reader, const cucorei_ptx_statement *statement) {
    cucorei_ptx_value nothing = {CUCOREI_PTX_NOTHING, 0, 0};
    cucorei_ptx_token opcode = statement->opcode;
    if (statement->count < 2) return;
    if (statement->address >= statement->count) {
        cucorei_ptx_set(reader, statement->operands[0], cucorei_ptx_compute(reader, statement));
        return;
    }
    if (cucorei_ptx_token_starts(opcode, "ld.param")) {
        cucorei_ptx_load_parameter(reader, statement);
        return;
    }
    cucorei_ptx_value address = cucorei_ptx_get(reader, statement->operands[statement->address]);
    bool writes = cucorei_ptx_token_starts(opcode, "st.") ||
                  cucorei_ptx_token_starts(opcode, "atom.") ||
                  cucorei_ptx_token_starts(opcode, "red.");
    /* A texture's handle stands in brackets too. */
    if (address.content >= CUCOREI_PTX_WORD && (writes || cucorei_ptx_token_starts(opcode, "ld.")))
        cucorei_ptx_note_pointer(reader, address, writes);
    for (size_t i = 0; i < statement->address; i++)
        cucorei_ptx_set(reader, statement->operands[i], nothing);
}

CUCOREI_SHARED void cucorei_ptx_read_pointers(const char *entry, cucorei_blob *types,
                                              cucorei_blob *places) {
    cucorei_ptx_reader reader = {entry, {NULL, 0, 0}, places};
    cucorei_ptx_statement statement;
    cucorei_ptx_read_parameters(&reader, types);
    for (size_t depth = 1; depth;) {
        cucorei_ptx_token token = cucorei_ptx_take_token(&reader);
        if (!token.length) break;
        if (*token.text == '{') depth++;
        if (*token.text == '}') depth--;
        /* This directive has no semicolon. */
        if (cucorei_word_is(token.text, token.length, ".loc")) {
            reader.at += strcspn(reader.at, "\n");
        } else if (!strchr("{};@", *token.text) && token.text[token.length - 1] != ':') {
            statement.opcode = token;
            cucorei_ptx_read_operands(&reader, &statement);
            cucorei_ptx_follow(&reader, &statement);
        }
    }
    cucorei_table_free_values(&reader.values);
}
