#include "internal.h"

/* ---- The crew: threads that help a copy with its host memory ----
 *
 * One core cannot fill the bus, and starting threads takes longer than copying a few megabytes. So
 * the process has one crew of helpers. They start on first need, watch for more work for a moment
 * after each piece, and then sleep. They never call CUDA, and hold no lock while they work.
 *
 * One thread at a time leads them through a chore, which is a numbered series of pieces. It offers
 * the pieces in order, and takes them too. So it never needs the helpers: one that sleeps through a
 * call, or that a forked child lacks, costs only time.
 *
 * The two counts of pieces go on from chore to chore. A helper that has moved `taken` up to no more
 * than `offered` therefore has a piece of the present chore, which cannot end without it.
 *
 * On a busy host, the system may stop a helper in the middle of a piece, and the leader must wait
 * for it. After such a stall, the crew rests. Any host stalls now and then, so a first rest is
 * short. If stalls keep coming, the rests grow until the loss is small. */

enum {
    CUCOREI_WATCH_NANOSECONDS = 100 * 1000,
    CUCOREI_STALL_NANOSECONDS = 1000 * 1000,
    CUCOREI_LONGEST_STALL = 16 * 1000 * 1000, /* A longer one earns no longer a rest. */
    CUCOREI_STALLS_APART = 50 * 1000 * 1000,  /* Closer ones have a common cause. */
    CUCOREI_MOST_REST_PER_STALL = 64
};

/* Does the next piece that is on offer, and says whether there was one. */
static bool cucorei_board_work(cucorei_board *board) {
    uint64_t piece = 0;
    do {
        piece = cucorei_atomic_load(&board->taken);
        if (piece >= cucorei_atomic_load(&board->offered)) return false;
    } while (!cucorei_atomic_compare_swap(&board->taken, piece, piece + 1));
    const cucorei_chore *chore = board->chore;
    chore->run(chore->user, (size_t)(piece - chore->first));
    return true;
}

/* Wakes up to two helpers, if more are wanted. Each does the same, which spares the leader. */
static void cucorei_crew_wake(cucorei_crew *crew) {
    for (int woken = 0; woken < 2; woken++) {
        uint64_t awake = cucorei_atomic_load(&crew->awake);
        if (awake >= cucorei_atomic_load(&crew->wanted)) return;
        if (cucorei_atomic_compare_swap(&crew->awake, awake, awake + 1))
            cucorei_os_semaphore_post(&crew->bell);
    }
}

/* Works until there has been nothing to do for a while, or until too many helpers are awake. */
static void cucorei_helper_work(cucorei_crew *crew) {
    uint64_t busy_at = cucorei_os_fine_time();
    cucorei_crew_wake(crew);
    for (;;) {
        uint64_t awake = cucorei_atomic_load(&crew->awake);
        bool is_wanted = awake <= cucorei_atomic_load(&crew->wanted);
        if (is_wanted && cucorei_board_work(&crew->board))
            busy_at = cucorei_os_fine_time();
        else if (is_wanted && cucorei_os_fine_time() - busy_at < CUCOREI_WATCH_NANOSECONDS)
            continue;
        else if (cucorei_atomic_compare_swap(&crew->awake, awake, awake - 1))
            return;
    }
}

static cucorei_os_thread_result cucorei_helper_run(void *argument) {
    cucorei_crew *crew = (cucorei_crew *)argument;
    for (;;) {
        cucorei_os_semaphore_wait(&crew->bell);
        if (cucorei_atomic_load(&crew->is_dismissed)) return 0;
        cucorei_helper_work(crew);
    }
}

/* Starts helpers until there are this many, or the system refuses one. */
static void cucorei_crew_hire(cucorei_crew *crew, unsigned count) {
    if (!crew->has_bell) crew->has_bell = cucorei_os_semaphore_create(&crew->bell);
    while (crew->has_bell && crew->count < count &&
           cucorei_os_thread_start(&crew->threads[crew->count], 0, cucorei_helper_run, crew))
        crew->count++;
}

