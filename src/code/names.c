#include "internal.h"

/* ---- Finding a kernel by the name that it has in the source ----
 *
 * The symbol of a C++ kernel is mangled. The part that matters here is simple: "_Z", an "N" if the
 * kernel is in a namespace, and then each part of its qualified name with its length in front. So
 * physics::step(float *) is _ZN7physics4stepEPf. What follows gives the template's arguments and
 * the parameters, and is ignored. */

enum { CUCOREI_QUALIFIED_NAME_SIZE = 1024 };

CUCOREI_SHARED const char *cucorei_symbol_find_mangled(const char *symbol) {
    const char *at = symbol;
    /* Relocatable code has a prefix before the symbol of a static kernel. */
    if (strncmp(at, "__nv_static_", strlen("__nv_static_")) == 0) at = strstr(at, "__Z");
    if (at && at != symbol) at++;
    return at && strncmp(at, "_Z", 2) == 0 ? at : NULL;
}

/* Writes the qualified name of a mangled symbol, with "::" before each part, as in
 * "::physics::step". Anonymous namespaces are left out. Any other symbol gives "". */
static void cucorei_symbol_get_name(const char *symbol, char name[CUCOREI_QUALIFIED_NAME_SIZE]) {
    const char *at = cucorei_symbol_find_mangled(symbol);
    name[0] = '\0';
    if (!at) return;
    bool is_nested = at[2] == 'N';
    at += is_nested ? 3 : 2;
    do {
        char *part = NULL;
        if (*at == 'L') at++; /* This marks a static function. */
        if (*at < '1' || *at > '9') return;
        size_t length = strtoul(at, &part, 10);
        if (length > strlen(part)) return;
        if (strncmp(part, "_GLOBAL__N", strlen("_GLOBAL__N")) != 0)
            cucorei_message_append(name, CUCOREI_QUALIFIED_NAME_SIZE, "::%.*s", (int)length, part);
        at = part + length;
    } while (is_nested);
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_message_append_kernel(char *text, size_t capacity,
                                                               const char *symbol) {
    char name[CUCOREI_QUALIFIED_NAME_SIZE];
    cucorei_symbol_get_name(symbol, name);
    cucorei_message_append(text, capacity, "%.160s", name[0] ? name + 2 : symbol);
}

/* How well a symbol fits the name that the program gave. */
typedef enum cucorei_name_fit {
    CUCOREI_NAME_DIFFERS,
    CUCOREI_NAME_ENDS_SO, /* The name leaves out some of the kernel's namespaces. */
    CUCOREI_NAME_IS_WHOLE
} cucorei_name_fit;

static cucorei_name_fit cucorei_symbol_fit(const char *symbol, const char *wanted) {
    char name[CUCOREI_QUALIFIED_NAME_SIZE];
    cucorei_symbol_get_name(symbol, name);
    if (!name[0]) return CUCOREI_NAME_DIFFERS;
    if (strcmp(name, wanted) == 0 || strcmp(name + 2, wanted) == 0) return CUCOREI_NAME_IS_WHOLE;
    if (strlen(wanted) >= strlen(name)) return CUCOREI_NAME_DIFFERS;
    const char *end = name + strlen(name) - strlen(wanted);
    return end[-1] == ':' && strcmp(end, wanted) == 0 ? CUCOREI_NAME_ENDS_SO : CUCOREI_NAME_DIFFERS;
}

/* Appends a kernel to a list in a message: its name in the source, and its symbol. */
static void cucorei_symbol_append(const char *symbol, char *text, size_t capacity) {
    char name[CUCOREI_QUALIFIED_NAME_SIZE];
    cucorei_symbol_get_name(symbol, name);
    if (name[0])
        cucorei_message_append(text, capacity, " %s (%s)", name + 2, symbol);
    else
        cucorei_message_append(text, capacity, " %s", symbol);
}

/* Sets and returns the error for a name, which may be NULL, that several kernels fit. */
static CUCOREI_COLD cucore_status cucorei_code_name_is_ambiguous(const cucore_code *code,
                                                                 const char *const *symbols,
                                                                 const char *name) {
    char list[CUCOREI_MESSAGE_SIZE] = "";
    for (; *symbols; symbols++)
        if (!name || cucorei_symbol_fit(*symbols, name))
            cucorei_symbol_append(*symbols, list, sizeof list);
    if (!name)
        return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND, "the code has several kernels, so name one:%s",
                            list);
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "code \"%s\" has several kernels called \"%s\"; give the qualified name or "
                        "the symbol of one:%s",
                        cucorei_code_label(code), name, list);
}

static int cucorei_symbol_compare(const void *name, const void *element) {
    return strcmp((const char *)name, *(const char *const *)element);
}

