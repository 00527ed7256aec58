#include "checks.h"

/* ---- The types of a kernel's parameters ----
 *
 * They come from its mangled symbol and from its PTX, as far as there are those. Source that this
 * library compiles has both, since it is compiled a second time for that purpose: to PTX, and with
 * an instance of a template for the type of each extern "C" kernel. That instance's symbol has the
 * kernel's whole signature. The second result is the code's companion, and is never loaded. */

#define CUCOREI_SIGNATURE_TEMPLATE "\ntemplate <class T> __global__ void cucore_signature() {}\n"
#define CUCOREI_SIGNATURE_START "cucore_signature<decltype(&"
#define CUCOREI_SIGNATURE_END ")>"

/* Linked code has the companions of all its inputs. They are held. */
typedef struct cucorei_code_facts {
    cucorei_record record;
    cucorei_blob companions;
} cucorei_code_facts;

static void cucorei_expression_append(cucorei_blob *list, const char *symbol, size_t length) {
    cucorei_blob_append_text(list, CUCOREI_SIGNATURE_START);
    cucorei_blob_append(list, symbol, length);
    cucorei_blob_append_string(list, "", CUCOREI_SIGNATURE_END);
}

#if !defined(CUDA_CORE_NO_COMPILE)
static void cucorei_code_facts_empty(cucorei_record *record) {
    const cucorei_blob *companions = &((cucorei_code_facts *)record)->companions;
    CUCOREI_BLOB_EACH(cucore_code *const, companion, companions) cucorei_object_drop(*companion);
    cucorei_alloc_free(companions->data);
}

static void cucorei_code_add_companion(const cucore_code *code, cucore_code *companion) {
    cucorei_code_facts *facts =
        (cucorei_code_facts *)cucorei_record_need(code, sizeof *facts, cucorei_code_facts_empty);
    if (facts) cucorei_blob_append(&facts->companions, &companion, sizeof(void *));
    if (facts && !facts->companions.failed) cucorei_object_hold(companion);
}

/* This is the log of a second compilation, which is also how one is recognised. */
static void cucorei_companion_ignore_log(void *user, const char *text) {
    (void)user;
    (void)text;
}

/* Compiles the source again with these name expressions, and holds the result, which may be NULL.
 */
static cucore_code *cucorei_companion_compile(const cucorei_build *build,
                                              const cucorei_blob *expressions) {
    cucore_compile_options options = build->options;
    cucorei_blob source = {NULL, 0, 0, false};
    cucore_code *companion = NULL;
    int count = 0;
    const char **names = cucorei_blob_list_strings(expressions, &count);
    options.name_expressions = names;
    options.target = CUCORE_CODE_PTX;
    options.debug = false;
    options.line_info = false;
    options.pch_dir = NULL;
    options.log = cucorei_companion_ignore_log;
    cucorei_blob_append(&source, build->source.data, build->source.size);
    cucorei_blob_append_text(&source, CUCOREI_SIGNATURE_TEMPLATE);
    if (names && !source.failed)
        (void)cucorei_code_compile(build->context, cucorei_bytes_at(source.data, source.size),
                                   build->is_from_file ? build->name : NULL, &options, &companion);
    if (companion) cucorei_object_hide(companion);
    cucorei_alloc_free(source.data);
    cucorei_alloc_free(names);
    return companion;
}

/* Of the functions in an image, only kernels are said to have parameters. */
static void cucorei_expressions_add_unmangled(cucorei_blob *expressions, cucore_code *code) {
    const cucorei_signature *all = NULL;
    size_t count = 0;
    if (!code || cucorei_code_get_signatures(code, &all, &count) != CUCORE_OK) return;
    for (size_t i = 0; i < count; i++)
        if (all[i].parameter_count && all[i].symbol[0] != '_')
            cucorei_expression_append(expressions, all[i].symbol, all[i].length);
}

/* An extern "C" kernel in a namespace cannot be named, and makes the compilation with the types
 * fail. The PTX alone must do then. LTO-IR needs that PTX first, since its kernels cannot be
 * listed. */
static cucore_code *cucorei_companion_create(cucore_code *code, const cucorei_build *build) {
    cucorei_blob expressions = {NULL, 0, 0, false};
    cucore_code *plain = NULL, *typed = NULL;
    cucorei_blob_append_strings(&expressions, "", build->options.name_expressions);
    size_t plain_size = expressions.size;
    if (code->kind == CUCORE_CODE_LTOIR) plain = cucorei_companion_compile(build, &expressions);
    cucorei_expressions_add_unmangled(&expressions, plain ? plain : code);
    if (expressions.size > plain_size) typed = cucorei_companion_compile(build, &expressions);
    expressions.size = plain_size;
    if (!typed && !plain) plain = cucorei_companion_compile(build, &expressions);
    cucorei_alloc_free(expressions.data);
    if (typed) cucorei_object_drop(plain);
    return typed ? typed : plain;
}

