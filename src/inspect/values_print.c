#include "values_internal.h"

/* ---- Printing a view: which elements are shown, and where ----
 *
 * The layout is NumPy's. Each axis has a pair of brackets. A row is wrapped so as to leave room for
 * all the closing ones. Rows are on lines of their own, and each further axis that ends adds an
 * empty line. In a large view, "..." stands for the middle of each long axis. */

enum {
    CUCOREI_PRINT_MOST_IN_FULL = 1000,
    CUCOREI_PRINT_EDGE = 3, /* So many are shown at each end of an axis that is abridged. */
    CUCOREI_PRINT_BOTH_EDGES = 2 * CUCOREI_PRINT_EDGE,
    CUCOREI_PRINT_LINE_WIDTH = 75
};

typedef struct cucorei_printer {
    const cucore_view *view;
    bool is_large;
    cucore_view shown; /* It has the elements that are printed, in their order. */
    /* The place of the latest element, counting only those that are shown. */
    int positions[CUCORE_MAX_DIMS];
    /* A line overruns its width by one element at most, which may have all brackets around it. */
    char line[2 * CUCORE_MAX_DIMS + CUCOREI_SPELLING_SIZE + CUCOREI_PRINT_LINE_WIDTH];
} cucorei_printer;

static bool cucorei_printer_abridges(const cucorei_printer *printer, int axis) {
    return printer->is_large && printer->view->shape[axis] > CUCOREI_PRINT_BOTH_EDGES;
}

static void cucorei_printer_show_axis(cucorei_printer *printer, int64_t extent, int64_t stride) {
    cucore_view *shown = &printer->shown;
    CUCOREI_ASSERT(shown->ndim < CUCORE_MAX_DIMS);
    shown->shape[shown->ndim] = extent;
    shown->strides[shown->ndim] = stride;
    shown->ndim++;
}

/* An abridged axis becomes two: one chooses the end, and the other the element there. Axes of
 * extent 1 are dropped. So each axis at least doubles the count, which keeps the rank in bounds. */
static void cucorei_printer_choose_shown(cucorei_printer *printer) {
    const cucore_view *view = printer->view;
    printer->shown = *view;
    printer->is_large = cucore_view_count(view) > CUCOREI_PRINT_MOST_IN_FULL;
    if (!printer->is_large) return;
    printer->shown.ndim = 0;
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t extent = view->shape[axis], stride = view->strides[axis];
        if (cucorei_printer_abridges(printer, axis)) {
            cucorei_printer_show_axis(printer, 2, (extent - CUCOREI_PRINT_EDGE) * stride);
            cucorei_printer_show_axis(printer, CUCOREI_PRINT_EDGE, stride);
        } else if (extent > 1) {
            cucorei_printer_show_axis(printer, extent, stride);
        }
    }
}

/* ---- Lines ---- */

static cucore_status cucorei_print_fail(void) {
    return CUCOREI_INVALID("cannot write to stdout: %s", strerror(errno));
}

static void cucorei_printer_add(cucorei_printer *printer, const char *text) {
    cucorei_message_append(printer->line, sizeof printer->line, "%s", text);
}

static void cucorei_printer_repeat(cucorei_printer *printer, const char *text, int times) {
    for (int i = 0; i < times; i++) cucorei_printer_add(printer, text);
}

/* Writes the line, less any spaces at its end, and some newlines. The next line is indented. */
static cucore_status cucorei_printer_end_line(cucorei_printer *printer, int newlines, int indent) {
    size_t length = strlen(printer->line);
    while (length && printer->line[length - 1] == ' ') length--;
    if (fwrite(printer->line, 1, length, stdout) != length) return cucorei_print_fail();
    for (int i = 0; i < newlines; i++)
        if (fputc('\n', stdout) == EOF) return cucorei_print_fail();
    printer->line[0] = '\0';
    cucorei_printer_repeat(printer, " ", indent);
    return CUCORE_OK;
}

/* Adds a word to a row. It goes on a new line if it does not fit, unless it is the line's first. */
static cucore_status cucorei_printer_add_word(cucorei_printer *printer, const char *word) {
    int rank = printer->view->ndim, used = (int)strlen(printer->line);
    if (used > rank && used + (int)strlen(word) + rank > CUCOREI_PRINT_LINE_WIDTH)
        CUCOREI_TRY(cucorei_printer_end_line(printer, 1, rank));
    cucorei_printer_add(printer, word);
    return CUCORE_OK;
}