static uint64_t cucorei_name_hash_last_part(const char *name) {
    const char *colon = strrchr(name, ':');
    const char *part = colon ? colon + 1 : name;
    return cucorei_checksum(part, strlen(part));
}

static int cucorei_kernel_key_compare(const void *a, const void *b) {
    uint64_t first = ((const cucorei_kernel_key *)a)->hash;
    uint64_t second = ((const cucorei_kernel_key *)b)->hash;
    return (first > second) - (first < second);
}

CUCOREI_SHARED void cucorei_kernel_list_index(cucorei_kernel_list *list) {
    char name[CUCOREI_QUALIFIED_NAME_SIZE];
    for (size_t i = 0; i < list->count; i++) {
        cucorei_symbol_get_name(list->symbols[i], name);
        list->keys[i].hash = cucorei_name_hash_last_part(name);
        list->keys[i].symbol = list->symbols[i];
    }
    qsort(list->keys, list->count, sizeof *list->keys, cucorei_kernel_key_compare);
}

/* Returns how many kernels fit a C++ name best. If there are any, *symbol is set to one of them. */
static size_t cucorei_kernel_list_find(const cucorei_kernel_list *list, const char *name,
                                       const char **symbol) {
    cucorei_kernel_key wanted = {cucorei_name_hash_last_part(name), NULL};
    cucorei_name_fit best = CUCOREI_NAME_ENDS_SO;
    size_t fitting = 0;
    const cucorei_kernel_key *key = (const cucorei_kernel_key *)bsearch(
        &wanted, list->keys, list->count, sizeof wanted, cucorei_kernel_key_compare);
    if (!key) return 0;
    while (key > list->keys && key[-1].hash == wanted.hash) key--;
    for (; key < list->keys + list->count && key->hash == wanted.hash; key++) {
        cucorei_name_fit fit = cucorei_symbol_fit(key->symbol, name);
        if (fit < best) continue;
        fitting = fit == best ? fitting + 1 : 1;
        best = fit;
        *symbol = key->symbol;
    }
    return fitting;
}

CUCOREI_SHARED cucore_status cucorei_code_resolve_kernel(cucore_code *code, const char *name,
                                                         const char **symbol) {
    const cucorei_kernel_list *kernels = NULL;
    *symbol = name ? cucorei_code_find_symbol(code, name) : "(any)";
    if (name && (*symbol != name || !cucorei_driver_can_list_kernels())) return CUCORE_OK;
    CUCOREI_TRY(cucorei_code_get_kernels(code, &kernels));
    const char *const *symbols = kernels->symbols;
    if (name && bsearch(name, symbols, kernels->count, sizeof *symbols, cucorei_symbol_compare))
        return CUCORE_OK;
    if (!name && kernels->count) *symbol = symbols[0];
    size_t fitting = name ? cucorei_kernel_list_find(kernels, name, symbol) : kernels->count;
    return fitting > 1 ? cucorei_code_name_is_ambiguous(code, symbols, name) : CUCORE_OK;
}

/* Returns what may help to find a kernel that is not among those listed, to end a sentence. */
static const char *cucorei_kernel_name_advice(const char *name) {
    if (!cucorei_driver_can_list_kernels())
        return "; before CUDA 12.4, declare it extern \"C\", or list it in name_expressions";
    if (strchr(name, '<'))
        return "; list a template's instance in name_expressions when compiling, or give its "
               "symbol";
    return "";
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_code_kernel_not_found(cucore_code *code,
                                                                        const char *name) {
    const cucorei_kernel_list *kernels = NULL;
    char list[CUCOREI_MESSAGE_SIZE] = "";
    if (cucorei_driver_can_list_kernels()) CUCOREI_TRY(cucorei_code_get_kernels(code, &kernels));
    if (kernels)
        cucorei_message_append(list, sizeof list,
                               kernels->count ? ". It has:" : ". It has no kernels");
    for (size_t i = 0; kernels && i < kernels->count; i++)
        cucorei_symbol_append(kernels->symbols[i], list, sizeof list);
    CUCOREI_BLOB_EACH_STRING(expression, &code->names) {
        cucorei_message_append(list, sizeof list, "%s \"%s\"",
                               expression == code->names.data ? ". Its name expressions are:" : "",
                               expression);
        expression += strlen(expression) + 1; /* This skips the lowered name. */
    }
    if (kernels && !strchr(name, '<'))
        cucorei_message_append(list, sizeof list,
                               "; a template makes one only for each instance, such as "
                               "\"saxpy<float>\"");
    cucorei_error_set(CUCORE_ERROR_NOT_FOUND, CUCOREI_CUDA_ERROR_NOT_FOUND,
                      "the code has no kernel \"%s\"%s%s", name, cucorei_kernel_name_advice(name),
                      list);
    return CUCORE_ERROR_NOT_FOUND;
}
