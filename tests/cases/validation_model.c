/* The races that validation reports in random programs, against a plain model.
 *
 * The model is a matrix of which pieces of work come before which, with a word for each row. Each
 * piece runs under a stream label of its own, so a report names one pair, and no two are one place.
 */
#include "validation_support.h"

enum { STREAMS = 4, EVENTS = 3, BUFFERS = 3, BYTES = 64, MOST_PIECES = 32 };

typedef uint32_t piece_set;

typedef struct access {
    size_t buffer, start, end;
    bool writes;
    char who[128]; /* as a report has it */
} access;

typedef struct piece {
    piece_set after;
    access accesses[2];
    size_t count;
} piece;

typedef struct program {
    scene *scene;
    cucore_stream *streams[STREAMS];
    cucore_event *events[EVENTS];
    cucore_buffer *buffers[BUFFERS];
    uint64_t seed;
    int number;
    bool is_captured;
    size_t racing, ordered; /* pieces of all programs; the second conflict, but do not race */

    piece pieces[MOST_PIECES];
    size_t count;
    piece_set by_stream[STREAMS], by_event[EVENTS], by_host; /* what each comes after */
    bool is_recorded[EVENTS];
} program;

static size_t below(program *p, size_t limit) {
    return next_random(&p->seed) % limit;
}

/* ---- The model ---- */

static bool conflict(const access *a, const access *b) {
    return a->buffer == b->buffer && a->start < b->end && b->start < a->end &&
           (a->writes || b->writes);
}

static bool names(const char *report, const access *later, const access *earlier) {
    char words[384];
    snprintf(words, sizeof words,
             "race on bytes %zu to %zu of buffer \"%c\": %s %s what %s may "
             "still be %s.",
             later->start > earlier->start ? later->start : earlier->start,
             later->end < earlier->end ? later->end : earlier->end, (char)('a' + later->buffer),
             later->who, later->writes ? "writes" : "reads", earlier->who,
             earlier->writes ? "writing" : "reading");
    return strstr(report, words) != NULL;
}

/* Whether a piece conflicts with an earlier one from a set. With a report, that must name them. */
static bool conflicts_with(const program *p, size_t index, piece_set others, const char *report) {
    const piece *later = &p->pieces[index];
    for (size_t e = 0; e < index; e++) {
        for (size_t i = 0; (others >> e & 1) && i < later->count * p->pieces[e].count; i++) {
            const access *a = &later->accesses[i % later->count];
            const access *b = &p->pieces[e].accesses[i / later->count];
            if (!conflict(a, b)) continue;
            /* A graph as a whole may be gone through in another order than its capture. */
            if (!report || names(report, a, b) || (p->is_captured && names(report, b, a)))
                return true;
        }
    }
    return false;
}

static bool races(const program *p, size_t index, const char *report) {
    return conflicts_with(p, index, ~p->pieces[index].after, report);
}

static void compare_reports(program *p, size_t index) {
    size_t count = warning_count();
    if (races(p, index, NULL) != (count > 0))
        FAIL("piece %zu of program %d has %zu reports", index, p->number, count);
    for (size_t i = 0; i < count; i++)
        if (!races(p, index, warning_text(i))) FAIL("this is no race: %s", warning_text(i));
    p->racing += count > 0;
    p->ordered += !count && conflicts_with(p, index, p->pieces[index].after, NULL);
    CHECK_WARNINGS(count, NULL);
}

/* ---- The steps ---- */

static cucore_span add_access(program *p, size_t buffer, size_t size, bool writes, const char *work,
                              const cucore_stream *stream) {
    piece *current = &p->pieces[p->count];
    access *added = &current->accesses[current->count++];
    size_t start = below(p, BYTES - size + 1);
    *added = (access){buffer, start, start + size, writes, ""};
    snprintf(added->who, sizeof added->who,
             p->is_captured ? "%s in a graph, captured on stream \"%s\"," : "%s on stream \"%s\"",
             work, cucore_label(stream));
    return bytes_of(p->buffers[buffer], start, start + size);
}

static void queue_random_work(program *p, cucore_stream *stream) {
    size_t size = 1 + below(p, BYTES / 2), first = below(p, BUFFERS), kind = below(p, 4);
    cucore_span to, from;
    if (kind == 0) {
        CHECK_OK(
            cucore_fill(stream, add_access(p, first, size, true, "cucore_fill", stream), "", 1));
    } else if (kind == 1) {
        to = add_access(p, first, size, true, "cucore_copy", stream);
        from = add_access(p, (first + 1) % BUFFERS, size, false, "cucore_copy", stream);
        CHECK_OK(cucore_copy(stream, to, from));
    } else if (kind == 2) {
        from = add_access(p, first, size, false, "kernel copy_u32 (argument 2)", stream);
        READ(p->scene, stream, from);
    } else {
        to = add_access(p, first, size, true, "kernel copy_u32 (argument 1)", stream);
        from =
            add_access(p, below(p, BUFFERS), size, false, "kernel copy_u32 (argument 2)", stream);
        CHECK_OK(cucore_launch(stream, p->scene->copy, cucore_cover(1), CUCORE_ARGS(to, from, 0)));
    }
}

