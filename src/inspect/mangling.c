#include "checks.h"

/* ---- The types in a mangled symbol ----
 *
 * Device code is mangled by the Itanium C++ ABI on every host. After the name come the parameters,
 * such as "fPKfPfi" for (float, const float *, float *, int). Two things refer to what came before.
 * T_, T0_ and so on are the function's template arguments. S_, S0_ and so on are earlier types and
 * scopes, in the order in which they ended. So all of those must be counted, wanted or not.
 *
 * This reads the part of the grammar that kernels commonly use. At anything else, such as an
 * expression or a pack, it stops, and the parameters from there on are left unchecked. */

enum { CUCOREI_DEEPEST_TYPE = 24 };

typedef struct cucorei_demangler {
    const char *at;
    cucorei_blob earlier;   /* The types that S_ refers to. */
    cucorei_blob arguments; /* Those that T_ refers to. */
    cucorei_blob
        *function_types; /* The parameters of a function type go here, unless it is NULL. */
    unsigned depth;
} cucorei_demangler;

static bool cucorei_demangle_type(cucorei_demangler *reader, cucorei_type *type);

static bool cucorei_demangler_take(cucorei_demangler *reader, char letter) {
    if (*reader->at != letter) return false;
    reader->at++;
    return true;
}

static bool cucorei_demangler_skip_past(cucorei_demangler *reader, char letter) {
    const char *found = strchr(reader->at, letter);
    if (found) reader->at = found + 1;
    return found != NULL;
}

static bool cucorei_demangler_remember(cucorei_demangler *reader, cucorei_type type) {
    cucorei_blob_append(&reader->earlier, &type, sizeof type);
    return !reader->earlier.failed;
}

/* Reads what follows an S or a T. "_" is the first in the list, and "0_" the second. */
static bool cucorei_demangle_reference(cucorei_demangler *reader, const cucorei_blob *list,
                                       int base, cucorei_type *type) {
    char *end = NULL;
    size_t index = 0;
    if (*reader->at != '_') {
        index = (size_t)strtoul(reader->at, &end, base) + 1;
        reader->at = end;
    }
    if (!cucorei_demangler_take(reader, '_') || index >= list->size / sizeof *type) return false;
    memcpy(type, list->data + index * sizeof *type, sizeof *type);
    return true;
}

static bool cucorei_demangle_identifier(cucorei_demangler *reader) {
    char *end = NULL;
    (void)cucorei_demangler_take(reader, 'L');
    if (*reader->at < '1' || *reader->at > '9') return false;
    size_t length = strtoul(reader->at, &end, 10);
    if (length > strlen(end)) return false;
    reader->at = end + length;
    return true;
}

/* Reads template arguments up to their closing E, and appends each to `list` unless that is NULL.
 */
static bool cucorei_demangle_arguments(cucorei_demangler *reader, cucorei_blob *list) {
    if (++reader->depth > CUCOREI_DEEPEST_TYPE) return false;
    while (!cucorei_demangler_take(reader, 'E')) {
        cucorei_type type = cucorei_unknown_type, of_value;
        bool is_read = false;
        if (cucorei_demangler_take(reader, 'J'))
            is_read = cucorei_demangle_arguments(reader, NULL);
        else if (cucorei_demangler_take(reader, 'L'))
            is_read = cucorei_demangle_type(reader, &of_value) &&
                      cucorei_demangler_skip_past(reader, 'E');
        else
            is_read = cucorei_demangle_type(reader, &type);
        if (!is_read) return false;
        if (list) cucorei_blob_append(list, &type, sizeof type);
    }
    reader->depth--;
    return true;
}

/* Reads the first part of a name. *is_new is false if that only refers to an earlier one. */
static bool cucorei_demangle_first_part(cucorei_demangler *reader, cucorei_type *type,
                                        bool *is_new) {
    *is_new = true;
    if (cucorei_demangler_take(reader, 'T'))
        return cucorei_demangle_reference(reader, &reader->arguments, 10, type);
    if (!cucorei_demangler_take(reader, 'S') || cucorei_demangler_take(reader, 't'))
        return cucorei_demangle_identifier(reader);
    *is_new = false;
    bool is_abbreviation = *reader->at >= 'a' && *reader->at <= 'z';
    return !is_abbreviation && cucorei_demangle_reference(reader, &reader->earlier, 36, type);
}

/* Reads a name, qualified or not. Each scope and template on the way is remembered. The whole is
 * too if it is a type, which it is unless `is_template` is given for the answer about a function.
 */
static bool cucorei_demangle_name(cucorei_demangler *reader, cucorei_type *type,
                                  bool *is_template) {
    bool is_nested = cucorei_demangler_take(reader, 'N'), is_new = false;
    if (!cucorei_demangle_first_part(reader, type, &is_new)) return false;
    for (bool has_arguments = false;;) {
        bool goes_on =
            is_nested ? !cucorei_demangler_take(reader, 'E') : !has_arguments && *reader->at == 'I';
        if (is_template) *is_template = has_arguments;
        if (is_new && (goes_on || !is_template) && !cucorei_demangler_remember(reader, *type))
            return false;
        if (!goes_on) return true;
        *type = cucorei_unknown_type;
        is_new = true;
        has_arguments = cucorei_demangler_take(reader, 'I');
        if (is_template && has_arguments) reader->arguments.size = 0;
        if (has_arguments
                ? !cucorei_demangle_arguments(reader, is_template ? &reader->arguments : NULL)
                : !cucorei_demangle_identifier(reader))
            return false;
    }
}

