#include "checks.h"

/* ---- The recent accesses to one buffer ----
 *
 * A new access is compared with each in the history. Two race if they have a byte in common, one of
 * them writes, and the earlier does not precede the later.
 *
 * An access leaves the history once the host has waited for it, or once a later one stands in for
 * it: one that follows it, has all its bytes, and writes if it did. Whatever would race with the
 * old one then races with the new. So a history is seldom longer than the streams are many. */

/* Work on very many different parts of a buffer, with no wait, pushes the oldest out. */
enum { CUCOREI_LONGEST_HISTORY = 256 };

/* Whether two ranges miss each other because the teeth of one comb fit the gaps of the other. Each
 * range repeats at any divisor of its period too, so the two are compared at a common one. */
static bool cucorei_combs_interleave(uintptr_t a, cucorei_comb of_a, uintptr_t b,
                                     cucorei_comb of_b) {
    size_t period = cucorei_greatest_common_divisor(of_a.period, of_b.period);
    if (!period || of_a.width + of_b.width > period) return false;
    size_t distance = (b % period + period - a % period) % period;
    return distance >= of_a.width && distance + of_b.width <= period;
}

static cucorei_comb cucorei_range_get_comb(const cucorei_range *range, size_t index) {
    cucorei_comb whole = {0, range->size};
    return index < CUCOREI_COUNT(range->combs) && range->combs[index].period ? range->combs[index]
                                                                             : whole;
}

static bool cucorei_ranges_meet(const cucorei_range *a, const cucorei_range *b) {
    if (a->start >= b->start + b->size || b->start >= a->start + a->size) return false;
    if (!a->combs[0].period && !b->combs[0].period) return true;
    for (size_t i = 0; i <= CUCOREI_COUNT(a->combs); i++)
        for (size_t k = 0; k <= CUCOREI_COUNT(b->combs); k++)
            if (cucorei_combs_interleave(a->start, cucorei_range_get_comb(a, i), b->start,
                                         cucorei_range_get_comb(b, k)))
                return false;
    return true;
}

static bool cucorei_range_covers(const cucorei_range *outer, const cucorei_range *inner) {
    if (outer->combs[0].period) return memcmp(outer, inner, sizeof *outer) == 0;
    return outer->start <= inner->start && inner->start + inner->size <= outer->start + outer->size;
}

CUCOREI_SHARED cucorei_author cucorei_author_of(const cucorei_deed *deed) {
    cucorei_author author;
    author.is_kernel = deed->kernel != NULL;
    author.has_stream = deed->venue.stream != NULL;
    author.is_in_graph = deed->venue.is_captured || !deed->function;
    author.lane = deed->venue.lane;
    cucorei_name_set(&author.work, deed->kernel || !deed->function ? deed->name : deed->function);
    author.stream.text[0] = '\0';
    if (author.has_stream) cucorei_name_set_label(&author.stream, deed->venue.stream);
    return author;
}

static void cucorei_author_append_stream(const cucorei_author *author, char *text,
                                         size_t capacity) {
    if (author->stream.text[0] || !author->lane)
        cucorei_message_append_object(text, capacity, "stream", author->stream.text);
    else
        cucorei_message_append(text, capacity, "stream %llu",
                               (unsigned long long)cucorei_lane_get_stream_id(author->lane));
}

CUCOREI_SHARED void cucorei_author_append(const cucorei_author *author, unsigned argument,
                                          char *text, size_t capacity) {
    cucorei_message_append(text, capacity, "%s%s", author->is_kernel ? "kernel " : "",
                           author->work.text);
    if (argument) cucorei_message_append(text, capacity, " (argument %u)", argument);
    if (author->is_in_graph) cucorei_message_append(text, capacity, " in a graph");
    if (!author->has_stream) return;
    bool is_captured = author->is_in_graph && !author->lane;
    cucorei_message_append(text, capacity, is_captured ? ", captured on " : " on ");
    cucorei_author_append_stream(author, text, capacity);
    if (is_captured) cucorei_message_append(text, capacity, ",");
}

/* A loop meets the same two pieces of work in both orders, which are one place. */
static cucorei_hash cucorei_race_place(const cucorei_access *access, const cucorei_author *author,
                                       const cucorei_past_access *past) {
    cucorei_hash halves[2] = {{0, 0}, {0, 0}};
    const cucorei_author *authors[2] = {author, &past->author};
    for (size_t i = 0; i < 2; i++) {
        cucorei_hash_text(&halves[i], authors[i]->work.text);
        cucorei_hash_text(&halves[i], authors[i]->stream.text);
        cucorei_hash_word(&halves[i], i ? past->argument : access->argument);
    }
    cucorei_hash place = {halves[0].low + halves[1].low, halves[0].high + halves[1].high};
    cucorei_hash_text(&place, access->label.text);
    return place;
}

