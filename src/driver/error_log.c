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
 * simply gives no reason. Nor is there one if other threads have logged much meanwhile. */

/* Takes lines off the end of a log until one has the tag, and gives that one's text, or else "". */
static const char *cucorei_driver_log_take_last(char *log, const char *tag) {
    for (char *end = strrchr(log, '\n'); end; end = strrchr(log, '\n')) {
        const char *own = strstr(end, tag), *text = own ? strstr(own, "] ") : NULL;
        *end = '\0';
        if (text) return text + strlen("] ");
    }
    return "";
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_driver_log_explain(cucorei_CUresult result, char *text,
                                                            size_t capacity) {
    /* Driver 580 adds a notice that it has left lines out, and does not count that in the size. */
    enum { ROOM_FOR_LINES = 768, ROOM_FOR_NOTICE = 256 };
    const char *const failure_word = "Returning ";
    char log[ROOM_FOR_LINES + ROOM_FOR_NOTICE] = "\n", tag[32], wanted[32];
    size_t size = ROOM_FOR_LINES;
    if (!cucorei_cu.LogsDumpToMemory || cucorei_cu.LogsDumpToMemory(NULL, log + 1, &size, 0))
        return;
    snprintf(tag, sizeof tag, "][%llu][", cucorei_os_thread_number());
    snprintf(wanted, sizeof wanted, "%s%d ", failure_word, result);
    const char *failure = cucorei_driver_log_take_last(log, tag);
    const char *reason = cucorei_driver_log_take_last(log, tag);
    if (strstr(failure, wanted) == failure && *reason && strstr(reason, failure_word) != reason)
        cucorei_message_append(text, capacity, "; the driver's log says: %s", reason);
}