static void add_piece(program *p, size_t stream) {
    char label[32];
    snprintf(label, sizeof label, "%d.%zu", p->number, p->count);
    p->pieces[p->count].count = 0;
    p->pieces[p->count].after = p->by_stream[stream] | p->by_host;
    p->by_stream[stream] |= (piece_set)1 << p->count;
    queue_random_work(p, labelled(p->streams[stream], label));
    compare_reports(p, p->count++);
}

static void wait_on_the_host(program *p, size_t stream, size_t event) {
    size_t kind = below(p, 8);
    bool done = true;
    if (kind < 3) {
        CHECK_OK(kind ? cucore_stream_sync(p->streams[stream])
                      : cucore_stream_query(p->streams[stream], &done));
        if (done) p->by_host |= p->by_stream[stream];
    } else if (kind < 7) {
        CHECK_OK(kind > 3 ? cucore_event_sync(p->events[event])
                          : cucore_event_query(p->events[event], &done));
        if (done) p->by_host |= p->by_event[event];
    } else {
        CHECK_OK(cucore_context_sync(p->scene->context));
        for (size_t i = 0; i < STREAMS; i++) p->by_host |= p->by_stream[i];
    }
}

static void take_a_step(program *p) {
    size_t stream = below(p, STREAMS), other = below(p, STREAMS), event = below(p, EVENTS);
    size_t kind = below(p, 16);
    if (kind < 7) {
        add_piece(p, stream);
    } else if (kind < 10) {
        CHECK_OK(cucore_stream_record(p->streams[stream], p->events[event]));
        p->by_event[event] = p->by_stream[stream];
        p->is_recorded[event] = true;
    } else if (kind < 13) {
        /* A capture cannot wait for what another has recorded. */
        if (p->is_captured && !p->is_recorded[event]) return;
        CHECK_OK(cucore_stream_wait_event(p->streams[stream], p->events[event]));
        p->by_stream[stream] |= p->by_event[event];
    } else if (kind < 15 || p->is_captured) {
        CHECK_OK(cucore_stream_wait_stream(p->streams[stream], p->streams[other]));
        p->by_stream[stream] |= p->by_stream[other];
    } else {
        wait_on_the_host(p, stream, event);
    }
}

static void take_steps(program *p) {
    for (size_t left = 12 + below(p, MOST_PIECES - 12); left; left--) take_a_step(p);
}

/* The launch may report further pairs, since the capture gave only one for each access. */
static void capture_and_launch(program *p) {
    begin_capture(p->streams[0]);
    for (size_t i = 1; i < STREAMS; i++)
        CHECK_OK(cucore_stream_wait_stream(p->streams[i], p->streams[0]));
    add_piece(p, 0); /* An empty capture gets a warning of its own. */
    take_steps(p);
    for (size_t i = 1; i < STREAMS; i++)
        CHECK_OK(cucore_stream_wait_stream(p->streams[0], p->streams[i]));
    cucore_graph *graph = end_capture(p->streams[0]);
    CHECK_OK(cucore_graph_launch(p->streams[0], graph));
    cucore_release(graph);
    for (size_t i = 0; i < warning_count(); i++) {
        size_t index = 0;
        while (index < p->count && !races(p, index, warning_text(i))) index++;
        if (index == p->count) FAIL("this is no race: %s", warning_text(i));
    }
    forget_warnings();
}

static void run_program(program *p) {
    p->count = p->by_host = 0;
    memset(p->by_stream, 0, sizeof p->by_stream);
    memset(p->by_event, 0, sizeof p->by_event);
    memset(p->is_recorded, 0, sizeof p->is_recorded);
    p->seed = (uint64_t)p->number * UINT64_C(0x9E3779B97F4A7C15);
    (p->is_captured ? capture_and_launch : take_steps)(p);
    CHECK_OK(cucore_context_sync(p->scene->context));
    CHECK_QUIET();
}

/* It restarts now and then, since validation gives only so many warnings. */
static void run_programs(int count, bool is_captured) {
    static program p;
    p = (program){.is_captured = is_captured};
    while (p.number < count) {
        scene s = validated_scene_open();
        p.scene = &s;
        for (size_t i = 0; i < STREAMS; i++) p.streams[i] = rig_stream(&s.rig);
        for (size_t i = 0; i < EVENTS; i++) p.events[i] = kept_event(&s);
        for (size_t i = 0; i < BUFFERS; i++)
            p.buffers[i] = labelled(rig_buffer(&s.rig, BYTES), (char[]){(char)('a' + i), 0});
        for (int i = 0; i < 1000 && p.number < count; i++, p.number++) run_program(&p);
        p.scene = NULL;
        validated_scene_close(&s);
    }
    CHECK(p.racing > (size_t)count && p.ordered > (size_t)count / 2);
}

TEST(the_races_in_ten_thousand_random_programs_are_those_of_the_model) {
    run_programs(10000, false);
}

TEST(the_races_in_random_captures_are_those_of_the_model) {
    run_programs(1000, true);
}
