/* The driver's error log, in the form that driver 580 gives it. */
#include "internal.h"

enum { LINES_KEPT = 32, LINE_SIZE = 160 };

static char lines[LINES_KEPT][LINE_SIZE];
static size_t line_count;

static void add_line(const char *text) {
    snprintf(lines[line_count++ % LINES_KEPT], LINE_SIZE, "[00:00:00.000][%llu][CUDA][E] %.100s\n",
             os_thread_number(), text);
}

int log_reason(int result, const char *reason) {
    add_line(reason);
    return result;
}

void log_failure(int result) {
    char text[100];
    snprintf(text, sizeof text, "Returning %d (CUDA_ERROR) from %s", result,
             this_thread.entry_point);
    add_line(text);
}

/* Like the real one, it writes its notice in addition to the size that it was given. */
int sim_cuLogsDumpToMemory(unsigned *from, char *text, size_t *size, unsigned flags) {
    const char *notice = "The provided buffer is not large enough to hold all messages. Some "
                         "messages will be missing\n";
    size_t first = line_count, needed = 1, written = 0;
    if (from || flags) return not_simulated("reading the log from a place");
    for (; first > 0 && line_count - first < LINES_KEPT; first--) {
        needed += strlen(lines[(first - 1) % LINES_KEPT]);
        if (needed > *size) break;
    }
    written += (size_t)snprintf(text, LINE_SIZE, "%s", first > 0 ? notice : "");
    for (size_t i = first; i < line_count; i++)
        written += (size_t)snprintf(text + written, LINE_SIZE, "%s", lines[i % LINES_KEPT]);
    *size = written;
    return DRV_SUCCESS;
}
