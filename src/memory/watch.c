#include "internal.h"

/* ---- Keeping released buffers until the open captures have ended ----
 *
 * A capture is scanned for addresses only at its end, since another library may be adding nodes at
 * any time before. A buffer that is released meanwhile must still be there then. So it gets a hold,
 * and is kept in a list until all the captures that were open at its release have ended.
 *
 * That must not starve threads which have nothing to do with the capture. So it depends on how
 * likely the capture is to have the buffer's address:
 *
 *   - It is likely if the thread that began the capture releases the buffer, or if the capture
 *     began on the buffer's home. Such a buffer is always kept.
 *   - It is unlikely for any other buffer that is older than the capture. That is kept until an
 *     allocation runs short of memory, or the program waits for a context.
 *   - What is left is a buffer that came and went during the capture, and that another thread
 *     released. It is not kept, since there is no end to those.
 *
 * A buffer whose free needs a borrowed handle is kept only for a capture on its home, since the
 * program must keep the handle for that long anyway.
 *
 * A kept buffer is linked through the field that a cascade uses, which is free while it has a hold.
 */

static cucorei_watch *cucorei_watch_newest(void) {
    return (cucorei_watch *)cucorei_atomic_load_pointer(&cucorei_globals.watches.newest);
}

CUCOREI_SHARED void cucorei_watch_begin(cucorei_watch *watch, const cucore_stream *stream) {
    cucorei_watches *all = &cucorei_globals.watches;
    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    watch->number = cucorei_atomic_add(&all->begun, 1) + 1;
    watch->thread = &cucorei_me;
    watch->stream = stream;
    watch->newer = NULL;
    watch->older = cucorei_watch_newest();
    *(watch->older ? &watch->older->newer : &all->oldest) = watch;
    cucorei_atomic_store_pointer(&all->newest, watch);
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
}

static void cucorei_kept_append(cucorei_kept_buffers *kept, cucore_buffer *buffer) {
    cucorei_object *object = &buffer->tracked.object;
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_WATCHES);
    buffer->kept_since = cucorei_atomic_load(&cucorei_globals.watches.begun);
    object->next = NULL;
    *(kept->first ? &kept->last->next : &kept->first) = object;
    kept->last = object;
}

/* Takes a buffer out of a list that was last released before every open watch began, or else gives
 * NULL. With `regardless` it does not matter when that was. */
static cucore_buffer *cucorei_kept_take(cucorei_kept_buffers *kept, bool regardless) {
    cucore_buffer *taken = NULL;
    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    const cucorei_watch *oldest = cucorei_globals.watches.oldest;
    uint64_t limit = oldest && !regardless ? oldest->number : UINT64_MAX;
    while (!taken && kept->first && ((cucore_buffer *)kept->first)->kept_since < limit) {
        cucore_buffer *first = (cucore_buffer *)kept->first;
        kept->first = first->tracked.object.next;
        /* One that has been released again since must not hold up those behind it. */
        if (cucorei_atomic_load(&first->watches_begun) >= limit)
            cucorei_kept_append(kept, first);
        else
            taken = first;
    }
    if (taken) {
        taken->is_kept = false;
        cucorei_atomic_add(&cucorei_globals.watches.leaving, 1);
    }
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
    return taken;
}

/* Lets go of all such buffers. */
static void cucorei_kept_drop(cucorei_kept_buffers *kept, bool regardless) {
    for (;;) {
        cucore_buffer *buffer = cucorei_kept_take(kept, regardless);
        if (!buffer) return;
        /* This is not the release that the program made, so its callback counts as deferred. */
        if (cucorei_globals.config.manual_collect)
            cucorei_object_drop_later(buffer);
        else
            cucorei_object_drop_now(buffer);
        cucorei_atomic_add(&cucorei_globals.watches.dropped, 1);
        cucorei_atomic_sub(&cucorei_globals.watches.leaving, 1);
    }
}

CUCOREI_SHARED void cucorei_watch_await_leaving(uint64_t since) {
    uint64_t deadline = since + CUCOREI_CALLBACK_GRACE;
    /* In a callback, this thread may itself be the one that is dropping a buffer. */
    if (!cucorei_collect_is_allowed()) return;
    while (cucorei_atomic_load(&cucorei_globals.watches.leaving) && cucorei_os_time() < deadline)
        cucorei_os_nap();
}

