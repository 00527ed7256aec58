#include "internal.h"

/* ---- The driver's own error log ----
 *
 * From CUDA 12.9 on, the driver logs each failure of a call, and for some of them a reason first:
 *
 *     [10:41:33.745][140345290703744][CUDA][E] Null address specified
 *     [10:41:33.745][140345290703744][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from
 * cuMemcpyAsync
 *
 * The second field is the thread. NVIDIA does not promise this form, so a log that has another
 * simply gives no reason. */

/* One line of the log. */
typedef struct cucorei_log_line {
    const char *thread; /* It ends at a bracket. */
    const char *text;
} cucorei_log_line;

/* Takes the last line off a log, and says whether there was one of the known form. */
static bool cucorei_driver_log_take_last(char *log, cucorei_log_line *line) {
    size_t length = strlen(log);
    if (length && log[length - 1] == '\n') log[length - 1] = '\0';
    char *end_of_rest = strrchr(log, '\n');
    if (!end_of_rest) return false;
    *end_of_rest = '\0';
    line->thread = strstr(end_of_rest + 1, "][");
    line->text = strstr(end_of_rest + 1, "] ");
    if (!line->thread || !line->text) return false;
    line->thread += 2;
    line->text += 2;
    return true;
}

static bool cucorei_driver_log_lines_share_thread(cucorei_log_line a, cucorei_log_line b) {
    return strncmp(a.thread, b.thread, strcspn(a.thread, "]") + 1) == 0;
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_driver_log_explain(cucorei_CUresult result, char *text,
                                                            size_t capacity) {
    /* Driver 580 adds a notice that it has left lines out, and does not count that in the size. */
    enum { ROOM_FOR_LINES = 512, ROOM_FOR_NOTICE = 256 };
    const char *const failure_word = "Returning ";
    char log[ROOM_FOR_LINES + ROOM_FOR_NOTICE] = "\n", wanted[32];
    size_t size = ROOM_FOR_LINES;
    cucorei_log_line failure, reason;
    if (!cucorei_cu.LogsDumpToMemory || cucorei_cu.LogsDumpToMemory(NULL, log + 1, &size, 0))
        return;
    snprintf(wanted, sizeof wanted, "%s%d ", failure_word, result);
    if (!cucorei_driver_log_take_last(log, &failure) ||
        strstr(failure.text, wanted) != failure.text)
        return;
    if (!cucorei_driver_log_take_last(log, &reason) ||
        strstr(reason.text, failure_word) == reason.text)
        return;
    if (cucorei_driver_log_lines_share_thread(failure, reason))
        cucorei_message_append(text, capacity, "; the driver's log says: %s", reason.text);
}
