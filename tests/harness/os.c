/* os.h on POSIX. */
#define _GNU_SOURCE
#include "os.h"

#if !defined(_WIN32)
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Standard input of the child, which no case reads. */
enum { CHANNEL_TO_PARENT = STDIN_FILENO };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char own_path[4096];

/* In full, since a case may change the working folder. */
void harness_os_start(const char *program) {
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ); /* several processes share it */
    if (!strchr(program, '/') || !realpath(program, own_path))
        snprintf(own_path, sizeof own_path, "%s", program);
}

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

void *harness_os_open_library(const char *name) {
    return dlopen(name, RTLD_NOW);
}

bool harness_os_library_is_loaded(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

void *harness_os_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

size_t harness_os_resident_bytes(void) {
    size_t total = 0, resident = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file) return 0;
    if (fscanf(file, "%zu %zu", &total, &resident) != 2) resident = 0;
    fclose(file);
    return resident * (size_t)sysconf(_SC_PAGESIZE);
}

void *harness_os_read_only_pages(size_t size) {
    return mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void harness_os_free_pages(void *pages, size_t size) {
    munmap(pages, size);
}

/* ---- Files ---- */

FILE *harness_os_open_file(const char *path, const char *mode) {
    return fopen(path, mode);
}

FILE *harness_os_temporary_file(void) {
    return tmpfile();
}

bool harness_os_make_folder(const char *path) {
    return mkdir(path, 0777) == 0;
}

bool harness_os_resize_file(const char *path, size_t size) {
    return truncate(path, (off_t)size) == 0;
}

void harness_os_list_folder(const char *folder, harness_visit visit, void *user) {
    DIR *listing = opendir(folder);
    struct stat facts;
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        if (fstatat(dirfd(listing), entry->d_name, &facts, 0) != 0) give_up(entry->d_name);
        visit(user, entry->d_name, (size_t)facts.st_size);
    }
    closedir(listing);
}

static char origin[4096], new_folder[256];

bool harness_os_enter_new_folder(const char *prefix) {
    snprintf(new_folder, sizeof new_folder, "/tmp/%sXXXXXX", prefix);
    return getcwd(origin, sizeof origin) && mkdtemp(new_folder) && chdir(new_folder) == 0;
}

static int remove_one(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)type, (void)place;
    return remove(path);
}

bool harness_os_leave_folder(void) {
    return chdir(origin) == 0 && nftw(new_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0;
}

bool harness_os_read_word(int file, uint64_t *word) {
    return pread(file, word, sizeof *word, 0) == sizeof *word;
}

bool harness_os_write_word(int file, uint64_t word) {
    return pwrite(file, &word, sizeof word, 0) == sizeof word;
}

bool harness_os_close(int file) {
    return close(file) == 0;
}

bool harness_os_is_inherited(int file) {
    return fcntl(file, F_GETFD) != FD_CLOEXEC;
}

size_t harness_os_open_file_count(void) {
    size_t count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

bool harness_os_socket_pair(int ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0;
}

bool harness_os_pipe(int ends[2]) {
    return pipe(ends) == 0;
}

bool harness_os_limit_file_size(size_t bytes) {
    static struct rlimit before;
    if (bytes == SIZE_MAX) return setrlimit(RLIMIT_FSIZE, &before) == 0;
    return signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &before) == 0 &&
           setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max}) == 0;
}

/* ---- Other processes ---- */

int harness_os_run_forked(void (*function)(void)) {
    enum { PATIENCE_SECONDS = 20 }; /* it may have inherited a lock that was taken */
    harness_child child = {fork(), -1};
    if (child.id < 0) give_up("fork");
    if (child.id) return harness_child_finish(&child, PATIENCE_SECONDS);
    function();
    _exit(0);
}

/* This process's environment , changed by the assignments, which it points into. */
static char **environment_with(char *assignments) {
    size_t count = 0, used = 0;
    char *rest = NULL;
    while (environ[count]) count++;
    char **all = calloc(strlen(assignments) + count + 1, sizeof *all);
    if (!all) give_up("calloc");
    for (char *each = strtok_r(assignments, " ", &rest); each; each = strtok_r(NULL, " ", &rest))
        all[used++] = each;
    for (size_t i = 0, given = used; i < count; i++) {
        bool replaced = false;
        for (size_t k = 0; k < given; k++)
            replaced |= !strncmp(all[k], environ[i], strcspn(all[k], "=") + 1);
        if (!replaced) all[used++] = environ[i];
    }
    return all;
}

/* Spawned, since under a sanitizer the shared process grows too large to fork. */
harness_child harness_child_start(const char *option, const char *name, const char *assignments) {
    char *words[] = {getenv("HARNESS_EMULATOR"), own_path, (char *)option, (char *)name, NULL};
    char **arguments = words[0] ? words : words + 1, *copy = strdup(assignments);
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t id;
    if (!copy || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        give_up("socketpair");
    char **environment = environment_with(copy);
    fflush(NULL);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], CHANNEL_TO_PARENT);
    if ((errno = posix_spawnp(&id, arguments[0], &actions, NULL, arguments, environment)) != 0)
        give_up(arguments[0]);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    free(copy);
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

bool harness_child_await_end(harness_child *child) {
    siginfo_t ending;
    return waitid(P_PID, (id_t)child->id, &ending, WEXITED | WNOWAIT) == 0;
}

int harness_child_finish(harness_child *child, int seconds) {
    pid_t id = (pid_t)child->id;
    time_t deadline = time(NULL) + seconds;
    int status = 0;
    if (child->channel >= 0) close(child->channel);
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
#endif
