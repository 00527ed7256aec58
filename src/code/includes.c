#include "internal.h"

/* ---- Finding the files that a source can include ----
 *
 * The disk cache must know which headers a compilation depends on, and NVRTC does not say which it
 * read. This file finds them with a scanner that is much simpler than a preprocessor. It follows
 * every #include and __has_include, whatever condition it stands under, into every folder where the
 * file could be. It may therefore probe too many files, but never too few.
 *
 * The scanner keeps a queue of candidate paths. It first scans the flags, the source and the
 * in-memory headers. It then probes each path in the queue and, if the file exists, scans it for
 * more candidates.
 *
 * Some sources defeat the scanner: a macro gives the name of an included file, __has_include gets
 * another name, trigraphs appear, or the code uses the date or time. The scanner then clears
 * build->cacheable, and the result is not cached. The toolkit's own headers are trusted in all
 * these cases but an #include of a macro. */

/* A scan that has seen more paths and files than this gives up, and the result is not cached. */
enum { CUCOREI_SCAN_MAX_SEEN = 50000 };

/* One of these characters stands before each path in a scan's queue, and says whose file it is. */
#define CUCOREI_SCAN_USER_TAG "0"
#define CUCOREI_SCAN_TOOLKIT_TAG "1"

typedef struct cucorei_include_scan {
    cucorei_build *build;
    cucorei_blob folders;  /* the include folders, as strings */
    size_t toolkit_offset; /* the offset in `folders` of the first one that is the toolkit's */
    cucorei_table seen; /* has a key for each path that was queued and each file that was scanned */
    cucorei_blob queue; /* the paths to probe, as strings that each start with a tag */
    cucorei_blob text;  /* the text being scanned, with its continued lines joined */
    cucorei_blob contents; /* the file that was read last */
    const char *macro;     /* in `text`, the name of the macro that this line defines, or NULL */
    bool failed;           /* `seen` could not grow */
} cucorei_include_scan;

/* Adds a key to those that the scan has seen. Returns true if it was not among them before. */
static bool cucorei_scan_mark_seen(cucorei_include_scan *scan, cucorei_hash key) {
    if (scan->seen.count > CUCOREI_SCAN_MAX_SEEN) scan->build->cacheable = false;
    if (!scan->failed) scan->failed = !cucorei_table_reserve(&scan->seen);
    if (scan->failed) return false;
    cucorei_table_entry *entry =
        cucorei_table_insert(&scan->seen, key.low | 1); /* no key may be 0 */
    if (entry->value) return false;
    entry->value = scan; /* any value but NULL would do */
    return true;
}

/* Queues the path of `name` within a folder, unless that path has been queued before. */
static void cucorei_scan_add_candidate(cucorei_include_scan *scan, const char *folder,
                                       size_t length, const char *name, bool toolkit) {
    char path[CUCOREI_PATH_SIZE];
    cucorei_hash key = {0, 0};
    if (!cucorei_path_join(path, folder, length, name)) scan->build->cacheable = false;
    cucorei_hash_text(&key, path);
    if (cucorei_scan_mark_seen(scan, key))
        cucorei_blob_append_string(
            &scan->queue, toolkit ? CUCOREI_SCAN_TOOLKIT_TAG : CUCOREI_SCAN_USER_TAG, path);
}

/* Queues every path at which an included name could be found. `includer` is the path of the
 * including file, whose folder is searched too. It is NULL for a name in angle brackets. */
static void cucorei_scan_add_candidates(cucorei_include_scan *scan, const char *name,
                                        const char *includer, bool toolkit) {
    bool is_absolute = cucorei_path_is_separator(name[0]) || (name[0] && name[1] == ':');
    if (is_absolute) cucorei_scan_add_candidate(scan, "", 0, name, false);
    if (includer)
        cucorei_scan_add_candidate(scan, includer, cucorei_path_folder_length(includer), name,
                                   toolkit);
    CUCOREI_BLOB_EACH_STRING(folder, &scan->folders) {
        bool in_toolkit = (size_t)(folder - scan->folders.data) >= scan->toolkit_offset;
        cucorei_scan_add_candidate(scan, folder, strlen(folder), name, in_toolkit);
    }
}

/* Skips C comments and any white space but line ends. */
static const char *cucorei_scan_skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\f\v");
        const char *end = at[0] == '/' && at[1] == '*' ? strstr(at + 2, "*/") : NULL;
        if (!end) return at;
        at = end + 2;
    }
}

/* Returns the length of the run of ASCII letters, digits and underscores at `at`. */
static size_t cucorei_scan_word_length(const char *at) {
    const int lower_case_bit = 'a' - 'A';
    size_t length = 0;
    while (at[length] == '_' || (unsigned)(at[length] | lower_case_bit) - 'a' <= 'z' - 'a' ||
           (unsigned)at[length] - '0' <= 9)
        length++;
    return length;
}

static bool cucorei_scan_word_is(const char *word, size_t length, const char *wanted) {
    return length == strlen(wanted) && memcmp(word, wanted, length) == 0;
}

