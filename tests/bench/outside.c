#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "outside.h"

static void fail(const char *path) {
    fprintf(stderr, "%s could not be used\n", path);
    exit(1);
}

bool find_built_file(const char *folder, const char *name, char path[PATH_MAX]) {
    ssize_t length = readlink(THIS_PROGRAM, path, PATH_MAX - 1);
    if (length <= 0) fail(THIS_PROGRAM);
    path[length] = '\0';
    char *program = strrchr(path, '/') + 1;
    snprintf(program, (size_t)(path + PATH_MAX - program), "%s/%s", folder, name);
    return access(path, R_OK) == 0;
}

int start_child(const char *const *arguments, int descriptor, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int ends[2];
    fflush(stdout);
    if (pipe(ends) || posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], descriptor) ||
        posix_spawn(child, arguments[0], &actions, NULL, (char **)arguments, environ))
        fail(arguments[0]);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return ends[0];
}

bool ask_child(const char *const *arguments, void *answer, size_t size) {
    pid_t child;
    int status = 0;
    int output = start_child(arguments, STDOUT_FILENO, &child);
    bool has_answered = read(output, answer, size) == (ssize_t)size;
    close(output);
    return waitpid(child, &status, 0) == child && status == 0 && has_answered;
}
