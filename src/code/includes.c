#pragma once
#include "build.c"
#include "../base/table.c"

/* ---- Which files a source can include ----
 *
 * NVRTC does not say what it read. So this follows every #include, whatever condition it stands
 * under, into every folder where it could be found: too many files at worst, and never too few.
 * Where a macro names the file, the result is not cached. */

enum { CUCOREI_MAX_PROBES = 50000 };

typedef struct cucorei_scan {
    cucorei_build *build;
    cucorei_blob folders; /* strings */
    size_t toolkit_from;  /* where the toolkit's start among them */
    cucorei_table seen;   /* paths probed, and files scanned */
    cucorei_blob waiting; /* strings: '0' for a user's file or '1' for the toolkit's, and a path */
    cucorei_blob text, contents;
    const char *macro; /* in text: the name of the one that this line defines, or NULL */
    bool failed;
} cucorei_scan;

static bool cucorei_is_new(cucorei_scan *scan, cucorei_hash key) {
    if (scan->seen.count > CUCOREI_MAX_PROBES) scan->build->cacheable = false;
    cucorei_entry *entry = scan->failed ? NULL : cucorei_table_insert(&scan->seen, key.low | 1);
    scan->failed = !entry;
    if (!entry || entry->value) return false;
    entry->value = scan;
    return true;
}

static void cucorei_add_candidate(cucorei_scan *scan, const char *folder, size_t length,
                                  const char *name, bool toolkit) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_hash key = {0, 0};
    if (!cucorei_join_path(path, folder, length, name)) scan->build->cacheable = false;
    cucorei_hash_text(&key, path);
    if (cucorei_is_new(scan, key)) cucorei_add_string(&scan->waiting, toolkit ? "1" : "0", path);
}

/* includer is NULL for a name in angle brackets. */
static void cucorei_add_candidates(cucorei_scan *scan, const char *name, const char *includer,
                                   bool toolkit) {
    if (cucorei_is_separator(name[0]) || (name[0] && name[1] == ':'))
        cucorei_add_candidate(scan, "", 0, name, false);
    if (includer)
        cucorei_add_candidate(scan, includer, cucorei_folder_length(includer), name, toolkit);
    CUCOREI_EACH_STRING(folder, &scan->folders)
    cucorei_add_candidate(scan, folder, strlen(folder), name,
                          (size_t)(folder - scan->folders.data) >= scan->toolkit_from);
}

static const char *cucorei_skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\f\v");
        const char *end = at[0] == '/' && at[1] == '*' ? strstr(at + 2, "*/") : NULL;
        if (!end) return at;
        at = end + 2;
    }
}

static size_t cucorei_word_length(const char *at) {
    size_t length = 0;
    while (at[length] == '_' || (unsigned)(at[length] | 32) - 'a' < 26 ||
           (unsigned)at[length] - '0' < 10)
        length++;
    return length;
}

static bool cucorei_word_is(const char *word, size_t length, const char *wanted) {
    return length == strlen(wanted) && memcmp(word, wanted, length) == 0;
}

/* False if what stands there is no "name" or <name>. */
static bool cucorei_scan_name(cucorei_scan *scan, const char *at, const char *includer,
                              bool toolkit) {
    char name[CUCOREI_PATH_SIZE];
    if (*at != '"' && *at != '<') return false;
    size_t length = strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    if (length >= sizeof name) return false;
    memcpy(name, at + 1, length);
    name[length] = '\0';
    cucorei_add_candidates(scan, name, *at == '"' ? includer : NULL, toolkit);
    return true;
}

/* at is just after a '#'. One in the middle of a line is only followed, in case it is not. */
static bool cucorei_scan_directive(cucorei_scan *scan, const char *at, bool starts_line,
                                   const char *includer, bool toolkit) {
    size_t length = cucorei_word_length(at = cucorei_skip_blanks(at));
    if (cucorei_word_is(at, length, "define")) scan->macro = cucorei_skip_blanks(at + length);
    bool reads = cucorei_word_is(at, length, "include") ||
                 cucorei_word_is(at, length, "include_next") ||
                 cucorei_word_is(at, length, "import") || cucorei_word_is(at, length, "embed");
    return !reads || cucorei_scan_name(scan, cucorei_skip_blanks(at + length), includer, toolkit) ||
           !starts_line;
}

