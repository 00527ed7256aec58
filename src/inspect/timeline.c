#include "timing.h"

/* ---- A profile as a picture ----
 *
 * A panel has a row for each stream, with its zones above its work. The first shows the whole run,
 * and the memory in use. If that is too crowded to read, a second shows the end of the run. Of the
 * work that starts in one pixel only the longest is drawn whole, so the file stays small. Work of
 * two other names gets a mark there, or a short kernel between two copies would never be seen.
 *
 * Horizontal positions are in tenths of a pixel, to keep floats and so the locale out. */

enum {
    CUCOREI_PICTURE_WIDTH = 1100,
    CUCOREI_PLOT_LEFT = 130,
    CUCOREI_PLOT_WIDTH = 950,
    CUCOREI_BAR_HEIGHT = 18,
    CUCOREI_LETTER_WIDTH = 7,
    CUCOREI_MOST_ROWS = 32,
    CUCOREI_ZONE_LEVELS = 4,
    CUCOREI_NAMES_IN_PIXEL = 3,
    CUCOREI_SPANS_IN_DETAIL = 150
};

static const char *const cucorei_colours[] = {"#6fa8dc", "#f6a04d", "#7cc47f", "#e8807f",
                                              "#b39ddb", "#e6cf5a", "#5fc7c0", "#f0a6ca",
                                              "#c0a080", "#b5d96b"};

/* The longest span of each name that starts in one pixel, longest first. NULL ends them early. */
typedef struct cucorei_pixel {
    const cucorei_timed_span *spans[CUCOREI_NAMES_IN_PIXEL];
} cucorei_pixel;

/* One stream in a panel. Its levels are those of zones by their depth, and lastly its work. */
typedef struct cucorei_panel_row {
    uint32_t track, zone_levels;
    size_t top;
    cucorei_pixel latest[CUCOREI_ZONE_LEVELS + 1]; /* These have not been drawn yet. */
} cucorei_panel_row;

typedef struct cucorei_picture {
    const cucorei_snapshot *snapshot;
    cucorei_blob *out;
    size_t y;                                        /* All above this has been drawn. */
    size_t coloured[CUCOREI_COUNT(cucorei_colours)]; /* The indices of the longest tallies. */
    size_t colour_count;
    /* The rest is for the panel that is being drawn. */
    uint64_t start, end;
    cucorei_panel_row rows[CUCOREI_MOST_ROWS];
    size_t row_count;
    bool omits_rows;
} cucorei_picture;

static uint64_t cucorei_picture_x(const cucorei_picture *picture, uint64_t time) {
    time = CUCOREI_MIN(CUCOREI_MAX(time, picture->start), picture->end);
    double share = (double)(time - picture->start) / (double)(picture->end - picture->start);
    return (uint64_t)(10 * ((double)CUCOREI_PLOT_LEFT + share * (double)CUCOREI_PLOT_WIDTH));
}

/* Writes text, cut to so many letters. The attributes end with a space, unless there are none. */
static void cucorei_picture_write(const cucorei_picture *picture, size_t x, size_t y,
                                  const char *attributes, const char *text, size_t letters) {
    char cut[256];
    size_t size = 0, last_letter = 0;
    for (; text[size] && size < sizeof cut - 1; size++) {
        bool starts_letter = (text[size] & 0xC0) != 0x80;
        if (starts_letter && !letters--) break;
        if (starts_letter) last_letter = size;
        cut[size] = text[size];
    }
    cut[text[size] ? last_letter : size] = '\0';
    cucorei_blob_print(picture->out, "<text %sx=\"%zu\" y=\"%zu\">", attributes, x, y);
    cucorei_blob_append_escaped(picture->out, cut, CUCOREI_AS_SVG);
    if (text[size]) cucorei_blob_append_text(picture->out, "&#8230;"); /* An ellipsis. */
    cucorei_blob_append_text(picture->out, "</text>\n");
}

static const char *cucorei_picture_get_colour(const cucorei_picture *picture,
                                              const cucorei_tally *tally) {
    for (size_t i = 0; i < picture->colour_count; i++)
        if (picture->coloured[i] == tally->index) return cucorei_colours[i];
    return tally->kind == CUCOREI_SPAN_ZONE ? "#e4e4e4" : "#a9a9a9";
}

