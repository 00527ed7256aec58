#pragma once
#include "cache_folder.c"
#include "nvrtc.c"
#include "nvvm.c"

/* ---- Compiling and linking: the checks, the cache and the log around each tool ---- */

typedef cucore_status (*cucorei_build_step)(cucorei_build *build, cucore_code **code);

static cucore_status cucorei_fetch_or_build(cucorei_build *build, cucorei_build_step step,
                                            cucore_code **code) {
    const char *folder = build->options.cache_dir;
    cucorei_hash key = {0, 0};
    if (folder && !*folder) return CUCOREI_INVALID("cache_dir is empty; NULL turns the cache off");
    CUCOREI_TRY(cucorei_choose_target(build));
    build->cacheable = folder && !cucorei_flags_name_files(build->options.flags);
    if (build->cacheable)
        CUCOREI_TRY(cucorei_cache_fetch(build, key = cucorei_cache_key(build), code));
    if (!*code) CUCOREI_TRY(step(build, code));
    if (!*code || (*code)->names.failed || build->log.failed || build->probes.failed)
        return CUCORE_ERROR_OUT_OF_MEMORY;
    return build->cacheable && !(*code)->was_cached ? cucorei_cache_store(build, key, *code)
                                                    : CUCORE_OK;
}

/* The callback may call the library, and must not cost the caller the error. */
static void cucorei_deliver_log(const cucorei_build *build) {
    cucorei_diversion diversion;
    if (!build->log.size || !build->options.log) return;
    cucorei_divert_errors(&diversion, cucorei_me.function);
    cucorei_callback saved = cucorei_callback_begin();
    (build->options.log)(build->options.user, build->log.data); /* not tgmath.h's macro */
    cucorei_callback_end(saved);
    cucorei_end_diversion(&diversion);
}

static cucore_status cucorei_run_build(cucorei_build *build, cucorei_build_step step,
                                       cucore_code **code) {
    cucore_code *made = NULL;
    cucore_status status = cucorei_fetch_or_build(build, step, &made);
    cucorei_deliver_log(build);
    cucorei_free(build->log.data);
    cucorei_free(build->probes.data);
    if (status != CUCORE_OK) return made ? cucorei_discard(made, status) : status;
    *code = made;
    return CUCORE_OK;
}

static cucore_status cucorei_compile_ptx(cucorei_build *build, cucore_code **code) {
    CUCOREI_TRY(
        cucorei_code_from_bytes(CUCORE_CODE_PTX, build->source, build->options.label, code));
    return cucorei_assemble(build, code);
}