/* libcu++ wraps __has_include in a macro whose name ends the same. */
static bool cucorei_is_wrapper(const char *word, size_t length) {
    return *word == '_' && length > 11 && strncmp(word + length - 11, "HAS_INCLUDE", 11) == 0;
}

/* Whether this is the parameter of a wrapper that is being defined; its uses are scanned. */
static bool cucorei_is_wrapped_name(const char *macro, const char *name) {
    size_t length = macro ? cucorei_word_length(macro) : 0, size = cucorei_word_length(name);
    return length && cucorei_is_wrapper(macro, length) && macro[length] == '(' &&
           name[size] == ')' && strncmp(macro + length + 1, name, size + 1) == 0;
}

static bool cucorei_scan_word(cucorei_scan *scan, const char *word, size_t length,
                              const char *includer, bool toolkit) {
    bool asks = strncmp(word, "__has_include", 13) == 0 || cucorei_is_wrapper(word, length);
    const char *after = asks ? cucorei_skip_blanks(word + length) : "";
    if (*after == '(') {
        const char *name = cucorei_skip_blanks(after + 1);
        return cucorei_scan_name(scan, name, includer, toolkit) || toolkit ||
               cucorei_is_wrapped_name(scan->macro, name);
    }
    if (asks && scan->macro) return toolkit; /* it gets another name */
    return toolkit || !(cucorei_word_is(word, length, "__DATE__") ||
                        cucorei_word_is(word, length, "__TIME__") ||
                        cucorei_word_is(word, length, "__TIMESTAMP__"));
}

/* Copies text with its continued lines joined. A NUL would hide what follows, so it becomes a
 * space. */
static char *cucorei_splice(cucorei_blob *copy, const char *text, size_t size) {
    copy->size = 0;
    char *start = cucorei_extend(copy, size), *out = start;
    if (!start) return NULL;
    for (size_t i = 0; i < size; i++) {
        size_t gap = text[i] == '\\' ? strspn(text + i + 1, " \t\r") : 0;
        if (text[i] == '\\' && text[i + 1 + gap] == '\n')
            i += 1 + gap;
        else
            *out++ = (char)(text[i] ? text[i] : ' ');
    }
    *out = '\0';
    return start;
}

/* A NUL follows the text. */
static void cucorei_scan_text(cucorei_scan *scan, const char *text, size_t size, const char *path,
                              bool toolkit) {
    bool starts_line = true;
    const char *at = cucorei_splice(&scan->text, text, size);
    /* Trigraphs can spell a directive, or continue a line. */
    bool known = toolkit || !at || !(strstr(at, "?\?=") || strstr(at, "?\?/"));
    scan->macro = NULL;
    for (size_t length; at && *at && known; at += length ? length : 1) {
        bool digraph = at[0] == '%' && at[1] == ':';
        if ((length = cucorei_word_length(at)) != 0)
            known = *at != '_' || cucorei_scan_word(scan, at, length, path, toolkit);
        else if (*at == '#' || digraph)
            known = cucorei_scan_directive(scan, at + 1 + digraph, starts_line, path, toolkit);
        if (*at == '\n') scan->macro = NULL;
        if (*at == '\n' || *at == '\r' || (*at == '/' && at > scan->text.data && at[-1] == '*'))
            starts_line = true;
        else if ((unsigned char)*at > ' ' && (unsigned char)*at < 0x80)
            starts_line = false;
    }
    if (!known) scan->build->cacheable = false;
}

/* A file has endless names through "..", so it is scanned once for each folder that it is in. */
static void cucorei_scan_file(cucorei_scan *scan, const char *path, bool toolkit) {
    cucorei_probe probe = cucorei_take_probe(path, CUCOREI_PROBE_CONTENTS, &scan->contents);
    cucorei_file_facts facts = {0, 0, 0, false};
    char folder[CUCOREI_PATH_SIZE];
    cucorei_note_probe(scan->build, probe, path);
    if (probe.kind == CUCOREI_PROBE_ABSENT) return;
    if (cucorei_join_path(folder, path, cucorei_folder_length(path), "."))
        cucorei_examine_file(folder, &facts);
    cucorei_hash_word(&probe.value, facts.identity);
    if (!facts.identity) cucorei_hash_text(&probe.value, path);
    if (cucorei_is_new(scan, probe.value))
        cucorei_scan_text(scan, scan->contents.data, scan->contents.size, path, toolkit);
}