static const char *cucorei_time_describe(char text[48], uint64_t time, uint64_t scale) {
    cucorei_number_text number;
    uint64_t unit = scale >= 2000000000 ? 1000000000 : scale >= 2000000 ? 1000000 : 1000;
    snprintf(text, 48, "%s %s", cucorei_number_format(&number, time, unit, 1),
             unit == 1000      ? "\xC2\xB5s"
             : unit == 1000000 ? "ms"
                               : "s");
    return text;
}

static bool cucorei_picture_shows(const cucorei_picture *picture, const cucorei_timed_span *span) {
    return span->start <= picture->end && span->start + span->duration >= picture->start &&
           span->depth < CUCOREI_ZONE_LEVELS;
}

/* Gives a stream's row, which is added if there is room. */
static cucorei_panel_row *cucorei_picture_get_row(cucorei_picture *picture, uint32_t track) {
    for (size_t i = 0; i < picture->row_count; i++)
        if (picture->rows[i].track == track) return &picture->rows[i];
    picture->omits_rows |= picture->row_count == CUCOREI_MOST_ROWS;
    if (picture->row_count == CUCOREI_MOST_ROWS) return NULL;
    cucorei_panel_row *row = &picture->rows[picture->row_count++];
    memset(row, 0, sizeof *row);
    row->track = track;
    return row;
}

static void cucorei_picture_lay_out_rows(cucorei_picture *picture) {
    const cucorei_snapshot *snapshot = picture->snapshot;
    picture->row_count = 0;
    for (size_t i = 0; i < snapshot->span_count; i++) {
        const cucorei_timed_span *span = &snapshot->spans[i];
        cucorei_panel_row *row = cucorei_picture_shows(picture, span)
                                     ? cucorei_picture_get_row(picture, span->track)
                                     : NULL;
        if (row && span->tally->kind == CUCOREI_SPAN_ZONE)
            row->zone_levels = CUCOREI_MAX(row->zone_levels, span->depth + 1);
    }
    for (size_t i = 0; i < picture->row_count; i++) {
        cucorei_panel_row *row = &picture->rows[i];
        size_t height = (row->zone_levels + 1) * (size_t)(CUCOREI_BAR_HEIGHT + 1);
        cucorei_name room;
        row->top = picture->y;
        cucorei_blob_print(
            picture->out,
            "<rect x=\"%d\" y=\"%zu\" width=\"%d\" height=\"%zu\" fill=\"#f7f7f7\"/>\n",
            CUCOREI_PLOT_LEFT, row->top, CUCOREI_PLOT_WIDTH, height);
        cucorei_picture_write(picture, CUCOREI_PLOT_LEFT - 8, row->top + height - 6,
                              "text-anchor=\"end\" ",
                              cucorei_track_get_name(&snapshot->tracks[row->track], &room),
                              CUCOREI_PLOT_LEFT / CUCOREI_LETTER_WIDTH - 1);
        picture->y += height + 6;
    }
}

static void cucorei_picture_draw_span(const cucorei_picture *picture,
                                      const cucorei_timed_span *span, size_t top, int height) {
    cucorei_number_text texts[2];
    char time[48];
    uint64_t left = cucorei_picture_x(picture, span->start);
    uint64_t right = cucorei_picture_x(picture, span->start + span->duration);
    /* A hair's breadth is left between two bars, where they are wide enough for that. */
    right = right > left + 40 ? right - 7 : CUCOREI_MAX(right, left + 7);
    cucorei_blob_print(picture->out,
                       "<rect x=\"%s\" y=\"%zu\" width=\"%s\" height=\"%d\" fill=\"%s\"><title>",
                       cucorei_number_format(&texts[0], left, 10, 1), top,
                       cucorei_number_format(&texts[1], right - left, 10, 1), height,
                       cucorei_picture_get_colour(picture, span->tally));
    cucorei_blob_append_escaped(picture->out, span->tally->row.name, CUCOREI_AS_SVG);
    cucorei_blob_print(picture->out, ", %s%s",
                       cucorei_time_describe(time, span->duration, span->duration),
                       *span->label ? ": " : "");
    cucorei_blob_append_escaped(picture->out, span->label, CUCOREI_AS_SVG);
    cucorei_blob_append_text(picture->out, "</title></rect>\n");
    size_t letters = (size_t)(right - left) / 10 / CUCOREI_LETTER_WIDTH;
    if (letters >= 4 && height == CUCOREI_BAR_HEIGHT)
        cucorei_picture_write(picture, (size_t)left / 10 + 3, top + 13, "", span->tally->row.name,
                              letters);
}

