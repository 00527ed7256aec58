#include "internal.h"

/* ---- Holdings: what a capture, and then its graph, keeps alive ----
 *
 * Captured work may run any number of times, so it cannot be marked as eager work is. Instead the
 * graph holds every object that the work uses. While a capture is open, its holdings are in a weak
 * global list under the driver's id of the capture, which every stream that joins it reports. */

static cucorei_holdings **cucorei_holdings_bucket(cucorei_cuuint64_t id) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_CAPTURES);
    return &cucorei_globals.captures[cucorei_bucket_of(id)];
}

CUCOREI_SHARED void cucorei_holdings_list(cucorei_holdings *holdings, cucorei_cuuint64_t id) {
    cucorei_global_lock_acquire(CUCOREI_RANK_CAPTURES);
    holdings->capture_id = id;
    if (!holdings->was_listed) holdings->first_id = id;
    holdings->was_listed = true;
    holdings->next = *cucorei_holdings_bucket(id);
    *cucorei_holdings_bucket(id) = holdings;
    cucorei_global_lock_release(CUCOREI_RANK_CAPTURES);
}

CUCOREI_SHARED void cucorei_holdings_unlist(const cucorei_holdings *holdings) {
    cucorei_global_lock_acquire(CUCOREI_RANK_CAPTURES);
    cucorei_holdings **link = cucorei_holdings_bucket(holdings->capture_id);
    while (*link && *link != holdings) link = &(*link)->next;
    if (*link) *link = holdings->next;
    cucorei_global_lock_release(CUCOREI_RANK_CAPTURES);
}

CUCOREI_SHARED cucorei_holdings *cucorei_holdings_hold_listed(cucorei_cuuint64_t id) {
    cucorei_global_lock_acquire(CUCOREI_RANK_CAPTURES);
    cucorei_holdings *found = *cucorei_holdings_bucket(id);
    while (found && !(found->capture_id == id && cucorei_object_try_hold(&found->object)))
        found = found->next;
    cucorei_global_lock_release(CUCOREI_RANK_CAPTURES);
    return found;
}

CUCOREI_SHARED cucorei_verdict cucorei_holdings_destroy(cucorei_object *object) {
    enum { ENTRIES_PER_CASCADE = 512 };
    cucorei_holdings *holdings = (cucorei_holdings *)object;
    const cucorei_table *members = &holdings->members;
    if (!holdings->dropped && holdings->was_listed) cucorei_holdings_unlist(holdings);
    size_t end = members->capacity;
    /* Holdings nest, so the limit is for all that one cascade reaches. */
    size_t *spent = &cucorei_me.cascade.entries_dropped;
    size_t allowed = ENTRIES_PER_CASCADE - CUCOREI_MIN(*spent, (size_t)ENTRIES_PER_CASCADE);
    if (end - holdings->dropped > allowed && cucorei_step_may_leave_work())
        end = holdings->dropped + allowed;
    *spent += end - holdings->dropped;
    for (; holdings->dropped < end; holdings->dropped++) {
        cucorei_member_count_hold(members->entries[holdings->dropped].value, false);
        cucorei_object_drop(members->entries[holdings->dropped].value);
    }
    if (end < members->capacity) return CUCOREI_UNFINISHED;
    cucorei_alloc_free(members->entries);
    cucorei_alloc_free(holdings->notes.entries);
    cucorei_participants_drop(holdings->participants);
    return CUCOREI_DONE;
}

CUCOREI_SHARED void cucorei_member_count_hold(void *member, bool is_taken) {
    if (!member || !(((cucorei_object *)member)->type->traits & CUCOREI_TRACKED)) return;
    for (cucorei_tracked *each = (cucorei_tracked *)member; each; each = each->also)
        cucorei_atomic_add(&each->graph_holds, is_taken ? 1 : UINT64_MAX);
}