static void cucorei_race_append_cure(const cucorei_author *later, const cucorei_author *earlier,
                                     bool is_by_host, char *text, size_t capacity) {
    if (later->is_in_graph && !later->lane && !(later->has_stream && earlier->has_stream)) {
        cucorei_message_append(text, capacity, "Join their nodes with cucore_graph_add_dependency");
        return;
    }
    if (is_by_host) {
        cucorei_message_append(text, capacity, "First call cucore_stream_sync on ");
    } else {
        cucorei_message_append(text, capacity, "Between them, call cucore_stream_wait_stream for ");
        cucorei_author_append_stream(later, text, capacity);
        cucorei_message_append(text, capacity, " to follow ");
    }
    cucorei_author_append_stream(earlier, text, capacity);
    if (!earlier->lane) return;
    if (later->is_in_graph && !earlier->is_in_graph)
        cucorei_message_append(text, capacity,
                               ". If that work was meant for the graph, its stream had to wait "
                               "for the capturing one first");
    cucorei_message_append(text, capacity,
                           ". An order that was made through raw handles cannot be seen: declare "
                           "it with cucore_stream_assume_after");
}

/* Warns of a race, and says whether its place is a new one. */
static CUCOREI_COLD bool cucorei_race_report(const cucorei_access *access,
                                             const cucorei_author *author, bool is_by_host,
                                             const cucorei_past_access *past) {
    cucorei_hash place = cucorei_race_place(access, author, past);
    const cucorei_range *a = &access->range, *b = &past->range;
    char text[960] = "";
    if (cucorei_has_warned(place)) return false;
    if (access->is_input) {
        cucorei_message_append_object(text, sizeof text, "input", access->label.text);
    } else {
        cucorei_message_append(
            text, sizeof text, "bytes %zu to %zu of ",
            (size_t)(CUCOREI_MAX(a->start, b->start) - access->base),
            (size_t)(CUCOREI_MIN(a->start + a->size, b->start + b->size) - access->base));
        cucorei_message_append_object(text, sizeof text, "buffer", access->label.text);
    }
    cucorei_message_append(text, sizeof text, ": ");
    if (is_by_host)
        cucorei_message_append(text, sizeof text, "the host, in %s,", author->work.text);
    else
        cucorei_author_append(author, access->argument, text, sizeof text);
    cucorei_message_append(text, sizeof text, " %s what ", access->writes ? "writes" : "reads");
    cucorei_author_append(&past->author, past->argument, text, sizeof text);
    cucorei_message_append(text, sizeof text, " may still be %s. ",
                           past->writes ? "writing" : "reading");
    cucorei_race_append_cure(author, &past->author, is_by_host, text, sizeof text);
    if (author->is_kernel && past->author.is_kernel && access->writes && past->writes)
        cucorei_message_append(text, sizeof text, ". A pointer that is only read must be const");
    cucorei_warn_once(place, "race on %s", text);
    return true;
}

/* Checks an access against a history, newest first, and clears the entries that it makes needless.
 * One report for an access is enough, since the same cure tends to mend the rest. */
static void cucorei_history_check(const cucorei_blob *history, const cucorei_access *access,
                                  const cucorei_author *author, const cucorei_point *point) {
    cucorei_past_access *all = (cucorei_past_access *)(void *)history->data;
    bool has_reported = cucorei_validation.is_blind;
    for (size_t i = history->size / sizeof *all; i-- > 0;) {
        cucorei_past_access *past = &all[i];
        if (cucorei_point_is_finished(&past->point)) cucorei_point_clear(&past->point);
        if (!past->point.actor || !cucorei_ranges_meet(&past->range, &access->range)) continue;
        if (!point || !cucorei_point_precedes(&past->point, point)) {
            if (!has_reported && (past->writes || access->writes))
                has_reported = cucorei_race_report(access, author, !point, past);
        } else if ((access->writes || !past->writes) &&
                   cucorei_range_covers(&access->range, &past->range)) {
            cucorei_point_clear(&past->point);
        }
    }
}

/* Closes the gaps that cleared entries have left. A full history loses its older half, so that the
 * entries need not be moved for each new one. */
static void cucorei_history_compact(cucorei_blob *history) {
    cucorei_past_access *all = (cucorei_past_access *)(void *)history->data;
    size_t count = history->size / sizeof *all, kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (count == 2 * (size_t)CUCOREI_LONGEST_HISTORY && i < CUCOREI_LONGEST_HISTORY)
            cucorei_point_clear(&all[i].point);
        if (!all[i].point.actor) continue;
        if (kept != i) all[kept] = all[i];
        kept++;
    }
    history->size = kept * sizeof *all;
}

CUCOREI_SHARED void cucorei_history_add(cucorei_blob *history, const cucorei_access *access,
                                        const cucorei_author *author, const cucorei_point *point) {
    CUCOREI_ASSERT_VALIDATION_LOCKED();
    cucorei_history_check(history, access, author, point);
    cucorei_history_compact(history);
    if (!point || access->ends_on_return) return;
    cucorei_past_access *added =
        (cucorei_past_access *)(void *)cucorei_blob_extend(history, sizeof *added);
    history->failed = false;
    if (!added) {
        cucorei_validation_go_blind();
        return;
    }
    memset(&added->point, 0, sizeof added->point);
    cucorei_point_assign(&added->point, point);
    added->range = access->range;
    added->author = *author;
    added->argument = access->argument;
    added->writes = access->writes;
}

CUCOREI_SHARED void cucorei_history_free(cucorei_blob *history) {
    CUCOREI_BLOB_EACH(cucorei_past_access, past, history) cucorei_point_clear(&past->point);
    cucorei_alloc_free(history->data);
}
