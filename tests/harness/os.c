/* os.h on POSIX. */
#define _POSIX_C_SOURCE 200809L
#include "os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Standard input of the child, which no case reads. */
enum { CHANNEL_TO_PARENT = STDIN_FILENO };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void harness_os_lock(void) {
    pthread_mutex_lock(&lock);
}

void harness_os_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void harness_os_once(void (*function)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, function);
}

long harness_os_process_id(void) {
    return getpid();
}

static _Noreturn void give_up(const char *what) {
    perror(what);
    _Exit(2);
}

void harness_os_set_environment(const char *assignments) {
    char *copy = strdup(assignments), *rest = NULL;
    if (!copy) give_up("strdup");
    for (char *name = strtok_r(copy, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(name, '=');
        if (equals) *equals = '\0';
        if (setenv(name, equals ? equals + 1 : "", 1) != 0) give_up(name);
    }
    free(copy);
}

void *harness_os_open_driver(void) {
    return dlopen("libcuda.so.1", RTLD_NOW);
}

void *harness_os_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

/* Before exec the child only allocates, which the C library allows after any fork. */
harness_child harness_child_start(char *const arguments[], const char *assignments) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) give_up("socketpair");
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fflush(NULL);
    pid_t id = fork();
    if (id < 0) give_up("fork");
    if (id == 0) {
        dup2(ends[1], CHANNEL_TO_PARENT);
        if (ends[1] != CHANNEL_TO_PARENT) close(ends[1]);
        harness_os_set_environment(assignments);
        execvp(arguments[0], arguments);
        give_up(arguments[0]);
    }
    close(ends[1]);
    return (harness_child){id, ends[0]};
}

/* A dead peer shows at the next receive. */
static void send_value(int channel, int value) {
    send(channel, &value, sizeof value, MSG_NOSIGNAL);
}

static bool receive_value(int channel, int *value) {
    return recv(channel, value, sizeof *value, MSG_WAITALL) == sizeof *value;
}

void harness_child_send(harness_child *child, int value) {
    send_value(child->channel, value);
}

int harness_child_receive(harness_child *child, int seconds) {
    struct pollfd readable = {.fd = child->channel, .events = POLLIN};
    int value;
    if (poll(&readable, 1, seconds * 1000) == 0) return CHILD_TIMED_OUT;
    return receive_value(child->channel, &value) ? value : CHILD_SILENT;
}

int harness_child_finish(harness_child *child, int seconds) {
    pid_t id = (pid_t)child->id;
    time_t deadline = time(NULL) + seconds;
    int status = 0;
    close(child->channel);
    child->id = 0;
    while (waitpid(id, &status, WNOHANG) == 0) {
        if (time(NULL) >= deadline) {
            kill(id, SIGKILL);
            waitpid(id, &status, 0);
            return CHILD_TIMED_OUT;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool harness_parent_receive(int *value) {
    return receive_value(CHANNEL_TO_PARENT, value);
}

void harness_parent_send(int value) {
    send_value(CHANNEL_TO_PARENT, value);
}
