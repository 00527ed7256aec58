#include "internal.h"

/* ---- Headers that a macro names, for the scan of includes.c ----
 *
 * Thrust and CUTLASS have lines such as "#include CUDA_STD_HEADER(cstdint)". The scan does not know
 * which definition of a macro is in force there, but it has seen them all. So this file replaces
 * any one macro of the line by any one of its definitions, and does the same to each result, until
 * nothing new appears. What the preprocessor makes of the line is then among the results, and each
 * result that looks like a header's name is followed. */

/* The expansion of one line gives up after so many results, or at one that is so long. */
enum { CUCOREI_MAX_EXPANSIONS = 2000, CUCOREI_MAX_EXPANSION_LENGTH = 2000 };

/* Appends the rest of a line as a string. Outside quotes, each run of blanks and comments becomes
 * one space, as it does for the preprocessor. */
static void cucorei_blob_append_line(cucorei_blob *blob, const char *at) {
    size_t start = blob->size;
    while (*at && *at != '\r' && *at != '\n' && strncmp(at, "//", 2) != 0) {
        const char *after_blanks = cucorei_scan_skip_blanks(at);
        size_t length = *at == '"' ? 1 + strcspn(at + 1, "\"\r\n") : 0;
        if (!length || at[length] == '"') length++;
        if (after_blanks == at) {
            cucorei_blob_append(blob, at, length);
            at += length;
        } else {
            cucorei_blob_append_text(blob, " ");
            at = after_blanks;
        }
    }
    if (blob->size > start && blob->data[blob->size - 1] == ' ') blob->size--;
    cucorei_blob_append(blob, "", 1);
}

/* In scan->definitions, each definition is the place of the macro's previous one or 0, and then all
 * that follows the macro's name, as a string. A place is an offset plus one. */
CUCOREI_SHARED void cucorei_scan_add_definition(cucorei_include_scan *scan, const char *name) {
    size_t length = cucorei_scan_word_length(name);
    uintptr_t key = cucorei_key_of_bytes(name, length);
    void *previous = cucorei_table_find(&scan->macros, key);
    cucorei_scan_remember(scan, &scan->macros, key, (void *)(scan->definitions.size + 1));
    cucorei_blob_append(&scan->definitions, &previous, sizeof previous);
    cucorei_blob_append_line(&scan->definitions, name + length);
}

/* In scan->macro_includes, each line is the address of its header, and then its text as a string.
 */
CUCOREI_SHARED void cucorei_scan_add_macro_include(cucorei_include_scan *scan, const char *at,
                                                   cucorei_found_header *includer) {
    void *address = includer;
    cucorei_blob_append(&scan->macro_includes, &address, sizeof address);
    cucorei_blob_append_line(&scan->macro_includes, at);
}

/* Gives item number `index` of the list in parentheses at `open`, without the blanks around it. The
 * result is NULL if there is none. *end receives the place after the list, or NULL if it has no
 * end. */
static cucorei_bytes cucorei_macro_list_item(const char *open, size_t index, const char **end) {
    cucorei_bytes item = {NULL, 0};
    const char *start = open + 1;
    size_t depth = 0, seen = 0;
    *end = NULL;
    for (const char *at = start; *at && !*end; at++) {
        if (*at == '(') depth++;
        if (!depth && (*at == ',' || *at == ')')) {
            start += strspn(start, " ");
            if (seen == index) item = cucorei_bytes_at(start, (size_t)(at - start));
            if (*at == ')') *end = at + 1;
            seen++;
            start = at + 1;
        } else if (*at == ')') {
            depth--;
        }
    }
    while (item.size && item.data[item.size - 1] == ' ') item.size--;
    return item;
}

/* Gives the argument for a word of a macro's body, or NULL if the word is no parameter. */
static cucorei_bytes cucorei_macro_find_argument(const char *parameters, const char *arguments,
                                                 const char *word, size_t length) {
    const char *end = NULL;
    for (size_t i = 0;; i++) {
        cucorei_bytes parameter = cucorei_macro_list_item(parameters, i, &end);
        if (!parameter.data) return parameter;
        if (parameter.size == length && memcmp(parameter.data, word, length) == 0)
            return cucorei_macro_list_item(arguments, i, &end);
    }
}

/* Appends a macro's body, with its arguments put in and its operators # and ## applied. The two
 * lists are NULL for a macro that has no parameters. */
static void cucorei_macro_append_body(cucorei_blob *out, const char *body, const char *parameters,
                                      const char *arguments) {
    body += strspn(body, " ");
    while (*body) {
        const char *after_blanks = body + strspn(body, " ");
        if (strncmp(after_blanks, "##", 2) == 0) {
            body = after_blanks + 2 + strspn(after_blanks + 2, " ");
            continue;
        }
        bool is_quoted = *body == '#' && parameters;
        const char *word = is_quoted ? body + 1 + strspn(body + 1, " ") : body;
        size_t length = cucorei_scan_word_length(word);
        cucorei_bytes argument = {NULL, 0};
        if (length && parameters)
            argument = cucorei_macro_find_argument(parameters, arguments, word, length);
        if (!length && *word) length = 1;
        if (is_quoted) cucorei_blob_append_text(out, "\"");
        if (argument.data)
            cucorei_blob_append(out, argument.data, argument.size);
        else
            cucorei_blob_append(out, word, length);
        if (is_quoted) cucorei_blob_append_text(out, "\"");
        body = word + length;
    }
}