CUCOREI_SHARED void cucorei_code_learn_types(cucore_code *code, const cucorei_build *build) {
    cucore_code *companion = NULL;
    if (build->options.log == cucorei_companion_ignore_log) return;
    if (!build->input_count && build->options.language == CUCORE_LANGUAGE_CUDA)
        companion = cucorei_companion_create(code, build);
    cucorei_validation_lock();
    if (companion) cucorei_code_add_companion(code, companion);
    for (size_t i = 0; i < build->input_count; i++) {
        const cucorei_code_facts *input =
            (cucorei_code_facts *)cucorei_record_find(build->inputs[i]);
        if (input)
            CUCOREI_BLOB_EACH(cucore_code *const, inherited, &input->companions)
                cucorei_code_add_companion(code, *inherited);
    }
    cucorei_validation_unlock();
    cucorei_object_drop(companion);
}
#endif

/* What has been read about one kernel, from each of the two sources. */
typedef struct cucorei_evidence {
    cucorei_blob declared;
    cucorei_blob in_ptx, used;
} cucorei_evidence;

static void cucorei_evidence_gather(cucorei_evidence *evidence, cucore_code *code,
                                    const char *symbol) {
    cucorei_blob expression = {NULL, 0, 0, false};
    const cucorei_signature *all = NULL;
    size_t count = 0, length = strlen(symbol);
    cucorei_expression_append(&expression, symbol, length);
    if (!expression.failed && !evidence->declared.size)
        cucorei_symbol_read_types(cucorei_code_find_symbol(code, expression.data), true,
                                  &evidence->declared);
    cucorei_alloc_free(expression.data);
    if (cucorei_code_get_signatures(code, &all, &count) != CUCORE_OK) return;
    for (size_t i = 0; i < count && !evidence->in_ptx.size; i++)
        if (all[i].kind == CUCORE_CODE_PTX && all[i].length == length &&
            memcmp(all[i].symbol, symbol, length) == 0)
            cucorei_ptx_read_pointers(all[i].symbol, &evidence->in_ptx, &evidence->used);
}

/* Gives a parameter's type from a list, unless its size shows that the list was misread. */
static cucorei_type cucorei_types_get(const cucorei_blob *types,
                                      const cucorei_kernel_binding *binding, size_t index) {
    cucorei_type type = cucorei_unknown_type;
    if (index < types->size / sizeof type)
        memcpy(&type, types->data + index * sizeof type, sizeof type);
    bool fits = !binding->parameters_known ||
                (index < binding->parameter_count && type.size == binding->parameters[index].size);
    return fits ? type : cucorei_unknown_type;
}

/* A declared type says all there is to say about its parameter, and the PTX tells of the rest. */
static void cucorei_evidence_weigh(const cucorei_evidence *evidence,
                                   const cucorei_kernel_binding *binding,
                                   cucorei_kernel_types *result) {
    size_t count =
        CUCOREI_MAX(evidence->declared.size, evidence->in_ptx.size) / sizeof(cucorei_type);
    for (uint32_t i = 0; i < count; i++) {
        cucorei_type type = cucorei_types_get(&evidence->declared, binding, i);
        cucorei_pointer_place whole = {i, 0, !type.points_to_const, true};
        if (type.form == CUCOREI_FORM_POINTER)
            cucorei_blob_append(&result->places, &whole, sizeof whole);
        else
            CUCOREI_BLOB_EACH(const cucorei_pointer_place, place, &evidence->used)
                if (place->parameter == i)
                    cucorei_blob_append(&result->places, place, sizeof *place);
        if (!type.form) type = cucorei_types_get(&evidence->in_ptx, binding, i);
        cucorei_blob_append(&result->types, &type, sizeof type);
    }
}

static void cucorei_kernel_types_empty(cucorei_record *record) {
    cucorei_alloc_free(((cucorei_kernel_types *)record)->types.data);
    cucorei_alloc_free(((cucorei_kernel_types *)record)->places.data);
}

static CUCOREI_COLD const cucorei_kernel_types *
cucorei_kernel_learn_types(const cucore_kernel *kernel, const cucorei_kernel_binding *binding) {
    cucore_code *code = cucorei_kernel_owning_code(&kernel->tracked.object.ownership);
    cucorei_evidence evidence;
    cucorei_kernel_types *result = (cucorei_kernel_types *)cucorei_record_need(
        kernel, sizeof *result, cucorei_kernel_types_empty);
    if (!result) return NULL;
    memset(&evidence, 0, sizeof evidence);
    cucorei_symbol_read_types(kernel->symbol, false, &evidence.declared);
    const cucorei_code_facts *facts = (const cucorei_code_facts *)cucorei_record_find(code);
    if (facts)
        CUCOREI_BLOB_EACH(cucore_code *const, companion, &facts->companions)
            cucorei_evidence_gather(&evidence, *companion, kernel->symbol);
    if (code) cucorei_evidence_gather(&evidence, code, kernel->symbol);
    cucorei_evidence_weigh(&evidence, binding, result);
    cucorei_alloc_free(evidence.declared.data);
    cucorei_alloc_free(evidence.in_ptx.data);
    cucorei_alloc_free(evidence.used.data);
    return result;
}

CUCOREI_SHARED const cucorei_kernel_types *
cucorei_kernel_get_types(const cucore_kernel *kernel, const cucorei_kernel_binding *binding) {
    cucorei_validation_lock();
    const cucorei_kernel_types *types = (const cucorei_kernel_types *)cucorei_record_find(kernel);
    if (!types) types = cucorei_kernel_learn_types(kernel, binding);
    cucorei_validation_unlock();
    return types;
}
