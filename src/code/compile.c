#include "internal.h"

/* ---- Compiling and linking: the public functions ----
 *
 * Each function checks its arguments, fills a cucorei_build, and passes it to cucorei_build_run
 * together with the step that runs the right tool. What surrounds the step is the same for all:
 * choosing the target, using the disk cache, and delivering the log. */

/* Runs the tools of one kind of build, and puts the result in *code. A step may leave code there
 * even when it fails, and its caller then discards that code. */
typedef cucore_status (*cucorei_build_step)(cucorei_build *build, cucore_code **code);

/* Takes the result from the disk cache if it is there. Otherwise runs the step and stores its
 * result. */
static cucore_status cucorei_build_fetch_or_run(cucorei_build *build, cucorei_build_step step,
                                                cucore_code **code) {
    const char *folder = build->options.cache_dir;
    const char *flag = cucorei_flags_find_uncacheable(build->options.flags);
    cucorei_hash key = {0, 0};
    if (folder && !*folder) return CUCOREI_INVALID("cache_dir is empty; NULL turns the cache off");
    CUCOREI_TRY(cucorei_build_choose_target(build));
    build->cacheable = folder != NULL;
    if (flag) cucorei_build_forgo_cache(build, "the flag %s may name other files", flag);
    if (build->cacheable) {
        key = cucorei_disk_cache_key(build);
        CUCOREI_TRY(cucorei_disk_cache_fetch(build, key, code));
    }
    if (!*code) CUCOREI_TRY(step(build, code));
    if (!*code || (*code)->names.failed || build->log.failed || build->probes.failed)
        return CUCORE_ERROR_OUT_OF_MEMORY;
    if (!build->cacheable || (*code)->was_cached) return CUCORE_OK;
    return cucorei_disk_cache_store(build, key, *code);
}

/* Says why a result was not cached: in the build's log if the program reads that, and otherwise in
 * the library's. */
static void cucorei_build_explain_cache(cucorei_build *build) {
    const char *name = build->name ? build->name : "the linked code";
    char line[sizeof build->why_not_cached + 256] = "";
    if (!build->why_not_cached[0]) return;
    cucorei_message_append(line, sizeof line, "%.200s is not cached: %s", name,
                           build->why_not_cached);
    if (!build->options.log) {
        cucorei_log_complain(CUCORE_LOG_WARNING, "%s", line);
        return;
    }
    cucorei_blob_append_text(&build->log, line);
    cucorei_blob_append_text(&build->log, "\n");
}

/* Passes the build's log to the user's callback. The callback may call the library, so errors are
 * diverted meanwhile: a failure there must not overwrite the build's own error. */
static void cucorei_build_deliver_log(const cucorei_build *build) {
    cucorei_diversion diversion;
    if (!build->log.size || !build->options.log) return;
    cucorei_diversion_begin(&diversion, cucorei_me.function);
    cucorei_callback saved = cucorei_callback_begin();
    /* The parentheses keep tgmath.h's macro `log` from expanding. */
    (build->options.log)(build->options.user, build->log.data);
    cucorei_callback_end(saved);
    cucorei_diversion_end(&diversion);
}

/* Runs a build, delivers its log and frees its working state. *code is set only on success. */
static cucore_status cucorei_build_run(cucorei_build *build, cucorei_build_step step,
                                       cucore_code **code) {
    cucore_code *made = NULL;
    if (!build->options.cache_dir)
        build->options.cache_dir = cucorei_environment_get("CUDA_CORE_CACHE_DIR");
    cucore_status status = cucorei_build_fetch_or_run(build, step, &made);
    if (status == CUCORE_OK) cucorei_build_explain_cache(build);
    if (build->log.failed) status = CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_build_deliver_log(build);
    cucorei_alloc_free(build->log.data);
    cucorei_alloc_free(build->probes.data);
    if (status != CUCORE_OK) return made ? cucorei_object_discard(made, status) : status;
    if (cucorei_is_observed()) cucorei_notify(CUCOREI_HAS_COMPILED, NULL, made, build);
    *code = made;
    return CUCORE_OK;
}

/* The build step for a source that is PTX already, which at most needs assembling. */
static cucore_status cucorei_build_compile_ptx(cucorei_build *build, cucore_code **code) {
    CUCOREI_TRY(
        cucorei_code_from_bytes(CUCORE_CODE_PTX, build->source, build->options.label, code));
    return cucorei_build_assemble_ptx(build, code);
}

