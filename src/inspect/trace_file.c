#include "timing.h"

/* ---- A profile in the Trace Event Format, which Perfetto and Chrome's viewer open ----
 *
 * A device is a process there, and a stream a thread. A viewer wants the slices of one thread to
 * nest exactly. Zones and kernels are timed in different ways, and need not, so the zones of a
 * stream get a thread of their own. */

static size_t cucorei_trace_thread(size_t track, bool of_zones) {
    return 2 * track + (of_zones ? 1 : 2);
}

/* A span as it is written, and the one that it is inside. */
typedef struct cucorei_trace_slice {
    struct cucorei_trace_slice *outer;
    uint64_t start, end;
    uint32_t depth;
} cucorei_trace_slice;

static bool cucorei_trace_slice_is_inside(const cucorei_trace_slice *slice,
                                          const cucorei_trace_slice *other) {
    return other->depth < slice->depth ||
           (other->depth == slice->depth && other->end >= slice->end);
}

/* Trims a slice so that it nests among those that are open on its thread. It may not, since clocks
 * drift, threads share streams, and a programmatic launch overlaps the one before. */
static void cucorei_trace_slice_fit(cucorei_trace_slice *slice, cucorei_trace_slice **innermost) {
    cucorei_trace_slice *crossed = NULL;
    while (*innermost && (*innermost)->end <= slice->start) *innermost = (*innermost)->outer;
    slice->outer = *innermost;
    while (slice->outer && !cucorei_trace_slice_is_inside(slice, slice->outer)) {
        crossed = slice->outer;
        slice->outer = crossed->outer;
    }
    /* A zone can seem to start after one that is inside it. */
    bool is_around = crossed && crossed->depth > slice->depth;
    *(is_around ? &crossed->outer : innermost) = slice;
    if (crossed) slice->start = is_around ? crossed->start : crossed->end;
    if (crossed) slice->end = CUCOREI_MAX(slice->end, crossed->end);
    if (!slice->outer) return;
    slice->start = CUCOREI_MAX(slice->start, slice->outer->start);
    slice->end = CUCOREI_MIN(CUCOREI_MAX(slice->end, slice->start), slice->outer->end);
}

static void cucorei_trace_write_text(cucorei_blob *out, const char *key, const char *text) {
    cucorei_blob_print(out, "\"%s\":\"", key);
    cucorei_blob_append_escaped(out, text, CUCOREI_AS_JSON);
    cucorei_blob_append_text(out, "\"");
}

static void cucorei_trace_name_thread(cucorei_blob *out, const cucorei_track *track,
                                      bool of_zones) {
    cucorei_name room;
    char name[sizeof room.text + 8];
    snprintf(name, sizeof name, "%s%s", cucorei_track_get_name(track, &room),
             of_zones ? " zones" : "");
    cucorei_blob_print(
        out,
        ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"GPU %d\"}}",
        track->device + 1, track->device);
    cucorei_blob_print(
        out, ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%zu,\"args\":{",
        track->device + 1, cucorei_trace_thread(track->index, of_zones));
    cucorei_trace_write_text(out, "name", name);
    cucorei_blob_append_text(out, "}}");
}

static void cucorei_trace_write_span(cucorei_blob *out, const cucorei_timed_span *span,
                                     const cucorei_trace_slice *slice, const cucorei_track *track) {
    cucorei_number_text start, duration;
    cucorei_name room;
    cucorei_blob_print(
        out, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%zu,\"ts\":%s,\"dur\":%s,",
        cucorei_span_kind_names[span->tally->kind], track->device + 1,
        cucorei_trace_thread(track->index, span->tally->kind == CUCOREI_SPAN_ZONE),
        cucorei_number_format(&start, slice->start, 1000, 3),
        cucorei_number_format(&duration, slice->end - slice->start, 1000, 3));
    cucorei_trace_write_text(out, "name", span->tally->row.name);
    cucorei_blob_print(out, ",\"args\":{\"bytes\":%zu,", span->bytes);
    cucorei_trace_write_text(out, "label", span->label);
    cucorei_blob_append_text(out, ",");
    cucorei_trace_write_text(out, "stream", cucorei_track_get_name(track, &room));
    cucorei_blob_append_text(out, "}}");
}

CUCOREI_SHARED void cucorei_snapshot_write_trace(const cucorei_snapshot *snapshot,
                                                 cucorei_blob *out) {
    cucorei_number_text time;
    char description[512];
    cucorei_trace_slice **innermost = (cucorei_trace_slice **)cucorei_alloc_zeroed(
        cucorei_trace_thread(snapshot->track_count, true) * sizeof *innermost);
    cucorei_trace_slice *slices =
        (cucorei_trace_slice *)cucorei_alloc_zeroed(snapshot->span_count * sizeof *slices);
    out->failed |= !innermost || !slices;
    cucorei_snapshot_describe(snapshot, description, sizeof description);
    cucorei_blob_append_text(out, "{\"displayTimeUnit\":\"ns\",\"otherData\":{");
    cucorei_trace_write_text(out, "label", snapshot->totals.label.text);
    cucorei_blob_append_text(out, ",");
    cucorei_trace_write_text(out, "note", description);
    cucorei_blob_append_text(
        out, "},\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1000,"
             "\"args\":{\"name\":\"Buffers and arrays\"}}");
    for (size_t i = 0; innermost && slices && i < snapshot->span_count; i++) {
        const cucorei_timed_span *span = &snapshot->spans[i];
        bool is_zone = span->tally->kind == CUCOREI_SPAN_ZONE;
        size_t thread = cucorei_trace_thread(span->track, is_zone);
        if (!innermost[thread])
            cucorei_trace_name_thread(out, &snapshot->tracks[span->track], is_zone);
        slices[i].start = span->start;
        slices[i].end = span->start + span->duration;
        slices[i].depth = span->depth;
        cucorei_trace_slice_fit(&slices[i], &innermost[thread]);
        cucorei_trace_write_span(out, span, &slices[i], &snapshot->tracks[span->track]);
    }
    for (size_t i = 0; i < snapshot->sample_count; i++)
        cucorei_blob_print(out,
                           ",\n{\"ph\":\"C\",\"name\":\"device "
                           "memory\",\"pid\":1000,\"ts\":%s,\"args\":{\"bytes\":%zu}}",
                           cucorei_number_format(&time, snapshot->samples[i].time, 1000, 3),
                           snapshot->samples[i].bytes);
    cucorei_blob_append_text(out, "\n]}\n");
    cucorei_alloc_free(slices);
    cucorei_alloc_free(innermost);
}
