#include "timing.h"

/* ---- Writing a profile: what the formats share, and the table ---- */

CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_blob_print(cucorei_blob *blob, const char *format,
                                                         ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cucorei_blob_append_text(blob, text);
}

/* Gives the bytes of the character at the start of a text, or 0 if JSON or XML would refuse it. */
static size_t cucorei_character_measure(const unsigned char *text) {
    static const uint32_t least[] = {0, 0x20, 0x80, 0x800, 0x10000};
    size_t length = text[0] < 0x80   ? 1
                    : text[0] < 0xC0 ? 0
                    : text[0] < 0xE0 ? 2
                    : text[0] < 0xF0 ? 3
                                     : 4;
    uint32_t code = text[0] & (length == 1 ? 0x7Fu : 0xFFu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3Fu);
    }
    bool is_reserved = (code >= 0xD800 && code < 0xE000) || code == 0xFFFE || code == 0xFFFF;
    return code < least[length] || code > 0x10FFFF || is_reserved ? 0 : length;
}

CUCOREI_SHARED void cucorei_blob_append_escaped(cucorei_blob *blob, const char *text,
                                                cucorei_format format) {
    while (*text) {
        unsigned char first = (unsigned char)*text;
        size_t length = cucorei_character_measure((const unsigned char *)text);
        if (format == CUCOREI_AS_JSON && (first < ' ' || first == '"' || first == '\\'))
            cucorei_blob_print(blob, "\\u%04x", first);
        else if (format == CUCOREI_AS_SVG && strchr("&<>\"", first))
            cucorei_blob_print(blob, "&#%u;", first);
        else if (length)
            cucorei_blob_append(blob, text, length);
        else
            cucorei_blob_append_text(blob, first < ' ' ? " " : "\xEF\xBF\xBD");
        text += length ? length : 1;
    }
}

CUCOREI_SHARED const char *cucorei_number_format(cucorei_number_text *room, uint64_t value,
                                                 uint64_t unit, int decimals) {
    uint64_t scale = decimals == 1 ? 10 : decimals == 2 ? 100 : 1000;
    uint64_t scaled = value / unit * scale + (value % unit * scale + unit / 2) / unit;
    snprintf(room->text, sizeof room->text, "%llu.%0*u", (unsigned long long)(scaled / scale),
             CUCOREI_MIN(decimals, 3), (unsigned)(scaled % scale));
    return room->text;
}

CUCOREI_SHARED const char *cucorei_track_get_name(const cucorei_track *track, cucorei_name *room) {
    char text[2 * sizeof room->text] = "";
    if (track->branch) cucorei_message_append(text, sizeof text, "branch %u of ", track->branch);
    if (track->label.text[0])
        cucorei_message_append(text, sizeof text, "%s", track->label.text);
    else
        cucorei_message_append(text, sizeof text, "stream %llu",
                               (unsigned long long)track->stream_id);
    cucorei_name_set(room, text);
    return room->text;
}

CUCOREI_SHARED void cucorei_snapshot_describe(const cucorei_snapshot *snapshot, char *text,
                                              size_t capacity) {
    const cucorei_recording *all = &snapshot->totals;
    size_t spans = all->spans.elements.size / sizeof(cucorei_timed_span);
    size_t samples = all->samples.elements.size / sizeof(cucorei_memory_sample);
    text[0] = '\0';
    if (all->zones_only)
        cucorei_message_append(text, capacity, "Zones only, timed by events.");
    else if (all->without_cupti)
        cucorei_message_append(
            text, capacity,
            "Timed by events, since %s: this library's eager work, and whole graphs.",
            all->without_cupti);
    else
        cucorei_message_append(text, capacity, "Timed by CUPTI, and zones by events.");
    if (all->lost)
        cucorei_message_append(
            text, capacity, " Dropped %zu that could not be timed or had not finished.", all->lost);
    if (all->spans.added > spans)
        cucorei_message_append(text, capacity,
                               " Dropped the first %zu of %zu from the timeline, not the table.",
                               all->spans.added - spans, all->spans.added);
    if (all->samples.added > samples)
        cucorei_message_append(text, capacity, " Dropped the first %zu changes of memory.",
                               all->samples.added - samples);
    if (all->unnamed)
        cucorei_message_append(text, capacity,
                               " Dropped the name, label or stream of %zu, as too many.",
                               all->unnamed);
}