static cucore_status cucorei_compile_check_cuda_options(const cucore_compile_options *options) {
    if (options->standard < 0) return CUCOREI_INVALID("standard %d is negative", options->standard);
    for (const char *const *name = options->name_expressions; name && *name; name++)
        if (!**name) return CUCOREI_INVALID("a name expression is empty");
    for (const cucore_header *header = options->headers; header && header->name; header++) {
        if (!header->source)
            return CUCOREI_INVALID("the source of header \"%s\" is NULL", header->name);
        cucorei_bytes text = cucorei_bytes_at(header->source, strlen(header->source));
        CUCOREI_TRY(cucorei_text_check_encoding(&text, "text of a header"));
    }
    return CUCORE_OK;
}

/* Checks that the options make sense for the language of the source. */
static cucore_status cucorei_compile_check_options(const cucore_compile_options *options) {
    if ((unsigned)options->language > CUCORE_LANGUAGE_NVVM)
        return CUCOREI_INVALID("%d is no cucore_language", (int)options->language);
    if (options->language == CUCORE_LANGUAGE_CUDA)
        return cucorei_compile_check_cuda_options(options);
    if (options->defines || options->include_dirs || options->name_expressions ||
        options->headers || options->standard || options->pch_dir)
        return CUCOREI_INVALID(
            "defines, headers, name expressions and a standard are for CUDA C++ alone");
    if (options->language == CUCORE_LANGUAGE_PTX && options->target == CUCORE_CODE_LTOIR)
        return CUCOREI_UNSUPPORTED("PTX cannot be turned into LTO-IR");
    if (options->relocatable && options->target == CUCORE_CODE_CUBIN)
        return CUCOREI_UNSUPPORTED(
            "only CUDA C++ gives a relocatable cubin; make the target PTX, and link that");
    return CUCORE_OK;
}

/* Checks a source, which a NUL must follow. Text is trimmed of a byte order mark and of trailing
 * NULs, and bitcode is left as it is. */
static cucore_status cucorei_compile_check_source(cucore_language language, cucorei_bytes *source) {
    const char *bitcode_magic = "BC\xC0\xDE";
    const char *wrapped_bitcode_magic = "\xDE\xC0\x17\x0B";
    CUCOREI_TRY(cucorei_code_check_size(source->size, "source"));
    if (language == CUCORE_LANGUAGE_NVVM &&
        (cucorei_bytes_start_with(*source, bitcode_magic) ||
         cucorei_bytes_start_with(*source, wrapped_bitcode_magic)))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_text_check_encoding(source, "source"));
    while (source->size && !source->data[source->size - 1]) source->size--;
    size_t length = strlen((const char *)source->data);
    if (length < source->size)
        return CUCOREI_INVALID("the source is no text: it goes on after a NUL at byte %zu", length);
    return CUCORE_OK;
}

enum { CUCOREI_SOURCE_NAME_SIZE = 128 };

/* Makes a source's name from a label, which may be NULL. NVRTC treats the name as a path and looks
 * for headers beside it, so separators, quotes and control characters become underscores. */
static const char *cucorei_compile_source_name(const char *label,
                                               char name[CUCOREI_SOURCE_NAME_SIZE]) {
    snprintf(name, CUCOREI_SOURCE_NAME_SIZE, "%s", label && *label ? label : "source");
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("/\\\"", *at)) *at = '_';
    return name;
}

CUCOREI_SHARED cucore_status cucorei_code_compile(cucore_context *context, cucorei_bytes source,
                                                  const char *path,
                                                  const cucore_compile_options *options,
                                                  cucore_code **code) {
    /* This table is indexed by cucore_language. */
    static const cucorei_build_step steps[] = {
        cucorei_build_compile_cuda, cucorei_build_compile_ptx, cucorei_build_compile_nvvm};
    cucorei_build build;
    char name[CUCOREI_SOURCE_NAME_SIZE];
    memset(&build, 0, sizeof build);
    if (options) build.options = *options;
    CUCOREI_TRY(cucorei_compile_check_options(&build.options));
    CUCOREI_TRY(cucorei_compile_check_source(build.options.language, &source));
    build.context = context;
    build.source = source;
    build.is_from_file = path != NULL;
    build.name = path ? path : cucorei_compile_source_name(build.options.label, name);
    return cucorei_build_run(&build, steps[build.options.language], code);
}

CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    return cucorei_code_compile(context, cucorei_bytes_at(source, strlen(source)), NULL, options,
                                code);
}