CUCOREI_SHARED unsigned cucorei_crew_count_available(void) {
    enum { DEFAULT_THREADS = 14 }; /* More gain nothing, since memory is the limit by then. */
    const cucorei_crew *crew = &cucorei_globals.crew;
    unsigned threads = cucorei_globals.config.copy_threads;
    if (cucorei_atomic_load(&crew->has_leader)) return 0;
    if (!threads) {
        if (cucorei_os_fine_time() < cucorei_atomic_load(&crew->rests_until)) return 0;
        threads = cucorei_os_usable_cores();
        threads = CUCOREI_MIN(threads, (unsigned)DEFAULT_THREADS);
    }
    return CUCOREI_MIN(threads - 1, (unsigned)CUCOREI_MOST_HELPERS);
}

CUCOREI_SHARED void cucorei_chore_begin(cucorei_chore *chore, unsigned helpers) {
    cucorei_crew *crew = &cucorei_globals.crew;
    bool leads = helpers && !cucorei_atomic_swap(&crew->has_leader, 1);
    chore->board = leads ? &crew->board : &chore->own_board;
    chore->board->chore = chore;
    chore->first = cucorei_atomic_load(&chore->board->offered);
    if (!leads) return;
    cucorei_crew_hire(crew, helpers);
    cucorei_atomic_store(&crew->wanted, CUCOREI_MIN(helpers, crew->count));
}

static bool cucorei_chore_has_crew(const cucorei_chore *chore) {
    return chore->board != &chore->own_board;
}

CUCOREI_SHARED void cucorei_chore_offer(cucorei_chore *chore, size_t count) {
    cucorei_atomic_add(&chore->board->offered, count);
    if (cucorei_chore_has_crew(chore)) cucorei_crew_wake(&cucorei_globals.crew);
}

static void cucorei_crew_rest(cucorei_crew *crew, uint64_t now, uint64_t stall) {
    bool is_repeated = now < cucorei_atomic_load(&crew->rests_until) + CUCOREI_STALLS_APART;
    uint64_t longer = CUCOREI_MIN(4 * crew->rest_per_stall, (uint64_t)CUCOREI_MOST_REST_PER_STALL);
    crew->rest_per_stall = is_repeated && longer ? longer : 1;
    stall = CUCOREI_MIN(stall, (uint64_t)CUCOREI_LONGEST_STALL);
    cucorei_atomic_store(&crew->rests_until, now + stall * crew->rest_per_stall);
}

/* Waits for helpers to finish their pieces, and lets the crew rest if that takes them too long. */
static void cucorei_chore_await(const cucorei_chore *chore, const cucorei_atomic *left) {
    cucorei_crew *crew = &cucorei_globals.crew;
    uint64_t start = cucorei_os_fine_time();
    while (cucorei_atomic_load(left)) {
        uint64_t so_far = cucorei_os_fine_time() - start;
        /* The helper may be waiting for this very core. */
        if (so_far > CUCOREI_WATCH_NANOSECONDS) cucorei_os_yield();
        if (so_far > CUCOREI_LONGEST_STALL) cucorei_os_nap();
    }
    uint64_t waited = cucorei_os_fine_time() - start;
    if (chore->may_be_slow || cucorei_globals.config.copy_threads) return;
    /* Pieces are slow for the leader too if their pages have yet to be mapped. */
    if (waited < CUCOREI_STALL_NANOSECONDS + 2 * chore->latest_piece) return;
    if (cucorei_chore_has_crew(chore)) cucorei_crew_rest(crew, start + waited, waited);
}

CUCOREI_SHARED void cucorei_chore_help(cucorei_chore *chore, const cucorei_atomic *left) {
    uint64_t start = cucorei_os_fine_time();
    if (cucorei_board_work(chore->board))
        chore->latest_piece = cucorei_os_fine_time() - start;
    else
        cucorei_chore_await(chore, left);
}

CUCOREI_SHARED void cucorei_chore_end(const cucorei_chore *chore) {
    if (cucorei_chore_has_crew(chore)) cucorei_atomic_store(&cucorei_globals.crew.has_leader, 0);
}

CUCOREI_SHARED void cucorei_crew_dismiss(void) {
    cucorei_crew *crew = &cucorei_globals.crew;
    if (!crew->has_bell || cucorei_atomic_swap(&crew->has_leader, 1)) return;
    cucorei_atomic_store(&crew->is_dismissed, 1);
    for (unsigned i = 0; i < crew->count; i++) cucorei_os_semaphore_post(&crew->bell);
    for (unsigned i = 0; i < crew->count; i++) cucorei_os_thread_join(crew->threads[i]);
    cucorei_os_semaphore_destroy(&crew->bell);
    memset(crew, 0, sizeof *crew);
}