/* Queues the candidates for the "name" or <name> at `at`. Returns false if something else is there,
 * such as a macro, or if the name is too long. */
static bool cucorei_scan_header_name(cucorei_include_scan *scan, const char *at,
                                     const char *includer, bool toolkit) {
    char name[CUCOREI_PATH_SIZE];
    if (*at != '"' && *at != '<') return false;
    size_t length = strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    if (length >= sizeof name) return false;
    memcpy(name, at + 1, length);
    name[length] = '\0';
    cucorei_scan_add_candidates(scan, name, *at == '"' ? includer : NULL, toolkit);
    return true;
}

/* Scans the directive whose '#' is just before `at`. Returns false if it reads a file whose name
 * cannot be known. A '#' in the middle of a line is probably no directive: its file is followed to
 * be safe, but an unknown name there is not a failure. */
static bool cucorei_scan_directive(cucorei_include_scan *scan, const char *at, bool starts_line,
                                   const char *includer, bool toolkit) {
    const char *word = cucorei_scan_skip_blanks(at);
    size_t length = cucorei_scan_word_length(word);
    if (cucorei_scan_word_is(word, length, "define"))
        scan->macro = cucorei_scan_skip_blanks(word + length);
    bool reads_file = cucorei_scan_word_is(word, length, "include") ||
                      cucorei_scan_word_is(word, length, "include_next") ||
                      cucorei_scan_word_is(word, length, "import") ||
                      cucorei_scan_word_is(word, length, "embed");
    if (!reads_file) return true;
    bool followed =
        cucorei_scan_header_name(scan, cucorei_scan_skip_blanks(word + length), includer, toolkit);
    return followed || !starts_line;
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
                              const char *includer, bool toolkit) {
    bool tests_file = strncmp(word, "__has_include", strlen("__has_include")) == 0 ||
                      cucorei_scan_is_wrapper(word, length);
    const char *after = tests_file ? cucorei_scan_skip_blanks(word + length) : "";
    if (*after == '(') {
        const char *name = cucorei_scan_skip_blanks(after + 1);
        return cucorei_scan_header_name(scan, name, includer, toolkit) || toolkit ||
               cucorei_scan_is_wrapper_parameter(scan->macro, name);
    }
    if (toolkit) return true;
    /* The macro being defined is another name for the test, and its uses would go unnoticed. */
    if (tests_file && scan->macro) return false;
    return !cucorei_scan_word_is(word, length, "__DATE__") &&
           !cucorei_scan_word_is(word, length, "__TIME__") &&
           !cucorei_scan_word_is(word, length, "__TIMESTAMP__");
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

/* Queues every file that a text can include. A NUL must follow the text. `path` is where the text
 * comes from, and `toolkit` says whether that is one of the toolkit's headers. */
static void cucorei_scan_text(cucorei_include_scan *scan, const char *text, size_t size,
                              const char *path, bool toolkit) {
    const char *at = cucorei_scan_splice_lines(&scan->text, text, size);
    scan->macro = NULL;
    if (!at) return;
    /* Trigraphs can spell a directive or continue a line, and the scanner does not decode them. */
    bool understood = toolkit || !(strstr(at, "?\?=") || strstr(at, "?\?/"));
    bool starts_line = true;
    while (*at && understood) {
        size_t length = cucorei_scan_word_length(at);
        if (*at == '_')
            understood = cucorei_scan_word(scan, at, length, path, toolkit);
        else if (*at == '#')
            understood = cucorei_scan_directive(scan, at + 1, starts_line, path, toolkit);
        else if (at[0] == '%' && at[1] == ':') /* the digraph for '#' */
            understood = cucorei_scan_directive(scan, at + 2, starts_line, path, toolkit);
        if (*at == '\n') scan->macro = NULL;
        /* A directive can follow a comment, so the end of one counts as the start of a line. */
        if (*at == '\n' || *at == '\r' || (*at == '/' && at > scan->text.data && at[-1] == '*'))
            starts_line = true;
        else if ((unsigned char)*at > ' ' && (unsigned char)*at < 0x80) /* visible ASCII */
            starts_line = false;
        at += length ? length : 1;
    }
    if (!understood) scan->build->cacheable = false;
}

/* Probes one candidate path, and scans the file if it exists. Through "..", one file can have
 * endlessly many paths. To make the scan end, the same contents in the same folder are scanned only
 * once. */
static void cucorei_scan_file(cucorei_include_scan *scan, const char *path, bool toolkit) {
    cucorei_probe probe = cucorei_probe_take(path, CUCOREI_PROBE_CONTENTS, &scan->contents);
    cucorei_file_info facts = {0, 0, 0, false};
    char folder[CUCOREI_PATH_SIZE];
    cucorei_build_add_probe(scan->build, probe, path);
    if (probe.kind == CUCOREI_PROBE_ABSENT) return;
    if (cucorei_path_join(folder, path, cucorei_path_folder_length(path), "."))
        cucorei_file_get_info(folder, &facts);
    cucorei_hash_word(&probe.value, facts.identity);
    if (!facts.identity) cucorei_hash_text(&probe.value, path);
    if (cucorei_scan_mark_seen(scan, probe.value))
        cucorei_scan_text(scan, scan->contents.data, scan->contents.size, path, toolkit);
}

/* Returns the value of *flag if it is the option `name`, and otherwise NULL. NVRTC accepts the
 * value directly after the name, after '=' or spaces, or as the next flag. */
static const char *cucorei_flag_get_value(const char *const *flag, const char *name) {
    const char *rest = *flag + strspn(*flag, " ");
    if (strncmp(rest, name, strlen(name)) != 0) return NULL;
    rest += strlen(name);
    return *rest ? rest + strspn(rest, "= ") : flag[1];
}

/* Copies a flag's value without its trailing spaces, which NVRTC drops too. Returns false if the
 * value does not fit. */
static bool cucorei_flag_trim_value(char trimmed[CUCOREI_PATH_SIZE], const char *value) {
    size_t length = strlen(value);
    while (length && value[length - 1] == ' ') length--;
    snprintf(trimmed, CUCOREI_PATH_SIZE, "%.*s", (int)length, value);
    return length < CUCOREI_PATH_SIZE;
}

/* Returns whether *flag is the option with this short or long name, and if so copies its value into
 * path. */
static bool cucorei_scan_path_flag(cucorei_include_scan *scan, const char *const *flag,
                                   const char *short_name, const char *long_name,
                                   char path[CUCOREI_PATH_SIZE]) {
    const char *value = cucorei_flag_get_value(flag, short_name);
    if (!value) value = cucorei_flag_get_value(flag, long_name);
    if (value && !cucorei_flag_trim_value(path, value)) scan->build->cacheable = false;
    return value != NULL;
}

/* Scans a flag as if it were source, since a macro that it defines may use the date or time, or
 * give __has_include another name. */
static void cucorei_scan_flag_text(cucorei_include_scan *scan, const char *flag) {
    if (strstr(flag, "__has_include") || strstr(flag, "__DATE__") || strstr(flag, "__TIME"))
        scan->build->cacheable = false;
    cucorei_scan_text(scan, flag, strlen(flag), "", false);
}

/* Collects the include folders, which are the source's own and those in the flags, and then queues
 * the files that the flags include. The flags from index toolkit_from on are the toolkit's. */
static void cucorei_scan_flags(cucorei_include_scan *scan, const char *const *flags,
                               size_t toolkit_from) {
    const char *name = scan->build->name;
    char path[CUCOREI_PATH_SIZE];
    cucorei_blob_append(&scan->folders, name, cucorei_path_folder_length(name));
    cucorei_blob_append(&scan->folders, "", 1);
    scan->toolkit_offset = SIZE_MAX;
    for (size_t i = 0; flags[i]; i++) {
        if (i == toolkit_from) scan->toolkit_offset = scan->folders.size;
        if (cucorei_scan_path_flag(scan, flags + i, "-I", "--include-path", path))
            cucorei_blob_append_string(&scan->folders, "", path);
    }
    for (size_t i = 0; flags[i]; i++) {
        if (cucorei_scan_path_flag(scan, flags + i, "-include", "--pre-include", path))
            cucorei_scan_add_candidates(scan, path, "", false);
        cucorei_scan_flag_text(scan, flags[i]);
    }
}

CUCOREI_SHARED cucore_status cucorei_build_probe_includes(cucorei_build *build,
                                                          const char *const *flags,
                                                          size_t toolkit_from) {
    char tagged_path[1 + CUCOREI_PATH_SIZE];
    cucorei_include_scan scan;
    memset(&scan, 0, sizeof scan);
    scan.build = build;
    cucorei_scan_flags(&scan, flags, toolkit_from);
    cucorei_scan_text(&scan, (const char *)build->source.data, build->source.size, build->name,
                      false);
    for (const cucore_header *header = build->options.headers; header && header->name; header++)
        cucorei_scan_text(&scan, header->source, strlen(header->source), header->name, false);
    size_t done = 0;
    while (done < scan.queue.size && build->cacheable && !scan.queue.failed) {
        /* The path is copied, because scanning its file can grow the queue and so move it. */
        snprintf(tagged_path, sizeof tagged_path, "%s", scan.queue.data + done);
        cucorei_scan_file(&scan, tagged_path + 1, tagged_path[0] == CUCOREI_SCAN_TOOLKIT_TAG[0]);
        done += strlen(tagged_path) + 1;
    }
    bool failed = scan.failed || scan.folders.failed || scan.queue.failed || scan.text.failed ||
                  scan.contents.failed;
    cucorei_alloc_free(scan.folders.data);
    cucorei_alloc_free(scan.seen.entries);
    cucorei_alloc_free(scan.queue.data);
    cucorei_alloc_free(scan.text.data);
    cucorei_alloc_free(scan.contents.data);
    return failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
