#include "checks.h"

/* ---- Points in time, and the order between them ----
 *
 * These are vector clocks. Each actor numbers its work, and a clock says up to which number it
 * knows each other actor's work to be over. A clock never changes, so points share it, and queueing
 * work or recording an event copies nothing. Only a wait makes a new one.
 *
 * What the host has waited for comes before all that is queued later, on whichever stream. That is
 * kept in the actors themselves, and is left out of new clocks, which keeps those short. */

typedef struct cucorei_clock_entry {
    cucorei_actor *actor;
    uint64_t tick;
} cucorei_clock_entry;

/* The entries follow this struct. Each counts as a user of its actor. */
struct cucorei_clock {
    size_t users, count;
};

static cucorei_clock_entry *cucorei_clock_entries(cucorei_clock *clock) {
    return clock ? (cucorei_clock_entry *)(void *)(clock + 1) : NULL;
}

static size_t cucorei_clock_count(const cucorei_clock *clock) {
    return clock ? clock->count : 0;
}

static void cucorei_actor_drop(cucorei_actor *actor) {
    if (actor && !--actor->users) cucorei_alloc_free(actor);
}

static void cucorei_clock_drop(cucorei_clock *clock) {
    if (!clock || --clock->users) return;
    for (size_t i = 0; i < clock->count; i++)
        cucorei_actor_drop(cucorei_clock_entries(clock)[i].actor);
    cucorei_alloc_free(clock);
}

static uint64_t cucorei_clock_get_tick(cucorei_clock *clock, const cucorei_actor *actor) {
    const cucorei_clock_entry *entries = cucorei_clock_entries(clock);
    for (size_t low = 0, high = cucorei_clock_count(clock); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (entries[middle].actor == actor) return entries[middle].tick;
        if (entries[middle].actor->number < actor->number)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* Replaces a point's clock by one that also knows of some more entries, which are sorted. */
static void cucorei_point_learn(cucorei_point *point, const cucorei_clock_entry *more,
                                size_t count) {
    const cucorei_clock_entry *known = cucorei_clock_entries(point->clock);
    size_t known_count = cucorei_clock_count(point->clock);
    cucorei_clock *merged = (cucorei_clock *)cucorei_alloc_quietly(
        sizeof *merged + (known_count + count) * sizeof *more, sizeof(uint64_t));
    if (!merged) {
        cucorei_validation_go_blind();
        return;
    }
    merged->users = 1;
    merged->count = 0;
    for (size_t i = 0, k = 0; i < known_count || k < count;) {
        bool is_known =
            k == count || (i < known_count && known[i].actor->number <= more[k].actor->number);
        cucorei_clock_entry entry = is_known ? known[i++] : more[k++];
        if (is_known && k < count && more[k].actor == entry.actor) {
            entry.tick = CUCOREI_MAX(entry.tick, more[k].tick);
            k++;
        }
        if (entry.tick <= entry.actor->finished) continue;
        entry.actor->users++;
        cucorei_clock_entries(merged)[merged->count++] = entry;
    }
    cucorei_clock_drop(point->clock);
    point->clock = merged;
}

CUCOREI_SHARED bool cucorei_point_start(cucorei_point *point) {
    point->actor = (cucorei_actor *)cucorei_alloc_zeroed(sizeof *point->actor);
    if (!point->actor) return false;
    point->actor->users = 1;
    point->actor->number = cucorei_validation.actors++;
    return true;
}

CUCOREI_SHARED bool cucorei_point_continue_any(cucorei_point *point) {
    for (size_t i = 0; i < cucorei_clock_count(point->clock); i++) {
        const cucorei_clock_entry *entry = &cucorei_clock_entries(point->clock)[i];
        if (entry->tick != entry->actor->ticks) continue;
        point->actor = entry->actor;
        point->actor->users++;
        return true;
    }
    return cucorei_point_start(point);
}

CUCOREI_SHARED void cucorei_point_clear(cucorei_point *point) {
    cucorei_clock_drop(point->clock);
    cucorei_actor_drop(point->actor);
    memset(point, 0, sizeof *point);
}

CUCOREI_SHARED void cucorei_point_assign(cucorei_point *point, const cucorei_point *value) {
    cucorei_point copy = *value;
    if (copy.actor) copy.actor->users++;
    if (copy.clock) copy.clock->users++;
    cucorei_point_clear(point);
    *point = copy;
}

CUCOREI_SHARED bool cucorei_point_precedes(const cucorei_point *earlier,
                                           const cucorei_point *later) {
    const cucorei_actor *actor = earlier->actor;
    if (cucorei_point_is_finished(earlier)) return true;
    if (later->actor == actor) return earlier->tick <= later->tick;
    return earlier->tick <= cucorei_clock_get_tick(later->clock, actor);
}

CUCOREI_SHARED void cucorei_point_follow(cucorei_point *point, cucorei_point *earlier) {
    cucorei_point by_clock_alone = {NULL, 0, earlier->clock};
    cucorei_clock_entry own = {earlier->actor, earlier->tick};
    if (cucorei_point_precedes(earlier, point)) return;
    /* Once the earlier point's clock has its own work too, all who follow it can share that. */
    if (!cucorei_point_precedes(earlier, &by_clock_alone)) cucorei_point_learn(earlier, &own, 1);
    if (!earlier->clock) return;
    if (point->clock) {
        cucorei_point_learn(point, cucorei_clock_entries(earlier->clock), earlier->clock->count);
    } else {
        point->clock = earlier->clock;
        point->clock->users++;
    }
    /* A wait counts as work, so that to follow a tick is to follow all that came before it. */
    if (point->actor) cucorei_point_advance(point);
}

CUCOREI_SHARED void cucorei_point_finish(const cucorei_point *point) {
    if (point->actor) point->actor->finished = CUCOREI_MAX(point->actor->finished, point->tick);
    for (size_t i = 0; i < cucorei_clock_count(point->clock); i++) {
        const cucorei_clock_entry *entry = &cucorei_clock_entries(point->clock)[i];
        entry->actor->finished = CUCOREI_MAX(entry->actor->finished, entry->tick);
    }
}
