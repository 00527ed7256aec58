#include "internal.h"

/* ---- The operating system: other processes, and the descriptors that pass between them ----
 *
 * Sharing memory between processes needs two things from the system. One is to tell whether another
 * process has ended. A pid is not enough for that, since it may be reused and means something only
 * in its own namespace. So on Linux an identity also has the machine's boot id, the pid namespace
 * and the time at which the process started.
 *
 * The other is to pass file descriptors over a Unix socket. Windows has no such thing, so there
 * those functions fail or do nothing. */

#if defined(_WIN32)
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif
__declspec(dllimport) void *OpenProcess(unsigned long, int, unsigned long);
#ifdef __cplusplus
}
#endif

CUCOREI_SHARED cucorei_identity cucorei_identity_find(void) {
    cucorei_identity me = {0, 0, (uint64_t)_getpid(), 0};
    return me;
}

CUCOREI_SHARED bool cucorei_process_has_ended(const cucorei_identity *who) {
    const unsigned long synchronize = 0x100000; /* SYNCHRONIZE */
    const unsigned long no_such_process = 87;   /* ERROR_INVALID_PARAMETER */
    void *process = OpenProcess(synchronize, 0, (unsigned long)who->pid);
    if (!process) return GetLastError() == no_such_process;
    bool ended = WaitForSingleObject(process, 0) == 0;
    CloseHandle(process);
    return ended;
}

CUCOREI_SHARED void cucorei_fd_close_on_exec(int fd) {
    (void)fd;
}

CUCOREI_SHARED void cucorei_fd_close(int fd) {
    (void)fd;
}

CUCOREI_SHARED int cucorei_fd_duplicate(int fd) {
    (void)fd;
    errno = ENOSYS;
    return -1;
}

CUCOREI_SHARED bool cucorei_fd_is_open(int fd) {
    (void)fd;
    return false;
}

CUCOREI_SHARED long long cucorei_socket_transfer(int socket, bool sending, void *bytes, size_t size,
                                                 int *fd) {
    (void)socket;
    (void)sending;
    (void)bytes;
    (void)size;
    (void)fd;
    errno = ENOSYS;
    return -1;
}

#else
/* These three structs have the layouts of Linux's iovec, of a cmsghdr followed by its descriptors,
 * and of msghdr. They and the functions below are declared here because <unistd.h> and
 * <sys/socket.h> would take names such as pause and shutdown away from the program that includes
 * this library. */
typedef struct cucorei_socket_piece {
    void *bytes;
    size_t size;
} cucorei_socket_piece;

typedef struct cucorei_socket_rights {
    size_t length;
    int level, type, fds[2];
} cucorei_socket_rights;

typedef struct cucorei_socket_message {
    void *name;
    unsigned name_length;
    cucorei_socket_piece *pieces;
    size_t piece_count;
    cucorei_socket_rights *rights;
    size_t rights_length;
    int flags;
} cucorei_socket_message;

extern int cucorei_getpid(void) __asm__("getpid");
extern int cucorei_kill(int, int) __asm__("kill");
extern int cucorei_close(int) __asm__("close");
extern int cucorei_fcntl(int, int, ...) __asm__("fcntl");
extern long cucorei_readlink(const char *, char *, size_t) __asm__("readlink");
extern long cucorei_sendmsg(int, const cucorei_socket_message *, int) __asm__("sendmsg");
extern long cucorei_recvmsg(int, cucorei_socket_message *, int) __asm__("recvmsg");

/* Returns when a process started, in clock ticks since the boot, or 0 if that cannot be read. Sets
 * *gone if the process has ended but its parent has not waited for it yet. */
static uint64_t cucorei_process_start_time(uint64_t pid, bool *gone) {
    enum { STATE_FIELD = 3, THREADS_FIELD = 20, START_FIELD = 22 };
    char path[64], text[1024];
    unsigned long long id = pid;
    /* This reads the file of the first thread, because qemu makes up /proc/PID/stat. */
    snprintf(path, sizeof path, "/proc/%llu/task/%llu/stat", id, id);
    /* The second field is a name in parentheses, which may itself have spaces and parentheses. */
    const char *at = strrchr(cucorei_file_read_small(path, text, sizeof text), ')');
    if (!at) return 0;
    bool zombie = at[1] && (at[2] == 'Z' || at[2] == 'X');
    for (int field = STATE_FIELD; field <= START_FIELD; field++) {
        at = strchr(at + 1, ' ');
        if (!at) return 0;
        /* The first thread can be a zombie while other threads of the process still run. */
        if (field == THREADS_FIELD) *gone = zombie && strtoul(at, NULL, 10) <= 1;
    }
    return strtoull(at, NULL, 10);
}

