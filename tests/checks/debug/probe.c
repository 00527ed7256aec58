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

static void probe_stream_call(bool breaks) {
    cucorei_me.in_stream_call = true;
    take_two_locks(breaks ? CUCOREI_RANK_STREAM : CUCOREI_RANK_PUBLISH, CUCOREI_RANK_QUEUE);
}

static cucore_stream *new_stream(void) {
    cucore_context *context = NULL;
    cucore_stream *stream = NULL;
    require(cucore_context_create(NULL, &context) == CUCORE_OK, "a context can be made");
    require(cucore_stream_create(context, NULL, &stream) == CUCORE_OK, "a stream can be made");
    cucore_release(context);
    return stream;
}

static cucore_buffer *new_buffer(cucore_stream *stream, size_t size) {
    cucore_buffer *buffer = NULL;
    require(cucore_buffer_create(NULL, size, stream, &buffer) == CUCORE_OK, "there is memory");
    return buffer;
}

static void probe_arena(bool breaks) {
    cucore_stream *stream = new_stream();
    cucore_buffer *kept = new_buffer(stream, 4096);
    if (breaks) kept->piece->size -= CUCOREI_ALIGNMENT;
    for (int i = 0; i < 100; i++) cucore_release(new_buffer(stream, 256));
}

/* Gives how much the built-in pool keeps mapped after a stream's sync. */
static size_t reserved_after_a_sync(cucore_stream *stream) {
    cucore_mr_stats stats;
    cucore_mr *mr = cucore_context_mr(cucore_stream_context(stream));
    require(cucore_stream_sync(stream) == CUCORE_OK, "the stream can be waited for");
    require(cucore_mr_get_stats(mr, &stats) == CUCORE_OK, "there are statistics");
    return stats.reserved;
}

/* This breaks no rule. It is here because only the heap's insides can make time pass for it. */
static void probe_swing(bool time_passes) {
    cucore_stream *stream = new_stream();
    const size_t peak = stream->state->memory / 5;
    for (int turn = 0; turn < 3; turn++) {
        cucore_release(new_buffer(stream, peak));
        require((reserved_after_a_sync(stream) >= peak) == (turn > 0), "a recurring peak stays");
    }
    cucorei_heap *heap = cucorei_pool_built_in(stream->state)->heap;
    for (int window = 0; time_passes && window < 2; window++) {
        require(reserved_after_a_sync(stream) >= peak, "it stays for two windows");
        heap->window_began -= CUCOREI_SWING_WINDOW;
        heap->expires -= CUCOREI_SWING_WINDOW;
    }
    if (reserved_after_a_sync(stream) < peak) puts("the peak has gone");
}

/* Ends a chore of 100 pieces. The leader did 10 of them, in 0.1 ms each, and so would have taken
 * 10 ms alone. It was held up as given, in milliseconds. This returns whether the crew now rests.
 */
static bool rests_after_chore(uint64_t in_a_piece, uint64_t by_helpers) {
    const uint64_t millisecond = 1000000, piece = millisecond / 10;
    cucorei_crew *crew = &cucorei_globals.crew;
    cucorei_chore chore = {0};
    cucorei_atomic_store(&crew->rests_until, 0);
    cucorei_chore_begin(&chore, 1);
    chore.first -= 100;
    chore.own_pieces = 10;
    chore.longest_piece = piece + in_a_piece * millisecond;
    chore.time_on_pieces = 9 * piece + chore.longest_piece;
    chore.time_on_helpers = by_helpers * millisecond;
    cucorei_chore_end(&chore);
    return cucorei_atomic_load(&crew->rests_until) != 0;
}

static void gain(int chores) {
    for (int i = 0; i < chores; i++) require(!rests_after_chore(0, 0), "a gain brings no rest");
}

/* This breaks no rule either. A real host cannot be made to stall at a chosen moment. */
static void probe_rest(bool is_busy) {
    const cucorei_crew *crew = &cucorei_globals.crew;
    require(!rests_after_chore(8, 0), "a stall in a piece is borne if the crew saves more");
    require(!rests_after_chore(0, 8), "so is one that helpers cause");
    require(rests_after_chore(12, 0), "a longer stall in a piece is a loss");
    require(rests_after_chore(0, 12), "so is one that helpers cause");
    gain(2);
    require(!rests_after_chore(0, 12), "earlier gains cover a loss");
    require(rests_after_chore(0, 12), "they cover it only once");
    gain(is_busy ? 2 : 8);
    for (int loss = 0; loss < 2; loss++) rests_after_chore(0, 100);
    printf("a rest is %d times the loss\n", (int)crew->rest_per_loss);
    require(is_busy || crew->rest_per_loss == 1, "many gains make the rests short again");
}

int main(int count, char **words) {
    static const struct {
        const char *rule;
        void (*run)(bool breaks);
    } probes[] = {{"order", probe_order},
                  {"same-rank", probe_same_rank},
                  {"callback", probe_callback},
                  {"held", probe_held},
                  {"current", probe_current},
                  {"stale-release", probe_stale_release},
                  {"freed-read", probe_freed_read},
                  {"stream-call", probe_stream_call},
                  {"arena", probe_arena},
                  {"swing", probe_swing},
                  {"rest", probe_rest}};
    for (size_t i = 0; count == 3 && i < sizeof probes / sizeof *probes; i++) {
        if (strcmp(words[1], probes[i].rule) != 0) continue;
        probes[i].run(strcmp(words[2], "break") == 0);
        return 0;
    }
    fputs("usage: probe RULE keep|break\n", stderr);
    return 2;
}
