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
 * On a busy host, helpers can cost more than they save. The system may stop one in the middle of a
 * piece, which the leader must then wait for, or run one on the leader's core. So the leader times
 * its part in each chore, against an estimate of doing all of it alone. Gains build up a credit,
 * since any host stalls now and then. After a loss that the credit does not cover, the crew rests.
 * Each rest is longer than the one before, until losses are a small part of the time. A full credit
 * makes the rests short again. */

enum {
    CUCOREI_WATCH_NANOSECONDS = 100 * 1000,
    /* A smaller loss is ignored, since it may be an error of the estimate. */
    CUCOREI_SHORTEST_STALL = 1000 * 1000,
    /* A larger loss counts as this much, and so does a full credit. A longer wait sleeps. */
    CUCOREI_LONGEST_STALL = 16 * 1000 * 1000,
    CUCOREI_MOST_REST_PER_LOSS = 64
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
    if (!cucorei_chore_has_crew(chore)) return;
    uint64_t start = cucorei_os_fine_time();
    cucorei_crew_wake(&cucorei_globals.crew);
    chore->time_on_helpers += cucorei_os_fine_time() - start;
}

/* Waits for helpers to finish their pieces. */
static void cucorei_chore_await(const cucorei_atomic *left, uint64_t start) {
    while (cucorei_atomic_load(left)) {
        uint64_t so_far = cucorei_os_fine_time() - start;
        /* The helper may be waiting for this very core. */
        if (so_far > CUCOREI_WATCH_NANOSECONDS) cucorei_os_yield();
        if (so_far > CUCOREI_LONGEST_STALL) cucorei_os_nap();
    }
}

CUCOREI_SHARED void cucorei_chore_help(cucorei_chore *chore, const cucorei_atomic *left) {
    uint64_t start = cucorei_os_fine_time();
    if (!cucorei_board_work(chore->board)) {
        cucorei_chore_await(left, start);
        chore->time_on_helpers += cucorei_os_fine_time() - start;
        return;
    }
    uint64_t taken = cucorei_os_fine_time() - start;
    chore->own_pieces++;
    chore->time_on_pieces += taken;
    chore->longest_piece = CUCOREI_MAX(chore->longest_piece, taken);
}

/* Estimates how long the leader would have taken over all the pieces. It goes by the leader's own,
 * since any piece is slow if its pages have yet to be mapped. The longest is left out, because the
 * system may have stopped the leader in that one. So a lone slow page fault passes for a stall,
 * and a second stall passes for slow pages. Either error only changes who does later copies. */
static uint64_t cucorei_chore_time_alone(const cucorei_chore *chore) {
    if (chore->own_pieces < 2) return 0;
    uint64_t usual_piece = (chore->time_on_pieces - chore->longest_piece) / (chore->own_pieces - 1);
    return usual_piece * (cucorei_atomic_load(&chore->board->offered) - chore->first);
}

/* Only a part of a gain is saved up, since the estimate flatters the crew: a piece takes longer
 * beside other threads than it does alone. */
static void cucorei_crew_note_gain(cucorei_crew *crew, uint64_t gain) {
    crew->credit = CUCOREI_MIN(crew->credit + gain / 4, (uint64_t)CUCOREI_LONGEST_STALL);
    if (crew->credit == CUCOREI_LONGEST_STALL) crew->rest_per_loss = 0;
}

static void cucorei_crew_note_loss(cucorei_crew *crew, uint64_t loss) {
    loss = CUCOREI_MIN(loss, (uint64_t)CUCOREI_LONGEST_STALL);
    if (loss <= crew->credit) {
        crew->credit -= loss;
        return;
    }
    uint64_t longer = CUCOREI_MIN(4 * crew->rest_per_loss, (uint64_t)CUCOREI_MOST_REST_PER_LOSS);
    crew->credit = 0;
    crew->rest_per_loss = longer ? longer : 1;
    cucorei_atomic_store(&crew->rests_until, cucorei_os_fine_time() + loss * crew->rest_per_loss);
}

static void cucorei_crew_judge(cucorei_crew *crew, const cucorei_chore *chore) {
    uint64_t spent = chore->time_on_pieces + chore->time_on_helpers;
    uint64_t alone = cucorei_chore_time_alone(chore);
    if (spent < alone)
        cucorei_crew_note_gain(crew, alone - spent);
    else if (spent - alone >= CUCOREI_SHORTEST_STALL)
        cucorei_crew_note_loss(crew, spent - alone);
}

CUCOREI_SHARED void cucorei_chore_end(const cucorei_chore *chore) {
    cucorei_crew *crew = &cucorei_globals.crew;
    if (!cucorei_chore_has_crew(chore)) return;
    if (!chore->may_be_slow) cucorei_crew_judge(crew, chore);
    cucorei_atomic_store(&crew->has_leader, 0);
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