CUCOREI_SHARED cucorei_identity cucorei_identity_find(void) {
    cucorei_identity me = {0, 0, (uint64_t)cucorei_getpid(), 0};
    char text[64];
    bool gone = false;
    if (*cucorei_file_read_small("/proc/sys/kernel/random/boot_id", text, sizeof text))
        me.boot = cucorei_checksum(text, strlen(text));
    long length = cucorei_readlink("/proc/self/ns/pid", text, sizeof text);
    if (length > 0) me.realm = cucorei_checksum(text, (size_t)length);
    me.started = cucorei_process_start_time(me.pid, &gone);
    return me;
}

CUCOREI_SHARED bool cucorei_process_has_ended(const cucorei_identity *who) {
    bool gone = false;
    uint64_t started = cucorei_process_start_time(who->pid, &gone);
    /* A different start time means that the pid now belongs to another process. */
    if (started) return gone || (who->started && who->started != started);
    /* /proc may be missing, or may hide the process. Signal 0 only asks whether it exists. */
    return who->pid <= INT_MAX && cucorei_kill((int)who->pid, 0) != 0 && errno == ESRCH;
}

CUCOREI_SHARED void cucorei_fd_close_on_exec(int fd) {
    enum { SET_FLAGS = 2, CLOSE_ON_EXEC = 1 };
    cucorei_fcntl(fd, SET_FLAGS, CLOSE_ON_EXEC);
}

CUCOREI_SHARED void cucorei_fd_close(int fd) {
    cucorei_close(fd);
}

CUCOREI_SHARED int cucorei_fd_duplicate(int fd) {
    enum { DUPLICATE_CLOSE_ON_EXEC = 1030, GAP = 64 };
    int lowest = cucorei_fcntl(fd, DUPLICATE_CLOSE_ON_EXEC, 3);
    if (lowest < 0) return -1;
    int gap = GAP + (int)(cucorei_serial_next() % GAP);
    int apart = cucorei_fcntl(fd, DUPLICATE_CLOSE_ON_EXEC, lowest + gap);
    if (apart < 0) return lowest;
    cucorei_close(lowest);
    return apart;
}

CUCOREI_SHARED bool cucorei_fd_is_open(int fd) {
    enum { GET_FLAGS = 1 };
    return cucorei_fcntl(fd, GET_FLAGS) >= 0;
}

CUCOREI_SHARED long long cucorei_socket_transfer(int socket, bool sending, void *bytes, size_t size,
                                                 int *fd) {
    enum { SOCKET_LEVEL = 1, RIGHTS = 1, NO_SIGPIPE = 0x4000, CLOSE_ON_EXEC = 0x40000000 };
    const size_t size_with_one_fd = offsetof(cucorei_socket_rights, fds) + sizeof(int);
    cucorei_socket_piece piece = {bytes, size};
    cucorei_socket_rights rights = {
        sending ? size_with_one_fd : 0, SOCKET_LEVEL, RIGHTS, {*fd, -1}};
    /* A sender attaches a descriptor if it has one. A receiver makes room for one if it has none.
     */
    bool has_rights = sending ? *fd >= 0 : *fd < 0;
    cucorei_socket_message message = {
        NULL, 0, &piece, 1, has_rights ? &rights : NULL, has_rights ? size_with_one_fd : 0, 0};
    if (sending) return cucorei_sendmsg(socket, &message, NO_SIGPIPE);
    long moved = cucorei_recvmsg(socket, &message, CLOSE_ON_EXEC);
    if (moved >= 0 && rights.length == size_with_one_fd && rights.level == SOCKET_LEVEL &&
        rights.type == RIGHTS)
        *fd = rights.fds[0];
    return moved;
}
#endif

CUCOREI_SHARED cucorei_identity cucorei_identity_get(void) {
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    cucorei_identity me = cucorei_globals.identity;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    if (me.pid) return me;
    me = cucorei_identity_find();
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    cucorei_globals.identity = me;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    return me;
}
