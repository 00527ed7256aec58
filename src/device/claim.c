#include "internal.h"

/* ---- Claims: using a stream that the caller did not name ----
 *
 * A release frees memory on its home stream, from whichever thread drops the last count. If another
 * thread began a capture there at that moment, the free would break the capture, and if it detached
 * the stream, the free would go to a dead handle. So the library claims a stream before it uses one
 * unasked, and before it changes one.
 *
 *   - A visit is a few driver calls. Any number may be under way, and they wait for a change.
 *   - A deallocation is a visit that calls the user's deallocate, and so may take any time. It does
 *     not wait for a change. It is turned away, and its object is deferred as during a capture.
 *   - A change begins, joins or ends a capture, or takes the handle away. First it gives notice
 *     and waits, with no lock held, for the deallocations that are under way. Then it closes the
 *     stream, and waits only for the visits that came before it.
 *
 * So nothing starves, and whoever waits for the user's code holds up no one else.
 *
 * Using the legacy stream breaks the capture of any blocking stream. So a change that begins such a
 * capture claims the legacy stream too. Apart from that, no claim waits for one on another stream.
 *
 * The driver has a lock of its own, though. It begins a capture or creates an event only at an
 * instant when no thread is allocating or freeing on the legacy stream, and a few busy threads can
 * deny it that instant for seconds. So every other change lists a request on the legacy stream. A
 * visit that finds one there gives way, but only for about 10 ms.
 *
 * A claim is listed in order of arrival, under a key that all wrappers of the stream share.
 * Claiming allocates nothing, and cannot fail. */

CUCOREI_STATIC_ASSERT(claim_fits, sizeof(cucorei_claim) <= CUCOREI_CELL_SIZE);

CUCOREI_SHARED const void *cucorei_claim_key(const cucore_stream *stream) {
    cucorei_CUstream handle = cucorei_stream_handle(stream);
    if (!cucorei_stream_handle_is_default(handle)) return handle;
    return stream->per_thread ? (const void *)&cucorei_me : (const void *)stream->state;
}

static cucorei_claim_list *cucorei_claim_list_lock(const void *key) {
    cucorei_claim_list *list = &cucorei_globals.claims[cucorei_bucket_of((uintptr_t)key)];
    cucorei_lock_acquire(&list->lock, CUCOREI_RANK_CLAIM_LIST);
    return list;
}

/* Gives the link to a claim, or the one at the end of the list if the claim is not there. */
static cucorei_claim **cucorei_claim_link(cucorei_claim_list *list, const cucorei_claim *claim) {
    CUCOREI_ASSERT_HELD(&list->lock);
    cucorei_claim **link = &list->first;
    while (*link && *link != claim) link = &(*link)->next;
    return link;
}

/* Gives the kinds of all the claims on the same stream that are ahead of this one, as a mask. */
static unsigned cucorei_claim_kinds_ahead(const cucorei_claim_list *list,
                                          const cucorei_claim *claim) {
    unsigned kinds = 0;
    CUCOREI_ASSERT_HELD(&list->lock);
    for (const cucorei_claim *each = list->first; each && each != claim; each = each->next)
        if (each->key == claim->key) kinds |= (unsigned)each->kind;
    return kinds;
}

/* Puts a claim at the end of its list, even if it was listed before, and gives the kinds ahead. */
static unsigned cucorei_claim_enlist(cucorei_claim *claim, const void *key,
                                     cucorei_claim_kind kind) {
    cucorei_claim_list *list = cucorei_claim_list_lock(key);
    cucorei_claim **old_place = cucorei_claim_link(list, claim);
    if (*old_place) *old_place = claim->next;
    claim->key = key;
    claim->kind = kind;
    claim->next = NULL;
    *cucorei_claim_link(list, NULL) = claim;
    unsigned ahead = cucorei_claim_kinds_ahead(list, claim);
    cucorei_lock_release(&list->lock);
    return ahead;
}

static void cucorei_claim_unlist(cucorei_claim *claim) {
    if (!claim->key) return;
    cucorei_claim_list *list = cucorei_claim_list_lock(claim->key);
    cucorei_claim **link = cucorei_claim_link(list, claim);
    if (*link) *link = claim->next;
    claim->key = NULL;
    cucorei_lock_release(&list->lock);
}

static unsigned cucorei_claim_look_ahead(const cucorei_claim *claim) {
    cucorei_claim_list *list = cucorei_claim_list_lock(claim->key);
    unsigned ahead = cucorei_claim_kinds_ahead(list, claim);
    cucorei_lock_release(&list->lock);
    return ahead;
}

