/* How long a frame of the example frame_loop spends in the library. The example times itself. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"
#include "outside.h"

enum { EXIT_SKIPPED = 77 };

static double number_after(const char *words, const char *text) {
    const char *place = strstr(text, words);
    expect_result(place != NULL, "frame_loop", "it has not printed its times");
    return place ? strtod(place + strlen(words), NULL) : 0;
}

void bench_frame_loop(void) {
    char path[PATH_MAX], text[4096] = "";
    const char *arguments[] = {path, NULL};
    pid_t child;
    int status = 0;
    expect_result(find_built_file("programs", "frame_loop", path), path, "make bench builds it");
    FILE *output = fdopen(start_child(arguments, STDOUT_FILENO, &child), "r");
    if (!output) abort();
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    fclose(output);
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
        printf("The example frame_loop is left out: %s", text);
        return;
    }
    expect_result(status == 0, "frame_loop", "it has failed");
    report_amount("A frame of the example frame_loop, in the library: 99th percentile",
                  number_after("99th percentile", text), "ms", 2);
    report_amount("  the worst", number_after("worst", text), "ms", 20);
}
