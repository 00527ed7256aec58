/* Shares a pool, a buffer from it and an event with a child process, which doubles the numbers in
 * the buffer. The child is this program again, with its end of a socket as standard input. */
#define _POSIX_C_SOURCE 200809L
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"
#include "saxpy_kernel.h"

enum { COUNT = 1024 };
extern char **environ;

static void import_and_double(cucore_context *gpu, cucore_stream *stream, int channel) {
    cucore_ipc_descriptor message;
    cucore_mr *pool;
    cucore_buffer *numbers;
    cucore_event *ready;
    cucore_code *code;
    cucore_kernel *saxpy;
    int fd;
    CUCORE_CHECK(cucore_ipc_receive(channel, &message, &fd));
    CUCORE_CHECK(cucore_mr_from_ipc(gpu, &message, sizeof message, fd, &pool));
    close(fd);
    CUCORE_CHECK(cucore_ipc_receive(channel, &message, NULL));
    CUCORE_CHECK(cucore_buffer_from_ipc(gpu, &message, sizeof message, &numbers));
    CUCORE_CHECK(cucore_ipc_receive(channel, &message, NULL));
    CUCORE_CHECK(cucore_event_from_ipc(gpu, &message, sizeof message, &ready));

    CUCORE_CHECK(cucore_code_from_bytes(CUCORE_CODE_PTX, SAXPY_PTX, sizeof SAXPY_PTX, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "saxpy", &saxpy));
    CUCORE_CHECK(cucore_stream_wait_event(stream, ready));
    CUCORE_CHECK(cucore_launch(stream, saxpy, cucore_cover(COUNT),
                               CUCORE_ARGS(1.0f, numbers, numbers, COUNT)));

    /* The importer lets go first. Once the work is done and the imports are gone, it says so. */
    CUCORE_RELEASE(pool, numbers, ready, code, saxpy);
    CUCORE_CHECK(cucore_context_sync(gpu));
    expect(write(channel, "", 1) == 1, "the child has released its imports");
}

/* Gives the parent's end of a socket. */
static int start_child(char *program, pid_t *child) {
    char *arguments[] = {program, "child", NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 ||
        posix_spawn_file_actions_init(&actions) != 0 ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO) != 0 ||
        posix_spawnp(child, program, &actions, NULL, arguments, environ) != 0) {
        fprintf(stderr, "cannot start %s\n", program);
        exit(EXIT_FAILURE);
    }
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return ends[0];
}

static void share(int channel, cucore_mr *pool, cucore_buffer *numbers, cucore_event *ready) {
    cucore_ipc_descriptor message;
    int fd;
    CUCORE_CHECK(cucore_mr_to_ipc(pool, &message, &fd));
    CUCORE_CHECK(cucore_ipc_send(channel, &message, fd));
    close(fd);
    CUCORE_CHECK(cucore_buffer_to_ipc(numbers, &message));
    CUCORE_CHECK(cucore_ipc_send(channel, &message, -1));
    CUCORE_CHECK(cucore_event_to_ipc(ready, &message));
    CUCORE_CHECK(cucore_ipc_send(channel, &message, -1));
}

static void export_and_check(cucore_context *gpu, cucore_stream *stream, char *program) {
    float host[COUNT];
    cucore_span on_host = cucore_span_raw(host, sizeof host);
    cucore_mr *pool;
    cucore_buffer *numbers;
    cucore_event *ready;
    for (int i = 0; i < COUNT; i++) host[i] = (float)i;
    REQUIRE(cucore_mr_create_pool(gpu, &(cucore_mr_pool_options){.ipc = true}, &pool));
    CUCORE_CHECK(cucore_event_create(gpu, &(cucore_event_options){.ipc = true}, &ready));
    CUCORE_CHECK(cucore_buffer_create(pool, sizeof host, stream, &numbers));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(numbers), on_host));
    CUCORE_CHECK(cucore_stream_record(stream, ready));

    pid_t child;
    char acknowledgement;
    int channel = start_child(program, &child), status = -1, doubled = 0;
    share(channel, pool, numbers, ready);
    expect(read(channel, &acknowledgement, 1) == 1, "the parent has its acknowledgement");
    close(channel);

    CUCORE_CHECK(cucore_copy(stream, on_host, cucore_span_of(numbers)));
    for (int i = 0; i < COUNT; i++) doubled += host[i] == 2 * (float)i;
    expect(doubled == COUNT, "the child doubled the parent's numbers");
    cucore_release(ready);
    cucore_release(numbers);
    cucore_release(pool);
    expect(waitpid(child, &status, 0) == child && status == 0, "the child ended well");
}

int main(int argc, char **argv) {
    cucore_context *gpu;
    cucore_stream *stream;
    REQUIRE(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    if (argc > 1 && strcmp(argv[1], "child") == 0)
        import_and_double(gpu, stream, STDIN_FILENO);
    else
        export_and_check(gpu, stream, argv[0]);
    cucore_release(stream);
    cucore_release(gpu);
    return cucore_shutdown() != 0;
}
