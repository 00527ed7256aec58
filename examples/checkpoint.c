/* Takes a child process off the GPU and puts it back, and the child finds its device memory as it
 * left it. The child is this program again, with its end of a socket as standard input. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"

extern char **environ;

enum { COUNT = 1 << 16 };

static int keep_numbers(int channel) {
    static int before[COUNT], after[COUNT];
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_buffer *x;
    char go;
    for (int i = 0; i < COUNT; i++) before[i] = 7 * i + 1;
    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, sizeof before, stream, &x));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(x), cucore_span_raw(before, sizeof before)));

    if (write(channel, "", 1) != 1 || read(channel, &go, 1) != 1) return EXIT_FAILURE;

    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(after, sizeof after), cucore_span_of(x)));
    expect(memcmp(before, after, sizeof before) == 0, "the child's device memory has survived");
    cucore_release(x);
    cucore_release(stream);
    cucore_release(gpu);
    return cucore_shutdown() != 0;
}

static pid_t child;

/* A child that is left locked would wait for ever. */
static void end_child(void) {
    if (child) kill(child, SIGKILL);
}

/* Gives the parent's end of a socket. */
static int start_child(char *program) {
    char *arguments[] = {program, "child", NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 ||
        posix_spawn_file_actions_init(&actions) != 0 ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO) != 0 ||
        posix_spawnp(&child, program, &actions, NULL, arguments, environ) != 0) {
        fprintf(stderr, "cannot start %s\n", program);
        exit(EXIT_FAILURE);
    }
    atexit(end_child);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return ends[0];
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "child") == 0) return keep_numbers(STDIN_FILENO);
    cucore_process_state state;
    int devices, status = -1;
    char ready;
    REQUIRE(cucore_device_count(&devices));
    int channel = start_child(argv[0]);
    expect(read(channel, &ready, 1) == 1, "the child has its numbers on the device");

    REQUIRE(cucore_process_lock(child, 10000));
    REQUIRE(cucore_process_checkpoint(child));
    CUCORE_CHECK(cucore_process_get_state(child, &state));
    expect(state == CUCORE_PROCESS_CHECKPOINTED, "the child is off the GPU");

    CUCORE_CHECK(cucore_process_restore(child, NULL));
    CUCORE_CHECK(cucore_process_unlock(child));
    expect(write(channel, "", 1) == 1, "the child may go on");
    if (waitpid(child, &status, 0) == child) child = 0;
    expect(status == 0, "the child ended well");
    return cucore_shutdown() != 0;
}