/* ---- Elements, and what stands between them ---- */

/* Moves on to the next element, of which there must be one, and gives the axis that advanced. */
static int cucorei_printer_step(cucorei_printer *printer) {
    int axis = printer->view->ndim - 1;
    for (; axis > 0; axis--) {
        int64_t extent = printer->view->shape[axis];
        if (cucorei_printer_abridges(printer, axis)) extent = CUCOREI_PRINT_BOTH_EDGES;
        if (printer->positions[axis] + 1 < extent) break;
        printer->positions[axis] = 0;
    }
    printer->positions[axis]++;
    return axis;
}

/* Moves on to the next element, and adds all that comes before it. */
static cucore_status cucorei_printer_separate(cucorei_printer *printer) {
    int axis = cucorei_printer_step(printer), ended = printer->view->ndim - 1 - axis;
    bool skips =
        cucorei_printer_abridges(printer, axis) && printer->positions[axis] == CUCOREI_PRINT_EDGE;
    if (!ended) {
        cucorei_printer_add(printer, " ");
        if (!skips) return CUCORE_OK;
        CUCOREI_TRY(cucorei_printer_add_word(printer, "..."));
        cucorei_printer_add(printer, " ");
        return CUCORE_OK;
    }
    cucorei_printer_repeat(printer, "]", ended);
    CUCOREI_TRY(cucorei_printer_end_line(printer, ended, axis + 1));
    if (skips) {
        cucorei_printer_add(printer, "...");
        CUCOREI_TRY(cucorei_printer_end_line(printer, ended, axis + 1));
    }
    cucorei_printer_repeat(printer, "[", ended);
    return CUCORE_OK;
}

static cucore_status cucorei_printer_add_array(cucorei_printer *printer,
                                               cucorei_values_reader *reader) {
    char word[CUCOREI_SPELLING_SIZE];
    cucorei_spelling spelling;
    CUCOREI_TRY(cucorei_spelling_choose(reader, &spelling));
    cucorei_printer_repeat(printer, "[", printer->view->ndim);
    for (size_t index = 0; index < reader->count; index += reader->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(reader, index));
        for (size_t i = 0; i < reader->batch_count; i++) {
            if (index + i > 0) CUCOREI_TRY(cucorei_printer_separate(printer));
            cucorei_spell_element(&spelling, reader, i, word);
            CUCOREI_TRY(cucorei_printer_add_word(printer, word));
        }
    }
    cucorei_printer_repeat(printer, "]", printer->view->ndim);
    return CUCORE_OK;
}

static cucore_status cucorei_printer_add_scalar(cucorei_printer *printer,
                                                cucorei_values_reader *reader) {
    char word[CUCOREI_SPELLING_SIZE];
    CUCOREI_TRY(cucorei_values_read_batch(reader, 0));
    cucorei_spell_scalar(reader, word);
    cucorei_printer_add(printer, word);
    return CUCORE_OK;
}

static cucore_status cucorei_printer_run(cucorei_printer *printer, cucorei_values_reader *reader) {
    if (!reader->count)
        cucorei_printer_add(printer, "[]");
    else if (printer->view->ndim)
        CUCOREI_TRY(cucorei_printer_add_array(printer, reader));
    else
        CUCOREI_TRY(cucorei_printer_add_scalar(printer, reader));
    CUCOREI_TRY(cucorei_printer_end_line(printer, 1, 0));
    return fflush(stdout) == 0 ? CUCORE_OK : cucorei_print_fail();
}

CUDA_CORE_API cucore_status cucore_view_print(cucore_stream *stream, const cucore_view *view) {
    cucorei_values_reader *reader = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_values_check(view, "view"));
    cucorei_printer *printer = (cucorei_printer *)cucorei_alloc_zeroed(sizeof *printer);
    CUCOREI_GOT(printer);
    printer->view = view;
    cucorei_printer_choose_shown(printer);
    cucore_status status = cucorei_values_open(stream, &printer->shown, &reader);
    if (status == CUCORE_OK) status = cucorei_printer_run(printer, reader);
    cucorei_values_close(reader);
    cucorei_alloc_free(printer);
    return status;
}