/* Gives whether a listed claim, which began to give way at the time `began`, should go on doing so.
 *
 * A request that outlasts the pause may be held up by something else, so it is ignored for a while.
 * The request keeps that time for all threads, and so their next pauses begin together. If each
 * thread kept its own, one or another of them would always be in the driver. */
static bool cucorei_claim_heeds_request(const cucorei_claim *claim, uint64_t began) {
    /* The pause is long enough for a thread in the driver to get a processor on a busy host. */
    enum { PAUSE_NANOSECONDS = 10000000, IGNORING_NANOSECONDS = 100000000 };
    bool heeds = false;
    uint64_t now = cucorei_os_time();
    cucorei_claim_list *list = cucorei_claim_list_lock(claim->key);
    for (cucorei_claim *each = list->first; each && each != claim; each = each->next) {
        bool is_request = each->key == claim->key && each->kind == CUCOREI_CLAIM_REQUEST;
        if (!is_request || now < each->ignored_until) continue;
        if (now - began < PAUSE_NANOSECONDS)
            heeds = true;
        else
            each->ignored_until = now + IGNORING_NANOSECONDS;
    }
    cucorei_lock_release(&list->lock);
    return heeds;
}

static void cucorei_claim_give_way(const cucorei_claim *claim) {
    uint64_t began = cucorei_os_time();
    while (cucorei_claim_heeds_request(claim, began)) cucorei_os_nap();
}

/* Lists a claim, and waits until no claim of the kinds in `obstacles` is ahead of it. Gives the
 * kinds that are still ahead. */
static unsigned cucorei_claim_await_turn(cucorei_claim *claim, const void *key,
                                         cucorei_claim_kind kind, unsigned obstacles) {
    unsigned ahead = cucorei_claim_enlist(claim, key, kind);
    for (uint64_t attempt = 0; ahead & obstacles; attempt++) {
        cucorei_thread_back_off(attempt);
        ahead = cucorei_claim_look_ahead(claim);
    }
    return ahead;
}

CUCOREI_SHARED bool cucorei_visit_claim(cucorei_visit *visit, cucore_stream *stream,
                                        cucorei_claim_kind kind) {
    const unsigned changes = CUCOREI_CLAIM_NOTICE | CUCOREI_CLAIM_CLOSURE;
    visit->claim = &visit->on_stack;
    if (kind == CUCOREI_CLAIM_DEALLOCATION)
        visit->claim = (cucorei_claim *)cucorei_cell_take(&visit->on_stack);
    cucorei_rank_enter(visit->claim, CUCOREI_RANK_CLAIM);
    visit->outer = cucorei_me.claim;
    visit->scope = cucorei_scope_none();
    visit->mode = CUCOREI_CAPTURING;
    visit->stream = stream;
    visit->traffic = 0;
    cucorei_me.claim = visit->claim;
    for (;;) {
        const void *key = cucorei_claim_key(stream);
        unsigned obstacles = kind == CUCOREI_CLAIM_VISIT ? (unsigned)CUCOREI_CLAIM_CLOSURE : 0;
        unsigned ahead = cucorei_claim_await_turn(visit->claim, key, kind, obstacles);
        if (kind == CUCOREI_CLAIM_DEALLOCATION && (ahead & changes)) return false;
        if (ahead & CUCOREI_CLAIM_REQUEST) cucorei_claim_give_way(visit->claim);
        if (key == cucorei_claim_key(stream)) return true;
        /* The stream was detached meanwhile, and has another handle now. */
        cucorei_claim_unlist(visit->claim);
    }
}

CUCOREI_SHARED cucore_status cucorei_visit_enter(cucorei_visit *visit) {
    cucore_stream *stream = visit->stream;
    /* A visit that has not come in as a guest may block in the stream, as any other call may. */
    if (!visit->traffic) {
        cucorei_stream_enter_call(stream);
        visit->traffic = CUCOREI_CALL;
    }
    visit->mode = CUCOREI_EAGER;
    CUCOREI_TRY(cucorei_scope_enter_anyway(stream->state->handle, &visit->scope));
    return cucorei_stream_get_mode(stream, &visit->mode);
}

CUCOREI_SHARED cucore_status cucorei_visit_begin(cucorei_visit *visit, cucore_stream *stream) {
    cucorei_visit_claim(visit, stream, CUCOREI_CLAIM_VISIT);
    return cucorei_visit_enter(visit);
}

CUCOREI_SHARED bool cucorei_visit_can_release(const cucorei_visit *visit, cucore_status status) {
    return visit->mode == CUCOREI_EAGER && !cucorei_status_is_worth_retrying(status);
}

