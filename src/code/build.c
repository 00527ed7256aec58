#pragma once
#include "code.c"
#include "compile.h"
#include "../device/context.c"
#include "../driver/compilers.c"

/* ---- One compilation or link: what it makes, what it says, and what it read ---- */

typedef struct cucorei_target {
    cucore_code_kind kind;
    char arch[16]; /* what follows "sm_" or "compute_" */
    bool named;    /* by the caller, rather than taken from the device */
} cucorei_target;

typedef struct cucorei_build {
    cucore_compile_options options; /* a link's too */
    cucore_context *context;
    cucorei_target target;
    const char *name;           /* the source's */
    cucorei_bytes source;       /* a NUL follows it */
    cucore_code *const *inputs; /* a link's */
    size_t input_count;
    bool lto, use_driver;
    cucorei_blob log;
    cucorei_blob probes; /* every file that the result depends on, and every one that it would */
    bool cacheable;      /* false once that list cannot be known */
} cucorei_build;

static cucore_status cucorei_named_target(const char *arch, cucorei_target *target) {
    bool is_virtual = strncmp(arch, "compute_", 8) == 0;
    const char *number = is_virtual ? arch + 8 : strncmp(arch, "sm_", 3) == 0 ? arch + 3 : "";
    size_t digits = strspn(number, "0123456789");
    if (digits < 2 || digits > 4 || strlen(number) > digits + 1)
        return CUCOREI_INVALID("arch \"%.64s\" is not of the form sm_90 or compute_90", arch);
    if (is_virtual && target->kind == CUCORE_CODE_CUBIN)
        return CUCOREI_INVALID("arch %s gives no cubin; say sm_%s, or make the target PTX", arch,
                               number);
    snprintf(target->arch, sizeof target->arch, "%s", number);
    target->named = true;
    return CUCORE_OK;
}

/* What was asked for. Loads no compiler. */
static cucore_status cucorei_choose_target(cucorei_build *build) {
    const cucore_context *context = build->context;
    cucorei_target *target = &build->target;
    int major = 0, minor = 0;
    target->kind = build->options.target;
    if ((unsigned)target->kind > CUCORE_CODE_LTOIR)
        return CUCOREI_INVALID("the target must be cubin, PTX or LTO-IR, not kind %d",
                               (int)target->kind);
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (build->options.arch) return cucorei_named_target(build->options.arch, target);
    if (!context)
        return CUCOREI_INVALID("context is NULL and options name no arch; give one of them");
    CUCOREI_TRY(cucorei_need_driver());
    CUCOREI_TRY(cucorei_compute_capability(context->state->device, &major, &minor));
    snprintf(target->arch, sizeof target->arch, "%d", 10 * major + minor);
    return CUCORE_OK;
}

static void cucorei_add_number(cucorei_blob *flags, const char *prefix, unsigned number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%02u", number); /* as in c++03 */
    if (number) cucorei_add_string(flags, prefix, digits);
}

static void cucorei_add_switch(cucorei_blob *flags, bool set, const char *flag) {
    if (set) cucorei_add_string(flags, "", flag);
}

/* nvJitLink and libNVVM spell it out. */
static void cucorei_add_fast_math(cucorei_blob *flags, bool set) {
    static const char *const parts[] = {"-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1", NULL};
    if (set) cucorei_add_strings(flags, "", parts);
}

/* Room for `size` bytes of a tool's log, which cucorei_close_log then cuts at their
 * NUL; or NULL. */
static char *cucorei_open_log(cucorei_build *build, size_t size) {
    char *text = cucorei_extend(&build->log, size);
    return text ? (char *)memset(text, 0, size) : NULL;
}

static void cucorei_close_log(cucorei_build *build) {
    if (build->log.data) build->log.size = strlen(build->log.data);
}

/* As in "error:", "fatal   :" and "warning #177-D:", and not as in a file's name. */
static bool cucorei_is_severity(const char *at, const char *word) {
    if (strncmp(at, word, strlen(word)) != 0) return false;
    at += strlen(word);
    at += strspn(at, " ");
    return *at == ':' || *at == '#';
}

/* Whether a line starts a diagnostic that is an error. Quoted source is indented. */
static bool cucorei_is_error_line(const char *line) {
    for (const char *at = line; *line != ' ' && *at && *at != '\n'; at++) {
        if (at > line && at[-1] != ' ') continue;
        if (cucorei_is_severity(at, "warning")) return false;
        if (cucorei_is_severity(at, "error") || cucorei_is_severity(at, "fatal")) return true;
    }
    return false;
}