CUDA_CORE_API cucore_status cucore_code_compile_bytes(cucore_context *context, const void *source,
                                                      size_t size,
                                                      const cucore_compile_options *options,
                                                      cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    CUCOREI_TRY(cucorei_data_check(source, "source"));
    CUCOREI_TRY(cucorei_code_check_size(size, "source"));
    char *copy = cucorei_alloc_copy(source, size);
    CUCOREI_GOT(copy);
    cucore_status status =
        cucorei_code_compile(context, cucorei_bytes_at(copy, size), NULL, options, code);
    cucorei_alloc_free(copy);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_compile_file(cucore_context *context, const char *path,
                                                     const cucore_compile_options *options,
                                                     cucore_code **code) {
    cucorei_blob file = {NULL, 0, 0, false};
    CUCOREI_ENTER_WITH(code);
    cucore_status status = cucorei_blob_read_file(path, CUCORE_MAX_CODE_SIZE, &file);
    if (status == CUCORE_OK)
        status = cucorei_code_compile(context, cucorei_bytes_at(file.data, file.size), path,
                                      options, code);
    cucorei_alloc_free(file.data);
    return status;
}

/* Gives a copy of a list of name expressions, which may be NULL, with `name` among them. */
static const char **cucorei_name_expressions_with(const char *const *given, const char *name) {
    size_t count = 0;
    while (given && given[count]) count++;
    const char **list = (const char **)cucorei_alloc_zeroed((count + 2) * sizeof(char *));
    if (!list) return NULL;
    list[count] = name;
    for (size_t i = 0; i < count; i++) {
        list[i] = given[i];
        if (strcmp(given[i], name) == 0) list[count] = NULL;
    }
    return list;
}

CUDA_CORE_API cucore_status cucore_kernel_from_source(cucore_context *context, const char *source,
                                                      const char *name,
                                                      const cucore_compile_options *options,
                                                      cucore_kernel **kernel) {
    cucore_compile_options all;
    const char **expressions = NULL;
    cucore_code *code = NULL;
    CUCOREI_ENTER_WITH(kernel);
    CUCOREI_NEED(source);
    memset(&all, 0, sizeof all);
    if (options) all = *options;
    /* A template makes a kernel only for the instances that the compiler is told about. */
    if (name && strchr(name, '<') && all.language == CUCORE_LANGUAGE_CUDA) {
        expressions = cucorei_name_expressions_with(all.name_expressions, name);
        CUCOREI_GOT(expressions);
        all.name_expressions = expressions;
    }
    cucore_status status =
        cucorei_code_compile(context, cucorei_bytes_at(source, strlen(source)), NULL, &all, &code);
    cucorei_alloc_free(expressions);
    CUCOREI_TRY(status);
    cucorei_object_keep_private(code);
    status = cucorei_kernel_from_code(code, name, kernel);
    cucorei_object_drop(code);
    return status;
}

static void cucorei_build_set_link_options(cucorei_build *build,
                                           const cucore_link_options *options) {
    cucore_compile_options *common = &build->options;
    common->label = options->label;
    common->arch = options->arch;
    common->target = options->target;
    common->flags = options->flags;
    common->cache_dir = options->cache_dir;
    common->cache_limit = options->cache_limit;
    common->log = options->log;
    common->user = options->user;
    common->max_registers = options->max_registers;
    common->fast_math = options->fast_math;
    common->debug = options->debug;
    common->line_info = options->line_info;
    build->lto = options->lto;
    build->use_driver = options->use_driver;
}

/* Checks that a piece of code can be an input of a link. */
static cucore_status cucorei_link_check_input(const cucore_code *input) {
    CUCOREI_EXPECT(input, cucorei_code_class);
    if (!input->bytes)
        return CUCOREI_INVALID("code that was made from a handle has no bytes to link");
    return cucorei_image_check_for_link(input->kind, cucorei_bytes_at(input->bytes, input->size));
}

CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code) {
    cucorei_build build;
    CUCOREI_ENTER_WITH(code);
    if (!count) return CUCOREI_INVALID("there is nothing to link");
    CUCOREI_NEED(inputs);
    memset(&build, 0, sizeof build);
    if (options) cucorei_build_set_link_options(&build, options);
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_link_check_input(inputs[i]);
        if (status != CUCORE_OK) return cucorei_error_blame("input", i, status);
        if (inputs[i]->kind == CUCORE_CODE_LTOIR) build.lto = true;
    }
    if (build.options.target != CUCORE_CODE_CUBIN &&
        (build.options.target != CUCORE_CODE_PTX || !build.lto))
        return CUCOREI_INVALID("a link's target is a cubin or, from LTO-IR, PTX");
    build.context = context;
    build.inputs = inputs;
    build.input_count = count;
    return cucorei_build_run(&build, cucorei_build_link, code);
}

CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code) {
    return cucorei_object_is(code, &cucorei_code_class) && code->was_cached;
}