CUCOREI_SHARED cucore_status cucorei_visit_end(cucorei_visit *visit, cucore_status status) {
    if (visit->traffic) cucorei_atomic_sub(&visit->stream->traffic, visit->traffic);
    cucorei_claim_unlist(visit->claim);
    cucorei_me.claim = visit->outer;
    cucorei_scope_leave(&visit->scope, status);
    cucorei_rank_leave(visit->claim);
    cucorei_cell_give_back(visit->claim, &visit->on_stack);
    return status;
}

CUCOREI_SHARED void cucorei_claim_suspend(void) {
    CUCOREI_ASSERT(cucorei_me.locks == 1 && cucorei_me.claim->kind == CUCOREI_CLAIM_DEALLOCATION);
    cucorei_rank_leave(cucorei_me.claim);
}

CUCOREI_SHARED void cucorei_claim_resume(void) {
    cucorei_rank_enter(cucorei_me.claim, CUCOREI_RANK_CLAIM);
}

CUCOREI_SHARED void cucorei_change_init(cucorei_change *change, const cucore_stream *stream) {
    memset(change, 0, sizeof *change);
    change->key = cucorei_claim_key(stream);
    change->legacy_key = stream->state;
}

CUCOREI_SHARED cucore_status cucorei_change_give_notice(cucorei_change *change) {
    CUCOREI_ASSERT_NO_LOCKS();
    if (cucorei_me.claim)
        return CUCOREI_UNSUPPORTED("not possible inside a memory resource's deallocate");
    cucorei_claim_await_turn(&change->claim, change->key, CUCOREI_CLAIM_NOTICE,
                             CUCOREI_CLAIM_DEALLOCATION);
    if (change->shuts_legacy_out)
        cucorei_claim_await_turn(&change->legacy_claim, change->legacy_key, CUCOREI_CLAIM_NOTICE,
                                 CUCOREI_CLAIM_DEALLOCATION);
    return CUCORE_OK;
}

/* The driver must be asked about a foreign stream, and that question would break its capture. */
CUCOREI_SHARED cucore_status cucorei_stream_learn_blocking(cucore_stream *stream) {
    cucorei_visit visit;
    unsigned flags = 0;
    cucore_status status = cucorei_visit_begin(&visit, stream);
    bool asks = status == CUCORE_OK && visit.mode == CUCOREI_EAGER;
    if (asks) status = CUCOREI_CU(StreamGetFlags, (cucorei_stream_handle(stream), &flags));
    if (asks && status == CUCORE_OK)
        cucorei_atomic_store(&stream->blocking, flags & CUCOREI_CU_STREAM_NON_BLOCKING
                                                    ? CUCOREI_STREAM_NON_BLOCKING
                                                    : CUCOREI_STREAM_BLOCKING);
    return cucorei_visit_end(&visit, status);
}

CUCOREI_SHARED cucore_status cucorei_change_announce_capture(cucorei_change *change,
                                                             cucore_stream *stream) {
    cucorei_change_init(change, stream);
    if (cucorei_stream_is_legacy(stream))
        return CUCOREI_UNSUPPORTED("the legacy default stream can neither be captured nor wait for "
                                   "captured work; use a stream of your own");
    if (cucorei_atomic_load(&stream->blocking) == CUCOREI_STREAM_BLOCKING_UNKNOWN)
        CUCOREI_TRY(cucorei_stream_learn_blocking(stream));
    change->shuts_legacy_out =
        cucorei_atomic_load(&stream->blocking) != CUCOREI_STREAM_NON_BLOCKING;
    return cucorei_change_give_notice(change);
}

CUCOREI_SHARED void cucorei_change_close(cucorei_change *change) {
    cucorei_rank_enter(&change->claim, CUCOREI_RANK_CLAIM);
    change->closed = true;
    cucorei_claim_await_turn(&change->claim, change->key, CUCOREI_CLAIM_CLOSURE,
                             CUCOREI_CLAIM_VISIT | CUCOREI_CLAIM_CLOSURE);
    if (change->shuts_legacy_out)
        cucorei_claim_await_turn(&change->legacy_claim, change->legacy_key, CUCOREI_CLAIM_CLOSURE,
                                 CUCOREI_CLAIM_VISIT);
    else
        cucorei_claim_enlist(&change->legacy_claim, change->legacy_key, CUCOREI_CLAIM_REQUEST);
}

CUCOREI_SHARED cucore_status cucorei_change_end(cucorei_change *change, cucore_status status) {
    cucorei_claim_unlist(&change->legacy_claim);
    cucorei_claim_unlist(&change->claim);
    if (!change->closed) return status;
    change->closed = false;
    cucorei_rank_leave(&change->claim);
    return status;
}