/* The first error and its quoted source, so that warnings do not crowd it out of a message. */
static const char *cucorei_first_error(const char *log, int *length) {
    const char *line = log;
    while (*line && !cucorei_is_error_line(line)) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    if (!*line) line = log;
    const char *end = strstr(line, "\n\n");
    if (!end) end = line + strlen(line);
    while (end > line && end[-1] == '\n') end--;
    *length = (int)CUCOREI_MIN((size_t)(end - line), (size_t)CUCOREI_MESSAGE_SIZE);
    return line;
}

/* A tool's result, with its first diagnostic as the message. */
static cucore_status cucorei_tool_result(const cucorei_build *build, int result, const char *what,
                                         const char *hint) {
    int length = 0;
    if (build->log.failed) return CUCORE_ERROR_OUT_OF_MEMORY;
    if (!result) return CUCORE_OK;
    const char *error = build->log.size ? cucorei_first_error(build->log.data, &length) : NULL;
    if (error)
        cucorei_set_error(CUCORE_ERROR_COMPILE, result, "%.*s%s", length, error, hint);
    else
        cucorei_set_error(CUCORE_ERROR_COMPILE, result, "%s failed with result %d%s", what, result,
                          hint);
    return CUCORE_ERROR_COMPILE;
}

/* Code with room for a tool's output, whose size counts the NUL after PTX. */
static cucore_status cucorei_new_output(const cucorei_build *build, cucore_code_kind kind,
                                        size_t size, cucore_code **code) {
    if (size <= 1)
        return CUCOREI_INVALID(
            "the compiler made no code of the target's kind; the flags ask for another");
    CUCOREI_TRY(cucorei_new_code(kind, size, build->options.label, code));
    if (kind == CUCORE_CODE_PTX) (*code)->size--;
    return CUCORE_OK;
}

static void cucorei_hash_headers(cucorei_hash *hash, const cucore_header *header) {
    for (; header && header->name; header++) {
        cucorei_hash_text(hash, header->name);
        cucorei_hash_text(hash, cucorei_without_mark(header->source));
    }
}

typedef enum cucorei_probe_kind {
    CUCOREI_PROBE_ABSENT = CUCOREI_TOOLS, /* below it: the file of that tool, by size and time */
    CUCOREI_PROBE_CONTENTS
} cucorei_probe_kind;

/* Stored as it is. A path and its NUL follow. */
typedef struct cucorei_probe {
    uint64_t kind;
    cucorei_hash value;
} cucorei_probe;

/* What a file is now. Its contents stay in `scratch`. */
static cucorei_probe cucorei_take_probe(const char *path, uint64_t kind, cucorei_blob *scratch) {
    cucorei_probe probe = {CUCOREI_PROBE_ABSENT, {0, 0}};
    cucorei_file_facts facts;
    if (kind < CUCOREI_TOOLS && cucorei_examine_file(path, &facts)) {
        probe.kind = kind;
        probe.value.low = facts.size;
        probe.value.high = facts.changed;
    } else if (kind >= CUCOREI_TOOLS && cucorei_read_file(path, CUCORE_MAX_CODE_SIZE, scratch)) {
        probe.kind = CUCOREI_PROBE_CONTENTS;
        cucorei_hash_bytes(&probe.value, scratch->data, scratch->size);
    }
    return probe;
}

static void cucorei_note_probe(cucorei_build *build, cucorei_probe probe, const char *path) {
    cucorei_add_bytes(&build->probes, &probe, sizeof probe);
    cucorei_add_string(&build->probes, "", path);
}

/* Loads a tool, and notes that the result is its work. */
static cucore_status cucorei_use_tool(cucorei_build *build, cucorei_tool_name name, bool quietly) {
    const char *path = cucorei_tools[name].path;
    CUCOREI_TRY(cucorei_need_compiler(name, quietly));
    if (!build->cacheable) return CUCORE_OK;
    cucorei_blob unread = {NULL, 0, 0, false};
    cucorei_probe probe = cucorei_take_probe(path, name, &unread);
    build->cacheable = probe.kind == name &&
                       memcmp(&probe.value, &cucorei_tools[name].stamp, sizeof probe.value) ==
                           0; /* or it was replaced under us */
    cucorei_note_probe(build, probe, path);
    return CUCORE_OK;
}