static const char *cucorei_seconds_format(cucorei_number_text *room, double seconds,
                                          uint64_t unit) {
    return cucorei_number_format(room,
                                 (uint64_t)(seconds * (double)CUCOREI_NANOSECONDS_PER_SECOND + 0.5),
                                 unit, unit > 1000 ? 3 : 2);
}

static void cucorei_snapshot_write_table(const cucorei_snapshot *snapshot, cucorei_blob *out) {
    cucorei_number_text texts[5];
    char description[512];
    cucorei_snapshot_describe(snapshot, description, sizeof description);
    cucorei_blob_append_escaped(out, snapshot->totals.label.text, CUCOREI_AS_TABLE);
    cucorei_blob_append_text(out, snapshot->totals.label.text[0] ? ": " : "");
    cucorei_blob_append_text(out, description);
    cucorei_blob_print(out, "\n%12s %9s %11s %11s %11s %11s  %-6s  name\n", "total ms", "calls",
                       "mean us", "min us", "max us", "MiB", "kind");
    for (size_t i = 0; i < snapshot->tally_count; i++) {
        const cucore_profile_row *row = &snapshot->tallies[i].row;
        cucorei_blob_print(
            out, "%12s %9zu %11s %11s %11s %11s  %-6s  ",
            cucorei_seconds_format(&texts[0], row->total_seconds, 1000000), row->calls,
            cucorei_seconds_format(&texts[1], row->total_seconds / (double)row->calls, 1000),
            cucorei_seconds_format(&texts[2], row->min_seconds, 1000),
            cucorei_seconds_format(&texts[3], row->max_seconds, 1000),
            row->bytes ? cucorei_number_format(&texts[4], row->bytes, CUCOREI_MIB, 2) : "",
            cucorei_span_kind_names[snapshot->tallies[i].kind]);
        cucorei_blob_append_escaped(out, row->name, CUCOREI_AS_TABLE);
        cucorei_blob_append_text(out, "\n");
    }
    if (!snapshot->totals.zones_only)
        cucorei_blob_print(
            out, "Buffers and arrays had at most %s MiB of device memory.\n",
            cucorei_number_format(&texts[0], snapshot->totals.peak_memory, CUCOREI_MIB, 2));
}

CUCOREI_SHARED cucore_status cucorei_format_choose(const char *path, cucorei_format *format) {
    /* This table is indexed by cucorei_format. */
    static const char *const endings[][2] = {
        {".txt", ".TXT"}, {".json", ".JSON"}, {".svg", ".SVG"}};
    const char *ending = path ? strrchr(path, '.') : endings[CUCOREI_AS_TABLE][0];
    for (size_t i = 0; ending && i < CUCOREI_COUNT(endings); i++) {
        *format = (cucorei_format)i;
        if (strcmp(ending, endings[i][0]) == 0 || strcmp(ending, endings[i][1]) == 0)
            return CUCORE_OK;
    }
    return CUCOREI_INVALID(
        "the path of a profile must end in .json, .svg or .txt, and \"%s\" does not", path);
}

static cucore_status cucorei_output_deliver(const cucorei_blob *out, const char *path) {
    CUCOREI_GOT(!out->failed);
    if (!path) fwrite(out->data, 1, out->size, stderr);
    if (!path || cucorei_file_write(path, out->data, out->size, false)) return CUCORE_OK;
    return cucorei_file_fail("write", path, (uint64_t)errno);
}

CUCOREI_SHARED cucore_status cucorei_recording_write(const cucorei_recording *recording,
                                                     const char *path) {
    /* This table is indexed by cucorei_format. */
    static void (*const writers[])(const cucorei_snapshot *, cucorei_blob *) = {
        cucorei_snapshot_write_table, cucorei_snapshot_write_trace,
        cucorei_snapshot_write_timeline};
    cucorei_blob out = {NULL, 0, 0, false};
    cucorei_format format = CUCOREI_AS_TABLE;
    cucorei_snapshot snapshot;
    CUCOREI_TRY(cucorei_format_choose(path, &format));
    cucore_status status = cucorei_snapshot_take(recording, format != CUCOREI_AS_TABLE, &snapshot);
    if (status == CUCORE_OK) writers[format](&snapshot, &out);
    if (status == CUCORE_OK) status = cucorei_output_deliver(&out, path);
    cucorei_snapshot_free(&snapshot);
    cucorei_alloc_free(out.data);
    return status;
}