static cucore_status cucorei_check_cuda_options(const cucore_compile_options *options) {
    if (options->standard < 0) return CUCOREI_INVALID("standard %d is negative", options->standard);
    for (const char *const *name = options->name_expressions; name && *name; name++)
        if (!**name) return CUCOREI_INVALID("a name expression is empty");
    for (const cucore_header *header = options->headers; header && header->name; header++) {
        if (!header->source)
            return CUCOREI_INVALID("the source of header \"%s\" is NULL", header->name);
        cucorei_bytes text = cucorei_bytes_at(header->source, strlen(header->source));
        CUCOREI_TRY(cucorei_clean_text(&text, "text of a header"));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_check_language(const cucore_compile_options *options) {
    if ((unsigned)options->language > CUCORE_LANGUAGE_NVVM)
        return CUCOREI_INVALID("%d is no cucore_language", (int)options->language);
    if (options->language == CUCORE_LANGUAGE_CUDA) return cucorei_check_cuda_options(options);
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

static cucore_status cucorei_check_source(cucore_language language, cucorei_bytes *source) {
    CUCOREI_TRY(cucorei_check_code_size(source->size, "source"));
    if (language == CUCORE_LANGUAGE_NVVM && (cucorei_starts_with(*source, "BC\xC0\xDE") ||
                                             cucorei_starts_with(*source, "\xDE\xC0\x17\x0B")))
        return CUCORE_OK;
    CUCOREI_TRY(cucorei_clean_text(source, "source"));
    while (source->size && !source->data[source->size - 1]) source->size--;
    size_t length = strlen((const char *)source->data);
    return length < source->size
               ? CUCOREI_INVALID("the source is no text: it goes on after a NUL at byte %zu",
                                 length)
               : CUCORE_OK;
}

/* NVRTC takes the name for a path, and looks for headers beside it. A label is no path. */
static const char *cucorei_name_from_label(const char *label, char name[128]) {
    snprintf(name, 128, "%s", label && *label ? label : "source");
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("/\\\"", *at)) *at = '_';
    return name;
}

/* A NUL follows the source. path is NULL if it is from no file. */
static cucore_status cucorei_compile(cucore_context *context, cucorei_bytes source,
                                     const char *path, const cucore_compile_options *options,
                                     cucore_code **code) {
    static const cucorei_build_step steps[] = {cucorei_compile_cuda, cucorei_compile_ptx,
                                               cucorei_compile_nvvm};
    cucorei_build build;
    char name[128];
    memset(&build, 0, sizeof build);
    if (options) build.options = *options;
    CUCOREI_TRY(cucorei_check_language(&build.options));
    CUCOREI_TRY(cucorei_check_source(build.options.language, &source));
    build.context = context;
    build.source = source;
    build.name = path ? path : cucorei_name_from_label(build.options.label, name);
    return cucorei_run_build(&build, steps[build.options.language], code);
}

CUDA_CORE_API cucore_status cucore_code_compile(cucore_context *context, const char *source,
                                                const cucore_compile_options *options,
                                                cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    return cucorei_compile(context, cucorei_bytes_at(source, strlen(source)), NULL, options, code);
}

CUDA_CORE_API cucore_status cucore_code_compile_bytes(cucore_context *context, const void *source,
                                                      size_t size,
                                                      const cucore_compile_options *options,
                                                      cucore_code **code) {
    CUCOREI_ENTER_WITH(code);
    CUCOREI_NEED(source);
    CUCOREI_TRY(cucorei_check_code_size(size, "source"));
    char *copy = cucorei_duplicate(source, size);
    CUCOREI_GOT(copy);
    cucore_status status =
        cucorei_compile(context, cucorei_bytes_at(copy, size), NULL, options, code);
    cucorei_free(copy);
    return status;
}

CUDA_CORE_API cucore_status cucore_code_compile_file(cucore_context *context, const char *path,
                                                     const cucore_compile_options *options,
                                                     cucore_code **code) {
    cucorei_blob file = {NULL, 0, 0, false};
    CUCOREI_ENTER_WITH(code);
    cucore_status status = cucorei_need_file(path, CUCORE_MAX_CODE_SIZE, &file);
    if (status == CUCORE_OK)
        status =
            cucorei_compile(context, cucorei_bytes_at(file.data, file.size), path, options, code);
    cucorei_free(file.data);
    return status;
}

static void cucorei_take_link_options(cucorei_build *build, const cucore_link_options *options) {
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

static cucore_status cucorei_check_input(const cucore_code *input) {
    CUCOREI_EXPECT(input, cucorei_code_class);
    if (!input->bytes)
        return CUCOREI_INVALID("code that was made from a handle has no bytes to link");
    cucorei_bytes image = cucorei_bytes_at(input->bytes, input->size);
    if (input->kind == CUCORE_CODE_CUBIN && !cucorei_is_relocatable(image))
        return CUCOREI_INVALID("this cubin is linked already, and nvJitLink would leave it out; "
                               "compile it with relocatable set, or nvcc -rdc=true");
    return cucorei_check_link_input(input->kind, image);
}

CUDA_CORE_API cucore_status cucore_code_link(cucore_context *context, cucore_code *const *inputs,
                                             size_t count, const cucore_link_options *options,
                                             cucore_code **code) {
    cucorei_build build;
    CUCOREI_ENTER_WITH(code);
    if (!count) return CUCOREI_INVALID("there is nothing to link");
    CUCOREI_NEED(inputs);
    memset(&build, 0, sizeof build);
    if (options) cucorei_take_link_options(&build, options);
    for (size_t i = 0; i < count; i++) {
        cucore_status status = cucorei_check_input(inputs[i]);
        if (status != CUCORE_OK) return cucorei_blame("input", i, status);
        if (inputs[i]->kind == CUCORE_CODE_LTOIR) build.lto = true;
    }
    if (build.options.target != CUCORE_CODE_CUBIN &&
        (build.options.target != CUCORE_CODE_PTX || !build.lto))
        return CUCOREI_INVALID("a link's target is a cubin or, from LTO-IR, PTX");
    build.context = context;
    build.inputs = inputs;
    build.input_count = count;
    return cucorei_run_build(&build, cucorei_link, code);
}

CUDA_CORE_API bool cucore_code_was_cached(const cucore_code *code) {
    return cucorei_is(code, &cucorei_code_class) && code->was_cached;
}