/* The results of expanding one line. */
typedef struct cucorei_expansion {
    cucorei_blob results; /* They are strings, and the first is the line itself. */
    cucorei_table seen;   /* It has a key for each result. */
    cucorei_blob current; /* This is a copy of the result that is being expanded further. */
    bool is_complete;
} cucorei_expansion;

/* Adds the result of replacing the word at `word` of the current text by one definition. */
static void cucorei_expansion_apply(cucorei_include_scan *scan, cucorei_expansion *expansion,
                                    const char *word, const char *definition) {
    cucorei_blob *results = &expansion->results;
    const char *rest = word + cucorei_scan_word_length(word);
    const char *body = definition, *parameters = NULL, *arguments = NULL;
    size_t start = results->size;
    if (*definition == '(') {
        parameters = definition;
        arguments = rest + strspn(rest, " ");
        if (*arguments != '(') return;
        cucorei_macro_list_item(parameters, 0, &body);
        cucorei_macro_list_item(arguments, 0, &rest);
        if (!body || !rest) return;
        /* Variadic macros are not understood. */
        if (strstr(parameters, "...")) expansion->is_complete = false;
    }
    cucorei_blob_append(results, expansion->current.data, (size_t)(word - expansion->current.data));
    cucorei_macro_append_body(results, body, parameters, arguments);
    cucorei_blob_append_string(results, "", rest);
    if (results->failed) return;
    uintptr_t key = cucorei_key_of_bytes(results->data + start, results->size - start);
    if (expansion->seen.count >= CUCOREI_MAX_EXPANSIONS ||
        results->size - start > CUCOREI_MAX_EXPANSION_LENGTH)
        expansion->is_complete = false;
    if (expansion->is_complete && !cucorei_table_find(&expansion->seen, key))
        cucorei_scan_add_key(scan, &expansion->seen, key);
    else
        results->size = start;
}

/* Returns whether a word may be a macro that the compiler defines, whose value is not known. */
static bool cucorei_word_may_be_predefined(const char *word, size_t length) {
    if (length < 4 || strncmp(word, "__", 2) != 0) return false;
    return strncmp(word + length - 2, "__", 2) == 0 || strncmp(word, "__CUDA", 6) == 0 ||
           cucorei_word_is(word, length, "__cplusplus");
}

/* Adds each result of one replacement in the current text. */
static void cucorei_expansion_step(cucorei_include_scan *scan, cucorei_expansion *expansion) {
    for (const char *word = expansion->current.data; *word && expansion->is_complete;) {
        size_t length = cucorei_scan_word_length(word);
        void *place =
            length ? cucorei_table_find(&scan->macros, cucorei_key_of_bytes(word, length)) : NULL;
        if (cucorei_word_may_be_predefined(word, length)) expansion->is_complete = false;
        while (place) {
            const char *entry = scan->definitions.data + ((uintptr_t)place - 1);
            memcpy(&place, entry, sizeof place);
            cucorei_expansion_apply(scan, expansion, word, entry + sizeof place);
        }
        word += length ? length : 1;
    }
}

static void cucorei_scan_follow_macro(cucorei_include_scan *scan, const char *line,
                                      cucorei_found_header *includer) {
    cucorei_expansion expansion = {{NULL, 0, 0, false}, {NULL, 0, 0}, {NULL, 0, 0, false}, true};
    cucorei_blob_append_string(&expansion.results, "", line);
    for (size_t done = 0; done < expansion.results.size; done += expansion.current.size + 1) {
        /* The text is copied, because adding results can move it. */
        expansion.current.size = 0;
        cucorei_blob_append_text(&expansion.current, expansion.results.data + done);
        if (expansion.current.failed || expansion.results.failed || scan->failed) break;
        const char *text = expansion.current.data;
        cucorei_scan_follow(scan, text + strspn(text, " "), includer, CUCOREI_MENTION_FIXED);
        cucorei_expansion_step(scan, &expansion);
    }
    if (expansion.results.failed || expansion.current.failed) scan->failed = true;
    if (!expansion.is_complete && includer->origin == CUCOREI_FROM_PROGRAM) {
        scan->may_be_blind = true;
        cucorei_scan_note_gap(scan, "it is not known which file \"#include %.100s\" in %s names",
                              line, includer->path);
    }
    cucorei_alloc_free(expansion.results.data);
    cucorei_alloc_free(expansion.seen.entries);
    cucorei_alloc_free(expansion.current.data);
}

/* Follows the lines from an offset of scan->macro_includes on. */
static void cucorei_scan_follow_macros_from(cucorei_include_scan *scan, size_t at) {
    while (at < scan->macro_includes.size && !scan->failed) {
        void *includer = NULL;
        memcpy(&includer, scan->macro_includes.data + at, sizeof includer);
        const char *line = scan->macro_includes.data + at + sizeof includer;
        cucorei_scan_follow_macro(scan, line, (cucorei_found_header *)includer);
        at += sizeof includer + strlen(line) + 1;
    }
}

/* The new lines come first, so that a long chain of them does not repeat the old ones at each link.
 */
CUCOREI_SHARED void cucorei_scan_follow_macros(cucorei_include_scan *scan) {
    const cucorei_found_header *last = scan->last;
    size_t first_new = scan->macros_followed;
    scan->macros_followed = scan->macro_includes.size;
    cucorei_scan_follow_macros_from(scan, first_new);
    if (first_new && scan->last == last) cucorei_scan_follow_macros_from(scan, 0);
}
