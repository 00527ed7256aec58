/* usage: probe SCENE
 * Makes the calls of a scene. What it prints is mixed with what the tool does. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda_core.h"

void mark_in_another_copy(const char *name);

static void ranges(void) {
    cucore_range_push("100%s%n");
    uint64_t id = cucore_range_start("load");
    cucore_mark("here");
    cucore_range_pop();
    cucore_range_end(id);
    printf("id=%llu profiled=%d ", (unsigned long long)id, cucore_is_profiled());
}

static void nameless(void) {
    cucore_range_push(NULL);
    cucore_range_start(NULL);
    cucore_mark(NULL);
}

static void *mark_once(void *name) {
    cucore_mark(name);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) pthread_create(&all[i], NULL, mark_once, "t");
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

static void mark_in_child(void) {
    int status = -1;
    fflush(stdout);
    if (fork() == 0) {
        alarm(10);
        cucore_mark("child");
        _exit(cucore_is_profiled());
    }
    wait(&status);
    if (status) printf("child=%d ", status);
}

/* Once while the tool starts, and once after. */
static void forks(void) {
    pthread_t first;
    pthread_create(&first, NULL, mark_once, "first");
    while (ftell(stdout) <= 0) usleep(100);
    mark_in_child();
    pthread_join(first, NULL);
    mark_in_child();
    cucore_mark("parent");
}

static void neighbours(void) {
    nvtxMarkA("theirs");
    cucore_mark("ours");
    mark_in_another_copy("copy");
    nvtxMarkA("theirs");
    cucore_mark("ours");
}

/* Prints the handles last, for the script to put words in their place. */
static void labels(void) {
    cucore_context *context;
    cucore_stream *stream, *plain, *legacy;
    cucore_event *event;
    CUCORE_CHECK(cucore_context_create(&(cucore_context_options){.label = "c1"}, &context));
    CUCORE_CHECK(cucore_stream_create(context, &(cucore_stream_options){.label = "s1"}, &stream));
    CUCORE_CHECK(cucore_event_create(context, &(cucore_event_options){.label = "e1"}, &event));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &plain));
    CUCORE_CHECK(cucore_stream_from_handle(context, NULL, cucore_borrowed(), &legacy));
    CUCORE_CHECK(cucore_set_label(legacy, "unseen"));
    CUCORE_CHECK(cucore_set_label(context, "c2"));
    CUCORE_CHECK(cucore_set_label(stream, "s2"));
    CUCORE_CHECK(cucore_set_label(event, NULL));
    printf("\ns/context(%p/context(C/g;s/stream(%p/stream(S/g;s/event(%p/event(E/g\n",
           (void *)cucore_context_handle(context), (void *)cucore_stream_handle(stream),
           (void *)cucore_event_handle(event));
    void *all[] = {event, legacy, plain, stream, context};
    for (int i = 0; i < 5; i++) cucore_release(all[i]);
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"ranges", ranges}, {"nameless", nameless},     {"threads", threads},
                  {"forks", forks},   {"neighbours", neighbours}, {"labels", labels}};
    alarm(30);
    setvbuf(stdout, NULL, _IONBF, 0);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (count == 2 && strcmp(words[1], scenes[i].name) == 0) scenes[i].run();
    return 0;
}
