#pragma once
#include "thread.c"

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

static void cucorei_log_deliver(void);
static void cucorei_cascade_resume(void);

/* The three ways to wait begin at these attempts. */
enum { CUCOREI_FIRST_YIELD = 200, CUCOREI_FIRST_NAP = 400, CUCOREI_FIRST_STARVING = 410 };

/* Pauses in a loop that waits for another thread, for longer as the attempts go up. */
static CUCOREI_COLD void cucorei_thread_back_off(uint64_t attempt) {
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

/* These two only keep other threads out. They are for the fork handlers, which take many locks of
 * one rank. All other code uses cucorei_lock_acquire and cucorei_lock_release. */
static CUCOREI_INLINE void cucorei_lock_take(cucorei_lock *lock) {
    if (CUCOREI_RARELY(!cucorei_lock_take_if_free(lock))) cucorei_lock_contend(lock);
}

static CUCOREI_INLINE void cucorei_lock_give(cucorei_lock *lock) {
    cucorei_atomic_store(&lock->taken, 0);
}

#if defined(CUCOREI_DEBUG)
/* Gives the rank of a lock that this thread holds, or else CUCOREI_RANK_NONE. */
static cucorei_rank cucorei_rank_of_held(const void *lock) {
    for (int rank = 1; rank < CUCOREI_RANK_COUNT; rank++)
        if (cucorei_me.held[rank] == lock) return (cucorei_rank)rank;
    return CUCOREI_RANK_NONE;
}

/* Gives the latest rank of all that this thread holds, or else CUCOREI_RANK_NONE. */
static cucorei_rank cucorei_rank_innermost(void) {
    int rank = CUCOREI_RANK_COUNT - 1;
    while (rank && !cucorei_me.held[rank]) rank--;
    return (cucorei_rank)rank;
}
#endif

#define CUCOREI_ASSERT_HELD(lock) CUCOREI_ASSERT(cucorei_rank_of_held(lock) != CUCOREI_RANK_NONE)
#define CUCOREI_ASSERT_GLOBAL_HELD(rank) CUCOREI_ASSERT_HELD(cucorei_global_lock(rank))
/* This stands before whatever runs the user's code or waits for the GPU. */
#define CUCOREI_ASSERT_NO_LOCKS() CUCOREI_ASSERT(cucorei_me.locks == 0)

/* Notes that this thread is about to hold a lock or a claim. */
static CUCOREI_INLINE void cucorei_rank_enter(const void *lock, cucorei_rank rank) {
    (void)lock;
    (void)rank;
    CUCOREI_ASSERT(rank > cucorei_rank_innermost());
    CUCOREI_IN_DEBUG(cucorei_me.held[rank] = lock);
    cucorei_me.locks++;
}

static CUCOREI_COLD void cucorei_lock_run_put_off(void) {
    cucorei_me.put_off_by_lock = false;
    cucorei_log_deliver();
    cucorei_cascade_resume();
}

/* Notes that this thread has given up a lock or a claim. After its last one, this does what was put
 * off, and so may run the user's code. */
static CUCOREI_INLINE void cucorei_rank_leave(const void *lock) {
    (void)lock;
    CUCOREI_ASSERT_HELD(lock);
    CUCOREI_IN_DEBUG(cucorei_me.held[cucorei_rank_of_held(lock)] = NULL);
    cucorei_me.locks--;
    if (CUCOREI_RARELY(cucorei_me.put_off_by_lock) && !cucorei_me.locks) cucorei_lock_run_put_off();
}

static CUCOREI_INLINE void cucorei_lock_acquire(cucorei_lock *lock, cucorei_rank rank) {
    cucorei_rank_enter(lock, rank);
    cucorei_lock_take(lock);
    CUCOREI_ASSERT(lock->rank == rank || lock->rank == CUCOREI_RANK_NONE);
    CUCOREI_IN_DEBUG(lock->rank = rank);
}

/* Takes the lock only if that needs no waiting, and says whether it did. */
static bool cucorei_lock_try_acquire(cucorei_lock *lock, cucorei_rank rank) {
    if (!cucorei_lock_take_if_free(lock)) return false;
    cucorei_rank_enter(lock, rank);
    return true;
}

static CUCOREI_INLINE void cucorei_lock_release(cucorei_lock *lock) {
    cucorei_lock_give(lock);
    cucorei_rank_leave(lock);
}

/* Gives the one lock of a rank that the lock order calls global. */
static inline cucorei_lock *cucorei_global_lock(cucorei_rank rank) {
    return &cucorei_globals.locks[rank].lock;
}

static void cucorei_global_lock_acquire(cucorei_rank rank) {
    cucorei_lock_acquire(cucorei_global_lock(rank), rank);
}

static void cucorei_global_lock_release(cucorei_rank rank) {
    cucorei_lock_release(cucorei_global_lock(rank));
}