/* Draws the latest pixel of a level, and empties it. The marks lie over the longest span's bar. */
static void cucorei_picture_draw_pixel(const cucorei_picture *picture, cucorei_panel_row *row,
                                       size_t level) {
    enum { MARK_HEIGHT = CUCOREI_BAR_HEIGHT / CUCOREI_NAMES_IN_PIXEL };
    cucorei_pixel *pixel = &row->latest[level];
    size_t top = row->top + level * (CUCOREI_BAR_HEIGHT + 1);
    for (size_t i = 0; i < CUCOREI_NAMES_IN_PIXEL && pixel->spans[i]; i++)
        cucorei_picture_draw_span(picture, pixel->spans[i], top + i * MARK_HEIGHT,
                                  i ? (int)MARK_HEIGHT : (int)CUCOREI_BAR_HEIGHT);
    memset(pixel, 0, sizeof *pixel);
}

/* The span competes for the place of its own name, or else for a vacant or the last one. */
static void cucorei_pixel_add(cucorei_pixel *pixel, const cucorei_timed_span *span) {
    const cucorei_timed_span **spans = pixel->spans;
    size_t at = 0;
    while (at + 1 < CUCOREI_NAMES_IN_PIXEL && spans[at] && spans[at]->tally != span->tally) at++;
    if (spans[at] && spans[at]->duration >= span->duration) return;
    for (; at && spans[at - 1]->duration < span->duration; at--) spans[at] = spans[at - 1];
    spans[at] = span;
}

static void cucorei_picture_draw_spans(cucorei_picture *picture) {
    for (size_t i = 0; i < picture->snapshot->span_count; i++) {
        const cucorei_timed_span *span = &picture->snapshot->spans[i];
        cucorei_panel_row *row = cucorei_picture_shows(picture, span)
                                     ? cucorei_picture_get_row(picture, span->track)
                                     : NULL;
        if (!row) continue;
        size_t level = span->tally->kind == CUCOREI_SPAN_ZONE ? span->depth : row->zone_levels;
        const cucorei_timed_span *longest = row->latest[level].spans[0];
        bool shares_pixel = longest && cucorei_picture_x(picture, longest->start) / 10 ==
                                           cucorei_picture_x(picture, span->start) / 10;
        if (!shares_pixel) cucorei_picture_draw_pixel(picture, row, level);
        cucorei_pixel_add(&row->latest[level], span);
    }
    for (size_t i = 0; i < picture->row_count; i++)
        for (size_t level = 0; level <= CUCOREI_ZONE_LEVELS; level++)
            cucorei_picture_draw_pixel(picture, &picture->rows[i], level);
}

/* The ticks count from the panel's start, in steps of 1, 2 or 5 times a power of ten. */
static void cucorei_picture_draw_axis(cucorei_picture *picture) {
    uint64_t length = picture->end - picture->start, step = 100;
    char time[48];
    for (int i = 0; length / step > 8; i++) step = i % 3 == 1 ? step / 2 * 5 : step * 2;
    for (uint64_t at = 0; at <= length; at += step) {
        size_t x = (size_t)cucorei_picture_x(picture, picture->start + at) / 10;
        cucorei_blob_print(picture->out, "<path d=\"M%zu %zuv5\" stroke=\"#888\"/>\n", x,
                           picture->y - 4);
        cucorei_picture_write(picture, x, picture->y + 13, "text-anchor=\"middle\" fill=\"#555\" ",
                              cucorei_time_describe(time, at, length), SIZE_MAX);
    }
    picture->y += 28;
}

