/* Keeps or breaks one of the library's own rules, for debug.sh. The first argument names the rule,
 * and the second is "keep" or "break". The two ways differ only in that one thing. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool holds, const char *what) {
    if (holds) return;
    printf("not so: %s\n", what);
    exit(1);
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

static cucore_buffer *counted_buffer(int *releases) {
    static char byte;
    cucore_buffer *buffer = NULL;
    cucore_buffer_options options = {.location = {CUCORE_MEMORY_HOST, 0}};
    cucore_ownership ownership = cucore_owner_ref(releases, NULL, count_call);
    require(cucore_buffer_from_handle(&byte, 1, ownership, &options, &buffer) == CUCORE_OK,
            "a buffer can be made");
    return buffer;
}

static void take_two_locks(cucorei_rank first_rank, cucorei_rank second_rank) {
    static cucorei_lock first, second;
    cucorei_lock_acquire(&first, first_rank);
    cucorei_lock_acquire(&second, second_rank);
    cucorei_lock_release(&second);
    cucorei_lock_release(&first);
}

static void probe_order(bool breaks) {
    take_two_locks(CUCOREI_RANK_USES, breaks ? CUCOREI_RANK_GRAPH : CUCOREI_RANK_QUEUE);
}

static void probe_same_rank(bool breaks) {
    take_two_locks(CUCOREI_RANK_USES, breaks ? CUCOREI_RANK_USES : CUCOREI_RANK_QUEUE);
}

static void probe_callback(bool breaks) {
    int calls = 0;
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    if (!breaks) cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    cucorei_callback_run(count_call, &calls);
    require(calls == 1, "the callback ran");
}

static void probe_held(bool breaks) {
    static cucorei_lock asserted, other;
    cucorei_lock_acquire(breaks ? &other : &asserted, CUCOREI_RANK_USES);
    CUCOREI_ASSERT_HELD(&asserted);
}

static void probe_current(bool breaks) {
    cucore_context *context = NULL;
    cucorei_scope scope;
    require(cucore_context_create(NULL, &context) == CUCORE_OK, "a context can be made");
    require(cucorei_scope_enter(cucore_context_handle(context), &scope) == CUCORE_OK,
            "its scope can be entered");
    if (breaks) cucorei_scope_leave(&scope, CUCORE_OK);
    CUCOREI_ASSERT_CURRENT(cucore_context_handle(context));
}

/* A release build would give the freed slot to the first of the later buffers. */
static void probe_stale_release(bool breaks) {
    cucore_buffer *later[100];
    const size_t count = sizeof later / sizeof later[0];
    int stale_releases = 0, later_releases = 0;
    cucore_buffer *stale = counted_buffer(&stale_releases);
    cucore_release(stale);
    for (size_t i = 0; i < count; i++) later[i] = counted_buffer(&later_releases);
    if (breaks) cucore_release(stale);
    require(stale_releases == 1 && later_releases == 0, "the stale release destroyed nothing");
    for (size_t i = 0; i < count; i++) cucore_release(later[i]);
    require((size_t)later_releases == count && cucore_shutdown() == 0, "all were released");
}

static void probe_freed_read(bool breaks) {
    int releases = 0;
    cucore_buffer *buffer = counted_buffer(&releases);
    if (breaks) cucore_release(buffer);
    printf("its label is at %p\n", (void *)((const cucorei_object *)buffer)->label);
    if (!breaks) cucore_release(buffer);
}

int main(int count, char **words) {
    static const struct {
        const char *rule;
        void (*run)(bool breaks);
    } probes[] = {{"order", probe_order},          {"same-rank", probe_same_rank},
                  {"callback", probe_callback},    {"held", probe_held},
                  {"current", probe_current},      {"stale-release", probe_stale_release},
                  {"freed-read", probe_freed_read}};
    for (size_t i = 0; count == 3 && i < sizeof probes / sizeof *probes; i++) {
        if (strcmp(words[1], probes[i].rule) != 0) continue;
        probes[i].run(strcmp(words[2], "break") == 0);
        return 0;
    }
    fputs("usage: probe RULE keep|break\n", stderr);
    return 2;
}