/* The value of a flag in any of NVRTC's spellings, or NULL. */
static const char *cucorei_flag_value(const char *const *flag, const char *name) {
    const char *rest = *flag + strspn(*flag, " ");
    if (strncmp(rest, name, strlen(name)) != 0) return NULL;
    rest += strlen(name);
    return *rest ? rest + strspn(rest, "= ") : flag[1];
}

/* NVRTC drops the spaces at the end of a flag. False if it does not fit. */
static bool cucorei_trim_value(char trimmed[CUCOREI_PATH_SIZE], const char *value) {
    size_t length = strlen(value);
    while (length && value[length - 1] == ' ') length--;
    snprintf(trimmed, CUCOREI_PATH_SIZE, "%.*s", (int)length, value);
    return length < CUCOREI_PATH_SIZE;
}

/* Whether it is that flag, in its short or its long spelling. */
static bool cucorei_path_flag(cucorei_scan *scan, const char *const *flag, const char *brief,
                              const char *full, char path[CUCOREI_PATH_SIZE]) {
    const char *value = cucorei_flag_value(flag, brief);
    if (!value) value = cucorei_flag_value(flag, full);
    if (value && !cucorei_trim_value(path, value)) scan->build->cacheable = false;
    return value != NULL;
}

/* A define may ask for the time, or give __has_include another name. */
static void cucorei_scan_flag_text(cucorei_scan *scan, const char *flag) {
    if (strstr(flag, "__has_include") || strstr(flag, "__DATE__") || strstr(flag, "__TIME"))
        scan->build->cacheable = false;
    cucorei_scan_text(scan, flag, strlen(flag), "", false);
}

/* Finds the folders among all the flags, of which those from toolkit_from on are the toolkit's. */
static void cucorei_scan_flags(cucorei_scan *scan, const char *const *flags, size_t toolkit_from) {
    const char *name = scan->build->name;
    char path[CUCOREI_PATH_SIZE];
    cucorei_add_bytes(&scan->folders, name, cucorei_folder_length(name));
    cucorei_add_bytes(&scan->folders, "", 1);
    scan->toolkit_from = SIZE_MAX;
    for (size_t i = 0; flags[i]; i++) {
        if (i == toolkit_from) scan->toolkit_from = scan->folders.size;
        if (cucorei_path_flag(scan, flags + i, "-I", "--include-path", path))
            cucorei_add_string(&scan->folders, "", path);
    }
    for (size_t i = 0; flags[i]; i++) {
        if (cucorei_path_flag(scan, flags + i, "-include", "--pre-include", path))
            cucorei_add_candidates(scan, path, "", false);
        cucorei_scan_flag_text(scan, flags[i]);
    }
}

/* Adds what the source can include to the build's probes. */
static cucore_status cucorei_probe_includes(cucorei_build *build, const char *const *flags,
                                            size_t toolkit_from) {
    char path[CUCOREI_PATH_SIZE + 1];
    cucorei_scan scan;
    memset(&scan, 0, sizeof scan);
    scan.build = build;
    cucorei_scan_flags(&scan, flags, toolkit_from);
    cucorei_scan_text(&scan, (const char *)build->source.data, build->source.size, build->name,
                      false);
    for (const cucore_header *header = build->options.headers; header && header->name; header++)
        cucorei_scan_text(&scan, header->source, strlen(header->source), header->name, false);
    for (size_t done = 0; done < scan.waiting.size && build->cacheable && !scan.waiting.failed;
         done += strlen(path) + 1) {
        snprintf(path, sizeof path, "%s",
                 scan.waiting.data + done); /* the list moves as it grows */
        cucorei_scan_file(&scan, path + 1, path[0] == '1');
    }
    bool failed = scan.failed || scan.folders.failed || scan.waiting.failed || scan.text.failed ||
                  scan.contents.failed;
    void *blocks[] = {scan.folders.data, scan.seen.entries, scan.waiting.data, scan.text.data,
                      scan.contents.data};
    for (size_t i = 0; i < CUCOREI_COUNT(blocks); i++) cucorei_free(blocks[i]);
    return failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