/* Each column of pixels gets the most memory that was in use during it. */
static void cucorei_picture_draw_memory(cucorei_picture *picture) {
    enum { HEIGHT = 36 };
    const cucorei_snapshot *snapshot = picture->snapshot;
    size_t peak = snapshot->totals.peak_memory, bottom = picture->y + HEIGHT;
    size_t now = 0, next = 0, drawn = 0;
    cucorei_number_text number;
    char text[64];
    if (!peak) return;
    for (; next < snapshot->sample_count && snapshot->samples[next].time < picture->start; next++)
        now = snapshot->samples[next].bytes;
    cucorei_blob_print(picture->out, "<path fill=\"#cfdcea\" d=\"M%d %zu", CUCOREI_PLOT_LEFT,
                       bottom);
    for (uint64_t x = CUCOREI_PLOT_LEFT; x < CUCOREI_PLOT_LEFT + CUCOREI_PLOT_WIDTH; x++) {
        size_t most = now;
        for (; next < snapshot->sample_count &&
               cucorei_picture_x(picture, snapshot->samples[next].time) / 10 <= x;
             next++) {
            now = snapshot->samples[next].bytes;
            most = CUCOREI_MAX(most, now);
        }
        size_t height = (size_t)((double)most / (double)peak * (double)HEIGHT);
        if (height != drawn)
            cucorei_blob_print(picture->out, "H%zuV%zu", (size_t)x, bottom - height);
        drawn = height;
    }
    cucorei_blob_print(picture->out, "H%dV%zuZ\"/>\n", CUCOREI_PLOT_LEFT + CUCOREI_PLOT_WIDTH,
                       bottom);
    snprintf(text, sizeof text, "%s MiB", cucorei_number_format(&number, peak, CUCOREI_MIB, 1));
    cucorei_picture_write(picture, CUCOREI_PLOT_LEFT - 8, picture->y + 10,
                          "text-anchor=\"end\" fill=\"#555\" ", text, SIZE_MAX);
    cucorei_picture_write(picture, CUCOREI_PLOT_LEFT - 8, bottom - 4, "text-anchor=\"end\" ",
                          "memory", SIZE_MAX);
    picture->y = bottom + 6;
}

static void cucorei_picture_draw_panel(cucorei_picture *picture, const char *title,
                                       bool with_memory) {
    picture->end = CUCOREI_MAX(picture->end, picture->start + 1000);
    cucorei_picture_write(picture, CUCOREI_PLOT_LEFT, picture->y + 12, "font-weight=\"bold\" ",
                          title, SIZE_MAX);
    picture->y += 20;
    cucorei_picture_lay_out_rows(picture);
    cucorei_picture_draw_spans(picture);
    if (with_memory) cucorei_picture_draw_memory(picture);
    cucorei_picture_draw_axis(picture);
}

/* Gives the start of the last burst of work, which a gap as long as itself sets apart. */
static uint64_t cucorei_picture_find_last_burst(const cucorei_picture *picture) {
    enum { FEWEST = 8 };
    const cucorei_timed_span *end = picture->snapshot->spans + picture->snapshot->span_count;
    const cucorei_timed_span *first = end - FEWEST;
    while (first > end - CUCOREI_SPANS_IN_DETAIL &&
           first[-1].start + first[-1].duration + (picture->end - first->start) > first->start)
        first--;
    return first->start;
}

/* The detail is the last outermost zone if that is near the end, and otherwise the last burst. */
static void cucorei_picture_draw_detail(cucorei_picture *picture) {
    const cucorei_snapshot *snapshot = picture->snapshot;
    const cucorei_timed_span *first =
        &snapshot->spans[snapshot->span_count - CUCOREI_SPANS_IN_DETAIL];
    const cucorei_timed_span *zone = &snapshot->spans[snapshot->span_count - 1];
    while (zone > first - CUCOREI_SPANS_IN_DETAIL &&
           (zone->tally->kind != CUCOREI_SPAN_ZONE || zone->depth))
        zone--;
    bool has_zone = zone > first - CUCOREI_SPANS_IN_DETAIL;
    picture->start = has_zone ? zone->start : cucorei_picture_find_last_burst(picture);
    if (has_zone) picture->end = zone->start + zone->duration;
    cucorei_picture_draw_panel(picture, has_zone ? "The last zone" : "The end of the run", false);
}