static bool cucorei_demangle_built_in(cucorei_demangler *reader, cucorei_type *type) {
    static const struct {
        const char *letters;
        unsigned char form, size;
    } kinds[] = {{"bcah", CUCOREI_FORM_INTEGER, 1}, {"st", CUCOREI_FORM_INTEGER, 2},
                 {"ij", CUCOREI_FORM_INTEGER, 4},   {"lm", CUCOREI_FORM_INTEGER, sizeof(long)},
                 {"xy", CUCOREI_FORM_INTEGER, 8},   {"f", CUCOREI_FORM_FLOAT, 4},
                 {"d", CUCOREI_FORM_FLOAT, 8},      {"vwnoeg", CUCOREI_FORM_UNKNOWN, 0}};
    for (size_t i = 0; *reader->at && i < CUCOREI_COUNT(kinds); i++) {
        if (!strchr(kinds[i].letters, *reader->at)) continue;
        type->form = kinds[i].form;
        type->size = kinds[i].size;
        reader->at++;
        return true;
    }
    return false;
}

/* Reads a function's parameters, up to an E or the end. A lone v stands for none. */
static bool cucorei_demangle_parameters(cucorei_demangler *reader, cucorei_blob *types) {
    (void)cucorei_demangler_take(reader, 'v');
    while (*reader->at && !cucorei_demangler_take(reader, 'E')) {
        cucorei_type type;
        if (!cucorei_demangle_type(reader, &type)) return false;
        if (types) cucorei_blob_append(types, &type, sizeof type);
    }
    return true;
}

static bool cucorei_demangle_function(cucorei_demangler *reader) {
    cucorei_blob *types = reader->function_types;
    cucorei_type result;
    reader->function_types = NULL;
    (void)cucorei_demangler_take(reader, 'Y'); /* This marks a function as extern "C". */
    return cucorei_demangle_type(reader, &result) && cucorei_demangle_parameters(reader, types);
}

/* A function's address is no memory to check, so a pointer to one is of unknown form. */
static bool cucorei_demangle_pointer(cucorei_demangler *reader, cucorei_type *type) {
    cucorei_type pointee;
    if (!cucorei_demangle_type(reader, &pointee)) return false;
    if (pointee.is_function) return true;
    type->form = CUCOREI_FORM_POINTER;
    type->size = sizeof(void *);
    type->pointee_form = pointee.form;
    type->pointee_size = pointee.size;
    type->points_to_const = pointee.is_const;
    return true;
}

/* Reads a type that is made from another. Such a type is always remembered. */
static bool cucorei_demangle_derived(cucorei_demangler *reader, cucorei_type *type) {
    cucorei_type referred;
    if (cucorei_demangler_take(reader, 'P')) return cucorei_demangle_pointer(reader, type);
    type->is_function = cucorei_demangler_take(reader, 'F');
    if (type->is_function) return cucorei_demangle_function(reader);
    if (cucorei_demangler_take(reader, 'R') || cucorei_demangler_take(reader, 'O'))
        return cucorei_demangle_type(reader, &referred);
    if (cucorei_demangler_take(reader, 'A')) {
        reader->at += strspn(reader->at, "0123456789");
        return cucorei_demangler_take(reader, '_') && cucorei_demangle_type(reader, type);
    }
    (void)cucorei_demangler_take(reader, 'r');
    (void)cucorei_demangler_take(reader, 'V');
    bool is_const = cucorei_demangler_take(reader, 'K');
    if (!cucorei_demangle_type(reader, type)) return false;
    type->is_const |= is_const;
    return true;
}

static bool cucorei_demangle_type(cucorei_demangler *reader, cucorei_type *type) {
    *type = cucorei_unknown_type;
    if (cucorei_demangle_built_in(reader, type)) return true;
    if (!*reader->at || ++reader->depth > CUCOREI_DEEPEST_TYPE) return false;
    bool is_read = strchr("PFROArVK", *reader->at) ? cucorei_demangle_derived(reader, type) &&
                                                         cucorei_demangler_remember(reader, *type)
                                                   : cucorei_demangle_name(reader, type, NULL);
    reader->depth--;
    return is_read;
}

CUCOREI_SHARED void cucorei_symbol_read_types(const char *symbol, bool of_argument,
                                              cucorei_blob *types) {
    cucorei_demangler reader;
    cucorei_type name = cucorei_unknown_type, result;
    bool is_template = false;
    memset(&reader, 0, sizeof reader);
    reader.at = cucorei_symbol_find_mangled(symbol);
    reader.function_types = of_argument ? types : NULL;
    if (!reader.at) return;
    reader.at += strlen("_Z");
    bool has_name = cucorei_demangle_name(&reader, &name, &is_template) && !reader.arguments.failed;
    /* Only a template's symbol has the type of its result. */
    if (has_name && !of_argument && (!is_template || cucorei_demangle_type(&reader, &result)))
        (void)cucorei_demangle_parameters(&reader, types);
    cucorei_alloc_free(reader.earlier.data);
    cucorei_alloc_free(reader.arguments.data);
}
