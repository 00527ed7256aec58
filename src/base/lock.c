#include "internal.h"

/* ---- Locks ----
 *
 * Taking a free lock is one atomic instruction and leaving it is a plain store, which a mutex
 * cannot match. A waiter spins, then yields, then sleeps, so a lock also serves for the rare long
 * hold.
 *
 * A busy thread could take such a lock again and again while a waiter sleeps. So a waiter that has
 * slept for about a millisecond names itself the heir, and no one else takes the lock until the
 * heir has had it. Of several such waiters, the one that began first is the heir.
 *
 * The user's code never runs under a lock. Callers need not arrange that: while a thread holds a
 * lock, its messages for the log and the objects that it drops are put off until its last unlock.
 */

/* The three ways to wait begin at these attempts. */
enum { CUCOREI_FIRST_YIELD = 200, CUCOREI_FIRST_NAP = 400, CUCOREI_FIRST_STARVING = 410 };

CUCOREI_SHARED CUCOREI_COLD void cucorei_thread_back_off(uint64_t attempt) {
    if (attempt >= CUCOREI_FIRST_NAP)
        cucorei_os_nap();
    else if (attempt >= CUCOREI_FIRST_YIELD)
        cucorei_os_yield();
}

static CUCOREI_COLD void cucorei_lock_contend(cucorei_lock *lock) {
    uint64_t starving_since = 0;
    for (uint64_t attempt = 0;; attempt++) {
        uint64_t heir = cucorei_atomic_load(&lock->heir);
        if (attempt == CUCOREI_FIRST_STARVING) starving_since = cucorei_os_time() + 1;
        if (starving_since && (!heir || starving_since < heir)) {
            cucorei_atomic_compare_swap(&lock->heir, heir, starving_since);
            continue;
        }
        bool my_turn = heir == starving_since;
        if (my_turn && !cucorei_atomic_load(&lock->taken) && !cucorei_atomic_swap(&lock->taken, 1))
            break;
        cucorei_thread_back_off(attempt);
    }
    if (starving_since) cucorei_atomic_compare_swap(&lock->heir, starving_since, 0);
}

static CUCOREI_INLINE bool cucorei_lock_take_if_free(cucorei_lock *lock) {
    return !cucorei_atomic_load(&lock->heir) && !cucorei_atomic_swap(&lock->taken, 1);
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_lock_take(cucorei_lock *lock) {
    if (CUCOREI_RARELY(!cucorei_lock_take_if_free(lock))) cucorei_lock_contend(lock);
}

#if defined(CUCOREI_DEBUG)
CUCOREI_SHARED cucorei_rank cucorei_rank_of_held(const void *lock) {
    for (int rank = 1; rank < CUCOREI_RANK_COUNT; rank++)
        if (cucorei_me.held[rank] == lock) return (cucorei_rank)rank;
    return CUCOREI_RANK_NONE;
}

CUCOREI_SHARED cucorei_rank cucorei_rank_innermost(void) {
    int rank = CUCOREI_RANK_COUNT - 1;
    while (rank && !cucorei_me.held[rank]) rank--;
    return (cucorei_rank)rank;
}
#endif

static CUCOREI_INLINE void cucorei_rank_note(const void *lock, cucorei_rank rank) {
    CUCOREI_ASSERT(rank >= CUCOREI_RANK_FIRST_WITHOUT_DRIVER || !cucorei_me.in_stream_call);
#if defined(CUCOREI_DEBUG)
    cucorei_me.held[rank] = lock;
#else
    (void)lock;
    (void)rank;
#endif
    cucorei_me.locks++;
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_rank_enter(const void *lock, cucorei_rank rank) {
    CUCOREI_ASSERT(rank > cucorei_rank_innermost());
    cucorei_rank_note(lock, rank);
}

static CUCOREI_COLD void cucorei_lock_run_put_off(void) {
    cucorei_me.put_off_by_lock = false;
    cucorei_log_deliver();
    cucorei_cascade_resume();
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_rank_leave(const void *lock) {
    CUCOREI_ASSERT_HELD(lock);
#if defined(CUCOREI_DEBUG)
    cucorei_me.held[cucorei_rank_of_held(lock)] = NULL;
#else
    (void)lock;
#endif
    cucorei_me.locks--;
    if (CUCOREI_RARELY(cucorei_me.put_off_by_lock) && !cucorei_me.locks) cucorei_lock_run_put_off();
}

CUCOREI_SHARED CUCOREI_INLINE void cucorei_lock_acquire(cucorei_lock *lock, cucorei_rank rank) {
    cucorei_rank_enter(lock, rank);
    cucorei_lock_take(lock);
#if defined(CUCOREI_DEBUG)
    CUCOREI_ASSERT(lock->rank == rank || lock->rank == CUCOREI_RANK_NONE);
    lock->rank = rank;
#endif
}

CUCOREI_SHARED bool cucorei_lock_try_acquire(cucorei_lock *lock, cucorei_rank rank) {
    if (!cucorei_lock_take_if_free(lock)) return false;
    cucorei_rank_note(lock, rank);
    return true;
}

CUCOREI_SHARED inline cucorei_lock *cucorei_global_lock(cucorei_rank rank) {
    return &cucorei_globals.locks[rank].lock;
}

CUCOREI_SHARED void cucorei_global_lock_acquire(cucorei_rank rank) {
    cucorei_lock_acquire(cucorei_global_lock(rank), rank);
}

CUCOREI_SHARED void cucorei_global_lock_release(cucorei_rank rank) {
    cucorei_lock_release(cucorei_global_lock(rank));
}