static void cucorei_picture_draw_legend(cucorei_picture *picture) {
    const cucorei_snapshot *snapshot = picture->snapshot;
    for (size_t i = 0, shown = 0; shown < picture->colour_count; i++) {
        const cucore_profile_row *row = &snapshot->tallies[i].row;
        if (snapshot->tallies[i].kind == CUCOREI_SPAN_ZONE) continue;
        size_t x = CUCOREI_PLOT_LEFT + shown % 2 * (CUCOREI_PLOT_WIDTH / 2),
               y = picture->y + shown / 2 * 18;
        uint64_t mean = (uint64_t)(row->total_seconds / (double)row->calls *
                                   (double)CUCOREI_NANOSECONDS_PER_SECOND);
        char time[48], text[96];
        snprintf(text, sizeof text, "%zu \xC3\x97 %s", row->calls,
                 cucorei_time_describe(time, mean, mean));
        cucorei_blob_print(picture->out,
                           "<rect x=\"%zu\" y=\"%zu\" width=\"12\" height=\"12\" fill=\"%s\"/>\n",
                           x, y, cucorei_colours[shown++]);
        cucorei_picture_write(picture, x + 18, y + 10, "", row->name, 42);
        cucorei_picture_write(picture, x + CUCOREI_PLOT_WIDTH / 2 - 30, y + 10,
                              "text-anchor=\"end\" fill=\"#555\" ", text, SIZE_MAX);
    }
    picture->y += (picture->colour_count + 1) / 2 * 18 + 6;
}

/* Each sentence gets a line. */
static void cucorei_picture_draw_notes(cucorei_picture *picture) {
    char notes[640];
    cucorei_snapshot_describe(picture->snapshot, notes, sizeof notes);
    if (picture->omits_rows)
        cucorei_message_append(notes, sizeof notes, " Only %d streams are shown.",
                               CUCOREI_MOST_ROWS);
    for (const char *at = notes; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, ".") + 1;
        picture->y += 16;
        cucorei_picture_write(picture, CUCOREI_PLOT_LEFT, picture->y - 4, "fill=\"#555\" ", at,
                              length);
        at += length;
    }
}

static void cucorei_picture_draw(cucorei_picture *picture) {
    const cucorei_snapshot *snapshot = picture->snapshot;
    const char *label = snapshot->totals.label.text;
    for (size_t i = 0;
         i < snapshot->tally_count && picture->colour_count < CUCOREI_COUNT(cucorei_colours); i++)
        if (snapshot->tallies[i].kind != CUCOREI_SPAN_ZONE)
            picture->coloured[picture->colour_count++] = snapshot->tallies[i].index;
    picture->start = snapshot->span_count ? snapshot->spans[0].start : 0;
    for (size_t i = 0; i < snapshot->span_count; i++)
        picture->end =
            CUCOREI_MAX(picture->end, snapshot->spans[i].start + snapshot->spans[i].duration);
    picture->y = 10;
    cucorei_picture_draw_panel(picture, *label ? label : "The whole run", true);
    if (snapshot->span_count > 2 * (size_t)CUCOREI_SPANS_IN_DETAIL)
        cucorei_picture_draw_detail(picture);
    cucorei_picture_draw_legend(picture);
    cucorei_picture_draw_notes(picture);
}

/* The height comes first in the file, but is known last. */
CUCOREI_SHARED void cucorei_snapshot_write_timeline(const cucorei_snapshot *snapshot,
                                                    cucorei_blob *out) {
    cucorei_blob body = {NULL, 0, 0, false};
    cucorei_picture picture;
    memset(&picture, 0, sizeof picture);
    picture.snapshot = snapshot;
    picture.out = &body;
    cucorei_picture_draw(&picture);
    cucorei_blob_print(out,
                       "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%zu\" "
                       "viewBox=\"0 0 %d %zu\" "
                       "font-family=\"sans-serif\" font-size=\"12\">\n"
                       "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
                       CUCOREI_PICTURE_WIDTH, picture.y + 10, CUCOREI_PICTURE_WIDTH,
                       picture.y + 10);
    cucorei_blob_append(out, body.data, body.size);
    cucorei_blob_append_text(out, "</svg>\n");
    out->failed |= body.failed;
    cucorei_alloc_free(body.data);
}