CUCOREI_SHARED void cucorei_watch_end(cucorei_watch *watch) {
    cucorei_watches *all = &cucorei_globals.watches;
    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    *(watch->older ? &watch->older->newer : &all->oldest) = watch->newer;
    if (watch->newer)
        watch->newer->older = watch->older;
    else
        cucorei_atomic_store_pointer(&all->newest, watch->older);
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
    cucorei_kept_drop(&watch->own, true);
    cucorei_kept_drop(&all->likely, false);
    cucorei_kept_drop(&all->unlikely, false);
}

static bool cucorei_watch_keeps_unlikely(void) {
    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    bool keeps = cucorei_globals.watches.unlikely.first != NULL;
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
    return keeps;
}

/* A buffer is in the list, then leaving, then dropped. Looking in that order cannot miss one. */
CUCOREI_SHARED bool cucorei_watch_has_kept_since(uint64_t dropped) {
    const cucorei_watches *all = &cucorei_globals.watches;
    return cucorei_watch_keeps_unlikely() || cucorei_atomic_load(&all->leaving) ||
           cucorei_watch_count_dropped() != dropped;
}

/* The list need not be empty when no watch is open, since the last one may be ending just now. */
CUCOREI_SHARED void cucorei_hook_give_up_unlikely(void) {
    cucorei_kept_drop(&cucorei_globals.watches.unlikely, true);
}

/* Whether the program may destroy a handle that a buffer's free needs, once its release returns. */
static bool cucorei_buffer_cannot_wait(cucore_buffer *root) {
    const cucore_context *context = (cucore_context *)cucorei_atomic_load_pointer(&root->context);
    const cucore_stream *home = root->tracked.home;
    if (context && cucorei_context_may_vanish(context)) return true;
    if (!home) return false;
    if (home->per_thread || cucorei_stream_may_lose_handle(home)) return true;
    /* A host callback may not take the next lock, and its release is put off in any case. */
    if (cucorei_me.only_queues || cucorei_me.in_stream_call)
        return cucorei_context_may_vanish(cucorei_stream_context(home));
    cucorei_lock_acquire(&root->tracked.lock, CUCOREI_RANK_USES);
    bool may_lose_context = cucorei_tracked_may_lose_context(&root->tracked);
    cucorei_lock_release(&root->tracked.lock);
    return may_lose_context;
}

/* Gives the list for a buffer of this root that this thread releases, or NULL if it needs none. */
static cucorei_kept_buffers *cucorei_watch_choose_list(const cucore_buffer *root, bool can_wait) {
    cucorei_watches *all = &cucorei_globals.watches;
    cucorei_watch *newest = cucorei_watch_newest();
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_WATCHES);
    for (cucorei_watch *watch = newest; watch; watch = watch->older) {
        if (watch->stream == root->tracked.home) return can_wait ? &all->likely : &watch->own;
        if (watch->thread == &cucorei_me && can_wait) return &all->likely;
    }
    /* A program waits for an import or a registration to end before it lets the memory behind it
     * go. */
    if (!newest || !can_wait || root->tracked.object.holds_owner) return NULL;
    return cucorei_atomic_load(&root->watches_begun) < newest->number ? &all->unlikely : NULL;
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_hook_keep_for_captures(cucorei_object *object) {
    if (object->type != &cucorei_buffer_class || cucorei_object_is_dying(object)) return;
    cucore_buffer *buffer = (cucore_buffer *)object, *root = buffer->root;
    /* A graph's own memory is freed by a node, and otherwise lasts as long as that graph. */
    if (!root->is_listed || root->tracked.born_in) return;
    bool can_wait = !cucorei_buffer_cannot_wait(root);

    cucorei_global_lock_acquire(CUCOREI_RANK_WATCHES);
    cucorei_kept_buffers *kept = cucorei_watch_choose_list(root, can_wait);
    if (kept)
        cucorei_atomic_store(&buffer->watches_begun,
                             cucorei_atomic_load(&cucorei_globals.watches.begun));
    if (kept && !buffer->is_kept) {
        buffer->is_kept = true;
        cucorei_object_hold(buffer);
        cucorei_kept_append(kept, buffer);
    }
    cucorei_global_lock_release(CUCOREI_RANK_WATCHES);
}
