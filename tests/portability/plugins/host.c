/* usage: host LEAVING STAYING SCENARIO
 * Has two plug-ins work together, unloads the first, and goes on. It has no copy of the library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plugin.h"

#define EXPECT(holds) expect(holds, #holds, __LINE__)

static const plugin_calls *leaving, *staying;
static pthread_barrier_t barrier;

static void expect(bool holds, const char *text, int line) {
    if (holds) return;
    fprintf(stderr, "host.c:%d: not true: %s\n", line, text);
    exit(1);
}

/* Globally, so that any name which the two export would be shared. */
static const plugin_calls *load(const char *path, void **module) {
    *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    EXPECT(*module != NULL);
    return dlsym(*module, "plugin");
}

static void unload(const char *path, void *module) {
    EXPECT(dlclose(module) == 0);
    EXPECT(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

static void exchange(void) {
    EXPECT(staying->consume(leaving->produce(1), 1));
    EXPECT(leaving->consume(staying->produce(2), 2));
}

static void *outlive_the_plugin(void *unused) {
    exchange();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

static void fork_and_exit(void) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) exit(0);
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* A graph of the host's may call into the plug-in, so its shutdown must not say that
 * all is clear. */
static void capture_a_call(struct CUstream_st *stream, int *calls) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *graph = NULL;
    int (*begin)(void *, int), (*end)(void *, void **), (*destroy)(void *);
    *(void **)&begin = dlsym(driver, "cuStreamBeginCapture_v2");
    *(void **)&end = dlsym(driver, "cuStreamEndCapture");
    *(void **)&destroy = dlsym(driver, "cuGraphDestroy");
    EXPECT(begin(stream, 0) == 0);
    leaving->call_later(stream, calls);
    EXPECT(end(stream, &graph) == 0);
    EXPECT(leaving->shutdown() == 1);
    EXPECT(destroy(graph) == 0);
}

int main(int count, char **words) {
    void *module, *other;
    pthread_t thread;
    int calls = 0;
    EXPECT(count == 4);
    leaving = load(words[1], &module);
    staying = load(words[2], &other);
    EXPECT(leaving && staying && leaving != staying);
    exchange();
    pthread_barrier_init(&barrier, NULL, 2);
    EXPECT(pthread_create(&thread, NULL, outlive_the_plugin, NULL) == 0);
    pthread_barrier_wait(&barrier);

    offer pending = staying->produce(3);
    if (strcmp(words[3], "captured") == 0) capture_a_call(pending.handle, &calls);
    if (strcmp(words[3], "abruptly") != 0) {
        leaving->call_later(pending.handle, &calls);
        EXPECT(leaving->shutdown() == 0);
        EXPECT(calls == 1);
    }
    unload(words[1], module);

    pthread_barrier_wait(&barrier);
    EXPECT(pthread_join(thread, NULL) == 0);
    fork_and_exit();
    EXPECT(staying->consume(pending, 3));

    leaving = load(words[1], &module);
    exchange();
    unload(words[1], module);
    return 0;
}