CUCOREI_SHARED size_t cucorei_member_bytes(const cucorei_object *member) {
    if (!member) return 0;
    if (member->type != &cucorei_holdings_class) return cucorei_object_bytes(member);
    return cucorei_atomic_load(&((const cucorei_holdings *)member)->bytes);
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_holdings_add(cucorei_holdings *holdings,
                                                                   void *member) {
    CUCOREI_GOT(
        cucorei_table_lock_with_room(&holdings->members, &holdings->lock, CUCOREI_RANK_HOLDINGS));
    cucorei_table_entry *entry = cucorei_table_insert(&holdings->members, (uintptr_t)member);
    if (!entry->value) {
        entry->value = member;
        cucorei_object_hold(member);
        cucorei_member_count_hold(member, true);
        cucorei_atomic_add(&holdings->bytes, cucorei_member_bytes((const cucorei_object *)member));
    }
    cucorei_lock_release(&holdings->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED bool cucorei_holdings_have(cucorei_holdings *holdings, const void *object) {
    cucorei_lock_acquire(&holdings->lock, CUCOREI_RANK_HOLDINGS);
    bool have_it = cucorei_table_find(&holdings->members, (uintptr_t)object) != NULL;
    cucorei_lock_release(&holdings->lock);
    return have_it;
}

CUCOREI_SHARED cucore_status cucorei_holdings_note(cucorei_holdings *holdings, const void *handle,
                                                   void *member) {
    if (holdings->foreign) return CUCORE_OK;
    CUCOREI_GOT(
        cucorei_table_lock_with_room(&holdings->notes, &holdings->lock, CUCOREI_RANK_HOLDINGS));
    cucorei_table_insert(&holdings->notes, (uintptr_t)handle)->value = member;
    cucorei_lock_release(&holdings->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED void *cucorei_holdings_find_note(cucorei_holdings *holdings, const void *handle,
                                                const cucorei_class *type) {
    cucorei_lock_acquire(&holdings->lock, CUCOREI_RANK_HOLDINGS);
    void *member = cucorei_table_find(&holdings->notes, (uintptr_t)handle);
    cucorei_lock_release(&holdings->lock);
    return cucorei_object_is(member, type) ? member : NULL;
}

CUCOREI_SHARED cucore_status cucorei_holdings_add_participant(cucorei_holdings *holdings,
                                                              void *object) {
    if (holdings->foreign) return CUCORE_OK;
    CUCOREI_GOT(cucorei_table_lock_with_room(&holdings->participants, &holdings->lock,
                                             CUCOREI_RANK_HOLDINGS));
    cucorei_table_entry *entry = cucorei_table_insert(&holdings->participants, (uintptr_t)object);
    if (!entry->value) cucorei_object_hold(object);
    entry->value = object;
    cucorei_lock_release(&holdings->lock);
    return CUCORE_OK;
}

CUCOREI_SHARED cucorei_table cucorei_holdings_take_participants(cucorei_holdings *holdings) {
    cucorei_lock_acquire(&holdings->lock, CUCOREI_RANK_HOLDINGS);
    cucorei_table participants = holdings->participants;
    memset(&holdings->participants, 0, sizeof holdings->participants);
    cucorei_lock_release(&holdings->lock);
    return participants;
}

CUCOREI_SHARED void cucorei_participants_drop(cucorei_table participants) {
    CUCOREI_TABLE_EACH(void, participant, &participants) cucorei_object_drop(participant);
    cucorei_alloc_free(participants.entries);
}

CUCOREI_SHARED void *cucorei_holdings_take(cucorei_holdings *holdings, void *member) {
    if (!member) return NULL;
    cucorei_lock_acquire(&holdings->lock, CUCOREI_RANK_HOLDINGS);
    void *taken = cucorei_table_remove(&holdings->members, (uintptr_t)member);
    cucorei_lock_release(&holdings->lock);
    cucorei_member_count_hold(taken, false);
    return taken;
}

/* Makes someone else's graph hold the holdings, through one of the driver's user objects. That
 * follows the graph into its clones, its executables and their launches. Its destructor runs inside
 * a driver call or on a driver thread, where CUDA is forbidden. */
static cucore_status cucorei_holdings_give_to_foreign_graph(cucorei_holdings *holdings,
                                                            cucorei_CUgraph graph) {
    cucorei_CUuserObject user_object = NULL;
    CUCOREI_TRY(CUCOREI_CU(UserObjectCreate, (&user_object, holdings, cucorei_object_drop_later, 1,
                                              CUCOREI_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)));
    cucorei_object_hold(holdings);
    cucore_status status = CUCOREI_CU(GraphRetainUserObject,
                                      (graph, user_object, 1, CUCOREI_CU_GRAPH_USER_OBJECT_MOVE));
    if (status != CUCORE_OK) cucorei_cu.UserObjectRelease(user_object, 1);
    return status;
}

CUCOREI_SHARED cucorei_holdings *cucorei_holdings_new(void) {
    return CUCOREI_NEW(cucorei_holdings, cucorei_holdings_class, NULL, NULL);
}

CUCOREI_SHARED cucore_status cucorei_stream_get_capture_info(const cucore_stream *stream,
                                                             cucorei_capture_info *info) {
    memset(info, 0, sizeof *info);
    return CUCOREI_CU(StreamGetCaptureInfo, (cucorei_stream_handle(stream), &info->status,
                                             &info->id, &info->graph, NULL, NULL));
}

CUCOREI_SHARED cucore_status cucorei_holdings_hold_for_stream(const cucore_stream *stream,
                                                              cucorei_holdings **holdings) {
    cucorei_capture_info info;
    cucorei_scope scope;
    CUCOREI_TRY(cucorei_stream_get_capture_info(stream, &info));
    if (info.status != CUCOREI_CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUCOREI_FAIL(CUCORE_ERROR_DRIVER,
                            "the stream's capture was broken by an earlier call; end it, and the "
                            "stream is usable again (" CUCOREI_WHAT_BREAKS_CAPTURES ")");
    *holdings = cucorei_holdings_hold_listed(info.id);
    if (*holdings) return CUCORE_OK;
    /* Someone else began this capture, and this is our first work in it. */
    cucorei_holdings *fresh = cucorei_holdings_new();
    CUCOREI_GOT(fresh);
    fresh->foreign = true;
    cucore_status status = cucorei_scope_enter(stream->state->handle, &scope);
    if (status == CUCORE_OK)
        status =
            cucorei_scope_leave(&scope, cucorei_holdings_give_to_foreign_graph(fresh, info.graph));
    if (status != CUCORE_OK) {
        cucorei_object_drop(fresh);
        return status;
    }
    cucorei_holdings_list(fresh, info.id);
    *holdings = fresh;
    return CUCORE_OK;
}
