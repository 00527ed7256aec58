#include "internal.h"

/* ---- Reading one header's text, for the scan of includes.c ----
 *
 * This finds each #include, each __has_include and each #define. It does not know about comments or
 * strings, which can only make it find too much.
 *
 * Some sources defeat it: __has_include gets a macro or another name, trigraphs appear, or the code
 * uses the date or time. That is noted as a gap, and the result is not cached. The toolkit's own
 * headers are trusted in all these cases. */

CUCOREI_SHARED const char *cucorei_scan_skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\f\v");
        const char *end = at[0] == '/' && at[1] == '*' ? strstr(at + 2, "*/") : NULL;
        if (!end) return at;
        at = end + 2;
    }
}

CUCOREI_SHARED size_t cucorei_scan_word_length(const char *at) {
    const int lower_case_bit = 'a' - 'A';
    size_t length = 0;
    while (at[length] == '_' || (unsigned)(at[length] | lower_case_bit) - 'a' <= 'z' - 'a' ||
           (unsigned)at[length] - '0' <= 9)
        length++;
    return length;
}

/* Scans the directive whose '#' is just before `at`. A '#' in the middle of a line is probably no
 * directive: its file is followed to be safe, but a macro there is not. */
static void cucorei_scan_directive(cucorei_include_scan *scan, const char *at, bool starts_line,
                                   cucorei_found_header *header) {
    const char *word = cucorei_scan_skip_blanks(at);
    size_t length = cucorei_scan_word_length(word);
    bool defines = cucorei_word_is(word, length, "define");
    bool is_include = cucorei_word_is(word, length, "include");
    bool is_next = cucorei_word_is(word, length, "include_next");
    if (!defines && !is_include && !is_next && !cucorei_word_is(word, length, "import") &&
        !cucorei_word_is(word, length, "embed"))
        return;
    const char *rest = cucorei_scan_skip_blanks(word + length);
    if (defines) {
        scan->macro = rest;
        if (starts_line) cucorei_scan_add_definition(scan, rest);
        return;
    }
    /* The flags and our standard headers are not rewritten. */
    bool is_fixed = header == scan->flags || header->origin == CUCOREI_FROM_TOOLKIT;
    cucorei_mention mention = is_fixed ? CUCOREI_MENTION_FIXED : CUCOREI_MENTION_PLAIN;
    if (!is_include) mention = CUCOREI_MENTION_NEXT;
    if (cucorei_scan_follow(scan, rest, header, mention) || !starts_line) return;
    if (is_include)
        cucorei_scan_add_macro_include(scan, rest, header);
    else if (header->origin == CUCOREI_FROM_PROGRAM)
        cucorei_scan_note_gap(scan, "%s has #%.*s of a macro", header->path, (int)length, word);
}

/* Returns whether a word is one of the macros in which libcu++ wraps __has_include. Their names
 * start with an underscore and end in HAS_INCLUDE. */
static bool cucorei_scan_is_wrapper(const char *word, size_t length) {
    static const char suffix[] = "HAS_INCLUDE";
    const size_t suffix_length = sizeof suffix - 1;
    return *word == '_' && length > suffix_length &&
           strncmp(word + length - suffix_length, suffix, suffix_length) == 0;
}

/* Returns whether `macro` is a wrapper that is being defined and `name` is its parameter, as in
 * "#define _X_HAS_INCLUDE(file) __has_include(file)". That hides no file, because the uses of the
 * wrapper are scanned. */
static bool cucorei_scan_is_wrapper_parameter(const char *macro, const char *name) {
    if (!macro) return false;
    size_t macro_length = cucorei_scan_word_length(macro);
    size_t name_length = cucorei_scan_word_length(name);
    return cucorei_scan_is_wrapper(macro, macro_length) && macro[macro_length] == '(' &&
           name[name_length] == ')' &&
           strncmp(macro + macro_length + 1, name, name_length + 1) == 0;
}

/* Scans an identifier that starts with an underscore, and follows it if it tests for a file.
 * Returns false if it makes the result depend on an unknown file, or on the date or time. */
static bool cucorei_scan_word(cucorei_include_scan *scan, const char *word, size_t length,
                              cucorei_found_header *header) {
    bool tests_file = strncmp(word, "__has_include", strlen("__has_include")) == 0 ||
                      cucorei_scan_is_wrapper(word, length);
    const char *after = tests_file ? cucorei_scan_skip_blanks(word + length) : "";
    if (*after == '(') {
        const char *name = cucorei_scan_skip_blanks(after + 1);
        return cucorei_scan_follow(scan, name, header, CUCOREI_MENTION_NEXT) ||
               cucorei_scan_is_wrapper_parameter(scan->macro, name);
    }
    /* The macro being defined is another name for the test, and its uses would go unnoticed. */
    if (tests_file && scan->macro) return false;
    return !cucorei_word_is(word, length, "__DATE__") &&
           !cucorei_word_is(word, length, "__TIME__") &&
           !cucorei_word_is(word, length, "__TIMESTAMP__");
}

/* Copies text into `copy`, joining each line that ends in a backslash to the next. A NUL inside the
 * text would hide what follows it, so it becomes a space. Returns the copy, or NULL if memory runs
 * out. */
static char *cucorei_scan_splice_lines(cucorei_blob *copy, const char *text, size_t size) {
    copy->size = 0;
    char *start = cucorei_blob_extend(copy, size);
    if (!start) return NULL;
    char *out = start;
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

CUCOREI_SHARED void cucorei_scan_text(cucorei_include_scan *scan, const char *text, size_t size,
                                      cucorei_found_header *header) {
    bool is_trusted = header->origin == CUCOREI_FROM_TOOLKIT;
    if (cucorei_text_has_utf16_bom(cucorei_bytes_at(text, size)))
        cucorei_scan_note_gap(scan, "%s is UTF-16", header->path);
    const char *at = cucorei_scan_splice_lines(&scan->text, text, size);
    scan->macro = NULL;
    if (!at) return;
    /* Trigraphs can spell a directive or continue a line, and the scanner does not decode them. */
    if (!is_trusted && (strstr(at, "?\?=") || strstr(at, "?\?/")))
        cucorei_scan_note_gap(scan, "%s has trigraphs", header->path);
    bool starts_line = true;
    while (*at) {
        size_t length = cucorei_scan_word_length(at);
        if (*at == '_' && !cucorei_scan_word(scan, at, length, header) && !is_trusted)
            cucorei_scan_note_gap(scan, "%s uses %.*s, whose result cannot be foreseen",
                                  header->path, (int)length, at);
        if (*at == '#') cucorei_scan_directive(scan, at + 1, starts_line, header);
        if (at[0] == '%' && at[1] == ':') /* This is the digraph for '#'. */
            cucorei_scan_directive(scan, at + 2, starts_line, header);
        if (*at == '\n') scan->macro = NULL;
        /* A directive can follow a comment, so the end of one counts as the start of a line. */
        if (*at == '\n' || *at == '\r' || (*at == '/' && at > scan->text.data && at[-1] == '*'))
            starts_line = true;
        else if ((unsigned char)*at > ' ' && (unsigned char)*at < 0x80) /* visible ASCII */
            starts_line = false;
        at += length ? length : 1;
    }
}
